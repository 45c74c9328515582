//! `warpgrind report`: saved reports, merged into one and rendered again.

use crate::diagnose::fatal_error;
use crate::files::Claims;
use crate::lists::{fold_by_key, unique};
use crate::options::{OutputOptions, ReportOptions};
use crate::output::Outputs;
use crate::profile::{self, diff::Diff};
use crate::suppress::Suppressions;
use crate::text;
use crate::verdict::{self, Exit};
use anyhow::{Context, Result, ensure};
use findings::{Finding, ProfileSet, REPORT_VERSION, Report, Status};
use std::cmp::Reverse;
use std::io::Write;
use std::mem::take;
use std::path::{Path, PathBuf};

pub fn report(options: &ReportOptions) -> Result<Exit> {
    let suppressions = Suppressions::load(&options.output.suppressions)?;
    let mut claims = Claims::default();
    for file in &options.files {
        claims.input(file, "one of the reports to read");
    }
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
    if !may_be_pattern {
        return Ok(());
    }
    let Ok(old) = load(output) else { return Ok(()) };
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
    let diff = Diff::new(before, after);
    let regressions =
        options.fail_on_regression.map(|percent| diff.regressions(percent)).transpose()?.unwrap_or_default();
    let verdicts: String = regressions.iter().map(|regression| format!("regression: {regression}\n")).collect();
    anstream::stdout().write_all((diff.render() + &verdicts).as_bytes())?;

    let is_written = outputs.without_terminal().finish(after);
    if !regressions.is_empty()
        && let Some(exit) = verdict::error_exit(&options.output)
    {
        return Ok(exit);
    }
    let only_new = Report { findings: diff.new_findings(), ..after.clone() };
    Ok(verdict::own_exit(&only_new, &options.output, is_written).unwrap_or(Exit::Code(0)))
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
    let mixed_devices = profile::merge::mixed_devices(&reports);
    let mut merged = reports.into_iter().reduce(merge).unwrap_or_default();
    merged.notes.extend(mixed_devices);
    if !is_single {
        fold_equal(&mut merged);
    }
    suppressions.apply(&mut merged);
    merged.set = merged.set.map(|stored| set.unwrap_or(stored));
    let is_written = outputs.finish(&merged);
    Ok(verdict::own_exit(&merged, options, is_written).unwrap_or(Exit::Code(0)))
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

/// Folds what [`merge`] has put one after the other.
fn fold_equal(report: &mut Report) {
    report.findings = fold_by_key(take(&mut report.findings), |finding| finding.fingerprint.clone(), add_finding);
    for finding in &mut report.findings {
        finding.ranks = unique(take(&mut finding.ranks));
        finding.tests = unique(take(&mut finding.tests));
    }
    report.findings.sort_by_key(|finding| Reverse(finding.severity));
    report.unchecked = unique(take(&mut report.unchecked));
    report.failures = fatal_error::fold(take(&mut report.failures));
    report.positions = unique(take(&mut report.positions));
    report.notes = unique(take(&mut report.notes));
    report.ranks = unique(take(&mut report.ranks));
    profile::merge::fold_equal(report);
}

fn add_finding(sum: &mut Finding, finding: Finding) {
    if finding.severity > sum.severity {
        (sum.severity, sum.explanation) = (finding.severity, finding.explanation);
    }
    sum.count = sum.count.saturating_add(finding.count);
    sum.ranks.extend(finding.ranks);
    sum.tests.extend(finding.tests);
}

/// Sums the counts. The lists are only put one after the other, so that many reports take linear time.
fn merge(mut all: Report, next: Report) -> Report {
    all.set = all.set.max(next.set);
    all.kernels.extend(next.kernels);
    all.advice.extend(next.advice);
    all.timelines.extend(next.timelines);
    all.findings.extend(next.findings);
    if let Some(stats) = next.stats {
        all.stats.get_or_insert_default().absorb(stats);
    }
    if all.program.exit_code == Some(0) {
        (all.program.exit_code, all.program.signal) = (next.program.exit_code, next.program.signal);
    }
    all.merged = Some(all.merged.unwrap_or(1).saturating_add(next.merged.unwrap_or(1)));
    all.status = all.status.max(next.status);
    all.launches.seen = all.launches.seen.saturating_add(next.launches.seen);
    all.launches.watched = all.launches.watched.saturating_add(next.launches.watched);
    all.launches.repeated = all.launches.repeated.saturating_add(next.launches.repeated);
    all.launches.checked = all.launches.checked.saturating_add(next.launches.checked);
    all.suppressed = all.suppressed.saturating_add(next.suppressed);
    // A check counts as done only if every run had it.
    all.checks.retain(|check| next.checks.contains(check));
    all.unchecked.extend(next.unchecked);
    all.failures.extend(next.failures);
    all.positions.extend(next.positions);
    all.notes.extend(next.notes);
    all.ranks.extend(next.ranks);
    all
}
