//! Endless kernels are told from slow ones.

use crate::harness::{assert_has, build};

#[test]
fn a_standstill_is_proven_without_waiting_for_the_budget() {
    let program = build("programs/hangs.cu", &[]);
    for (scenario, kind, line) in
        [("empty", "hang", "data[0] == 0"), ("lock", "deadlock", "atomicCAS"), ("count", "deadlock", "bar.sync")]
    {
        let run = program.check(&["--max-steps", "1000000000000"], &[scenario]);
        assert_eq!(run.kinds(), [kind], "{}", run.stderr);
        assert_has(&run.stderr, &["this is certain", line]);
    }
}

#[test]
fn other_endless_loops_end_with_the_budget() {
    let program = build("programs/hangs.cu", &[]);
    for (scenario, kind) in [("probe", "hang"), ("overstep", "hang"), ("tries", "deadlock"), ("atomics", "hang")] {
        let run = program.check(&["--max-steps", "20000"], &[scenario]);
        assert_eq!(run.kinds(), [kind], "{}", run.stderr);
        assert_has(&run.stderr, &["--max-steps"]);
    }
}

#[test]
fn a_slow_kernel_is_not_a_hung_one() {
    let program = build("programs/hangs.cu", &[]);
    for scenario in ["long", "clock"] {
        program.check(&[], &[scenario]).assert_clean();
    }
}
