//! Allocating, freeing and asking about memory.

use crate::abi::{Bits, Choice, In, Out, Served, api};
use backend_cpu::{PointerAttribute, PointerAttributes, Subject};
use findings::ObjectKind::{self, Device, Managed, Pinned};
use host::Call;
use rules::Result;
use rules::options::{self, NO_FLAGS, POINTER_ATTRIBUTE};

fn allocate(call: &Call, address: Out<u64>, kind: ObjectKind, size: u64, flags: u32) -> Result {
    address.make(|| call.enter()?.allocate(kind, size, flags))
}

fn write_attribute(place: Out<u64>, value: PointerAttribute) -> Result {
    match value {
        PointerAttribute::Narrow(number) => place.cast().set(number),
        PointerAttribute::Wide(number) => place.set(number),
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
        call.enter_for(Subject::Independent)?.unregister(address)
    }
    fn cudaMemGetInfo | cuMemGetInfo_v2(call, free: Out<u64>, total: Out<u64>) {
        let bytes = call.enter()?.memory_info();
        free.offer(bytes.0);
        total.offer(bytes.1);
        Ok(())
    }

    fn cudaHostGetDevicePointer | cuMemHostGetDevicePointer_v2(call, on_device: Out<u64>, address: u64, flags: Bits) {
        flags.of(&NO_FLAGS)?;
        call.enter()?.host_flags(address)?;
        on_device.set(address)
    }
    fn cudaHostGetFlags | cuMemHostGetFlags(call, flags: Out<u32>, address: u64) {
        flags.set(call.enter()?.host_flags(address)?)
    }
    fn cudaPointerGetAttributes(call, attributes: Out<PointerAttributes>, address: u64) {
        attributes.set(call.lock()?.pointer_attributes(address))
    }
    fn cuPointerGetAttribute(call, value: Out<u64>, attribute: Choice, address: u64) {
        write_attribute(value, call.lock()?.pointer_attribute(attribute.of(&POINTER_ATTRIBUTE)?, address)?)
    }
    fn cuPointerGetAttributes(call, count: u32, attributes: In<Choice>, values: In<Out<u64>>, address: u64) {
        let session = call.lock()?;
        for (at, attribute) in attributes.slice(count as usize)?.iter().enumerate() {
            let value = session.pointer_attribute_or_default(attribute.of(&POINTER_ATTRIBUTE)?, address);
            write_attribute(values.at(at)?, value)?;
        }
        Ok(())
    }
    fn cuMemGetAddressRange_v2(call, start: Out<u64>, size: Out<u64>, address: u64) {
        let range = call.enter()?.address_range(address)?;
        start.offer(range.0);
        size.offer(range.1);
        Ok(())
    }
    fn cudaGetSymbolAddress(call, address: Out<u64>, symbol: u64) {
        address.set(call.enter()?.symbol(symbol)?.address())
    }
    fn cudaGetSymbolSize(call, size: Out<u64>, symbol: u64) {
        size.set(call.enter()?.symbol(symbol)?.size())
    }
}
