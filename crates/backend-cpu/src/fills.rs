//! Fills, of one to three dimensions.

use super::transfer::access_of;
use super::work::Work;
use super::{Runtime, Session};
use findings::{AccessKind, Counter, ObjectKind};
use host::order::{Access, Clock};
use rules::transfers::{Blocking, Fill, Residence, Side, fill_waits, rows_of};
use rules::{Code, Error, Result};
use std::sync::Arc;
use vgpu::Object;

impl Runtime {
    pub(super) fn holder_of_fill(&self, fill: &Fill) -> Result<Arc<Object>> {
        let holder = self.holder(&Side { is_device: true, ..fill.to }, fill.extent, AccessKind::Write)?;
        Ok(holder.expect("device memory has an object"))
    }

    pub(super) fn fill(&self, fill: &Fill) -> Result<Vec<Access>> {
        const PIECE: u64 = 64 << 10;
        if fill.extent.contains(&0) {
            return Ok(Vec::new());
        }
        let (object, width) = (self.holder_of_fill(fill)?, fill.extent[0]);
        let element = &fill.value.to_le_bytes()[..fill.element as usize];
        let is_one_byte = element.iter().all(|&byte| byte == element[0]);
        let pattern = if is_one_byte { Vec::new() } else { element.repeat((width.min(PIECE) / fill.element) as usize) };
        for start in rows_of(fill.extent).map(|row| fill.to.address - object.address() + fill.to.offset(row)) {
            if is_one_byte {
                object.fill(start, width, element[0]);
                continue;
            }
            for done in (0..width).step_by(PIECE as usize) {
                object.write(start + done, &pattern[..(width - done).min(PIECE) as usize]);
            }
        }
        Ok(vec![access_of(&fill.to, &object, fill.extent, true)])
    }

    /// Performs the fill as a sign that `work` is done.
    pub(super) fn signal(&self, fill: &Fill, work: &Clock) -> Result<Vec<Access>> {
        // A host thread may be polling the word, and goes on the moment that it changes.
        if self.holder_of_fill(fill)?.is_host_visible() {
            let mut races = self.races.lock();
            races.host_may_know(work);
            races.protect_pending();
        }
        Ok(self.fill(fill)?.into_iter().map(|access| Access { strong: true, signals: true, ..access }).collect())
    }
}

impl Session<'_> {
    /// Checks a fill, and tells where its memory is.
    fn check_fill(&self, fill: &Fill) -> Result<Residence> {
        let (address, element) = (fill.to.address, fill.element);
        Error::require(
            matches!(element, 1 | 2 | 4 | 8),
            "elementSize",
            format_args!("it is {element}, but must be 1, 2 or 4"),
        )?;
        Error::require(
            address.is_multiple_of(element),
            "dst",
            format_args!("{address:#x} is not aligned to {element} bytes"),
        )?;
        if fill.extent.contains(&0) || self.may_come_from_graph(fill.to.address) {
            return Ok(Residence::Device(0));
        }
        rules::transfers::check_pitch(fill.to, fill.extent, Code::INVALID_VALUE)?;
        self.require_granted(fill.to.address, AccessKind::Write)?;
        Ok(self.residence(Some(&self.runtime.holder_of_fill(fill)?)))
    }

    /// The work of a graph's node.
    pub fn prepare_fill(&self, fill: Fill) -> Result<Work> {
        Error::require(
            fill.element <= 4,
            "elementSize",
            format_args!("it is {}, but must be 1, 2 or 4", fill.element),
        )?;
        self.check_fill(&fill).map(|_| Work::Fill(fill))
    }

    pub(super) fn fill(&mut self, fill: Fill, blocking: Blocking) -> Result {
        if fill.extent.contains(&0) {
            return self.check_fill(&fill).map(drop);
        }
        let stream = self.stream_of(blocking)?;
        let wait = fill_waits(self.check_fill(&fill)?, blocking, || self.has_synchronous_memory_operations());
        self.submit_and_wait(stream, Work::Fill(fill), blocking, wait)
    }

    /// `cuStreamWriteValue32` and its kin.
    pub(super) fn write_word(&mut self, word: Fill, blocking: Blocking, has_fence: bool) -> Result {
        let stream = self.stream_of(blocking)?;
        self.check_fill(&word)?;
        Error::require(
            self.pointer_facts(word.to.address).is_none_or(|it| it.kind != ObjectKind::Managed),
            "addr",
            "it must not be managed memory",
        )?;
        self.submit_to(stream, if has_fence { Work::Signal(word) } else { Work::Fill(word) }).map(drop)
    }

    /// Checks where a library call is to put its result. That counts as a checked launch.
    pub fn check_library_output(&self, address: u64, len: u64) -> Result {
        self.runtime.reporter.count(Counter::LaunchesSeen);
        self.runtime.reporter.count(Counter::LaunchesChecked);
        self.check_fill(&Fill { to: Side::linear(address, true), extent: [len, 1, 1], value: 0, element: 1 }).map(drop)
    }
}
