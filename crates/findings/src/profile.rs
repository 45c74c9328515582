//! Counters: as a checked process sends them for one launch, and as a report stores them for a kernel.

use crate::report::is_zero;
use crate::{AccessKind, Bound, DevicePlace, Dim3, Explanation, Launch, LaunchForecast, MemoryObject, Times, Traffic};
use serde::{Deserialize, Serialize};

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Instructions are those of PTX. A warp is 32 lanes, as on hardware.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[serde(default)]
        pub struct Counters {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Counters {
            pub const NAMES: &[&str] = &[$(stringify!($name),)*];

            /// In the order of [`Counters::NAMES`].
            pub fn values(&self) -> [u64; Counters::NAMES.len()] {
                [$(self.$name,)*]
            }

            pub fn from_values([$($name,)*]: [u64; Counters::NAMES.len()]) -> Counters {
                Counters { $($name,)* }
            }

            pub fn add(&mut self, other: &Counters) {
                $(self.$name = self.$name.saturating_add(other.$name);)*
            }
        }
    };
}

// Counters that release 0.1.0 did not have are optional, so that its profiles still meet the schema.
counters! {
    warp_instructions,
    thread_instructions,
    /// Conditional branches, counted for each warp.
    branches,
    divergent_branches,
    /// Divergent branches whose two sides are interleaved among the lanes, unlike those of a guard such as `i < n`.
    interleaved_branches,
    global_requests,
    global_sectors,
    global_sectors_ideal,
    shared_requests,
    shared_wavefronts,
    shared_wavefronts_ideal,
    local_loads,
    local_stores,
    local_sectors,
    /// Counted for each thread.
    atomics,
    /// Atomics that wait for a lower lane of their warp at the same address.
    atomic_collisions,
    fp16_flops,
    fp32_flops,
    fp64_flops,
    tensor_flops,
    /// Counted for each warp.
    fp64_instructions,
    /// Conversions, counted for each warp.
    float_to_double,
    /// Conversions, counted for each warp.
    double_to_float,
    /// Bulk and tensor copies, counted for each block that they write to.
    #[serde(skip_serializing_if = "is_zero")]
    bulk_copies,
    /// What they write.
    #[serde(skip_serializing_if = "is_zero")]
    bulk_bytes,
}

/// The path that an access takes through the hardware, which decides its cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Route {
    Global,
    /// Lanes share a word, and neighbours can share a wider element.
    SharedLoad,
    /// Lanes share a word.
    SharedStore,
    /// Each lane takes its own turn, as in an atomic.
    SharedSerial,
}

/// One access of one warp.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct WarpAccess {
    pub route: Route,
    pub size: u32,
    /// For each active lane, from the start of the allocation or the variable.
    pub offsets: [Option<u64>; 32],
}

/// What ptxas and the launch gave a kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Resources {
    /// For each thread. Absent when no cubin tells.
    pub registers: Option<u32>,
    pub barriers: u32,
    /// Static and dynamic, for each block.
    pub shared_bytes: u64,
    /// Local memory for each thread, spills included.
    pub frame_bytes: u64,
    /// Machine instructions that store or reload a spilled register.
    pub spill_instructions: u32,
    /// From `__launch_bounds__`.
    pub max_threads: Option<u32>,
}

/// What can limit the blocks on a multiprocessor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Resource {
    Warps,
    Registers,
    SharedMemory,
    Blocks,
    Barriers,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LaunchProfile {
    pub launch: Launch,
    pub resources: Resources,
    /// Built with `-G`.
    pub is_unoptimised: bool,
    /// Numbers for places that this process has not sent before.
    pub new_places: Vec<(u32, DevicePlace)>,
    /// [`Counters::values`] for each place, which are much shorter to send.
    pub counters: Vec<(u32, [u64; Counters::NAMES.len()])>,
    pub accesses: Vec<AccessProfile>,
    pub bytes_touched: u64,
    pub forecast: Option<LaunchForecast>,
}

/// The accesses of one kind, size and route that the instructions at one place made to one object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AccessProfile {
    pub place: u32,
    pub kind: AccessKind,
    pub object: MemoryObject,
    pub requests: u64,
    /// In sectors or wavefronts.
    pub cost: u64,
    pub ideal: u64,
    /// The part of `cost - ideal` from requests whose lanes step evenly over gaps.
    pub strided_excess: u64,
    /// If the stride is at most 32 bytes, one bit for each byte within it that is touched.
    pub touched_in_stride: u32,
    /// The request that wasted most, or else the first.
    pub sample: WarpAccess,
    pub stride: Option<i32>,
    /// Their part of the launch's demands, which is also in their place's.
    pub demands: Times,
    /// How many times a block loads each element of global memory that these and its other loads read. 0 if unknown.
    pub loads_per_element: f64,
    /// For atomics on global memory: the most that one launch made on one address.
    pub atomics_on_one_address: u64,
}

impl AccessProfile {
    pub fn is_like(&self, other: &AccessProfile) -> bool {
        let key = |it: &AccessProfile| (it.place, it.kind, it.sample.route, it.sample.size, it.object.argument);
        key(self) == key(other) && self.object.name == other.object.name
    }

    pub fn add(&mut self, other: AccessProfile) {
        if other.strided_excess > self.strided_excess {
            (self.sample, self.stride) = (other.sample, other.stride);
        }
        self.demands.add(&other.demands);
        self.loads_per_element = self.loads_per_element.max(other.loads_per_element);
        self.atomics_on_one_address = self.atomics_on_one_address.max(other.atomics_on_one_address);
        self.requests += other.requests;
        self.cost += other.cost;
        self.ideal += other.ideal;
        self.strided_excess += other.strided_excess;
        self.touched_in_stride |= other.touched_in_stride;
    }
}

/// How much of a profile the text report shows. The stored report always holds all of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum ProfileSet {
    #[default]
    Basic,
    Full,
}

/// A report has both only if it was merged from a run on the virtual GPU and one on a real GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Timing {
    /// On the report's model, summed over the launches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forecast_seconds: Option<f64>,
    /// On a real GPU, summed over the launches. A line of a kernel has an estimated part of its kernel's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured_seconds: Option<f64>,
}

impl Timing {
    /// The measurement, or else the forecast.
    pub fn seconds(&self) -> Option<f64> {
        self.measured_seconds.or(self.forecast_seconds)
    }

    pub fn is_only_measured(&self) -> bool {
        self.measured_seconds.is_some() && self.forecast_seconds.is_none()
    }

    pub fn add(&mut self, other: &Timing) {
        let sum = |a: Option<f64>, b| a.into_iter().chain(b).reduce(|a, b| a + b);
        self.forecast_seconds = sum(self.forecast_seconds, other.forecast_seconds);
        self.measured_seconds = sum(self.measured_seconds, other.measured_seconds);
    }
}

/// The sum over all launches of one kernel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct KernelProfile {
    /// Demangled.
    pub name: String,
    pub symbol: String,
    pub launches: u64,
    /// The shape and the resources are those of the costliest launch.
    pub grid: Dim3,
    pub block: Dim3,
    #[serde(flatten)]
    pub resources: Resources,
    #[serde(flatten)]
    pub time: Timing,
    /// What is to blame for most of the time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bound: Option<Bound>,
    /// The seconds that each bound would take if nothing else held the kernel up. They overlap.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub demands: Times,
    /// Forecast, so absent on a real GPU.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub traffic: Traffic,
    /// It waits for other blocks or for the host, so that its forecast varies with the schedule.
    #[serde(default, skip_serializing_if = "crate::report::is_zero")]
    pub polls: bool,
    /// Why most of the time belongs to no line, if it does not. The words follow the kernel's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    /// Launches on a real GPU that were given the counts of another of their shape.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub scaled_launches: u64,
    /// Launches on a real GPU that have a time and no counts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncounted: Vec<UncountedLaunches>,
    /// The lines of the host's code that launched it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub launched_at: Vec<LaunchSite>,
    /// The counters in one figure: cycles of one multiprocessor, if nothing overlapped. It is no time.
    pub cost: f64,
    /// Of global memory, counted once in each launch: the span of each allocation's accesses, or their sectors if less.
    pub bytes_touched: u64,
    #[serde(flatten)]
    pub counters: Counters,
    /// In the order of the source.
    pub lines: Vec<LineProfile>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct UncountedLaunches {
    pub launches: u64,
    /// The words follow "it".
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LaunchSite {
    pub file: String,
    pub line: u32,
    /// The text of the line, if it could be read.
    pub source: Option<String>,
    pub launches: u64,
    #[serde(flatten)]
    pub time: Timing,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LineProfile {
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Stands in for `file` and `line` in code without line information.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ptx_line: Option<u32>,
    /// The text of the line, if it could be read.
    pub source: Option<String>,
    /// The lines just above it, where nothing was counted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub above: Vec<String>,
    /// Spills, the start of blocks and the launch itself belong to no line.
    #[serde(flatten)]
    pub time: Timing,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bound: Option<Bound>,
    /// Why it takes its time, for a kernel's slowest lines. The words follow "the line".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    pub cost: f64,
    #[serde(flatten)]
    pub counters: Counters,
    /// The line's most wasteful access, or else its costliest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub access: Option<WarpAccess>,
}

/// Something that would make a kernel faster. Unlike a finding, it never changes the exit code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Advice {
    pub kind: AdviceKind,
    /// Demangled.
    pub kernel: String,
    /// In the unit of a kernel's `cost`.
    pub waste: f64,
    #[serde(flatten)]
    pub saving: Saving,
    #[serde(flatten)]
    pub explanation: Explanation,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub access: Option<WarpAccess>,
}

/// What following a piece of advice is estimated to gain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Saving {
    /// Over all launches of the kernel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saving_seconds: Option<f64>,
    /// Of the kernel's time, from 0 to 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saving_share: Option<f64>,
    /// The seconds are a part of a measured time, not of a forecast.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub of_measured_time: bool,
    /// A larger input might cure it, so it ranks after all other advice.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub depends_on_input: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum AdviceKind {
    Uncoalesced,
    BankConflict,
    Divergence,
    AccidentalDouble,
    Spill,
    LocalArray,
    SmallGrid,
    PartialWarp,
    ContendedAtomic,
    CostlyMaths,
    Reload,
}

impl AdviceKind {
    pub fn name(self) -> &'static str {
        match self {
            AdviceKind::Uncoalesced => "uncoalesced",
            AdviceKind::BankConflict => "bank-conflict",
            AdviceKind::Divergence => "divergence",
            AdviceKind::AccidentalDouble => "accidental-double",
            AdviceKind::Spill => "spill",
            AdviceKind::LocalArray => "local-array",
            AdviceKind::SmallGrid => "small-grid",
            AdviceKind::PartialWarp => "partial-warp",
            AdviceKind::ContendedAtomic => "contended-atomic",
            AdviceKind::CostlyMaths => "costly-maths",
            AdviceKind::Reload => "reload",
        }
    }
}
