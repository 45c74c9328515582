//! Wording that several kinds of finding share.

use crate::paths::short_path;
use crate::source::names;
use crate::text::{counted, listed};
use findings::{AccessKind, Dim3, LaunchShape, ObjectKind, SourceFrame, ThreadId, ThreadSet, UseKind};
use std::ops::Range;
use std::sync::OnceLock;

/// More ranges than this are no help to a reader.
const MAX_RANGES: usize = 3;

pub fn volume(size: Dim3) -> u64 {
    size.iter().fold(1, |product, &length| product.saturating_mul(length.into()))
}

/// What the first thread and the first block are called. It is set once, from `--language`.
pub static FIRST_INDEX: OnceLock<u32> = OnceLock::new();

fn counted_from_first(index: Dim3) -> Dim3 {
    index.map(|axis| axis + FIRST_INDEX.get().unwrap_or(&0))
}

/// A thread's or a block's index.
pub fn triple(index: Dim3) -> String {
    let [x, y, z] = counted_from_first(index);
    format!("({x}, {y}, {z})")
}

/// A size as it is written in a launch.
pub fn extent(size: Dim3) -> String {
    match size {
        [x, 1, 1] => x.to_string(),
        [x, y, 1] => format!("({x}, {y})"),
        [x, y, z] => format!("({x}, {y}, {z})"),
    }
}

pub fn launch_syntax(shape: &LaunchShape) -> String {
    let shared = if shape.dynamic_shared > 0 { format!(", {}", shape.dynamic_shared) } else { String::new() };
    let kernel = names::readable(&names::demangle(&shape.kernel));
    format!("{kernel}<<<{}, {}{shared}>>>", extent(shape.grid), extent(shape.block))
}

/// In the plural.
pub fn verb(kind: AccessKind) -> &'static str {
    match kind {
        AccessKind::Read => "read",
        AccessKind::Write => "write",
        AccessKind::Atomic => "atomically update",
    }
}

/// "1 thread", "at least 2048 threads".
pub fn thread_count(set: &ThreadSet) -> String {
    format!("{}{}", if set.has_more_threads { "at least " } else { "" }, counted(set.thread_count, "thread"))
}

/// "1 thread reads", "31 threads read".
pub fn threads_do(set: &ThreadSet, verb: &str) -> String {
    format!("{} {verb}{}", thread_count(set), if set.thread_count == 1 { "s" } else { "" })
}

pub fn thread(id: ThreadId) -> String {
    format!("thread {} of block {}", triple(id.thread), triple(id.block))
}

pub fn thread_index(linear: u32, block: Dim3) -> Dim3 {
    let [width, height, _] = block.map(|length| length.max(1));
    [linear % width, linear / width % height, linear / width / height]
}

pub fn run(first: u32, last: u32) -> String {
    if first == last { first.to_string() } else { format!("{first}..={last}") }
}

fn thread_range(range: &Range<u32>, block: Dim3) -> String {
    let (first, last) = (thread_index(range.start, block), thread_index(range.end.saturating_sub(1), block));
    let whole_rows = first[0] == 0 && last[0] + 1 == block[0];
    if first[2] == last[2] && (first[1] == last[1] || whole_rows) {
        let (first, last) = (counted_from_first(first), counted_from_first(last));
        format!("({}, {}, {})", run(first[0], last[0]), run(first[1], last[1]), first[2])
    } else {
        format!("{}..={}", triple(first), triple(last))
    }
}

/// "threads (33..=63, 0, 0) of block (365, 0, 0), the last block".
pub fn which_threads(set: &ThreadSet, shape: &LaunchShape) -> Option<String> {
    let first = set.sample.first()?;
    let in_first: u64 = first.threads.iter().map(|range| range.len() as u64).sum();
    let blocks = volume(shape.grid);
    if set.thread_count > 1 && set.thread_count == blocks.saturating_mul(volume(shape.block)) {
        return Some("every thread of the launch".into());
    }
    let shown = &first.threads[..first.threads.len().min(MAX_RANGES)];
    let mut ranges: Vec<String> = shown.iter().map(|range| thread_range(range, shape.block)).collect();
    let hidden = in_first - shown.iter().map(|range| range.len() as u64).sum::<u64>();
    if hidden > 0 {
        ranges.push(format!("{hidden} more"));
    }
    let threads = match in_first {
        1 => format!("thread {}", listed(ranges)),
        _ if in_first == volume(shape.block) => "all threads".into(),
        _ => format!("threads {}", listed(ranges)),
    };
    let block = triple(first.block);
    let alike =
        set.thread_count == in_first * set.block_count && set.sample.iter().all(|other| other.threads == first.threads);
    let others = counted(set.block_count.saturating_sub(1), "other block");
    Some(match set.block_count {
        _ if set.has_more_blocks => format!("{threads} of block {block}, among others"),
        1 if blocks > 1 && first.block.map(|index| index + 1) == shape.grid => {
            format!("{threads} of block {block}, the last block")
        }
        0 | 1 => format!("{threads} of block {block}"),
        _ if alike && set.block_count == blocks => format!("{threads} of every block"),
        _ if alike => format!("{threads} of block {block} and of {others}"),
        _ => format!("{threads} of block {block}, and {} more in {others}", set.thread_count.saturating_sub(in_first)),
    })
}

/// "lane 3", "lanes 0..=7 and 16".
pub fn lanes(mask: u32) -> String {
    let mut runs = Vec::new();
    let mut rest = u64::from(mask);
    while rest != 0 {
        let first = rest.trailing_zeros();
        let end = first + (rest >> first).trailing_ones();
        runs.push(run(first, end - 1));
        rest = rest >> end << end;
    }
    format!("{} {}", if mask.count_ones() == 1 { "lane" } else { "lanes" }, listed(runs))
}

pub fn memory_kind(kind: ObjectKind) -> &'static str {
    match kind {
        ObjectKind::Device => "device memory",
        ObjectKind::Managed => "managed memory",
        ObjectKind::Pinned => "pinned host memory",
        ObjectKind::Registered => "registered host memory",
        ObjectKind::DeviceHeap => "device heap memory",
        ObjectKind::GlobalVariable => "`__device__` memory",
        ObjectKind::ConstantVariable => "`__constant__` memory",
        ObjectKind::SharedVariable | ObjectKind::DynamicShared | ObjectKind::ReservedShared => "shared memory",
        ObjectKind::LocalFrame => "local memory",
        ObjectKind::KernelParameters => "parameter memory",
        ObjectKind::HostHeap => "the host's heap",
    }
}

/// What releases memory of this kind, if anything does.
pub fn release_function(kind: ObjectKind) -> Option<&'static str> {
    match kind {
        ObjectKind::Device | ObjectKind::Managed => Some("`cudaFree`"),
        ObjectKind::Pinned => Some("`cudaFreeHost`"),
        ObjectKind::Registered => Some("`cudaHostUnregister`"),
        ObjectKind::DeviceHeap => Some("`free` or `delete` in a kernel"),
        _ => None,
    }
}

/// Completes "the value ...".
pub fn value_use(kind: UseKind) -> &'static str {
    match kind {
        UseKind::Branch => "decides a branch",
        UseKind::Address => "is used in an address",
        UseKind::Atomic => "is used in an atomic operation",
        UseKind::StoredResult => "goes into a result that is stored to global memory",
    }
}

/// "app.cu:26", or as much as is known.
pub fn where_is(frame: &SourceFrame) -> String {
    let function = frame.function.as_deref().map(names::readable);
    let address =
        frame.binary.as_deref().zip(frame.offset).map(|(binary, offset)| format!("{}+{offset:#x}", short_path(binary)));
    match (&frame.file, frame.line, function, address) {
        (Some(file), Some(line), ..) => format!("{}:{line}", short_path(file)),
        (.., Some(function), Some(address)) => format!("`{function}` ({address})"),
        (.., Some(function), None) => format!("`{function}`"),
        (.., None, Some(address)) => address,
        _ => "an unknown place".into(),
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
            which_threads(&set, &LaunchShape { grid: [grid, 1, 1], block, ..Default::default() }).unwrap()
        };
        assert_eq!(
            describe(366, [64, 1, 1], &[365], 33..64),
            "threads (33..=63, 0, 0) of block (365, 0, 0), the last block"
        );
        assert_eq!(describe(2, [64, 1, 1], &[0, 1], 63..64), "thread (63, 0, 0) of every block");
        assert_eq!(describe(2, [64, 1, 1], &[0, 1], 0..64), "every thread of the launch");
        assert_eq!(describe(1, [16, 16, 1], &[0], 32..64), "threads (0..=15, 2..=3, 0) of block (0, 0, 0)");
    }

    #[test]
    fn lists_lanes() {
        assert_eq!(lanes(0xffff_ffff), "lanes 0..=31");
        assert_eq!(lanes(0x0001_00ff), "lanes 0..=7 and 16");
        assert_eq!(lanes(8), "lane 3");
    }
}
