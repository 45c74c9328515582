//! The analyses that only the instrumented checks need. General ones are in `ptx_analysis`.

pub mod bulk;
pub mod conflicts;
pub mod floats;
pub mod formulas;
pub mod indices;
pub mod ordering;
pub mod taint;
pub mod touches;

use ptx::{Category, Instruction};

/// Whether a thread that executes this may not execute what follows, or not at once.
pub fn ends_run(instruction: &Instruction) -> bool {
    instruction.transfers_control() || instruction.opcode.category() == Category::Barrier
}
