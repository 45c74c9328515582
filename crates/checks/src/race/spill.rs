//! The accesses of a page that did not fit in its cells.
//!
//! A cell holds two accesses of each class. If only whole blocks and warps synchronise, whatever follows those two
//! follows the others as well. A flag or a partial barrier can order a thread after the two and not after a third, so
//! in kernels that have them, the others are kept here: a list for each cell and class, with a warp to an entry.

use super::clock::VectorClock;
use super::order::BlockOrder;
use super::stamp::{Class, Stamp};
use rules::limits::kernels::{MAX_DROPPED_WARPS, MAX_SPILLED_ACCESSES};
use rustc_hash::FxHashMap;
use std::ops::ControlFlow;
use vgpu::{Bits, WARP};

/// From this length on, a list is searched for repeats, and remembers whom it was found to precede.
const LONG_LIST: usize = 64;

/// The lanes of one warp that made one access.
#[derive(Clone, Copy)]
struct WarpAccess {
    /// The stamp of lane 0.
    first: Stamp,
    lanes: u32,
}

/// A summary of the accesses of one class that found no room, anywhere in the page. It cannot name a race, but it can
/// show that there is none.
#[derive(Default)]
struct Dropped {
    /// For each block and warp: the latest time, and all lanes.
    warps: FxHashMap<(u32, usize), WarpAccess>,
    is_incomplete: bool,
    /// As [`List::precedes`].
    precedes: Option<(u32, VectorClock)>,
}

impl Dropped {
    fn add(&mut self, access: WarpAccess) {
        self.precedes = None;
        self.is_incomplete |= self.warps.len() >= MAX_DROPPED_WARPS;
        if !self.is_incomplete {
            let known = self.warps.entry((access.first.block, access.first.warp())).or_insert(access);
            known.lanes |= access.lanes;
            if access.first.time() > known.first.time() {
                known.first = access.first;
            }
        }
    }

    fn all_precede(&mut self, order: &BlockOrder, thread: u32) -> bool {
        let empty = VectorClock::default();
        let own = order.own_clock(thread).unwrap_or(&empty);
        if self.precedes.as_ref().is_some_and(|(block, clock)| *block == order.number && clock.is_same(own)) {
            return true;
        }
        if self.is_incomplete || self.warps.values().any(|it| order.unknown_lanes(it.first, it.lanes, own) != 0) {
            return false;
        }
        self.precedes = Some((order.number, own.clone()));
        true
    }
}

#[derive(Clone, Default)]
pub(super) struct List {
    accesses: Vec<WarpAccess>,
    has_dropped: bool,
    /// All of `accesses` precede each thread of this block that has acquired this clock. It spares a walk through the
    /// list for each of many readers of a sum that many atomics have made.
    precedes: Option<(u32, VectorClock)>,
}

impl List {
    /// Calls `visit` for each access that does not precede what `thread` does now, latest first, until it breaks.
    pub fn for_each_unordered(
        &mut self,
        order: &BlockOrder,
        thread: u32,
        mut visit: impl FnMut(Stamp) -> ControlFlow<()>,
    ) {
        let empty = VectorClock::default();
        let (own, mut is_all_known) = (order.own_clock(thread).unwrap_or(&empty), true);
        if self.precedes.as_ref().is_some_and(|(block, clock)| *block == order.number && clock.is_same(own)) {
            return;
        }
        for &WarpAccess { first, lanes } in self.accesses.iter().rev() {
            for lane in Bits(order.unknown_lanes(first, lanes, own)) {
                is_all_known = false;
                if !order.precedes(first.shifted(lane), thread) && visit(first.shifted(lane)).is_break() {
                    return;
                }
            }
        }
        if is_all_known && self.accesses.len() >= LONG_LIST {
            self.precedes = Some((order.number, own.clone()));
        }
    }

    /// Keeps only the latest of the accesses that the same threads made at one instruction.
    fn compact(&mut self) {
        let identity = |it: &WarpAccess| (it.first.block, it.first.thread(), it.first.site(), it.lanes);
        self.accesses.sort_by_key(|it| (identity(it), !it.first.time()));
        self.accesses.dedup_by_key(|it| identity(it));
    }

    /// Returns how many entries it had.
    fn clear(&mut self) -> usize {
        (self.has_dropped, self.precedes) = (false, None);
        self.accesses.drain(..).len()
    }
}

#[derive(Default)]
pub(super) struct Spill {
    /// By class and by cell. A class has no lists until it needs one.
    lists: [Vec<List>; Class::COUNT],
    dropped: [Dropped; Class::COUNT],
    /// The entries of all lists.
    len: usize,
}

impl Spill {
    #[inline(never)]
    pub fn add(&mut self, class: Class, cell: usize, cell_count: usize, stamp: Stamp) {
        let lists = &mut self.lists[class.index()];
        if lists.is_empty() {
            lists.resize_with(cell_count, List::default);
        }
        let (list, first, lane) = (&mut lists[cell], stamp.of_first_lane(), 1 << (stamp.thread() as usize % WARP));
        list.precedes = None;
        if let Some(last) = list.accesses.last_mut()
            && last.first == first
        {
            last.lanes |= lane;
        } else if self.len >= MAX_SPILLED_ACCESSES
            && let Some(last) = list.accesses.last_mut()
        {
            // The later stays, since it is the likelier to be unordered. Logs can deliver an earlier one last.
            let mut dropped = WarpAccess { first, lanes: lane };
            if first.time() >= last.first.time() {
                std::mem::swap(last, &mut dropped);
            }
            list.has_dropped = true;
            self.dropped[class.index()].add(dropped);
        } else {
            let len = list.accesses.len();
            if len >= LONG_LIST && len == list.accesses.capacity() {
                list.compact();
                self.len -= len - list.accesses.len();
                // Half of the room stays free, so that the next search is a long way off.
                list.accesses.reserve(list.accesses.len());
            }
            list.accesses.push(WarpAccess { first, lanes: lane });
            self.len += 1;
        }
    }

    pub fn list(&mut self, class: Class, cell: usize) -> &mut List {
        &mut self.lists[class.index()][cell]
    }

    /// Whether an access to the cell was dropped that is not known to precede what `thread` does now.
    pub fn has_dropped_unordered(&mut self, class: Class, cell: usize, order: &BlockOrder, thread: u32) -> bool {
        self.lists[class.index()][cell].has_dropped && !self.dropped[class.index()].all_precede(order, thread)
    }

    /// `classes` has a bit for each class that has lists.
    pub fn clear_cell(&mut self, classes: u32, cell: usize) {
        for class in Bits(classes) {
            self.len -= self.lists[class][cell].clear();
        }
    }

    pub fn clear(&mut self) {
        for list in self.lists.iter_mut().flatten() {
            self.len -= list.clear();
        }
        self.dropped = Default::default();
        debug_assert_eq!(self.len, 0);
    }

    /// Each cell becomes `parts` cells with its history.
    pub fn split_cells(&mut self, parts: usize) {
        for lists in &mut self.lists {
            *lists = lists.iter().flat_map(|list| std::iter::repeat_n(list.clone(), parts)).collect();
        }
        self.len *= parts;
    }
}
