//! Where a report goes, and in which forms.

mod html;
pub mod markup;
mod sarif;
mod stats;
pub mod summary;
pub mod terminal;

use crate::files::{Claims, Destination, Form};
use crate::options::{CheckOptions, OutputOptions};
use crate::sanitizer::{self, Log};
use crate::{captures, profile, suppress, text};
use anyhow::Result;
use findings::{Finding, Report, Status};
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

type Render = fn(&Report) -> String;

pub struct Outputs {
    files: Vec<(Destination, Render)>,
    log_file: Option<Destination>,
    /// Where --capture writes.
    pub capture: Option<Destination>,
    /// Set when standing in for compute-sanitizer.
    sanitizer: Option<Log>,
    print_limit: usize,
    quiet: bool,
    prints: bool,
    /// The findings that are on the terminal already, by `heading`, with the count that they had then.
    shown: HashMap<String, u64>,
}

fn json(report: &Report) -> String {
    text::visible_json(&serde_json::to_string_pretty(report).expect("reports have only string keys")) + "\n"
}

/// Unlike the fingerprint, this stays the same when a finding gains relatives.
fn heading(finding: &Finding) -> String {
    format!("{} {} {}", finding.severity.name(), summary::short(finding), finding.explanation.message)
}

impl Outputs {
    /// `claims` has the command's other inputs. Nothing is written yet.
    pub fn new(options: &OutputOptions, claims: &mut Claims) -> Result<Outputs> {
        for file in &options.suppressions {
            claims.input(file, "the file of --suppressions");
        }
        // The ranks' text is interleaved and may be cut off, so each always leaves a report.
        let stored = options.json.clone().or(claims.rank.map(|_| "warpgrind.json".into()));
        let requested: [(_, _, _, Render); 6] = [
            ("--json", &stored, Form::Json, json),
            ("--sarif", &options.sarif, Form::Sarif, sarif::render),
            ("--junit", &options.junit, Form::Junit, markup::junit),
            ("--html", &options.html, Form::Html, html::render),
            ("--csv", &options.csv, Form::Csv, profile::csv::render),
            ("--write-suppressions", &options.write_suppressions, Form::Suppressions, suppress::write),
        ];
        let mut files = Vec::new();
        for (option, name, form, render) in requested {
            if let Some(name) = name {
                files.push((claims.output(option, name, form)?, render));
            }
        }
        Ok(Outputs {
            files,
            log_file: options.log_file.as_ref().map(|name| claims.output("--log-file", name, Form::Log)).transpose()?,
            capture: None,
            sanitizer: None,
            print_limit: if options.print_limit == 0 { usize::MAX } else { options.print_limit },
            quiet: options.quiet,
            prints: true,
            shown: HashMap::new(),
        })
    }

    pub fn for_check(options: &CheckOptions, rank: Option<u32>) -> Result<Outputs> {
        let (theirs, mut claims) = (&options.sanitizer, Claims::new(rank));
        claim_command(&mut claims, &options.command);
        if let Some(file) = &theirs.read {
            claims.input(file, "the file of --read");
        }
        let mut outputs = Outputs::new(&options.output, &mut claims)?;
        outputs.sanitizer = theirs.tool.map(|tool| Log { tool, prefix: theirs.prefix.clone() });
        if let Some(name) = &theirs.save {
            let wants_xml = theirs.xml.as_ref().is_some_and(|answer| answer != "no");
            let render = if wants_xml { sanitizer::records } else { json };
            outputs.files.push((claims.output("--save", name, Form::Saved)?, render));
        }
        if let Some(name) = captures::file_name(options) {
            outputs.capture = Some(claims.output("--capture", &name, Form::Capture)?);
        }
        Ok(outputs)
    }

    /// Brings the files up to date while the program runs. `finish` reports what cannot be written.
    pub fn save(&self, report: &Report) {
        for (file, text) in self.contents(report).filter(|(file, _)| file.is_replaceable()) {
            let _ = file.write(text.as_bytes());
        }
    }

    /// For a mistake in the command, after which no file may change.
    pub fn print_only(&self, report: &Report) {
        self.print(&self.text(report));
    }

    /// Prints the findings that have not been printed yet.
    pub fn show_new(&mut self, report: &Report) {
        if self.log_file.is_none() {
            self.print(&self.findings_text(report));
            self.shown.extend(report.findings.iter().map(|finding| (heading(finding), finding.count)));
        }
    }

    /// Tells someone who is waiting for the program. It is no part of the report.
    pub fn show_note(&self, note: &findings::Explanation, is_mid_line: bool) {
        if self.sanitizer.is_none() && self.log_file.is_none() && !self.quiet {
            self.print(&format!("{}{}", if is_mid_line { "\n" } else { "" }, terminal::note(note)));
        }
    }

    /// Prints the rest and writes the files. Returns whether all could be written.
    pub fn finish(&mut self, report: &Report) -> bool {
        let mut written = true;
        for (file, text) in self.contents(report) {
            if let Err(error) = file.write(text.as_bytes()) {
                terminal::print_error(&format!("{error:#}"));
                written = false;
            }
        }
        if self.prints && self.log_file.is_none() || !written {
            self.print(&self.text(report));
        }
        written
    }

    /// For a caller that prints something else in the place of the text report.
    pub fn without_terminal(self) -> Outputs {
        Outputs { prints: false, ..self }
    }

    fn contents(&self, report: &Report) -> impl Iterator<Item = (&Destination, String)> {
        let log = self.log_file.iter().map(|file| (file, terminal::plain(&self.text(report))));
        self.files.iter().map(|(file, render)| (file, render(report))).chain(log)
    }

    fn print(&self, text: &str) {
        let _ = match self.sanitizer {
            Some(_) => io::stdout().write_all(text.as_bytes()),
            None => anstream::stderr().write_all(text.as_bytes()),
        };
    }

    fn findings_text(&self, report: &Report) -> String {
        let unshown = report.findings.iter().filter(|finding| !self.shown.contains_key(&heading(finding)));
        let render = |finding: &Finding| {
            self.sanitizer.as_ref().map_or_else(|| terminal::finding(finding), |log| log.finding(finding))
        };
        let banner = self.sanitizer.as_ref().filter(|_| self.shown.is_empty() && !self.quiet).map(Log::banner);
        banner.into_iter().chain(unshown.take(self.print_limit.saturating_sub(self.shown.len())).map(render)).collect()
    }

    fn text(&self, report: &Report) -> String {
        if self.quiet
            && report.status == Status::Completed
            && report.advice.is_empty()
            && report.stats.is_none()
            && report.findings.is_empty()
            && report.failures.is_empty()
            && report.unchecked.is_empty()
        {
            return String::new();
        }
        let mut text = self.findings_text(report);
        let mut report = report.clone();
        text += &profile::table::render(&report);
        text.extend(report.stats.as_ref().map(stats::render));
        report.notes.splice(..0, profile::table::summary(&report));
        for finding in &report.findings {
            if self.shown.get(&heading(finding)).is_some_and(|&count| count < finding.count) {
                report.notes.push(format!("{} went on; its count is now {}", summary::short(finding), finding.count));
            }
        }
        if let Some(hidden @ 1..) = report.findings.len().checked_sub(self.print_limit) {
            report.notes.push(format!("{hidden} of the findings are not shown; --print-limit 0 shows all"));
        }
        match &self.sanitizer {
            None => text += &terminal::ending(&report),
            Some(log) => {
                text.extend(report.positions.iter().map(|position| log.explanation("interrupted", position)));
                text.extend(report.failures.iter().map(|failure| {
                    log.explanation("Error: the program could not be checked", &summary::failure(failure))
                }));
                text += &log.summary(&report);
            }
        }
        text
    }
}

/// The program, its sources, and the arguments that look like names of files, which it may read or write.
fn claim_command(claims: &mut Claims, command: &[OsString]) {
    let Some((program, arguments)) = command.split_first() else { return };
    claims.input(&which::which(program).unwrap_or_else(|_| program.into()), "the program");
    for argument in arguments {
        let value = argument.as_bytes().splitn(2, |&byte| byte == b'=').last().unwrap_or_default();
        if value.contains(&b'.') || value.contains(&b'/') {
            claims.input(Path::new(OsStr::from_bytes(value)), "named in the program's command too");
        }
    }
}
