//! The dot product of an sm_90 tensor core. It is no chain of fused multiply-adds: the exact products and the addend
//! are aligned to the largest exponent among them, cut off there, and added at once.

use super::format::power_of_two;
use super::{Format, Rounding};
use ptx::Type;

const KEPT_FRACTION_BITS: i32 = 25;
const MIN_EXPONENT: i32 = -133;

/// A number and the exponent that it is aligned by, which for a product is the sum of its factors' exponents.
#[derive(Clone, Copy, Default)]
pub(crate) struct Term {
    value: f64,
    exponent: i32,
}

impl Term {
    pub fn new(bits: u64, ty: Type) -> Term {
        let format = Format::of(ty).unwrap_or(Format::F32);
        let value = format.decode(bits as u32 >> (ty.bits() - format.bits()));
        // Eight-bit floats are widened first.
        Term::of(value, if format.bits() == 8 { Format::F16 } else { format })
    }

    fn of(value: f64, format: Format) -> Term {
        Term { value, exponent: if value == 0.0 { 4 * MIN_EXPONENT } else { format.exponent_of(value) } }
    }
}

fn fused<'a>(factors: impl Iterator<Item = (&'a Term, &'a Term)> + Clone, addend: Term, format: Format) -> u32 {
    let products = factors.map(|(a, b)| Term { value: a.value * b.value, exponent: a.exponent + b.exponent });
    let largest = products.clone().fold(addend.exponent.max(MIN_EXPONENT), |largest, term| largest.max(term.exponent));
    let scale = power_of_two(KEPT_FRACTION_BITS - largest);
    let sum =
        products.fold(0.0 + (addend.value * scale).trunc(), |sum, term| sum + (term.value * scale).trunc()) / scale;
    let overflows = sum.abs() >= power_of_two(128);
    format.encode(sum, if format == Format::F32 && !overflows { Rounding::TowardZero } else { Rounding::Nearest })
}

/// How the products are divided among fused sums.
#[derive(Clone, Copy)]
pub(crate) enum Passes {
    One,
    Halves,
    /// The addend comes last, in a plain addition.
    AlternatePairs,
}

pub(crate) fn tensor_sum(a: &[Term], b: &[Term], addend: Term, format: Format, passes: Passes) -> u32 {
    let two_passes = |start: f64, index_bit: usize| {
        [0, index_bit].into_iter().fold(start, |sum, pass| {
            let factors = a.iter().zip(b).enumerate().filter(move |(index, _)| index & index_bit == pass);
            format.decode(fused(factors.map(|(_, pair)| pair), Term::of(sum, format), format))
        })
    };
    match passes {
        Passes::One => fused(a.iter().zip(b), addend, format),
        Passes::Halves => format.encode(two_passes(addend.value, a.len() / 2), Rounding::Nearest),
        Passes::AlternatePairs => format.encode(two_passes(0.0, 2) + addend.value, Rounding::Nearest),
    }
}
