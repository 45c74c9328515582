//! Events and the timeline on the virtual GPU, under `profile`.

use crate::harness::*;
use crate::libraries::build_with_libraries;
use crate::profile::profile;
use findings::{BarKind, Report};
use std::collections::BTreeMap;
use std::path::Path;

/// An H100's published rates, for one microsecond.
const MEMORY_BYTES: f64 = 3.35e6;
const LINK_BYTES: f64 = 63e3;
const MULTIPLY_ADDS: f64 = 33.5e6;

struct Timed {
    microseconds: BTreeMap<String, f64>,
    report: Report,
}

fn timed(program: &Path, options: &[&str], arguments: &[&str]) -> Timed {
    let folder = scratch();
    let (done, report) = profile(program, &folder.path().join("profile.json"), options, arguments);
    Timed::of(&done, report)
}

fn program() -> Program {
    build("profile/timed.cu", &["-arch=sm_90"])
}

impl Timed {
    fn of(done: &Finished, report: Report) -> Timed {
        assert_eq!(report.program.exit_code, Some(0), "{}", done.stderr);
        let pairs = done.stdout.lines().map(|line| line.split_once(' ').unwrap());
        Timed { microseconds: pairs.map(|(name, time)| (name.into(), time.parse().unwrap())).collect(), report }
    }

    #[track_caller]
    fn assert_equal(&self, name: &str, expected: f64) {
        let time = self.microseconds[name];
        assert!((time - expected).abs() < 0.01 + 1e-3 * expected, "{name} is not {expected}: {:?}", self.microseconds);
    }

    /// No work beats the published rate, and this work comes near it.
    #[track_caller]
    fn assert_near_peak(&self, name: &str, least: f64) {
        let allowed = least..1.5 * least + 4.0;
        assert!(allowed.contains(&self.microseconds[name]), "{name} is not in {allowed:?}: {:?}", self.microseconds);
    }
}

#[test]
fn events_follow_the_order_of_streams_and_leave_out_the_host() {
    let program = program();
    let it = timed(&program.path, &[], &[]);
    let time = |name: &str| it.microseconds[name];
    let bytes = f64::from(16 << 20);
    it.assert_near_peak("fill", bytes / MEMORY_BYTES);
    it.assert_near_peak("on_device", 2.0 * bytes / MEMORY_BYTES);
    it.assert_near_peak("upload", bytes / LINK_BYTES);
    it.assert_near_peak("two_uploads", 2.0 * bytes / LINK_BYTES);
    assert!(time("pageable") > 2.0 * time("upload"));
    it.assert_equal("both_ways", time("upload").max(time("download")));
    it.assert_equal("upload_apart", 0.0);

    it.assert_equal("launch_with_rests", time("launch"));
    it.assert_equal("ten_launches", 10.0 * time("launch"));
    assert!(time("narrow_on_two_streams") < 1.1 * time("narrow"));
    it.assert_equal("upload_beside_launch", time("upload"));
    for name in ["upload_then_event", "upload_then_host", "graph"] {
        it.assert_equal(name, time("upload") + time("launch"));
    }
    assert!(it.report.launches.repeated > 0);
    assert_eq!(timed(&program.path, &["--run-repeats"], &[]).microseconds, it.microseconds);
    assert!(
        it.report.notes.contains(&"event timings are forecasts of the GPU's work, without the host's time".to_owned())
    );
}

#[test]
fn two_events_give_a_launchs_forecast_and_streams_share_the_device() {
    let it = timed(&program().path, &[], &[]);
    for (name, kernel) in [("launch", "wide"), ("narrow", "narrow")] {
        let kernel = it.report.kernels.iter().find(|it| it.name.starts_with(kernel)).unwrap();
        it.assert_equal(name, 1e6 * kernel.time.forecast_seconds.unwrap() / kernel.launches as f64);
    }
    assert!(it.microseconds["two_streams"] > 1.7 * it.microseconds["launch"], "{:?}", it.microseconds);
}

#[test]
fn a_slower_model_takes_longer_and_a_launch_that_is_left_out_is_empty() {
    let program = build("profile/timed.cu", &["-arch=compute_75"]);
    let it = timed(&program.path, &["--model", "t4", "--kernel", "narrow"], &[]);
    it.assert_near_peak("fill", f64::from(16 << 20) / 320e3);
    it.assert_near_peak("upload", f64::from(16 << 20) / 15.8e3);
    assert!((0.5..4.0).contains(&it.microseconds["launch"]), "{:?}", it.microseconds);
    assert_eq!(it.report.notes.iter().filter(|note| note.contains("left out count as empty kernels")).count(), 1);
}

#[test]
fn the_timeline_has_the_gap_in_which_the_host_rests() {
    let report = timed(&program().path, &[], &["gaps"]).report;
    let [timeline] = &report.timelines[..] else { panic!("{:?}", report.timelines) };
    let kinds: Vec<Vec<_>> = timeline.streams.iter().map(|row| row.bars.iter().map(|bar| bar.kind).collect()).collect();
    assert_eq!(kinds, [vec![BarKind::Fill; 3], vec![BarKind::Launch], vec![BarKind::CopyToHost]]);
    let [launch, copy] = [1, 2].map(|row| &timeline.streams[row].bars[0]);
    assert_eq!((launch.name.as_deref(), copy.bytes), (Some("wide"), 16 << 20));
    let rest = timeline.waits.last().unwrap();
    assert!(rest.seconds >= 0.2 && rest.start == launch.end && rest.end == copy.start, "{timeline:?}");
}

#[test]
fn a_librarys_call_takes_its_arithmetic_or_its_bytes() {
    let Some(program) = build_with_libraries("timed.cu") else { return };
    let it = timed(&program.path, &[], &[]);
    it.assert_near_peak("product", 4.0 * 512.0 * 256.0 * 512.0 / MULTIPLY_ADDS);
    it.assert_near_peak("scaling", f64::from(8 << 20) / MEMORY_BYTES);
}

#[test]
fn an_operation_of_pytorch_takes_its_arithmetic_or_its_bytes() {
    if python_package("torch").is_none() {
        return;
    }
    let (folder, script) = (scratch(), fixture("python/torch_timed.py"));
    let json = folder.path().join("profile.json");
    let done = finish(warpgrind().args(["profile", "--json"]).arg(&json).arg("python3").arg(script));
    let it = Timed::of(&done, read_report(&json));
    it.assert_near_peak("sum", f64::from(12 << 20) / MEMORY_BYTES);
    for name in ["product", "linear", "replayed"] {
        it.assert_near_peak(name, f64::from(1 << 30) / MULTIPLY_ADDS);
    }
    it.assert_near_peak("convolution", 4.0 * 64.0 * 64.0 * 64.0 * 64.0 * 9.0 / MULTIPLY_ADDS);
    it.assert_near_peak("attention", 2.0 * 8.0 * 512.0 * 512.0 * 64.0 / MULTIPLY_ADDS);
    let bars = it.report.timelines[0].streams.iter().flat_map(|row| &row.bars);
    assert_eq!(bars.filter(|bar| bar.name.as_deref() == Some("aten::mm")).count(), 2);
}
