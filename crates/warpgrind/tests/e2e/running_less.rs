//! Skipped repeats, `--stop-after`, launches that are left out, and `--stats`.

use crate::harness::*;
use findings::Status;

const ROUNDS: u64 = 50;

fn program() -> Program {
    build("programs/repeats.cu", &[])
}

/// Runs it with and without `--run-repeats`, which must make no difference. Returns the run that may skip.
fn compared(options: &[&str], arguments: &[&str]) -> Run {
    let [skipping, plain] = [&[][..], &["--run-repeats"]]
        .map(|more| program().check(&[options, &["--jobs", "1"], more].concat(), arguments));
    assert_eq!(plain.report.launches.repeated, 0);
    assert_eq!((&skipping.stdout, skipping.code), (&plain.stdout, plain.code), "{arguments:?}");
    let told = |run: &Run| {
        let findings = run.report.findings.iter().map(|it| (it.explanation.clone(), it.count, it.launch));
        (findings.collect::<Vec<_>>(), run.report.unchecked.clone(), run.report.launches.checked)
    };
    assert_eq!(told(&skipping), told(&plain), "{arguments:?}");
    assert_eq!(skipping.report.kernels, plain.report.kernels, "{arguments:?}");
    skipping
}

#[test]
fn a_launch_whose_outputs_stand_runs_once() {
    for scenario in ["same", "flushed", "clock-after"] {
        let run = compared(&[], &[scenario]);
        assert_eq!((run.code, run.kinds()), (0, vec![]), "{}", run.stderr);
        assert_eq!(run.report.launches.repeated, ROUNDS - 1, "{scenario}");
        assert_has(&run.stderr, &["skipped: 49 exact repeats", "--run-repeats"]);
    }
}

#[test]
fn repeats_are_skipped_where_memory_comes_round_again() {
    for scenario in ["uploaded", "cleared", "alternating", "in-place", "managed", "graph"] {
        let run = compared(&[], &[scenario]);
        assert_eq!((run.code, run.kinds()), (0, vec![]), "{}", run.stderr);
        assert!(run.report.launches.repeated >= ROUNDS * 2 / 3, "{scenario}: {:?}", run.report.launches);
    }
}

#[test]
fn a_launch_that_could_differ_always_runs() {
    for scenario in ["growing", "clock", "gridid", "printf", "malloc", "exchange", "race", "beside-polling"] {
        assert_eq!(compared(&[], &[scenario]).report.launches.repeated, 0, "{scenario}");
    }
    for options in [&["--seed", "1"][..], &["--no-fast-paths"]] {
        assert_eq!(program().check(options, &["same"]).report.launches.repeated, 0, "{options:?}");
    }
}

#[test]
fn a_skipped_launch_still_races_and_is_still_profiled() {
    let run = compared(&[], &["stream-race"]);
    assert_eq!((run.kinds(), run.report.launches.repeated), (vec!["stream-race"], ROUNDS));

    let folder = scratch();
    let [skipping, plain] = [&[][..], &["--run-repeats"]].map(|more| {
        let json = folder.path().join("profile.json");
        finish(warpgrind().arg("profile").args(more).arg("--json").arg(&json).arg(program().path).arg("same"));
        read_report(&json)
    });
    assert_eq!((skipping.launches.repeated, skipping.kernels[0].launches), (ROUNDS - 1, ROUNDS));
    assert_eq!(skipping.kernels, plain.kernels);
}

#[test]
fn skipping_changes_nothing_in_random_sequences_of_calls() {
    let seeds = std::env::var("RANDOM_PROGRAMS").map_or(12, |count| count.parse().unwrap());
    let (mut seen, mut repeated) = (0, 0);
    for seed in 0..seeds {
        let checks = ["all", "all", "none", "memory,init"][seed % 4];
        let launches = compared(&["--checks", checks], &["random", &seed.to_string()]).report.launches;
        (seen, repeated) = (seen + launches.seen, repeated + launches.repeated);
    }
    assert!(repeated > seen / 5, "only {repeated} of {seen} launches were skipped");
}

#[test]
fn sweeps_record_the_same_bytes_as_single_accesses() {
    for seed in ["1", "2", "3"] {
        let [fast, plain] = ["--run-repeats", "--no-fast-paths"].map(|option| {
            let run = program().check(&[option, "--jobs", "1"], &["random", seed]);
            run.report.findings.into_iter().map(|finding| (finding.explanation, finding.count)).collect::<Vec<_>>()
        });
        assert_eq!(fast, plain);
    }
}

#[test]
fn writes_by_pytorch_are_seen() {
    if python_package("torch").is_none() {
        return;
    }
    let run = check(&fixture("python"), &["python3", "repeated_launches.py"]);
    run.assert_clean();
    assert_eq!(run.stdout, "ok\n");
    assert!(run.report.launches.repeated >= 20, "{:?}", run.report.launches);
}

fn assert_stopped(run: &Run, launches: u64) {
    let report = &run.report;
    assert_eq!((run.code, report.status, report.launches.checked), (0, Status::Completed, launches), "{}", run.stderr);
    assert_eq!((report.program.exit_code, report.program.signal), (None, None));
    let reasons: Vec<_> = report.unchecked.iter().map(|part| &*part.reason).filter(|&it| it != "filtered").collect();
    assert_eq!((run.kinds(), reasons), (vec![], vec!["stopped"]));
    assert_has(&run.stderr, &["not checked: the rest of the run: --stop-after ended the program"]);
}

#[test]
fn stop_after_ends_the_program_on_both_back_ends() {
    let (steps, racy) = (build("programs/steps.cu", &[]), build("programs/steps.cu", &["-DRACE"]));
    for check in [Program::check, Program::check_on_gpu] {
        let run = check(&steps, &["--stop-after", "3"], &[]);
        assert_stopped(&run, 3);
        assert_eq!(run.stdout, "step 0\nstep 1\n");

        let run = check(&steps, &["--stop-after", "2", "--launch-skip", "4"], &[]);
        assert_stopped(&run, 2);
        assert_eq!(run.report.launches.seen, 6);

        let run = check(&racy, &["--stop-after", "1"], &[]);
        assert_eq!((run.code, run.kinds()), (86, vec!["global-race"]));

        let run = check(&steps, &["--stop-after", "11"], &[]);
        assert_eq!((run.report.program.exit_code, run.report.unchecked.len()), (Some(0), 0));
    }
    assert_eq!(steps.check(&["--stop-after", "3", "--fail-on", "unchecked"], &[]).code, 86);
    assert_stopped(&program().check(&["--stop-after", "7"], &["same"]), 7);
}

#[test]
fn stop_after_counts_over_all_processes_and_ends_them_all() {
    let steps = build("programs/steps.cu", &[]);
    let path = steps.path.display();
    let run = check(&steps.folder, &["--stop-after", "12", "sh", "-c", &format!("{path}; {path}; echo went on")]);
    assert_stopped(&run, 12);
    assert!(run.stdout.ends_with("step 9\nstep 0\n"), "{}", run.stdout);

    let script = format!("import subprocess; print('begun'); subprocess.run([{:?}]); print('went on')", steps.path);
    let run = check(&steps.folder, &["--stop-after", "2", "python3", "-c", &script]);
    assert_stopped(&run, 2);
    assert_eq!(run.stdout, "begun\nstep 0\n");
}

#[test]
fn what_a_launch_without_checks_writes_is_defined() {
    let run = compared(&["--kernel", "accumulate"], &["handed-on"]);
    assert_eq!((run.kinds(), run.report.launches.checked, run.report.launches.repeated), (vec![], ROUNDS, ROUNDS - 1));
}

#[test]
fn stats_tell_of_time_and_of_repeats_that_ran() {
    let run = program().check(&["--stats"], &["clock-after"]);
    assert_has(&run.stderr, &["running kernels", "copies and fills", "the program itself", "\nmap "]);
    let stats = run.report.stats.expect("it was asked for");
    let map = &stats.kernels["_Z3mapPjPKji"];
    assert_eq!((map.launches, map.repeated), (ROUNDS, ROUNDS - 1));
    assert!(map.total_seconds() > 0.0 && map.total_seconds() < stats.elapsed_seconds);

    let run = program().check(&["--stats"], &["clock"]);
    assert_has(&run.stderr, &["slow path, 49 times: a repeated launch was run, since it reads a clock"]);
    assert_eq!(program().check(&[], &["clock"]).report.stats, None);

    let run = build("programs/steps.cu", &[]).check_on_gpu(&["--stats", "--run-repeats"], &[]);
    assert_has(&run.stderr, &["other work and waits in CUDA calls", "\nstep ", "checked on the GPU"]);
}
