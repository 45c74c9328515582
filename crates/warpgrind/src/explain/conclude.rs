//! From a log's digest to its causes. What merely follows from a cause is listed under it.

use super::advice::Entry;
use super::answer::Answer;
use super::codes::{RUN_IT, Status};
use super::offsets::Resolver;
use super::scan::{Digest, ErrorSeen, Fault};
use super::{kinds, xid};
use crate::diagnose::phrases::run;
use crate::text::{counted, listed};
use findings::Kind;
use std::ops::RangeInclusive;

const MAX_FAULTS: usize = 5;
const NULL_PAGE: u64 = 1 << 16;
/// An overrun that starts this close to an allocation comes from that allocation.
const NEAR_BYTES: u64 = 32;

/// In order of cause.
pub fn answers(log: &Digest, resolver: &Resolver) -> Vec<Answer> {
    let reader = log.sightings.reader();
    let mut errors: Vec<&ErrorSeen> = log.errors.iter().collect();
    let mut statuses = log.statuses.clone();
    let kernel_died =
        !log.faults.is_empty() || !log.assertions.is_empty() || errors.iter().any(|error| error.code.is_sticky());
    let (last_resorts, messages): (Vec<_>, Vec<_>) =
        log.sightings.messages().into_iter().partition(|entry| entry.is_last_resort);
    let (aftermath, messages): (Vec<_>, Vec<_>) =
        messages.into_iter().partition(|entry| kernel_died && entry.follows_fault);
    let mut answers = message_answers(messages, log, &mut errors, &mut statuses);

    // A refused call that came before any kernel died stands on its own.
    let first_sticky = errors.iter().position(|error| error.code.is_sticky()).unwrap_or(errors.len());
    let (refusals, mut followers) = errors.split_at(first_sticky);
    let refused = |came_first| {
        refusals.iter().filter(move |error| error.came_first == came_first).map(|error| error_answer(error, log))
    };
    answers.extend(refused(true));

    let mut fatal_answers: Vec<Answer> =
        log.faults.iter().take(MAX_FAULTS).map(|fault| fault_answer(fault, log, resolver)).collect();
    if let Some(more @ 1..) = log.faults.len().checked_sub(MAX_FAULTS) {
        fatal_answers.push(Answer::new(format!(
            "There are faults in {} too; fix the first ones first",
            counted(more, "other place")
        )));
    }
    fatal_answers.extend(log.assertions.iter().take(MAX_FAULTS).map(|failed| {
        let mut answer =
            Answer::new(format!("The assertion `{}` failed in a kernel, at {}", failed.expression, failed.place));
        reader.find_fault(&mut answer);
        answer
    }));
    fatal_answers.extend(profiler_answer(log));
    if let (true, [first, rest @ ..]) = (fatal_answers.is_empty(), followers) {
        fatal_answers.push(watchdog_answer(first, log).unwrap_or_else(|| error_answer(first, log)));
        followers = rest;
    }
    if log.grid_launch_failed && fatal_answers.is_empty() {
        fatal_answers.push(grid_launch_answer());
    }

    match fatal_answers.first_mut() {
        Some(cause) => {
            cause.consequences.extend(followers.iter().copied().map(consequence));
            cause.consequences.extend(
                statuses.iter().map(|status| format!("{}: the library met the same dead context", status.name())),
            );
            cause.consequences.extend(aftermath.iter().map(|entry| entry.title.to_owned()));
            if let Some(seen) = log.xids.iter().find(|seen| xid::is_the_machines(seen.number)) {
                cause.say(format!(
                    "The log also has Xid {}, which can end a correct program. Rule that out first.",
                    seen.number
                ));
            }
            if log.leaks > 0 {
                cause.consequences.push(format!("{}: the program stopped before its clean-up", leaks(log)));
            }
        }
        None => {
            answers.extend(statuses.iter().map(|status| status.answer(reader)));
            if log.leaks > 0 {
                answers.push(leak_answer(log));
            }
        }
    }
    answers.extend(fatal_answers.into_iter().chain(refused(false)));
    answers.extend(xid_answers(log));
    if answers.is_empty() {
        answers.extend(last_resorts.first().map(|entry| log.sightings.answer(entry)));
    }
    if answers.is_empty() && log.stated_errors == Some(0) {
        let mut clean = Answer::new("The checker found nothing");
        clean.say("It does not see races in global memory or between streams, nor an overrun that lands in another allocation.");
        clean.suggest(RUN_IT, "looks for those too");
        answers.push(clean);
    }
    answers
}

/// Takes what the messages explain out of `errors` and `statuses`.
fn message_answers(
    mut messages: Vec<&Entry>,
    log: &Digest,
    errors: &mut Vec<&ErrorSeen>,
    statuses: &mut Vec<Status>,
) -> Vec<Answer> {
    let mut answers = Vec::new();
    while !messages.is_empty() {
        let entry = messages.remove(0);
        let mut answer = log.sightings.answer(entry);
        let errors = errors.extract_if(.., |error| entry.explains(&error.code.number.to_string()));
        answer.consequences.extend(errors.map(numbered));
        let statuses = statuses.extract_if(.., |status| entry.explains(status.ending));
        answer.consequences.extend(statuses.map(|status| status.name()));
        let later = messages.extract_if(.., |later| entry.explains(later.id));
        answer.consequences.extend(later.map(|later| later.title.to_owned()));
        answers.push(answer);
    }
    answers
}

fn numbered(error: &ErrorSeen) -> String {
    format!("{} (error {})", error.code.name(), error.number.unwrap_or(error.code.number))
}

fn leaks(log: &Digest) -> String {
    format!("{} ({})", counted(log.leaks, "leak"), counted(log.leaked_bytes, "byte"))
}

fn leak_answer(log: &Digest) -> Answer {
    let mut answer = Answer::new(format!("Device memory was not freed: {}", leaks(log)));
    answer.suggest(RUN_IT, "tells memory that is lost again and again from memory that is merely held until exit");
    answer
}

fn consequence(error: &ErrorSeen) -> String {
    let name = numbered(error);
    match error.calls.as_slice() {
        [] => format!("{name}: whichever call comes next reports the kernel's fault"),
        [call] => format!("{name} from {call}: that call is innocent, and only reports the kernel's fault"),
        calls => format!("{name} from {}: those calls are innocent, and only report the kernel's fault", listed(calls)),
    }
}

fn old_numbering(error: &ErrorSeen) -> Option<String> {
    let old = error.number.filter(|&number| error.code.old_number == Some(number))?;
    Some(format!(
        "Error {old} is the number that {} had before CUDA 10.1; today it is {}.",
        error.code.name(),
        error.code.number
    ))
}

fn error_answer(error: &ErrorSeen, log: &Digest) -> Answer {
    let mut answer = error.code.answer(log.sightings.reader());
    if let Some(statement) = old_numbering(error) {
        answer.say(statement);
    }
    if !error.calls.is_empty() {
        answer.say(format!("The log has it {}, from {}.", counted(error.count, "time"), listed(&error.calls)));
    }
    answer
}

/// A checker reports every bad access. If a kernel dies under one with none reported, something else killed it.
fn watchdog_answer(error: &ErrorSeen, log: &Digest) -> Option<Answer> {
    let timed_out = error.code.number == 702;
    let unexplained = log.under_checker && log.on_windows && error.code.number == 719;
    if !timed_out && !unexplained {
        return None;
    }
    let name = if log.on_windows { "the display watchdog (TDR)" } else { "the display watchdog" };
    let mut answer = Answer::new(format!("Most likely {name} stopped a slow kernel"));
    if let Some(statement) = old_numbering(error) {
        answer.say(statement);
    }
    if timed_out {
        answer.say("The error is a launch timeout, which only a GPU with a watchdog gives.");
    }
    if log.under_checker {
        answer.say("The program ran under a checker, which makes kernels many times slower, and the checker reported no bad access.");
    }
    if log.on_windows {
        answer.say("The log is from Windows, which resets a GPU that is busy for 2 seconds.");
        answer.say("To confirm it: the screen blinks, Event Viewer's System log has event 4101 (\"Display driver nvlddmkm stopped responding\"), and a smaller problem passes.");
        answer.suggest(
            r"reg add HKLM\SYSTEM\CurrentControlSet\Control\GraphicsDrivers /v TdrDelay /t REG_DWORD /d 60",
            "raises the limit to 60 seconds; run it as administrator, then reboot",
        );
    } else {
        answer.say("To confirm it: the kernel log (dmesg) has an Xid 8, and a smaller problem passes. `warpgrind explain watchdog` says how to raise the limit.");
    }
    answer.causes = vec!["A correct kernel that takes too long.".into(), "A kernel that never ends.".into()];
    if !timed_out {
        answer.causes.push("A fault inside a library's kernel, which the checker cannot see.".into());
    }
    answer.consequences.push(consequence(error));
    let reader = log.sightings.reader();
    if reader.builds_the_program() {
        answer.suggest(
            "warpgrind --backend cpu ./app",
            "tells a slow kernel from a hung one, and has no watchdog; on Windows, run it under WSL",
        );
    } else {
        answer.say("The error is asynchronous: it comes from an earlier line than the one that reports it.");
        answer.say("Give each step less work, as with a smaller batch or tile, or use a GPU that drives no display. On Windows, the registry value TdrDelay sets the limit.");
    }
    Some(answer)
}

fn indices(noun: &str, ranges: &[RangeInclusive<u32>; 3]) -> String {
    let plural = if ranges.iter().any(|range| range.start() != range.end()) { "s" } else { "" };
    match ranges {
        [x, y, z] if *y.end() == 0 && *z.end() == 0 && x.start() == x.end() => format!("{noun} {}", x.start()),
        [x, y, z] if *y.end() == 0 && *z.end() == 0 => format!("{noun}s {} to {}", x.start(), x.end()),
        _ => format!("{noun}{plural} ({})", ranges.clone().map(|range| run(*range.start(), *range.end())).join(", ")),
    }
}

/// nvfortran names a kernel `MODULE_KERNEL_`, and either part may hold underscores.
fn fortran_names(symbol: &str) -> Option<(&str, &str)> {
    let name = symbol.strip_suffix('_')?;
    let ends =
        ["_module_", "_mod_", "_m_", "_kernels_"].iter().find_map(|ending| Some(name.find(ending)? + ending.len()));
    let end = ends.or_else(|| Some(name.find('_')? + 1))?;
    Some((&name[..end - 1], &name[end..]))
}

fn fault_answer(fault: &Fault, log: &Digest, resolver: &Resolver) -> Answer {
    let is_null = fault.headline.contains("__global__")
        && fault.kind == "out-of-bounds"
        && fault.address.is_some_and(|address| address < NULL_PAGE);
    let kind = if is_null { Kind::InvalidPointer } else { Kind::named(fault.kind).unwrap_or(Kind::OutOfBounds) };
    let kernel = match fault.kernel.as_deref().map(|name| (name, fortran_names(name))) {
        Some((_, Some((module, kernel)))) => format!(" in kernel `{kernel}`, probably of module `{module}`"),
        Some((name, None)) => format!(" in kernel `{name}`"),
        None => String::new(),
    };
    let place = fault.place.as_ref().map(|place| format!(", at {place}")).unwrap_or_default();
    let mut answer = Answer::new(format!("{}: {}{kernel}{place}", kind.name(), fault.headline));
    if let Some(total) = log.stated_errors.filter(|&total| total > 1 && log.faults.len() == 1) {
        answer.say(format!("This is one cause, not {total} errors."));
    }
    if let Some((threads, blocks)) = fault.threads.as_ref().zip(fault.blocks.as_ref()) {
        answer.say(format!(
            "The log has {}, by {} of {}.",
            counted(fault.count, "report"),
            indices("thread", threads),
            indices("block", blocks)
        ));
    }
    if let Some(other) = &fault.other_place {
        answer.say(format!("The other access is at {other}."));
    }
    let one_block = fault.blocks.as_ref().is_some_and(|blocks| blocks.iter().all(|range| range.start() == range.end()));
    let cause = match &fault.nearest {
        _ if is_null => "The pointer is null: an allocation failed or was never made.",
        Some((distance, side, size)) if kind == Kind::OutOfBounds && *distance <= NEAR_BYTES => {
            let edge = if side == "after" { "past the end" } else { "before the start" };
            answer.say(format!("The accesses are just {edge} of an allocation of {size} bytes."));
            match (side.as_str(), one_block && fault.count > 1) {
                ("after", true) => {
                    "The grid has more threads than the array has elements, and the last block has no guard such as `if (i < n)`."
                }
                ("after", false) => "An index or a loop bound is slightly too high, or the allocation is too small.",
                _ => "An index is negative, as for the neighbour of the first element.",
            }
        }
        Some((distance, side, size)) if kind == Kind::OutOfBounds => {
            answer.say(format!("The nearest access is {distance} bytes {side} an allocation of {size} bytes."));
            "The index arithmetic is wrong, the size was given in elements rather than bytes, or the pointer is a host or a freed one."
        }
        _ if kind == Kind::OutOfBounds => {
            "An index is too large, as when the last block has no guard, or the array is smaller than the kernel assumes."
        }
        _ => kinds::gist(kind),
    };
    answer.causes.push(cause.into());
    if kind == Kind::SharedRace {
        answer.say(kinds::RACE_REMEDY);
    }
    if fault.place.is_none() && fault.kernel.is_some() {
        answer.say(format!(
            "There is no source line because the kernel was built without {}.",
            if log.from_fortran { "-gpu=lineinfo" } else { "-lineinfo" }
        ));
    }
    for statement in resolver.describe(&fault.host_frames) {
        answer.say(statement);
    }
    log.sightings.reader().check(&mut answer);
    answer
}

fn profiler_answer(log: &Digest) -> Option<Answer> {
    let kernel = log.profiled_kernel.as_ref().map_or("A kernel".into(), |name| format!("`{name}`"));
    let error = log.profiler_error.as_deref()?;
    let mut answer = Answer::new(format!("{kernel} failed under Nsight Compute ({error})"));
    answer.say("If it fails only under the profiler, that is because source counters rewrite the kernel, which moves its memory and changes its timing.");
    answer.say(kinds::RACE_REMEDY);
    answer.causes = vec![
        "A hidden overrun or race in the kernel, often in shared memory, which the instrumentation exposes.".into(),
        "A fault of the profiler's own with source counters.".into(),
    ];
    answer.suggest(
        "warpgrind --backend cpu ./app",
        "tells them apart: a finding means the first, a clean run points at the second",
    );
    answer.suggest("ncu --set basic ./app", "is the way round: it collects no source counters");
    Some(answer)
}

fn grid_launch_answer() -> Answer {
    let mut answer = Answer::new("A kernel died under the Nsight debugger (\"CUDA grid launch failed\")");
    answer.say("The debugger prints this when it cannot stop at the fault, often because it does not support the GPU.");
    answer.causes =
        [Kind::OutOfBounds, Kind::InvalidPointer, Kind::Watchdog].map(|kind| kinds::gist(kind).into()).into();
    answer.suggest("warpgrind --backend cpu app.cu", "names the line on any machine; on Windows, run it under WSL");
    answer
}

fn xid_answers(log: &Digest) -> Vec<Answer> {
    let mut answers: Vec<Answer> = Vec::new();
    let mut xids: Vec<_> = log.xids.iter().collect();
    // A log may start with the aftermath, and name its cause only later.
    if let Some(cause) = xids.iter().position(|seen| !xid::is_aftermath(seen.number)) {
        xids[..=cause].rotate_right(1);
    }
    let mut machine_failed = None;
    for seen in xids {
        if let Some(cause) = answers.last_mut().filter(|_| xid::is_aftermath(seen.number)) {
            cause.consequences.push(xid::title(seen.number));
            continue;
        }
        if let Some(cause) = machine_failed.filter(|_| xid::is_the_programs(seen.number)) {
            let mut answer = Answer::new(xid::title(seen.number));
            answer.say(format!("It came after Xid {cause}, so rule that out before you suspect the program."));
            answers.push(answer);
            continue;
        }
        if xid::is_the_machines(seen.number) {
            machine_failed = Some(seen.number);
        }
        let mut answer = xid::answer(seen.number, seen.program.as_deref(), log.sightings.reader());
        if seen.count > 1 || seen.old_form {
            let old_form = if seen.old_form {
                "; a line in the form of old drivers gives no detail, but means the same"
            } else {
                ""
            };
            answer.say(format!("The log has it {}{old_form}.", counted(seen.count, "time")));
        }
        answer.causes.extend(seen.exception.map(|(text, meaning)| format!("\"{text}\": {meaning}.")));
        answers.push(answer);
    }
    answers
}
