//! The reports for the variants of each kind that no case shows.

use crate::harness::*;

const BUGS: [(&str, &str); 27] = [
    ("before-start", "out-of-bounds"),
    ("no-sizeof", "out-of-bounds"),
    ("local-array", "out-of-bounds"),
    ("long-copy", "out-of-bounds"),
    ("null-argument", "invalid-pointer"),
    ("null-member", "invalid-pointer"),
    ("failed-allocation", "invalid-pointer"),
    ("freed-copy", "use-after-free"),
    ("interior-free", "invalid-free"),
    ("wrong-free", "invalid-free"),
    ("host-free", "invalid-free"),
    ("device-free", "invalid-free"),
    ("undefined-shared", "uninitialized-read"),
    ("same-value", "global-race"),
    ("no-fence", "global-race"),
    ("narrow-scope", "global-race"),
    ("two-streams", "stream-race"),
    ("wrong-mask", "warp-mask"),
    ("deadlock", "deadlock"),
    ("trap", "assert"),
    ("empty-grid", "launch-config"),
    ("swapped-launch", "launch-config"),
    ("shared-limit", "launch-config"),
    ("swapped-copy", "api-error"),
    ("copy-to-variable", "api-error"),
    ("dead-stream", "api-error"),
    ("held", "leak"),
];

#[test]
fn each_variant_has_its_report() {
    let program = build("programs/wording.cu", &["-arch=sm_90"]);
    let runs = BUGS.map(|(bug, _)| program.check(&["--jobs", "1"], &[bug]));
    let reports = BUGS.iter().zip(&runs).map(|((bug, _), run)| format!("$ {bug}\n{}\n", run.stderr));
    assert_blessed("programs/wording.stderr", &reports.collect::<String>());
    for ((bug, kind), run) in BUGS.iter().zip(&runs) {
        assert_eq!(run.kinds().first(), Some(kind), "{bug}");
    }
}
