//! Races between streams and with the host: the program's calls that queue work or wait for it.
//!
//! The rules are those of [`host::order`]. As there, pages that pending work uses are protected. But the driver takes
//! protected managed memory from the device too, so that is closed only while the device is idle.

mod functions;
mod graphs;
mod host_accesses;
mod operations;
mod refusals;
mod timeline;
mod transfers;

pub use graphs::{Node, NodeOf};
pub use operations::{begin_operation, forget_results, is_in_operation, result_allocated};

use crate::contexts::{Stream, Unseen};
use crate::downloads::Arrivals;
use crate::history::History;
use crate::timing::Timings;
use crate::{Contexts, Driver, Handle, ObjectTable, Status};
use findings::{Check, HostStack, Limit, UncheckedReason, UncheckedSubject};
use host::order::{Access, Actor, CaptureRole, HostMemory, Operation, Stamp, StreamRaces};
use host::{Call, HostFunctions, Reporter};
use host_accesses::in_driver;
use parking_lot::Mutex;
use platform::threads;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use timeline::Timeline;

pub struct Streams {
    driver: &'static dyn Driver,
    reporter: &'static Reporter,
    objects: &'static ObjectTable,
    contexts: &'static Contexts,
    timings: &'static Timings,
    pub(crate) timeline: Mutex<Timeline>,
    arrivals: Arrivals,
    pub functions: HostFunctions,
    /// By address.
    variables: parking_lot::RwLock<std::collections::BTreeMap<u64, findings::MemoryObject>>,
}

/// What the host has waited for.
#[derive(Clone, Copy)]
pub enum Awaited {
    Stream(Handle),
    Event(Handle),
    /// Without a handle, the calling thread's.
    Context(Option<Handle>),
}

impl Streams {
    pub(crate) fn new(
        driver: &'static dyn Driver,
        reporter: &'static Reporter,
        objects: &'static ObjectTable,
        contexts: &'static Contexts,
        timings: &'static Timings,
        history: &'static Mutex<History>,
    ) -> Streams {
        let mut races = StreamRaces::new(reporter, HostMemory::Real);
        races.name_parts_by(|address| Some(objects.all.try_read()?.pooled.around(address)?.describe()));
        let timeline = Mutex::new(Timeline::new(races));
        Streams {
            driver,
            reporter,
            objects,
            contexts,
            timings,
            timeline,
            arrivals: Arrivals::new(reporter, history),
            functions: HostFunctions::new(reporter),
            variables: Default::default(),
        }
    }

    pub fn created(&self, call: &Call, handle: Handle, non_blocking: bool) {
        let (stream, stack) = (self.contexts.stream_created(handle), call.stack());
        self.timeline.lock().create(stream, non_blocking, stack);
    }

    pub fn destroyed(&self, handle: Handle) {
        self.contexts.stream_destroyed(handle);
    }

    pub fn event_recorded(&self, event: Handle, handle: Handle) {
        let (is_captured, stream) = (self.contexts.is_captured(handle), self.contexts.stream(handle));
        let mut timeline = self.timeline.lock();
        if let Some(known) = timeline.known_events.get_mut(&event) {
            known.is_recorded = true;
        }
        timeline.functions.recorded(event, Some(stream).filter(|_| !is_captured));
        if is_captured {
            timeline.forget_event(event)
        } else {
            timeline.record(event, stream)
        }
        threads::with_locks_ignored(false, || threads::release(event.0 as usize));
    }

    pub fn event_destroyed(&self, call: &Call, event: Handle) {
        host::lifelines::end(host::lifelines::Sort::Event, event.0, || call.stack());
        let mut timeline = self.timeline.lock();
        timeline.forget_event(event);
        timeline.functions.recorded(event, None);
        timeline.known_events.remove(&event);
    }

    pub fn waits_for(&self, handle: Handle, event: Handle) {
        if !self.contexts.is_captured(handle) {
            let stream = self.contexts.stream(handle);
            threads::with_locks_ignored(false, || threads::acquire(event.0 as usize));
            self.timeline.lock().wait_for_event(stream, event);
        }
    }

    /// `None` for a context that is not known, which may stand for any.
    pub(crate) fn device_of(&self, context: Option<Handle>) -> Option<u32> {
        let context = match context {
            Some(handle) => self.contexts.find(|context| context.handle == handle),
            None => self.contexts.current(),
        };
        context.map(|context| context.device)
    }

    pub fn host_waited(&self, awaited: Awaited) {
        let in_flight = &self.contexts.in_flight;
        let mut timeline = self.timeline.lock();
        match awaited {
            Awaited::Stream(handle) => {
                let stream = self.contexts.stream(handle);
                let name = timeline.name(stream);
                timeline.races.stream_awaited(&name);
                timeline.host_waited_for_stream(stream);
                in_flight.waited_for_stream(stream);
            }
            Awaited::Event(event) => {
                threads::with_locks_ignored(false, || threads::acquire(event.0 as usize));
                let clock = timeline.event(event);
                timeline.host_waited(&clock);
            }
            Awaited::Context(context) => {
                let device = self.device_of(context);
                match device {
                    Some(device) => timeline.host_waited_for_device(device),
                    None => timeline.host_waited_for_all(),
                }
                in_flight.waited_for_device(device);
            }
        }
        self.protect_pending(&mut timeline);
    }

    fn protect_pending(&self, timeline: &mut Timeline) {
        timeline
            .races
            .set_device_may_write(timeline.calls_in_progress > 0 || self.contexts.in_flight.may_write_unseen());
        timeline.races.protect_pending();
    }

    /// The stream is about to get work that may run the host's code, or wait for it.
    pub fn gate(&self, handle: Handle) {
        if !self.contexts.is_captured(handle) {
            let stream = self.contexts.stream(handle);
            self.timeline.lock().gate(stream);
            self.contexts.in_flight.add(Some(stream), Unseen { end: true, ..Unseen::default() });
        }
    }

    /// Runs a call that hands work to the device, and then `note`, if it has succeeded.
    pub(crate) fn enqueue(&self, run: impl FnOnce() -> Status, note: impl FnOnce(&mut Timeline)) -> Status {
        let mut timeline = self.timeline.lock();
        timeline.calls_in_progress += 1;
        timeline.races.set_device_may_write(true);
        timeline.races.set_managed_open(true);
        drop(timeline);
        let not_in_trial = self.contexts.beside_others();
        let status = in_driver(run);
        drop(not_in_trial);
        let mut timeline = self.timeline.lock();
        timeline.calls_in_progress -= 1;
        if status.is_ok() {
            note(&mut timeline);
        }
        if timeline.calls_in_progress == 0 && timeline.races.has_pending_managed() {
            let contexts = self.contexts.all();
            if contexts.iter().all(|context| self.contexts.settle(context)) {
                timeline.races.set_managed_open(false);
            }
        }
        self.protect_pending(&mut timeline);
        status
    }

    /// Runs a call whose work is not followed: it may touch anything, wait for anything and tell the host.
    pub fn enqueue_opaque(&self, stream: Option<Handle>, run: impl FnOnce() -> Status) -> Status {
        let is_captured = stream.is_some_and(|handle| self.contexts.is_captured(handle));
        let stream = stream.map(|handle| self.contexts.stream(handle));
        self.lose_track(&mut self.timeline.lock());
        self.enqueue_unseen(stream, run, |timeline| {
            if let Some(stream) = stream {
                if matches!(timeline.graphs.role_of_plain_work(), CaptureRole::Beside(..)) && !is_captured {
                    self.list_work_beside_capture();
                }
                timeline.issue(stream);
            }
        })
    }

    /// Like [`Streams::enqueue`], for work that gives no sign of what it does or of how far it has got.
    fn enqueue_unseen(
        &self,
        stream: Option<Stream>,
        run: impl FnOnce() -> Status,
        note: impl FnOnce(&mut Timeline),
    ) -> Status {
        if let Some(context) = self.contexts.current() {
            context.may_wait_for_host.store(true, Relaxed);
        }
        let run = || {
            let _launching = self.contexts.launching.read_recursive();
            run()?;
            self.contexts.in_flight.add(stream, Unseen { writes: true, progress: true, end: false });
            Ok(())
        };
        self.enqueue(run, note)
    }

    /// Work that is not followed may order anything, so all work so far counts as done.
    pub(crate) fn lose_track(&self, timeline: &mut Timeline) {
        if timeline.races.has_pending() && !timeline.is_idle() {
            self.list_unfollowed_work(timeline);
        }
        timeline.assume_all_done();
    }

    /// With one stream and no memory that the host can reach, there was no race to miss.
    fn list_unfollowed_work(&self, timeline: &Timeline) {
        if timeline.has_concurrency || self.objects.has_guarded() {
            self.reporter.limit_hit(UncheckedSubject::StreamRaces, Limit::UnfollowedWork, &[Check::Race]);
        }
    }

    pub(crate) fn add_work(
        &self,
        timeline: &mut Timeline,
        stream: Stream,
        actor: Actor,
        stack: impl FnOnce() -> HostStack,
        accesses: Vec<Access>,
    ) -> Stamp {
        let ((stamp, clock), submitted) = (timeline.issue(stream), threads::tick());
        let is_kernel = matches!(actor, Actor::Kernel(_));
        if submitted.as_ref().is_some_and(|now| timeline.meets_kernel_of_other_thread(now, is_kernel)) {
            self.reporter.unchecked(UncheckedSubject::ThreadRaces, UncheckedReason::KernelsOfThreads, &[Check::Race]);
        }
        if accesses.is_empty() {
            return stamp;
        }
        let (name, capture) = (timeline.name(stream), timeline.graphs.role_of_plain_work());
        if timeline.is_gated() || !self.reporter.settings.has(Check::Race) {
            self.list_unfollowed_work(timeline);
            if !is_kernel {
                let work = || {
                    let mut work = Node::new(actor, stack());
                    work.accesses = accesses;
                    work
                };
                self.estimate_work(timeline, name, work);
            }
        } else {
            self.compare_with_unobserved(timeline, &timeline.races.with_all_waits(&clock), &accesses);
            let operation = Operation { stamp, clock, stream: name, actor, stack: stack(), submitted, capture };
            timeline.races.finished(self.reporter, Arc::new(operation), accesses);
        }
        stamp
    }
}
