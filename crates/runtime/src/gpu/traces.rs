//! Which bytes of an object a launch has touched, read back from its cells when other work might race with it.
//!
//! That means waiting for the device, so only some pages are read, and each kernel has a budget of them.

use super::Backend;
use super::context::Context;
use super::launch::Record;
use super::shadows::Tag;
use crate::order::{Access, Bytes, Trace};
use findings::{AccessKind, Check, DevicePlace, MemoryObject, UncheckedReason, UncheckedSubject};
use instrument::race::Cell;
use instrument::{Manner, Strength, Twin, abi};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const PAGE_BYTES: u64 = 16 << 10;
/// Of a longer range, this many pages are read at each end.
const PAGES_AT_AN_END: u64 = 4;
const PAGES_FOR_A_KERNEL: u32 = 2048;

/// Offsets that one site has touched.
type Run = (Range<u64>, usize);

/// Of one launch and one object.
pub struct Cells {
    backend: &'static Backend,
    context: Arc<Context>,
    record: Arc<Record>,
    twin: Arc<Twin>,
    tag: Tag,
    object: Range<u64>,
    /// Where the launch's arguments point.
    focus: Vec<u64>,
    pages: Mutex<BTreeMap<u64, Arc<[Run]>>>,
    /// Some page could not be read, and counts as untouched.
    has_gaps: AtomicBool,
}

/// Those accesses among the cells that write or do not, and are atomic or are not.
struct Part {
    cells: Arc<Cells>,
    class: (bool, bool),
}

fn class(manner: &Manner) -> (bool, bool) {
    (manner.kind != AccessKind::Read, manner.strength != Strength::Weak)
}

impl Backend {
    /// What the launch may do to the object. `focus` is where its arguments point there.
    pub(super) fn traced_accesses<'a>(
        &'static self,
        context: &Arc<Context>,
        (record, tag): (&Arc<Record>, Tag),
        object: &MemoryObject,
        focus: Vec<u64>,
        manners: impl Iterator<Item = &'a Manner>,
    ) -> Vec<Access> {
        let Some((loaded, _)) = &record.twin else { return Vec::new() };
        let cells = Arc::new(Cells {
            backend: self,
            context: context.clone(),
            record: record.clone(),
            twin: loaded.twin.clone(),
            tag,
            object: object.address..object.address + object.size,
            focus,
            pages: Mutex::default(),
            has_gaps: false.into(),
        });
        let classes: std::collections::BTreeSet<_> = manners.map(class).collect();
        let access = |class @ (writes, strong)| {
            let bytes = Bytes::Traced(Box::new(Part { cells: cells.clone(), class }));
            Access { object: object.clone(), writes, strong, signals: false, bytes }
        };
        classes.into_iter().map(access).collect()
    }

    /// Takes from the kernel's budget. When that has run out, the user is told.
    fn may_read_page(&self, record: &Record) -> bool {
        let spend = |spent: u32| (spent <= PAGES_FOR_A_KERNEL).then_some(spent + 1);
        let spent = record.kernel.traced_pages.fetch_update(Relaxed, Relaxed, spend);
        if spent == Ok(PAGES_FOR_A_KERNEL) {
            let kernel = UncheckedSubject::Kernel(record.kernel.name.clone());
            self.unchecked(kernel, UncheckedReason::LaterStreamRaces, &[Check::Race]);
        }
        spent.is_ok()
    }
}

impl Cells {
    fn page(&self, number: u64) -> Arc<[Run]> {
        let read = || {
            let runs = self.read(number);
            self.has_gaps.fetch_or(runs.is_none(), Relaxed);
            runs.unwrap_or_default().into()
        };
        self.pages.lock().entry(number).or_insert_with(read).clone()
    }

    fn read(&self, page: u64) -> Option<Vec<Run>> {
        let Cells { backend, context, object, .. } = self;
        let channel = context.channel.get()?.as_ref().ok()?;
        (backend.may_read_page(&self.record) && backend.settle(context)).then_some(())?;
        let start = object.start + page * PAGE_BYTES;
        let words = start & !3..object.end.min(start + PAGE_BYTES).next_multiple_of(4);
        let mut bytes = vec![0; (words.end.checked_sub(words.start)? * abi::CELL_BYTES_FOR_A_BYTE) as usize];
        let shadows = context.shadows.lock();
        let cells = shadows.cells_of(&words, self.tag)?;
        backend.within(context, || backend.driver.read(channel.stream, cells, &mut bytes)).ok()?;

        let mut runs: Vec<Run> = Vec::new();
        for (word, cell) in words.step_by(4).zip(bytes.as_chunks().0.iter().map(|it| Cell(u64::from_le_bytes(*it)))) {
            let Some(site) = cell.site().filter(|_| cell.tag() == self.tag.number) else { continue };
            let first = (word + cell.byte()).checked_sub(object.start)?;
            let end = first + u64::from(self.twin.sites.get(site)?.manner()?.size.min(4));
            match runs.last_mut() {
                Some((run, same)) if (run.end, *same) == (first, site) => run.end = end,
                _ => runs.push((first..end, site)),
            }
        }
        Some(runs)
    }

    fn pages_of(&self, offsets: Range<u64>) -> impl Iterator<Item = u64> {
        let pages =
            offsets.start / PAGE_BYTES..offsets.end.min(self.object.end - self.object.start).div_ceil(PAGE_BYTES);
        let middle = pages.end.min(pages.start + PAGES_AT_AN_END);
        (pages.start..middle).chain(middle.max(pages.end.saturating_sub(PAGES_AT_AN_END))..pages.end)
    }
}

impl Part {
    fn holds(&self, (_, site): &Run) -> bool {
        self.cells.twin.sites[*site].manner().is_some_and(|manner| class(manner) == self.class)
    }

    fn first_run_in(&self, within: Range<u64>) -> Option<Run> {
        self.cells.pages_of(within.clone()).find_map(|page| {
            let runs = self.cells.page(page);
            let later = runs[runs.partition_point(|(run, _)| run.end <= within.start)..].iter();
            later.take_while(|(run, _)| run.start < within.end).find(|run| self.holds(run)).cloned()
        })
    }
}

impl Trace for Part {
    fn hull(&self) -> Range<u64> {
        0..self.cells.object.end - self.cells.object.start
    }

    fn first_in(&self, within: Range<u64>) -> Option<u64> {
        self.first_run_in(within.clone()).map(|(run, _)| run.start.max(within.start))
    }

    fn place_of(&self, offset: u64) -> DevicePlace {
        let site = self.first_run_in(offset..offset + 1).map_or(0, |(_, site)| site);
        self.cells.twin.sites[site].place.clone()
    }

    fn preserve(&self, focus: &[u64]) {
        let around = |&offset: &u64| offset.saturating_sub(PAGE_BYTES)..offset + PAGE_BYTES;
        for offsets in focus.iter().chain(&self.cells.focus).map(around).chain([self.hull()]) {
            self.cells.pages_of(offsets).for_each(|page| drop(self.cells.page(page)));
        }
    }

    fn preserve_all(&self) -> bool {
        let pages = self.hull().end.div_ceil(PAGE_BYTES);
        // Half of the kernel's budget is kept for the ends of objects.
        if u64::from(self.cells.record.kernel.traced_pages.load(Relaxed)) + pages <= u64::from(PAGES_FOR_A_KERNEL / 2) {
            (0..pages).for_each(|page| drop(self.cells.page(page)));
        } else {
            self.preserve(&[]);
        }
        self.cells.pages.lock().len() as u64 >= pages && !self.cells.has_gaps.load(Relaxed)
    }

    fn preserved(&self) -> Vec<Range<u64>> {
        let pages = self.cells.pages.lock();
        pages.values().flat_map(|runs| runs.iter()).filter(|run| self.holds(run)).map(|(run, _)| run.clone()).collect()
    }
}
