//! Turns an extracted kernel into its instrumented kernel.

#[macro_use]
mod code;
mod bounds;
mod calls;
mod counting;
mod emitter;
mod frequencies;
mod function;
mod groups;
mod indices;
mod links;
mod lockstep;
mod nonfinite;
mod parking;
mod plan;
mod printf;
mod races;
mod rows;
mod schedule;
mod segments;
mod support;
mod sync;
mod tensors;
mod undefined;
mod watchdog;
mod written;

use crate::analysis::formulas::formulas;
use crate::extract::{Extract, KERNEL};
use crate::proof::owners::steering_arguments;
use crate::{AccessAttributes, InstrumentedKernel, Link, Options, Refusal, Site, SiteKind, Survey, abi};
use plan::Plan;
use ptx::{FunctionId, Initializer, Linkage, Module, Space, Symbol, Type, Variable};
use ptx_analysis::CallGraph;
use rules::limits::gpu::{LARGE_FUNCTION, MAX_POINTER_ARGUMENTS};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use support::Support;

/// The size of a kernel's parameters, before and from PTX 8.1 on sm_70.
const PARAMETER_BYTES: [usize; 2] = [4096, 32764];

/// What the functions of one instrumented kernel share while they are rewritten.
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
    /// Each symbol's index in [`InstrumentedKernel::links`].
    link_indices: FxHashMap<Symbol, usize>,
    /// The contents of [`abi::SITES_SYMBOL`].
    site_rows: Vec<u8>,
    unchecked: BTreeSet<String>,
    /// The functions that tell ptxas how often their blocks run.
    with_frequencies: Vec<FunctionId>,
    plan: &'a Plan<'a>,
    /// For each function.
    printfs: &'a [printf::PrintfCheck],
    /// For each function, if the kernel is counted.
    layouts: Vec<rows::Layout>,
    /// See [`lockstep::plan`].
    waiting_functions: Option<Vec<bool>>,
    instrumented: InstrumentedKernel,
}

impl Shared<'_> {
    /// Returns the first of them.
    fn reserve_sites(&mut self, count: usize) -> usize {
        let first = self.instrumented.sites.len();
        self.instrumented.sites.resize(first + count, Site { place: Default::default(), kind: SiteKind::Trap });
        self.site_rows.resize((first + count) * abi::SITE_BYTES as usize, 0);
        first
    }
}

pub fn rewrite(
    Extract { module: mut own, pointees }: Extract,
    options: &Options,
) -> Result<InstrumentedKernel, Refusal> {
    let printfs = &prepare(&mut own, options);
    let (mut module, mut instrumented) = add_checks(&own, &pointees, printfs, options, false)?;
    let is_large = module.functions.iter().any(|function| function.instructions().count() > LARGE_FUNCTION);
    if is_large && (options.init || options.sync) && !options.follow_in_large {
        (module, instrumented) = add_checks(&own, &pointees, printfs, options, true)?;
    }
    instrumented.ptx = module.to_string();
    Ok(instrumented)
}

pub fn survey(Extract { module: mut own, pointees }: Extract, options: &Options) -> Result<Survey, Refusal> {
    let mut footprint = if options.counts { crate::analysis::touches::footprint(&own) } else { Default::default() };
    let options =
        &Options { memory: options.memory, race: options.race, keep_going: options.keep_going, ..Options::default() };
    let printfs = &prepare(&mut own, options);
    let ids: Vec<_> = pointees.iter().map(|(id, _)| *id).collect();
    let calls = CallGraph::of(&own, &ids);
    let has_recursion = (0..own.functions.len() as u32).any(|id| calls.is_recursive(FunctionId(id)));
    let mut with_races = InstrumentedKernel::default();
    let plan = Plan::new(&own, own.functions.len(), &ids, has_recursion, options, &mut with_races);
    let mut formulas = formulas(&own, &plan.recorded);
    // Some accesses may be missing from a list that is full.
    if with_races.omitted.contains(&findings::Check::Race) {
        formulas.objects.clear();
    }
    let (_, InstrumentedKernel { parameters, arguments, waits, .. }) =
        add_checks(&own, &pointees, printfs, &Options { race: false, ..options.clone() }, false)?;
    footprint.waits = waits;
    let steering_arguments = steering_arguments(&own, &plan.ordering, &formulas.objects);
    Ok(Survey { parameters, arguments, global_uses: with_races.global_uses, formulas, steering_arguments, footprint })
}

fn prepare(own: &mut Module, options: &Options) -> Vec<printf::PrintfCheck> {
    let printfs = printf::read_strings(own);
    if options.memory && !options.keep_going {
        for function in &mut own.functions {
            schedule::compute_addresses_early(function);
        }
    }
    printfs
}

fn add_checks(
    own: &Module,
    pointees: &[(FunctionId, Link)],
    printfs: &[printf::PrintfCheck],
    options: &Options,
    only_watches: bool,
) -> Result<(Module, InstrumentedKernel), Refusal> {
    let count = own.functions.len();
    let own_functions = (0..count as u32).map(FunctionId);
    let pointee_ids: Vec<_> = pointees.iter().map(|(id, _)| *id).collect();
    let calls = CallGraph::of(own, &pointee_ids);
    let is_recursive: Vec<_> = own_functions.clone().map(|id| calls.is_recursive(id)).collect();
    let mut instrumented =
        InstrumentedKernel { parameters: own[KERNEL].parameter_layout(), ..InstrumentedKernel::default() };
    let mut plan = Plan::new(own, count, &pointee_ids, is_recursive.contains(&true), options, &mut instrumented);
    if only_watches {
        if plan.finds_skipped_operations {
            instrumented.omitted.push(findings::Check::Sync);
        }
        (plan.only_watches, plan.values.stores_sums, plan.finds_skipped_operations) = (true, false, false);
    }
    instrumented.tells_progress = options.hang && plan.has_acquires && !is_recursive.contains(&true);
    let (counting, layouts) = options.counts.then(|| rows::lay_out(own, &calls, &pointee_ids)).unzip();
    instrumented.counting = counting;
    let (mut module, support) = support::link(own.clone(), options, &plan);
    let mut shared = Shared {
        options,
        module: &module,
        support,
        pointees,
        call_graph: &calls,
        is_recursive: is_recursive.into_iter().map(|is_recursive| is_recursive && options.memory).collect(),
        pointer_capacity: pointer_capacity(&module, &instrumented)?,
        link_indices: FxHashMap::default(),
        site_rows: Vec::new(),
        unchecked: BTreeSet::new(),
        with_frequencies: Vec::new(),
        plan: &plan,
        printfs,
        layouts: layouts.unwrap_or_default(),
        waiting_functions: options.counts.then(|| lockstep::plan(own, &plan)).flatten(),
        instrumented,
    };
    shared.reserve_sites(plan.recorded.len());
    let defined = own_functions.filter(|&id| module[id].body.is_some());
    let rewritten =
        defined.map(|id| Ok((id, function::rewrite(&mut shared, id)?))).collect::<Result<Vec<_>, Refusal>>()?;
    let Shared { link_indices, site_rows, unchecked, with_frequencies, mut instrumented, .. } = shared;
    instrumented.searches_table |= instrumented.sites.iter().any(|site| match &site.kind {
        SiteKind::Recorded(AccessAttributes { memory, .. }) | SiteKind::Load(Some(memory)) => memory.may_be_global(),
        _ => false,
    });

    for (id, function) in rewritten {
        module[id] = function;
    }
    links::settle_variables(&mut module, &link_indices);
    define(&mut module[support.links], vec![0; 8 * (abi::FIXED_LINKS + instrumented.links.len())]);
    define(&mut module[support.sites], site_rows);
    if let Some(header) = support.counts {
        define(&mut module[header], vec![0; crate::counting::HEADER_BYTES]);
        // Counting needs `match`.
        (module.version, module.target.sm) = (module.version.max((6, 2)), module.target.sm.max(70));
    }
    let pairs = &mut module[support.pairs];
    (pairs.size, pairs.linkage) = ((plan.recorded.len().pow(2).max(1) as u64).next_multiple_of(4), Linkage::Static);
    for function in module.functions.iter_mut().filter(|function| function.body.is_some()) {
        function.linkage = if function.is_kernel { Linkage::Visible } else { Linkage::Static };
    }
    if options.standard_calls {
        module.variables.extend(support.entry_points().into_iter().enumerate().map(pointer_to));
    }
    let directives = &mut module[KERNEL].directives;
    let for_residency = match () {
        // A kernel that waits may need all of its resident blocks.
        _ if instrumented.waits || !instrumented.searches_table => options.resident_registers,
        // Unless ptxas knows what runs rarely, its spills cost more than fewer resident blocks do.
        _ if with_frequencies.contains(&KERNEL) => options.preferred_registers,
        _ => None,
    };
    // With `setmaxnreg`, the bounds decide how many registers there are to hand over, and whether it takes effect at all.
    if !plan.moves_registers {
        directives.maxnreg = [directives.maxnreg, options.register_limit, for_residency].into_iter().flatten().min();
    }
    if !with_frequencies.is_empty() {
        module.version = module.version.max(ptx::FREQUENCY_VERSION);
    }
    instrumented.unchecked = unchecked.into_iter().collect();
    Ok((module, instrumented))
}

fn pointer_capacity(module: &Module, instrumented: &InstrumentedKernel) -> Result<usize, Refusal> {
    let for_maps = instrumented.tensor_maps.len() * crate::tensor_maps::BYTES;
    let parameter_bytes = instrumented.parameters.last().map_or(0, |last| last.end) + for_maps;
    let limit = PARAMETER_BYTES[usize::from(module.version >= (8, 1) && module.target.sm >= 70)];
    let fits = |&pointers: &usize| parameter_bytes.next_multiple_of(8) + abi::launch_argument_bytes(pointers) <= limit;
    (0..=MAX_POINTER_ARGUMENTS).rev().find(fits).ok_or(Refusal::TooManyArguments)
}

/// A function whose address is taken gets the standard convention.
fn pointer_to((number, function): (usize, FunctionId)) -> Variable {
    let target = Symbol::Function(function);
    let relocations = vec![ptx::Relocation { offset: 0, size: 8, mask_shift: None, target, generic: false, addend: 0 }];
    let initializer = Some(Initializer { bytes: vec![0; 8], relocations });
    Variable {
        ty: Type::U64,
        linkage: Linkage::Visible,
        initializer,
        ..code::variable(&format!("__warpgrind_pointer{number}"), Space::Global, 8, 8)
    }
}

fn define(declaration: &mut Variable, mut bytes: Vec<u8>) {
    debug_assert!(matches!(declaration.space, Space::Global | Space::Const));
    bytes.resize(bytes.len().max(abi::SITE_BYTES as usize), 0);
    (declaration.ty, declaration.size, declaration.linkage) = (Type::B32, bytes.len() as u64, Linkage::Visible);
    declaration.initializer = Some(Initializer { bytes, relocations: Vec::new() });
}
