//! Counters in a file that every checked process maps.

use findings::COUNTERS_BYTES;
use std::fs::OpenOptions;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

pub struct SharedCounters(&'static [AtomicU64]);

impl SharedCounters {
    pub fn open(path: &Path) -> io::Result<SharedCounters> {
        let file = OpenOptions::new().read(true).write(true).open(path)?;
        file.set_len(COUNTERS_BYTES as u64)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping, at an address of the kernel's choice, disturbs nothing.
        let start =
            unsafe { libc::mmap(std::ptr::null_mut(), COUNTERS_BYTES, access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the mapping is aligned, as long as the file, never unmapped, and only ever changed atomically.
        Ok(SharedCounters(unsafe { std::slice::from_raw_parts(start.cast(), COUNTERS_BYTES / 8) }))
    }

    pub fn increment(&self, index: usize) -> u64 {
        self.0[index].fetch_add(1, Ordering::Relaxed)
    }
}
