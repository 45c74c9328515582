//! The forecast against the times of a real GPU. `tests/forecast/record` records them.

use crate::harness::*;
use crate::profile::profile;
use findings::Bound;
use std::fs;

/// Kernels whose times on the GPU are closer than this may rank either way.
const TIE: f64 = 1.05;

#[derive(Debug)]
struct Kernel {
    name: String,
    forecast: f64,
    measured: f64,
}

fn microseconds(text: &str) -> Vec<(&str, f64)> {
    let rows = text.lines().filter(|row| !row.starts_with('#')).map(|row| row.split_once('\t').unwrap());
    rows.map(|(name, time)| (name, time.parse().unwrap())).collect()
}

/// The program times itself with events, which give the forecast.
fn kernels(set: &str, model: &str) -> Vec<Kernel> {
    let program = build_plain(&format!("forecast/{set}.cu"), &["-O3", "-arch=sm_90", "-lineinfo"]);
    let (done, _) = profile(&program.path, &scratch().path().join("profile.json"), &["--model", model], &[]);
    assert_eq!(done.code, 0, "{}", done.stderr);
    let recorded = fs::read_to_string(fixture(&format!("forecast/{set}.{model}.tsv"))).unwrap();
    let (ours, theirs) = (microseconds(&done.stdout), microseconds(&recorded));
    assert!(ours.iter().map(|it| it.0).eq(theirs.iter().map(|it| it.0)), "{}", done.stdout);
    let kernel = |((name, forecast), (_, measured)): ((&str, _), _)| Kernel { name: name.into(), forecast, measured };
    ours.into_iter().zip(theirs).map(kernel).collect()
}

/// The faster on the GPU comes first.
fn pairs(kernels: &[Kernel]) -> impl Iterator<Item = (&Kernel, &Kernel)> {
    kernels.iter().flat_map(|a| kernels.iter().filter(|b| a.measured < b.measured).map(move |b| (a, b)))
}

fn assert_accurate(set: &str, model: &str) {
    let kernels = kernels(set, model);
    let mut errors: Vec<f64> = kernels.iter().map(|it| (it.forecast / it.measured - 1.0).abs()).collect();
    errors.sort_by(f64::total_cmp);
    let close = kernels.iter().filter(|it| (0.5..=2.0).contains(&(it.forecast / it.measured))).count();
    let (in_order, all) = (pairs(&kernels).filter(|(a, b)| a.forecast < b.forecast).count(), pairs(&kernels).count());
    let median = errors[errors.len() / 2];
    println!("{set}, {model}: median error {median:.3}, {close} of {} close, {in_order} of {all} pairs", kernels.len());
    assert!(kernels.len() >= 30 && median < 0.25, "{kernels:#?}");
    assert!(10 * close >= 9 * kernels.len() && 10 * in_order >= 9 * all, "{kernels:#?}");
}

#[test]
fn the_kernels_that_shaped_the_model_are_forecast() {
    assert_accurate("development", "h100");
}

#[test]
fn more_of_those_are_forecast() {
    assert_accurate("development_2", "h100");
}

#[test]
fn kernels_that_were_held_out_are_forecast() {
    assert_accurate("held_out", "h100");
    assert_accurate("held_out", "h200");
}

#[test]
fn steps_of_optimisation_rank_as_on_the_gpu() {
    let kernels = kernels("ranked", "h100");
    for (faster, slower) in pairs(&kernels).filter(|(a, b)| TIE * a.measured < b.measured) {
        assert!(faster.forecast < slower.forecast, "{} against {}", faster.name, slower.name);
    }
}

#[test]
fn the_forecast_is_the_same_for_any_workers_and_addresses() {
    let (program, folder) = (build("forecast/mechanisms.cu", &["-arch=sm_90"]), scratch());
    let times = |jobs, unused: &[&str]| {
        let (_, report) = profile(&program.path, &folder.path().join(jobs), &["--jobs", jobs], unused);
        report
            .kernels
            .into_iter()
            .map(|it| (it.name, it.time.forecast_seconds.unwrap(), it.bound.unwrap(), it.polls))
            .collect::<Vec<_>>()
    };
    let (one, three) = (times("1", &[]), times("3", &["one", "two"]));
    for (one, three) in one.iter().zip(&three) {
        assert!((one.1 / three.1 - 1.0).abs() < if one.3 { 0.02 } else { 1e-4 }, "{one:?} against {three:?}");
    }
    let kinds: Vec<_> = one.iter().map(|(name, _, bound, polls)| (name.as_str(), *bound, *polls)).collect();
    assert_eq!(kinds[..2], [("gather", Bound::Dram, false), ("read_pinned", Bound::Bus, false)]);
    // 4 MiB at the 42 to 51 GB/s that `bench/microbenchmarks/bandwidth.cu` measured.
    assert!((82e-6..102e-6).contains(&one[1].1), "{one:?}");
    assert!(kinds[2].2, "{kinds:?}");
    // A thousand turns take at least a trip to the L2 cache each, and a sleep at least its time.
    assert!(one[3].1 > 1000.0 * 160e-9 && one[4].1 >= 100e-6, "{one:?}");
}
