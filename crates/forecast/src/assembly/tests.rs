//! Each expectation is what ptxas 13.0 makes of the same PTX for sm_90.

use super::*;
use crate::units::Unit;

fn assemble(body: &str) -> Assembly {
    let text = format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n.entry k(.param .u64 p) {{
        .reg .pred %p<4>; .reg .b32 %r<12>; .reg .b64 %d<8>; .reg .f32 %f<12>; .shared .align 4 .b8 s[4096];
        ld.param.u64 %d0, [p]; mov.u32 %r0, %tid.x;\n{body}\nret; }}"
    );
    let module = ptx::parse(&text).unwrap();
    Assembly::of(&module, &module.functions[0], Some(32))
}

/// Without reading the thread's index and returning.
fn issued(body: &str) -> f64 {
    assemble(body).ops.iter().map(|op| op.amounts[Unit::Issue]).sum::<f64>() - 2.0
}

#[test]
fn products_and_sums_fuse_unless_they_are_rounded() {
    assert_eq!(issued("mul.f32 %f1, %f0, %f0; add.f32 %f2, %f1, %f0;"), 1.0);
    assert_eq!(issued("mul.rn.f32 %f1, %f0, %f0; add.f32 %f2, %f1, %f0;"), 2.0);
    assert_eq!(issued("mul.wide.s32 %d1, %r0, 4; add.s64 %d2, %d0, %d1; ld.global.f32 %f0, [%d2];"), 2.0);
    assert_eq!(issued("xor.b32 %r1, %r0, %r5; and.b32 %r2, %r1, %r6; or.b32 %r3, %r2, %r7;"), 2.0);
}

#[test]
fn neighbouring_shared_loads_merge_as_far_as_they_are_aligned() {
    let merged = |shift: u32| {
        let loads: String = (0..4).map(|index| format!("ld.shared.f32 %f{index}, [%r3+{}];", 4 * index)).collect();
        let assembly = assemble(&format!("mov.u32 %r1, s; shl.b32 %r2, %r0, {shift}; add.s32 %r3, %r1, %r2; {loads}"));
        let accesses = assembly.ops.iter().filter(|op| matches!(op.kind, Kind::Load { .. }));
        accesses.map(|op| op.method.merged_bytes.unwrap_or(4)).collect::<Vec<_>>()
    };
    assert_eq!([7, 3, 2].map(merged), [vec![16], vec![8, 8], vec![4; 4]]);
}

#[test]
fn a_counted_loop_is_unrolled_and_a_strided_one_is_not() {
    let copies = |pragma: &str, step: &str| {
        let round = format!("ld.global.f32 %f0, [%d0]; add.s32 %r1, %r1, {step}; setp.lt.s32 %p0, %r1, %r2;");
        assemble(&format!("mov.u32 %r1, 0;\nL: {pragma} {round} @%p0 bra L;")).regions.iter().map(|it| it.copies).max()
    };
    assert_eq!(
        [("", "1"), (".pragma \"nounroll\";", "1"), ("", "%r3")].map(|it| copies(it.0, it.1)),
        [4, 1, 1].map(Some)
    );
}

#[test]
fn a_short_branch_ends_no_region() {
    let regions = |count: usize| {
        let skipped = "fma.rn.f32 %f0, %f0, %f0, %f1;".repeat(count);
        assemble(&format!("setp.eq.s32 %p0, %r0, 0; @%p0 bra L; {skipped}\nL:")).regions.len()
    };
    assert_eq!([3, 40].map(regions), [1, 3]);
}

#[test]
fn a_load_passes_a_store_only_if_they_cannot_alias() {
    let is_hoisted = |load: &str| {
        let assembly = assemble(&format!("ld.global.f32 %f0, [%d1]; st.global.f32 [%d0], %f0; {load}"));
        let kinds = assembly.slots.iter().map(|slot| assembly.ops[slot.statement].kind);
        kinds
            .take_while(|kind| !matches!(kind, Kind::Store { .. }))
            .filter(|kind| matches!(kind, Kind::Load { .. }))
            .count()
            == 2
    };
    let loads = ["ld.global.f32 %f1, [%d1+4];", "ld.global.nc.f32 %f1, [%d1+4];", "ld.global.f32 %f1, [%d0+4];"];
    assert_eq!(loads.map(is_hoisted), [false, true, true]);
}

#[test]
fn only_integer_atomics_on_a_uniform_address_are_aggregated() {
    let is_aggregated = |body: &str| assemble(body).ops.iter().any(|op| op.method.is_aggregated);
    assert!(is_aggregated("atom.global.add.u32 %r1, [%d0], %r0;"));
    assert!(!is_aggregated("atom.global.add.f32 %f1, [%d0], %f0;"));
    assert!(!is_aggregated("mad.wide.s32 %d1, %r0, 4, %d0; atom.global.add.u32 %r1, [%d1], 1;"));
}
