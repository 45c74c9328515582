//! How a matrix is spread over the registers of a warp.

use crate::lanes::WARP;
use crate::numeric::{BAND, Column};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    A,
    B,
    Accumulator,
}

/// A matrix is cut into pieces of eight rows, with four lanes to a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Fragment {
    /// Of an element.
    pub bits: usize,
    pub rows: usize,
    pub columns: usize,
    /// How many neighbouring elements a lane holds in each piece.
    run: usize,
    /// How many pieces follow each other downwards before the next one to the right.
    stack: usize,
}

impl Fragment {
    /// Hardware computes a wide product as the transpose of a tall one, so A and B must then swap their roles.
    pub fn new([m, n, k]: [usize; 3], role: Role, bits: usize) -> Option<Fragment> {
        let packed = (32 / bits.max(1)).max(1);
        let (rows, columns, run) = match role {
            Role::A => (m, k, packed),
            Role::B => (n, k, packed),
            Role::Accumulator => (m, n, 2),
        };
        let stack = if role != Role::B && m > 8 { 2 } else { 1 };
        let fits = (1..=256).contains(&rows) && rows.is_multiple_of(8 * stack) && (1..=256).contains(&columns);
        let fragment = Fragment { bits, rows, columns, run, stack };
        Some(fragment).filter(|_| fits && columns.is_multiple_of(4 * run) && matches!(run * bits, 32 | 64 | 128))
    }

    /// An accumulator of another type.
    pub fn with_bits(self, bits: usize) -> Fragment {
        Fragment { bits, ..self }
    }

    /// In each lane.
    pub fn elements(&self) -> usize {
        self.rows * self.columns / WARP
    }

    /// In each lane.
    pub fn words(&self) -> usize {
        self.elements() * self.bits / 32
    }

    pub fn words_per_row(&self) -> usize {
        self.columns * self.bits / 32
    }

    pub fn bands(&self) -> usize {
        self.rows.div_ceil(BAND)
    }

    /// The row and the column of a lane's element. They are the sums of those of `(lane, 0)` and `(0, element)`.
    pub fn place(&self, lane: usize, element: usize) -> [usize; 2] {
        let (piece, strip) = (element / self.run, self.stack * self.columns / (4 * self.run));
        let row = 8 * (piece / strip * self.stack + piece % self.stack) + lane / 4;
        [row, (4 * (piece % strip / self.stack) + lane % 4) * self.run + element % self.run]
    }

    /// Visits each register with its place in the bands: the column of its first lane, the distance from one lane's
    /// column to the next one's, and which half of the rows it has.
    #[inline(always)]
    fn for_each_register(&self, mut visit: impl FnMut(usize, usize, usize, usize)) {
        let (run, width, mut register) = (self.run * self.bits / 32, self.words_per_row(), 0);
        for top in (0..self.rows / 8).step_by(self.stack) {
            for left in (0..width).step_by(4 * run) {
                for piece in top..top + self.stack {
                    for word in left..left + run {
                        visit(register, piece / 2 * width + word, run, piece % 2);
                        register += 1;
                    }
                }
            }
        }
    }

    #[inline(always)]
    pub fn gather<'a, T: Copy + 'a>(&self, register: impl Fn(usize) -> &'a [T; WARP], bands: &mut [Column<T>]) {
        self.for_each_register(
            #[inline(always)]
            |index, first, step, half| {
                let lanes = *register(index);
                for quad_lane in 0..4 {
                    let rows = &mut bands[first + quad_lane * step].as_chunks_mut::<8>().0[half];
                    for (row, word) in rows.iter_mut().enumerate() {
                        *word = lanes[4 * row + quad_lane];
                    }
                }
            },
        );
    }

    #[inline(always)]
    pub fn scatter<T: Copy>(&self, bands: &[Column<T>], mut set_register: impl FnMut(usize, &[T; WARP])) {
        self.for_each_register(
            #[inline(always)]
            |index, first, step, half| {
                let rows = |quad_lane: usize| bands[first + quad_lane * step].as_chunks::<8>().0[half];
                let (columns, mut lanes) = ([rows(0), rows(1), rows(2), rows(3)], [bands[first][0]; WARP]);
                for (row, quad) in lanes.as_chunks_mut::<4>().0.iter_mut().enumerate() {
                    *quad = [columns[0][row], columns[1][row], columns[2][row], columns[3][row]];
                }
                set_register(index, &lanes);
            },
        );
    }
}
