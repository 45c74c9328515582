//! How much work each block has, and how long its slowest warps take, which shapes the tail of a launch.

use forecast::BlockLoad;
use vgpu::observer::{BlockId, Threads};
use vgpu::{GROUP_LANES, WARP};

const GROUP_WARPS: usize = GROUP_LANES / WARP;

#[derive(Clone, Copy, Default)]
struct Running {
    /// For each group and each of its warps, since the block's last barrier.
    stretch: [[f64; GROUP_WARPS]; 4],
    work: f64,
    path: f64,
}

#[derive(Default)]
pub(crate) struct LoadCounter {
    /// By slot.
    running: Vec<Running>,
    pub(super) finished: Vec<(u64, BlockLoad)>,
}

impl LoadCounter {
    pub fn block_started(&mut self, block: BlockId) {
        self.running.resize(self.running.len().max(block.slot + 1), Running::default());
        self.running[block.slot] = Running::default();
    }

    #[inline]
    pub fn add(&mut self, threads: &Threads, weight: f64) {
        let warps = &mut self.running[threads.block.slot].stretch[threads.first as usize / GROUP_LANES];
        for (time, mask) in warps.iter_mut().zip(threads.lanes.0) {
            *time += if mask == 0 { 0.0 } else { weight };
        }
    }

    pub fn block_synced(&mut self, block: BlockId) {
        let running = &mut self.running[block.slot];
        let stretch = std::mem::take(&mut running.stretch);
        running.work += stretch.as_flattened().iter().sum::<f64>();
        running.path += stretch.as_flattened().iter().copied().fold(0.0, f64::max);
    }

    pub fn block_finished(&mut self, block: BlockId) {
        self.block_synced(block);
        let Running { work, path, .. } = self.running[block.slot];
        self.finished.push((block.number, BlockLoad { work: work as f32, path: path as f32 }));
    }
}
