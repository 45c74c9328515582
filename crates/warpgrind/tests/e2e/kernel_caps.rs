//! The virtual GPU's caps and workers, as a report shows them. `crates/checks/tests` crosses each cap.

use crate::harness::*;

const SOURCE: &str = "programs/kernel_caps.cu";

#[test]
fn a_fingerprint_does_not_depend_on_the_workers() {
    let program = build(SOURCE, &[]);
    let identity = |jobs: &str, slow_block: &str| {
        let run = program.check(&["--jobs", jobs], &["last-word", slow_block]);
        assert_eq!(run.kinds(), ["global-race"]);
        let finding = &run.report.findings[0];
        (finding.fingerprint.clone(), finding.explanation.locations[0].frame.line)
    };
    let alone = identity("1", "0");
    assert_eq!(alone.1, Some(11));
    for slow_block in ["100", "120", "140"] {
        assert_eq!(identity("2", slow_block), alone);
    }
}

#[test]
fn a_cap_is_listed_only_if_it_was_hit() {
    let program = build(SOURCE, &[]);
    program.check(&["--fail-on", "unchecked"], &["rounds"]).assert_clean();
    let run = program.check(&["--fail-on", "unchecked"], &["wide-field"]);
    let listed: Vec<_> = run.report.unchecked.iter().map(|it| (it.what.as_str(), it.reason.as_str())).collect();
    assert_eq!((run.code, listed), (86, vec![("kernel wide_field", "printed-output")]));
}
