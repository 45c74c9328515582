//! Atomic operations. Lanes take their turns one by one.

use super::access::{Parts, Piece, Request};
use super::load_store::nonzero_bytes;
use super::locate::Home;
use super::{Exec, Write};
use crate::code::{PatternId, Reg, Transfer, Update};
use crate::lanes::{GROUP_LANES, Lanes};
use crate::observer::{Effect, Unchanged};
use findings::{AccessKind, UseKind};

const LANE_COST: u64 = 40;

type Column = [u64; GROUP_LANES];

struct Atomic<'a, 'b> {
    parts: Parts<'a>,
    piece: &'b Piece,
    lanes: Lanes,
    size: u32,
    update: &'b Update,
    operands: &'b [Column; 2],
    old: &'b mut Column,
    /// Lanes from this one on go first.
    first_turn: usize,
    unchanged: Lanes,
}

impl Atomic<'_, '_> {
    #[inline(always)]
    fn new_value(&self, lane: usize, old: u64) -> u64 {
        self.update.applied(old, self.operands[0][lane], self.operands[1][lane])
    }

    #[inline(always)]
    fn take_turns(&mut self, lanes: Lanes, size: u32, new_value: impl Fn(&Self, usize, u64) -> u64) {
        let (data, offsets) = (&self.parts.storage.data, self.parts.spread.offsets());
        let mask = u64::MAX >> (64 - 8 * size);
        if self.piece.pattern == PatternId::UNIFORM {
            // Other workers fight over a counter, so all lanes take their turns in one go.
            data.update(self.piece.base, size, |first| {
                self.unchanged &= !lanes;
                lanes.iter().fold(first, |old, lane| {
                    self.old[lane] = old;
                    let new = new_value(self, lane, old) & mask;
                    self.note(lane, old, new);
                    new
                })
            });
            return;
        }
        let is_contended = matches!(self.piece.bounds.home, Home::Object(_));
        for lane in lanes.iter() {
            let position = self.piece.base.wrapping_add_signed(offsets[lane] as isize);
            let mut new = 0;
            let mut change = |old| {
                new = new_value(self, lane, old) & mask;
                new
            };
            let old = if is_contended {
                data.update(position, size, change)
            } else {
                let old = data.load(position, size);
                data.store(position, size, change(old));
                old
            };
            self.old[lane] = old;
            self.note(lane, old, new);
        }
    }

    #[inline(always)]
    fn note(&mut self, lane: usize, old: u64, new: u64) {
        if old == new {
            self.unchanged.insert(lane);
        }
    }
}

impl Effect for Atomic<'_, '_> {
    fn perform(&mut self) {
        for lanes in self.turns(self.lanes).into_iter().filter(|lanes| !lanes.is_empty()) {
            // Spelled out, the commonest case compiles to a tight loop.
            match (self.size, self.update) {
                (4, Update::Add) => {
                    self.take_turns(lanes, 4, |atomic, lane, old| old.wrapping_add(atomic.operands[0][lane]))
                }
                (size, _) => self.take_turns(lanes, size, Self::new_value),
            }
        }
    }

    fn narrow(&mut self, lanes: Lanes) {
        self.lanes = lanes;
    }

    fn changed_bytes(&self, lane: usize) -> u32 {
        nonzero_bytes(self.old[lane] ^ self.new_value(lane, self.old[lane]), self.size)
    }

    fn unchanged(&self) -> Unchanged {
        Unchanged { lanes: self.unchanged, bytes: 0 }
    }

    fn turns(&self, lanes: Lanes) -> [Lanes; 2] {
        let later = Lanes::first_n(self.first_turn);
        [lanes & !later, lanes & later]
    }

    fn failed_lanes(&self) -> Lanes {
        match self.update {
            Update::CompareAndSwap => self.lanes.filter(|lane| self.old[lane] != self.operands[0][lane]),
            _ => Lanes::NONE,
        }
    }
}

impl Exec<'_> {
    pub(super) fn atomic(&mut self, sources: &[Reg], result: Option<Reg>, transfer: &Transfer, update: &Update) {
        let address = sources[0];
        let mut columns = std::mem::take(&mut self.worker_state.columns);
        columns.resize(columns.len().max(3), [0; GROUP_LANES]);
        let [old, operands @ ..] = columns.first_chunk_mut::<3>().expect("there are three columns");
        let operand_count = if matches!(update, Update::Add | Update::Exchange) { 1 } else { 2 };
        for (column, &source) in operands.iter_mut().zip(&sources[1..]).take(operand_count) {
            self.use_value(source, UseKind::Atomic);
            self.registers.read_lanes(source, self.warps, &self.worker_state.patterns, column);
        }
        let operands = &*operands;
        let is_read = matches!(update, Update::Read);
        let extents = (is_read || matches!(update, Update::CompareAndSwap) && self.is_sub_word(address, transfer))
            .then(|| {
                let changed = |lane: usize| if is_read { 0 } else { operands[0][lane] ^ operands[1][lane] };
                std::array::from_fn(|lane| (changed(lane).max(1).ilog2() / 8 + 1) as u8)
            });
        let kind = if is_read { AccessKind::Read } else { AccessKind::Atomic };
        let request = Request { kind, address, transfer, extents: extents.as_ref(), result_used: result.is_some() };
        let first_turn = if self.launch.gpu.options.seed == 0 {
            0
        } else {
            self.worker_state.next_random() as usize % self.group.lane_count
        };
        self.worker_state.cost += LANE_COST * u64::from(self.active.count());
        let carry_out = |exec: &mut Self, piece: &Piece, old: &mut Column| {
            exec.keep_in_journal(piece, transfer);
            exec.check_atomic_target(&request, piece, update);
            let size = transfer.element;
            let effect = exec.observe(&request, piece, |parts| Atomic {
                parts,
                piece,
                lanes: piece.lanes,
                size,
                update,
                operands,
                old,
                first_turn,
                unchanged: Lanes::NONE,
            });
            let has_changed = effect.unchanged != piece.lanes;
            let seen = effect.old[piece.lanes.first().unwrap_or(0)];
            if has_changed {
                exec.group.spin.note_write();
            } else if result.is_some() {
                exec.note_poll(piece, seen);
            }
        };
        match self.whole_piece(&request) {
            Some(piece) => carry_out(self, &piece, old),
            None => {
                old.fill(0);
                self.each_piece(&request, |_| (), &mut |exec, piece| carry_out(exec, piece, old));
            }
        }
        if let Some(result) = result {
            self.registers.set_lanes(result, old, &Write::new(&self.active, &self.worker_state.patterns));
        }
        self.worker_state.columns = columns;
    }

    /// Reports an update of undefined memory. Afterwards the memory counts as defined.
    pub(super) fn check_atomic_target(&mut self, request: &Request<'_>, piece: &Piece, update: &Update) {
        let transfer = request.transfer;
        // A sub-word atomic's word may end past its object.
        if request.kind == AccessKind::Read
            || request.extents.is_none() && self.parts(piece).is_surely_defined(transfer, &piece.lanes)
        {
            return;
        }
        let ignores_old_value = request.extents.is_some() || matches!(update, Update::Exchange) && !request.result_used;
        let storage = self.storage(piece.bounds.home);
        let bytes = |position: usize| position..(position + transfer.element as usize).min(storage.shadow.len());
        let undefined = piece.lanes.filter(|lane| !storage.is_defined(bytes(self.position(piece, lane))));
        if undefined.is_empty() {
            return;
        }
        if self.launch.tracking.undefined_memory && !ignores_old_value {
            let mut shadows = self.shadows(|_, _| super::undefined::Undefined::NONE);
            for lane in undefined.iter() {
                shadows[lane] = self.undefined_in_memory(piece, self.position(piece, lane), transfer.element);
            }
            self.report_use(undefined, &shadows, UseKind::Atomic);
        }
        let storage = self.storage(piece.bounds.home);
        for position in undefined.iter().map(|lane| self.position(piece, lane)) {
            storage.shadow.fill(position, (transfer.element as usize).min(storage.shadow.len() - position), 0xff);
        }
    }
}
