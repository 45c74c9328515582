//! Recognises a plain load that is only a first look at a word which an atomic then reads again: the start of a
//! compare-and-swap loop, or a test that spares an atomic. A stale value does such code no harm.

use super::following;
use super::numbering::{Arguments, Term, ValueNumbers};
use ptx::{Category, Function, Instruction, Modifier, Module, Opcode, Operand, Space, Symbol};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecondLook {
    CompareAndSwap,
    /// Another atomic, which happens only on some condition.
    Conditional,
}

/// What follows `load`, which must be one of `function`'s own instructions, before the next barrier.
pub fn second_look(module: &Module, function: &Function, load: &Instruction) -> Option<SecondLook> {
    let numbers = ValueNumbers::of(function, Arguments::Differ);
    let word = numbers.of_address(load.addresses().next()?);
    let (mut is_conditional, mut is_passed) = (false, false);
    for it in following(function, load) {
        is_conditional |= it.guard.is_some();
        let atomic = match it.opcode.category() {
            Category::Barrier => return None,
            Category::Atomic if it.addresses().any(|address| numbers.of_address(address) == word) => Some(it),
            // A debug build calls `atomicCAS` and its kin, with the address as the first argument.
            Category::Store if it.space() == Some(Space::Param) => {
                is_passed |= it.operands.get(1).and_then(|argument| numbers.of_operand(argument)) == Some(word);
                None
            }
            Category::Call if std::mem::take(&mut is_passed) => atomic_in(module, it),
            _ => None,
        };
        match atomic {
            Some(atomic) if atomic.has(Modifier::Cas) => return Some(SecondLook::CompareAndSwap),
            Some(_) if is_conditional && !is_stored(function, &numbers, load) => return Some(SecondLook::Conditional),
            Some(_) => return None,
            None => {}
        }
    }
    None
}

/// Whether the loaded value does more than steer: it reaches the data or the address of a store that others can see.
fn is_stored(function: &Function, numbers: &ValueNumbers, load: &Instruction) -> bool {
    // A debug build names its frame without a state space.
    let is_private = |store: &Instruction| match (store.space(), store.addresses().next()) {
        (None, Some(address)) => {
            matches!(numbers.of_address(address).0, Term::Symbol(Symbol::Local(id)) if function[id].space == Space::Local)
        }
        (space, _) => matches!(space, Some(Space::Local | Space::Param)),
    };
    let mut is_derived = vec![false; function.registers.len()];
    load.for_each_result(&mut |register| is_derived[register.index()] = true);
    for it in following(function, load) {
        let mut uses_value = false;
        for input in it.inputs() {
            input.for_each_register(&mut |register| uses_value |= is_derived[register.index()]);
        }
        match it.opcode {
            _ if !uses_value => {}
            Opcode::St if !is_private(it) => return true,
            Opcode::Setp | Opcode::Atom | Opcode::Call => {}
            _ => it.for_each_result(&mut |register| is_derived[register.index()] = true),
        }
    }
    false
}

/// The atomic that a call to a mere wrapper leads to.
fn atomic_in<'a>(module: &'a Module, mut call: &'a Instruction) -> Option<&'a Instruction> {
    // A longer chain of calls would be a cycle.
    for _ in &module.functions {
        let &Operand::Symbol { symbol: Symbol::Function(callee), .. } = call.call()?.callee else { return None };
        call = module[callee]
            .instructions()
            .find(|it| matches!(it.opcode.category(), Category::Atomic | Category::Call))?;
        if call.opcode != Opcode::Call {
            return Some(call);
        }
    }
    None
}
