//! Reads, links and prints PTX, and opens the fatbins and cubins that hold it. Nothing here knows how code runs.

mod container;
mod effects;
mod ir;
mod link;
mod memory_model;
mod parse;
mod print;
mod version;
mod words;

pub use container::*;
pub use effects::{Control, Effects, MemoryEffect, Synchronization};
pub use ir::*;
pub use link::{LinkError, link};
pub use memory_model::{Order, Scope};
pub use parse::{DeferredBody, KernelError, ParseError, Source, outline, parse};
pub use version::{FREQUENCY_VERSION, declared_version, newest_version, with_version_at_most};
pub use words::{Category, Modifier, Opcode, Space, Special, Type, Word};
