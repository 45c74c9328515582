//! Hangs and deadlocks: who is stuck, where, and what they wait for.

use super::Draft;
use super::dialect::{Framework, Language};
use super::phrases::threads_do;
use super::scene::{KernelScene, Worded};
use crate::source::expression::Focus;
use crate::text::counted;
use findings::{
    AccessKind, Activity, Finding, Kind, LONG_LAUNCH, Location, Role, Severity, Stall, StallEvidence, StuckThreads,
};

const MAX_PLACES: usize = 4;
const WAS_RUNNING: &str = "was running when the program was interrupted";
const IS_RUNNING: &str = "is still running";
const RUNS_ON: &str = "it may only be slow, so it runs on; --kernel-timeout sets a budget";

pub fn describe(at: &KernelScene, stall: &Stall) -> Draft {
    let kernel = at.kernel();
    let verdict = || match (stall.evidence, stall.deadlock) {
        (StallEvidence::Counter, _) => format!("{} in `{kernel}`, which never ends", at.threads_do("loop")),
        (StallEvidence::Proof, true) => format!("{} forever in `{kernel}`", at.threads_do("wait")),
        (StallEvidence::Proof, false) => format!("{} forever in `{kernel}`", at.threads_do("loop")),
        (_, true) => format!("{} in `{kernel}` for something that does not happen", at.threads_do("wait")),
        (_, false) => format!("{} in `{kernel}` without ending", at.threads_do("loop")),
    };
    let message = position(&format!("`{kernel}`"), stall.evidence).unwrap_or_else(verdict);
    let mbarrier = stall.stuck.first().and_then(|first| match &first.activity {
        Activity::AtMbarrier(state) => Some(state),
        _ => None,
    });
    let shortage = stall.stuck.first().and_then(|first| match &first.activity {
        Activity::AwaitingRegisters(shortage) => Some(shortage),
        _ => None,
    });
    let is_verdict = !matches!(stall.evidence, StallEvidence::Interrupted | StallEvidence::Running);
    // No block outside the cluster can reach an mbarrier, or a block's registers.
    let starved = mbarrier.is_none()
        && shortage.is_none()
        && stall.deadlock
        && stall.unstarted_blocks > 0
        && stall.evidence != StallEvidence::Interrupted;
    let (resident, unstarted) = (stall.resident_blocks, stall.unstarted_blocks);
    let no_room = format!(
        "the device holds {}, so the other {unstarted} cannot start until one ends",
        counted(resident, "block")
    );
    let dialect = at.dialect();
    let cooperatively = match (dialect.language, dialect.framework) {
        (Language::Triton, _) => "with `launch_cooperative_grid=True`",
        (Language::Numba, _) => "and wait with `cuda.cg.this_grid().sync()`",
        (Language::TileLang, _) => "and wait with `T.sync_grid()`",
        (Language::Cuda, Some(Framework::CuPy)) => "with `enable_cooperative_groups=True`",
        (Language::Cuda, _) => "with `cudaLaunchCooperativeKernel`",
    };
    let fewer_blocks =
        format!("if blocks wait for each other, launch at most {resident} {cooperatively}, or split the kernel");
    let mut places = stall.stuck.iter().take(MAX_PLACES).map(|stuck| place(at, stuck));
    let blamed = places.next().unwrap_or_else(|| at.blamed(Focus::Statement));
    let mut draft = Draft::new(at.defect.problem.kind(), message, blamed).places(places);
    if let (Some(state), true) = (mbarrier, is_verdict) {
        draft = super::mbarrier::explain(at, state, draft);
    }
    if let (Some(shortage), true) = (shortage, is_verdict) {
        draft = super::registers::explain(shortage, draft);
    }
    draft
        .places(at.launched())
        .note(stall.stuck.first().and_then(|stuck| at.scene.numbering.which_threads(&stuck.threads, &at.launch.shape)))
        .note(starved.then_some(no_room))
        .note(weight_of(stall.evidence))
        .help(starved.then_some(fewer_blocks))
}

/// The message for evidence that is no verdict.
pub fn position(subject: &str, evidence: StallEvidence) -> Option<String> {
    match evidence {
        StallEvidence::Interrupted => Some(format!("{subject} {WAS_RUNNING}")),
        StallEvidence::Running => Some(format!("{subject} {IS_RUNNING} after {} s", LONG_LAUNCH.as_secs())),
        _ => None,
    }
}

pub fn weight_of(evidence: StallEvidence) -> Option<String> {
    let ran_out =
        |budget, option| format!("the budget of {budget} ran out; if the kernel is only slow, raise it with {option}");
    match evidence {
        StallEvidence::Proof => Some("this is certain: nothing that the threads depend on can change any more".into()),
        StallEvidence::StepBudget { steps } => Some(ran_out(format!("{steps} instructions for a group of threads"), "--max-steps")),
        StallEvidence::Timeout { milliseconds } => Some(ran_out(format!("{milliseconds} ms"), "--kernel-timeout")),
        StallEvidence::Counter => Some(
            "this is certain: in at least one thread, the loop's counter can never meet its exit test, even after wrapping"
                .into(),
        ),
        StallEvidence::Running => Some(RUNS_ON.into()),
        StallEvidence::Interrupted => None,
    }
}

/// Makes a warning of the position of a launch that had run long when the program was interrupted.
pub fn interrupted(mut position: Draft) -> Draft {
    let finding = &mut position.finding;
    let message = &finding.explanation.message;
    let subject =
        [WAS_RUNNING, IS_RUNNING].iter().find_map(|verb| message.rsplit_once(verb)).map_or("", |it| it.0.trim_end());
    finding.explanation.message =
        format!("{subject} had run for over {} s when the program was interrupted", LONG_LAUNCH.as_secs());
    finding.explanation.notes.retain(|note| note != RUNS_ON);
    (finding.kind, finding.severity) = (Kind::Hang, Severity::Warning);
    position
}

pub fn is_interruption(finding: &Finding) -> bool {
    (finding.kind, finding.severity) == (Kind::Hang, Severity::Warning)
}

fn place(at: &KernelScene, stuck: &StuckThreads) -> Location {
    let doing = |verb| threads_do(&stuck.threads, verb);
    let label = match &stuck.activity {
        Activity::Running => format!("{} here", doing("run")),
        Activity::Polling { object: Some(object), offset } => {
            let memory = at.memory(object, AccessKind::Read);
            format!("{} {} of {}", doing("poll"), memory.position(*offset), memory.phrase)
        }
        Activity::Polling { object: None, .. } => format!("{} memory", doing("poll")),
        Activity::AtBarrier { arrived, expected, .. } => {
            format!("{} at this barrier; {arrived} of {expected} have come", doing("wait"))
        }
        Activity::AtMbarrier(state) => format!("{} {}", doing("wait"), super::mbarrier::awaited(at, state)),
        Activity::AwaitingRegisters(shortage) => {
            format!("{} to have {} registers each", doing("wait"), shortage.wanted)
        }
        Activity::AtWarpOperation { mask } => format!("{} for the lanes in mask {mask:#010x}", doing("wait")),
        Activity::Reconverging => format!("{} for the rest of the warp", doing("wait")),
    };
    at.scene.device(Role::Stuck, &stuck.place, Focus::Statement).labelled(label)
}
