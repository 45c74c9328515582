//! The data types of findings and profiles. Nothing here knows how they are found or printed.

mod device;
mod memory;
mod place;
mod threads;

pub use device::*;
pub use memory::*;
pub use place::*;
pub use threads::*;
