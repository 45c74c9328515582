//! The exit code that a report earns.

use crate::options::{FailOn, OutputOptions};
use findings::{Report, Severity, Status};
use rustix::process::{Resource, Rlimit, setrlimit};
use std::process::ExitCode;

const FINDINGS: i32 = 86;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Code(i32),
    /// End as the program did, so that a shell's loop stops on Ctrl-C and a test runner sees a crash.
    Signal(i32),
}

impl Exit {
    pub const USAGE: Exit = Exit::Code(2);
    pub const COULD_NOT_CHECK: Exit = Exit::Code(87);
    /// compute-sanitizer's code under `--require-cuda-init`.
    pub const NO_CUDA: Exit = Exit::Code(255);

    pub fn take(self) -> ExitCode {
        match self {
            Exit::Code(code) => ExitCode::from(code as u8),
            Exit::Signal(signal) => {
                // A core of ours would replace the program's.
                let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
                let _ = signal_hook::low_level::emulate_default_handler(signal);
                ExitCode::from(128 + signal as u8)
            }
        }
    }
}

pub fn has_failing_findings(report: &Report, fail_on: FailOn) -> bool {
    report.findings.iter().any(|finding| finding.severity == Severity::Error || fail_on >= FailOn::Warning)
        || fail_on == FailOn::Unchecked && (!report.unchecked.is_empty() || report.status == Status::Interrupted)
}

/// The exit code that replaces the program's, if one does. `is_written` tells that all outputs could be written.
pub fn own_exit(report: &Report, options: &OutputOptions, is_written: bool) -> Option<Exit> {
    if has_failing_findings(report, options.fail_on)
        && let Some(exit) = error_exit(options)
    {
        Some(exit)
    } else if !report.failures.is_empty() || !is_written {
        Some(Exit::COULD_NOT_CHECK)
    } else {
        None
    }
}

pub fn error_exit(options: &OutputOptions) -> Option<Exit> {
    match options.error_exitcode.unwrap_or(FINDINGS) {
        0 => None,
        code => Some(Exit::Code(code)),
    }
}

pub fn programs_exit(report: &Report) -> Exit {
    report.program.signal.map_or(Exit::Code(report.program.exit_code.unwrap_or(0)), Exit::Signal)
}
