//! The state that ops work on: of a worker, a block, a group and a call.

use super::undefined::{Sources, UndefinedOrigin};
use super::{LOCAL_PIECE, Patterns, Waiting};
use crate::code::{RESERVED_SHARED_BYTES, Site};
use crate::lanes::{GROUP_WARPS, Lanes, WARP};
use crate::launch::LaunchState;
use crate::memory::{Object, Storage};
use crate::observer::{BlockId, Threads};
use crate::schedule::SpinDetector;
use crate::simd::Row;
use findings::Dim3;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Inactive lanes' addresses often point a little past the last variable. With room for them, a whole pattern
/// can be loaded without looking at the mask.
const SHARED_SLACK: usize = 8 << 10;

/// How far on in a group's storage the local byte is kept that is `distance` after an aligned one.
#[inline]
pub(crate) fn local_distance(distance: usize, warps: usize) -> usize {
    distance / LOCAL_PIECE * warps * WARP * LOCAL_PIECE + distance % LOCAL_PIECE
}

/// What one worker keeps for one kernel. Patterns and call contexts outlive a launch.
#[derive(Default)]
pub(crate) struct WorkerState {
    pub patterns: Patterns,
    pub site_shifts: FxHashMap<(Site, u32), u32>,
    /// The launch's objects, then those that this worker has found by address.
    pub objects: Vec<KnownObject>,
    pub object_indexes: FxHashMap<u64, usize>,
    pub last_found: usize,
    pub slow_paths: super::SlowPaths,
    pub last_addresses: LastAddresses,
    pub undefined_sources: Sources,
    pub taint_budget: super::numeric::Budget,
    pub first_copies: FxHashMap<Site, Site>,
    pub ways: super::numeric::Ways,
    /// An earlier launch has stored a wrong number, and this one has not yet been seen to pass a NaN on.
    pub notes_passed_nans: bool,
    pub columns: Vec<[u64; crate::lanes::GROUP_LANES]>,
    pub warp_rows: [Vec<Row>; 2],
    pub fetch_space: Option<Box<super::fetch::FetchSpace>>,
    pub product_space: Option<Box<super::product::ProductSpace>>,
    /// Counts the launches that this worker has served.
    pub launches: u64,
    /// In this launch. `%gridid` counts as a clock.
    pub has_read_clock: bool,
    pub cost: u64,
    pub slice_end: u64,
    /// The first few global addresses of this slice, by site, as evidence of progress.
    pub address_samples: Vec<(Site, u64)>,
    pub samples_wanted: usize,
    pub slices: crate::endless::Slices,
    pub random: u64,
    pub traps: crate::debug::Traps,
    /// For each op, whether a breakpoint is on it.
    pub armed: Vec<bool>,
}

/// Of global accesses, by the low bits of their ops' positions.
pub(crate) struct LastAddresses(pub [u64; 256]);

impl Default for LastAddresses {
    fn default() -> LastAddresses {
        LastAddresses([0; _])
    }
}

#[derive(Clone)]
pub(crate) struct KnownObject {
    pub object: Arc<Object>,
    pub may_be_read: bool,
    pub may_be_written: bool,
    /// Every path that writes the object must set this, or a later launch may be skipped as a repeat by mistake.
    pub was_written: bool,
    /// The kernel's code does not tell what is done through such a pointer.
    pub was_found_by_address: bool,
}

impl WorkerState {
    pub fn start_launch(&mut self, launch: &LaunchState, worker: usize) {
        self.patterns.prepare(launch.program.ops.len());
        self.objects.clone_from(&launch.objects);
        (self.last_found, self.has_read_clock) = (0, false);
        self.notes_passed_nans = launch.follows_special;
        self.launches += 1;
        self.taint_budget.cost_of_earlier_launches += std::mem::take(&mut self.cost);
        self.random = launch.gpu.options.seed.wrapping_add(launch.number << 20).wrapping_add(worker as u64) << 1;
    }

    pub fn finish_launch(&mut self) {
        for known in self.objects.drain(..).filter(|known| known.was_written) {
            known.object.storage.extend_prefix();
        }
        self.object_indexes.clear();
        self.slices.clear();
        self.undefined_sources.clear();
    }

    /// The next number of the schedule's sequence.
    pub fn next_random(&mut self) -> u64 {
        self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        scramble(self.random)
    }
}

pub(crate) fn scramble(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

pub(crate) struct Block {
    pub id: BlockId,
    pub coordinates: Dim3,
    pub shared: Storage,
    /// Where the undefined values that this block stored came from, by the address of their word.
    pub origins: FxHashMap<u64, UndefinedOrigin>,
    /// The first block has those of the whole cluster.
    pub taints: super::numeric::MemoryTaints,
    /// It has computed with a minus infinity that it did not make.
    pub has_masks: bool,
    /// By their offsets.
    pub mbarriers: FxHashMap<u32, super::Mbarrier>,
    /// Virtual time: one step of any group is a few cycles, and waiting adds more.
    pub cycles: u64,
    pub clock_reads: u64,
}

impl Block {
    pub fn new() -> Block {
        let (id, shared) = (BlockId::default(), storage(0));
        let (origins, taints, mbarriers) = Default::default();
        Block {
            id,
            coordinates: [0; 3],
            shared,
            origins,
            taints,
            has_masks: false,
            mbarriers,
            cycles: 0,
            clock_reads: 0,
        }
    }

    pub fn start(&mut self, launch: &LaunchState, id: BlockId) {
        (self.id, self.coordinates) = (id, launch.geometry.block_coordinates(id.number));
        (self.cycles, self.clock_reads) = (0, 0);
        self.origins.clear();
        self.taints.clear();
        self.has_masks = false;
        self.mbarriers.clear();
        let variables = launch.program.shared.variables.iter().map(|variable| variable.range(launch.dynamic_shared));
        let ranges = variables.map(|range| range.start as usize..range.end as usize).filter(|range| !range.is_empty());
        let needed = ranges.clone().next_back().map_or(RESERVED_SHARED_BYTES as usize, |last| last.end + SHARED_SLACK);
        if self.shared.data.len() < needed {
            self.shared = storage(needed);
        }
        self.shared.undefine(ranges.filter(|range| launch.tracking.needs_definedness() && range.start > 0));
    }
}

fn storage(bytes: usize) -> Storage {
    Storage::undefined(bytes).unwrap_or_else(|| panic!("out of memory for {bytes} bytes of a block's storage"))
}

/// The outcome of a reducing barrier, for one warp.
#[derive(Clone, Copy, Default)]
pub(crate) struct Votes {
    pub voters: u32,
    pub in_favour: u32,
}

pub(crate) struct GroupState {
    pub block: BlockId,
    /// The block's index in its cluster.
    pub rank: usize,
    pub first_thread: u32,
    pub lane_count: usize,
    /// The block has no other group, and no seed asks for its warps to be reordered at barriers.
    pub is_whole_block: bool,
    /// The lanes that have not exited.
    pub live: Lanes,
    pub local: Storage,
    pub votes: [Votes; GROUP_WARPS],
    /// Empty whenever the scheduler has control.
    pub waiting: Vec<Waiting>,
    pub undecided: Vec<super::implicit_flow::Undecided>,
    pub in_flight: Option<Box<super::in_flight::InFlight>>,
    pub spin: SpinDetector,
    pub steps: u64,
    /// How many of `steps` the block's clock has counted.
    pub clocked_steps: u64,
}

impl GroupState {
    pub fn new() -> GroupState {
        GroupState {
            block: BlockId::default(),
            rank: 0,
            first_thread: 0,
            lane_count: 0,
            is_whole_block: false,
            live: Lanes::NONE,
            local: storage(0),
            votes: Default::default(),
            waiting: Vec::new(),
            undecided: Vec::new(),
            in_flight: None,
            spin: SpinDetector::default(),
            steps: 0,
            clocked_steps: 0,
        }
    }

    #[inline]
    pub fn threads(&self, lanes: Lanes) -> Threads {
        Threads { block: self.block, first: self.first_thread, lanes }
    }

    #[inline]
    pub fn warp_count(&self) -> usize {
        self.lane_count.div_ceil(WARP)
    }

    /// Where a byte of a lane's local memory is kept.
    #[inline]
    pub fn local_position(&self, offset: usize, lane: usize) -> usize {
        local_distance(offset, self.warp_count()) + lane * LOCAL_PIECE
    }

    /// Makes room for `bytes` of each lane's local memory, and makes them undefined for `lanes`. They start
    /// on a piece's boundary.
    pub fn claim_local(&mut self, bytes: std::ops::Range<u32>, lanes: &Lanes) {
        let (start, end) = (bytes.start as usize, (bytes.end as usize).next_multiple_of(LOCAL_PIECE));
        if bytes.is_empty() {
            return;
        }
        let (first, needed) = (self.local_position(start, 0), self.local_position(end, 0));
        if self.local.data.len() < needed {
            let grown = storage(needed.max(self.local.data.len() * 2));
            let old = std::mem::replace(&mut self.local, grown);
            self.local.data.copy_from(0, &old.data, 0, old.data.len());
            self.local.shadow.copy_from(0, &old.shadow, 0, old.shadow.len());
        }
        if *lanes == self.live {
            return self.local.shadow.fill(first, needed - first, 0);
        }
        for piece in (start..end).step_by(LOCAL_PIECE) {
            for lane in lanes.iter() {
                self.local.shadow.store(self.local_position(piece, lane), 8, 0);
            }
        }
    }
}

/// One call. Lanes that made it together share it, so the frames of a group form a tree.
#[derive(Clone, Copy, Default)]
pub(crate) struct Frame {
    pub routine: u32,
    /// The calling frame and the position of the call.
    pub caller: Option<(usize, u32)>,
    /// The lanes that are in this call or in one below it. A frame with none is free.
    pub lanes: Lanes,
    pub depth: u32,
    pub site_shift: u32,
    pub local_start: u32,
    /// Grows with `alloca`.
    pub local_end: u32,
    /// The estimated bytes of stack that the compiler could not have planned for.
    pub unplanned_stack: u64,
}
