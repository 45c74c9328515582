//! Which instructions write each register.

use ptx::{Function, Instruction, Modifier, Opcode, Operand, RegisterId};

/// Calls `visit` for each register that the instruction may write.
pub fn for_each_result(instruction: &Instruction, visit: &mut impl FnMut(RegisterId)) {
    let reads_first_operand = match instruction.opcode {
        Opcode::Bar | Opcode::Barrier => !instruction.has(Modifier::Red),
        Opcode::Brx | Opcode::Nanosleep | Opcode::Stackrestore => true,
        Opcode::Call => !matches!(instruction.operands.first(), Some(Operand::List(_))),
        _ => false,
    };
    match instruction.operands.first() {
        Some(Operand::Address(_) | Operand::TextureAddress(_)) | None => {}
        Some(_) if reads_first_operand => {}
        Some(result) => result.for_each_register(visit),
    }
}

/// Whether a thread that executes this may not execute what follows, or not at once.
pub fn ends_run(instruction: &Instruction) -> bool {
    leaves(instruction) || matches!(instruction.opcode, Opcode::Bar | Opcode::Barrier)
}

/// Whether control may go anywhere but to the next instruction.
pub fn leaves(instruction: &Instruction) -> bool {
    matches!(instruction.opcode, Opcode::Bra | Opcode::Brx | Opcode::Call | Opcode::Ret | Opcode::Exit | Opcode::Trap)
}

pub struct Definitions<'a> {
    by_register: Vec<Vec<&'a Instruction>>,
}

impl<'a> Definitions<'a> {
    pub fn of(function: &'a Function) -> Self {
        let mut by_register = vec![Vec::new(); function.registers.len()];
        for instruction in function.instructions() {
            for_each_result(instruction, &mut |register| by_register[register.index()].push(instruction));
        }
        Definitions { by_register }
    }

    pub fn all(&self, register: RegisterId) -> &[&'a Instruction] {
        &self.by_register[register.index()]
    }

    pub fn only(&self, register: RegisterId) -> Option<&'a Instruction> {
        match *self.all(register) {
            [only] => Some(only),
            _ => None,
        }
    }

    /// Looks through moves and changes of address space, to the constant or the symbol that an operand always is.
    pub fn source(&self, mut operand: &'a Operand) -> &'a Operand {
        // Bounded, since moves can form a cycle.
        for _ in 0..16 {
            let Operand::Register(register) = operand else { break };
            match self.only(*register) {
                Some(Instruction { opcode: Opcode::Mov | Opcode::Cvta, operands, .. }) => match &**operands {
                    [Operand::Register(_), source] => operand = source,
                    _ => break,
                },
                _ => break,
            }
        }
        operand
    }

    pub fn constant(&self, operand: &'a Operand) -> Option<i64> {
        match self.source(operand) {
            Operand::Int(value) => Some(*value),
            _ => None,
        }
    }
}
