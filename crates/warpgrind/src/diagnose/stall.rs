//! Hangs and deadlocks: who is stuck, where, and what they wait for.

use super::Draft;
use super::phrases::{threads_do, which_threads};
use super::scene::{KernelScene, Worded};
use crate::source::expression::Focus;
use crate::text::counted;
use findings::{AccessKind, Activity, Kind, Location, Role, Stall, StallEvidence, StuckThreads};

const MOST_PLACES: usize = 4;

pub fn describe(at: &KernelScene, stall: &Stall) -> Draft {
    let kernel = at.kernel();
    let message = match (stall.evidence, stall.deadlock) {
        (StallEvidence::Interrupted, _) => format!("`{kernel}` was running when the program was interrupted"),
        (StallEvidence::Proof, true) => format!("{} forever in `{kernel}`", at.threads_do("wait")),
        (StallEvidence::Proof, false) => format!("{} forever in `{kernel}`", at.threads_do("loop")),
        (_, true) => format!("{} in `{kernel}` for something that does not happen", at.threads_do("wait")),
        (_, false) => format!("{} in `{kernel}` without ending", at.threads_do("loop")),
    };
    let ran_out =
        |budget, option| format!("the budget of {budget} ran out; if the kernel is only slow, raise it with {option}");
    let evidence = match stall.evidence {
        StallEvidence::Proof => Some("this is certain: nothing that the threads depend on can change any more".into()),
        StallEvidence::StepBudget { steps } => Some(ran_out(format!("{steps} instructions a thread"), "--max-steps")),
        StallEvidence::Timeout { milliseconds } => Some(ran_out(format!("{milliseconds} ms"), "--kernel-timeout")),
        StallEvidence::Interrupted => None,
    };
    let starved = stall.deadlock && stall.unstarted_blocks > 0 && stall.evidence != StallEvidence::Interrupted;
    let (resident, unstarted) = (stall.resident_blocks, stall.unstarted_blocks);
    let no_room = format!(
        "the device holds {}, so the other {unstarted} cannot start until one ends",
        counted(resident, "block")
    );
    let fewer_blocks = format!(
        "if blocks wait for each other, launch at most {resident} with `cudaLaunchCooperativeKernel`, or split the kernel"
    );
    let mut places = stall.stuck.iter().take(MOST_PLACES).map(|stuck| place(at, stuck));
    let blamed = places.next().unwrap_or_else(|| at.blamed(Focus::Statement));
    Draft::new(if stall.deadlock { Kind::Deadlock } else { Kind::Hang }, message, blamed)
        .places(places)
        .places(at.launched())
        .note(stall.stuck.first().and_then(|stuck| which_threads(&stuck.threads, &at.launch.shape)))
        .note(starved.then_some(no_room))
        .note(evidence)
        .help(starved.then_some(fewer_blocks))
}

fn place(at: &KernelScene, stuck: &StuckThreads) -> Location {
    let doing = |verb| threads_do(stuck.threads.thread_count, verb);
    let label = match &stuck.activity {
        Activity::Running => format!("{} here", doing("run")),
        Activity::Polling { object: Some(object), offset } => {
            format!("{} byte {offset} of {}", doing("poll"), at.memory(object, AccessKind::Read).phrase)
        }
        Activity::Polling { object: None, .. } => format!("{} memory", doing("poll")),
        Activity::AtBarrier { arrived, expected, .. } => {
            format!("{} at this barrier; {arrived} of {expected} have come", doing("wait"))
        }
        Activity::AtWarpOperation { mask } => format!("{} for the lanes in mask {mask:#010x}", doing("wait")),
        Activity::Reconverging => format!("{} for the rest of the warp", doing("wait")),
    };
    at.scene.device(Role::Stuck, &stuck.place, Focus::Statement).labelled(label)
}
