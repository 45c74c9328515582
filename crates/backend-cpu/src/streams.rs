//! Streams, and the order that they give to work.

use super::graph::Cursor;
use super::handles::{ContextHandle, Handled, StreamHandle};
use super::work::{Task, Work};
use super::{AttributeValue, LaunchAttributes, Session, State};
use findings::{HandleKind, StreamName};
use hardware::transfers::SUBMIT_SECONDS;
use host::lifelines::Need;
use host::order::Clock;
use rules::Result;
use rules::options::STREAM_ATTRIBUTE;
use rules::streams::{self, LEGACY, NON_BLOCKING, PER_THREAD, StreamKind};
use std::cell::Cell;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, Default)]
pub struct StreamOptions {
    pub flags: u32,
    pub priority: i32,
}

impl StreamOptions {
    pub const GREATEST_PRIORITY: i32 = -5;
}

pub(super) struct Stream {
    pub context: ContextHandle,
    pub name: StreamName,
    flags: u32,
    /// These affect only speed.
    pub attributes: LaunchAttributes,
    /// All work that has been put on the stream.
    pub tail: Clock,
    pub capture: Option<Cursor>,
}

impl Handled for Stream {
    type Handle = StreamHandle;
    const KIND: HandleKind = HandleKind::Stream;
}

impl Stream {
    fn new(context: ContextHandle, name: StreamName, options: StreamOptions) -> Stream {
        let (flags, attributes) = (options.flags, LaunchAttributes::with_priority(options.priority));
        Stream { context, name, flags, attributes, tail: Clock::default(), capture: None }
    }

    /// Whether it is ordered with the legacy stream.
    pub fn is_blocking(&self) -> bool {
        self.kind() != StreamKind::NonBlocking
    }

    fn kind(&self) -> StreamKind {
        StreamKind::of(&self.name)
    }
}

/// A number for the calling thread that, unlike the system's, is never reused.
pub(super) fn thread_number() -> u64 {
    thread_local!(static NUMBER: Cell<u64> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        NUMBER.set(super::handles::fresh_number());
    }
    NUMBER.get()
}

impl State {
    pub(super) fn add_legacy_stream(&mut self, context: ContextHandle) -> StreamHandle {
        self.streams.add(Stream::new(context, StreamName::Legacy, StreamOptions::default()))
    }
}

impl Session<'_> {
    /// Turns what the program passed into the handle of a live stream.
    pub(super) fn stream(&mut self, handle: StreamHandle) -> Result<StreamHandle> {
        let state = &mut *self.state;
        match streams::resolve(handle.0, self.call.per_thread) {
            LEGACY => Ok(state.contexts[self.context].legacy_stream),
            PER_THREAD => {
                state.may_run_concurrently = true;
                let new =
                    || state.streams.add(Stream::new(self.context, StreamName::PerThread, StreamOptions::default()));
                Ok(*state.contexts[self.context].per_thread_streams.entry(thread_number()).or_insert_with(new))
            }
            _ => state.streams.get(handle).map(|_| handle),
        }
    }

    /// For a call that a capture can take.
    pub(super) fn stream_for_work(&mut self, handle: StreamHandle) -> Result<StreamHandle> {
        let stream = self.stream(handle)?;
        self.forbid_implicit_dependency(stream)?;
        self.require_valid_capture(stream).map(|()| stream)
    }

    /// For a call that a capture cannot take.
    pub(super) fn uncaptured_stream(&mut self, handle: StreamHandle) -> Result<StreamHandle> {
        let stream = self.stream(handle)?;
        self.forbid_implicit_dependency(stream)?;
        self.forbid_capture_of(stream).map(|()| stream)
    }

    pub fn create_stream(&mut self, StreamOptions { flags, priority }: StreamOptions) -> Result<StreamHandle> {
        self.state.may_run_concurrently = true;
        self.state.created_streams += 1;
        let (number, non_blocking) = (self.state.created_streams, flags == NON_BLOCKING);
        let name = StreamName::Created { number, non_blocking, created: self.call.stack() };
        let options = StreamOptions { flags, priority: priority.clamp(StreamOptions::GREATEST_PRIORITY, 0) };
        Ok(self.state.streams.add(Stream::new(self.context, name, options)))
    }

    /// The stream's pending work goes on.
    pub fn destroy_stream(&mut self, handle: StreamHandle) -> Result {
        self.state.streams.destroy(handle, self.call, self.runtime.reporter)?;
        self.abandon_capture_from(handle);
        Ok(())
    }

    pub fn stream_id(&mut self, handle: StreamHandle) -> Result<u64> {
        Ok(self.uncaptured_stream(handle)?.0)
    }

    pub fn stream_flags(&mut self, handle: StreamHandle) -> Result<u32> {
        self.uncaptured_stream(handle).map(|stream| self.state.streams[stream].flags)
    }

    pub fn stream_device(&mut self, handle: StreamHandle) -> Result<u32> {
        let stream = self.uncaptured_stream(handle)?;
        self.device_of(self.state.streams[stream].context)
    }

    pub fn stream_context(&mut self, handle: StreamHandle) -> Result<ContextHandle> {
        self.stream_for_work(handle).map(|stream| self.state.streams[stream].context)
    }

    pub fn stream_priority(&mut self, handle: StreamHandle) -> Result<i32> {
        let stream = self.stream_for_work(handle)?;
        Ok(self.state.streams[stream].attributes.priority().clamp(StreamOptions::GREATEST_PRIORITY, 0))
    }

    pub fn stream_attribute(&mut self, handle: StreamHandle, id: u32) -> Result<AttributeValue> {
        let stream = self.stream(handle)?;
        self.state.streams[stream].attributes.get(&STREAM_ATTRIBUTE, id)
    }

    pub fn set_stream_attribute(&mut self, handle: StreamHandle, id: u32, value: AttributeValue) -> Result {
        let stream = self.stream(handle)?;
        self.state.streams[stream].attributes.set(&STREAM_ATTRIBUTE, id, value)
    }

    pub fn copy_stream_attributes(&mut self, to: StreamHandle, from: StreamHandle) -> Result {
        let (to, from) = (self.stream(to)?, self.stream(from)?);
        self.state.streams[to].attributes = self.state.streams[from].attributes.clone();
        Ok(())
    }

    pub fn synchronize_stream(&mut self, handle: StreamHandle) -> Result {
        let (context, work) = self.work_on(handle)?;
        let stream = self.stream(handle)?;
        self.runtime.races.lock().stream_awaited(&self.state.streams[stream].name);
        self.wait(context, &work)
    }

    pub fn query_stream(&mut self, handle: StreamHandle) -> Result {
        let (context, work) = self.work_on(handle)?;
        self.query(context, &work)
    }

    fn work_on(&mut self, handle: StreamHandle) -> Result<(ContextHandle, Clock)> {
        let id = self.uncaptured_stream(handle)?;
        self.forbid_during_capture()?;
        let stream = &self.state.streams[id];
        let mut work = stream.tail.clone();
        self.state.contexts[stream.context].work.await_with(stream.kind(), &mut work);
        Ok((stream.context, work))
    }

    /// Puts work on a stream, or in the graph that the stream is captured into.
    pub fn submit(&mut self, handle: StreamHandle, work: Work) -> Result {
        let stream = self.stream_for_work(handle)?;
        self.submit_to(stream, work).map(drop)
    }

    /// Like [`Session::submit`], for work that needs an object of a library's if it becomes a node.
    pub fn submit_needing(&mut self, handle: StreamHandle, work: Work, need: Option<Need>) -> Result {
        let stream = self.stream_for_work(handle)?;
        self.submit_task(stream, Task { needs: Vec::from_iter(need), ..Task::new(work, self.call) }).map(drop)
    }

    /// Puts work on a stream that no graph can hold.
    pub fn submit_uncaptured(&mut self, handle: StreamHandle, work: Work) -> Result {
        let stream = self.uncaptured_stream(handle)?;
        self.submit_to(stream, work).map(drop)
    }

    /// Returns the work with all that is ordered before it, unless it was captured.
    pub(super) fn submit_to(&mut self, stream: StreamHandle, work: Work) -> Result<Option<Clock>> {
        self.submit_task(stream, Task::new(work, self.call))
    }

    pub(super) fn submit_task(&mut self, stream: StreamHandle, task: Task) -> Result<Option<Clock>> {
        if self.state.streams[stream].capture.is_some() {
            return self.capture(stream, task).map(|()| None);
        }
        let task = Arc::new(self.as_plain_work(task));
        let mut clock = self.begin_on(stream)?;
        self.spend_on_host(SUBMIT_SECONDS);
        self.enqueue(stream, &mut clock, task, None);
        self.end_on(stream, &clock);
        Ok(Some(clock))
    }

    /// All that the next work on a stream is ordered after.
    pub(super) fn begin_on(&mut self, id: StreamHandle) -> Result<Clock> {
        self.forbid_implicit_dependency(id)?;
        let stream = &self.state.streams[id];
        let context = &self.state.contexts[stream.context];
        let mut clock = stream.tail.clone();
        clock.join(&self.runtime.races.lock().known_done());
        context.work.order_before(stream.kind(), &mut clock);
        Ok(clock)
    }

    /// Makes `clock` the stream's last work, and runs what is ready.
    pub(super) fn end_on(&mut self, id: StreamHandle, clock: &Clock) {
        let state = &mut *self.state;
        let stream = &mut state.streams[id];
        let context = &mut state.contexts[stream.context];
        stream.tail.join(clock);
        context.work.add(stream.kind(), clock);
        self.runtime.run_ready(&mut self.state);
    }

    /// Whether work put on the stream now would have to wait.
    pub(super) fn is_busy(&mut self, stream: StreamHandle) -> Result<bool> {
        Ok(!self.state.queue.is_idle() && {
            let clock = self.begin_on(stream)?;
            !self.state.queue.done.includes(&clock)
        })
    }

    /// Kernels and events can only go to a stream of their own context.
    pub(super) fn require_context(&self, stream: StreamHandle, what: &str, context: ContextHandle) -> Result {
        let stream = &self.state.streams[stream];
        if stream.context == context {
            return Ok(());
        }
        let devices = [context, stream.context].map(|context| self.state.contexts[context].device);
        Err(rules::streams::foreign_stream(what, devices, &stream.name))
    }
}
