//! Real Numba, CuPy and gfortran programs, each with a planted bug and without.

use crate::harness::*;
use std::process::Command;

fn bug_line(source: &str) -> usize {
    1 + std::fs::read_to_string(fixture(source)).unwrap().lines().position(|line| line.ends_with(" BUG")).unwrap()
}

/// Returns the report of the bug.
fn check_script(script: &str) -> String {
    check(&fixture("python"), &["python3", script, "fixed"]).assert_clean();
    let run = check(&fixture("python"), &["python3", script, "bug"]);
    assert_eq!((run.kinds(), run.code), (vec!["out-of-bounds"], 86), "{}", run.stderr);
    assert_has(&run.stderr, &[&format!("--> {script}:{}", bug_line(&format!("python/{script}")))]);
    run.stderr
}

#[test]
fn a_numba_kernel_is_blamed_at_its_python_line() {
    if python_package("numba_cuda").is_some() {
        assert_has(&check_script("numba_scale.py"), &["24 threads read past the end", "unguarded[4, 256]"]);
    }
}

#[test]
fn a_cupy_array_has_its_own_bounds() {
    if python_package("cupy").is_some() {
        let parts = ["10 threads read past the end", "if (i < size) values[i] *= 2;", "--> cupy_scale.py:18"];
        assert_has(&check_script("cupy_scale.py"), &parts);
    }
}

#[test]
fn a_launch_is_the_users_line_and_not_that_of_installed_or_generated_code() {
    if python_package("cupy").is_some() {
        let run = check(&fixture("python"), &["python3", "calls_installed.py"]);
        assert_eq!(run.kinds(), ["launch-config"], "{}", run.stderr);
        let launch = &run.report.findings[0].explanation.locations[0];
        let functions = |frames: &[findings::SourceFrame]| frames.iter().flat_map(|it| it.function.clone()).collect();
        let around: [Vec<String>; 2] = [functions(&launch.callees), functions(&launch.callers)];
        assert_eq!(launch.frame.line, Some(bug_line("python/calls_installed.py") as u32));
        assert_eq!(around, [["fill"], ["<module>"]]);
        assert_has(&run.stderr, &["inside `fill` at site-packages/installed_kernels.py:12"]);
    }
}

#[test]
fn a_library_with_machine_code_for_the_model_runs_its_newer_ptx() {
    if python_package("cupy").is_some() {
        check(&fixture("python"), &["--model", "a100", "python3", "cupy_scale.py", "fixed"]).assert_clean();
    }
}

#[test]
fn a_package_that_a_worker_thread_imports_is_checked_as_well() {
    for (package, script) in [("cupy", "cupy_scale.py"), ("numba_cuda", "numba_scale.py")] {
        if python_package(package).is_some() {
            let run = check(&fixture("python"), &["python3", "in_thread.py", script, "bug"]);
            assert_eq!((run.kinds(), run.code), (vec!["out-of-bounds"], 86), "{}", run.stderr);
            assert_has(&run.stderr, &[&format!("{script}:{}", bug_line(&format!("python/{script}")))]);
        }
    }
}

#[test]
fn an_openacc_loop_runs_on_the_virtual_gpu_and_its_module_array_is_named() {
    if !installed("gfortran") || !installed("nvptx-none-as") {
        return;
    }
    let (folder, source) = (scratch(), "programs/openacc_table.f90");
    let flags = ["-g", "-O1", "-fopenacc", "-foffload=nvptx-none", "-foffload-options=nvptx-none=-Wa,--no-verify"];
    let built = finish(Command::new("gfortran").current_dir(&folder).args(flags).arg(fixture(source)));
    assert_eq!(built.code, 0, "{}", built.stderr);
    check(folder.path(), &["./a.out", "fixed"]).assert_clean();
    let run = check(folder.path(), &["--language", "fortran", "./a.out", "bug"]);
    assert_eq!(run.kinds(), ["out-of-bounds"]);
    // Elements 1001 to 1024 fall to the last 24 threads of the 32nd block.
    let line = format!("openacc_table.f90:{}", bug_line(source));
    assert_has(&run.stderr, &["past the end of `radii`", &line, "threads (9..=32, 1, 1) of block (32, 1, 1)"]);
}

#[test]
fn the_python_package_passes_its_own_tests() {
    if python_package("torch").is_some() && installed("pytest") {
        let mut pytest = Command::new("pytest");
        let run = finish(pytest.args(["-q", "-p", "no:cacheprovider"]).current_dir(fixture("../../..")));
        assert_eq!(run.code, 0, "{}", run.stdout);
    }
}
