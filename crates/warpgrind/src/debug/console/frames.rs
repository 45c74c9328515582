//! The commands for frames and source lines.

use super::Console;
use super::running::count;
use crate::debug::core::{Core, unexpected};
use crate::debug::places::{coordinates, function_name, place_name};
use crate::paths::short_path;
use anyhow::{Context, Result, bail, ensure};
use inspect::VariableClass;
use inspect::lines::is_same_file;
use inspect::protocol::{Answer, Frame, Question, Spot};

pub(super) struct Listing {
    file: Option<String>,
    /// A line that the next listing is to be around.
    centre: Option<u32>,
    /// The lines that were listed last.
    shown: std::ops::Range<u32>,
    pub size: u32,
}

impl Default for Listing {
    fn default() -> Listing {
        Listing { file: None, centre: None, shown: 0..0, size: 10 }
    }
}

impl Listing {
    pub fn follow(&mut self, frame: Option<&Frame>) {
        if let Some(frame) = frame.filter(|frame| frame.file.is_some()) {
            (self.file, self.centre) = (frame.file.clone(), Some(frame.line));
        }
    }

    /// The file that a bare line number is in.
    pub fn file(&self, core: &Core) -> Option<String> {
        self.file.clone().or_else(|| Some(core.first_kernel()?.0))
    }
}

impl Console {
    pub(super) fn selected_frame(&self) -> Result<Frame> {
        self.core
            .stopped
            .as_ref()
            .and_then(|stopped| stopped.frames().get(self.frame).cloned())
            .context("No frame selected.")
    }

    /// The function with its arguments and its place.
    pub(super) fn frame_heading(&self, index: usize) -> Result<String> {
        let stopped = self.core.stopped.as_ref().context("No stack.")?;
        let frame = stopped.frames().get(index).context("No stack.")?;
        let launch = stopped.stop.launch.as_ref().filter(|_| index + 1 == stopped.frames().len());
        let shape = launch.map(|it| format!("<<<{},{}>>>", coordinates(it.shape.grid), coordinates(it.shape.block)));
        let arguments: Vec<_> = frame.arguments.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let place = frame.file.as_ref().map(|_| format!(" at {}", place_name(frame)));
        Ok(format!(
            "{}{} ({}){}",
            function_name(frame),
            shape.unwrap_or_default(),
            arguments.join(", "),
            place.unwrap_or_default()
        ))
    }

    pub(super) fn show_line(&mut self, frame: &Frame, shows_instruction: bool) {
        if let Some(file) = &frame.file {
            let text = self.core.source_lines(file).get((frame.line as usize).wrapping_sub(1)).cloned();
            self.say(format!("{}\t{}", frame.line, text.unwrap_or_else(|| format!("in {}", short_path(file)))));
        }
        if (shows_instruction || frame.file.is_none()) && !frame.instruction.is_empty() {
            self.say(format!("=> PTX {}\t{}", frame.ptx_line, frame.instruction));
        }
    }

    pub(super) fn backtrace(&mut self, text: &str) -> Result<()> {
        let stopped = self.core.stopped.as_ref().filter(|stopped| !stopped.frames().is_empty()).context("No stack.")?;
        let (depth, is_full) = (stopped.frames().len(), text.contains("full"));
        let launched_from = stopped.stop.launch.as_ref().and(stopped.host.first().cloned());
        let limit = text.replace("-full", "").replace("full", "");
        let shown = match limit.trim().strip_prefix('-') {
            Some(outermost) => depth.saturating_sub(count(outermost)? as usize)..depth,
            None if limit.trim().is_empty() => 0..depth,
            None => 0..depth.min(count(limit.trim())? as usize),
        };
        for index in shown.clone() {
            self.say(format!("#{index:<2} {}", self.frame_heading(index)?));
            if is_full {
                let locals = self.core.ask_values(None, index, Question::Variables(VariableClass::Local))?;
                for local in locals.iter() {
                    self.say(format!("        {} = {}", local.name, local.text));
                }
            }
        }
        match launched_from {
            _ if shown.end < depth => self.say("(More stack frames follow...)"),
            Some(host) if host.file.is_some() => {
                self.say(format!("Launched from {} at {}.", host.function, place_name(&host)))
            }
            Some(host) => self.say(format!("Launched from {}.", host.function)),
            None => {}
        }
        Ok(())
    }

    fn show_frame(&mut self, index: usize) -> Result<()> {
        let heading = self
            .frame_heading(index)
            .map_err(|error| if index > 0 { anyhow::anyhow!("No frame at level {index}.") } else { error })?;
        self.frame = index;
        let frame = self.selected_frame()?;
        self.say(format!("#{index:<2} {heading}"));
        self.listing.follow(Some(&frame));
        self.show_line(&frame, false);
        Ok(())
    }

    pub(super) fn select_frame(&mut self, number: &str) -> Result<()> {
        self.show_frame(if number.is_empty() {
            self.frame
        } else {
            count(number.trim_start_matches("level "))? as usize
        })
    }

    pub(super) fn move_frame(&mut self, steps: &str, direction: isize) -> Result<()> {
        let outermost =
            self.core.stopped.as_ref().and_then(|it| it.frames().len().checked_sub(1)).context("No stack.")?;
        let index = self.frame.saturating_add_signed(direction * count(steps)?.min(1 << 30) as isize).min(outermost);
        ensure!(index != self.frame || direction < 0, "Initial frame selected; you can't go up.");
        ensure!(index != self.frame, "Bottom (innermost) frame selected; you can't go down.");
        self.show_frame(index)
    }

    /// Unlike a breakpoint's, this line need not have code.
    fn listed_place(&self, text: &str) -> Result<(Option<String>, u32)> {
        match self.spot(text)? {
            _ if text.trim().parse::<u32>().is_ok() && !text.contains('+') => Ok((None, count(text.trim())? as u32)),
            Spot::Line { file, line } => {
                let mut known = self.core.modules().iter().flat_map(|symbols| &symbols.module.files);
                Ok((file.map(|given| known.find(|path| is_same_file(path, &given)).cloned().unwrap_or(given)), line))
            }
            spot => {
                let place = self.core.places(&spot).into_iter().next();
                place.map(|it| (it.file, it.line)).with_context(|| format!("No device function \"{text}\" is defined."))
            }
        }
    }

    pub(super) fn list(&mut self, text: &str) -> Result<()> {
        let Listing { shown, size, centre, .. } = &self.listing;
        let (size, around) = (*size, |line: u32| line.saturating_sub(size / 2).max(1));
        let (file, first, last) = match (text, text.split_once(',')) {
            ("" | "+", _) if centre.is_none() && !shown.is_empty() => (None, shown.end, None),
            ("" | "+" | ".", _) => {
                let here = centre.or(self.selected_frame().ok().map(|frame| frame.line));
                (
                    None,
                    around(here.or(self.core.first_kernel().map(|(_, line)| line + size / 2 - 1)).unwrap_or(1)),
                    None,
                )
            }
            ("-", _) => {
                let end = centre.map_or(shown.start, around);
                ensure!(end > 1, "Already at the start of the file.");
                (None, end.saturating_sub(size).max(1), Some(end - 1))
            }
            (_, Some(("", last))) => {
                self.listed_place(last).map(|(file, last)| (file, last.saturating_sub(size - 1), Some(last)))?
            }
            (_, Some((first, last))) => {
                let ((file, first), last) =
                    (self.listed_place(first)?, Some(last.trim()).filter(|last| !last.is_empty()));
                (file, first, last.map(|last| self.listed_place(last)).transpose()?.map(|(_, last)| last))
            }
            _ => self.listed_place(text).map(|(file, line)| (file, around(line), None))?,
        };
        let file = file
            .or_else(|| self.listing.file(&self.core))
            .context("No source file is known; build with -G or -lineinfo.")?;
        let (lines, first) = (self.core.source_lines(&file), first.max(1));
        ensure!(!lines.is_empty(), "Cannot read {file}.");
        if first as usize > lines.len() {
            bail!("Line number {first} out of range; \"{}\" has {} lines.", short_path(&file), lines.len());
        }
        let shown = first..last.unwrap_or(first.saturating_add(size - 1)).min(lines.len() as u32) + 1;
        for number in shown.clone() {
            self.say(format!("{number}\t{}", lines[number as usize - 1]));
        }
        self.listing = Listing { file: Some(file), centre: None, shown, size };
        Ok(())
    }

    /// At most `limit` instructions from the next one on, or the whole function.
    pub(super) fn show_instructions(&mut self, limit: Option<usize>) -> Result<()> {
        let Answer::Instructions(lines, next) = self.core.ask(self.frame, Question::Instructions)? else {
            return Err(unexpected());
        };
        let shown = lines.iter().enumerate().skip(limit.map_or(0, |_| next)).take(limit.unwrap_or(usize::MAX));
        for (index, line) in shown {
            let source = if line.line > 0 { format!("\t// line {}", line.line) } else { String::new() };
            self.say(format!(
                "{} PTX {}\t{}{source}",
                if index == next { "=>" } else { "  " },
                line.ptx_line,
                line.text
            ));
        }
        Ok(())
    }

    pub(super) fn disassemble(&mut self, _: &str) -> Result<()> {
        self.selected_frame()?;
        self.show_instructions(None)
    }
}
