//! Finds silent stores: those that leave memory as it was, so that no read can tell whether they have happened.

use super::Exec;
use super::access::Piece;
use super::locate::{Home, storage_of};
use crate::code::{Reg, Transfer};
use crate::lanes::{GROUP_LANES, Lanes};
use crate::memory::{Bytes, Spread};
use crate::observer::Unchanged;

impl Exec<'_> {
    /// Call before the store, and before it defines its bytes.
    #[inline(always)]
    pub(super) fn unchanged_by(&mut self, piece: &Piece, transfer: &Transfer, values: &[Reg]) -> Unchanged {
        let can_be_seen = match piece.bounds.home {
            Home::Object(index) => self.worker_state.objects[index].may_be_read,
            Home::Shared { .. } => true,
            Home::Local { .. } => false,
        };
        if !(can_be_seen && self.launch.tracking.silent_stores) {
            return Unchanged::default();
        }
        let mut unchanged = Unchanged { lanes: piece.lanes, bytes: 0 };
        for (index, &value) in (0..).zip(values) {
            let lanes = self.lanes_that_keep(piece, transfer, index * transfer.element, value);
            unchanged.lanes &= lanes;
            if lanes == piece.lanes {
                unchanged.bytes |= ((1 << transfer.element) - 1) << (index * transfer.element);
            }
        }
        if unchanged.lanes == piece.lanes {
            unchanged.bytes = 0;
        }
        unchanged
    }

    /// The lanes whose element at `distance` already is `value`, and no less defined.
    #[inline(never)]
    fn lanes_that_keep(&mut self, piece: &Piece, transfer: &Transfer, distance: u32, value: Reg) -> Lanes {
        let (patterns, size, base) = (&self.worker_state.patterns, transfer.element, piece.base + distance as usize);
        let storage = storage_of(piece.bounds.home, &self.worker_state.objects, self.blocks, &self.group.local);
        let undefined_before = |position: usize| storage.undefined_bits(position, size);
        if self.registers.value(value).is_undefined() {
            // What a store leaves undefined, such as a structure's padding, may be anything.
            return piece.lanes.filter(|lane| {
                let position = self.position(piece, lane) + distance as usize;
                let changed = storage.data.load(position, size) ^ self.lane(value, lane) | undefined_before(position);
                changed & !self.registers.undefined(value, lane).bits & u64::MAX >> (64 - 8 * size) == 0
            });
        }
        let (spread, start) =
            (patterns.spread(piece.pattern), self.registers.expanded(value, 0, piece.lanes.warps(), patterns));
        let rows = &self.registers.rows[start..][..self.group.warp_count() * value.width.rows()];
        let equal = equal_lanes(&storage.data, base, spread, &piece.lanes, size, bytemuck::cast_slice(rows));
        let (span, prefix) = (self.span(piece, transfer), storage.defined_prefix());
        if equal.is_empty() || span.end <= prefix || piece.bounds.end as usize <= prefix {
            return equal;
        }
        if span.start >= prefix {
            return equal_lanes(&storage.shadow, base, spread, &equal, size, &[u64::MAX; GROUP_LANES]);
        }
        equal.filter(|lane| undefined_before(self.position(piece, lane) + distance as usize) == 0)
    }
}

fn equal_lanes(bytes: &Bytes, base: usize, spread: &Spread, lanes: &Lanes, size: u32, values: &[u64]) -> Lanes {
    match size {
        4 => bytes.equal_lanes::<u32>(base, spread, lanes, bytemuck::cast_slice(values)),
        8 => bytes.equal_lanes::<u64>(base, spread, lanes, values),
        1 => bytes.equal_lanes::<u8>(base, spread, lanes, bytemuck::cast_slice(values)),
        _ => bytes.equal_lanes::<u16>(base, spread, lanes, bytemuck::cast_slice(values)),
    }
}
