//! Gives each piece of work a start and an end: after all that is ordered before it, and where its engine has room.

use hardware::transfers::Cost;
use host::order::{Clock, Stamp};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

/// An engine remembers so many stretches of work. Nothing starts before those, as a real host cannot be further ahead.
const QUEUE_DEPTH: usize = 1024;

/// A part of a device that works beside the others, and that all streams share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Engine {
    /// The multiprocessors and the memory.
    Compute,
    Upload,
    Download,
}

#[derive(Default)]
pub struct Schedule {
    chains: Vec<Chain>,
    /// For each device and engine, when it is busy: sorted and disjoint.
    busy: BTreeMap<(u32, Engine), VecDeque<Range<f64>>>,
    /// The end of the last stretch that has been forgotten.
    horizon: f64,
}

#[derive(Default)]
struct Chain {
    /// Of its operations, which end in order.
    ends: Vec<f64>,
    /// The last one's, so that the next one looks only at what is new in its own.
    clock: Clock,
}

impl Schedule {
    /// When all of `work` has ended that is not in `known`.
    pub fn end_of(&self, work: &Clock, known: &Clock) -> f64 {
        let end = |stamp: Stamp| self.chains.get(stamp.chain)?.ends.get(stamp.number as usize - 1).copied();
        work.beyond(known).into_iter().filter_map(end).fold(0.0, f64::max)
    }

    /// Adds an operation whose predecessors in `clock` are all here. If it is here too, this is a further piece of it.
    pub fn add(
        &mut self,
        (stamp, clock): (Stamp, &Clock),
        submitted: f64,
        engine: Option<(u32, Engine)>,
        cost: Cost,
    ) -> Range<f64> {
        if self.chains.len() <= stamp.chain {
            self.chains.resize_with(stamp.chain + 1, Chain::default);
        }
        let chain = &self.chains[stamp.chain];
        let earlier = self.end_of(clock, &chain.clock).max(chain.ends.last().copied().unwrap_or(0.0));
        let ready = earlier.max(submitted).max(self.horizon);
        let taken = match engine {
            Some(engine) if cost.busy > 0.0 => self.occupy(engine, ready, cost.busy),
            _ => ready..ready,
        };
        let end = taken.end.max(taken.start + cost.seconds);

        let chain = &mut self.chains[stamp.chain];
        chain.ends.truncate(stamp.number as usize - 1);
        debug_assert_eq!(chain.ends.len() as u64 + 1, stamp.number, "each operation of a chain comes here, in order");
        chain.ends.push(end);
        chain.clock = clock.clone();
        taken.start..end
    }

    /// Takes the first `seconds` that the engine has free from `ready` on. Returns their first moment and their last.
    fn occupy(&mut self, engine: (u32, Engine), ready: f64, seconds: f64) -> Range<f64> {
        let busy = self.busy.entry(engine).or_default();
        let first = busy.partition_point(|stretch| stretch.end < ready);
        let holder = busy.get(first).filter(|stretch| stretch.start <= ready);
        let Range { start: joined_start, end: start } = holder.cloned().unwrap_or(ready..ready);
        let (mut end, mut next) = (start + seconds, first + usize::from(holder.is_some()));
        while let Some(stretch) = busy.get(next).filter(|stretch| stretch.start < end) {
            end += stretch.end - stretch.start;
            next += 1;
        }
        busy.drain(first..next);
        busy.insert(first, joined_start..end);
        if busy.len() > QUEUE_DEPTH
            && let Some(forgotten) = busy.pop_front()
        {
            self.horizon = self.horizon.max(forgotten.end);
        }
        start..end
    }
}

#[cfg(test)]
mod tests {
    use super::Engine::*;
    use super::*;
    use host::order::Chains;

    #[derive(Default)]
    struct Device(Schedule, Chains);

    impl Device {
        fn run(&mut self, stream: &mut Clock, engine: Engine, [seconds, busy]: [f64; 2]) -> Range<f64> {
            let stamp = self.1.issue(stream);
            self.0.add((stamp, stream), 0.0, Some((0, engine)), Cost { seconds, busy })
        }
    }

    #[test]
    fn streams_share_an_engine_and_small_work_overlaps() {
        let (mut device, [mut a, mut b, mut c, mut d]) = (Device::default(), <[Clock; 4]>::default());
        assert_eq!(device.run(&mut a, Compute, [10.0, 10.0]), 0.0..10.0);
        assert_eq!(device.run(&mut b, Compute, [10.0, 1.0]), 10.0..20.0);
        assert_eq!(device.run(&mut c, Compute, [10.0, 1.0]), 11.0..21.0);
        assert_eq!(device.run(&mut d, Upload, [5.0, 5.0]), 0.0..5.0);
        d.join(&b);
        assert_eq!(device.run(&mut d, Download, [5.0, 5.0]), 20.0..25.0);
        assert_eq!([&a, &c, &d].map(|work| device.0.end_of(work, &Clock::default())), [10.0, 21.0, 25.0]);
    }

    #[test]
    fn later_work_fills_an_earlier_gap() {
        let (mut device, [mut a, mut b, mut c]) = (Device::default(), <[Clock; 3]>::default());
        device.run(&mut a, Upload, [8.0, 8.0]);
        assert_eq!(device.run(&mut a, Compute, [2.0, 2.0]), 8.0..10.0);
        assert_eq!(device.run(&mut b, Compute, [5.0, 5.0]), 0.0..5.0);
        assert_eq!(device.run(&mut c, Compute, [5.0, 5.0]), 5.0..12.0);
    }

    #[test]
    fn a_long_run_is_forgotten_and_none_of_it_is_given_away() {
        let (mut device, [mut a, mut b]) = (Device::default(), <[Clock; 2]>::default());
        for launch in (0..3000).map(f64::from) {
            assert_eq!(device.run(&mut a, Compute, [2.0, 1.0]).start, 2.0 * launch);
        }
        assert_eq!(device.0.busy[&(0, Compute)].len(), QUEUE_DEPTH);
        assert!(device.run(&mut b, Compute, [3000.0, 3000.0]).end >= 6000.0);
    }
}
