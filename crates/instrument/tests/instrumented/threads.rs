//! Races, undefined values and barriers. What is wrong in each kernel follows from `threads.cu` by hand.

use crate::harness::*;
use findings::{AccessKind, MissingOrder, UseKind};
use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};
use warpgrind_instrument::race::{Judgement, Pair, judge};
use warpgrind_instrument::{Options, SiteKind, abi, instrument};

const SOURCE: &str = include_str!("threads.cu");
static KERNELS: LazyLock<Arc<ptx::Module>> = LazyLock::new(|| compile("threads", "-lineinfo"));

/// The kernel, its blocks and threads, and what is missing between its marked write and its marked read, if it has one.
const RACES: [(&str, u32, u32, MissingOrder); 8] = [
    ("reverse", 1, 64, MissingOrder::Barrier),
    ("scan", 1, 64, MissingOrder::SyncWarp),
    ("lockstep", 1, 32, MissingOrder::SyncWarp),
    ("unrolled", 1, 32, MissingOrder::SyncWarp),
    ("strided", 2, 8, MissingOrder::GridSync),
    ("bytes", 1, 32, MissingOrder::SyncWarp),
    ("tally", 3, 1, MissingOrder::GridSync),
    ("called", 1, 64, MissingOrder::Barrier),
];

/// The kernel, its threads, how the marked value is used, and by how many threads.
const USES: [(&str, u32, UseKind, usize); 10] = [
    ("accumulate", 32, UseKind::StoredResult, 32),
    ("exponential", 32, UseKind::StoredResult, 32),
    ("chosen", 32, UseKind::StoredResult, 1),
    ("staged", 32, UseKind::Branch, 1),
    ("summed", 32, UseKind::StoredResult, 1),
    ("counter", 32, UseKind::Atomic, 1),
    ("frame", 32, UseKind::StoredResult, 4),
    ("narrow", 32, UseKind::Address, 32),
    ("shuffled", 20, UseKind::StoredResult, 1),
    ("passed_on", 32, UseKind::StoredResult, 1),
];

fn checking(kernel: &'static str, blocks: u32, threads: u32, n: i32) -> Launch {
    let plain = launch(kernel, threads, n);
    let options = Options { init: true, race: true, sync: true, ..plain.options.clone() };
    Launch { module: KERNELS.clone(), blocks, options, is_out_poisoned: true, ..plain }
}

fn marked(mark: &str) -> Option<u32> {
    SOURCE.lines().position(|line| line.ends_with(&format!("// {mark}"))).map(|index| index as u32 + 1)
}

/// The lines of each logged pair, with the verdict.
fn pairs(launch: &Launch) -> Vec<(BTreeSet<u32>, Judgement)> {
    let outcome = launch.checked();
    let pair = |entry: &abi::Entry| {
        outcome.instrumented.sites[entry.site as usize].attributes()?;
        let pair = Pair::of(entry, [launch.blocks, 1, 1]);
        let [earlier, later] = [pair.earlier, pair.later].map(|cell| &outcome.instrumented.sites[cell.site().unwrap()]);
        let lines = [earlier, later].map(|site| own_line(&site.place));
        Some((lines.into(), judge(&pair, earlier.attributes()?, later.attributes()?, None)))
    };
    outcome.entries.iter().filter_map(pair).collect()
}

#[test]
fn correct_kernels_give_the_same_result_and_no_entry() {
    let races = RACES.map(|(kernel, blocks, threads, _)| checking(kernel, blocks, threads, 0));
    let uses = USES.map(|(kernel, threads, ..)| checking(kernel, 1, threads, 0));
    let others = [("bit_fields", 32), ("divergent", 64), ("leaves_early", 64), ("left_out", 32), ("skipped", 32)];
    let others = others.map(|(kernel, threads)| checking(kernel, 1, threads, 0));
    let coincidence = checking("coincidence", 1, 32, abi::POISON as i32);
    for launch in races.into_iter().chain(uses).chain(others).chain([coincidence]) {
        let recording_all =
            Launch { options: Options { record_all_global: true, ..launch.options.clone() }, ..launch.clone() };
        // Without the other checks, the stores of one value in `counter` are not logged as a pair.
        let variants = [launch.clone().keep_going(), recording_all, launch];
        for launch in
            variants.map(|it| Launch { options: Options { race: it.kernel != "counter", ..it.options }, ..it })
        {
            crate::assert_clean(&launch);
        }
    }
}

#[test]
fn a_race_names_both_lines_and_what_is_missing() {
    for (kernel, blocks, threads, missing) in RACES {
        let lines = ["write", "read"].into_iter().filter_map(|side| marked(&format!("{kernel} {side}"))).collect();
        let found = pairs(&checking(kernel, blocks, threads, 1));
        assert!(found.contains(&(lines, Judgement::Race(missing))), "{kernel}: {found:?}");
    }
}

#[test]
fn lanes_that_meet_in_part_of_a_warp_are_not_judged() {
    let found = pairs(&checking("halves", 1, 32, 0));
    assert!(!found.is_empty() && found.iter().all(|(_, verdict)| *verdict == Judgement::Unfollowed), "{found:?}");
}

#[test]
fn a_flag_needs_a_fence() {
    let lines = BTreeSet::from(["message write", "message read"].map(|mark| marked(mark).unwrap()));
    assert_eq!(pairs(&checking("fenced", 2, 1, 0)), [(lines.clone(), Judgement::Unfollowed)]);
    assert_eq!(pairs(&checking("unfenced", 2, 1, 0)), [(lines, Judgement::Race(MissingOrder::Fence))]);
}

#[test]
fn a_store_that_changes_nothing_is_not_paired_with_a_read() {
    for kernel in [
        "silent_words",
        "silent_halves",
        "silent_vectors",
        "silent_shared",
        "silent_field",
        "silent_atomics",
        "silent_sums",
    ] {
        crate::assert_clean(&checking(kernel, 1, 64, 0));
        let found = pairs(&checking(kernel, 1, 64, 2));
        assert!(found.iter().any(|(_, verdict)| matches!(verdict, Judgement::Race(_))), "{kernel}: {found:?}");
    }
}

#[test]
fn writers_agree_only_if_they_store_one_value() {
    for step in [0, 1, 2, 3, 7, 14, 49, 1 << 16, 7 << 24] {
        let entries = checking("multiples", 16, 1, step).checked().entries;
        assert!(!entries.is_empty());
        assert_eq!(entries.iter().all(|entry| Pair::of(entry, [16, 1, 1]).agrees), step == 0, "{step}");
    }
}

#[test]
fn a_harmless_first_pair_does_not_hide_the_others() {
    let entries = checking("kept_by_one", 1, 64, 50).checked().entries;
    let threads =
        entries.iter().map(|entry| Pair::of(entry, [1; 3])).flat_map(|it| [it.earlier.thread(), it.later.thread()]);
    assert_eq!(threads.collect::<BTreeSet<_>>(), (0..64).collect());
}

#[test]
fn an_atomic_on_a_byte_touches_only_that_byte() {
    let outcome = Launch { out_bytes: 5, ..checking("byte_atomics", 1, 64, 0) }.checked();
    assert_eq!((outcome.entries, outcome.out[0], outcome.out[1] as u8), (vec![], 0x0302_0100, 4));
}

#[test]
fn a_graph_can_replay_a_launch() {
    let replayed = Launch { tag: abi::LAUNCHES_IN_A_GENERATION as u32, runs: 2, ..checking("scan", 1, 64, 0) };
    assert_eq!(pairs(&replayed), []);
    assert_ne!(pairs(&Launch { n: 1, ..replayed }), []);
}

#[test]
fn an_undefined_value_is_blamed_on_its_source() {
    for (kernel, threads, kind, users) in USES {
        let Outcome { entries, instrumented, .. } = checking(kernel, 1, threads, 1).checked();
        let uses: Vec<_> =
            entries.iter().filter(|it| instrumented.sites[it.site as usize].kind == SiteKind::Use(kind)).collect();
        let sources: BTreeSet<_> =
            uses.iter().map(|it| own_line(&instrumented.sites[it.source().site as usize].place)).collect();
        let threads: BTreeSet<_> = uses.iter().map(|entry| entry.thread).collect();
        assert_eq!((sources, threads.len()), (marked(kernel).into_iter().collect(), users), "{kernel}");
    }
}

/// The harness fails if a kernel waits for ever.
#[test]
fn a_divergent_barrier_is_reported_and_the_kernel_ends() {
    let [inside, outside] = ["divergent", "divergent other"].map(|mark| marked(mark).unwrap());
    let expected: Vec<_> = (0..64).map(|thread| (if thread < 44 { inside } else { outside }, thread)).collect();
    let Outcome { faults, instrumented, .. } = checking("divergent", 1, 64, 1).checked();
    assert_eq!(faults, expected);
    // On hardware, only barriers that are not aligned can be met from two places.
    assert!(!instrumented.ptx.contains("bar.sync") && !instrumented.ptx.contains(".aligned"));
}

#[test]
fn a_wrong_mask_is_reported_and_the_kernel_ends() {
    assert_eq!(checking("left_out", 1, 32, 1).checked().faults, [(marked("left_out").unwrap(), 0)]);
    let Outcome { faults, entries, out, .. } = checking("skipped", 1, 32, 1).checked();
    assert_eq!(faults, (0..24).map(|thread| (marked("skipped").unwrap(), thread)).collect::<Vec<_>>());
    assert_eq!((entries[0].lanes().at_barrier, &out[..32]), (0xff00_0000, &[1; 32][..]));
}

#[test]
fn what_cannot_race_is_not_recorded() {
    let instrumented = instrument(&KERNELS, "tiled", &checking("", 1, 1, 0).options).unwrap();
    assert!(instrumented.recorded().count() > 0);
    assert!(
        instrumented
            .recorded()
            .all(|attributes| attributes.kind == AccessKind::Write && attributes.memory.may_be_shared())
    );
}

#[test]
fn a_loop_over_the_grid_is_private_only_with_the_right_step() {
    let formulas = warpgrind_instrument::survey(&KERNELS, "strided", &checking("", 1, 1, 0).options).unwrap().formulas;
    let private = |n: u64, block| formulas.reach([2, 1, 1], block, &[0, 0, n].map(u64::to_le_bytes).concat()).private;
    assert_eq!([private(0, [8, 1, 1]), private(1, [8, 1, 1]), private(0, [8, 2, 1])], [1, 0, 0]);
}

#[test]
fn a_large_kernel_is_nonfatal_that_it_met_an_undefined_value() {
    let kinds = |n, follow_in_large| {
        let launch = checking("large", 1, 1, n);
        let Outcome { entries, instrumented, .. } =
            Launch { options: Options { follow_in_large, ..launch.options }, ..launch }.checked();
        entries.iter().map(|entry| instrumented.sites[entry.site as usize].kind.clone()).collect::<Vec<_>>()
    };
    let expected = [vec![], vec![SiteKind::Unfollowed], vec![SiteKind::Use(UseKind::StoredResult)]];
    assert_eq!([kinds(0, false), kinds(1, false), kinds(1, true)], expected);
}

#[test]
fn ptxas_accepts_every_instrumented_kernel() {
    crate::assert_assembled("threads", &KERNELS, &[checking("", 1, 1, 0).options]);
}
