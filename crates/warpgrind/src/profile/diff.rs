//! `warpgrind report --diff`: what a change did to the times, the counters, the advice and the findings.

use super::figures::{self, brief, three_digits};
use super::scale::{Clock, Scale};
use super::table::{aligned, clipped};
use crate::diagnose::where_is;
use crate::output::summary;
use findings::{Advice, Counters, Finding, KernelProfile, Report};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;

const MAX_LINES: usize = 5;
/// Of its kernel's time.
const LEAST_LINE_CHANGE: f64 = 0.005;

pub struct Diff<'a> {
    pub before: &'a Report,
    pub after: &'a Report,
    pub(super) scale: Scale,
    /// Each kernel that both reports have, before and after.
    pub(super) pairs: Vec<(&'a KernelProfile, &'a KernelProfile)>,
    pub(super) gone: Vec<&'a KernelProfile>,
    pub(super) new: Vec<&'a KernelProfile>,
}

pub(super) fn change(before: f64, after: f64) -> String {
    match (after - before) / before * 100.0 {
        _ if before == after => "same".into(),
        _ if before == 0.0 => "new".into(),
        percent => format!("{}{}%", if percent > 0.0 { '+' } else { '-' }, three_digits(percent.abs())),
    }
}

fn row(name: &str, before: f64, after: f64, show: impl Fn(f64) -> String) -> Vec<String> {
    vec![format!("  {name}"), show(before), show(after), change(before, after)]
}

pub(super) fn label(kernel: &KernelProfile) -> String {
    clipped(&figures::short_name(&kernel.name))
}

/// Each kernel of `own`, with the same kernel in `other` if that has it.
///
/// A kernel keeps its name when its parameters change, but overloads share a name. So symbols are matched first.
fn with_counterparts<'a>(
    own: Vec<&'a KernelProfile>,
    other: &'a Report,
) -> impl Iterator<Item = (&'a KernelProfile, Option<&'a KernelProfile>)> {
    let own_symbols: HashSet<_> = own.iter().map(|kernel| &kernel.symbol).collect();
    let (mut by_symbol, mut unmatched_by_name) = (HashMap::new(), HashMap::new());
    for kernel in &other.kernels {
        by_symbol.entry(&kernel.symbol).or_insert(kernel);
        if !own_symbols.contains(&kernel.symbol) {
            unmatched_by_name.entry(&kernel.name).or_insert(kernel);
        }
    }
    own.into_iter().map(move |it| (it, by_symbol.get(&it.symbol).or(unmatched_by_name.get(&it.name)).copied()))
}

impl<'a> Diff<'a> {
    pub fn new(before: &'a Report, after: &'a Report) -> Diff<'a> {
        let scale = Scale::of(&[before, after]);
        let matched = |own, other| with_counterparts(scale.slowest_first(own), other);
        let unmatched = |own, other| matched(own, other).filter(|(_, other)| other.is_none()).map(|it| it.0).collect();
        let pairs = matched(after, before).filter_map(|(new, old)| Some((old?, new))).collect();
        Diff { before, after, scale, pairs, gone: unmatched(before, after), new: unmatched(after, before) }
    }

    pub fn new_findings(&self) -> Vec<Finding> {
        findings_only_in(self.after, self.before).cloned().collect()
    }

    pub fn render(&self) -> String {
        let scale = self.scale;
        let mut text: String = self.pairs.iter().map(|(old, new)| kernel_changes(scale, old, new)).collect();
        if let ([old], [new]) = (&self.gone[..], &self.new[..]) {
            text += &kernel_changes(scale, old, new);
        }
        for (word, kernels, own, other) in
            [("gone", &self.gone, self.before, self.after), ("new", &self.new, self.after, self.before)]
        {
            text.extend(kernels.iter().map(|it| {
                format!("{word}: kernel {}, with a {} of {}\n", label(it), scale.noun(), scale.show(scale.kernel(it)))
            }));
            text.extend(advice_only_in(own, other).map(|advice| {
                let place = advice.explanation.locations.first().map(|location| where_is(&location.frame));
                format!("{word}: advice {} at {}\n", advice.kind.name(), clipped(&place.unwrap_or_default()))
            }));
            let findings = findings_only_in(own, other);
            text.extend(
                findings.map(|it| {
                    format!("{word}: {} {}\n", it.severity.name(), crate::text::visible(&summary::short(it)))
                }),
            );
        }
        let [before, after] = [self.before, self.after].map(|report| scale.total(report));
        if before > 0.0 && after > 0.0 {
            let [from, to] = [before, after].map(|amount| scale.show(amount));
            text += &format!("{} of all kernels: {from} to {to} ({})\n", scale.noun(), change(before, after));
        }
        text.extend(self.notes().iter().map(|note| format!("note: {note}\n")));
        if text.is_empty() { "no difference\n".into() } else { text }
    }

    fn notes(&self) -> Vec<String> {
        let (reports, mut notes) = ([self.before, self.after], Vec::new());
        if !figures::is_same_device(&self.before.device, &self.after.device) {
            let [before, after] = reports.map(|report| clipped(&report.device));
            notes.push(format!("the reports are of two devices, {before} and {after}"));
        }
        match self.scale {
            Scale::Time => notes.push("this sets a forecast against a measurement".into()),
            Scale::Cost if reports.iter().flat_map(|it| &it.kernels).any(|it| it.time.seconds().is_some()) => notes
                .push("one report has no times, so this compares cost, which can mislead; profile both again".into()),
            Scale::Forecast if self.before.tool_version != self.after.tool_version && !self.pairs.is_empty() => {
                notes.push("two versions of warpgrind made these forecasts, which may differ for that alone".into())
            }
            _ => {}
        }
        notes
    }
}

fn findings_only_in<'a>(own: &'a Report, other: &'a Report) -> impl Iterator<Item = &'a Finding> {
    // A fingerprint holds the line's number, which any edit above it changes.
    fn quoted(finding: &Finding) -> Option<impl Eq + Hash> {
        Some((finding.kind, &finding.kernel, finding.explanation.locations.first()?.source.as_ref()?.text.trim()))
    }
    let fingerprints: HashSet<_> = other.findings.iter().map(|known| &known.fingerprint).collect();
    let quotes: HashSet<_> = other.findings.iter().filter_map(quoted).collect();
    own.findings.iter().filter(move |finding| {
        !fingerprints.contains(&finding.fingerprint) && quoted(finding).is_none_or(|quote| !quotes.contains(&quote))
    })
}

fn advice_only_in<'a>(own: &'a Report, other: &'a Report) -> impl Iterator<Item = &'a Advice> {
    let in_other: HashSet<_> = other.advice.iter().map(|advice| (advice.kind, &advice.kernel)).collect();
    own.advice.iter().filter(move |advice| !in_other.contains(&(advice.kind, &advice.kernel)))
}

fn kernel_changes(scale: Scale, old: &KernelProfile, new: &KernelProfile) -> String {
    let figures = |kernel: &KernelProfile| {
        let resources = &kernel.resources;
        let others = [
            ("launches", kernel.launches),
            ("registers", resources.registers.unwrap_or(0).into()),
            ("shared_bytes", resources.shared_bytes),
            ("spill_instructions", resources.spill_instructions.into()),
        ];
        Counters::NAMES.iter().copied().zip(kernel.counters.values()).chain(others)
    };
    // Launches without counts would look like less work.
    let are_counted = old.uncounted.is_empty() && new.uncounted.is_empty();
    let changed = figures(old).zip(figures(new)).skip(if are_counted { 0 } else { Counters::NAMES.len() });
    let changed = changed.filter(|(before, after)| before != after);
    let changed: Vec<_> =
        changed.map(|((name, before), (_, after))| row(name, before as f64, after as f64, brief)).collect();
    let name = if old.name == new.name { label(new) } else { clipped(&format!("{} → {}", label(old), label(new))) };
    if changed.is_empty() && scale != Scale::Time && scale.kernel(old) == scale.kernel(new) {
        return format!("{name}: no change\n");
    }
    let mut rows = vec![vec![name, "before".into(), "after".into(), "change".into()]];
    for clock in Clock::used([&old.time, &new.time].into_iter()) {
        let change =
            clock.seconds(&old.time).zip(clock.seconds(&new.time)).map(|(before, after)| change(before, after));
        rows.push(vec![
            format!("  {}", clock.title),
            clock.cell(&old.time),
            clock.cell(&new.time),
            change.unwrap_or_default(),
        ]);
    }
    if scale == Scale::Cost {
        rows.push(row("cost", old.cost, new.cost, brief));
    }
    if old.bound != new.bound && old.bound.is_some() && new.bound.is_some() {
        let [before, after] = [old.bound, new.bound].map(figures::bound_name);
        rows.push(["  bound", before, after, ""].map(str::to_owned).to_vec());
    }
    rows.extend(changed);
    if are_counted {
        rows.extend(line_changes(scale, old, new));
    }
    aligned(&rows, &[0]) + "\n"
}

/// Lines are matched by their text, since an edit moves their numbers.
fn line_changes(scale: Scale, old: &KernelProfile, new: &KernelProfile) -> Vec<Vec<String>> {
    let mut amounts: BTreeMap<String, [f64; 2]> = BTreeMap::new();
    for (side, kernel) in [old, new].into_iter().enumerate() {
        for line in kernel.lines.iter().filter(|line| line.file.is_some()) {
            let text = line.source.as_deref().map_or_else(|| figures::place(line), |text| text.trim().to_owned());
            amounts.entry(text).or_default()[side] += scale.line(kernel, line);
        }
    }
    let least = LEAST_LINE_CHANGE * scale.kernel(old).max(scale.kernel(new));
    let mut changes: Vec<_> =
        amounts.into_iter().filter(|(_, [before, after])| (after - before).abs() > least).collect();
    changes.sort_by(|(_, a), (_, b)| (b[1] - b[0]).abs().total_cmp(&(a[1] - a[0]).abs()));
    let changes = changes.into_iter().take(MAX_LINES);
    changes
        .map(|(text, [before, after])| row(&format!("`{}`", clipped(&text)), before, after, |it| scale.show(it)))
        .collect()
}
