//! The exact elements that a library's call or a framework's operation reads and writes.

use findings::{AccessKind, ArrayType};
use std::ops::Range;

/// Some runs of bytes, repeated along each of several dimensions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Elements {
    /// None is empty.
    runs: Vec<Range<u64>>,
    /// The count and the stride in bytes of each dimension that has gaps.
    dimensions: Vec<(u64, u64)>,
}

/// One array of a call.
#[derive(Clone, Debug)]
pub struct Operand<'a> {
    /// The parameter's.
    pub name: &'static str,
    pub address: u64,
    /// Counted from `address`.
    pub elements: Elements,
    /// The name and the size of its elements' type.
    pub element: (&'static str, u32),
    pub shape: &'a [u64],
    pub reading: Reading,
    pub writes: bool,
}

/// The entries of a batch, which lie at equal distances.
#[derive(Clone, Copy, Debug)]
pub struct Entries {
    pub count: u64,
    /// In bytes.
    pub stride: u64,
}

impl Entries {
    pub const ONE: Entries = Entries { count: 1, stride: 0 };
}

/// What a call does with the values that an operand holds before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Nothing,
    /// It computes with them, so they must be defined.
    Uses,
    /// It only moves them, and their definedness goes along.
    Moves,
    /// It computes with some of them, and which ones is not known.
    UsesSome,
}

impl Operand<'_> {
    /// Its type, if it is a tensor that fills an object of `size` bytes.
    pub fn array_filling(&self, size: u64) -> Option<Box<ArrayType>> {
        let (element, element_size) = self.element;
        let bytes = self.shape.iter().fold(element_size.into(), |bytes: u64, &count| bytes.saturating_mul(count));
        let is_whole = bytes == size && self.elements.is_dense() && self.elements.hull() == (0..size);
        is_whole.then(|| Box::new(ArrayType { element: element.into(), element_size, shape: self.shape.to_vec() }))
    }

    /// What a bad access to it is called.
    pub fn access(&self) -> AccessKind {
        if self.writes && self.reading == Reading::Nothing { AccessKind::Write } else { AccessKind::Read }
    }
}

impl Elements {
    /// `dimensions` gives the count and the stride of each, in elements of `size` bytes.
    pub fn strided(size: u64, dimensions: impl IntoIterator<Item = (u64, u64)>) -> Elements {
        let mut dimensions: Vec<_> = dimensions.into_iter().map(|(n, step)| (n, step.saturating_mul(size))).collect();
        dimensions.sort_unstable_by_key(|&(_, stride)| stride);
        let one = Elements::listed(std::iter::once(0..size));
        dimensions.into_iter().fold(one, |elements, (count, stride)| elements.repeated(count, stride))
    }

    pub fn listed(runs: impl IntoIterator<Item = Range<u64>>) -> Elements {
        Elements { runs: runs.into_iter().filter(|run| !run.is_empty()).collect(), dimensions: Vec::new() }
    }

    /// `count` copies of these elements, each `stride` bytes after the one before.
    pub fn repeated(mut self, count: u64, stride: u64) -> Elements {
        match &mut self.runs[..] {
            _ if count == 0 => return Elements::listed([]),
            [run] if stride <= run.end - run.start => {
                run.end = run.end.saturating_add(stride.saturating_mul(count - 1))
            }
            _ if count > 1 && stride > 0 => self.dimensions.push((count, stride)),
            _ => {}
        }
        self
    }

    /// These elements at each of the offsets, as when an index picks rows.
    pub fn at_each(self, offsets: impl IntoIterator<Item = u64>) -> Elements {
        let at = |offset| self.runs.iter().map(move |run| run.start + offset..run.end.saturating_add(offset));
        Elements { runs: offsets.into_iter().flat_map(at).collect(), ..self }
    }

    pub fn shifted(self, offset: u64) -> Elements {
        self.at_each([offset])
    }

    /// From the first byte to the last.
    pub fn hull(&self) -> Range<u64> {
        let (starts, ends) = (self.runs.iter().map(|run| run.start), self.runs.iter().map(|run| run.end));
        let (Some(first), Some(end)) = (starts.min(), ends.max()) else { return 0..0 };
        let reaches = self.dimensions.iter().map(|&(count, stride)| stride.saturating_mul(count - 1));
        first..reaches.fold(end, u64::saturating_add)
    }

    /// Those that overlap count twice.
    pub fn bytes(&self) -> u64 {
        let once = self.runs.iter().map(|run| run.end - run.start).fold(0, u64::saturating_add);
        self.dimensions.iter().map(|&(count, _)| count).fold(once, u64::saturating_mul)
    }

    /// Whether they are known to fill their hull.
    pub fn is_dense(&self) -> bool {
        self.runs.len() <= 1 && self.dimensions.is_empty()
    }

    /// Sorted and disjoint.
    pub fn ranges(&self) -> Vec<Range<u64>> {
        let mut runs = self.runs.clone();
        for &(count, stride) in self.dimensions.iter().rev() {
            let copies = |run: Range<u64>| (0..count).map(move |n| run.start + n * stride..run.end + n * stride);
            runs = runs.into_iter().flat_map(copies).collect();
        }
        merged(runs)
    }
}

/// Sorts ranges, and joins those that touch.
pub fn merged(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    ranges
}

#[cfg(test)]
mod tests {
    use super::Elements;
    use proptest::collection::vec;
    use std::collections::BTreeSet;

    proptest::proptest! {
        #[test]
        fn the_ranges_hold_the_bytes_of_each_element(
            size in 1..5u64,
            dimensions in vec((0..5u64, 0..12u64), 0..4),
            offsets in vec(0..40u64, 0..4),
            (copies, distance) in (0..4u64, 0..30u64),
        ) {
            let mut expected: BTreeSet<u64> = offsets.iter().flat_map(|&offset| offset..offset + size).collect();
            for &(count, stride) in &dimensions {
                expected = expected.iter().flat_map(|byte| (0..count).map(move |i| byte + i * stride * size)).collect();
            }
            expected = expected.iter().flat_map(|byte| (0..copies).map(move |i| byte + i * distance)).collect();
            let elements = Elements::strided(size, dimensions).at_each(offsets).repeated(copies, distance);
            let ranges = elements.ranges();
            assert!(ranges.windows(2).all(|pair| pair[0].end < pair[1].start));
            assert!(!elements.is_dense() || ranges.len() <= 1);
            let hull = expected.first().zip(expected.last()).map_or(0..0, |(&first, &last)| first..last + 1);
            assert_eq!(elements.hull(), hull);
            assert_eq!(ranges.into_iter().flatten().collect::<BTreeSet<_>>(), expected);
        }
    }
}
