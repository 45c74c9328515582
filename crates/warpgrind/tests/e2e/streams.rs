//! Races between streams and with the host, and work that waits for work to come.

use crate::harness::*;

fn program() -> Program {
    build("programs/streams.cu", &[])
}

macro_rules! scenarios {
    (racy: $($racy:ident)*; correct: $($correct:ident)*) => {
        $(#[test]
        fn $racy() {
            let run = program().check(&[], &[stringify!($racy)]);
            assert_eq!((run.kinds(), run.code), (vec!["stream-race"], 86), "{}", run.stderr);
            program().check(&[], &[stringify!($racy), "fixed"]).assert_clean();
        })*
        $(#[test]
        fn $correct() {
            program().check(&[], &[stringify!($correct)]).assert_clean();
        })*
    };
}

scenarios! {
    racy:
        two_kernels event_recorded_too_early legacy_stream per_thread_stream one_byte_too_many free_on_other_stream
        upload_buffer_reused wrong_stream_waited_for written_to_file graph_branches plain_free_of_pool_memory;
    correct:
        interleaved_elements interleaved_rows atomics_from_two_streams polled_query callback_tells_host
        kernel_waits_for_host kernel_waits_for_kernel host_waits_for_kernel many_threads pool_memory_freed_unused
        plain_free_while_kernel_waits
}

/// Without the memory check there is no quarantine to keep the address mapped.
#[test]
fn a_real_gpus_poison_does_not_outlive_its_object() {
    program().check_on_gpu(&["--checks", "init"], &["pool_memory_freed_unused"]).assert_clean();
}

#[test]
fn a_kernel_that_waits_for_a_waiting_host_is_a_deadlock() {
    assert_eq!(program().check(&[], &["forgotten_flag"]).kinds(), ["deadlock"]);
}

#[test]
fn a_race_is_found_however_far_back_its_first_access_lies() {
    for runtime in ["-cudart=static", "-cudart=shared"] {
        let program = build("programs/late_streams.cu", &[runtime]);
        for scenario in ["large", "late", "slices", "streams", "repeats"] {
            let run = program.check(&[], &[scenario]);
            assert_eq!((run.kinds(), run.report.unchecked.len()), (vec!["stream-race"], 0), "{}", run.stderr);
            program.check(&["--fail-on", "unchecked"], &[scenario, "fixed"]).assert_clean();
        }
    }
}

#[test]
fn accesses_that_were_not_kept_are_listed_when_they_could_race() {
    let by_name = build("programs/late_streams.cu", &["-cudart=shared", "-DBY_NAME"]);
    let plain = build("programs/late_streams.cu", &["-cudart=shared"]);
    for (program, scenario, reason) in [(by_name, "large", "unforeseen-stream"), (plain, "columns", "long-queue")] {
        let reasons = |arguments: &[&str]| -> Vec<_> {
            program.check(&[], arguments).report.unchecked.into_iter().map(|part| part.reason).collect()
        };
        assert_eq!((reasons(&[scenario]), reasons(&[scenario, "fixed"])), (vec![reason.to_owned()], vec![]));
    }
}

#[test]
fn a_plain_free_of_pool_memory_waits_for_nothing_on_either_back_end() {
    let program = build("programs/pool_frees.cu", &[]);
    for (scenario, kinds) in [
        ("racy", &["stream-race"][..]),
        ("stale", &["use-after-free"]),
        ("early", &[]),
        ("filled", &[]),
        ("filling", &["stream-race"]),
    ] {
        for run in [program.check(&[], &[scenario]), program.check_on_gpu(&[], &[scenario])] {
            assert_eq!((&run.kinds()[..], run.code == 0), (kinds, kinds.is_empty()), "{scenario}\n{}", run.stderr);
        }
    }
}
