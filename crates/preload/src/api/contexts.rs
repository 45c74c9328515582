//! The current device and context, and their settings.

use crate::abi::{In, Out, Served, api};
use runtime::{Call, Error, Result};

/// The Runtime API always reports this flag.
const MAP_HOST: u32 = 8;
const API_VERSION: u32 = 3020;
const FOUR_BYTE_BANKS: u32 = 1;

fn create(call: &Call, context: Out<u64>, flags: u32, device: i32) -> Result {
    context.make(|| call.lock()?.create_context(call.device(device)?, flags))
}

fn set_peer_context(call: &Call, peer: u64, is_enabled: bool) -> Result {
    let mut session = call.enter()?;
    let device = session.device_of(peer)?;
    session.set_peer_access(device, is_enabled)
}

api! {
    fn cudaSetDevice(call, device: i32) {
        call.lock()?.select_device(call.device(device)?);
        Ok(())
    }
    fn cudaInitDevice(call, device: i32) {
        call.lock()?.retain_primary(call.device(device)?);
        Ok(())
    }
    fn cudaGetDevice | cuCtxGetDevice(call, device: Out<u32>) {
        device.set(call.lock()?.device_of(0)?)
    }
    fn cuCtxGetDevice_v2(call, device: Out<u32>, context: u64) {
        device.set(call.lock()?.device_of(context)?)
    }
    fn cudaSetDeviceFlags | cuCtxSetFlags(call, flags: u32) {
        let mut session = call.enter()?;
        let context = session.current_context();
        session.set_context_flags(context, flags)
    }
    fn cudaGetDeviceFlags | cuCtxGetFlags(call, flags: Out<u32>) {
        let session = call.enter()?;
        flags.set(session.context_state(session.current_context())?.0 | if call.is_driver() { 0 } else { MAP_HOST })
    }
    fn cudaDeviceSynchronize | cudaThreadSynchronize | cuCtxSynchronize(call) {
        call.enter()?.synchronize_context(0)
    }
    fn cuCtxSynchronize_v2(call, context: u64) {
        if context == 0 { call.enter() } else { call.lock() }?.synchronize_context(context)
    }
    fn cudaDeviceReset | cudaThreadExit(call) {
        let mut session = call.lock()?;
        let context = session.primary_context(session.device_of(0)?);
        session.reset_context(context);
        Ok(())
    }
    fn cudaDeviceGetLimit | cudaThreadGetLimit | cuCtxGetLimit(call, value: Out<u64>, limit: u32) {
        value.set(*call.enter()?.limit(limit as usize)?)
    }
    fn cudaDeviceSetLimit | cudaThreadSetLimit | cuCtxSetLimit(call, limit: u32, value: u64) {
        call.enter()?.set_limit(limit as usize, value)
    }
    fn cudaDeviceGetCacheConfig | cudaThreadGetCacheConfig | cuCtxGetCacheConfig(call, config: Out<u32>) {
        config.set(*call.enter()?.cache_config())
    }
    fn cudaDeviceSetCacheConfig | cudaThreadSetCacheConfig | cuCtxSetCacheConfig(call, config: u32) {
        Error::require(config < 4, "cacheConfig")?;
        *call.enter()?.cache_config() = config;
        Ok(())
    }
    // The width of a bank has been fixed since Maxwell.
    fn cudaDeviceGetSharedMemConfig | cuCtxGetSharedMemConfig(call, config: Out<u32>) {
        call.enter()?;
        config.set(FOUR_BYTE_BANKS)
    }
    fn cudaDeviceSetSharedMemConfig | cuCtxSetSharedMemConfig(call, config: u32) {
        call.enter()?;
        Error::require(config < 3, "config")
    }
    fn cudaDeviceEnablePeerAccess(call, peer: i32, flags: u32) {
        Error::require(flags == 0, "flags")?;
        call.enter()?.set_peer_access(call.device(peer)?, true)
    }
    fn cudaDeviceDisablePeerAccess(call, peer: i32) {
        call.enter()?.set_peer_access(call.device(peer)?, false)
    }
    fn cuCtxEnablePeerAccess(call, peer: u64, flags: u32) {
        Error::require(flags == 0, "flags")?;
        set_peer_context(call, peer, true)
    }
    fn cuCtxDisablePeerAccess(call, peer: u64) {
        set_peer_context(call, peer, false)
    }

    fn cuCtxCreate | cuCtxCreate_v2(call, context: Out<u64>, flags: u32, device: i32) {
        create(call, context, flags, device)
    }
    fn cuCtxCreate_v3(call, context: Out<u64>, _affinities: u64, count: i32, flags: u32, device: i32) {
        if count != 0 { Err(Error::Unsupported("execution affinity")) } else { create(call, context, flags, device) }
    }
    fn cuCtxCreate_v4(call, context: Out<u64>, parameters: In<[u64; 3]>, flags: u32, device: i32) {
        match parameters.get() {
            Ok([0, _, 0]) | Err(_) => create(call, context, flags, device),
            Ok(_) => Err(Error::Unsupported("execution affinity or graphics sharing")),
        }
    }
    fn cuCtxDestroy | cuCtxDestroy_v2 | cuCtxDetach(call, context: u64) {
        call.lock()?.destroy_context(context)
    }
    fn cuCtxGetCurrent(call, context: Out<u64>) {
        context.set(call.lock()?.current_context())
    }
    fn cuCtxSetCurrent(call, context: u64) {
        call.lock()?.set_context(context)
    }
    fn cuCtxPushCurrent | cuCtxPushCurrent_v2(call, context: u64) {
        call.lock()?.push_context(context)
    }
    fn cuCtxPopCurrent | cuCtxPopCurrent_v2(call, context: Out<u64>) {
        context.offer(call.lock()?.pop_context()?);
        Ok(())
    }
    fn cuCtxGetApiVersion(call, context: u64, version: Out<u32>) {
        call.lock()?.device_of(context)?;
        version.set(API_VERSION)
    }
    fn cuCtxGetId(call, context: u64, id: Out<u64>) {
        let session = call.lock()?;
        session.device_of(context)?;
        id.set(if context == 0 { session.current_context() } else { context })
    }
    fn cuDevicePrimaryCtxRetain(call, context: Out<u64>, device: i32) {
        context.make(|| Ok(call.lock()?.retain_primary(call.device(device)?)))
    }
    fn cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2(call, device: i32) {
        call.lock()?.release_primary(call.device(device)?)
    }
    fn cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2(call, device: i32) {
        let mut session = call.lock()?;
        let context = session.primary_context(call.device(device)?);
        session.reset_context(context);
        Ok(())
    }
    fn cuDevicePrimaryCtxSetFlags | cuDevicePrimaryCtxSetFlags_v2(call, device: i32, flags: u32) {
        let mut session = call.lock()?;
        let context = session.primary_context(call.device(device)?);
        session.set_context_flags(context, flags)
    }
    fn cuDevicePrimaryCtxGetState(call, device: i32, flags: Out<u32>, is_active: Out<i32>) {
        let session = call.lock()?;
        let state = session.context_state(session.primary_context(call.device(device)?))?;
        flags.set(state.0)?;
        is_active.set(state.1.into())
    }
}
