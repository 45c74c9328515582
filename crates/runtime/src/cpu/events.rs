//! Events.

use super::graph::Cursor;
use super::handles::Handled;
use super::work::Work;
use super::{Session, State};
use crate::order::Clock;
use crate::{Code, Error, Result};
use findings::{Counter, HandleKind};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;
/// Makes a record or a wait a node of its own when it is captured.
const EXTERNAL: u32 = 1;

pub(super) struct Event {
    pub context: u64,
    is_timed: bool,
    recording: Recording,
}

#[derive(Clone)]
enum Recording {
    Never,
    Work(Clock, Arc<OnceLock<Instant>>),
    Captured(Cursor),
}

impl Handled for Event {
    const KIND: HandleKind = HandleKind::Event;
}

impl State {
    /// What a graph's wait node waits for.
    pub(super) fn recorded_work(&self, event: u64) -> Option<&Clock> {
        match &self.events.get(event).ok()?.recording {
            Recording::Work(clock, _) => Some(clock),
            _ => None,
        }
    }

    pub(super) fn set_recorded_work(&mut self, event: u64, clock: Clock, time: Arc<OnceLock<Instant>>) {
        if let Some(event) = self.events.find_mut(event) {
            event.recording = Recording::Work(clock, time);
        }
    }
}

impl Session<'_> {
    pub fn create_event(&mut self, flags: u32) -> Result<u64> {
        let is_timed = flags & DISABLE_TIMING == 0;
        Error::require(flags < 8 && !(is_timed && flags & INTERPROCESS != 0), "flags")?;
        Ok(self.state.events.add(Event { context: self.context, is_timed, recording: Recording::Never }))
    }

    pub fn destroy_event(&mut self, event: u64) -> Result {
        self.state.events.destroy(event, self.call.stack()).map(drop)
    }

    pub fn check_event(&self, event: u64) -> Result<u64> {
        self.state.events.get(event).map(|_| event)
    }

    pub fn record_event(&mut self, event: u64, stream: u64, flags: u32) -> Result {
        Error::require(flags <= EXTERNAL, "flags")?;
        let stream = self.stream(stream)?;
        self.require_context(stream, self.state.events.get(event)?.context)?;
        match self.state.streams[stream].capture.clone() {
            Some(_) if flags == EXTERNAL => return self.submit_to(stream, Work::Record(event)).map(drop),
            Some(cursor) => self.state.events[event].recording = Recording::Captured(cursor),
            None => {
                let time = Arc::new(OnceLock::new());
                let clock = self.submit_to(stream, Work::Timestamp(time.clone()))?;
                self.state.set_recorded_work(event, clock.unwrap_or_default(), time);
            }
        }
        Ok(())
    }

    pub fn wait_for_event(&mut self, stream: u64, event: u64, flags: u32) -> Result {
        Error::require(flags <= EXTERNAL, "flags")?;
        let stream = self.stream(stream)?;
        let is_captured = self.state.streams[stream].capture.is_some();
        match self.state.events.get(event)?.recording.clone() {
            _ if is_captured && flags == EXTERNAL => self.submit_to(stream, Work::Wait(event)).map(drop),
            Recording::Never => Ok(()),
            Recording::Captured(cursor) => self.join_capture(stream, cursor),
            Recording::Work(..) if is_captured => Err(self.spoil_capture_of(stream, Code::CAPTURE_ISOLATION)),
            Recording::Work(work, _) => {
                let mut clock = self.begin_on(stream)?;
                clock.join(&work);
                self.end_on(stream, &clock);
                Ok(())
            }
        }
    }

    pub fn synchronize_event(&mut self, event: u64) -> Result {
        let (context, work) = self.work_before(event)?;
        self.wait(context, &work)
    }

    pub fn query_event(&mut self, event: u64) -> Result {
        let (context, work) = self.work_before(event)?;
        self.query(context, &work)
    }

    /// This is the host's time: the virtual GPU has no other.
    pub fn milliseconds_between(&mut self, start: u64, end: u64) -> Result<f32> {
        let times = [start, end].map(|event| match self.state.events.get(event)? {
            Event { is_timed: true, recording: Recording::Work(_, time), .. } => Ok(time.clone()),
            _ => Err(Error::from(Code::INVALID_HANDLE)),
        });
        let [Ok(from), Ok(to)] = &times else {
            return times.into_iter().try_fold(0.0, |zero, time| time.map(|_| zero));
        };
        self.query_event(start)?;
        self.query_event(end)?;
        self.runtime.reporter.count(Counter::EventTimings);
        let (&from, &to) = from.get().zip(to.get()).ok_or(Code::NOT_READY)?;
        Ok(((to - from).as_secs_f32() - (from - to).as_secs_f32()) * 1e3)
    }

    fn work_before(&mut self, event: u64) -> Result<(u64, Clock)> {
        let Event { context, recording, .. } = self.state.events.get(event)?;
        match recording {
            Recording::Never => Ok((*context, Clock::default())),
            Recording::Work(clock, _) => Ok((*context, clock.clone())),
            Recording::Captured(cursor) => Err(self.spoil_capture(cursor.capture, Code::CAPTURED_EVENT)),
        }
    }
}
