//! Vector clocks for millions of threads.
//!
//! Time is counted per block, so one number can stand for a whole block or warp. Clocks are immutable tries that
//! share their unchanged parts: copying one is free, and joining two costs only as much as they differ.

use super::stamp::Stamp;
use super::view::{Aspect, Mark, View};
use std::sync::Arc;
use vgpu::Bits;

const FANOUT_BITS: u32 = 4;
const FANOUT: usize = 1 << FANOUT_BITS;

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
    pub fn knows(&self, access: Stamp) -> bool {
        self.view(access.block).is_some_and(|view| view.ordered.has(access))
    }

    pub fn knows_as(&self, aspect: Aspect, access: Stamp) -> bool {
        self.view(access.block).is_some_and(|view| view.has(aspect, access))
    }

    pub fn mark(&self, block: u32, mark: Mark) -> u32 {
        self.view(block).map_or(0, |view| view.mark(mark))
    }

    /// With each block's view changed.
    pub fn mapped(&self, change: &impl Fn(&View) -> View) -> VectorClock {
        VectorClock(self.0.as_deref().map(|node| {
            Arc::new(match node {
                Node::Leaf(view) => Node::Leaf(change(view)),
                Node::Branch { shift, children, .. } => {
                    let children = children.each_ref().map(|child| child.mapped(change));
                    Node::Branch { shift: *shift, version: Version::default(), children }
                }
            })
        }))
    }

    /// Of `lanes`, which made the access that `first` stands for in lane 0 of their warp, those whose access is not known.
    pub fn unknown_lanes(&self, first: Stamp, lanes: u32) -> u32 {
        let Some(view) = self.view(first.block) else { return lanes };
        if view.ordered.has_warp(first) {
            return 0;
        }
        let is_unknown = |&lane: &usize| !view.ordered.has(first.shifted(lane));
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
                _ => Node::Leaf(a.joined(b)),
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
