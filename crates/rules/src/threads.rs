//! Counts the threads of a defect, and lists those of its lowest blocks.

use findings::{BlockThreads, Dim3, ThreadSet};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// How many blocks' threads a report lists.
const SAMPLED_BLOCKS: usize = 4;
const WARP: u32 = 32;

/// One bit for each thread of a block.
type Warps = [u32; 32];

/// Blocks, and threads within them, are numbered with x running fastest.
#[derive(Default)]
pub struct ThreadTally {
    /// Blocks that may still gain threads.
    open: FxHashMap<u64, Warps>,
    sample: BTreeMap<u64, Warps>,
    thread_count: u64,
    block_count: u64,
}

pub fn coordinates(number: u64, [x, y, _]: Dim3) -> Dim3 {
    let [x, y] = [x, y].map(u64::from);
    [number % x, number / x % y, number / x / y].map(|index| index as u32)
}

pub fn number([x, y, z]: Dim3, [width, height, _]: Dim3) -> u64 {
    u64::from(x) + u64::from(width) * (u64::from(y) + u64::from(height) * u64::from(z))
}

impl ThreadTally {
    /// `lanes` has a mask for each warp, from that of the thread `first` on.
    #[inline]
    pub fn add(&mut self, block: u64, first: u32, lanes: &[u32]) {
        let warps = &mut self.open.entry(block).or_default()[(first / WARP) as usize..];
        for (warp, lanes) in warps.iter_mut().zip(lanes) {
            *warp |= lanes;
        }
    }

    pub fn is_open(&self, block: u64) -> bool {
        self.open.contains_key(&block)
    }

    /// The block gains no more threads.
    pub fn close(&mut self, block: u64) {
        if let Some(warps) = self.open.remove(&block) {
            self.block_count += 1;
            self.thread_count += warps.iter().map(|warp| u64::from(warp.count_ones())).sum::<u64>();
            self.keep(block, warps);
        }
    }

    fn keep(&mut self, block: u64, warps: Warps) {
        self.sample.insert(block, warps);
        if self.sample.len() > SAMPLED_BLOCKS {
            self.sample.pop_last();
        }
    }

    /// `other` saw other blocks.
    pub fn absorb(&mut self, other: ThreadTally) {
        self.open.extend(other.open);
        for (block, warps) in other.sample {
            self.keep(block, warps);
        }
        self.thread_count += other.thread_count;
        self.block_count += other.block_count;
    }

    pub fn into_set(mut self, grid: Dim3) -> ThreadSet {
        for block in self.open.keys().copied().collect::<Vec<_>>() {
            self.close(block);
        }
        let describe = |(block, warps)| BlockThreads { block: coordinates(block, grid), threads: ranges(warps) };
        let sample = self.sample.into_iter().map(describe).collect();
        ThreadSet { thread_count: self.thread_count, block_count: self.block_count, sample, ..ThreadSet::default() }
    }
}

fn ranges(warps: Warps) -> Vec<Range<u32>> {
    let mut ranges: Vec<Range<u32>> = Vec::new();
    for thread in (0..WARP * WARP).filter(|thread| warps[(thread / WARP) as usize] >> (thread % WARP) & 1 != 0) {
        match ranges.last_mut() {
            Some(last) if last.end == thread => last.end += 1,
            _ => ranges.push(thread..thread + 1),
        }
    }
    ranges
}
