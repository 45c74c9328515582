//! The parent's end of the files through which checked processes report.

use findings::{CAPTURE_FILE, COUNTERS_BYTES, COUNTERS_FILE, EVENTS_FILE, Message};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub struct Channel {
    events: BufReader<File>,
    /// The start of a line whose end has not been written yet.
    line: Vec<u8>,
    counters: PathBuf,
}

impl Channel {
    pub fn create(folder: &Path) -> io::Result<Channel> {
        let (events, counters) = (folder.join(EVENTS_FILE), folder.join(COUNTERS_FILE));
        // An earlier schedule may have left one.
        let _ = fs::remove_file(folder.join(CAPTURE_FILE));
        let create = |path| File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        create(&events)?;
        create(&counters)?.write_all(&[0; COUNTERS_BYTES])?;
        Ok(Channel { events: BufReader::new(File::open(events)?), line: Vec::new(), counters })
    }

    /// Hands over every whole message that has come since the last call.
    pub fn drain(&mut self, mut receive: impl FnMut(serde_json::Result<Message>)) {
        while self.events.read_until(b'\n', &mut self.line).is_ok() && self.line.ends_with(b"\n") {
            receive(serde_json::from_slice(&self.line));
            self.line.clear();
        }
    }

    pub fn counters(&self) -> Vec<u8> {
        fs::read(&self.counters).unwrap_or_default()
    }
}
