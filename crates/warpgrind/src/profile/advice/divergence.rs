//! Warps that run with many lanes off, because of branches that interleave the lanes of their two sides. A guard
//! such as `i < n` or `lane == 0` parts a warp at one edge, and no other order of the work would do better.

use super::{ARITHMETIC, Draft, Evidence, Waste, also_at};
use crate::profile::figures::{percent, share, three_digits};
use findings::AdviceKind;
use std::cmp::Reverse;

const LEAST_IDLE: f64 = 0.2;

pub fn find(evidence: &Evidence) -> Option<Draft> {
    let total = &evidence.summary.counters;
    let idle = 1.0 - share(total.thread_instructions as f64, evidence.kernel.converged_instructions);
    let mut branches: Vec<_> = evidence
        .users_places()
        .map(|(at, work)| (at, &work.counters))
        .filter(|(_, it)| it.interleaved_branches > 0)
        .collect();
    branches.sort_by_key(|(_, counters)| Reverse(counters.interleaved_branches));
    let interleaved: u64 = branches.iter().map(|(_, counters)| counters.interleaved_branches).sum();
    let cost = evidence.rates.issue_cycles(total.warp_instructions as f64 * idle);
    let waste = Waste::of(cost, &evidence.kernel.demands, &ARITHMETIC, idle);
    let is_the_cause = idle >= LEAST_IDLE && 2 * interleaved > total.divergent_branches;
    let (location, counters) = branches.first().filter(|_| is_the_cause)?;

    let lanes = three_digits(share(total.thread_instructions as f64, total.warp_instructions as f64));
    let message = format!("warps of `{}` run with {lanes} of 32 lanes on average", evidence.name());
    let often = percent(counters.divergent_branches as f64, counters.branches as f64);
    let label = format!("a warp's lanes part here {often} of the time");
    let mut advice = Draft::new(AdviceKind::Divergence, waste, message, location, label);
    let help = "give work of one kind or length to neighbouring threads, so that whole warps go the same way";
    advice.explanation.help.push(help.into());
    Some(advice.with_notes([also_at(branches.iter().map(|(location, _)| *location))]))
}
