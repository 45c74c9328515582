//! Vector clocks for millions of threads.
//!
//! Time is counted per block, so one number can stand for a whole block or warp. Clocks are immutable tries that
//! share their unchanged parts: copying one is free, and joining two costs only as much as they differ.

use super::stamp::Stamp;
use std::sync::Arc;
use vgpu::{Bits, WARP};

const FANOUT_BITS: u32 = 4;
const FANOUT: usize = 1 << FANOUT_BITS;
/// Members from this one on are warps; those below are threads.
const FIRST_WARP: u16 = 1024;

/// What is known of one block. An access is known if it was made before a time that applies to its thread.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct View {
    floor: u32,
    /// Sorted, and all above `floor`.
    members: Vec<(u16, u32)>,
}

impl View {
    pub fn new(
        floor: u32,
        threads: impl IntoIterator<Item = (u32, u32)>,
        warps: impl IntoIterator<Item = (usize, u32)>,
    ) -> View {
        let threads = threads.into_iter().map(|(thread, time)| {
            debug_assert!(thread < FIRST_WARP.into());
            (thread as u16, time)
        });
        View::tidy(
            floor,
            threads.chain(warps.into_iter().map(|(warp, time)| (FIRST_WARP + warp as u16, time))).collect(),
        )
    }

    fn tidy(floor: u32, mut members: Vec<(u16, u32)>) -> View {
        members.retain(|&(_, time)| time > floor);
        members.sort_by_key(|&(member, time)| (member, !time));
        members.dedup_by_key(|(member, _)| *member);
        View { floor, members }
    }

    fn time_of(&self, member: u16) -> u32 {
        self.members
            .binary_search_by_key(&member, |&(member, _)| member)
            .map_or(self.floor, |index| self.members[index].1)
    }

    fn includes(&self, other: &View) -> bool {
        self.floor >= other.floor && other.members.iter().all(|&(member, time)| self.time_of(member) >= time)
    }
}

/// Which step in the growth of one flag's clock made a node. Each step includes all earlier ones, so two nodes of
/// one flag are compared without looking inside. Flag 0 is none.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Version {
    flag: u64,
    step: u64,
}

impl Version {
    /// `number` counts the flags of a launch.
    pub fn of_new_flag(number: u64) -> Version {
        Version { flag: number + 1, step: 0 }
    }
}

#[derive(Debug)]
enum Node {
    Leaf(View),
    Branch { shift: u32, version: Version, children: [VectorClock; FANOUT] },
}

#[derive(Clone, Debug, Default)]
pub(super) struct VectorClock(Option<Arc<Node>>);

impl VectorClock {
    /// Clocks that are joined must be made for the same `block_count`.
    pub fn of_block(block: u32, block_count: u64, view: View) -> VectorClock {
        let levels = (u64::BITS - block_count.saturating_sub(1).leading_zeros()).min(u32::BITS).div_ceil(FANOUT_BITS);
        (0..levels).map(|level| level * FANOUT_BITS).fold(
            VectorClock(Some(Arc::new(Node::Leaf(view)))),
            |child, shift| {
                let mut children: [VectorClock; FANOUT] = Default::default();
                children[(block >> shift) as usize % FANOUT] = child;
                VectorClock(Some(Arc::new(Node::Branch { shift, version: Version::default(), children })))
            },
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn is_same(&self, other: &VectorClock) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    #[inline]
    fn view(&self, block: u32) -> Option<&View> {
        let mut clock = self;
        loop {
            match clock.0.as_deref() {
                None => return None,
                Some(Node::Branch { shift, children, .. }) => clock = &children[(block >> shift) as usize % FANOUT],
                Some(Node::Leaf(view)) => return Some(view),
            }
        }
    }

    #[inline]
    pub fn knows(&self, block: u32, thread: u32, time: u32) -> bool {
        self.view(block).is_some_and(|view| {
            time < view.floor || time < view.time_of(thread as u16).max(view.time_of(FIRST_WARP + thread as u16 / 32))
        })
    }

    /// Of `lanes`, which made the access that `first` stands for in lane 0 of their warp, those whose access is not known.
    pub fn unknown_lanes(&self, first: Stamp, lanes: u32) -> u32 {
        let Some(view) = self.view(first.block) else { return lanes };
        if first.time() < view.time_of(FIRST_WARP + first.warp() as u16) {
            return 0;
        }
        let is_unknown = |&lane: &usize| first.time() >= view.time_of((first.warp() * WARP + lane) as u16);
        Bits(lanes).filter(is_unknown).fold(0, |unknown, lane| unknown | 1 << lane)
    }

    pub fn join(&mut self, other: &VectorClock) {
        if !other.is_empty() && !self.is_same(other) {
            *self = self.joined(other, Version::default());
        }
    }

    /// Like [`Self::join`], for the one clock that `version` belongs to.
    pub fn grow(&mut self, other: &VectorClock, version: &mut Version) {
        version.step += 1;
        *self = self.joined(other, *version);
    }

    /// One of the two itself where it can be, so that later joins find shared parts.
    fn joined(&self, other: &VectorClock, version: Version) -> VectorClock {
        let node = match (self.0.as_deref(), other.0.as_deref()) {
            (None, _) => return other.clone(),
            _ if other.is_empty() || self.is_same(other) => return self.clone(),
            (Some(Node::Leaf(a)), Some(Node::Leaf(b))) => match (b.includes(a), a.includes(b)) {
                (true, _) => return other.clone(),
                (_, true) => return self.clone(),
                _ => Node::Leaf(View::tidy(a.floor.max(b.floor), [&a.members[..], &b.members[..]].concat())),
            },
            (Some(Node::Branch { version: a, .. }), Some(Node::Branch { version: b, .. }))
                if a.flag == b.flag && a.flag != 0 =>
            {
                return if a.step > b.step { self } else { other }.clone();
            }
            (Some(Node::Branch { shift, children: a, .. }), Some(Node::Branch { children: b, .. })) => {
                let children: [VectorClock; FANOUT] = std::array::from_fn(|index| a[index].joined(&b[index], version));
                match [b, a].map(|old| old.iter().zip(&children).all(|(old, new)| old.is_same(new))) {
                    [true, _] if version.flag == 0 => return other.clone(),
                    [_, true] => return self.clone(),
                    _ => Node::Branch { shift: *shift, version, children },
                }
            }
            _ => unreachable!("the clocks of one launch have one height"),
        };
        VectorClock(Some(Arc::new(node)))
    }
}
