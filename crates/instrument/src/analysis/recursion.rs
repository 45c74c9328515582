//! Who calls whom, and which calls can lead back to their caller.

use ptx::{FunctionId, Module, Operand, Symbol};

pub struct CallGraph {
    callees: Vec<Vec<FunctionId>>,
}

impl CallGraph {
    /// An indirect call may reach any of `pointees`.
    pub fn of(module: &Module, pointees: &[FunctionId]) -> CallGraph {
        let callees_of = |function: &ptx::Function| {
            let mut callees = Vec::new();
            for call in function.instructions().filter_map(|instruction| instruction.call()) {
                match call.callee {
                    Operand::Symbol { symbol: Symbol::Function(callee), .. } => callees.push(*callee),
                    _ => callees.extend(pointees),
                }
            }
            callees
        };
        CallGraph { callees: module.functions.iter().map(callees_of).collect() }
    }

    /// How many call instructions may lead to the function.
    pub fn calls_to(&self, function: FunctionId) -> usize {
        self.callees.iter().flatten().filter(|&&callee| callee == function).count()
    }

    pub fn is_recursive(&self, function: FunctionId) -> bool {
        let mut seen = vec![false; self.callees.len()];
        let mut pending = self.callees[function.index()].clone();
        while let Some(callee) = pending.pop() {
            if !std::mem::replace(&mut seen[callee.index()], true) {
                pending.extend(&self.callees[callee.index()]);
            }
        }
        seen[function.index()]
    }
}
