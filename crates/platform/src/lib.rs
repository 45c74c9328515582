//! The program's own memory, threads and signals, as the operating system shows them. Nothing here knows CUDA.

mod allocator;
mod host_bytes;
mod host_heap;
mod mapping;
mod process;
mod scan;
pub mod threads;
mod watchpoints;

pub use allocator::MarkedAllocator;
pub use host_bytes::{is_any_changed, read_host, with_host_bytes, with_host_bytes_mut};
pub use host_heap::{Fit, HostHeap};
pub use mapping::{Mapping, PAGE, Protection, discard, forget_touches, protect, unmap, was_touched};
pub use process::spawn;
pub use process::{blocks_faults, flush, flush_and_exit, thread_id};
pub use scan::for_each_program_word;
pub use watchpoints::{Watchpoint, Watchpoints};

/// The text of /proc/self/maps. The names of files in it need not be UTF-8.
pub fn memory_map() -> std::io::Result<String> {
    Ok(String::from_utf8_lossy(&std::fs::read("/proc/self/maps")?).into_owned())
}
