//! The stored report, the forms made from it, and suppressions.

use crate::command_line::scenarios;
use crate::harness::*;
use std::fs;
use std::path::Path;
use std::process::Command;

fn run_in(folder: &Path, options: &[&str], scenario: &str) -> Finished {
    finish(warpgrind().current_dir(folder).args(options).arg(scenarios().path).arg(scenario))
}

#[test]
fn every_form_can_be_made_from_the_json() {
    let folder = scratch();
    let forms = |stem: &str| ["sarif", "junit", "html", "log-file"].map(|form| format!("--{form}={stem}.{form}"));
    let direct = forms("direct");
    run_in(folder.path(), &[&direct.each_ref().map(String::as_str)[..], &["--json=r.json"]].concat(), "overrun");
    assert_eq!(finish(warpgrind().current_dir(&folder).args(["report", "r.json"]).args(forms("again"))).code, 86);
    let read = |name: String| fs::read_to_string(folder.path().join(name)).unwrap();
    for form in ["sarif", "junit", "html", "log-file"] {
        assert_eq!(read(format!("direct.{form}")), read(format!("again.{form}")));
    }

    let junit = read("direct.junit".into());
    let junit = roxmltree::Document::parse(&junit).unwrap();
    let failure = junit.descendants().find(|node| node.has_tag_name("failure")).unwrap();
    assert_has(failure.text().unwrap(), &["fill<int><<<1, 65>>>"]);
    assert_has(&read("direct.html".into()), &["fill&lt;int&gt;&lt;&lt;&lt;1, 65"]);
    let sarif: serde_json::Value = serde_json::from_str(&read("direct.sarif".into())).unwrap();
    let result = &sarif["runs"][0]["results"][0];
    assert_eq!(result["ruleId"], "out-of-bounds");
    assert_eq!(result["locations"][0]["physicalLocation"]["region"]["startLine"], 10);
}

#[test]
fn reports_follow_the_published_schema() {
    if !installed("check-jsonschema") {
        return;
    }
    let folder = scratch();
    let mut validator = Command::new("check-jsonschema");
    for scenario in ["clean", "overrun", "race", "held", "crash"] {
        run_in(folder.path(), &["--json", scenario, "--launch-skip", "1"], scenario);
        validator.arg(scenario);
    }
    run_in(folder.path(), &["profile", "--json", "profile"], "overrun");
    finish(warpgrind().current_dir(&folder).args(["report", "--json", "merged", "overrun", "race", "profile"]));
    validator.args(["profile", "merged"]).args(["released/report.json", "released/profile.json"].map(fixture));
    let done =
        finish(validator.current_dir(&folder).arg("--schemafile").arg(fixture("../../../docs/report.schema.json")));
    assert_eq!(done.code, 0, "{done:?}");
}

#[test]
fn a_saved_report_keeps_the_numbering_of_its_language() {
    let folder = scratch();
    let run = run_in(folder.path(), &["--language=fortran", "--json=r.json", "--html=direct.html"], "overrun");
    assert_has(&run.stderr, &["thread (65, 1, 1) of block (1, 1, 1)"]);
    let again = finish(warpgrind().current_dir(&folder).args(["report", "r.json", "--html=-"])).stdout;
    assert_has(&again, &["<title>thread (65, 1, 1)</title>"]);
    assert_eq!(again, fs::read_to_string(folder.path().join("direct.html")).unwrap());
}

#[test]
fn both_processes_log_only_when_asked() {
    let run = |command: &mut Command| finish(command.arg(scenarios().path).arg("overrun")).stderr;
    assert_has(
        &run(warpgrind().env("WARPGRIND_LOG", "debug")),
        &["INFO  warpgrind::run", "DEBUG warpgrind_backend_cpu"],
    );
    assert!(!run(warpgrind().env_remove("WARPGRIND_LOG").env("RUST_LOG", "trace")).contains("INFO"));
}

#[test]
fn a_function_is_suppressed_by_its_whole_name_or_a_pattern() {
    let folder = scratch();
    for (name, hidden) in [("fill", 1), ("main", 1), ("fi*", 1), ("fil", 0)] {
        fs::write(folder.path().join("rules"), format!("function={name}")).unwrap();
        let run = scenarios().check(&["--suppressions", folder.path().join("rules").to_str().unwrap()], &["overrun"]);
        assert_eq!(run.report.suppressed, hidden, "{name}");
    }
}

#[test]
fn file_names_expand() {
    let folder = scratch();
    finish(warpgrind().current_dir(&folder).env("JOB", "7").args(["--json", "out/%q{JOB}-%%.json", "true"]));
    assert!(folder.path().join("out/7-%.json").exists());
}

#[test]
fn written_suppressions_hide_their_finding_and_no_other() {
    let folder = scratch();
    run_in(folder.path(), &["--write-suppressions", "ours", "--xml", "--save", "theirs"], "race");
    assert_has(
        &fs::read_to_string(folder.path().join("ours")).unwrap(),
        &["kind=global-race kernel=count file=scenarios.cu"],
    );
    for file in ["ours", "theirs"] {
        let hidden = run_in(folder.path(), &["--suppressions", file], "race");
        assert_eq!(hidden.code, 0, "{}", hidden.stderr);
        assert_has(&hidden.stderr, &["suppressed: 1 finding"]);
        assert_eq!(run_in(folder.path(), &["--suppressions", file], "overrun").code, 86);
    }
}

#[test]
fn a_bad_suppression_names_its_line() {
    let folder = scratch();
    fs::write(folder.path().join("rules"), "\u{feff}# known\r\nkind=*-race\r\nkernal=fill\r\n").unwrap();
    assert_has(
        &finish(warpgrind().current_dir(&folder).args(["--suppressions", "rules", "true"])).stderr,
        &["line 3", "kernal=fill"],
    );
}
