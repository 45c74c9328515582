//! Atomics that take turns at one address. Help is given only for updates that can be combined beforehand, so not
//! for locks and other uses of compare-and-swap or exchange.

use super::{Access, Draft, Evidence, Waste, also_at};
use crate::diagnose::phrases::volume;
use crate::profile::figures::{brief, share, three_digits};
use crate::source::expression::{code_only, words};
use findings::{AccessKind, AdviceKind, Bound, Location, WarpAccess};

/// Fewer on one address are over within the time of a launch.
const LEAST_ON_ONE_ADDRESS: u64 = 128;
/// What a block can have a copy of in shared memory.
const MAX_PRIVATE_BYTES: u64 = 32 << 10;
/// The share of a warp's lanes that must wait for another.
const LEAST_COLLIDING: f64 = 0.5;
const NEARLY_ALL: f64 = 0.95;
/// So many blocks for each multiprocessor keep it busy.
const ENOUGH_BLOCKS: f64 = 8.0;

#[derive(PartialEq)]
enum Use {
    Update,
    /// The old value is wanted, as for a place in a queue.
    Reservation,
    Exchange,
}

fn use_at(location: &Location) -> Use {
    let Some(source) = &location.source else {
        let instruction = location.ptx.as_ref().map_or("", |ptx| &ptx.instruction);
        return if instruction.contains(".cas") || instruction.contains(".exch") { Use::Exchange } else { Use::Update };
    };
    let code = code_only(&source.text);
    let before = code.get(..source.span.start).unwrap_or_default().trim_end();
    if words(&code.to_lowercase())
        .any(|word| word.contains("exch") || word.contains("atomiccas") || word.ends_with("_cas"))
    {
        Use::Exchange
    } else if before.ends_with(['=', '[', '(', '+', ',']) || before.ends_with("return") {
        Use::Reservation
    } else {
        Use::Update
    }
}

fn addresses(access: &WarpAccess) -> usize {
    crate::lists::unique(access.offsets.iter().flatten()).len()
}

/// The share of the atomics at its place that wait for another lane of their warp.
fn colliding(evidence: &Evidence, access: &Access) -> f64 {
    let counters = &evidence.kernel.places[&(access.profile.place as usize)].counters;
    share(counters.atomic_collisions as f64, counters.atomics as f64)
}

pub fn find(evidence: &Evidence) -> Vec<Draft> {
    let atomics = |global| {
        evidence.accesses_by_object(global).into_iter().map(|mut all| {
            all.retain(|it| it.profile.kind == AccessKind::Atomic && evidence.is_users(&it.location));
            all
        })
    };
    let global = atomics(true).filter_map(|accesses| in_global_memory(evidence, accesses));
    global.chain(atomics(false).filter_map(|accesses| in_shared_memory(evidence, accesses))).collect()
}

fn in_global_memory(evidence: &Evidence, mut accesses: Vec<&Access>) -> Option<Draft> {
    accesses.retain(|it| it.profile.atomics_on_one_address >= LEAST_ON_ONE_ADDRESS);
    accesses.sort_by(|a, b| b.profile.demands[Bound::Atomics].total_cmp(&a.profile.demands[Bound::Atomics]));
    let (worst, blocks) = (accesses.first()?, volume(evidence.kernel.slowest.shape.grid) as f64);
    let (it, name) = (&worst.profile, &worst.name.phrase);
    let (most, usage) = (it.atomics_on_one_address as f64, use_at(&worst.location));
    // What is left after the cure: one from each block, or one from each of fewer blocks.
    let (collisions, enough) = (colliding(evidence, worst), ENOUGH_BLOCKS * evidence.rates.multiprocessors);
    let is_one_a_block = most < 2.0 * blocks && collisions == 0.0;
    let left = if is_one_a_block { enough / blocks } else { (blocks.min(enough) / most).min(1.0 - collisions) };
    let waste = |it: &&Access| {
        Waste::of(it.profile.cost as f64, &it.profile.demands, &[Bound::Atomics, Bound::L2], (1.0 - left).max(0.0))
    };
    let waste: Waste = accesses.iter().map(waste).sum();
    if usage == Use::Exchange {
        return None;
    }

    let message = format!("threads take turns to update {name} atomically");
    let label = format!("{} atomics on one address in a launch", brief(most));
    let mut advice = Draft::new(AdviceKind::ContendedAtomic, waste, message, &worst.location, label);
    let is_one_address = addresses(&it.sample) == 1 && (it.object.size <= 8 || collisions > NEARLY_ALL);
    advice.explanation.help.push(match usage {
        _ if is_one_a_block => {
            "launch fewer blocks, and let each combine more elements in a loop before its atomic".into()
        }
        Use::Reservation => {
            "count within the block first, and let one thread reserve the places of all with one atomic".into()
        }
        _ if is_one_address => {
            "combine the values within each block first, as `cub::BlockReduce` does, and let one thread make the atomic"
                .into()
        }
        _ if it.object.size <= MAX_PRIVATE_BYTES => {
            let fewer = if 4.0 * blocks > most { ", with fewer blocks that each loop over more elements" } else { "" };
            format!("let each block update a copy of {name} in shared memory, and add that to {name} at its end{fewer}")
        }
        _ => "combine the values for one address within each warp or block first, and make one atomic for all".into(),
    });
    Some(advice.with_notes([also_at(accesses.iter().map(|access| &access.location))]))
}

fn in_shared_memory(evidence: &Evidence, mut accesses: Vec<&Access>) -> Option<Draft> {
    let colliding = |it: &Access| colliding(evidence, it);
    let excess = |it: &Access| it.profile.cost.saturating_sub(it.profile.ideal) as f64;
    accesses.retain(|it| colliding(it) >= LEAST_COLLIDING && use_at(&it.location) == Use::Update);
    accesses.sort_by(|a, b| excess(b).total_cmp(&excess(a)));
    let waste = |it: &&Access| {
        let fraction = share(excess(it), it.profile.cost as f64).min(colliding(it));
        Waste::of(excess(it), &it.profile.demands, &Bound::ALL, fraction)
    };
    let waste: Waste = accesses.iter().map(waste).sum();
    let worst = accesses.first()?;

    let (it, name) = (&worst.profile, &worst.name.phrase);
    let message = format!("lanes take turns to update {name} atomically");
    let label =
        format!("{} of 32 lanes wait for another at the same address", three_digits((32.0 * colliding(worst)).round()));
    let mut advice = Draft::new(AdviceKind::ContendedAtomic, waste, message, &worst.location, label);
    advice.explanation.help.push(if colliding(worst) > NEARLY_ALL {
        "combine the values within each warp first, with `__shfl_down_sync`, and let one lane make the atomic".into()
    } else {
        format!("keep several copies of {name}, give neighbouring lanes different ones, and add them up at the end")
    });
    let others = also_at(accesses.iter().map(|access| &access.location));
    Some(Draft { access: Some(it.sample.clone()), ..advice.with_notes([others]) })
}
