//! `cp.async` copies that their threads have not waited for.
//!
//! The engine copies at once, but on hardware the bytes may land at any time until the wait. So using them before
//! it is a race, even in the same thread, and at the wait the copy counts as a write once more.

use super::conflicts::{Conflict, LaterAccess};
use super::operations::{Agent, Operation};
use super::stamp::Stamp;
use super::view::Mark;
use crate::tally::Tally;
use byte_set::ByteSet;
use findings::{AccessKind, Lack};
use rustc_hash::FxHashSet;
use std::cell::OnceCell;
use std::ops::Range;
use vgpu::observer::{Access, Effect, GroupStep, Memory, Threads};
use vgpu::{Lanes, LaunchState, Order, Scope, Site, Spread};

/// From this many pending copies on, they are searched for ones that a later copy repeats.
const LONG_LIST: usize = 512;

#[derive(Clone)]
pub(super) struct Copy {
    threads: Threads,
    /// The stamp of the group's lane 0.
    stamp: Stamp,
    base: i64,
    spread: Box<Spread>,
    pattern: Option<u16>,
    size: u32,
    reach: Range<u64>,
    bytes: OnceCell<ByteSet>,
    /// How many groups its threads have committed since, its own included.
    pub commits: u32,
    /// The latest wait that left it pending: its site, its count, and `commits` at that time.
    passed_by: Option<(Site, u32, u32)>,
}

/// The landing of a copy that the engine has already made.
pub(super) struct Landing;

impl Effect for Landing {
    fn perform(&mut self) {}

    fn changed_bytes(&self, _: usize) -> u32 {
        u32::MAX
    }
}

impl Copy {
    pub fn as_access(&self) -> Access<'_> {
        Access {
            site: self.stamp.site(),
            threads: self.threads,
            kind: AccessKind::Write,
            order: Order::Weak,
            scope: Scope::Block,
            memory: Memory::Shared { owner: self.threads.block },
            base: self.base,
            spread: &self.spread,
            size: self.size,
            pattern: self.pattern,
            result_used: false,
            partial: false,
        }
    }

    /// Each warp's threads, the stamp of its first, and their bytes.
    pub fn by_warp(&self) -> impl Iterator<Item = (Threads, Stamp, Vec<Range<u64>>)> {
        self.threads.lanes.warps().map(|warp| {
            let lanes = Lanes::in_warp(warp, self.threads.lanes.0[warp]);
            let stamp = self.stamp.shifted(lanes.first().unwrap_or(0));
            (self.threads.with(lanes), stamp, lanes.iter().map(|lane| self.bytes_of(lane)).collect())
        })
    }

    fn lack(&self, launch: &LaunchState) -> Lack {
        match (self.passed_by, self.commits) {
            (Some((site, _, 0)), _) => Lack::Commit { wait: Some(launch.place(site)) },
            (Some((site, left, commits)), _) => {
                Lack::GroupWait { newer_groups: commits - 1, wait: Some((launch.place(site), left)) }
            }
            (None, 0) => Lack::Commit { wait: None },
            (None, commits) => Lack::GroupWait { newer_groups: commits - 1, wait: None },
        }
    }

    /// `later` is the stamp of the first of `threads`, which touches the byte at `offset` too early.
    fn note(&self, offset: u64, later: Stamp, threads: &Threads, access: LaterAccess<'_>, tally: &mut Tally) {
        let copier = self.threads.lanes.iter().find(|&copier| self.bytes_of(copier).contains(&offset)).unwrap_or(0);
        let conflict =
            Conflict::with_agent(self.stamp.shifted(copier), AccessKind::Write, later, offset, threads.lanes);
        conflict.note_unfinished(threads, access, |launch| self.lack(launch), tally);
    }

    fn bytes_of(&self, lane: usize) -> Range<u64> {
        let start = self.as_access().offset(lane);
        start..start + u64::from(self.size)
    }

    fn bytes(&self) -> &ByteSet {
        self.bytes.get_or_init(|| {
            let mut bytes = ByteSet::default();
            for lane in self.threads.lanes.iter() {
                bytes.insert(self.bytes_of(lane));
            }
            bytes
        })
    }
}

/// The pending copies of one block.
#[derive(Default)]
pub(super) struct Copies {
    pending: Vec<Copy>,
    is_issuing: bool,
    /// The store in progress is the end of a copy.
    pub is_landing: bool,
    /// How many copies the last search for repeats left.
    compacted_len: usize,
}

impl Copies {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.pending.is_empty() && !self.is_issuing
    }

    /// Whether the store in progress is a copy.
    pub fn is_issuing(&self) -> bool {
        self.is_issuing
    }

    /// For showing them: their agents are never known to have finished.
    pub fn as_operations(&self) -> impl Iterator<Item = Operation> {
        self.pending.iter().map(|copy| {
            let (lanes, never) = (copy.threads.lanes, Agent { block: 0, mark: Mark::Seen(0), number: u32::MAX });
            let ranges = lanes.iter().map(|lane| copy.bytes_of(lane)).collect();
            Operation::new(
                copy.threads,
                copy.stamp.shifted(lanes.first().unwrap_or(0)),
                AccessKind::Write,
                never,
                ranges,
            )
        })
    }

    pub fn take_all(&mut self, threads: &Threads) -> Vec<Copy> {
        self.step(Site(0), threads, GroupStep::WaitAll)
    }

    /// Returns the copies that the step completes.
    pub fn step(&mut self, site: Site, threads: &Threads, step: GroupStep) -> Vec<Copy> {
        self.is_issuing = step == GroupStep::Issue;
        if self.is_issuing {
            return Vec::new();
        }
        let is_concerned =
            |copy: &Copy| copy.threads.first == threads.first && !(copy.threads.lanes & threads.lanes).is_empty();
        for index in 0..self.pending.len() {
            let copy = &mut self.pending[index];
            let others = copy.threads.lanes & !threads.lanes;
            if is_concerned(copy) && !others.is_empty() {
                (copy.threads.lanes, copy.bytes) = (copy.threads.lanes & threads.lanes, OnceCell::new());
                let rest = Copy { threads: copy.threads.with(others), ..copy.clone() };
                self.pending.push(rest);
            }
        }
        let is_complete = |copy: &mut Copy| match step {
            _ if !is_concerned(copy) => false,
            GroupStep::Wait { groups_left } => {
                copy.passed_by = Some((site, groups_left, copy.commits));
                copy.commits > groups_left
            }
            GroupStep::WaitAll => true,
            GroupStep::Commit | GroupStep::Issue => {
                copy.commits += 1;
                false
            }
        };
        self.pending.extract_if(.., is_complete).collect()
    }

    /// Drops each lane's copy that the same thread has made again since. The later copy is pending for at least as
    /// long, so it stands for both, and a loop that never waits takes bounded room.
    #[cold]
    fn compact(&mut self) {
        let mut seen = FxHashSet::default();
        // The sort is stable, so that of the copies of one group the latest stays last.
        self.pending.sort_by_key(|copy| std::cmp::Reverse(copy.commits));
        for copy in self.pending.iter_mut().rev() {
            let mut lanes = Lanes::NONE;
            for lane in copy.threads.lanes.iter() {
                if seen.insert((copy.threads.first + lane as u32, copy.bytes_of(lane))) {
                    lanes.insert(lane);
                }
            }
            (copy.threads.lanes, copy.bytes) = (lanes, OnceCell::new());
        }
        self.pending.retain(|copy| !copy.threads.lanes.is_empty());
        self.compacted_len = self.pending.len();
    }

    /// Remembers a store that is a copy, and reports each pending copy that another access touches.
    pub fn access(&mut self, access: &Access<'_>, stamp: Stamp, tally: &mut Tally) {
        let (reach, &Access { threads, base, pattern, size, .. }) = (access.reach(), access);
        if std::mem::take(&mut self.is_issuing) && access.kind == AccessKind::Write {
            let (spread, bytes) = (Box::new(access.spread.clone()), OnceCell::new());
            if self.pending.len() >= LONG_LIST.max(2 * self.compacted_len) {
                self.compact();
            }
            return self.pending.push(Copy {
                threads,
                stamp,
                base,
                spread,
                pattern,
                size,
                reach,
                bytes,
                commits: 0,
                passed_by: None,
            });
        }
        let is_near = |copy: &&Copy| {
            !self.is_landing
                && copy.reach.start < reach.end
                && reach.start < copy.reach.end
                && copy.bytes().first_in(reach.clone()).is_some()
        };
        for copy in self.pending.iter().filter(is_near) {
            let early_byte =
                |lane: usize| copy.bytes().first_in(access.offset(lane)..access.offset(lane) + u64::from(size));
            let lanes = threads.lanes.filter(|lane| early_byte(lane).is_some());
            if let Some((lane, offset)) = lanes.first().and_then(|lane| Some((lane, early_byte(lane)?))) {
                copy.note(offset, stamp.shifted(lane), &threads.with(lanes), LaterAccess::of(access), tally);
            }
        }
    }

    /// Reports each pending copy whose bytes another asynchronous operation touches.
    pub fn check_operation(&self, operation: &Operation, access: LaterAccess<'_>, tally: &mut Tally) {
        let hull = operation.hull();
        for copy in self.pending.iter().filter(|copy| copy.reach.start < hull.end && hull.start < copy.reach.end) {
            if let Some(offset) = copy.bytes().first_common(operation.bytes()) {
                copy.note(offset, operation.stamp, &operation.threads, access, tally);
            }
        }
    }
}
