//! Reads, links and prints PTX, and opens the fatbins and cubins that hold it. Nothing here knows how code runs.

mod ir;
mod words;

pub use ir::*;
pub use words::{Modifier, Opcode, Space, Special, Type, Word};
