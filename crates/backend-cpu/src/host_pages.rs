//! Where pinned and managed objects get their pages.
//!
//! An object has a mapping of its own, so that the host faults beside it and after its free. But a process may have
//! only about 65,000 mappings, so once there are many objects, small ones share.

use platform::{Mapping, PAGE};
use rustc_hash::FxHashSet;
use std::sync::Arc;
use vgpu::AddressSpace;

const MAX_OWN_MAPPINGS: usize = 4096;
const SHARED_BYTES: u64 = 256 << 20;
const MAX_SHARING_OBJECT: u64 = SHARED_BYTES / 16;
/// The memory is lazy, so a size that no machine has must be refused by rule.
const MAX_OBJECT: u64 = 1 << 39;

#[derive(Default)]
pub(super) struct HostPages {
    with_own_mapping: FxHashSet<u64>,
    /// The mapping that small objects share, and the next free address in it.
    shared: Option<(Arc<Mapping>, u64)>,
}

impl HostPages {
    /// The address for a new object, and the mapping that holds it.
    pub fn take(&mut self, memory: &AddressSpace, size: u64) -> Option<(u64, Arc<Mapping>)> {
        let map = |size: u64| Mapping::new(memory.reserve(size).filter(|_| size <= MAX_OBJECT)?, size);
        if self.with_own_mapping.len() < MAX_OWN_MAPPINGS || size > MAX_SHARING_OBJECT {
            let mapping = map(size)?;
            self.with_own_mapping.insert(mapping.addresses.start);
            return Some((mapping.addresses.start, mapping));
        }
        let room = size.next_multiple_of(PAGE) + PAGE;
        if self.shared.as_ref().is_none_or(|(mapping, next)| next + room > mapping.addresses.end) {
            self.shared = map(SHARED_BYTES).map(|mapping| (mapping.clone(), mapping.addresses.start));
        }
        let (mapping, next) = self.shared.as_mut()?;
        Some((std::mem::replace(next, *next + room), mapping.clone()))
    }

    pub fn give_back(&mut self, address: u64, size: u64) {
        if self.with_own_mapping.remove(&address) {
            platform::unmap(address, size)
        } else {
            platform::discard(address, size)
        }
    }
}
