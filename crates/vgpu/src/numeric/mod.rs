//! Floating-point arithmetic that the host's instructions do not give directly.

mod approximate;
mod directed;
mod format;
mod tensor;

pub(crate) use approximate::{cos, exp2, log2, sin};
pub(crate) use directed::*;
pub(crate) use format::{Format, decode_scale, encode_scale};
pub(crate) use tensor::*;

const QUIET_NAN: u64 = 0xfff << 51;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rounding {
    Nearest,
    /// To nearest, with ties away from zero.
    NearestAway,
    TowardZero,
    Down,
    Up,
}

impl Rounding {
    #[inline(always)]
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Rounding::Nearest => value.round_ties_even(),
            Rounding::NearestAway => value.round(),
            Rounding::TowardZero => value.trunc(),
            Rounding::Down => value.floor(),
            Rounding::Up => value.ceil(),
        }
    }
}

/// The low bits of the integer nearest to `value`, which is below 2^51. Unlike a cast, this vectorises.
#[inline(always)]
pub(crate) fn low_integer_bits(value: f64) -> u32 {
    (value + (3u64 << 51) as f64).to_bits() as u32
}

/// Double-precision arithmetic passes a NaN on, but as a quiet one.
#[inline(always)]
pub(crate) fn quieted(value: f64) -> f64 {
    f64::from_bits(value.to_bits() | if value.is_nan() { QUIET_NAN } else { 0 })
}

/// Single-precision arithmetic gives this one NaN, whatever went in.
#[inline(always)]
pub(crate) fn canonical(value: f32) -> f32 {
    f32::from_bits(if value.is_nan() { 0x7fff_ffff } else { value.to_bits() })
}

#[inline(always)]
pub(crate) fn flushed_if(flushes: bool, value: f32) -> f32 {
    let is_subnormal = value.to_bits() & 0x7f80_0000 == 0;
    f32::from_bits(if flushes & is_subnormal { value.to_bits() & 0x8000_0000 } else { value.to_bits() })
}

/// Clamps to [0, 1]; NaN gives 0.
#[inline(always)]
pub(crate) fn saturated(value: f64) -> f64 {
    if value > 0.0 { value.min(1.0) } else { 0.0 }
}
