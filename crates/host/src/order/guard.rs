//! Watches the pinned and managed memory that pending work uses, in ways that a correct program cannot notice.
//!
//! A system call fails on a protected page, and a thread that blocks `SIGSEGV` dies of one. So a page is protected
//! only while every access that would fault is a race:
//!
//! | pending work | the host's writes are found by | its reads |
//! | --- | --- | --- |
//! | writes all of the page | a fault | a fault |
//! | reads or writes all of it | a fault | a watchpoint, if work writes some bytes |
//! | uses part of it | comparing bytes, or a watchpoint | the same |
//!
//! There are only four watchpoints, so a page that depends on them is *blind*, and is listed as unchecked.

use super::Clock;
use super::cover::{self, Cover, Pages};
use super::history::History;
use super::races::{Actor, Bytes, Record};
use super::snapshots::Snapshots;
use crate::Reporter;
use findings::{Check, Counter, MemoryObject, ObjectKind, UncheckedReason, UncheckedSubject};
use platform::{PAGE, Protection, Watchpoint, Watchpoints};
use rules::limits::host::MAX_PROTECTED_RANGES;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// Between more runs of bytes on a page, the host may have elements that its compiler loads as one vector.
const MAX_WATCHED_RUNS: usize = 2;

/// Fills the buffer from an address, without touching the program's mapping.
pub type ReadBytes = Box<dyn Fn(u64, &mut [u8]) + Send>;

/// How pinned and managed memory is mapped.
pub enum HostMemory {
    /// Once for the program and once for the virtual GPU, whose work is over by the time that it is recorded.
    Virtual(ReadBytes),
    /// By the real driver. Recorded work may still be running.
    Real,
}

impl HostMemory {
    pub(super) fn read(&self, address: u64, into: &mut [u8]) {
        match self {
            HostMemory::Virtual(read) => read(address, into),
            HostMemory::Real => {
                platform::with_host_bytes(address, into.len() as u64, |bytes| into.copy_from_slice(bytes))
            }
        }
    }
}

/// What pending work uses of one object.
#[derive(Default)]
struct Usage {
    /// The operations that have been added.
    operations: Clock,
    touched: Cover,
    written: Cover,
    /// Some launch on a real GPU was looked up only in part.
    has_gaps: bool,
    latest: Option<Actor>,
}

struct Guard {
    object: MemoryObject,
    usage: Usage,
    closed: Pages,
    read_only: Pages,
    blind: Pages,
}

pub(super) struct Guards {
    pub reporter: &'static Reporter,
    pub memory: HostMemory,
    pub snapshots: Snapshots,
    /// Nothing but recorded work can write to the memory.
    pub may_compare: bool,
    /// The real driver takes protected managed memory from the device too.
    pub is_managed_open: bool,
    by_address: FxHashMap<u64, Guard>,
    changed: FxHashSet<u64>,
    /// The objects that have been listed as unchecked.
    listed: FxHashSet<u64>,
    protected_ranges: usize,
    /// A thread that submits work blocks `SIGSEGV`.
    are_faults_fatal: bool,
    /// With their objects' addresses, the most wanted first.
    wanted: Vec<(u64, Watchpoint)>,
    pub watchpoints: Watchpoints,
}

impl Usage {
    fn add(&mut self, record: &Record) {
        let (size, writes) = (record.access.object.size, record.access.writes);
        let surveyed;
        let (ranges, set) = match &record.access.bytes {
            listed @ (Bytes::Ranges(_) | Bytes::Strided(..)) => (listed.listed(), None),
            Bytes::Kernel(bytes, _) => (&[][..], Some(bytes)),
            Bytes::Traced(trace) => {
                self.has_gaps |= !trace.preserve_all();
                surveyed = trace.preserved();
                (&surveyed[..], None)
            }
        };
        let masks = || set.into_iter().flat_map(|set| set.pages());
        self.touched.add(size, ranges, masks());
        if writes {
            self.written.add(size, ranges, masks());
        }
        self.latest = Some(record.operation.actor.clone());
    }
}

impl Guard {
    fn addresses(&self, pages: &Range<u64>) -> Range<u64> {
        self.object.address + pages.start * PAGE..self.object.address + pages.end * PAGE
    }

    fn protected_ranges(&self) -> usize {
        self.closed.ranges().len() + self.read_only.ranges().len()
    }

    fn protect(&mut self, closed: Pages, read_only: Pages) {
        let changes = [
            (self.closed.union(&self.read_only).minus(&closed.union(&read_only)), Protection::All),
            (read_only.minus(&self.read_only), Protection::Read),
            (closed.minus(&self.closed), Protection::None),
        ];
        for (pages, protection) in changes {
            for pages in pages.ranges().iter() {
                platform::protect(self.addresses(pages), protection);
            }
        }
        (self.closed, self.read_only) = (closed, read_only);
    }

    /// The ends of the runs of bytes on pages where an access does not fault. A loop starts at one of them.
    fn watchpoints(&self) -> Vec<Watchpoint> {
        let Usage { touched, written, .. } = &self.usage;
        let (mut firsts, mut lasts) = (Vec::new(), Vec::new());
        for (cover, protected, reads) in [(written, &self.closed, true), (touched, &self.read_only, false)] {
            for page in cover.pages().minus(&protected.union(&self.closed)).iter().take(Watchpoints::COUNT) {
                let runs: Vec<_> = cover::runs(cover.mask(page)).take(MAX_WATCHED_RUNS + 1).collect();
                let at = |byte: u64| {
                    let offset = (page * PAGE + byte).min(self.object.size - 1);
                    Watchpoint { address: self.object.address + offset, reads }
                };
                if runs.len() <= MAX_WATCHED_RUNS {
                    firsts.extend(runs.iter().map(|run| at(run.start)));
                    lasts.extend(runs.iter().map(|run| at(run.end - 1)));
                }
            }
        }
        let mut chosen: Vec<Watchpoint> = Vec::new();
        for watchpoint in firsts.into_iter().chain(lasts) {
            if chosen.iter().all(|other| other.address != watchpoint.address) {
                chosen.push(watchpoint);
            }
        }
        chosen
    }
}

impl Guards {
    pub fn new(reporter: &'static Reporter, memory: HostMemory) -> Guards {
        Guards {
            reporter,
            memory,
            snapshots: Snapshots::default(),
            may_compare: true,
            is_managed_open: false,
            by_address: FxHashMap::default(),
            changed: FxHashSet::default(),
            listed: FxHashSet::default(),
            protected_ranges: 0,
            are_faults_fatal: false,
            wanted: Vec::new(),
            watchpoints: Watchpoints::default(),
        }
    }

    pub fn record_added(&mut self, object: &MemoryObject) {
        if matches!(object.kind, ObjectKind::Managed | ObjectKind::Pinned) {
            self.are_faults_fatal = self.are_faults_fatal || platform::blocks_faults();
            self.changed.insert(object.address);
            self.by_address.entry(object.address).or_insert_with(|| Guard {
                object: object.clone(),
                usage: Usage::default(),
                closed: Pages::default(),
                read_only: Pages::default(),
                blind: Pages::default(),
            });
        }
    }

    pub fn records_removed(&mut self, address: u64) {
        if let Some(guard) = self.by_address.get_mut(&address) {
            guard.usage = Usage { latest: guard.usage.latest.take(), ..Usage::default() };
            self.changed.insert(address);
        }
    }

    /// The host has been found to race on the object, so what else it did there is the same mistake.
    pub fn reported(&mut self, address: u64) {
        if let Some(guard) = self.by_address.get_mut(&address) {
            guard.blind = Pages::default();
        }
        self.snapshots.remove(address);
        self.records_removed(address);
    }

    pub fn forget(&mut self, address: u64) {
        if self.by_address.contains_key(&address) {
            self.refresh(address, None);
            self.set_watchpoints();
        }
        self.listed.remove(&address);
    }

    pub fn managed_objects(&self) -> Vec<u64> {
        let managed = self.by_address.values().filter(|guard| guard.object.kind == ObjectKind::Managed);
        managed.map(|guard| guard.object.address).collect()
    }

    /// Whether an access to the bytes would fault.
    pub fn protects(&self, object: u64, offsets: &Range<u64>, writes: bool) -> bool {
        let pages = Pages::from_iter(std::iter::once(offsets.start / PAGE..offsets.end.div_ceil(PAGE)));
        let meets = |protected: &Pages| pages.minus(protected) != pages;
        self.by_address.get(&object).is_some_and(|guard| meets(&guard.closed) || (writes && meets(&guard.read_only)))
    }

    /// Lifts an object's protection until the next [`Guards::update`].
    pub fn open(&mut self, address: u64) {
        if let Some(mut guard) = self.by_address.remove(&address) {
            self.protect(&mut guard, Pages::default(), Pages::default());
            self.by_address.insert(address, guard);
            self.changed.insert(address);
        }
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Brings protection, snapshots and watchpoints up to date with the records.
    pub fn update(&mut self, records: &FxHashMap<u64, History>) {
        if !self.may_compare {
            self.changed.extend(self.snapshots.objects());
        }
        if self.has_changes() {
            for address in std::mem::take(&mut self.changed) {
                self.refresh(address, records.get(&address));
            }
            self.set_watchpoints();
        }
        if self.may_compare {
            self.snapshots.take(&self.memory);
        }
    }

    fn set_watchpoints(&mut self) {
        self.wanted.truncate(Watchpoints::COUNT);
        self.watchpoints.set(&self.wanted.iter().map(|&(_, watchpoint)| watchpoint).collect::<Vec<_>>());
    }

    fn refresh(&mut self, address: u64, history: Option<&History>) {
        let Some(mut guard) = self.by_address.remove(&address) else { return };
        self.list_if_touched(&guard);
        self.snapshots.remove(address);
        self.wanted.retain(|&(object, _)| object != address);
        let Some(history) = history else { return self.protect(&mut guard, Pages::default(), Pages::default()) };

        let known = guard.usage.operations.clone();
        for record in history.outside(&known).flatten() {
            guard.usage.operations.add(record.operation.stamp);
            // The host is meant to meet a kernel at a flag.
            if !record.access.signals {
                guard.usage.add(record);
            }
        }
        let closed = guard.usage.written.whole.clone();
        let read_only = guard.usage.touched.whole.minus(&closed);
        let ranges =
            self.protected_ranges - guard.protected_ranges() + closed.ranges().len() + read_only.ranges().len();
        let is_on_device = self.is_managed_open && guard.object.kind == ObjectKind::Managed;
        if self.are_faults_fatal || is_on_device || ranges > MAX_PROTECTED_RANGES {
            self.protect(&mut guard, Pages::default(), Pages::default());
        } else {
            self.protect(&mut guard, closed, read_only);
        }
        self.watch_open_pages(&mut guard);
        self.by_address.insert(address, guard);
    }

    fn protect(&mut self, guard: &mut Guard, closed: Pages, read_only: Pages) {
        let before = self.protected_ranges;
        self.protected_ranges -= guard.protected_ranges();
        guard.protect(closed, read_only);
        self.protected_ranges += guard.protected_ranges();
        match (before, self.protected_ranges) {
            (0, 1..) => _ = self.reporter.count(Counter::ProtectionsBegun),
            (1.., 0) => _ = self.reporter.count(Counter::ProtectionsEnded),
            _ => {}
        }
    }

    fn watch_open_pages(&mut self, guard: &mut Guard) {
        let Guard { object, usage, closed, read_only, .. } = &*guard;
        let written = usage.written.pages();
        // On a real GPU, pending writes are still landing, and reading a managed page would move it.
        let is_steady = matches!(self.memory, HostMemory::Virtual(_))
            || (written.is_empty() && !usage.has_gaps && object.kind == ObjectKind::Pinned);
        let open = usage.touched.pages().minus(&closed.union(read_only));
        let mut compared = Vec::new();
        for page in open.iter().take_while(|_| self.may_compare && is_steady) {
            if !self.snapshots.add(object, page, usage.touched.mask(page)) {
                break;
            }
            compared.push(page..page + 1);
        }
        self.wanted.splice(..0, guard.watchpoints().into_iter().map(|watchpoint| (object.address, watchpoint)));
        let blind = written.minus(closed).union(&open.minus(&compared.into_iter().collect()));
        guard.blind = Pages::default();
        match self.memory {
            _ if self.listed.contains(&guard.object.address) => {}
            HostMemory::Real if guard.usage.has_gaps || !blind.is_empty() => self.list(guard),
            HostMemory::Real => {}
            HostMemory::Virtual(_) => {
                for pages in blind.ranges().iter() {
                    platform::forget_touches(guard.addresses(pages));
                }
                guard.blind = blind;
            }
        }
    }

    /// A blind page that the host has not touched at all needs no mention.
    fn list_if_touched(&mut self, guard: &Guard) {
        if platform::was_touched(guard.blind.ranges().iter().map(|pages| guard.addresses(pages))) {
            self.list(guard);
        }
    }

    /// For work that is still pending when the program ends.
    pub fn list_touched_pages(&mut self) {
        for (address, guard) in std::mem::take(&mut self.by_address) {
            self.list_if_touched(&guard);
            self.by_address.insert(address, guard);
        }
    }

    pub fn list_object(&mut self, address: u64) {
        if let Some(guard) = self.by_address.remove(&address) {
            self.list(&guard);
            self.by_address.insert(address, guard);
        }
    }

    fn list(&mut self, guard: &Guard) {
        self.listed.insert(guard.object.address);
        let Some(actor) = &guard.usage.latest else { return };
        let subject = UncheckedSubject::HostAccesses(actor.name().into());
        let reason = if self.are_faults_fatal { UncheckedReason::BlockedSignals } else { UncheckedReason::PartOfPage };
        self.reporter.unchecked(subject, reason, &[Check::Race]);
    }
}
