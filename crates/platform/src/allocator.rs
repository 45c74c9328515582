//! Tells warpgrind's heap blocks from the program's, so that our own records do not make a leak look reachable.

use std::alloc::{GlobalAlloc, Layout, System};

/// The last two words before each block are this and the block's size.
pub(super) const MARK: u64 = 0x7761_7270_6772_6e64;
const HEADER: usize = 16;
/// Larger blocks hold data, not records.
const MAX_WIPED: usize = 4096;

/// The system's allocator, with a mark before each block. Small blocks are wiped when freed.
pub struct MarkedAllocator;

fn with_header(layout: Layout) -> Option<(Layout, usize)> {
    let offset = layout.align().max(HEADER);
    Some((Layout::from_size_align(layout.size().checked_add(offset)?, offset).ok()?, offset))
}

/// # Safety
/// `start` is null or a block with room for `offset` bytes, aligned to 16.
unsafe fn mark(start: *mut u8, offset: usize, size: usize) -> *mut u8 {
    if start.is_null() {
        return start;
    }
    // SAFETY: `offset` is a multiple of `HEADER`, so the header is aligned and inside the block.
    unsafe {
        start.add(offset - HEADER).cast::<[u64; 2]>().write([MARK, size as u64]);
        start.add(offset)
    }
}

// SAFETY: each block lies inside a system block that is enlarged and aligned for it, and is returned to the system
// with the same enlarged layout.
unsafe impl GlobalAlloc for MarkedAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some((whole, offset)) = with_header(layout) else { return std::ptr::null_mut() };
        // SAFETY: `whole` is not empty and has room for the header.
        unsafe { mark(System.alloc(whole), offset, layout.size()) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let Some((whole, offset)) = with_header(layout) else { return std::ptr::null_mut() };
        // SAFETY: as in `alloc`.
        unsafe { mark(System.alloc_zeroed(whole), offset, layout.size()) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let Some((whole, offset)) = with_header(layout) else { return };
        let wiped = if layout.size() <= MAX_WIPED { whole.size() } else { offset };
        // SAFETY: the block came from `alloc` with this layout.
        unsafe {
            let start = block.sub(offset);
            start.write_bytes(0, wiped);
            // The compiler would otherwise drop stores to memory that is about to be freed.
            System.dealloc(std::hint::black_box(start), whole);
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the block, its layout and the new size.
        unsafe {
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
