//! The range and the linear form of each term, in one launch and under some conditions.

use super::{Operator, Term, TermId};
use findings::Dim3;
use rustc_hash::FxHashMap;

/// The three axes of the block, those of the grid, and the rounds of a loop.
pub const DIMENSIONS: usize = 7;
pub const ROUNDS: usize = 6;
/// More than a thread can make in hours.
const MAX_ROUNDS: i128 = 1 << 40;
/// Larger numbers count as unknown, so that no sum of them overflows.
const HUGE: i128 = 1 << 100;

/// Both ends belong to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval(pub i128, pub i128);

/// With rounds in it, it holds only as long as no counter of 32 bits wraps. Such a form is used for nothing but privacy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Linear {
    pub constant: i64,
    pub factors: [i64; DIMENSIONS],
}

#[derive(Clone, Copy, Default)]
pub struct Value {
    pub range: Option<Interval>,
    pub linear: Option<Linear>,
    /// The linear form is an offset from a variable.
    is_relative: bool,
}

pub struct Evaluation<'a> {
    terms: &'a [Term],
    arguments: &'a [u8],
    extents: [u32; 6],
    /// Those that the conditions leave.
    pub indices: [Interval; DIMENSIONS],
    /// What else they tell.
    pub limits: FxHashMap<TermId, Interval>,
    values: FxHashMap<TermId, Value>,
}

impl Interval {
    const ALL: Interval = Interval(-HUGE, HUGE);

    pub fn hull(self, other: Interval) -> Interval {
        Interval(self.0.min(other.0), self.1.max(other.1))
    }

    fn meet(self, other: Interval) -> Interval {
        Interval(self.0.max(other.0), self.1.min(other.1))
    }

    fn only(self) -> Option<i128> {
        (self.0 == self.1).then_some(self.0)
    }

    pub fn count(self) -> i128 {
        self.1 - self.0 + 1
    }

    fn of_type(bits: u32, is_signed: bool) -> Interval {
        let lowest = if is_signed { -1 << (bits - 1) } else { 0 };
        Interval(lowest, lowest + (1 << bits) - 1)
    }

    /// Of a function that is monotonic in each argument.
    fn corners(self, other: Interval, function: impl Fn(i128, i128) -> Option<i128>) -> Option<Interval> {
        let corners = [(self.0, other.0), (self.0, other.1), (self.1, other.0), (self.1, other.1)];
        let widened = |all: Interval, (one, other)| function(one, other).map(|it| all.hull(Interval(it, it)));
        corners.into_iter().try_fold(Interval(HUGE, -HUGE), widened).filter(|it| -HUGE < it.0 && it.1 < HUGE)
    }

    fn apply(self, operator: Operator, other: Interval) -> Option<Interval> {
        let is_natural = self.0 >= 0 && other.0 >= 0;
        let exactly = |function: fn(i128, i128) -> i128| self.only().zip(other.only()).map(|(a, b)| function(a, b));
        let up_to_all_ones =
            |lowest| Interval(lowest, (self.1.max(other.1) as u128 + 1).next_power_of_two() as i128 - 1);
        Some(match operator {
            Operator::Add => self.corners(other, i128::checked_add)?,
            Operator::Subtract => self.corners(other, i128::checked_sub)?,
            Operator::Multiply => self.corners(other, i128::checked_mul)?,
            Operator::Divide if other.0 > 0 => self.corners(other, i128::checked_div)?,
            Operator::Remainder if other.0 > 0 => match exactly(|a, b| a % b) {
                Some(result) => Interval(result, result),
                None => Interval(self.0.clamp(1 - other.1, 0), self.1.clamp(0, other.1 - 1)),
            },
            Operator::Divide | Operator::Remainder => return None,
            Operator::ShiftLeft => self.corners(other, |value, amount| value.checked_mul(1 << amount.min(64)))?,
            Operator::ShiftRight => self.corners(other, |value, amount| Some(value >> amount.min(64)))?,
            Operator::Min => Interval(self.0.min(other.0), self.1.min(other.1)),
            Operator::Max => Interval(self.0.max(other.0), self.1.max(other.1)),
            Operator::Less => Interval((self.1 < other.0).into(), (self.0 < other.1).into()),
            Operator::Equal if self.meet(other).count() <= 0 => Interval(0, 0),
            Operator::Equal => Interval(exactly(|_, _| 1).unwrap_or(0), 1),
            Operator::And if let Some(it) = exactly(|a, b| a & b) => Interval(it, it),
            Operator::Or if let Some(it) = exactly(|a, b| a | b) => Interval(it, it),
            Operator::Xor if let Some(it) = exactly(|a, b| a ^ b) => Interval(it, it),
            Operator::And if is_natural => Interval(0, self.1.min(other.1)),
            Operator::And if other.0 >= 0 => Interval(0, other.1),
            // A negative mask clears at most the bits that it lacks.
            Operator::And if other.1 < 0 => Interval(if self.0 >= 0 { 0 } else { self.0 - !other.0 }, self.1),
            Operator::Or if is_natural => up_to_all_ones(self.0.max(other.0)).meet(Interval(0, self.1 + other.1)),
            Operator::Xor if is_natural => up_to_all_ones(0),
            Operator::And | Operator::Or | Operator::Xor => return None,
        })
    }
}

impl Linear {
    fn along(dimension: usize, factor: i64) -> Linear {
        let mut linear = Linear::default();
        linear.factors[dimension] = factor;
        linear
    }

    /// `None` if both vary with a loop, which need not be the same one.
    fn plus_multiple(mut self, factor: i64, other: Linear) -> Option<Linear> {
        if self.factors[ROUNDS] != 0 && other.factors[ROUNDS] != 0 {
            return None;
        }
        let sums = self.factors.iter_mut().chain([&mut self.constant]);
        for (sum, part) in sums.zip(other.factors.into_iter().chain([other.constant])) {
            *sum = sum.checked_add(part.checked_mul(factor)?)?;
        }
        Some(self)
    }

    fn range(self, indices: &[Interval; DIMENSIONS]) -> Interval {
        let add = |sum: Interval, (factor, index): (i64, &Interval)| {
            let ends = [index.0, index.1].map(|end| end * i128::from(factor));
            Interval(sum.0 + ends[0].min(ends[1]), sum.1 + ends[0].max(ends[1]))
        };
        self.factors.into_iter().zip(indices).fold(Interval(self.constant.into(), self.constant.into()), add)
    }

    /// A mask of the bits that can be set.
    fn bits(self, indices: &[Interval; DIMENSIONS]) -> Option<i128> {
        let (all, range) = (self.factors.iter().fold(self.constant, |all, factor| all | factor), self.range(indices));
        let up_to_highest = i128::MAX >> (range.1 | 1).leading_zeros().saturating_sub(1);
        (range.0 >= 0).then_some(up_to_highest & i128::from(all | all.wrapping_neg()))
    }
}

impl Value {
    fn within(range: Interval) -> Value {
        Value { range: Some(range), ..Value::default() }
    }

    fn only(self) -> Option<i128> {
        self.range?.only()
    }
}

impl<'a> Evaluation<'a> {
    pub fn new(terms: &'a [Term], grid: Dim3, block: Dim3, arguments: &'a [u8]) -> Self {
        let extents = [block[0], block[1], block[2], grid[0], grid[1], grid[2]];
        let indices =
            std::array::from_fn(|at| Interval(0, extents.get(at).map_or(MAX_ROUNDS, |&it| it.max(1).into()) - 1));
        Evaluation { terms, arguments, extents, indices, limits: FxHashMap::default(), values: FxHashMap::default() }
    }

    /// `None` if the conditions cannot all hold.
    pub fn assuming(&mut self, conditions: &[(TermId, bool)]) -> Option<Evaluation<'a>> {
        let mut there = Evaluation { limits: FxHashMap::default(), values: FxHashMap::default(), ..*self };
        for &(predicate, holds) in conditions {
            self.assume(predicate, Interval(holds.into(), holds.into()), &mut there)?;
        }
        Some(there)
    }

    /// Tells `there` that the term lies in `limit`, and what follows for its operands.
    fn assume(&mut self, term: TermId, limit: Interval, there: &mut Evaluation<'a>) -> Option<()> {
        let value = self.value(term);
        let Some(range) = value.range else { return Some(()) };
        let known = there.limits.get(&term).copied().unwrap_or(range);
        let limit = Some(limit.meet(known)).filter(|it| it.count() > 0)?;
        if limit == known {
            return Some(());
        }
        there.limits.insert(term, limit);
        let definition = self.terms[term];
        let mut operands = |one, other| Some([self.value(one).range?, self.value(other).range?]);
        let follows = match definition {
            Term::Index(dimension) => {
                there.indices[dimension] = limit;
                Vec::new()
            }
            // No other number with these low bits is in the operand's range.
            Term::Narrow { value, bits, .. } => match operands(value, value) {
                Some([whole, _]) if limit.1 - (1 << bits) < whole.0 && whole.1 < limit.0 + (1 << bits) => {
                    vec![(value, limit)]
                }
                _ => Vec::new(),
            },
            Term::Apply(operator, one, other) => match operands(one, other) {
                Some([a, b]) => [one, other].into_iter().zip(limits_of_operands(operator, limit, a, b)).collect(),
                None => Vec::new(),
            },
            _ => Vec::new(),
        };
        follows.into_iter().try_for_each(|(operand, limit)| self.assume(operand, limit, there))
    }

    pub fn value(&mut self, term: TermId) -> Value {
        if let Some(&known) = self.values.get(&term) {
            return known;
        }
        let mut value = self.compute(self.terms[term]).unwrap_or_default();
        let is_exact = |linear: &Linear| linear.factors[ROUNDS] == 0 && !value.is_relative;
        let of_linear = value.linear.filter(is_exact).map(|linear| linear.range(&self.indices));
        let ranges = [value.range, of_linear, self.limits.get(&term).copied()];
        // Conditions that contradict each other only here leave nothing to prove.
        value.range = ranges.into_iter().flatten().reduce(Interval::meet).filter(|range| range.count() > 0);
        if value.linear.is_none() {
            let constant = value.only().and_then(|it| it.try_into().ok());
            value.linear = constant.map(|constant| Linear { constant, ..Linear::default() });
        }
        self.values.insert(term, value);
        value
    }

    fn compute(&mut self, term: Term) -> Option<Value> {
        let exactly = |number: i128| Value::within(Interval(number, number));
        let of_linear = |linear| Value { linear: Some(linear), ..Value::default() };
        Some(match term {
            Term::Constant(number) => exactly(number.into()),
            Term::Argument { offset, bytes } => {
                let mut word = [0; 8];
                word[8 - bytes..].copy_from_slice(self.arguments.get(offset..offset + bytes)?);
                exactly((i64::from_le_bytes(word) >> (64 - 8 * bytes)).into())
            }
            Term::Index(dimension) => of_linear(Linear::along(dimension, (self.extents[dimension] > 1).into())),
            Term::Extent(dimension) => exactly(self.extents[dimension].into()),
            Term::InVariable(constant) => {
                Value { is_relative: true, ..of_linear(Linear { constant, ..Linear::default() }) }
            }
            Term::Unknown => return None,
            Term::Narrow { value, bits, is_signed } => {
                let (value, all) = (self.value(value), Interval::of_type(bits, is_signed));
                match value.range {
                    Some(range) if range.meet(all) == range => value,
                    Some(range) if let Some(it) = range.only() => exactly((it - all.0).rem_euclid(1 << bits) + all.0),
                    _ => {
                        let linear = value.linear.filter(|it| it.factors[ROUNDS] != 0 && bits >= 32);
                        Value { linear, range: Some(all), ..value }
                    }
                }
            }
            Term::Apply(operator, one, other) => {
                let (a, b) = (self.value(one), self.value(other));
                // Only a mask tells something of a number that is not known at all.
                let anything =
                    Some(Interval::ALL).filter(|_| operator == Operator::And && b.range.is_some_and(|it| it.0 >= 0));
                let range = a.range.or(anything).zip(b.range).and_then(|(a, b)| a.apply(operator, b));
                Value { range, linear: self.linear(operator, a, b), is_relative: a.is_relative || b.is_relative }
            }
            Term::Select(predicate, one, other) => match self.value(predicate).only() {
                Some(choice) => self.value(if choice == 0 { other } else { one }),
                None => Value::within(self.value(one).range?.hull(self.value(other).range?)),
            },
            Term::Counter(start, step) => {
                let (start, rounds) =
                    (self.value(start), Linear::along(ROUNDS, self.value(step).only()?.try_into().ok()?));
                Value { range: None, linear: start.linear?.plus_multiple(1, rounds), ..start }
            }
        })
    }

    fn linear(&self, operator: Operator, a: Value, b: Value) -> Option<Linear> {
        let times =
            |value: Value, factor: i128| Linear::default().plus_multiple(factor.try_into().ok()?, value.linear?);
        let bits = |value: Value| value.linear.filter(|_| !value.is_relative)?.bits(&self.indices);
        match operator {
            Operator::Add => a.linear?.plus_multiple(1, b.linear?),
            Operator::Subtract => a.linear?.plus_multiple(-1, b.linear?),
            Operator::Multiply => b.only().map_or_else(|| times(b, a.only()?), |factor| times(a, factor)),
            Operator::ShiftLeft => times(a, 1 << b.only()?.min(64)),
            Operator::Or if bits(a)? & bits(b)? == 0 => a.linear?.plus_multiple(1, b.linear?),
            Operator::And if bits(a)? & !b.only()? == 0 => a.linear,
            _ => None,
        }
    }
}

/// What a result within `limit` tells of operands that lie in `a` and `b`.
fn limits_of_operands(operator: Operator, limit: Interval, a: Interval, b: Interval) -> [Interval; 2] {
    let minus = |one: Interval, other: Interval| Interval(one.0 - other.1, one.1 - other.0);
    let are_predicates = a.hull(b).hull(Interval(0, 1)) == Interval(0, 1);
    let without = |range: Interval, other: Interval| {
        Interval(
            range.0 + i128::from(other.only() == Some(range.0)),
            range.1 - i128::from(other.only() == Some(range.1)),
        )
    };
    match (operator, limit.only()) {
        (Operator::Add, _) => [minus(limit, b), minus(limit, a)],
        (Operator::Subtract, _) => [Interval(limit.0 + b.0, limit.1 + b.1), minus(a, limit)],
        (Operator::Less, Some(1)) => [Interval(-HUGE, b.1 - 1), Interval(a.0 + 1, HUGE)],
        (Operator::Less, Some(0)) => [Interval(b.0, HUGE), Interval(-HUGE, a.1)],
        (Operator::Equal, Some(1)) => [b, a],
        (Operator::Equal, Some(0)) => [without(a, b), without(b, a)],
        (Operator::And, Some(1)) if are_predicates => [limit; 2],
        // Compilers test two signs, or two numbers for zero, at once.
        (Operator::Or, Some(0)) => [limit; 2],
        _ => [Interval::ALL; 2],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Against every pair of numbers in every pair of small intervals.
    #[test]
    fn intervals_hold_all_results_and_all_operands() {
        use Operator::*;
        let intervals = || (-5..6).flat_map(|low| (low..6).map(move |high| Interval(low, high)));
        let exact = |operator, a: i128, b: i128| match operator {
            Add => Some(a + b),
            Subtract => Some(a - b),
            Multiply => Some(a * b),
            Divide => a.checked_div(b),
            Remainder => a.checked_rem(b),
            ShiftLeft => Some(a << b),
            ShiftRight => Some(a >> b),
            Min => Some(a.min(b)),
            Max => Some(a.max(b)),
            And => Some(a & b),
            Or => Some(a | b),
            Xor => Some(a ^ b),
            Less => Some((a < b).into()),
            Equal => Some((a == b).into()),
        };
        let holds = |range: Interval, number| (range.0..=range.1).contains(&number);
        for operator in
            [Add, Subtract, Multiply, Divide, Remainder, ShiftLeft, ShiftRight, Min, Max, And, Or, Xor, Less, Equal]
        {
            let is_valid = |other: &Interval| other.0 >= 0 || !matches!(operator, ShiftLeft | ShiftRight);
            for (one, other) in intervals().flat_map(|one| intervals().filter(is_valid).map(move |other| (one, other)))
            {
                for (a, b) in (one.0..=one.1).flat_map(|a| (other.0..=other.1).map(move |b| (a, b))) {
                    let Some(result) = exact(operator, a, b) else { continue };
                    assert!(one.apply(operator, other).is_none_or(|it| holds(it, result)), "{a} {operator:?} {b}");
                    let limits = limits_of_operands(operator, Interval(result, result), one, other);
                    assert!(holds(limits[0], a) && holds(limits[1], b), "{a} {operator:?} {b}");
                }
            }
        }
    }
}
