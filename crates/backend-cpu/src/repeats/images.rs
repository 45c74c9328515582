//! The images of objects that memos share, within one budget.

use findings::ObjectKind;
use rustc_hash::{FxHashMap, FxHasher};
use std::hash::Hasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use vgpu::{Image, Object};

const MAX_BYTES: u64 = 512 << 20;
const SAMPLES: u64 = 32;

#[derive(Default)]
pub(super) struct Images {
    bytes: Arc<AtomicU64>,
    /// By the object's address.
    latest: FxHashMap<u64, Weak<Kept>>,
}

/// An image that counts against the budget.
pub(super) struct Kept {
    pub image: Image,
    bytes: Arc<AtomicU64>,
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.bytes.fetch_sub(self.image.size(), Relaxed);
    }
}

impl Images {
    /// Whether there is room for their images from before and after a launch.
    pub fn has_room_for(&self, objects: &[Arc<Object>]) -> bool {
        self.bytes.load(Relaxed) + 2 * objects.iter().map(|object| Image::size_of(object)).sum::<u64>() <= MAX_BYTES
    }

    /// The object's present contents, unless there is no room for them.
    pub fn of(&mut self, object: &Object) -> Option<Arc<Kept>> {
        let latest = self.latest.get(&object.address()).and_then(Weak::upgrade);
        latest.filter(|kept| kept.image.is_held_by(object, &mut 0)).or_else(|| self.add(object))
    }

    /// The same, and `before` itself if the object still has those contents.
    pub fn after(&mut self, before: &Arc<Kept>, object: &Object) -> Option<Arc<Kept>> {
        if before.image.is_held_by(object, &mut 0) { Some(before.clone()) } else { self.add(object) }
    }

    fn add(&mut self, object: &Object) -> Option<Arc<Kept>> {
        if self.bytes.load(Relaxed) + Image::size_of(object) > MAX_BYTES {
            return None;
        }
        let kept = Arc::new(Kept { image: Image::of(object)?, bytes: self.bytes.clone() });
        self.bytes.fetch_add(kept.image.size(), Relaxed);
        if self.latest.len() == self.latest.capacity() {
            self.latest.retain(|_, kept| kept.strong_count() > 0);
        }
        self.latest.insert(object.address(), Arc::downgrade(&kept));
        Some(kept)
    }
}

/// A digest of a few words of each object, which is only a hint. `None` if one of them must not be read.
pub(super) fn sample_of(objects: &[Arc<Object>]) -> Option<u64> {
    let mut digest = FxHasher::default();
    for object in objects {
        // The program may have unmapped or protected the pages that no kernel uses.
        if object.description().kind == ObjectKind::Registered {
            return None;
        }
        let len = object.size().min(8);
        let (last, mut word) = (object.size() - len, [0; 8]);
        // An odd count of steps keeps clear of the borders of an array whose sizes are powers of two.
        for offset in (0..SAMPLES).map(|index| last * index / (SAMPLES - 1)) {
            object.read(offset, &mut word[..len as usize]);
            digest.write(&word);
        }
    }
    Some(digest.finish())
}
