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
use ptx::{Function, Module, Statement};
use ptx_analysis::Definitions;
use ptx_analysis::origins::Origins;
use std::ops::Range;

pub struct Assembly {
    /// By statement.
    pub(crate) ops: Vec<Op>,
    /// In the order of the text.
    pub(crate) regions: Vec<Region>,
    pub(crate) slots: Vec<Slot>,
    pub(crate) has_barriers: bool,
    /// The statements at which its outermost loops begin and end.
    phase_edges: Vec<usize>,
    /// Loops that only wait for other threads. How often they go round here says nothing of hardware.
    pub(crate) waits: Vec<Range<usize>>,
}

impl Assembly {
    /// `registers` limits the loads that a thread has in flight.
    pub fn of(module: &Module, function: &Function, registers: Option<u32>) -> Assembly {
        let definitions = Definitions::of(function);
        let (body, facts) = (function.body.as_deref().unwrap_or_default(), Facts::of(function, &definitions));
        let select = |it: &Statement| it.instruction().map_or_else(Op::default, |it| selection::select(it, &facts));
        let mut ops: Vec<Op> = body.iter().map(select).collect();
        fusion::fuse(body, &facts, &mut ops);
        let mut regions = regions::find(function, &facts, &mut ops);
        let slots = schedule::order(function, &ops, &mut regions, registers);
        let found = ptx_analysis::loops::loops(function, &definitions, &Origins::of(module, function, &definitions));
        let (mut waits, mut phase_edges) = (regions::loops(body), Vec::new());
        for found in &waits {
            match phase_edges.last_mut() {
                Some(end) if found.start < *end => *end = found.end.max(*end),
                _ => phase_edges.extend([found.start, found.end]),
            }
        }
        waits.retain(|it| found.get(&(it.end - 1)).is_some_and(|it| it.waits.is_some() || it.mbarrier_test.is_some()));
        Assembly {
            has_barriers: ops.iter().any(|op| op.kind == Kind::Barrier),
            ops,
            regions,
            slots,
            waits,
            phase_edges,
        }
    }

    pub(crate) fn phase(&self, statement: usize) -> usize {
        self.phase_edges.partition_point(|&edge| edge <= statement)
    }

    pub fn statements(&self) -> usize {
        self.ops.len()
    }

    /// How the machine makes the statement's access, if it makes one.
    pub fn access(&self, statement: usize) -> Option<crate::memory::Method> {
        self.ops.get(statement).filter(|op| !matches!(op.kind, Kind::Free | Kind::Compute)).map(|op| op.method)
    }

    /// A rough time for the statement in cycles, for comparing the warps of a launch while it runs.
    pub fn weight(&self, statement: usize) -> f64 {
        if self.waits.iter().any(|wait| wait.contains(&statement)) {
            return 0.0;
        }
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
