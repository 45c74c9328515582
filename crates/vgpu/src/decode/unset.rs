//! Finds the registers that arithmetic may read before anything has written them, as in `float sum; sum += x`.
//!
//! Compilers leave many more unwritten on some path, but those are only copied or compared.

use super::builder::{CONSTANT, Draft};
use crate::code::{Kind, OpClass, Reg, WarpOp, Width};

/// `live` are the registers that are live where the function starts.
pub(super) fn unset_registers(draft: &Draft, order: &[u32], live: &[u32]) -> Vec<Reg> {
    let as_reg = |&slot: &u32| Reg::new(slot, draft.widths[slot as usize]);
    let is_variable = |reg: &Reg| reg.slot < draft.named_registers && reg.width != Width::Predicate;
    let mut unset: Vec<Reg> = live.iter().map(as_reg).filter(is_variable).collect();
    unset.retain(|reg| !draft.parameters.iter().any(|parameter| parameter.slot == reg.slot));
    if unset.is_empty() {
        return unset;
    }
    let (mut copied_from, mut open) = (vec![Vec::new(); draft.widths.len()], Vec::new());
    for (op, _) in order.iter().flat_map(|&block| &draft.blocks[block as usize].ops) {
        use OpClass::*;
        let sources = op.sources.iter().map(|source| source.slot).filter(|slot| slot & CONSTANT == 0);
        match (&op.kind, op.results.first()) {
            (_, Some(Reg { width: Width::Predicate, .. })) => {}
            (Kind::Compute(Add | Subtract | Multiply | MultiplyWide { .. } | Extreme { .. } | Float, _), _)
            | (Kind::General(_) | Kind::Call(_) | Kind::Warp(WarpOp::Product(_)), _) => open.extend(sources),
            (Kind::Compute(..) | Kind::Copy, Some(result)) => copied_from[result.slot as usize].extend(sources),
            _ => {}
        }
    }
    let mut is_operand = vec![false; draft.widths.len()];
    while let Some(slot) = open.pop() {
        is_operand[slot as usize] = true;
        open.append(&mut copied_from[slot as usize]);
    }
    unset.retain(|reg| is_operand[reg.slot as usize]);
    unset
}
