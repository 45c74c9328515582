//! Kernels that a real GPU ended, where no check has seen why.

use super::Draft;
use super::scene::KernelScene;
use crate::source::names;
use crate::text::listed;
use findings::{ErrorCode, Kind};

pub fn fault(at: &KernelScene, code: &ErrorCode, other_kernels: &[String]) -> Draft {
    let kind = at.defect.problem.kind();
    let what = match kind {
        Kind::Assert => "fails an assertion",
        Kind::Misaligned => "accesses a misaligned address",
        Kind::InvalidPointer => "accesses an illegal address",
        _ => "faults",
    };
    let others: Vec<_> =
        other_kernels.iter().map(|name| format!("`{}`", names::readable(&names::demangle(name)))).collect();
    let subject = if others.is_empty() {
        format!("`{}`", at.kernel())
    } else {
        format!("`{}` or a kernel before it", at.kernel())
    };
    let mut draft = launched(at, kind, format!("{subject} {what}"))
        .note(format!("the GPU reports {} ({}), in code that could not be checked", code.name, code.number))
        .note(
            (!others.is_empty()).then(|| format!("also launched since the last synchronisation: {}", listed(&others))),
        )
        .help((!others.is_empty()).then(|| "run with CUDA_LAUNCH_BLOCKING=1 to tell which kernel it is".to_owned()));
    draft.finding.facts.error = Some(code.number);
    draft
}

pub fn watchdog(at: &KernelScene, instrumented: bool) -> Draft {
    let draft = launched(at, Kind::Watchdog, format!("the display's watchdog ended `{}`", at.kernel()));
    if instrumented {
        draft
            .note("it ran with warpgrind's checks, which make it slower, so they may be the cause".to_owned())
            .help("run with `--checks api` to see whether it ends in time without them".to_owned())
    } else {
        draft
            .note("it ran without warpgrind's checks, so they are not the cause".to_owned())
            .help("`warpgrind explain watchdog` says how to raise the limit".to_owned())
    }
}

/// Nothing is known of the line in the kernel, so its launch is blamed.
fn launched(at: &KernelScene, kind: Kind, message: String) -> Draft {
    Draft::new(kind, message, at.scene.launched_here(at.launch)).places(at.launched().into_iter().skip(1))
}
