//! Where all of a launch's blocks and threads are.

use crate::breakpoints::folded;
use crate::session::Session;
use inspect::protocol::{BlockRange, BlockState, ThreadRange, ThreadState, ThreadSurvey};
use std::collections::BTreeSet;
use std::ops::Range;
use vgpu::debug::{Doing, Position};

impl Session<'_> {
    pub fn survey(&mut self) -> ThreadSurvey {
        let (scene, geometry) = (self.timeline.scene(), self.state.geometry);
        let (positions, started): (Vec<Position>, _) = (scene.positions().collect(), scene.started_blocks());
        let resident: BTreeSet<u64> = positions.iter().map(|it| it.threads.block.number).collect();
        let total = geometry.grid.iter().map(|&size| u64::from(size)).product();
        let mut edges: BTreeSet<u64> = started.iter().flat_map(|it| [it.start, it.end]).chain([0, total]).collect();
        edges.extend(resident.iter().flat_map(|&block| [block, block + 1]));
        let mut runs: Vec<(Range<u64>, BlockState)> = Vec::new();
        for (&start, &end) in edges.iter().zip(edges.iter().skip(1)) {
            let state = match started.iter().any(|blocks| blocks.contains(&start)) {
                _ if resident.contains(&start) => BlockState::Running,
                true => BlockState::Finished,
                false => BlockState::NotStarted,
            };
            match runs.last_mut() {
                Some((blocks, last)) if *last == state => blocks.end = end,
                _ => runs.push((start..end, state)),
            }
        }
        let range = |(blocks, state): (Range<u64>, _)| {
            let [first, last] = [blocks.start, blocks.end - 1].map(|number| geometry.block_coordinates(number));
            BlockRange { first, last, count: blocks.end - blocks.start, state }
        };
        let mut threads: Vec<ThreadRange> = positions.iter().flat_map(|it| self.ranges_at(it)).collect();
        threads.sort_by_key(|it| (geometry.block_number(it.block), it.threads.start));
        ThreadSurvey { blocks: runs.into_iter().map(range).collect(), threads }
    }

    fn ranges_at(&mut self, position: &Position) -> Vec<ThreadRange> {
        let state = match position.doing {
            Doing::Running => ThreadState::Active,
            Doing::NotBegun => ThreadState::NotStarted,
            Doing::Ready => ThreadState::Ready,
            Doing::Spinning => ThreadState::Spinning,
            Doing::AtBarrier => ThreadState::AtBarrier,
            Doing::AtWarpOperation => ThreadState::AtWarpOperation,
        };
        let mut threads = position.threads.lanes.iter().map(|lane| position.threads.thread(lane)).peekable();
        let Some(level) = threads.peek().and_then(|&first| self.own_level(first)) else { return Vec::new() };
        let (block, place) =
            (self.state.geometry.block_coordinates(position.threads.block.number), level.describe(self.symbols));
        let range = |threads| ThreadRange { block, threads, state, place: place.clone() };
        folded(threads.map(|it| it.thread)).into_iter().map(range).collect()
    }
}
