//! Programmatic dependent launch: which accesses of a kernel may overlap the kernel before it, or the one after it
//! (PTX ISA, `griddepcontrol`).
//!
//! A thread counts as having waited once it has met others, at any barrier or flag, after some thread of its cluster
//! waited. The meetings are not matched, which can only miss a race.

use vgpu::observer::{BlockId, GridStep, Threads};
use vgpu::{GROUP_LANES, Lanes, LaunchState, MAX_GROUPS};

/// When an access was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stage {
    /// The kernel before may still be running.
    pub is_before_wait: bool,
    /// The kernel after may have started.
    pub is_after_trigger: bool,
}

#[derive(Clone, Copy, Default)]
struct Block {
    has_triggered: bool,
    has_waiter: bool,
    waited: [Lanes; MAX_GROUPS],
}

pub(crate) struct Overlap {
    starts_early: bool,
    cluster_blocks: usize,
    /// By slot.
    blocks: Vec<Block>,
    /// Some block waited before it triggered, so the next kernel cannot overlap the previous one.
    pub has_waited_first: bool,
}

impl Overlap {
    /// `None` if the launch overlaps nothing.
    pub fn new(launch: &LaunchState, starts_early: bool) -> Option<Overlap> {
        let cluster_blocks = launch.geometry.cluster_blocks();
        (starts_early || launch.triggers()).then(|| Overlap {
            starts_early,
            cluster_blocks,
            blocks: Vec::new(),
            has_waited_first: false,
        })
    }

    pub fn block_started(&mut self, block: BlockId) {
        self.blocks.resize(self.blocks.len().max(block.slot + 1), Block::default());
        self.blocks[block.slot] = Block::default();
    }

    pub fn step(&mut self, threads: &Threads, step: GridStep) {
        let block = &mut self.blocks[threads.block.slot];
        match step {
            GridStep::Trigger => block.has_triggered = true,
            GridStep::Wait => {
                self.has_waited_first |= !block.has_triggered;
                block.has_waiter = true;
                block.waited[threads.first as usize / GROUP_LANES] |= threads.lanes;
            }
        }
    }

    /// The threads have synchronised with others of their cluster.
    pub fn met(&mut self, threads: &Threads) {
        let first = threads.block.slot / self.cluster_blocks * self.cluster_blocks;
        if self.blocks[first..][..self.cluster_blocks].iter().any(|block| block.has_waiter) {
            self.read_flag(threads);
        }
    }

    /// A flag may come from any block that has waited, or from the kernel before.
    pub fn read_flag(&mut self, threads: &Threads) {
        self.blocks[threads.block.slot].waited[threads.first as usize / GROUP_LANES] |= threads.lanes;
    }

    pub fn met_in_warps(&mut self, threads: &Threads) {
        let waited = &mut self.blocks[threads.block.slot].waited[threads.first as usize / GROUP_LANES];
        for warp in (*waited & threads.lanes).warps() {
            waited.0[warp] |= threads.lanes.0[warp];
        }
    }

    pub fn block_synced(&mut self, block: BlockId) {
        let block = &mut self.blocks[block.slot];
        if block.waited.iter().any(|lanes| !lanes.is_empty()) {
            block.waited = [Lanes::ALL; MAX_GROUPS];
        }
    }

    /// The threads in each stage that has any.
    pub fn stages(&self, threads: &Threads) -> impl Iterator<Item = (Threads, Stage)> {
        let block = &self.blocks[threads.block.slot];
        let waited = if self.starts_early { block.waited[threads.first as usize / GROUP_LANES] } else { Lanes::ALL };
        let stage = |is_before_wait| Stage { is_before_wait, is_after_trigger: block.has_triggered };
        let parts = [(threads.lanes & waited, stage(false)), (threads.lanes & !waited, stage(true))];
        parts.into_iter().filter(|(lanes, _)| !lanes.is_empty()).map(|(lanes, stage)| (threads.with(lanes), stage))
    }
}
