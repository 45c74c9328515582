//! What is particular to a checked Python process.

mod arrays;
mod authors;
mod autotuners;
mod frames;
mod interpreter;
mod lines;
mod operands;
mod package;
mod refusals;

pub use arrays::{with_arrays_noted, with_noted_arrays};
pub use frames::script_frames;
pub use interpreter::{holds_lock, is_in_interpreter, is_present};
pub use lines::{follow_lock, script_lines, with_lines_noted};
mod references;

pub use operands::{Head, unpack};
pub use package::notice;
pub use references::{Reference, release_dropped_references};

use findings::{Backend, Settings};

fn cache(settings: &Settings) -> &std::path::Path {
    settings.cache.as_ref().unwrap_or(&settings.channel)
}

/// Makes the libraries that compile kernels keep their PTX and line tables, in caches apart from the user's own.
pub fn prepare_environment(settings: &Settings) {
    let cache = cache(settings);
    let set = |name: &str, value: &std::ffi::OsStr| {
        // SAFETY: this runs before the program's first constructor, so there is one thread.
        unsafe { std::env::set_var(name, value) }
    };
    set("CUPY_CACHE_DIR", cache.join("cupy").as_os_str());
    set("NUMBA_CACHE_DIR", cache.join("numba").as_os_str());
    // These hold the results of autotuning too, which the timings of checked kernels must not get into.
    set("TRITON_CACHE_DIR", cache.join("triton/checked").as_os_str());
    // A choice that was timed on a real GPU would hide the other configurations from the virtual one.
    let inductor = if settings.backend == Backend::Cpu { "inductor/virtual" } else { "inductor" };
    set("TORCHINDUCTOR_CACHE_DIR", cache.join(inductor).as_os_str());
    set("TORCH_EXTENSIONS_DIR", cache.join("torch-extensions").as_os_str());
    set("TILELANG_CACHE_DIR", cache.join("tilelang").as_os_str());
    set("TRITON_DISABLE_LINE_INFO", "0".as_ref());
    set("TILELANG_EMIT_LINE_DIRECTIVES", "2".as_ref());
    set("CUTE_DSL_LINEINFO", "1".as_ref());
    if settings.stop_after.is_some() {
        // The interpreter gets no chance to write out its buffers.
        set("PYTHONUNBUFFERED", "1".as_ref());
    }
    let flags = std::env::var("PYCUDA_DEFAULT_NVCC_FLAGS").unwrap_or_default();
    if !flags.contains("-lineinfo") {
        set("PYCUDA_DEFAULT_NVCC_FLAGS", format!("{flags} -lineinfo").trim().as_ref());
    }
}
