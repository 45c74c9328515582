//! Finds the host's writes to pages that cannot be protected, by comparing their bytes with a copy.

use super::HostMemory;
use super::cover::{self, Mask};
use findings::MemoryObject;
use platform::PAGE;

/// All are compared and copied again for each piece of work. Further pages count as unchecked.
const MAX_SNAPSHOTS: usize = 64;

struct Snapshot {
    /// The object's address.
    object: u64,
    offset: u64,
    /// The bytes that pending work uses.
    mask: Mask,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Snapshots {
    pages: Vec<Snapshot>,
    /// Only the host has been able to write since the copies were made.
    is_current: bool,
}

impl Snapshots {
    /// False if there is no room. The bytes are copied by the next [`Snapshots::take`].
    pub fn add(&mut self, object: &MemoryObject, page: u64, mask: &Mask) -> bool {
        let has_room = self.pages.len() < MAX_SNAPSHOTS;
        if has_room {
            let bytes = vec![0; PAGE.min(object.size - page * PAGE) as usize];
            self.pages.push(Snapshot { object: object.address, offset: page * PAGE, mask: *mask, bytes });
            self.is_current = false;
        }
        has_room
    }

    pub fn remove(&mut self, object: u64) {
        self.pages.retain(|page| page.object != object);
    }

    pub fn objects(&self) -> impl Iterator<Item = u64> {
        self.pages.iter().map(|page| page.object)
    }

    pub fn outdate(&mut self) {
        self.is_current = false;
    }

    pub fn take(&mut self, memory: &HostMemory) {
        if !std::mem::replace(&mut self.is_current, true) {
            for page in self.pages.iter_mut() {
                memory.read(page.object + page.offset, &mut page.bytes);
            }
        }
    }

    /// The object and the offset of the first changed byte of each page.
    pub fn changes(&self, memory: &HostMemory) -> Vec<(u64, u64)> {
        if !self.is_current {
            return Vec::new();
        }
        let mut changes = Vec::new();
        let mut now = Vec::new();
        for Snapshot { object, offset, mask, bytes } in &self.pages {
            now.resize(bytes.len(), 0);
            memory.read(object + offset, &mut now);
            if now != *bytes {
                let is_changed = |&byte: &u64| now[byte as usize] != bytes[byte as usize] && cover::has(mask, byte);
                changes.extend((0..now.len() as u64).find(is_changed).map(|byte| (*object, offset + byte)));
            }
        }
        changes
    }
}
