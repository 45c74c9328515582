//! Logic, shifts and bit fields.

use super::builder::Builder;
use super::integer::{by_width, number};
use super::operands::{is_word, width};
use super::parts::Parts;
use super::{Decoded, unsupported};
use crate::code::{Kind, OpClass, Reg, Width};
use crate::lanes::Bits;
use crate::simd::{Function, binary, ternary, unary};
use ptx::{Modifier, Opcode, Type};

pub(super) fn and(width: Width) -> Function {
    by_width!(width, T = u32 | u64, binary(|a: T, b: T| a & b))
}

/// The table of a [`Kind::Logic`].
pub(super) fn truth_table(combine: impl Fn(u8, u8) -> u8) -> u8 {
    combine(0b1100, 0b1010) & 0b1111
}

/// Whether too large an amount is clamped, and not wrapped.
pub(super) fn clamps(it: &Parts) -> bool {
    it.one_of(&[Modifier::Clamp, Modifier::Wrap]) == Some(Modifier::Clamp)
}

impl Builder<'_> {
    pub(super) fn logic(&mut self, it: &Parts, ty: Type) -> Decoded {
        let width = width(ty);
        let (result, [a, b]) = match it.opcode {
            Opcode::Lop3 if is_word(ty) => return self.lop3(it),
            Opcode::Lop3 => return unsupported(),
            Opcode::Not | Opcode::Cnot => {
                self.operands(it, ty).map(|(result, [a])| (result, [a, self.constant(!0, width)]))?
            }
            _ => self.operands(it, ty)?,
        };
        match (it.opcode, width) {
            (Opcode::Cnot, _) => self.general(result, [a], |[a]| (a == 0).into()),
            (Opcode::And, Width::Predicate) => self.emit(Kind::Logic(truth_table(|a, b| a & b)), &[result], &[a, b]),
            (Opcode::Or, Width::Predicate) => self.emit(Kind::Logic(truth_table(|a, b| a | b)), &[result], &[a, b]),
            (_, Width::Predicate) => self.emit(Kind::Logic(truth_table(|a, b| a ^ b)), &[result], &[a, b]),
            (Opcode::And, _) => self.compute(OpClass::And, and(width), result, &[a, b]),
            (Opcode::Or, _) => {
                self.compute(OpClass::Or, by_width!(width, T = u32 | u64, binary(|a: T, b: T| a | b)), result, &[a, b])
            }
            _ => self.compute(
                OpClass::Bitwise,
                by_width!(width, T = u32 | u64, binary(|a: T, b: T| a ^ b)),
                result,
                &[a, b],
            ),
        }
        Ok(())
    }

    fn lop3(&mut self, it: &Parts) -> Decoded {
        let (result, [a, b, c, table]) = self.operands(it, Type::B32)?;
        let Some(table) = self.known(table) else { return unsupported() };
        let entries: [u32; 8] = std::array::from_fn(|index| (table as u32 >> index & 1).wrapping_neg());
        let function = ternary(move |a: u32, b: u32, c: u32| {
            let pick = |chooser: u32, if_clear: u32, if_set: u32| chooser & if_set | !chooser & if_clear;
            let [w, x, y, z] = [0, 2, 4, 6].map(|index| pick(c, entries[index], entries[index + 1]));
            pick(a, pick(b, w, x), pick(b, y, z))
        });
        self.compute(OpClass::Bitwise, function, result, &[a, b, c]);
        Ok(())
    }

    /// Amounts beyond the width shift everything out.
    pub(super) fn shift(&mut self, it: &Parts, ty: Type) -> Decoded {
        if it.opcode == Opcode::Shf {
            let Some(direction) = it.one_of(&[Modifier::L, Modifier::R]).filter(|_| is_word(ty)) else {
                return unsupported();
            };
            let (result, sources) = self.operands::<3>(it, Type::B32)?;
            let (mask, is_left) = (if clamps(it) { !0 } else { 31 }, direction == Modifier::L);
            let function = ternary(move |low: u32, high: u32, amount: u32| {
                let amount = (amount & mask).min(32);
                let down = if is_left { 32 - amount } else { amount };
                low.unbounded_shr(down) | high.unbounded_shl(32 - down)
            });
            self.compute(OpClass::MovesBits { data: 3 }, function, result, &sources);
            return Ok(());
        }
        let ((result, [a, amount]), signed) = (self.typed_operands(it, ty, [ty, Type::U32])?, ty.is_signed());
        match (it.opcode, result.width) {
            (Opcode::Shl, width) => self.compute(
                OpClass::ShiftLeft,
                by_width!(width, T = u32 | u64, binary(T::unbounded_shl)),
                result,
                &[a, amount],
            ),
            (_, width) => {
                let function = match signed {
                    true => by_width!(width, T = i32 | i64, binary(|a: T, amount: u32| a >> amount.min(T::BITS - 1))),
                    false => by_width!(width, T = u32 | u64, binary(T::unbounded_shr)),
                };
                let a = self.promoted(a, ty);
                self.compute(OpClass::ShiftRight { signed }, function, result, &[a, amount]);
            }
        }
        Ok(())
    }

    pub(super) fn bit_field(&mut self, it: &Parts, ty: Type) -> Decoded {
        let (width, bits) = (width(ty), ty.bits());
        match it.opcode {
            _ if !matches!(width, Width::Word | Width::Double) => return unsupported(),
            Opcode::Bmsk | Opcode::Szext | Opcode::Fns | Opcode::Prmt if !is_word(ty) => return unsupported(),
            Opcode::Popc | Opcode::Clz => {
                let (result, sources) = self.typed_operands(it, Type::U32, [ty])?;
                let function = match it.opcode {
                    Opcode::Popc => by_width!(width, T = u32 | u64, unary(T::count_ones)),
                    _ => by_width!(width, T = u32 | u64, unary(T::leading_zeros)),
                };
                self.compute(OpClass::Integer, function, result, &sources);
            }
            Opcode::Bfind => {
                let ((result, sources), as_shift) =
                    (self.typed_operands(it, Type::U32, [ty])?, it.take(Modifier::Shiftamt));
                self.general(result, sources, move |[a]| {
                    let highest = (if number(a, ty) < 0 { !number(a, ty) as u64 } else { a }).checked_ilog2();
                    highest.map_or(u32::MAX, |highest| if as_shift { bits - 1 - highest } else { highest }).into()
                });
            }
            Opcode::Brev => {
                let (result, sources) = self.operands::<1>(it, ty)?;
                self.compute(
                    OpClass::MovesBits { data: 1 },
                    by_width!(width, T = u32 | u64, unary(T::reverse_bits)),
                    result,
                    &sources,
                );
            }
            Opcode::Bfe => {
                let ((result, sources), signed) =
                    (self.typed_operands(it, ty, [ty, Type::U32, Type::U32])?, ty.is_signed());
                let function = by_width!(
                    width,
                    T = u32 | u64,
                    ternary(move |a: T, start: u32, len: u32| {
                        // The ISA takes the low byte of both; for 64 bits hardware takes all.
                        let [start, len] = [start, len].map(|n| if T::BITS == 32 { n & 0xff } else { n.min(0xff) });
                        let field = !T::MAX.unbounded_shl(len) & T::MAX.unbounded_shr(start);
                        let sign = a >> (start + len).wrapping_sub(1).min(T::BITS - 1) & T::from(signed && len != 0);
                        a.unbounded_shr(start) & field | sign.wrapping_neg() & !field
                    })
                );
                self.compute(OpClass::MovesBits { data: 1 }, function, result, &sources);
            }
            Opcode::Bfi => {
                let (result, [field, base, start, len]) =
                    self.typed_operands(it, ty, [ty, ty, Type::U32, Type::U32])?;
                let place = self.value(
                    OpClass::Integer,
                    binary(|start: u32, len: u32| start & 0xff | (len & 0xff) << 8),
                    Width::Word,
                    &[start, len],
                );
                self.insert(result, base, field, place);
            }
            Opcode::Bmsk => {
                let ((result, sources), clamps) = (self.operands(it, Type::B32)?, clamps(it));
                let amount = move |bits: u64| if clamps { bits.min(32) } else { bits & 31 };
                self.general(result, sources, move |[start, len]| ((1 << amount(len)) - 1) << amount(start));
            }
            Opcode::Szext => {
                let ((result, sources), signed, clamps) =
                    (self.operands::<2>(it, Type::B32)?, ty.is_signed(), clamps(it));
                let function = binary(move |a: u32, len: u32| {
                    let spare = 32 - if clamps { len.min(32) } else { len & 31 };
                    if signed {
                        (a.unbounded_shl(spare) as i32).unbounded_shr(spare) as u32
                    } else {
                        a.unbounded_shl(spare).unbounded_shr(spare)
                    }
                });
                self.compute(OpClass::MovesBits { data: 1 }, function, result, &sources);
            }
            Opcode::Fns => {
                let (result, sources) = self.operands(it, Type::B32)?;
                self.general(result, sources, |[mask, base, offset]| {
                    nth_set_bit(mask as u32, base as u32, offset as i32).into()
                });
            }
            _ => self.permute(it)?,
        }
        Ok(())
    }

    /// `base` with the low bits of `field` put where `place` says: the start, and the length times 256.
    pub(super) fn insert(&mut self, result: Reg, base: Reg, field: Reg, place: Reg) {
        let function = by_width!(
            result.width,
            T = u32 | u64,
            ternary(|base: T, field: T, place: u32| {
                let mask = (!T::MAX.unbounded_shl(place >> 8)).unbounded_shl(place & 0xff);
                base & !mask | field.unbounded_shl(place & 0xff) & mask
            })
        );
        self.compute(OpClass::MovesBits { data: 3 }, function, result, &[base, field, place]);
    }

    fn permute(&mut self, it: &Parts) -> Decoded {
        let (result, [a, b, mut selector]) = self.operands(it, Type::B32)?;
        // Each mode is a choice among four ordinary selectors.
        let selectors: Option<[u32; 4]> = it.choice(|modifier| match modifier {
            Modifier::F4e => Some([0x3210, 0x4321, 0x5432, 0x6543]),
            Modifier::B4e => Some([0x5670, 0x6701, 0x7012, 0x0123]),
            Modifier::Rc8 => Some([0x0000, 0x1111, 0x2222, 0x3333]),
            Modifier::Ecl => Some([0x3210, 0x3211, 0x3222, 0x3333]),
            Modifier::Ecr => Some([0x0000, 0x1110, 0x2210, 0x3210]),
            Modifier::Rc16 => Some([0x1010, 0x3232, 0x1010, 0x3232]),
            _ => None,
        });
        if let Some(selectors) = selectors {
            let choice = std::mem::replace(&mut selector, self.temporary(Width::Word));
            self.general(selector, [choice], move |[choice]| selectors[choice as usize % 4].into());
        }
        let function = ternary(|a: u32, b: u32, selector: u32| {
            let byte = |index: u32| {
                let nibble = selector >> (4 * index);
                let byte = if nibble & 4 == 0 { a } else { b } >> (8 * (nibble & 3)) & 0xff;
                (if nibble & 8 == 0 { byte } else { (byte >> 7).wrapping_neg() & 0xff }) << (8 * index)
            };
            byte(0) | byte(1) | byte(2) | byte(3)
        });
        self.compute(OpClass::MovesBits { data: 3 }, function, result, &[a, b, selector]);
        Ok(())
    }
}

/// The position of the `offset`th set bit of `mask`, counting upward or downward from bit `base` itself.
fn nth_set_bit(mask: u32, base: u32, offset: i32) -> u32 {
    let skipped = offset.unsigned_abs().saturating_sub(1) as usize;
    let position = match offset {
        _ if base > 31 => None,
        0 => Bits(mask & 1 << base).next(),
        1.. => Bits(mask & !0 << base).nth(skipped),
        _ => Bits(mask.reverse_bits() & !0 << (31 - base)).nth(skipped).map(|position| 31 - position),
    };
    position.map_or(u32::MAX, |position| position as u32)
}
