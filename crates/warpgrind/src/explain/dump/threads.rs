//! The launches in a dump, and the places at which their threads have stopped.

use super::file::{Dump, Kind, Row};
use anyhow::{Context, Result};
use findings::Dim3;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

/// The offsets of the fields that are read, by table.
mod field {
    pub const DEVICE_NAME: usize = 0;
    pub const GRID_ID: usize = 0;
    pub const GRID_ENTRY: usize = 24;
    pub const GRID_BLOCKS: usize = 72;
    pub const GRID_THREADS: usize = 84;
    pub const MULTIPROCESSOR_EXCEPTION: usize = 8;
    pub const MULTIPROCESSOR_HAS_ERROR_PC: usize = 12;
    pub const MULTIPROCESSOR_ERROR_PC: usize = 16;
    pub const BLOCK_GRID: usize = 0;
    pub const BLOCK_INDEX: usize = 8;
    pub const WARP_ERROR_PC: usize = 0;
    pub const WARP_ACTIVE_LANES: usize = 16;
    pub const WARP_HAS_ERROR_PC: usize = 24;
    pub const LANE_PC: usize = 0;
    pub const LANE_NUMBER: usize = 16;
    pub const LANE_THREAD: usize = 20;
    pub const LANE_EXCEPTION: usize = 32;
    pub const FRAME_RETURN_ADDRESS: usize = 8;
    pub const FRAME_LEVEL: usize = 16;
}

#[derive(Clone, Copy)]
pub struct Grid<'a>(Row<'a>);

/// Threads of one launch that have stopped at the same instruction, for the same reason.
pub struct Stop<'a> {
    pub device: Row<'a>,
    /// `CUDBGException_t`, or 0 if they were only running.
    pub exception: u32,
    pub address: Option<u64>,
    /// Whether the hardware named the instruction. Otherwise the threads may have run on from it.
    pub is_exact: bool,
    /// Absent if they had all exited by the time of the dump.
    pub threads: Option<Threads<'a>>,
}

pub struct Threads<'a> {
    pub grid: Grid<'a>,
    pub count: u64,
    /// The block and the thread of the first.
    pub first: [Dim3; 2],
    lane: Row<'a>,
}

impl<'a> Grid<'a> {
    pub fn entry(self) -> u64 {
        self.0.long(field::GRID_ENTRY)
    }

    pub fn shape(self) -> [Dim3; 2] {
        [field::GRID_BLOCKS, field::GRID_THREADS].map(|offset| self.0.triple(offset))
    }

    pub fn arguments(self, dump: &Dump<'a>) -> Option<&'a [u8]> {
        Some(dump.contents(dump.child(self.0, Kind::Parameters)?))
    }
}

impl Threads<'_> {
    /// The first thread's, innermost first.
    pub fn return_addresses(&self, dump: &Dump) -> Vec<u64> {
        let mut frames: Vec<_> =
            dump.child(self.lane, Kind::Backtrace).into_iter().flat_map(|it| dump.rows(it)).collect();
        frames.sort_by_key(|frame| frame.word(field::FRAME_LEVEL));
        frames.iter().map(|frame| frame.long(field::FRAME_RETURN_ADDRESS)).collect()
    }
}

pub fn device_name(dump: &Dump, device: Row) -> Option<String> {
    dump.string(device.long(field::DEVICE_NAME))
}

/// By device and id.
pub fn grids<'a>(dump: &Dump<'a>) -> Result<BTreeMap<(u32, u64), Grid<'a>>> {
    let mut grids = BTreeMap::new();
    for table in dump.all(Kind::Grids) {
        let device = dump.owner(table)?.index();
        grids.extend(dump.rows(table).map(|row| ((device, row.long(field::GRID_ID)), Grid(row))));
    }
    Ok(grids)
}

/// The launch on a device that can be the one: of the kernel that starts at `entry`, if that is known.
pub fn only_grid<'a>(dump: &Dump<'a>, device: u32, entry: Option<u64>) -> Result<Option<Grid<'a>>> {
    let fits = |((owner, _), grid): &(_, Grid)| *owner == device && entry.is_none_or(|entry| entry == grid.entry());
    let fitting: Vec<((u32, u64), _)> = grids(dump)?.into_iter().filter(fits).collect();
    Ok(if let [(_, grid)] = fitting[..] { Some(grid) } else { None })
}

/// The places with an exception if there are any, or else all. Those with the most threads come first.
pub fn stops<'a>(dump: &Dump<'a>) -> Result<Vec<Stop<'a>>> {
    let mut stops = stops_of_threads(dump)?;
    if stops.iter().any(|stop| stop.exception != 0) {
        stops.retain(|stop| stop.exception != 0);
    } else if let Some(stop) = stop_of_exited_threads(dump)? {
        return Ok(vec![stop]);
    }
    stops.sort_by_key(|stop| (Reverse(stop.threads.as_ref().map(|threads| threads.count)), stop.address));
    Ok(stops)
}

fn stops_of_threads<'a>(dump: &Dump<'a>) -> Result<Vec<Stop<'a>>> {
    let (grids, mut stops) = (grids(dump)?, HashMap::new());
    let order = |[block, thread]: [Dim3; 2]| [block[2], block[1], block[0], thread[2], thread[1], thread[0]];
    for table in dump.all(Kind::Lanes) {
        let warp = dump.owner(table)?;
        let block = dump.parent(warp)?;
        let device = dump.parent(dump.parent(block)?)?;
        let launch = (device.index(), block.long(field::BLOCK_GRID));
        let grid = *grids.get(&launch).context("one of its blocks belongs to no launch")?;
        // Every lane of a warp bears its exception, though only the active ones ran the instruction.
        let has_faulted = |lane: &Row| lane.word(field::LANE_EXCEPTION) != 0;
        let is_active =
            |lane: &Row| warp.word(field::WARP_ACTIVE_LANES) >> (lane.word(field::LANE_NUMBER) % 32) & 1 != 0;
        let has_active_fault = dump.rows(table).any(|lane| has_faulted(&lane) && is_active(&lane));
        for lane in dump.rows(table).filter(|lane| !has_active_fault || is_active(lane)) {
            let exception = lane.word(field::LANE_EXCEPTION);
            let is_exact = exception != 0 && warp.word(field::WARP_HAS_ERROR_PC) != 0;
            let address = Some(if is_exact { warp.long(field::WARP_ERROR_PC) } else { lane.long(field::LANE_PC) });
            let first = [block.triple(field::BLOCK_INDEX), lane.triple(field::LANE_THREAD)];
            let stop = Stop { device, exception, address, is_exact, threads: None };
            let stop = stops.entry((launch, exception, address)).or_insert(stop);
            let threads = stop.threads.get_or_insert(Threads { grid, count: 0, first, lane });
            threads.count += 1;
            if order(first) < order(threads.first) {
                (threads.first, threads.lane) = (first, lane);
            }
        }
    }
    Ok(stops.into_values().collect())
}

/// A multiprocessor remembers the exception of a warp that has gone.
fn stop_of_exited_threads<'a>(dump: &Dump<'a>) -> Result<Option<Stop<'a>>> {
    let mut rows = dump.all(Kind::Multiprocessors).flat_map(|table| dump.rows(table));
    let Some(row) = rows.find(|row| row.word(field::MULTIPROCESSOR_EXCEPTION) != 0) else { return Ok(None) };
    let is_exact = row.word(field::MULTIPROCESSOR_HAS_ERROR_PC) != 0;
    let address = if is_exact { Some(row.long(field::MULTIPROCESSOR_ERROR_PC)) } else { None };
    let exception = row.word(field::MULTIPROCESSOR_EXCEPTION);
    Ok(Some(Stop { device: dump.parent(row)?, exception, address, is_exact, threads: None }))
}
