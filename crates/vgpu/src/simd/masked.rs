//! Steps on sixteen lanes that x86-64 takes with an instruction or two, and that the compiler does not vectorise well. Each has
//! a portable version beside it.

use super::lane::lane_bits;
use super::{Lane, Level, Row, mask_reader};
use crate::lanes::{Bits, WARP};
use bytemuck::Pod;
#[cfg(target_arch = "x86_64")]
use {bytemuck::cast, std::arch::x86_64::*};

/// Lanes that are moved as one piece when their addresses are regular.
pub(crate) const CHUNK: usize = 16;

/// Proof of which instructions the processor has. It is a constant in each vectorised copy of a function.
#[derive(Clone, Copy)]
pub(crate) struct Isa(Level);

impl Isa {
    pub const PORTABLE: Isa = Isa(Level::Plain);

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    #[inline]
    pub(super) fn avx2() -> Isa {
        Isa(Level::Avx2)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
    #[inline]
    pub(super) fn avx512() -> Isa {
        Isa(Level::Avx512)
    }

    /// Whether a masked load or store of a chunk of `T` costs no more than a plain one.
    #[inline(always)]
    pub fn has_masks<T>(self) -> bool {
        self.0 == Level::Avx512 && size_of::<T>() <= 8
    }

    /// One bit for each of the flags, which are all ones or all zeros.
    #[inline(always)]
    pub fn set_lanes(self, flags: [u32; CHUNK]) -> u32 {
        #[cfg(target_arch = "x86_64")]
        if self.0 == Level::Avx512 {
            // SAFETY: the processor has AVX-512.
            return unsafe { _mm512_movepi32_mask(cast(flags)) }.into();
        }
        #[cfg(target_arch = "x86_64")]
        if self.0 == Level::Avx2 {
            let [low, high]: [__m256; 2] = cast(flags);
            // SAFETY: the processor has AVX2.
            return unsafe { _mm256_movemask_ps(low) | _mm256_movemask_ps(high) << 8 } as u32;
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
        if self.0 == Level::Avx512 {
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
        #[cfg(target_arch = "x86_64")]
        if self.0 == Level::Avx2 {
            let (mut rows, mut lanes) = ([Row::default(); 2], 0);
            T::write(values, &mut rows, 0, self);
            let parts: [__m256i; 8] = cast(rows);
            for (index, &part) in parts[..4 * T::ROWS].iter().enumerate() {
                // SAFETY: the processor has AVX2.
                lanes |= unsafe {
                    if T::ROWS == 2 {
                        let bits = _mm256_set1_epi64x(bits as i64);
                        _mm256_movemask_pd(cast(_mm256_cmpeq_epi64(_mm256_and_si256(part, bits), bits))) << (4 * index)
                    } else {
                        let bits = _mm256_set1_epi32(bits as i32);
                        _mm256_movemask_ps(cast(_mm256_cmpeq_epi32(_mm256_and_si256(part, bits), bits))) << (8 * index)
                    }
                };
            }
            return lanes as u32 & *among != 0;
        }
        let (is_among, mut any) = (mask_reader(*among), false);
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
        if self.0 == Level::Avx512 {
            let ([low, high], [first, second]): ([__m512i; 2], [__m512i; 2]) = (cast(*values), cast(*sources));
            // SAFETY: the processor has AVX-512.
            return cast(unsafe {
                [_mm512_permutex2var_epi32(low, first, high), _mm512_permutex2var_epi32(low, second, high)]
            });
        }
        Row(sources.map(|source| values.0[source as usize % WARP]))
    }
}

#[cfg(test)]
mod tests {
    use super::super::{LEVEL, at_level};
    use super::*;
    use crate::exec::scramble;

    fn check_bits<T: Lane>(isa: Isa, special: u64, among: u32, seed: u64) {
        let lane = scramble(seed) as usize % WARP;
        let bits = |other: usize| if other == lane { special | seed } else { special & (special - 1) | seed & 0xff };
        let values = std::array::from_fn(|lane| T::from_bits(bits(lane)));
        assert_eq!(isa.has_all_bits(&values, special, &among), among >> lane & 1 != 0, "seed {seed}");
    }

    #[test]
    fn every_level_tests_and_permutes_lanes_alike() {
        for level in [Level::Plain, Level::Avx2, Level::Avx512].into_iter().filter(|&level| level <= *LEVEL) {
            let isa = at_level(level, |isa, (), (), ()| isa, (), (), ());
            for seed in 0..200 {
                let mask = scramble(seed + 1000) as u32;
                assert_eq!(isa.lanes_where(|lane| mask >> lane & 1 != 0), mask & 0xffff);
                check_bits::<f32>(isa, 0x7f80_0000, mask, seed);
                check_bits::<f64>(isa, 0x7ff0 << 48, mask, seed);
                let sources = std::array::from_fn(|lane| scramble(seed << 8 | lane as u64) as u32);
                let values = Row(std::array::from_fn(|lane| 100 + lane as u32));
                assert_eq!(isa.permuted(&values, &sources).0, sources.map(|source| 100 + source % 32));
            }
        }
    }
}
