//! Makes an instrumented kernel use the variables and function pointers of the program's own module.
//!
//! A kernel can address only its own module's constant bank, so constant memory is read as the global memory that
//! backs it.

use super::code::{IntoOperand, in_variable};
use super::emitter::Emitter;
use crate::{Link, Refusal, abi};
use ptx::{Address, Base, Instruction, Linkage, Module, Opcode, Operand, RegisterId, Space, Statement, Suffix, Symbol};
use rustc_hash::FxHashMap;

impl Emitter<'_, '_> {
    /// Writes one of the original's instructions.
    pub fn copy(&mut self, original: &Instruction) -> Result<(), Refusal> {
        let mut instruction = original.clone();
        // The assemblers of those versions took the stride in other units than the driver's does now.
        if original.has(ptx::Modifier::GlobalStride) && self.shared.module.version <= (8, 5) {
            return self.refuse(original);
        }
        let is_constant = instruction.space() == Some(Space::Const);
        if is_constant && !matches!(instruction.opcode, Opcode::Ld | Opcode::Cvta) {
            return self.refuse(original);
        }
        for suffix in instruction.suffixes.iter_mut().filter(|suffix| **suffix == Suffix::Space(Space::Const)) {
            *suffix = Suffix::Space(Space::Global);
        }
        let mut is_linked = false;
        for operand in instruction.operands.iter_mut() {
            is_linked |= self.link_operand(operand);
        }
        let takes_address = matches!(instruction.opcode, Opcode::Mov | Opcode::Cvta) && (is_linked || is_constant);
        if takes_address && instruction.ty().is_some_and(|ty| ty.bits() != 64) {
            return self.refuse(original);
        }
        self.code.push(Statement::Instruction(instruction));
        Ok(())
    }

    /// Returns whether the operand has changed.
    fn link_operand(&mut self, operand: &mut Operand) -> bool {
        match *operand {
            Operand::Symbol { symbol, offset } if self.link(symbol).is_some() => {
                *operand = value!(self.code, B64, "add.s64", self.address_of(symbol), offset).into_operand();
                true
            }
            Operand::Address(Address { base: Base::Symbol(symbol), offset }) if self.link(symbol).is_some() => {
                *operand = Operand::Address(Address { base: Base::Register(self.address_of(symbol)), offset });
                true
            }
            Operand::Vector(ref mut items) | Operand::TextureAddress(ref mut items) => {
                items.iter_mut().fold(false, |changed, item| self.link_operand(item) | changed)
            }
            _ => false,
        }
    }

    /// In the symbol's own state space, in 64 bits.
    pub fn address_of(&mut self, symbol: Symbol) -> RegisterId {
        let links = Symbol::Variable(self.shared.support.links);
        match self.link(symbol) {
            Some(index) => value!(self.code, B64, "ld.const.b64", in_variable(links, 8 * (abi::FIXED_LINKS + index))),
            None => value!(self.code, B64, "mov.u64", symbol),
        }
    }

    /// The symbol's index among the links, unless the instrumented kernel has its own.
    fn link(&mut self, symbol: Symbol) -> Option<usize> {
        let shared = &mut *self.shared;
        if let Some(&index) = shared.link_indices.get(&symbol) {
            return Some(index);
        }
        let link = match symbol {
            Symbol::Local(_) => return None,
            Symbol::Function(id) => shared.pointees.iter().find(|(pointee, _)| *pointee == id)?.1.clone(),
            Symbol::Variable(id) => {
                let variable = &shared.module[id];
                let is_literal = variable.name.starts_with("$str");
                let is_private = (is_literal || shared.options.private_variables.contains(&variable.name))
                    && variable.linkage != Linkage::Extern;
                if is_private || !matches!(variable.space, Space::Global | Space::Const) {
                    return None;
                }
                Link::Variable(variable.name.clone())
            }
        };
        shared.instrumented.links.push(link);
        shared.link_indices.insert(symbol, shared.instrumented.links.len() - 1);
        Some(shared.instrumented.links.len() - 1)
    }
}

/// Shrinks the linked variables, which nothing mentions any more, and moves the instrumented kernel's own to global
/// memory.
pub fn settle_variables(module: &mut Module, linked: &FxHashMap<Symbol, usize>) {
    for (id, variable) in (0..).map(ptx::VariableId).zip(&mut module.variables) {
        if linked.contains_key(&Symbol::Variable(id)) {
            *variable = super::code::variable(&variable.name, Space::Global, 1, 1);
        } else if variable.space == Space::Const
            && ![abi::LINKS_SYMBOL, crate::counting::SYMBOL].contains(&&*variable.name)
        {
            variable.space = Space::Global;
        }
    }
}
