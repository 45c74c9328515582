//! The types that a lane can hold, and how each is kept in rows.

use super::{CHUNK, Isa, Row};
use crate::code::Width;
use crate::lanes::WARP;

/// A type that one lane of a register can hold. `()` stands for an absent operand.
pub(crate) trait Lane: Copy + 'static {
    const WIDTH: Option<Width>;
    fn from_bits(bits: u64) -> Self;
    fn to_bits(self) -> u64;
    /// How many rows hold one warp's lanes.
    const ROWS: usize;
    const IS_FLOAT: bool = false;
    /// `rows` start with the warp's own.
    fn reader(rows: &[Row], warp: usize) -> impl Fn(usize) -> Self;
    fn write(lanes: &[Self; WARP], rows: &mut [Row], warp: usize, isa: Isa);
    /// Gives the value to every lane that a reader of these rows can ask for.
    #[inline(always)]
    fn splat(self, rows: &mut [Row]) {
        Self::write(&[self; WARP], rows, 0, Isa::PORTABLE);
    }
}

macro_rules! number_lane {
    ($($Type:ty as $Bits:ty $(: $is_float:literal)?),*) => {$(
        impl Lane for $Type {
            const WIDTH: Option<Width> = Some(if size_of::<Self>() == 8 { Width::Double } else { Width::Word });
            #[inline(always)]
            fn from_bits(bits: u64) -> Self {
                bytemuck::cast(bits as $Bits)
            }
            #[inline(always)]
            fn to_bits(self) -> u64 {
                bytemuck::cast::<_, $Bits>(self).into()
            }
            const ROWS: usize = size_of::<Self>() / 4;
            $(const IS_FLOAT: bool = $is_float;)?
            #[inline(always)]
            fn reader(rows: &[Row], _: usize) -> impl Fn(usize) -> Self {
                let lanes: &[Self] = bytemuck::cast_slice(&rows[..Self::ROWS]);
                #[inline(always)]
                move |lane| lanes[lane]
            }
            #[inline(always)]
            fn write(lanes: &[Self; WARP], rows: &mut [Row], _: usize, _: Isa) {
                bytemuck::cast_slice_mut(&mut rows[..Self::ROWS]).copy_from_slice(lanes);
            }
        }
    )*};
}
number_lane!(u32 as u32, i32 as u32, u64 as u64, i64 as u64, f32 as u32: true, f64 as u64: true, Narrow as u32: true);

/// The bits of a float that has fewer than 32.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Narrow(pub u32);

// SAFETY: it is a transparent wrapper of an integer.
unsafe impl bytemuck::Zeroable for Narrow {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Narrow {}

/// A predicate as all ones or all zeros, which is the form that vector comparisons give.
#[derive(Clone, Copy)]
pub(crate) struct Flag(u32);

impl Flag {
    #[inline(always)]
    pub fn new(is_set: bool) -> Flag {
        Flag(u32::from(is_set).wrapping_neg())
    }

    #[inline(always)]
    pub fn inverted_if(self, inverts: bool) -> Flag {
        Flag(self.0 ^ Flag::new(inverts).0)
    }

    #[inline(always)]
    pub fn is_set(self) -> bool {
        self.0 != 0
    }
}

/// Each lane's own bit. Hidden from the optimiser, whose scalar bit tricks would keep it from vectorising.
#[inline(always)]
pub(super) fn lane_bits() -> &'static [u32; WARP] {
    const BITS: [u32; WARP] = {
        let (mut bits, mut lane) = ([0; WARP], 0);
        while lane < WARP {
            bits[lane] = 1 << lane;
            lane += 1;
        }
        bits
    };
    std::hint::black_box(&BITS)
}

impl Lane for Flag {
    const WIDTH: Option<Width> = Some(Width::Predicate);
    #[inline(always)]
    fn from_bits(bits: u64) -> Flag {
        Flag::new(bits & 1 != 0)
    }
    #[inline(always)]
    fn to_bits(self) -> u64 {
        self.is_set().into()
    }
    const ROWS: usize = 1;
    #[inline(always)]
    fn reader(rows: &[Row], warp: usize) -> impl Fn(usize) -> Flag {
        mask_reader(rows[0].0[warp % WARP])
    }
    #[inline(always)]
    fn write(lanes: &[Flag; WARP], rows: &mut [Row], warp: usize, isa: Isa) {
        let mut halves = [[0; CHUNK]; 2];
        for (lane, flag) in lanes.iter().enumerate() {
            halves[lane / CHUNK][lane % CHUNK] = flag.0;
        }
        rows[0].0[warp % WARP] = isa.set_lanes(halves[0]) | isa.set_lanes(halves[1]) << CHUNK;
    }
    #[inline(always)]
    fn splat(self, rows: &mut [Row]) {
        rows[0] = Row([self.0; WARP]);
    }
}

/// Each lane's bit of a warp's mask.
#[inline(always)]
pub(crate) fn mask_reader(mask: u32) -> impl Fn(usize) -> Flag {
    let bits = lane_bits();
    #[inline(always)]
    move |lane| Flag::new(mask & bits[lane] != 0)
}

impl Lane for () {
    const WIDTH: Option<Width> = None;
    #[inline(always)]
    fn from_bits(_: u64) {}
    #[inline(always)]
    fn to_bits(self) -> u64 {
        0
    }
    const ROWS: usize = 0;
    #[inline(always)]
    fn reader(_: &[Row], _: usize) -> impl Fn(usize) {
        |_| ()
    }
    #[inline(always)]
    fn write(_: &[(); WARP], _: &mut [Row], _: usize, _: Isa) {}
}
