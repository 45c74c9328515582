//! The bytes that asynchronous operations have touched, and what must be known before another access may touch them.

use super::clock::VectorClock;
use super::order::BlockOrder;
use super::stamp::Stamp;
use super::view::Mark;
use byte_set::ByteSet;
use findings::AccessKind;
use std::cell::OnceCell;
use std::ops::Range;
use vgpu::observer::{Access, Threads};
use vgpu::{GROUP_LANES, Lanes, MAX_GROUPS};

/// An operation is complete for whoever knows that this mark of this block has reached `number`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Agent {
    pub block: u32,
    pub mark: Mark,
    pub number: u32,
}

impl Agent {
    pub fn is_known_to(&self, clock: &VectorClock) -> bool {
        clock.mark(self.block, self.mark) >= self.number
    }
}

pub(super) fn hull(ranges: &[Range<u64>]) -> Range<u64> {
    let start = ranges.iter().map(|range| range.start).min().unwrap_or(0);
    start..ranges.iter().map(|range| range.end).max().unwrap_or(0)
}

/// What one operation does to one object.
pub(super) struct Operation {
    /// Those that issued it, and the stamp of the first of them.
    pub threads: Threads,
    pub stamp: Stamp,
    pub kind: AccessKind,
    pub agent: Agent,
    /// A `cp.async` that completes on an mbarrier is still in its group, and its thread's later arrivals wait for it too.
    pub alternatives: Vec<Agent>,
    pub ranges: Vec<Range<u64>>,
    hull: Range<u64>,
    bytes: OnceCell<ByteSet>,
    /// The threads of the issuing block that are known to come after it, by group.
    followers: [Lanes; MAX_GROUPS],
}

impl Operation {
    pub fn new(threads: Threads, stamp: Stamp, kind: AccessKind, agent: Agent, ranges: Vec<Range<u64>>) -> Operation {
        let (hull, bytes, followers) = (hull(&ranges), OnceCell::new(), Default::default());
        Operation { threads, stamp, kind, agent, alternatives: Vec::new(), ranges, hull, bytes, followers }
    }

    pub fn hull(&self) -> Range<u64> {
        self.hull.clone()
    }

    pub fn bytes(&self) -> &ByteSet {
        self.bytes.get_or_init(|| {
            let mut bytes = ByteSet::default();
            self.ranges.iter().for_each(|range| bytes.insert(range.clone()));
            bytes
        })
    }

    pub fn is_known_to(&self, clock: &VectorClock) -> bool {
        self.agent.is_known_to(clock) || self.alternatives.iter().any(|agent| agent.is_known_to(clock))
    }

    /// Those of `threads` that do not know it to be complete.
    fn early_lanes(&mut self, order: &BlockOrder, threads: &Threads) -> Lanes {
        let group = (threads.block == self.threads.block).then_some(threads.first as usize / GROUP_LANES);
        let doubtful = threads.lanes & !group.map_or(Lanes::NONE, |group| self.followers[group]);
        if doubtful.is_empty() {
            return doubtful;
        }
        let followers = order.lanes_that_know(&threads.with(doubtful), |clock| self.is_known_to(clock));
        if let Some(group) = group {
            self.followers[group] |= followers;
        }
        doubtful & !followers
    }

    /// Whether whatever races with `older` races with this operation too.
    fn stands_for(&self, older: &Operation) -> bool {
        let is_within = || match &self.ranges[..] {
            [whole] => whole.start <= older.hull.start && older.hull.end <= whole.end,
            ranges => self.hull == older.hull && ranges == older.ranges,
        };
        let is_same_agent = (self.agent.block, self.agent.mark) == (older.agent.block, older.agent.mark);
        (self.kind == AccessKind::Write || self.kind == older.kind && is_same_agent) && is_within()
    }
}

/// An access that may come before an operation is complete.
pub(super) struct Early<'a> {
    pub operation: &'a Operation,
    pub lanes: Lanes,
    pub offset: u64,
}

/// The operations on one object, or on one block's shared memory.
#[derive(Default)]
pub(super) struct Operations {
    /// Reads, then writes.
    lists: [Vec<Operation>; 2],
}

impl Operations {
    pub fn iter(&self) -> impl Iterator<Item = &Operation> {
        self.lists.iter().flatten()
    }

    /// Lets `agent` complete the `cp.async` copies of `threads` too.
    pub fn add_alternative(&mut self, threads: &Threads, agent: Agent) {
        for copy in self.lists[1].iter_mut().filter(|it| !it.alternatives.is_empty()) {
            let is_theirs = (copy.threads.block, copy.threads.first) == (threads.block, threads.first)
                && !(copy.threads.lanes & threads.lanes).is_empty();
            let is_known = |known: &Agent| (known.block, known.mark) == (agent.block, agent.mark);
            if is_theirs && !is_known(&copy.agent) && !copy.alternatives.iter().any(is_known) {
                copy.alternatives.push(agent);
            }
        }
    }

    pub fn push(&mut self, operation: Operation) {
        self.lists[usize::from(operation.kind != AccessKind::Read)].push(operation);
    }

    /// Call once the operation has been checked. A loop that uses its buffers again then takes bounded room.
    pub fn replace_with(&mut self, operation: Operation) {
        for list in &mut self.lists {
            list.retain(|older| !operation.stands_for(older));
        }
        self.push(operation);
    }

    pub fn remove(&mut self, mut is_picked: impl FnMut(&Operation) -> bool) -> Vec<Operation> {
        let mut removed = Vec::new();
        for list in &mut self.lists {
            removed.extend(list.extract_if(.., |operation| is_picked(operation)));
        }
        removed
    }

    fn conflicting(&mut self, kind: AccessKind, hull: Range<u64>) -> impl Iterator<Item = &mut Operation> {
        self.lists[usize::from(kind == AccessKind::Read)..].iter_mut().flatten().filter(move |operation| {
            operation.hull.start < hull.end
                && hull.start < operation.hull.end
                && (kind, operation.kind) != (AccessKind::Atomic, AccessKind::Atomic)
        })
    }

    /// `silent` are the lanes whose store changes nothing.
    pub fn unfinished_for_access(&mut self, order: &BlockOrder, access: &Access<'_>, silent: Lanes) -> Vec<Early<'_>> {
        let mut found = Vec::new();
        for operation in self.conflicting(access.kind, access.reach()) {
            let harmless = if operation.kind == AccessKind::Read { silent } else { Lanes::NONE };
            let early = operation.early_lanes(order, &access.threads) & !harmless;
            let byte = |lane: usize| {
                operation.bytes().first_in(access.offset(lane)..access.offset(lane) + u64::from(access.size))
            };
            let lanes = early.filter(|lane| byte(lane).is_some());
            if let Some(offset) = lanes.first().and_then(byte) {
                found.push(Early { operation, lanes, offset });
            }
        }
        found
    }

    pub fn unfinished_for_operation(&mut self, order: &BlockOrder, later: &Operation) -> Vec<Early<'_>> {
        let mut found = Vec::new();
        for operation in self.conflicting(later.kind, later.hull()) {
            let lanes = operation.early_lanes(order, &later.threads);
            if !lanes.is_empty()
                && let Some(offset) = operation.bytes().first_common(later.bytes())
            {
                found.push(Early { operation, lanes, offset });
            }
        }
        found
    }
}
