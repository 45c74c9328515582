//! A run that crosses a cap of a real GPU's checks says so, and one that stays within it does not.
//!
//! The simulated GPU never hands out an address twice, and is too slow for a grid of millions of blocks. Those two
//! scenarios are left to `tests/gpu/check`.

use crate::harness::*;

fn run(arguments: &[&str]) -> Run {
    build("programs/gpu_limits.cu", &["-arch=sm_90"]).check_on_gpu(&[], arguments)
}

fn reasons(run: &Run) -> Vec<&str> {
    run.report.unchecked.iter().map(|part| part.reason.as_str()).collect()
}

#[test]
fn each_cap_is_listed_only_when_it_is_crossed() {
    for (scenario, expected) in [
        ("value_hash", &["value-hash"][..]),
        ("barriers", &["unfollowed-order"]),
        ("warp_operations", &["unfollowed-order"]),
        ("long_range", &["part-of-range"]),
        ("many_launches", &["later-launches"]),
        ("late_stream", &["unforeseen-stream"]),
        ("callback", &["unfollowed-work"]),
        ("pointer_arguments", &["pointer-arguments"]),
        ("large_frame", &["large-frame"]),
        ("recursion", &["kernel-shape", "stack-allowance"]),
        ("race_sites", &["kernel-shape"]),
    ] {
        let (crossed, within) = (run(&[scenario]), run(&[scenario, "within"]));
        assert_eq!((&reasons(&crossed)[..], crossed.code), (expected, 0), "{scenario}\n{}", crossed.stderr);
        assert!(reasons(&within).is_empty(), "{scenario}\n{}", within.stderr);
    }
}

#[test]
fn a_clean_run_says_that_cells_keep_one_access() {
    assert_has(&run(&["barriers", "within"]).stderr, &["a GPU keeps one access for each word"]);
}

#[test]
fn every_row_of_a_long_fill_is_compared() {
    assert_eq!(run(&["many_rows"]).kinds(), ["stream-race"]);
    run(&["many_rows", "within"]).assert_clean();
}

#[test]
fn a_finding_is_read_before_its_launch_is_forgotten() {
    let run = run(&["long_queue"]);
    assert_eq!((run.kinds(), reasons(&run)), (vec!["global-race"], vec![]), "{}", run.stderr);
}
