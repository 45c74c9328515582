//! What `_warpgrind/pytorch/observing.py` calls, so that races between PyTorch's built-in operations are found.

use super::backend;
use super::driver::RealDriver;
use crate::abi::In;
use crate::process::{Process, reporter};
use crate::python::{Head, Reference, unpack};
use backend_gpu::Handle;
use findings::Check;
use host::Call;
use rules::Api;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Starts to observe each operation.
static START: OnceLock<Reference> = OnceLock::new();
static IS_DUE: AtomicBool = AtomicBool::new(false);
static HAS_STARTED: AtomicBool = AtomicBool::new(false);

/// Has `start` called once the program uses a second stream.
///
/// # Safety
/// `start` must be a Python object, and the thread must hold the interpreter's lock.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpgrind_observe_with(start: usize) {
    if reporter().settings.has(Check::Race) {
        // SAFETY: the caller vouches for both.
        START.get_or_init(|| unsafe { Reference::to(start) });
    }
}

pub fn are_followed() -> bool {
    START.get().is_some()
}

pub fn second_stream_seen() {
    IS_DUE.store(true, Relaxed);
}

/// PyTorch is about to give up the interpreter's lock, as it does before each operation. Unlike the call that has
/// shown the second stream, this is a place where Python code may run.
pub fn call_begins() {
    backend_gpu::forget_results();
    if IS_DUE.load(Relaxed)
        && let Some(start) = START.get()
        && !HAS_STARTED.swap(true, Relaxed)
    {
        start.call_unnoticed();
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn warpgrind_begin_observed() -> bool {
    !super::is_forked() && backend_gpu::begin_operation()
}

#[unsafe(no_mangle)]
pub extern "C" fn warpgrind_end_observed() -> bool {
    backend().streams.end_operation()
}

#[unsafe(no_mangle)]
pub extern "C" fn warpgrind_add_observed(words: In<u64>, bytes: usize) {
    let Head { name, stream, operands, .. } = Head::read(words, bytes);
    let (call, stream) = (Call::new(name, Api::Library, false, &Process), rules::streams::resolve(stream, false));
    let call = call.made_at(crate::stack::of_script());
    let add = || backend().streams.add_operation(&call, Handle(stream), unpack(operands));
    crate::spare_stack::with_room(|| RealDriver.in_context_of(Handle(stream), add));
}
