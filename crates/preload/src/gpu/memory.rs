//! The driver's functions that allocate and free.

use super::backend;
use super::driver::RealDriver;
use super::driver_api::{checked, checked_on, plain, stream};
use super::hooks::{Arguments, Handler, Hook};
use backend_gpu::{Driver, Handle, Status};
use findings::ObjectKind::{self, Device, Managed, Pinned, Registered};

pub fn handler(name: &str) -> Option<Handler> {
    Some(match name {
        "cuMemAlloc" => |hook, arguments| allocate(hook, arguments, Device, None),
        "cuMemAllocManaged" => |hook, arguments| allocate(hook, arguments, Managed, None),
        "cuMemAllocHost" | "cuMemHostAlloc" => |hook, arguments| allocate(hook, arguments, Pinned, None),
        "cuMemAllocAsync" => |hook, arguments| allocate_in_stream(hook, arguments, 2),
        "cuMemAllocFromPoolAsync" => |hook, arguments| allocate_in_stream(hook, arguments, 3),
        "cuMemAllocPitch" => allocate_rows,
        "cuMemHostRegister" => register,
        "cuMemMap" => |hook, arguments| {
            plain(hook, arguments)?;
            foreign(arguments.0[0], arguments.0[1]);
            Ok(())
        },
        "cuIpcOpenMemHandle"
        | "cuExternalMemoryGetMappedBuffer"
        | "cuMemPoolImportPointer"
        | "cuGraphicsResourceGetMappedPointer" => import,
        // Network adapters set an attribute of the memory that they write to.
        "cuIpcGetMemHandle"
        | "cuMemGetHandleForAddressRange"
        | "cuPointerSetAttribute"
        | "cuMemPoolExportPointer"
        | "cuMemPoolExportToShareableHandle"
        | "cuMemExportToShareableHandle" => {
            |hook, arguments| hook.forward(arguments).map(|()| backend().contexts.memory_exported())
        }
        "cuMemFree" => |hook, arguments| free(hook, arguments, &[Device, Managed], None),
        "cuMemFreeAsync" => {
            |hook, arguments| free(hook, arguments, &[Device, Managed], Some(stream(hook, arguments.0[1])))
        }
        "cuMemFreeHost" => |hook, arguments| free(hook, arguments, &[Pinned], None),
        "cuMemHostUnregister" => |hook, arguments| free(hook, arguments, &[Registered], None),
        "cuMemGetAddressRange" => address_range,
        "cuMemGetInfo" => memory_info,
        "cuMemPoolGetAttribute" => pool_attribute,
        _ => return None,
    })
}

fn allocate(hook: &'static Hook, arguments: &Arguments, kind: ObjectKind, stream: Option<Handle>) -> Status {
    let [stored_at, size, ..] = arguments.0;
    let padded = |padding| {
        hook.forward(&arguments.with(1, size + padding))
            .map(|()| (arguments.result(0)..arguments.result(0) + size, None))
    };
    checked_on(hook, stream.unwrap_or_default(), |call| {
        backend().allocator.allocate(call, (kind, size), stored_at, stream, padded)
    })
}

/// What a graph allocates lives and dies with each of its launches, so it is not followed.
fn allocate_in_stream(hook: &'static Hook, arguments: &Arguments, stream_index: usize) -> Status {
    let stream = stream(hook, arguments.0[stream_index]);
    if RealDriver.is_capturing(stream) {
        plain(hook, arguments)?;
        foreign(arguments.result(0), arguments.0[1]);
        return Ok(());
    }
    allocate(hook, arguments, Device, Some(stream))
}

/// The padding is whole rows, of which only the asked-for bytes count as padding.
fn allocate_rows(hook: &'static Hook, arguments: &Arguments) -> Status {
    let [stored_at, _, width, height, ..] = arguments.0;
    let padded = |padding: u64| {
        hook.forward(&arguments.with(3, height + padding.div_ceil(width.max(1))))?;
        let (start, pitch) = (arguments.result(0), arguments.result(1));
        Ok((start..start + pitch * height, Some(findings::PitchedRows { width, pitch })))
    };
    checked(hook, |call| {
        backend().allocator.allocate(call, (Device, width.saturating_mul(height)), stored_at, None, padded)
    })
}

fn register(hook: &'static Hook, arguments: &Arguments) -> Status {
    let [address, size, ..] = arguments.0;
    checked(hook, |call| {
        backend().allocator.allocate(call, (Registered, size), 0, None, |_| {
            hook.forward(arguments).map(|()| (address..address + size, None))
        })
    })
}

fn foreign(address: u64, size: u64) {
    backend().contexts.foreign_memory(address..address.saturating_add(size));
}

fn import(hook: &'static Hook, arguments: &Arguments) -> Status {
    plain(hook, arguments)?;
    if let Some(bytes) = RealDriver.range(arguments.result(0)) {
        backend().contexts.foreign_memory(bytes);
    }
    Ok(())
}

fn free(hook: &'static Hook, arguments: &Arguments, kinds: &[ObjectKind], stream: Option<Handle>) -> Status {
    checked_on(hook, stream.unwrap_or_default(), |call| {
        backend().allocator.free(call, arguments.0[0], kinds, stream, || hook.forward(arguments))
    })
}

/// Hides the padding.
fn address_range(hook: &'static Hook, arguments: &Arguments) -> Status {
    hook.forward(arguments)?;
    let start = RealDriver.range(arguments.0[2]).map_or(0, |range| range.start);
    arguments.update(1, |size: u64| backend().objects.size_of(start).unwrap_or(size));
    Ok(())
}

fn memory_info(hook: &'static Hook, arguments: &Arguments) -> Status {
    plain(hook, arguments)?;
    arguments.update(0, |free: u64| free + backend().allocator.reclaimable_bytes());
    Ok(())
}

/// Hides the padding and the quarantine from what a pool has in use.
fn pool_attribute(hook: &'static Hook, arguments: &Arguments) -> Status {
    const USED_NOW: u32 = 7;
    plain(hook, arguments)?;
    if arguments.0[1] as u32 == USED_NOW {
        arguments.update(2, |used: u64| used.saturating_sub(backend().allocator.own_bytes_in(Handle(arguments.0[0]))));
    }
    Ok(())
}
