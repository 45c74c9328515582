//! The program's allocations, by address.

use crate::{ContextId, Handle};
use findings::{AccessKind, HostProblem, HostStack, MemoryObject, ObjectKind};
use instrument::abi::Row;
use parking_lot::Mutex;
use platform::PAGE;
use rules::limits::gpu::{QUARANTINE_BYTES, QUARANTINE_OBJECTS};
use rules::limits::host::MAX_TOMBSTONES;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

pub struct Object {
    /// As it was allocated.
    pub description: MemoryObject,
    pub padding: u64,
    pub is_poisoned: bool,
    /// If the poison is written in stream order: a context, and its event that follows the write.
    pub poison_event: Mutex<Option<(ContextId, Handle)>>,
    /// Absent for a pool's memory, which outlasts any context.
    pub context: Option<ContextId>,
    pub device: u32,
    pub freed: OnceLock<Freed>,
    /// Where the program had its address stored, and how many launches there had been.
    pub stored_at: (u64, u64),
    /// The captured launches that were given its bounds, with their contexts.
    pub captured_by: Mutex<Vec<(ContextId, u32)>>,
}

pub struct Freed {
    pub stack: HostStack,
    /// A memory pool keeps the address, so the driver still knows it.
    pub in_stream_order: bool,
}

impl Object {
    pub fn new(description: MemoryObject) -> Object {
        Object {
            description,
            padding: 0,
            is_poisoned: false,
            poison_event: Mutex::default(),
            context: None,
            device: 0,
            freed: OnceLock::new(),
            stored_at: (0, 0),
            captured_by: Mutex::default(),
        }
    }

    pub fn bytes(&self) -> Range<u64> {
        self.description.address..self.description.address + self.description.size
    }

    pub fn reach(&self) -> u64 {
        self.bytes().end + self.padding
    }

    pub fn is_freed(&self) -> bool {
        self.freed.get().is_some()
    }

    pub fn is_from_stream(&self) -> bool {
        self.context.is_none()
    }

    /// As [`host::order`] is to see it. `None` if the host could race on it, but it has no pages of its own.
    pub fn for_ordering(&self) -> Option<&MemoryObject> {
        let has_own_pages =
            self.bytes().start.is_multiple_of(PAGE) && self.reach() >= self.bytes().end.next_multiple_of(PAGE);
        if self.is_freed() || (self.is_guarded() && !has_own_pages) { None } else { Some(&self.description) }
    }

    pub fn is_guarded(&self) -> bool {
        matches!(self.description.kind, ObjectKind::Managed | ObjectKind::Pinned)
    }

    /// Registered memory is part of a buffer of the program's, which may go on beyond it.
    pub fn judge(&self, access: AccessKind, address: u64, bytes: u64) -> Option<HostProblem> {
        if bytes == 0 || self.description.kind == ObjectKind::Registered {
            return None;
        }
        rules::access::judge_range(&self.describe(), self.is_freed(), access, address, bytes)
    }

    /// As it is now.
    pub fn describe(&self) -> MemoryObject {
        MemoryObject { freed: self.freed.get().map(|freed| freed.stack.clone()), ..self.description.clone() }
    }
}

/// Objects that do not overlap.
#[derive(Default)]
pub struct ByAddress(BTreeMap<u64, Arc<Object>>);

impl ByAddress {
    /// The object in which, or in whose padding, the address lies.
    pub fn around(&self, address: u64) -> Option<&Arc<Object>> {
        self.0.range(..=address).next_back().map(|(_, object)| object).filter(|object| address < object.reach())
    }

    pub fn insert(&mut self, object: Arc<Object>) {
        self.remove(object.bytes().start..object.reach());
        self.0.insert(object.bytes().start, object);
    }

    /// Removes all that reaches into the range.
    pub fn remove(&mut self, range: Range<u64>) {
        while let Some((&start, _)) = self.0.range(..range.end).next_back().filter(|(_, it)| it.reach() > range.start) {
            self.0.remove(&start);
        }
    }

    pub fn reaches_into(&self, range: Range<u64>) -> bool {
        self.0.range(..range.end).next_back().is_some_and(|(_, object)| object.reach() > range.start)
    }

    /// The live object whose last byte is right before the address.
    pub fn ending_at(&self, address: u64) -> Option<&Arc<Object>> {
        self.around(address.wrapping_sub(1)).filter(|object| object.bytes().end == address && !object.is_freed())
    }
}

#[derive(Default)]
pub struct Objects {
    /// What the driver allocated, live and freed.
    pub allocations: ByAddress,
    /// The tensors and arrays that a framework's pool has cut out of allocations.
    pub pooled: ByAddress,
    /// Whether such a pool tells what it does.
    pub has_pools: bool,
    /// Changes whenever [`Objects::rows`] does.
    pub version: u64,
    pub has_forgotten_frees: bool,
    /// What contexts still held when they ended.
    abandoned: Vec<Arc<Object>>,
    quarantine: VecDeque<Arc<Object>>,
    quarantined_bytes: u64,
    tombstones: VecDeque<Arc<Object>>,
}

impl Objects {
    /// Returns whether it takes the place of a freed object.
    pub fn insert(&mut self, object: Object) -> bool {
        let range = object.bytes().start..object.reach();
        let replaces_freed = self.allocations.reaches_into(range.clone());
        self.forget(range);
        self.allocations.insert(Arc::new(object));
        replaces_freed
    }

    /// The range is now something else.
    pub fn forget(&mut self, range: Range<u64>) {
        self.version += 1;
        self.pooled.remove(range.clone());
        self.allocations.remove(range);
    }

    /// Takes in an object that has just been freed, and returns those that must now go back to the driver.
    pub fn quarantine(&mut self, object: Arc<Object>) -> Vec<Arc<Object>> {
        if object.description.size > QUARANTINE_BYTES {
            self.bury(object.clone());
            return vec![object];
        }
        self.hold(object);
        self.release_while(|it| it.quarantined_bytes > QUARANTINE_BYTES || it.quarantine.len() > QUARANTINE_OBJECTS)
    }

    /// Takes in a freed object, however full the quarantine gets.
    pub fn hold(&mut self, object: Arc<Object>) {
        debug_assert!(object.is_freed());
        self.version += 1;
        self.pooled.remove(object.bytes());
        self.quarantined_bytes += object.description.size;
        self.quarantine.push_back(object);
    }

    pub fn has_room_for(&self, object: &Object) -> bool {
        self.quarantined_bytes + object.description.size <= QUARANTINE_BYTES
            && self.quarantine.len() < QUARANTINE_OBJECTS
    }

    pub fn release_while(&mut self, is_too_full: impl Fn(&Objects) -> bool) -> Vec<Arc<Object>> {
        let mut released = Vec::new();
        while is_too_full(self)
            && let Some(oldest) = self.quarantine.pop_front()
        {
            self.quarantined_bytes -= oldest.description.size;
            self.bury(oldest.clone());
            released.push(oldest);
        }
        released
    }

    /// Remembers a freed object whose memory the driver has.
    pub fn bury(&mut self, object: Arc<Object>) {
        debug_assert!(object.is_freed());
        self.version += 1;
        self.pooled.remove(object.bytes());
        self.tombstones.push_back(object);
        if self.tombstones.len() > MAX_TOMBSTONES
            && let Some(oldest) = self.tombstones.pop_front()
            && self.allocations.around(oldest.bytes().start).is_some_and(|now| Arc::ptr_eq(now, &oldest))
        {
            self.allocations.remove(oldest.bytes().start..oldest.reach());
            self.has_forgotten_frees = true;
        }
    }

    pub fn is_quarantined(&self, object: &Arc<Object>) -> bool {
        self.quarantine.iter().any(|held| Arc::ptr_eq(held, object))
    }

    pub fn quarantined_on_device(&self, context: ContextId) -> u64 {
        let counts = |it: &&Arc<Object>| it.context == Some(context) && it.description.kind == ObjectKind::Device;
        self.quarantine.iter().filter(counts).map(|object| object.description.size).sum()
    }

    /// The context has ended, and with it all of its memory.
    pub fn abandon(&mut self, context: ContextId) {
        self.quarantine.retain(|object| object.context != Some(context));
        self.quarantined_bytes = self.quarantine.iter().map(|object| object.description.size).sum();
        let gone: Vec<_> =
            self.allocations.0.values().filter(|object| object.context == Some(context)).cloned().collect();
        for object in &gone {
            self.forget(object.bytes().start..object.reach());
        }
        self.abandoned.extend(gone.into_iter().filter(|object| !object.is_freed()));
    }

    pub fn quarantined(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.quarantine.iter()
    }

    pub fn live(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.allocations.0.values().filter(|object| !object.is_freed())
    }

    /// The tensors and arrays, and the live allocations that hold none.
    pub fn smallest_live(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.pooled.0.values().chain(self.live().filter(|object| !self.pooled.reaches_into(object.bytes())))
    }

    pub fn unfreed(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.allocations.0.values().chain(&self.abandoned).filter(|object| !object.is_freed())
    }

    /// For the device. It has no freed object whose address the driver could have given to something else.
    pub fn rows(&self) -> impl Iterator<Item = Row> {
        let held: rustc_hash::FxHashSet<_> = self.quarantine.iter().map(|object| object.bytes().start).collect();
        let shown = self.allocations.0.values().filter(move |it| !it.is_freed() || held.contains(&it.bytes().start));
        shown.map(|it| Row {
            bytes: it.bytes(),
            reach: it.reach(),
            freed: it.is_freed(),
            isolated: self.is_isolated(it),
            poisoned: it.is_poisoned,
        })
    }

    /// Whether no live object touches it, so that a pointer to its start is its own, and stays in it.
    pub fn is_isolated(&self, object: &Object) -> bool {
        let Range { start, end } = object.bytes();
        let follows = |next: &Arc<Object>| next.bytes().start == end && !next.is_freed();
        self.allocations.ending_at(start).is_none() && !self.allocations.around(end).is_some_and(follows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn objects(ranges: &[(u64, u64, u64)]) -> Objects {
        let mut objects = Objects::default();
        for &(address, size, padding) in ranges {
            let kind = ObjectKind::Device;
            let description = MemoryObject::new(kind, address, size);
            objects.insert(Object { padding, ..Object::new(description) });
        }
        objects
    }

    fn free(objects: &mut Objects, address: u64) -> Vec<u64> {
        let object = objects.allocations.around(address).unwrap().clone();
        let _ = object.freed.set(Freed { stack: HostStack::default(), in_stream_order: false });
        objects.quarantine(object).iter().map(|it| it.bytes().start).collect()
    }

    #[test]
    fn a_new_object_replaces_all_that_it_overlaps() {
        let objects = objects(&[(100, 50, 10), (200, 50, 10), (300, 50, 10), (155, 50, 0)]);
        assert_eq!(objects.rows().map(|row| row.bytes).collect::<Vec<_>>(), [155..205, 300..350]);
    }

    #[test]
    fn the_reuse_of_a_freed_address_is_noticed() {
        let mut objects = objects(&[(100, 50, 10)]);
        let first = objects.allocations.around(100).unwrap().description.clone();
        free(&mut objects, 100);
        let mut insert_at = |address| objects.insert(Object::new(MemoryObject { address, ..first.clone() }));
        assert_eq!([insert_at(160), insert_at(110)], [false, true]);
    }

    #[test]
    fn only_objects_that_touch_are_not_isolated() {
        let objects = objects(&[(100, 50, 50), (200, 50, 0), (250, 50, 0), (301, 50, 0)]);
        assert_eq!(objects.rows().map(|row| row.isolated).collect::<Vec<_>>(), [true, false, false, true]);
    }

    #[test]
    fn the_device_sees_a_freed_object_only_while_its_address_is_held() {
        let (half, second, third) = (QUARANTINE_BYTES / 2 + 1, 1 << 40, 2 << 40);
        let mut objects = objects(&[(4096, half, 0), (second, half, 0), (third, QUARANTINE_BYTES + 1, 0)]);
        assert_eq!([4096, second, third].map(|address| free(&mut objects, address)), [vec![], vec![4096], vec![third]]);
        assert_eq!(objects.rows().map(|row| (row.bytes.start, row.freed)).collect::<Vec<_>>(), [(second, true)]);
        assert!(objects.allocations.around(4096).unwrap().is_freed());
    }
}
