//! Links an instrumented kernel with the code that it runs out of line.

use super::plan::Plan;
use crate::{Memory, Options, abi};
use ptx::{FunctionId, Module, Symbol, VariableId};
use rustc_hash::FxHashMap;

const SOURCES: [&str; 5] = [
    include_str!("../support.ptx"),
    include_str!("../heap.ptx"),
    include_str!("../undefined.ptx"),
    include_str!("../races.ptx"),
    include_str!("../numbers.ptx"),
];
const COUNTING_SOURCES: [&str; 3] =
    [include_str!("../counting.ptx"), include_str!("../accesses.ptx"), include_str!("../lockstep.ptx")];

/// What those files declare.
#[derive(Clone, Copy)]
pub struct Support {
    pub links: VariableId,
    pub sites: VariableId,
    pub pairs: VariableId,
    /// Only in a counted kernel.
    pub counts: Option<VariableId>,
    pub dynamic_shared: Symbol,
    pub judge: FunctionId,
    pub fail: FunctionId,
    pub assert: FunctionId,
    pub stall: FunctionId,
    /// Only if the plan probes mbarriers.
    pub stall_and_probe: Option<FunctionId>,
    pub record: FunctionId,
    pub must_look: FunctionId,
    pub look: FunctionId,
    pub set_heap_size: FunctionId,
    pub note: FunctionId,
    pub note_once: FunctionId,
    pub fill: FunctionId,
    pub fill_together: FunctionId,
    pub mark_as_data: FunctionId,
    pub confirm: FunctionId,
    pub keep_source: FunctionId,
    pub report_use: FunctionId,
    pub shuffle: FunctionId,
    pub epoch_mask: FunctionId,
    pub first_stamp: FunctionId,
    pub empty_slot: FunctionId,
    pub touch: FunctionId,
    pub publish: FunctionId,
    pub stored: FunctionId,
    pub half_overflow: FunctionId,
}

impl Support {
    /// Those that are called from many places.
    pub fn entry_points(&self) -> [FunctionId; 10] {
        let Support { judge, note, mark_as_data, confirm, report_use, touch, look, .. } = *self;
        [judge, note, mark_as_data, confirm, report_use, touch, look, self.publish, self.stored, self.half_overflow]
    }
}

/// The handles of `module` stay as they are.
pub fn link(module: Module, options: &Options, plan: &Plan<'_>) -> (Module, Support) {
    let mut constants: FxHashMap<&str, u64> = abi::CONSTANTS.iter().copied().collect();
    let is_grid_barrier = |it: &ptx::Instruction| it.operands.contains(&ptx::Operand::Special(ptx::Special::Envreg1));
    constants.extend([
        ("HAS_GRID_BARRIER", plan.ordering.graph.instructions().any(|(_, it)| is_grid_barrier(it)).into()),
        ("KEEP_GOING", options.keep_going.into()),
        ("HAS_UNSEEN_WRITERS", plan.values.has_unseen_writers.into()),
        ("RECORDED_SITES", plan.recorded.len() as u64),
        ("SHARED_GRAIN", plan.grain(Memory::may_be_shared)),
        ("GLOBAL_GRAIN", plan.grain(Memory::may_be_global)),
    ]);
    let source = SOURCES.concat() + if plan.probes_mbarriers { include_str!("../mbarriers.ptx") } else { "" };
    let source = source + &if options.counts { COUNTING_SOURCES.concat() } else { String::new() };
    let support = ptx::parse(&with_constants(&source, &constants)).expect("our PTX is valid");
    let module = ptx::link(vec![module, support]).expect("our PTX has names of its own");
    let variable = |name| module.variable_named(name).expect("support.ptx declares it");
    let function = |name| module.function_named(&format!("__warpgrind_{name}")).expect("our PTX defines it");
    let support = Support {
        links: variable(abi::LINKS_SYMBOL),
        sites: variable(abi::SITES_SYMBOL),
        pairs: variable("__warpgrind_pairs"),
        counts: options.counts.then(|| variable(crate::counting::SYMBOL)),
        dynamic_shared: Symbol::Variable(variable("__warpgrind_dynamic_shared")),
        judge: function("judge"),
        fail: function("fail"),
        assert: function("assert"),
        stall: function("stall"),
        stall_and_probe: plan.probes_mbarriers.then(|| function("stall_and_probe")),
        record: function("record"),
        must_look: function("must_look"),
        look: function("look"),
        set_heap_size: function("set_heap_size"),
        note: function("note"),
        note_once: function("note_once"),
        fill: function("fill"),
        fill_together: function("fill_together"),
        mark_as_data: function("mark_as_data"),
        confirm: function("confirm"),
        keep_source: function("keep_source"),
        report_use: function("use"),
        shuffle: function("shuffle"),
        epoch_mask: function("epoch_mask"),
        first_stamp: function("first_stamp"),
        empty_slot: function("empty_slot"),
        touch: function("touch"),
        publish: function("publish"),
        stored: function("stored"),
        half_overflow: function("half_overflow"),
    };
    (module, support)
}

/// Replaces whole words. A name that is no constant's stays, and the parser then refuses it.
fn with_constants(source: &str, constants: &FxHashMap<&str, u64>) -> String {
    let is_separator = |letter: char| !letter.is_ascii_alphanumeric() && letter != '_';
    let mut text = String::with_capacity(source.len());
    for piece in source.split_inclusive(is_separator) {
        let (word, separator) = piece.split_at(piece.trim_end_matches(is_separator).len());
        match constants.get(word) {
            Some(value) => text += &value.to_string(),
            None => text += word,
        }
        text += separator;
    }
    text
}
