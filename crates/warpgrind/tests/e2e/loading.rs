//! PTX is parsed kernel by kernel, and repeated calls leave nothing behind.

use crate::harness::*;

fn run(scenario: &str) -> Run {
    build_plain("programs/loading.cpp", &["-cudart=none", &driver_flag()]).check(&[], &[scenario])
}

#[test]
fn only_the_kernel_that_is_needed_can_stop_the_run() {
    run("store").assert_clean();
    for (kernel, words) in [("broken", "PTX line 5"), ("large", "more than 4000000 steps")] {
        let run = run(kernel);
        assert_eq!(run.code, 87, "{}", run.stderr);
        assert_has(&run.stderr, &[words]);
    }
}

#[test]
fn threads_may_load_the_same_kernels_at_once() {
    run("threads").assert_clean();
}

#[test]
fn memory_does_not_grow_with_unloaded_modules_or_freed_pool_memory() {
    run("unloading").assert_clean();
    run("pool-loop").assert_clean();
}
