//! Times: what a launch is forecast to take and why, what it was measured to take, and when work ran.

use crate::Launch;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What a kernel's time can depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Bound {
    /// The schedulers, which issue every instruction.
    Issue,
    /// Arithmetic in single and half precision, and multiplications of integers.
    Fp32,
    /// Other arithmetic on integers, logic, comparisons and selections.
    Integer,
    Fp64,
    /// The special function unit: reciprocals, roots, exponentials, sines and conversions.
    Special,
    Tensor,
    /// A multiprocessor's path to its L1 cache and its shared memory. Shuffles, constants and textures count here.
    L1,
    L2,
    Dram,
    /// The bus to the host, for a kernel that uses pinned memory.
    Bus,
    /// Atomics that take turns at one place in global memory.
    Atomics,
    /// Waiting for results, with too few warps to fill the wait.
    Latency,
    /// Work that would hide behind other work, if all blocks were not in the same part of the kernel at once.
    Phases,
    /// The rate at which the device starts blocks.
    Blocks,
    /// The fixed time of a launch.
    Launch,
}

impl Bound {
    pub const ALL: [Bound; 15] = {
        use Bound::*;
        [Issue, Fp32, Integer, Fp64, Special, Tensor, L1, L2, Dram, Bus, Atomics, Latency, Phases, Blocks, Launch]
    };
}

/// Seconds for each bound. It is stored as a map without the zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(from = "BTreeMap<Bound, f64>", into = "BTreeMap<Bound, f64>")]
pub struct Times([f64; Bound::ALL.len()]);

impl Times {
    pub fn from_fn(seconds: impl FnMut(Bound) -> f64) -> Times {
        Times(Bound::ALL.map(seconds))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Bound, f64)> + use<> {
        Bound::ALL.into_iter().zip(self.0)
    }

    pub fn sum(&self) -> f64 {
        self.0.iter().sum()
    }

    pub fn scaled(&self, factor: f64) -> Times {
        Times(self.0.map(|seconds| seconds * factor))
    }

    pub fn add(&mut self, other: &Times) {
        *self = Times::from_fn(|bound| self[bound] + other[bound]);
    }
}

impl std::ops::Index<Bound> for Times {
    type Output = f64;

    fn index(&self, bound: Bound) -> &f64 {
        &self.0[bound as usize]
    }
}

impl std::ops::IndexMut<Bound> for Times {
    fn index_mut(&mut self, bound: Bound) -> &mut f64 {
        &mut self.0[bound as usize]
    }
}

impl From<BTreeMap<Bound, f64>> for Times {
    fn from(map: BTreeMap<Bound, f64>) -> Times {
        Times::from_fn(|bound| map.get(&bound).copied().unwrap_or(0.0))
    }
}

impl From<Times> for BTreeMap<Bound, f64> {
    fn from(times: Times) -> Self {
        times.iter().filter(|&(_, seconds)| seconds != 0.0).collect()
    }
}

/// Bytes that multiprocessors move to and from the L2 cache, and that it moves to and from the device's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Traffic {
    pub l2_bytes: u64,
    pub dram_bytes: u64,
}

impl Traffic {
    pub fn add(&mut self, other: &Traffic) {
        self.l2_bytes = self.l2_bytes.saturating_add(other.l2_bytes);
        self.dram_bytes = self.dram_bytes.saturating_add(other.dram_bytes);
    }
}

/// A *demand* is the time that one bound would take if nothing else held the launch up. Demands overlap, and
/// `hardware::overlap` makes one time of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LaunchForecast {
    /// With the idle multiprocessors of a small grid and of the tail.
    pub demands: Times,
    /// Each place's part of `demands`. Spills, `Bound::Blocks` and `Bound::Launch` have no place.
    pub places: Vec<(u32, Times)>,
    /// The part of `demands` that is due to spilled registers.
    pub spills: Times,
    /// The part of `demands` that would go if the work were spread evenly over all the warps that the device holds.
    pub idle: Times,
    pub traffic: Traffic,
    /// Warps at a time on a multiprocessor that has any.
    pub resident_warps: u32,
    /// It waits for other blocks or for the host, so that its work depends on the schedule.
    pub polls: bool,
}

/// How long a launch took on a real GPU, with no instrumentation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    /// Its stack has the Python line too.
    pub launch: Launch,
    pub resources: crate::Resources,
    pub seconds: f64,
    /// Absent if an `Event::Profiled` counts this launch, or an earlier one of its shape that stands for it.
    pub uncounted: Option<Uncounted>,
}

/// Why a launch on a real GPU has a time and no counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Uncounted {
    NoPtx,
    /// Something else could see a second run. The words follow "it", as in "prints".
    Visible(String),
    /// The second run could not be made. The words follow "it".
    Failed(String),
}

/// One piece of work on a stream. Times are seconds from the process's first CUDA call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Span {
    pub device: u32,
    /// Numbered in the order of their first use.
    pub stream: u32,
    pub work: SpanWork,
    /// When the host asked for it. Until then, an idle GPU waits for the host.
    pub submitted: f64,
    pub start: f64,
    pub seconds: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum SpanWork {
    /// With the kernel's symbol.
    Launch(String),
    /// A library's call or a framework's operation whose kernels are not seen, with its name.
    Call(String),
    /// With its bytes, as are the next three.
    CopyToDevice(u64),
    CopyToHost(u64),
    CopyOnDevice(u64),
    Fill(u64),
}
