//! The ways that a thread can take through a function's body, whatever its branches decide.

use ptx::{Instruction, Modifier, Opcode, Operand, Statement};
use rustc_hash::FxHashSet;

const MAX_STATEMENTS: usize = 512;

/// Ways that only compute, and then meet again. Their branch is a selection in all but form, as in `log1p`.
pub(super) struct Detour<'a> {
    /// The index of the statement at which the ways meet.
    pub end: usize,
    /// All that may run before that.
    pub instructions: Vec<&'a Instruction>,
}

/// The indexes of the statements that can follow, unless this one leaves the body in a way that is not followed.
fn successors(body: &[Statement], at: usize) -> Option<Vec<usize>> {
    let Some(Statement::Instruction(instruction)) = body.get(at) else {
        return Some(if at < body.len() { vec![at + 1] } else { Vec::new() });
    };
    let next = instruction.guard.map(|_| at + 1).into_iter();
    match instruction.opcode {
        Opcode::Bra => {
            let &Operand::Label(label) = instruction.operands.first()? else { return None };
            let target = body.iter().position(|it| matches!(it, Statement::Label(it) if *it == label))?;
            Some(next.chain([target]).collect())
        }
        Opcode::Ret | Opcode::Exit => Some(next.collect()),
        Opcode::Brx => None,
        _ => Some(vec![at + 1]),
    }
}

fn successors_if_pure(body: &[Statement], at: usize) -> Option<Vec<usize>> {
    match body.get(at)? {
        Statement::Instruction(it) if it.opcode != Opcode::Bra && !it.effects().is_pure => None,
        _ => successors(body, at),
    }
}

pub(super) fn is_block_barrier(instruction: &Instruction) -> bool {
    instruction.opcode == Opcode::Bar && *instruction.operands == [Operand::Int(0)] && !instruction.has(Modifier::Warp)
}

/// Whether every way between the instructions on these two lines of PTX, in either direction, has a block's barrier.
pub(super) fn are_parted_by_barrier(body: &[Statement], ptx_lines: [u32; 2]) -> bool {
    let is_parted = |from: u32, to: u32| {
        let start = body.iter().position(|it| matches!(it, Statement::Instruction(it) if it.ptx_line == from))?;
        let (mut seen, mut pending) = (FxHashSet::default(), vec![start]);
        while let Some(at) = pending.pop() {
            match body.get(at) {
                Some(Statement::Instruction(it)) if it.ptx_line == to => return None,
                Some(Statement::Instruction(it)) if it.guard.is_none() && is_block_barrier(it) => {}
                _ if seen.insert(at) => pending.extend(successors(body, at)?),
                _ => {}
            }
        }
        Some(())
    };
    let [one, other] = ptx_lines;
    is_parted(one, other).and(is_parted(other, one)).is_some()
}

/// The shortest detour from the branch at index `start`.
pub(super) fn detour(body: &[Statement], start: usize) -> Option<Detour<'_>> {
    let up_to = |end: usize| {
        let (mut seen, mut pending, mut instructions) = (FxHashSet::from_iter([end]), vec![start], Vec::new());
        while let Some(at) = pending.pop() {
            if seen.insert(at) {
                pending.extend(successors_if_pure(body, at).filter(|_| seen.len() < MAX_STATEMENTS)?);
                if let Statement::Instruction(instruction) = &body[at] {
                    instructions.push(instruction);
                }
            }
        }
        Some(Detour { end, instructions })
    };
    // Every way passes the end, so it is enough to look along one.
    let one_way = std::iter::successors(Some(start), |&at| successors_if_pure(body, at)?.first().copied());
    one_way.take(MAX_STATEMENTS).filter(|&at| matches!(body.get(at), Some(Statement::Label(_)))).find_map(up_to)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_detour_ends_where_its_ways_meet_and_has_no_effect() {
        for (code, count) in [
            ("@p bra END; add.u32 v, v, 1; END: add.u32 v, v, 2; st.global.u32 [a], v;", Some(2)),
            ("@p bra FAR; add.u32 v, v, 1; END: st.global.u32 [a], v; ret; FAR: mov.u32 v, 0; bra END;", Some(4)),
            ("@p bra END; st.global.u32 [a], v; END: ret;", None),
            ("@p bra OUT; add.u32 v, v, 1; ON: st.global.u32 [a], v; OUT: ret;", None),
        ] {
            let text =
                format!(".version 8.0 .target sm_90 .entry k() {{ .reg .pred p; .reg .b32 v; .reg .b64 a; {code} }}");
            let module = ptx::parse(&text).unwrap();
            let body = module.functions[0].body.as_ref().unwrap();
            let start = body.iter().position(|it| matches!(it, ptx::Statement::Instruction(_))).unwrap();
            assert_eq!(super::detour(body, start).map(|detour| detour.instructions.len()), count, "{code}");
        }
    }

    #[test]
    fn a_barrier_parts_two_loads_only_if_no_way_goes_round_it() {
        for (between, after, expected) in [
            ("bar.sync 0;", "", true),
            ("@p bar.sync 0;", "", false),
            ("@p bra ON; bar.sync 0; ON:", "", false),
            ("bar.sync 0;", "@p bra TOP;", false),
            ("bar.sync 0;", "bar.sync 0; @p bra TOP;", true),
        ] {
            let text = format!(
                ".version 8.0 .target sm_90 .entry k() {{ .reg .pred p; .reg .b32 v; .reg .b64 a; TOP:
                 ld.global.u32 v, [a];
                 {between}
                 ld.global.u32 v, [a];
                 {after} }}"
            );
            let module = ptx::parse(&text).unwrap();
            let body = module.functions[0].body.as_ref().unwrap();
            assert_eq!(super::are_parted_by_barrier(body, [2, 4]), expected, "{between} {after}");
        }
    }
}
