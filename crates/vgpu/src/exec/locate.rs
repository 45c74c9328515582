//! Finds the object that an access must stay within.

use super::{Exec, KnownObject};
use crate::code::{Origin, describe};
use crate::memory::{Storage, WINDOW_BYTES};
use findings::{MemoryObject, MemorySpace, ObjectKind};
use std::ops::Range;

/// A shared address has the block's rank in its cluster, plus one, above this bit. Zero means the thread's own block.
pub(crate) const SHARED_RANK_SHIFT: u32 = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Home {
    /// An index into the worker's objects.
    Object(usize),
    Shared {
        rank: usize,
        variable: usize,
    },
    Local {
        frame: usize,
    },
}

/// An object as an access sees it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    pub home: Home,
    /// The address of byte 0 of the object's storage.
    pub zero: u64,
    /// The object's bytes within the storage.
    pub start: i64,
    pub end: i64,
    pub by_origin: bool,
}

impl Bounds {
    #[inline]
    pub fn position(&self, address: u64) -> i64 {
        address.wrapping_sub(self.zero) as i64
    }

    #[inline]
    pub fn holds(&self, position: i64, size: i64) -> bool {
        self.start <= position && position <= self.end - size
    }
}

impl Home {
    pub fn space(self) -> MemorySpace {
        match self {
            Home::Object(_) => MemorySpace::Global,
            Home::Shared { .. } => MemorySpace::Shared,
            Home::Local { .. } => MemorySpace::Local,
        }
    }
}

impl Exec<'_> {
    /// The object that a pointer came from or, failing that, the one that holds `address`.
    #[inline(always)]
    pub(super) fn locate(&mut self, space: Option<MemorySpace>, origin: Origin, address: u64) -> Option<Bounds> {
        let is_windowed = matches!(space, Some(MemorySpace::Shared | MemorySpace::Local));
        match origin {
            _ if !self.launch.tracking.origins => self.locate_near_origin(space, origin, address),
            Origin::Object(index) if !is_windowed => Some(self.object_bounds(index as usize, true)),
            Origin::Shared(variable) if matches!(space, None | Some(MemorySpace::Shared)) => {
                Some(self.shared_bounds(space, variable as usize, address, true))
            }
            Origin::Frame { depth, array } if matches!(space, None | Some(MemorySpace::Local)) => {
                match self.frame_at(depth) {
                    Some(frame) => Some(self.array_bounds(space, frame, array)),
                    None => self.locate_by_address(space, address),
                }
            }
            _ => self.locate_by_address(space, address),
        }
    }

    /// Judges by the address alone. The origin only spares the search.
    #[inline(always)]
    fn locate_near_origin(&mut self, space: Option<MemorySpace>, origin: Origin, address: u64) -> Option<Bounds> {
        let likely = match (origin, space) {
            (Origin::Object(index), None | Some(MemorySpace::Global)) => {
                Some(self.object_bounds(index as usize, false))
            }
            (Origin::Shared(variable), Some(MemorySpace::Shared)) => {
                Some(self.shared_bounds(space, variable as usize, address, false))
            }
            _ => None,
        };
        likely.filter(|it| it.holds(it.position(address), 1)).or_else(|| self.locate_by_address(space, address))
    }

    fn locate_by_address(&mut self, space: Option<MemorySpace>, address: u64) -> Option<Bounds> {
        let holds = |bounds: &Bounds| bounds.holds(bounds.position(address), 1);
        match self.space_of(space, address) {
            MemorySpace::Shared => self.shared_candidates(space, address).find(holds),
            MemorySpace::Local => self.call_chain().map(|frame| self.local_bounds(space, frame, false)).find(holds),
            _ => self.find_object(address).map(|index| self.object_bounds(index, false)),
        }
    }

    /// The object that an address outside all objects most likely strayed from.
    pub(super) fn nearest(&self, space: Option<MemorySpace>, address: u64) -> Option<MemoryObject> {
        let distance = |bounds: &Bounds| {
            let position = bounds.position(address);
            // Overruns are more common than underruns.
            if position < bounds.start {
                position.abs_diff(bounds.start).saturating_mul(2)
            } else {
                position.abs_diff(bounds.end)
            }
        };
        let nearest = match self.space_of(space, address) {
            MemorySpace::Shared => {
                self.shared_candidates(space, address).filter(|bounds| bounds.start > 0).min_by_key(distance)
            }
            MemorySpace::Local => {
                self.call_chain().map(|frame| self.local_bounds(space, frame, false)).min_by_key(distance)
            }
            _ => return self.launch.gpu.memory.nearest(address).map(|object| self.launch.describe(&object)),
        };
        nearest.map(|bounds| self.describe(&bounds))
    }

    pub(super) fn space_of(&self, space: Option<MemorySpace>, address: u64) -> MemorySpace {
        let windows = &self.launch.gpu.memory.windows;
        space.unwrap_or_else(|| match address {
            _ if address.wrapping_sub(windows.shared) < WINDOW_BYTES => MemorySpace::Shared,
            _ if address.wrapping_sub(windows.local) < WINDOW_BYTES => MemorySpace::Local,
            _ => MemorySpace::Global,
        })
    }

    fn find_object(&mut self, address: u64) -> Option<usize> {
        let worker_state = &mut *self.worker_state;
        let holds = |known: &KnownObject| known.object.contains(address) && !known.object.is_freed();
        if worker_state.objects.get(worker_state.last_found).is_some_and(holds) {
            return Some(worker_state.last_found);
        }
        let index = worker_state.objects[..self.launch.objects.len()].iter().position(holds).or_else(|| {
            let object = self.launch.gpu.memory.find(address).filter(|object| self.launch.reach.includes(object))?;
            let key = std::sync::Arc::as_ptr(&object).addr() as u64;
            Some(*worker_state.object_indexes.entry(key).or_insert_with(|| {
                let may_be_written = !object.is_read_only();
                worker_state.objects.push(KnownObject {
                    object,
                    may_be_read: true,
                    may_be_written,
                    was_written: false,
                    was_found_by_address: true,
                });
                worker_state.objects.len() - 1
            }))
        })?;
        (worker_state.last_found, worker_state.objects[index].was_found_by_address) = (index, true);
        Some(index)
    }

    #[inline(always)]
    fn object_bounds(&self, index: usize, by_origin: bool) -> Bounds {
        let object = &self.worker_state.objects[index].object;
        let end = if object.is_freed() { 0 } else { object.size() as i64 };
        Bounds { home: Home::Object(index), zero: object.address(), start: 0, end, by_origin }
    }

    fn shared_candidates(&self, space: Option<MemorySpace>, address: u64) -> impl Iterator<Item = Bounds> {
        (0..self.launch.program.shared.variables.len())
            .map(move |variable| self.shared_bounds(space, variable, address, false))
    }

    #[inline]
    fn shared_bounds(&self, space: Option<MemorySpace>, variable: usize, address: u64, by_origin: bool) -> Bounds {
        let own = self.own_shared_bounds(space, variable, by_origin);
        let named_rank = (address.wrapping_sub(own.zero) >> SHARED_RANK_SHIFT).wrapping_sub(1);
        if named_rank < self.blocks.len() as u64 && self.blocks.len() > 1 {
            let zero = own.zero + ((named_rank + 1) << SHARED_RANK_SHIFT);
            return Bounds { home: Home::Shared { rank: named_rank as usize, variable }, zero, ..own };
        }
        own
    }

    #[inline(always)]
    fn own_shared_bounds(&self, space: Option<MemorySpace>, variable: usize, by_origin: bool) -> Bounds {
        let zero = if space.is_none() { self.launch.gpu.memory.windows.shared } else { 0 };
        let range = self.launch.program.shared.variables[variable].range(self.launch.dynamic_shared);
        let home = Home::Shared { rank: self.group.rank, variable };
        Bounds { home, zero, start: range.start.into(), end: range.end.into(), by_origin }
    }

    #[inline]
    pub(super) fn frame_at(&self, depth: u32) -> Option<usize> {
        self.call_chain().find(|&frame| self.frames[frame].depth == depth)
    }

    pub(super) fn call_chain(&self) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(self.frame), |&frame| self.frames[frame].caller.map(|(caller, _)| caller))
    }

    #[inline]
    fn local_bounds(&self, space: Option<MemorySpace>, frame: usize, by_origin: bool) -> Bounds {
        let zero = if space.is_none() { self.launch.gpu.memory.windows.local } else { 0 };
        let (start, end) = (self.frames[frame].local_start.into(), self.frames[frame].local_end.into());
        Bounds { home: Home::Local { frame }, zero, start, end, by_origin }
    }

    fn local_arrays(&self, frame: usize) -> &[Range<u32>] {
        &self.launch.program.routines[self.frames[frame].routine as usize].local_arrays
    }

    /// Array 0 is the whole frame.
    #[inline]
    pub(super) fn array_bounds(&self, space: Option<MemorySpace>, frame: usize, array: u32) -> Bounds {
        let whole = self.local_bounds(space, frame, true);
        let Some(bytes) = self.local_arrays(frame).get((array as usize).wrapping_sub(1)) else { return whole };
        Bounds { start: whole.start + i64::from(bytes.start), end: whole.start + i64::from(bytes.end), ..whole }
    }

    /// The object, with its address as the access spells it.
    pub(super) fn describe(&self, bounds: &Bounds) -> MemoryObject {
        let program = &self.launch.program;
        let address = bounds.zero.wrapping_add_signed(bounds.start);
        match bounds.home {
            Home::Object(index) => self.launch.describe(&self.worker_state.objects[index].object),
            Home::Shared { variable, .. } => {
                MemoryObject { address, ..program.shared.variables[variable].describe(self.launch.dynamic_shared) }
            }
            Home::Local { frame } => {
                let function = &program.module[program.routines[self.frames[frame].routine as usize].function];
                let whole = self.local_bounds(None, frame, false);
                let is_whole = (bounds.start, bounds.end) == (whole.start, whole.end);
                describe(
                    if is_whole { ObjectKind::LocalFrame } else { ObjectKind::LocalArray },
                    Some(function.name.clone()),
                    address,
                    (bounds.end - bounds.start) as u64,
                )
            }
        }
    }

    #[inline(always)]
    pub(super) fn storage(&self, home: Home) -> &Storage {
        storage_of(home, &self.worker_state.objects, self.blocks, &self.group.local)
    }
}

/// [`Exec::storage`] for callers that hold other parts of the executor mutably.
#[inline(always)]
pub(super) fn storage_of<'a>(
    home: Home,
    objects: &'a [KnownObject],
    blocks: &'a [super::Block],
    local: &'a Storage,
) -> &'a Storage {
    match home {
        Home::Object(index) => &objects[index].object.storage,
        Home::Shared { rank, .. } => &blocks[rank].shared,
        Home::Local { .. } => local,
    }
}
