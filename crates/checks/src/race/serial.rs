//! Makes the races between blocks the same for any number of workers.
//!
//! A word's shadow holds only its last write. So if four blocks write it from four lines, the pairs that are found are
//! those that were neighbours in time, and with several workers that is chance. The blamed line and the fingerprint
//! would be chance too. Therefore each worker logs its pairs. If they show that blocks reached a word out of turn, the
//! word's accesses are sorted by turn and paired again, as a single worker would have paired them.
//!
//! This covers plain accesses in kernels where nothing can order two blocks, so that every such pair is a race.

use super::conflicts::{Conflict, LaterAccess};
use super::stamp::{Class, Stamp};
use crate::tally::{Entry, Key, Tally};
use findings::{DeviceProblem, MemorySpace};
use rules::race::{Distance, Strength};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use vgpu::observer::{Access, BlockId, Memory, Threads};
use vgpu::{GROUP_LANES, Lanes, LaunchState, Object};

/// A launch with more pairs is reported as it ran. No race is lost by that, and so many pairs seldom leave out a
/// combination of lines.
const MAX_PAIRS: usize = 1 << 18;

/// Whether several workers may run the launch, and nothing in it can order two blocks.
pub(super) fn applies_to(launch: &LaunchState) -> bool {
    launch.workers() > 1 && !launch.polls() && launch.geometry.cluster_blocks() == 1
}

/// One thread's access.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Side {
    stamp: Stamp,
    class: Class,
}

#[derive(Clone, Copy)]
struct Pair {
    /// The address of the object, and the offset of the first byte that both touch.
    place: (u64, u64),
    earlier: Side,
    later: Side,
}

impl Pair {
    fn distance(&self) -> Distance {
        self.earlier.stamp.distance(self.later.stamp)
    }

    fn conflict(&self) -> Conflict {
        let Pair { place: (_, offset), earlier, later } = *self;
        let (missing, lanes) =
            (self.distance().missing_barrier(), Lanes::only(later.stamp.thread() as usize % GROUP_LANES));
        Conflict {
            earlier: earlier.stamp,
            later: later.stamp,
            class: earlier.class,
            offset,
            missing,
            excuse: None,
            lanes,
        }
    }
}

/// The racing pairs of plain accesses to global memory that one worker has reported as errors.
#[derive(Default)]
pub(super) struct PairLog {
    pairs: Vec<Pair>,
    objects: FxHashMap<u64, Arc<Object>>,
}

impl PairLog {
    /// `conflicts` are between lanes of `access` and one earlier instruction.
    pub fn add(&mut self, launch: &LaunchState, access: &Access<'_>, conflicts: &[Conflict]) {
        let Memory::Global { object, .. } = access.memory else { return };

        let is_plain = !access.order.is_strong() && conflicts.iter().all(|it| it.class.strength == Strength::Weak);
        if !applies_to(launch) || !is_plain || self.pairs.len() > MAX_PAIRS {
            return;
        }
        self.objects.entry(object.address()).or_insert_with(|| object.clone());
        // A wide access has a conflict for each of its cells.
        for conflict in conflicts
            .chunk_by(|one, other| (one.earlier, one.later) == (other.earlier, other.later))
            .map(|cells| &cells[0])
        {
            self.pairs.push(Pair {
                place: (object.address(), conflict.offset),
                earlier: Side { stamp: conflict.earlier, class: conflict.class },
                later: Side { stamp: conflict.later, class: Class::of(access) },
            });
        }
    }
}

/// Replaces the logged races in `tallies` by those of a single worker, if they differ.
pub(super) fn reorder(launch: &Arc<LaunchState>, logs: Vec<PairLog>, tallies: &mut Vec<Tally>) {
    if logs.len() < 2 || logs.iter().map(|log| log.pairs.len()).sum::<usize>() > MAX_PAIRS {
        return;
    }
    let turn = |side: Side| launch.turn_of(side.stamp.block.into());
    let is_out_of_turn = |pair: &Pair| turn(pair.earlier) > turn(pair.later);
    if !logs.iter().flat_map(|log| &log.pairs).any(is_out_of_turn) {
        return;
    }
    let mut observed: Vec<Pair> = logs.iter().flat_map(|log| &log.pairs).copied().collect();
    let keys: FxHashSet<Key> = observed.iter().map(|pair| pair.conflict().key()).collect();
    let is_logged = |entry: &Entry| {
        keys.contains(&entry.key)
            && matches!(&entry.problem, DeviceProblem::Race(race) if race.space == MemorySpace::Global)
    };
    if !Tally::remove_from(tallies, is_logged) {
        return;
    }

    let position = |side: Side| (turn(side), side.stamp.time(), side.stamp.site(), side.stamp.thread());
    let mut pairs = Vec::new();
    observed.sort_by_key(|pair| pair.place);
    for word in observed.chunk_by(|one, other| one.place == other.place) {
        // Whether a store is silent depends on the order, so such a word cannot be paired again.
        if !word.iter().any(is_out_of_turn) || word.iter().any(|pair| pair.earlier.class.is_silent) {
            pairs.extend(word);
            continue;
        }
        pairs.extend(word.iter().filter(|pair| pair.distance() != Distance::Blocks));
        let mut accesses: Vec<Side> = word.iter().flat_map(|pair| [pair.earlier, pair.later]).collect();
        accesses.sort_by_cached_key(|&side| position(side));
        accesses.dedup();
        pair_in_turn(word[0].place, &accesses, &mut pairs);
    }

    let objects: FxHashMap<u64, Arc<Object>> = logs.into_iter().flat_map(|log| log.objects).collect();
    let mut tally = Tally::new(launch.clone());
    pairs.sort_by_cached_key(|pair| (position(pair.later), pair.place, pair.earlier.stamp.site()));
    pairs.dedup_by_key(|pair| (pair.later, pair.place, pair.earlier.stamp.site()));
    for pair in pairs {
        let (conflict, later) = (pair.conflict(), pair.later.stamp);
        let block = BlockId { number: later.block.into(), slot: 0 };
        let threads =
            Threads { block, first: later.thread() - later.thread() % GROUP_LANES as u32, lanes: conflict.lanes };
        conflict.note(
            &threads,
            LaterAccess { object: Some(&objects[&pair.place.0]), is_volatile: false, kind: None },
            &mut tally,
        );
    }
    tallies.push(tally);
}

/// Adds the pairs between blocks that a cell gives for `accesses` in this order.
fn pair_in_turn(place: (u64, u64), accesses: &[Side], pairs: &mut Vec<Pair>) {
    let (mut write, mut reads) = (None, [None; 2]);
    for &later in accesses {
        let conflicting = [write].into_iter().chain(if later.class.writes { reads } else { [None; 2] });
        let found = conflicting.flatten().map(|earlier| Pair { place, earlier, later });
        pairs.extend(found.filter(|pair| pair.distance() == Distance::Blocks));
        if later.class.writes {
            write = Some(later);
        } else {
            reads[usize::from(reads[0].is_some())] = Some(later);
        }
    }
}
