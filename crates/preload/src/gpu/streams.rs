//! The driver's functions that order work: streams, events, waits, and work that is not looked into.

use super::backend;
use super::driver_api::{checked, checked_on, plain, stream};
use super::hooks::{Arguments, Handler, Hook};
use runtime::gpu::{Awaited, Handle, Status};

const NON_BLOCKING: u64 = 1;

/// The beginnings of the names of the other functions that hand work to the device.
const OPAQUE: [&str; 14] = [
    "cuCtxRecordEvent",
    "cuCtxWaitEvent",
    "cuGraphicsMapResources",
    "cuGraphicsUnmapResources",
    "cuGreenCtxRecordEvent",
    "cuGreenCtxWaitEvent",
    "cuLaunch",
    "cuMemAdvise",
    "cuMemBatch",
    "cuMemDiscard",
    "cuMemPrefetch",
    "cuMemcpy",
    "cuSignalExternal",
    "cuStreamWriteValue",
];

/// The beginnings of the names of the functions after which another process or a network card can release a kernel.
const SHARING: [&str; 6] = [
    "cuImportExternal",
    "cuIpcGet",
    "cuIpcOpenEvent",
    "cuMemGetHandleForAddressRange",
    "cuMemPoolExport",
    "cuPointerSetAttribute",
];

/// Asked last, since it also takes the copies and launches that no other handler has.
pub fn handler(name: &str) -> Option<Handler> {
    Some(match name {
        "cuStreamCreate" | "cuStreamCreateWithPriority" => |hook, arguments| {
            checked(hook, |call| {
                hook.forward(arguments)?;
                backend().stream_created(call, Handle(arguments.result(0)), arguments.0[1] & NON_BLOCKING != 0);
                Ok(())
            })
        },
        "cuStreamDestroy" => {
            |hook, arguments| hook.forward(arguments).inspect(|()| backend().stream_destroyed(arguments.handle(0)))
        }
        _ if SHARING.iter().any(|start| name.starts_with(start)) => {
            |hook, arguments| hook.forward(arguments).inspect(|()| backend().memory_shared())
        }
        "cuCtxSynchronize" => |hook, arguments| wait(hook, arguments, &[Awaited::Context]),
        "cuStreamSynchronize" | "cuStreamQuery" => {
            |hook, arguments| wait(hook, arguments, &[Awaited::Stream(stream(hook, arguments.0[0]))])
        }
        "cuEventSynchronize" | "cuEventQuery" => {
            |hook, arguments| wait(hook, arguments, &[Awaited::Event(arguments.handle(0))])
        }
        "cuEventElapsedTime" => {
            |hook, arguments| wait(hook, arguments, &[1, 2].map(|index| Awaited::Event(arguments.handle(index))))
        }
        "cuEventRecord" | "cuEventRecordWithFlags" => |hook, arguments| {
            plain(hook, arguments).map(|()| backend().event_recorded(arguments.handle(0), stream(hook, arguments.0[1])))
        },
        "cuEventDestroy" => |hook, arguments| {
            backend().event_destroyed(arguments.handle(0));
            hook.forward(arguments)
        },
        "cuStreamWaitEvent" => |hook, arguments| {
            plain(hook, arguments)
                .map(|()| backend().stream_waits_for(stream(hook, arguments.0[0]), arguments.handle(1)))
        },
        "cuLaunchHostFunc"
        | "cuStreamAddCallback"
        | "cuStreamBatchMemOp"
        | "cuStreamWaitValue32"
        | "cuStreamWaitValue64" => |hook, arguments| gated(hook, arguments, 0),
        "cuStreamAttachMemAsync" => attach,
        "cuWaitExternalSemaphoresAsync" => |hook, arguments| gated(hook, arguments, 3),
        "cuMemcpy3D" | "cuMemcpy3DAsync" | "cuMemcpy3DPeer" | "cuMemcpy3DPeerAsync" => {
            |hook, arguments| checked(hook, |_| Ok(opaque(hook, arguments)?))
        }
        _ if OPAQUE.iter().any(|start| name.starts_with(start)) => opaque,
        _ => return None,
    })
}

fn wait(hook: &'static Hook, arguments: &Arguments, awaited: &[Awaited]) -> Status {
    let before = backend().launches_so_far();
    let stream = if let &[Awaited::Stream(stream)] = awaited { stream } else { Handle::default() };
    checked_on(hook, stream, |_| {
        backend().waiting(|| hook.forward(arguments))?;
        awaited.iter().for_each(|&awaited| backend().host_waited(awaited));
        Ok(())
    })?;
    match awaited {
        [Awaited::Context] => backend().synchronized(None, before),
        &[Awaited::Stream(stream)] => backend().synchronized(Some(stream), before),
        _ => {}
    }
    Ok(())
}

/// The driver takes the allocation's whole size, which to it includes our padding, or 0 for that.
fn attach(hook: &'static Hook, arguments: &Arguments) -> Status {
    let [_, address, size, ..] = arguments.0;
    opaque(hook, &arguments.with(2, if backend().size_of(address) == Some(size) { 0 } else { size }))
}

fn opaque(hook: &'static Hook, arguments: &Arguments) -> Status {
    backend().enqueue_opaque(None, || hook.forward(arguments))
}

/// For work that may run the host's code, or wait for it.
fn gated(hook: &'static Hook, arguments: &Arguments, stream_index: usize) -> Status {
    backend().gate(stream(hook, arguments.0[stream_index]));
    checked(hook, |_| Ok(opaque(hook, arguments)?))
}
