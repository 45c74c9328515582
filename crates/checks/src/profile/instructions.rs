//! Counts straight runs of instructions.

use crate::by_site::BySite;
use findings::Dim3;
use hardware::work::{BasicBlockTally, interleave};
use vgpu::observer::Threads;
use vgpu::{Lanes, Site, WARP};

pub(crate) struct InstructionCounter {
    tallies: BySite<BasicBlockTally>,
    /// Threads in one row of the block.
    row: u32,
    /// The latest lanes with their numbers of warps and threads, since the next run mostly has the same.
    latest: (Lanes, u64, u64),
}

impl InstructionCounter {
    pub fn new(block: Dim3) -> InstructionCounter {
        InstructionCounter { tallies: BySite::default(), row: block[0], latest: (Lanes::NONE, 0, 0) }
    }

    pub fn record(&mut self, basic_block: Site, threads: &Threads, enabled: &Lanes) {
        let lanes = threads.lanes;
        if !(self.latest.0 ^ lanes).is_empty() {
            self.latest = (lanes, lanes.warps().0.count_ones().into(), lanes.count().into());
        }
        let tally = self.tallies.entry(basic_block, BasicBlockTally::default);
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
    }

    pub(super) fn tallies(&self) -> &[(Site, BasicBlockTally)] {
        &self.tallies.entries
    }
}
