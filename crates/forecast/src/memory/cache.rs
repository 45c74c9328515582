//! A set-associative cache of lines with four sectors each, which drops the line that was used least recently.
//!
//! A line is named by its allocation and its number there, so that where allocations lie changes nothing.

use super::LINE_BYTES;
use rustc_hash::FxHashMap;

const WAYS: usize = 16;
/// An allocation has fewer lines than this many bits can number.
const LINE_BITS: u32 = 40;
const MOST_OBJECTS: usize = 1 << 16;

#[derive(Clone, Copy, Default)]
pub struct Entry {
    /// One more than the line's number, so that 0 is none.
    tag: u64,
    pub valid: u8,
    pub dirty: u8,
}

pub struct Cache {
    /// Each has its latest line first.
    sets: Vec<[Entry; WAYS]>,
    /// For a cache of no size.
    nowhere: Entry,
    /// Numbers allocations in the order of their first touch.
    objects: FxHashMap<u64, u64>,
}

impl Cache {
    pub fn new(bytes: u64) -> Cache {
        let sets = (bytes / LINE_BYTES).div_ceil(WAYS as u64) as usize;
        Cache { sets: vec![Default::default(); sets], nowhere: Entry::default(), objects: FxHashMap::default() }
    }

    /// The line's entry, which has no sectors if it is new.
    pub fn touch(&mut self, object: u64, line: u64) -> &mut Entry {
        if self.sets.is_empty() {
            self.nowhere = Entry::default();
            return &mut self.nowhere;
        }
        if self.objects.len() > MOST_OBJECTS {
            self.objects.clear();
            self.sets.fill(Default::default());
        }
        let count = self.objects.len() as u64;
        let line = *self.objects.entry(object).or_insert(count) << LINE_BITS | line & ((1 << LINE_BITS) - 1);
        // Hardware hashes addresses too, so that strides of a power of two do not meet in one set.
        let hash = (line ^ line >> 17).wrapping_mul(0xd6e8_feb8_6659_fd93);
        let hash = (hash ^ hash >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 32;
        let index = ((hash * self.sets.len() as u64) >> 32) as usize;
        let set = &mut self.sets[index];
        let way = set.iter().position(|entry| entry.tag == line + 1);
        set[..=way.unwrap_or(WAYS - 1)].rotate_right(1);
        if way.is_none() {
            set[0] = Entry { tag: line + 1, valid: 0, dirty: 0 };
        }
        &mut set[0]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_sweep_hits_only_if_it_fits() {
        let hits = |lines: u64, step: u64| {
            let mut cache = Cache::new(1024 * LINE_BYTES);
            let mut sweep =
                || (0..lines).filter(|line| std::mem::replace(&mut cache.touch(0, line * step).valid, 1) == 1).count();
            sweep();
            sweep() as f64 / lines as f64
        };
        for step in [1, 32, 4096] {
            assert!(hits(400, step) > 0.95 && hits(2500, step) < 0.05, "{step}");
        }
    }
}
