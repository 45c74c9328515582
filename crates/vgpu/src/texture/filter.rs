//! From texels and their weights to the result of a fetch.

use super::{ChannelKind, Column, MAX_TAPS, Texture};
use crate::lanes::{GROUP_LANES, Lanes};
use crate::numeric::{Format, Rounding, canonical, flushed_if};
use crate::simd::vectorised;

const ONE: i64 = super::address::ONE as i64;
/// The filter aligns floats to the largest of them and keeps this many bits more than their fraction.
const GUARD_BITS: i32 = 4;

/// A channel's bits and their weight.
type Texel = (u32, u32);

/// The weighted sum of the four texels of one slice.
#[inline(always)]
fn slice_sum(format: Format, texels: [Texel; 4]) -> f64 {
    let (mut values, mut largest) = ([0.0; 4], 0.0);
    for (value, (bits, weight)) in values.iter_mut().zip(texels) {
        let texel =
            if format == Format::F32 { flushed_if(true, f32::from_bits(bits)).into() } else { format.decode(bits) };
        *value = if weight == 0 { -0.0 } else { texel };
        largest = if value.abs() > largest { value.abs() } else { largest };
    }
    let step = format.spacing_at(largest) / f64::from(1 << GUARD_BITS);
    let (per_step, mut sum) = (step.recip(), -0.0);
    for (value, (_, weight)) in values.into_iter().zip(texels) {
        sum += (value * per_step).trunc() * step * f64::from(weight as i32);
    }
    sum
}

#[inline(always)]
fn rounded_blend(format: Format, sum: f64) -> u32 {
    format.flushed_if(format == Format::F32, format.encode(sum / ONE as f64, Rounding::NearestAway))
}

fn blend_singles(texels: &[Column], weights: &[Column], into: &mut [u32]) {
    vectorised(
        #[inline(always)]
        move || {
            let mut sums = [-0.0; GROUP_LANES];
            for ([a, b, c, d], [p, q, r, s]) in texels.as_chunks().0.iter().zip(weights.as_chunks().0) {
                for (lane, sum) in sums.iter_mut().enumerate().take(into.len()) {
                    let texels = [(a[lane], p[lane]), (b[lane], q[lane]), (c[lane], r[lane]), (d[lane], s[lane])];
                    *sum += slice_sum(Format::F32, texels);
                }
            }
            into.iter_mut().zip(&sums).for_each(|(into, &sum)| *into = rounded_blend(Format::F32, sum));
        },
    );
}

/// As a single. A NaN keeps its bits.
fn widened_half(bits: u32) -> u32 {
    match Format::F16.decode(bits) {
        value if value.is_nan() => (bits & 0x8000) << 16 | 0x7f80_0000 | (bits & 0x3ff) << 13,
        value => (value as f32).to_bits(),
    }
}

impl Texture {
    /// The border colour as a channel of a texel.
    pub(crate) fn border_bits(&self, channel: u32) -> u32 {
        let bits = self.sampler.border[channel as usize];
        let value = f64::from(f32::from_bits(bits));
        match self.kind {
            ChannelKind::Float => self.float_format().encode(value, Rounding::TowardZero),
            _ if !self.sampler.normalized_reads => bits & u32::MAX >> (32 - 8 * self.channel_bytes),
            ChannelKind::Signed => (value.clamp(-1.0, 1.0) * self.greatest(self.channel_bytes)) as i32 as u32,
            ChannelKind::Unsigned => (value.clamp(0.0, 1.0) * self.greatest(self.channel_bytes)) as u32,
        }
    }

    fn float_format(&self) -> Format {
        if self.channel_bytes == 2 { Format::F16 } else { Format::F32 }
    }

    fn greatest(&self, bytes: u32) -> f64 {
        (u32::MAX >> (32 - 8 * bytes + u32::from(self.kind == ChannelKind::Signed))).into()
    }

    /// One channel's result for each of `lanes`, from that channel's bits and the weight of each tap.
    pub(crate) fn blend_lanes(
        &self,
        texels: &[Column],
        weights: &[Column],
        is_filtered: bool,
        lanes: &Lanes,
        into: &mut [u32],
    ) {
        match (self.kind, self.channel_bytes) {
            (ChannelKind::Float, 4) if is_filtered && texels.len() == 1 => {
                let filtered = |&bits: &u32| canonical(flushed_if(true, f32::from_bits(bits))).to_bits();
                into.iter_mut().zip(&texels[0]).for_each(|(into, bits)| *into = filtered(bits));
            }
            (ChannelKind::Float, 4) if is_filtered => blend_singles(texels, weights, into),
            (_, 4) => into.copy_from_slice(&texels[0][..into.len()]),
            _ => lanes.iter().for_each(|lane| {
                let mut taps = [(0, 0); MAX_TAPS];
                for (tap, (texels, weights)) in taps.iter_mut().zip(texels.iter().zip(weights)) {
                    *tap = (texels[lane], weights[lane]);
                }
                into[lane] = self.blend(&taps[..texels.len().max(4)], is_filtered);
            }),
        }
    }

    /// For channels of one or two bytes.
    #[inline]
    fn blend(&self, texels: &[Texel], is_filtered: bool) -> u32 {
        let (spare_bits, first) = (32 - 8 * self.channel_bytes, texels[0].0);
        let integer = |bits: u32| match self.kind {
            ChannelKind::Signed => i64::from((bits << spare_bits) as i32 >> spare_bits),
            _ => i64::from(bits),
        };
        let unit = |value: f64, greatest: f64| ((value / greatest).max(-1.0) as f32).to_bits();
        match self.kind {
            ChannelKind::Float if is_filtered => {
                let sum = texels.as_chunks().0.iter().map(|&slice| slice_sum(Format::F16, slice)).sum();
                widened_half(rounded_blend(Format::F16, sum))
            }
            ChannelKind::Float => widened_half(first),
            _ if !self.sampler.normalized_reads => integer(first) as u32,
            _ if !is_filtered => unit(integer(first) as f64, self.greatest(self.channel_bytes)),
            // Integers are filtered to 16 bits.
            _ => {
                let sum: i64 = texels.iter().map(|&(bits, weight)| integer(bits) * i64::from(weight)).sum();
                let widened = match (self.channel_bytes, self.kind) {
                    (2, _) => (sum + ONE / 2) >> 8,
                    (_, ChannelKind::Unsigned) => (sum * 257 + ONE / 2) >> 8,
                    _ => sum + (((sum >> 4) * 257 + 1024) >> 11),
                };
                unit(widened as f64, self.greatest(2))
            }
        }
    }
}
