//! Which maps the driver makes, and which hardware copies through.

use super::{CHUNK_BYTES, Element, MAX_RANK, TensorMap};
use crate::{Code, Error};
use findings::{ApiMisuse, TensorMapRule as Rule};

const ADDRESS_END: u64 = 1 << 57;
const STRIDE_END: u64 = 1 << 40;
/// The driver takes sizes that hardware faults on.
const MAX_SIZE_IN_CALL: u64 = 1 << 32;
const MAX_SIZE_IN_COPY: u64 = 1 << 31;
const MAX_BOX_SIZE: u32 = 256;
const MAX_PIXELS: u32 = 1024;
const MAX_STEP: u32 = 8;

type Verdict = Result<(), Rule>;

fn require(holds: bool, rule: Rule) -> Verdict {
    if holds { Ok(()) } else { Err(rule) }
}

pub fn refusal(rule: Rule) -> Error {
    Code::INVALID_VALUE.misuse(ApiMisuse::TensorMap(rule))
}

fn check_address(address: u64, alignment: u64) -> Verdict {
    require(address < ADDRESS_END, Rule::AddressRange { address })?;
    require(address.is_multiple_of(alignment), Rule::AddressAlignment { address, alignment })
}

/// As `cuTensorMapReplaceAddress` does, which does not look at the map.
pub fn check_new_address(address: u64) -> Verdict {
    require(address != 0, Rule::Parameter("globalAddress".into()))?;
    check_address(address, CHUNK_BYTES.into())
}

impl TensorMap {
    /// As the driver does. A box may be as large as all the shared memory of a multiprocessor.
    pub fn check_in_call(&self, shared_bytes: u64) -> Verdict {
        self.check_rank()?;
        self.check(MAX_SIZE_IN_CALL, |_| true)?;
        let counts = self.box_sizes.iter().zip(self.steps).map(|(size, step)| size.div_ceil(step.max(1)));
        let elements: u64 = match self.window {
            Some(_) => u64::from(self.box_sizes[0] * self.box_sizes[1]),
            None => counts.take(self.rank).map(u64::from).product(),
        };
        let bytes = elements * u64::from(self.element.bytes()) / if self.element == Element::U4 { 2 } else { 1 };
        require(bytes <= shared_bytes, Rule::BoxBytes { bytes, limit: shared_bytes })
    }

    /// Hardware drops the low bits of a stride in silence. That is harmless only if the stride is never used.
    pub(super) fn check_in_copy(&self) -> Verdict {
        self.check_rank()?;
        self.check(MAX_SIZE_IN_COPY, |dimension| self.sizes[dimension] > 1)
    }

    pub fn check_rank(&self) -> Verdict {
        let least = if self.window.is_some() || self.interleave != 0 { 3 } else { 1 };
        require((least..=MAX_RANK).contains(&self.rank), Rule::Rank { rank: self.rank as u32, least: least as u32 })
    }

    fn check(&self, max_size: u64, has_stride: impl Fn(usize) -> bool) -> Verdict {
        let alignment =
            u64::from(CHUNK_BYTES) * if self.element.is_padded() { 2 } else { u64::from(self.interleave.max(1)) };
        check_address(self.address, alignment)?;
        for dimension in 0..self.rank {
            let (size, stride, step) = (self.sizes[dimension], self.stride(dimension), self.steps[dimension]);
            require((1..=max_size).contains(&size), Rule::Size { dimension, size, limit: max_size })?;
            if dimension > 0 && has_stride(dimension) {
                require(stride < STRIDE_END, Rule::StrideRange { dimension, stride })?;
                require(stride.is_multiple_of(alignment), Rule::StrideAlignment { dimension, stride, alignment })?;
            }
            require((1..=MAX_STEP).contains(&step), Rule::Step { dimension, step })?;
        }
        self.check_packing()?;
        self.check_box()?;
        self.check_window()?;
        require(!self.fills_nan || self.element.is_float(), Rule::NanFill)
    }

    fn check_packing(&self) -> Verdict {
        let (size_unit, box_fits) = match self.element {
            Element::U4 => (2, self.box_sizes[0].is_multiple_of(2 * CHUNK_BYTES)),
            element if element.is_padded() => (128, self.box_sizes[0] == 128),
            _ => return Ok(()),
        };
        require(self.sizes[0].is_multiple_of(size_unit), Rule::Parameter("globalDim".into()))?;
        require(box_fits, Rule::Parameter("boxDim".into()))?;
        require(self.interleave == 0, Rule::Parameter("interleave".into()))
    }

    fn check_box(&self) -> Verdict {
        let is_im2col = self.window.is_some();
        let limits = if is_im2col { &[MAX_BOX_SIZE, MAX_PIXELS] } else { &[MAX_BOX_SIZE; MAX_RANK][..self.rank] };
        for (dimension, (&size, &limit)) in self.box_sizes.iter().zip(limits).enumerate() {
            require((1..=limit).contains(&size), Rule::BoxSize { dimension, size, limit, is_im2col })?;
        }
        let (elements, element_size) = (self.box_sizes[0], self.element.bytes());
        require((elements * element_size).is_multiple_of(CHUNK_BYTES), Rule::RowAlignment { elements, element_size })?;
        match self.swizzle_span() {
            Some(span) if self.interleave == 0 => {
                let bytes = self.in_tile(elements.into()) as u32;
                require(bytes <= span, Rule::RowWidth { elements, element_size, span })
            }
            _ => Ok(()),
        }
    }

    fn check_window(&self) -> Verdict {
        let Some(window) = self.window else { return Ok(()) };
        let limit = 1 << (self.corner_bits() - 1);
        for index in 0..self.rank - 2 {
            let (lower, upper, dimension) = (window.lower[index], window.upper[index], self.first_spatial() + index);
            for (is_upper, value) in [(false, lower), (true, upper)] {
                require((-limit..limit).contains(&value), Rule::Corner { is_upper, index, value, limit })?;
            }
            // The driver computes this in 32 bits.
            let size = self.sizes[dimension];
            let is_empty = i64::from(size as u32) + i64::from(upper - lower) <= 0;
            require(!is_empty, Rule::EmptyWindow { dimension, size, lower, upper })?;
        }
        Ok(())
    }

    /// The spatial dimensions share 16 bits for each corner, and for a copy's offsets.
    pub(super) fn corner_bits(&self) -> u32 {
        16 / (self.rank as u32 - 2)
    }
}
