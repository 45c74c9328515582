//! What happens before what, for the threads of one block.
//!
//! Barriers of the whole block and of warps, by far the most common order, are kept as plain numbers. Vector
//! clocks come in only with fences, flags and the rarer barriers.

use super::LaunchHistory;
use super::cells::Retention;
use super::clock::VectorClock;
use super::observed::FlagReads;
use super::stamp::Stamp;
use super::view::{Aspect, Mark, Times, View};
use vgpu::observer::Threads;
use vgpu::{Bits, Lanes, Scope, Site, WARP};

const MAX_WARPS: usize = 32;
/// A release reaches the block, the cluster or the device.
pub(super) const SCOPES: usize = 3;

pub(super) fn scope_level(scope: Scope) -> usize {
    (scope as usize).min(SCOPES - 1)
}

/// Reading any byte of an aligned word of this size counts as reading its flag.
const FLAG_BYTES: u64 = 8;

fn word_bit(address: u64) -> u64 {
    1 << ((address / FLAG_BYTES).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58)
}

/// The clocks that threads pass to each other by synchronising.
#[derive(Clone, Default)]
pub(super) struct ClockSet {
    pub seen: VectorClock,
    /// For each scope, what a fence has made ready for a flag to publish. The fence need not be the flag writer's
    /// own: programs fence in every thread, meet at a barrier, and let one thread raise the flag.
    fenced: [VectorClock; SCOPES],
    /// When in this block's time a flag was last looked at.
    pub observed_at: u32,
    /// A summary of which flags were: one bit for each, by [`word_bit`].
    observed_words: u64,
}

impl ClockSet {
    fn is_same(&self, other: &ClockSet) -> bool {
        self.seen.is_same(&other.seen)
            && (self.observed_at, self.observed_words) == (other.observed_at, other.observed_words)
            && self.fenced.iter().zip(&other.fenced).all(|(a, b)| a.is_same(b))
    }

    pub fn join(&mut self, other: &ClockSet) {
        self.seen.join(&other.seen);
        for (fenced, other) in self.fenced.iter_mut().zip(&other.fenced) {
            fenced.join(other);
        }
        self.observed_at = self.observed_at.max(other.observed_at);
        self.observed_words |= other.observed_words;
    }
}

#[derive(Clone, Default)]
struct Thread {
    clocks: ClockSet,
    /// When the thread last fenced, for each scope. Kept apart so that a whole warp's fence shares one clock.
    fenced_at: [u32; SCOPES],
    /// The address of the flag that it read last, so that polling logs one read.
    last_flag: Option<std::num::NonZeroU64>,
}

/// Whether a thread has seen a flag.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Observed {
    Yes,
    No,
    /// The hash says so, and the log can neither confirm nor refute that.
    Perhaps,
}

#[derive(Default)]
pub(super) struct BlockOrder {
    pub number: u32,
    block_count: u64,
    thread_count: u32,
    is_in_cluster: bool,
    /// For the cells that this block makes.
    pub retention: Retention,
    flag_reads: FlagReads,
    /// Ticks at every synchronisation.
    pub time: u32,
    /// The block's accesses before this time are ordered before all that it does now.
    pub floor: u32,
    warp_floors: [u32; MAX_WARPS],
    /// For each thread, the time before which the accesses of each lane of its warp are ordered before it.
    /// Empty until part of a warp synchronises.
    lane_floors: Vec<[u32; WARP]>,
    common: ClockSet,
    /// Empty while no thread knows more than `common`.
    threads: Vec<Thread>,
    /// One bit for each warp whose threads are known to know the same.
    pooled_warps: u32,
    /// When each warp last wrote a flag.
    pub published_at: [u32; MAX_WARPS],
    /// When all of each warp last shuffled or voted.
    pub exchanged_at: [u32; MAX_WARPS],
}

impl BlockOrder {
    pub fn start(&mut self, number: u32, launch: &LaunchHistory) {
        debug_assert!(launch.block_threads as usize <= MAX_WARPS * WARP);
        (self.number, self.time, self.floor) = (number, 1, 0);
        (self.block_count, self.thread_count) = (launch.block_count, launch.block_threads);
        (self.is_in_cluster, self.retention) = (launch.cluster_blocks > 1, launch.retention);
        self.flag_reads.clear();
        (self.warp_floors, self.published_at, self.exchanged_at, self.common) = Default::default();
        self.lane_floors.clear();
        self.threads.clear();
    }

    #[inline]
    pub fn tick(&mut self) -> u32 {
        self.time += 1;
        self.time
    }

    /// Whether the access `earlier` happens before what `thread` does now.
    #[inline(always)]
    pub fn precedes(&self, earlier: Stamp, thread: u32) -> bool {
        let (time, other) = (earlier.time(), earlier.thread());
        if earlier.block == self.number {
            let in_warp = || {
                time < self.warp_floors[earlier.warp()]
                    || self.lane_floors.get(thread as usize).is_some_and(|lanes| time < lanes[other as usize % WARP])
            };
            if time < self.floor || other == thread || (other ^ thread) < WARP as u32 && in_warp() {
                return true;
            }
        }
        (!self.threads.is_empty() || !self.common.seen.is_empty()) && self.has_acquired(earlier, thread)
    }

    /// The time before which each warp that has some of `threads` has ordered its own accesses.
    #[inline]
    pub fn warps_floor(&self, threads: &Threads) -> u32 {
        let floors = threads.lanes.warps().map(|warp| self.warp_floor(threads.first + (warp * WARP) as u32));
        floors.min().unwrap_or(0)
    }

    #[inline]
    pub fn warp_floor(&self, thread: u32) -> u32 {
        self.warp_floors[thread as usize / WARP % MAX_WARPS]
    }

    fn has_acquired(&self, earlier: Stamp, thread: u32) -> bool {
        self.knows(thread, |clock| clock.knows(earlier))
    }

    /// Whether a clock that `thread` has acquired passes the test.
    #[inline]
    pub fn knows(&self, thread: u32, test: impl Fn(&VectorClock) -> bool) -> bool {
        test(&self.common.seen) || self.own_clock(thread).is_some_and(test)
    }

    /// The lanes for which [`Self::knows`] holds.
    pub fn lanes_that_know(&self, threads: &Threads, test: impl Fn(&VectorClock) -> bool) -> Lanes {
        if test(&self.common.seen) {
            return threads.lanes;
        }
        // Neighbours mostly hold the very same clock.
        let mut last: Option<(&VectorClock, bool)> = None;
        threads.lanes.filter(|lane| match (self.own_clock(threads.first + lane as u32), last) {
            (None, _) => false,
            (Some(own), Some((clock, answer))) if own.is_same(clock) => answer,
            (Some(own), _) => last.insert((own, test(own))).1,
        })
    }

    /// How far `thread` knows a mark of `block` to have risen.
    pub fn mark(&self, thread: u32, block: u32, mark: Mark) -> u32 {
        self.common.seen.mark(block, mark).max(self.own_clock(thread).map_or(0, |own| own.mark(block, mark)))
    }

    pub fn known_to_all(&self) -> &VectorClock {
        &self.common.seen
    }

    pub fn known_to_any(&self) -> VectorClock {
        let mut known = self.pool(0..self.thread_count).seen;
        known.join(&self.common.seen);
        known
    }

    /// What `thread` has acquired beyond what its whole block has.
    pub fn own_clock(&self, thread: u32) -> Option<&VectorClock> {
        self.threads.get(thread as usize).map(|own| &own.clocks.seen)
    }

    /// Like [`VectorClock::unknown_lanes`], for any thread of this block that has acquired `own`.
    pub fn unknown_lanes(&self, first: Stamp, lanes: u32, own: &VectorClock) -> u32 {
        if first.block == self.number && first.time() < self.floor {
            return 0;
        }
        own.unknown_lanes(first, self.common.seen.unknown_lanes(first, lanes))
    }

    pub fn clock(&self, view: impl Into<View>) -> VectorClock {
        self.clock_of(self.number, view.into())
    }

    pub fn clock_of(&self, block: u32, view: View) -> VectorClock {
        VectorClock::of_block(block, self.block_count, view)
    }

    fn thread_mut(&mut self, thread: u32) -> &mut Thread {
        if self.threads.is_empty() {
            self.threads.resize_with(self.thread_count as usize, Thread::default);
        }
        self.pooled_warps &= !(1 << (thread as usize / WARP));
        &mut self.threads[thread as usize]
    }

    #[inline]
    pub fn sync_block(&mut self) {
        if !self.threads.is_empty() {
            let pooled = self.pool(0..self.thread_count);
            self.common.join(&pooled);
            self.threads.clear();
        }
        self.floor = self.tick();
    }

    /// The lanes of each warp pool what they have learnt from flags and fences.
    fn share_in_warps(&mut self, threads: &Threads) {
        if self.threads.is_empty() {
            return;
        }
        for warp in threads.lanes.warps() {
            let bit = 1 << (threads.first as usize / WARP + warp);
            if self.pooled_warps & bit != 0 {
                continue;
            }
            self.pooled_warps |= if threads.lanes.0[warp] == u32::MAX { bit } else { 0 };
            let members = Bits(threads.lanes.0[warp]).map(|lane| threads.first + (warp * WARP + lane) as u32);
            let pooled = Thread { clocks: self.pool(members.clone()), ..Thread::default() };
            for thread in members {
                self.threads[thread as usize].clone_from(&pooled);
            }
        }
    }

    pub fn exchange_in_warps(&mut self, threads: &Threads) {
        self.share_in_warps(threads);
        let now = self.tick();
        let whole_warps = threads.lanes.warps().filter(|&warp| threads.lanes.0[warp] == u32::MAX);
        for warp in whole_warps {
            self.exchanged_at[threads.first as usize / WARP + warp] = now;
        }
    }

    pub fn sync_warps(&mut self, threads: &Threads) {
        self.share_in_warps(threads);
        let now = self.tick();
        for warp in threads.lanes.warps() {
            let (first, team) = (threads.first + (warp * WARP) as u32, threads.lanes.0[warp]);
            let members = move || Bits(team).map(move |lane| first + lane as u32);
            if team.count_ones() == (self.thread_count - first).min(WARP as u32) {
                self.warp_floors[first as usize / WARP] = now;
                continue;
            }
            self.lane_floors.resize(self.thread_count as usize, [0; WARP]);
            let mut floors: [u32; WARP] = std::array::from_fn(|lane| if team >> lane & 1 != 0 { now } else { 0 });
            for thread in members() {
                for (floor, &known) in floors.iter_mut().zip(&self.lane_floors[thread as usize]) {
                    *floor = known.max(*floor);
                }
            }
            for thread in members() {
                self.lane_floors[thread as usize] = floors;
            }
        }
    }

    /// What the threads know beyond the block's own floors and `common`.
    fn pool(&self, members: impl Iterator<Item = u32> + Clone) -> ClockSet {
        let (mut pooled, mut last) = (ClockSet::default(), &ClockSet::default());
        for own in members.clone().filter_map(|thread| self.threads.get(thread as usize)).map(|own| &own.clocks) {
            // Neighbours mostly hold the very same clocks.
            if !own.is_same(last) {
                pooled.join(own);
                last = own;
            }
        }
        for (level, fenced) in pooled.fenced.iter_mut().enumerate() {
            let times = members
                .clone()
                .filter_map(|thread| Some((thread, self.threads.get(thread as usize)?.fenced_at[level])));
            let times: Vec<_> = times.filter(|&(_, time)| time > 0).collect();
            if !times.is_empty() {
                fenced.join(&self.clock(self.times_of(0, &times)));
            }
        }
        pooled
    }

    /// `times` are sorted by thread. A whole warp with one time takes one entry.
    fn times_of(&self, floor: u32, times: &[(u32, u32)]) -> Times {
        let runs = || times.chunk_by(|a, b| (a.0 / WARP as u32, a.1) == (b.0 / WARP as u32, b.1));
        let warps = runs().filter(|run| run.len() == WARP).map(|run| (run[0].0 as usize / WARP, run[0].1));
        Times::new(floor, runs().filter(|run| run.len() < WARP).flatten().copied(), warps)
    }

    /// What `thread` knows of its own warp through partial synchronisations.
    fn lane_times(&self, thread: u32) -> impl Iterator<Item = (u32, u32)> {
        let floors = self.lane_floors.get(thread as usize).into_iter().flatten().copied();
        (thread - thread % WARP as u32..).zip(floors).filter(|&(_, time)| time > self.floor)
    }

    /// All that `threads` know, with their own accesses so far, for others to learn at a barrier.
    pub fn release_at_barrier(&mut self, threads: &Threads) -> ClockSet {
        let now = self.tick();
        let members: Vec<u32> = threads.lanes.iter().map(|lane| threads.first + lane as u32).collect();
        let mut released = self.pool(members.iter().copied());
        released.join(&self.common);
        released.seen.join(
            &self.clock(self.times_of(self.floor, &members.iter().map(|&thread| (thread, now)).collect::<Vec<_>>())),
        );
        let warps = threads
            .lanes
            .warps()
            .map(|warp| threads.first as usize / WARP + warp)
            .map(|warp| (warp, self.warp_floors[warp]));
        released.seen.join(&self.clock(Times::new(
            self.floor,
            members.iter().flat_map(|&thread| self.lane_times(thread)),
            warps,
        )));
        released
    }

    /// The same for a relaxed arrival, which releases only what a fence that reaches `scope` has made ready.
    pub fn relaxed_release(&mut self, threads: &Threads, scope: Scope) -> ClockSet {
        let mut released = self.release_at_barrier(threads);
        released.seen = released.seen.mapped(&View::relaxed);
        let fenced = released.fenced[scope_level(scope)].clone();
        released.seen.join(&fenced);
        released
    }

    /// A warp whose lanes have all shuffled or voted has finished its earlier reads, so any lane can release those.
    pub fn finished_reads(&self, threads: &Threads) -> VectorClock {
        let warps = threads.lanes.warps().map(|warp| threads.first as usize / WARP + warp);
        let times =
            Times::new(0, [], warps.map(|warp| (warp, self.exchanged_at[warp])).filter(|&(_, time)| time > self.floor));
        if times == Times::default() {
            VectorClock::default()
        } else {
            self.clock(View::of_aspect(Aspect::ReadsDone, times))
        }
    }

    /// `fence.mbarrier_init`.
    pub fn fence_initializations(&mut self, threads: &Threads) {
        let known = self.release_at_barrier(threads).seen.mapped(&View::initializations);
        let fenced = std::array::from_fn(|level| {
            if level <= scope_level(Scope::Cluster) { known.clone() } else { VectorClock::default() }
        });
        self.acquire_at_barrier(threads, &ClockSet { fenced, ..ClockSet::default() });
    }

    pub fn learn(&mut self, threads: &Threads, seen: VectorClock) {
        self.acquire_at_barrier(threads, &ClockSet { seen, ..ClockSet::default() });
    }

    pub fn acquire_at_barrier(&mut self, threads: &Threads, acquired: &ClockSet) {
        let mut last: Option<(ClockSet, ClockSet)> = None;
        for thread in threads.lanes.iter().map(|lane| threads.first + lane as u32) {
            let own = &mut self.thread_mut(thread).clocks;
            match &last {
                Some((before, after)) if own.is_same(before) => *own = after.clone(),
                _ => {
                    let before = own.clone();
                    own.join(acquired);
                    last = Some((before, own.clone()));
                }
            }
        }
    }

    pub fn fence(&mut self, threads: &Threads, scope: Scope) {
        let now = self.tick();
        let mut shared_part: Option<(u32, VectorClock)> = None;
        for thread in threads.lanes.iter().map(|lane| threads.first + lane as u32) {
            let warp = thread as usize / WARP;
            let key = if self.warp_floors[warp] > self.floor { warp as u32 } else { u32::MAX };
            let (_, mut known) =
                shared_part.take().filter(|(last, _)| *last == key).unwrap_or_else(|| (key, self.known_in_warp(warp)));
            shared_part = Some((key, known.clone()));
            self.add_own_clock(&mut known, thread);
            let own = self.thread_mut(thread);
            for level in 0..=scope_level(scope) {
                (own.clocks.fenced[level], own.fenced_at[level]) = (known.clone(), now);
            }
        }
    }

    fn known_in_warp(&self, warp: usize) -> VectorClock {
        let mut known = self.clock(Times::new(self.floor, [], [(warp, self.warp_floors[warp])]));
        known.join(&self.common.seen);
        known
    }

    fn add_own_clock(&self, known: &mut VectorClock, thread: u32) {
        if self.lane_times(thread).next().is_some() {
            known.join(&self.clock(Times::new(0, self.lane_times(thread), [])));
        }
        if let Some(own) = self.threads.get(thread as usize) {
            known.join(&own.clocks.seen);
        }
    }

    pub fn threads_with_clocks(&self) -> usize {
        self.threads.len()
    }

    pub fn may_have_fenced(&self) -> bool {
        !self.threads.is_empty() || !self.common.fenced[0].is_empty()
    }

    /// The widest scope of a fence that `thread` has made or learnt of.
    pub fn widest_fence(&self, thread: u32) -> Option<usize> {
        let own = self.threads.get(thread as usize);
        (0..SCOPES).rfind(|&level| {
            !self.common.fenced[level].is_empty() || own.is_some_and(|own| !own.clocks.fenced[level].is_empty())
        })
    }

    /// What a flag that `thread` writes now tells those within each scope. `releases`: the write's own scope, if it
    /// is a release. Call after a tick.
    pub fn published(&self, thread: u32, releases: Option<Scope>) -> [VectorClock; SCOPES] {
        let mut published = self.common.fenced.clone();
        let own_accesses = |time: u32| self.clock(Times::new(0, [(thread, time)], []));
        if let Some(own) = self.threads.get(thread as usize) {
            for level in (0..SCOPES).rev() {
                published[level].join(&own.clocks.fenced[level]);
                // A wider scope's clock is given to the nearer readers too.
                if own.fenced_at[level] > own.fenced_at.get(level + 1).copied().unwrap_or(0) {
                    published[level].join(&own_accesses(own.fenced_at[level]));
                }
            }
        }
        if let Some(scope) = releases {
            let known = &mut published[scope_level(scope)];
            known.join(&self.known_in_warp(thread as usize / WARP));
            self.add_own_clock(known, thread);
            known.join(&own_accesses(self.time));
        }
        published
    }

    /// The thread has looked at a flag, and acquires the clocks that were released there.
    pub fn observe<'a>(&mut self, thread: u32, address: u64, acquired: impl Iterator<Item = &'a VectorClock>) {
        let time = self.time;
        let (own, flag) = (self.thread_mut(thread), std::num::NonZeroU64::new(address));
        if std::mem::replace(&mut own.last_flag, flag) != flag {
            self.flag_reads.add(address / FLAG_BYTES, thread, time);
        }
        let own = &mut self.threads[thread as usize].clocks;
        own.observed_at = time;
        own.observed_words |= word_bit(address);
        for clock in acquired {
            own.seen.join(clock);
        }
    }

    /// Whether `thread`, or one that it has since met, has looked at the flag at `address`.
    pub fn has_observed(&self, thread: u32, address: u64) -> Observed {
        let own = self.threads.get(thread as usize).map_or(0, |own| own.clocks.observed_words);
        if (self.common.observed_words | own) & word_bit(address) == 0 {
            return Observed::No;
        }
        let has_met = |reader: u32, time: u32| {
            let read = Stamp::new(self.number, time, Site(0), reader);
            self.precedes(read, thread)
                || read.warp() == thread as usize / WARP && time < self.exchanged_at[read.warp()]
        };
        match self.flag_reads.was_read_by(address / FLAG_BYTES, thread, has_met) {
            Some(true) => Observed::Yes,
            // In a cluster, the hash may have come from another block.
            None if !self.is_in_cluster => Observed::No,
            Some(false) | None => Observed::Perhaps,
        }
    }

    /// When `thread`, or one that it has since met, last looked at a flag. 0 for never.
    pub fn observed_at(&self, thread: u32) -> u32 {
        self.common.observed_at.max(self.threads.get(thread as usize).map_or(0, |own| own.clocks.observed_at))
    }
}
