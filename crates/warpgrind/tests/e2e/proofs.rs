//! The proofs that spare a real GPU some checks must not cost a finding.

use crate::harness::*;
use std::collections::BTreeSet;
use std::env;

const BATCH: u32 = 120;

/// The kernels that have a finding of this kind.
fn kernels_with(run: &Run, kind: &str) -> BTreeSet<String> {
    let of_kind = run.report.findings.iter().zip(run.kinds()).filter(|(_, it)| *it == kind);
    of_kind.filter_map(|(finding, _)| finding.kernel.clone()).collect()
}

#[test]
fn random_kernels_get_the_same_findings_without_proofs() {
    if !installed("python3") {
        return;
    }
    let count = env::var("RANDOM_KERNELS").map_or(BATCH, |count| count.parse().unwrap());
    for first in (0..count).step_by(BATCH as usize) {
        let program = build_random("exchanges.py", first, BATCH, &["-lineinfo"]);
        let fast = program.check_on_gpu(&["--keep-going", "--stats"], &[]);
        let plain = program.check_on_gpu(&["--keep-going", "--no-fast-paths"], &[]);
        assert_eq!([&fast, &plain].map(|run| run.report.launches.checked), [2 * u64::from(BATCH); 2]);

        for kind in BTreeSet::from_iter([plain.kinds(), fast.kinds()].concat()) {
            let [with, without] = [&fast, &plain].map(|run| kernels_with(run, kind));
            // Fewer records overwrite fewer cells, so proofs can bring more races to light.
            let agree = if kind.ends_with("race") { with.is_superset(&without) } else { with == without };
            assert!(agree, "{kind}, from seed {first}: {:?}", &with ^ &without);
        }
        assert!(["shared-race", "global-race", "out-of-bounds"].iter().all(|it| kernels_with(&plain, it).len() >= 5));
        for kernel in fast.report.findings.iter().filter_map(|finding| finding.kernel.as_ref()) {
            assert!(kernel[1..].parse::<u32>().unwrap() % 3 != 0, "{kernel} has no flaw\n{}", fast.stderr);
        }
        let stats = fast.report.stats.unwrap().kernels;
        let is_proved = |stats: &&findings::Stats| {
            !stats.proofs.is_empty() && !stats.slow_paths.keys().any(|path| path.contains("is recorded"))
        };
        assert!(stats.values().filter(is_proved).count() >= BATCH as usize / 4, "{}", fast.stderr);
    }
}

#[test]
fn races_that_look_like_proved_accesses_are_found() {
    let program = build("programs/near_proofs.cu", &[]);
    for kernel in ["first_sets_up", "last_sets_up", "wraps"] {
        assert_eq!(program.check_on_gpu(&[], &[kernel]).kinds(), ["global-race"], "{kernel}");
    }
}
