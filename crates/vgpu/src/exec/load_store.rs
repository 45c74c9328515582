//! Loads and stores, and the undefined bits that they carry.

use super::access::{Parts, Piece, Request};
use super::locate::Home;
use super::undefined::{Undefined, UndefinedOrigin};
use super::vector::extend;
use super::{Exec, LOCAL_PIECE, Write, local_distance};
use crate::code::{Op, Order, Origin, PatternId, Reg, Transfer, Update, Value};
use crate::lanes::{GROUP_LANES, Lanes, WARP};
use crate::observer::{Effect, Unchanged, UndefinedRead, UndefinedSource};
use findings::{AccessKind, UseKind};
use std::sync::atomic::{Ordering, fence};

struct Load<'a, 'b> {
    parts: Parts<'a>,
    piece: &'b Piece,
    transfer: &'b Transfer,
    results: &'b [Reg],
}

impl Effect for Load<'_, '_> {
    #[inline]
    fn perform(&mut self) {
        let Load { parts, piece, transfer, results } = self;
        let write = Write { lanes: &piece.lanes, patterns: parts.patterns, keep_others: piece.is_one_of_many };
        parts.load(transfer, results, &write);
    }
}

pub(super) struct Store<'a, 'b> {
    pub parts: Parts<'a>,
    pub lanes: Lanes,
    pub transfer: &'b Transfer,
    pub values: &'b [Reg],
    pub unchanged: Unchanged,
}

impl Effect for Store<'_, '_> {
    #[inline]
    fn perform(&mut self) {
        match *self.values {
            [value] if self.transfer.element == 4 => {
                self.parts.store(&Transfer { element: 4, count: 1, ..*self.transfer }, &[value], &self.lanes)
            }
            _ => self.parts.store_any_size(self.transfer, self.values, &self.lanes),
        }
    }

    fn narrow(&mut self, lanes: Lanes) {
        self.lanes = lanes;
    }

    fn changed_bytes(&self, lane: usize) -> u32 {
        let (parts, element) = (&self.parts, self.transfer.element);
        let position = parts.base.wrapping_add_signed(parts.spread.offsets()[lane] as isize);
        let changed = self.values.iter().enumerate().map(|(index, &value)| {
            let offset = index as u32 * element;
            let old = parts.storage.data.load(parts.after(position, offset as usize), element);
            nonzero_bytes(old ^ parts.registers.lane(value, lane, parts.patterns), element) << offset
        });
        changed.fold(0, |all, bytes| all | bytes)
    }

    fn unchanged(&self) -> Unchanged {
        self.unchanged
    }

    fn same_value(&self, lanes: [usize; 2]) -> bool {
        self.values.iter().all(|&value| {
            let [a, b] = lanes.map(|lane| self.parts.registers.lane(value, lane, self.parts.patterns));
            nonzero_bytes(a ^ b, self.transfer.element) == 0
        })
    }
}

/// One bit for each of the low `size` bytes that is not zero.
pub(super) fn nonzero_bytes(bits: u64, size: u32) -> u32 {
    (0..size).fold(0, |mask, byte| mask | u32::from(bits >> (8 * byte) & 0xff != 0) << byte)
}

impl Exec<'_> {
    #[inline(never)]
    pub(super) fn load(&mut self, op: &Op, transfer: &Transfer) {
        if !self.access_directly::<false>(op, transfer) {
            self.load_with_care(op.sources[0], &op.results, transfer);
        }
    }

    #[inline(never)]
    pub(super) fn load_with_care(&mut self, address: Reg, results: &[Reg], transfer: &Transfer) {
        if self.is_sub_word(address, transfer) {
            return self.atomic(&[address], results.first().copied(), transfer, &Update::Read);
        }
        let request = Request { kind: AccessKind::Read, address, transfer, extents: None, result_used: true };
        let chosen = self.is_undefined(address).then(|| self.implicit_states(address));
        match &self.whole_piece(&request) {
            Some(piece) => self.load_piece(&request, piece, results),
            None => {
                let clear = |exec: &mut Self| results.iter().for_each(|&result| exec.set(result, Value::default()));
                self.each_piece(&request, clear, &mut |exec, piece| exec.load_piece(&request, piece, results));
            }
        }
        if let Some(chosen) = chosen {
            let lanes = self.active;
            results.iter().for_each(|&result| self.make_dependent(result, &lanes, &chosen));
        }
    }

    #[inline(always)]
    fn load_piece(&mut self, request: &Request<'_>, piece: &Piece, results: &[Reg]) {
        let transfer = request.transfer;
        self.observe(request, piece, |parts| Load { parts, piece, transfer, results });
        if transfer.order.is_strong() {
            fence(Ordering::Acquire);
            self.note_poll(piece, self.lane(results[0], piece.lanes.first().unwrap_or(0)));
        }
        if self.launch.tracking.undefined_memory && !self.parts(piece).is_surely_defined(transfer, &piece.lanes) {
            self.load_undefined(piece, transfer, results);
        }
    }

    pub(super) fn load_unchecked(&mut self, op: &Op, transfer: &Transfer) {
        let request =
            Request { kind: AccessKind::Read, address: op.sources[0], transfer, extents: None, result_used: true };
        let origin = self.registers.value(request.address).tag().origin();
        let mut shadows = [Undefined::NONE; GROUP_LANES];
        self.set_each(op.results[0], |exec, lane| {
            let (address, mut bits) = (exec.address(&request, lane), 0);
            shadows[lane] = exec.undefined_at(transfer, origin, lane, address);
            for byte in 0..transfer.element {
                let value = exec.peek_in(transfer.space, origin, lane, address.wrapping_add(byte.into()), 1);
                bits |= value.unwrap_or(0) << (8 * byte);
            }
            extend(bits, transfer.element, transfer.signed)
        });
        // Padding that is copied along must stay undefined, or storing it would look like a change.
        if shadows.iter().any(|state| state.bits != 0) {
            self.registers.set_undefined(op.results[0], &self.active, |lane| shadows[lane]);
        }
    }

    /// The state of one lane's element, if it lies wholly within an object.
    fn undefined_at(&mut self, transfer: &Transfer, origin: Origin, lane: usize, address: u64) -> Undefined {
        let size = transfer.element;
        let is_followed = self.launch.tracking.undefined_memory && address.is_multiple_of(size.into());
        let bounds = self.locate(transfer.space, origin, address).filter(|_| is_followed);
        let Some(bounds) = bounds.filter(|it| it.holds(it.position(address), size.into())) else {
            return Undefined::NONE;
        };
        let mut base = bounds.position(address) as usize;
        if let Home::Local { .. } = bounds.home {
            base = self.group.local_position(base, lane);
        }
        let piece = Piece { lanes: Lanes::only(lane), bounds, base, pattern: PatternId::UNIFORM, is_one_of_many: true };
        self.undefined_in_memory(&piece, base, size)
    }

    #[inline]
    fn element_distance(&self, piece: &Piece, distance: usize) -> usize {
        if let Home::Local { .. } = piece.bounds.home {
            local_distance(distance, self.group.warp_count())
        } else {
            distance
        }
    }

    fn load_undefined(&mut self, piece: &Piece, transfer: &Transfer, results: &[Reg]) {
        for (index, &result) in results.iter().enumerate() {
            let distance = index * transfer.element as usize;
            let lanes = piece.lanes ^ self.parts(piece).defined_lanes(&piece.lanes, distance, transfer.element);
            if lanes.is_empty() {
                continue;
            }
            let (mut shadows, distance) = ([Undefined::NONE; GROUP_LANES], self.element_distance(piece, distance));
            for lane in lanes.iter() {
                let state = self.undefined_in_memory(piece, self.position(piece, lane) + distance, transfer.element);
                shadows[lane] = Undefined { bits: extend(state.bits, transfer.element, transfer.signed), ..state };
            }
            self.registers.set_undefined(result, &lanes, |lane| shadows[lane]);
        }
    }

    /// The state of `size` bytes. Undefined ones are blamed on this read, unless the block copied them there.
    pub(super) fn undefined_in_memory(&mut self, piece: &Piece, position: usize, size: u32) -> Undefined {
        let bits = self.storage(piece.bounds.home).undefined_bits(position, size);
        if bits == 0 {
            return Undefined::NONE;
        }
        self.worker_state.cost += 30;
        let first_undefined = position + bits.trailing_zeros() as usize / 8;
        if let Some(&origin) = self.blocks[self.group.rank].origins.get(&self.origin_key(piece, first_undefined)) {
            return Undefined { bits, origin };
        }
        let (site, bounds) = (self.site(), piece.bounds);
        let object_address = bounds.zero.wrapping_add_signed(bounds.start);
        let mut sources = std::mem::take(&mut self.worker_state.undefined_sources);
        let describe =
            || UndefinedSource { site, read: UndefinedRead::Memory(bounds.home.space(), self.describe(&bounds)) };
        let source = sources.index(site, object_address, describe);
        self.worker_state.undefined_sources = sources;
        let offset = match bounds.home {
            Home::Local { .. } => {
                position / (self.group.warp_count() * WARP * LOCAL_PIECE) * LOCAL_PIECE + position % LOCAL_PIECE
            }
            _ => position,
        };
        Undefined { bits, origin: UndefinedOrigin::new(source, (offset as i64 - bounds.start) as u64) }
    }

    fn origin_key(&self, piece: &Piece, position: usize) -> u64 {
        let storage = match piece.bounds.home {
            Home::Object(_) => piece.bounds.zero,
            Home::Shared { rank, .. } => 1 << 62 | (rank as u64) << 40,
            Home::Local { .. } => 1 << 63 | u64::from(self.group.first_thread) << 40,
        };
        storage + position as u64
    }

    #[inline(never)]
    pub(super) fn store(&mut self, op: &Op, transfer: &Transfer) {
        self.group.spin.note_write();
        if !self.access_directly::<true>(op, transfer) {
            self.store_with_care(op.sources[0], &op.sources[1..], transfer);
        }
    }

    #[inline(never)]
    fn store_with_care(&mut self, address: Reg, values: &[Reg], transfer: &Transfer) {
        let request = &Request { kind: AccessKind::Write, address, transfer, extents: None, result_used: false };
        if request.transfer.order.is_strong() {
            fence(Ordering::Release);
        }
        match &self.whole_piece(request) {
            Some(piece) => self.store_piece(request, piece, values),
            None => self.each_piece(request, |_| (), &mut |exec, piece| exec.store_piece(request, piece, values)),
        }
    }

    /// Whether storing the values leaves all of their bits defined.
    #[inline(always)]
    pub(super) fn are_plain(&self, values: &[Reg]) -> bool {
        self.group.undecided.is_empty() && !values.iter().any(|&value| self.is_undefined(value))
    }

    #[inline(always)]
    fn store_piece(&mut self, request: &Request<'_>, piece: &Piece, values: &[Reg]) {
        let transfer = request.transfer;
        self.keep_in_journal(piece, transfer);
        let mut unchanged = Unchanged::default();
        // The shadow goes first, so that whoever sees the value sees it defined.
        if self.are_plain(values) && self.launch.has_fast_paths() {
            if self.asks_for_silence(piece.bounds.home) {
                self.parts(piece).find_unchanged(transfer, values, &piece.lanes, &mut unchanged);
            }
            let tracking = &self.launch.tracking;
            self.parts(piece).define(transfer, &piece.lanes, tracking);
        } else {
            unchanged = self.unchanged_by(piece, transfer, values);
            self.store_undefined(piece, transfer, values);
        }
        self.observe(request, piece, |parts| Store { parts, lanes: piece.lanes, transfer, values, unchanged });
    }

    #[cold]
    fn store_undefined(&mut self, piece: &Piece, transfer: &Transfer, values: &[Reg]) {
        let (home, stored_bits) = (piece.bounds.home, u64::MAX >> (64 - 8 * transfer.element));
        for (index, &value) in values.iter().enumerate() {
            let mut shadows = self.shadows(|exec, lane| {
                let own = exec.unless_unset(exec.registers.undefined(value, lane), false);
                let state = if let Home::Local { .. } = home { own.or(exec.control_state(lane)) } else { own };
                state.within(stored_bits)
            });
            if let Home::Object(_) = home {
                let is_message = self.is_message(transfer);
                let used = piece.lanes.filter(|lane| {
                    let Undefined { bits, origin } = shadows[lane];
                    bits != 0 && origin.is_computed() && !(is_message && self.is_from_scratch(origin))
                });
                self.report_use(used, &shadows, UseKind::StoredResult);
                used.iter().for_each(|lane| shadows[lane] = Undefined::NONE);
            }
            let distance = self.element_distance(piece, index * transfer.element as usize);
            for lane in piece.lanes.iter() {
                self.set_state(piece, self.position(piece, lane) + distance, transfer.element, shadows[lane]);
            }
        }
    }

    pub(super) fn set_state(&mut self, piece: &Piece, position: usize, size: u32, state: Undefined) {
        self.storage(piece.bounds.home).set_undefined_bits(position, size, state.bits);
        // Only the first undefined byte of each half is a likely place for a later load to look.
        for half in [state.bits & 0xffff_ffff, state.bits & !0xffff_ffff].into_iter().filter(|&bits| bits != 0) {
            let key = self.origin_key(piece, position + half.trailing_zeros() as usize / 8);
            self.blocks[self.group.rank].origins.insert(key, state.origin);
        }
    }

    /// Whether a store is meant for other threads of the launch, so that it only passes its value on, as one to shared
    /// memory does. A scan publishes the sum of its last tile, padding included, though no tile is left to read it.
    fn is_message(&self, transfer: &Transfer) -> bool {
        let bypasses_cache = || self.launch.instruction(self.site()).is_some_and(|it| it.has(ptx::Modifier::Cg));
        transfer.order != Order::Volatile && (transfer.order.is_strong() || bypasses_cache())
    }

    /// Tells the scheduler that the lanes may be waiting for this location to change.
    pub(super) fn note_poll(&mut self, piece: &Piece, value: u64) {
        if !matches!(piece.bounds.home, Home::Local { .. }) {
            let position = self.position(piece, piece.lanes.first().unwrap_or(0)) as u64;
            let object = if let Home::Object(index) = piece.bounds.home { Some(index) } else { None };
            self.group.spin.note_poll(crate::schedule::Poll { site: self.site(), object, position }, value);
        }
    }
}
