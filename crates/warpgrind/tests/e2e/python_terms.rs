//! Reports in Python's terms. Each script has several bugs, and with `fixed` it follows the help for each.

use crate::harness::*;

/// Each finding's kind, what the blamed line holds, and parts of its text.
type Expected<'a> = [(&'a str, &'a str, &'a [&'a str])];

fn check_script(script: &str, expected: &Expected) {
    check(&fixture("python"), &["python3", script, "fixed"]).assert_clean();
    let run = check(&fixture("python"), &["--keep-going", "python3", script]);
    assert_eq!(run.kinds(), expected.iter().map(|(kind, ..)| *kind).collect::<Vec<_>>(), "{}", run.stderr);
    assert_eq!(run.stdout, "ok\n", "{}", run.stderr);
    let source = std::fs::read_to_string(fixture("python").join(script)).unwrap();
    for (finding, (_, code, parts)) in run.report.findings.iter().zip(expected) {
        let explanation = &finding.explanation;
        let blamed = source.lines().nth(explanation.locations[0].frame.line.unwrap() as usize - 1);
        assert_has(blamed.unwrap_or_default(), &[code]);
        let mut text = vec![explanation.message.clone()];
        for location in &explanation.locations {
            for frame in [&location.frame].into_iter().chain(&location.callers) {
                assert!(frame.file.as_ref().is_some_and(|file| file.ends_with(script)), "{}", run.stderr);
            }
            let line = location.source.as_ref().map(|line| line.text.trim()).unwrap_or_default();
            text.extend(location.title.iter().chain(&location.label).map(|words| format!("{words}: {line}")));
        }
        assert_has(&[&text[..], &explanation.notes, &explanation.help].concat().join("\n"), parts);
    }
}

#[test]
fn numba_gets_its_own_names_and_functions() {
    if python_package("numba_cuda").is_none() {
        return;
    }
    let overrun = [
        "28 threads read past the end of `rows`",
        "reads elements 100..128; `rows` is float32[10, 10]",
        "`rows` (float32[10, 10]) was allocated here: table = cuda.to_device",
        "launched here as add_rows[4, 32]",
    ];
    check_script(
        "numba_terms.py",
        &[
            ("out-of-bounds", "rows[i // 10, i % 10] +=", &overrun),
            ("shared-race", "tile[", &["read and write `tile`", "put `cuda.syncthreads()`"]),
            ("global-race", "total[0] +=", &["`total` (int32[1])", "`cuda.atomic.add`"]),
            ("uninitialized-read", "sums[", &["element 0 of `sums`", "`cuda.device_array` does not clear"]),
            ("barrier-divergence", "cuda.syncthreads()", &["the same `cuda.syncthreads()`"]),
            ("out-of-bounds", "staged[", &["256 bytes as the fourth value in `kernel["]),
            ("stream-race", "sums[", &["`line` (float32[64])", "`event.wait(later)`"]),
        ],
    );
}

#[test]
fn cupy_gets_the_lines_of_its_script_and_keeps_no_array_alive() {
    if python_package("cupy").is_none() {
        return;
    }
    let overrun = [
        "reads elements 600..610; `values` is float32[30, 20]",
        "was allocated here: image = cp.asarray",
        "launched here as scale((3,), (256,), ...)",
    ];
    check_script(
        "cupy_terms.py",
        &[
            ("out-of-bounds", "values[i] *= 2", &overrun),
            ("uninitialized-read", "sums[threadIdx.x] += 1", &["`sums` (float64[64])", "`cupy.zeros`"]),
            ("out-of-bounds", "staged[threadIdx.x] =", &["256 bytes as `shared_mem=`"]),
            ("out-of-bounds", "y = x[i + by]", &["reads element 64; `x` is float32[64]"]),
            ("stream-race", "values[i] *= 2", &["`line` (float32[64])", "`later.wait_event(earlier.record())`"]),
        ],
    );
}

#[test]
fn triton_gets_programs_and_masks() {
    if python_package("torch").is_none() {
        return;
    }
    let unmasked = [
        "1 program writes past the end of `y`",
        "writes elements 100..256; `y` is float32[100]",
        "`y` (float32[100]) was allocated here: twos = torch.empty_like(ones)",
        "launched here as add_one[(1,)], which is 1 program: add_one[(1,)](ones",
        "this `tl.store` has no mask",
    ];
    let badly_masked =
        ["`pair[0]` is float16[6, 10]", "program (6, 0, 0), the last one", "the `mask=` of this `tl.load`"];
    check_script(
        "triton_terms.py",
        &[
            ("out-of-bounds", "tl.store(y + i", &unmasked),
            ("out-of-bounds", "values = tl.load(", &badly_masked),
            ("uninitialized-read", "tl.load(sums + i)", &["element 0 of `sums`", "`torch.zeros`"]),
            ("global-race", "tl.load(total)", &["different programs", "`tl.atomic_add`"]),
            ("global-race", "tl.store(line + i", &["threads of one program", "`tl.debug_barrier()`"]),
            ("stream-race", "tl.load(sums + i)", &["`line` (int32[128])", "`later.wait_stream(earlier)`"]),
        ],
    );
}

#[test]
fn tritons_autotuner_takes_the_first_config_that_fits_or_runs_each_once() {
    if python_package("torch").is_none() {
        return;
    }
    // The script prints the block size of each configuration whose hook is called.
    let one = check(&fixture("python"), &["python3", "autotuned.py"]);
    one.assert_clean();
    assert_eq!(one.stdout, "16 32 32\nok\n");
    let unchecked: Vec<_> = one.report.unchecked.iter().map(|part| (&*part.what, &*part.reason)).collect();
    assert_eq!(unchecked, [("kernel fill", "other-configs"), ("kernel double_and_add_up", "other-configs")]);
    assert_has(&one.report.unchecked[1].detail, &["BLOCK=32", "2 other configurations"]);

    let all = check(&fixture("python"), &["--all-configs", "--keep-going", "python3", "autotuned.py"]);
    assert_eq!((all.kinds(), &*all.stdout), (vec!["out-of-bounds"], "16 32 64 256 32\nok\n"), "{}", all.stderr);
    assert_has(&all.stderr, &["reads elements 128..256; `x` is float32[128]"]);
    assert_eq!(all.report.unchecked, []);
}

#[test]
fn compiled_graphs_and_extensions_are_blamed_at_the_users_lines() {
    if python_package("torch").is_none() {
        return;
    }
    let library = build_plain("programs/extension.cu", &["-lineinfo", "-shared", "-Xcompiler=-fPIC"]).path;
    let words = ["--keep-going", "--model", "a100", "python3", "compiled_terms.py", library.to_str().unwrap()];
    let run = check(&fixture("python"), &words);
    let kinds = vec!["out-of-bounds", "uninitialized-read", "out-of-bounds", "stream-race"];
    assert_eq!((run.kinds(), &*run.stdout), (kinds, "ok\n"), "{}", run.stderr);
    let blamed = |index: usize| &run.report.findings[index].explanation.locations[0];
    let files = [0, 1, 2].map(|index| blamed(index).frame.file.as_ref().unwrap().rsplit('/').next().unwrap());
    assert_eq!(files, ["compiled_terms.py", "compiled_terms.py", "extension.cu"]);
    assert_has(&blamed(0).source.as_ref().unwrap().text, &["tl.store(y + i"]);
    let parts = [
        "writes elements 100..128; `y` is float32[100]",
        "`fresh` (float32[64, 100]) was allocated here",
        "in the generated kernel",
        "`out` is float32[10, 10]",
        "`at::cuda::getCurrentCUDAStream()`",
        "not checked: the other configurations of",
    ];
    assert_has(&run.stderr, &parts);
    let findings = format!("{:?}", run.report.findings);
    assert!(!findings.contains("binary: Some") && !findings.contains("site-packages"), "{}", run.stderr);
}

#[test]
fn what_a_signals_handler_raises_during_a_launch_reaches_the_program() {
    if python_package("cupy").is_some() {
        check(&fixture("python"), &["python3", "alarmed_launches.py"]).assert_clean();
    }
}
