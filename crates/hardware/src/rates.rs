//! How fast a model works at best.

use crate::{Attribute, DeviceModel, WARP};
use findings::Counters;

/// What a kernel takes that has no work, with the filling and draining of the way to memory.
pub const LAUNCH_SECONDS: f64 = 1.85e-6;
const BUS_EFFICIENCY: f64 = 0.75;

/// The first five are for one multiprocessor in one cycle.
#[derive(Clone, Copy, Debug)]
pub struct Rates {
    pub warp_instructions: f64,
    pub single_lanes: f64,
    pub double_lanes: f64,
    /// Conversions to or from double.
    pub conversion_lanes: f64,
    /// Multiply-adds of halves with sums in floats. Without tensor cores, those of floats.
    pub tensor_lanes: f64,
    pub multiprocessors: f64,
    pub hertz: f64,
    pub bytes_per_second: f64,
    /// What copies reach on the bus to the host, in each direction.
    pub bus_bytes_per_second: f64,
}

impl Rates {
    pub fn of(model: &DeviceModel) -> Rates {
        let limit = |attribute| f64::from(model.limit(attribute));
        let (warp_instructions, single_lanes) = match model.architecture() {
            ..20 => (0.5, 8.0),
            60 | 70..=80 => (4.0, 64.0),
            _ => (4.0, 128.0),
        };
        let double_lanes = single_lanes / limit(Attribute::DOUBLE_SLOWDOWN).max(1.0);
        let tensor_lanes = match model.architecture() {
            ..70 => single_lanes,
            70..80 => 512.0,
            80 => 1024.0,
            90 => 2048.0,
            _ => 256.0,
        };
        let published_bus = match model.architecture() {
            ..20 => 8e9,
            // The 940MX has only four lanes.
            50 => 3.9e9,
            20..80 => 15.8e9,
            80..90 => 31.5e9,
            _ => 63e9,
        };
        Rates {
            tensor_lanes,
            bus_bytes_per_second: BUS_EFFICIENCY * published_bus,
            warp_instructions,
            single_lanes,
            double_lanes,
            conversion_lanes: double_lanes.min(16.0),
            multiprocessors: limit(Attribute::MULTIPROCESSORS),
            hertz: limit(Attribute::CLOCK_KHZ) * 1e3,
            // Two transfers in each cycle of the memory's clock.
            bytes_per_second: 2.0 * limit(Attribute::MEMORY_CLOCK_KHZ) * 1e3 * limit(Attribute::MEMORY_BUS_BITS) / 8.0,
        }
    }

    /// A fused multiply-add is two.
    pub fn flops(&self, lanes: f64) -> f64 {
        2.0 * lanes * self.multiprocessors * self.hertz
    }

    pub fn issue_cycles(&self, warp_instructions: f64) -> f64 {
        warp_instructions / self.warp_instructions
    }

    pub fn double_cycles(&self, counters: &Counters) -> f64 {
        let conversions = counters.float_to_double + counters.double_to_float;
        f64::from(WARP)
            * (counters.fp64_instructions as f64 / self.double_lanes + conversions as f64 / self.conversion_lanes)
    }

    /// A measure for ranking, not a time: the cycles of one multiprocessor, if nothing overlapped and every sector
    /// and wavefront took one.
    pub fn cost(&self, counters: &Counters) -> f64 {
        let memory = [counters.global_sectors, counters.shared_wavefronts, counters.local_sectors];
        self.issue_cycles(counters.warp_instructions as f64)
            + self.double_cycles(counters)
            + memory.into_iter().map(|count| count as f64).sum::<f64>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peaks_are_those_of_the_data_sheets() {
        // TFLOP/s in single and double precision, and GB/s.
        let sheets = [
            ("h100", [67.0, 34.0, 3350.0]),
            ("h200", [67.0, 34.0, 4800.0]),
            ("a100", [19.5, 9.7, 1555.0]),
            ("t4", [8.1, 0.254, 320.0]),
            ("rtx4090", [82.6, 1.29, 1008.0]),
            ("rtx5090", [104.8, 1.64, 1792.0]),
            ("c1060", [0.622, 0.078, 102.0]),
            ("gtx280", [0.622, 0.078, 141.7]),
        ];
        for (name, sheet) in sheets {
            let rates = Rates::of(&DeviceModel::named(name).unwrap());
            let [single, double] = [rates.single_lanes, rates.double_lanes].map(|lanes| rates.flops(lanes) / 1e12);
            for (ours, theirs) in [single, double, rates.bytes_per_second / 1e9].into_iter().zip(sheet) {
                assert!((ours / theirs - 1.0).abs() < 0.02, "{name}: {ours} against {theirs}");
            }
        }
    }
}
