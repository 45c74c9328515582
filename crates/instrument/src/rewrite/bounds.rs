//! The check of a group of accesses: bounds and alignment in line, and all else in `__warpgrind_judge`.
//!
//! Where a failed check is final, its branch never comes back, so it costs neither registers nor convergence. Where
//! the bounds are only a guess, the judge looks the address up, and the thread goes on with better ones.

use super::code::{IntoOperand, Part, at, in_variable, unless, variable, when};
use super::emitter::Emitter;
use super::groups::Group;
use crate::analysis::bulk::{Length, mbarrier_index};
use crate::{Origin, PointerArgument, SiteKind, abi};
use findings::{MemorySpace, ObjectKind};
use ptx::{Base, Instruction, LabelId, Modifier, Opcode, Operand, Parameter, RegisterId, Space, Special, Symbol, Type};
use ptx_analysis::access::{Access, accesses};
use ptx_analysis::origins::Root;
use rustc_hash::FxHashMap;

/// Each takes four registers.
const MAX_GUESSES: usize = 6;

#[derive(Default)]
pub struct BoundsCheck {
    /// Where failed final checks go, and what they pass: the site, the base and the bounds.
    failure: Option<(LabelId, [RegisterId; 4])>,
    /// The bounds that were last found for pointers from each source.
    guesses: FxHashMap<GuessKey, [RegisterId; 2]>,
    guess_pool: Vec<[RegisterId; 2]>,
    /// The bounds and the policy of each pointer argument that is not trusted.
    arguments: FxHashMap<u32, [RegisterId; 3]>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum GuessKey {
    /// Compilers load one field again and again.
    Field(Base, i64),
    Register(Base),
}

/// What a group is compared with.
#[derive(Clone, Copy)]
enum Reference {
    Variable(Symbol),
    AllSharedMemory,
    Argument(u32),
    Guess { loaded: Option<RegisterId> },
}

pub struct Planned {
    reference: Reference,
    is_aligned: bool,
}

enum Bounds {
    Sized { low: RegisterId, size: u64 },
    Between { low: RegisterId, high: RegisterId },
}

impl BoundsCheck {
    /// `None` if the group needs no check at run time.
    pub fn plan(&mut self, out: &mut Emitter<'_, '_>, group: &Group<'_>) -> Option<Planned> {
        let reference = self.reference(out, group)?;
        let is_aligned = !group.reach.is_tail && self.is_aligned(out, group, reference);
        if is_aligned && self.is_always_inside(out, group, reference) {
            None
        } else {
            Some(Planned { reference, is_aligned })
        }
    }

    /// With `keep_going`, sets `skipped_to` to a label that must follow the instruction.
    pub fn check(
        &mut self,
        out: &mut Emitter<'_, '_>,
        group: &Group<'_>,
        Planned { reference, is_aligned }: Planned,
        skipped_to: &mut Option<LabelId>,
    ) {
        let (instruction, access) = &group.members[0];
        // Shared and local addresses have 32 bits, whatever register holds them.
        let is_short = matches!(access.space, Some(Space::Shared | Space::Local));
        let mut base = out.base(access.address.base, is_short);
        if group.reach.is_remote {
            base = in_own_block(out, base, is_short);
        }
        let length = group.reach.length.map(|length| match length {
            Length::Register(register) => register,
            Length::OfMap(map) => {
                super::tensors::field(out, map, crate::tensor_maps::TILE_BYTES, "ld.param.u32", Type::B32)
            }
        });
        if let Some(length) = length.filter(|_| group.reach.is_tail) {
            base = match is_short {
                true => value!(out.code, B32, "add.u32", base, length),
                false => value!(out.code, B64, "mad.wide.u32", length, 1_i64, base),
            };
        }
        let bounds = self.bounds(out, group, reference, is_short);
        let mut failed = self.is_outside(out, base, &bounds, group.span(), is_short);
        if !is_aligned {
            let widest = group.widest();
            let low_half = if is_short { base } else { value!(out.code, B32, "cvt.u32.u64", base) };
            let low_bits = value!(out.code, B32, "and.b32", low_half, i64::from(widest.size - 1));
            failed = value!(
                out.code,
                Pred,
                "setp.ne.or.u32",
                low_bits,
                -widest.address.offset & i64::from(widest.size - 1),
                failed
            );
        }
        let cancelled = access.cancelled_by.or(length).map(|register| match out.code.function[register].ty {
            Type::Pred => register,
            _ => value!(out.code, Pred, "setp.eq.u32", register, 0_i64),
        });
        for guard in [instruction.guard, cancelled.and_then(unless)] {
            failed = out.and_guard(failed, guard);
        }
        let cold = out.code.label();
        emit!(out.code, if when(failed); "bra", cold);

        let site = self.add_sites(out, group, reference);
        let is_guess = match reference {
            Reference::Argument(index) => !is_trusted(out, index),
            Reference::Guess { .. } => true,
            Reference::Variable(_) | Reference::AllSharedMemory => false,
        };
        out.shared.instrumented.searches_table |= is_guess;
        let resume = if is_guess || out.shared.options.keep_going { Some(out.code.label()) } else { None };
        if let Some(label) = resume {
            out.code.place(label);
        }
        out.in_part(Part::Cold, |out| {
            out.code.place(cold);
            let [base, low, high] = self.widened(out, base, &bounds, is_short);
            let Some(resume) = resume else { return self.go_to_failure(out, operands![site, base, low, high]) };
            let found = self.judge(out, reference, operands![site, base], [low, high]);
            let is_wrong = if out.shared.options.keep_going {
                Some(value!(out.code, Pred, "setp.eq.u64", found[1], 0_i64))
            } else {
                None
            };
            if is_guess {
                for (guess, found) in [low, high].into_iter().zip(found) {
                    emit!(out.code, if is_wrong.and_then(unless); "mov.b64", guess, found);
                }
            }
            emit!(out.code, if is_wrong.and_then(unless); "bra", resume);
            if is_wrong.is_some() {
                self.clear_results(out, instruction);
                complete_skipped_copy(out, instruction, access, length);
                emit!(out.code, "bra", *skipped_to.get_or_insert_with(|| out.code.label()));
            }
        });
    }

    /// `None` for local memory of unknown origin, which has no bounds but the hardware's.
    fn reference(&mut self, out: &mut Emitter<'_, '_>, group: &Group<'_>) -> Option<Reference> {
        let space = group.members[0].1.space;
        let space_of = |symbol| out.shared.module.variable_of(out.original, symbol).map(|variable| variable.space);
        Some(match (group.provenance.root, space) {
            (Some(Root::Variable(symbol)), _) if space.is_none() || space == space_of(symbol) => {
                Reference::Variable(symbol)
            }
            (_, Some(Space::Shared)) => Reference::AllSharedMemory,
            (_, Some(Space::Local)) => return None,
            (Some(Root::Argument { parameter, offset }), _) => self
                .argument_index(out, parameter, offset)
                .map_or(Reference::Guess { loaded: None }, Reference::Argument),
            (Some(Root::Loaded(register)), _) => Reference::Guess { loaded: Some(register) },
            _ => Reference::Guess { loaded: None },
        })
    }

    fn argument_index(&mut self, out: &mut Emitter<'_, '_>, parameter: ptx::LocalId, offset: u32) -> Option<u32> {
        let parameter = out.original.params.iter().position(|it| *it == Parameter::Variable(parameter))? as u32;
        let arguments = &mut out.shared.instrumented.arguments;
        let known = arguments.iter().position(|it| (it.parameter, it.offset) == (parameter, offset));
        if known.is_none() && arguments.len() < out.shared.pointer_capacity {
            arguments.push(PointerArgument { parameter, offset, alignment: 1 });
            return Some(arguments.len() as u32 - 1);
        }
        out.shared.instrumented.has_unbounded_pointers |= known.is_none();
        known.map(|index| index as u32)
    }

    /// Whether alignment needs no check at run time.
    fn is_aligned(&mut self, out: &mut Emitter<'_, '_>, group: &Group<'_>, reference: Reference) -> bool {
        let widest = group.widest();
        let keeps_alignment =
            group.provenance.stride >= widest.size && widest.address.offset % i64::from(widest.size) == 0;
        match reference {
            _ if widest.size == 1 => true,
            _ if !keeps_alignment => false,
            Reference::Variable(symbol) => self.variable(out, symbol).align >= widest.size,
            Reference::Argument(index) if is_trusted(out, index) || is_proved_inside(out, group) => {
                let assumed = &mut out.shared.instrumented.arguments[index as usize].alignment;
                *assumed = widest.size.max(*assumed);
                true
            }
            _ => group.provenance.root.is_none(),
        }
    }

    fn variable<'a>(&self, out: &Emitter<'a, '_>, symbol: Symbol) -> &'a ptx::Variable {
        out.shared.module.variable_of(out.original, symbol).expect("only variables are roots")
    }

    fn is_always_inside(&self, out: &Emitter<'_, '_>, group: &Group<'_>, reference: Reference) -> bool {
        if let Reference::Argument(_) = reference {
            return is_proved_inside(out, group);
        }
        let extent = match group.members[0].1.address.base {
            Base::Symbol(symbol) => Some((Some(symbol), 0)),
            Base::Register(register) => out.definitions.extent(register),
            Base::Absolute => None,
        };
        let (Reference::Variable(symbol), (first, end)) = (reference, group.span()) else { return false };
        let whole = self.variable(out, symbol).size as i64;
        let limit = group.provenance.local_array.map_or(whole, |(start, size)| (start + size).into());
        let fits = |most: u32| first >= 0 && end + i64::from(most) <= limit;
        extent.is_some_and(|(from, most)| from == Some(symbol) && fits(most))
    }

    fn bounds(&mut self, out: &mut Emitter<'_, '_>, group: &Group<'_>, reference: Reference, is_short: bool) -> Bounds {
        let access = &group.members[0].1;
        match reference {
            Reference::Variable(symbol) => {
                let mut low = out.base(Base::Symbol(symbol), is_short);
                let (space, size) = (self.variable(out, symbol).space, self.variable(out, symbol).size);
                if access.space.is_none() && matches!(space, Space::Shared | Space::Local) {
                    low = value!(out.code, B64, &format!("cvta.{space}.u64"), low);
                }
                if let Some((start, size)) = group.provenance.local_array {
                    let start = i64::from(start);
                    low = if is_short {
                        value!(out.code, B32, "add.u32", low, start)
                    } else {
                        value!(out.code, B64, "add.s64", low, start)
                    };
                    return Bounds::Sized { low, size: size.into() };
                }
                if !self.variable(out, symbol).is_dynamic_shared() {
                    return Bounds::Sized { low, size };
                }
                Bounds::Between { low, high: self.plus_dynamic_size(out, low, is_short) }
            }
            Reference::AllSharedMemory => {
                let dynamic = out.base(Base::Symbol(out.shared.support.dynamic_shared), true);
                // In a cluster, the bits from 24 up tell the block.
                let low = value!(out.code, B32, "and.b32", dynamic, 0xff00_0000_i64);
                Bounds::Between { low, high: self.plus_dynamic_size(out, dynamic, true) }
            }
            Reference::Argument(index) => {
                let [low, high] = match is_trusted(out, index) {
                    true => self.passed_bounds(out, index),
                    false => self.untrusted_argument(out, index).first_chunk().copied().expect("two of three"),
                };
                Bounds::Between { low, high }
            }
            Reference::Guess { loaded } => {
                let [low, high] = self.guess(out, loaded, access.address.base);
                Bounds::Between { low, high }
            }
        }
    }

    fn plus_dynamic_size(&mut self, out: &mut Emitter<'_, '_>, start: RegisterId, is_short: bool) -> RegisterId {
        let size = value!(out.code, B32, "mov.u32", Special::DynamicSmemSize);
        if is_short {
            value!(out.code, B32, "add.u32", start, size)
        } else {
            value!(out.code, B64, "mad.wide.u32", size, 1_i64, start)
        }
    }

    fn passed_bounds(&mut self, out: &mut Emitter<'_, '_>, index: u32) -> [RegisterId; 2] {
        let (argument, start) = (Symbol::Local(out.launch_argument), abi::ARGUMENT_HEADER_BYTES + 16 * index as usize);
        [start, start + 8].map(|offset| value!(out.code, B64, "ld.param.b64", in_variable(argument, offset)))
    }

    /// [`BoundsCheck::finish`] fills the registers, once the layout of the launch argument is known.
    fn untrusted_argument(&mut self, out: &mut Emitter<'_, '_>, index: u32) -> [RegisterId; 3] {
        *self
            .arguments
            .entry(index)
            .or_insert_with(|| [Type::B64, Type::B64, Type::B32].map(|ty| out.code.register(ty)))
    }

    fn guess(&mut self, out: &mut Emitter<'_, '_>, loaded: Option<RegisterId>, base: Base) -> [RegisterId; 2] {
        let key = match loaded.and_then(|register| out.definitions.only(register)).map(|load| &*load.operands) {
            Some([Operand::Register(_), Operand::Address(field)]) => GuessKey::Field(field.base, field.offset),
            _ => GuessKey::Register(loaded.map_or(base, Base::Register)),
        };
        let BoundsCheck { guesses, guess_pool, .. } = self;
        let slot = guesses.len() % MAX_GUESSES;
        *guesses.entry(key).or_insert_with(|| {
            if slot == guess_pool.len() {
                guess_pool.push([Type::B64; 2].map(|ty| out.code.register(ty)));
            }
            guess_pool[slot]
        })
    }

    fn is_outside(
        &mut self,
        out: &mut Emitter<'_, '_>,
        base: RegisterId,
        bounds: &Bounds,
        (first, end): (i64, i64),
        is_short: bool,
    ) -> RegisterId {
        let (bits, ty) = if is_short { (32, Type::B32) } else { (64, Type::B64) };
        let mut compute = |operation: &str, one: RegisterId, two: Operand| {
            let result = out.code.register(ty);
            emit!(out.code, &format!("{operation}.s{bits}"), result, one, two);
            result
        };
        match *bounds {
            Bounds::Sized { low, size } => {
                let lowest = compute("sub", low, first.into_operand());
                let distance = compute("sub", base, lowest.into_operand());
                let positions = (size as i64 - (end - first) + 1).max(0);
                value!(out.code, Pred, &format!("setp.ge.u{bits}"), distance, positions)
            }
            Bounds::Between { low, high } => {
                let (lowest, highest) =
                    (compute("sub", low, first.into_operand()), compute("sub", high, end.into_operand()));
                let below = value!(out.code, Pred, &format!("setp.lt.s{bits}"), base, lowest);
                value!(out.code, Pred, &format!("setp.gt.or.s{bits}"), base, highest, below)
            }
        }
    }

    /// The base and the bounds in 64 bits, as the judge takes them.
    fn widened(
        &mut self,
        out: &mut Emitter<'_, '_>,
        base: RegisterId,
        bounds: &Bounds,
        is_short: bool,
    ) -> [RegisterId; 3] {
        let mut widen = |register| if is_short { value!(out.code, B64, "cvt.s64.s32", register) } else { register };
        match *bounds {
            Bounds::Between { low, high } => [base, low, high].map(widen),
            Bounds::Sized { low, size } => {
                let (base, low) = (widen(base), widen(low));
                [base, low, value!(out.code, B64, "add.s64", low, size)]
            }
        }
    }

    fn add_sites(&mut self, out: &mut Emitter<'_, '_>, group: &Group<'_>, reference: Reference) -> i64 {
        let (origin, space) = match reference {
            Reference::Variable(symbol) => {
                (self.named_origin(out, group, symbol), Some(self.variable(out, symbol).space))
            }
            Reference::Argument(index) => (Origin::Argument(index), Some(Space::Global)),
            Reference::AllSharedMemory | Reference::Guess { .. } => (Origin::Unknown, group.members[0].1.space),
        };
        let space = space.map(|space| match space {
            Space::Shared => MemorySpace::Shared,
            Space::Local => MemorySpace::Local,
            Space::Const => MemorySpace::Constant,
            _ => MemorySpace::Global,
        });
        let first_site = out.shared.instrumented.sites.len() as i64;
        for (index, (instruction, access)) in group.members.iter().enumerate() {
            let ((first, end), more_follow) = (group.needed(access), index + 1 < group.members.len());
            let shape = [access.address.offset, first, end, i64::from(access.size - 1), more_follow.into()];
            let kind = SiteKind::Access { kind: access.kind, space, size: access.size, origin: origin.clone() };
            out.add_site(instruction, kind, &shape.map(|word| word as i32));
        }
        first_site
    }

    fn named_origin(&self, out: &Emitter<'_, '_>, group: &Group<'_>, symbol: Symbol) -> Origin {
        let variable = self.variable(out, symbol);
        let (kind, name) = match variable.space {
            Space::Shared if variable.is_dynamic_shared() => (ObjectKind::DynamicShared, &variable.name),
            Space::Shared => (ObjectKind::SharedVariable, &variable.name),
            Space::Local if group.provenance.local_array.is_some() => (ObjectKind::LocalArray, &out.original.name),
            Space::Local => (ObjectKind::LocalFrame, &out.original.name),
            Space::Const => (ObjectKind::ConstantVariable, &variable.name),
            _ => (ObjectKind::GlobalVariable, &variable.name),
        };
        Origin::Named { kind, name: Some(name.clone()) }
    }

    fn go_to_failure(&mut self, out: &mut Emitter<'_, '_>, values: Vec<Operand>) {
        let types = [Type::B32, Type::B64, Type::B64, Type::B64];
        let (label, registers) =
            *self.failure.get_or_insert_with(|| (out.code.label(), types.map(|ty| out.code.register(ty))));
        for ((ty, register), value) in types.into_iter().zip(registers).zip(values) {
            emit!(out.code, &format!("mov.{ty}"), register, value);
        }
        emit!(out.code, "bra", label);
    }

    fn judge(
        &mut self,
        out: &mut Emitter<'_, '_>,
        reference: Reference,
        site_and_base: Vec<Operand>,
        [low, high]: [RegisterId; 2],
    ) -> [RegisterId; 2] {
        let rest = match reference {
            Reference::Argument(index) if !is_trusted(out, index) => {
                operands![low, high, self.untrusted_argument(out, index)[2]]
            }
            Reference::Guess { loaded: Some(pointer) } => operands![pointer, 0_i64, abi::POLICY_LOADED_POINTER],
            Reference::Guess { loaded: None } => operands![0_i64, 0_i64, abi::POLICY_ADDRESS],
            _ => operands![low, high, abi::POLICY_ORIGIN],
        };
        let arguments = [operands![out.context()], site_and_base, rest].concat();
        let name = format!("__warpgrind_bounds{}", out.code.function.variables.len());
        let result = Symbol::Local(out.code.function.add_variable(variable(&name, Space::Param, 16, 16)));
        out.code.call(out.shared.support.judge, Some(result), arguments);
        [0, 8].map(|offset| value!(out.code, B64, "ld.param.b64", in_variable(result, offset)))
    }

    /// A skipped load gives zero.
    fn clear_results(&mut self, out: &mut Emitter<'_, '_>, instruction: &Instruction) {
        instruction.for_each_result(&mut |register| match out.original[register].ty.bits() {
            // So that nobody waits for ever on a barrier that is not there.
            1 => emit!(out.code, "setp.eq.u32", register, 0_i64, i64::from(instruction.opcode != Opcode::Mbarrier)),
            bits @ (16 | 32 | 64) => emit!(out.code, &format!("mov.b{bits}"), register, 0_i64),
            8 => emit!(out.code, "cvt.u8.u32", register, 0_i64),
            _ => {
                let zero = value!(out.code, B64, "mov.b64", 0_i64);
                emit!(out.code, "mov.b128", register, Operand::Vector(operands![zero, zero].into()));
            }
        });
    }

    pub fn finish(&mut self, out: &mut Emitter<'_, '_>) {
        out.code.location = None;
        if let Some((label, [site, base, low, high])) = self.failure {
            out.in_part(Part::Cold, |out| {
                out.code.place(label);
                self.judge(out, Reference::AllSharedMemory, operands![site, base], [low, high]);
                emit!(out.code, "exit");
            });
        }
        out.in_part(Part::Prologue, |out| {
            for [low, high] in std::mem::take(&mut self.guess_pool) {
                emit!(out.code, "mov.b64", low, abi::NO_BOUNDS.start);
                emit!(out.code, "mov.b64", high, abi::NO_BOUNDS.end);
            }
            self.load_untrusted_arguments(out);
        });
    }

    /// A graph replays the bounds that were captured. They are dropped if an object has been freed since.
    fn load_untrusted_arguments(&mut self, out: &mut Emitter<'_, '_>) {
        if self.arguments.is_empty() {
            return;
        }
        let count = out.shared.instrumented.arguments.len();
        let argument = Symbol::Local(out.launch_argument);
        let launch = value!(out.code, B32, "ld.param.b32", in_variable(argument, 0));
        let is_captured = value!(out.code, Pred, "setp.ge.u32", launch, abi::LAUNCH_CAPTURED);
        let number = value!(out.code, B32, "and.b32", launch, abi::LAUNCH_CAPTURED - 1);
        let flag_address = value!(out.code, B64, "mad.wide.u32", number, 1_i64, out.state());
        let flag = value!(out.code, B32, "mov.b32", 0_i64);
        emit!(out.code, if when(is_captured); "ld.global.u8", flag, at(flag_address, abi::STATE_STALE));
        let is_stale = value!(out.code, Pred, "setp.ne.u32", flag, 0_i64);
        for index in 0..count {
            let Some(&[low, high, policy]) = self.arguments.get(&(index as u32)) else { continue };
            let [passed_low, passed_high] = self.passed_bounds(out, index as u32);
            let offset = abi::ARGUMENT_HEADER_BYTES + 16 * count + index;
            let passed_policy = value!(out.code, B32, "ld.param.u8", in_variable(argument, offset));
            emit!(out.code, "selp.b64", low, abi::NO_BOUNDS.start, passed_low, is_stale);
            emit!(out.code, "selp.b64", high, abi::NO_BOUNDS.end, passed_high, is_stale);
            emit!(out.code, "selp.b32", policy, abi::POLICY_ADDRESS, passed_policy, is_stale);
        }
    }
}

fn is_trusted(out: &Emitter<'_, '_>, argument: u32) -> bool {
    out.shared.options.untrusted_arguments >> argument & 1 == 0
}

/// Whether the launch's formulas keep all accesses of the group within the argument that they go through.
fn is_proved_inside(out: &Emitter<'_, '_>, group: &Group<'_>) -> bool {
    let lines = &out.shared.options.inside_arguments;
    group.members.iter().all(|(it, _)| lines.contains(&it.ptx_line) && accesses(it).is_ok())
}

/// The same place in the thread's own shared memory. An address that names no block of the cluster stays outside.
fn in_own_block(out: &mut Emitter<'_, '_>, address: RegisterId, is_short: bool) -> RegisterId {
    let (form, ty) = if is_short { ("shared::cluster.u32", Type::B32) } else { ("u64", Type::B64) };
    let [own, blocks] =
        [Special::ClusterCtarank, Special::ClusterNctarank].map(|it| value!(out.code, B32, "mov.u32", it));
    let rank = value!(out.code, B32, &format!("getctarank.{form}"), address);
    let exists = value!(out.code, Pred, "setp.lt.u32", rank, blocks);
    let [mapped, chosen] = [ty; 2].map(|ty| out.code.register(ty));
    emit!(out.code, &format!("mapa.{form}"), mapped, address, own);
    emit!(out.code, &format!("selp.{ty}"), chosen, mapped, address, exists);
    chosen
}

/// So that nobody waits for ever for a bulk copy whose `access` was refused.
fn complete_skipped_copy(out: &mut Emitter<'_, '_>, copy: &Instruction, access: &Access, length: Option<RegisterId>) {
    let Some(barrier) = copy.operands.get(mbarrier_index(copy)) else { return };
    if copy.opcode == Opcode::Cp
        && copy.has(Modifier::MbarrierCompleteTxBytes)
        && *barrier != Operand::Address(access.address)
    {
        let bytes = length.map_or_else(|| copy.operands[2].clone(), Operand::Register);
        emit!(out.code, "mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64", barrier.clone(), bytes);
    }
}
