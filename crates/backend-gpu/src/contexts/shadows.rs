//! The cells in which instrumented kernels record their accesses to global memory.
//!
//! A cell tells only so many launches apart, so all are emptied after each *generation* of launches.

use super::{Channel, Context, Contexts};
use crate::{Driver, Status};
use instrument::abi;
use rules::Code;
use std::collections::BTreeMap;
use std::ops::Range;

struct Shadow {
    end: u64,
    cells: u64,
}

/// The cells of one context. They belong to addresses, so a pool's memory keeps its cells from one object to the next.
#[derive(Default)]
pub struct Shadows {
    by_start: BTreeMap<u64, Shadow>,
    /// The starts of those that this generation has used.
    used: std::collections::BTreeSet<u64>,
    /// Changes whenever [`Shadows::rows`] does.
    pub version: u64,
    /// How many launches have recorded, not counting captured ones.
    launches: u64,
    captured_launches: u64,
}

/// What tells the cells of one launch from all others.
#[derive(Clone, Copy)]
pub struct Tag {
    generation: u64,
    pub number: u32,
}

impl Shadows {
    pub fn rows(&self) -> impl Iterator<Item = (Range<u64>, u64)> {
        self.by_start.iter().map(|(&start, shadow)| (start..shadow.end, shadow.cells))
    }

    pub fn bytes(&self) -> u64 {
        self.rows().map(|(bytes, _)| (bytes.end - bytes.start) * abi::CELL_BYTES_FOR_A_BYTE).sum()
    }

    fn covering(&self, bytes: &Range<u64>) -> Option<(u64, &Shadow)> {
        let (&start, shadow) = self.by_start.range(..=bytes.start).next_back()?;
        if bytes.end <= shadow.end { Some((start, shadow)) } else { None }
    }

    /// The address of the cells of these words, while they can still hold the launch's accesses.
    pub fn cells_of(&self, words: &Range<u64>, tag: Tag) -> Option<u64> {
        if tag.generation != self.generation() {
            return None;
        }
        let (start, shadow) = self.covering(words)?;
        Some(shadow.cells + (words.start - start) * abi::CELL_BYTES_FOR_A_BYTE)
    }

    /// The latest launch's generation.
    fn generation(&self) -> u64 {
        self.launches.saturating_sub(1) / abi::LAUNCHES_IN_A_GENERATION
    }

    fn overlapping(&self, bytes: &Range<u64>) -> Vec<u64> {
        let before_end = self.by_start.range(..bytes.end).rev();
        before_end.take_while(|(_, shadow)| shadow.end > bytes.start).map(|(&start, _)| start).collect()
    }

    /// Gives the launch its tag, and cells for the ranges. They must stay locked until it is launched.
    pub(crate) fn equip(
        &mut self,
        contexts: &'static Contexts,
        context: &Context,
        channel: &Channel,
        ranges: &[Range<u64>],
        is_captured: bool,
    ) -> Status<Tag> {
        if is_captured {
            self.captured_launches += 1;
            let number = abi::LAUNCHES_IN_A_GENERATION + self.captured_launches % abi::LAUNCHES_IN_A_GENERATION;
            return Ok(Tag { generation: u64::MAX, number: number as u32 });
        }
        if self.launches / abi::LAUNCHES_IN_A_GENERATION != self.generation() {
            if !contexts.settle(context) {
                return Err(Code::NOT_READY);
            }
            contexts.within(context, || self.empty(contexts.driver, channel))?;
        }
        for bytes in ranges {
            let words = bytes.start & !3..bytes.end.next_multiple_of(4);
            if self.covering(&words).is_none() {
                contexts.within(context, || self.add(contexts, context, channel, words.clone()))?;
            }
            let start = self.covering(&words).map(|(start, _)| start);
            self.used.extend(start);
        }
        self.launches += 1;
        Ok(Tag { generation: self.generation(), number: ((self.launches - 1) % abi::LAUNCHES_IN_A_GENERATION) as u32 })
    }

    fn empty(&mut self, driver: &dyn Driver, channel: &Channel) -> Status {
        let used = self.rows().filter(|(bytes, _)| self.used.contains(&bytes.start));
        let used = used.map(|(bytes, cells)| (cells, (bytes.end - bytes.start) * abi::CELL_BYTES_FOR_A_BYTE));
        let arena = channel.existing_arena().map(|arena| (arena, abi::ARENA_BYTES));
        for (cells, bytes) in used.chain(arena) {
            driver.fill(channel.stream, cells, 0, bytes / 4)?;
        }
        self.used.clear();
        driver.wait(channel.stream)
    }

    fn add(&mut self, contexts: &'static Contexts, context: &Context, channel: &Channel, words: Range<u64>) -> Status {
        if !self.overlapping(&words).is_empty() {
            if !contexts.settle(context) {
                return Err(Code::NOT_READY);
            }
            self.release(contexts.driver, &words);
        }
        let cells = channel.zeroed(contexts.driver, (words.end - words.start) * abi::CELL_BYTES_FOR_A_BYTE)?;
        self.by_start.insert(words.start, Shadow { end: words.end, cells });
        self.version += 1;
        Ok(())
    }

    /// No kernel may still be using the range.
    pub(crate) fn release(&mut self, driver: &dyn Driver, bytes: &Range<u64>) {
        for start in self.overlapping(bytes) {
            if let Some(shadow) = self.by_start.remove(&start) {
                // It fails only in a context that has failed, whose memory is gone anyway.
                let _ = driver.free(findings::ObjectKind::Device, shadow.cells);
            }
            self.version += 1;
        }
    }
}
