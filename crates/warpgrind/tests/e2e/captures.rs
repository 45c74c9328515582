//! `--capture` and `warpgrind replay`.

use crate::debugger::{debug, debugged};
use crate::harness::*;
use findings::Report;
use std::fs;
use std::path::Path;

fn replay(file: &Path) -> Run {
    let folder = scratch();
    let json = folder.path().join("report.json");
    let done = finish(warpgrind().current_dir(&folder).arg("replay").arg(file).arg("--json").arg(&json));
    Run { report: read_report(&json), code: done.code, stdout: done.stdout, stderr: done.stderr }
}

#[track_caller]
fn assert_same_findings(replayed: &Report, original: &Report) {
    let essence = |report: &Report| {
        let places = |it: &findings::Finding| {
            it.explanation.locations.iter().map(|at| (at.role, at.frame.line)).collect::<Vec<_>>()
        };
        let findings = report.findings.iter();
        findings
            .map(|it| (it.kind, it.explanation.message.clone(), it.count, it.fingerprint.clone(), places(it)))
            .collect::<Vec<_>>()
    };
    assert_eq!(original.findings.len(), 1);
    assert_eq!(essence(replayed), essence(original));
}

#[test]
fn launches_from_an_h100_replay_with_its_findings() {
    for name in ["module_table_tail", "host_vector_passed_to_kernel", "walk"] {
        let on_gpu = read_report(&fixture(&format!("captures/{name}.json")));
        let run = replay(&fixture(&format!("captures/{name}.wgc")));
        assert_eq!(
            (run.code, on_gpu.backend, run.report.backend),
            (86, findings::Backend::Gpu, findings::Backend::Cpu),
            "{}",
            run.stderr
        );
        assert_same_findings(&run.report, &on_gpu);
    }
    // 2.5 + 'b' - 3, then 7.5 + 1 + 3 + 'h' + 0.333 / 4.
    let run = replay(&fixture("captures/values.wgc"));
    assert_eq!((run.code, &*run.stdout), (0, "sum 213.1\n"));
}

#[test]
fn a_launch_from_an_h100_is_debugged_with_its_own_source_lines() {
    let output = debug(&fixture("captures"), &["module_table_tail.wgc"], &["run", "print i", "list 18,24"]).stdout;
    assert_has(&output, &["14\t  double radius = radii[i];", "$1 = 23393", "24\t  potential<<<"]);
    assert!(!output.contains("std::vector"), "host code that no report quotes is not captured");
}

#[test]
fn the_first_failing_launch_is_saved_as_it_was_before_it_ran() {
    let (program, folder) = (debugged(), scratch());
    let file = folder.path().join("walk.wgc");
    let run = program.check(&["--capture", file.to_str().unwrap()], &["walk"]);
    assert_has(&run.stderr, &["launch 1 is captured", "= to stop there: warpgrind debug ./debugged walk"]);
    assert_same_findings(&replay(&file).report, &run.report);
    // The first launch added 5 * 3; the failing one would add as much twice more.
    let output = debug(folder.path(), &["walk.wgc"], &["start", "print *total", "print node->payload[0]@3"]).stdout;
    assert_has(&output, &["$1 = 15", "$2 = {5, 5, 0}"]);
}

#[test]
fn freed_and_undefined_memory_stay_so() {
    let folder = scratch();
    let file = folder.path().join("launch.wgc");
    for name in ["graph_replays_freed_workspace", "kron_accumulates_into_fresh_buffer"] {
        let run = build(&format!("cases/{name}.cu"), &[]).check(&["--capture", file.to_str().unwrap()], &[]);
        let replayed = replay(&file);
        assert_eq!(replayed.report.findings[0].explanation.message, run.report.findings[0].explanation.message);
    }
}

#[test]
fn a_chosen_launch_keeps_the_heap_blocks_of_earlier_ones() {
    let folder = scratch();
    let file = folder.path().join("heap.wgc");
    debugged().check(&["--capture", file.to_str().unwrap(), "--capture-launch", "1"], &["heap"]);
    let run = replay(&file);
    assert_eq!((run.code, &*run.stdout), (0, "kept 11\n"), "{}", run.stderr);
}

#[test]
fn says_why_nothing_was_captured() {
    let (program, folder) = (debugged(), scratch());
    let file = folder.path().join("none.wgc");
    for (options, reason) in [
        (&[][..], "no launch failed"),
        (&["--capture-launch", "1"], "there is no launch 1 among 1 launch"),
        (&["--capture-launch", "0", "--capture-limit", "1"], "at least 2 MiB of memory, and the cap is 1 MiB"),
    ] {
        let options = [&["--checks", "memory", "--capture", file.to_str().unwrap()], options].concat();
        assert_has(&program.check(&options, &["saxpy", "140000"]).stderr, &[reason]);
        assert!(!file.exists());
    }
}

#[test]
fn a_file_that_is_no_capture_is_never_overwritten() {
    let folder = scratch();
    fs::write(folder.path().join("app"), "precious").unwrap();
    let done = finish(warpgrind().current_dir(&folder).args(["--capture", "app", "true"]));
    assert_eq!((done.code, fs::read_to_string(folder.path().join("app")).unwrap()), (2, "precious".into()));
}

#[test]
fn damaged_files_are_refused_by_name() {
    let (whole, folder) = (fs::read(fixture("captures/walk.wgc")).unwrap(), scratch());
    let flipped = [&whole[..900], &[!whole[900]], &whole[901..]].concat();
    for (bytes, message) in
        [(&whole[..900], "it is truncated"), (&flipped, "its checksum is wrong"), (b"#!/bin/sh\n", "not a capture")]
    {
        fs::write(folder.path().join("bad.wgc"), bytes).unwrap();
        for command in ["replay", "debug"] {
            let done = finish(warpgrind().current_dir(&folder).args([command, "bad.wgc"]));
            assert_eq!(done.code, 2, "{}", done.stderr);
            assert_has(&done.stderr, &["cannot replay `bad.wgc`", message]);
        }
    }
}
