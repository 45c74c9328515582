//! The way into the back end for a real GPU: the driver's functions are wrapped, and the real ones do the work.

mod driver;
mod driver_api;
mod functions;
mod graphs;
mod hooks;
mod launches;
pub mod libraries;
mod memory;
pub mod messages;
mod modules;
pub mod operations;
mod refusals;
mod runtime_api;
pub mod simulation;
mod streams;
mod tensor_maps;
mod torch;
mod transfers;

pub use runtime_api::{is_under_the_runtime, watcher_address};

use crate::attach::{self, ElfFile};
use crate::libraries::Wrapper;
use crate::process::reporter;
use crate::signals;
use backend_gpu::Backend;
use host::order::HostWatcher;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Once, OnceLock};

static BACKEND: OnceLock<Backend> = OnceLock::new();
/// The driver is of no use in a child that was forked after it started, and our locks may be held there.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

fn backend() -> &'static Backend {
    BACKEND.get_or_init(|| {
        signals::install(&RealGpu);
        Backend::new(&driver::RealDriver, reporter())
    })
}

/// The functions of the object that the program's calls must not reach directly.
pub fn wrappers_for(file: &ElfFile) -> Vec<Wrapper> {
    match file.name() {
        name if name.starts_with("libcuda.so") => {
            let functions = file.functions(&["cu"]);
            driver::remember(functions.iter().map(|function| (function.name, function.address as usize)));
            let wrapper = |it: &attach::Function| {
                Some(Wrapper::of(it.name, driver_api::wrap_symbol(it.name, it.address as usize)?))
            };
            functions.iter().filter_map(wrapper).collect()
        }
        "libc10.so" => torch::wrappers(file),
        _ => match ::libraries::Library::named(rules::libraries::name_of(&file.object.path)) {
            Some(library) => libraries::wrappers(library, file),
            None => Vec::new(),
        },
    }
}

pub fn attach(file: &ElfFile) -> std::io::Result<()> {
    if simulation::is_on() {
        return simulation::attach(file);
    }
    torch::notice(file);
    if file.name().starts_with("libcuda.so") {
        return messages::read_standard_error(file);
    }
    if !file.may_define("__cudaRegisterFatBinary") {
        return Ok(());
    }
    let functions = file.functions(&["cuda", "__cuda"]);
    let watched = functions.iter().filter(|function| runtime_api::is_watched(function));
    attach::redirect(watched.filter_map(|function| Some((function, runtime_api::detour(function)?))).collect())
}

/// A framework's pool has handed out an array.
#[unsafe(export_name = "warpgrind_pool_allocated")]
pub extern "C" fn pool_allocated(address: u64, size: u64) {
    backend().objects.pools_are_followed();
    backend().objects.pool_allocated(address..address + size, crate::stack::of_script());
}

#[unsafe(export_name = "warpgrind_pool_reclaimed")]
pub extern "C" fn pool_reclaimed(address: u64, size: u64) {
    backend().objects.pool_reclaimed(address..address + size);
}

/// Some object's constructors are about to run, so those of the objects before it have.
pub fn between_constructors() {
    torch::wrap_allocator();
}

/// Being registered after the runtime's own handler, ours runs before that one ends the context.
fn finish_at_exit() {
    extern "C" fn finish() {
        if !IS_FORKED.load(Relaxed) {
            crate::spare_stack::with_room(|| backend().log.finish());
        }
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the handler stays loaded.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(finish) });
}

/// After all of the program's destructors.
pub fn exiting(has_succeeded: bool) {
    // An interpreter's pools and libraries keep memory on purpose.
    if let Some(backend) = BACKEND.get()
        && has_succeeded
        && !IS_FORKED.load(Relaxed)
        && !crate::python::is_present()
    {
        backend.objects.report_leaks();
    }
}

pub fn is_forked() -> bool {
    IS_FORKED.load(Relaxed)
}

pub fn forked() {
    IS_FORKED.store(BACKEND.get().is_some_and(|backend| backend.contexts.has_started()), Relaxed);
}

struct RealGpu;

impl signals::Listener for RealGpu {
    fn watcher(&self) -> Option<&'static dyn HostWatcher> {
        Some(BACKEND.get()?.streams)
    }

    fn hold(&self, _: c_int) -> bool {
        false
    }
}
