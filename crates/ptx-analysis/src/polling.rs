//! Tells a loop that only waits from one that works, counts its tries or watches the clock.
//!
//! A loop only waits if no round changes memory that the round before left, and its exits depend on nothing but what
//! that same round has read. While memory stays as it is, a thread that has gone round once then never leaves.

use crate::Definitions;
use ptx::{Category, Control, Guard, Instruction, LabelId, MemoryEffect, Modifier, Opcode, Operand, RegisterId};
use ptx::{Space, Statement, Synchronization};
use rustc_hash::{FxHashMap, FxHashSet};

/// No waiting loop is longer, and the analysis takes time with the square of it.
const MAX_STATEMENTS: usize = 400;

/// A way out of a loop: the position of a branch or a return, and the guard under which the thread leaves there.
pub type Exit = (usize, Option<Guard>);

/// `body` runs from the loop's head to its backward branch. `None` unless the loop only waits.
pub fn exits_if_waiting<'a>(body: &'a [Statement], definitions: &Definitions<'a>) -> Option<Vec<Exit>> {
    let instructions = || body.iter().enumerate().filter_map(|(position, it)| Some((position, it.instruction()?)));
    if body.len() > MAX_STATEMENTS || instructions().any(|(_, it)| has_effect(it, definitions)) {
        return None;
    }
    let label_at = |(position, it): (usize, &Statement)| {
        if let Statement::Label(label) = it { Some((*label, position)) } else { None }
    };
    let labels: FxHashMap<LabelId, usize> = body.iter().enumerate().filter_map(label_at).collect();
    let mut defined_at = FxHashMap::<RegisterId, Vec<usize>>::default();
    let (mut exits, mut skips) = (Vec::new(), Vec::new());
    for (position, instruction) in instructions() {
        instruction.for_each_result(&mut |register| defined_at.entry(register).or_default().push(position));
        let target = match (instruction.opcode, instruction.operands.last()) {
            (Opcode::Bra, Some(Operand::Label(label))) => labels.get(label).copied(),
            (Opcode::Ret | Opcode::Exit, _) => None,
            _ => continue,
        };
        match (target, instruction.guard) {
            (None, guard) => exits.push((position, guard)),
            (Some(_), Some(guard)) if position + 1 == body.len() => {
                exits.push((position, Some(Guard { negated: !guard.negated, ..guard })));
            }
            (Some(target), _) => skips.push((position, target)),
        }
    }

    let atomics = instructions().filter(|(_, it)| it.opcode == Opcode::Atom).map(|(position, _)| position);
    let mut pending: Vec<usize> = exits.iter().map(|&(position, _)| position).chain(atomics).collect();
    let mut deciding = FxHashSet::default();
    while let Some(position) = pending.pop() {
        if !deciding.insert(position) {
            continue;
        }
        let instruction = body[position].instruction()?;
        if is_unsteady(instruction) {
            return None;
        }
        for register in sources(instruction) {
            // A value from the round before could be a counter.
            let positions = defined_at.get(&register).map_or(&[][..], Vec::as_slice);
            if positions.iter().any(|&defined| defined >= position) {
                return None;
            }
            pending.extend(positions);
        }
        // A branch decides too if it can skip or repeat this instruction, or another such branch.
        let spans = |&&(from, to): &&(usize, usize)| from.min(to) < position && position < from.max(to);
        pending.extend(skips.iter().filter(spans).map(|&(from, _)| from));
    }
    Some(exits)
}

fn sources(instruction: &Instruction) -> Vec<RegisterId> {
    let mut registers: Vec<_> = instruction.guard.iter().map(|guard| guard.predicate).collect();
    for operand in instruction.inputs() {
        operand.for_each_register(&mut |register| registers.push(register));
    }
    registers
}

/// Whether doing it again could change memory again, or let another thread go on.
fn has_effect<'a>(instruction: &'a Instruction, definitions: &Definitions<'a>) -> bool {
    use Modifier::*;
    match instruction.opcode {
        Opcode::Atom if instruction.has(Add) => {
            instruction.operands.get(2).and_then(|it| definitions.constant(it)) != Some(0)
        }
        Opcode::Atom => ![Cas, Exch, Or, And, Min, Max].into_iter().any(|operation| instruction.has(operation)),
        Opcode::Mbarrier => !(instruction.has(TestWait) || instruction.has(TryWait)),
        Opcode::Brx => true,
        _ => {
            let effects = instruction.effects();
            !matches!(effects.memory, MemoryEffect::None | MemoryEffect::Load)
                || effects.control == Control::Call
                || instruction.opcode.category() == Category::Barrier
                || matches!(effects.synchronization, Synchronization::Barrier(_))
        }
    }
}

/// Whether its result can differ from round to round while its operands and memory do not.
fn is_unsteady(instruction: &Instruction) -> bool {
    instruction.operands.iter().any(|it| matches!(it, Operand::Special(special) if special.is_clock()))
        || instruction.space() == Some(Space::Local)
        || matches!(instruction.opcode.category(), Category::ActiveMask | Category::Carry)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many ways out the loop has, if it only waits. It goes round while `more` holds.
    fn exits(body: &str) -> Option<usize> {
        let text = format!(
            ".version 8.0 .target sm_90 .entry k() {{ .reg .pred more, other; .reg .b32 seen, tries; .reg .b64 flag;
             again: {body} @more bra again; done: ret; }}"
        );
        let module = ptx::parse(&text).unwrap();
        let function = &module.functions[0];
        let statements = function.body.as_deref().unwrap();
        let is_branch = |it: &Statement| it.instruction().is_some_and(|it| it.opcode == Opcode::Bra);
        let head = statements.iter().position(|it| matches!(it, Statement::Label(_))).unwrap();
        let body = &statements[head..=statements.iter().rposition(is_branch).unwrap()];
        exits_if_waiting(body, &Definitions::of(function)).map(|exits| exits.len())
    }

    const POLL: &str = "ld.volatile.global.u32 seen, [flag]; setp.eq.u32 more, seen, 0;";

    #[test]
    fn flags_and_locks_only_wait() {
        assert_eq!(exits(POLL), Some(1));
        assert_eq!(exits("atom.global.cas.b32 seen, [flag], 0, 1; setp.ne.u32 more, seen, 0;"), Some(1));
        assert_eq!(exits("atom.global.add.u32 seen, [flag], 0; setp.lt.u32 more, seen, 9;"), Some(1));
        assert_eq!(exits(&format!("add.u32 tries, tries, 1; nanosleep.u32 tries; {POLL}")), Some(1));
        assert_eq!(exits(&format!("{POLL} setp.eq.u32 other, seen, 5; @other bra done;")), Some(2));
    }

    #[test]
    fn a_loop_that_can_end_by_itself_does_not() {
        let counts = "add.u32 tries, tries, 1; setp.eq.u32 other, tries, 99;";
        for body in [
            format!("{POLL} {counts} @other bra done;"),
            format!("{POLL} {counts} @!other bra next; bra done; next:"),
            format!("{POLL} {counts} @other atom.global.exch.b32 seen, [flag], 1;"),
            format!("{POLL} mov.u32 tries, %clock; setp.gt.u32 other, tries, 99; @other ret;"),
            format!("add.u64 flag, flag, 4; {POLL}"),
            "atom.global.add.u32 seen, [flag], 1; setp.lt.u32 more, seen, 99;".into(),
        ] {
            assert_eq!(exits(&body), None, "{body}");
        }
    }
}
