//! The commonest accesses, with nothing in their way: plain loads and stores of defined values, through a uniform or
//! patterned pointer of known origin. Whatever is in doubt here is left to the general path, which alone reports.

use super::access::Parts;
use super::load_store::Store;
use super::{Exec, WorkerState, Write};
use crate::code::{Op, Order, Origin, PatternId, Reg, Site, Transfer};
use crate::observer::{Access, Effect, Memory, Performed, Unchanged};
use findings::{AccessKind, MemorySpace};

const LOAD_COST: u64 = 64;
const STORE_COST: u64 = 160;

impl Exec<'_> {
    /// False if nothing was done.
    #[inline(always)]
    pub(super) fn access_directly<const STORES: bool>(&mut self, op: &Op, transfer: &Transfer) -> bool {
        if transfer.order != Order::Weak || !self.launch.has_fast_paths() {
            return false;
        }
        if (transfer.element, transfer.count) != (4, 1) {
            return self.access_any_size::<STORES>(op, transfer);
        }
        // With its size a constant, an access of one word compiles to a third of the code.
        let word = Transfer { element: 4, count: 1, signed: false, ..*transfer };
        let data = std::slice::from_ref(&op.operands[if STORES { 2 } else { 0 }]);
        self.access::<STORES>(op.operands[1], data, &word, transfer)
    }

    #[inline(never)]
    fn access_any_size<const STORES: bool>(&mut self, op: &Op, transfer: &Transfer) -> bool {
        let data = if STORES { &op.sources[1..] } else { &op.results };
        self.access::<STORES>(op.operands[1], data, transfer, transfer)
    }

    /// `data` are the results or the values. `in_place` equals `transfer`, which need not be anywhere in memory.
    #[inline(always)]
    fn access<const STORES: bool>(
        &mut self,
        address: Reg,
        data: &[Reg],
        transfer: &Transfer,
        in_place: &Transfer,
    ) -> bool {
        let (pointer, launch) = (self.registers.value(address), self.launch);
        let is_marked = pointer.tag() != pointer.tag().unmarked();
        if pointer.is_in_lanes() || pointer.is_undefined() || is_marked || STORES && !self.are_plain(data) {
            return false;
        }
        let (address, size, tracking) =
            (pointer.base.wrapping_add_signed(transfer.offset), transfer.size(), &launch.tracking);
        let (mut pattern, mut is_local, mut ahead) = (pointer.pattern(), false, 0);
        let (storage, base, start, end, memory, asks_for_silence);
        match (pointer.tag().origin(), transfer.space) {
            (Origin::Shared(variable), None | Some(MemorySpace::Shared)) => {
                let range = launch.program.shared.variables[variable as usize].range(launch.dynamic_shared);
                let block = &self.blocks[self.group.rank];
                base = match transfer.space {
                    None => address.wrapping_sub(launch.gpu.memory.windows.shared) as i64,
                    _ => (address as i32).into(),
                };
                (storage, start, end) = (&block.shared, range.start.into(), range.end.into());
                memory = tracking.shared_accesses.then_some(Memory::Shared { owner: block.id });
                asks_for_silence = tracking.silent_stores;
            }
            (Origin::Object(index), None | Some(MemorySpace::Global | MemorySpace::Constant)) => {
                let WorkerState { objects, last_addresses, samples_wanted: 0, .. } = self.worker_state else {
                    return false;
                };
                let (index, known) = (index as usize, &objects[index as usize]);
                // The general path notes an object's first store.
                if known.object.is_freed() || STORES && (!known.was_written || launch.journal.is_some()) {
                    return false;
                }
                // The next block, or the next round of a loop, most likely goes on by as much again.
                let last = &mut last_addresses.0[self.pc as usize % last_addresses.0.len()];
                ahead = address.wrapping_sub(std::mem::replace(last, address)) as isize;
                let (object, may_be_written) = (&known.object, known.may_be_written);
                base = address.wrapping_sub(object.address()) as i64;
                (storage, start, end) = (&object.storage, 0, object.size() as i64);
                memory = tracking.observes(may_be_written).then_some(Memory::Global { object, index, may_be_written });
                asks_for_silence = tracking.silent_stores && known.may_be_read;
            }
            (Origin::Frame { depth, array }, None | Some(MemorySpace::Local)) if pointer.is_uniform() => {
                let Some(position) = self.local_position(transfer.space, [depth, array], address, size) else {
                    return false;
                };
                (pattern, is_local) = (self.worker_state.patterns.local_lanes(self.group.warp_count()), true);
                (storage, base, memory, asks_for_silence) = (&self.group.local, position as i64, None, false);
                (start, end) = (0, i64::MAX);
            }
            _ => return false,
        }
        let (patterns, lanes) = (&self.worker_state.patterns, &self.active);
        let spread = patterns.spread(pattern);
        let holds = |(min, max): (i64, i64), start: i64, end: i64| {
            let (first, last) = (base.wrapping_add(min), base.wrapping_add(max));
            start <= first && first <= last && last <= end - i64::from(size)
        };
        let all_lanes = (spread.min(), spread.max());
        // Inactive lanes may point outside the object, as long as there is storage to read.
        let is_inside = holds(all_lanes, start, end)
            || holds(all_lanes, 0, storage.data.len() as i64) && holds(spread.bounds(lanes), start, end);
        if !is_inside || (address | if is_local { 0 } else { spread.low_bits() }) & u64::from(size - 1) != 0 {
            return false;
        }
        let is_private = !matches!(pointer.tag().origin(), Origin::Object(_));
        macro_rules! access {
            ($memory:expr) => {
                &Access {
                    site: Site(self.pc + self.frames[self.frame].site_shift),
                    threads: self.group.threads(*lanes),
                    kind: if STORES { AccessKind::Write } else { AccessKind::Read },
                    order: Order::Weak,
                    scope: transfer.scope,
                    memory: $memory,
                    base,
                    spread,
                    size,
                    pattern: Some(pattern.0),
                    result_used: !STORES,
                    partial: false,
                }
            };
        }
        let mut parts = Parts {
            registers: self.registers,
            patterns,
            storage,
            spread,
            base: base as usize,
            end: end as usize,
            ahead,
            is_uniform: pattern == PatternId::UNIFORM,
            is_local,
            is_private,
            warps: self.group.warp_count(),
            active_warps: self.warps,
        };
        if STORES {
            let mut unchanged = Unchanged::default();
            if asks_for_silence {
                parts.find_unchanged(transfer, data, lanes, &mut unchanged);
            }
            parts.define(transfer, lanes, tracking);
            let mut store = Store { parts, lanes: *lanes, transfer: in_place, values: data, unchanged };
            match memory {
                Some(memory) => self.observer.access(access!(memory), &mut store),
                None => store.perform(),
            }
        } else {
            if tracking.undefined_memory && !parts.is_surely_defined(transfer, lanes) {
                return false;
            }
            if let Some(memory) = memory {
                // A plain load needs no lock, so the observer only hears of it.
                self.observer.access(access!(memory), &mut Performed);
            }
            parts.load(transfer, data, &Write::new(lanes, patterns));
        }
        let rows_cost = if pattern == PatternId::UNIFORM { 0 } else { self.rows_cost };
        self.worker_state.cost += if STORES { STORE_COST + 2 * rows_cost } else { LOAD_COST + rows_cost };
        true
    }

    /// Where lane 0 has the bytes of a local array, if they are inside it and no observer wants to know.
    #[inline]
    fn local_position(
        &self,
        space: Option<MemorySpace>,
        [depth, array]: [u32; 2],
        address: u64,
        size: u32,
    ) -> Option<usize> {
        let bounds = self.array_bounds(space, self.frame_at(depth)?, array);
        let offset = bounds.position(address);
        (bounds.holds(offset, size.into()) && !self.launch.tracking.instructions)
            .then(|| self.group.local_position(offset as usize, 0))
    }
}
