//! A program that relies on what CUDA's headers promise gets no finding, and one that goes beyond that still does.

use crate::harness::*;

fn promises() -> Program {
    build("programs/promises.cu", &["-arch=sm_90", &driver_flag()])
}

#[test]
fn what_the_headers_promise_holds() {
    for scenario in [
        "no_context",
        "host_to_host",
        "batch_reads_during_call",
        "host_polls_value",
        "kernel_polls_value",
        "block_size",
        "launch_events",
        "synchronous_memory_operations",
        "release_of_own_reference",
        "pool_memory_after_reset",
        "attachment_of_whole_size",
        "runtime_version",
        "attribute_for_this_device",
        "non_portable_launches",
    ] {
        println!("{scenario}");
        promises().check(&["--gpu-count", "2"], &[scenario]).assert_clean();
    }
}

#[test]
fn going_beyond_a_promise_is_found() {
    for (scenario, kind) in [
        ("no_context_overrun", "out-of-bounds"),
        ("batch_reads_in_stream_order", "stream-race"),
        ("block_size_race", "global-race"),
        ("attribute_for_other_device", "launch-config"),
        ("portable_launch", "launch-config"),
    ] {
        let run = promises().check(&["--gpu-count", "2"], &[scenario]);
        assert_eq!(run.kinds(), [kind], "{scenario}\n{}{}", run.stdout, run.stderr);
    }
}

#[test]
fn memory_does_not_take_the_name_of_another_allocation_on_its_line() {
    let run = promises().check(&[], &["batch_reads_in_stream_order"]);
    assert!(!run.report.findings[0].explanation.message.contains("`device`"), "{}", run.stderr);
}

#[test]
fn each_copy_of_the_runtime_has_its_own_last_error() {
    let library = build("programs/promises.cu", &["-arch=sm_90", &driver_flag(), "-shared", "-Xcompiler=-fPIC"]);
    let variable = format!("LIBRARY={}", library.path.display());
    check(&promises().folder, &["--checks", "memory", "env", &variable, "./promises", "last_errors"]).assert_clean();
}

#[test]
fn an_attribute_of_a_future_cuda_stops_the_run_by_its_number() {
    let run = promises().check(&[], &["unknown_attribute"]);
    assert_eq!(run.code, 87);
    assert_has(&run.stderr, &["cudaLaunchKernelExC", "launch attribute 40"]);
}
