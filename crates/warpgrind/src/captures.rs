//! The parent's part in `--capture` and `replay`: what a launch needs to be explained without its program.

use crate::diagnose::{IN_GRAPH, Scene};
use crate::files::Destination;
use crate::options::CheckOptions;
use crate::source::expression::Focus;
use crate::source::is_library_file;
use crate::text::{counted, shell_line};
use anyhow::{Context, Result, ensure};
use capture::Capture;
use findings::{
    Backend, CAPTURE_FILE, CaptureRequest, HostStack, Location, Report, Role, SCRIPT_FRAMES, Settings, SourceFrame,
};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// The lines of a function that have code start a little after its header, and end before its closing brace.
const LINES_AROUND: u32 = 2;

pub fn is_capture(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = |file: File| file.take(16).read_to_end(&mut start);
    path.is_file() && File::open(path).and_then(read).is_ok() && capture::has_magic(&start)
}

/// Reads a capture and drops its memory, which only the process that replays it needs.
pub fn read(path: &Path) -> Result<Capture> {
    let capture = File::open(path).map_err(Into::into).and_then(Capture::read);
    Ok(Capture { bytes: Vec::new(), ..capture.with_context(|| format!("cannot replay `{}`", path.display()))? })
}

/// The capture that a command names, if it names one.
pub fn named_by(options: &CheckOptions) -> Result<Option<Capture>> {
    let is_meant = |path: &&Path| is_capture(path) || path.extension().is_some_and(|extension| extension == "wgc");
    let Some(path) = options.command.first().map(Path::new).filter(is_meant) else { return Ok(None) };
    ensure!(options.command.len() == 1, "a capture takes no arguments; put warpgrind's options before it");
    read(path).map(Some)
}

/// The name of the file that `--capture` writes.
pub fn file_name(options: &CheckOptions) -> Option<OsString> {
    let chosen = &options.capture;
    chosen.capture.clone().or(chosen.capture_launch.map(|launch| default_name(launch).into()))
}

fn default_name(launch: u64) -> String {
    format!("launch-{launch}.wgc")
}

pub fn request(options: &CheckOptions) -> Option<CaptureRequest> {
    let (launch, cap) = (options.capture.capture_launch, options.capture.capture_limit << 20);
    (options.capture.capture.is_some() || launch.is_some()).then_some(CaptureRequest { launch, cap })
}

/// Writes what a process has left in the channel to `file`, and says so.
pub fn complete(scene: Scene, channel: &Path, file: &Destination) -> Result<String> {
    let mut capture = Capture::read(File::open(channel.join(CAPTURE_FILE))?)?;
    let mut frames = BTreeMap::new();
    let mut record = |location: Location| {
        let known = [location.frame].into_iter().chain(location.callers).filter(|it| *it != SourceFrame::default());
        let number = |frame| {
            let address = SCRIPT_FRAMES + frames.len() as u64;
            frames.insert(address, SourceFrame { binary: None, offset: None, ..frame });
            address
        };
        HostStack::new(known.map(number).collect())
    };
    capture.stack = record(scene.launch_site(&capture.stack, &capture.shape.kernel));
    let mut recorded = std::collections::HashMap::new();
    let objects = capture.regions.iter_mut().map(|region| &mut region.object);
    for stack in objects.flat_map(|object| object.allocated.iter_mut().chain(&mut object.freed)) {
        let symbolised = || record(scene.host(Role::Call, stack, Focus::Statement));
        *stack = recorded.entry(stack.clone()).or_insert_with(symbolised).clone();
    }
    let host_lines = frames.values().filter_map(|frame| Some((frame.file.clone()?, frame.line?)));
    for (file, line) in host_lines.chain(device_lines(&capture)) {
        if let Some(text) = scene.sources.lines(&file).get((line as usize).wrapping_sub(1)) {
            capture.sources.entry(file).or_default().insert(line, text.clone());
        }
    }
    capture.frames = frames;
    file.write(&capture.to_file())?;
    Ok(format!(
        "launch {} is captured with {} of the program's data; to run it anywhere: {}",
        capture.number,
        counted(capture.memory_bytes(), "byte"),
        shell_line(&["warpgrind".into(), "replay".into(), file.path.display().to_string()])
    ))
}

/// The lines of the user's own device functions.
fn device_lines(capture: &Capture) -> Vec<(String, u32)> {
    let mut spans = BTreeMap::new();
    for module in capture.ptx.iter().flat_map(|text| ptx::parse(text)) {
        let is_own: Vec<bool> = module.files.iter().map(|file| !is_library_file(file)).collect();
        for function in &module.functions {
            for location in function.locations.iter().filter(|it| it.line > 0 && is_own[it.file.index()]) {
                let name = location.function.as_deref().unwrap_or(&function.name).to_owned();
                let span = spans.entry((module[location.file].clone(), name)).or_insert((location.line, location.line));
                *span = (span.0.min(location.line), span.1.max(location.line));
            }
        }
    }
    let lines = |((file, _), (first, last)): ((String, _), (u32, u32))| {
        (first.saturating_sub(LINES_AROUND)..=last.saturating_add(1)).map(move |line| (file.clone(), line))
    };
    spans.into_iter().flat_map(lines).collect()
}

/// Why `--capture` wrote nothing, when no process has said.
pub fn why_none(settings: &Settings, report: &Report) -> Option<String> {
    let reason = match (settings.capture.as_ref()?.launch, settings.backend) {
        (Some(launch), _) => {
            format!("there is no launch {launch} among {}, counted from 0", counted(report.launches.seen, "launch"))
        }
        (None, Backend::Gpu) => "on a real GPU, --capture-launch N must choose the launch".into(),
        (None, Backend::Cpu) => "no launch failed; --capture-launch N chooses any".into(),
    };
    Some(format!("nothing is captured: {reason}"))
}

/// Tells under each finding in a kernel how to look closer.
pub fn add_hints(options: &CheckOptions, settings: &Settings, report: &mut Report) {
    let chosen = &options.virtual_gpu;
    let nvcc_flags = options.compile.nvcc_flags.iter().map(|flags| ("--nvcc-flags", Some(flags.display().to_string())));
    let repeated = [
        ("--model", chosen.model.clone()),
        ("--gpu-count", chosen.gpu_count.map(|count| count.to_string())),
        ("--seed", (settings.seed != 0).then(|| settings.seed.to_string())),
        ("--max-steps", chosen.max_steps.map(|steps| steps.to_string())),
    ];
    let repeated = repeated.into_iter().chain(nvcc_flags).filter_map(|(name, value)| Some([name.to_owned(), value?]));
    let all_configs = settings.all_configs.then(|| "--all-configs".to_owned());
    let words: Vec<String> = repeated.flatten().chain(all_configs).chain(report.program.command.clone()).collect();
    let command = shell_line(&words);
    for finding in &mut report.findings {
        // Where no check saw inside the kernel, there is nothing that a debugger could run.
        let is_inside = finding.explanation.locations.iter().any(|location| location.role != Role::Launch);
        let Some(launch) = finding.launch.filter(|_| is_inside && finding.kind != findings::Kind::Watchdog) else {
            continue;
        };
        // A real GPU's launch in a graph cannot be captured.
        let mut titles = finding.explanation.locations.iter().filter_map(|location| location.title.as_deref());
        let is_in_graph = titles.any(|title| title.starts_with(IN_GRAPH));
        finding.hint = Some(match settings.backend {
            Backend::Gpu if is_in_graph => format!("to stop there on the virtual GPU: warpgrind debug {command}"),
            Backend::Cpu => format!("to stop there: warpgrind debug {command}"),
            Backend::Gpu => format!(
                "to debug it on any machine, capture it: warpgrind --capture {} --capture-launch {launch} {command}",
                default_name(launch)
            ),
        });
    }
}
