//! The check `race` within one launch.
//!
//! # What a race is
//!
//! Two accesses *conflict* if they touch one byte and at least one writes. They *race* if they also are not morally
//! strong and causality order does not relate them (PTX ISA, section 8.7, "Morally strong operations" and "Conflict and
//! Data-races"; section 8.9, "Ordering of memory operations"). The order that this run happened to take plays no part.
//! [`rules::race`] has that definition and its excuses. This module finds the order.
//!
//! A *silent store*, which leaves the bytes as they were, races only with other writes. A *flag* is a word that threads
//! reach with strong accesses, which are the atomic and the volatile ones.
//!
//! # The algorithm
//!
//! It is a happens-before detector in the manner of FastTrack. Each block counts its own time, which ticks whenever its
//! threads synchronise, and an access is remembered as a [`Stamp`]: its thread, that time and its instruction.
//!
//! - [`order`] says whether a stamp happens before what a thread does now. A barrier of a whole block or warp only
//!   raises a number. Fences, [`flags`] and other barriers pass vector clocks ([`clock`]) from releases to acquires.
//! - [`cells`] is the shadow memory. For each byte it holds the last plain write, and two accesses of each other class.
//!   Two are enough while only whole blocks and warps synchronise. In other kernels the rest go to [`spill`].
//! - [`judge`] compares an access with its shadow, and [`conflicts`] turns the unordered pairs into findings.
//! - [`agents`] has the asynchronous copies and products, [`mbarriers`] the order that their barriers give, and [`exits`]
//!   the shared memory of blocks that may have ended.
//! - [`serial`] makes those pairs independent of the workers' timing.
//!
//! Most accesses never reach the cells, because a cheaper argument shows that they cannot race: [`filter`] and
//! [`global`] have those for global memory, and [`shared`] for shared memory. Each logs what it lets pass, and enters
//! its log into the cells when its argument fails, so none loses a race.
//!
//! # What it can miss
//!
//! - A write after another thread's read is excused if that thread has since written any flag and the writer has
//!   looked at any. The flags are not matched, since following every relaxed atomic would be very slow.
//! - A flag passes on every release that was ever made through its word, not only the one whose value was read.
//! - Locks order what they happened to order in this run. `--schedules` tries other orders.
//! - What lies beyond a cap, which [`finish`] then names.

mod agents;
mod cells;
mod clock;
mod conflicts;
mod copies;
mod exits;
mod filter;
mod flags;
mod global;
mod groups;
mod in_flight;
mod intervals;
mod judge;
mod marks;
mod mbarriers;
mod observed;
mod operations;
mod order;
mod owners;
mod proxy;
mod route;
mod serial;
mod shapes;
mod shared;
mod spill;
mod stamp;
mod steps;
mod view;

use crate::tally::Tally;
use agents::BlockAgents;
use cells::{PAGE_BYTES, Retention};
use conflicts::Conflicts;
use copies::Copies;
use filter::{ExclusiveFilter, WordLists};
use findings::{AccessKind, Limit};
use flags::Publications;
use global::Stripe;
use intervals::Automaton;
use judge::Judge;
use order::{BlockOrder, ClockSet};
use parking_lot::Mutex;
use route::Route;
use rustc_hash::FxHashMap;
use shapes::Shapes;
use shared::SharedHistory;
use stamp::{Class, Stamp};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use vgpu::observer::{Access, BarrierId, BlockId, Effect, Memory, Threads, Unchanged};
use vgpu::{Lanes, LaunchState, Scope};

const LANE_COST: u64 = 20;
const FLAG_LANE_COST: u64 = 60;
const CLOCK_COST: u64 = 2000;
const STRIPES: usize = 32;
const STRIPE_BYTES: u64 = 16 * PAGE_BYTES as u64;

#[repr(align(128))]
struct Padded(Mutex<Stripe>);

/// What the workers of one launch share.
pub(crate) struct LaunchHistory {
    block_count: u64,
    block_threads: u32,
    cluster_blocks: u32,
    target: u32,
    /// Flags can order nothing in a kernel that never looks at one.
    polls: bool,
    /// Flags order nothing in a kernel that neither fences nor releases, though they still excuse some accesses.
    releases: bool,
    has_mbarriers: bool,
    /// Bulk copies or products.
    has_agents: bool,
    /// Either of those, or a cluster.
    has_asynchrony: bool,
    /// Without them, every access goes to the cells.
    has_fast_paths: bool,
    /// The filter of each object, by its address and size.
    filters: Mutex<FxHashMap<(u64, u64), Arc<ExclusiveFilter>>>,
    /// The history of global memory, split by address. The number of stripes is a power of two.
    stripes: Vec<Padded>,
    publications: Publications,
    /// How many flags have had a release, which numbers them.
    released_flags: AtomicU64,
    retention: Retention,
}

impl LaunchHistory {
    pub fn new(launch: &LaunchState) -> Arc<LaunchHistory> {
        let block_count: u64 = launch.geometry.grid.iter().map(|&size| u64::from(size)).product();

        let retention = if launch.has_fine_order() {
            Retention::All
        } else if serial::applies_to(launch) && launch.starts_blocks_in_order() {
            Retention::OutermostBlocks
        } else {
            Retention::Furthest
        };
        let stripes = Stripe::take_spares(if block_count == 1 { 1 } else { STRIPES });
        Arc::new(LaunchHistory {
            block_count,
            block_threads: launch.geometry.block_threads(),
            cluster_blocks: launch.geometry.cluster_blocks() as u32,
            target: launch.target(),
            polls: launch.polls(),
            releases: launch.releases(),
            has_mbarriers: launch.has_mbarriers(),
            has_agents: launch.has_agents(),
            has_asynchrony: launch.has_mbarriers() || launch.has_agents() || launch.geometry.cluster_blocks() > 1,
            has_fast_paths: launch.has_fast_paths(),
            filters: Mutex::default(),
            stripes: stripes.into_iter().map(|stripe| Padded(stripe.into())).collect(),
            publications: Publications::new(if launch.polls() { block_count } else { 0 }),
            released_flags: AtomicU64::new(0),
            retention,
        })
    }

    /// Calls `visit` with each store to `ranges` of the object at `start` that the pages hold, and an offset in it.
    fn for_each_write(&self, start: u64, ranges: &[Range<u64>], mut visit: impl FnMut(Stamp, u64)) {
        for range in ranges {
            for (page, bytes) in cells::pages(&(start + range.start..start + range.end)) {
                let address = page * PAGE_BYTES as u64;
                let stripe = self.stripes[self.stripe_of(address)].0.lock();
                stripe.for_each_write(page, bytes, |store, byte| {
                    visit(store, (address + byte as u64).saturating_sub(start))
                });
            }
        }
    }

    #[inline]
    fn stripe_of(&self, address: u64) -> usize {
        (address / STRIPE_BYTES) as usize & (self.stripes.len() - 1)
    }
}

impl Drop for LaunchHistory {
    fn drop(&mut self) {
        Stripe::give_back(self.stripes.drain(..).rev().map(|stripe| stripe.0.into_inner()));
    }
}

/// The clocks of a counted barrier or of a cluster's barrier.
#[derive(Default)]
struct BarrierClocks {
    gathering: ClockSet,
    completed: ClockSet,
}

/// One worker's part of the detector. The first five lists are indexed by a block's slot.
pub(crate) struct Detector {
    common: Arc<LaunchHistory>,
    orders: Vec<BlockOrder>,
    shared: Vec<SharedHistory>,
    copies: Vec<Copies>,
    agents: Vec<BlockAgents>,
    barriers: Vec<FxHashMap<BarrierId, BarrierClocks>>,
    shapes: Shapes,
    automaton: Automaton,
    /// By the engine's index of an object.
    routes: Vec<Route>,
    word_lists: WordLists,
    conflicts: Conflicts,
    /// For `--stats`.
    exact_shared_accesses: u64,
    paged_accesses: u64,
    /// See `Observer::take_cost`.
    pub cost: u64,
}

impl Detector {
    pub fn new(common: Arc<LaunchHistory>) -> Detector {
        Detector {
            shapes: Shapes::new(common.block_threads),
            common,
            orders: Vec::new(),
            shared: Vec::new(),
            copies: Vec::new(),
            agents: Vec::new(),
            barriers: Vec::new(),
            routes: Vec::new(),
            word_lists: WordLists::default(),
            conflicts: Conflicts::default(),
            automaton: Automaton::default(),
            exact_shared_accesses: 0,
            paged_accesses: 0,
            cost: 0,
        }
    }

    pub fn block_started(&mut self, block: BlockId) {
        if self.orders.len() <= block.slot {
            self.orders.resize_with(block.slot + 1, BlockOrder::default);
            self.shared.resize_with(block.slot + 1, SharedHistory::default);
            self.copies.resize_with(block.slot + 1, Copies::default);
            self.agents.resize_with(block.slot + 1, BlockAgents::default);
            self.barriers.resize_with(block.slot + 1, FxHashMap::default);
        }
        self.conflicts.forget_block(self.orders[block.slot].number);
        self.orders[block.slot].start(block.number as u32, &self.common);
        // In a cluster, a block's own barriers do not settle the history of its memory.
        self.shared[block.slot].start(self.common.cluster_blocks > 1 || !self.common.has_fast_paths);
        self.copies[block.slot] = Copies::default();
        self.barriers[block.slot].clear();
        if self.common.has_asynchrony {
            self.agents[block.slot] = BlockAgents::default();
        }
    }

    /// The engine tells of a cluster's blocks together, the first one first.
    #[inline]
    pub fn block_finished(&mut self, first: BlockId, tally: &mut Tally) {
        if self.common.has_asynchrony && first.number.is_multiple_of(self.common.cluster_blocks.into()) {
            for rank in 0..self.common.cluster_blocks as usize {
                let block = BlockId { number: first.number + rank as u64, slot: first.slot + rank };
                self.land_global_writes(block, None, tally);
                self.check_exit(block, tally);
            }
        }
    }

    pub fn fence(&mut self, threads: &Threads, scope: Scope) {
        if self.common.polls || self.common.has_asynchrony {
            self.cost += CLOCK_COST + FLAG_LANE_COST * u64::from(threads.lanes.count());
            self.orders[threads.block.slot].fence(threads, scope);
        }
    }

    pub fn warp_synced(&mut self, threads: &Threads) {
        self.orders[threads.block.slot].sync_warps(threads);
    }

    /// One lane often waits for a flag and tells the others by a shuffle or a vote; cooperative groups do.
    pub fn warp_exchanged(&mut self, threads: &Threads) {
        self.orders[threads.block.slot].exchange_in_warps(threads);
    }

    pub fn block_synced(&mut self, block: BlockId) {
        self.cost += LANE_COST * self.orders[block.slot].threads_with_clocks() as u64;
        self.orders[block.slot].sync_block();
        if self.common.cluster_blocks == 1 {
            self.shared[block.slot].settle();
        }
    }

    /// A cluster's barrier is kept with its first block.
    fn barrier(&mut self, block: BlockId, at: BarrierId) -> &mut BarrierClocks {
        let rank = if at == BarrierId::Cluster { block.number % u64::from(self.common.cluster_blocks) } else { 0 };
        self.barriers[block.slot - rank as usize].entry(at).or_default()
    }

    pub fn arrived(&mut self, threads: &Threads, at: BarrierId, releases: bool) {
        self.cost += 2 * CLOCK_COST;
        let order = &mut self.orders[threads.block.slot];
        let released =
            if releases { order.release_at_barrier(threads) } else { order.relaxed_release(threads, Scope::Cluster) };
        self.barrier(threads.block, at).gathering.join(&released);
    }

    pub fn completed(&mut self, block: BlockId, at: BarrierId) {
        let barrier = self.barrier(block, at);
        barrier.completed = std::mem::take(&mut barrier.gathering);
    }

    pub fn passed(&mut self, threads: &Threads, at: BarrierId) {
        let acquired = self.barrier(threads.block, at).completed.clone();
        self.orders[threads.block.slot].acquire_at_barrier(threads, &acquired);
    }

    #[inline(always)]
    pub fn access(&mut self, access: &Access<'_>, effect: &mut dyn Effect, tally: &mut Tally) {
        if self.common.has_asynchrony {
            self.meet_agents(access, effect, tally);
        }
        let is_plain_read = access.kind == AccessKind::Read && !access.order.is_strong();
        let is_settled = match access.memory {
            _ if access.partial && is_plain_read => true,
            Memory::Global { may_be_written, .. } => !may_be_written && self.common.has_fast_paths,
            Memory::Shared { owner } => {
                is_plain_read
                    && self.copies[owner.slot].is_idle()
                    && self.shared[owner.slot].log_lone_read(
                        access,
                        stamp(&self.orders[access.threads.block.slot], access),
                        &self.shapes,
                    )
            }
        };
        if is_settled { effect.perform() } else { self.check(access, effect, tally) }
    }

    #[inline(always)]
    fn check(&mut self, access: &Access<'_>, effect: &mut dyn Effect, tally: &mut Tally) {
        match access.memory {
            Memory::Global { object, index, .. } => self.global_access(access, effect, object, index),
            Memory::Shared { owner } => self.shared_access(access, effect, owner, tally),
        }
        if !self.conflicts.is_empty() {
            self.conflicts.report(access, tally);
        }
    }

    #[inline(never)]
    fn shared_access(&mut self, access: &Access<'_>, effect: &mut dyn Effect, owner: BlockId, tally: &mut Tally) {
        let (common, order, history) =
            (&*self.common, &mut self.orders[access.threads.block.slot], &mut self.shared[owner.slot]);
        if owner == access.threads.block && !self.copies[owner.slot].is_idle() {
            self.copies[owner.slot].access(access, stamp(order, access), tally);
        }
        let is_logged = history.log(access, stamp(order, access), order, &mut self.shapes, &mut self.automaton);
        let is_flag = common.polls && access.order.is_strong();
        if is_logged && !is_flag {
            effect.perform();
            if access.kind != AccessKind::Read {
                history.log_unchanged(effect.unchanged());
            }
        } else {
            self.judge_shared(access, effect, owner, is_logged);
        }
    }

    /// Follows the access as a flag if it is one, and checks it against the cells unless it `is_logged`.
    #[inline(never)]
    fn judge_shared(&mut self, access: &Access<'_>, effect: &mut dyn Effect, owner: BlockId, is_logged: bool) {
        let (common, order, history) =
            (&*self.common, &mut self.orders[access.threads.block.slot], &mut self.shared[owner.slot]);
        let is_flag = common.polls && access.order.is_strong();
        let mut judged_lanes = u64::from(access.threads.lanes.count());
        if !is_logged {
            judged_lanes += history.make_exact(&self.shapes, order);
            self.exact_shared_accesses += 1;
        }
        self.cost += judged_lanes * if is_flag { FLAG_LANE_COST } else { LANE_COST };
        let unchanged = effect.unchanged();
        let is_plain = common.has_fast_paths
            && common.cluster_blocks == 1
            && !access.order.is_strong()
            && !access.partial
            && unchanged.bytes == 0;
        let lanes = if is_plain {
            history.record_own(access, &unchanged.lanes, stamp(order, access), order)
        } else {
            access.threads.lanes
        };
        around(common, order, access, effect, &mut self.conflicts, 0, |judge, order| {
            if is_logged {
                history.log_unchanged(judge.unchanged);
            }
            for lane in judge.effect.turns(lanes).iter().flat_map(Lanes::iter) {
                if !is_logged {
                    let (cells, flags) = history.cells_and_flags(access.offset(lane) as usize, order);
                    judge.lane(cells, flags, order, lane);
                }
                if is_flag {
                    history.flags.exchange(common, order, access, lane, access.offset(lane), judge.class(lane).writes);
                }
            }
        });
    }
}

/// Ends a launch's check, given each worker's detector and tally. Returns the caps that it has hit.
pub(crate) fn finish(launch: &Arc<LaunchState>, detectors: Vec<Detector>, tallies: &mut Vec<Tally>) -> Vec<Limit> {
    let Some(first) = detectors.first() else { return Vec::new() };
    note_slow_paths(launch, &first.common, &detectors);
    let mut limits = Vec::new();
    if launch.has_unfollowed_accumulators() {
        limits.push(Limit::Accumulators);
    }
    if launch.has_stronger_order() {
        limits.push(Limit::StrongerOrder);
    }
    for &limit in detectors.iter().flat_map(|detector| &detector.conflicts.limits) {
        if !limits.contains(&limit) {
            limits.push(limit);
        }
    }
    serial::reorder(launch, detectors.into_iter().map(|detector| detector.conflicts.log).collect(), tallies);
    limits
}

fn note_slow_paths(launch: &LaunchState, common: &LaunchHistory, detectors: &[Detector]) {
    let paged = detectors.iter().map(|detector| detector.paged_accesses).sum();
    if paged > 0 {
        let exact_pages = common.stripes.iter().map(|stripe| stripe.0.lock().exact_pages() as u64).sum();
        launch.note_slow_path(
            "a global access was checked under a lock, since threads share words or the launch is small",
            paged,
        );
        launch.note_slow_path("a page of global memory was checked lane by lane", exact_pages);
    }
    let exact = detectors.iter().map(|detector| detector.exact_shared_accesses).sum();
    launch.note_slow_path(
        "a shared access was checked lane by lane, since threads may share words between barriers",
        exact,
    );
}

#[inline]
fn stamp(order: &BlockOrder, access: &Access<'_>) -> Stamp {
    Stamp::new(order.number, order.time, access.site, access.threads.first)
}

/// Performs an access and checks it. A store is checked first, while the old value is there to compare; an atomic
/// afterwards, when it is known which lanes wrote.
#[inline]
fn around(
    common: &LaunchHistory,
    order: &mut BlockOrder,
    access: &Access<'_>,
    effect: &mut dyn Effect,
    conflicts: &mut Conflicts,
    start: u64,
    check: impl FnOnce(&mut Judge<'_>, &mut BlockOrder),
) {
    if access.kind != AccessKind::Write {
        effect.perform();
    }
    let failed = if access.kind == AccessKind::Atomic { effect.failed_lanes() } else { Lanes::NONE };
    let stamp = stamp(order, access);
    if common.polls && access.order.is_strong() && access.kind != AccessKind::Read {
        flags::begin_publishing(common, order, access);
    }
    let (class, is_shared) = (Class::of(access), matches!(access.memory, Memory::Shared { .. }));
    let unchanged = if class.writes { effect.unchanged() } else { Unchanged::default() };
    let conflicting = [0, 1, 2].map(|effect| Class::at(3 * class.strength as usize + effect));
    let conflicting = conflicting
        .map(|class| class.conflicting(is_shared) | class.conflicting(is_shared && common.cluster_blocks == 1));
    check(&mut Judge { common, access, effect, conflicts, class, stamp, start, failed, unchanged, conflicting }, order);
    if access.kind == AccessKind::Write {
        effect.perform();
    }
}
