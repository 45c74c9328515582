//! A checked process's part in `--stop-after`.

use crate::Reporter;
use findings::{Counter, Event};
use std::sync::mpsc;
use std::time::Duration;

const PATIENCE_FOR_FLUSH: Duration = Duration::from_secs(2);
const PATIENCE_FOR_PARENT: Duration = Duration::from_secs(10);

impl Reporter {
    /// Whether `--stop-after` has its launches, over all processes.
    pub fn has_checked_enough(&self) -> bool {
        let count = |counter| self.channel().map_or(0, |channel| channel.counter(counter));
        // A profile on a real GPU only times most of its launches.
        let checked = || {
            count(Counter::LaunchesChecked) + if self.settings.profile { count(Counter::LaunchesWatched) } else { 0 }
        };
        self.settings.stop_after.is_some_and(|enough| checked() >= enough)
    }

    /// Has the parent end the whole program. No exit handler runs, so nothing is taken for a leak.
    pub fn cut_short(&self) -> ! {
        // A flush of all streams waits for any thread that is reading one.
        let (done, flushed) = mpsc::channel();
        platform::spawn("warpgrind-flush", move || {
            platform::flush();
            let _ = done.send(());
        });
        let _ = flushed.recv_timeout(PATIENCE_FOR_FLUSH);
        self.send(Event::CutShort);
        // If this process ended first, a script that waits for it would go on with its next step.
        if !self.settings.is_debugged {
            std::thread::sleep(PATIENCE_FOR_PARENT);
        }
        platform::flush_and_exit(0)
    }
}
