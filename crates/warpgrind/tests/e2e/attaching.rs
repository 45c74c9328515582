//! Attaching to programs however they are linked, and being a good guest in them.

use crate::harness::*;
use findings::Severity;

fn guest() -> Program {
    build("programs/guest.cu", &[])
}

#[test]
fn a_shared_runtime_with_separate_compilation_and_per_thread_streams_works() {
    let flags = ["-cudart=shared", "-rdc=true", "--default-stream=per-thread"];
    build("programs/guest.cu", &flags).check(&[], &["compute"]).assert_clean();
}

#[test]
fn a_library_can_be_loaded_unloaded_and_loaded_again() {
    let library = build("programs/guest.cu", &["-shared", "-Xcompiler=-fPIC"]);
    let run = guest().check(&[], &["loaded_twice", library.path.to_str().unwrap()]);
    run.assert_clean();
    assert_eq!(run.report.launches.checked, 2);
}

#[test]
fn children_are_checked_too() {
    let run = check(&guest().folder, &["sh", "-c", "./guest compute & ./guest compute; wait"]);
    run.assert_clean();
    assert_eq!(run.report.launches.checked, 2);
}

#[test]
fn findings_arrive_after_the_program_closes_its_descriptors() {
    assert_eq!(guest().check(&[], &["descriptors_closed"]).kinds(), ["invalid-free"]);
}

#[test]
fn a_later_fault_handler_gets_the_programs_faults_and_none_of_ours() {
    guest().check(&[], &["own_fault_handler"]).assert_clean();
}

#[test]
fn an_interrupt_tells_where_the_threads_are_and_then_ends_the_program() {
    let run = guest().check(&[], &["interrupted"]);
    assert_eq!(run.report.program.signal, Some(2), "{}", run.stderr);
    assert_has(&run.stderr, &["turn != *flag"]);
}

#[test]
fn held_memory_is_a_warning_and_lost_memory_an_error() {
    guest().check(&[], &["freed_at_exit"]).assert_clean();
    let held = ["held", "held_on_device", "held_by_kernel"].map(|scenario| (scenario, Severity::Warning));
    for (scenario, severity) in held.into_iter().chain([("lost", Severity::Error)]) {
        let run = guest().check(&[], &[scenario]);
        assert_eq!((run.kinds(), run.report.findings[0].severity), (vec!["leak"], severity), "{scenario}");
    }
}

#[test]
fn there_can_be_more_managed_allocations_than_mappings() {
    guest().check(&[], &["many_managed"]).assert_clean();
}

#[test]
fn a_copy_to_unmapped_host_memory_is_refused() {
    let run = guest().check(&[], &["released_buffer"]);
    assert_eq!((run.kinds(), &*run.stdout), (vec!["api-error"], "ok\n"));
}

#[test]
fn each_device_has_its_own_variables() {
    guest().check(&["--gpu-count", "2"], &["two_devices"]).assert_clean();
}

#[test]
fn a_part_of_a_volume_is_copied() {
    guest().check(&[], &["volumes"]).assert_clean();
}

#[test]
fn the_model_sets_the_limits() {
    guest().check(&["--model", "a100"], &["large_shared_memory"]).assert_clean();
    assert_eq!(guest().check(&["--model", "rtx4090"], &["large_shared_memory"]).stdout, "wrong\n");
}

#[test]
fn a_function_that_we_lack_stops_the_run_by_name() {
    let run = guest().check(&[], &["unsupported"]);
    assert_eq!((run.code, &*run.stdout), (87, ""));
    assert_has(&run.stderr, &["cudaIpcGetMemHandle"]);
}
