//! What the instructions of an instrumented kernel do to order its threads.
//!
//! Barriers of the whole block and of the whole warp are counted on the device. All else, from flags to named
//! barriers, is only known to be possible before or after an access.

use crate::{ReleaseScope, Strength, SyncContext};
use ptx::{
    FunctionId, Instruction, MemoryEffect, Modifier, Module, Opcode, Operand, Scope, Statement, Synchronization,
};
use ptx_analysis::Definitions;
use ptx_analysis::graph::{Direction, Graph, Node};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Role {
    /// Barrier 0, for all threads of the block.
    pub is_block_barrier: bool,
    /// Lanes of a warp meet here.
    pub is_warp_operation: bool,
    /// Threads that come from different lines can meet here, and pass on what they have seen or released.
    relays: bool,
    /// The thread learns what another has done.
    pub acquires: bool,
    /// Another thread can learn that this one has got here.
    pub publishes: bool,
    pub release: ReleaseScope,
}

pub struct Ordering<'a> {
    pub graph: Graph<'a>,
    roles: FxHashMap<Node, Role>,
    /// For the kernel's entry and for each block barrier, the nodes from there up to the next barriers.
    pub intervals: Vec<Vec<bool>>,
}

/// [`SyncContext`] for every node.
pub struct Reachability([Vec<bool>; 4]);

pub fn is_aligned_barrier(instruction: &Instruction) -> bool {
    instruction.opcode == Opcode::Bar || instruction.has(Modifier::Aligned)
}

/// The lanes that a warp operation waits for, if it names them.
pub fn member_mask(instruction: &Instruction) -> Option<&Operand> {
    let names_lanes = matches!(instruction.opcode, Opcode::Shfl | Opcode::Vote | Opcode::Match | Opcode::Redux)
        || (instruction.opcode == Opcode::Bar && instruction.has(Modifier::Warp));
    if names_lanes && instruction.has(Modifier::Sync) { instruction.operands.last() } else { None }
}

pub fn strength(instruction: &Instruction) -> Strength {
    Strength::of(instruction.order(), instruction.scope())
}

/// The number of a barrier within the block, and its count unless all threads are to wait at it.
pub fn barrier_operands(instruction: &Instruction) -> Option<(&Operand, Option<&Operand>)> {
    let is_barrier = matches!(instruction.opcode, Opcode::Bar | Opcode::Barrier)
        && !(instruction.has(Modifier::Warp) || instruction.has(Modifier::Cluster));
    if !is_barrier {
        return None;
    }
    let reduces = usize::from(instruction.has(Modifier::Red));
    let number = instruction.operands.get(reduces)?;
    Some((number, instruction.operands.get(reduces + 1).filter(|_| instruction.operands.len() > 1 + 2 * reduces)))
}

fn role(instruction: &Instruction, is_result_used: bool) -> Role {
    // Which blocks share a cluster is not known here, so a release to the cluster may reach any.
    let reach = |scope| if scope == Scope::Block { ReleaseScope::Block } else { ReleaseScope::Device };
    let meeting = |release| Role { relays: true, acquires: true, publishes: true, release, ..Role::default() };
    match instruction.effects().synchronization {
        // Whoever waits for the bytes learns that this thread has sent them.
        _ if instruction.has(Modifier::MbarrierCompleteTxBytes) => meeting(ReleaseScope::Device),
        Synchronization::None | Synchronization::Fence { releases: false, .. } => Role::default(),
        Synchronization::Warp => Role { is_warp_operation: true, relays: true, ..Role::default() },
        Synchronization::Barrier(scope) => meeting(reach(scope)),
        Synchronization::Unknown => Role { is_warp_operation: true, ..meeting(ReleaseScope::Device) },
        Synchronization::Fence { scope, releases: true } => Role { release: reach(scope), ..Role::default() },
        Synchronization::Access => {
            let is_load = instruction.effects().memory == MemoryEffect::Load;
            Role {
                acquires: is_load || (instruction.result().is_some() && is_result_used),
                publishes: !is_load,
                release: if instruction.order().releases() { reach(instruction.scope()) } else { ReleaseScope::None },
                ..Role::default()
            }
        }
    }
}

impl<'a> Ordering<'a> {
    pub fn of(module: &'a Module, count: usize, pointees: &[FunctionId]) -> Ordering<'a> {
        let graph = Graph::of(module, count, pointees);
        let (mut roles, mut whole_barriers, mut is_zero_counted) = (FxHashMap::default(), Vec::new(), false);
        for (id, function) in (0..).map(FunctionId).zip(&module.functions[..count]) {
            let definitions = Definitions::of(function);
            let mut mentions = vec![0; function.registers.len()];
            let operands = function.instructions().flat_map(|instruction| &instruction.operands);
            for operand in operands {
                operand.for_each_register(&mut |register| mentions[register.index()] += 1);
            }
            for (position, statement) in function.body.iter().flatten().enumerate() {
                let Statement::Instruction(instruction) = statement else { continue };
                let node = graph.node(id, position);
                let is_used = !matches!(instruction.operands.first(),
                    Some(&Operand::Register(it)) if mentions[it.index()] == definitions.all(it).len());
                roles.extend(Some((node, role(instruction, is_used))).filter(|(_, role)| *role != Role::default()));
                match barrier_operands(instruction)
                    .map(|(number, count)| (definitions.constant(number), count.is_none()))
                {
                    Some((Some(0), true)) => whole_barriers.push((node, !is_aligned_barrier(instruction))),
                    Some((Some(0) | None, _)) => is_zero_counted = true,
                    _ => {}
                }
            }
        }
        if !is_zero_counted {
            for (node, relays) in whole_barriers {
                roles.insert(node, Role { is_block_barrier: true, relays, ..Role::default() });
            }
        }
        let mut ordering = Ordering { graph, roles, intervals: Vec::new() };
        let stops = ordering.stopping_barriers();
        let interval = |start| ordering.graph.flood([start], Direction::Forward, |node| stops.contains(&node));
        ordering.intervals = ordering.interval_starts().map(interval).collect();
        ordering
    }

    pub fn role(&self, node: Node) -> Role {
        self.roles.get(&node).copied().unwrap_or_default()
    }

    pub fn any(&self, holds: impl Fn(Role) -> bool) -> bool {
        self.roles.values().any(|role| holds(*role))
    }

    pub fn all(&self, holds: impl Fn(Role) -> bool) -> impl Iterator<Item = (Node, &'a Instruction)> {
        self.graph.instructions().filter(move |&(node, _)| holds(self.role(node)))
    }

    fn interval_starts(&self) -> impl Iterator<Item = Node> {
        [Graph::ENTRY].into_iter().chain(self.all(|role| role.is_block_barrier).map(|(node, _)| node + 1))
    }

    fn stopping_barriers(&self) -> FxHashSet<Node> {
        self.all(|role| role.is_block_barrier).filter(|(_, it)| it.guard.is_none()).map(|(node, _)| node).collect()
    }

    /// Whether some lanes could come to a block barrier while others of their warp are in a warp operation.
    pub fn can_skip_warp_operation(&self) -> bool {
        let operations: FxHashSet<_> =
            self.graph.instructions().filter(|(_, it)| member_mask(it).is_some()).map(|(node, _)| node).collect();
        let barriers: Vec<_> = self.all(|role| role.is_block_barrier).map(|(node, _)| node).collect();
        self.interval_starts().any(|start| {
            let stops = |node| operations.contains(&node) || self.role(node).is_block_barrier;
            let reached = self.graph.flood([start], Direction::Forward, stops);
            operations.iter().any(|&node| reached[node]) && barriers.iter().any(|&node| reached[node])
        })
    }

    /// What can come before and after each node: up to the nearest block barriers, or else in the whole kernel.
    pub fn reachability(&self, within_interval: bool) -> Reachability {
        let stops = if within_interval { self.stopping_barriers() } else { FxHashSet::default() };
        let flood = |direction, holds: &dyn Fn(Role) -> bool| {
            let can_be_relayed = self.any(holds);
            let is_relay = |role: Role| can_be_relayed && role.relays && !(within_interval && role.is_block_barrier);
            let sources = self.all(|role| holds(role) || is_relay(role));
            let seeds = sources.flat_map(|(node, _)| self.graph.next(node, direction)).copied();
            self.graph.flood(seeds, direction, |node| stops.contains(&node))
        };
        Reachability([
            flood(Direction::Forward, &|role| role.acquires),
            flood(Direction::Backward, &|role| role.publishes),
            flood(Direction::Backward, &|role| role.release >= ReleaseScope::Block),
            flood(Direction::Backward, &|role| role.release == ReleaseScope::Device),
        ])
    }
}

impl Reachability {
    pub fn at(&self, node: Node) -> SyncContext {
        let [has_acquired, will_publish, to_block, to_device] = self.0.each_ref().map(|reached| reached[node]);
        let release = [ReleaseScope::None, ReleaseScope::Block, ReleaseScope::Device]
            [usize::from(to_block) + usize::from(to_device)];
        SyncContext { has_acquired, will_publish, release }
    }
}
