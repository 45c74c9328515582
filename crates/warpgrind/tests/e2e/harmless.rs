//! Races that cannot change a value and undefined values that are dropped get no error, and their look-alikes do.

use crate::harness::{Program, build_plain, fixture};
use findings::Severity;

/// The name of each kernel in a source, and the rest of its line.
fn kernels(source: &str) -> Vec<(String, String)> {
    let text = std::fs::read_to_string(fixture(source)).unwrap();
    let kernels = text.lines().filter_map(|line| line.strip_prefix("KERNEL(")?.split_once(')'));
    kernels.map(|(name, rest)| (name.to_owned(), rest.to_owned())).collect()
}

fn both_builds(source: &str) -> [Program; 2] {
    ["-lineinfo", "-G"].map(|flag| build_plain(source, &[flag]))
}

#[test]
fn a_race_is_an_error_only_if_it_can_change_a_value() {
    let kernels = kernels("programs/harmless.cu");
    assert!(kernels.len() > 20);
    for program in both_builds("programs/harmless.cu") {
        for (name, rest) in &kernels {
            let expected = match rest.rsplit_once("// ").unwrap().1 {
                "clean" => vec![],
                "warning" => vec![Severity::Warning],
                _ => vec![Severity::Error],
            };
            for order in ["early", "late"] {
                let run = program.check(&["--checks", "race"], &[name, order]);
                let severities: Vec<_> = run.report.findings.iter().map(|finding| finding.severity).collect();
                assert_eq!(severities, expected, "{name}, {order}: {}", run.stderr);
            }
        }
    }
}

#[test]
fn the_unfilled_part_of_a_tile_is_reported_only_if_a_result_is_kept() {
    let kernels = kernels("programs/partial_tiles.cu");
    assert!(kernels.len() > 5);
    for program in both_builds("programs/partial_tiles.cu") {
        for (name, _) in &kernels {
            program.check(&[], &[name]).assert_clean();
            let run = program.check(&[], &[name, "extra"]);
            assert_eq!(run.kinds(), ["uninitialized-read"], "{name}: {}", run.stderr);
        }
    }
}

/// `tests/sweep/check` runs all of them.
#[test]
fn two_programs_of_the_sweep_get_no_finding() {
    for (source, flag, case) in [("thrust_unique", "-lineinfo", "unique"), ("thrust_sets", "-G", "set_intersection")] {
        let flags = ["-arch=compute_75", "-DSIZES=1000", flag];
        build_plain(&format!("../../../tests/sweep/{source}.cu"), &flags).check(&[], &[case]).assert_clean();
    }
}
