//! `malloc` and `free` in kernels. Each block is an object of its own, so it is checked like any other.

use super::{AddressSpace, Object};
use findings::ObjectKind;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;

const DEFAULT_LIMIT: u64 = 8 << 20;
const GRANULE: u64 = 16;

pub(crate) struct Heap(Mutex<State>);

struct State {
    limit: u64,
    used: u64,
    live: BTreeMap<u64, Arc<Object>>,
}

impl Heap {
    pub fn new() -> Heap {
        Heap(Mutex::new(State { limit: DEFAULT_LIMIT, used: 0, live: BTreeMap::new() }))
    }

    pub fn set_limit(&self, bytes: u64) {
        self.0.lock().limit = bytes;
    }

    pub fn live_objects(&self) -> Vec<Arc<Object>> {
        self.0.lock().live.values().cloned().collect()
    }

    pub fn allocate(&self, memory: &AddressSpace, size: u64) -> Option<u64> {
        let mut state = self.0.lock();
        let used =
            state.used.checked_add(size.checked_next_multiple_of(GRANULE)?).filter(|&used| used <= state.limit)?;
        let object = memory.allocate(ObjectKind::DeviceHeap, size, None)?;
        let address = object.address();
        state.used = used;
        state.live.insert(address, object);
        Some(address)
    }

    /// False if `address` is not the start of a live block.
    pub fn free(&self, memory: &AddressSpace, address: u64) -> bool {
        let mut state = self.0.lock();
        let Some(object) = state.live.remove(&address) else { return false };
        state.used -= object.size().next_multiple_of(GRANULE);
        memory.free(address, None);
        true
    }
}
