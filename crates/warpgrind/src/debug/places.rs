//! What is known of the device code before it runs, and how places and threads are written.

use super::core::Core;
use crate::paths::short_path;
use crate::source::{is_library_file, names};
use findings::{Dim3, ThreadId};
use inspect::Symbols;
use inspect::protocol::{Frame, Spot};
use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

/// Read when first needed, since a large program's PTX takes a while.
#[derive(Default)]
pub struct Catalogue(OnceCell<Vec<Symbols>>);

impl Core {
    pub fn modules(&self) -> &[Symbols] {
        let symbols = |module: ptx::Module| {
            let library_files = module.files.iter().map(|file| is_library_file(file)).collect();
            Symbols::new(Arc::new(module), library_files)
        };
        let Some(debuggee) = &self.debuggee else { return &[] };
        self.catalogue.0.get_or_init(|| debuggee.ptx().iter().flat_map(|text| ptx::parse(text)).map(symbols).collect())
    }

    /// Where a breakpoint would go, as far as the program's own file shows.
    pub fn places(&self, spot: &Spot) -> Vec<Frame> {
        let places = |symbols: &Symbols| {
            let frame = |site: inspect::lines::Site| Frame {
                function: symbols.module[site.function].name.clone(),
                file: site.file.map(|file| symbols.module[file].clone()),
                line: site.line,
                ..Frame::default()
            };
            symbols.sites(spot).into_iter().map(frame).collect::<Vec<_>>()
        };
        self.modules().iter().flat_map(places).collect()
    }

    pub fn first_kernel(&self) -> Option<(String, u32)> {
        self.modules().iter().find_map(Symbols::first_kernel).map(|(file, line)| (file.to_owned(), line))
    }

    /// The names of the user's device functions.
    pub fn functions(&self) -> Vec<String> {
        let own = |symbols: &Symbols| {
            let is_own =
                |it: &&ptx::Function| it.body.is_some() && !symbols.is_library(it.locations.first().map(|at| at.file));
            symbols.module.functions.iter().filter(is_own).map(|it| names::demangle(&it.name)).collect::<Vec<_>>()
        };
        self.modules().iter().flat_map(own).filter(|name| !name.starts_with("__")).collect()
    }

    pub fn source_lines(&self, file: &str) -> Rc<[String]> {
        self.debuggee.as_ref().map(|debuggee| debuggee.sources.lines(file)).unwrap_or_default()
    }
}

/// As cuda-gdb writes an index.
pub fn coordinates([x, y, z]: Dim3) -> String {
    format!("({x},{y},{z})")
}

pub fn thread_name(id: ThreadId) -> String {
    format!("block {}, thread {}", coordinates(id.block), coordinates(id.thread))
}

pub fn thread_number([x, y, z]: Dim3, block: Dim3) -> u32 {
    x + block[0] * (y + block[1] * z)
}

pub fn function_name(frame: &Frame) -> String {
    names::readable(&names::demangle(&frame.function))
}

/// `file:line`, or the function and its PTX line.
pub fn place_name(frame: &Frame) -> String {
    match &frame.file {
        Some(file) => format!("{}:{}", short_path(file), frame.line),
        None => format!("{}, PTX line {}", function_name(frame), frame.ptx_line),
    }
}

/// Neighbours that are equal, as their indexes and one of them.
pub fn runs<T: PartialEq>(items: &[T]) -> impl Iterator<Item = (Range<usize>, &T)> {
    items.chunk_by(|a, b| a == b).scan(0, |end, run| {
        *end += run.len();
        Some((*end - run.len()..*end, &run[0]))
    })
}

/// `3` or `3-7`.
pub fn span_name(range: Range<usize>) -> String {
    if range.len() == 1 { range.start.to_string() } else { format!("{}-{}", range.start, range.end - 1) }
}
