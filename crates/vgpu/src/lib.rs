//! The virtual GPU: it runs PTX kernels on the CPU, and tells observers what they do. It knows neither CUDA's
//! API nor any one check. ARCHITECTURE.md explains the design.

mod code;
pub mod debug;
mod decode;
mod device_runtime;
mod endless;
mod exec;
mod gpu;
mod lanes;
mod launch;
mod memory;
mod module;
mod numeric;
pub mod observer;
mod product;
mod schedule;
mod simd;
mod texture;

pub use code::{Order, Scope, Site};
pub use decode::{MAX_KERNEL_OPS, REFUSED_OPCODES};
pub use device_runtime::{ChildGrid, Device, Requests};
pub use gpu::{Gpu, GpuOptions, NumericState};
pub use lanes::{Bits, GROUP_LANES, GROUP_WARPS, Lanes, MAX_GROUPS, WARP, WARP_GROUP_WARPS};
pub use launch::{
    Ended, Failure, Geometry, Launch, LaunchControl, LaunchRequest, LaunchState, Progress, Reach, StalledLaunch,
    Statements, Stuck, Usage, UsedObject,
};
pub use memory::Specials;
pub use memory::{AddressSpace, Image, Journal, Object, SharedPages, Spread, Version};
pub use module::{AllocateManaged, Kernel, LoadError, Module};
pub use texture::{AddressMode, ChannelKind, Sampler, Texture};
