//! Proves, for one launch, that no two threads touch the same bytes of an object, so that nothing need be recorded.
//!
//! The instrumented kernel carries the formulas of its addresses. With the launch's shape and arguments filled in, most
//! are linear in the thread's and the block's index. A wrong proof could only hide a race, so overflows are not
//! modelled.

use crate::Memory;
use findings::Dim3;
use serde::{Deserialize, Serialize};

/// The three axes of the block, those of the grid, and the rounds of a loop.
const DIMENSIONS: usize = 7;
const ROUNDS: usize = 6;
const MAX_ROUNDS: i64 = 1 << 20;

/// A step of a formula. It names earlier steps by their index.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Term {
    Constant(i64),
    /// A signed number among the kernel's arguments.
    Argument {
        offset: usize,
        bytes: usize,
    },
    /// The position along one of the first six dimensions, and how many there are.
    Index(usize),
    Extent(usize),
    Add(usize, usize),
    Subtract(usize, usize),
    Multiply(usize, usize),
    Or(usize, usize),
    And(usize, i64),
    /// A loop's variable: its start, and what each round adds.
    Counter(usize, usize),
}

/// All the recorded accesses to one object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Formulas {
    pub memory: Memory,
    pub terms: Vec<Term>,
    /// The term of each address, what is added to it, and the size.
    pub accesses: Vec<(usize, i64, u32)>,
}

#[derive(Clone, Copy, Default)]
struct Linear {
    constant: i64,
    factors: [i64; DIMENSIONS],
}

impl Linear {
    fn of(constant: i64) -> Linear {
        Linear { constant, ..Linear::default() }
    }

    fn as_constant(self) -> Option<i64> {
        if self.factors == [0; DIMENSIONS] { Some(self.constant) } else { None }
    }

    fn times(self, factor: i64) -> Linear {
        Linear { constant: self.constant.wrapping_mul(factor), factors: self.factors.map(|it| it.wrapping_mul(factor)) }
    }

    /// `None` if both vary with a loop, which need not be the same one.
    fn plus(self, other: Linear) -> Option<Linear> {
        let factors = std::array::from_fn(|at| self.factors[at].wrapping_add(other.factors[at]));
        let sum = Linear { constant: self.constant.wrapping_add(other.constant), factors };
        if self.factors[ROUNDS] == 0 || other.factors[ROUNDS] == 0 { Some(sum) } else { None }
    }

    /// A mask of the bits that can be set.
    fn bits(self, extents: &[i64; DIMENSIONS]) -> Option<i64> {
        let all = self.factors.iter().fold(self.constant, |all, factor| all | factor);
        let reach = |(factor, extent): (&i64, &i64)| factor.checked_mul(extent - 1);
        let highest =
            self.factors.iter().zip(extents).try_fold(self.constant, |sum, it| sum.checked_add(reach(it)?))?;
        if all >= 0 {
            Some((i64::MAX >> (highest | 1).leading_zeros().saturating_sub(1)) & (all | all.wrapping_neg()))
        } else {
            None
        }
    }
}

impl Formulas {
    pub fn are_private(&self, grid: Dim3, block: Dim3, arguments: &[u8]) -> bool {
        let mut extents = [MAX_ROUNDS; DIMENSIONS];
        for (extent, count) in extents.iter_mut().zip(block.into_iter().chain(grid)) {
            *extent = count.into();
        }
        self.prove(extents, arguments) == Some(true)
    }

    fn prove(&self, mut extents: [i64; DIMENSIONS], arguments: &[u8]) -> Option<bool> {
        let values = self.evaluate(&extents, arguments)?;
        let factors = values[self.accesses.first()?.0].factors;
        let start = |&(term, offset, _): &(usize, i64, u32)| {
            if values[term].factors == factors { Some(values[term].constant.wrapping_add(offset)) } else { None }
        };
        let mut starts = self.accesses.iter().map(start).collect::<Option<Vec<_>>>()?;
        starts.sort_unstable();
        starts.dedup();
        let size = i64::from(self.accesses.iter().map(|access| access.2).max()?);

        // A thread may come back to its own bytes, and each block has its own shared memory.
        extents[ROUNDS] = if factors[ROUNDS] == 0 { 1 } else { MAX_ROUNDS };
        if self.memory.may_be_shared() {
            extents[3..ROUNDS].fill(1);
        }
        let steps: Vec<_> = factors.into_iter().map(i64::saturating_abs).zip(extents).collect();
        let hull = starts[starts.len() - 1].checked_sub(starts[0])?.checked_add(size)?;
        // Unrolled accesses are like one more dimension.
        let gap = starts.get(1).map_or(0, |second| second - starts[0]);
        let is_even = starts.windows(2).all(|pair| pair[1] - pair[0] == gap);
        let unrolled = steps.iter().copied().chain([(gap, starts.len() as i64)]).collect();
        Some(never_overlap(hull, steps) || (is_even && never_overlap(size, unrolled)))
    }

    fn evaluate(&self, extents: &[i64; DIMENSIONS], arguments: &[u8]) -> Option<Vec<Linear>> {
        let mut values: Vec<Linear> = Vec::with_capacity(self.terms.len());
        let along = |dimension: usize, factor: i64| {
            let mut linear = Linear::default();
            linear.factors[dimension] = if extents[dimension] > 1 { factor } else { 0 };
            linear
        };
        for term in &self.terms {
            values.push(match *term {
                Term::Constant(value) => Linear::of(value),
                Term::Argument { offset, bytes } => {
                    let mut word = [0; 8];
                    word[8 - bytes..].copy_from_slice(arguments.get(offset..offset + bytes)?);
                    Linear::of(i64::from_le_bytes(word) >> (64 - 8 * bytes))
                }
                Term::Index(dimension) => along(dimension, 1),
                Term::Extent(dimension) => Linear::of(extents[dimension]),
                Term::Add(one, other) => values[one].plus(values[other])?,
                Term::Subtract(one, other) => values[one].plus(values[other].times(-1))?,
                Term::Multiply(one, other) => match values[one].as_constant() {
                    Some(factor) => values[other].times(factor),
                    None => values[one].times(values[other].as_constant()?),
                },
                Term::Or(one, other) if values[one].bits(extents)? & values[other].bits(extents)? == 0 => {
                    values[one].plus(values[other])?
                }
                Term::And(value, mask) if values[value].bits(extents)? & !mask == 0 => values[value],
                Term::Or(..) | Term::And(..) => return None,
                Term::Counter(start, step) => values[start].plus(along(ROUNDS, values[step].as_constant()?))?,
            });
        }
        Some(values)
    }
}

/// Whether copies of `size` bytes stay apart, laid out with these steps and counts.
fn never_overlap(size: i64, mut dimensions: Vec<(i64, i64)>) -> bool {
    dimensions.retain(|&(_, count)| count > 1);
    dimensions.sort_unstable();
    let widen = |span: i64, (step, count): (i64, i64)| {
        if step >= span { Some(span.saturating_add(step.saturating_mul(count - 1))) } else { None }
    };
    dimensions.into_iter().try_fold(size, widen).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Against a count of the writers of each byte.
    #[test]
    fn no_proof_is_wrong_and_dense_layouts_are_proved() {
        let (block, grid) = ([3, 2, 1], [2, 1, 1]);
        let mut proved = Vec::new();
        for factors @ [x, y, blocks, unrolled] in
            (0..13i64.pow(4)).map(|it| [0, 1, 2, 3].map(|at| it / 13i64.pow(at) % 13))
        {
            let mut terms = vec![Term::Constant(0)];
            for (dimension, factor) in [(0, x), (1, y), (3, blocks)] {
                let at = terms.len();
                terms.extend([
                    Term::Index(dimension),
                    Term::Constant(factor),
                    Term::Multiply(at, at + 1),
                    Term::Add(at - 1, at + 2),
                ]);
            }
            let accesses = vec![(terms.len() - 1, 0, 1), (terms.len() - 1, unrolled, 1)];
            let formulas = Formulas { memory: Memory::AnyGlobal, terms, accesses };
            if formulas.are_private(grid, block, &[]) {
                let mut owners = std::collections::HashMap::new();
                for (thread, offset) in (0..12).flat_map(|thread| [(thread, 0), (thread, unrolled)]) {
                    let byte = thread % 3 * x + thread / 3 % 2 * y + thread / 6 * blocks + offset;
                    assert_eq!(*owners.entry(byte).or_insert(thread), thread, "{factors:?}");
                }
                proved.push(factors);
            }
        }
        assert!([[1, 3, 6, 0], [2, 6, 12, 1], [1, 6, 3, 12], [1, 3, 12, 6]].iter().all(|dense| proved.contains(dense)));
    }
}
