//! The history of global memory, which all workers share.
//!
//! A page starts as a list of runs, in each of which consecutive threads touch consecutive elements. That takes a
//! few bytes for a whole warp. A list that grows long is entered into exact cells in one go, which is far kinder to
//! the cache than entering each access. Only when two runs might race is every access checked against the cells.

use super::cells::{Cells, PAGE_BYTES};
use super::filter::Replayed;
use super::flags::Flags;
use super::judge::Judge;
use super::order::BlockOrder;
use super::stamp::{AccessMode, Class, Stamp};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::ops::Range;
use vgpu::observer::Unchanged;
use vgpu::{Lanes, WARP};

const MAX_RUNS: usize = 1024;
/// Beyond this, looking through the runs would cost more than cells do.
const MAX_SEARCHED: usize = 256;
/// A page's summary has one bit for this many bytes.
const SUMMARY_BYTES: usize = 4;
/// Fresh memory costs more than a simple kernel does, so a stripe keeps this much for the next launch.
const MAX_SPARE_PAGES: usize = 256;
const MAX_SPARE_RUNS: usize = 1 << 15;
const MAX_SPARE_STRIPES: usize = 32;

static SPARE_STRIPES: Mutex<Vec<Stripe>> = Mutex::new(Vec::new());

#[derive(Clone, Copy)]
struct Run {
    /// The stamp of the thread that touches the first element.
    stamp: Stamp,
    start: u16,
    end: u16,
    size: u8,
    class: Class,
    /// No earlier run touches its bytes.
    is_first: bool,
    /// The threads that left all of their bytes as they were, by their lanes. Unless it is all or none of them, the run
    /// lies within a warp.
    silent_lanes: u32,
    /// See [`Unchanged::bytes`].
    silent_bytes: u32,
}

impl Run {
    #[inline]
    fn new(address: u64, size: u32, count: usize, class: Class, stamp: Stamp) -> Run {
        let start = (address % PAGE_BYTES as u64) as u16;
        debug_assert!(size <= u8::MAX.into() && usize::from(start) + count * size as usize <= PAGE_BYTES);
        Run {
            stamp,
            start,
            end: start + count as u16 * size as u16,
            size: size as u8,
            class,
            is_first: false,
            silent_lanes: 0,
            silent_bytes: 0,
        }
    }

    /// Calls `visit` with the parts into which a write falls, until it gives false. `first` is the lane of its first
    /// element.
    #[inline(always)]
    fn for_each_part(self, first: usize, unchanged: &Unchanged, mut visit: impl FnMut(Run) -> bool) -> bool {
        if !self.class.writes || unchanged.is_empty() {
            return visit(self);
        }
        let (size, run) = (usize::from(self.size), Run { silent_bytes: unchanged.bytes, ..self });
        let end = first + usize::from(self.end - self.start) / size;
        let lanes = Lanes::first_n(end) & !Lanes::first_n(first);
        let silent = lanes & unchanged.lanes;
        if silent.is_empty() || silent == lanes {
            return visit(Run { silent_lanes: if silent.is_empty() { 0 } else { u32::MAX }, ..run });
        }
        lanes.warps().all(|warp| {
            let [from, to] = [(warp * WARP).max(first), (warp * WARP + WARP).min(end)].map(|lane| lane - first);
            let [start, end] = [from, to].map(|element| self.start + (element * size) as u16);
            visit(Run {
                stamp: self.stamp.shifted(from),
                start,
                end,
                silent_lanes: silent.0[warp] | !lanes.0[warp],
                ..run
            })
        })
    }

    /// Whether each byte that both touch is touched by the same thread in both.
    fn has_same_owners(&self, other: &Run) -> bool {
        let thread_at_zero = |run: &Run| run.stamp.thread().wrapping_sub(u32::from(run.start >> run.size.ilog2()));
        (self.stamp.block, self.size, thread_at_zero(self)) == (other.stamp.block, other.size, thread_at_zero(other))
    }

    fn covers(&self, other: &Run) -> bool {
        self.start <= other.start && other.end <= self.end
    }
}

/// The words that runs of each mode have touched.
type Summary = [[u64; AccessMode::COUNT]; PAGE_BYTES / SUMMARY_BYTES / 64];

#[derive(Default)]
#[repr(C)]
struct Page {
    runs: Vec<Run>,
    /// What came before the runs.
    cells: Option<Box<Cells>>,
    is_exact: bool,
    summary: Summary,
}

impl Page {
    /// Enters the run in the summary, and tells whether it touches any earlier run and any that it could race with.
    #[inline(always)]
    fn summarise(&mut self, run: &Run) -> (bool, bool) {
        let (first, last) = (usize::from(run.start) / SUMMARY_BYTES, (usize::from(run.end) - 1) / SUMMARY_BYTES);
        let mode = AccessMode::of(run.class) as usize;
        let (mut bits, mut met) = (u64::MAX << (first % 64), [0; 3]);
        for word in first / 64..last / 64 + 1 {
            bits &= if word == last / 64 { u64::MAX >> (63 - last % 64) } else { u64::MAX };
            let summary = &mut self.summary[word % self.summary.len()];
            met = [0, 1, 2].map(|mode| met[mode] | summary[mode] & bits);
            summary[mode] |= bits;
            bits = u64::MAX;
        }
        (met != [0; AccessMode::COUNT], AccessMode::has_conflict(run.class, met))
    }

    /// False if the run might race.
    #[inline(always)]
    fn add(&mut self, run: Run, order: &BlockOrder) -> bool {
        if self.runs.len() == MAX_RUNS {
            self.enter_runs(order);
        }
        let (touches_any, may_conflict) = self.summarise(&run);
        let can_search = self.cells.is_none() && self.runs.len() <= MAX_SEARCHED;
        let is_safe = !may_conflict || can_search && self.follows_earlier_runs(&run, order);
        if is_safe {
            self.runs.push(Run { is_first: !touches_any, ..run });
        }
        is_safe
    }

    /// If it does, an earlier run that it can stand for is dropped.
    fn follows_earlier_runs(&mut self, run: &Run, order: &BlockOrder) -> bool {
        let mut replaced = None;
        let overlaps = |(_, old): &(usize, &mut Run)| old.start < run.end && run.start < old.end;
        for (index, old) in self.runs.iter_mut().enumerate().rev().filter(overlaps) {
            let is_ordered =
                old.has_same_owners(run) || old.stamp.block == order.number && old.stamp.time() < order.floor;
            if !is_ordered && !old.class.never_races_with(run.class, false) {
                return false;
            }
            // A silent store cannot stand for one that changed something, so the old run stays for those lanes.
            if is_ordered && old.class == run.class && run.covers(old) {
                if old.has_same_owners(run) && run.silent_bytes & !old.silent_bytes == 0 {
                    old.silent_lanes |= !run.silent_lanes;
                }
                if old.silent_lanes == u32::MAX || run.silent_lanes | run.silent_bytes == 0 {
                    replaced.get_or_insert(index);
                }
            }
            if old.is_first && old.covers(run) {
                break;
            }
        }
        if let Some(index) = replaced {
            self.runs.remove(index);
        }
        true
    }

    #[cold]
    fn enter_runs(&mut self, order: &BlockOrder) {
        let cells = self.cells.get_or_insert_with(|| Box::new(Cells::new(order.retention)));
        for run in self.runs.drain(..) {
            for (lane, offset) in (run.start..run.end).step_by(run.size.into()).enumerate() {
                let stamp = run.stamp.shifted(lane);
                let precedes = |old: Stamp| {
                    old.block == stamp.block
                        && (old.thread() == stamp.thread()
                            || old.block == order.number && order.precedes(old, stamp.thread()))
                };
                let class = run.class.silent_if(run.silent_lanes >> (stamp.thread() as usize % WARP) & 1 != 0);
                let floor = if stamp.block == order.number { order.floor } else { 0 };
                cells.enter((offset.into(), run.size.into()), class, run.silent_bytes, stamp, floor, precedes);
            }
        }
    }
}

/// The pages under one lock.
#[derive(Default)]
pub(super) struct Stripe {
    /// By page number. Those of `pages` that it does not name are spare.
    indexes: FxHashMap<u64, usize>,
    pages: Vec<Page>,
    pub flags: Flags,
}

impl Stripe {
    pub fn take_spares(count: usize) -> Vec<Stripe> {
        let mut spares = SPARE_STRIPES.lock();
        (0..count).map(|_| spares.pop().unwrap_or_default()).collect()
    }

    pub fn give_back(stripes: impl Iterator<Item = Stripe>) {
        let mut spares = SPARE_STRIPES.lock();
        let room = MAX_SPARE_STRIPES - spares.len();
        spares.extend(stripes.take(room).map(|mut stripe| {
            if stripe.pages.len() > MAX_SPARE_PAGES {
                stripe.pages.truncate(MAX_SPARE_PAGES);
                stripe.pages.shrink_to_fit();
            }
            for page in stripe.pages.iter_mut().take(stripe.indexes.len()) {
                page.cells = None;
            }
            let mut room = MAX_SPARE_RUNS;
            for page in &mut stripe.pages {
                room = room.checked_sub(page.runs.capacity()).unwrap_or_else(|| {
                    page.runs = Vec::new();
                    0
                });
            }
            Stripe { pages: stripe.pages, ..Stripe::default() }
        }));
    }

    pub fn exact_pages(&self) -> usize {
        self.pages[..self.indexes.len()].iter().filter(|page| page.is_exact).count()
    }

    #[inline(always)]
    fn page(&mut self, number: u64) -> usize {
        self.indexes.get(&number).copied().unwrap_or_else(|| self.open_page(number))
    }

    #[inline(never)]
    fn open_page(&mut self, number: u64) -> usize {
        let index = self.indexes.len();
        match self.pages.get_mut(index) {
            Some(spare) => {
                spare.runs.clear();
                (spare.summary, spare.is_exact) = (Summary::default(), false);
            }
            None => self.pages.push(Page::default()),
        }
        self.indexes.insert(number, index);
        index
    }

    /// Calls `visit` with each store that is on record as having changed some of `bytes`, and a byte of it.
    pub fn for_each_write(&self, page: u64, bytes: Range<usize>, mut visit: impl FnMut(Stamp, usize)) {
        let Some(page) = self.indexes.get(&page).map(|&index| &self.pages[index]) else { return };
        for run in page.runs.iter().filter(|run| run.class.writes) {
            let (start, size) = (usize::from(run.start), usize::from(run.size));
            let common = bytes.start.max(start)..bytes.end.min(run.end.into());
            for byte in common.step_by(size) {
                let store = run.stamp.shifted((byte - start) / size);
                if run.silent_lanes >> (store.thread() as usize % WARP) & 1 == 0 {
                    visit(store, byte);
                }
            }
        }
        if let Some(cells) = &page.cells {
            for cell in cells.touching(bytes) {
                cells.for_each(cell, Class::WEAK_READ.conflicting(false), |_, store| {
                    visit(store, cells.bytes(cell).start)
                });
            }
        }
    }

    /// Records elements of one page that are known to race with nothing so far.
    pub fn enter(&mut self, access: &Replayed<'_>, address: u64, lane: usize, count: usize, order: &BlockOrder) {
        let index = self.page(address / PAGE_BYTES as u64);
        let (page, run) =
            (&mut self.pages[index], Run::new(address, access.size, count, access.class, access.stamp.shifted(lane)));
        run.for_each_part(lane, &access.unchanged, |run| {
            // A neighbouring object may have made the page exact, or share a word of its summary.
            if page.is_exact || !page.add(run, order) {
                page.runs.push(run);
                page.enter_runs(order);
            }
            true
        });
    }

    /// Checks and records `count` lanes from `lane` on, which touch consecutive elements of one page. Returns how
    /// many steps that took.
    #[inline(always)]
    pub fn run(&mut self, judge: &mut Judge<'_>, order: &BlockOrder, lane: usize, count: usize) -> u64 {
        let (address, size) = (judge.start + judge.access.offset(lane), judge.access.size);
        let index = self.page(address / PAGE_BYTES as u64);
        let page = &mut self.pages[index];
        let cells = match &mut page.cells {
            Some(cells) if page.is_exact => cells,
            _ => {
                let class = Class { is_silent: false, ..judge.class(lane) };
                let run = Run::new(address, size, count, class, judge.stamp.shifted(lane));
                if judge.common.has_fast_paths
                    && !judge.access.partial
                    && run.for_each_part(lane, &judge.unchanged, |run| page.add(run, order))
                {
                    return 1;
                }
                page.is_exact = true;
                page.enter_runs(order);
                page.runs = Vec::new();
                page.cells.as_mut().expect("entering the runs made the cells")
            }
        };
        (lane..lane + count).for_each(|lane| judge.lane(cells, &self.flags, order, lane));
        count as u64
    }
}
