//! What a vector clock knows of one block.

use super::stamp::Stamp;
use std::sync::Arc;
use vgpu::WARP;
use vgpu::observer::Queue;

/// Members from this one on are warps; those below are threads.
const FIRST_WARP: u16 = 1024;

/// A set of a block's accesses. One is in it if it was made before a time that applies to its thread.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Times {
    floor: u32,
    /// Sorted, and all above `floor`.
    members: Vec<(u16, u32)>,
}

impl Times {
    pub fn new(
        floor: u32,
        threads: impl IntoIterator<Item = (u32, u32)>,
        warps: impl IntoIterator<Item = (usize, u32)>,
    ) -> Times {
        let threads = threads.into_iter().map(|(thread, time)| {
            debug_assert!(thread < FIRST_WARP.into());
            (thread as u16, time)
        });
        let warps = warps.into_iter().map(|(warp, time)| (FIRST_WARP + warp as u16, time));
        Times::tidy(floor, threads.chain(warps).collect())
    }

    fn tidy(floor: u32, mut members: Vec<(u16, u32)>) -> Times {
        members.retain(|&(_, time)| time > floor);
        Times { floor, members: greatest(members) }
    }

    fn time_of(&self, member: u16) -> u32 {
        look_up(&self.members, member).unwrap_or(self.floor)
    }

    #[inline]
    pub fn has(&self, access: Stamp) -> bool {
        access.time() < self.floor || self.has_warp(access) || access.time() < self.time_of(access.thread() as u16)
    }

    /// Whether it has all that the access's warp did at that time.
    #[inline]
    pub fn has_warp(&self, access: Stamp) -> bool {
        access.time() < self.time_of(FIRST_WARP + (access.thread() as usize / WARP) as u16)
    }

    fn includes(&self, other: &Times) -> bool {
        self.floor >= other.floor && other.members.iter().all(|&(member, time)| self.time_of(member) >= time)
    }

    fn joined(&self, other: &Times) -> Times {
        Times::tidy(self.floor.max(other.floor), [&self.members[..], &other.members[..]].concat())
    }
}

fn look_up<K: Ord + Copy>(sorted: &[(K, u32)], key: K) -> Option<u32> {
    sorted.binary_search_by_key(&key, |&(key, _)| key).ok().map(|index| sorted[index].1)
}

/// Sorts, and keeps each key's greatest value.
fn greatest<K: Ord + Copy>(mut pairs: Vec<(K, u32)>) -> Vec<(K, u32)> {
    pairs.sort_by_key(|&(key, value)| (key, !value));
    pairs.dedup_by_key(|(key, _)| *key);
    pairs
}

/// Something that is known of accesses, besides that they happened before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Aspect {
    /// A relaxed arrival followed them. That orders reads, and publishes no write.
    Relaxed,
    /// A shuffle of their warp or a product of their warp group followed them, which likewise orders only reads.
    ReadsDone,
    /// A proxy fence for that space followed them.
    SharedProxy,
    GlobalProxy,
}

const ASPECTS: usize = 4;

/// A counter of a block that only rises, and whose value passes from thread to thread as order does. An mbarrier's are
/// named by its offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mark {
    /// How often an mbarrier has been initialised.
    Initialized(u32),
    /// The same, heard through a relaxed arrival. That serves the barrier's own block: CUB relies on it.
    InitializedInBlock(u32),
    /// How many of its phases are known to be over, if only by arriving in the next.
    Reached(u32),
    /// How many of its phases a wait has seen end.
    Seen(u32),
    /// How many of the copies that complete on it have landed.
    Landed(u32),
    /// How many groups of a thread, a warp or a warp group a wait has covered.
    Waited(Queue, u32),
}

/// Few kernels need this part of a view.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Extra {
    aspects: [Times; ASPECTS],
    marks: Vec<(Mark, u32)>,
}

impl Extra {
    fn includes(&self, other: &Extra) -> bool {
        other.marks.iter().all(|&(mark, value)| look_up(&self.marks, mark) >= Some(value))
            && self.aspects.iter().zip(&other.aspects).all(|(own, other)| own.includes(other))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct View {
    /// The accesses that happened before.
    pub ordered: Times,
    extra: Option<Arc<Extra>>,
}

impl From<Times> for View {
    fn from(ordered: Times) -> View {
        View { ordered, extra: None }
    }
}

impl View {
    fn of_extra(extra: Extra) -> View {
        View { ordered: Times::default(), extra: Some(Arc::new(extra)) }
    }

    pub fn of_marks(marks: impl IntoIterator<Item = (Mark, u32)>) -> View {
        View::of_extra(Extra { marks: greatest(marks.into_iter().collect()), ..Extra::default() })
    }

    pub fn of_aspect(aspect: Aspect, times: Times) -> View {
        let mut extra = Extra::default();
        extra.aspects[aspect as usize] = times;
        View::of_extra(extra)
    }

    pub fn mark(&self, mark: Mark) -> u32 {
        self.extra.as_ref().and_then(|extra| look_up(&extra.marks, mark)).unwrap_or(0)
    }

    pub fn has(&self, aspect: Aspect, access: Stamp) -> bool {
        self.extra.as_ref().is_some_and(|extra| extra.aspects[aspect as usize].has(access))
    }

    /// What a relaxed arrival passes on.
    pub fn relaxed(&self) -> View {
        let mut extra = self.extra.as_deref().cloned().unwrap_or_default();
        let relaxed = &mut extra.aspects[Aspect::Relaxed as usize];
        *relaxed = relaxed.joined(&self.ordered);
        let weakened = |(mark, value)| match mark {
            Mark::Initialized(offset) => (Mark::InitializedInBlock(offset), value),
            _ => (mark, value),
        };
        extra.marks = greatest(extra.marks.into_iter().map(weakened).collect());
        View::of_extra(extra)
    }

    pub fn initializations(&self) -> View {
        let marks = self.extra.iter().flat_map(|extra| &extra.marks);
        View::of_marks(marks.filter(|(mark, _)| matches!(mark, Mark::Initialized(_))).copied())
    }

    pub fn includes(&self, other: &View) -> bool {
        self.ordered.includes(&other.ordered)
            && match (&self.extra, &other.extra) {
                (_, None) => true,
                (None, Some(_)) => false,
                (Some(own), Some(other)) => Arc::ptr_eq(own, other) || own.includes(other),
            }
    }

    pub fn joined(&self, other: &View) -> View {
        let extra = match (&self.extra, &other.extra) {
            (Some(own), Some(other)) if !Arc::ptr_eq(own, other) => Some(Arc::new(Extra {
                aspects: std::array::from_fn(|index| own.aspects[index].joined(&other.aspects[index])),
                marks: greatest([&own.marks[..], &other.marks[..]].concat()),
            })),
            (own, other) => own.as_ref().or(other.as_ref()).cloned(),
        };
        View { ordered: self.ordered.joined(&other.ordered), extra }
    }
}
