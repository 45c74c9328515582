//! How blocks spread over the multiprocessors: how many fit at once, and how long the last ones keep the rest waiting.

use crate::Device;
use findings::{LaunchShape, Resources};
use hardware::WARP;
use hardware::occupancy::{KernelLimits, blocks_per_multiprocessor};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Only its last blocks decide how unevenly a grid ends.
const MOST_SCHEDULED: usize = 1 << 16;

#[derive(Clone, Copy, Debug)]
pub struct Residency {
    pub(crate) blocks: u64,
    pub(crate) block_warps: u32,
    pub(crate) multiprocessors: u64,
    /// On one multiprocessor.
    pub(crate) resident_blocks: u64,
    /// What their shared memory leaves.
    pub(crate) l1_bytes: u64,
    pub(crate) l2_bytes: u64,
}

impl Residency {
    /// `resources` includes the dynamic shared memory.
    pub fn of(device: &Device, shape: &LaunchShape, resources: &Resources) -> Residency {
        let (threads, blocks) =
            (shape.block.iter().product::<u32>(), shape.grid.into_iter().map(u64::from).product::<u64>());
        let limits = KernelLimits {
            registers: resources.registers,
            barriers: resources.barriers,
            static_shared: resources.shared_bytes,
            ..KernelLimits::default()
        };
        let fitting = u64::from(blocks_per_multiprocessor(&device.model, &limits, threads, 0));
        let resident_blocks = fitting.min(blocks.div_ceil(device.multiprocessors())).max(1);
        Residency {
            blocks: blocks.max(1),
            block_warps: threads.div_ceil(WARP).max(1),
            multiprocessors: device.multiprocessors(),
            resident_blocks,
            l1_bytes: device.l1_bytes.saturating_sub(fitting * (resources.shared_bytes + 1024)),
            l2_bytes: device.l2_bytes,
        }
    }

    /// The blocks that the device holds at once.
    pub(crate) fn wave(&self) -> u64 {
        self.resident_blocks * self.multiprocessors
    }

    pub(crate) fn resident_warps(&self) -> u64 {
        self.resident_blocks * u64::from(self.block_warps)
    }
}

/// One block, in the unit of [`crate::Assembly::weight`].
#[derive(Clone, Copy, Debug, Default)]
pub struct BlockLoad {
    /// The sum over its warps.
    pub work: f32,
    /// The sum over the stretches between its barriers, of the slowest warp of each.
    pub path: f32,
}

/// How a grid's blocks fill the device. Paths and work are parts of all warps' work.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spread {
    /// The work of the busiest multiprocessor.
    pub work: f64,
    /// The paths of the blocks that follow each other in the place that is freed last, and their number.
    pub path: f64,
    pub waves: f64,
}

impl Spread {
    /// With no `loads`, all warps are taken to be alike.
    pub fn of(residency: &Residency, loads: &[BlockLoad]) -> Spread {
        let total: f64 = loads.iter().map(|load| f64::from(load.work)).sum();
        let (blocks, waves) = (residency.blocks as f64, residency.blocks.div_ceil(residency.wave()) as f64);
        if total <= 0.0 {
            let work = residency.blocks.div_ceil(residency.multiprocessors) as f64 / blocks;
            return Spread { work, path: waves / blocks / f64::from(residency.block_warps), waves };
        }
        let finish = |places, dealt, time: fn(&BlockLoad) -> f32| makespan(loads, places, dealt, time) / total;
        let (wave, multiprocessors) = (residency.wave() as usize, residency.multiprocessors as usize);
        Spread {
            work: finish(multiprocessors, wave, |load| load.work),
            path: finish(wave, wave, |load| load.path),
            waves,
        }
    }
}

/// The first `dealt` blocks go round the places in turn, and each later one to the place that is free first.
fn makespan(loads: &[BlockLoad], places: usize, dealt: usize, time: fn(&BlockLoad) -> f32) -> f64 {
    let (early, loads) = loads.split_at(loads.len().saturating_sub(MOST_SCHEDULED) / places * places);
    let start = early.iter().map(|load| f64::from(time(load))).sum::<f64>() / places as f64;
    let (first, later) = loads.split_at(dealt.min(loads.len()));
    let mut ends = vec![0; places.min(first.len())];
    for (index, load) in first.iter().enumerate() {
        ends[index % places] += time(load) as u64;
    }
    let mut ends: BinaryHeap<_> = ends.into_iter().map(Reverse).collect();
    for load in later {
        if let Some(mut free) = ends.peek_mut() {
            free.0 += time(load) as u64;
        }
    }
    start + ends.into_iter().map(|end| end.0).max().unwrap_or(0) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_block_matters_most_at_the_end() {
        let of = |times: &[f32]| {
            let loads: Vec<_> = times.iter().map(|&path| BlockLoad { work: 0.0, path }).collect();
            makespan(&loads, 2, 2, |load| load.path)
        };
        assert_eq!(of(&[1.0; 5]), 3.0);
        assert_eq!(of(&[4.0, 1.0, 1.0, 1.0, 1.0]), 4.0);
        assert_eq!(of(&[1.0, 1.0, 1.0, 1.0, 4.0]), 6.0);
    }
}
