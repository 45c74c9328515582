//! Kernels that have no PTX are watched on a GPU: a fault, an assertion or a hang names its launch.

use crate::harness::*;
use findings::{Location, Status};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Stdio;

const SOURCE: &str = "programs/without_ptx.cu";

fn program() -> Program {
    build(SOURCE, &["-arch=sm_90"])
}

fn run(scenario: &str) -> Run {
    program().check_on_gpu(&[], &[scenario])
}

fn line_of(mark: &str) -> u32 {
    let source = std::fs::read_to_string(fixture(SOURCE)).unwrap();
    1 + source.lines().position(|line| line.contains(&format!("; // {mark}"))).unwrap() as u32
}

fn copy_of(program: &Program, path: PathBuf) -> Program {
    let folder = path.parent().unwrap().to_owned();
    std::fs::create_dir_all(&folder).unwrap();
    // A copy that this process has open for writing could be inherited by another test's child, and be busy.
    finish(std::process::Command::new("cp").arg(&program.path).arg(&path));
    Program { path, folder }
}

fn lines(locations: &[Location]) -> Vec<u32> {
    locations.iter().flat_map(|location| location.frame.line).collect()
}

#[test]
fn a_fault_names_the_one_launch_that_caused_it() {
    for (scenario, kind) in [
        ("one_of_many", "invalid-pointer"),
        ("behind_an_event", "invalid-pointer"),
        ("in_graph", "invalid-pointer"),
        ("assertion", "assert"),
        ("never_waits", "assert"),
    ] {
        let run = run(scenario);
        assert_eq!((run.kinds(), run.code), (vec![kind], 86), "{scenario}\n{}", run.stderr);
        assert_eq!(lines(&run.report.findings[0].explanation.locations), [line_of(scenario)], "{}", run.stderr);
    }
}

#[test]
fn an_assertion_is_quoted_and_still_reaches_standard_error() {
    let parts = [
        "thread: [2,0,0] Assertion `index < 4` failed.",
        "assertion `index < 4` fails in `closed_pick`",
        "without_ptx.cu:16, and fails in thread (0, 0, 0) of block (0, 0, 0) and at least 2 other threads",
    ];
    assert_has(&run("assertion").stderr, &parts);
}

#[test]
fn each_streams_unfinished_launch_is_named() {
    let run = run("two_streams");
    let expected = [line_of("two_streams"), line_of("the other unfinished")];
    assert_eq!(lines(&run.report.findings[0].explanation.locations), expected, "{}", run.stderr);
}

#[test]
fn a_budget_ends_a_stuck_launch() {
    let run = program().check_on_gpu(&["--kernel-timeout", "1s"], &["stuck"]);
    assert_eq!(run.kinds(), ["hang"], "{}", run.stderr);
    assert_eq!(lines(&run.report.findings[0].explanation.locations), [line_of("the stuck")]);
}

#[test]
fn an_interrupt_names_the_stuck_launch() {
    let (program, folder) = (program(), scratch());
    let json = folder.path().join("report.json");
    let mut tool = warpgrind_on_gpu();
    let mut tool = tool
        .args(["--allow-unchecked", "--json"])
        .arg(&json)
        .arg(&program.path)
        .arg("stuck")
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    BufReader::new(tool.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    std::thread::sleep(std::time::Duration::from_secs(3));
    finish(std::process::Command::new("kill").arg(tool.id().to_string()));
    tool.wait().unwrap();
    let report = read_report(&json);
    assert_eq!((report.status, report.positions.len()), (Status::Interrupted, 1));
    assert_eq!(report.positions[0].message, "`closed_spin` was running when the program was interrupted");
    assert_eq!(lines(&report.positions[0].locations), [line_of("the stuck")]);
}

#[test]
fn marks_leave_a_correct_program_alone() {
    for scenario in ["replayed", "threads", "short_lived_streams", "forks", "released_late"] {
        let run = program().check_on_gpu(&["--allow-unchecked"], &[scenario]);
        assert_eq!((run.kinds(), run.code, &*run.stdout), (vec![], 0, "ok\n"), "{scenario}\n{}", run.stderr);
    }
}

#[test]
fn an_installed_librarys_kernels_are_watched_and_the_programs_own_must_be_rebuilt() {
    let own = run("forks");
    assert_eq!(own.code, 87);
    assert_has(&own.stderr, &["kernel closed_add: it has no PTX; build it"]);

    let folder = scratch();
    let installed = copy_of(&program(), folder.path().join("site-packages/wheel"));
    let watched = installed.check_on_gpu(&[], &["forks"]);
    assert_eq!((watched.code, watched.report.unchecked.len()), (0, 1), "{}", watched.stderr);
    let parts = ["no findings in what was checked; 0 of 20 launches checked and 20 watched", "the kernels of wheel"];
    assert_has(&watched.stderr, &parts);
    assert!(!watched.stderr.contains("build"), "{}", watched.stderr);
    assert_eq!(installed.check_on_gpu(&["--fail-on", "unchecked"], &["forks"]).code, 86);
}

#[test]
fn a_race_inside_one_of_nvidias_kernels_is_listed_as_unchecked() {
    let (own, folder) = (build("programs/idioms.cu", &["-arch=sm_90"]), scratch());
    assert_eq!(own.check_on_gpu(&[], &["unfenced-lock"]).kinds(), ["global-race"]);
    let closed = copy_of(&own, folder.path().join("libcusolver")).check_on_gpu(&[], &["unfenced-lock"]);
    assert!(closed.kinds().is_empty(), "{}", closed.stderr);
    assert!(closed.report.unchecked.iter().any(|part| part.reason == "unfollowed-order"), "{}", closed.stderr);
}

#[test]
fn a_refused_call_has_the_drivers_own_words() {
    let run = run("refused_call");
    assert_has(&run.stderr, &["`cudaFuncSetAttribute` fails", "the driver says: the attribute cannot have this value"]);
}

#[test]
fn built_in_operations_race_by_their_elements() {
    let run = |scenario| program().check_on_gpu(&["--allow-unchecked"], &[scenario]);
    for (scenario, later) in [("operations", "`aten::mul` reads"), ("operations_and_copy", "`cudaMemcpyAsync` reads")] {
        let run = run(scenario);
        assert_eq!(run.kinds(), ["stream-race"], "{}", run.stderr);
        assert_has(&run.stderr, &[later, "while `aten::fill_` may still write it"]);
    }
    for scenario in ["operations_ordered", "operations_interleaved"] {
        let run = run(scenario);
        assert_eq!((run.kinds(), run.report.unchecked.len()), (vec![], 1), "{scenario}\n{}", run.stderr);
    }
}

#[test]
fn the_observer_names_the_tensors_of_each_operation() {
    if python_package("torch").is_some() {
        check(&fixture("python"), &["python3", "observed_operands.py"]).assert_clean();
    }
}
