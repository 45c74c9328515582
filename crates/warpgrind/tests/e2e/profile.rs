//! `warpgrind profile`, `report --diff` and the watchdog forecast.

use crate::harness::*;
use findings::{Bound, Counters, KernelProfile, LineProfile, Report, Severity};
use std::fs;
use std::path::Path;

pub fn advised() -> Program {
    build("profile/advised.cu", &["-gencode=arch=compute_75,code=[sm_90,compute_75]"])
}

fn slow() -> Program {
    build("profile/slow.cu", &["-arch=sm_90"])
}

/// Runs `warpgrind profile --json FILE OPTIONS PROGRAM ARGUMENTS`.
pub fn profile(program: &Path, json: &Path, options: &[&str], arguments: &[&str]) -> (Finished, Report) {
    let mut command = warpgrind();
    command.current_dir(program.parent().unwrap()).args(["profile", "--json"]).arg(json).args(options);
    let done = finish(command.arg(program).args(arguments));
    assert!(json.exists(), "{done:?}");
    (done, read_report(json))
}

fn marked_line(marker: &str) -> u32 {
    let source = fs::read_to_string(fixture("profile/advised.cu")).unwrap();
    source.lines().position(|line| line.contains(marker)).unwrap() as u32 + 1
}

fn at_line(kernel: &KernelProfile, marker: &str) -> Counters {
    kernel.lines.iter().find(|line| line.line == Some(marked_line(marker))).unwrap().counters
}

#[test]
fn sectors_and_wavefronts_equal_nsight_computes() {
    let (program, folder) = (build("profile/counted.cu", &["-arch=sm_90"]), scratch());
    let (done, report) = profile(&program.path, &folder.path().join("profile.json"), &[], &[]);
    assert_eq!((done.code, done.stdout.as_str()), (0, "ok\n"), "{}", done.stderr);
    let recorded = fs::read_to_string(fixture("profile/counted.tsv")).unwrap();
    let rows: Vec<_> = recorded.lines().filter(|row| !row.starts_with('#')).collect();
    assert_eq!(rows.len(), report.kernels.len());
    for (row, KernelProfile { name, counters: it, .. }) in rows.iter().zip(&report.kernels) {
        let (recorded_name, counts) = row.split_once('\t').unwrap();
        let theirs: Vec<u64> = counts.split('\t').map(|count| count.parse().unwrap()).collect();
        let ours = [
            it.global_sectors,
            it.global_sectors_ideal,
            it.shared_wavefronts,
            it.shared_wavefronts_ideal,
            it.local_sectors,
        ];
        assert_eq!((recorded_name, &ours[..2]), (name.as_str(), &theirs[..2]));
        // docs/profiler.md explains each of these.
        match recorded_name {
            // In each of 8 warps, 16 loads of one wavefront become 4 of two.
            "merged_by_ptxas" => assert_eq!(ours[2], theirs[2] + 8 * (16 - 4 * 2)),
            "shared_load<uint4>" => assert!((2..4).all(|index| ours[index].abs_diff(theirs[index]) <= 8), "{ours:?}"),
            gather if gather.starts_with("async_gather") => assert!(ours[2] < theirs[2] && ours[3] == theirs[3]),
            _ => assert_eq!(ours[2..], theirs[2..], "{name}"),
        }
    }
}

#[track_caller]
fn assert_advice_is_as_marked(file: &str, done: &Finished, report: &Report) {
    assert_eq!((done.code, report.findings.len()), (0, 0), "{}", done.stderr);
    let source = fs::read_to_string(fixture(file)).unwrap();
    let marked = source.lines().zip(1..).filter_map(|(text, line)| Some((line, text.split_once("// advice: ")?.1)));
    let mut given: Vec<_> =
        report.advice.iter().map(|it| (it.explanation.locations[0].frame.line.unwrap(), it.kind.name())).collect();
    given.sort();
    assert_eq!(given, marked.collect::<Vec<_>>(), "{}", done.stderr);
    assert!(report.advice.is_sorted_by_key(|it| (it.saving.depends_on_input, -it.saving.saving_seconds.unwrap())));
}

#[test]
fn advice_is_given_where_it_saves_time() {
    let folder = scratch();
    let (done, report) = profile(&slow().path, &folder.path().join("profile.json"), &["--set", "full"], &[]);
    assert_advice_is_as_marked("profile/slow.cu", &done, &report);
    let remedies =
        ["`cub::BlockReduce`", "`__shfl_down_sync`", "write `x * x`", "call `sinf`", "`1 / scale`", "a tile of"];
    assert_has(&done.stderr, &remedies);
    assert_eq!(done.stderr.matches("the cure would save about").count(), report.advice.len());
    let both: Vec<_> = report.advice.iter().filter(|advice| advice.kernel == "two_faults").collect();
    assert_eq!(both[0].kind.name(), "contended-atomic");
    assert!(both[1].saving.saving_share < Some(0.01) && both[1].explanation.notes[0].contains("hides it"));
    // Its input would fill the GPU.
    assert!(report.advice.iter().all(|advice| !advice.saving.depends_on_input));

    let kernel = |name: &str| report.kernels.iter().find(|kernel| kernel.name == name).unwrap();
    let seconds = |name| kernel(name).time.forecast_seconds.unwrap();
    for (slow, cured) in
        [("atomic_for_each", "atomic_for_a_block"), ("square_by_pow", "square"), ("waves_in_double", "waves")]
    {
        let promised =
            report.advice.iter().find(|advice| advice.kernel == slow).unwrap().saving.saving_seconds.unwrap();
        let saved = seconds(slow) - seconds(cured);
        assert!((0.5..2.0).contains(&(promised / saved)), "{slow}: {promised} against {saved}");
    }
    assert_eq!(
        [kernel("atomic_for_each").bound, kernel("one_block").bound],
        [Some(Bound::Atomics), Some(Bound::Latency)]
    );
    for KernelProfile { name, lines, time, .. } in &report.kernels {
        let seconds = |line: &&LineProfile| line.time.forecast_seconds.unwrap();
        assert!(lines.iter().max_by(|a, b| seconds(a).total_cmp(&seconds(b))).unwrap().account.is_some(), "{name}");
        assert!(lines.iter().map(|line| seconds(&line)).sum::<f64>() < time.forecast_seconds.unwrap(), "{name}");
        assert!(lines.iter().all(|line| line.file.as_ref().unwrap().ends_with("slow.cu")), "{name}");
    }
}

#[test]
fn a_sound_kernel_has_an_account_and_no_advice() {
    let folder = scratch();
    let run =
        |options: &[&str]| profile(&slow().path, &folder.path().join("profile.json"), options, &["square"]).0.stderr;
    let text = run(&[]);
    assert_has(&text, &["with no advice", "  = slow.cu:", "times are forecasts for the NVIDIA H100"]);
    assert!(!text.contains("not measured"));
    let mut tables = text.lines().filter(|line| !line.starts_with("  = "));
    assert!(tables.all(|line| line.chars().count() <= 120), "{text}");
}

#[test]
fn a_reduction_in_the_place_of_contended_atomics_is_no_regression() {
    let folder = scratch();
    for scenario in ["each", "block"] {
        profile(&slow().path, &folder.path().join(scenario), &[], &[scenario]);
    }
    let (done, _) = profile(&slow().path, &folder.path().join("other"), &["--model", "rtx5090"], &["block"]);
    assert_has(&done.stderr, &["scaled from its published figures; it was not measured"]);
    let diff = |files: [&str; 2]| {
        finish(warpgrind().current_dir(&folder).args(["report", "--diff", "--fail-on-regression"]).args(files))
    };
    let [better, worse, unlike] = [["each", "block"], ["block", "each"], ["block", "other"]].map(diff);
    assert_eq!([better.code, worse.code, unlike.code], [0, 86, 2]);
    assert_has(&better.stdout, &["atomic_for_each → atomic_for_a_block", "gone: advice contended-atomic"]);
    assert_has(&worse.stdout, &["regression: the forecast time of all kernels: +"]);
    assert_has(&unlike.stderr, &["two devices, h100 and rtx5090"]);
}

#[test]
fn only_the_wasteful_kernels_get_advice() {
    let folder = scratch();
    let (done, report) = profile(&advised().path, &folder.path().join("profile.json"), &["--set", "full"], &[]);
    assert_advice_is_as_marked("profile/advised.cu", &done, &report);
    // These launches are tiny, which is no reason to begin with the grid.
    assert_eq!(report.advice.last().unwrap().kind.name(), "small-grid");
    let remedies = ["`matrix` with a stride of 256 bytes", "32-way", "from 32 to 33", "`i + i / 32`", "write `0.3f`"];
    assert_has(&done.stderr, &remedies);

    let histogram = report.kernels.iter().find(|kernel| kernel.name == "histogram").unwrap().counters;
    // Of two atomics for each of 1024 threads, the second has 32 lanes at one address.
    assert_eq!(histogram.atomics, 2048);
    assert!((32 * 31..32 * 31 + 128).contains(&histogram.atomic_collisions));
}

#[test]
fn instructions_and_flops_are_counted_by_warp_and_line() {
    let folder = scratch();
    let csv = folder.path().join("lines.csv");
    let options = ["--csv", csv.to_str().unwrap()];
    let (_, report) = profile(&advised().path, &folder.path().join("profile.json"), &options, &["count"]);
    let (kernel, work) = (&report.kernels[0], at_line(&report.kernels[0], "counted: work"));
    assert_eq!((work.warp_instructions, work.thread_instructions), (4 * 20 * 99, 128 * 20 * 99));
    assert_eq!(kernel.counters.fp32_flops, 2 * 20 * (128 * 99 + 64));
    // 40 threads are one warp and a part of the next.
    let guard = at_line(kernel, "counted: branch");
    assert_eq!((guard.branches, guard.divergent_branches, guard.interleaved_branches), (4, 1, 0));
    assert_eq!((guard.global_requests, guard.global_sectors), (2, 5));

    let tensor = report.kernels[1].counters;
    assert_eq!((tensor.tensor_flops, tensor.fp16_flops, tensor.fp64_flops), (2 * 16 * 8 * 8, 32 * 4, 32 * 2));
    assert_eq!((tensor.shared_wavefronts, tensor.shared_wavefronts_ideal), (2 * 8, 2));

    let csv = fs::read_to_string(csv).unwrap();
    let column = csv.lines().next().unwrap().split(',').position(|name| name == "fp32_flops").unwrap();
    let flops = csv.lines().skip(1).map(|row| row.split(',').nth(column).unwrap().parse::<u64>().unwrap());
    assert_eq!(flops.sum::<u64>(), kernel.counters.fp32_flops);
}

#[test]
fn launches_workers_and_merged_reports_add_up() {
    let (program, folder) = (advised(), scratch());
    let file = |name: &str| folder.path().join(name);
    let (_, one) = profile(&program.path, &file("one"), &["--jobs", "1", "--launch-count", "1"], &["long"]);
    let (_, both) = profile(&program.path, &file("both"), &["--jobs", "3"], &["long"]);
    finish(warpgrind().current_dir(&folder).args(["report", "one", "one", "--json", "twice"]));
    assert_eq!(both.kernels[0].counters.values(), one.kernels[0].counters.values().map(|count| 2 * count));
    let sums = |KernelProfile { launches, counters, cost, bound, lines, .. }: &KernelProfile| {
        (*launches, *counters, *cost, *bound, lines.iter().map(|line| line.counters).collect::<Vec<_>>())
    };
    let twice = &read_report(&file("twice")).kernels[0];
    assert_eq!(sums(twice), sums(&both.kernels[0]));
    let [merged, direct] = [twice, &both.kernels[0]].map(|kernel| kernel.time.forecast_seconds.unwrap());
    assert!((merged / direct - 1.0).abs() < 0.01, "{merged} against {direct}");
}

#[test]
fn a_capture_gives_the_counters_of_its_launch() {
    let (program, folder) = (advised(), scratch());
    let capture = folder.path().join("launch.wgc");
    let options = ["--capture", capture.to_str().unwrap(), "--capture-launch", "0"];
    let (_, direct) = profile(&program.path, &folder.path().join("direct"), &options, &["unpadded"]);
    let (done, replayed) = profile(&capture, &folder.path().join("replayed"), &[], &[]);
    assert_eq!(replayed.kernels[0].counters, direct.kernels[0].counters);
    assert_has(&done.stderr, &["advice[bank-conflict]", "tile[x][y]"]);
}

#[test]
fn a_hidden_overrun_is_found_and_the_profile_completes() {
    let (program, folder) = (build("cases/tile_overrun_hidden.cu", &[]), scratch());
    let json = folder.path().join("profile.json");
    let (done, report) = profile(&program.path, &json, &["--set", "full"], &[]);
    assert_eq!((done.code, done.stdout.as_str(), report.findings.len()), (86, "ok\n", 1), "{}", done.stderr);
    assert_eq!(report.findings[0].kind.name(), "out-of-bounds");
    // All 1024 threads reach the last line, and store 4 bytes each.
    assert_eq!(
        report.kernels[0].lines.iter().rfind(|line| line.access.is_some()).unwrap().counters.global_sectors,
        128
    );
    if installed("check-jsonschema") {
        let mut validator = std::process::Command::new("check-jsonschema");
        let with_advice = folder.path().join("advice.json");
        profile(&advised().path, &with_advice, &[], &["unpadded"]);
        validator.arg("--schemafile").arg(fixture("../../../docs/report.schema.json")).args([json, with_advice]);
        let done = finish(&mut validator);
        assert_eq!(done.code, 0, "{done:?}");
    }
}

#[test]
fn a_diff_shows_the_change_and_can_fail_on_a_regression() {
    let (program, folder) = (advised(), scratch());
    for scenario in ["padded", "unpadded"] {
        let file = folder.path().join(scenario);
        profile(&program.path, &file, &[], &[scenario]);
        // As if one kernel had been edited.
        fs::write(&file, fs::read_to_string(&file).unwrap().replace("<32, 1>", "<32, 0>")).unwrap();
    }
    finish(warpgrind().current_dir(&folder).args(["--json", "plain", "true"]));
    let diff = |words: &[&str]| finish(warpgrind().current_dir(&folder).args(["report", "--diff"]).args(words));
    let worse = diff(&["padded", "unpadded"]);
    assert_eq!(worse.code, 0);
    assert_has(&worse.stdout, &["256", "4224", "+1550%", "new: advice bank-conflict", "tile[x][y]"]);
    assert_eq!(diff(&["--fail-on-regression", "padded", "unpadded"]).code, 86);
    assert_eq!(diff(&["--fail-on-regression=500", "padded", "unpadded"]).code, 0);
    assert_eq!(diff(&["--fail-on-regression", "unpadded", "padded"]).code, 0);
    assert_has(&diff(&["padded", "padded"]).stdout, &["no change"]);
    assert_has(&diff(&["padded"]).stderr, &["two reports"]);
    assert_has(&diff(&["--fail-on-regression", "padded", "plain"]).stderr, &["plain holds no complete profile"]);
}

#[test]
fn a_launch_that_would_outlast_the_watchdog_is_forecast() {
    let program = advised();
    // The 512 threads of one block do 100 multiply-adds 1,040 times. On 8 lanes at 1296 MHz that is 5.14 ms.
    let run = |options: &[&str]| program.check(&[&["--model", "gtx280"], options].concat(), &["slow"]);
    let warned = run(&["--watchdog", "5ms"]);
    assert_eq!((warned.code, warned.kinds()), (0, vec!["watchdog"]), "{}", warned.stderr);
    assert_eq!(warned.report.findings[0].severity, Severity::Warning);
    assert_has(&warned.stderr, &["would take about 5.", "a forecast", "TdrDelay", "Interactive"]);
    run(&["--watchdog", "6ms"]).assert_clean();
    run(&[]).assert_clean();
}
