//! Values that a block loads many times over. A tile in shared memory spares the L2 cache and the waits for it, but
//! goes through the same path as the L1 cache. Only a value that is used again from a register spares that path.

use super::{Access, Draft, Evidence, Waste, also_at};
use crate::profile::figures::{brief, flops, share};
use findings::{AccessKind, AdviceKind, Bound};
use hardware::WARP;

/// The caches serve the few neighbours of a stencil as well as a tile does.
const LEAST_LOADS: f64 = 8.0;
/// The share of the L1 path that a tile saves, since neighbours in it can be loaded as one vector.
const TILE_SAVES: f64 = 0.3;
/// The share of the waits that it saves, since shared memory is no faster than a hit in the L1 cache.
const WAIT_SAVES: f64 = 0.5;
/// The share of the path that is saved once each value that is loaded serves a few results.
const REGISTERS_SAVE: f64 = 0.6;
/// A kernel with more operations than this for each value that it loads has such reuse already.
const MOST_FLOPS_FOR_A_LOAD: f64 = 2.5;

fn is_users_read(evidence: &Evidence, access: &Access) -> bool {
    access.profile.kind == AccessKind::Read && evidence.is_users(&access.location)
}

/// What would be left of its cost if it had no other fault.
fn sound_share(access: &Access) -> f64 {
    1.0 - access.strided_share()
}

pub fn global(evidence: &Evidence) -> Option<Draft> {
    let is_only_read = |all: &Vec<&Access>| all.iter().all(|it| it.profile.kind == AccessKind::Read);
    let mut reads: Vec<_> = evidence.accesses_by_object(true).into_iter().filter(is_only_read).flatten().collect();
    // A tile would go stale if the kernel wrote to its object, and where data steers the lanes, none can be cut.
    let is_regular =
        |it: &Access| it.is_strided() || it.profile.cost <= it.profile.requests * u64::from(it.profile.sample.size + 1);
    reads.retain(|it| is_users_read(evidence, it) && it.profile.loads_per_element >= LEAST_LOADS && is_regular(it));
    let waste_of = |access: &Access| {
        let (it, repeated) = (&access.profile, 1.0 - 1.0 / access.profile.loads_per_element);
        let mut waste = Waste::of(it.ideal as f64 * repeated, &it.demands, &[Bound::Latency], repeated * WAIT_SAVES);
        waste.demands[Bound::L1] = it.demands[Bound::L1] * sound_share(access) * repeated * TILE_SAVES;
        waste
    };
    reads.sort_by(|a, b| evidence.saving(&waste_of(b)).total_cmp(&evidence.saving(&waste_of(a))));
    let waste: Waste = reads.iter().map(|it| waste_of(it)).sum();
    let worst = reads.first()?;

    let names = crate::lists::unique(reads.iter().map(|it| &it.name.phrase));
    let (name, all) = (&worst.name.phrase, crate::text::listed(&names));
    let message = format!("each block loads the same elements of {all} many times");
    let label = format!("{} loads for each element of {name}", brief(worst.profile.loads_per_element));
    let mut advice = Draft::new(AdviceKind::Reload, waste, message, &worst.location, label);
    advice.explanation.help.push(format!(
        "load a tile of {all} into shared memory once for the block, and keep what one thread uses again in a variable"
    ));
    Some(advice.with_notes([also_at(reads.iter().map(|access| &access.location))]))
}

pub fn shared(evidence: &Evidence) -> Option<Draft> {
    let (all, total) = (evidence.accesses_by_object(false).concat(), &evidence.summary.counters);
    let words = |it: &&Access| it.profile.requests as f64 * f64::from(it.profile.sample.size.div_ceil(4));
    let (mut reads, writes): (Vec<&Access>, Vec<_>) = all.iter().partition(|it| it.profile.kind == AccessKind::Read);
    reads.retain(|it| is_users_read(evidence, it));
    let loaded: f64 = reads.iter().map(words).sum();
    let loads = share(loaded, writes.iter().map(words).sum());
    let flops_for_a_load = share(flops(total), loaded * f64::from(WARP));
    if loads < LEAST_LOADS || !(0.5..MOST_FLOPS_FOR_A_LOAD).contains(&flops_for_a_load) {
        return None;
    }
    let waste = |it: &&Access| {
        let fraction = REGISTERS_SAVE * sound_share(it);
        Waste::of(
            it.profile.cost as f64 * fraction,
            &it.profile.demands,
            &[Bound::L1, Bound::Issue, Bound::Latency],
            fraction,
        )
    };
    let waste: Waste = reads.iter().map(waste).sum();
    let worst = reads.iter().max_by_key(|it| it.profile.cost)?;

    let message = format!("`{}` loads from shared memory for nearly every operation", evidence.name());
    let label = format!("each element is loaded {} times", brief(loads));
    let mut advice = Draft::new(AdviceKind::Reload, waste, message, &worst.location, label);
    let help = "let each thread compute several results, and keep each value that they share in a variable";
    advice.explanation.help.push(help.into());
    Some(advice.with_notes([also_at([worst].into_iter().chain(&reads).map(|access| &access.location))]))
}
