//! Copies, of one to three dimensions.

use super::allocations::describe;
use super::work::Work;
use super::{Runtime, Session};
use crate::order::Access;
use crate::raw::{PAGE, heap_room_below, with_host_bytes, with_host_bytes_mut};
use crate::{Code, Error, Result, rules};
use findings::{AccessKind, ApiMisuse, HostProblem, HostStack, MemoryObject, ObjectKind, StreamName};
use std::ops::Range;
use std::sync::Arc;
use vgpu::Object;

/// Nothing is ever mapped this low, so such an address is a null pointer plus an offset.
const NULL_REACH: u64 = 64 << 10;

/// Bytes in a row, rows in a slice, and slices.
pub type Extent = [u64; 3];

/// One end of a copy.
#[derive(Clone, Copy, Debug)]
pub struct Side {
    pub address: u64,
    /// Bytes from one row to the next, and from one slice to the next.
    pub pitches: [u64; 2],
    /// The call says that a kernel could reach this memory.
    pub is_device: bool,
}

#[derive(Clone)]
pub struct Transfer {
    pub to: Side,
    pub from: Side,
    pub extent: Extent,
    /// Stands in for the source, which the program is free to change once the call has returned.
    staged: Option<Arc<Object>>,
}

/// Which form of a call it is. Whether the host really waits also depends on the memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocking {
    Synchronous,
    OnStream(u64),
}

/// The object that holds a side, or `None` for the host's pageable memory.
type Holder = Option<Arc<Object>>;

impl Side {
    pub fn linear(address: u64, is_device: bool) -> Side {
        Side { address, pitches: [0; 2], is_device }
    }

    pub(super) fn offset(&self, [row, slice]: [u64; 2]) -> u64 {
        row.saturating_mul(self.pitches[0]).saturating_add(slice.saturating_mul(self.pitches[1]))
    }

    /// From the first byte to just after the last.
    fn span(&self, [width, rows, slices]: Extent) -> u64 {
        self.offset([rows - 1, slices - 1]).saturating_add(width)
    }

    /// Only the ends are looked at, which is where a null, stale or too short buffer shows.
    fn check_pageable(&self, runtime: &Runtime, extent: Extent, access: AccessKind) -> Result {
        let (address, span) = (self.address, self.span(extent));
        let name = if access == AccessKind::Read { "src" } else { "dst" };
        Error::require(runtime.memory.is_host_memory(address), name)?;
        if let Some(size) = heap_room_below(address, span) {
            let kind = ObjectKind::HostHeap;
            let object = MemoryObject { kind, name: None, address, size, argument: None, allocated: None, freed: None };
            let bytes = 0..span.try_into().unwrap_or(i64::MAX);
            return Err(Code::INVALID_VALUE.because(HostProblem::OutOfBounds { access, object, bytes }));
        }
        let last = address.saturating_add(span - 1);
        Error::require(address / PAGE == last / PAGE || runtime.memory.is_host_memory(last), name)
    }

    pub(super) fn holder(&self, runtime: &Runtime, extent: Extent, access: AccessKind) -> Result<Holder> {
        let (memory, address) = (&runtime.memory, self.address);
        let in_arena = memory.arena().contains(&address);
        match memory.find(address).or_else(|| in_arena.then(|| memory.nearest(address)).flatten()) {
            Some(object) => {
                match rules::judge_range(object.description(), object.is_freed(), access, address, self.span(extent)) {
                    Some(problem) => Err(Code::INVALID_VALUE.because(problem)),
                    None => Ok(Some(object)),
                }
            }
            None if self.is_device || in_arena => {
                let variable = runtime.registry.variable(address).map(|name| name.text.to_string());
                Err(Code::INVALID_VALUE.misuse(ApiMisuse::NotDeviceMemory {
                    access,
                    address,
                    variable,
                    reversed_fits: false,
                }))
            }
            None => self.check_pageable(runtime, extent, access).map(|()| None),
        }
    }

    pub(super) fn access(&self, object: &Object, extent: Extent, writes: bool) -> Access {
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for start in rows_of(extent).map(|row| self.address - object.address() + self.offset(row)) {
            match ranges.last_mut() {
                Some(last) if last.end >= start => last.end = last.end.max(start + extent[0]),
                _ => ranges.push(start..start + extent[0]),
            }
        }
        Access::plain(object.description(), writes, ranges)
    }
}

pub(super) fn rows_of([_, rows, slices]: Extent) -> impl Iterator<Item = [u64; 2]> {
    (0..slices).flat_map(move |slice| (0..rows).map(move |row| [row, slice]))
}

pub(super) fn check_pitch(side: Side, [width, rows, _]: Extent, code: Code) -> Result {
    let pitch = side.pitches[0];
    // A single row needs no pitch, but one that is given must fit.
    if width > pitch && (rows > 1 || pitch != 0) {
        let code = if rows > 1 { code } else { Code::INVALID_VALUE };
        return Err(code.misuse(ApiMisuse::PitchTooSmall { pitch, width }));
    }
    Ok(())
}

/// An object that only one copy knows of.
fn staging_buffer(address: u64, size: u64) -> Result<Arc<Object>> {
    let object = Object::device(describe(ObjectKind::Device, address, size, HostStack::default()));
    Ok(Arc::new(object.ok_or(Code::OUT_OF_MEMORY)?))
}

impl Transfer {
    pub fn new(to: Side, from: Side, extent: Extent) -> Transfer {
        Transfer { to, from, extent, staged: None }
    }

    fn holders(&self, runtime: &Runtime) -> Result<(Holder, Holder)> {
        let source = || match &self.staged {
            Some(staged) => Ok(Some(staged.clone())),
            None => self.from.holder(runtime, self.extent, AccessKind::Read),
        };
        let holders = self.to.holder(runtime, self.extent, AccessKind::Write).and_then(|to| Ok((to, source()?)));
        holders.map_err(|mut error| {
            if let Error::Refused(_, problem) = &mut error
                && let HostProblem::ApiError(ApiMisuse::NotDeviceMemory { access, address, reversed_fits, .. }) =
                    &mut **problem
            {
                let other = if *access == AccessKind::Write { self.from } else { self.to };
                *reversed_fits =
                    *address >= NULL_REACH && !other.is_device && runtime.memory.find(other.address).is_some();
            }
            error
        })
    }

    /// Reads the source now, for a copy that is done later.
    fn stage(&mut self, runtime: &Runtime) -> Result {
        let (address, span) = (self.from.address, self.from.span(self.extent));
        let staged = staging_buffer(address, span)?;
        match self.from.holder(runtime, self.extent, AccessKind::Read)? {
            Some(source) => staged.copy_from(0, &source, address - source.address(), span),
            None => with_host_bytes(address, span, |bytes| staged.write(0, bytes)),
        }
        self.staged = Some(staged);
        Ok(())
    }

    pub(super) fn perform(&self, runtime: &Runtime) -> Result<Vec<Access>> {
        if self.extent.contains(&0) {
            return Ok(Vec::new());
        }
        let (to, from) = self.holders(runtime)?;
        let (source, width) = (self.from.address, self.extent[0]);
        for row in rows_of(self.extent) {
            let (target, source) = (self.to.address + self.to.offset(row), source + self.from.offset(row));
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
        let written = to.map(|object| self.to.access(&object, self.extent, true));
        let read = from.filter(|_| self.staged.is_none()).map(|object| self.from.access(&object, self.extent, false));
        Ok(written.into_iter().chain(read).collect())
    }
}

impl Session<'_> {
    /// Whether the source and the destination are pageable, and whether the host can see either.
    fn inspect(&self, transfer: &Transfer) -> Result<(bool, bool, bool)> {
        let Transfer { to, from, extent, .. } = *transfer;
        if extent.contains(&0) {
            return Ok((false, false, false));
        }
        [to, from].into_iter().try_for_each(|side| check_pitch(side, extent, Code::INVALID_PITCH))?;
        if self.may_come_from_graph(to.address) || self.may_come_from_graph(from.address) {
            let is_pageable = |side: Side| !self.runtime.memory.arena().contains(&side.address);
            return Ok((is_pageable(from), is_pageable(to), true));
        }
        let (to, from) = transfer.holders(self.runtime)?;
        let is_visible =
            [&to, &from].into_iter().any(|holder| holder.as_ref().is_none_or(|object| object.is_host_visible()));
        Ok((from.is_none(), to.is_none(), is_visible))
    }

    pub fn prepare_copy(&self, transfer: Transfer) -> Result<Work> {
        self.inspect(&transfer).map(|_| Work::Copy(transfer))
    }

    /// The host waits where hardware may: for any copy to pageable memory or between two buffers on the host, and for a
    /// synchronous one unless it stays within device memory.
    pub fn copy(&mut self, mut transfer: Transfer, blocking: Blocking) -> Result {
        if transfer.extent.contains(&0) {
            return Ok(());
        }
        let stream = self.stream_of(blocking)?;
        let (is_from_pageable, is_to_pageable, is_visible) = self.inspect(&transfer)?;
        // A synchronous copy between devices is ordered with all work on both.
        let device_of = |side: Side| self.pointer_facts(side.address).map(|facts| facts.device);
        let is_between_peers =
            self.state.devices.len() > 1 && !is_visible && device_of(transfer.to) != device_of(transfer.from);
        if is_between_peers && blocking == Blocking::Synchronous {
            let work = self.state.contexts.all_work();
            self.wait_quietly(&work);
        }
        let is_within_host = is_visible && [transfer.to, transfer.from].into_iter().all(|side| self.is_on_host(side));
        let waits_if_asked = is_visible || is_between_peers || self.has_synchronous_memory_operations();
        let waits = is_to_pageable || is_within_host || (blocking == Blocking::Synchronous && waits_if_asked);
        if is_from_pageable && !waits && self.state.streams[stream].capture.is_none() {
            if self.is_busy(stream)? {
                transfer.stage(self.runtime)?;
            } else {
                let work = self.submit_to(stream, Work::Copy(transfer))?;
                // Another thread may have taken the work.
                self.wait_unseen(&work.unwrap_or_default());
                return Ok(());
            }
        }
        self.submit_and_wait(stream, Work::Copy(transfer), waits)
    }

    fn is_on_host(&self, side: Side) -> bool {
        match self.runtime.memory.find(side.address) {
            Some(object) => matches!(object.description().kind, ObjectKind::Pinned | ObjectKind::Registered),
            None => !self.runtime.memory.arena().contains(&side.address),
        }
    }

    /// Copies in stream order, for which the host never waits. Each comes with whether its source must be read now.
    pub fn copy_batch(&mut self, copies: Vec<(Transfer, bool)>, stream: u64) -> Result {
        let stream = self.stream_for_work(stream)?;
        Error::require(self.state.streams[stream].name != StreamName::Legacy, "stream")?;
        copies.iter().try_for_each(|(transfer, _)| self.inspect(transfer).map(drop))?;
        for (mut transfer, is_read_now) in copies {
            if is_read_now && !transfer.extent.contains(&0) {
                transfer.stage(self.runtime)?;
            }
            self.submit_to(stream, Work::Copy(transfer))?;
        }
        Ok(())
    }

    /// Writes a library call's result in stream order.
    pub fn deliver(&mut self, address: u64, bytes: Vec<u8>, stream: u64) -> Result {
        let transfer = Transfer::new(Side::linear(address, true), Side::linear(0, false), [bytes.len() as u64, 1, 1]);
        let staged = staging_buffer(0, bytes.len() as u64)?;
        staged.write(0, &bytes);
        self.submit(stream, Work::Copy(Transfer { staged: Some(staged), ..transfer }))
    }

    /// The side that starts at `offset` in a variable.
    pub fn symbol_side(&mut self, symbol: u64, offset: u64) -> Result<Side> {
        Ok(Side::linear(self.symbol(symbol)?.address().wrapping_add(offset), true))
    }

    pub(super) fn stream_of(&mut self, blocking: Blocking) -> Result<u64> {
        match blocking {
            Blocking::OnStream(stream) => self.stream_for_work(stream),
            Blocking::Synchronous => self.uncaptured_stream(0),
        }
    }

    pub(super) fn submit_and_wait(&mut self, stream: u64, work: Work, waits: bool) -> Result {
        let context = self.state.streams[stream].context;
        match self.submit_to(stream, work)? {
            Some(work) if waits => self.wait(context, &work),
            _ => Ok(()),
        }
    }
}
