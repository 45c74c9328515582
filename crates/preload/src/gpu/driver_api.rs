//! Which of the driver's functions are intercepted, and the simple ones among them.

use super::driver::RealDriver;
use super::hooks::{Arguments, Handler, Hook};
use super::{backend, graphs, launches, memory, modules, runtime_api, streams, tensor_maps, transfers};
use crate::abi::symbol_in_version;
use backend_gpu::{Handle, Status};
use findings::HostProblem;
use host::Call;
use parking_lot::Mutex;
use rules::Api;
use rules::Result;
use rules::calls::CallClass;

/// Among the flags of `cuGetProcAddress`.
const WANTS_PER_THREAD_STREAM: u64 = 2;
const LIMIT_STACK_SIZE: u32 = 0;
/// The version from which `cuGetProcAddress` gives functions with 64-bit addresses.
const FIRST_64_BIT_VERSION: u32 = 3020;

fn handler(name: &str) -> Option<Handler> {
    Some(match name {
        "cuGetProcAddress" => get_proc_address,

        "cuInit" => |hook, arguments| {
            hook.forward(arguments)?;
            super::messages::listen();
            crate::process::shut_down_at_exit();
            Ok(())
        },

        "cuCtxGetLimit" => get_limit,
        "cuCtxSetLimit" => set_limit,
        "cuCtxCreate" => |hook, arguments| {
            hook.forward(arguments)?;
            CREATED.lock().push(Handle(arguments.result(0)));
            Ok(())
        },
        "cuCtxDestroy" => destroy_context,
        "cuDevicePrimaryCtxReset" | "cuDevicePrimaryCtxRelease" => end_primary_context,
        _ => {
            let named = [
                memory::handler,
                modules::handler,
                launches::handler,
                streams::handler,
                tensor_maps::handler,
                graphs::handler,
            ];
            return named.iter().find_map(|it| it(name)).or_else(|| handler_of_class(CallClass::of(name, Api::Driver)));
        }
    })
}

/// For the functions that no handler knows by name.
fn handler_of_class(class: CallClass) -> Option<Handler> {
    match class {
        CallClass::Transfer => Some(transfers::transfer),
        CallClass::Sharing => Some(|hook, arguments| {
            hook.forward(arguments)?;
            backend().contexts.memory_shared();
            Ok(())
        }),
        _ if class.queues() => Some(streams::opaque),
        _ => None,
    }
}

/// What to give the program in place of the driver's symbol, if it is one to intercept.
pub fn wrap_symbol(symbol: &str, real: usize) -> Option<usize> {
    let mut parts = symbol.split('_');
    let name = parts.next()?;
    let (is_recent, per_thread) = (parts.clone().any(|it| it.starts_with('v')), parts.any(|it| it.starts_with("pt")));
    if !is_recent && had_short_addresses(name) {
        None
    } else {
        let symbol = symbol.trim_end_matches("_ptsz").trim_end_matches("_ptds");
        wrap([name, symbol], real, per_thread, if is_recent { u32::MAX } else { 0 })
    }
}

/// Whether the function's first revision, which is left alone, takes addresses of 32 bits.
fn had_short_addresses(name: &str) -> bool {
    memory::handler(name).is_some() && super::driver::lookup(&format!("{name}_v2")).is_some()
}

fn wrap([name, symbol]: [&str; 2], real: usize, per_thread: bool, version: u32) -> Option<usize> {
    static STUBS: Mutex<Vec<((usize, bool), usize)>> = Mutex::new(Vec::new());
    let handler = handler(name)?;
    let mut stubs = STUBS.lock();
    if let Some(&(_, stub)) = stubs.iter().find(|&&(key, stub)| key == (real, per_thread) || stub == real) {
        return Some(stub);
    }
    let stub = Hook {
        name: crate::kept::<str>(name.into()),
        symbol: crate::kept::<str>(symbol.into()),
        real,
        handler,
        per_thread,
        version,
    }
    .install()?;
    stubs.push(((real, per_thread), stub));
    Some(stub)
}

fn get_proc_address(hook: &'static Hook, arguments: &Arguments) -> Status {
    hook.forward(arguments)?;
    let (name, version, per_thread) =
        (arguments.text(0), arguments.0[2] as u32, arguments.0[3] & WANTS_PER_THREAD_STREAM != 0);
    if version >= FIRST_64_BIT_VERSION || !had_short_addresses(&name) {
        let symbol = symbol_in_version(&name, version).flatten().unwrap_or(&name);
        let wrapped = |real: usize| if real == 0 { None } else { wrap([&name, symbol], real, per_thread, version) };
        arguments.update(1, |real| wrapped(real).unwrap_or(real));
    }
    Ok(())
}

/// The handle that names the stream in any call.
pub fn stream(hook: &Hook, handle: u64) -> Handle {
    Handle(rules::streams::resolve(handle, hook.per_thread))
}

/// Runs a call that can meet a sticky error, and reports it if it is refused.
pub fn checked(hook: &'static Hook, run: impl FnOnce(&Call) -> Result) -> Status {
    let call = runtime_api::current_call(hook);
    if !runtime_api::is_under_the_runtime() {
        super::messages::call_begins();
    }
    let mut refusal = None;
    // Under an allocator's lock, waiting for the interpreter's could deadlock. These calls are made without one.
    let is_a_wait = || matches!(call.class(), CallClass::Wait | CallClass::Transfer);
    let stack = || if is_a_wait() { crate::python::with_lines_noted(&call, || call.stack()) } else { call.stack() };
    let run = || match run(&call) {
        Ok(()) => Ok(()),
        Err(rules::Error::Refused(code, problem)) => {
            // A kernel that is still running may have made the same mistake first.
            if matches!(*problem, HostProblem::OutOfBounds { .. } | HostProblem::UseAfterFree { .. }) {
                backend().log.finish();
            }
            Err(refusal.insert((code, *problem)).0)
        }
        Err(rules::Error::Consequence(code)) => Err(code),
        Err(other) => unreachable!("the real driver supports all of its calls: {other:?}"),
    };
    let status = crate::process::reporter().timed_call(|| backend().guarded(&call, stack, run));
    if let Some((code, problem)) = refusal.filter(|(code, _)| status == Err(*code)) {
        runtime_api::refused(&call, code, problem);
    }
    status
}

/// Like [`checked`], for a call that works in the context of its stream.
pub fn checked_on(hook: &'static Hook, stream: Handle, run: impl FnOnce(&Call) -> Result) -> Status {
    RealDriver.in_context_of(stream, || checked(hook, run))
}

pub fn plain(hook: &'static Hook, arguments: &Arguments) -> Status {
    checked(hook, |_| Ok(hook.forward(arguments)?))
}

fn get_limit(hook: &'static Hook, arguments: &Arguments) -> Status {
    hook.forward(arguments)?;
    if arguments.0[1] as u32 == LIMIT_STACK_SIZE {
        arguments.update(0, |bytes: u64| backend().contexts.stack_limit().unwrap_or(bytes));
    }
    Ok(())
}

fn set_limit(hook: &'static Hook, arguments: &Arguments) -> Status {
    plain(hook, arguments)?;
    if arguments.0[0] as u32 == LIMIT_STACK_SIZE {
        backend().contexts.stack_limit_changed();
    }
    Ok(())
}

/// The contexts that are not primary ones.
static CREATED: Mutex<Vec<Handle>> = Mutex::new(Vec::new());

fn destroy_context(hook: &'static Hook, arguments: &Arguments) -> Status {
    backend().log.finish();
    hook.forward(arguments)?;
    CREATED.lock().retain(|&context| context != arguments.handle(0));
    backend().contexts.ended(|context, _| context == arguments.handle(0));
    Ok(())
}

fn end_primary_context(hook: &'static Hook, arguments: &Arguments) -> Status {
    let device = arguments.0[0] as u32;
    backend().log.finish();
    hook.forward(arguments)?;
    if !RealDriver.is_primary_context_active(device as i32) {
        backend().contexts.ended(|context, on| on == device && !CREATED.lock().contains(&context));
    }
    Ok(())
}
