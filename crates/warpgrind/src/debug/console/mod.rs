//! The debugger's console: gdb's commands, with cuda-gdb's words for threads.

mod asynchronous;
mod commands;
mod cuda;
mod data;
mod frames;
mod info;
mod memory;
mod points;
mod prompt;
mod running;
mod script;
mod settings;

pub(super) use data::folded_lanes;
pub(super) use running::describe_watch;

use super::DebugOptions;
use super::core::{Core, DebugEvent};
use crate::run::Debuggee;
use crate::verdict::Exit;
use anyhow::Result;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::Write;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub struct Console {
    pub core: Core,
    /// Takes the output instead of the terminal.
    pub transcript: Option<String>,
    /// What came for the debug adapter while a command waited.
    pub unhandled: VecDeque<DebugEvent>,
    /// The selected one.
    pub frame: usize,
    /// The launch, the thread, the function and the number of frames that the last stop showed.
    shown: Option<(u64, Option<findings::ThreadId>, String, usize)>,
    has_advised_debug_build: bool,
    listing: frames::Listing,
    examining: memory::Examining,
    displays: BTreeMap<u32, data::Display>,
    last_display: u32,
    last_value: u32,
    /// What to do at each breakpoint, and what is still to be done at this stop.
    actions: HashMap<u32, Rc<[script::Statement]>>,
    due_actions: Option<Vec<script::Statement>>,
    defined: HashMap<String, Rc<[String]>>,
    /// How deep scripts and defined commands have called each other.
    nesting: u32,
    environment: Vec<(String, Option<String>)>,
    redirections: Vec<(String, String)>,
    goes_backward: bool,
    is_interrupted: Arc<AtomicBool>,
    exit: Option<i32>,
}

pub fn debug(options: DebugOptions) -> Result<Exit> {
    let mut console = Console::new();
    console.core.debuggee = Some(Debuggee::prepare(options.check)?);
    signal_hook::flag::register(signal_hook::consts::SIGINT, console.is_interrupted.clone())?;
    let scripts = options.scripts.iter().map(|file| format!("source {file}"));
    let mut lines = options.commands.into_iter().chain(scripts);
    let mut has_failed = false;
    while let Some(line) = lines.next().filter(|_| console.exit.is_none()) {
        has_failed = !console.obey(&line, &mut lines);
    }
    if options.batch || console.exit.is_some() {
        return Ok(Exit::Code(console.exit.unwrap_or(has_failed.into())));
    }
    prompt::converse(console).map(Exit::Code)
}

impl Console {
    pub fn new() -> Console {
        Console {
            core: Core::new(),
            transcript: None,
            unhandled: VecDeque::new(),
            frame: 0,
            shown: None,
            has_advised_debug_build: false,
            listing: Default::default(),
            examining: Default::default(),
            displays: BTreeMap::new(),
            last_display: 0,
            last_value: 0,
            actions: HashMap::new(),
            due_actions: None,
            defined: HashMap::new(),
            nesting: 0,
            environment: Vec::new(),
            redirections: Vec::new(),
            goes_backward: false,
            is_interrupted: Arc::default(),
            exit: None,
        }
    }

    /// Text that may have colours of ours.
    fn write_styled(&mut self, text: &str) {
        match &mut self.transcript {
            Some(transcript) => *transcript += &crate::output::terminal::plain(text),
            // A reader that has gone, as `head` does, ends the session.
            None if anstream::stdout().write_all(text.as_bytes()).and_then(|()| std::io::stdout().flush()).is_err() => {
                self.exit.get_or_insert(0);
            }
            None => {}
        }
    }

    /// Sources and names come from the program, and must not steer the terminal.
    fn write(&mut self, text: &str) {
        self.write_styled(&crate::output::terminal::plain(text));
    }

    fn say(&mut self, line: impl AsRef<str>) {
        self.write(&format!("{}\n", line.as_ref()));
    }

    /// Rows of cells, with the columns aligned.
    fn say_table(&mut self, rows: &[Vec<String>]) {
        let width = |column: usize| {
            rows.iter().filter(|row| column + 1 < row.len()).map(|row| row[column].chars().count()).max()
        };
        let widths: Vec<usize> = (0..).map_while(width).collect();
        for row in rows {
            let cells = row.iter().zip(widths.iter().chain([&0])).map(|(cell, width)| format!("{cell:width$}"));
            self.say(cells.collect::<Vec<_>>().join("  ").trim_end());
        }
    }
}

/// The first word, and what follows it.
fn first_word(text: &str) -> (&str, &str) {
    text.trim().split_once(char::is_whitespace).map_or((text.trim(), ""), |(word, rest)| (word, rest.trim()))
}

/// The one of `names` that `word` is, or is the start of.
fn abbreviated<'a>(word: &str, names: impl Iterator<Item = &'a str> + Clone, of: &str) -> Result<&'a str> {
    let candidates: Vec<&str> = names.clone().filter(|name| name.starts_with(word) && !word.is_empty()).collect();
    match candidates[..] {
        _ if candidates.contains(&word) => Ok(candidates.into_iter().find(|&name| name == word).unwrap_or_default()),
        [only] => Ok(only),
        [] if of.is_empty() => anyhow::bail!("Undefined command: \"{word}\".  Try \"help\"."),
        [] => {
            anyhow::bail!("Undefined {of}command: \"{word}\".  Try one of: {}.", names.collect::<Vec<_>>().join(", "))
        }
        _ => anyhow::bail!("Ambiguous {of}command \"{word}\": {}.", candidates.join(", ")),
    }
}
