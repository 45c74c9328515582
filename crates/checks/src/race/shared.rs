//! The history of one block's shared memory.
//!
//! Between two barriers, accesses are only logged for as long as a cheap argument shows that they cannot race: they
//! all read, or lie apart, or follow patterns already known not to collide. A barrier then drops the log unread.
//! When no argument serves, the log is entered into exact cells, and those are used until the next barrier.

use super::cells::{Cells, PAGE_BYTES};
use super::flags::Flags;
use super::order::BlockOrder;
use super::stamp::{Class, Stamp};
use rustc_hash::{FxHashMap, FxHashSet};
use vgpu::observer::Access;
use vgpu::{Lanes, Spread};

/// A log of this length is searched for repeats.
const LONG_LOG: usize = 2048;
const LONGEST_LOG: usize = 1 << 16;
const MOST_IRREGULAR: usize = 512;
/// How many entries an access is compared with before cells are cheaper.
const MOST_COMPARISONS: usize = 192;
const MOST_VERDICTS: usize = 1 << 13;

/// Which thread touches which bytes, but for a common displacement.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Shape {
    lanes: Lanes,
    first_thread: u16,
    /// The engine's pattern, or the index of an irregular spread.
    spread: u16,
    size: u8,
    is_regular: bool,
}

#[derive(Clone, Copy)]
struct Entry {
    shape: Shape,
    base: i32,
    start: u32,
    end: u32,
    class: Class,
    stamp: Stamp,
}

/// What a worker has learnt about the launch's patterns.
#[derive(Default)]
pub(super) struct Shapes {
    spreads: Vec<Option<Box<Spread>>>,
    collisions: FxHashMap<(Shape, Shape, i32), bool>,
}

impl Shapes {
    fn spread(&self, shape: &Shape) -> &Spread {
        self.spreads[usize::from(shape.spread)].as_ref().expect("a pattern is kept before it is logged")
    }

    /// Whether two different threads may touch one byte, one in each access.
    fn may_collide(&mut self, a: &Entry, b: &Entry) -> bool {
        if !(a.shape.is_regular && b.shape.is_regular) {
            return true;
        }
        let is_same_layout = Shape { lanes: b.shape.lanes, ..a.shape } == b.shape && a.base == b.base;
        if is_same_layout && self.spread(&a.shape).rises_by(a.shape.size.into()) {
            return false;
        }
        let key = (a.shape, b.shape, b.base.wrapping_sub(a.base));
        if let Some(&collides) = self.collisions.get(&key) {
            return collides;
        }
        self.collisions.len() >= MOST_VERDICTS || {
            let collides = self.collide(a, b);
            self.collisions.insert(key, collides);
            collides
        }
    }

    fn collide(&self, a: &Entry, b: &Entry) -> bool {
        let touches = |entry: &Entry| {
            let (entry, offsets) = (*entry, self.spread(&entry.shape).offsets());
            entry
                .shape
                .lanes
                .iter()
                .map(move |lane| (entry.base + offsets[lane], usize::from(entry.shape.first_thread) + lane))
        };
        let mut others: Vec<(i32, usize)> = touches(b).collect();
        others.sort_unstable();
        touches(a).any(|(start, thread)| {
            let overlapping = &others[others.partition_point(|&(other, _)| other + i32::from(b.shape.size) <= start)..];
            overlapping
                .iter()
                .take_while(|&&(other, _)| other < start + i32::from(a.shape.size))
                .any(|&(_, other)| other != thread)
        })
    }
}

#[derive(Default)]
pub(super) struct SharedHistory {
    /// Reads, then writes.
    logs: [Vec<Entry>; 2],
    /// From the lowest byte to just past the highest, of each log.
    hulls: [(u32, u32); 2],
    irregular: Vec<Spread>,
    compacted_len: usize,
    is_exact: bool,
    pages: Vec<Cells>,
    pub flags: Flags,
}

impl SharedHistory {
    /// `is_exact`: other blocks can reach this memory, so its own barriers do not settle its history.
    pub fn start(&mut self, is_exact: bool) {
        self.pages.clear();
        self.flags.clear();
        self.settle();
        self.is_exact = is_exact;
    }

    /// All accesses so far are ordered before all that follow.
    #[inline]
    pub fn settle(&mut self) {
        self.logs.iter_mut().for_each(Vec::clear);
        self.irregular.clear();
        (self.hulls, self.compacted_len, self.is_exact) = ([(u32::MAX, 0); 2], 0, false);
    }

    /// The commonest case of [`Self::log`]: a read in a known pattern, with nothing written since the barrier.
    #[inline(always)]
    pub fn log_lone_read(&mut self, access: &Access<'_>, stamp: Stamp, shapes: &Shapes) -> bool {
        let Some(spread) = access.pattern else { return false };
        let is_known = shapes.spreads.get(usize::from(spread)).is_some_and(Option::is_some);
        if !is_known || self.is_exact || !self.logs[1].is_empty() || self.logs[0].len() >= LONG_LOG {
            return false;
        }
        let shape = Shape {
            lanes: access.threads.lanes,
            first_thread: access.threads.first as u16,
            spread,
            size: access.size as u8,
            is_regular: true,
        };
        let (min, max) =
            if access.spread.max() > 0 { access.spread.bounds(&shape.lanes) } else { (access.spread.min(), 0) };
        let (start, end) = ((access.base + min) as u32, (access.base + max) as u32 + access.size);
        self.hulls[0] = (self.hulls[0].0.min(start), self.hulls[0].1.max(end));
        self.logs[0].push(Entry { shape, base: access.base as i32, start, end, class: Class::WEAK_READ, stamp });
        true
    }

    /// False if the access must be checked against the cells.
    #[inline]
    pub fn log(&mut self, access: &Access<'_>, stamp: Stamp, shapes: &mut Shapes) -> bool {
        if self.is_exact || access.partial || self.irregular.len() == MOST_IRREGULAR {
            return false;
        }
        let (reach, class, threads) = (access.reach(), Class::of(access), &access.threads);
        let spread = access.pattern.unwrap_or(self.irregular.len() as u16);
        let shape = Shape {
            lanes: threads.lanes,
            first_thread: threads.first as u16,
            spread,
            size: access.size as u8,
            is_regular: access.pattern.is_some(),
        };
        let entry =
            Entry { shape, base: access.base as i32, start: reach.start as u32, end: reach.end as u32, class, stamp };
        if !shape.is_regular {
            self.irregular.push(access.spread.clone());
        } else if shapes.spreads.get(usize::from(spread)).is_none_or(Option::is_none) {
            shapes.spreads.resize_with(shapes.spreads.len().max(usize::from(spread) + 1), || None);
            shapes.spreads[usize::from(spread)] = Some(Box::new(access.spread.clone()));
        }
        let overlaps = |(start, end): (u32, u32)| start < entry.end && entry.start < end;
        if (class.writes || overlaps(self.hulls[1])) && !self.is_harmless(&entry, shapes) {
            return false;
        }
        let (log, hull) = (&mut self.logs[usize::from(class.writes)], &mut self.hulls[usize::from(class.writes)]);
        *hull = (hull.0.min(entry.start), hull.1.max(entry.end));
        log.push(entry);
        log.len() < LONG_LOG.max(2 * self.compacted_len) || self.compact()
    }

    fn is_harmless(&self, entry: &Entry, shapes: &mut Shapes) -> bool {
        let mut is_safe_with = |other: &Entry| {
            other.end <= entry.start
                || entry.end <= other.start
                || entry.class.never_races_with(other.class, true)
                || !shapes.may_collide(other, entry)
        };
        let is_alone = || entry.shape.lanes.first() == entry.shape.lanes.last();
        let mut rivals = self.logs.iter().zip(self.hulls).skip(usize::from(!entry.class.writes));
        (!entry.class.writes || is_alone() || is_safe_with(entry))
            && rivals.all(|(log, (start, end))| {
                end <= entry.start
                    || entry.end <= start
                    || log.len() <= MOST_COMPARISONS && log.iter().all(&mut is_safe_with)
            })
    }

    /// Drops entries that a later one repeats. False if the log stays too long.
    #[cold]
    fn compact(&mut self) -> bool {
        for log in &mut self.logs {
            let mut seen = FxHashSet::default();
            log.reverse();
            log.retain(|entry| seen.insert((entry.shape, entry.base, entry.class)));
            log.reverse();
        }
        self.compacted_len = self.logs[0].len().max(self.logs[1].len());
        self.compacted_len < LONGEST_LOG
    }

    /// Enters the log into the cells, which hold the history from now until the next barrier. Returns how many
    /// lanes' accesses it held.
    pub fn make_exact(&mut self, shapes: &Shapes, order: &BlockOrder) -> u64 {
        let mut entered = 0;
        self.is_exact = true;
        for entry in self.logs.iter_mut().flat_map(|log| log.drain(..)) {
            let shape = &entry.shape;
            entered += u64::from(shape.lanes.count());
            let offsets =
                if shape.is_regular { shapes.spread(shape) } else { &self.irregular[usize::from(shape.spread)] }
                    .offsets();
            for lane in shape.lanes.iter() {
                let (offset, stamp) = ((entry.base + offsets[lane]) as usize, entry.stamp.shifted(lane));
                let cells = page(&mut self.pages, offset);
                for cell in cells.covering(offset % PAGE_BYTES, shape.size.into()) {
                    cells.record(cell, entry.class, stamp, |old| order.precedes(old, stamp.thread()));
                }
            }
        }
        entered
    }

    #[inline]
    pub fn cells_and_flags(&mut self, offset: usize) -> (&mut Cells, &Flags) {
        (page(&mut self.pages, offset), &self.flags)
    }
}

#[inline]
fn page(pages: &mut Vec<Cells>, offset: usize) -> &mut Cells {
    if pages.len() <= offset / PAGE_BYTES {
        pages.resize_with(offset / PAGE_BYTES + 1, Cells::default);
    }
    &mut pages[offset / PAGE_BYTES]
}
