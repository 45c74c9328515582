//! Links a twin with the code that it runs out of line.

use super::plan::Plan;
use crate::{Memory, Options, abi};
use ptx::{FunctionId, Module, Symbol, VariableId};

const SOURCES: [&str; 4] = [
    include_str!("../support.ptx"),
    include_str!("../heap.ptx"),
    include_str!("../undefined.ptx"),
    include_str!("../races.ptx"),
];

/// What those files declare.
#[derive(Clone, Copy)]
pub struct Support {
    pub links: VariableId,
    pub sites: VariableId,
    pub dynamic_shared: Symbol,
    pub judge: FunctionId,
    pub fail: FunctionId,
    pub assert: FunctionId,
    pub stall: FunctionId,
    pub look: FunctionId,
    pub set_heap_size: FunctionId,
    pub note: FunctionId,
    pub note_once: FunctionId,
    pub fill: FunctionId,
    pub fill_together: FunctionId,
    pub acquit: FunctionId,
    pub confirm: FunctionId,
    pub keep_source: FunctionId,
    pub report_use: FunctionId,
    pub shuffle: FunctionId,
    pub epoch_mask: FunctionId,
    pub first_stamp: FunctionId,
    pub empty_slot: FunctionId,
    pub touch: FunctionId,
}

impl Support {
    /// Those that are called from many places.
    pub fn entry_points(&self) -> [FunctionId; 7] {
        [self.judge, self.note, self.acquit, self.confirm, self.report_use, self.touch, self.look]
    }
}

/// The handles of `module` stay as they are.
pub fn link(module: Module, options: &Options, plan: &Plan<'_>) -> (Module, Support) {
    let mut constants = abi::CONSTANTS.to_vec();
    constants.extend([
        ("KEEP_GOING", options.keep_going.into()),
        ("HAS_UNSEEN_WRITERS", plan.values.has_unseen_writers.into()),
        ("SHARED_GRAIN", plan.grain(Memory::may_be_shared)),
        ("GLOBAL_GRAIN", plan.grain(Memory::may_be_global)),
    ]);
    // One name may be part of another.
    constants.sort_by_key(|(name, _)| std::cmp::Reverse(name.len()));
    let substitute = |text: String, (name, value): &(&str, u64)| text.replace(name, &value.to_string());
    let support = ptx::parse(&constants.iter().fold(SOURCES.concat(), substitute)).expect("our PTX is valid");

    let module = ptx::link(vec![module, support]).expect("our PTX has names of its own");
    let variable = |name| module.variable_named(name).expect("support.ptx declares it");
    let function = |name| module.function_named(&format!("__warpgrind_{name}")).expect("our PTX defines it");
    let support = Support {
        links: variable(abi::LINKS_SYMBOL),
        sites: variable(abi::SITES_SYMBOL),
        dynamic_shared: Symbol::Variable(variable("__warpgrind_dynamic_shared")),
        judge: function("judge"),
        fail: function("fail"),
        assert: function("assert"),
        stall: function("stall"),
        look: function("look"),
        set_heap_size: function("set_heap_size"),
        note: function("note"),
        note_once: function("note_once"),
        fill: function("fill"),
        fill_together: function("fill_together"),
        acquit: function("acquit"),
        confirm: function("confirm"),
        keep_source: function("keep_source"),
        report_use: function("use"),
        shuffle: function("shuffle"),
        epoch_mask: function("epoch_mask"),
        first_stamp: function("first_stamp"),
        empty_slot: function("empty_slot"),
        touch: function("touch"),
    };
    (module, support)
}
