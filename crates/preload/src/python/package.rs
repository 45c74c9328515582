//! Starts the package `_warpgrind` in the program's interpreter once PyTorch, Triton, CuPy or Numba is being imported.
//!
//! Its sources are in `python/_warpgrind`, and are imported from this library's memory. It calls back through the
//! functions named `warpgrind_*`.

use crate::abi::Text;
use crate::attach::ElfFile;
use crate::process::reporter;
use findings::{Backend, Check, UncheckedReason, UncheckedSubject};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Each module's path and its source, which ends in a zero.
static SOURCES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/python_sources.rs"));

/// What the names of the package's files begin with in Python's frames.
pub const FOLDER: &str = "<warpgrind>/";

/// A framework shows itself by loading an object whose path has one of these.
const MARKS: [&str; 7] = ["/jaxlib/", "/torch/", "/triton/", "/cupy", "/numba", "/tilelang/", "/warp/bin/"];

fn python_function(name: &CStr) -> *mut c_void {
    // SAFETY: the name is a C string.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }
}

/// Nothing may be imported under the loader's lock, so the package starts at the next import, which CPython tells to
/// an audit hook on whichever thread makes it. Warp imports nothing after its library, but looks up functions in it.
pub fn notice(file: &ElfFile) {
    type Hook = extern "C" fn(*const c_char, *mut c_void, *mut c_void) -> c_int;
    static IS_HOOKED: AtomicBool = AtomicBool::new(false);
    let path = file.object.path.to_string_lossy();
    if MARKS.iter().any(|mark| path.contains(mark)) && super::holds_lock() && !IS_HOOKED.swap(true, Relaxed) {
        // SAFETY: a running interpreter has this function, and this thread holds the lock that it needs.
        let add: extern "C" fn(Hook, *mut c_void) -> c_int =
            unsafe { std::mem::transmute(python_function(c"PySys_AddAuditHook")) };
        add(start_at_import, std::ptr::null_mut());
    }
}

extern "C" fn start_at_import(event: *const c_char, _arguments: *mut c_void, _data: *mut c_void) -> c_int {
    static IS_STARTED: AtomicBool = AtomicBool::new(false);
    // SAFETY: an event's name is a C string.
    if IS_STARTED.load(Relaxed) || ![c"import", c"ctypes.dlsym"].contains(&unsafe { CStr::from_ptr(event) }) {
        return 0;
    }
    IS_STARTED.store(true, Relaxed);
    log::debug!("starting the Python package");
    let path = "_warpgrind/importer.py";
    // A JSON string is a Python one too. The module gets globals of its own, so the program's stay as they are.
    let source = serde_json::Value::from(source_of(path).expect("the package has its importer").trim_end_matches('\0'));
    let statement = format!("exec(compile({source}, '{FOLDER}{path}', 'exec'), {{'__name__': '__warpgrind__'}})");
    // SAFETY: an audit hook runs with the interpreter's lock held, and this function takes a C string.
    let run: extern "C" fn(*const c_char) -> c_int =
        unsafe { std::mem::transmute(python_function(c"PyRun_SimpleString")) };
    run(CString::new(statement).expect("JSON has no zero").as_ptr());
    0
}

fn source_of(path: &str) -> Option<&'static str> {
    SOURCES.iter().find(|(name, _)| *name == path).map(|&(_, source)| source)
}

/// The source of one of the package's files, or null.
///
/// # Safety
/// `path` must be a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpgrind_source(path: *const c_char) -> *const u8 {
    // SAFETY: the caller vouches for it.
    source_of(&unsafe { CStr::from_ptr(path) }.to_string_lossy()).map_or(std::ptr::null(), str::as_ptr)
}

#[unsafe(no_mangle)]
pub extern "C" fn warpgrind_is_virtual() -> bool {
    reporter().settings.backend == Backend::Cpu
}

/// An adapter has failed, so what it would have shown or changed is missing.
#[unsafe(no_mangle)]
pub extern "C" fn warpgrind_unadapted(module: Text, error: Text) {
    let [module, error] = [module, error].map(|text| text.get().unwrap_or_default().to_owned());
    reporter().unchecked(UncheckedSubject::Program, UncheckedReason::Unadapted { module, error }, &Check::ALL);
}
