//! What happens before what, for the threads of one block.
//!
//! Barriers of the whole block and of warps, by far the most common order, are kept as plain numbers. Vector
//! clocks come in only with fences, flags and the rarer barriers.

use super::clock::{Clock, View};
use super::stamp::Stamp;
use vgpu::observer::Threads;
use vgpu::{Bits, Scope, WARP};

const MAX_WARPS: usize = 32;
/// A release reaches the block, the cluster or the device.
pub(super) const REACHES: usize = 3;

pub(super) fn reach(scope: Scope) -> usize {
    (scope as usize).min(REACHES - 1)
}

fn word_bit(address: u64) -> u64 {
    1 << ((address / 8).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58)
}

/// What threads learn from each other by synchronising.
#[derive(Clone, Default)]
pub(super) struct Knowledge {
    pub seen: Clock,
    /// For each reach, what a fence has made ready for a flag to publish. The fence need not be the flag writer's
    /// own: programs fence in every thread, meet at a barrier, and let one thread raise the flag.
    fenced: [Clock; REACHES],
    /// When in this block's time a flag was last looked at.
    pub observed_at: u32,
    /// A summary of which flags were: one bit for each, by [`word_bit`].
    observed_words: u64,
}

impl Knowledge {
    fn is_same(&self, other: &Knowledge) -> bool {
        self.seen.is_same(&other.seen)
            && (self.observed_at, self.observed_words) == (other.observed_at, other.observed_words)
            && self.fenced.iter().zip(&other.fenced).all(|(a, b)| a.is_same(b))
    }

    pub fn join(&mut self, other: &Knowledge) {
        self.seen.join(&other.seen);
        self.fenced.iter_mut().zip(&other.fenced).for_each(|(fenced, other)| fenced.join(other));
        self.observed_at = self.observed_at.max(other.observed_at);
        self.observed_words |= other.observed_words;
    }
}

#[derive(Clone, Default)]
struct Thread {
    knowledge: Knowledge,
    /// When the thread last fenced, for each reach. Kept apart so that a whole warp's fence shares one clock.
    fenced_at: [u32; REACHES],
}

#[derive(Default)]
pub(super) struct BlockOrder {
    pub number: u32,
    block_count: u64,
    thread_count: u32,
    /// Ticks at every synchronisation.
    pub time: u32,
    /// The block's accesses before this time are ordered before all that it does now.
    pub floor: u32,
    warp_floors: [u32; MAX_WARPS],
    /// For each thread and each lane of its warp, the like. Empty until part of a warp synchronises.
    lane_floors: Vec<[u32; WARP]>,
    common: Knowledge,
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
    pub fn start(&mut self, number: u32, block_count: u64, thread_count: u32) {
        (self.number, self.block_count, self.thread_count, self.time, self.floor) =
            (number, block_count, thread_count, 1, 0);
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
        (!self.threads.is_empty() || !self.common.seen.is_empty()) && self.has_heard_of(earlier, thread)
    }

    fn has_heard_of(&self, earlier: Stamp, thread: u32) -> bool {
        let knows = |knowledge: &Knowledge| knowledge.seen.knows(earlier.block, earlier.thread(), earlier.time());
        knows(&self.common) || self.threads.get(thread as usize).is_some_and(|own| knows(&own.knowledge))
    }

    fn clock(&self, view: View) -> Clock {
        Clock::of_block(self.number, self.block_count, view)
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
            let pooled = Thread { knowledge: self.pool(members.clone()), fenced_at: [0; REACHES] };
            members.for_each(|thread| self.threads[thread as usize].clone_from(&pooled));
        }
    }

    pub fn exchange_in_warps(&mut self, threads: &Threads) {
        self.share_in_warps(threads);
        let now = self.tick();
        let whole_warps = threads.lanes.warps().filter(|&warp| threads.lanes.0[warp] == u32::MAX);
        whole_warps.for_each(|warp| self.exchanged_at[threads.first as usize / WARP + warp] = now);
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
                floors
                    .iter_mut()
                    .zip(&self.lane_floors[thread as usize])
                    .for_each(|(floor, &known)| *floor = known.max(*floor));
            }
            members().for_each(|thread| self.lane_floors[thread as usize] = floors);
        }
    }

    /// What the threads know beyond the block's own floors and `common`.
    fn pool(&self, members: impl Iterator<Item = u32> + Clone) -> Knowledge {
        let (mut pooled, mut last) = (Knowledge::default(), &Knowledge::default());
        for own in members.clone().filter_map(|thread| self.threads.get(thread as usize)).map(|own| &own.knowledge) {
            // Neighbours mostly hold the very same clocks.
            if !own.is_same(last) {
                pooled.join(own);
                last = own;
            }
        }
        for (reach, fenced) in pooled.fenced.iter_mut().enumerate() {
            let times = members
                .clone()
                .filter_map(|thread| Some((thread, self.threads.get(thread as usize)?.fenced_at[reach])));
            let times: Vec<_> = times.filter(|&(_, time)| time > 0).collect();
            if !times.is_empty() {
                fenced.join(&self.clock(self.view_of(0, &times)));
            }
        }
        pooled
    }

    /// `times` are sorted by thread. A whole warp with one time takes one entry.
    fn view_of(&self, floor: u32, times: &[(u32, u32)]) -> View {
        let runs = || times.chunk_by(|a, b| (a.0 / WARP as u32, a.1) == (b.0 / WARP as u32, b.1));
        let warps = runs().filter(|run| run.len() == WARP).map(|run| (run[0].0 as usize / WARP, run[0].1));
        View::new(floor, runs().filter(|run| run.len() < WARP).flatten().copied(), warps)
    }

    /// What `thread` knows of its own warp through partial synchronisations.
    fn lane_times(&self, thread: u32) -> impl Iterator<Item = (u32, u32)> {
        let floors = self.lane_floors.get(thread as usize).into_iter().flatten().copied();
        (thread - thread % WARP as u32..).zip(floors).filter(|&(_, time)| time > self.floor)
    }

    /// All that `threads` know, with their own accesses so far, for others to learn at a barrier.
    pub fn offer(&mut self, threads: &Threads) -> Knowledge {
        let now = self.tick();
        let members: Vec<u32> = threads.lanes.iter().map(|lane| threads.first + lane as u32).collect();
        let mut offered = self.pool(members.iter().copied());
        offered.join(&self.common);
        offered.seen.join(
            &self.clock(self.view_of(self.floor, &members.iter().map(|&thread| (thread, now)).collect::<Vec<_>>())),
        );
        let warps = threads
            .lanes
            .warps()
            .map(|warp| threads.first as usize / WARP + warp)
            .map(|warp| (warp, self.warp_floors[warp]));
        offered.seen.join(&self.clock(View::new(
            self.floor,
            members.iter().flat_map(|&thread| self.lane_times(thread)),
            warps,
        )));
        offered
    }

    pub fn learn(&mut self, threads: &Threads, news: &Knowledge) {
        let mut last: Option<(Knowledge, Knowledge)> = None;
        for thread in threads.lanes.iter().map(|lane| threads.first + lane as u32) {
            let own = &mut self.thread_mut(thread).knowledge;
            match &last {
                Some((before, after)) if own.is_same(before) => *own = after.clone(),
                _ => {
                    let before = own.clone();
                    own.join(news);
                    last = Some((before, own.clone()));
                }
            }
        }
    }

    pub fn fence(&mut self, threads: &Threads, scope: Scope) {
        let now = self.tick();
        let mut shared_part: Option<(u32, Clock)> = None;
        for thread in threads.lanes.iter().map(|lane| threads.first + lane as u32) {
            let warp = thread as usize / WARP;
            let key = if self.warp_floors[warp] > self.floor { warp as u32 } else { u32::MAX };
            let (_, mut known) =
                shared_part.take().filter(|(last, _)| *last == key).unwrap_or_else(|| (key, self.known_in_warp(warp)));
            shared_part = Some((key, known.clone()));
            self.add_own_knowledge(&mut known, thread);
            let own = self.thread_mut(thread);
            for reach in 0..=reach(scope) {
                (own.knowledge.fenced[reach], own.fenced_at[reach]) = (known.clone(), now);
            }
        }
    }

    fn known_in_warp(&self, warp: usize) -> Clock {
        let mut known = self.clock(View::new(self.floor, [], [(warp, self.warp_floors[warp])]));
        known.join(&self.common.seen);
        known
    }

    fn add_own_knowledge(&self, known: &mut Clock, thread: u32) {
        if self.lane_times(thread).next().is_some() {
            known.join(&self.clock(View::new(0, self.lane_times(thread), [])));
        }
        self.threads.get(thread as usize).inspect(|own| known.join(&own.knowledge.seen));
    }

    pub fn threads_with_news(&self) -> usize {
        self.threads.len()
    }

    pub fn may_have_fenced(&self) -> bool {
        !self.threads.is_empty() || !self.common.fenced[0].is_empty()
    }

    /// The widest reach of a fence that `thread` has made or learnt of.
    pub fn widest_fence(&self, thread: u32) -> Option<usize> {
        let own = self.threads.get(thread as usize);
        (0..REACHES).rfind(|&reach| {
            !self.common.fenced[reach].is_empty() || own.is_some_and(|own| !own.knowledge.fenced[reach].is_empty())
        })
    }

    /// What a flag that `thread` writes now tells those within each reach. `releases`: the write's own scope, if it
    /// is a release. Call after a tick.
    pub fn published(&self, thread: u32, releases: Option<Scope>) -> [Clock; REACHES] {
        let mut published = self.common.fenced.clone();
        let own_accesses = |time: u32| self.clock(View::new(0, [(thread, time)], []));
        if let Some(own) = self.threads.get(thread as usize) {
            for reach in (0..REACHES).rev() {
                published[reach].join(&own.knowledge.fenced[reach]);
                // A wider reach's clock is given to the nearer readers too.
                if own.fenced_at[reach] > own.fenced_at.get(reach + 1).copied().unwrap_or(0) {
                    published[reach].join(&own_accesses(own.fenced_at[reach]));
                }
            }
        }
        if let Some(scope) = releases {
            let known = &mut published[reach(scope)];
            known.join(&self.known_in_warp(thread as usize / WARP));
            self.add_own_knowledge(known, thread);
            known.join(&own_accesses(self.time));
        }
        published
    }

    /// The thread has looked at a flag, which told it `news`.
    pub fn observe<'a>(&mut self, thread: u32, address: u64, news: impl Iterator<Item = &'a Clock>) {
        let time = self.time;
        let own = &mut self.thread_mut(thread).knowledge;
        own.observed_at = time;
        own.observed_words |= word_bit(address);
        news.for_each(|clock| own.seen.join(clock));
    }

    /// Whether `thread`, or one that it has since met, may have looked at the flag at `address`.
    pub fn has_observed(&self, thread: u32, address: u64) -> bool {
        let own = self.threads.get(thread as usize).map_or(0, |own| own.knowledge.observed_words);
        (self.common.observed_words | own) & word_bit(address) != 0
    }

    /// When `thread`, or one that it has since met, last looked at a flag. 0 for never.
    pub fn observed_at(&self, thread: u32) -> u32 {
        self.common.observed_at.max(self.threads.get(thread as usize).map_or(0, |own| own.knowledge.observed_at))
    }
}
