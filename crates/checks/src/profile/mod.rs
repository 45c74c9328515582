//! The profiler's counters. Workers count by site while the launch runs; at its end the sites become places.

mod accesses;
mod counts;
mod instructions;
mod loads;
mod plan;
mod traffic;

pub use counts::{Counted, Counts, SiteCache};
pub use plan::{Assemblies, CountingPlan};

use accesses::AccessCounter;
use findings::AccessKind;
use instructions::InstructionCounter;
use loads::LoadCounter;
use std::sync::Arc;
use traffic::TrafficRecorder;
use vgpu::observer::{Access, AsyncAccess, BlockId, Threads};
use vgpu::{Lanes, LaunchState, Site};

/// The counters of one worker.
pub(crate) struct Counter {
    instructions: InstructionCounter,
    accesses: AccessCounter,
    traffic: TrafficRecorder,
    pub loads: LoadCounter,
}

impl Counter {
    pub fn new(launch: &Arc<LaunchState>, plan: &CountingPlan) -> Counter {
        Counter {
            instructions: InstructionCounter::new(launch.clone(), plan.assemblies.clone()),
            accesses: AccessCounter::new(launch.clone()),
            traffic: TrafficRecorder::new(launch.clone(), plan.clone()),
            loads: LoadCounter::default(),
        }
    }

    pub fn block_started(&mut self, block: BlockId) {
        self.loads.block_started(block);
        self.traffic.block_started(block);
    }

    pub fn executed(&mut self, basic_block: Site, threads: &Threads, enabled: &Lanes) {
        let weight = self.instructions.record(basic_block, threads, enabled);
        self.loads.add(threads, weight);
    }

    pub fn access(&mut self, access: &Access<'_>) {
        let counted = self.accesses.record(access);
        self.traffic.record(access, counted);
    }

    pub fn async_access(&mut self, access: &AsyncAccess<'_>) {
        self.accesses.record_agent(access);
        self.traffic.record_agent(access);
    }

    /// `offset_of` gives each lane's offset in its own frame, unless all have the same.
    pub fn local_access(
        &mut self,
        site: Site,
        lanes: &Lanes,
        kind: AccessKind,
        size: u32,
        offset_of: Option<&dyn Fn(usize) -> u32>,
    ) {
        let sectors = self.accesses.record_local(site, lanes, kind, size, offset_of);
        self.traffic.record_local(site, lanes, kind, size, sectors);
    }
}
