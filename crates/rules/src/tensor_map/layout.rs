//! The 128 bytes of a tensor map on the virtual GPU and in captures. A real driver's are opaque, and differ.
//!
//! Counts are stored less one, so that a kernel may start from zeros and replace only the fields that it needs.

use super::{Element, MAX_RANK, MAX_SPATIAL_RANK, TensorMap, Window};
use std::array::from_fn;

pub const BYTES: usize = 128;
pub const ALIGNMENT: usize = 64;
pub type Bytes = [u8; BYTES];
/// CUTLASS and Triton clear this bit of a finished map, to work round a fault of some drivers. No field lies there.
pub const CLEARED_BYTE: usize = 10;
pub const CLEARED_BIT: u8 = 1 << 5;

/// `count` numbers of `size` bytes each.
#[derive(Clone, Copy)]
pub struct Field {
    pub offset: usize,
    pub size: usize,
    pub count: usize,
    /// What is subtracted from a number to store it.
    pub bias: u64,
}

const fn byte(offset: usize) -> Field {
    Field { offset, size: 1, count: 1, bias: 0 }
}

pub const ADDRESS: Field = Field { size: 8, ..byte(0) };
pub const LAST_DIMENSION: Field = byte(8);
pub const ELEMENT: Field = byte(9);
pub const INTERLEAVE: Field = byte(11);
pub const SWIZZLE: Field = byte(12);
pub const FILL: Field = byte(13);
const IS_IM2COL: Field = byte(14);
/// `tensormap.replace` can name a fifth stride, which no copy uses.
pub const STRIDES: Field = Field { offset: 16, size: 8, count: MAX_RANK, bias: 0 };
pub const SIZES: Field = Field { offset: 56, size: 4, count: MAX_RANK, bias: 1 };
pub const BOX_SIZES: Field = Field { offset: 76, ..SIZES };
pub const STEPS: Field = Field { offset: 96, ..SIZES };
const LOWER: Field = Field { offset: 116, size: 2, count: MAX_SPATIAL_RANK, bias: 0 };
const UPPER: Field = Field { offset: 122, ..LOWER };

impl Field {
    pub fn get(self, bytes: &Bytes, index: usize) -> u64 {
        let mut word = [0; 8];
        word[..self.size].copy_from_slice(&bytes[self.offset + index * self.size..][..self.size]);
        u64::from_le_bytes(word) + self.bias
    }

    pub fn set(self, bytes: &mut Bytes, values: &[u64]) {
        for (place, value) in bytes[self.offset..].chunks_mut(self.size).take(self.count).zip(values) {
            place.copy_from_slice(&value.saturating_sub(self.bias).to_le_bytes()[..self.size]);
        }
    }
}

impl TensorMap {
    /// It must be valid.
    pub fn to_bytes(&self) -> Bytes {
        let (mut bytes, window) = ([0; BYTES], self.window.unwrap_or_default());
        for (field, values) in [
            (ADDRESS, &[self.address][..]),
            (LAST_DIMENSION, &[self.rank as u64 - 1]),
            (ELEMENT, &[self.element as u64]),
            (INTERLEAVE, &[self.interleave.into()]),
            (SWIZZLE, &[self.swizzle.into()]),
            (FILL, &[self.fills_nan.into()]),
            (IS_IM2COL, &[self.window.is_some().into()]),
            (STRIDES, &self.strides),
            (SIZES, &self.sizes),
            (BOX_SIZES, &self.box_sizes.map(u64::from)),
            (STEPS, &self.steps.map(u64::from)),
            (LOWER, &window.lower.map(|corner| corner as u64)),
            (UPPER, &window.upper.map(|corner| corner as u64)),
        ] {
            field.set(&mut bytes, values);
        }
        bytes
    }

    /// `None` for zeros, and for bytes that no call and no instruction writes.
    pub fn from_bytes(bytes: &Bytes) -> Option<TensorMap> {
        let choice =
            |field: Field, choices: u8| if bytes[field.offset] < choices { Some(bytes[field.offset]) } else { None };
        let corner = |field: Field| from_fn(|index| (field.get(bytes, index) as i16).into());
        let window = Window { lower: corner(LOWER), upper: corner(UPPER) };
        if *bytes == [0; BYTES] {
            return None;
        }
        Some(TensorMap {
            address: ADDRESS.get(bytes, 0),
            element: *Element::ALL.get(ELEMENT.get(bytes, 0) as usize)?,
            rank: usize::from(choice(LAST_DIMENSION, MAX_RANK as u8)?) + 1,
            sizes: from_fn(|index| SIZES.get(bytes, index)),
            strides: from_fn(|index| STRIDES.get(bytes, index)),
            box_sizes: from_fn(|index| BOX_SIZES.get(bytes, index) as u32),
            steps: from_fn(|index| STEPS.get(bytes, index) as u32),
            interleave: choice(INTERLEAVE, 3)?,
            swizzle: choice(SWIZZLE, 4)?,
            fills_nan: choice(FILL, 2)? == 1,
            window: if choice(IS_IM2COL, 2)? == 1 { Some(window) } else { None },
        })
    }
}
