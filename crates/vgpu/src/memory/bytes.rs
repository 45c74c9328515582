//! Raw bytes that kernels share. This is the only module that touches device memory through pointers.
//!
//! A checked program may race, so the bytes are never borrowed as a slice: they are only copied in and
//! out, and every bit pattern is a valid value.

use super::spread::{CHUNK, Spread, chunk_mask};
use crate::lanes::{Bits, GROUP_LANES, Lanes, WARP};
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering::SeqCst};

/// From this size on, bytes are mapped so that untouched pages cost nothing.
const MAPPED_FROM: usize = 128 << 10;
/// Huge pages make first touches cheaper, but a sparsely used giant would pay for them in memory.
const HUGE_PAGES: Range<usize> = 4 << 20..1 << 30;
/// Sub-word atomics work on the enclosing word, which may end past the last byte.
const WORD: usize = 8;

pub(crate) struct Bytes {
    start: NonNull<u8>,
    len: usize,
    owner: Owner,
}

enum Owner {
    Heap,
    Mapping,
    Foreign { _keep: Box<dyn Send + Sync> },
}

// SAFETY: the pointer is owned (or kept alive by `Owner::Foreign`), and no reference to the bytes is handed out.
unsafe impl Send for Bytes {}
// SAFETY: as above; concurrent copies can only yield stale or mixed plain integers.
unsafe impl Sync for Bytes {}

/// An integer in memory, and how it widens to and narrows from a register lane.
pub(crate) trait Element: Copy + PartialEq + bytemuck::Pod {
    type Lane: Copy + bytemuck::Pod;
    fn widen(self) -> Self::Lane;
    fn narrow(lane: Self::Lane) -> Self;
    /// `lane` if it is chosen, without a branch.
    fn or_if(self, is_chosen: bool, lane: Self::Lane) -> Self;
}

macro_rules! element {
    ($($memory:ty => $lane:ty),*) => {$(
        impl Element for $memory {
            type Lane = $lane;
            #[inline(always)]
            fn widen(self) -> $lane {
                self as $lane
            }
            #[inline(always)]
            fn narrow(lane: $lane) -> $memory {
                lane as $memory
            }
            #[inline(always)]
            fn or_if(self, is_chosen: bool, lane: $lane) -> $memory {
                self ^ (self ^ lane as $memory) & (is_chosen as $memory).wrapping_neg()
            }
        }
    )*};
}
element!(u8 => u32, i8 => u32, u16 => u32, i16 => u32, u32 => u32, u64 => u64);

impl Bytes {
    pub fn zeroed(len: usize) -> Option<Bytes> {
        let padded = len.checked_add(WORD)?;
        if len < MAPPED_FROM {
            // SAFETY: calloc has no preconditions.
            let start = NonNull::new(unsafe { libc::calloc(padded, 1) }.cast())?;
            return Some(Bytes { start, len, owner: Owner::Heap });
        }
        let start = map(0, padded, libc::PROT_READ | libc::PROT_WRITE)?;
        if HUGE_PAGES.contains(&len) {
            // SAFETY: the range was just mapped, and the advice does not change its contents.
            unsafe { libc::madvise(start.as_ptr().cast(), padded, libc::MADV_HUGEPAGE) };
        }
        Some(Bytes { start, len, owner: Owner::Mapping })
    }

    /// # Safety
    /// These bytes must live as long as `keep` does.
    pub unsafe fn window(&self, range: Range<usize>, keep: Box<dyn Send + Sync>) -> Bytes {
        let start = NonNull::new(self.at(range.start, range.len())).expect("the bytes are not at address 0");
        Bytes { start, len: range.len(), owner: Owner::Foreign { _keep: keep } }
    }

    /// Zeroes whole pages of a mapping, which then take no memory.
    pub fn discard(&self, offset: usize, len: usize) {
        assert!(matches!(self.owner, Owner::Mapping), "only a mapping has pages of its own");
        // SAFETY: `at` checked the range, which lies in our own private mapping and is never borrowed.
        let status = unsafe { libc::madvise(self.at(offset, len).cast(), len, libc::MADV_DONTNEED) };
        assert_eq!(status, 0, "the range starts on a page");
    }

    /// Replaces whole pages of a mapping by the first pages of a file or, without one, by fresh pages.
    pub fn remap(&self, offset: usize, len: usize, file: Option<&File>) -> Option<()> {
        assert!(matches!(self.owner, Owner::Mapping), "only a mapping has pages of its own");
        let (flags, descriptor) = match file {
            Some(file) => (libc::MAP_SHARED, file.as_raw_fd()),
            None => (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1),
        };
        let (start, protection) = (self.at(offset, len).cast(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: `at` checked the range, which lies in our own mapping, is never borrowed, and stays accessible.
        let mapped = unsafe { libc::mmap(start, len, protection, flags | libc::MAP_FIXED, descriptor, 0) };
        if mapped == start { Some(()) } else { None }
    }

    pub fn empty() -> Bytes {
        Bytes { start: NonNull::<u64>::dangling().cast(), len: 0, owner: Owner::Foreign { _keep: Box::new(()) } }
    }

    /// # Safety
    /// The pages that hold `start..start + len` must stay readable and writable while `keep` lives.
    pub unsafe fn foreign(start: NonNull<u8>, len: usize, keep: Box<dyn Send + Sync>) -> Bytes {
        Bytes { start, len, owner: Owner::Foreign { _keep: keep } }
    }

    pub fn address(&self) -> u64 {
        self.start.as_ptr() as u64
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.len && len <= self.len - offset, "access outside device memory");
        self.start.as_ptr().wrapping_add(offset)
    }

    pub fn read(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: `at` checked the range, and `copy` allows overlap.
        unsafe { ptr::copy(self.at(offset, into.len()), into.as_mut_ptr(), into.len()) }
    }

    pub fn write(&self, offset: usize, from: &[u8]) {
        // SAFETY: `at` checked the range, and `copy` allows overlap.
        unsafe { ptr::copy(from.as_ptr(), self.at(offset, from.len()), from.len()) }
    }

    pub fn fill(&self, offset: usize, len: usize, byte: u8) {
        // SAFETY: `at` checked the range.
        unsafe { ptr::write_bytes(self.at(offset, len), byte, len) }
    }

    pub fn copy_from(&self, offset: usize, source: &Bytes, source_offset: usize, len: usize) {
        // SAFETY: `at` checked both ranges, and `copy` allows overlap.
        unsafe { ptr::copy(source.at(source_offset, len), self.at(offset, len), len) }
    }

    /// Whether the bytes from `offset` on begin with all of `other`.
    pub fn has_at(&self, offset: usize, other: &Bytes) -> bool {
        // SAFETY: `at` checked the range here, and the other is all of `other`.
        unsafe { libc::memcmp(self.at(offset, other.len).cast(), other.start.as_ptr().cast(), other.len) == 0 }
    }

    /// Whether they belong to the host or to another object.
    pub fn is_foreign(&self) -> bool {
        matches!(self.owner, Owner::Foreign { .. })
    }

    #[inline(always)]
    fn get<T: bytemuck::Pod>(&self, offset: usize) -> T {
        // SAFETY: `at` checked the range, and any bits are a valid `T`.
        unsafe { self.at(offset, size_of::<T>()).cast::<T>().read_unaligned() }
    }

    #[inline(always)]
    fn set<T: bytemuck::Pod>(&self, offset: usize, value: T) {
        // SAFETY: `at` checked the range.
        unsafe { self.at(offset, size_of::<T>()).cast::<T>().write_unaligned(value) }
    }

    /// The little-endian integer of 1, 2, 4 or 8 bytes at `offset`.
    #[inline(always)]
    pub fn load(&self, offset: usize, size: u32) -> u64 {
        match size {
            1 => self.get::<u8>(offset).into(),
            2 => self.get::<u16>(offset).into(),
            4 => self.get::<u32>(offset).into(),
            _ => self.get(offset),
        }
    }

    #[inline(always)]
    pub fn store(&self, offset: usize, size: u32, value: u64) {
        match size {
            1 => self.set(offset, value as u8),
            2 => self.set(offset, value as u16),
            4 => self.set(offset, value as u32),
            _ => self.set(offset, value),
        }
    }

    /// Atomically replaces the aligned integer of 2, 4 or 8 bytes that starts at `offset`, and returns the old one.
    #[inline(always)]
    pub fn update(&self, offset: usize, size: u32, mut change: impl FnMut(u64) -> u64) -> u64 {
        let place = self.at(offset, 1);
        assert!(size as usize <= WORD && place.addr() & (size as usize - 1) == 0, "misaligned atomic");
        macro_rules! update {
            ($Atomic:ty) => {{
                // SAFETY: the word is aligned and starts inside the bytes, so it ends in their padding or last page.
                let word = unsafe { <$Atomic>::from_ptr(place.cast()) };
                let changed = |old| Some(change(u64::from(old)) as _).filter(|&new| new != old);
                word.fetch_update(SeqCst, SeqCst, changed).unwrap_or_else(|old| old).into()
            }};
        }
        match size {
            2 => update!(AtomicU16),
            4 => update!(AtomicU32),
            8 => update!(AtomicU64),
            _ => unreachable!("atomics have 2, 4 or 8 bytes"),
        }
    }

    /// The first offset in `range` whose byte is not 0xff, or the range's end.
    pub fn end_of_ones(&self, range: Range<usize>) -> usize {
        let mut at = range.start;
        while at + 64 <= range.end && self.get::<[u64; 8]>(at).iter().fold(!0, |all, word| all & word) == !0 {
            at += 64;
        }
        while at + 8 <= range.end && self.get::<u64>(at) == !0 {
            at += 8;
        }
        (at..range.end).find(|&at| self.get::<u8>(at) != 0xff).unwrap_or(range.end)
    }

    /// The pointer to which a spread's offsets apply, after checking that every one of them is inside.
    #[inline(always)]
    fn anchor<E>(&self, base: usize, spread: &Spread) -> *mut u8 {
        let lowest = base.wrapping_add_signed(spread.min() as isize);
        self.at(lowest, (spread.max() - spread.min()) as usize + size_of::<E>());
        self.start.as_ptr().wrapping_add(base)
    }

    /// Loads `base + offset` into every lane of `warps`.
    #[inline(never)]
    pub fn gather<E: Element>(&self, base: usize, spread: &Spread, warps: Bits, into: &mut [E::Lane]) {
        let anchor = self.anchor::<E>(base, spread);
        let (contiguous, broadcast) = (spread.chunks_with_step(size_of::<E>()), spread.chunks_with_step(0));
        let (all_offsets, into) = (spread.offsets().as_chunks::<CHUNK>().0, into.as_chunks_mut::<CHUNK>().0);
        // The commonest case gets a loop with no decisions in it.
        let chunks = (1u32 << into.len()) - 1;
        if u32::from(contiguous) & chunks == chunks && warps.0 + 1 == 1 << (into.len() / 2) {
            for (into, offsets) in into.iter_mut().zip(all_offsets) {
                // SAFETY: `anchor` checked every lane's element, and a contiguous chunk is exactly its lanes' elements.
                *into = unsafe { anchor.wrapping_offset(offsets[0] as isize).cast::<[E; CHUNK]>().read_unaligned() }
                    .map(E::widen);
            }
            return;
        }
        for warp in warps {
            for chunk in [2 * warp, 2 * warp + 1] {
                let (offsets, into) = (&all_offsets[chunk], &mut into[chunk]);
                let place = |lane: usize| anchor.wrapping_offset(offsets[lane] as isize).cast::<E>();
                // SAFETY: `anchor` checked every lane's element; a contiguous chunk is exactly its lanes' elements.
                unsafe {
                    if contiguous >> chunk & 1 != 0 {
                        *into = place(0).cast::<[E; CHUNK]>().read_unaligned().map(E::widen);
                    } else if broadcast >> chunk & 1 != 0 {
                        *into = [place(0).read_unaligned().widen(); CHUNK];
                    } else {
                        (0..CHUNK).for_each(|lane| into[lane] = place(lane).read_unaligned().widen());
                    }
                }
            }
        }
    }

    /// Whether each of `lanes` would load `size` bytes of ones.
    pub fn are_all_ones(&self, base: usize, spread: &Spread, lanes: &Lanes, size: u32) -> bool {
        fn typed<E: Element>(bytes: &Bytes, base: usize, spread: &Spread, lanes: &Lanes) -> bool {
            let mut loaded = [bytemuck::Zeroable::zeroed(); GROUP_LANES];
            bytes.gather::<E>(base, spread, lanes.warps(), &mut loaded);
            let are_ones =
                |lanes: &[E::Lane]| bytemuck::cast_slice::<_, u32>(lanes).iter().fold(!0, |all, word| all & word) == !0;
            lanes.warps().all(|warp| {
                let loaded = &loaded.as_chunks::<WARP>().0[warp];
                are_ones(loaded) || Bits(lanes.0[warp]).all(|lane| are_ones(&loaded[lane..=lane]))
            })
        }
        match size {
            1 => typed::<i8>(self, base, spread, lanes),
            2 => typed::<i16>(self, base, spread, lanes),
            4 => typed::<u32>(self, base, spread, lanes),
            _ => typed::<u64>(self, base, spread, lanes),
        }
    }

    /// The members of `lanes` for which [`Self::scatter`] would store what is already there.
    #[inline(never)]
    pub fn equal_lanes<E: Element>(&self, base: usize, spread: &Spread, lanes: &Lanes, values: &[E::Lane]) -> Lanes {
        let (anchor, contiguous) = (self.anchor::<E>(base, spread), spread.chunks_with_step(size_of::<E>()));
        let (all_offsets, values) = (spread.offsets().as_chunks::<CHUNK>().0, values.as_chunks::<CHUNK>().0);
        let mut equal = Lanes::NONE;
        for chunk in lanes.warps().flat_map(|warp| [2 * warp, 2 * warp + 1]) {
            let (offsets, new) = (&all_offsets[chunk], &values[chunk]);
            let place = |lane: usize| anchor.wrapping_offset(offsets[lane % CHUNK] as isize).cast::<E>();
            let mut mask = chunk_mask(lanes, chunk);
            if contiguous >> chunk & 1 != 0 {
                // SAFETY: `anchor` checked every lane's element, and a contiguous chunk is exactly its lanes' elements.
                let old = unsafe { place(0).cast::<[E; CHUNK]>().read_unaligned() };
                // Most stores change all of their lanes or none, which a few vector instructions tell.
                match (0..CHUNK).map(|lane| u32::from(old[lane] == E::narrow(new[lane]))).sum() {
                    0 => mask = 0,
                    16 => {}
                    _ => {
                        mask &=
                            (0..CHUNK).fold(0, |all, lane| all | u32::from(old[lane] == E::narrow(new[lane])) << lane)
                    }
                }
            } else {
                // SAFETY: `anchor` checked every lane's element.
                let is_equal = |lane: usize| unsafe { place(lane).read_unaligned() } == E::narrow(new[lane % CHUNK]);
                let add = |all: u32, lane: usize| all | u32::from(is_equal(lane)) << lane;
                mask = if mask == 0xffff { (0..CHUNK).fold(0, add) } else { Bits(mask).fold(0, add) };
            }
            equal.0[chunk / 2] |= mask << (chunk % 2 * CHUNK);
        }
        equal
    }

    /// Stores each of the lanes at `base + offset`, the highest lane last.
    #[inline(never)]
    pub fn scatter<E: Element>(&self, base: usize, spread: &Spread, targets: Targets<'_>, from: &[E::Lane]) {
        let (anchor, lanes) = (self.anchor::<E>(base, spread), targets.lanes);
        let contiguous = spread.chunks_with_step(size_of::<E>());
        let (all_offsets, from) = (spread.offsets().as_chunks::<CHUNK>().0, from.as_chunks::<CHUNK>().0);
        for warp in lanes.warps() {
            for chunk in [2 * warp, 2 * warp + 1] {
                let (offsets, from) = (&all_offsets[chunk], &from[chunk]);
                let place = |lane: usize| anchor.wrapping_offset(offsets[lane % CHUNK] as isize).cast::<E>();
                // SAFETY: `anchor` checked every lane's element.
                let store = |lane: usize| unsafe { place(lane).write_unaligned(E::narrow(from[lane % CHUNK])) };
                let (is_contiguous, whole) = (contiguous >> chunk & 1 != 0, place(0).cast::<[E; CHUNK]>());
                match chunk_mask(lanes, chunk) {
                    0 => {}
                    // SAFETY: a contiguous chunk is exactly its lanes' elements.
                    0xffff if is_contiguous => unsafe { whole.write_unaligned(from.map(E::narrow)) },
                    0xffff => (0..CHUNK).for_each(store),
                    // SAFETY: as above.
                    mask if is_contiguous && targets.is_private => unsafe {
                        let old = whole.read_unaligned();
                        whole.write_unaligned(std::array::from_fn(|lane| {
                            old[lane].or_if(mask & 1 << lane != 0, from[lane])
                        }));
                    },
                    mask => Bits(mask).for_each(store),
                }
            }
        }
    }
}

/// The lanes of a store.
#[derive(Clone, Copy)]
pub(crate) struct Targets<'a> {
    pub lanes: &'a Lanes,
    /// No other worker uses these bytes, so those of idle lanes may be written back as they were.
    pub is_private: bool,
}

impl Drop for Bytes {
    fn drop(&mut self) {
        match self.owner {
            // SAFETY: the pointer came from calloc and is freed once.
            Owner::Heap => unsafe { libc::free(self.start.as_ptr().cast()) },
            // SAFETY: this is the mapping that `zeroed` made, and nothing points into it any more.
            Owner::Mapping => drop(unsafe { libc::munmap(self.start.as_ptr().cast(), self.len + WORD) }),
            Owner::Foreign { .. } => {}
        }
    }
}

/// Maps fresh pages, at `hint` if that range is free.
fn map(hint: usize, len: usize, protection: i32) -> Option<NonNull<u8>> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: without MAP_FIXED, a new anonymous mapping replaces nothing.
    let start = unsafe { libc::mmap(ptr::without_provenance_mut(hint), len, protection, flags, -1, 0) };
    NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)
}

/// Zeroed memory that can be mapped more than once.
pub(super) fn memory_file(len: u64) -> Option<File> {
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"warpgrind".as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return None;
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    let file = unsafe { File::from_raw_fd(descriptor) };
    file.set_len(len).ok()?;
    Some(file)
}

/// Takes `len` addresses away from the host for the life of the process.
pub(crate) fn reserve_addresses(hint: u64, len: u64) -> Option<u64> {
    map(hint as usize, len as usize, libc::PROT_NONE).map(|start| start.addr().get() as u64)
}

/// Whether the host process has a mapping at `address`.
pub(crate) fn is_mapped(address: u64) -> bool {
    // SAFETY: sysconf has no preconditions, and msync with MS_ASYNC only looks the page up.
    unsafe {
        let page = address as usize & !(libc::sysconf(libc::_SC_PAGESIZE) as usize - 1);
        libc::msync(ptr::without_provenance_mut(page), 1, libc::MS_ASYNC) == 0
    }
}
