//! What requests cost on their way through the caches.

mod cache;
mod contention;
mod guess;
mod l1;
mod l2;
mod layout;

pub(crate) use contention::lock_cycles;
pub use contention::{Contention, Hot, rivals};
pub use guess::guess_traffic;
pub use l1::{L1Sample, Misses};
pub use l2::{DramTraffic, L2, L2Trace, Moment};
pub use layout::{LINE_BYTES, Layout, Line};

use crate::device::cycles;
use crate::units::{Amounts, Unit};
use crate::waves::Residency;
use crate::workload::Step;
use findings::{AccessKind, MemorySpace};
use hardware::access::SECTOR_BYTES;
use l2::ObjectTraffic;
use rustc_hash::FxHashMap;

/// The least that a request to global memory takes, in wavefronts.
const LEAST_WAVEFRONTS: f64 = 1.33;
/// What a line of local memory takes to write, besides its sectors.
const LOCAL_LINE_FLITS: f64 = 1.8;
const LINE_SECTORS: u64 = LINE_BYTES / SECTOR_BYTES;

/// How the machine makes a statement's access.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Method {
    /// It leads several accesses to shared memory that become one of this size.
    pub merged_bytes: Option<u32>,
    /// The statement that leads it.
    pub merged_into: Option<u32>,
    pub skips_l1: bool,
    pub is_texture: bool,
    pub is_result_used: bool,
    /// An atomic whose address is the same in all lanes, which one lane then makes for all.
    pub is_aggregated: bool,
    pub is_float: bool,
    /// An atomic that shared memory lacks, and makes with a loop of compare-and-swap.
    pub loops_in_shared: bool,
    /// The compare-and-swap of such a loop that the program has written itself.
    pub is_swap_loop: bool,
    /// An exchange, or a compare-and-swap that changes something. A loop that waits with one takes a lock.
    pub can_lock: bool,
    /// An `mma` or a `wmma`.
    pub is_warp_product: bool,
}

/// The sums over the requests that warps made of one memory at one statement.
#[derive(Clone, Copy, Debug)]
pub struct Requests {
    pub space: MemorySpace,
    pub kind: AccessKind,
    pub count: u64,
    pub layout: Layout,
    /// The address of the allocation, or of one of them.
    pub object: u64,
    /// It is the host's pinned memory, which the L2 cache does not keep.
    pub is_on_host: bool,
    /// Absent if no such request was sampled.
    pub misses: Option<Misses>,
    /// Their part of the time of the most contended place in global memory.
    pub contended_cycles: f64,
    /// The part of the allocation's atomics that goes to its hottest address.
    pub hottest_share: f64,
    /// The sum of [`rivals`] over the requests.
    pub rivals: f64,
    /// Their index among the accesses of the launch's profile.
    pub profile: Option<usize>,
}

impl Requests {
    pub fn new(space: MemorySpace, kind: AccessKind) -> Requests {
        let layout = Layout::default();
        Requests {
            space,
            kind,
            count: 0,
            layout,
            object: 0,
            is_on_host: false,
            misses: None,
            contended_cycles: 0.0,
            hottest_share: 0.0,
            rivals: 0.0,
            profile: None,
        }
    }

    pub fn add(&mut self, other: &Requests) {
        self.count += other.count;
        self.layout.add(&other.layout);
        self.object = self.object.max(other.object);
        self.is_on_host |= other.is_on_host;
        self.rivals += other.rivals;
    }

    pub(crate) fn scale(&mut self, factor: f64) {
        let Layout { wavefronts, short_requests, sectors, lines, whole_lines } = &mut self.layout;
        for sum in [&mut self.count, wavefronts, short_requests, sectors, lines, whole_lines] {
            *sum = (*sum as f64 * factor).round() as u64;
        }
        (self.contended_cycles, self.rivals) = (self.contended_cycles * factor, self.rivals * factor);
    }

    /// Requests of local memory, where the words of a warp's lanes are interleaved.
    pub fn of_local(kind: AccessKind, count: u64, words: u64, sectors: u64) -> Requests {
        // Lanes at different offsets touch a sector or two in each of several lines.
        let scattered = sectors.saturating_sub(words * LINE_SECTORS);
        let lines = words + scattered / 2;
        let whole_lines = if scattered == 0 { sectors / LINE_SECTORS } else { 0 };
        let layout = Layout { wavefronts: words.max(lines / 4), sectors, lines, whole_lines, short_requests: 0 };
        Requests { count, layout, ..Requests::new(MemorySpace::Local, kind) }
    }

    /// Half of the instructions store a register, and half reload one.
    pub(crate) fn of_spills(count: u64) -> [Requests; 2] {
        [AccessKind::Write, AccessKind::Read]
            .map(|kind| Requests::of_local(kind, count / 2, count / 2, count / 2 * LINE_SECTORS))
    }

    pub(crate) fn written_sectors(&self) -> u64 {
        let is_cached = matches!(self.space, MemorySpace::Global | MemorySpace::Local);
        if is_cached && self.kind != AccessKind::Read { self.layout.sectors } else { 0 }
    }
}

/// How many of some loads wait for the L2 cache, and for what lies beyond it, on average.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Miss {
    l2: f64,
    dram: f64,
    host: f64,
}

impl Miss {
    pub fn and(self, other: Miss) -> Miss {
        Miss { l2: self.l2 + other.l2, dram: self.dram + other.dram, host: self.host + other.host }
    }

    pub fn with_chance(self, chance: f64) -> Miss {
        Miss { l2: self.l2 * chance, dram: self.dram * chance, host: self.host * chance }
    }

    /// For the slowest, beyond those of a hit. The loads of a loop take turns to miss, so their chances add up.
    pub fn cycles(self) -> f64 {
        let slowest = |count: f64, one: f64, spread: f64| count.min(1.0) * one + count.clamp(1.0, 8.0).log2() * spread;
        slowest(self.l2, cycles::L2 - cycles::L1, cycles::L2_SPREAD)
            + slowest(self.dram, cycles::DRAM - cycles::L2, cycles::DRAM_SPREAD - cycles::L2_SPREAD)
            + slowest(self.host, cycles::HOST - cycles::L2, 0.0)
    }
}

/// Where a launch's requests are served.
pub(crate) struct Paths<'a> {
    dram: &'a DramTraffic,
    /// For loads that were not sampled: the mean of those that were.
    usual_misses: Misses,
    /// By allocation: the sectors that the L2 cache is asked to read, and to write.
    asked: FxHashMap<u64, [f64; 2]>,
    /// The parts of local memory that the L1 and the L2 cache have no room for.
    local_misses: [f64; 2],
    block_warps: f64,
}

impl<'a> Paths<'a> {
    pub fn new<'r>(
        all: impl Iterator<Item = &'r Requests> + Clone,
        dram: &'a DramTraffic,
        residency: &Residency,
        frame_bytes: u64,
    ) -> Paths<'a> {
        let global = all.filter(|it| it.space == MemorySpace::Global);
        let (mut missed, mut sampled) = (0.0, 0.0);
        for (sectors, misses) in global.clone().filter_map(|it| Some((it.layout.sectors as f64, it.misses?))) {
            (missed, sampled) = (missed + sectors * misses.sectors, sampled + sectors);
        }
        let frames = (frame_bytes * residency.resident_warps() * u64::from(hardware::WARP)).max(1) as f64;
        let beyond = |room: u64, bytes: f64| (1.0 - room as f64 / bytes).max(0.0);
        let mut paths = Paths {
            dram,
            usual_misses: Misses::evenly(if sampled > 0.0 { missed / sampled } else { 1.0 }),
            asked: FxHashMap::default(),
            local_misses: [
                beyond(residency.l1_bytes, frames),
                beyond(residency.l2_bytes, frames * residency.multiprocessors.min(residency.blocks) as f64),
            ],
            block_warps: residency.block_warps.into(),
        };
        for requests in global {
            let [read, written] = paths.l2_sectors(requests);
            let asked = paths.asked.entry(requests.object).or_default();
            *asked = [asked[0] + read, asked[1] + written];
        }
        paths
    }

    fn misses(&self, requests: &Requests) -> Misses {
        match requests.kind {
            AccessKind::Read if requests.space == MemorySpace::Local => Misses::evenly(self.local_misses[0]),
            AccessKind::Read => requests.misses.unwrap_or(self.usual_misses),
            // Stores are written through, and atomics are made in the L2 cache.
            _ => Misses::evenly(1.0),
        }
    }

    fn l2_sectors(&self, requests: &Requests) -> [f64; 2] {
        let sectors = requests.layout.sectors as f64 * self.misses(requests).sectors;
        [if requests.kind == AccessKind::Write { 0.0 } else { sectors }, requests.written_sectors() as f64]
    }

    /// The amounts are the sums over all requests, and the latency is the mean.
    pub fn cost(&self, requests: &Requests, method: &Method) -> Step {
        let (count, wavefronts) = (requests.count.max(1) as f64, requests.layout.wavefronts as f64);
        let wavefronts = if method.is_aggregated { count } else { wavefronts };
        let step =
            |pairs: &[_], latency, stalls| Step { amounts: Amounts::of(pairs), latency, stalls, ..Step::default() };
        match requests.space {
            MemorySpace::Shared if method.loops_in_shared => {
                // Each round serves one lane of each bank, and half of the block's other warps get there first.
                let retries = requests.rivals * (self.block_warps - 1.0) / 2.0;
                let rounds = wavefronts + retries;
                let pairs = [(Unit::LoadStore, 5.0 * wavefronts + 2.7 * retries), (Unit::Issue, 5.0 * rounds)];
                step(&pairs, cycles::SHARED_SWAP_LOOP * rounds / count, true)
            }
            MemorySpace::Shared => step(
                &[(Unit::LoadStore, wavefronts)],
                cycles::SHARED + 2.0 * (wavefronts / count - 1.0).max(0.0),
                false,
            ),
            MemorySpace::Global | MemorySpace::Local => self.through_caches(requests, method),
            _ => step(
                &[(Unit::Constant, wavefronts)],
                cycles::CONSTANT + cycles::CONSTANT_REPLAY * (wavefronts / count - 1.0),
                false,
            ),
        }
    }

    fn through_caches(&self, requests: &Requests, method: &Method) -> Step {
        let (count, misses) = (requests.count.max(1) as f64, self.misses(requests));
        let Layout { wavefronts, short_requests, sectors, lines, whole_lines } = requests.layout;
        let [wavefronts, sectors, lines, whole_lines] = [wavefronts, sectors, lines, whole_lines].map(|it| it as f64);
        let [read, written] = self.l2_sectors(requests);
        let (flits, responses) = match requests.kind {
            AccessKind::Read => (lines * misses.lines, read),
            AccessKind::Write if requests.space == MemorySpace::Local => (sectors + LOCAL_LINE_FLITS * lines, 0.0),
            // A whole line needs no flit for its mask.
            AccessKind::Write => (sectors + lines - whole_lines, 0.0),
            _ => (sectors + lines / 2.0, if method.is_result_used { sectors } else { 0.0 }),
        };
        let (dram_bytes, dram_chance) = if requests.is_on_host {
            (0.0, 0.0)
        } else if requests.space == MemorySpace::Local {
            ((read + written) * self.local_misses[1] * SECTOR_BYTES as f64, self.local_misses[1])
        } else {
            let (object, asked) =
                (self.dram.of(requests.object), self.asked.get(&requests.object).copied().unwrap_or_default());
            let [of_reads, of_writes] = [(read, asked[0]), (written, asked[1])].map(|(part, all)| part / all.max(1.0));
            (
                object.for_reads * of_reads + object.for_writes * of_writes,
                (object.missed_sectors / asked[0].max(1.0)).min(1.0),
            )
        };
        // A warp waits for the slowest of its lines.
        let any_from_dram =
            1.0 - (1.0 - dram_chance).powf((lines * misses.lines / (count * misses.waits).max(1.0)).max(1.0));
        let hit = if method.is_texture { cycles::TEXTURE } else { cycles::L1 };
        // What comes back is written to the same banks.
        let turns = wavefronts + short_requests as f64 * (LEAST_WAVEFRONTS - 1.0) + read / LINE_SECTORS as f64;
        let amounts = Amounts::of(&[
            (Unit::LoadStore, if method.is_texture { 0.0 } else { turns }),
            (Unit::Requests, flits),
            (Unit::Responses, responses),
            (Unit::Dram, dram_bytes),
            (Unit::Bus, if requests.is_on_host { (read + written) * SECTOR_BYTES as f64 } else { 0.0 }),
            (Unit::Atomics, requests.contended_cycles),
        ]);
        let (latency, miss_chance) = match requests.kind {
            AccessKind::Write => (0.0, 0.0),
            AccessKind::Read => (hit + wavefronts / count, misses.waits),
            AccessKind::Atomic => (hit + wavefronts / count + cycles::ATOMIC, 1.0),
        };
        let miss = Miss { l2: 1.0, dram: any_from_dram, host: f64::from(requests.is_on_host) }.with_chance(miss_chance);
        Step { amounts, latency, miss, stalls: false }
    }
}
