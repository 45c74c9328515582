//! Races between streams and with the host: the program's calls that queue work or wait for it.
//!
//! The rules are those of [`crate::order`]. As there, pages that pending work uses are protected. But the driver takes
//! protected managed memory from the device too, so that is closed only while the device is idle.

use super::host_accesses::in_driver;
use super::in_flight::Unseen;
use super::objects::Object;
use super::timeline::Timeline;
use super::{Backend, Handle, Status};
use crate::Call;
use crate::options::SYNCHRONOUS_MEMORY_OPERATIONS;
use crate::order::{Access, Actor, Operation};
use crate::raw::PAGE;
use findings::{AccessKind, Check, HostStack, MemoryObject, ObjectKind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A copy of more rows takes no part in races.
const MAX_ROWS: u64 = 4096;
/// A copy of this many bytes that takes seconds is waiting for earlier work.
const MAX_QUICK_COPY: u64 = 256 << 20;

/// One side of a copy or a fill.
#[derive(Clone, Copy)]
pub struct Rows {
    pub access: AccessKind,
    pub address: u64,
    pub width: u64,
    pub height: u64,
    pub pitch: u64,
}

impl Rows {
    pub fn one(access: AccessKind, address: u64, width: u64) -> Rows {
        Rows { access, address, width, height: 1, pitch: 0 }
    }

    /// From the first byte of the first row to the last byte of the last.
    fn extent(&self) -> u64 {
        let is_empty = self.width == 0 || self.height == 0;
        if is_empty { 0 } else { self.pitch.saturating_mul(self.height - 1).saturating_add(self.width) }
    }
}

/// What the host has waited for.
#[derive(Clone, Copy)]
pub enum Awaited {
    Stream(Handle),
    Event(Handle),
    Context,
}

impl Object {
    /// As [`crate::order`] is to see it. `None` if the host could race on it, but it has no pages of its own.
    pub(super) fn for_ordering(&self) -> Option<&MemoryObject> {
        let has_own_pages =
            self.bytes().start.is_multiple_of(PAGE) && self.reach() >= self.bytes().end.next_multiple_of(PAGE);
        (!self.is_freed() && (has_own_pages || !self.is_guarded())).then_some(&self.description)
    }

    pub(super) fn is_guarded(&self) -> bool {
        matches!(self.description.kind, ObjectKind::Managed | ObjectKind::Pinned)
    }
}

impl Backend {
    pub fn stream_created(&self, call: &Call, stream: Handle, non_blocking: bool) {
        let stack = call.stack();
        self.timeline.lock().create(stream, non_blocking, stack);
    }

    pub fn stream_destroyed(&self, stream: Handle) {
        self.in_flight.stream_destroyed(stream);
    }

    pub fn event_recorded(&self, event: Handle, stream: Handle) {
        let is_captured = self.is_captured(stream);
        let mut timeline = self.timeline.lock();
        if is_captured { timeline.forget_event(event) } else { timeline.record(event, stream) }
    }

    pub fn event_destroyed(&self, event: Handle) {
        self.timeline.lock().forget_event(event);
    }

    pub fn stream_waits_for(&self, stream: Handle, event: Handle) {
        if !self.is_captured(stream) {
            self.timeline.lock().wait_for_event(stream, event);
        }
    }

    pub fn host_waited(&self, awaited: Awaited) {
        let mut timeline = self.timeline.lock();
        match awaited {
            Awaited::Stream(stream) => timeline.host_waited_for_stream(stream),
            Awaited::Event(event) => {
                let clock = timeline.event(event);
                timeline.host_waited(&clock);
            }
            Awaited::Context => timeline.host_waited_for_all(),
        }
        self.in_flight.waited_for(awaited);
        self.protect_pending(&mut timeline);
    }

    fn protect_pending(&self, timeline: &mut Timeline) {
        timeline.races.set_device_may_write(timeline.calls_in_progress > 0 || self.in_flight.may_write_unseen());
        timeline.races.protect_pending();
    }

    /// The stream is about to get work that may run the host's code, or wait for it.
    pub fn gate(&self, stream: Handle) {
        if !self.is_captured(stream) {
            self.timeline.lock().gate(stream);
            self.in_flight.add(Some(stream), Unseen { end: true, ..Unseen::default() });
        }
    }

    pub(super) fn is_captured(&self, stream: Handle) -> bool {
        self.is_capturing() && self.driver.is_capturing(stream)
    }

    /// Runs a call that hands work to the device, and then `note`, if it has succeeded.
    pub(super) fn enqueue(&'static self, run: impl FnOnce() -> Status, note: impl FnOnce(&mut Timeline)) -> Status {
        let mut timeline = self.timeline.lock();
        timeline.calls_in_progress += 1;
        timeline.races.set_device_may_write(true);
        timeline.races.set_managed_open(true);
        drop(timeline);
        let status = in_driver(run);
        let mut timeline = self.timeline.lock();
        timeline.calls_in_progress -= 1;
        if status.is_ok() {
            note(&mut timeline);
        }
        if timeline.calls_in_progress == 0 && timeline.races.has_pending_managed() {
            let contexts = self.contexts.read().clone();
            if contexts.iter().all(|context| self.settle(context)) {
                timeline.races.set_managed_open(false);
            }
        }
        self.protect_pending(&mut timeline);
        status
    }

    /// Runs a call whose work is not followed: it may touch anything, wait for anything and tell the host.
    pub fn enqueue_opaque(&'static self, stream: Option<Handle>, run: impl FnOnce() -> Status) -> Status {
        self.context().iter().for_each(|context| context.may_wait_for_host.store(true, Relaxed));
        self.timeline.lock().assume_all_done();
        let run = || {
            let _launching = self.launching.read_recursive();
            run().inspect(|()| self.in_flight.add(stream, Unseen { writes: true, progress: true, end: false }))
        };
        self.enqueue(run, |timeline| {
            if let Some(stream) = stream {
                timeline.issue(stream);
            }
        })
    }

    /// Checks and runs a copy or a fill. Without `is_async`, a copy is over when the call returns.
    pub fn transfer(
        &'static self,
        call: &Call,
        (stream, is_async): (Handle, bool),
        sides: &[Rows],
        run: impl FnOnce() -> Status,
    ) -> crate::Result {
        sides.iter().try_for_each(|side| self.check_range(side.access, side.address, side.extent()))?;
        if self.is_captured(stream) {
            return Ok(run()?);
        }
        let objects: Vec<_> = sides.iter().map(|side| self.object_around(side.address)).collect();
        let is_on_device =
            |object: &Option<Arc<Object>>| object.as_ref().is_some_and(|it| it.description.kind == ObjectKind::Device);
        // The driver does a copy at once if it ends in pageable memory, or does not involve the device.
        let may_be_pageable = objects.last().is_none_or(Option::is_none);
        let always_waits = || self.driver.context_flags().is_ok_and(|flags| flags & SYNCHRONOUS_MEMORY_OPERATIONS != 0);
        let is_waited_for = may_be_pageable
            || (!is_async && (sides.len() > 1 || !objects.iter().any(is_on_device) || always_waits()))
            || (sides.len() > 1 && objects.iter().all(|it| it.as_ref().is_none_or(|it| it.is_on_host())));
        let access = |(side, object): (&Rows, &Option<Arc<Object>>)| {
            let object = object.as_ref()?.for_ordering().filter(|_| side.extent() > 0 && side.height <= MAX_ROWS)?;
            let starts = (0..side.height).map(|row| side.address - object.address + row * side.pitch);
            Some(Access::plain(object, side.access == AccessKind::Write, starts.map(|start| start..start + side.width)))
        };
        let run = || {
            // The driver may do a copy of pinned memory on this thread.
            for (side, object) in sides.iter().zip(&objects) {
                if let Some(object) = object.as_ref().filter(|it| it.is_guarded()).and_then(|it| it.for_ordering()) {
                    let (bytes, writes) =
                        (side.address..side.address + side.extent(), side.access == AccessKind::Write);
                    self.timeline.lock().races.open_for_driver(object, bytes, writes);
                }
            }
            if sides.iter().all(|side| side.extent() <= MAX_QUICK_COPY) { self.waiting(run) } else { run() }
        };
        Ok(self.enqueue(run, |timeline| {
            let is_recorded = !timeline.is_gated() && sides.iter().all(|side| side.height <= MAX_ROWS);
            let accesses = sides.iter().zip(&objects).filter_map(access).collect();
            self.add_work(timeline, stream, Actor::Call(call.name), || call.stack(), accesses);
            if is_waited_for {
                timeline.host_waited_for_stream(stream);
                self.in_flight.waited_for(Awaited::Stream(stream));
            } else {
                self.in_flight.add(Some(stream), Unseen { writes: !is_recorded, progress: true, end: false });
            }
        })?)
    }

    pub(super) fn add_work(
        &self,
        timeline: &mut Timeline,
        stream: Handle,
        actor: Actor,
        stack: impl FnOnce() -> HostStack,
        accesses: Vec<Access>,
    ) {
        let (stamp, clock) = timeline.issue(stream);
        if !accesses.is_empty() && !timeline.is_gated() && self.reporter.settings.has(Check::Race) {
            let operation = Operation { stamp, clock, stream: timeline.name(stream), actor, stack: stack() };
            timeline.races.finished(self.reporter, Arc::new(operation), accesses);
        }
    }
}
