//! Decides whether one lane's access races with those before it, and says what would have ordered them.

use super::LaunchHistory;
use super::cells::{Cells, PAGE_BYTES};
use super::conflicts::{Conflict, Conflicts, missing_between};
use super::flags::Flags;
use super::order::{BlockOrder, Observed};
use super::stamp::{Class, Stamp};
use findings::{AccessKind, Limit, MissingOrder, RaceExcuse};
use rules::race::{self, Hazard, Leniency, Strength};
use std::ops::ControlFlow;
use vgpu::observer::{Access, Effect, Memory, Unchanged};
use vgpu::{Bits, GROUP_LANES, Lanes};

/// An access in progress.
pub(super) struct Judge<'a> {
    pub common: &'a LaunchHistory,
    pub access: &'a Access<'a>,
    pub effect: &'a dyn Effect,
    pub conflicts: &'a mut Conflicts,
    pub class: Class,
    /// The stamp of the group's lane 0. Other lanes' stamps are shifted from it.
    pub stamp: Stamp,
    /// The address of the byte from which the access counts its offsets.
    pub start: u64,
    /// The lanes of an atomic that only read.
    pub failed: Lanes,
    pub unchanged: Unchanged,
    /// The classes that its lanes can race with, by [`Class::effect`].
    pub conflicting: [u32; 3],
}

impl Judge<'_> {
    #[inline]
    pub fn class(&self, lane: usize) -> Class {
        Class { writes: self.class.writes && !self.failed.contains(lane), ..self.class }
            .silent_if(self.unchanged.lanes.contains(lane))
    }

    fn is_shared(&self) -> bool {
        matches!(self.access.memory, Memory::Shared { .. })
    }

    /// Checks and records one lane's access to the page that holds it.
    #[inline(always)]
    pub fn lane(&mut self, cells: &mut Cells, flags: &Flags, order: &BlockOrder, lane: usize) {
        let (offset, stamp) = ((self.start + self.access.offset(lane)) as usize % PAGE_BYTES, self.stamp.shifted(lane));
        let (class, precedes) = (self.class(lane), |old| order.precedes(old, stamp.thread()));
        let (size, conflicting) = (self.access.size, self.conflicting[class.effect()]);
        if self.access.partial
            || self.unchanged.bytes != 0
            || !cells.record_if_ordered(offset, size, class, conflicting, stamp, precedes)
        {
            self.lane_with_care(cells, flags, order, lane, offset);
        }
    }

    #[inline(never)]
    fn lane_with_care(&mut self, cells: &mut Cells, flags: &Flags, order: &BlockOrder, lane: usize, offset: usize) {
        let (class, unchanged) = (self.class(lane), self.unchanged.bytes);
        if !self.access.partial {
            for cell in cells.covering_parts(offset, self.access.size, unchanged) {
                self.cell(cells, cell, flags, order, lane, class.silent_if(cells.is_among(cell, offset, unchanged)));
            }
            return;
        }
        for byte in Bits(self.effect.changed_bytes(lane)) {
            cells.covering(offset + byte, 1).for_each(|cell| self.cell(cells, cell, flags, order, lane, class));
        }
    }

    #[inline(always)]
    fn cell(&mut self, cells: &mut Cells, cell: usize, flags: &Flags, order: &BlockOrder, lane: usize, own: Class) {
        let (stamp, mut agrees) = (self.stamp.shifted(lane), false);
        let thread = stamp.thread();
        cells.for_each(cell, self.conflicting[own.effect()], |class, earlier| {
            if !order.precedes(earlier, thread) {
                agrees |= self.unordered(class, earlier, stamp, cells.bytes(cell), flags, order) && !class.is_silent;
            }
        });
        // Of the writers of one value, the first stays on record as the one that changed the bytes.
        let recorded = own.silent_if(agrees);
        if cells.spill(self.conflicting[own.effect()]).is_some() {
            self.spilled(cells, cell, flags, order, lane, recorded);
        }
        cells.record(cell, recorded, stamp, |earlier| order.precedes(earlier, thread));
    }

    /// Compares one lane's access with those that did not fit in the cell.
    #[inline(never)]
    fn spilled(&mut self, cells: &mut Cells, cell: usize, flags: &Flags, order: &BlockOrder, lane: usize, own: Class) {
        let (later, bytes, conflicting) = (self.stamp.shifted(lane), cells.bytes(cell), self.conflicting[own.effect()]);
        let Some((spill, classes)) = cells.spill(conflicting) else { return };
        // Whatever races with an access that a plain write follows races with that write too.
        let replaces_all = own == Class::WEAK_WRITE;
        for class in Bits(classes & conflicting).map(Class::at) {
            if self.conflicts.has_lane(lane) {
                break;
            }
            let list = spill.list(class, cell);
            list.for_each_unordered(order, later.thread(), |earlier| {
                self.unordered(class, earlier, later, bytes.clone(), flags, order);
                // A list that stays would be walked again and again, and what excuses one of its accesses excuses all.
                if replaces_all && !self.conflicts.has_lane(lane) {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            });
            let is_listed = self.conflicts.limits.contains(&Limit::DroppedReads);
            if !is_listed
                && !self.conflicts.has_lane(lane)
                && spill.has_dropped_unordered(class, cell, order, later.thread())
            {
                self.conflicts.note_limit(Limit::DroppedReads);
            }
        }
        if replaces_all {
            spill.clear_cell(classes, cell);
        }
    }

    /// Notes the race, unless something else makes the two accesses safe. Returns whether both store the same value.
    #[cold]
    fn unordered(
        &mut self,
        class: Class,
        earlier: Stamp,
        later: Stamp,
        bytes: std::ops::Range<usize>,
        flags: &Flags,
        order: &BlockOrder,
    ) -> bool {
        let lane = (later.thread() - self.access.threads.first) as usize;
        let (own, distance, address) =
            (self.class(lane), earlier.distance(later), self.start + self.access.offset(lane));
        let is_same_cluster = earlier.block / self.common.cluster_blocks == later.block / self.common.cluster_blocks;
        let weaker = class.strength.min(own.strength);
        let Some(hazard) = race::hazard(weaker, distance, is_same_cluster, self.is_shared()) else { return false };
        let mut excuse = None;
        let missing = match hazard {
            Hazard::Plain => {
                // A strong write is ordered before whatever follows a strong read that observed it. That is how the
                // last block to bump a counter may reset it with a plain store.
                if class.writes && class.strength != Strength::Weak {
                    match order.has_observed(later.thread(), address) {
                        Observed::Yes => return false,
                        Observed::Perhaps => {
                            self.conflicts.note_limit(Limit::UnmatchedFlag);
                            return false;
                        }
                        Observed::No => {}
                    }
                }
                let signal = self.signal_after(earlier, later, order);
                if signal.is_some() && !class.writes {
                    return false;
                }
                let Some(missing) = missing_between(self.common, order, earlier, class, later, self.is_shared()) else {
                    return false;
                };
                signal.unwrap_or(missing)
            }
            Hazard::NarrowScope => MissingOrder::WiderScope,
            Hazard::Lockstep => {
                // A flag that is written after a fence is meant as one, even between lanes.
                let is_fenced_flag = if own.writes {
                    order.widest_fence(later.thread()).is_some()
                } else {
                    flags.was_released_to(self.common, later.block, address)
                };
                if is_fenced_flag {
                    return false;
                }
                excuse = race::lockstep_excuse(self.common.target);
                MissingOrder::SyncWarp
            }
        };
        let first_byte = bytes.start.saturating_sub(address as usize % PAGE_BYTES);
        let start = address + first_byte as u64;
        let agrees = class.writes
            && self.access.kind == AccessKind::Write
            && self.stores_same_value(earlier, lane, (u32::MAX >> (32 - bytes.len())) << first_byte);
        if agrees && !class.is_silent {
            self.conflicts.note_repeated_store(earlier, later, start..start + bytes.len() as u64);
        }
        if agrees {
            match race::same_value(self.is_shared(), distance, self.lane_of_same_store(earlier, lane).is_some()) {
                Leniency::Silent => return true,
                Leniency::Warning(same_value) => excuse = Some(same_value),
            }
        } else if !own.writes && self.conflicts.has_repeated_store(earlier, later, start, order) {
            excuse = Some(RaceExcuse::SameValue);
        }
        let offset = self.access.offset(lane) + first_byte as u64;
        self.conflicts.add(Conflict { earlier, later, class, offset, missing, excuse, lanes: Lanes::only(lane) });
        agrees
    }

    /// If the earlier thread has raised a flag since, and the later one has looked at one: what the flag lacked.
    fn signal_after(&self, earlier: Stamp, later: Stamp, order: &BlockOrder) -> Option<MissingOrder> {
        let observed_at = order.observed_at(later.thread());
        if observed_at == 0 {
            return None;
        }
        if earlier.block == later.block {
            let has_signalled = earlier.time() < order.published_at[earlier.warp()].min(observed_at);
            return has_signalled.then_some(MissingOrder::Fence);
        }
        let publication = self.common.publications.get(earlier.block);
        if earlier.time() >= publication.time {
            return None;
        }
        Some(if publication.is_narrow { MissingOrder::WiderScope } else { MissingOrder::Fence })
    }

    /// The lane that made `earlier`, if it did so in this very store.
    fn lane_of_same_store(&self, earlier: Stamp, lane: usize) -> Option<usize> {
        let other = earlier.thread().wrapping_sub(self.access.threads.first) as usize;
        let is_same_store = other < lane.min(GROUP_LANES)
            && earlier == self.stamp.shifted(other)
            && self.access.threads.lanes.contains(other)
            && self.access.offset(other) == self.access.offset(lane);
        is_same_store.then_some(other)
    }

    fn stores_same_value(&self, earlier: Stamp, lane: usize, bytes: u32) -> bool {
        match self.lane_of_same_store(earlier, lane) {
            // Its value has not reached memory yet.
            Some(other) => self.effect.same_value([other, lane]),
            None => self.effect.changed_bytes(lane) & bytes == 0,
        }
    }
}
