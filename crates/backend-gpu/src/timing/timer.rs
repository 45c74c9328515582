//! One context's events: what they add to a time, and where the device's clock stands against the host's.

use super::gate::Gate;
use crate::{Driver, Handle, Status};
use rules::Code;
use std::sync::Arc;
use std::time::{Duration, Instant};

const EMPTY_KERNEL: &str = ".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry empty() { ret; }\n";
/// How many launches of it are timed together, to find what one adds to a stream.
const CALIBRATION_LAUNCHES: u32 = 17;
const CALIBRATION_ROUNDS: usize = 7;
/// The driver gives times in single precision, and the two clocks drift apart. So the anchor moves on after this long.
const ANCHOR_SECONDS: f64 = 0.1;
/// Our stream may share a queue of the device's with one that is stuck. So it is waited for this long at first,
/// when other programs may have the device, and then this long, when an older anchor can serve.
const FIRST_PATIENCE: Duration = Duration::from_secs(5);
const LATER_PATIENCE: Duration = Duration::from_millis(1);

pub struct Timer {
    driver: &'static dyn Driver,
    /// Our own, which waits for no other.
    stream: Handle,
    pub gate: Option<Arc<Gate>>,
    /// What two events add to the work between them.
    overhead: f64,
    /// Half of what an empty kernel takes. Noise must not make a time shorter.
    least: f64,
    /// An event that has happened, and its time on the host's clock.
    anchor: (Handle, f64),
    /// When the two clocks were last compared.
    compared: f64,
    spare: Vec<Handle>,
}

impl Timer {
    /// Loading a kernel waits for the device, so the events' overhead is measured only if `may_wait`.
    pub fn new(driver: &'static dyn Driver, stream: Handle, origin: Instant, may_wait: bool) -> Status<Timer> {
        let (gate, anchor) = (Gate::new(driver).ok(), (driver.create_timed_event()?, 0.0));
        let mut timer =
            Timer { driver, stream, gate, overhead: 0.0, least: 0.0, anchor, compared: 0.0, spare: Vec::new() };
        if may_wait && let Err(code) = timer.calibrate() {
            log::warn!("the overhead of events is not known: error {}", code.0);
        }
        timer.compare_clocks(origin, FIRST_PATIENCE)?;
        Ok(timer)
    }

    pub fn take_event(&mut self) -> Status<Handle> {
        self.spare.pop().map_or_else(|| self.driver.create_timed_event(), Ok)
    }

    pub fn put_back(&mut self, events: [Handle; 2]) {
        self.spare.extend(events);
    }

    fn wait(&self, event: Handle, patience: Duration) -> Status {
        let start = Instant::now();
        loop {
            match self.driver.query_event(event) {
                Err(Code::NOT_READY) if start.elapsed() < patience => std::hint::spin_loop(),
                status => return status,
            }
        }
    }

    fn calibrate(&mut self) -> Status {
        let (driver, stream, events) = (self.driver, self.stream, [self.take_event()?, self.take_event()?]);
        let gate = self.gate.clone().ok_or(Code::NOT_SUPPORTED)?;
        let Some(ticket) = gate.close(driver, stream) else {
            self.gate = None;
            return Err(Code::NOT_SUPPORTED);
        };
        gate.open(ticket);
        let kernel = driver.function(driver.load(EMPTY_KERNEL).map_err(|_| Code::NOT_SUPPORTED)?, "empty")?;
        driver.launch_one_thread(stream, kernel)?;
        let time = |launches: u32| {
            let ticket = if crate::waits_for_launches() { None } else { gate.close(driver, stream) };
            driver.record(events[0], stream)?;
            (0..launches).try_for_each(|_| driver.launch_one_thread(stream, kernel))?;
            driver.record(events[1], stream)?;
            ticket.map(|ticket| gate.open(ticket));
            self.wait(events[1], FIRST_PATIENCE)?;
            driver.seconds_between(events[0], events[1])
        };
        let median = |launches| {
            let mut times = (0..CALIBRATION_ROUNDS).map(|_| time(launches)).collect::<Status<Vec<_>>>()?;
            times.sort_by(f64::total_cmp);
            Status::Ok(times[CALIBRATION_ROUNDS / 2])
        };
        let (one, many) = (median(1)?, median(CALIBRATION_LAUNCHES)?);
        let each = (many - one) / f64::from(CALIBRATION_LAUNCHES - 1);
        (self.overhead, self.least) = ((one - each).max(0.0), each.clamp(0.0, one) / 2.0);
        log::info!("an empty kernel takes {each:e} s, and events add {:e} s", self.overhead);
        self.put_back(events);
        Ok(())
    }

    fn compare_clocks(&mut self, origin: Instant, patience: Duration) -> Status {
        let event = self.take_event()?;
        self.compared = origin.elapsed().as_secs_f64();
        self.driver.record(event, self.stream)?;
        self.wait(event, patience).inspect_err(|_| self.spare.push(event))?;
        self.spare.push(std::mem::replace(&mut self.anchor, (event, origin.elapsed().as_secs_f64())).0);
        Ok(())
    }

    /// For when no timed work is pending.
    pub fn keep_clocks_together(&mut self, origin: Instant) {
        if origin.elapsed().as_secs_f64() - self.compared > ANCHOR_SECONDS {
            let _ = self.compare_clocks(origin, LATER_PATIENCE);
        }
    }

    /// When the work between two events that have happened began and ended, on the host's clock.
    pub fn read(&mut self, [mut start, end]: [Handle; 2]) -> Status<[f64; 2]> {
        let (since_anchor, seconds) =
            (self.driver.seconds_between(self.anchor.0, start)?, self.driver.seconds_between(start, end)?);
        let began = self.anchor.1 + since_anchor;
        if since_anchor > ANCHOR_SECONDS {
            start = std::mem::replace(&mut self.anchor, (start, began)).0;
        }
        self.put_back([start, end]);
        Ok([began, began + seconds])
    }

    /// What the work itself took, if this much passed between its events.
    pub fn without_overhead(&self, seconds: f64) -> f64 {
        (seconds - self.overhead).max(self.least)
    }
}
