//! The exact history of a page of memory: for every byte and class of access, the latest accesses.

use super::agents::Issuers;
use super::spill::Spill;
use super::stamp::{Class, Stamp};
use parking_lot::Mutex;
use std::ops::Range;
use vgpu::Bits;

pub(super) const PAGE_BYTES: usize = 4096;

/// One access is enough for plain writes, which conflict with each other. Of the others two are kept, chosen as
/// far apart as can be, so that a later access is unordered with one of them if it is with any. Where that does not
/// hold, the page has a [`Spill`].
const SHADOW_SLOTS: usize = 2;

/// Plain reads, writes and silent writes.
const PLAIN_CLASSES: u32 = 0b111;

/// The pages that `bytes` reach, each with its part of them.
pub(super) fn pages(bytes: &Range<u64>) -> impl Iterator<Item = (u64, Range<usize>)> {
    const SIZE: u64 = PAGE_BYTES as u64;
    let part =
        |page: u64| bytes.start.saturating_sub(page * SIZE) as usize..(bytes.end - page * SIZE).min(SIZE) as usize;
    (bytes.start / SIZE..bytes.end.div_ceil(SIZE)).map(move |page| (page, part(page)))
}

type Plane = Box<[Stamp]>;

/// Fresh memory is slow to touch, so planes of the usual size are used again.
static SPARE_PLANES: Mutex<Vec<Plane>> = Mutex::new(Vec::new());
const USUAL_SHIFT: u32 = 2;
const MAX_SPARE_PLANES: usize = 2048;

#[cold]
fn new_plane(shift: u32) -> Plane {
    let spare = if shift == USUAL_SHIFT { SPARE_PLANES.lock().pop() } else { None };
    let Some(mut spare) = spare else {
        return vec![Stamp::default(); PAGE_BYTES >> shift].into_boxed_slice();
    };
    spare.fill(Stamp::default());
    spare
}

/// What a cell does with a third access of one class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Retention {
    /// It keeps the first access, and the latest of those furthest from it.
    #[default]
    Furthest,
    /// Likewise, but between blocks it keeps the lowest and the highest, as a single worker would have.
    OutermostBlocks,
    /// It spills what it cannot keep.
    All,
}

/// A cell is as wide as the narrowest access to the page so far.
pub(super) struct Cells {
    shift: u32,
    /// One bit for each class that has a plane.
    classes: u32,
    /// One bit for each class that has had an access spilled.
    spilled: u32,
    planes: [[Plane; SHADOW_SLOTS]; Class::COUNT],
    spill: Option<Box<Spill>>,
    sorts_blocks: bool,
}

impl Drop for Cells {
    fn drop(&mut self) {
        if self.shift == USUAL_SHIFT {
            let mut spares = SPARE_PLANES.lock();
            let used = self.planes.iter_mut().flatten().filter(|plane| !plane.is_empty());
            let room = MAX_SPARE_PLANES - spares.len();
            spares.extend(used.take(room).map(std::mem::take));
        }
    }
}

impl Cells {
    pub fn new(retention: Retention) -> Cells {
        let spill = (retention == Retention::All).then(Box::default);
        let sorts_blocks = retention == Retention::OutermostBlocks;
        Cells { shift: 5, classes: 0, spilled: 0, planes: Default::default(), spill, sorts_blocks }
    }

    /// The spill, with a bit for each class that has lists in it. `None` if it has none of `classes`.
    #[inline]
    pub fn spill(&mut self, classes: u32) -> Option<(&mut Spill, u32)> {
        if self.spilled & classes == 0 {
            return None;
        }
        Some((self.spill.as_mut()?, self.spilled))
    }

    /// Call when all accesses so far precede all that will follow.
    pub fn clear_spill(&mut self) {
        if let Some(spill) = &mut self.spill
            && std::mem::take(&mut self.spilled) != 0
        {
            spill.clear();
        }
    }

    /// The cells of an aligned access.
    #[inline]
    pub fn covering(&mut self, offset: usize, size: u32) -> Range<usize> {
        debug_assert!(size.is_power_of_two() && offset + size as usize <= PAGE_BYTES);
        if size < 1 << self.shift {
            self.narrow(size.ilog2());
        }
        offset >> self.shift..(offset + size as usize) >> self.shift
    }

    /// Like [`Self::covering`], with cells so narrow that each has all of its bytes in `unchanged`, or none.
    #[inline]
    pub fn covering_parts(&mut self, offset: usize, size: u32, unchanged: u32) -> Range<usize> {
        if unchanged != 0 {
            let edges = Bits(unchanged ^ unchanged << 1).fold(size, |all, edge| all | edge as u32);
            self.covering(offset, 1 << edges.trailing_zeros());
        }
        self.covering(offset, size)
    }

    /// Whether a cell of the access at `offset` is among its `unchanged` bytes.
    #[inline]
    pub fn is_among(&self, cell: usize, offset: usize, unchanged: u32) -> bool {
        unchanged >> ((cell << self.shift) - offset) & 1 != 0
    }

    /// Records an access from a log, which is known not to race. `precedes` goes by what its thread knows now, and
    /// `floor` is the time of its block's latest barrier.
    #[inline(always)]
    pub fn enter(
        &mut self,
        (offset, size): (usize, u32),
        class: Class,
        unchanged: u32,
        stamp: Stamp,
        floor: u32,
        precedes: impl Fn(Stamp) -> bool,
    ) {
        for cell in self.covering_parts(offset, size, unchanged) {
            let class = class.silent_if(self.is_among(cell, offset, unchanged));
            if self.spill.is_some() && class != Class::WEAK_WRITE {
                // The thread may have published this access before it learnt of the one that it replaces.
                let preceded = |old: Stamp| {
                    old.block == stamp.block
                        && (old.thread() == stamp.thread() || old.time() < floor && floor <= stamp.time())
                };
                self.spill_kept(cell, class, |old| !preceded(old) && precedes(old));
            }
            self.record(cell, class, stamp, &precedes);
        }
    }

    /// Copies to the spill the kept accesses that `is_picked` picks.
    fn spill_kept(&mut self, cell: usize, class: Class, is_picked: impl Fn(Stamp) -> bool) {
        let Some(spill) = &mut self.spill else { return };
        for &old in self.planes[class.index()].iter().filter_map(|plane| plane.get(cell)) {
            if !old.is_empty() && is_picked(old) {
                spill.add(class, cell, PAGE_BYTES >> self.shift, old);
                self.spilled |= 1 << class.index();
            }
        }
    }

    #[cold]
    fn narrow(&mut self, shift: u32) {
        let copies = 1 << (self.shift - shift);
        for plane in self.planes.iter_mut().flatten() {
            *plane = (0..plane.len() * copies).map(|cell| plane[cell >> (self.shift - shift)]).collect();
        }
        if let Some(spill) = &mut self.spill {
            spill.split_cells(copies);
        }
        self.shift = shift;
    }

    /// A cell's bytes within its page.
    pub fn bytes(&self, cell: usize) -> Range<usize> {
        cell << self.shift..(cell + 1) << self.shift
    }

    /// Calls `visit` for what is kept of the classes in the mask, plain writes first.
    #[inline]
    pub fn for_each(&self, cell: usize, classes: u32, mut visit: impl FnMut(Class, Stamp)) {
        let (classes, plain_writes) = (classes & self.classes, 1 << Class::WEAK_WRITE.index());
        for index in Bits(classes & plain_writes).chain(Bits(classes & !plain_writes)) {
            for plane in &self.planes[index] {
                match plane.get(cell) {
                    Some(&stamp) if !stamp.is_empty() => visit(Class::at(index), stamp),
                    _ => break,
                }
            }
        }
    }

    /// Calls `visit` for the accesses of `classes` to `bytes` that do not precede one of the issuers: with that thread and
    /// the byte. False if some were dropped that may be such.
    pub fn for_each_unordered(
        &mut self,
        bytes: Range<usize>,
        classes: u32,
        issuers: &Issuers<'_>,
        mut visit: impl FnMut(Class, Stamp, u32, usize),
    ) -> bool {
        let mut is_whole = true;
        if classes & self.classes == 0 {
            return is_whole;
        }
        for cell in self.touching(bytes.clone()) {
            let byte = bytes.start.max(cell << self.shift);
            self.for_each(cell, classes, |class, earlier| {
                if let Some(&thread) = issuers.threads().iter().find(|&&thread| !issuers.follows(earlier, thread)) {
                    visit(class, earlier, thread, byte);
                }
            });
            let Some((spill, spilled)) = self.spill(classes) else { continue };
            for class in Bits(spilled & classes).map(Class::at) {
                for &thread in issuers.threads() {
                    spill.list(class, cell).for_each_unordered(issuers.order(), thread, |earlier| {
                        if !issuers.follows(earlier, thread) {
                            visit(class, earlier, thread, byte);
                        }
                        std::ops::ControlFlow::Continue(())
                    });
                    is_whole &= !spill.has_dropped_unordered(class, cell, issuers.order(), thread);
                }
            }
        }
        is_whole
    }

    /// The cells that hold some of `bytes`.
    pub fn touching(&self, bytes: Range<usize>) -> Range<usize> {
        bytes.start >> self.shift..bytes.end.div_ceil(1 << self.shift)
    }

    /// The commonest case in one go: records an access of a whole cell, on a page where only plain accesses conflict
    /// with it, if all of those precede it. Otherwise it does nothing and gives false.
    #[inline(always)]
    pub fn record_if_ordered(
        &mut self,
        offset: usize,
        size: u32,
        class: Class,
        conflicting: u32,
        stamp: Stamp,
        precedes: impl Fn(Stamp) -> bool,
    ) -> bool {
        if size != 1 << self.shift || conflicting & (self.classes & !PLAIN_CLASSES | self.spilled) != 0 {
            return false;
        }
        let cell = offset >> self.shift;
        let is_ordered = |plane: &Plane| plane.get(cell).is_none_or(|&old| old.is_empty() || precedes(old));
        let [reads, [writes, _], silent, ..] = &self.planes;
        let is_safe = is_ordered(writes) && (!class.writes || reads.iter().chain(silent).all(is_ordered));
        if is_safe {
            self.record(cell, class, stamp, precedes);
        }
        is_safe
    }

    /// [`Self::record_if_ordered`] for a plain access to memory that only one block can reach, where what precedes it
    /// is its own thread's, or older than the floor of its block or of its own warp. Data steers which, so it takes no branch on that.
    #[inline(always)]
    pub fn record_own(
        &mut self,
        offset: usize,
        size: u32,
        class: Class,
        stamp: Stamp,
        [floor, warp_floor]: [u32; 2],
    ) -> bool {
        let [[reads, more_reads], [written, _], [silent, more_silent], ..] = &mut self.planes;
        let (cell, is_plain) =
            (offset >> self.shift, size == 1 << self.shift && self.classes & !PLAIN_CLASSES | self.spilled == 0);
        let (true, Some(read), Some(written)) = (is_plain, reads.get_mut(cell), written.get_mut(cell)) else {
            return false;
        };
        let precedes = |old: &Stamp| {
            (old.time() < floor.max(1))
                | (old.thread() == stamp.thread())
                | (old.warp() == stamp.warp()) & (old.time() < warp_floor)
        };
        let others_precede =
            || [&*more_reads, silent, more_silent].iter().all(|plane| plane.get(cell).is_none_or(precedes));
        if !(precedes(read) & precedes(written) & (!class.writes || others_precede())) {
            return false;
        }
        let place =
            if class.is_silent { silent.get_mut(cell) } else { Some(if class.writes { written } else { read }) };
        place.map(|place| *place = stamp).is_some()
    }

    /// `precedes` tells whether a kept access happens before this one, which then stands for both.
    #[inline(always)]
    pub fn record(&mut self, cell: usize, class: Class, stamp: Stamp, precedes: impl Fn(Stamp) -> bool) {
        let [first, second] = &mut self.planes[class.index()];
        if first.is_empty() {
            *first = new_plane(self.shift);
            self.classes |= 1 << class.index();
        }
        let first = &mut first[cell];
        if class == Class::WEAK_WRITE || first.is_empty() || precedes(*first) {
            *first = stamp;
            return;
        }
        if second.is_empty() {
            *second = new_plane(self.shift);
        }
        let second = &mut second[cell];
        if self.sorts_blocks && stamp.block < first.block.max(second.block) {
            if stamp.block < first.block {
                if second.is_empty() {
                    *second = *first;
                }
                *first = stamp;
            }
            return;
        }
        let is_further = first.distance(stamp) >= first.distance(*second);
        if let Some(spill) = &mut self.spill
            && !second.is_empty()
            && !precedes(*second)
        {
            let displaced = if is_further { std::mem::replace(second, stamp) } else { stamp };
            spill.add(class, cell, PAGE_BYTES >> self.shift, displaced);
            self.spilled |= 1 << class.index();
        } else if is_further || second.is_empty() || precedes(*second) {
            *second = stamp;
        }
    }
}
