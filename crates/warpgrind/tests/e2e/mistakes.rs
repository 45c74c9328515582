//! Everyday mistakes are one finding each, which names the cause.

use crate::harness::{assert_has, build};

const OPTIONS: &[&str] = &["--jobs", "1", "--gpu-count", "2"];

const MISTAKES: &[(&str, &str, &[&str])] = &[
    (
        "peer",
        "invalid-pointer",
        &["`out`, which is on another device", "cudaDeviceEnablePeerAccess(0, 0)", "error 700"],
    ),
    ("peer-loaded", "invalid-pointer", &["runs on device 1", "memory of device 0"]),
    ("peer-disabled", "invalid-pointer", &["on another device"]),
    ("peer-pool", "invalid-pointer", &["cudaMemPoolSetAccess"]),
    ("short-host-buffer", "out-of-bounds", &["writes past the end of a host buffer", "bytes 0..400"]),
    ("short-mapped-buffer", "out-of-bounds", &["reads past the end of a host buffer"]),
    ("null-copy", "api-error", &["a null destination"]),
    ("unsigned-index", "out-of-bounds", &["-1 as an `unsigned`"]),
    ("in-place", "global-race", &["read and write `out`", "`out` and `in` overlap"]),
    ("two-arrays", "shared-race", &["all `extern __shared__` arrays start at one address"]),
    ("variable-as-argument", "invalid-pointer", &["cudaGetSymbolAddress"]),
    ("heap-exhausted", "invalid-pointer", &["cudaLimitMallocHeapSize"]),
    ("copied-owner", "invalid-free", &["copy constructor"]),
    ("one-sided", "global-race", &["atomics on one side only", "in 3 launches"]),
    ("host-object", "invalid-pointer", &["construct it in a kernel"]),
    ("unset-row", "uninitialized-read", &["as a result", "is null"]),
    ("wrong-sizeof", "out-of-bounds", &["check the type in `sizeof`"]),
    ("int-overflow", "out-of-bounds", &["`size_t`"]),
];

#[test]
fn each_is_one_finding_that_names_its_cause() {
    let program = build("programs/mistakes.cu", &[]);
    for (mistake, kind, words) in MISTAKES {
        let run = program.check(OPTIONS, &[mistake]);
        assert_eq!((run.code, run.kinds()), (86, vec![*kind]), "{mistake}: {}", run.stderr);
        assert_has(&run.stderr, words);
        assert!(!run.stderr.contains("inside `atomic"), "{}", run.stderr);
    }
    for twin in ["peer-enabled", "peer-managed", "peer-pool-granted", "false-headers"] {
        program.check(OPTIONS, &[twin]).assert_clean();
    }
}

#[test]
fn a_kernel_that_is_called_like_a_function_is_a_lost_launch() {
    let run = build("programs/plain_call.cu", &[]).check(&[], &[]);
    assert_eq!((run.kinds(), run.code), (vec!["api-error"], 86), "{}", run.stderr);
    assert_has(&run.stderr, &["called without `<<<...>>>`", "plain_call.cu:"]);
}
