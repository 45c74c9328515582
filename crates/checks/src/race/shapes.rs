//! Whether two accesses to shared memory in recurring patterns can touch one byte from two threads. Every block asks
//! the same questions, so the answers are kept.

use rustc_hash::FxHashMap;
use vgpu::{GROUP_LANES, Lanes, Spread, WARP};

const MAX_VERDICTS: usize = 1 << 12;

/// The furthest apart that two threads are which touch one byte.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Collision {
    None,
    WithinWarps,
    AcrossWarps,
}

/// How a group's addresses differ from lane to lane.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Layout {
    pub first_thread: u16,
    /// The engine's pattern, or the index of an irregular spread.
    pub spread: u16,
    pub size: u8,
    pub is_regular: bool,
}

/// Which thread touches which bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub lanes: Lanes,
    pub layout: Layout,
    pub base: i32,
}

/// What a worker has learnt about the launch's patterns.
pub(super) struct Shapes {
    block_threads: usize,
    spreads: Vec<Option<Box<Spread>>>,
    /// With every lane active. It spares a verdict for each mask where masks come from data.
    whole_verdicts: FxHashMap<(Layout, Layout, i32), Collision>,
    verdicts: FxHashMap<(Shape, Shape), Collision>,
}

impl Shapes {
    pub fn new(block_threads: u32) -> Shapes {
        let (whole_verdicts, verdicts) = Default::default();
        Shapes { block_threads: block_threads as usize, spreads: Vec::new(), whole_verdicts, verdicts }
    }

    #[inline]
    pub fn knows(&self, pattern: u16) -> bool {
        self.spreads.get(usize::from(pattern)).is_some_and(Option::is_some)
    }

    #[cold]
    pub fn learn(&mut self, pattern: u16, spread: &Spread) {
        self.spreads.resize_with(self.spreads.len().max(usize::from(pattern) + 1), || None);
        self.spreads[usize::from(pattern)] = Some(Box::new(spread.clone()));
    }

    #[inline]
    pub fn spread(&self, layout: Layout) -> &Spread {
        self.spreads[usize::from(layout.spread)].as_ref().expect("a pattern is kept before it is logged")
    }

    /// How two different threads touch one byte, one in each access. `None` if that is not worth remembering. The
    /// answer may overstate the collision, up to `tolerated`.
    #[inline]
    pub fn collide(&mut self, a: &Shape, b: &Shape, tolerated: Collision) -> Option<Collision> {
        if !(a.layout.is_regular && b.layout.is_regular) {
            return None;
        }
        if (a.layout, a.base) == (b.layout, b.base) && self.spread(a.layout).rises_by(a.layout.size.into()) {
            return Some(Collision::None);
        }
        self.recall(Shape { base: 0, ..*a }, Shape { base: b.base.wrapping_sub(a.base), ..*b }, tolerated)
    }

    #[inline(never)]
    fn recall(&mut self, a: Shape, b: Shape, tolerated: Collision) -> Option<Collision> {
        let reach = |shape: &Shape| {
            let (spread, base) = (self.spread(shape.layout), i64::from(shape.base));
            base + spread.min()..base + spread.max() + i64::from(shape.layout.size)
        };
        if reach(&a).end <= reach(&b).start || reach(&b).end <= reach(&a).start {
            return Some(Collision::None);
        }
        let key = (a.layout, b.layout, b.base);
        let threads = self.block_threads;
        let whole = |shape: Shape| {
            let count = (threads - usize::from(shape.layout.first_thread)).min(GROUP_LANES);
            Shape { lanes: Lanes::first_n(count), ..shape }
        };
        let at_most = match self.whole_verdicts.get(&key) {
            Some(&known) => known,
            None if self.whole_verdicts.len() == MAX_VERDICTS => return None,
            None => {
                let collision = self.compare(&whole(a), &whole(b));
                *self.whole_verdicts.entry(key).or_insert(collision)
            }
        };
        if at_most <= tolerated {
            return Some(at_most);
        }
        match self.verdicts.get(&(a, b)) {
            Some(&known) => Some(known),
            None if self.verdicts.len() == MAX_VERDICTS => None,
            None => {
                let collision = self.compare(&a, &b);
                Some(*self.verdicts.entry((a, b)).or_insert(collision))
            }
        }
    }

    fn compare(&self, a: &Shape, b: &Shape) -> Collision {
        let touches = |&Shape { lanes, layout, base }: &Shape| {
            let (offsets, first) = (self.spread(layout).offsets(), usize::from(layout.first_thread));
            lanes.iter().map(move |lane| (i64::from(base) + i64::from(offsets[lane]), first + lane))
        };
        let (mut others, mut collision) = (touches(b).collect::<Vec<_>>(), Collision::None);
        others.sort_unstable();
        for (start, thread) in touches(a) {
            let near = &others[others.partition_point(|&(other, _)| other + i64::from(b.layout.size) <= start)..];
            for &(_, other) in near.iter().take_while(|&&(other, _)| other < start + i64::from(a.layout.size)) {
                if other / WARP != thread / WARP {
                    return Collision::AcrossWarps;
                }
                if other != thread {
                    collision = Collision::WithinWarps;
                }
            }
        }
        collision
    }
}
