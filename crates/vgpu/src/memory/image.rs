//! A copy of an object's bytes and of their definedness, by which a runtime tells that a launch would repeat another.

use super::{Bytes, Object, Version};
use parking_lot::Mutex;

pub struct Image {
    data: Bytes,
    /// The shadow from the first byte on that is not wholly defined.
    shadow: Bytes,
    /// The latest version of an object that is known to have had these contents.
    held_at: Mutex<Option<Version>>,
}

/// How many of the object's first bytes are defined. Equal contents give equal numbers.
fn defined_bytes(object: &Object) -> usize {
    object.storage.extend_prefix();
    object.storage.defined_prefix().min(object.storage.data.len())
}

impl Image {
    /// The memory that an image of the object would take.
    pub fn size_of(object: &Object) -> u64 {
        (2 * object.storage.data.len() - defined_bytes(object)) as u64
    }

    /// `None` if the host has no room.
    pub fn of(object: &Object) -> Option<Image> {
        let (held_at, storage, defined) = (object.version().into(), &object.storage, defined_bytes(object));
        let (data, shadow) = (Bytes::zeroed(storage.data.len())?, Bytes::zeroed(storage.data.len() - defined)?);
        data.copy_from(0, &storage.data, 0, data.len());
        if shadow.len() > 0 {
            shadow.copy_from(0, &storage.shadow, defined, shadow.len());
        }
        Some(Image { data, shadow, held_at })
    }

    pub fn size(&self) -> u64 {
        (self.data.len() + self.shadow.len()) as u64
    }

    fn defined_bytes(&self) -> usize {
        self.data.len() - self.shadow.len()
    }

    /// Whether the object has these contents. The bytes that had to be compared are added to `work`.
    pub fn is_held_by(&self, object: &Object, work: &mut u64) -> bool {
        let (version, storage) = (object.version(), &object.storage);
        if version.is_some() && version == *self.held_at.lock() {
            return true;
        }
        *work += self.size();
        let is_equal = (storage.data.len(), defined_bytes(object)) == (self.data.len(), self.defined_bytes())
            && storage.data.has_at(0, &self.data)
            && (self.shadow.len() == 0 || storage.shadow.has_at(self.defined_bytes(), &self.shadow));
        if is_equal {
            *self.held_at.lock() = version;
        }
        is_equal
    }

    /// Gives these contents to an object of the same size that has a version.
    pub fn restore(&self, object: &Object) {
        let storage = object.storage_to_change();
        storage.data.copy_from(0, &self.data, 0, self.data.len());
        storage.shadow.copy_from(self.defined_bytes(), &self.shadow, 0, self.shadow.len());
        storage.reset_prefix(self.defined_bytes());
        *self.held_at.lock() = object.version();
    }
}
