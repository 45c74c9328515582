//! The check `hang`: says which threads of a launch that did not end are where, and why.

use crate::tally::add_threads;
use findings::{Activity, DeviceDefect, DeviceProblem, Stall, StallEvidence, StuckThreads};
use rules::threads::ThreadTally;
use std::mem::discriminant;
use vgpu::{LaunchState, Site, StalledLaunch, Stuck};

const MAX_PLACES: usize = 8;

/// Threads that run or poll hold up those that wait for them.
fn blame(activity: &Activity) -> u8 {
    match activity {
        Activity::Running | Activity::AwaitingRegisters(_) => 0,
        // Of several mbarriers, the one whose counts do not add up is the cause.
        Activity::AtMbarrier(state) if state.is_inconsistent() => 1,
        Activity::Polling { .. } => 2,
        Activity::AtMbarrier(state) if state.missing_arrivals < state.count.into() => 3,
        Activity::AtMbarrier(_) => 4,
        Activity::AtWarpOperation { .. } => 5,
        Activity::AtBarrier { .. } => 6,
        Activity::Reconverging => 7,
    }
}

/// A pipeline that never starts is held up by its producer, which waits with fewer threads than its consumers.
fn waiters(stuck: &Stuck) -> u32 {
    if let Activity::AtMbarrier(_) = stuck.activity { stuck.threads.lanes.count() } else { 0 }
}

/// Where the threads of a running launch are, once a worker has answered. Ask again until then.
pub fn position(launch: &LaunchState) -> Option<DeviceDefect> {
    let (evidence, others) = (StallEvidence::Running, launch.control.position()?);
    defect(launch, StalledLaunch { evidence, causes: Vec::new(), others, resident_blocks: 0, unstarted_blocks: 0 })
}

pub(crate) fn defect(launch: &LaunchState, stalled: StalledLaunch) -> Option<DeviceDefect> {
    let StalledLaunch { evidence, mut causes, mut others, resident_blocks, unstarted_blocks } = stalled;
    for stuck in [&mut causes, &mut others] {
        stuck.sort_by_key(|stuck| (blame(&stuck.activity), waiters(stuck), stuck.threads.block.number, stuck.site));
    }
    let mut places: Vec<(Site, Activity, ThreadTally)> = Vec::new();
    for Stuck { site, threads, activity } in causes.into_iter().chain(others) {
        let known =
            places.iter().position(|place| place.0 == site && discriminant(&place.1) == discriminant(&activity));
        if known.is_none() && places.len() == MAX_PLACES {
            continue;
        }
        let index = known.unwrap_or_else(|| {
            places.push((site, activity, ThreadTally::default()));
            places.len() - 1
        });
        add_threads(&mut places[index].2, &threads);
    }
    let describe = |(site, activity, threads): (_, _, ThreadTally)| StuckThreads {
        place: launch.place(site),
        threads: threads.into_set(launch.geometry.grid),
        activity,
    };
    let stuck: Vec<StuckThreads> = places.into_iter().map(describe).collect();
    let StuckThreads { place, threads, activity } = stuck.first()?.clone();
    let stall = Stall { deadlock: activity != Activity::Running, evidence, stuck, resident_blocks, unstarted_blocks };
    Some(DeviceDefect { problem: DeviceProblem::Stall(Box::new(stall)), place, count: threads.thread_count, threads })
}
