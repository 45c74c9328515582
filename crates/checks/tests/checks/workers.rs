//! What is reported does not depend on how many workers there are, or on which of them is quicker.

use crate::harness::{Run, races};
use warpgrind_checks::Outcome;

/// The blocks are busy for long enough to wake the other workers. Block `slow` takes far longer still, so
/// that later blocks overtake it. Each of `steps` is a block and what it then does, on a line of its own from line 2.
fn run(workers: usize, seed: u64, slow: u32, steps: &[(u32, &str)]) -> Outcome {
    let mut body = format!(
        "setp.eq.u32 %p0, %b, {slow}; selp.u32 %r1, 60000, 100, %p0; \
         busy: sub.u32 %r1, %r1, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra busy; mov.u32 %r0, 0; mov.u64 %rd0, 0;"
    );
    for (block, step) in steps {
        body += &format!("\nsetp.eq.u32 %p0, %b, {block}; @%p0 {step} setp.eq.u32 %p1, %r0, 77; @%p1 exit;");
    }
    Run { workers, seed, ..Run::new(128, 1) }.check(&body).0
}

const READ: &str = "ld.global.u32 %r0, [%data];";
const WRITES: [&str; 4] = [
    "st.global.u32 [%data], 1;",
    "st.global.u32 [%data], 2;",
    "st.global.u32 [%data], 3;",
    "st.global.u32 [%data], 4;",
];

#[test]
fn races_between_blocks_are_those_of_a_single_worker() {
    let programs: [(_, &[[u32; 2]]); 4] = [
        (WRITES, &[[2, 3], [3, 4], [4, 5]]),
        ([WRITES[0], READ, WRITES[1], READ], &[[2, 3], [2, 4], [4, 3], [4, 5]]),
        ([READ, READ, READ, WRITES[0]], &[[5, 2], [5, 4]]),
        ([READ, WRITES[0], WRITES[1], WRITES[2]], &[[3, 2], [3, 4], [4, 2], [4, 5], [5, 2]]),
    ];
    for (accesses, expected) in programs {
        let steps: Vec<_> = [70, 80, 90, 100].into_iter().zip(accesses).collect();
        for (workers, slow) in [(1, 0), (2, 70), (2, 80), (3, 90)] {
            let mut found = races(&run(workers, 0, slow, &steps));
            assert_eq!(found[0], expected[0], "{accesses:?} with block {slow} late");
            found.sort();
            assert_eq!(found, expected, "{accesses:?} with block {slow} late");
        }
    }
}

#[test]
fn a_seed_keeps_its_order_of_blocks_for_any_number_of_workers() {
    let steps: Vec<_> = [65, 69, 73, 77].into_iter().zip(WRITES).collect();
    for seed in 1..4 {
        assert_eq!(races(&run(2, seed, 69, &steps)), races(&run(1, seed, 69, &steps)), "seed {seed}");
    }
}

#[test]
fn a_fault_hides_the_races_of_later_blocks_only() {
    let kinds = |slow, steps: &[(u32, &str)]| -> Vec<_> {
        run(2, 0, slow, steps).defects.iter().map(|defect| defect.problem.kind().name()).collect()
    };
    let fault = "st.global.u32 [%rd0], 1;";
    assert_eq!(kinds(80, &[(70, WRITES[0]), (80, WRITES[1]), (100, fault)]), ["global-race", "invalid-pointer"]);
    assert_eq!(kinds(70, &[(70, fault), (90, WRITES[0]), (100, WRITES[1])]), ["invalid-pointer"]);
}

/// Workers mark their own regions of an object without atomic instructions, which must hide no race between them.
#[test]
fn one_stray_access_among_updates_in_place_is_found_on_any_worker() {
    const BLOCKS: u32 = 600;
    for (round, stray) in (0..24).zip(["ld.global.u32 %r2, [%rd1];", "st.global.u32 [%rd1], 9;"].into_iter().cycle()) {
        let (culprit, victim) = (round * 173 % BLOCKS, (round * 331 + 1) % BLOCKS);
        let body = |has_race: bool| {
            format!(
                "mad.lo.u32 %r0, %b, 64, %t; mad.wide.u32 %rd0, %r0, 4, %data; add.u64 %rd1, %data, {};\n\
                 ld.global.u32 %r1, [%rd0]; add.u32 %r1, %r1, 1; st.global.u32 [%rd0], %r1;\n\
                 mov.u32 %r2, 0; setp.eq.u32 %p0, %r0, {}; @%p0 {stray} setp.eq.u32 %p0, %r2, 77; @%p0 trap;",
                (victim * 64 + 5) * 4,
                if has_race { culprit * 64 + 7 } else { victim * 64 + 5 }
            )
        };
        let run = Run { workers: 3, ..Run::new(BLOCKS, 64) };
        let found = races(&run.check(&body(true)).0);
        assert!(!found.is_empty() && found.iter().all(|lines| lines.contains(&2) && lines.contains(&3)), "{found:?}");
        assert_eq!(races(&run.check(&body(false)).0), [[0; 2]; 0]);
    }
}
