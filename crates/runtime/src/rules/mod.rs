//! The host-side verdicts, which both back ends share. They judge descriptions and touch no device.

mod abandonment;
mod filter;
mod launch_limits;
mod leaks;
mod ranges;
mod severity;

pub use abandonment::{Sleep, sleep_of_host};
pub use filter::LaunchFilter;
pub use hardware::occupancy::{KernelLimits, blocks_per_multiprocessor, largest_block};
pub use launch_limits::{LaunchMode, Portability, check_launch, launched_shape};
pub use leaks::find_leaks;
pub use ranges::{judge_free, judge_range};
pub use severity::{checks_of, is_device_error, is_refusal_an_error};
