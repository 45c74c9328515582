//! One explained thing: what it is, the evidence, the likely causes and what to run next.

use std::fmt::{self, Display, Formatter};

const WIDTH: usize = 100;

#[derive(Debug, Default)]
pub struct Answer {
    title: String,
    statements: Vec<String>,
    /// The likeliest first.
    pub causes: Vec<String>,
    pub consequences: Vec<String>,
    /// Commands, each with what it tells.
    next: Vec<(String, String)>,
}

impl Answer {
    pub fn new(title: impl Into<String>) -> Answer {
        Answer { title: title.into(), ..Answer::default() }
    }

    pub fn say(&mut self, statement: impl Into<String>) {
        self.statements.push(statement.into());
    }

    pub fn suggest(&mut self, command: impl Into<String>, purpose: impl Into<String>) {
        self.next.push((command.into(), purpose.into()));
    }
}

fn wrapped(out: &mut Formatter, lead: &str, text: &str) -> fmt::Result {
    let mut line = lead.to_owned();
    for word in text.split(' ') {
        if line.len() + word.len() > WIDTH && line.len() > lead.len() {
            writeln!(out, "{}", line.trim_end())?;
            line = " ".repeat(lead.len());
        }
        line = line + word + " ";
    }
    writeln!(out, "{}", line.trim_end())
}

impl Display for Answer {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "{}", self.title)?;
        for statement in &self.statements {
            wrapped(out, "  - ", statement)?;
        }
        let heading = |out: &mut Formatter, text, is_empty| if is_empty { Ok(()) } else { writeln!(out, "  {text}:") };
        heading(out, "Likely causes", self.causes.is_empty())?;
        for (rank, cause) in (1..).zip(&self.causes) {
            wrapped(out, &format!("    {rank}. "), cause)?;
        }
        heading(out, "What merely follows from it", self.consequences.is_empty())?;
        for consequence in &self.consequences {
            wrapped(out, "    - ", consequence)?;
        }
        heading(out, "Next", self.next.is_empty())?;
        for (command, purpose) in &self.next {
            writeln!(out, "    $ {command}")?;
            wrapped(out, "      ", purpose)?;
        }
        Ok(())
    }
}
