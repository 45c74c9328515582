//! An mbarrier whose phase cannot complete, or that is no valid one.

use super::Draft;
use super::scene::{KernelScene, Worded};
use crate::source::expression::Focus;
use crate::text::counted;
use findings::{AccessKind, DevicePlace, Kind, Location, MbarrierLife, MbarrierName, MbarrierState, MemorySpace, Role};

const BYTES: u64 = 8;
const MAX_ARRIVALS: usize = 3;

pub fn name(at: &KernelScene, MbarrierName { object, offset }: &MbarrierName) -> String {
    let Some(object) = object else { return format!("at byte {offset} of shared memory") };
    let memory = at.scene.memory(object);
    if object.size == BYTES { memory.phrase } else { format!("at {} of {}", memory.position(*offset), memory.phrase) }
}

/// What is wrong with it, and the remedy.
fn invalidity(life: MbarrierLife) -> Option<(&'static str, &'static str)> {
    Some(match life {
        MbarrierLife::Valid => return None,
        MbarrierLife::Uninitialized => (
            "is not initialised",
            "let one thread call `mbarrier.init` on it, and put `__syncthreads()` before its first use",
        ),
        MbarrierLife::Invalidated => {
            ("has been invalidated", "call `mbarrier.inval` only after a barrier that follows its last use")
        }
        MbarrierLife::Overwritten => {
            ("has been overwritten", "give the mbarrier 8 bytes of its own, which no store or copy reaches")
        }
    })
}

pub fn invalid(at: &KernelScene, mbarrier: &MbarrierName, life: MbarrierLife) -> Draft {
    let (name, (what, help)) = (name(at, mbarrier), invalidity(life).unwrap_or_default());
    let message = format!("{} the mbarrier {name}, which {what}", at.threads_do("signal"));
    let mut draft =
        Draft::new(Kind::UninitializedRead, message, at.blamed(Focus::Statement).labelled("the signal is lost"))
            .places(at.launched())
            .note(at.which_threads())
            .help(help.to_owned())
            .about(mbarrier.object.as_ref(), &name);
    (draft.finding.facts.access, draft.finding.facts.space) = (Some(AccessKind::Atomic), Some(MemorySpace::Shared));
    draft
}

/// What threads wait for, as it follows "wait".
pub fn awaited(at: &KernelScene, state: &MbarrierState) -> String {
    let name = name(at, &state.name);
    if let Some((what, _)) = invalidity(state.life) {
        return format!("on the mbarrier {name}, which {what}");
    }
    let amount = |missing: i64, noun: &str| match missing {
        0 => None,
        1.. => Some(format!("lacks {}", counted(missing as u64, noun))),
        _ => Some(format!("has had {} too many", counted(missing.unsigned_abs(), noun))),
    };
    let lacks: Vec<String> =
        amount(state.missing_arrivals, "arrival").into_iter().chain(amount(state.missing_bytes, "byte")).collect();
    let phase = if state.history.is_some() {
        format!("phase {}", state.phase)
    } else {
        format!("the phase with parity {}", state.phase % 2)
    };
    format!("for {phase} of the mbarrier {name}, which {}", lacks.join(" and "))
}

/// Adds how the barrier at which the first threads are stuck came to its state, and the remedy.
pub fn explain(at: &KernelScene, state: &MbarrierState, draft: Draft) -> Draft {
    let marked =
        |place: &DevicePlace, label: String| at.scene.device(Role::Barrier, place, Focus::Statement).labelled(label);
    if let Some((_, help)) = invalidity(state.life) {
        return draft.help(help.to_owned());
    }
    let (history, count) = (state.history.as_ref(), state.count);
    let arrived = i64::from(count) - state.missing_arrivals;
    let init = history.and_then(|it| it.initialized.as_ref());
    let init = init.map(|place| marked(place, format!("each phase takes {}", counted(count, "arrival"))));
    if state.missing_arrivals == 0 {
        let expected = history.map(|it| it.expected_bytes);
        let copied = expected.map(|expected| expected as i64 - state.missing_bytes);
        let place = history.and_then(|it| {
            Some(marked(it.expected.as_ref()?, format!("expects {}", counted(it.expected_bytes, "byte"))))
        });
        let sum = expected.zip(copied).map(|(expected, copied)| {
            format!("the phase expects {}, and its copies bring {copied}", counted(expected, "byte"))
        });
        let help = match copied {
            Some(0) => "issue the copies that the phase expects, on this mbarrier, or expect no bytes".into(),
            Some(copied) => {
                format!("expect exactly the bytes that are copied, here {copied}; a tensor copy counts its whole box")
            }
            None => "expect exactly the bytes that are copied; a tensor copy counts its whole box".to_owned(),
        };
        return draft.places(place).note(sum).help(help);
    }
    let arrivals = history.iter().flat_map(|it| &it.arrivals).filter(|(_, count)| *count > 0).take(MAX_ARRIVALS);
    let arrivals: Vec<Location> =
        arrivals.map(|(place, count)| marked(place, format!("{} in this phase", counted(*count, "arrival")))).collect();
    let (lost, unseen) = history.map_or((0, 0), |it| (it.lost_steps, it.unseen_phases));
    let (note, help) = if lost > 0 {
        (
            format!("{} came before it was initialised", counted(lost, "signal")),
            "put `__syncthreads()` between `mbarrier.init` and the first use, or `cluster.sync()` if other blocks use it".into(),
        )
    } else if unseen > 0 || state.missing_arrivals < 0 {
        (
            match unseen {
                0 => format!("{arrived} arrivals came in a phase that takes {count}"),
                _ => format!("{} completed before any thread had seen the one before end", counted(unseen, "phase")),
            },
            "more threads arrive than the count given to `mbarrier.init`, or they run ahead; make the two agree, and let no thread arrive twice without a wait in between".into(),
        )
    } else if arrived > 0 {
        (
            format!("{arrived} of its {count} arrivals have come"),
            format!(
                "give `mbarrier.init` the number of arrivals that each phase gets, here {arrived}, or let the other threads arrive too"
            ),
        )
    } else {
        let (phase, other) = (state.phase, (state.phase + 1) % 2);
        let earlier = match phase {
            0 => {
                "only if this is a producer's first wait for an empty buffer, let it pass at once with parity 1".into()
            }
            _ => format!("to wait for the phase that has just ended, use parity {other}"),
        };
        ("no thread has arrived in this phase".into(), format!("some thread must arrive, on every path; {earlier}"))
    };
    draft.places(init).places(arrivals).note(note).help(help)
}
