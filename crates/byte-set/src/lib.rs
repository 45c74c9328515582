//! An exact set of byte offsets, as sparse pages of bits.

#![forbid(unsafe_code)]

use std::ops::Range;

const PAGE_WORDS: usize = 64;
const PAGE_BYTES: u64 = 64 * PAGE_WORDS as u64;

type Page = [u64; PAGE_WORDS];

#[derive(Clone, Debug, Default)]
pub struct ByteSet {
    pages: Vec<(u64, Page)>,
    /// By page number, from `first_page` on: its index plus one, or zero.
    indexes: Vec<u32>,
    first_page: u64,
    hull: Option<Range<u64>>,
}

/// The words of a page that a range within it covers, and which of their bits.
#[inline]
fn words(bytes: Range<u64>) -> impl Iterator<Item = (usize, u64)> {
    (bytes.start / 64..bytes.end.div_ceil(64)).map(move |word| {
        let (first, end) = (bytes.start.saturating_sub(word * 64), (bytes.end - word * 64).min(64));
        (word as usize % PAGE_WORDS, u64::MAX >> (64 - (end - first)) << first)
    })
}

/// The pages that a range covers, and its part in each.
#[inline]
fn pages(range: Range<u64>) -> impl Iterator<Item = (u64, Range<u64>)> {
    (range.start / PAGE_BYTES..range.end.div_ceil(PAGE_BYTES))
        .map(move |page| (page, range.start.max(page * PAGE_BYTES)..range.end.min((page + 1) * PAGE_BYTES)))
}

fn first_offset(page: u64, mut words: impl Iterator<Item = (usize, u64)>) -> Option<u64> {
    words
        .find(|&(_, bits)| bits != 0)
        .map(|(word, bits)| page * PAGE_BYTES + 64 * word as u64 + u64::from(bits.trailing_zeros()))
}

impl ByteSet {
    #[inline]
    pub fn insert(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        self.widen_hull(&range);
        let len = range.end - range.start;
        if len <= 64 && range.start % PAGE_BYTES < PAGE_BYTES - 64 {
            let (bits, word) = (u128::from(u64::MAX >> (64 - len)) << (range.start % 64), range.start as usize / 64);
            let page = self.page_mut(range.start / PAGE_BYTES);
            page[word % PAGE_WORDS] |= bits as u64;
            page[(word + 1) % PAGE_WORDS] |= (bits >> 64) as u64;
            return;
        }
        for (page, part) in pages(range) {
            let page = self.page_mut(page);
            if (part.start | part.end).is_multiple_of(64) {
                page[(part.start % PAGE_BYTES / 64) as usize..][..((part.end - part.start) / 64) as usize].fill(!0);
            } else {
                for (word, bits) in words(part) {
                    page[word] |= bits;
                }
            }
        }
    }

    /// Inserts `size` bytes at each offset. They are within `hull`, and none crosses a multiple of 64.
    #[inline]
    pub fn insert_elements(&mut self, offsets: impl Iterator<Item = u64>, size: u32, hull: &Range<u64>) {
        self.widen_hull(hull);
        let bits = u64::MAX >> (64 - size);
        offsets.for_each(|offset| {
            self.page_mut(offset / PAGE_BYTES)[offset as usize / 64 % PAGE_WORDS] |= bits << (offset % 64)
        });
    }

    pub fn absorb(&mut self, other: &ByteSet) {
        if let Some(hull) = &other.hull {
            self.widen_hull(hull);
        }
        for (number, page) in &other.pages {
            for (word, bits) in self.page_mut(*number).iter_mut().zip(page) {
                *word |= bits;
            }
        }
    }

    #[inline]
    fn widen_hull(&mut self, range: &Range<u64>) {
        let hull = self.hull.get_or_insert_with(|| range.clone());
        *hull = hull.start.min(range.start)..hull.end.max(range.end);
    }

    #[inline(always)]
    fn page_mut(&mut self, number: u64) -> &mut Page {
        let index = match self.indexes.get(number.wrapping_sub(self.first_page) as usize) {
            Some(&index @ 1..) => index,
            _ => self.add_page(number),
        };
        &mut self.pages[index as usize - 1].1
    }

    #[cold]
    fn add_page(&mut self, number: u64) -> u32 {
        self.pages.push((number, [0; PAGE_WORDS]));
        if self.indexes.is_empty() {
            self.first_page = number;
        } else if number < self.first_page {
            // Doubling keeps a descending sweep linear.
            let first = number.min(self.first_page.saturating_sub(self.indexes.len() as u64));
            self.indexes.splice(..0, std::iter::repeat_n(0, (self.first_page - first) as usize));
            self.first_page = first;
        }
        let place = (number - self.first_page) as usize;
        self.indexes.resize(self.indexes.len().max(place + 1), 0);
        self.indexes[place] = self.pages.len() as u32;
        self.pages.len() as u32
    }

    fn page(&self, number: u64) -> Option<&Page> {
        let index = self.indexes.get(number.checked_sub(self.first_page)? as usize)?.checked_sub(1)?;
        Some(&self.pages[index as usize].1)
    }

    /// The number of each page of 4,096 bytes that has members, with one bit for each of its bytes.
    pub fn pages(&self) -> impl Iterator<Item = (u64, &Page)> {
        self.pages.iter().map(|(number, page)| (*number, page))
    }

    /// A range that holds every member.
    pub fn hull(&self) -> Range<u64> {
        self.hull.clone().unwrap_or(0..0)
    }

    fn clipped(&self, range: Range<u64>) -> Option<Range<u64>> {
        Some(range.start.max(self.hull().start)..range.end.min(self.hull().end)).filter(|range| !range.is_empty())
    }

    pub fn first_in(&self, range: Range<u64>) -> Option<u64> {
        pages(self.clipped(range)?).find_map(|(number, part)| {
            let page = self.page(number)?;
            first_offset(number, words(part).map(|(word, bits)| (word, page[word] & bits)))
        })
    }

    pub fn includes(&self, other: &ByteSet) -> bool {
        other.pages.iter().all(|(number, theirs)| {
            self.page(*number).is_some_and(|mine| mine.iter().zip(theirs).all(|(mine, theirs)| theirs & !mine == 0))
        })
    }

    pub fn first_common(&self, other: &ByteSet) -> Option<u64> {
        self.clipped(other.hull())?;
        let (fewer, more) = if self.pages.len() <= other.pages.len() { (self, other) } else { (other, self) };
        let common = |(number, page): &(u64, Page)| {
            first_offset(*number, page.iter().zip(more.page(*number)?).map(|(a, b)| a & b).enumerate())
        };
        fewer.pages.iter().filter_map(common).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn agrees_with_a_plain_set() {
        let mut state = 1u64;
        let mut range = |longest: u64| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let start = (state >> 40) % 30_000;
            let unit = if state >> 63 == 0 { 1 } else { 64 };
            start / unit * unit..(start + (state >> 20) % longest) / unit * unit
        };
        for longest in [3, 70, 6000].into_iter().cycle().take(60) {
            let [(a, plain_a), (b, plain_b)] = [0, 1].map(|_| {
                let (mut set, mut plain) = (ByteSet::default(), BTreeSet::new());
                for range in [0; 4].map(|_| range(longest)) {
                    set.insert(range.clone());
                    plain.extend(range);
                }
                (set, plain)
            });
            assert_eq!(a.first_common(&b), plain_a.intersection(&plain_b).next().copied());
            let mut both = a.clone();
            both.absorb(&b);
            assert_eq!((a.includes(&b), both.includes(&b)), (plain_a.is_superset(&plain_b), true));
            let probe = range(9000);
            assert_eq!(a.first_in(probe.clone()), plain_a.range(probe).next().copied());
        }
    }
}
