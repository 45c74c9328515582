//! Finds what a function's global loads or stores can point into. No access to an object that a kernel only reads can
//! race within it, and no read can tell whether a store changed an object that it only writes.

use super::builder::{CONSTANT, Draft};
use crate::code::{Kind, Op, OpClass, Origin, Reg, Roots, Width};
use findings::MemorySpace;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Reads,
    Writes,
}

/// The pointers through which the op goes in that direction, with their spaces.
fn pointers_of(op: &Op, direction: Direction) -> Vec<(Reg, Option<MemorySpace>)> {
    match (&op.kind, direction) {
        (Kind::Load(transfer), Direction::Reads)
        | (Kind::Store(transfer), Direction::Writes)
        | (Kind::Atomic(transfer, _), _) => vec![(op.sources[0], transfer.space)],
        (Kind::Bulk(copy), Direction::Writes) => vec![(op.sources[0], copy.to.space)],
        (Kind::Bulk(copy), Direction::Reads) => {
            let reduced = copy.reduces().then(|| (op.sources[0], copy.to.space));
            reduced.into_iter().chain([(op.sources[1], copy.from.space)]).collect()
        }
        _ => Vec::new(),
    }
}

/// Where among the kernel's arguments a register always points, if it does. `start` is their address.
fn argument_offset(draft: &Draft, definitions: &[Vec<&Op>], mut pointer: Reg, start: u64) -> Option<u64> {
    let constant = |reg: Reg| draft.constants.get((reg.slot ^ CONSTANT) as usize);
    let mut offset = start.wrapping_neg();
    // Bounded, since copies can form a cycle.
    for _ in 0..16 {
        if let Some(value) = constant(pointer) {
            return (value.tag().origin() == Origin::Object(0))
                .then(|| (offset.wrapping_add(value.base) as u32).into());
        }
        let [op] = definitions[pointer.slot as usize][..] else { return None };
        match op.kind {
            _ if draft.parameters.contains(&pointer) => return None,
            // The address may pass through 32 bits.
            Kind::Copy | Kind::Compute(OpClass::Readdress | OpClass::Widen { .. }, _) => {}
            Kind::Compute(OpClass::Add, _) => offset = offset.wrapping_add(constant(op.sources[1])?.base),
            _ => return None,
        }
        pointer = op.sources[0];
    }
    None
}

/// Finds where the addresses of the accesses in one direction can come from. The kernel's arguments lie at the
/// address `arguments`.
pub(super) fn find_roots(draft: &Draft, order: &[u32], direction: Direction, arguments: u64, roots: &mut Roots) {
    let mut definitions: Vec<Vec<&Op>> = vec![Vec::new(); draft.widths.len()];
    let mut pointers = Vec::new();
    for (op, _) in order.iter().flat_map(|&block| &draft.blocks[block as usize].ops) {
        for result in &op.results {
            definitions[result.slot as usize].push(op);
        }
        let global =
            pointers_of(op, direction).into_iter().filter(|it| matches!(it.1, None | Some(MemorySpace::Global)));
        pointers.extend(global.map(|(pointer, _)| pointer));
    }
    let mut is_seen = vec![false; draft.widths.len()];
    while let Some(pointer) = pointers.pop() {
        if pointer.slot & CONSTANT != 0 {
            if let Origin::Object(index @ 1..) = draft.constants[(pointer.slot ^ CONSTANT) as usize].tag().origin() {
                roots.variables.insert(index - 1);
            }
            continue;
        }
        if pointer.width != Width::Double || std::mem::replace(&mut is_seen[pointer.slot as usize], true) {
            continue;
        }
        roots.anywhere |= draft.parameters.contains(&pointer);
        for op in &definitions[pointer.slot as usize] {
            match op.kind {
                Kind::Argument { offset, .. } => roots.arguments.push(offset),
                // The address in a tensor map among the arguments, which is the first word of its load.
                Kind::Load(load)
                    if op.results[0] == pointer
                        && let Some(offset) = argument_offset(draft, &definitions, op.sources[0], arguments)
                        && let Ok(offset) = u32::try_from(offset.wrapping_add_signed(load.offset))
                        && offset.is_multiple_of(8) =>
                {
                    roots.arguments.push(offset)
                }
                // Scaled or widened numbers are indexes.
                Kind::LocalAddress(_)
                | Kind::Compute(
                    OpClass::Multiply | OpClass::MultiplyWide { .. } | OpClass::ShiftLeft | OpClass::Widen { .. },
                    _,
                ) => {}
                Kind::Compute(OpClass::MovesBits { .. }, _) => roots.anywhere = true,
                Kind::Copy | Kind::Compute(..) | Kind::General(_) => pointers.extend(&op.sources),
                _ => roots.anywhere = true,
            }
        }
    }
}
