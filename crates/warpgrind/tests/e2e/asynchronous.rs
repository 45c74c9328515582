//! Bulk copies, mbarriers, clusters and dependent launches.

use crate::harness::*;
use std::ops::Range;

/// A scenario, its one finding, and words of its report. The help is among them, and the fixed scenario follows it.
const MISTAKES: &[(&str, &str, &[&str])] = &[
    ("wrong_first_parity", "shared-race", &["passes at once", "with parity 0"]),
    ("parity_never_flips", "shared-race", &["completes in phase 1 of the mbarrier `full`", "the parity flips"]),
    ("leader_waits", "shared-race", &["only for the threads that make it", "tell the others after it"]),
    ("refilled_while_read", "shared-race", &["a thread and a bulk copy", "arrive on an mbarrier afterwards"]),
    ("loads_overtake", "shared-race", &["a bulk copy writes `tile` while a bulk copy", "must wait for the copy"]),
    ("wait_without_loop", "shared-race", &["`mbarrier.try_wait` in a loop"]),
    ("cleared_during_copy", "shared-race", &["a thread writes `tile`", "`cp.async.wait_group 0`"]),
    ("too_few_bytes", "shared-race", &["expects 128 bytes, but its copies bring 256", "expect all 256 bytes"]),
    ("elements_for_bytes", "deadlock", &["has had 192 bytes too many", "here 256"]),
    ("count_too_large", "deadlock", &["phase 0 of the mbarrier `full`, which lacks 63 arrivals", "here 1"]),
    ("count_too_small", "deadlock", &["63 phases completed", "more threads arrive than the count"]),
    ("never_initialized", "deadlock", &["`full`, which is not initialised", "call `mbarrier.init`"]),
    ("init_without_barrier", "shared-race", &["before it is initialised", "`__syncthreads()` between `mbarrier.init`"]),
    ("barrier_overwritten", "deadlock", &["at byte 248 of dynamic shared memory, which has been overwritten"]),
    ("store_group_count", "shared-race", &["leaves the latest 2 groups", "`cp.async.bulk.wait_group.read 1`"]),
    ("store_not_committed", "shared-race", &["is in none yet", "put `cp.async.bulk.commit_group`"]),
    ("destination_read_early", "global-race", &["may still be writing it", "drop `.read`"]),
    ("exits_during_store", "use-after-free", &["when block (0, 0, 0) exits", "`cp.async.bulk.wait_group.read 0`"]),
    ("fence_after_arrival", "proxy-fence", &["`fence.proxy.async.shared::cta`", "before the barrier"]),
    ("global_store_unfenced", "proxy-fence", &["`fence.proxy.async.global`"]),
    ("relaxed_arrival", "shared-race", &["only a relaxed arrival", "`fence.acq_rel.cluster`"]),
    ("odd_size", "misaligned", &["a bulk copy of 252 bytes", "copy 240 bytes in bulk"]),
    ("copy_overruns", "out-of-bounds", &["reads bytes 784..1040"]),
    ("relaxed_cluster_barrier", "shared-race", &["drop `.relaxed`"]),
    ("remote_store_not_awaited", "shared-race", &["wait on the mbarrier, with parity 0"]),
    ("arrival_after_exit", "use-after-free", &["of block (1, 0, 0), which may have exited", "last phase"]),
    ("dependent", "stream-race", &["before it has waited", "`cudaGridDependencySynchronize()`"]),
    ("dependent_in_graph", "stream-race", &["`cudaGridDependencySynchronize()`"]),
    ("dependent_chain", "stream-race", &["`consume` reads", "`produce` may still write"]),
];

fn scenarios() -> Program {
    build("programs/asynchronous.cu", &["-arch=sm_90"])
}

#[test]
fn each_mistake_is_one_finding_whose_help_cures_it() {
    let program = scenarios();
    for &(name, kind, words) in MISTAKES {
        let run = program.check(&[], &[name]);
        assert_eq!(run.kinds(), [kind], "{name}\n{}", run.stderr);
        assert_has(&run.stderr, words);
        program.check(&[], &[name, "fixed"]).assert_clean();
    }
}

#[test]
fn verdicts_do_not_depend_on_the_schedule() {
    let program = scenarios();
    for seed in ["1", "2"] {
        program.check(&["--seed", seed], &["correct_idioms"]).assert_clean();
        program.check(&["--seed", seed], &["correct_repeats"]).assert_clean();
        program.check(&["--seed", seed], &["correct_handovers"]).assert_clean();
        for &(name, ..) in MISTAKES {
            assert_eq!(
                program.check(&["--seed", seed, "--fail-on", "warning"], &[name]).code,
                86,
                "{name} with seed {seed}"
            );
            program.check(&["--seed", seed], &[name, "fixed"]).assert_clean();
        }
    }
}

#[test]
fn a_real_gpu_lists_a_kernel_that_lets_the_next_start_early() {
    let run = scenarios().check_on_gpu(&[], &["trigger"]);
    run.assert_clean();
    assert!(run.report.unchecked.iter().any(|gap| gap.reason == "dependent-launch"), "{}", run.stderr);
}

/// With its PTX as plain text, and no machine code.
fn pipeline() -> Program {
    build("programs/pipeline.cu", &["-gencode=arch=compute_90a,code=compute_90a", "--no-compress"])
}

/// Each wait, fence, commit and arrival in the PTX, and what takes its place.
fn mutations(binary: &[u8]) -> Vec<(Range<usize>, &'static str)> {
    const DELETED: [&str; 10] = [
        "bar.sync",
        "barrier.cluster.",
        "fence.mbarrier_init",
        "fence.proxy.async",
        "mbarrier.arrive",
        "cp.async.bulk.commit_group",
        "cp.async.bulk.wait_group",
        "wgmma.fence",
        "wgmma.commit_group",
        "wgmma.wait_group",
    ];
    let replacements =
        DELETED.map(|start| (start, "")).into_iter().chain([("mbarrier.try_wait", "setp.eq.u32 p, 0, 0;")]);
    let mut found = Vec::new();
    for (start, replacement) in replacements {
        let is_start = |&at: &usize| binary[at..].starts_with(start.as_bytes()) && binary[at - 1].is_ascii_whitespace();
        for at in (1..binary.len()).filter(is_start) {
            found.push((at..at + 1 + binary[at..].iter().position(|&byte| byte == b';').unwrap(), replacement));
        }
    }
    found
}

#[test]
fn deleting_any_wait_fence_or_arrival_of_a_pipeline_is_reported() {
    let (program, folder) = (pipeline(), scratch());
    for seed in ["0", "1"] {
        program.check(&["--seed", seed], &[]).assert_clean();
    }
    let (binary, mutant) = (std::fs::read(&program.path).unwrap(), folder.path().join("mutant"));
    let mutations = mutations(&binary);
    assert!(mutations.len() >= 17, "only {} were found", mutations.len());
    for (bytes, replacement) in mutations {
        let (deleted, mut mutated) = (String::from_utf8_lossy(&binary[bytes.clone()]), binary.clone());
        mutated[bytes.clone()].copy_from_slice(format!("{replacement:0$}", bytes.len()).as_bytes());
        // The copy brings the permission to execute.
        std::fs::copy(&program.path, &mutant).unwrap();
        std::fs::write(&mutant, mutated).unwrap();
        let run = check(folder.path(), &["--fail-on", "warning", "./mutant"]);
        assert_eq!(run.code, 86, "without `{deleted}`\n{}", run.stderr);
    }
}

#[test]
fn the_debugger_shows_mbarriers_and_what_is_in_flight() {
    let (program, mut debugger) = (scenarios(), warpgrind());
    debugger.current_dir(&program.folder).args(["debug", "--batch", "-ex", "run", "-ex", "info async"]);
    let done = finish(debugger.args(["./asynchronous", "wrong_first_parity"]));
    let shown = done.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(
        &shown,
        &["full 0 (parity 0) 1 of 1 256 256", "bulk copy writes 256 bytes at tile (0,0,0) asynchronous.cu:"],
    );
}

#[test]
fn the_profiler_counts_copies_and_products() {
    let (program, folder) = (pipeline(), scratch());
    let json = folder.path().join("profile.json");
    finish(warpgrind().args(["profile", "--json"]).arg(&json).arg(&program.path));
    let counters = read_report(&json).kernels[0].counters;
    // Each of 2 blocks, in each of 10 rounds, loads A for itself and half of B for both. It stores 5 tiles.
    let (loads, a, half_of_b, stores, c) = (2 * 10, 64 * 16 * 2, 8 * 16 * 2, 2 * 5, 64 * 16 * 4);
    assert_eq!(
        (counters.bulk_copies, counters.bulk_bytes),
        (3 * loads + stores, loads * (a + 2 * half_of_b) + stores * c)
    );
    assert_eq!(counters.global_sectors, (loads * (a + half_of_b) + stores * c) / 32);
    assert_eq!(counters.tensor_flops, loads * 2 * 64 * 16 * 16);
}
