//! Which instructions stand for a line or a function when the user names one.

use crate::protocol::Spot;
use crate::{Symbols, names};
use ptx::{FileId, Function, FunctionId, Instruction, Opcode, Operand, Statement};
use std::collections::HashSet;
use std::path::Path;

/// A line without code stands for the next one that has some, if that is this near or in the same function.
const HEADER_LINES: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Site {
    pub function: FunctionId,
    pub statement: u32,
    pub file: Option<FileId>,
    pub line: u32,
}

fn numbered(function: &Function) -> impl Iterator<Item = (u32, &Instruction)> {
    (0..).zip(function.body.iter().flatten()).filter_map(|(at, statement)| Some((at, statement.instruction()?)))
}

fn line_of(function: &Function, instruction: &Instruction) -> Option<(FileId, u32)> {
    instruction.location.map(|location| (function[location].file, function[location].line))
}

/// The first statement after the code that unpacks the arguments, which has the function's own line and no column.
pub fn after_prologue(function: &Function) -> u32 {
    let opening = function.instructions().next().and_then(|first| first.location);
    let is_prologue = |it: &Instruction| {
        it.location.is_some_and(|at| function[at].line == 0 || Some(at) == opening && function[at].column == 0)
    };
    let first = numbered(function).find(|(_, it)| !is_prologue(it)).or(numbered(function).last());
    first.map_or(0, |(at, _)| at)
}

/// Whether a step may end at this instruction. Copies and jumps that join branches have no line of their own, and
/// seem to be on whichever line was printed before them.
pub fn is_statement(function: &Function, statement: u32) -> bool {
    let body = function.body.as_deref().unwrap_or_default();
    let mut earlier = body.iter().take(statement as usize + 1).rev().filter_map(Statement::instruction);
    let (Some(it), before) = (earlier.next(), earlier.next()) else { return false };
    let is_glue = match (it.opcode, &*it.operands) {
        (Opcode::Mov, [_, source]) => !matches!(source, Operand::Special(_)),
        (Opcode::Bra, _) => it.guard.is_none(),
        _ => false,
    };
    let is_made_up = line_of(function, it).is_some_and(|(_, line)| line == 0);
    let starts_line = before.is_none_or(|before| line_of(function, before) != line_of(function, it));
    statement >= after_prologue(function) && !is_made_up && (starts_line || !is_glue || it.location.is_none())
}

/// Whether `given`, as the user wrote it, names the file at `path`.
pub fn is_same_file(path: &str, given: &str) -> bool {
    let (path, given) = (Path::new(path), Path::new(given));
    let resolved = |path: &Path| path.canonicalize().ok();
    path.ends_with(given.strip_prefix(".").unwrap_or(given))
        || resolved(path).is_some_and(|it| Some(it) == resolved(given))
}

/// Whether `given` names the function, with or without its namespaces, template arguments and parameters.
pub fn is_same_function(mangled: &str, given: &str) -> bool {
    let compact = |name: &str| name.replace(' ', "");
    let (full, wanted) = (compact(&names::demangle(mangled)), compact(given));
    let wanted = wanted
        .strip_suffix(')')
        .and_then(|it| it.rsplit_once('('))
        .filter(|it| !it.0.ends_with("operator"))
        .map_or(&*wanted, |it| it.0);
    let ends_so = |name: &str| name.strip_suffix(wanted).is_some_and(|rest| rest.is_empty() || rest.ends_with("::"));
    mangled == given || ends_so(&full) || ends_so(&names::without_templates(&full))
}

impl Symbols {
    /// Where a breakpoint goes, in every function of the module. A launch has no place until its kernel is known.
    pub fn sites(&self, spot: &Spot) -> Vec<Site> {
        let functions = (0..).map(FunctionId).zip(&self.module.functions).filter(|(_, it)| it.body.is_some());
        match spot {
            Spot::Launch => Vec::new(),
            Spot::Function(name) => functions.flat_map(|(id, _)| self.entries(id, name)).collect(),
            Spot::Line { file, line } => {
                let is_meant = |(path, id): (&String, u32)| match file {
                    Some(given) => is_same_file(path, given),
                    None => !self.is_library(Some(FileId(id))),
                };
                let files: Vec<bool> = self.module.files.iter().zip(0..).map(is_meant).collect();
                let next = |(id, function)| Some((id, next_line(function, &files, *line)?));
                let candidates: Vec<_> = functions.filter_map(next).collect();
                let nearest = candidates.iter().map(|&(_, line)| line).min();
                let chosen = candidates.into_iter().filter(|&(_, line)| Some(line) == nearest);
                chosen.flat_map(|(id, line)| self.on_line(id, &files, line)).collect()
            }
        }
    }

    pub fn entry(&self, function: FunctionId) -> Site {
        self.site(function, after_prologue(&self.module[function]))
    }

    fn site(&self, function: FunctionId, statement: u32) -> Site {
        let frame = &self.frames(function, statement)[0];
        Site { function, statement, file: frame.file, line: frame.line }
    }

    /// The function's start if it has the name, and those of the copies that are inlined into it.
    fn entries(&self, id: FunctionId, name: &str) -> Vec<Site> {
        let function = &self.module[id];
        let mut sites = Vec::new();
        if is_same_function(&function.name, name) {
            sites.push(self.entry(id));
        }
        let (mut verdicts, mut seen) = (std::collections::HashMap::new(), HashSet::new());
        let mut previous = None;
        for (at, _) in numbered(function).filter(|(_, it)| previous.replace(it.location) != Some(it.location)) {
            let frames = self.frames(id, at);
            for (depth, frame) in frames[..frames.len() - 1].iter().enumerate() {
                let is_meant =
                    *verdicts.entry(frame.function.clone()).or_insert_with(|| is_same_function(&frame.function, name));
                let calls: Vec<_> = frames[depth + 1..].iter().map(|caller| caller.line).collect();
                if is_meant && seen.insert((frame.scopes.first().copied(), calls)) {
                    sites.push(self.site(id, at));
                }
            }
        }
        sites
    }

    /// With `-G`, a line's first instruction in each inlined copy. Optimised code scatters a line, so there it is the
    /// first in each stretch without a label or a branch.
    fn on_line(&self, id: FunctionId, files: &[bool], line: u32) -> Vec<Site> {
        let (function, has_variables) = (&self.module[id], self.has_variables(id));
        let (mut sites, mut seen, mut stretch) = (Vec::new(), HashSet::new(), 0);
        let prologue_end = after_prologue(function);
        for (at, statement) in (0..).zip(function.body.iter().flatten()) {
            let instruction = statement.instruction();
            let calls = std::iter::successors(instruction.and_then(|it| it.location), |&it| function[it].inlined_at);
            if let Some(found) = calls.map(|it| &function[it]).find(|it| it.line == line && files[it.file.index()]) {
                let statement = at.max(prologue_end);
                let copy = if has_variables { self.frames(id, statement)[0].scopes[0] } else { stretch };
                if seen.insert((copy, found.inlined_at)) {
                    let site = self.site(id, statement);
                    sites.push(if at < prologue_end { site } else { Site { file: Some(found.file), line, ..site } });
                }
            }
            stretch += usize::from(instruction.is_none_or(|it| it.opcode == Opcode::Bra));
        }
        sites
    }

    /// The first line of the first kernel in the user's own files.
    pub fn first_kernel(&self) -> Option<(&str, u32)> {
        let kernels = self.module.functions.iter().filter(|function| function.is_kernel);
        let starts = kernels.filter_map(|kernel| line_of(kernel, kernel.instructions().next()?));
        starts.filter(|&(file, _)| !self.is_library(Some(file))).min().map(|(file, line)| (&*self.module[file], line))
    }
}

/// The function's first line with code from `line` on, if `line` lies within the function or one inlined into it.
fn next_line(function: &Function, files: &[bool], line: u32) -> Option<u32> {
    let lines = || function.locations.iter().filter(|it| it.line > 0 && files[it.file.index()]);
    let next = lines().filter(|it| it.line >= line).min_by_key(|it| it.line)?;
    let is_inside = lines().any(|it| it.function == next.function && it.line <= line);
    (is_inside || next.line - line <= HEADER_LINES).then_some(next.line)
}
