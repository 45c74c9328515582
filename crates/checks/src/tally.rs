//! Sums up what a worker sees, so that a million offending threads make one defect.

use findings::{DeviceDefect, DeviceProblem};
use rules::causes::Observed;
use rules::threads::ThreadTally;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::hash_map::Entry as Slot;
use std::sync::Arc;
use vgpu::observer::{BlockId, Threads};
use vgpu::{LaunchState, Site};

/// What tells two defects at one instruction apart: a name for the problem, and a number such as its object's address.
pub(crate) type Key = (Site, &'static str, u64);

#[inline]
pub(crate) fn add_threads(tally: &mut ThreadTally, threads: &Threads) {
    tally.add(threads.block.number, threads.first, &threads.lanes.0);
}

pub(crate) struct Entry {
    pub key: Key,
    /// As seen in the lowest block.
    pub problem: DeviceProblem,
    /// That block, and when in the worker's run it was first seen there.
    pub first_seen: (u64, u64),
    /// It ended its threads, and the context.
    pub is_fatal: bool,
    /// It was seen only after something else had gone wrong, so it may be a mere consequence.
    pub is_late: bool,
    pub threads: ThreadTally,
    pub count: u64,
}

impl Entry {
    pub fn into_observed(self, launch: &LaunchState) -> Observed {
        let (place, threads) = (launch.place(self.key.0), self.threads.into_set(launch.geometry.grid));
        let defect = DeviceDefect { problem: self.problem, place, threads, count: self.count };
        Observed { defect, is_fatal: self.is_fatal, is_late: self.is_late }
    }

    fn absorb(&mut self, mut other: Entry) {
        if other.first_seen < self.first_seen {
            std::mem::swap(self, &mut other);
        }
        if let (DeviceProblem::OutOfBounds { bytes, .. }, DeviceProblem::OutOfBounds { bytes: more, .. }) =
            (&mut self.problem, &other.problem)
        {
            *bytes = bytes.start.min(more.start)..bytes.end.max(more.end);
        }
        self.threads.absorb(other.threads);
        self.count += other.count;
        self.is_late &= other.is_late;
    }
}

pub(crate) struct Tally {
    pub launch: Arc<LaunchState>,
    entries: FxHashMap<Key, Entry>,
    /// The entries with an open block.
    open: Vec<(u64, Key)>,
    /// Blocks whose synchronisation has broken down.
    diverged_blocks: FxHashSet<u64>,
    events: u64,
}

impl Tally {
    pub fn new(launch: Arc<LaunchState>) -> Tally {
        Tally {
            launch,
            entries: FxHashMap::default(),
            open: Vec::new(),
            diverged_blocks: FxHashSet::default(),
            events: 0,
        }
    }

    /// Counts each of `threads` once. `problem` is called only if this is the earliest example so far.
    pub fn note(
        &mut self,
        key: Key,
        threads: &Threads,
        is_fatal: bool,
        problem: impl FnOnce(&LaunchState) -> DeviceProblem,
    ) -> &mut DeviceProblem {
        self.events += 1;
        let (block, launch) = (threads.block.number, &*self.launch);
        let (first_seen, is_late) =
            ((block, self.events), !is_fatal && (launch.has_failed() || self.diverged_blocks.contains(&block)));
        let entry = match self.entries.entry(key) {
            Slot::Vacant(slot) => {
                let problem = problem(launch);
                launch.note_problem(key.0, threads, &problem);
                slot.insert(Entry {
                    key,
                    problem,
                    first_seen,
                    is_fatal,
                    is_late,
                    threads: ThreadTally::default(),
                    count: 0,
                })
            }
            Slot::Occupied(slot) => {
                let entry = slot.into_mut();
                if block < entry.first_seen.0 {
                    entry.absorb(Entry {
                        key,
                        problem: problem(launch),
                        first_seen,
                        is_fatal,
                        is_late,
                        threads: ThreadTally::default(),
                        count: 0,
                    });
                }
                entry
            }
        };
        if !entry.threads.is_open(block) {
            self.open.push((block, key));
        }
        add_threads(&mut entry.threads, threads);
        entry.count += u64::from(threads.lanes.count());
        entry.is_late &= is_late;
        &mut entry.problem
    }

    pub fn note_divergence(&mut self, block: BlockId) {
        self.diverged_blocks.insert(block.number);
    }

    #[inline]
    pub fn block_finished(&mut self, block: BlockId) {
        if self.open.is_empty() {
            return;
        }
        self.diverged_blocks.remove(&block.number);
        for (_, key) in self.open.extract_if(.., |(open, _)| *open == block.number) {
            self.entries.entry(key).and_modify(|entry| entry.threads.close(block.number));
        }
    }
}

/// All workers' entries, earliest first.
pub(crate) fn merge(tallies: Vec<Tally>) -> Vec<Entry> {
    let mut merged: FxHashMap<Key, Entry> = FxHashMap::default();
    for (key, entry) in tallies.into_iter().flat_map(|tally| tally.entries) {
        match merged.entry(key) {
            Slot::Occupied(slot) => slot.into_mut().absorb(entry),
            Slot::Vacant(slot) => _ = slot.insert(entry),
        }
    }
    let mut entries: Vec<Entry> = merged.into_values().collect();
    entries.sort_by_key(|entry| entry.first_seen);
    entries
}
