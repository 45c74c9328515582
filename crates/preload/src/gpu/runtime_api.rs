//! Watches calls of the Runtime API, where the runtime has symbols.
//!
//! The work is all seen at the driver. This adds the errors that the runtime finds by itself, and lets a report name
//! the function that the program called.

use super::backend;
use super::hooks::{Arguments, Hook};
use crate::abi::public_name;
use crate::arch::{JUMP_BYTES, jump, movable_length};
use crate::attach::{Function, executable};
use backend_gpu::Status;
use findings::{ApiMisuse, HostProblem};
use host::Call;
use rules::calls::CallClass;
use rules::{Api, Code, Error};
use std::cell::Cell;

const UNEXPLAINED: HostProblem = HostProblem::ApiError(ApiMisuse::Unexplained);

thread_local! {
    /// The runtime's function that this thread is in.
    static CURRENT: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// Why a driver call under the runtime's function was refused. It has no destructor, since calls come during exit.
type Refusal = std::mem::ManuallyDrop<Option<HostProblem>>;

thread_local! {
    static REFUSAL: Cell<Refusal> = const { Cell::new(Refusal::new(None)) };
}

/// Whether the function's failure matters. Parts that the compiler has split off have names such as `cudaMalloc.cold`.
pub fn is_watched(function: &Function) -> bool {
    let class = CallClass::of(public_name(function.name), Api::Runtime);
    (class.is_essential() || class == CallClass::Setup) && !function.name.contains('.')
}

/// Where the function is to jump to, if its first instructions can run elsewhere.
pub fn detour(function: &Function) -> Option<usize> {
    let address = function.address as usize;
    // SAFETY: this much is mapped before the next function.
    let code = unsafe { std::slice::from_raw_parts(address as *const u8, function.room as usize) };
    let Some(length) = movable_length(code, JUMP_BYTES as usize) else {
        log::warn!("{} starts with code that cannot be moved, so only its calls of the driver are seen", function.name);
        return None;
    };
    watched(function, executable(&[&code[..length], &jump(address + length)].concat())?)
}

/// What watches the calls of the function, whose work `real` does.
pub fn watched(function: &Function, real: usize) -> Option<usize> {
    let symbol: &str = crate::kept::<str>(function.name.into());
    Hook { name: public_name(symbol), symbol, real, handler: watch, per_thread: false, version: 0 }.install()
}

pub fn is_under_the_runtime() -> bool {
    CURRENT.get().is_some()
}

/// The program's call that a driver function runs for.
pub fn current_call(hook: &'static Hook) -> Call {
    let (name, api) = CURRENT.get().map_or((hook.name, Api::Driver), |name| (name, Api::Runtime));
    Call::new(name, api, hook.per_thread, &crate::process::Process)
}

/// Under the runtime, a refusal is reported once the code that the program gets is known.
pub fn refused(call: &Call, code: Code, problem: HostProblem) {
    if call.api == Api::Runtime {
        drop(Refusal::into_inner(REFUSAL.replace(Refusal::new(Some(problem)))));
    } else {
        report(call, code, problem);
    }
}

fn report(call: &Call, code: Code, problem: HostProblem) {
    if code == Code::UNLOADING {
        super::reporter().late_call(call);
    } else if !backend().contexts.is_consequence(code) {
        let of_capture = backend().streams.explain_broken_capture(code).filter(|_| problem == UNEXPLAINED);
        super::reporter().refused(call, code, of_capture.map_or(problem, HostProblem::ApiError));
    }
}

/// Of the function through which every watched call goes.
pub fn watcher_address() -> usize {
    watch as *const () as usize
}

#[inline(never)]
fn watch(hook: &'static Hook, arguments: &Arguments) -> Status {
    if CURRENT.get().is_some() {
        return hook.forward(arguments);
    }
    CURRENT.set(Some(hook.name));
    super::messages::call_begins();
    let status = hook.forward(arguments);
    let call = current_call(hook);
    CURRENT.set(None);
    let refusal = Refusal::into_inner(REFUSAL.replace(Refusal::new(None)));
    // The runtime may have met a kernel's fault in a function of the driver that is not intercepted.
    if let Some(code) = status.err().filter(|&code| code.is_sticky() && !backend().contexts.is_consequence(code)) {
        backend().log.collect(Some(code));
    }
    if status == Err(Code::UNLOADING) && call.class() == CallClass::Free {
        backend().objects.freed_too_late(&call, arguments.0[0]);
    }
    if let Err(code) = status {
        let explained = || match super::refusals::explain(hook.name, arguments, code) {
            Some(Error::Refused(_, problem)) => *problem,
            _ => UNEXPLAINED,
        };
        // A launch that has got as far as the driver has been explained there.
        let is_final = |problem: &HostProblem| *problem != UNEXPLAINED || call.class() == CallClass::Launch;
        report(&call, code, refusal.filter(is_final).unwrap_or_else(explained));
    }
    status
}
