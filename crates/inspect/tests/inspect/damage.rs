use proptest::prelude::*;
use proptest::sample::Index;
use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};
use warpgrind_inspect::protocol::{Answer, Question, Spot};
use warpgrind_inspect::{Column, Evaluator, History, Scope, Symbols, Target, VariableClass};

static MODULE: LazyLock<ptx::Module> = LazyLock::new(|| {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/inspect/scene.cu");
    let mut nvcc = toolchain::Toolchain::required().tool("nvcc");
    let output = nvcc.args(["-w", "-G", "-ptx", "-o", "-", source]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    ptx::parse(&String::from_utf8(output.stdout).unwrap()).unwrap()
});

/// Every register is 8, and all memory is zero.
struct Blank;

impl Target for Blank {
    fn register(&mut self, _: ptx::RegisterId, _: &[usize]) -> Option<Column> {
        Some(vec![8])
    }

    fn address(&mut self, _: ptx::Symbol) -> Option<u64> {
        Some(8)
    }

    fn read(&mut self, _: usize, _: u64, _: &mut [u8]) -> Option<bool> {
        Some(true)
    }
}

/// Looks at all that can be seen at every few instructions, and returns the declarations of the variables.
fn explore(module: ptx::Module) -> BTreeSet<String> {
    let (symbols, mut declarations) = (Symbols::new(Arc::new(module), Vec::new()), BTreeSet::new());
    let function = symbols.module.function_named("_Z5totalPK4CellPf").unwrap();
    let inlined = symbols.sites(&Spot::Function("weigh".into())).into_iter().map(|site| site.statement);
    for statement in (0..symbols.module[function].body.as_ref().unwrap().len() as u32).step_by(40).chain(inlined) {
        for frame in symbols.frames(function, statement) {
            let scope = Scope { symbols: &symbols, function, statement, frame };
            let ask = |question| {
                Evaluator { target: &mut Blank, history: &mut History::default() }.answer(question, Some(&scope))
            };
            for class in [VariableClass::Argument, VariableClass::Local, VariableClass::Global] {
                let Ok(Answer::Values(values)) = ask(Question::Variables(class)) else {
                    panic!("a list is always given")
                };
                for value in
                    values.into_iter().filter(|it| declarations.insert(format!("{}: {}", it.name, it.type_name)))
                {
                    let _ = ask(Question::Type { expression: value.name.clone(), is_expanded: true });
                    let _ = ask(Question::Parts { expression: value.name, range: 0..2 });
                }
            }
        }
    }
    declarations
}

fn with_sections(change: impl FnOnce(&mut Vec<ptx::Section>)) -> ptx::Module {
    let mut module = MODULE.clone();
    module.debug_units[0].sections.retain(|section| !section.bytes.is_empty());
    change(&mut module.debug_units[0].sections);
    module
}

fn warning(module: ptx::Module) -> Option<String> {
    Symbols::new(Arc::new(module), Vec::new()).warning()
}

#[test]
fn only_damaged_dwarf_gets_a_warning() {
    assert_eq!(warning(MODULE.clone()), None);
    let halved = with_sections(|sections| {
        let info = &mut sections.iter_mut().find(|section| section.name == ".debug_info").unwrap().bytes;
        info.truncate(info.len() / 2);
    });
    assert!(warning(halved).unwrap().contains("damaged"));
}

#[test]
fn whole_dwarf_gives_the_sources_declarations() {
    let expected =
        ["cell: Link", "cell: const Cell &", "copies: Cell [2]", "k: int", "out: float *", "spare: Cell", "sum: float"];
    assert_eq!(explore(MODULE.clone()), expected.map(String::from).into());
}

#[test]
fn endless_nesting_is_cut_off_with_a_warning() {
    let nested = with_sections(|sections| {
        sections.iter_mut().for_each(|section| section.references.clear());
        let mut replace =
            |name: &str, bytes: Vec<u8>| sections.iter_mut().find(|it| it.name == name).unwrap().bytes = bytes;
        // One abbreviation, a lexical block with children, and a unit that is 100 000 of them within each other.
        replace(".debug_abbrev", vec![1, 0x0b, 1, 0, 0, 0]);
        replace(".debug_info", [&100_007u32.to_le_bytes()[..], &[2, 0, 0, 0, 0, 0, 8], &[1; 100_000]].concat());
    });
    assert!(warning(nested.clone()).unwrap().contains("nested more than 200 deep"));
    assert!(explore(nested).contains("arg2: float *"), "the mangled name still tells the arguments' types");
}

proptest! {
    #![proptest_config(super::seeded(300))]

    #[test]
    fn changed_bytes_cause_no_panic(changes in prop::collection::vec(any::<(Index, Index, u8)>(), 1..6)) {
        explore(with_sections(|sections| {
            changes.iter().for_each(|(section, at, byte)| *at.get_mut(&mut section.get_mut(sections).bytes) = *byte);
        }));
    }

    #[test]
    fn truncated_sections_cause_no_panic(section: Index, length: Index) {
        explore(with_sections(|sections| {
            let bytes = &mut section.get_mut(sections).bytes;
            bytes.truncate(length.index(bytes.len()));
        }));
    }

    /// One reference to a type is made to point where another does.
    #[test]
    fn types_that_contain_themselves_cause_no_hang(pairs in prop::collection::vec(any::<(Index, Index)>(), 1..8)) {
        explore(with_sections(|sections| {
            let info = &mut sections.iter_mut().find(|section| section.name == ".debug_info").unwrap().bytes;
            let is_reference = |at: &usize| (12..info.len() as u32).contains(&u32::from_le_bytes(*info[*at..].first_chunk().unwrap()));
            let references: Vec<usize> = (11..info.len() - 4).filter(is_reference).collect();
            pairs.iter().for_each(|(from, to)| info.copy_within(*from.get(&references)..from.get(&references) + 4, *to.get(&references)));
        }));
    }
}
