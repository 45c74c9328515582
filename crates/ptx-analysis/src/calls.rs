//! Who calls whom, and which calls can lead back to their caller.

use ptx::{FunctionId, Module, Operand, Symbol};

pub struct CallGraph {
    /// For each function, how many call instructions may lead to it.
    calls_to: Vec<usize>,
    is_recursive: Vec<bool>,
}

impl CallGraph {
    /// An indirect call may reach any of `pointees`.
    pub fn of(module: &Module, pointees: &[FunctionId]) -> CallGraph {
        let mut callees = vec![Vec::new(); module.functions.len()];
        for (function, callees) in module.functions.iter().zip(&mut callees) {
            for call in function.instructions().filter_map(|instruction| instruction.call()) {
                match call.callee {
                    Operand::Symbol { symbol: Symbol::Function(callee), .. } => callees.push(callee.0),
                    _ => callees.extend(pointees.iter().map(|pointee| pointee.0)),
                }
            }
        }
        let mut calls_to = vec![0; callees.len()];
        for &callee in callees.iter().flatten() {
            calls_to[callee as usize] += 1;
        }
        CallGraph { calls_to, is_recursive: on_cycles(&callees) }
    }

    pub fn calls_to(&self, function: FunctionId) -> usize {
        self.calls_to[function.index()]
    }

    pub fn is_recursive(&self, function: FunctionId) -> bool {
        self.is_recursive[function.index()]
    }
}

/// For each node of a graph, whether a path leads from it back to it.
pub fn on_cycles(successors: &[Vec<u32>]) -> Vec<bool> {
    let mut predecessors = vec![Vec::new(); successors.len()];
    for (from, targets) in (0..).zip(successors) {
        for &to in targets {
            predecessors[to as usize].push(from);
        }
    }
    // Kosaraju's algorithm: in reverse postorder, the unclaimed nodes that lead to a node share a cycle with it.
    let (mut is_seen, mut postorder) = (vec![false; successors.len()], Vec::new());
    for root in 0..successors.len() as u32 {
        search(successors, root, &mut is_seen, &mut postorder);
    }
    is_seen.fill(false);
    let mut is_on_cycle = vec![false; successors.len()];
    for &root in postorder.iter().rev() {
        let mut component = Vec::new();
        search(&predecessors, root, &mut is_seen, &mut component);
        for &node in &component {
            is_on_cycle[node as usize] = component.len() > 1 || successors[node as usize].contains(&node);
        }
    }
    is_on_cycle
}

/// Adds the unseen nodes that `root` leads to, each after all that it leads to.
fn search(edges: &[Vec<u32>], root: u32, is_seen: &mut [bool], postorder: &mut Vec<u32>) {
    let mut pending = vec![(root, false)];
    while let Some((node, is_done)) = pending.pop() {
        if is_done {
            postorder.push(node);
        } else if !std::mem::replace(&mut is_seen[node as usize], true) {
            pending.push((node, true));
            pending.extend(edges[node as usize].iter().map(|&next| (next, false)));
        }
    }
}
