//! Forms that are newer than the GPU of the recording, against what the PTX ISA says of them.

use crate::{Form, POOL_BYTES, forms, run};

/// The recorded form that begins with `mnemonic`, for its operands, with another body that leaves its result in %d32.
fn like(mnemonic: &str, body: &str) -> Form {
    let model = forms("arithmetic").find(|form| form.body.starts_with(mnemonic)).unwrap();
    Form { body: format!("{body} st.b32 [%o], %d32;").leak(), result_bytes: 4, ..model }
}

#[test]
fn mixed_precision_is_a_conversion_and_then_the_operation() {
    for narrow in ["f16", "bf16"] {
        let singles = like("fma.rn.f32 ", "").inputs;
        let results = |body: String| {
            let mut form = like(&format!("fma.rn.{narrow} "), &body);
            form.inputs[2 * POOL_BYTES..].copy_from_slice(&singles[2 * POOL_BYTES..]);
            run(&form).unwrap()
        };
        let widen = format!("cvt.f32.{narrow} %r0, %a16; cvt.f32.{narrow} %r1, %b16;");
        for mode in ["rn", "rz", "rm", "rp", "rn.sat"] {
            for opcode in ["add", "sub"] {
                let mixed = results(format!("{opcode}.{mode}.f32.{narrow} %d32, %a16, %c32;"));
                assert_eq!(mixed, results(format!("{widen} {opcode}.{mode}.f32 %d32, %r0, %c32;")), "{opcode}.{mode}");
            }
            let mixed = results(format!("fma.{mode}.f32.{narrow} %d32, %a16, %b16, %c32;"));
            assert_eq!(mixed, results(format!("{widen} fma.{mode}.f32 %d32, %r0, %r1, %c32;")), "fma.{mode}");
        }
    }
}

#[test]
fn sums_of_pairs_and_of_unsigned_words_saturate() {
    fn by_halves(a: u32, b: u32, add: fn(u16, u16) -> u16) -> u32 {
        u32::from(add(a as u16, b as u16)) | u32::from(add((a >> 16) as u16, (b >> 16) as u16)) << 16
    }
    let check = |ty: &str, sum: fn(u32, u32) -> u32| {
        let form = like("add.u32 ", &format!("add.sat.{ty} %d32, %a32, %b32;"));
        let word = |bytes: &[u8], index: usize| u32::from_le_bytes(bytes[4 * index..][..4].try_into().unwrap());
        let results = run(&form).unwrap();
        for thread in 0..form.threads as usize {
            let expected = sum(word(&form.inputs, thread), word(&form.inputs[POOL_BYTES..], thread));
            assert_eq!(word(&results, thread), expected, "{ty}");
        }
    };
    check("u32", u32::saturating_add);
    check("u16x2", |a, b| by_halves(a, b, u16::saturating_add));
    check("s16x2", |a, b| by_halves(a, b, |a, b| (a as i16).saturating_add(b as i16) as u16));
}
