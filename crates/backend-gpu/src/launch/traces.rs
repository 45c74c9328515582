//! Which bytes of an object a launch has touched, read back from its cells when other work might race with it.
//!
//! That means waiting for the device, so only some pages are read, and each kernel has a budget of them.

use super::Launcher;
use crate::contexts::{Context, Tag};
use crate::history::Record;
use crate::{Contexts, Driver};
use findings::{AccessKind, Check, DevicePlace, Limit, MemoryObject, UncheckedReason, UncheckedSubject};
use host::Reporter;
use host::order::{Access, Bytes, Trace};
use instrument::race::Cell;
use instrument::{AccessAttributes, InstrumentedKernel, abi};
use parking_lot::Mutex;
use rules::limits::gpu::{MAX_TRACED_PAGES, PAGES_AT_AN_END, TRACE_PAGE_BYTES};
use rules::race::Strength;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Offsets that one site has touched.
type Run = (Range<u64>, usize);

/// The cells of one launch in one object.
pub struct Cells {
    driver: &'static dyn Driver,
    reporter: &'static Reporter,
    contexts: &'static Contexts,
    context: Arc<Context>,
    record: Arc<Record>,
    instrumented: Arc<InstrumentedKernel>,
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

fn class(attributes: &AccessAttributes) -> (bool, bool) {
    (attributes.kind != AccessKind::Read, attributes.strength != Strength::Weak)
}

impl Launcher {
    /// What the launch may do to the object. `focus` is where its arguments point there.
    pub(super) fn traced_accesses<'a>(
        &self,
        context: &Arc<Context>,
        (record, tag): (&Arc<Record>, Tag),
        object: &MemoryObject,
        focus: Vec<u64>,
        all_attributes: impl Iterator<Item = &'a AccessAttributes>,
    ) -> Vec<Access> {
        let Some((loaded, _)) = &record.instrumented else { return Vec::new() };
        let cells = Arc::new(Cells {
            driver: self.driver,
            reporter: self.reporter,
            contexts: self.contexts,
            context: context.clone(),
            record: record.clone(),
            instrumented: loaded.instrumented.clone(),
            tag,
            object: object.address..object.address + object.size,
            focus,
            pages: Mutex::default(),
            has_gaps: false.into(),
        });
        let classes: std::collections::BTreeSet<_> = all_attributes.map(class).collect();
        let access = |class @ (writes, strong)| {
            let bytes = Bytes::Traced(Box::new(Part { cells: cells.clone(), class }));
            Access { object: object.clone(), writes, strong, signals: false, bytes }
        };
        classes.into_iter().map(access).collect()
    }
}

impl Cells {
    fn page(&self, number: u64) -> Arc<[Run]> {
        let read = || {
            if !self.may_read_page() {
                self.has_gaps.store(true, Relaxed);
                return Arc::default();
            }
            let runs = self.read(number);
            if runs.is_none() {
                self.has_gaps.store(true, Relaxed);
                self.list(UncheckedReason::Limit(Limit::PartOfRange));
            }
            runs.unwrap_or_default().into()
        };
        self.pages.lock().entry(number).or_insert_with(read).clone()
    }

    /// Takes from the kernel's budget. When that has run out, the user is told.
    fn may_read_page(&self) -> bool {
        let spend = |spent: u32| if spent < MAX_TRACED_PAGES { Some(spent + 1) } else { None };
        let has_budget = self.record.kernel.traced_pages.fetch_update(Relaxed, Relaxed, spend).is_ok();
        if !has_budget {
            self.list(UncheckedReason::LaterStreamRaces);
        }
        has_budget
    }

    fn list(&self, reason: UncheckedReason) {
        self.reporter.unchecked(UncheckedSubject::Kernel(self.record.kernel.name.clone()), reason, &[Check::Race]);
    }

    fn page_count(&self) -> u64 {
        (self.object.end - self.object.start).div_ceil(TRACE_PAGE_BYTES)
    }

    /// Reads the ends of the object, and the pages around the offsets and the launch's own pointers.
    fn read_likely_pages(&self, focus: &[u64]) {
        let around = |&offset: &u64| offset.saturating_sub(TRACE_PAGE_BYTES)..offset + TRACE_PAGE_BYTES;
        let whole = 0..self.object.end - self.object.start;
        for offsets in focus.iter().chain(&self.focus).map(around).chain([whole]) {
            for page in self.pages_of(offsets) {
                self.page(page);
            }
        }
    }

    fn read(&self, page: u64) -> Option<Vec<Run>> {
        let Cells { contexts, context, object, .. } = self;
        let channel = context.channel()?;
        if !contexts.settle(context) {
            return None;
        }
        let start = object.start + page * TRACE_PAGE_BYTES;
        let words = start & !3..object.end.min(start + TRACE_PAGE_BYTES).next_multiple_of(4);
        let mut bytes = vec![0; (words.end.checked_sub(words.start)? * abi::CELL_BYTES_FOR_A_BYTE) as usize];
        let shadows = context.shadows.lock();
        let cells = shadows.cells_of(&words, self.tag)?;
        contexts.within(context, || self.driver.read(channel.stream, cells, &mut bytes)).ok()?;

        let mut runs: Vec<Run> = Vec::new();
        for (word, cell) in words.step_by(4).zip(bytes.as_chunks().0.iter().map(|it| Cell(u64::from_le_bytes(*it)))) {
            let Some(site) = cell.site() else { continue };
            if cell.tag() != self.tag.number {
                continue;
            }
            let first = (word + cell.byte()).checked_sub(object.start)?;
            let end = first + u64::from(self.instrumented.sites.get(site)?.attributes()?.size.min(4));
            match runs.last_mut() {
                Some((run, same)) if (run.end, *same) == (first, site) => run.end = end,
                _ => runs.push((first..end, site)),
            }
        }
        Some(runs)
    }

    fn pages_of(&self, offsets: Range<u64>) -> impl Iterator<Item = u64> {
        let pages = offsets.start / TRACE_PAGE_BYTES
            ..offsets.end.min(self.object.end - self.object.start).div_ceil(TRACE_PAGE_BYTES);
        let middle = pages.end.min(pages.start + PAGES_AT_AN_END);
        (pages.start..middle).chain(middle.max(pages.end.saturating_sub(PAGES_AT_AN_END))..pages.end)
    }
}

impl Part {
    fn holds(&self, (_, site): &Run) -> bool {
        self.cells.instrumented.sites[*site].attributes().is_some_and(|attributes| class(attributes) == self.class)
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
        let first = self.first_run_in(within.clone()).map(|(run, _)| run.start.max(within.start));
        let pages =
            within.end.min(self.hull().end).div_ceil(TRACE_PAGE_BYTES).saturating_sub(within.start / TRACE_PAGE_BYTES);
        if first.is_none() && pages > 2 * PAGES_AT_AN_END {
            self.cells.list(UncheckedReason::Limit(Limit::PartOfRange));
        }
        first
    }

    fn place_of(&self, offset: u64) -> DevicePlace {
        let site = self.first_run_in(offset..offset + 1).map_or(0, |(_, site)| site);
        self.cells.instrumented.sites[site].place.clone()
    }

    fn preserve(&self, focus: &[u64]) {
        self.cells.read_likely_pages(focus);
        if (self.cells.pages.lock().len() as u64) < self.cells.page_count() {
            self.cells.list(UncheckedReason::Limit(Limit::PartOfRange));
        }
    }

    fn preserve_all(&self) -> bool {
        let pages = self.cells.page_count();
        // Half of the kernel's budget is kept for the ends of objects.
        if u64::from(self.cells.record.kernel.traced_pages.load(Relaxed)) + pages <= u64::from(MAX_TRACED_PAGES / 2) {
            for page in 0..pages {
                self.cells.page(page);
            }
        } else {
            self.cells.read_likely_pages(&[]);
        }
        self.cells.pages.lock().len() as u64 >= pages && !self.cells.has_gaps.load(Relaxed)
    }

    fn preserved(&self) -> Vec<Range<u64>> {
        let pages = self.cells.pages.lock();
        pages.values().flat_map(|runs| runs.iter()).filter(|run| self.holds(run)).map(|(run, _)| run.clone()).collect()
    }
}
