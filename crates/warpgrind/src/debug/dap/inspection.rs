//! Threads, frames and variables. The client refers to them by numbers that last until the next stop.

use super::{Adapter, FOCUS};
use crate::debug::console::{Console, folded_lanes};
use crate::debug::core::unexpected;
use crate::debug::places::{function_name, place_name, thread_name, thread_number};
use crate::diagnose::phrases::thread_index;
use crate::output::terminal;
use anyhow::{Context, Result, bail};
use findings::ThreadId;
use inspect::protocol::{Answer, Frame, Question};
use inspect::{Shown, VariableClass};
use serde_json::{Value, json};
use std::path::Path;

/// A grid has millions, so the list has one thread for each range that is in one state.
const MAX_THREADS: usize = 64;
/// How many elements of an array a client gets if it does not ask for pages.
const MAX_ELEMENTS: u64 = 1000;

/// A thread, or the one in focus, and the number of one of its frames.
type Place = (Option<ThreadId>, usize);

#[derive(Clone)]
enum Container {
    Classes(&'static [VariableClass]),
    /// Each variable, across the lanes.
    Warp,
    Lanes(String),
    Parts(String),
}

#[derive(Default)]
pub(super) struct Handles {
    threads: Vec<ThreadId>,
    frames: Vec<Place>,
    containers: Vec<(Place, Container)>,
    /// Files that only a capture has.
    sources: Vec<String>,
}

/// Numbers start at 1.
fn add<T>(list: &mut Vec<T>, item: T) -> usize {
    list.push(item);
    list.len()
}

fn get<T: Clone>(list: &[T], number: &Value) -> Result<T> {
    number
        .as_u64()
        .and_then(|number| list.get(number.checked_sub(1)? as usize))
        .cloned()
        .context("That reference is no longer valid.")
}

impl Adapter {
    /// `None` for the one in focus.
    pub(super) fn thread(&self, id: &Value) -> Result<Option<ThreadId>> {
        id.as_u64().filter(|&id| id > FOCUS).map(|id| get(&self.handles.threads, &(id - FOCUS).into())).transpose()
    }

    fn place(&self, frame_id: &Value) -> Result<Place> {
        let own = self.console.core.stopped.as_ref().map_or(0, |stopped| stopped.own_frame());
        if frame_id.is_null() { Ok((None, own)) } else { get(&self.handles.frames, frame_id) }
    }

    pub(super) fn inspect(&mut self, command: &str, arguments: &Value) -> Result<Value> {
        Ok(match command {
            "threads" => json!({"threads": self.threads()}),
            "stackTrace" => self.stack_trace(arguments)?,
            "scopes" => json!({"scopes": self.scopes(self.place(&arguments["frameId"])?)}),
            "variables" => {
                let (place, container) = get(&self.handles.containers, &arguments["variablesReference"])?;
                let start = arguments["start"].as_u64().unwrap_or(0);
                let count = arguments["count"].as_u64().filter(|&count| count > 0).unwrap_or(MAX_ELEMENTS);
                json!({"variables": self.variables(place, &container, start..start.saturating_add(count))?})
            }
            "evaluate" => self.evaluate(arguments)?,
            "setVariable" => {
                let (place, path) = self.path(arguments)?;
                self.value(place, format!("{path} = {}", arguments["value"].as_str().unwrap_or_default()), "value")?
            }
            "dataBreakpointInfo" => {
                let ((_, frame), path) = self.path(arguments)?;
                json!({"dataId": format!("{frame} {path}"), "description": path, "accessTypes": ["write", "read", "readWrite"]})
            }
            "exceptionInfo" => {
                let finding =
                    self.core().stopped()?.findings.first().context("The program is not stopped at a finding.")?;
                let (kind, text) = (finding.kind.name(), terminal::plain(&terminal::finding(finding)));
                json!({"exceptionId": kind, "description": finding.explanation.message, "breakMode": "always", "details": {"message": text}})
            }
            "source" => {
                let number = arguments["source"].get("sourceReference").unwrap_or(&arguments["sourceReference"]);
                json!({"content": self.console.core.source_lines(&get(&self.handles.sources, number)?).join("\n")})
            }
            _ => bail!("The request \"{command}\" is not supported."),
        })
    }

    fn threads(&mut self) -> Vec<Value> {
        let stop = self.console.core.stopped.as_ref().map(|stopped| (stopped.stop.focus, stopped.stop.launch.clone()));
        let Some((Some(focus), Some(launch))) = stop else { return vec![json!({"id": FOCUS, "name": "host"})] };
        let (block, survey) = (launch.shape.block, self.core().survey().unwrap_or_default());
        let others = survey
            .threads
            .iter()
            .filter(|it| it.block != focus.block || !it.threads.contains(&thread_number(focus.thread, block)));
        self.handles.threads.clear();
        let other = |range: &inspect::protocol::ThreadRange| {
            let first = ThreadId { block: range.block, thread: thread_index(range.threads.start, block) };
            let name =
                format!("{} and {} more, at {}", thread_name(first), range.threads.len() - 1, place_name(&range.place));
            json!({"id": FOCUS + add(&mut self.handles.threads, first) as u64, "name": name})
        };
        [json!({"id": FOCUS, "name": thread_name(focus)})]
            .into_iter()
            .chain(others.take(MAX_THREADS).map(other))
            .collect()
    }

    fn stack_trace(&mut self, arguments: &Value) -> Result<Value> {
        let thread = self.thread(&arguments["threadId"])?;
        let stopped = self.core().stopped()?;
        let mut frames =
            if stopped.stop.frames.is_empty() { stopped.host.clone() } else { stopped.stop.frames.clone() };
        if thread.is_some() {
            let Answer::Frames(own) = self.core().ask_of(thread, 0, Question::Frames)? else {
                return Err(unexpected());
            };
            frames = own;
        }
        let start = arguments["startFrame"].as_u64().unwrap_or(0) as usize;
        let levels =
            arguments["levels"].as_u64().filter(|&levels| levels > 0).map_or(usize::MAX, |levels| levels as usize);
        let shown: Vec<_> = frames
            .iter()
            .enumerate()
            .skip(start)
            .take(levels)
            .map(|(index, it)| self.frame((thread, index), it))
            .collect();
        Ok(json!({"stackFrames": shown, "totalFrames": frames.len()}))
    }

    fn frame(&mut self, place: Place, frame: &Frame) -> Value {
        let (id, line) = (add(&mut self.handles.frames, place), u64::from(frame.line).saturating_sub(self.line_shift));
        let mut value =
            json!({"id": id, "name": function_name(frame), "line": line, "column": u8::from(frame.file.is_some())});
        if let Some(path) = &frame.file {
            let is_recorded =
                self.core().debuggee.as_ref().is_some_and(|it| it.is_capture()) && !Path::new(path).exists();
            let reference = if is_recorded { add(&mut self.handles.sources, path.clone()) } else { 0 };
            let (name, hint) = (
                Path::new(path).file_name().map(|it| it.to_string_lossy()),
                if frame.is_library { "deemphasize" } else { "normal" },
            );
            value["source"] =
                json!({"name": name, "path": path, "sourceReference": reference, "presentationHint": hint});
        }
        value
    }

    fn scopes(&mut self, place: Place) -> Vec<Value> {
        use VariableClass::*;
        let has_thread = self.console.core.stopped.as_ref().is_some_and(|stopped| stopped.stop.focus.is_some());
        let scopes = [
            ("Locals", Container::Classes(&[Argument, Local])),
            ("Shared memory", Container::Classes(&[Shared])),
            ("Warp", Container::Warp),
            ("Thread", Container::Classes(&[Builtin])),
            ("Device and constant memory", Container::Classes(&[Global])),
            ("Registers", Container::Classes(&[Register])),
        ];
        let scope = |(name, container): (&str, _)| json!({"name": name, "variablesReference": add(&mut self.handles.containers, (place, container)), "expensive": name != "Locals"});
        scopes.into_iter().filter(|(name, _)| has_thread || name.starts_with("Device")).map(scope).collect()
    }

    fn contents(
        &mut self,
        (thread, frame): Place,
        container: &Container,
        range: std::ops::Range<u64>,
    ) -> Result<Vec<Shown>> {
        let mut ask = |question| self.console.core.ask_values(thread, frame, question);
        Ok(match container.clone() {
            Container::Classes(classes) => {
                classes.iter().map(|&class| ask(Question::Variables(class))).collect::<Result<Vec<_>>>()?.concat()
            }
            Container::Parts(expression) => ask(Question::Parts { expression, range })?,
            Container::Lanes(expression) => {
                let lanes = ask(Question::Lanes { expression, letter: None })?;
                lanes.into_iter().map(|lane| Shown { name: format!("lane {}", lane.name), ..lane }).collect()
            }
            Container::Warp => {
                let locals = self.contents(
                    (thread, frame),
                    &Container::Classes(&[VariableClass::Argument, VariableClass::Local]),
                    range,
                )?;
                let paths = ["threadIdx".into()]
                    .into_iter()
                    .chain(locals.into_iter().filter(|it| it.elements == 0).map(|it| it.path));
                let across = |path: String| {
                    let lanes = self.contents((thread, frame), &Container::Lanes(path.clone()), 0..0)?;
                    let runs: Vec<_> =
                        folded_lanes(&lanes).into_iter().map(|(lanes, text)| format!("[{lanes}] {text}")).collect();
                    Ok(Shown { name: path.clone(), path, text: runs.join(", "), has_parts: true, ..Shown::default() })
                };
                paths.map(across).collect::<Result<_>>()?
            }
        })
    }

    fn variables(&mut self, place: Place, container: &Container, range: std::ops::Range<u64>) -> Result<Vec<Value>> {
        let inner = if let Container::Warp = container { Container::Lanes } else { Container::Parts };
        Ok(self
            .contents(place, container, range)?
            .into_iter()
            .map(|it| self.variable(place, it, inner, "value"))
            .collect())
    }

    /// Requests differ in the key that they want the text under.
    fn variable(&mut self, place: Place, shown: Shown, inner: fn(String) -> Container, key: &str) -> Value {
        let reference =
            if shown.has_parts { add(&mut self.handles.containers, (place, inner(shown.path.clone()))) } else { 0 };
        let mut value =
            json!({"name": shown.name, key: shown.text, "type": shown.type_name, "variablesReference": reference});
        if !shown.path.is_empty() {
            value["evaluateName"] = shown.path.into();
        }
        if shown.elements > 0 {
            value["indexedVariables"] = shown.elements.min(i32::MAX as u64).into();
        }
        value
    }

    fn value(&mut self, place: Place, expression: String, key: &str) -> Result<Value> {
        let shown = self.core().ask_values(place.0, place.1, Question::Show { expression, letter: None })?.pop();
        Ok(self.variable(place, shown.ok_or_else(unexpected)?, Container::Parts, key))
    }

    /// The expression for a variable that is named within its container.
    fn path(&mut self, arguments: &Value) -> Result<(Place, String)> {
        let name = arguments["name"].as_str().context("The request needs a name.")?;
        if arguments["variablesReference"].as_u64().unwrap_or(0) == 0 {
            return Ok((self.place(&arguments["frameId"])?, name.into()));
        }
        match get(&self.handles.containers, &arguments["variablesReference"])? {
            (place, Container::Parts(whole)) => {
                Ok((place, format!("({whole}){}{name}", if name.starts_with('[') { "" } else { "." })))
            }
            (place, Container::Classes(_)) => Ok((place, name.into())),
            _ => bail!("Use the variable among a thread's locals."),
        }
    }

    /// The editor's console also takes the debugger's commands that look at the program or change the focus.
    fn evaluate(&mut self, arguments: &Value) -> Result<Value> {
        let (place, text) = (self.place(&arguments["frameId"])?, arguments["expression"].as_str().unwrap_or_default());
        let command = text.trim().trim_start_matches("-exec ");
        if arguments["context"] != "repl" || !Console::is_inspection(command) {
            return self.value(place, text.into(), "result");
        }
        let position =
            |console: &Console| console.core.stopped.as_ref().map(|it| (it.stop.focus, it.stop.frames.clone()));
        let before = position(&self.console);
        (self.console.frame, self.console.transcript) = (place.1, Some(String::new()));
        let has_succeeded = self.console.obey(command, &mut std::iter::empty());
        let printed = self.console.transcript.take().unwrap_or_default().trim_end().to_owned();
        if position(&self.console) != before {
            self.console.unhandled.push_back(crate::debug::core::DebugEvent::Stopped);
        }
        if has_succeeded { Ok(json!({"result": printed, "variablesReference": 0})) } else { bail!(printed) }
    }
}
