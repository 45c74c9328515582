//! Atomics that take turns. `bench/microbenchmarks/atomics.cu` has the figures.
//!
//! Neighbouring stretches of 256 bytes belong to two slices of the L2 cache in turn, and each kibibyte to another two.
//! A slice updates one sector at a time, each word of it once. A sector's next update of floats waits for the last sum.

use super::Method;
use crate::device::cycles;
use hardware::access::SECTOR_BYTES;
use rustc_hash::FxHashMap;

/// Those that in effect share the updates of a large array.
const SLICES: f64 = 72.0;
const SLICE_CYCLES: f64 = 1.4;
const FLOAT_CYCLES: f64 = 3.48;
const BUCKETS: usize = 1 << 12;

/// Counts by the hash of a place. The largest, less the mean of the others, is that of the hottest place.
struct Sketch(Box<[u64; BUCKETS]>);

impl Default for Sketch {
    fn default() -> Sketch {
        Sketch(Box::new([0; BUCKETS]))
    }
}

impl Sketch {
    fn add(&mut self, place: u64, count: u64) {
        self.0[(place.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - BUCKETS.ilog2())) as usize] += count;
    }

    fn hottest(&self) -> u64 {
        let most = self.0.iter().max().copied().unwrap_or(0);
        most - (self.0.iter().sum::<u64>() - most) / BUCKETS as u64
    }
}

/// A launch's atomics on one allocation.
#[derive(Default)]
pub struct Contention {
    /// Updates by slice; those of floats by sector; lanes and round trips of compare-and-swap by address.
    sketches: [Sketch; 4],
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Hot {
    pub cycles: f64,
    pub atomics_on_one_address: u64,
    /// Their part of all.
    pub share: f64,
}

impl Contention {
    /// `addresses` are those of one warp's active lanes, and `is_first` tells the first warp of a group.
    pub fn record(&mut self, addresses: &mut [u64], method: &Method, is_first: bool) {
        let [slices, floats, lanes, round_trips] = &mut self.sketches;
        addresses.sort_unstable();
        for sector in addresses.chunk_by(|a, b| a / SECTOR_BYTES == b / SECTOR_BYTES) {
            let mut turns = 1;
            for word in sector.chunk_by(|a, b| a == b) {
                lanes.add(word[0], word.len() as u64);
                turns = if method.is_aggregated { 1 } else { turns.max(word.len() as u64) };
                if method.is_swap_loop && is_first {
                    round_trips.add(word[0], 1);
                }
            }
            slices.add(sector[0] >> 10 << 1 | sector[0] >> 8 & 1, turns);
            if method.is_float {
                floats.add(sector[0] / SECTOR_BYTES, turns);
            }
        }
    }

    pub fn merge(&mut self, other: &Contention) {
        for (sums, more) in self.sketches.iter_mut().zip(&other.sketches) {
            sums.0.iter_mut().zip(more.0.iter()).for_each(|(sum, more)| *sum += more);
        }
    }

    pub fn hottest(&self) -> Hot {
        let [slices, floats, lanes, round_trips] = self.sketches.each_ref().map(Sketch::hottest);
        let updates = cycles(self.sketches[0].0.iter().sum::<u64>() as f64, slices as f64, floats as f64);
        Hot {
            cycles: updates + round_trips as f64 * cycles::L2,
            atomics_on_one_address: lanes,
            share: lanes as f64 / self.sketches[2].0.iter().sum::<u64>().max(1) as f64,
        }
    }
}

/// Of `all` updates, so many go to the hottest part of a slice, and so many `floats` to the hottest sector. The slice
/// has its share of the others too.
fn cycles(all: f64, hottest: f64, floats: f64) -> f64 {
    ((hottest + (all - hottest) / SLICES) * SLICE_CYCLES).max(floats * FLOAT_CYCLES)
}

/// For the hottest of some locks, which is taken so many times. Taking it, a load under it, the fence that follows and
/// the release each wait for the L2 cache.
pub(crate) fn lock_cycles(acquisitions: f64) -> f64 {
    acquisitions * (4.0 * cycles::L2 + 2.0 * cycles::ATOMIC)
}

/// For so many updates of sectors, spread evenly over so many bytes.
pub fn cycles_if_even(turns: u64, method: &Method, bytes: u64) -> f64 {
    let among = |places: u64| turns as f64 / places.max(1) as f64;
    let floats = if method.is_float { among(bytes.div_ceil(SECTOR_BYTES)) } else { 0.0 };
    cycles(turns as f64, among(bytes.div_ceil(256).min(2).max(bytes / 512)), floats)
}

/// For each warp of a group, summed: how many lanes of one other warp want the same address as one of its lanes.
pub fn rivals(lanes: impl Iterator<Item = (usize, u32)>) -> f64 {
    let mut by_address: FxHashMap<u32, [u8; 8]> = FxHashMap::default();
    let (mut count, mut warps) = (0.0, 0u32);
    for (warp, address) in lanes {
        by_address.entry(address).or_default()[warp] += 1;
        (count, warps) = (count + 1.0, warps | 1 << warp);
    }
    let across_warps = |each: &[u8; 8]| {
        let each = each.map(u32::from);
        each.iter().sum::<u32>().pow(2) - each.iter().map(|count| count * count).sum::<u32>()
    };
    let warps = f64::from(warps.count_ones());
    if warps < 2.0 {
        0.0
    } else {
        f64::from(by_address.values().map(across_warps).sum::<u32>()) / count / (warps - 1.0) * warps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cycles of one warp's atomic, as measured.
    #[test]
    fn turns_are_those_of_hardware() {
        let measured = [
            (1, 1, false, 46.4),
            (1, 1, true, 111.3),
            (8, 1, true, 13.9),
            (32, 1, true, 5.1),
            (8, 16, false, 23.3),
            (32, 8, false, 21.8),
            (32, 32, false, 6.0),
        ];
        for (places, stride, is_float, cycles) in measured {
            let mut contention = Contention::default();
            for _ in 0..100 {
                let mut addresses: [u64; 32] = std::array::from_fn(|lane| lane as u64 % places * stride * 4);
                contention.record(&mut addresses, &Method { is_float, ..Method::default() }, true);
            }
            let ours = contention.hottest().cycles / 100.0;
            assert!((ours / cycles - 1.0).abs() < 0.15, "{places} places {stride} apart: {ours} against {cycles}");
        }
    }
}
