//! Proves that the threads of a block always meet at the same barrier, by divergence analysis.
//!
//! A branch is *divergent* if threads can decide it differently. Its *region* ends where all of its ways to the next
//! barriers have joined, at its immediate post-dominator. What a region computes can differ between threads too.

use crate::Definitions;
use crate::dependence::{Dependents, loads_argument};
use crate::dominators::Dominators;
use crate::graph::{Direction, Graph, Node};
use ptx::{Function, Instruction, Opcode, Operand, Space, Special};
use rustc_hash::FxHashSet;

pub struct Convergence {
    /// For each position in the body, whether a thread can be there while others go straight on to a barrier.
    is_apart: Vec<bool>,
    divergent: Dependents,
}

impl Convergence {
    /// `barriers` are positions in the body, and the functions that it calls have none. `None` if there is no proof.
    pub fn of(kernel: &Function, barriers: &FxHashSet<Node>) -> Option<Convergence> {
        let (graph, definitions) = (Graph::within(kernel), Definitions::of(kernel));
        // A guarded barrier is a fork that the graph does not show.
        if graph.instructions().any(|(node, it)| barriers.contains(&node) && it.guard.is_some()) {
            return None;
        }
        let leads_to_barrier = graph.flood(barriers.iter().copied(), Direction::Backward, |_| false);
        let joins = Dominators::of(&graph, barriers.iter().copied(), Direction::Backward);
        let (mut is_apart, mut forks) = (vec![false; leads_to_barrier.len()], FxHashSet::default());
        loop {
            let apart: FxHashSet<_> =
                graph.instructions().filter(|&(node, _)| is_apart[node]).map(|(_, it)| &raw const *it).collect();
            let divergent =
                Dependents::of(kernel, |it| apart.contains(&&raw const *it) || !is_uniform(kernel, &definitions, it));
            let known_forks = forks.len();
            for (node, it) in graph.instructions().filter(|&(node, _)| leads_to_barrier[node]) {
                let ways = graph.next(node, Direction::Forward);
                let is_divergent =
                    divergent.includes_guard_of(it) || it.opcode == Opcode::Brx && divergent.includes(&it.operands[0]);
                if is_divergent && ways.iter().any(|&way| way != ways[0]) && forks.insert(node) {
                    let join = joins.immediate(node)?;
                    let region = graph.flood(ways.iter().copied(), Direction::Forward, |node| node == join);
                    for node in (0..region.len()).filter(|&node| region[node] && node != join) {
                        is_apart[node] = true;
                    }
                }
            }
            if forks.len() == known_forks {
                return Some(Convergence { is_apart, divergent });
            }
        }
    }

    /// Whether no thread waits at a barrier while others execute this instruction.
    pub fn is_together(&self, position: Node, instruction: &Instruction) -> bool {
        !self.is_apart[position] && !self.divergent.includes_guard_of(instruction)
    }
}

/// Whether equal operands give all threads of a block the same result.
fn is_uniform(kernel: &Function, definitions: &Definitions<'_>, instruction: &Instruction) -> bool {
    use Special::*;
    let is_common = |operand: &Operand| match *operand {
        Operand::Special(special) => {
            matches!(special, NtidX | NtidY | NtidZ | CtaidX | CtaidY | CtaidZ | NctaidX | NctaidY | NctaidZ)
        }
        Operand::Register(register) => !definitions.all(register).is_empty(),
        _ => true,
    };
    let is_function_of_operands = match instruction.space() {
        Some(Space::Local) => false,
        Some(Space::Const) => true,
        _ => instruction.effects().is_pure || loads_argument(kernel, instruction),
    };
    is_function_of_operands && instruction.inputs().iter().all(is_common)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `own` differs between threads and `common` does not.
    fn converges(body: &str) -> bool {
        let text = format!(
            ".version 8.0 .target sm_90 .entry k() {{ .reg .pred own, common, p; .reg .b32 a, b;
            mov.u32 a, %tid.x; setp.eq.u32 own, a, 0; mov.u32 b, %ctaid.x; setp.eq.u32 common, b, 0; {body} ret; }}"
        );
        let kernel = &ptx::parse(&text).unwrap().functions[0];
        let graph = Graph::within(kernel);
        let barriers = graph.instructions().filter(|(_, it)| it.opcode == Opcode::Bar).map(|(node, _)| node).collect();
        Convergence::of(kernel, &barriers).is_some()
    }

    #[test]
    fn only_divergent_choices_between_barriers_are_refused() {
        assert!(converges("@common bra A; bar.sync 0; A: bar.sync 0;"));
        assert!(converges("@own bra A; add.u32 a, a, 1; A: @common bra B; bar.sync 0; B: bar.sync 0;"));
        assert!(converges("@own ret; A: bar.sync 0; add.u32 b, b, 1; setp.lt.u32 p, b, 9; @p bra A; bar.sync 0;"));
        assert!(!converges("@own bra A; bar.sync 0; A: bar.sync 0;"));
        assert!(!converges("@own bar.sync 0; bar.sync 0;"));
        assert!(!converges("@own bra A; mov.u32 b, 0; A: setp.eq.u32 p, b, 0; @p bra B; bar.sync 0; B: bar.sync 0;"));
        assert!(!converges(
            "A: @own bra B; bar.sync 0; B: add.u32 b, b, 1; setp.lt.u32 p, b, 9; @p bra A; bar.sync 0;"
        ));
    }
}
