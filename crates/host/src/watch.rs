//! Keeps an eye on running launches: tells their progress, and ends them when a signal comes or their time is up.

use crate::Reporter;
use findings::{Check, DeviceDefect, Event, LONG_LAUNCH, Launch};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(200);
const MAX_HOLD_IN_TICKS: u32 = 15;
const QUIET: Duration = Duration::from_secs(1);

/// A launch, as seen from another thread.
pub trait Watched: Send + Sync {
    fn kernel(&self) -> &str;
    /// Those that are done, and all.
    fn blocks(&self) -> (u64, u64);
    /// Makes the launch end soon and report where its threads are.
    fn interrupt(&self);
    /// The same, as a `hang`.
    fn time_out(&self, milliseconds: u64);
    /// Where its threads are. `None` means to ask again later.
    fn position(&self) -> Option<(Launch, DeviceDefect)>;
}

struct Entry {
    number: u64,
    launch: Arc<dyn Watched>,
    since: Instant,
    has_progress: bool,
    has_position: bool,
}

pub struct Watch {
    reporter: &'static Reporter,
    entries: Mutex<Vec<Entry>>,
    /// The length of `entries`, for signal handlers.
    running: AtomicUsize,
    held_signal: AtomicI32,
    /// The launches have had their time to report, so the signal must get through.
    is_overdue: AtomicBool,
    thread: Once,
}

impl Watch {
    pub fn new(reporter: &'static Reporter) -> Watch {
        Watch {
            reporter,
            entries: Mutex::default(),
            running: 0.into(),
            held_signal: 0.into(),
            is_overdue: false.into(),
            thread: Once::new(),
        }
    }

    pub fn begin(&'static self, number: u64, launch: Arc<dyn Watched>) {
        self.thread.call_once(|| platform::spawn("warpgrind-watch", || self.keep_watching()));
        self.entries.lock().push(Entry {
            number,
            launch,
            since: Instant::now(),
            has_progress: false,
            has_position: false,
        });
        self.running.fetch_add(1, SeqCst);
    }

    /// Call this once the launch's defects are reported, with no lock held: it may run a signal handler.
    pub fn end(&self, number: u64) {
        // A launch under the debugger is not watched.
        let Some(entry) = self.entries.lock().extract_if(.., |entry| entry.number == number).next() else { return };
        if entry.has_progress {
            self.reporter.send(Event::ProgressEnded { launch: number });
        }
        if self.running.fetch_sub(1, SeqCst) == 1 {
            self.release_signal();
        }
    }

    /// Holds a signal back until the running launches have reported. False if none runs.
    /// This is safe in a signal handler.
    pub fn hold(&self, signal: i32) -> bool {
        let is_running = self.running.load(SeqCst) > 0 && !self.is_overdue.swap(false, SeqCst);
        if is_running {
            self.held_signal.store(signal, SeqCst);
        }
        is_running
    }

    fn release_signal(&self) {
        match self.held_signal.swap(0, SeqCst) {
            0 => {}
            signal => self.reporter.platform.redeliver(signal),
        }
    }

    fn keep_watching(&self) {
        let mut ticks_held = 0;
        loop {
            std::thread::sleep(TICK);
            ticks_held = if self.held_signal.load(SeqCst) == 0 { 0 } else { ticks_held + 1 };
            if ticks_held > MAX_HOLD_IN_TICKS {
                self.is_overdue.store(true, SeqCst);
            }
            if self.running.load(SeqCst) == 0 || self.is_overdue.load(SeqCst) {
                self.release_signal();
            }
            for entry in self.entries.lock().iter_mut() {
                if self.held_signal.load(SeqCst) != 0 {
                    entry.launch.interrupt();
                } else {
                    self.look_at(entry);
                }
            }
        }
    }

    fn look_at(&self, entry: &mut Entry) {
        let (settings, elapsed) = (&self.reporter.settings, entry.since.elapsed());
        let milliseconds = elapsed.as_millis() as u64;
        if let Some(budget) = settings.kernel_timeout_ms.filter(|&it| it <= milliseconds && settings.has(Check::Hang)) {
            return entry.launch.time_out(budget);
        }
        if elapsed >= QUIET {
            entry.has_progress = true;
            let (kernel, (blocks_done, blocks)) = (entry.launch.kernel().into(), entry.launch.blocks());
            self.reporter.send(Event::Progress { launch: entry.number, kernel, blocks_done, blocks, milliseconds });
        }
        if elapsed >= LONG_LAUNCH
            && !entry.has_position
            && let Some((launch, defect)) = entry.launch.position()
        {
            entry.has_position = true;
            self.reporter.send_with_stacks(Event::StillRunning { launch, defect });
        }
    }
}
