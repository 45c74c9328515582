//! Decodes a kernel and what it can call, and joins them into a program.

use super::allocate::Allocation;
use super::builder::Draft;
use super::roots::Direction;
use super::{Decoded, Unsupported, allocate, builder, hoist, layout, limits, prune, roots};
use crate::code::*;
use crate::memory::Object;
use crate::module::Module;
use findings::MemorySpace;
use ptx::{FunctionId, Opcode, Symbol};
use rules::register_pool::RegisterBounds;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Between shared variables, so that a small overrun whose origin was lost does not land in the next one.
const SHARED_GAP: u32 = 256;
/// Swizzles go by the bits of an address. Hardware leaves no gaps, so tiles often start on this boundary unasked.
const SWIZZLE_PERIOD: u32 = 1024;
/// Far above any device's limit, which the runtime enforces.
const MAX_SHARED_BYTES: u64 = 1 << 22;
/// Marks the dynamic shared variable until the static ones before it are all known.
const DYNAMIC_SHARED: Origin = Origin::Shared(1 << 24);

/// What the functions of one program share while they are decoded.
#[derive(Default)]
pub(super) struct Linker {
    pub decode_mode: DecodeMode,
    pub traits: Traits,
    pub has_indirect_calls: bool,
    pub fragment_registers: u32,
    pub largest_register_request: Option<u32>,
    may_swizzle: bool,
    functions: Vec<FunctionId>,
    routines: FxHashMap<FunctionId, u32>,
    variables: Vec<Arc<Object>>,
    variable_indexes: FxHashMap<u64, u32>,
    shared: SharedLayout,
    /// By the address of the variable's declaration.
    shared_indexes: FxHashMap<usize, u32>,
    dynamic_shared_name: Option<String>,
}

impl Linker {
    /// The number of a function's routine, which will be decoded if it is new.
    pub fn routine(&mut self, function: FunctionId) -> u32 {
        *self.routines.entry(function).or_insert_with(|| {
            self.functions.push(function);
            self.functions.len() as u32 - 1
        })
    }

    pub fn variable_address(&mut self, object: &Arc<Object>) -> Value {
        let index = *self.variable_indexes.entry(object.address()).or_insert_with(|| {
            self.variables.push(object.clone());
            self.variables.len() as u32
        });
        Value::pointer(object.address(), Origin::Object(index))
    }

    pub fn shared_address(&mut self, variable: &ptx::Variable) -> Value {
        if variable.is_dynamic_shared() {
            self.dynamic_shared_name.get_or_insert_with(|| variable.name.clone());
            return Value::pointer(0, DYNAMIC_SHARED);
        }
        let index = *self.shared_indexes.entry(std::ptr::from_ref(variable).addr()).or_insert_with(|| {
            let shared = &mut self.shared;
            let size = variable.size.min(MAX_SHARED_BYTES.saturating_sub(shared.static_bytes)) as u32;
            shared.static_bytes =
                shared.static_bytes.next_multiple_of(variable.align.into()).saturating_add(variable.size);
            let least_align = if self.may_swizzle && size >= SWIZZLE_PERIOD / 4 { SWIZZLE_PERIOD } else { 128 };
            add_shared(shared, Some(variable.name.clone()), Some(size), variable.align.clamp(least_align, 1 << 16))
        });
        Value::pointer(self.shared.variables[index as usize].start.into(), Origin::Shared(index))
    }
}

fn add_shared(shared: &mut SharedLayout, name: Option<String>, size: Option<u32>, align: u32) -> u32 {
    let start = shared.variables.last().map_or(0, |last| (last.range(0).end + SHARED_GAP).next_multiple_of(align));
    shared.variables.push(SharedVariable { name, start, size });
    shared.variables.len() as u32 - 1
}

pub(crate) fn program(module: &Module, kernel: FunctionId, decode_mode: DecodeMode) -> Program {
    let mut linker = Linker { decode_mode, may_swizzle: module.code.target.suffix.is_some(), ..Linker::default() };
    add_shared(&mut linker.shared, None, Some(RESERVED_SHARED_BYTES), 1);
    linker.routine(kernel);
    let mut program = Program { decode_mode, module: module.code.clone(), ..Program::default() };
    loop {
        while let Some(&function) = linker.functions.get(program.routines.len()) {
            append(&mut program, module, &mut linker, function);
        }
        if !std::mem::take(&mut linker.has_indirect_calls) || !program.routine_by_address.is_empty() {
            break;
        }
        program.routine_by_address =
            addressed_functions(&module.code).map(|id| (module.function_address(id), linker.routine(id))).collect();
    }
    let dynamic = add_shared(&mut linker.shared, linker.dynamic_shared_name, None, SWIZZLE_PERIOD);
    let start = u64::from(linker.shared.variables[dynamic as usize].start);
    for value in program
        .routines
        .iter_mut()
        .flat_map(|routine| &mut routine.initial_values)
        .filter(|value| value.tag().origin() == DYNAMIC_SHARED)
    {
        // An offset below zero has wrapped at the constant's width.
        let base =
            if value.base >> 32 == 0 { (value.base + start) & 0xffff_ffff } else { value.base.wrapping_add(start) };
        *value = Value::pointer(base, Origin::Shared(dynamic));
    }
    mark_recursion(&mut program);
    Program {
        traits: traits(&program.ops, linker.traits),
        registers_at_entry: linker
            .largest_register_request
            .and_then(|most| RegisterBounds::of(&module.code[kernel].directives, most).at_entry()),
        variables: linker.variables,
        shared: linker.shared,
        ..program
    }
}

/// A function's blocks in their order, with its registers allocated.
fn arrange(
    program: &mut Program,
    module: &Module,
    mut draft: Draft,
    has_preamble: bool,
) -> Decoded<(Draft, Vec<u32>, Allocation)> {
    let (mut order, is_stepped) = (layout::order(&mut draft)?, program.decode_mode == DecodeMode::Stepped);
    prune::prune(&mut draft, &order, is_stepped);
    roots::find_roots(&draft, &order, Direction::Reads, module.memory.windows.parameters, &mut program.read);
    roots::find_roots(&draft, &order, Direction::Writes, module.memory.windows.parameters, &mut program.written);
    super::watches::watch_indexes(&mut draft, &order);
    if has_preamble {
        hoist::hoist(&mut draft, &mut order);
    }
    let allocation = allocate::allocate(&mut draft, &order, !is_stepped)?;
    Ok((draft, order, allocation))
}

fn append(program: &mut Program, module: &Module, linker: &mut Linker, function: FunctionId) {
    let has_preamble = program.routines.is_empty() && program.decode_mode != DecodeMode::Stepped;
    let draft = builder::draft(module, linker, &module.code[function], None);
    let ops = program.ops.len() + draft.blocks.iter().map(|block| block.ops.len()).sum::<usize>();
    let arranged = limits::OPS.admit(ops).and_then(|()| arrange(program, module, draft, has_preamble));
    let (mut draft, order, allocation) = arranged
        .or_else(|Unsupported(why)| {
            arrange(program, module, builder::draft(module, linker, &module.code[function], why), has_preamble)
        })
        .expect("a refusal is within every limit");
    let (entry, words) = (program.ops.len(), allocation.registers.len().div_ceil(64));
    let all_live = program.live_words.len() as u32;
    program.live_words.extend(std::iter::repeat_n(!0, words));
    let mut starts = vec![0; draft.blocks.len()];
    for (index, &block) in order.iter().enumerate() {
        let mut ops = std::mem::take(&mut draft.blocks[block as usize].ops);
        ops.pop_if(|(op, _)| matches!(op.kind, Kind::Jump(target) if order.get(index + 1) == Some(&target)));
        starts[block as usize] = program.ops.len() as u32;
        let live = program.live_words.len();
        program.live_words.extend(std::iter::repeat_n(0, words));
        for &slot in &allocation.live_in[block as usize] {
            program.live_words[live + slot as usize / 64] |= 1 << (slot % 64);
        }
        for (position, (op, source)) in ops.into_iter().enumerate() {
            program.ops.push(op.with_operands());
            program.sources.push(source);
            program.live_at.push(if position == 0 { live as u32 } else { all_live });
        }
    }
    for target in program.ops[entry..].iter_mut().flat_map(|op| op.kind.targets_mut()) {
        *target = starts[*target as usize];
    }
    if has_preamble {
        program.start = starts[order[1] as usize];
    }
    let size = |slot: &u32| match allocation.registers[*slot as usize].width {
        Width::Predicate => 0,
        width => width.rows() as u32,
    };
    let mut initial_values = vec![Value::default(); allocation.registers.len()];
    for reg in &draft.folded_unset {
        let nan = if reg.width == Width::Double { f64::NAN.to_bits() } else { f32::NAN.to_bits().into() };
        initial_values[reg.slot as usize] = Value::uniform(nan);
    }
    initial_values.extend(draft.constants);
    program.routines.push(Routine {
        function,
        ops: entry as u32..program.ops.len() as u32,
        parameters: draft.parameters,
        initial_values,
        pressure: allocation.live_in.iter().map(|live| live.iter().map(size).sum()).max().unwrap_or(0),
        registers: allocation.registers,
        unset: allocation.unset,
        units: allocation.units,
        local_bytes: draft.local_bytes,
        local_align: draft.local_align,
        local_arrays: draft.local_arrays,
        format_mismatches: draft.format_mismatches,
        is_recursive: false,
        named_registers: allocation.named,
        frame_offsets: draft.frame_offsets,
    });
}

/// The device functions whose address the module takes.
fn addressed_functions(module: &ptx::Module) -> impl Iterator<Item = FunctionId> {
    let initializers = module.variables.iter().filter_map(|variable| variable.initializer.as_ref());
    let mut symbols: Vec<Symbol> =
        initializers.flat_map(|initializer| &initializer.relocations).map(|relocation| relocation.target).collect();
    let instructions =
        module.readable_functions().flat_map(ptx::Function::instructions).filter(|it| it.opcode != Opcode::Call);
    for operand in instructions.flat_map(|it| &it.operands) {
        operand.for_each_symbol(&mut |symbol| symbols.push(symbol));
    }
    symbols.into_iter().filter_map(|symbol| match symbol {
        Symbol::Function(id) if !module.functions[id.index()].is_kernel && module[id].body.is_some() => Some(id),
        _ => None,
    })
}

fn mark_recursion(program: &mut Program) {
    let calls = |routine: &Routine| {
        let ops = &program.ops[routine.ops.start as usize..routine.ops.end as usize];
        ops.iter().filter_map(|op| if let Kind::Call(callee) = op.kind { callee } else { None }).collect()
    };
    let callees: Vec<Vec<u32>> = program.routines.iter().map(calls).collect();
    for (routine, is_recursive) in program.routines.iter_mut().zip(ptx_analysis::on_cycles(&callees)) {
        routine.is_recursive = is_recursive;
    }
}

fn traits(ops: &[Op], mut traits: Traits) -> Traits {
    for op in ops {
        traits.has_agents |= matches!(op.kind, Kind::Bulk(_));
        if let Kind::Atomic(_, Update::Mbarrier(_)) = op.kind {
            (traits.has_mbarriers, traits.has_partial_barriers) = (true, true);
        } else if let Kind::Load(transfer) | Kind::Atomic(transfer, _) = &op.kind {
            traits.polls |=
                transfer.order.is_strong() && transfer.space != Some(MemorySpace::Local) && !op.results.is_empty();
        }
        traits.has_ordered_writes |= match &op.kind {
            Kind::Atomic(_, update) => !matches!(update, Update::Add | Update::Mbarrier(_)),
            Kind::Store(transfer) => transfer.order.is_strong() && transfer.space != Some(MemorySpace::Local),
            Kind::Bulk(copy) => copy.reduces(),
            _ => false,
        };
        traits.uses_heap |= matches!(op.kind, Kind::Service(crate::code::Service::Malloc | crate::code::Service::Free));
        traits.releases |= match &op.kind {
            Kind::Store(transfer) | Kind::Atomic(transfer, _) => transfer.order.releases(),
            kind => matches!(kind, Kind::Fence { releases: true, .. }),
        };
        traits.compares_and_swaps |= matches!(op.kind, Kind::Atomic(_, Update::CompareAndSwap));
    }
    traits
}
