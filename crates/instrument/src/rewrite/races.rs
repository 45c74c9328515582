//! Keeps each thread's stamp up to date, and records the accesses that could race. [`crate::race`] has the method.

use super::code::{IntoOperand, Part, at, in_variable, variable, when};
use super::emitter::Emitter;
use crate::analysis::conflicts::Candidate;
use crate::analysis::ordering::member_mask;
use crate::{SiteKind, abi};
use findings::AccessKind;
use ptx::{Address, Base, Guard, Instruction, Operand, RegisterId, Space, Special, Symbol, Type};
use ptx_analysis::graph::Node;
use rules::race::INDEPENDENT_LANES_TARGET;
use std::ops::Range;

#[derive(Default)]
pub struct RaceCheck {
    stamp: Option<Stamp>,
    epoch_mask: Option<RegisterId>,
    /// Those of the current segment.
    batches: Vec<Batch>,
}

/// Where a function finds the part of a cell that is the same for all accesses between two barriers.
#[derive(Clone, Copy)]
enum Stamp {
    InRegister(RegisterId),
    /// At this local address, in the kernel's frame.
    InMemory(RegisterId),
}

/// The hashes of a batch's values fill one register.
const MAX_BATCH: i64 = 32 / abi::CELL_VALUE_BITS as i64;
const MAX_STRIDE: i64 = 1 << 21;

/// Evenly spaced accesses of one line, as unrolling makes them. One call records them all.
struct Batch {
    /// That of the first.
    site: usize,
    /// The base and the guard with which another can join.
    open_for: Option<(Base, Option<Guard>)>,
    guard: Option<Guard>,
    address: Address,
    size: u32,
    stride: i64,
    count: i64,
    /// The value bits of each write's cell.
    hashes: Option<RegisterId>,
}

impl RaceCheck {
    /// Returns whether a block barrier has to follow.
    pub fn start_stamp(&mut self, out: &mut Emitter<'_, '_>) -> bool {
        let (plan, support) = (out.shared.plan, out.shared.support);
        if !out.original.is_kernel && plan.passes_stamp {
            self.stamp = Some(Stamp::InMemory(out.hidden_parameter("__warpgrind_stamp", Type::B64)));
        }
        if !out.original.is_kernel || plan.recorded.is_empty() {
            return false;
        }
        let tag =
            value!(out.code, B32, "ld.param.b32", in_variable(Symbol::Local(out.launch_argument), abi::ARGUMENT_TAG));
        let first = out.code.call_for(Type::B64, support.first_stamp, operands![tag]);
        let uses_arena = plan.recorded.iter().any(|it| it.attributes.memory.may_be_shared());
        if uses_arena {
            out.code.call(support.empty_slot, None, operands![first]);
        }
        self.stamp = Some(Stamp::InRegister(first));
        if plan.passes_stamp {
            let home = out.code.function.add_variable(variable("__warpgrind_stamp", Space::Local, 8, 8));
            emit!(out.code, "st.local.b64", in_variable(Symbol::Local(home), 0), first);
            self.stamp = Some(Stamp::InMemory(out.address_of(Symbol::Local(home))));
        }
        uses_arena
    }

    fn current_stamp(&mut self, out: &mut Emitter<'_, '_>) -> Option<RegisterId> {
        Some(match self.stamp? {
            Stamp::InRegister(stamp) => stamp,
            Stamp::InMemory(home) => value!(out.code, B64, "ld.local.b64", at(home, 0)),
        })
    }

    /// Counts a block barrier or a warp operation. After one with only some lanes, the warp's count is unknown.
    pub fn advance_stamp(&mut self, out: &mut Emitter<'_, '_>, instruction: &Instruction, is_block_barrier: bool) {
        let Some(stamp) = self.current_stamp(out) else { return };
        let low = value!(out.code, B32, "cvt.u32.u64", stamp);
        let (field, unit) = match is_block_barrier {
            true => (self.epoch_mask(out).into_operand(), abi::CELL_EPOCH_UNIT),
            false => (abi::CELL_WARP_MASK.into_operand(), abi::CELL_VALUE_MASK + 1),
        };
        let unknown = value!(out.code, B32, "or.b32", low, field);
        let next = value!(out.code, B32, "add.u32", low, unit);
        let is_unknown = value!(out.code, Pred, "setp.eq.u32", low, unknown);
        let mut low = value!(out.code, B32, "selp.b32", unknown, next, is_unknown);
        low = match member_mask(instruction) {
            _ if is_block_barrier => value!(out.code, B32, "and.b32", low, !abi::CELL_WARP_MASK as u32 as i64),
            Some(mask) => {
                let is_whole = value!(out.code, Pred, "setp.eq.b32", mask.clone(), -1_i64);
                value!(out.code, B32, "selp.b32", low, unknown, is_whole)
            }
            None => unknown,
        };
        let high = value!(out.code, B64, "and.b64", stamp, -1_i64 << 32);
        let low = value!(out.code, B64, "cvt.u64.u32", low);
        emit!(out.code, "or.b64", stamp, high, low);
        if let Some(Stamp::InMemory(home)) = self.stamp {
            emit!(out.code, "st.local.b64", at(home, 0), stamp);
        }
    }

    fn epoch_mask(&mut self, out: &mut Emitter<'_, '_>) -> RegisterId {
        let callee = out.shared.support.epoch_mask;
        let mask = self
            .epoch_mask
            .unwrap_or_else(|| out.in_part(Part::Prologue, |out| out.code.call_for(Type::B32, callee, Vec::new())));
        *self.epoch_mask.insert(mask)
    }

    /// Goes before the instruction. The records are made when the segment ends, so that its loads can overlap.
    pub fn record_accesses(&mut self, out: &mut Emitter<'_, '_>, node: Node, instruction: &Instruction) {
        let plan = out.shared.plan;
        for (site, candidate @ Candidate { attributes, .. }) in plan.recorded_at(node) {
            // Correct kernels have many pairs that flags order, or that spare threads make.
            let is_sampled = !attributes.far.has_acquired;
            out.set_site(
                site,
                instruction,
                SiteKind::Recorded(attributes.clone()),
                &[attributes.size as i32, is_sampled.into()],
            );
            if attributes.kind == AccessKind::Read {
                self.add_to_batch(out, site, instruction, 0..attributes.size, None);
                continue;
            }
            let parts = self.value_bits(out, instruction, candidate);
            let size = attributes.size / parts.len() as u32;
            for (index, bits) in (0..).zip(parts) {
                self.add_to_batch(out, site, instruction, index * size..(index + 1) * size, Some(bits));
            }
        }
    }

    /// `part` counts from the first byte that the site needs.
    fn add_to_batch(
        &mut self,
        out: &mut Emitter<'_, '_>,
        site: usize,
        instruction: &Instruction,
        part: Range<u32>,
        hash: Option<RegisterId>,
    ) {
        let (access, sites) = (&out.shared.plan.recorded[site].access, &out.shared.instrumented.sites);
        let (key, size) = ((access.address.base, instruction.guard), part.end - part.start);
        let offset = access.address.offset + i64::from(access.needed.start + part.start);
        let continues = |batch: &&mut Batch| {
            let distance = offset - batch.address.offset;
            (batch.open_for, batch.size) == (Some(key), size)
                && batch.count < MAX_BATCH
                && (distance == batch.stride * batch.count || (batch.count == 1 && distance.abs() < MAX_STRIDE))
                && distance % 4 == 0
                && (&sites[batch.site].kind, &sites[batch.site].place.frames)
                    == (&sites[site].kind, &sites[site].place.frames)
        };
        if let Some(batch) = self.batches.iter_mut().find(continues) {
            let place = 1_i64 << (abi::CELL_VALUE_BITS as i64 * batch.count);
            batch.hashes =
                hash.zip(batch.hashes).map(|(hash, all)| value!(out.code, B32, "mad.lo.u32", hash, place, all));
            (batch.stride, batch.count) = ((offset - batch.address.offset) / batch.count, batch.count + 1);
            return;
        }
        let (guard, address) = (out.kept_guard(instruction), Address { offset, ..out.kept_address(access) });
        out.kept_words += 2;
        self.batches.push(Batch { site, open_for: Some(key), guard, address, size, stride: 0, count: 1, hashes: hash });
    }

    /// No later access joins a batch whose registers the instruction has changed.
    pub fn close_batches(&mut self, instruction: &Instruction) {
        instruction.for_each_result(&mut |result| {
            let is_stale = |(base, guard): &mut (Base, Option<Guard>)| {
                *base == Base::Register(result) || guard.is_some_and(|guard| guard.predicate == result)
            };
            for batch in self.batches.iter_mut() {
                _ = batch.open_for.take_if(is_stale);
            }
        });
    }

    /// The address of the stamp, if the functions that are called need it.
    pub fn hidden_argument(&self) -> Option<RegisterId> {
        if let Some(Stamp::InMemory(home)) = self.stamp { Some(home) } else { None }
    }

    pub fn end_segment(&mut self, out: &mut Emitter<'_, '_>) {
        for batch in std::mem::take(&mut self.batches) {
            self.record_batch(out, batch);
        }
    }

    fn record_batch(
        &mut self,
        out: &mut Emitter<'_, '_>,
        Batch { site, guard, address, size, stride, count, hashes, .. }: Batch,
    ) {
        let Candidate { access, attributes, variable, .. } = &out.shared.plan.recorded[site];
        out.only_if(guard, |out| {
            let address = out.generic_address(address, access.space, 0);
            let stamp = self.current_stamp(out).expect("a function that records has the stamp");
            let cell = value!(out.code, B64, "or.b64", stamp, (site as u64 + 1) << abi::CELL_SITE_SHIFT);
            let start =
                variable.map_or(0_i64.into_operand(), |symbol| out.base(Base::Symbol(symbol), true).into_operand());
            let shape = (stride << 10 | count << 6 | i64::from(size)) as i32;
            let hashes = hashes.map_or(0_i64.into_operand(), Operand::Register);
            let arguments = operands![out.context(), cell, address, i64::from(shape), hashes.clone(), start];
            let is_crowded = access.kind == AccessKind::Atomic && !attributes.strength.may_race(false);
            let guard = if is_crowded && out.shared.options.merges_atomics {
                one_of_equal_lanes(out, address, hashes)
            } else {
                None
            };
            out.code.call_if(guard, out.shared.support.touch, None, arguments);
        });
    }
}

/// Atomics of one instruction do not race with each other, and would only replace each other in their cell, one at a
/// time. So one lane stands for all that have the same address and hashes. `None` if the target cannot tell them.
///
/// A cell hides its record from the first lane to come if that lane made it, and it is mostly the first or the last lane
/// that sets a counter up. So the second is chosen.
fn one_of_equal_lanes(out: &mut Emitter<'_, '_>, address: RegisterId, hashes: Operand) -> Option<Guard> {
    if out.shared.module.target.sm < INDEPENDENT_LANES_TARGET || out.shared.module.version < (6, 2) {
        return None;
    }
    let present = value!(out.code, B32, "activemask.b32");
    let same_address = value!(out.code, B32, "match.any.sync.b64", address, present);
    let same_hashes = value!(out.code, B32, "match.any.sync.b32", hashes, present);
    let equal = value!(out.code, B32, "and.b32", same_address, same_hashes);
    let earlier = value!(out.code, B32, "and.b32", value!(out.code, B32, "mov.u32", Special::LanemaskLt), equal);
    let others = value!(out.code, B32, "sub.u32", value!(out.code, B32, "popc.b32", equal), 1_i64);
    let chosen = value!(out.code, B32, "min.u32", others, 1_i64);
    when(value!(out.code, Pred, "setp.eq.u32", value!(out.code, B32, "popc.b32", earlier), chosen))
}
