//! Profiles of made-up launches, whose right times are plain to see.

use super::diff::Diff;
use super::*;
use crate::diagnose::Numbering;
use crate::output::terminal::plain;
use crate::source::stacks::{AddressMap, Symboliser};
use findings::{
    Advice, AdviceKind, Bound, Counters, DeviceFrame, DevicePlace, Explanation, KernelProfile, Launch, LaunchForecast,
    LineProfile, ProfileSet, SourceFrame, Times, Timing, Uncounted,
};

const HEADER: &str = "/usr/include/c++/12/cmath";

/// A process whose script has a line for each of the addresses 1 to 9.
struct Process {
    sources: Sources,
    symboliser: Symboliser,
    addresses: AddressMap,
    profiler: Profiler,
    report: Report,
}

impl Process {
    fn on(backend: Backend) -> Process {
        let frame = |line| SourceFrame { file: Some("/app/train.py".into()), line: Some(line), ..Default::default() };
        let script_frames = (1..10).map(|line| (line.into(), frame(line))).collect();
        let settings = Settings { backend, ..Settings::default() };
        Process {
            sources: Sources::default(),
            symboliser: Symboliser::default(),
            addresses: AddressMap { script_frames, ..Default::default() },
            profiler: Profiler::new(&settings).unwrap(),
            report: Report { backend, device: settings.model, set: Some(ProfileSet::Basic), ..Report::default() },
        }
    }

    fn send(&mut self, event: impl FnOnce(&mut Profiler, Scene)) {
        let Process { sources, symboliser, addresses, profiler, .. } = self;
        event(profiler, Scene { sources, symboliser, addresses, numbering: Numbering::default() });
    }

    fn count(&mut self, profile: LaunchProfile) {
        self.send(|profiler, scene| profiler.add(scene, 1, profile));
    }

    fn measure(&mut self, launch: Launch, seconds: f64, uncounted: Option<Uncounted>) {
        let measurement = Measurement { launch, seconds, uncounted, ..Default::default() };
        self.send(|profiler, scene| profiler.add_measurement(scene, 1, &measurement));
    }

    fn report(mut self) -> Report {
        self.profiler.fill(&self.sources, &mut self.report);
        self.report
    }
}

fn launch(kernel: &str, number: u64, script_line: u64) -> Launch {
    let shape = LaunchShape { kernel: kernel.into(), grid: [1000, 1, 1], block: [32, 1, 1], dynamic_shared: 0 };
    let mut launch = Launch { number, shape, ..Launch::default() };
    launch.stack.0 = [script_line].into();
    launch
}

/// Each place has its frames, innermost first, and its instructions.
fn counts(launch: Launch, places: &[(&[(&str, u32)], u64)]) -> LaunchProfile {
    let mut profile = LaunchProfile { launch, ..LaunchProfile::default() };
    for (number, &(frames, warp_instructions)) in (0..).zip(places) {
        let function = &profile.launch.shape.kernel;
        let frame = |&(file, line): &(&str, u32)| DeviceFrame {
            function: function.clone(),
            file: Some(file.into()),
            line,
            column: 1,
        };
        let place = DevicePlace { frames: frames.iter().map(frame).collect(), ptx_line: number, ..Default::default() };
        profile.new_places.push((number, place));
        profile.counters.push((number, Counters { warp_instructions, ..Counters::default() }.values()));
    }
    profile
}

fn times(pairs: &[(Bound, f64)]) -> Times {
    Times::from(BTreeMap::from_iter(pairs.iter().copied()))
}

/// Line 1 has many instructions and line 2 few, but line 2's atomics take 4 seconds. The launch takes one.
fn contended(number: u64) -> LaunchProfile {
    let forecast = LaunchForecast {
        demands: times(&[(Bound::Atomics, 4.0), (Bound::Issue, 1e-5), (Bound::Launch, 1.0)]),
        places: vec![(0, times(&[(Bound::Issue, 1e-5)])), (1, times(&[(Bound::Atomics, 4.0)]))],
        ..LaunchForecast::default()
    };
    let places: [(&[_], _); 2] = [(&[("/app/k.cu", 1)], 300), (&[("/app/k.cu", 2)], 100)];
    LaunchProfile { forecast: Some(forecast), ..counts(launch("k", number, 1), &places) }
}

fn forecast_run() -> Report {
    let mut process = Process::on(Backend::Cpu);
    (0..2).for_each(|number| process.count(contended(number)));
    process.report()
}

fn measured_run(has_demands: bool) -> Report {
    let mut process = Process::on(Backend::Gpu);
    process.count(LaunchProfile { forecast: contended(0).forecast.filter(|_| has_demands), ..contended(0) });
    (0..2).for_each(|number| process.measure(launch("k", number, 1 + number), 8.0, None));
    process.measure(launch("closed", 2, 2), 20.0, Some(Uncounted::NoPtx));
    process.report()
}

fn line_times(kernel: &KernelProfile) -> Vec<Option<f64>> {
    kernel.lines.iter().map(|line| line.time.seconds()).collect()
}

fn merged(reports: &[&Report]) -> Report {
    let mut all = Report { kernels: reports.iter().flat_map(|it| it.kernels.clone()).collect(), ..reports[0].clone() };
    merge::fold_equal(&mut all);
    all
}

#[test]
fn forecasts_are_summed_and_rank_the_lines() {
    let report = forecast_run();
    let kernel = &report.kernels[0];
    assert_eq!((kernel.time.forecast_seconds, kernel.time.measured_seconds), (Some(10.0), None));
    assert_eq!((kernel.bound, line_times(kernel)), (Some(Bound::Atomics), vec![Some(0.0), Some(8.0)]));
    let text = plain(&table::render(&report));
    assert!(text.find("k.cu:2").unwrap() < text.find("k.cu:1").unwrap() && text.contains("= k.cu:2 makes"), "{text}");
    let csv = csv::render(&report);
    let ends: Vec<_> = csv.lines().map(|row| row.rsplit(',').take(2).collect::<Vec<_>>()).collect();
    assert_eq!(ends, [["bound", "forecast_seconds"], ["issue", "0"], ["atomics", "8"], ["", "2"]]);
}

#[test]
fn measured_time_is_shared_out_and_counts_are_scaled() {
    let report = measured_run(true);
    let kernel = &report.kernels[0];
    assert_eq!((kernel.time.forecast_seconds, kernel.time.measured_seconds), (None, Some(16.0)));
    assert_eq!((kernel.launches, kernel.scaled_launches, kernel.counters.warp_instructions), (2, 1, 800));
    assert_eq!(line_times(kernel), [Some(0.0), Some(14.0)]);
    assert_eq!(line_times(&measured_run(false).kernels[0]), [Some(12.0), Some(4.0)]);

    let sites: Vec<_> = figures::launch_sites(&report)
        .into_iter()
        .map(|(it, kernel)| (it.line, it.time.seconds(), &*kernel.name))
        .collect();
    assert_eq!(sites, [(2, Some(28.0), "closed"), (1, Some(8.0), "k")]);
    let text = plain(&table::render(&report));
    assert!(
        text.lines().nth(1).unwrap().starts_with("closed") && text.contains("of `closed`: it has no PTX"),
        "{text}"
    );
}

#[test]
fn a_forecast_and_a_measurement_of_one_kernel_do_not_add_up() {
    let (forecast, measured) = (forecast_run(), measured_run(true));
    let both = merged(&[&measured, &forecast]);
    assert_eq!(both.kernels, merged(&[&forecast, &measured]).kernels);
    let kernel = &both.kernels[0];
    assert_eq!((kernel.time.forecast_seconds, kernel.time.measured_seconds), (Some(10.0), Some(16.0)));
    assert_eq!((kernel.launches, kernel.counters.warp_instructions), (2, 800));
    assert_eq!(kernel.lines.iter().map(|line| line.counters.warp_instructions).sum::<u64>(), 800);
    assert!(!both.notes.concat().contains("different launches"));

    let more = merged(&[&forecast, &measured, &forecast]);
    assert_eq!((more.kernels[0].time.forecast_seconds, more.kernels[0].launches), (Some(20.0), 4));
    assert!(more.notes.concat().contains("of `k` are of different launches"));
}

#[test]
fn a_report_with_no_times_is_merged_and_compared_by_cost() {
    let (timed, mut timeless) = (forecast_run(), forecast_run());
    timeless.kernels[0].time = Timing::default();
    let both = merged(&[&timed, &timeless]);
    assert_eq!((both.kernels[0].time, both.kernels[0].cost), (Timing::default(), 400.0));
    timeless.kernels[0].cost /= 2.0;
    let diff = Diff::new(&timeless, &timed);
    assert_eq!(diff.regressions(2.0).unwrap(), ["the cost of `k`: +100%", "the cost of all kernels: +100%"]);
    assert!(diff.render().contains("one report has no times"));
}

#[test]
fn the_lines_of_headers_count_at_the_users_lines() {
    let mut process = Process::on(Backend::Cpu);
    let (first, second) = ([(HEADER, 418), ("/app/k.cu", 4)], [(HEADER, 418), ("/app/k.cu", 6)]);
    let places =
        [(&first[..], 300), (&[(HEADER, 418)], 41), (&second, 100), (&[(HEADER, 0)], 7), (&[("/app/k.cu", 9)], 1)];
    process.count(counts(launch("own", 0, 1), &places));
    let functor = [("/app/k.cu", 2), ("/usr/include/cub/reduce.cuh", 70)];
    process.count(counts(launch("cub", 1, 5), &[(&functor, 10), (&functor[1..], 90)]));
    let report = process.report();
    let lines = report.kernels.iter().flat_map(|kernel| &kernel.lines);
    let lines: Vec<_> =
        lines.map(|line| format!("{} {}", figures::place(line), line.counters.warp_instructions)).collect();
    assert_eq!(lines, ["/app/k.cu:4 330", "/app/k.cu:6 118", "/app/k.cu:9 1", "/app/k.cu:2 10", "/app/train.py:5 90"]);
}

/// Each kernel has its name, its launches and its microseconds.
fn run(is_measured: bool, kernels: &[(&str, u64, f64)]) -> Report {
    let kernel = |&(name, launches, microseconds): &(&str, u64, f64)| {
        let seconds = Some(microseconds / 1e6);
        let time = Timing {
            forecast_seconds: seconds.filter(|_| !is_measured),
            measured_seconds: seconds.filter(|_| is_measured),
        };
        KernelProfile { name: name.into(), symbol: name.into(), launches, time, ..Default::default() }
    };
    Report { device: "h100".into(), kernels: kernels.iter().map(kernel).collect(), ..Report::default() }
}

#[test]
fn work_may_move_between_kernels_without_a_regression() {
    let before = run(false, &[("a", 1, 100.0), ("b", 4, 100.0), ("large", 1, 1e5)]);
    let slower = |after: &[_]| {
        let after = run(false, &[after, &[("large", 1, 1e5)]].concat());
        Diff::new(&before, &after).regressions(2.0).unwrap().join("; ").replace("the forecast time of ", "")
    };
    assert_eq!(slower(&[("a", 1, 101.0), ("b", 4, 100.0)]), "");
    assert_eq!(slower(&[("a", 1, 110.0), ("b", 4, 10.0)]), "`a`: +10%");
    let sped_up = run(false, &[("a", 1, 150.0), ("b", 4, 100.0), ("large", 1, 1e3)]);
    assert_eq!(Diff::new(&before, &sped_up).regressions(2.0).unwrap(), [""; 0]);
    // Fused, in whole and in part; split in two; renamed.
    assert_eq!(slower(&[("a", 1, 190.0)]), "");
    assert_eq!(slower(&[("a", 1, 150.0), ("b", 1, 25.0)]), "");
    assert_eq!(slower(&[("a", 1, 100.0), ("b1", 4, 60.0), ("b2", 4, 30.0)]), "");
    assert_eq!(slower(&[("a", 1, 100.0), ("c", 4, 100.0)]), "");
    assert_eq!(slower(&[("a", 1, 250.0)]), "`a`: +150%");
    assert_eq!(slower(&[("a", 1, 100.0), ("c", 4, 200.0)]), "what replaces `b`: +100%");
}

#[test]
fn noise_is_no_regression_and_unlike_times_are_not_judged() {
    let judge = |before: &Report, after: &Report| {
        Diff::new(before, after).regressions(2.0).map(|all| all.len()).map_err(|it| it.to_string())
    };
    let measured = |microseconds| run(true, &[("a", 1, microseconds)]);
    assert_eq!(judge(&measured(3.0), &measured(4.5)), Ok(0));
    assert_eq!(judge(&measured(1000.0), &measured(1060.0)), Ok(0));
    assert_eq!(judge(&measured(1000.0), &measured(1100.0)), Ok(2));
    let polling = |microseconds| {
        let mut report = run(false, &[("a", 1, microseconds)]);
        report.kernels[0].polls = true;
        report
    };
    assert_eq!([110.0, 130.0].map(|after| judge(&polling(100.0), &polling(after))), [Ok(0), Ok(2)]);
    let forecast = run(false, &[("a", 1, 3.0)]);
    assert!(judge(&forecast, &measured(3.0)).unwrap_err().contains("one report is forecast"));
    assert!(judge(&forecast, &Report { device: "t4".into(), ..forecast.clone() }).unwrap_err().contains("h100 and t4"));
    let text = plain(&Diff::new(&forecast, &measured(4.0)).render());
    assert!(
        text.contains("forecast    3 µs") && text.contains("4 µs") && text.contains("against a measurement"),
        "{text}"
    );
}

/// Searching a list for each of these would take billions of steps.
#[test]
fn very_many_kernels_are_merged_and_compared() {
    const COUNT: usize = 30_000;
    let mut one = Report::default();
    for name in (0..COUNT).map(|number| format!("k{number}")) {
        let lines = vec![LineProfile { line: Some(2), cost: 1.0, ..Default::default() }];
        let (kind, explanation, saving) = (AdviceKind::Spill, Explanation::default(), Default::default());
        one.advice.push(Advice { kind, kernel: name.clone(), waste: 1.0, saving, explanation, access: None });
        one.kernels.push(KernelProfile { symbol: name.clone(), name, cost: 1.0, lines, ..Default::default() });
    }
    let mut both = one.clone();
    both.kernels.extend(one.kernels.clone());
    both.advice.extend(one.advice.clone());
    both.kernels[COUNT].lines[0].line = Some(1);
    merge::fold_equal(&mut both);

    let lines = |kernel: &KernelProfile| kernel.lines.iter().map(|it| (it.line, it.cost)).collect::<Vec<_>>();
    assert_eq!(lines(&both.kernels[0]), [(Some(1), 1.0), (Some(2), 1.0)]);
    assert_eq!(lines(&both.kernels[1]), [(Some(2), 2.0)]);
    assert_eq!(both.advice.iter().map(|advice| advice.waste).collect::<Vec<_>>(), vec![2.0; COUNT]);
    assert_eq!(Diff::new(&one, &both).regressions(50.0).unwrap().len(), COUNT + 1);
}
