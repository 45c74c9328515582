//! The room in a block from glibc's `malloc`, read from the allocator's own headers.
//!
//! The word before a pointer is its block's header only if the pointer is the start of a block. So that word merely
//! raises a suspicion, which a walk over the heap from its start must confirm.

use super::{PAGE, read_host, with_host_bytes};
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Two words: the size of the block before, which that block may use for data, and this block's size and flags.
const HEADER: u64 = 16;
const WORD: u64 = 8;
const MIN_BLOCK: u64 = 32;
const FLAGS: u64 = 7;
const PREVIOUS_IN_USE: u64 = 1;
const OWN_MAPPING: u64 = 2;
/// Smaller blocks get no mapping of their own.
const MIN_MAPPING: u64 = 128 << 10;
/// How many headers after a suspected one are looked at before a walk.
const LOOK_AHEAD: usize = 16;

/// Whether a range of bytes fits in the block at which it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// It fits, or it does not start at a block.
    NotExceeded,
    Exceeds {
        room: u64,
    },
    /// It looks too long, but too many walks have been in vain for another to be made.
    Unconfirmed,
}

pub struct HostHeap {
    start: OnceLock<u64>,
    /// A walk is slow, so only this many may fail, for each of the two counts below.
    max_false_suspicions: u32,
    /// Where well-formed headers followed the suspected one.
    false_with_chain: AtomicU32,
    /// Where none did. That is a real block only if the program has overwritten the headers after it.
    false_without_chain: AtomicU32,
}

impl HostHeap {
    pub fn new(max_false_suspicions: u32) -> HostHeap {
        HostHeap {
            start: OnceLock::new(),
            max_false_suspicions,
            false_with_chain: 0.into(),
            false_without_chain: 0.into(),
        }
    }

    /// The byte at `address` must be readable.
    pub fn fit(&self, address: u64, len: u64) -> Fit {
        if !address.is_multiple_of(HEADER) || address.is_multiple_of(PAGE) {
            return Fit::NotExceeded;
        }
        let word = |address| with_host_bytes(address, WORD, |bytes| bytes.try_into().map_or(0, u64::from_ne_bytes));
        let (block, header) = (address - HEADER, word(address - WORD));
        if header & FLAGS == OWN_MAPPING {
            let size = header & !FLAGS;
            let is_mapping = (block | size).is_multiple_of(PAGE) && size >= MIN_MAPPING && word(block) == 0;
            if is_mapping && size - HEADER < len {
                return Fit::Exceeds { room: size - HEADER };
            }
        } else if let Some(size) = size_in_main_heap(header)
            && size - WORD < len
            && let Some(heap) = self.addresses()
            && heap.contains(&block)
        {
            return self.confirm(heap, block, size);
        }
        Fit::NotExceeded
    }

    fn confirm(&self, heap: Range<u64>, block: u64, size: u64) -> Fit {
        let has_chain = starts_chain(block, heap.end);
        let false_suspicions = if has_chain { &self.false_with_chain } else { &self.false_without_chain };
        if false_suspicions.load(Relaxed) >= self.max_false_suspicions {
            return if has_chain { Fit::Unconfirmed } else { Fit::NotExceeded };
        }
        if walk_reaches(heap.start, block) == Some(true) {
            return Fit::Exceeds { room: size - WORD };
        }
        false_suspicions.fetch_add(1, Relaxed);
        Fit::NotExceeded
    }

    fn addresses(&self) -> Option<Range<u64>> {
        let find_start = || {
            let maps = super::memory_map().ok()?;
            u64::from_str_radix(maps.lines().find(|line| line.ends_with("[heap]"))?.split_once('-')?.0, 16).ok()
        };
        // A process that has no such heap has another allocator.
        let start = *self.start.get_or_init(|| find_start().unwrap_or(u64::MAX));
        // SAFETY: an increment of zero only asks for the end of the heap.
        let end = unsafe { libc::sbrk(0) } as u64;
        if start < end { Some(start..end) } else { None }
    }
}

/// `None` unless the word could be a header in the main heap.
fn size_in_main_heap(header: u64) -> Option<u64> {
    let size = header & !PREVIOUS_IN_USE;
    if size >= MIN_BLOCK && size.is_multiple_of(HEADER) { Some(size) } else { None }
}

/// Whether each of the next few headers leads to another, or to the end of the heap.
fn starts_chain(mut block: u64, heap_end: u64) -> bool {
    for _ in 0..LOOK_AHEAD {
        if block.saturating_add(MIN_BLOCK) > heap_end {
            return block <= heap_end;
        }
        let Some(size) = read_host(block + WORD).and_then(size_in_main_heap) else { return false };
        block = block.saturating_add(size);
    }
    true
}

/// Whether a walk from the heap's first block comes to `block`. Other threads may shrink the heap meanwhile, so it is
/// read as a file.
fn walk_reaches(mut next: u64, block: u64) -> Option<bool> {
    let mut heap = BufReader::new(File::open("/proc/self/mem").ok()?);
    heap.seek(SeekFrom::Start(next + WORD)).ok()?;
    while next < block {
        let mut header = [0; WORD as usize];
        heap.read_exact(&mut header).ok()?;
        let size = u64::from_ne_bytes(header) & !FLAGS;
        if size < MIN_BLOCK {
            return None;
        }
        heap.seek_relative((size - WORD).try_into().ok()?).ok()?;
        next = next.checked_add(size)?;
    }
    Some(next == block)
}
