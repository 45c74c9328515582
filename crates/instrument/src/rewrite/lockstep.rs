//! Makes the lanes of a counted kernel meet wherever they can, as those of the virtual GPU do. Left to ptxas, the added
//! code would decide which lanes count as one request.
//!
//! Lanes that enter a function together are a *team*. Where paths part or merge, each lane of the team waits until none is at an
//! earlier place. The lanes at a barrier or a warp operation may need those that wait, so they then become a team of
//! their own. A kernel that polls is left alone, since its lanes may wait for each other in any order.

use super::code::Part;
use super::emitter::Emitter;
use super::plan::Plan;
use crate::analysis::ordering::member_mask;
use ptx::{Category, FunctionId, Instruction, Module, Opcode, Operand, RegisterId, Symbol, Synchronization};
use ptx_analysis::Definitions;
use ptx_analysis::dependence::Dependents;
use ptx_analysis::graph::{Direction, Graph, Node};
use ptx_analysis::loops::{SLEEPING_WEIGHT, loops};
use ptx_analysis::origins::Origins;

const ALL_LANES: Operand = Operand::Int(-1);

fn has_polling_loop(module: &Module) -> bool {
    module.functions.iter().any(|function| {
        let definitions = Definitions::of(function);
        let all = loops(function, &definitions, &Origins::of(module, function, &definitions));
        let may_read_flag =
            |it: &Instruction| it.order().is_strong() || matches!(it.opcode, Opcode::Mbarrier | Opcode::Call);
        let flags = Dependents::of(function, may_read_flag);
        all.values().any(|found| (found.reads_flags || found.weight == SLEEPING_WEIGHT) && !found.is_counted)
            && function.instructions().any(|it| flags.includes_guard_of(it))
    })
}

fn waits_for_lanes(it: &Instruction) -> bool {
    it.opcode.category() == Category::Barrier || it.effects().synchronization == Synchronization::Warp
}

fn is_waiting_call(it: &Instruction, waiting: &[bool]) -> bool {
    it.call().is_some_and(|call| match *call.callee {
        Operand::Symbol { symbol: Symbol::Function(callee), .. } => waiting[callee.index()],
        _ => true,
    })
}

/// For each function, whether lanes may wait for others in it or in its callees. `None` if the kernel is left alone.
pub fn plan(module: &Module, plan: &Plan<'_>) -> Option<Vec<bool>> {
    if plan.moves_registers || plan.has_acquires && has_polling_loop(module) {
        return None;
    }
    let mut waiting = vec![false; module.functions.len()];
    loop {
        let waits = |it: &Instruction| waits_for_lanes(it) || is_waiting_call(it, &waiting);
        let next: Vec<_> = module.functions.iter().map(|function| function.instructions().any(waits)).collect();
        if next == waiting {
            return Some(waiting);
        }
        waiting = next;
    }
}

pub struct Lockstep {
    take_turn: FunctionId,
    team: RegisterId,
    order: Order,
    /// By position: paths merge there, or have just parted. If two ran at once, hardware could join them inside a call.
    is_meeting_place: Vec<bool>,
    waiting_functions: Vec<bool>,
    /// All of the team is known to be here.
    is_whole: bool,
}

impl Lockstep {
    pub fn start(out: &mut Emitter<'_, '_>) -> Option<Lockstep> {
        let waiting_functions = out.shared.waiting_functions.clone()?;
        let (take_turn, graph) =
            (out.shared.module.function_named("__warpgrind_take_turn")?, Graph::within(out.original));
        let order = Order::of(&graph);
        let is_meeting_place = |node: Node| match graph.next(node, Direction::Backward) {
            [] => false,
            &[only] => graph.next(only, Direction::Forward).iter().any(|&other| other != node),
            _ => true,
        };
        Some(Lockstep {
            take_turn,
            team: out.in_part(Part::Prologue, |out| value!(out.code, B32, "activemask.b32")),
            is_meeting_place: (0..graph.node_count()).map(is_meeting_place).collect(),
            order,
            waiting_functions,
            is_whole: false,
        })
    }

    /// `needed` are the lanes that must come along for these to go on.
    fn wait(&self, out: &mut Emitter<'_, '_>, rank: u32, needed: Operand) {
        let highest_bit = 1_i64 << self.order.ranks.len().ilog2();
        let arguments = operands![self.team, i64::from(rank), highest_bit, needed];
        out.code.call_if(None, self.take_turn, Some(Operand::Register(self.team)), arguments);
    }

    /// Goes before any statement but a label.
    pub fn meet(&mut self, out: &mut Emitter<'_, '_>, position: usize) {
        if self.is_meeting_place[position] {
            self.wait(out, self.order.ranks[position], Operand::Int(0));
            self.is_whole = false;
        }
    }

    /// Goes after it.
    pub fn pass_label(&mut self, out: &mut Emitter<'_, '_>, position: usize) {
        self.meet(out, position);
        self.is_whole = false;
    }

    fn needed_by(&self, it: &Instruction) -> Option<Operand> {
        let waits = waits_for_lanes(it) || is_waiting_call(it, &self.waiting_functions);
        waits.then(|| member_mask(it).cloned().unwrap_or(ALL_LANES))
    }

    /// Goes before the instruction and its checks.
    pub fn before(&mut self, out: &mut Emitter<'_, '_>, position: usize, it: &Instruction) {
        if let Some(needed) = self.needed_by(it).filter(|_| !self.is_whole) {
            self.is_whole = needed == ALL_LANES;
            self.wait(out, self.order.ranks[position], needed);
        } else if it.opcode == Opcode::Ret {
            out.only_if(it.guard, |out| self.finish(out));
        }
    }

    pub fn after(&mut self, out: &mut Emitter<'_, '_>, it: &Instruction) {
        // Teams that have parted are together again. All of a team comes here, so its lanes cannot disagree.
        if self.is_whole && self.needed_by(it).is_some() && it.effects().memory == ptx::MemoryEffect::None {
            emit!(out.code, "activemask.b32", self.team);
        }
        self.is_whole &= !it.transfers_control();
    }

    /// A team returns together. Lanes that have ended are no longer waited for.
    pub fn finish(&self, out: &mut Emitter<'_, '_>) {
        if !out.original.is_kernel {
            self.wait(out, self.order.ranks.len() as u32, Operand::Int(0));
        }
    }
}

/// A topological order of a function's statements, in which each loop is contiguous and ends with its header.
struct Order {
    ranks: Vec<u32>,
    /// The header of each one's innermost loop.
    loops: Vec<Option<Node>>,
    next_rank: u32,
}

impl Order {
    fn of(graph: &Graph<'_>) -> Order {
        let count = graph.node_count();
        let mut order = Order { ranks: vec![0; count], loops: vec![None; count], next_rank: 0 };
        order.add(graph, &(0..count).collect::<Vec<_>>(), None);
        order
    }

    /// Kosaraju's algorithm gives the strongly connected components of a loop's body in order. `roots` reach all of it.
    fn add(&mut self, graph: &Graph<'_>, roots: &[Node], header: Option<Node>) {
        let is_inside = |node: Node| self.loops[node] == header && Some(node) != header;
        let postorder = graph.postorder(roots.iter().copied(), Direction::Forward, is_inside);
        let mut unclaimed: rustc_hash::FxHashSet<_> = postorder.iter().copied().collect();
        for &first in postorder.iter().rev() {
            if !unclaimed.contains(&first) {
                continue;
            }
            let component = graph.postorder([first], Direction::Backward, |node| unclaimed.contains(&node));
            component.iter().for_each(|node| _ = unclaimed.remove(node));
            if component.len() > 1 {
                component.iter().for_each(|&node| self.loops[node] = Some(first));
                self.add(graph, graph.next(first, Direction::Forward), Some(first));
            }
            self.ranks[first] = self.next_rank;
            self.next_rank += 1;
        }
    }
}
