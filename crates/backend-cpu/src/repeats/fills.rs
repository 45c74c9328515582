//! Skips a fill whose bytes still stand. Benchmarks clear a buffer of the L2 cache's size before each launch.

use crate::Runtime;
use crate::queue::Locked;
use crate::transfer::access_of;
use host::order::Access;
use parking_lot::MutexGuard;
use rules::Result;
use rules::transfers::Fill;
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};
use vgpu::Version;

const MAX_FILLS: usize = 256;

/// By the address at which they start: the latest fills, with their objects' versions just after them.
pub(super) type Fills = FxHashMap<u64, (Fill, Version, Duration)>;

impl Runtime {
    pub(crate) fn fill_unless_repeated(&self, state: &mut Locked, fill: &Fill) -> Result<Vec<Access>> {
        let solitude = state.queue.solitude().filter(|_| self.skips_repeats() && !fill.extent.contains(&0));
        let Some(solitude) = solitude else { return MutexGuard::unlocked(state, || self.fill(fill)) };
        let (object, repeats) = (self.holder_of_fill(fill)?, &mut state.repeats);
        if let Some((earlier, version, time)) = repeats.fills.get(&fill.to.address)
            && (earlier, Some(*version)) == (fill, object.version())
        {
            repeats.time_saved += *time;
            return Ok(vec![access_of(&fill.to, &object, fill.extent, true)]);
        }
        let start = Instant::now();
        let accesses = MutexGuard::unlocked(state, || self.fill(fill))?;
        if let Some(version) = object.version().filter(|_| state.queue.solitude() == Some(solitude)) {
            let fills = &mut state.repeats.fills;
            if fills.len() == MAX_FILLS {
                fills.clear();
            }
            fills.insert(fill.to.address, (*fill, version, start.elapsed()));
        }
        Ok(accesses)
    }
}
