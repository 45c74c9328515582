//! The names to print. Flattened scopes and linking make names clash, so a whole module gets unique ones.

use crate::{Function, LabelId, Linkage, Module, RegisterId, Symbol};
use rustc_hash::FxHashSet;
use std::borrow::Cow;

pub trait Names {
    fn register(&self, register: RegisterId) -> &str;
    fn label(&self, label: LabelId) -> &str;
    fn symbol(&self, symbol: Symbol) -> &str;
}

pub struct AsWritten<'a> {
    pub module: &'a Module,
    pub function: &'a Function,
}

impl Names for AsWritten<'_> {
    fn register(&self, register: RegisterId) -> &str {
        &self.function[register].name
    }

    fn label(&self, label: LabelId) -> &str {
        &self.function[label]
    }

    fn symbol(&self, symbol: Symbol) -> &str {
        match symbol {
            Symbol::Variable(id) => &self.module[id].name,
            Symbol::Local(id) => &self.function[id].name,
            Symbol::Function(id) => &self.module[id].name,
        }
    }
}

/// Hands out each name once, and after that with a number.
#[derive(Default)]
struct Claims<'a> {
    taken: FxHashSet<Cow<'a, str>>,
    renamed: usize,
}

impl<'a> Claims<'a> {
    fn claim(&mut self, name: &'a str, outer: Option<&Claims<'a>>) -> Cow<'a, str> {
        let mut candidate = Cow::Borrowed(name);
        while outer.is_some_and(|outer| outer.taken.contains(&candidate)) || !self.taken.insert(candidate.clone()) {
            self.renamed += 1;
            candidate = Cow::Owned(format!("{name}${}", self.renamed));
        }
        candidate
    }
}

pub struct ModuleNames<'a> {
    claims: Claims<'a>,
    variables: Vec<Cow<'a, str>>,
    functions: Vec<Cow<'a, str>>,
}

impl<'a> ModuleNames<'a> {
    pub fn new(module: &'a Module) -> Self {
        let variables = module.variables.iter().map(|variable| (variable.name.as_str(), variable.linkage));
        let functions = module.functions.iter().map(|function| (function.name.as_str(), function.linkage));
        let items: Vec<_> = variables.chain(functions).collect();
        let mut claims = Claims::default();
        let mut names = vec![Cow::Borrowed(""); items.len()];
        // What other code can see chooses first, and so keeps its name.
        for is_static in [false, true] {
            for (unique, &(name, linkage)) in names.iter_mut().zip(&items) {
                if (linkage == Linkage::Static) == is_static {
                    *unique = claims.claim(name, None);
                }
            }
        }
        let functions = names.split_off(module.variables.len());
        ModuleNames { claims, variables: names, functions }
    }

    /// The name of a module's variable or function.
    pub fn global(&self, symbol: Symbol) -> &str {
        match symbol {
            Symbol::Variable(id) => &self.variables[id.index()],
            Symbol::Function(id) => &self.functions[id.index()],
            Symbol::Local(_) => "_",
        }
    }
}

pub struct FunctionNames<'a> {
    module: &'a ModuleNames<'a>,
    registers: Vec<Cow<'a, str>>,
    variables: Vec<Cow<'a, str>>,
    labels: Vec<Cow<'a, str>>,
}

impl<'a> FunctionNames<'a> {
    pub fn new(module: &'a ModuleNames<'a>, function: &'a Function) -> Self {
        let mut claims = Claims::default();
        let mut claim = |name: &'a str| claims.claim(name, Some(&module.claims));
        let variables = function.variables.iter().map(|variable| claim(&variable.name)).collect();
        let registers = function.registers.iter().map(|register| claim(&register.name)).collect();
        let labels = function.labels.iter().map(|label| claim(label)).collect();
        FunctionNames { module, registers, variables, labels }
    }
}

impl Names for &FunctionNames<'_> {
    fn register(&self, register: RegisterId) -> &str {
        &self.registers[register.index()]
    }

    fn label(&self, label: LabelId) -> &str {
        &self.labels[label.index()]
    }

    fn symbol(&self, symbol: Symbol) -> &str {
        match symbol {
            Symbol::Local(id) => &self.variables[id.index()],
            _ => self.module.global(symbol),
        }
    }
}
