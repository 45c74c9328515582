//! What the check of bounds makes of bulk and tensor copies, and of accesses to the shared memory of a cluster.
//!
//! A copy is checked at its first and its last 16 bytes. The other checks leave all of these instructions alone.

use findings::AccessKind;
use ptx::{Address, Category, Function, Instruction, Modifier, Opcode, Operand, Parameter, RegisterId, Space, Symbol};
use ptx_analysis::Definitions;
use ptx_analysis::access::{Access, Unchecked, accesses_in_cluster};
use rules::tensor_map::{CHUNK_BYTES, layout};

const MBARRIER_BYTES: u32 = 8;

/// What is known only at run time about an access.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Reach {
    /// Its address may name another block of the cluster.
    pub is_remote: bool,
    /// Of its copy. Nothing is touched if that is zero.
    pub length: Option<Length>,
    /// It lies that much further on.
    pub is_tail: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Length {
    Register(RegisterId),
    /// An index into [`crate::InstrumentedKernel::tensor_maps`].
    OfMap(usize),
}

pub fn is_bulk_copy(instruction: &Instruction) -> bool {
    instruction.opcode == Opcode::Cp
        && instruction.has(Modifier::Bulk)
        && instruction.effects().memory != ptx::MemoryEffect::None
}

/// The map and the coordinates of a tensor copy.
pub fn tensor_operands(instruction: &Instruction) -> Option<(&Operand, &[Operand])> {
    instruction.operands.iter().find_map(|operand| match operand {
        Operand::TextureAddress(parts) if is_bulk_copy(instruction) => Some((parts.first()?, parts.get(1)?.elements())),
        _ => None,
    })
}

/// Where the copy's map lies among the kernel's arguments, if it always does.
pub fn map_offset<'a>(
    function: &Function,
    definitions: &Definitions<'a>,
    instruction: &'a Instruction,
) -> Option<usize> {
    let (mut operand, mut further) = (tensor_operands(instruction)?.0, 0_i64);
    // Bounded, since sums can form a cycle.
    for _ in 0..8 {
        match *definitions.source(operand) {
            Operand::Symbol { symbol: Symbol::Local(id), offset } if function.is_kernel => {
                let index = function.params.iter().position(|it| *it == Parameter::Variable(id))?;
                let bytes = function.parameter_layout().swap_remove(index);
                let start = bytes.start + usize::try_from(further.checked_add(offset)?).ok()?;
                return if start + layout::BYTES <= bytes.end { Some(start) } else { None };
            }
            Operand::Register(register) => {
                let definition = definitions.only(register)?;
                match (definition.opcode, &*definition.operands) {
                    (Opcode::Add, [_, _, addend]) => further = further.checked_add(definitions.constant(addend)?)?,
                    // LLVM keeps the address of a parameter in 32 bits.
                    (Opcode::Cvt, [_, _]) => {}
                    _ => return None,
                }
                operand = &definition.operands[1];
            }
            _ => return None,
        }
    }
    None
}

/// All that is checked of an instruction. `map` is the index of a tensor copy's map.
pub fn checked_accesses(instruction: &Instruction, map: Option<usize>) -> Result<Vec<(Access, Reach)>, Unchecked> {
    let spaces: Vec<Space> = instruction.spaces().collect();
    let reach = |space: Option<&Space>| Reach { is_remote: space == Some(&Space::SharedCluster), ..Reach::default() };
    let access = |index: usize, space: Option<&Space>, kind, size| match instruction.operands.get(index) {
        Some(&Operand::Address(address)) => {
            let unqualified = space.map(|space| space.unqualified());
            Ok((Access { address, space: unqualified, kind, size, needed: 0..size, cancelled_by: None }, reach(space)))
        }
        _ => Err(Unchecked),
    };
    let is_tensor_map = instruction.opcode.category() == Category::TensorMap;
    let mut found = Vec::new();
    if is_tensor_map || is_bulk_copy(instruction) {
        let length = match (instruction.operands.get(2), map) {
            _ if instruction.has(Modifier::IgnoreOob) || instruction.has(Modifier::CpMask) => return Err(Unchecked),
            _ if is_tensor_map => Ok(layout::BYTES as i64),
            (_, Some(map)) => Err(Length::OfMap(map)),
            (Some(&Operand::Int(bytes)), _) => Ok(bytes),
            (Some(&Operand::Register(register)), _) if !instruction.has(Modifier::Tensor) => {
                Err(Length::Register(register))
            }
            _ => return Err(Unchecked),
        };
        let writes = if instruction.has(Modifier::Reduce) { AccessKind::Atomic } else { AccessKind::Write };
        for (index, kind) in [(1, AccessKind::Read), (0, writes)] {
            // The other side of a tensor copy is its map's to check, and `tensormap.replace` has only one.
            let Ok((head, reach)) = access(index, spaces.get(index), kind, CHUNK_BYTES) else { continue };
            let at = |bytes: i64| {
                let offset = head.address.offset.saturating_add(bytes) - i64::from(CHUNK_BYTES);
                Access { address: Address { offset, ..head.address }, ..head.clone() }
            };
            match length {
                Ok(0) => {}
                Ok(bytes) => found.extend([(head.clone(), reach), (at(bytes), reach)]),
                Err(length) => {
                    let reach = Reach { length: Some(length), ..reach };
                    found.extend([(head.clone(), reach), (at(0), Reach { is_tail: true, ..reach })]);
                }
            }
        }
    } else {
        found.extend(accesses_in_cluster(instruction)?.into_iter().map(|access| (access, reach(spaces.first()))));
    }
    if instruction.has(Modifier::MbarrierCompleteTxBytes) {
        found.push(access(mbarrier_index(instruction), spaces.first(), AccessKind::Atomic, MBARRIER_BYTES)?);
    }
    Ok(found)
}

/// Among the operands of an instruction that completes on an mbarrier.
pub fn mbarrier_index(instruction: &Instruction) -> usize {
    if is_bulk_copy(instruction) && !instruction.has(Modifier::Tensor) { 3 } else { 2 }
}
