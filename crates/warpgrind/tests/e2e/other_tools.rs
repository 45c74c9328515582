//! Under the tools that people already use: compute-sanitizer's scripts, CTest, pytest and Open MPI.

use crate::command_line::scenarios;
use crate::harness::*;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

fn stand_in(folder: &Path) -> PathBuf {
    let link = folder.join("compute-sanitizer");
    std::os::unix::fs::symlink(WARPGRIND, &link).unwrap();
    link
}

#[test]
fn a_compute_sanitizer_command_line_works() {
    let folder = scratch();
    let tool = stand_in(folder.path());
    let run = |options: &str, scenario| {
        finish(
            Command::new(&tool)
                .arg("--backend=cpu")
                .args(options.split_whitespace())
                .arg(scenarios().path)
                .arg(scenario),
        )
    };
    let overrun = run("--padding 32 --target-processes=all --force-blocking-launches --print-limit 5", "overrun");
    assert_eq!(overrun.code, 0, "{}", overrun.stderr);
    assert_has(
        &overrun.stdout,
        &[
            "========= Invalid __global__ write of size 4 bytes\n",
            "by thread (64,0,0) in block (0,0,0)",
            "--padding has no effect",
        ],
    );
    assert!(overrun.stdout.ends_with("========= ERROR SUMMARY: 1 error\n"));
    assert!(run("", "clean").stdout.ends_with("========= ERROR SUMMARY: 0 errors\n"));
    assert_has(&run("--leak-check full", "held").stdout, &["Leaked 100 bytes at", "ERROR SUMMARY: 1 error"]);

    let race = run("--tool racecheck --error-exitcode=1", "race");
    assert_eq!(race.code, 1);
    assert!(race.stdout.ends_with("========= RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)\n"));
    assert_eq!(run("--tool racecheck --error-exitcode=1 --kernel-name kns=fill", "race").code, 0);
    assert_eq!(run("--tool racecheck --error-exitcode=1 --kernel-name-exclude kne=_Z5countPi", "race").code, 0);
    assert_eq!(run("--tool racecheck --error-exitcode=1", "crash").code, -11);

    let recent = "--report-api-errors extended --initcheck-address-space all --check-tensor-ops yes \
        --dump-kernel-launches --nvtx-include a --nvtx-exclude b --report-device-side-allocation-failure no \
        --racecheck-fence-proxy-async no --racecheck-filter-cluster-id 0 --initcheck-track-filtered-global-memory no \
        --unused-shared-memory-report-limit 1 --check-warpgroup-mma yes";
    let no_check = "--check-warpgroup-mma has no effect: warpgrind has no such check";
    assert_has(&run(recent, "overrun").stdout, &["ERROR SUMMARY: 1 error", no_check]);
    assert_has(&run("--track-unused-memory no --kill no --padding 8", "overrun").stdout, &["ERROR SUMMARY: 1 error"]);
}

#[test]
fn compute_sanitizer_requires_a_cuda_call() {
    let folder = scratch();
    let tool = stand_in(folder.path());
    for (words, code, summary) in
        [(&["true"][..], 255, "1 error\n"), (&["--require-cuda-init=no", "true"], 0, "0 errors\n")]
    {
        let done = finish(Command::new(&tool).arg("--backend=cpu").args(words));
        assert!(done.code == code && done.stdout.ends_with(summary), "{done:?}");
    }
}

#[test]
fn ctest_counts_one_defect_for_one_bug() {
    if !installed("ctest") {
        return;
    }
    let folder = scratch();
    let program = scenarios().path.display().to_string();
    let tests =
        ["clean", "overrun"].map(|scenario| format!("add_test({scenario} \"{program}\" {scenario})\n")).concat();
    fs::write(
        folder.path().join("CMakeLists.txt"),
        format!("cmake_minimum_required(VERSION 3.19)\nproject(p NONE)\ninclude(CTest)\n{tests}"),
    )
    .unwrap();
    let command = format!("-DMEMORYCHECK_COMMAND={}", stand_in(folder.path()).display());
    let configured =
        finish(Command::new("cmake").current_dir(&folder).args([".", &command, "-DMEMORYCHECK_TYPE=CudaSanitizer"]));
    assert_eq!(configured.code, 0, "{}", configured.stderr);
    let memcheck = |test| {
        finish(
            Command::new("ctest")
                .current_dir(&folder)
                .env("WARPGRIND_OPTIONS", "--backend cpu")
                .args(["-T", "memcheck", "-R", test]),
        )
        .stdout
    };
    assert_has(&memcheck("overrun"), &["Defects: 1", "Invalid __global__ write - 1"]);
    let clean = memcheck("clean");
    assert!(clean.contains("100% tests passed") && !clean.contains("Defects"), "{clean}");
}

#[test]
fn under_ctest_a_finding_names_its_tests() {
    if !installed("ctest") {
        return;
    }
    let folder = scratch();
    let script = folder.path().join("scenario.sh");
    fs::write(&script, format!("#!/bin/sh\nsleep 0.2\n{:?} $SCENARIO\n", scenarios().path)).unwrap();
    fs::set_permissions(&script, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let project = format!(
        r#"cmake_minimum_required(VERSION 3.19)
        project(p NONE)
        enable_testing()
        add_test(NAME clean COMMAND {0:?} clean)
        add_test(NAME "overrun (direct)" COMMAND {0:?} overrun)
        add_test(NAME elsewhere COMMAND {0:?} overrun WORKING_DIRECTORY /)
        foreach(scenario clean race)
          add_test(NAME script.${{scenario}} COMMAND {script:?})
          set_tests_properties(script.${{scenario}} PROPERTIES ENVIRONMENT SCENARIO=${{scenario}})
        endforeach()
        "#,
        scenarios().path
    );
    fs::write(folder.path().join("CMakeLists.txt"), project).unwrap();
    let configured = finish(Command::new("cmake").current_dir(&folder).args(["-B", "build"]));
    assert_eq!(configured.code, 0, "{}", configured.stderr);
    let run = check(folder.path(), &["ctest", "--test-dir", "build", "-j", "5"]);
    let mut found: Vec<_> =
        run.report.findings.iter().flat_map(|it| it.tests.iter().map(|test| (it.kind.name(), &**test))).collect();
    found.sort();
    let expected =
        [("global-race", "script.race"), ("out-of-bounds", "elsewhere"), ("out-of-bounds", "overrun (direct)")];
    assert_eq!((run.code, &found[..]), (86, &expected[..]), "{}{}", run.stdout, run.stderr);
    assert_eq!(check(&folder.path().join("build"), &["ctest", "-R", "clean"]).code, 0);
}

#[test]
fn under_pytest_a_finding_names_its_test() {
    if !installed("pytest") {
        return;
    }
    let folder = scratch();
    let test = |name: &str| {
        format!("def test_{name}():\n    subprocess.run([{:?}, {name:?}], check=True)\n", scenarios().path)
    };
    fs::write(folder.path().join("test_kernels.py"), format!("import subprocess\n{}{}", test("clean"), test("race")))
        .unwrap();
    let run = check(folder.path(), &["pytest", "-q"]);
    assert_eq!((run.code, run.kinds()), (86, vec!["global-race"]), "{}{}", run.stdout, run.stderr);
    assert_eq!(run.report.findings[0].tests, ["test_kernels.py::test_race"]);
    assert_eq!(check(folder.path(), &["pytest", "-q", "-k", "clean"]).code, 0);
}

#[test]
fn a_finding_waits_for_the_end_of_pytests_progress_line() {
    if !installed("pytest") {
        return;
    }
    let folder = scratch();
    // Any other program would have the finding shown two seconds into the pause.
    let tests = format!(
        "import subprocess, time\ndef test_race(): subprocess.run([{:?}, 'race'])\ndef test_pause(): time.sleep(3)\n",
        scenarios().path
    );
    fs::write(folder.path().join("test_kernels.py"), tests).unwrap();
    let both = fs::File::create(folder.path().join("output")).unwrap();
    let mut tool = warpgrind();
    tool.current_dir(&folder).args(["sh", "-c", "pytest -q"]).stdout(both.try_clone().unwrap()).stderr(both);
    assert_eq!(tool.status().unwrap().code(), Some(86));
    let output = fs::read_to_string(folder.path().join("output")).unwrap();
    let (pytests, ours) = output.split_once("error[global-race]").unwrap();
    assert!(pytests.starts_with(".. ") && pytests.contains("2 passed"), "{output}");
    assert_has(ours, &["in test test_kernels.py::test_race"]);
}

#[test]
fn the_example_workflow_is_valid_and_its_checks_leave_their_reports() {
    if !installed("check-jsonschema") || !installed("pytest") || !installed("ctest") {
        return;
    }
    let path = fixture("../../../examples/github-workflow.yml");
    let validated = finish(Command::new("check-jsonschema").arg("--builtin-schema=vendor.github-workflows").arg(&path));
    assert_eq!(validated.code, 0, "{validated:?}");

    // With no line tables, a finding has no source file.
    let (folder, program) = (scratch(), build_plain("../../../examples/saxpy.cu", &[]).path);
    let write = |name: &str, text: String| fs::write(folder.path().join(name), text).unwrap();
    fs::create_dir(folder.path().join("build")).unwrap();
    write("build/CTestTestfile.cmake", format!("add_test(saxpy {program:?})\n"));
    write("test_it.py", format!("import subprocess\ndef test_saxpy():\n    subprocess.run([{program:?}])\n"));
    let workflow = fs::read_to_string(path).unwrap();
    let values = |key| workflow.lines().filter_map(move |line| line.trim().strip_prefix(key));
    let options = format!("--backend cpu {}", values("WARPGRIND_OPTIONS:").next().unwrap());
    assert_eq!(values("run: warpgrind").count(), 2);
    for arguments in values("run: warpgrind") {
        let mut shell = Command::new("sh");
        shell.current_dir(&folder).env("WARPGRIND_OPTIONS", &options);
        let done = finish(shell.args(["-c", &format!("\"$0\" {arguments}"), WARPGRIND]));
        assert_eq!(done.code, 86, "{done:?}");
        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
        assert_has(&read("warpgrind.xml"), &["saxpy\" name=\"out-of-bounds"]);
        let sarif: serde_json::Value = serde_json::from_str(&read("warpgrind.sarif")).unwrap();
        let blamed = &sarif["runs"][0]["results"][0]["locations"][0];
        assert!(blamed["physicalLocation"]["artifactLocation"]["uri"].is_string(), "{blamed}");
    }
}

#[test]
fn each_mpi_rank_leaves_a_report_and_they_merge() {
    if !installed("mpirun") {
        return;
    }
    for (scenario, code, ranks) in [("race", 86, "on ranks 0 and 1"), ("clean", 0, "ranks 0 and 1: no findings")] {
        let folder = scratch();
        // Rank 1 comes to its bug long after rank 0 has ended.
        let late = "sleep $((OMPI_COMM_WORLD_RANK * 2)); exec \"$@\"";
        let mut mpirun = Command::new("mpirun");
        mpirun.current_dir(&folder).args([
            "--allow-run-as-root",
            "--oversubscribe",
            "-n",
            "2",
            WARPGRIND,
            "--backend=cpu",
        ]);
        let job = finish(mpirun.args(["sh", "-c", late, "sh"]).arg(scenarios().path).arg(scenario));
        assert_eq!(job.code, code, "{}", job.stderr);
        let merged =
            finish(warpgrind().current_dir(&folder).args(["report", "warpgrind.rank1.json", "warpgrind.rank0.json"]));
        assert_eq!((merged.code, merged.stderr.matches("error[").count()), (code, usize::from(code != 0)));
        assert_has(&merged.stderr, &[ranks]);
    }
}
