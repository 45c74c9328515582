//! The threads of a halted launch.

use super::cluster::Cluster;
use super::group::{Group, Path, Status};
use crate::code::{Kind, Probe};
use crate::debug::{Doing, FrameView, Point, Position, Thread};
use crate::exec::WorkerState;
use crate::lanes::GROUP_LANES;
use crate::launch::LaunchState;
use std::ops::Range;

pub struct Scene<'a> {
    pub launch: &'a LaunchState,
    pub(super) worker_state: &'a mut WorkerState,
    pub(super) clusters: &'a mut [Box<Cluster>],
    /// The cluster whose turn it is.
    pub(super) current: usize,
    /// How many clusters have been started.
    pub(super) started: u64,
}

/// A thread at a barrier is shown at the barrier, not at what follows it.
fn shown_pc(path: &Path) -> u32 {
    path.pc - u32::from(matches!(path.status, Status::AtBarrier { number: Some(_), .. }))
}

impl Group {
    fn all_paths(&self) -> impl Iterator<Item = (&Path, bool)> {
        self.halted.iter().map(|(path, _)| (path, true)).chain(self.paths.iter().map(|path| (path, false)))
    }

    fn position(&self, launch: &LaunchState, path: &Path, is_halted: bool) -> Position {
        let doing = match path.status {
            _ if is_halted => Doing::Running,
            Status::Ready | Status::HeldBack if path.pc == 0 => Doing::NotBegun,
            Status::Ready | Status::HeldBack => Doing::Ready,
            Status::Yielded { .. } => Doing::Spinning,
            Status::AtBarrier { .. } => Doing::AtBarrier,
            Status::AtWarpOp => Doing::AtWarpOperation,
        };
        let (point, depth) = (launch.program.point(shown_pc(path)), self.frames[path.frame].depth);
        Position { threads: self.state.threads(path.lanes), point, depth, doing }
    }

    /// The frame and the position of each, innermost first.
    fn calls(&self, thread: Thread) -> impl Iterator<Item = (usize, u32)> {
        let path = self.all_paths().find(|(path, _)| path.lanes.contains(thread.lane()));
        std::iter::successors(path.map(|(path, _)| (path.frame, shown_pc(path))), |call| self.frames[call.0].caller)
    }

    fn holds(&self, thread: Thread) -> bool {
        self.state.threads(self.state.live).contains(thread)
    }
}

impl<'a> Scene<'a> {
    /// Chooses the instructions of [`crate::debug::Traps::points`].
    pub fn arm(&mut self, is_chosen: impl Fn(Point) -> bool) {
        let program = &self.launch.program;
        let probes = program.ops.iter().map(|op| matches!(op.kind, Kind::Probe(Probe::Instruction)));
        self.worker_state.armed =
            (0..).zip(probes).map(|(pc, is_probe)| is_probe && is_chosen(program.point(pc))).collect();
    }

    /// The lanes that the launch has halted at.
    pub fn running(&self) -> Option<Position> {
        let cluster = self.clusters.get(self.current)?;
        let group = &cluster.groups[cluster.next_group];
        Some(group.position(self.launch, &group.halted.as_ref()?.0, true))
    }

    /// At an access: its size, and the generic address of each running lane.
    pub fn access(&mut self, addresses: &mut [u64; GROUP_LANES]) -> Option<u32> {
        let threads = self.running()?.threads;
        self.frame(threads.thread(threads.lanes.first()?), 0)?.access(&threads.lanes, addresses)
    }

    /// Every thread that has started and not exited.
    pub fn positions(&self) -> impl Iterator<Item = Position> {
        let groups = self.clusters.iter().flat_map(|cluster| &cluster.groups);
        groups.flat_map(|group| group.all_paths().map(|(path, halted)| group.position(self.launch, path, halted)))
    }

    /// The cluster and the group.
    fn find(&self, thread: Thread) -> Option<(usize, usize)> {
        let search =
            |index: usize| Some((index, self.clusters.get(index)?.groups.iter().position(|it| it.holds(thread))?));
        search(self.current).or_else(|| (0..self.clusters.len()).find_map(search))
    }

    pub fn position(&self, thread: Thread) -> Option<Position> {
        let group = self.find(thread).map(|(cluster, group)| &self.clusters[cluster].groups[group])?;
        let (path, is_halted) = group.all_paths().find(|(path, _)| path.lanes.contains(thread.lane()))?;
        Some(group.position(self.launch, path, is_halted))
    }

    /// The mbarriers of the thread's block, by address.
    pub fn mbarriers(&self, thread: Thread) -> Vec<findings::MbarrierState> {
        let Some((cluster, group)) = self.find(thread) else { return Vec::new() };
        let Cluster { groups, blocks, .. } = &*self.clusters[cluster];
        let mut barriers: Vec<_> = blocks[groups[group].state.rank].mbarriers.iter().collect();
        barriers.sort_by_key(|&(&offset, _)| offset);
        barriers.into_iter().map(|(&offset, barrier)| barrier.describe(self.launch, offset)).collect()
    }

    /// Where the thread is in each of its calls, innermost first.
    pub fn calls(&self, thread: Thread) -> Vec<Point> {
        let Some((cluster, group)) = self.find(thread) else { return Vec::new() };
        self.clusters[cluster].groups[group].calls(thread).map(|(_, pc)| self.launch.program.point(pc)).collect()
    }

    /// The thread's call that is `outward` calls from its innermost.
    pub fn frame(&mut self, thread: Thread, outward: usize) -> Option<FrameView<'_>> {
        let (cluster, group) = self.find(thread)?;
        let Cluster { groups, blocks, .. } = &mut *self.clusters[cluster];
        let group = &mut groups[group];
        let ((innermost, _), (frame, pc)) = group.calls(thread).next().zip(group.calls(thread).nth(outward))?;
        Some(FrameView {
            launch: self.launch,
            patterns: &self.worker_state.patterns,
            blocks,
            group: &group.state,
            frame: group.frames[frame],
            stack_end: group.frames[innermost].local_end,
            registers: &mut group.registers[frame],
            pc,
        })
    }

    /// The blocks that have started, whether or not they have ended, in order.
    pub fn started_blocks(&self) -> Vec<Range<u64>> {
        let size = self.launch.geometry.cluster_blocks() as u64;
        self.launch.dispatch.first_clusters(self.started).into_iter().map(|it| it.start * size..it.end * size).collect()
    }
}
