//! The latest ordinary store to each word of a block's shared memory. An asynchronous read sees it only after a proxy
//! fence (PTX ISA, "Proxies"). No barrier changes that, so this history outlives the race detector's.

use super::cells::PAGE_BYTES;
use super::stamp::Stamp;
use std::ops::Range;
use vgpu::Lanes;
use vgpu::observer::Access;

const WORD_BYTES: usize = 4;
const PAGE_WORDS: usize = PAGE_BYTES / WORD_BYTES;

/// A page that has no stores is empty.
#[derive(Default)]
pub(super) struct OrdinaryStores(Vec<Vec<Stamp>>);

fn words(bytes: Range<u64>) -> Range<usize> {
    bytes.start as usize / WORD_BYTES..(bytes.end as usize).div_ceil(WORD_BYTES)
}

impl OrdinaryStores {
    /// `stamp` is that of the group's lane 0, or `None` for a store that needs no fence.
    pub fn record(&mut self, access: &Access<'_>, lanes: Lanes, stamp: Option<Stamp>) {
        if stamp.is_none() && self.0.is_empty() {
            return;
        }
        self.0.resize_with(self.0.len().max((access.reach().end as usize).div_ceil(PAGE_BYTES)), Vec::new);
        for lane in lanes.iter() {
            let words = words(access.offset(lane)..access.offset(lane) + u64::from(access.size));
            let page = &mut self.0[words.start / PAGE_WORDS];
            page.resize(PAGE_WORDS, Stamp::default());
            page[words.start % PAGE_WORDS..][..words.len()]
                .fill(stamp.map_or(Stamp::default(), |stamp| stamp.shifted(lane)));
        }
    }

    /// Calls `is_settled` with each store to `bytes` and its offset, and forgets those for which it holds.
    #[inline]
    pub fn settle(&mut self, bytes: Range<u64>, mut is_settled: impl FnMut(Stamp, u64) -> bool) {
        let words = words(bytes);
        for (number, page) in
            self.0.iter_mut().enumerate().take(words.end.div_ceil(PAGE_WORDS)).skip(words.start / PAGE_WORDS)
        {
            let first = number * PAGE_WORDS;
            for (word, store) in (first..words.end).zip(page).skip(words.start.saturating_sub(first)) {
                if !store.is_empty() && is_settled(*store, (word * WORD_BYTES) as u64) {
                    *store = Stamp::default();
                }
            }
        }
    }
}
