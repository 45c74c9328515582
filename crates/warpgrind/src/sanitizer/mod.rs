//! The stand-in for compute-sanitizer and cuda-memcheck: their options, their output and their XML.

mod log;
mod unneeded;
mod xml;

pub use self::log::Log;
pub use xml::{records, suppression_rules};

use crate::options::{CheckList, CheckOptions, parse_regex};
use crate::source::names;
use crate::suppress::Condition;
use anyhow::{Context, Result, bail};
use clap::{ArgAction, Args, ValueEnum};
use findings::{Check, Kind, Report};
use regex_lite::{Regex, escape};
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Tool {
    Memcheck,
    Racecheck,
    Initcheck,
    Synccheck,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "compute-sanitizer's options (its others are accepted too)")]
pub struct SanitizerOptions {
    /// Run that tool's checks, and word the report as it does
    #[arg(long, value_enum, ignore_case = true)]
    pub tool: Option<Tool>,
    /// full makes every leak an error; no turns the check off
    #[arg(long, value_name = "MODE", value_parser = ["full", "no"])]
    leak_check: Option<String>,
    /// no hides failed calls
    #[arg(long, value_name = "MODE", value_parser = ["all", "extended", "explicit", "no"], hide_short_help = true)]
    report_api_errors: Option<String>,
    /// yes fails a program that makes no CUDA call; that is the default under their names
    #[arg(long, value_name = "CHOICE", value_parser = ["yes", "no"], hide_short_help = true)]
    require_cuda_init: Option<String>,
    /// Check only these kernels: kne=NAME, kns=PART or regex=PATTERN
    #[arg(long, alias = "kernel-regex", alias = "filter", value_name = "FILTER", hide_short_help = true)]
    kernel_name: Vec<String>,
    /// Hide the findings in these kernels
    #[arg(long, alias = "kernel-regex-exclude", value_name = "FILTER", hide_short_help = true)]
    kernel_name_exclude: Vec<String>,
    /// kernel is the same as --keep-going
    #[arg(long, value_name = "SCOPE", value_parser = ["context", "kernel"], hide_short_help = true)]
    destroy_on_device_error: Option<String>,
    /// What each line starts with under --tool
    #[arg(long, default_value = "=========", hide_short_help = true)]
    pub prefix: String,
    /// The same as --json, or with --xml a file of XML records
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub save: Option<OsString>,
    /// Make --save write XML
    #[arg(long, hide_short_help = true, num_args = 0..=1, require_equals = true, default_missing_value = "yes")]
    pub xml: Option<String>,
    /// Show a report that --save wrote, and run nothing
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub read: Option<PathBuf>,
    #[arg(short = 'v', action = ArgAction::Version, hide = true)]
    their_version: Option<bool>,
    #[command(flatten)]
    unneeded: unneeded::Unneeded,
}

impl SanitizerOptions {
    pub fn every_leak_is_an_error(&self) -> bool {
        self.leak_check.as_deref() == Some("full")
    }

    /// Whether the program made no CUDA call although it had to.
    pub fn misses_cuda(&self, report: &Report) -> bool {
        self.require_cuda_init.as_deref() == Some("yes") && report.unchecked.iter().any(|part| part.reason == "no-cuda")
    }

    /// Why some of the options that were given change nothing.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.unneeded.0.iter().cloned()
    }
}

/// Older scripts write a value after what is now a switch, as in `--track-unused-memory yes ./app`, and that value has
/// been taken for the program. This joins the two words, and tells whether it did.
pub fn join_stray_value(words: &mut Vec<OsString>, command: &[OsString]) -> bool {
    let Some(switch) = words.len().checked_sub(command.len() + 1) else { return false };
    let is_stray = matches!(command, [value, _, ..] if value == "yes" || value == "no")
        && words[switch].to_str().is_some_and(|word| word == "--xml" || unneeded::is_switch(word));
    if is_stray {
        let value = words.remove(switch + 1);
        words[switch].extend(["=".as_ref(), value.as_os_str()]);
    }
    is_stray
}

/// Expresses their options in ours. `stand_in` tells that the binary was called by one of their names.
pub fn translate(options: &mut CheckOptions, stand_in: bool) -> Result<()> {
    let theirs = &mut options.sanitizer;
    if stand_in {
        theirs.tool.get_or_insert(Tool::Memcheck);
        theirs.require_cuda_init.get_or_insert("yes".into());
        // Their findings do not change the exit code unless the script asks for it.
        options.output.error_exitcode.get_or_insert(0);
    }
    if options.checks.is_none() {
        // A fault or a hang ends the program under any tool, so it is always explained.
        let mut checks = match theirs.tool {
            None => Check::ALL.to_vec(),
            Some(Tool::Memcheck) => vec![Check::Memory, Check::Hang, Check::Api],
            Some(Tool::Racecheck) => vec![Check::Memory, Check::Race, Check::Hang],
            Some(Tool::Initcheck) => vec![Check::Memory, Check::Init, Check::Hang],
            Some(Tool::Synccheck) => vec![Check::Memory, Check::Sync, Check::Hang],
        };
        match (theirs.leak_check.as_deref(), theirs.tool) {
            (Some("full"), Some(Tool::Memcheck)) => checks.push(Check::Leak),
            (Some("no"), _) => checks.retain(|&check| check != Check::Leak),
            _ => {}
        }
        options.checks = Some(CheckList(checks));
    }
    options.keep_going |= theirs.destroy_on_device_error.as_deref() == Some("kernel");
    if !theirs.kernel_name.is_empty() {
        let patterns = kernel_patterns(&theirs.kernel_name, str::to_owned)?;
        options.kernel = Some(options.kernel.iter().chain(&patterns).cloned().collect::<Vec<_>>().join("|"));
    }
    Ok(())
}

pub fn implied_suppressions(options: &SanitizerOptions) -> Result<Vec<Vec<Condition>>> {
    let mut rules = Vec::new();
    for pattern in kernel_patterns(&options.kernel_name_exclude, names::demangle)? {
        rules.push(vec![Condition::Kernel(Regex::new(&pattern)?)]);
    }
    if options.report_api_errors.as_deref() == Some("no") {
        rules.push(vec![Condition::Kind(vec![Kind::ApiError, Kind::LaunchConfig])]);
    }
    Ok(rules)
}

/// A regular expression for each pair in filters such as `kne=_Z3addPf,kns=sum`.
fn kernel_patterns(filters: &[String], spell: fn(&str) -> String) -> Result<Vec<String>> {
    let pairs =
        filters.iter().flat_map(|filter| filter.splitn(if filter.starts_with("regex=") { 1 } else { usize::MAX }, ','));
    let pattern = |pair: &str| match pair.split_once('=').unwrap_or_default() {
        ("kernel_name" | "kne", name) => Ok(format!("^{}$", escape(&spell(name)))),
        ("kernel_substring" | "kns", part) => Ok(escape(part)),
        ("regex", pattern) => parse_regex(pattern).with_context(|| format!("`{pattern}` is no regular expression")),
        _ => bail!("`{pair}` is no kernel filter; write kne=NAME, kns=PART or regex=PATTERN"),
    };
    pairs.map(pattern).collect()
}
