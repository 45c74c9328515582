//! Turns the lanes' addresses into valid pieces of storage, and refuses the rest.
//!
//! There are three tiers. Patterned addresses are judged by their extremes. Others are reduced to offsets from
//! one lane's address on SIMD, and then judged the same way. Only lanes that are invalid, or that point into
//! different objects, are judged one by one.

use super::locate::{Bounds, Home, storage_of};
use super::{Block, Exec, GroupState, LOCAL_PIECE, Patterns, Registers, SlowPath, WorkerState, local_distance};
use crate::code::{PatternId, Reg, Tag, Transfer, Width};
use crate::lanes::{Bits, GROUP_LANES, Lanes, WARP};
use crate::launch::Failure;
use crate::memory::{Journal, Spread, Storage};
use crate::observer::{Access, Effect, Memory, Refusal, Violation};
use crate::simd::{Isa, mask_reader, vectorised_with};
use findings::Fault;
use findings::{AccessKind, MemorySpace};

const ACCESS_COST: u64 = 200;
const WARP_COST: u64 = 25;
const SCATTERED_WARP_COST: u64 = 120;
const JUDGED_LANE_COST: u64 = 60;

/// Lanes that validly access one object.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub lanes: Lanes,
    pub bounds: Bounds,
    /// The position in the storage to which the spread's offsets apply.
    pub base: usize,
    pub pattern: PatternId,
    /// Whether the other active lanes are dealt with separately.
    pub is_one_of_many: bool,
}

/// An access before its addresses are judged.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub kind: AccessKind,
    pub address: Reg,
    pub transfer: &'a Transfer,
    /// For a sub-word atomic, how many bytes from its address each lane touches.
    pub extents: Option<&'a [u8; GROUP_LANES]>,
    pub result_used: bool,
}

/// What an [`Effect`] works on.
pub(super) struct Parts<'a> {
    pub registers: &'a mut Registers,
    pub patterns: &'a Patterns,
    pub storage: &'a Storage,
    pub spread: &'a Spread,
    /// As in [`Piece`].
    pub base: usize,
    /// Where the object ends in the storage.
    pub end: usize,
    /// As in [`crate::memory::Targets`].
    pub ahead: isize,
    pub is_uniform: bool,
    pub is_local: bool,
    /// As in [`crate::memory::Targets`].
    pub is_private: bool,
    /// How many the group has.
    pub warps: usize,
    pub active_warps: Bits,
}

impl<'a> Parts<'a> {
    #[inline(always)]
    fn new(
        piece: &Piece,
        active_warps: Bits,
        registers: &'a mut Registers,
        worker_state: &'a WorkerState,
        blocks: &'a [Block],
        group: &'a GroupState,
    ) -> Parts<'a> {
        let home = piece.bounds.home;
        Parts {
            registers,
            patterns: &worker_state.patterns,
            storage: storage_of(home, &worker_state.objects, blocks, &group.local),
            spread: worker_state.patterns.spread(piece.pattern),
            base: piece.base,
            end: piece.bounds.end as usize,
            ahead: 0,
            is_uniform: piece.pattern == PatternId::UNIFORM,
            is_local: matches!(home, Home::Local { .. }),
            is_private: !matches!(home, Home::Object(_)),
            warps: group.warp_count(),
            active_warps,
        }
    }

    /// The position in the storage of the byte `distance` after the one at `base`.
    #[inline(always)]
    pub fn after(&self, base: usize, distance: usize) -> usize {
        base + if self.is_local { local_distance(distance, self.warps) } else { distance }
    }
}

impl<'a> Exec<'a> {
    /// Whether the address is a word that the program rounded down to emulate a narrower atomic.
    #[inline]
    pub(super) fn is_sub_word(&self, address: Reg, transfer: &Transfer) -> bool {
        self.registers.value(address).tag().has(Tag::ALIGNED_DOWN)
            && self.launch.program.traits.compares_and_swaps
            && (transfer.count, transfer.offset) == (1, 0)
            && transfer.element >= 4
    }

    /// The one piece that all active lanes form, if they do.
    #[inline(always)]
    pub(super) fn whole_piece(&mut self, request: &Request<'_>) -> Option<Piece> {
        let (transfer, value) = (request.transfer, self.registers.value(request.address));
        if self.is_undefined(request.address) {
            self.use_address(request);
        }
        let first = self.first_lane;
        let first_address = self.address(request, first);
        let bounds = self.locate(transfer.space, value.tag().origin(), first_address)?;
        if request.extents.is_some() || !self.permits(bounds.home, request.kind) {
            return None;
        }
        self.worker_state.cost += ACCESS_COST + WARP_COST * u64::from((self.warps.0 | 1).ilog2());
        if let Home::Object(_) = bounds.home
            && self.worker_state.samples_wanted > 0
        {
            self.worker_state.samples_wanted -= 1;
            self.worker_state.address_samples.push((self.site(), first_address));
        }
        let size = i64::from(transfer.size());
        let fits = |spread: &Spread, base: i64, (min, max): (i64, i64)| {
            bounds.holds(base.wrapping_add(min), max - min + size)
                && (bounds.zero.wrapping_add_signed(base) | spread.low_bits()) & (size as u64 - 1) == 0
        };
        let mut position = bounds.position(first_address);
        let mut pattern = PatternId::SCRATCH;
        if !value.is_in_lanes() {
            let spread = self.worker_state.patterns.spread(value.pattern());
            let base = position.wrapping_sub(spread.offsets()[first].into());
            let room = || self.storage(bounds.home).data.len() as i64;
            let is_reachable = || base + spread.min() >= 0 && base + spread.max() + size <= room();
            if fits(spread, base, (spread.min(), spread.max()))
                || fits(spread, base, spread.bounds(&self.active)) && is_reachable()
            {
                (position, pattern) = (base, value.pattern());
            }
        }
        if pattern == PatternId::SCRATCH {
            self.worker_state.cost += SCATTERED_WARP_COST * u64::from(self.warps.0.count_ones());
            let is_near = self.spread_addresses(request, first);
            let spread = self.worker_state.patterns.scratch();
            if !is_near || !fits(spread, position, (spread.min(), spread.max())) {
                return None;
            }
            if spread.min() == spread.max() {
                pattern = PatternId::UNIFORM;
            } else if self.is_worth_recognising(bounds.home) {
                pattern = self.worker_state.patterns.recognise(self.pc, self.group.lane_count);
            }
        }
        if pattern == PatternId::SCRATCH {
            self.worker_state.slow_paths.note(SlowPath::ScatteredAccess);
        }
        Some(self.piece(self.active, bounds, position, pattern, false))
    }

    /// Observers remember their verdicts on patterns.
    #[inline]
    fn is_worth_recognising(&self, home: Home) -> bool {
        let tracking = &self.launch.tracking;
        self.launch.has_fast_paths()
            && match home {
                Home::Object(index) => tracking.observes(self.worker_state.objects[index].may_be_written),
                Home::Shared { .. } => tracking.shared_accesses,
                Home::Local { .. } => false,
            }
    }

    #[inline(always)]
    pub(super) fn parts(&mut self, piece: &Piece) -> Parts<'_> {
        Parts::new(piece, self.warps, self.registers, self.worker_state, self.blocks, self.group)
    }

    #[inline(always)]
    fn piece(
        &mut self,
        lanes: Lanes,
        bounds: Bounds,
        position: i64,
        pattern: PatternId,
        is_one_of_many: bool,
    ) -> Piece {
        let (base, pattern) = match bounds.home {
            Home::Local { .. } if pattern == PatternId::UNIFORM => {
                let pattern = self.worker_state.patterns.local_lanes(self.group.warp_count());
                (self.group.local_position(position as usize, 0), pattern)
            }
            Home::Local { .. } => (self.interleave(&lanes, position as u32, pattern), PatternId::SCRATCH),
            _ => (position as usize, pattern),
        };
        Piece { lanes, bounds, base, pattern, is_one_of_many }
    }

    /// Turns offsets in each lane's own local memory into positions in the group's: the scratch spread, and its base.
    #[inline(never)]
    fn interleave(&mut self, lanes: &Lanes, base: u32, pattern: PatternId) -> usize {
        let (patterns, warps, first) =
            (&mut self.worker_state.patterns, self.group.warp_count(), lanes.first().unwrap_or(0));
        let (piece, row) = (LOCAL_PIECE as u32, local_distance(LOCAL_PIECE, warps) as u32);
        vectorised_with(
            #[inline(always)]
            move |isa| {
                let own = *patterns.spread(pattern).offsets();
                let position = |lane: usize| {
                    let offset = base.wrapping_add_signed(own[lane % GROUP_LANES]);
                    (offset / piece).wrapping_mul(row).wrapping_add(offset % piece + lane as u32 * piece)
                };
                let anchor = position(first);
                patterns.scratch().rewrite(
                    isa,
                    warps * WARP,
                    piece as i32,
                    #[inline(always)]
                    |offsets| {
                        for (warp, offsets) in offsets.as_chunks_mut::<WARP>().0.iter_mut().enumerate().take(warps) {
                            let is_active = mask_reader(lanes.0[warp]);
                            for (lane, offset) in offsets.iter_mut().enumerate() {
                                let distance = position(warp * WARP + lane).wrapping_sub(anchor) as i32;
                                *offset = distance & -i32::from(is_active(lane).is_set());
                            }
                        }
                    },
                );
                anchor as usize
            },
        )
    }

    #[inline(always)]
    pub(super) fn address(&self, request: &Request<'_>, lane: usize) -> u64 {
        let address = self.lane(request.address, lane).wrapping_add_signed(request.transfer.offset);
        // Sign extension keeps a small underrun of a 32-bit address small.
        if is_short(request) { i64::from(address as i32) as u64 } else { address }
    }

    #[inline(always)]
    pub(super) fn permits(&self, home: Home, kind: AccessKind) -> bool {
        match home {
            _ if kind == AccessKind::Read => true,
            Home::Object(index) => !self.worker_state.objects[index].object.is_read_only(),
            Home::Shared { .. } => true,
            Home::Local { .. } => kind == AccessKind::Write,
        }
    }

    /// Puts the active lanes' distances from lane `first` into the scratch spread. False if one is too far.
    #[inline(never)]
    fn spread_addresses(&mut self, request: &Request<'_>, first: usize) -> bool {
        let start = self.registers.expanded(request.address, 0, self.warps, &self.worker_state.patterns);
        let (registers, spread, active) = (&*self.registers, self.worker_state.patterns.scratch(), &self.active);
        let (is_wide, used_warps) = (request.address.width == Width::Double, self.warps.0.ilog2() as usize + 1);
        let step = request.transfer.size() as i32;
        let too_far = vectorised_with(
            #[inline(always)]
            move |isa| {
                let mut too_far = 0;
                spread.rewrite(
                    isa,
                    used_warps * WARP,
                    step,
                    #[inline(always)]
                    |offsets| {
                        for (warp, offsets) in offsets.as_chunks_mut::<WARP>().0.iter_mut().enumerate().take(used_warps)
                        {
                            let is_active = mask_reader(active.0[warp]);
                            let mask = |lane: usize| -i32::from(is_active(lane).is_set());
                            if is_wide {
                                let all = registers.lanes_at::<i64>(start);
                                let (lanes, anchor) = (&all.as_chunks::<WARP>().0[warp], all[first]);
                                for lane in 0..WARP {
                                    let distance = lanes[lane].wrapping_sub(anchor);
                                    too_far |= (distance.wrapping_add(1 << 31) as u64 >> 32) as i32 & mask(lane);
                                    offsets[lane] = distance as i32 & mask(lane);
                                }
                            } else {
                                let all = registers.lanes_at::<i32>(start);
                                let (lanes, anchor) = (&all.as_chunks::<WARP>().0[warp], all[first]);
                                for lane in 0..WARP {
                                    offsets[lane] = lanes[lane].wrapping_sub(anchor) & mask(lane);
                                }
                            }
                        }
                    },
                );
                too_far
            },
        );
        too_far == 0
    }

    /// Judges each lane, reports the invalid ones, and calls `carry_out` for the others, object by object.
    /// `before` runs once the addresses have been read, so it may overwrite their register.
    #[cold]
    pub(super) fn each_piece(
        &mut self,
        request: &Request<'_>,
        before: impl FnOnce(&mut Self),
        carry_out: &mut dyn FnMut(&mut Self, &Piece),
    ) {
        let origin = self.registers.value(request.address).tag().origin();
        let mut addresses = [0; GROUP_LANES];
        let mut valid: Vec<(Bounds, usize)> = Vec::new();
        let mut invalid: Vec<(Option<Bounds>, Lanes)> = Vec::new();
        self.worker_state.slow_paths.note(SlowPath::SplitAccess);
        self.worker_state.cost += JUDGED_LANE_COST * u64::from(self.active.count());
        for lane in self.active.iter() {
            let address = self.address(request, lane);
            addresses[lane] = address;
            let size = request.extents.map_or(request.transfer.size(), |extents| extents[lane].into());
            let is_aligned = address.is_multiple_of(request.transfer.size().into());
            match self.locate(request.transfer.space, origin, address) {
                Some(bounds)
                    if is_aligned
                        && bounds.holds(bounds.position(address), size.into())
                        && self.permits(bounds.home, request.kind) =>
                {
                    valid.push((bounds, lane));
                }
                bounds => match invalid.last_mut() {
                    Some((last, lanes)) if last.map(|last| last.home) == bounds.map(|bounds| bounds.home) => {
                        lanes.insert(lane)
                    }
                    _ => invalid.push((bounds, Lanes::only(lane))),
                },
            }
        }
        for (bounds, lanes) in invalid {
            let (space, size) = (request.transfer.space, request.transfer.size());
            self.refuse(request.kind, space, size, bounds, lanes, &addresses, size);
        }
        before(self);
        let region = |&(bounds, lane): &(Bounds, usize)| (bounds.home, bounds.position(addresses[lane]) >> 30);
        valid.sort_by_key(region);
        for alike in valid.chunk_by(|a, b| region(a) == region(b)) {
            let (bounds, first) = alike[0];
            let base = bounds.position(addresses[first]);
            let mut lanes = Lanes::NONE;
            self.worker_state.patterns.scratch().rewrite(
                Isa::PORTABLE,
                alike[alike.len() - 1].1 + 1,
                request.transfer.size() as i32,
                |offsets| {
                    offsets.fill(0);
                    for &(bounds, lane) in alike {
                        offsets[lane] = (bounds.position(addresses[lane]) - base) as i32;
                        lanes.insert(lane);
                    }
                },
            );
            let piece = self.piece(lanes, bounds, base, PatternId::SCRATCH, true);
            carry_out(self, &piece);
        }
    }

    #[expect(clippy::too_many_arguments, reason = "a bulk copy has no request, and its size is not its alignment")]
    #[cold]
    pub(super) fn refuse(
        &mut self,
        kind: AccessKind,
        space: Option<MemorySpace>,
        size: u32,
        bounds: Option<Bounds>,
        mut lanes: Lanes,
        addresses: &[u64; GROUP_LANES],
        alignment: u32,
    ) {
        let is_misaligned = |lane: usize| {
            !addresses[lane].is_multiple_of(alignment.into())
                && bounds.is_some_and(|bounds| bounds.holds(bounds.position(addresses[lane]), 1))
        };
        while let Some(first) = lanes.first() {
            let alike = lanes.filter(|lane| is_misaligned(lane) == is_misaligned(first));
            let (why, fault) = match bounds {
                None => (Refusal::Unmapped(self.nearest(space, addresses[first])), Fault::IllegalAddress),
                Some(bounds @ Bounds { home: Home::Object(index), .. })
                    if self.worker_state.objects[index].object.is_freed() =>
                {
                    let tombstone =
                        self.launch.gpu.memory.find(bounds.zero).map(|object| self.launch.describe(&object));
                    (Refusal::Freed(tombstone.unwrap_or_else(|| self.describe(&bounds))), Fault::IllegalAddress)
                }
                Some(bounds) if !self.permits(bounds.home, kind) => (Refusal::WrongSpace, Fault::WrongAddressSpace),
                Some(bounds) if is_misaligned(first) => {
                    (Refusal::Misaligned(self.describe(&bounds)), Fault::Misaligned)
                }
                Some(bounds) if bounds.by_origin => (Refusal::Outside(self.describe(&bounds)), Fault::IllegalAddress),
                Some(bounds) => (Refusal::Unmapped(Some(self.describe(&bounds))), Fault::IllegalAddress),
            };
            let space = match bounds {
                Some(bounds) if space.is_none() => bounds.home.space(),
                _ => self.space_of(space, addresses[first]),
            };
            let violation = Violation::Refused { kind, space, size, addresses, why: &why };
            self.report_refusal(alike, &violation, fault);
            lanes &= !alike;
        }
    }

    /// With `--keep-going` the lanes survive an access that is not carried out.
    pub(super) fn report_refusal(&mut self, lanes: Lanes, violation: &Violation<'_>, fault: Fault) {
        if self.launch.gpu.options.keep_going {
            self.report(lanes, violation);
        } else {
            self.fail(lanes, violation, Failure::Fault(fault));
        }
    }

    /// Makes the effect of a piece, and lets the observer perform it.
    #[inline(always)]
    pub(super) fn observe<'b, E: Effect>(
        &'b mut self,
        request: &Request<'_>,
        piece: &Piece,
        effect: impl FnOnce(Parts<'b>) -> E,
    ) -> E {
        let (site, threads, transfer) = (self.site(), self.threads(piece.lanes), request.transfer);
        let home = piece.bounds.home;
        if let (Home::Object(index), AccessKind::Write | AccessKind::Atomic) = (home, request.kind) {
            let known = &mut self.worker_state.objects[index];
            (known.was_written, known.may_be_written) = (true, true);
        }
        let (worker_state, tracking) = (&*self.worker_state, &self.launch.tracking);
        let spread = worker_state.patterns.spread(piece.pattern);
        let is_observed =
            matches!(home, Home::Object(index) if tracking.observes(worker_state.objects[index].may_be_written));
        let mut effect = effect(Parts::new(piece, self.warps, self.registers, worker_state, self.blocks, self.group));
        let memory = match home {
            Home::Object(index) if is_observed => {
                let known = &worker_state.objects[index];
                Some(Memory::Global { object: &known.object, index, may_be_written: known.may_be_written })
            }
            Home::Shared { rank, .. } if tracking.shared_accesses => {
                Some(Memory::Shared { owner: self.blocks[rank].id })
            }
            Home::Local { .. } if tracking.instructions => {
                let row = local_distance(LOCAL_PIECE, self.group.warp_count());
                let offset_of = |lane: usize| {
                    let position = piece.base.wrapping_add_signed(spread.offsets()[lane] as isize);
                    (position / row * LOCAL_PIECE + position % LOCAL_PIECE) as u32
                };
                let offset_of = (piece.pattern == PatternId::SCRATCH).then_some(&offset_of as _);
                self.observer.local_access(site, &threads, request.kind, transfer.size(), offset_of);
                None
            }
            _ => None,
        };
        // Hardware moves an aligned vector in one piece, and look-back scans rely on that.
        let _whole_vector = (transfer.count > 1 && transfer.order.is_strong()).then(|| self.launch.vector_lock.lock());
        match memory {
            None => effect.perform(),
            Some(memory) => {
                let access = Access {
                    site,
                    threads,
                    kind: request.kind,
                    order: transfer.order,
                    scope: transfer.scope,
                    memory,
                    base: piece.base as i64,
                    spread,
                    size: transfer.size(),
                    pattern: (piece.pattern != PatternId::SCRATCH).then_some(piece.pattern.0),
                    result_used: request.result_used,
                    partial: request.extents.is_some(),
                };
                self.observer.access(&access, &mut effect);
            }
        }
        effect
    }

    /// Call before a piece is written.
    #[inline(always)]
    pub(super) fn keep_in_journal(&self, piece: &Piece, transfer: &Transfer) {
        if let (Some(journal), Home::Object(index)) = (&self.launch.journal, piece.bounds.home) {
            let (object, size) = (&self.worker_state.objects[index].object, transfer.size() as usize);
            let (min, max) = self.worker_state.patterns.spread(piece.pattern).bounds(&piece.lanes);
            let [first, last] = [min, max].map(|offset| piece.base.wrapping_add_signed(offset as isize));
            if last - first <= 2 * Journal::PIECE {
                return journal.keep(object, std::iter::once(first..last + size));
            }
            journal.keep(object, piece.lanes.iter().map(|lane| self.position(piece, lane)).map(|at| at..at + size));
        }
    }

    /// Where a lane's access lies in the piece's storage.
    #[inline]
    pub(super) fn position(&self, piece: &Piece, lane: usize) -> usize {
        piece.base.wrapping_add_signed(self.worker_state.patterns.spread(piece.pattern).offsets()[lane] as isize)
    }
}

#[inline]
fn is_short(request: &Request<'_>) -> bool {
    request.transfer.space == Some(MemorySpace::Shared) || request.address.width != Width::Double
}
