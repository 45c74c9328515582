//! Python objects that Rust keeps alive.

use super::interpreter::{INTERPRETER, Interpreter};
use parking_lot::Mutex;

/// An owned reference. It may be dropped on any thread and under any lock, since that only puts it in [`DROPPED`].
pub struct Reference(usize);

static DROPPED: Mutex<Vec<usize>> = Mutex::new(Vec::new());

fn interpreter() -> &'static Interpreter {
    INTERPRETER.as_ref().expect("a process with objects has an interpreter")
}

impl Reference {
    /// # Safety
    /// `object` must be live, and the thread must hold the interpreter's lock.
    pub unsafe fn to(object: usize) -> Reference {
        // SAFETY: the caller vouches for both.
        unsafe { (interpreter().retain)(object as _) };
        Reference(object)
    }

    /// Calls the object with no arguments. The thread must hold no lock of warpgrind's.
    pub fn call(&self) {
        let api = interpreter();
        // SAFETY: the lock is held, the object is live, and the result is a new reference or null.
        api.with_lock(|| unsafe {
            let result = (api.call)(self.0 as _);
            if result.is_null() { (api.print_error)(self.0 as _) } else { (api.release)(result) }
        });
    }

    /// The same where the interpreter expects no code to run, as while an exception is on its way.
    pub fn call_unnoticed(&self) {
        interpreter().inspect(|_| self.call());
    }
}

impl Drop for Reference {
    fn drop(&mut self) {
        DROPPED.lock().push(self.0);
    }
}

/// The thread must hold no lock of warpgrind's.
pub fn release_dropped_references() {
    // A thread of C++ may be one that the lock's holder is waiting for.
    if INTERPRETER.as_ref().and_then(Interpreter::thread).is_none() {
        return;
    }
    let dropped = std::mem::take(&mut *DROPPED.lock());
    if !dropped.is_empty() {
        let api = interpreter();
        // SAFETY: the lock is held, and each entry is an owned reference.
        api.with_lock(|| dropped.into_iter().for_each(|object| unsafe { (api.release)(object as _) }));
    }
}
