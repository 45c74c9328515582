//! Runs random kernels with the fast paths and with `--no-fast-paths`. Memory and findings must be the same.

use crate::harness::{BUFFER_BYTES, Run, races, runner};
use findings::{DeviceDefect, DeviceProblem};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use std::cell::Cell;
use std::collections::BTreeSet;
use warpgrind_checks::Outcome;

const BLOCKS: u32 = 3;
/// Each block has this much of global memory. The first block's is zeroed, and the others' are undefined.
const PART: u32 = BUFFER_BYTES as u32;
const LOCAL_BYTES: u32 = 64;
const DECLARATIONS: &str = ".local .align 16 .b8 own[64]; .reg .b32 %v<4>, %n<3>; .reg .b64 %w<2>; .reg .pred %q<3>; \
     mad.lo.u32 %v0, %b, 1000, %t; mov.u32 %v1, 7; and.b32 %v2, %t, 1; mul.lo.u32 %v3, %v0, 0x9e3779b9;";

/// A thread's index into an array, as PTX that leaves it in `%r0`.
fn index() -> impl Strategy<Value = String> {
    let own = select(&[
        "mov.u32 %r0, %t;",
        "mov.u32 %r0, %t;",
        "xor.b32 %r0, %t, 1;",
        "xor.b32 %r0, %t, 20;",
        "add.u32 %r0, %t, 300;",
        "mad.lo.u32 %r0, %t, 2, 1;",
        "div.u32 %r1, %t, 13; mad.lo.u32 %r0, %r1, 3, %t;",
        "mad.lo.u32 %r0, %n1, 300, %t;",
    ]);
    let any = select(&[
        "xor.b32 %r0, %t, 32;",
        "add.u32 %r0, %t, 1;",
        "shr.u32 %r0, %t, 4;",
        "mov.u32 %r0, 5;",
        "and.b32 %r0, %v3, 511;",
        "shfl.sync.idx.b32 %r0, %t, 0, 31, %r7;",
    ]);
    // Going through a float hides the pattern, as a load would.
    let hiding = select(&["", "", "cvt.rn.f32.u32 %r0, %r0; cvt.rzi.u32.f32 %r0, %r0;"]);
    (prop_oneof![6 => own, 1 => any], hiding)
        .prop_map(|(index, hiding)| format!("activemask.b32 %r7; {index} {hiding}"))
}

/// A layout is the size of an element and their number.
fn access(
    space: impl Strategy<Value = &'static str>,
    layout: impl Strategy<Value = (u32, u32)>,
) -> impl Strategy<Value = String> {
    (index(), layout, space, 0..9u32, proptest::bool::weighted(0.05)).prop_map(
        |(index, layout, space, kind, strays)| {
            let is_atomic = kind == 0 && space != "local";
            let (element, count) = if is_atomic { (4, 1) } else { layout };
            let (size, bytes) = (element * count, if space == "local" { LOCAL_BYTES } else { PART });
            let start = match space {
                "shared" => "mov.u64 %rd0, tile;".to_owned(),
                "local" => "mov.u64 %rd0, own;".to_owned(),
                _ => format!("mad.wide.u32 %rd0, %b, {}, %data;", if strays { PART / 64 } else { PART }),
            };
            let wrap =
                if space == "local" { format!("and.b32 %r0, %r0, {};", bytes / size - 1) } else { String::new() };
            let name = if element == 8 { "%w" } else { "%v" };
            let registers: Vec<String> = (0..count).map(|index| format!("{name}{index}")).collect();
            let (vector, bits) = (if count > 1 { format!(".v{count}") } else { String::new() }, 8 * element);
            let (ty, data) = (format!("{space}{vector}.u{bits}"), format!("{{{}}}", registers.join(", ")));
            let access = match kind {
                _ if is_atomic => format!("red.{space}.add.u32 [%rd0], %v2;"),
                ..5 if element == 8 => format!("ld.{ty} {data}, [%rd0]; mov.b64 {{%v0, %v1}}, %w0;"),
                ..5 => format!("ld.{ty} {data}, [%rd0];"),
                _ => format!("mov.b64 %w0, {{%v0, %v1}}; mov.b64 %w1, {{%v2, %v3}}; st.{ty} [%rd0], {data};"),
            };
            format!("{index} {wrap} {start} mad.wide.u32 %rd0, %r0, {size}, %rd0; {access}")
        },
    )
}

fn step() -> impl Strategy<Value = String> {
    let other = select(&[
        "add.u32 %v0, %v0, %v1;",
        "xor.b32 %v1, %v1, %v3;",
        "mov.u32 %v0, %t;",
        "mov.u32 %v2, 3;",
        "activemask.b32 %r7; shfl.sync.bfly.b32 %v0, %v0, 4, 31, %r7;",
    ]);
    let layout = select(&[(4, 1), (4, 1), (4, 1), (1, 1), (2, 1), (8, 1), (4, 2), (4, 4), (8, 2), (2, 2), (1, 4)]);
    let space = select(&["shared", "shared", "global", "global", "local"]);
    prop_oneof![4 => access(space, layout), 1 => other.prop_map(str::to_owned)]
}

/// A piece of a kernel. Only whole pieces are in branches or loops, and barriers are in no branch.
#[derive(Clone, Debug)]
enum Piece {
    Step(String),
    Meeting(&'static str),
    Choice {
        condition: &'static str,
        arms: [Vec<String>; 2],
    },
    /// Each thread goes round up to three times.
    UnevenLoop(Vec<String>),
}

fn piece() -> impl Strategy<Value = Piece> {
    let condition = select(&[
        "setp.lt.u32 %q0, %t, 17;",
        "setp.ge.u32 %q0, %t, 64;",
        "and.b32 %r0, %t, 5; setp.eq.u32 %q0, %r0, 0;",
        "add.u32 %r0, %t, %b; rem.u32 %r0, %r0, 3; setp.ne.u32 %q0, %r0, 0;",
    ]);
    let meeting = select(&["bar.sync 0;", "bar.warp.sync -1;", "shfl.sync.down.b32 %v1, %v1, 1, 0x1807, -1;"]);
    prop_oneof![
        6 => step().prop_map(Piece::Step),
        3 => meeting.prop_map(Piece::Meeting),
        2 => (condition, vec(step(), 1..3), vec(step(), 0..2)).prop_map(|(condition, a, b)| Piece::Choice { condition, arms: [a, b] }),
        1 => vec(step(), 1..3).prop_map(Piece::UnevenLoop),
    ]
}

/// The pieces run `rounds` times, and then each thread stores its registers.
fn ptx(pieces: &[Piece], rounds: u32) -> String {
    let text = |(number, piece): (usize, &Piece)| match piece {
        Piece::Step(step) => step.clone(),
        Piece::Meeting(meeting) => (*meeting).to_owned(),
        Piece::Choice { condition, arms: [a, b] } => {
            let (a, b) = (a.join("\n"), b.join("\n"));
            format!("{condition} @%q0 bra else{number};\n{a}\nbra end{number}; else{number}:\n{b}\nend{number}:")
        }
        Piece::UnevenLoop(body) => format!(
            "rem.u32 %n2, %t, 3; again{number}:\n{}\nsetp.ne.u32 %q1, %n2, 0; sub.u32 %n2, %n2, 1; @%q1 bra again{number};",
            body.join("\n")
        ),
    };
    let body: Vec<String> = pieces.iter().enumerate().map(text).collect();
    format!(
        "{DECLARATIONS} mov.u32 %n0, 0; round: and.b32 %n1, %n0, 1;\n{}\n\
         add.u32 %n0, %n0, 1; setp.lt.u32 %q2, %n0, {rounds}; @%q2 bra round;\n\
         mad.lo.u32 %r0, %b, 512, %t; mad.wide.u32 %rd0, %r0, 16, %data; st.global.v4.u32 [%rd0+{}], {{%v0, %v1, %v2, %v3}};",
        body.join("\n"),
        BLOCKS * PART
    )
}

/// Where an access races with several, either detector may name any of them, and an undefined value that such a read
/// gives is no finding of its own. So races are known by their spaces alone.
fn findings(outcome: &Outcome) -> BTreeSet<String> {
    let races = outcome.defects.iter().filter(|defect| matches!(defect.problem, DeviceProblem::Race(_)));
    let spaces: BTreeSet<String> = races.map(|race| format!("{:?}", race.problem.kind())).collect();
    let name = |it: &DeviceDefect| format!("{:?} at {} by {}", it.problem.kind(), it.place.ptx_line, it.count);
    if spaces.is_empty() { outcome.defects.iter().map(name).collect() } else { spaces }
}

/// Gives whether the kernel races, and whether the detector has kept to its fast paths.
fn compare(run: Run, text: &str) -> Result<[bool; 2], TestCaseError> {
    let [(fast, fast_memory), (plain, plain_memory)] = [true, false].map(|fast_paths| {
        let (outcome, data) = Run { fast_paths, ..run }.check(text);
        let mut memory = vec![0; 2 * (BLOCKS * PART) as usize];
        data.read(0, &mut memory);
        (outcome, memory)
    });
    prop_assert_eq!(&fast.failure, &None, "in\n{}", text);
    prop_assert_eq!(findings(&fast), findings(&plain), "in\n{}", text);
    prop_assert!(fast_memory == plain_memory, "other results of\n{text}");
    let has_race = fast.defects.iter().any(|defect| matches!(defect.problem, DeviceProblem::Race(_)));
    Ok([has_race, fast.stats.slow_paths.keys().all(|name| !name.contains("was checked"))])
}

/// Kernels grow piece by piece. One that races is dropped again, so that no race can hide the next.
fn compare_growing(cases: u32, piece: impl Strategy<Value = Piece>) {
    let (mut runner, [racy, fast]) = (runner(cases), [Cell::new(0), Cell::new(0)]);
    let kernels = (vec(piece, 8..24), select(&[1, 1, 2, 3]), select(&[32, 64, 64, 91, 288]), any::<bool>());
    let outcome = runner.run(&kernels, |(candidates, rounds, threads, init)| {
        let mut pieces = Vec::new();
        for candidate in candidates {
            let is_meeting = matches!(candidate, Piece::Meeting(_));
            pieces.push(candidate);
            if is_meeting {
                continue;
            }
            let [has_race, is_fast] = compare(Run { init, ..Run::new(BLOCKS, threads) }, &ptx(&pieces, rounds))?;
            pieces.pop_if(|_| has_race);
            racy.set(racy.get() + u32::from(has_race));
            fast.set(fast.get() + u32::from(is_fast));
        }
        Ok(())
    });
    outcome.unwrap();
    let least = runner.config().cases / 2;
    assert!(racy.get() > least && fast.get() > least, "{racy:?} kernels race, and {fast:?} keep to the fast paths");
}

#[test]
fn fast_paths_change_no_result_and_lose_no_finding() {
    compare_growing(80, piece());
}

#[test]
fn fast_paths_lose_no_race_between_the_meetings_of_warps() {
    let words = access(select(&["shared"]), select(&[(4, 1), (4, 1), (4, 1), (1, 1)]));
    let meeting = select(&["bar.warp.sync -1;", "bar.warp.sync -1;", "bar.warp.sync -1;", "bar.sync 0;"]);
    compare_growing(200, prop_oneof![2 => words.prop_map(Piece::Step), 1 => meeting.prop_map(Piece::Meeting)]);
}

/// Each kernel has one race, where a fast path could take it for an access that it has already found harmless.
#[test]
fn a_race_that_looks_like_an_earlier_access_is_found() {
    let own = "mov.u64 %rd0, tile; mad.wide.u32 %rd0, %t, 4, %rd0;";
    let load = |offset: u32| format!("ld.shared.u32 %r1, [%rd0+{offset}]; setp.eq.u32 %p1, %r1, 999; @%p1 trap;");
    let store = |offset: u32| format!("add.u32 %r2, %r2, 1; st.shared.u32 [%rd0+{offset}], %r2;");
    // Only the second round has a rival for its last store, and the same accesses lead up to that.
    let reads: String = [0, 1024, 3072, 4096].map(load).concat();
    let rounds = format!(
        "{own} mov.u32 %r2, 0; mov.u32 %r3, 0; again: setp.eq.u32 %p0, %r3, 0; @%p0 bra common;\n{}\n\
         common: {reads} {} {}\nbar.sync 0; add.u32 %r3, %r3, 1; setp.lt.u32 %p0, %r3, 2; @%p0 bra again;",
        load(2052),
        store(1024),
        store(2048),
    );
    // Addresses without a pattern go to the cells, where a warp's meeting orders only that warp.
    let hidden = |flip: u32| {
        format!(
            "xor.b32 %r0, %t, {flip}; cvt.rn.f32.u32 %r0, %r0; cvt.rzi.u32.f32 %r0, %r0; mov.u64 %rd0, tile; mad.wide.u32 %rd0, %r0, 4, %rd0;"
        )
    };
    let sync = "bar.warp.sync -1;";
    let warps = format!(
        "mov.u32 %r2, 0; {} {} {sync} {} {} {sync}\n{} {}",
        hidden(0),
        store(0),
        hidden(1),
        load(0),
        hidden(32),
        load(0)
    );
    for (text, lines) in [(rounds, [3, 2]), (warps, [1, 2])] {
        let mut found = races(&Run::new(1, 64).check(&text).0);
        found.dedup();
        assert_eq!(found, [lines], "in\n{text}");
    }
}
