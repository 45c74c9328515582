//! Copies, of one to three dimensions.

use super::allocations::describe;
use super::handles::StreamHandle;
use super::timeline::Deed;
use super::work::{Task, Work};
use super::{Runtime, Session};
use findings::{
    AccessKind, ApiMisuse, Check, HostProblem, HostStack, Limit, MemoryObject, ObjectKind, StreamName, UncheckedSubject,
};
use hardware::transfers::{Effort, Route};
use host::order::{Access, Actor};
use platform::{Fit, PAGE, with_host_bytes, with_host_bytes_mut};
use rules::transfers::{self, Blocking, Extent, HostWait, Request, Residence, Side, Transfer, check_pitch, rows_of};
use rules::{Code, Error, Result};
use std::sync::Arc;
use vgpu::Object;

/// Nothing is ever mapped this low, so such an address is a null pointer plus an offset.
const NULL_REACH: u64 = 64 << 10;

#[derive(Clone)]
pub struct QueuedCopy {
    pub(super) transfer: Transfer,
    /// Stands in for the source, which the program is free to change once the call has returned.
    staged: Option<Arc<Object>>,
    /// Absent if it delivers a library's result, which a real GPU would make itself.
    route: Option<Route>,
}

/// The object that holds a side, or `None` for the host's pageable memory.
type Holder = Option<Arc<Object>>;

impl Runtime {
    /// Only the ends are looked at, which is where a null, stale or too short buffer shows.
    fn check_pageable(&self, side: &Side, extent: Extent, access: AccessKind) -> Result {
        let (address, span) = (side.address, side.span(extent));
        let name = if access == AccessKind::Read { "src" } else { "dst" };
        Error::require(
            self.memory.is_host_memory(address),
            name,
            format_args!("it is {address:#x}, where the host has no memory"),
        )?;
        match self.host_heap.fit(address, span) {
            Fit::NotExceeded => {}
            Fit::Unconfirmed => {
                self.reporter.limit_hit(UncheckedSubject::Program, Limit::HostBuffers, &[Check::Memory])
            }
            Fit::Exceeds { room: size } => {
                let kind = ObjectKind::HostHeap;
                let object = MemoryObject::new(kind, address, size);
                let bytes = 0..span.try_into().unwrap_or(i64::MAX);
                return Err(Code::INVALID_VALUE.because(HostProblem::OutOfBounds { access, object, bytes }));
            }
        }
        let last = address.saturating_add(span - 1);
        Error::require(
            address / PAGE == last / PAGE || self.memory.is_host_memory(last),
            name,
            format_args!("the {span} bytes at {address:#x} run past the end of the host's memory there"),
        )
    }

    pub(super) fn holder(&self, side: &Side, extent: Extent, access: AccessKind) -> Result<Holder> {
        let (memory, address) = (&self.memory, side.address);
        let in_arena = memory.arena().contains(&address);
        match memory.find(address).or_else(|| if in_arena { memory.nearest(address) } else { None }) {
            Some(object) => {
                match rules::access::judge_range(
                    object.description(),
                    object.is_freed(),
                    access,
                    address,
                    side.span(extent),
                ) {
                    Some(problem) => Err(Code::INVALID_VALUE.because(problem)),
                    None => Ok(Some(object)),
                }
            }
            None if side.is_device || in_arena => {
                let variable = self.registry.variable(address).map(|name| name.text.to_string());
                Err(Code::INVALID_VALUE.misuse(ApiMisuse::NotDeviceMemory {
                    access,
                    address,
                    variable,
                    reversed_fits: false,
                }))
            }
            None => self.check_pageable(side, extent, access).map(|()| None),
        }
    }
}

pub(super) fn access_of(side: &Side, object: &Object, extent: Extent, writes: bool) -> Access {
    Access::plain(object.description(), writes, side.ranges(extent, object.address()))
}

/// An object that only one copy knows of.
fn staging_buffer(address: u64, size: u64) -> Result<Arc<Object>> {
    let object = Object::device(describe(ObjectKind::Device, address, size, HostStack::default()));
    Ok(Arc::new(object.ok_or_else(|| {
        Code::OUT_OF_MEMORY.as_it(format_args!("copies {size} bytes, for which the host has no room"))
    })?))
}

pub(super) fn bytes_of(extent: Extent) -> u64 {
    extent.into_iter().fold(1, u64::saturating_mul)
}

/// Managed memory counts as the device's.
fn route_between([to, from]: [Residence; 2]) -> Route {
    use Residence::*;
    match (to, from) {
        (Pageable | Pinned, Pageable | Pinned) => Route::OnHost,
        (Pageable | Pinned, _) => Route::ToHost { is_pinned: to == Pinned },
        (_, Pageable | Pinned) => Route::ToDevice { is_pinned: from == Pinned },
        (Device(to), Device(from)) if to != from => Route::BetweenDevices,
        _ => Route::OnDevice,
    }
}

impl QueuedCopy {
    /// `sides` tells where its destination and its source are.
    fn new(transfer: Transfer, sides: [Residence; 2]) -> QueuedCopy {
        QueuedCopy { transfer, staged: None, route: Some(route_between(sides)) }
    }

    pub(super) fn deed(&self) -> Deed<'static> {
        let bytes = bytes_of(self.transfer.extent);
        self.route.map_or(Deed::Call(Effort { bytes, ..Effort::default() }), |route| Deed::Copy(route, bytes))
    }

    fn holders(&self, runtime: &Runtime) -> Result<(Holder, Holder)> {
        let source = || match &self.staged {
            Some(staged) => Ok(Some(staged.clone())),
            None => runtime.holder(&self.transfer.from, self.transfer.extent, AccessKind::Read),
        };
        let holders = runtime
            .holder(&self.transfer.to, self.transfer.extent, AccessKind::Write)
            .and_then(|to| Ok((to, source()?)));
        holders.map_err(|mut error| {
            if let Error::Refused(_, problem) = &mut error
                && let HostProblem::ApiError(ApiMisuse::NotDeviceMemory { access, address, reversed_fits, .. }) =
                    &mut **problem
            {
                let other = if *access == AccessKind::Write { self.transfer.from } else { self.transfer.to };
                *reversed_fits =
                    *address >= NULL_REACH && !other.is_device && runtime.memory.find(other.address).is_some();
            }
            error
        })
    }

    /// The addresses of its sides in the host's own memory, registered or not.
    pub(super) fn in_host_memory(&self, runtime: &Runtime) -> impl Iterator<Item = (u64, AccessKind)> {
        let Transfer { to, from, extent } = self.transfer;
        let sides = [Some((to, AccessKind::Write)), self.staged.is_none().then_some((from, AccessKind::Read))];
        let sides = sides.into_iter().flatten().filter(move |_| !extent.contains(&0));
        sides
            .map(|(side, access)| (side.address, access))
            .filter(|(address, _)| !runtime.memory.arena().contains(address))
    }

    /// Reads the source now, for a copy that is done later.
    fn stage(&mut self, runtime: &Runtime) -> Result {
        let (address, span) = (self.transfer.from.address, self.transfer.from.span(self.transfer.extent));
        let staged = staging_buffer(address, span)?;
        match runtime.holder(&self.transfer.from, self.transfer.extent, AccessKind::Read)? {
            Some(source) => staged.copy_from(0, &source, address - source.address(), span),
            None => with_host_bytes(address, span, |bytes| staged.write(0, bytes)),
        }
        self.staged = Some(staged);
        Ok(())
    }

    pub(super) fn perform(&self, runtime: &Runtime, task: &Task) -> Result<Vec<Access>> {
        if self.transfer.extent.contains(&0) {
            return Ok(Vec::new());
        }
        let (to, from) = self.holders(runtime)?;
        let (source, width) = (self.transfer.from.address, self.transfer.extent[0]);
        for row in rows_of(self.transfer.extent) {
            let (target, source) =
                (self.transfer.to.address + self.transfer.to.offset(row), source + self.transfer.from.offset(row));
            match (&to, &from) {
                (Some(to), Some(from)) => to.copy_from(target - to.address(), from, source - from.address(), width),
                (Some(to), None) => with_host_bytes(source, width, |bytes| to.write(target - to.address(), bytes)),
                (None, Some(from)) => {
                    with_host_bytes_mut(target, width, |bytes| from.read(source - from.address(), bytes))
                }
                (None, None) => {
                    // The two may overlap.
                    let copy = with_host_bytes(source, width, <[u8]>::to_vec);
                    with_host_bytes_mut(target, width, |bytes| bytes.copy_from_slice(&copy));
                }
            }
        }
        let is_download =
            to.as_ref().is_none_or(|to| matches!(to.description().kind, ObjectKind::Pinned | ObjectKind::Registered));
        if let Some(from) = from.as_ref().filter(|_| is_download && self.staged.is_none()) {
            runtime.check_download(&self.transfer, from, task);
        }
        let written = to.map(|object| access_of(&self.transfer.to, &object, self.transfer.extent, true));
        let read = from
            .filter(|_| self.staged.is_none())
            .map(|object| access_of(&self.transfer.from, &object, self.transfer.extent, false));
        Ok(written.into_iter().chain(read).collect())
    }
}

impl Session<'_> {
    pub fn transfer(&mut self, request: Request, blocking: Blocking) -> Result {
        match request {
            Request::Copy(transfer) => self.copy(transfer, blocking),
            Request::Fill(fill) => self.fill(fill, blocking),
            Request::Batch(copies) => self.copy_batch(copies, blocking),
            Request::Word { fill, has_fence } => self.write_word(fill, blocking, has_fence),
        }
    }

    pub(super) fn residence(&self, holder: Option<&Arc<Object>>) -> Residence {
        let Some(object) = holder else { return Residence::Pageable };
        let has_peers = self.state.devices.len() > 1;
        let device = if has_peers { self.pointer_facts(object.address()).map_or(0, |facts| facts.device) } else { 0 };
        Residence::of(object.description().kind, device)
    }

    /// Checks a copy of some bytes, and tells where its destination and its source are.
    fn check_copy(&self, transfer: Transfer) -> Result<[Residence; 2]> {
        let Transfer { to, from, extent } = transfer;
        if extent.contains(&0) {
            return Ok([Residence::Unified; 2]);
        }
        check_pitch(to, extent, Code::INVALID_PITCH)?;
        check_pitch(from, extent, Code::INVALID_PITCH)?;
        if self.may_come_from_graph(to.address) || self.may_come_from_graph(from.address) {
            let is_in_arena = |side: Side| self.runtime.memory.arena().contains(&side.address);
            return Ok([to, from].map(|side| if is_in_arena(side) { Residence::Unified } else { Residence::Pageable }));
        }
        self.require_granted(to.address, AccessKind::Write)?;
        self.require_granted(from.address, AccessKind::Read)?;
        let (to, from) = QueuedCopy { transfer, staged: None, route: None }.holders(self.runtime)?;
        Ok([to, from].map(|holder| self.residence(holder.as_ref())))
    }

    pub fn prepare_copy(&self, transfer: Transfer) -> Result<Work> {
        self.check_copy(transfer).map(|sides| Work::Copy(QueuedCopy::new(transfer, sides)))
    }

    fn copy(&mut self, transfer: Transfer, blocking: Blocking) -> Result {
        if transfer.extent.contains(&0) {
            return Ok(());
        }
        let stream = self.stream_of(blocking)?;
        let [to, from] = self.check_copy(transfer)?;
        let mut copy = QueuedCopy::new(transfer, [to, from]);
        let wait = transfers::copy_waits(to, from, blocking, || self.has_synchronous_memory_operations());
        if from == Residence::Pageable && wait == HostWait::Nothing && self.state.streams[stream].capture.is_none() {
            if self.is_busy(stream)? {
                copy.stage(self.runtime)?;
            } else {
                let work = self.submit_to(stream, Work::Copy(copy))?;
                // Another thread may have taken the work.
                self.wait_without_ordering(&work.unwrap_or_default());
                return Ok(());
            }
        }
        self.submit_and_wait(stream, Work::Copy(copy), blocking, wait)
    }

    /// The host never waits for the copies of a batch.
    fn copy_batch(&mut self, copies: Vec<(Transfer, bool)>, blocking: Blocking) -> Result {
        let stream = self.stream_of(blocking)?;
        Error::require(
            self.state.streams[stream].name != StreamName::Legacy,
            "stream",
            "a batch cannot go to the legacy default stream",
        )?;
        let sides: Vec<_> = copies.iter().map(|&(transfer, _)| self.check_copy(transfer)).collect::<Result<_>>()?;
        if let Some(misuse) = transfers::dependency_in(copies.iter().map(|(transfer, _)| transfer)) {
            self.runtime.reporter.error_in_call(self.call, HostProblem::ApiError(misuse));
        }
        for ((transfer, is_read_now), sides) in copies.into_iter().zip(sides) {
            let mut copy = QueuedCopy::new(transfer, sides);
            if is_read_now && !transfer.extent.contains(&0) {
                copy.stage(self.runtime)?;
            }
            self.submit_to(stream, Work::Copy(copy))?;
        }
        Ok(())
    }

    /// Writes a library call's result in stream order.
    pub fn deliver(&mut self, address: u64, bytes: Vec<u8>, stream: StreamHandle) -> Result {
        let transfer = Transfer::new(Side::linear(address, true), Side::linear(0, false), [bytes.len() as u64, 1, 1]);
        let staged = staging_buffer(0, bytes.len() as u64)?;
        staged.write(0, &bytes);
        self.submit(stream, Work::Copy(QueuedCopy { transfer, staged: Some(staged), route: None }))
    }

    /// The side that starts at `offset` in a variable.
    pub fn symbol_side(&mut self, symbol: u64, offset: u64) -> Result<Side> {
        Ok(Side::linear(self.symbol(symbol)?.address().wrapping_add(offset), true))
    }

    pub(super) fn stream_of(&mut self, blocking: Blocking) -> Result<StreamHandle> {
        match blocking {
            Blocking::OnStream(stream) => self.stream_for_work(StreamHandle(stream)),
            Blocking::Synchronous => self.uncaptured_stream(StreamHandle::DEFAULT),
        }
    }

    pub(super) fn submit_and_wait(
        &mut self,
        stream: StreamHandle,
        work: Work,
        blocking: Blocking,
        wait: HostWait,
    ) -> Result {
        if wait == HostWait::AllDevices {
            let work = self.state.contexts.all_work();
            self.wait_ignoring_fault(&work);
        }
        let context = self.state.streams[stream].context;
        let earlier = if wait == HostWait::EarlierWork { Some(self.begin_on(stream)?) } else { None };
        let task = Task { actor: Actor::of_transfer(self.call.name, blocking, wait), ..Task::new(work, self.call) };
        match self.submit_task(stream, task)? {
            Some(work) if wait != HostWait::Nothing => {
                self.wait_without_ordering(&work);
                self.wait(context, earlier.as_ref().unwrap_or(&work))
            }
            _ => Ok(()),
        }
    }
}
