//! Which bytes of a kernel's arguments a load reads.

use crate::Definitions;
use ptx::{Base, Category, Function, Instruction, Opcode, Operand, Parameter, RegisterId, Space, Symbol};
use std::ops::Range;

/// The results of a load of integers from the arguments, each with its bytes in the buffer of all arguments.
pub fn loaded_arguments(
    kernel: &Function,
    definitions: &Definitions<'_>,
    load: &Instruction,
) -> Option<Vec<(RegisterId, Range<usize>)>> {
    let ty = load.ty().filter(|ty| !ty.is_float() && ty.bits() <= 64)?;
    let (Category::Load, Some(Space::Param), [results, Operand::Address(address)]) =
        (load.opcode.category(), load.space(), &*load.operands)
    else {
        return None;
    };
    let (symbol, start) = match address.base {
        Base::Register(register) => match definitions.only(register).map(|it| (it.opcode, it.inputs()))? {
            (Opcode::Mov, &[Operand::Symbol { symbol, offset }]) => (symbol, offset),
            _ => return None,
        },
        Base::Symbol(symbol) => (symbol, 0),
        Base::Absolute => return None,
    };
    let Symbol::Local(id) = symbol else { return None };
    let index = kernel.params.iter().position(|it| *it == Parameter::Variable(id))?;
    let start = kernel.parameter_layout()[index].start + usize::try_from(start.checked_add(address.offset)?).ok()?;
    let size = ty.bytes() as usize;
    let part = |(index, result): (usize, &Operand)| match *result {
        Operand::Register(result) => Some((result, start + index * size..start + (index + 1) * size)),
        _ => None,
    };
    results.elements().iter().enumerate().map(part).collect()
}
