//! Integer arithmetic.

use super::builder::Builder;
use super::operands::{is_word, width};
use super::parts::Parts;
use super::{Decoded, unsupported};
use crate::code::{Kind, OpClass, Reg, Watch, Width};
use crate::simd::{Function, binary, ternary, unary};
use ptx::{Modifier, Opcode, Type};

/// The same closure for 32- and for 64-bit lanes, with `$T` naming the lane's type.
macro_rules! by_width {
    ($width:expr, $T:ident = $Word:ty | $Double:ty, $function:expr) => {
        if $width == Width::Double {
            type $T = $Double;
            $function
        } else {
            type $T = $Word;
            $function
        }
    };
}

/// The same closure for each size and signedness of lane.
macro_rules! by_type {
    ($ty:expr, $T:ident, $function:expr) => {
        if $ty.is_signed() {
            by_width!(width($ty), $T = i32 | i64, $function)
        } else {
            by_width!(width($ty), $T = u32 | u64, $function)
        }
    };
}
pub(super) use {by_type, by_width};

pub(super) fn add(width: Width) -> Function {
    by_width!(width, T = u32 | u64, binary(T::wrapping_add))
}

pub(super) fn subtract(width: Width) -> Function {
    by_width!(width, T = u32 | u64, binary(T::wrapping_sub))
}

pub(super) fn multiply(width: Width) -> Function {
    by_width!(width, T = u32 | u64, binary(T::wrapping_mul))
}

/// The number that the low bits of `bits` spell in type `ty`.
pub(super) fn number(bits: u64, ty: Type) -> i128 {
    let spare = 64 - ty.bits().clamp(1, 64);
    if ty.is_signed() { ((bits << spare) as i64 >> spare).into() } else { (bits << spare >> spare).into() }
}

/// The least and the greatest number of type `ty`.
pub(super) fn limits(ty: Type) -> (i128, i128) {
    if ty.is_signed() { (-1 << (ty.bits() - 1), (1 << (ty.bits() - 1)) - 1) } else { (0, (1 << ty.bits()) - 1) }
}

/// A quotient of 32-bit integers. Doubles hold it exactly, and unlike integers they divide on SIMD.
#[inline(always)]
fn quotient(a: f64, b: f64) -> u32 {
    crate::numeric::low_integer_bits((a / b).trunc())
}

/// The first word holds `TERMS` factors, and the second has a byte for each from `first_byte` on.
fn dot_product<const TERMS: u32>([is_a_signed, is_b_signed]: [bool; 2], first_byte: u32) -> Function {
    ternary(
        #[inline(always)]
        move |a: u32, b: u32, mut sum: u32| {
            let field = |word: u32, index: u32, bits: u32, is_signed: bool| {
                let at_top = word << (32 - bits - index * bits);
                if is_signed { (at_top as i32 >> (32 - bits)) as u32 } else { at_top >> (32 - bits) }
            };
            for term in 0..TERMS {
                let factors = (field(a, term, 32 / TERMS, is_a_signed), field(b, first_byte + term, 8, is_b_signed));
                sum = sum.wrapping_add(factors.0.wrapping_mul(factors.1));
            }
            sum
        },
    )
}

fn is_high_half(it: &Parts) -> bool {
    it.one_of(&[Modifier::Lo, Modifier::Hi]) == Some(Modifier::Hi)
}

impl Builder<'_> {
    pub(super) fn integer(&mut self, it: &Parts, ty: Type) -> Decoded {
        let width = width(ty);
        match it.opcode {
            Opcode::Add | Opcode::Sub => {
                let (result, sources) = self.operands::<2>(it, ty)?;
                let (op_class, function) = match (it.opcode, ty) {
                    (Opcode::Add, Type::S32) if it.take(Modifier::Sat) => {
                        (OpClass::Integer, binary(i32::saturating_add))
                    }
                    (Opcode::Add, Type::U32) if it.take(Modifier::Sat) => {
                        (OpClass::Integer, binary(u32::saturating_add))
                    }
                    (Opcode::Sub, Type::S32) if it.take(Modifier::Sat) => {
                        (OpClass::Integer, binary(i32::saturating_sub))
                    }
                    (Opcode::Add, _) => (OpClass::Add, add(width)),
                    _ => (OpClass::Subtract, subtract(width)),
                };
                self.compute(op_class, function, result, &sources);
            }
            Opcode::Mul | Opcode::Mad | Opcode::Mul24 | Opcode::Mad24 => self.product(it, ty)?,
            Opcode::Div | Opcode::Rem => self.division(it, ty)?,
            Opcode::Neg => {
                let ((result, [a]), zero) = (self.operands(it, ty)?, self.constant(0, width));
                self.compute(OpClass::Subtract, subtract(width), result, &[zero, a]);
            }
            Opcode::Abs => {
                let (result, [a]) = self.operands(it, ty)?;
                let a = self.promoted(a, ty);
                self.compute(OpClass::Integer, by_width!(width, T = i32 | i64, unary(T::wrapping_abs)), result, &[a]);
            }
            Opcode::Min | Opcode::Max => {
                let (result, sources) = self.operands::<2>(it, ty)?;
                let sources = sources.map(|source| self.promoted(source, ty));
                let function = if it.opcode == Opcode::Min {
                    by_type!(ty, T, binary(T::min))
                } else {
                    by_type!(ty, T, binary(T::max))
                };
                let op_class = OpClass::Extreme { signed: ty.is_signed(), is_min: it.opcode == Opcode::Min };
                self.compute(op_class, function, result, &sources);
                if ty.is_signed() && it.take(Modifier::Relu) {
                    self.general(result, [result], move |[a]| number(a, ty).max(0) as u64);
                }
            }
            Opcode::Sad => {
                let (result, sources) = self.operands(it, ty)?;
                self.general(result, sources, move |[a, b, c]| {
                    c.wrapping_add(number(a, ty).abs_diff(number(b, ty)) as u64)
                });
            }
            _ => return unsupported(),
        }
        Ok(())
    }

    fn product(&mut self, it: &Parts, ty: Type) -> Decoded {
        let part = it.one_of(&[Modifier::Lo, Modifier::Hi, Modifier::Wide]);
        let (is_high, is_wide, signed) = (part == Some(Modifier::Hi), part == Some(Modifier::Wide), ty.is_signed());
        let result_type = match ty {
            _ if !is_wide => ty,
            Type::U16 | Type::S16 => Type::B32,
            Type::U32 | Type::S32 => Type::B64,
            _ => return unsupported(),
        };
        let (result, [a, b], addend) = match it.opcode {
            Opcode::Mul | Opcode::Mul24 => {
                self.typed_operands(it, result_type, [ty; 2]).map(|(result, factors)| (result, factors, None))?
            }
            _ => self
                .typed_operands(it, result_type, [ty, ty, result_type])
                .map(|(result, [a, b, c])| (result, [a, b], Some(c)))?,
        };
        let product = if addend.is_some() { self.temporary(result.width) } else { result };
        match (it.opcode, width(ty), is_wide) {
            (Opcode::Mul24 | Opcode::Mad24, Width::Word, false) => {
                let low_24 =
                    move |bits: u32| i64::from(if signed { (bits << 8) as i32 >> 8 } else { bits as i32 & 0xff_ffff });
                let shift = if is_high { 16 } else { 0 };
                let function = binary(move |a, b| ((low_24(a) * low_24(b)) >> shift) as u32);
                self.compute(OpClass::Integer, function, product, &[a, b]);
            }
            (Opcode::Mul24 | Opcode::Mad24, ..) => return unsupported(),
            (_, Width::Half, true) => {
                let factors = [a, b].map(|factor| self.promoted(factor, ty));
                self.compute(OpClass::Multiply, multiply(Width::Word), product, &factors);
            }
            (_, _, true) if signed => self.compute(
                OpClass::MultiplyWide { signed },
                binary(|a: i32, b: i32| i64::from(a) * i64::from(b)),
                product,
                &[a, b],
            ),
            (_, _, true) => self.compute(
                OpClass::MultiplyWide { signed },
                binary(|a: u32, b: u32| u64::from(a) * u64::from(b)),
                product,
                &[a, b],
            ),
            (_, width, _) if !is_high => self.compute(OpClass::Multiply, multiply(width), product, &[a, b]),
            (_, Width::Word, _) if signed => self.compute(
                OpClass::Integer,
                binary(|a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32),
                product,
                &[a, b],
            ),
            (_, Width::Word, _) => self.compute(
                OpClass::Integer,
                binary(|a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32),
                product,
                &[a, b],
            ),
            _ => self.general(product, [a, b], move |[a, b]| {
                (number(a, ty).wrapping_mul(number(b, ty)) >> ty.bits()) as u64
            }),
        }
        match addend {
            Some(addend) if ty == Type::S32 && is_high && it.take(Modifier::Sat) => {
                self.general(result, [product, addend], |[a, b]| (a as i32).saturating_add(b as i32) as u64)
            }
            Some(addend) => self.compute(OpClass::Add, add(result.width), result, &[product, addend]),
            None => {}
        }
        Ok(())
    }

    /// Division by zero gives all ones, as on hardware.
    fn division(&mut self, it: &Parts, ty: Type) -> Decoded {
        let (result, sources) = self.operands::<2>(it, ty)?;
        let sources = sources.map(|source| self.promoted(source, ty));
        let watch = Watch::Division { is_remainder: it.opcode == Opcode::Rem, signed: ty.is_signed() };
        let or_ones = |divisor: u32, result: u32| if divisor == 0 { !0 } else { result };
        let signed_quotient = |a: u32, b: u32| quotient((a as i32).into(), (b as i32).into());
        let unsigned_quotient = |a: u32, b: u32| quotient(a.into(), b.into());
        let function = match (it.opcode == Opcode::Div, ty.is_signed(), result.width) {
            (is_quotient, signed, Width::Double) => {
                self.general(result, sources, move |[a, b]| match (is_quotient, signed) {
                    _ if b == 0 => !0,
                    (true, true) => (a as i64).wrapping_div(b as i64) as u64,
                    (false, true) => (a as i64).wrapping_rem(b as i64) as u64,
                    (true, false) => a / b,
                    (false, false) => a % b,
                });
                self.watch(watch);
                return Ok(());
            }
            (true, true, _) => binary(move |a, b| or_ones(b, signed_quotient(a, b))),
            (true, false, _) => binary(move |a, b| or_ones(b, unsigned_quotient(a, b))),
            (false, true, _) => {
                binary(move |a: u32, b| or_ones(b, a.wrapping_sub(signed_quotient(a, b).wrapping_mul(b))))
            }
            (false, false, _) => {
                binary(move |a: u32, b| or_ones(b, a.wrapping_sub(unsigned_quotient(a, b).wrapping_mul(b))))
            }
        };
        self.compute(OpClass::Divide { is_quotient: it.opcode == Opcode::Div }, function, result, &sources);
        self.watch(watch);
        Ok(())
    }

    pub(super) fn integer_pair(&mut self, it: &Parts, ty: Type) -> Decoded {
        let (result, sources) = self.operands(it, ty)?;
        let element = if ty.is_signed() { Type::S16 } else { Type::U16 };
        let (least, greatest) = match it.opcode {
            Opcode::Add if it.take(Modifier::Sat) => limits(element),
            Opcode::Min | Opcode::Max if ty.is_signed() && it.take(Modifier::Relu) => (0, i128::MAX),
            _ => (i128::MIN, i128::MAX),
        };
        let combine: fn(i128, i128) -> i128 = match it.opcode {
            Opcode::Add => |a, b| a + b,
            Opcode::Min => i128::min,
            Opcode::Max => i128::max,
            _ => return unsupported(),
        };
        let half = move |a: u64, b: u64| {
            combine(number(a, element), number(b, element)).clamp(least, greatest) as u64 & 0xffff
        };
        self.general(result, sources, move |[a, b]| half(a, b) | half(a >> 16, b >> 16) << 16);
        Ok(())
    }

    pub(super) fn dot_product(&mut self, it: &Parts) -> Decoded {
        let (result, sources) = self.operands::<3>(it, Type::B32)?;
        let is_signed = [it.type_at(0, is_word)?, it.type_at(1, is_word)?].map(Type::is_signed);
        let (terms, first_byte) = if it.opcode == Opcode::Dp4a { (4, 0) } else { (2, 2 * u32::from(is_high_half(it))) };
        let function = match terms {
            4 => dot_product::<4>(is_signed, first_byte),
            _ => dot_product::<2>(is_signed, first_byte),
        };
        self.compute(OpClass::Integer, function, result, &sources);
        Ok(())
    }

    /// Arithmetic that reads or writes the carry flag. The ISA speaks of a borrow, but hardware subtracts by adding
    /// the complement, so after a subtraction the flag means "no borrow". nvcc's 128-bit division reads it with `addc`.
    pub(super) fn carry(&mut self, it: &Parts, ty: Type) -> Decoded {
        let (opcode, bits) = (it.opcode, ty.bits());
        let is_high = matches!(opcode, Opcode::Mad | Opcode::Madc) && is_high_half(it);
        let (flag, zero) = (self.extra_register(None, Width::Word), self.word(0));
        let carry_in = match opcode {
            Opcode::Addc | Opcode::Subc | Opcode::Madc => flag,
            Opcode::Sub => self.word(1),
            _ => zero,
        };
        let (result, sources): (Reg, [Reg; 4]) = match opcode {
            Opcode::Mad | Opcode::Madc => {
                self.operands(it, ty).map(|(result, [a, b, c])| (result, [a, b, c, carry_in]))?
            }
            _ => self.operands(it, ty).map(|(result, [a, b])| (result, [a, zero, b, carry_in]))?,
        };
        let function = move |operands: &[u64], results: &mut [u64]| {
            let [a, b, c, carry] = [0, 1, 2, 3].map(|index| i128::from(operands[index]));
            let product = number(a as u64, ty).wrapping_mul(number(b as u64, ty));
            let total = match opcode {
                Opcode::Add | Opcode::Addc => a + c + carry,
                Opcode::Sub | Opcode::Subc => a + (!c & ((1 << bits) - 1)) + carry,
                _ => (if is_high { product >> bits } else { product } & ((1 << bits) - 1)) + c + carry,
            };
            for (result, value) in results.iter_mut().zip([total as u64, (total >> bits) as u64 & 1]) {
                *result = value;
            }
        };
        self.emit(
            Kind::General(Box::new(function)),
            &[result, flag][..1 + usize::from(it.take(Modifier::Cc))],
            &sources,
        );
        Ok(())
    }
}
