//! What a checked process tells the parent, as it happens.
//!
//! The parent makes a private folder and names it in [`crate::Settings::channel`]. Every process maps
//! [`CHANNEL_FILE`] there, and sends each [`Message`] through it as JSON.

use crate::{DeviceDefect, DevicePlace, ErrorCode, HostDefect, HostStack, LaunchShape, UncheckedItem};
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::path::PathBuf;

/// The memory that all processes of a run share.
pub const CHANNEL_FILE: &str = "channel";
/// The process that creates it captures a launch into it.
pub const CAPTURE_FILE: &str = "capture";

/// Counts over all processes, which survive any end of theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    LaunchesSeen,
    LaunchesChecked,
    /// Launches that `--kernel`, `--launch-skip` or `--launch-count` left out.
    LaunchesFiltered,
    /// Times the program asked for the time between two events.
    EventTimings,
    /// Programs that have loaded warpgrind's library.
    ProcessesAttached,
    /// Processes of which it cannot be told how they ended or what they started.
    ProcessesUntracked,
    /// Times that a process began to protect pages of pending work, and times that it opened the last of them.
    ProtectionsBegun,
    ProtectionsEnded,
    /// Segmentation faults that a process saw and left to take their course.
    FaultsPassedOn,
    /// Built-in operations of a framework that were computed on the CPU. Each counts as a checked launch too.
    OperationsOnCpu,
    /// Launches of installed libraries' kernels that have no PTX, and were watched for faults and hangs.
    LaunchesWatched,
    /// Launches that exactly repeated an earlier one, and were not run.
    LaunchesRepeated,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// Host stacks and defect ids mean something only within one process, from its last [`Event::Started`] on.
    pub pid: u32,
    pub event: Event,
    /// The test that was running.
    #[serde(default)]
    pub test: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// A process made its first CUDA call. `device` is the model's or the real GPU's name.
    Started {
        #[serde(with = "crate::any_path")]
        executable: PathBuf,
        device: String,
    },
    /// Under `profile`, a real GPU's `Report::device_figures`. It comes after `Started`.
    DeviceFigures(std::collections::BTreeMap<String, u32>),
    /// All that is loaded now. It comes before the first stack that needs it. An address in a [`HostStack`] is a
    /// return address (or a faulting instruction's plus one): look up the byte before it.
    Objects(Vec<LoadedObject>),
    /// Gives meaning to a made-up address, at or above [`SCRIPT_FRAMES`], in later host stacks.
    ScriptFrame {
        address: u64,
        file: String,
        line: u32,
        function: String,
    },
    /// A launch's defects come in order of cause.
    DeviceDefect {
        id: u64,
        launch: Launch,
        defect: DeviceDefect,
        /// The program gets a sticky error for it.
        ends_context: bool,
    },
    HostDefect {
        id: u64,
        defect: HostDefect,
        /// What the driver logged during the call that failed.
        driver_log: Vec<String>,
    },
    /// The latest call after the runtime's shutdown, which is a finding if the program fails. `None` takes that back,
    /// since its destructor has returned, or the program has ended as it meant to.
    LateCall(Option<HostDefect>),
    /// The defect `id` happened again, in another launch or call, with `count` more offending accesses or calls.
    Repeated {
        id: u64,
        count: u64,
    },
    /// The first call that returned the sticky error which launch number `launch` caused.
    StickyErrorSeen {
        launch: u64,
        code: ErrorCode,
        call: String,
        stack: HostStack,
    },
    /// Sent a few times a second once a launch has run for a second.
    Progress {
        launch: u64,
        kernel: String,
        blocks_done: u64,
        blocks: u64,
        milliseconds: u64,
    },
    /// Where the threads of a long launch are.
    StillRunning {
        launch: Launch,
        defect: DeviceDefect,
    },
    /// A launch without checks is taking a while. The defect says so, in case the run is interrupted.
    Unfinished {
        launch: Launch,
        defect: DeviceDefect,
    },
    /// Ends the progress of a launch, and what [`Event::StillRunning`] and [`Event::Unfinished`] said of it.
    ProgressEnded {
        launch: u64,
    },
    Unchecked(UncheckedItem),
    /// [`CAPTURE_FILE`] is complete, or else `failure` says why the launch cannot be captured.
    Captured {
        launch: u64,
        failure: Option<String>,
    },
    /// For each launch that a real GPU runs under `profile`. It comes after that launch's `Profiled`, if it has one.
    Measured(Box<crate::Measurement>),
    /// Work that has ended, under `profile`.
    Spans(Vec<crate::Span>),
    Profiled(Box<crate::LaunchProfile>),
    /// Only with `--stats`. `kernel` is a mangled name.
    Stats {
        kernel: Option<String>,
        stats: crate::Stats,
    },
    /// `--stop-after` has its launches. The process waits for the parent to end the program.
    CutShort,
    /// The call or the launch fails, and the process goes on.
    Refusal {
        fatal: FatalError,
        stack: HostStack,
    },
    /// The process ends with exit code 87 after this. `stack` is the call that could not be served, if any.
    CannotCheck {
        fatal: FatalError,
        stack: HostStack,
    },
}

/// Addresses from here up stand for lines of a script.
pub const SCRIPT_FRAMES: u64 = 1 << 63;
/// Those from here up stand for lines of an installed library that the user's own lines have called.
pub const LIBRARY_SCRIPT_FRAMES: u64 = 3 << 62;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadedObject {
    #[serde(with = "crate::any_path")]
    pub path: PathBuf,
    /// An address in the process, less this, is the address in the file's symbols and line table.
    pub bias: u64,
    pub addresses: Range<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// Counted from 0 over all processes.
    pub number: u64,
    pub shape: LaunchShape,
    /// For a graph's node, where the node was captured or added.
    pub stack: HostStack,
    /// Where the graph was launched.
    pub graph_launch: Option<HostStack>,
    /// The index and the value of each argument that is known to be, or to hold, a pointer to an object.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pointers: Vec<(u32, u64)>,
    /// Where each of those pointers lies within its argument.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pointer_offsets: Vec<u32>,
    /// The size of each argument, as the kernel has it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub argument_sizes: Vec<u32>,
    /// For a child grid, the launches that led to it, innermost first. `stack` is then that of the last one's parent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub launched_by: Vec<crate::DeviceLaunch>,
}

impl Launch {
    /// Launches of graphs are not counted.
    const WHOLE_GRAPH: u64 = u64::MAX;

    /// Stands for all the kernels of a graph, where it is not known which one is meant.
    pub fn of_graph(stack: HostStack) -> Launch {
        Launch { number: Launch::WHOLE_GRAPH, stack, ..Launch::default() }
    }

    pub fn is_whole_graph(&self) -> bool {
        self.number == Launch::WHOLE_GRAPH
    }
}

/// Why warpgrind cannot do its job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FatalError {
    /// A CUDA function that is not implemented, or, with `detail`, one use of it.
    UnsupportedCall {
        name: String,
        detail: Option<String>,
    },
    UnsupportedInstruction {
        what: String,
        place: DevicePlace,
        launch: Box<Launch>,
    },
    /// A closed library such as cuTENSOR was called; its kernels run only on a real GPU.
    ClosedLibrary {
        library: String,
        call: String,
    },
    /// A kernel that is needed has machine code only, for these architectures (90 for sm_90).
    NoPtx {
        kernel: Option<String>,
        architectures: Vec<u32>,
    },
    DamagedFatbin {
        detail: String,
    },
    /// The PTX could not be parsed, linked or loaded.
    BadPtx {
        detail: String,
    },
    /// No range of addresses could be reserved for the device.
    NoAddressSpace,
    /// The capture cannot be replayed.
    BadCapture {
        detail: String,
    },
    /// The object has a static CUDA runtime and no symbol table, and no archive at hand has that runtime.
    StrippedRuntime {
        #[serde(with = "crate::any_path")]
        object: PathBuf,
    },
    /// The object was built with a runtime older than CUDA 11.
    OldRuntime {
        #[serde(with = "crate::any_path")]
        object: PathBuf,
        major: Option<u32>,
    },
    /// A fault in warpgrind itself.
    Internal {
        detail: String,
    },
}
