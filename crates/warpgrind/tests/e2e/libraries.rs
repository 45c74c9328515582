//! cuBLAS, cuBLASLt and cuFFT answer as they did on an H200. `tests/libraries/record` records them.

use crate::harness::*;
use std::fs;

const LIBRARIES: [&str; 5] =
    ["libcublas.so.13", "libcublasLt.so.13", "libcufft.so.12", "libcusparse.so.12", "libcusolver.so.12"];

/// NVIDIA's wheels have the libraries. Their headers come after the toolkit's own, which they may not match.
pub fn build_with_libraries(source: &str) -> Option<Program> {
    let folder = python_package("nvidia.cu13")?;
    let places = [format!("-Xcompiler=-idirafter,{folder}/include"), format!("-L{folder}/lib")];
    let mut flags = vec![format!("-Xlinker=-rpath,{folder}/lib,--as-needed"), "-w".into()];
    flags.extend(places.into_iter().chain(LIBRARIES.map(|library| format!("-l:{library}"))));
    Some(build(&format!("libraries/{source}"), &flags.iter().map(String::as_str).collect::<Vec<_>>()))
}

/// Sums of results may differ by rounding. Statuses are whole numbers, and so must be equal.
fn is_close(recorded: &str, seen: &str) -> bool {
    let numbers = recorded.parse::<f64>().ok().zip(seen.parse::<f64>().ok());
    recorded == seen || numbers.is_some_and(|(recorded, seen)| (recorded - seen).abs() <= 0.01 + 1e-4 * recorded.abs())
}

fn replay(name: &str) {
    let Some(program) = build_with_libraries(&format!("{name}.cu")) else { return };
    let recorded = fs::read_to_string(fixture(&format!("libraries/hopper/{name}.txt"))).unwrap();
    for section in format!("\n{recorded}").split("\n== ").skip(1) {
        let (scenario, expected) = section.split_once('\n').unwrap();
        let run = program.check(&[], &[scenario]);
        assert_eq!(run.stdout.lines().count(), expected.lines().count(), "in `{scenario}`\n{}", run.stderr);
        for (recorded, seen) in expected.lines().zip(run.stdout.lines()) {
            let words = [recorded, seen].map(|line| line.split(' ').collect::<Vec<_>>());
            let agree = words[0].len() == words[1].len() && words[0].iter().zip(&words[1]).all(|(a, b)| is_close(a, b));
            assert!(agree, "in `{scenario}`\nrecorded: {recorded}\n    seen: {seen}");
        }
        assert!(run.kinds().iter().all(|kind| ["api-error", "leak"].contains(kind)), "{}", run.stderr);
    }
}

#[test]
fn cublas_answers_as_on_hardware() {
    replay("cublas");
}

#[test]
fn cublas_lt_answers_as_on_hardware() {
    replay("cublas_lt");
}

#[test]
fn cufft_answers_as_on_hardware() {
    replay("cufft");
}

#[test]
fn a_mistake_in_a_call_is_named_by_its_argument() {
    check_mistakes(|program, scenario| program.check(&[], &[scenario]));
}

#[test]
fn a_result_that_overflows_is_blamed_on_its_call() {
    let Some(program) = build_with_libraries("mistakes.cu") else { return };
    let run = program.check(&[], &["overflow"]);
    assert_eq!(run.kinds(), ["float-overflow"], "{}", run.stderr);
    assert_has(&run.stderr, &["`cublasSscal` gives an infinity", "128 elements"]);
}

#[test]
fn a_real_gpu_finds_the_same_mistakes() {
    check_mistakes(|program, scenario| program.check_on_gpu(&[], &[scenario]));
}

#[test]
fn a_real_gpu_says_when_it_has_not_read_the_inputs() {
    let Some(program) = build_with_libraries("mistakes.cu") else { return };
    let run = program.check_on_gpu(&[], &["right-captured"]);
    assert_has(&run.stderr, &["some arrays of `cublasSgemm`"]);
    assert!(!program.check_on_gpu(&[], &["right-tables"]).stderr.contains("some arrays"));
}

fn check_mistakes(check: impl Fn(&Program, &str) -> Run) {
    let Some(program) = build_with_libraries("mistakes.cu") else { return };
    for (mistake, kind, words) in [
        (
            "large",
            "out-of-bounds",
            "`lda` is the distance between its columns, as they are stored; without padding it is 16",
        ),
        ("small", "api-error", "`lda`"),
        ("short", "out-of-bounds", "the argument `C`: 16 × 8 elements of 4 bytes"),
        ("freed", "use-after-free", "the argument `B`"),
        ("host", "api-error", "`cublasSgemm` is given `A`, which is not device memory"),
        ("undefined", "uninitialized-read", "the argument `B`"),
        ("beta", "uninitialized-read", "pass a `beta` of 0"),
        ("stream", "stream-race", "`cublasSetStream`"),
        ("in-place", "api-error", "`cublasSgemm` writes `C` over"),
        ("misaligned", "api-error", "invalid `x`"),
        ("count", "out-of-bounds", "`cublasSgemmStridedBatched` writes past the end"),
        ("moved", "uninitialized-read", "`cublasSscal` uses a value"),
        ("spectrum", "out-of-bounds", "the argument `odata`: 65 elements of 8 bytes"),
        ("planes", "out-of-bounds", "`cufftExecR2C` reads past the end"),
        ("plan-stream", "stream-race", "`cufftExecC2C`"),
        ("workspace", "use-after-free", "the argument `workspace`"),
        ("pinned-beta", "uninitialized-read", "pass a `beta` of 0"),
        ("tables", "out-of-bounds", "the argument `C`: 16 × 8 elements of 4 bytes"),
        ("triangle", "out-of-bounds", "the argument `A`: 600 × 600"),
        ("bias", "out-of-bounds", "the argument `bias`: 16 elements"),
        ("lt-room", "out-of-bounds", "the argument `workspace`"),
    ] {
        let run = check(&program, mistake);
        assert!(run.kinds().iter().all(|it| *it == kind) && run.code == 86, "{mistake}: {}", run.stderr);
        assert_has(&run.stderr, &[words]);
    }
    for (variant, printed) in [
        ("right", "48\n"),
        ("right-captured", "48\n"),
        ("right-pinned", "48 48\n"),
        ("right-moved", "7f800001 48\n"),
        ("right-destroyed", "1 inf 48\n"),
        ("right-workspace", "48\n"),
        ("right-planes", "48\n"),
        ("right-tables", "48\n"),
        ("right-triangle", "48\n"),
        ("right-apart", "48\n"),
        ("right-lt", "49\n"),
    ] {
        let run = check(&program, variant);
        assert_eq!((run.kinds(), run.code, run.stdout.as_str()), (vec![], 0, printed), "{}", run.stderr);
    }
}

#[test]
fn cublas_xt_takes_matrices_on_either_side() {
    let Some(program) = build_with_libraries("xt.cpp") else { return };
    let run = program.check(&[], &[]);
    assert_eq!((run.kinds(), run.stdout.as_str()), (vec![], "41 74 55 100\n"), "{}", run.stderr);
    assert_eq!(program.check(&[], &["short"]).kinds(), ["out-of-bounds"]);
}

#[test]
fn other_libraries_have_handles_and_refuse_to_compute() {
    let Some(program) = build_with_libraries("handles.cpp") else { return };
    let run = program.check(&[], &[]);
    assert_eq!((run.stdout.as_str(), run.report.failures.len()), ("0 1 0\n", 0), "{}", run.stderr);
    let run = program.check(&[], &["compute"]);
    assert_eq!(run.code, 87);
    assert_has(&run.stderr, &["`cusolverDnSpotrf`"]);
}

#[test]
fn cupy_multiplies_and_transforms_as_numpy_does() {
    if python_package("cupy").is_some() {
        let run = check(&fixture("python"), &["python3", "cupy_libraries.py"]);
        assert_eq!((run.kinds(), run.code, run.stdout.as_str()), (vec![], 0, "ok\n"), "{}", run.stderr);
    }
}
