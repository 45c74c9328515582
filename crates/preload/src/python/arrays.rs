//! The arrays that a script passes to a launch, by their names and types. `_warpgrind/arrays.py` finds them.

use super::interpreter::{INTERPRETER, Object};
use findings::{HostStack, ScriptArray};
use host::Call;
use rules::calls::CallClass;
use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicPtr, Ordering};

/// A Python function that returns the arrays as JSON.
static READER: AtomicPtr<std::ffi::c_void> = AtomicPtr::new(std::ptr::null_mut());

thread_local! {
    /// Those of the launch that this thread is in. It has no destructor, since calls come during exit.
    static OF_LAUNCH: ManuallyDrop<RefCell<Vec<ScriptArray>>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

/// # Safety
/// `reader` must be a Python function that stays alive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpgrind_set_array_reader(reader: Object) {
    READER.store(reader, Ordering::Release);
}

/// Runs a CUDA call with the arrays at hand, if it is a launch. Like the lines, they are read before any lock is taken.
pub fn with_arrays_noted<T>(call: &Call, run: impl FnOnce() -> T) -> T {
    let reader = READER.load(Ordering::Acquire);
    if reader.is_null() || call.class() != CallClass::Launch || call.name.ends_with("GraphLaunch") {
        return run();
    }
    let interpreter = INTERPRETER.as_ref().filter(|interpreter| super::lines::may_take_lock(interpreter));
    // SAFETY: whoever set the reader has vouched for it.
    let json = interpreter.map(|interpreter| unsafe { interpreter.call_for_text(reader) }).unwrap_or_default();
    let outer = OF_LAUNCH.with(|noted| noted.replace(serde_json::from_str(&json).unwrap_or_default()));
    let result = run();
    OF_LAUNCH.with(|noted| noted.replace(outer));
    result
}

pub fn with_noted_arrays(stack: HostStack) -> HostStack {
    OF_LAUNCH.with(|noted| stack.with_arrays(&noted.borrow()))
}
