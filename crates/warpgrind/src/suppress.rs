//! Suppressions: findings that the user has chosen not to see.

use crate::source::names;
use crate::text;
use anyhow::{Context, Result, bail};
use findings::{Finding, Kind, Report};
use regex_lite::Regex;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// One thing that must be true of a finding.
#[derive(Debug)]
pub enum Condition {
    Kind(Vec<Kind>),
    Kernel(Regex),
    /// As `Kernel`, for a name without a wildcard.
    KernelNamed(String),
    /// `File` and `Line` test the blamed place.
    File(Regex),
    Line(u32),
    /// Any function or binary in any of its stacks, or the API function.
    Frame(Regex),
    /// As `Frame`, for a name without a wildcard.
    FrameNamed(String),
    Error(u32),
    Fingerprint(String),
}

/// A finding is hidden if it meets all conditions of any one rule.
#[derive(Debug, Default)]
pub struct Suppressions(Vec<Vec<Condition>>);

impl Suppressions {
    pub fn load(files: &[PathBuf]) -> Result<Suppressions> {
        let mut rules = Vec::new();
        for file in files {
            let read = || match text::read(file)? {
                xml if xml.trim_start().starts_with('<') => crate::sanitizer::suppression_rules(xml.trim_start()),
                lines => parse(&lines),
            };
            rules.extend(read().with_context(|| format!("cannot read the suppressions in {}", file.display()))?);
        }
        Ok(Suppressions(rules))
    }

    pub fn extend(&mut self, rules: Vec<Vec<Condition>>) {
        self.0.extend(rules);
    }

    pub fn apply(&self, report: &mut Report) {
        if self.0.is_empty() {
            return;
        }
        // A written file has a rule for each finding, so each finding is tried only against those that can name it.
        let mut rules: HashMap<Option<&str>, Vec<&[Condition]>> = HashMap::new();
        for rule in &self.0 {
            rules.entry(rule.iter().find_map(Condition::exact_name)).or_default().push(rule);
        }
        let before = report.findings.len();
        report.findings.retain(|finding| {
            let own_names = frame_names(finding).chain(&finding.kernel);
            let own_names: Vec<_> = own_names.flat_map(|name| [name.clone(), names::without_templates(name)]).collect();
            let mut keys = vec![None, Some(finding.fingerprint.as_str())];
            keys.extend(own_names.iter().map(|name| Some(name.as_str())));
            let mut candidates = keys.iter().filter_map(|key| rules.get(key)).flatten();
            !candidates.any(|rule| rule.iter().all(|condition| condition.holds(finding)))
        });
        report.suppressed += (before - report.findings.len()) as u64;
    }
}

impl Condition {
    fn exact_name(&self) -> Option<&str> {
        match self {
            Condition::KernelNamed(name) | Condition::FrameNamed(name) | Condition::Fingerprint(name) => Some(name),
            _ => None,
        }
    }

    fn holds(&self, finding: &Finding) -> bool {
        let blamed = finding.explanation.locations.first().map(|location| &location.frame);
        let names_it = |pattern: &Regex, name: &String| {
            pattern.is_match(name) || pattern.is_match(&names::without_templates(name))
        };
        match self {
            Condition::Kind(kinds) => kinds.contains(&finding.kind),
            Condition::Kernel(pattern) => finding.kernel.iter().any(|kernel| names_it(pattern, kernel)),
            Condition::KernelNamed(wanted) => finding.kernel.iter().any(|kernel| is_named(kernel, wanted)),
            Condition::File(pattern) => {
                blamed.and_then(|frame| frame.file.as_ref()).is_some_and(|file| pattern.is_match(file))
            }
            Condition::Line(line) => blamed.is_some_and(|frame| frame.line == Some(*line)),
            Condition::Frame(pattern) => frame_names(finding).any(|name| names_it(pattern, name)),
            Condition::FrameNamed(wanted) => frame_names(finding).any(|name| is_named(name, wanted)),
            Condition::Error(number) => finding.facts.error == Some(*number),
            Condition::Fingerprint(fingerprint) => finding.fingerprint == *fingerprint,
        }
    }
}

/// The functions and binaries in a finding's stacks, and its API function.
fn frame_names(finding: &Finding) -> impl Iterator<Item = &String> {
    let locations = finding.explanation.locations.iter();
    let frames = locations.flat_map(|at| at.callees.iter().chain([&at.frame]).chain(&at.callers));
    frames.flat_map(|frame| frame.function.iter().chain(&frame.binary)).chain(&finding.facts.call)
}

fn is_named(name: &str, wanted: &str) -> bool {
    name == wanted || names::without_templates(name) == wanted
}

/// `*` stands for any text. `start` is what may come before the pattern.
fn wildcard(start: &str, pattern: &str) -> Result<Regex> {
    let parts: Vec<String> = pattern.split('*').map(regex_lite::escape).collect();
    Ok(Regex::new(&format!("{start}{}$", parts.join(".*")))?)
}

fn parse(text: &str) -> Result<Vec<Vec<Condition>>> {
    let rule = |line| {
        shlex::split(line)
            .context("a quote is not closed")?
            .iter()
            .map(|word| condition(word))
            .collect::<Result<Vec<_>>>()
    };
    let lines = text.lines().flat_map(|line| line.split('\r')).enumerate();
    let mut rules = lines
        .map(|(index, line)| rule(line).with_context(|| format!("line {}", index + 1)))
        .collect::<Result<Vec<_>>>()?;
    rules.retain(|rule| !rule.is_empty());
    Ok(rules)
}

fn condition(word: &str) -> Result<Condition> {
    Ok(match word.split_once('=').unwrap_or_default() {
        ("kind", pattern) => {
            let matcher = wildcard("^", pattern)?;
            let kinds: Vec<Kind> = Kind::ALL.iter().copied().filter(|kind| matcher.is_match(kind.name())).collect();
            if kinds.is_empty() {
                bail!("`{pattern}` is no kind of finding");
            }
            Condition::Kind(kinds)
        }
        ("kernel", name) if !name.contains('*') => Condition::KernelNamed(name.into()),
        ("kernel", pattern) => Condition::Kernel(wildcard("^", pattern)?),
        ("function", name) if !name.contains('*') => Condition::FrameNamed(name.into()),
        ("function", pattern) => Condition::Frame(wildcard("^", pattern)?),
        ("file", pattern) => Condition::File(wildcard("(^|/)", pattern)?),
        ("line", number) => Condition::Line(number.parse().with_context(|| format!("`{number}` is no line number"))?),
        ("fingerprint", fingerprint) => Condition::Fingerprint(fingerprint.into()),
        _ => bail!("`{word}` is not KEY=VALUE with the key kind, kernel, function, file, line or fingerprint"),
    })
}

/// A rule for each finding. Lines are left out, so that the rules outlive edits.
pub fn write(report: &Report) -> String {
    let rule = |finding: &Finding| {
        let blamed = finding.explanation.locations.first().map(|location| location.frame.clone()).unwrap_or_default();
        let file = blamed
            .file
            .as_deref()
            .and_then(|file| Path::new(file).file_name())
            .map(|name| name.to_string_lossy().into());
        let owner =
            if finding.kernel.is_some() { ("kernel", finding.kernel.clone()) } else { ("function", blamed.function) };
        let pairs = [
            ("kind", Some(finding.kind.name().into())),
            (owner.0, owner.1.as_deref().map(names::without_templates)),
            ("file", file),
        ];
        let words = pairs.into_iter().filter_map(|(key, value): (_, Option<String>)| {
            let pattern = value?.replace(|letter| letter == '\n' || text::is_steering(letter), "*");
            Some(format!("{key}={}", shlex::try_quote(&pattern).ok()?))
        });
        format!(
            "# {}\n{}\n",
            text::visible(&finding.explanation.message).replace('\n', " "),
            words.collect::<Vec<_>>().join(" ")
        )
    };
    report.findings.iter().map(rule).collect()
}

/// Whether `text` could be all [`write`]'s work, so that nobody's own rules are lost with it.
pub fn is_as_written(text: &str) -> bool {
    let is_rule = |line: &str| {
        let words = shlex::split(line).unwrap_or_default();
        let keys: Vec<&str> = words.iter().map(|word| word.split_once('=').unwrap_or_default().0).collect();
        let has_written_keys = matches!(
            keys[..],
            ["kind"] | ["kind", "kernel" | "function" | "file"] | ["kind", "kernel" | "function", "file"]
        );
        // Quoting the words again gives the line back, unless someone has added a wildcard or a remark.
        let quoted = words.iter().filter_map(|word| word.split_once('='));
        let quoted = quoted.map(|(key, value)| format!("{key}={}", shlex::try_quote(value).unwrap_or_default()));
        has_written_keys && quoted.collect::<Vec<_>>().join(" ") == line
    };
    let lines: Vec<&str> = text.trim_end().lines().collect();
    lines.chunks(2).all(|pair| matches!(pair, [remark, rule] if remark.starts_with("# ") && is_rule(rule)))
}
