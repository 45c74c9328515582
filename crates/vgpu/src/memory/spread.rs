//! How a value or an address differs from lane to lane.

use crate::lanes::{GROUP_LANES, Lanes};

/// Lanes that are moved as one piece when their addresses are regular.
pub(crate) const CHUNK: usize = 16;

/// An offset for each lane, with the facts that let a whole group be judged at once.
///
/// Every offset, those of unused lanes too, lies in `min()..=max()`. Raw transfers rely on that.
#[derive(Clone, Debug)]
#[repr(C, align(64))]
pub struct Spread {
    offsets: [i32; GROUP_LANES],
    min: i32,
    max: i32,
    low_bits: i32,
    step: i32,
    stepped: u16,
    rises_by: i64,
    /// If the step is the same from each lane to the next, all lanes and their number.
    one_run: Option<(Lanes, usize)>,
}

impl Spread {
    pub const ZERO: Spread = Spread {
        offsets: [0; GROUP_LANES],
        min: 0,
        max: 0,
        low_bits: 0,
        step: 0,
        stepped: !0,
        rises_by: 0,
        one_run: None,
    };

    /// The first `offsets.len()` lanes as given, and zero for the rest.
    pub fn new(offsets: &[i32]) -> Spread {
        let mut spread = Spread::ZERO;
        spread.rewrite(offsets.len(), |all| all[..offsets.len()].copy_from_slice(offsets));
        let rises = offsets.windows(2).map(|pair| i64::from(pair[1]) - i64::from(pair[0]));
        spread.one_run = rises
            .clone()
            .all(|rise| rise == i64::from(spread.step))
            .then(|| (Lanes::first_n(offsets.len()), offsets.len()));
        spread.rises_by = rises.min().unwrap_or(i64::MAX).max(0);
        spread
    }

    /// Lets `fill` set the first `len` offsets, and works out the facts again.
    #[inline(always)]
    pub(crate) fn rewrite(&mut self, len: usize, fill: impl FnOnce(&mut [i32; GROUP_LANES])) {
        fill(&mut self.offsets);
        self.offsets[len..].fill(0);
        let chunks = &self.offsets.as_chunks::<CHUNK>().0[..len.div_ceil(CHUNK)];
        (self.min, self.max, self.low_bits) = chunks
            .as_flattened()
            .iter()
            .fold((0, 0, 0), |(min, max, bits), &offset| (offset.min(min), offset.max(max), bits | offset));
        // The middle is the likeliest part to be regular when the edges are masked off.
        let middle = len / 2 / CHUNK * CHUNK + CHUNK / 2;
        self.step = self.offsets[middle].wrapping_sub(self.offsets[middle - 1]);
        self.stepped = 0;
        (self.rises_by, self.one_run) = (0, None);
        if self.step.unsigned_abs() > 1 << 16 || i64::from(self.max) - i64::from(self.min) > 1 << 30 {
            return;
        }
        let ramp: [i32; CHUNK] = std::array::from_fn(|lane| lane as i32 * self.step);
        for (index, chunk) in chunks.iter().enumerate() {
            let strays = (0..CHUNK).fold(0, |strays, lane| strays | chunk[lane].wrapping_sub(chunk[0]) ^ ramp[lane]);
            self.stepped |= u16::from(strays == 0) << index;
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

    /// The chunks in which each lane's offset is `step` above the one before.
    #[inline]
    pub(crate) fn chunks_with_step(&self, step: usize) -> u16 {
        if self.step as usize == step { self.stepped } else { 0 }
    }

    /// Whether some lanes touch consecutive elements of `size` bytes.
    #[inline]
    pub fn has_runs(&self, size: u32) -> bool {
        self.chunks_with_step(size as usize) != 0
    }

    /// Whether offsets are known to rise by at least `size` from each lane to the next.
    #[inline]
    pub fn rises_by(&self, size: u32) -> bool {
        self.rises_by >= i64::from(size)
    }

    /// Bounds on the offsets of `lanes`; exact if the offsets rise.
    #[inline]
    pub fn bounds(&self, lanes: &Lanes) -> (i64, i64) {
        match (self.rises_by(1), lanes.first(), lanes.last()) {
            (true, Some(first), Some(last)) => (self.offsets[first].into(), self.offsets[last].into()),
            _ => (self.min(), self.max()),
        }
    }

    /// Calls `visit(first lane, lane count)` for runs of `lanes` whose offsets are `size` apart.
    #[inline]
    pub fn for_each_run(&self, lanes: &Lanes, size: u32, mut visit: impl FnMut(usize, usize)) {
        if let Some((all, count)) = &self.one_run
            && self.step as u32 == size
            && (*all ^ *lanes).is_empty()
        {
            return visit(0, *count);
        }
        let stepped = self.chunks_with_step(size as usize);
        let (mut first, mut count) = (0, 0);
        let mut extend = |lane: usize, more: usize| {
            let expected = i64::from(self.offsets[first]) + count as i64 * i64::from(size);
            if count > 0 && (first + count != lane || i64::from(self.offsets[lane]) != expected) {
                visit(first, std::mem::take(&mut count));
            }
            if count == 0 {
                first = lane;
            }
            count += more;
        };
        for warp in lanes.warps() {
            for chunk in [2 * warp, 2 * warp + 1] {
                match chunk_mask(lanes, chunk) {
                    0xffff if stepped >> chunk & 1 != 0 => extend(chunk * CHUNK, CHUNK),
                    mask => crate::lanes::Bits(mask).for_each(|lane| extend(chunk * CHUNK + lane, 1)),
                }
            }
        }
        if count > 0 {
            visit(first, count);
        }
    }
}

#[inline(always)]
pub(crate) fn chunk_mask(lanes: &Lanes, chunk: usize) -> u32 {
    lanes.0[chunk / 2] >> (chunk % 2 * CHUNK) & 0xffff
}
