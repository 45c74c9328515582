//! Runs a per-lane function over whole warps, on the widest instructions that this processor has.
//!
//! Each function is written once, for one lane. The compiler vectorises it over a warp once for each
//! instruction set, so the plain version and the fast ones cannot drift apart. [`masked`] has the few steps that it
//! cannot find by itself.

mod function;
mod lane;
mod masked;

pub(crate) use function::{Function, LaneFunction, REACH, Rows, Task, binary, ternary, unary};
pub(crate) use lane::{Flag, Lane, Narrow, mask_reader};
pub(crate) use masked::{CHUNK, Isa};

use crate::lanes::WARP;
use std::sync::LazyLock;

/// A 32-bit register of one warp, half of a 64-bit one, or a predicate of a whole group.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(64))]
pub(crate) struct Row(pub [u32; WARP]);

// SAFETY: a `Row` is an array of integers, and its size is a multiple of its alignment, so it has no padding.
unsafe impl bytemuck::Zeroable for Row {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Row {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    /// SSE2 on x86-64, NEON on AArch64.
    Plain,
    Avx2,
    Avx512,
}

/// `WARPGRIND_SIMD=plain|avx2` lowers the level, so that every path can be tested on one machine.
static LEVEL: LazyLock<Level> = LazyLock::new(|| match std::env::var("WARPGRIND_SIMD").as_deref() {
    Ok("plain") => Level::Plain,
    Ok("avx2") => widest_level().min(Level::Avx2),
    _ => widest_level(),
});

fn widest_level() -> Level {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        if has!("avx2") && has!("fma") && has!("bmi1") && has!("bmi2") && has!("lzcnt") && has!("popcnt") {
            let has_avx512 = has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
            return if has_avx512 { Level::Avx512 } else { Level::Avx2 };
        }
    }
    Level::Plain
}

/// Runs `work`, which must be an `#[inline(always)]` closure, compiled for the widest instructions. So is
/// only what is inlined into it: plain loops are, and iterators' methods such as `fold` may not be.
#[inline(always)]
pub(crate) fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    vectorised_with(
        #[inline(always)]
        |_| work(),
    )
}

/// The same for work that needs to know which instructions those are.
#[inline(always)]
pub(crate) fn vectorised_with<R>(work: impl FnOnce(Isa) -> R) -> R {
    vectorised_over(
        ((), (), ()),
        #[inline(always)]
        |isa, (), (), ()| work(isa),
    )
}

/// The same with arguments, which travel in machine registers. What a closure captures mostly does not.
#[inline(always)]
pub(crate) fn vectorised_over<A, B, C, R>((a, b, c): (A, B, C), work: impl FnOnce(Isa, A, B, C) -> R) -> R {
    at_level(*LEVEL, work, a, b, c)
}

/// `level` must come from [`LEVEL`].
#[inline(always)]
fn at_level<A, B, C, R>(level: Level, work: impl FnOnce(Isa, A, B, C) -> R, a: A, b: B, c: C) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
        fn avx2<A, B, C, R>(work: impl FnOnce(Isa, A, B, C) -> R, a: A, b: B, c: C) -> R {
            work(Isa::avx2(), a, b, c)
        }
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
        fn avx512<A, B, C, R>(work: impl FnOnce(Isa, A, B, C) -> R, a: A, b: B, c: C) -> R {
            work(Isa::avx512(), a, b, c)
        }
        match level {
            // SAFETY: `widest_level` found each of these features on this processor.
            Level::Avx2 => return unsafe { avx2(work, a, b, c) },
            // SAFETY: as above.
            Level::Avx512 => return unsafe { avx512(work, a, b, c) },
            Level::Plain => {}
        }
    }
    #[inline(never)]
    fn plain<A, B, C, R>(_: Level, work: impl FnOnce(Isa, A, B, C) -> R, a: A, b: B, c: C) -> R {
        work(Isa::PORTABLE, a, b, c)
    }
    plain(level, work, a, b, c)
}

/// Asks for the cache line that holds `address`, which may be anywhere.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Puts this thread's floating-point unit into IEEE mode until dropped: the program may flush subnormals.
pub(crate) struct IeeeMode(u64);

impl IeeeMode {
    pub fn enter() -> IeeeMode {
        IeeeMode(swap_float_mode(if cfg!(target_arch = "x86_64") { 0x1f80 } else { 0 }))
    }
}

impl Drop for IeeeMode {
    fn drop(&mut self) {
        swap_float_mode(self.0);
    }
}

#[cfg(target_arch = "x86_64")]
fn swap_float_mode(mode: u64) -> u64 {
    let (new, mut old) = (mode as u32, 0u32);
    // SAFETY: the mode is either the default that Rust assumes or the one that the caller came with.
    unsafe { std::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut old, in(reg) &new, options(nostack)) };
    old.into()
}

#[cfg(target_arch = "aarch64")]
fn swap_float_mode(mode: u64) -> u64 {
    let old;
    // SAFETY: the mode is either the default that Rust assumes or the one that the caller came with.
    unsafe { std::arch::asm!("mrs {}, fpcr", "msr fpcr, {}", out(reg) old, in(reg) mode, options(nostack)) };
    old
}
