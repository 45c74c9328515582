//! What the host tells an instrumented kernel about the tensor maps among its arguments, whose own bytes are opaque.
//!
//! A kernel that has such maps takes one more argument after the launch argument, with [`BYTES`] for each map.

use rules::tensor_map::{MAX_RANK, TensorMap};

pub(crate) const BYTES: usize = DIMENSIONS + MAX_RANK * DIMENSION_BYTES;
/// u32: what a copy spans of shared memory, or zero if the map is not known.
pub(crate) const TILE_BYTES: usize = 0;
/// u32: zero if no copy can leave the object. With [`OVERSTATED`], one that stays inside is noted too.
pub(crate) const DOUBT: usize = 4;
pub(crate) const OVERSTATED: u32 = 2;
/// s64: the object's bytes from the map's address on.
pub(crate) const ROOM: usize = 8;
pub(crate) const DIMENSIONS: usize = 16;
pub(crate) const DIMENSION_BYTES: usize = 16;
/// For each dimension a u64 and two u32: its stride, its last index, and that of the box.
pub(crate) const STRIDE: usize = 0;
pub(crate) const LAST: usize = 8;
pub(crate) const SPAN: usize = 12;

/// Whether a kernel can work out where a copy through the map ends.
pub fn has_plain_box(map: &TensorMap) -> bool {
    map.window.is_none()
        && (map.interleave == 0 || map.steps[0] == 1)
        && map.steps[1..map.rank].iter().all(|&step| step == 1)
}

/// `room` is what its object has from the map's address on, if that object is known. A freed one has none.
pub fn describe(map: Option<&TensorMap>, room: Option<u64>) -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    let Some(map) = map else { return bytes };
    let mut set = |offset: usize, value: &[u8]| bytes[offset..][..value.len()].copy_from_slice(value);
    set(TILE_BYTES, &(map.tile_bytes() as u32).to_le_bytes());
    if let Some(room) = room.filter(|&room| map.bytes() > room) {
        set(DOUBT, &if room > 0 && map.overstates(room) { OVERSTATED } else { 1 }.to_le_bytes());
        set(ROOM, &if room == 0 || has_plain_box(map) { room as i64 } else { i64::MAX }.to_le_bytes());
        for (dimension, count) in map.counts().into_iter().enumerate().take(map.rank) {
            let start = DIMENSIONS + dimension * DIMENSION_BYTES;
            set(start + STRIDE, &map.stride(dimension).to_le_bytes());
            set(start + LAST, &((map.sizes[dimension] - 1) as u32).to_le_bytes());
            set(start + SPAN, &(count - 1).to_le_bytes());
        }
    }
    bytes
}
