//! What the names in an expression mean at one instruction.

use crate::dwarf::{Location, Unit};
use crate::expr::{Builtin, Expr, Kind};
use crate::symbols::Frame;
use crate::{Symbols, Target, Type, arguments, names};
use gimli::constants::*;
use ptx::{FunctionId, LocalId, Opcode, Operand, Parameter, Space, Statement, Symbol, VariableId};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// One frame of a stopped thread.
#[derive(Clone)]
pub struct Scope<'a> {
    pub symbols: &'a Symbols,
    pub function: FunctionId,
    pub statement: u32,
    pub frame: Frame,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum VariableClass {
    Argument,
    Local,
    Shared,
    /// `__device__` and `__constant__`.
    Global,
    Register,
    /// `threadIdx` and its kin.
    Builtin,
}

pub struct Variable {
    pub name: String,
    pub class: VariableClass,
    pub value: Expr,
}

impl<'a> Scope<'a> {
    /// Where only the module's own variables can be seen.
    pub fn outside(symbols: &'a Symbols, kernel: FunctionId) -> Scope<'a> {
        Scope {
            symbols,
            function: kernel,
            statement: 0,
            frame: Frame { function: "".into(), file: None, line: 0, scopes: Vec::new() },
        }
    }

    pub fn variables(&self, class: VariableClass, target: &mut dyn Target) -> Vec<Variable> {
        let mut variables = match class {
            VariableClass::Argument | VariableClass::Local => self.locals(target),
            VariableClass::Shared | VariableClass::Global => self.statics(target),
            VariableClass::Register => self.registers(),
            VariableClass::Builtin => Scope::builtins(),
        };
        variables.retain(|variable| variable.class == class);
        variables
    }

    fn code(&self) -> &ptx::Function {
        &self.symbols.module[self.function]
    }

    /// The frame's arguments and locals, the innermost block's first.
    pub fn locals(&self, target: &mut dyn Target) -> Vec<Variable> {
        let Some((unit, _)) = &self.symbols.function(self.function).subprogram else { return self.bare_arguments() };
        let entries = self.frame.scopes.iter().rev().flat_map(|&scope| unit.children(scope));
        let variable = |(index, entry): (usize, &crate::dwarf::Entry)| {
            let class = match entry.tag? {
                tag if tag == DW_TAG_formal_parameter => VariableClass::Argument,
                tag if tag == DW_TAG_variable => VariableClass::Local,
                _ => return None,
            };
            let name = names::variable(&unit.inherited(index, |it| it.name.clone())?);
            Some(Variable { name, class, value: self.described(unit, index, target) })
        };
        entries.filter_map(variable).collect()
    }

    fn bare_arguments(&self) -> Vec<Variable> {
        let (kernel, names) = (self.code(), self.symbols.parameter_names[self.function.index()].get());
        let argument = |(index, parameter): (usize, &Parameter)| {
            let &Parameter::Variable(id) = parameter else { return None };
            let name = names.and_then(|names| names.get(index)?.clone()).unwrap_or_else(|| format!("arg{}", index + 1));
            let value = self.at_symbol(Symbol::Local(id), 0, arguments::parameter_type(kernel, index, &kernel[id]));
            Some(Variable { name, class: VariableClass::Argument, value })
        };
        let is_own_frame = kernel.is_kernel && *self.frame.function == *kernel.name;
        kernel.params.iter().enumerate().filter(|_| is_own_frame).filter_map(argument).collect()
    }

    /// The shared, device and constant variables that exist in this launch.
    fn statics(&self, target: &mut dyn Target) -> Vec<Variable> {
        let symbols = self.static_symbols().filter(|(_, variable)| !variable.name.starts_with(['$', '.']));
        let symbols = symbols.filter(|(_, it)| {
            !it.name.starts_with("__") && !it.name.contains("_INTERNAL_") || it.space == Space::Shared
        });
        symbols.filter_map(|(symbol, variable)| self.static_variable(symbol, variable, target)).collect()
    }

    fn static_symbols(&self) -> impl Iterator<Item = (Symbol, &ptx::Variable)> {
        let own = self.code().variables_in(Space::Shared).map(|(id, variable)| (Symbol::Local(id), variable));
        own.chain((0..).map(|id| Symbol::Variable(VariableId(id))).zip(&self.symbols.module.variables))
    }

    fn static_variable(&self, symbol: Symbol, variable: &ptx::Variable, target: &mut dyn Target) -> Option<Variable> {
        target.address(symbol)?;
        let ty = match self.symbols.index().variables.get(&*variable.name) {
            Some((unit, index)) => Type::of(unit, unit.inherited(*index, |it| it.ty)),
            None if variable.is_dynamic_shared() => Type::Unknown(target.dynamic_shared()),
            None if variable.is_array => Type::Unknown(variable.size),
            None => Type::of_ptx(variable.ty),
        };
        let class = if variable.space == Space::Shared { VariableClass::Shared } else { VariableClass::Global };
        let value = self.at_symbol(symbol, 0, with_dynamic_size(ty, variable, target));
        Some(Variable { name: names::variable(&variable.name), class, value })
    }

    fn registers(&self) -> Vec<Variable> {
        let variable = |(register, id): (&ptx::Register, u32)| Variable {
            name: format!("${}", register.name.trim_start_matches('%')),
            class: VariableClass::Register,
            value: Expr::new(Type::of_ptx(register.ty), Kind::Register(ptx::RegisterId(id))),
        };
        let mut registers: Vec<_> = self.code().registers.iter().zip(0..).map(variable).collect();
        registers.sort_by_key(|it| {
            (
                it.name.trim_end_matches(|letter: char| letter.is_ascii_digit()).to_owned(),
                it.name.len(),
                it.name.clone(),
            )
        });
        registers
    }

    fn builtins() -> Vec<Variable> {
        let variable = |name: &str| {
            Some(Variable { name: name.into(), class: VariableClass::Builtin, value: Builtin::named(name)? })
        };
        ["threadIdx", "blockIdx", "blockDim", "gridDim", "$warpid", "$laneid"]
            .into_iter()
            .filter_map(variable)
            .collect()
    }

    pub(crate) fn lookup(&self, name: &str, target: &mut dyn Target) -> Option<Expr> {
        let (locals, bare) = (self.locals(target), name.trim_start_matches("::"));
        let local = |name: &str| Some(locals.iter().find(|variable| variable.name == name)?.value.clone());
        let of_this = || local("this")?.dereferenced().ok()?.member(name).ok();
        let is_named = |it: &ptx::Variable| {
            let may_be = it.name.contains(names::last_name(bare));
            may_be && (it.name == bare || names::variable(&it.name) == bare || names::demangle(&it.name) == bare)
        };
        let mut statics = self.static_symbols().filter(|(_, variable)| is_named(variable));
        let found = local(name).or_else(of_this).or_else(|| Builtin::named(name));
        found
            .or_else(|| Some(statics.find_map(|(symbol, it)| self.static_variable(symbol, it, target))?.value))
            .or_else(|| {
                let enumerators = &self.symbols.index().enumerators;
                let ((unit, index), value) = enumerators.get(bare).or(enumerators.get(names::last_name(bare)))?;
                Some(Expr::from_bytes(Type::of(unit, Some(*index)), &value.to_le_bytes()))
            })
    }

    pub(crate) fn register(&self, name: &str) -> Option<Expr> {
        let registers = &self.symbols.function(self.function).registers;
        let &id = registers.get(&*format!("%{name}")).or(registers.get(name))?;
        Some(Expr::new(Type::of_ptx(self.code()[id].ty), Kind::Register(id)))
    }

    pub(crate) fn type_named(&self, name: &str) -> Option<Type> {
        self.symbols.index().types.get(name).map(|(unit, index)| Type::of(unit, Some(*index)))
    }

    fn described(&self, unit: &Arc<Unit>, index: usize, target: &mut dyn Target) -> Expr {
        let ty = Type::of(unit, unit.inherited(index, |it| it.ty));
        let locations = unit.inherited(index, |it| Some(&it.locations).filter(|all| !all.is_empty()));
        let location = match locations.map_or(&[][..], Vec::as_slice) {
            [(None, location)] => Some(location),
            listed => self.listed_location(listed),
        };
        self.located(location.unwrap_or(&Location::Nowhere), ty, target)
    }

    /// A list's ranges follow the text, and so can name a register that only a branch not taken would have set. Each
    /// range's start is an assignment, though: where one location is the last assigned on every path, it is the one.
    fn listed_location<'b>(&self, listed: &'b [(Option<crate::dwarf::Span>, Location)]) -> Option<&'b Location> {
        let (index, body) = (self.symbols.function(self.function), self.code().body.as_deref()?);
        let ranges = || listed.iter().filter_map(|(span, location)| Some((index.statements(span.as_ref()?), location)));
        let assigned: FxHashMap<u32, &Location> = ranges().map(|(range, location)| (range.start, location)).collect();
        let mut jumps: FxHashMap<ptx::LabelId, Vec<u32>> = FxHashMap::default();
        for (at, instruction) in (0..).zip(body).filter_map(|(at, it)| Some((at, it.instruction()?))) {
            if let (Opcode::Bra, [Operand::Label(label)]) = (instruction.opcode, &*instruction.operands) {
                jumps.entry(*label).or_default().push(at);
            }
        }
        let falls_through = |at: &u32| {
            let ends = |it: &ptx::Instruction| {
                it.guard.is_none() && matches!(it.opcode, Opcode::Bra | Opcode::Ret | Opcode::Exit)
            };
            !body[*at as usize].instruction().is_some_and(ends)
        };
        let (mut pending, mut seen, mut reaching) = (vec![self.statement], FxHashSet::default(), Vec::new());
        while let Some(at) = pending.pop() {
            match (assigned.get(&at), body.get(at as usize)?) {
                _ if !seen.insert(at) => {}
                (Some(&location), _) => reaching.push(location),
                (None, statement) => {
                    pending.extend(at.checked_sub(1).filter(falls_through));
                    if let Statement::Label(label) = statement {
                        pending.extend(jumps.get(label).into_iter().flatten());
                    }
                }
            }
        }
        let agreed = reaching.first().copied().filter(|first| reaching.iter().all(|other| other == first));
        agreed.or_else(|| ranges().find(|(range, _)| range.contains(&self.statement)).map(|(_, location)| location))
    }

    fn located(&self, location: &Location, ty: Type, target: &mut dyn Target) -> Expr {
        let function = self.code();
        let kind = match location {
            Location::Register(name) => {
                self.symbols.function(self.function).registers.get(&**name).map(|&id| Kind::Register(id))
            }
            Location::Symbol(name, offset) => {
                let is_meant =
                    |it: &ptx::Variable| name.as_ref().map_or(it.space == Space::Local, |name| it.name == **name);
                let own = function.variables.iter().position(is_meant).map(|id| Symbol::Local(LocalId(id as u32)));
                let symbol = own.or_else(|| self.symbols.module.variable_named(name.as_ref()?).map(Symbol::Variable));
                if let Some((symbol, variable)) =
                    symbol.and_then(|it| Some((it, self.symbols.module.variable_of(function, it)?)))
                {
                    return self.at_symbol(symbol, *offset, with_dynamic_size(ty, variable, target));
                }
                None
            }
            Location::Behind(pointer, offset) => {
                return Expr::at(ty, self.located(pointer, Type::Void.pointer(), target).displaced(*offset));
            }
            Location::Constant(bytes) => return Expr::from_bytes(ty, bytes),
            Location::Pieces(pieces) => {
                let piece = |(location, size): &(Location, u64)| self.located(location, Type::Unknown(*size), target);
                Some(Kind::Pieces(pieces.iter().map(piece).collect()))
            }
            Location::Nowhere => None,
        };
        Expr::new(ty, kind.unwrap_or(Kind::OptimizedOut))
    }

    fn at_symbol(&self, symbol: Symbol, offset: i64, ty: Type) -> Expr {
        let address = Expr::new(Type::Void.pointer(), Kind::Symbol(symbol)).displaced(offset);
        // A thread works on its own copy of an argument, which it loads first of all.
        let whole = Operand::Address(ptx::Address { base: ptx::Base::Symbol(symbol), offset });
        let prologue = self
            .code()
            .body
            .iter()
            .flatten()
            .take(self.statement.min(crate::lines::after_prologue(self.code())) as usize);
        let copy = prologue.filter_map(Statement::instruction).find_map(|it| match &*it.operands {
            [Operand::Register(id), source] if *source == whole && it.opcode == Opcode::Ld => Some(*id),
            _ => None,
        });
        match copy.filter(|&id| ty.scalar().is_some() && u64::from(self.code()[id].ty.bytes()) >= ty.size()) {
            Some(register) => Expr::new(ty, Kind::Copied { register, address: address.into() }),
            None => Expr::at(ty, address),
        }
    }
}

/// An `extern __shared__` array has as many elements as the launch gives room for.
fn with_dynamic_size(ty: Type, variable: &ptx::Variable, target: &mut dyn Target) -> Type {
    match ty.bare() {
        Type::Array(element, _) if variable.is_dynamic_shared() => {
            Type::Array(element.clone(), target.dynamic_shared() / element.size().max(1))
        }
        _ => ty,
    }
}
