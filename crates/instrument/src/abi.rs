//! The memory through which the host and an instrumented kernel talk. `support.ptx` uses the offsets here by name.
//!
//! | memory | where | holds |
//! | --- | --- | --- |
//! | state | device, one for each context | whether to stop, budgets, and tables of allocations |
//! | log | mapped host memory, one for each context | one entry for each fault; it outlives a failed context |
//! | arena | device, one for each context | the cells of shared memory |
//! | links | the instrumented kernel's constant memory | the addresses of those three, and of the program's variables |
//! | sites | the instrumented kernel's global memory | the shape of each access, and how often it offended |
//! | launch argument | the kernel's last parameter | which launch this is, and the bounds of its pointers |

use findings::Dim3;
use std::ops::Range;

macro_rules! shared_with_ptx {
    ($($(#[$doc:meta])* $name:ident = $value:expr;)*) => {
        $($(#[$doc])* pub const $name: u64 = $value;)*
        pub(crate) const CONSTANTS: &[(&str, u64)] = &[$((stringify!($name), $name)),*];
    };
}

shared_with_ptx! {
    /// u32: zero, [`STOP_FAULT`] or [`STOP_STALL`].
    STATE_STOP = 0;
    /// u32: how many entries of the log are taken.
    STATE_LOG_LENGTH = 4;
    /// u32: how long a thread may loop, in ticks of 2^20 ns.
    STATE_BUDGET = 8;
    /// u32: the tick until which stalled threads stay where they are.
    STATE_GRACE_END = 12;
    /// u32: how many bytes of stack recursion may use.
    STATE_STACK_LIMIT = 16;
    /// u32: the offset of the latest table, for launches that a graph replays.
    STATE_CURRENT_TABLE = 20;
    /// u32: for how many ticks threads have been seen to wait, since the last sign of work.
    STATE_QUIET = 32;
    /// u32: the tick at which a waiting thread last added to that.
    STATE_LAST_POLL = 36;
    /// u32: the tick, over 256, at which a thread last told its position.
    STATE_LAST_POSITION = 40;
    /// u32: how many threads have yet to probe an mbarrier, and whether one is doing so.
    STATE_PROBES = 44;
    STATE_PROBE_LOCK = 48;
    /// A probe finds a lack of bytes that is a multiple of the one and at most the other.
    SWEEP_STEP = 4;
    SWEEP_BYTES = 256 << 10;
    /// One byte for each captured launch, set once an object among its arguments has been freed.
    STATE_STALE = 128;
    /// One byte for each hash of a place where the program has stored the poison's value as data.
    STATE_DATA_MARKS = STATE_STALE + MAX_CAPTURED_LAUNCHES;
    DATA_MARK_BITS = 20;
    /// The table of `heap.ptx`.
    STATE_HEAP_SLOTS = STATE_DATA_MARKS + (1 << DATA_MARK_BITS);
    HEAP_SLOT_BITS = 16;
    HEAP_SIZE_BITS = 20;
    /// The rows of [`crate::parking`]. No device holds as many warps at once.
    STATE_WARPS = STATE_HEAP_SLOTS + (8 << HEAP_SLOT_BITS);
    WARP_ROWS = 1 << 14;
    WARP_ROW_BYTES = 128;
    /// u32: set once a kernel without checks may have changed the heap.
    STATE_HEAP_OUTDATED = 28;
    /// Set in the start of an entry's bounds if they are those of a block on the heap.
    BOUNDS_ON_HEAP = 1 << 62;

    STOP_FAULT = 1;
    STOP_STALL = 2;
    /// About 50 ms, in which every looping thread has time to say where it is.
    GRACE_TICKS = 48;
    /// A thread that has looped for this long tells its position.
    LONG_TICKS = (findings::LONG_LAUNCH.as_nanos() >> 20) as u64;

    /// Set in the number of a launch that was captured into a graph.
    LAUNCH_CAPTURED = 0x8000_0000;

    /// A table starts on a cache line of its own, which no running kernel has read.
    TABLE_ALIGNMENT = 128;
    /// In the first word of the launch argument, the bits from 32 to here count the table's offset in such lines.
    /// Functions are passed that word, with the number of a call in the bits above.
    CONTEXT_CALL_SHIFT = 49;
    ROW_BYTES = 32;
    ROW_FREED = 1;
    ROW_ISOLATED = 2;
    /// No object lies below this address.
    NULL_PAGE_BYTES = 0x1_0000;

    POLICY_ADDRESS = 0;
    POLICY_KNOWN_OBJECTS = 1;
    POLICY_ORIGIN = 2;
    POLICY_LOADED_POINTER = 3;

    SITE_BYTES = 48;
    /// Three u64: the count, the highest address, and the complement of the lowest.
    SITE_COUNT = 24;
    /// How many faults of one site get an entry. All are counted.
    ENTRIES_FOR_A_SITE = 2048;
    UNVERIFIED_FOR_A_SITE = 4;

    ENTRY_BYTES = 64;
    LOG_ENTRIES = 0x1_0000;
    /// Past these, only faults are logged. The host sees that the last is taken: telling it would cost every kernel
    /// registers.
    NONFATAL_ENTRIES = LOG_ENTRIES / 2;
    /// Accesses to memory that no table knows are *unverified*. They have a ring of their own after the log, where the
    /// latest overwrite the oldest.
    UNVERIFIED_ENTRIES = 256;
    STATE_UNVERIFIED = 24;

    /// The sorts of entry. The threads of a fault have left their course, and the others have not.
    ENTRY_FAULT = 0;
    ENTRY_NONFATAL = 1;
    ENTRY_UNVERIFIED = 2;
    ENTRY_POSITION = 3;
    /// After that ring comes the latest position.
    POSITION_INDEX = LOG_ENTRIES + UNVERIFIED_ENTRIES;
    /// Then comes a u64 for each sort, which the device sets once it has finished such an entry.
    LOG_FLAGS = (POSITION_INDEX + 1) * ENTRY_BYTES;
    /// Two u32: a copy of [`STATE_QUIET`], and the launch that last added to it.
    LOG_QUIET = LOG_FLAGS + 32;
    /// u64: set by the host to end the threads that wait.
    LOG_DEADLOCK = LOG_FLAGS + 40;
    /// Counting on would take longer than the kernel.
    MAX_NONFATAL_COUNTED = 1 << 20;

    /// What fresh memory is filled with. As a float or a double it is next to zero.
    POISON = 0x8b5d_e3a7;
    /// Stands in shared memory for a sum that has an undefined term.
    POISONED_SUM = POISON - 1;
    /// Set in a taint that comes from arithmetic, and not from memory or a shuffle. The bits below it name the source.
    TAINT_SPOILED = 1 << 26;
    /// Set as well if that arithmetic has overflowed a half.
    TAINT_OVERFLOWED = 1 << 27;
    /// Set in a taint whose value has been through arithmetic.
    TAINT_COMPUTED = 1 << 28;
    /// Set as well if that was more than adding, so that the undefined input may have made no difference.
    TAINT_DOUBTFUL = 1 << 29;
    /// Set in one whose value has defined bits too.
    TAINT_PARTIAL = 1 << 30;
    /// Stands for any local address in an entry. Lower ones count from the start of a shared variable.
    IN_LOCAL_MEMORY = 1 << 24;

    /// The levels of `numbers.ptx`. The first is just below the largest bfloat16, since people mask with such extremes.
    LEVEL_FINITE = 0x7f7e_ffff;
    LEVEL_INFINITY = 0x7f80_0000;
    LEVEL_NAN = 0x7fff_ffff;
    BLOCK_HASHES = 1024;
    /// One bit for each [`StoredFloat`].
    STORED_NAN = 1;
    STORED_INFINITY = 2;
    STORED_PASSED_NAN = 4;
    STORED_DOUBTFUL = 8;
    /// May be set with the first two.
    STORED_NEGATIVE = 16;

    CELL_VALUE_BITS = 4;
    CELL_VALUE_MASK = CELL_HASH_MASK | CELL_SILENT;
    CELL_HASH_MASK = 7;
    CELL_SILENT = 8;
    CELL_WARP_MASK = 0xf0;
    CELL_EPOCH_UNIT = 0x100;
    /// Besides the first pair of each sort, a site logs this many, and then ever fewer.
    SAMPLED_PAIRS = 64;
    /// The sort of a pair that is neither sure to be ordered nor to race, since a count has run out.
    PAIR_UNCOUNTED = 6;
    CELL_SITE_SHIFT = 34;
    CELL_THREAD_SHIFT = 45;
    CELL_TAG_SHIFT = 55;
    /// Cells tell only so many launches apart, and must then be emptied.
    LAUNCHES_IN_A_GENERATION = 256;
    ARENA_SLOTS = 4096;
    /// A slot starts below this.
    ARENA_TURN_BYTES = 64 << 20;

    /// The fields of [`crate::counting::SYMBOL`]: four addresses, and then four u32.
    COUNTS_ESCAPES = 0;
    COUNTS_OBJECTS = 8;
    COUNTS_SAMPLES = 16;
    COUNTS_COPIES = 24;
    COUNTS_COPY_MASK = 32;
    COUNTS_COPY_BYTES = 36;
    /// Where the objects' spans start in a copy of the rows.
    COUNTS_SPANS = 40;
    COUNTS_OBJECT_COUNT = 44;
    /// Two u32: a write was left out, and an object with [`OBJECT_VISIBLE`] was touched.
    ESCAPE_BYTES = 8;
    COUNT_ROW_BYTES = 64;
    /// A u64 for each lane, with the request's interest above its address, and then the highest interest.
    SAMPLE_BYTES = 288;
    SAMPLE_INTEREST = 256;
    SAMPLE_ADDRESS_BITS = 51;
    /// Its start, its end, and one of the three flags below.
    OBJECT_BYTES = 32;
    OBJECT_SAVED = 1;
    OBJECT_CONSTANT = 2;
    OBJECT_VISIBLE = 4;
    /// The parts of the word that describes a counted access.
    SHAPE_SIZE = 0xff;
    SHAPE_WRITES = 0x100;
    SHAPE_ATOMIC = 0x200;
    SHAPE_GLOBAL = 0x400;
    /// In shared memory, each lane takes its own turn.
    SHAPE_SERIAL = 0x800;
    /// In shared memory, neighbours can share a wide element.
    SHAPE_PAIRS = 0x1000;
    MIN_STRIDED_LANES = hardware::access::MIN_STRIDED_LANES as u64;
}

pub const LINKS_SYMBOL: &str = "__warpgrind_links";
pub const SITES_SYMBOL: &str = "__warpgrind_sites";
pub const MAX_CAPTURED_LAUNCHES: u64 = 1 << 20;
/// Tables of allocations may stand in the state from here on.
pub const STATE_TABLES: u64 = STATE_WARPS + WARP_ROWS * WARP_ROW_BYTES;
pub const LOG_BYTES: u64 = LOG_FLAGS + ENTRY_BYTES;
pub const ARENA_BYTES: u64 = ARENA_TURN_BYTES + (1 << 20);
/// A cell has eight bytes, for a word of four.
pub const CELL_BYTES_FOR_A_BYTE: u64 = 2;
pub const MAX_RACE_SITES: u64 = (1 << (CELL_THREAD_SHIFT - CELL_SITE_SHIFT)) - 1;
/// The cells of a larger grid would have no bit left to count barriers.
pub const MAX_RACE_BLOCKS: u64 = 1 << 23;

/// Bounds that no address is within.
pub const NO_BOUNDS: Range<u64> = Range { start: 1 << 62, end: 0 };
pub(crate) const FIXED_LINKS: usize = 3;
pub(crate) const ARGUMENT_HEADER_BYTES: usize = 16;
pub(crate) const ARGUMENT_TAG: usize = 8;

/// What becomes of an access that leaves the bounds of its pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Policy {
    /// It is wrong if it touches padding, freed memory or the null page. In memory that the table does not know, it
    /// is carried out and logged as unverified.
    Address = POLICY_ADDRESS as u8,
    /// It is wrong unless it lies within some live object.
    KnownObjects = POLICY_KNOWN_OBJECTS as u8,
    /// It is wrong.
    Origin = POLICY_ORIGIN as u8,
}

/// The instrumented kernel's last argument. `table` is an offset into the state, and is not used by a captured launch.
/// `tag` stands in the launch's cells, and is at least [`LAUNCHES_IN_A_GENERATION`] only if the launch is captured.
pub fn launch_argument(launch: u32, table: u32, tag: u32, pointers: &[(Range<u64>, Policy)]) -> Vec<u8> {
    debug_assert!(u64::from(table).is_multiple_of(TABLE_ALIGNMENT));
    debug_assert!(u64::from(table) / TABLE_ALIGNMENT < 1 << (CONTEXT_CALL_SHIFT - 32));
    debug_assert!(u64::from(tag) < 1 << (64 - CELL_TAG_SHIFT));
    let mut bytes = Vec::with_capacity(launch_argument_bytes(pointers.len()));
    bytes.extend([launch, table / TABLE_ALIGNMENT as u32, tag, 0].map(u32::to_le_bytes).as_flattened());
    for (bounds, _) in pointers {
        bytes.extend([bounds.start, bounds.end].map(u64::to_le_bytes).as_flattened());
    }
    bytes.extend(pointers.iter().map(|&(_, policy)| policy as u8));
    bytes.resize(launch_argument_bytes(pointers.len()), 0);
    bytes
}

pub(crate) fn launch_argument_bytes(pointers: usize) -> usize {
    (ARGUMENT_HEADER_BYTES + pointers * 17).next_multiple_of(8)
}

/// The contents of [`LINKS_SYMBOL`], given the address of each of [`crate::InstrumentedKernel::links`].
pub fn links(state: u64, log: u64, arena: u64, addresses: &[u64]) -> Vec<u8> {
    [state, log, arena].iter().chain(addresses).flat_map(|address| address.to_le_bytes()).collect()
}

/// The value for [`STATE_BUDGET`].
pub fn ticks(budget: std::time::Duration) -> u32 {
    (budget.as_nanos() >> 20).clamp(1, i32::MAX as u128) as u32
}

/// An allocation, as the device sees it.
#[derive(Clone, Debug)]
pub struct Row {
    pub bytes: Range<u64>,
    /// Where the padding after it ends.
    pub reach: u64,
    pub freed: bool,
    /// No pointer to its start can be the end of another object, or the other way round.
    pub isolated: bool,
    /// It was filled with poison, padding and all.
    pub poisoned: bool,
}

/// A table of allocations, and after it one of the ranges that have cells, each with the address of its first.
/// Both are in order of address.
pub fn table(rows: impl Iterator<Item = Row>, shadows: impl Iterator<Item = (Range<u64>, u64)>) -> Vec<u8> {
    let allocation = |row: Row| {
        let flags = u64::from(row.freed) * ROW_FREED + u64::from(row.isolated) * ROW_ISOLATED;
        [row.bytes.start, row.bytes.end, row.reach, flags | u64::from(row.poisoned) << 32]
    };
    let tables: [Vec<_>; 2] =
        [rows.map(allocation).collect(), shadows.map(|(bytes, cells)| [bytes.start, bytes.end, cells, 0]).collect()];
    debug_assert!(
        tables.iter().all(|rows| rows.is_sorted_by(|one, next| one[1] <= next[0])),
        "the device searches them"
    );
    let with_header = |rows: Vec<[u64; 4]>| [[rows.len() as u64, 0, 0, 0]].into_iter().chain(rows);
    tables.into_iter().flat_map(with_header).flatten().flat_map(u64::to_le_bytes).collect()
}

/// All faults of one site, also those that got no entry.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub count: u64,
    pub lowest_address: u64,
    pub highest_address: u64,
}

/// Takes the tallies out of the contents of [`SITES_SYMBOL`], and leaves zeros.
pub fn take_tallies(sites: &mut [u8]) -> Vec<Tally> {
    let take = |row: &mut [u8]| {
        let words = row[SITE_COUNT as usize..].as_chunks_mut().0;
        let [count, highest_address, lowest] = [0, 1, 2].map(|at| u64::from_le_bytes(std::mem::take(&mut words[at])));
        Tally { count, lowest_address: !lowest, highest_address }
    };
    sites.chunks_exact_mut(SITE_BYTES as usize).map(take).collect()
}

/// One fault of one thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub site: u32,
    pub launch: u32,
    pub block: Dim3,
    /// `x + blockDim.x * (y + blockDim.y * z)`
    pub thread: u32,
    /// Their meaning depends on the site's kind, which tells the method to read them with.
    pub(crate) values: [u64; 3],
    /// For [`crate::InstrumentedKernel::place`].
    pub call: u32,
}

impl Entry {
    /// `None` until the device has finished the entry, which it does by writing the first word.
    pub fn read(words: [u64; ENTRY_BYTES as usize / 8]) -> Option<Entry> {
        let [(site, launch), (thread, x), (y, z)] = [0, 1, 2].map(|at| (words[at] as u32, (words[at] >> 32) as u32));
        Some(Entry {
            site: site.checked_sub(1)?,
            launch,
            block: [x, y, z],
            thread,
            values: [words[3], words[4], words[5]],
            call: words[6] as u32,
        })
    }

    /// Of an access or an indirect call.
    pub fn address(&self) -> u64 {
        self.values[0]
    }

    /// Of an access: those of its origin, if it was judged by them.
    pub fn bounds(&self) -> Option<Bounds> {
        let [_, start, end] = self.values;
        let is_on_heap = start & BOUNDS_ON_HEAP != 0 && start != NO_BOUNDS.start;
        let bytes = if is_on_heap { start ^ BOUNDS_ON_HEAP } else { start }..end;
        if bytes != (0..0) { Some(Bounds { bytes, is_on_heap }) } else { None }
    }

    /// Of a recursive call.
    pub fn stack_use(&self) -> StackUse {
        StackUse { bytes: self.values[0], depth: self.values[1] as u32 }
    }

    /// Of a probe.
    pub fn mbarrier(&self) -> ProbedMbarrier {
        let [offset, arrivals, bytes] = self.values;
        let (missing_arrivals, count) = (arrivals as u32, (arrivals >> 32) as u32);
        ProbedMbarrier { offset, parity: bytes >> 32, count, missing_arrivals, missing_bytes: bytes as i32 }
    }

    /// Of a barrier that threads have left: how many met there before, and how many do now.
    pub fn attendance(&self) -> (u32, u32) {
        (self.values[0] as u32, self.values[1] as u32)
    }

    /// Of a warp operation.
    pub fn lanes(&self) -> WarpLanes {
        WarpLanes { mask: self.values[0] as u32, at_barrier: self.values[1] as u32 }
    }

    /// Of a store of floats, with [`Self::address`].
    pub fn stored_float(&self) -> StoredFloat {
        match self.values[1] & !STORED_NEGATIVE {
            STORED_NAN => StoredFloat::Nan,
            STORED_INFINITY => StoredFloat::Infinity,
            STORED_PASSED_NAN => StoredFloat::PassedNan,
            _ => StoredFloat::DoubtfulInfinity,
        }
    }

    pub fn is_negative(&self) -> bool {
        self.values[1] & STORED_NEGATIVE != 0
    }

    /// Of arithmetic on halves: the bits of three operands and of the result.
    pub fn halves(&self) -> [u16; 4] {
        [0, 16, 32, 48].map(|shift| (self.values[0] >> shift) as u16)
    }

    /// Of an access whose index has wrapped, with [`Self::address`].
    pub fn exact_address(&self) -> u64 {
        self.values[1]
    }

    /// Of the use of an undefined value.
    pub fn source(&self) -> UndefinedSource {
        UndefinedSource { site: self.values[1] as u32, address_or_lane: self.values[0] }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub bytes: Range<u64>,
    pub is_on_heap: bool,
}

pub struct ProbedMbarrier {
    /// In its variable, or else in the block's shared memory.
    pub offset: u64,
    /// Of the phase that does not complete.
    pub parity: u64,
    pub count: u32,
    pub missing_arrivals: u32,
    pub missing_bytes: i32,
}

pub struct StackUse {
    pub bytes: u64,
    pub depth: u32,
}

pub struct WarpLanes {
    pub mask: u32,
    /// The lanes that are at a block barrier instead. Without any, the mask leaves out the caller.
    pub at_barrier: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoredFloat {
    /// These two were made by the block that stores them.
    Nan,
    Infinity,
    /// A NaN had come into the block.
    PassedNan,
    /// An infinity had come into the block, or this one may be a mask.
    DoubtfulInfinity,
}

/// The load, the shuffle or the division that an undefined value came from, and what that read or divided.
pub struct UndefinedSource {
    pub site: u32,
    pub address_or_lane: u64,
}
