//! Stream-ordered allocation and its pools.

use super::managed::MemLocation;
use crate::abi::{Bits, Choice, In, Out, Served, api};
use backend_cpu::{PoolHandle, PoolLocation, PoolOptions, Session, StreamHandle};
use host::Call;
use rules::Result;
use rules::options::{self, ALLOCATION_TYPE, GRAPH_MEMORY_ATTRIBUTE, POOL_ATTRIBUTE};

/// `cudaMemPoolProps`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PoolProperties {
    kind: Choice,
    handle_types: Bits,
    location: MemLocation,
    windows_security: u64,
    max_size: u64,
    usage: Bits<u16>,
    reserved: [u8; 54],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct AccessDescription {
    location: MemLocation,
    access: Choice,
}

impl PoolProperties {
    pub fn options(&self, call: &Call) -> Result<PoolOptions> {
        self.usage.of(&options::USAGE)?;
        let handle_types = self.handle_types.of(&options::HANDLE_TYPES)?;
        Ok(PoolOptions {
            location: location_for(call, self.kind, self.location)?,
            handle_types,
            max_size: self.max_size,
        })
    }
}

impl AccessDescription {
    /// The device, and its `cudaMemAccessFlags`.
    pub fn read(&self, call: &Call) -> Result<(u32, u32)> {
        Ok((self.location.device(call)?, self.access.of(&options::ACCESS)?))
    }
}

fn location_for(call: &Call, kind: Choice, location: MemLocation) -> Result<PoolLocation> {
    kind.of(&ALLOCATION_TYPE)?;
    location.of_pool(call)
}

api! {
    fn cudaMallocAsync | cuMemAllocAsync(call, address: Out<u64>, size: u64, stream: StreamHandle) {
        address.make(|| call.on_stream(stream)?.allocate_on_stream(size, None, stream))
    }
    fn cudaMallocFromPoolAsync | cuMemAllocFromPoolAsync(
        call, address: Out<u64>, size: u64, pool: PoolHandle, stream: StreamHandle,
    ) {
        address.make(|| call.on_stream(stream)?.allocate_on_stream(size, Some(pool), stream))
    }
    fn cudaFreeAsync | cuMemFreeAsync(call, address: u64, stream: StreamHandle) {
        call.on_stream(stream)?.free_on_stream(address, stream)
    }
    fn cudaMemPoolCreate | cuMemPoolCreate(call, pool: Out<PoolHandle>, properties: In<PoolProperties>) {
        pool.make(|| call.lock()?.create_pool(properties.get()?.options(call)?))
    }
    fn cudaMemPoolDestroy | cuMemPoolDestroy(call, pool: PoolHandle) {
        call.lock()?.destroy_pool(pool)
    }
    fn cudaDeviceGetDefaultMemPool | cuDeviceGetDefaultMemPool(call, pool: Out<PoolHandle>, device: i32) {
        pool.set(call.lock()?.default_pool(PoolLocation::Device(call.device(device)?)))
    }
    fn cudaMemGetDefaultMemPool | cuMemGetDefaultMemPool(
        call, pool: Out<PoolHandle>, location: In<MemLocation>, kind: Choice,
    ) {
        let location = location_for(call, kind, location.get()?)?;
        pool.set(call.lock()?.default_pool(location))
    }
    fn cudaDeviceGetMemPool | cuDeviceGetMemPool(call, pool: Out<PoolHandle>, device: i32) {
        pool.set(call.lock()?.current_pool(PoolLocation::Device(call.device(device)?)))
    }
    fn cudaMemGetMemPool | cuMemGetMemPool(
        call, pool: Out<PoolHandle>, location: In<MemLocation>, kind: Choice,
    ) {
        let location = location_for(call, kind, location.get()?)?;
        pool.set(call.lock()?.current_pool(location))
    }
    fn cudaDeviceSetMemPool | cuDeviceSetMemPool(call, device: i32, pool: PoolHandle) {
        call.lock()?.set_current_pool(call.device(device)?, pool)
    }
    fn cudaMemPoolGetAttribute | cuMemPoolGetAttribute(call, pool: PoolHandle, attribute: Choice, value: Out<u64>) {
        let attribute = attribute.of(&POOL_ATTRIBUTE)? as usize;
        let number = call.lock()?.pool_attribute(pool, attribute)?;
        if Session::is_pool_size(attribute) { value.set(number) } else { value.cast().set(number as u32) }
    }
    fn cudaMemPoolSetAttribute | cuMemPoolSetAttribute(call, pool: PoolHandle, attribute: Choice, value: In<u64>) {
        let attribute = attribute.of(&POOL_ATTRIBUTE)? as usize;
        let number = if Session::is_pool_size(attribute) { value.get()? } else { value.cast::<u32>().get()?.into() };
        call.lock()?.set_pool_attribute(pool, attribute, number)
    }
    fn cudaMemPoolTrimTo | cuMemPoolTrimTo(call, pool: PoolHandle, keep: u64) {
        call.lock()?.trim_pool(pool, keep)
    }
    fn cudaMemPoolGetAccess | cuMemPoolGetAccess(call, flags: Out<u32>, pool: PoolHandle, location: In<MemLocation>) {
        flags.set(call.lock()?.pool_access(pool, location.get()?.of_pool(call)?)?)
    }
    fn cudaMemPoolSetAccess | cuMemPoolSetAccess(
        call, pool: PoolHandle, accesses: In<AccessDescription>, count: usize,
    ) {
        for access in accesses.slice(count)? {
            let (device, access) = access.read(call)?;
            call.lock()?.set_pool_access(pool, device, access)?;
        }
        Ok(())
    }
    fn cudaDeviceGetGraphMemAttribute | cuDeviceGetGraphMemAttribute(
        call, device: i32, attribute: Choice, value: Out<u64>,
    ) {
        let mut session = call.lock()?;
        let attribute = attribute.of(&GRAPH_MEMORY_ATTRIBUTE)? as usize;
        let (pool, attribute) = session.graph_pool(call.device(device)?, attribute);
        value.set(session.pool_attribute(pool, attribute)?)
    }
    fn cudaDeviceSetGraphMemAttribute | cuDeviceSetGraphMemAttribute(
        call, device: i32, attribute: Choice, value: In<u64>,
    ) {
        let mut session = call.lock()?;
        let attribute = attribute.of(&GRAPH_MEMORY_ATTRIBUTE)? as usize;
        let (pool, attribute) = session.graph_pool(call.device(device)?, attribute);
        session.set_pool_attribute(pool, attribute, value.get()?)
    }
    fn cudaDeviceGraphMemTrim | cuDeviceGraphMemTrim(call, device: i32) {
        let mut session = call.lock()?;
        let (pool, _) = session.graph_pool(call.device(device)?, 0);
        session.trim_pool(pool, 0)
    }
}
