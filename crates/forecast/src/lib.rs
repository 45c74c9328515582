//! How long a launch takes, from what it executed and touched. docs/forecast.md has the model and its error.
//!
//! [`Assembly`] guesses what ptxas makes of a function. A back end counts how often each statement ran and describes
//! its requests, with the help of [`memory`]. That is a [`Workload`], which gives each unit's demand.

#![forbid(unsafe_code)]

mod assembly;
mod device;
mod latency;
pub mod memory;
mod phases;
mod units;
mod waves;
mod workload;

pub use assembly::Assembly;
pub use device::Device;
pub use waves::{BlockLoad, Residency};
pub use workload::{Call, Executed, Forecast, Workload};
