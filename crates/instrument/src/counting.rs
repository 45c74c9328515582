//! What the host must know to launch a counted kernel, and to read its counts.
//!
//! The kernel adds to *rows*: one for each straight run of instructions, and for each access. A function has its rows
//! once for each chain of calls that leads to it. Multiprocessors have copies of all rows, so that they do not contend.
//!
//! The kernel looks each global address up in a table of objects, and writes only to those that the host has saved.

use crate::{Memory, abi};
use findings::{AccessKind, Counters, Uncounted};
use hardware::tally::{AccessSums, Span};
use hardware::work::BasicBlockTally;
use serde::{Deserialize, Serialize};
use std::ops::Range;

pub const SYMBOL: &str = "__warpgrind_counts";
pub(crate) const HEADER_BYTES: usize = 48;
/// What all copies of the rows may take, unless one takes more.
const COPIES_BYTES: u64 = 4 << 20;
const MAX_COPIES: u64 = 128;
/// In a cluster, the bits above these tell the block.
const SHARED_ADDRESS: u64 = (1 << 24) - 1;

/// What a run of the kernel does outside itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Footprint {
    /// Why no copy of memory is sure to undo it.
    pub lasting_effect: Option<Uncounted>,
    /// The global memory that it touches, and whether it writes there.
    pub uses: Vec<(Memory, bool)>,
    /// Where among the arguments the tensor maps lie that it copies through, and whether it writes there.
    pub maps: Vec<(usize, bool)>,
    /// Some loop waits for other threads.
    pub waits: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counting {
    pub functions: Vec<CountedFunction>,
    pub instances: Vec<Instance>,
    pub row_count: u32,
    /// Each one's name, and its size unless it is dynamic.
    pub shared_variables: Vec<(String, Option<u64>)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CountedFunction {
    pub name: String,
    pub rows: Vec<Row>,
}

/// A function, as one chain of calls reaches it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    /// An index into [`Counting::functions`].
    pub function: usize,
    pub first_row: u32,
    /// An earlier instance, and the position of its call. Absent for the kernel, and where callers are not told apart.
    pub caller: Option<(usize, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// Of a statement in the function's body.
    pub position: usize,
    pub subject: Subject,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Subject {
    /// The straight run from `start` up to the row's position, and including it unless a label stands there.
    Run {
        start: usize,
    },
    Access {
        is_global: bool,
        kind: AccessKind,
        size: u32,
        is_result_used: bool,
    },
    Local {
        kind: AccessKind,
        size: u32,
    },
    /// `map` is where its tensor map lies among the arguments.
    Bulk {
        map: Option<usize>,
    },
}

/// What the kernel may do with an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Permission {
    Read = 0,
    Saved = abi::OBJECT_SAVED as u8,
    /// Constant memory adds no sectors.
    Constant = abi::OBJECT_CONSTANT as u8,
    /// The host or another device can use it.
    Visible = abi::OBJECT_VISIBLE as u8,
}

/// What a run has tried that makes its counts worthless.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escape {
    Unsaved,
    Visible,
}

impl Escape {
    /// From the start of the buffer.
    pub fn read(bytes: &[u8]) -> Option<Escape> {
        [(4, Escape::Visible), (0, Escape::Unsaved)].into_iter().find(|&(at, _)| bytes[at] != 0).map(|it| it.1)
    }
}

/// The parts of one launch's buffer, which starts zeroed. The escapes and the shared variables' places come first.
pub struct Buffer {
    pub objects: u64,
    samples: u64,
    copies: u64,
    copy_count: u64,
    copy_bytes: u64,
    spans: u64,
    object_count: u64,
}

impl Buffer {
    pub fn new(counting: &Counting, object_count: usize, blocks: u64) -> Buffer {
        // The first object stands for none.
        let (rows, object_count) = (u64::from(counting.row_count), object_count as u64 + 1);
        let aligned = |bytes: u64| bytes.next_multiple_of(abi::TABLE_ALIGNMENT);
        let objects = aligned(abi::ESCAPE_BYTES + 4 * counting.shared_variables.len() as u64);
        let samples = aligned(objects + object_count * abi::OBJECT_BYTES);
        let spans = aligned(rows * abi::COUNT_ROW_BYTES);
        let copy_bytes = aligned(spans + object_count * abi::OBJECT_BYTES);
        let copy_count = 1 << (COPIES_BYTES / copy_bytes).min(blocks).clamp(1, MAX_COPIES).ilog2();
        let copies = aligned(samples + rows * abi::SAMPLE_BYTES);
        Buffer { objects, samples, copies, copy_count, copy_bytes, spans, object_count }
    }

    pub fn bytes(&self) -> u64 {
        self.copies + self.copy_count * self.copy_bytes
    }

    /// The contents of [`SYMBOL`], for a buffer at this address.
    pub fn header(&self, address: u64) -> [u8; HEADER_BYTES] {
        let mut header = [0; HEADER_BYTES];
        for (at, value, width) in [
            (abi::COUNTS_ESCAPES, address, 8),
            (abi::COUNTS_OBJECTS, address + self.objects, 8),
            (abi::COUNTS_SAMPLES, address + self.samples, 8),
            (abi::COUNTS_COPIES, address + self.copies, 8),
            (abi::COUNTS_COPY_MASK, self.copy_count - 1, 4),
            (abi::COUNTS_COPY_BYTES, self.copy_bytes, 4),
            (abi::COUNTS_SPANS, self.spans, 4),
            (abi::COUNTS_OBJECT_COUNT, self.object_count, 4),
        ] {
            header[at as usize..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
        }
        header
    }

    /// What belongs at [`Buffer::objects`]. The objects are in order, and do not overlap.
    pub fn table(objects: impl Iterator<Item = (Range<u64>, Permission)>) -> Vec<u8> {
        let rows = objects.map(|(bytes, permission)| [bytes.start, bytes.end, permission as u64, 0]);
        [[0; 4]].into_iter().chain(rows).flatten().flat_map(u64::to_le_bytes).collect()
    }
}

/// A buffer, as a launch has left it.
pub struct Counts {
    pub buffer: Buffer,
    pub bytes: Vec<u8>,
}

impl Counts {
    fn word(&self, offset: u64) -> u64 {
        self.bytes[offset as usize..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }

    fn in_copies(&self, offset: u64) -> impl Iterator<Item = u64> {
        let Buffer { copies, copy_count, copy_bytes, .. } = self.buffer;
        (0..copy_count).map(move |copy| self.word(copies + copy * copy_bytes + offset))
    }

    /// `None` if the first is zero, since the row was then never reached.
    fn sums<const N: usize>(&self, row: u32) -> Option<[u64; N]> {
        let sum = |index: usize| self.in_copies(u64::from(row) * abi::COUNT_ROW_BYTES + 8 * index as u64).sum();
        (sum(0) != 0).then(|| std::array::from_fn(sum))
    }

    pub fn run(&self, row: u32) -> Option<BasicBlockTally> {
        let [warps, absent, disabled, divergent, interleaved] = self.sums(row)?;
        let threads = u64::from(hardware::WARP) * warps - absent;
        Some(BasicBlockTally { warps, threads, enabled_threads: threads - disabled, divergent, interleaved })
    }

    pub fn access(&self, row: u32) -> Option<AccessSums> {
        let [requests, more, excess, strided_excess, atomics, collisions] = self.sums(row)?;
        let touched = self.in_copies(u64::from(row) * abi::COUNT_ROW_BYTES + 48);
        let (cost, touched_in_stride) = (requests + more, touched.fold(0, |all, bits| all | bits as u32));
        Some(AccessSums {
            requests,
            cost,
            ideal: cost - excess,
            strided_excess,
            atomics,
            collisions,
            touched_in_stride,
        })
    }

    pub fn local(&self, row: u32, kind: AccessKind, size: u32) -> Option<Counters> {
        let [requests, sectors] = self.sums(row)?;
        let (local_loads, local_stores) = if kind == AccessKind::Read { (requests, 0) } else { (0, requests) };
        let local_sectors = sectors * u64::from(size.div_ceil(4));
        Some(Counters { local_loads, local_stores, local_sectors, ..Counters::default() })
    }

    pub fn bulk(&self, row: u32) -> Option<Counters> {
        let [bulk_copies, bulk_bytes, global_sectors, global_sectors_ideal, wavefronts] = self.sums(row)?;
        let copied = Counters { bulk_copies, bulk_bytes, global_sectors, global_sectors_ideal, ..Counters::default() };
        Some(Counters { shared_wavefronts: wavefronts, shared_wavefronts_ideal: wavefronts, ..copied })
    }

    /// The addresses of the request that had most to show. [`Counts::sampled`] says how much of them is kept.
    pub fn sample(&self, row: u32, is_global: bool) -> [Option<u64>; 32] {
        let start = self.buffer.samples + u64::from(row) * abi::SAMPLE_BYTES;
        let interest = self.word(start + abi::SAMPLE_INTEREST);
        std::array::from_fn(|lane| {
            let word = self.word(start + 8 * lane as u64);
            let address = if is_global { Counts::sampled(word) } else { word & SHARED_ADDRESS };
            (word >> abi::SAMPLE_ADDRESS_BITS == interest).then_some(address)
        })
    }

    pub fn sampled(address: u64) -> u64 {
        address & ((1 << abi::SAMPLE_ADDRESS_BITS) - 1)
    }

    /// For one of [`Counting::shared_variables`], if a function that names it has run.
    pub fn shared_address(&self, variable: usize) -> Option<u64> {
        let word = self.word(abi::ESCAPE_BYTES + 4 * variable as u64) as u32;
        (word != 0).then_some(u64::from(word) & SHARED_ADDRESS)
    }

    /// For the object at this index in the table. Its `start` and `end` are addresses.
    pub fn span(&self, object: usize) -> Span {
        let row = self.buffer.spans + (object as u64 + 1) * abi::OBJECT_BYTES;
        let [start, end] = [0, 8].map(|offset| self.in_copies(row + offset).max().unwrap_or(0));
        Span { address: 0, start: !start, end, sectors: self.in_copies(row + 16).sum() }
    }
}
