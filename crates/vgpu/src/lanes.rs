//! Sets of lanes. A group is up to eight warps of one block that execute together.

use std::ops::{BitAnd, BitAndAssign, BitOr, BitOrAssign, BitXor, Not};

pub const WARP: usize = 32;
pub const GROUP_WARPS: usize = 8;
/// The warps that issue a `wgmma` together.
pub const WARP_GROUP_WARPS: usize = 4;
pub const GROUP_LANES: usize = WARP * GROUP_WARPS;
/// The groups of the largest block.
pub const MAX_GROUPS: usize = 4;

/// One bit for each lane of a group, one word for each warp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(align(16))]
pub struct Lanes(pub [u32; GROUP_WARPS]);

impl Lanes {
    pub const NONE: Lanes = Lanes([0; GROUP_WARPS]);
    pub const ALL: Lanes = Lanes([!0; GROUP_WARPS]);

    #[inline]
    pub fn first_n(count: usize) -> Lanes {
        // Lanes that are put together word by word cannot be read as a whole until those words have reached the cache.
        static TABLE: [Lanes; GROUP_LANES + 1] = {
            let (mut table, mut lane) = ([Lanes::NONE; GROUP_LANES + 1], 0);
            while lane < GROUP_LANES {
                table[lane + 1] = table[lane];
                table[lane + 1].0[lane / WARP] |= 1 << (lane % WARP);
                lane += 1;
            }
            table
        };
        TABLE[count.min(GROUP_LANES)]
    }

    pub fn only(lane: usize) -> Lanes {
        Lanes::in_warp(lane / WARP, 1 << (lane % WARP))
    }

    pub fn in_warp(warp: usize, mask: u32) -> Lanes {
        let mut lanes = Lanes::NONE;
        lanes.0[warp] = mask;
        lanes
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0 == [0; GROUP_WARPS]
    }

    #[inline(always)]
    pub(crate) fn pairs(&self) -> [u64; GROUP_WARPS / 2] {
        bytemuck::cast(self.0)
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|warp| warp.count_ones()).sum()
    }

    #[inline]
    pub fn contains(&self, lane: usize) -> bool {
        self.0[lane / WARP] >> (lane % WARP) & 1 != 0
    }

    #[inline]
    pub fn insert(&mut self, lane: usize) {
        self.0[lane / WARP] |= 1 << (lane % WARP);
    }

    #[inline]
    pub fn first(&self) -> Option<usize> {
        let pairs = self.pairs();
        let pair = pairs.iter().position(|&mask| mask != 0)?;
        Some(pair * 2 * WARP + pairs[pair].trailing_zeros() as usize)
    }

    #[inline]
    pub fn last(&self) -> Option<usize> {
        let pairs = self.pairs();
        let pair = pairs.iter().rposition(|&mask| mask != 0)?;
        Some(pair * 2 * WARP + pairs[pair].ilog2() as usize)
    }

    /// The warps that have a lane in the set.
    #[inline]
    pub fn warps(&self) -> Bits {
        Bits(self.0.iter().enumerate().fold(0, |bits, (warp, &mask)| bits | u32::from(mask != 0) << warp))
    }

    /// Every lane of the warp groups that have a lane in the set.
    pub fn whole_warp_groups(&self) -> Lanes {
        let groups = self.0.as_chunks::<WARP_GROUP_WARPS>().0;
        Lanes(std::array::from_fn(|warp| if groups[warp / WARP_GROUP_WARPS] == [0; _] { 0 } else { !0 }))
    }

    #[inline]
    pub fn iter(&self) -> LaneIter {
        LaneIter { rest: self.0[0], warp: 0, lanes: *self }
    }

    #[inline]
    pub fn filter(&self, mut keep: impl FnMut(usize) -> bool) -> Lanes {
        let mut kept = Lanes::NONE;
        for warp in self.warps() {
            kept.0[warp] = Bits(self.0[warp]).fold(0, |mask, lane| mask | u32::from(keep(warp * WARP + lane)) << lane);
        }
        kept
    }
}

pub struct LaneIter {
    lanes: Lanes,
    warp: usize,
    rest: u32,
}

impl Iterator for LaneIter {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        while self.rest == 0 {
            self.warp += 1;
            self.rest = *self.lanes.0.get(self.warp)?;
        }
        let lane = self.warp * WARP + self.rest.trailing_zeros() as usize;
        self.rest &= self.rest - 1;
        Some(lane % GROUP_LANES)
    }
}

/// The positions of the set bits of a word, lowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bits(pub u32);

impl Iterator for Bits {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        if self.0 == 0 {
            return None;
        }
        let position = self.0.trailing_zeros();
        self.0 &= self.0 - 1;
        Some(position as usize)
    }
}

macro_rules! set_operator {
    ($($Trait:ident $method:ident),*) => {$(
        impl $Trait for Lanes {
            type Output = Lanes;
            #[inline]
            fn $method(self, other: Lanes) -> Lanes {
                Lanes(std::array::from_fn(|warp| self.0[warp].$method(other.0[warp])))
            }
        }
    )*};
}
set_operator!(BitAnd bitand, BitOr bitor, BitXor bitxor);

impl Not for Lanes {
    type Output = Lanes;
    #[inline]
    fn not(self) -> Lanes {
        self ^ Lanes::ALL
    }
}

impl BitOrAssign for Lanes {
    #[inline]
    fn bitor_assign(&mut self, other: Lanes) {
        *self = *self | other;
    }
}

impl BitAndAssign for Lanes {
    #[inline]
    fn bitand_assign(&mut self, other: Lanes) {
        *self = *self & other;
    }
}
