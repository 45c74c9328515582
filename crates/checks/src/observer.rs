//! One worker's observer. It passes each event to the checks that are on.

use crate::footprint::Recorder;
use crate::overlap::Overlap;
use crate::profile::{Counter, CountingPlan};
use crate::tally::{DefectKind, Event, Tally};
use crate::{ParentLog, Selection, api, init, memory, race, sync};
use findings::{AccessKind, BadAccess};
use std::sync::Arc;
use vgpu::observer::{
    Access, Arrival, AsyncAccess, BarrierId, BlockId, Effect, GridStep, GroupStep, MbarrierId, MbarrierStep, Observer,
    Queue, SpecialFence, Threads, Violation,
};
use vgpu::{Lanes, LaunchState, Scope, Site};

pub(crate) struct CheckObserver {
    selection: Selection,
    tally: Tally,
    attendance: sync::Attendance,
    pub races: Option<race::Detector>,
    footprints: Recorder,
    pub counter: Option<Box<Counter>>,
    pub parent_log: Option<Box<ParentLog>>,
    pub has_violations: bool,
}

impl CheckObserver {
    pub fn new(
        launch: Arc<LaunchState>,
        selection: Selection,
        race_state: Option<Arc<race::LaunchHistory>>,
        plan: Option<&CountingPlan>,
    ) -> CheckObserver {
        let overlap = Overlap::new(&launch, selection.starts_early).filter(|_| selection.race);
        CheckObserver {
            selection,
            counter: plan.map(|plan| Box::new(Counter::new(&launch, plan))),
            parent_log: (selection.race && launch.launches()).then(|| Box::new(ParentLog::new(launch.clone()))),
            footprints: Recorder::new(selection.footprints, overlap, launch.has_fast_paths()),
            tally: Tally::new(launch),
            attendance: sync::Attendance::default(),
            races: race_state.map(race::Detector::new),
            has_violations: false,
        }
    }

    pub fn finish(self) -> (Tally, Recorder) {
        (self.tally, self.footprints)
    }

    #[inline(never)]
    fn log_and_count(&mut self, access: &Access<'_>) {
        self.with_parent_log(|log| log.access(access));
        self.with_counter(|counter| counter.access(access));
    }

    fn with_counter(&mut self, event: impl FnOnce(&mut Counter)) {
        if let Some(counter) = &mut self.counter {
            event(counter);
        }
    }

    fn with_parent_log(&mut self, event: impl FnOnce(&mut ParentLog)) {
        if let Some(log) = &mut self.parent_log {
            event(log);
        }
    }

    fn with_overlap(&mut self, event: impl FnOnce(&mut Overlap)) {
        if let Some(overlap) = &mut self.footprints.overlap {
            event(overlap);
        }
    }

    fn with_races(&mut self, event: impl FnOnce(&mut race::Detector)) {
        if let Some(races) = &mut self.races {
            event(races);
        }
    }
}

impl Observer for CheckObserver {
    fn block_started(&mut self, block: BlockId) {
        self.with_races(|races| races.block_started(block));
        self.with_overlap(|overlap| overlap.block_started(block));
        self.with_counter(|counter| counter.block_started(block));
    }

    fn block_finished(&mut self, block: BlockId) {
        if let Some(races) = &mut self.races {
            races.block_finished(block, &mut self.tally);
        }
        self.tally.block_finished(block);
        self.with_parent_log(|log| log.block_finished(block));
        self.with_counter(|counter| counter.loads.block_finished(block));
    }

    fn access(&mut self, access: &Access<'_>, effect: &mut dyn Effect) {
        self.footprints.record(access);
        if self.parent_log.is_some() || self.counter.is_some() {
            self.log_and_count(access);
        }
        match &mut self.races {
            Some(races) => races.access(access, effect, &mut self.tally),
            None => effect.perform(),
        }
    }

    fn local_access(
        &mut self,
        site: Site,
        threads: &Threads,
        kind: AccessKind,
        size: u32,
        offset_of: Option<&dyn Fn(usize) -> u32>,
    ) {
        self.with_counter(|counter| counter.local_access(site, &threads.lanes, kind, size, offset_of));
    }

    fn executed(&mut self, basic_block: Site, threads: &Threads, enabled: &Lanes) {
        self.with_counter(|counter| counter.executed(basic_block, threads, enabled));
    }

    fn fence(&mut self, threads: &Threads, scope: Scope) {
        self.footprints.note_fence(scope);
        self.with_parent_log(|log| log.fence(threads));
        self.with_races(|races| races.fence(threads, scope));
    }

    fn special_fence(&mut self, threads: &Threads, fence: SpecialFence) {
        self.with_races(|races| races.special_fence(threads, fence));
    }

    fn grid_step(&mut self, threads: &Threads, step: GridStep) {
        self.with_overlap(|overlap| overlap.step(threads, step));
    }

    fn async_access(&mut self, access: &AsyncAccess<'_>) {
        self.footprints.record_ranges(access);
        self.with_counter(|counter| counter.async_access(access));
        self.with_parent_log(|log| access.for_each_piece(|piece| log.access(piece)));
        if let Some(races) = &mut self.races {
            races.async_access(access, &mut self.tally);
        }
    }

    fn group_step(&mut self, site: Site, threads: &Threads, queue: Queue, step: GroupStep) {
        if let Some(races) = &mut self.races {
            races.group_step(site, threads, queue, step, &mut self.tally);
        }
    }

    fn mbarrier(&mut self, site: Site, threads: &Threads, barrier: MbarrierId, step: MbarrierStep) {
        if let MbarrierStep::Pass { .. } = step {
            self.with_overlap(|overlap| overlap.met(threads));
        }
        if let Some(races) = &mut self.races {
            races.mbarrier(site, threads, barrier, step, &mut self.tally);
        }
    }

    fn warp_synced(&mut self, threads: &Threads) {
        self.with_races(|races| races.warp_synced(threads));
        self.with_overlap(|overlap| overlap.met_in_warps(threads));
        self.with_parent_log(|log| log.warp_synced(threads));
    }

    fn warp_exchanged(&mut self, threads: &Threads) {
        self.with_races(|races| races.warp_exchanged(threads));
        self.with_overlap(|overlap| overlap.met_in_warps(threads));
    }

    fn block_synced(&mut self, block: BlockId, arrivals: &[Arrival]) {
        if self.selection.sync {
            sync::check_barrier(&mut self.tally, arrivals);
            self.attendance.check(&mut self.tally, block, arrivals);
        }
        self.with_races(|races| races.block_synced(block));
        self.with_overlap(|overlap| overlap.block_synced(block));
        self.with_parent_log(|log| log.block_synced(block));
        self.with_counter(|counter| counter.loads.block_synced(block));
    }

    fn arrived(&mut self, threads: &Threads, at: BarrierId, releases: bool) {
        self.with_races(|races| races.arrived(threads, at, releases));
        self.with_parent_log(|log| log.arrived(threads));
    }

    fn completed(&mut self, block: BlockId, at: BarrierId) {
        self.with_races(|races| races.completed(block, at));
    }

    fn passed(&mut self, threads: &Threads, at: BarrierId) {
        self.with_races(|races| races.passed(threads, at));
        self.with_overlap(|overlap| overlap.met(threads));
    }

    fn launched(&mut self, block: BlockId, thread: u32, child: usize) {
        self.with_parent_log(|log| log.launched(block, thread, child));
    }

    fn take_cost(&mut self) -> u64 {
        std::mem::take(&mut self.footprints.cost)
            + self.races.as_mut().map_or(0, |races| std::mem::take(&mut races.cost))
            + self.parent_log.as_mut().map_or(0, |log| std::mem::take(&mut log.cost))
    }

    fn violation(&mut self, site: Site, threads: &Threads, violation: &Violation<'_>, is_fatal: bool) {
        use Violation::*;
        self.has_violations = true;
        let event = Event { tally: &mut self.tally, site, threads, is_fatal };
        match *violation {
            Refused { .. } | BadCall { .. } | BadFree { .. } if !self.selection.memory => {}
            CallerNotInMask { .. } | LanesNeverArrive { .. } if !self.selection.sync => {}
            Refused { kind, space, size, addresses, why } => {
                let access = BadAccess { kind, space, size, address: addresses[threads.lanes.first().unwrap_or(0)] };
                memory::refused(event, access, addresses, why);
            }
            BadCall { address } => memory::bad_call(event, address),
            BadFree { address } => memory::bad_free(event, address),

            CallerNotInMask { mask } => sync::caller_not_in_mask(event, mask),
            LanesNeverArrive { mask, missing, missing_at } => {
                sync::lanes_never_arrive(event, mask, missing, missing_at)
            }
            UndefinedUse { usage, source, detail } => init::undefined_use(event, usage, source, detail),
            WrongNumber { kind, problem } => _ = event.note(DefectKind::WrongNumber(kind), problem),
            AssertFailed { expression, file, line, function } => {
                api::assert_failed(event, expression, file, line, function)
            }
            Problem(ref problem) => {
                if self.selection.has(problem.kind().check()) {
                    event.note(DefectKind::Described(std::mem::discriminant(problem)), |_| problem.clone());
                }
            }
        }
    }
}
