//! The data of a valid load or store: how its elements travel, and which of them a store leaves as they were.

use super::access::Parts;
use super::{LOCAL_PIECE, Write};
use crate::code::{Reg, Tag, Transfer, Value};
use crate::lanes::Lanes;
use crate::memory::Targets;
use crate::observer::{Tracking, Unchanged};

/// The most bytes that a lane moves in one go.
const MAX_PART: u32 = 16;
const MAX_PART_ELEMENTS: usize = 4;

/// Evaluates `$body` with `$E` as the type of an element and `$N` as their number, which [`Parts::part_len`] chose.
macro_rules! by_layout {
    ($size:expr, $count:expr, |$E:ident, $N:ident| $body:expr) => {
        by_layout!(@ $size, $count, $E, $N, $body,
            (4, 1): u32, 1; (4, 2): u32, 2; (4, _): u32, 4; (8, 1): u64, 1; (8, _): u64, 2;
            (2, 1): u16, 1; (2, _): u16, 2; _: u8, 1)
    };
    (@ $size:expr, $count:expr, $E:ident, $N:ident, $body:expr, $($layout:tt: $Type:ty, $n:literal);*) => {
        match ($size, $count) {$(
            $layout => {
                type $E = $Type;
                const $N: usize = $n;
                $body
            }
        )*}
    };
}

/// Extends an element of fewer than 4 bytes to 32 bits.
#[inline]
pub(super) fn extend(bits: u64, size: u32, signed: bool) -> u64 {
    match (size, signed) {
        (1, true) => (bits as i8 as u32).into(),
        (2, true) => (bits as i16 as u32).into(),
        _ => bits,
    }
}

impl<'a> Parts<'a> {
    /// A copy for a function that is not inlined, so that the original can stay in machine registers.
    #[inline(always)]
    fn reborrow(&mut self) -> Parts<'_> {
        Parts { registers: self.registers, ..*self }
    }

    /// The lanes' bytes from `distance` on.
    #[inline(always)]
    fn targets<'b>(&self, lanes: &'b Lanes, distance: usize) -> Targets<'b>
    where
        'a: 'b,
    {
        Targets {
            base: self.after(self.base, distance),
            spread: self.spread,
            lanes,
            warps: self.active_warps,
            ahead: self.ahead,
            is_private: self.is_private,
        }
    }

    /// How many of the access's bytes lie together in the storage, and are moved in one go.
    #[inline(always)]
    fn part_bytes(&self, transfer: &Transfer) -> u32 {
        transfer.size().min(if self.is_local { LOCAL_PIECE as u32 } else { MAX_PART })
    }

    #[inline(always)]
    fn part_len(&self, transfer: &Transfer) -> usize {
        match transfer.element {
            _ if transfer.count == 1 => 1,
            1 => 1,
            2 => 2,
            size => (self.part_bytes(transfer) / size) as usize,
        }
    }

    #[inline(always)]
    pub fn load(&mut self, transfer: &Transfer, results: &[Reg], write: &Write<'_>) {
        match *results {
            [result] => self.load_element(transfer, 0, result, write),
            _ => self.reborrow().load_vector(transfer, results, write),
        }
    }

    #[inline(always)]
    fn load_element(&mut self, transfer: &Transfer, distance: usize, result: Reg, write: &Write<'_>) {
        let (data, targets) = (&self.storage.data, self.targets(write.lanes, distance));
        if self.is_uniform {
            let bits = extend(data.load(targets.base, transfer.element), transfer.element, transfer.signed);
            return self.registers.set(result, Value::uniform(bits), write);
        }
        let starts = [self.registers.result_rows(result, write)];
        let rows = &mut self.registers.rows;
        match (transfer.element, transfer.signed) {
            (4, _) => data.gather::<u32, 1>(&targets, rows, starts),
            (8, _) => data.gather::<u64, 1>(&targets, rows, starts),
            (1, false) => data.gather::<u8, 1>(&targets, rows, starts),
            (1, true) => data.gather::<i8, 1>(&targets, rows, starts),
            (_, false) => data.gather::<u16, 1>(&targets, rows, starts),
            (_, true) => data.gather::<i16, 1>(&targets, rows, starts),
        }
        self.registers.commit(result, Tag::NONE, write);
    }

    #[inline(never)]
    fn load_vector(&mut self, transfer: &Transfer, results: &[Reg], write: &Write<'_>) {
        let (len, size) = (self.part_len(transfer), transfer.element as usize);
        // Blended results would all need the one scratch register.
        let is_blended = results.iter().any(|&result| self.registers.must_blend(result, write));
        if self.is_uniform || is_blended || transfer.signed && size < 4 {
            return (0..).zip(results).for_each(|(index, &it)| self.load_element(transfer, index * size, it, write));
        }
        for (index, part) in results.chunks(len).enumerate() {
            let targets = self.targets(write.lanes, index * len * size);
            by_layout!(size, len, |E, N| {
                let starts = std::array::from_fn(|index| self.registers.own_rows(part[index]));
                self.storage.data.gather::<E, N>(&targets, &mut self.registers.rows, starts);
            });
            part.iter().for_each(|&result| self.registers.commit(result, Tag::NONE, write));
        }
    }

    #[inline(never)]
    pub fn store_any_size(&mut self, transfer: &Transfer, values: &[Reg], lanes: &Lanes) {
        self.store(transfer, values, lanes);
    }

    #[inline(always)]
    pub fn store(&mut self, transfer: &Transfer, values: &[Reg], lanes: &Lanes) {
        let (data, len, size) = (&self.storage.data, self.part_len(transfer), transfer.element as usize);
        if self.is_uniform
            && let Some(last) = lanes.last()
        {
            for (index, &value) in values.iter().enumerate() {
                let bits = self.registers.lane(value, last, self.patterns);
                data.store(self.after(self.base, index * size), transfer.element, bits);
            }
            return;
        }
        let mut first = 0;
        while first < values.len() {
            let targets = self.targets(lanes, first * size);
            by_layout!(size, len, |E, N| {
                let starts = self.registers.vector_rows(&values[first..], lanes, self.patterns);
                data.scatter::<E, N>(&targets, &self.registers.rows, starts);
            });
            first += len;
        }
    }

    /// Finds the *silent* part of a store of defined values, which no read could tell from no store. Call before the
    /// store defines its bytes.
    #[inline(always)]
    pub fn find_unchanged(&mut self, transfer: &Transfer, values: &[Reg], lanes: &Lanes, unchanged: &mut Unchanged) {
        let (len, size) = (self.part_len(transfer), transfer.element as usize);
        let (mut equal, mut first) = ([Lanes::NONE; MAX_PART_ELEMENTS], 0);
        let mut changed = Lanes::NONE;
        while first < values.len() {
            let targets = self.targets(lanes, first * size);
            let is_any = by_layout!(size, len, |E, N| {
                let starts = self.registers.vector_rows(&values[first..], lanes, self.patterns);
                self.storage.data.compare::<E, N>(&targets, &self.registers.rows, starts, &mut equal)
            });
            if !is_any && len == values.len() {
                return;
            }
            for (index, equal) in (first..).zip(&mut equal[..len]) {
                let kept = self.reborrow().defined_lanes(&std::mem::take(equal), index * size, transfer.element);
                changed |= *lanes & !kept;
                unchanged.add_element(transfer, index, kept == *lanes);
            }
            first += len;
        }
        unchanged.set_lanes(lanes, &changed);
    }

    /// Those of `lanes` whose `size` bytes at `distance` are wholly defined.
    pub fn defined_lanes(&self, lanes: &Lanes, distance: usize, size: u32) -> Lanes {
        let (targets, prefix) = (self.targets(lanes, distance), self.storage.defined_prefix());
        if self.end <= prefix || lanes.is_empty() {
            return *lanes;
        }
        let Some(in_doubt) = self.storage.shadow.lanes_without_ones(&targets, size) else { return *lanes };
        // Below the prefix, the shadow means nothing.
        let position = |offset: i64| targets.base.wrapping_add_signed(offset as isize);
        if position(self.spread.bounds(&in_doubt).0) >= prefix {
            return *lanes & !in_doubt;
        }
        let is_undefined =
            |lane: usize| self.storage.undefined_bits(position(self.spread.offsets()[lane].into()), size) != 0;
        *lanes & !in_doubt.filter(is_undefined)
    }

    #[inline(always)]
    fn is_below_prefix(&self, transfer: &Transfer, lanes: &Lanes) -> bool {
        let prefix = self.storage.defined_prefix();
        let (base, size) = (self.base, transfer.size() as usize);
        self.end <= prefix
            || !self.is_local && base.wrapping_add_signed(self.spread.bounds(lanes).1 as isize) + size <= prefix
    }

    /// False may also mean that the bytes lie on both sides of the defined prefix.
    #[inline(always)]
    pub fn is_surely_defined(&self, transfer: &Transfer, lanes: &Lanes) -> bool {
        let (shadow, size) = (&self.storage.shadow, self.part_bytes(transfer));
        if self.is_below_prefix(transfer, lanes) {
            return true;
        }
        if self.is_uniform {
            return self.storage.is_defined(self.base..self.base + transfer.size() as usize);
        }
        let mut distance = 0;
        while distance < transfer.size()
            && shadow.lanes_without_ones(&self.targets(lanes, distance as usize), size).is_none()
        {
            distance += size;
        }
        distance == transfer.size()
    }

    #[inline(always)]
    pub fn define(&self, transfer: &Transfer, lanes: &Lanes, tracking: &Tracking) {
        if self.is_private && !tracking.needs_definedness() || self.is_below_prefix(transfer, lanes) {
            return;
        }
        if self.is_uniform {
            return self.storage.shadow.fill(self.base, transfer.size() as usize, 0xff);
        }
        let (size, mut distance) = (self.part_bytes(transfer), 0);
        while distance < transfer.size() {
            self.storage.shadow.set_ones(&self.targets(lanes, distance as usize), size);
            distance += size;
        }
    }
}

impl Unchanged {
    /// Notes whether all of a store's lanes leave one element of their vectors as it was.
    pub(super) fn add_element(&mut self, transfer: &Transfer, index: usize, is_kept: bool) {
        if is_kept {
            self.bytes |= ((1 << transfer.element) - 1) << (index as u32 * transfer.element);
        }
    }

    /// Call after all elements.
    pub(super) fn set_lanes(&mut self, all: &Lanes, changed: &Lanes) {
        self.lanes = *all & !*changed;
        if changed.is_empty() {
            self.bytes = 0;
        }
    }
}
