//! Which pages of an object a set of bytes covers whole, and which in part.

use platform::PAGE;
use std::collections::BTreeMap;
use std::ops::Range;

/// One bit for each byte of a page.
pub(super) type Mask = [u64; PAGE as usize / 64];

const WHOLE: Mask = [!0; _];

/// Sorted and disjoint ranges of page numbers, counted from the object's start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Pages(Vec<Range<u64>>);

impl Pages {
    pub fn ranges(&self) -> &[Range<u64>] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, page: u64) -> bool {
        self.0.get(self.0.partition_point(|range| range.end <= page)).is_some_and(|range| range.start <= page)
    }

    pub fn iter(&self) -> impl Iterator<Item = u64> {
        self.0.iter().cloned().flatten()
    }

    pub fn union(&self, other: &Pages) -> Pages {
        self.0.iter().chain(&other.0).cloned().collect()
    }

    pub fn minus(&self, other: &Pages) -> Pages {
        let mut rest = Vec::new();
        for range in &self.0 {
            let mut start = range.start;
            let cuts = &other.0[other.0.partition_point(|cut| cut.end <= start)..];
            for cut in cuts.iter().take_while(|cut| cut.start < range.end) {
                rest.push(start..cut.start);
                start = cut.end;
            }
            rest.push(start..range.end);
        }
        rest.retain(|range| !range.is_empty());
        Pages(rest)
    }
}

impl FromIterator<Range<u64>> for Pages {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Pages {
        Pages(rules::elements::merged(ranges.into_iter().filter(|range| !range.is_empty()).collect()))
    }
}

/// Bytes of an object that starts on a page. The rest of its last page belongs to nobody, and counts as covered.
#[derive(Default)]
pub(super) struct Cover {
    pub whole: Pages,
    pub partial: BTreeMap<u64, Mask>,
}

impl Cover {
    /// `size` is the object's. Each of `masks` is a page's number and some of its bytes.
    pub fn add<'a>(&mut self, size: u64, ranges: &[Range<u64>], masks: impl Iterator<Item = (u64, &'a Mask)>) {
        let slack = mask_of(size % PAGE..PAGE);
        let mut whole = Vec::new();
        let mut add_part = |page: u64, mask: &Mask| {
            if self.whole.contains(page) {
                return;
            }
            let part = self.partial.entry(page).or_insert([0; _]);
            for (word, bits) in part.iter_mut().zip(mask) {
                *word |= bits;
            }
            let slack = if page == size / PAGE { &slack } else { &[0; _] };
            if part.iter().zip(slack).all(|(word, slack)| word | slack == !0) {
                self.partial.remove(&page);
                whole.push(page..page + 1);
            }
        };
        for (page, mask) in masks {
            add_part(page, mask);
        }
        for range in ranges.iter().filter(|range| !range.is_empty()) {
            for page in [range.start / PAGE, (range.end - 1) / PAGE] {
                let start = page * PAGE;
                add_part(page, &mask_of(range.start.saturating_sub(start)..PAGE.min(range.end - start)));
            }
        }
        whole.extend(ranges.iter().map(|range| range.start.div_ceil(PAGE)..range.end / PAGE));
        self.whole = self.whole.union(&whole.into_iter().collect());
        self.partial.retain(|&page, _| !self.whole.contains(page));
    }

    /// The pages that hold any of the bytes.
    pub fn pages(&self) -> Pages {
        self.whole.union(&self.partial.keys().map(|&page| page..page + 1).collect())
    }

    /// The bytes of one of [`Cover::pages`].
    pub fn mask(&self, page: u64) -> &Mask {
        self.partial.get(&page).unwrap_or(&WHOLE)
    }
}

fn mask_of(bytes: Range<u64>) -> Mask {
    let below = |end: u64, word: usize| !u64::MAX.unbounded_shl(end.saturating_sub(64 * word as u64) as u32);
    std::array::from_fn(|word| below(bytes.end, word) & !below(bytes.start, word))
}

pub(super) fn has(mask: &Mask, byte: u64) -> bool {
    mask[byte as usize / 64] >> (byte % 64) & 1 != 0
}

/// The runs of consecutive bytes.
pub(super) fn runs(mask: &Mask) -> impl Iterator<Item = Range<u64>> {
    let find = move |from: u64, flip: u64| {
        let mut words = (from / 64..PAGE / 64).map(|word| {
            let skipped = from.saturating_sub(64 * word);
            (word, (mask[word as usize] ^ flip) >> skipped << skipped)
        });
        words.find(|&(_, bits)| bits != 0).map(|(word, bits)| 64 * word + u64::from(bits.trailing_zeros()))
    };
    let run_from = move |from: u64| find(from, 0).map(|start| start..find(start, !0).unwrap_or(PAGE));
    std::iter::successors(run_from(0), move |run| run_from(run.end))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const SIZE: u64 = 5 * PAGE + 100;

    fn ranges(end: u64) -> impl Strategy<Value = Vec<Range<u64>>> {
        prop::collection::vec((0..=end, 0..=end).prop_map(|(a, b)| a.min(b)..a.max(b)), 0..5)
    }

    proptest! {
        #[test]
        fn a_cover_agrees_with_plain_bytes(first in ranges(SIZE), second in ranges(SIZE), part in ranges(100)) {
            let masks: Vec<_> = part.iter().filter(|it| !it.is_empty()).cloned().map(mask_of).collect();
            let mut cover = Cover::default();
            cover.add(SIZE, &first, masks.iter().map(|mask| (5, mask)));
            cover.add(SIZE, &second, std::iter::empty());
            let is_member = |byte: u64| {
                first.iter().chain(&second).any(|it| it.contains(&byte))
                    || part.iter().any(|it| it.contains(&byte.wrapping_sub(5 * PAGE)))
            };
            for page in 0..6 {
                let bytes = page * PAGE..SIZE.min((page + 1) * PAGE);
                let members: Vec<_> = bytes.clone().filter(|&byte| is_member(byte)).collect();
                prop_assert_eq!(cover.whole.contains(page), members.len() == bytes.count());
                prop_assert_eq!(cover.pages().contains(page), !members.is_empty());
                if let Some(mask) = cover.partial.get(&page) {
                    prop_assert_eq!(runs(mask).flatten().map(|byte| page * PAGE + byte).collect::<Vec<_>>(), members);
                }
            }
        }

        #[test]
        fn a_difference_agrees_with_plain_pages(one in ranges(20), other in ranges(20)) {
            let rest = Pages::from_iter(one.clone()).minus(&Pages::from_iter(other.clone()));
            let holds = |ranges: &[Range<u64>], page| ranges.iter().any(|range| range.contains(&page));
            let expected: Vec<_> = (0..20).filter(|&page| holds(&one, page) && !holds(&other, page)).collect();
            prop_assert_eq!(rest.iter().collect::<Vec<_>>(), expected);
        }
    }
}
