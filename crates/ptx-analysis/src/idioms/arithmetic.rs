//! Constant propagation with taint, for one instruction. It knows the integer operations that indexes and bounds
//! tests are made of; the result of any other is unknown.

use crate::integers::integer_result;
use ptx::{Instruction, Opcode, Type};

/// Ordered so that the result of an operation is at least each of its inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Value {
    Known(u64),
    Unknown,
    /// It depends on the read in question.
    Tainted,
}

impl Value {
    /// Stands for both values.
    pub fn or(self, other: Value) -> Value {
        if self == other { self } else { self.max(other).max(Value::Unknown) }
    }

    pub fn map(self, function: impl FnOnce(u64) -> u64) -> Value {
        if let Value::Known(bits) = self { Value::Known(function(bits)) } else { self }
    }
}

/// The result of a pure instruction.
pub(crate) fn evaluate(instruction: &Instruction, inputs: &[Value]) -> Value {
    use Value::{Known, Unknown};
    let is_logic = instruction.ty() == Some(Type::Pred);
    match (instruction.opcode, inputs) {
        (Opcode::Selp, &[a, b, Known(choice)]) => return [b, a][choice as usize & 1],
        (Opcode::And, [a, b]) if [a, b].contains(&&Known(0)) => return Known(0),
        (Opcode::Or, [a, b]) if is_logic && [a, b].contains(&&Known(1)) => return Known(1),
        _ => {}
    }
    let mut bits = [0; 3];
    for (index, input) in inputs.iter().enumerate() {
        match (*input, bits.get_mut(index)) {
            (Known(known), Some(bits)) => *bits = known,
            _ => return inputs.iter().fold(Unknown, |all, &input| all.max(input)),
        }
    }
    integer_result(instruction, bits, inputs.len()).map_or(Unknown, |result| Known(result as u64))
}
