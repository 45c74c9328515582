//! Options, exit codes, and the program's own input, output and signals.

use crate::harness::*;
use findings::Status;
use rustix::process::{Pid, Signal, kill_process};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

pub fn scenarios() -> Program {
    build("programs/scenarios.cu", &[])
}

#[test]
fn the_readme_shows_the_examples_real_report() {
    let root = fixture("../../..").canonicalize().unwrap();
    let done = finish(warpgrind().current_dir(&root).args(["--fetch-nvcc", "examples/saxpy.cu"]));
    assert_eq!(done.code, 86, "{}", done.stderr);
    let report = &done.stderr[done.stderr.find("error[").unwrap()..done.stderr.find("\nwarpgrind:").unwrap()];
    assert_has(&fs::read_to_string(root.join("README.md")).unwrap(), &[report]);
}

#[test]
fn old_coursework_in_several_files_builds_and_runs() {
    let run = check(
        &fixture("programs"),
        &["--fetch-nvcc", "--nvcc-flags", "-DOFFSET=2 -w", "coursework.cu", "coursework_square.cu", "--", "5"],
    );
    assert_eq!((run.code, run.stdout.as_str()), (0, "49\n"), "{}", run.stderr);
    assert_has(&run.stderr, &["event timings on the virtual GPU are not GPU times"]);
}

#[test]
fn the_program_keeps_its_input_arguments_and_exit_code() {
    let input = File::open(fixture("programs/coursework_square.cu")).unwrap();
    let done = finish(warpgrind().stdin(input).args(["sh", "-c", "tail -n 1; echo \"$1\"; exit 7", "sh", "--json"]));
    assert_eq!((done.code, done.stdout.as_str()), (7, "}\n--json\n"));
    assert_has(&done.stderr, &["nothing was checked", "it made no CUDA call"]);
    assert_eq!(finish(warpgrind().args(["sh", "-c", "kill -ABRT $$"])).code, -6);
}

#[test]
fn the_program_inherits_its_signals_as_it_would_bare() {
    let show = ["grep", "^Sig[IB]", "/proc/self/status"];
    let states: [&[&str]; 3] = [
        &["--default-signal"],
        &["--ignore-signal=PIPE,INT,HUP,CHLD,USR1", "--block-signal=TERM,USR2,RTMIN"],
        &["--ignore-signal", "--block-signal"],
    ];
    for state in states {
        let signals = |launcher: &[&str]| -> Vec<String> {
            let done = finish(Command::new("env").args(state).args(launcher).args(show).stdin(Stdio::null()));
            done.stdout.lines().filter(|line| line.starts_with("Sig")).map(str::to_owned).collect()
        };
        let bare = signals(&[]);
        assert_eq!(bare.len(), 2);
        assert_eq!(signals(&[WARPGRIND, "--schedules", "2"]), [&bare[..]; 2].concat(), "{state:?}");
        let twice = [WARPGRIND, "debug", "--batch", "-ex", "run", "-ex", "run", "--args"];
        assert_eq!(signals(&twice), [&bare[..]; 2].concat(), "{state:?}");
        let exit = finish(Command::new("env").args(state).args([WARPGRIND, "--backend", "cpu", "sh", "-c", "exit 7"]));
        assert_eq!(exit.code, 7, "{state:?}");
    }
}

#[test]
fn auto_says_why_it_took_the_virtual_gpu() {
    let done = finish(warpgrind().env("CUDA_VISIBLE_DEVICES", "").args(["--backend", "auto", "true"]));
    assert_has(&done.stderr, &["on the virtual GPU (h100)", "so kernels run on the CPU"]);
}

#[test]
fn exit_codes_follow_the_options() {
    let program = scenarios();
    let code = |options: &[&str], scenario| program.check(options, &[scenario]).code;
    assert_eq!(code(&[], "clean"), 0);
    assert_eq!(code(&[], "race"), 86);
    assert_eq!(code(&["--error-exitcode", "5"], "race"), 5);
    assert_eq!(code(&["--checks", "memory,leak"], "race"), 0);
    assert_eq!(code(&["--kernel", "^fill"], "race"), 0);
    assert_eq!(code(&["--launch-count", "1", "--fail-on", "unchecked"], "race"), 86);
    assert_eq!(code(&[], "held"), 0);
    assert_eq!(code(&["--fail-on", "warning"], "held"), 86);
}

#[test]
fn the_command_line_overrides_the_environment() {
    let program = scenarios();
    let code = |typed: &[&str]| {
        finish(warpgrind().env("WARPGRIND_OPTIONS", "--error-exitcode '9'").args(typed).arg(&program.path).arg("race"))
            .code
    };
    assert_eq!((code(&[]), code(&["--error-exitcode=4"])), (9, 4));
}

#[test]
fn wrong_usage_runs_nothing() {
    let wrong: [&[&str]; 6] = [
        &["--checks", "memroy"],
        &["--model", "h9000"],
        &["--kernel", "("],
        &["--backend", "gpu", "--seed", "1"],
        &["--json", "100%.json"],
        &["--suppressions", "missing.supp"],
    ];
    for options in wrong {
        let done = finish(warpgrind().args(options).args(["echo", "ran"]));
        assert_eq!((done.code, done.stdout.as_str()), (2, ""), "{options:?}");
    }
}

#[test]
fn launches_and_template_instances_are_one_finding() {
    let run = scenarios().check(&["--keep-going"], &["instances"]);
    assert_eq!(run.kinds(), ["out-of-bounds"], "{}", run.stderr);
    assert_eq!(run.report.findings[0].count, 4 * 2);
    assert_has(&run.stderr, &["it happens in 4 launches, of `fill<int>` and `fill<float>`"]);
}

#[test]
fn a_plain_build_still_names_kernel_argument_and_caller() {
    let run = build_plain("programs/scenarios.cu", &[]).check(&[], &["overrun"]);
    assert_has(
        &run.stderr,
        &["past the end of argument 1 of `fill`", "st.global", "--> `main` (", "nvcc -lineinfo -g"],
    );
}

#[test]
fn findings_outlive_the_process_that_made_them() {
    for (scenario, exit_code, signal) in [("crash", None, Some(11)), ("_exit", Some(3), None), ("fork", Some(0), None)]
    {
        let run = scenarios().check(&[], &[scenario]);
        assert_eq!((run.code, run.kinds()), (86, vec!["global-race"]), "{}", run.stderr);
        assert_eq!((run.report.program.exit_code, run.report.program.signal), (exit_code, signal));
    }
}

#[test]
fn a_signal_reaches_the_program_and_the_report_is_written() {
    let (program, folder) = (scenarios(), scratch());
    let json = folder.path().join("report.json");
    let mut command = warpgrind();
    command.arg("--json").arg(&json).arg(&program.path).arg("wait").stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(Finished::from(child.wait_with_output().unwrap()).code, 86);
    let report = read_report(&json);
    assert_eq!((report.status, report.program.signal, report.findings.len()), (Status::Interrupted, Some(15), 1));
}

#[test]
fn schedules_print_a_command_that_repeats_the_failure() {
    let program = scenarios();
    let run = program.check(&["--schedules", "50"], &["order"]);
    assert_eq!(run.code, 1, "{}", run.stderr);
    let line = run.stderr.split_once("to repeat it: ").unwrap().1.trim();
    assert!(!line.contains("--schedules"));
    assert_eq!(finish(Command::new("sh").current_dir(&program.folder).args(["-c", line])).code, 1);
    assert_has(&program.check(&["--schedules", "3"], &["clean"]).stderr, &["no failure in 3 schedules"]);
}

#[test]
fn completions_and_the_man_page_know_the_options() {
    assert_has(&finish(warpgrind().args(["completions", "bash"])).stdout, &["--max-steps", "doctor"]);
    assert_has(&finish(warpgrind().arg("man")).stdout, &[".TH warpgrind", r"\-\-max\-steps"]);
}
