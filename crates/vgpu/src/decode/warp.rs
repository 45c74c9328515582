//! Shuffles, votes and the other operations across a warp.

use super::builder::Builder;
use super::operands::is_word;
use super::parts::Parts;
use super::{Decoded, unsupported};
use crate::code::{Kind, Reg, ShuffleMode, WarpOp, Width};
use crate::lanes::{Bits, WARP};
use crate::simd::Row;
use ptx::{Modifier, Opcode, Type};

/// The lanes of `members` for which `holds` is true.
fn lanes_where(members: u32, holds: impl Fn(usize) -> bool) -> u32 {
    (0..WARP).fold(0, |mask, lane| mask | u32::from(holds(lane)) << lane) & members
}

fn broadcast(members: u32, result: &mut Row, value: u32) {
    if members == !0 { *result = Row([value; WARP]) } else { Bits(members).for_each(|lane| result.0[lane] = value) }
}

impl Builder<'_> {
    pub(super) fn warp(&mut self, it: &Parts) -> Decoded {
        if it.opcode == Opcode::Activemask {
            it.require_type(Type::B32)?;
            let result = self.result(it.operand(0)?, Width::Word)?;
            self.emit(Kind::ActiveMask, &[result], &[]);
            return Ok(());
        }
        // Before sm_70 the lanes that happen to be together take part.
        let mask = if it.take(Modifier::Sync) {
            self.source_at(it, it.operand_count().max(1) - 1, Type::B32)?
        } else {
            self.active_mask()
        };
        if it.opcode == Opcode::Vote {
            return self.vote(it, mask);
        }
        let (result, flag) = self.result_pair(it.operand(0)?, [Width::Word, Width::Predicate])?;
        if it.opcode == Opcode::Redux && flag.is_some() {
            return unsupported();
        }
        let flag_word = self.temporary(Width::Word);
        match it.opcode {
            Opcode::Shfl => {
                it.require_type(Type::B32)?;
                let mode = it.choice(|modifier| match modifier {
                    Modifier::Up => Some(ShuffleMode::Up),
                    Modifier::Down => Some(ShuffleMode::Down),
                    Modifier::Bfly => Some(ShuffleMode::Butterfly),
                    Modifier::Idx => Some(ShuffleMode::Index),
                    _ => None,
                });
                let sources = [
                    mask,
                    self.source_at(it, 1, Type::B32)?,
                    self.source_at(it, 2, Type::B32)?,
                    self.source_at(it, 3, Type::B32)?,
                ];
                self.emit(
                    Kind::Warp(WarpOp::Shuffle(mode.unwrap_or(ShuffleMode::Index))),
                    &[result, flag_word],
                    &sources,
                );
            }
            Opcode::Match => {
                let value = self.source_at(it, 1, it.ty(|ty| matches!(ty, Type::B32 | Type::B64))?)?;
                let needs_all = it.one_of(&[Modifier::All, Modifier::Any]) == Some(Modifier::All);
                let [low, high] = if value.width == Width::Double { self.halves(value) } else { [value, self.word(0)] };
                self.across_warp(it, &[result, flag_word], &[mask, low, high], move |members, operands, results| {
                    let (low, high, mut rest) = (&operands[0].0, &operands[1].0, members);
                    while let Some(first) = Bits(rest).next() {
                        let alike =
                            lanes_where(members, |lane| (low[lane] == low[first]) & (high[lane] == high[first]));
                        broadcast(alike, &mut results[0], if needs_all && alike != members { 0 } else { alike });
                        broadcast(alike, &mut results[1], (alike == members).into());
                        rest &= !alike;
                    }
                });
            }
            Opcode::Redux => {
                let (value, combine) = (self.source_at(it, 1, Type::B32)?, reduction(it, it.ty(is_word)?)?);
                self.across_warp(it, &[result], &[mask, value], move |members, operands, results| {
                    broadcast(
                        members,
                        &mut results[0],
                        Bits(members).map(|lane| operands[0].0[lane]).reduce(combine).unwrap_or(0),
                    );
                });
            }
            _ => self.across_warp(it, &[result, flag_word], &[mask], |members, _, results| {
                broadcast(members, &mut results[0], members.trailing_zeros());
                for lane in Bits(members) {
                    results[1].0[lane] = (lane as u32 == members.trailing_zeros()).into();
                }
            }),
        }
        if let Some(flag) = flag {
            self.word_to_predicate(flag, flag_word);
        }
        Ok(())
    }

    pub(super) fn active_mask(&mut self) -> Reg {
        let mask = self.temporary(Width::Word);
        self.emit(Kind::ActiveMask, &[mask], &[]);
        mask
    }

    /// An operation of the lanes named by the first source. `function` gets them, the other sources and the results.
    pub(super) fn across_warp(
        &mut self,
        it: &Parts,
        results: &[Reg],
        sources: &[Reg],
        function: impl Fn(u32, &[Row], &mut [Row]) + Send + Sync + 'static,
    ) {
        let op = WarpOp::Combine {
            name: it.mnemonic(),
            moves_bits: it.opcode == Opcode::Vote,
            function: Box::new(function),
        };
        self.emit(Kind::Warp(op), results, sources);
    }

    /// Every vote is a ballot: of the lanes in favour, or of those against.
    fn vote(&mut self, it: &Parts, mask: Reg) -> Decoded {
        use Modifier::{All, Any, Ballot, Uni};
        let Some(mode) = it.one_of(&[Ballot, Any, All, Uni]) else { return unsupported() };
        it.require_type(if mode == Ballot { Type::B32 } else { Type::Pred })?;
        let condition = self.source_at(it, 1, Type::Pred)?;
        let ballot = |builder: &mut Self, condition: Reg| {
            let (result, vote) = (builder.temporary(Width::Word), builder.predicate_to_word(condition));
            builder.across_warp(it, &[result], &[mask, vote], |members, operands, results| {
                broadcast(members, &mut results[0], lanes_where(members, |lane| operands[0].0[lane] & 1 != 0));
            });
            result
        };
        let anyone = |builder: &mut Self, condition: Reg| {
            let (result, ballot) = (builder.temporary(Width::Predicate), ballot(builder, condition));
            builder.word_to_predicate(result, ballot);
            result
        };
        let outcome = if mode == Ballot {
            ballot(self, condition)
        } else if mode == Any {
            anyone(self, condition)
        } else {
            let (against, outcome) = (self.negated(condition), self.temporary(Width::Predicate));
            let some_against = anyone(self, against);
            let some_in_favour = if mode == Uni { anyone(self, condition) } else { some_against };
            self.emit(
                Kind::Logic(super::bits::truth_table(|a, b| !(a & b))),
                &[outcome],
                &[some_against, some_in_favour],
            );
            outcome
        };
        let result = self.result(it.operand(0)?, outcome.width)?;
        self.copy(result, outcome);
        Ok(())
    }
}

fn reduction(it: &Parts, ty: Type) -> Decoded<fn(u32, u32) -> u32> {
    let function = |modifier| -> Option<fn(u32, u32) -> u32> {
        Some(match (modifier, ty) {
            (Modifier::Add, _) => u32::wrapping_add,
            (Modifier::Min, Type::S32) => |a, b| (a as i32).min(b as i32) as u32,
            (Modifier::Max, Type::S32) => |a, b| (a as i32).max(b as i32) as u32,
            (Modifier::Min, _) => u32::min,
            (Modifier::Max, _) => u32::max,
            (Modifier::And, _) => |a, b| a & b,
            (Modifier::Or, _) => |a, b| a | b,
            (Modifier::Xor, _) => |a, b| a ^ b,
            _ => return None,
        })
    };
    it.choice(function).map_or_else(unsupported, Ok)
}
