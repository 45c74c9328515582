//! A computation: one closure for a lane, applied to one set of operands or to whole warps.

use super::{Isa, LEVEL, Lane, Level, Row, at_level};
use crate::code::{Reg, Width};
use crate::exec::Registers;
use crate::lanes::{Bits, GROUP_WARPS, Lanes, WARP};
use std::marker::PhantomData;

/// Where an operand's warps lie among the rows. A stride of 0 gives every warp the same values.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rows {
    pub start: usize,
    pub stride: usize,
}

/// The register file has so many rows from the start of each register on, so that one comparison checks them all.
pub(crate) const REACH: usize = 2 * GROUP_WARPS;

#[derive(Clone, Copy)]
pub(crate) struct Task {
    /// A row.
    pub result: u32,
    pub warps: Bits,
}

/// A function of up to three registers. It must not panic, since inactive lanes hold any bits.
pub(crate) trait LaneFunction: Send + Sync {
    /// The width of the result, and then of each operand.
    fn widths(&self) -> [Option<Width>; 4];
    fn one(&self, a: u64, b: u64, c: u64) -> u64;
    /// Patterned sources must have been expanded. Unless `special` is 0, a function with a float result stops before it
    /// writes a warp in which one of `lanes` has all those bits set, and gives the warps that are left.
    fn rows(&self, registers: &mut Registers, sources: &[Reg; 3], task: Task, special: u64, lanes: &Lanes) -> Bits;
}

struct Mapped<F, Signature>(F, Level, PhantomData<fn() -> Signature>);

impl<A: Lane, B: Lane, C: Lane, D: Lane, F> LaneFunction for Mapped<F, (A, B, C, D)>
where
    F: Fn(A, B, C) -> D + Copy + Send + Sync,
{
    fn widths(&self) -> [Option<Width>; 4] {
        [D::WIDTH, A::WIDTH, B::WIDTH, C::WIDTH]
    }

    fn one(&self, a: u64, b: u64, c: u64) -> u64 {
        self.0(A::from_bits(a), B::from_bits(b), C::from_bits(c)).to_bits()
    }

    fn rows(&self, registers: &mut Registers, sources: &[Reg; 3], task: Task, special: u64, lanes: &Lanes) -> Bits {
        let function = self.0;
        at_level(
            self.1,
            #[inline(always)]
            move |isa, operands, task, watched| map_rows(isa, function, operands, task, watched),
            (registers, sources),
            task,
            (special, lanes),
        )
    }
}

/// One register's rows, within a file that is known to hold them.
struct Column<T>(*mut Row, usize, PhantomData<T>);

impl<T: Lane> Column<T> {
    #[inline(always)]
    fn new(file: *mut [Row], Rows { start, stride }: Rows) -> Column<T> {
        // A predicate has all of its warps in one row.
        let moves = stride != 0 && T::WIDTH != Some(Width::Predicate);
        let first = file.cast::<Row>().wrapping_add(if T::ROWS == 0 { 0 } else { start });
        Column(first, usize::from(moves).wrapping_neg(), PhantomData)
    }

    #[inline(always)]
    fn of_warp(&self, warp: usize) -> *mut [Row] {
        let distance = (warp % GROUP_WARPS * T::ROWS * size_of::<Row>()) & self.1;
        std::ptr::slice_from_raw_parts_mut(self.0.wrapping_byte_add(distance), T::ROWS)
    }
}

#[inline(always)]
fn map_rows<A: Lane, B: Lane, C: Lane, D: Lane>(
    isa: Isa,
    function: impl Fn(A, B, C) -> D,
    (registers, sources): (&mut Registers, &[Reg; 3]),
    Task { result, warps }: Task,
    (special, watched): (u64, &Lanes),
) -> Bits {
    #[inline(always)]
    fn operand<T: Lane>(registers: &Registers, sources: &[Reg; 3], index: usize) -> (Rows, u64) {
        if T::ROWS == 0 {
            Default::default()
        } else {
            (registers.operand(sources[index], index), registers.value(sources[index]).base)
        }
    }
    #[inline(always)]
    fn column<T: Lane>(file: *mut [Row], (rows, uniform): (Rows, u64)) -> Column<T> {
        let column = Column::new(file, rows);
        if rows.stride == 0 {
            // SAFETY: `map_rows` has checked that these rows are in the file, which is ours alone.
            T::from_bits(uniform).splat(unsafe { &mut *column.of_warp(0) });
        }
        column
    }
    let (a, b, c) =
        (operand::<A>(registers, sources, 0), operand::<B>(registers, sources, 1), operand::<C>(registers, sources, 2));
    let (file, last) =
        (std::ptr::from_mut(&mut registers.rows[..]), (result as usize).max(a.0.start).max(b.0.start).max(c.0.start));
    assert!(file.len() >= REACH && last <= file.len() - REACH);
    let (a, b, c) = (column::<A>(file, a), column::<B>(file, b), column::<C>(file, c));
    let result = Column::<D>::new(file, Rows { start: result as usize, stride: 1 });
    for warp in warps {
        let mut lanes = [D::from_bits(0); WARP];
        {
            // SAFETY: the assertion shows that these rows are in the file, which is ours alone and not written here.
            let (a, b, c) = unsafe { (&*a.of_warp(warp), &*b.of_warp(warp), &*c.of_warp(warp)) };
            let (a, b, c) = (A::reader(a, warp), B::reader(b, warp), C::reader(c, warp));
            for (lane, value) in lanes.iter_mut().enumerate() {
                *value = function(a(lane), b(lane), c(lane));
            }
        }
        if D::IS_FLOAT && special != 0 && isa.has_all_bits(&lanes, special, &watched.0[warp % GROUP_WARPS]) {
            return Bits(warps.0 >> warp << warp);
        }
        // SAFETY: as above, and the operands, which may be the same rows, are no longer borrowed.
        D::write(&lanes, unsafe { &mut *result.of_warp(warp) }, warp, isa);
    }
    Bits(0)
}

pub(crate) type Function = Box<dyn LaneFunction>;

pub(crate) fn ternary<A: Lane, B: Lane, C: Lane, D: Lane>(
    function: impl Fn(A, B, C) -> D + Copy + Send + Sync + 'static,
) -> Function {
    Box::new(Mapped(function, *LEVEL, PhantomData))
}

pub(crate) fn binary<A: Lane, B: Lane, D: Lane>(
    function: impl Fn(A, B) -> D + Copy + Send + Sync + 'static,
) -> Function {
    ternary(
        #[inline(always)]
        move |a, b, ()| function(a, b),
    )
}

pub(crate) fn unary<A: Lane, D: Lane>(function: impl Fn(A) -> D + Copy + Send + Sync + 'static) -> Function {
    ternary(
        #[inline(always)]
        move |a, (), ()| function(a),
    )
}
