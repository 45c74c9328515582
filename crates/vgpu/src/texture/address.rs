//! Which texels a fetch reads, and with what weights. The loops over lanes have no branches, so that they vectorise.

use super::{AddressMode, Column, Texture};
use crate::lanes::{GROUP_LANES, Lanes, WARP};
use crate::numeric::{flushed_if, low_integer_bits};
use crate::simd::vectorised;
use std::ops::Range;

/// Positions between texels, and the weights that come of them, have eight fractional bits.
pub(super) const ONE: u32 = 256;
pub(crate) const MAX_TAPS: usize = 8;
/// In place of a texel's index.
const BORDER: u32 = u32::MAX;
/// Beyond any texture, and small enough for 32-bit arithmetic.
const MAX_COORDINATE: i32 = 1 << 29;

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

/// A `tex` or a `tld4`.
#[derive(Clone, Copy)]
pub(crate) struct Fetch {
    pub geometry: Geometry,
    pub lookup: Lookup,
    /// The channel that a gather reads.
    pub channel: usize,
}

impl Fetch {
    const GATHERED_TAPS: [usize; 4] = [2, 3, 1, 0];

    /// The channel and the taps that make a result.
    pub fn sources_of(&self, result: usize, tap_count: usize) -> (usize, Range<usize>) {
        let tap = Self::GATHERED_TAPS[result];
        if self.lookup == Lookup::Gather { (self.channel, tap..tap + 1) } else { (result, 0..tap_count) }
    }

    pub fn result_of(&self, channel: usize, tap: usize) -> Option<usize> {
        let is_source = |(own, taps): (usize, Range<usize>)| own == channel && taps.contains(&tap);
        (0..4).find(|&result| is_source(self.sources_of(result, MAX_TAPS)))
    }
}

/// Along one axis: the texels on both sides of each lane's position, and the weight of the second.
type Span = [Column; 3];

/// Bits 0, 1 and 2 of a tap's number choose the second texel in x, y and z.
pub(crate) struct Taps {
    spans: [Span; 3],
    pub weights: [Column; MAX_TAPS],
}

impl Default for Taps {
    fn default() -> Taps {
        Taps { spans: [[[0; GROUP_LANES]; 3]; 3], weights: [[0; GROUP_LANES]; MAX_TAPS] }
    }
}

/// Turns positions into texels. Those of a mode that repeats are within three lengths of the texture.
#[inline(always)]
fn confine(indexes: &mut [u32], mode: AddressMode, extent: i32) {
    let wrapped = |index: i32, period: i32| {
        (0..3).fold(index, |index, _| {
            index + if index < 0 { period } else { 0 } - if index >= period { period } else { 0 }
        })
    };
    let mirrored = |index: i32| index.min(2 * extent - 1 - index);
    let indexes = indexes.iter_mut();
    match mode {
        AddressMode::Wrap => indexes.for_each(|index| *index = wrapped(*index as i32, extent) as u32),
        AddressMode::Mirror => indexes.for_each(|index| *index = mirrored(wrapped(*index as i32, 2 * extent)) as u32),
        AddressMode::Clamp => indexes.for_each(|index| *index = (*index as i32).min(extent - 1).max(0) as u32),
        AddressMode::Border => indexes.for_each(|index| *index = if *index < extent as u32 { *index } else { BORDER }),
    }
}

/// The face that a direction points at, and the place on it.
fn cube_face([x, y, z]: [f32; 3]) -> (u32, [f32; 3]) {
    let (axis, major, s, t) = match () {
        _ if z.abs() >= x.abs().max(y.abs()) => (2, z, x * z.signum(), -y),
        _ if y.abs() >= x.abs() => (1, y, x, z * y.signum()),
        _ => (0, x, -z * x.signum(), -y),
    };
    (2 * axis + u32::from(major < 0.0), [s, t, 0.0].map(|along| 0.5 * along / major.abs() + 0.5))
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

    pub(crate) fn filters(&self, lookup: Lookup) -> bool {
        lookup == Lookup::Sample && self.sampler.filters_linearly
    }

    fn span(&self, axis: usize, coordinates: &[u32], lookup: Lookup, span: &mut Span) {
        let (is_normalized, extent) =
            (self.sampler.normalized_coordinates, self.extent(axis).min(MAX_COORDINATE.into()) as i32);
        let mode = match self.sampler.address_modes[axis] {
            _ if lookup == Lookup::Index => AddressMode::Border,
            AddressMode::Wrap | AddressMode::Mirror if !is_normalized => AddressMode::Clamp,
            mode => mode,
        };
        let (repeats, scale) =
            (matches!(mode, AddressMode::Wrap | AddressMode::Mirror), if is_normalized { extent.into() } else { 1.0 });
        let position = move |bits: u32| {
            let at = f32::from_bits(bits);
            let at = flushed_if(true, if repeats { at - 2.0 * (0.5 * at).trunc() } else { at });
            (f64::from(if at.is_nan() { 0.0 } else { at }) * scale)
                .clamp((-MAX_COORDINATE).into(), MAX_COORDINATE.into())
        };
        let (one, is_filtered) = (f64::from(ONE), self.filters(lookup));
        let (least, most) = if is_filtered && mode == AddressMode::Clamp {
            (0.0, f64::from(extent - 1) * one)
        } else {
            (f64::MIN, f64::MAX)
        };
        let [first, second, fractions] = span.each_mut().map(|column| &mut column[..coordinates.len()]);
        vectorised(
            #[inline(always)]
            move || {
                if lookup == Lookup::Index {
                    first.copy_from_slice(coordinates);
                } else if lookup == Lookup::Sample && !is_filtered {
                    first
                        .iter_mut()
                        .zip(coordinates)
                        .for_each(|(first, &at)| *first = low_integer_bits(position(at).floor()));
                } else {
                    for (lane, &at) in coordinates.iter().enumerate() {
                        let steps = ((position(at) - 0.5) * one + 0.5).floor().max(least).min(most);
                        first[lane] = low_integer_bits((steps / one).floor());
                        (second[lane], fractions[lane]) = (first[lane].wrapping_add(1), low_integer_bits(steps) % ONE);
                    }
                    confine(second, mode, extent);
                }
                confine(first, mode, extent);
            },
        );
    }

    /// Finds the taps of the first `lanes` lanes, and tells how many there are.
    pub(crate) fn locate(&self, fetch: &Fetch, coordinates: &[Column; 4], lanes: usize, taps: &mut Taps) -> usize {
        let (Fetch { geometry, lookup, .. }, [x, y, z]) = (*fetch, &mut taps.spans);
        let (layers, at) = coordinates.split_at(geometry.is_layered.into());
        let is_volume = geometry.dimensions == 3 && !geometry.is_cube;
        let on_faces;
        let at = if geometry.is_cube {
            let places: [_; GROUP_LANES] =
                std::array::from_fn(|lane| cube_face([0, 1, 2].map(|axis| f32::from_bits(at[axis][lane]))));
            (z[0], on_faces) =
                (places.map(|(face, _)| face), [0, 1].map(|axis| places.map(|(_, at)| at[axis].to_bits())));
            &on_faces[..]
        } else {
            z[0].fill(0);
            &at[..geometry.dimensions]
        };
        if let [layers] = layers {
            let faces = if geometry.is_cube { 6 } else { 1 };
            let last = (self.size[2] / faces).saturating_sub(1);
            z[0].iter_mut().zip(layers).for_each(|(z, &layer)| *z += layer.min(last) * faces);
        }
        self.span(0, &at[0][..lanes], lookup, x);
        // Hardware samples a one-dimensional array as a two-dimensional one, at y = 0.
        self.span(1, &at.get(1).unwrap_or(&[0; GROUP_LANES])[..lanes], lookup, y);
        if is_volume {
            self.span(2, &at[2][..lanes], lookup, z);
        }
        let is_on_centres = |span: &Span| span[2][..lanes].iter().fold(0, |all, fraction| all | fraction) == 0;
        if !self.filters(lookup) || is_on_centres(x) && is_on_centres(y) && (!is_volume || is_on_centres(z)) {
            let count = if lookup == Lookup::Gather { 4 } else { 1 };
            taps.weights[..count].fill([ONE; GROUP_LANES]);
            return count;
        }
        let ([x, y, z], slices) = ([&x[2], &y[2], &z[2]], 1 + usize::from(is_volume));
        let share = |whole: u32, fraction: u32| (whole * fraction + ONE / 2) / ONE;
        for (slice, weights) in taps.weights.as_chunks_mut::<4>().0.iter_mut().enumerate().take(slices) {
            vectorised(
                #[inline(always)]
                move || {
                    for lane in 0..lanes.min(GROUP_LANES) {
                        let depth = if is_volume { z[lane] } else { 0 };
                        let whole = if slice == 0 { ONE - depth } else { depth };
                        let (right, left) = (share(whole, x[lane]), whole - share(whole, x[lane]));
                        let (upper_left, lower_right) = (share(left, ONE - y[lane]), share(right, y[lane]));
                        (weights[0][lane], weights[1][lane]) = (upper_left, right - lower_right);
                        (weights[2][lane], weights[3][lane]) = (left - upper_left, lower_right);
                    }
                },
            );
        }
        4 * slices
    }

    /// Writes the addresses of one tap, and tells which lanes read it: those with a weight that are not on the border.
    pub(crate) fn addresses(&self, taps: &Taps, tap: usize, into: &mut [u64]) -> Lanes {
        let [x, y, z] = [0, 1, 2].map(|axis| &taps.spans[axis][tap >> axis & 1]);
        let (weights, start, height) = (&taps.weights[tap], self.address, self.size[1].max(1));
        let (texel_bytes, pitch) = (u64::from(self.texel_bytes()), u64::from(self.pitch));
        vectorised(
            #[inline(always)]
            move || {
                let mut reading = Lanes::NONE;
                for ((warp, mask), into) in reading.0.iter_mut().enumerate().zip(into.as_chunks_mut::<WARP>().0) {
                    let [x, y, z, weights] = [x, y, z, weights].map(|column| &column.as_chunks::<WARP>().0[warp]);
                    for lane in 0..WARP {
                        let row = u64::from(z[lane].wrapping_mul(height).wrapping_add(y[lane]));
                        into[lane] = start.wrapping_add(row * pitch).wrapping_add(u64::from(x[lane]) * texel_bytes);
                        *mask |=
                            u32::from((x[lane].max(y[lane]).max(z[lane]) != BORDER) & (weights[lane] != 0)) << lane;
                    }
                }
                reading
            },
        )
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
