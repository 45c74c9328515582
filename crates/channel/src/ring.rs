//! A ring buffer of messages, from any number of processes to one.
//!
//! Messages are framed as in RFC 7464: a record separator, the text, and a line feed. The reader can therefore drop
//! the beginning of a message whose writer was killed.

use crate::mutex::RobustMutex;
use std::cell::UnsafeCell;
use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

pub(crate) const BYTES: usize = 256 << 10;
const RECORD_SEPARATOR: u8 = 0x1e;

#[repr(C)]
pub struct Ring {
    /// Held for a whole message.
    writer: RobustMutex,
    /// Held for as long as somebody reads.
    reader: RobustMutex,
    /// The bytes from `read` up to `written`, modulo `BYTES`, are the reader's. The others are the writer's.
    written: AtomicUsize,
    read: AtomicUsize,
    bytes: UnsafeCell<[u8; BYTES]>,
}

// SAFETY: the two positions and the writers' mutex give each byte one user at a time.
unsafe impl Sync for Ring {}

impl Ring {
    pub(crate) fn initialize(&self) -> io::Result<()> {
        self.writer.initialize()?;
        self.reader.initialize()
    }

    /// The message must hold no control character. While the ring is full this waits, unless the reader is gone.
    pub fn send(&self, message: &[u8]) {
        debug_assert!(!message.contains(&b'\n') && !message.contains(&RECORD_SEPARATOR));
        // A handler that sent a message too would wait for its own thread.
        with_signals_blocked(|| {
            let _writing = self.writer.lock()?;
            self.write(&[RECORD_SEPARATOR])?;
            self.write(message)?;
            self.write(b"\n")
        });
    }

    fn write(&self, mut rest: &[u8]) -> Option<()> {
        while !rest.is_empty() {
            let written = self.written.load(Ordering::Relaxed);
            let room = BYTES.saturating_sub(written.wrapping_sub(self.read.load(Ordering::Acquire)));
            if room == 0 {
                if !self.reader.is_held() {
                    return None;
                }
                std::thread::sleep(Duration::from_millis(1));
                continue;
            }
            let length = rest.len().min(room).min(BYTES - written % BYTES);
            debug_assert!(length > 0 && written % BYTES + length <= BYTES);
            // SAFETY: these bytes lie inside the ring, in the writer's part.
            unsafe { self.at(written).copy_from_nonoverlapping(rest.as_ptr(), length) };
            self.written.store(written.wrapping_add(length), Ordering::Release);
            rest = &rest[length..];
        }
        Some(())
    }

    fn at(&self, position: usize) -> *mut u8 {
        self.bytes.get().cast::<u8>().wrapping_add(position % BYTES)
    }

    /// Writers wait for room only while `read` runs.
    pub fn as_reader<T>(&self, read: impl FnOnce() -> T) -> T {
        let _reading = self.reader.lock();
        read()
    }

    /// Moves what the ring holds to the end of `bytes`, and tells whether that was anything. Calls must not overlap.
    pub fn receive(&self, bytes: &mut Vec<u8>) -> bool {
        let read = self.read.load(Ordering::Relaxed);
        let length = self.written.load(Ordering::Acquire).wrapping_sub(read).min(BYTES);
        let before_wrap = length.min(BYTES - read % BYTES);
        for (start, length) in [(read, before_wrap), (0, length - before_wrap)] {
            // SAFETY: these bytes lie inside the ring, in the reader's part.
            bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(self.at(start), length) });
        }
        self.read.store(read.wrapping_add(length), Ordering::Release);
        length > 0
    }

    /// Visits and removes the whole messages among received `bytes`.
    pub fn take_messages(bytes: &mut Vec<u8>, mut visit: impl FnMut(&[u8])) {
        let Some(last) = bytes.iter().rposition(|&byte| byte == b'\n') else { return };
        for record in bytes[..=last].split(|&byte| byte == RECORD_SEPARATOR) {
            if let Some(message) = record.strip_suffix(b"\n") {
                visit(message);
            }
        }
        bytes.drain(..=last);
    }
}

fn with_signals_blocked<T>(body: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: both sets are written before they are read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let result = body();
    // SAFETY: `before` was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    result
}
