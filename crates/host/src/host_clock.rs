//! The time that a profiled program would have taken on the host without warpgrind.

use crate::Reporter;
use parking_lot::Mutex;
use std::time::Instant;

/// All threads share it, and it stands still while any of them works for warpgrind: the others may be waiting for that
/// one, as PyTorch's main thread does for a backward pass.
#[derive(Default)]
pub struct HostClock(Mutex<Reading>);

#[derive(Default)]
struct Reading {
    seconds: f64,
    /// Absent during a pause, and before the first one.
    running_since: Option<Instant>,
    pauses: u32,
}

impl Reading {
    fn running_seconds(&self) -> f64 {
        self.running_since.map_or(0.0, |since| since.elapsed().as_secs_f64())
    }
}

impl HostClock {
    pub fn now(&self) -> f64 {
        let reading = self.0.lock();
        reading.seconds + reading.running_seconds()
    }

    /// Adds what a call would have taken with a real GPU.
    pub fn spend(&self, seconds: f64) {
        self.0.lock().seconds += seconds;
    }

    pub fn wait_until(&self, seconds: f64) {
        let mut reading = self.0.lock();
        reading.seconds = reading.seconds.max(seconds - reading.running_seconds());
    }

    /// Pauses nest, and each needs its [`HostClock::resume`].
    pub fn pause(&self) {
        let mut reading = self.0.lock();
        reading.seconds += reading.running_seconds();
        reading.running_since = None;
        reading.pauses += 1;
    }

    pub fn resume(&self) {
        let mut reading = self.0.lock();
        reading.pauses -= 1;
        if reading.pauses == 0 {
            reading.running_since = Some(Instant::now());
        }
    }
}

/// Resumes the clock when it is dropped.
pub struct HostPause<'a>(&'a HostClock);

impl Drop for HostPause<'_> {
    fn drop(&mut self) {
        self.0.resume();
    }
}

impl Reporter {
    /// For warpgrind's own work. It does nothing unless the program is being profiled.
    pub fn pause_host_clock(&self) -> Option<HostPause<'_>> {
        let clock = self.host_clock.as_ref()?;
        clock.pause();
        Some(HostPause(clock))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::thread::sleep;
    use std::time::Duration;

    #[test]
    fn it_runs_only_outside_all_pauses_and_never_goes_back() {
        let clock = HostClock::default();
        clock.pause();
        clock.pause();
        clock.resume();
        sleep(Duration::from_millis(2));
        clock.spend(1.0);
        clock.wait_until(0.5);
        assert_eq!(clock.now(), 1.0);
        clock.wait_until(3.0);
        assert_eq!(clock.now(), 3.0);
        clock.resume();
        sleep(Duration::from_millis(2));
        assert!(clock.now() >= 3.002);
    }
}
