//! Both back ends bound bulk copies and cluster memory, and say what a barrier lacks.

use crate::harness::*;
use crate::tensor_maps::{Bug, HOPPER, assert_found};

const SOURCE: &str = "programs/clusters_and_barriers.cu";

const OVERRUNS: &[Bug] = &[
    ("source_overrun", "error[out-of-bounds]", "fetch", "past the end of `in`"),
    ("tile_overrun", "error[out-of-bounds]", "fetch", "past the end of `tile`"),
    ("store_overrun", "error[out-of-bounds]", "deposit", "past the end of `out`"),
    ("remote_overrun", "error[out-of-bounds]", "exchange", "past the end of `mine`"),
    ("no_such_block", "error[out-of-bounds]", "exchange", "`mine`"),
    ("remote_store_overrun", "error[out-of-bounds]", "send", "past the end of `inbox`"),
];
const DEADLOCKS: &[Bug] = &[
    ("missing_bytes", "error[deadlock]", "wait", "mbarrier `landed`, which lacks 48 bytes"),
    ("missing_arrivals", "error[deadlock]", "wait", "mbarrier `landed`, which lacks 3 arrivals"),
    ("missing_both", "error[deadlock]", "wait", "which lacks 1 arrival and lacks 32 bytes"),
    ("one_phase_too_many", "error[deadlock]", "wait", "1 of the mbarrier at byte 8 of `ring`, which lacks 64 arrivals"),
    ("library_barrier", "error[deadlock]", "meet", "mbarrier `all`, which lacks 1 arrival"),
    ("named_barrier", "error[deadlock]", "named", "64 of 96 have come"),
    ("register_handover", "error[deadlock]", "registers", "520"),
];

fn assert_all_found(bugs: &[Bug]) {
    let program = build(SOURCE, &[HOPPER]);
    for bug in bugs {
        for check in [Program::check, Program::check_on_gpu] {
            assert_found(&check(&program, &[], &[bug.0]), SOURCE, bug);
            check(&program, &[], &[bug.0, "fixed"]).assert_clean();
        }
    }
}

#[test]
fn copies_and_other_blocks_memory_have_bounds() {
    assert_all_found(OVERRUNS);
}

#[test]
fn a_deadlock_says_what_its_barrier_lacks() {
    assert_all_found(DEADLOCKS);
}

#[test]
fn a_skipped_copy_still_signals_its_barrier() {
    for (source, scenario) in [(SOURCE, "source_overrun"), (crate::tensor_maps::SOURCE, "load_overruns")] {
        for check in [Program::check, Program::check_on_gpu] {
            let run = check(&build(source, &[HOPPER]), &["--keep-going", "--checks", "memory,hang"], &[scenario]);
            assert_eq!(run.kinds(), ["out-of-bounds"], "{}", run.stderr);
        }
    }
}

#[test]
fn a_real_gpu_lists_what_it_cannot_follow() {
    let program = build(SOURCE, &[HOPPER]);
    for (scenario, reason) in [("store_overrun", "asynchronous-work"), ("remote_overrun", "other-blocks")] {
        let run = program.check_on_gpu(&[], &[scenario, "fixed"]);
        assert!(run.report.unchecked.iter().any(|gap| gap.reason == reason), "{}", run.stderr);
        assert_has(&run.stderr, &["`warpgrind replay`"]);
    }
}
