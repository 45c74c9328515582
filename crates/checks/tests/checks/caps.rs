//! Crosses each bound on what the checks remember. A race is still found, or the outcome names the cap.

use crate::harness::{Run, limits, races};
use findings::{DeviceProblem, Limit};
use rules::limits::kernels::{MAX_FIELD_BYTES, MAX_OUTPUT_BYTES, MAX_SITE_BITS, MAX_SPILLED_ACCESSES};

/// Keeps the value in %r0 from counting as thrown away.
const USE: &str = "setp.eq.u32 %p1, %r0, 0x7ffffff1; @%p1 exit;";

/// Runs `then` in the threads for which `register` is `value`.
fn only(register: &str, value: u32, then: &str) -> String {
    format!("{{ .reg .pred skips; setp.ne.u32 skips, {register}, {value}; @skips bra end; {then} end: }}")
}

/// Waits until `count` threads have come to [`ARRIVE`].
fn wait_for(count: u32) -> String {
    format!("{{ again: ld.acquire.gpu.u32 %r1, [%data+8192]; setp.lt.u32 %p2, %r1, {count}; @%p2 bra again; }}")
}

const ARRIVE: &str = "red.release.gpu.add.u32 [%data+8192], 1;";

/// Eight blocks make `access` on line 1, and all but `absent` then tell a ninth, which makes `last` on line 2.
fn hand_over(access: &str, absent: Option<u32>, last: &str) -> Vec<[u32; 2]> {
    let arrives = format!("setp.ne.u32 %p0, %b, {}; @%p0 {ARRIVE}", absent.unwrap_or(8));
    let wait = wait_for(8 - u32::from(absent.is_some()));
    let body =
        format!("setp.eq.u32 %p0, %b, 8; @%p0 bra last; {access} {USE} {arrives} ret;\nlast: {wait} {last} {USE}");
    let (outcome, _) = Run::new(9, 1).check(&format!("mov.u32 %r0, 0; {body}"));
    assert_eq!(limits(&outcome), []);
    races(&outcome)
}

#[test]
fn a_write_races_with_whichever_of_many_readers_did_not_signal() {
    let (read, write) = ("ld.global.u32 %r0, [%data];", "st.global.u32 [%data], 1;");
    assert!(hand_over(read, None, write).is_empty());
    for absent in 0..8 {
        assert_eq!(hand_over(read, Some(absent), write), [[2, 1]], "block {absent}");
    }
}

#[test]
fn a_read_races_with_whichever_of_many_atomics_did_not_signal() {
    let (add, read) = ("red.global.add.u32 [%data], 1;", "ld.global.u32 %r0, [%data];");
    assert!(hand_over(add, None, read).is_empty());
    for absent in 0..8 {
        assert_eq!(hand_over(add, Some(absent), read), [[1, 2]], "block {absent}");
    }
}

#[test]
fn a_write_races_with_the_one_reader_that_a_warps_mask_leaves_out() {
    for absent in 1..32 {
        let meet = format!("setp.eq.u32 %p0, %t, {absent}; @%p0 ret; bar.warp.sync {};", !(1u32 << absent));
        let write = only("%t", 0, "st.shared.u32 [tile], 1;");
        let (outcome, _) = Run::new(1, 32).check(&format!("ld.shared.u32 %r0, [tile]; {USE} {meet}\n{write}"));
        assert_eq!(races(&outcome), [[2, 1]], "lane {absent}");
    }
}

#[test]
fn a_reader_does_not_stand_for_one_that_it_meets_only_after_the_writer() {
    let read = format!("setp.lt.u32 %p0, %t, 2; mov.u32 %r0, 0; @%p0 ld.shared.u32 %r0, [tile]; {USE}");
    let meet = |absent: u32| format!("setp.ne.u32 %p0, %t, {absent}; @%p0 bar.warp.sync {};", 7 & !(1 << absent));
    let found = |first: u32, second: u32| {
        let write = "setp.eq.u32 %p0, %t, 2; @%p0 st.shared.u32 [tile], 1;";
        races(&Run::new(1, 3).check(&format!("{read} {} {}\n{write}", meet(first), meet(second))).0)
    };
    assert!(found(2, 0).is_empty());
    assert_eq!(found(0, 2), [[2, 1]]);
}

#[test]
fn a_write_after_a_broadcast_read_and_any_barrier_is_clean() {
    for barrier in ["bar.sync 0;".into(), "bar.sync 1, 256;".into(), format!("{ARRIVE} {}", wait_for(256))] {
        for place in ["shared.u32 [tile]", "global.u32 [%data]"] {
            let (space, address) = place.split_once(' ').unwrap();
            let write = only("%t", 7, &format!("st.{space} {address}, 1;"));
            let body = format!(
                "{write} bar.sync 0; ld.{space} %r0, {address}; {USE} {barrier} {}",
                write.replace(", 1;", ", 2;")
            );
            let (outcome, _) = Run::new(1, 256).check(&body);
            assert_eq!((races(&outcome), limits(&outcome)), (vec![], vec![]), "{barrier} {place}");
        }
    }
}

#[test]
fn reads_that_find_no_room_are_a_gap_unless_they_are_all_ordered() {
    // Each of 32 warps reads the first 2,560 bytes of `tile`, which lie in one page.
    const { assert!(30 * 2560 > MAX_SPILLED_ACCESSES) };
    let sweep = only(
        "%r3",
        0,
        &format!(
            "mov.u32 %r2, tile; next: ld.shared.u8 %r0, [%r2]; {USE} add.u32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, %r5; @%p0 bra next;"
        ),
    );
    // The reads of the warp that does not arrive race with the write.
    let check = |absent_warp: u32| {
        let wait = only("%t", 0, &wait_for(if absent_warp < 32 { 1024 - 32 } else { 1024 }));
        let write = only("%t", 0, "st.shared.u8 [tile+2500], 1;");
        let arrive = format!("shr.u32 %r4, %t, 5; setp.ne.u32 %p0, %r4, {absent_warp}; @%p0 {ARRIVE}");
        let (outcome, _) = Run::new(1, 1024).check(&format!(
            "and.b32 %r3, %t, 31; mov.u32 %r5, tile; add.u32 %r5, %r5, 2560; {sweep} {arrive} {wait} {write}"
        ));
        (races(&outcome).len(), limits(&outcome))
    };
    assert_eq!(check(32), (0, vec![]));
    let outcomes = [1, 26, 28].map(check);
    let (found, listed) = ((1, vec![]), (0, vec![Limit::DroppedReads]));
    assert!(outcomes.iter().all(|it| *it == found || *it == listed) && outcomes.contains(&listed), "{outcomes:?}");
}

/// Reads 2,000 flags, none of which is the first word. That fills any summary of them.
const READ_MANY_FLAGS: &str = "mov.u64 %rd0, %data; mov.u32 %r2, 0; { next: ld.relaxed.gpu.u32 %r0, [%rd0+64]; \
    setp.eq.u32 %p1, %r0, 77; @%p1 exit; add.u64 %rd0, %rd0, 8; add.u32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, 2000; @%p0 bra next; }";

#[test]
fn only_having_seen_an_atomics_own_word_excuses_a_plain_store() {
    let outcome = |reader: Option<u32>, barrier: &str| {
        let look = reader
            .map_or(String::new(), |reader| only("%t", reader, &format!("ld.relaxed.gpu.u32 %r0, [%data]; {USE}")));
        let store = only("%t", 32, &format!("{READ_MANY_FLAGS} st.global.u32 [%data], 9;"));
        let add = only("%t", 0, "red.global.add.u32 [%data], 1;");
        let body = format!("{}\n{}", only("%b", 0, &add), only("%b", 1, &format!("{look} {barrier} {store}")));
        let (outcome, _) = Run::new(2, 64).check(&body);
        (races(&outcome), limits(&outcome))
    };
    assert_eq!(outcome(None, ""), (vec![[1, 2]], vec![]));
    assert_eq!(outcome(Some(32), ""), (vec![], vec![]));
    assert_eq!(outcome(Some(0), "bar.sync 0;"), (vec![], vec![]));
    // Here the store also races with the other thread's look.
    assert_eq!(outcome(Some(0), "").1, [Limit::UnmatchedFlag]);
}

#[test]
fn the_first_of_very_many_pending_copies_is_still_pending() {
    // The later copies go round 1,000 other words three times.
    let copies = "cp.async.ca.shared.global [tile], [%data], 4;\nmov.u32 %r2, 0; next: rem.u32 %r3, %r2, 1000; mov.u32 %r4, tile; \
        mad.lo.u32 %r4, %r3, 4, %r4; cp.async.ca.shared.global [%r4+4], [%data], 4; add.u32 %r2, %r2, 1; \
        setp.lt.u32 %p0, %r2, 3000; @%p0 bra next;";
    let found = |wait: &str, address: &str| {
        races(&Run::new(1, 1).check(&format!("{copies} {wait}\nld.shared.u32 %r0, {address}; {USE}")).0)
    };
    assert_eq!(found("", "[tile]"), [[1, 3]]);
    assert_eq!(found("", "[tile+4]"), [[2, 3]]);
    assert!(found("cp.async.wait_all;", "[tile]").is_empty());
}

#[test]
fn threads_that_were_not_counted_after_a_fault_make_the_count_a_lower_bound() {
    let count = |blocks: u32| {
        let (outcome, _) = Run::new(blocks, 256).check("mov.u64 %rd0, 0; st.global.u32 [%rd0], 1;");
        let threads = &outcome.defects[0].threads;
        (threads.thread_count, threads.has_more_threads)
    };
    assert_eq!(count(100), (25_600, false));
    let (counted, is_lower_bound) = count(1 << 30);
    assert!(is_lower_bound && counted < 256 << 30);
}

#[test]
fn output_that_is_cut_is_a_gap() {
    let print = |width: usize, threads: u32| {
        let format: Vec<String> = format!("%{width}d\0").bytes().map(|byte| byte.to_string()).collect();
        let declarations = format!(
            ".extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 values); .global .b8 text[] = {{{}}};",
            format.join(",")
        );
        let call = ".param .b64 format; .param .b64 values; .param .b32 count; mov.u64 %rd0, text; cvta.global.u64 %rd0, %rd0; \
            st.param.b64 [format], %rd0; st.param.b64 [values], %data; call.uni (count), vprintf, (format, values);";
        let (outcome, _) = Run::new(1, threads).check_with(&declarations, &format!("{{ {call} }}").repeat(2));
        (outcome.printed.len(), limits(&outcome))
    };
    let fitting = (MAX_OUTPUT_BYTES / MAX_FIELD_BYTES / 2) as u32;
    assert_eq!(print(MAX_FIELD_BYTES, 1), (2 * MAX_FIELD_BYTES, vec![]));
    assert_eq!(print(MAX_FIELD_BYTES + 1, 1), (2 * MAX_FIELD_BYTES, vec![Limit::PrintedOutput]));
    assert_eq!(print(MAX_FIELD_BYTES, fitting + 1), (MAX_OUTPUT_BYTES, vec![Limit::PrintedOutput]));
}

#[test]
fn a_finding_that_lacks_its_callers_is_a_gap() {
    const LENGTH: usize = 4096;
    // The function is long, but returns at once. It traps on its argument.
    let function = format!(
        ".func long(.reg .b32 a) {{ .reg .pred p; setp.eq.u32 p, a, 0; @p ret; setp.eq.u32 p, a, 1; @p trap; {} ret; }}",
        "membar.cta;".repeat(LENGTH)
    );
    let after = |calls: usize| {
        let body = format!("{} add.u32 %r0, %t, 1; call long, (%r0);", "call long, (%t);".repeat(calls));
        let (outcome, _) = Run::new(1, 1).check_with(&function, &body);
        assert_eq!(outcome.defects[0].problem, DeviceProblem::Trap);
        (outcome.defects[0].place.frames.len(), limits(&outcome))
    };
    assert_eq!(after(10), (2, vec![]));
    assert_eq!(after((1 << MAX_SITE_BITS) / LENGTH), (1, vec![Limit::CallChains]));
}

#[test]
fn instructions_that_order_more_than_they_must_are_a_gap() {
    let body = "fence.release.sync_restrict::shared::cta.cluster;";
    assert_eq!(limits(&Run::new(1, 1).check(body).0), [Limit::StrongerOrder]);
}

#[test]
fn expecting_bytes_on_an_mbarrier_publishes_nothing() {
    let found = |step: &str| {
        let init = only("%t", 0, "mbarrier.init.shared.b64 [tile+64], 1;");
        let producer = only("%t", 0, &format!("st.shared.u32 [tile], 1; {step}"));
        let consumer = only(
            "%t",
            32,
            &format!(
                "again: mbarrier.test_wait.parity.shared.b64 %p0, [tile+64], 0; @!%p0 bra again; ld.shared.u32 %r0, [tile]; {USE}"
            ),
        );
        races(&Run::new(1, 64).check(&format!("{init} bar.sync 0; {producer}\n{consumer}")).0)
    };
    let expect = "mbarrier.expect_tx.relaxed.cta.shared.b64 [tile+64], 0;";
    assert!(found(&format!("{expect} mbarrier.arrive.shared.b64 _, [tile+64];")).is_empty());
    assert_eq!(found(&format!("{expect} mbarrier.arrive.relaxed.cta.shared.b64 _, [tile+64];")), [[1, 2]]);
}
