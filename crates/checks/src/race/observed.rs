//! Which threads of a block have read which flags.
//!
//! Clock sets carry only a hash of the flags that were read, which is cheap to pass on. This log is exact, and confirms
//! the hash before it excuses a race. Few kernels ever ask, so reads are only listed until then.

use std::cell::RefCell;
use std::collections::BTreeMap;

/// A longer list is moved to the index, which drops its repeats.
const MAX_LISTED: usize = 1 << 20;

#[derive(Default)]
struct Reads {
    /// Each has a word, a thread and a time.
    listed: Vec<(u64, u32, u32)>,
    /// When each thread first read each word.
    index: BTreeMap<(u64, u32), u32>,
}

impl Reads {
    #[cold]
    fn update_index(&mut self) {
        for (word, thread, time) in self.listed.drain(..) {
            self.index.entry((word, thread)).or_insert(time);
        }
    }
}

#[derive(Default)]
pub(super) struct FlagReads(RefCell<Reads>);

impl FlagReads {
    #[inline]
    pub fn clear(&mut self) {
        let reads = self.0.get_mut();
        reads.listed.clear();
        if !reads.index.is_empty() {
            reads.index.clear();
        }
    }

    #[inline]
    pub fn add(&mut self, word: u64, thread: u32, time: u32) {
        let reads = self.0.get_mut();
        if reads.listed.len() == MAX_LISTED {
            reads.update_index();
        }
        reads.listed.push((word, thread, time));
    }

    /// Whether `thread` has read the word, or another thread has for which `is_accepted` holds, given the time of its
    /// first read. `None` if no thread has read the word.
    pub fn was_read_by(&self, word: u64, thread: u32, is_accepted: impl Fn(u32, u32) -> bool) -> Option<bool> {
        let mut reads = self.0.borrow_mut();
        reads.update_index();
        let mut readers = reads.index.range((word, 0)..=(word, u32::MAX)).peekable();
        readers.peek()?;
        Some(
            reads.index.contains_key(&(word, thread)) || readers.any(|(&(_, reader), &time)| is_accepted(reader, time)),
        )
    }
}
