//! From an instruction to its place in a finding, and back.

use findings::{DeviceFrame, DevicePlace};
use ptx::{Function, Instruction, LocationId, Module};

/// The frames of an instruction within its function, innermost first. There is one even without line information.
pub fn frames(module: &Module, function: &Function, location: Option<LocationId>) -> Vec<DeviceFrame> {
    let Some(location) = location else {
        return vec![DeviceFrame { function: function.name.clone(), ..DeviceFrame::default() }];
    };
    let describe = |frame: ptx::Frame<'_>| DeviceFrame {
        function: frame.function.to_owned(),
        file: Some(frame.file.to_owned()),
        line: frame.line,
        column: frame.column,
    };
    module.frames(function, location).map(describe).collect()
}

pub fn instruction_at<'a>(module: &'a Module, place: &DevicePlace) -> Option<(&'a Function, &'a Instruction)> {
    // Linked texts share their line numbers, and a line may hold several instructions.
    let is_there = |it: &&Instruction| it.ptx_line == place.ptx_line && place.instruction.contains(&it.mnemonic());
    module.parsed_functions().find_map(|function| Some((function, function.instructions().find(is_there)?)))
}
