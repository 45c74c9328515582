//! The registers that the warps of a block hand to each other with `setmaxnreg`.

use findings::RegisterShortage;
use hardware::WARP;

/// Each warp of a warp group has its registers in another part of the register file.
const PARTS: usize = 4;
/// What one part holds for each lane.
const PART_REGISTERS: u32 = 512;
/// Registers are handed out this many at a time.
const UNIT: u32 = 8;

/// What a kernel says about its registers.
#[derive(Clone, Copy, Debug, Default)]
pub struct RegisterBounds {
    /// The threads of a block and the blocks of a multiprocessor, if `__launch_bounds__` gives both.
    pub residency: Option<(u32, u32)>,
    /// From `__maxnreg__`.
    pub most: Option<u32>,
    /// The largest count in a `setmaxnreg`.
    pub largest_request: u32,
}

impl RegisterBounds {
    pub fn of(kernel: &ptx::Directives, largest_request: u32) -> RegisterBounds {
        let threads = kernel.reqntid.or(kernel.maxntid).map(|block| block.into_iter().fold(1, u32::saturating_mul));
        let residency = threads.zip(kernel.minnctapersm);
        RegisterBounds { residency, most: kernel.maxnreg, largest_request }
    }

    /// What each thread starts with, as ptxas 13.0 decides it. `None` if it ignores `setmaxnreg` for want of a bound.
    pub fn at_entry(&self) -> Option<u32> {
        let resident = self.residency.map(|(threads, blocks)| {
            let warps = threads.div_ceil(WARP).saturating_mul(blocks).div_ceil(PARTS as u32);
            PART_REGISTERS / warps.max(1) / UNIT * UNIT
        });
        let bound = resident.into_iter().chain(self.most).min()?;
        Some(bound.min(self.largest_request).next_multiple_of(UNIT))
    }
}

#[derive(Clone, Copy, Debug)]
struct Share {
    held: u32,
    /// More than it holds, while it waits.
    wanted: u32,
}

/// All counts are for one lane.
#[derive(Clone, Debug)]
pub struct RegisterPool {
    at_entry: u32,
    warps: Vec<Share>,
}

impl RegisterPool {
    pub fn new(at_entry: u32, threads: u32) -> RegisterPool {
        let share = Share { held: at_entry, wanted: at_entry };
        RegisterPool { at_entry, warps: vec![share; threads.div_ceil(WARP) as usize] }
    }

    /// The warps that draw on the same registers as `warp`, one of each warp group.
    fn rivals(&self, warp: usize) -> impl Iterator<Item = &Share> {
        self.warps.iter().skip(warp % PARTS).step_by(PARTS)
    }

    /// False if the warp must wait. One that has exited is taken to ask for none.
    pub fn request(&mut self, warp: usize, count: u32) -> bool {
        self.warps[warp].wanted = count;
        self.retry(warp)
    }

    pub fn retry(&mut self, warp: usize) -> bool {
        let (held, pool) = self.rivals(warp).fold((0, 0), |(held, pool), it| (held + it.held, pool + self.at_entry));
        let share = &mut self.warps[warp];
        let fits = held - share.held + share.wanted <= pool;
        if fits {
            share.held = share.wanted;
        }
        fits
    }

    /// Why `warp` waits.
    pub fn shortage(&self, warp: usize) -> RegisterShortage {
        let shares = self.rivals(warp).map(|share| share.wanted).collect();
        RegisterShortage { at_entry: self.at_entry, wanted: self.warps[warp].wanted, shares }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As `ptxas -v` gives them, but for the last, which it rounds up only when the kernel is launched.
    #[test]
    fn threads_start_with_what_ptxas_gives_them() {
        for (residency, most, largest_request, at_entry) in [
            (None, None, 232, None),
            (Some((384, 1)), None, 232, Some(168)),
            (Some((384, 2)), None, 232, Some(80)),
            (Some((256, 1)), None, 232, Some(232)),
            (Some((160, 2)), None, 232, Some(168)),
            (Some((288, 1)), None, 232, Some(168)),
            (Some((384, 1)), Some(200), 232, Some(168)),
            (Some((384, 1)), None, 96, Some(96)),
            (None, Some(100), 232, Some(104)),
        ] {
            assert_eq!(RegisterBounds { residency, most, largest_request }.at_entry(), at_entry);
        }
    }

    #[test]
    fn a_warp_waits_until_one_in_its_place_gives_registers_back() {
        let mut pool = RegisterPool::new(168, 384);
        assert!(!pool.request(4, 232));
        assert!(pool.request(1, 40) && !pool.retry(4));
        assert!(pool.request(0, 40) && pool.retry(4));
        assert!(!pool.request(8, 240));
        assert_eq!(pool.shortage(8).shares, [40, 232, 240]);
    }
}
