//! NaNs and infinities: the test of each result, and what an op does to a taint.

use super::taint::{Flaw, Hold, Made, Taint, Taints};
use super::{Step, moved_bits};
use crate::code::{FloatOp, Kind, Maths, Op, OpClass, PatternId, Reg, Site, Tag, Value, Watch, Width};
use crate::exec::Exec;
use crate::lanes::{Bits, GROUP_WARPS, Lanes, WARP};
use crate::numeric::Format;
use crate::simd::{LaneFunction, Row, Rows, Task, vectorised};
use findings::{Arithmetic, DeviceProblem, FloatType};
use rules::numeric::{is_made, largest, outlasts_its_infinity, special_bits, value_bits};

/// Stands for the NaN that each lane last compared as an integer. Older GPUs convert to `bf16` and `fp8` in software,
/// which tests for a NaN in that way and then takes a constant.
pub(super) const COMPARED_NAN: Reg = Reg::new(Taints::SPARE_SLOT, Width::Double);

/// Higher bits are ignored.
pub(super) fn decode(ty: FloatType, bits: u64) -> f64 {
    match ty {
        FloatType::F64 => f64::from_bits(bits),
        FloatType::F32 => f32::from_bits(bits as u32).into(),
        FloatType::Bf16 => Format::BF16.decode(bits as u32),
        FloatType::F16 => Format::F16.decode(bits as u32),
        FloatType::E5m2 => Format::E5M2.decode(bits as u32),
        FloatType::E4m3 => Format::E4M3.decode(bits as u32),
    }
}

/// For each lane: 0 for a number, [`INFINITE`], or more for a NaN.
type Classes = [[u8; WARP]; GROUP_WARPS];
const INFINITE: u8 = 1;

/// Raises each lane's class to that of its value.
fn classify(classes: &mut Classes, file: &[Row], rows: Rows, warps: Bits, ty: FloatType) {
    let (special, magnitude) = (special_bits(ty), value_bits(ty) >> 1);
    macro_rules! raise {
        ($T:ty) => {
            for warp in warps {
                let rows = &file[rows.start + warp * rows.stride..][..size_of::<$T>() / 4];
                let (lanes, special, magnitude): (&[$T], _, _) =
                    (bytemuck::cast_slice(rows), special as $T, magnitude as $T);
                let least_nan = magnitude.min(special + 1);
                for (class, size) in classes[warp].iter_mut().zip(lanes.iter().map(|bits| bits & magnitude)) {
                    *class = (*class).max(u8::from(size >= special) + u8::from(size >= least_nan));
                }
            }
        };
    }
    vectorised(
        #[inline(always)]
        || if ty == FloatType::F64 { raise!(u64) } else { raise!(u32) },
    )
}

/// Those of `lanes` whose class is above their class in `floor`.
fn lanes_above(classes: &Classes, floor: &Classes, lanes: Lanes) -> Lanes {
    let (classes, floor) = (classes.as_flattened(), floor.as_flattened());
    let is_any = classes.iter().zip(floor).fold(false, |any, (class, floor)| any | (class > floor));
    if is_any { lanes.filter(|lane| classes[lane] > floor[lane]) } else { Lanes::NONE }
}

impl Exec<'_> {
    #[inline(always)]
    pub(super) fn compute_floats(&mut self, op: &Op, float: FloatOp, function: &dyn LaneFunction) {
        let &[result, ref sources @ ..] = &op.operands;
        let (a, b, c) =
            (self.registers.value(sources[0]), self.registers.value(sources[1]), self.registers.value(sources[2]));
        let (all, special) = (a.union(b).union(c), special_bits(float.result));
        let tag = if all.tag() == Tag::NONE { Tag::NONE } else { Tag::MIXED };
        if all.is_undefined() {
            self.compute_undefined_floats(op, float, all, function, tag);
        } else if all.is_uniform() {
            let bits = function.one(a.base, b.base, c.base);
            if bits & special == special {
                self.test_each_float(op, float);
            }
            self.set(result, Value::new(bits, tag, PatternId::UNIFORM));
        } else {
            self.compute_float_lanes(op, all, special, function, tag);
        }
    }

    #[inline(never)]
    fn compute_undefined_floats(&mut self, op: &Op, float: FloatOp, all: Value, function: &dyn LaneFunction, tag: Tag) {
        let [_, sources @ ..] = &op.operands;
        if all.is_uniform() {
            self.test_each_float(op, float);
            return self.compute_undefined(op.results[0], *sources, OpClass::Float, function);
        }
        let undefined = self.undefined_results(op.results[0], *sources, OpClass::Float, function);
        self.compute_float_lanes(op, all, special_bits(float.result), function, tag);
        if let Some((lanes, shadows)) = undefined {
            self.registers.set_undefined(op.results[0], &lanes, |lane| shadows[lane]);
        }
    }

    #[inline(always)]
    fn compute_float_lanes(&mut self, op: &Op, all: Value, special: u64, function: &dyn LaneFunction, tag: Tag) {
        let &[result, ref sources @ ..] = &op.operands;
        self.compute_lanes(result, sources, all, function, tag, special, |exec, left| {
            exec.finish_special(op, left, function)
        });
    }

    /// Computes the task's warps aside, since the result may replace an operand that is yet to be looked at.
    #[inline(never)]
    fn finish_special(&mut self, op: &Op, task: Task, function: &dyn LaneFunction) {
        let Watch::Float(float) = op.watch else { unreachable!("only floats are special") };
        let (aside, [_, sources @ ..]) = (Rows { start: 0, stride: op.results[0].width.rows() }, &op.operands);
        function.rows(self.registers, sources, Task { result: aside.start as u32, ..task }, 0, &Lanes::NONE);
        let (mut results, mut operands, file) = (Classes::default(), Classes::default(), &self.registers.rows);
        classify(&mut results, file, aside, task.warps, float.result);
        for (index, &source) in sources.iter().enumerate().take(float.operands.into()) {
            classify(&mut operands, file, self.registers.operand(source, index), task.warps, float.operand);
        }
        let new = lanes_above(&results, &operands, self.active);
        if !new.is_empty() {
            self.taint_floats(op, float, new);
        }
        let untainted = self.active & !new & !self.registers.taints.lanes(op.results[0]);
        if !self.blocks[self.group.rank].has_masks {
            let is_infinite = |&lane: &usize| results.as_flattened()[lane] == INFINITE;
            untainted.iter().find(is_infinite).inspect(|&lane| self.note_mask(op, float, lane));
        }
        if self.worker_state.notes_passed_nans {
            self.note_passed_nans(lanes_above(&results, &[[INFINITE; WARP]; GROUP_WARPS], untainted));
        }
        for row in task.warps.flat_map(|warp| warp * aside.stride..(warp + 1) * aside.stride) {
            self.registers.rows[task.result as usize + row] = self.registers.rows[row];
        }
    }

    /// The test of an op that runs lane by lane anyway.
    #[inline(never)]
    pub(in crate::exec) fn test_each_float(&mut self, op: &Op, float: FloatOp) {
        let is_uniform = op.sources.iter().all(|&source| self.registers.value(source).is_uniform());
        if !is_uniform || self.float_taint(float, &[], &self.lane_step(op, self.first_lane), self.first_lane).is_some()
        {
            self.taint_floats(op, float, self.active);
        }
        if is_uniform && self.registers.taints.get(op.results[0], self.first_lane).is_none() {
            self.note_mask(op, float, self.first_lane);
        }
    }

    fn note_mask(&mut self, op: &Op, float: FloatOp, lane: usize) {
        self.blocks[self.group.rank].has_masks |=
            decode(float.result, self.lane_step(op, lane).result) == f64::NEG_INFINITY;
    }

    fn taint_floats(&mut self, op: &Op, float: FloatOp, lanes: Lanes) {
        self.taint_new(op.results[0], lanes, |exec, lane| {
            // An operand that the result replaces has already lost its taints to `follow`.
            exec.float_taint(float, &op.sources, &Step { taints: [None; 3], ..exec.lane_step(op, lane) }, lane)
        });
    }

    /// One note is enough for a launch.
    pub(super) fn note_passed_nans(&mut self, lanes: Lanes) {
        if !lanes.is_empty() && std::mem::take(&mut self.worker_state.notes_passed_nans) {
            let start = Site(self.launch.program.start);
            let violation = crate::observer::Violation::Problem(DeviceProblem::PassedNan);
            self.observer.violation(start, &self.threads(lanes), &violation, false);
        }
    }

    pub(super) fn float_taint(&self, float: FloatOp, sources: &[Reg], step: &Step<'_>, lane: usize) -> Option<Taint> {
        let (special, relevant) = (special_bits(float.result), value_bits(float.operand));
        let taints = step.taints.map(|taint| taint.filter(|taint| taint.is_float() && taint.bits & relevant != 0));
        let is_finite = step.result & special != special;
        if is_finite && taints.iter().flatten().all(|taint| taint.hold == Hold::Special) {
            return None;
        }
        let operands = step.values.map(|bits| decode(float.operand, bits));
        let taint = self.judge(float, operands, taints, decode(float.result, step.result), lane)?;
        self.are_defined(sources, lane).then_some(taint)
    }

    /// The taint of `result`, whether it is new or passed on.
    pub(super) fn judge(
        &self,
        float: FloatOp,
        operands: [f64; 3],
        taints: [Option<&Taint>; 3],
        result: f64,
        lane: usize,
    ) -> Option<Taint> {
        let (ty, count) = (float.result, usize::from(float.operands));
        let signed = |taint| Taint { is_negative: result < 0.0, ..taint };
        let pairs = || operands.into_iter().zip(taints).take(count);
        let overflow = pairs().find_map(|(value, taint)| {
            taint.filter(|taint| taint.hold != Hold::Special && !(float.chooses && value != result))
        });
        if let Some(taint) = overflow {
            let hold = Hold::Overflow { has_vanished: result.is_finite() };
            return Some(signed(Taint { hold, bits: value_bits(ty), ..taint.clone() }));
        }
        if let Some(arithmetic) = float.arithmetic.filter(|&it| is_made(it, ty, &operands[..count], result)) {
            let (site, rank, thread) = (self.site(), self.group.rank, self.group.first_thread + lane as u32);
            let time = self.launch.clock.now();
            let made =
                Made { site, arithmetic, ty, operands, operand_count: float.operands, result, rank, thread, time };
            let infinity = pairs().find_map(|(_, taint)| match *taint?.flaw {
                Flaw::Float { made, .. } => Some(made),
                _ => None,
            });
            let flaw = Flaw::Float { made, infinity };
            return Some(signed(match result.is_infinite() && outlasts_its_infinity(arithmetic, ty) {
                true => Taint::new(flaw, Hold::Overflow { has_vanished: false }, value_bits(ty)),
                false => Taint::new(flaw, Hold::Special, special_bits(ty)),
            }));
        }
        // An infinity that meets a mask changes nothing.
        let is_masked = pairs().any(|(value, taint)| value.is_infinite() && taint.is_none());
        let passes = |value: f64| if result.is_nan() { value.is_nan() } else { result.is_infinite() && !is_masked };
        pairs().find_map(|(value, taint)| taint.filter(|_| passes(value)))?.on(special_bits(ty)).map(signed)
    }

    /// Blames a function of the maths library, and not an instruction inside it.
    #[inline(never)]
    pub(in crate::exec) fn test_maths(&mut self, op: &Op, maths: &Maths) {
        let (Watch::Float(float), &[result, ref arguments @ ..]) = (op.watch, &*op.sources) else { return };
        let mut lanes =
            op.sources.iter().fold(Lanes::NONE, |lanes, &source| lanes | self.registers.taints.lanes(source));
        if maths.is_constant {
            let rows = self.registers.operand_rows(result, 0, self.warps, &self.worker_state.patterns);
            let mut classes = Classes::default();
            classify(&mut classes, &self.registers.rows, rows, self.warps, float.result);
            lanes |= lanes_above(&classes, &Classes::default(), self.active);
        }
        let registers = &self.launch.program.routines[self.frames[self.frame].routine as usize].registers;
        // A constant has no taints.
        if result.slot as usize >= registers.len() {
            return;
        }
        for lane in self.afford(lanes & self.active).iter() {
            let argument = |index: usize| Some(decode(float.operand, self.lane(*arguments.get(index)?, lane)));
            // An exponent that was folded away is one for which this base is a special case.
            let (x, y) = (argument(0).unwrap_or(1.0) / maths.scale, argument(1).unwrap_or(-0.5));
            let value = decode(float.result, self.lane(result, lane));
            let expected = match float.arithmetic {
                Some(Arithmetic::Exp) => x.exp(),
                Some(Arithmetic::Log) => x.ln(),
                Some(Arithmetic::Pow) => x.powf(y),
                _ => value,
            };
            let agrees = if value.is_nan() { expected.is_nan() } else { expected.abs() > largest(float.result) };
            let taints = [0, 1, 2].map(|index| self.registers.taints.get(*arguments.get(index)?, lane));
            if agrees
                && self.are_defined(arguments, lane)
                && let Some(taint) = self.judge(float, [x, y, 0.0], taints, value, lane)
            {
                self.registers.taints.set(result, lane, taint);
            }
        }
    }

    pub(super) fn note_nan_tests(&mut self, op: &Op, lanes: Lanes) {
        if let Kind::Compute(OpClass::Order { signed: false }, _) = op.kind {
            for lane in lanes.iter() {
                let taints = op.sources.iter().filter_map(|&source| self.registers.taints.get(source, lane));
                let is_nan = |taint: &&Taint| matches!(*taint.flaw, Flaw::Float { made, .. } if made.result.is_nan());
                if let Some(taint) = taints.into_iter().find(is_nan).cloned() {
                    self.registers.taints.set(COMPARED_NAN, lane, taint);
                }
            }
        }
    }

    pub(super) fn converting_lanes(&self, op: &Op) -> Lanes {
        match op.kind {
            Kind::Copy | Kind::Compute(OpClass::Select, _) => self.registers.taints.lanes(COMPARED_NAN) & self.active,
            _ => Lanes::NONE,
        }
    }

    /// The taint of `source`, if it is the constant that a conversion in software gives for a NaN.
    pub(super) fn converted_nan(&self, source: Reg, lane: usize) -> Option<Taint> {
        let (taint, value) = (self.registers.taints.get(COMPARED_NAN, lane)?, self.registers.value(source));
        let ty = match (value.is_uniform(), value.base) {
            (true, 0x7f) => FloatType::E4m3,
            (true, 0x7e) => FloatType::E5m2,
            (true, 0x7fff) => FloatType::Bf16,
            (true, bits) if source.width == Width::Double && bits >> 63 == 0 && f64::from_bits(bits).is_nan() => {
                FloatType::F64
            }
            _ => return None,
        };
        taint.on(special_bits(ty))
    }
}

/// For an op that is not known as arithmetic on floats. Packing, `abs` and rounding are often done on the bits.
pub(super) fn moved_taint(op: &Op, step: &Step<'_>) -> Option<Taint> {
    let (first, width) = (step.taints.into_iter().flatten().next()?, op.results[0].width);
    let tainted = step.taints.map(|taint| taint.map_or(0, |taint| taint.bits));
    let in_place = tainted[0] | tainted[1] | tainted[2];
    match (first.hold, moved_bits(op, step, tainted)) {
        _ if width == Width::Predicate => None,
        (Hold::Special, moved) => {
            let bits = moved.unwrap_or(in_place) & step.result;
            let exponent = (first.bits >> first.bits.trailing_zeros()).trailing_ones();
            first.on(bits).filter(|_| bits.count_ones() >= exponent)
        }
        (_, Some(moved)) => first.on(moved & width.mask()),
        (_, None) => Some(Taint { hold: Hold::Overflow { has_vanished: true }, bits: width.mask(), ..first.clone() }),
    }
}

/// Whether any of the words has all of `special` set, in either half if that has 16 bits.
pub(super) fn has_special(rows: &[Row], special: u32) -> bool {
    let other = if special >> 16 == 0 { special << 16 } else { special };
    let is_special = move |word: u32| (word & special == special) | (word & other == other);
    vectorised(
        #[inline(always)]
        || bytemuck::cast_slice(rows).iter().fold(false, |any, &word| any | is_special(word)),
    )
}
