//! The client sets breakpoints in lists, each of which replaces the one before.

use super::Adapter;
use anyhow::{Context, Result};
use inspect::protocol::{Question, Spot, Trigger};
use serde_json::{Value, json};

impl Adapter {
    pub(super) fn set_breakpoints(&mut self, command: &str, arguments: &Value) -> Result<Value> {
        let source = arguments["source"]["path"].as_str().or(arguments["source"]["name"].as_str());
        let list = source.unwrap_or(command).to_owned();
        let mut old = self.lists.remove(&list).unwrap_or_default();
        let by_line: Vec<Value> =
            arguments["lines"].as_array().into_iter().flatten().map(|line| json!({"line": line})).collect();
        let (mut kept, mut answers) = (Vec::new(), Vec::new());
        for wanted in arguments["breakpoints"].as_array().unwrap_or(&by_line) {
            answers.push(match self.set_breakpoint(wanted, source, &mut old) {
                Ok(id) => {
                    kept.push(id);
                    self.breakpoint(id)
                }
                Err(error) => json!({"verified": false, "message": error.to_string()}),
            });
        }
        for id in old {
            self.core().remove_point(id);
        }
        self.core().send_stop_settings();
        self.lists.insert(list, kept);
        Ok(json!({"breakpoints": answers}))
    }

    /// One that is among `old` is kept, since a watchpoint must stay on its address.
    fn set_breakpoint(&mut self, wanted: &Value, source: Option<&str>, old: &mut Vec<u32>) -> Result<u32> {
        let text = |key: &str| wanted[key].as_str().map(str::trim).filter(|text| !text.is_empty());
        let (frame, trigger) = match (text("name"), text("dataId").and_then(|id| id.split_once(' '))) {
            (Some(name), _) => (0, Trigger::At(Spot::Function(name.into()))),
            (_, Some((frame, expression))) => {
                let (reads, writes) =
                    (matches!(text("accessType"), Some("read" | "readWrite")), text("accessType") != Some("read"));
                (frame.parse()?, Trigger::Watch { expression: expression.into(), reads, writes })
            }
            _ => {
                let line =
                    wanted["line"].as_u64().context("A breakpoint needs a line.")?.saturating_add(self.line_shift);
                (0, Trigger::At(Spot::Line { file: source.map(Into::into), line: line.try_into()? }))
            }
        };
        let first_hit =
            text("hitCondition").map(|count| count.trim_start_matches(['>', '=', ' ']).parse::<u64>()).transpose();
        let (first_hit, condition) =
            (first_hit.ok().context("A hit count must be a number.")?, text("condition").map(String::from));
        let is_same = |id: &u32| {
            self.console
                .core
                .points
                .get(id)
                .is_some_and(|it| it.spec.trigger == trigger && it.spec.condition == condition)
        };
        let id = match old.iter().position(is_same) {
            Some(index) => old.remove(index),
            None => self.core().add_point(trigger, condition, false, frame)?,
        };
        self.core()
            .points
            .entry(id)
            .and_modify(|point| point.spec.ignored_hits = first_hit.unwrap_or(0).saturating_sub(1));
        self.log_messages.remove(&id);
        self.log_messages.extend(text("logMessage").map(|message| (id, message.into())));
        Ok(id)
    }

    /// Until the program's code is known, a breakpoint is taken to be good.
    pub(super) fn breakpoint(&self, id: u32) -> Value {
        let (core, point) = (&self.console.core, self.console.core.points.get(&id));
        let shifted = |line: u32| u64::from(line).saturating_sub(self.line_shift);
        match point.map(|point| (&point.place, &point.spec.trigger)) {
            Some((Some(place), _)) if place.file.is_some() => {
                json!({"id": id, "verified": true, "line": shifted(place.line), "source": {"path": place.file}})
            }
            Some((None, Trigger::At(_))) if core.debuggee.is_some() => {
                json!({"id": id, "verified": false, "message": "No device code is known here yet; host code cannot be stopped."})
            }
            Some((_, Trigger::At(Spot::Line { file, line }))) => {
                json!({"id": id, "verified": true, "line": shifted(*line), "source": {"path": file}})
            }
            _ => json!({"id": id, "verified": true}),
        }
    }

    /// Tells what has become of those that were set before `launch`.
    pub(super) fn place_early_breakpoints(&mut self) {
        for id in self.lists.values().flatten().copied().collect::<Vec<_>>() {
            let core = self.core();
            let Some(Trigger::At(spot)) =
                core.points.get(&id).filter(|it| it.place.is_none()).map(|it| &it.spec.trigger)
            else {
                continue;
            };
            let place = core.places(spot).into_iter().next();
            core.points.entry(id).and_modify(|point| point.place = place);
            self.writer.event("breakpoint", json!({"reason": "changed", "breakpoint": self.breakpoint(id)}));
        }
    }

    /// Prints a log point's message, with the values of the expressions in its braces.
    pub(super) fn log(&mut self, message: &str) {
        let (mut text, mut rest) = (String::new(), message);
        while let Some((before, (expression, after))) =
            rest.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
        {
            let value =
                self.core().ask_text(0, Question::Print { expression: expression.into(), letter: None, record: None });
            text += &format!("{before}{}", value.unwrap_or_else(|error| format!("<{error}>")));
            rest = after;
        }
        self.output("console", &format!("{text}{rest}\n"));
    }
}
