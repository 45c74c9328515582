//! PyTorch on the virtual GPU. The Python package computes its built-in operations; this is the side that it calls.

mod allocator;
mod operations;

pub use allocator::attach;
