//! The only parts of instructions that are accepted and then ignored, by opcode and with the reason for each.

use super::parts::Parts;
use ptx::Modifier::{self, *};
use ptx::{Opcode, Suffix};

/// The policies of caches only affect speed.
const LOAD_CACHING: &[Modifier] = &[Ca, Cg, Cs, Lu, Cv, Nc];
const STORE_CACHING: &[Modifier] = &[Wb, Cg, Cs, Wt];
const PREFETCH_SIZES: &[Modifier] = &[L264B, L2128B, L2256B];
const EVICTION: &[Modifier] = &[
    L1EvictNormal,
    L1EvictUnchanged,
    L1EvictFirst,
    L1EvictLast,
    L1NoAllocate,
    L2EvictNormal,
    L2EvictFirst,
    L2EvictLast,
];

fn ignored_modifiers(opcode: Opcode) -> &'static [&'static [Modifier]] {
    match opcode {
        // `.mmio` forbids merging and caching, and nothing here does either.
        Opcode::Ld => &[LOAD_CACHING, EVICTION, PREFETCH_SIZES, &[Mmio]],
        Opcode::St => &[STORE_CACHING, EVICTION, &[Mmio]],
        Opcode::Red => &[&[Mmio]],
        Opcode::Suld => &[LOAD_CACHING],
        Opcode::Sust => &[STORE_CACHING],
        // `.weak` says what a copy is anyway.
        Opcode::Cp => &[&[Ca, Cg, Weak], PREFETCH_SIZES],
        // The program's promise that all lanes go one way.
        Opcode::Bra | Opcode::Brx | Opcode::Call | Opcode::Ret => &[&[Uni]],
        // The scope of an mbarrier is always the cluster, which is the wider one. `.noComplete` is a promise.
        Opcode::Mbarrier => &[&[NoComplete, Cta, Cluster]],
        // The lanes of a warp always meet at these.
        Opcode::Wmma | Opcode::Mma | Opcode::Wgmma | Opcode::Ldmatrix | Opcode::Stmatrix | Opcode::Movmatrix => {
            &[&[Sync, Aligned]]
        }
        // These instructions are hints as a whole.
        Opcode::Prefetch | Opcode::Prefetchu | Opcode::Applypriority | Opcode::Discard => {
            &[EVICTION, &[L1, L2, Tensormap]]
        }
        Opcode::Createpolicy => &[EVICTION, &[L2EvictUnchanged, Fractional, Range, Cvt, L2]],
        Opcode::Pmevent => &[&[Mask]],
        Opcode::Setmaxnreg => &[&[Sync, Aligned]],
        _ => &[],
    }
}

fn take_modifiers(it: &Parts, modifiers: &[Modifier]) {
    it.drop_suffixes(|suffix| matches!(suffix, Suffix::Modifier(modifier) if modifiers.contains(&modifier)));
}

/// Takes the hints that any form of the opcode may have.
pub(super) fn take_hints(it: &Parts) {
    for modifiers in ignored_modifiers(it.opcode) {
        take_modifiers(it, modifiers);
    }
}

/// How many operands there are without the cache policy that follows them, which is taken.
pub(super) fn take_cache_policy(it: &Parts) -> usize {
    if !it.take(L2CacheHint) {
        return it.operand_count();
    }
    let count = it.operand_count().saturating_sub(1);
    it.drop_operands(count);
    count
}

/// How long `mbarrier.try_wait` may sleep. It may also give up sooner, and here it does at once.
pub(super) fn take_time_limit(it: &Parts) {
    if it.operand_count() == 4 {
        it.drop_operands(3);
    }
}

/// A wait always acquires, as every strong read does here. A change to the count of bytes is relaxed in any case.
pub(super) fn take_mbarrier_order(it: &Parts) {
    take_modifiers(it, &[Acquire, Relaxed]);
}

/// A texture has one level, so the level of detail and the gradients that would choose one change nothing.
pub(super) fn take_level_of_detail(it: &Parts) {
    let operands = it.choice(|modifier| [Base, Level, Grad].iter().position(|&mode| mode == modifier));
    if it.operand_count() == 2 + operands.unwrap_or(0) {
        it.drop_operands(2);
    }
}

/// A fragment's registers are the same whether its matrix lay in memory by rows or by columns.
pub(super) fn take_layouts(it: &Parts) {
    take_modifiers(it, &[Row, Col]);
}

/// A cluster's barrier always acquires, as every strong read does here, and its warps need not be aligned.
pub(super) fn take_cluster_barrier_order(it: &Parts) {
    take_modifiers(it, &[Acquire, Aligned]);
}

/// The other proxy fences order paths to memory that are one here.
pub(super) fn take_proxy_fence(it: &Parts) {
    take_modifiers(
        it,
        &[Alias, SyncRestrictSharedCta, SyncRestrictSharedCluster, Acquire, Release, Cta, Cluster, Gpu, Sys],
    );
    take_rest(it, 0);
}

/// Prefetching only affects speed.
pub(super) fn take_bulk_hint(it: &Parts) {
    take_modifiers(it, &[L2, L2CacheHint, Tensor, Tile, Im2col, Dim1, Dim2, Dim3, Dim4, Dim5]);
    take_modifiers(it, EVICTION);
    take_rest(it, 0);
}

/// For an instruction that is a hint as a whole: takes its types, its spaces, and its operands from `first` on.
pub(super) fn take_rest(it: &Parts, first: usize) {
    it.drop_suffixes(|suffix| matches!(suffix, Suffix::Type(_) | Suffix::Space(_)));
    it.drop_operands(first);
}
