//! Sums the profiles of several runs or ranks.
//!
//! A kernel that was both forecast and measured did its work once, so it keeps both times and the virtual GPU's counts.

use super::figures::{self, is_same_device, share};
use super::{lines, timeline};
use crate::lists::{fold_by_key, push_new, unique};
use crate::text::listed;
use findings::{Advice, Backend, Counters, KernelProfile, LaunchSite, LineProfile, Report, Saving};
use hardware::overlap;
use std::collections::HashSet;
use std::mem::take;

/// A remark, if times of different devices are about to be summed or set side by side.
pub fn mixed_devices(reports: &[Report]) -> Option<String> {
    let timed = reports.iter().filter(|report| report.kernels.iter().any(|kernel| kernel.time.seconds().is_some()));
    let devices = unique(timed.map(|report| (report.device.as_str(), report.backend == Backend::Gpu)));
    let is_mixed = devices.iter().any(|(device, _)| !is_same_device(device, devices[0].0));
    is_mixed.then(|| format!("these times are of different devices: {}", listed(unique(devices.iter().map(|it| it.0)))))
}

/// Sums the entries of each kernel, line and piece of advice, in a report that lists those of several runs or ranks.
pub fn fold_equal(report: &mut Report) {
    if report.kernels.iter().any(|kernel| kernel.time.seconds().is_none()) {
        drop_forecasts(report);
    }
    let source = |kernel: &KernelProfile| (kernel.symbol.clone(), kernel.time.is_only_measured());
    let kernels = fold_by_key(take(&mut report.kernels), source, add_kernel);
    report.notes.extend(unlike_launches(&kernels));
    report.kernels = fold_by_key(kernels, |kernel| kernel.symbol.clone(), join);
    for kernel in &mut report.kernels {
        kernel.lines = fold_by_key(take(&mut kernel.lines), lines::key, add_line);
        kernel.lines.sort_by_cached_key(lines::key);
        kernel.launched_at = fold_by_key(take(&mut kernel.launched_at), |it| (it.file.clone(), it.line), add_site);
        kernel.uncounted = fold_by_key(
            take(&mut kernel.uncounted),
            |it| it.reason.clone(),
            |sum, more| sum.launches = sum.launches.saturating_add(more.launches),
        );
    }
    let place = |it: &Advice| {
        let frame = it.explanation.locations.first().map(|location| &location.frame);
        (it.kind, it.kernel.clone(), frame.map(|it| (it.file.clone(), it.line, it.column)))
    };
    let advice = fold_by_key(take(&mut report.advice), |it| (place(it), it.saving.of_measured_time), add_advice);
    report.advice = fold_by_key(advice, place, |kept, other| {
        if other.saving.of_measured_time {
            *kept = other;
        }
    });
    rank_advice(&mut report.advice);
    report.notes.extend(timeline::keep_first(&mut report.timelines));
}

pub fn rank_advice(advice: &mut [Advice]) {
    let has_times = advice.iter().all(|it| it.saving.saving_seconds.is_some());
    let worth = |it: &Advice| it.saving.saving_seconds.filter(|_| has_times).unwrap_or(it.waste);
    advice.sort_by(|a, b| {
        a.saving
            .depends_on_input
            .cmp(&b.saving.depends_on_input)
            .then(worth(b).total_cmp(&worth(a)))
            .then(b.waste.total_cmp(&a.waste))
    });
}

/// A sum of only some runs' forecasts would be too small.
fn drop_forecasts(report: &mut Report) {
    for kernel in report.kernels.iter_mut().filter(|kernel| kernel.time.forecast_seconds.is_some()) {
        (kernel.time.forecast_seconds, kernel.bound, kernel.demands, kernel.traffic, kernel.account) =
            Default::default();
        for line in &mut kernel.lines {
            (line.time.forecast_seconds, line.bound, line.account) = Default::default();
        }
        kernel.launched_at.iter_mut().for_each(|site| site.time.forecast_seconds = None);
        push_new(&mut report.notes, "one of the reports has no times, so forecasts are left out".into());
    }
    for advice in report.advice.iter_mut().filter(|advice| !advice.saving.of_measured_time) {
        advice.saving.saving_seconds = None;
    }
}

fn unlike_launches(kernels: &[KernelProfile]) -> Option<String> {
    let (measured, forecast): (Vec<_>, Vec<_>) = kernels.iter().partition(|kernel| kernel.time.is_only_measured());
    let symbols: HashSet<_> = forecast.iter().map(|it| &it.symbol).collect();
    let launches: HashSet<_> = forecast.iter().map(|it| (&it.symbol, it.launches, it.grid, it.block)).collect();
    let unlike: Vec<_> = measured
        .iter()
        .filter(|it| symbols.contains(&it.symbol) && !launches.contains(&(&it.symbol, it.launches, it.grid, it.block)))
        .map(|kernel| kernel.name.as_str())
        .collect();
    (!unlike.is_empty()).then(|| {
        format!("the forecast and the measurement of {} are of different launches", figures::some_kernels(&unlike))
    })
}

fn add_kernel(sum: &mut KernelProfile, kernel: KernelProfile) {
    sum.launches = sum.launches.saturating_add(kernel.launches);
    sum.scaled_launches = sum.scaled_launches.saturating_add(kernel.scaled_launches);
    sum.bytes_touched = sum.bytes_touched.saturating_add(kernel.bytes_touched);
    sum.cost += kernel.cost;
    sum.counters.add(&kernel.counters);
    sum.time.add(&kernel.time);
    sum.demands.add(&kernel.demands);
    sum.bound = overlap::chief_bound(&sum.demands, &sum.demands);
    sum.traffic.add(&kernel.traffic);
    sum.polls |= kernel.polls;
    sum.uncounted.extend(kernel.uncounted);
    sum.launched_at.extend(kernel.launched_at);
    sum.lines.extend(kernel.lines);
}

/// Exactly one of the two comes from a real GPU alone.
fn join(kept: &mut KernelProfile, mut measured: KernelProfile) {
    if kept.time.is_only_measured() {
        std::mem::swap(kept, &mut measured);
    }
    kept.time.add(&measured.time);
    let uncounted = |line| LineProfile { cost: 0.0, counters: Counters::default(), ..line };
    kept.lines.extend(measured.lines.into_iter().map(uncounted));
    kept.launched_at.extend(measured.launched_at.into_iter().map(|site| LaunchSite { launches: 0, ..site }));
}

pub fn add_line(sum: &mut LineProfile, line: LineProfile) {
    sum.cost += line.cost;
    sum.counters.add(&line.counters);
    sum.time.add(&line.time);
    sum.account = sum.account.take().or(line.account);
}

pub fn add_site(sum: &mut LaunchSite, site: LaunchSite) {
    sum.launches = sum.launches.saturating_add(site.launches);
    sum.time.add(&site.time);
}

fn add_advice(sum: &mut Advice, advice: Advice) {
    sum.waste += advice.waste;
    let kernel_seconds = |it: &Saving| Some(share(it.saving_seconds?, it.saving_share?));
    let (own, more) = (&mut sum.saving, advice.saving);
    let whole = kernel_seconds(own).zip(kernel_seconds(&more)).map(|(a, b)| a + b);
    own.saving_seconds = own.saving_seconds.zip(more.saving_seconds).map(|(a, b)| a + b);
    own.saving_share = own.saving_seconds.zip(whole).map(|(part, whole)| share(part, whole)).or(own.saving_share);
}
