//! What GPUs can hold and what their work costs, as arithmetic. Nothing here runs a kernel or words a result.

#![forbid(unsafe_code)]

pub mod access;
mod identity;
mod model;
pub mod occupancy;
pub mod overlap;
mod rates;
pub mod tally;
pub mod transfers;
pub mod work;

pub use identity::{Card, VISIBLE_DEVICES, visible_cards};
pub use model::{Attribute, DeviceModel};
pub use rates::{LAUNCH_SECONDS, Rates};

pub const WARP: u32 = 32;
