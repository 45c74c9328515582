//! `cp.async` copies that their threads have not waited for.
//!
//! The engine copies at once, but on hardware the bytes may land at any time until the wait. So reading them before
//! it is a race, even in the same thread, and at the wait the copy counts as a write once more.

use super::conflicts::{Conflict, Conflicts};
use super::stamp::Stamp;
use byte_set::ByteSet;
use findings::AccessKind;
use rustc_hash::FxHashSet;
use std::cell::OnceCell;
use std::ops::Range;
use vgpu::observer::{Access, CopyStep, Effect, Memory, Threads};
use vgpu::{Lanes, Order, Scope, Spread};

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
    commits: u32,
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
    /// How many copies the last search for repeats left.
    compacted_len: usize,
}

impl Copies {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.pending.is_empty() && !self.is_issuing
    }

    /// Returns the copies that the step completes.
    pub fn step(&mut self, threads: &Threads, step: CopyStep) -> Vec<Copy> {
        self.is_issuing = step == CopyStep::Issue;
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
            CopyStep::Wait { groups_left } => copy.commits > groups_left,
            CopyStep::WaitAll => true,
            CopyStep::Commit | CopyStep::Issue => {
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

    /// Remembers a store that is a copy, and adds a conflict for each pending copy that a read touches.
    pub fn access(&mut self, access: &Access<'_>, stamp: Stamp, conflicts: &mut Conflicts) {
        let (reach, &Access { threads, base, pattern, size, .. }) = (access.reach(), access);
        if std::mem::take(&mut self.is_issuing) && access.kind == AccessKind::Write {
            let (spread, bytes) = (Box::new(access.spread.clone()), OnceCell::new());
            if self.pending.len() >= LONG_LIST.max(2 * self.compacted_len) {
                self.compact();
            }
            return self.pending.push(Copy { threads, stamp, base, spread, pattern, size, reach, bytes, commits: 0 });
        }
        let is_near = |copy: &&Copy| {
            access.kind != AccessKind::Write
                && copy.reach.start < reach.end
                && reach.start < copy.reach.end
                && copy.bytes().first_in(reach.clone()).is_some()
        };
        for copy in self.pending.iter().filter(is_near) {
            let early_byte =
                |lane: usize| copy.bytes().first_in(access.offset(lane)..access.offset(lane) + u64::from(size));
            let lanes = threads.lanes.filter(|lane| early_byte(lane).is_some());
            if let Some((lane, offset)) = lanes.first().and_then(|lane| Some((lane, early_byte(lane)?))) {
                let copier =
                    copy.threads.lanes.iter().find(|&copier| copy.bytes_of(copier).contains(&offset)).unwrap_or(0);
                conflicts.add(Conflict::with_pending_copy(
                    copy.stamp.shifted(copier),
                    stamp.shifted(lane),
                    offset,
                    lanes,
                ));
            }
        }
    }
}
