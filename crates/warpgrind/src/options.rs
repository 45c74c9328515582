//! The command line. Help, completions and the man page all come from this definition.

use crate::sanitizer::SanitizerOptions;
use crate::text;
use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, Parser, ValueEnum, ValueHint, value_parser};
use findings::{Check, MAX_CAPTURE_BYTES, MODELS, ProfileSet};
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

const OPTIONS_VARIABLE: &str = "WARPGRIND_OPTIONS";

const AFTER_HELP: &str = "\
WARPGRIND_OPTIONS holds options too; the command line overrides them.

Exit codes:
  86  there is at least one error finding
  87  warpgrind could not do its job
  2   wrong usage
  otherwise, the program's own";

/// Finds the cause of memory errors, races and hangs in CUDA programs, with or without a GPU.
#[derive(Debug, Parser)]
#[command(name = "warpgrind", version, after_help = AFTER_HELP, max_term_width = 120)]
#[command(override_usage = "warpgrind [OPTIONS] [--] PROGRAM [ARGS]...\n       warpgrind <COMMAND>")]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true, args_override_self = true)]
#[command(arg_required_else_help = true, disable_help_subcommand = true)]
pub struct Cli {
    #[command(subcommand)]
    pub subcommand: Option<Subcommand>,
    #[command(flatten)]
    pub check: CheckOptions,
}

#[derive(Debug, clap::Subcommand)]
pub enum Subcommand {
    /// Step through kernels on the virtual GPU, with gdb's commands; PROGRAM may also be a capture
    #[command(version, args_override_self = true)]
    Debug(Box<crate::debug::DebugOptions>),
    /// Serve the debugger to an editor: the Debug Adapter Protocol on standard input and output
    Dap,
    /// Check a launch that --capture saved, with no GPU and none of its program
    #[command(mut_arg("command", |arg| {
        let help = "A file that --capture wrote";
        arg.value_name("FILE").help(help).num_args(1).trailing_var_arg(false).value_hint(ValueHint::FilePath)
    }))]
    #[command(version, args_override_self = true)]
    Replay(Box<CheckOptions>),
    /// Forecast or measure the time of each kernel and source line, and advise
    #[command(version)]
    Profile(Box<ProfileOptions>),
    /// Show how many blocks fit on a multiprocessor, and what limits them
    Occupancy(OccupancyOptions),
    /// Make sense of an error code, a kind of finding or a pasted log
    Explain(ExplainOptions),
    /// Merge saved JSON reports and render them again
    Report(Box<ReportOptions>),
    /// Say what this machine, and a program, allow
    Doctor {
        /// An executable or a library, for Linux or Windows
        program: Option<PathBuf>,
        /// If it is stripped, fetch the version of the static runtime that it has into the cache, with pip
        #[arg(long, requires = "program")]
        fetch_runtime: bool,
    },
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man,
}

#[derive(Debug, Args)]
pub struct ProfileOptions {
    /// basic shows the slowest lines; full shows every counter of every line. Files always hold everything
    #[arg(long, default_value = "basic", value_parser = PossibleValuesParser::new(["basic", "full"]).map(profile_set))]
    pub set: ProfileSet,
    #[command(flatten)]
    pub check: CheckOptions,
}

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("subject").args(["file", "block_size", "registers", "shared"]).required(true).multiple(true))]
pub struct OccupancyOptions {
    /// A program, library, object, cubin or CUDA source
    pub file: Option<PathBuf>,
    /// The device
    #[arg(long, value_name = "NAME", default_value = "h100", value_parser = PossibleValuesParser::new(MODELS), ignore_case = true)]
    pub model: String,
    /// Threads in a block [default: the best]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=65536))]
    pub block_size: Option<u32>,
    /// Registers of a thread, in the place of the file's
    #[arg(long, value_name = "N")]
    pub registers: Option<u32>,
    /// Shared bytes of a block; with a file, the dynamic ones
    #[arg(long, value_name = "BYTES")]
    pub shared: Option<u64>,
    /// Only kernels whose mangled or demangled name matches
    #[arg(long, value_name = "REGEX", value_parser = parse_regex, requires = "file")]
    pub kernel: Option<String>,
    /// Write the results as JSON; - is standard output
    #[arg(long, value_name = "FILE")]
    pub json: Option<OsString>,
    #[command(flatten)]
    pub compile: CompileOptions,
}

#[derive(Debug, Args)]
pub struct ExplainOptions {
    /// An error's number or name, `xid N`, a kind of finding, a log file, a CUDA core dump, or `-` for standard input
    #[arg(value_name = "CODE | KIND | FILE | -", default_value = "-")]
    pub subject: Vec<OsString>,
    /// The program that the log is about, to resolve its host offsets
    #[arg(long, value_name = "FILE")]
    pub binary: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct ReportOptions {
    /// Reports written by --json
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Show what changed from the first of two reports to the second
    #[arg(long)]
    pub diff: bool,
    /// Give the error exit code if a kernel has become slower by more than PERCENT [default: 2]
    #[arg(long, value_name = "PERCENT", requires = "diff", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "2", value_parser = parse_percent)]
    pub fail_on_regression: Option<f64>,
    /// How much of a profile to show [default: as when it was made]
    #[arg(long, value_parser = PossibleValuesParser::new(["basic", "full"]).map(profile_set))]
    pub set: Option<ProfileSet>,
    #[command(flatten)]
    pub output: OutputOptions,
}

#[derive(Debug, Args)]
pub struct CheckOptions {
    /// Any command, or CUDA sources to compile first; then its arguments
    #[arg(value_name = "PROGRAM", required_unless_present = "read", trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,

    /// Where kernels run; auto takes the GPU if there is one
    #[arg(long, value_enum, default_value_t)]
    pub backend: BackendChoice,
    /// all (the default), none, or some of memory,init,race,sync,hang,api,leak,numeric
    #[arg(long, value_name = "LIST", value_parser = parse_checks)]
    pub checks: Option<CheckList>,
    /// Check only kernels whose mangled or demangled name matches
    #[arg(long, value_name = "REGEX", value_parser = parse_regex)]
    pub kernel: Option<String>,
    /// Leave the first N launches unchecked
    #[arg(long, short = 's', value_name = "N", default_value_t = 0)]
    pub launch_skip: u64,
    /// Check at most N launches; 0 is no limit
    #[arg(long, short = 'c', value_name = "N", default_value_t = 0)]
    pub launch_count: u64,
    /// End the program, with its report, after N checked launches
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub stop_after: Option<u64>,
    /// Say where the run's time went, and which fast paths each kernel left
    #[arg(long)]
    pub stats: bool,
    /// Use only the plain, exact detectors, which are slower; implies --run-repeats
    #[arg(long)]
    pub no_fast_paths: bool,
    /// Go on after a fault that would end a real context
    #[arg(long)]
    pub keep_going: bool,
    /// End a kernel as a hang after this long, such as 500ms or 30s
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub kernel_timeout: Option<Duration>,
    /// Do not fail when kernels ran and not one could be checked
    #[arg(long)]
    pub allow_unchecked: bool,
    /// Count threads and blocks from 0, as C does, or from 1, as Fortran does
    #[arg(long, value_enum, default_value_t)]
    pub language: Language,

    #[command(flatten)]
    pub virtual_gpu: VirtualGpuOptions,
    #[command(flatten)]
    pub compile: CompileOptions,
    #[command(flatten)]
    pub capture: CaptureOptions,
    #[command(flatten)]
    pub output: OutputOptions,
    #[command(flatten)]
    pub sanitizer: SanitizerOptions,

    /// The words before the program, as they were typed.
    #[arg(skip)]
    pub typed: Vec<String>,
    #[arg(skip)]
    pub profile: Option<ProfileSet>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum Language {
    #[default]
    C = 0,
    Fortran = 1,
}

#[derive(Debug, Default, PartialEq, Args)]
#[command(next_help_heading = "Virtual GPU (these imply --backend cpu)")]
pub struct VirtualGpuOptions {
    /// The device to imitate [default: h100]
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(MODELS), ignore_case = true)]
    pub model: Option<String>,
    /// How many devices the program sees [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=64))]
    pub gpu_count: Option<u32>,
    /// Worker threads [default: the cores that this process may use]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=4096))]
    pub jobs: Option<u16>,
    /// The order of blocks, warps and lanes; one worker and one seed repeat exactly [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Run with up to N seeds, and stop at the first that fails
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub schedules: Option<u64>,
    /// End a kernel as a hang once a group of up to 256 threads has run this many instructions
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub max_steps: Option<u64>,
    /// Warn of launches that must take longer on the model, or off [default: 2s if it drives a display]
    #[arg(long, value_name = "TIME", value_parser = parse_watchdog)]
    pub watchdog: Option<Duration>,
    /// Check each of an autotuner's configurations once, and not only one
    #[arg(long)]
    pub all_configs: bool,
    /// Run a launch even if it exactly repeats an earlier one, as a real GPU always does
    #[arg(long)]
    pub run_repeats: bool,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Capturing a launch (the file holds the program's data)")]
pub struct CaptureOptions {
    /// Save the first failing launch with its code and memory, for `warpgrind replay` and `warpgrind debug`
    #[arg(long, value_name = "FILE")]
    pub capture: Option<OsString>,
    /// Save this launch, counted from 0, instead; a real GPU needs this [default file: launch-N.wgc]
    #[arg(long, value_name = "N")]
    pub capture_launch: Option<u64>,
    /// The most memory that a captured launch may reach
    #[arg(long, value_name = "MIB", default_value_t = 256, value_parser = value_parser!(u64).range(1..=MAX_CAPTURE_BYTES >> 20))]
    pub capture_limit: u64,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Compiling sources")]
pub struct CompileOptions {
    /// More flags for nvcc
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    pub nvcc_flags: Vec<OsString>,
    /// If there is no nvcc, install NVIDIA's wheels into the user's cache with pip
    #[arg(long)]
    pub fetch_nvcc: bool,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Output (in file names, %p is the process id and %q{VAR} a variable)")]
pub struct OutputOptions {
    /// Write the report as JSON, from which `warpgrind report` can make all other forms
    #[arg(long, value_name = "FILE")]
    pub json: Option<OsString>,
    /// Write SARIF 2.1.0
    #[arg(long, value_name = "FILE")]
    pub sarif: Option<OsString>,
    /// Write JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<OsString>,
    /// Write a web page
    #[arg(long, value_name = "FILE")]
    pub html: Option<OsString>,
    /// Write a profile's counters as CSV, one row for each source line
    #[arg(long, value_name = "FILE")]
    pub csv: Option<OsString>,
    /// Write the text report here instead of to the terminal
    #[arg(long, value_name = "FILE")]
    pub log_file: Option<OsString>,
    /// Hide the findings that this file lists; compute-sanitizer's XML works too
    #[arg(long, value_name = "FILE")]
    pub suppressions: Vec<PathBuf>,
    /// Write a suppression for each finding
    #[arg(long, value_name = "FILE")]
    pub write_suppressions: Option<OsString>,
    /// Show at most N findings in the text report; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 100)]
    pub print_limit: usize,
    /// Print nothing if there is nothing to report
    #[arg(long, short)]
    pub quiet: bool,
    /// What gives the error exit code; each level includes the ones before it
    #[arg(long, value_enum, value_name = "LEVEL", default_value_t)]
    pub fail_on: FailOn,
    /// The error exit code; 0 leaves the program's own [default: 86]
    #[arg(long, value_name = "CODE", allow_negative_numbers = true, value_parser = value_parser!(i32).range(-128..=255))]
    pub error_exitcode: Option<i32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum BackendChoice {
    #[default]
    Auto,
    Cpu,
    Gpu,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, ValueEnum)]
pub enum FailOn {
    #[default]
    Error,
    Warning,
    Unchecked,
}

#[derive(Clone, Debug)]
pub struct CheckList(pub Vec<Check>);

impl Cli {
    /// Exits for `--help` and for wrong usage.
    pub fn from_environment() -> Result<Cli> {
        let mut arguments = env::args_os();
        let name = arguments.next().unwrap_or_default();
        let mut typed: Vec<OsString> = arguments.collect();
        if typed.first().is_some_and(|word| word == "debug") {
            let rest = crate::debug::with_gdb_spellings(typed.split_off(1));
            typed.extend(rest);
        }
        let stand_in =
            Path::new(&name).file_name().is_some_and(|name| name == "compute-sanitizer" || name == "cuda-memcheck");
        let is_subcommand =
            typed.first().is_none_or(|word| <Subcommand as clap::Subcommand>::has_subcommand(&word.to_string_lossy()));
        let runs_program =
            typed.first().is_some_and(|word| ["profile", "debug", "replay"].iter().any(|name| word == name));
        let (before, typed) = typed.split_at(usize::from(runs_program));
        let stored = if is_subcommand && before.is_empty() {
            OsString::new()
        } else {
            env::var_os(OPTIONS_VARIABLE).unwrap_or_default()
        };
        let stored = text::shell_words(&stored).with_context(|| format!("{OPTIONS_VARIABLE} has an unclosed quote"))?;

        let mut words: Vec<_> =
            [&name].into_iter().chain(before).cloned().chain(stored).chain(typed.to_vec()).collect();
        let mut cli = Cli::parse_from(&words);
        while crate::sanitizer::join_stray_value(&mut words, &cli.check.command) {
            cli = Cli::parse_from(&words);
        }
        let check = match &mut cli.subcommand {
            Some(Subcommand::Profile(options)) => {
                options.check.checks.get_or_insert(CheckList(vec![Check::Memory, Check::Hang, Check::Api]));
                &mut options.check
            }
            Some(Subcommand::Debug(options)) => &mut options.check,
            Some(Subcommand::Replay(options)) => options,
            _ => &mut cli.check,
        };
        let before_program = typed.len().checked_sub(check.command.len());
        let before_program = before_program.with_context(|| format!("{OPTIONS_VARIABLE} may hold only options"))?;
        check.typed = [name]
            .iter()
            .chain(before)
            .chain(&typed[..before_program])
            .map(|word| word.to_string_lossy().into())
            .collect();
        crate::sanitizer::translate(check, stand_in)?;
        Ok(cli)
    }
}

pub fn parse_checks(list: &str) -> Result<CheckList, String> {
    let mut checks = Vec::new();
    for name in list.split(',').map(str::trim) {
        match (name, Check::ALL.into_iter().find(|&check| check.name() == name)) {
            ("all", _) => checks.extend(Check::ALL),
            ("none", _) => {}
            (_, Some(check)) => checks.push(check),
            (_, None) => {
                return Err(format!(
                    "`{name}` is no check; use all, none or some of {}",
                    Check::ALL.map(Check::name).join(",")
                ));
            }
        }
    }
    checks.sort();
    checks.dedup();
    Ok(CheckList(checks))
}

pub fn parse_regex(pattern: &str) -> Result<String, regex_lite::Error> {
    regex_lite::Regex::new(pattern).map(|_| pattern.to_owned())
}

fn profile_set(name: String) -> ProfileSet {
    if name == "full" { ProfileSet::Full } else { ProfileSet::Basic }
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent =
        text.trim_end_matches('%').parse::<f64>().ok().filter(|percent| percent.is_finite() && *percent >= 0.0);
    percent.ok_or("it must be a percentage, such as 5")
}

fn parse_watchdog(time: &str) -> Result<Duration, String> {
    if ["off", "0"].contains(&time) { Ok(Duration::ZERO) } else { parse_time(time) }
}

/// A bare number is seconds.
fn parse_time(time: &str) -> Result<Duration, String> {
    let duration = match time.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|error| error.to_string()),
        Err(_) => humantime::parse_duration(time).map_err(|error| error.to_string()),
    }?;
    if duration.as_millis() == 0 { Err("the time must be at least 1ms".into()) } else { Ok(duration) }
}
