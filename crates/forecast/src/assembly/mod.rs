//! A guess at the machine code that ptxas makes of a function: which instructions it selects, which it fuses, and in
//! what order it issues them. The rules come from reading its output for small kernels.

mod facts;
mod fusion;
mod regions;
mod schedule;
mod selection;

pub(crate) use regions::Region;
pub(crate) use schedule::Slot;
pub(crate) use selection::{Kind, Op};

use facts::Facts;
use ptx::{Function, Statement};

pub struct Assembly {
    /// By statement.
    pub(crate) ops: Vec<Op>,
    /// In the order of the text.
    pub(crate) regions: Vec<Region>,
    pub(crate) slots: Vec<Slot>,
    pub(crate) has_barriers: bool,
}

impl Assembly {
    /// `registers` limits the loads that a thread has in flight.
    pub fn of(function: &Function, registers: Option<u32>) -> Assembly {
        let (body, facts) = (function.body.as_deref().unwrap_or_default(), Facts::of(function));
        let select = |it: &Statement| it.instruction().map_or_else(Op::default, |it| selection::select(it, &facts));
        let mut ops: Vec<Op> = body.iter().map(select).collect();
        fusion::fuse(body, &facts, &mut ops);
        let mut regions = regions::find(function, &facts, &mut ops);
        let slots = schedule::order(function, &ops, &mut regions, registers);
        Assembly { has_barriers: ops.iter().any(|op| op.kind == Kind::Barrier), ops, regions, slots }
    }

    pub fn statements(&self) -> usize {
        self.ops.len()
    }

    /// How the machine makes the statement's access, if it makes one.
    pub fn access(&self, statement: usize) -> Option<crate::memory::Method> {
        self.ops.get(statement).filter(|op| op.kind != Kind::Free).map(|op| op.method)
    }

    /// A rough time for the statement in cycles, for comparing the warps of a launch while it runs.
    pub fn weight(&self, statement: usize) -> f64 {
        let op = &self.ops[statement];
        let wait = match op.kind {
            Kind::Load { is_global: true, .. } | Kind::Atomic => 60.0,
            Kind::Stall | Kind::Branch | Kind::Barrier => op.latency,
            _ => 0.0,
        };
        2.0 * op.amounts[crate::units::Unit::Issue] + wait
    }
}

#[cfg(test)]
mod tests;
