//! Events.

use super::graph::{Cursor, not_captured};
use super::handles::{ContextHandle, EventHandle, Handled, StreamHandle};
use super::work::Work;
use super::{Session, State};
use findings::{Counter, HandleKind, HostStack};
use host::lifelines::{self, Sort};
use host::order::Clock;
use rules::streams::{DISABLE_TIMING, untimed_event};
use rules::{Code, Error, Result};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

const INTERPROCESS: u32 = 4;

pub(super) struct Event {
    pub context: ContextHandle,
    is_timed: bool,
    created: HostStack,
    recording: Recording,
}

#[derive(Clone)]
enum Recording {
    Never,
    Work(Clock, Arc<OnceLock<Instant>>),
    Captured(Cursor),
}

impl Handled for Event {
    type Handle = EventHandle;
    const KIND: HandleKind = HandleKind::Event;
}

impl State {
    /// What a graph's wait node waits for.
    pub(super) fn recorded_work(&self, event: EventHandle) -> Option<&Clock> {
        match &self.events.get(event).ok()?.recording {
            Recording::Work(clock, _) => Some(clock),
            _ => None,
        }
    }

    pub(super) fn set_recorded_work(&mut self, event: EventHandle, clock: Clock, time: Arc<OnceLock<Instant>>) {
        if let Some(event) = self.events.find_mut(event) {
            event.recording = Recording::Work(clock, time);
        }
    }
}

impl Session<'_> {
    pub fn create_event(&mut self, flags: u32) -> Result<EventHandle> {
        let is_timed = flags & DISABLE_TIMING == 0;
        Error::require(
            !is_timed || flags & INTERPROCESS == 0,
            "flags",
            "`cudaEventInterprocess` needs `cudaEventDisableTiming` too",
        )?;
        let created = self.call.stack();
        Ok(self.state.events.add(Event { context: self.context, is_timed, created, recording: Recording::Never }))
    }

    pub fn destroy_event(&mut self, event: EventHandle) -> Result {
        self.state.events.destroy(event, self.call, self.runtime.reporter)?;
        lifelines::end(Sort::Event, event.0, || self.call.stack());
        Ok(())
    }

    pub fn check_event(&self, event: EventHandle) -> Result<EventHandle> {
        self.state.events.get(event).map(|_| event)
    }

    /// Checks an event that a launch is to record.
    pub(super) fn check_launch_event(&self, event: EventHandle, flags: u32) -> Result {
        rules::options::EXTERNAL_EVENT.check(flags.into())?;
        Error::require(
            !self.state.events.get(event)?.is_timed,
            "event",
            "a launch's event needs `cudaEventDisableTiming`",
        )
        .map_err(|error| self.about_event(error, event))
    }

    fn about_event(&self, error: Error, event: EventHandle) -> Error {
        let Event { context, created, .. } = &self.state.events[event];
        error.involving("the event", Some(created), Some(self.state.contexts[*context].device))
    }

    /// An external record becomes a node of its own, so it needs a capture.
    pub fn record_event(&mut self, event: EventHandle, stream: StreamHandle, is_external: bool) -> Result {
        let stream = self.stream_for_work(stream)?;
        self.require_context(stream, "an event", self.state.events.get(event)?.context)
            .map_err(|error| self.about_event(error, event))?;
        match self.state.streams[stream].capture.clone() {
            Some(_) if is_external => return self.submit_to(stream, Work::Record(event)).map(drop),
            None if is_external => return Err(not_captured()),
            Some(cursor) => self.state.events[event].recording = Recording::Captured(cursor),
            None => {
                let time = Arc::new(OnceLock::new());
                let clock = self.submit_to(stream, Work::Timestamp(time.clone()))?;
                self.state.set_recorded_work(event, clock.unwrap_or_default(), time);
                platform::threads::release(event.0 as usize);
            }
        }
        Ok(())
    }

    pub fn wait_for_event(&mut self, stream: StreamHandle, event: EventHandle, is_external: bool) -> Result {
        let stream = self.stream_for_work(stream)?;
        let is_captured = self.state.streams[stream].capture.is_some();
        match self.state.events.get(event)?.recording.clone() {
            _ if is_captured && is_external => self.submit_to(stream, Work::Wait(event)).map(drop),
            Recording::Captured(cursor) if is_external => {
                self.require_open_capture(&cursor).and_then(|()| Err(not_captured()))
            }
            _ if is_external => Err(not_captured()),
            Recording::Never => Ok(()),
            Recording::Captured(cursor) => self.join_capture(stream, cursor),
            Recording::Work(..) if is_captured => Err(self.fail_capture_of(stream, Code::CAPTURE_ISOLATION)),
            Recording::Work(work, _) => {
                platform::threads::acquire(event.0 as usize);
                let mut clock = self.begin_on(stream)?;
                clock.join(&work);
                self.end_on(stream, &clock);
                Ok(())
            }
        }
    }

    pub fn synchronize_event(&mut self, event: EventHandle) -> Result {
        let (context, work) = self.work_before(event)?;
        self.wait(context, &work)
    }

    pub fn query_event(&mut self, event: EventHandle) -> Result {
        let (context, work) = self.work_before(event)?;
        self.query(context, &work)
    }

    /// The time is a forecast under `profile` (see `timeline`), and otherwise the host's.
    pub fn milliseconds_between(&mut self, start: EventHandle, end: EventHandle) -> Result<f32> {
        let ((first, from), (last, to)) = (self.timing_of(start)?, self.timing_of(end)?);
        self.query(self.state.events[start].context, &first)?;
        self.query(self.state.events[end].context, &last)?;
        self.runtime.reporter.count(Counter::EventTimings);
        let (&from, &to) = from.get().zip(to.get()).ok_or(Error::Consequence(Code::NOT_READY))?;
        Ok(((to - from).as_secs_f32() - (from - to).as_secs_f32()) * 1e3)
    }

    /// The work before an event, and the time at which that ended.
    fn timing_of(&self, event: EventHandle) -> Result<(Clock, Arc<OnceLock<Instant>>)> {
        let refusal = match self.state.events.get(event)? {
            Event { recording: Recording::Captured(cursor), .. } => {
                self.require_open_capture(cursor)?;
                Code::CAPTURED_EVENT.as_it("is given an event that was recorded in a capture, and so has no time")
            }
            Event { is_timed: true, recording: Recording::Work(work, time), .. } => {
                return Ok((work.clone(), time.clone()));
            }
            Event { is_timed, .. } => untimed_event(*is_timed),
        };
        Err(self.about_event(refusal, event))
    }

    fn work_before(&mut self, event: EventHandle) -> Result<(ContextHandle, Clock)> {
        let work = match self.state.events.get(event)?.recording.clone() {
            Recording::Never => Clock::default(),
            Recording::Work(work, _) => {
                platform::threads::acquire(event.0 as usize);
                work
            }
            Recording::Captured(cursor) => {
                self.require_open_capture(&cursor)?;
                return Err(self.invalidate_captures(&[cursor.capture], Code::CAPTURED_EVENT));
            }
        };
        self.forbid_during_capture()?;
        Ok((self.state.events[event].context, work))
    }
}
