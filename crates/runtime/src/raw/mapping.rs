//! Pinned and managed memory. It is mapped twice: in the arena for the program, where it can be protected, and
//! elsewhere for kernels and copies.
//!
//! Every range given to these functions was reserved in the arena, so no Rust reference points into it.

use findings::MemoryObject;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use vgpu::Object;

pub const PAGE: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    None = libc::PROT_NONE as isize,
    Read = libc::PROT_READ as isize,
    All = (libc::PROT_READ | libc::PROT_WRITE) as isize,
}

struct SecondMapping {
    start: usize,
    len: usize,
}

impl Drop for SecondMapping {
    fn drop(&mut self) {
        // SAFETY: the object that used the mapping is being dropped.
        unsafe { libc::munmap(self.start as *mut _, self.len) };
    }
}

/// `None` if the system has no room.
pub fn shared_object(description: MemoryObject) -> Option<Object> {
    let len = description.size.max(1).next_multiple_of(PAGE) as usize;
    // SAFETY: the name is a C string, and the new descriptor is nobody else's.
    let file = unsafe {
        let descriptor = libc::memfd_create(c"warpgrind".as_ptr(), libc::MFD_CLOEXEC);
        std::fs::File::from((descriptor >= 0).then(|| OwnedFd::from_raw_fd(descriptor))?)
    };
    file.set_len(len as u64).ok()?;
    let map = |address: u64, flags| {
        // SAFETY: the address is either the kernel's choice or reserved for this object.
        let start = unsafe { libc::mmap(address as *mut _, len, Protection::All as i32, flags, file.as_raw_fd(), 0) };
        (start != libc::MAP_FAILED).then_some(start as usize)
    };
    let second = SecondMapping { start: map(0, libc::MAP_SHARED)?, len };
    map(description.address, libc::MAP_SHARED | libc::MAP_FIXED)?;
    // SAFETY: the second mapping covers the size, starts a page as the address does, and lives with the object.
    Some(unsafe { Object::host_backed(description, second.start as *mut u8, Box::new(second)) })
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
