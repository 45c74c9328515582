//! Errors are what can break the program. A failed query, allocation or probe is a warning, or nothing.

use crate::Code;
use findings::{ApiMisuse, Check, DeviceProblem, HostProblem};

/// Parts of the names of calls whose work the program relies on.
const ESSENTIAL: [&str; 8] =
    ["Launch", "Memcpy", "Memset", "Free", "Destroy", "HostUnregister", "EndCapture", "curandGenerate"];

/// Parts of the names of calls that programs make in order to find something out.
const PROBES: [&str; 9] = [
    "PointerGetAttribute",
    "MemGetAddressRange",
    "HostGetFlags",
    "CtxGetCurrent",
    "CtxGetDevice",
    "GetExportTable",
    "IsCapturing",
    "GetError",
    "GetParamInfo",
];

/// `None` when the refusal is no finding at all.
pub fn is_refusal_an_error(call: &str, code: Code, problem: &HostProblem) -> Option<bool> {
    let is_among = |parts: &[&str]| parts.iter().any(|part| call.contains(part));
    let is_normal_answer = matches!(
        code,
        Code::NOT_READY
            | Code::NOT_FOUND
            | Code::PEER_ACCESS_ALREADY_ENABLED
            | Code::GRAPH_UPDATE_FAILURE
            | Code::CAPTURE_INVALIDATED
    );
    if is_normal_answer || is_among(&PROBES) {
        return None;
    }
    Some(match problem {
        HostProblem::ApiError(ApiMisuse::BadHandle { destroyed: Some(_), .. } | ApiMisuse::DuringCapture { .. }) => {
            true
        }
        // Cleanup code often destroys a handle that it never filled in, and nothing is lost by that.
        HostProblem::ApiError(ApiMisuse::BadHandle { .. }) if call.contains("Destroy") => false,
        // A call that a capture forbids loses the whole capture.
        HostProblem::ApiError(_) => is_among(&ESSENTIAL) || code == Code::CAPTURE_UNSUPPORTED,
        _ => true,
    })
}

/// A problem is reported if any of these checks is on.
pub fn checks_of(problem: &HostProblem) -> &'static [Check] {
    match problem {
        HostProblem::LaunchConfig { .. } | HostProblem::ApiError(_) => &[Check::Api],
        HostProblem::OutOfBounds { .. } | HostProblem::UseAfterFree { .. } => &[Check::Memory, Check::Api],
        HostProblem::InvalidFree { .. } | HostProblem::HostAccess { .. } => &[Check::Memory],
        HostProblem::Leak { .. } => &[Check::Leak],
        HostProblem::StreamRace(_) => &[Check::Race],
    }
}

pub fn is_device_error(problem: &DeviceProblem) -> bool {
    !matches!(problem, DeviceProblem::Race(race) if race.excuse.is_some())
        && !matches!(problem, DeviceProblem::WatchdogForecast { .. })
}
