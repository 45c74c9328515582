//! One chain's pending accesses to one object, indexed so that a search meets only those nearby.

use super::races::Record;
use super::{Clock, Stamp};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

/// A bucket drops its oldest access beyond this many.
const BUCKET_SIZE: usize = 512;
/// A loop that repeats its accesses has few different ones, so only so many are compared with a new one.
const RECENT: usize = 8;

/// The number of an access's operation in the chain, and a count that tells that operation's accesses apart.
type Id = (u64, u64);

/// Hulls of up to `1 << scale` bytes, and more than half that, which start in the same `cell` of that size.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    writes: bool,
    scale: u32,
    cell: u64,
}

#[derive(Default)]
struct Bucket {
    /// Oldest first.
    ids: VecDeque<Id>,
    /// The latest access that was dropped for want of room.
    dropped: Option<Stamp>,
}

#[derive(Default)]
pub(super) struct History {
    records: BTreeMap<Id, Box<Record>>,
    buckets: BTreeMap<Key, Bucket>,
    /// A bit for each scale that has had a bucket.
    scales: u64,
    count: u64,
}

impl Key {
    fn of(record: &Record) -> Key {
        let scale = record.hull.end.saturating_sub(record.hull.start).next_power_of_two().trailing_zeros();
        Key { writes: record.access.writes, scale, cell: record.hull.start >> scale }
    }
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// The accesses of the operations after the one with this number, oldest first.
    pub fn after(&self, number: u64) -> impl DoubleEndedIterator<Item = &Record> {
        self.records.range((number + 1, 0)..).map(|(_, record)| &**record)
    }

    /// It takes the place of earlier accesses that it covers: whatever races with those races with it too.
    pub fn add(&mut self, record: Record) {
        let (key, id) = (Key::of(&record), (record.operation.stamp.number, self.count));
        let bucket = self.buckets.entry(key).or_default();
        for index in (bucket.ids.len().saturating_sub(RECENT)..bucket.ids.len()).rev() {
            if record.covers(&self.records[&bucket.ids[index]]) {
                self.records.remove(&bucket.ids[index]);
                bucket.ids.remove(index);
            }
        }
        if bucket.ids.len() == BUCKET_SIZE {
            let oldest = bucket.ids.pop_front().and_then(|oldest| self.records.remove(&oldest));
            bucket.dropped = oldest.map(|oldest| oldest.operation.stamp);
        }
        bucket.ids.push_back(id);
        self.records.insert(id, Box::new(record));
        self.scales |= 1 << key.scale;
        self.count += 1;
    }

    /// Forgets the accesses of the clock's operations. False if there were none.
    pub fn remove_all_in(&mut self, clock: &Clock) -> bool {
        let before = self.records.len();
        while let Some(oldest) = self.records.first_entry().filter(|it| clock.holds(it.get().operation.stamp)) {
            let key = Key::of(&oldest.remove());
            let bucket = self.buckets.get_mut(&key).expect("each record is in its bucket");
            bucket.ids.pop_front();
            if bucket.ids.is_empty() {
                self.buckets.remove(&key);
            }
        }
        self.records.len() < before
    }

    /// The accesses that may conflict with `new` and are not ordered before it, newest first; and whether that is all
    /// of them.
    pub fn rivals(&self, new: &Record) -> (Vec<&Record>, bool) {
        let is_unordered = |stamp| !new.operation.clock.holds(stamp);
        let (mut ids, mut is_complete) = (Vec::new(), true);
        if self.after(0).next_back().is_some_and(|newest| is_unordered(newest.operation.stamp)) {
            for bucket in self.buckets_near(&new.hull, new.access.writes) {
                ids.extend(bucket.ids.iter().rev().take_while(|id| is_unordered(self.records[id].operation.stamp)));
                is_complete &= !bucket.dropped.is_some_and(is_unordered);
            }
        }
        ids.sort_unstable();
        (ids.into_iter().rev().map(|id| &*self.records[id]).collect(), is_complete)
    }

    fn buckets_near(&self, hull: &Range<u64>, with_reads: bool) -> impl Iterator<Item = &Bucket> {
        let scales = (0..u64::BITS).filter(|scale| self.scales >> scale & 1 != 0 && !hull.is_empty());
        scales.flat_map(move |scale| {
            let cells = [(hull.start >> scale).saturating_sub(1), (hull.end - 1) >> scale];
            [true, false].into_iter().filter(move |&writes| writes || with_reads).flat_map(move |writes| {
                let [first, last] = cells.map(|cell| Key { writes, scale, cell });
                self.buckets.range(first..=last).map(|(_, bucket)| bucket)
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::order::{Access, Actor, Operation};
    use findings::{HostStack, MemoryObject, ObjectKind, StreamName};
    use proptest::prelude::*;
    use std::sync::Arc;

    /// An access of chain 0, or one of chain 1 that is ordered after the first `seen` of those.
    fn record(stamp: Stamp, seen: u64, writes: bool, bytes: Range<u64>) -> Record {
        let kind = ObjectKind::Device;
        let object =
            MemoryObject { kind, name: None, address: 0, size: 0, argument: None, allocated: None, freed: None };
        let mut clock = Clock::default();
        clock.add(Stamp { chain: 0, number: seen });
        let (stream, actor, stack) = (StreamName::Legacy, Actor::Call(""), HostStack::default());
        Record::new(Arc::new(Operation { stamp, clock, stream, actor, stack }), Access::plain(&object, writes, [bytes]))
    }

    fn access() -> impl Strategy<Value = (bool, Range<u64>)> {
        (any::<bool>(), 0..60u64, 1..40u64).prop_map(|(writes, start, length)| (writes, start..start + length))
    }

    proptest! {
        #[test]
        fn a_search_agrees_with_a_plain_list(
            accesses in prop::collection::vec(access(), 0..30), (writes, bytes) in access(), seen in 0..30u64, done in 0..30u64,
        ) {
            let mut history = History::default();
            for (number, (writes, bytes)) in (1..).zip(accesses.clone()) {
                history.add(record(Stamp { chain: 0, number }, number, writes, bytes));
            }
            let stamp = Stamp { chain: 1, number: 1 };
            history.remove_all_in(&record(stamp, done, false, 0..1).operation.clock);
            let (rivals, is_complete) = history.rivals(&record(stamp, seen, writes, bytes.clone()));
            for byte in bytes {
                let mut unordered = accesses.iter().skip(seen.max(done) as usize);
                let races = unordered.any(|(old_writes, old)| (writes || *old_writes) && old.contains(&byte));
                prop_assert_eq!(rivals.iter().any(|old| old.hull.contains(&byte)), races);
            }
            prop_assert!(is_complete);
        }
    }
}
