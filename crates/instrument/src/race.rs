//! How races are found, and the host's half of it.
//!
//! Each word of shared and global memory has a *cell* with its latest access. An access swaps itself in. If barriers
//! do not order it after the one that it finds there, the device logs the pair, and [`judge`] decides. A cell only
//! ever holds an access that did happen, so one that is overwritten can hide a race but never make one up. A *silent*
//! write, which leaves the bytes as they were, is treated like a read: it is paired only with a write that changes them.

use crate::abi::{self, Entry};
use findings::{AccessKind, Dim3, MissingOrder};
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Strength {
    Weak,
    Volatile,
    /// Atomic within the block.
    Block,
    Device,
}

/// Whom a release is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reach {
    #[default]
    None,
    Block,
    Device,
}

/// What the thread, or one that it meets, may do before and after an access.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Surroundings {
    pub has_listened: bool,
    pub will_signal: bool,
    pub release: Reach,
}

/// An access that is recorded in cells.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manner {
    pub memory: Memory,
    pub kind: AccessKind,
    pub strength: Strength,
    pub size: u32,
    /// A write whose thread has just read the same bytes.
    pub updates: bool,
    /// It has a guard, as the stores of generated code do, and not a branch around it.
    pub is_predicated: bool,
    /// A read that is only compared, after which the thread may make an atomic on the same object.
    pub is_checked_again: bool,
    /// There is a fence between the same two block barriers.
    pub is_near_fence: bool,
    /// Up to the nearest block barriers.
    pub near: Surroundings,
    /// In the whole kernel.
    pub far: Surroundings,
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
        let blocks = grid.into_iter().map(u64::from).product::<u64>().next_power_of_two().max(abi::ARENA_SLOTS);
        unflatten((self.0 as u32).reverse_bits() % blocks as u32, grid)
    }
}

pub fn unflatten(index: u32, [x, y, _]: Dim3) -> Dim3 {
    [index % x, index / x % y, index / x / y]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Distance {
    Lanes,
    Warps,
    Blocks,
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
}

impl Pair {
    pub fn of(entry: &Entry, grid: Dim3) -> Pair {
        let (earlier, later) = (Cell(entry.bounds.start), Cell(entry.bounds.end));
        let distance = match () {
            _ if earlier.block(grid) != later.block(grid) => Distance::Blocks,
            _ if earlier.thread() / 32 != later.thread() / 32 => Distance::Warps,
            _ => Distance::Lanes,
        };
        let agrees = (earlier.0 ^ later.0) & abi::CELL_HASH_MASK == 0;
        Pair { earlier, later, distance, agrees, is_shared: entry.address < abi::IN_LOCAL_MEMORY }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Judgement {
    Safe,
    /// Flags, fences or barriers that the device does not count may order the two.
    Unfollowed,
    Race(MissingOrder),
}

pub fn judge(pair: &Pair, earlier: &Manner, later: &Manner) -> Judgement {
    let is_far = pair.distance == Distance::Blocks;
    let [from, to] = [earlier, later].map(|manner| if is_far { manner.far } else { manner.near });
    let strengths = [earlier.strength, later.strength];
    let is_too_narrow = is_far && strengths.contains(&Strength::Block);
    if !strengths.contains(&Strength::Weak) && !is_too_narrow {
        let relies_on_lockstep =
            pair.is_shared && pair.distance == Distance::Lanes && strengths == [Strength::Volatile; 2];
        return match relies_on_lockstep {
            false => Judgement::Safe,
            true if earlier.is_near_fence => Judgement::Unfollowed,
            true => Judgement::Race(MissingOrder::SyncWarp),
        };
    }
    // Triton has spare threads load what another one does, and masks only their stores.
    let is_spare = |read: &Manner, write: &Manner| read.kind == AccessKind::Read && write.is_predicated;
    if !is_far && !pair.is_shared && (is_spare(earlier, later) || is_spare(later, earlier)) {
        return Judgement::Safe;
    }
    let is_released = from.release >= if is_far { Reach::Device } else { Reach::Block };
    let is_published = match earlier.kind {
        AccessKind::Read => from.will_signal,
        _ => is_released || (earlier.strength != Strength::Weak && !is_too_narrow),
    };
    Judgement::Race(match pair.distance {
        _ if to.has_listened && is_published => return Judgement::Unfollowed,
        _ if is_too_narrow || (to.has_listened && from.release != Reach::None) => MissingOrder::WiderScope,
        _ if to.has_listened && from.will_signal => MissingOrder::Fence,
        _ if earlier.updates && pair.earlier.site() == pair.later.site() => MissingOrder::Atomic,
        Distance::Lanes => MissingOrder::SyncWarp,
        Distance::Warps => MissingOrder::Barrier,
        Distance::Blocks => MissingOrder::GridSync,
    })
}
