//! A model's rates and latencies. Hopper's are from `bench/microbenchmarks`. Other models have the same cycles,
//! except where their attributes or the CUDA Programming Guide's table of throughputs say otherwise.

use crate::units::{Amounts, Unit};
use hardware::{Attribute, DeviceModel, Rates, WARP};

/// Latencies, in cycles.
pub mod cycles {
    pub const SHARED: f64 = 23.0;
    pub const CONSTANT: f64 = 28.0;
    /// For each further address that a warp reads from constant memory.
    pub const CONSTANT_REPLAY: f64 = 11.0;
    pub const L1: f64 = 33.0;
    pub const TEXTURE: f64 = 90.0;
    pub const L2: f64 = 335.0;
    pub const DRAM: f64 = 730.0;
    /// What the slowest of several loads takes longer, each time that their number doubles.
    pub const L2_SPREAD: f64 = 30.0;
    pub const DRAM_SPREAD: f64 = 105.0;
    pub const HOST: f64 = 3200.0;
    /// Of an atomic in the L2 cache, beyond that of a load.
    pub const ATOMIC: f64 = 145.0;
    /// One round of the loop that stands for an atomic which shared memory lacks.
    pub const SHARED_SWAP_LOOP: f64 = 95.0;
    /// From the end of a block to the start of the next in its place.
    pub const TURNAROUND: f64 = 400.0;
    /// From the start of one block to that of the next, anywhere on the device.
    pub const BLOCK_START: f64 = 1.19;
}

/// What an H100's crossbar moves in a cycle, for each multiprocessor. One alone gets 1 and 2.
const REQUESTS_EACH: f64 = 0.5;
const RESPONSES_EACH: f64 = 0.94;
/// The H200 has all slices of the L2 cache, where the H100 has five sixths.
const H200_CROSSBAR: f64 = 1.17;
const H100_L2_BYTES: f64 = (50 << 20) as f64;
/// Of DRAM's peak: when bytes go one way, and when half of them go each way.
const DRAM_ONE_WAY: f64 = 0.94;
const DRAM_BOTH_WAYS: f64 = 0.845;
/// From the A100 on, each half of a large L2 cache keeps copies of what its multiprocessors read from the other.
const L2_USABLE: f64 = 0.75;

#[derive(Clone, Debug)]
pub struct Device {
    pub(crate) model: DeviceModel,
    pub(crate) rates: Rates,
    /// Cycles of one multiprocessor for an amount of 1.
    pub(crate) local_cycles: Amounts,
    /// The same for what all multiprocessors share.
    pub(crate) shared_cycles: Amounts,
    /// The L1 cache and the shared memory together. 0 if global loads are not cached there.
    pub(crate) l1_bytes: u64,
    pub(crate) l2_bytes: u64,
    /// What `mma` reaches of the tensor cores' rate, where `wgmma` reaches all.
    pub(crate) mma_efficiency: f64,
}

impl Device {
    pub fn of(model: &DeviceModel) -> Device {
        let (rates, architecture) = (Rates::of(model), model.architecture());
        let by_lanes = |lanes: f64| f64::from(WARP) / lanes;
        // Lanes of the ALU, the multiplier, the special function unit and shared memory; KiB of L1.
        let (alu, multiplier, special, banks, l1) = match architecture {
            ..20 => (8.0, 2.0, 2.0, 8.0, 0),
            20..70 => (128.0, 42.0, 32.0, 32.0, 0),
            70..80 => (64.0, 64.0, 16.0, 16.0, 96),
            80 => (64.0, 64.0, 16.0, 32.0, 192),
            90 => (64.0, 64.0, 16.0, 32.0, 256),
            _ => (64.0, 64.0, 16.0, 32.0, 128),
        };
        let local_cycles = Amounts::of(&[
            (Unit::Issue, 1.0 / rates.warp_instructions),
            (Unit::Fma, by_lanes(rates.single_lanes)),
            (Unit::Multiplier, by_lanes(multiplier)),
            (Unit::Alu, by_lanes(alu)),
            (Unit::Fp64, by_lanes(rates.double_lanes)),
            (Unit::Fp64Conversion, by_lanes(rates.conversion_lanes)),
            (Unit::Special, by_lanes(special)),
            (Unit::Texture, by_lanes(4.0)),
            (Unit::Tensor, 1.0 / rates.tensor_lanes),
            (Unit::LoadStore, by_lanes(banks)),
            (Unit::Constant, 2.0),
            (Unit::Requests, 1.0),
            (Unit::Responses, 0.5),
        ]);
        let l2_bytes = f64::from(model.limit(Attribute::L2_BYTES));
        let slices = if architecture == 90 && l2_bytes > H100_L2_BYTES { H200_CROSSBAR } else { 1.0 };
        let crossbar = |each: f64| 1.0 / (each * slices * rates.multiprocessors);
        let shared_cycles = Amounts::of(&[
            (Unit::Requests, crossbar(REQUESTS_EACH)),
            (Unit::Responses, crossbar(RESPONSES_EACH)),
            (Unit::Dram, rates.hertz / rates.bytes_per_second),
            (Unit::Bus, rates.hertz / rates.bus_bytes_per_second),
            (Unit::Atomics, 1.0),
        ]);
        Device {
            model: model.clone(),
            rates,
            local_cycles,
            shared_cycles,
            l1_bytes: l1 << 10,
            l2_bytes: if matches!(architecture, 80 | 90) { l2_bytes * L2_USABLE } else { l2_bytes } as u64,
            mma_efficiency: if architecture == 90 { 0.58 } else { 1.0 },
        }
    }

    pub(crate) fn multiprocessors(&self) -> u64 {
        self.rates.multiprocessors as u64
    }

    pub(crate) fn schedulers(&self) -> f64 {
        self.rates.warp_instructions.max(1.0)
    }
}

/// The part of DRAM's peak that is reached when this part of the bytes is written.
pub fn dram_efficiency(written: f64) -> f64 {
    DRAM_ONE_WAY - (DRAM_ONE_WAY - DRAM_BOTH_WAYS) * 2.0 * written.min(1.0 - written)
}
