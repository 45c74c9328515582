//! Comparisons.

use super::bits::truth_table;
use super::builder::Builder;
use super::integer::{by_type, by_width};
use super::operands::{is_scalar, width};
use super::parts::Parts;
use super::{Decoded, unsupported};
use crate::code::{Kind, OpClass, Reg, Width};
use crate::numeric::Format;
use crate::simd::{Flag, binary, unary};
use ptx::{Modifier, Opcode, Type};
use std::num::FpCategory;

#[derive(Clone, Copy)]
enum Relation {
    Equal,
    Less,
    LessOrEqual,
    /// Neither is NaN, and they differ.
    Different,
    Ordered,
}

/// Every comparison is one of a few relations, perhaps with its operands swapped or its result inverted.
#[derive(Clone, Copy)]
struct Comparison {
    relation: Relation,
    swaps: bool,
    inverts: bool,
}

fn comparison_of(modifier: Modifier) -> Option<Comparison> {
    use {Modifier::*, Relation::*};
    let (relation, swaps, inverts) = match modifier {
        Eq => (Equal, false, false),
        Ne => (Different, false, false),
        Lt | Lo => (Less, false, false),
        Le | Ls => (LessOrEqual, false, false),
        Gt | Hi => (Less, true, false),
        Ge | Hs => (LessOrEqual, true, false),
        Equ => (Different, false, true),
        Neu => (Equal, false, true),
        Ltu => (LessOrEqual, true, true),
        Leu => (Less, true, true),
        Gtu => (LessOrEqual, false, true),
        Geu => (Less, false, true),
        Num => (Ordered, false, false),
        Nan => (Ordered, false, true),
        _ => return None,
    };
    Some(Comparison { relation, swaps, inverts })
}

fn is_comparable(ty: Type) -> bool {
    is_scalar(ty) || matches!(ty, Type::F16 | Type::F16x2 | Type::Bf16 | Type::Bf16x2)
}

impl Builder<'_> {
    pub(super) fn comparison(&mut self, it: &Parts) -> Decoded {
        if it.opcode == Opcode::Testp {
            return self.class_test(it, it.ty(|ty| matches!(ty, Type::F32 | Type::F64))?);
        }
        let ty = it.type_at(usize::from(it.opcode == Opcode::Set), is_comparable)?;
        let flushes = Format::of(ty).is_some() && it.take(Modifier::Ftz);
        let Some(comparison) = it.choice(comparison_of) else { return unsupported() };
        let sources = [self.source_at(it, 1, ty)?, self.source_at(it, 2, ty)?];
        let is_pair = matches!(ty, Type::F16x2 | Type::Bf16x2);
        let (first, second) = match it.opcode {
            Opcode::Setp => self.result_pair(it.operand(0)?, [Width::Predicate; 2])?,
            _ => (self.temporary(Width::Predicate), is_pair.then(|| self.temporary(Width::Predicate))),
        };
        let table = it.choice(|modifier| match modifier {
            Modifier::And => Some(truth_table(|a, b| a & b)),
            Modifier::Or => Some(truth_table(|a, b| a | b)),
            Modifier::Xor => Some(truth_table(|a, b| a ^ b)),
            _ => None,
        });
        let mut other = table.map(|_| self.source_at(it, 3, Type::Pred)).transpose()?;
        if let (Some(original), Some(_)) = (other, second) {
            // The first result may be the very predicate that the second still needs.
            let saved = self.temporary(Width::Predicate);
            self.copy(saved, original);
            other = Some(saved);
        }
        for (index, result) in [Some(first), second].into_iter().enumerate() {
            let Some(result) = result else { continue };
            // The second result is the upper halves' comparison, or else the first one's opposite.
            let operands =
                sources.map(|source| self.comparable(source, ty, 16 * index as u32 * u32::from(is_pair), flushes));
            let comparison = Comparison { inverts: comparison.inverts != (index == 1 && !is_pair), ..comparison };
            let outcome = if other.is_some() { self.temporary(Width::Predicate) } else { result };
            self.compare(outcome, operands, ty, comparison)?;
            if let (Some(table), Some(other)) = (table, other) {
                self.emit(Kind::Logic(table), &[result], &[outcome, other]);
            }
        }
        if it.opcode == Opcode::Set { self.set_from(it, first, second) } else { Ok(()) }
    }

    /// The operand as a 32- or 64-bit number.
    fn comparable(&mut self, source: Reg, ty: Type, shift: u32, flushes: bool) -> Reg {
        match Format::of(ty) {
            _ if ty == Type::F32 && flushes => self.flushed(source),
            Some(format) if ty != Type::F32 => {
                let function = unary(
                    #[inline(always)]
                    move |bits: u32| format.decode(format.flushed_if(flushes, bits >> shift & 0xffff)) as f32,
                );
                self.value(OpClass::Float, function, Width::Word, &[source])
            }
            _ => self.promoted(source, ty),
        }
    }

    fn compare(
        &mut self,
        result: Reg,
        [a, b]: [Reg; 2],
        ty: Type,
        Comparison { relation, swaps, inverts }: Comparison,
    ) -> Decoded {
        let (width, order) = (a.width, OpClass::Order { signed: ty.is_signed() });
        macro_rules! test {
            ($T:ty, |$a:ident, $b:ident| $holds:expr) => {
                binary(move |$a: $T, $b: $T| Flag::new($holds).inverted_if(inverts))
            };
        }
        let (op_class, function) = match (ty.is_float(), relation) {
            (true, Relation::Equal) => (OpClass::Float, by_width!(width, T = f32 | f64, test!(T, |a, b| a == b))),
            (true, Relation::Less) => (OpClass::Float, by_width!(width, T = f32 | f64, test!(T, |a, b| a < b))),
            (true, Relation::LessOrEqual) => (OpClass::Float, by_width!(width, T = f32 | f64, test!(T, |a, b| a <= b))),
            (true, Relation::Different) => {
                (OpClass::Float, by_width!(width, T = f32 | f64, test!(T, |a, b| (a < b) | (b < a))))
            }
            (true, Relation::Ordered) => {
                (OpClass::Float, by_width!(width, T = f32 | f64, test!(T, |a, b| !(a.is_nan() | b.is_nan()))))
            }
            (false, Relation::Equal) => (OpClass::Equality, by_width!(width, T = u32 | u64, test!(T, |a, b| a == b))),
            (false, Relation::Different) => {
                return self.compare(
                    result,
                    [a, b],
                    ty,
                    Comparison { relation: Relation::Equal, swaps, inverts: !inverts },
                );
            }
            (false, Relation::Less) => (order, by_type!(ty, T, test!(T, |a, b| a < b))),
            (false, Relation::LessOrEqual) => {
                return self.compare(
                    result,
                    [a, b],
                    ty,
                    Comparison { relation: Relation::Less, swaps: !swaps, inverts: !inverts },
                );
            }
            (false, Relation::Ordered) => return unsupported(),
        };
        self.compute(op_class, function, result, &if swaps { [b, a] } else { [a, b] });
        Ok(())
    }

    /// `set` gives 1.0 or all ones for true, in each half for a pair.
    fn set_from(&mut self, it: &Parts, first: Reg, second: Option<Reg>) -> Decoded {
        let ty = it.ty(is_comparable)?;
        let result = self.result(it.operand(0)?, width(ty))?;
        let truth = match ty {
            Type::F32 => 1f32.to_bits().into(),
            Type::F16 | Type::F16x2 => 0x3c00,
            Type::Bf16 | Type::Bf16x2 => 0x3f80,
            _ if second.is_some() => 0xffff,
            _ => !0,
        };
        match second {
            Some(second) => {
                self.general(result, [first, second], move |[low, high]| (low * truth) | (high * truth) << 16)
            }
            None => {
                let [truth, zero] = [truth, 0].map(|bits| self.constant(bits, result.width));
                self.choose(result, first, truth, zero);
            }
        }
        Ok(())
    }

    fn class_test(&mut self, it: &Parts, ty: Type) -> Decoded {
        use FpCategory::*;
        let (result, sources) = self.typed_operands(it, Type::Pred, [ty])?;
        let classes: &[FpCategory] = match it.choice(Some) {
            Some(Modifier::Finite) => &[Zero, Subnormal, Normal],
            Some(Modifier::Infinite) => &[Infinite],
            Some(Modifier::Number) => &[Zero, Subnormal, Normal, Infinite],
            Some(Modifier::Notanumber) => &[Nan],
            Some(Modifier::Normal) => &[Zero, Normal],
            Some(Modifier::Subnormal) => &[Subnormal],
            _ => return unsupported(),
        };
        self.general(result, sources, move |[bits]| {
            classes
                .contains(&if ty == Type::F64 {
                    f64::from_bits(bits).classify()
                } else {
                    f32::from_bits(bits as u32).classify()
                })
                .into()
        });
        Ok(())
    }
}
