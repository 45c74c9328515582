//! Which accesses of a launch can race, and which races are excused.
//!
//! Two accesses to a byte race if one writes, nothing orders them, and they are not *morally strong*: both strong, with
//! scopes that include both threads (PTX ISA, section 8.7). Finding what orders them is each back end's own work.

use crate::causes::is_same_line;
use findings::{AccessKind, MemorySpace, MissingOrder, ObjectKind, Race, RaceExcuse};
use ptx::{Function, Instruction, Module, Order, Scope};
use ptx_analysis::idioms::{self, LatestWarp, Launch, Outcome, SecondLook};
use serde::{Deserialize, Serialize};

/// The first target on which the lanes of a warp are scheduled independently.
pub const INDEPENDENT_LANES_TARGET: u32 = 70;

/// With whom an access is atomic. Of two accesses, the lesser strength counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Strength {
    Weak,
    Block,
    Cluster,
    Device,
    /// Like `Device`, but in shared memory no excuse among the lanes of one warp.
    Volatile,
}

impl Strength {
    #[inline]
    pub fn of(order: Order, scope: Scope) -> Strength {
        match (order, scope) {
            (Order::Weak, _) => Strength::Weak,
            (Order::Volatile, _) => Strength::Volatile,
            (_, Scope::Block) => Strength::Block,
            (_, Scope::Cluster) => Strength::Cluster,
            (_, Scope::Device | Scope::System) => Strength::Device,
        }
    }

    /// Whether [`hazard`] finds one at any distance. `is_shared`: in memory that only one block can reach.
    #[inline]
    pub const fn may_race(self, is_shared: bool) -> bool {
        match self {
            Strength::Weak => true,
            Strength::Block | Strength::Cluster => !is_shared,
            Strength::Device => false,
            Strength::Volatile => is_shared,
        }
    }
}

/// The largest unit in which two threads differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Distance {
    None,
    Lanes,
    Warps,
    Blocks,
}

impl Distance {
    /// `threads` are numbered within their blocks.
    #[inline]
    pub fn between(is_same_block: bool, threads: [u32; 2]) -> Distance {
        match threads[0] ^ threads[1] {
            _ if !is_same_block => Distance::Blocks,
            0 => Distance::None,
            1..32 => Distance::Lanes,
            _ => Distance::Warps,
        }
    }

    /// The barrier that spans it.
    pub fn missing_barrier(self) -> MissingOrder {
        match self {
            Distance::Blocks => MissingOrder::GridSync,
            Distance::Warps => MissingOrder::Barrier,
            Distance::Lanes | Distance::None => MissingOrder::SyncWarp,
        }
    }
}

/// Why two conflicting accesses need something to order them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hazard {
    /// One of them is weak.
    Plain,
    /// Both are strong, but the scope of one leaves out the other's thread.
    NarrowScope,
    /// Both are volatile, and rely on the lanes of a warp being in lockstep.
    Lockstep,
}

/// `None` if the two are morally strong. `weaker` is the lesser of their strengths.
#[inline]
pub fn hazard(weaker: Strength, distance: Distance, is_same_cluster: bool, is_shared: bool) -> Option<Hazard> {
    match weaker {
        Strength::Weak => Some(Hazard::Plain),
        Strength::Block if distance == Distance::Blocks => Some(Hazard::NarrowScope),
        Strength::Cluster if !is_same_cluster => Some(Hazard::NarrowScope),
        Strength::Volatile if is_shared && distance == Distance::Lanes => Some(Hazard::Lockstep),
        Strength::Block | Strength::Cluster | Strength::Device | Strength::Volatile => None,
    }
}

/// Of a [`Hazard::Lockstep`] in code built for `target`.
pub fn lockstep_excuse(target: u32) -> Option<RaceExcuse> {
    if target < INDEPENDENT_LANES_TARGET { Some(RaceExcuse::LockstepTarget) } else { None }
}

/// A barrier mends a race between lanes too, so of several races at one place the most urgent gives the advice.
pub fn urgency(missing: MissingOrder) -> u8 {
    match missing {
        MissingOrder::SyncWarp => 0,
        MissingOrder::Barrier | MissingOrder::Handover => 1,
        MissingOrder::GridSync => 2,
        MissingOrder::Atomic
        | MissingOrder::Fence
        | MissingOrder::WiderScope
        | MissingOrder::AsyncWait
        | MissingOrder::ProxyFence
        | MissingOrder::Release
        | MissingOrder::WarpArrival
        | MissingOrder::MbarrierInit => 3,
    }
}

/// What becomes of a race that cannot change a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leniency {
    Silent,
    Warning(RaceExcuse),
}

/// For two stores of the same value. A warp that stores one value to one shared place with one instruction makes a
/// single store, and cooperative groups do that.
pub fn same_value(is_shared: bool, distance: Distance, is_same_instruction: bool) -> Leniency {
    if is_shared && distance == Distance::Lanes && is_same_instruction {
        Leniency::Silent
    } else {
        Leniency::Warning(RaceExcuse::SameValue)
    }
}

/// Whether the race gets no warning, though it would by [`same_value`]. Triton keeps its layouts in dynamic shared
/// memory, where every warp that holds a value stores it, from one line, and then reads it.
pub fn is_redundant_layout(race: &Race) -> bool {
    let [write, other] = &race.accesses;
    race.space == MemorySpace::Shared
        && race.excuse == Some(RaceExcuse::SameValue)
        && race.object.as_ref().is_none_or(|object| object.kind == ObjectKind::DynamicShared)
        && (other.kind == AccessKind::Read || is_same_line(&write.place, &other.place))
}

/// Whether a race of `store` with itself is silent, though the values differ. Triton has every thread that holds a
/// copy of a sum store it to the one place in shared memory, and any of the copies will do.
pub fn is_replicated_store(function: &Function, store: &Instruction) -> bool {
    store.space() == Some(ptx::Space::Shared) && idioms::is_store_of_reduction(function, store)
}

/// Why a race with a read stays an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unexcused {
    MayBeUsed,
    /// The run must report `Limit::ExcuseSearch`.
    SearchTooLong,
}

/// The two instructions of a race between a read and a write.
#[derive(Clone, Copy)]
pub struct ReadAndWrite<'a> {
    pub module: &'a Module,
    /// The one that holds the read.
    pub function: &'a Function,
    pub read: &'a Instruction,
    pub write: &'a Instruction,
}

impl ReadAndWrite<'_> {
    /// The excuse that the code alone gives, for all threads.
    pub fn excuse(&self) -> Option<Leniency> {
        if self.read.order().is_strong() || !self.write.order().is_strong() {
            return None;
        }
        Some(match idioms::second_look(self.module, self.function, self.read)? {
            SecondLook::CompareAndSwap => Leniency::Silent,
            SecondLook::Conditional => Leniency::Warning(RaceExcuse::CheckedAgain),
        })
    }

    /// Failing that, the excuse of the one thread that reads in `race`, if it never uses the value.
    pub fn excuse_of_thread(
        &self,
        launch: &Launch<'_>,
        race: &Race,
        latest: &mut LatestWarp,
    ) -> Result<Leniency, Unexcused> {
        // Generated code has spare threads load what others do, and masks only their stores.
        let is_spare = || {
            let [write, read] = &race.accesses;
            race.space == MemorySpace::Global
                && write.thread.block == read.thread.block
                && idioms::is_masked_store_of(self.function, self.read, self.write)
        };
        match idioms::is_read_discarded(launch, race, latest) {
            Outcome::Proved if self.write.guard.is_some() => Ok(Leniency::Silent),
            Outcome::Proved => Ok(Leniency::Warning(RaceExcuse::Discarded)),
            Outcome::Undecided | Outcome::Exhausted if is_spare() => Ok(Leniency::Silent),
            Outcome::Exhausted => Err(Unexcused::SearchTooLong),
            Outcome::Undecided | Outcome::Refuted => Err(Unexcused::MayBeUsed),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_strength_may_race_exactly_if_it_has_a_hazard_somewhere() {
        use Strength::*;
        for strength in [Weak, Block, Cluster, Device, Volatile] {
            let has_hazard =
                |distance, is_shared| hazard(strength, distance, distance != Distance::Blocks, is_shared).is_some();
            let within_block =
                |is_shared| has_hazard(Distance::Lanes, is_shared) || has_hazard(Distance::Warps, is_shared);
            assert_eq!(strength.may_race(true), within_block(true));
            assert_eq!(strength.may_race(false), within_block(false) || has_hazard(Distance::Blocks, false));
        }
    }
}
