//! What a cell tells of the value that a write stores: a hash of it, and whether it was there already.

use super::code::{IntoOperand, at};
use super::emitter::Emitter;
use super::races::RaceCheck;
use crate::analysis::conflicts::Candidate;
use crate::{AccessAttributes, Memory, abi};
use ptx::{Instruction, Modifier, Opcode, Operand, RegisterId, Space, Type};

impl RaceCheck {
    /// The low bits of the write's cells, for each of the equal parts into which it falls. It is split only where a
    /// narrower read could tell that a part stays as it was. Goes before the write.
    pub fn value_bits(
        &mut self,
        out: &mut Emitter<'_, '_>,
        instruction: &Instruction,
        write: &Candidate,
    ) -> Vec<RegisterId> {
        let operand = self.operand_words(out, instruction);
        let stored = if matches!(instruction.opcode, Opcode::St | Opcode::Cp) { &operand[..] } else { &[] };
        let Some(changes) = self.changes(out, instruction, write, &operand) else {
            return vec![self.hash(out, stored, write, 0)];
        };
        let spaces = [Memory::may_be_shared, Memory::may_be_global];
        let grains =
            spaces.into_iter().filter(|is_in| is_in(&write.attributes.memory)).map(|it| out.shared.plan.grain(it));
        let words = (grains.min().unwrap_or(16) as usize / 4).min(changes.len());
        let mut parts = Vec::new();
        for first in (0..changes.len()).step_by(words) {
            let hash = self.hash(out, stored.get(first..first + words).unwrap_or_default(), write, 4 * first as i64);
            let mut change = changes[first];
            for &more in &changes[first + 1..first + words] {
                change = value!(out.code, B32, "or.b32", change, more);
            }
            let is_silent = value!(out.code, Pred, "setp.eq.u32", change, 0_i64);
            let flag = value!(out.code, B32, "selp.b32", abi::CELL_SILENT, 0_i64, is_silent);
            parts.push(value!(out.code, B32, "or.b32", hash, flag));
        }
        parts
    }

    /// What a store or an atomic is given, packed as in memory. A copy is known by its source.
    fn operand_words(&mut self, out: &mut Emitter<'_, '_>, instruction: &Instruction) -> Vec<RegisterId> {
        let operand = match (instruction.opcode, &*instruction.operands) {
            (Opcode::St | Opcode::Red, [_, operand, ..]) | (Opcode::Atom, [_, _, operand, ..]) => operand,
            (Opcode::Cp, [_, Operand::Address(source), ..]) => {
                let base = out.base(source.base, true);
                return vec![value!(out.code, B32, "add.s32", base, source.offset)];
            }
            _ => return Vec::new(),
        };
        let (bits, mut words) = (instruction.ty().map_or(0, |ty| ty.bits()), Vec::new());
        for (index, element) in (0..).zip(operand.elements()) {
            match (&*out.words_of(element, bits), words.last_mut(), index * bits % 32) {
                ([], ..) => return Vec::new(),
                (&[part], Some(word), shift @ 1..) => {
                    *word = value!(out.code, B32, "mad.lo.u32", part, 1_i64 << shift, *word)
                }
                (whole, ..) => words.extend(whole),
            }
        }
        words
    }

    /// From 1 to 7. Words that differ by less than 4 never agree. Whether others do depends on the address, so that a
    /// race on many words is not taken for one of equal values.
    fn hash(&mut self, out: &mut Emitter<'_, '_>, words: &[RegisterId], write: &Candidate, offset: i64) -> RegisterId {
        let Some((&first, rest)) = words.split_first() else { return value!(out.code, B32, "mov.b32", 1_i64) };
        let mut sum = first;
        for &word in rest {
            sum = value!(out.code, B32, "mad.lo.u32", sum, 0x0100_0193_i64, word);
        }
        let address = write.access.address;
        let address = value!(out.code, B32, "add.s32", out.base(address.base, true), address.offset + offset);
        // Only these bits are the same in every spelling of an address.
        let salt = value!(out.code, B32, "and.b32", address, 0xfc_i64);
        // Multiplicative hashing, with an odd factor between 1/7 and 2/7 of 2^32: each of three steps leaves the
        // seventh.
        let factor = value!(out.code, B32, "mad.lo.u32", salt, -0x10_1e13_i64, 0x3c6f_0ad3_i64);
        let product = value!(out.code, B32, "mul.lo.u32", sum, factor);
        value!(out.code, B32, "mad.hi.u32", product, abi::CELL_HASH_MASK, 1_i64)
    }

    /// The bits that the write changes in each of its words. `None` if that is not known, or no read could tell.
    fn changes(
        &mut self,
        out: &mut Emitter<'_, '_>,
        instruction: &Instruction,
        write: &Candidate,
        operand: &[RegisterId],
    ) -> Option<Vec<RegisterId>> {
        let (ty, size) = (instruction.ty()?, write.access.size);
        let is_whole = operand.len() == size.div_ceil(4) as usize && size <= 16;
        if !is_whole || instruction.has(Modifier::Mmio) || !self.may_be_read(out, &write.attributes) {
            return None;
        }
        let update = match instruction.opcode {
            Opcode::St => None,
            Opcode::Atom | Opcode::Red if instruction.has(Modifier::Exch) => None,
            Opcode::Atom | Opcode::Red => Some(update_of(instruction, ty)?),
            _ => return None,
        };
        // These change a word unless they are given zero, which spares the load.
        if size == 4 && ty != Type::F32 && (instruction.has(Modifier::Add) || instruction.has(Modifier::Xor)) {
            return Some(operand.to_vec());
        }
        let old = self.load_old_words(out, instruction, write);
        let mut new = operand.to_vec();
        if let Some(update) = update {
            let wide = if size == 8 { Type::B64 } else { Type::B32 };
            let [before, given] = [&old, &new].map(|words| match words[..] {
                [low, high] => value!(out.code, B64, "mov.b64", Operand::Vector(operands![low, high].into())),
                _ => words[0],
            });
            let after = out.code.register(wide);
            emit!(out.code, &update, after, before, given);
            new = out.words_of(&Operand::Register(after), ty.bits());
        }
        Some(old.into_iter().zip(new).map(|(old, new)| value!(out.code, B32, "xor.b32", old, new)).collect())
    }

    fn may_be_read(&self, out: &Emitter<'_, '_>, write: &AccessAttributes) -> bool {
        let mut reads = out.shared.plan.conflicting_reads.iter();
        // Where all is recorded, the arguments may point into one object.
        let may_alias = out.shared.options.record_all_global && write.memory.may_be_global();
        reads.any(|read| read.may_overlap(&write.memory) || may_alias && read.may_be_global())
    }

    fn load_old_words(
        &mut self,
        out: &mut Emitter<'_, '_>,
        instruction: &Instruction,
        write: &Candidate,
    ) -> Vec<RegisterId> {
        let (access, guard) = (&write.access, instruction.guard);
        let words: Vec<_> = (0..access.size.div_ceil(4)).map(|_| value!(out.code, B32, "mov.b32", 0_i64)).collect();
        let (shape, results) = match words[..] {
            [word] => (format!("u{}", 8 * access.size), word.into_operand()),
            _ => (
                format!("v{}.u32", words.len()),
                Operand::Vector(words.iter().copied().map(Operand::Register).collect()),
            ),
        };
        let (space, address) = match access.space {
            Some(Space::Shared) => (
                "shared.",
                value!(out.code, B32, "add.s32", out.base(access.address.base, true), access.address.offset),
            ),
            Some(Space::Global) => ("global.", out.generic_address(access.address, access.space, 0)),
            _ => ("", out.generic_address(access.address, access.space, 0)),
        };
        emit!(out.code, if guard; &format!("ld.{space}{shape}"), results, at(address, 0));
        words
    }
}

/// The instruction that computes what an atomic leaves, if there is one.
fn update_of(atomic: &Instruction, ty: Type) -> Option<String> {
    let operations = [Modifier::Add, Modifier::Min, Modifier::Max, Modifier::And, Modifier::Or, Modifier::Xor];
    let operation = atomic.modifiers().find(|modifier| operations.contains(modifier))?;
    let is_plain =
        matches!(ty, Type::B32 | Type::U32 | Type::S32 | Type::F32 | Type::B64 | Type::U64 | Type::S64 | Type::F64);
    if is_plain && atomic.vector_width() == 1 { Some(format!("{operation}.{ty}")) } else { None }
}
