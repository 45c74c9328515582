//! Exchanges of 128 bits. They are atomic because every strong access to a vector holds one lock.

use super::access::{Parts, Piece, Request};
use super::{Exec, Write};
use crate::code::{Op, Transfer, Update};
use crate::lanes::{GROUP_LANES, Lanes};
use crate::observer::{Effect, Unchanged};
use findings::{AccessKind, UseKind};

const LANE_COST: u64 = 80;

type Column = [u128; GROUP_LANES];

struct Exchange<'a, 'b> {
    parts: Parts<'a>,
    base: usize,
    lanes: Lanes,
    expected: Option<&'b Column>,
    offered: &'b Column,
    old: &'b mut Column,
    unchanged: Lanes,
}

impl Exchange<'_, '_> {
    fn fails(&self, lane: usize) -> bool {
        self.expected.is_some_and(|expected| expected[lane] != self.old[lane])
    }
}

impl Effect for Exchange<'_, '_> {
    fn perform(&mut self) {
        let data = &self.parts.storage.data;
        for lane in self.lanes.iter() {
            let position = self.base.wrapping_add_signed(self.parts.spread.offsets()[lane] as isize);
            data.read(position, bytemuck::bytes_of_mut(&mut self.old[lane]));
            if self.changed_bytes(lane) == 0 {
                self.unchanged.insert(lane);
            } else {
                data.write(position, &self.offered[lane].to_le_bytes());
            }
        }
    }

    fn narrow(&mut self, lanes: Lanes) {
        self.lanes = lanes;
    }

    fn changed_bytes(&self, lane: usize) -> u32 {
        let changes = if self.fails(lane) { 0 } else { self.old[lane] ^ self.offered[lane] };
        (0..).zip(changes.to_le_bytes()).fold(0, |bytes, (index, byte)| bytes | u32::from(byte != 0) << index)
    }

    fn unchanged(&self) -> Unchanged {
        Unchanged { lanes: self.unchanged, bytes: 0 }
    }

    fn failed_lanes(&self) -> Lanes {
        self.lanes.filter(|lane| self.fails(lane))
    }
}

impl Exec<'_> {
    /// Each operand after the address, and the result, is a low and a high half.
    #[cold]
    pub(super) fn wide_atomic(&mut self, op: &Op, transfer: &Transfer, update: &Update) {
        let mut operands: Vec<Column> = Vec::new();
        for &[low, high] in op.sources[1..].as_chunks().0 {
            self.use_value(low, UseKind::Atomic);
            self.use_value(high, UseKind::Atomic);
            let mut column = [0; GROUP_LANES];
            for lane in self.active.iter() {
                column[lane] = u128::from(self.lane(high, lane)) << 64 | u128::from(self.lane(low, lane));
            }
            operands.push(column);
        }
        let Some((offered, expected)) = operands.split_last() else { return };
        let (result_used, mut old) = (!op.results.is_empty(), [0; GROUP_LANES]);
        let request =
            Request { kind: AccessKind::Atomic, address: op.sources[0], transfer, extents: None, result_used };
        self.worker_state.cost += LANE_COST * u64::from(self.active.count());
        let mut carry_out = |exec: &mut Self, piece: &Piece| {
            exec.keep_in_journal(piece, transfer);
            let low_half = Transfer { count: 1, ..*transfer };
            for base in [piece.base, piece.base + 8] {
                exec.check_atomic_target(
                    &Request { transfer: &low_half, ..request },
                    &Piece { base, ..*piece },
                    update,
                );
            }
            let (base, lanes, expected, old) = (piece.base, piece.lanes, expected.first(), &mut old);
            let effect = exec.observe(&request, piece, |parts| Exchange {
                parts,
                base,
                lanes,
                expected,
                offered,
                old,
                unchanged: Lanes::NONE,
            });
            let (has_changed, seen) = (effect.unchanged != lanes, effect.old[lanes.first().unwrap_or(0)]);
            if has_changed {
                exec.group.spin.note_write();
            } else if result_used {
                exec.note_poll(piece, seen as u64 ^ super::scramble((seen >> 64) as u64));
            }
        };
        match self.whole_piece(&request) {
            Some(piece) => carry_out(self, &piece),
            None => self.each_piece(&request, |_| (), &mut carry_out),
        }
        for (&result, shift) in op.results.iter().zip([0, 64]) {
            let half = old.map(|bits| (bits >> shift) as u64);
            self.registers.set_lanes(result, &half, &Write::new(&self.active, &self.worker_state.patterns));
        }
    }
}
