//! What each instruction of a straight run adds to the counters.

use crate::WARP;
use findings::Counters;
use ptx::{Category, Instruction, Modifier, Opcode, Type};

const WARP_GROUP_WARPS: u32 = 4;

/// How often a straight run of instructions was executed.
#[derive(Clone, Copy, Debug, Default)]
pub struct BasicBlockTally {
    pub warps: u64,
    pub threads: u64,
    /// The rest is about the guard of the last instruction.
    pub enabled_threads: u64,
    pub divergent: u64,
    pub interleaved: u64,
}

/// Whether, within one row of the block, no single edge parts the two sides. Lane 0 is at `column` of its row.
pub fn interleave(taken: u32, others: u32, column: u32, row: u32) -> bool {
    let (mut sides, mut width) = ([taken, others].map(u64::from), row - column);
    while sides[0] != 0 && sides[1] != 0 {
        let step = width.min(WARP);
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
pub struct Work {
    is_double: bool,
    is_guarded: bool,
    is_branch: bool,
    widens: bool,
    narrows: bool,
    /// For each thread, in half, single and double precision.
    flops: [u8; 3],
    /// For each warp.
    pub tensor_flops: u32,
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
            Wgmma => shape_volume(it) / WARP_GROUP_WARPS,
            _ => 0,
        };
        Work {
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

/// What so many warps read of shared memory for a `wgmma`. A warp group reads B once, and each warp its rows of A.
pub fn product_wavefronts(it: &Instruction, warps: u64) -> u64 {
    const ROW_BYTES: u64 = 32;
    const ROWS_OF_A: u64 = 16;
    let columns = it.modifiers().find_map(|it| it.as_str().strip_prefix("m64n")?.split('k').next()?.parse().ok());
    let Some(columns): Option<u64> = columns.filter(|_| it.opcode == Opcode::Wgmma) else { return 0 };
    let of_b = columns * ROW_BYTES * if it.has(Modifier::Sp) { 2 } else { 1 };
    let of_a = if matches!(it.operands.get(1), Some(ptx::Operand::Vector(_))) { 0 } else { ROWS_OF_A * ROW_BYTES };
    (warps / u64::from(WARP_GROUP_WARPS) * of_b + warps * of_a) / crate::access::WAVEFRONT_BYTES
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
