//! Writes a kernel's global addresses, and the conditions under which they are used, as [`crate::formulas`].

use super::conflicts::{Candidate, memory_of};
use crate::Memory;
use crate::extract::KERNEL;
use crate::formulas::{Formula, Formulas, Operator, Term, TermId};
use findings::AccessKind;
use ptx::{Base, Category, Function, Guard, Instruction, Modifier, Module, Opcode, Operand, RegisterId, Space};
use ptx::{Special, Type};
use ptx_analysis::Definitions;
use ptx_analysis::access::accesses;
use ptx_analysis::arguments::loaded_arguments;
use ptx_analysis::dominators::Dominators;
use ptx_analysis::graph::{Direction, Graph, Node};
use ptx_analysis::origins::Origins;
use rustc_hash::{FxHashMap, FxHashSet};

/// The formulas are evaluated for each launch with new arguments, so these bound what that costs.
const MAX_ACCESSES: usize = 128;
const MAX_CONDITIONS: usize = 16;
const MAX_TERMS: usize = 4096;
const MAX_DEPTH: usize = 48;
/// [`crate::formulas::Reach::private`] has a bit for each.
const MAX_OBJECTS: usize = 32;

/// In the order of [`Term::Index`].
pub const INDICES: [Special; 6] =
    [Special::TidX, Special::TidY, Special::TidZ, Special::CtaidX, Special::CtaidY, Special::CtaidZ];
pub const EXTENTS: [Special; 6] =
    [Special::NtidX, Special::NtidY, Special::NtidZ, Special::NctaidX, Special::NctaidY, Special::NctaidZ];
/// The first term.
const UNKNOWN: TermId = 0;

/// `recorded` are the accesses that may race, for all that the code alone tells.
pub fn formulas(module: &Module, recorded: &[Candidate]) -> Formulas {
    let kernel = &module[KERNEL];
    let (definitions, graph) = (Definitions::of(kernel), Graph::within(kernel));
    let origins = Origins::of(module, kernel, &definitions);
    let mut found = Vec::new();
    for (node, instruction) in graph.instructions() {
        for access in accesses(instruction).unwrap_or_default() {
            let memory = memory_of(module, kernel, origins.provenance(access.address.base).root, access.space);
            found.extend(memory.filter(|it| it.may_be_global() && !it.is_unknown()).map(|it| (it, node, access)));
        }
    }
    let mut objects = Vec::new();
    for memory in recorded.iter().map(|it| &it.attributes.memory).filter(|it| it.may_be_global() && !it.is_unknown()) {
        let mut rivals = recorded
            .iter()
            .filter(|it| it.attributes.memory.may_be_global() && it.attributes.memory.may_overlap(memory));
        if !objects.contains(memory) && rivals.all(|it| it.is_in_kernel && it.attributes.memory == *memory) {
            objects.push(memory.clone());
        }
    }
    found.sort_by_key(|(memory, ..)| objects.iter().position(|it| it == memory).unwrap_or(usize::MAX));
    let left_out = found.split_off(found.len().min(MAX_ACCESSES));
    objects.retain(|object| left_out.iter().all(|(memory, ..)| memory != object));
    objects.truncate(MAX_OBJECTS);
    found.sort_by_key(|&(_, node, _)| node);

    let mut writer = Writer::new(kernel, &graph);
    // A proof names an access by its line, which may hold several.
    let unfinished_lines: FxHashSet<_> =
        left_out.iter().map(|(_, node, _)| writer.instructions[node].ptx_line).collect();
    let formula = |(memory, node, access): (Memory, Node, ptx_analysis::access::Access)| {
        let instruction = writer.instructions[&node];
        let base = match access.address.base {
            _ if unfinished_lines.contains(&instruction.ptx_line) => UNKNOWN,
            Base::Register(register) => writer.register(register, node),
            Base::Symbol(_) | Base::Absolute => writer.add(Term::InVariable(0)),
        };
        let offset = writer.add(Term::Constant(access.address.offset));
        let (address, conditions) = (writer.apply(Operator::Add, base, offset), writer.conditions(node));
        let writes = access.kind != AccessKind::Read;
        Formula { memory, line: instruction.ptx_line, address, size: access.size, writes, conditions }
    };
    let accesses = found.into_iter().map(formula).collect();
    Formulas { terms: writer.terms, accesses, objects }
}

struct Writer<'a> {
    kernel: &'a Function,
    graph: &'a Graph<'a>,
    definitions: Definitions<'a>,
    dominators: Dominators,
    instructions: FxHashMap<Node, &'a Instruction>,
    /// The nodes that write each register.
    writers: Vec<Vec<Node>>,
    terms: Vec<Term>,
    /// For each term: how deep it is, and whether data or a loop's rounds come into it.
    shapes: Vec<(usize, bool)>,
    numbers: FxHashMap<Term, TermId>,
    /// Unknown while a register is being written out, so that a cycle ends.
    registers: FxHashMap<RegisterId, TermId>,
    depth: usize,
}

impl<'a> Writer<'a> {
    fn new(kernel: &'a Function, graph: &'a Graph<'a>) -> Self {
        let mut writers = vec![Vec::new(); kernel.registers.len()];
        for (node, instruction) in graph.instructions() {
            instruction.for_each_result(&mut |result| writers[result.index()].push(node));
        }
        Writer {
            kernel,
            graph,
            definitions: Definitions::of(kernel),
            dominators: Dominators::of(graph, [Graph::ENTRY], Direction::Forward),
            instructions: graph.instructions().collect(),
            writers,
            terms: vec![Term::Unknown],
            shapes: vec![(0, true)],
            numbers: FxHashMap::default(),
            registers: FxHashMap::default(),
            depth: 0,
        }
    }

    fn add(&mut self, term: Term) -> TermId {
        let operands = match term {
            Term::Narrow { value, .. } => vec![value],
            Term::Apply(_, one, other) | Term::Counter(one, other) => vec![one, other],
            Term::Select(predicate, one, other) => vec![predicate, one, other],
            _ => Vec::new(),
        };
        let depth = operands.iter().map(|&it| self.shapes[it].0 + 1).max().unwrap_or(0);
        if depth > 2 * MAX_DEPTH || self.terms.len() >= MAX_TERMS {
            return UNKNOWN;
        }
        let varies = matches!(term, Term::Counter(..)) || operands.iter().any(|&it| self.shapes[it].1);
        *self.numbers.entry(term).or_insert_with(|| {
            self.terms.push(term);
            self.shapes.push((depth, varies));
            self.terms.len() - 1
        })
    }

    fn apply(&mut self, operator: Operator, one: TermId, other: TermId) -> TermId {
        self.add(Term::Apply(operator, one, other))
    }

    fn narrow(&mut self, value: TermId, ty: Type) -> TermId {
        self.add(Term::Narrow { value, bits: ty.bits(), is_signed: ty.is_signed() })
    }

    fn negated(&mut self, predicate: TermId) -> TermId {
        let one = self.add(Term::Constant(1));
        self.apply(Operator::Subtract, one, predicate)
    }

    /// The node's own guard, and the branches that every path to it takes in the same way.
    fn conditions(&mut self, node: Node) -> Vec<(TermId, bool)> {
        let only_way_to = |node| match *self.graph.next(node, Direction::Backward) {
            [branch] if node != Graph::ENTRY => {
                let branch_instruction = self.instructions.get(&branch).filter(|it| it.opcode != Opcode::Call)?;
                let guard = branch_instruction.guard.filter(|_| branch_instruction.transfers_control())?;
                Some((branch, guard, node != branch + 1))
            }
            _ => None,
        };
        let own = self.instructions[&node].guard.map(|guard| (node, guard, true));
        let guards: Vec<_> = own.into_iter().chain(self.dominators.chain(node).filter_map(only_way_to)).collect();
        let mut conditions = Vec::new();
        for (user, Guard { predicate, negated }, holds) in guards.into_iter().take(MAX_CONDITIONS) {
            let predicate = self.register(predicate, user);
            self.add_invariant_parts(predicate, holds != negated, &mut conditions);
        }
        conditions
    }

    /// A predicate that data comes into may still need some of its parts to hold.
    fn add_invariant_parts(&self, predicate: TermId, holds: bool, conditions: &mut Vec<(TermId, bool)>) {
        match (self.terms[predicate], holds) {
            _ if conditions.len() >= MAX_CONDITIONS => {}
            _ if !self.shapes[predicate].1 => conditions.push((predicate, holds)),
            (Term::Apply(Operator::And, one, other), true) | (Term::Apply(Operator::Or, one, other), false) => {
                for part in [one, other].into_iter().filter(|&part| !self.shapes[part].1) {
                    conditions.push((part, holds));
                }
            }
            _ => {}
        }
    }

    fn operand(&mut self, operand: &Operand, user: Node, ty: Type) -> TermId {
        let among = |specials: [Special; 6]| specials.iter().position(|it| *operand == Operand::Special(*it));
        let term = match *operand {
            Operand::Register(register) => return self.register(register, user),
            Operand::Int(number) if ty == Type::Pred => Term::Constant(number & 1),
            Operand::Int(number) => Term::Constant(number << (64 - ty.bits()) >> (64 - ty.bits())),
            Operand::Symbol { offset, .. } => Term::InVariable(offset),
            _ => match among(INDICES).map(Term::Index).or(among(EXTENTS).map(Term::Extent)) {
                Some(term) => term,
                None => return UNKNOWN,
            },
        };
        self.add(term)
    }

    /// As the node `user` reads it.
    fn register(&mut self, register: RegisterId, user: Node) -> TermId {
        let (first, writers) = (self.writers[register.index()].first().copied(), self.writers[register.index()].len());
        // Otherwise it may never have been written.
        let first = first.filter(|&first| self.dominators.chain(user).skip(1).any(|node| node == first));
        let Some(first) = first.filter(|_| self.depth < MAX_DEPTH) else { return UNKNOWN };
        if let Some(&known) = self.registers.get(&register) {
            return known;
        }
        self.registers.insert(register, UNKNOWN);
        self.depth += 1;
        let term = match writers {
            1 => self.result(register, first),
            2 => self.counter(register, first, self.writers[register.index()][1]),
            _ => None,
        };
        self.depth -= 1;
        self.registers.insert(register, term.unwrap_or(UNKNOWN));
        term.unwrap_or(UNKNOWN)
    }

    fn counter(&mut self, register: RegisterId, start: Node, advance: Node) -> Option<TermId> {
        let addition = match (self.instructions[&advance].opcode, self.instructions[&advance].inputs()) {
            (Opcode::Mov, &[Operand::Register(next)]) if let [only] = *self.writers[next.index()] => only,
            _ => advance,
        };
        let (instruction, own) = (self.instructions[&addition], Operand::Register(register));
        let step = match (instruction.opcode, instruction.inputs()) {
            (Opcode::Add, [previous, step] | [step, previous]) if *previous == own => step,
            _ => return None,
        };
        let ty = instruction.ty().filter(|&ty| is_integer(ty))?;
        let term = Term::Counter(self.result(register, start)?, self.operand(step, addition, ty));
        Some(self.add(term))
    }

    fn result(&mut self, register: RegisterId, node: Node) -> Option<TermId> {
        let instruction = self.instructions[&node];
        let (result_ty, ty) = (instruction.ty()?, instruction.types().last()?);
        let is_clamped = instruction.has(Modifier::Sat) || instruction.has(Modifier::Relu);
        if instruction.guard.is_some() || is_clamped || !instruction.types().all(is_integer) {
            return None;
        }
        let term = match (instruction.opcode.category(), instruction.result()?) {
            (Category::Load, _) => {
                let loaded = loaded_arguments(self.kernel, &self.definitions, instruction).unwrap_or_default();
                let bytes = loaded.into_iter().find(|(result, _)| *result == register).map(|(_, bytes)| bytes);
                bytes.map_or(UNKNOWN, |bytes| self.add(Term::Argument { offset: bytes.start, bytes: bytes.len() }))
            }
            (_, Operand::Register(_)) => self.computation(instruction, node, ty)?,
            _ => return None,
        };
        let is_extended = result_ty.bits() < self.kernel[register].ty.bits() && !instruction.has(Modifier::Wide);
        Some(if is_extended { self.narrow(term, result_ty) } else { term })
    }

    fn computation(&mut self, instruction: &Instruction, node: Node, ty: Type) -> Option<TermId> {
        let (opcode, inputs) = (instruction.opcode, instruction.inputs());
        let is_wide = instruction.has(Modifier::Wide);
        let mut input = |at: usize, ty: Type, is_number: bool| {
            let term = self.operand(inputs.get(at)?, node, ty);
            Some(if is_number { self.narrow(term, ty) } else { term })
        };
        let (operator, needs_numbers) = match opcode {
            Opcode::Mov => return input(0, ty, false),
            Opcode::Cvta if instruction.space() == Some(Space::Global) => return input(0, ty, false),
            Opcode::Cvt if inputs.len() == 1 => return input(0, ty, instruction.ty()?.bits() > ty.bits()),
            Opcode::Selp => {
                let term = Term::Select(input(2, Type::Pred, false)?, input(0, ty, false)?, input(1, ty, false)?);
                return Some(self.add(term));
            }
            Opcode::Not | Opcode::Neg => {
                let value = input(0, ty, false)?;
                let from = if opcode == Opcode::Neg {
                    0
                } else if ty == Type::Pred {
                    1
                } else {
                    -1
                };
                let from = self.add(Term::Constant(from));
                return Some(self.apply(Operator::Subtract, from, value));
            }
            Opcode::Shl | Opcode::Shr => {
                let (value, amount) = (input(0, ty, opcode == Opcode::Shr)?, input(1, Type::U32, true)?);
                let operator = if opcode == Opcode::Shl { Operator::ShiftLeft } else { Operator::ShiftRight };
                return Some(self.apply(operator, value, amount));
            }
            Opcode::Setp if inputs.len() == 2 => {
                let (one, other) = (input(0, ty, true)?, input(1, ty, true)?);
                return self.comparison(instruction.modifiers().next()?, one, other);
            }
            Opcode::Add => (Operator::Add, false),
            Opcode::Sub => (Operator::Subtract, false),
            Opcode::Mul | Opcode::Mad => (Operator::Multiply, is_wide || instruction.has(Modifier::Hi)),
            Opcode::Div => (Operator::Divide, true),
            Opcode::Rem => (Operator::Remainder, true),
            Opcode::Min => (Operator::Min, true),
            Opcode::Max => (Operator::Max, true),
            Opcode::And => (Operator::And, false),
            Opcode::Or => (Operator::Or, false),
            Opcode::Xor => (Operator::Xor, false),
            _ => return None,
        };
        let (one, other) = (input(0, ty, needs_numbers)?, input(1, ty, needs_numbers)?);
        let addend = input(2, if is_wide { Type::S64 } else { ty }, false);
        let mut term = self.apply(operator, one, other);
        if instruction.has(Modifier::Hi) {
            let half = self.add(Term::Constant(ty.bits().into()));
            term = self.apply(Operator::ShiftRight, term, half);
        }
        match addend {
            Some(addend) if opcode == Opcode::Mad => Some(self.apply(Operator::Add, term, addend)),
            Some(_) => None,
            None => Some(term),
        }
    }

    fn comparison(&mut self, comparison: Modifier, one: TermId, other: TermId) -> Option<TermId> {
        let (term, is_negated) = match comparison {
            Modifier::Eq | Modifier::Ne => (Term::Apply(Operator::Equal, one, other), comparison == Modifier::Ne),
            Modifier::Lt | Modifier::Lo => (Term::Apply(Operator::Less, one, other), false),
            Modifier::Ge | Modifier::Hs => (Term::Apply(Operator::Less, one, other), true),
            Modifier::Gt | Modifier::Hi => (Term::Apply(Operator::Less, other, one), false),
            Modifier::Le | Modifier::Ls => (Term::Apply(Operator::Less, other, one), true),
            _ => return None,
        };
        let term = self.add(term);
        Some(if is_negated { self.negated(term) } else { term })
    }
}

fn is_integer(ty: Type) -> bool {
    !ty.is_float() && !matches!(ty, Type::U16x2 | Type::S16x2) && (1..=64).contains(&ty.bits())
}
