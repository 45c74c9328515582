//! The accesses that a profile counts, and what a kernel does outside itself.

use super::bulk::{is_bulk_copy, map_offset, tensor_operands};
use super::conflicts::memory_of;
use crate::counting::Footprint;
use findings::{AccessKind, Uncounted};
use ptx::{Address, Category, Instruction, MemoryEffect, Modifier, Module, Opcode, Operand, Space};
use ptx_analysis::Definitions;
use ptx_analysis::access::accesses_in_cluster;
use ptx_analysis::fragment::FragmentMove;
use ptx_analysis::origins::Origins;

const MATRIX_ROW_BYTES: u32 = 16;

/// The requests that an instruction makes through one of its addresses.
#[derive(Clone, Copy)]
pub struct Touch {
    pub address: Address,
    /// Absent for a generic access.
    pub space: Option<Space>,
    pub kind: AccessKind,
    pub size: u32,
    pub form: Form,
}

#[derive(Clone, Copy)]
pub enum Form {
    /// So many requests for neighbouring elements. Only an atomic on a vector has more than one.
    Elements(u32),
    /// A side of `cp.async`.
    Copy,
    /// So many lanes name a row.
    Rows(u32),
    Fragment(FragmentMove),
}

/// Whether a unit other than the thread moves its bytes.
pub fn is_bulk(it: &Instruction) -> bool {
    is_bulk_copy(it) || matches!(it.opcode, Opcode::St | Opcode::Red) && it.has(Modifier::MbarrierCompleteTxBytes)
}

/// The address of a bulk copy's side in global memory, and whether it is written.
pub fn global_side(it: &Instruction) -> Option<(&Operand, bool)> {
    let index = it.spaces().position(|space| space == Space::Global)?;
    Some((it.operands.get(index)?, index == 0))
}

/// `None` if it touches memory in a way that is not known.
pub fn touches(it: &Instruction) -> Option<Vec<Touch>> {
    let one =
        |kind, size, form| Some(vec![Touch { address: it.addresses().next()?, space: it.space(), kind, size, form }]);
    let kind_of = |stores| if stores { AccessKind::Write } else { AccessKind::Read };
    match it.effects().memory {
        _ if is_bulk(it) || it.space() == Some(Space::Const) => Some(Vec::new()),
        MemoryEffect::None | MemoryEffect::Image | MemoryEffect::Mbarrier => Some(Vec::new()),
        effect @ (MemoryEffect::RowLoad | MemoryEffect::RowStore) => {
            let matrices = [(Modifier::X4, 4), (Modifier::X2, 2)].into_iter().find(|&(count, _)| it.has(count));
            let rows = matrices.map_or(1, |it| it.1) * if it.has(Modifier::M16n16) { 16 } else { 8 };
            one(kind_of(effect == MemoryEffect::RowStore), MATRIX_ROW_BYTES, Form::Rows(rows))
        }
        MemoryEffect::Unknown if it.opcode == Opcode::Wmma => {
            let moved = FragmentMove::of(it)?;
            one(kind_of(it.has(Modifier::Store)), moved.bytes(), Form::Fragment(moved))
        }
        MemoryEffect::Unknown => (it.opcode == Opcode::Wgmma).then(Vec::new),
        effect @ (MemoryEffect::Load | MemoryEffect::Store | MemoryEffect::Atomic | MemoryEffect::Copy) => {
            let elements = if effect == MemoryEffect::Atomic { it.vector_width() } else { 1 };
            let form = if effect == MemoryEffect::Copy { Form::Copy } else { Form::Elements(elements) };
            let all = accesses_in_cluster(it).ok()?.into_iter();
            Some(
                all.map(|it| Touch {
                    address: it.address,
                    space: it.space,
                    kind: it.kind,
                    size: it.size / elements,
                    form,
                })
                .collect(),
            )
        }
    }
}

pub fn footprint(module: &Module) -> Footprint {
    let mut footprint = Footprint::default();
    if module.functions.iter().any(|it| it.body.is_none() && matches!(it.name.as_str(), "malloc" | "free")) {
        footprint.lasting_effect = Some(Uncounted::Visible("uses the device's heap".into()));
    }
    for function in &module.functions {
        let definitions = Definitions::of(function);
        let origins = Origins::of(module, function, &definitions);
        for it in function.instructions() {
            let mut used: Vec<_> = match touches(it) {
                Some(all) => all.iter().map(|it| (it.address, it.space, it.kind != AccessKind::Read)).collect(),
                None => {
                    footprint.lasting_effect =
                        Some(Uncounted::Failed(format!("uses `{}`, whose writes are not followed", it.opcode)));
                    continue;
                }
            };
            if it.opcode.category() == Category::Surface && it.opcode != Opcode::Suld {
                footprint.lasting_effect = Some(Uncounted::Visible("writes to a surface".into()));
            }
            match (global_side(it).filter(|_| is_bulk(it)), map_offset(function, &definitions, it)) {
                (Some((&Operand::Address(address), writes)), _) => used.push((address, Some(Space::Global), writes)),
                (Some((_, writes)), Some(map)) => footprint.maps.push((map, writes)),
                (_, None) if tensor_operands(it).is_some() => {
                    footprint.lasting_effect =
                        Some(Uncounted::Failed("copies through a tensor map that is not among its arguments".into()));
                }
                _ => {}
            }
            for (address, space, writes) in used {
                let memory = memory_of(module, function, origins.provenance(address.base).root, space);
                let used = memory.filter(|memory| memory.may_be_global()).map(|memory| (memory, writes));
                footprint.uses.extend(used.filter(|used| !footprint.uses.contains(used)));
            }
        }
    }
    footprint
}
