//! What is ordered with what among streams and the host, and the races that follow.
//!
//! All host threads count as one: what any of them has waited for is ordered before whatever any of them does later.
//! That can miss a race between two host threads' streams, but needs no knowledge of the program's locks.

mod clock;
mod cover;
mod guard;
mod history;
mod host;
mod implicit;
mod races;
mod reuse;
mod snapshots;

pub use clock::{Chains, Clock, Stamp};
pub use guard::{HostMemory, ReadBytes};
pub use host::{HostWatcher, Trap};
pub use implicit::ContextWork;
pub use races::{Access, Actor, Bytes, Operation, StreamRaces, Trace, report_race};
