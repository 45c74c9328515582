//! Finds undefined values in memory and in shuffles.
//!
//! Fresh memory is filled with *poison*, so it needs no shadow, and whatever writes it makes it defined, be that a
//! copy or a kernel without checks. A load only compares. Data can equal the poison by chance, so stores compare too,
//! and `__warpgrind_confirm` has the last word.

use super::UndefinedCheck;
use crate::analysis::conflicts::memory_of;
use crate::analysis::ordering::strength;
use crate::analysis::taint::{is_load, may_be_sum};
use crate::rewrite::code::{IntoOperand, Part, at, when};
use crate::rewrite::emitter::Emitter;
use crate::{Memory, Refusal, SiteKind, Strength, abi};
use findings::UseKind;
use ptx::{Address, Base, Guard, Instruction, Modifier, Opcode, Operand, RegisterId, Space, Special};
use ptx::{Statement, Symbol, Type};
use ptx_analysis::access::{Access, accesses};
use ptx_analysis::origins::Root;
use rules::limits::gpu::MAX_POISONED_FRAME;

/// An access, as it is still known when its segment ends.
#[derive(Clone, Copy)]
struct Kept {
    address: Address,
    space: Option<Space>,
    guard: Option<Guard>,
}

/// Has the block's threads poison the whole words of a shared variable, four at a time if its alignment allows.
fn fill_shared(out: &mut Emitter<'_, '_>, symbol: Symbol, size: Operand, align: u32) {
    let [mut thread, mut threads] = [0_i64, 1].map(|number| value!(out.code, B32, "mov.u32", number));
    for axis in [[Special::TidX, Special::NtidX], [Special::TidY, Special::NtidY], [Special::TidZ, Special::NtidZ]] {
        let [index, extent] = axis.map(|special| value!(out.code, B32, "mov.u32", special));
        thread = value!(out.code, B32, "mad.lo.u32", index, threads, thread);
        threads = value!(out.code, B32, "mul.lo.u32", threads, extent);
    }
    let start = out.base(Base::Symbol(symbol), true);
    let (mut done, widths) = (start, if align >= 16 { &[16_i64, 4][..] } else { &[4] });
    for &width in widths {
        let end = value!(out.code, B32, "add.u32", start, value!(out.code, B32, "and.b32", size.clone(), -width));
        let (cursor, again) = (value!(out.code, B32, "mad.lo.u32", thread, width, done), out.code.label());
        let is_inside = value!(out.code, Pred, "setp.lt.u32", cursor, end);
        out.code.place(again);
        out.code.push(Statement::Pragma("nounroll".into()));
        match width {
            4 => emit!(out.code, if when(is_inside); "st.shared.b32", at(cursor, 0), abi::POISON),
            _ => {
                let words = Operand::Vector(vec![abi::POISON.into_operand(); 4].into());
                emit!(out.code, if when(is_inside); "st.shared.v4.b32", at(cursor, 0), words);
            }
        }
        emit!(out.code, "mad.lo.u32", cursor, threads, width, cursor);
        emit!(out.code, "setp.lt.u32", is_inside, cursor, end);
        emit!(out.code, if when(is_inside); "bra", again);
        done = end;
    }
}

impl UndefinedCheck {
    /// Fills the function's frame, and in a kernel shared memory. Returns whether a block barrier has to follow.
    pub fn poison_variables(&mut self, out: &mut Emitter<'_, '_>) -> bool {
        let (plan, module, function) = (out.shared.plan, out.shared.module, out.original);
        let loads = function.instructions().filter(|it| plan.follows_loads && is_load(it));
        let bases = loads.flat_map(|load| accesses(load).unwrap_or_default()).map(|access| access.address.base);
        let roots: Vec<_> = bases.filter_map(|base| out.origins.provenance(base).root).collect();
        for (id, frame) in function.variables_in(Space::Local) {
            // A narrow load reads the word around it too.
            if plan.follows_loads {
                let own = &mut out.code.function[id];
                (own.size, own.align) = (own.size.next_multiple_of(4), own.align.max(4));
            }
            let is_loaded = roots.contains(&Root::Variable(Symbol::Local(id)));
            if is_loaded && frame.size > MAX_POISONED_FRAME {
                out.shared.instrumented.has_unpoisoned_frame = true;
            } else if is_loaded {
                let start = self.start_of(out, Symbol::Local(id));
                out.code.call(out.shared.support.fill, None, operands![start, frame.size, abi::POISON, 0_i64, 1_i64]);
            }
        }
        if !function.is_kernel {
            return false;
        }
        let own = function.variables_in(Space::Shared).map(|(id, _)| Symbol::Local(id));
        let symbols = (0..module.variables.len() as u32).map(|id| Symbol::Variable(ptx::VariableId(id))).chain(own);
        let mut filled = Vec::new();
        for symbol in symbols {
            let memory = memory_of(module, function, Some(Root::Variable(symbol)), None).filter(Memory::may_be_shared);
            let is_read = |memory: &Memory| plan.values.shared_reads.iter().any(|read| read.may_overlap(memory));
            let Some(memory) = memory.filter(|it| is_read(it) && !filled.contains(it)) else { continue };
            let size = match memory {
                Memory::SharedVariable { size, .. } => size.into_operand(),
                _ => value!(out.code, B32, "mov.u32", Special::DynamicSmemSize).into_operand(),
            };
            match module.variable_of(function, symbol).map_or(1, |it| it.align) {
                align @ 4.. => fill_shared(out, symbol, size, align),
                _ => {
                    let start = self.start_of(out, symbol);
                    out.code.call(out.shared.support.fill_together, None, operands![start, size, abi::POISON]);
                }
            }
            filled.push(memory);
        }
        !filled.is_empty()
    }

    fn start_of(&mut self, out: &mut Emitter<'_, '_>, symbol: Symbol) -> RegisterId {
        out.generic_address(Address { base: Base::Symbol(symbol), offset: 0 }, None, 0)
    }

    /// Goes first for an instruction that is no call and no warp operation. Gives what is to be written in its place,
    /// and whether the segment has to end before that.
    pub fn prepare(&mut self, out: &mut Emitter<'_, '_>, instruction: &Instruction) -> (Instruction, bool) {
        let found = accesses(instruction).unwrap_or_default();
        if let Some(guard) = instruction.guard
            && !found.is_empty()
            && instruction.opcode != Opcode::Ld
        {
            self.check_use(out, instruction, UseKind::Branch, &[Operand::Register(guard.predicate)]);
        }
        for access in &found {
            self.check_address(out, instruction, access);
        }
        match instruction.ty() {
            Some(ty) if instruction.opcode == Opcode::St && !found.is_empty() && !out.shared.plan.only_watches => {
                self.with_poisoned_sums(out, instruction, ty)
            }
            _ => (instruction.clone(), false),
        }
    }

    /// Writes `prepared`, with what follows the values of `instruction`.
    pub fn copy_following_values(
        &mut self,
        out: &mut Emitter<'_, '_>,
        instruction: &Instruction,
        prepared: &Instruction,
    ) -> Result<(), Refusal> {
        let found = accesses(instruction).unwrap_or_default();
        let (Some(access), Some(ty)) = (found.first(), instruction.ty()) else {
            return self.compute(out, instruction);
        };
        let follows = |operand: &Operand| matches!(operand, Operand::Register(it) if self.watches(*it));
        let is_followed_load = is_load(instruction) && instruction.operands[0].elements().iter().any(follows);
        // The other atomics may just move bits.
        let computes = [Modifier::Add, Modifier::Inc, Modifier::Dec, Modifier::Min, Modifier::Max]
            .iter()
            .any(|&it| instruction.has(it));
        match instruction.opcode {
            _ if is_followed_load && out.shared.plan.follows_loads => return self.load(out, instruction, access, ty),
            Opcode::St => return self.store(out, instruction, prepared, access, ty),
            Opcode::Atom | Opcode::Red if computes => {
                let operand = 1 + usize::from(instruction.opcode == Opcode::Atom);
                self.check_use(
                    out,
                    instruction,
                    UseKind::Atomic,
                    instruction.operands.get(operand).map_or(&[], Operand::elements),
                );
            }
            _ => {}
        }
        self.pass_taints(out, instruction);
        let uses_old_value =
            instruction.opcode == Opcode::Atom && computes && ty.bits() >= 32 && out.shared.plan.follows_loads;
        let kept = if uses_old_value { Some(self.keep(out, instruction, access)) } else { None };
        self.copy_atomic(out, instruction, access)?;
        if let Some(kept) = kept {
            let words = out.words_of(&instruction.operands[0], ty.bits());
            let site = self.add_source(out, instruction, access);
            let Some(taint) = self.confirm(out, site, kept, 0, &words) else { return Ok(()) };
            out.in_part(Part::Deferred, |out| {
                let is_used = value!(out.code, Pred, "setp.ne.u32", taint, 0_i64);
                self.report_use(out, instruction, UseKind::Atomic, taint, is_used, None);
            });
        }
        Ok(())
    }

    pub fn check_address(&mut self, out: &mut Emitter<'_, '_>, instruction: &Instruction, access: &Access) {
        if let (Base::Register(base), None) = (access.address.base, access.cancelled_by) {
            self.check_use(out, instruction, UseKind::Address, &[Operand::Register(base)]);
        }
    }

    fn keep(&mut self, out: &mut Emitter<'_, '_>, instruction: &Instruction, access: &Access) -> Kept {
        Kept { address: out.kept_address(access), space: access.space, guard: out.kept_guard(instruction) }
    }

    /// The site, and the shared variable that the access lies in.
    fn add_source(
        &mut self,
        out: &mut Emitter<'_, '_>,
        instruction: &Instruction,
        access: &Access,
    ) -> (i64, Option<Symbol>) {
        let root = out.origins.provenance(access.address.base).root;
        let memory = memory_of(out.shared.module, out.original, root, access.space);
        let variable = match (root, &memory) {
            (Some(Root::Variable(symbol)), Some(Memory::SharedVariable { .. } | Memory::DynamicShared)) => Some(symbol),
            _ => None,
        };
        (out.add_site(instruction, SiteKind::Load(memory), &[]), variable)
    }

    fn load(
        &mut self,
        out: &mut Emitter<'_, '_>,
        instruction: &Instruction,
        access: &Access,
        ty: Type,
    ) -> Result<(), Refusal> {
        let (kept, site) = (self.keep(out, instruction, access), self.add_source(out, instruction, access));
        // Less than a word tells too little, so the word around it is read as well.
        let narrow = (ty.bits() < 32).then(|| {
            let address = out.generic_address(kept.address, kept.space, 0);
            let (aligned, word) =
                (value!(out.code, B64, "and.b64", address, -4_i64), value!(out.code, B32, "mov.b32", 0_i64));
            emit!(out.code, if kept.guard; "ld.b32", word, at(aligned, 0));
            word
        });
        out.copy(instruction)?;
        for (index, element) in instruction.operands[0].elements().iter().enumerate() {
            let &Operand::Register(result) = element else { continue };
            let offset = index as u32 * ty.bytes();
            if !self.watches(result) {
                continue;
            }
            // Another thread may have written the word between the two reads, unless this is a plain load.
            let is_comparable = offset < 4 && strength(instruction) == Strength::Weak;
            let words =
                narrow.map_or_else(|| out.words_of(element, ty.bits()), |word| vec![word; is_comparable.into()]);
            if let Some(taint) = self.confirm(out, site, kept, offset, &words) {
                self.set_taint(out, result, kept.guard, taint.into_operand());
            }
        }
        Ok(())
    }

    /// Makes the thread dirty if the first word is poison. Returns whether all are, for the deferred code.
    fn compare_with_poison(
        &mut self,
        out: &mut Emitter<'_, '_>,
        words: &[RegisterId],
        Kept { space, guard, .. }: Kept,
    ) -> Option<RegisterId> {
        let mut words = words.to_vec();
        if out.shared.plan.values.stores_sums && space != Some(Space::Global) {
            for word in words.iter_mut() {
                *word = value!(out.code, B32, "or.b32", *word, abi::POISON ^ abi::POISONED_SUM);
            }
        }
        let (&first, is_dirty) = (words.first()?, self.is_dirty(out));
        emit!(out.code, "setp.eq.or.b32", is_dirty, first, abi::POISON, is_dirty);
        if out.shared.plan.only_watches {
            return None;
        }
        out.kept_words += words.len() as u32;
        Some(out.in_part(Part::Deferred, |out| {
            let all = value!(out.code, Pred, "setp.eq.b32", first, abi::POISON);
            for &word in words[1..].iter() {
                emit!(out.code, "setp.eq.and.b32", all, word, abi::POISON, all);
            }
            out.and_guard(all, guard)
        }))
    }

    fn confirm(
        &mut self,
        out: &mut Emitter<'_, '_>,
        (site, variable): (i64, Option<Symbol>),
        kept: Kept,
        offset: u32,
        words: &[RegisterId],
    ) -> Option<RegisterId> {
        let is_poison = self.compare_with_poison(out, words, kept);
        if out.shared.plan.only_watches {
            return None;
        }
        self.segment.has_loads = true;
        Some(out.in_part(Part::Deferred, |out| {
            let taint = value!(out.code, B32, "mov.b32", 0_i64);
            let Some(is_poison) = is_poison else { return taint };
            out.only_if(when(is_poison), |out| {
                let address = out.generic_address(kept.address, kept.space, offset.into());
                let start =
                    variable.map_or(0_i64.into_operand(), |symbol| out.base(Base::Symbol(symbol), true).into_operand());
                let arguments = operands![out.context(), site, address, start, words[0]];
                let confirmed = out.code.call_for(Type::B32, out.shared.support.confirm, arguments);
                emit!(out.code, "mov.b32", taint, confirmed);
            });
            taint
        }))
    }

    fn store(
        &mut self,
        out: &mut Emitter<'_, '_>,
        instruction: &Instruction,
        store: &Instruction,
        access: &Access,
        ty: Type,
    ) -> Result<(), Refusal> {
        if out.shared.plan.only_watches {
            return out.copy(instruction);
        }
        let (kept, root) = (self.keep(out, instruction, access), out.origins.provenance(access.address.base).root);
        let may_be_global =
            memory_of(out.shared.module, out.original, root, access.space).is_some_and(|it| it.may_be_global());
        for (index, element) in instruction.operands[1].elements().iter().enumerate() {
            let taint = self.taint_of(out, element);
            if let Some(taint) = taint
                && may_be_global
            {
                out.in_part(Part::Deferred, |out| {
                    let flags = value!(out.code, B32, "and.b32", taint, abi::TAINT_COMPUTED);
                    let is_computed = value!(out.code, Pred, "setp.ne.u32", flags, 0_i64);
                    let is_global =
                        value!(out.code, Pred, "isspacep.global", out.generic_address(kept.address, kept.space, 0));
                    let is_used = value!(out.code, Pred, "and.pred", is_computed, is_global);
                    self.report_use(out, instruction, UseKind::StoredResult, taint, is_used, kept.guard);
                });
            }
            let is_other_constant = matches!(element, Operand::Int(it) if *it as u32 | 1 != abi::POISON as u32);
            if ty.bits() < 32 || is_other_constant || !out.shared.plan.follows_loads {
                continue;
            }
            let words = out.words_of(element, ty.bits());
            let Some(is_poison) = self.compare_with_poison(out, &words, kept) else { continue };
            out.in_part(Part::Deferred, |out| {
                let taint = taint.map_or(0_i64.into_operand(), Operand::Register);
                let is_data = value!(out.code, Pred, "setp.eq.and.u32", taint, 0_i64, is_poison);
                out.only_if(when(is_data), |out| {
                    for word in 0..words.len() as u32 {
                        let address = out.generic_address(
                            kept.address,
                            kept.space,
                            (index as u32 * ty.bytes() + 4 * word).into(),
                        );
                        let arguments = operands![out.context(), address];
                        out.code.call(out.shared.support.mark_as_data, None, arguments);
                    }
                });
            });
        }
        out.copy(store)
    }

    /// An undefined sum could be anything, so in shared memory it is replaced by a poison of its own, which carries it
    /// on to the thread that reads it.
    fn with_poisoned_sums(
        &mut self,
        out: &mut Emitter<'_, '_>,
        instruction: &Instruction,
        ty: Type,
    ) -> (Instruction, bool) {
        let (mut store, mut waits) = (instruction.clone(), false);
        let can_replace = out.shared.plan.values.stores_sums && instruction.space() == Some(Space::Shared);
        let values = match &mut store.operands[1] {
            Operand::Vector(values) => values,
            value => std::slice::from_mut(value),
        };
        for value in values {
            let (&Operand::Register(register), Some(taint)) = (&*value, self.taint_of(out, value)) else { continue };
            // The store has to wait for its value anyway.
            waits |= self.segment.has_loads;
            let bits = out.original[register].ty.bits();
            if can_replace && may_be_sum(value, out.definitions) && bits == ty.bits() && matches!(bits, 32 | 64) {
                let (copy, mov) = (out.code.register(out.original[register].ty), format!("mov.b{bits}"));
                emit!(out.code, &mov, copy, register);
                out.in_part(Part::Deferred, |out| {
                    let flags = value!(out.code, B32, "and.b32", taint, -(abi::TAINT_COMPUTED as i64));
                    let is_sum = value!(out.code, Pred, "setp.eq.u32", flags, abi::TAINT_COMPUTED);
                    out.only_if(when(is_sum), |out| {
                        emit!(out.code, &mov, copy, abi::POISONED_SUM * if bits == 64 { (1 << 32) + 1 } else { 1 });
                        out.code.call(out.shared.support.keep_source, None, operands![taint]);
                    });
                });
                (*value, waits) = (copy.into_operand(), true);
            }
        }
        (store, waits)
    }

    /// Goes before a shuffle, at the start of a segment. All its lanes go out of line if one is dirty or missing.
    pub fn follow_shuffle(&mut self, out: &mut Emitter<'_, '_>, instruction: &Instruction, mask: &Operand) {
        let [result, value, lane, clamp, _] = &*instruction.operands else { return };
        let is_dirty = self.is_dirty(out);
        if out.shared.plan.only_watches {
            let yes = value!(out.code, Pred, "setp.eq.u32", 0_i64, 0_i64);
            let present = value!(out.code, B32, "vote.sync.ballot.b32", yes, mask.clone());
            let present = value!(out.code, B32, "and.b32", present, mask.clone());
            return emit!(out.code, "setp.ne.or.b32", is_dirty, present, -1_i64, is_dirty);
        }
        let clean = value!(out.code, B32, "vote.sync.ballot.b32", Operand::Not(is_dirty), mask.clone());
        let clean = value!(out.code, B32, "and.b32", clean, mask.clone());
        let needs_care = value!(out.code, Pred, "setp.ne.b32", clean, -1_i64);
        let passed = self.taint_of(out, value).map_or(0_i64.into_operand(), Operand::Register);
        let modes = [Modifier::Up, Modifier::Down, Modifier::Bfly];
        let mode = modes.iter().position(|&mode| instruction.has(mode)).unwrap_or(modes.len()) as i64;
        let site =
            if out.shared.plan.follows_shuffles { out.add_site(instruction, SiteKind::Shuffle, &[]) } else { -1 };
        let taint = value!(out.code, B32, "mov.b32", 0_i64);
        out.out_of_line(when(needs_care), |out| {
            let arguments = operands![site, passed, mode, lane.clone(), clamp.clone(), mask.clone()];
            let received = out.code.call_for(Type::B32, out.shared.support.shuffle, arguments);
            emit!(out.code, "mov.b32", taint, received);
            emit!(out.code, "setp.ne.or.u32", is_dirty, taint, 0_i64, is_dirty);
        });
        if let &(Operand::Register(result) | Operand::Pair(Some(result), _)) = result
            && self.follows(result)
        {
            emit!(out.code, "mov.b32", self.taint_register(out, result), taint);
        }
    }
}
