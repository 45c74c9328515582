//! Address ranges and physical memory that the program manages apart.

use super::managed::MemLocation;
use super::pools::AccessDescription;
use crate::abi::{Bits, Choice, Hint, In, Out, Served, api};
use backend_cpu::GRANULARITY;
use host::Call;
use rules::options::{self, NO_FLAGS};
use rules::{Error, Result};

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
    fn check(&self, call: &Call) -> Result {
        self.kind.of(&options::PHYSICAL_TYPE)?;
        self.handle_types.of(&options::HANDLE_TYPES)?;
        self.compression.of(&options::COMPRESSION)?;
        self.usage.of(&options::USAGE)?;
        self.location.device(call).map(drop)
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
    fn cuMemCreate(call, handle: Out<u64>, size: u64, properties: In<Properties>, flags: Bits<u64>) {
        flags.of(&NO_FLAGS)?;
        properties.get()?.check(call)?;
        handle.make(|| call.lock()?.create_physical(size, properties.cast().get()?))
    }
    fn cuMemGetAllocationPropertiesFromHandle(call, properties: Out<[u8; 32]>, handle: u64) {
        properties.set(call.lock()?.physical_properties(handle)?)
    }
    fn cuMemRelease(call, handle: u64) {
        call.lock()?.release_physical(handle)
    }
    fn cuMemMap(call, address: u64, size: u64, offset: u64, handle: u64, flags: Bits<u64>) {
        flags.of(&NO_FLAGS)?;
        Error::require(offset == 0, "offset")?;
        call.lock()?.map(address, size, handle)
    }
    fn cuMemUnmap(call, address: u64, size: u64) {
        call.lock()?.unmap(address, size)
    }
    // Every device can reach all memory here, so only the arguments are checked.
    fn cuMemSetAccess(call, address: u64, size: u64, accesses: In<AccessDescription>, count: usize) {
        accesses.slice(count)?.iter().try_for_each(|access| access.read(call).map(drop))?;
        call.lock()?.check_mapped(address, size)
    }
}
