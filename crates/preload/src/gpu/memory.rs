//! The driver's functions that allocate, free, copy and fill.

use super::backend;
use super::driver::RealDriver;
use super::driver_api::{checked, plain, stream};
use super::hooks::{Arguments, Handler, Hook};
use findings::AccessKind::{Read, Write};
use findings::ObjectKind::{self, Device, Managed, Pinned, Registered};
use runtime::gpu::{Driver, Status};

pub fn handler(name: &str) -> Option<Handler> {
    Some(match name {
        "cuMemAlloc" => |hook, arguments| allocate(hook, arguments, Device),
        "cuMemAllocManaged" => |hook, arguments| allocate(hook, arguments, Managed),
        "cuMemAllocHost" | "cuMemHostAlloc" => |hook, arguments| allocate(hook, arguments, Pinned),
        "cuMemAllocAsync" => |hook, arguments| allocate_in_stream(hook, arguments, 2),
        "cuMemAllocFromPoolAsync" => |hook, arguments| allocate_in_stream(hook, arguments, 3),
        "cuMemAllocPitch" => allocate_rows,
        "cuMemHostRegister" => register,
        "cuMemMap" => |hook, arguments| plain(hook, arguments).inspect(|()| foreign(arguments.0[0], arguments.0[1])),
        "cuIpcOpenMemHandle"
        | "cuExternalMemoryGetMappedBuffer"
        | "cuMemPoolImportPointer"
        | "cuGraphicsResourceGetMappedPointer" => import,
        "cuMemFree" => |hook, arguments| free(hook, arguments, &[Device, Managed], false),
        "cuMemFreeAsync" => |hook, arguments| free(hook, arguments, &[Device, Managed], true),
        "cuMemFreeHost" => |hook, arguments| free(hook, arguments, &[Pinned], false),
        "cuMemHostUnregister" => |hook, arguments| free(hook, arguments, &[Registered], false),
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
            "cuMemcpy3D" | "cuMemcpy3DPeer" => plain,
            _ => return None,
        },
    })
}

fn allocate(hook: &'static Hook, arguments: &Arguments, kind: ObjectKind) -> Status {
    let [stored_at, size, ..] = arguments.0;
    let padded = |padding| {
        hook.forward(&arguments.with(1, size + padding)).map(|()| arguments.result(0)..arguments.result(0) + size)
    };
    checked(hook, |call| backend().allocate(call, kind, size, stored_at, padded))
}

/// What a graph allocates lives and dies with each of its launches, so it is not followed.
fn allocate_in_stream(hook: &'static Hook, arguments: &Arguments, stream_index: usize) -> Status {
    if RealDriver.is_capturing(stream(hook, arguments.0[stream_index])) {
        return plain(hook, arguments).inspect(|()| foreign(arguments.result(0), arguments.0[1]));
    }
    allocate(hook, arguments, Device)
}

/// The padding is whole rows, of which only the asked-for bytes count as padding.
fn allocate_rows(hook: &'static Hook, arguments: &Arguments) -> Status {
    let [stored_at, _, width, height, ..] = arguments.0;
    let padded = |padding: u64| {
        hook.forward(&arguments.with(3, height + padding.div_ceil(width.max(1))))?;
        Ok(arguments.result(0)..arguments.result(0) + arguments.result(1) * height)
    };
    checked(hook, |call| backend().allocate(call, Device, width.saturating_mul(height), stored_at, padded))
}

fn register(hook: &'static Hook, arguments: &Arguments) -> Status {
    let [address, size, ..] = arguments.0;
    checked(hook, |call| {
        backend().allocate(call, Registered, size, 0, |_| hook.forward(arguments).map(|()| address..address + size))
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

fn free(hook: &'static Hook, arguments: &Arguments, kinds: &[ObjectKind], in_stream_order: bool) -> Status {
    checked(hook, |call| backend().free(call, arguments.0[0], kinds, in_stream_order, || hook.forward(arguments)))
}

/// Hides the padding.
fn address_range(hook: &'static Hook, arguments: &Arguments) -> Status {
    hook.forward(arguments)?;
    let start = RealDriver.range(arguments.0[2]).map_or(0, |range| range.start);
    arguments.update(1, |size: u64| backend().size_of(start).unwrap_or(size));
    Ok(())
}

fn memory_info(hook: &'static Hook, arguments: &Arguments) -> Status {
    plain(hook, arguments).inspect(|()| arguments.update(0, |free: u64| free + backend().quarantined_bytes()))
}

fn copy(hook: &'static Hook, arguments: &Arguments, source_index: usize, size_index: usize) -> Status {
    checked(hook, |_| {
        backend().check_range(Read, arguments.0[source_index], arguments.0[size_index])?;
        backend().check_range(Write, arguments.0[0], arguments.0[size_index])?;
        Ok(hook.forward(arguments)?)
    })
}

fn fill(hook: &'static Hook, arguments: &Arguments, element_bytes: u64) -> Status {
    checked(hook, |_| {
        backend().check_range(Write, arguments.0[0], arguments.0[2].saturating_mul(element_bytes))?;
        Ok(hook.forward(arguments)?)
    })
}

/// From the first byte of the first row to the last byte of the last.
fn extent(pitch: u64, width: u64, height: u64) -> u64 {
    if width == 0 || height == 0 { 0 } else { pitch.saturating_mul(height - 1).saturating_add(width) }
}

fn fill_rows(hook: &'static Hook, arguments: &Arguments, element_bytes: u64) -> Status {
    let [address, pitch, _, width, height, ..] = arguments.0;
    checked(hook, |_| {
        backend().check_range(Write, address, extent(pitch, width.saturating_mul(element_bytes), height))?;
        Ok(hook.forward(arguments)?)
    })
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
    checked(hook, |_| {
        if let Some(RowCopy { sides, width, height }) = arguments.read(0) {
            for (side, access) in sides.into_iter().zip([Read, Write]).filter(|(side, _)| side.memory_type != ARRAY) {
                let base = if side.memory_type == HOST { side.host } else { side.device };
                let start = base.wrapping_add(side.y.wrapping_mul(side.pitch)).wrapping_add(side.x);
                backend().check_range(access, start, extent(side.pitch, width, height))?;
            }
        }
        Ok(hook.forward(arguments)?)
    })
}
