//! What one warp's access costs. The rules were fitted to Nsight Compute's counters on an H100.

use crate::WARP;
use findings::{Route, WarpAccess};

pub const SECTOR_BYTES: u64 = 32;
pub const BANKS: u64 = 32;
pub const BANK_BYTES: u64 = 4;
pub const WAVEFRONT_BYTES: u64 = BANKS * BANK_BYTES;
/// With fewer lanes than this, a stride is a halo's column or the like, which nothing can mend.
pub const MIN_STRIDED_LANES: u32 = 16;
const LANES: usize = WARP as usize;

/// The lanes in `mask` each touch `size` aligned bytes at their offset.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub route: Route,
    pub size: u32,
    pub mask: u32,
    /// They may wrap round, since only their differences and their low bits matter.
    pub offsets: &'a [u32; LANES],
}

/// In sectors or wavefronts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub actual: u32,
    pub ideal: u32,
}

/// The offsets and the mask of a [`Request`].
pub fn lanes_of(access: &WarpAccess) -> ([u32; LANES], u32) {
    let mask = (0..LANES).map(|lane| u32::from(access.offsets[lane].is_some()) << lane).sum();
    (access.offsets.map(|offset| offset.unwrap_or(0) as u32), mask)
}

pub fn cost_of_sample(access: &WarpAccess) -> Cost {
    let (offsets, mask) = lanes_of(access);
    Request { route: access.route, size: access.size, mask, offsets: &offsets }.cost()
}

fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        if mask == 0 {
            return None;
        }
        let lane = mask.trailing_zeros() as usize % LANES;
        mask &= mask - 1;
        Some(lane)
    })
}

/// Calls `visit` once for each different key among at most 32.
#[inline(always)]
fn for_each_distinct(keys: impl Iterator<Item = u32>, mut visit: impl FnMut(u32)) {
    // Each slot of the filter remembers which of `seen` last had its hash, so only a clash needs a search.
    let (mut filter, mut seen, mut count) = ([0u8; 256], [0; LANES], 0);
    for key in keys {
        let slot = &mut filter[(key.wrapping_mul(0x9e37_79b1) >> 24) as usize];
        if *slot == 0 || seen[usize::from(*slot - 1) % LANES] != key && !seen[..count].contains(&key) {
            seen[count % LANES] = key;
            count += 1;
            *slot = count as u8;
            visit(key);
        }
    }
}

#[inline(always)]
fn count_distinct(keys: impl Iterator<Item = u32>) -> u32 {
    let mut count = 0;
    for_each_distinct(keys, |_| count += 1);
    count
}

impl Request<'_> {
    pub fn cost(&self) -> Cost {
        let (actual, unit) = match self.route {
            Route::Global => (self.pieces(SECTOR_BYTES as u32), SECTOR_BYTES),
            _ => (self.wavefronts(), WAVEFRONT_BYTES),
        };
        Cost { actual, ideal: actual.min((self.size * self.mask.count_ones()).div_ceil(unit as u32)) }
    }

    /// The lanes that touch the same address as a lower one.
    pub fn collisions(&self) -> u32 {
        self.mask.count_ones() - self.pieces(1)
    }

    /// For an access to local memory, where the words of a warp's lanes are interleaved.
    pub fn local_sectors(&self) -> u32 {
        let sectors = lanes(self.mask).map(|lane| self.offsets[lane] / 4 * 4 + lane as u32 / 8);
        count_distinct(sectors) * self.size.div_ceil(4)
    }

    /// The step from each lane to the next, if three quarters of the neighbours agree on it.
    pub fn stride(&self) -> Option<i32> {
        let pairs = self.mask & self.mask >> 1;
        let step = |lane: usize| self.offsets[(lane + 1) % LANES].wrapping_sub(self.offsets[lane]) as i32;
        let candidate = lanes(pairs).nth(1).map(step)?;
        let agreeing = (0..LANES - 1).fold(0, |agreeing, lane| agreeing | u32::from(step(lane) == candidate) << lane);
        (4 * (agreeing & pairs).count_ones() >= 3 * pairs.count_ones()).then_some(candidate)
    }

    /// The stride, if it leaves gaps and is to blame for an excess in `cost`.
    pub fn stride_over_gaps(&self, cost: Cost) -> Option<i32> {
        // The banks of a shared access can be mended however few lanes meet there.
        let has_enough_lanes = self.mask.count_ones() >= MIN_STRIDED_LANES || self.route != Route::Global;
        if cost.actual == cost.ideal || !has_enough_lanes {
            return None;
        }
        self.stride().filter(|stride| stride.unsigned_abs() > self.size)
    }

    #[inline(always)]
    fn pieces(&self, bytes: u32) -> u32 {
        count_distinct(lanes(self.mask).map(|lane| self.offsets[lane] / bytes))
    }

    /// Banks serve 128 bytes' worth of lanes at a time: the warp, a half or a quarter.
    fn wavefronts(&self) -> u32 {
        let part = (WAVEFRONT_BYTES as u32 / self.size.max(4)).max(1);
        if part == WARP {
            return self.depth(self.mask);
        }
        let of_pair = |first: u32| {
            let [low, high] = [first, first + part].map(|start| self.mask & ((1 << part) - 1) << start);
            let may_share =
                self.route == Route::SharedLoad && [1, 2].iter().any(|&bit| self.are_twins(low | high, bit));
            if may_share && self.depth(low | high) == 1 { 1 } else { self.depth(low) + self.depth(high) }
        };
        (0..WARP).step_by(2 * part as usize).map(of_pair).sum()
    }

    /// Whether each of these lanes reads the same as the lane whose number differs in `bit`, or that one is off.
    fn are_twins(&self, mask: u32, bit: usize) -> bool {
        lanes(mask).all(|lane| mask >> (lane ^ bit) & 1 == 0 || self.offsets[lane] == self.offsets[lane ^ bit])
    }

    /// The most turns that one bank needs for these lanes.
    fn depth(&self, mask: u32) -> u32 {
        let shift = self.size.max(BANK_BYTES as u32).ilog2();
        let (last_column, mut turns) = ((WAVEFRONT_BYTES as usize >> shift).max(1) - 1, [0u8; BANKS as usize]);
        let cells = lanes(mask).map(|lane| self.offsets[lane] >> shift);
        let take_turn = |cell: u32| turns[cell as usize & last_column & (LANES - 1)] += 1;
        if self.route == Route::SharedSerial {
            cells.for_each(take_turn)
        } else {
            for_each_distinct(cells, take_turn)
        }
        turns.into_iter().max().unwrap_or(0).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn the_filter_counts_as_a_set_does() {
        let mut state = 1u32;
        for range in (1..3000).step_by(7) {
            let keys: [u32; LANES] = std::array::from_fn(|_| {
                state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                (state >> 8) % range
            });
            assert_eq!(count_distinct(keys.into_iter()) as usize, HashSet::from(keys).len());
        }
    }
}
