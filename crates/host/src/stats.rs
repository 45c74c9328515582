//! Times work for `--stats`.

use crate::Reporter;
use findings::{Event, Stats};
use std::cell::Cell;
use std::time::{Duration, Instant};

// All that this thread has reported, so that work which holds other timed work counts only the rest.
thread_local!(static REPORTED_SECONDS: Cell<f64> = const { Cell::new(0.0) });

impl Reporter {
    /// Adds to what `--stats` shows, for a kernel by its mangled name or for the run as a whole.
    pub fn add_stats(&self, kernel: Option<&str>, stats: Stats) {
        if self.settings.stats {
            REPORTED_SECONDS.set(REPORTED_SECONDS.get() + stats.total_seconds());
            self.send(Event::Stats { kernel: kernel.map(Into::into), stats });
        }
    }

    /// Does the work, and enters its time in what `--stats` shows.
    pub fn timed<T>(&self, kernel: Option<&str>, activity: &'static str, work: impl FnOnce() -> T) -> T {
        let start = self.settings.stats.then(|| (Instant::now(), REPORTED_SECONDS.get()));
        let result = work();
        if let Some((start, reported)) = start {
            let (mut stats, nested) = (Stats::default(), Duration::from_secs_f64(REPORTED_SECONDS.get() - reported));
            stats.add_time(activity, start.elapsed().saturating_sub(nested));
            self.add_stats(kernel, stats);
        }
        result
    }

    /// The same for a whole call of the program's.
    pub fn timed_call<T>(&self, call: impl FnOnce() -> T) -> T {
        self.timed(None, "other work and waits in CUDA calls", call)
    }
}
