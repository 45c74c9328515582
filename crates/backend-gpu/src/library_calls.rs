//! The calls of closed libraries, whose kernels have no PTX but whose arguments say what they touch.

use crate::contexts::Context;
use crate::memory::Object;
use crate::{Backend, Handle};
use findings::{Check, Counter, HostProblem, Limit, UncheckedSubject};
use host::Call;
use platform::PAGE;
use rules::elements::{Entries, Operand, Reading};
use rules::limits::gpu::{MAX_READ_LIBRARY_BYTES, MAX_READ_LIBRARY_CALLS};
use rules::{Code, access};
use rustc_hash::FxHashMap;
use std::cell::{OnceCell, RefCell};
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// How much of their caps the calls so far have used.
static READ_CALLS: AtomicU64 = AtomicU64::new(0);
static READ_BYTES: AtomicU64 = AtomicU64::new(0);

/// One call, before the library gets it.
pub struct LibraryCall<'a> {
    backend: &'a Backend,
    call: &'a Call,
    context: Arc<Context>,
    /// Whether the device is idle, so that its memory is what the call will find.
    is_settled: OnceCell<bool>,
    /// The parts of pages that [`LibraryCall::read`] has copied, by their first addresses.
    pages: RefCell<FxHashMap<u64, Vec<u8>>>,
    operands: Vec<Operand<'static>>,
}

impl Backend {
    /// `None` without a context, or in one that has failed.
    pub fn library_call<'a>(&'a self, call: &'a Call) -> Option<LibraryCall<'a>> {
        let context = self.contexts.current().filter(|context| context.failure.get().is_none())?;
        let (is_settled, pages) = (OnceCell::new(), RefCell::default());
        Some(LibraryCall { backend: self, call, context, is_settled, pages, operands: Vec::new() })
    }
}

impl LibraryCall<'_> {
    fn copy_back(&self, address: u64, len: u64) -> Option<Vec<u8>> {
        let (contexts, driver) = (self.backend.contexts, self.backend.launcher.driver);
        let spend = |used: u64| used.checked_add(len).filter(|&used| used <= MAX_READ_LIBRARY_BYTES);
        let settle = || {
            !contexts.is_capturing()
                && READ_CALLS.fetch_add(1, Relaxed) < MAX_READ_LIBRARY_CALLS
                && contexts.settle(&self.context)
        };
        spend(READ_BYTES.load(Relaxed)).filter(|_| *self.is_settled.get_or_init(settle))?;
        READ_BYTES.fetch_add(len, Relaxed);
        let mut bytes = vec![0; len as usize];
        let read = || driver.read(contexts.own_stream(&self.context)?, address, &mut bytes);
        contexts.within(&self.context, read).ok().map(|()| bytes)
    }

    /// A few bytes of device memory, such as an entry of a table. Pinned and managed pages may be protected.
    pub fn read(&self, address: u64, into: &mut [u8]) -> bool {
        let object = self.backend.objects.around(address).filter(|it| !it.is_guarded() && !it.is_freed());
        let end = address.saturating_add(into.len() as u64);
        let Some(bytes) = object.map(|it| it.bytes()).filter(|bytes| end <= bytes.end) else { return false };
        let (start, mut pages) = (bytes.start.max(address / PAGE * PAGE), self.pages.borrow_mut());
        let len = bytes.end.min(end.next_multiple_of(PAGE)) - start;
        let page = match pages.entry(start) {
            Entry::Occupied(known) if known.get().len() as u64 >= len => known.into_mut(),
            entry => match self.copy_back(start, len) {
                Some(bytes) => entry.insert_entry(bytes).into_mut(),
                None => return false,
            },
        };
        into.copy_from_slice(&page[(address - start) as usize..][..into.len()]);
        true
    }

    /// The object that an array must lie in. Without one, the array is valid if the device can reach it.
    fn holder_of(&self, operand: &Operand) -> Result<Option<Arc<Object>>, Box<HostProblem>> {
        let objects = self.backend.objects;
        let holder = objects.origin_of(operand.address);
        if holder.is_none() && objects.is_out_of_reach(&self.context.model, operand.address) {
            return Err(Box::new(access::not_device_memory(operand.access(), operand.address)));
        }
        Ok(holder)
    }

    /// Judges the bounds of the entries of an array, the first of which is `operand`.
    pub fn judge(
        &self,
        mut operand: Operand<'static>,
        entries: Entries,
    ) -> Result<Vec<Operand<'static>>, Box<HostProblem>> {
        let (mut parts, mut left) = (Vec::new(), entries.count);
        while left > 0 {
            let holder = self.holder_of(&operand)?;
            // A stride may be the distance between two allocations.
            let next = operand.address.wrapping_add(entries.stride);
            let is_alone = holder.as_ref().is_some_and(|it| !(it.bytes().start..=it.reach()).contains(&next));
            let count = if is_alone { 1 } else { left };
            let part =
                Operand { elements: operand.elements.clone().repeated(count, entries.stride), ..operand.clone() };
            if let Some(problem) = holder.and_then(|it| it.judge(part.access(), part.address, part.elements.hull().end))
            {
                return Err(Box::new(problem));
            }
            parts.push(part);
            (operand.address, left) = (next, left - count);
        }
        Ok(parts)
    }

    /// Like [`LibraryCall::judge`], for an array whose elements the call is known to touch.
    pub fn add(&mut self, operand: Operand<'static>, entries: Entries) -> Result<(), Box<HostProblem>> {
        let parts = self.judge(operand, entries)?;
        self.operands.extend(parts);
        Ok(())
    }

    fn count(&self) {
        let reporter = self.backend.launcher.reporter;
        reporter.count(Counter::LaunchesSeen);
        reporter.count(Counter::LaunchesChecked);
    }

    /// The library must not get the call. With `is_fatal`, the context ends as if its kernel had faulted.
    pub fn refuse(self, problem: HostProblem, is_fatal: bool) {
        let reporter = self.backend.launcher.reporter;
        self.count();
        reporter.error_in_call(self.call, problem);
        if is_fatal && !reporter.settings.keep_going {
            self.backend.contexts.fail(&self.context, Code::ILLEGAL_ADDRESS, None);
        }
    }

    /// Looks for undefined inputs, and enters the call in its stream, ahead of the kernels that will do its work.
    pub fn accept(self, stream: Handle) {
        self.count();
        for operand in self.operands.iter().filter(|operand| operand.reading == Reading::Uses) {
            self.check_defined(operand);
        }
        if !self.backend.contexts.is_captured(stream) {
            self.backend.streams.add_library_call(self.call, stream, self.operands);
        }
    }

    fn check_defined(&self, operand: &Operand) {
        let (objects, reporter) = (self.backend.objects, self.backend.launcher.reporter);
        let is_poisoned = objects.around(operand.address).is_some_and(|allocation| allocation.is_poisoned);
        let Some(object) = objects.origin_of(operand.address).filter(|_| is_poisoned) else { return };
        let start = operand.address / 4 * 4;
        let skipped = operand.address - start;
        let Some(bytes) = self.copy_back(start, skipped + operand.elements.hull().end) else {
            return self.list_unread(&[Check::Init]);
        };
        let first = operand.elements.clone().shifted(skipped).ranges().into_iter().find_map(|range| {
            let aligned = range.start.next_multiple_of(4).min(range.end);
            let run = crate::memory::poisoned_runs(&bytes[aligned as usize..range.end as usize]).next()?;
            Some(start + aligned + run.start as u64)
        });
        if let Some(address) = first {
            let (offset, parameter) = (address - object.bytes().start, operand.name.into());
            let problem = HostProblem::UninitializedRead { object: object.describe(), offset, parameter };
            reporter.error_in_call(self.call, problem);
        }
    }

    pub fn list_unread(&self, checks: &[Check]) {
        let subject = UncheckedSubject::Arrays(self.call.name.into());
        self.backend.launcher.reporter.limit_hit(subject, Limit::LibraryReads, checks);
    }
}
