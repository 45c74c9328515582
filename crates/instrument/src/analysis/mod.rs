//! What can be told about a function without running it.

pub mod access;
pub mod flow;
pub mod loops;
pub mod origins;
pub mod recursion;
