//! Races between operations on streams.
//!
//! Each object keeps the accesses of finished operations that the host has not yet waited for. What can be missed:
//! races with an access older than the last [`REMEMBERED`] of its chain, and between two operations that also meet
//! at an atomic or volatile location, since they may have synchronised there.

use super::guard::Guards;
use super::{Clock, HostMemory, Stamp};
use crate::{Call, Reporter};
use checks::Footprint;
use findings::{
    AccessKind, DevicePlace, HostStack, MemoryObject, ObjectKind, StreamAccess, StreamActor, StreamName, StreamRace,
};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

const REMEMBERED: usize = 512;

#[derive(Clone)]
pub enum Actor {
    Kernel(Arc<str>),
    Call(&'static str),
    Allocation(&'static str),
    Free(&'static str),
}

pub struct Operation {
    pub stamp: Stamp,
    /// Holds `stamp`.
    pub clock: Clock,
    pub stream: StreamName,
    pub actor: Actor,
    pub stack: HostStack,
}

/// Offsets within an object.
pub enum Bytes {
    /// Sorted and disjoint.
    Ranges(Vec<Range<u64>>),
    Kernel(Footprint),
    Traced(Box<dyn Trace>),
}

/// The accesses of a launch on a real GPU, which are looked up only when they matter, and perhaps only in part.
pub trait Trace: Send {
    /// They all lie in here.
    fn hull(&self) -> Range<u64>;
    fn first_in(&self, within: Range<u64>) -> Option<u64>;
    fn place_of(&self, offset: u64) -> DevicePlace;
    /// Looks up what the next launch could hide, which is most likely to be near these offsets.
    fn preserve(&self, focus: &[u64]);
    /// Looks up as much as is affordable. False if that is not all.
    fn preserve_all(&self) -> bool;
    /// All that has been looked up.
    fn preserved(&self) -> Vec<Range<u64>>;
}

pub struct Access {
    pub object: MemoryObject,
    pub writes: bool,
    /// Atomic or volatile.
    pub strong: bool,
    /// Strong, and meant to be seen by the host and by copies.
    pub signals: bool,
    pub bytes: Bytes,
}

pub(super) struct Record {
    pub operation: Arc<Operation>,
    pub access: Access,
    pub hull: Range<u64>,
}

/// One chain's accesses to one object. The hulls only grow, and spare most searches.
#[derive(Default)]
pub(super) struct History {
    /// Oldest first.
    pub records: VecDeque<Record>,
    touched: Range<u64>,
    written: Range<u64>,
}

fn meet(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

fn hull_of(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    if a.is_empty() { b.clone() } else { a.start.min(b.start)..a.end.max(b.end) }
}

#[derive(Default)]
pub struct StreamRaces {
    /// What the host has waited for.
    host: Clock,
    /// By the object's address, then by chain.
    pub(super) records: FxHashMap<u64, Vec<History>>,
    /// Absent if the host's own accesses are not watched.
    pub(super) guards: Option<Guards>,
}

impl StreamRaces {
    pub fn new(reporter: &'static Reporter, memory: HostMemory) -> StreamRaces {
        StreamRaces { guards: Some(Guards::new(reporter, memory)), ..StreamRaces::default() }
    }

    pub fn host_clock(&self) -> &Clock {
        &self.host
    }

    /// The host now knows that these operations are done.
    pub fn host_waited(&mut self, clock: &Clock) {
        if self.host.includes(clock) {
            return;
        }
        self.find_host_writes();
        self.host.join(clock);
        self.records.retain(|&address, chains| {
            for History { records: chain, .. } in chains.iter_mut() {
                while chain.front().is_some_and(|record| self.host.holds(record.operation.stamp)) {
                    chain.pop_front();
                    if let Some(guards) = &mut self.guards {
                        guards.records_removed(address);
                    }
                }
            }
            chains.iter().any(|history| !history.records.is_empty())
        });
    }

    /// Drops what is known of a freed object.
    pub fn forget(&mut self, address: u64) {
        self.records.remove(&address);
        if let Some(guards) = &mut self.guards {
            guards.forget(address);
        }
    }

    /// The race of a free that waits for no work, with an access that the host has not waited for either.
    pub fn freed_by_host(&self, call: &Call, object: &MemoryObject) -> Option<StreamRace> {
        let pending = self.records.get(&object.address)?.iter().flat_map(|history| history.records.iter().rev());
        let mut accesses = pending.filter(|old| !matches!(old.operation.actor, Actor::Allocation(_)));
        let (old, offset) = accesses.find_map(|old| Some((old, old.access.bytes.first_in(old.hull.clone())?)))?;
        let actor = StreamActor::Free(call.name.into());
        let free = StreamAccess { kind: AccessKind::Write, actor, stream: None, stack: call.stack() };
        Some(StreamRace { object: object.clone(), offset, accesses: [free, old.described(offset)] })
    }

    /// The remembered accesses to an object that are not ordered before `clock`.
    pub fn unordered<'a>(&'a self, address: u64, clock: &'a Clock) -> impl Iterator<Item = &'a Access> {
        let chains = self.records.get(&address).into_iter().flatten();
        let is_unordered = |old: &&Record| !clock.holds(old.operation.stamp);
        chains.flat_map(move |history| history.records.iter().rev().take_while(is_unordered)).map(|old| &old.access)
    }

    /// Records a finished operation, and returns its first race on each object.
    pub fn finished(&mut self, operation: Arc<Operation>, accesses: Vec<Access>) -> Vec<StreamRace> {
        let record = |access: Access| Record { operation: operation.clone(), hull: access.bytes.hull(), access };
        let records: Vec<Record> = accesses.into_iter().map(record).collect();
        let conflicts: Vec<_> = self.conflicts(&records).collect();
        let mut acquired = Clock::default();
        for (_, old, _) in conflicts.iter().filter(|(new, old, _)| new.may_synchronise_with(old)) {
            acquired.join(&old.operation.clock);
        }
        let mut races: Vec<StreamRace> = Vec::new();
        for (new, old, offset) in conflicts.into_iter().filter(|(_, old, _)| !acquired.holds(old.operation.stamp)) {
            if races.iter().all(|race| race.object.address != new.access.object.address) {
                let accesses = [new.described(offset), old.described(offset)];
                races.push(StreamRace { object: new.access.object.clone(), offset, accesses });
            }
        }
        // The host may poll such a flag unseen, and so learn that the operation has got there.
        if records.iter().any(|record| record.access.tells_host()) {
            acquired.join(&operation.clock);
        }
        self.host_waited(&acquired);
        if !self.host.holds(operation.stamp) {
            records.into_iter().for_each(|record| self.remember(record));
        }
        races
    }

    fn conflicts<'a>(&'a self, records: &'a [Record]) -> impl Iterator<Item = (&'a Record, &'a Record, u64)> {
        records.iter().flat_map(|new| {
            let chains = self.records.get(&new.access.object.address).into_iter().flatten();
            let chains = chains
                .filter(|history| meet(&new.hull, if new.access.writes { &history.touched } else { &history.written }));
            let is_unordered = |old: &&Record| !new.operation.clock.holds(old.operation.stamp);
            let unordered = chains.flat_map(move |history| history.records.iter().rev().take_while(is_unordered));
            unordered.filter_map(move |old| Some((new, old, new.first_conflict(old)?)))
        })
    }

    fn remember(&mut self, record: Record) {
        let (address, chain) = (record.access.object.address, record.operation.stamp.chain);
        if let Some(guards) = &mut self.guards {
            guards.record_added(&record.access.object);
        }
        let chains = self.records.entry(address).or_default();
        if chains.len() <= chain {
            chains.resize_with(chain + 1, History::default);
        }
        let history = &mut chains[chain];
        if history.records.len() == REMEMBERED {
            history.records.pop_front();
        }
        history.touched = hull_of(&history.touched, &record.hull);
        if record.access.writes {
            history.written = hull_of(&history.written, &record.hull);
        }
        history.records.push_back(record);
    }
}

impl Record {
    fn first_conflict(&self, other: &Record) -> Option<u64> {
        if !meet(&self.hull, &other.hull) || !(self.access.writes || other.access.writes) {
            return None;
        }
        match (&self.access.bytes, &other.access.bytes) {
            (Bytes::Kernel(mine), Bytes::Kernel(theirs)) => mine.bytes.first_common(&theirs.bytes),
            (Bytes::Ranges(ranges), bytes) | (bytes, Bytes::Ranges(ranges)) => {
                ranges.iter().find_map(|range| bytes.first_in(range.clone()))
            }
            (bytes, Bytes::Traced(trace)) | (Bytes::Traced(trace), bytes) => {
                trace.preserved().into_iter().find_map(|range| bytes.first_in(range))
            }
        }
    }

    fn may_synchronise_with(&self, other: &Record) -> bool {
        let signals_to = |a: &Record, b: &Record| a.access.signals && matches!(b.operation.actor, Actor::Call(_));
        (self.access.strong && other.access.strong) || signals_to(self, other) || signals_to(other, self)
    }

    pub fn described(&self, offset: u64) -> StreamAccess {
        let actor = match (&self.operation.actor, &self.access.bytes) {
            (Actor::Kernel(name), Bytes::Kernel(footprint)) => {
                StreamActor::Kernel { name: name.to_string(), place: footprint.place_of(offset) }
            }
            (Actor::Kernel(name), Bytes::Traced(trace)) => {
                StreamActor::Kernel { name: name.to_string(), place: trace.place_of(offset) }
            }
            (Actor::Kernel(name), Bytes::Ranges(_)) => StreamActor::Call(name.to_string()),
            (Actor::Call(name) | Actor::Allocation(name), _) => StreamActor::Call(name.to_string()),
            (Actor::Free(name), _) => StreamActor::Free(name.to_string()),
        };
        let kind = if self.access.writes { AccessKind::Write } else { AccessKind::Read };
        StreamAccess { kind, actor, stream: Some(self.operation.stream.clone()), stack: self.operation.stack.clone() }
    }
}

impl Access {
    fn tells_host(&self) -> bool {
        let is_visible = matches!(self.object.kind, ObjectKind::Managed | ObjectKind::Pinned | ObjectKind::Registered);
        self.signals && self.writes && is_visible
    }

    /// A plain access of a copy, a fill, an allocation or a free.
    pub fn plain(object: &MemoryObject, writes: bool, ranges: impl IntoIterator<Item = Range<u64>>) -> Access {
        let bytes = Bytes::Ranges(ranges.into_iter().collect());
        Access { object: object.clone(), writes, strong: false, signals: false, bytes }
    }
}

impl Bytes {
    pub(super) fn first_in(&self, within: Range<u64>) -> Option<u64> {
        match self {
            Bytes::Kernel(footprint) => footprint.bytes.first_in(within),
            Bytes::Traced(trace) => trace.first_in(within),
            Bytes::Ranges(ranges) => {
                let range = ranges.get(ranges.partition_point(|range| range.end <= within.start))?;
                (range.start < within.end).then(|| range.start.max(within.start))
            }
        }
    }

    fn hull(&self) -> Range<u64> {
        match self {
            Bytes::Kernel(footprint) => footprint.bytes.hull(),
            Bytes::Traced(trace) => trace.hull(),
            Bytes::Ranges(ranges) => ranges.first().zip(ranges.last()).map_or(0..0, |(low, high)| low.start..high.end),
        }
    }
}
