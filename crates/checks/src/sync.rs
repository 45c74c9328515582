//! The check `sync`: barriers and warp operations that their threads do not agree on.

use crate::tally::{Tally, add_threads};
use findings::DeviceProblem;
use rules::threads::ThreadTally;
use std::collections::BTreeMap;
use vgpu::observer::{Arrival, Threads, Violation};
use vgpu::{LaunchState, Site, WARP};

/// An aligned barrier must be the same instruction for the whole block.
#[inline]
pub(crate) fn check_barrier(tally: &mut Tally, arrivals: &[Arrival]) {
    let aligned = || arrivals.iter().filter(|arrival| arrival.aligned);
    // The earliest is the one inside the branch; the others have skipped it.
    let Some(blamed) = aligned().min_by_key(|arrival| arrival.instruction) else { return };
    if aligned().all(|arrival| arrival.instruction == blamed.instruction) {
        return;
    }
    let problem = |launch: &LaunchState| {
        let mut others: BTreeMap<Site, ThreadTally> = BTreeMap::new();
        for other in aligned().filter(|other| other.instruction != blamed.instruction) {
            add_threads(others.entry(other.site).or_default(), &other.threads);
        }
        let others =
            others.into_iter().map(|(site, threads)| (launch.place(site), threads.into_set(launch.geometry.grid)));
        DeviceProblem::BarrierDivergence { others: others.collect() }
    };
    for arrival in aligned().filter(|arrival| arrival.instruction == blamed.instruction) {
        tally.note((blamed.site, "barrier", 0), &arrival.threads, false, problem);
    }
    tally.note_divergence(blamed.threads.block);
}

pub(crate) fn check_warp(tally: &mut Tally, site: Site, threads: &Threads, violation: &Violation<'_>) {
    match *violation {
        Violation::CallerNotInMask { mask } => {
            let lane = (threads.lanes.first().unwrap_or(0) % WARP) as u32;
            tally.note((site, "caller", 0), threads, false, |_| DeviceProblem::CallerNotInMask { mask, lane });
        }
        Violation::LanesNeverArrive { mask, missing, missing_at } => {
            let problem = |launch: &LaunchState| DeviceProblem::LanesNeverArrive {
                mask,
                missing,
                missing_at: missing_at.map(|site| launch.place(site)),
            };
            tally.note((site, "missing", 0), threads, false, problem);
        }
        _ => return,
    }
    tally.note_divergence(threads.block);
}
