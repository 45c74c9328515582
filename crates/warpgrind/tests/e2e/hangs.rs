//! Endless kernels are told from slow ones, and never by time alone.

use crate::harness::*;
use findings::{Severity, Status};
use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

fn programs() -> [Program; 2] {
    [build("programs/hangs.cu", &[]), build_plain("programs/hangs.cu", &["-g", "-G"])]
}

#[track_caller]
fn assert_proven(program: &Program, scenario: &str, kind: &str, words: &[&str]) {
    // The budget only keeps a failing test from running for ever.
    let run = program.check(&["--kernel-timeout", "60s"], &[scenario]);
    assert_eq!(run.kinds(), [kind], "{scenario}: {}", run.stderr);
    assert_has(&run.stderr, &[&["this is certain"], words].concat());
}

#[test]
fn a_loop_whose_deciding_state_repeats_is_a_hang() {
    for program in programs() {
        for scenario in ["empty", "probe", "climb", "bisect", "newton", "barriers", "votes"] {
            assert_proven(&program, scenario, "hang", &[]);
        }
    }
}

#[test]
fn a_loop_whose_counter_never_meets_its_test_is_a_hang() {
    for program in programs() {
        for scenario in ["overstep", "largest", "inexact"] {
            assert_proven(&program, scenario, "hang", &["counter can never meet"]);
        }
    }
}

#[test]
fn threads_that_nobody_can_release_are_a_deadlock() {
    for program in programs() {
        for (scenario, line) in [
            ("lock", "atomicCAS"),
            ("tries", "++tries"),
            ("public", "*flag"),
            ("count", "bar.sync"),
            ("awaited_server", "*request"),
            ("idle_threads", "*flag"),
        ] {
            assert_proven(&program, scenario, "deadlock", &[line]);
        }
    }
}

#[test]
fn a_long_loop_that_ends_is_left_alone() {
    for (program, rounds) in programs().iter().zip(["2000000", "600000"]) {
        for scenario in ["search", "wrap", "time", "memory", "warps", "lanes", "roles", "bounded", "late", "clock"] {
            program.check(&[], &[scenario, rounds]).assert_clean();
        }
    }
}

#[test]
fn a_kernel_waits_for_as_long_as_the_host_can_release_it() {
    let program = build("programs/hangs.cu", &[]);
    std::thread::scope(|scope| {
        for scenario in ["sleeper", "alarm", "woken", "callback", "server"] {
            let program = &program;
            scope.spawn(move || {
                program.check(&["--checks", "hang,race", "--kernel-timeout", "60s"], &[scenario]).assert_clean()
            });
        }
    });
}

#[test]
fn a_budget_ends_any_loop_as_a_hang() {
    let program = build("programs/hangs.cu", &[]);
    for [option, budget] in [["--max-steps", "20000"], ["--kernel-timeout", "300ms"]] {
        let run = program.check(&[option, budget], &["chatter"]);
        assert_eq!((run.kinds(), run.code), (vec!["hang"], 86), "{}", run.stderr);
        assert_has(&run.stderr, &[option, "data[0] == 0"]);
    }
}

#[test]
fn a_long_kernel_gets_a_note_and_an_interrupt_then_a_warning() {
    let (program, scratch) = (build("programs/hangs.cu", &[]), scratch());
    let json = scratch.path().join("report.json");
    let mut command = warpgrind();
    command.args(["--jobs", "1", "--json"]).arg(&json).arg(&program.path).arg("chatter");
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut stderr = BufReader::new(child.stderr.take().unwrap());
    let mut text = String::new();
    stderr.read_line(&mut text).unwrap();
    assert!(Command::new("kill").arg(child.id().to_string()).status().unwrap().success());
    stderr.read_to_string(&mut text).unwrap();
    child.wait().unwrap();

    assert!(text.starts_with("note: `chatters` is still running after 10 s"), "{text}");
    let report = read_report(&json);
    let findings: Vec<_> = report.findings.iter().map(|it| (it.kind.name(), it.severity)).collect();
    assert_eq!((report.status, findings), (Status::Interrupted, vec![("hang", Severity::Warning)]), "{text}");
}
