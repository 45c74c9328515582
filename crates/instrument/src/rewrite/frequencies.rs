//! Tells ptxas how often each basic block runs. It then spills registers in the code that runs rarely, and moves that
//! code out of the way.

use super::Shared;
use ptx::{Opcode, Operand, Statement};
use rules::limits::gpu::LARGE_FUNCTION;
use rustc_hash::FxHashMap;

/// Older PTX may have instructions that later versions have dropped.
const OLDEST_RAISED: (u32, u32) = (7, 0);

const USUAL: u32 = 4096;
/// What is assumed of a loop, up to this depth.
const ROUNDS: u32 = 8;
const MAX_DEPTH: u32 = 4;

/// They pay off where registers are limited and all calls are rare. In a large function they make ptxas much slower.
pub fn are_worth_telling(shared: &Shared<'_>, statements: usize) -> bool {
    shared.module.version >= OLDEST_RAISED
        && shared.options.preferred_registers.is_some()
        && shared.plan.recorded.is_empty()
        && !shared.plan.only_watches
        && statements <= LARGE_FUNCTION
}

pub fn of_usual(statements: Vec<Statement>) -> Vec<Statement> {
    // The position of each label, and that of the last branch back to it.
    let mut spans = FxHashMap::default();
    for (position, statement) in statements.iter().enumerate() {
        match (statement, statement.instruction().and_then(|it| it.operands.last())) {
            (&Statement::Label(label), _) => _ = spans.insert(label, position..position),
            (_, Some(Operand::Label(label))) if let Some(span) = spans.get_mut(label) => span.end = position + 1,
            _ => {}
        }
    }
    spans.retain(|_, span| span.start < span.end);
    let depth = |position| spans.values().filter(|span| span.contains(&position)).count() as u32;
    annotated(statements, |position| USUAL * ROUNDS.pow(depth(position).min(MAX_DEPTH)))
}

pub fn of_rare(statements: Vec<Statement>) -> Vec<Statement> {
    annotated(statements, |_| 1)
}

fn annotated(statements: Vec<Statement>, frequency: impl Fn(usize) -> u32) -> Vec<Statement> {
    let (mut all, mut starts_block) = (Vec::with_capacity(statements.len() * 9 / 8), true);
    for (position, statement) in statements.into_iter().enumerate() {
        match &statement {
            Statement::Label(_) => starts_block = true,
            Statement::Instruction(instruction) => {
                if starts_block {
                    all.push(Statement::Pragma(format!("frequency {}", frequency(position)).into()));
                }
                starts_block = instruction.transfers_control() && instruction.opcode != Opcode::Call;
            }
            Statement::Pragma(_) => {}
        }
        all.push(statement);
    }
    all
}
