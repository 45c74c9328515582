//! The current device and context, and their settings.

use crate::abi::{Bits, Choice, In, Out, Redundant, Served, api};
use backend_cpu::{ContextHandle, Subject};
use host::Call;
use rules::options::{self, CONTEXT, DEVICE_FLAGS_ARE_VALID, LIMIT, NO_FLAGS};
use rules::{Error, Result};

const API_VERSION: u32 = 3020;
const FOUR_BYTE_BANKS: u32 = 1;

fn create(call: &Call, context: Out<ContextHandle>, flags: Bits, device: i32) -> Result {
    context.make(|| call.lock()?.create_context(call.device(device)?, flags.of(&CONTEXT)?))
}

fn set_peer_context(call: &Call, peer: ContextHandle, is_enabled: bool) -> Result {
    let mut session = call.enter()?;
    let device = session.device_of(peer)?;
    session.set_peer_access(device, is_enabled)
}

api! {
    fn cudaSetDevice(call, device: i32) {
        call.lock()?.select_device(call.device(device)?);
        Ok(())
    }
    fn cudaInitDevice(call, device: i32, device_flags: Bits, flags: Bits) {
        let mut session = call.lock()?;
        let context = session.hold_primary(call.device(device)?);
        if flags.of(&options::INIT_DEVICE)? & DEVICE_FLAGS_ARE_VALID != 0 {
            session.set_context_flags(context, device_flags.of(&CONTEXT)?)?;
        }
        Ok(())
    }
    fn cudaGetDevice | cuCtxGetDevice(call, device: Out<u32>) {
        device.set(call.lock()?.device_of(ContextHandle::NULL)?)
    }
    fn cuCtxGetDevice_v2(call, device: Out<u32>, context: ContextHandle) {
        device.set(call.lock()?.device_of(context)?)
    }
    fn cudaSetDeviceFlags | cuCtxSetFlags(call, flags: Bits) {
        let mut session = call.enter()?;
        let context = session.current_context();
        session.set_context_flags(context, flags.of(&CONTEXT)?)
    }
    fn cudaGetDeviceFlags(call, flags: Out<u32>) {
        flags.set(call.lock()?.device_flags())
    }
    fn cuCtxGetFlags(call, flags: Out<u32>) {
        flags.set(call.enter()?.device_flags())
    }
    fn cudaDeviceSynchronize | cudaThreadSynchronize | cuCtxSynchronize(call) {
        call.enter()?.synchronize_context(ContextHandle::NULL)
    }
    fn cuCtxSynchronize_v2(call, context: ContextHandle) {
        call.enter_for(Subject::Context(context))?.synchronize_context(context)
    }
    fn cudaDeviceReset | cudaThreadExit(call) {
        call.lock()?.reset_device()
    }
    fn cudaDeviceGetLimit | cudaThreadGetLimit | cuCtxGetLimit(call, value: Out<u64>, limit: Choice) {
        value.set(call.enter()?.limit(limit.of(&LIMIT)? as usize)?)
    }
    fn cudaDeviceSetLimit | cudaThreadSetLimit | cuCtxSetLimit(call, limit: Choice, value: u64) {
        call.enter()?.set_limit(limit.of(&LIMIT)? as usize, value)
    }
    fn cudaDeviceGetCacheConfig | cudaThreadGetCacheConfig | cuCtxGetCacheConfig(call, config: Out<u32>) {
        config.set(*call.enter()?.cache_config())
    }
    fn cudaDeviceSetCacheConfig | cudaThreadSetCacheConfig | cuCtxSetCacheConfig(call, config: Choice) {
        *call.enter()?.cache_config() = config.of(&options::CACHE_CONFIG)?;
        Ok(())
    }
    fn cudaDeviceGetSharedMemConfig | cuCtxGetSharedMemConfig(call, config: Out<u32>) {
        call.enter()?;
        config.set(FOUR_BYTE_BANKS)
    }
    fn cudaDeviceSetSharedMemConfig | cuCtxSetSharedMemConfig(call, config: Choice) {
        call.enter()?;
        config.of(&options::BANK_WIDTH).map(drop)
    }
    fn cudaDeviceEnablePeerAccess(call, peer: i32, flags: Bits) {
        flags.of(&NO_FLAGS)?;
        call.enter()?.set_peer_access(call.device(peer)?, true)
    }
    fn cudaDeviceDisablePeerAccess(call, peer: i32) {
        call.enter()?.set_peer_access(call.device(peer)?, false)
    }
    fn cuCtxEnablePeerAccess(call, peer: ContextHandle, flags: Bits) {
        flags.of(&NO_FLAGS)?;
        set_peer_context(call, peer, true)
    }
    fn cuCtxDisablePeerAccess(call, peer: ContextHandle) {
        set_peer_context(call, peer, false)
    }

    fn cuCtxCreate | cuCtxCreate_v2(call, context: Out<ContextHandle>, flags: Bits, device: i32) {
        create(call, context, flags, device)
    }
    fn cuCtxCreate_v3(call, context: Out<ContextHandle>, _affinities: Redundant, count: i32, flags: Bits, device: i32) {
        if count != 0 { Err(Error::Unsupported("execution affinity")) } else { create(call, context, flags, device) }
    }
    fn cuCtxCreate_v4(call, context: Out<ContextHandle>, parameters: In<[u64; 3]>, flags: Bits, device: i32) {
        match parameters.get() {
            Ok([0, _, 0]) | Err(_) => create(call, context, flags, device),
            Ok(_) => Err(Error::Unsupported("execution affinity or graphics sharing")),
        }
    }
    fn cuCtxDestroy | cuCtxDestroy_v2 | cuCtxDetach(call, context: ContextHandle) {
        call.lock()?.destroy_context(context)
    }
    fn cuCtxGetCurrent(call, context: Out<ContextHandle>) {
        context.set(call.lock()?.current_context())
    }
    fn cuCtxSetCurrent(call, context: ContextHandle) {
        call.lock()?.set_context(context)
    }
    fn cuCtxPushCurrent | cuCtxPushCurrent_v2(call, context: ContextHandle) {
        call.lock()?.push_context(context)
    }
    fn cuCtxPopCurrent | cuCtxPopCurrent_v2(call, context: Out<ContextHandle>) {
        context.offer(call.lock()?.pop_context()?);
        Ok(())
    }
    fn cuCtxGetApiVersion(call, context: ContextHandle, version: Out<u32>) {
        call.lock()?.device_of(context)?;
        version.set(API_VERSION)
    }
    fn cuCtxGetId(call, context: ContextHandle, id: Out<u64>) {
        id.set(call.lock()?.context_id(context)?)
    }
    fn cuDevicePrimaryCtxRetain(call, context: Out<ContextHandle>, device: i32) {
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
    fn cuDevicePrimaryCtxSetFlags | cuDevicePrimaryCtxSetFlags_v2(call, device: i32, flags: Bits) {
        let mut session = call.lock()?;
        let context = session.primary_context(call.device(device)?);
        session.set_context_flags(context, flags.of(&options::PRIMARY_CONTEXT)?)
    }
    fn cuDevicePrimaryCtxGetState(call, device: i32, flags: Out<u32>, is_active: Out<i32>) {
        let session = call.lock()?;
        let state = session.context_state(session.primary_context(call.device(device)?))?;
        flags.set(state.0)?;
        is_active.set(state.1.into())
    }
}
