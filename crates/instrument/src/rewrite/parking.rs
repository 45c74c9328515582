//! Has each warp keep its row of [`crate::parking`], in a kernel with named barriers or `setmaxnreg`.
//!
//! The program's own instructions stay as they are, so nothing here can make a kernel wait that would not.

use super::code::{IntoOperand, Part, at};
use super::emitter::Emitter;
use crate::analysis::ordering::barrier_operands;
use crate::parking::{ARRIVALS, COUNT_SHIFT, EXITED, REGISTERS, STATUS, USED_BYTES, WAITING};
use crate::{SiteKind, abi};
use ptx::{Instruction, Modifier, Opcode, Operand, RegisterId, Special};

/// Worked out at each use, which costs no register in between.
struct Row {
    address: RegisterId,
    launch: RegisterId,
    block: RegisterId,
    tag: RegisterId,
}

fn vector(elements: Vec<Operand>) -> Operand {
    Operand::Vector(elements.into())
}

fn row(out: &mut Emitter<'_, '_>) -> Row {
    use Special::*;
    let mut linear = |indexes: [Special; 3], extents: [Special; 3]| {
        let [x, y, z] = indexes.map(|it| value!(out.code, B32, "mov.u32", it));
        let [width, height, depth] = extents.map(|it| value!(out.code, B32, "mov.u32", it));
        let (line, area) =
            (value!(out.code, B32, "mad.lo.u32", z, height, y), value!(out.code, B32, "mul.lo.u32", width, height));
        (value!(out.code, B32, "mad.lo.u32", line, width, x), value!(out.code, B32, "mul.lo.u32", area, depth))
    };
    let (thread, threads) = linear([TidX, TidY, TidZ], [NtidX, NtidY, NtidZ]);
    let (block, _) = linear([CtaidX, CtaidY, CtaidZ], [NctaidX, NctaidY, NctaidZ]);
    let rounded = value!(out.code, B32, "add.u32", threads, 31_i64);
    let [warp, warps] = [thread, rounded].map(|it| value!(out.code, B32, "shr.u32", it, 5_i64));
    let number = value!(out.code, B32, "mad.lo.u32", block, warps, warp);
    let index = value!(out.code, B32, "and.b32", number, abi::WARP_ROWS - 1);
    let start = value!(out.code, B64, "add.u64", out.state(), abi::STATE_WARPS);
    let launch = value!(out.code, B32, "cvt.u32.u64", out.context());
    let pair = value!(out.code, B64, "mov.b64", vector(operands![block, launch]));
    let address = value!(out.code, B64, "mad.wide.u32", index, abi::WARP_ROW_BYTES, start);
    Row { address, launch, block, tag: value!(out.code, B64, "add.u64", pair, 1_i64) }
}

pub fn requested_registers(instruction: &Instruction) -> Option<u32> {
    match (instruction.opcode, &*instruction.operands) {
        (Opcode::Setmaxnreg, &[Operand::Int(count)]) => Some(count as u32),
        _ => None,
    }
}

pub fn start(out: &mut Emitter<'_, '_>) {
    if out.original.is_kernel && out.shared.instrumented.parks {
        out.in_part(Part::Prologue, |out| {
            let (row, zero) = (row(out), value!(out.code, B32, "mov.b32", 0_i64));
            for offset in (STATUS..USED_BYTES).step_by(16) {
                let words = if offset == STATUS {
                    operands![row.launch, row.block, zero, zero]
                } else {
                    operands![zero, zero, zero, zero]
                };
                emit!(out.code, "st.volatile.global.v4.b32", at(row.address, offset), vector(words));
            }
            emit!(out.code, "bar.warp.sync", -1_i64);
        });
    }
}

/// Runs `write`, which writes the instruction, between what its warp's row needs.
pub fn around<'a, 's, T>(
    out: &mut Emitter<'a, 's>,
    instruction: &Instruction,
    write: impl FnOnce(&mut Emitter<'a, 's>) -> T,
) -> T {
    let exits = instruction.opcode == Opcode::Exit || instruction.opcode == Opcode::Ret && out.original.is_kernel;
    let registers = requested_registers(instruction);
    let (barrier, guard) = (barrier_operands(instruction), instruction.guard);
    if !out.shared.instrumented.parks || !(exits || barrier.is_some() || registers.is_some()) {
        return write(out);
    }
    let (row, mut operands) = (row(out), value!(out.code, B32, "mov.b32", 0_i64));
    if exits {
        emit!(out.code, if guard; "red.global.add.u64", at(row.address, EXITED), row.tag);
    }
    if let Some((number, count)) = barrier {
        let number = value!(out.code, B32, "and.b32", number.clone(), 15_i64);
        let counter = value!(out.code, B64, "mad.wide.u32", number, 4_i64, row.address);
        emit!(out.code, if guard; "red.global.add.u32", at(counter, ARRIVALS), 1_i64);
        let count = count.cloned().unwrap_or(0_i64.into_operand());
        operands = value!(out.code, B32, "mad.lo.u32", count, 1_i64 << COUNT_SHIFT, number);
    }
    let waits = if registers.is_some() {
        instruction.has(Modifier::Inc)
    } else {
        barrier.is_some() && !instruction.has(Modifier::Arrive)
    };
    if waits {
        let kind = registers.map_or(SiteKind::WaitAtBarrier, SiteKind::WaitForRegisters);
        let site = value!(out.code, B32, "mov.b32", out.add_site(instruction, kind, &[]));
        let status = vector(operands![row.launch, row.block, site, operands]);
        emit!(out.code, if guard; "st.volatile.global.v4.b32", at(row.address, STATUS), status);
        emit!(out.code, if guard; "red.global.add.u64", at(row.address, WAITING), row.tag);
    }
    // `bar.red` may overwrite its own guard.
    let guard = guard.map(|it| ptx::Guard { predicate: value!(out.code, Pred, "mov.pred", it.predicate), ..it });
    let written = write(out);
    if waits {
        let negated = value!(out.code, B64, "neg.s64", row.tag);
        emit!(out.code, if guard; "red.global.add.u64", at(row.address, WAITING), negated);
    }
    if let Some(count) = registers {
        emit!(out.code, if guard; "st.volatile.global.u32", at(row.address, REGISTERS), i64::from(count));
    }
    written
}
