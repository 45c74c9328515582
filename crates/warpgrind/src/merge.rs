//! `warpgrind report`: saved reports, merged into one and rendered again.

use crate::files::Claims;
use crate::options::{OutputOptions, ReportOptions};
use crate::output::Outputs;
use crate::profile::{self, diff::Diff};
use crate::suppress::Suppressions;
use crate::text::{self, push_new, unique};
use crate::verdict::{self, Exit};
use anyhow::{Context, Result, ensure};
use findings::{Finding, ProfileSet, REPORT_VERSION, Report, Status};
use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};

pub fn report(options: &ReportOptions) -> Result<Exit> {
    let suppressions = Suppressions::load(&options.output.suppressions)?;
    let mut claims = Claims::default();
    options.files.iter().for_each(|file| claims.input(file, "one of the reports to read"));
    let outputs = Outputs::new(&options.output, &mut claims)?;
    keep_first_of_pattern(options)?;
    if options.diff {
        return compare(options, &suppressions, outputs);
    }
    render_again(&options.files, options.set, &suppressions, outputs, &options.output)
}

/// `report --json *.json` gives the first report as the output. Unlike last time's output, that holds a run of its own.
fn keep_first_of_pattern(options: &ReportOptions) -> Result<()> {
    let (Some(output), Some(first)) = (options.output.json.as_deref().map(Path::new), options.files.first()) else {
        return Ok(());
    };
    let words: Vec<PathBuf> = std::env::args_os().map(PathBuf::from).collect();
    let may_be_pattern = words.windows(2).any(|pair| pair == [output, first])
        && output.extension() == first.extension()
        && output.is_file();
    let Some(old) = may_be_pattern.then(|| load(output).ok()).flatten() else { return Ok(()) };
    // A single report is written again unchanged, so its copy has no mark.
    let is_copy_of = |input: Report| {
        let is_rerun =
            (&input.program.command, input.seed, &input.ranks) == (&old.program.command, old.seed, &old.ranks);
        input == old || (is_rerun && options.files.len() == 1)
    };
    ensure!(
        old.merged.is_some() || load_all(&options.files)?.into_iter().any(is_copy_of),
        "--json would overwrite {}, which is the report of another run; name another file, or remove it first",
        output.display()
    );
    Ok(())
}

/// Any output files get the second report.
fn compare(options: &ReportOptions, suppressions: &Suppressions, outputs: Outputs) -> Result<Exit> {
    ensure!(
        options.files.len() == 2,
        "--diff takes two reports, from before and after; a limit is written --fail-on-regression=5"
    );
    let mut reports = load_all(&options.files)?;
    for (report, file) in reports.iter_mut().zip(&options.files) {
        suppressions.apply(report);
        // A run that ended early costs less, which must not pass for an improvement.
        let is_whole = report.status == Status::Completed && !report.kernels.is_empty();
        ensure!(is_whole || options.fail_on_regression.is_none(), "{} holds no complete profile", file.display());
    }
    let (before, after) = (&reports[0], &reports[1]);
    let diff = Diff { before, after };
    let regressions = options.fail_on_regression.map(|percent| diff.regressions(percent)).unwrap_or_default();
    let verdicts: String = regressions.iter().map(|regression| format!("regression: {regression}\n")).collect();
    anstream::stdout().write_all((diff.render() + &verdicts).as_bytes())?;

    let unwritten = (!outputs.without_terminal().finish(after)).then_some(Exit::COULD_NOT_CHECK);
    let news = Report { findings: diff.new_findings(), ..after.clone() };
    let regressed = verdict::error_exit(&options.output).filter(|_| !regressions.is_empty());
    Ok(regressed.or(verdict::own_exit(&news, &options.output)).or(unwritten).unwrap_or(Exit::Code(0)))
}

pub fn render_again(
    files: &[PathBuf],
    set: Option<ProfileSet>,
    suppressions: &Suppressions,
    mut outputs: Outputs,
    options: &OutputOptions,
) -> Result<Exit> {
    let mut reports = load_all(files)?;
    reports.sort_by_key(|report| report.ranks.first().copied());
    let is_single = reports.len() == 1;
    let mut merged = reports.into_iter().reduce(merge).unwrap_or_default();
    if !is_single {
        merged.findings = fold_equal(merged.findings);
        (merged.unchecked, merged.notes) = (unique(merged.unchecked), unique(merged.notes));
    }
    suppressions.apply(&mut merged);
    merged.set = merged.set.map(|stored| set.unwrap_or(stored));
    let unwritten = (!outputs.finish(&merged)).then_some(Exit::COULD_NOT_CHECK);
    Ok(verdict::own_exit(&merged, options).or(unwritten).unwrap_or(Exit::Code(0)))
}

fn load_all(files: &[PathBuf]) -> Result<Vec<Report>> {
    files.iter().map(|file| load(file).with_context(|| format!("cannot read the report {}", file.display()))).collect()
}

fn load(file: &Path) -> Result<Report> {
    let json: serde_json::Value =
        serde_json::from_str(&text::read(file)?).context("it is not JSON that --json wrote")?;
    let version = json["version"].as_u64().context("it is not a warpgrind report")?;
    ensure!(
        version == u64::from(REPORT_VERSION),
        "it has version {version}, and this warpgrind reads {REPORT_VERSION}"
    );
    Ok(serde_json::from_value(json)?)
}

fn unite<T: PartialEq>(list: &mut Vec<T>, more: Vec<T>) {
    more.into_iter().for_each(|item| push_new(list, item));
}

/// Makes one finding of those with one fingerprint.
fn fold_equal(findings: Vec<Finding>) -> Vec<Finding> {
    let (mut folded, mut positions) = (Vec::<Finding>::new(), HashMap::new());
    for finding in findings {
        let position = *positions.entry(finding.fingerprint.clone()).or_insert(folded.len());
        let Some(known) = folded.get_mut(position) else {
            folded.push(finding);
            continue;
        };
        if finding.severity > known.severity {
            (known.severity, known.explanation) = (finding.severity, finding.explanation);
        }
        known.count = known.count.saturating_add(finding.count);
        known.ranks.extend(finding.ranks);
        known.tests.extend(finding.tests);
    }
    for finding in &mut folded {
        (finding.ranks, finding.tests) = (unique(finding.ranks.drain(..)), unique(finding.tests.drain(..)));
    }
    folded.sort_by_key(|finding| Reverse(finding.severity));
    folded
}

/// The findings, the unchecked parts and the notes are only put one after the other.
fn merge(mut all: Report, mut next: Report) -> Report {
    profile::merge(&mut all, &mut next);
    all.findings.extend(next.findings);
    if all.program.exit_code == Some(0) {
        (all.program.exit_code, all.program.signal) = (next.program.exit_code, next.program.signal);
    }
    all.merged = Some(all.merged.unwrap_or(1).saturating_add(next.merged.unwrap_or(1)));
    all.status = all.status.max(next.status);
    all.launches.seen = all.launches.seen.saturating_add(next.launches.seen);
    all.launches.checked = all.launches.checked.saturating_add(next.launches.checked);
    all.suppressed = all.suppressed.saturating_add(next.suppressed);
    // A check counts as done only if every run had it.
    all.checks.retain(|check| next.checks.contains(check));
    all.unchecked.extend(next.unchecked);
    unite(&mut all.failures, next.failures);
    unite(&mut all.positions, next.positions);
    all.notes.extend(next.notes);
    unite(&mut all.ranks, next.ranks);
    all
}
