//! Objects whose bytes are the host's pages. All of this crate's `unsafe` is here.

use findings::MemoryObject;
use platform::Mapping;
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
    start: u64,
    owner: Box<dyn Send + Sync>,
}

impl LentBytes {
    /// # Safety
    /// While `owner` lives, as many bytes as the object will have must be readable and writable at `start`, which must
    /// be aligned to a word.
    pub unsafe fn new(start: u64, owner: Box<dyn Send + Sync>) -> LentBytes {
        LentBytes { start, owner }
    }
}

pub fn adopting_object(
    description: MemoryObject,
    lent: LentBytes,
    spare_shadow: Option<(&Arc<Object>, u64)>,
) -> Option<Object> {
    // SAFETY: whoever lent the bytes vouched for them, and an aligned word does not cross a page.
    unsafe { Object::adopting(description, (lent.start as *mut u8, lent.owner), spare_shadow) }
}
