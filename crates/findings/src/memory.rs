//! The memory that a finding is about.

use crate::HostStack;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ObjectKind {
    /// `cudaMalloc` and its kin.
    Device,
    Managed,
    Pinned,
    Registered,
    /// `malloc` or `new` in a kernel.
    DeviceHeap,
    GlobalVariable,
    ConstantVariable,
    SharedVariable,
    /// All `extern __shared__` names of a launch.
    DynamicShared,
    /// The start of each block's shared memory, which belongs to no variable.
    ReservedShared,
    /// The local variables of one call; the name is the function's.
    LocalFrame,
    KernelParameters,
    /// `malloc` or `new` on the host. The size is the block's room, which may exceed what was asked for.
    HostHeap,
}

/// An allocation, a variable or a local frame.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryObject {
    pub kind: ObjectKind,
    /// Mangled, for variables and frames.
    pub name: Option<String>,
    pub address: u64,
    pub size: u64,
    /// The first kernel argument that points into it, counted from 0.
    pub argument: Option<u32>,
    pub allocated: Option<HostStack>,
    pub freed: Option<HostStack>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum AccessKind {
    Read,
    Write,
    Atomic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum MemorySpace {
    Global,
    Shared,
    Local,
    Constant,
    Parameter,
}
