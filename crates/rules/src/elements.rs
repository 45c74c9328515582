//! The exact elements that a library's call or a framework's operation reads and writes.

use findings::{AccessKind, ArrayType};
use std::ops::Range;

/// A strided array of bytes, repeated at one or more offsets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Elements {
    starts: Vec<u64>,
    /// So many bytes lie side by side.
    run: u64,
    /// The count and the stride in bytes of each dimension that has gaps, by rising stride.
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
        if dimensions.iter().any(|&(count, _)| count == 0) {
            return Elements { starts: Vec::new(), run: 0, dimensions: Vec::new() };
        }
        dimensions.sort_unstable_by_key(|&(_, stride)| stride);
        let mut run = size;
        dimensions.retain(|&(count, stride)| {
            let has_gaps = count > 1 && stride > run;
            if !has_gaps {
                run = run.saturating_add(stride.saturating_mul(count - 1));
            }
            has_gaps
        });
        Elements { starts: vec![0], run, dimensions }
    }

    /// These elements at each of the offsets, as when an index picks rows.
    pub fn at_each(self, offsets: impl IntoIterator<Item = u64>) -> Elements {
        let offsets = offsets.into_iter();
        let starts = offsets.flat_map(|offset| self.starts.iter().map(move |start| start + offset)).collect();
        Elements { starts, ..self }
    }

    pub fn shifted(mut self, offset: u64) -> Elements {
        for start in &mut self.starts {
            *start += offset;
        }
        self
    }

    /// From the first byte to the last.
    pub fn hull(&self) -> Range<u64> {
        let (Some(&first), Some(&last)) = (self.starts.iter().min(), self.starts.iter().max()) else { return 0..0 };
        let reaches = self.dimensions.iter().map(|&(count, stride)| stride.saturating_mul(count - 1));
        first..reaches.fold(last.saturating_add(self.run), u64::saturating_add)
    }

    /// Whether they are known to fill their hull.
    pub fn is_dense(&self) -> bool {
        self.starts.len() <= 1 && self.dimensions.is_empty()
    }

    /// Sorted and disjoint.
    pub fn ranges(&self) -> Vec<Range<u64>> {
        let mut starts = self.starts.clone();
        for &(count, stride) in self.dimensions.iter().rev() {
            starts = starts.iter().flat_map(|start| (0..count).map(move |index| start + index * stride)).collect();
        }
        starts.sort_unstable();
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for start in starts {
            match ranges.last_mut() {
                Some(last) if start <= last.end => last.end = start + self.run,
                _ => ranges.push(start..start + self.run),
            }
        }
        ranges
    }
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
        ) {
            let mut expected: BTreeSet<u64> = offsets.iter().flat_map(|&offset| offset..offset + size).collect();
            for &(count, stride) in &dimensions {
                expected = expected.iter().flat_map(|byte| (0..count).map(move |i| byte + i * stride * size)).collect();
            }
            let elements = Elements::strided(size, dimensions).at_each(offsets);
            let ranges = elements.ranges();
            assert!(ranges.windows(2).all(|pair| pair[0].end < pair[1].start));
            assert!(!elements.is_dense() || ranges.len() <= 1);
            let hull = expected.first().zip(expected.last()).map_or(0..0, |(&first, &last)| first..last + 1);
            assert_eq!(elements.hull(), hull);
            assert_eq!(ranges.into_iter().flatten().collect::<BTreeSet<_>>(), expected);
        }
    }
}
