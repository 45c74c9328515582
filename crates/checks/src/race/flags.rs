//! Atomic and volatile locations through which threads pass on what they know.

use super::LaunchHistory;
use super::clock::{VectorClock, Version};
use super::order::{BlockOrder, SCOPES};
use findings::AccessKind;
use rustc_hash::FxHashMap;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use vgpu::WARP;
use vgpu::observer::Access;

/// For each word, and each block, cluster or device that a release there reached, all that was released.
#[derive(Default)]
pub(super) struct Flags(FxHashMap<(u64, u8, u32), (VectorClock, Version)>);

/// The keys of a word for the three scopes that a block is in: itself, its cluster and the device.
fn scope_keys(common: &LaunchHistory, block: u32, address: u64) -> [(u64, u8, u32); SCOPES] {
    [(address & !3, 0, block), (address & !3, 1, block / common.cluster_blocks), (address & !3, 2, 0)]
}

impl Flags {
    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn was_released_to(&self, common: &LaunchHistory, block: u32, address: u64) -> bool {
        scope_keys(common, block, address).iter().any(|key| self.0.contains_key(key))
    }

    /// One lane's part in a strong access. Call after [`begin_publishing`] if it `writes`.
    #[inline]
    pub fn exchange(
        &mut self,
        common: &LaunchHistory,
        order: &mut BlockOrder,
        access: &Access<'_>,
        lane: usize,
        address: u64,
        writes: bool,
    ) {
        let (thread, block) = (access.threads.first + lane as u32, order.number);
        if access.kind != AccessKind::Write && access.result_used {
            let scope_keys = if self.0.is_empty() { None } else { Some(scope_keys(common, block, address)) };
            let acquired = scope_keys.iter().flatten().filter_map(|key| Some(&self.0.get(key)?.0));
            order.observe(thread, address, acquired);
        }
        let releases = access.order.releases().then_some(access.scope);
        if writes && (releases.is_some() || order.may_have_fenced() && order.widest_fence(thread).is_some()) {
            let (published, scope_keys) = (order.published(thread, releases), scope_keys(common, block, address));
            for (level, clock) in published.iter().enumerate() {
                if !clock.is_empty() && published[level + 1..].iter().all(|wider| !wider.is_same(clock)) {
                    let (released, version) = self.0.entry(scope_keys[level]).or_insert_with(|| {
                        (VectorClock::default(), Version::of_new_flag(common.released_flags.fetch_add(1, Relaxed)))
                    });
                    released.grow(clock, version);
                }
            }
        }
    }
}

/// Notes that the block is about to write flags, whether or not it has fenced.
pub(super) fn begin_publishing(common: &LaunchHistory, order: &mut BlockOrder, access: &Access<'_>) {
    let (now, threads) = (order.tick(), &access.threads);
    for warp in threads.lanes.warps() {
        order.published_at[threads.first as usize / WARP + warp] = now;
    }
    let fence = order.widest_fence(threads.first + threads.lanes.first().unwrap_or(0) as u32);
    let widest = fence.max(access.order.releases().then(|| super::order::scope_level(access.scope)));
    let is_narrow = widest.is_some_and(|level| level < SCOPES - 1);
    common.publications.set(order.number, Publication { time: now, is_narrow });
}

/// A block's latest write to a flag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Publication {
    /// In that block's time. 0 if there was none.
    pub time: u32,
    /// The fence before it did not reach the whole device.
    pub is_narrow: bool,
}

/// The publication of each block. The table grows by chunks, since a huge grid may never get far.
pub(super) struct Publications {
    chunks: Vec<OnceLock<Box<[AtomicU32]>>>,
    chunk_len: usize,
}

impl Publications {
    const MAX_CHUNK_LEN: u64 = 1 << 16;

    pub fn new(block_count: u64) -> Publications {
        let chunks =
            (0..block_count.min(1 << u32::BITS).div_ceil(Self::MAX_CHUNK_LEN)).map(|_| OnceLock::new()).collect();
        Publications { chunks, chunk_len: block_count.min(Self::MAX_CHUNK_LEN) as usize }
    }

    fn word(&self, block: u32) -> &AtomicU32 {
        let (chunk, index) = (u64::from(block) / Self::MAX_CHUNK_LEN, u64::from(block) % Self::MAX_CHUNK_LEN);
        &self.chunks[chunk as usize].get_or_init(|| (0..self.chunk_len).map(|_| AtomicU32::new(0)).collect())
            [index as usize]
    }

    fn set(&self, block: u32, Publication { time, is_narrow }: Publication) {
        debug_assert!(time < 1 << 31);
        self.word(block).store(time << 1 | u32::from(is_narrow), Relaxed);
    }

    pub fn get(&self, block: u32) -> Publication {
        let word = self.word(block).load(Relaxed);
        Publication { time: word >> 1, is_narrow: word & 1 != 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_blocks_of_a_huge_grid_share_a_publication() {
        let (publications, publication) = (Publications::new(1 << 31), Publication { time: 9, is_narrow: true });
        publications.set(5, publication);
        assert_eq!(publications.get(5), publication);
        for bit in 0..31 {
            assert_eq!(publications.get(5 ^ 1 << bit), Publication::default());
        }
    }
}
