//! `warpgrind explain` on the logs in `tests/logs`, in the forms in which people paste them.

use crate::harness::*;
use object::{Object, ObjectSymbol};
use std::fs;
use std::process::Command;

/// The answer with its line breaks undone.
pub fn explain(words: &[&str]) -> String {
    let done = finish(warpgrind().arg("explain").args(words));
    assert_eq!(done.code, 0, "{done:?}");
    done.stdout.split_whitespace().collect::<Vec<_>>().join(" ")
}

pub fn explain_bytes(log: &[u8], options: &[&str]) -> String {
    let folder = scratch();
    let path = folder.path().join("log.txt");
    fs::write(&path, log).unwrap();
    explain(&[&[path.to_str().unwrap()], options].concat())
}

fn answer(name: &str) -> String {
    let log = fs::read_to_string(fixture(&format!("logs/{name}.txt"))).unwrap();
    let each =
        |before: &str, after: &str| log.lines().map(|line| format!("{before}{line}{after}\n")).collect::<String>();
    let utf16 = format!("\u{feff}{}", each("", "\r")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms = [
        each("", "\r"),
        each("\x1b[1;31m", "\x1b[0m"),
        each("2025-03-01T12:00:07.1234567Z ", ""),
        each("[1,0]<stdout>:", ""),
        each("3: ", ""),
        each("> ", ""),
        log.replace(' ', "\u{a0}"),
        format!("Hi all, my kernel fails at 0x10 in some way:\n```\n{log}```\nAny ideas? Thanks!"),
    ];
    let plain = explain_bytes(log.as_bytes(), &[]);
    for form in forms.into_iter().map(String::into_bytes).chain([utf16]) {
        assert_eq!(explain_bytes(&form, &[]), plain);
    }
    plain
}

#[test]
fn each_log_meets_the_patterns_beside_it() {
    let paths = fs::read_dir(fixture("logs")).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|ending| ending == "expect")).collect();
    assert!(paths.len() >= 7);
    for path in paths {
        let answer = answer(path.file_stem().unwrap().to_str().unwrap());
        for pattern in fs::read_to_string(&path).unwrap().lines() {
            assert!(matches(pattern, &answer), "{path:?} wants {pattern} in: {answer}");
        }
    }
}

fn matches(pattern: &str, answer: &str) -> bool {
    regex_lite::Regex::new(&format!("(?i){pattern}")).unwrap().is_match(answer)
}

#[test]
fn pasted_messages_get_the_advice_that_fits() {
    let mut failures = Vec::new();
    for case in fs::read_to_string(fixture("logs/pasted.cases")).unwrap().split("\n\n") {
        let (wishes, log): (Vec<_>, Vec<_>) = case.lines().partition(|line| line.starts_with(['+', '!']));
        assert!(!wishes.is_empty(), "{case}");
        let log = log.join("\n");
        let answer = explain_bytes(log.as_bytes(), &[]);
        for wish in wishes.iter().filter(|wish| matches(&wish[2..], &answer) != wish.starts_with('+')) {
            failures.push(format!("{log}\n{wish}\n{answer}"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
fn a_flood_is_one_cause() {
    let parts = [
        "at module_table_tail.cu:14",
        "one cause, not 33 errors",
        "threads 33 to 63 of block 365",
        "just past the end of an allocation of 187,144 bytes",
        "follows from it: - cudaErrorLaunchFailure (error 719) from cudaMemcpy",
        "1 leak (24 bytes)",
    ];
    assert_has(&answer("sanitizer_flood"), &parts);
}

#[test]
fn a_checker_trips_the_watchdog() {
    assert_has(
        &answer("checker_trips_watchdog"),
        &["display watchdog (TDR)", "before CUDA 10.1", "event 4101", "TdrDelay"],
    );
}

#[test]
fn a_fortran_copy_is_innocent() {
    let parts = [
        "kernel `fill_cells`, probably of module `grid_gpu_mod`",
        "copyout Memcpy: that call is innocent",
        "--binary ./solver",
    ];
    assert_has(&answer("fortran_module_read"), &parts);
}

#[test]
fn xids_are_sorted_by_culprit() {
    let parts = [
        "the program's fault",
        "shared or local memory",
        "follows from it: - Xid 43",
        "old drivers",
        "hardware or power",
    ];
    assert_has(&answer("kernel_log"), &parts);
}

#[test]
fn a_failure_under_the_profiler_has_two_causes() {
    assert_has(&answer("profiler_launch_failed"), &["`blend`", "overrun or race", "profiler's own", "--set basic"]);
}

#[test]
fn a_pytorch_assertion_is_the_cause() {
    let parts = [
        "`t >= 0 && t < n_classes` failed",
        "Loss.cu:250",
        "follows from it: - cudaErrorAssert",
        "CUDA_LAUNCH_BLOCKING=1",
    ];
    assert_has(&answer("pytorch_assert"), &parts);
}

#[test]
fn host_offsets_are_resolved_in_a_binary() {
    let folder = scratch();
    fs::write(folder.path().join("solver.cpp"), "\n\nint main() { return 0; }\n").unwrap();
    for (flag, expected) in
        [("-g", "solver.cpp:3"), ("-g0", "is in `main`; it has no line because the host code was built without -g")]
    {
        assert!(
            Command::new("g++")
                .current_dir(&folder)
                .args([flag, "-no-pie", "solver.cpp", "-osolver"])
                .status()
                .unwrap()
                .success()
        );
        let binary = folder.path().join("solver");
        let bytes = fs::read(&binary).unwrap();
        let offset = object::File::parse(&*bytes).unwrap().symbol_by_name("main").unwrap().address() - 0x40_0000 + 5;
        let log = fs::read_to_string(fixture("logs/fortran_module_read.txt"))
            .unwrap()
            .replace("0x2a114", &format!("{offset:#x}"));
        assert_has(&explain_bytes(log.as_bytes(), &["--binary", binary.to_str().unwrap()]), &[expected]);
    }
}

#[test]
fn codes_names_and_kinds() {
    let subjects: [(&[&str], &str); 9] = [
        (&["719"], "cudaErrorLaunchFailure"),
        (&["CUDA_ERROR_LAUNCH_FAILED"], "(error 719)"),
        (&["cudaErrorIllegalAddress"], "(error 700)"),
        (&["77"], "cudaErrorIllegalAddress"),
        (&["CURAND_STATUS_LAUNCH_FAILURE"], "earlier kernel"),
        (&["xid", "13"], "program's fault"),
        (&["warp-mask"], "Usual causes"),
        (&["unspecified launch failure"], "(error 719)"),
        (&["CUDA grid launch failed: CUcontext: 1 CUmodule: 2 Function: _Z4edgePh"], "Nsight debugger"),
    ];
    subjects.iter().for_each(|(words, part)| assert_has(&explain(words), &[part]));
}

#[test]
fn an_unknown_text_is_said_to_be_so() {
    let texts = [
        "cp: invalid argument",
        "Illegal instruction (core dumped)",
        "commit of XID 48213",
        "import torch",
        "Connection refused",
    ];
    for text in texts {
        let done = finish(warpgrind().args(["explain", text]));
        assert_eq!(done.code, 1, "{done:?}");
        assert_has(&done.stdout, &["recognises nothing"]);
    }
}
