//! Races between operations on streams.
//!
//! Each object keeps the accesses of finished operations that the host has not yet waited for. What can be missed:
//! races between two operations that also meet at an atomic or volatile location, since they may have synchronised
//! there.

use super::escapes::{CaptureRole, Escapes};
use super::guard::Guards;
use super::history::History;
use super::resets::Resets;
use super::reuse::Reuse;
use super::threads::{self, Threads};
use super::unawaited::Unawaited;
use super::{Clock, HostMemory, Stamp};
use crate::lifelines::Need;
use crate::{Call, Reporter};
use byte_set::ByteSet;
use findings::{
    AccessKind, Check, DeviceLaunch, DevicePlace, HostDefect, HostProblem, HostStack, MemoryObject, ObjectKind,
    StreamAccess, StreamActor, StreamName, StreamRace, UncheckedReason, UncheckedSubject,
};
use platform::threads::Moment;
use rules::elements::Elements;
use rules::transfers::{Blocking, HostWait};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

#[derive(Clone)]
pub enum Actor {
    Kernel(Arc<str>),
    /// A kernel that others have launched.
    Child(Arc<str>, Arc<[DeviceLaunch]>),
    Call(&'static str),
    /// A copy or a fill in its synchronous form, for which the host need not have waited.
    SynchronousCall(&'static str),
    /// Such a copy from pageable memory.
    Upload(&'static str),
    Allocation(&'static str),
    Free(&'static str),
}

impl Actor {
    pub fn of_transfer(call: &'static str, blocking: Blocking, wait: HostWait) -> Actor {
        match blocking {
            Blocking::Synchronous if wait == HostWait::EarlierWork => Actor::Upload(call),
            Blocking::Synchronous => Actor::SynchronousCall(call),
            Blocking::OnStream(_) => Actor::Call(call),
        }
    }

    /// A kernel's is mangled.
    pub fn name(&self) -> &str {
        match self {
            Actor::Kernel(name) | Actor::Child(name, _) => name,
            Actor::Call(name)
            | Actor::SynchronousCall(name)
            | Actor::Upload(name)
            | Actor::Allocation(name)
            | Actor::Free(name) => name,
        }
    }

    /// A copy or a fill in its synchronous form is taken at its word.
    pub(super) fn is_asynchronous(&self) -> bool {
        match self {
            Actor::Allocation(_) | Actor::SynchronousCall(_) | Actor::Upload(_) => false,
            Actor::Kernel(_) | Actor::Child(..) | Actor::Call(_) | Actor::Free(_) => true,
        }
    }

    pub(super) fn is_transfer(&self) -> bool {
        matches!(self, Actor::Call(_) | Actor::SynchronousCall(_) | Actor::Upload(_))
    }
}

pub struct Operation {
    pub stamp: Stamp,
    /// Holds `stamp`.
    pub clock: Clock,
    pub stream: StreamName,
    pub actor: Actor,
    pub stack: HostStack,
    /// When, by the order of the host's threads. Absent where that is not followed.
    pub submitted: Option<Moment>,
    pub capture: CaptureRole,
}

/// Offsets within an object.
pub enum Bytes {
    /// Sorted and disjoint.
    Ranges(Vec<Range<u64>>),
    /// With their ranges, which are worked out only if another access comes near.
    Strided(Elements, OnceLock<Vec<Range<u64>>>),
    /// With the instruction that touched each.
    Kernel(Arc<ByteSet>, Arc<dyn Fn(u64) -> DevicePlace + Send + Sync>),
    Traced(Box<dyn Trace>),
}

/// The accesses of a launch on a real GPU, which are looked up only when they matter, and perhaps only in part.
pub trait Trace: Send + Sync {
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

fn meet(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

pub fn report_race(reporter: &Reporter, race: StreamRace) {
    let (stack, is_error) = (race.accesses[0].stack.clone(), rules::problems::is_stream_race_an_error(&race));
    let problem = HostProblem::StreamRace(Box::new(race));
    reporter.host_defect(HostDefect { problem, stack, call: None, code: None, is_error });
}

fn report_gap(reporter: &Reporter, reason: UncheckedReason) {
    reporter.unchecked(UncheckedSubject::StreamRaces, reason, &[Check::Race]);
}

/// The tensor or the array that a pool has put at an address.
type PartAt = dyn Fn(u64) -> Option<MemoryObject> + Send + Sync;

#[derive(Default)]
pub struct StreamRaces {
    /// What any host thread has waited for.
    pub(super) host: Clock,
    /// The launches whose accesses to device memory are not known.
    unrecorded: Clock,
    /// By the object's address.
    pub(super) records: FxHashMap<u64, History>,
    /// A chain, the number of its oldest operation in an object's history, and that object's address. With this index
    /// a wait visits only the objects that it concerns.
    oldest: BTreeSet<(usize, u64, u64)>,
    /// Absent if the host's own accesses are not watched.
    pub(super) guards: Option<Guards>,
    pub(super) reuse: Reuse,
    pub(super) threads: Threads,
    pub(super) escapes: Escapes,
    pub(super) resets: Resets,
    pub(super) unawaited: Unawaited,
    /// By the address of the registered memory.
    pub(super) registrations: FxHashMap<u64, Need>,
    part_at: Option<Box<PartAt>>,
}

impl StreamRaces {
    pub fn new(reporter: &'static Reporter, memory: HostMemory) -> StreamRaces {
        StreamRaces { guards: Some(Guards::new(reporter, memory)), ..StreamRaces::default() }
    }

    /// For objects that a pool cuts up, whose races are reported on the part that the program knows.
    pub fn name_parts_by(&mut self, part_at: impl Fn(u64) -> Option<MemoryObject> + Send + Sync + 'static) {
        self.part_at = Some(Box::new(part_at));
    }

    fn on_its_part(&self, race: StreamRace) -> StreamRace {
        let address = race.object.address + race.offset;
        match self.part_at.as_ref().and_then(|part_at| part_at(address)) {
            Some(object) => StreamRace { offset: address - object.address, object, ..race },
            None => race,
        }
    }

    pub fn host_clock(&self) -> &Clock {
        &self.host
    }

    /// What the calling thread's next work comes after, since that thread knows it to be done.
    pub fn known_done(&self) -> Clock {
        if platform::threads::is_followed() { self.threads.known_done() } else { self.host.clone() }
    }

    /// The clock, with all that any thread has waited for.
    pub fn with_all_waits(&self, clock: &Clock) -> Clock {
        let mut all = clock.clone();
        all.join(&self.host);
        all
    }

    /// The calling thread has waited for these operations.
    pub fn host_waited(&mut self, clock: &Clock) {
        self.threads.waited(clock);
        self.settle(clock);
    }

    /// Any thread may now learn, unseen, that these operations are done.
    pub fn host_may_know(&mut self, clock: &Clock) {
        self.threads.make_public(clock);
        self.settle(clock);
    }

    fn settle(&mut self, clock: &Clock) {
        if self.host.includes(clock) {
            return;
        }
        self.find_freed_registrations();
        self.find_early_frees(clock);
        self.find_host_writes();
        for last in clock.beyond(&self.host) {
            let done = self.oldest.range((last.chain, 0, 0)..=(last.chain, last.number, u64::MAX));
            for address in done.map(|&(_, _, address)| address).collect::<Vec<_>>() {
                self.change_history(address, last.chain, |history| history.remove_up_to(last));
                if let Some(guards) = &mut self.guards {
                    guards.records_removed(address);
                }
            }
        }
        self.host.join(clock);
    }

    /// Changes one chain's accesses to an object, and keeps the index in step.
    fn change_history(&mut self, address: u64, chain: usize, change: impl FnOnce(&mut History)) {
        let history = self.records.entry(address).or_default();
        let before = history.oldest_in(chain);
        change(history);
        let after = history.oldest_in(chain);
        if history.is_empty() {
            self.records.remove(&address);
        }
        if before != after {
            if let Some(number) = before {
                self.oldest.remove(&(chain, number, address));
            }
            if let Some(number) = after {
                self.oldest.insert((chain, number, address));
            }
        }
    }

    fn chains_on(&self, address: u64) -> Vec<usize> {
        self.records.get(&address).map_or_else(Vec::new, |history| history.chains().collect())
    }

    pub(super) fn take_history(&mut self, address: u64) -> Option<History> {
        let history = self.records.remove(&address)?;
        for chain in history.chains() {
            let number = history.oldest_in(chain).expect("the chain has an access");
            self.oldest.remove(&(chain, number, address));
        }
        Some(history)
    }

    /// Drops what is known of a freed object.
    pub fn forget(&mut self, address: u64) {
        self.threads.forget(address);
        self.escapes.forget(address);
        self.resets.forget(address);
        self.registrations.remove(&address);
        self.take_history(address);
        if let Some(guards) = &mut self.guards {
            guards.forget(address);
        }
    }

    /// Whether an operation that the host has not waited for has accesses on record.
    pub fn has_pending(&self) -> bool {
        !self.records.is_empty()
    }

    pub fn not_recorded(&mut self, launch: Stamp) {
        self.unrecorded.add(launch);
    }

    /// A free that waits for no work races with any access that the host has not waited for either.
    /// `offsets` are the part of the object that goes.
    pub fn freed_by_host(&self, reporter: &Reporter, call: &Call, object: &MemoryObject, offsets: Range<u64>) {
        let pending = self.pending(object.address, &self.host);
        let mut accesses = pending.filter(|old| old.operation.actor.is_asynchronous());
        let first_freed = |old: &Record| {
            let both = old.hull.start.max(offsets.start)..old.hull.end.min(offsets.end);
            if both.is_empty() { None } else { old.access.bytes.first_in(both) }
        };
        if let Some((old, offset)) = accesses.find_map(|old| Some((old, first_freed(old)?))) {
            let actor = StreamActor::Free(call.name.into());
            let free = StreamAccess { kind: AccessKind::Write, actor, stream: None, stack: call.stack() };
            report_race(
                reporter,
                StreamRace { object: object.clone(), offset, accesses: [free, old.described(offset)] },
            );
        }
    }

    /// The remembered accesses to an object that are not ordered before `clock`, each chain's newest first.
    pub(super) fn pending<'a>(&'a self, address: u64, clock: &Clock) -> impl Iterator<Item = &'a Record> {
        self.records.get(&address).into_iter().flat_map(|history| history.outside(clock)).flat_map(Iterator::rev)
    }

    pub fn unordered<'a>(&'a self, address: u64, clock: &Clock) -> impl Iterator<Item = &'a Access> {
        self.pending(address, clock).map(|old| &old.access)
    }

    pub fn follows_escapes(&self) -> bool {
        !self.escapes.is_empty()
    }

    /// For a back end that knows only roughly what work touches, which is enough to find a missed capture.
    pub fn estimated(&mut self, reporter: &Reporter, operation: Arc<Operation>, accesses: Vec<Access>) {
        let records: Vec<_> = accesses.into_iter().map(|access| Record::new(operation.clone(), access)).collect();
        self.escapes.observe(reporter, None, &records);
    }

    /// Records a finished operation, and reports its first race on each object.
    pub fn finished(&mut self, reporter: &Reporter, operation: Arc<Operation>, accesses: Vec<Access>) {
        let waited = self.with_all_waits(&operation.clock);
        if !waited.includes(&self.unrecorded) {
            report_gap(reporter, UncheckedReason::UnforeseenStream);
        }
        let records: Vec<_> = accesses.into_iter().map(|access| Record::new(operation.clone(), access)).collect();
        for record in &records {
            self.reuse.judge(reporter, record, &waited);
            self.check_registration(reporter, record);
        }
        if !records.iter().any(|record| record.access.is_traced()) {
            self.escapes.observe(reporter, self.guards.as_ref().map(|guards| &guards.memory), &records);
            self.resets.observe(reporter, &records);
        }
        let mut conflicts = self.conflicts(reporter, &records);
        // A warning must not take an error's place.
        conflicts.sort_by_key(|(_, old, _)| matches!(old.operation.actor, Actor::Upload(_)));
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
        self.host_may_know(&acquired);
        for (race, knows_of_submission) in self.threads.compare(reporter, &records, &self.host) {
            if races.iter().all(|certain| certain.object.address != race.object.address) {
                threads::report(reporter, self.on_its_part(race), knows_of_submission);
            }
        }
        if !self.host.holds(operation.stamp) {
            for record in records {
                self.remember(record);
            }
        }
        for race in races {
            report_race(reporter, self.on_its_part(race));
        }
    }

    /// Each new access, an old one that is not ordered before it, and the first byte on which they conflict.
    fn conflicts<'a>(&'a self, reporter: &Reporter, records: &'a [Arc<Record>]) -> Vec<(&'a Record, &'a Record, u64)> {
        let mut conflicts = Vec::new();
        for new in records.iter().map(Arc::as_ref) {
            let Some(history) = self.records.get(&new.access.object.address) else { continue };
            let (others, is_complete) = history.conflicting(new);
            conflicts.extend(others.into_iter().filter_map(|old| Some((new, old, new.first_conflict(old)?))));
            if !is_complete {
                report_gap(reporter, UncheckedReason::LongQueue);
            }
        }
        conflicts
    }

    fn remember(&mut self, record: Arc<Record>) {
        if let Some(guards) = &mut self.guards {
            guards.record_added(&record.access.object);
        }
        let address = record.access.object.address;
        if matches!(record.operation.actor, Actor::Free(_)) {
            // It covers all that came before.
            for chain in self.chains_on(address) {
                let last = Stamp { chain, number: record.operation.clock.get(chain) };
                self.change_history(address, chain, |history| history.remove_up_to(last));
            }
        }
        self.change_history(address, record.operation.stamp.chain, |history| history.add(record));
    }
}

impl Record {
    pub fn new(operation: Arc<Operation>, access: Access) -> Arc<Record> {
        Arc::new(Record { operation, hull: access.bytes.hull(), access })
    }

    /// Whether it is known to touch all of the other's bytes, in the same way.
    pub fn covers(&self, other: &Record) -> bool {
        let class = |Record { access, operation, .. }: &Record| {
            (access.writes, access.strong, access.signals, matches!(operation.actor, Actor::Upload(_)))
        };
        class(self) == class(other)
            && match (&self.access.bytes, &other.access.bytes) {
                (Bytes::Kernel(mine, _), Bytes::Kernel(theirs, _)) => mine.includes(theirs),
                (Bytes::Ranges(mine), Bytes::Ranges(theirs)) => mine == theirs,
                (Bytes::Strided(mine, _), Bytes::Strided(theirs, _)) => mine == theirs,
                _ => false,
            }
    }

    pub fn first_conflict(&self, other: &Record) -> Option<u64> {
        if self.access.writes || other.access.writes { self.first_common(other) } else { None }
    }

    pub fn first_common(&self, other: &Record) -> Option<u64> {
        if !meet(&self.hull, &other.hull) {
            return None;
        }
        match (&self.access.bytes, &other.access.bytes) {
            (Bytes::Kernel(mine, _), Bytes::Kernel(theirs, _)) => mine.first_common(theirs),
            (listed @ (Bytes::Ranges(_) | Bytes::Strided(..)), bytes)
            | (bytes, listed @ (Bytes::Ranges(_) | Bytes::Strided(..))) => {
                listed.listed().iter().find_map(|range| bytes.first_in(range.clone()))
            }
            (bytes, Bytes::Traced(trace)) | (Bytes::Traced(trace), bytes) => {
                trace.preserved().into_iter().find_map(|range| bytes.first_in(range))
            }
        }
    }

    pub fn may_synchronise_with(&self, other: &Record) -> bool {
        let signals_to = |a: &Record, b: &Record| a.access.signals && b.operation.actor.is_transfer();
        (self.access.strong && other.access.strong) || signals_to(self, other) || signals_to(other, self)
    }

    pub fn described(&self, offset: u64) -> StreamAccess {
        let actor = match (&self.operation.actor, &self.access.bytes) {
            (Actor::Kernel(name), Bytes::Kernel(_, place_of)) => {
                StreamActor::Kernel { name: name.to_string(), place: place_of(offset), launched_by: Vec::new() }
            }
            (Actor::Child(name, launched_by), Bytes::Kernel(_, place_of)) => StreamActor::Kernel {
                name: name.to_string(),
                place: place_of(offset),
                launched_by: launched_by.to_vec(),
            },
            (Actor::Kernel(name), Bytes::Traced(trace)) => {
                StreamActor::Kernel { name: name.to_string(), place: trace.place_of(offset), launched_by: Vec::new() }
            }
            // Its accesses are only estimated.
            (Actor::Kernel(name), _) => {
                StreamActor::Kernel { name: name.to_string(), place: DevicePlace::default(), launched_by: Vec::new() }
            }
            (Actor::Free(name), _) => StreamActor::Free(name.to_string()),
            (Actor::Upload(name), _) => StreamActor::Upload(name.to_string()),
            (actor, _) => StreamActor::Call(actor.name().into()),
        };
        let kind = if self.access.writes { AccessKind::Write } else { AccessKind::Read };
        StreamAccess { kind, actor, stream: Some(self.operation.stream.clone()), stack: self.operation.stack.clone() }
    }
}

impl Access {
    fn tells_host(&self) -> bool {
        self.signals && self.writes && self.is_visible_to_host()
    }

    pub(super) fn is_visible_to_host(&self) -> bool {
        matches!(self.object.kind, ObjectKind::Managed | ObjectKind::Pinned | ObjectKind::Registered)
    }

    pub(super) fn is_traced(&self) -> bool {
        matches!(self.bytes, Bytes::Traced(_))
    }

    /// `None` for a trace on a real GPU.
    pub fn try_clone(&self) -> Option<Access> {
        let bytes = match &self.bytes {
            Bytes::Ranges(ranges) => Bytes::Ranges(ranges.clone()),
            Bytes::Strided(elements, ranges) => Bytes::Strided(elements.clone(), ranges.clone()),
            Bytes::Kernel(bytes, place_of) => Bytes::Kernel(bytes.clone(), place_of.clone()),
            Bytes::Traced(_) => return None,
        };
        Some(Access { object: self.object.clone(), bytes, ..*self })
    }

    /// A plain access of a copy, a fill, an allocation or a free.
    pub fn plain(object: &MemoryObject, writes: bool, ranges: impl IntoIterator<Item = Range<u64>>) -> Access {
        let bytes = Bytes::Ranges(ranges.into_iter().collect());
        Access { object: object.clone(), writes, strong: false, signals: false, bytes }
    }

    /// An access of a library's call or a framework's operation.
    pub fn of_elements(object: MemoryObject, writes: bool, elements: Elements) -> Access {
        let bytes = if elements.is_dense() {
            Bytes::Ranges(elements.ranges())
        } else {
            Bytes::Strided(elements, OnceLock::new())
        };
        Access { object, writes, strong: false, signals: false, bytes }
    }
}

impl Bytes {
    /// The ranges of any but a kernel's bytes.
    pub fn listed(&self) -> &[Range<u64>] {
        match self {
            Bytes::Ranges(ranges) => ranges,
            Bytes::Strided(elements, ranges) => ranges.get_or_init(|| elements.ranges()),
            Bytes::Kernel(..) | Bytes::Traced(_) => unreachable!("a kernel's bytes are not listed"),
        }
    }

    pub(super) fn first_in(&self, within: Range<u64>) -> Option<u64> {
        match self {
            Bytes::Kernel(bytes, _) => bytes.first_in(within),
            Bytes::Traced(trace) => trace.first_in(within),
            Bytes::Ranges(_) | Bytes::Strided(..) => {
                let ranges = self.listed();
                let range = ranges.get(ranges.partition_point(|range| range.end <= within.start))?;
                if range.start < within.end { Some(range.start.max(within.start)) } else { None }
            }
        }
    }

    fn hull(&self) -> Range<u64> {
        match self {
            Bytes::Kernel(bytes, _) => bytes.hull(),
            Bytes::Traced(trace) => trace.hull(),
            Bytes::Strided(elements, _) => elements.hull(),
            Bytes::Ranges(ranges) => ranges.first().zip(ranges.last()).map_or(0..0, |(low, high)| low.start..high.end),
        }
    }
}
