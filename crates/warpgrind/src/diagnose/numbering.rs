//! How a report names threads and blocks.

use super::phrases::{run, thread_index, volume};
use crate::text::{counted, listed};
use findings::{Dim3, LaunchShape, ThreadId, ThreadSet};
use std::ops::Range;

/// More ranges than this are no help to a reader.
const MAX_RANGES: usize = 3;

#[derive(Clone, Copy, Debug, Default)]
pub struct Numbering {
    /// What the first thread and the first block are called: 0 in C, and 1 in Fortran.
    pub first_index: u32,
}

impl Numbering {
    fn counted_from_first(self, index: Dim3) -> Dim3 {
        index.map(|axis| axis.saturating_add(self.first_index))
    }

    /// A thread's or a block's index.
    pub fn triple(self, index: Dim3) -> String {
        let [x, y, z] = self.counted_from_first(index);
        format!("({x}, {y}, {z})")
    }

    pub fn thread(self, id: ThreadId) -> String {
        format!("thread {} of block {}", self.triple(id.thread), self.triple(id.block))
    }

    fn thread_range(self, range: &Range<u32>, block: Dim3) -> String {
        let (first, last) = (thread_index(range.start, block), thread_index(range.end.saturating_sub(1), block));
        let whole_rows = first[0] == 0 && last[0] + 1 == block[0];
        if first[2] == last[2] && (first[1] == last[1] || whole_rows) {
            let (first, last) = (self.counted_from_first(first), self.counted_from_first(last));
            format!("({}, {}, {})", run(first[0], last[0]), run(first[1], last[1]), first[2])
        } else {
            format!("{}..={}", self.triple(first), self.triple(last))
        }
    }

    /// "program (6, 0, 0), the last one". A block is a program to Triton's users.
    pub fn which_programs(self, set: &ThreadSet, shape: &LaunchShape) -> Option<String> {
        let first = set.sample.first()?.block;
        let program = format!("program {}", self.triple(first));
        Some(match set.block_count {
            _ if volume(shape.grid) == 1 => return None,
            _ if set.has_more_blocks => format!("{program}, among others"),
            count if count == volume(shape.grid) => "every program of the launch".into(),
            1 if first.map(|index| index + 1) == shape.grid => format!("{program}, the last one"),
            0 | 1 => program,
            count => format!("{program} and {}", counted(count - 1, "other")),
        })
    }

    /// "threads (33..=63, 0, 0) of block (365, 0, 0), the last block".
    pub fn which_threads(self, set: &ThreadSet, shape: &LaunchShape) -> Option<String> {
        let first = set.sample.first()?;
        let in_first: u64 = first.threads.iter().map(|range| range.len() as u64).sum();
        let blocks = volume(shape.grid);
        if set.thread_count > 1 && set.thread_count == blocks.saturating_mul(volume(shape.block)) {
            return Some("every thread of the launch".into());
        }
        let shown = &first.threads[..first.threads.len().min(MAX_RANGES)];
        let mut ranges: Vec<String> = shown.iter().map(|range| self.thread_range(range, shape.block)).collect();
        let hidden = in_first - shown.iter().map(|range| range.len() as u64).sum::<u64>();
        if hidden > 0 {
            ranges.push(format!("{hidden} more"));
        }
        let threads = match in_first {
            1 => format!("thread {}", listed(ranges)),
            _ if in_first == volume(shape.block) => "all threads".into(),
            _ => format!("threads {}", listed(ranges)),
        };
        let block = self.triple(first.block);
        let alike = set.thread_count == in_first * set.block_count
            && set.sample.iter().all(|other| other.threads == first.threads);
        let others = counted(set.block_count.saturating_sub(1), "other block");
        Some(match set.block_count {
            _ if set.has_more_blocks => format!("{threads} of block {block}, among others"),
            1 if blocks > 1 && first.block.map(|index| index + 1) == shape.grid => {
                format!("{threads} of block {block}, the last block")
            }
            0 | 1 => format!("{threads} of block {block}"),
            _ if alike && set.block_count == blocks => format!("{threads} of every block"),
            _ if alike => format!("{threads} of block {block} and of {others}"),
            _ => format!(
                "{threads} of block {block}, and {} more in {others}",
                set.thread_count.saturating_sub(in_first)
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use findings::BlockThreads;

    #[test]
    fn describes_sets_of_threads() {
        let describe = |grid, block, blocks: &[u32], range: Range<u32>| {
            let set = ThreadSet {
                thread_count: (range.len() * blocks.len()) as u64,
                block_count: blocks.len() as u64,
                has_more_threads: false,
                has_more_blocks: false,
                sample: blocks
                    .iter()
                    .map(|&x| BlockThreads { block: [x, 0, 0], threads: vec![range.clone()] })
                    .collect(),
            };
            Numbering::default()
                .which_threads(&set, &LaunchShape { grid: [grid, 1, 1], block, ..Default::default() })
                .unwrap()
        };
        assert_eq!(
            describe(366, [64, 1, 1], &[365], 33..64),
            "threads (33..=63, 0, 0) of block (365, 0, 0), the last block"
        );
        assert_eq!(describe(2, [64, 1, 1], &[0, 1], 63..64), "thread (63, 0, 0) of every block");
        assert_eq!(describe(2, [64, 1, 1], &[0, 1], 0..64), "every thread of the launch");
        assert_eq!(describe(1, [16, 16, 1], &[0], 32..64), "threads (0..=15, 2..=3, 0) of block (0, 0, 0)");
    }
}
