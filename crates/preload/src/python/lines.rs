//! The Python lines behind a CUDA call, read through CPython's C API if the process has it.

use crate::{attach, process};
use findings::{Event, HostStack, SCRIPT_FRAMES};
use host::Call;
use parking_lot::Mutex;
use rules::calls::CallClass;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::LazyLock;

const MAX_FRAMES: usize = 8;

type Object = *mut c_void;

struct Interpreter {
    code: Range<u64>,
    is_initialized: unsafe extern "C" fn() -> c_int,
    thread_state: unsafe extern "C" fn() -> *mut c_void,
    holds_lock: unsafe extern "C" fn() -> c_int,
    lock: unsafe extern "C" fn() -> c_int,
    unlock: unsafe extern "C" fn(c_int),
    top_frame: unsafe extern "C" fn(*mut c_void) -> Object,
    caller: unsafe extern "C" fn(Object) -> Object,
    code_of: unsafe extern "C" fn(Object) -> Object,
    line_of: unsafe extern "C" fn(Object) -> c_int,
    attribute: unsafe extern "C" fn(Object, *const c_char) -> Object,
    /// From a string to bytes, as the file system spells it.
    encode: unsafe extern "C" fn(Object) -> Object,
    text_of: unsafe extern "C" fn(Object) -> *const c_char,
    release: unsafe extern "C" fn(Object),
    take_error: unsafe extern "C" fn(*mut Object, *mut Object, *mut Object),
    restore_error: unsafe extern "C" fn(Object, Object, Object),
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Line {
    file: String,
    line: u32,
    function: String,
}

static INTERPRETER: LazyLock<Option<Interpreter>> = LazyLock::new(Interpreter::find);
/// The made-up address of each line. It is kept by process id too, since a forked child must tell the parent again.
static ADDRESSES: LazyLock<Mutex<FxHashMap<(u32, Line), u64>>> = LazyLock::new(Mutex::default);

thread_local! {
    static NOTED: ManuallyDrop<RefCell<Option<Vec<u64>>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

pub fn is_present() -> bool {
    INTERPRETER.is_some()
}

pub fn is_running() -> bool {
    // SAFETY: this function needs no lock.
    INTERPRETER.as_ref().is_some_and(|interpreter| unsafe { (interpreter.is_initialized)() } != 0)
}

/// Whether the calling thread holds the lock of a running interpreter.
pub fn holds_lock() -> bool {
    // SAFETY: this function needs no lock.
    is_running() && INTERPRETER.as_ref().is_some_and(|interpreter| unsafe { (interpreter.holds_lock)() } != 0)
}

/// Runs a CUDA call with the script's lines at hand. They are read first, because waiting for the interpreter's lock
/// while holding the runtime's could deadlock.
pub fn with_lines_noted<T>(call: &Call, run: impl FnOnce() -> T) -> T {
    let is_query = || matches!(call.class(), CallClass::Query | CallClass::Probe);
    let Some(interpreter) = INTERPRETER.as_ref().filter(|_| !is_query()) else { return run() };
    let outer = NOTED.with(|noted| noted.replace(Some(interpreter.addresses(true))));
    let result = run();
    NOTED.with(|noted| noted.replace(outer));
    result
}

/// Puts the script's lines in the place of the interpreter's native frames.
pub fn with_script_lines(native: HostStack) -> HostStack {
    let Some(interpreter) = &*INTERPRETER else { return native };
    let lines = NOTED.with(|noted| noted.borrow().clone()).unwrap_or_else(|| interpreter.addresses(false));
    if lines.is_empty() {
        return native;
    }
    HostStack::new(
        native.0.iter().copied().take_while(|address| !interpreter.code.contains(address)).chain(lines).collect(),
    )
}

impl Interpreter {
    fn find() -> Option<Interpreter> {
        /// # Safety
        /// `F` must be the function's type.
        unsafe fn function<F>(name: &CStr) -> Option<F> {
            // SAFETY: the name is a C string, and the caller vouches for the type.
            unsafe {
                let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
                if address.is_null() { None } else { Some(std::mem::transmute_copy(&address)) }
            }
        }
        // SAFETY: the fields' types are the signatures that CPython has had since 3.9.
        unsafe {
            Some(Interpreter {
                code: attach::object_at(function::<u64>(c"PyEval_EvalCode")?)?.addresses,
                is_initialized: function(c"Py_IsInitialized")?,
                thread_state: function(c"PyGILState_GetThisThreadState")?,
                holds_lock: function(c"PyGILState_Check")?,
                lock: function(c"PyGILState_Ensure")?,
                unlock: function(c"PyGILState_Release")?,
                top_frame: function(c"PyThreadState_GetFrame")?,
                caller: function(c"PyFrame_GetBack")?,
                code_of: function(c"PyFrame_GetCode")?,
                line_of: function(c"PyFrame_GetLineNumber")?,
                attribute: function(c"PyObject_GetAttrString")?,
                encode: function(c"PyUnicode_EncodeFSDefault")?,
                text_of: function(c"PyBytes_AsString")?,
                release: function(c"Py_DecRef")?,
                take_error: function(c"PyErr_Fetch")?,
                restore_error: function(c"PyErr_Restore")?,
            })
        }
    }

    /// The user's own lines, innermost first; those of installed packages only if there are no others.
    fn addresses(&self, may_wait: bool) -> Vec<u64> {
        let is_installed = |line: &Line| line.file.starts_with("<frozen") || line.file.contains("/lib/python3");
        let lines = self.lines(may_wait).into_iter().filter(|line| !line.file.starts_with(super::package::FOLDER));
        let (installed, own): (Vec<Line>, _) = lines.partition(is_installed);
        if own.is_empty() { installed } else { own }.into_iter().take(MAX_FRAMES).map(address_of).collect()
    }

    fn lines(&self, may_wait: bool) -> Vec<Line> {
        let mut lines = Vec::new();
        // SAFETY: the first three functions need no lock; the others run with it held, on live objects, and each
        // new reference is released once.
        unsafe {
            let thread = if (self.is_initialized)() != 0 { (self.thread_state)() } else { std::ptr::null_mut() };
            if thread.is_null() || !(may_wait || (self.holds_lock)() != 0) {
                return lines;
            }
            let held = (self.lock)();
            // Destructors call CUDA while an exception is on its way.
            let [mut kind, mut value, mut trace] = [std::ptr::null_mut(); 3];
            (self.take_error)(&mut kind, &mut value, &mut trace);
            let mut frame = (self.top_frame)(thread);
            while !frame.is_null() {
                let code = (self.code_of)(frame);
                let [file, function] = [c"co_filename", c"co_name"].map(|name| {
                    let string = (self.attribute)(code, name.as_ptr());
                    let bytes = if string.is_null() { string } else { (self.encode)(string) };
                    let text = if bytes.is_null() { std::ptr::null() } else { (self.text_of)(bytes) };
                    let text =
                        if text.is_null() { String::new() } else { CStr::from_ptr(text).to_string_lossy().into() };
                    (self.release)(bytes);
                    (self.release)(string);
                    text
                });
                lines.push(Line { file, line: (self.line_of)(frame).max(0) as u32, function });
                let caller = (self.caller)(frame);
                (self.release)(code);
                (self.release)(std::mem::replace(&mut frame, caller));
            }
            (self.restore_error)(kind, value, trace);
            (self.unlock)(held);
        }
        lines
    }
}

fn address_of(line: Line) -> u64 {
    let mut addresses = ADDRESSES.lock();
    let address = SCRIPT_FRAMES + 2 * addresses.len() as u64 + 1;
    *addresses.entry((std::process::id(), line)).or_insert_with_key(|(_, line)| {
        let Line { file, line, function } = line.clone();
        process::reporter().send(Event::ScriptFrame { address, file, line, function });
        address
    })
}
