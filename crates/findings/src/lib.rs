//! The data types of findings and profiles. Nothing here knows how they are found or printed.

mod any_path;
mod asynchronous;
mod device;
mod event;
mod gaps;
mod host;
mod host_work;
mod memory;
mod numeric;
mod place;
mod problem;
mod profile;
mod report;
mod settings;
mod stats;
mod survey;
mod tensor_map;
mod threads;

pub use asynchronous::*;
pub use device::*;
pub use event::*;
pub use gaps::*;
pub use host::*;
pub use host_work::*;
pub use memory::*;
pub use numeric::*;
pub use place::*;
pub use problem::*;
pub use profile::*;
pub use report::*;
pub use settings::*;
pub use stats::*;
pub use survey::*;
pub use tensor_map::*;
pub use threads::*;
