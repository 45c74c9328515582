//! Moves, selections, and conversions between kinds of address.

use super::builder::Builder;
use super::hints::take_rest;
use super::operands::{is_integer, is_scalar, width};
use super::parts::Parts;
use super::{Decoded, integer, unsupported};
use crate::code::{Kind, OpClass, Reg, Width};
use crate::exec::SHARED_RANK_SHIFT;
use crate::memory::WINDOW_BYTES;
use crate::simd::{Flag, ternary, unary};
use findings::ObjectKind;
use ptx::{Modifier, Opcode, Operand, Space, Special, Type};

impl Builder<'_> {
    pub(super) fn mov(&mut self, it: &Parts, ty: Type) -> Decoded {
        match (it.operand(0)?, it.operand(1)?) {
            (Operand::Vector(_), Operand::Vector(_)) => {
                // All sources are read first, since the results may be the same registers in another order.
                let mut values = Vec::new();
                for from in it.vector(1)? {
                    let (value, source) = (self.temporary(width(ty)), self.source(from, ty)?);
                    self.copy(value, source);
                    values.push(value);
                }
                for (to, value) in it.vector(0)?.iter().zip(values) {
                    let result = self.result(to, width(ty))?;
                    self.copy(result, value);
                }
                Ok(())
            }
            (to, from) if ty == Type::B128 => {
                let (to, from) = (self.wide_halves(to, true)?, self.wide_halves(from, false)?);
                for (to, from) in to.into_iter().zip(from) {
                    self.copy(to, from);
                }
                Ok(())
            }
            (to, Operand::Vector(parts)) => {
                let (result, packed) = (self.result(to, width(ty))?, self.packed(parts, ty.bits())?);
                self.copy(result, packed);
                Ok(())
            }
            (Operand::Vector(parts), from) => {
                let (whole, part) = (self.source(from, ty)?, part_type(ty.bits(), parts.len())?);
                parts.iter().zip(0..).try_for_each(|(to, index)| {
                    let value = self.extracted(whole, index * part.bits(), width(part));
                    self.assign(to, value, part)
                })
            }
            (to, from) => {
                let (result, source) = (self.result(to, width(ty))?, self.source(from, ty)?);
                self.copy(result, source);
                Ok(())
            }
        }
    }

    /// The two 64-bit halves of a 128-bit register, or of a vector that stands for one.
    pub(super) fn wide_halves(&mut self, operand: &Operand, is_result: bool) -> Decoded<[Reg; 2]> {
        match operand {
            &Operand::Register(register) if self.function[register].ty == Type::B128 => {
                Ok([self.register(register), self.extra_register(Some(register), Width::Double)])
            }
            Operand::Vector(parts) if parts.len() == 2 && is_result => {
                Ok([self.result(&parts[0], Width::Double)?, self.result(&parts[1], Width::Double)?])
            }
            Operand::Vector(parts) if matches!(parts.len(), 2 | 4) && !is_result => {
                let (low, high) = parts.split_at(parts.len() / 2);
                Ok([self.packed(low, 64)?, self.packed(high, 64)?])
            }
            _ => unsupported(),
        }
    }

    fn packed(&mut self, parts: &[Operand], bits: u32) -> Decoded<Reg> {
        if let [only] = parts {
            return self.source(only, part_type(bits, 1)?);
        }
        part_type(bits, parts.len())?;
        let (low, high) = parts.split_at(parts.len() / 2);
        let (halves, shift) = ([self.packed(low, bits / 2)?, self.packed(high, bits / 2)?], bits / 2);
        Ok(match bits {
            64 => self.joined(halves),
            _ => {
                let result = self.temporary(Width::of_bits(bits));
                self.pair(result, halves, shift);
                result
            }
        })
    }

    /// The bits of `whole` from `shift` on.
    pub(super) fn extracted(&mut self, whole: Reg, shift: u32, width: Width) -> Reg {
        let function = match (whole.width, width) {
            (_, Width::Double) => return whole,
            (Width::Double, _) => unary(move |a: u64| (a >> shift) as u32),
            _ if shift == 0 => return whole.with_width(width),
            _ => unary(move |a: u32| a >> shift),
        };
        self.value(OpClass::MovesBits { data: 1 }, function, width, &[whole])
    }

    pub(super) fn select(&mut self, it: &Parts, ty: Type) -> Decoded {
        let test = if it.opcode == Opcode::Slct { it.type_at(1, is_scalar)? } else { Type::Pred };
        let (result, [a, b, mut condition]) = self.typed_operands(it, ty, [ty, ty, test])?;
        if it.opcode == Opcode::Slct {
            let (flushes, flag) = (test == Type::F32 && it.take(Modifier::Ftz), self.temporary(Width::Predicate));
            match test {
                Type::S32 => self.general(flag, [condition], |[c]| (c as i32 >= 0).into()),
                Type::F32 => self.general(flag, [condition], move |[c]| {
                    (crate::numeric::flushed_if(flushes, f32::from_bits(c as u32)) >= 0.0).into()
                }),
                _ => return unsupported(),
            }
            condition = flag;
        }
        self.choose(result, condition, a, b);
        Ok(())
    }

    /// LLVM keeps the address of a kernel's parameter in 32 bits. This gives it its upper half back.
    pub(super) fn among_arguments(&mut self, address: Reg) -> Reg {
        let upper = self.module.memory.windows.parameters >> 32 << 32;
        self.value(
            OpClass::Readdress,
            unary(move |address: u64| upper | u64::from(address as u32)),
            Width::Double,
            &[address],
        )
    }

    pub(super) fn address_conversion(&mut self, it: &Parts) -> Decoded {
        let windows = self.module.memory.windows;
        let window = match it.space() {
            Some(Space::Shared) => Some(windows.shared),
            Some(Space::Local) => Some(windows.local),
            _ => None,
        };
        if it.opcode == Opcode::Isspacep {
            return self.is_in_space(it, window);
        }
        let ty = it.ty(is_integer)?;
        match it.opcode {
            Opcode::Cvta => {
                let (address, is_to_space) = (self.source_at(it, 1, Type::U64)?, it.take(Modifier::To));
                let converted = match window {
                    None if self.function.is_kernel && it.space().map(Space::unqualified) == Some(Space::Param) => {
                        self.among_arguments(address)
                    }
                    None => address,
                    Some(window) => {
                        let shift =
                            self.constant(if is_to_space { window.wrapping_neg() } else { window }, Width::Double);
                        self.value(OpClass::Add, integer::add(Width::Double), Width::Double, &[address, shift])
                    }
                };
                self.assign(it.operand(0)?, converted, Type::U64)
            }
            Opcode::Mapa => {
                let (result, [address, rank]) = self.typed_operands(it, ty, [ty, Type::U32])?;
                let own_rank = self.source(&Operand::Special(Special::ClusterCtarank), Type::U32)?;
                let field =
                    |rank: u32, own: u32| if rank == own { 0 } else { rank.wrapping_add(1) % 32 } << SHARED_RANK_SHIFT;
                let function = match result.width {
                    Width::Double => {
                        ternary(move |a: u64, rank, own| a & !(31 << SHARED_RANK_SHIFT) | u64::from(field(rank, own)))
                    }
                    _ => ternary(move |a: u32, rank, own| a & !(31 << SHARED_RANK_SHIFT) | field(rank, own)),
                };
                self.compute(OpClass::Readdress, function, result, &[address, rank, own_rank]);
                Ok(())
            }
            _ => {
                let (result, [address]) = self.typed_operands(it, Type::U32, [ty])?;
                let own_rank = self.source(&Operand::Special(Special::ClusterCtarank), Type::U32)?;
                self.general(result, [address, own_rank], |[address, own]| {
                    (address >> SHARED_RANK_SHIFT & 31).checked_sub(1).unwrap_or(own)
                });
                Ok(())
            }
        }
    }

    fn is_in_space(&mut self, it: &Parts, window: Option<u64>) -> Decoded {
        let (result, [address]) = self.typed_operands(it, Type::Pred, [Type::U64])?;
        let (memory, windows) = (self.module.memory.clone(), self.module.memory.windows);
        let (start, size, is_inside) = match (it.space_at(0), window) {
            (Some(Space::Shared | Space::SharedCta), _) => (windows.shared, 1 << SHARED_RANK_SHIFT, true),
            (_, Some(window)) => (window, WINDOW_BYTES, true),
            (Some(Space::Global), _) => (windows.shared, windows.local + WINDOW_BYTES - windows.shared, false),
            (Some(Space::Const), _) => {
                let is_constant = move |address| {
                    memory.find(address).is_some_and(|object| object.description().kind == ObjectKind::ConstantVariable)
                };
                self.general(result, [address], move |[address]| is_constant(address).into());
                return Ok(());
            }
            _ => (windows.parameters, WINDOW_BYTES, true),
        };
        self.compute(
            OpClass::Integer,
            unary(move |a: u64| Flag::new((a.wrapping_sub(start) < size) == is_inside)),
            result,
            &[address],
        );
        Ok(())
    }

    /// A cache policy is opaque and changes no result, so any value serves.
    pub(super) fn cache_policy(&mut self, it: &Parts) -> Decoded {
        take_rest(it, 1);
        let (result, policy) = (self.result(it.operand(0)?, Width::Double)?, self.constant(0, Width::Double));
        self.emit(Kind::Copy, &[result], &[policy]);
        Ok(())
    }
}

fn part_type(bits: u32, parts: usize) -> Decoded<Type> {
    match (parts.is_power_of_two(), bits / parts.max(1) as u32) {
        (true, 8) => Ok(Type::B8),
        (true, 16) => Ok(Type::B16),
        (true, 32) => Ok(Type::B32),
        (true, 64) => Ok(Type::B64),
        _ => unsupported(),
    }
}
