//! Commands that take further lines, and files of commands.

use super::{Console, commands};
use anyhow::{Context, Result, bail, ensure};
use inspect::protocol::{Answer, Question};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

const MAX_NESTING: u32 = 64;

#[derive(Clone)]
pub(super) enum Statement {
    Line(String),
    If(String, Rc<[Statement]>, Rc<[Statement]>),
    While(String, Rc<[Statement]>),
    Commands(String, Rc<[Statement]>),
    Define(String, Rc<[String]>),
}

type Lines<'a> = &'a mut dyn Iterator<Item = String>;

/// The full name of a command that takes further lines.
pub(super) fn opens_block(line: &str) -> Option<&'static str> {
    commands::find(commands::split(line).0)
        .ok()
        .map(|it| it.names[0])
        .filter(|name| ["if", "while", "commands", "define"].contains(name))
}

/// The lines up to the matching `end`, with the position of the matching `else`.
pub(super) fn block_lines(lines: Lines) -> Result<(Vec<String>, Option<usize>)> {
    let (mut depth, mut block, mut otherwise) = (0, Vec::new(), None);
    loop {
        let line = lines.next().context("The commands end without \"end\".")?;
        match line.trim() {
            "end" if depth == 0 => return Ok((block, otherwise)),
            "end" => depth -= 1,
            "else" if depth == 0 => otherwise = Some(block.len()),
            _ => depth += u32::from(opens_block(&line).is_some()),
        }
        ensure!(depth < MAX_NESTING, "The commands are nested too deeply.");
        block.push(line);
    }
}

fn statements(lines: &[String]) -> Result<Rc<[Statement]>> {
    let mut lines = lines.iter().filter(|line| !line.trim().is_empty()).cloned();
    std::iter::from_fn(|| Some(statement(&lines.next()?, &mut lines))).collect()
}

fn statement(line: &str, more: Lines) -> Result<Statement> {
    let Some(name) = opens_block(line) else { return Ok(Statement::Line(line.trim_start().into())) };
    let (rest, (block, otherwise)) = (commands::split(line).1.to_owned(), block_lines(more)?);
    Ok(match (name, otherwise) {
        ("if", Some(at)) => Statement::If(rest, statements(&block[..at])?, statements(&block[at + 1..])?),
        ("if", None) => Statement::If(rest, statements(&block)?, Rc::new([])),
        ("while", _) => Statement::While(rest, statements(&block)?),
        ("commands", _) => Statement::Commands(rest, statements(&block)?),
        _ => Statement::Define(rest, block.into()),
    })
}

impl Console {
    /// Runs a command that the user gave, and prints its error. False if it failed.
    pub fn obey(&mut self, line: &str, more: Lines) -> bool {
        self.is_interrupted.store(false, Relaxed);
        let result = statement(line, more).and_then(|statement| self.execute_with_actions(&statement));
        match (&result, &mut self.transcript) {
            (Ok(()), _) => {}
            (Err(error), Some(transcript)) => *transcript += &format!("{error:#}\n"),
            (Err(error), None) => eprintln!("{}", crate::output::terminal::plain(&format!("{error:#}"))),
        }
        result.is_ok()
    }

    /// As in gdb, a breakpoint's commands end at the first that lets the program run.
    fn execute_with_actions(&mut self, statement: &Statement) -> Result<()> {
        self.execute(statement, false)?;
        while let Some(actions) = self.due_actions.take().filter(|actions| !actions.is_empty()) {
            self.execute_all(&actions, true)?;
        }
        Ok(())
    }

    fn execute_all(&mut self, statements: &[Statement], is_action: bool) -> Result<()> {
        for statement in statements {
            if self.exit.is_some() || is_action && self.due_actions.is_some() {
                break;
            }
            if is_action { self.execute(statement, true) } else { self.execute_with_actions(statement) }?;
        }
        Ok(())
    }

    fn holds(&mut self, condition: &str) -> Result<bool> {
        Ok(!matches!(self.core.ask(self.frame, Question::Number(format!("!!({condition})")))?, Answer::Integer(0)))
    }

    fn execute(&mut self, statement: &Statement, is_action: bool) -> Result<()> {
        ensure!(!self.is_interrupted.swap(false, Relaxed), "Quit");
        match statement {
            Statement::Line(line) if line.is_empty() || line.starts_with('#') || line.trim() == "silent" => {}
            Statement::Line(line) => {
                let (word, rest) = commands::split(line);
                let Some(body) = self.defined.get(word).cloned() else {
                    return (commands::find(word)?.run)(self, rest);
                };
                let arguments: Vec<&str> = rest.split_whitespace().collect();
                let fill = |line: &String| {
                    let line = line.replace("$argc", &arguments.len().to_string());
                    arguments
                        .iter()
                        .enumerate()
                        .rfold(line, |line, (index, argument)| line.replace(&format!("$arg{index}"), argument))
                };
                self.nested(&statements(&body.iter().map(fill).collect::<Vec<_>>())?, is_action)?;
            }
            Statement::If(condition, then, otherwise) => {
                let chosen = if self.holds(condition)? { then } else { otherwise };
                self.execute_all(chosen, is_action)?;
            }
            Statement::While(condition, body) => {
                while self.exit.is_none() && !(is_action && self.due_actions.is_some()) && self.holds(condition)? {
                    ensure!(!self.is_interrupted.swap(false, Relaxed), "Quit");
                    self.execute_all(body, is_action)?;
                }
            }
            Statement::Commands(numbers, body) => {
                let latest =
                    self.core.points.keys().next_back().map(u32::to_string).context("No breakpoints specified.")?;
                let chosen = self.chosen_points(if numbers.is_empty() { &latest } else { numbers })?;
                self.actions.extend(chosen.into_iter().map(|id| (id, body.clone())));
            }
            Statement::Define(name, _) if name.is_empty() => bail!("Argument required (name of command to define)."),
            Statement::Define(name, body) => drop(self.defined.insert(name.clone(), body.clone())),
        }
        Ok(())
    }

    fn nested(&mut self, statements: &[Statement], is_action: bool) -> Result<()> {
        ensure!(self.nesting < MAX_NESTING, "Scripts and defined commands are nested too deeply.");
        self.nesting += 1;
        let result = self.execute_all(statements, is_action);
        self.nesting -= 1;
        result
    }

    pub(super) fn source(&mut self, file: &str) -> Result<()> {
        ensure!(!file.is_empty(), "source command requires file name of file to source.");
        let text = crate::text::read(&crate::paths::real_path(file)).with_context(|| format!("Cannot read {file}"))?;
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let mut lines = (1..).zip(text.lines()).map(|(number, line)| (number, line.to_owned()));
        while let Some((number, line)) = lines.next().filter(|_| self.exit.is_none()) {
            let result =
                statement(&line, &mut lines.by_ref().map(|(_, line)| line)).and_then(|it| self.nested(&[it], false));
            // A file that sources itself would repeat this for every level.
            result.map_err(|error| {
                if self.nesting > 1 {
                    error
                } else {
                    error.context(format!("{file}:{number}: Error in sourced command file"))
                }
            })?;
        }
        Ok(())
    }
}
