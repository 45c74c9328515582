//! Arithmetic, in the cheapest of three tiers: one scalar operation, a remembered pattern, or SIMD over the lanes.

use super::patterns::{Key, Recall};
use super::provenance::result_tag;
use super::{Exec, SlowPath, Write};
use crate::code::{GeneralFunction, Op, OpClass, PatternId, Reg, Tag, Value, Watch, Width};
use crate::lanes::{Bits, GROUP_LANES, Lanes};
use crate::simd::{LaneFunction, Task};

const WARP_COST: u64 = 12;
const GENERAL_LANE_COST: u64 = 25;
pub(super) const MAX_OPERANDS: usize = 16;

/// The operation on the bases. Index arithmetic is common enough to be worth sparing the indirect call.
#[inline(always)]
fn scalar(op_class: OpClass, function: &dyn LaneFunction, width: Width, [a, b, c]: [Value; 3]) -> u64 {
    if matches!(op_class, OpClass::Add | OpClass::Multiply) {
        let bits =
            if matches!(op_class, OpClass::Add) { a.base.wrapping_add(b.base) } else { a.base.wrapping_mul(b.base) };
        return if width == Width::Double { bits } else { bits & 0xffff_ffff };
    }
    function.one(a.base, b.base, c.base)
}

#[inline(always)]
pub(crate) fn rows_cost(warps: Bits) -> u64 {
    WARP_COST * u64::from((warps.0 | 1).ilog2() + 3)
}

impl Exec<'_> {
    #[inline(always)]
    pub(super) fn compute(&mut self, op: &Op, op_class: OpClass, function: &dyn LaneFunction) {
        let &[result, ref sources @ ..] = &op.operands;
        let (a, b, c) =
            (self.registers.value(sources[0]), self.registers.value(sources[1]), self.registers.value(sources[2]));
        let all = a.union(b).union(c);
        if all.is_undefined() {
            self.compute_undefined(result, *sources, op_class, function);
        } else if matches!(op_class, OpClass::Add) && !all.is_in_lanes() && (a.is_uniform() || b.is_uniform()) {
            // Stepping a pointer or an index, which keeps its pattern.
            let tag = if all.tag() == Tag::NONE { Tag::NONE } else { result_tag(OpClass::Add, result.width, a, b) };
            self.set(result, Value::new(scalar(OpClass::Add, function, result.width, [a, b, c]), tag, all.pattern()));
        } else if all.tag() != Tag::NONE || matches!(op_class, OpClass::And | OpClass::Select) {
            self.compute_values(result, sources, op_class, function);
        } else if all.is_uniform() {
            self.set(result, Value::uniform(scalar(op_class, function, result.width, [a, b, c])));
        } else if all.is_in_lanes() || matches!(op_class, OpClass::Float) {
            self.compute_lanes(result, sources, all, function, Tag::NONE, 0, |_, _| ());
        } else {
            self.compute_values(result, sources, op_class, function);
        }
    }

    /// The general case of [`Self::compute`], but for undefined bits.
    #[inline(never)]
    pub(super) fn compute_values(
        &mut self,
        result: Reg,
        sources: &[Reg; 3],
        op_class: OpClass,
        function: &dyn LaneFunction,
    ) {
        let (a, b, c) =
            (self.registers.value(sources[0]), self.registers.value(sources[1]), self.registers.value(sources[2]));
        if matches!(op_class, OpClass::Select) && c.is_uniform() {
            let chosen = sources[usize::from(c.base & 1 == 0)];
            return self.registers.copy(result, chosen, &Write::new(&self.active, &self.worker_state.patterns));
        }
        let all = a.union(b).union(c);
        let tag = if all.tag() != Tag::NONE || matches!(op_class, OpClass::And) {
            result_tag(op_class, result.width, self.sampled(sources[0], a), self.sampled(sources[1], b))
        } else {
            Tag::NONE
        };
        let pattern = match op_class {
            _ if all.is_uniform() => PatternId::UNIFORM,
            _ if all.is_in_lanes() => PatternId::LANES,
            OpClass::Float => PatternId::LANES,
            _ => self.result_pattern(result, sources, [a, b, c], op_class, function),
        };
        if pattern == PatternId::LANES {
            return self.compute_lanes(result, sources, all, function, tag, 0, |_, _| ());
        }
        // A pattern's offset in lane 0 is zero, so the bases are that lane's operands.
        self.set(result, Value::new(scalar(op_class, function, result.width, [a, b, c]), tag, pattern));
    }

    /// The value with a base that tells its magnitude.
    #[inline]
    fn sampled(&self, reg: Reg, value: Value) -> Value {
        let is_wide_lanes = value.is_in_lanes() && reg.width == Width::Double;
        if is_wide_lanes { value.with_base(self.lane(reg, self.first_lane)) } else { value }
    }

    /// `all` is the union of the sources. `on_special` gets the task that is left if the function stops.
    #[inline(always)]
    #[expect(clippy::too_many_arguments, reason = "inlined into the interpreter's loop")]
    pub(super) fn compute_lanes(
        &mut self,
        result: Reg,
        sources: &[Reg; 3],
        all: Value,
        function: &dyn LaneFunction,
        tag: Tag,
        special: u64,
        on_special: impl FnOnce(&mut Self, Task),
    ) {
        if all.has_pattern() {
            self.registers.expand_patterns(sources, self.warps, &self.worker_state.patterns);
        }
        let row = self.registers.result_rows(result, &Write::new(&self.active, &self.worker_state.patterns));
        let task = Task { result: row as u32, warps: self.warps };
        let left = function.rows(self.registers, sources, task, special, &self.active);
        if left.0 != 0 {
            on_special(self, Task { warps: left, ..task });
        }
        self.registers.commit(result, tag, &Write::new(&self.active, &self.worker_state.patterns));
        self.worker_state.cost += self.rows_cost;
    }

    /// The pattern of the result, when every source has one.
    #[inline(always)]
    fn result_pattern(
        &mut self,
        result: Reg,
        sources: &[Reg; 3],
        values: [Value; 3],
        op_class: OpClass,
        function: &dyn LaneFunction,
    ) -> PatternId {
        let [a, b, c] = values;
        let range = |index: usize, signed| self.range(values[index], sources[index].width, signed);
        // Bases that do not affect the offsets stay out of the key, so that every block shares it.
        let numbers = match op_class {
            OpClass::Add | OpClass::Subtract if b.is_uniform() => return a.pattern(),
            OpClass::Add if a.is_uniform() => return b.pattern(),
            OpClass::Truncate => return a.pattern(),
            OpClass::Widen { signed } => {
                return if range(0, signed).is_some() { a.pattern() } else { PatternId::LANES };
            }
            OpClass::Equality | OpClass::Order { .. } => {
                let signed = op_class != OpClass::Order { signed: false };
                let is_decided = range(0, signed).zip(range(1, signed)).is_some_and(|(a, b)| match op_class {
                    OpClass::Equality => a.1 < b.0 || b.1 < a.0,
                    _ => function.one(a.0 as u64, b.1 as u64, 0) == function.one(a.1 as u64, b.0 as u64, 0),
                });
                return if is_decided { PatternId::UNIFORM } else { PatternId::LANES };
            }
            _ if result.width == Width::Predicate => return PatternId::LANES,
            OpClass::Add | OpClass::Subtract => [0; 3],
            OpClass::Multiply | OpClass::ShiftLeft if b.is_uniform() => [0, b.base, 0],
            OpClass::Multiply if a.is_uniform() => [a.base, 0, 0],
            OpClass::MultiplyWide { signed } if b.is_uniform() && range(0, signed).is_some() => [0, b.base, 1],
            OpClass::ShiftRight { signed } if b.is_uniform() && b.base < 32 && range(0, signed).is_some() => {
                [a.base & ((1 << b.base) - 1), b.base, 1]
            }
            // A clamp leaves the blocks inside an image alone.
            OpClass::Extreme { signed, is_min } => match range(0, signed).zip(range(1, signed)) {
                Some((low, high)) if low.1 <= high.0 => return if is_min { a } else { b }.pattern(),
                Some((high, low)) if low.1 <= high.0 => return if is_min { b } else { a }.pattern(),
                _ => [a.base, b.base, 0],
            },
            OpClass::Divide { is_quotient } if b.is_uniform() && b.base as i32 > 0 => match range(0, true) {
                Some((least @ 0.., most)) if least as u32 / b.base as u32 == most as u32 / b.base as u32 => {
                    return if is_quotient { PatternId::UNIFORM } else { a.pattern() };
                }
                Some((0.., _)) => [(a.base as u32 % b.base as u32).into(), b.base, 1],
                _ => [a.base, b.base, 0],
            },
            // Before a 64-bit division, compilers test whether the high words are zero.
            OpClass::And
                if b.is_uniform()
                    && b.base.leading_ones() + b.base.trailing_zeros() == u64::BITS
                    && range(0, false).is_some_and(|(least, most)| (least ^ most) as u64 & b.base == 0) =>
            {
                return PatternId::UNIFORM;
            }
            OpClass::And | OpClass::Or if b.is_uniform() => {
                // Above the constant's highest odd bit out, all bits of the value are kept or all are replaced.
                let odd_bits = b.base.min(!b.base & result.width.mask());
                [a.base & u64::MAX.checked_shr(odd_bits.leading_zeros()).unwrap_or(0), b.base, 1]
            }
            _ => [a.base, b.base, c.base],
        };
        let key =
            Key { numbers, patterns: values.iter().fold(0, |all, value| all << 16 | u64::from(value.pattern().0)) };
        match self.worker_state.patterns.recall(self.pc, &key) {
            Recall::Known(pattern) => pattern,
            Recall::Unknown => self.learn_pattern(&key, result.width, sources, function),
        }
    }

    #[cold]
    fn learn_pattern(&mut self, key: &Key, width: Width, sources: &[Reg; 3], function: &dyn LaneFunction) -> PatternId {
        let warps = self.registers.all_warps();
        self.registers.expand_patterns(sources, warps, &self.worker_state.patterns);
        function.rows(self.registers, sources, Task { result: 0, warps }, 0, &Lanes::NONE);
        self.worker_state.cost += rows_cost(warps);
        let count = self.group.lane_count;
        let offsets: Option<Vec<i32>> = if width == Width::Double {
            let lanes = &self.registers.lanes_at::<i64>(0)[..count];
            lanes.iter().map(|lane| lane.wrapping_sub(lanes[0]).try_into().ok()).collect()
        } else {
            let lanes = &self.registers.lanes_at::<i32>(0)[..count];
            Some(lanes.iter().map(|lane| lane.wrapping_sub(lanes[0])).collect())
        };
        self.worker_state.patterns.learn(self.pc, key, offsets.as_deref())
    }

    /// The least and the greatest lane of a patterned value, unless it wraps around.
    #[inline(always)]
    pub(super) fn range(&self, value: Value, width: Width, signed: bool) -> Option<(i64, i64)> {
        let spread = self.worker_state.patterns.spread(value.pattern());
        let (base, lowest, highest) = match (width, signed) {
            (Width::Double, true) => (value.base as i64, i64::MIN, i64::MAX),
            (Width::Double, false) => (value.base as i64, 0, i64::MAX),
            (_, true) => ((value.base as i32).into(), i32::MIN.into(), i32::MAX.into()),
            (_, false) => ((value.base as u32).into(), 0, u32::MAX.into()),
        };
        let (min, max) = (base.checked_add(spread.min())?, base.checked_add(spread.max())?);
        (lowest <= min && max <= highest).then_some((min, max))
    }

    #[inline]
    pub(super) fn copy(&mut self, to: Reg, from: Reg) {
        if self.registers.value(from).is_undefined() {
            return self.copy_undefined(to, from);
        }
        self.registers.copy(to, from, &Write::new(&self.active, &self.worker_state.patterns));
    }

    #[inline(always)]
    pub(super) fn logic(&mut self, op: &Op, table: u8) {
        let [result, a, b, _] = op.operands;
        let (a, b) = (self.registers.value(a), self.registers.value(b));
        if a.union(b).is_uniform() && !a.union(b).is_undefined() {
            return self.set(result, Value::uniform(u64::from(table) >> (2 * (a.base & 1) + (b.base & 1)) & 1));
        }
        self.logic_in_lanes(op, table);
    }

    #[inline(never)]
    fn logic_in_lanes(&mut self, op: &Op, table: u8) {
        let (result, sources) = (op.operands[0], [op.operands[1], op.operands[2]]);
        let [a, b] = sources.map(|source| self.registers.value(source));
        let undefined = (a.is_undefined() || b.is_undefined()).then(|| self.logic_undefined(sources, table));
        let [a, b] = sources.map(|source| self.registers.predicate(source));
        let entry = |index: u8| Lanes([u32::from(table >> index & 1).wrapping_neg(); _]);
        let set = !a & (!b & entry(0) | b & entry(1)) | a & (!b & entry(2) | b & entry(3));
        self.registers.set_predicate(result, set, &Write::new(&self.active, &self.worker_state.patterns));
        if let Some(undefined) = undefined {
            self.registers.set_undefined(result, &self.active, |lane| undefined[lane]);
        }
    }

    pub(super) fn general(&mut self, op: &Op, function: &GeneralFunction) {
        match op.watch {
            _ if !op.tests.meet(self.launch.tests) => {}
            Watch::Float(float) => self.test_each_float(op, float),
            _ => self.test_integers(op, OpClass::Integer),
        }
        let undefined = self.spoiled_by(&op.sources, op.results.first());
        let (mut operands, mut results) = ([0; MAX_OPERANDS], [0; MAX_OPERANDS]);
        let (operands, results) = (&mut operands[..op.sources.len()], &mut results[..op.results.len()]);
        let is_uniform = op.sources.iter().all(|&source| self.registers.value(source).is_uniform());
        let is_tagged = op.sources.iter().any(|&source| self.registers.value(source).tag() != Tag::NONE);
        let mut columns = std::mem::take(&mut self.worker_state.columns);
        columns.resize(columns.len().max(operands.len() + results.len()), [0; GROUP_LANES]);
        let (inputs, outputs) = columns.split_at_mut(operands.len());
        if is_uniform {
            operands.iter_mut().zip(&op.sources).for_each(|(operand, &source)| *operand = self.lane(source, 0));
            function(operands, results);
        } else {
            self.worker_state.slow_paths.note(SlowPath::ScalarOp);
            for (input, &source) in inputs.iter_mut().zip(&op.sources) {
                self.registers.read_lanes(source, self.warps, &self.worker_state.patterns, input);
            }
            for lane in self.active.iter() {
                operands.iter_mut().zip(&*inputs).for_each(|(operand, input)| *operand = input[lane]);
                function(operands, results);
                outputs.iter_mut().zip(&*results).for_each(|(output, &result)| output[lane] = result);
            }
        }
        self.worker_state.cost += GENERAL_LANE_COST * if is_uniform { 2 } else { u64::from(self.active.count()) + 4 };
        let write = Write::new(&self.active, &self.worker_state.patterns);
        for (index, &result) in op.results.iter().enumerate() {
            if is_uniform {
                self.registers.set(result, Value::uniform(results[index] & result.width.mask()), &write);
            } else {
                self.registers.set_lanes(result, &outputs[index], &write);
            }
            if is_tagged {
                self.registers.mix_tag(result);
            }
            if let Some(undefined) = &undefined {
                self.registers.set_undefined(result, &self.active, |lane| undefined[lane]);
            }
        }
        self.worker_state.columns = columns;
    }
}
