//! Which bytes a copy through a map moves.
//!
//! A copy is a sequence of rows along the first dimension. They follow each other in shared memory, and then the
//! swizzle permutes the chunks of each line of 128 bytes, by bits of the line's address.

use super::{CHUNK_BYTES, MAX_RANK, MAX_SPATIAL_RANK, TILE_ALIGNMENT, TensorMap, Window};
use findings::TensorCopyFault as Fault;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Load,
    /// Also a reduction.
    Store,
}

/// One issue of a copy.
#[derive(Clone, Copy, Debug)]
pub struct TensorCopy<'a> {
    pub map: &'a TensorMap,
    pub direction: Direction,
    pub coordinates: &'a [i32],
    /// For im2col, what is added to each pixel's position: the place in the filter.
    pub offsets: Option<[u16; MAX_SPATIAL_RANK]>,
}

/// Consecutive bytes of the tile, before the swizzle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub tile: Range<u32>,
    /// The part of `tile` that lies within the tensor. A load fills the rest, and a store leaves it out.
    pub inside: Range<u32>,
    /// Where that part starts, from the map's address.
    pub offset: i64,
}

type Position = [i64; MAX_RANK];

impl TensorMap {
    /// How many positions a copy takes along each dimension. An im2col copy has them all along the second.
    pub fn counts(&self) -> [u32; MAX_RANK] {
        let is_interleaved = self.interleave != 0;
        std::array::from_fn(|dimension| match (dimension, self.window) {
            (0, _) if !is_interleaved => self.box_sizes[0],
            (1, Some(_)) => self.box_sizes[1],
            // Of an interleaved tensor, one group of channels is copied, whatever the box says.
            (_, None) if dimension < self.rank && !(is_interleaved && dimension == self.rank - 2) => {
                self.box_sizes[dimension].div_ceil(self.steps[dimension])
            }
            _ => 1,
        })
    }

    /// What a load tells its mbarrier.
    pub fn copied_bytes(&self) -> u64 {
        self.rows() * self.element.unpadded(self.row_bytes().into()) as u64
    }

    fn rows(&self) -> u64 {
        self.counts().into_iter().skip(1).map(u64::from).product()
    }

    /// What a copy spans of shared memory, before the swizzle. That gives narrow rows its own width.
    pub fn tile_bytes(&self) -> u64 {
        (self.rows() - 1) * u64::from(self.pitch()) + u64::from(self.row_bytes())
    }

    fn row_bytes(&self) -> u32 {
        self.in_tile(self.counts()[0].into()) as u32
    }

    fn pitch(&self) -> u32 {
        self.swizzle_span().filter(|_| self.interleave == 0).unwrap_or(self.row_bytes())
    }

    /// Where the swizzle puts the byte of shared memory at `address`.
    #[inline]
    pub fn swizzled(&self, address: u32) -> u32 {
        address ^ (address / TILE_ALIGNMENT % (1 << self.swizzle) * CHUNK_BYTES)
    }

    fn window_along(&self, window: Window, index: usize) -> Range<i64> {
        let size = self.sizes[self.first_spatial() + index] as i64;
        window.lower[index].into()..size + i64::from(window.upper[index])
    }
}

impl TensorCopy<'_> {
    /// The other methods may be used once this has passed.
    pub fn check(&self) -> Result<(), Fault> {
        let (map, is_store) = (self.map, self.direction == Direction::Store);
        map.check_in_copy().map_err(Fault::Map)?;
        if map.rank != self.coordinates.len() {
            return Err(Fault::Rank { of_map: map.rank, of_copy: self.coordinates.len() });
        }
        if map.window.is_some() != self.offsets.is_some() {
            return Err(Fault::Mode { map_is_im2col: map.window.is_some() });
        }
        let (coordinate, element_size) = (self.coordinates[0], map.stride(0) as u32);
        if map.in_tile(coordinate.into()) % i64::from(CHUNK_BYTES) != 0 {
            return Err(Fault::Misaligned { coordinate, element_size });
        }
        if is_store && let Some(dimension) = self.coordinates.iter().position(|&coordinate| coordinate < 0) {
            return Err(Fault::NegativeStore { dimension, coordinate: self.coordinates[dimension] });
        }
        let Some(corners) = map.window else { return Ok(()) };
        for index in 0..map.rank - 2 {
            let dimension = map.first_spatial() + index;
            let (coordinate, window) = (self.coordinates[dimension], map.window_along(corners, index));
            if is_store && (corners.lower[index] < 0 || corners.upper[index] > 0) {
                return Err(Fault::PaddedStore { dimension });
            }
            if !window.contains(&coordinate.into()) {
                return Err(Fault::OutsideWindow { dimension, coordinate, window });
            }
        }
        Ok(())
    }

    /// In the order of the tile, whose [`TensorMap::tile_bytes`] must fit into 32 bits.
    pub fn for_each_row(&self, mut visit: impl FnMut(Row)) {
        let map = self.map;
        let (counts, pitch, unit) = (map.counts(), map.pitch(), map.stride(0) as u32);
        let start: Position = std::array::from_fn(|at| self.coordinates.get(at).copied().unwrap_or(0).into());
        // Only an interleaved tensor has steps along its first dimension. Each group of channels is then a row.
        let (pieces, piece_bytes) =
            if map.interleave != 0 && map.steps[0] > 1 { (counts[0], unit) } else { (1, map.row_bytes()) };
        let mut position = start;
        for row in 0..counts[1..].iter().product() {
            let mut at = self.with_offsets(position);
            for piece in 0..pieces {
                let first = row * pitch + piece * piece_bytes;
                visit(self.row(first..first + piece_bytes, &at));
                at[0] += i64::from(map.steps[0]);
            }
            self.advance(&mut position, &start, &counts);
        }
    }

    fn with_offsets(&self, mut position: Position) -> Position {
        if let Some(offsets) = self.offsets {
            for (coordinate, offset) in
                position[self.map.first_spatial()..].iter_mut().zip(&offsets[..self.map.rank - 2])
            {
                *coordinate += i64::from(*offset) % (1 << self.map.corner_bits());
            }
        }
        position
    }

    /// Counts like an odometer: through the box, or through the window and then on to the next image.
    fn advance(&self, position: &mut Position, start: &Position, counts: &[u32; MAX_RANK]) {
        let map = self.map;
        let wheels =
            if map.window.is_some() { map.first_spatial()..map.first_spatial() + map.rank - 2 } else { 1..map.rank };
        for (index, dimension) in wheels.enumerate() {
            let step = i64::from(map.steps[dimension]);
            let range = match map.window {
                Some(window) => map.window_along(window, index),
                None => start[dimension]..start[dimension] + step * i64::from(counts[dimension]),
            };
            position[dimension] += step;
            if position[dimension] < range.end {
                return;
            }
            position[dimension] = range.start;
        }
        position[map.rank - 1] += i64::from(map.steps[map.rank - 1]);
    }

    fn row(&self, tile: Range<u32>, position: &Position) -> Row {
        let map = self.map;
        if (1..map.rank).any(|at| position[at] as u64 >= map.sizes[at]) {
            return Row { inside: tile.start..tile.start, tile, offset: 0 };
        }
        let mut width = map.in_tile(map.sizes[0] as i64) as u64;
        // A store writes whole chunks, and so into the padding after a row.
        if self.direction == Direction::Store {
            width = width.next_multiple_of(CHUNK_BYTES.into());
        }
        let first = map.in_tile(position[0]);
        let in_tile = |byte: i64| tile.start + (byte - first).clamp(0, tile.len() as i64) as u32;
        // Triton's ragged maps rely on addresses that wrap.
        let offsets = (1..map.rank).map(|at| position[at].wrapping_mul(map.stride(at) as i64));
        Row {
            inside: in_tile(0)..in_tile(width as i64),
            offset: offsets.fold(map.element.unpadded(first.max(0)), i64::wrapping_add),
            tile,
        }
    }

    /// Whether the copy leaves an object whose bytes are `room`, counted from the map's address. If so, gives where
    /// its farthest row ends. The padding that a store writes after a row does not count.
    pub fn leaves(&self, room: Range<i64>) -> Option<i64> {
        let mut farthest = None;
        TensorCopy { direction: Direction::Load, ..*self }.for_each_row(|Row { inside, offset, .. }| {
            let end = offset.saturating_add(self.map.element.unpadded(inside.len() as i64));
            if !inside.is_empty() && (offset < room.start || end > room.end) {
                farthest = farthest.max(Some(end));
            }
        });
        farthest
    }
}
