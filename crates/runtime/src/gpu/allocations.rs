//! The program's calls that allocate, free, copy and fill, and the host-side checks on them.

use super::context::Context;
use super::objects::{Freed, Object};
use super::{Backend, Handle, Status};
use crate::order::{Access, Actor};
use crate::raw::PAGE;
use crate::{Call, Code, Error, Result, rules};
use findings::{AccessKind, Check, Counter, HostDefect, HostProblem, HostStack, MemoryObject, ObjectKind};
use instrument::abi;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Kept free after each allocation, so that an overrun with no known origin still lands in nobody's memory.
const PADDING: u64 = 512;
/// Pools ask for whole pages of this size, and padding would cost them one more.
const LARGE_PAGE: u64 = 2 << 20;

impl Backend {
    /// `allocate` is given the bytes of padding to add, and returns the address and the size without them.
    /// `stored_at` is where the program gets the address, and `stream` that in whose order it is allocated.
    pub fn allocate(
        &'static self,
        call: &Call,
        (kind, size): (ObjectKind, u64),
        stored_at: u64,
        stream: Option<Handle>,
        allocate: impl Fn(u64) -> Status<Range<u64>>,
    ) -> Result {
        let mut padding = self.padding(kind, size);
        let mut allocated = allocate(padding);
        if allocated == Err(Code::OUT_OF_MEMORY) {
            let held = self.objects.write().release_while(|_| true);
            self.release(held);
            if let Some(context) = self.context() {
                let mut shadows = context.shadows.lock();
                if shadows.bytes() > 0 && self.settle(&context) {
                    self.drop_shadows(&mut shadows, &(0..u64::MAX));
                }
            }
            padding = 0;
            allocated = allocate(padding);
        }
        let bytes = allocated?;
        if let Some(context) = self.context().filter(|_| !bytes.is_empty()) {
            let (address, size, allocated) = (bytes.start, bytes.end - bytes.start, Some(call.stack()));
            let description = MemoryObject { kind, name: None, address, size, argument: None, allocated, freed: None };
            let stored_at = (stored_at, self.launches.lock().seen);
            let (is_poisoned, event) = if kind == ObjectKind::Device && self.reporter.settings.has(Check::Init) {
                let poisoned = self.within(&context, || self.poison(&context, stream, address, size + padding));
                (poisoned.is_ok(), poisoned.ok().flatten())
            } else {
                (false, None)
            };
            let poison_event = event.map(|event| (context.id, event)).into();
            let context = if stream.is_some() { 0 } else { context.id };
            let object = Object { padding, is_poisoned, poison_event, context, stored_at, ..Object::new(description) };
            if stream.is_some() {
                // A plain free of this memory waits for no launch.
                self.timeline.lock().has_concurrency = true;
            }
            self.has_guarded_objects.fetch_or(object.is_guarded(), Relaxed);
            self.objects.write().insert(object);
        }
        Ok(())
    }

    fn padding(&self, kind: ObjectKind, size: u64) -> u64 {
        let is_for_a_pool = self.objects.read().has_pools && size.is_multiple_of(LARGE_PAGE);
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
        let own = self.own_stream(context)?;
        self.driver.fill(stream.unwrap_or(own), address, abi::POISON as u32, bytes / 4)?;
        match stream {
            Some(stream) => self.driver.record_event(stream).map(Some),
            None => self.driver.wait(own).map(|()| None),
        }
    }

    /// The event that follows the write of the object's poison, unless its context has ended.
    fn poison_event(&self, object: &Object) -> Option<(Arc<Context>, Handle)> {
        let (id, event) = (*object.poison_event.lock())?;
        Some((self.contexts.read().iter().find(|it| it.id == id)?.clone(), event))
    }

    fn is_poison_pending(&self, object: &Object) -> bool {
        let Some((context, event)) = self.poison_event(object) else { return false };
        self.within(&context, || self.driver.query_event(event)) == Err(Code::NOT_READY)
    }

    /// A plain free of a stream's memory waits for nothing, and the program does not know of the poison's write.
    fn end_poison_event(&self, object: &Object, waits: bool) {
        let Some((context, event)) = self.poison_event(object) else { return };
        *object.poison_event.lock() = None;
        // These fail only in a context that has failed, which does no more work.
        self.within(&context, || {
            if waits {
                let _ = self.waiting(|| self.driver.wait_for_event(event));
            }
            let _ = self.driver.destroy_event(event);
        });
    }

    /// The driver has mapped memory that is not followed here: imported, or a graph's own.
    pub fn foreign_memory(&self, bytes: Range<u64>) {
        self.memory_shared();
        self.objects.write().forget(bytes);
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
        let (in_stream_order, object) = (stream.is_some(), self.object_around(address));
        let waits = !in_stream_order && address != 0 && !object.as_ref().is_some_and(|it| it.is_from_stream());
        if waits {
            self.timeline.lock().host_waited_for_all();
        }
        let holder = object.as_ref().map(|object| (object.describe(), object.is_freed()));
        let problem = rules::judge_free(holder.as_ref().map(|(object, is_freed)| (object, *is_freed)), address, kinds);
        let object = match (object, problem) {
            (Some(object), None) => object,
            // The driver would take what is in quarantine for live.
            (Some(object), Some(problem)) if object.is_freed() => return Err(Code::INVALID_VALUE.because(problem)),
            (_, problem) => {
                return free().map_err(|code| {
                    problem.filter(|_| code == Code::INVALID_VALUE).map_or(code.into(), |it| code.because(it))
                });
            }
        };
        // A thread with no context may free, but cannot wait for the device in the free's place.
        let is_held = self.reporter.settings.has(Check::Memory)
            && self.driver.current_context().is_some()
            && !(in_stream_order || self.is_capturing() || object.description.kind == ObjectKind::Registered);
        // Giving memory back waits for the device or for the poison, so a free that must not wait makes no room.
        let has_room = self.objects.read().has_room_for(&object);
        let is_held = is_held && (waits || has_room || self.is_poison_pending(&object));
        if !is_held {
            self.end_poison_event(&object, !in_stream_order);
            self.waiting(free)?;
        } else if waits {
            self.waiting(|| self.driver.synchronize())?;
        }
        self.retire(call, &object, stream);
        if object.freed.set(Freed { stack: call.stack(), in_stream_order }).is_err() {
            let reason = findings::BadFree::AlreadyFreed(object.describe());
            return Err(Code::INVALID_VALUE.because(HostProblem::InvalidFree { address, reason }));
        }
        self.mark_captured_launches(&object);
        let mut objects = self.objects.write();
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
        let stream = stream.map(|stream| (stream, self.is_captured(stream)));
        let mut timeline = self.timeline.lock();
        if stream.is_none() {
            timeline.races.freed_by_host(self.reporter, call, &object.description);
        }
        if let Some((stream, false)) = stream {
            let everything = std::iter::once(0..object.description.size);
            let accesses = vec![Access::plain(&object.description, true, everything)];
            self.add_work(&mut timeline, stream, Actor::Free(call.name), || call.stack(), accesses);
        }
        timeline.races.forget(object.description.address);
        drop(timeline);
        let contexts = self.contexts.read().clone();
        // Freeing the cells waits for the device, so it needs a call that has done so anyway.
        let has_waited = stream.is_none() && !object.is_from_stream() && !self.is_capturing();
        for context in contexts.iter().filter(|_| has_waited) {
            self.within(context, || self.drop_shadows(&mut context.shadows.lock(), &object.bytes()));
        }
    }

    /// The program frees an object after the runtime has shut down, as destructors of statics do.
    pub fn freed_too_late(&self, address: u64) {
        let objects = self.objects.read();
        if let Some(object) = objects.unfreed().find(|object| object.bytes().start == address) {
            let _ = object.freed.set(Freed { stack: HostStack::default(), in_stream_order: false });
        }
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
            let Some(context) = self.contexts.read().iter().find(|it| it.id == context).cloned() else { continue };
            if let Some(Ok(channel)) = context.channel.get() {
                let flag = channel.state + abi::STATE_STALE + u64::from(launch) % abi::LAUNCH_CAPTURED;
                let _ = self.within(&context, || self.driver.write(channel.stream, flag, &[1]));
            }
        }
    }

    /// The allocation at the address, unless it is a freed one whose address the driver has given to something else.
    pub(super) fn object_around(&self, address: u64) -> Option<Arc<Object>> {
        let objects = self.objects.read();
        let object = objects.allocations.around(address)?;
        let is_current = match object.freed.get() {
            None => true,
            Some(freed) if freed.in_stream_order || objects.is_quarantined(object) => true,
            Some(_) => self.driver.range(address).is_none() && !self.driver.is_host_memory(address),
        };
        is_current.then(|| object.clone())
    }

    /// Judges one side of a copy or a fill. The driver cannot, since it takes the padding for part of the object.
    pub(super) fn check_range(&self, access: AccessKind, address: u64, bytes: u64) -> Result {
        let object =
            self.object_around(address).filter(|it| bytes > 0 && it.description.kind != ObjectKind::Registered);
        let problem = object.and_then(|it| rules::judge_range(&it.describe(), it.is_freed(), access, address, bytes));
        problem.map_or(Ok(()), |problem| Err::<(), Error>(Code::INVALID_VALUE.because(problem)))
    }

    /// Reports an output that a closed library's kernels would overrun. Looking at it counts as a checked launch.
    pub fn accepts_library_output(&self, call: &Call, address: u64, bytes: u64) -> bool {
        if self.object_around(address).is_some() {
            self.reporter.count(Counter::LaunchesSeen);
            self.reporter.count(Counter::LaunchesChecked);
        }
        let Err(Error::Refused(_, problem)) = self.check_range(AccessKind::Write, address, bytes) else { return true };
        let (stack, call) = (call.stack(), Some(call.name.into()));
        self.reporter.host_defect(HostDefect { problem: *problem, stack, call, code: None, is_error: true });
        false
    }

    /// The size that the program asked for, of the allocation that starts at the address.
    pub fn size_of(&self, address: u64) -> Option<u64> {
        self.object_around(address).filter(|it| it.bytes().start == address).map(|it| it.description.size)
    }

    /// What is free as far as the program is concerned, though the driver counts it as used.
    pub fn reclaimable_bytes(&self) -> u64 {
        let Some(context) = self.context() else { return 0 };
        let cells = context.shadows.lock().bytes();
        cells + self.objects.read().quarantined_on_device(Some(context.id))
    }

    pub fn pools_are_followed(&self) {
        self.objects.write().has_pools = true;
    }

    /// A framework's pool has given `bytes` to a tensor or an array.
    pub fn pool_allocated(&self, bytes: Range<u64>) {
        let (address, size, kind) = (bytes.start, bytes.end - bytes.start, ObjectKind::Device);
        let description =
            MemoryObject { kind, name: None, address, size, argument: None, allocated: None, freed: None };
        self.objects.write().pooled.insert(Arc::new(Object::new(description)));
    }

    /// A pool has taken a block back, or is about to use it for something else.
    pub fn pool_reclaimed(&self, block: Range<u64>) {
        self.objects.write().pooled.remove(block);
    }

    /// The driver knows every address, so a search of the process for pointers would find them all. Instead, an
    /// allocation counts as lost if its place in the program's memory was allocated into again after a launch.
    pub fn report_leaks(&self) {
        if !self.reporter.settings.has(Check::Leak) || self.reporter.found_error() {
            return;
        }
        let objects = self.objects.read();
        let unfreed: Vec<_> = objects.unfreed().filter(|it| it.description.kind != ObjectKind::Registered).collect();
        let mut latest = rustc_hash::FxHashMap::default();
        for Object { description, stored_at: (place, launches), .. } in unfreed.iter().map(|object| &***object) {
            let known = latest.entry((place, &description.allocated)).or_insert(*launches);
            *known = (*launches).max(*known);
        }
        let is_lost = |it: &&&Arc<Object>| it.stored_at.1 < latest[&(&it.stored_at.0, &it.description.allocated)];
        let lost: rustc_hash::FxHashSet<_> = unfreed.iter().filter(is_lost).map(|it| it.description.address).collect();
        let descriptions = unfreed.iter().map(|object| object.description.clone()).collect();
        let find_lost = |sorted: &[MemoryObject]| sorted.iter().map(|object| lost.contains(&object.address)).collect();
        rules::find_leaks(descriptions, find_lost).into_iter().for_each(|leak| self.reporter.host_defect(leak));
    }
}
