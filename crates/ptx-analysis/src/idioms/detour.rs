//! Branches whose ways only compute, and then meet again. Such a branch is a selection in all but form, as in `tanh`.

use ptx::{Instruction, Opcode, Operand, Statement};
use rustc_hash::FxHashSet;

const MAX_STATEMENTS: usize = 512;

pub(super) struct Detour<'a> {
    /// The index of the statement at which the ways meet.
    pub end: usize,
    /// All that may run before that.
    pub instructions: Vec<&'a Instruction>,
}

/// The indexes of the statements that can follow, unless this one has an effect.
fn successors(body: &[Statement], at: usize) -> Option<Vec<usize>> {
    match body.get(at)? {
        Statement::Instruction(branch) if branch.opcode == Opcode::Bra => {
            let &Operand::Label(label) = branch.operands.first()? else { return None };
            let target = body.iter().position(|it| matches!(it, Statement::Label(it) if *it == label))?;
            Some(if branch.guard.is_some() { vec![at + 1, target] } else { vec![target] })
        }
        Statement::Instruction(instruction) if !instruction.effects().is_pure => None,
        _ => Some(vec![at + 1]),
    }
}

/// The shortest detour from the branch at index `start`.
pub(super) fn detour(body: &[Statement], start: usize) -> Option<Detour<'_>> {
    let up_to = |end: usize| {
        let (mut seen, mut pending, mut instructions) = (FxHashSet::from_iter([end]), vec![start], Vec::new());
        while let Some(at) = pending.pop() {
            if seen.insert(at) {
                pending.extend(successors(body, at).filter(|_| seen.len() < MAX_STATEMENTS)?);
                if let Statement::Instruction(instruction) = &body[at] {
                    instructions.push(instruction);
                }
            }
        }
        Some(Detour { end, instructions })
    };
    // Every way passes the end, so it is enough to look along one.
    let one_way = std::iter::successors(Some(start), |&at| successors(body, at)?.first().copied());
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
}
