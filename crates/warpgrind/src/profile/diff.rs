//! `warpgrind report --diff`: what a change did to the counters, the advice and the findings.

use super::figures::{self, brief, three_digits};
use super::table::{aligned, clipped};
use crate::diagnose::where_is;
use crate::output::summary;
use findings::{Advice, Counters, Finding, KernelProfile, Report};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;

const MAX_LINES: usize = 5;

pub struct Diff<'a> {
    pub before: &'a Report,
    pub after: &'a Report,
}

fn change(before: f64, after: f64) -> String {
    match (after - before) / before * 100.0 {
        _ if before == after => "same".into(),
        _ if before == 0.0 => "new".into(),
        percent => format!("{}{}%", if percent > 0.0 { '+' } else { '-' }, three_digits(percent.abs())),
    }
}

fn row(name: &str, before: f64, after: f64) -> Vec<String> {
    vec![format!("  {name}"), brief(before), brief(after), change(before, after)]
}

fn label(kernel: &KernelProfile) -> String {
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
    fn pairs(&self) -> impl Iterator<Item = (&'a KernelProfile, &'a KernelProfile)> {
        with_counterparts(figures::costliest_first(self.after), self.before).filter_map(|(new, old)| Some((old?, new)))
    }

    pub fn new_findings(&self) -> Vec<Finding> {
        findings_only_in(self.after, self.before).cloned().collect()
    }

    /// Each kernel whose cost rose by more than `percent`, and the program if its own did.
    pub fn regressions(&self, percent: f64) -> Vec<String> {
        let kernels = self.pairs().map(|(old, new)| (format!("`{}`", label(new)), old.cost, new.cost));
        let whole = ("all kernels".to_owned(), figures::total_cost(self.before), figures::total_cost(self.after));
        let risen = kernels.chain([whole]).filter(|(_, before, after)| *after > before * (1.0 + percent / 100.0));
        risen.map(|(what, before, after)| format!("the cost of {what}: {}", change(before, after))).collect()
    }

    pub fn render(&self) -> String {
        let mut text: String = self.pairs().map(|(old, new)| kernel_changes(old, new)).collect();
        for (word, own, other) in [("gone", self.before, self.after), ("new", self.after, self.before)] {
            for (kernel, counterpart) in with_counterparts(own.kernels.iter().collect(), other) {
                if counterpart.is_none() {
                    text += &format!("{word}: kernel {}, with a cost of {}\n", label(kernel), brief(kernel.cost));
                }
            }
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
        let [before, after] = [self.before, self.after].map(figures::total_cost);
        if before > 0.0 && after > 0.0 {
            text +=
                &format!("cost of all kernels: {} to {} ({})\n", brief(before), brief(after), change(before, after));
        }
        if self.before.device != self.after.device {
            let [before, after] = [self.before, self.after].map(|report| clipped(&report.device));
            text += &format!("note: the reports are of two devices, {before} and {after}\n");
        }
        if text.is_empty() { "no difference\n".into() } else { text }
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

fn kernel_changes(old: &KernelProfile, new: &KernelProfile) -> String {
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
    let changed = figures(old).zip(figures(new)).filter(|(before, after)| before != after);
    let changed: Vec<_> = changed.map(|((name, before), (_, after))| row(name, before as f64, after as f64)).collect();
    if changed.is_empty() {
        return format!("{}: no change\n", label(new));
    }
    let heading = [label(new), "before".into(), "after".into(), "change".into()].to_vec();
    let rows = [vec![heading, row("cost", old.cost, new.cost)], changed, line_changes(old, new)].concat();
    aligned(&rows, &[0]) + "\n"
}

/// Lines are matched by their text, since an edit moves their numbers.
fn line_changes(old: &KernelProfile, new: &KernelProfile) -> Vec<Vec<String>> {
    let mut costs: BTreeMap<String, [f64; 2]> = BTreeMap::new();
    for (side, kernel) in [old, new].into_iter().enumerate() {
        for line in kernel.lines.iter().filter(|line| line.file.is_some()) {
            let text = line.source.as_deref().map_or_else(|| figures::place(line), |text| text.trim().to_owned());
            costs.entry(text).or_default()[side] += line.cost;
        }
    }
    let mut changes: Vec<_> = costs.into_iter().filter(|(_, [before, after])| before != after).collect();
    changes.sort_by(|(_, a), (_, b)| (b[1] - b[0]).abs().total_cmp(&(a[1] - a[0]).abs()));
    let changes = changes.into_iter().take(MAX_LINES);
    changes.map(|(text, [before, after])| row(&format!("cost of `{}`", clipped(&text)), before, after)).collect()
}
