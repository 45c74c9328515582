//! How the host sees warps that are blocked at a barrier or a `setmaxnreg`, where no thread can look or be stopped.
//!
//! Each warp has a row in the state. Its lanes add their block's *tag* to one sum while they wait, and to another when
//! they exit. Rows are shared by all launches, and the tags keep one block's sums from passing for another's.

use crate::abi::{WARP_ROW_BYTES, WARP_ROWS};

/// Four u32: the launch, the block's number, the site of the latest wait, and its barrier's number and count.
pub(crate) const STATUS: u64 = 0;
pub(crate) const COUNT_SHIFT: u32 = 4;
/// Two u64.
pub(crate) const WAITING: u64 = 16;
pub(crate) const EXITED: u64 = 24;
/// A u32 for each barrier: how many of the warp's threads have ever come to it.
pub(crate) const ARRIVALS: u64 = 32;
/// u32: what its latest `setmaxnreg` has left it, or zero.
pub(crate) const REGISTERS: u64 = 96;
pub(crate) const USED_BYTES: u64 = 112;
const BARRIERS: usize = 16;

/// One warp of a block of which some lanes wait.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warp {
    /// How many of its lanes wait, have exited, and do neither.
    pub waiting: u32,
    pub exited: u32,
    pub running: u32,
    /// These three mean something only if lanes wait. The count is zero for all of the block.
    pub site: u32,
    pub barrier: usize,
    pub count: u32,
    pub arrivals: [u32; BARRIERS],
    pub registers: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    pub launch: u32,
    pub number: u32,
    pub warps: Vec<Warp>,
}

/// The blocks that have waiting lanes, from the bytes at [`crate::abi::STATE_WARPS`]. `threads_of` gives the size of a
/// launch's blocks.
pub fn blocks(rows: &[u8], threads_of: impl Fn(u32) -> Option<u32>) -> Vec<Block> {
    let word = |row: u64, offset: u64| {
        u32::from_le_bytes(*rows[(row * WARP_ROW_BYTES + offset) as usize..].first_chunk().expect("it is in the row"))
    };
    let sum = |row, offset| u64::from(word(row, offset)) | u64::from(word(row, offset + 4)) << 32;
    let mut owners: Vec<_> = (0..WARP_ROWS)
        .filter(|&row| sum(row, WAITING) != 0)
        .map(|row| (word(row, STATUS), word(row, STATUS + 4)))
        .collect();
    owners.sort_unstable();
    owners.dedup();
    let block = |(launch, number): (u32, u32)| {
        let (threads, tag) = (threads_of(launch)?, (u64::from(launch) << 32 | u64::from(number)).wrapping_add(1));
        let warp = |index: u32| {
            let row = u64::from(number.wrapping_mul(threads.div_ceil(32)).wrapping_add(index)) % WARP_ROWS;
            let lanes = (threads - 32 * index).min(32);
            let lanes_in = |offset| (0..=lanes).find(|&count| tag.wrapping_mul(count.into()) == sum(row, offset));
            let (waiting, exited, operands) = (lanes_in(WAITING)?, lanes_in(EXITED)?, word(row, STATUS + 12));
            if (word(row, STATUS), word(row, STATUS + 4)) != (launch, number) {
                return None;
            }
            Some(Warp {
                waiting,
                exited,
                running: lanes.checked_sub(waiting + exited)?,
                site: word(row, STATUS + 8),
                barrier: operands as usize % BARRIERS,
                count: operands >> COUNT_SHIFT,
                arrivals: std::array::from_fn(|barrier| word(row, ARRIVALS + 4 * barrier as u64)),
                registers: Some(word(row, REGISTERS)).filter(|&count| count != 0),
            })
        };
        Some(Block { launch, number, warps: (0..threads.div_ceil(32)).map(warp).collect::<Option<_>>()? })
    };
    owners.into_iter().filter_map(block).collect()
}

impl Block {
    /// How many threads have come to the barrier at which this warp waits, and how many it takes. `is_at_barrier`
    /// tells the sites of barriers.
    pub fn tally(&self, warp: &Warp, is_at_barrier: impl Fn(&Warp) -> bool) -> (u32, u32) {
        let is_here = |it: &&Warp| is_at_barrier(it) && it.barrier == warp.barrier;
        let waiting = self.warps.iter().filter(is_here).map(|it| it.waiting).sum();
        if warp.count == 0 {
            return (waiting, self.warps.iter().map(|it| it.waiting + it.running).sum());
        }
        // Hardware counts whole warps. Only then do the sums tell of the threads that came without waiting.
        if self.warps.iter().any(|it| !(it.waiting + it.running).is_multiple_of(32)) {
            return (32 * self.warps.iter().filter(is_here).filter(|it| it.waiting > 0).count() as u32, warp.count);
        }
        let arrivals: u64 = self.warps.iter().map(|it| u64::from(it.arrivals[warp.barrier])).sum();
        let latest = (arrivals.saturating_sub(1) % u64::from(warp.count)) as u32 + 1;
        // The sums mislead if the barrier has had other counts before.
        (latest.max(waiting), warp.count)
    }
}
