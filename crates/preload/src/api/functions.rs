//! A kernel's attributes and occupancy.

use super::launches::Config;
use crate::abi::{In, Out, Served, api};
use crate::process::runtime;
use runtime::rules::{self, KernelLimits, LaunchMode};
use runtime::{Attribute, Call, Error, Result};
use std::ffi::{CString, c_char};

const WARP: usize = 32;

/// `cudaFuncAttributes`, without its reserved end.
#[repr(C)]
#[derive(Clone, Copy)]
struct Attributes {
    /// Shared, constant and local.
    bytes: [u64; 3],
    numbers: [i32; 13],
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

api! {
    fn cudaFuncGetAttributes(call, attributes: Out<Attributes>, function: u64) {
        let all = call.enter()?.function_attributes(function)?;
        let numbers = [0, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 15, 14].map(|index| all[index]);
        attributes.set(Attributes { bytes: [1, 2, 3].map(|index| all[index] as u64), numbers })
    }
    fn cuFuncGetAttribute | cuKernelGetAttribute(call, value: Out<i32>, attribute: u32, function: u64) {
        let all = call.enter()?.function_attributes(function)?;
        value.set(*all.get(attribute as usize).ok_or_else(|| Error::bad_argument("attrib"))?)
    }
    fn cudaFuncSetAttribute | cudaKernelSetAttributeForDevice | cuFuncSetAttribute(
        call, function: u64, attribute: u32, value: i32,
    ) {
        call.enter()?.set_function_attribute(function, attribute, value)
    }
    fn cuKernelSetAttribute(call, attribute: u32, value: i32, function: u64) {
        call.enter()?.set_function_attribute(function, attribute, value)
    }
    // These are preferences that only affect speed.
    fn cudaFuncSetCacheConfig | cudaFuncSetSharedMemConfig | cuFuncSetCacheConfig | cuFuncSetSharedMemConfig
        | cuKernelSetCacheConfig(call, function: u64, config: u32) {
        call.enter()?.kernel_limits(function)?;
        Error::require(config < 4, "config")
    }
    fn cuFuncLoad(call, function: u64) {
        call.enter()?.kernel_limits(function).map(drop)
    }
    // A kernel has one handle in all its roles.
    fn cudaGetKernel | cudaGetFuncBySymbol | cuKernelGetFunction(call, handle: Out<u64>, function: u64) {
        call.enter()?.kernel_limits(function)?;
        handle.set(function)
    }
    fn cudaFuncGetName | cuFuncGetName | cuKernelGetName(call, name: Out<*const c_char>, function: u64) {
        let (text, _) = call.enter()?.signature(function)?;
        // The program may keep the pointer for as long as it likes.
        name.set(CString::new(&*text).unwrap_or_default().into_raw())
    }
    fn cudaFuncGetParamInfo | cuFuncGetParamInfo | cuKernelGetParamInfo(
        call, function: u64, index: usize, offset: Out<usize>, size: Out<usize>,
    ) {
        let (_, places) = call.enter()?.signature(function)?;
        let place = places.get(index).ok_or_else(|| Error::bad_argument("paramIndex"))?;
        size.offer(place.len());
        offset.set(place.start)
    }

    fn cudaOccupancyMaxActiveBlocksPerMultiprocessor | cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
        | cuOccupancyMaxActiveBlocksPerMultiprocessor | cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        call, blocks: Out<u32>, function: u64, threads: i32, dynamic_shared: u64,
    ) {
        blocks.set(resident_blocks(&limits_for(call, function, threads)?, threads as u32, dynamic_shared))
    }
    fn cudaOccupancyAvailableDynamicSMemPerBlock | cuOccupancyAvailableDynamicSMemPerBlock(
        call, bytes: Out<u64>, function: u64, blocks: u32, threads: i32,
    ) {
        let limits = limits_for(call, function, threads)?;
        let fits = |&bytes: &u64| resident_blocks(&limits, threads as u32, bytes) >= blocks;
        bytes.set((0..=limits.max_dynamic_shared).rev().find(fits).ok_or_else(|| Error::bad_argument("numBlocks"))?)
    }
    fn cuOccupancyMaxPotentialBlockSize | cuOccupancyMaxPotentialBlockSizeWithFlags(
        call, grid: Out<u32>, block: Out<u32>, function: u64, shared_for: SharedForBlock, shared: u64, most: u32,
    ) {
        let limits = call.enter()?.kernel_limits(function)?;
        let largest = rules::largest_block(&runtime().model, &limits).min(if most == 0 { u32::MAX } else { most });
        let shared_of = |threads: u32| shared_for.map_or(shared, |ask| ask(threads as i32));
        let resident = |threads: u32| resident_blocks(&limits, threads, shared_of(threads));
        let sizes = (WARP as u32..largest).step_by(WARP).chain([largest]);
        let best = sizes.max_by_key(|&threads| threads * resident(threads)).unwrap_or(largest);
        grid.set(resident(best) * multiprocessors()).and(block.set(best))
    }
    fn cudaOccupancyMaxPotentialClusterSize | cuOccupancyMaxPotentialClusterSize(call, size: Out<u32>, function: u64) {
        let limits = call.enter()?.kernel_limits(function)?;
        size.set(limits.required_cluster.map_or(limits.largest_cluster(&runtime().model), |it| it.iter().product()))
    }
    fn cudaOccupancyMaxActiveClusters | cuOccupancyMaxActiveClusters(
        call, clusters: Out<u32>, function: u64, config: In<Config>,
    ) {
        let limits = call.enter()?.kernel_limits(function)?;
        let kernel = config.get()?.kernel_call(call, function, LaunchMode::default())?;
        let volume = |size: [u32; 3]| size.into_iter().fold(1, u32::saturating_mul);
        let blocks = resident_blocks(&limits, volume(kernel.block), kernel.dynamic_shared) * multiprocessors();
        let size = kernel.mode.cluster.or(limits.required_cluster).map_or(0, volume);
        clusters.set(blocks.checked_div(size).ok_or(runtime::Code::INVALID_CLUSTER_SIZE)?)
    }
}
