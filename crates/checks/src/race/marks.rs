//! Bitmaps that tell which words of an object have had which mode of access. All workers share them.
//!
//! An atomic update of a bitmap costs as much as the rest of a store. But most regions of an object are only ever
//! touched by one worker, which then *owns* the region and marks it with plain updates.

use super::stamp::AccessMode;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use vgpu::observer::Access;
use vgpu::{Bits, WARP};

/// A bit stands for a *word*: this many bytes, or those of the object's first access if that is narrower.
const WORD_BYTES: u32 = 4;
const CHUNK_CELLS: usize = 1024;
const REGION_CELLS: usize = 32;
pub(super) const CHUNK_BYTES: u64 = CHUNK_CELLS as u64 * 64 * WORD_BYTES as u64;

/// After the bitmaps of the modes comes that of the words which more than one access has read.
pub(super) const READ_AGAIN: usize = AccessMode::COUNT;
const NO_OWNER: u32 = 0;
const ALL_WORKERS: u32 = u32::MAX;

/// Some of the 64 words of a cell, by the cell's number.
pub(super) type Words = (usize, u64);

type Bitmap = OnceLock<Box<[AtomicU64; CHUNK_CELLS]>>;

#[derive(Default)]
struct Chunk {
    bitmaps: [Bitmap; READ_AGAIN + 1],
    /// Workers are counted from 1.
    owners: [AtomicU32; CHUNK_CELLS / REGION_CELLS],
}

pub(super) struct Marks {
    chunks: Vec<Chunk>,
    word_shift: u32,
    /// One bit for each bitmap that may have marks.
    in_use: AtomicU32,
}

impl Marks {
    pub fn new(object_bytes: u64, first_size: u32) -> Marks {
        let word_shift = first_size.min(WORD_BYTES).ilog2();
        let count = object_bytes.div_ceil((CHUNK_CELLS as u64 * 64) << word_shift);
        Marks { chunks: (0..count).map(|_| Chunk::default()).collect(), word_shift, in_use: 0.into() }
    }

    /// Lists the words that the access touches. A word comes twice if two lanes do, unless they are in one run.
    #[inline(always)]
    pub fn list(&self, access: &Access<'_>, into: &mut Vec<Words>) {
        let (size, lanes) = (u64::from(access.size), &access.threads.lanes);
        if access.spread.has_runs(access.size) {
            return access.spread.for_each_run(
                lanes,
                access.size,
                #[inline(always)]
                |lane, count| self.list_bytes(access.offset(lane), count as u64 * size, into),
            );
        }
        // A third lane at the same place would tell no more than the second.
        let most = if access.spread.min() == access.spread.max() { 2 } else { WARP };
        for warp in lanes.warps() {
            for lane in Bits(lanes.0[warp]).take(most) {
                self.list_bytes(access.offset(warp * WARP + lane), size, into);
            }
        }
    }

    #[inline(always)]
    fn list_bytes(&self, start: u64, len: u64, into: &mut Vec<Words>) {
        let (first, last) = (start >> self.word_shift, (start + len - 1) >> self.word_shift);
        let (mut cell, mut bits) = (first as usize / 64, u64::MAX << (first % 64));
        while cell < last as usize / 64 {
            into.push((cell, bits));
            (cell, bits) = (cell + 1, u64::MAX);
        }
        bits &= u64::MAX >> (63 - last % 64);
        match into.last_mut() {
            Some((same, others)) if *same == cell && *others & bits == 0 => *others |= bits,
            _ => into.push((cell, bits)),
        }
    }

    #[inline(always)]
    fn owner(&self, cell: usize) -> &AtomicU32 {
        &self.chunks[cell / CHUNK_CELLS].owners[cell % CHUNK_CELLS / REGION_CELLS]
    }

    /// Whether each of the words' regions is the worker's own or all workers'. That holds while its log is locked.
    #[inline]
    pub fn are_open_to(&self, words: &[Words], worker: u32) -> bool {
        words.iter().all(|&(cell, _)| [worker, ALL_WORKERS].contains(&self.owner(cell).load(Acquire)))
    }

    /// Takes the regions that have no owner, and opens other workers' to all. `locked` must do that under the
    /// lock of that worker's log.
    #[cold]
    pub fn open_to(&self, words: &[Words], worker: u32, locked: impl Fn(u32, &dyn Fn())) {
        for owner in words.iter().map(|&(cell, _)| self.owner(cell)) {
            let current = match owner.load(Acquire) {
                NO_OWNER => owner.compare_exchange(NO_OWNER, worker, SeqCst, SeqCst).err().unwrap_or(worker),
                current => current,
            };
            if current != worker && current != ALL_WORKERS {
                locked(current, &|| owner.store(ALL_WORKERS, Release));
            }
        }
    }

    /// Marks the words, whose regions must be open to the worker, and calls `again` with those that had the mark already.
    /// It is for the caller to ask [`Self::has_any`] afterwards: of two workers that mark at once, one sees the other.
    #[inline(always)]
    pub fn add(&self, bitmap: usize, words: &[Words], worker: u32, mut again: impl FnMut(Words)) {
        if self.in_use.load(SeqCst) >> bitmap & 1 == 0 {
            self.in_use.fetch_or(1 << bitmap, SeqCst);
        }
        for &(cell, bits) in words {
            let marks = &self.chunks[cell / CHUNK_CELLS].bitmaps[bitmap].get_or_init(new_bitmap)[cell % CHUNK_CELLS];
            let mut old = marks.load(SeqCst);
            if self.owner(cell).load(Relaxed) == worker {
                marks.store(old | bits, Relaxed);
            } else if old & bits != bits {
                // Writing a cell that other workers use is slow, and marks never go away.
                old = marks.fetch_or(bits, SeqCst);
            }
            again((cell, old & bits));
        }
    }

    #[inline(always)]
    pub fn has_any(&self, bitmap: usize, words: &[Words]) -> bool {
        let marked = |&(cell, bits): &Words| {
            let marks = self.chunks[cell / CHUNK_CELLS].bitmaps[bitmap].get();
            marks.map_or(0, |marks| marks[cell % CHUNK_CELLS].load(SeqCst)) & bits
        };
        self.in_use.load(SeqCst) >> bitmap & 1 != 0 && words.iter().fold(0, |all, words| all | marked(words)) != 0
    }
}

#[cold]
fn new_bitmap() -> Box<[AtomicU64; CHUNK_CELLS]> {
    Box::new([const { AtomicU64::new(0) }; CHUNK_CELLS])
}
