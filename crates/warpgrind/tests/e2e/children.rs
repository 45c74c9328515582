//! Every process of a run is checked, or the report says that it was not.

use crate::harness::*;
use rustix::process::{Pid, Signal, kill_process};
use std::fs;

fn children() -> Program {
    build("programs/children.cu", &[])
}

/// Runs a shell script under `--fail-on unchecked`, with a `TMPDIR` of its own. `$HERE` is a folder to write in.
fn script(line: &str) -> Run {
    script_with(&[], line)
}

/// In the values of `variables`, `HERE` stands for that folder.
fn script_with(variables: &[(&str, &str)], line: &str) -> Run {
    let folder = scratch();
    let json = folder.path().join("report.json");
    let mut command = warpgrind();
    command.current_dir(children().folder).env("HERE", folder.path());
    for (name, value) in [("TMPDIR", "HERE/tmp")].iter().chain(variables) {
        let path = value.replace("HERE", folder.path().to_str().unwrap());
        fs::create_dir_all(&path).unwrap();
        command.env(name, path);
    }
    let done = finish(command.args(["--fail-on", "unchecked", "--json"]).arg(&json).args(["sh", "-c", line]));
    Run { report: read_report(&json), code: done.code, stdout: done.stdout, stderr: done.stderr }
}

fn reasons(run: &Run) -> Vec<&str> {
    run.report.unchecked.iter().map(|part| part.reason.as_str()).collect()
}

#[track_caller]
fn assert_overrun_is_found(line: &str) {
    let run = script(line);
    assert_eq!((run.code, run.kinds(), reasons(&run)), (86, vec!["out-of-bounds"], vec![]), "{line}\n{}", run.stderr);
}

#[test]
fn a_child_is_checked_whatever_its_environment() {
    for start in ["env -i", "LD_PRELOAD=libm.so.6", "LD_PRELOAD=", "env -u WARPGRIND_SETTINGS", "env -i sh -c '$0 $1'"]
    {
        assert_overrun_is_found(&format!("{start} ./children overrun"));
    }
    for way in ["system", "popen", "posix_spawn", "many_variables", "vfork", "execl", "fexecve", "handler"] {
        assert_overrun_is_found(&format!("./children start {way}"));
    }
}

#[test]
fn a_child_keeps_its_own_variables() {
    let run = script("env -i A=1 LD_PRELOAD=libm.so.6 LD_LIBRARY_PATH=/mine env; env -i env");
    assert_has(&run.stdout, &["A=1\n", "libwarpgrind_preload.so:libm.so.6\n", "/stubs:/mine\n", "/stubs\n"]);
}

#[test]
fn a_run_inside_a_run_keeps_its_findings_to_itself() {
    let run = script(&format!("./children end _exit; '{WARPGRIND}' ./children overrun; echo inner $?"));
    assert_eq!((run.code, run.report.launches.seen), (0, 1), "{}", run.stderr);
    assert_has(&run.stdout, &["inner 86"]);
}

#[test]
fn findings_survive_the_loss_of_the_folder_the_user_and_all_descriptors() {
    assert_overrun_is_found("rm -r \"$TMPDIR\"/*; ./children overrun");
    for what in ["folder", "user", "descriptors"] {
        assert_overrun_is_found(&format!("./children lose_first {what}"));
        assert_overrun_is_found(&format!("./children lose_later {what}"));
    }
}

#[test]
fn a_child_that_outlives_the_program_is_waited_for() {
    assert_overrun_is_found("./children overrun &");
    assert_overrun_is_found("(while kill -0 $$ 2>/dev/null; do sleep 0.01; done; exec ./children overrun) &");
}

#[test]
fn a_daemon_is_listed_and_left_running() {
    let daemons = [
        ("./children end _exit; sleep 60 >/dev/null 2>&1 & echo $!", "a process that the program left running"),
        ("mkfifo $HERE/p; ./children end never >$HERE/p & read ready <$HERE/p; echo $!", "program children"),
    ];
    for (line, what) in daemons {
        let run = script(line);
        let daemon = Pid::from_raw(run.stdout.trim().parse().unwrap()).unwrap();
        let state = fs::read_to_string(format!("/proc/{daemon}/status")).unwrap();
        kill_process(daemon, Signal::KILL).unwrap();
        assert_has(&state, &["sleeping"]);
        assert_eq!((run.code, reasons(&run)), (86, vec!["left-running"]), "{}", run.stderr);
        assert_eq!(run.report.unchecked[0].what, what);
    }
}

#[test]
fn a_child_that_is_killed_is_listed_and_one_that_exits_is_not() {
    for way in ["kill", "abort", "failed_exec", "after_child"] {
        let run = script(&format!("ulimit -c 0; ./children end {way}; true"));
        assert_eq!((run.code, reasons(&run)), (86, vec!["killed"]), "{way}: {}", run.stderr);
    }
    for way in ["return", "_exit", "quick_exit", "exec"] {
        script(&format!("./children end {way}; echo ok")).assert_clean();
    }
    // None of these has used CUDA, and there are more of them than the table of processes holds.
    script("./children end return; for i in $(seq 600); do sleep 9 & kill $!; done; wait; echo ok").assert_clean();
}

#[test]
fn a_child_that_cannot_load_the_library_is_listed() {
    let line = "./children end return; rm -r $HERE/cache; ./children overrun; true";
    let run = script_with(&[("XDG_CACHE_HOME", "HERE/cache")], line);
    assert_eq!((run.code, reasons(&run)), (86, vec!["not-attached"]), "{}", run.stderr);

    let linked = build("programs/children.cu", &["-Xcompiler=-static"]);
    let run = script(&format!("./children end return; '{}' nothing; true", linked.path.display()));
    assert_eq!((run.code, reasons(&run)), (86, vec!["not-attached"]), "{}", run.stderr);
    // This tool is static too, but has no kernels.
    script("/sbin/ldconfig --version; ./children end return").assert_clean();
}

#[test]
fn the_library_loads_whatever_the_folders_are_called() {
    for name in ["HERE/a b", "HERE/a:b", "HERE/a;b", "HERE/$LIB"] {
        let run = script_with(&[("XDG_CACHE_HOME", name), ("TMPDIR", name)], "./children overrun");
        assert_eq!(run.kinds(), ["out-of-bounds"], "{name}: {}", run.stderr);
    }
}

#[test]
fn a_library_that_does_not_load_is_warpgrinds_failure() {
    let cache = scratch();
    let run = || finish(warpgrind().env("XDG_CACHE_HOME", cache.path()).arg(children().path).arg("overrun"));
    assert_eq!(run().code, 86);
    let folder = fs::read_dir(cache.path().join("warpgrind/lib")).unwrap().next().unwrap().unwrap().path();
    let library = folder.join("libwarpgrind_preload.so");
    fs::write(&library, vec![0; library.metadata().unwrap().len() as usize]).unwrap();
    let done = run();
    assert_eq!(done.code, 87, "{}", done.stderr);
    assert_has(&done.stderr, &["did not load warpgrind's library"]);
}

#[test]
fn an_interrupted_run_never_passes() {
    let folder = scratch();
    let run = |words: &[&str]| finish(warpgrind().current_dir(&folder).args(words));
    let line = format!("'{}' end return; kill $$", children().path.display());
    let done = run(&["--quiet", "--json", "run.json", "--junit", "run.xml", "sh", "-c", &line]);
    assert_eq!(done.code, -15);
    assert_has(&done.stderr, &["interrupted, with no findings so far"]);
    let junit = fs::read_to_string(folder.path().join("run.xml")).unwrap();
    assert_has(&junit, &["errors=\"1\"", "<error message=\"the run was interrupted\">"]);
    assert_eq!(run(&["report", "--fail-on", "unchecked", "run.json"]).code, 86);
    assert_eq!(run(&["report", "run.json"]).code, 0);
}
