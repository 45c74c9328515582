//! How races are found, and the host's half of it.
//!
//! Each word of shared and global memory has a *cell* with its latest access. An access swaps itself in. If barriers
//! do not order it after the one that it finds there, the device logs the pair, and [`judge`] decides. A cell only
//! ever holds an access that did happen, so one that is overwritten can hide a race but never make one up. A *silent*
//! write, which leaves the bytes as they were, is treated like a read: it is paired only with a write that changes
//! them.

use crate::abi::{self, Entry};
use findings::{AccessKind, Dim3, MissingOrder};
use rules::race::{Distance, Hazard, Strength, hazard};
use rules::threads::coordinates;
use serde::{Deserialize, Serialize};

/// Where an access goes, as far as the PTX tells.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Memory {
    SharedVariable {
        name: String,
        size: u64,
    },
    DynamicShared,
    AnyShared,
    GlobalVariable {
        name: String,
        size: u64,
    },
    /// Where the eight bytes at this offset of a kernel's parameter point.
    Argument {
        parameter: u32,
        offset: u32,
    },
    AnyGlobal,
    Any,
}

impl Memory {
    pub fn may_be_shared(&self) -> bool {
        matches!(self, Memory::SharedVariable { .. } | Memory::DynamicShared | Memory::AnyShared | Memory::Any)
    }

    pub fn may_be_global(&self) -> bool {
        *self == Memory::Any || !self.may_be_shared()
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self, Memory::AnyShared | Memory::AnyGlobal | Memory::Any)
    }

    /// Within one space. Arguments are taken to point to different objects, which the host confirms at each launch.
    pub(crate) fn may_overlap(&self, other: &Memory) -> bool {
        self == other || self.is_unknown() || other.is_unknown()
    }
}

/// Whom a release is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ReleaseScope {
    #[default]
    None,
    Block,
    Device,
}

/// What the thread, or one that it meets, may do before and after an access.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SyncContext {
    pub has_acquired: bool,
    pub will_publish: bool,
    pub release: ReleaseScope,
}

/// An access that is recorded in cells.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AccessAttributes {
    pub memory: Memory,
    pub kind: AccessKind,
    pub strength: Strength,
    pub size: u32,
    /// A write whose thread has just read the same bytes.
    pub updates: bool,
    /// There is a fence between the same two block barriers.
    pub is_near_fence: bool,
    /// Up to the nearest block barriers.
    pub near: SyncContext,
    /// In the whole kernel.
    pub far: SyncContext,
}

/// What a cell holds. `races.ptx` gives the layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell(pub u64);

impl Cell {
    /// `None` if the cell is empty.
    pub fn site(self) -> Option<usize> {
        ((self.0 >> abi::CELL_SITE_SHIFT & abi::MAX_RACE_SITES) as usize).checked_sub(1)
    }

    pub fn tag(self) -> u32 {
        (self.0 >> abi::CELL_TAG_SHIFT) as u32
    }

    /// Of the first byte, within the word.
    pub fn byte(self) -> u64 {
        self.0 >> 32 & 3
    }

    pub fn thread(self) -> u32 {
        (self.0 >> abi::CELL_THREAD_SHIFT) as u32 % 1024
    }

    pub fn block(self, grid: Dim3) -> Dim3 {
        coordinates(u64::from((self.0 as u32).reverse_bits()) % block_numbers(grid), grid)
    }

    fn has_lost_count(self, distance: Distance, grid: Dim3) -> bool {
        let epoch_mask = (1 << 32) / block_numbers(grid) - abi::CELL_EPOCH_UNIT;
        let is_full = |mask: u64| self.0 & mask == mask;
        distance != Distance::Blocks
            && (is_full(epoch_mask) || distance == Distance::Lanes && is_full(abi::CELL_WARP_MASK))
    }
}

/// How many blocks the cells of a launch can tell apart.
fn block_numbers(grid: Dim3) -> u64 {
    grid.into_iter().map(u64::from).product::<u64>().next_power_of_two().max(abi::ARENA_SLOTS)
}

/// Two accesses to one byte, of which one writes, with no barrier between them.
#[derive(Clone, Copy, Debug)]
pub struct Pair {
    pub earlier: Cell,
    pub later: Cell,
    pub distance: Distance,
    /// Both write, and as far as three bits can tell they write the same.
    pub agrees: bool,
    pub is_shared: bool,
    /// Of the word, as [`abi::IN_LOCAL_MEMORY`] tells.
    pub address: u64,
    /// The later thread has lost count of its barriers or of its warp's operations, so one may lie between the two.
    is_uncounted: bool,
}

impl Pair {
    pub fn of(entry: &Entry, grid: Dim3) -> Pair {
        let [address, earlier, later] = entry.values;
        let (agrees, earlier, later) = ((earlier ^ later) & abi::CELL_HASH_MASK == 0, Cell(earlier), Cell(later));
        let distance = Distance::between(earlier.block(grid) == later.block(grid), [earlier.thread(), later.thread()]);
        let (is_shared, is_uncounted) = (address < abi::IN_LOCAL_MEMORY, later.has_lost_count(distance, grid));
        Pair { earlier, later, distance, agrees, is_shared, address, is_uncounted }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Judgement {
    Safe,
    /// Flags, fences or barriers that the device does not count may order the two.
    Unfollowed,
    Race(MissingOrder),
}

/// `is_same_cluster` is absent if the size of the launch's clusters is not known.
pub fn judge(
    pair: &Pair,
    earlier: &AccessAttributes,
    later: &AccessAttributes,
    is_same_cluster: Option<bool>,
) -> Judgement {
    let is_far = pair.distance == Distance::Blocks;
    let [from, to] = [earlier, later].map(|attributes| if is_far { attributes.far } else { attributes.near });
    let weaker = earlier.strength.min(later.strength);
    let is_too_narrow = match hazard(weaker, pair.distance, is_same_cluster.unwrap_or(!is_far), pair.is_shared) {
        None => return Judgement::Safe,
        Some(_) if pair.is_uncounted => return Judgement::Unfollowed,
        Some(Hazard::Lockstep) if earlier.is_near_fence => return Judgement::Unfollowed,
        Some(Hazard::Lockstep) => return Judgement::Race(MissingOrder::SyncWarp),
        Some(Hazard::NarrowScope) if weaker == Strength::Cluster && is_same_cluster.is_none() => {
            return Judgement::Unfollowed;
        }
        Some(Hazard::NarrowScope) => true,
        Some(Hazard::Plain) => is_far && earlier.strength.max(later.strength) == Strength::Block,
    };
    let is_released = from.release >= if is_far { ReleaseScope::Device } else { ReleaseScope::Block };
    let is_published = match earlier.kind {
        AccessKind::Read => from.will_publish,
        _ => is_released || (earlier.strength != Strength::Weak && !is_too_narrow),
    };
    Judgement::Race(match pair.distance {
        _ if to.has_acquired && is_published => return Judgement::Unfollowed,
        _ if is_too_narrow || (to.has_acquired && from.release != ReleaseScope::None) => MissingOrder::WiderScope,
        _ if to.has_acquired && from.will_publish => MissingOrder::Fence,
        _ if earlier.updates && pair.earlier.site() == pair.later.site() => MissingOrder::Atomic,
        distance => distance.missing_barrier(),
    })
}
