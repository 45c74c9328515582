//! Tensor maps (PTX ISA, "Tensors"): what one says, which ones are valid, and which bytes a copy through one moves.
//!
//! The manuals leave much of this open. What is here was recorded on an H200: see `tests/api/tensor_copies.cu`.

mod copy;
pub mod layout;
mod validity;

pub use copy::{Direction, Row, TensorCopy};
pub use validity::{check_new_address, refusal};

use findings::TensorShape;

pub const MAX_RANK: usize = 5;
/// The dimensions of an im2col tensor other than its channels and its images.
pub const MAX_SPATIAL_RANK: usize = MAX_RANK - 2;
/// Hardware moves and swizzles so many bytes at a time.
pub const CHUNK_BYTES: u32 = 16;
/// Of the shared memory that a copy goes to or comes from.
pub const TILE_ALIGNMENT: u32 = 128;
/// A map with a dimension this long describes no array. Triton makes such maps to have ragged rows clipped.
const UNBOUNDED_SIZE: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Element {
    #[default]
    U8,
    U16,
    U32,
    S32,
    U64,
    S64,
    F16,
    F32,
    F32Ftz,
    F64,
    Bf16,
    Tf32,
    Tf32Ftz,
    /// Blackwell's packed elements, which no recording covers. A tile has two to a byte.
    U4,
    /// A tile has sixteen at the start of each chunk.
    PaddedU4,
    PaddedU6,
}

impl Element {
    /// As `tensormap.replace` numbers them.
    pub const ALL: [Element; 16] = {
        use Element::*;
        [U8, U16, U32, S32, U64, S64, F16, F32, F32Ftz, F64, Bf16, Tf32, Tf32Ftz, U4, PaddedU4, PaddedU6]
    };
    /// As `CUtensorMapDataType` does.
    pub const OF_DRIVER: [Element; 16] = {
        use Element::*;
        [U8, U16, U32, S32, U64, S64, F16, F32, F64, Bf16, F32Ftz, Tf32, Tf32Ftz, U4, PaddedU4, PaddedU6]
    };

    /// Rounded up.
    pub fn bytes(self) -> u32 {
        use Element::*;
        match self {
            U8 | U4 | PaddedU4 | PaddedU6 => 1,
            U16 | F16 | Bf16 => 2,
            U32 | S32 | F32 | F32Ftz | Tf32 | Tf32Ftz => 4,
            U64 | S64 | F64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        use Element::*;
        !matches!(self, U8 | U16 | U32 | S32 | U64 | S64) && !self.is_packed()
    }

    pub fn is_packed(self) -> bool {
        self == Element::U4 || self.is_padded()
    }

    pub fn is_padded(self) -> bool {
        matches!(self, Element::PaddedU4 | Element::PaddedU6)
    }

    /// The bytes of the tensor that so many bytes of a tile hold.
    pub fn unpadded(self, tile_bytes: i64) -> i64 {
        match self {
            Element::PaddedU4 => tile_bytes / 2,
            Element::PaddedU6 => tile_bytes / 4 * 3,
            _ => tile_bytes,
        }
    }
}

/// Dimensions count from the innermost. Entries beyond the rank mean nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TensorMap {
    pub address: u64,
    pub element: Element,
    pub rank: usize,
    pub sizes: [u64; MAX_RANK],
    /// In bytes, of the dimensions after the first.
    pub strides: [u64; MAX_RANK - 1],
    /// For im2col, the channels of a pixel and then the number of pixels.
    pub box_sizes: [u32; MAX_RANK],
    /// A copy takes every n-th element of the box.
    pub steps: [u32; MAX_RANK],
    /// 0 for none. With 1 or 2, the first dimension counts groups of channels that have 16 or 32 bytes.
    pub interleave: u8,
    /// 0 for none, and 1, 2 or 3 for a span of 32, 64 or 128 bytes.
    pub swizzle: u8,
    pub fills_nan: bool,
    /// Only an im2col map has one.
    pub window: Option<Window>,
}

/// The positions that an im2col copy walks through. The corners are relative to the first and the last pixel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    pub lower: [i32; MAX_SPATIAL_RANK],
    pub upper: [i32; MAX_SPATIAL_RANK],
}

impl TensorMap {
    /// In bytes.
    pub fn stride(&self, dimension: usize) -> u64 {
        match (dimension, self.interleave) {
            (0, 0) => self.element.bytes().into(),
            (0, interleave) => u64::from(CHUNK_BYTES) * u64::from(interleave),
            _ => self.strides[dimension - 1],
        }
    }

    /// The bytes that so many steps along the first dimension take in a tile.
    fn in_tile(&self, count: i64) -> i64 {
        if self.element == Element::U4 { count / 2 } else { count * self.stride(0) as i64 }
    }

    /// From the tensor's first byte to its last.
    pub fn bytes(&self) -> u64 {
        let spans = (1..self.rank).map(|at| self.sizes[at].saturating_sub(1).saturating_mul(self.stride(at)));
        spans.fold(
            self.element.unpadded(self.in_tile(self.sizes[0].clamp(1, 1 << 40) as i64)) as u64,
            u64::saturating_add,
        )
    }

    /// Whether it claims an array that does not fit into `room` bytes. That is a mistake only once it is used:
    /// CUTLASS makes such maps as placeholders, and its kernels give them their addresses.
    pub fn overstates(&self, room: u64) -> bool {
        self.bytes() > room && self.sizes[..self.rank].iter().all(|&size| size < UNBOUNDED_SIZE)
    }

    pub fn shape(&self) -> TensorShape {
        let strides = (0..self.rank).map(|dimension| self.stride(dimension)).collect();
        TensorShape { address: self.address, sizes: self.sizes[..self.rank].into(), strides, bytes: self.bytes() }
    }

    fn swizzle_span(&self) -> Option<u32> {
        if self.swizzle == 0 { None } else { Some(CHUNK_BYTES << self.swizzle) }
    }

    /// The dimension that an im2col map's first corner is about.
    fn first_spatial(&self) -> usize {
        usize::from(self.interleave == 0)
    }
}
