//! Gathers the accesses of one instruction while they differ only in their bases, and those step evenly.
//!
//! The bases form a lattice of up to two dimensions: a loop's rounds and the blocks, or a grid's columns and rows. The
//! bytes enter their set only when the lattice ends, and neighbouring accesses then make one long range.

use byte_set::ByteSet;
use std::ops::Range;

/// `count` numbers that are `step` apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Line {
    first: i64,
    step: i64,
    count: i64,
}

impl Line {
    /// False if `next` is not on the line. Any two numbers are.
    #[inline(always)]
    fn extend(&mut self, next: i64) -> bool {
        match self.count {
            0 => (self.first, self.step) = (next, 0),
            1 => self.step = next - self.first,
            count if next == self.first + count * self.step => {}
            _ => return false,
        }
        self.count += 1;
        true
    }

    /// The same numbers, from the lowest up.
    fn rising(self) -> Line {
        let first = self.first + self.step.min(0) * (self.count - 1);
        Line { first, step: self.step.abs(), count: self.count }
    }
}

#[derive(Default)]
pub(super) struct Sweep {
    /// What one access touches, counted from its base.
    pub runs: Vec<Range<i64>>,
    /// The latest bases.
    row: Line,
    /// The first bases of the rows before that, all of which are like `shape`.
    rows: Line,
    shape: Line,
}

impl Sweep {
    /// False if the row is complete: call [`Sweep::end_row`], and then this again.
    #[inline(always)]
    pub fn add(&mut self, base: i64) -> bool {
        self.row.extend(base)
    }

    pub fn end_row(&mut self, bytes: &mut ByteSet, hull: &mut impl FnMut(Range<u64>)) {
        let row = std::mem::take(&mut self.row);
        let shape = Line { first: 0, ..row };
        if row.count > 0 && !(shape == self.shape && self.rows.extend(row.first)) {
            self.insert_rows(bytes, hull);
            (self.shape, self.rows) = (shape, Line { first: row.first, step: 0, count: 1 });
        }
    }

    /// Inserts all that it has gathered, and tells `hull` of ranges that hold those bytes.
    pub fn flush(&mut self, bytes: &mut ByteSet, hull: &mut impl FnMut(Range<u64>)) {
        self.end_row(bytes, hull);
        self.insert_rows(bytes, hull);
    }

    fn insert_rows(&mut self, bytes: &mut ByteSet, hull: &mut impl FnMut(Range<u64>)) {
        if self.rows.count == 0 {
            return;
        }
        let mut lines = [self.shape.rising(), std::mem::take(&mut self.rows).rising()];
        lines.sort_by_key(|line| line.step);
        let (base, span) =
            (lines[0].first + lines[1].first, lines.iter().map(|it| it.step * (it.count - 1)).sum::<i64>());
        let ends = self.runs.iter().map(|run| (run.start, run.end)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        if let Some((start, end)) = ends {
            hull((base + start) as u64..(base + end + span) as u64);
        }
        for run in &self.runs {
            let (mut len, mut lines) = (run.end - run.start, lines);
            for line in &mut lines {
                if line.step <= len {
                    len += line.step * (std::mem::replace(&mut line.count, 1) - 1);
                }
            }
            let [inner, outer] = lines;
            for start in (0..outer.count).map(|index| (base + run.start + index * outer.step) as u64) {
                bytes.insert_every(start..start + len as u64, inner.step as u64, inner.count as u64);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// A lattice of bases, as `(first, step, count, step, count)`.
    fn lattice() -> impl Strategy<Value = (i64, i64, i64, i64, i64)> {
        let step = || prop_oneof![-70..70i64, -5000..5000i64, Just(64), Just(16)];
        (200_000..210_000i64, step(), 1..20i64, step(), 1..6i64)
    }

    proptest! {
        #[test]
        fn a_sweep_agrees_with_inserting_each_access(
            runs in prop::collection::vec((-100..3000i64, 1..100i64), 1..4), lattices in prop::collection::vec(lattice(), 1..5),
        ) {
            let runs: Vec<_> = runs.into_iter().map(|(start, len)| start..start + len).collect();
            let mut sweep = Sweep { runs: runs.clone(), ..Sweep::default() };
            let (mut swept, mut plain, mut hulls) = (ByteSet::default(), ByteSet::default(), ByteSet::default());
            for (first, step, count, row_step, rows) in lattices {
                for base in (0..rows).flat_map(|row| (0..count).map(move |it| first + row * row_step + it * step)) {
                    runs.iter().for_each(|run| plain.insert((base + run.start) as u64..(base + run.end) as u64));
                    if !sweep.add(base) {
                        sweep.end_row(&mut swept, &mut |hull| hulls.insert(hull));
                        prop_assert!(sweep.add(base));
                    }
                }
            }
            sweep.flush(&mut swept, &mut |hull| hulls.insert(hull));
            prop_assert!(swept.includes(&plain) && plain.includes(&swept));
            prop_assert_eq!((swept.hull(), hulls.hull()), (plain.hull(), plain.hull()));
        }
    }
}
