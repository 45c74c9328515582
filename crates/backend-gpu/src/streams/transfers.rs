//! Copies and fills.

use super::{Awaited, NodeOf, Streams};
use crate::contexts::Unseen;
use crate::downloads::Copied;
use crate::memory::Object;
use crate::timing::Work;
use crate::{Handle, Status};
use findings::{AccessKind, HostProblem, MemoryObject, ObjectKind, SpanWork};
use host::Call;
use host::order::{Access, Actor};
use rules::Result;
use rules::options::SYNCHRONOUS_MEMORY_OPERATIONS;
use rules::transfers::{self, Blocking, Extent, HostWait, Request, Residence, Side, Transfer};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A copy of this many bytes that takes seconds is waiting for earlier work.
const MAX_QUICK_COPY: u64 = 256 << 20;

/// The bytes that one side touches.
pub(super) struct Touched {
    pub side: Side,
    pub extent: Extent,
    writes: bool,
    pub object: Option<Arc<Object>>,
    /// A `__device__` or `__constant__` variable.
    variable: Option<MemoryObject>,
}

impl Touched {
    pub fn kind(&self) -> AccessKind {
        if self.writes { AccessKind::Write } else { AccessKind::Read }
    }
    fn hull(&self) -> Range<u64> {
        self.side.address..self.side.address.saturating_add(self.side.span(self.extent))
    }

    pub fn access(&self) -> Option<Access> {
        let object = self.variable.as_ref().or_else(|| self.object.as_ref()?.for_ordering())?;
        Some(Access::plain(object, self.writes, self.side.ranges(self.extent, object.address)))
    }
}

impl Streams {
    /// Checks and runs a copy or a fill. `run` is the program's own call.
    pub fn transfer(
        &'static self,
        call: &Call,
        handle: Handle,
        (request, blocking): (Request, Blocking),
        run: impl FnOnce() -> Status,
    ) -> Result {
        let mut touched = self.touched_by(&request);
        touched.retain(|it| !it.extent.contains(&0));
        for it in &touched {
            self.objects.check_range(it.kind(), it.side.address, it.side.span(it.extent))?;
        }
        if touched.is_empty() {
            return Ok(run()?);
        } else if self.contexts.is_captured(handle) {
            self.downloads_in(call, &request).iter().for_each(|copy| self.arrivals.give_up(copy));
            return Ok(run().map(|()| self.add_transfer_node(call, NodeOf::CapturedStream(handle), &request))?);
        }
        let is_strict = || self.driver.context_flags().is_ok_and(|flags| flags & SYNCHRONOUS_MEMORY_OPERATIONS != 0);
        let residence = |it: &Touched| self.objects.residence(&it.side, it.object.as_ref());
        let wait = match &request {
            Request::Copy(_) => {
                transfers::copy_waits(residence(&touched[1]), residence(&touched[0]), blocking, is_strict)
            }
            Request::Fill(_) => transfers::fill_waits(residence(&touched[0]), blocking, is_strict),
            Request::Batch(_) => HostWait::Nothing,
            // Whoever sees the word learns how far the stream has got.
            Request::Word { .. } => return Ok(self.enqueue_opaque(Some(handle), run)?),
        };
        // While the driver waits inside a copy it makes no other, so the monitor could not look at a stuck kernel.
        if wait != HostWait::Nothing && self.contexts.current().is_some_and(|it| it.has_parking_kernel.load(Relaxed)) {
            self.contexts.waiting(|| self.driver.wait(handle))?;
        }
        let stream = self.contexts.stream(handle);
        let run = || match self.contexts.current().filter(|_| self.reporter.settings.profile) {
            Some(context) => self.timings.time(&context, handle, self.timed_work(&touched, wait), run).0,
            None => run(),
        };
        self.enqueue(
            || match wait {
                HostWait::Nothing | HostWait::EarlierWork => self.run_transfer(&touched, run),
                _ => self.waiting_for(call, Awaited::Stream(handle), || self.run_transfer(&touched, run)),
            },
            |timeline| {
                if wait == HostWait::AllDevices {
                    timeline.host_waited_for_all();
                }
                let (is_recorded, actor) = (!timeline.is_gated(), Actor::of_transfer(call.name, blocking, wait));
                let accesses = touched.iter().filter_map(Touched::access).collect();
                let stamp = self.add_work(timeline, stream, actor, || call.stack(), accesses);
                let in_flight = &self.contexts.in_flight;
                match wait {
                    HostWait::Nothing => {
                        return in_flight
                            .add(Some(stream), Unseen { writes: !is_recorded, progress: true, end: false });
                    }
                    HostWait::EarlierWork => timeline.host_waited_before(stream, stamp),
                    HostWait::Completion | HostWait::AllDevices => timeline.host_waited_for_stream(stream),
                }
                in_flight.waited_for_stream(stream);
            },
        )?;
        for copy in self.downloads_in(call, &request) {
            // The host does not wait for a batch, even one to pageable memory.
            if copy.target.is_none() && wait == HostWait::Nothing {
                self.arrivals.give_up(&copy)
            } else {
                self.arrivals.add(copy, || call.stack())
            }
        }
        if let Request::Batch(copies) = &request
            && let Some(misuse) = transfers::dependency_in(copies.iter().map(|(copy, _)| copy))
        {
            self.reporter.error_in_call(call, HostProblem::ApiError(misuse));
        }
        Ok(())
    }

    /// A batch counts as one copy, in the direction of its last.
    fn timed_work(&self, touched: &[Touched], wait: HostWait) -> Work {
        let residence = |it: &Touched| self.objects.residence(&it.side, it.object.as_ref());
        let is_on_host = |writes| {
            touched
                .iter()
                .rfind(|it| it.writes == writes)
                .map(|it| matches!(residence(it), Residence::Pageable | Residence::Pinned))
        };
        let bytes = touched.iter().filter(|it| it.writes).map(|it| it.extent.iter().product::<u64>()).sum();
        let what = match (is_on_host(false), is_on_host(true)) {
            (None, _) => SpanWork::Fill(bytes),
            (_, Some(true)) => SpanWork::CopyToHost(bytes),
            (Some(true), _) => SpanWork::CopyToDevice(bytes),
            (Some(false), _) => SpanWork::CopyOnDevice(bytes),
        };
        let is_asynchronous =
            wait == HostWait::Nothing && touched.iter().all(|it| residence(it) != Residence::Pageable);
        Work { what, measurement: None, is_asynchronous }
    }

    /// The copies to the host from memory that was filled with poison.
    fn downloads_in(&self, call: &Call, request: &Request) -> Vec<Copied> {
        let download = |&transfer: &Transfer| {
            let allocation = self.objects.around(transfer.from.address).filter(|it| it.is_poisoned)?;
            let (part, target) =
                (self.objects.holding(transfer.from.address), self.objects.around(transfer.to.address));
            let is_to_host = matches!(
                self.objects.residence(&transfer.to, target.as_ref()),
                Residence::Pageable | Residence::Pinned
            );
            let part = part.filter(|part| !Arc::ptr_eq(part, &allocation));
            (is_to_host && !transfer.extent.contains(&0)).then_some(Copied {
                call: call.name,
                transfer,
                allocation,
                part,
                target,
            })
        };
        match request {
            Request::Copy(copy) => download(copy).into_iter().collect(),
            Request::Batch(copies) => copies.iter().filter_map(|(copy, _)| download(copy)).collect(),
            Request::Fill(_) | Request::Word { .. } => Vec::new(),
        }
    }

    pub(crate) fn check_downloads(&self) {
        self.arrivals.check_pending(|| self.timeline.lock().is_idle());
    }

    /// The driver has told the program where a variable is.
    pub fn variable_found(&self, name: String, address: u64, size: u64) {
        let variable =
            MemoryObject { name: Some(name), ..MemoryObject::new(ObjectKind::GlobalVariable, address, size) };
        self.variables.write().insert(address, variable);
    }

    fn variable_at(&self, address: u64) -> Option<MemoryObject> {
        let variables = self.variables.read();
        variables.range(..=address).next_back().map(|(_, it)| it).filter(|it| address - it.address < it.size).cloned()
    }

    /// A copy's source comes before its destination.
    pub(super) fn touched_by(&self, request: &Request) -> Vec<Touched> {
        let touch = |side: Side, extent, writes| {
            let object = self.objects.around(side.address);
            let variable = if object.is_none() { self.variable_at(side.address) } else { None };
            Touched { side, extent, writes, object, variable }
        };
        let of_copy = |copy: &Transfer| [touch(copy.from, copy.extent, false), touch(copy.to, copy.extent, true)];
        match request {
            Request::Copy(copy) => of_copy(copy).into(),
            Request::Fill(fill) | Request::Word { fill, .. } => vec![touch(fill.to, fill.extent, true)],
            // A source that is read during the call is not in use afterwards.
            Request::Batch(copies) => {
                let sides =
                    |(copy, is_read_now): &(Transfer, bool)| of_copy(copy).into_iter().skip(usize::from(*is_read_now));
                copies.iter().flat_map(sides).collect()
            }
        }
    }

    fn run_transfer(&self, touched: &[Touched], run: impl FnOnce() -> Status) -> Status {
        // The driver may do a copy of pinned memory on this thread.
        for it in touched {
            if let Some(object) = &it.object
                && object.is_guarded()
                && let Some(object) = object.for_ordering()
            {
                self.timeline.lock().races.open_for_driver(object, it.hull(), it.writes);
            }
        }
        let is_quick = touched.iter().all(|it| it.side.span(it.extent) <= MAX_QUICK_COPY);
        if is_quick { self.contexts.waiting(run) } else { run() }
    }
}
