//! Correct idioms raise no alarm, under any schedule, and their broken twins are found.

use crate::harness::{Program, assert_has, build, build_plain};

pub const CORRECT: &[&str] = &[
    "grid-sync",
    "tiles",
    "wide-tiles",
    "lock",
    "message",
    "last-block",
    "named-barriers",
    "pipeline",
    "mbarrier",
    "branches",
    "cluster",
    "virtual",
    "padding",
    "local",
    "widened",
    "byte-atomics",
    "swap-loops",
    "one-based",
    "rebased",
    "host-flag",
];

pub const BROKEN: &[(&str, &str, &str)] = &[
    ("unfenced-lock", "global-race", "fence"),
    ("narrow-message", "global-race", "scope"),
    ("stale-ticket", "global-race", "ticket = *out"),
    ("late-reader", "shared-race", "__syncthreads"),
    ("short-wait", "shared-race", "stages["),
    ("late-wait", "shared-race", "stages["),
    ("unset-field", "uninitialized-read", "never_set"),
    ("unset-local", "uninitialized-read", "counts["),
    ("lanes-at-barrier", "warp-mask", "__shfl_down_sync"),
];

fn judge(program: &Program, schedules: &[&[&str]]) {
    for options in schedules {
        CORRECT.iter().for_each(|idiom| program.check(options, &[idiom]).assert_clean());
        for (idiom, kind, words) in BROKEN {
            let run = program.check(options, &[idiom]);
            assert!(run.code == 86 && run.kinds().iter().all(|found| found == kind), "{idiom}: {}", run.stderr);
            assert_has(&run.stderr, &[words]);
        }
        for idiom in ["same-value", "spared-atomic"] {
            let run = program.check(options, &[idiom]);
            assert_eq!((run.code, run.kinds()), (0, vec!["global-race"]), "{}", run.stderr);
        }
    }
}

#[test]
fn in_an_optimised_build() {
    let schedules: &[&[&str]] = &[&["--jobs", "1"], &["--jobs", "3"], &["--jobs", "2", "--seed", "7"]];
    judge(&build("programs/idioms.cu", &["-arch=sm_90"]), schedules);
}

#[test]
fn in_a_debug_build() {
    judge(&build_plain("programs/idioms.cu", &["-arch=sm_90", "-G"]), &[&["--jobs", "2"]]);
}

#[test]
fn in_thrust_and_cub() {
    let program = build_plain("programs/libraries.cu", &["-arch=sm_90", "-lineinfo"]);
    for options in [&["--jobs", "1"][..], &["--jobs", "3", "--seed", "5"]] {
        program.check(options, &[]).assert_clean();
    }
}

#[test]
fn copies_of_a_sum_that_differ_in_rounding_are_no_race_on_either_back_end() {
    // Older compilers cannot fix a block's size as Triton does.
    if toolchain::Toolchain::required().version.is_some_and(|(major, _)| major < 13) {
        return;
    }
    let program = build("programs/replicated_sum.cu", &["-arch=sm_90"]);
    for check in [Program::check, Program::check_on_gpu] {
        check(&program, &[], &["sum"]).assert_clean();
        assert_eq!(check(&program, &[], &["terms"]).kinds(), ["shared-race"]);
    }
}
