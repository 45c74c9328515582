//! Which bytes an instruction touches.

use findings::AccessKind;
use ptx::{Address, Instruction, MemoryEffect, Modifier, Operand, RegisterId, Space};
use std::ops::Range;

#[derive(Clone, Debug)]
pub struct Access {
    pub address: Address,
    /// Absent for a generic access.
    pub space: Option<Space>,
    pub kind: AccessKind,
    /// Also the alignment that it needs.
    pub size: u32,
    /// The bytes that count, from the address on.
    pub needed: Range<u32>,
    /// An asynchronous copy reads nothing if this is a size of zero or a true predicate.
    pub cancelled_by: Option<RegisterId>,
}

/// The instruction touches memory in a way that is not checked.
pub struct Unchecked;

const MATRIX_ROW_BYTES: u32 = 16;
const MBARRIER_BYTES: u32 = 8;

/// Those that the thread itself makes, in memory other than that of another block.
pub fn accesses(instruction: &Instruction) -> Result<Vec<Access>, Unchecked> {
    let is_remote = instruction.spaces().any(|space| space == Space::SharedCluster);
    let is_elsewhere = is_remote || instruction.has(Modifier::MbarrierCompleteTxBytes);
    if is_elsewhere && instruction.effects().memory != MemoryEffect::None && instruction.addresses().next().is_some() {
        return Err(Unchecked);
    }
    accesses_in_cluster(instruction)
}

/// The same, where a shared address may name any block of the cluster and a store may be asynchronous.
pub fn accesses_in_cluster(instruction: &Instruction) -> Result<Vec<Access>, Unchecked> {
    let (effect, mut addresses) = (instruction.effects().memory, instruction.addresses());
    let Some(address) = addresses.next() else {
        return if effect == MemoryEffect::Unknown { Err(Unchecked) } else { Ok(Vec::new()) };
    };
    let plain =
        |kind, size| Access { address, space: instruction.space(), kind, size, needed: 0..size, cancelled_by: None };
    let typed = |kind| plain(kind, instruction.ty().map_or(0, |ty| ty.bytes()) * instruction.vector_width());
    let mut access = match effect {
        _ if instruction.space() == Some(Space::Param) => return Ok(Vec::new()),
        MemoryEffect::None | MemoryEffect::Image => return Ok(Vec::new()),
        MemoryEffect::Load => typed(AccessKind::Read),
        MemoryEffect::Store => typed(AccessKind::Write),
        MemoryEffect::Atomic => typed(AccessKind::Atomic),
        MemoryEffect::Mbarrier => plain(AccessKind::Atomic, MBARRIER_BYTES),
        MemoryEffect::Copy => return asynchronous_copy(instruction, address, addresses.next()).ok_or(Unchecked),
        // With fewer than four matrices, some lanes' addresses mean nothing.
        MemoryEffect::RowLoad if instruction.has(Modifier::X4) => plain(AccessKind::Read, MATRIX_ROW_BYTES),
        MemoryEffect::RowStore if instruction.has(Modifier::X4) => plain(AccessKind::Write, MATRIX_ROW_BYTES),
        MemoryEffect::RowLoad | MemoryEffect::RowStore | MemoryEffect::Unknown => return Err(Unchecked),
    };
    if !access.size.is_power_of_two() {
        return Err(Unchecked);
    }
    if let Some(mask) = instruction.used_bytes_mask.filter(|&mask| mask != 0) {
        access.needed = mask.trailing_zeros()..(mask.ilog2() + 1).min(access.size);
    }
    Ok(vec![access])
}

/// `cp.async [shared], [global], size` with perhaps a source size or a predicate after it.
fn asynchronous_copy(instruction: &Instruction, to: Address, from: Option<Address>) -> Option<Vec<Access>> {
    let &Operand::Int(size @ (4 | 8 | 16)) = instruction.operands.get(2)? else { return None };
    let size = size as u32;
    let write = Access {
        address: to,
        space: Some(Space::Shared),
        kind: AccessKind::Write,
        size,
        needed: 0..size,
        cancelled_by: None,
    };
    let read = Access { address: from?, space: Some(Space::Global), kind: AccessKind::Read, ..write.clone() };
    let options = &instruction.operands[3..];
    let options = if instruction.has(Modifier::L2CacheHint) { options.split_last()?.1 } else { options };
    Some(match *options {
        [] => vec![read, write],
        [Operand::Int(0)] => vec![write],
        [Operand::Int(bytes)] => vec![Access { needed: 0..size.min(bytes as u32), ..read }, write],
        [Operand::Register(register)] => vec![Access { needed: 0..1, cancelled_by: Some(register), ..read }, write],
        _ => return None,
    })
}
