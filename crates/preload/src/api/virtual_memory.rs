//! Address ranges and physical memory that the program manages apart.

use super::pools::{AccessDescription, AllocationProperties};
use crate::abi::{In, Out, Served, api};
use runtime::Error;
use runtime::cpu::GRANULARITY;

api! {
    fn cuMemGetAllocationGranularity(call, granularity: Out<u64>, properties: In<AllocationProperties>) {
        properties.get()?.device(call)?;
        granularity.set(GRANULARITY)
    }
    fn cuMemAddressReserve(call, address: Out<u64>, size: u64, alignment: u64) {
        address.make(|| call.lock()?.reserve_addresses(size, alignment))
    }
    fn cuMemAddressFree(call, address: u64, size: u64) {
        call.lock()?.free_addresses(address, size)
    }
    fn cuMemCreate(call, handle: Out<u64>, size: u64, properties: In<AllocationProperties>) {
        properties.get()?.device(call)?;
        handle.make(|| call.lock()?.create_physical(size, properties.cast().get()?))
    }
    fn cuMemGetAllocationPropertiesFromHandle(call, properties: Out<[u8; 32]>, handle: u64) {
        properties.set(call.lock()?.physical_properties(handle)?)
    }
    fn cuMemRelease(call, handle: u64) {
        call.lock()?.release_physical(handle)
    }
    fn cuMemMap(call, address: u64, size: u64, offset: u64, handle: u64) {
        Error::require(offset == 0, "offset")?;
        call.lock()?.map(address, size, handle)
    }
    fn cuMemUnmap(call, address: u64, size: u64) {
        call.lock()?.unmap(address, size)
    }
    // Every device can reach all memory here, so only the arguments are checked.
    fn cuMemSetAccess(call, address: u64, size: u64, accesses: In<AccessDescription>, count: usize) {
        accesses.slice(count)?.iter().try_for_each(|access| access.location.device(call).map(drop))?;
        call.lock()?.check_mapped(address, size)
    }
}
