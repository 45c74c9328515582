//! Skips a launch that would do exactly what an earlier one did.
//!
//! A launch is a function of its kernel, shape and arguments and of the objects that it names, unless the engine says
//! that it has had another input. A launch without findings leaves a [`Memo`] of those objects, and one with the same
//! key is skipped if the memo still fits.
//!
//! At first a memo holds only [`vgpu::Version`]s, which cost nothing. They fail where memory is changed and changed
//! back, where a kernel reads what it writes, and where the host can write unseen. So once a sample of the objects'
//! words has come round again, and the runs so far have cost more than copies would, the memo gets images too.
//!
//! Work that overlaps other work is neither remembered nor skipped, since a running launch's writes have no version yet.

mod fills;
mod images;
mod memo;

pub(super) use memo::Effects;

use super::launch::Launch;
use super::queue::Solitude;
use checks::Selection;
use images::Images;
use memo::{Memo, Recording};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use std::sync::{Arc, Weak};
use std::time::Duration;
use vgpu::{AddressSpace, Object, Reach, Usage, UsedObject, Version};

/// The most bytes that the entries may take, images aside.
const MAX_WEIGHT: u64 = 64 << 20;
/// So that there are never more than 2,048 entries.
const ENTRY_WEIGHT: u64 = MAX_WEIGHT / 2048;
/// What taking a sample costs at least, in the units of [`Usage::cost`]. An image costs one unit for each byte.
const SAMPLE_COST: u64 = 50_000;
/// How many bytes can be compared or restored for one unit.
const BYTES_PER_COST: u64 = 8;

/// To remember a launch that costs less than this takes a noticeable share of its time.
const CHEAP_COST: u64 = 200_000;
/// Once this many new launches in a row have gone without a skip, cheap ones are remembered only in bursts as long.
const BURST: u64 = 4096;
const BURST_PERIOD: u64 = 32 * BURST;

/// All that a launch depends on besides its [`Launch`] and memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Circumstances {
    pub selection: Selection,
    pub is_counted: bool,
    pub stack_limit: u64,
    pub numeric_state: vgpu::NumericState,
}

#[derive(Default)]
pub(super) struct Repeats {
    /// By the hash of what [`Launch::is_same_as`] compares.
    entries: FxHashMap<u64, Entry>,
    weight: u64,
    /// Counts the launches that were looked up.
    turn: u64,
    /// The launches with a new key since one was last skipped.
    novelties: u64,
    /// The entries that were added since those with freed objects were last dropped.
    additions: usize,
    images: Images,
    fills: fills::Fills,
    /// How long the skipped work would have taken. Events add it to the time of day.
    pub time_saved: Duration,
}

/// What is known of the launches with one key.
struct Entry {
    launch: Arc<Launch>,
    circumstances: Circumstances,
    last_turn: u64,
    weight: u64,
    memo: Option<Memo>,
    /// What the latest run has named, if it could be repeated, each with a version in which it needs no image.
    objects: Vec<(Weak<Object>, Option<Version>)>,
    /// The cost of the runs since the latest sample.
    credit: u64,
    sample: Option<u64>,
    /// Each time that images do not pay, the next ones wait four times as long.
    disappointments: u32,
}

pub(super) enum Plan {
    /// Memory is now as the launch would have left it.
    Skip(Arc<Effects>),
    Run(Attempt),
}

/// A run that is to be remembered.
pub(super) struct Attempt {
    key: u64,
    circumstances: Circumstances,
    pub solitude: Solitude,
    /// An earlier launch had the same key.
    pub is_repeat: bool,
    recording: Recording,
}

impl Launch {
    fn key(&self) -> u64 {
        let call = &self.call;
        FxBuildHasher.hash_one((
            Arc::as_ptr(&self.profiled),
            call.grid,
            call.block,
            call.dynamic_shared,
            &self.arguments,
        ))
    }

    fn is_same_as(&self, other: &Launch) -> bool {
        let shape = |it: &Launch| (it.call.grid, it.call.block, it.cluster, it.call.dynamic_shared, it.resident_blocks);
        // Each context has its own function for a kernel, and each function its own `profiled`.
        Arc::ptr_eq(&self.profiled, &other.profiled)
            && shape(self) == shape(other)
            && self.call.mode.cooperative == other.call.mode.cooperative
            && self.arguments == other.arguments
    }
}

impl Entry {
    /// The objects whose versions have not sufficed, if it is time to take their images.
    fn objects_worth_images(&mut self) -> Option<Vec<Arc<Object>>> {
        let price = |bytes: u64| (SAMPLE_COST + bytes).saturating_mul(4u64.saturating_pow(self.disappointments));
        if self.credit < price(0) {
            return None;
        }
        let in_need = |(object, settled): &(Weak<Object>, Option<Version>)| {
            object.upgrade().filter(|it| !it.is_freed() && (settled.is_none() || it.version() != *settled))
        };
        let objects: Vec<_> = self.objects.iter().filter_map(in_need).collect();
        if self.credit < price(objects.iter().map(|object| object.size()).sum()) {
            return None;
        }
        self.credit = 0;
        let sample = images::sample_of(&objects)?;
        if self.sample.replace(sample) != Some(sample) {
            return None;
        }
        // A repeat that is skipped takes this back.
        self.disappointments += 1;
        Some(objects)
    }
}

impl Repeats {
    pub fn plan(
        &mut self,
        launch: &Launch,
        circumstances: Circumstances,
        (memory, reach): (&AddressSpace, &Reach),
        solitude: Solitude,
    ) -> Plan {
        self.turn += 1;
        let (key, recording) = (launch.key(), Recording::start());
        let mut attempt = Attempt { key, circumstances, solitude, is_repeat: false, recording };
        let fits = |entry: &&mut Entry| entry.circumstances == circumstances && entry.launch.is_same_as(launch);
        let Some(entry) = self.entries.get_mut(&key).filter(fits) else { return Plan::Run(attempt) };
        let previous_turn = std::mem::replace(&mut entry.last_turn, self.turn);
        let mut work = 0;
        if let Some(memo) = &entry.memo
            && memo.replay(memory, reach, &mut work)
        {
            let effects = memo.effects.clone();
            if work / BYTES_PER_COST > memo.cost + SAMPLE_COST {
                (entry.memo, entry.disappointments) = (None, entry.disappointments + 1);
            } else {
                entry.disappointments = entry.disappointments.saturating_sub(1);
            }
            (self.time_saved, self.novelties) = (self.time_saved + effects.time, 0);
            return Plan::Skip(effects);
        }
        (entry.memo, attempt.is_repeat) = (None, true);
        if let Some(objects) = entry.objects_worth_images() {
            if !self.images.has_room_for(&objects) {
                // What has not been launched since this one's last turn is no part of its loop.
                self.forget_before(previous_turn);
            }
            attempt.recording.take_images(&objects, &mut self.images);
        }
        Plan::Run(attempt)
    }

    /// `effects` is absent if the launch must run again whatever memory holds.
    pub fn remember(&mut self, launch: Arc<Launch>, attempt: Attempt, usage: &Usage, effects: Option<Effects>) {
        let Attempt { key, circumstances, is_repeat, recording, .. } = attempt;
        if !is_repeat && !self.make_way_for(key, usage.cost) {
            return;
        }
        let new = || Entry {
            launch: launch.clone(),
            circumstances,
            last_turn: self.turn,
            weight: 0,
            memo: None,
            objects: Vec::new(),
            credit: 0,
            sample: None,
            disappointments: 0,
        };
        let entry = self.entries.entry(key).or_insert_with(new);
        entry.objects.clear();
        let weight_of = |effects: &Effects| effects.weight() + usage.objects.len() as u64 * memo::PART_WEIGHT;
        let mut weight = ENTRY_WEIGHT;
        if let Some(effects) = effects.filter(|effects| weight_of(effects) <= MAX_WEIGHT / 2) {
            weight += weight_of(&effects);
            let settled = |used: &UsedObject| used.after.filter(|_| !(used.was_written && used.may_be_read));
            entry.objects.extend(usage.objects.iter().map(|used| (Arc::downgrade(&used.object), settled(used))));
            entry.credit = entry.credit.saturating_add(usage.cost);
            entry.memo = recording.finish(usage, effects, &mut self.images);
        }
        self.weight = self.weight - std::mem::replace(&mut entry.weight, weight) + weight;
        while self.weight > MAX_WEIGHT {
            let mut turns: Vec<u64> = self.entries.values().map(|entry| entry.last_turn).collect();
            let middle = (turns.len() - 1) / 2;
            self.forget_before(*turns.select_nth_unstable(middle).1 + 1);
        }
    }

    /// Prepares for a new entry. False if the launch is not worth one.
    fn make_way_for(&mut self, key: u64, cost: u64) -> bool {
        self.novelties += 1;
        if cost < CHEAP_COST && self.novelties % BURST_PERIOD > BURST {
            return false;
        }
        self.weight -= self.entries.remove(&key).map_or(0, |other| other.weight);
        self.additions += 1;
        if self.additions > self.entries.len() / 2 {
            self.additions = 0;
            self.retain(|entry| entry.objects.iter().all(|(object, _)| object.strong_count() > 0));
        }
        true
    }

    fn forget_before(&mut self, turn: u64) {
        self.retain(|entry| entry.last_turn >= turn);
    }

    fn retain(&mut self, keep: impl Fn(&Entry) -> bool) {
        self.entries.retain(|_, entry| keep(entry));
        self.weight = self.entries.values().map(|entry| entry.weight).sum();
    }

    /// Entries keep their kernels' modules in memory, so call this when a module is unloaded.
    pub fn forget_launches(&mut self) {
        self.retain(|_| false);
    }
}
