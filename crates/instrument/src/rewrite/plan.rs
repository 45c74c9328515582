//! Decides, for the whole instrumented kernel, what the checks of races, undefined values, barriers and numbers have to do.

use super::parking::requested_registers;
use super::sync::{BarrierCodes, has_leavable_calls, leavable_barriers};
use crate::analysis::bulk::map_offset;
use crate::analysis::conflicts::{Candidate, candidates, keep_conflicting, memory_of};
use crate::analysis::floats::{self, Tests};
use crate::analysis::ordering::{Ordering, barrier_operands};
use crate::analysis::taint::{is_load, may_be_sum};
use crate::extract::KERNEL;
use crate::{InstrumentedKernel, Memory, Options, Strength, abi};
use findings::{AccessKind, Check};
use ptx::{FunctionId, Instruction, Modifier, Module, Opcode, Operand, Space};
use ptx_analysis::Definitions;
use ptx_analysis::access::accesses;
use ptx_analysis::graph::Node;
use ptx_analysis::origins::Origins;
use rules::race::INDEPENDENT_LANES_TARGET;
use rules::register_pool::RegisterBounds;
use rustc_hash::{FxHashMap, FxHashSet};

const FIRST_TARGET_WITH_BYTE_COUNTS: u32 = 90;

pub struct Plan<'a> {
    pub ordering: Ordering<'a>,
    /// In order of their nodes. They are the instrumented kernel's first sites.
    pub recorded: Vec<Candidate>,
    /// What is read beside a write that may conflict, even if a proof has spared the read its record.
    pub conflicting_reads: FxHashSet<Memory>,
    /// Threads that meet an undefined value only say so when they end.
    pub only_watches: bool,
    pub follows_loads: bool,
    pub follows_shuffles: bool,
    pub follows_arithmetic: bool,
    pub follows_indices: bool,
    pub float_tests: FxHashMap<Node, Tests>,
    pub values: Values,
    pub barrier_codes: Option<BarrierCodes>,
    pub leavable_barriers: FxHashMap<Node, Node>,
    pub checks_masks: bool,
    /// Lanes at a block barrier look for others that wait for them in a warp operation.
    pub finds_skipped_operations: bool,
    /// Functions other than the kernel need the thread's stamp.
    pub passes_stamp: bool,
    pub has_acquires: bool,
    pub moves_registers: bool,
    /// Threads that are stuck at an mbarrier find out what it lacks.
    pub probes_mbarriers: bool,
}

/// What an instrumented kernel does with the values in shared and local memory.
#[derive(Default)]
pub struct Values {
    /// The shared memory that loads and atomics may read.
    pub shared_reads: FxHashSet<Memory>,
    /// Something writes other than by whole words whose values are looked at.
    pub has_unseen_writers: bool,
    pub stores_sums: bool,
}

impl<'a> Plan<'a> {
    /// Of the module's first `count` functions. Fills in what the host has to know.
    pub fn new(
        module: &'a Module,
        count: usize,
        pointees: &[FunctionId],
        has_recursion: bool,
        options: &Options,
        instrumented: &mut InstrumentedKernel,
    ) -> Plan<'a> {
        let ordering = Ordering::of(module, count, pointees);
        // Calls of ours would undo the one's budget of registers, and the other's frames could outgrow the stack.
        let moves_registers = ordering.graph.instructions().any(|(_, it)| it.opcode == Opcode::Setmaxnreg);
        let mut allows = |check, is_wanted: bool| {
            let is_possible = !moves_registers && (!has_recursion || check == Check::Sync);
            if is_wanted && !is_possible {
                instrumented.omitted.push(check);
            }
            is_wanted && is_possible
        };
        let [init, race, sync] =
            [(Check::Init, options.init), (Check::Race, options.race), (Check::Sync, options.sync)]
                .map(|(check, is_wanted)| allows(check, is_wanted));
        let numeric = allows(Check::Numeric, options.numeric);

        // ptxas may drop `setmaxnreg` to make room for the remaining checks, and a wait for registers with it.
        if moves_registers && options.hang {
            instrumented.omitted.push(Check::Hang);
        }

        let mut recorded = if race { candidates(module, count, &ordering) } else { Vec::new() };
        for attributes in
            recorded.iter().map(|it| &it.attributes).filter(|attributes| attributes.memory.may_be_global())
        {
            let used = (attributes.memory.clone(), attributes.kind != AccessKind::Read);
            if !instrumented.global_uses.contains(&used) {
                instrumented.global_uses.push(used);
            }
        }
        keep_conflicting(&mut recorded, &ordering, options.record_all_global);
        let is_read = |it: &&Candidate| it.attributes.kind == AccessKind::Read || it.attributes.updates;
        let conflicting_reads = recorded.iter().filter(is_read).map(|it| it.attributes.memory.clone()).collect();
        let proof = &options.proof;
        recorded.retain(|it| {
            !it.is_in_kernel || it.attributes.memory.may_be_global() || !proof.race_free.contains(&it.line)
        });
        instrumented.has_volatile_globals = recorded
            .iter()
            .any(|it| it.attributes.strength == Strength::Volatile && it.attributes.memory.may_be_global());
        recorded.retain(|it| !options.private_objects.contains(&it.attributes.memory));
        if recorded.len() as u64 > abi::MAX_RACE_SITES {
            recorded.truncate(abi::MAX_RACE_SITES as usize);
            instrumented.omitted.push(Check::Race);
        }
        instrumented.has_system_fence = ordering.graph.instructions().any(|(_, it)| it.has(Modifier::Sys));
        instrumented.has_called_barriers = sync && has_leavable_calls(module, count, &ordering);
        instrumented.target = module.target.sm;
        survey_asynchronous_work(module, &ordering, options, instrumented);
        let largest_request = ordering.graph.instructions().filter_map(|(_, it)| requested_registers(it)).max();
        instrumented.registers_at_entry =
            largest_request.and_then(|most| RegisterBounds::of(&module[KERNEL].directives, most).at_entry());

        let floats = if numeric { floats::plan(module, count, pointees, &ordering.graph) } else { Default::default() };
        instrumented.has_unseen_floats = floats.has_unseen;

        let first_callee = ordering.graph.node(FunctionId(1), 0);
        let callees_count_time =
            ordering.all(|role| role.is_block_barrier || role.is_warp_operation).any(|(node, _)| node >= first_callee);
        Plan {
            passes_stamp: !recorded.is_empty() && (callees_count_time || recorded.iter().any(|it| !it.is_in_kernel)),
            recorded,
            conflicting_reads,
            only_watches: false,
            follows_loads: init,
            follows_shuffles: sync && !has_recursion,
            follows_arithmetic: numeric,
            follows_indices: numeric && options.indices,
            float_tests: floats.tests,
            values: if init { survey_values(module, count) } else { Values::default() },
            barrier_codes: if sync && !proof.barriers_match { BarrierCodes::of(&ordering) } else { None },
            leavable_barriers: if sync { leavable_barriers(module, count, &ordering) } else { FxHashMap::default() },
            checks_masks: sync,
            finds_skipped_operations: sync
                && !proof.warps_match
                && module.target.sm >= INDEPENDENT_LANES_TARGET
                && ordering.can_skip_warp_operation(),
            has_acquires: ordering.any(|role| role.acquires),
            moves_registers,
            probes_mbarriers: options.hang
                && module.target.sm >= FIRST_TARGET_WITH_BYTE_COUNTS
                && module.version >= (8, 0)
                && ordering.graph.instructions().any(|(_, it)| it.opcode == Opcode::Mbarrier),
            ordering,
        }
    }

    /// With the numbers of their sites.
    pub fn recorded_at(&self, node: Node) -> impl Iterator<Item = (usize, &Candidate)> {
        let first = self.recorded.partition_point(|candidate| candidate.node < node);
        (first..).zip(&self.recorded[first..]).take_while(move |(_, candidate)| candidate.node == node)
    }

    /// Accesses that are all wide need only every second or fourth cell.
    pub fn grain(&self, is_in_space: fn(&Memory) -> bool) -> u64 {
        let accesses = self.recorded.iter().filter(|it| is_in_space(&it.attributes.memory));
        let grains = accesses.map(|it| 1 << (it.access.needed.start | it.access.needed.end).trailing_zeros());
        grains.min().unwrap_or(4).clamp(4, 16)
    }
}

fn survey_asynchronous_work(
    module: &Module,
    ordering: &Ordering<'_>,
    options: &Options,
    instrumented: &mut InstrumentedKernel,
) {
    for (node, it) in ordering.graph.instructions() {
        let is_async = it.has(Modifier::Async) && !it.has(Modifier::Proxy) && it.addresses().next().is_some();
        instrumented.has_asynchronous_work |= is_async || matches!(it.opcode, Opcode::Wgmma | Opcode::Mbarrier);
        instrumented.triggers |= it.has(Modifier::LaunchDependents);
        instrumented.reaches_other_blocks |= it.opcode == Opcode::Mapa || it.has(Modifier::MulticastCluster);
        let is_named = barrier_operands(it).is_some() && !ordering.role(node).is_block_barrier;
        instrumented.parks |= options.hang
            && module.target.sm >= INDEPENDENT_LANES_TARGET
            && (is_named || it.opcode == Opcode::Setmaxnreg);
    }
    if options.memory && instrumented.has_asynchronous_work {
        let (kernel, maps) = (&module[KERNEL], &mut instrumented.tensor_maps);
        let definitions = Definitions::of(kernel);
        maps.extend(kernel.instructions().filter_map(|it| map_offset(kernel, &definitions, it)));
        maps.sort_unstable();
        maps.dedup();
    }
}

fn survey_values(module: &Module, count: usize) -> Values {
    let mut values = Values::default();
    for function in &module.functions[..count] {
        let definitions = Definitions::of(function);
        let origins = Origins::of(module, function, &definitions);
        for instruction in function.instructions() {
            values.has_unseen_writers |= instruction.opcode == Opcode::Mapa || accesses(instruction).is_err();
            for access in accesses(instruction).unwrap_or_default() {
                let memory = memory_of(module, function, origins.provenance(access.address.base).root, access.space);
                let is_in_block =
                    memory.as_ref().is_none_or(Memory::may_be_shared) && access.space != Some(Space::Const);
                values.has_unseen_writers |=
                    is_in_block && access.kind != AccessKind::Read && !has_known_value(instruction);
                values.stores_sums |= (instruction.opcode, access.space) == (Opcode::St, Some(Space::Shared))
                    && instruction.operands[1].elements().iter().any(|it| may_be_sum(it, &definitions));
                if is_load(instruction) || instruction.opcode == Opcode::Atom {
                    values.shared_reads.extend(memory.filter(Memory::may_be_shared));
                }
            }
        }
    }
    values
}

/// Whether a write is compared with the poison, or has no real chance of making it: a count or a sum of floats.
fn has_known_value(instruction: &Instruction) -> bool {
    let is_word = instruction.ty().is_some_and(|ty| ty.bits() == 32);
    let counts = matches!(instruction.operands.last(), Some(Operand::Int(_))) || instruction.has(Modifier::Inc);
    let sums_floats = instruction.ty() == Some(ptx::Type::F32);
    match instruction.opcode {
        Opcode::St => is_word,
        Opcode::Atom | Opcode::Red => counts || sums_floats,
        _ => false,
    }
}
