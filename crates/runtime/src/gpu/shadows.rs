//! The cells in which twins record their accesses to global memory, and the eras after which cells are emptied.

use super::context::{Channel, Context};
use super::{Backend, Status};
use crate::Code;
use instrument::abi;
use std::collections::BTreeMap;
use std::ops::Range;

/// Left to the driver, which needs memory for code and stacks.
const SPARE_BYTES: u64 = 512 << 20;

struct Shadow {
    end: u64,
    cells: u64,
}

/// Those of one context. They belong to addresses, so a pool's memory keeps its cells from one object to the next.
#[derive(Default)]
pub struct Shadows {
    by_start: BTreeMap<u64, Shadow>,
    /// The starts of those that this era has used.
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
    era: u64,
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
        (bytes.end <= shadow.end).then_some((start, shadow))
    }

    /// The address of the cells of these words, while they can still hold the launch's accesses.
    pub fn cells_of(&self, words: &Range<u64>, tag: Tag) -> Option<u64> {
        let (start, shadow) = self.covering(words).filter(|_| tag.era == self.era())?;
        Some(shadow.cells + (words.start - start) * abi::CELL_BYTES_FOR_A_BYTE)
    }

    /// That of the latest launch.
    fn era(&self) -> u64 {
        self.launches.saturating_sub(1) / abi::LAUNCHES_IN_AN_ERA
    }

    fn overlapping(&self, bytes: &Range<u64>) -> Vec<u64> {
        let before_end = self.by_start.range(..bytes.end).rev();
        before_end.take_while(|(_, shadow)| shadow.end > bytes.start).map(|(&start, _)| start).collect()
    }
}

impl Backend {
    /// Gives the launch its tag, and cells for the ranges. `shadows` must stay locked until it is launched.
    pub(super) fn equip_with_cells(
        &'static self,
        context: &Context,
        channel: &Channel,
        shadows: &mut Shadows,
        ranges: &[Range<u64>],
        is_captured: bool,
    ) -> Status<Tag> {
        if is_captured {
            shadows.captured_launches += 1;
            let number = abi::LAUNCHES_IN_AN_ERA + shadows.captured_launches % abi::LAUNCHES_IN_AN_ERA;
            return Ok(Tag { era: u64::MAX, number: number as u32 });
        }
        if shadows.launches / abi::LAUNCHES_IN_AN_ERA != shadows.era() {
            self.settle(context).then_some(()).ok_or(Code::NOT_READY)?;
            self.within(context, || self.empty_cells(channel, shadows))?;
        }
        for bytes in ranges {
            let words = bytes.start & !3..bytes.end.next_multiple_of(4);
            if shadows.covering(&words).is_none() {
                self.within(context, || self.add_shadow(context, channel, shadows, words.clone()))?;
            }
            let start = shadows.covering(&words).map(|(start, _)| start);
            shadows.used.extend(start);
        }
        shadows.launches += 1;
        Ok(Tag { era: shadows.era(), number: ((shadows.launches - 1) % abi::LAUNCHES_IN_AN_ERA) as u32 })
    }

    fn empty_cells(&self, channel: &Channel, shadows: &mut Shadows) -> Status {
        let used = shadows.rows().filter(|(bytes, _)| shadows.used.contains(&bytes.start));
        let used = used.map(|(bytes, cells)| (cells, (bytes.end - bytes.start) * abi::CELL_BYTES_FOR_A_BYTE));
        let arena = channel.arena.get().copied().and_then(Result::ok).map(|arena| (arena, abi::ARENA_BYTES));
        used.chain(arena).try_for_each(|(cells, bytes)| self.driver.fill(channel.stream, cells, 0, bytes / 4))?;
        shadows.used.clear();
        self.driver.wait(channel.stream)
    }

    fn add_shadow(
        &'static self,
        context: &Context,
        channel: &Channel,
        shadows: &mut Shadows,
        words: Range<u64>,
    ) -> Status {
        if !shadows.overlapping(&words).is_empty() {
            self.settle(context).then_some(()).ok_or(Code::NOT_READY)?;
            self.drop_shadows(shadows, &words);
        }
        let cells = self.zeroed(channel, (words.end - words.start) * abi::CELL_BYTES_FOR_A_BYTE)?;
        shadows.by_start.insert(words.start, Shadow { end: words.end, cells });
        shadows.version += 1;
        Ok(())
    }

    /// The cells of shared memory.
    pub(super) fn arena(&self, channel: &Channel) -> Status<u64> {
        *channel.arena.get_or_init(|| self.zeroed(channel, abi::ARENA_BYTES))
    }

    fn zeroed(&self, channel: &Channel, bytes: u64) -> Status<u64> {
        if self.driver.free_memory()? < bytes + SPARE_BYTES {
            return Err(Code::OUT_OF_MEMORY);
        }
        let address = self.driver.allocate(bytes)?;
        self.driver.fill(channel.stream, address, 0, bytes / 4)?;
        self.driver.wait(channel.stream).map(|()| address)
    }

    /// No kernel may still be using the range.
    pub(super) fn drop_shadows(&self, shadows: &mut Shadows, bytes: &Range<u64>) {
        for start in shadows.overlapping(bytes) {
            let cells = shadows.by_start.remove(&start).map(|shadow| shadow.cells);
            // It fails only in a context that has failed, whose memory is gone anyway.
            let _ = cells.map(|cells| self.driver.free(findings::ObjectKind::Device, cells));
            shadows.version += 1;
        }
    }
}
