//! Writes a kernel's addresses as formulas of its indices and arguments, for [`crate::private`].

use super::conflicts::Candidate;
use crate::Memory;
use crate::private::{Formulas, Term};
use ptx::{
    Address, Base, Function, Instruction, Modifier, Opcode, Operand, Parameter, RegisterId, Space, Special, Symbol,
};
use ptx_analysis::Definitions;
use rustc_hash::FxHashMap;

/// They are evaluated at each launch.
const MAX_TERMS: usize = 256;
/// The launch argument has a bit for each.
const MAX_OBJECTS: usize = 32;

const INDICES: [Special; 6] =
    [Special::TidX, Special::TidY, Special::TidZ, Special::CtaidX, Special::CtaidY, Special::CtaidZ];
const EXTENTS: [Special; 6] =
    [Special::NtidX, Special::NtidY, Special::NtidZ, Special::NctaidX, Special::NctaidY, Special::NctaidZ];

/// For each object all of whose recorded accesses have a formula.
pub fn formulas(kernel: &Function, recorded: &[Candidate]) -> Vec<Formulas> {
    let definitions = Definitions::of(kernel);
    let mut objects: Vec<&Memory> = Vec::new();
    for memory in recorded.iter().map(|it| &it.attributes.memory) {
        if !memory.is_unknown() && !objects.contains(&memory) {
            objects.push(memory);
        }
    }
    let of_object = |memory: &Memory| {
        let mut writer = Writer { kernel, definitions: &definitions, terms: Vec::new(), known: FxHashMap::default() };
        let is_in_space =
            |other: &Memory| if memory.may_be_shared() { other.may_be_shared() } else { other.may_be_global() };
        let access = |candidate: &Candidate| {
            let Address { base, offset } = candidate.access.address;
            let term = match base {
                _ if !candidate.is_in_kernel || candidate.attributes.memory != *memory => None,
                Base::Register(register) => writer.register(register),
                _ => writer.add(Term::Constant(0)),
            };
            Some((term?, offset, candidate.access.size))
        };
        let rivals =
            recorded.iter().filter(|it| is_in_space(&it.attributes.memory) && it.attributes.memory.may_overlap(memory));
        let accesses = rivals.map(access).collect::<Option<_>>()?;
        Some(Formulas { memory: memory.clone(), terms: writer.terms, accesses })
    };
    objects.into_iter().filter_map(of_object).take(MAX_OBJECTS).collect()
}

struct Writer<'a> {
    kernel: &'a Function,
    definitions: &'a Definitions<'a>,
    terms: Vec<Term>,
    /// `None` also while a register is being written out, so that a cycle fails.
    known: FxHashMap<RegisterId, Option<usize>>,
}

impl<'a> Writer<'a> {
    fn add(&mut self, term: Term) -> Option<usize> {
        self.terms.push(term);
        Some(self.terms.len() - 1).filter(|&index| index < MAX_TERMS)
    }

    fn operand(&mut self, operand: &Operand) -> Option<usize> {
        let among = |specials: [Special; 6]| specials.iter().position(|it| *operand == Operand::Special(*it));
        match *operand {
            Operand::Register(register) => self.register(register),
            Operand::Int(value) | Operand::Symbol { offset: value, .. } => self.add(Term::Constant(value)),
            _ => self.add(among(INDICES).map(Term::Index).or(among(EXTENTS).map(Term::Extent))?),
        }
    }

    fn register(&mut self, register: RegisterId) -> Option<usize> {
        if let Some(&known) = self.known.get(&register) {
            return known;
        }
        self.known.insert(register, None);
        let term = match *self.definitions.all(register) {
            _ if self.known.len() > MAX_TERMS => None,
            [only] => self.result(only),
            [start, advance] => self.counter(register, start, advance),
            _ => None,
        };
        self.known.insert(register, term);
        term
    }

    fn counter(&mut self, register: RegisterId, start: &'a Instruction, advance: &'a Instruction) -> Option<usize> {
        let addition = match (advance.opcode, &*advance.operands) {
            (Opcode::Mov, &[_, Operand::Register(next)]) => self.definitions.only(next)?,
            _ => advance,
        };
        let step = match (addition.opcode, &*addition.operands) {
            (Opcode::Add, [_, previous, step] | [_, step, previous]) if *previous == Operand::Register(register) => {
                step
            }
            _ => return None,
        };
        let term = Term::Counter(self.result(start)?, self.operand(step)?);
        self.add(term)
    }

    fn result(&mut self, instruction: &'a Instruction) -> Option<usize> {
        let is_plain = |ty: ptx::Type| !ty.is_float() && ty.bits() >= 32;
        if instruction.guard.is_some() || instruction.has(Modifier::Hi) || !instruction.types().all(is_plain) {
            return None;
        }
        let [Operand::Register(_), inputs @ ..] = &*instruction.operands else { return None };
        let term = match (instruction.opcode, inputs) {
            (Opcode::Mov | Opcode::Cvt | Opcode::Cvta, [source]) => return self.operand(source),
            (Opcode::Ld, &[Operand::Address(Address { base: Base::Symbol(Symbol::Local(id)), offset })])
                if instruction.space() == Some(Space::Param) =>
            {
                let index = self.kernel.params.iter().position(|it| *it == Parameter::Variable(id))?;
                let offset = self.kernel.parameter_layout()[index].start + usize::try_from(offset).ok()?;
                Term::Argument { offset, bytes: instruction.ty()?.bytes().min(8) as usize }
            }
            (Opcode::Add, [one, other]) => Term::Add(self.operand(one)?, self.operand(other)?),
            (Opcode::Sub, [one, other]) => Term::Subtract(self.operand(one)?, self.operand(other)?),
            (Opcode::Mul, [one, other]) => Term::Multiply(self.operand(one)?, self.operand(other)?),
            (Opcode::Or, [one, other]) => Term::Or(self.operand(one)?, self.operand(other)?),
            (Opcode::And, [value, mask]) => Term::And(self.operand(value)?, self.definitions.constant(mask)?),
            (Opcode::Shl, [value, amount]) => {
                let factor = 1i64.checked_shl(self.definitions.constant(amount)?.try_into().ok()?)?;
                Term::Multiply(self.operand(value)?, self.add(Term::Constant(factor))?)
            }
            (Opcode::Mad, [one, other, addend]) => {
                let product = Term::Multiply(self.operand(one)?, self.operand(other)?);
                Term::Add(self.add(product)?, self.operand(addend)?)
            }
            _ => return None,
        };
        self.add(term)
    }
}
