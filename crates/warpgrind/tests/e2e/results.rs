//! Whole programs compute on the virtual GPU what they mean.

use crate::harness::*;
use std::env;

/// nvcc is slow to start, so many programs share a translation unit.
const BATCH: u32 = 40;

fn compare_random_programs(flags: &[&str]) {
    if !installed("python3") {
        return;
    }
    let count = env::var("RANDOM_PROGRAMS").map_or(BATCH, |count| count.parse().unwrap());
    for first in (0..count).step_by(BATCH as usize) {
        let run = build_random("generate.py", first, BATCH, flags).check(&[], &[]);
        run.assert_clean();
        assert_eq!(run.report.launches.checked, u64::from(BATCH));
    }
}

#[test]
fn random_programs_agree_with_the_host() {
    compare_random_programs(&[]);
}

#[test]
fn random_programs_agree_with_the_host_in_a_debug_build() {
    compare_random_programs(&["-G"]);
}

#[test]
fn only_what_releases_publishes_a_write() {
    let program = build("programs/weak_orders.cu", &["-arch=sm_90"]);
    for (way, kind) in [("flag", "global-race"), ("mbarrier", "shared-race")] {
        program.check(&[], &[way, "release"]).assert_clean();
        assert_eq!(program.check(&[], &[way, "weaker"]).kinds(), [kind]);
    }
}
