//! Memory from `cuMemMap`: who may use it, what it holds, and what its calls order.

use crate::harness::*;

fn run(scenario: &str) -> Run {
    build("programs/mappings.cu", &[&driver_flag()]).check(&["--gpu-count", "2"], &[scenario])
}

#[test]
fn granted_memory_works_across_mappings_and_devices() {
    run("granted").assert_clean();
    run("both-devices").assert_clean();
}

#[test]
fn memory_without_access_cannot_be_used() {
    for (scenario, kind) in [
        ("no-access", "invalid-pointer"),
        ("revoked", "invalid-pointer"),
        ("remapped", "invalid-pointer"),
        ("grown-without-access", "invalid-pointer"),
        ("other-device", "invalid-pointer"),
        ("fill-without-access", "api-error"),
        ("copy-without-access", "api-error"),
    ] {
        let run = run(scenario);
        assert_eq!((run.kinds(), run.code), (vec![kind], 86), "{scenario}: {}", run.stderr);
        assert_has(&run.stderr, &["cuMemSetAccess"]);
    }
}

#[test]
fn mapping_waits_for_nothing() {
    run("busy-apart").assert_clean();
    run("busy-polling").assert_clean();
    assert_eq!(run("busy-racing").kinds(), ["stream-race"]);
    assert_eq!(run("busy-unmapped").kinds(), ["stream-race"]);
}

#[test]
fn a_reservation_may_have_holes() {
    run("sparse").assert_clean();
    assert_eq!(run("sparse-hole").kinds(), ["out-of-bounds"]);
    assert_eq!(run("sparse-stale").kinds(), ["use-after-free"]);
    assert_eq!(run("sparse-fresh").kinds(), ["uninitialized-read"]);
}

#[test]
fn memory_at_two_addresses_is_one_and_is_listed() {
    for run in ["ring", "ring-apart"].map(run) {
        run.assert_clean();
        assert_has(&run.stderr, &["not checked for init and race: memory that is mapped twice"]);
    }
    assert_eq!(run("ring-overrun").kinds(), ["out-of-bounds"]);
}
