//! From texels and their weights to the result of a fetch.

use super::address::ONE;
use super::{ChannelKind, Texture};
use crate::numeric::{Format, Rounding};

/// The filter aligns floats to the largest of them and keeps this many bits more than their fraction.
const GUARD_BITS: i32 = 4;

/// A channel's bits and their weight.
type Texel = (u32, i64);

fn blend_floats(format: Format, texels: &[Texel]) -> u32 {
    let flushed = |bits: u32| format.flushed_if(format == Format::F32, bits);
    let slice = |texels: &[Texel]| {
        let used =
            || texels.iter().filter(|texel| texel.1 != 0).map(|&(bits, weight)| (format.decode(flushed(bits)), weight));
        let step = format.spacing_at(used().fold(0.0, |largest, (value, _)| value.abs().max(largest)));
        let step = step / f64::from(1 << GUARD_BITS);
        used().map(|(value, weight)| (value / step).trunc() * step * weight as f64).sum::<f64>()
    };
    let blend = format.encode(texels.chunks(4).map(slice).sum::<f64>() / ONE as f64, Rounding::NearestAway);
    widened(format, flushed(blend))
}

/// As a single. A NaN keeps its bits.
fn widened(format: Format, bits: u32) -> u32 {
    match format.decode(bits) {
        _ if format == Format::F32 => bits,
        value if value.is_nan() => (bits & 0x8000) << 16 | 0x7f80_0000 | (bits & 0x3ff) << 13,
        value => (value as f32).to_bits(),
    }
}

impl Texture {
    /// Where `channel` lies within the low or the high eight bytes of a texel.
    pub(crate) fn channel_bits(&self, half: u64, channel: u32) -> u32 {
        let bits = 8 * self.channel_bytes;
        (half >> (channel * bits % 64) & !(!0 << bits)) as u32
    }

    /// The border colour as a channel of a texel.
    pub(crate) fn border_bits(&self, channel: u32) -> u32 {
        let bits = self.sampler.border[channel as usize];
        let value = f64::from(f32::from_bits(bits));
        match self.kind {
            ChannelKind::Float => self.float_format().encode(value, Rounding::TowardZero),
            _ if !self.sampler.normalized_reads => self.channel_bits(bits.into(), 0),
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

    pub(crate) fn blend(&self, texels: &[Texel], is_filtered: bool) -> u32 {
        let (spare_bits, first) = (32 - 8 * self.channel_bytes, texels[0].0);
        let integer = |bits: u32| match self.kind {
            ChannelKind::Signed => i64::from((bits << spare_bits) as i32 >> spare_bits),
            _ => i64::from(bits),
        };
        let unit = |value: f64, greatest: f64| ((value / greatest).max(-1.0) as f32).to_bits();
        match self.kind {
            ChannelKind::Float if is_filtered => blend_floats(self.float_format(), texels),
            ChannelKind::Float => widened(self.float_format(), first),
            _ if !self.sampler.normalized_reads || self.channel_bytes > 2 => integer(first) as u32,
            _ if !is_filtered => unit(integer(first) as f64, self.greatest(self.channel_bytes)),
            // Integers are filtered to 16 bits.
            _ => {
                let sum: i64 = texels.iter().map(|&(bits, weight)| integer(bits) * weight).sum();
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
