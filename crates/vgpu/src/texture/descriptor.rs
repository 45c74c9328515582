//! What a texture or surface object is.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ChannelKind {
    Signed,
    #[default]
    Unsigned,
    Float,
}

/// What a coordinate outside the texture reads. The order is CUDA's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AddressMode {
    Wrap,
    #[default]
    Clamp,
    Mirror,
    Border,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sampler {
    pub address_modes: [AddressMode; 3],
    pub filters_linearly: bool,
    pub normalized_coordinates: bool,
    /// Integers of 8 and 16 bits read as floats in [0, 1] or [-1, 1].
    pub normalized_reads: bool,
    /// The bits of each channel's result.
    pub border: [u32; 4],
}

/// A texture or a surface. Its handle is the address of device memory that holds [`Texture::to_bytes`], so that a
/// fetch is made of ordinary loads, which every check sees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Texture {
    /// The address of the first texel.
    pub address: u64,
    pub kind: ChannelKind,
    /// 1, 2 or 4, like `channel_bytes`.
    pub channels: u32,
    pub channel_bytes: u32,
    /// In texels. A missing dimension is 0; layers and a cube's faces count as depth.
    pub size: [u32; 3],
    /// The bytes from row to row. Slices follow each other without a gap.
    pub pitch: u32,
    pub sampler: Sampler,
}

impl Texture {
    pub const BYTES: u64 = 8 * Self::WORDS as u64;
    pub(crate) const WORDS: usize = 6;

    pub fn to_bytes(&self) -> Vec<u8> {
        let Sampler { address_modes, filters_linearly, normalized_coordinates, normalized_reads, border } =
            self.sampler;
        let flags = [filters_linearly, normalized_coordinates, normalized_reads, false].map(u8::from);
        let modes = address_modes.iter().rev().fold(0, |all, &mode| all << 2 | mode as u8);
        let format = [self.kind as u8, self.channels as u8, self.channel_bytes as u8, modes];
        let words = self.size.into_iter().chain([self.pitch]).chain(border).flat_map(u32::to_le_bytes);
        self.address.to_le_bytes().into_iter().chain(format).chain(flags).chain(words).collect()
    }

    /// Any words give some texture: a stray handle must end in a report, not in a panic.
    #[inline]
    pub(crate) fn from_words(words: &[u64]) -> Texture {
        use {AddressMode::*, ChannelKind::*};
        let [kind, channels, channel_bytes, modes, linear, normalized, reads, _] = words[1].to_le_bytes();
        let half = |index: usize| (words[2 + index / 2] >> (index % 2 * 32)) as u32;
        Texture {
            address: words[0],
            kind: [Signed, Unsigned, Float][usize::from(kind % 3)],
            channels: channels.clamp(1, 4).next_power_of_two().into(),
            channel_bytes: channel_bytes.clamp(1, 4).next_power_of_two().into(),
            size: [0, 1, 2].map(half),
            pitch: half(3),
            sampler: Sampler {
                address_modes: [0, 2, 4].map(|shift| [Wrap, Clamp, Mirror, Border][usize::from(modes >> shift & 3)]),
                filters_linearly: linear != 0,
                normalized_coordinates: normalized != 0,
                normalized_reads: reads != 0,
                border: [4, 5, 6, 7].map(half),
            },
        }
    }
}
