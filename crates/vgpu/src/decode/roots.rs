//! Finds what a function's global loads or stores can point into. No access to an object that a kernel only reads can
//! race within it, and no read can tell whether a store changed an object that it only writes.

use super::builder::{CONSTANT, Draft};
use crate::code::{Kind, Op, OpClass, Origin, Roots, Width};
use findings::MemorySpace;

/// Finds where the addresses can come from, for the accesses that `counts` picks.
pub(super) fn find_roots(draft: &Draft, order: &[u32], counts: fn(&Kind) -> bool, roots: &mut Roots) {
    let mut definitions: Vec<Vec<&Op>> = vec![Vec::new(); draft.widths.len()];
    let mut pointers = Vec::new();
    for (op, _) in order.iter().flat_map(|&block| &draft.blocks[block as usize].ops) {
        for result in &op.results {
            definitions[result.slot as usize].push(op);
        }
        if let Kind::Load(transfer) | Kind::Store(transfer) | Kind::Atomic(transfer, _) = &op.kind
            && counts(&op.kind)
            && matches!(transfer.space, None | Some(MemorySpace::Global))
        {
            pointers.push(op.sources[0]);
        }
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
