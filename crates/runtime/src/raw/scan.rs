//! Reads all the memory in which the program could have kept a pointer.

use super::PAGE;
use super::allocator::MARK;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

const PAGES_AT_ONCE: usize = 1 << 16;

/// Visits every aligned word of the resident writable pages, except those in warpgrind's own heap blocks.
pub fn for_each_program_word(mut visit: impl FnMut(u64)) -> io::Result<()> {
    // Unlike a plain load, this cannot fault when another thread unmaps a page.
    let memory = File::open("/proc/self/mem")?;
    let mut page = vec![0; PAGE as usize];
    for mapping in std::fs::read_to_string("/proc/self/maps")?.lines().filter_map(writable_range) {
        let (mut skip_until, mut after_mark) = (0, false);
        for_each_resident_page(mapping.clone(), |start| {
            if start + PAGE <= skip_until || memory.read_exact_at(&mut page, start).is_err() {
                return;
            }
            for (address, bytes) in (start..).step_by(8).zip(page.as_chunks().0) {
                let word = u64::from_ne_bytes(*bytes);
                if address < skip_until {
                    continue;
                } else if after_mark && word <= mapping.end - address {
                    skip_until = address + 8 + word;
                } else {
                    visit(word);
                }
                after_mark = word == MARK && address.is_multiple_of(16);
            }
        });
    }
    Ok(())
}

fn writable_range(line: &str) -> Option<Range<u64>> {
    let (range, rest) = line.split_once(' ')?;
    let (start, end) = range.split_once('-')?;
    rest.starts_with("rw").then_some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
}

fn for_each_resident_page(mapping: Range<u64>, mut visit: impl FnMut(u64)) {
    let mut resident = Vec::new();
    for start in mapping.clone().step_by(PAGES_AT_ONCE * PAGE as usize) {
        let pages = (((mapping.end - start) / PAGE) as usize).min(PAGES_AT_ONCE);
        resident.clear();
        resident.resize(pages, 0u8);
        // SAFETY: the vector has a byte for each page, and nothing else is written.
        unsafe { libc::mincore(start as *mut _, pages * PAGE as usize, resident.as_mut_ptr()) };
        let pages = (start..).step_by(PAGE as usize).zip(&resident);
        pages.filter(|&(_, flags)| flags & 1 != 0).for_each(|(page, _)| visit(page));
    }
}
