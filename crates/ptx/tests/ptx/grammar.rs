//! What the IR says about a text. Expected values follow from the PTX ISA and from the sources in `data`.

use crate::tools::*;
use warpgrind_ptx::*;

fn variable<'a>(module: &'a Module, name: &str) -> &'a Variable {
    &module[module.variable_named(name).unwrap()]
}

fn bytes<'a>(module: &'a Module, name: &str) -> &'a [u8] {
    &variable(module, name).initializer.as_ref().unwrap().bytes
}

#[test]
fn initializers_become_bytes_and_relocations() {
    let module = parse(&FEATURES).unwrap();
    assert_eq!(variable(&module, "table").size, 16);
    assert_eq!(bytes(&module, "table")[..9], [1, 0, 0, 0, 0xfe, 0xff, 0xff, 0xff, 3]);
    assert_eq!(bytes(&module, "level"), 1.25f32.to_le_bytes());
    assert!(variable(&module, "level").managed);

    let mut packed = variable(&module, "packed").initializer.clone().unwrap();
    for relocation in &packed.relocations {
        assert!(relocation.generic);
        assert_eq!(relocation.target, Symbol::Variable(module.variable_named("table").unwrap()));
        packed.bytes[relocation.offset as usize] = relocation.value(0x1122_3344_5566_7700) as u8;
    }
    assert_eq!(packed.bytes, [7, 8, 0x77, 0x66, 0x55, 0x44, 0x33, 0x22, 0x11]);
}

#[test]
fn short_rows_are_padded_and_give_the_size() {
    let module = parse(DIALECTS).unwrap();
    assert_eq!(variable(&module, "rows").size, 16);
    assert_eq!(bytes(&module, "rows"), [1.0f32, 0.0, -0.5, 20.0].map(f32::to_le_bytes).concat());
    assert!(variable(&module, "global_smem").is_dynamic_shared());
    assert_eq!(function(&module, "styles").parameter_layout(), [0..8, 8..20]);
}

#[test]
fn constant_expressions() {
    let cases = [
        ("1 + 2 * 3 - 010", -1),
        ("-8 >> 1", -4),
        ("(.u64)-8 >> 60", 15),
        ("-1 < 0U", 0),
        ("WARP_SZ / 5 == 6 ? 0b101 : 0x7", 5),
        ("~0 ^ 0xF0 & 0x3C", !0x30),
        ("18446744073709551615", -1),
    ];
    for (expression, value) in cases {
        let module = parse(&format!("{HEADER}.global .s64 x = {expression};")).unwrap();
        assert_eq!(bytes(&module, "x"), i64::to_le_bytes(value), "{expression}");
    }
}

#[test]
fn newer_instructions_parse_and_print() {
    let text = "@!p future.cta_group::2.e9m9.f32 {a, _}, [a+-4], %newreg, 0f3F800000";
    let module = parse(&format!("{HEADER}.entry k() {{ .reg .b32 a; .reg .pred p;\n{text}; }}")).unwrap();
    let instruction = module.functions[0].instructions().next().unwrap();
    assert_eq!((instruction.opcode.as_str(), instruction.ty(), instruction.ptx_line), ("future", Some(Type::F32), 5));
    assert_eq!(module.show(&module.functions[0], instruction).to_string(), text);
}

#[test]
fn a_byte_mask_belongs_to_the_next_load() {
    let body = ".reg .b32 a; .pragma \"used_bytes_mask 7\"; ld.u32 a, [8]; ld.u32 a, [8];";
    let module = parse(&format!("{HEADER}.entry k() {{ {body} }}")).unwrap();
    assert_eq!(module.functions[0].instructions().map(|it| it.used_bytes_mask).collect::<Vec<_>>(), [Some(7), None]);
}

#[test]
fn text_as_windows_saves_it_means_the_same() {
    assert_eq!(parse(&format!("\u{feff}{}", DIALECTS.replace('\n', "\r\n"))), parse(DIALECTS));
}

#[test]
fn paths_keep_their_characters() {
    let module = parse(&format!("{HEADER}.file 3 \"/caf\\303\\251/a \\\"b\\\".cu\", 1, 2")).unwrap();
    assert_eq!(module.files, ["/café/a \"b\".cu"]);
    assert_eq!(parse(&module.to_string()).unwrap().files, module.files);
}

#[test]
fn directives_about_intermediate_code_change_nothing() {
    let quoted = ".nv_intermediate_source_section { .code_block { .ir_name: \"tile\" .sourceFileName: 1 \
                  .source_begin #é } \" /* .source_end } }";
    let text = |quoted: &str, language: &str, place: &str| {
        format!("{HEADER}.file 1 \"a\" .func f() {quoted} .entry k() {language} {{ .loc 1 2 3 {place} ret; }}")
    };
    let newer = text(quoted, ".language \"cuda c++\", 7", ".loc_intermediate 1 4 5");
    assert_eq!(parse(&newer).unwrap(), parse(&text("", "", "")).unwrap());
    assert!(parse(&newer.replace(".source_end", "")).is_err());
}

#[test]
fn errors_name_the_line_and_the_cause() {
    let cases = [
        (".entry k() {\n bra nowhere;\n}", "PTX line 5: `nowhere` is not declared"),
        (".entry k() { { inner: ret; }\n bra inner; }", "PTX line 5: `inner` is not declared"),
        (".entry k() { ret;", "PTX line 4: expected an instruction or `}`, found the end of the text"),
        (".global .u32 x[1] = {1, 2};", "PTX line 4: the initializer of `x` is longer than its 4 bytes"),
        (".global .u32 x = 1 / 0;", "PTX line 4: `/` has no value for these operands"),
        (".func f() { ret; } .func f() { ret; }", "PTX line 4: `f` is defined twice"),
    ];
    for (text, message) in cases {
        assert_eq!(parse(&format!("{HEADER}{text}")).unwrap_err().to_string(), message);
    }
}
