//! Parsing the bodies of functions only when they are needed.
//!
//! A library's module may hold thousands of kernels, of which a program launches a few. [`outline`] parses all but the
//! bodies, which it only skims for their ends. Indexing the module by a [`FunctionId`] parses that function.

use super::debug::DebugStrings;
use super::lexer::Lexer;
use super::{Global, ParseError, Parser, Result};
use crate::{FileId, Function, FunctionId, Module, Opcode, Operand, Symbol};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::{Arc, OnceLock};

/// Where the definition of a function stands in its text.
#[derive(Clone, Debug, PartialEq)]
pub struct DeferredBody {
    /// An index into [`Module::sources`].
    pub(crate) source: usize,
    /// Just after `.entry` or `.func`.
    pub(super) position: usize,
    pub(super) line: u32,
    /// How many of the text's global names were declared by then. A later one must not hide a label.
    pub(super) visible_globals: usize,
    pub(super) steps: usize,
    pub(super) parsed: OnceLock<Result<Box<Function>>>,
}

/// A text with deferred bodies, and what its names and numbers stand for in the module.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    text: Arc<String>,
    pub(crate) globals: FxHashMap<Box<str>, Global>,
    pub(crate) files: FxHashMap<u32, FileId>,
    /// Stands for any number that no `.file` names.
    pub(crate) unnamed_file: FileId,
    strings: DebugStrings,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KernelError {
    Syntax(ParseError),
    TooManySteps,
}

/// Like [`super::parse`], but an error inside a body shows only in [`Module::parse_kernel`].
pub fn outline(text: Arc<String>) -> Result<Module> {
    let mut parser = Parser { defers_bodies: true, ..Parser::new(Lexer::new(&text)) };
    let strings = parser.items()?;
    let Parser { mut module, globals, file_numbers: files, .. } = parser;
    let globals = globals.into_iter().map(|(name, global)| (name.into(), global)).collect();
    let unnamed_file = FileId(module.files.len() as u32);
    module.files.push(String::new());
    module.sources.push(Source { text, globals, files, unnamed_file, strings });
    module.bypass_aliases();
    Ok(module)
}

impl Module {
    pub(crate) fn parsed_function(&self, id: FunctionId) -> Result<&Function> {
        let head = &self.functions[id.index()];
        let Some(deferred) = &head.deferred else { return Ok(head) };
        let parse = || {
            let source = &self.sources[deferred.source];
            let lexer = Lexer::resume(&source.text, deferred.position, deferred.line);
            let mut parser = Parser { outer: Some((source, deferred.visible_globals)), ..Parser::new(lexer) };
            let (mut context, _) = parser.head(head.is_kernel, head.linkage)?;
            parser.body(&mut context)?;
            source.strings.name_inlined_functions(&parser.inlined_names, context.function.locations.iter_mut());
            Ok(Box::new(context.function))
        };
        deferred.parsed.get_or_init(parse).as_deref().map_err(Clone::clone)
    }

    /// Every function with its body, which parses those that were deferred. One that cannot be read never runs, and is
    /// left out.
    pub fn readable_functions(&self) -> impl Iterator<Item = &Function> {
        (0..self.functions.len() as u32).filter_map(|index| self.parsed_function(FunctionId(index)).ok())
    }

    /// The functions that have been parsed so far.
    pub fn parsed_functions(&self) -> impl Iterator<Item = &Function> {
        self.functions.iter().filter_map(|head| match &head.deferred {
            None => Some(head),
            Some(deferred) => deferred.parsed.get()?.as_deref().ok(),
        })
    }

    /// Parses a kernel and all that it can call, so that indexing those cannot fail.
    ///
    /// It stops before it parses more than `max_steps`. An instruction or a label counts one step, and a guard on
    /// anything but a branch two more.
    pub fn parse_kernel(&self, kernel: FunctionId, max_steps: usize) -> std::result::Result<(), KernelError> {
        let (mut pending, mut seen) = (vec![Symbol::Function(kernel)], FxHashSet::default());
        let (mut steps, mut uses_pointers) = (0, false);
        while let Some(symbol) = pending.pop() {
            match symbol {
                Symbol::Variable(id) if seen.insert(symbol) => {
                    pending.extend(self[id].initializer.iter().flat_map(|it| &it.relocations).map(|it| it.target));
                }
                Symbol::Function(id) if seen.insert(symbol) => {
                    steps += self.functions[id.index()].deferred.as_ref().map_or(0, |body| body.steps);
                    if steps > max_steps {
                        return Err(KernelError::TooManySteps);
                    }
                    for instruction in self.parsed_function(id).map_err(KernelError::Syntax)?.instructions() {
                        uses_pointers |= instruction.call().is_some_and(|call| {
                            !matches!(call.callee, Operand::Symbol { symbol: Symbol::Function(_), .. })
                        });
                        for operand in &instruction.operands {
                            operand.for_each_symbol(&mut |symbol| {
                                uses_pointers |=
                                    matches!(symbol, Symbol::Function(_)) && instruction.opcode != Opcode::Call;
                                pending.push(symbol);
                            });
                        }
                    }
                }
                _ => {}
            }
        }
        // A pointer may lead to any device function.
        if uses_pointers {
            for (index, _) in (0..).zip(&self.functions).filter(|(_, function)| !function.is_kernel) {
                self.parsed_function(FunctionId(index)).map_err(KernelError::Syntax)?;
            }
        }
        Ok(())
    }
}
