//! Stream-ordered allocation and its pools.

use super::memory::MemLocation;
use crate::abi::{In, Out, Served, api};
use runtime::cpu::Session;
use runtime::{Call, Error, Result};

const PINNED: u32 = 1;

/// The start of `cudaMemPoolProps` and of `CUmemAllocationProp`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct AllocationProperties {
    kind: u32,
    handle_types: u32,
    location: MemLocation,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct AccessDescription {
    pub location: MemLocation,
    pub flags: u32,
}

impl AllocationProperties {
    pub fn device(&self, call: &Call) -> Result<u32> {
        if self.kind != PINNED {
            return Err(if self.kind == 0 {
                Error::bad_argument("allocType")
            } else {
                Error::Unsupported("managed pools")
            });
        }
        self.location.device(call)
    }
}

api! {
    fn cudaMallocAsync | cuMemAllocAsync(call, address: Out<u64>, size: u64, stream: u64) {
        address.make(|| call.enter()?.allocate_on_stream(size, None, stream))
    }
    fn cudaMallocFromPoolAsync | cuMemAllocFromPoolAsync(call, address: Out<u64>, size: u64, pool: u64, stream: u64) {
        address.make(|| call.enter()?.allocate_on_stream(size, Some(pool), stream))
    }
    fn cudaFreeAsync | cuMemFreeAsync(call, address: u64, stream: u64) {
        call.enter()?.free_on_stream(address, stream)
    }
    fn cudaMemPoolCreate | cuMemPoolCreate(call, pool: Out<u64>, properties: In<AllocationProperties>) {
        pool.make(|| Ok(call.lock()?.create_pool(properties.get()?.device(call)?)))
    }
    fn cudaMemPoolDestroy | cuMemPoolDestroy(call, pool: u64) {
        call.lock()?.destroy_pool(pool)
    }
    fn cudaDeviceGetDefaultMemPool | cuDeviceGetDefaultMemPool(call, pool: Out<u64>, device: i32) {
        pool.set(call.lock()?.default_pool(call.device(device)?))
    }
    fn cudaMemGetDefaultMemPool | cuMemGetDefaultMemPool(call, pool: Out<u64>, location: In<MemLocation>, kind: u32) {
        let device = AllocationProperties { kind, handle_types: 0, location: location.get()? }.device(call)?;
        pool.set(call.lock()?.default_pool(device))
    }
    fn cudaDeviceGetMemPool | cuDeviceGetMemPool(call, pool: Out<u64>, device: i32) {
        pool.set(call.lock()?.current_pool(call.device(device)?))
    }
    fn cudaMemGetMemPool | cuMemGetMemPool(call, pool: Out<u64>, location: In<MemLocation>, kind: u32) {
        let device = AllocationProperties { kind, handle_types: 0, location: location.get()? }.device(call)?;
        pool.set(call.lock()?.current_pool(device))
    }
    fn cudaDeviceSetMemPool | cuDeviceSetMemPool(call, device: i32, pool: u64) {
        call.lock()?.set_current_pool(call.device(device)?, pool)
    }
    fn cudaMemPoolGetAttribute | cuMemPoolGetAttribute(call, pool: u64, attribute: u32, value: Out<u64>) {
        let number = call.lock()?.pool_attribute(pool, attribute as usize)?;
        if Session::is_pool_switch(attribute as usize) { value.cast().set(number as u32) } else { value.set(number) }
    }
    fn cudaMemPoolSetAttribute | cuMemPoolSetAttribute(call, pool: u64, attribute: u32, value: In<u64>) {
        let is_switch = Session::is_pool_switch(attribute as usize);
        let number = if is_switch { value.cast::<u32>().get()?.into() } else { value.get()? };
        call.lock()?.set_pool_attribute(pool, attribute as usize, number)
    }
    fn cudaMemPoolTrimTo | cuMemPoolTrimTo(call, pool: u64, keep: u64) {
        call.lock()?.trim_pool(pool, keep)
    }
    fn cudaMemPoolGetAccess | cuMemPoolGetAccess(call, flags: Out<u32>, pool: u64, location: In<MemLocation>) {
        flags.set(*call.lock()?.pool_access(pool, location.get()?.device(call)?)?)
    }
    fn cudaMemPoolSetAccess | cuMemPoolSetAccess(call, pool: u64, accesses: In<AccessDescription>, count: usize) {
        for access in accesses.slice(count)? {
            *call.lock()?.pool_access(pool, access.location.device(call)?)? = access.flags;
        }
        Ok(())
    }
    fn cudaDeviceGetGraphMemAttribute | cuDeviceGetGraphMemAttribute(
        call, device: i32, attribute: u32, value: Out<u64>,
    ) {
        let session = call.lock()?;
        let (pool, attribute) = session.graph_pool(call.device(device)?, attribute as usize)?;
        value.set(session.pool_attribute(pool, attribute)?)
    }
    fn cudaDeviceSetGraphMemAttribute | cuDeviceSetGraphMemAttribute(
        call, device: i32, attribute: u32, value: In<u64>,
    ) {
        let mut session = call.lock()?;
        let (pool, attribute) = session.graph_pool(call.device(device)?, attribute as usize)?;
        session.set_pool_attribute(pool, attribute, value.get()?)
    }
    fn cudaDeviceGraphMemTrim | cuDeviceGraphMemTrim(call, device: i32) {
        let mut session = call.lock()?;
        let (pool, _) = session.graph_pool(call.device(device)?, 0)?;
        session.trim_pool(pool, 0)
    }
}
