//! Reads all the memory in which the program could have kept a pointer.

use super::PAGE;
use super::allocator::MARK;
use std::fs::File;
use std::io;
use std::ops::{ControlFlow, Range};
use std::os::unix::fs::FileExt;

const PAGES_AT_ONCE: usize = 1 << 16;
/// The system takes about as long to write one byte of the memory map as to copy this many bytes of a page.
const MAP_TEXT_COST: u64 = 16;

/// Visits the aligned words of the resident writable pages, except those in warpgrind's own heap blocks. Small
/// mappings come first, since large ones mostly hold data. The calling thread's stack counts from `stack_top` up.
/// The work that this takes is added to `bytes_read`.
pub fn for_each_program_word(
    stack_top: u64,
    bytes_read: &mut u64,
    mut visit: impl FnMut(u64) -> ControlFlow<()>,
) -> io::Result<ControlFlow<()>> {
    // Unlike a plain load, this cannot fault when another thread unmaps a page.
    let memory = File::open("/proc/self/mem")?;
    let mut page = vec![0; PAGE as usize];
    let maps = super::memory_map()?;
    *bytes_read += maps.len() as u64 * MAP_TEXT_COST;
    let mut mappings: Vec<_> = maps.lines().filter_map(writable_range).collect();
    // A fibre's stack may lie on the heap, among the program's data.
    let heap = maps.lines().find(|line| line.ends_with("[heap]")).and_then(writable_range);
    let is_own_stack = |mapping: &Range<u64>| mapping.contains(&stack_top) && heap.as_ref() != Some(mapping);
    mappings.sort_by_key(|mapping| (!is_own_stack(mapping), mapping.end - mapping.start));
    Ok(mappings.into_iter().try_for_each(|mapping| {
        let mut skip_until = if is_own_stack(&mapping) { stack_top } else { 0 };
        let mut after_mark = false;
        for start in resident_pages(mapping.clone()) {
            if start + PAGE <= skip_until || memory.read_exact_at(&mut page, start).is_err() {
                continue;
            }
            *bytes_read += PAGE;
            for (address, bytes) in (start..).step_by(8).zip(page.as_chunks().0) {
                let word = u64::from_ne_bytes(*bytes);
                if address < skip_until {
                    continue;
                } else if after_mark && word <= mapping.end - address {
                    skip_until = address + 8 + word;
                } else {
                    visit(word)?;
                }
                after_mark = word == MARK && address.is_multiple_of(16);
            }
        }
        ControlFlow::Continue(())
    }))
}

fn writable_range(line: &str) -> Option<Range<u64>> {
    let (range, rest) = line.split_once(' ')?;
    let (start, end) = range.split_once('-')?;
    if !rest.starts_with("rw") {
        return None;
    }
    Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
}

fn resident_pages(mapping: Range<u64>) -> impl Iterator<Item = u64> {
    mapping.clone().step_by(PAGES_AT_ONCE * PAGE as usize).flat_map(move |start| {
        let mut flags = vec![0u8; (((mapping.end - start) / PAGE) as usize).min(PAGES_AT_ONCE)];
        // SAFETY: the vector has a byte for each page, and nothing else is written.
        unsafe { libc::mincore(start as *mut _, flags.len() * PAGE as usize, flags.as_mut_ptr()) };
        (start..).step_by(PAGE as usize).zip(flags).filter(|(_, flags)| flags & 1 != 0).map(|(page, _)| page)
    })
}
