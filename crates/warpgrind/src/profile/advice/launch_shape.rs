//! Launches that leave multiprocessors without a block, or lanes without a thread.

use super::{Evidence, LEAST_SHARE};
use crate::diagnose::phrases::volume;
use crate::profile::figures::share;
use crate::text::counted;
use findings::{Advice, AdviceKind};
use hardware::{Rates, WARP};

/// A block that costs less is over within about the time that a launch takes anyway.
const LEAST_BLOCK_COST: f64 = 8000.0;
const LEAST_EMPTY_LANES: f64 = 0.3;

/// What the multiprocessors without a block could have done meanwhile, if they are most and the launch is long.
pub fn idle_multiprocessors(rates: &Rates, blocks: u64, cost: f64) -> Option<f64> {
    let (blocks, per_block) = (blocks as f64, cost / blocks as f64);
    if 2.0 * blocks <= rates.multiprocessors && per_block >= LEAST_BLOCK_COST {
        Some(per_block * (rates.multiprocessors - blocks))
    } else {
        None
    }
}

pub fn small_grid(evidence: &Evidence) -> Option<Advice> {
    let ((waste, launch), multiprocessors) = (&evidence.kernel.small_grids, evidence.rates.multiprocessors);
    if share(waste / multiprocessors, evidence.duration) < LEAST_SHARE {
        return None;
    }
    let (blocks, device) = (volume(launch.shape.grid), &evidence.model.name);
    let message = format!("`{}` keeps {blocks} of the {multiprocessors} multiprocessors busy", evidence.name());
    let label = format!("{}, with much to do", counted(blocks, "block"));
    let mut advice = evidence.draft(AdviceKind::SmallGrid, *waste, message, &launch.location, label);
    advice.explanation.notes.push("this is expected if the input was made small for profiling".into());
    advice.explanation.help.push(format!("split the work over at least {multiprocessors} blocks for the {device}"));
    Some(advice)
}

pub fn partial_warps(evidence: &Evidence) -> Option<Advice> {
    let (launch, instructions) = (&evidence.kernel.costliest, evidence.summary.counters.warp_instructions as f64);
    let (blocks, threads) = (volume(launch.shape.grid), volume(launch.shape.block));
    let lanes = threads.next_multiple_of(WARP.into());
    let empty = 1.0 - share(threads as f64, lanes as f64);
    let waste = evidence.rates.issue_cycles(instructions * empty);
    // A few small blocks are a small job, which could not fill many warps anyway.
    if empty < LEAST_EMPTY_LANES || blocks < WARP.into() || !evidence.matters(waste) {
        return None;
    }
    let message = format!("blocks of {} leave {} of {lanes} lanes empty", counted(threads, "thread"), lanes - threads);
    let label = format!("{} of {}", counted(blocks, "block"), counted(threads, "thread"));
    let mut advice = evidence.draft(AdviceKind::PartialWarp, waste, message, &launch.location, label);
    advice.explanation.notes.push(evidence.share_note(waste));
    advice.explanation.help.push("make the block a multiple of 32 threads, such as 128 or 256".into());
    Some(advice)
}
