//! Objects whose bytes are the host's pages. All of this crate's `unsafe` is here.

use findings::MemoryObject;
use platform::Mapping;
use std::ops::Range;
use std::sync::Arc;
use vgpu::Object;

/// Pinned or managed memory.
pub fn mapped_object(mapping: &Arc<Mapping>, description: MemoryObject) -> Object {
    let start = mapping.second_view(description.address..description.address + description.size);
    // SAFETY: the second mapping covers the object, at the same offset in a page, and lives as long.
    unsafe { Object::host_backed(description, start, Box::new(mapping.clone())) }
}

/// Lets kernels use the program's own pages.
pub fn registered_object(description: MemoryObject) -> Object {
    let start = description.address as *mut u8;
    // SAFETY: the program vouches that registered memory stays mapped until it is unregistered.
    unsafe { Object::host_backed(description, start, Box::new(())) }
}

/// Bytes in the host's memory that a new object may take for its own.
pub struct LentBytes {
    bytes: Range<u64>,
    owner: Box<dyn Send + Sync>,
}

impl LentBytes {
    /// # Safety
    /// While `owner` lives, the bytes must be readable and writable. They must start at a word.
    pub unsafe fn new(bytes: Range<u64>, owner: Box<dyn Send + Sync>) -> LentBytes {
        LentBytes { bytes, owner }
    }

    pub fn size(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }
}

pub fn adopting_object(
    description: MemoryObject,
    lent: LentBytes,
    spare_shadow: Option<(&Arc<Object>, u64)>,
) -> Option<Object> {
    assert_eq!(description.size, lent.size());
    // SAFETY: whoever lent the bytes vouched for them.
    unsafe { Object::adopting(description, (lent.bytes.start as *mut u8, lent.owner), spare_shadow) }
}
