//! Memory pools on the host.

use crate::harness::*;

fn run(scenario: &str) -> Run {
    build("programs/host_pools.cu", &[]).check(&[], &[scenario])
}

#[test]
fn on_a_gpu_the_padding_does_not_count_as_a_pools_use() {
    build("programs/pool_use.cpp", &[&driver_flag()]).check_on_gpu(&[], &[]).assert_clean();
}

#[test]
fn the_host_and_kernels_share_what_a_pool_gives() {
    for scenario in ["created", "node", "default", "plain-free"] {
        run(scenario).assert_clean();
    }
}

#[test]
fn it_is_checked_like_other_pinned_memory() {
    for (scenario, kind) in [
        ("overrun", "out-of-bounds"),
        ("read-early", "stream-race"),
        ("freed-elsewhere", "stream-race"),
        ("stale", "use-after-free"),
        ("freed-twice", "invalid-free"),
    ] {
        let run = run(scenario);
        assert_eq!(run.kinds(), [kind], "{scenario}: {}", run.stderr);
    }
}
