//! What `--stats` tells: where a run's time went, and which fast paths its kernels left.

use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A few words that the user reads. They are not stable.
pub type StatName = Cow<'static, str>;

/// Named times and counts, of one launch or call or summed over many.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Stats {
    /// Elapsed time by activity. The activities of one thread do not overlap.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub seconds: BTreeMap<StatName, f64>,
    /// How often a fast path was left, by what was done instead.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub slow_paths: BTreeMap<StatName, u64>,
    /// How many accesses in the code need no check, by what is proved of them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub proofs: BTreeMap<StatName, u64>,
    #[serde(default, skip_serializing_if = "crate::is_zero")]
    pub launches: u64,
    /// Those of them that exactly repeated an earlier one, and were not run.
    #[serde(default, skip_serializing_if = "crate::is_zero")]
    pub repeated: u64,
}

impl Stats {
    pub fn of_launch() -> Stats {
        Stats { launches: 1, ..Stats::default() }
    }

    pub fn add_time(&mut self, activity: impl Into<StatName>, time: Duration) {
        *self.seconds.entry(activity.into()).or_default() += time.as_secs_f64();
    }

    pub fn timed<T>(&mut self, activity: impl Into<StatName>, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.add_time(activity, start.elapsed());
        result
    }

    pub fn add_slow_path(&mut self, name: impl Into<StatName>, count: u64) {
        if count > 0 {
            let sum = self.slow_paths.entry(name.into()).or_default();
            *sum = sum.saturating_add(count);
        }
    }

    pub fn absorb(&mut self, other: Stats) {
        for (activity, seconds) in other.seconds {
            *self.seconds.entry(activity).or_default() += seconds;
        }
        for (name, count) in other.slow_paths {
            self.add_slow_path(name, count);
        }
        // Processes that run one kernel prove the same.
        self.proofs.extend(other.proofs);
        self.launches = self.launches.saturating_add(other.launches);
        self.repeated = self.repeated.saturating_add(other.repeated);
    }

    pub fn total_seconds(&self) -> f64 {
        self.seconds.values().fold(0.0, |sum, seconds| sum + seconds)
    }
}

/// The names of activities and of slow paths may change from one release to the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RunStats {
    /// From the program's start to its end.
    pub elapsed_seconds: f64,
    /// By mangled name.
    pub kernels: BTreeMap<String, Stats>,
    /// What belongs to no kernel.
    pub other: Stats,
}

impl RunStats {
    pub fn add(&mut self, kernel: Option<String>, stats: Stats) {
        kernel.map_or(&mut self.other, |name| self.kernels.entry(name).or_default()).absorb(stats);
    }

    pub fn absorb(&mut self, other: RunStats) {
        self.elapsed_seconds += other.elapsed_seconds;
        self.other.absorb(other.other);
        for (kernel, stats) in other.kernels {
            self.add(Some(kernel), stats);
        }
    }
}
