//! Pinned and managed memory. It is mapped twice: in the arena for the program, where it can be protected, and
//! elsewhere for kernels and copies.
//!
//! Every range given to these functions was reserved in the arena, so no Rust reference points into it.

use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

pub const PAGE: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    None = libc::PROT_NONE as isize,
    Read = libc::PROT_READ as isize,
    All = (libc::PROT_READ | libc::PROT_WRITE) as isize,
}

/// Memory that is mapped twice, for one object or for several.
pub struct Mapping {
    pub addresses: Range<u64>,
    second: usize,
}

impl Mapping {
    /// `None` if the system has no room.
    pub fn new(address: u64, size: u64) -> Option<Arc<Mapping>> {
        let len = size.max(1).next_multiple_of(PAGE);
        // SAFETY: the name is a C string, and the new descriptor is nobody else's.
        let file = unsafe {
            let descriptor = libc::memfd_create(c"warpgrind".as_ptr(), libc::MFD_CLOEXEC);
            if descriptor < 0 {
                return None;
            }
            std::fs::File::from(OwnedFd::from_raw_fd(descriptor))
        };
        file.set_len(len).ok()?;
        let map = |address: u64, flags| {
            // SAFETY: the address is either the kernel's choice or reserved for this mapping.
            let start = unsafe {
                libc::mmap(address as *mut _, len as usize, Protection::All as i32, flags, file.as_raw_fd(), 0)
            };
            if start == libc::MAP_FAILED { None } else { Some(start as usize) }
        };
        let mapping = Mapping { addresses: address..address + len, second: map(0, libc::MAP_SHARED)? };
        map(address, libc::MAP_SHARED | libc::MAP_FIXED).map(|_| Arc::new(mapping))
    }

    /// Where the bytes lie in the second mapping, at the same offset in a page. It lasts as long as `self`.
    pub fn second_view(&self, bytes: Range<u64>) -> *mut u8 {
        assert!(bytes.start >= self.addresses.start && bytes.end <= self.addresses.end);
        (self.second + (bytes.start - self.addresses.start) as usize) as *mut u8
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the last object that used the second mapping is being dropped.
        unsafe { libc::munmap(self.second as *mut _, (self.addresses.end - self.addresses.start) as usize) };
    }
}

/// Gives a freed object's pages back to the system, and leaves them mapped.
pub fn discard(address: u64, size: u64) {
    protect(address..(address + size).next_multiple_of(PAGE), Protection::All);
    // SAFETY: the pages are the freed object's.
    unsafe { libc::madvise(address as *mut _, size as usize, libc::MADV_REMOVE) };
}

/// Gives the program's mapping back to the arena.
pub fn unmap(address: u64, size: u64) {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED;
    // SAFETY: the range is the freed object's.
    unsafe { libc::mmap(address as *mut _, size.max(1) as usize, libc::PROT_NONE, flags, -1, 0) };
}

pub fn protect(pages: Range<u64>, protection: Protection) {
    if !pages.is_empty() {
        // SAFETY: the pages are the program's mapping of a live object, whose faults are handled.
        unsafe { libc::mprotect(pages.start as *mut _, (pages.end - pages.start) as usize, protection as i32) };
    }
}

/// Takes the pages out of the page tables, so that [`was_touched`] can tell of the next access. Their bytes stay.
pub fn forget_touches(pages: Range<u64>) {
    // SAFETY: the pages are the program's mapping of a `Mapping`, which is shared, so nothing is discarded.
    unsafe { libc::madvise(pages.start as *mut _, (pages.end - pages.start) as usize, libc::MADV_DONTNEED) };
}

/// Whether any of the pages is in the page tables, or the system does not tell.
pub fn was_touched(ranges: impl Iterator<Item = Range<u64>>) -> bool {
    const PRESENT_OR_SWAPPED: u64 = 3 << 62;
    let mut ranges = ranges.peekable();
    if ranges.peek().is_none() {
        return false;
    }
    let Ok(page_map) = std::fs::File::open("/proc/self/pagemap") else { return true };
    ranges.any(|pages| {
        let mut entries = vec![0; ((pages.end - pages.start) / PAGE * 8) as usize];
        page_map.read_exact_at(&mut entries, pages.start / PAGE * 8).is_err()
            || entries.as_chunks().0.iter().any(|entry| u64::from_ne_bytes(*entry) & PRESENT_OR_SWAPPED != 0)
    })
}
