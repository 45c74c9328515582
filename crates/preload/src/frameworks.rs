//! Runs `frameworks.py` in the program's interpreter while PyTorch, CuPy or Numba is being imported.

use crate::attach::ElfFile;
use crate::gpu::{pool_allocated, pool_reclaimed};
use findings::Backend;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const SOURCE: &str = include_str!("frameworks.py");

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

/// The interpreter runs the adapter between two of its instructions, since nothing may be imported under the loader.
pub fn notice(file: &ElfFile, backend: Backend) {
    type AddPendingCall = extern "C" fn(extern "C" fn(&'static Adapter) -> c_int, &'static Adapter) -> c_int;
    let path = file.object.path.to_string_lossy();
    let wanted =
        ADAPTERS.iter().filter(|it| !it.is_done.load(Relaxed) && it.backend.is_none_or(|only| only == backend));
    for adapter in wanted.filter(|it| it.marks.iter().any(|mark| path.contains(mark))) {
        if crate::python::is_running() && !adapter.is_queued.swap(true, Relaxed) {
            // SAFETY: a running interpreter has this function, which needs no lock.
            let add: AddPendingCall = unsafe { std::mem::transmute(python_function(c"Py_AddPendingCall")) };
            adapter.is_queued.store(add(run, adapter) == 0, Relaxed);
        }
    }
}

extern "C" fn run(adapter: &'static Adapter) -> c_int {
    extern "C" fn done(adapter: &'static Adapter, _: u64) {
        adapter.is_done.store(true, Relaxed);
    }
    let callbacks =
        [pool_allocated as *const () as usize, pool_reclaimed as *const () as usize, done as *const () as usize];
    let program =
        format!("{SOURCE}\nattempt({}, {}, *{callbacks:?})", adapter.function, std::ptr::from_ref(adapter) as usize);
    // A JSON string is a Python one too. It gets globals of its own, so the program's stay as they are.
    let statement = format!("exec({}, {{'__name__': 'warpgrind'}})", serde_json::Value::from(program));
    // SAFETY: a pending call runs with the interpreter's lock held, and this function takes a C string.
    let run_string: extern "C" fn(*const c_char) -> c_int =
        unsafe { std::mem::transmute(python_function(c"PyRun_SimpleString")) };
    run_string(CString::new(statement).unwrap_or_default().as_ptr());
    adapter.is_queued.store(false, Relaxed);
    0
}
