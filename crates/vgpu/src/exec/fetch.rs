//! Texture fetches. The texels are read by ordinary loads, which every check sees.

use super::undefined::{Shadows, Undefined};
use super::{Exec, Write};
use crate::code::{Op, Reg, Tag, Transfer};
use crate::lanes::{GROUP_LANES, Lanes};
use crate::texture::{Column, Fetch, Lookup, MAX_TAPS, Taps, Texture};
use findings::UseKind;

const TAP_LANE_COST: u64 = 6;

/// Room for the work of one fetch.
pub(crate) struct FetchSpace {
    coordinates: [Column; 4],
    taps: Taps,
    /// For each channel and tap.
    texels: [[Column; MAX_TAPS]; 4],
    blended: Column,
    results: [Column; 4],
}

impl Default for FetchSpace {
    fn default() -> FetchSpace {
        let (blended, [coordinates, results]) = ([0; GROUP_LANES], [[[0; GROUP_LANES]; 4]; 2]);
        FetchSpace { coordinates, taps: Taps::default(), texels: [[blended; MAX_TAPS]; 4], blended, results }
    }
}

/// The undefined bits of each result, if it has any.
type ResultShadows = [Option<Shadows>; 4];

impl Exec<'_> {
    /// The sources are the descriptor's words and the coordinates. The four results are followed by registers for an
    /// address and for the four channels of a texel.
    pub(super) fn fetch(&mut self, op: &Op, fetch: &Fetch) {
        let mut space = self.worker_state.fetch_space.take().unwrap_or_default();
        let (descriptor, coordinates) = op.sources.split_at(Texture::WORDS);
        for (column, &coordinate) in space.coordinates.iter_mut().zip(coordinates) {
            self.use_value(coordinate, UseKind::Address);
            self.read_words(coordinate, column);
        }
        let (mut rest, mut shadows) = (self.active, ResultShadows::default());
        while !rest.is_empty() {
            let (mut words, mut alike) = ([0; Texture::WORDS], rest);
            for (word, &reg) in words.iter_mut().zip(descriptor) {
                (*word, alike) = self.with_lanes(alike, |exec| exec.first_value(reg));
            }
            let texture = Texture::from_words(&words);
            self.with_lanes(alike, |exec| exec.fetch_from(&texture, fetch, &op.results[4..], &mut space, &mut shadows));
            rest &= !alike;
        }
        let write = Write::new(&self.active, &self.worker_state.patterns);
        for ((&result, column), shadows) in op.results.iter().zip(&space.results).zip(shadows) {
            let lanes = self.registers.lanes_at_mut(self.registers.result_rows(result, &write));
            lanes.copy_from_slice(&column[..lanes.len()]);
            self.registers.commit(result, Tag::NONE, &write);
            if let Some(shadows) = shadows {
                self.registers.set_undefined(result, &self.active, |lane| shadows[lane]);
            }
        }
        self.worker_state.fetch_space = Some(space);
    }

    fn fetch_from(
        &mut self,
        texture: &Texture,
        fetch: &Fetch,
        spare: &[Reg],
        space: &mut FetchSpace,
        shadows: &mut ResultShadows,
    ) {
        let (lane_count, channels) = (self.group.warp_count() * crate::WARP, &spare[1..][..texture.channels as usize]);
        let transfer = Transfer::global(texture.channel_bytes, texture.channels);
        let tap_count = texture.locate(fetch, &space.coordinates, lane_count, &mut space.taps);
        self.worker_state.cost += TAP_LANE_COST * (tap_count * lane_count) as u64;
        let is_filtered = texture.filters(fetch.lookup);
        let is_copy = !is_filtered && texture.channel_bytes == 4;
        for tap in 0..tap_count {
            let write = Write::new(&self.active, &self.worker_state.patterns);
            let addresses = self.registers.lanes_at_mut(self.registers.result_rows(spare[0], &write));
            let reading = self.active & texture.addresses(&space.taps, tap, addresses);
            self.registers.commit(spare[0], Tag::NONE, &write);
            if !reading.is_empty() {
                self.with_lanes(reading, |exec| exec.load_with_care(spare[0], channels, &transfer));
            }
            for (channel, &reg) in channels.iter().enumerate() {
                let texels = &mut space.texels[channel][tap];
                self.read_words(reg, texels);
                if reading != self.active {
                    let border = if fetch.lookup == Lookup::Index { 0 } else { texture.border_bits(channel as u32) };
                    (self.active & !reading).iter().for_each(|lane| texels[lane] = border);
                }
                if let Some(result) = fetch.result_of(channel, tap).filter(|_| self.registers.value(reg).is_undefined())
                {
                    self.spoil(reg, reading, is_copy, &mut shadows[result]);
                }
            }
        }
        for (index, result) in space.results.iter_mut().enumerate() {
            let (channel, taps) = fetch.sources_of(index, tap_count);
            if channel < channels.len() {
                let (texels, weights) = (&space.texels[channel][taps.clone()], &space.taps.weights[taps]);
                texture.blend_lanes(texels, weights, is_filtered, &self.active, &mut space.blended[..lane_count]);
            } else {
                space.blended.fill(0);
            }
            if self.active == self.group.live {
                *result = space.blended;
            } else {
                self.active.iter().for_each(|lane| result[lane] = space.blended[lane]);
            }
        }
    }

    #[cold]
    fn spoil(&self, texel: Reg, lanes: Lanes, is_copy: bool, shadows: &mut Option<Shadows>) {
        let shadows = shadows.get_or_insert_with(|| Box::new([Undefined::NONE; GROUP_LANES]));
        for lane in lanes.iter() {
            let state = self.registers.undefined(texel, lane);
            shadows[lane] = shadows[lane].or(if is_copy { state } else { state.spoiled() });
        }
    }

    fn read_words(&mut self, reg: Reg, into: &mut Column) {
        let start = self.registers.expanded(reg, 0, self.warps, &self.worker_state.patterns);
        let lanes = self.registers.lanes_at(start);
        into[..lanes.len()].copy_from_slice(lanes);
    }

    fn with_lanes<R>(&mut self, lanes: Lanes, work: impl FnOnce(&mut Self) -> R) -> R {
        let outer = (self.active, self.warps, self.first_lane);
        (self.active, self.warps, self.first_lane) = (lanes, lanes.warps(), lanes.first().unwrap_or(0));
        let result = work(self);
        (self.active, self.warps, self.first_lane) = outer;
        result
    }
}
