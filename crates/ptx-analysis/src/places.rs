//! From an instruction to its place in a finding, and back.

use findings::{DeviceFrame, DevicePlace};
use ptx::{Function, Instruction, LocationId, Module};
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicU32, Ordering};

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

/// Numbers the places of a run's profiles, across all of its kernels.
#[derive(Default)]
pub struct PlaceNumbers(AtomicU32);

/// The numbers of one kernel's places.
#[derive(Default)]
pub struct Places {
    numbers: FxHashMap<(Vec<DeviceFrame>, u32), u32>,
    pub unsent: Vec<(u32, DevicePlace)>,
}

impl Places {
    /// Instructions from one expression share a number. Without line information each has its own.
    pub fn number(&mut self, place: DevicePlace, next: &PlaceNumbers) -> u32 {
        let has_lines = place.frames.iter().any(|frame| frame.file.is_some());
        *self.numbers.entry((place.frames.clone(), if has_lines { 0 } else { place.ptx_line })).or_insert_with(|| {
            let number = next.0.fetch_add(1, Ordering::Relaxed);
            self.unsent.push((number, place));
            number
        })
    }
}
