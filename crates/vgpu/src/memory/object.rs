//! An allocation or a module's variable.

use super::{Bytes, Storage};
use findings::{HostStack, MemoryObject, ObjectKind};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

pub struct Object {
    description: MemoryObject,
    freed: AtomicBool,
    has_siblings: AtomicBool,
    pub(crate) has_been_an_argument: AtomicBool,
    pub(super) serial: AtomicU64,
    version: AtomicU64,
    /// Its bytes can be written without its knowledge: by the host, by a library, or through another object.
    is_exposed: AtomicBool,
    /// Whoever changes it goes through [`Object::storage_to_change`], or is a launch that sets `was_written`.
    pub(crate) storage: Storage,
}

/// One state of one object's bytes and their definedness. Later states of any object have higher versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(u64);

static LATEST_VERSION: AtomicU64 = AtomicU64::new(0);

impl Version {
    pub fn latest() -> Version {
        Version(LATEST_VERSION.load(Ordering::Relaxed))
    }

    fn next() -> u64 {
        LATEST_VERSION.fetch_add(1, Ordering::Relaxed) + 1
    }
}

/// Memory that several objects can have as their data.
pub struct SharedPages {
    file: std::fs::File,
    len: u64,
}

impl SharedPages {
    pub fn new(len: u64) -> Option<SharedPages> {
        Some(SharedPages { file: super::bytes::memory_file(len)?, len })
    }
}

impl Object {
    fn new(description: MemoryObject, storage: Storage) -> Object {
        let (freed, has_siblings, has_been_an_argument, serial) = Default::default();
        let (version, is_exposed) = (Version::next().into(), storage.data.is_foreign().into());
        Object { description, freed, has_siblings, has_been_an_argument, serial, version, is_exposed, storage }
    }

    /// While it stays the same and no launch is running, so do the contents. `None` if they can change unseen.
    pub fn version(&self) -> Option<Version> {
        if self.is_exposed.load(Ordering::Relaxed) { None } else { Some(Version(self.version.load(Ordering::Relaxed))) }
    }

    pub(crate) fn storage_to_change(&self) -> &Storage {
        self.version.store(Version::next(), Ordering::Relaxed);
        &self.storage
    }

    /// For whoever may change the storage at any later time.
    fn storage_to_expose(&self) -> &Storage {
        self.is_exposed.store(true, Ordering::Relaxed);
        &self.storage
    }

    /// Lazily backed, with undefined contents. `None` if the host has no room.
    pub fn device(description: MemoryObject) -> Option<Object> {
        let storage = Storage::undefined(usize::try_from(description.size).ok()?)?;
        Some(Object::new(description, storage))
    }

    /// Memory that the host sees too. It always counts as defined, since the host's writes are not observed.
    ///
    /// # Safety
    /// `bytes` must point to `description.size` bytes that stay readable and writable while `keep` lives, and
    /// must lie at the same offset in its page as `description.address`.
    pub unsafe fn host_backed(description: MemoryObject, bytes: *mut u8, keep: Box<dyn Send + Sync>) -> Object {
        let start = NonNull::new(bytes).expect("host memory is not null");
        // SAFETY: the caller vouches for the range.
        let data = unsafe { Bytes::foreign(start, description.size as usize, keep) };
        Object::new(description, Storage::always_defined(data))
    }

    /// Device memory that is defined, and whose bytes are already in the host's memory. It seldom needs a shadow, so
    /// it may borrow that of another object from an offset on, if nothing else uses it meanwhile.
    ///
    /// # Safety
    /// `bytes` must point to `description.size` bytes that stay readable and writable while `keep` lives, and must
    /// start at a word, so that no word of theirs crosses a page.
    pub unsafe fn adopting(
        description: MemoryObject,
        (bytes, keep): (*mut u8, Box<dyn Send + Sync>),
        spare_shadow: Option<(&Arc<Object>, u64)>,
    ) -> Option<Object> {
        let len = description.size as usize;
        // SAFETY: the caller vouches for the range.
        let data = unsafe { Bytes::foreign(NonNull::new(bytes)?, len, keep) };
        let shadow = match spare_shadow.filter(|(whole, _)| whole.storage.shadow.len() > 0) {
            // SAFETY: the bytes belong to `whole`, which never replaces them.
            Some((whole, start)) => unsafe {
                whole.storage_to_expose().shadow.window(start as usize..start as usize + len, Box::new(whole.clone()))
            },
            None => Bytes::zeroed(len)?,
        };
        Some(Object::new(description, Storage::new(data, shadow, len)))
    }

    /// An undefined object, at an address of its own, that keeps its data in `whole` from `offset` on.
    pub fn part_of(description: MemoryObject, whole: &Arc<Object>, offset: u64) -> Option<Object> {
        let (start, len) = (offset as usize, description.size as usize);
        // SAFETY: the bytes belong to `whole`, which never replaces them.
        let data = unsafe { whole.storage_to_expose().data.window(start..start + len, Box::new(whole.clone())) };
        let storage = Storage::new(data, Bytes::zeroed(len)?, 0);
        Some(Object::new(description, storage))
    }

    /// The part of `whole` that lies at the description's addresses. It shares its bytes.
    ///
    /// An object may keep to itself that its first bytes are defined. So one that was there before must either have
    /// been told to [`Self::write_back`], or be the `predecessor`, which starts at the same address.
    pub fn window(description: MemoryObject, whole: &Arc<Object>, predecessor: Option<&Object>) -> Object {
        let start = (description.address - whole.address()) as usize;
        let part = |bytes: &Bytes| {
            // SAFETY: the bytes belong to `whole`, which never replaces them.
            unsafe { bytes.window(start..start + description.size as usize, Box::new(whole.clone())) }
        };
        let defined_prefix = predecessor.map_or(0, |object| object.storage.defined_prefix());
        debug_assert!(defined_prefix as u64 <= description.size);
        let Storage { data, shadow, .. } = whole.storage_to_expose();
        let storage = Storage::new(part(data), part(shadow), defined_prefix);
        Object::new(description, storage)
    }

    /// The same without a shadow, for bytes that may be written through another address. They count as defined.
    pub fn defined_window(description: MemoryObject, whole: &Arc<Object>) -> Object {
        let window = Object::window(description, whole, None);
        Object { storage: Storage::always_defined(window.storage.data), ..window }
    }

    /// Makes whole pages of its data the first of `pages` or, without those, its own again.
    pub fn share(&self, offset: u64, len: u64, pages: Option<&SharedPages>) -> Option<()> {
        assert!(pages.is_none_or(|pages| len <= pages.len), "an access past a file's end would fault");
        self.storage_to_expose().data.remap(offset as usize, len as usize, pages.map(|pages| &pages.file))
    }

    /// Lets other windows see which bytes are defined, from `offset` on.
    pub fn write_back(&self, offset: u64) {
        self.storage.rely_on_shadow_from(offset as usize);
    }

    /// Makes whole pages undefined again, and gives their memory back to the system.
    pub fn discard(&self, offset: u64, len: u64) {
        self.write_back(offset);
        let Storage { data, shadow, .. } = self.storage_to_change();
        for bytes in [data, shadow] {
            bytes.discard(offset as usize, len as usize);
        }
    }

    /// Whether a pointer into it may rightly lead into other objects, as between the mappings of one reservation.
    pub fn has_siblings(&self) -> bool {
        self.has_siblings.load(Ordering::Relaxed)
    }

    pub fn has_been_an_argument(&self) -> bool {
        self.has_been_an_argument.load(Ordering::Relaxed)
    }

    pub fn set_has_siblings(&self, has_siblings: bool) {
        self.has_siblings.store(has_siblings, Ordering::Relaxed);
    }

    /// Marks the object as freed, and returns what is remembered of it.
    pub(super) fn bury(&self, freed: Option<HostStack>) -> Object {
        self.freed.store(true, Ordering::Release);
        let description = MemoryObject { freed, ..self.description.clone() };
        Object {
            serial: self.serial().into(),
            freed: true.into(),
            has_siblings: self.has_siblings().into(),
            has_been_an_argument: self.has_been_an_argument().into(),
            ..Object::new(description, Storage::always_defined(Bytes::empty()))
        }
    }

    pub(super) fn revive(&self) {
        self.freed.store(false, Ordering::Release);
    }

    pub fn description(&self) -> &MemoryObject {
        &self.description
    }

    #[inline]
    pub fn address(&self) -> u64 {
        self.description.address
    }

    #[inline]
    pub fn size(&self) -> u64 {
        self.description.size
    }

    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.address()) < self.size()
    }

    #[inline]
    pub fn is_freed(&self) -> bool {
        self.freed.load(Ordering::Acquire)
    }

    /// How many objects of its kind the process had made before it. Unlike its address, that repeats from run to run.
    pub fn serial(&self) -> u64 {
        self.serial.load(Ordering::Relaxed)
    }

    pub fn is_host_visible(&self) -> bool {
        matches!(self.description.kind, ObjectKind::Managed | ObjectKind::Pinned | ObjectKind::Registered)
    }

    #[inline]
    pub fn is_read_only(&self) -> bool {
        matches!(self.description.kind, ObjectKind::ConstantVariable | ObjectKind::KernelParameters)
    }

    /// Like the other transfers, this panics if the range is not inside the object.
    pub fn read(&self, offset: u64, into: &mut [u8]) {
        self.storage.data.read(offset as usize, into);
    }

    pub fn write(&self, offset: u64, from: &[u8]) {
        self.storage_to_change().data.write(offset as usize, from);
        self.storage.define(offset as usize..offset as usize + from.len());
    }

    /// `defined` has a set bit for each bit of `from` that holds a value.
    pub fn write_partly_defined(&self, offset: u64, from: &[u8], defined: &[u8]) {
        self.storage_to_change().data.write(offset as usize, from);
        self.storage.rely_on_shadow_from(offset as usize);
        self.storage.shadow.write(offset as usize, defined);
    }

    /// Makes bytes count as defined without touching them.
    pub fn define(&self, offset: u64, len: u64) {
        self.storage_to_change().define(offset as usize..(offset + len) as usize);
    }

    pub fn is_defined(&self, offset: u64, len: u64) -> bool {
        self.storage.is_defined(offset as usize..(offset + len) as usize)
    }

    /// Whether no bit of the four bytes at `offset` is defined.
    #[inline]
    pub fn is_unwritten_word(&self, offset: u64) -> bool {
        self.storage.undefined_bits(offset as usize, 4) == u64::from(u32::MAX)
    }

    pub fn first_undefined(&self, offsets: Range<u64>) -> Option<u64> {
        self.storage.extend_prefix();
        self.storage.first_undefined(offsets.start as usize..offsets.end as usize).map(|offset| offset as u64)
    }

    /// Where the data lies in this process, for code that computes on it in place.
    pub fn host_address(&self) -> u64 {
        self.storage_to_expose().data.address()
    }

    /// The same for the shadow, which from now on holds the whole truth. Memory that the host sees has none.
    pub fn shadow_address(&self) -> Option<u64> {
        self.write_back(0);
        if self.storage.shadow.len() > 0 { Some(self.storage_to_expose().shadow.address()) } else { None }
    }

    pub fn fill(&self, offset: u64, len: u64, byte: u8) {
        self.storage_to_change().data.fill(offset as usize, len as usize, byte);
        self.storage.define(offset as usize..(offset + len) as usize);
    }

    /// Undefined bits stay undefined in the copy.
    pub fn copy_from(&self, offset: u64, source: &Object, source_offset: u64, len: u64) {
        let (offset, source_offset, len) = (offset as usize, source_offset as usize, len as usize);
        self.storage_to_change().data.copy_from(offset, &source.storage.data, source_offset, len);
        self.storage.copy_definedness(offset, &source.storage, source_offset, len);
    }

    /// Like [`Self::copy_from`], into bytes that are undefined. Pieces that were never written stay without memory.
    pub fn copy_written_from(&self, offset: u64, source: &Object, source_offset: u64, len: u64) {
        const PIECE: u64 = 64 << 10;
        let (mut shadow, nothing) = (vec![0; PIECE as usize], vec![0; PIECE as usize]);
        for done in (0..len).step_by(PIECE as usize) {
            let (start, size) = ((source_offset + done) as usize, PIECE.min(len - done) as usize);
            let is_written = start < source.storage.defined_prefix() || {
                source.storage.shadow.read(start, &mut shadow[..size]);
                shadow[..size] != nothing[..size]
            };
            if is_written {
                self.copy_from(offset + done, source, source_offset + done, size as u64);
            }
        }
    }
}

impl std::fmt::Debug for Object {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.description.fmt(formatter)
    }
}
