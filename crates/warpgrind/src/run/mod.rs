//! The main job: run a program with the checks attached, and report.

mod channel;
mod children;
mod collector;
mod ctest;
mod debuggee;
pub mod dispositions;
mod preflight;
mod process;
mod progress;
pub mod ranks;
mod session;

pub use debuggee::{Debuggee, Events};

use crate::diagnose::fatal_error::failure;
use crate::options::{BackendChoice, CheckOptions, ProfileOptions, VirtualGpuOptions};
use crate::output::Outputs;
use crate::suppress::Suppressions;
use crate::text::{counted, shell_line};
use crate::verdict::{self, Exit};
use crate::{cache, captures, compile, files, machine, merge, sanitizer};
use anyhow::{Result, bail};
use capture::Capture;
use findings::{Backend, Check, Explanation, Program, REPORT_VERSION, Report, Settings, Status};
use ranks::Rank;
use session::Session;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::path::Path;

pub fn replay(options: CheckOptions) -> Result<Exit> {
    // Anything else would be run as a program.
    if let Some(path) = options.command.first().map(Path::new).filter(|path| !captures::is_capture(path)) {
        captures::read(path)?;
    }
    check(options)
}

pub fn profile(ProfileOptions { set, mut check }: ProfileOptions) -> Result<Exit> {
    (check.keep_going, check.profile) = (true, Some(set));
    self::check(check)
}

pub fn check(options: CheckOptions) -> Result<Exit> {
    let rank = Rank::from_environment();
    let mut suppressions = Suppressions::load(&options.output.suppressions)?;
    suppressions.extend(sanitizer::implied_suppressions(&options.sanitizer)?);
    let mut outputs = Outputs::for_check(&options, rank.as_ref().map(|rank| rank.number))?;
    if let Some(saved) = &options.sanitizer.read {
        return merge::render_again(std::slice::from_ref(saved), None, &suppressions, outputs, &options.output);
    }
    let replayed = captures::named_by(&options)?;
    let (settings, reason) = settings(&options, replayed.as_ref())?;
    log::debug!("{settings:?}");
    let mut blank = blank_report(&options, &settings);
    blank.first_index = options.language as u32;
    blank.notes.extend(reason.map(|reason| format!("{reason}, so kernels run on the CPU")));
    blank.notes.extend(replayed.as_ref().map(|it| format!("this is launch {}, captured on {}", it.number, it.device)));
    blank.notes.extend(options.sanitizer.notes());
    blank.ranks.extend(rank.as_ref().map(|rank| rank.number));

    let failed = |fatal: Explanation, blank| Report {
        status: Status::Failed,
        failures: vec![fatal.into()],
        notes: Vec::new(),
        ..blank
    };
    if replayed.is_none()
        && let Some(missing) = preflight::missing_input(&options.command)
    {
        outputs.print_only(&failed(missing, blank));
        return Ok(Exit::USAGE);
    }

    // From here on, no end of ours leaves an earlier run's report in place.
    outputs.save(&Report { status: Status::Interrupted, ..blank.clone() });
    let mut session = Session { options: &options, settings, suppressions, outputs: &mut outputs, blank, replayed };
    let report = prepare_and_run(&mut session).unwrap_or_else(|fatal| failed(fatal, session.blank));
    let written = outputs.finish(&report);

    // compute-sanitizer's exit code does not hide a crash, so ours does not when we stand in for it.
    let passes_crash_on = options.sanitizer.tool.is_some() && report.program.signal.is_some();
    let exit = match verdict::own_exit(&report, &options.output, written) {
        Some(_) if !passes_crash_on && options.sanitizer.misses_cuda(&report) => Exit::NO_CUDA,
        Some(own) if !passes_crash_on => own,
        _ => verdict::programs_exit(&report),
    };
    if let Some(rank) = rank
        && exit != Exit::Code(0)
        && report.status != Status::Interrupted
    {
        rank.wait_for_the_others(report.program.exit_code == Some(0));
    }
    Ok(exit)
}

/// The settings for the checked processes, and why `auto` did not take a GPU.
fn settings(options: &CheckOptions, replayed: Option<&Capture>) -> Result<(Settings, Option<&'static str>)> {
    let virtual_gpu = &options.virtual_gpu;
    let wants_virtual = *virtual_gpu != VirtualGpuOptions::default();
    // A real GPU runs every launch anyway, so one benchmark's options serve both back ends.
    let suits_real = *virtual_gpu == VirtualGpuOptions { run_repeats: virtual_gpu.run_repeats, ..Default::default() };
    let (backend, reason) = match options.backend {
        BackendChoice::Gpu if !suits_real => {
            bail!(
                "--model, --gpu-count, --jobs, --seed, --schedules, --max-steps, --watchdog and --all-configs are for the virtual GPU, not for --backend gpu"
            )
        }
        BackendChoice::Gpu if replayed.is_some() => bail!("a capture runs on the virtual GPU, not with --backend gpu"),
        BackendChoice::Gpu => (Backend::Gpu, None),
        // Only the virtual GPU counts every launch, so a profile has to ask for a real one.
        BackendChoice::Auto if options.profile.is_some() => {
            let could_measure = !wants_virtual && replayed.is_none() && machine::why_no_gpu().is_none();
            (Backend::Cpu, could_measure.then_some("a profile is measured on the GPU only with --backend gpu"))
        }
        BackendChoice::Auto if !wants_virtual && replayed.is_none() => {
            machine::why_no_gpu().map_or((Backend::Gpu, None), |why| (Backend::Cpu, Some(why)))
        }
        _ => (Backend::Cpu, None),
    };
    let defaults = match replayed.and_then(|capture| capture.virtual_gpu.clone()) {
        Some(gpu) => Settings { model: gpu.model, seed: gpu.seed, max_steps: gpu.max_steps, ..Settings::default() },
        None => Settings::default(),
    };
    let settings = Settings {
        cache: toolchain::cache_folder().ok(),
        runtime_archives: toolchain::installed_archives().into_iter().filter(|path| path.to_str().is_some()).collect(),
        backend,
        checks: options.checks.as_ref().map_or(Check::ALL.to_vec(), |list| list.0.clone()),
        model: virtual_gpu.model.as_ref().map_or(defaults.model.clone(), |model| model.to_lowercase()),
        gpu_count: virtual_gpu.gpu_count.unwrap_or(defaults.gpu_count),
        // Only one worker repeats a schedule exactly.
        jobs: virtual_gpu.jobs.map(usize::from).or(virtual_gpu.schedules.map(|_| 1)),
        seed: virtual_gpu.seed.unwrap_or(defaults.seed),
        max_steps: virtual_gpu.max_steps.or(defaults.max_steps),
        kernel_timeout_ms: options.kernel_timeout.map(|time| time.as_millis().try_into().unwrap_or(u64::MAX)),
        kernel: options.kernel.clone(),
        launch_skip: options.launch_skip,
        launch_count: if options.launch_count == 0 { None } else { Some(options.launch_count) },
        stop_after: options.stop_after,
        run_repeats: virtual_gpu.run_repeats || options.no_fast_paths,
        fast_paths: !options.no_fast_paths,
        stats: options.stats,
        capture: captures::request(options),
        replay: replayed.map(|_| options.command[0].clone().into()),
        keep_going: options.keep_going,
        all_configs: virtual_gpu.all_configs,
        profile: options.profile.is_some(),
        simulated_runtime: std::env::var_os("WARPGRIND_SIMULATED_GPU")
            .filter(|_| backend == Backend::Gpu)
            .map(Into::into),
        watchdog_ms: virtual_gpu.watchdog.map(|time| time.as_millis().try_into().unwrap_or(u64::MAX)),
        ..defaults
    };
    Ok((settings, reason))
}

fn blank_report(options: &CheckOptions, settings: &Settings) -> Report {
    let command = options.command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let on_cpu = settings.backend == Backend::Cpu;
    Report {
        version: REPORT_VERSION,
        tool_version: env!("CARGO_PKG_VERSION").into(),
        program: Program { command, exit_code: None, signal: None },
        backend: settings.backend,
        device: if on_cpu { settings.model.clone() } else { String::new() },
        seed: settings.seed,
        set: options.profile,
        checks: settings.checks.iter().map(|check| check.name().into()).collect(),
        ..Report::default()
    }
}

fn no_scratch(error: io::Error) -> Explanation {
    failure(format!("cannot write temporary files: {error}"), "set TMPDIR to a folder with room")
}

fn prepare_and_run(session: &mut Session) -> Result<Report, Explanation> {
    if session.settings.backend == Backend::Gpu && session.settings.simulated_runtime.is_none() {
        preflight::require_gpu()?;
    }
    let scratch = files::scratch_folder().map_err(no_scratch)?;
    let program = session.options.command.first().and_then(|program| preflight::locate(program));
    let _libraries = cache::provide_libraries(&mut session.settings, program.as_deref())?;
    log::info!("the library is {}", session.settings.library.display());
    let command = runnable_command(session, scratch.path())?;
    match session.options.virtual_gpu.schedules {
        Some(count) => try_schedules(session, &command, scratch.path(), count),
        None => session.run(&command, scratch.path()),
    }
}

fn runnable_command(session: &Session, scratch: &Path) -> Result<Vec<OsString>, Explanation> {
    let command = &session.options.command;
    if session.settings.replay.is_some() {
        // Any program can carry the preloaded library, which replays the capture and exits before `main`.
        return Ok(vec![std::env::current_exe().map_err(no_scratch)?.into(), "--version".into()]);
    }
    let (sources, arguments) = command.split_at(compile::source_count(command));
    if sources.is_empty() {
        preflight::refuse_windows_program(&command[0])?;
        return Ok(command.clone());
    }
    let folder = scratch.join("build");
    toolchain::create_private_folder(&folder).map_err(no_scratch)?;
    let program = compile::build(sources, &session.options.compile, &session.settings, &folder)?;
    let arguments = arguments.strip_prefix(&["--".into()]).unwrap_or(arguments);
    Ok([&[program.into()], arguments].concat())
}

fn try_schedules(
    session: &mut Session,
    command: &[OsString],
    scratch: &Path,
    count: u64,
) -> Result<Report, Explanation> {
    // A file on standard input is read afresh by every run.
    let mut input = io::stdin().as_fd().try_clone_to_owned().map(File::from).ok();
    let start = input.as_mut().and_then(|input| input.stream_position().ok());
    let mut tried = 0;
    loop {
        let mut report = session.run(command, scratch)?;
        tried += 1;
        let failed = verdict::has_failing_findings(&report, session.options.output.fail_on)
            || verdict::programs_exit(&report) != Exit::Code(0);
        if report.status != Status::Completed {
            return Ok(report);
        } else if failed {
            report
                .notes
                .push(format!("schedule {tried} of {count} failed; to repeat it: {}", repeat_line(session, &report)));
            return Ok(report);
        } else if tried == count {
            report.notes.push(format!("no failure in {}", counted(count, "schedule")));
            return Ok(report);
        }
        session.settings.seed = session.settings.seed.wrapping_add(1);
        if let Some((input, start)) = input.as_mut().zip(start) {
            let _ = input.seek(SeekFrom::Start(start));
        }
    }
}

/// The command as it was typed, with this run's seed in the place of `--schedules`.
fn repeat_line(session: &Session, report: &Report) -> String {
    let mut words = Vec::new();
    let mut typed = session.options.typed.iter();
    while let Some(word) = typed.next() {
        let (name, value) = word.split_once('=').map_or((word.as_str(), None), |(name, value)| (name, Some(value)));
        if !["--schedules", "--seed", "--jobs"].contains(&name) {
            words.push(word.clone());
        } else if value.is_none() {
            typed.next();
        }
    }
    let jobs = session.settings.jobs.unwrap_or(1);
    words.splice(1..1, ["--seed".into(), report.seed.to_string(), "--jobs".into(), jobs.to_string()]);
    shell_line(&[words, report.program.command.clone()].concat())
}
