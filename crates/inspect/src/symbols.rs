//! Joins a module's DWARF to its PTX, and tells which source frames an instruction is in.

use crate::dwarf::{Location, Span, Unit};
use crate::{Type, names};
use gimli::constants::*;
use ptx::{FileId, FunctionId, Module, RegisterId, Statement};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

pub struct Symbols {
    pub module: Arc<Module>,
    /// For each of the module's files, whether it belongs to the toolkit or the C++ library.
    pub library_files: Vec<bool>,
    index: OnceLock<Index>,
    functions: Vec<OnceLock<FunctionIndex>>,
    /// For kernels without DWARF, the names that their source gives to their parameters.
    pub(crate) parameter_names: Vec<OnceLock<Vec<Option<String>>>>,
}

/// An entry of one unit.
pub(crate) type Handle = (Arc<Unit>, usize);

#[derive(Default)]
pub(crate) struct Index {
    /// The functions that have code, by the function's name in the PTX.
    subprograms: FxHashMap<Arc<str>, Vec<Handle>>,
    /// By the variable's name in the PTX.
    pub variables: FxHashMap<Arc<str>, Handle>,
    pub types: FxHashMap<String, Handle>,
    /// Each enumerator's enum and value, by its qualified name and by its plain one.
    pub enumerators: FxHashMap<String, (Handle, i64)>,
    omission: Option<String>,
}

pub(crate) struct FunctionIndex {
    labels: FxHashMap<String, u32>,
    pub registers: FxHashMap<Box<str>, RegisterId>,
    pub subprogram: Option<Handle>,
}

/// One level of inlining at an instruction.
#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    /// Mangled.
    pub function: Arc<str>,
    pub file: Option<FileId>,
    pub line: u32,
    /// The function's entry and the blocks around the instruction, outermost first.
    pub(crate) scopes: Vec<usize>,
}

impl FunctionIndex {
    pub fn statements(&self, (begin, end): &Span) -> Range<u32> {
        self.labels.get(&**begin).zip(self.labels.get(&**end)).map_or(0..0, |(&begin, &end)| begin..end)
    }
}

impl Index {
    fn add(&mut self, unit: &Arc<Unit>) {
        if self.omission.is_none() {
            self.omission.clone_from(&unit.omission);
        }
        for (index, entry) in unit.entries.iter().enumerate() {
            let (handle, name) = (|| (unit.clone(), index), unit.inherited(index, |it| it.name.clone()));
            let is_type =
                [DW_TAG_structure_type, DW_TAG_class_type, DW_TAG_union_type, DW_TAG_enumeration_type, DW_TAG_typedef];
            if entry.is(DW_TAG_subprogram) && !entry.spans.is_empty() {
                let symbol = unit.inherited(index, |it| it.linkage_name.clone()).or(name);
                self.subprograms.entry(symbol.unwrap_or_default()).or_default().push(handle());
            } else if let (true, [(_, Location::Symbol(Some(symbol), 0))]) =
                (entry.is(DW_TAG_variable), &entry.locations[..])
            {
                self.variables.entry(symbol.clone()).or_insert_with(handle);
            } else if let Some(name) =
                name.filter(|_| is_type.into_iter().any(|tag| entry.is(tag)) && !entry.is_declaration)
            {
                self.types.entry(names::demangle(&name)).or_insert_with(handle);
            }
            for (_, child) in unit.children(index).filter(|(_, child)| child.is(DW_TAG_enumerator)) {
                let (name, value) =
                    (names::demangle(child.name.as_deref().unwrap_or_default()), child.constant().unwrap_or(0));
                self.enumerators.entry(names::last_name(&name).into()).or_insert_with(|| (handle(), value));
                self.enumerators.insert(name, (handle(), value));
            }
        }
    }
}

impl Symbols {
    pub fn new(module: Arc<Module>, library_files: Vec<bool>) -> Symbols {
        let functions = module.functions.iter().map(|_| OnceLock::new()).collect();
        let parameter_names = module.functions.iter().map(|_| OnceLock::new()).collect();
        Symbols { module, library_files, index: OnceLock::new(), functions, parameter_names }
    }

    pub fn name_parameters(&self, kernel: FunctionId, names: Vec<Option<String>>) {
        self.parameter_names[kernel.index()].get_or_init(|| names);
    }

    pub fn is_library(&self, file: Option<FileId>) -> bool {
        file.is_some_and(|file| self.library_files.get(file.index()) == Some(&true))
    }

    /// Whether the function was built with `-G`.
    pub fn has_variables(&self, function: FunctionId) -> bool {
        self.function(function).subprogram.is_some()
    }

    /// Tells the user if some of the module's DWARF was not read.
    pub fn warning(&self) -> Option<String> {
        let why = self.index().omission.as_ref()?;
        Some(format!("Variables may be missing: this kernel's debug information was read only in part, since {why}."))
    }

    pub fn return_type(&self, function: FunctionId) -> Option<Type> {
        let (unit, index) = self.function(function).subprogram.as_ref()?;
        Some(Type::of(unit, unit.inherited(*index, |entry| entry.ty))).filter(|ty| !matches!(ty.bare(), Type::Void))
    }

    pub(crate) fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let mut index = Index::default();
            for unit in &self.module.debug_units {
                index.add(&Arc::new(Unit::read(unit)));
            }
            index
        })
    }

    pub(crate) fn function(&self, id: FunctionId) -> &FunctionIndex {
        self.functions[id.index()].get_or_init(|| {
            let function = &self.module[id];
            let label = |(at, statement): (u32, &Statement)| match statement {
                Statement::Label(label) => Some((function[*label].clone(), at)),
                _ => None,
            };
            let labels: FxHashMap<_, _> = (0..).zip(function.body.iter().flatten()).filter_map(label).collect();
            // Each unit that has a copy of an inline function describes it, with labels of its own.
            let mut described = self.index().subprograms.get(&*function.name).into_iter().flatten();
            let subprogram = described.find(|(unit, index)| labels.contains_key(&*unit.entries[*index].spans[0].0));
            let registers = function.registers.iter().zip(0..).map(|(it, id)| (it.name.clone(), RegisterId(id)));
            FunctionIndex { subprogram: subprogram.cloned(), labels, registers: registers.collect() }
        })
    }

    /// The instruction at a statement, or the first after it, with its own statement.
    pub fn instruction(&self, function: FunctionId, statement: u32) -> Option<(u32, &ptx::Instruction)> {
        let rest = self.module[function].body.as_ref()?.get(statement as usize..)?;
        (statement..).zip(rest).find_map(|(at, statement)| Some((at, statement.instruction()?)))
    }

    /// Line 0 is code that the compiler made up, which counts as part of the line before.
    pub(crate) fn location(&self, id: FunctionId, statement: u32) -> Option<ptx::LocationId> {
        let function = &self.module[id];
        let earlier = function.body.as_ref()?.get(..=self.instruction(id, statement)?.0 as usize)?.iter().rev();
        let mut locations = earlier.filter_map(Statement::instruction).map_while(|instruction| instruction.location);
        locations.find(|&location| function[location].line != 0)
    }

    /// Innermost first, and never empty.
    pub fn frames(&self, id: FunctionId, statement: u32) -> Vec<Frame> {
        let (function, index) = (&self.module[id], self.function(id));
        let statement = self.instruction(id, statement).map_or(statement, |(at, _)| at);
        let own = Frame { function: function.name.as_str().into(), file: None, line: 0, scopes: Vec::new() };
        let innermost = self.location(id, statement).map(|location| &function[location]);
        let calls = std::iter::successors(innermost, |inner| inner.inlined_at.map(|call| &function[call]));
        let Some((unit, subprogram)) = &index.subprogram else {
            let frame = |it: &ptx::Location| Frame {
                function: it.function.clone().unwrap_or(own.function.clone()),
                file: Some(it.file),
                line: it.line,
                scopes: Vec::new(),
            };
            return if innermost.is_some() { calls.map(frame).collect() } else { vec![own] };
        };
        let (mut frames, mut frame, mut scope) = (Vec::new(), Frame { scopes: vec![*subprogram], ..own }, *subprogram);
        let covers =
            |entry: &crate::dwarf::Entry| entry.spans.iter().any(|it| index.statements(it).contains(&statement));
        while let Some((inner, entry)) = unit.children(scope).find(|(_, entry)| covers(entry)) {
            if entry.is(DW_TAG_inlined_subroutine) {
                let name = unit.inherited(inner, |it| it.linkage_name.clone().or(it.name.clone())).unwrap_or_default();
                let callee = Frame { function: name, file: None, line: 0, scopes: Vec::new() };
                frames.push(Frame {
                    file: entry.call_file,
                    line: entry.call_line,
                    ..std::mem::replace(&mut frame, callee)
                });
            }
            frame.scopes.push(inner);
            scope = inner;
        }
        frames.push(Frame { file: innermost.map(|it| it.file), line: innermost.map_or(0, |it| it.line), ..frame });
        frames.reverse();
        frames
    }
}
