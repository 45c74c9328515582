//! Gathers the events of all processes of a run.

use super::progress::Progress;
use crate::captures;
use crate::diagnose::{self, Draft, Numbering, Scene, fatal_error, group, stall, unchecked, where_is};
use crate::files::Destination;
use crate::lists::unique;
use crate::profile::Profiler;
use crate::source::Sources;
use crate::source::expression::Focus;
use crate::source::stacks::{AddressMap, Symboliser};
use crate::text::listed;
use capture::Capture;
use findings::{
    DeviceProblem, Event, Explanation, Failure, FatalError, HostDefect, Message, Report, Role, RunStats, Settings,
    SourceFrame, StallEvidence, Status, UncheckedItem, UncheckedPart, UncheckedSubject,
};
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::Instant;

#[derive(Default)]
pub struct Collector {
    sources: Sources,
    symboliser: Symboliser,
    numbering: Numbering,
    processes: HashMap<u32, CheckedProcess>,
    /// How many processes have made a CUDA call.
    started: usize,
    device: Option<String>,
    drafts: Vec<Draft>,
    /// By launch, the index in `drafts` of the first defect that ends the context.
    fatal_drafts: HashMap<u64, usize>,
    unchecked: Vec<UncheckedPart>,
    /// The libraries whose kernels were only watched, and the entry that says so.
    libraries: Option<(Vec<String>, UncheckedPart)>,
    failures: Vec<Failure>,
    positions: Vec<Explanation>,
    /// By number, the launches that have run long and have not ended, each with the warning that an interrupt gives it.
    long_launches: BTreeMap<u64, Draft>,
    /// By number, the launches without checks that are taking a while, each with the note that an interrupt gives it.
    unfinished: BTreeMap<u64, Explanation>,
    /// Where the threads of the long launches are, for the terminal only.
    pub unshown_notes: Vec<Explanation>,
    profiler: Option<Profiler>,
    /// With `--stats`, the sums so far and the time at which the program started.
    stats: Option<(RunStats, Instant)>,
    pub progress: Option<Progress>,
    pub interrupted: bool,
    /// `--stop-after` has its launches.
    pub is_cut_short: bool,
    /// An event has come from inside a test.
    pub saw_test: bool,
    /// What the made-up addresses in a replayed capture's stacks stand for.
    recorded_frames: HashMap<u64, SourceFrame>,
    /// The channel's folder, and where `--capture` writes.
    capture_paths: Option<(PathBuf, Destination)>,
    /// What became of `--capture`.
    pub capture_note: Option<String>,
}

#[derive(Default)]
struct CheckedProcess {
    number: usize,
    addresses: AddressMap,
    /// The index in `drafts` of each defect id.
    drafts: HashMap<u64, usize>,
    /// Its latest call after the runtime's shutdown, while that could still make it fail.
    late_call: Option<HostDefect>,
}

impl Collector {
    pub fn new(
        settings: &Settings,
        numbering: Numbering,
        replayed: Option<&Capture>,
        capture_paths: Option<(PathBuf, Destination)>,
    ) -> Collector {
        Collector {
            profiler: settings.profile.then(|| Profiler::new(settings)).flatten(),
            sources: replayed.map(|capture| Sources::recorded(&capture.sources)).unwrap_or_default(),
            recorded_frames: replayed.iter().flat_map(|capture| capture.frames.clone()).collect(),
            stats: settings.stats.then(|| (RunStats::default(), Instant::now())),
            capture_paths,
            numbering,
            ..Collector::default()
        }
    }

    pub fn scene(&mut self, pid: u32) -> Scene<'_> {
        let addresses = &self.processes.entry(pid).or_default().addresses;
        Scene { sources: &self.sources, symboliser: &self.symboliser, addresses, numbering: self.numbering }
    }

    pub fn latest_finding(&self) -> Option<findings::Finding> {
        self.drafts.last().map(|draft| draft.finding.clone())
    }

    pub fn show_unfinished(&mut self) {
        self.unshown_notes.extend(self.unfinished.values().cloned());
    }

    pub fn saw_cuda(&self) -> bool {
        self.started > 0
    }

    /// Grows whenever there is something new to report.
    pub fn change_count(&self) -> usize {
        self.drafts.len() + self.failures.len() + self.positions.len()
    }

    pub fn receive(&mut self, message: serde_json::Result<Message>) {
        let Message { pid, event, test } = message.unwrap_or_else(|error| {
            let fatal = FatalError::Internal { detail: format!("an event cannot be read: {error}") };
            Message { pid: 0, event: Event::CannotCheck { fatal, stack: Default::default() }, test: None }
        });
        self.saw_test |= test.is_some();
        log::trace!("process {pid}: {event:?}");
        let process = self.processes.entry(pid).or_default();
        let scene = Scene {
            sources: &self.sources,
            symboliser: &self.symboliser,
            addresses: &process.addresses,
            numbering: self.numbering,
        };
        let mut fatal_launch = None;
        let (id, mut draft) = match event {
            Event::DeviceDefect { id, launch, defect, ends_context } => {
                if ends_context {
                    fatal_launch = Some(launch.number);
                }
                let draft = diagnose::device_defect(scene, &launch, &defect);
                self.unfinished.remove(&launch.number);
                let is_position = matches!(defect.problem, DeviceProblem::Stall(stall) if stall.evidence == StallEvidence::Interrupted);
                match (is_position, self.long_launches.remove(&launch.number)) {
                    (true, None) => return self.positions.push(draft.finding.explanation),
                    (true, Some(_)) => (id, stall::interrupted(draft)),
                    (false, _) => (id, draft),
                }
            }
            Event::StillRunning { launch, defect } => {
                let draft = diagnose::device_defect(scene, &launch, &defect);
                self.unshown_notes.push(draft.finding.explanation.clone());
                self.long_launches.insert(launch.number, stall::interrupted(draft));
                return;
            }
            Event::Unfinished { launch, defect } => {
                self.unfinished
                    .insert(launch.number, diagnose::device_defect(scene, &launch, &defect).finding.explanation);
                return;
            }
            Event::HostDefect { id, defect, driver_log } => {
                let note = |draft: Draft, message| draft.note(format!("the driver says: {message}"));
                (id, driver_log.iter().fold(diagnose::host_defect(scene, &defect), note))
            }
            Event::LateCall(defect) => return process.late_call = defect,
            Event::Repeated { id, count } => {
                if let Some(&index) = process.drafts.get(&id) {
                    self.drafts[index].finding.count += count;
                    self.drafts[index].occurrences += 1;
                    name_test(&mut self.drafts[index], test);
                }
                return;
            }
            Event::StickyErrorSeen { launch, code, call, stack } => {
                let place = where_is(&scene.host(Role::Call, &stack, Focus::Statement).frame);
                let note = format!("the program first sees it as error {}, from {call} at {place}", code.number);
                if let Some(&cause) = self.fatal_drafts.get(&launch) {
                    self.drafts[cause].sticky_note = Some(note);
                }
                return;
            }
            Event::Started { device, executable } => {
                log::info!("process {pid}, {}, uses CUDA on {device}", executable.display());
                self.started += 1;
                self.device = Some(device);
                // The lines of the first call are sent before it starts CUDA.
                let mut script_frames = std::mem::take(&mut process.addresses.script_frames);
                script_frames.extend(self.recorded_frames.clone());
                let addresses = AddressMap { script_frames, ..Default::default() };
                return *process = CheckedProcess { number: self.started, addresses, ..Default::default() };
            }
            Event::DeviceFigures(figures) => {
                if let Some((profiler, name)) = self.profiler.as_mut().zip(self.device.as_ref()) {
                    profiler.set_device(name, &figures);
                }
                return;
            }
            Event::Objects(objects) => return process.addresses.objects = objects,
            Event::ScriptFrame { address, file, line, function } => {
                let frame =
                    SourceFrame { file: Some(file), line: Some(line), function: Some(function), ..Default::default() };
                process.addresses.script_frames.insert(address, frame);
                return;
            }
            Event::Progress { kernel, blocks_done, blocks, milliseconds, .. } => {
                return self.progress = Some(Progress { kernel, blocks_done, blocks, milliseconds });
            }
            Event::ProgressEnded { launch } => {
                self.long_launches.remove(&launch);
                self.unfinished.remove(&launch);
                return self.progress = None;
            }
            Event::Captured { launch, failure } => {
                let Some((channel, path)) = &self.capture_paths else { return };
                let complete = || captures::complete(scene, channel, path).map_err(|error| format!("{error:#}"));
                let note = failure.map_or_else(complete, Err);
                let note = note.unwrap_or_else(|why| format!("launch {launch} is not captured: {why}"));
                return self.capture_note = Some(note);
            }
            Event::Profiled(profile) => {
                if let Some(profiler) = &mut self.profiler {
                    profiler.add(scene, process.number, *profile);
                }
                return;
            }
            Event::Measured(measurement) => {
                if let Some(profiler) = &mut self.profiler {
                    profiler.add_measurement(scene, process.number, &measurement);
                }
                return;
            }
            Event::Spans(spans) => {
                if let Some(profiler) = &mut self.profiler {
                    profiler.add_spans(process.number, spans);
                }
                return;
            }
            Event::CutShort => {
                self.is_cut_short = true;
                return;
            }
            Event::Stats { kernel, stats } => {
                if let Some((sums, _)) = &mut self.stats {
                    sums.add(kernel, stats);
                }
                return;
            }
            Event::Unchecked(UncheckedItem { subject: UncheckedSubject::Library(name), reason, checks }) => {
                // All libraries share one entry.
                let libraries = self.libraries.take().map_or_else(Vec::new, |(names, _)| names);
                let libraries = unique(libraries.into_iter().chain([name]));
                let subject = UncheckedSubject::Library(listed(&libraries));
                return self.libraries =
                    Some((libraries, unchecked::describe(&UncheckedItem { subject, reason, checks })));
            }
            Event::Unchecked(item) => return self.unchecked.push(unchecked::describe(&item)),
            Event::CannotCheck { fatal, stack } => {
                let explanation = fatal_error::describe(scene, &fatal, &stack);
                return self.failures.push(Failure { explanation, tests: Vec::from_iter(test) });
            }
            Event::Refusal { fatal, stack } => {
                let explanation = fatal_error::describe_refusal(scene, &fatal, &stack);
                return self.failures.push(Failure { explanation, tests: Vec::from_iter(test) });
            }
        };
        debug_assert!(!draft.finding.explanation.locations.is_empty(), "grouping needs a place to blame");
        draft.process = process.number;
        name_test(&mut draft, test);
        process.drafts.insert(id, self.drafts.len());
        if let Some(launch) = fatal_launch {
            self.fatal_drafts.entry(launch).or_insert(self.drafts.len());
        }
        self.drafts.push(draft);
    }

    fn late_calls(&self) -> Vec<Draft> {
        let draft = |process: &CheckedProcess| {
            let (sources, symboliser, numbering) = (&self.sources, &self.symboliser, self.numbering);
            let scene = Scene { sources, symboliser, addresses: &process.addresses, numbering };
            let mut draft =
                diagnose::host_defect(scene, process.late_call.as_ref()?).note("the program then fails".to_owned());
            draft.process = process.number;
            Some(draft)
        };
        let mut drafts: Vec<Draft> = self.processes.values().filter_map(draft).collect();
        drafts.sort_by_key(|draft| draft.process);
        drafts
    }

    pub fn fill(&self, report: &mut Report, program_failed: bool) {
        let last: Vec<Draft> = match report.status {
            Status::Interrupted => self.long_launches.values().cloned().collect(),
            _ if program_failed => self.late_calls(),
            _ => Vec::new(),
        };
        report.findings = if last.is_empty() {
            group::findings(&self.drafts, program_failed)
        } else {
            group::findings(&[&self.drafts[..], &last].concat(), program_failed)
        };
        report.unchecked = unique(self.libraries.iter().map(|(_, part)| part).chain(&self.unchecked).cloned());
        report.failures = fatal_error::fold(self.failures.clone());
        report.positions.clone_from(&self.positions);
        if report.status == Status::Interrupted {
            let short = self.unfinished.iter().filter(|(launch, _)| !self.long_launches.contains_key(launch));
            report.positions.extend(short.map(|(_, position)| position.clone()));
        }
        if let Some(profiler) = &self.profiler {
            profiler.fill(&self.sources, report);
        }
        if let Some((sums, start)) = &self.stats {
            report.stats = Some(RunStats { elapsed_seconds: start.elapsed().as_secs_f64(), ..sums.clone() });
        }
        if report.device.is_empty() {
            report.device = self.device.clone().unwrap_or_default();
        }
    }
}

fn name_test(draft: &mut Draft, test: Option<String>) {
    // Grouping removes any other repeats.
    if draft.finding.tests.last() != test.as_ref() {
        draft.finding.tests.extend(test);
    }
}
