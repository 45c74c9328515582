//! Where a descriptor puts a matrix in shared memory (PTX ISA, "Shared memory matrix layout").

use super::Fragment;
use crate::numeric::{BAND, Column};
use std::ops::Range;

/// Layouts and swizzles move whole chunks of this many bytes.
pub(crate) const CHUNK: usize = 16;
const CHUNK_WORDS: usize = CHUNK / 4;
/// A descriptor's fields have 14 bits, and count chunks.
const FIELD: usize = 0x3fff;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tile {
    rows: usize,
    row_words: usize,
    /// A chunk holds 16-bit elements of eight rows, and not of one.
    is_transposed: bool,
}

/// The bytes of one tile.
pub(crate) struct Placement {
    /// The offset of each chunk in the block's shared memory.
    pub chunks: Vec<u32>,
    /// The same bytes, sorted and merged.
    pub ranges: Vec<Range<u64>>,
}

impl Tile {
    pub fn new(fragment: &Fragment, is_transposed: bool) -> Tile {
        Tile { rows: fragment.rows, row_words: fragment.words_per_row(), is_transposed }
    }

    /// The matrix's first byte, but for the swizzle.
    pub fn start(descriptor: u64) -> u64 {
        (descriptor & FIELD as u64) * CHUNK as u64
    }

    /// The rows of one warp's part of A start at `first_row`.
    pub fn place(&self, descriptor: u64, first_row: usize) -> Placement {
        let [start, leading, stride] = [0, 16, 32].map(|shift| (descriptor >> shift) as usize & FIELD);
        let (base_offset, span) = ((descriptor >> 49) as usize & 7, [1, 8, 4, 2][(descriptor >> 62) as usize]);
        // A line is what chunks run along: a row or, if the matrix is transposed, a column.
        let (lines, along) = match self.is_transposed {
            false => (first_row..first_row + self.rows, 0..self.row_words / CHUNK_WORDS),
            true => (0..2 * self.row_words, first_row / 8..(first_row + self.rows) / 8),
        };
        let (next_span, next_lines) =
            if self.is_transposed && span == 1 { (stride, leading) } else { (leading, stride) };
        let offset = |line: usize, chunk: usize| {
            let plain = start + line / 8 * next_lines + line % 8 * span + chunk / span * next_span + chunk % span;
            let swizzled = plain ^ (plain / 8).wrapping_sub(base_offset) & (span - 1);
            ((swizzled & FIELD) * CHUNK) as u32
        };
        let chunks: Vec<u32> = lines.flat_map(|line| along.clone().map(move |chunk| offset(line, chunk))).collect();
        let mut sorted = chunks.clone();
        sorted.sort_unstable();
        let runs = sorted.chunk_by(|first, second| second - first <= CHUNK as u32);
        let ranges = runs.map(|run| run[0].into()..u64::from(run[run.len() - 1]) + CHUNK as u64).collect();
        Placement { chunks, ranges }
    }

    /// Fills the bands. `read` gives the words of the chunk at an offset. `join` makes one word of the same half
    /// of two others.
    #[inline(always)]
    pub fn gather<T: Copy>(
        &self,
        placement: &Placement,
        bands: &mut [Column<T>],
        mut read: impl FnMut(usize) -> [T; CHUNK_WORDS],
        join: impl Fn([T; 2], usize) -> T,
    ) {
        if !self.is_transposed {
            for (row, chunks) in placement.chunks.chunks(self.row_words / CHUNK_WORDS).enumerate() {
                let band = bands[row / BAND * self.row_words..].as_chunks_mut::<CHUNK_WORDS>().0;
                for (columns, &offset) in band.iter_mut().zip(chunks) {
                    for (column, word) in columns.iter_mut().zip(read(offset as usize)) {
                        column[row % BAND] = word;
                    }
                }
            }
            return;
        }
        for (word, lines) in placement.chunks.chunks(2 * self.rows / 8).enumerate() {
            let (even, odd) = lines.split_at(self.rows / 8);
            for (piece, (&even, &odd)) in even.iter().zip(odd).enumerate() {
                let (even, odd) = (read(even as usize), read(odd as usize));
                let rows = &mut bands[piece / 2 * self.row_words + word].as_chunks_mut::<8>().0[piece % 2];
                for (row, place) in rows.iter_mut().enumerate() {
                    *place = join([even[row / 2], odd[row / 2]], row % 2);
                }
            }
        }
    }
}
