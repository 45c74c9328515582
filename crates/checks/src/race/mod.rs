//! The check `race` within one launch: two accesses to a byte, at least one a write, that the PTX memory model
//! does not order. It finds them whatever order this run happened to take.
//!
//! A silent store, which leaves the bytes as they were, races only with other writes. Races that cannot change a value
//! are warnings; `conflicts` tells which.
//!
//! What it can miss:
//! - Of the reads or atomics that a byte has had, only two of each class are kept. With barriers and whole-warp
//!   `__syncwarp` that loses nothing. Where flags or partial masks order a write after those two but not after a
//!   third, the race with the third is missed.
//! - A write after another thread's read is excused if that thread has since written any flag and the writer has
//!   looked at any. The flags are not matched, since following every relaxed atomic would be very slow.
//! - A flag passes on every release that was ever made through its word, not only the one whose value was read.
//! - Order that this run's locks happened to give, which another run's might not. `--schedules` tries others.

mod cells;
mod clock;
mod conflicts;
mod copies;
mod filter;
mod flags;
mod global;
mod judge;
mod order;
mod owners;
mod route;
mod shapes;
mod shared;
mod stamp;

use crate::tally::Tally;
use cells::PAGE_BYTES;
use conflicts::Conflicts;
use copies::Copies;
use filter::ExclusiveFilter;
use findings::AccessKind;
use global::Stripe;
use judge::Judge;
use order::{BlockOrder, ClockSet};
use parking_lot::Mutex;
use route::Route;
use rustc_hash::FxHashMap;
use shapes::Shapes;
use shared::SharedHistory;
use stamp::{Class, Stamp};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use vgpu::observer::{Access, BarrierId, BlockId, CopyStep, Effect, Memory, Threads, Unchanged};
use vgpu::{Lanes, LaunchState, Scope};

const LANE_COST: u64 = 20;
const FLAG_LANE_COST: u64 = 60;
const CLOCK_COST: u64 = 2000;
const STRIPES: usize = 32;
const STRIPE_BYTES: u64 = 16 * PAGE_BYTES as u64;
/// Blocks beyond this many share entries of the table of publications, which can only excuse more.
const MAX_PUBLISHERS: u64 = 1 << 20;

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
    /// The filter of each object, by its address and size.
    filters: Mutex<FxHashMap<(u64, u64), Arc<ExclusiveFilter>>>,
    /// The history of global memory, split by address. The number of stripes is a power of two.
    stripes: Vec<Padded>,
    /// For each block, twice the time of its latest flag, plus one if the fence before it was a narrow one.
    publications: Vec<AtomicU32>,
}

impl LaunchHistory {
    pub fn new(launch: &LaunchState) -> Arc<LaunchHistory> {
        let block_count: u64 = launch.geometry.grid.iter().map(|&size| u64::from(size)).product();
        let publishers = if launch.polls() { block_count.min(MAX_PUBLISHERS) } else { 0 };
        let stripes = Stripe::take_spares(if block_count == 1 { 1 } else { STRIPES });
        Arc::new(LaunchHistory {
            block_count,
            block_threads: launch.geometry.block_threads(),
            cluster_blocks: launch.geometry.cluster_blocks() as u32,
            target: launch.target(),
            polls: launch.polls(),
            releases: launch.releases(),
            filters: Mutex::default(),
            stripes: stripes.into_iter().map(|stripe| Padded(stripe.into())).collect(),
            publications: (0..publishers).map(|_| AtomicU32::new(0)).collect(),
        })
    }

    fn publication(&self, block: u32) -> &AtomicU32 {
        &self.publications[block as usize % self.publications.len()]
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

/// One worker's part of the detector. The first four lists are indexed by a block's slot.
pub(crate) struct Detector {
    common: Arc<LaunchHistory>,
    orders: Vec<BlockOrder>,
    shared: Vec<SharedHistory>,
    copies: Vec<Copies>,
    barriers: Vec<FxHashMap<BarrierId, BarrierClocks>>,
    shapes: Shapes,
    /// By the engine's index of an object.
    routes: Vec<Route>,
    conflicts: Conflicts,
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
            barriers: Vec::new(),
            routes: Vec::new(),
            conflicts: Conflicts::default(),
            cost: 0,
        }
    }

    pub fn block_started(&mut self, block: BlockId) {
        if self.orders.len() <= block.slot {
            self.orders.resize_with(block.slot + 1, BlockOrder::default);
            self.shared.resize_with(block.slot + 1, SharedHistory::default);
            self.copies.resize_with(block.slot + 1, Copies::default);
            self.barriers.resize_with(block.slot + 1, FxHashMap::default);
        }
        self.conflicts.forget_block(self.orders[block.slot].number);
        self.orders[block.slot].start(block.number as u32, self.common.block_count, self.common.block_threads);
        self.shared[block.slot].start(self.common.cluster_blocks > 1);
        self.copies[block.slot] = Copies::default();
        self.barriers[block.slot].clear();
    }

    pub fn fence(&mut self, threads: &Threads, scope: Scope) {
        if self.common.polls {
            self.cost += CLOCK_COST + FLAG_LANE_COST * u64::from(threads.lanes.count());
            self.orders[threads.block.slot].fence(threads, scope);
        }
    }

    pub fn copy_step(&mut self, threads: &Threads, step: CopyStep, tally: &mut Tally) {
        for copy in self.copies[threads.block.slot].step(threads, step) {
            self.check(&copy.as_access(), &mut copies::Landing, tally);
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

    pub fn arrived(&mut self, threads: &Threads, at: BarrierId) {
        self.cost += 2 * CLOCK_COST;
        let released = self.orders[threads.block.slot].release_at_barrier(threads);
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
        let is_plain_read = access.kind == AccessKind::Read && !access.order.is_strong();
        let is_settled = match access.memory {
            _ if access.partial && is_plain_read => true,
            Memory::Global { may_be_written, .. } => !may_be_written,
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

    #[inline(never)]
    fn check(&mut self, access: &Access<'_>, effect: &mut dyn Effect, tally: &mut Tally) {
        match access.memory {
            Memory::Global { object, index, .. } => self.global_access(access, effect, object, index),
            Memory::Shared { owner } => self.shared_access(access, effect, owner),
        }
        if !self.conflicts.is_empty() {
            self.conflicts.report(access, tally);
        }
    }

    #[inline]
    fn shared_access(&mut self, access: &Access<'_>, effect: &mut dyn Effect, owner: BlockId) {
        let (common, order, history) =
            (&*self.common, &mut self.orders[access.threads.block.slot], &mut self.shared[owner.slot]);
        if owner == access.threads.block && !self.copies[owner.slot].is_idle() {
            self.copies[owner.slot].access(access, stamp(order, access), &mut self.conflicts);
        }
        let is_logged = history.log(access, stamp(order, access), &mut self.shapes);
        let is_flag = common.polls && access.order.is_strong();
        if is_logged && !is_flag {
            effect.perform();
            if access.kind != AccessKind::Read {
                history.log_unchanged(effect.unchanged());
            }
            return;
        }
        let mut judged_lanes = u64::from(access.threads.lanes.count());
        if !is_logged {
            judged_lanes += history.make_exact(&self.shapes, order);
        }
        self.cost += judged_lanes * if is_flag { FLAG_LANE_COST } else { LANE_COST };
        let unchanged = effect.unchanged();
        let is_plain =
            common.cluster_blocks == 1 && !access.order.is_strong() && !access.partial && unchanged.bytes == 0;
        let lanes = if is_plain {
            history.record_own(access, &unchanged.lanes, stamp(order, access), order.floor)
        } else {
            access.threads.lanes
        };
        around(common, order, access, effect, &mut self.conflicts, 0, |judge, order| {
            if is_logged {
                history.log_unchanged(judge.unchanged);
            }
            for lane in judge.effect.turns(lanes).iter().flat_map(Lanes::iter) {
                if !is_logged {
                    let (cells, flags) = history.cells_and_flags(access.offset(lane) as usize);
                    judge.lane(cells, flags, order, lane);
                }
                if is_flag {
                    history.flags.exchange(common, order, access, lane, access.offset(lane), judge.class(lane).writes);
                }
            }
        });
    }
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
