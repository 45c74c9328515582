//! A kernel's attributes and occupancy.

use super::launches::Config;
use crate::abi::{Bits, Choice, In, Out, Served, api};
use crate::process::runtime;
use backend_cpu::{Session, Subject};
use hardware::Attribute;
use host::Call;
use rules::KernelLimits;
use rules::options::{self, CACHE_CONFIG, FUNCTION_ATTRIBUTE, OCCUPANCY};
use rules::{Code, Error, Result};
use rules::{FunctionAttribute, LaunchAttributes};
use std::ffi::{CString, c_char};

const WARP: usize = 32;
const RUNTIME_SHARED_MEMORY_MODE: u32 = 16;

/// `cudaFuncAttributes`, without its reserved end.
#[repr(C)]
#[derive(Clone, Copy)]
struct Attributes {
    /// Shared, constant and local.
    bytes: [u64; 3],
    numbers: [i32; 15],
}

type SharedForBlock = Option<extern "C" fn(i32) -> u64>;

fn resident_blocks(limits: &KernelLimits, threads: u32, dynamic_shared: u64) -> u32 {
    rules::blocks_per_multiprocessor(&runtime().model, limits, threads, dynamic_shared)
}

fn multiprocessors() -> u32 {
    runtime().model.limit(Attribute::MULTIPROCESSORS)
}

fn limits_for(call: &Call, function: u64, threads: i32) -> Result<KernelLimits> {
    let limits = call.enter()?.kernel_limits(function)?;
    Error::require(threads > 0, "blockSize").map(|()| limits)
}

fn for_function(call: &Call, function: u64) -> Result<Session<'_>> {
    call.enter_for(Subject::Function(function))
}

fn for_device(call: &Call, device: i32) -> Result<Session<'_>> {
    call.enter_for(Subject::Device(call.device(device)?))
}

/// The attribute's number in the Driver API.
fn number_of(call: &Call, attribute: Choice) -> Result<usize> {
    if call.is_driver() {
        return Ok(attribute.of(&FUNCTION_ATTRIBUTE)? as usize);
    }
    Ok(match attribute.of(&options::RUNTIME_FUNCTION_ATTRIBUTE)? {
        RUNTIME_SHARED_MEMORY_MODE => FunctionAttribute::SharedMemoryMode as usize,
        number => number as usize,
    })
}

fn active_blocks(call: &Call, blocks: Out<u32>, function: u64, threads: i32, dynamic_shared: u64) -> Result {
    blocks.set(resident_blocks(&limits_for(call, function, threads)?, threads as u32, dynamic_shared))
}

/// The grid that fills the device, and the block with which it holds the most threads.
fn best_shape(call: &Call, function: u64, shared_for: SharedForBlock, shared: u64, most: u32) -> Result<(u32, u32)> {
    let limits = call.enter()?.kernel_limits(function)?;
    let largest = rules::largest_block(&runtime().model, &limits).min(if most == 0 { u32::MAX } else { most });
    let shared_of = |threads: u32| shared_for.map_or(shared, |ask| ask(threads as i32));
    let resident = |threads: u32| resident_blocks(&limits, threads, shared_of(threads));
    let sizes = (WARP as u32..largest).step_by(WARP).chain([largest]);
    let best = sizes.max_by_key(|&threads| threads * resident(threads)).unwrap_or(largest);
    Ok((resident(best) * multiprocessors(), best))
}

/// The kernel's limits in such a launch, and the cluster that it would have.
fn configured(call: &Call, function: u64, config: Config) -> Result<(KernelLimits, Option<[u32; 3]>)> {
    let mode = config.attributes(LaunchAttributes::default())?.mode();
    let limits = mode.applied_to(&runtime().model, &call.on_stream(config.stream)?.kernel_limits(function)?);
    let cluster = mode.cluster.or(limits.required_cluster);
    Ok((limits, cluster))
}

fn volume(size: [u32; 3]) -> u32 {
    size.into_iter().fold(1, u32::saturating_mul)
}

api! {
    fn cudaFuncGetAttributes(call, attributes: Out<Attributes>, function: u64) {
        let all = call.enter()?.function_attributes(function)?;
        let numbers = [0, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 15, 14, 16, 17].map(|index| all[index]);
        attributes.set(Attributes { bytes: [1, 2, 3].map(|index| all[index] as u64), numbers })
    }
    fn cuFuncGetAttribute(call, value: Out<i32>, attribute: Choice, function: u64) {
        let mut session = for_function(call, function)?;
        session.require_function(function)?;
        value.set(session.function_attributes(function)?[number_of(call, attribute)?])
    }
    fn cuKernelGetAttribute(call, value: Out<i32>, attribute: Choice, kernel: u64, device: i32) {
        value.set(for_device(call, device)?.function_attributes(kernel)?[number_of(call, attribute)?])
    }
    fn cudaFuncSetAttribute(call, function: u64, attribute: Choice, value: i32) {
        call.enter()?.set_function_attribute(function, number_of(call, attribute)?, value)
    }
    fn cuFuncSetAttribute(call, function: u64, attribute: Choice, value: i32) {
        let mut session = for_function(call, function)?;
        session.require_function(function)?;
        session.set_function_attribute(function, number_of(call, attribute)?, value)
    }
    fn cudaKernelSetAttributeForDevice(call, kernel: u64, attribute: Choice, value: i32, device: i32) {
        for_device(call, device)?.set_function_attribute(kernel, number_of(call, attribute)?, value)
    }
    fn cuKernelSetAttribute(call, attribute: Choice, value: i32, kernel: u64, device: i32) {
        for_device(call, device)?.set_function_attribute(kernel, number_of(call, attribute)?, value)
    }
    fn cudaFuncSetCacheConfig | cuFuncSetCacheConfig(call, function: u64, config: Choice) {
        for_function(call, function)?.kernel_limits(function)?;
        config.of(&CACHE_CONFIG).map(drop)
    }
    fn cuKernelSetCacheConfig(call, kernel: u64, config: Choice, device: i32) {
        for_device(call, device)?.kernel_limits(kernel)?;
        config.of(&CACHE_CONFIG).map(drop)
    }
    fn cudaFuncSetSharedMemConfig | cuFuncSetSharedMemConfig(call, function: u64, config: Choice) {
        for_function(call, function)?.kernel_limits(function)?;
        config.of(&options::BANK_WIDTH).map(drop)
    }
    fn cuFuncLoad(call, function: u64) {
        for_function(call, function)?.kernel_limits(function).map(drop)
    }
    // The address of the host's stub serves as the kernel's handle.
    fn cudaGetKernel(call, kernel: Out<u64>, stub: u64) {
        call.enter()?.kernel_limits(stub)?;
        kernel.set(stub)
    }
    fn cudaGetFuncBySymbol | cuKernelGetFunction(call, function: Out<u64>, kernel: u64) {
        let mut session = call.enter()?;
        session.kernel_limits(kernel)?;
        function.set(session.function_of(kernel))
    }
    fn cudaFuncGetName | cuFuncGetName | cuKernelGetName(call, name: Out<*const c_char>, function: u64) {
        let (text, _) = call.enter_for(Subject::Independent)?.signature(function)?;
        // The program may keep the pointer for as long as it likes.
        name.set(CString::new(&*text).unwrap_or_default().into_raw())
    }
    fn cudaFuncGetParamInfo | cuFuncGetParamInfo | cuKernelGetParamInfo(
        call, function: u64, index: usize, offset: Out<usize>, size: Out<usize>,
    ) {
        let (_, places) = for_function(call, function)?.signature(function)?;
        let place = places.get(index).ok_or_else(|| Error::bad_argument("paramIndex"))?;
        size.offer(place.len());
        offset.set(place.start)
    }

    fn cudaOccupancyMaxActiveBlocksPerMultiprocessor | cuOccupancyMaxActiveBlocksPerMultiprocessor(
        call, blocks: Out<u32>, function: u64, threads: i32, dynamic_shared: u64,
    ) {
        active_blocks(call, blocks, function, threads, dynamic_shared)
    }
    fn cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags | cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        call, blocks: Out<u32>, function: u64, threads: i32, dynamic_shared: u64, flags: Bits,
    ) {
        flags.of(&OCCUPANCY)?;
        active_blocks(call, blocks, function, threads, dynamic_shared)
    }
    fn cudaOccupancyAvailableDynamicSMemPerBlock | cuOccupancyAvailableDynamicSMemPerBlock(
        call, bytes: Out<u64>, function: u64, blocks: u32, threads: i32,
    ) {
        let limits = limits_for(call, function, threads)?;
        let fits = |&bytes: &u64| resident_blocks(&limits, threads as u32, bytes) >= blocks;
        bytes.set((0..=limits.max_dynamic_shared).rev().find(fits).ok_or_else(|| Error::bad_argument("numBlocks"))?)
    }
    fn cuOccupancyMaxPotentialBlockSize(
        call, grid: Out<u32>, block: Out<u32>, function: u64, shared_for: SharedForBlock, shared: u64, most: u32,
    ) {
        let best = best_shape(call, function, shared_for, shared, most)?;
        grid.set(best.0).and(block.set(best.1))
    }
    fn cuOccupancyMaxPotentialBlockSizeWithFlags(
        call, grid: Out<u32>, block: Out<u32>, function: u64, shared_for: SharedForBlock, shared: u64, most: u32,
        flags: Bits,
    ) {
        flags.of(&OCCUPANCY)?;
        let best = best_shape(call, function, shared_for, shared, most)?;
        grid.set(best.0).and(block.set(best.1))
    }
    fn cudaOccupancyMaxPotentialClusterSize | cuOccupancyMaxPotentialClusterSize(
        call, size: Out<u32>, function: u64, config: In<Config>,
    ) {
        let (limits, _) = configured(call, function, config.get()?)?;
        size.set(limits.required_cluster.map_or(limits.largest_cluster(&runtime().model), volume))
    }
    fn cudaOccupancyMaxActiveClusters | cuOccupancyMaxActiveClusters(
        call, clusters: Out<u32>, function: u64, config: In<Config>,
    ) {
        let config = config.get()?;
        let (limits, cluster) = configured(call, function, config)?;
        let blocks = resident_blocks(&limits, volume(config.block.0), config.dynamic_shared(call)) * multiprocessors();
        clusters.set(blocks.checked_div(cluster.map_or(0, volume)).ok_or(Code::INVALID_CLUSTER_SIZE)?)
    }
}
