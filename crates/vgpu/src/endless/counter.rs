//! Proves that a thread's counter never meets its loop's exit test, even after wrapping.
//!
//! This is conditional constant propagation over the slice, started from the thread's present values. Integers are
//! known bit by bit, so an odd counter that steps by two stays odd. Floats are intervals, so one that has passed its
//! bound stays past it.

use super::{Loop, Region, Root, Slice};
use crate::code::{Kind, Op, OpClass, Reg, Routine, Transfer, Width};
use crate::exec::KnownObject;
use crate::launch::LaunchState;
use crate::simd::LaneFunction;
use findings::MemorySpace;
use ptx::{Opcode, Type};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fact {
    /// The bits of `value` outside `known` are zero.
    Bits { value: u64, known: u64 },
    /// A float that is no NaN.
    Between(f64, f64),
}

const UNKNOWN: Fact = Fact::Bits { value: 0, known: 0 };

impl Fact {
    fn exactly(value: u64, width: Width) -> Fact {
        Fact::partly(value, !0, width)
    }

    fn partly(value: u64, known: u64, width: Width) -> Fact {
        let known = known & width.mask();
        Fact::Bits { value: value & known, known }
    }

    /// The value and which of its bits are known.
    fn bits(self, width: Width) -> (u64, u64) {
        match self {
            Fact::Bits { value, known } => (value, known),
            // Zero has two signs.
            Fact::Between(low, high) if low == high && low != 0.0 => (float_bits(low, width), width.mask()),
            Fact::Between(..) => (0, 0),
        }
    }

    fn constant(self, width: Width) -> Option<u64> {
        let (value, known) = self.bits(width);
        (known & width.mask() == width.mask()).then_some(value)
    }

    fn interval(self, width: Width) -> Option<(f64, f64)> {
        match self {
            Fact::Between(low, high) => Some((low, high)),
            _ => self.constant(width).map(|bits| float_of(bits, width)).filter(|it| !it.is_nan()).map(|it| (it, it)),
        }
    }

    /// A bound that has moved goes to infinity at once.
    fn widen(self, new: Fact, width: Width) -> Fact {
        if let (Fact::Bits { value: a, known: a_known }, Fact::Bits { value: b, known: b_known }) = (self, new) {
            return Fact::partly(a, a_known & b_known & !(a ^ b), width);
        }
        let Some(((low, high), (new_low, new_high))) = self.interval(width).zip(new.interval(width)) else {
            return UNKNOWN;
        };
        Fact::Between(
            if new_low < low { f64::NEG_INFINITY } else { low },
            if new_high > high { f64::INFINITY } else { high },
        )
    }
}

fn float_of(bits: u64, width: Width) -> f64 {
    if width == Width::Double { f64::from_bits(bits) } else { f32::from_bits(bits as u32).into() }
}

fn float_bits(float: f64, width: Width) -> u64 {
    if width == Width::Double { float.to_bits() } else { (float as f32).to_bits().into() }
}

/// What has a fact.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Place {
    Register(Reg),
    /// Bytes of the thread's own frame.
    Local(Range<u64>),
}

/// Places that are absent are unknown.
type State = FxHashMap<Place, Fact>;

impl Place {
    fn width(&self) -> Width {
        match self {
            Place::Register(reg) => reg.width,
            Place::Local(bytes) => Width::of_bits(8 * (bytes.end - bytes.start) as u32),
        }
    }
}

/// The proof for the threads that are in one loop.
pub(crate) struct Counters<'a> {
    launch: &'a LaunchState,
    slice: &'a Slice,
    body: &'a Loop,
    routine: (u32, &'a Routine),
    /// The loop's relevant ops and its jumps.
    steps: BTreeSet<u32>,
    /// How many ops have been interpreted.
    pub work: u64,
}

impl<'a> Counters<'a> {
    pub fn new(launch: &'a LaunchState, slice: &'a Slice, body: &'a Loop, routine: u32) -> Counters<'a> {
        let is_step = |pc: &u32| slice.facts[pc].is_relevant || launch.program.ops[*pc as usize].kind.ends_block();
        let steps = body.ops.clone().filter(is_step).collect();
        Counters { launch, slice, body, routine: (routine, &launch.program.routines[routine as usize]), steps, work: 0 }
    }

    /// Whether a thread at `pc` stays in the loop for ever. The functions give its registers, and bytes of its frame.
    pub fn never_leaves(
        &mut self,
        pc: u32,
        register: impl Fn(Reg) -> u64,
        local: impl Fn(Range<u64>) -> Option<u64>,
    ) -> bool {
        if self.slice.exits_in_call || (self.slice.may_serve && !self.has_counter()) {
            return false;
        }
        let registers = self.slice.registers(pc, &self.routine.1.registers);
        let mut start: State =
            registers.map(|reg| (Place::Register(reg), Fact::exactly(register(reg), reg.width))).collect();
        for bytes in self.steps.iter().filter_map(|&pc| self.own_bytes(pc)) {
            let place = Place::Local(bytes.clone());
            start.extend(local(bytes).map(|value| (place.clone(), Fact::exactly(value, place.width()))));
        }
        let mut states = BTreeMap::from([(pc, start)]);
        let mut pending = BTreeSet::from([pc]);
        while let Some(start) = pending.pop_first() {
            let mut state = states[&start].clone();
            let Some(targets) = self.run_block(start, &mut state) else { return false };
            for target in targets {
                let widened = states.get(&target).map_or_else(|| state.clone(), |old| widen(old, &state));
                if states.get(&target) != Some(&widened) {
                    states.insert(target, widened);
                    pending.insert(target);
                }
            }
        }
        true
    }

    /// Whether a round changes anything that decides the exit.
    fn has_counter(&self) -> bool {
        let at_head: Vec<Reg> = self.slice.registers(*self.body.ops.start(), &self.routine.1.registers).collect();
        let mut results = self.steps.iter().flat_map(|&pc| &self.launch.program.ops[pc as usize].results);
        !self.slice.state.is_empty() || results.any(|result| at_head.contains(result))
    }

    /// Where the block may go on, or `None` if that may be outside the loop.
    fn run_block(&mut self, start: u32, state: &mut State) -> Option<Vec<u32>> {
        for &pc in self.steps.range(start..) {
            self.work += 1;
            let op = &self.launch.program.ops[pc as usize];
            if !op.kind.ends_block() {
                self.step(pc, op, state);
                continue;
            }
            // The registers of a branch that is not relevant are not followed.
            let is_followed = self.slice.facts[&pc].is_relevant;
            let targets = match op.kind {
                Kind::Branch { if_set, if_clear } if is_followed => {
                    match self.fact(state, op.sources[0]).constant(Width::Predicate) {
                        Some(0) => vec![if_clear],
                        Some(_) => vec![if_set],
                        None => vec![if_set, if_clear],
                    }
                }
                _ => op.kind.targets(),
            };
            let stays = !targets.is_empty() && targets.iter().all(|target| self.body.ops.contains(target));
            return stays.then_some(targets);
        }
        None
    }

    fn fact(&self, state: &State, reg: Reg) -> Fact {
        let routine = self.routine.1;
        if reg.width == Width::Absent {
            UNKNOWN
        } else if reg.slot as usize >= routine.registers.len() {
            Fact::exactly(routine.initial_values[reg.slot as usize].base, reg.width)
        } else {
            state.get(&Place::Register(reg)).copied().unwrap_or(UNKNOWN)
        }
    }

    /// The bytes of a load or a store of one number at a fixed place in the thread's own frame.
    fn own_bytes(&self, pc: u32) -> Option<Range<u64>> {
        let region = self.slice.facts[&pc].region.as_ref().filter(|it| it.root == Some(Root::Frame(self.routine.0)))?;
        let (Kind::Load(transfer) | Kind::Store(transfer)) = &self.launch.program.ops[pc as usize].kind else {
            return None;
        };
        region.bytes.clone().filter(|_| is_one_number(transfer))
    }

    /// What a load gives from an object that nobody changes.
    fn steady_value(&self, region: &Region, transfer: &Transfer) -> Option<u64> {
        let is_steady = !self.slice.listens && self.slice.state.iter().all(|it| it.common(region).is_none());
        let (Some(Root::Object(index)), Some(bytes)) = (region.root, &region.bytes) else { return None };
        let KnownObject { object, may_be_written, .. } = &self.launch.objects[index as usize];
        // Code outside the loop may write it between two barriers.
        let is_steady = is_steady && !(self.slice.has_barrier && *may_be_written);
        let is_readable =
            bytes.end <= object.size() && !object.is_host_visible() && !self.launch.program.bypasses_caches();
        (is_steady && is_readable && is_one_number(transfer))
            .then(|| object.storage.data.load(bytes.start as usize, transfer.element))
    }

    fn step(&self, pc: u32, op: &Op, state: &mut State) {
        let (region, own) = (self.slice.facts[&pc].region.as_ref(), self.own_bytes(pc).map(Place::Local));
        let width = op.results.first().map_or(Width::Absent, |result| result.width);
        let fits = |transfer: &Transfer| Width::of_bits(8 * transfer.element) == width;
        let fact = match &op.kind {
            Kind::Copy if op.sources[0].width == width => self.fact(state, op.sources[0]),
            Kind::Compute(op_class, function) => self.compute(pc, op, state, *op_class, function.as_ref()),
            Kind::Logic(table) => {
                let [a, b] = [0, 1].map(|index| self.fact(state, op.sources[index]).constant(Width::Predicate));
                let rows = (0..4).filter(|row| a.is_none_or(|a| a == row >> 1) && b.is_none_or(|b| b == row & 1));
                let outcomes: BTreeSet<u64> = rows.map(|row| u64::from(*table) >> row & 1).collect();
                outcomes.first().filter(|_| outcomes.len() == 1).map_or(UNKNOWN, |&only| Fact::exactly(only, width))
            }
            &Kind::Argument { offset, size: size @ (4 | 8), .. } if Width::of_bits(8 * size) == width => {
                Fact::exactly(self.launch.arguments[offset as usize / 8].base >> (offset % 8 * 8), width)
            }
            Kind::Load(transfer) if fits(transfer) => match &own {
                Some(place) => state.get(place).copied().unwrap_or(UNKNOWN),
                None => {
                    region.and_then(|it| self.steady_value(it, transfer)).map_or(UNKNOWN, |it| Fact::exactly(it, width))
                }
            },
            Kind::Store(_) | Kind::Atomic(..) | Kind::Call(_) => {
                let survives = |bytes: &Range<u64>| {
                    let root = Some(Root::Frame(self.routine.0));
                    let cell = Region { space: Some(MemorySpace::Local), root, bytes: Some(bytes.clone()) };
                    region.is_some_and(|written| written.common(&cell).is_none())
                };
                state.retain(|place, _| if let Place::Local(bytes) = place { survives(bytes) } else { true });
                if let Some(place) = own.filter(|place| place.width() == op.sources[1].width) {
                    state.insert(place, self.fact(state, op.sources[1]));
                }
                UNKNOWN
            }
            _ => UNKNOWN,
        };
        for &result in &op.results {
            state.retain(|place, _| !matches!(place, Place::Register(reg) if reg.slot == result.slot));
            if fact != UNKNOWN {
                state.insert(Place::Register(result), fact);
            }
        }
    }

    fn compute(&self, pc: u32, op: &Op, state: &State, op_class: OpClass, function: &dyn LaneFunction) -> Fact {
        let (width, source_width) = (op.results[0].width, op.sources[0].width);
        let facts = [0, 1, 2].map(|index| self.fact(state, op.sources[index]));
        if let Some(fact) = self.compute_float(pc, op, facts, function).filter(|_| op_class == OpClass::Float) {
            return fact;
        }
        let [(a, a_known), (b, b_known), (c, _)] = [0, 1, 2].map(|index| facts[index].bits(op.sources[index].width));
        let is_constant = |index: usize| facts[index].constant(op.sources[index].width).is_some();
        let both_known = a_known & b_known;
        let known = match op_class {
            _ if (0..3).all(is_constant) => !0,
            // The low bits of these depend only on the low bits of their sources.
            OpClass::Add | OpClass::Subtract | OpClass::Multiply | OpClass::MultiplyWide { .. } => {
                !u64::MAX.unbounded_shl(both_known.trailing_ones())
            }
            OpClass::And => both_known | a_known & !a | b_known & !b,
            OpClass::Or => both_known | a | b,
            OpClass::Truncate | OpClass::Widen { signed: true } => a_known,
            OpClass::Widen { signed: false } => a_known | !source_width.mask(),
            OpClass::ShiftLeft | OpClass::ShiftRight { signed: false } if is_constant(1) => {
                !function.one(!a_known & source_width.mask(), b, c)
            }
            OpClass::Select if is_constant(2) => return facts[usize::from(c == 0)],
            OpClass::Equality if (a ^ b) & both_known != 0 => !0,
            OpClass::Order { signed } if matches!(source_width, Width::Word | Width::Double) => {
                let sign = if signed { source_width.mask() / 2 + 1 } else { 0 };
                let extremes =
                    |value: u64, known: u64| [value | !known & sign, value | !known & !sign & source_width.mask()];
                let ([a_least, a_most], [b_least, b_most]) = (extremes(a, a_known), extremes(b, b_known));
                if function.one(a_least, b_most, c) == function.one(a_most, b_least, c) { !0 } else { 0 }
            }
            _ => 0,
        };
        Fact::partly(function.one(a, b, c), known, width)
    }

    /// Sums and comparisons are monotonic in each operand.
    fn compute_float(&self, pc: u32, op: &Op, facts: [Fact; 3], function: &dyn LaneFunction) -> Option<Fact> {
        let program = &self.launch.program;
        let instruction = program.instruction(pc, program.sources[pc as usize])?;
        let width = op.sources[0].width;
        let is_plain = instruction.types().all(|ty| matches!(ty, Type::F32 | Type::F64));
        if !is_plain || op.sources[1].width != width || op.sources[2].width != Width::Absent {
            return None;
        }
        let ((a_low, a_high), (b_low, b_high)) = facts[0].interval(width).zip(facts[1].interval(width))?;
        let apply = |a: f64, b: f64| function.one(float_bits(a, width), float_bits(b, width), 0);
        match instruction.opcode {
            Opcode::Setp if a_high < b_low || b_high < a_low => {
                Some(Fact::exactly(apply(a_low, b_low), Width::Predicate))
            }
            Opcode::Add | Opcode::Sub => {
                let corners = [(a_low, b_low), (a_low, b_high), (a_high, b_low), (a_high, b_high)];
                let corners = corners.map(|(a, b)| float_of(apply(a, b), width));
                let extreme = |choose| corners.into_iter().fold(corners[0], choose);
                (!corners.iter().any(|it| it.is_nan()))
                    .then(|| Fact::Between(extreme(f64::min as fn(_, _) -> _), extreme(f64::max)))
            }
            _ => None,
        }
    }
}

fn is_one_number(transfer: &Transfer) -> bool {
    transfer.count == 1 && transfer.element >= 4
}

fn widen(old: &State, new: &State) -> State {
    let facts =
        old.iter().filter_map(|(place, fact)| Some((place.clone(), fact.widen(*new.get(place)?, place.width()))));
    facts.filter(|(_, fact)| *fact != UNKNOWN).collect()
}
