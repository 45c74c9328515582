//! An outline gives the same functions as a whole parse, and reads only those that a kernel needs.

use crate::tools::*;
use std::sync::Arc;
use warpgrind_ptx::*;

fn outline_of(text: &str) -> Module {
    outline(Arc::new(text.to_owned())).unwrap()
}

fn parse_kernel(text: &str, name: &str, max_steps: usize) -> Result<(), KernelError> {
    let module = outline_of(&format!("{HEADER}{text}"));
    module.parse_kernel(module.function_named(name).unwrap(), max_steps)
}

fn assert_same_as_whole_parse(texts: &[&str]) {
    let whole = link(texts.iter().map(|text| parse(text).unwrap()).collect()).unwrap();
    let outline = link(texts.iter().map(|text| outline_of(text)).collect()).unwrap();
    assert!(outline.functions.iter().any(|function| function.deferred.is_some()));
    assert_eq!((&outline.variables, outline.functions.len()), (&whole.variables, whole.functions.len()));
    for (deferred, expected) in outline.readable_functions().zip(&whole.functions) {
        // The two number their files differently.
        let mut deferred = deferred.clone();
        for location in &mut deferred.locations {
            let number = whole.files.iter().position(|path| *path == outline[location.file]).unwrap();
            location.file = FileId(number as u32);
        }
        assert_eq!(&deferred, expected);
    }
}

#[test]
fn compiled_and_handwritten_modules() {
    assert_same_as_whole_parse(&[&FEATURES]);
    assert_same_as_whole_parse(&[DIALECTS]);
}

#[test]
fn linked_modules_with_text_that_could_mislead_a_skim() {
    let first = r#".extern .func other(); .global .u32 own;
        .visible .entry k() { .loc 1 3 0 /* } */ .pragma "}"; // }
            { call other; } st.global.u32 [own], 0; bra later; later: .loc 9 1 0 ret; }
        .func later() { .global .u32 inner = 3; st.global.u32 [inner], 0; } .file 1 "a.cu""#;
    let second = r#".file 1 "b.cu" .global .u32 own; .visible .func f() { .loc 1 4 0 st.global.u32 [own], 0; }
        .visible .func other(); .alias other, f;"#;
    assert_same_as_whole_parse(&[&format!("{HEADER}{first}"), &format!("{HEADER}{second}")]);
}

#[test]
fn an_error_stops_only_the_kernels_that_could_reach_it() {
    let text = ".func broken() {\n ?; }
        .entry apart() { ret; }
        .entry caller() { call broken; }
        .entry indirect() { .reg .b64 %a; p: .callprototype _ (); call %a, p; }";
    assert_eq!(parse_kernel(text, "apart", 100), Ok(()));
    for kernel in ["caller", "indirect"] {
        assert!(matches!(parse_kernel(text, kernel, 100), Err(KernelError::Syntax(ParseError { line: 5, .. }))));
    }
}

#[test]
fn steps_are_counted_without_parsing() {
    // Three instructions, a label and one guard that counts, and then two instructions in the callee.
    let text = ".func f() { fence.proxy.async.shared::cta; ret; }
        .entry k() { .reg .pred %p; .loc 1 1 1 again: @%p call f; @%p bra again; ret; }";
    assert_eq!(parse_kernel(text, "k", 8), Ok(()));
    assert_eq!(parse_kernel(text, "k", 7), Err(KernelError::TooManySteps));
    assert_eq!(parse_kernel(".entry k() { ?; ?; }", "k", 1), Err(KernelError::TooManySteps));
}
