//! The L1 cache of one multiprocessor. The accesses of the first blocks that it would get are recorded, in whatever
//! order they run, and then replayed side by side.

use super::cache::Cache;
use super::{LINE_BYTES, Line};
use crate::waves::Residency;
use hardware::access::SECTOR_BYTES;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};

/// For all recorded groups together.
const MOST_LINES: u64 = 1 << 20;
/// A warp issues a few loads before it waits, and lets other warps go on.
const TURN: usize = 8;

/// The parts of a statement's loads that miss.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Misses {
    pub sectors: f64,
    pub lines: f64,
    /// Those that wait for the L2 cache, even if another warp of the group was first to ask.
    pub waits: f64,
    /// How many times a block loads each element of the allocation. 0 if unknown.
    pub loads_per_element: f64,
}

impl Misses {
    pub fn evenly(part: f64) -> Misses {
        Misses { sectors: part, lines: part, waits: part, loads_per_element: 0.0 }
    }
}

struct Access {
    /// Absent for a store.
    load: Option<Load>,
    object: u64,
    first_line: u64,
    lines: Box<[Line]>,
}

struct Load {
    site: u32,
    bytes: u32,
}

#[derive(Default)]
struct Stream {
    accesses: Vec<Access>,
    lines: u64,
}

/// One worker's part of the sample.
pub struct L1Sample {
    residency: Residency,
    /// By block and group.
    streams: BTreeMap<(u64, u32), Stream>,
    most_lines: u64,
}

/// Those that were asked for, and those that missed: sectors, lines and accesses.
#[derive(Default)]
struct Tally {
    asked: [u64; 3],
    missed: [u64; 3],
    object: u64,
}

impl L1Sample {
    pub fn new(residency: Residency, groups: u32) -> L1Sample {
        let most_lines = MOST_LINES / (L1Sample::blocks(&residency) * u64::from(groups));
        L1Sample { residency, streams: BTreeMap::new(), most_lines }
    }

    /// Two waves, so that what the first leaves behind is seen.
    fn blocks(residency: &Residency) -> u64 {
        (2 * residency.resident_blocks).max(4).min(residency.blocks.div_ceil(residency.multiprocessors))
    }

    /// Not the first multiprocessor, whose blocks often lie at an edge of the data.
    pub fn wants(&self, block: u64) -> bool {
        let Residency { multiprocessors, blocks, .. } = self.residency;
        block % multiprocessors == multiprocessors.min(blocks) * 2 / 5
            && block / multiprocessors < L1Sample::blocks(&self.residency)
    }

    /// `load` has a load's site and bytes. Lines are counted within `object`.
    pub fn record(
        &mut self,
        (block, group): (u64, u32),
        load: Option<(u32, u32)>,
        object: u64,
        (first_line, lines): (u64, &[Line]),
    ) {
        let stream = self.streams.entry((block, group)).or_default();
        if stream.lines < self.most_lines {
            stream.lines += lines.len() as u64;
            let load = load.map(|(site, bytes)| Load { site, bytes });
            stream.accesses.push(Access { load, object, first_line, lines: lines.into() });
        }
    }

    pub fn merge(&mut self, other: L1Sample) {
        self.streams.extend(other.streams);
    }

    /// By site.
    pub fn misses(&self) -> FxHashMap<u32, Misses> {
        let mut waiting: VecDeque<Vec<&[Access]>> = VecDeque::new();
        let streams: Vec<_> = self.streams.iter().collect();
        for block in streams.chunk_by(|a, b| a.0.0 == b.0.0) {
            waiting.push_back(block.iter().map(|(_, stream)| &stream.accesses[..]).collect());
        }
        let reuse = waiting.front().map(|block| loads_per_element(block)).unwrap_or_default();
        let (mut cache, mut tallies, mut running) =
            (Cache::new(self.residency.l1_bytes), FxHashMap::default(), Vec::new());
        loop {
            while (running.len() as u64) < self.residency.resident_blocks
                && let Some(block) = waiting.pop_front()
            {
                running.push(block);
            }
            if running.is_empty() {
                break;
            }
            for group in running.iter_mut().flatten() {
                for access in group.split_off(..TURN.min(group.len())).unwrap_or_default() {
                    access.replay(&mut cache, &mut tallies);
                }
            }
            running.retain(|block| block.iter().any(|group| !group.is_empty()));
        }
        let misses = |tally: Tally| {
            let [sectors, lines, waits] =
                [0, 1, 2].map(|index| tally.missed[index] as f64 / tally.asked[index].max(1) as f64);
            Misses { sectors, lines, waits, loads_per_element: reuse.get(&tally.object).copied().unwrap_or(0.0) }
        };
        tallies.into_iter().map(|(site, tally)| (site, misses(tally))).collect()
    }
}

impl Access {
    fn touched(&self) -> impl Iterator<Item = (u64, u8)> {
        self.lines.iter().map(|line| (self.first_line.wrapping_add_signed(line.index.into()), line.sectors))
    }

    fn replay(&self, cache: &mut Cache, tallies: &mut FxHashMap<u32, Tally>) {
        let (mut asked, mut missed) = ([0, self.lines.len() as u64, 1], [0; 3]);
        for (line, sectors) in self.touched() {
            let entry = cache.touch(self.object, line);
            let absent = sectors & !entry.valid;
            entry.valid |= sectors;
            asked[0] += u64::from(sectors.count_ones());
            if absent != 0 {
                missed = [missed[0] + u64::from(absent.count_ones()), missed[1] + 1, 1];
            }
        }
        if let Some(load) = &self.load {
            let tally = tallies.entry(load.site).or_default();
            tally.asked = std::array::from_fn(|index| tally.asked[index] + asked[index]);
            tally.missed = std::array::from_fn(|index| tally.missed[index] + missed[index]);
            tally.object = self.object;
        }
    }
}

/// By allocation: the bytes that one block's lanes load, over those of the sectors that they touch.
fn loads_per_element(groups: &[&[Access]]) -> FxHashMap<u64, f64> {
    let mut objects: FxHashMap<u64, (u64, FxHashMap<u64, u8>)> = FxHashMap::default();
    for access in groups.iter().copied().flatten() {
        let Some(load) = &access.load else { continue };
        let (bytes, touched) = objects.entry(access.object).or_default();
        *bytes += u64::from(load.bytes);
        for (line, sectors) in access.touched() {
            *touched.entry(line).or_default() |= sectors;
        }
    }
    const { assert!(LINE_BYTES / SECTOR_BYTES <= u8::BITS as u64) };
    let ratio = |bytes: u64, touched: FxHashMap<u64, u8>| {
        let sectors: u64 = touched.into_values().map(|sectors| u64::from(sectors.count_ones())).sum();
        (bytes as f64 / (sectors * SECTOR_BYTES).max(1) as f64).max(1.0)
    };
    objects.into_iter().map(|(object, (bytes, touched))| (object, ratio(bytes, touched))).collect()
}
