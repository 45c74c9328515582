//! Conditional nodes of graphs on the virtual GPU.

use crate::harness::*;

fn program() -> Program {
    build("programs/conditional_nodes.cu", &[])
}

#[test]
fn each_kind_of_node_runs_the_bodies_that_its_condition_chooses() {
    for name in ["choices", "loops", "ended_by_host"] {
        program().check(&[], &[name]).assert_clean();
    }
}

#[test]
fn each_bug_is_one_finding() {
    for (name, kind, text) in [
        ("race_within", "stream-race", "add a dependency between the two nodes"),
        ("race_beside", "stream-race", "add a dependency between the two nodes"),
        ("unset", "api-error", "whose condition is undefined"),
        ("foreign", "api-error", "not a condition of a graph that runs this kernel"),
    ] {
        program().check(&[], &[name, "fixed"]).assert_clean();
        let run = program().check(&[], &[name]);
        assert_eq!(run.kinds(), [kind], "{name}: {}", run.stderr);
        assert_has(&run.stderr, &[text]);
    }
}

#[test]
fn what_cuda_forbids_fails() {
    let run = program().check(&[], &["restrictions"]);
    assert_eq!(run.stdout, "ok\n", "{}", run.stderr);
}

#[test]
fn a_loop_that_outlives_the_program_is_listed() {
    assert_has(&program().check(&[], &["abandoned"]).stderr, &["a conditional node of a graph: it may not have ended"]);
}
