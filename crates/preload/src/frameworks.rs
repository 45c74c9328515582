//! Runs `frameworks.py` in the program's interpreter while PyTorch, CuPy or Numba is being imported.

use crate::attach::ElfFile;
use crate::gpu::{pool_allocated, pool_reclaimed};
use findings::Backend;
use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const SOURCE: &str = include_str!("frameworks.py");
/// What Python takes for the file of that source.
pub const FILE_NAME: &str = "<warpgrind>";

/// A function of `frameworks.py`, which is tried whenever an object whose path has one of the marks is loaded.
struct Adapter {
    marks: &'static [&'static str],
    function: &'static str,
    backend: Option<Backend>,
    is_queued: AtomicBool,
    is_done: AtomicBool,
}

static ADAPTERS: [Adapter; 4] = [
    Adapter::new(&["/libtorch_python.so"], "give_extensions_lines"),
    Adapter::new(&["/cupy/"], "follow_cupy_pools").only_on(Backend::Gpu),
    Adapter::new(&["/cupy/"], "bypass_cupy_pools").only_on(Backend::Cpu),
    // Numba looks for the driver, or for its compiler, before it compiles any kernel.
    Adapter::new(
        &["/numba_cuda/", "/cuda/core/", "/libcuda.so", "/libnvvm.so", "/libnvJitLink.so"],
        "give_numba_lines",
    ),
];

thread_local! {
    /// A bit for each of the adapters that this thread is to try at its next audit event.
    static DUE_ON_THIS_THREAD: Cell<u32> = const { Cell::new(0) };
}

impl Adapter {
    const fn new(marks: &'static [&'static str], function: &'static str) -> Adapter {
        Adapter { marks, function, backend: None, is_queued: AtomicBool::new(false), is_done: AtomicBool::new(false) }
    }

    const fn only_on(self, backend: Backend) -> Adapter {
        Adapter { backend: Some(backend), ..self }
    }
}

fn python_function(name: &CStr) -> *mut c_void {
    // SAFETY: the name is a C string.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }
}

/// Nothing may be imported under the loader's lock, so the interpreter is asked to run the adapter a moment later.
pub fn notice(file: &ElfFile, backend: Backend) {
    let path = file.object.path.to_string_lossy();
    for (index, adapter) in ADAPTERS.iter().enumerate() {
        let is_wanted = !adapter.is_done.load(Relaxed) && adapter.backend.is_none_or(|only| only == backend);
        if !is_wanted || !adapter.marks.iter().any(|mark| path.contains(mark)) || !crate::python::is_running() {
            continue;
        }
        add_audit_hook();
        if platform::thread_id() != std::process::id() {
            DUE_ON_THIS_THREAD.set(DUE_ON_THIS_THREAD.get() | 1 << index);
        } else if !adapter.is_queued.swap(true, Relaxed) {
            type AddPendingCall = extern "C" fn(extern "C" fn(&'static Adapter) -> c_int, &'static Adapter) -> c_int;
            // SAFETY: a running interpreter has this function, which needs no lock.
            let add: AddPendingCall = unsafe { std::mem::transmute(python_function(c"Py_AddPendingCall")) };
            adapter.is_queued.store(add(run, adapter) == 0, Relaxed);
        }
    }
}

/// CPython runs pending calls on its main thread only, but calls an audit hook on any thread, at every import.
fn add_audit_hook() {
    type Hook = extern "C" fn(*const c_char, *mut c_void, *mut c_void) -> c_int;
    static IS_ADDED: AtomicBool = AtomicBool::new(false);
    if crate::python::holds_lock() && !IS_ADDED.swap(true, Relaxed) {
        // SAFETY: a running interpreter has this function, and this thread holds the lock that it needs.
        let add: extern "C" fn(Hook, *mut c_void) -> c_int =
            unsafe { std::mem::transmute(python_function(c"PySys_AddAuditHook")) };
        add(run_due_adapters, std::ptr::null_mut());
    }
}

extern "C" fn run_due_adapters(_event: *const c_char, _arguments: *mut c_void, _data: *mut c_void) -> c_int {
    let due = DUE_ON_THIS_THREAD.take();
    for (index, adapter) in ADAPTERS.iter().enumerate() {
        if due >> index & 1 != 0 && crate::python::is_running() && !adapter.is_done.load(Relaxed) {
            run(adapter);
        }
    }
    0
}

extern "C" fn run(adapter: &'static Adapter) -> c_int {
    extern "C" fn done(adapter: &'static Adapter, _: u64) {
        adapter.is_done.store(true, Relaxed);
    }
    log::debug!("trying the Python adapter {}", adapter.function);
    let callbacks =
        [pool_allocated as *const () as usize, pool_reclaimed as *const () as usize, done as *const () as usize];
    let program =
        format!("{SOURCE}\nattempt({}, {}, *{callbacks:?})", adapter.function, std::ptr::from_ref(adapter) as usize);
    // A JSON string is a Python one too. It gets globals of its own, so the program's stay as they are.
    let source = serde_json::Value::from(program);
    let statement = format!("exec(compile({source}, '{FILE_NAME}', 'exec'), {{'__name__': 'warpgrind'}})");
    // SAFETY: pending calls and audit hooks run with the interpreter's lock held, and this function takes a C string.
    let run_string: extern "C" fn(*const c_char) -> c_int =
        unsafe { std::mem::transmute(python_function(c"PyRun_SimpleString")) };
    run_string(CString::new(statement).unwrap_or_default().as_ptr());
    adapter.is_queued.store(false, Relaxed);
    0
}
