//! How many blocks of a kernel fit on one multiprocessor.

use crate::{Attribute, DeviceModel, WARP};
use findings::{Dim3, Resource};

const PORTABLE_CLUSTER: u32 = 8;
const LARGE_CLUSTER: u32 = 16;

/// What a kernel needs and allows.
#[derive(Clone, Debug, Default)]
pub struct KernelLimits {
    /// For each thread. Absent when no cubin tells.
    pub registers: Option<u32>,
    /// The block barriers that it names.
    pub barriers: u32,
    pub static_shared: u64,
    pub max_dynamic_shared: u64,
    /// From `__launch_bounds__`.
    pub max_threads: Option<u32>,
    pub required_block: Option<Dim3>,
    pub required_cluster: Option<Dim3>,
    /// From `__launch_bounds__`.
    pub max_cluster: Option<u32>,
    pub allows_large_clusters: bool,
}

impl KernelLimits {
    pub fn largest_cluster(&self, model: &DeviceModel) -> u32 {
        let of_device = match model.limit(Attribute::CLUSTER_LAUNCH) {
            0 => 1,
            _ if self.allows_large_clusters => LARGE_CLUSTER,
            _ => PORTABLE_CLUSTER,
        };
        of_device.min(self.max_cluster.unwrap_or(of_device))
    }
}

/// The units in which an architecture hands out its resources.
#[derive(Clone, Copy, Debug)]
pub struct Units {
    /// Compute capability 1.x rounds up a whole block's registers. Later ones round up each warp's.
    pub registers_by_block: bool,
    pub registers: u32,
    /// Warps get registers this many at a time: from 2.0 on, one from each part of the register file.
    pub warps: u32,
    pub shared_bytes: u64,
    pub most_registers: u32,
}

impl Units {
    pub fn of(model: &DeviceModel) -> Units {
        let modern =
            Units { registers_by_block: false, registers: 256, warps: 4, shared_bytes: 128, most_registers: 255 };
        match model.architecture() {
            ..20 => {
                Units { registers_by_block: true, registers: 512, warps: 2, shared_bytes: 512, most_registers: 124 }
            }
            20..80 => Units { shared_bytes: 256, ..modern },
            _ => modern,
        }
    }

    pub fn registers_per_warp(&self, per_thread: u32) -> u64 {
        let asked = u64::from(per_thread.max(1)) * u64::from(WARP);
        if self.registers_by_block { asked } else { asked.next_multiple_of(self.registers.into()) }
    }

    /// What must be free for a block to start.
    pub fn registers_per_block(&self, per_thread: u32, threads: u32) -> u64 {
        // More than any block can have, and few enough not to overflow.
        let warps = threads.min(1 << 16).div_ceil(WARP).next_multiple_of(self.warps);
        (self.registers_per_warp(per_thread) * u64::from(warps)).next_multiple_of(self.registers.into())
    }
}

/// A multiprocessor has `available` of a resource, and each block takes `per_block`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bound {
    pub resource: Resource,
    pub available: u64,
    pub per_block: u64,
    /// How many blocks this resource has room for, or zero if one block may not have that much.
    pub blocks: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Occupancy {
    pub threads: u32,
    /// One for each resource that the kernel uses.
    pub bounds: Vec<Bound>,
}

impl Occupancy {
    pub fn of(model: &DeviceModel, kernel: &KernelLimits, threads: u32, dynamic_shared: u64) -> Occupancy {
        Occupancy { threads, bounds: bounds(model, kernel, threads, dynamic_shared).collect() }
    }

    pub fn blocks(&self) -> u32 {
        self.bounds.iter().map(|bound| bound.blocks).min().unwrap_or(0)
    }

    pub fn warps(&self) -> u32 {
        self.blocks() * self.threads.div_ceil(WARP)
    }

    pub fn limited_by(&self) -> Vec<Resource> {
        self.bounds.iter().filter(|bound| bound.blocks == self.blocks()).map(|bound| bound.resource).collect()
    }
}

fn bounds(model: &DeviceModel, kernel: &KernelLimits, threads: u32, dynamic: u64) -> impl Iterator<Item = Bound> {
    let limit = |attribute| u64::from(model.limit(attribute));
    let bound = |resource, available: u64, per_block: u64, is_allowed: bool| {
        let blocks = available.checked_div(per_block)? as u32;
        Some(Bound { resource, available, per_block, blocks: if is_allowed { blocks } else { 0 } })
    };
    let (units, warps) = (Units::of(model), u64::from(threads.div_ceil(WARP)).max(1));
    let is_launchable = (1..=model.limit(Attribute::THREADS_PER_BLOCK)).contains(&threads);
    let by_registers = kernel.registers.and_then(|count| {
        let (file, needed) =
            (limit(Attribute::REGISTERS_PER_MULTIPROCESSOR), units.registers_per_block(count, threads));
        let is_allowed = needed <= limit(Attribute::REGISTERS_PER_BLOCK);
        if units.registers_by_block {
            return bound(Resource::Registers, file, needed, is_allowed);
        }
        let round = units.registers_per_warp(count) * u64::from(units.warps);
        bound(
            Resource::Registers,
            file / round * round,
            units.registers_per_warp(count).saturating_mul(warps),
            is_allowed,
        )
    });
    let shared = kernel.static_shared.saturating_add(dynamic).min(1 << 40);
    let by_shared = bound(
        Resource::SharedMemory,
        limit(Attribute::SHARED_PER_MULTIPROCESSOR),
        (shared + limit(Attribute::RESERVED_SHARED_PER_BLOCK)).next_multiple_of(units.shared_bytes),
        dynamic <= kernel.max_dynamic_shared && shared <= limit(Attribute::SHARED_PER_BLOCK_OPT_IN),
    );
    let slots = limit(Attribute::BLOCKS_PER_MULTIPROCESSOR);
    // Barriers run short from Hopper on. A part with 32 block slots has two for each, and the others have one.
    let barriers = if model.architecture() >= 90 && kernel.barriers > 1 { kernel.barriers.into() } else { 0 };
    [
        bound(Resource::Warps, model.most_warps().into(), warps, is_launchable),
        by_registers,
        by_shared,
        bound(Resource::Blocks, slots, 1, true),
        bound(Resource::Barriers, if slots >= 32 { 2 * slots } else { slots }, barriers, true),
    ]
    .into_iter()
    .flatten()
}

pub fn blocks_per_multiprocessor(model: &DeviceModel, kernel: &KernelLimits, threads: u32, dynamic_shared: u64) -> u32 {
    bounds(model, kernel, threads, dynamic_shared).map(|bound| bound.blocks).min().unwrap_or(0)
}

/// The most threads in a block that a launch can have.
pub fn largest_block(model: &DeviceModel, kernel: &KernelLimits) -> u32 {
    let (units, most) = (Units::of(model), model.limit(Attribute::THREADS_PER_BLOCK));
    let fits = |&threads: &u32| {
        let file = model.limit(Attribute::REGISTERS_PER_BLOCK).into();
        kernel.registers.is_none_or(|count| units.registers_per_block(count, threads) <= file)
    };
    let by_registers = (1..=most / WARP).rev().map(|warps| warps * WARP).find(fits).unwrap_or(0);
    by_registers.min(kernel.max_threads.unwrap_or(most))
}

/// The block sizes that keep the most threads resident, from the smallest up. CUDA's own calculator takes the last.
pub fn best_block_sizes(model: &DeviceModel, kernel: &KernelLimits, dynamic_shared: u64) -> Vec<u32> {
    let largest = largest_block(model, kernel);
    let sizes = (1..=largest.div_ceil(WARP)).map(|warps| largest.min(warps * WARP));
    let resident = |threads| threads * blocks_per_multiprocessor(model, kernel, threads, dynamic_shared);
    let most = sizes.clone().map(resident).max().filter(|&most| most > 0);
    sizes.filter(|&threads| Some(resident(threads)) == most).collect()
}
