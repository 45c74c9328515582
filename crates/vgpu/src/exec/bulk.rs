//! Bulk copies and asynchronous stores. The bytes move at once; observers learn that an agent is at work on them.

use super::access::Piece;
use super::locate::{Bounds, Home};
use super::mbarrier::Place;
use super::numeric::Spot;
use super::undefined::Undefined;
use super::{Exec, SHARED_RANK_SHIFT};
use crate::code::{Addressing, BulkCopy, BulkSource, Op, Origin, PatternId, Reg, Update, Width};
use crate::lanes::{Bits, GROUP_LANES, Lanes};
use crate::observer::{AsyncAccess, Completion, Memory, Queue, Violation};
use findings::{AccessKind, DeviceProblem, Fault, MemorySpace, UseKind};
use std::ops::Range;

/// Sizes and addresses of bulk copies are multiples of this.
pub(crate) const BULK_BYTES: u32 = 16;
const MBARRIER_BYTES: u32 = 8;
const COPY_COST: u64 = 500;
const RUN_COST: u64 = 20;
const BYTES_PER_COST: u64 = 16;

/// A pointer, as one lane holds it.
#[derive(Clone, Copy)]
pub(super) struct Pointer {
    pub space: Option<MemorySpace>,
    pub origin: Origin,
    pub address: u64,
}

/// Consecutive bytes of a copy.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub from: RunSource,
    /// From the destination's pointer.
    pub to: i64,
    pub len: u32,
}

#[derive(Clone, Copy)]
pub(crate) enum RunSource {
    /// From the source's pointer.
    Offset(i64),
    /// These eight bytes, over and over from the start of the run.
    Fill(u64),
}

/// What becomes of each element on its way.
#[derive(Clone, Copy)]
pub(super) enum Treatment<'a> {
    Move,
    /// Of each word that is not a fill.
    Convert(fn(u32) -> u32),
    Reduce {
        update: &'a Update,
        element: u32,
    },
}

/// One issue of a copy, with its addresses worked out.
pub(super) struct Bulk<'a> {
    pub lanes: Lanes,
    pub to: Pointer,
    /// Not looked at if all runs are fills.
    pub from: Pointer,
    pub runs: &'a [Run],
    pub treatment: Treatment<'a>,
    /// The barrier and the bytes that it is told of. Without one, the copy joins the thread's bulk group.
    pub mbarrier: Option<(Pointer, u32)>,
    /// One bit for each block that gets the bytes and the signal, at the same offsets as those given.
    pub multicast: Option<u16>,
}

/// Bytes that lie within one object.
#[derive(Clone, Copy)]
struct Span {
    bounds: Bounds,
    start: usize,
}

/// A run, or a part of one, that is known to be valid.
#[derive(Clone, Copy)]
struct Move {
    from: Result<Span, u64>,
    to: Span,
    len: usize,
}

impl Exec<'_> {
    /// The sources are the destination, the source, the size, the barrier and the mask of blocks, and then what
    /// [`BulkSource`] says.
    pub(super) fn bulk_copy(&mut self, op: &Op, copy: &BulkCopy) {
        if let BulkSource::Tensor(access) = &copy.source {
            return self.tensor_copy(op, copy, access);
        }
        let &[to, from, size, mbarrier, blocks, ref rest @ ..] = &*op.sources else {
            unreachable!("it has five sources")
        };
        [to, from, size, mbarrier, blocks].into_iter().for_each(|source| self.use_value(source, UseKind::Address));
        let treatment = match &copy.reduction {
            Some((update, element)) => Treatment::Reduce { update, element: *element },
            None => Treatment::Move,
        };
        let mut runs = Vec::new();
        for lane in self.issuing_lanes(op, copy).iter() {
            let (size, lanes) = (self.lane(size, lane) as u32, Lanes::only(lane));
            let (to_pointer, from) = (self.pointer(to, copy.to, lane), self.pointer(from, copy.from, lane));
            let extra = |index: usize| self.lane(rest[index], lane) as u32;
            runs.clear();
            let whole = |start: u32, len: u32| Run { from: RunSource::Offset(start.into()), to: start.into(), len };
            match copy.source {
                BulkSource::Tensor(_) => unreachable!("it has a method of its own"),
                BulkSource::Memory => runs.push(whole(0, size)),
                // The ISA leaves the ignored bytes of the destination indeterminate. Here they stay as they were.
                BulkSource::Trimmed => {
                    runs.push(whole(extra(0), size.saturating_sub(extra(0).saturating_add(extra(1)))))
                }
                BulkSource::Masked => {
                    let bytes =
                        (0..size.min(1 << SHARED_RANK_SHIFT)).filter(|byte| extra(0) >> (byte % BULK_BYTES) & 1 != 0);
                    runs.extend(bytes.map(|byte| whole(byte, 1)));
                }
                BulkSource::Registers { element } => {
                    let run = |(&value, to)| Run { from: RunSource::Fill(self.lane(value, lane)), to, len: element };
                    runs.extend(rest.iter().zip((0..).step_by(element as usize)).map(run));
                }
            }
            let is_aligned = match copy.source {
                BulkSource::Registers { .. } => self.is_aligned(lanes, to_pointer, AccessKind::Write, size),
                _ => {
                    self.is_aligned(lanes, to_pointer, AccessKind::Write, BULK_BYTES)
                        && self.is_aligned(lanes, from, AccessKind::Read, BULK_BYTES)
                        && self.has_bulk_size(lanes, size)
                }
            };
            if is_aligned {
                let mbarrier = copy.mbarrier.map(|addressing| (self.pointer(mbarrier, addressing, lane), size));
                let multicast = copy.is_multicast.then(|| self.lane(blocks, lane) as u16);
                self.issue(&Bulk { lanes, to: to_pointer, from, runs: &runs, treatment, mbarrier, multicast });
            }
        }
    }

    /// CUTLASS lets every lane of a warp issue the very same store. The first stands for the others, since they all write
    /// the same bytes. Copies that add up, in memory or on an mbarrier, are all kept.
    pub(super) fn issuing_lanes(&self, op: &Op, copy: &BulkCopy) -> Lanes {
        if copy.mbarrier.is_some() || copy.reduces() {
            return self.active;
        }
        let mut last: Option<usize> = None;
        self.active.filter(|lane| {
            let is_alike =
                |other: usize| op.sources.iter().all(|&source| self.lane(source, other) == self.lane(source, lane));
            !last.replace(lane).is_some_and(is_alike)
        })
    }

    pub(super) fn pointer(&self, register: Reg, Addressing { space, offset }: Addressing, lane: usize) -> Pointer {
        let address = self.lane(register, lane).wrapping_add_signed(offset);
        let is_short = space == Some(MemorySpace::Shared) || register.width != Width::Double;
        let address = if is_short { i64::from(address as i32) as u64 } else { address };
        Pointer { space, origin: self.registers.value(register).tag().origin(), address }
    }

    /// Reports the pointer if it is not.
    pub(super) fn is_aligned(&mut self, lanes: Lanes, pointer: Pointer, kind: AccessKind, alignment: u32) -> bool {
        let is_aligned = pointer.address.is_multiple_of(alignment.into());
        if !is_aligned {
            let bounds = self.locate(pointer.space, pointer.origin, pointer.address);
            self.refuse(kind, pointer.space, alignment, bounds, lanes, &[pointer.address; GROUP_LANES], alignment);
        }
        is_aligned
    }

    fn has_bulk_size(&mut self, lanes: Lanes, bytes: u32) -> bool {
        if !bytes.is_multiple_of(BULK_BYTES) {
            self.report_refusal(lanes, &Violation::Problem(DeviceProblem::BulkSize { bytes }), Fault::Misaligned);
        }
        bytes.is_multiple_of(BULK_BYTES)
    }

    /// Checks the copy's bounds, carries it out, and has it complete.
    pub(super) fn issue(&mut self, bulk: &Bulk<'_>) {
        self.group.spin.note_write();
        self.worker_state.cost += COPY_COST;
        let Some(mask) = bulk.multicast else { return self.issue_to(bulk, true) };
        if usize::from(mask) >> self.blocks.len() != 0 {
            let problem = DeviceProblem::MulticastMask { mask, blocks: self.blocks.len() as u32 };
            return self.report_refusal(bulk.lanes, &Violation::Problem(problem), Fault::IllegalAddress);
        }
        // The source is read once. The issuer's own barrier tells it when that is over.
        let reader = if mask >> self.group.rank & 1 != 0 { self.group.rank } else { mask.trailing_zeros() as usize };
        for rank in Bits(mask.into()) {
            let mbarrier = bulk.mbarrier.map(|(pointer, bytes)| (self.in_block(pointer, rank), bytes));
            self.issue_to(&Bulk { to: self.in_block(bulk.to, rank), mbarrier, ..*bulk }, rank == reader);
        }
    }

    /// The same offset in the shared memory of another block.
    fn in_block(&self, pointer: Pointer, rank: usize) -> Pointer {
        let window = if pointer.space.is_none() { self.launch.gpu.memory.windows.shared } else { 0 };
        let offset = pointer.address.wrapping_sub(window) % (1 << SHARED_RANK_SHIFT);
        let block = if self.blocks.len() > 1 { (rank as u64 + 1) << SHARED_RANK_SHIFT } else { 0 };
        Pointer { address: window + block + offset, ..pointer }
    }

    fn issue_to(&mut self, bulk: &Bulk<'_>, tells_of_source: bool) {
        let place = match bulk.mbarrier {
            Some((pointer, _)) => match self.mbarrier_at(bulk.lanes, pointer) {
                None => return,
                place => place,
            },
            None => None,
        };
        let kind = if let Treatment::Reduce { .. } = bulk.treatment { AccessKind::Atomic } else { AccessKind::Write };
        // With `--keep-going` a refused copy still signals its barrier, so that the kernel can go on.
        if let Some(moves) = self.moves(bulk, kind) {
            let completion =
                place.map_or(Completion::Group(Queue::Bulk), |it| Completion::Mbarrier(self.mbarrier_id(it)));
            let sources = merged(moves.iter().filter_map(|it| Some((it.from.ok()?, it.len))));
            let targets = merged(moves.iter().map(|it| (it.to, it.len)));
            for (home, _) in &sources {
                if let Home::Object(index) = *home {
                    self.worker_state.objects[index].may_be_read = true;
                }
            }
            for (home, ranges) in sources.iter().filter(|_| tells_of_source) {
                self.tell_of_agent(bulk.lanes, AccessKind::Read, *home, ranges, completion);
            }
            for (home, ranges) in &targets {
                if let Home::Object(index) = *home {
                    let known = &mut self.worker_state.objects[index];
                    (known.was_written, known.may_be_written) = (true, true);
                    if let Some(journal) = &self.launch.journal {
                        journal.keep(&known.object, ranges.iter().map(|it| it.start as usize..it.end as usize));
                    }
                }
                self.tell_of_agent(bulk.lanes, kind, *home, ranges, completion);
            }
            self.move_definedness(bulk, &moves, &sources, &targets);
            if !self.blocks[0].taints.is_empty() {
                let (lane, spot) =
                    (bulk.lanes.first().unwrap_or(0), |it: Span| Spot { bounds: it.bounds, position: it.start as u64 });
                moves.iter().for_each(|it| self.move_taints(lane, it.from.ok().map(spot), spot(it.to), it.len));
            }
            moves.iter().for_each(|it| self.move_bytes(it, bulk.treatment));
        }
        if let (Some(place), Some((_, bytes))) = (place, bulk.mbarrier) {
            self.send_to_mbarrier(place, bulk.lanes, bytes);
        }
    }

    fn mbarrier_at(&mut self, lanes: Lanes, pointer: Pointer) -> Option<Place> {
        if !self.is_aligned(lanes, pointer, AccessKind::Atomic, MBARRIER_BYTES) {
            return None;
        }
        let (span, _) = self.span_at(lanes, pointer, 0, MBARRIER_BYTES as usize, AccessKind::Atomic, &mut None)?;
        let Home::Shared { rank, .. } = span.bounds.home else {
            self.refuse_space(lanes, AccessKind::Atomic, span.bounds, MBARRIER_BYTES);
            return None;
        };
        Some(Place { rank, offset: span.start as u32 })
    }

    /// `None` if a run is refused.
    fn moves(&mut self, bulk: &Bulk<'_>, kind: AccessKind) -> Option<Vec<Move>> {
        let (mut moves, mut last_source, mut last_target) = (Vec::with_capacity(bulk.runs.len()), None, None);
        for run in bulk.runs {
            let mut done = 0;
            while done < run.len as usize {
                let left = run.len as usize - done;
                let (from, len) = match run.from {
                    RunSource::Fill(bits) => (Err(bits), left),
                    RunSource::Offset(offset) => {
                        let (offset, kind) = (offset.wrapping_add(done as i64), AccessKind::Read);
                        let (span, len) = self.span_at(bulk.lanes, bulk.from, offset, left, kind, &mut last_source)?;
                        (Ok(span), len)
                    }
                };
                let offset = run.to.wrapping_add(done as i64);
                let (to, len) = self.span_at(bulk.lanes, bulk.to, offset, len, kind, &mut last_target)?;
                moves.push(Move { from, to, len });
                self.worker_state.cost += RUN_COST + len as u64 / BYTES_PER_COST;
                done += len;
            }
        }
        Some(moves)
    }

    /// The first of `len` bytes at `offset` from the pointer, and how many of them lie in its object. The rest may lie
    /// in the next mapping if the pointer has no origin. `last` spares looking for the same object again.
    #[inline]
    fn span_at(
        &mut self,
        lanes: Lanes,
        pointer: Pointer,
        offset: i64,
        len: usize,
        kind: AccessKind,
        last: &mut Option<Bounds>,
    ) -> Option<(Span, usize)> {
        let address = pointer.address.wrapping_add_signed(offset);
        let holds = |bounds: &Bounds, len: usize| bounds.holds(bounds.position(address), len as i64);
        let span = |bounds: Bounds| Span { bounds, start: bounds.position(address) as usize };
        if let Some(bounds) = last.filter(|bounds| holds(bounds, len)) {
            return Some((span(bounds), len));
        }
        let located = self.locate(pointer.space, pointer.origin, address);
        if let Some(bounds) = located.filter(|bounds| holds(bounds, 1) && self.permits(bounds.home, kind)) {
            let room = (bounds.end - bounds.position(address)) as usize;
            let next = address.wrapping_add(room as u64);
            if let Home::Local { .. } = bounds.home {
                self.refuse_space(lanes, kind, bounds, len as u32);
                return None;
            }
            if room >= len || !bounds.by_origin && self.locate(pointer.space, Origin::None, next).is_some() {
                *last = located;
                return Some((span(bounds), room.min(len)));
            }
        }
        self.refuse(kind, pointer.space, len as u32, located, lanes, &[address; GROUP_LANES], 1);
        None
    }

    fn tell_of_agent(
        &mut self,
        lanes: Lanes,
        kind: AccessKind,
        home: Home,
        ranges: &[Range<u64>],
        completion: Completion,
    ) {
        let (site, threads, tracking) = (self.site(), self.threads(lanes), &self.launch.tracking);
        if let Home::Object(index) = home {
            self.launch.note_bulk_access(site, &threads, kind, &self.worker_state.objects[index].object, ranges);
        }
        let memory = match home {
            Home::Object(index) if tracking.global_accesses => {
                let known = &self.worker_state.objects[index];
                Memory::Global { object: &known.object, index, may_be_written: known.may_be_written }
            }
            Home::Shared { rank, .. } if tracking.shared_accesses => Memory::Shared { owner: self.blocks[rank].id },
            _ => return,
        };
        self.observer.async_access(&AsyncAccess { site, threads, kind, memory, ranges, completion });
    }

    fn move_bytes(&self, &Move { from, to, len }: &Move, treatment: Treatment<'_>) {
        let target = &self.storage(to.bounds.home).data;
        let element = |offset: usize, size: u32| match from {
            Ok(from) => self.storage(from.bounds.home).data.load(from.start + offset, size),
            Err(bits) => bits >> (offset % 8 * 8) & u64::MAX >> (64 - 8 * size),
        };
        match (treatment, from) {
            (Treatment::Move, Ok(from)) => {
                target.copy_from(to.start, &self.storage(from.bounds.home).data, from.start, len)
            }
            (Treatment::Move | Treatment::Convert(_), Err(0)) => target.fill(to.start, len, 0),
            (Treatment::Move | Treatment::Convert(_), Err(_)) => {
                (0..len).for_each(|byte| target.store(to.start + byte, 1, element(byte, 1)))
            }
            (Treatment::Convert(convert), Ok(_)) => {
                for offset in (0..len).step_by(4) {
                    target.store(to.start + offset, 4, convert(element(offset, 4) as u32).into());
                }
            }
            (Treatment::Reduce { update, element: size }, _) => {
                for offset in (0..len).step_by(size as usize) {
                    target.update(to.start + offset, size, |old| update.applied(old, element(offset, size), 0));
                }
            }
        }
    }

    fn move_definedness(&mut self, bulk: &Bulk<'_>, moves: &[Move], sources: &Touched, targets: &Touched) {
        let is_reduction = matches!(bulk.treatment, Treatment::Reduce { .. });
        let are_defined = |touched: &Touched| {
            touched.iter().all(|(home, ranges)| {
                ranges.iter().all(|range| self.storage(*home).is_defined(range.start as usize..range.end as usize))
            })
        };
        if self.launch.tracking.undefined_memory && !(are_defined(sources) && (!is_reduction || are_defined(targets))) {
            return moves.iter().for_each(|it| self.move_undefined(bulk.lanes, it, is_reduction));
        }
        for (home, ranges) in targets {
            let storage = self.storage(*home);
            for range in ranges.iter().filter(|range| range.end as usize > storage.defined_prefix()) {
                storage.define(range.start as usize..range.end as usize);
            }
        }
    }

    /// As a load and a store would, word by word.
    #[cold]
    fn move_undefined(&mut self, lanes: Lanes, &Move { from, to, len }: &Move, is_reduction: bool) {
        let size = 1 << (from.map_or(0, |from| from.start) | to.start | len | 4).trailing_zeros();
        let piece = |span: Span| Piece {
            lanes,
            bounds: span.bounds,
            base: 0,
            pattern: PatternId::UNIFORM,
            is_one_of_many: true,
        };
        let mut used = None;
        for offset in (0..len).step_by(size as usize) {
            let mut state_of = |span: Span| self.undefined_in_memory(&piece(span), span.start + offset, size);
            let mut state = from.map_or(Undefined::NONE, &mut state_of);
            if is_reduction {
                state = state.or(state_of(to));
            }
            if state.bits != 0
                && (is_reduction || state.origin.is_computed() && to.bounds.home.space() == MemorySpace::Global)
            {
                used.get_or_insert(std::mem::replace(&mut state, Undefined::NONE));
            }
            self.set_state(&piece(to), to.start + offset, size, state);
        }
        if let Some(state) = used {
            self.report_use(
                lanes,
                &[state; GROUP_LANES],
                if is_reduction { UseKind::Atomic } else { UseKind::StoredResult },
            );
        }
    }
}

/// For each object, the sorted and disjoint ranges of its storage.
type Touched = Vec<(Home, Vec<Range<u64>>)>;

fn merged(spans: impl Iterator<Item = (Span, usize)>) -> Touched {
    let mut touched = Touched::new();
    for (Span { bounds, start }, len) in spans {
        let range = start as u64..(start + len) as u64;
        match touched.last_mut() {
            Some((home, ranges)) if *home == bounds.home => match ranges.last_mut() {
                Some(last) if last.end == range.start => last.end = range.end,
                _ => ranges.push(range),
            },
            _ => touched.push((bounds.home, vec![range])),
        }
    }
    for (_, ranges) in &mut touched {
        *ranges = rules::elements::merged(std::mem::take(ranges));
    }
    touched
}
