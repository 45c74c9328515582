//! The stretches of code within which ptxas moves instructions. Short branches become predicates, and so end none.

use super::facts::Facts;
use super::selection::{Kind, Op};
use crate::units::Unit;
use ptx::{Function, Instruction, Opcode, Operand, RegisterId, Statement};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The most instructions that are predicated rather than skipped.
const MOST_PREDICATED: f64 = 12.0;
/// A counted loop of up to this many instructions is unrolled, even if nvcc has unrolled it already.
const MOST_UNROLLED: f64 = 64.0;
const COPIES: u32 = 4;

#[derive(Clone, Debug)]
pub struct Region {
    pub statements: Range<usize>,
    /// Rounds of the loop in one pass through the machine code.
    pub copies: u32,
    pub ends_loop: bool,
    /// The first statement of the innermost loop around it.
    pub loop_head: Option<usize>,
    /// That loop has no barrier, so that warps drift apart in it.
    pub drifts: bool,
    pub slots: Range<usize>,
}

/// The statement that each branch to a label goes to.
pub fn targets(body: &[Statement]) -> FxHashMap<usize, usize> {
    let label_of = |it: &Statement| if let Statement::Label(label) = it { Some(*label) } else { None };
    let labels: FxHashMap<_, _> = body.iter().enumerate().filter_map(|(at, it)| Some((label_of(it)?, at))).collect();
    let target = |it: &Statement| match (it.instruction()?.opcode, it.instruction()?.operands.last()?) {
        (Opcode::Bra, Operand::Label(label)) => labels.get(label).copied(),
        _ => None,
    };
    body.iter().enumerate().filter_map(|(statement, it)| Some((statement, target(it)?))).collect()
}

/// From each label to the last branch back to it, in the order of the labels.
pub fn loops(body: &[Statement]) -> Vec<Range<usize>> {
    let backward = targets(body).into_iter().filter(|(branch, target)| target <= branch);
    let mut loops: Vec<_> = backward.map(|(branch, target)| target..branch + 1).collect();
    loops.sort_by_key(|it| (it.start, usize::MAX - it.end));
    loops.dedup_by_key(|it| it.start);
    loops
}

pub fn find(function: &Function, facts: &Facts, ops: &mut [Op]) -> Vec<Region> {
    let body = function.body.as_deref().unwrap_or_default();
    let targets = targets(body);
    predicate_short_branches(body, &targets, ops);
    let mut is_entered = vec![false; body.len()];
    for (&branch, &target) in &targets {
        is_entered[target] |= ops[branch].kind == Kind::Branch;
    }
    let mut barriers_before = vec![0];
    for op in &*ops {
        barriers_before.push(barriers_before[barriers_before.len() - 1] + u32::from(op.kind == Kind::Barrier));
    }
    let (mut regions, mut start) = (Vec::new(), 0);
    let (mut loops, mut open) = (loops(body).into_iter().peekable(), Vec::<Range<usize>>::new());
    for (last, item) in body.iter().enumerate() {
        let ends_here = matches!(ops[last].kind, Kind::Branch | Kind::Barrier | Kind::Stall);
        if !ends_here && is_entered.get(last + 1) == Some(&false) {
            continue;
        }
        open.extend(std::iter::from_fn(|| loops.next_if(|it| it.start <= start)));
        open.retain(|it| it.end > start);
        let (statements, target) = (start..last + 1, targets.get(&last));
        let is_unrolled = target == Some(&start) && unroll(body, statements.clone(), facts, ops).is_some();
        if let Some(guard) = item.instruction().and_then(|it| it.guard)
            && target.is_some_and(|&target| target > last)
            && facts.varies(&Operand::Register(guard.predicate))
        {
            // The lanes are told where to meet again.
            ops[last].amounts[Unit::Issue] += 1.0;
        }
        regions.push(Region {
            statements,
            copies: if is_unrolled { COPIES } else { 1 },
            ends_loop: target.is_some_and(|&target| target <= last),
            loop_head: open.last().map(|it| it.start),
            drifts: open.last().is_some_and(|it| barriers_before[it.start] == barriers_before[it.end]),
            slots: 0..0,
        });
        start = last + 1;
    }
    regions
}

/// From the last statement back, so that inner branches are settled first.
fn predicate_short_branches(body: &[Statement], targets: &FxHashMap<usize, usize>, ops: &mut [Op]) {
    for branch in (0..body.len()).rev() {
        let Some(&target) = targets.get(&branch).filter(|&&target| target > branch) else { continue };
        let mut skipped = 0.0;
        let is_short = ops[branch + 1..target].iter().all(|op| {
            skipped += op.amounts[Unit::Issue];
            skipped <= MOST_PREDICATED && !matches!(op.kind, Kind::Branch | Kind::Barrier | Kind::Stall)
        });
        if is_short {
            ops[branch] = Op { kind: Kind::Predicate, ..Op::default() };
        }
    }
}

/// If the loop is unrolled, its counters and its test run once for all copies.
fn unroll(body: &[Statement], statements: Range<usize>, facts: &Facts, ops: &mut [Op]) -> Option<()> {
    let is_forbidden =
        body[statements.clone()].iter().any(|it| matches!(it, Statement::Pragma(text) if &**text == "nounroll"));
    if is_forbidden || ops[statements.clone()].iter().map(|op| op.amounts[Unit::Issue]).sum::<f64>() > MOST_UNROLLED {
        return None;
    }
    let writer = |register: RegisterId| facts.writer_among(register, &statements);
    let is_step = |statement: &usize| {
        matches!(body[*statement].instruction(), Some(Instruction { opcode: Opcode::Add, operands, .. })
            if matches!(&**operands, [result, previous, Operand::Int(_)] if result == previous))
    };
    let branch = statements.end - 1;
    let test = writer(body[branch].instruction()?.guard?.predicate)?;
    let compared = body[test].instruction().filter(|it| it.opcode == Opcode::Setp)?.inputs();
    let changed: Vec<usize> =
        compared.iter().filter_map(|it| if let Operand::Register(it) = it { writer(*it) } else { None }).collect();
    if !matches!(&changed[..], [counter] if is_step(counter)) {
        return None;
    }
    for statement in statements.clone().filter(is_step).chain([test, branch]) {
        ops[statement].amounts = ops[statement].amounts.scaled(1.0 / f64::from(COPIES));
    }
    Some(())
}
