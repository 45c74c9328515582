//! The virtual GPU.
#![allow(dead_code, unused_imports)]

mod lanes;
mod memory;

pub use memory::{AddressSpace, Object};
