//! The history of one block's shared memory.
//!
//! Between two barriers, accesses are only logged for as long as a cheap argument shows that they cannot race: they
//! all read, lie apart, follow patterns already known not to collide or to collide only in warps that have met since, or
//! each thread keeps to words of its own. A barrier then drops the log unread. When no argument serves, the log is
//! entered into exact cells, and those are used until the next barrier.

use super::agents::Issuers;
use super::cells::{self, Cells, PAGE_BYTES};
use super::flags::Flags;
use super::intervals::{Automaton, Interval, Member};
use super::operations::Operation;
use super::order::BlockOrder;
use super::owners::{Owners, Touches};
use super::shapes::{Collision, Layout, Shape, Shapes};
use super::stamp::{Class, Stamp};
use rustc_hash::FxHashSet;
use vgpu::observer::{Access, Threads, Unchanged};
use vgpu::{GROUP_LANES, Lanes, Spread};

/// A log of this length is searched for repeats.
const LONG_LOG: usize = 2048;
const MAX_LOG: usize = 1 << 16;
const MAX_IRREGULAR: usize = 512;
/// How many entries an access is compared with before cells are cheaper.
const MAX_COMPARISONS: usize = 192;
/// With no more than this, the automaton would cost more than the comparisons.
const FEW_COMPARISONS: usize = 3;

type Offsets = [i32; GROUP_LANES];

#[derive(Clone, Copy)]
struct Entry {
    shape: Shape,
    start: u32,
    end: u32,
    class: Class,
    stamp: Stamp,
    /// Whether [`Owners`] has seen it.
    is_marked: bool,
    /// What a write left as it was: its position in the history's list, counted from 1.
    unchanged: u16,
}

impl Entry {
    /// `spread` is the access's pattern, if it has one.
    #[inline(always)]
    fn new(access: &Access<'_>, spread: u16, class: Class, stamp: Stamp) -> Entry {
        let (reach, threads) = (access.reach(), &access.threads);
        debug_assert!(access.size <= u8::MAX.into() && reach.end <= i32::MAX as u64);
        let (first_thread, size) = (threads.first as u16, access.size as u8);
        let layout = Layout { first_thread, spread, size, is_regular: access.pattern.is_some() };
        let shape = Shape { lanes: threads.lanes, layout, base: access.base as i32 };
        Entry { shape, start: reach.start as u32, end: reach.end as u32, class, stamp, is_marked: false, unchanged: 0 }
    }

    fn unchanged_in(&self, list: &[Unchanged]) -> Unchanged {
        usize::from(self.unchanged).checked_sub(1).map_or(Unchanged::default(), |index| list[index])
    }

    fn touches<'a>(&'a self, shapes: &'a Shapes, irregular: &'a [Offsets]) -> Touches<'a> {
        let Shape { lanes, layout, base } = &self.shape;
        let regular = layout.is_regular.then(|| shapes.spread(*layout)).map(Spread::offsets);
        Touches {
            lanes,
            first_thread: layout.first_thread.into(),
            base: *base,
            offsets: regular.unwrap_or_else(|| &irregular[usize::from(layout.spread)]),
            size: layout.size.into(),
            end: self.end,
            writes: self.class.writes,
        }
    }
}

#[derive(Default)]
struct Log {
    entries: Vec<Entry>,
    /// From the lowest byte to just past the highest.
    hull: (u32, u32),
    /// One bit for each class among the entries.
    classes: u32,
    /// How many of the entries the automaton has been told of.
    followed: usize,
}

impl Log {
    #[inline(always)]
    fn push(&mut self, entry: Entry) {
        self.hull = (self.hull.0.min(entry.start), self.hull.1.max(entry.end));
        self.classes |= 1 << entry.class.index();
        self.entries.push(entry);
    }

    #[inline]
    fn may_race_with(&self, entry: &Entry) -> bool {
        self.classes & entry.class.conflicting(true) != 0 && self.hull.0 < entry.end && entry.start < self.hull.1
    }
}

#[derive(Default)]
pub(super) struct SharedHistory {
    /// Reads, then writes.
    logs: [Log; 2],
    irregular: Vec<Offsets>,
    unchanged: Vec<Unchanged>,
    owners: Owners,
    interval: Interval,
    compacted_len: usize,
    is_exact: bool,
    stays_exact: bool,
    pages: Vec<Cells>,
    pub flags: Flags,
}

impl SharedHistory {
    /// With `stays_exact`, nothing is logged.
    #[inline]
    pub fn start(&mut self, stays_exact: bool) {
        self.pages.clear();
        self.flags.clear();
        self.stays_exact = stays_exact;
        self.settle();
    }

    /// All accesses so far are ordered before all that follow.
    #[inline]
    pub fn settle(&mut self) {
        for log in &mut self.logs {
            log.entries.clear();
            (log.hull, log.classes, log.followed) = ((u32::MAX, 0), 0, 0);
        }
        self.irregular.clear();
        self.unchanged.clear();
        self.owners.forget();
        self.interval.clear();
        if self.is_exact {
            for cells in &mut self.pages {
                cells.clear_spill();
            }
        }
        (self.compacted_len, self.is_exact) = (0, self.stays_exact);
    }

    /// The commonest case of [`Self::log`]: a read in a known pattern, with nothing written since the barrier.
    #[inline(always)]
    pub fn log_lone_read(&mut self, access: &Access<'_>, stamp: Stamp, shapes: &Shapes) -> bool {
        let [reads, writes] = &mut self.logs;
        let is_lone = !self.is_exact && writes.classes == 0 && reads.entries.len() < LONG_LOG;
        let Some(pattern) = access.pattern.filter(|&pattern| is_lone && shapes.knows(pattern)) else { return false };
        reads.push(Entry::new(access, pattern, Class::WEAK_READ, stamp));
        true
    }

    /// False if the access must be checked against the cells.
    #[inline(always)]
    pub fn log(
        &mut self,
        access: &Access<'_>,
        stamp: Stamp,
        order: &BlockOrder,
        shapes: &mut Shapes,
        automaton: &mut Automaton,
    ) -> bool {
        if self.is_exact
            || access.partial
            || self.irregular.len() == MAX_IRREGULAR
            || self.unchanged.len() == u16::MAX.into()
        {
            return false;
        }
        let class = Class::of(access);
        let writes = usize::from(class.writes);
        if self.logs[writes].entries.len() >= LONG_LOG.max(2 * self.compacted_len) && !self.compact(shapes, automaton) {
            return false;
        }
        let mut entry = Entry::new(access, access.pattern.unwrap_or(self.irregular.len() as u16), class, stamp);
        match access.pattern {
            None => self.irregular.push(*access.spread.offsets()),
            Some(pattern) if !shapes.knows(pattern) => shapes.learn(pattern, access.spread),
            Some(_) => {}
        }
        let has_many_rivals = |log: &Log| log.entries.len() > FEW_COMPARISONS && log.may_race_with(&entry);
        let is_known = access.pattern.is_some()
            && self.logs.iter().any(has_many_rivals)
            && self.is_known_harmless(&entry, &access.threads, order, shapes, automaton);
        if !is_known && !self.is_harmless(&mut entry, &access.threads, order, shapes) {
            return false;
        }
        self.logs[writes].push(entry);
        true
    }

    /// Adds to the write that was logged last.
    #[inline]
    pub fn log_unchanged(&mut self, unchanged: Unchanged) {
        if let (false, Some(write)) = (unchanged.is_empty(), self.logs[1].entries.last_mut()) {
            if self.unchanged.last() != Some(&unchanged) {
                self.unchanged.push(unchanged);
            }
            write.unchanged = self.unchanged.len() as u16;
        }
    }

    /// Tells the automaton of the entries that it has not seen.
    #[inline]
    fn catch_up(&mut self, shapes: &mut Shapes, automaton: &mut Automaton) {
        for log in &mut self.logs {
            for &Entry { shape, class, stamp, .. } in &log.entries[log.followed..] {
                self.interval.is_lost |= !shape.layout.is_regular;
                automaton.add(&mut self.interval, &Member { shape, class }, stamp.time(), shapes);
            }
            log.followed = log.entries.len();
        }
    }

    /// The entry must be the next that is logged.
    #[inline(never)]
    fn is_known_harmless(
        &mut self,
        entry: &Entry,
        threads: &Threads,
        order: &BlockOrder,
        shapes: &mut Shapes,
        automaton: &mut Automaton,
    ) -> bool {
        self.catch_up(shapes, automaton);
        self.logs[usize::from(entry.class.writes)].followed += 1;
        let member = Member { shape: entry.shape, class: entry.class };
        let latest = automaton.add(&mut self.interval, &member, entry.stamp.time(), shapes);
        latest.is_some_and(|time| time == 0 || time < order.warps_floor(threads))
    }

    #[inline(always)]
    fn is_harmless(&mut self, entry: &mut Entry, threads: &Threads, order: &BlockOrder, shapes: &mut Shapes) -> bool {
        let (lanes, conflicting) = (&threads.lanes, entry.class.conflicting(true));
        let mut is_in_doubt = false;
        if conflicting >> entry.class.index() & 1 != 0 {
            match shapes.collide(&entry.shape, &entry.shape, Collision::None) {
                Some(Collision::None) => {}
                Some(_) => return false,
                None => is_in_doubt = lanes.first() != lanes.last(),
            }
        }
        if !self.irregular.is_empty() && self.owners.narrow(entry.shape.layout.size.into()) {
            self.logs.iter_mut().flat_map(|log| &mut log.entries).for_each(|other| other.is_marked = false);
        }
        for log in &mut self.logs {
            if !log.may_race_with(entry) {
                continue;
            }
            if log.entries.len() > MAX_COMPARISONS {
                return false;
            }
            for other in &mut log.entries {
                if other.end <= entry.start || entry.end <= other.start || conflicting >> other.class.index() & 1 == 0 {
                    continue;
                }
                let time = other.stamp.time();
                let have_met = time < order.time && time < order.warps_floor(threads);
                let tolerated = if have_met { Collision::WithinWarps } else { Collision::None };
                match shapes.collide(&other.shape, &entry.shape, tolerated) {
                    Some(collision) if collision <= tolerated => continue,
                    Some(_) => return false,
                    None => is_in_doubt = true,
                }
                if !std::mem::replace(&mut other.is_marked, true) {
                    self.owners.mark(&other.touches(shapes, &self.irregular));
                }
            }
        }
        entry.is_marked = is_in_doubt;
        !is_in_doubt || self.owners.mark(&entry.touches(shapes, &self.irregular))
    }

    /// Drops entries that a later one repeats. False if the log stays too long.
    #[cold]
    fn compact(&mut self, shapes: &mut Shapes, automaton: &mut Automaton) -> bool {
        self.catch_up(shapes, automaton);
        for Log { entries, followed, .. } in &mut self.logs {
            let mut seen = FxHashSet::default();
            entries.reverse();
            entries.retain(|entry| seen.insert((entry.shape, entry.class, entry.unchanged_in(&self.unchanged))));
            entries.reverse();
            *followed = entries.len();
        }
        self.compacted_len = self.logs[0].entries.len().max(self.logs[1].entries.len());
        self.compacted_len < MAX_LOG
    }

    /// Enters the log into the cells, which hold the history from now until the next barrier. Returns how many
    /// lanes' accesses it held.
    pub fn make_exact(&mut self, shapes: &Shapes, order: &BlockOrder) -> u64 {
        let mut entered = 0;
        self.is_exact = true;
        for entry in self.logs.iter_mut().flat_map(|log| log.entries.drain(..)) {
            let Touches { lanes, base, offsets, size, .. } = entry.touches(shapes, &self.irregular);
            let unchanged = entry.unchanged_in(&self.unchanged);
            entered += u64::from(lanes.count());
            for lane in lanes.iter() {
                let (offset, stamp) = ((base + offsets[lane]) as usize, entry.stamp.shifted(lane));
                let (class, precedes) =
                    (entry.class.silent_if(unchanged.lanes.contains(lane)), |old| order.precedes(old, stamp.thread()));
                page(&mut self.pages, offset, order).enter(
                    (offset % PAGE_BYTES, size),
                    class,
                    unchanged.bytes,
                    stamp,
                    order.floor,
                    precedes,
                );
            }
        }
        entered
    }

    /// As [`Cells::for_each_unordered`], for all that an asynchronous operation conflicts with.
    pub fn for_each_unordered(
        &mut self,
        operation: &Operation,
        issuers: &Issuers<'_>,
        shapes: &Shapes,
        mut visit: impl FnMut(Class, Stamp, u32, u64),
    ) -> bool {
        let (hull, class) = (operation.hull(), Class::of_agent(operation.kind));
        let (classes, mut is_whole) = (class.conflicting(true), true);
        if !self.is_exact {
            let is_near = |entry: &Entry| {
                classes >> entry.class.index() & 1 != 0
                    && u64::from(entry.start) < hull.end
                    && hull.start < entry.end.into()
            };
            if !self.logs.iter().flat_map(|log| &log.entries).any(is_near) {
                return is_whole;
            }
            self.make_exact(shapes, issuers.order());
        }
        for (number, bytes) in operation.ranges.iter().flat_map(cells::pages) {
            let (Some(cells), start) = (self.pages.get_mut(number as usize), number * PAGE_BYTES as u64) else {
                continue;
            };
            let is_replaced = class == Class::WEAK_WRITE && bytes.len() == PAGE_BYTES;
            is_whole &= cells.for_each_unordered(bytes, classes, issuers, |class, earlier, thread, byte| {
                visit(class, earlier, thread, start + byte as u64)
            });
            // Whatever comes later is checked against the operation, which stands for the page's history.
            if is_replaced {
                *cells = Cells::new(issuers.order().retention);
            }
        }
        is_whole
    }

    /// Records a plain access lane by lane for as long as each keeps to cells of its own, and gives the lanes left.
    #[inline(never)]
    pub fn record_own(&mut self, access: &Access<'_>, silent: &Lanes, stamp: Stamp, order: &BlockOrder) -> Lanes {
        let (class, size, lanes) = (Class::of(access), access.size, access.threads.lanes);
        let is_left = |&lane: &usize| {
            let offset = access.offset(lane) as usize;
            let cells = self.pages.get_mut(offset / PAGE_BYTES);
            !cells.is_some_and(|cells| {
                cells.record_own(
                    offset % PAGE_BYTES,
                    size,
                    class.silent_if(silent.contains(lane)),
                    stamp.shifted(lane),
                    [order.floor, order.warp_floor(stamp.shifted(lane).thread())],
                )
            })
        };
        lanes.iter().find(is_left).map_or(Lanes::NONE, |first| lanes & !Lanes::first_n(first))
    }

    #[inline]
    pub fn cells_and_flags(&mut self, offset: usize, order: &BlockOrder) -> (&mut Cells, &Flags) {
        (page(&mut self.pages, offset, order), &self.flags)
    }
}

#[inline]
fn page<'a>(pages: &'a mut Vec<Cells>, offset: usize, order: &BlockOrder) -> &'a mut Cells {
    if pages.len() <= offset / PAGE_BYTES {
        pages.resize_with(offset / PAGE_BYTES + 1, || Cells::new(order.retention));
    }
    &mut pages[offset / PAGE_BYTES]
}
