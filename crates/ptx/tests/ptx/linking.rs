use crate::tools::*;
use warpgrind_ptx::*;

fn linked(texts: &[&str]) -> Result<Module, LinkError> {
    link(texts.iter().map(|text| parse(&format!("{HEADER}{text}")).unwrap()).collect())
}

fn symbols(function: &Function) -> Vec<Symbol> {
    let mut symbols = Vec::new();
    function.instructions().flat_map(|it| &it.operands).for_each(|it| it.for_each_symbol(&mut |it| symbols.push(it)));
    symbols
}

#[test]
fn externals_resolve_and_statics_stay_apart() {
    let module = linked(&[
        ".file 1 \"a.cu\" .extern .func f(); .extern .func missing(); .extern .global .u32 both; .global .u32 own = 1;
         .visible .entry k() { .loc 1 3 0 st.global.u32 [own], 0; st.global.u32 [both], 0; call f; }",
        ".file 1 \"b.cu\" .visible .global .u32 both = 9; .global .u32 own = 2;
         .visible .func f() { .loc 1 4 0 st.global.u32 [own], 0; st.global.u32 [both], 0; }",
    ])
    .unwrap();
    let initial_values = |name| -> Vec<_> {
        let variables =
            symbols(function(&module, name)).into_iter().filter_map(|it| module.variable_of(&module.functions[0], it));
        variables.map(|variable| variable.initializer.as_ref().unwrap().bytes[0]).collect()
    };
    assert_eq!([initial_values("k"), initial_values("f")], [[1, 9], [2, 9]]);
    assert_eq!(symbols(function(&module, "k"))[2], Symbol::Function(module.function_named("f").unwrap()));
    assert!(function(&module, "missing").body.is_none());
    assert_eq!(module.frames(function(&module, "f"), LocationId(0)).next().unwrap().file, "b.cu");
    assert!(assemble(&module.to_string(), &[]).1.contains("12 bytes gmem"));
}

#[test]
fn a_strong_definition_beats_weak_ones_in_any_order() {
    let (weak, strong) = (".weak .func f() { trap; }", ".visible .func f() { ret; }");
    for texts in [[weak, weak, strong], [strong, weak, weak]] {
        let module = linked(&texts).unwrap();
        assert_eq!(module.functions.len(), 1);
        assert_eq!(module.functions[0].instructions().next().unwrap().opcode, Opcode::Ret);
    }
    assert_eq!(linked(&[strong, strong]), Err(LinkError::Duplicate("f".into())));
    assert_eq!(linked(&[strong, ".visible .global .u32 f;"]), Err(LinkError::Mismatch("f".into())));
}

#[test]
fn a_call_of_an_alias_reaches_the_original() {
    let module = linked(&[
        ".extern .func other(); .visible .entry k() { call other; }",
        ".visible .func f() { ret; } .visible .func other(); .alias other, f;",
    ])
    .unwrap();
    assert_eq!(symbols(function(&module, "k")), [Symbol::Function(module.function_named("f").unwrap())]);
    assert!(assemble(&module.to_string(), &[]).1.contains("'k'"));
}
