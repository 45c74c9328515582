//! One run of the program, from its start to its report.

use super::channel::Channel;
use super::children::{self, Children};
use super::collector::Collector;
use super::process::{Process, Wakeup};
use super::progress::ProgressLine;
use super::{ctest, no_scratch, preflight};
use crate::captures;
use crate::diagnose::fatal_error::failure;
use crate::diagnose::{Numbering, stall};
use crate::lists::push_new;
use crate::options::CheckOptions;
use crate::output::Outputs;
use crate::suppress::Suppressions;
use crate::text::counted;
use capture::Capture;
use findings::{Backend, Counter, Explanation, Kind, LaunchCounts, Report, Settings, Severity, Status, UncheckedPart};
use signal_hook::consts::{SIGKILL, SIGSEGV};
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(50);
/// While the program runs on, findings are shown this long after they come, so that their repeats and
/// consequences are in by then.
const SETTLING: Duration = Duration::from_secs(2);
/// A program that has been interrupted usually ends within this time.
const TIME_TO_END: Duration = Duration::from_millis(500);
/// An interim report takes the longer the more findings there are. The next one waits this many times as long, so
/// that all of them together take a fixed share of the run's time.
const SAVE_PERIOD: u32 = 20;

pub struct Session<'a> {
    pub options: &'a CheckOptions,
    pub settings: Settings,
    pub suppressions: Suppressions,
    pub outputs: &'a mut Outputs,
    /// The report before anything has happened.
    pub blank: Report,
    pub replayed: Option<Capture>,
}

impl Session<'_> {
    pub fn run(&mut self, command: &[OsString], scratch: &Path) -> Result<Report, Explanation> {
        let mut channel = Channel::create(scratch, &mut self.settings).map_err(no_scratch)?;
        self.settings.parent = std::process::id();
        if ctest::is_ctest(command) && !self.settings.lists_tests {
            match ctest::list_tests(command, &self.settings) {
                Ok(()) => self.settings.lists_tests = true,
                Err(error) => push_new(&mut self.blank.notes, format!("CTest's tests cannot be named: {error:#}")),
            }
        }
        let process =
            Process::start(command, &self.settings).map_err(|error| preflight::cannot_start(&command[0], &error))?;

        log::info!("process {:?} runs {command:?}", process.id);
        let capture_paths = self.outputs.capture.clone().map(|path| (scratch.to_owned(), path));
        let numbering = Numbering { first_index: self.blank.first_index };
        let mut collector = Collector::new(&self.settings, numbering, self.replayed.as_ref(), capture_paths);
        let mut progress = ProgressLine::new(!self.options.output.quiet);
        let runs_pytest = is_pytest(command);
        let mut children = Children::default();
        let (mut unshown_since, mut ended, mut interrupted_at) = (None, None, None);
        let (mut saved_changes, mut next_save) = (0, Instant::now());
        let status = loop {
            let wakeup = process.wait(POLL);
            match wakeup {
                Wakeup::Ended(status) => ended = Some((status, Instant::now())),
                Wakeup::Interrupted => (collector.interrupted, interrupted_at) = (true, Some(Instant::now())),
                Wakeup::Nothing => {}
            }
            // This is decided first, so that the last messages of the last process are read.
            let last_status = ended.filter(|(_, time)| {
                collector.interrupted || !children::any_left(&channel) || time.elapsed() > children::patience(&channel)
            });
            channel.drain(|message| collector.receive(message));
            if let Some((status, _)) = last_status {
                break status;
            }
            children.sweep(&channel);
            if collector.is_cut_short {
                children::end_all(&channel, ended.is_none().then_some(process.id));
            }

            // pytest adds to one line as its tests pass. Findings name their tests, so they can wait for its end.
            let shares_line = collector.saw_test || runs_pytest;
            let now = Instant::now();
            // The files are kept current, because a job's launcher may kill us without notice.
            let must_save =
                collector.change_count() > saved_changes && now >= next_save || wakeup == Wakeup::Interrupted;
            let must_show =
                !shares_line && unshown_since.take_if(|since| now - *since > SETTLING && now >= next_save).is_some();
            if must_save || must_show {
                let mut so_far = self.report(&collector, &channel, None);
                self.outputs.save(&so_far);
                saved_changes = collector.change_count();
                if must_show {
                    progress.show(None);
                    so_far.findings.retain(|finding| !stall::is_interruption(finding));
                    self.outputs.show_new(&so_far);
                } else {
                    unshown_since.get_or_insert(now);
                }
                next_save = now + now.elapsed() * SAVE_PERIOD;
            }
            // A script that waits for a stuck launch does not end at an interrupt.
            if interrupted_at.take_if(|time| now - *time > TIME_TO_END).is_some() {
                collector.show_unfinished();
            }
            for note in std::mem::take(&mut collector.unshown_notes) {
                progress.show(None);
                self.outputs.show_note(&note, shares_line);
                self.outputs.save(&self.report(&collector, &channel, None));
            }
            progress.show(collector.progress.as_ref().filter(|_| !shares_line));
        };
        progress.show(None);

        log::info!("the program has ended with {status}");
        let mut report = self.report(&collector, &channel, Some(status));
        report.notes.extend(collector.capture_note.clone().or_else(|| captures::why_none(&self.settings, &report)));
        if channel.counter(Counter::ProcessesAttached) == 0 {
            report
                .failures
                .extend(preflight::explain_no_attachment(&command[0], &self.settings.library, &report).map(Into::into));
        }
        if !collector.saw_cuda() && report.failures.is_empty() {
            preflight::explain_silence(&command[0], &mut report);
            if self.options.sanitizer.misses_cuda(&report) {
                let help = "if that is as it should be, pass `--require-cuda-init no`";
                report.failures.push(failure("the program ended before its first CUDA call", help).into());
            }
        }
        // An interrupt reaches the children too, as does `--stop-after`, and the report already says that it is not whole.
        if !collector.interrupted && !collector.is_cut_short {
            report.unchecked.extend(children.unchecked(&channel, process.id, &report.checks));
        }
        if !report.failures.is_empty() {
            report.status = Status::Failed;
        }
        Ok(report)
    }

    /// The report so far. Without the program's `status` it stands as interrupted, which is true if it is the last.
    pub(super) fn report(&self, collector: &Collector, channel: &Channel, status: Option<ExitStatus>) -> Report {
        let mut report = self.blank.clone();
        report.seed = self.settings.seed;
        // A program that warpgrind has ended has neither failed nor succeeded.
        let own_status = status.filter(|status| !(collector.is_cut_short && status.signal() == Some(SIGKILL)));
        report.program.exit_code = own_status.and_then(|status| status.code());
        report.program.signal = own_status.and_then(|status| status.signal());
        let stopped_from_outside = report.program.signal.is_some_and(super::process::is_interruption);
        if status.is_none() || collector.interrupted || stopped_from_outside {
            report.status = Status::Interrupted;
        }
        let start = Instant::now();
        collector.fill(&mut report, own_status.is_some_and(|status| !status.success()));
        log::debug!("grouping gave {} findings in {:?}", report.findings.len(), start.elapsed());
        for finding in &mut report.findings {
            finding.ranks.clone_from(&self.blank.ranks);
            if finding.kind == Kind::Leak && self.options.sanitizer.every_leak_is_an_error() {
                finding.severity = Severity::Error;
            }
        }
        captures::add_hints(self.options, &self.settings, &mut report);
        self.suppressions.apply(&mut report);
        self.count_launches(channel, &mut report);
        if let Some(count) = self.settings.stop_after.filter(|_| collector.is_cut_short) {
            let (what, checks) = ("the rest of the run".into(), report.checks.clone());
            let detail = format!("--stop-after ended the program after {}", counted(count, "checked launch"));
            report.unchecked.insert(0, UncheckedPart { what, reason: "stopped".into(), checks, detail });
        }
        explain_unseen_fault(channel, &mut report);
        report
    }

    fn count_launches(&self, channel: &Channel, report: &mut Report) {
        let [seen, checked, filtered] = [Counter::LaunchesSeen, Counter::LaunchesChecked, Counter::LaunchesFiltered]
            .map(|counter| channel.counter(counter));
        let [watched, repeated] = [Counter::LaunchesWatched, Counter::LaunchesRepeated].map(|it| channel.counter(it));
        report.launches = LaunchCounts { seen, checked, watched, repeated };
        if filtered > 0 {
            report.unchecked.push(UncheckedPart {
                what: counted(filtered, "launch"),
                reason: "filtered".into(),
                checks: report.checks.clone(),
                detail: "left out by --kernel, --launch-skip or --launch-count".into(),
            });
        }
        let nothing_checked =
            checked + watched == 0 && seen > filtered && !report.unchecked.is_empty() && !report.checks.is_empty();
        // A fault that the hardware has found is a result too.
        let has_fault = report.findings.iter().any(|it| it.explanation.locations[0].role == findings::Role::Launch);
        if nothing_checked && !has_fault && report.failures.is_empty() && !self.options.allow_unchecked {
            let help = "the summary says why; --allow-unchecked accepts this";
            report.failures.push(failure("kernels ran, but not one could be checked", help).into());
        }
        if let operations @ 1.. = channel.counter(Counter::OperationsOnCpu) {
            let operations = counted(operations, "built-in operation");
            report.notes.push(format!("{operations} of PyTorch ran on the CPU; each counts as a launch"));
        }
        if self.settings.backend == Backend::Cpu && channel.counter(Counter::EventTimings) > 0 {
            let forecasts = "event timings are forecasts of the GPU's work, without the host's time";
            report.notes.push(match (self.settings.profile, filtered) {
                (false, _) => "event timings on the virtual GPU are not GPU times".into(),
                (true, 0) => forecasts.into(),
                (true, _) => format!("{forecasts}; launches that were left out count as empty kernels"),
            });
        }
    }
}

/// It may also run under a wrapper or a script, which shows only once a test uses CUDA.
fn is_pytest(command: &[OsString]) -> bool {
    let names_pytest = |word: &OsString| Path::new(word).file_name().is_some_and(|name| name == "pytest");
    command.first().is_some_and(names_pytest) || command.windows(2).any(|pair| pair[0] == "-m" && pair[1] == "pytest")
}

/// A thread that blocks `SIGSEGV` dies of a protected page before the access can be reported.
fn explain_unseen_fault(channel: &Channel, report: &mut Report) {
    let [begun, ended, seen] = [Counter::ProtectionsBegun, Counter::ProtectionsEnded, Counter::FaultsPassedOn]
        .map(|counter| channel.counter(counter));
    if report.program.signal == Some(SIGSEGV) && begun > ended && seen == 0 {
        report.notes.push(
            "the fault is probably a stream-race: a thread that blocks SIGSEGV touched pinned or managed memory that \
             pending work uses; unblock it to see the line"
                .into(),
        );
    }
}
