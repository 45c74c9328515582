//! Hands a captured launch to the parent, which names its host frames and writes the user's file.

use crate::Reporter;
use capture::Capture;
use findings::{CAPTURE_FILE, Event};
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;

impl Reporter {
    /// Whether `--capture` still waits for its launch, in any process of the run.
    pub fn wants_capture(&self) -> bool {
        self.settings.capture.is_some() && !self.settings.channel.join(CAPTURE_FILE).exists()
    }

    /// Calls `make` with the size cap, unless another launch was captured first.
    pub fn save_capture(&self, launch: u64, make: impl FnOnce(u64) -> Result<Capture, String>) {
        let Some(wish) = &self.settings.capture else { return };
        let path = self.settings.channel.join(CAPTURE_FILE);
        let saved = match File::options().write(true).create_new(true).mode(0o600).open(path) {
            Ok(mut file) => {
                make(wish.cap).and_then(|it| file.write_all(&it.to_file()).map_err(|error| error.to_string()))
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return,
            Err(error) => Err(format!("the program cannot write to warpgrind's temporary folder: {error}")),
        };
        self.send_with_stacks(Event::Captured { launch, failure: saved.err() });
    }
}
