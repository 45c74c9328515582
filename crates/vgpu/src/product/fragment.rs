//! Moves a matrix that is spread over the registers of a warp.

use crate::lanes::WARP;
use crate::numeric::{BAND, Column};
pub(crate) use ptx_analysis::fragment::{Fragment, Role};

/// Moves a fragment between registers and bands of rows.
pub(crate) trait Banded {
    fn bands(&self) -> usize;
    fn gather<'a, T: Copy + 'a>(&self, register: impl Fn(usize) -> &'a [T; WARP], bands: &mut [Column<T>]);
    fn scatter<T: Copy>(&self, bands: &[Column<T>], set_register: impl FnMut(usize, &[T; WARP]));
}

impl Banded for Fragment {
    fn bands(&self) -> usize {
        self.rows.div_ceil(BAND)
    }

    #[inline(always)]
    fn gather<'a, T: Copy + 'a>(&self, register: impl Fn(usize) -> &'a [T; WARP], bands: &mut [Column<T>]) {
        for_each_register(
            self,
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
    fn scatter<T: Copy>(&self, bands: &[Column<T>], mut set_register: impl FnMut(usize, &[T; WARP])) {
        for_each_register(
            self,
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

/// Visits each register with its place in the bands: the column of its first lane, the distance from one lane's
/// column to the next one's, and which half of the rows it has.
#[inline(always)]
fn for_each_register(fragment: &Fragment, mut visit: impl FnMut(usize, usize, usize, usize)) {
    let (run, width, mut register) = (fragment.run * fragment.bits / 32, fragment.words_per_row(), 0);
    for top in (0..fragment.rows / 8).step_by(fragment.stack) {
        for left in (0..width).step_by(4 * run) {
            for piece in top..top + fragment.stack {
                for word in left..left + run {
                    visit(register, piece / 2 * width + word, run, piece % 2);
                    register += 1;
                }
            }
        }
    }
}
