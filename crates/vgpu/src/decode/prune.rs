//! Drops ops that need not run: copies of constants, and results that nothing reads.

use super::builder::{CONSTANT, Draft};
use crate::code::{Kind, Op};

/// Reads the constant itself wherever a register is only ever a copy of it. Before that copy the register was never
/// written, so it may hold anything.
fn forward_constants(draft: &mut Draft, order: &[u32]) {
    let (mut writes, mut constants) = (vec![0u32; draft.widths.len()], vec![None; draft.widths.len()]);
    for parameter in &draft.parameters {
        writes[parameter.slot as usize] += 1;
    }
    for (op, _) in order.iter().flat_map(|&block| &draft.blocks[block as usize].ops) {
        for result in &op.results {
            writes[result.slot as usize] += 1;
        }
        if matches!(op.kind, Kind::Copy) && op.sources[0].slot & CONSTANT != 0 {
            constants[op.results[0].slot as usize] = Some(op.sources[0].slot);
        }
    }
    for &block in order {
        for source in draft.blocks[block as usize].ops.iter_mut().flat_map(|(op, _)| &mut op.sources) {
            if writes.get(source.slot as usize) == Some(&1) {
                source.slot = constants[source.slot as usize].unwrap_or(source.slot);
            }
        }
    }
}

/// With `keeps_values`, every register is still computed, and read from where a debugger can change it.
pub(super) fn prune(draft: &mut Draft, order: &[u32], keeps_values: bool) {
    if !keeps_values {
        forward_constants(draft, order);
    }
    let mut uses = vec![0u32; draft.widths.len()];
    let registers = |op: &Op| {
        op.sources.iter().filter(|reg| reg.slot & CONSTANT == 0).map(|reg| reg.slot as usize).collect::<Vec<_>>()
    };
    for slot in order.iter().flat_map(|&block| &draft.blocks[block as usize].ops).flat_map(|(op, _)| registers(op)) {
        uses[slot] += 1;
    }
    for &block in order.iter().rev() {
        let ops = &mut draft.blocks[block as usize].ops;
        ops.reverse();
        ops.retain_mut(|(op, _)| {
            let needed =
                op.results.iter().rposition(|result| uses[result.slot as usize] > 0).map_or(0, |last| last + 1);
            match op.kind {
                Kind::Copy
                | Kind::Compute(..)
                | Kind::Logic(_)
                | Kind::General(_)
                | Kind::Peek(_)
                | Kind::Argument { .. }
                    if needed == 0 =>
                {
                    for slot in registers(op) {
                        uses[slot] -= 1;
                    }
                    return keeps_values;
                }
                // An atomic whose result is unused cannot be waiting for anything.
                Kind::Atomic(..) | Kind::Warp(crate::code::WarpOp::Shuffle(_)) => {
                    op.results = op.results[..needed].into()
                }
                _ => {}
            }
            true
        });
        ops.reverse();
    }
}
