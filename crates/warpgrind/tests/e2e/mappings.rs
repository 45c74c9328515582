//! Memory from `cuMemMap` is accessible only to the devices that `cuMemSetAccess` has named.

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
        ("other-device", "invalid-pointer"),
        ("fill-without-access", "api-error"),
        ("copy-without-access", "api-error"),
    ] {
        let run = run(scenario);
        assert_eq!((run.kinds(), run.code), (vec![kind], 86), "{scenario}: {}", run.stderr);
        assert_has(&run.stderr, &["cuMemSetAccess"]);
    }
    assert_eq!(run("grown-without-access").kinds(), ["out-of-bounds"]);
}
