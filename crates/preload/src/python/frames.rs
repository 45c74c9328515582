//! Turns the calling thread's Python frames into the made-up addresses that stand for them in a host stack.
//!
//! This runs for every operation of a framework, so what is known of a code object is looked up only once.

use super::authors::{Author, author_of};
use super::interpreter::{Frame, Interpreter};
use crate::process::reporter;
use arrayvec::ArrayVec;
use findings::{Event, LIBRARY_SCRIPT_FRAMES, SCRIPT_FRAMES};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::ControlFlow::{Break, Continue};
use std::sync::LazyLock;

const MAX_LINES: usize = 8;
/// A program may compile code without end.
const MAX_RETAINED_CODE_OBJECTS: usize = 1 << 16;

/// Innermost first.
pub type Lines = ArrayVec<u64, MAX_LINES>;

#[derive(PartialEq, Eq, Hash)]
struct Function {
    file: String,
    name: String,
    author: Author,
    /// It hands a backward pass to PyTorch's own threads.
    runs_backward: bool,
}

#[derive(Default)]
struct Table {
    functions: FxHashSet<&'static Function>,
    /// By the address of a code object, which is retained.
    by_code: FxHashMap<usize, &'static Function>,
    /// By a retained code object and an offset in it.
    line_numbers: FxHashMap<(usize, i32), u32>,
    /// By the address of a function, a line, and the first address of its sort.
    addresses: FxHashMap<(usize, u32, u64), u64>,
    lines: Vec<(u64, &'static Function, u32)>,
}

/// The interpreter runs no Python code while this is locked.
static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(Mutex::default);

/// The events that give meaning to the addresses that have been made up, but for the first `known`.
pub fn script_frames(known: usize) -> Vec<Event> {
    let event = |&(address, function, line): &(u64, &Function, u32)| Event::ScriptFrame {
        address,
        file: function.file.clone(),
        line,
        function: function.name.clone(),
    };
    TABLE.lock().lines[known..].iter().map(event).collect()
}

/// The user's own lines, after the one line of a library that is nearest to the call. `outer` are the lines of the
/// thread that this one works for. Where no line is the user's, those of libraries serve, and then the frameworks'.
pub fn read_lines(interpreter: &Interpreter, outer: &[u64]) -> Lines {
    let [mut own, mut of_libraries, mut of_frameworks] = [const { ArrayVec::<_, MAX_LINES>::new_const() }; 3];
    interpreter.visit_frames(|frame| {
        let function = function_of(frame);
        let kept = match function.author {
            Author::User => &mut own,
            Author::Library if own.is_empty() => &mut of_libraries,
            Author::Framework if own.is_empty() && !function.file.starts_with(super::package::FOLDER) => {
                &mut of_frameworks
            }
            Author::Library | Author::Framework => return Continue(()),
        };
        if !kept.is_full() {
            kept.push((function, line_of(frame)));
        }
        if own.is_full() { Break(()) } else { Continue(()) }
    });
    let mut table = TABLE.lock();
    if own.is_empty() && outer.is_empty() {
        let lines = if of_libraries.is_empty() { of_frameworks } else { of_libraries };
        return lines.into_iter().map(|line| table.address_of(line, SCRIPT_FRAMES)).collect();
    }
    let inner = of_libraries.first().map(|&line| table.address_of(line, LIBRARY_SCRIPT_FRAMES));
    let own = own.into_iter().map(|line| table.address_of(line, SCRIPT_FRAMES));
    inner.into_iter().chain(own).chain(outer.iter().copied()).take(MAX_LINES).collect()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Innermost {
    /// The frame from which PyTorch runs a backward pass.
    Backward,
    /// One of warpgrind's package.
    Adapter,
    Other,
}

pub fn innermost_frame(interpreter: &Interpreter) -> Innermost {
    let mut innermost = Innermost::Other;
    interpreter.visit_frames(|frame| {
        let function = function_of(frame);
        if function.runs_backward {
            innermost = Innermost::Backward;
        } else if function.file.starts_with(super::package::FOLDER) {
            innermost = Innermost::Adapter;
        }
        Break(())
    });
    innermost
}

fn function_of(frame: &Frame) -> &'static Function {
    if let Some(known) = TABLE.lock().by_code.get(&frame.code()) {
        return known;
    }
    let (file, name, module) = (frame.code_attribute(c"co_filename"), frame.code_attribute(c"co_name"), frame.module());
    let author = author_of(&file, &module, super::cache(&reporter().settings));
    let runs_backward = module == "torch.autograd.graph" && name == "_engine_run_backward";
    let new = Function { file, name, author, runs_backward };
    let mut table = TABLE.lock();
    let function = table.functions.get(&new).copied().unwrap_or_else(|| Box::leak(Box::new(new)));
    table.functions.insert(function);
    if table.by_code.len() < MAX_RETAINED_CODE_OBJECTS {
        frame.retain_code();
        table.by_code.insert(frame.code(), function);
    }
    function
}

fn line_of(frame: &Frame) -> u32 {
    let mut table = TABLE.lock();
    match frame.offset() {
        Some(offset) if table.by_code.contains_key(&frame.code()) => {
            *table.line_numbers.entry((frame.code(), offset)).or_insert_with(|| frame.line())
        }
        _ => frame.line(),
    }
}

impl Table {
    fn address_of(&mut self, (function, line): (&'static Function, u32), first: u64) -> u64 {
        *self.addresses.entry((std::ptr::from_ref(function) as usize, line, first)).or_insert_with(|| {
            let address = first + 2 * self.lines.len() as u64 + 1;
            self.lines.push((address, function, line));
            address
        })
    }
}
