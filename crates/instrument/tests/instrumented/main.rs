//! Instrumented kernels against ptxas and on the virtual GPU. Which thread faults, and where, follows from `kernels.cu`
//! by hand.

mod harness;
mod threads;

use harness::*;
use std::ops::Range;
use warpgrind_instrument::abi::Policy;
use warpgrind_instrument::{Options, Refusal, SiteKind, instrument};

/// The kernel, its threads, the last `n` that is right, the first that is wrong, its line, and who offends then.
type Edge = (&'static str, u32, i32, i32, &'static str, Range<u32>);

const EDGES: [Edge; 16] = [
    ("staged", 1, 60, 64, "staged", 0..1),
    ("count", 1, 63, 64, "count", 0..1),
    ("copy", 32, 32, 35, "copy", 29..32),
    ("copy", 32, 0, -1, "copy", 0..1),
    ("neighbours", 32, 30, 31, "right", 31..32),
    ("neighbours", 32, 0, -1, "left", 0..1),
    ("wide", 1, 60, 64, "wide", 0..1),
    ("wide", 1, 4, 2, "wide", 0..1),
    ("tiles", 32, 0, 2, "tiles", 30..32),
    ("dynamic", 32, 0, 1, "dynamic", 31..32),
    ("frame", 1, 7, 8, "frame", 0..1),
    ("constant", 1, 3, 4, "constant", 0..1),
    ("either", 2, 31, 32, "either", 0..1),
    ("invariant", 1, 0, 1, "invariant", 0..1),
    ("dispatch", 2, 63, 64, "virtual", 0..1),
    ("refuse", 4, 4, 2, "refuse", 2..4),
];

fn variants(launch: Launch) -> [Launch; 4] {
    [
        launch.clone().untrusted(Policy::Origin),
        launch.clone().untrusted(Policy::Address),
        launch.clone().keep_going(),
        launch,
    ]
}

fn assert_clean(launch: &Launch) {
    let outcome = launch.checked();
    assert_eq!((outcome.faults, outcome.out), (vec![], launch.original()), "{} {:?}", launch.kernel, launch.options);
}

#[test]
fn a_correct_launch_gives_the_same_result_and_no_entry() {
    let edges = EDGES.map(|(kernel, threads, n, ..)| launch(kernel, threads, n));
    let others = [launch("masked", 32, 0), launch("recurse", 1, 5), launch("spin", 2, 0)];
    for launch in edges.into_iter().chain(others).flat_map(variants) {
        assert_clean(&launch);
    }
}

#[test]
fn one_step_too_far_names_the_line_and_the_threads() {
    // Only its origin can tell that an access lies 4000 bytes behind a buffer.
    let can_tell = |it: &Launch| it.kernel != "invariant" || it.policy == Policy::Origin;
    for (kernel, threads, _, n, mark, offenders) in EDGES {
        let expected: Vec<_> = offenders.map(|thread| (line_of(mark), thread)).collect();
        for launch in variants(launch(kernel, threads, n))
            .iter()
            .filter(|it| can_tell(it) && (n >= 0 || it.policy == Policy::Origin))
        {
            assert_eq!(launch.checked().faults, expected, "{kernel} {:?} {:?}", launch.options, launch.policy);
        }
    }
}

#[test]
fn a_debug_build_is_checked_too() {
    let module = compile("kernels", "-G");
    assert_clean(&Launch { module: module.clone(), ..launch("rebased", 1, 5) });
    for (kernel, threads, right, wrong, mark, _) in
        EDGES.into_iter().filter(|edge| ["copy", "count", "tiles", "dispatch", "refuse"].contains(&edge.0))
    {
        assert_clean(&Launch { module: module.clone(), ..launch(kernel, threads, right) });
        assert_eq!(
            Launch { module: module.clone(), ..launch(kernel, threads, wrong) }.checked().faults[0].0,
            line_of(mark)
        );
    }
}

#[test]
fn an_entry_has_the_address_and_the_bounds() {
    let Outcome { entries, in_address, .. } = launch("neighbours", 32, 31).checked();
    assert_eq!(
        (entries[0].address(), entries[0].bounds().unwrap().bytes),
        (in_address + 256, in_address..in_address + 256)
    );
}

#[test]
fn a_skipped_load_gives_zero_and_an_ended_thread_stores_nothing() {
    assert_eq!(launch("neighbours", 32, 31).keep_going().checked().out[30..32], [3 * 61 + 3 * 63, 3 * 62]);
    assert_eq!(launch("neighbours", 32, 31).checked().out[30..32], [3 * 61 + 3 * 63, 0]);
}

#[test]
fn a_pointer_from_memory_keeps_its_origin() {
    let loaded = |n| Launch { in_points_to_out: true, ..launch("loaded", 1, n) };
    assert_clean(&loaded(63));
    for n in [-1, 64, 5000] {
        assert_eq!(loaded(n).checked().faults, [(line_of("loaded"), 0)]);
    }
}

#[test]
fn a_block_from_malloc_has_bounds() {
    assert_clean(&launch("heap", 1, 9));
    let Outcome { faults, entries, .. } = launch("heap", 1, 10).checked();
    let Range { start, end } = entries[0].bounds().unwrap().bytes;
    assert_eq!((faults, end - start), (vec![(line_of("heap"), 0)], 40));
}

#[test]
fn a_distance_between_objects_leads_from_one_to_the_other() {
    assert_clean(&launch("distance", 1, 5));
}

#[test]
fn an_aligned_down_word_only_has_to_overlap_its_object() {
    let byte = |n| Launch { out_bytes: 5, ..launch("last_byte", 1, n) };
    assert_clean(&byte(4));
    assert_eq!(byte(8).checked().faults, [(line_of("last_byte"), 0)]);
}

#[test]
fn freed_memory_is_found_with_or_without_an_origin() {
    for launch in variants(Launch { in_is_freed: true, ..launch("copy", 1, 0) }) {
        assert_eq!(launch.checked().faults, [(line_of("copy"), 0)]);
    }
}

#[test]
fn deep_recursion_is_blamed_on_the_call() {
    assert_eq!(launch("recurse", 1, 200).checked().faults, [(line_of("descend"), 0)]);
}

#[test]
fn an_endless_loop_ends_and_says_where_it_was() {
    let Outcome { faults, entries, instrumented, quiet, .. } = launch("spin", 2, 1).checked();
    assert!(instrumented.tells_progress && quiet > 0);
    assert_eq!(faults, [(line_of("spin"), 1)]);
    assert_eq!(instrumented.sites[entries[0].site as usize].kind, SiteKind::Loop { polls: true });
}

#[test]
fn what_is_proved_gets_no_check_and_neighbours_share_one() {
    let instrumented = |kernel| instrument(&KERNELS, kernel, &launch(kernel, 1, 0).options).unwrap();
    assert!(instrumented("masked").sites.iter().all(|site| !site.place.instruction.contains("shared")));
    let branches = instrumented("neighbours")
        .ptx
        .lines()
        .filter(|line| line.starts_with("\t@") && line.contains("bra $wg"))
        .count();
    assert_eq!((instrumented("neighbours").sites.len(), branches), (3, 2));
}

#[test]
fn what_cannot_be_checked_is_named() {
    let options = Options { memory: true, ..Options::default() };
    assert_eq!(instrument(&KERNELS, "discards", &options).unwrap().unchecked, ["discard.global.L2"]);
    let text = ".version 8.0 .target sm_90 .extern .func cudaLaunchDevice(); .entry k() { call cudaLaunchDevice; }";
    assert_eq!(
        instrument(&ptx::parse(text).unwrap(), "k", &options),
        Err(Refusal::ExternalCall("cudaLaunchDevice".into()))
    );
}

#[test]
fn ptxas_accepts_every_instrumented_kernel() {
    let trusting = Options { preferred_registers: Some(40), ..launch("", 1, 0).options };
    let lenient = Options { untrusted_arguments: u64::MAX, keep_going: true, standard_calls: true, ..trusting.clone() };
    let lenient = Options { init: true, race: true, sync: true, record_all_global: true, ..lenient };
    assert_assembled("kernels", &KERNELS, &[trusting, lenient]);
}

#[test]
fn ptxas_accepts_the_check_of_numbers() {
    let alone = Options { numeric: true, indices: true, ..Options::default() };
    let all = Options { memory: true, init: true, race: true, sync: true, keep_going: true, ..alone.clone() };
    for flag in ["-lineinfo", "-G"] {
        assert_assembled("numbers", &compile("numbers", flag), &[alone.clone(), all.clone()]);
    }
}

#[test]
fn ptxas_accepts_every_counted_kernel() {
    let options = Options { counts: true, memory: true, hang: true, keep_going: true, ..Options::default() };
    assert_assembled("counted", &KERNELS, &[Options { untrusted_arguments: u64::MAX, ..options }]);
}

fn assert_assembled(name: &str, module: &ptx::Module, all_options: &[Options]) {
    let file = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("instrumented-{name}.ptx"));
    for kernel in module.functions.iter().filter(|function| function.is_kernel) {
        for options in all_options {
            std::fs::write(&file, instrument(module, &kernel.name, options).unwrap().ptx).unwrap();
            let mut ptxas = toolchain::Toolchain::required().tool("ptxas");
            let output =
                ptxas.arg("-arch=sm_90").arg(&file).arg("-o").arg(file.with_extension("cubin")).output().unwrap();
            assert!(output.status.success() && output.stderr.is_empty(), "{}: {output:?}", kernel.name);
        }
    }
}
