//! Watching the host's accesses does a correct program no harm, and a racy one never looks clean.

use crate::harness::*;

fn run(scenario: &str) -> Run {
    build("programs/host_pages.cu", &[]).check(&[], &[scenario])
}

fn unchecked_reasons(run: &Run) -> Vec<&str> {
    run.report.unchecked.iter().map(|part| part.reason.as_str()).collect()
}

#[test]
fn system_calls_beside_pending_work_succeed() {
    for scenario in ["stream_write", "vectored_io", "message", "short_read", "raw_system_call"] {
        run(scenario).assert_clean();
    }
}

#[test]
fn threads_that_block_signals_live() {
    run("blocked_worker").assert_clean();
    run("blocked_submitter").assert_clean();
}

#[test]
fn the_programs_signals_are_its_own() {
    run("write_in_handler").assert_clean();
    run("ignored_trap").assert_clean();
}

#[test]
fn the_hosts_own_bytes_on_a_shared_page_are_no_race() {
    for scenario in ["interleaved", "text_beside_result", "round_trip"] {
        run(scenario).assert_clean();
    }
}

#[test]
fn a_page_that_the_host_leaves_alone_is_not_listed() {
    let run = run("waited_at_once");
    run.assert_clean();
    assert_eq!(run.report.unchecked.is_empty(), std::path::Path::new("/proc/self/pagemap").exists());
}

#[test]
fn an_access_to_a_page_that_work_covers_is_found_at_its_line() {
    for scenario in ["read_whole", "read_last_page", "two_halves"] {
        let run = run(scenario);
        assert_eq!(run.kinds(), ["stream-race"], "{}", run.stderr);
        assert_has(&run.stderr, &[&format!("bool {scenario}()"), "the host reads `pinned`"]);
    }
}

#[test]
fn a_racing_system_call_is_found_and_still_done() {
    let run = run("stream_write_of_pending");
    assert_eq!((run.kinds(), run.stdout.trim()), (vec!["stream-race"], "ok"), "{}", run.stderr);
}

#[test]
fn a_write_to_an_open_page_is_found_by_its_bytes() {
    for (scenario, byte) in [("write_part", "byte 150"), ("write_blocked", "byte 5000")] {
        let run = run(scenario);
        assert_eq!(run.kinds(), ["stream-race"], "{}", run.stderr);
        assert_has(&run.stderr, &["the host writes `pinned`", byte]);
    }
}

/// Whether the first byte has a watchpoint depends on the system.
#[test]
fn a_read_of_an_open_page_is_found_or_listed() {
    let first = run("read_first_of_part");
    let outcome = [first.kinds(), unchecked_reasons(&first)].concat();
    assert!(outcome == ["stream-race"] || outcome == ["part-of-page"], "{}", first.stderr);
    assert_eq!(unchecked_reasons(&run("read_middle_of_part")), ["part-of-page"]);
}

#[test]
fn a_race_that_kills_a_thread_with_blocked_signals_is_named() {
    assert_has(&run("read_in_blocked_worker").stderr, &["probably a stream-race"]);
}

#[test]
fn calls_work_on_small_stacks() {
    run("small_thread").assert_clean();
    run("coroutine").assert_clean();
    let overrun = run("overrun_in_small_thread");
    assert_eq!(overrun.kinds(), ["out-of-bounds"]);
    assert_has(&overrun.stderr, &["launched here as set<<<1, 256>>>", "called from"]);
}
