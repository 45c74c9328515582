//! Finds guarded instructions that are the first to write a register. Lanes that skip one would keep the register
//! alive from the start of the function, so it is cleared just before.

use ptx::{Function, Instruction, LabelId, Opcode, Operand, Parameter, RegisterId, Statement};

/// Follows a function's statements in order.
pub(super) struct FreshRegisters {
    is_mentioned: Vec<bool>,
    /// For each label, the last statement that can branch to it.
    last_branches: Vec<u32>,
    /// Statements up to this one may run again.
    looping_until: u32,
}

impl FreshRegisters {
    pub fn new(function: &Function) -> FreshRegisters {
        let (mut is_mentioned, mut last_branches) =
            (vec![false; function.registers.len()], vec![0; function.labels.len()]);
        for parameter in &function.params {
            if let Parameter::Register(register) = parameter {
                is_mentioned[register.index()] = true;
            }
        }
        let mut looping_until = 0;
        for (index, statement) in (0..).zip(function.body.iter().flatten()) {
            match Statement::instruction(statement).map(|it| (it.opcode, &*it.operands)) {
                Some((Opcode::Bra, [Operand::Label(label)])) => last_branches[label.0 as usize] = index,
                Some((Opcode::Brx, _)) => looping_until = index,
                _ => {}
            }
        }
        FreshRegisters { is_mentioned, last_branches, looping_until }
    }

    pub fn pass_label(&mut self, label: LabelId) {
        self.looping_until = self.looping_until.max(self.last_branches[label.0 as usize]);
    }

    /// The registers to clear before the instruction.
    pub fn pass(&mut self, index: u32, it: &Instruction) -> Vec<RegisterId> {
        let mut fresh = Vec::new();
        for operand in &it.operands {
            operand.for_each_register(&mut |register| {
                let is_first = !std::mem::replace(&mut self.is_mentioned[register.index()], true);
                if is_first && it.guard.is_some() && index > self.looping_until {
                    fresh.push(register);
                }
            })
        }
        fresh
    }
}
