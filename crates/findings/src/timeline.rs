//! When a device worked and when it waited, as a report stores it.

use crate::report::is_zero;
use serde::{Deserialize, Serialize};

/// One process's work on one device. Times are seconds from the start of its first piece of work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Timeline {
    /// Counted from 1, in the order of their first CUDA calls.
    pub process: u32,
    pub device: u32,
    /// On a real GPU. On the virtual GPU the work's times are forecasts.
    pub is_measured: bool,
    /// Until the end of the last piece of work.
    pub seconds: f64,
    /// While any kernel runs.
    pub kernel_seconds: f64,
    /// While only copies and fills run.
    pub copy_seconds: f64,
    /// While nothing runs, and the host has not yet asked for what comes next.
    pub waiting_seconds: f64,
    /// Pieces of work after the cap, which are not in the timeline.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub left_out: u64,
    pub streams: Vec<StreamRow>,
    /// The waits for the host.
    pub waits: Vec<Bar>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct StreamRow {
    /// In the order of first use. Absent in the row that holds all streams after the cap.
    pub stream: Option<u32>,
    pub bars: Vec<Bar>,
}

/// One piece of work or one wait. In a long run, short neighbours are joined, and the longest gives its kind and name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Bar {
    pub kind: BarKind,
    /// Of a kernel, demangled, or of a call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub bytes: u64,
    pub start: f64,
    pub end: f64,
    /// How many were joined, or 1.
    pub count: u64,
    /// The sum of their durations.
    pub seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum BarKind {
    Launch,
    /// A library's call or a framework's operation whose kernels are not seen.
    Call,
    CopyToDevice,
    CopyToHost,
    CopyOnDevice,
    Fill,
    Wait,
}
