//! The dot products of an sm_90 tensor core, for sixteen rows at once. A float one is no chain of fused multiply-adds:
//! the exact products and the addend are aligned to the largest exponent among them, cut off there, and added at once.
//!
//! Everything here is inlined into one vectorised function, in which a row is a SIMD lane.

use super::format::power_of_two;
use super::{Format, Rounding, canonical, double_multiply_add, low_integer_bits};

pub(crate) const BAND: usize = 16;
/// One item for each row of a band.
pub(crate) type Column<T> = [T; BAND];

const MIN_EXPONENT: i16 = -133;
/// The exponent of the least single.
const SINGLE_STEP: i32 = -149;
/// A zero's exponent is so much lower that no other factor lifts the product above [`MIN_EXPONENT`].
const DROP_OF_ZERO: i32 = -1024;

/// Like `array::from_fn`, which the compiler does not always inline into a function for wider instructions.
#[inline(always)]
pub(crate) fn column<T: Copy + Default>(item: impl Fn(usize) -> T) -> Column<T> {
    let mut column = [T::default(); BAND];
    for (row, place) in column.iter_mut().enumerate() {
        *place = item(row);
    }
    column
}

/// Numbers and the exponents that they are aligned by. That of a product is the sum of its factors'.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(crate) struct Terms {
    pub values: Column<f64>,
    pub exponents: Column<i16>,
}

impl Terms {
    #[inline(always)]
    pub fn exact(values: Column<f64>) -> Terms {
        Terms { values, exponents: [0; BAND] }
    }

    /// Subnormal numbers of `format` share one exponent.
    #[inline(always)]
    pub fn aligned(singles: &Column<f32>, format: Format) -> Terms {
        let exponents = column(|row| {
            let magnitude = singles[row].to_bits() << 1;
            let exponent = ((magnitude >> 24) as i32 - 127).max(format.least_exponent());
            (exponent + if magnitude == 0 { DROP_OF_ZERO } else { 0 }) as i16
        });
        Terms { values: column(|row| singles[row].into()), exponents }
    }

    #[inline(always)]
    pub fn decoded(bits: &Column<u32>, format: Format, aligned_as: Format) -> Terms {
        let singles = match format {
            Format::F32 => column(|row| f32::from_bits(bits[row])),
            _ => column(
                #[inline(always)]
                |row| format.decode_single(bits[row]),
            ),
        };
        Terms::aligned(&singles, aligned_as)
    }

    /// One row's term, in every row.
    #[inline(always)]
    pub fn broadcast(&self, row: usize) -> Terms {
        Terms { values: [self.values[row % BAND]; BAND], exponents: [self.exponents[row % BAND]; BAND] }
    }

    #[inline(always)]
    pub fn times(&self, other: &Terms) -> Terms {
        Terms {
            values: column(|row| self.values[row] * other.values[row]),
            exponents: column(|row| self.exponents[row] + other.exponents[row]),
        }
    }
}

/// How the products are divided among fused sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Passes {
    One,
    Halves,
    /// The addend comes last, in a plain addition.
    AlternatePairs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FloatSum {
    /// Of the result: single or half precision.
    pub format: Format,
    /// How many bits below the largest exponent take part.
    pub fraction_bits: i32,
    pub passes: Passes,
}

impl FloatSum {
    pub const FRACTION_BITS: i32 = 25;
    /// Of `wgmma` on eight-bit floats.
    pub const FEW_FRACTION_BITS: i32 = 13;

    /// Takes the products that are `in_pass`. A result of zero is never negative.
    #[inline(always)]
    fn fused(self, a: &[Terms], b: &impl Factors, addend: &Terms, in_pass: impl Fn(usize) -> bool) -> Column<u32> {
        let mut largest = column(|row| addend.exponents[row].max(MIN_EXPONENT));
        for (index, a) in a.iter().enumerate() {
            if in_pass(index) {
                let exponents = a.times(&b.at(index)).exponents;
                largest = column(|row| largest[row].max(exponents[row]));
            }
        }
        let scales = column(|row| power_of_two(self.fraction_bits - i32::from(largest[row])));
        let mut sums = column(|row| 0.0 + (addend.values[row] * scales[row]).trunc());
        for (index, a) in a.iter().enumerate() {
            if in_pass(index) {
                let values = a.times(&b.at(index)).values;
                sums = column(|row| sums[row] + (values[row] * scales[row]).trunc());
            }
        }
        let unscaled =
            |row: usize, shift: i32| sums[row] * power_of_two(i32::from(largest[row]) - self.fraction_bits + shift);
        if self.format == Format::F16 {
            let halves = nearest_halves(&column(|row| unscaled(row, 0)));
            return column(|row| if halves[row] == Format::F16.sign() { 0 } else { halves[row] });
        }
        // Rounds toward zero: first to whole subnormal steps, and then to the bits that the result keeps.
        let kept = !0 << (52 - self.fraction_bits.min(23));
        column(
            #[inline(always)]
            |row| {
                let steps = f64::from_bits(unscaled(row, -SINGLE_STEP).trunc().to_bits() & kept);
                canonical((0.0 + steps * power_of_two(SINGLE_STEP)) as f32).to_bits()
            },
        )
    }

    #[inline(always)]
    fn of(self, a: &[Terms], b: &impl Factors, addend: &Terms) -> Column<u32> {
        let (mut sums, index_bit) = match self.passes {
            Passes::One => return self.fused(a, b, addend, |_| true),
            Passes::Halves => (*addend, a.len() / 2),
            Passes::AlternatePairs => (Terms::aligned(&[0.0; BAND], self.format), 2),
        };
        let mut bits = [0; BAND];
        for pass in [0, index_bit] {
            bits = self.fused(a, b, &sums, |index| index & index_bit == pass);
            sums = Terms::decoded(&bits, self.format, self.format);
        }
        let totals = column(|row| sums.values[row] + addend.values[row]);
        match self.passes {
            Passes::AlternatePairs if self.format == Format::F16 => nearest_halves(&totals),
            Passes::AlternatePairs => column(|row| canonical(totals[row] as f32).to_bits()),
            _ => bits,
        }
    }
}

#[inline(always)]
fn nearest_halves(values: &Column<f64>) -> Column<u32> {
    column(
        #[inline(always)]
        |row| Format::F16.encode(values[row], Rounding::Nearest),
    )
}

/// For each term of a dot product, what the rows of A are multiplied by.
pub(crate) trait Factors {
    fn at(&self, index: usize) -> Terms;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DotProduct {
    Float(FloatSum),
    Double(Rounding),
    Integer {
        saturates: bool,
    },
    /// Counts the bits that differ.
    Distance,
}

impl DotProduct {
    /// The bits of the results: the low words and, for doubles, the high ones.
    #[inline(always)]
    pub fn of(self, a: &[Terms], b: &impl Factors, addend: &Terms) -> [Column<u32>; 2] {
        let sums = match self {
            DotProduct::Float(sum) => return [sum.of(a, b, addend), [0; BAND]],
            DotProduct::Double(Rounding::Nearest) => chain(a, b, addend, |a, b, sum| a.mul_add(b, sum)),
            DotProduct::Double(rounding) => chain(a, b, addend, |a, b, sum| double_multiply_add(a, b, sum, rounding)),
            DotProduct::Integer { .. } => chain(a, b, addend, |a, b, sum| sum + a * b),
            DotProduct::Distance => chain(a, b, addend, |a, b, sum| sum + (a - b).abs()),
        };
        let sums = match self {
            DotProduct::Double(_) => {
                return [column(|row| sums[row].to_bits() as u32), column(|row| (sums[row].to_bits() >> 32) as u32)];
            }
            DotProduct::Integer { saturates: true } => column(|row| sums[row].clamp(i32::MIN.into(), i32::MAX.into())),
            _ => sums,
        };
        [column(|row| low_integer_bits(sums[row])), [0; BAND]]
    }
}

#[inline(always)]
fn chain(a: &[Terms], b: &impl Factors, addend: &Terms, step: impl Fn(f64, f64, f64) -> f64) -> Column<f64> {
    let mut sums = addend.values;
    for (index, a) in a.iter().enumerate() {
        let b = b.at(index);
        sums = column(|row| step(a.values[row], b.values[row], sums[row]));
    }
    sums
}
