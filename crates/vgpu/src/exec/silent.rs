//! Finds silent stores: those that leave memory as it was, so that no read can tell whether they have happened.

use super::Exec;
use super::access::Piece;
use super::locate::Home;
use crate::code::{Reg, Transfer};
use crate::lanes::Lanes;
use crate::observer::Unchanged;

impl Exec<'_> {
    #[inline(always)]
    pub(super) fn asks_for_silence(&self, home: Home) -> bool {
        self.launch.tracking.silent_stores
            && match home {
                Home::Object(index) => self.worker_state.objects[index].may_be_read,
                Home::Shared { .. } => true,
                Home::Local { .. } => false,
            }
    }

    /// The plain version of `Parts::find_unchanged`, which also takes undefined values. What a store leaves undefined,
    /// such as a structure's padding, may be anything.
    pub(super) fn unchanged_by(&self, piece: &Piece, transfer: &Transfer, values: &[Reg]) -> Unchanged {
        let (mut unchanged, mut changed) = (Unchanged::default(), Lanes::NONE);
        if !self.asks_for_silence(piece.bounds.home) {
            return unchanged;
        }
        let (storage, size) = (self.storage(piece.bounds.home), transfer.element);
        for (index, &value) in values.iter().enumerate() {
            let changes = piece.lanes.filter(|lane| {
                let position = self.position(piece, lane) + index * size as usize;
                let bits =
                    storage.data.load(position, size) ^ self.lane(value, lane) | storage.undefined_bits(position, size);
                bits & !self.registers.undefined(value, lane).bits & u64::MAX >> (64 - 8 * size) != 0
            });
            changed |= changes;
            unchanged.add_element(transfer, index, changes.is_empty());
        }
        unchanged.set_lanes(&piece.lanes, &changed);
        unchanged
    }
}
