//! Finds loops. Every cycle has a branch that goes backward in the text, so watching those branches watches all.

use crate::Definitions;
use crate::origins::{Origins, Root};
use crate::polling::{Exit, exits_if_waiting};
use ptx::{
    Category, Function, Instruction, LabelId, Modifier, Opcode, Operand, RegisterId, Space, Statement, Symbol, Targets,
};
use rustc_hash::FxHashMap;

/// The weight of a loop that sleeps, calls or uses an mbarrier.
pub const SLEEPING_WEIGHT: u32 = 256;

#[derive(Clone, Debug)]
pub struct Loop {
    /// It reads memory in a way that sees other threads' writes.
    pub reads_flags: bool,
    /// It listens, and writes nothing.
    pub polls: bool,
    /// Set if only a change of memory can end it: the ways out, by their positions in the function's body.
    pub waits: Option<Vec<Exit>>,
    /// A rough time for one round, where 1 is arithmetic alone.
    pub weight: u32,
    /// It counts from one constant to another.
    pub is_counted: bool,
    /// The position of a test of an mbarrier, if the loop polls and does nothing else with mbarriers.
    pub mbarrier_test: Option<usize>,
}

/// Running totals over the statements, so that any loop's are one subtraction.
#[derive(Clone, Copy, Default)]
struct Totals {
    flag_reads: u32,
    stores: u32,
    memory: u32,
    sleeps: u32,
    labels: u32,
}

/// The loops, by the position of their backward branch in the body.
pub fn loops<'a>(
    function: &'a Function,
    definitions: &Definitions<'a>,
    origins: &Origins<'_>,
) -> FxHashMap<usize, Loop> {
    let mut loops = FxHashMap::default();
    let mut at_labels = FxHashMap::<LabelId, (usize, Totals)>::default();
    let mut totals = Totals::default();
    let body = function.body.as_deref().unwrap_or_default();
    for (position, statement) in body.iter().enumerate() {
        if let Statement::Label(label) = statement {
            totals.labels += 1;
            at_labels.insert(*label, (position, totals));
        }
        let Some(instruction) = statement.instruction() else { continue };
        totals.add(function, origins, instruction);
        let targets = match (instruction.opcode, instruction.operands.last()) {
            (Opcode::Bra, Some(Operand::Label(label))) => std::slice::from_ref(label),
            (Opcode::Brx, Some(Operand::Targets(targets))) => match &function[*targets] {
                Targets::Labels(labels) => labels,
                _ => continue,
            },
            _ => continue,
        };
        let Some(&(head, before)) = targets.iter().filter_map(|label| at_labels.get(label)).min_by_key(|it| it.0)
        else {
            continue;
        };
        let reads_flags = totals.flag_reads > before.flag_reads;
        let weight = match () {
            _ if totals.sleeps > before.sleeps => SLEEPING_WEIGHT,
            _ if totals.memory > before.memory => 8,
            _ => 1,
        };
        let is_counted = totals.labels == before.labels && is_counted(&body[head..position], instruction, definitions);
        let polls = reads_flags && totals.stores == before.stores;
        let exits = if polls { exits_if_waiting(&body[head..=position], definitions) } else { None };
        let waits = exits.map(|exits| exits.into_iter().map(|(offset, guard)| (head + offset, guard)).collect());
        let mbarrier_test = if polls { mbarrier_test(&body[head..position]).map(|offset| head + offset) } else { None };
        loops.insert(position, Loop { reads_flags, polls, waits, weight, is_counted, mbarrier_test });
    }
    loops
}

fn mbarrier_test(body: &[Statement]) -> Option<usize> {
    let is_step = |it: &&Instruction| it.opcode == Opcode::Mbarrier;
    let steps =
        || body.iter().enumerate().filter_map(|(position, it)| Some((position, it.instruction().filter(is_step)?)));
    let only_tests = steps().all(|(_, it)| it.has(Modifier::TestWait) || it.has(Modifier::TryWait));
    if only_tests { steps().next().map(|(position, _)| position) } else { None }
}

impl Totals {
    fn add(&mut self, function: &Function, origins: &Origins<'_>, instruction: &Instruction) {
        let is_local = |operand: &Operand| match operand {
            Operand::Address(address) => matches!(origins.provenance(address.base).root,
                Some(Root::Variable(Symbol::Local(id))) if function[id].space == Space::Local),
            _ => false,
        };
        if matches!(instruction.space(), Some(Space::Local | Space::Param)) || instruction.operands.iter().any(is_local)
        {
            return;
        }
        let category = instruction.opcode.category();
        let has_result = instruction.result().is_some();
        let is_strong = category == Category::Mbarrier || instruction.order().is_strong();
        self.flag_reads += u32::from(is_strong && (has_result || category == Category::Mbarrier));
        self.stores += u32::from(matches!(category, Category::Store | Category::Atomic) && !has_result);
        self.memory +=
            u32::from(matches!(category, Category::Load | Category::Store | Category::Atomic | Category::Barrier));
        self.sleeps += u32::from(matches!(category, Category::Sleep | Category::Call | Category::Mbarrier));
    }
}

/// Whether a loop with no labels inside goes round only while a counter has not reached a constant.
fn is_counted<'a>(body: &'a [Statement], branch: &Instruction, definitions: &Definitions<'a>) -> bool {
    let in_loop = |register: RegisterId| {
        let is_inside =
            |it: &&&Instruction| body.iter().filter_map(Statement::instruction).any(|other| std::ptr::eq(**it, other));
        let mut inside = definitions.all(register).iter().filter(is_inside);
        inside.next().copied().filter(|it| it.guard.is_none() && inside.next().is_none())
    };
    let rounds = |predicate: RegisterId| {
        let test = in_loop(predicate).filter(|it| it.opcode == Opcode::Setp)?;
        let [Operand::Register(_), Operand::Register(counter), limit] = &*test.operands else { return None };
        let increment = in_loop(*counter).filter(|it| it.opcode == Opcode::Add)?;
        let [_, Operand::Register(previous), Operand::Int(step)] = *increment.operands else { return None };
        let &[one, two] = definitions.all(*counter) else { return None };
        let start = if std::ptr::eq(one, increment) { two } else { one };
        let [_, first] = &*start.operands else { return None };
        let distance = definitions.constant(limit)?.checked_sub(definitions.constant(first)?)?;
        let ends = (test.has(Modifier::Ne) && distance.checked_rem(step)? == 0) || (test.has(Modifier::Lt) && step > 0);
        if ends && previous == *counter && start.opcode == Opcode::Mov { Some(distance / step) } else { None }
    };
    let Some(guard) = branch.guard.filter(|guard| !guard.negated) else { return false };
    // Another condition can only end the loop sooner.
    let conditions = match in_loop(guard.predicate).map(|it| (it.opcode, it.inputs())) {
        Some((Opcode::And, &[Operand::Register(one), Operand::Register(other)])) => [one, other],
        _ => [guard.predicate; 2],
    };
    conditions.into_iter().filter_map(rounds).any(|rounds| (1..=MAX_COUNTED_ROUNDS).contains(&rounds))
}

/// A longer loop could use up a budget by itself.
const MAX_COUNTED_ROUNDS: i64 = 1024;
