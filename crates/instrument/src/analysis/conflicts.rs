//! Finds the accesses that could take part in a race. The others are never recorded.
//!
//! An access is safe if all that may touch the same memory only read, or are all atomic. In shared memory only those
//! count that can run between the same two barriers.

use super::ordering::{Ordering, Role, strength};
use crate::{AccessAttributes, Memory, ReleaseScope, Strength};
use findings::AccessKind;
use ptx::{Base, Function, FunctionId, Instruction, Modifier, Module, Opcode, Parameter, Space, Statement, Symbol};
use ptx_analysis::Definitions;
use ptx_analysis::access::{Access, accesses};
use ptx_analysis::graph::Node;
use ptx_analysis::origins::{Origins, Provenance, Root};
use rustc_hash::FxHashSet;

pub struct Candidate {
    pub node: Node,
    pub line: u32,
    pub access: Access,
    pub attributes: AccessAttributes,
    /// The shared variable that it is known to lie in.
    pub variable: Option<Symbol>,
    pub is_in_kernel: bool,
}

/// `None` for memory that only its own thread can write.
pub fn memory_of(module: &Module, function: &Function, root: Option<Root>, space: Option<Space>) -> Option<Memory> {
    let variable = match root {
        Some(Root::Variable(symbol)) => module.variable_of(function, symbol),
        _ => None,
    };
    let variable = variable.filter(|variable| space.is_none_or(|space| space == variable.space));
    Some(match (space.or(variable.map(|variable| variable.space)), variable, root) {
        (Some(Space::Shared), Some(it), _) if it.is_dynamic_shared() => Memory::DynamicShared,
        (Some(Space::Shared), Some(it), _) => Memory::SharedVariable { name: it.name.clone(), size: it.size },
        (Some(Space::Shared), None, _) => Memory::AnyShared,
        (Some(Space::Global), Some(it), _) => Memory::GlobalVariable { name: it.name.clone(), size: it.size },
        (Some(Space::Global) | None, _, Some(Root::Argument { parameter, offset })) => {
            let parameter = function.params.iter().position(|it| *it == Parameter::Variable(parameter))? as u32;
            Memory::Argument { parameter, offset }
        }
        (Some(Space::Global), ..) => Memory::AnyGlobal,
        (None, ..) => Memory::Any,
        _ => return None,
    })
}

/// Every access to shared or global memory that can be recorded.
pub fn candidates(module: &Module, count: usize, ordering: &Ordering<'_>) -> Vec<Candidate> {
    let (near, far) = (ordering.reachability(true), ordering.reachability(false));
    let fences: Vec<_> = ordering.all(|role| role.release != ReleaseScope::None).map(|(node, _)| node).collect();
    let fenced: Vec<_> = ordering.intervals.iter().filter(|nodes| fences.iter().any(|&node| nodes[node])).collect();
    let has_swaps = ordering.graph.instructions().any(|(_, instruction)| instruction.has(Modifier::Cas));
    let mut found = Vec::new();
    for (id, function) in (0..).map(FunctionId).zip(&module.functions[..count]) {
        let definitions = Definitions::of(function);
        let origins = Origins::of(module, function, &definitions);
        // The reads since the latest branch or synchronisation, with their instructions.
        let mut reads: Vec<(Candidate, &Instruction)> = Vec::new();
        for (position, statement) in function.body.iter().flatten().enumerate() {
            let node = ordering.graph.node(id, position);
            let instruction = statement.instruction();
            if matches!(statement, Statement::Label(_))
                || instruction.is_some_and(Instruction::transfers_control)
                || ordering.role(node) != Role::default()
            {
                found.extend(reads.drain(..).map(|(read, _)| read));
            }
            let Some(instruction) = instruction else { continue };
            for access in accesses(instruction).unwrap_or_default().into_iter().filter(|it| is_exact(instruction, it)) {
                let Provenance { root, aligned_down, .. } = origins.provenance(access.address.base);
                // An atomic on a byte starts by reading the word around it.
                if aligned_down && has_swaps && access.size == 4 {
                    continue;
                }
                let Some(memory) = memory_of(module, function, root, access.space) else { continue };
                let variable = match (root, &memory) {
                    (Some(Root::Variable(it)), Memory::SharedVariable { .. } | Memory::DynamicShared) => Some(it),
                    _ => None,
                };
                let mut attributes = AccessAttributes {
                    memory,
                    kind: access.kind,
                    strength: strength(instruction),
                    size: access.needed.len() as u32,
                    updates: false,
                    is_near_fence: fenced.iter().any(|nodes| nodes[node]),
                    near: near.at(node),
                    far: far.at(node),
                };
                if (attributes.kind, attributes.strength) == (AccessKind::Write, Strength::Weak) {
                    let is_same = |read: &Candidate| {
                        (read.access.address, &read.access.needed, read.access.space)
                            == (access.address, &access.needed, access.space)
                    };
                    attributes.updates = reads
                        .iter()
                        .any(|(read, load)| is_same(read) && (load.guard.is_none() || load.guard == instruction.guard));
                    // Whatever races with the read of an update races with its write too, if the same threads do both.
                    reads.retain(|(read, load)| !is_same(read) || load.guard != instruction.guard);
                }
                let is_plain_read = (attributes.kind, attributes.strength) == (AccessKind::Read, Strength::Weak);
                let candidate = Candidate {
                    node,
                    line: instruction.ptx_line,
                    access,
                    attributes,
                    variable,
                    is_in_kernel: function.is_kernel,
                };
                if is_plain_read { reads.push((candidate, instruction)) } else { found.push(candidate) }
            }
            instruction.for_each_result(&mut |result| {
                let is_stale = |(read, load): &mut (Candidate, &Instruction)| {
                    read.access.address.base == Base::Register(result)
                        || load.guard.is_some_and(|guard| guard.predicate == result)
                };
                found.extend(reads.extract_if(.., is_stale).map(|(read, _)| read));
            });
        }
        found.extend(reads.into_iter().map(|(read, _)| read));
    }
    found.sort_by_key(|candidate| candidate.node);
    found
}

/// Whether the access is known to touch just the bytes that it needs. A compare-and-swap may change only a part of
/// its word, or nothing, and its loop usually starts with a plain read.
fn is_exact(instruction: &Instruction, access: &Access) -> bool {
    let has_holes = instruction.used_bytes_mask.is_some_and(|mask| mask.count_ones() as usize != access.needed.len());
    let is_whole_words = access.needed.start.is_multiple_of(4) && access.needed.end.is_multiple_of(4);
    let is_in_one_word = access.needed.start / 4 == (access.needed.end - 1) / 4;
    let is_a_barrier = instruction.opcode == Opcode::Mbarrier || instruction.has(Modifier::Mbarrier);
    (is_whole_words || is_in_one_word)
        && !(has_holes || is_a_barrier || instruction.has(Modifier::Cas) || access.cancelled_by.is_some())
}

/// Keeps those that could race within the launch, and with `all_global` all that may touch global memory.
pub fn keep_conflicting(candidates: &mut Vec<Candidate>, ordering: &Ordering<'_>, all_global: bool) {
    let class =
        |it: &Candidate| (it.attributes.memory.clone(), it.attributes.kind != AccessKind::Read, it.attributes.strength);
    let classes_in = |nodes: Option<&Vec<bool>>| -> FxHashSet<_> {
        candidates.iter().filter(|it| nodes.is_none_or(|nodes| nodes[it.node])).map(class).collect()
    };
    let everywhere = classes_in(None);
    let by_interval: Vec<_> = ordering.intervals.iter().map(|nodes| (nodes, classes_in(Some(nodes)))).collect();
    candidates.retain(|candidate| {
        let (memory, writes, strength) = class(candidate);
        let in_global = |(other, other_writes, other_strength): &(Memory, bool, Strength)| {
            (writes || *other_writes)
                && strength.min(*other_strength).may_race(false)
                && other.may_be_global()
                && memory.may_overlap(other)
        };
        let in_shared = |(other, other_writes, other_strength): &(Memory, bool, Strength)| {
            (writes || *other_writes)
                && strength.min(*other_strength).may_race(true)
                && other.may_be_shared()
                && memory.may_overlap(other)
        };
        let mut intervals = by_interval.iter().filter(|(nodes, _)| nodes[candidate.node]);
        (memory.may_be_global() && (all_global || everywhere.iter().any(in_global)))
            || (memory.may_be_shared() && intervals.any(|(_, classes)| classes.iter().any(in_shared)))
    });
}
