//! Which texels a fetch reads, and with what weights.

use super::{AddressMode, Texture};
use crate::numeric::flushed_if;

/// Positions between texels, and the weights that come of them, have eight fractional bits.
pub(super) const ONE: i64 = 256;
pub(crate) const MOST_TAPS: usize = 8;

#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    pub dimensions: usize,
    /// The first coordinate is the layer.
    pub is_layered: bool,
    pub is_cube: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lookup {
    /// By integer coordinates. Out of range it reads zero, whatever the sampler says.
    Index,
    Sample,
    /// The four texels of a bilinear sample, each with the full weight.
    Gather,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Tap {
    /// `None` on the border.
    pub address: Option<u64>,
    pub weight: i64,
}

/// The texels on both sides of a position, and the weight of the second.
type Span = ([Option<i64>; 2], i64);

/// Without the library call that `f64::floor` is on plain x86-64.
fn floor(value: f64) -> i64 {
    let truncated = value as i64;
    truncated.saturating_sub((truncated as f64 > value).into())
}

fn exactly(index: i64) -> Span {
    ([Some(index), None], 0)
}

/// The face that a direction points at, and the place on it.
fn cube_face([x, y, z]: [f32; 3]) -> (i64, [f32; 3]) {
    let (axis, major, s, t) = match () {
        _ if z.abs() >= x.abs().max(y.abs()) => (2, z, x * z.signum(), -y),
        _ if y.abs() >= x.abs() => (1, y, x, z * y.signum()),
        _ => (0, x, -z * x.signum(), -y),
    };
    (2 * axis + i64::from(major < 0.0), [s, t, 0.0].map(|along| 0.5 * along / major.abs() + 0.5))
}

impl Texture {
    pub(crate) fn texel_bytes(&self) -> u32 {
        self.channels * self.channel_bytes
    }

    fn extent(&self, axis: usize) -> i64 {
        self.size[axis].max(1).into()
    }

    fn address_of(&self, byte: i64, y: i64, z: i64) -> u64 {
        let row = z.wrapping_mul(self.extent(1)).wrapping_add(y);
        self.address.wrapping_add_signed(row.wrapping_mul(self.pitch.into()).wrapping_add(byte))
    }

    #[inline]
    fn span(&self, axis: usize, coordinate: f32, lookup: Lookup) -> Span {
        let (sampler, extent) = (&self.sampler, self.extent(axis));
        let is_normalized = sampler.normalized_coordinates;
        let mode = match sampler.address_modes[axis] {
            _ if lookup == Lookup::Index => AddressMode::Border,
            AddressMode::Wrap | AddressMode::Mirror if !is_normalized => AddressMode::Clamp,
            mode => mode,
        };
        let texel = |index: i64| match mode {
            _ if (0..extent).contains(&index) => Some(index),
            AddressMode::Wrap => Some(index.rem_euclid(extent)),
            AddressMode::Clamp => Some(index.clamp(0, extent - 1)),
            AddressMode::Mirror => Some(index.rem_euclid(2 * extent).min((!index).rem_euclid(2 * extent))),
            AddressMode::Border => None,
        };
        let repeats = matches!(mode, AddressMode::Wrap | AddressMode::Mirror);
        let reduced = flushed_if(true, if repeats && coordinate.abs() >= 2.0 { coordinate % 2.0 } else { coordinate });
        let position =
            f64::from(if reduced.is_nan() { 0.0 } else { reduced }) * if is_normalized { extent as f64 } else { 1.0 };
        let steps = || floor((position - 0.5) * ONE as f64 + 0.5);
        let steps = match lookup {
            Lookup::Index => return ([texel((coordinate.to_bits() as i32).into()), None], 0),
            Lookup::Sample if !sampler.filters_linearly => return ([texel(floor(position)), None], 0),
            Lookup::Sample if mode == AddressMode::Clamp => steps().clamp(0, (extent - 1) * ONE),
            _ => steps(),
        };
        ([0, 1].map(|next| texel(steps.div_euclid(ONE) + next)), steps.rem_euclid(ONE))
    }

    #[inline]
    fn spans(&self, geometry: Geometry, lookup: Lookup, coordinates: &[u64]) -> [Span; 3] {
        let (layer, rest) = coordinates.split_at(geometry.is_layered.into());
        let at = [0, 1, 2].map(|axis| f32::from_bits(rest.get(axis).map_or(0, |&bits| bits as u32)));
        let (faces, (face, at)) = if geometry.is_cube { (6, cube_face(at)) } else { (1, (0, at)) };
        let layer = layer.first().map_or(0, |&layer| (layer as i64).min((self.extent(2) / faces - 1).max(0)));
        // Hardware samples a one-dimensional array as a two-dimensional one, at y = 0.
        let [x, y] = [0, 1].map(|axis| self.span(axis, at[axis], lookup));
        let is_volume = geometry.dimensions == 3 && !geometry.is_cube;
        [x, y, if is_volume { self.span(2, at[2], lookup) } else { exactly(layer * faces + face) }]
    }

    /// The address of the one texel that an unfiltered fetch reads; `None` on the border.
    #[inline]
    pub(crate) fn nearest_texel(&self, geometry: Geometry, lookup: Lookup, coordinates: &[u64]) -> Option<u64> {
        let [x, y, z] = self.spans(geometry, lookup, coordinates).map(|(texels, _)| texels[0]);
        Some(self.address_of(x? * i64::from(self.texel_bytes()), y?, z?))
    }

    /// Bits 0, 1 and 2 of a tap's index choose the second texel in x, y and z.
    pub(crate) fn taps(&self, geometry: Geometry, lookup: Lookup, coordinates: &[u64]) -> [Tap; MOST_TAPS] {
        let [(xs, x), (ys, y), (zs, z)] = self.spans(geometry, lookup, coordinates);
        let share = |whole: i64, fraction: i64| (whole * fraction + ONE / 2) / ONE;
        let weights = [ONE - z, z].map(|slice| {
            let (right, left) = (share(slice, x), slice - share(slice, x));
            let (upper_left, lower_right) = (share(left, ONE - y), share(right, y));
            [upper_left, right - lower_right, left - upper_left, lower_right]
        });
        std::array::from_fn(|tap| {
            let texel = xs[tap & 1].zip(ys[tap >> 1 & 1]).zip(zs[tap >> 2]);
            Tap {
                address: texel.map(|((x, y), z)| self.address_of(x * i64::from(self.texel_bytes()), y, z)),
                weight: if lookup == Lookup::Gather { ONE } else { weights[tap / 4][tap % 4] },
            }
        })
    }

    /// The address nearest to a surface's coordinates, of which x counts bytes, and whether it is exactly there.
    pub(crate) fn surface_address(&self, geometry: Geometry, coordinates: &[u64], size: u32) -> (u64, bool) {
        let (layer, rest) = coordinates.split_at(geometry.is_layered.into());
        let at = [rest.first(), rest.get(1), layer.first().or(rest.get(2))];
        let at = at.map(|bits| bits.map_or(0, |&bits| i64::from(bits as i32)));
        let row_bytes = self.extent(0) * i64::from(self.texel_bytes());
        let last = [row_bytes - i64::from(size), self.extent(1) - 1, self.extent(2) - 1];
        let [x, y, z] = [0, 1, 2].map(|axis| at[axis].min(last[axis]).max(0));
        (self.address_of(x, y, z), [x, y, z] == at)
    }

    /// The first address after the texels.
    pub(crate) fn end(&self) -> u64 {
        self.address_of(0, 0, self.extent(2))
    }
}
