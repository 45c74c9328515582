//! How many blocks of a kernel fit on one multiprocessor.

use crate::{Attribute, DeviceModel};
use findings::Dim3;

pub(super) const WARP: u32 = 32;
/// Registers are handed to a warp in units of this many.
const REGISTER_UNIT: u32 = 256;
/// Each warp takes its registers from one of this many equal parts of the register file.
const PARTITIONS: u32 = 4;

/// What a kernel needs and allows.
#[derive(Clone, Debug, Default)]
pub struct KernelLimits {
    /// For each thread. Absent when no cubin tells.
    pub registers: Option<u32>,
    pub static_shared: u64,
    pub max_dynamic_shared: u64,
    /// From `__launch_bounds__`.
    pub max_threads: Option<u32>,
    pub required_block: Option<Dim3>,
    pub required_cluster: Option<Dim3>,
    pub allows_large_clusters: bool,
}

pub(super) fn registers_per_warp(per_thread: u32) -> u32 {
    (per_thread.max(1) * WARP).next_multiple_of(REGISTER_UNIT)
}

fn warps_in(register_file: u32, per_thread: u32) -> u32 {
    register_file / PARTITIONS / registers_per_warp(per_thread) * PARTITIONS
}

/// The registers that a block takes, in whole units.
pub(super) fn registers_per_block(per_thread: u32, threads: u32) -> u64 {
    u64::from(registers_per_warp(per_thread)) * u64::from(threads.div_ceil(WARP).next_multiple_of(PARTITIONS))
}

/// The most threads in a block that a launch can have.
pub fn largest_block(model: &DeviceModel, kernel: &KernelLimits) -> u32 {
    let by_registers =
        kernel.registers.map(|count| warps_in(model.limit(Attribute::REGISTERS_PER_BLOCK), count) * WARP);
    [by_registers, kernel.max_threads].into_iter().flatten().fold(model.limit(Attribute::THREADS_PER_BLOCK), u32::min)
}

pub fn blocks_per_multiprocessor(model: &DeviceModel, kernel: &KernelLimits, threads: u32, dynamic_shared: u64) -> u32 {
    if threads == 0 || threads > model.limit(Attribute::THREADS_PER_BLOCK) || dynamic_shared > kernel.max_dynamic_shared
    {
        return 0;
    }
    let warps = threads.div_ceil(WARP);
    let by_threads = model.limit(Attribute::THREADS_PER_MULTIPROCESSOR) / WARP / warps;
    let register_file = model.limit(Attribute::REGISTERS_PER_MULTIPROCESSOR);
    let by_registers = kernel.registers.map(|count| warps_in(register_file, count) / warps);
    let shared_unit = if model.architecture() >= 80 { 128 } else { 256 };
    let shared = kernel.static_shared + dynamic_shared + u64::from(model.limit(Attribute::RESERVED_SHARED_PER_BLOCK));
    let by_shared =
        model.limit(Attribute::SHARED_PER_MULTIPROCESSOR).checked_div(shared.next_multiple_of(shared_unit) as u32);
    let by_slots = model.limit(Attribute::BLOCKS_PER_MULTIPROCESSOR);
    [by_registers, by_shared].into_iter().flatten().fold(by_threads.min(by_slots), u32::min)
}
