//! The checks of kernels on the virtual GPU. Each is an observer of the engine, and yields typed defects.

#![forbid(unsafe_code)]

mod api;
mod by_site;
mod children;
mod footprint;
mod hang;
mod init;
mod memory;
mod observer;
mod overlap;
mod profile;
mod race;
mod stepped;
mod sync;
mod tally;

pub use children::{ParentLog, ParentRace};
pub use footprint::{Footprint, Footprints};
pub use hang::position;
pub use overlap::Stage;
pub use profile::{Assemblies, Counted, CountingPlan, Counts, SiteCache};
pub use ptx_analysis::PlaceNumbers;

use findings::{Check, DeviceDefect, Fault, Limit, Stats};
use observer::CheckObserver;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use vgpu::observer::Tracking;
use vgpu::{ChildGrid, Failure, Gpu, Launch, LaunchRequest, LaunchState, Progress, Usage};

/// Which checks are on. A failed assertion or a trap is always reported, since it is the program's own verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    pub memory: bool,
    pub init: bool,
    pub race: bool,
    pub sync: bool,
    pub hang: bool,
    pub numeric: bool,
    pub footprints: Footprints,
    /// The launch may start before the kernel that precedes it has ended.
    pub starts_early: bool,
}

impl Selection {
    pub const ALL: Selection = Selection {
        memory: true,
        init: true,
        race: true,
        sync: true,
        hang: true,
        numeric: true,
        footprints: Footprints::None,
        starts_early: false,
    };

    fn has(self, check: Check) -> bool {
        match check {
            Check::Memory => self.memory,
            Check::Init => self.init,
            Check::Race => self.race,
            Check::Sync => self.sync,
            Check::Hang => self.hang,
            Check::Numeric => self.numeric,
            Check::Api | Check::Leak => true,
        }
    }
}

/// A cap that a launch has hit, and the checks that may have missed something or said less because of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub limit: Limit,
    pub checks: &'static [Check],
}

pub struct Outcome {
    /// In order of cause.
    pub defects: Vec<DeviceDefect>,
    pub gaps: Vec<Gap>,
    /// What ended the context.
    pub failure: Option<Failure>,
    /// For the program's standard output, at its next synchronisation.
    pub printed: Vec<u8>,
    /// For its standard error.
    pub assert_messages: Vec<u8>,
    pub footprints: Vec<Footprint>,
    /// Some block waited for the kernel before this one before it let the next one start.
    pub has_waited_first: bool,
    pub counts: Option<Counts>,
    pub children: Option<Children>,
    /// The values that the kernel gave to conditions of its graph, by handle.
    pub conditions: BTreeMap<u64, u32>,
    pub stats: Stats,
    pub usage: Usage,
    /// It did something wrong, even if no check that is on reports that.
    pub has_violations: bool,
}

/// The grids that a launch has launched, none of which has run.
pub struct Children {
    pub parent: Arc<LaunchState>,
    pub grids: Vec<ChildGrid>,
    /// Absent if the parent is not checked for races.
    pub log: Option<ParentLog>,
}

pub struct CheckedLaunch {
    launch: Launch<CheckObserver>,
    selection: Selection,
    plan: Option<CountingPlan>,
}

impl CheckedLaunch {
    pub fn new(gpu: &Arc<Gpu>, request: LaunchRequest, selection: Selection) -> CheckedLaunch {
        CheckedLaunch::counted(gpu, request, selection, None)
    }

    /// With a `plan`, its outcome has counts.
    pub fn counted(
        gpu: &Arc<Gpu>,
        request: LaunchRequest,
        selection: Selection,
        plan: Option<CountingPlan>,
    ) -> CheckedLaunch {
        let counts_accesses = plan.is_some();
        let tracking = Tracking {
            origins: selection.memory,
            undefined_memory: selection.init,
            absent_lanes: selection.sync,
            numbers: selection.numeric,
            global_accesses: selection.race || selection.footprints != Footprints::None || counts_accesses,
            read_only_objects: selection.footprints != Footprints::None || counts_accesses,
            shared_accesses: selection.race || counts_accesses,
            silent_stores: selection.race,
            endless_loops: selection.hang,
            instructions: plan.is_some(),
        };
        let (race_state, workers_plan) = (OnceLock::new(), plan.clone());
        let observe = move |launch: &Arc<_>| {
            let race_state =
                selection.race.then(|| race_state.get_or_init(|| race::LaunchHistory::new(launch)).clone());
            CheckObserver::new(launch.clone(), selection, race_state, workers_plan.as_ref())
        };
        CheckedLaunch { launch: Launch::new(gpu, request, tracking, Box::new(observe)), selection, plan }
    }

    pub fn state(&self) -> &Arc<LaunchState> {
        self.launch.state()
    }

    /// Runs on the calling thread, and on the pool's too if the launch is large enough.
    pub fn run(&mut self) -> Progress {
        self.launch.run()
    }

    /// Declares that what the threads wait for will never come.
    pub fn give_up(&mut self) {
        self.launch.give_up();
    }

    pub fn finish(self) -> Outcome {
        let mut ended = self.launch.finish();
        let workers: Vec<_> =
            ended.observers.iter_mut().filter_map(|observer| Some(*observer.counter.take()?)).collect();
        let counts = self.plan.map(|plan| Counts { launch: ended.state.clone(), plan, workers });
        let detectors: Vec<_> = ended.observers.iter_mut().filter_map(|observer| observer.races.take()).collect();
        let (parent, grids) = (&ended.state, ended.requests.children);
        let children = (!grids.is_empty()).then(|| {
            let log = ParentLog::merge(ended.observers.iter_mut().filter_map(|it| Some(*it.parent_log.take()?)));
            Children { parent: parent.clone(), grids, log }
        });
        let has_violations = ended.observers.iter().any(|observer| observer.has_violations);
        let (mut tallies, recorders): (Vec<_>, Vec<_>) = ended.observers.into_iter().map(CheckObserver::finish).unzip();
        let mut race_limits = race::finish(&ended.state, detectors, &mut tallies);
        if let Some(Children { log: Some(ParentLog { is_incomplete: true, .. }), .. }) = children {
            race_limits.push(Limit::ParentAccesses);
        }
        let observed = tally::merge(tallies).into_iter().map(|entry| entry.into_observed(&ended.state));
        let mut defects = rules::causes::in_order_of_cause(observed.collect(), &[]);
        if ended.is_cut_short {
            for defect in &mut defects {
                (defect.threads.has_more_threads, defect.threads.has_more_blocks) = (true, true);
            }
        }
        let stalled =
            ended.stalled.filter(|_| self.selection.hang || ended.failure == Some(Failure::Fault(Fault::Interrupted)));
        if let Some(stall) = stalled.and_then(|stalled| hang::defect(&ended.state, stalled)) {
            defects.retain(|defect| !rules::causes::is_told_by_stall(defect, &stall));
            defects.push(stall);
        }
        let has_waited_first = recorders.iter().filter_map(|it| it.overlap.as_ref()).any(|it| it.has_waited_first);
        let footprints = footprint::merge(&ended.state, recorders);
        Outcome {
            gaps: gaps(&ended.state, race_limits, &defects),
            defects,
            failure: ended.failure,
            printed: ended.printed,
            assert_messages: ended.assert_messages,
            footprints,
            has_waited_first,
            counts,
            children,
            conditions: ended.requests.conditions,
            stats: ended.state.take_stats(),
            usage: ended.usage,
            has_violations,
        }
    }
}

fn gaps(launch: &LaunchState, race_limits: Vec<Limit>, defects: &[DeviceDefect]) -> Vec<Gap> {
    let mut gaps: Vec<Gap> = race_limits.into_iter().map(|limit| Gap { limit, checks: &[Check::Race] }).collect();
    if launch.has_lost_taints() {
        gaps.push(Gap { limit: Limit::WrongNumbers, checks: &[Check::Numeric] });
    }
    if launch.has_lost_output() {
        gaps.push(Gap { limit: Limit::PrintedOutput, checks: &[Check::Api] });
    }
    if !defects.is_empty() && launch.has_lost_callers() {
        let checks = &[Check::Memory, Check::Init, Check::Race, Check::Sync, Check::Hang, Check::Api];
        gaps.push(Gap { limit: Limit::CallChains, checks });
    }
    gaps
}
