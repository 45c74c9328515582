//! The history of global memory, which all workers share.
//!
//! A page starts as a list of runs, in each of which consecutive threads touch consecutive elements. That takes a
//! few bytes for a whole warp. Only when two runs might race does the page become exact cells.

use super::cells::{Cells, PAGE_BYTES};
use super::flags::Flags;
use super::judge::Judge;
use super::order::BlockOrder;
use super::stamp::{Class, Stamp};
use rustc_hash::FxHashMap;

/// Beyond this, looking through the runs would cost more than cells do.
const MOST_RUNS: usize = 160;
/// A page's summary has one bit for this many bytes.
const SUMMARY_BYTES: usize = PAGE_BYTES / 64;

#[derive(Clone, Copy)]
struct Run {
    /// That of the first element.
    stamp: Stamp,
    start: u16,
    end: u16,
    size: u8,
    class: Class,
}

impl Run {
    /// Whether each byte that both touch is touched by the same thread in both.
    fn has_same_owners(&self, other: &Run) -> bool {
        let thread_at_zero = |run: &Run| run.stamp.thread().wrapping_sub(u32::from(run.start >> run.size.ilog2()));
        (self.stamp.block, self.size, thread_at_zero(self)) == (other.stamp.block, other.size, thread_at_zero(other))
    }
}

#[derive(Default)]
struct Page {
    runs: Vec<Run>,
    /// Where the runs read, and where they write.
    summary: [u64; 2],
    cells: Option<Box<Cells>>,
}

impl Page {
    /// False if the run might race, or there is no room for it.
    #[inline]
    fn add(&mut self, run: Run, order: &BlockOrder) -> bool {
        let (first, last) = (usize::from(run.start) / SUMMARY_BYTES, (usize::from(run.end) - 1) / SUMMARY_BYTES);
        let summary = (u64::MAX << first) & (u64::MAX >> (63 - last));
        if self.cells.is_some() || self.runs.len() == MOST_RUNS {
            return false;
        }
        let mut replaced = None;
        if summary & (self.summary[1] | if run.class.writes { self.summary[0] } else { 0 }) != 0 {
            for (index, old) in
                self.runs.iter().enumerate().filter(|(_, old)| old.start < run.end && run.start < old.end)
            {
                let is_ordered =
                    old.has_same_owners(&run) || old.stamp.block == order.number && old.stamp.time() < order.floor;
                if !is_ordered && !old.class.never_races_with(run.class, false) {
                    return false;
                }
                if is_ordered && old.class == run.class && run.start <= old.start && old.end <= run.end {
                    replaced = Some(index);
                }
            }
        }
        replaced.map(|index| self.runs.remove(index));
        self.runs.push(run);
        self.summary[usize::from(run.class.writes)] |= summary;
        true
    }

    fn cells(&mut self, order: &BlockOrder) -> &mut Cells {
        self.cells.get_or_insert_with(|| {
            let mut cells = Box::<Cells>::default();
            for run in std::mem::take(&mut self.runs) {
                for (lane, offset) in (run.start..run.end).step_by(run.size.into()).enumerate() {
                    let stamp = run.stamp.shifted(lane);
                    let precedes = |old: Stamp| {
                        old.block == stamp.block
                            && (old.thread() == stamp.thread()
                                || old.block == order.number && order.precedes(old, stamp.thread()))
                    };
                    cells
                        .covering(offset.into(), run.size.into())
                        .for_each(|cell| cells.record(cell, run.class, stamp, precedes));
                }
            }
            cells
        })
    }
}

/// The pages under one lock.
#[derive(Default)]
pub(super) struct Stripe {
    indexes: FxHashMap<u64, usize>,
    pages: Vec<Page>,
    /// The number of the page used last, plus one, and its index.
    last: (u64, usize),
    pub flags: Flags,
}

impl Stripe {
    /// Checks and records `count` lanes from `lane` on, which touch consecutive elements of one page. Returns how
    /// many steps that took.
    #[inline]
    pub fn run(&mut self, judge: &mut Judge<'_>, order: &BlockOrder, lane: usize, count: usize) -> u64 {
        let (address, size) = (judge.start + judge.access.offset(lane), judge.access.size);
        let number = address / PAGE_BYTES as u64;
        if self.last.0 != number + 1 {
            let index = *self.indexes.entry(number).or_insert_with(|| {
                self.pages.push(Page::default());
                self.pages.len() - 1
            });
            self.last = (number + 1, index);
        }
        let (page, start) = (&mut self.pages[self.last.1], (address % PAGE_BYTES as u64) as u16);
        let run = Run {
            stamp: judge.stamp.shifted(lane),
            start,
            end: start + count as u16 * size as u16,
            size: size as u8,
            class: judge.class(lane),
        };
        if judge.access.partial || !page.add(run, order) {
            let cells = page.cells(order);
            (lane..lane + count).for_each(|lane| judge.lane(cells, &self.flags, order, lane));
            return count as u64;
        }
        1
    }
}
