//! Launches on a real GPU that fault or do not end, where no check has seen why.

use super::scene::{KernelScene, Scene, Worded};
use super::{Draft, stall};
use crate::source::expression::Focus;
use crate::source::names;
use crate::text::counted;
use findings::{ErrorCode, Kind, Launch, Location, PrintedAssertion, Role, StallEvidence};
use std::path::Path;

/// Parts of PyTorch's most common assertions, and what each asks of its caller.
const MEANINGS: [(&str, &str); 5] = [
    ("< n_classes", "each label must be at least 0 and less than the number of classes, or equal to `ignore_index`"),
    (
        "srcIndex < srcSelectDimSize",
        "each index must be at least 0 and less than the size of the dimension or embedding",
    ),
    ("index out of bounds", "each index must lie within the dimension that it selects from"),
    (
        "input_val >= zero && input_val <= one",
        "each input must lie between 0 and 1; `BCEWithLogitsLoss` takes any number",
    ),
    ("probability tensor contains", "look for a NaN or an infinity in what the probabilities were made from"),
];

pub fn fault(at: &KernelScene, code: &ErrorCode, assertion: Option<&PrintedAssertion>, others: &[Launch]) -> Draft {
    let kind = at.defect.problem.kind();
    let subject = subject(at.scene, at.launch) + if others.is_empty() { "" } else { " or another unfinished launch" };
    let message = match (kind, assertion) {
        (_, Some(assertion)) => format!("assertion `{}` fails in {subject}", assertion.expression),
        (Kind::Assert, None) => format!("{subject} fails an assertion"),
        (Kind::Misaligned, None) => format!("{subject} accesses a misaligned address"),
        (Kind::InvalidPointer, None) => format!("{subject} accesses an illegal address"),
        _ => format!("{subject} faults"),
    };
    let unfinished = |other| {
        site(at.scene, other).titled(format!("{}, launched here, had not ended either", self::subject(at.scene, other)))
    };
    let meaning = assertion.and_then(|assertion| MEANINGS.iter().find(|(part, _)| assertion.expression.contains(part)));
    let mut draft = launched(at, kind, message)
        .places(others.iter().map(unfinished))
        .note(assertion.map(where_it_stands))
        .note(format!("the GPU reports {} ({}), in code that could not be checked", code.name, code.number))
        .help(meaning.map(|(_, meaning)| meaning.to_string()))
        .help((!others.is_empty()).then(|| "run with CUDA_LAUNCH_BLOCKING=1 to tell which launch it is".to_owned()));
    draft.finding.facts.error = Some(code.number);
    draft.finding.facts.thread = assertion.map(|assertion| assertion.thread);
    draft
}

fn where_it_stands(assertion: &PrintedAssertion) -> String {
    let triple = |[x, y, z]: [u32; 3]| format!("({x}, {y}, {z})");
    let (thread, block) = (triple(assertion.thread.thread), triple(assertion.thread.block));
    let more = match assertion.threads {
        0 | 1 => String::new(),
        threads => format!(" and at least {}", counted(threads - 1, "other thread")),
    };
    // The rest of the path is that of the machine which built the library.
    let file = Path::new(&assertion.file).file_name().unwrap_or_default().display();
    format!("the assertion is at {file}:{}, and fails in thread {thread} of block {block}{more}", assertion.line)
}

pub fn unfinished(at: &KernelScene, evidence: StallEvidence) -> Draft {
    let subject = subject(at.scene, at.launch);
    let message = stall::position(&subject, evidence).unwrap_or_else(|| format!("{subject} does not end"));
    launched(at, Kind::Hang, message)
        .note("it runs without checks, so where its threads are is not known".to_owned())
        .note(stall::weight_of(evidence))
}

pub fn watchdog(at: &KernelScene, instrumented: bool) -> Draft {
    let draft = launched(at, Kind::Watchdog, format!("the display's watchdog ended {}", subject(at.scene, at.launch)));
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

/// What the user would call the launch: by PyTorch's operation, or else by its kernel.
fn subject(scene: Scene, launch: &Launch) -> String {
    if launch.is_whole_graph() {
        return "a kernel of a graph".into();
    }
    let operation = scene.addresses.operation(&launch.stack, scene.symboliser);
    format!("`{}`", operation.unwrap_or_else(|| names::readable(&names::demangle(&launch.shape.kernel))))
}

fn site(scene: Scene, launch: &Launch) -> Location {
    if launch.is_whole_graph() {
        scene.host(Role::Launch, &launch.stack, Focus::Call("GraphLaunch")).titled("the graph was launched here")
    } else {
        scene.launched_here(launch)
    }
}

/// Nothing is known of the line in the kernel, so its launch is blamed.
fn launched(at: &KernelScene, kind: Kind, message: String) -> Draft {
    let mut blamed = site(at.scene, at.launch);
    blamed.label = blamed.title.take();
    Draft::new(kind, message, blamed).places(at.launched().into_iter().skip(1))
}
