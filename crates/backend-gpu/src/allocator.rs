//! The program's calls that allocate and free.

use crate::contexts::Context;
use crate::history::History;
use crate::memory::{Freed, Object};
use crate::{Awaited, Contexts, Driver, Handle, LogReader, ObjectTable, Status, Streams};
use findings::{Check, HostProblem, MemoryObject, ObjectKind, PitchedRows};

use host::order::{Access, Actor};
use host::{Call, Reporter};
use instrument::abi;
use parking_lot::Mutex;
use platform::PAGE;
use rules::transfers::{FreeWait, free_waits};
use rules::{Code, Result};
use std::ops::Range;
use std::sync::Arc;

/// Kept free after each allocation, so that an overrun with no known origin still lands in nobody's memory.
const PADDING: u64 = 512;
/// Pools ask for whole pages of this size, and padding would cost them one more.
const LARGE_PAGE: u64 = 2 << 20;

pub struct Allocator {
    pub(crate) driver: &'static dyn Driver,
    pub(crate) reporter: &'static Reporter,
    pub(crate) objects: &'static ObjectTable,
    pub(crate) contexts: &'static Contexts,
    pub(crate) streams: &'static Streams,
    pub(crate) history: &'static Mutex<History>,
    pub(crate) log: &'static LogReader,
}

impl Allocator {
    /// `allocate` is given the bytes of padding to add, and returns the bytes without them, and their rows.
    /// `stored_at` is where the program gets the address, and `stream` that in whose order it is allocated.
    pub fn allocate(
        &self,
        call: &Call,
        (kind, size): (ObjectKind, u64),
        stored_at: u64,
        stream: Option<Handle>,
        allocate: impl Fn(u64) -> Status<(Range<u64>, Option<PitchedRows>)>,
    ) -> Result {
        // A trial's copy of memory must not be why the program runs out.
        let _not_in_trial = self.contexts.beside_others();
        let mut padding = self.padding(kind, size);
        let mut allocated = allocate(padding);
        if allocated == Err(Code::OUT_OF_MEMORY) {
            let held = self.objects.all.write().release_while(|_| true);
            self.release(held);
            if let Some(context) = self.contexts.current() {
                let mut shadows = context.shadows.lock();
                if shadows.bytes() > 0 && self.contexts.settle(&context) {
                    shadows.release(self.driver, &(0..u64::MAX));
                }
            }
            padding = 0;
            allocated = allocate(padding);
        }
        let (bytes, rows) = allocated?;
        if !bytes.is_empty()
            && let Some(context) = self.contexts.current()
        {
            let (address, size, allocated) = (bytes.start, bytes.end - bytes.start, Some(call.stack()));
            let description =
                MemoryObject { allocated, rows: rows.map(Box::new), ..MemoryObject::new(kind, address, size) };
            let stored_at = (stored_at, self.history.lock().seen);
            let (is_poisoned, event) = if kind == ObjectKind::Device && self.reporter.settings.has(Check::Init) {
                let poisoned =
                    self.contexts.within(&context, || self.poison(&context, stream, address, size + padding));
                (poisoned.is_ok(), poisoned.ok().flatten())
            } else {
                (false, None)
            };
            let poison_event = event.map(|event| (context.id, event)).into();
            let (device, context) = (context.device, stream.is_none().then_some(context.id));
            let object =
                Object { padding, is_poisoned, poison_event, context, device, stored_at, ..Object::new(description) };
            if stream.is_some() {
                // A plain free of this memory waits for no launch.
                self.streams.timeline.lock().has_concurrency = true;
            }
            if kind == ObjectKind::Registered {
                self.streams.timeline.lock().races.registered(self.reporter, address);
            }
            self.objects.insert(object);
        }
        Ok(())
    }

    /// What a memory pool has in use only because of the checks.
    pub fn own_bytes_in(&self, pool: Handle) -> u64 {
        let held: Vec<_> = {
            let objects = self.objects.all.read();
            objects.live().chain(objects.quarantined()).filter(|object| object.is_from_stream()).cloned().collect()
        };
        let in_pool = held.iter().filter(|object| self.driver.pool_of(object.description.address) == Some(pool));
        in_pool.map(|object| object.padding + if object.is_freed() { object.description.size } else { 0 }).sum()
    }

    fn padding(&self, kind: ObjectKind, size: u64) -> u64 {
        let is_for_a_pool = self.objects.all.read().has_pools && size.is_multiple_of(LARGE_PAGE);
        if size == 0 || size.checked_add(PADDING + PAGE).is_none() || kind == ObjectKind::Registered || is_for_a_pool {
            return 0;
        }
        let has = |check| self.reporter.settings.has(check);
        match kind {
            // Only whole pages can be protected.
            ObjectKind::Managed | ObjectKind::Pinned if has(Check::Race) => {
                (size + PADDING).next_multiple_of(PAGE) - size
            }
            _ if has(Check::Memory) || has(Check::Init) => PADDING,
            _ => 0,
        }
    }

    /// In a stream, it gives an event that follows the write.
    fn poison(&self, context: &Context, stream: Option<Handle>, address: u64, bytes: u64) -> Status<Option<Handle>> {
        let own = self.contexts.own_stream(context)?;
        self.driver.fill(stream.unwrap_or(own), address, abi::POISON as u32, bytes / 4)?;
        match stream {
            Some(stream) => self.driver.record_event(stream).map(Some),
            None => self.driver.wait(own).map(|()| None),
        }
    }

    /// The event that follows the write of the object's poison, unless its context has ended.
    fn poison_event(&self, object: &Object) -> Option<(Arc<Context>, Handle)> {
        let (id, event) = (*object.poison_event.lock())?;
        Some((self.contexts.find(|it| it.id == id)?, event))
    }

    fn is_poison_pending(&self, object: &Object) -> bool {
        let Some((context, event)) = self.poison_event(object) else { return false };
        self.contexts.within(&context, || self.driver.query_event(event)) == Err(Code::NOT_READY)
    }

    /// A plain free of a stream's memory waits for nothing, and the program does not know of the poison's write.
    fn end_poison_event(&self, object: &Object, waits: bool) {
        let Some((context, event)) = self.poison_event(object) else { return };
        *object.poison_event.lock() = None;
        // These fail only in a context that has failed, which does no more work.
        self.contexts.within(&context, || {
            if waits {
                let _ = self.contexts.waiting(|| self.driver.wait_for_event(event));
            }
            let _ = self.driver.destroy_event(event);
        });
    }

    /// `free` is the program's own call, which is made unless the memory goes into quarantine.
    pub fn free(
        &self,
        call: &Call,
        address: u64,
        kinds: &[ObjectKind],
        stream: Option<Handle>,
        free: impl FnOnce() -> Status,
    ) -> Result {
        let _not_in_trial = self.contexts.beside_others();
        let (in_stream_order, object) = (stream.is_some(), self.objects.around(address));
        let (kind, is_from_pool) =
            (object.as_ref().map(|it| it.description.kind), object.as_ref().is_some_and(|it| it.is_from_stream()));
        let wait = if in_stream_order || address == 0 { FreeWait::Nobody } else { free_waits(kind, is_from_pool) };
        let (waits, awaited) = (wait != FreeWait::Nobody, self.awaited_contexts(wait, object.as_deref()));
        for context in &awaited {
            self.streams.timeline.lock().host_waited_for_device(context.device);
        }
        let holder = object.as_ref().map(|object| (object.describe(), object.is_freed()));
        let problem =
            rules::access::judge_free(holder.as_ref().map(|(object, is_freed)| (object, *is_freed)), address, kinds);
        let object = match (object, problem) {
            (Some(object), None) => object,
            // The driver would take what is in quarantine for live.
            (Some(object), Some(problem)) if object.is_freed() => return Err(Code::INVALID_VALUE.because(problem)),
            (_, problem) => {
                return free().map_err(|code| match problem {
                    Some(problem) if code == Code::INVALID_VALUE => code.because(problem),
                    _ => code.into(),
                });
            }
        };
        // A thread with no context may free, but cannot wait for the device in the free's place.
        let is_held = self.reporter.settings.has(Check::Memory)
            && self.driver.current_context().is_some()
            && !(in_stream_order || self.contexts.is_capturing() || object.description.kind == ObjectKind::Registered);
        // Giving memory back waits for the device or for the poison, so a free that must not wait makes no room.
        let has_room = self.objects.all.read().has_room_for(&object);
        let is_held = is_held && (waits || has_room || self.is_poison_pending(&object));
        if !is_held {
            self.end_poison_event(&object, !in_stream_order);
            self.contexts.waiting(free)?;
        } else if waits {
            self.streams
                .waiting_for(call, Awaited::Context(None), || self.contexts.waiting(|| self.driver.synchronize()))?;
            // Another context's failure is not this call's.
            let current = self.driver.current_context().map(|(_, id)| id);
            for context in awaited.iter().filter(|context| Some(context.id) != current) {
                let _ = self.contexts.within(context, || self.contexts.waiting(|| self.driver.synchronize()));
            }
        }
        // What the awaited kernels have logged happened while the object was alive.
        if waits {
            self.log.collect(None);
        }
        self.retire(call, &object, stream);
        if object.freed.set(Freed { stack: call.stack(), in_stream_order }).is_err() {
            let reason = findings::BadFree::AlreadyFreed(object.describe());
            return Err(Code::INVALID_VALUE.because(HostProblem::InvalidFree { address, reason }));
        }
        self.mark_captured_launches(&object);
        let mut objects = self.objects.all.write();
        if objects.has_forgotten_frees {
            self.reporter.frees_are_forgotten();
        }
        match object.description.kind {
            // The pages are the program's again.
            ObjectKind::Registered => objects.forget(object.bytes()),
            _ if !is_held => objects.bury(object),
            _ if !waits => objects.hold(object),
            _ => {
                let released = objects.quarantine(object);
                drop(objects);
                self.release(released);
            }
        }
        Ok(())
    }

    /// Drops what the checks of races keep for an object that has just been freed.
    fn retire(&self, call: &Call, object: &Object, stream: Option<Handle>) {
        let stream = stream.map(|handle| (self.contexts.stream(handle), self.contexts.is_captured(handle)));
        let mut timeline = self.streams.timeline.lock();
        if stream.is_none() {
            timeline.races.freed_by_host(self.reporter, call, &object.description, 0..object.description.size);
        }
        if let Some((stream, false)) = stream {
            let everything = std::iter::once(0..object.description.size);
            let accesses = vec![Access::plain(&object.description, true, everything)];
            self.streams.add_work(&mut timeline, stream, Actor::Free(call.name), || call.stack(), accesses);
        }
        timeline.races.forget(object.description.address);
        drop(timeline);
        // Freeing the cells waits for the device, so it needs a call that has done so anyway.
        if stream.is_none() && !object.is_from_stream() && !self.contexts.is_capturing() {
            for context in self.contexts.all() {
                self.contexts.within(&context, || context.shadows.lock().release(self.driver, &object.bytes()));
            }
        }
    }

    fn awaited_contexts(&self, wait: FreeWait, object: Option<&Object>) -> Vec<Arc<Context>> {
        let mut contexts = if wait == FreeWait::Nobody { Vec::new() } else { self.contexts.all() };
        if wait == FreeWait::OwnerAndCaller {
            let wanted = [object.and_then(|object| object.context), self.driver.current_context().map(|(_, id)| id)];
            contexts.retain(|context| wanted.contains(&Some(context.id)));
        }
        contexts
    }

    fn release(&self, objects: Vec<Arc<Object>>) {
        for object in objects {
            self.end_poison_event(&object, true);
            // It fails only in a context that has failed, whose memory is gone anyway.
            let _ = self.driver.free(object.description.kind, object.description.address);
        }
    }

    /// Tells the graphs that were given the object's bounds to stop trusting them.
    fn mark_captured_launches(&self, object: &Object) {
        for (context, launch) in object.captured_by.lock().drain(..) {
            let Some(context) = self.contexts.find(|it| it.id == context) else { continue };
            if let Some(channel) = context.channel() {
                let flag = channel.state + abi::STATE_STALE + u64::from(launch) % abi::LAUNCH_CAPTURED;
                let _ = self.contexts.within(&context, || self.driver.write(channel.stream, flag, &[1]));
            }
        }
    }

    /// What is free as far as the program is concerned, though the driver counts it as used.
    pub fn reclaimable_bytes(&self) -> u64 {
        let Some(context) = self.contexts.current() else { return 0 };
        let cells = context.shadows.lock().bytes();
        cells + self.objects.all.read().quarantined_on_device(context.id)
    }
}
