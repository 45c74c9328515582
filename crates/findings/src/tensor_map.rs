//! The evidence about tensor maps, and about the copies that go through them. Dimensions count from the innermost.

use crate::{AccessKind, HostStack, MemoryObject};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// The rule that a tensor map breaks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TensorMapRule {
    /// The parameter of this name is null, or has a value that this GPU does not know.
    Parameter(String),
    Rank {
        rank: u32,
        least: u32,
    },
    AddressAlignment {
        address: u64,
        alignment: u64,
    },
    AddressRange {
        address: u64,
    },
    Size {
        dimension: usize,
        size: u64,
        limit: u64,
    },
    StrideAlignment {
        dimension: usize,
        stride: u64,
        alignment: u64,
    },
    StrideRange {
        dimension: usize,
        stride: u64,
    },
    BoxSize {
        dimension: usize,
        size: u32,
        limit: u32,
        is_im2col: bool,
    },
    Step {
        dimension: usize,
        step: u32,
    },
    /// A row of the box is no multiple of 16 bytes.
    RowAlignment {
        elements: u32,
        element_size: u32,
    },
    /// A row of the box is wider than the swizzle.
    RowWidth {
        elements: u32,
        element_size: u32,
        span: u32,
    },
    BoxBytes {
        bytes: u64,
        limit: u64,
    },
    /// Integers cannot be filled with NaN.
    NanFill,
    /// An im2col map's corner must lie in `-limit..limit`.
    Corner {
        is_upper: bool,
        index: usize,
        value: i32,
        limit: i32,
    },
    EmptyWindow {
        dimension: usize,
        size: u64,
        lower: i32,
        upper: i32,
    },
}

/// Why hardware refuses a copy through a tensor map.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TensorCopyFault {
    /// The 128 bytes are zeros, or something else than a map.
    NotAMap,
    /// The map lies in local or shared memory.
    MapSpace(crate::MemorySpace),
    Map(TensorMapRule),
    Rank {
        of_map: usize,
        of_copy: usize,
    },
    Mode {
        map_is_im2col: bool,
    },
    /// The innermost coordinate is no multiple of 16 bytes.
    Misaligned {
        coordinate: i32,
        element_size: u32,
    },
    /// Only a load may start before the tensor.
    NegativeStore {
        dimension: usize,
        coordinate: i32,
    },
    /// Only a load's window may be larger than the tensor.
    PaddedStore {
        dimension: usize,
    },
    OutsideWindow {
        dimension: usize,
        coordinate: i32,
        window: Range<i64>,
    },
    Reduction {
        operation: String,
        element: String,
    },
}

/// Where a map says that its tensor lies.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorShape {
    pub address: u64,
    pub sizes: Vec<u64>,
    /// In bytes, for every dimension.
    pub strides: Vec<u64>,
    /// From the first byte to the last.
    pub bytes: u64,
}

/// A copy goes through a map whose tensor starts in `object` and ends after it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TensorOverrun {
    pub kind: AccessKind,
    pub object: MemoryObject,
    pub tensor: TensorShape,
    /// The call that made the map, unless a kernel did.
    pub made: Option<HostStack>,
}
