//! Steps on sixteen lanes that AVX-512 takes with one instruction, and that the compiler does not vectorise. Each has
//! a portable version beside it.

use super::lane::lane_bits;
use super::{Lane, Row, mask_reader};
use crate::lanes::{Bits, WARP};
use bytemuck::Pod;
#[cfg(target_arch = "x86_64")]
use {bytemuck::cast, std::arch::x86_64::*};

/// Lanes that are moved as one piece when their addresses are regular.
pub(crate) const CHUNK: usize = 16;

/// Proof of which instructions the processor has. It is a constant in each vectorised copy of a function.
#[derive(Clone, Copy)]
pub(crate) struct Isa {
    is_avx512: bool,
}

impl Isa {
    pub const PORTABLE: Isa = Isa { is_avx512: false };

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
    #[inline]
    pub(super) fn avx512() -> Isa {
        Isa { is_avx512: true }
    }

    /// Whether a masked load or store of a chunk of `T` costs no more than a plain one.
    #[inline(always)]
    pub fn has_masks<T>(self) -> bool {
        self.is_avx512 && size_of::<T>() <= 8
    }

    /// One bit for each of the flags, which are all ones or all zeros.
    #[inline(always)]
    pub fn set_lanes(self, flags: [u32; CHUNK]) -> u32 {
        #[cfg(target_arch = "x86_64")]
        if self.is_avx512 {
            // SAFETY: the processor has AVX-512.
            return unsafe { _mm512_movepi32_mask(cast(flags)) }.into();
        }
        let (bits, mut mask) = (lane_bits(), 0);
        for lane in 0..CHUNK {
            mask |= flags[lane] & bits[lane];
        }
        mask
    }

    /// One bit for each lane for which `test` holds.
    #[inline(always)]
    pub fn lanes_where(self, test: impl Fn(usize) -> bool) -> u32 {
        let mut flags = [0; CHUNK];
        for (lane, flag) in flags.iter_mut().enumerate() {
            *flag = u32::from(test(lane)).wrapping_neg();
        }
        self.set_lanes(flags)
    }

    /// Whether one of the lanes in `among` has all of `bits` set.
    #[inline(always)]
    pub fn has_all_bits<T: Lane>(self, values: &[T; WARP], bits: u64, among: &u32) -> bool {
        #[cfg(target_arch = "x86_64")]
        if self.is_avx512 {
            let mut rows = [Row::default(); 2];
            T::write(values, &mut rows, 0, self);
            let [a, b, c, d]: [__m512i; 4] = cast(rows);
            // SAFETY: the processor has AVX-512.
            return unsafe {
                if T::ROWS == 2 {
                    let bits = _mm512_set1_epi64(bits as i64);
                    let mut lanes = 0;
                    for (index, part) in [a, b, c, d].iter().enumerate() {
                        lanes |= u32::from(_mm512_cmpeq_epi64_mask(_mm512_and_si512(*part, bits), bits)) << (8 * index);
                    }
                    lanes & *among != 0
                } else {
                    let bits = _mm512_set1_epi32(bits as i32);
                    let low = _mm512_cmpeq_epi32_mask(_mm512_and_si512(a, bits), bits);
                    let high = _mm512_cmpeq_epi32_mask(_mm512_and_si512(b, bits), bits);
                    (u32::from(low) | u32::from(high) << CHUNK) & *among != 0
                }
            };
        }
        // If the compiler sees where the values come from, it may work them out lane by lane.
        let (values, is_among, mut any) = (std::hint::black_box(values), mask_reader(*among), false);
        for (lane, value) in values.iter().enumerate() {
            let missing = !value.to_bits() & bits;
            any |= is_among(lane).is_set() & if T::ROWS == 2 { missing == 0 } else { missing as u32 == 0 };
        }
        any
    }

    /// `old`, with the lanes in `mask` loaded from `from`.
    ///
    /// # Safety
    /// The elements of those lanes must be readable. The others are not touched.
    #[inline(always)]
    pub unsafe fn load<T: Pod>(self, mut old: [T; CHUNK], mask: u32, from: *const T) -> [T; CHUNK] {
        #[cfg(target_arch = "x86_64")]
        if self.has_masks::<T>() {
            let mask = mask as u16;
            // SAFETY: the processor has AVX-512, whose masked loads leave the other lanes' memory alone.
            return unsafe {
                match size_of::<T>() {
                    1 => cast(_mm_mask_loadu_epi8(cast(old), mask, from.cast())),
                    2 => cast(_mm256_mask_loadu_epi16(cast(old), mask, from.cast())),
                    4 => cast(_mm512_mask_loadu_epi32(cast(old), mask, from.cast())),
                    _ => {
                        let [low, high]: [__m512i; 2] = cast(old);
                        let low = _mm512_mask_loadu_epi64(low, mask as u8, from.cast());
                        cast([low, _mm512_mask_loadu_epi64(high, (mask >> 8) as u8, from.wrapping_add(8).cast())])
                    }
                }
            };
        }
        for lane in Bits(mask) {
            // SAFETY: the caller vouches for this lane's element.
            old[lane % CHUNK] = unsafe { from.wrapping_add(lane).read_unaligned() };
        }
        old
    }

    /// Stores the lanes in `mask`.
    ///
    /// # Safety
    /// The elements of those lanes must be writable. The others are not touched.
    #[inline(always)]
    pub unsafe fn store<T: Pod>(self, new: [T; CHUNK], mask: u32, to: *mut T) {
        #[cfg(target_arch = "x86_64")]
        if self.has_masks::<T>() {
            let mask = mask as u16;
            // SAFETY: the processor has AVX-512, whose masked stores leave the other lanes' memory alone.
            return unsafe {
                match size_of::<T>() {
                    1 => _mm_mask_storeu_epi8(to.cast(), mask, cast(new)),
                    2 => _mm256_mask_storeu_epi16(to.cast(), mask, cast(new)),
                    4 => _mm512_mask_storeu_epi32(to.cast(), mask, cast(new)),
                    _ => {
                        let [low, high]: [__m512i; 2] = cast(new);
                        _mm512_mask_storeu_epi64(to.cast(), mask as u8, low);
                        _mm512_mask_storeu_epi64(to.wrapping_add(8).cast(), (mask >> 8) as u8, high);
                    }
                }
            };
        }
        for lane in Bits(mask) {
            // SAFETY: the caller vouches for this lane's element.
            unsafe { to.wrapping_add(lane).write_unaligned(new[lane % CHUNK]) };
        }
    }

    /// Gives each lane the value of the lane that the low five bits of its source name.
    #[inline(always)]
    pub fn permuted(self, values: &Row, sources: &[u32; WARP]) -> Row {
        #[cfg(target_arch = "x86_64")]
        if self.is_avx512 {
            let ([low, high], [first, second]): ([__m512i; 2], [__m512i; 2]) = (cast(*values), cast(*sources));
            // SAFETY: the processor has AVX-512.
            return cast(unsafe {
                [_mm512_permutex2var_epi32(low, first, high), _mm512_permutex2var_epi32(low, second, high)]
            });
        }
        Row(sources.map(|source| values.0[source as usize % WARP]))
    }
}
