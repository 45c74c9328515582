//! What an instruction's accesses add to the counters.

use crate::access::SECTOR_BYTES;
use findings::{AccessKind, AccessProfile, Counters, MemoryObject, Route, WarpAccess};
use ptx::{Instruction, MemoryEffect, Modifier, Opcode, Operand};

/// How hardware carries out an instruction's access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attributes {
    pub route: Route,
    pub size: u32,
    pub is_atomic: bool,
    /// Hardware lays out its accesses in its own way, so ours are no ground for advice.
    pub is_emulated: bool,
}

impl Attributes {
    /// Of an access of `size` bytes to global or shared memory. Absent if it is not counted.
    pub fn of(
        it: &Instruction,
        is_global: bool,
        kind: AccessKind,
        size: u32,
        is_result_used: bool,
    ) -> Option<Attributes> {
        use MemoryEffect as Effect;
        let size = match it.effects().memory {
            Effect::Load => it.vector_width() * it.ty()?.bytes(),
            // Single bytes only fill up a short copy.
            Effect::Copy if size == 1 => return None,
            Effect::Store | Effect::Atomic | Effect::Copy | Effect::RowLoad | Effect::RowStore => size,
            Effect::Unknown if it.opcode == Opcode::Wmma => size,
            // Bulk copies, mbarriers and textures have units of their own.
            Effect::Unknown | Effect::Mbarrier | Effect::Image | Effect::None => return None,
        };
        // For this, the assembler has an instruction that counts the lanes at each address.
        let counts_lanes =
            it.has(Modifier::Add) && it.operands.last() == Some(&Operand::Int(1)) && size == 4 && !is_result_used;
        let route = match kind {
            _ if is_global => Route::Global,
            // Each matrix takes a turn of its own, as each quarter of a store does.
            _ if it.opcode == Opcode::Ldmatrix => Route::SharedStore,
            AccessKind::Read => Route::SharedLoad,
            AccessKind::Write if it.opcode != Opcode::Cp => Route::SharedStore,
            _ if counts_lanes => Route::SharedStore,
            _ => Route::SharedSerial,
        };
        let is_emulated = matches!(it.opcode, Opcode::Wmma | Opcode::Ldmatrix | Opcode::Stmatrix);
        Some(Attributes { route, size, is_atomic: kind == AccessKind::Atomic, is_emulated })
    }
}

/// The sums over one instruction's requests to global memory, or over those to shared memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct AccessSums {
    pub requests: u64,
    pub cost: u64,
    pub ideal: u64,
    pub strided_excess: u64,
    pub atomics: u64,
    pub collisions: u64,
    pub touched_in_stride: u32,
}

/// The request that has most to show.
#[derive(Clone, Debug)]
pub struct Sample {
    pub access: WarpAccess,
    pub object: Option<MemoryObject>,
    pub stride: Option<i32>,
}

impl AccessSums {
    pub fn counters(&self, route: Route) -> Counters {
        let AccessSums { requests, cost, ideal, atomics, collisions, .. } = *self;
        let common = Counters { atomics, atomic_collisions: collisions, ..Counters::default() };
        if route == Route::Global {
            Counters { global_requests: requests, global_sectors: cost, global_sectors_ideal: ideal, ..common }
        } else {
            Counters { shared_requests: requests, shared_wavefronts: cost, shared_wavefronts_ideal: ideal, ..common }
        }
    }

    /// Its place is left to the caller.
    pub fn profile(&self, attributes: Attributes, kind: AccessKind, sample: Sample) -> Option<AccessProfile> {
        let AccessSums { requests, cost, ideal, strided_excess, touched_in_stride, .. } = *self;
        Some(AccessProfile {
            place: 0,
            kind,
            object: sample.object.filter(|_| !attributes.is_emulated)?,
            requests,
            cost,
            ideal,
            strided_excess,
            touched_in_stride,
            sample: sample.access,
            stride: sample.stride,
            demands: Default::default(),
            loads_per_element: 0.0,
            atomics_on_one_address: 0,
        })
    }
}

/// Sorts the profiles of a launch's instructions, and makes one of those that are alike.
pub fn merge(accesses: &mut Vec<AccessProfile>) {
    accesses.sort_by_key(|it| (it.place, it.kind as u8, it.sample.size, it.object.address));
    accesses.dedup_by(|later, earlier| {
        let is_repeat = earlier.is_like(later);
        if is_repeat {
            earlier.add(later.clone());
        }
        is_repeat
    });
}

/// Where `access` has gone among the `merged`.
pub fn position(merged: &[AccessProfile], access: &AccessProfile) -> Option<usize> {
    let start = merged.partition_point(|it| it.place < access.place);
    merged[start..].iter().position(|it| it.is_like(access)).map(|index| start + index)
}

/// The part of one allocation that was accessed.
#[derive(Clone, Copy)]
pub struct Span {
    pub address: u64,
    pub start: u64,
    pub end: u64,
    pub sectors: u64,
}

impl Span {
    pub const EMPTY: Span = Span { address: 0, start: u64::MAX, end: 0, sectors: 0 };

    pub fn join(&self, other: Span) -> Span {
        let (start, end) = (self.start.min(other.start), self.end.max(other.end));
        Span { address: other.address, start, end, sectors: self.sectors + other.sectors }
    }

    pub fn bytes(&self) -> u64 {
        self.end.saturating_sub(self.start).min(self.sectors * SECTOR_BYTES)
    }
}
