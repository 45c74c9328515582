//! The L2 cache, by set sampling: one in 64 of DRAM's pages is followed through a cache of a 64th of the size.
//!
//! Blocks run here one after another, and on hardware in waves. So touches are noted by their wave and by how far their
//! block has got, and replayed in that order. That also makes the result the same for any number of workers.

use super::cache::Cache;
use super::{LINE_BYTES, Line};
use crate::Device;
use crate::waves::Residency;
use hardware::access::SECTOR_BYTES;
use rustc_hash::FxHashMap;

const SAMPLING: u64 = 64;
const PAGE_LINES: u64 = 2;
const PAGE_BYTES: u64 = PAGE_LINES * LINE_BYTES;
/// DRAM reads two sectors at a time, and opening a page takes as long as this many bytes.
const BURST_BYTES: u32 = 64;
const LEAST_BYTES: u32 = 112;
/// In one epoch, all resident blocks together touch this part of the cache at most.
const EPOCHS_TO_FILL: u64 = 8;
/// A block's epochs are followed while their number times its wave's is below this. The rest is taken to be alike.
const MOST_EPOCHS: u64 = 1 << 12;
const LEAST_EPOCHS: u64 = 16;

/// Fibonacci hashing picks the pages of any range at almost even steps, and the first of each allocation.
fn is_sampled(page: u64) -> bool {
    page.wrapping_mul(0x9e37_79b9_7f4a_7c15) < u64::MAX / SAMPLING
}

/// When a group's access comes: the block's wave, and the lines that the group has touched before.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    pub wave: u64,
    pub lines: u64,
}

#[derive(Clone, Copy, Default)]
struct Touch {
    /// A bit for each sector of the page.
    read: u8,
    written: u8,
    written_bytes: u32,
}

/// The sampled touches of a launch.
#[derive(Default)]
pub struct L2Trace {
    wave_blocks: u64,
    epoch_lines: u64,
    /// By wave, epoch, allocation and page.
    touches: FxHashMap<(u32, u32, u64, u64), Touch>,
    in_order: Vec<(u64, u64, Touch)>,
    /// By allocation: the lines that came too late to be followed, and all lines.
    coverage: FxHashMap<u64, (u64, u64)>,
}

impl L2Trace {
    pub fn new(residency: &Residency, groups: u32) -> L2Trace {
        let resident_groups = residency.wave().min(residency.blocks) * u64::from(groups);
        let epoch_lines = (residency.l2_bytes / EPOCHS_TO_FILL / LINE_BYTES / resident_groups).max(1);
        L2Trace { wave_blocks: residency.wave(), epoch_lines, ..L2Trace::default() }
    }

    pub fn start_of(&self, block: u64) -> Moment {
        Moment { wave: block / self.wave_blocks, lines: 0 }
    }

    /// Lines are counted within `object`.
    /// `written_bytes` is what each sector gets, and absent for a load. Returns whether the access is followed.
    #[inline]
    pub fn record(
        &mut self,
        moment: &mut Moment,
        object: u64,
        (first_line, lines): (u64, &[Line]),
        reads: bool,
        written_bytes: Option<u32>,
    ) -> bool {
        let before = moment.lines;
        moment.lines += lines.len() as u64;
        if before >= LEAST_EPOCHS * self.epoch_lines
            && before.saturating_mul(moment.wave + 1) >= MOST_EPOCHS * self.epoch_lines
        {
            return false;
        }
        for line in lines {
            let number = first_line.wrapping_add_signed(line.index.into());
            if !is_sampled(number / PAGE_LINES) {
                continue;
            }
            let key = (moment.wave as u32, (before / self.epoch_lines) as u32, object, number / PAGE_LINES);
            let (touch, sectors) = (self.touches.entry(key).or_default(), line.sectors << (4 * (number % PAGE_LINES)));
            let written = written_bytes.map_or(0, |_| sectors);
            let written_bytes = written_bytes.unwrap_or(0) * sectors.count_ones();
            touch.add(Touch { read: if reads { sectors } else { 0 }, written, written_bytes });
        }
        true
    }

    /// Tells how many of an allocation's `lines` were `unfollowed`.
    pub fn cover(&mut self, object: u64, unfollowed: u64, lines: u64) {
        let covered = self.coverage.entry(object).or_default();
        *covered = (covered.0 + unfollowed, covered.1 + lines);
    }

    pub fn merge(&mut self, other: L2Trace) {
        for (key, touch) in other.touches {
            self.touches.entry(key).or_default().add(touch);
        }
        for (object, (unfollowed, lines)) in other.coverage {
            self.cover(object, unfollowed, lines);
        }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.in_order)
    }

    /// Comes after the last record and merge.
    pub fn finish(&mut self) {
        let mut touches: Vec<_> = std::mem::take(&mut self.touches).into_iter().collect();
        touches.sort_unstable_by_key(|(key, _)| *key);
        self.in_order = touches.into_iter().map(|((_, _, object, page), touch)| (object, page, touch)).collect();
    }
}

impl Touch {
    fn add(&mut self, other: Touch) {
        self.read |= other.read;
        self.written |= other.written;
        self.written_bytes = self.written_bytes.saturating_add(other.written_bytes);
    }
}

/// What one allocation costs DRAM.
#[derive(Clone, Copy, Debug, Default)]
pub struct ObjectTraffic {
    /// Sectors that were asked for and were not in the cache.
    pub missed_sectors: f64,
    /// In bytes at the peak rate, with the time of opening pages.
    pub for_reads: f64,
    pub for_writes: f64,
}

#[derive(Clone, Debug, Default)]
pub struct DramTraffic {
    objects: FxHashMap<u64, ObjectTraffic>,
    bytes: f64,
}

impl DramTraffic {
    pub(super) fn of_objects(objects: FxHashMap<u64, ObjectTraffic>) -> DramTraffic {
        DramTraffic { bytes: objects.values().map(|it| it.for_reads + it.for_writes).sum(), objects }
    }

    pub(crate) fn of(&self, object: u64) -> ObjectTraffic {
        self.objects.get(&object).copied().unwrap_or_default()
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes as u64
    }

    pub(crate) fn written_share(&self) -> f64 {
        let (reads, writes) =
            self.objects.values().fold((0.0, 0.0), |sum, it| (sum.0 + it.for_reads, sum.1 + it.for_writes));
        writes / (reads + writes).max(1.0)
    }
}

/// A device's cache, which keeps its lines from one launch or copy to the next.
pub struct L2 {
    cache: Cache,
    bytes: u64,
}

impl L2 {
    pub fn of(device: &Device) -> L2 {
        L2 { cache: Cache::new(device.l2_bytes / SAMPLING), bytes: device.l2_bytes }
    }

    /// For a copy or a fill, which go through the cache.
    pub fn stream(&mut self, object: u64, offsets: std::ops::Range<u64>) {
        let pages = offsets.start.max(offsets.end.saturating_sub(2 * self.bytes)) / PAGE_BYTES
            ..offsets.end.div_ceil(PAGE_BYTES);
        for line in pages.filter(|&page| is_sampled(page)).flat_map(|page| page * PAGE_LINES..(page + 1) * PAGE_LINES) {
            let entry = self.cache.touch(object, line);
            (entry.valid, entry.dirty) = (0xf, 0xf);
        }
    }

    /// A sector's write to DRAM is charged when it becomes dirty, so that no launch pays for the one before.
    pub fn replay(&mut self, trace: &L2Trace) -> DramTraffic {
        let mut traffic = DramTraffic::default();
        for &(object, page, touch) in &trace.in_order {
            let is_partial = touch.written_bytes < touch.written.count_ones() * SECTOR_BYTES as u32;
            let needed = touch.read | if is_partial { touch.written } else { 0 };
            let (mut missed, mut dirtied) = (0, 0);
            for half in (0..PAGE_LINES).filter(|half| (touch.read | touch.written) >> (4 * half) & 0xf != 0) {
                let (entry, shift) = (self.cache.touch(object, page * PAGE_LINES + half), 4 * half);
                let [absent, written] = [needed >> shift & !entry.valid, touch.written >> shift].map(|it| it & 0xf);
                missed |= absent << shift;
                dirtied |= (written & !entry.dirty) << shift;
                entry.valid |= bursts(absent) | written;
                entry.dirty |= written;
            }
            let (unfollowed, lines) = trace.coverage.get(&object).copied().unwrap_or_default();
            // The first page is always sampled. It stands for half a step, or for all of a small allocation.
            let pages = if page == 0 { lines.div_ceil(PAGE_LINES).clamp(1, SAMPLING / 2) } else { SAMPLING };
            let scale = pages as f64 * lines.max(1) as f64 / (lines - unfollowed).max(1) as f64;
            let bytes = |sectors: u8| sectors.count_ones() * SECTOR_BYTES as u32;
            let time =
                |sectors: u8| if sectors == 0 { 0.0 } else { scale * f64::from(bytes(sectors).max(LEAST_BYTES)) };
            let object = traffic.objects.entry(object).or_default();
            object.missed_sectors += scale * f64::from((missed & touch.read).count_ones());
            *if touch.read == 0 { &mut object.for_writes } else { &mut object.for_reads } += time(bursts(missed));
            object.for_writes += time(dirtied);
            traffic.bytes += scale * f64::from(bytes(bursts(missed)) + bytes(dirtied));
        }
        traffic
    }
}

/// The sectors that come with these.
fn bursts(sectors: u8) -> u8 {
    const { assert!(BURST_BYTES as u64 == 2 * SECTOR_BYTES) };
    sectors | (sectors & 0x55) << 1 | (sectors & 0xaa) >> 1
}

#[cfg(test)]
mod tests {
    use super::*;
    use findings::{LaunchShape, Resources};
    use hardware::DeviceModel;

    /// The mebibytes that DRAM moves in each of two launches, in which each block reads 8 lines.
    fn read_twice(mebibytes: u32) -> [u64; 2] {
        let device = Device::of(&DeviceModel::named("h100").unwrap());
        let shape = LaunchShape { grid: [mebibytes << 10, 1, 1], block: [256, 1, 1], ..LaunchShape::default() };
        let mut trace = L2Trace::new(&Residency::of(&device, &shape, &Resources::default()), 1);
        let lines: Vec<_> = (0..8).map(|index| Line { index, sectors: 0xf }).collect();
        for block in 0..u64::from(shape.grid[0]) {
            trace.record(&mut trace.start_of(block), 0, (8 * block, &lines), true, None);
        }
        trace.cover(0, 0, u64::from(mebibytes) << 13);
        trace.finish();
        let mut cache = L2::of(&device);
        [(); 2].map(|()| (cache.replay(&trace).bytes() + (1 << 19)) >> 20)
    }

    #[test]
    fn data_that_fits_is_read_once() {
        assert_eq!(read_twice(8), [8, 0]);
        assert_eq!(read_twice(128), [128, 128]);
    }
}
