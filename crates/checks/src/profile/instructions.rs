//! Counts straight runs of instructions.

use super::Assemblies;
use crate::by_site::BySite;
use hardware::work::{BasicBlockTally, interleave};
use std::sync::Arc;
use vgpu::observer::Threads;
use vgpu::{Lanes, LaunchState, Site, WARP};

pub(super) struct Tally {
    pub counts: BasicBlockTally,
    /// The times that any warps of a group ran it together.
    pub passes: u64,
    weight: f64,
}

pub(crate) struct InstructionCounter {
    launch: Arc<LaunchState>,
    assemblies: Arc<Assemblies>,
    tallies: BySite<Tally>,
    /// Threads in one row of the block.
    row: u32,
    /// The latest lanes with their numbers of warps and threads, since the next run mostly has the same.
    latest: (Lanes, u64, u64),
}

impl InstructionCounter {
    pub fn new(launch: Arc<LaunchState>, assemblies: Arc<Assemblies>) -> InstructionCounter {
        InstructionCounter {
            row: launch.geometry.block[0],
            launch,
            assemblies,
            tallies: BySite::default(),
            latest: (Lanes::NONE, 0, 0),
        }
    }

    /// Returns the run's weight.
    pub fn record(&mut self, basic_block: Site, threads: &Threads, enabled: &Lanes) -> f64 {
        let lanes = threads.lanes;
        if !(self.latest.0 ^ lanes).is_empty() {
            self.latest = (lanes, lanes.warps().0.count_ones().into(), lanes.count().into());
        }
        let Tally { counts: tally, passes, weight } = self.tallies.entry(basic_block, || {
            let at = self.launch.statements(basic_block);
            let assembly = self.assemblies.of(&self.launch, at.function);
            let weight = at.range.map(|statement| assembly.weight(statement)).sum();
            Tally { counts: BasicBlockTally::default(), passes: 0, weight }
        });
        *passes += 1;
        tally.warps += self.latest.1;
        tally.threads += self.latest.2;
        let (taken, others) = (lanes & *enabled, lanes & !*enabled);
        if others.is_empty() {
            tally.enabled_threads += self.latest.2;
        } else if !taken.is_empty() {
            tally.enabled_threads += u64::from(taken.count());
            for warp in vgpu::Bits(taken.warps().0 & others.warps().0) {
                let column = (threads.first + (warp * WARP) as u32) % self.row;
                tally.divergent += 1;
                tally.interleaved += u64::from(interleave(taken.0[warp], others.0[warp], column, self.row));
            }
        }
        *weight
    }

    pub(super) fn tallies(&self) -> &[(Site, Tally)] {
        &self.tallies.entries
    }
}
