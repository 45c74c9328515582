//! Tensor maps and the copies through them. `tests/api/record` records what hardware does.

use crate::harness::*;
use std::fs;

pub const SOURCE: &str = "programs/tensor_maps.cu";
pub const HOPPER: &str = "-gencode=arch=compute_90a,code=compute_90a";

fn line_of(source: &str, mark: &str) -> u32 {
    let text = fs::read_to_string(fixture(source)).unwrap();
    text.lines().position(|line| line.ends_with(&format!("// {mark}"))).unwrap() as u32 + 1
}

#[test]
fn maps_are_refused_and_bytes_are_copied_as_on_hardware() {
    let recording = fixture("api/h100/tensor_copies.txt");
    let run = build("api/tensor_copies.cu", &[HOPPER])
        .check(&["--checks", "memory,init,race,hang"], &[recording.to_str().unwrap()]);
    let expected = fs::read_to_string(recording).unwrap();
    let wrong: Vec<_> = expected.lines().zip(run.stdout.lines()).filter(|(expected, seen)| expected != seen).collect();
    assert!(wrong.is_empty() && run.stdout.len() == expected.len(), "expected, seen: {wrong:#?}\n{}", run.stderr);
    assert_eq!(run.code, 0, "{}", run.stderr);
}

#[test]
fn a_copy_that_hardware_refuses_gives_its_code_and_a_finding() {
    let (program, folder) = (build("api/tensor_copies.cu", &[HOPPER]), scratch());
    let input = folder.path().join("line");
    for line in fs::read_to_string(fixture("api/h100/tensor_faults.txt")).unwrap().lines() {
        fs::write(&input, line).unwrap();
        let run = program.check(&[], &[input.to_str().unwrap()]);
        assert_eq!((run.stdout.trim_end(), run.code, run.kinds().len()), (line, 86, 1), "{}", run.stderr);
    }
}

/// The scenario, the start of its report, the mark of the line to blame, and words of the report.
pub type Bug = (&'static str, &'static str, &'static str, &'static str);

const BUGS: &[Bug] = &[
    ("odd_pitch", "error[api-error]", "encode", "is 136 bytes, and must be a multiple of 16"),
    ("load_overruns", "error[out-of-bounds]", "encode", "this copy reads up to byte 2176"),
    ("store_overruns", "error[out-of-bounds]", "encode", "this copy writes up to byte 2176"),
    ("oversized", "warning[out-of-bounds]", "encode", "the tensor spans bytes 0..2176"),
    ("freed_tensor", "error[use-after-free]", "load", "was freed here"),
    ("small_tile", "error[out-of-bounds]", "load", "`tile`"),
];
const BUGS_ON_THE_VIRTUAL_GPU: &[Bug] = &[
    ("odd_column", "error[misaligned]", "load", "must be a multiple of 4"),
    ("map_by_value", "error[api-error]", "load", "`const __grid_constant__ CUtensorMap`"),
    ("blank_map", "error[api-error]", "load", "no tensor map"),
    ("no_release", "error[proxy-fence]", "load", "has not been released"),
    ("no_acquire", "error[proxy-fence]", "load", "has not acquired"),
];
const CORRECT: &[&str] = &["moved_map", "unbounded", "maps_in_memory", "multicast"];

pub fn assert_found(run: &Run, source: &str, &(scenario, start, mark, words): &Bug) {
    assert_has(&run.stderr, &[start, words]);
    let line = run.report.findings[0].explanation.locations[0].frame.line;
    assert_eq!((run.kinds().len(), line), (1, Some(line_of(source, mark))), "{scenario}: {}", run.stderr);
}

#[test]
fn the_virtual_gpu_finds_the_bugs_of_maps() {
    let program = build(SOURCE, &[HOPPER]);
    for bug in BUGS.iter().chain(BUGS_ON_THE_VIRTUAL_GPU) {
        assert_found(&program.check(&[], &[bug.0]), SOURCE, bug);
    }
    assert_eq!(program.check(&[], &["streams_race"]).kinds(), ["stream-race"]);
}

#[test]
fn a_real_gpu_bounds_the_copies_through_maps_among_the_arguments() {
    let program = build(SOURCE, &[HOPPER]);
    for bug in BUGS {
        assert_found(&program.check_on_gpu(&[], &[bug.0]), SOURCE, bug);
    }
    for (scenario, reason) in
        [("maps_in_memory", "instructions"), ("blank_map", "unknown-map"), ("streams_race", "asynchronous-work")]
    {
        let run = program.check_on_gpu(&[], &[scenario]);
        assert!(run.report.unchecked.iter().any(|gap| gap.reason == reason), "{}", run.stderr);
    }
}

#[test]
fn correct_uses_of_maps_give_their_results_on_both_back_ends() {
    let program = build(SOURCE, &[HOPPER]);
    let fixed = BUGS.iter().chain(BUGS_ON_THE_VIRTUAL_GPU).map(|bug| bug.0);
    for scenario in fixed.chain(CORRECT.iter().copied()).chain(["streams_race"]) {
        program.check(&["--fail-on", "unchecked"], &[scenario, "fixed"]).assert_clean();
        program.check_on_gpu(&[], &[scenario, "fixed"]).assert_clean();
    }
}

#[test]
fn a_launch_with_maps_is_captured_on_both_back_ends() {
    let (program, folder) = (build(SOURCE, &[HOPPER]), scratch());
    let file = folder.path().join("launch.wgc");
    let options = ["--capture", file.to_str().unwrap(), "--capture-launch", "0"];
    for check in [Program::check, Program::check_on_gpu] {
        for (scenario, kind) in [("no_acquire", "error[proxy-fence]"), ("load_overruns", "a tensor map overruns")] {
            check(&program, &options, &[scenario]);
            assert_has(&finish(warpgrind().arg("replay").arg(&file)).stderr, &[kind]);
            fs::remove_file(&file).unwrap();
        }
    }
}
