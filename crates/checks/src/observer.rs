//! One worker's observer. It passes each event to the checks that are on.

use crate::footprint::Recorder;
use crate::profile::Counter;
use crate::tally::Tally;
use crate::{Selection, api, init, memory, race, sync};
use findings::AccessKind;
use std::sync::Arc;
use vgpu::observer::{Access, Arrival, BarrierId, BlockId, CopyStep, Effect, Observer, Threads, Violation};
use vgpu::{Lanes, LaunchState, Scope, Site};

pub(crate) struct CheckObserver {
    selection: Selection,
    tally: Tally,
    races: Option<race::Detector>,
    footprints: Recorder,
    pub counter: Option<Counter>,
}

impl CheckObserver {
    pub fn new(
        launch: Arc<LaunchState>,
        selection: Selection,
        race_state: Option<Arc<race::LaunchHistory>>,
    ) -> CheckObserver {
        CheckObserver {
            selection,
            counter: Counter::new(&launch, selection.counting),
            tally: Tally::new(launch),
            races: race_state.map(race::Detector::new),
            footprints: Recorder::new(selection.footprints),
        }
    }

    pub fn finish(self) -> (Tally, Recorder) {
        (self.tally, self.footprints)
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
    }

    fn block_finished(&mut self, block: BlockId) {
        self.tally.block_finished(block);
    }

    fn access(&mut self, access: &Access<'_>, effect: &mut dyn Effect) {
        self.footprints.record(access);
        if let Some(Counter { accesses: Some(accesses), .. }) = &mut self.counter {
            accesses.record(access);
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
        if let Some(Counter { accesses: Some(accesses), .. }) = &mut self.counter {
            accesses.record_local(site, &threads.lanes, kind, size, offset_of);
        }
    }

    fn executed(&mut self, basic_block: Site, threads: &Threads, enabled: &Lanes) {
        if let Some(counter) = &mut self.counter {
            counter.instructions.record(basic_block, threads, enabled);
        }
    }

    fn fence(&mut self, threads: &Threads, scope: Scope) {
        self.footprints.note_fence(scope);
        self.with_races(|races| races.fence(threads, scope));
    }

    fn copy_step(&mut self, threads: &Threads, step: CopyStep) {
        if let Some(races) = &mut self.races {
            races.copy_step(threads, step, &mut self.tally);
        }
    }

    fn warp_synced(&mut self, threads: &Threads) {
        self.with_races(|races| races.warp_synced(threads));
    }

    fn warp_exchanged(&mut self, threads: &Threads) {
        self.with_races(|races| races.warp_exchanged(threads));
    }

    fn block_synced(&mut self, block: BlockId, arrivals: &[Arrival]) {
        if self.selection.sync {
            sync::check_barrier(&mut self.tally, arrivals);
        }
        self.with_races(|races| races.block_synced(block));
    }

    fn arrived(&mut self, threads: &Threads, at: BarrierId) {
        self.with_races(|races| races.arrived(threads, at));
    }

    fn completed(&mut self, block: BlockId, at: BarrierId) {
        self.with_races(|races| races.completed(block, at));
    }

    fn passed(&mut self, threads: &Threads, at: BarrierId) {
        self.with_races(|races| races.passed(threads, at));
    }

    fn take_cost(&mut self) -> u64 {
        std::mem::take(&mut self.footprints.cost)
            + self.races.as_mut().map_or(0, |races| std::mem::take(&mut races.cost))
    }

    fn violation(&mut self, site: Site, threads: &Threads, violation: &Violation<'_>, fatal: bool) {
        let tally = &mut self.tally;
        if let Violation::Problem(problem) = violation
            && self.selection.has(problem.kind().check())
        {
            tally.note((site, problem.kind().name(), 0), threads, fatal, |_| problem.clone());
        }
        if self.selection.memory {
            memory::check(tally, site, threads, violation, fatal);
        }
        if self.selection.sync {
            sync::check_warp(tally, site, threads, violation);
        }
        init::check(tally, site, threads, violation);
        api::check(tally, site, threads, violation, fatal);
    }
}
