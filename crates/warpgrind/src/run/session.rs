//! One run of the program, from its start to its report.

use super::channel::Channel;
use super::collector::Collector;
use super::process::{Process, Wakeup};
use super::progress::ProgressLine;
use super::{no_scratch, preflight};
use crate::diagnose::obstacle::failure;
use crate::diagnose::stall;
use crate::options::CheckOptions;
use crate::output::Outputs;
use crate::suppress::Suppressions;
use crate::text::counted;
use crate::{cache, captures};
use capture::Capture;
use findings::{Backend, Counter, Explanation, Kind, LaunchCounts, Report, Settings, Severity, Status, UncheckedPart};
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(50);
/// While the program runs on, findings are shown this long after they come, so that their repeats and
/// consequences are in by then.
const SETTLING: Duration = Duration::from_secs(2);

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
        let libraries = cache::libraries(scratch).map_err(no_scratch)?;
        let mut channel = Channel::create(scratch).map_err(no_scratch)?;
        (self.settings.channel, self.settings.parent) = (scratch.to_owned(), std::process::id());
        let process = Process::start(command, &self.settings, &libraries)
            .map_err(|error| preflight::cannot_start(&command[0], &error))?;

        let capture_paths = self.outputs.capture.clone().map(|path| (scratch.to_owned(), path));
        let mut collector = Collector::new(&self.settings, self.replayed.as_ref(), capture_paths);
        let mut progress = ProgressLine::new(!self.options.output.quiet);
        let mut unshown_since = None;
        let status = loop {
            let wakeup = process.wait(POLL);
            let known = collector.news();
            channel.drain(|message| collector.receive(message));
            match wakeup {
                Wakeup::Ended(status) => break status,
                Wakeup::Interrupted => collector.interrupted = true,
                Wakeup::Nothing => {}
            }
            // The files are kept current, because a job's launcher may kill us without notice.
            if collector.news() > known || wakeup == Wakeup::Interrupted {
                self.outputs.save(&self.report(&collector, &channel, None));
                unshown_since.get_or_insert_with(Instant::now);
            }
            if unshown_since.take_if(|since| since.elapsed() > SETTLING).is_some() {
                progress.show(None);
                let mut so_far = self.report(&collector, &channel, None);
                so_far.findings.retain(|finding| !stall::is_interruption(finding));
                self.outputs.show_new(&so_far);
            }
            for note in std::mem::take(&mut collector.unshown_notes) {
                progress.show(None);
                self.outputs.show_note(&note);
                self.outputs.save(&self.report(&collector, &channel, None));
            }
            progress.show(collector.progress.as_ref());
        };
        progress.show(None);

        let mut report = self.report(&collector, &channel, Some(status));
        report.notes.extend(collector.capture_note.clone().or_else(|| captures::why_none(&self.settings, &report)));
        if !collector.saw_cuda() && report.failures.is_empty() {
            preflight::explain_silence(&command[0], &mut report);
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
        report.program.exit_code = status.and_then(|status| status.code());
        report.program.signal = status.and_then(|status| status.signal());
        let stopped_from_outside = report.program.signal.is_some_and(super::process::is_interruption);
        if status.is_none() || collector.interrupted || stopped_from_outside {
            report.status = Status::Interrupted;
        }
        collector.fill(&mut report, status.is_some_and(|status| !status.success()));
        for finding in &mut report.findings {
            finding.ranks.clone_from(&self.blank.ranks);
            if finding.kind == Kind::Leak && self.options.sanitizer.every_leak_is_an_error() {
                finding.severity = Severity::Error;
            }
        }
        captures::add_hints(self.options, &self.settings, &mut report);
        self.suppressions.apply(&mut report);
        let counters = channel.counters();
        self.count_launches(&counters, &mut report);
        explain_unseen_fault(&counters, &mut report);
        report
    }

    fn count_launches(&self, counters: &[u8], report: &mut Report) {
        let [seen, checked, filtered] = [Counter::LaunchesSeen, Counter::LaunchesChecked, Counter::LaunchesFiltered]
            .map(|counter| counter.read(counters));
        report.launches = LaunchCounts { seen, checked };
        if filtered > 0 {
            report.unchecked.push(UncheckedPart {
                what: counted(filtered, "launch"),
                reason: "filtered".into(),
                checks: report.checks.clone(),
                detail: "left out by --kernel, --launch-skip or --launch-count".into(),
            });
        }
        if Counter::EventsLost.read(counters) > 0 {
            let message =
                format!("findings may be missing: the program could not write to {}", self.settings.channel.display());
            report.failures.insert(0, failure(message, "free some space there, or set TMPDIR to another folder"));
        }
        let nothing_checked =
            checked == 0 && seen > filtered && !report.unchecked.is_empty() && !report.checks.is_empty();
        if nothing_checked && report.failures.is_empty() && !self.options.allow_unchecked {
            let help = "the summary says why; --allow-unchecked accepts this";
            report.failures.push(failure("kernels ran, but not one could be checked", help));
        }
        if self.settings.backend == Backend::Cpu && Counter::EventTimings.read(counters) > 0 {
            report.notes.push("event timings on the virtual GPU are not GPU times".into());
        }
    }
}

/// A thread that blocks `SIGSEGV` dies of a protected page before the access can be reported.
fn explain_unseen_fault(counters: &[u8], report: &mut Report) {
    let [begun, ended, seen] = [Counter::ProtectionsBegun, Counter::ProtectionsEnded, Counter::FaultsPassedOn]
        .map(|counter| counter.read(counters));
    if report.program.signal == Some(signal_hook::consts::SIGSEGV) && begun > ended && seen == 0 {
        report.notes.push(
            "the fault is probably a stream-race: a thread that blocks SIGSEGV touched pinned or managed memory that \
             pending work uses; unblock it to see the line"
                .into(),
        );
    }
}
