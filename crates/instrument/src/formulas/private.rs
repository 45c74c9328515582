//! Proves that no thread writes bytes of an object that another touches, so that nothing need be recorded.

use super::evaluate::{DIMENSIONS, Evaluation, Interval, Linear, ROUNDS};
use super::{Formula, TermId};
use std::ops::Range;

/// Where an access goes in one launch.
pub struct Place<'a> {
    pub access: &'a Formula,
    pub bytes: Option<Range<i128>>,
    address: Option<Linear>,
    indices: [Interval; DIMENSIONS],
    /// The sums of several indices that its conditions limit, as `x < width` does.
    limits: Vec<(TermId, Linear, Interval)>,
}

/// A step in bytes, and how many times it is taken.
type Stride = (i128, i128);

impl<'a> Place<'a> {
    pub fn of(access: &'a Formula, there: &mut Evaluation<'_>) -> Place<'a> {
        let address = there.value(access.address);
        let mut limited: Vec<_> = there.limits.keys().copied().collect();
        limited.sort_unstable();
        let limit = |term| {
            let value = there.value(term);
            let linear = value.linear.filter(|it| it.factors.iter().filter(|&&factor| factor != 0).count() > 1)?;
            Some((term, linear, value.range?))
        };
        let limits = limited.into_iter().filter_map(limit).collect();
        let bytes = address.range.map(|range| range.0..range.1 + i128::from(access.size));
        Place { access, bytes, address: address.linear, indices: there.indices, limits }
    }
}

/// Accesses whose ranges overlap form a cluster, and each cluster is judged on its own.
pub fn are_private(mut places: Vec<&Place<'_>>) -> bool {
    let bytes = |place: &Place<'_>| place.bytes.clone().unwrap_or(i128::MIN..i128::MAX);
    places.sort_by_key(|place| bytes(place).start);
    let mut end = i128::MIN;
    let overlaps = |before: &&Place<'_>, place: &&Place<'_>| {
        end = end.max(bytes(before).end);
        bytes(place).start < end
    };
    places.chunk_by(overlaps).all(|all| all.iter().all(|it| !it.access.writes) || is_one_to_one(all) == Some(true))
}

/// Whether different threads get different bytes, from addresses that differ only by constants.
fn is_one_to_one(places: &[&Place<'_>]) -> Option<bool> {
    let factors = places[0].address?.factors;
    let start = |place: &&Place<'_>| place.address.filter(|it| it.factors == factors).map(|it| i128::from(it.constant));
    let mut starts = places.iter().map(start).collect::<Option<Vec<_>>>()?;
    starts.sort_unstable();
    starts.dedup();
    let size = i128::from(places.iter().map(|place| place.access.size).max()?);
    let count = |at: usize| places.iter().fold(places[0].indices[at], |all, it| all.hull(it.indices[at])).count();
    let mut strides: Vec<Stride> = (0..DIMENSIONS).map(|at| (i128::from(factors[at]).abs(), count(at))).collect();
    // A thread may come back to its own bytes.
    if factors[ROUNDS] == 0 {
        strides[ROUNDS].1 = 1;
    }
    let mut is_merged = [false; DIMENSIONS];
    for &(term, sum, range) in &places[0].limits {
        let limit_of = |place: &&Place<'_>| place.limits.iter().find(|it| (it.0, it.1) == (term, sum)).map(|it| it.2);
        let Some(range) = places.iter().try_fold(range, |all, place| Some(all.hull(limit_of(place)?))) else {
            continue;
        };
        // If the sum tells its indices apart, and the address has them in the same proportion, it is one dimension.
        let parts = || (0..DIMENSIONS).filter(|&at| sum.factors[at] != 0);
        let first = parts().next()?;
        let scale = i128::from(factors[first]) / i128::from(sum.factors[first]);
        if parts().all(|at| !is_merged[at] && i128::from(factors[at]) == scale * i128::from(sum.factors[at]))
            && never_overlap(1, parts().map(|at| (i128::from(sum.factors[at]).abs(), strides[at].1)).collect())
        {
            for at in parts() {
                (is_merged[at], strides[at].1) = (true, 1);
            }
            strides.push((scale.abs(), range.count()));
        }
    }
    let hull = starts[starts.len() - 1] - starts[0] + size;
    // Unrolled accesses are like one more dimension.
    let gap = starts.get(1).map_or(0, |second| second - starts[0]);
    let is_even = starts.windows(2).all(|pair| pair[1] - pair[0] == gap);
    let unrolled = strides.iter().copied().chain([(gap, starts.len() as i128)]).collect();
    Some(never_overlap(hull, strides) || (is_even && never_overlap(size, unrolled)))
}

/// Whether copies of `size` bytes stay apart, laid out with these strides.
fn never_overlap(size: i128, mut strides: Vec<Stride>) -> bool {
    strides.retain(|&(_, count)| count > 1);
    strides.sort_unstable();
    let widen = |span: i128, (step, count): Stride| {
        if step >= span { Some(span.saturating_add(step.saturating_mul(count - 1))) } else { None }
    };
    strides.into_iter().try_fold(size, widen).is_some()
}

#[cfg(test)]
mod tests {
    use crate::Memory;
    use crate::formulas::{Formula, Formulas, Operator::*, Term};

    /// Against a count of the writers of each byte, with and without the condition `tid.x + 3 * ctaid.x < 5`.
    #[test]
    fn no_proof_is_wrong_and_dense_layouts_are_proved() {
        let (block, grid) = ([3, 2, 1], [2, 1, 1]);
        let mut proved = Vec::new();
        for case @ [x, y, blocks, unrolled, is_guarded] in
            (0..2 * 11i64.pow(4)).map(|it| [0, 1, 2, 3, 4].map(|at| it / 11i64.pow(at) % 11))
        {
            let mut terms = Vec::new();
            let mut add = |term| {
                terms.push(term);
                terms.len() - 1
            };
            let [address, column] = [[x, y, blocks], [1, 0, 3]].map(|factors| {
                [0, 1, 3].into_iter().zip(factors).fold(add(Term::Constant(0)), |sum, (dimension, factor)| {
                    let product = Term::Apply(Multiply, add(Term::Index(dimension)), add(Term::Constant(factor)));
                    let product = add(product);
                    add(Term::Apply(Add, sum, product))
                })
            });
            let [offset, width] = [unrolled, 5].map(|number| add(Term::Constant(number)));
            let [second, guard] = [Term::Apply(Add, address, offset), Term::Apply(Less, column, width)].map(add);
            let conditions = vec![(guard, true); is_guarded as usize];
            let first = Formula { memory: Memory::AnyGlobal, line: 0, address, size: 1, writes: true, conditions };
            let accesses = vec![first.clone(), Formula { address: second, ..first }];
            if (Formulas { terms, accesses, objects: vec![Memory::AnyGlobal] }).reach(grid, block, &[]).private == 1 {
                let mut owners = std::collections::HashMap::new();
                let threads = (0..12).filter(|thread| is_guarded == 0 || thread % 3 + thread / 6 * 3 < 5);
                for (thread, offset) in threads.flat_map(|thread| [(thread, 0), (thread, unrolled)]) {
                    let byte = thread % 3 * x + thread / 3 % 2 * y + thread / 6 * blocks + offset;
                    assert_eq!(*owners.entry(byte).or_insert(thread), thread, "{case:?}");
                }
                proved.push(case);
            }
        }
        let dense = [[1, 3, 6, 0, 0], [1, 6, 3, 0, 0], [1, 5, 3, 0, 1], [1, 5, 3, 10, 1], [2, 10, 6, 1, 1]];
        assert!(dense.iter().all(|dense| proved.contains(dense)));
    }
}
