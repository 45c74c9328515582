//! The storages of tensors, which a framework cuts out of its own pool.
//!
//! The pool hands a block out again at once, and packs blocks side by side. So each storage gets an address of its
//! own in place of its block's, which gives it bounds, and keeps a stale pointer from leading to the block's next owner.

use super::allocations::describe;
use super::handles::{ContextHandle, StreamHandle};
use super::host_memory::{LentBytes, adopting_object};
use super::{Runtime, Session, State};
use findings::{HostStack, ObjectKind, StreamName};
use host::order::Clock;
use rules::Result;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;
use vgpu::Object;

#[derive(Default)]
pub(super) struct Storages {
    /// There is a pool, which keeps its memory on purpose.
    pub have_been_made: bool,
    by_address: FxHashMap<u64, Storage>,
    /// The freed storages that a graph goes on using, by block and address, with where they were freed.
    in_graphs: BTreeMap<(u64, u64), HostStack>,
    /// The freed storages that queued work may still use, with that work.
    in_queue: Vec<(Clock, u64, HostStack)>,
}

struct Storage {
    block: u64,
    context: ContextHandle,
    stream: StreamName,
    /// It comes from a graph's private pool.
    is_captured: bool,
}

impl Storages {
    pub fn context_of(&self, address: u64) -> Option<ContextHandle> {
        self.by_address.get(&address).map(|storage| storage.context)
    }
}

impl Session<'_> {
    /// Returns the address that stands for `size` bytes at `block`. The storage starts undefined, unless it adopts
    /// bytes that have been computed already.
    pub fn add_storage(&mut self, block: u64, size: u64, stream: StreamHandle, lent: Option<LentBytes>) -> Result<u64> {
        let (memory, stream) = (&self.runtime.memory, self.stream(stream)?);
        let address = memory.reserve(size).ok_or_else(|| self.out_of_memory(size))?;
        let description = describe(ObjectKind::Device, address, size, self.call.stack());
        // A pool that maps its memory may have a block lie across two mappings.
        let segment = memory.find(block).filter(|segment| !segment.is_freed() && segment.contains(block + size - 1));
        let place = segment.as_ref().map(|segment| (segment, block - segment.address()));
        let stream = &self.state.streams[stream];
        let is_captured = stream.capture.is_some();
        // Otherwise the block's last owner may still be in use.
        let is_only_owner = !is_captured && self.state.storages.in_queue.is_empty();
        let object = match (lent.filter(|lent| lent.size() == size), place) {
            (Some(lent), _) => adopting_object(description, lent, place.filter(|_| is_only_owner)),
            (None, Some((segment, offset))) => Object::part_of(description, segment, offset),
            (None, None) => Object::device(description),
        };
        memory.insert(object.ok_or_else(|| self.out_of_memory(size))?);
        let storage = Storage { block, context: self.context, stream: stream.name.clone(), is_captured };
        self.state.storages.have_been_made = true;
        self.state.storages.by_address.insert(address, storage);
        if !is_captured {
            self.runtime.races.lock().handed_out(address, block);
        }
        Ok(address)
    }

    /// The block behind a storage's address.
    pub fn block_of(&self, address: u64) -> Option<u64> {
        self.state.storages.by_address.get(&address).map(|storage| storage.block)
    }

    /// The pool takes a storage back. Returns its block.
    pub fn free_storage(&mut self, address: u64) -> Option<u64> {
        let state = &mut *self.state;
        let &Storage { block, is_captured, .. } = state.storages.by_address.get(&address)?;
        if is_captured {
            state.storages.in_graphs.insert((block, address), self.call.stack());
        } else if state.queue.is_idle() {
            self.runtime.end_storage(state, address, self.call.stack());
        } else {
            state.storages.in_queue.push((state.contexts.all_work(), address, self.call.stack()));
        }
        Some(block)
    }
}

impl Runtime {
    fn end_storage(&self, state: &mut State, address: u64, freed: HostStack) {
        let storage = state.storages.by_address.remove(&address).expect("a storage ends once");
        if let Some(object) = self.memory.free(address, Some(freed.clone())) {
            let description = findings::MemoryObject { freed: Some(freed), ..object.description().clone() };
            self.races.lock().taken_back(description, storage.stream);
        }
    }

    /// Ends the freed storages whose work is done.
    pub(super) fn end_unqueued_storages(&self, state: &mut State) {
        // Later entries wait for more work.
        let count = state.storages.in_queue.partition_point(|(work, ..)| state.queue.done.includes(work));
        for (_, address, freed) in state.storages.in_queue.drain(..count).collect::<Vec<_>>() {
            self.end_storage(state, address, freed);
        }
    }

    /// A pool has freed one of its segments.
    pub(super) fn end_storages_in(&self, state: &mut State, segment: Range<u64>) {
        let inside = (segment.start, 0)..(segment.end, 0);
        while let Some((&key, _)) = state.storages.in_graphs.range(inside.clone()).next() {
            let freed = state.storages.in_graphs.remove(&key).expect("it was just found");
            self.end_storage(state, key.1, freed);
        }
        self.races.lock().left_pool(segment);
    }
}
