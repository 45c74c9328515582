//! The lines and sectors that a request touches, and the turns that it needs in the L1 cache.

use findings::Route;
use hardware::access::{Request, SECTOR_BYTES};

pub const LINE_BYTES: u64 = 128;
/// The lines that the L1 cache looks up in a cycle.
const TAGS: u32 = 4;

/// A line, by its distance in lines from one that the caller knows, with a bit for each sector that is touched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line {
    pub index: i32,
    pub sectors: u8,
}

/// Sums over requests.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    pub wavefronts: u64,
    /// Requests to global memory that need only one wavefront.
    pub short_requests: u64,
    pub sectors: u64,
    pub lines: u64,
    /// Lines of which every byte is touched.
    pub whole_lines: u64,
}

impl Layout {
    /// Of a request to global memory, whose offsets are signed and counted from the start of a line. It adds its own
    /// to `lines`.
    pub fn of_global(request: &Request<'_>, lines: &mut Vec<Line>) -> Layout {
        let first = lines.len();
        // An open hash table, of one more than each line's place among the request's own.
        let (mut slots, mut mask) = ([0u8; 128], request.mask);
        while mask != 0 {
            let offset = request.offsets[mask.trailing_zeros() as usize];
            let (index, sectors) =
                (offset as i32 >> LINE_BYTES.ilog2(), 1 << (offset as u64 % LINE_BYTES / SECTOR_BYTES));
            mask &= mask - 1;
            let mut slot = ((index as u32).wrapping_mul(0x9e37_79b1) >> 25) as usize;
            while slots[slot] != 0 && lines[first + usize::from(slots[slot]) - 1].index != index {
                slot = (slot + 1) % slots.len();
            }
            if slots[slot] == 0 {
                lines.push(Line { index, sectors: 0 });
                slots[slot] = (lines.len() - first) as u8;
            }
            lines[first + usize::from(slots[slot]) - 1].sectors |= sectors;
        }
        let own = &lines[first..];
        let (count, sectors) = (own.len() as u32, own.iter().map(|line| line.sectors.count_ones()).sum::<u32>());
        let is_dense = request.size * request.mask.count_ones() >= sectors * SECTOR_BYTES as u32;
        let whole_lines = if is_dense { own.iter().filter(|line| line.sectors == 0xf).count() } else { 0 };
        // The cache's data lies in the same banks as shared memory, but wide lanes share no turns.
        let by_banks = Request { route: Route::SharedStore, ..*request }.cost().actual;
        let wavefronts = by_banks.max(count.div_ceil(TAGS));
        Layout {
            wavefronts: wavefronts.into(),
            short_requests: (wavefronts == 1).into(),
            sectors: sectors.into(),
            lines: count.into(),
            whole_lines: whole_lines as u64,
        }
    }

    /// Of contiguous bytes that an asynchronous copy moves. It adds its own to `lines`, from the first.
    pub fn of_range(start: u64, end: u64, lines: &mut Vec<Line>) -> Layout {
        for (index, line) in (0..).zip(start / LINE_BYTES..end.div_ceil(LINE_BYTES)) {
            let within = |address: u64| address.clamp(line * LINE_BYTES, (line + 1) * LINE_BYTES) - line * LINE_BYTES;
            let sectors = (1 << within(end).div_ceil(SECTOR_BYTES)) - (1 << (within(start) / SECTOR_BYTES));
            lines.push(Line { index, sectors });
        }
        let pieces = |bytes: u64| end.div_ceil(bytes) - start / bytes;
        let whole_lines = (end / LINE_BYTES).saturating_sub(start.div_ceil(LINE_BYTES));
        Layout { sectors: pieces(SECTOR_BYTES), lines: pieces(LINE_BYTES), whole_lines, ..Layout::default() }
    }

    pub fn add(&mut self, other: &Layout) {
        self.wavefronts += other.wavefronts;
        self.short_requests += other.short_requests;
        self.sectors += other.sectors;
        self.lines += other.lines;
        self.whole_lines += other.whole_lines;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cycles are those that `bench/microbenchmarks/caches.cu` measured for loads that hit.
    #[test]
    fn wavefronts_are_the_cycles_of_hardware() {
        let measured = [
            (4, 8, 2),
            (4, 16, 4),
            (4, 32, 8),
            (4, 128, 32),
            (4, 132, 8),
            (4, 4096, 32),
            (4, 4100, 8),
            (8, 8, 2),
            (16, 0, 4),
            (16, 16, 4),
            (16, 64, 16),
        ];
        for (size, stride, cycles) in measured {
            let offsets = &std::array::from_fn(|lane| lane as u32 * stride);
            let layout = Layout::of_global(&Request { route: Route::Global, size, mask: !0, offsets }, &mut Vec::new());
            assert_eq!(layout.wavefronts, cycles, "{size} bytes, {stride} apart");
        }
    }

    #[test]
    fn lanes_in_any_order_touch_each_line_once() {
        let offsets = &std::array::from_fn(|lane| [260, 0, -4i32 as u32, 100][lane % 4]);
        let mut lines = Vec::new();
        Layout::of_global(&Request { route: Route::Global, size: 4, mask: !0, offsets }, &mut lines);
        assert_eq!(lines.iter().map(|it| (it.index, it.sectors)).collect::<Vec<_>>(), [(2, 1), (0, 9), (-1, 8)]);
    }
}
