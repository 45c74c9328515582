//! Device, pinned, managed and registered memory.

use super::contexts::HostThread;
use super::handles::{ContextHandle, PoolHandle};
use super::host_memory::{mapped_object, registered_object};
use super::{Runtime, Session, State};
use findings::{
    ApiMisuse, BadFree, Check, HostProblem, MemoryObject, ObjectKind, PitchedRows, UncheckedReason, UncheckedSubject,
};
use host::order::Clock;
use rules::options::{DEVICE_MAP, PORTABLE};
use rules::transfers::{FreeWait, free_waits};
use rules::{Api, Code, Error, Result};
use vgpu::Object;

const PITCH_ALIGNMENT: u64 = 512;
/// What a context takes for itself on hardware, roughly.
const CONTEXT_SHARE: u64 = 160;

/// Memory that the program may free. The bytes themselves are the address space's.
pub(super) struct Allocation {
    pub description: MemoryObject,
    pub context: ContextHandle,
    pub flags: u32,
    pub pool: Option<PoolHandle>,
    pub thread: HostThread,
}

pub(super) fn describe(kind: ObjectKind, address: u64, size: u64, stack: findings::HostStack) -> MemoryObject {
    MemoryObject { allocated: Some(stack), ..MemoryObject::new(kind, address, size) }
}

impl Allocation {
    /// What a pool gives can be freed like device memory, wherever it lies.
    fn is_freed_as(&self, kind: ObjectKind) -> bool {
        kind == self.description.kind || kind == ObjectKind::Device && self.pool.is_some()
    }

    pub fn goes_with(&self, context: ContextHandle) -> bool {
        self.context == context && self.pool.is_none()
    }
}

impl State {
    pub(super) fn add_allocation(
        &mut self,
        description: MemoryObject,
        context: ContextHandle,
        flags: u32,
        pool: Option<PoolHandle>,
    ) {
        match description.kind {
            ObjectKind::Device => self.devices[self.contexts[context].device as usize].used_memory += description.size,
            _ => self.has_host_visible = true,
        }
        if let Some(pool) = pool {
            self.pools[pool].take(description.size);
        }
        let allocation = Allocation { description, context, flags, pool, thread: HostThread::current() };
        let replaced = self.allocations.insert(allocation.description.address, allocation);
        debug_assert!(replaced.is_none(), "no two live allocations have one address");
    }

    pub(super) fn remove_allocation(&mut self, address: u64) -> Option<Allocation> {
        let allocation = self.allocations.remove(&address)?;
        self.leaks.freed(&allocation.description);
        let MemoryObject { kind, size, .. } = allocation.description;
        if kind == ObjectKind::Device {
            self.devices[self.contexts[allocation.context].device as usize].used_memory -= size;
        }
        if kind == ObjectKind::Managed {
            self.advice.forget(address, size);
        }
        if let Some(pool) = allocation.pool.and_then(|pool| self.pools.find_mut(pool)) {
            pool.give_back(size);
        }
        Some(allocation)
    }
}

impl Runtime {
    fn memory_in_use(&self, state: &State, device: usize) -> u64 {
        (self.model.memory / CONTEXT_SHARE + state.devices[device].used_memory).min(self.model.memory)
    }

    /// `None` unless this process has a context on the card.
    pub fn used_memory(&self, card: hardware::Card) -> Option<u64> {
        let device = self.cards.get()?.iter().position(|&it| it == card).filter(|_| !self.is_forked())?;
        let state = self.state.lock();
        let has_context = state.contexts.iter().any(|(_, it)| it.device as usize == device && it.is_active);
        if has_context { Some(self.memory_in_use(&state, device)) } else { None }
    }
}

impl Session<'_> {
    /// The device's free and total bytes.
    pub fn memory_info(&self) -> (u64, u64) {
        let total = self.runtime.model.memory;
        (total - self.runtime.memory_in_use(&self.state, self.device() as usize), total)
    }

    pub(super) fn out_of_memory(&self, requested: u64) -> Error {
        Code::OUT_OF_MEMORY.misuse(ApiMisuse::OutOfMemory { requested, free: self.memory_info().0 })
    }

    pub fn reserve_device_memory(&self, size: u64) -> Result<u64> {
        if size > self.memory_info().0 {
            return Err(self.out_of_memory(size));
        }
        self.runtime.memory.reserve(size).ok_or_else(|| self.out_of_memory(size))
    }

    /// Allocates device, pinned or managed memory. A size of 0 gives the null pointer.
    pub fn allocate(&mut self, kind: ObjectKind, size: u64, flags: u32) -> Result<u64> {
        self.allocate_with_rows(kind, size, flags, None)
    }

    fn allocate_with_rows(
        &mut self,
        kind: ObjectKind,
        size: u64,
        flags: u32,
        rows: Option<PitchedRows>,
    ) -> Result<u64> {
        if size == 0 {
            return if kind == ObjectKind::Pinned || self.call.api != Api::Driver {
                Ok(0)
            } else {
                Err(Error::bad_argument("bytesize", "it is 0, which the Driver API does not allocate"))
            };
        }
        self.forbid_during_capture()?;
        self.runtime.search_for_lost_memory(&mut self.state, self.call);
        let memory = &self.runtime.memory;
        let object = if kind == ObjectKind::Device {
            let description = describe(kind, self.reserve_device_memory(size)?, size, self.call.stack());
            Object::device(MemoryObject { rows: rows.map(Box::new), ..description })
        } else {
            let pages = self.state.host_pages.take(memory, size);
            pages.map(|(address, mapping)| mapped_object(&mapping, describe(kind, address, size, self.call.stack())))
        };
        let object = memory.insert(object.ok_or_else(|| self.out_of_memory(size))?);
        let flags = if kind == ObjectKind::Pinned { flags & !PORTABLE | DEVICE_MAP } else { flags };
        self.state.add_allocation(object.description().clone(), self.context, flags, None);
        self.spend_on_host(hardware::transfers::allocation_seconds(size, kind == ObjectKind::Pinned));
        Ok(object.address())
    }

    /// Allocates padded rows, and returns their address and their pitch.
    pub fn allocate_rows(&mut self, width: u64, rows: u64) -> Result<(u64, u64)> {
        let pitch = width.checked_next_multiple_of(PITCH_ALIGNMENT).ok_or_else(|| self.out_of_memory(width))?;
        let size = pitch.saturating_mul(rows);
        let rows = Some(PitchedRows { width, pitch });
        Ok((if size == 0 { 0 } else { self.allocate_with_rows(ObjectKind::Device, size, 0, rows)? }, pitch))
    }

    pub fn register(&mut self, address: u64, size: u64, flags: u32) -> Result {
        self.forbid_during_capture()?;
        let end = address.checked_add(size).filter(|_| size > 0).ok_or_else(|| {
            Error::bad_argument(
                "size",
                format_args!("it is {size}, but must be above 0 and end within the address space"),
            )
        })?;
        let memory = &self.runtime.memory;
        Error::require(
            memory.is_host_memory(address) && memory.is_host_memory(end - 1),
            "ptr",
            format_args!("the {size} bytes at {address:#x} are not all the host's own pageable memory"),
        )?;
        let before = self.state.allocations.range(..end).next_back();
        if let Some((start, other)) = before.filter(|(start, other)| *start + other.description.size > address) {
            let MemoryObject { size: taken, allocated, .. } = &other.description;
            let what =
                format!("is given {size} bytes at {address:#x}, which overlap {taken} registered bytes at {start:#x}");
            return Err(Code::ALREADY_REGISTERED.as_it(what).involving("that registration", allocated.as_ref(), None));
        }
        let description = describe(ObjectKind::Registered, address, size, self.call.stack());
        memory.insert(registered_object(description.clone()));
        self.runtime.races.lock().registered(self.runtime.reporter, address);
        self.state.add_allocation(description, self.context, flags & PORTABLE | DEVICE_MAP, None);
        self.runtime.reporter.unchecked(
            UncheckedSubject::RegisteredMemory,
            UncheckedReason::ForeignPages,
            &[Check::Race],
        );
        Ok(())
    }

    /// Frees an object of one of the `accepted` kinds. Like hardware, this first waits for all work, unless the object
    /// came from a pool.
    pub fn free(&mut self, address: u64, accepted: &[ObjectKind]) -> Result {
        self.forbid_during_capture()?;
        if address == 0 {
            return Ok(());
        }
        let allocation = self.state.allocations.get(&address);
        let work = match free_waits(
            allocation.map(|it| it.description.kind),
            allocation.is_some_and(|it| it.pool.is_some()),
        ) {
            FreeWait::Nobody => Clock::default(),
            FreeWait::OwnerAndCaller => {
                let mut work = self.state.contexts[self.context].work.all().clone();
                work.join(self.state.contexts[allocation.map_or(self.context, |it| it.context)].work.all());
                work
            }
            FreeWait::Everybody => self.state.contexts.all_work(),
        };
        self.wait(self.context, &work)?;
        self.check_free(address, accepted)?;
        if let Allocation { pool: Some(_), description, .. } = &self.state.allocations[&address] {
            self.runtime.races.lock().freed_by_host(self.runtime.reporter, self.call, description, 0..description.size);
        }
        self.release(address);
        Ok(())
    }

    pub fn unregister(&mut self, address: u64) -> Result {
        Error::require(address != 0, "ptr", "it is null")?;
        self.free(address, &[ObjectKind::Registered])
    }

    pub(super) fn check_free(&self, address: u64, accepted: &[ObjectKind]) -> Result {
        if self
            .state
            .allocations
            .get(&address)
            .is_some_and(|allocation| accepted.iter().any(|&kind| allocation.is_freed_as(kind)))
        {
            return Ok(());
        }
        let holder = self.runtime.memory.find(address);
        let described = holder.as_ref().map(|object| (object.description(), object.is_freed()));
        let problem = rules::access::judge_free(described, address, accepted).unwrap_or_else(|| {
            let object = described.expect("a valid free has an object").0.clone();
            // Either a `__managed__` variable, or its stream has yet to get to an earlier free.
            let reason =
                if object.name.is_some() { BadFree::WrongFunction(object) } else { BadFree::AlreadyFreed(object) };
            HostProblem::InvalidFree { address, reason }
        });
        let is_unknown_registration = holder.is_none() && accepted == [ObjectKind::Registered];
        Err(if is_unknown_registration { Code::NOT_REGISTERED } else { Code::INVALID_VALUE }.because(problem))
    }

    pub(super) fn release(&mut self, address: u64) {
        let Some(Allocation { description, .. }) = self.state.remove_allocation(address) else { return };
        self.call.note_allocation(description.allocated.as_ref());
        self.runtime.races.lock().forget(address);
        self.runtime.end_storages_in(&mut self.state, address..address + description.size);
        if description.kind == ObjectKind::Registered {
            return self.runtime.memory.forget(address);
        }
        self.runtime.memory.free(address, Some(self.call.stack()));
        if description.kind != ObjectKind::Device {
            self.state.host_pages.give_back(address, description.size);
        }
    }

    /// The end of a context is the last chance to tell of its leaks. A pool's memory is no context's, and stays.
    pub(super) fn free_all_of(&mut self, context: ContextHandle) {
        self.runtime.report_leaks(&self.state, Some(context));
        let owned = self.state.allocations.values().filter(|allocation| allocation.goes_with(context));
        let addresses: Vec<u64> = owned.map(|allocation| allocation.description.address).collect();
        for address in addresses {
            self.release(address);
        }
    }
}
