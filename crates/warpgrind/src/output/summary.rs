//! What ran, what was found and what was not checked.

use crate::diagnose::{ENDED_PROGRAM, where_is};
use crate::text::{counted, listed};
use findings::{Backend, Check, Explanation, Failure, Finding, Report, Severity, Status};

const MAX_UNCHECKED: usize = 10;
const MAX_AUTOTUNED: usize = 3;
const MAX_TESTS: usize = 5;

/// "out-of-bounds at app.cu:14".
pub fn short(finding: &Finding) -> String {
    let place = finding.explanation.locations.first().map(|location| where_is(&location.frame));
    format!("{} at {}", finding.kind.name(), place.unwrap_or_default())
}

fn ranks(numbers: &[u32]) -> String {
    let runs = numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b)).flat_map(|run| match run {
        [first, _, .., last] => vec![format!("{first}..={last}")],
        few => few.iter().map(u32::to_string).collect(),
    });
    format!("{} {}", if numbers.len() == 1 { "rank" } else { "ranks" }, listed(runs))
}

fn tests(names: &[String]) -> Vec<String> {
    let mut lines: Vec<String> = names.iter().take(MAX_TESTS).map(|test| format!("in test {test}")).collect();
    if let Some(more @ 1..) = names.len().checked_sub(MAX_TESTS) {
        lines.push(format!("and in {}", counted(more, "other test")));
    }
    lines
}

/// A failure, with its tests among the notes.
pub fn failure(failure: &Failure) -> Explanation {
    let mut explanation = failure.explanation.clone();
    explanation.notes.extend(tests(&failure.tests));
    explanation
}

/// In which tests and on which ranks a finding was made.
pub fn context(finding: &Finding) -> Vec<String> {
    let mut lines = tests(&finding.tests);
    if !finding.ranks.is_empty() {
        lines.push(format!("on {}", ranks(&finding.ranks)));
    }
    lines
}

/// The verdict in one line, and the remarks under it.
pub fn lines(report: &Report) -> (String, Vec<String>) {
    let count = |severity| report.findings.iter().filter(|finding| finding.severity == severity).count();
    let found = [Severity::Error, Severity::Warning].into_iter().filter(|&severity| count(severity) > 0);
    let found = listed(found.map(|severity| counted(count(severity), severity.name())));
    // A program that calls CUDA and launches nothing has still had its calls checked.
    let is_all_unchecked = report.launches.checked == 0
        && report.launches.watched == 0
        && report.unchecked.iter().any(|part| report.launches.seen > 0 || part.reason == "no-cuda");
    let verdict = match (report.status, found.is_empty()) {
        (Status::Completed, true) if is_all_unchecked => "nothing was checked".into(),
        (Status::Completed, true) if !report.unchecked.is_empty() => "no findings in what was checked".into(),
        (Status::Completed, true) => "no findings".into(),
        (Status::Completed, false) => found,
        (Status::Interrupted, true) => "interrupted, with no findings so far".into(),
        (Status::Interrupted, false) => format!("interrupted, with {found} so far"),
        (Status::Failed, true) => "the check could not be completed".into(),
        (Status::Failed, false) => format!("{found}, and the check could not be completed"),
    };
    let device = match report.backend {
        Backend::Cpu if report.seed != 0 => format!("the virtual GPU ({}, seed {})", report.device, report.seed),
        Backend::Cpu => format!("the virtual GPU ({})", report.device),
        Backend::Gpu if report.device.is_empty() => "the GPU".into(),
        Backend::Gpu => format!("the GPU ({})", report.device),
    };
    let who = if report.ranks.is_empty() { String::new() } else { format!("{}: ", ranks(&report.ranks)) };
    let launches = format!("{} of {}", report.launches.checked, counted(report.launches.seen, "launch"));
    let watched = match report.launches.watched {
        0 => String::new(),
        count => format!(" and {count} watched"),
    };
    (format!("{who}{verdict}; {launches} checked{watched} on {device}"), remarks(report))
}

fn remarks(report: &Report) -> Vec<String> {
    let mut remarks = Vec::new();
    match report.checks.len() {
        0 => remarks.push("all checks were off".into()),
        count if count < Check::ALL.len() => {
            remarks.push(format!("only these checks were on: {}", report.checks.join(", ")))
        }
        _ => {}
    }
    // `torch.compile` makes dozens of autotuned kernels for one model.
    let (tuned, mut parts): (Vec<_>, Vec<_>) = report.unchecked.iter().partition(|part| part.reason == "other-configs");
    if tuned.len() > MAX_AUTOTUNED {
        let kernels = counted(tuned.len(), "autotuned kernel");
        remarks.push(format!("not checked: the other configurations of {kernels}; --all-configs checks each"));
    } else {
        parts.extend(tuned);
    }
    for part in parts.iter().take(MAX_UNCHECKED) {
        let all = report.checks.iter().all(|check| part.checks.contains(check));
        let scope = if all { String::new() } else { format!(" for {}", listed(&part.checks)) };
        remarks.push(format!("not checked{scope}: {}: {}", part.what, part.detail));
    }
    if let Some(more @ 1..) = parts.len().checked_sub(MAX_UNCHECKED) {
        remarks.push(format!("not checked: {more} more, which --json lists"));
    }
    // No run can tell whether a cell has lost the access that would have shown a race.
    let has_sampled_races = report.backend == Backend::Gpu && report.checks.iter().any(|it| it == Check::Race.name());
    if has_sampled_races && report.launches.checked > 0 && report.findings.is_empty() {
        remarks.push("a GPU keeps one access for each word, so a rare race may need --backend cpu to show".into());
    }
    if let repeated @ 1.. = report.launches.repeated {
        remarks.push(format!(
            "skipped: {} of earlier launches; --run-repeats runs them",
            counted(repeated, "exact repeat")
        ));
    }
    if report.suppressed > 0 {
        remarks.push(format!("suppressed: {}", counted(report.suppressed, "finding")));
    }
    let was_ended = report.findings.iter().flat_map(|finding| &finding.explanation.notes).any(|it| it == ENDED_PROGRAM);
    match (report.program.signal, report.program.exit_code) {
        (Some(signal), _) => {
            let name = signal_hook::low_level::signal_name(signal).map_or(format!("signal {signal}"), str::to_owned);
            remarks.push(format!("the program was ended by {name}"));
        }
        (_, Some(code @ 1..)) if report.status != Status::Failed && !(was_ended && code == 86) => {
            remarks.push(format!("the program exited with code {code}"))
        }
        _ => {}
    }
    let locations = || report.findings.iter().flat_map(|finding| &finding.explanation.locations);
    let lacks_device_lines = locations().any(|location| location.ptx.is_some());
    let lacks_host_lines = locations().any(|location| location.frame.binary.is_some() && location.frame.file.is_none());
    let flags = [(lacks_device_lines, "-lineinfo"), (lacks_host_lines, "-g")].into_iter().filter(|(lacks, _)| *lacks);
    let flags = flags.map(|(_, flag)| flag).collect::<Vec<_>>().join(" ");
    if !flags.is_empty() {
        remarks.push(format!("to see source lines, build with `nvcc {flags}`; that does not slow the program down"));
    }
    remarks.extend(report.notes.iter().cloned());
    remarks
}
