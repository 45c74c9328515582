//! Atomic and volatile locations through which threads pass on what they know.

use super::LaunchHistory;
use super::clock::{VectorClock, Version};
use super::order::{BlockOrder, SCOPES};
use findings::AccessKind;
use rustc_hash::FxHashMap;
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
            let scope_keys = (!self.0.is_empty()).then(|| scope_keys(common, block, address));
            let acquired = scope_keys.iter().flatten().filter_map(|key| Some(&self.0.get(key)?.0));
            order.observe(thread, address, acquired);
        }
        let releases = access.order.releases().then_some(access.scope);
        if writes && (releases.is_some() || order.may_have_fenced() && order.widest_fence(thread).is_some()) {
            let (published, scope_keys) = (order.published(thread, releases), scope_keys(common, block, address));
            for (level, clock) in published.iter().enumerate() {
                if !clock.is_empty() && published[level + 1..].iter().all(|wider| !wider.is_same(clock)) {
                    let (released, version) = self
                        .0
                        .entry(scope_keys[level])
                        .or_insert_with(|| (VectorClock::default(), Version::of_new_flag()));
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
    common
        .publication(order.number)
        .store(now << 1 | u32::from(widest.is_some_and(|level| level < SCOPES - 1)), Relaxed);
}
