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
    /// One variable of such a frame, with any padding after it.
    LocalArray,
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
    /// What the program holds in it, if its framework has said so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub array: Option<Box<ArrayType>>,
    /// Set if it comes from `cudaMallocPitch` or its kin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<Box<PitchedRows>>,
}

/// Rows of `width` bytes that start `pitch` bytes apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PitchedRows {
    pub width: u64,
    pub pitch: u64,
}

impl MemoryObject {
    /// An object with no name and no history.
    pub fn new(kind: ObjectKind, address: u64, size: u64) -> MemoryObject {
        let (name, argument, allocated, freed) = (None, None, None, None);
        MemoryObject { kind, name, address, size, argument, allocated, freed, array: None, rows: None }
    }

    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.size
    }
}

/// The element type and the shape of a tensor or an array.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArrayType {
    /// As NumPy spells it, such as `float32`.
    pub element: String,
    pub element_size: u32,
    pub shape: Vec<u64>,
}

/// An array that a script gave to a launch. It may be a view of part of an object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScriptArray {
    pub name: String,
    /// The name is that of the kernel's parameter. Otherwise it is the caller's variable.
    pub is_parameter: bool,
    /// Of the first element.
    pub address: u64,
    pub array: ArrayType,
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
