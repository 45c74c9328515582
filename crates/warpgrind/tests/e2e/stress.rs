//! Extremes of scale and of circumstance end in a right report or a clear error, with no process left behind.

use crate::harness::*;
use findings::Status;
use rustix::process::{Pid, Signal, kill_process};
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

fn stress() -> Program {
    build("programs/stress.cu", &[])
}

/// Returns once the program's kernel is waiting, with the program's process id.
fn start_waiting(json: &Path) -> (Child, Pid) {
    let mut command = warpgrind();
    command.arg("--json").arg(json).arg(stress().path).arg("wait").stdout(Stdio::piped()).stderr(Stdio::piped());
    let (mut child, mut line) = (command.spawn().unwrap(), String::new());
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    (child, Pid::from_raw(line.trim().parse().unwrap()).unwrap())
}

#[test]
fn a_million_faulting_threads_are_one_finding() {
    let run = stress().check(&[], &["faulting-threads", "1000000"]);
    assert_eq!((run.kinds(), run.report.findings[0].count), (vec!["out-of-bounds"], 1_000_000));
}

#[test]
fn one_freed_allocation_among_a_million_is_found() {
    let run = stress().check(&[], &["one-freed", "1000000"]);
    assert_eq!((run.kinds(), run.report.findings[0].count), (vec!["use-after-free"], 1));
}

#[test]
fn sixty_four_host_threads() {
    stress().check(&[], &["host-threads", "-1"]).assert_clean();
    let run = stress().check(&[], &["host-threads", "40"]);
    assert_eq!((run.kinds(), run.report.findings[0].count), (vec!["out-of-bounds"], 256), "{}", run.stderr);
}

#[test]
fn stray_writes_reach_neither_the_host_nor_the_checker() {
    for checks in ["all", "none"] {
        let run = stress().check(&["--keep-going", "--checks", checks], &["scribbles"]);
        assert_eq!((run.stdout.as_str(), run.report.status), ("ok\n", Status::Completed), "{}", run.stderr);
    }
}

#[test]
fn a_report_that_does_not_fit_on_the_disk_is_an_error() {
    let done = finish(warpgrind().args(["--json", "/dev/full"]).arg(stress().path).args(["allocations", "250"]));
    assert_eq!(done.code, 87, "{}", done.stderr);
    assert_has(&done.stderr, &["/dev/full", "No space left"]);
}

#[test]
fn findings_arrive_when_the_program_can_write_no_file() {
    let script = r#"trap '' XFSZ; ulimit -f 0; exec "$0" faulting-threads 250"#;
    let done = finish(warpgrind().args(["sh", "-c", script]).arg(stress().path));
    assert_eq!(done.code, 86, "{}", done.stderr);
}

#[test]
fn closed_pipes_leave_the_report_and_the_exit_code() {
    let (folder, (reader, writer)) = (scratch(), std::io::pipe().unwrap());
    let json = folder.path().join("report.json");
    drop(reader);
    let mut command = warpgrind();
    command.arg("--json").arg(&json).arg(stress().path).args(["faulting-threads", "250"]);
    let status = command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
    assert_eq!((status.code(), read_report(&json).findings.len()), (Some(86), 1));
}

#[test]
fn a_killed_program_leaves_its_findings() {
    let folder = scratch();
    let (child, program) = start_waiting(&folder.path().join("report.json"));
    kill_process(program, Signal::KILL).unwrap();
    assert_eq!(Finished::from(child.wait_with_output().unwrap()).code, 86);
    let report = read_report(&folder.path().join("report.json"));
    assert_eq!((report.status, report.program.signal, report.findings.len()), (Status::Interrupted, Some(9), 1));
}

#[test]
fn killing_warpgrind_kills_the_program() {
    let folder = scratch();
    let (mut child, program) = start_waiting(&folder.path().join("report.json"));
    child.kill().unwrap();
    // The pipes end only when the program has ended too.
    let (sender, ended) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send(child.wait_with_output().is_ok()));
    let outcome = ended.recv_timeout(std::time::Duration::from_secs(60));
    outcome.inspect_err(|_| kill_process(program, Signal::KILL).unwrap()).unwrap();
}

#[test]
fn several_runs_fill_one_cache_and_make_it_private() {
    let (home, program) = (scratch(), stress());
    let cache = home.path().join("warpgrind");
    fs::create_dir(&cache).unwrap();
    fs::set_permissions(&cache, fs::Permissions::from_mode(0o777)).unwrap();
    let start = |command: &mut Command| command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let children = [(); 4]
        .map(|()| start(warpgrind().env("XDG_CACHE_HOME", home.path()).arg(&program.path).args(["one-freed", "250"])));
    for child in children {
        let done = Finished::from(child.wait_with_output().unwrap());
        assert_eq!(done.code, 86, "{}", done.stderr);
        assert_has(&done.stderr, &["use-after-free"]);
    }
    assert_eq!(fs::metadata(&cache).unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(fs::read_dir(cache.join("lib")).unwrap().count(), 1);
}

#[test]
fn a_cap_on_addresses_is_named() {
    let done =
        finish(warpgrind().args(["sh", "-c", r#"ulimit -v 4000000; exec "$0" allocations 250"#]).arg(stress().path));
    assert_eq!(done.code, 87, "{}", done.stderr);
    assert_has(&done.stderr, &["ulimit -v unlimited"]);
}
