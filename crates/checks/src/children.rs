//! Races between a grid and the grids that it launches.
//!
//! Those run once it has ended, so its accesses to global memory are logged and compared with their footprints. An
//! access is ordered before a launch if the launching thread made it earlier, or met its thread at a barrier between
//! the two. What can be missed: after a partial barrier, or a release in a kernel that polls, all earlier accesses of
//! that block count as ordered before every launch; and a child that meets its parent at an atomic or volatile
//! location may have synchronised there.

use crate::Footprint;
use findings::{AccessKind, DevicePlace};
use rules::limits::kernels::MAX_PARENT_ACCESSES;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;
use vgpu::observer::{Access, BlockId, Memory, Threads};
use vgpu::{LaunchState, Site, WARP};

const RUN_COST: u64 = 30;
/// The most that one run covers: the widest access of a whole group.
const MAX_RUN_BYTES: u64 = 32 * vgpu::GROUP_LANES as u64;

/// Consecutive threads that access consecutive elements.
struct Run {
    start: u64,
    block: u64,
    time: u64,
    site: Site,
    first_thread: u16,
    threads: u16,
    size: u8,
    is_strong: bool,
}

/// When a block's threads last met. Times count one worker's events, and a block stays with its worker.
#[derive(Default)]
struct Meetings {
    block: u64,
    warps: [u64; 32],
}

struct LaunchPoint {
    block: u64,
    thread: u32,
    time: u64,
    block_met: u64,
    warp_met: u64,
}

/// What one worker has seen, or all of them.
pub struct ParentLog {
    launch: Arc<LaunchState>,
    /// By the object's address, and by whether they write.
    runs: FxHashMap<(u64, bool), Vec<Run>>,
    run_count: usize,
    /// By the child's id.
    points: FxHashMap<usize, LaunchPoint>,
    /// Of the blocks that are running.
    meetings: FxHashMap<u64, Meetings>,
    /// When each block last did something that can order its accesses in other ways than by `meetings`.
    released: FxHashMap<u64, u64>,
    time: u64,
    pub(crate) is_incomplete: bool,
    pub(crate) cost: u64,
}

/// An access of a parent that nothing orders with a descendant's footprint.
pub struct ParentRace<'a> {
    pub footprint: &'a Footprint,
    pub offset: u64,
    pub writes: bool,
    pub place: DevicePlace,
}

impl ParentLog {
    pub(crate) fn new(launch: Arc<LaunchState>) -> ParentLog {
        let (runs, points, meetings, released) = Default::default();
        ParentLog { launch, runs, run_count: 0, points, meetings, released, time: 0, is_incomplete: false, cost: 0 }
    }

    fn tick(&mut self) -> u64 {
        self.time += 1;
        self.time
    }

    #[inline(never)]
    pub(crate) fn access(&mut self, access: &Access<'_>) {
        if access.order.releases() {
            self.fence(&access.threads);
        }
        let Memory::Global { object, .. } = access.memory else { return };
        if access.partial && access.kind == AccessKind::Read {
            return;
        } else if self.run_count >= MAX_PARENT_ACCESSES {
            self.is_incomplete = true;
            return;
        }
        let time = self.tick();
        let runs = self.runs.entry((object.address(), access.kind != AccessKind::Read)).or_default();
        access.spread.for_each_run(&access.threads.lanes, access.size, |lane, count| {
            runs.push(Run {
                start: access.offset(lane),
                block: access.threads.block.number,
                time,
                site: access.site,
                first_thread: (access.threads.first as usize + lane) as u16,
                threads: count as u16,
                size: access.size as u8,
                is_strong: access.order.is_strong(),
            });
            self.run_count += 1;
            self.cost += RUN_COST;
        });
    }

    pub(crate) fn fence(&mut self, threads: &Threads) {
        if self.launch.polls() {
            self.arrived(threads);
        }
    }

    pub(crate) fn arrived(&mut self, threads: &Threads) {
        let time = self.tick();
        self.released.insert(threads.block.number, time);
    }

    pub(crate) fn block_synced(&mut self, block: BlockId) {
        self.meetings.entry(block.number).or_default().block = self.tick();
    }

    pub(crate) fn warp_synced(&mut self, threads: &Threads) {
        let time = self.tick();
        let meetings = self.meetings.entry(threads.block.number).or_default();
        for warp in threads.lanes.warps() {
            meetings.warps[threads.first as usize / WARP + warp] = time;
        }
    }

    pub(crate) fn block_finished(&mut self, block: BlockId) {
        self.meetings.remove(&block.number);
    }

    pub(crate) fn launched(&mut self, block: BlockId, thread: u32, child: usize) {
        let time = self.tick();
        let meetings = self.meetings.entry(block.number).or_default();
        let (block_met, warp_met) = (meetings.block, meetings.warps[thread as usize / WARP]);
        self.points.insert(child, LaunchPoint { block: block.number, thread, time, block_met, warp_met });
    }

    pub(crate) fn merge(logs: impl Iterator<Item = ParentLog>) -> Option<ParentLog> {
        let mut all = logs.reduce(|mut all, log| {
            for (key, runs) in log.runs {
                all.runs.entry(key).or_default().extend(runs);
            }
            all.points.extend(log.points);
            all.released.extend(log.released);
            all.is_incomplete |= log.is_incomplete;
            all
        })?;
        for runs in all.runs.values_mut() {
            runs.sort_by_key(|run| (run.start, run.block, run.time));
        }
        Some(all)
    }

    /// The first race on each object with the footprints of this child, or of a grid that descends from it.
    pub fn races<'a>(&self, child: usize, footprints: &'a [Footprint]) -> Vec<ParentRace<'a>> {
        let point = &self.points[&child];
        let mut races: Vec<ParentRace> = Vec::new();
        for footprint in footprints {
            for writes in [true, false].into_iter().filter(|&writes| writes || footprint.writes) {
                for (run, offset) in self.conflicts(point, footprint, writes) {
                    if run.is_strong && footprint.strong {
                        if self.launch.releases() {
                            return Vec::new();
                        }
                    } else if races.iter().all(|race| race.footprint.object.address != footprint.object.address) {
                        races.push(ParentRace { footprint, offset, writes, place: self.launch.place(run.site) });
                    }
                }
            }
        }
        races
    }

    /// The parent's reads or writes that meet the footprint and do not come before the launch, with a common byte.
    fn conflicts(&self, point: &LaunchPoint, footprint: &Footprint, writes: bool) -> impl Iterator<Item = (&Run, u64)> {
        let runs = self.runs.get(&(footprint.object.address, writes)).map_or(&[][..], Vec::as_slice);
        let hull = footprint.bytes.hull();
        let first = runs.partition_point(|run| run.start + MAX_RUN_BYTES <= hull.start);
        runs[first..].iter().take_while(move |run| run.start < hull.end).filter_map(move |run| {
            let offset = self.unordered(run, point).into_iter().find_map(|bytes| footprint.bytes.first_in(bytes))?;
            Some((run, offset))
        })
    }

    /// The bytes of the run that are not ordered before the launch.
    fn unordered(&self, run: &Run, point: &LaunchPoint) -> [Range<u64>; 2] {
        let threads = u32::from(run.first_thread)..u32::from(run.first_thread + run.threads);
        let is_same_block = run.block == point.block;
        let warp = point.thread / WARP as u32 * WARP as u32;
        let ordered = match run.time {
            time if is_same_block && time > point.time => 0..0,
            time if self.released.get(&run.block).is_some_and(|&released| time < released) => threads.clone(),
            _ if !is_same_block => 0..0,
            time if time < point.block_met => threads.clone(),
            time if time < point.warp_met => warp..warp + WARP as u32,
            _ => point.thread..point.thread + 1,
        };
        let offset = |thread: u32| {
            run.start + u64::from(thread.clamp(threads.start, threads.end) - threads.start) * u64::from(run.size)
        };
        [run.start..offset(ordered.start), offset(ordered.end)..offset(threads.end)]
    }
}
