//! The built-in operations of PyTorch, whose kernels have no PTX but whose tensors say what they touch.
//!
//! Those kernels order nothing besides their streams, so they do not make the timeline lose track. Observing each
//! operation is slow, and starts only once the program has a second stream. Until then, all that is known of a launch is
//! that it writes the tensors which its call has just allocated.

use super::{Streams, Timeline};
use crate::{Handle, Status};
use findings::{Check, HostStack, UNNAMED_OPERATION, UncheckedReason, UncheckedSubject};
use host::Call;
use host::order::{Access, Actor, Clock, Stamp};
use rules::elements::{Elements, Operand, Reading};
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::ops::Range;

/// How many of a call's latest allocations are taken for the results of its next launch.
const MAX_RESULTS: usize = 16;

/// How far a thread has got with an operation that is observed.
#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Outside,
    Begun,
    Launched(Stamp),
}

thread_local! {
    static PROGRESS: Cell<Progress> = const { Cell::new(Progress::Outside) };
    /// It has no destructor, since calls come during exit.
    static RESULTS: ManuallyDrop<RefCell<Vec<Range<u64>>>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

/// The script has made another call into its framework.
pub fn forget_results() {
    RESULTS.with(|results| results.borrow_mut().clear());
}

pub fn result_allocated(bytes: Range<u64>) {
    RESULTS.with(|results| {
        let mut results = results.borrow_mut();
        if results.len() == MAX_RESULTS {
            results.remove(0);
        }
        results.push(bytes);
    });
}

/// False if the thread is in an operation already, which then stands for this one too.
pub fn begin_operation() -> bool {
    let is_outermost = !is_in_operation();
    if is_outermost {
        PROGRESS.set(Progress::Begun);
    }
    is_outermost
}

pub fn is_in_operation() -> bool {
    PROGRESS.get() != Progress::Outside
}

impl Streams {
    /// Runs the launch of a kernel that belongs to a built-in operation.
    pub(crate) fn enqueue_built_in(&self, handle: Handle, stack: &HostStack, run: impl FnOnce() -> Status) -> Status {
        let stream = self.contexts.stream(handle);
        let mut results = Vec::new();
        if !is_in_operation() && handle.0 == rules::streams::LEGACY {
            RESULTS.with(|allocated| {
                let written = |bytes: &Range<u64>| (bytes.start, true, Elements::strided(bytes.end - bytes.start, []));
                results.extend(allocated.borrow().iter().filter_map(|bytes| self.access_to(written(bytes))));
            });
        }
        forget_results();
        self.enqueue_unseen(Some(stream), run, |timeline| {
            let stamp = self.add_work(timeline, stream, Actor::Call(UNNAMED_OPERATION), || stack.clone(), results);
            if is_in_operation() {
                PROGRESS.set(Progress::Launched(stamp));
            } else {
                timeline.unobserved.add(stamp);
            }
        })
    }

    /// Returns whether the operation has launched kernels without checks that may still be running.
    pub fn end_operation(&self) -> bool {
        let Progress::Launched(latest) = PROGRESS.replace(Progress::Outside) else { return false };
        !self.timeline.lock().races.host_clock().holds(latest)
    }

    /// Gives those kernels' accesses their place in the stream.
    pub fn add_operation(&self, call: &Call, handle: Handle, operands: Vec<Operand>) {
        let mut accesses = Vec::new();
        for Operand { address, elements, reading, writes, .. } in operands {
            // All of a tensor must not be held against an operation that may use other parts than another stream does.
            if elements.hull().is_empty() || reading == Reading::UsesSome || (reading == Reading::Nothing && !writes) {
                continue;
            }
            match self.access_to((address, writes, elements)) {
                Some(access) => accesses.push(access),
                None => self.list_unobserved_operations(),
            }
        }
        let (stream, stack) = (self.contexts.stream(handle), call.stack());
        self.add_work(&mut self.timeline.lock(), stream, Actor::Call(call.name), || stack, accesses);
    }

    pub(crate) fn add_library_call(&self, call: &Call, handle: Handle, operands: Vec<Operand>) {
        let access = |Operand { address, elements, writes, .. }| self.access_to((address, writes, elements));
        let accesses: Vec<_> = operands.into_iter().map(access).collect();
        let (stream, stack) = (self.contexts.stream(handle), call.stack());
        let mut timeline = self.timeline.lock();
        if accesses.iter().any(Option::is_none) {
            self.list_unfollowed_work(&timeline);
        }
        self.add_work(
            &mut timeline,
            stream,
            Actor::Call(call.name),
            || stack,
            accesses.into_iter().flatten().collect(),
        );
    }

    pub(crate) fn list_unobserved_operations(&self) {
        self.reporter.unchecked(UncheckedSubject::StreamRaces, UncheckedReason::UnobservedOperations, &[Check::Race]);
    }

    /// Operations that were not observed may have used any tensor, but none of a library's own memory.
    pub(super) fn compare_with_unobserved(&self, timeline: &Timeline, clock: &Clock, accesses: &[Access]) {
        let is_pools = |Access { object, .. }: &Access| {
            self.objects.all.read().pooled.reaches_into(object.address..object.address + object.size)
        };
        if !clock.includes(&timeline.unobserved) && accesses.iter().any(is_pools) {
            self.list_unobserved_operations();
        }
    }

    /// It is an access to the pool's whole allocation, as those of copies and of checked kernels are. So it also meets
    /// those to a tensor that had the same bytes before.
    fn access_to(&self, (address, writes, elements): (u64, bool, Elements)) -> Option<Access> {
        let allocation = self.objects.around(address)?;
        let object = allocation.for_ordering()?.clone();
        let elements = elements.shifted(address - object.address);
        Some(Access::of_elements(object, writes, elements))
    }
}
