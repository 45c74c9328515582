//! The order that an mbarrier gives: a phase gathers what its arrivals release, and a wait acquires the phase.
//!
//! A wait by parity would have been content with any phase of that parity. So it acquires only the earliest one that its
//! thread cannot rule out, whichever it happened to see in this run.

use super::clock::VectorClock;
use super::operations::{Agent, Operation};
use super::order::{BlockOrder, ClockSet};
use super::stamp::Stamp;
use super::view::{Mark, View};
use findings::Lack;
use rules::limits::kernels::MAX_MBARRIER_PHASES;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use vgpu::observer::{MbarrierId, Threads};
use vgpu::{Lanes, LaunchState, Site, WARP};

/// One of the marks of the barrier at an offset.
type MarkAt = fn(u32) -> Mark;

#[derive(Clone, Default)]
struct Phase {
    /// With those of all phases before it.
    clocks: ClockSet,
    /// How many of the barrier's copies had landed by its end, and how many were meant to have.
    landed: u32,
    issued: u32,
    expected_bytes: u64,
    expected: Option<Site>,
    issued_bytes: u64,
    has_arrivals: bool,
    wait: Option<Site>,
}

#[derive(Clone, Copy)]
struct Wait {
    site: Site,
    lanes: u32,
    /// How many phases it saw end.
    seen: u32,
}

/// Phases and copies are counted on through later initialisations, so that marks only rise.
pub(super) struct Mbarrier {
    id: MbarrierId,
    initializations: u32,
    pub initialized: Option<Stamp>,
    /// The latest step that found it invalid.
    pub lost: Option<(Stamp, Threads)>,
    /// How many phases were over at its initialisation, and how many are now.
    first_phase: u32,
    over: u32,
    /// The latest phases that are over.
    past: VecDeque<Phase>,
    current: Phase,
    /// What the issuers of the copies in flight knew.
    in_flight: VecDeque<ClockSet>,
    /// The latest of each warp.
    waits: FxHashMap<u32, Wait>,
}

impl Mbarrier {
    pub fn new(id: MbarrierId) -> Mbarrier {
        let (past, current, in_flight, waits) = Default::default();
        let (initialized, lost) = (None, None);
        Mbarrier { id, initializations: 0, initialized, lost, first_phase: 0, over: 0, past, current, in_flight, waits }
    }

    fn agent(&self, mark: MarkAt, number: u32) -> Agent {
        Agent { block: self.id.owner.number as u32, mark: mark(self.id.offset), number }
    }

    fn marked(&self, order: &BlockOrder, marks: &[(MarkAt, u32)]) -> VectorClock {
        let view = View::of_marks(marks.iter().map(|&(mark, value)| (mark(self.id.offset), value)));
        order.clock_of(self.id.owner.number as u32, view)
    }

    pub fn initialize(&mut self, order: &mut BlockOrder, threads: &Threads, stamp: Stamp) {
        (self.initializations, self.initialized, self.first_phase) = (self.initializations + 1, Some(stamp), self.over);
        let issued = self.current.issued;
        self.current = Phase { landed: issued, issued, ..Phase::default() };
        (self.past, self.in_flight, self.waits) = Default::default();
        order.learn(threads, self.marked(order, &[(Mark::Initialized, self.initializations)]));
    }

    /// Those of `threads` that nothing orders after the initialisation.
    pub fn premature_lanes(&self, order: &BlockOrder, threads: &Threads) -> Lanes {
        let [for_all, in_block] =
            [Mark::Initialized, Mark::InitializedInBlock].map(|mark| self.agent(mark, self.initializations));
        let is_own = threads.block == self.id.owner;
        threads.lanes
            & !order
                .lanes_that_know(threads, |clock| for_all.is_known_to(clock) || is_own && in_block.is_known_to(clock))
    }

    /// The agent of the copy that is issued next.
    pub fn next_copy(&self) -> Agent {
        self.agent(Mark::Landed, self.current.issued + 1)
    }

    /// The agent of whatever the current phase waits for.
    pub fn current_phase(&self) -> Agent {
        self.agent(Mark::Seen, self.over + 1)
    }

    pub fn arrive(&mut self, released: &ClockSet) {
        self.current.clocks.join(released);
        self.current.has_arrivals = true;
    }

    /// Threads that have arrived know that the phases before theirs are over.
    pub fn tell_of_phase(&self, order: &mut BlockOrder, threads: &Threads) {
        let reached = self.agent(Mark::Reached, self.over);
        let unaware = threads.lanes & !order.lanes_that_know(threads, |clock| reached.is_known_to(clock));
        if self.over > self.first_phase && !unaware.is_empty() {
            order.learn(&threads.with(unaware), self.marked(order, &[(Mark::Reached, self.over)]));
        }
    }

    pub fn issue(&mut self, released: ClockSet, bytes: u32) {
        self.in_flight.push_back(released);
        self.current.issued += 1;
        // A phase that nobody has waited for has most likely ended too early, for want of these bytes.
        match self.past.back_mut().filter(|last| last.wait.is_none() && !self.current.has_arrivals) {
            Some(last) => {
                (last.issued, last.issued_bytes) = (self.current.issued, last.issued_bytes + u64::from(bytes))
            }
            None => self.current.issued_bytes += u64::from(bytes),
        }
    }

    pub fn land(&mut self) {
        if let Some(released) = self.in_flight.pop_front() {
            self.current.clocks.join(&released);
            self.current.landed += 1;
        }
    }

    pub fn complete(&mut self, order: &BlockOrder, expected_bytes: u64, expected: Option<Site>) {
        self.over += 1;
        let Phase { landed, issued, .. } = self.current;
        let marks = self.marked(order, &[(Mark::Reached, self.over), (Mark::Seen, self.over), (Mark::Landed, landed)]);
        self.current.clocks.seen.join(&marks);
        let next = Phase { clocks: self.current.clocks.clone(), landed, issued, ..Phase::default() };
        if self.past.len() == MAX_MBARRIER_PHASES {
            self.past.pop_front();
        }
        self.past.push_back(Phase { expected_bytes, expected, ..std::mem::replace(&mut self.current, next) });
    }

    /// False if the phase that a thread should have acquired is no longer kept.
    pub fn pass(&mut self, order: &mut BlockOrder, site: Site, threads: &Threads, by_parity: bool) -> bool {
        let (mut left, mut is_exact, reached) = (threads.lanes, true, self.agent(Mark::Reached, 0));
        while let Some(first) = left.first() {
            let known = order.mark(threads.first + first as u32, reached.block, reached.mark).max(self.first_phase);
            let seen = if by_parity { known + (self.over - known) % 2 } else { self.over };
            // The lanes that would acquire a later phase are left for the next round, and so are those that know less.
            let knowing = |number: u32| {
                order.lanes_that_know(&threads.with(left), |clock| clock.mark(reached.block, reached.mark) >= number)
            };
            let lanes = match by_parity {
                true if seen <= self.first_phase + 1 => left & !knowing(seen + 1),
                true => knowing(seen - 1) & !knowing(seen + 1),
                false => left,
            };
            left &= !lanes;
            for warp in lanes.warps() {
                self.waits.insert(threads.first / WARP as u32 + warp as u32, Wait { site, lanes: lanes.0[warp], seen });
            }
            if seen > self.first_phase {
                let index = self.past.len().checked_sub(1 + (self.over - seen) as usize);
                is_exact &= index.is_some();
                let phase = &mut self.past[index.unwrap_or(0)];
                phase.wait.get_or_insert(site);
                order.acquire_at_barrier(&threads.with(lanes), &phase.clocks);
            }
        }
        is_exact
    }

    /// `thread` is given if it is one of the barrier's own block.
    pub fn lack(&self, launch: &LaunchState, operation: &Operation, thread: Option<u32>) -> Lack {
        let (mbarrier, Agent { mark, number, .. }) = (launch.mbarrier_name(self.id.offset), operation.agent);
        let phases = (self.over - self.past.len() as u32..).zip(self.past.iter().chain([&self.current]));
        let is_its_phase = |(index, phase): &(u32, &Phase)| {
            if let Mark::Landed(_) = mark { phase.issued >= number } else { index + 1 >= number }
        };
        let (index, phase) = { phases }.find(is_its_phase).unwrap_or((self.over, &self.current));
        if matches!(mark, Mark::Landed(_)) && index < self.over && phase.landed < number {
            let place = phase.expected.map(|site| launch.place(site));
            return Lack::ExpectedBytes { mbarrier, expected: phase.expected_bytes, copied: phase.issued_bytes, place };
        }
        let own = thread.and_then(|thread| {
            self.waits.get(&(thread / WARP as u32)).filter(|wait| wait.lanes >> (thread % WARP as u32) & 1 != 0)
        });
        match (own, phase.wait) {
            (None, Some(wait)) => Lack::Handover { wait: launch.place(wait) },
            _ => {
                let wait = own.map(|wait| {
                    (launch.place(wait.site), (wait.seen - self.first_phase).checked_sub(1).map(u64::from))
                });
                Lack::PhaseWait { mbarrier, phase: (index - self.first_phase).into(), wait }
            }
        }
    }
}
