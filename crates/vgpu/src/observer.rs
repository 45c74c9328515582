//! What the engine tells those who watch a launch. There is one event for each group of lanes, never one for each
//! thread, and each worker has an observer of its own.

use crate::code::{Order, Scope, Site};
use crate::lanes::{GROUP_LANES, Lanes};
use crate::memory::{Object, Spread};
use findings::{AccessKind, DeviceProblem, MemoryObject, MemorySpace, UseKind};
use std::sync::Arc;

/// Which events the engine must produce. What is off costs nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tracking {
    /// Judge an access against the object that its pointer came from, not only by its address.
    pub origins: bool,
    /// Follow values that were read from undefined memory.
    pub undefined_memory: bool,
    /// Follow values that were shuffled from an absent lane.
    pub absent_lanes: bool,
    /// Follow NaNs, infinities, quotients of zero and indexes that have wrapped.
    pub numbers: bool,
    pub global_accesses: bool,
    /// Also those to objects that the kernel's code shows it only to read.
    pub read_only_objects: bool,
    pub shared_accesses: bool,
    /// Answer [`Effect::unchanged`] for stores.
    pub silent_stores: bool,
    /// End a launch that passes its budget.
    pub endless_loops: bool,
    /// Tell of every instruction that is executed, and of accesses to local memory.
    pub instructions: bool,
}

impl Tracking {
    /// Whether the observer hears of accesses to a global object.
    #[inline]
    pub(crate) fn observes(&self, may_be_written: bool) -> bool {
        self.global_accesses && (may_be_written || self.read_only_objects)
    }

    /// Whether it matters which bytes of a block's own memory have been written.
    #[inline]
    pub(crate) fn needs_definedness(&self) -> bool {
        self.undefined_memory || self.silent_stores
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BlockId {
    /// Blocks are numbered cluster by cluster.
    pub number: u64,
    /// Small, and unique among the blocks that this worker is running. A cluster's blocks have consecutive slots.
    pub slot: usize,
}

/// Some threads of one group.
#[derive(Clone, Copy, Debug)]
pub struct Threads {
    pub block: BlockId,
    /// The number in its block of the group's lane 0.
    pub first: u32,
    pub lanes: Lanes,
}

impl Threads {
    pub fn with(&self, lanes: Lanes) -> Threads {
        Threads { lanes, ..*self }
    }
}

/// A valid access to one object in global or shared memory.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub site: Site,
    pub threads: Threads,
    pub kind: AccessKind,
    pub order: Order,
    pub scope: Scope,
    pub memory: Memory<'a>,
    /// Each lane touches `size` bytes at `base` plus its offset in `spread`, counted from the start of the
    /// object or of the block's shared memory.
    pub base: i64,
    pub spread: &'a Spread,
    pub size: u32,
    /// Set if `spread` is a recurring pattern: equal numbers mean equal spreads for this worker in this launch.
    pub pattern: Option<u16>,
    /// Whether the program looks at the value read.
    pub result_used: bool,
    /// Part of a compare-and-swap loop on an aligned-down word, which touches only the bytes that it changes.
    pub partial: bool,
}

impl Access<'_> {
    /// Covers every byte that is touched.
    #[inline]
    pub fn reach(&self) -> std::ops::Range<u64> {
        let (min, max) = self.spread.bounds(&self.threads.lanes);
        (self.base + min) as u64..(self.base + max) as u64 + u64::from(self.size)
    }

    #[inline]
    pub fn offset(&self, lane: usize) -> u64 {
        (self.base + i64::from(self.spread.offsets()[lane])) as u64
    }
}

#[derive(Clone, Copy)]
pub enum Memory<'a> {
    Global {
        object: &'a Arc<Object>,
        /// Small, and unique to the object for this worker in this launch.
        index: usize,
        /// False if the kernel's code shows that it only reads the object.
        may_be_written: bool,
    },
    Shared {
        owner: BlockId,
    },
}

/// What a write leaves as it was. Defining undefined memory always counts as a change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Unchanged {
    /// The lanes that change nothing.
    pub lanes: Lanes,
    /// One bit for each byte of a vector that no lane changes, unless that is all of them.
    pub bytes: u32,
}

impl Unchanged {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty() && self.bytes == 0
    }
}

/// The access itself. The observer chooses the moment, so that it can hold its own locks around it.
pub trait Effect {
    /// Must be called exactly once for each lane.
    fn perform(&mut self);
    /// From now on, a store or an atomic is that of these lanes alone, so that it can be performed part by part.
    fn narrow(&mut self, _lanes: Lanes) {}
    /// One bit for each byte that the lane changes. Ask before a store is performed, and after an atomic.
    fn changed_bytes(&self, _lane: usize) -> u32 {
        0
    }
    /// Empty for an object that the kernel never reads. Ask after an atomic is performed.
    fn unchanged(&self) -> Unchanged {
        Unchanged::default()
    }
    /// Whether two lanes of a store hold the same value.
    fn same_value(&self, _lanes: [usize; 2]) -> bool {
        false
    }
    /// The access's lanes in the order of their turns: each part from its lowest lane up.
    fn turns(&self, lanes: Lanes) -> [Lanes; 2] {
        [lanes, Lanes::NONE]
    }
    /// The lanes of a performed atomic whose comparison failed, so that they only read.
    fn failed_lanes(&self) -> Lanes {
        Lanes::NONE
    }
}

/// An access that needs nothing more done.
pub struct Performed;

impl Effect for Performed {
    fn perform(&mut self) {}
}

/// Threads that came to a block-wide barrier at one instruction.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub site: Site,
    /// The same for one instruction in all calling contexts.
    pub instruction: u32,
    pub aligned: bool,
    pub threads: Threads,
}

/// A barrier that not simply all of one block's threads wait at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BarrierId {
    Counted(u32),
    Cluster,
}

/// The asynchronous operations that a thread commits to groups, and waits for group by group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Queue {
    /// `cp.async`.
    Copies,
    /// `cp.async.bulk`.
    Bulk,
    /// The same groups, for a wait that covers only their reads.
    BulkReads,
    /// `wgmma.mma_async`.
    Products,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupStep {
    /// Their next store is a `cp.async`.
    Issue,
    Commit,
    Wait {
        groups_left: u32,
    },
    WaitAll,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MbarrierId {
    pub owner: BlockId,
    pub offset: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MbarrierStep {
    Init,
    /// A change to the count of bytes alone.
    Count,
    Arrive {
        releases: bool,
    },
    /// The arrival that follows waits for the threads' `cp.async` copies so far.
    CoverCopies,
    /// A copy whose accesses have just been told is to complete here.
    Issue {
        bytes: u32,
    },
    /// The oldest copy in flight completes. No threads take part.
    Land,
    /// The phase, which expected `bytes`, is over. The threads are those whose arrival ended it, if any did.
    Complete {
        bytes: u64,
        expected: Option<Site>,
    },
    /// A wait has seen the latest phase end. One `by_parity` would have been content with any of that parity.
    Pass {
        by_parity: bool,
    },
    /// An arrival or a copy finds no valid barrier there.
    Lose,
}

/// What tells that an asynchronous operation is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    Group(Queue),
    Mbarrier(MbarrierId),
}

/// What an asynchronous operation reads or writes of one object, at any time from now until its completion.
#[derive(Clone, Copy)]
pub struct AsyncAccess<'a> {
    pub site: Site,
    /// Those that issue it. Whatever precedes a lane of each of their warps precedes the operation.
    pub threads: Threads,
    pub kind: AccessKind,
    pub memory: Memory<'a>,
    /// In any order, counted from the start of the object or of the block's shared memory.
    pub ranges: &'a [std::ops::Range<u64>],
    pub completion: Completion,
}

impl AsyncAccess<'_> {
    /// The same bytes as ordinary accesses of the first issuing thread.
    pub fn for_each_piece(&self, mut visit: impl FnMut(&Access<'_>)) {
        const MAX_BYTES: u64 = 32;
        let (spread, lane) = (&Spread::new(&[0; GROUP_LANES]), Lanes::only(self.threads.lanes.first().unwrap_or(0)));
        let order = if self.kind == AccessKind::Atomic { Order::Relaxed } else { Order::Weak };
        let start = if let Memory::Global { object, .. } = self.memory { object.address() } else { 0 };
        for range in self.ranges {
            let mut offset = range.start;
            while offset < range.end {
                let size = 1 << ((start + offset) | MAX_BYTES).trailing_zeros().min((range.end - offset).ilog2());
                visit(&Access {
                    site: self.site,
                    threads: self.threads.with(lane),
                    kind: self.kind,
                    order,
                    scope: Scope::Device,
                    memory: self.memory,
                    base: offset as i64,
                    spread,
                    size,
                    pattern: None,
                    result_used: false,
                    partial: false,
                });
                offset += u64::from(size);
            }
        }
    }
}

/// `griddepcontrol`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GridStep {
    /// The block lets the next kernel start.
    Trigger,
    /// The threads wait for the kernel before.
    Wait,
}

/// A fence that orders only some things.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpecialFence {
    /// Shows ordinary stores to asynchronous reads.
    Proxy { shared: bool, global: bool },
    /// Lets a relaxed arrival publish `mbarrier.init`.
    MbarrierInit,
}

/// Something that a correct program does not do.
pub enum Violation<'a> {
    /// The access was not carried out.
    Refused {
        kind: AccessKind,
        space: MemorySpace,
        size: u32,
        addresses: &'a [u64; GROUP_LANES],
        why: &'a Refusal,
    },
    BadCall {
        address: u64,
    },
    BadFree {
        address: u64,
    },
    /// A problem that the engine describes in full. It is reported if the check of its kind is on.
    Problem(DeviceProblem),
    /// The site is the one to blame, and the threads are those that kept the number.
    WrongNumber {
        kind: findings::Kind,
        problem: &'a dyn Fn(&crate::LaunchState) -> DeviceProblem,
    },
    AssertFailed {
        expression: &'a str,
        file: &'a str,
        line: u32,
        function: &'a str,
    },
    /// `detail` is the offset that was read, or the absent lane.
    UndefinedUse {
        usage: UseKind,
        source: &'a UndefinedSource,
        detail: u64,
    },
    CallerNotInMask {
        mask: u32,
    },
    /// The operation goes ahead without the `missing` lanes, which are stuck elsewhere.
    LanesNeverArrive {
        mask: u32,
        missing: u32,
        missing_at: Option<Site>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    /// Outside the object that the pointer came from.
    Outside(MemoryObject),
    /// Not within any object; this is the nearest.
    Unmapped(Option<MemoryObject>),
    Misaligned(MemoryObject),
    Freed(MemoryObject),
    WrongSpace,
}

/// Where undefined bits entered a register.
#[derive(Clone, Debug)]
pub struct UndefinedSource {
    pub site: Site,
    pub read: UndefinedRead,
}

#[derive(Clone, Debug)]
pub enum UndefinedRead {
    Memory(MemorySpace, MemoryObject),
    AbsentLane,
    /// One that was never written.
    Register,
}

#[expect(unused_variables, reason = "the defaults ignore their events")]
pub trait Observer: Send {
    fn block_started(&mut self, block: BlockId) {}
    fn block_finished(&mut self, block: BlockId) {}
    fn access(&mut self, access: &Access<'_>, effect: &mut dyn Effect) {
        effect.perform();
    }
    /// `offset_of` gives each lane's offset in its own local memory. It is absent if all have the same.
    fn local_access(
        &mut self,
        site: Site,
        threads: &Threads,
        kind: AccessKind,
        size: u32,
        offset_of: Option<&dyn Fn(usize) -> u32>,
    ) {
    }
    /// The threads run through the instructions that [`crate::LaunchState::basic_block`] lists. Only the last can have a
    /// guard, which holds for the lanes in `enabled`.
    fn executed(&mut self, basic_block: Site, threads: &Threads, enabled: &Lanes) {}
    fn fence(&mut self, threads: &Threads, scope: Scope) {}
    fn special_fence(&mut self, threads: &Threads, fence: SpecialFence) {}
    fn grid_step(&mut self, threads: &Threads, step: GridStep) {}
    fn async_access(&mut self, access: &AsyncAccess<'_>) {}
    fn group_step(&mut self, site: Site, threads: &Threads, queue: Queue, step: GroupStep) {}
    fn mbarrier(&mut self, site: Site, threads: &Threads, barrier: MbarrierId, step: MbarrierStep) {}
    /// Within each warp, these lanes have met.
    fn warp_synced(&mut self, threads: &Threads) {}
    /// Within each warp, these lanes have exchanged values, which by itself orders none of their accesses.
    fn warp_exchanged(&mut self, threads: &Threads) {}
    /// Every thread of the block that has not exited has met.
    fn block_synced(&mut self, block: BlockId, arrivals: &[Arrival]) {}
    fn arrived(&mut self, threads: &Threads, at: BarrierId, releases: bool) {}
    /// Everyone has arrived. For a cluster's barrier, `block` is any of its blocks.
    fn completed(&mut self, block: BlockId, at: BarrierId) {}
    /// The threads go on after the latest completion.
    fn passed(&mut self, threads: &Threads, at: BarrierId) {}
    /// The thread has launched the grid that will have this id.
    fn launched(&mut self, block: BlockId, thread: u32, child: usize) {}
    /// The work done since the last call that was out of proportion to its events, in nanoseconds of a slow core.
    /// It counts toward the hang budget, and must be the same from run to run.
    fn take_cost(&mut self) -> u64 {
        0
    }
    /// `fatal` tells that the threads end here, and with them the context.
    fn violation(&mut self, site: Site, threads: &Threads, violation: &Violation<'_>, fatal: bool) {}
}
