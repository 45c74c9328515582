//! The registers of one call, for a whole group.
//!
//! A write may clobber inactive lanes unless one of them still needs the register. Only those *protected*
//! registers are blended under a mask, so values stay uniform or patterned inside divergent code.

use super::Patterns;
use super::undefined::Undefined;
use crate::code::{PatternId, Reg, Routine, Tag, Value, Width};
use crate::lanes::{Bits, GROUP_LANES, GROUP_WARPS, Lanes, WARP};
use crate::simd::{Isa, Lane, REACH, Row, Rows, mask_reader, vectorised};
use std::hash::{Hash, Hasher};

/// The first units are scratch space: two for a result, and two for each of three operands.
pub(crate) const SCRATCH_UNITS: u32 = 8;
const RESULT_ROWS: usize = 0;

struct Shadow {
    /// Those that have undefined bits. The other lanes' states mean nothing.
    lanes: Lanes,
    states: [Undefined; GROUP_LANES],
}

#[derive(Default)]
pub(crate) struct Registers {
    values: Vec<Value>,
    pub rows: Vec<Row>,
    shadows: Vec<Option<Box<Shadow>>>,
    pub taints: super::Taints,
    protected: Vec<u64>,
    /// False only if no bit of `protected` is set.
    is_any_protected: bool,
    /// What the scheduler had protected before lanes parted without it. Empty for nothing.
    kept_protection: Vec<u64>,
    /// In a stepped launch: the protected slots that lanes really need. The others are kept only to be looked at.
    needed: Vec<u64>,
    warps: usize,
}

/// A call's registers, but for their rows.
#[derive(Default)]
pub(crate) struct Saved {
    values: Vec<Value>,
    taints: Option<super::Taints>,
}

/// Which lanes a write is for.
#[derive(Clone, Copy)]
pub(crate) struct Write<'a> {
    pub lanes: &'a Lanes,
    pub patterns: &'a Patterns,
    /// Keep the other lanes even if the register is not protected.
    pub keep_others: bool,
}

impl<'a> Write<'a> {
    #[inline]
    pub fn new(lanes: &'a Lanes, patterns: &'a Patterns) -> Write<'a> {
        Write { lanes, patterns, keep_others: false }
    }
}

impl Registers {
    pub fn initialise(&mut self, routine: &Routine) {
        self.values.clone_from(&routine.initial_values);
    }

    /// Follow it with [`Self::initialise`] or [`Self::restore`].
    #[inline]
    pub fn reset(&mut self, routine: &Routine, warps: usize) {
        self.taints.clear();
        self.unprotect_all();
        self.protected.resize(routine.registers.len().div_ceil(64), 0);
        self.warps = warps;
        let rows = routine.units as usize * warps + REACH;
        if self.rows.len() < rows {
            self.rows.resize(rows, Row::default());
        }
    }

    pub fn save(&self, saved: &mut Saved) {
        saved.values.clone_from(&self.values);
        saved.taints = (!self.taints.is_empty()).then(|| self.taints.clone());
    }

    pub fn restore(&mut self, saved: &Saved) {
        self.values.clone_from(&saved.values);
        if let Some(taints) = &saved.taints {
            self.taints.clone_from(taints);
        }
    }

    #[inline]
    pub fn unprotect_all(&mut self) {
        if std::mem::take(&mut self.is_any_protected) {
            match &mut self.protected[..] {
                [only] => *only = 0,
                words => words.fill(0),
            }
        }
    }

    #[inline]
    pub fn protect(&mut self, slots: &[u64]) {
        self.is_any_protected = true;
        match &mut self.protected[..] {
            [only] => *only |= slots[0],
            words => words.iter_mut().zip(slots).for_each(|(protected, slots)| *protected |= slots),
        }
    }

    #[inline]
    pub(super) fn keep_protection(&mut self) {
        self.kept_protection.clear();
        if self.is_any_protected {
            self.kept_protection.extend(&self.protected);
        }
    }

    #[inline]
    pub(super) fn restore_protection(&mut self) {
        if self.kept_protection.is_empty() {
            self.unprotect_all();
        } else {
            self.protected.copy_from_slice(&self.kept_protection);
        }
    }

    /// Lets no write clobber the inactive lanes.
    pub fn protect_all(&mut self) {
        self.needed.clone_from(&self.protected);
        self.protected.fill(!0);
        self.is_any_protected = true;
    }

    #[inline(always)]
    pub(super) fn must_blend(&self, reg: Reg, write: &Write<'_>) -> bool {
        write.keep_others || self.is_any_protected && self.protected[reg.slot as usize / 64] >> (reg.slot % 64) & 1 != 0
    }

    #[inline]
    pub fn value(&self, reg: Reg) -> Value {
        self.values[reg.slot as usize]
    }

    #[inline]
    pub(super) fn own_rows(&self, reg: Reg) -> usize {
        reg.unit() * self.warps
    }

    #[inline]
    pub(super) fn all_warps(&self) -> Bits {
        Bits((1 << self.warps) - 1)
    }

    #[inline]
    pub(super) fn lanes_at<T: bytemuck::Pod>(&self, start: usize) -> &[T] {
        bytemuck::cast_slice(&self.rows[start..][..self.warps * size_of::<T>() / 4])
    }

    #[inline]
    pub(super) fn lanes_at_mut<T: bytemuck::Pod>(&mut self, start: usize) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.rows[start..][..self.warps * size_of::<T>() / 4])
    }

    /// One lane's value, without the bits that have no meaning.
    #[inline(always)]
    pub fn lane(&self, reg: Reg, lane: usize, patterns: &Patterns) -> u64 {
        let value = self.value(reg);
        let bits = match reg.width {
            _ if !value.is_in_lanes() => {
                value.base.wrapping_add_signed(patterns.spread(value.pattern()).offsets()[lane].into())
            }
            Width::Predicate => self.predicate(reg).contains(lane).into(),
            Width::Double => self.lanes_at::<u64>(self.own_rows(reg))[lane],
            _ => self.lanes_at::<u32>(self.own_rows(reg))[lane].into(),
        };
        bits & reg.width.mask()
    }

    /// Copies out the value of every lane of `warps`.
    pub fn read_lanes(&mut self, reg: Reg, warps: Bits, patterns: &Patterns, into: &mut [u64; GROUP_LANES]) {
        let mask = reg.width.mask();
        if self.value(reg).is_uniform() {
            return into[..self.warps * WARP].fill(self.value(reg).base & mask);
        }
        let start = self.expanded(reg, 0, warps, patterns);
        for warp in warps {
            let (into, at) = (&mut into[warp * WARP..][..WARP], warp * WARP..(warp + 1) * WARP);
            match reg.width {
                Width::Predicate => {
                    (0..WARP).for_each(|lane| into[lane] = (self.rows[start].0[warp] >> lane & 1).into())
                }
                Width::Double => into.copy_from_slice(&self.lanes_at(start)[at]),
                _ => into
                    .iter_mut()
                    .zip(&self.lanes_at::<u32>(start)[at])
                    .for_each(|(into, &bits)| *into = u64::from(bits) & mask),
            }
        }
    }

    #[inline]
    pub fn predicate(&self, reg: Reg) -> Lanes {
        let value = self.value(reg);
        if value.is_in_lanes() {
            self.mask_at(self.own_rows(reg))
        } else {
            Lanes([(value.base as u32 & 1).wrapping_neg(); GROUP_WARPS])
        }
    }

    #[inline]
    fn mask_at(&self, row: usize) -> Lanes {
        Lanes(std::array::from_fn(|warp| self.rows[row].0[warp]))
    }

    /// The rows of operand `index` of a computation. A uniform value takes a single warp's worth.
    #[inline(always)]
    pub(super) fn operand_rows(&mut self, reg: Reg, index: usize, warps: Bits, patterns: &Patterns) -> Rows {
        let value = self.value(reg);
        if value.is_uniform() {
            let start = self.scratch_rows(index);
            self.splat(value.base, reg.width, start);
            return Rows { start, stride: 0 };
        }
        Rows { start: self.expanded(reg, index, warps, patterns), stride: reg.width.rows() }
    }

    /// Where a computation finds operand `index`, once that is in rows.
    #[inline(always)]
    pub fn operand(&self, reg: Reg, index: usize) -> Rows {
        let value = self.value(reg);
        let start = if value.is_in_lanes() { self.own_rows(reg) } else { self.scratch_rows(index) };
        Rows { start, stride: if value.is_uniform() { 0 } else { reg.width.rows() } }
    }

    #[inline(never)]
    pub(super) fn expand_patterns(&mut self, sources: &[Reg; 3], warps: Bits, patterns: &Patterns) {
        for (index, &source) in sources.iter().enumerate() {
            if self.value(source).has_pattern() {
                self.expanded(source, index, warps, patterns);
            }
        }
    }

    /// The first rows of the first `N` registers, of which there are up to four.
    #[inline(always)]
    pub(super) fn vector_rows<const N: usize>(
        &mut self,
        regs: &[Reg],
        lanes: &Lanes,
        patterns: &Patterns,
    ) -> [usize; N] {
        let mut starts = [0; N];
        for (index, (start, &reg)) in starts.iter_mut().zip(regs).enumerate() {
            let value = self.value(reg);
            *start = if value.is_in_lanes() { self.own_rows(reg) } else { 2 * index * self.warps };
            if !value.is_in_lanes() {
                self.expand(value, reg.width, *start, lanes.warps(), patterns);
            }
        }
        starts
    }

    #[inline]
    fn scratch_rows(&self, index: usize) -> usize {
        (2 + 2 * index) * self.warps
    }

    #[inline(always)]
    fn splat(&mut self, bits: u64, width: Width, start: usize) {
        match width {
            Width::Predicate => self.rows[start] = Row([(bits as u32 & 1).wrapping_neg(); WARP]),
            Width::Double => bytemuck::cast_slice_mut(&mut self.rows[start..start + 2]).fill(bits),
            _ => self.rows[start] = Row([bits as u32; WARP]),
        }
    }

    /// The first of rows that hold the register's lanes: its own, or those of scratch operand `index`.
    #[inline(always)]
    pub(super) fn expanded(&mut self, reg: Reg, index: usize, warps: Bits, patterns: &Patterns) -> usize {
        let value = self.value(reg);
        if value.is_in_lanes() {
            return self.own_rows(reg);
        }
        let start = self.scratch_rows(index);
        self.expand(value, reg.width, start, warps, patterns);
        start
    }

    fn expand(&mut self, value: Value, width: Width, start: usize, warps: Bits, patterns: &Patterns) {
        if width == Width::Predicate {
            return self.splat(value.base, width, start);
        }
        let (offsets, rows) = (patterns.spread(value.pattern()).offsets().as_chunks::<WARP>().0, &mut self.rows[..]);
        vectorised(
            #[inline(always)]
            move || {
                for warp in warps {
                    let offsets = &offsets[warp];
                    if width == Width::Double {
                        let lanes = std::array::from_fn(|lane| value.base.wrapping_add_signed(offsets[lane].into()));
                        u64::write(&lanes, &mut rows[start + 2 * warp..], warp, Isa::PORTABLE);
                    } else {
                        let lanes = std::array::from_fn(|lane| (value.base as u32).wrapping_add_signed(offsets[lane]));
                        u32::write(&lanes, &mut rows[start + warp..], warp, Isa::PORTABLE);
                    }
                }
            },
        );
    }

    /// Writes a value that is uniform or patterned.
    #[inline(always)]
    pub fn set(&mut self, reg: Reg, value: Value, write: &Write<'_>) {
        if !self.must_blend(reg, write) {
            self.values[reg.slot as usize] = value;
        } else if self.value(reg) != value {
            self.blend_value(reg, value, *write);
        }
    }

    #[inline(never)]
    fn blend_value(&mut self, reg: Reg, value: Value, write: Write<'_>) {
        self.expand(value, reg.width, RESULT_ROWS, write.lanes.warps(), write.patterns);
        self.blend(reg, RESULT_ROWS, value.tag(), write);
    }

    /// Where to put per-lane results for `reg` before calling [`Self::commit`].
    #[inline(always)]
    pub(super) fn result_rows(&self, reg: Reg, write: &Write<'_>) -> usize {
        if self.must_blend(reg, write) { RESULT_ROWS } else { self.own_rows(reg) }
    }

    #[inline(always)]
    pub(super) fn commit(&mut self, reg: Reg, tag: Tag, write: &Write<'_>) {
        if self.must_blend(reg, write) {
            self.blend(reg, RESULT_ROWS, tag, *write);
        } else {
            self.values[reg.slot as usize] = Value::new(0, tag, PatternId::LANES);
        }
    }

    #[inline(always)]
    pub(super) fn set_predicate(&mut self, reg: Reg, set: Lanes, write: &Write<'_>) {
        let start = self.result_rows(reg, write);
        self.rows[start].0[..GROUP_WARPS].copy_from_slice(&set.0);
        self.commit(reg, Tag::NONE, write);
    }

    pub fn set_lanes(&mut self, reg: Reg, values: &[u64; GROUP_LANES], write: &Write<'_>) {
        let first = values[write.lanes.first().unwrap_or(0)];
        if write.lanes.iter().all(|lane| values[lane] == first) {
            return self.set(reg, Value::uniform(first & reg.width.mask()), write);
        }
        let start = self.result_rows(reg, write);
        match reg.width {
            Width::Predicate => {
                return self.set_predicate(reg, write.lanes.filter(|lane| values[lane] & 1 != 0), write);
            }
            Width::Double => {
                self.lanes_at_mut::<u64>(start).iter_mut().zip(values).for_each(|(lane, &bits)| *lane = bits)
            }
            _ => self.lanes_at_mut::<u32>(start).iter_mut().zip(values).for_each(|(lane, &bits)| *lane = bits as u32),
        }
        self.commit(reg, Tag::NONE, write);
    }

    /// Copies between registers of the same size, without their undefined bits.
    #[inline]
    pub(super) fn copy(&mut self, to: Reg, from: Reg, write: &Write<'_>) {
        let value = self.value(from).with_undefined(false);
        if !value.is_in_lanes() {
            self.set(to, value, write);
        } else if self.must_blend(to, write) {
            self.blend(to, self.own_rows(from), value.tag(), *write);
        } else {
            let (start, target) = (self.own_rows(from), self.own_rows(to));
            let used = used_rows(from.width, write.lanes);
            self.rows.copy_within(start + used.start..start + used.end, target + used.start);
            self.values[to.slot as usize] = value;
        }
    }

    /// Passes an argument or a result from another call's registers.
    pub fn receive(&mut self, to: Reg, source: &Registers, from: Reg, write: &Write<'_>) {
        let value = source.value(from).with_undefined(false);
        if to.width.stored() != from.width.stored() {
            // An indirect call through the wrong prototype.
            let mut values = [0; GROUP_LANES];
            write.lanes.iter().for_each(|lane| values[lane] = source.lane(from, lane, write.patterns));
            self.set_lanes(to, &values, write);
        } else if value.is_in_lanes() {
            let (start, used) = (self.result_rows(to, write), used_rows(from.width, write.lanes));
            self.rows[start..][used.clone()].copy_from_slice(&source.rows[source.own_rows(from)..][used]);
            self.commit(to, value.tag(), write);
        } else {
            self.set(to, value, write);
        }
        if source.value(from).is_undefined() {
            self.set_undefined(to, write.lanes, |lane| source.undefined(from, lane));
        }
        if !(self.taints.is_empty() && source.taints.is_empty()) {
            self.taints.receive(to, &source.taints, from, write.lanes);
        }
    }

    /// Records that the register was computed from a pointer in an unknown way.
    pub(super) fn mix_tag(&mut self, reg: Reg) {
        let value = self.value(reg);
        self.values[reg.slot as usize] =
            Value::new(value.base, Tag::MIXED, value.pattern()).with_undefined(value.is_undefined());
    }

    #[inline(never)]
    fn blend(&mut self, reg: Reg, from: usize, tag: Tag, write: Write<'_>) {
        let (old, to, lanes) = (self.value(reg), self.own_rows(reg), write.lanes);
        if !old.is_in_lanes() {
            self.expand(old, reg.width, to, self.all_warps(), write.patterns);
        }
        match reg.width {
            Width::Predicate => {
                let blended = self.mask_at(from) & *lanes | self.mask_at(to) & !*lanes;
                self.rows[to].0[..GROUP_WARPS].copy_from_slice(&blended.0);
            }
            Width::Double => blend_rows::<u64>(&mut self.rows, to, from, lanes),
            _ => blend_rows::<u32>(&mut self.rows, to, from, lanes),
        }
        // A value that no lane will use again must not cost the new one its origin.
        let is_dead = self.needed.get(reg.slot as usize / 64).is_some_and(|word| word >> (reg.slot % 64) & 1 == 0);
        let tag = if is_dead && !write.keep_others { tag } else { old.tag().or_other(tag) };
        let shadow = self.shadows.get_mut(reg.slot as usize).filter(|_| old.is_undefined());
        let is_undefined = shadow.and_then(Option::as_mut).is_some_and(|shadow| {
            shadow.lanes &= !*lanes;
            !shadow.lanes.is_empty()
        });
        self.values[reg.slot as usize] = Value::new(0, tag, PatternId::LANES).with_undefined(is_undefined);
    }

    #[inline]
    pub(super) fn undefined(&self, reg: Reg, lane: usize) -> Undefined {
        match self.shadows.get(reg.slot as usize) {
            Some(Some(shadow)) if self.value(reg).is_undefined() && shadow.lanes.contains(lane) => shadow.states[lane],
            _ => Undefined::NONE,
        }
    }

    #[inline]
    pub(super) fn undefined_lanes(&self, reg: Reg) -> Lanes {
        match self.shadows.get(reg.slot as usize) {
            Some(Some(shadow)) if self.value(reg).is_undefined() => shadow.lanes,
            _ => Lanes::NONE,
        }
    }

    /// Call after writing the values of `lanes`.
    pub(super) fn set_undefined(&mut self, reg: Reg, lanes: &Lanes, mut state: impl FnMut(usize) -> Undefined) {
        let slot = reg.slot as usize;
        if self.shadows.len() <= slot {
            self.shadows.resize_with(slot + 1, || None);
        }
        let others = self.undefined_lanes(reg) & !*lanes;
        let new = || Box::new(Shadow { lanes: Lanes::NONE, states: [Undefined::NONE; GROUP_LANES] });
        let shadow = self.shadows[slot].get_or_insert_with(new);
        let undefined = lanes.filter(|lane| {
            shadow.states[lane] = state(lane).within(reg.width.mask());
            shadow.states[lane].bits != 0
        });
        shadow.lanes = others | undefined;
        self.values[slot] = self.values[slot].with_undefined(!shadow.lanes.is_empty());
    }

    /// Feeds `hasher` with what `lanes` hold in the registers `regs`.
    pub fn hash_state(
        &self,
        regs: impl Iterator<Item = Reg>,
        lanes: &Lanes,
        patterns: &Patterns,
        hasher: &mut impl Hasher,
    ) {
        for reg in regs {
            let value = self.value(reg);
            if value.is_in_lanes() {
                lanes.iter().for_each(|lane| hasher.write_u64(self.lane(reg, lane, patterns)));
            } else {
                value.hash(hasher);
            }
        }
    }
}

/// The rows of a register that hold `lanes`, from its start.
#[inline]
fn used_rows(width: Width, lanes: &Lanes) -> std::ops::Range<usize> {
    let warps = lanes.warps().0.max(1);
    match width {
        Width::Predicate => 0..1,
        _ => warps.trailing_zeros() as usize * width.rows()..(warps.ilog2() as usize + 1) * width.rows(),
    }
}

fn blend_rows<T: Lane>(rows: &mut [Row], to: usize, from: usize, lanes: &Lanes) {
    vectorised(
        #[inline(always)]
        move || {
            for warp in lanes.warps() {
                let mut blended = [T::from_bits(0); WARP];
                {
                    let chosen = mask_reader(lanes.0[warp]);
                    let new = T::reader(&rows[from + warp * T::ROWS..], warp);
                    let old = T::reader(&rows[to + warp * T::ROWS..], warp);
                    for (lane, value) in blended.iter_mut().enumerate() {
                        let mask = u64::from(chosen(lane).is_set()).wrapping_neg();
                        *value = T::from_bits(new(lane).to_bits() & mask | old(lane).to_bits() & !mask);
                    }
                }
                T::write(&blended, &mut rows[to + warp * T::ROWS..], warp, Isa::PORTABLE);
            }
        },
    );
}
