//! Lane patterns: how a value that depends only on the thread's position differs from lane to lane.
//!
//! Every block computes the same patterns, so each op remembers the pattern that it gave for its operands.
//! Index arithmetic then costs one scalar operation for a whole group, and an access through such an index
//! is judged by the pattern's precomputed extremes.

use crate::code::PatternId;
use crate::lanes::{GROUP_WARPS, WARP};
use crate::memory::{LOCAL_PIECE, Spread};
use crate::simd::vectorised;
use rustc_hash::FxHashMap;

const MAX_PATTERNS: usize = 4096;
const MAX_RESULTS: usize = 1 << 16;
/// An op whose operands never recur soon runs out of credit, and then only tries now and again.
const MISS_COST: i32 = 256;
const HIT_GAIN: i32 = 32;
const MAX_CREDIT: i32 = 64 * MISS_COST;

/// All that the pattern of an op's result depends on.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub numbers: [u64; 3],
    pub patterns: u64,
}

#[derive(Clone, Copy)]
struct Recent {
    key: Key,
    result: PatternId,
    credit: i32,
}

pub(crate) enum Recall {
    /// `PatternId::LANES` if the result is known to have no pattern.
    Known(PatternId),
    Unknown,
}

#[derive(Default)]
pub(crate) struct Patterns {
    spreads: Vec<Spread>,
    ids: FxHashMap<Box<[i32]>, PatternId>,
    local_lanes: [PatternId; GROUP_WARPS],
    recent: Vec<Recent>,
    results: FxHashMap<(u32, Key), PatternId>,
    /// By the digests of addresses that had no pattern. `PatternId::SCRATCH` for those that were seen only once.
    sightings: FxHashMap<u32, PatternId>,
}

impl Patterns {
    /// Call when no register holds a pattern.
    pub fn prepare(&mut self, op_count: usize) {
        if self.spreads.is_empty() || self.spreads.len() > MAX_PATTERNS * 3 / 4 || self.results.len() >= MAX_RESULTS {
            let unused =
                Recent { key: Key { numbers: [0; 3], patterns: !0 }, result: PatternId::LANES, credit: MAX_CREDIT };
            *self = Patterns { spreads: vec![Spread::ZERO; 2], recent: vec![unused; op_count], ..Patterns::default() };
        }
    }

    #[inline]
    pub fn spread(&self, id: PatternId) -> &Spread {
        &self.spreads[usize::from(id.0)]
    }

    /// The spread of `PatternId::SCRATCH`.
    #[inline]
    pub fn scratch(&mut self) -> &mut Spread {
        &mut self.spreads[usize::from(PatternId::SCRATCH.0)]
    }

    #[inline(always)]
    pub fn recall(&mut self, pc: u32, key: &Key) -> Recall {
        let recent = &self.recent[pc as usize];
        let difference =
            (0..3).fold(recent.key.patterns ^ key.patterns, |all, i| all | recent.key.numbers[i] ^ key.numbers[i]);
        if difference == 0 { Recall::Known(recent.result) } else { self.look_up(pc, key) }
    }

    fn look_up(&mut self, pc: u32, key: &Key) -> Recall {
        let recent = &mut self.recent[pc as usize];
        if recent.credit < 0 {
            recent.credit += 1;
            return Recall::Known(PatternId::LANES);
        }
        match self.results.get(&(pc, *key)) {
            Some(&result) => {
                *recent = Recent { key: *key, result, credit: (recent.credit + HIT_GAIN).min(MAX_CREDIT) };
                Recall::Known(result)
            }
            None => {
                recent.credit -= MISS_COST;
                let has_room = self.results.len() < MAX_RESULTS && self.spreads.len() < MAX_PATTERNS;
                if has_room { Recall::Unknown } else { Recall::Known(PatternId::LANES) }
            }
        }
    }

    /// Remembers the offsets from lane 0 that the op gave, or that they were too far apart.
    pub fn learn(&mut self, pc: u32, key: &Key, offsets: Option<&[i32]>) -> PatternId {
        let result = offsets.map_or(PatternId::LANES, |offsets| self.intern(offsets));
        self.results.insert((pc, *key), result);
        let recent = &mut self.recent[pc as usize];
        (recent.key, recent.result) = (*key, result);
        result
    }

    /// The pattern of the first `len` offsets of the scratch spread, if they keep coming back, or else
    /// `PatternId::SCRATCH`. Indexes lose their patterns where branches meet, yet are the same in every block.
    #[inline]
    pub fn recognise(&mut self, pc: u32, len: usize) -> PatternId {
        let credit = &mut self.recent[pc as usize].credit;
        if *credit < 0 {
            *credit += 1;
            return PatternId::SCRATCH;
        }
        let pattern = self.sight(len);
        let credit = &mut self.recent[pc as usize].credit;
        *credit = (*credit + if pattern == PatternId::SCRATCH { -MISS_COST } else { HIT_GAIN }).min(MAX_CREDIT);
        pattern
    }

    fn sight(&mut self, len: usize) -> PatternId {
        let offsets = self.spread(PatternId::SCRATCH).offsets();
        let digest = vectorised(
            #[inline(always)]
            || {
                let mut digest = 0u32;
                for (lane, &offset) in offsets.iter().enumerate() {
                    let product = (offset as u32 ^ (lane as u32) << 20).wrapping_mul(0x9e37_79b9);
                    digest = digest.wrapping_add(product ^ product >> 15);
                }
                digest
            },
        );
        match self.sightings.get(&digest) {
            Some(&PatternId::SCRATCH) if self.spreads.len() < MAX_PATTERNS / 2 => {
                let offsets = *offsets;
                let pattern = self.intern(&offsets[..len]);
                self.sightings.insert(digest, pattern);
                pattern
            }
            Some(&pattern) if self.spread(pattern).offsets() == offsets => pattern,
            Some(_) => PatternId::SCRATCH,
            None => {
                if self.sightings.len() == MAX_PATTERNS {
                    self.sightings.retain(|_, pattern| *pattern != PatternId::SCRATCH);
                }
                self.sightings.insert(digest, PatternId::SCRATCH);
                PatternId::SCRATCH
            }
        }
    }

    /// Where each lane's copy of a local variable is kept.
    #[inline]
    pub fn local_lanes(&mut self, warps: usize) -> PatternId {
        if self.local_lanes[warps - 1] == PatternId::UNIFORM {
            let offsets: Vec<i32> = (0..warps * WARP).map(|lane| (lane * LOCAL_PIECE) as i32).collect();
            self.local_lanes[warps - 1] = self.intern(&offsets);
        }
        self.local_lanes[warps - 1]
    }

    #[cold]
    fn intern(&mut self, offsets: &[i32]) -> PatternId {
        if offsets.iter().all(|&offset| offset == 0) {
            return PatternId::UNIFORM;
        }
        if let Some(&id) = self.ids.get(offsets) {
            return id;
        }
        debug_assert!(
            self.spreads.len() < PatternId::LANES.0.into(),
            "the top bit of a pattern means that there is none"
        );
        let id = PatternId(self.spreads.len() as u16);
        self.spreads.push(Spread::new(offsets));
        self.ids.insert(offsets.into(), id);
        id
    }
}
