//! What can be told about a function without running it.

pub mod access;
pub mod conflicts;
pub mod flow;
pub mod formulas;
pub mod graph;
pub mod loops;
pub mod ordering;
pub mod origins;
pub mod polling;
pub mod recursion;
pub mod taint;
