//! Fills, of one to three dimensions.

use super::transfer::{Blocking, Extent, Side, check_pitch, rows_of};
use super::work::Work;
use super::{Runtime, Session};
use crate::order::{Access, Clock};
use crate::{Code, Error, Result};
use findings::{AccessKind, Counter, ObjectKind};
use std::sync::Arc;
use vgpu::Object;

#[derive(Clone, Copy, Debug)]
pub struct Fill {
    pub to: Side,
    pub extent: Extent,
    /// Of which the low `element` bytes are repeated.
    pub value: u64,
    pub element: u64,
}

impl Fill {
    fn holder(&self, runtime: &Runtime) -> Result<Arc<Object>> {
        let holder = Side { is_device: true, ..self.to }.holder(runtime, self.extent, AccessKind::Write)?;
        Ok(holder.expect("device memory has an object"))
    }

    pub(super) fn perform(&self, runtime: &Runtime) -> Result<Vec<Access>> {
        const PIECE: u64 = 64 << 10;
        if self.extent.contains(&0) {
            return Ok(Vec::new());
        }
        let (object, width) = (self.holder(runtime)?, self.extent[0]);
        let element = &self.value.to_le_bytes()[..self.element as usize];
        let is_one_byte = element.iter().all(|&byte| byte == element[0]);
        let pattern = if is_one_byte { Vec::new() } else { element.repeat((width.min(PIECE) / self.element) as usize) };
        for start in rows_of(self.extent).map(|row| self.to.address - object.address() + self.to.offset(row)) {
            if is_one_byte {
                object.fill(start, width, element[0]);
                continue;
            }
            for done in (0..width).step_by(PIECE as usize) {
                object.write(start + done, &pattern[..(width - done).min(PIECE) as usize]);
            }
        }
        Ok(vec![self.to.access(&object, self.extent, true)])
    }

    /// Performs the fill as a sign that `work` is done.
    pub(super) fn signal(&self, runtime: &Runtime, work: &Clock) -> Result<Vec<Access>> {
        // A host thread may be polling the word, and goes on the moment that it changes.
        if self.holder(runtime)?.is_host_visible() {
            let mut races = runtime.races.lock();
            races.host_waited(work);
            races.protect_pending();
        }
        Ok(self.perform(runtime)?.into_iter().map(|access| Access { strong: true, signals: true, ..access }).collect())
    }
}

impl Session<'_> {
    /// Whether the host can see the memory.
    fn inspect_fill(&self, fill: &Fill) -> Result<bool> {
        Error::require(matches!(fill.element, 1 | 2 | 4 | 8) && fill.to.address.is_multiple_of(fill.element), "dst")?;
        if fill.extent.contains(&0) || self.may_come_from_graph(fill.to.address) {
            return Ok(false);
        }
        check_pitch(fill.to, fill.extent, Code::INVALID_VALUE)?;
        Ok(fill.holder(self.runtime)?.is_host_visible())
    }

    pub fn prepare_fill(&self, fill: Fill) -> Result<Work> {
        self.inspect_fill(&fill).map(|_| Work::Fill(fill))
    }

    pub fn fill(&mut self, fill: Fill, blocking: Blocking) -> Result {
        if fill.extent.contains(&0) {
            return self.inspect_fill(&fill).map(drop);
        }
        let stream = self.stream_of(blocking)?;
        let is_visible = self.inspect_fill(&fill)?;
        let waits = blocking == Blocking::Synchronous && (is_visible || self.has_synchronous_memory_operations());
        self.submit_and_wait(stream, Work::Fill(fill), waits)
    }

    /// `cuStreamWriteValue32` and its kin.
    pub fn write_value(&mut self, word: Fill, stream: u64, has_fence: bool) -> Result {
        let stream = self.stream_for_work(stream)?;
        self.inspect_fill(&word)?;
        Error::require(self.pointer_facts(word.to.address).is_none_or(|it| it.kind != ObjectKind::Managed), "addr")?;
        self.submit_to(stream, if has_fence { Work::Signal(word) } else { Work::Fill(word) }).map(drop)
    }

    /// Checks where a library call is to put its result. That counts as a checked launch.
    pub fn check_library_output(&self, address: u64, len: u64) -> Result {
        self.runtime.reporter.count(Counter::LaunchesSeen);
        self.runtime.reporter.count(Counter::LaunchesChecked);
        self.inspect_fill(&Fill { to: Side::linear(address, true), extent: [len, 1, 1], value: 0, element: 1 })
            .map(drop)
    }
}
