//! Reads, links and prints PTX, and opens the fatbins and cubins that hold it. Nothing here knows how code runs.

mod container;
mod ir;
mod link;
mod parse;
mod print;
mod words;

pub use container::*;
pub use ir::*;
pub use link::{LinkError, link};
pub use parse::{ParseError, parse};
pub use words::{Modifier, Opcode, Space, Special, Type, Word};
