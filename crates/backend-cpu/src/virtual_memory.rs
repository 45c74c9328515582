//! Address ranges and physical memory that the program manages apart.
//!
//! Mappings that touch are one object, since a pointer may run from one into the next. Whenever they change, their
//! bytes go back to the physical memory and the objects are made anew.

use super::Session;
use super::allocations::describe;
use super::handles::fresh_handle;
use findings::ObjectKind;
use rules::{Error, Result};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use vgpu::Object;

pub const GRANULARITY: u64 = 2 << 20;

#[derive(Default)]
pub(super) struct VirtualMemory {
    /// Sizes by address.
    reservations: BTreeMap<u64, u64>,
    /// With the properties that it was created with.
    physical: FxHashMap<u64, (Arc<Object>, [u8; 32])>,
    mappings: BTreeMap<u64, Mapping>,
}

struct Mapping {
    size: u64,
    physical: Arc<Object>,
}

impl VirtualMemory {
    fn reservation_of(&self, address: u64, size: u64) -> Result<Range<u64>> {
        let found = self.reservations.range(..=address).next_back().map(|(&start, &size)| start..start + size);
        found.filter(|range| address.saturating_add(size) <= range.end).ok_or_else(|| Error::bad_argument("ptr"))
    }

    fn mapped_bytes(&self, range: Range<u64>) -> u64 {
        let overlap =
            |(&start, it): (&u64, &Mapping)| (start + it.size).min(range.end).saturating_sub(start.max(range.start));
        self.mappings.range(..range.end).map(overlap).sum()
    }
}

fn require_whole_units(size: u64) -> Result {
    Error::require(size > 0 && size.is_multiple_of(GRANULARITY), "size")
}

impl Session<'_> {
    pub fn reserve_addresses(&mut self, size: u64, alignment: u64) -> Result<u64> {
        require_whole_units(size)?;
        Error::require(alignment == 0 || alignment.is_power_of_two(), "alignment")?;
        let alignment = alignment.max(GRANULARITY);
        let start = self.runtime.memory.reserve(size.saturating_add(alignment)).ok_or(rules::Code::OUT_OF_MEMORY)?;
        let address = start.next_multiple_of(alignment);
        self.state.virtual_memory.reservations.insert(address, size);
        Ok(address)
    }

    pub fn free_addresses(&mut self, address: u64, size: u64) -> Result {
        let memory = &mut self.state.virtual_memory;
        let is_whole = memory.reservations.get(&address) == Some(&size);
        Error::require(is_whole && memory.mapped_bytes(address..address + size) == 0, "ptr")?;
        memory.reservations.remove(&address);
        Ok(())
    }

    pub fn create_physical(&mut self, size: u64, properties: [u8; 32]) -> Result<u64> {
        require_whole_units(size)?;
        let fits = size <= self.runtime.model.memory;
        let object = fits.then(|| Object::device(describe(ObjectKind::Device, 0, size, self.call.stack())));
        let handle = fresh_handle();
        let object = Arc::new(object.flatten().ok_or(rules::Code::OUT_OF_MEMORY)?);
        self.state.virtual_memory.physical.insert(handle, (object, properties));
        Ok(handle)
    }

    pub fn physical_properties(&self, handle: u64) -> Result<[u8; 32]> {
        self.state
            .virtual_memory
            .physical
            .get(&handle)
            .map(|entry| entry.1)
            .ok_or_else(|| Error::bad_argument("handle"))
    }

    /// The memory lives on while it is mapped.
    pub fn release_physical(&mut self, handle: u64) -> Result {
        self.state.virtual_memory.physical.remove(&handle).map(drop).ok_or_else(|| Error::bad_argument("handle"))
    }

    pub fn map(&mut self, address: u64, size: u64, handle: u64) -> Result {
        require_whole_units(size)?;
        let memory = &self.state.virtual_memory;
        let reservation = memory.reservation_of(address, size)?;
        Error::require(
            address.is_multiple_of(GRANULARITY) && memory.mapped_bytes(address..address + size) == 0,
            "ptr",
        )?;
        let physical = memory.physical.get(&handle).map(|entry| entry.0.clone()).filter(|object| size <= object.size());
        let physical = physical.ok_or_else(|| Error::bad_argument("handle"))?;
        if memory.mappings.values().any(|mapping| Arc::ptr_eq(&mapping.physical, &physical)) {
            return Err(Error::Unsupported("mapping the same memory at two addresses"));
        }
        self.remap(reservation, |mappings| _ = mappings.insert(address, Mapping { size, physical }))
    }

    pub fn check_mapped(&self, address: u64, size: u64) -> Result {
        let mapped = self.state.virtual_memory.mapped_bytes(address..address.saturating_add(size));
        Error::require(size > 0 && mapped == size, "ptr")
    }

    pub fn unmap(&mut self, address: u64, size: u64) -> Result {
        self.check_mapped(address, size)?;
        let reservation = self.state.virtual_memory.reservation_of(address, size)?;
        self.remap(reservation, |mappings| mappings.retain(|start, _| !(address..address + size).contains(start)))
    }

    fn remap(&mut self, reservation: Range<u64>, change: impl FnOnce(&mut BTreeMap<u64, Mapping>)) -> Result {
        let work = self.state.contexts.all_work();
        self.wait_quietly(&work);
        let (space, mappings) = (&self.runtime.memory, &mut self.state.virtual_memory.mappings);
        for (run, object) in
            runs_in(mappings, reservation.clone()).into_iter().map(|run| (run.clone(), space.find(run.start)))
        {
            let object = object.expect("each run has an object");
            for (start, mapping) in mappings.range(run.clone()) {
                mapping.physical.copy_from(0, &object, start - run.start, mapping.size);
            }
            space.free(run.start, Some(self.call.stack()));
        }
        change(mappings);
        for run in runs_in(mappings, reservation) {
            let description = describe(ObjectKind::Device, run.start, run.end - run.start, self.call.stack());
            let object = space.insert(Object::device(description).ok_or(rules::Code::OUT_OF_MEMORY)?);
            for (start, mapping) in mappings.range(run.clone()) {
                object.copy_from(start - run.start, &mapping.physical, 0, mapping.size);
            }
        }
        Ok(())
    }
}

/// The longest ranges that are mapped without a gap.
fn runs_in(mappings: &BTreeMap<u64, Mapping>, within: Range<u64>) -> Vec<Range<u64>> {
    let mut runs: Vec<Range<u64>> = Vec::new();
    for (&start, mapping) in mappings.range(within) {
        match runs.last_mut() {
            Some(run) if run.end == start => run.end += mapping.size,
            _ => runs.push(start..start + mapping.size),
        }
    }
    runs
}
