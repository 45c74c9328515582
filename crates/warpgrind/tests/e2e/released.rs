//! The files that release 0.1.0 wrote still open whole. Never write those in `tests/released` again.

use crate::harness::*;
use serde_json::Value;
use std::fs;

fn run(words: &[&str]) -> Finished {
    finish(warpgrind().current_dir(fixture("released")).args(words))
}

fn stored(name: &str) -> Value {
    serde_json::from_slice(&fs::read(fixture("released").join(name)).unwrap()).unwrap()
}

/// Fields may have been added, but each old one must be there with its value.
#[track_caller]
fn assert_holds(now: &Value, old: &Value, path: &str) {
    match old {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, old)| assert_holds(&now[name], old, &format!("{path}.{name}")))
        }
        Value::Array(items) => {
            assert_eq!(now.as_array().map(Vec::len), Some(items.len()), "{path}");
            items.iter().enumerate().for_each(|(at, old)| assert_holds(&now[at], old, &format!("{path}[{at}]")))
        }
        _ => assert_eq!(now, old, "{path}"),
    }
}

#[test]
fn a_report_and_a_profile_lose_no_field() {
    for name in ["report.json", "profile.json"] {
        let again = serde_json::from_str(&run(&["report", name, "--json", "-"]).stdout).unwrap();
        assert_holds(&again, &stored(name), name);
    }
}

#[test]
fn a_report_is_shown_with_all_its_findings() {
    let done = run(&["report", "report.json"]);
    assert_eq!(done.code, 86);
    assert_has(&done.stderr, &["4 errors; 5 of 5 launches checked", "*total += threadIdx.x;"]);
    for finding in stored("report.json")["findings"].as_array().unwrap() {
        assert_has(&done.stderr, &[finding["message"].as_str().unwrap()]);
    }
}

#[test]
fn a_profile_is_shown_with_all_its_counters() {
    let done = run(&["report", "profile.json", "--csv", "-"]);
    assert_has(&done.stderr, &["spread<int>", "32 (8×)", "advice[uncoalesced]"]);
    let old = fs::read_to_string(fixture("released/profile.csv")).unwrap();
    assert_eq!(done.stdout, old);
}

#[test]
fn a_capture_replays_to_its_finding() {
    let done = run(&["replay", "launch.wgc", "--json", "-"]);
    let (now, old): (Value, _) = (serde_json::from_str(&done.stdout).unwrap(), stored("report.json"));
    assert_eq!((done.code, now["findings"].as_array().unwrap().len()), (86, 1), "{}", done.stderr);
    for field in ["kind", "kernel", "fingerprint"] {
        assert_eq!(now["findings"][0][field], old["findings"][0][field]);
    }
    assert_has(&done.stderr, &["*total += threadIdx.x;", "launched here as count<<<2, 32>>>", "app.cu:29"]);
}

#[test]
fn suppressions_and_fingerprints_match_a_new_run() {
    let folder = scratch();
    let by_fingerprint = folder.path().join("fingerprints.supp");
    let report = read_report(&fixture("released/report.json"));
    let rules: String = report.findings.iter().map(|it| format!("fingerprint={}\n", it.fingerprint)).collect();
    fs::write(&by_fingerprint, rules).unwrap();
    for file in [fixture("released/known.supp"), by_fingerprint] {
        let run = build("released/app.cu", &[]).check(&["--suppressions", file.to_str().unwrap()], &["bugs"]);
        assert_eq!((run.code, run.report.suppressed), (0, 4), "{}", run.stderr);
    }
}
