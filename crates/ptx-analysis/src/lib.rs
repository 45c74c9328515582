//! What can be told about PTX without running it: definitions, control flow, calls, the origins of pointers, and the
//! idioms that excuse a finding. Both back ends ask here.

#![forbid(unsafe_code)]

pub mod access;
pub mod arguments;
pub mod barriers;
mod calls;
pub mod convergence;
mod definitions;
pub mod dependence;
pub mod dominators;
pub mod fragment;
pub mod graph;
pub mod idioms;
pub mod integers;
pub mod locals;
pub mod loops;
pub mod maths;
pub mod origins;
mod places;
pub mod polling;
pub mod printf;
pub mod stores;

pub use calls::{CallGraph, on_cycles};
pub use definitions::Definitions;
pub use places::{PlaceNumbers, Places, frames, instruction_at};
