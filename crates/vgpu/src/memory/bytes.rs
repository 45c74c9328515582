//! Raw bytes that kernels share. Only this module and [`super::transfer`] touch device memory through pointers.
//!
//! A checked program may race, so the bytes are never borrowed as a slice: they are only copied in and
//! out, and every bit pattern is a valid value.

use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering::SeqCst};

/// From this size on, bytes are mapped so that untouched pages cost nothing.
const MAPPED_FROM: usize = 128 << 10;
/// Huge pages make first touches cheaper, but a sparsely used giant would pay for them in memory.
const HUGE_PAGES: Range<usize> = 4 << 20..1 << 30;
/// Sub-word atomics work on the enclosing word, which may end past the last byte.
const WORD: usize = 8;
/// A transfer that crosses a line takes twice as long.
pub(super) const CACHE_LINE: usize = 64;

pub(crate) struct Bytes {
    start: NonNull<u8>,
    len: usize,
    owner: Owner,
}

enum Owner {
    Heap,
    Mapping,
    Foreign { _keep: Box<dyn Send + Sync> },
}

// SAFETY: the pointer is owned (or kept alive by `Owner::Foreign`), and no reference to the bytes is handed out.
unsafe impl Send for Bytes {}
// SAFETY: as above; concurrent copies can only yield stale or mixed plain integers.
unsafe impl Sync for Bytes {}

impl Bytes {
    pub fn zeroed(len: usize) -> Option<Bytes> {
        let padded = len.checked_add(WORD)?;
        if len < MAPPED_FROM {
            // SAFETY: the size is a multiple of the alignment, and the block is cleared only if there is one.
            let start = unsafe {
                let start =
                    NonNull::new(libc::aligned_alloc(CACHE_LINE, padded.next_multiple_of(CACHE_LINE)).cast::<u8>())?;
                start.write_bytes(0, padded);
                start
            };
            return Some(Bytes { start, len, owner: Owner::Heap });
        }
        let start = map(0, padded, libc::PROT_READ | libc::PROT_WRITE)?;
        if HUGE_PAGES.contains(&len) {
            // SAFETY: the range was just mapped, and the advice does not change its contents.
            unsafe { libc::madvise(start.as_ptr().cast(), padded, libc::MADV_HUGEPAGE) };
        }
        Some(Bytes { start, len, owner: Owner::Mapping })
    }

    /// # Safety
    /// These bytes must live as long as `keep` does.
    pub unsafe fn window(&self, range: Range<usize>, keep: Box<dyn Send + Sync>) -> Bytes {
        let start = NonNull::new(self.at(range.start, range.len())).expect("the bytes are not at address 0");
        Bytes { start, len: range.len(), owner: Owner::Foreign { _keep: keep } }
    }

    /// Zeroes whole pages of a mapping, which then take no memory.
    pub fn discard(&self, offset: usize, len: usize) {
        assert!(matches!(self.owner, Owner::Mapping), "only a mapping has pages of its own");
        // SAFETY: `at` checked the range, which lies in our own private mapping and is never borrowed.
        let status = unsafe { libc::madvise(self.at(offset, len).cast(), len, libc::MADV_DONTNEED) };
        assert_eq!(status, 0, "the range starts on a page");
    }

    /// Replaces whole pages of a mapping by the first pages of a file or, without one, by fresh pages.
    pub fn remap(&self, offset: usize, len: usize, file: Option<&File>) -> Option<()> {
        assert!(matches!(self.owner, Owner::Mapping), "only a mapping has pages of its own");
        let (flags, descriptor) = match file {
            Some(file) => (libc::MAP_SHARED, file.as_raw_fd()),
            None => (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1),
        };
        let (start, protection) = (self.at(offset, len).cast(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: `at` checked the range, which lies in our own mapping, is never borrowed, and stays accessible.
        let mapped = unsafe { libc::mmap(start, len, protection, flags | libc::MAP_FIXED, descriptor, 0) };
        if mapped == start { Some(()) } else { None }
    }

    pub fn empty() -> Bytes {
        Bytes { start: NonNull::<u64>::dangling().cast(), len: 0, owner: Owner::Foreign { _keep: Box::new(()) } }
    }

    /// # Safety
    /// The pages that hold `start..start + len` must stay readable and writable while `keep` lives.
    pub unsafe fn foreign(start: NonNull<u8>, len: usize, keep: Box<dyn Send + Sync>) -> Bytes {
        Bytes { start, len, owner: Owner::Foreign { _keep: keep } }
    }

    pub fn address(&self) -> u64 {
        self.start.as_ptr() as u64
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(super) fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.len && len <= self.len - offset, "access outside device memory");
        self.start.as_ptr().wrapping_add(offset)
    }

    pub fn read(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: `at` checked the range, and `copy` allows overlap.
        unsafe { ptr::copy(self.at(offset, into.len()), into.as_mut_ptr(), into.len()) }
    }

    pub fn write(&self, offset: usize, from: &[u8]) {
        // SAFETY: `at` checked the range, and `copy` allows overlap.
        unsafe { ptr::copy(from.as_ptr(), self.at(offset, from.len()), from.len()) }
    }

    pub fn fill(&self, offset: usize, len: usize, byte: u8) {
        // SAFETY: `at` checked the range.
        unsafe { ptr::write_bytes(self.at(offset, len), byte, len) }
    }

    pub fn copy_from(&self, offset: usize, source: &Bytes, source_offset: usize, len: usize) {
        // SAFETY: `at` checked both ranges, and `copy` allows overlap.
        unsafe { ptr::copy(source.at(source_offset, len), self.at(offset, len), len) }
    }

    /// Whether the bytes from `offset` on begin with all of `other`.
    pub fn has_at(&self, offset: usize, other: &Bytes) -> bool {
        // SAFETY: `at` checked the range here, and the other is all of `other`.
        unsafe { libc::memcmp(self.at(offset, other.len).cast(), other.start.as_ptr().cast(), other.len) == 0 }
    }

    /// Whether they belong to the host or to another object.
    pub fn is_foreign(&self) -> bool {
        matches!(self.owner, Owner::Foreign { .. })
    }

    #[inline(always)]
    fn get<T: bytemuck::Pod>(&self, offset: usize) -> T {
        // SAFETY: `at` checked the range, and any bits are a valid `T`.
        unsafe { self.at(offset, size_of::<T>()).cast::<T>().read_unaligned() }
    }

    #[inline(always)]
    fn set<T: bytemuck::Pod>(&self, offset: usize, value: T) {
        // SAFETY: `at` checked the range.
        unsafe { self.at(offset, size_of::<T>()).cast::<T>().write_unaligned(value) }
    }

    /// The little-endian integer of 1, 2, 4 or 8 bytes at `offset`.
    #[inline(always)]
    pub fn load(&self, offset: usize, size: u32) -> u64 {
        match size {
            1 => self.get::<u8>(offset).into(),
            2 => self.get::<u16>(offset).into(),
            4 => self.get::<u32>(offset).into(),
            _ => self.get(offset),
        }
    }

    #[inline(always)]
    pub fn store(&self, offset: usize, size: u32, value: u64) {
        match size {
            1 => self.set(offset, value as u8),
            2 => self.set(offset, value as u16),
            4 => self.set(offset, value as u32),
            _ => self.set(offset, value),
        }
    }

    /// Atomically replaces the aligned integer of 2, 4 or 8 bytes that starts at `offset`, and returns the old one.
    #[inline(always)]
    pub fn update(&self, offset: usize, size: u32, mut change: impl FnMut(u64) -> u64) -> u64 {
        let place = self.at(offset, 1);
        assert!(size as usize <= WORD && place.addr() & (size as usize - 1) == 0, "misaligned atomic");
        macro_rules! update {
            ($Atomic:ty) => {{
                // SAFETY: the word is aligned and starts inside the bytes, so it ends in their padding or last page.
                let word = unsafe { <$Atomic>::from_ptr(place.cast()) };
                let changed = |old| Some(change(u64::from(old)) as _).filter(|&new| new != old);
                word.fetch_update(SeqCst, SeqCst, changed).unwrap_or_else(|old| old).into()
            }};
        }
        match size {
            2 => update!(AtomicU16),
            4 => update!(AtomicU32),
            8 => update!(AtomicU64),
            _ => unreachable!("atomics have 2, 4 or 8 bytes"),
        }
    }

    /// The first offset in `range` whose byte is not 0xff, or the range's end.
    pub fn end_of_ones(&self, range: Range<usize>) -> usize {
        let mut at = range.start;
        while at + 64 <= range.end && self.get::<[u64; 8]>(at).iter().fold(!0, |all, word| all & word) == !0 {
            at += 64;
        }
        while at + 8 <= range.end && self.get::<u64>(at) == !0 {
            at += 8;
        }
        (at..range.end).find(|&at| self.get::<u8>(at) != 0xff).unwrap_or(range.end)
    }
}

impl Drop for Bytes {
    fn drop(&mut self) {
        match self.owner {
            // SAFETY: the pointer came from the C library and is freed once.
            Owner::Heap => unsafe { libc::free(self.start.as_ptr().cast()) },
            // SAFETY: this is the mapping that `zeroed` made, and nothing points into it any more.
            Owner::Mapping => drop(unsafe { libc::munmap(self.start.as_ptr().cast(), self.len + WORD) }),
            Owner::Foreign { .. } => {}
        }
    }
}

/// Maps fresh pages, at `hint` if that range is free.
fn map(hint: usize, len: usize, protection: i32) -> Option<NonNull<u8>> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: without MAP_FIXED, a new anonymous mapping replaces nothing.
    let start = unsafe { libc::mmap(ptr::without_provenance_mut(hint), len, protection, flags, -1, 0) };
    NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)
}

/// Zeroed memory that can be mapped more than once.
pub(super) fn memory_file(len: u64) -> Option<File> {
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"warpgrind".as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return None;
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    let file = unsafe { File::from_raw_fd(descriptor) };
    file.set_len(len).ok()?;
    Some(file)
}

/// Takes `len` addresses away from the host for the life of the process.
pub(crate) fn reserve_addresses(hint: u64, len: u64) -> Option<u64> {
    map(hint as usize, len as usize, libc::PROT_NONE).map(|start| start.addr().get() as u64)
}

/// Whether the host process has a mapping at `address`.
pub(crate) fn is_mapped(address: u64) -> bool {
    // SAFETY: sysconf has no preconditions, and msync with MS_ASYNC only looks the page up.
    unsafe {
        let page = address as usize & !(libc::sysconf(libc::_SC_PAGESIZE) as usize - 1);
        libc::msync(ptr::without_provenance_mut(page), 1, libc::MS_ASYNC) == 0
    }
}
