//! What both back ends do on the host: stream order and its races, the host's own accesses, and reporting.
//!
//! Nothing here knows where kernels run, or the C ABI.

#![forbid(unsafe_code)]

mod abandonment;
mod call;
mod capturing;
mod filter;
mod host_clock;
mod host_functions;
pub mod lifelines;
pub mod order;
mod reporter;
mod shutdown;
mod stats;
mod stopping;
pub mod unwritten;
mod watch;

pub use abandonment::{Sleep, sleep_of_host};
pub use call::{Call, Output, Platform};
pub use filter::LaunchFilter;
pub use host_clock::{HostClock, HostPause};
pub use host_functions::HostFunctions;
pub use reporter::{CANNOT_CHECK, Reporter, Withheld};
pub use watch::{Watch, Watched};
