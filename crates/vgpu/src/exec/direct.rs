//! The commonest access, with nothing in its way: a plain load of defined memory, through a uniform or patterned
//! pointer of known origin. Whatever is in doubt here is left to the general path, which alone reports anything.

use super::load_store::load_element;
use super::{Exec, Write};
use crate::code::{Order, Origin, Reg, Transfer};
use crate::observer::{Access, Memory, Performed};
use findings::{AccessKind, MemorySpace};

impl Exec<'_> {
    /// False if nothing was done.
    #[inline(always)]
    pub(super) fn load_directly(&mut self, address: Reg, results: &[Reg], transfer: &Transfer) -> bool {
        let (pointer, launch) = (self.registers.value(address), self.launch);
        let is_marked = pointer.tag() != pointer.tag().unmarked();
        if pointer.is_in_lanes() || pointer.is_undefined() || is_marked || transfer.order != Order::Weak {
            return false;
        }
        let address = pointer.base.wrapping_add_signed(transfer.offset);
        let (storage, base, start, end, memory) = match (pointer.tag().origin(), transfer.space) {
            (Origin::Object(index), None | Some(MemorySpace::Global | MemorySpace::Constant))
                if self.worker_state.samples_wanted == 0 =>
            {
                let (index, known) = (index as usize, &self.worker_state.objects[index as usize]);
                let (object, may_be_written) = (&known.object, known.may_be_written);
                let memory =
                    launch.tracking.global_accesses.then_some(Memory::Global { object, index, may_be_written });
                let size = if object.is_freed() { 0 } else { object.size() as i64 };
                (&object.storage, address.wrapping_sub(object.address()) as i64, 0, size, memory)
            }
            (Origin::Shared(variable), None | Some(MemorySpace::Shared)) => {
                let base = match transfer.space {
                    None => address.wrapping_sub(launch.gpu.memory.windows.shared) as i64,
                    _ => (address as i32).into(),
                };
                let block = &self.blocks[self.group.rank];
                let range = launch.program.shared.variables[variable as usize].range(launch.dynamic_shared);
                let memory = launch.tracking.shared_accesses.then_some(Memory::Shared { owner: block.id });
                (&block.shared, base, range.start.into(), range.end.into(), memory)
            }
            _ => return false,
        };
        let (spread, size) = (self.worker_state.patterns.spread(pointer.pattern()), transfer.size());
        let reach = |(min, max): (i64, i64), start: i64, end: i64| {
            let (first, last) = (base.wrapping_add(min), base.wrapping_add(max));
            (start <= first && first <= last && last <= end - i64::from(size)).then_some((first, last))
        };
        let all_lanes = (spread.min(), spread.max());
        // Inactive lanes may point outside the object, as long as there is storage to read.
        let active_lanes =
            || reach(all_lanes, 0, storage.data.len() as i64).and(reach(spread.bounds(&self.active), start, end));
        let Some((first, last)) = reach(all_lanes, start, end).or_else(active_lanes) else { return false };
        if (address | spread.low_bits()) & u64::from(size - 1) != 0 {
            return false;
        }
        let is_defined = || storage.is_plainly_defined(first as usize..last as usize + size as usize);
        if launch.tracking.undefined_memory && !is_defined() {
            return false;
        }
        if let Some(memory) = memory {
            let access = Access {
                site: self.site(),
                threads: self.threads(self.active),
                kind: AccessKind::Read,
                order: Order::Weak,
                scope: transfer.scope,
                memory,
                base,
                spread,
                size,
                pattern: Some(pointer.pattern().0),
                result_used: true,
                partial: false,
            };
            // A plain load needs no lock, so the observer only hears of it.
            self.observer.access(&access, &mut Performed);
        }
        let write = Write::new(&self.active, &self.worker_state.patterns);
        for (index, &result) in results.iter().enumerate() {
            let position = base as usize + index * transfer.element as usize;
            load_element(
                self.registers,
                result,
                &write,
                &storage.data,
                position,
                pointer.pattern(),
                transfer,
                self.warps,
            );
        }
        self.worker_state.cost +=
            100 + if pointer.is_uniform() { 0 } else { 12 * u64::from((self.warps.0 | 1).ilog2()) };
        true
    }
}
