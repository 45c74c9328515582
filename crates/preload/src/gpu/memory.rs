//! The driver's functions that allocate, free, copy and fill.

use super::backend;
use super::driver::RealDriver;
use super::driver_api::{checked, checked_on, plain, stream};
use super::hooks::{Arguments, Handler, Hook};
use findings::AccessKind::{Read, Write};
use findings::ObjectKind::{self, Device, Managed, Pinned, Registered};
use runtime::gpu::{Driver, Handle, Rows, Status};

pub fn handler(name: &str) -> Option<Handler> {
    Some(match name {
        "cuMemAlloc" => |hook, arguments| allocate(hook, arguments, Device, None),
        "cuMemAllocManaged" => |hook, arguments| allocate(hook, arguments, Managed, None),
        "cuMemAllocHost" | "cuMemHostAlloc" => |hook, arguments| allocate(hook, arguments, Pinned, None),
        "cuMemAllocAsync" => |hook, arguments| allocate_in_stream(hook, arguments, 2),
        "cuMemAllocFromPoolAsync" => |hook, arguments| allocate_in_stream(hook, arguments, 3),
        "cuMemAllocPitch" => allocate_rows,
        "cuMemHostRegister" => register,
        "cuMemMap" => |hook, arguments| plain(hook, arguments).inspect(|()| foreign(arguments.0[0], arguments.0[1])),
        "cuIpcOpenMemHandle"
        | "cuExternalMemoryGetMappedBuffer"
        | "cuMemPoolImportPointer"
        | "cuGraphicsResourceGetMappedPointer" => import,
        "cuMemFree" => |hook, arguments| free(hook, arguments, &[Device, Managed], None),
        "cuMemFreeAsync" => {
            |hook, arguments| free(hook, arguments, &[Device, Managed], Some(stream(hook, arguments.0[1])))
        }
        "cuMemFreeHost" => |hook, arguments| free(hook, arguments, &[Pinned], None),
        "cuMemHostUnregister" => |hook, arguments| free(hook, arguments, &[Registered], None),
        "cuMemGetAddressRange" => address_range,
        "cuMemGetInfo" => memory_info,
        _ => match name.strip_suffix("Async").unwrap_or(name) {
            "cuMemcpy" | "cuMemcpyHtoD" | "cuMemcpyDtoH" | "cuMemcpyDtoD" => {
                |hook, arguments| copy(hook, arguments, 1, 2)
            }
            "cuMemcpyPeer" => |hook, arguments| copy(hook, arguments, 2, 4),
            "cuMemsetD8" => |hook, arguments| fill(hook, arguments, 1),
            "cuMemsetD16" => |hook, arguments| fill(hook, arguments, 2),
            "cuMemsetD32" => |hook, arguments| fill(hook, arguments, 4),
            "cuMemcpy2D" | "cuMemcpy2DUnaligned" => copy_rows,
            "cuMemsetD2D8" => |hook, arguments| fill_rows(hook, arguments, 1),
            "cuMemsetD2D16" => |hook, arguments| fill_rows(hook, arguments, 2),
            "cuMemsetD2D32" => |hook, arguments| fill_rows(hook, arguments, 4),
            _ => return None,
        },
    })
}

fn allocate(hook: &'static Hook, arguments: &Arguments, kind: ObjectKind, stream: Option<Handle>) -> Status {
    let [stored_at, size, ..] = arguments.0;
    let padded = |padding| {
        hook.forward(&arguments.with(1, size + padding)).map(|()| arguments.result(0)..arguments.result(0) + size)
    };
    checked_on(hook, stream.unwrap_or_default(), |call| {
        backend().allocate(call, (kind, size), stored_at, stream, padded)
    })
}

/// What a graph allocates lives and dies with each of its launches, so it is not followed.
fn allocate_in_stream(hook: &'static Hook, arguments: &Arguments, stream_index: usize) -> Status {
    let stream = stream(hook, arguments.0[stream_index]);
    if RealDriver.is_capturing(stream) {
        return plain(hook, arguments).inspect(|()| foreign(arguments.result(0), arguments.0[1]));
    }
    allocate(hook, arguments, Device, Some(stream))
}

/// The padding is whole rows, of which only the asked-for bytes count as padding.
fn allocate_rows(hook: &'static Hook, arguments: &Arguments) -> Status {
    let [stored_at, _, width, height, ..] = arguments.0;
    let padded = |padding: u64| {
        hook.forward(&arguments.with(3, height + padding.div_ceil(width.max(1))))?;
        Ok(arguments.result(0)..arguments.result(0) + arguments.result(1) * height)
    };
    checked(hook, |call| backend().allocate(call, (Device, width.saturating_mul(height)), stored_at, None, padded))
}

fn register(hook: &'static Hook, arguments: &Arguments) -> Status {
    let [address, size, ..] = arguments.0;
    checked(hook, |call| {
        backend()
            .allocate(call, (Registered, size), 0, None, |_| hook.forward(arguments).map(|()| address..address + size))
    })
}

fn foreign(address: u64, size: u64) {
    backend().foreign_memory(address..address.saturating_add(size));
}

fn import(hook: &'static Hook, arguments: &Arguments) -> Status {
    plain(hook, arguments)?;
    RealDriver.range(arguments.result(0)).into_iter().for_each(|bytes| backend().foreign_memory(bytes));
    Ok(())
}

fn free(hook: &'static Hook, arguments: &Arguments, kinds: &[ObjectKind], stream: Option<Handle>) -> Status {
    checked_on(hook, stream.unwrap_or_default(), |call| {
        backend().free(call, arguments.0[0], kinds, stream, || hook.forward(arguments))
    })
}

/// Hides the padding.
fn address_range(hook: &'static Hook, arguments: &Arguments) -> Status {
    hook.forward(arguments)?;
    let start = RealDriver.range(arguments.0[2]).map_or(0, |range| range.start);
    arguments.update(1, |size: u64| backend().size_of(start).unwrap_or(size));
    Ok(())
}

fn memory_info(hook: &'static Hook, arguments: &Arguments) -> Status {
    plain(hook, arguments).inspect(|()| arguments.update(0, |free: u64| free + backend().reclaimable_bytes()))
}

/// An asynchronous call has its stream at `stream_index`.
fn transfer(hook: &'static Hook, arguments: &Arguments, stream_index: usize, sides: &[Rows]) -> Status {
    let is_async = hook.name.ends_with("Async");
    let stream = stream(hook, if is_async { arguments.0[stream_index] } else { 0 });
    checked_on(hook, stream, |call| backend().transfer(call, (stream, is_async), sides, || hook.forward(arguments)))
}

fn copy(hook: &'static Hook, arguments: &Arguments, source_index: usize, size_index: usize) -> Status {
    let [to, from, size] = [0, source_index, size_index].map(|index| arguments.0[index]);
    transfer(hook, arguments, size_index + 1, &[Rows::one(Read, from, size), Rows::one(Write, to, size)])
}

fn fill(hook: &'static Hook, arguments: &Arguments, element_bytes: u64) -> Status {
    transfer(hook, arguments, 3, &[Rows::one(Write, arguments.0[0], arguments.0[2].saturating_mul(element_bytes))])
}

fn fill_rows(hook: &'static Hook, arguments: &Arguments, element_bytes: u64) -> Status {
    let [address, pitch, _, width, height, ..] = arguments.0;
    let width = width.saturating_mul(element_bytes);
    transfer(hook, arguments, 5, &[Rows { access: Write, address, width, height, pitch }])
}

/// Half of a `CUDA_MEMCPY2D`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Side {
    x: u64,
    y: u64,
    memory_type: u32,
    host: u64,
    device: u64,
    array: u64,
    pitch: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct RowCopy {
    sides: [Side; 2],
    width: u64,
    height: u64,
}

fn copy_rows(hook: &'static Hook, arguments: &Arguments) -> Status {
    const HOST: u32 = 1;
    const ARRAY: u32 = 3;
    let Some(RowCopy { sides, width, height }) = arguments.read(0) else { return plain(hook, arguments) };
    let rows = |(side, access): (Side, _)| {
        let base = if side.memory_type == HOST { side.host } else { side.device };
        let address = base.wrapping_add(side.y.wrapping_mul(side.pitch)).wrapping_add(side.x);
        // An array is memory that is not followed.
        Rows { access, address: if side.memory_type == ARRAY { 0 } else { address }, width, height, pitch: side.pitch }
    };
    transfer(hook, arguments, 1, &[(sides[0], Read), (sides[1], Write)].map(rows))
}
