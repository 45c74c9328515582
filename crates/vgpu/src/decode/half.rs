//! Arithmetic on `f16` and `bf16`, singly and in pairs.

use super::builder::Builder;
use super::float::{ExtremeMode, rounding};
use super::parts::Parts;
use super::{Decoded, unsupported};
use crate::code::{OpClass, Reg, Width};
use crate::numeric::{Format, Rounding, odd_multiply_add, saturated};
use crate::simd::{Function, Narrow, binary, ternary, unary};
use ptx::{Modifier, Opcode, Type};

/// What a tensor copy can fill with, in both formats.
const OUT_OF_BOUNDS_NAN: u64 = 0x7ff7;
/// All bits but the sign, which also make the NaN that arithmetic gives.
const MAGNITUDE: u32 = 0x7fff;

/// `min` or `max` with no modifier. A NaN loses to a number.
fn extreme(format: Format, is_min: bool) -> Function {
    let infinity = format.encode(f64::INFINITY, Rounding::Nearest);
    binary(
        #[inline(always)]
        move |a: u32, b: u32| {
            // In this order -0 is below +0.
            let rank = |bits: u32| (bits << 16) as i32 ^ ((bits << 16) as i32 >> 31 & i32::MAX);
            let (is_a_nan, is_b_nan) = (a & MAGNITUDE > infinity, b & MAGNITUDE > infinity);
            let chosen = if is_b_nan | !is_a_nan & ((rank(a) < rank(b)) == is_min) { a } else { b };
            Narrow(if is_a_nan & is_b_nan { MAGNITUDE } else { chosen & 0xffff })
        },
    )
}

/// `abs` or `neg` with no modifier.
fn change_sign(format: Format, is_abs: bool) -> Function {
    let (infinity, sign) = (format.encode(f64::INFINITY, Rounding::Nearest), if is_abs { 0 } else { format.sign() });
    unary(move |a: u32| Narrow(if a & MAGNITUDE > infinity { MAGNITUDE } else { a & MAGNITUDE | !a & sign }))
}

fn multiply_add(format: Format) -> Function {
    ternary(
        #[inline(always)]
        move |a, b, c| {
            let exact = odd_multiply_add(format.decode(a), format.decode(b), format.decode(c), Rounding::Nearest);
            Narrow(format.encode(exact, Rounding::Nearest))
        },
    )
}

impl Builder<'_> {
    pub(super) fn half(&mut self, it: &Parts, ty: Type) -> Decoded {
        use Opcode::*;
        let Some(format) = Format::of(ty).filter(|format| format.bits() == 16) else {
            return unsupported();
        };
        let (result, sources) = match it.opcode {
            Fma => self.operands(it, ty)?,
            Add | Sub | Mul | Min | Max => self.operands(it, ty).map(|(result, [a, b])| (result, [a, b, b]))?,
            Abs | Neg | Ex2 | Tanh => self.operands(it, ty).map(|(result, [a])| (result, [a; 3]))?,
            _ => return unsupported(),
        };
        let (opcode, mode) = (it.opcode, ExtremeMode::of(it)?);
        let rounding = if matches!(opcode, Add | Sub | Mul | Fma) { rounding(it) } else { Rounding::Nearest };
        if matches!(opcode, Ex2 | Tanh) {
            it.require(Modifier::Approx)?;
        }
        let (flushes, saturates) = (it.take(Modifier::Ftz), it.take(Modifier::Sat));
        let rectifies = opcode == Fma && !saturates && it.take(Modifier::Relu);
        let skips_fill = opcode == Fma && it.take(Modifier::Oob);
        let function = move |operands: [u64; 3]| {
            if skips_fill && operands[..2].iter().any(|bits| bits & 0x7fff == OUT_OF_BOUNDS_NAN) {
                return 0;
            }
            let [a, b, c] = operands.map(|bits| format.decode(format.flushed_if(flushes, bits as u32)));
            let value = match opcode {
                Add => odd_multiply_add(a, 1.0, b, rounding),
                Sub => odd_multiply_add(a, 1.0, -b, rounding),
                Mul => a * b,
                Fma => odd_multiply_add(a, b, c, rounding),
                Min | Max => mode.extreme(a, b, opcode == Min),
                Abs => a.abs(),
                Neg => -a,
                Ex2 => a.exp2(),
                _ => a.tanh(),
            };
            let value = if saturates {
                saturated(value)
            } else if rectifies && value <= 0.0 {
                0.0
            } else {
                value
            };
            format
                .encode(if flushes && format.is_tiny(value, rounding) { 0f64.copysign(value) } else { value }, rounding)
                .into()
        };
        let is_plain = rounding == Rounding::Nearest && !(flushes || saturates || rectifies || skips_fill);
        let operate = |builder: &mut Self, result: Reg, [a, b, c]: [Reg; 3]| {
            let mut constant = |value: f64| builder.constant(format.encode(value, rounding).into(), Width::Half);
            let terms = match opcode {
                Add if is_plain => [a, constant(1.0), b],
                Sub if is_plain => [b, constant(-1.0), a],
                Mul if is_plain => [a, b, constant(-0.0)],
                Fma if is_plain => [a, b, c],
                _ => {
                    match opcode {
                        Min | Max if is_plain && mode == ExtremeMode::default() => {
                            builder.compute(OpClass::Float, extreme(format, opcode == Min), result, &[a, b])
                        }
                        Abs | Neg if is_plain => {
                            builder.compute(OpClass::Float, change_sign(format, opcode == Abs), result, &[a])
                        }
                        _ => builder.general(result, [a, b, c], function),
                    }
                    return builder.watch_float(opcode, ty, it.operand_count() - 1);
                }
            };
            builder.compute(OpClass::Float, multiply_add(format), result, &terms);
            builder.watch_float(Fma, ty, 3);
        };
        if ty.bits() == 16 {
            operate(self, result, sources);
            return Ok(());
        }
        // Each half on its own, so that an undefined one does not spoil the other.
        let halves = [0, 16].map(|shift| {
            let (half, sources) =
                (self.temporary(Width::Half), sources.map(|source| self.extracted(source, shift, Width::Half)));
            operate(self, half, sources);
            half
        });
        self.pair(result, halves, 16);
        Ok(())
    }

    /// Packs two values of `bits` bits, the first lowest.
    pub(super) fn pair(&mut self, result: Reg, halves: [Reg; 2], bits: u32) {
        self.compute(
            OpClass::MovesBits { data: 3 },
            binary(move |a: u32, b: u32| a & !(!0 << bits) | b << bits),
            result,
            &halves,
        );
    }
}
