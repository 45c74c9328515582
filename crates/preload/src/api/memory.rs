//! Allocating, freeing and asking about memory.

use super::managed::INVALID_ID;
use crate::abi::{Bits, Choice, In, Out, Served, api};
use backend_cpu::{PointerFacts, Session, Subject};
use findings::ObjectKind::{self, Device, Managed, Pinned, Registered};
use host::Call;
use rules::options::{self, NO_FLAGS, POINTER_ATTRIBUTE};
use rules::{Code, Error, Result};

const HOST: u32 = 1;
const DEVICE: u32 = 2;
const MANAGED: u32 = 3;
const HOST_POINTER: u32 = 4;
const READ_WRITE: u64 = 3;

#[repr(C)]
#[derive(Clone, Copy)]
struct PointerAttributes {
    kind: u32,
    device: i32,
    on_device: u64,
    on_host: u64,
}

fn allocate(call: &Call, address: Out<u64>, kind: ObjectKind, size: u64, flags: u32) -> Result {
    Error::require(size > 0 || kind == Pinned || !call.is_driver(), "bytesize")?;
    address.make(|| call.enter()?.allocate(kind, size, flags))
}

fn is_pinned(facts: &PointerFacts) -> bool {
    matches!(facts.kind, Pinned | Registered)
}

fn pinned(call: &Call, address: u64) -> Result<PointerFacts> {
    call.enter()?.pointer_facts(address).filter(is_pinned).ok_or_else(|| Error::bad_argument("pHost"))
}

fn pointer_attributes(call: &Call, address: u64) -> Result<PointerAttributes> {
    let Some(facts) = call.lock()?.pointer_facts(address) else {
        return Ok(PointerAttributes { kind: 0, device: INVALID_ID, on_device: 0, on_host: address });
    };
    let (kind, on_host) = match facts.kind {
        Pinned | Registered => (HOST, address),
        Managed => (MANAGED, address),
        _ => (DEVICE, 0),
    };
    Ok(PointerAttributes { kind, device: facts.device as i32, on_device: address, on_host })
}

/// Writes a `CUpointer_attribute`, or zero for memory that CUDA does not know.
fn write_attribute(
    session: &Session,
    attribute: u32,
    address: u64,
    facts: Option<&PointerFacts>,
    value: Out<u64>,
) -> Result {
    let of = |field: &dyn Fn(&PointerFacts) -> u64| facts.map_or(0, field);
    let narrow = |number: u64| value.cast().set(number as u32);
    let is_plain = |facts: &PointerFacts| facts.kind == Device && facts.pool.is_none();
    let (can_decompress, no_locality_domain) = (0, u64::MAX);
    match attribute {
        1 => value.set(of(&|facts| if facts.pool.is_some() { 0 } else { facts.context })),
        2 => narrow(of(&|facts| if is_pinned(facts) { HOST } else { DEVICE }.into())),
        3 => value.set(of(&|_| address)),
        HOST_POINTER => value.set(of(&|facts| if is_pinned(facts) || facts.kind == Managed { address } else { 0 })),
        6 => narrow(of(&|facts| (is_plain(facts) || facts.kind == Managed).into())),
        7 | 11 | 19 | 20 => value.set(of(&|facts| facts.start)),
        8 => narrow(of(&|facts| (facts.kind == Managed).into())),
        9 => narrow(facts.map_or(INVALID_ID as u64, |facts| facts.device.into())),
        10 | 15 => narrow(of(&|facts| is_plain(facts).into())),
        12 | 18 => value.set(of(&|facts| facts.size)),
        13 => narrow(of(&|_| 1)),
        14 => narrow(of(&|facts| facts.pool.map_or(0, |pool| session.pool_handle_types(pool)))),
        16 => narrow(of(&|_| READ_WRITE)),
        17 => value.set(of(&|facts| facts.pool.unwrap_or(0))),
        21 => narrow(can_decompress),
        22 => narrow(no_locality_domain),
        other => unreachable!("pointer attribute {other} is listed"),
    }
}

fn allocate_rows(call: &Call, address: Out<u64>, pitch: Out<u64>, width: u64, rows: u64) -> Result {
    address.make(|| {
        pitch.set(0)?;
        let (address, bytes) = call.enter()?.allocate_rows(width, rows)?;
        pitch.set(bytes).map(|()| address)
    })
}

api! {
    fn cudaMalloc | cuMemAlloc_v2(call, address: Out<u64>, size: u64) {
        allocate(call, address, Device, size, 0)
    }
    fn cudaMallocHost | cuMemAllocHost_v2(call, address: Out<u64>, size: u64) {
        allocate(call, address, Pinned, size, 0)
    }
    fn cudaHostAlloc | cuMemHostAlloc(call, address: Out<u64>, size: u64, flags: Bits) {
        allocate(call, address, Pinned, size, flags.of(&options::HOST_ALLOCATION)?)
    }
    fn cudaMallocManaged | cuMemAllocManaged(call, address: Out<u64>, size: u64, flags: Choice) {
        allocate(call, address, Managed, size, flags.of(&options::FIRST_ATTACHMENT)?)
    }
    fn cudaMallocPitch(call, address: Out<u64>, pitch: Out<u64>, width: u64, rows: u64) {
        allocate_rows(call, address, pitch, width, rows)
    }
    fn cuMemAllocPitch_v2(call, address: Out<u64>, pitch: Out<u64>, width: u64, rows: u64, element: Choice) {
        element.of(&options::PITCH_ELEMENT)?;
        allocate_rows(call, address, pitch, width, rows)
    }
    fn cudaMalloc3D(call, pitched: Out<[u64; 4]>, extent: super::shaped_copies::Triple) {
        let [width, height, depth] = extent.0;
        pitched.make(|| {
            let (address, pitch) = call.enter()?.allocate_rows(width, height.saturating_mul(depth))?;
            Ok([address, pitch, width, height])
        })
    }
    fn cudaHostRegister | cuMemHostRegister | cuMemHostRegister_v2(call, address: u64, size: u64, flags: Bits) {
        call.enter()?.register(address, size, flags.of(&options::HOST_REGISTRATION)?)
    }
    fn cudaFree | cuMemFree_v2(call, address: u64) {
        call.enter_for(Subject::Independent)?.free(address, &[Device, Managed])
    }
    fn cudaFreeHost | cuMemFreeHost(call, address: u64) {
        call.enter_for(Subject::Independent)?.free(address, &[Pinned])
    }
    fn cudaHostUnregister | cuMemHostUnregister(call, address: u64) {
        Error::require(address != 0, "ptr")?;
        call.enter_for(Subject::Independent)?.free(address, &[Registered])
    }
    fn cudaMemGetInfo | cuMemGetInfo_v2(call, free: Out<u64>, total: Out<u64>) {
        let bytes = call.enter()?.memory_info();
        free.offer(bytes.0);
        total.offer(bytes.1);
        Ok(())
    }

    fn cudaHostGetDevicePointer | cuMemHostGetDevicePointer_v2(call, on_device: Out<u64>, address: u64, flags: Bits) {
        flags.of(&NO_FLAGS)?;
        pinned(call, address)?;
        on_device.set(address)
    }
    fn cudaHostGetFlags | cuMemHostGetFlags(call, flags: Out<u32>, address: u64) {
        flags.set(pinned(call, address)?.flags)
    }
    fn cudaPointerGetAttributes(call, attributes: Out<PointerAttributes>, address: u64) {
        attributes.set(pointer_attributes(call, address)?)
    }
    fn cuPointerGetAttribute(call, value: Out<u64>, attribute: Choice, address: u64) {
        let (session, attribute) = (call.lock()?, attribute.of(&POINTER_ATTRIBUTE)?);
        let facts = session.pointer_facts(address).ok_or(Code::INVALID_VALUE)?;
        Error::require(attribute != HOST_POINTER || is_pinned(&facts) || facts.kind == Managed, "attribute")?;
        write_attribute(&session, attribute, address, Some(&facts), value)
    }
    fn cuPointerGetAttributes(call, count: u32, attributes: In<Choice>, values: In<Out<u64>>, address: u64) {
        let session = call.lock()?;
        let facts = session.pointer_facts(address);
        for (at, attribute) in attributes.slice(count as usize)?.iter().enumerate() {
            write_attribute(&session, attribute.of(&POINTER_ATTRIBUTE)?, address, facts.as_ref(), values.at(at)?)?;
        }
        Ok(())
    }
    fn cuMemGetAddressRange_v2(call, start: Out<u64>, size: Out<u64>, address: u64) {
        let facts = call.enter()?.pointer_facts(address).ok_or(Code::NOT_FOUND)?;
        start.offer(facts.start);
        size.offer(facts.size);
        Ok(())
    }
    fn cudaGetSymbolAddress(call, address: Out<u64>, symbol: u64) {
        address.set(call.enter()?.symbol(symbol)?.address())
    }
    fn cudaGetSymbolSize(call, size: Out<u64>, symbol: u64) {
        size.set(call.enter()?.symbol(symbol)?.size())
    }
}
