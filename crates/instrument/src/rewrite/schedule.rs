//! Moves address arithmetic up, so that several checks can stand together before their accesses.
//!
//! ptxas moves no load across a branch. With a check before each, loads would wait for memory one at a time.

use crate::analysis::ends_run;
use ptx::{Function, Instruction, Operand, RegisterId, Statement};
use ptx_analysis::access::accesses;
use rustc_hash::FxHashSet;

/// Each address that is computed early holds two registers.
const MAX_EARLY_ADDRESSES: usize = 8;
const MAX_DISTANCE: usize = 200;

pub fn compute_addresses_early(function: &mut Function) {
    let Some(body) = &mut function.body else { return };
    // The first access of the batch, and how many addresses have moved before it.
    let mut batch: Option<(usize, usize)> = None;
    for position in 0..body.len() {
        let Some(instruction) = body[position].instruction().filter(|it| !ends_run(it)) else {
            batch = None;
            continue;
        };
        if accesses(instruction).is_ok_and(|found| !found.is_empty()) {
            let mut needed: FxHashSet<_> = instruction.guard.map(|guard| guard.predicate).into_iter().collect();
            for address in instruction.operands.iter().filter(|operand| matches!(operand, Operand::Address(_))) {
                address.for_each_register(&mut |register| needed.extend([register]));
            }
            let grown = batch.filter(|&(first, moved)| moved < MAX_EARLY_ADDRESSES && position - first < MAX_DISTANCE);
            let grown = grown.and_then(|(first, moved)| {
                let count = move_to_front(&mut body[first..position], needed)?;
                Some((first + count, moved + usize::from(count > 0)))
            });
            batch = grown.or(Some((position, 0)));
        }
    }
}

/// Moves all that `needed` depends on to the front, and returns how many that are. Changes nothing if it cannot.
fn move_to_front(window: &mut [Statement], mut needed: FxHashSet<RegisterId>) -> Option<usize> {
    let mut moving = Vec::new();
    let mut written_early = FxHashSet::default();
    for (index, statement) in window.iter().enumerate().rev() {
        let instruction = statement.instruction()?;
        let (mut is_needed, mut conflicts) = (false, false);
        instruction.for_each_result(&mut |result| is_needed |= needed.contains(&result));
        if is_needed {
            if !is_movable(instruction) {
                return None;
            }
            instruction.for_each_result(&mut |result| written_early.extend([result]));
            for it in instruction.operands[1..].iter() {
                it.for_each_register(&mut |input| needed.extend([input]));
            }
            moving.push(index);
        } else {
            // It stays, and would see a value that is now written before it.
            conflicts |= instruction.guard.is_some_and(|guard| written_early.contains(&guard.predicate));
            for it in instruction.operands.iter() {
                it.for_each_register(&mut |used| conflicts |= written_early.contains(&used));
            }
            if conflicts {
                return None;
            }
        }
    }
    for (place, &index) in moving.iter().rev().enumerate() {
        window[place..=index].rotate_right(1);
    }
    Some(moving.len())
}

fn is_movable(instruction: &Instruction) -> bool {
    // The special registers with an axis are constant. Others, such as clocks, may not be.
    let may_change = |operand: &Operand| matches!(operand, Operand::Special(it) if !it.as_str().contains('.'));
    instruction.effects().is_pure && instruction.guard.is_none() && !instruction.operands.iter().any(may_change)
}
