//! How a value or an address differs from lane to lane.

use crate::lanes::{GROUP_LANES, GROUP_WARPS, Lanes, WARP};
use crate::simd::{CHUNK, Isa};

/// An offset for each lane, with the facts that let a whole group be judged at once.
///
/// Every offset, those of unused lanes too, lies in `min()..=max()`. Raw transfers rely on that.
#[derive(Clone, Debug)]
#[repr(C, align(64))]
pub struct Spread {
    offsets: [i32; GROUP_LANES],
    /// The lanes whose offset is not `step` above that of the lane before.
    run_starts: Lanes,
    /// One bit for each warp in which no run starts within a chunk.
    regular_warps: u32,
    min: i32,
    max: i32,
    low_bits: i32,
    step: i32,
    rises_by: i64,
}

impl Spread {
    pub const ZERO: Spread = Spread {
        offsets: [0; GROUP_LANES],
        run_starts: Lanes::NONE,
        regular_warps: !0,
        min: 0,
        max: 0,
        low_bits: 0,
        step: 0,
        rises_by: 0,
    };

    /// The first `offsets.len()` lanes as given, and zero for the rest.
    pub fn new(offsets: &[i32]) -> Spread {
        let rises = offsets.windows(2).map(|pair| i64::from(pair[1]) - i64::from(pair[0]));
        // Boyer and Moore's vote finds the rise that most lanes have, if there is one.
        let (step, _) = rises.clone().fold((0, 0), |(step, lead), rise| match lead {
            0 => (rise, 1),
            _ => (step, if rise == step { lead + 1 } else { lead - 1 }),
        });
        let mut spread = Spread::ZERO;
        spread.rewrite(Isa::PORTABLE, offsets.len(), step as i32, |all| all[..offsets.len()].copy_from_slice(offsets));
        spread.rises_by = rises.min().unwrap_or(i64::MAX).max(0);
        spread
    }

    /// Lets `fill` set the first `len` offsets, and works out the facts again. `step` is the likeliest rise.
    #[inline(always)]
    pub(crate) fn rewrite(&mut self, isa: Isa, len: usize, step: i32, fill: impl FnOnce(&mut [i32; GROUP_LANES])) {
        fill(&mut self.offsets);
        self.offsets[len..].fill(0);
        let (offsets, warps) = (&self.offsets, len.div_ceil(WARP));
        let (mut min, mut max, mut low_bits) = (0, 0, 0);
        for &offset in &offsets[..warps * WARP] {
            (min, max, low_bits) = (offset.min(min), offset.max(max), low_bits | offset);
        }
        (self.min, self.max, self.low_bits) = (min, max, low_bits);
        (self.step, self.rises_by, self.run_starts, self.regular_warps) = (step, 0, Lanes::ALL, 0);
        // Beyond these, a difference could wrap.
        if step.unsigned_abs() > 1 << 16 || i64::from(self.max) - i64::from(self.min) > 1 << 30 {
            return;
        }
        /// The lanes from `first` on after which a run ends.
        #[inline(always)]
        fn ends(isa: Isa, offsets: &[i32; GROUP_LANES], first: usize, step: i32) -> u32 {
            let window = &offsets[first..][..CHUNK + 1];
            isa.lanes_where(
                #[inline(always)]
                |lane| window[lane + 1].wrapping_sub(window[lane]) != step,
            )
        }
        for warp in 0..warps.min(GROUP_WARPS) {
            let low = match warp {
                0 => ends(isa, offsets, 0, step) << 1 & 0xffff | 1,
                _ => ends(isa, offsets, warp * WARP - 1, step),
            };
            let starts = low | ends(isa, offsets, warp * WARP + CHUNK - 1, step) << CHUNK;
            self.run_starts.0[warp] = starts;
            self.regular_warps |= u32::from(starts & !(1 << CHUNK | 1) == 0) << warp;
        }
    }

    #[inline]
    pub fn offsets(&self) -> &[i32; GROUP_LANES] {
        &self.offsets
    }

    #[inline]
    pub fn min(&self) -> i64 {
        self.min.into()
    }

    #[inline]
    pub fn max(&self) -> i64 {
        self.max.into()
    }

    /// The bitwise or of all offsets.
    #[inline]
    pub(crate) fn low_bits(&self) -> u64 {
        self.low_bits as u64
    }

    #[inline]
    pub(crate) fn step(&self) -> usize {
        self.step as usize
    }

    #[inline]
    pub(crate) fn run_starts(&self) -> &Lanes {
        &self.run_starts
    }

    #[inline]
    pub(crate) fn regular_warps(&self) -> u32 {
        self.regular_warps
    }

    /// Whether several lanes in a row touch consecutive elements of `size` bytes.
    #[inline]
    pub fn has_runs(&self, size: u32) -> bool {
        let has_run = |starts: &u32| !starts & !starts >> 1 & !starts >> 2 != 0;
        self.step as u32 == size && (self.regular_warps != 0 || self.run_starts.0.iter().any(has_run))
    }

    /// Whether offsets are known to rise by at least `size` from each lane to the next.
    #[inline]
    pub fn rises_by(&self, size: u32) -> bool {
        self.rises_by >= i64::from(size)
    }

    /// Bounds on the offsets of `lanes`; exact if the offsets rise.
    #[inline]
    pub fn bounds(&self, lanes: &Lanes) -> (i64, i64) {
        match self.rises_by(1).then(|| lanes.first().zip(lanes.last())) {
            Some(Some((first, last))) => (self.offsets[first].into(), self.offsets[last].into()),
            _ => (self.min(), self.max()),
        }
    }

    /// Calls `visit(first lane, lane count)` for runs of `lanes` whose offsets are `size` apart.
    #[inline(always)]
    pub fn for_each_run(&self, lanes: &Lanes, size: u32, mut visit: impl FnMut(usize, usize)) {
        let (lanes, starts) = (lanes.pairs(), self.run_starts.pairs());
        let breaks = if self.step as u32 == size { 0 } else { u64::MAX };
        // The lanes that go on with the run of the lane before.
        let follow: [u64; GROUP_WARPS / 2] = std::array::from_fn(|pair| {
            let before = lanes[pair] << 1 | pair.checked_sub(1).map_or(0, |pair| lanes[pair] >> 63);
            lanes[pair] & before & !(starts[pair] | breaks)
        });
        for pair in 0..follow.len() {
            let mut firsts = lanes[pair] & !follow[pair];
            while firsts != 0 {
                let first = 64 * pair + firsts.trailing_zeros() as usize;
                let mut end = first + 1 + (follow[pair] >> (first % 64) >> 1).trailing_ones() as usize;
                for (later, follow) in follow.iter().enumerate().skip(pair + 1) {
                    if end != 64 * later {
                        break;
                    }
                    end += follow.trailing_ones() as usize;
                }
                visit(first, end - first);
                firsts &= firsts - 1;
            }
        }
    }
}
