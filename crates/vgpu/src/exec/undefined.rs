//! Follows undefined bits through registers. None of this runs while every value is defined.

use super::{Exec, SlowPath, Write};
use crate::code::{OpClass, Reg, Site, Width};
use crate::lanes::{GROUP_LANES, Lanes};
use crate::observer::{UndefinedRead, UndefinedSource, Violation};
use crate::simd::LaneFunction;
use findings::{MemorySpace, UseKind};
use rustc_hash::FxHashMap;

const LANE_COST: u64 = 15;
/// That of a register that was never written, until arithmetic reads it.
const NO_SITE: Site = Site(u32::MAX);

/// Leads from an undefined value back to the read or the shuffle that gave it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct UndefinedOrigin(u64);

impl UndefinedOrigin {
    const DETAIL_BITS: u32 = 40;
    const COMPUTED: u64 = 1 << UndefinedOrigin::DETAIL_BITS;
    const IMPLICIT: u64 = 2 << UndefinedOrigin::DETAIL_BITS;

    pub fn new(source: usize, detail: u64) -> UndefinedOrigin {
        debug_assert!(source as u64 >> (u64::BITS - UndefinedOrigin::DETAIL_BITS - 2) == 0, "too many sources");
        UndefinedOrigin(
            (source as u64) << (UndefinedOrigin::DETAIL_BITS + 2) | detail & (UndefinedOrigin::COMPUTED - 1),
        )
    }

    fn source(self) -> usize {
        (self.0 >> (UndefinedOrigin::DETAIL_BITS + 2)) as usize
    }

    /// Whether arithmetic was done on the value, so that it is no longer a mere copy.
    pub fn is_computed(self) -> bool {
        self.0 & UndefinedOrigin::COMPUTED != 0
    }

    /// Whether the value is made of defined ones, among which a branch on an undefined value chose.
    pub fn is_implicit(self) -> bool {
        self.0 & UndefinedOrigin::IMPLICIT != 0
    }

    pub fn made_implicit(self) -> UndefinedOrigin {
        UndefinedOrigin(self.0 | UndefinedOrigin::COMPUTED | UndefinedOrigin::IMPLICIT)
    }

    fn is_same_read(self, other: UndefinedOrigin) -> bool {
        self.made_implicit() == other.made_implicit()
    }
}

/// The undefined bits of one lane.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Undefined {
    pub bits: u64,
    pub origin: UndefinedOrigin,
}

impl Undefined {
    pub const NONE: Undefined = Undefined { bits: 0, origin: UndefinedOrigin(0) };

    pub fn within(self, mask: u64) -> Undefined {
        Undefined { bits: self.bits & mask, ..self }
    }

    pub fn or(self, other: Undefined) -> Undefined {
        if self.bits != 0 { self } else { other }
    }

    fn copied_to(self, bits: u64) -> Undefined {
        Undefined { bits, ..self }
    }

    fn computed_to(self, bits: u64) -> Undefined {
        Undefined { bits, origin: UndefinedOrigin(self.origin.0 | UndefinedOrigin::COMPUTED) }
    }

    /// The result of arithmetic in which any undefined bit can change every other.
    pub fn spoiled(self) -> Undefined {
        self.computed_to(if self.bits == 0 { 0 } else { u64::MAX })
    }
}

pub(super) type Shadows = Box<[Undefined; GROUP_LANES]>;

/// The reads and shuffles that have given undefined values.
#[derive(Default)]
pub(crate) struct Sources {
    list: Vec<UndefinedSource>,
    indexes: FxHashMap<(Site, u64), usize>,
}

impl Sources {
    pub fn index(&mut self, site: Site, object_address: u64, describe: impl FnOnce() -> UndefinedSource) -> usize {
        *self.indexes.entry((site, object_address)).or_insert_with(|| {
            self.list.push(describe());
            self.list.len() - 1
        })
    }

    pub fn clear(&mut self) {
        self.list.clear();
        self.indexes.clear();
    }
}

impl Exec<'_> {
    pub(super) fn shadows(&mut self, state: impl Fn(&Self, usize) -> Undefined) -> Shadows {
        self.shadows_of(self.active, state)
    }

    fn shadows_of(&mut self, lanes: Lanes, state: impl Fn(&Self, usize) -> Undefined) -> Shadows {
        let mut shadows = Box::new([Undefined::NONE; GROUP_LANES]);
        lanes.iter().for_each(|lane| shadows[lane] = state(self, lane));
        self.worker_state.slow_paths.note(SlowPath::UndefinedBits);
        self.worker_state.cost += LANE_COST * u64::from(lanes.count() + 16);
        shadows
    }

    /// The active lanes in which one of the registers has undefined bits.
    #[inline]
    pub(super) fn undefined_among(&self, regs: &[Reg]) -> Lanes {
        regs.iter().fold(Lanes::NONE, |lanes, &reg| lanes | self.registers.undefined_lanes(reg)) & self.active
    }

    /// Whether an active lane has undefined bits in the register.
    #[inline(always)]
    pub(super) fn is_undefined(&self, reg: Reg) -> bool {
        self.registers.value(reg).is_undefined() && !self.undefined_among(&[reg]).is_empty()
    }

    #[cold]
    pub(super) fn compute_undefined(
        &mut self,
        result: Reg,
        sources: [Reg; 3],
        op_class: OpClass,
        function: &dyn LaneFunction,
    ) {
        let undefined = self.undefined_results(result, sources, op_class, function);
        self.compute_values(result, &sources, op_class, function);
        if let Some((lanes, shadows)) = undefined {
            self.registers.set_undefined(result, &lanes, |lane| shadows[lane]);
        }
    }

    /// The lanes that have an undefined operand, if there are any, and the states of their results.
    pub(super) fn undefined_results(
        &mut self,
        result: Reg,
        sources: [Reg; 3],
        op_class: OpClass,
        function: &dyn LaneFunction,
    ) -> Option<(Lanes, Shadows)> {
        let lanes = Some(self.undefined_among(&sources)).filter(|lanes| !lanes.is_empty())?;
        let mut shadows = self.shadows_of(lanes, |exec, lane| {
            let mut states = sources.map(|source| exec.registers.undefined(source, lane));
            if result.width == Width::Predicate {
                states = states.map(|state| exec.unless_unset(state, true));
            }
            if states.iter().all(|state| state.bits == 0) {
                return Undefined::NONE;
            }
            let sign_bit = sources[0].width.mask() / 2 + 1;
            propagate(op_class, function, sources.map(|source| exec.lane(source, lane)), states, sign_bit)
        });
        self.blame_unset(&mut shadows);
        Some((lanes, shadows))
    }

    #[cold]
    pub(super) fn copy_undefined(&mut self, to: Reg, from: Reg) {
        let lanes = self.undefined_among(&[from]);
        let shadows = self.shadows_of(lanes, |exec, lane| exec.registers.undefined(from, lane));
        self.registers.copy(to, from, &Write::new(&self.active, &self.worker_state.patterns));
        self.registers.set_undefined(to, &lanes, |lane| shadows[lane]);
    }

    #[cold]
    pub(super) fn logic_undefined(&mut self, sources: [Reg; 2], table: u8) -> Shadows {
        self.shadows(|exec, lane| {
            let ([a, b], [a_state, b_state]) =
                (sources.map(|reg| exec.lane(reg, lane)), sources.map(|reg| exec.registers.undefined(reg, lane)));
            let function = |a: u64, b: u64, _| u64::from(table) >> (2 * a + b) & 1;
            a_state.or(b_state).copied_to(changeable_bits(function, [a, b, 0], [a_state.bits, b_state.bits, 0]))
        })
    }

    /// The state of the results of arithmetic on `sources`, if any is undefined.
    pub(super) fn spoiled_by(&mut self, sources: &[Reg], result: Option<&Reg>) -> Option<Shadows> {
        if !sources.iter().any(|&source| self.is_undefined(source)) {
            return None;
        }
        let is_test = result.is_some_and(|result| result.width == Width::Predicate);
        let mut shadows = self.shadows(|exec, lane| {
            let states = sources.iter().map(|&source| exec.registers.undefined(source, lane));
            let states = states.map(|state| if is_test { exec.unless_unset(state, true) } else { state });
            states.fold(Undefined::NONE, Undefined::or).spoiled()
        });
        self.blame_unset(&mut shadows);
        Some(shadows)
    }

    fn read_of(&self, origin: UndefinedOrigin) -> &UndefinedRead {
        &self.worker_state.undefined_sources.list[origin.source()].read
    }

    /// Whether the value was read from shared or local memory or from a register, which code often fills only in part.
    pub(super) fn is_from_scratch(&self, origin: UndefinedOrigin) -> bool {
        matches!(
            self.read_of(origin),
            UndefinedRead::Memory(MemorySpace::Shared | MemorySpace::Local, _) | UndefinedRead::Register
        )
    }

    fn register_source(&mut self, site: Site) -> usize {
        self.worker_state
            .undefined_sources
            .index(site, u64::MAX, || UndefinedSource { site, read: UndefinedRead::Register })
    }

    /// Makes the registers undefined that a new call may compute with before it writes them.
    pub fn leave_unset(&mut self) {
        let unset = &self.launch.program.routines[self.frames[self.frame].routine as usize].unset;
        if self.launch.tracking.undefined_memory && !unset.is_empty() {
            let state = Undefined { bits: u64::MAX, origin: UndefinedOrigin::new(self.register_source(NO_SITE), 0) };
            unset.iter().for_each(|&reg| self.registers.set_undefined(reg, &self.active, |_| state));
        }
    }

    /// Compilers copy and compare registers that were never written, so neither passes that state on.
    pub(super) fn unless_unset(&self, state: Undefined, even_if_computed: bool) -> Undefined {
        let counts = state.bits == 0 || state.origin.is_computed() && !even_if_computed;
        if counts || !matches!(self.read_of(state.origin), UndefinedRead::Register) { state } else { Undefined::NONE }
    }

    /// Blames this op for the results that are the first arithmetic on a register that was never written.
    pub(super) fn blame_unset(&mut self, shadows: &mut Shadows) {
        let Some(&unblamed) = self.worker_state.undefined_sources.indexes.get(&(NO_SITE, u64::MAX)) else { return };
        let is_first =
            |state: &Undefined| state.bits != 0 && state.origin.is_computed() && state.origin.source() == unblamed;
        if shadows.iter().any(is_first) {
            let blamed = Undefined { bits: 0, origin: UndefinedOrigin::new(self.register_source(self.site()), 0) };
            shadows
                .iter_mut()
                .filter(|state| is_first(state))
                .for_each(|state| *state = blamed.computed_to(state.bits));
        }
    }

    /// Reports the active lanes in which `reg` is undefined, now that its value matters.
    #[inline]
    pub fn use_value(&mut self, reg: Reg, usage: UseKind) {
        if self.is_undefined(reg) {
            let shadows = self.shadows(|exec, lane| exec.registers.undefined(reg, lane));
            self.report_use(self.active.filter(|lane| shadows[lane].bits != 0), &shadows, usage);
        }
    }

    #[cold]
    pub(super) fn report_use(&mut self, mut lanes: Lanes, shadows: &[Undefined; GROUP_LANES], usage: UseKind) {
        while let Some(first) = lanes.first() {
            let origin = shadows[first].origin;
            let alike = lanes.filter(|lane| shadows[lane].origin.source() == origin.source());
            let source = &self.worker_state.undefined_sources.list[origin.source()];
            let violation =
                Violation::UndefinedUse { usage, source, detail: origin.0 & (UndefinedOrigin::COMPUTED - 1) };
            let is_kept = source.site != NO_SITE && matches!(usage, UseKind::StoredResult | UseKind::Atomic);
            if is_kept || !matches!(source.read, UndefinedRead::Register) {
                self.observer.violation(self.site(), &self.threads(alike), &violation, false);
            }
            lanes &= !alike;
        }
    }
}

/// The undefined bits of one lane's result.
fn propagate(
    op_class: OpClass,
    function: &dyn LaneFunction,
    values: [u64; 3],
    states: [Undefined; 3],
    sign_bit: u64,
) -> Undefined {
    let ([a, b, c], [a_bits, b_bits, c_bits]) = (values, states.map(|state| state.bits));
    let cause = states[0].or(states[1]).or(states[2]);
    let moved = |data: u8| {
        let is_data = |index: usize| data >> index & 1 != 0;
        let control = (0..3).filter(|&index| !is_data(index)).fold(Undefined::NONE, |all, index| all.or(states[index]));
        let apply = |bits: [u64; 3]| {
            let operand = |index: usize| if is_data(index) { bits[index] } else { values[index] };
            function.one(operand(0), operand(1), operand(2))
        };
        control.spoiled().or(cause.copied_to(apply([a_bits, b_bits, c_bits]) & !apply([0; 3])))
    };
    let is_zero = |index: usize| values[index] == 0 && states[index].bits == 0;
    match op_class {
        OpClass::And | OpClass::Or | OpClass::Bitwise => {
            cause.copied_to(changeable_bits(|a, b, c| function.one(a, b, c), values, [a_bits, b_bits, c_bits]))
        }
        OpClass::ShiftLeft | OpClass::ShiftRight { .. } | OpClass::Widen { .. } | OpClass::Truncate => moved(1),
        OpClass::MovesBits { data } => moved(data),
        // Compilers pack bytes by multiplying with a power of two.
        OpClass::Multiply | OpClass::MultiplyWide { .. } if b_bits == 0 && b.is_power_of_two() => moved(1),
        OpClass::Multiply | OpClass::MultiplyWide { .. } if is_zero(0) || is_zero(1) => Undefined::NONE,
        // An exclusive scan takes its own input off the inclusive sum.
        OpClass::Subtract if a_bits != 0 && b_bits != 0 && states[0].origin.is_same_read(states[1].origin) => {
            Undefined::NONE
        }
        // Carries only travel upward.
        OpClass::Add | OpClass::Subtract | OpClass::Multiply | OpClass::MultiplyWide { .. } => {
            cause.computed_to(a_bits | b_bits | (a_bits | b_bits).wrapping_neg())
        }
        OpClass::Select if c_bits == 0 => states[usize::from(c & 1 == 0)],
        OpClass::Select => states[2].computed_to(a ^ b | a_bits | b_bits),
        OpClass::Equality => cause.computed_to(u64::from((a ^ b) & !(a_bits | b_bits) == 0)),
        // A cursor that is past its end stays there, whether or not it was moved on.
        OpClass::Order { .. } if states.iter().all(|state| state.bits == 0 || state.origin.is_implicit()) => {
            Undefined::NONE
        }
        OpClass::Order { signed } => {
            let flip = if signed { sign_bit } else { 0 };
            let least = |value: u64, bits: u64| ((value ^ flip) & !bits) ^ flip;
            let greatest = |value: u64, bits: u64| (value ^ flip | bits) ^ flip;
            let extremes = [(least(a, a_bits), greatest(b, b_bits)), (greatest(a, a_bits), least(b, b_bits))];
            let [first, second] = extremes.map(|(a, b)| function.one(a, b, 0));
            cause.computed_to(first ^ second)
        }
        OpClass::Readdress | OpClass::Extreme { .. } | OpClass::Divide { .. } | OpClass::Integer | OpClass::Float => {
            cause.spoiled()
        }
    }
}

/// The bits of a bitwise function's result that its undefined operand bits can change.
fn changeable_bits(function: impl Fn(u64, u64, u64) -> u64, values: [u64; 3], undefined: [u64; 3]) -> u64 {
    let outcome = |flips: u32| {
        let operand = |index: usize| values[index] ^ if flips >> index & 1 != 0 { undefined[index] } else { 0 };
        function(operand(0), operand(1), operand(2))
    };
    let (plain, choices) = (outcome(0), if undefined[2] == 0 { 4 } else { 8 });
    (1..choices).fold(0, |bits, flips| bits | outcome(flips) ^ plain)
}
