//! `warpgrind profile --backend gpu`, on the simulated GPU.

use crate::harness::*;
use crate::profile::{advised, profile};
use crate::tensor_maps::HOPPER;
use findings::{Counters, KernelProfile, Report};
use std::fs;

fn measured() -> Program {
    build("profile/measured.cu", &["-arch=sm_90"])
}

fn profile_on_gpu(program: &Program, options: &[&str], arguments: &[&str]) -> (Finished, Report) {
    let (mut command, folder) = (warpgrind_on_gpu(), scratch());
    let json = folder.path().join("profile.json");
    command.current_dir(&program.folder).args(["profile", "--json"]).arg(&json).args(options);
    let done = finish(command.arg(&program.path).args(arguments));
    assert!(json.exists(), "{done:?}");
    (done, read_report(&json))
}

fn scenarios(is_chosen: impl Fn(&str) -> bool) -> Vec<(String, String)> {
    let source = fs::read_to_string(fixture("profile/measured.cu")).unwrap();
    let marked = source.lines().filter_map(|line| line.trim().strip_prefix("SCENARIO(")?.split_once("// profile: "));
    let named = marked.map(|(name, mark)| (name.trim_end_matches([')', ' ']).to_owned(), mark.to_owned()));
    let chosen: Vec<_> = named.filter(|(_, mark)| is_chosen(mark)).collect();
    assert!(!chosen.is_empty());
    chosen
}

fn assert_same_counts(program: &Program, arguments: &[&str]) -> (Report, Report) {
    let (done, on_gpu) = profile_on_gpu(program, &[], arguments);
    let (expected, on_cpu) = profile(&program.path, &scratch().path().join("profile.json"), &[], arguments);
    assert_eq!((done.code, &done.stdout), (0, &expected.stdout), "{arguments:?}: {}", done.stderr);
    let counts = |it: &KernelProfile| {
        let lines: Vec<(_, Counters)> = it.lines.iter().map(|line| (line.line, line.counters)).collect();
        (it.name.clone(), it.launches, it.resources.clone(), it.bytes_touched, it.counters, lines)
    };
    assert_eq!(on_gpu.kernels.len(), on_cpu.kernels.len());
    for (kernel, expected) in on_gpu.kernels.iter().zip(&on_cpu.kernels) {
        assert_eq!(counts(kernel), counts(expected), "{arguments:?}");
        assert!(kernel.time.measured_seconds.is_some() && kernel.uncounted.is_empty(), "{kernel:?}");
    }
    (on_gpu, on_cpu)
}

#[test]
fn counts_are_those_of_the_virtual_gpu() {
    assert_same_counts(&build("profile/counted.cu", &["-arch=sm_90"]), &[]);
    for (name, _) in scenarios(|mark| mark == "same counts") {
        assert_same_counts(&measured(), &[&name]);
    }
}

#[test]
fn unoptimised_code_has_the_same_counts_too() {
    let program = build_plain("profile/measured.cu", &["-arch=sm_90", "-G"]);
    for name in ["in_place", "variables", "pointers", "divergent", "printing"] {
        assert_same_counts(&program, &[name]);
    }
}

#[test]
fn samples_and_strides_give_the_same_advice() {
    let (on_gpu, on_cpu) = assert_same_counts(&advised(), &[]);
    let of_accesses = |report: &Report| {
        let advice = report.advice.iter().filter(|it| ["uncoalesced", "bank-conflict"].contains(&it.kind.name()));
        let mut words: Vec<_> =
            advice.map(|it| (it.explanation.message.clone(), it.explanation.help.clone())).collect();
        words.sort();
        words
    };
    assert!(of_accesses(&on_cpu).len() >= 4);
    assert_eq!(of_accesses(&on_gpu), of_accesses(&on_cpu));
}

#[test]
fn results_are_those_of_one_run_and_a_launch_without_counts_says_why() {
    // The first needs two devices, and the second has a kernel for each of two reasons.
    let more = [("peer", "another device"), ("waiting", "beside work that does not end")];
    for (name, mark) in
        scenarios(|mark| mark != "same counts").into_iter().chain(more.map(|(a, b)| (a.into(), b.into())))
    {
        let (done, report) = profile_on_gpu(&measured(), &[], &[&name]);
        assert_eq!((done.code, done.stdout.as_str()), (0, "ok\n"), "{name}: {}", done.stderr);
        assert!(report.kernels.iter().all(|kernel| kernel.time.measured_seconds.is_some()), "{name}");
        let reasons: Vec<_> = report.kernels.iter().flat_map(|kernel| &kernel.uncounted).map(|it| &it.reason).collect();
        if mark == "counted" {
            assert!(reasons.is_empty() && report.kernels[0].counters.global_sectors > 0, "{name}: {reasons:?}");
        } else {
            assert!(reasons.iter().any(|reason| reason.contains(&mark)), "{name}: {reasons:?}");
            assert!(!report.unchecked.is_empty(), "{name}");
        }
    }
}

#[test]
fn child_launches_and_maps_in_memory_are_only_timed() {
    let with_children = build("profile/measured.cu", &["-arch=sm_90", "-rdc=true"]);
    let with_maps = build("programs/tensor_maps.cu", &[HOPPER]);
    for (program, name, reason) in
        [(with_children, "children", "launches kernels"), (with_maps, "maps_in_memory", "tensor map")]
    {
        let (done, report) = profile_on_gpu(&program, &[], &[name]);
        assert_eq!((done.code, done.stdout.as_str()), (0, "ok\n"), "{}", done.stderr);
        assert_has(&report.kernels[0].uncounted[0].reason, &[reason]);
    }
}

#[test]
fn a_kernel_without_ptx_has_its_time_and_its_line() {
    let (done, report) = profile_on_gpu(&measured(), &[], &["closed"]);
    assert_eq!((done.code, done.stdout.as_str()), (0, "ok\n"), "{}", done.stderr);
    let kernel = &report.kernels[0];
    assert!(kernel.time.measured_seconds.is_some() && kernel.uncounted[0].reason.contains("no PTX"), "{kernel:?}");
    assert_has(kernel.launched_at[0].source.as_deref().unwrap(), &["closed_add<<<"]);
}

#[test]
fn counted_launches_are_checked_and_the_others_are_listed() {
    for (name, kind) in [("overrunning", "out-of-bounds"), ("asserting", "assert")] {
        let (done, report) = profile_on_gpu(&measured(), &[], &[name]);
        assert_eq!((done.code, done.stdout.as_str()), (86, "ok\n"), "{}", done.stderr);
        assert_eq!(report.findings.iter().map(|it| it.kind.name()).collect::<Vec<_>>(), [kind]);
    }
    let (_, report) = profile_on_gpu(&measured(), &["--checks", "all"], &["in_place"]);
    assert_eq!((report.launches.seen, report.launches.checked, report.kernels[0].scaled_launches), (7, 3, 2));
    let reasons: Vec<_> = report.unchecked.iter().map(|it| &it.reason).collect();
    assert!(["only-timed", "not-in-profile"].iter().all(|reason| reasons.iter().any(|it| it == reason)), "{reasons:?}");
}

#[test]
fn options_choose_the_launches() {
    let options = ["--kernel", "^add$", "--launch-skip", "1", "--launch-count", "2"];
    let (done, report) = profile_on_gpu(&measured(), &options, &["in_place"]);
    assert_eq!((done.code, done.stdout.as_str()), (0, "ok\n"), "{}", done.stderr);
    let kernels: Vec<_> =
        report.kernels.iter().map(|it| (&*it.name, it.launches, it.counters.global_requests)).collect();
    assert_eq!(kernels, [("add", 2, 2 * 2 * 32)]);

    let (_, report) = profile_on_gpu(&measured(), &["--stop-after", "5"], &["in_place"]);
    assert_eq!(report.kernels.iter().map(|it| it.launches).collect::<Vec<_>>(), [3, 2]);
}

#[test]
fn the_timeline_has_each_streams_launches_copies_and_fills() {
    let (done, report) = profile_on_gpu(&measured(), &[], &["threads"]);
    assert_eq!(done.code, 0, "{}", done.stderr);
    assert_eq!(report.kernels[0].launched_at.iter().map(|site| site.launches).collect::<Vec<_>>(), [240]);
    let [timeline] = &report.timelines[..] else { panic!("{:?}", report.timelines) };
    let pieces = |row: &findings::StreamRow| row.bars.iter().map(|bar| bar.count).sum::<u64>();
    assert!(timeline.is_measured);
    assert_eq!(timeline.streams.iter().map(pieces).collect::<Vec<_>>(), [2, 60, 60, 60, 60]);
}
