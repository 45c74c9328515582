//! Source positions, and the DWARF of `-G` builds.

use crate::{FileId, Function, LocationId, Module};
use std::sync::Arc;

/// A `.loc` directive. Line 0 marks code that the compiler made up.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub file: FileId,
    pub line: u32,
    pub column: u32,
    /// The mangled name of the inlined function that this line is in.
    pub function: Option<Arc<str>>,
    /// The call that was inlined; always a lower handle.
    pub inlined_at: Option<LocationId>,
}

/// One level of inlining.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// Mangled.
    pub function: &'a str,
    pub file: &'a str,
    pub line: u32,
    pub column: u32,
}

/// The `.section`s of one source module.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DebugUnit {
    pub sections: Vec<Section>,
    /// The file that each of the unit's own `.file` numbers stands for.
    pub files: Vec<(u32, FileId)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Section {
    /// Such as `.debug_info`.
    pub name: String,
    /// Zero where a reference applies.
    pub bytes: Vec<u8>,
    /// The labels placed in the section, with their offsets.
    pub labels: Vec<(String, usize)>,
    pub references: Vec<SectionReference>,
}

/// `name + addend` or `name - minus`, in `size` bytes. A name is a section, a label or a symbol.
#[derive(Clone, Debug, PartialEq)]
pub struct SectionReference {
    pub offset: usize,
    pub size: u8,
    pub name: String,
    pub minus: Option<String>,
    pub addend: i64,
}

impl Module {
    /// The frames of a location in `function`, innermost first. The last is in `function` itself.
    pub fn frames<'a>(&'a self, function: &'a Function, location: LocationId) -> impl Iterator<Item = Frame<'a>> {
        std::iter::successors(Some(&function[location]), |inner| inner.inlined_at.map(|call| &function[call])).map(
            |location| Frame {
                function: location.function.as_deref().unwrap_or(&function.name),
                file: &self[location.file],
                line: location.line,
                column: location.column,
            },
        )
    }
}
