//! Which thread has touched each word of shared memory since the last barrier. It shows most accesses at addresses
//! that come from data to be harmless, at a fraction of the cost of exact cells.

use vgpu::{Bits, Lanes, WARP};

const WORD_SHIFT: u32 = 2;
const THREAD_BITS: u32 = 11;
const SEVERAL_THREADS: u32 = (1 << THREAD_BITS) - 1;

/// Each lane touches `size` bytes at `base` plus its offset.
#[derive(Clone, Copy)]
pub(super) struct Touches<'a> {
    pub lanes: &'a Lanes,
    pub first_thread: u32,
    pub base: i32,
    pub offsets: &'a [i32; vgpu::GROUP_LANES],
    pub size: u32,
    /// No byte from here on is touched.
    pub end: u32,
    pub writes: bool,
}

#[derive(Default)]
pub(super) struct Owners {
    /// For each word, its reader and its writer: a thread, and above it the epoch in which that holds.
    words: Vec<[u32; 2]>,
    epoch: u32,
    /// How much smaller than four bytes a word is here, as a power of two.
    narrowing: u32,
}

impl Owners {
    #[inline]
    pub fn forget(&mut self) {
        self.epoch = self.epoch.wrapping_add(1 << THREAD_BITS);
        if self.epoch == 0 {
            self.words.clear();
            self.epoch = 1 << THREAD_BITS;
        }
    }

    /// Makes a word no larger than `size`. True if that has dropped the marks.
    #[inline]
    pub fn narrow(&mut self, size: u32) -> bool {
        let is_too_wide = size < 1 << (WORD_SHIFT - self.narrowing);
        if is_too_wide {
            self.narrowing = WORD_SHIFT - size.ilog2();
            self.forget();
        }
        is_too_wide
    }

    /// Marks the words. False if another thread has marked one, and either of the two writes.
    pub fn mark(&mut self, touches: &Touches<'_>) -> bool {
        let shift = WORD_SHIFT - self.narrowing;
        if self.words.len() <= (touches.end >> shift) as usize {
            self.words.resize((touches.end >> shift) as usize + 1, [0; 2]);
        }
        let parts = (0..touches.size).step_by(1 << shift).map(|part| touches.base + part as i32);
        parts.fold(true, |is_alone, base| match touches.writes {
            true => self.mark_words::<true>(touches, base) & is_alone,
            false => self.mark_words::<false>(touches, base) & is_alone,
        })
    }

    fn mark_words<const WRITES: bool>(&mut self, touches: &Touches<'_>, base: i32) -> bool {
        let (epoch, words, mut is_shared) = (self.epoch, &mut self.words[..], false);
        let shift = WORD_SHIFT - self.narrowing;
        for warp in touches.lanes.warps() {
            let offsets = &touches.offsets.as_chunks::<WARP>().0[warp];
            for lane in Bits(touches.lanes.0[warp]) {
                debug_assert!(touches.first_thread + ((warp * WARP + lane) as u32) < SEVERAL_THREADS);
                let own = epoch | (touches.first_thread + (warp * WARP + lane) as u32);
                let word = &mut words[(base + offsets[lane % WARP]) as usize >> shift];
                let [by_reader, by_writer] = word.map(|mark| (mark >= epoch) & (mark != own));
                is_shared |= by_writer | WRITES & by_reader;
                word[usize::from(WRITES)] =
                    if [by_reader, by_writer][usize::from(WRITES)] { epoch | SEVERAL_THREADS } else { own };
            }
        }
        !is_shared
    }
}
