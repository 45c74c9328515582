//! No part of an instruction is passed over: it has its effect, it is a listed hint, or the instruction is refused.

use crate::{FORMS, Form, forms, run};
use std::collections::BTreeMap;

fn run_body(body: String) -> Result<Vec<u8>, String> {
    run(&Form { body: body.leak(), threads: 32, result_bytes: 8, ..forms("arithmetic").next().unwrap() })
}

#[track_caller]
fn assert_refused(instruction: &str) {
    let outcome = run_body(format!("{instruction}; END:"));
    let mnemonic = instruction.split(' ').next().unwrap();
    let is_refused = outcome.as_ref().is_err_and(|why| why.starts_with("Unsupported") && why.contains(mnemonic));
    assert!(is_refused, "{instruction}: {:?}", outcome.map(drop));
}

#[test]
fn any_opcode_is_refused_with_one_part_too_many() {
    let instructions = FORMS.lines().flat_map(|line| line.rsplit('\t').next().unwrap().split(';')).map(str::trim);
    let mut examples = BTreeMap::new();
    for (mnemonic, operands) in instructions.filter_map(|instruction| instruction.split_once(' ')) {
        if mnemonic.starts_with(char::is_lowercase) && !mnemonic.starts_with("fence.proxy") && !mnemonic.ends_with(':')
        {
            examples.entry(mnemonic.split('.').next().unwrap()).or_insert((mnemonic, operands));
        }
    }
    assert!(examples.len() > 90);
    for (mnemonic, operands) in examples.into_values() {
        assert_refused(&format!("{mnemonic}.u8 {operands}"));
        assert_refused(&format!("{mnemonic}.rc16.ecl {operands}"));
        assert_refused(&format!("{mnemonic} {operands}, 1, 1"));
    }
}

#[test]
fn a_refused_instruction_has_no_effect_first() {
    for instruction in ["ret.sat", "exit 1", "bra.sat END", "trap.sat", "st.sat.b32 [0], 1", "ld.v2.b32 %d32, [0]"] {
        assert_refused(instruction);
    }
}

#[test]
fn a_hint_is_allowed_only_where_it_belongs() {
    let policy = "createpolicy.fractional.L2::evict_last.b64 %w0, 1.0;";
    let load = "ld.global.nc.L1::no_allocate.L2::cache_hint.L2::128B.b32 %d32, [%in], %w0;";
    let hinted =
        run_body(format!("{policy} prefetch.L2 [%in]; {load} st.wt.b32 [%o], %d32; bra.uni END; END:")).unwrap();
    assert_eq!(hinted, run_body("ld.b32 %d32, [%in]; st.b32 [%o], %d32;".into()).unwrap());
    for instruction in ["add.cg.u32 %d32, %t, %t", "st.nc.b32 [%o], %t", "ld.b32 %d32, [%in], %w0"] {
        assert_refused(instruction);
    }
}

#[test]
fn the_mask_of_a_widened_load_changes_no_value() {
    let loads = ["v4.u8 {%r0,%r1,%r2,%r3}", "v2.s16 {%r0,%r1}", "b32 %r0"];
    for (space, address) in [("global", "%o"), ("shared", "%r4"), ("local", "own")] {
        for load in loads {
            let results = |pragma: &str| {
                let start = ".local .align 4 .b8 own[4]; mov.v4.b32 {%r0,%r1,%r2,%r3}, {0,0,0,0};";
                let store = format!("mad.lo.u32 %r4, %t, 4, %tile; st.{space}.b32 [{address}], %a32;");
                let keep = "st.v4.b16 [%o], {%r0,%r1,%r2,%r3}; shr.b32 %r0, %r0, 16; st.b16 [%o+4], %r0;";
                run_body(format!("{start} {store} {pragma} ld.{space}.{load}, [{address}]; {keep}")).unwrap()
            };
            assert_eq!(results(".pragma \"used_bytes_mask 5\";"), results(""), "{space} {load}");
        }
    }
}

/// Finds a decoder that takes a modifier on a path where it then does nothing with it.
#[test]
fn an_added_modifier_changes_the_results_or_is_refused() {
    let mut ignored = Vec::new();
    for form in forms("arithmetic").chain(forms("approximate")).filter(|form| form.body.matches(';').count() == 2) {
        let (mnemonic, rest) = form.body.split_once(' ').unwrap();
        let plain = run(&form).unwrap();
        for modifier in [".sat", ".relu", ".rp", ".hi", ".NaN", ".clamp", ".shiftamt"] {
            let body = format!("{mnemonic}{modifier} {rest}").leak();
            if run(&Form { body, ..form.clone() }).is_ok_and(|results| results == plain) {
                ignored.push(format!("{mnemonic}{modifier}"));
            }
        }
    }
    assert_eq!(ignored, [""; 0]);
}
