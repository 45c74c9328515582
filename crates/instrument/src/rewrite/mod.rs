//! Turns an extracted kernel into its twin.

#[macro_use]
mod code;
mod bounds;
mod calls;
mod function;
mod groups;
mod links;
mod schedule;
mod watchdog;

use crate::analysis::recursion::CallGraph;
use crate::extract::{Extract, KERNEL};
use crate::{Link, Options, Refusal, Twin, abi};
use ptx::{FunctionId, Initializer, Linkage, Module, Space, Symbol, Type, Variable};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// The size of a kernel's parameters, before and from PTX 8.1 on sm_70.
const PARAMETER_BYTES: [usize; 2] = [4096, 32764];
const MAX_POINTER_ARGUMENTS: usize = 64;

/// What the functions of one twin share while they are rewritten.
struct Shared<'a> {
    options: &'a Options,
    /// The extract, linked with `support.ptx`.
    module: &'a Module,
    support: Support,
    pointees: &'a [(FunctionId, Link)],
    call_graph: &'a CallGraph,
    /// For each function.
    is_recursive: Vec<bool>,
    /// How many pointers the launch argument has room for.
    pointer_capacity: usize,
    /// Each symbol's index in [`Twin::links`].
    link_indices: FxHashMap<Symbol, usize>,
    /// The contents of [`abi::SITES_SYMBOL`].
    site_rows: Vec<u8>,
    unchecked: BTreeSet<String>,
    /// Whether some loop waits for other threads.
    waits: bool,
    twin: Twin,
}

/// What `support.ptx` declares.
#[derive(Clone, Copy)]
struct Support {
    links: ptx::VariableId,
    sites: ptx::VariableId,
    dynamic_shared: Symbol,
    judge: FunctionId,
    fail: FunctionId,
    assert: FunctionId,
    stall: FunctionId,
}

pub fn rewrite(extract: Extract, options: &Options) -> Result<Twin, Refusal> {
    let own_functions = (0..extract.module.functions.len() as u32).map(FunctionId);
    let (mut module, support) = with_support(extract.module, options);
    if options.memory && !options.keep_going {
        own_functions.clone().for_each(|id| schedule::compute_addresses_early(&mut module[id]));
    }
    let calls = CallGraph::of(&module, &extract.pointees.iter().map(|(id, _)| *id).collect::<Vec<_>>());
    let parameters = module[KERNEL].parameter_layout();
    let mut shared = Shared {
        options,
        module: &module,
        support,
        pointees: &extract.pointees,
        call_graph: &calls,
        is_recursive: own_functions.clone().map(|id| options.memory && calls.is_recursive(id)).collect(),
        pointer_capacity: pointer_capacity(&module, parameters.last().map_or(0, |last| last.end))?,
        link_indices: FxHashMap::default(),
        site_rows: Vec::new(),
        unchecked: BTreeSet::new(),
        waits: false,
        twin: Twin { parameters, ..Twin::default() },
    };
    let defined = own_functions.filter(|&id| module[id].body.is_some());
    let rewritten =
        defined.map(|id| Ok((id, function::rewrite(&mut shared, id)?))).collect::<Result<Vec<_>, Refusal>>()?;
    let Shared { link_indices, site_rows, unchecked, waits, mut twin, .. } = shared;

    for (id, function) in rewritten {
        module[id] = function;
    }
    links::settle_variables(&mut module, &link_indices);
    define(&mut module[support.links], vec![0; 8 * (abi::FIXED_LINKS + twin.links.len())]);
    define(&mut module[support.sites], site_rows);
    for function in module.functions.iter_mut().filter(|function| function.body.is_some()) {
        function.linkage = if function.is_kernel { Linkage::Visible } else { Linkage::Static };
    }
    if options.standard_calls {
        module.variables.push(pointer_to(support.judge));
    }
    let directives = &mut module[KERNEL].directives;
    // Spilling guessed bounds costs more than fewer resident blocks do, but a kernel that waits may need all of those.
    let for_residency = options.resident_registers.filter(|_| waits || !twin.searches_table);
    directives.maxnreg = [directives.maxnreg, options.register_limit, for_residency].into_iter().flatten().min();
    twin.unchecked = unchecked.into_iter().collect();
    twin.ptx = module.to_string();
    Ok(twin)
}

/// The handles of `module` stay as they are.
fn with_support(module: Module, options: &Options) -> (Module, Support) {
    let mut constants = abi::CONSTANTS.to_vec();
    constants.push(("KEEP_GOING", options.keep_going.into()));
    // One name may be part of another.
    constants.sort_by_key(|(name, _)| std::cmp::Reverse(name.len()));
    let substitute = |text: String, (name, value): &(&str, u64)| text.replace(name, &value.to_string());
    let text = constants.iter().fold(include_str!("../support.ptx").to_owned(), substitute);
    let support = ptx::parse(&text).expect("support.ptx is valid");

    let module = ptx::link(vec![module, support]).expect("support.ptx has names of its own");
    let variable = |name| module.variable_named(name).expect("support.ptx declares it");
    let function = |name| module.function_named(name).expect("support.ptx defines it");
    let support = Support {
        links: variable(abi::LINKS_SYMBOL),
        sites: variable(abi::SITES_SYMBOL),
        dynamic_shared: Symbol::Variable(variable("__warpgrind_dynamic_shared")),
        judge: function("__warpgrind_judge"),
        fail: function("__warpgrind_fail"),
        assert: function("__warpgrind_assert"),
        stall: function("__warpgrind_stall"),
    };
    (module, support)
}

fn pointer_capacity(module: &Module, parameter_bytes: usize) -> Result<usize, Refusal> {
    let limit = PARAMETER_BYTES[usize::from(module.version >= (8, 1) && module.target.sm >= 70)];
    let fits = |&pointers: &usize| parameter_bytes.next_multiple_of(8) + abi::launch_argument_bytes(pointers) <= limit;
    (0..=MAX_POINTER_ARGUMENTS).rev().find(fits).ok_or(Refusal::TooManyArguments)
}

/// A function whose address is taken gets the standard convention.
fn pointer_to(function: FunctionId) -> Variable {
    let target = Symbol::Function(function);
    let relocations = vec![ptx::Relocation { offset: 0, size: 8, mask_shift: None, target, generic: false, addend: 0 }];
    let initializer = Some(Initializer { bytes: vec![0; 8], relocations });
    Variable {
        ty: Type::U64,
        linkage: Linkage::Visible,
        initializer,
        ..code::variable("__warpgrind_pointer", Space::Global, 8, 8)
    }
}

fn define(declaration: &mut Variable, mut bytes: Vec<u8>) {
    debug_assert!(matches!(declaration.space, Space::Global | Space::Const));
    bytes.resize(bytes.len().max(abi::SITE_BYTES as usize), 0);
    (declaration.ty, declaration.size, declaration.linkage) = (Type::B32, bytes.len() as u64, Linkage::Visible);
    declaration.initializer = Some(Initializer { bytes, relocations: Vec::new() });
}
