//! What ptxas can tell of each register: who reads it, whether lanes can differ in it, and its alignment.

use ptx::{Category, Function, Instruction, Modifier, Opcode, Operand, RegisterId, Space, Special};
use ptx_analysis::Definitions;

/// No access is wider than 16 bytes.
const MOST_ZEROS: u32 = 4;

pub struct Facts {
    /// The statements that write and read each register.
    writers: Vec<Vec<u32>>,
    readers: Vec<Vec<u32>>,
    varies: Vec<bool>,
    /// Low bits that are known to be zero.
    zeros: Vec<u32>,
    constants: Vec<Option<i64>>,
}

pub fn for_each_input(it: &Instruction, visit: &mut impl FnMut(RegisterId)) {
    for input in it.inputs() {
        input.for_each_register(visit);
    }
    if let Some(guard) = it.guard {
        visit(guard.predicate);
    }
}

impl Facts {
    pub fn of(function: &Function, definitions: &Definitions) -> Facts {
        let (body, count) = (function.body.as_deref().unwrap_or_default(), function.registers.len());
        let mut facts = Facts {
            writers: vec![Vec::new(); count],
            readers: vec![Vec::new(); count],
            varies: vec![false; count],
            zeros: vec![MOST_ZEROS; count],
            constants: vec![None; count],
        };
        for (statement, it) in (0..).zip(body).filter_map(|(statement, it)| Some((statement, it.instruction()?))) {
            it.for_each_result(&mut |register| facts.writers[register.index()].push(statement));
            it.for_each_result(&mut |register| facts.constants[register.index()] = definitions.constant_in(register));
            for_each_input(it, &mut |register| facts.readers[register.index()].push(statement));
        }
        // Both facts start at their best and only get worse, so each register is revisited a few times at most.
        let mut pending: Vec<u32> = (0..body.len() as u32).rev().collect();
        while let Some(statement) = pending.pop() {
            let Some(it) = body[statement as usize].instruction() else { continue };
            let (varies, zeros) = (facts.result_varies(it, function.is_kernel), facts.result_zeros(it));
            it.for_each_result(&mut |register| {
                let index = register.index();
                if varies && !facts.varies[index] || zeros < facts.zeros[index] {
                    facts.varies[index] |= varies;
                    facts.zeros[index] = facts.zeros[index].min(zeros);
                    pending.extend(&facts.readers[index]);
                }
            });
        }
        facts
    }

    pub fn writers(&self, register: RegisterId) -> &[u32] {
        &self.writers[register.index()]
    }

    pub fn readers(&self, register: RegisterId) -> &[u32] {
        &self.readers[register.index()]
    }

    /// The one statement that writes the operand.
    pub fn only_writer(&self, operand: &Operand) -> Option<usize> {
        let Operand::Register(register) = operand else { return None };
        if let &[only] = self.writers(*register) { Some(only as usize) } else { None }
    }

    pub fn constant(&self, operand: &Operand) -> Option<i64> {
        match *operand {
            Operand::Int(number) => Some(number),
            Operand::Register(register) => self.constants[register.index()],
            _ => None,
        }
    }

    pub fn are_equal(&self, one: &Operand, other: &Operand) -> bool {
        one == other || self.constant(one).is_some_and(|one| self.constant(other) == Some(one))
    }

    /// The first statement within `statements` that writes the register.
    pub fn writer_among(&self, register: RegisterId, statements: &std::ops::Range<usize>) -> Option<usize> {
        let writers = self.writers(register);
        let first = *writers.get(writers.partition_point(|&it| (it as usize) < statements.start))? as usize;
        statements.contains(&first).then_some(first)
    }

    pub fn is_result_used(&self, it: &Instruction) -> bool {
        let mut is_used = false;
        it.for_each_result(&mut |register| is_used |= !self.readers(register).is_empty());
        is_used
    }

    /// Whether the lanes of a warp can differ in it.
    pub fn varies(&self, operand: &Operand) -> bool {
        use Special::*;
        let mut varies = matches!(
            operand,
            Operand::Special(
                TidX | TidY | TidZ | Laneid | LanemaskEq | LanemaskLe | LanemaskLt | LanemaskGe | LanemaskGt
            )
        );
        operand.for_each_register(&mut |register| varies |= self.varies[register.index()]);
        varies
    }

    /// The largest of 1 to 16 that the operand is known to be a multiple of.
    pub fn alignment(&self, operand: &Operand) -> i64 {
        1 << self.zeros(operand)
    }

    fn zeros(&self, operand: &Operand) -> u32 {
        match operand {
            Operand::Register(register) => self.zeros[register.index()],
            // ptxas lays out the variables itself.
            Operand::Int(number) | Operand::Symbol { offset: number, .. } => number.trailing_zeros().min(MOST_ZEROS),
            _ => 0,
        }
    }

    fn result_varies(&self, it: &Instruction, is_kernel: bool) -> bool {
        let is_source = match it.opcode.category() {
            Category::Load => {
                it.space().is_none_or(|space| space == Space::Local || space == Space::Param && !is_kernel)
            }
            Category::Atomic | Category::Call | Category::Mbarrier | Category::Matrix | Category::MatrixLoad => true,
            _ => it.opcode == Opcode::Elect,
        };
        is_source || it.inputs().iter().any(|input| self.varies(input))
    }

    fn result_zeros(&self, it: &Instruction) -> u32 {
        if it.types().any(|ty| ty.is_float()) || it.has(Modifier::Hi) {
            return 0;
        }
        let zeros = |operand| self.zeros(operand);
        let found = match (it.opcode, it.inputs()) {
            (Opcode::Mov | Opcode::Cvt | Opcode::Cvta, [source]) => zeros(source),
            (Opcode::Add | Opcode::Sub | Opcode::Or | Opcode::Xor | Opcode::Selp, [one, two, ..]) => {
                zeros(one).min(zeros(two))
            }
            (Opcode::And, [one, two]) => zeros(one).max(zeros(two)),
            (Opcode::Mul, [one, two]) => zeros(one) + zeros(two),
            (Opcode::Mad, [one, two, three]) => (zeros(one) + zeros(two)).min(zeros(three)),
            (Opcode::Shl, [source, Operand::Int(amount)]) => zeros(source) + (*amount).clamp(0, 64) as u32,
            (Opcode::Shl, [source, _]) => zeros(source),
            _ => 0,
        };
        found.min(MOST_ZEROS)
    }
}
