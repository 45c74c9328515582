//! One line on the terminal for a launch that takes long.

use crate::source::names;
use std::io::{self, IsTerminal, Write};

pub struct Progress {
    /// Mangled.
    pub kernel: String,
    pub blocks_done: u64,
    pub blocks: u64,
    pub milliseconds: u64,
}

pub struct ProgressLine {
    enabled: bool,
    shown: String,
}

impl ProgressLine {
    pub fn new(wanted: bool) -> ProgressLine {
        let capable = io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|name| name != "dumb");
        ProgressLine { enabled: wanted && capable, shown: String::new() }
    }

    pub fn show(&mut self, progress: Option<&Progress>) {
        let line = progress.filter(|_| self.enabled).map(describe).unwrap_or_default();
        if line != self.shown {
            let width = rustix::termios::tcgetwinsize(io::stderr()).map_or(0, |size| usize::from(size.ws_col));
            let fitting: String = line.chars().take(width.checked_sub(1).unwrap_or(79)).collect();
            // The cursor goes back to the start, so that the program's own output overwrites the line.
            let _ = write!(io::stderr(), "\r{fitting}\x1b[K\r");
            self.shown = line;
        }
    }
}

fn describe(progress: &Progress) -> String {
    let Progress { blocks_done, blocks, milliseconds, .. } = progress;
    let kernel = crate::text::visible(&names::readable(&names::demangle(&progress.kernel)));
    format!("warpgrind: {blocks_done} of {blocks} blocks after {} s in {kernel}", milliseconds / 1000)
}
