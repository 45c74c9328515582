//! An exact set of byte offsets, as sparse pages of bits.

#![forbid(unsafe_code)]

use std::ops::Range;

const PAGE_WORDS: usize = 64;
const PAGE_BYTES: u64 = 64 * PAGE_WORDS as u64;

type Page = [u64; PAGE_WORDS];

const ABSENT: u32 = 0;
/// All whole pages share the first of `ByteSet::pages`, so a long range takes little time and memory.
const WHOLE: u32 = 1;

#[derive(Clone, Debug, Default)]
pub struct ByteSet {
    pages: Vec<Page>,
    /// By page number, from `first_page` on: its index plus one, or [`ABSENT`].
    indexes: Vec<u32>,
    first_page: u64,
    /// The entries of `indexes` that pages had before they became whole.
    spare: Vec<u32>,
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

/// Sets the bits of a range within the page. Returns whether the page is then whole.
#[inline]
fn fill(page: &mut Page, bytes: Range<u64>) -> bool {
    let (first, last) = ((bytes.start % PAGE_BYTES) as usize, ((bytes.end - 1) % PAGE_BYTES) as usize);
    let (head, tail) = (u64::MAX << (first % 64), u64::MAX >> (63 - last % 64));
    match &mut page[first / 64..=last / 64] {
        [only] => *only |= head & tail,
        [first, middle @ .., last] => {
            (*first, *last) = (*first | head, *last | tail);
            middle.fill(!0);
        }
        [] => unreachable!("the range is not empty"),
    }
    page[0] & page[PAGE_WORDS - 1] == !0 && page.iter().fold(!0, |all, word| all & word) == !0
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
        for (number, part) in pages(range) {
            if part.end - part.start == PAGE_BYTES || fill(self.page_mut(number), part) {
                self.make_whole(number);
            }
        }
    }

    /// Inserts `first` and the ranges like it that follow at intervals of `step`, `count` in all.
    pub fn insert_every(&mut self, first: Range<u64>, step: u64, count: u64) {
        let nth = |index: u64| first.start + index * step..first.end + index * step;
        let len = first.end - first.start;
        if count < 8 || len == 0 || len >= step || 64 % step != 0 {
            return (0..count).for_each(|index| self.insert(nth(index)));
        }
        // Every word has the same bits.
        let bits = (u64::MAX / (u64::MAX >> (64 - step)) * ((1 << len) - 1)).rotate_left(first.start as u32 % 64);
        let hull = first.start..nth(count - 1).end;
        self.widen_hull(&hull);
        for (number, part) in pages(hull) {
            let page = self.page_mut(number);
            for (word, within) in words(part) {
                page[word] |= bits & within;
            }
        }
    }

    /// Inserts `size` bytes at each offset. They are within `hull`, and none crosses a multiple of 64.
    #[inline]
    pub fn insert_elements(&mut self, mut offsets: impl Iterator<Item = u64>, size: u32, hull: &Range<u64>) {
        self.widen_hull(hull);
        let bits = u64::MAX >> (64 - size);
        let set = |page: &mut Page, offset: u64| page[offset as usize / 64 % PAGE_WORDS] |= bits << (offset % 64);
        loop {
            // This loop adds no page, so it can keep the tables' places in registers.
            let (indexes, pages, first_page) = (&self.indexes[..], &mut self.pages[..], self.first_page);
            let missing = offsets.find(|&offset| {
                let index = indexes.get((offset / PAGE_BYTES).wrapping_sub(first_page) as usize).unwrap_or(&ABSENT);
                pages.get_mut((*index as usize).wrapping_sub(1)).map(|page| set(page, offset)).is_none()
            });
            let Some(offset) = missing else { return };
            set(self.page_mut(offset / PAGE_BYTES), offset);
        }
    }

    pub fn absorb(&mut self, other: &ByteSet) {
        if let Some(hull) = &other.hull {
            self.widen_hull(hull);
        }
        for (number, index) in other.present() {
            if index == WHOLE {
                self.make_whole(number);
                continue;
            }
            for (word, bits) in self.page_mut(number).iter_mut().zip(&other.pages[index as usize - 1]) {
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
        // Setting bits in the whole page changes nothing.
        &mut self.pages[index as usize - 1]
    }

    #[cold]
    fn add_page(&mut self, number: u64) -> u32 {
        let place = self.place_for(number);
        let index = self.spare.pop().unwrap_or(self.pages.len() as u32 + 1);
        match self.pages.get_mut(index as usize - 1) {
            Some(spare) => spare.fill(0),
            None => self.pages.push([0; PAGE_WORDS]),
        }
        self.indexes[place] = index;
        index
    }

    fn make_whole(&mut self, number: u64) {
        let place = self.place_for(number);
        let index = std::mem::replace(&mut self.indexes[place], WHOLE);
        if index != ABSENT && index != WHOLE {
            self.spare.push(index);
        }
    }

    /// Makes room for a page in `indexes`.
    fn place_for(&mut self, number: u64) -> usize {
        if self.indexes.is_empty() {
            self.pages.reserve_exact(2);
            self.pages.push([!0; PAGE_WORDS]);
            self.first_page = number;
        } else if number < self.first_page {
            // Doubling keeps a descending sweep linear.
            let first = number.min(self.first_page.saturating_sub(self.indexes.len() as u64));
            self.indexes.splice(..0, std::iter::repeat_n(ABSENT, (self.first_page - first) as usize));
            self.first_page = first;
        }
        let place = (number - self.first_page) as usize;
        self.indexes.resize(self.indexes.len().max(place + 1), ABSENT);
        place
    }

    /// The number of each page that has members, with its entry in `indexes`.
    fn present(&self) -> impl Iterator<Item = (u64, u32)> {
        (self.first_page..).zip(self.indexes.iter().copied()).filter(|&(_, index)| index != ABSENT)
    }

    pub fn memory_size(&self) -> usize {
        self.pages.capacity() * size_of::<Page>() + self.indexes.capacity() * size_of::<u32>()
    }

    fn page(&self, number: u64) -> Option<&Page> {
        let index = self.indexes.get(number.checked_sub(self.first_page)? as usize)?.checked_sub(1)?;
        Some(&self.pages[index as usize])
    }

    /// The number of each page of 4,096 bytes that has members, with one bit for each of its bytes.
    pub fn pages(&self) -> impl Iterator<Item = (u64, &Page)> {
        self.present().map(|(number, index)| (number, &self.pages[index as usize - 1]))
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
        let holds = |mine: &Page, theirs: &Page| {
            std::ptr::eq(mine, &self.pages[0]) || mine.iter().zip(theirs).fold(0, |more, (a, b)| more | b & !a) == 0
        };
        std::ptr::eq(self, other)
            || other.pages().all(|(number, theirs)| self.page(number).is_some_and(|mine| holds(mine, theirs)))
    }

    pub fn first_common(&self, other: &ByteSet) -> Option<u64> {
        pages(self.clipped(other.hull())?).find_map(|(number, _)| {
            first_offset(number, self.page(number)?.iter().zip(other.page(number)?).map(|(a, b)| a & b).enumerate())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn evenly_spaced_ranges_agree_with_single_ones() {
        for (start, len, step) in (4030..4100).flat_map(|start| (0..70).map(move |len| (start, len, 1 << (start % 8))))
        {
            let (mut spaced, mut plain) = (ByteSet::default(), ByteSet::default());
            spaced.insert_every(start..start + len, step, 9);
            (0..9).for_each(|index| plain.insert(start + index * step..start + index * step + len));
            assert!(spaced.pages().eq(plain.pages()) && spaced.hull() == plain.hull(), "{start} {len} {step}");
        }
    }

    #[test]
    fn scattered_elements_agree_with_single_ones() {
        let offsets = || (0..500u64).map(|index| 8000 + index * 7919 % 9000 * 4);
        let (mut scattered, mut plain) = (ByteSet::default(), ByteSet::default());
        for set in [&mut scattered, &mut plain] {
            set.insert(16_000..21_000);
        }
        scattered.insert_elements(offsets(), 4, &(8000..44_000));
        offsets().for_each(|offset| plain.insert(offset..offset + 4));
        assert!(scattered.pages().eq(plain.pages()));
    }

    #[test]
    fn a_page_that_fills_up_gives_way_to_the_next() {
        let mut set = ByteSet::default();
        (0..1000).for_each(|piece| set.insert(piece * 1000..(piece + 1) * 1000));
        assert_eq!((set.first_in(999_999..2_000_000), set.first_in(1_000_000..2_000_000)), (Some(999_999), None));
        assert_eq!(set.pages().flat_map(|(_, page)| page).map(|word| word.count_ones()).sum::<u32>(), 1_000_000);
        assert_eq!(set.pages.len(), 2);
    }

    #[test]
    fn agrees_with_a_plain_set() {
        let mut state = 1u64;
        let mut range = |longest: u64| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let start = (state >> 40) % 30_000;
            let unit = if state >> 63 == 0 { 1 } else { 64 };
            start / unit * unit..(start + (state >> 20) % longest) / unit * unit
        };
        for longest in [3, 70, 6000, 20_000].into_iter().cycle().take(60) {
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
