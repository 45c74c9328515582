//! The check `sync`: barriers and warp operations that their threads do not agree on.

use crate::tally::{DefectKind, Event, Tally, add_threads};
use findings::DeviceProblem;
use rules::threads::ThreadTally;
use std::collections::BTreeMap;
use vgpu::observer::Arrival;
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
        tally.note(DefectKind::BarrierDivergence.at(blamed.site), &arrival.threads, false, problem);
    }
    tally.note_divergence(blamed.threads.block);
}

pub(crate) fn caller_not_in_mask(event: Event<'_>, mask: u32) {
    let lane = (event.threads.lanes.first().unwrap_or(0) % WARP) as u32;
    note_warp(event, DefectKind::CallerNotInMask, |_| DeviceProblem::CallerNotInMask { mask, lane });
}

pub(crate) fn lanes_never_arrive(event: Event<'_>, mask: u32, missing: u32, missing_at: Option<Site>) {
    note_warp(event, DefectKind::LanesNeverArrive, |launch| DeviceProblem::LanesNeverArrive {
        mask,
        missing,
        missing_at: missing_at.map(|site| launch.place(site)),
    });
}

fn note_warp(event: Event<'_>, kind: DefectKind, problem: impl FnOnce(&LaunchState) -> DeviceProblem) {
    let Event { tally, site, threads, .. } = event;
    tally.note(kind.at(site), threads, false, problem);
    tally.note_divergence(threads.block);
}
