//! Value numbering: two addresses that are computed in the same way get the same number.

use crate::Definitions;
use ptx::{Address, Base, Function, Instruction, Opcode, Operand, RegisterId, Space, Special, Symbol};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arguments {
    Differ,
    /// All pointers among the parameters count as one.
    Alias,
}

/// What a value is made of, without the moves and the changes of state space on the way.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Term {
    Zero,
    Argument,
    Special(Special),
    /// It has several definitions, or one that is not understood.
    Register(RegisterId),
    Symbol(Symbol),
    /// The number of an operation and its inputs.
    Result(usize),
}

/// A term and a constant that is added to it.
pub(super) type Value = (Term, i64);

pub(super) struct ValueNumbers {
    by_register: Vec<Value>,
    results: FxHashMap<(Opcode, Vec<Value>), usize>,
}

impl ValueNumbers {
    pub fn of(function: &Function, arguments: Arguments) -> ValueNumbers {
        let definitions = Definitions::of(function);
        let by_register = (0..function.registers.len() as u32).map(|id| (Term::Register(RegisterId(id)), 0)).collect();
        let mut numbers = ValueNumbers { by_register, results: FxHashMap::default() };
        for instruction in function.instructions() {
            if let Some(&Operand::Register(result)) = instruction.result()
                && definitions.only(result).is_some()
                && let Some(value) = numbers.result_of(instruction, arguments)
            {
                numbers.by_register[result.index()] = value;
            }
        }
        numbers
    }

    fn result_of(&mut self, instruction: &Instruction, arguments: Arguments) -> Option<Value> {
        let loads_pointer = instruction.space() == Some(Space::Param) && instruction.ty()?.bits() == 64;
        match (instruction.opcode, instruction.inputs()) {
            (Opcode::Ld, _) if arguments == Arguments::Alias && loads_pointer => Some((Term::Argument, 0)),
            (Opcode::Mov | Opcode::Cvta | Opcode::Cvt, [source]) => self.of_operand(source),
            (Opcode::Add, [source, Operand::Int(more)]) => Some(plus(self.of_operand(source)?, *more)),
            (opcode, inputs) => {
                let inputs = inputs.iter().map(|input| self.of_operand(input)).collect::<Option<_>>()?;
                let next = self.results.len();
                Some((Term::Result(*self.results.entry((opcode, inputs)).or_insert(next)), 0))
            }
        }
    }

    pub fn of_operand(&self, operand: &Operand) -> Option<Value> {
        match *operand {
            Operand::Int(number) => Some((Term::Zero, number)),
            Operand::F32(bits) => Some((Term::Zero, bits.into())),
            Operand::F64(bits) => Some((Term::Zero, bits as i64)),
            Operand::Special(special) => Some((Term::Special(special), 0)),
            Operand::Register(register) => Some(self.by_register[register.index()]),
            Operand::Symbol { symbol, offset } => Some((Term::Symbol(symbol), offset)),
            Operand::Address(address) => Some(self.of_address(address)),
            _ => None,
        }
    }

    pub fn of_address(&self, Address { base, offset }: Address) -> Value {
        match base {
            Base::Register(register) => plus(self.by_register[register.index()], offset),
            Base::Symbol(symbol) => (Term::Symbol(symbol), offset),
            Base::Absolute => (Term::Zero, offset),
        }
    }
}

fn plus((term, offset): Value, more: i64) -> Value {
    (term, offset.wrapping_add(more))
}
