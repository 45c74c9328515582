//! Tells an earlier run's output from any other file, by what every release has written.

use regex_lite::Regex;
use std::io::{self, Read};
use std::path::Path;

/// The marks come before the findings, but after the program's command line.
const MAX_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Json,
    Sarif,
    Junit,
    Html,
    Csv,
    Log,
    Suppressions,
    /// compute-sanitizer's `--save`, which is JSON or XML.
    Saved,
    Capture,
    Occupancy,
}

impl Form {
    pub(super) fn description(self) -> &'static str {
        match self {
            Form::Json => "a JSON report of warpgrind's",
            Form::Sarif => "a SARIF report of warpgrind's",
            Form::Junit => "a JUnit report of warpgrind's",
            Form::Html => "a page of warpgrind's",
            Form::Csv => "a profile of warpgrind's",
            Form::Log => "a text report of warpgrind's",
            Form::Suppressions => "a list of suppressions as warpgrind writes them",
            Form::Saved => "a report that --save wrote",
            Form::Capture => "a capture",
            Form::Occupancy => "a result of `warpgrind occupancy`",
        }
    }

    /// Whether the file is blank or has this form.
    pub(super) fn is_in(self, file: &Path) -> io::Result<bool> {
        let mut start = Vec::new();
        crate::text::open(file)?.take(MAX_BYTES).read_to_end(&mut start)?;
        let text = String::from_utf8_lossy(&start);
        Ok(text.trim().is_empty() || self.fits(&start, text.trim_start_matches(['\r', '\n'])))
    }

    fn fits(self, bytes: &[u8], text: &str) -> bool {
        let has = |start: &str, marks: &[&str]| text.starts_with(start) && marks.iter().all(|mark| text.contains(mark));
        match self {
            Form::Json => has("{", &["\"tool_version\"", "\"program\"", "\"backend\"", "\"launches\""]),
            Form::Sarif => has("{", &["\"runs\"", "\"driver\"", "\"warpgrind\""]),
            Form::Junit => has("<?xml", &["<testsuites name=\"warpgrind\""]),
            Form::Html => has("<!doctype html>", &["<p class=\"brand\">warpgrind "]),
            Form::Csv => has("kernel,file,line,ptx_line,cost,", &[]),
            Form::Log => is_log(text, bytes.len() as u64 == MAX_BYTES),
            Form::Suppressions => crate::suppress::is_as_written(text),
            Form::Saved => has("<?xml", &["<ComputeSanitizerOutput"]) || Form::Json.fits(bytes, text),
            Form::Capture => capture::has_magic(bytes),
            Form::Occupancy => {
                has("{", &["\"device\"", "\"kernels\"", "\"blocks_per_multiprocessor\"", "\"limited_by\""])
            }
        }
    }
}

/// A script may have added to the end of a log, and notes may quote one, so the first line decides most.
fn is_log(text: &str, is_cut: bool) -> bool {
    let matches = |pattern: &str| Regex::new(pattern).expect("the patterns are valid").is_match(text);
    if matches(r"\A((error|warning)\[[a-z-]+\]: |(error|note|warpgrind): |kernel +launches +(cost|forecast|measured) )")
    {
        let has_verdict = text.lines().any(|line| line.starts_with("warpgrind: ") && line.contains(" checked on the "));
        // A program that never ran has no verdict.
        return has_verdict || is_cut || matches(r"\Aerror: [^\n]*\nhelp: [^\n]*\n*\z");
    }
    // Under --tool every line starts with one prefix, as in compute-sanitizer's own logs.
    let summaries = [" ERROR SUMMARY: ", " RACECHECK SUMMARY: "];
    let mut prefixes = text.lines().filter_map(|line| summaries.iter().find_map(|summary| line.split_once(summary)));
    matches(r"\A=+ (COMPUTE-SANITIZER|CUDA-MEMCHECK)")
        || prefixes.any(|(prefix, _)| text.starts_with(&format!("{prefix} ")) && !prefix.starts_with(['#', '/']))
}
