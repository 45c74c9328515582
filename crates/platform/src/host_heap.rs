//! The room in a block from glibc's `malloc`, read from the allocator's own headers.
//!
//! The word before a pointer is its block's header only if the pointer is the start of a block. So that word merely
//! raises a suspicion, which a walk over the heap from its start must confirm.

use super::{PAGE, with_host_bytes};
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Two words: the size of the block before, which that block may use for data, and this block's size and flags.
const HEADER: u64 = 16;
const WORD: u64 = 8;
const SMALLEST_BLOCK: u64 = 32;
const FLAGS: u64 = 7;
const PREVIOUS_IN_USE: u64 = 1;
const OWN_MAPPING: u64 = 2;
/// Smaller blocks get no mapping of their own.
const SMALLEST_MAPPING: u64 = 128 << 10;
/// A walk is slow, so a program whose data keeps looking like headers is left alone.
const MAX_FALSE_SUSPICIONS: u32 = 16;

/// The room of the block that starts at `address`, if there certainly is one and it is less than `len`.
/// The byte at `address` must be readable.
pub fn heap_room_below(address: u64, len: u64) -> Option<u64> {
    static FALSE_SUSPICIONS: AtomicU32 = AtomicU32::new(0);
    if !address.is_multiple_of(HEADER) || address.is_multiple_of(PAGE) {
        return None;
    }
    let word = |address| with_host_bytes(address, WORD, |bytes| bytes.try_into().map_or(0, u64::from_ne_bytes));
    let (block, header) = (address - HEADER, word(address - WORD));
    let size = header & !FLAGS;
    if size < SMALLEST_BLOCK || !size.is_multiple_of(HEADER) {
        return None;
    }
    if header & FLAGS == OWN_MAPPING {
        let is_mapping = (block | size).is_multiple_of(PAGE) && size >= SMALLEST_MAPPING && word(block) == 0;
        return Some(size - HEADER).filter(|&room| is_mapping && room < len);
    }
    if header & FLAGS > PREVIOUS_IN_USE || size - WORD >= len || FALSE_SUSPICIONS.load(Relaxed) >= MAX_FALSE_SUSPICIONS
    {
        return None;
    }
    let is_confirmed = is_in_main_heap(block) == Some(true);
    FALSE_SUSPICIONS.fetch_add((!is_confirmed).into(), Relaxed);
    is_confirmed.then_some(size - WORD)
}

/// Other threads may shrink the heap meanwhile, so it is read as a file.
fn is_in_main_heap(block: u64) -> Option<bool> {
    let maps = super::memory_map().ok()?;
    let start = maps.lines().find(|line| line.ends_with("[heap]"))?.split_once('-')?.0;
    let mut next = u64::from_str_radix(start, 16).ok()?;
    let mut heap = BufReader::new(File::open("/proc/self/mem").ok()?);
    heap.seek(SeekFrom::Start(next + WORD)).ok()?;
    while next < block {
        let mut header = [0; WORD as usize];
        heap.read_exact(&mut header).ok()?;
        let size = Some(u64::from_ne_bytes(header) & !FLAGS).filter(|&size| size >= SMALLEST_BLOCK)?;
        heap.seek_relative((size - WORD).try_into().ok()?).ok()?;
        next = next.checked_add(size)?;
    }
    Some(next == block)
}
