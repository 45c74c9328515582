//! PyTorch on the virtual GPU. The Python package computes its built-in operations; this is the side that it calls.

mod allocator;
mod operations;
mod products;
mod specials;

pub use allocator::attach;

use crate::process::Process;
use host::Call;

fn call_of(name: &'static str) -> Call {
    Call::new(name, rules::Api::Library, false, &Process).captured_by(crate::stack::of_script)
}
