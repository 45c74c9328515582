//! The times of work whose instructions are not seen: copies, fills and libraries' calls, and what a call costs the host.
//!
//! The rates are parts of each model's published ones. The fixed times and the parts for copies and fills are from
//! `bench/microbenchmarks/transfers.cu`; those that involve the host vary by a factor of two or more between machines.

use crate::{DeviceModel, LAUNCH_SECONDS, Rates};

/// The way of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    ToDevice { is_pinned: bool },
    ToHost { is_pinned: bool },
    OnDevice,
    BetweenDevices,
    OnHost,
}

/// What a library's call or a framework's operation has to do at least.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Effort {
    /// Read and written.
    pub bytes: u64,
    pub product: Product,
}

/// The arithmetic of a matrix product, a convolution or attention.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Product {
    pub multiply_adds: f64,
    /// The size of the factors' real numbers.
    pub number_bytes: u32,
}

/// The time of some work if it has the device to itself.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    pub seconds: f64,
    /// The part in which it leaves no room for other work of its kind.
    pub busy: f64,
}

impl Cost {
    /// Of a kernel that does nothing.
    pub const EMPTY_KERNEL: Cost = Cost { seconds: LAUNCH_SECONDS, busy: 0.0 };

    fn streaming(fixed_seconds: f64, bytes: f64, bytes_per_second: f64) -> Cost {
        let busy = bytes / bytes_per_second;
        Cost { seconds: fixed_seconds + busy, busy }
    }
}

/// What a call that queues work takes on the host.
pub const SUBMIT_SECONDS: f64 = 2.5e-6;
/// From the end of some work until a call that waits for it returns.
pub const WAIT_SECONDS: f64 = 4.5e-6;
/// A longer copy from pageable memory keeps the host, which feeds it piece by piece.
pub const STAGED_BYTES: u64 = 64 << 10;

const COPY_SECONDS: f64 = 2e-6;
const PAGEABLE_BYTES_PER_SECOND: f64 = 9e9;
/// The parts of the published rates that work reaches.
const MEMORY_EFFICIENCY: f64 = 0.9;
const PRODUCT_EFFICIENCY: f64 = 0.75;

/// What an allocation takes on the host, with the free that follows it.
pub fn allocation_seconds(bytes: u64, is_pinned: bool) -> f64 {
    if is_pinned { bytes as f64 / 4e9 } else { 100e-6 }
}

#[derive(Clone, Copy, Debug)]
pub struct Transfers {
    rates: Rates,
    architecture: u32,
}

impl Transfers {
    pub fn of(model: &DeviceModel) -> Transfers {
        Transfers { rates: Rates::of(model), architecture: model.architecture() }
    }

    fn memory_rate(&self) -> f64 {
        MEMORY_EFFICIENCY * self.rates.bytes_per_second
    }

    pub fn copy(&self, route: Route, bytes: u64) -> Cost {
        let rate = match route {
            Route::OnDevice => self.memory_rate() / 2.0,
            Route::ToDevice { is_pinned: true } | Route::ToHost { is_pinned: true } => self.rates.bus_bytes_per_second,
            // No faster link between two devices is assumed.
            Route::BetweenDevices => self.rates.bus_bytes_per_second,
            Route::ToDevice { .. } | Route::ToHost { .. } => {
                PAGEABLE_BYTES_PER_SECOND.min(self.rates.bus_bytes_per_second)
            }
            Route::OnHost => PAGEABLE_BYTES_PER_SECOND,
        };
        Cost::streaming(COPY_SECONDS, bytes as f64, rate)
    }

    pub fn fill(&self, bytes: u64) -> Cost {
        Cost::streaming(LAUNCH_SECONDS, bytes as f64, self.memory_rate())
    }

    /// As if one well-tuned kernel did it.
    pub fn call(&self, Effort { bytes, product }: Effort) -> Cost {
        let flops = PRODUCT_EFFICIENCY * self.rates.flops(self.product_lanes(product.number_bytes));
        let busy = f64::max(bytes as f64 / self.memory_rate(), 2.0 * product.multiply_adds / flops);
        Cost { seconds: LAUNCH_SECONDS + busy, busy }
    }

    /// Multiply-adds of one multiprocessor in a cycle. Floats do not use the tensor cores, as by default.
    fn product_lanes(&self, number_bytes: u32) -> f64 {
        let of_halves = self.rates.tensor_lanes;
        let of_doubles = if matches!(self.architecture, 80 | 90) { of_halves / 16.0 } else { self.rates.double_lanes };
        match number_bytes {
            1 => 2.0 * of_halves,
            2 => of_halves,
            8 => of_doubles,
            _ => self.rates.single_lanes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(model: &str) -> Transfers {
        Transfers::of(&DeviceModel::named(model).unwrap())
    }

    #[test]
    fn tensor_cores_peak_as_the_data_sheets_say() {
        // Dense TFLOP/s of halves, with sums in floats. The H100's sheet has a lower clock for these.
        for (model, sheet) in [("h100", 989.0), ("a100", 312.0), ("t4", 65.0), ("rtx4090", 165.2), ("rtx5090", 209.5)] {
            let ours = of(model).rates.flops(of(model).product_lanes(2)) / 1e12;
            assert!((ours / sheet - 1.0).abs() < 0.1, "{model}: {ours} against {sheet}");
        }
    }
}
