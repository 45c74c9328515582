//! Keeps each thread's stamp up to date, and records the accesses that could race. [`crate::race`] has the method.

use super::code::{IntoOperand, Part, at, in_variable, variable, when};
use super::function::Rewriter;
use crate::analysis::conflicts::Candidate;
use crate::analysis::flow::for_each_result;
use crate::analysis::graph::Node;
use crate::analysis::ordering::member_mask;
use crate::{Memory, SiteKind, abi};
use findings::AccessKind;
use ptx::{Address, Base, Guard, Instruction, Operand, RegisterId, Space, Symbol, Type};
use std::ops::Range;

/// Where a function finds the part of a cell that is the same for all accesses between two barriers.
#[derive(Clone, Copy)]
pub enum Stamp {
    InRegister(RegisterId),
    /// At this local address, in the kernel's frame.
    InMemory(RegisterId),
}

/// The hashes of a batch's values fill one register.
const MAX_BATCH: i64 = 32 / abi::CELL_VALUE_BITS as i64;
const MAX_STRIDE: i64 = 1 << 21;

/// Evenly spaced accesses of one line, as unrolling makes them. One call records them all.
pub struct Batch {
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

impl Rewriter<'_, '_> {
    /// Returns whether a block barrier has to follow.
    pub fn start_stamp(&mut self) -> bool {
        let (plan, support) = (self.shared.plan, self.shared.support);
        if !self.original.is_kernel {
            self.stamp =
                plan.passes_stamp.then(|| Stamp::InMemory(self.hidden_parameter("__warpgrind_stamp", Type::B64)));
        }
        if !self.original.is_kernel || plan.recorded.is_empty() {
            return false;
        }
        let tag =
            value!(self.code, B32, "ld.param.b32", in_variable(Symbol::Local(self.launch_argument), abi::ARGUMENT_TAG));
        let (first, formulas) = (value!(self.code, B64, "mov.b64", 0_i64), &self.shared.twin.formulas);
        let can_be_private =
            plan.recorded.iter().all(|it| formulas.iter().any(|known| known.memory == it.manner.memory));
        let all = can_be_private.then(|| (1_i64 << formulas.len()) - 1);
        let records = all.and_then(|all| when(value!(self.code, Pred, "setp.ne.u32", self.private_objects(), all)));
        let uses_arena = plan.recorded.iter().any(|it| it.manner.memory.may_be_shared());
        self.only_if(records, |it| {
            emit!(it.code, "mov.b64", first, it.code.call_for(Type::B64, support.first_stamp, operands![tag]));
            if uses_arena {
                it.code.call(support.empty_slot, None, operands![first]);
            }
        });
        self.stamp = Some(Stamp::InRegister(first));
        if plan.passes_stamp {
            let home = self.code.function.add_variable(variable("__warpgrind_stamp", Space::Local, 8, 8));
            emit!(self.code, "st.local.b64", in_variable(Symbol::Local(home), 0), first);
            self.stamp = Some(Stamp::InMemory(self.address_of(Symbol::Local(home))));
        }
        uses_arena
    }

    /// Adds to a guard that the launch records accesses to the object.
    pub fn unless_private(&mut self, memory: &Memory, guard: Option<Guard>) -> Option<Guard> {
        let Some(object) = self.shared.twin.formulas.iter().position(|it| it.memory == *memory) else { return guard };
        let bit = value!(self.code, B32, "and.b32", self.private_objects(), 1_i64 << object);
        let is_shared = value!(self.code, Pred, "setp.eq.u32", bit, 0_i64);
        when(self.and_guard(is_shared, guard))
    }

    fn private_objects(&mut self) -> RegisterId {
        value!(self.code, B32, "ld.param.b32", in_variable(Symbol::Local(self.launch_argument), abi::ARGUMENT_PRIVATE))
    }

    fn current_stamp(&mut self) -> Option<RegisterId> {
        Some(match self.stamp? {
            Stamp::InRegister(stamp) => stamp,
            Stamp::InMemory(home) => value!(self.code, B64, "ld.local.b64", at(home, 0)),
        })
    }

    /// Counts a block barrier or a warp operation. After one with only some lanes, the warp's count is unknown.
    pub fn advance_stamp(&mut self, instruction: &Instruction, is_block_barrier: bool) {
        let Some(stamp) = self.current_stamp() else { return };
        let low = value!(self.code, B32, "cvt.u32.u64", stamp);
        let (field, unit) = match is_block_barrier {
            true => (self.epoch_mask().into_operand(), abi::CELL_EPOCH_UNIT),
            false => (abi::CELL_WARP_MASK.into_operand(), abi::CELL_VALUE_MASK + 1),
        };
        let unknown = value!(self.code, B32, "or.b32", low, field);
        let next = value!(self.code, B32, "add.u32", low, unit);
        let is_unknown = value!(self.code, Pred, "setp.eq.u32", low, unknown);
        let mut low = value!(self.code, B32, "selp.b32", unknown, next, is_unknown);
        low = match member_mask(instruction) {
            _ if is_block_barrier => value!(self.code, B32, "and.b32", low, !abi::CELL_WARP_MASK as u32 as i64),
            Some(mask) => {
                let is_whole = value!(self.code, Pred, "setp.eq.b32", mask.clone(), -1_i64);
                value!(self.code, B32, "selp.b32", low, unknown, is_whole)
            }
            None => unknown,
        };
        let high = value!(self.code, B64, "and.b64", stamp, -1_i64 << 32);
        let low = value!(self.code, B64, "cvt.u64.u32", low);
        emit!(self.code, "or.b64", stamp, high, low);
        if let Some(Stamp::InMemory(home)) = self.stamp {
            emit!(self.code, "st.local.b64", at(home, 0), stamp);
        }
    }

    fn epoch_mask(&mut self) -> RegisterId {
        let callee = self.shared.support.epoch_mask;
        let mask = self
            .epoch_mask
            .unwrap_or_else(|| self.in_part(Part::Prologue, |it| it.code.call_for(Type::B32, callee, Vec::new())));
        *self.epoch_mask.insert(mask)
    }

    /// Goes before the instruction. The records are made when the segment ends, so that its loads can overlap.
    pub fn record_accesses(&mut self, node: Node, instruction: &Instruction) {
        let plan = self.shared.plan;
        for (site, candidate @ Candidate { manner, .. }) in plan.recorded_at(node) {
            // Correct kernels have many pairs that flags order, or that spare threads make.
            let is_sampled = !manner.far.has_listened && !manner.is_predicated;
            self.set_site(
                site,
                instruction,
                SiteKind::Recorded(manner.clone()),
                &[manner.size as i32, is_sampled.into()],
            );
            if manner.kind == AccessKind::Read {
                self.add_to_batch(site, instruction, 0..manner.size, None);
                continue;
            }
            let parts = self.value_bits(instruction, candidate);
            let size = manner.size / parts.len() as u32;
            for (index, bits) in (0..).zip(parts) {
                self.add_to_batch(site, instruction, index * size..(index + 1) * size, Some(bits));
            }
        }
    }

    /// `part` counts from the first byte that the site needs.
    fn add_to_batch(&mut self, site: usize, instruction: &Instruction, part: Range<u32>, hash: Option<RegisterId>) {
        let (access, sites) = (&self.shared.plan.recorded[site].access, &self.shared.twin.sites);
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
        if let Some(batch) = self.segment.batches.iter_mut().find(continues) {
            let place = 1_i64 << (abi::CELL_VALUE_BITS as i64 * batch.count);
            batch.hashes =
                hash.zip(batch.hashes).map(|(hash, all)| value!(self.code, B32, "mad.lo.u32", hash, place, all));
            (batch.stride, batch.count) = ((offset - batch.address.offset) / batch.count, batch.count + 1);
            return;
        }
        let (guard, address) = (self.kept_guard(instruction), Address { offset, ..self.kept_address(access) });
        self.segment.kept_words += 2;
        self.segment.batches.push(Batch {
            site,
            open_for: Some(key),
            guard,
            address,
            size,
            stride: 0,
            count: 1,
            hashes: hash,
        });
    }

    /// No later access joins a batch whose registers the instruction has changed.
    pub fn close_batches(&mut self, instruction: &Instruction) {
        for_each_result(instruction, &mut |result| {
            let is_stale = |(base, guard): &mut (Base, Option<Guard>)| {
                *base == Base::Register(result) || guard.is_some_and(|guard| guard.predicate == result)
            };
            self.segment.batches.iter_mut().for_each(|batch| _ = batch.open_for.take_if(is_stale));
        });
    }

    pub fn record_batch(&mut self, Batch { site, guard, address, size, stride, count, hashes, .. }: Batch) {
        let Candidate { access, manner, variable, .. } = &self.shared.plan.recorded[site];
        let guard = self.unless_private(&manner.memory, guard);
        self.only_if(guard, |it| {
            let address = it.generic_address(address, access.space, 0);
            let stamp = it.current_stamp().expect("a function that records has the stamp");
            let cell = value!(it.code, B64, "or.b64", stamp, (site as u64 + 1) << abi::CELL_SITE_SHIFT);
            let start =
                variable.map_or(0_i64.into_operand(), |symbol| it.base(Base::Symbol(symbol), true).into_operand());
            let shape = (stride << 10 | count << 6 | i64::from(size)) as i32;
            let hashes = hashes.map_or(0_i64.into_operand(), Operand::Register);
            let arguments = operands![it.context(), cell, address, i64::from(shape), hashes, start];
            it.code.call(it.shared.support.touch, None, arguments);
        });
    }

    /// The low `bits` of a register or a constant, in copies of 32 bits each. None for what is wider than 64.
    pub fn words_of(&mut self, value: &Operand, bits: u32) -> Vec<RegisterId> {
        let (value, width) = match *value {
            Operand::Register(register) => (value.clone(), self.code.function[register].ty.bits()),
            Operand::Int(number) => (Operand::Int(number), 64),
            Operand::F32(number) if bits == 32 => (Operand::Int(number.into()), 64),
            Operand::F64(number) if bits == 64 => (Operand::Int(number as i64), 64),
            _ => return Vec::new(),
        };
        let mut words = match width {
            8 | 16 => vec![value!(self.code, B32, &format!("cvt.u32.u{width}"), {
                if width == 8 { value } else { value!(self.code, B16, "mov.b16", value).into_operand() }
            })],
            32 => vec![value!(self.code, B32, "mov.b32", value)],
            64 => {
                let (whole, halves) =
                    (value!(self.code, B64, "mov.b64", value), [(); 2].map(|()| self.code.register(Type::B32)));
                emit!(self.code, "mov.b64", Operand::Vector(halves.map(Operand::Register).into()), whole);
                halves[..bits.div_ceil(32).min(2) as usize].to_vec()
            }
            _ => Vec::new(),
        };
        if let (1..32, [word]) = (bits, &mut *words) {
            *word = value!(self.code, B32, "and.b32", *word, (1_i64 << bits) - 1);
        }
        words
    }
}
