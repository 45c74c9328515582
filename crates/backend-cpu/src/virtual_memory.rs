//! Address ranges and physical memory that the program manages apart.
//!
//! Mappings that touch form a *run*, which is one object, since a pointer may run from one into the next. A mapping
//! that no device has access to does not join those that some device has. When a run changes, its bytes go back to
//! the physical memory and its object is made anew.

use super::Session;
use super::allocations::describe;
use super::handles::{Handle, PhysicalHandle};
use findings::{AccessKind, ApiMisuse, Grant, MemoryOwner, ObjectKind};
use rules::{Code, Error, Result};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use vgpu::Object;

pub const GRANULARITY: u64 = 2 << 20;

#[derive(Default)]
pub(super) struct VirtualMemory {
    /// Sizes by address.
    reservations: BTreeMap<u64, u64>,
    physical: FxHashMap<PhysicalHandle, Arc<Physical>>,
    mappings: BTreeMap<u64, Mapping>,
    runs: BTreeMap<u64, Run>,
}

struct Physical {
    bytes: Object,
    device: u32,
    /// As the program gave them, for the getter.
    properties: [u8; 32],
}

#[derive(Clone)]
struct Mapping {
    size: u64,
    physical: Arc<Physical>,
    /// The devices that have access.
    granted: BTreeSet<u32>,
}

struct Run {
    end: u64,
    /// The device of the first mapping's memory.
    device: u32,
    /// The devices that have access to any of its mappings.
    granted: BTreeSet<u32>,
}

impl VirtualMemory {
    fn reservation_of(&self, address: u64, size: u64) -> Result<Range<u64>> {
        let found = self.reservations.range(..=address).next_back().map(|(&start, &size)| start..start + size);
        found.filter(|range| address.saturating_add(size) <= range.end).ok_or_else(|| Error::bad_argument("ptr"))
    }

    fn mapped_bytes(&self, range: Range<u64>) -> u64 {
        let overlap =
            |(&start, it): (&u64, &Mapping)| (start + it.size).min(range.end).saturating_sub(start.max(range.start));
        self.mappings.range(..range.end).rev().map(overlap).take_while(|&bytes| bytes > 0).sum()
    }

    /// The start and the owner of each run that the device's kernels cannot touch.
    pub fn inaccessible_to(&self, device: u32) -> impl Iterator<Item = (u64, MemoryOwner)> {
        let runs = self.runs.iter().filter(move |(_, run)| !run.granted.contains(&device));
        runs.map(|(&start, run)| (start, MemoryOwner { device: run.device, granted_by: Grant::Mapping }))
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
        let start = self.runtime.memory.reserve(size.saturating_add(alignment)).ok_or(Code::OUT_OF_MEMORY)?;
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

    pub fn create_physical(&mut self, size: u64, device: u32, properties: [u8; 32]) -> Result<PhysicalHandle> {
        require_whole_units(size)?;
        if size > self.runtime.model.memory {
            return Err(Code::OUT_OF_MEMORY.into());
        }
        let bytes = Object::device(describe(ObjectKind::Device, 0, size, self.call.stack()));
        let (handle, bytes) = (PhysicalHandle::fresh(), bytes.ok_or(Code::OUT_OF_MEMORY)?);
        self.state.virtual_memory.physical.insert(handle, Arc::new(Physical { bytes, device, properties }));
        Ok(handle)
    }

    pub fn physical_properties(&self, handle: PhysicalHandle) -> Result<[u8; 32]> {
        Ok(self.state.virtual_memory.physical.get(&handle).ok_or_else(|| Error::bad_argument("handle"))?.properties)
    }

    /// The memory lives on while it is mapped.
    pub fn release_physical(&mut self, handle: PhysicalHandle) -> Result {
        self.state.virtual_memory.physical.remove(&handle).map(drop).ok_or_else(|| Error::bad_argument("handle"))
    }

    pub fn map(&mut self, address: u64, size: u64, offset: u64, handle: PhysicalHandle) -> Result {
        Error::require(offset == 0, "offset")?;
        require_whole_units(size)?;
        let memory = &self.state.virtual_memory;
        let reservation = memory.reservation_of(address, size)?;
        Error::require(
            address.is_multiple_of(GRANULARITY) && memory.mapped_bytes(address..address + size) == 0,
            "ptr",
        )?;
        let physical = memory.physical.get(&handle).filter(|physical| size <= physical.bytes.size());
        let physical = physical.ok_or_else(|| Error::bad_argument("handle"))?.clone();
        if memory.mappings.values().any(|mapping| Arc::ptr_eq(&mapping.physical, &physical)) {
            return Err(Error::Unsupported("mapping the same memory at two addresses"));
        }
        let mapping = Mapping { size, physical, granted: BTreeSet::new() };
        self.remap(reservation, |mappings| _ = mappings.insert(address, mapping))
    }

    /// The reservation that holds a range, all of which must be mapped.
    fn require_mapped(&self, address: u64, size: u64) -> Result<Range<u64>> {
        let memory = &self.state.virtual_memory;
        Error::require(size > 0 && memory.mapped_bytes(address..address.saturating_add(size)) == size, "ptr")?;
        memory.reservation_of(address, size)
    }

    pub fn unmap(&mut self, address: u64, size: u64) -> Result {
        let reservation = self.require_mapped(address, size)?;
        self.remap(reservation, |mappings| mappings.retain(|start, _| !(address..address + size).contains(start)))
    }

    /// `accesses` are devices with their `CUmemAccess_flags`. Leave to read counts as leave to write too.
    pub fn set_mapping_access(&mut self, address: u64, size: u64, accesses: &[(u32, u32)]) -> Result {
        let reservation = self.require_mapped(address, size)?;
        self.remap(reservation, |mappings| {
            let before_end = mappings.range_mut(..address + size).rev();
            for (_, mapping) in before_end.take_while(|(start, mapping)| **start + mapping.size > address) {
                for &(device, flags) in accesses {
                    if flags == 0 {
                        mapping.granted.remove(&device);
                    } else {
                        mapping.granted.insert(device);
                    }
                }
            }
        })
    }

    /// Refuses a copy or a fill of mapped memory that no device has access to.
    pub(super) fn require_granted(&self, address: u64, access: AccessKind) -> Result {
        match self.state.virtual_memory.runs.range(..=address).next_back() {
            Some((_, run)) if address < run.end && run.granted.is_empty() => {
                Err(Code::INVALID_VALUE.misuse(ApiMisuse::NoAccessGranted { access }))
            }
            _ => Ok(()),
        }
    }

    /// Changes the mappings of a reservation, and replaces the objects of the runs whose bounds change by that.
    fn remap(&mut self, reservation: Range<u64>, change: impl FnOnce(&mut BTreeMap<u64, Mapping>)) -> Result {
        let work = self.state.contexts.all_work();
        self.wait_ignoring_fault(&work);
        let (space, VirtualMemory { mappings, runs, .. }) = (&self.runtime.memory, &mut self.state.virtual_memory);
        let old_mappings: BTreeMap<_, _> =
            mappings.range(reservation.clone()).map(|(&start, mapping)| (start, mapping.clone())).collect();
        change(mappings);
        let (old_runs, new_runs) = (runs_in(&old_mappings, reservation.clone()), runs_in(mappings, reservation));
        let stays = |start: u64| old_runs.get(&start).map(|run| run.end) == new_runs.get(&start).map(|run| run.end);
        for (&start, run) in old_runs.iter().filter(|(start, _)| !stays(**start)) {
            let object = space.find(start).expect("each run has an object");
            for (address, mapping) in old_mappings.range(start..run.end) {
                mapping.physical.bytes.copy_from(0, &object, address - start, mapping.size);
            }
            space.free(start, Some(self.call.stack()));
            runs.remove(&start);
        }
        for (&start, run) in new_runs.iter().filter(|(start, _)| !stays(**start)) {
            let description = describe(ObjectKind::Device, start, run.end - start, self.call.stack());
            let object = space.insert(Object::device(description).ok_or(Code::OUT_OF_MEMORY)?);
            for (address, mapping) in mappings.range(start..run.end) {
                object.copy_from(address - start, &mapping.physical.bytes, 0, mapping.size);
            }
        }
        runs.extend(new_runs);
        Ok(())
    }
}

/// The runs that the mappings in a range form, by their starts.
fn runs_in(mappings: &BTreeMap<u64, Mapping>, within: Range<u64>) -> BTreeMap<u64, Run> {
    let mut runs: BTreeMap<u64, Run> = BTreeMap::new();
    for (&start, Mapping { size, physical, granted }) in mappings.range(within) {
        match runs.values_mut().next_back() {
            Some(run) if run.end == start && run.granted.is_empty() == granted.is_empty() => {
                run.end += size;
                run.granted.extend(granted);
            }
            _ => _ = runs.insert(start, Run { end: start + size, device: physical.device, granted: granted.clone() }),
        }
    }
    runs
}
