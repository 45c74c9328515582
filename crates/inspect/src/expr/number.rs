//! Between a number's bits in memory and its form in a [`super::Column`], and arithmetic on that form.

use super::{Column, Operator};
use crate::Result;
use crate::types::{Class, Scalar};

pub(crate) fn from_bytes(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

impl Scalar {
    /// The number in these bytes, as a [`Column`] holds it.
    pub fn read(self, bytes: &[u8]) -> u64 {
        decode(self, from_bytes(bytes))
    }
}

fn half_value(bits: u64) -> f64 {
    let (exponent, fraction) = ((bits >> 10 & 31) as i32, (bits & 1023) as f64);
    let magnitude = match exponent {
        0 => fraction * 2f64.powi(-24),
        31 if fraction == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        _ => (1024.0 + fraction) * 2f64.powi(exponent - 25),
    };
    if bits & 0x8000 == 0 { magnitude } else { -magnitude }
}

#[inline]
pub(crate) fn decode(scalar: Scalar, bits: u64) -> u64 {
    let spare = 64 - 8 * u32::from(scalar.size);
    match (scalar.class, scalar.size) {
        (Class::Signed, _) => ((bits << spare) as i64 >> spare) as u64,
        (Class::Float, 2) => half_value(bits).to_bits(),
        (Class::Float, 4) => f64::from(f32::from_bits(bits as u32)).to_bits(),
        (Class::Brain, _) => f64::from(f32::from_bits((bits as u32) << 16)).to_bits(),
        _ => bits << spare >> spare,
    }
}

#[inline]
pub(crate) fn encode(scalar: Scalar, number: u64) -> u64 {
    let value = f64::from_bits(number);
    match (scalar.is_float(), scalar.size) {
        (true, 4) => (value as f32).to_bits().into(),
        (true, 2) if value.is_nan() => 0x7fff,
        (true, 2) => {
            // Positive floats are in the order of their bits, so the nearest is found bit by bit.
            let of = |bits: u64| f64::from_bits(decode(scalar, bits));
            let below =
                (0..15).rfold(0, |bits, bit| if of(bits | 1 << bit) <= value.abs() { bits | 1 << bit } else { bits });
            let rounds_up = of(below + 1) - value.abs() < value.abs() - of(below);
            (below + u64::from(rounds_up)) | u64::from(value.is_sign_negative()) << 15
        }
        _ => number,
    }
}

/// Makes each number one that `scalar` can hold.
fn rounded(mut column: Column, scalar: Scalar) -> Column {
    match (scalar.class, scalar.size) {
        (_, 8) => {}
        (Class::Signed, 4) => {
            for it in column.iter_mut() {
                *it = *it as i32 as u64;
            }
        }
        (Class::Unsigned, 4) => {
            for it in column.iter_mut() {
                *it &= 0xffff_ffff;
            }
        }
        _ => {
            for it in column.iter_mut() {
                *it = decode(scalar, encode(scalar, *it));
            }
        }
    }
    column
}

pub(super) fn convert(mut column: Column, from: Scalar, to: Scalar) -> Column {
    let mut change = |convert: fn(u64) -> u64| {
        for it in column.iter_mut() {
            *it = convert(*it);
        }
    };
    match (from.is_float(), to.is_float()) {
        (true, _) if to.class == Class::Bool => change(|it| (f64::from_bits(it) != 0.0).into()),
        _ if to.class == Class::Bool => change(|it| (it != 0).into()),
        (true, false) => change(|it| f64::from_bits(it) as i128 as u64),
        (false, true) if from.class == Class::Signed => change(|it| (it as i64 as f64).to_bits()),
        (false, true) => change(|it| (it as f64).to_bits()),
        _ => {}
    }
    rounded(column, to)
}

#[inline]
fn pairwise(mut left: Column, mut right: Column, function: impl Fn(u64, u64) -> u64) -> Column {
    match (&left[..], &right[..]) {
        (_, &[b]) => {
            for a in left.iter_mut() {
                *a = function(*a, b);
            }
        }
        (&[a], _) => {
            for b in right.iter_mut() {
                *b = function(a, *b);
            }
            return right;
        }
        _ => {
            for (a, b) in left.iter_mut().zip(right) {
                *a = function(*a, b);
            }
        }
    }
    left
}

/// `operands` and `result` are the types of those.
pub(super) fn combine(operator: Operator, a: Column, b: Column, operands: Scalar, result: Scalar) -> Result<Column> {
    use Operator::*;
    let (float, is_signed) = (f64::from_bits, operands.class == Class::Signed);
    let column = match operator {
        Add if operands.is_float() => pairwise(a, b, |a, b| (float(a) + float(b)).to_bits()),
        Subtract if operands.is_float() => pairwise(a, b, |a, b| (float(a) - float(b)).to_bits()),
        Multiply if operands.is_float() => pairwise(a, b, |a, b| (float(a) * float(b)).to_bits()),
        Divide if operands.is_float() => pairwise(a, b, |a, b| (float(a) / float(b)).to_bits()),
        Equal if operands.is_float() => return Ok(pairwise(a, b, |a, b| (float(a) == float(b)).into())),
        NotEqual if operands.is_float() => return Ok(pairwise(a, b, |a, b| (float(a) != float(b)).into())),
        Less if operands.is_float() => return Ok(pairwise(a, b, |a, b| (float(a) < float(b)).into())),
        LessOrEqual if operands.is_float() => return Ok(pairwise(a, b, |a, b| (float(a) <= float(b)).into())),
        Equal => return Ok(pairwise(a, b, |a, b| (a == b).into())),
        NotEqual => return Ok(pairwise(a, b, |a, b| (a != b).into())),
        Less if is_signed => return Ok(pairwise(a, b, |a, b| ((a as i64) < b as i64).into())),
        LessOrEqual if is_signed => return Ok(pairwise(a, b, |a, b| (a as i64 <= b as i64).into())),
        Less => return Ok(pairwise(a, b, |a, b| (a < b).into())),
        LessOrEqual => return Ok(pairwise(a, b, |a, b| (a <= b).into())),
        Add => pairwise(a, b, u64::wrapping_add),
        Subtract => pairwise(a, b, u64::wrapping_sub),
        Multiply => pairwise(a, b, u64::wrapping_mul),
        Divide | Remainder if b.contains(&0) => return Err("Division by zero".into()),
        Divide if is_signed => pairwise(a, b, |a, b| (a as i64).wrapping_div(b as i64) as u64),
        Remainder if is_signed => pairwise(a, b, |a, b| (a as i64).wrapping_rem(b as i64) as u64),
        Divide => pairwise(a, b, |a, b| a / b),
        Remainder => pairwise(a, b, |a, b| a % b),
        And => pairwise(a, b, |a, b| a & b),
        Or => pairwise(a, b, |a, b| a | b),
        Xor => pairwise(a, b, |a, b| a ^ b),
        ShiftLeft => pairwise(a, b, |a, b| a.unbounded_shl(b.min(64) as u32)),
        ShiftRight if is_signed => pairwise(a, b, |a, b| (a as i64 >> b.min(63)) as u64),
        ShiftRight => pairwise(a, b, |a, b| a.unbounded_shr(b.min(64) as u32)),
    };
    Ok(rounded(column, result))
}
