//! Reads PTX operands as registers of the size that an instruction's type asks for.

use super::builder::Builder;
use super::parts::Parts;
use super::{Decoded, Unsupported, unsupported};
use crate::code::{Kind, OpClass, Reg, Width};
use crate::numeric::{Format, Rounding};
use crate::simd::{Flag, binary, ternary, unary};
use ptx::{Operand, Special, Type};

pub(super) fn width(ty: Type) -> Width {
    Width::of_bits(ty.bits())
}

/// One integer of 16, 32 or 64 bits.
pub(super) fn is_integer(ty: Type) -> bool {
    use Type::*;
    matches!(ty, B16 | B32 | B64 | U16 | U32 | U64 | S16 | S32 | S64)
}

/// One integer, single or double.
pub(super) fn is_scalar(ty: Type) -> bool {
    is_integer(ty) || matches!(ty, Type::F32 | Type::F64)
}

/// One integer of 32 bits.
pub(super) fn is_word(ty: Type) -> bool {
    matches!(ty, Type::B32 | Type::U32 | Type::S32)
}

impl Builder<'_> {
    /// The first operand as a result and the next `N` as sources, all of one type.
    pub fn operands<const N: usize>(&mut self, it: &Parts, ty: Type) -> Decoded<(Reg, [Reg; N])> {
        self.typed_operands(it, ty, [ty; N])
    }

    pub fn typed_operands<const N: usize>(
        &mut self,
        it: &Parts,
        result: Type,
        sources: [Type; N],
    ) -> Decoded<(Reg, [Reg; N])> {
        let result = self.result(it.operand(0)?, width(result))?;
        let mut regs = [result; N];
        for (index, ty) in sources.into_iter().enumerate() {
            regs[index] = self.source_at(it, index + 1, ty)?;
        }
        Ok((result, regs))
    }

    pub fn source_at(&mut self, it: &Parts, index: usize, ty: Type) -> Decoded<Reg> {
        self.source(it.operand(index)?, ty)
    }

    /// Of a type narrower than 32 bits, only the type's own bits have a meaning.
    pub fn source(&mut self, operand: &Operand, ty: Type) -> Decoded<Reg> {
        if self.folded_unset == Some(std::ptr::from_ref(operand)) {
            let unset = self.temporary(width(ty));
            self.draft.folded_unset.push(unset);
            return Ok(unset);
        }
        let width = width(ty);
        let reg = match *operand {
            Operand::Register(register) => self.register(register),
            Operand::Not(register) if self.register(register).width == Width::Predicate => {
                self.negated(self.register(register))
            }
            Operand::Int(number) if matches!(ty, Type::F32 | Type::F64) => self.float_literal(number as f64, ty),
            Operand::Int(number) => {
                self.constant(if ty == Type::Pred { (number != 0).into() } else { number as u64 }, width)
            }
            Operand::F32(bits) if width == Width::Word => self.word(bits),
            Operand::F32(bits) => self.float_literal(f32::from_bits(bits).into(), ty),
            Operand::F64(bits) => self.float_literal(f64::from_bits(bits), ty),
            Operand::Special(Special::Other(name)) => {
                return Err(Unsupported(Some(format!("the register `%{}`", name.as_str()))));
            }
            Operand::Special(special) => {
                let reg = self.temporary(match special {
                    Special::Clock64 | Special::Globaltimer | Special::Gridid | Special::CurrentGraphExec => {
                        Width::Double
                    }
                    Special::IsExplicitCluster => Width::Predicate,
                    _ => Width::Word,
                });
                self.emit(Kind::Special(special), &[reg], &[]);
                reg
            }
            Operand::Symbol { symbol, .. } if self.is_image_reference(symbol) => self.bound_image(symbol)?,
            Operand::Symbol { symbol, offset } => self.symbol_address(symbol, offset, width)?,
            _ => return unsupported(),
        };
        self.resized(reg, width)
    }

    fn float_literal(&mut self, value: f64, ty: Type) -> Reg {
        let bits = match (ty, width(ty)) {
            (Type::Bf16, _) => Format::BF16.encode(value, Rounding::Nearest).into(),
            (_, Width::Half) => Format::F16.encode(value, Rounding::Nearest).into(),
            (_, Width::Word) => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        };
        self.constant(bits, width(ty))
    }

    /// Cuts off high bits, or adds zeros.
    pub fn resized(&mut self, reg: Reg, width: Width) -> Decoded<Reg> {
        Ok(match (reg.width, width) {
            (from, to) if from == to => reg,
            (Width::Predicate, _) | (_, Width::Predicate) => return unsupported(),
            (Width::Double, _) => self.value(OpClass::Truncate, unary(|a: u64| a as u32), width, &[reg]),
            (Width::Word, Width::Half) => reg.with_width(width),
            (from, _) => self.extended(reg, if from == Width::Half { Type::U16 } else { Type::U32 }, width),
        })
    }

    /// A value of type `ty` with its sign or zeros filling the rest of `width`.
    pub fn extended(&mut self, reg: Reg, ty: Type, width: Width) -> Reg {
        let (spare_bits, signed) = (32u32.saturating_sub(ty.bits()), ty.is_signed());
        let word = match (spare_bits, signed) {
            (0, _) => reg,
            (_, true) => self.value(
                OpClass::MovesBits { data: 1 },
                unary(move |a: i32| a << spare_bits >> spare_bits),
                Width::Word,
                &[reg],
            ),
            (_, false) => {
                let mask = self.word(u32::MAX >> spare_bits);
                self.value(OpClass::And, super::bits::and(Width::Word), Width::Word, &[reg, mask])
            }
        };
        match (word.width, width, signed) {
            (Width::Double, ..) => word,
            (_, Width::Double, true) => {
                self.value(OpClass::Widen { signed }, unary(|a: i32| i64::from(a)), width, &[word])
            }
            (_, Width::Double, false) => {
                self.value(OpClass::Widen { signed }, unary(|a: u32| u64::from(a)), width, &[word])
            }
            _ => word.with_width(width),
        }
    }

    /// An integer in at least 32 bits, so that the 32-bit operation can stand in for a narrower one.
    pub fn promoted(&mut self, reg: Reg, ty: Type) -> Reg {
        self.extended(reg, ty, reg.width.stored())
    }

    pub fn result(&mut self, operand: &Operand, width: Width) -> Decoded<Reg> {
        match *operand {
            Operand::Sink => Ok(self.temporary(width)),
            Operand::Register(register) if self.register(register).width.stored() == width.stored() => {
                Ok(self.register(register))
            }
            _ => unsupported(),
        }
    }

    /// The two results of `p|q`. The second may be absent.
    pub fn result_pair(&mut self, operand: &Operand, widths: [Width; 2]) -> Decoded<(Reg, Option<Reg>)> {
        let Operand::Pair(first, second) = *operand else { return Ok((self.result(operand, widths[0])?, None)) };
        let second = second.map(|second| self.result(&Operand::Register(second), widths[1])).transpose()?;
        Ok((self.result(&first.map_or(Operand::Sink, Operand::Register), widths[0])?, second))
    }

    /// Writes a value of type `ty` to a register that may be wider, as loads and conversions may.
    pub fn assign(&mut self, operand: &Operand, value: Reg, ty: Type) -> Decoded {
        let Operand::Register(register) = *operand else { return self.result(operand, value.width).map(drop) };
        let result = self.register(register);
        let is_wider = self.function[register].ty.bits() > ty.bits()
            && result.width != Width::Predicate
            && value.width != Width::Predicate;
        let value = if is_wider { self.extended(value, ty, result.width) } else { self.resized(value, result.width)? };
        self.copy(result, value);
        Ok(())
    }

    pub fn negated(&mut self, predicate: Reg) -> Reg {
        let result = self.temporary(Width::Predicate);
        self.emit(Kind::Logic(0b0011), &[result], &[predicate, predicate]);
        result
    }

    /// `if_set` or `if_clear`, which have the result's size.
    pub fn choose(&mut self, result: Reg, condition: Reg, if_set: Reg, if_clear: Reg) {
        let function = match result.width {
            Width::Double => ternary(|a: u64, b: u64, c: Flag| if c.is_set() { a } else { b }),
            _ => ternary(|a: u32, b: u32, c: Flag| if c.is_set() { a } else { b }),
        };
        self.compute(OpClass::Select, function, result, &[if_set, if_clear, condition]);
    }

    /// 1 or 0.
    pub fn predicate_to_word(&mut self, predicate: Reg) -> Reg {
        let (result, one, zero) = (self.temporary(Width::Word), self.word(1), self.word(0));
        self.choose(result, predicate, one, zero);
        result
    }

    pub fn word_to_predicate(&mut self, result: Reg, word: Reg) {
        let zero = self.word(0);
        self.compute(OpClass::Equality, binary(|a: u32, b: u32| Flag::new(a != b)), result, &[word, zero]);
    }

    /// The low and the high half.
    pub fn halves(&mut self, double: Reg) -> [Reg; 2] {
        [0, 32].map(|shift| {
            self.value(OpClass::MovesBits { data: 1 }, unary(move |a: u64| (a >> shift) as u32), Width::Word, &[double])
        })
    }

    pub fn joined(&mut self, [low, high]: [Reg; 2]) -> Reg {
        self.value(
            OpClass::MovesBits { data: 3 },
            binary(|a: u32, b: u32| u64::from(a) | u64::from(b) << 32),
            Width::Double,
            &[low, high],
        )
    }
}
