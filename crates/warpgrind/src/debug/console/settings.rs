//! `set` and `show`.

use super::running::count;
use super::{Console, first_word};
use anyhow::{Result, bail, ensure};
use inspect::protocol::{Spot, Trigger};

/// What scripts for gdb set so as to run unattended, as this debugger always does.
const ALREADY_SO: [&str; 8] =
    ["pagination", "confirm", "height", "width", "breakpoint", "verbose", "style", "debuginfod"];

impl Console {
    pub(super) fn set(&mut self, text: &str) -> Result<()> {
        match first_word(text) {
            ("", _) => bail!("Argument required (expression to compute)."),
            (_, rest) if rest.starts_with('=') => self.assign(text)?,
            ("var" | "variable", expression) => self.assign(expression)?,
            ("args", arguments) => self.set_arguments(arguments)?,
            ("env" | "environment", assignment) => {
                let (name, value) = assignment.split_once('=').unwrap_or(first_word(assignment));
                ensure!(!name.trim().is_empty(), "Argument required (environment variable and value).");
                self.environment.push((name.trim().into(), Some(value.trim().into())));
            }
            ("listsize", lines) => self.listing.size = count(lines)?.clamp(1, 1 << 20) as u32,
            ("exec-direction", direction @ ("forward" | "reverse")) => self.goes_backward = direction == "reverse",
            ("cuda", rest) if first_word(rest).0 == "break_on_launch" => self.break_on_launch(first_word(rest).1)?,
            (setting, _) if ALREADY_SO.contains(&setting) => {}
            ("cuda" | "print" | "logging" | "max-value-size", _) => {
                self.say(format!("warning: `set {text}` has no effect here."))
            }
            _ => self.assign(text)?,
        }
        Ok(())
    }

    fn break_on_launch(&mut self, which: &str) -> Result<()> {
        ensure!(
            ["all", "application", "system", "none"].contains(&which),
            "break_on_launch takes all, application, system or none."
        );
        self.core.points.retain(|_, point| point.spec.trigger != Trigger::At(Spot::Launch));
        self.core.send_stop_settings();
        if matches!(which, "all" | "application") {
            self.core.add_point(Trigger::At(Spot::Launch), None, false, 0)?;
        }
        Ok(())
    }

    pub(super) fn unset(&mut self, text: &str) -> Result<()> {
        let (what, name) = first_word(text);
        ensure!(matches!(what, "env" | "environment") && !name.is_empty(), "Use `unset environment NAME`.");
        self.environment.push((name.into(), None));
        Ok(())
    }

    pub(super) fn show(&mut self, what: &str) -> Result<()> {
        self.say(match what {
            "args" => format!(
                "Argument list to give program being debugged when it is started is \"{}\".",
                self.arguments_line()
            ),
            "version" => concat!("warpgrind ", env!("CARGO_PKG_VERSION")).into(),
            _ => bail!("Undefined show command: \"{what}\".  Try one of: args, version."),
        });
        Ok(())
    }
}
