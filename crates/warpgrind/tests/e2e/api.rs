//! The Runtime API, the Driver API and cuRAND answer as they did on an H100. `tests/api/record` records them.

use crate::harness::*;
use std::collections::BTreeMap;
use std::fs;

fn replay(program: &Program, recording: &str) {
    let recorded = fs::read_to_string(fixture(recording)).unwrap();
    for section in format!("\n{recorded}").split("\n== ").skip(1) {
        let (scenario, expected) = section.split_once('\n').unwrap();
        let run = program.check(&[], &[scenario]);
        let mut lines = run.stdout.lines();
        for line in expected.lines() {
            assert_eq!(lines.next(), Some(line), "in `{scenario}`\n{}", run.stderr);
        }
        assert_eq!(lines.next(), None, "in `{scenario}`");
    }
}

#[test]
fn the_runtime_api_answers_as_on_hardware() {
    replay(&build("api/runtime_codes.cu", &["-arch=sm_90"]), "api/h100/runtime_codes.txt");
}

#[test]
fn the_driver_api_answers_as_on_hardware() {
    replay(&build("api/driver_codes.cpp", &[&driver_flag()]), "api/h100/driver_codes.txt");
}

#[test]
fn calls_that_rely_on_the_headers_answer_as_on_hardware() {
    replay(&build("api/documented_codes.cu", &["-arch=sm_90", &driver_flag()]), "api/h100/documented_codes.txt");
}

#[test]
fn calls_in_device_code_and_on_conditional_nodes_answer_as_on_hardware() {
    let run = build("api/nested_codes.cu", &["-arch=sm_90", "-rdc=true"]).check(&[], &[]);
    assert_eq!(run.stdout, fs::read_to_string(fixture("api/h100/nested_codes.txt")).unwrap());
}

/// The answers in lines such as `call -> 0=0 1=0,9`, by call and value. A later one replaces an earlier one.
fn answers(text: &str) -> BTreeMap<(&str, &str), &str> {
    let rows = text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(" ->"));
    let mut answers = BTreeMap::new();
    for (call, words) in rows {
        for (value, answer) in words.split_whitespace().map(|word| word.split_once('=').unwrap()) {
            answers.insert((call, value), answer);
        }
    }
    answers
}

#[test]
fn every_flag_and_enumerator_is_answered_as_on_hardware_or_listed() {
    let expected = ["api/h100/option_codes.txt", "api/option_differences.txt"];
    let expected = expected.map(|file| fs::read_to_string(fixture(file)).unwrap()).concat();
    let run = build("api/option_codes.cu", &["-arch=sm_90", &driver_flag()]).check(&["--checks", "none"], &[]);
    let (expected, seen) = (answers(&expected), answers(&run.stdout));
    let wrong: Vec<_> =
        expected.iter().map(|(key, answer)| (key, answer, seen.get(key))).filter(|it| Some(it.1) != it.2).collect();
    assert!(wrong.is_empty() && seen.len() == expected.len(), "(call, value), expected, seen: {wrong:?}");
}

#[test]
fn random_sequences_of_calls_answer_as_on_hardware() {
    let recorded = fs::read_to_string(fixture("api/h100/call_sequences.txt")).unwrap();
    let (program, seeds) = (build("api/call_sequences.cu", &["-arch=sm_90", &driver_flag()]), recorded.lines().count());
    let run = program.check(&["--checks", "none"], &["0", &seeds.to_string()]);
    for (seed, (expected, seen)) in recorded.lines().zip(run.stdout.lines()).enumerate() {
        let explained = || program.check(&[], &[&seed.to_string(), &(seed + 1).to_string(), "explain"]).stdout;
        assert_eq!(seen, expected, "the calls were:\n{}", explained());
    }
    assert_eq!(run.stdout.lines().count(), seeds);
}

#[test]
fn curand_gives_the_numbers_of_hardware() {
    replay(&build("api/curand_numbers.cpp", &["-l:libcurand.so.10"]), "api/h100/curand_numbers.txt");
}

#[test]
fn textures_and_surfaces_reach_their_memory_and_are_checked() {
    let program = build("programs/textures.cu", &[]);
    program.check(&[], &[]).assert_clean();
    assert_eq!(program.check(&[], &["freed"]).kinds(), ["use-after-free"]);
}

#[test]
fn a_closed_library_is_named() {
    let run = build("programs/closed_library.cpp", &["-l:libcurand.so.10"]).check(&[], &[]);
    assert_eq!(run.code, 87);
    assert_has(&run.stderr, &["`curandCreatePoissonDistribution` belongs to cuRAND", "--backend gpu"]);
}

#[test]
fn a_cubin_from_nvrtc_runs_and_its_source_is_quoted() {
    let Some(wheel) = python_package("nvidia.cu13") else { return };
    // NVRTC finds its own helper library only through an old-style run path.
    let (headers, libraries) =
        (format!("-I{wheel}/include"), format!("-Xlinker=--disable-new-dtags,-rpath,{wheel}/lib"));
    let nvrtc = format!("-Xlinker={wheel}/lib/libnvrtc.so.13");
    let program = build("programs/compiled_at_run_time.cpp", &[&driver_flag(), &headers, &libraries, &nvrtc]);
    program.check(&[], &["8"]).assert_clean();
    let run = program.check(&[], &["9"]);
    assert_eq!(run.kinds(), ["out-of-bounds"]);
    assert_has(&run.stderr, &["squares.cu:2", "out[threadIdx.x] = threadIdx.x * threadIdx.x"]);
}

#[test]
fn a_closed_librarys_calls_of_nvrtc_are_left_alone() {
    let (folder, source) = (scratch(), fixture("programs/nvrtc_callers.cpp"));
    let compile = |flags: &[&str]| {
        let mut compiler = std::process::Command::new("g++");
        let done =
            finish(compiler.current_dir(&folder).arg(&source).args(["-fPIC", "-L.", "-Wl,-rpath,$ORIGIN"]).args(flags));
        assert_eq!(done.code, 0, "{}", done.stderr);
    };
    compile(&["-DCOMPILER", "-shared", "-o", "libnvrtc.so"]);
    compile(&["-DCALLER=closed", "-shared", "-o", "libcudnn_graph.so", "-lnvrtc"]);
    compile(&["-DCALLER=own", "-shared", "-o", "libown.so", "-lnvrtc"]);
    compile(&["-o", "program", "-lcudnn_graph", "-lown"]);
    let printed = check(folder.path(), &["./program"]).stdout;
    let [closed, own] = printed.lines().collect::<Vec<_>>()[..] else { panic!("{printed}") };
    assert_eq!(closed, "kernel.cu -arch=sm_90");
    assert!(own.ends_with("/kernel.cu -arch=sm_90 -lineinfo"), "{own}");
}

#[test]
fn cuda_12s_runtime_gets_its_own_layouts_and_signatures() {
    let Some(wheel) = python_package("nvidia.cuda_runtime") else { return };
    for library in ["libcudart_static.a", "libcudart.so.12"] {
        let (headers, library) = (format!("-I{wheel}/include"), format!("-Xlinker={wheel}/lib/{library}"));
        let run = build("programs/cuda_12.cpp", &["-cudart=none", &headers, &library]).check(&[], &[]);
        assert_eq!((run.kinds(), &*run.stdout), (vec!["launch-config"], "ok\n"), "{}", run.stderr);
    }
}

#[test]
fn cuda_11s_runtime_gets_its_own_layouts_and_its_texture_references() {
    let wheel = toolchain::fetch_file("cudart-11.8.89", &["nvidia-cuda-runtime-cu11==11.8.89"], "nvidia/cuda_runtime");
    let wheel = wheel.unwrap().display().to_string();
    let (headers, library) = (format!("-I{wheel}/include"), format!("-Xlinker={wheel}/lib/libcudart.so.11.0"));
    let program = build("programs/cuda_11.cpp", &["-cudart=none", &headers, &library]);
    program.check(&[], &[]).assert_clean();
    assert_eq!(program.check(&[], &["overrun"]).kinds(), ["out-of-bounds"]);
}

#[test]
fn getters_give_what_was_set() {
    build("programs/getters.cu", &[]).check(&[], &[]).assert_clean();
}
