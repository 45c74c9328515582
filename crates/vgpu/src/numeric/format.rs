//! Floating-point formats of up to 32 bits, and their exact conversion to and from doubles.

use super::{QUIET_NAN, Rounding, low_integer_bits};
use ptx::Type;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
    /// How many of the highest magnitudes are no ordinary numbers: a whole exponent's, a single NaN, or none.
    specials: u32,
}

#[inline(always)]
pub(super) fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// A `ue8m0`, which is all exponent. Higher bits are ignored.
pub(crate) fn decode_scale(bits: u32) -> f64 {
    if bits as u8 == u8::MAX { f64::NAN } else { power_of_two(i32::from(bits as u8) - 127) }
}

/// The magnitude as a `ue8m0`, rounded up or else down. What is too large becomes NaN, unless it `stays_finite`.
pub(crate) fn encode_scale(value: f64, rounding: Rounding, stays_finite: bool) -> u32 {
    let bits = value.abs().to_bits();
    let exponent = (bits >> 52) as i32 - 1023 + i32::from(rounding == Rounding::Up && bits << 12 != 0);
    (exponent + 127).clamp(0, if stays_finite && !value.is_nan() { 254 } else { 255 }) as u32
}

impl Format {
    pub const F32: Format = Format::ieee(8, 23);
    /// This format's 19 bits stand at the top of a 32-bit register.
    pub const TF32: Format = Format::ieee(8, 10);
    pub const BF16: Format = Format::ieee(8, 7);
    pub const F16: Format = Format::ieee(5, 10);
    pub const E5M2: Format = Format::ieee(5, 2);
    pub const E4M3: Format = Format { exponent_bits: 4, fraction_bits: 3, specials: 1 };
    pub const E3M2: Format = Format { exponent_bits: 3, fraction_bits: 2, specials: 0 };
    pub const E2M3: Format = Format { exponent_bits: 2, fraction_bits: 3, specials: 0 };
    pub const E2M1: Format = Format { exponent_bits: 2, fraction_bits: 1, specials: 0 };

    const fn ieee(exponent_bits: u32, fraction_bits: u32) -> Format {
        Format { exponent_bits, fraction_bits, specials: 1 << fraction_bits }
    }

    /// The format of a type, or of each element of a pair.
    pub fn of(ty: Type) -> Option<Format> {
        match ty {
            Type::F32 => Some(Format::F32),
            Type::Tf32 => Some(Format::TF32),
            Type::Bf16 | Type::Bf16x2 => Some(Format::BF16),
            Type::F16 | Type::F16x2 => Some(Format::F16),
            Type::E5m2 | Type::E5m2x2 => Some(Format::E5M2),
            Type::E4m3 | Type::E4m3x2 => Some(Format::E4M3),
            Type::E3m2 | Type::E3m2x2 => Some(Format::E3M2),
            Type::E2m3 | Type::E2m3x2 => Some(Format::E2M3),
            Type::E2m1 | Type::E2m1x2 => Some(Format::E2M1),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn bits(self) -> u32 {
        1 + self.exponent_bits + self.fraction_bits
    }

    #[inline(always)]
    pub fn sign(self) -> u32 {
        1 << (self.bits() - 1)
    }

    /// The NaN that arithmetic gives. In a format that has none, it is the largest number.
    #[inline(always)]
    pub fn nan(self) -> u32 {
        self.sign() - 1
    }

    #[inline(always)]
    fn largest(self) -> u32 {
        self.nan() - self.specials
    }

    pub fn largest_value(self) -> f64 {
        self.decode(self.largest())
    }

    #[inline(always)]
    pub fn least_exponent(self) -> i32 {
        2 - (1 << (self.exponent_bits - 1))
    }

    #[inline(always)]
    pub fn flushed_if(self, flushes: bool, bits: u32) -> u32 {
        if flushes && (bits & self.nan()) >> self.fraction_bits == 0 { bits & self.sign() } else { bits }
    }

    /// The distance between neighbouring numbers of the size of `value`.
    #[inline(always)]
    pub fn spacing_at(self, value: f64) -> f64 {
        power_of_two(self.exponent_of(value) - self.fraction_bits as i32)
    }

    /// A subnormal number has the exponent of the least normal number.
    #[inline(always)]
    pub fn exponent_of(self, value: f64) -> i32 {
        ((value.to_bits() >> 52 & 0x7ff) as i32 - 1023).clamp(self.least_exponent(), 200)
    }

    /// A NaN as a double, with its sign and payload.
    pub fn widened_nan(self, bits: u32) -> u64 {
        u64::from(bits & self.sign() != 0) << 63 | QUIET_NAN | u64::from(bits) << (64 - self.fraction_bits) >> 12
    }

    /// A double's NaN, with its sign and the top of its payload.
    pub fn narrowed_nan(self, bits: u64) -> u32 {
        let payload = ((bits | QUIET_NAN) << 12 >> (64 - self.fraction_bits)) as u32;
        ((bits >> 63) as u32 * self.sign()) | (self.largest() + 1) | payload
    }

    /// Whether `value` is below the normal numbers even when rounded with an unbounded exponent.
    pub fn is_tiny(self, value: f64, rounding: Rounding) -> bool {
        self.decode(self.encode(2.0 * value, rounding)).abs() < power_of_two(self.least_exponent() + 1)
    }

    /// Higher bits are ignored.
    #[inline(always)]
    pub fn decode(self, bits: u32) -> f64 {
        let magnitude = bits & self.nan();
        let binade = (magnitude >> self.fraction_bits).max(1) - 1;
        let steps = magnitude - (binade << self.fraction_bits);
        let finite =
            f64::from(steps as i32) * power_of_two(binade as i32 + self.least_exponent() - self.fraction_bits as i32);
        let other = if (self.specials > 1) & (magnitude == self.largest() + 1) { f64::INFINITY } else { f64::NAN };
        let value = if magnitude <= self.largest() { finite } else { other };
        f64::from_bits(value.to_bits() | u64::from(bits >> (self.bits() - 1)) << 63)
    }

    /// The same as [`Self::decode`] but for a NaN's bits, in 32-bit lanes. No operand of its arithmetic is subnormal,
    /// which some processors would take long over.
    #[inline(always)]
    pub fn decode_single(self, bits: u32) -> f32 {
        let (magnitude, least_normal) = (bits & self.nan(), ((self.least_exponent() + 127) as u32) << 23);
        let placed = magnitude << (23 - self.fraction_bits);
        let subnormal = (f32::from_bits(placed | least_normal) - f32::from_bits(least_normal)).to_bits();
        let size = if magnitude >> self.fraction_bits == 0 { subnormal } else { placed + least_normal - (1 << 23) };
        let special = if magnitude > self.largest() { f32::INFINITY.to_bits() } else { 0 };
        f32::from_bits(bits >> (self.bits() - 1) << 31 | size | special)
    }

    /// Like [`Self::decode`], it has no branch, so that it vectorises.
    #[inline(always)]
    pub fn encode(self, value: f64, rounding: Rounding) -> u32 {
        const TOO_MANY_STEPS: f64 = (1 << 26) as f64;
        let (is_negative, exponent) = (value.is_sign_negative(), self.exponent_of(value));
        let steps = rounding.to_integer(value * power_of_two(self.fraction_bits as i32 - exponent)).abs();
        let steps = low_integer_bits(if steps < TOO_MANY_STEPS { steps } else { TOO_MANY_STEPS });
        let magnitude = (((exponent - self.least_exponent()) as u32) << self.fraction_bits) + steps;
        let reaches_infinity = value.is_infinite()
            | (rounding == if is_negative { Rounding::Down } else { Rounding::Up })
            | matches!(rounding, Rounding::Nearest | Rounding::NearestAway);
        let bits =
            u32::from(is_negative) << (self.bits() - 1) | magnitude.min(self.largest() + u32::from(reaches_infinity));
        if value.is_nan() { self.nan() } else { bits }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rustc_apfloat::ieee::{BFloat, Double, Half};
    use rustc_apfloat::{Float, FloatConvert, Round, StatusAnd};

    #[test]
    fn conversions_agree_with_software_floats() {
        let modes = [
            (Rounding::Nearest, Round::NearestTiesToEven),
            (Rounding::TowardZero, Round::TowardZero),
            (Rounding::Down, Round::TowardNegative),
            (Rounding::Up, Round::TowardPositive),
        ];
        for bits in (0..0x1_0000u32).step_by(7).chain([0x7bff, 0x7c00, 0x7f7f, 1]) {
            let widened: StatusAnd<Double> = Half::from_bits(bits.into()).convert(&mut false);
            let half = f64::from_bits(widened.value.to_bits() as u64);
            assert!(
                Format::F16.decode(bits).to_bits() == half.to_bits()
                    || half.is_nan() && Format::F16.decode(bits).is_nan()
            );
            let near = [half, Format::BF16.decode(bits)].into_iter().flat_map(|value| {
                [1.0, 1.0 + 0.5f64.powi(11), 1.0 + 0.5f64.powi(8), 0.500_001].map(|factor| value * factor)
            });
            for (value, (ours, theirs)) in
                near.filter(|value| !value.is_nan()).flat_map(|value| modes.map(|mode| (value, mode)))
            {
                let double = Double::from_bits(value.to_bits().into());
                let (half, brain): (StatusAnd<Half>, StatusAnd<BFloat>) =
                    (double.convert_r(theirs, &mut false), double.convert_r(theirs, &mut false));
                assert_eq!(u128::from(Format::F16.encode(value, ours)), half.value.to_bits(), "{value:e} {ours:?}");
                assert_eq!(u128::from(Format::BF16.encode(value, ours)), brain.value.to_bits(), "{value:e} {ours:?}");
            }
        }
    }
}
