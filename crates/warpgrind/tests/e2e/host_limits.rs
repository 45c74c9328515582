//! A run that hits a cap on the host's side says so, and an ordinary one hits none.

use crate::harness::*;

fn run(scenario: &str, number: u32) -> Run {
    build("programs/host_limits.cu", &[]).check(&[], &[scenario, &number.to_string()])
}

#[track_caller]
fn assert_outcome(run: &Run, code: i32, gaps: &[&str]) {
    let reasons: Vec<&str> = run.report.unchecked.iter().map(|part| part.reason.as_str()).collect();
    assert_eq!((run.code, &reasons[..]), (code, gaps), "{}", run.stderr);
}

#[test]
fn a_leak_that_could_not_be_searched_for_is_listed() {
    assert_outcome(&run("leak", 1), 86, &[]);
    assert_outcome(&run("leak", 12), 0, &["leak-search"]);
}

#[test]
fn host_buffers_are_listed_only_when_data_keeps_looking_like_the_heap() {
    assert_outcome(&run("false-headers", 4), 0, &[]);
    assert_outcome(&run("false-headers", 100), 0, &["host-buffers"]);
    assert_outcome(&run("counting-words", 100), 0, &[]);
    assert_eq!(run("short-after-counting-words", 100).kinds(), ["out-of-bounds"]);
}

#[test]
fn a_forgotten_free_is_listed_only_beside_a_finding_that_it_may_explain() {
    assert_outcome(&run("double-free", 100), 86, &[]);
    assert_outcome(&run("double-free", 66_000), 86, &["forgotten-frees"]);
    assert_outcome(&run("frees", 66_000), 0, &[]);
}

#[test]
fn a_forgotten_handle_is_listed() {
    let remembered = run("destroyed-event", 5000);
    assert_outcome(&remembered, 86, &[]);
    assert_has(&remembered.stderr, &["destroyed here"]);
    assert_outcome(&run("destroyed-event", 66_000), 86, &["forgotten-frees"]);
}

#[test]
fn a_launch_that_outlasts_the_program_is_listed() {
    assert_outcome(&run("left-running", 0), 0, &["left-running"]);
}
