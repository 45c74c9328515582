//! `info`.

use super::{Console, abbreviated, first_word};
use crate::debug::places::{function_name, place_name};
use anyhow::{Result, ensure};
use inspect::VariableClass;
use inspect::protocol::Question;

pub(super) const TOPICS: [&str; 17] = [
    "args",
    "async",
    "breakpoints",
    "cuda",
    "display",
    "frame",
    "functions",
    "line",
    "locals",
    "program",
    "registers",
    "shared",
    "source",
    "stack",
    "threads",
    "variables",
    "watchpoints",
];

impl Console {
    pub(super) fn info(&mut self, text: &str) -> Result<()> {
        let (topic, rest) = first_word(text);
        let short = [("a", "args"), ("lo", "locals"), ("f", "frame"), ("s", "stack"), ("all-registers", "registers")];
        let topic = short.into_iter().find(|&(word, _)| word == topic).map_or(topic, |(_, full)| full);
        match abbreviated(topic, TOPICS.into_iter(), "info ")? {
            "args" => self.info_variables(VariableClass::Argument, "No arguments.")?,
            "async" => self.info_async()?,
            "locals" => self.info_variables(VariableClass::Local, "No locals.")?,
            "shared" => self.info_variables(VariableClass::Shared, "No shared variables in this function.")?,
            "variables" => self.info_variables(VariableClass::Global, "No device or constant variables.")?,
            "registers" => self.info_registers(rest)?,
            "breakpoints" => self.info_points(false),
            "watchpoints" => self.info_points(true),
            "display" => self.info_displays(),
            "cuda" => self.info_cuda(rest)?,
            "threads" => self.info_cuda("threads")?,
            "stack" => self.backtrace(rest)?,
            "functions" => {
                for name in self.core.functions() {
                    if name.contains(rest) {
                        self.say(name);
                    }
                }
            }
            "program" => self.say(match (self.core.pid(), self.focus_line()) {
                (None, _) => "The program being debugged is not being run.".into(),
                (Some(pid), Ok(focus)) => format!("Process {pid} is stopped in CUDA {focus}."),
                (Some(pid), _) => format!("Process {pid} is stopped outside any thread of a kernel."),
            }),
            _ => {
                let frame = self.selected_frame()?;
                let instruction = if frame.instruction.is_empty() {
                    String::new()
                } else {
                    format!(", PTX line {}: {}", frame.ptx_line, frame.instruction)
                };
                self.say(format!(
                    "Frame {} is in {} at {}{instruction}",
                    self.frame,
                    function_name(&frame),
                    place_name(&frame)
                ));
            }
        }
        Ok(())
    }

    fn info_variables(&mut self, class: VariableClass, if_none: &str) -> Result<()> {
        if class == VariableClass::Local && !self.selected_frame()?.has_variables {
            let is_host = self.core.stopped()?.stop.launch.is_none();
            self.say(if is_host {
                "The host's variables cannot be seen."
            } else {
                "No symbol table info available; build with -G for local variables."
            });
            return Ok(());
        }
        ensure!(self.core.stopped.is_some(), "No frame selected.");
        let variables = self.core.ask_values(None, self.frame, Question::Variables(class))?;
        for variable in variables.iter() {
            self.say(format!("{} = {}", variable.name, variable.text));
        }
        if variables.is_empty() {
            self.say(if_none);
        }
        Ok(())
    }

    fn info_registers(&mut self, names: &str) -> Result<()> {
        ensure!(
            self.core.stopped.as_ref().is_some_and(|it| it.stop.focus.is_some()),
            "The program has no registers now."
        );
        let registers = self.core.ask_values(None, self.frame, Question::Variables(VariableClass::Register))?;
        let bare = |name: &str| name.trim_start_matches(['$', '%']).to_owned();
        let wanted: Vec<String> = names.split_whitespace().map(bare).collect();
        if let Some(unknown) = wanted.iter().find(|name| registers.iter().all(|it| bare(&it.name) != **name)) {
            anyhow::bail!("Invalid register `{unknown}'; the registers are those of the function's PTX.");
        }
        let shown = registers.into_iter().filter(|it| wanted.is_empty() || wanted.contains(&bare(&it.name)));
        self.say_table(
            &shown.map(|it| vec![format!("%{}", bare(&it.name)), it.type_name, it.text]).collect::<Vec<_>>(),
        );
        Ok(())
    }
}
