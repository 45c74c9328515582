//! The video instructions: arithmetic on the bytes and halves of words.

use super::bits::clamps;
use super::builder::Builder;
use super::operands::is_word;
use super::parts::Parts;
use super::{Decoded, unsupported};
use crate::code::{Reg, Width};
use ptx::{Modifier, Opcode, Operand, Type};

/// The parts of a word that a selector such as `.b0` or `.h10` names, lowest first.
#[derive(Clone)]
struct Selection {
    bits: u32,
    parts: Vec<u32>,
    is_signed: bool,
    is_negated: bool,
}

impl Selection {
    fn read(&self, word: u64, index: usize) -> i64 {
        let top = word.wrapping_shr(self.parts[index] * self.bits) << (64 - self.bits);
        let value = if self.is_signed { top as i64 >> (64 - self.bits) } else { (top >> (64 - self.bits)) as i64 };
        if self.is_negated { -value } else { value }
    }

    fn saturated(&self, value: i64) -> i64 {
        let least = if self.is_signed { -1 << (self.bits - 1) } else { 0 };
        value.clamp(least, least + (1 << self.bits) - 1)
    }

    fn merged(&self, word: u64, part: u32, value: i64) -> u64 {
        let (mask, shift) = ((1 << self.bits) - 1, part * self.bits % 32);
        word & !(mask << shift) | (value as u64 & mask) << shift
    }
}

fn operation(it: &Parts) -> Decoded<fn(i64, i64) -> i64> {
    use Opcode::*;
    let comparisons = [Modifier::Eq, Modifier::Ne, Modifier::Lt, Modifier::Le, Modifier::Gt, Modifier::Ge];
    let comparison = if matches!(it.opcode, Vset | Vset2 | Vset4) { it.one_of(&comparisons) } else { None };
    Ok(match (it.opcode, comparison) {
        (Vadd | Vadd2 | Vadd4, _) => |a, b| a + b,
        (Vsub | Vsub2 | Vsub4, _) => |a, b| a - b,
        (Vabsdiff | Vabsdiff2 | Vabsdiff4, _) => |a, b| (a - b).abs(),
        (Vavrg2 | Vavrg4, _) => |a, b| (a + b + i64::from(a + b >= 0)) >> 1,
        (Vmin | Vmin2 | Vmin4, _) => i64::min,
        (Vmax | Vmax2 | Vmax4, _) => i64::max,
        (Vshl, _) if !clamps(it) => |a, b| a << (b & 31),
        (Vshr, _) if !clamps(it) => |a, b| a >> (b & 31),
        (Vshl, _) => |a, b| a << b.clamp(0, 32),
        (Vshr, _) => |a, b| a >> b.clamp(0, 32),
        (_, Some(Modifier::Eq)) => |a, b| (a == b).into(),
        (_, Some(Modifier::Ne)) => |a, b| (a != b).into(),
        (_, Some(Modifier::Lt)) => |a, b| (a < b).into(),
        (_, Some(Modifier::Le)) => |a, b| (a <= b).into(),
        (_, Some(Modifier::Gt)) => |a, b| (a > b).into(),
        (_, Some(Modifier::Ge)) => |a, b| (a >= b).into(),
        _ => return unsupported(),
    })
}

impl Builder<'_> {
    /// `lanes` is 1 for the scalar instructions, and otherwise 2 or 4.
    pub(super) fn video(&mut self, it: &Parts, lanes: u32) -> Decoded {
        let is_signed = |index: usize| it.type_at(index, is_word).map(Type::is_signed);
        let signs = match it.opcode {
            Opcode::Vset | Opcode::Vset2 | Opcode::Vset4 => [false, is_signed(0)?, is_signed(1)?],
            _ => [is_signed(0)?, is_signed(1)?, is_signed(2)?],
        };
        let (result, d) = self.selected(it, 0, lanes, signs[0])?;
        let (first, a) = self.selected(it, 1, lanes, signs[1])?;
        let (second, b) = self.selected(it, 2, lanes, signs[2])?;
        let (third, c) = self.selected(it, 3, 1, signs[0])?;
        let sources = [first, second, third];
        if it.opcode == Opcode::Vmad {
            let adds_one = i64::from(it.take(Modifier::Po));
            self.general(result, sources, move |[first, second, third]| {
                a.read(first, 0).wrapping_mul(b.read(second, 0)).wrapping_add(c.read(third, 0) + adds_one) as u64
            });
            return Ok(());
        }
        let (operation, saturates) = (operation(it)?, it.take(Modifier::Sat));
        let then = it.one_of(&[Modifier::Add, Modifier::Min, Modifier::Max]);
        if lanes == 1 && departs_from_the_isa(it, then, [&d, &a, &b]) {
            return unsupported();
        }
        self.general(result, sources, move |[first, second, third]| {
            d.parts.iter().fold(third, |word, &part| {
                let value = match lanes {
                    1 => operation(a.read(first, 0), b.read(second, 0)),
                    _ => {
                        let (both, lane) = (first | second << 32, (part % lanes) as usize);
                        operation(a.read(both, lane), b.read(both, lane))
                    }
                };
                let value = if saturates { d.saturated(value) } else { value };
                match then {
                    Some(Modifier::Add) => word.wrapping_add(value as u64),
                    Some(Modifier::Min) => c.read(value as u64, 0).min(c.read(word, 0)) as u64,
                    Some(_) => c.read(value as u64, 0).max(c.read(word, 0)) as u64,
                    None => d.merged(word, part, value),
                }
            })
        });
        Ok(())
    }

    fn selected(&mut self, it: &Parts, index: usize, lanes: u32, is_signed: bool) -> Decoded<(Reg, Selection)> {
        let given = if index == 3 { it.optional_operand(3).unwrap_or(&Operand::Int(0)) } else { it.operand(index)? };
        let (plain, selector, is_negated) = match *given {
            Operand::Selected { register, selector, negated } => (Operand::Register(register), selector, negated),
            ref plain => (plain.clone(), None, false),
        };
        let (bits, parts): (u32, Vec<u32>) = match selector.map(|word| word.as_str()) {
            Some(text) => {
                (if text.starts_with('b') { 8 } else { 16 }, text.chars().rev().filter_map(|c| c.to_digit(8)).collect())
            }
            None => {
                (32 / lanes, (0..lanes).map(|lane| lane + if index == 2 && lanes > 1 { lanes } else { 0 }).collect())
            }
        };
        let reg = match index {
            0 => self.result(&plain, Width::Word)?,
            _ if parts.len() == lanes as usize => self.source(&plain, Type::B32)?,
            _ => return unsupported(),
        };
        Ok((reg, Selection { bits, parts, is_signed, is_negated }))
    }
}

/// Current GPUs emulate the scalar instructions, and for these forms their results are not the documented ones.
fn departs_from_the_isa(it: &Parts, then: Option<Modifier>, [d, a, b]: [&Selection; 3]) -> bool {
    let (saturates, is_extreme) = (it.take(Modifier::Sat), matches!(it.opcode, Opcode::Vmin | Opcode::Vmax));
    let is_plain = [d, a, b].iter().all(|part| part.bits == 32 && part.is_signed == d.is_signed) && !saturates;
    let can_compare = is_plain && (is_extreme || d.is_signed && matches!(it.opcode, Opcode::Vadd | Opcode::Vsub));
    d.parts != [0]
        || saturates && (d.bits < 32 || matches!(it.opcode, Opcode::Vshl | Opcode::Vabsdiff))
        || matches!(then, Some(Modifier::Min | Modifier::Max)) && !can_compare
}
