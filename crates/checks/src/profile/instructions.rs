//! Counts straight runs of instructions, and tells what each instruction of a run adds to the counters.

use crate::by_site::BySite;
use findings::{Counters, Dim3};
use ptx::{Category, Instruction, Modifier, Opcode, Type};
use vgpu::observer::Threads;
use vgpu::{Lanes, Site, WARP};

#[derive(Default)]
pub(super) struct BasicBlockTally {
    pub warps: u64,
    threads: u64,
    /// The rest is about the guard of the last instruction.
    enabled_threads: u64,
    divergent: u64,
    interleaved: u64,
}

pub(crate) struct InstructionCounter {
    tallies: BySite<BasicBlockTally>,
    /// Threads in one row of the block.
    row: u32,
    /// The latest lanes with their numbers of warps and threads, since the next run mostly has the same.
    latest: (Lanes, u64, u64),
}

impl InstructionCounter {
    pub fn new(block: Dim3) -> InstructionCounter {
        InstructionCounter { tallies: BySite::default(), row: block[0], latest: (Lanes::NONE, 0, 0) }
    }

    pub fn record(&mut self, basic_block: Site, threads: &Threads, enabled: &Lanes) {
        let lanes = threads.lanes;
        if !(self.latest.0 ^ lanes).is_empty() {
            self.latest = (lanes, lanes.warps().0.count_ones().into(), lanes.count().into());
        }
        let tally = self.tallies.entry(basic_block, BasicBlockTally::default);
        tally.warps += self.latest.1;
        tally.threads += self.latest.2;
        let (taken, others) = (lanes & *enabled, lanes & !*enabled);
        if others.is_empty() {
            tally.enabled_threads += self.latest.2;
        } else if !taken.is_empty() {
            tally.enabled_threads += u64::from(taken.count());
            for warp in vgpu::Bits(taken.warps().0 & others.warps().0) {
                let column = (threads.first + (warp * WARP) as u32) % self.row;
                tally.divergent += 1;
                tally.interleaved += u64::from(interleave(taken.0[warp], others.0[warp], column, self.row));
            }
        }
    }

    pub(super) fn tallies(&self) -> &[(Site, BasicBlockTally)] {
        &self.tallies.entries
    }
}

/// Whether, within one row of the block, no single edge parts the two sides. Lane 0 is at `column` of its row.
fn interleave(taken: u32, others: u32, column: u32, row: u32) -> bool {
    let (mut sides, mut width) = ([taken, others].map(u64::from), row - column);
    while sides[0] != 0 && sides[1] != 0 {
        let step = width.min(WARP as u32);
        let [a, b] = sides.map(|side| side & ((1 << step) - 1));
        if a >> b.trailing_zeros().min(63) != 0 && b >> a.trailing_zeros().min(63) != 0 {
            return true;
        }
        (sides, width) = (sides.map(|side| side >> step), row);
    }
    false
}

/// What one execution of an instruction does.
#[derive(Clone, Copy, Default)]
pub(super) struct Work {
    pub is_arithmetic: bool,
    pub is_double: bool,
    is_guarded: bool,
    is_branch: bool,
    widens: bool,
    narrows: bool,
    /// For each thread, in half, single and double precision.
    flops: [u8; 3],
    /// For each warp.
    tensor_flops: u32,
}

impl Work {
    pub fn of(it: &Instruction) -> Work {
        use Opcode::*;
        let operations = match it.opcode.category() {
            Category::MultiplyAdd => 2,
            category => u8::from(category == Category::Arithmetic),
        };
        let flops = match it.ty() {
            Some(Type::F16 | Type::Bf16) => [operations, 0, 0],
            Some(Type::F16x2 | Type::Bf16x2) => [2 * operations, 0, 0],
            Some(Type::F32) => [0, operations, 0],
            Some(Type::F32x2) => [0, 2 * operations, 0],
            Some(Type::F64) => [0, 0, operations],
            _ => [0; 3],
        };
        let converts = |types: [Type; 2]| it.opcode == Cvt && it.types().eq(types);
        let multiplications = match it.opcode {
            Mma => shape_volume(it),
            Wmma if it.has(Modifier::Mma) => shape_volume(it),
            Wgmma => shape_volume(it) / vgpu::WARP_GROUP_WARPS as u32,
            _ => 0,
        };
        Work {
            // The assembler folds most of these into their neighbours, or unrolls them away.
            is_arithmetic: !matches!(it.opcode, Mov | Cvt | Cvta | Ld | St | Setp | Bra | Call | Ret | Exit),
            is_double: flops[2] > 0 || it.ty() == Some(Type::F64) && matches!(it.opcode, Setp | Min | Max),
            is_guarded: it.guard.is_some(),
            is_branch: it.guard.is_some() && matches!(it.opcode, Bra | Ret | Exit | Call),
            widens: converts([Type::F64, Type::F32]),
            narrows: converts([Type::F32, Type::F64]),
            flops,
            tensor_flops: 2 * multiplications,
        }
    }

    pub fn count(&self, tally: &BasicBlockTally, counters: &mut Counters) {
        let working = if self.is_guarded { tally.enabled_threads } else { tally.threads };
        counters.warp_instructions += tally.warps;
        counters.thread_instructions += tally.threads;
        if self.is_branch {
            counters.branches += tally.warps;
            counters.divergent_branches += tally.divergent;
            counters.interleaved_branches += tally.interleaved;
        }
        counters.fp16_flops += working * u64::from(self.flops[0]);
        counters.fp32_flops += working * u64::from(self.flops[1]);
        counters.fp64_flops += working * u64::from(self.flops[2]);
        counters.tensor_flops += tally.warps * u64::from(self.tensor_flops);
        counters.fp64_instructions += tally.warps * u64::from(self.is_double);
        counters.float_to_double += tally.warps * u64::from(self.widens);
        counters.double_to_float += tally.warps * u64::from(self.narrows);
    }
}

/// 2048 for `.m16n8k16`.
fn shape_volume(it: &Instruction) -> u32 {
    let volume = |modifier: Modifier| -> Option<u32> {
        modifier.as_str().strip_prefix('m')?.split(['n', 'k']).map(|size| size.parse::<u32>().ok()).product()
    };
    it.modifiers().find_map(volume).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edges_of_rows_are_not_interleaving() {
        let verdict = |taken: u32, column, row| interleave(taken, !taken, column, row);
        assert!(verdict(0x5555_5555, 0, 256) && verdict(0x0000_0100, 32, 256));
        assert!(!verdict(0x0000_0001, 0, 256) && !verdict(0xffff_0000, 0, 256));
        assert!(!verdict(0x00ff_00ff, 0, 16) && verdict(0x00ff_00ff, 0, 32));
        // The last two columns of a row of 48, which ends at lane 15.
        assert!(!verdict(0x0000_c000, 32, 48));
    }
}
