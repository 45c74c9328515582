//! Events.

use super::graph::Cursor;
use super::handles::{ContextHandle, EventHandle, Handled, StreamHandle};
use super::work::Work;
use super::{Session, State};
use findings::{Counter, HandleKind};
use host::order::Clock;
use rules::{Code, Error, Result};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;

pub(super) struct Event {
    pub context: ContextHandle,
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
        Error::require(!is_timed || flags & INTERPROCESS == 0, "flags")?;
        Ok(self.state.events.add(Event { context: self.context, is_timed, recording: Recording::Never }))
    }

    pub fn destroy_event(&mut self, event: EventHandle) -> Result {
        self.state.events.destroy(event, self.call, self.runtime.reporter).map(drop)
    }

    pub fn check_event(&self, event: EventHandle) -> Result<EventHandle> {
        self.state.events.get(event).map(|_| event)
    }

    /// Checks an event that a launch is to record.
    pub(super) fn check_launch_event(&self, event: EventHandle, flags: u32) -> Result {
        rules::options::EXTERNAL_EVENT.check(flags.into())?;
        Error::require(!self.state.events.get(event)?.is_timed, "event")
    }

    /// An external record becomes a node of its own, so it needs a capture.
    pub fn record_event(&mut self, event: EventHandle, stream: StreamHandle, is_external: bool) -> Result {
        let stream = self.stream_for_work(stream)?;
        self.require_context(stream, self.state.events.get(event)?.context)?;
        match self.state.streams[stream].capture.clone() {
            Some(_) if is_external => return self.submit_to(stream, Work::Record(event)).map(drop),
            None if is_external => return Err(Code::ILLEGAL_STATE.into()),
            Some(cursor) => self.state.events[event].recording = Recording::Captured(cursor),
            None => {
                let time = Arc::new(OnceLock::new());
                let clock = self.submit_to(stream, Work::Timestamp(time.clone()))?;
                self.state.set_recorded_work(event, clock.unwrap_or_default(), time);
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
                self.require_open_capture(&cursor).and(Err(Code::ILLEGAL_STATE.into()))
            }
            _ if is_external => Err(Code::ILLEGAL_STATE.into()),
            Recording::Never => Ok(()),
            Recording::Captured(cursor) => self.join_capture(stream, cursor),
            Recording::Work(..) if is_captured => Err(self.fail_capture_of(stream, Code::CAPTURE_ISOLATION)),
            Recording::Work(work, _) => {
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

    /// The time is the host's, since the virtual GPU keeps none of its own.
    pub fn milliseconds_between(&mut self, start: EventHandle, end: EventHandle) -> Result<f32> {
        let ((first, from), (last, to)) = (self.timing_of(start)?, self.timing_of(end)?);
        self.query(self.state.events[start].context, &first)?;
        self.query(self.state.events[end].context, &last)?;
        self.runtime.reporter.count(Counter::EventTimings);
        let (&from, &to) = from.get().zip(to.get()).ok_or(Code::NOT_READY)?;
        Ok(((to - from).as_secs_f32() - (from - to).as_secs_f32()) * 1e3)
    }

    /// The work before an event, and the time at which that ended.
    fn timing_of(&self, event: EventHandle) -> Result<(Clock, Arc<OnceLock<Instant>>)> {
        match self.state.events.get(event)? {
            Event { recording: Recording::Captured(cursor), .. } => {
                self.require_open_capture(cursor)?;
                Err(Code::CAPTURED_EVENT.into())
            }
            Event { is_timed: true, recording: Recording::Work(work, time), .. } => Ok((work.clone(), time.clone())),
            _ => Err(Code::INVALID_HANDLE.into()),
        }
    }

    fn work_before(&mut self, event: EventHandle) -> Result<(ContextHandle, Clock)> {
        let work = match self.state.events.get(event)?.recording.clone() {
            Recording::Never => Clock::default(),
            Recording::Work(work, _) => work,
            Recording::Captured(cursor) => {
                self.require_open_capture(&cursor)?;
                return Err(self.invalidate_captures(&[cursor.capture], Code::CAPTURED_EVENT));
            }
        };
        self.forbid_during_capture()?;
        Ok((self.state.events[event].context, work))
    }
}
