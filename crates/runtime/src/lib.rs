//! CUDA's objects (contexts, allocations, streams, events, modules, graphs) and the host-side checks.
//!
//! [`rules`], [`order`], [`Reporter`] and [`Watch`] serve both back ends. [`cpu`] is the virtual GPU's runtime,
//! and [`gpu`] follows the real one.
//! Nothing here knows the C ABI.

mod call;
mod capturing;
pub mod cpu;
mod error;
pub mod gpu;
pub mod options;
pub mod order;
pub mod raw;
mod reporter;
pub mod rules;
mod watch;

pub use call::{Api, Call, Output, Platform};
pub use error::{Code, Error, Result};
pub use hardware::{Attribute, DeviceModel};
pub use reporter::Reporter;
pub use watch::{Watch, Watched};
