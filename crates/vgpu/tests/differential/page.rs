//! What is refused is refused by name, and docs/instructions.md says so.

use crate::{FORMS, Form, POOL_BYTES, run};
use ptx::Opcode;
use warpgrind_vgpu::REFUSED_OPCODES;

const MARKER: &str = "<!-- The rest is generated: SNAPSHOTS=overwrite cargo test -p warpgrind-vgpu page -->\n";

/// Forms of otherwise supported instructions, each with an example.
const REFUSED_FORMS: &[(&str, &str)] = &[
    (
        "Tensor copies that gather or scatter rows",
        "cp.async.bulk.tensor.2d.global.shared::cta.tile::scatter4.bulk_group [%in, {%t,%t,%t,%t,%t}], [tile]",
    ),
    ("Surface reductions by sample", "sured.p.add.1d.b32.trap [%image, {%t}], %t"),
    ("Fetches with an offset or a depth comparison", "tex.1d.v4.f32.f32 {%r0,%r1,%r2,%r3}, [%image, {%t}], {1}"),
    ("Fetches with 16-bit results", "tex.1d.v2.f16x2.f32 {%r0,%r1}, [%image, {%t}]"),
    ("Multisampled textures", "tex.2dms.v4.f32.s32 {%r0,%r1,%r2,%r3}, [%image, {%t,%t,%t,%t}]"),
    ("Formatted surface stores", "sust.p.1d.b32.trap [%image, {%t}], {%t}"),
    ("Image queries other than of the size", "txq.channel_order.b32 %d32, [%image]"),
    ("Scalar video: `vmad` that shifts or saturates", "vmad.u32.u32.u32.shr7 %d32, %t, %t, %t"),
    ("Scalar video: `vshl` and `vabsdiff` that saturate", "vshl.u32.u32.u32.sat.clamp %d32, %t, %t"),
    ("Scalar video: merging that saturates, or above the lowest part", "vadd.s32.s32.s32 %d32.h1, %t, %t, %t"),
    ("Scalar video: most forms with a second step `.min` or `.max`", "vadd.u32.u32.u32.max %d32, %t, %t, %t"),
];

fn mnemonic(instruction: &str) -> &str {
    instruction.split(' ').next().unwrap()
}

#[test]
fn refused_forms_stop_the_kernel_by_name() {
    let opcodes = REFUSED_OPCODES.map(|opcode| format!("{opcode}.b32 %d32"));
    for example in REFUSED_FORMS.iter().map(|&(_, example)| example).chain(opcodes.iter().map(String::as_str)) {
        let (inputs, body) = (vec![0; 3 * POOL_BYTES], format!("{example};").leak());
        let form =
            Form { threads: 32, result_bytes: 4, inputs, expected: &[], tolerance: "exact", image: "none", body };
        let failure = run(&form).unwrap_err();
        assert!(failure.starts_with("Unsupported") && failure.contains(mnemonic(example)), "{example}: {failure}");
    }
}

fn listed(opcodes: impl Iterator<Item = Opcode>) -> String {
    let mut names: Vec<String> = opcodes.map(|opcode| format!("`{opcode}`")).collect();
    names.sort();
    names.chunks(10).map(|line| line.join(", ")).collect::<Vec<_>>().join(",\n")
}

#[test]
fn the_page_is_current() {
    let supported = listed(Opcode::ALL.iter().copied().filter(|opcode| !REFUSED_OPCODES.contains(opcode)));
    let (refused, recorded) = (listed(REFUSED_OPCODES.into_iter()), FORMS.lines().count());
    let forms: String =
        REFUSED_FORMS.iter().map(|(what, example)| format!("| {what} | `{}` |\n", mnemonic(example))).collect();
    let generated = format!(
        "\nThe recording holds {recorded} forms.\n\n## Supported\n\n{supported}.\n\n## Refused\n\n\
         Every form of {refused}, what is newer than sm_90a and not named above, and these:\n\n| Forms | Example |\n|---|---|\n{forms}"
    );
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/instructions.md");
    let page = std::fs::read_to_string(path).unwrap();
    let (written, _) = page.split_once(MARKER).unwrap();
    snapbox::assert_data_eq!(
        [written, MARKER, &generated].concat(),
        snapbox::Data::read_from(path.as_ref(), None).raw()
    );
}
