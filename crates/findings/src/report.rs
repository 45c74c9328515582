//! The stored report. Every output is made from it, so it holds worded findings and the source lines they quote.

use crate::{AccessKind, Advice, Backend, Dim3, KernelProfile, Kind, MemorySpace, ProfileSet, ThreadId, ThreadSet};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Range;

/// The `version` of reports that this build writes and reads.
pub const REPORT_VERSION: u32 = 1;

/// The report of one run, or of several that were merged. Later releases may add fields without changing the version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[cfg_attr(test, schemars(title = "warpgrind report"))]
pub struct Report {
    #[cfg_attr(test, schemars(extend("const" = REPORT_VERSION)))]
    pub version: u32,
    pub tool_version: String,
    pub status: Status,
    pub program: Program,
    pub backend: Backend,
    /// The virtual GPU's model, or the real GPU's name.
    pub device: String,
    /// In a profile on a real GPU, what its occupancy and peak rates follow from.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub device_figures: BTreeMap<String, u32>,
    pub seed: u64,
    #[cfg_attr(test, schemars(with = "Vec<crate::Check>"))]
    pub checks: Vec<String>,
    pub launches: LaunchCounts,
    /// Errors first, and then in order of cause.
    pub findings: Vec<Finding>,
    pub unchecked: Vec<UncheckedPart>,
    /// Why warpgrind could not do its job.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
    /// Where threads were when the user interrupted the run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub positions: Vec<Explanation>,
    /// Remarks on the run as a whole.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// How many findings suppressions hid.
    #[serde(default)]
    pub suppressed: u64,
    /// The MPI ranks that the report covers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<u32>,
    /// How many runs' reports were merged into this one. Absent in a run's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merged: Option<u64>,
    /// The number that the report's text gives to the first thread and the first block: 1 for Fortran. Absent if 0.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub first_index: u32,
    /// Present if the run was profiled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set: Option<ProfileSet>,
    /// In the order of their first launches.
    #[serde(default)]
    pub kernels: Vec<KernelProfile>,
    /// What saves most comes first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub advice: Vec<Advice>,
    /// One for each device of each process that was profiled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub timelines: Vec<crate::Timeline>,
    /// Present if the run had `--stats`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stats: Option<crate::RunStats>,
}

pub(crate) fn is_zero<T: Default + PartialEq>(number: &T) -> bool {
    *number == T::default()
}

/// How the run ended. Of merged reports, the worst counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Completed,
    Interrupted,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Program {
    pub command: Vec<String>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LaunchCounts {
    pub seen: u64,
    pub checked: u64,
    /// Launches of libraries' kernels that have no PTX, which were only watched for faults and hangs. Absent if 0.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub watched: u64,
    /// Launches that exactly repeated an earlier one, and so were not run again. Absent if 0.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub repeated: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct UncheckedPart {
    pub what: String,
    /// A short, stable code such as `no-ptx`.
    pub reason: String,
    #[cfg_attr(test, schemars(with = "Vec<crate::Check>"))]
    pub checks: Vec<String>,
    /// The reason in words, with the remedy.
    #[serde(default)]
    pub detail: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    #[serde(flatten)]
    pub explanation: Explanation,
    pub kernel: Option<String>,
    /// The first launch that showed it, counted from 0.
    pub launch: Option<u64>,
    /// Offending accesses or calls.
    pub count: u64,
    /// The same from run to run.
    pub fingerprint: String,
    #[serde(default)]
    pub facts: Facts,
    /// The tests that were running.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<u32>,
    /// A few words, and the command that debugs or captures the launch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

/// Something that warpgrind could not do. It is no verdict on the program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Failure {
    #[serde(flatten)]
    pub explanation: Explanation,
    /// The tests that were running.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<String>,
}

impl From<Explanation> for Failure {
    fn from(explanation: Explanation) -> Failure {
        Failure { explanation, tests: Vec::new() }
    }
}

/// A message with the places and advice that back it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Explanation {
    pub message: String,
    /// The first location is the one to blame. In a race, the second is the other access.
    pub locations: Vec<Location>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub help: Vec<String>,
}

/// Figures of the first occurrence, for formats that word a finding in their own way.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Facts {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub access: Option<AccessKind>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub space: Option<MemorySpace>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<u64>,
    /// The size of the access, or all that leaked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thread: Option<ThreadId>,
    /// The API function that was called.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    /// The runtime API's number for the error that the call returned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threads: Option<ThreadMap>,
}

/// The offending threads within their launch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ThreadMap {
    pub grid: Dim3,
    pub block: Dim3,
    #[serde(flatten)]
    pub set: ThreadSet,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Location {
    pub role: Role,
    /// The innermost frame in the user's own code.
    #[serde(flatten)]
    pub frame: SourceFrame,
    /// What this place is to the finding, such as "launched here".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// What happened in the underlined text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceLine>,
    /// The instruction, where there is no source line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ptx: Option<PtxLine>,
    /// Library frames inside the blamed one, innermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub callees: Vec<SourceFrame>,
    /// The frames that led here, innermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub callers: Vec<SourceFrame>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    #[default]
    Access,
    OtherAccess,
    Use,
    Call,
    Launch,
    Allocation,
    Free,
    Barrier,
    Stuck,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SourceFrame {
    pub file: Option<String>,
    pub line: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub column: Option<u32>,
    /// Demangled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// For host code: the executable or library, and the address within it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub binary: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SourceLine {
    pub text: String,
    /// The bytes of `text` to underline.
    pub span: Range<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PtxLine {
    pub line: u32,
    pub instruction: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Warning,
    Error,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Severity::Warning => "warning",
            Severity::Error => "error",
        }
    }
}

#[cfg(test)]
mod tests {
    use schemars::generate::SchemaSettings;

    #[test]
    fn the_published_schema_is_current() {
        let schema =
            SchemaSettings::draft2020_12().for_serialize().into_generator().into_root_schema_for::<super::Report>();
        let text = serde_json::to_string_pretty(&schema).unwrap() + "\n";
        snapbox::assert_data_eq!(text, snapbox::file!["../../../docs/report.schema.json": Text].raw());
    }
}
