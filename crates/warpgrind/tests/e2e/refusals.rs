//! In Python, or with `--keep-going`, what is not supported fails alone and the program goes on.

use crate::harness::*;

const INSTRUCTION: &str = "the virtual GPU cannot run the instruction `vmad.u32.u32.u32.shr7`";
const CALL: &str = "`cudaIpcGetMemHandle` is not supported";

fn messages(run: &Run) -> Vec<&str> {
    run.report.failures.iter().map(|failure| failure.explanation.message.as_str()).collect()
}

#[test]
fn a_refusal_fails_one_call_and_leaves_no_findings() {
    let program = build("programs/refusals.cu", &[]);
    for (scenario, message, statuses) in [
        ("call", CALL, "801 801 801 0 0 0 count=128 "),
        ("launch", INSTRUCTION, "801 0 0 0 count=128 "),
        ("queued", INSTRUCTION, "0 801 0 0 count=128 "),
        ("graph", INSTRUCTION, "801 801 0 0 0 count=128 "),
    ] {
        let run = program.check(&["--keep-going"], &[scenario]);
        let outcome = (run.code, run.kinds(), messages(&run), &*run.stdout);
        assert_eq!(outcome, (87, vec![], vec![message], statuses), "{scenario}: {}", run.stderr);
        assert_eq!(run.report.unchecked[0].reason, "after-refusal");
        let stopped = program.check(&[], &[scenario]);
        assert_eq!((stopped.code, stopped.stdout.contains("801")), (87, false), "{scenario}");
    }
}

#[test]
fn a_later_bug_is_still_found() {
    let run = build("programs/refusals.cu", &[]).check(&["--keep-going"], &["then-bug"]);
    assert_eq!((run.code, run.kinds(), messages(&run)), (86, vec!["uninitialized-read"], vec![INSTRUCTION]));
}

#[test]
fn a_kernel_without_ptx_fails_to_launch() {
    let program = build_plain("programs/refusals.cu", &["-gencode=arch=compute_90,code=sm_90"]);
    let run = program.check(&["--keep-going"], &["launch"]);
    assert_eq!((run.code, run.kinds(), messages(&run).len()), (87, vec![], 2), "{}", run.stderr);
    assert_eq!(run.stdout, "801 0 0 0 count=0 ");
}

#[test]
fn a_closed_library_returns_its_own_failure() {
    let run = build("programs/closed_library.cpp", &["-l:libcurand.so.10"]).check(&["--keep-going"], &[]);
    assert_eq!((run.code, run.kinds(), messages(&run).len()), (87, vec![], 1), "{}", run.stderr);
    assert!(run.report.program.exit_code.is_some_and(|status| status > 100), "{}", run.stderr);
}

#[test]
fn under_pytest_only_the_test_with_the_refusal_fails() {
    if python_package("cupy").is_none() || !installed("pytest") {
        return;
    }
    let run = check(&fixture("python"), &["pytest", "-q", "-p", "no:cacheprovider", "--rootdir=.", "refusals.py"]);
    assert_eq!((run.code, run.kinds()), (87, vec![]), "{}{}", run.stdout, run.stderr);
    assert_has(
        &run.stdout,
        &["4 failed, 2 passed", "CUDA_ERROR_NOT_SUPPORTED", "cudaErrorNotSupported", "CUSOLVERError"],
    );
    let tests: Vec<_> = run.report.failures.iter().map(|it| it.tests.join(" ").replace("refusals.py::", "")).collect();
    assert_eq!(tests, ["test_instruction[1] test_instruction[2]", "test_call", "test_library", "test_operation"]);
    let parts = [INSTRUCTION, CALL, "`cusolverDnDpotrf`", "`aten::example` is not supported: it has no CPU kernel"];
    assert_has(&run.stderr, &parts);
    assert_has(&run.stderr, &["in test ", "--> refusals.py:29", "--> refusals.py:33"]);
}
