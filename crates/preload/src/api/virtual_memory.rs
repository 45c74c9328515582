//! Address ranges and physical memory that the program manages apart.

use super::managed::MemLocation;
use super::pools::AccessDescription;
use crate::abi::{Bits, Choice, Hint, In, Out, Served, api};
use backend_cpu::{GRANULARITY, PhysicalHandle};
use host::Call;
use rules::Result;
use rules::options::{self, NO_FLAGS};

/// `CUmemAllocationProp`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Properties {
    kind: Choice,
    handle_types: Bits,
    location: MemLocation,
    windows_security: u64,
    compression: Choice<u8>,
    /// This matters only to other devices' drivers.
    is_for_rdma: u8,
    usage: Bits<u16>,
}

impl Properties {
    /// Checks them all, and gives the device that is to hold the memory.
    fn device(&self, call: &Call) -> Result<u32> {
        self.kind.of(&options::PHYSICAL_TYPE)?;
        self.handle_types.of(&options::HANDLE_TYPES)?;
        self.compression.of(&options::COMPRESSION)?;
        self.usage.of(&options::USAGE)?;
        self.location.device(call)
    }
}

api! {
    fn cuMemGetAllocationGranularity(call, granularity: Out<u64>, properties: In<Properties>, option: Choice) {
        // Programs fill in only the fields that matter to the answer.
        properties.get()?.location.device(call)?;
        option.of(&options::GRANULARITY_OPTION)?;
        granularity.set(GRANULARITY)
    }
    fn cuMemAddressReserve(call, address: Out<u64>, size: u64, alignment: u64, _near: Hint, flags: Bits<u64>) {
        flags.of(&NO_FLAGS)?;
        address.make(|| call.lock()?.reserve_addresses(size, alignment))
    }
    fn cuMemAddressFree(call, address: u64, size: u64) {
        call.lock()?.free_addresses(address, size)
    }
    fn cuMemCreate(call, handle: Out<PhysicalHandle>, size: u64, properties: In<Properties>, flags: Bits<u64>) {
        flags.of(&NO_FLAGS)?;
        let device = properties.get()?.device(call)?;
        handle.make(|| call.lock()?.create_physical(size, device, properties.cast().get()?))
    }
    fn cuMemGetAllocationPropertiesFromHandle(call, properties: Out<[u8; 32]>, handle: PhysicalHandle) {
        properties.set(call.lock()?.physical_properties(handle)?)
    }
    fn cuMemRelease(call, handle: PhysicalHandle) {
        call.lock()?.release_physical(handle)
    }
    fn cuMemMap(call, address: u64, size: u64, offset: u64, handle: PhysicalHandle, flags: Bits<u64>) {
        flags.of(&NO_FLAGS)?;
        call.lock()?.map(address, size, offset, handle)
    }
    fn cuMemUnmap(call, address: u64, size: u64) {
        call.lock()?.unmap(address, size)
    }
    fn cuMemSetAccess(call, address: u64, size: u64, accesses: In<AccessDescription>, count: usize) {
        let accesses: Vec<_> = accesses.slice(count)?.iter().map(|access| access.read(call)).collect::<Result<_>>()?;
        call.lock()?.set_mapping_access(address, size, &accesses)
    }
}
