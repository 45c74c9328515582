//! Prints one instruction.

use super::names::Names;
use crate::{Address, Base, Instruction, Operand, RegisterId};
use std::fmt::{Display, Formatter, Result};

/// An instruction without its semicolon.
pub struct Shown<'a, N> {
    pub names: N,
    pub instruction: &'a Instruction,
}

impl<N: Names> Display for Shown<'_, N> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let Instruction { guard, opcode, suffixes, operands, .. } = self.instruction;
        if let Some(guard) = guard {
            f.write_str(if guard.negated { "@!" } else { "@" })?;
            f.write_str(self.names.register(guard.predicate))?;
            f.write_str(" ")?;
        }
        f.write_str(opcode.as_str())?;
        for suffix in suffixes {
            f.write_str(".")?;
            f.write_str(suffix.as_str())?;
        }
        if operands.is_empty() { Ok(()) } else { self.list(f, [" ", ", ", ""], operands) }
    }
}

impl<N: Names> Shown<'_, N> {
    fn list(&self, f: &mut Formatter<'_>, [open, between, close]: [&str; 3], items: &[Operand]) -> Result {
        f.write_str(open)?;
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                f.write_str(between)?;
            }
            self.operand(f, item)?;
        }
        f.write_str(close)
    }

    fn operand(&self, f: &mut Formatter<'_>, operand: &Operand) -> Result {
        let names = &self.names;
        let or_sink = |register: Option<RegisterId>| register.map_or("_", |register| names.register(register));
        match *operand {
            Operand::Register(register) => f.write_str(names.register(register)),
            Operand::Not(register) => write!(f, "!{}", names.register(register)),
            Operand::Pair(first, second) => write!(f, "{}|{}", or_sink(first), or_sink(second)),
            Operand::Selected { register, selector, negated } => {
                write!(f, "{}{}", if negated { "-" } else { "" }, names.register(register))?;
                selector.map_or(Ok(()), |selector| write!(f, ".{}", selector.as_str()))
            }
            Operand::Special(special) => write!(f, "%{special}"),
            Operand::Int(value) => write!(f, "{value}"),
            Operand::F32(bits) => write!(f, "0f{bits:08X}"),
            Operand::F64(bits) => write!(f, "0d{bits:016X}"),
            Operand::Symbol { symbol, offset } => write!(f, "{}{}", names.symbol(symbol), Offset(offset)),
            Operand::Label(label) => f.write_str(names.label(label)),
            Operand::Targets(targets) => write!(f, "$targets{}", targets.0),
            Operand::Address(Address { base, offset }) => match base {
                Base::Register(register) => write!(f, "[{}{}]", names.register(register), Offset(offset)),
                Base::Symbol(symbol) => write!(f, "[{}{}]", names.symbol(symbol), Offset(offset)),
                Base::Absolute => write!(f, "[{offset}]"),
            },
            Operand::Vector(ref items) => self.list(f, ["{", ", ", "}"], items),
            Operand::TextureAddress(ref items) => self.list(f, ["[", ", ", "]"], items),
            Operand::WithResidency(ref items) => self.list(f, ["", "|", ""], items),
            Operand::List(ref items) => self.list(f, ["(", ", ", ")"], items),
            Operand::Sink => f.write_str("_"),
        }
    }
}

/// Nothing for zero. PTX writes a negative offset as `+-4`.
pub struct Offset(pub i64);

impl Display for Offset {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        if self.0 == 0 { Ok(()) } else { write!(f, "+{}", self.0) }
    }
}
