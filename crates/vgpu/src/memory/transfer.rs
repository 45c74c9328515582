//! Moves each lane's element between memory and registers, sixteen lanes at a time wherever their addresses allow.

use super::bytes::CACHE_LINE;
use super::{Bytes, Spread};
use crate::lanes::{Bits, GROUP_LANES, Lanes};
use crate::simd::{CHUNK, Isa, Row, mask_reader, prefetch, vectorised_over, vectorised_with};
use bytemuck::{Pod, Zeroable, cast_mut, cast_ref};

/// Local memory is interleaved in pieces of this size, so that the same variable of all lanes is contiguous.
pub(crate) const LOCAL_PIECE: usize = 8;
/// A chunk with more runs than this is moved lane by lane.
const MAX_RUNS: u32 = 4;
/// So is one with no more lanes than this.
const FEW_LANES: u32 = 4;
const WHOLE_CHUNK: u32 = (1 << CHUNK) - 1;

/// An integer in memory, and how it widens to and narrows from a register lane.
pub(crate) trait Element: Copy + PartialEq + Pod {
    type Lane: Copy + Pod;
    fn widen(self) -> Self::Lane;
    fn narrow(lane: Self::Lane) -> Self;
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
        }
    )*};
}
element!(u8 => u32, i8 => u32, u16 => u32, i16 => u32, u32 => u32, u64 => u64);

/// Each of the lanes touches the bytes at `base` plus its offset.
#[derive(Clone, Copy)]
pub(crate) struct Targets<'a> {
    pub base: usize,
    pub spread: &'a Spread,
    pub lanes: &'a Lanes,
    /// Those that have some of the lanes, and perhaps others.
    pub warps: Bits,
    /// How much further on the next such transfer is likely to be, so that its bytes can be fetched meanwhile.
    pub ahead: isize,
    /// The bytes are from [`Bytes::zeroed`], which aligns and pads them, and no other worker uses them. So idle
    /// ones may be written back as they were.
    pub is_private: bool,
}

/// Sixteen lanes of a transfer of `T`s. Every one of them, active or not, has its element inside the bytes.
struct Chunk<'a, T> {
    isa: Isa,
    anchor: *mut T,
    offsets: &'a [i32; CHUNK],
    active: u32,
    /// Within the chunk, so not its first lane.
    run_starts: u32,
    step: usize,
    is_private: bool,
}

impl<T: Pod> Chunk<'_, T> {
    #[inline(always)]
    fn place(&self, lane: usize) -> *mut T {
        self.anchor.wrapping_byte_offset(self.offsets[lane % CHUNK] as isize)
    }

    #[inline(always)]
    fn has_step(&self, step: usize) -> bool {
        self.step == step && self.run_starts == 0
    }

    /// If each lane has its element in a piece of its own: the pieces, and the element's first bit in each.
    #[inline(always)]
    fn pieces(&self) -> Option<(*mut [u64; CHUNK], usize)> {
        let distance = self.place(0).addr() % LOCAL_PIECE;
        (size_of::<T>() < LOCAL_PIECE && self.is_private && self.has_step(LOCAL_PIECE))
            .then(|| (self.place(0).wrapping_byte_sub(distance).cast(), 8 * distance))
    }

    #[inline(always)]
    fn has_few_runs(&self) -> bool {
        let between = (2 << self.active.ilog2()) - (2 << self.active.trailing_zeros());
        self.isa.has_masks::<T>() && self.step == size_of::<T>() && (self.run_starts & between).count_ones() < MAX_RUNS
    }

    /// Gives the active lanes of each run, and where lane 0 would have its element if it were in that run.
    #[inline(always)]
    fn for_each_run(&self, mut visit: impl FnMut(u32, *mut T)) {
        let mut left = self.active;
        while left != 0 {
            let (first, later_starts) = (left.trailing_zeros() as usize, self.run_starts & !(left ^ (left - 1)));
            let run = left & later_starts.wrapping_sub(1) & !later_starts;
            visit(run, self.place(first).wrapping_sub(first));
            left ^= run;
        }
    }

    /// Inactive lanes get any value. Each way of loading has its own copy of `visit`, so that the values can stay in
    /// machine registers.
    #[inline(always)]
    fn load(&self, mut visit: impl FnMut([T; CHUNK])) {
        // SAFETY: each lane's element is inside the bytes. A run is exactly its lanes' elements, and so are pieces,
        // with the rest of the words that hold them, which end in the padding of private bytes at the latest.
        unsafe {
            if self.has_step(size_of::<T>()) {
                visit(self.place(0).cast::<[T; CHUNK]>().read_unaligned());
            } else if self.has_step(0) {
                visit([self.place(0).read_unaligned(); CHUNK]);
            } else if let Some((pieces, shift)) = self.pieces() {
                let (pieces, mut loaded) = (pieces.read_unaligned(), [T::zeroed(); CHUNK]);
                for lane in 0..CHUNK {
                    loaded[lane] =
                        bytemuck::pod_read_unaligned(&(pieces[lane] >> shift).to_le_bytes()[..size_of::<T>()]);
                }
                visit(loaded);
            } else if self.has_few_runs() {
                let mut loaded = [T::zeroed(); CHUNK];
                self.for_each_run(
                    #[inline(always)]
                    |run, from| loaded = self.isa.load(loaded, run, from),
                );
                visit(loaded);
            } else if self.active.count_ones() <= FEW_LANES {
                let mut loaded = [T::zeroed(); CHUNK];
                for lane in Bits(self.active) {
                    loaded = self.isa.load(loaded, 1 << lane, self.place(lane).wrapping_sub(lane));
                }
                visit(loaded);
            } else {
                let mut loaded = [T::zeroed(); CHUNK];
                for (lane, value) in loaded.iter_mut().enumerate() {
                    *value = read_alone(self.place(lane));
                }
                visit(loaded);
            }
        }
    }

    /// The highest lane goes last.
    #[inline(always)]
    fn store(&self, values: [T; CHUNK]) {
        // SAFETY: as for a load. Other bytes are written back only in private memory.
        unsafe {
            if self.has_step(size_of::<T>()) && self.active == WHOLE_CHUNK {
                self.place(0).cast::<[T; CHUNK]>().write_unaligned(values);
            } else if self.has_step(size_of::<T>()) {
                self.isa.store(values, self.active, self.place(0));
            } else if let Some((place, shift)) = self.pieces() {
                let (mut pieces, field) = (place.read_unaligned(), (u64::MAX >> (64 - 8 * size_of::<T>())) << shift);
                let is_active = mask_reader(self.active);
                for (lane, piece) in pieces.iter_mut().enumerate() {
                    let mut bytes = [0; LOCAL_PIECE];
                    bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&values[lane]));
                    let chosen = u64::from(is_active(lane).is_set()).wrapping_neg() & field;
                    *piece ^= (*piece ^ u64::from_le_bytes(bytes) << shift) & chosen;
                }
                place.write_unaligned(pieces);
            } else if self.has_few_runs() {
                self.for_each_run(
                    #[inline(always)]
                    |run, to| self.isa.store(values, run, to),
                );
            } else {
                // Only this copy need be in memory.
                let values = std::hint::black_box(values);
                for lane in Bits(self.active) {
                    self.place(lane).write_unaligned(values[lane % CHUNK]);
                }
            }
        }
    }
}

/// A read that the compiler cannot merge with others into a gather, which most processors are slow at.
///
/// # Safety
/// As for `read_unaligned`.
#[inline(always)]
unsafe fn read_alone<T: Pod>(place: *const T) -> T {
    #[derive(Clone, Copy)]
    #[repr(C, packed)]
    struct Unaligned<T>(T);
    // SAFETY: the caller vouches for the bytes, and `Unaligned` may lie anywhere.
    unsafe {
        match size_of::<T>() {
            4 => bytemuck::cast(place.cast::<Unaligned<u32>>().read_volatile().0),
            8 => bytemuck::cast(place.cast::<Unaligned<u64>>().read_volatile().0),
            _ => place.read_unaligned(),
        }
    }
}

const CHUNKS: usize = GROUP_LANES / CHUNK;

/// The lanes of the register whose rows begin at `start`. The file has room for a whole group from there on.
#[inline(always)]
fn chunks<T: Pod>(rows: &[Row], start: usize) -> &[[T; CHUNK]; CHUNKS] {
    bytemuck::cast_slice(&rows[start..]).first_chunk().expect("the file has spare rows")
}

#[inline(always)]
fn chunks_mut<T: Pod>(rows: &mut [Row], start: usize) -> &mut [[T; CHUNK]; CHUNKS] {
    bytemuck::cast_slice_mut(&mut rows[start..]).first_chunk_mut().expect("the file has spare rows")
}

impl Bytes {
    /// Calls `visit` with at least the chunks that have active lanes, and their numbers. It must be an `#[inline(always)]` closure.
    #[inline(always)]
    fn for_each_chunk<T: Pod, const LOADS: bool>(
        &self,
        isa: Isa,
        targets: &Targets<'_>,
        mut visit: impl FnMut(&Chunk<'_, T>, usize),
    ) {
        let &Targets { base, spread, lanes, warps, ahead, is_private } = targets;
        let lowest = self.at(
            base.wrapping_add_signed(spread.min() as isize),
            (spread.max() - spread.min()) as usize + size_of::<T>(),
        );
        let (anchor, step) = (lowest.wrapping_offset(-spread.min() as isize).cast::<T>(), spread.step());
        let all_offsets = spread.offsets().as_chunks::<CHUNK>().0;
        let (active, run_starts): (&[u16; CHUNKS], &[u16; CHUNKS]) =
            (cast_ref(&lanes.0), cast_ref(&spread.run_starts().0));
        let (first, end) = (warps.0.trailing_zeros().min(8), (warps.0 as u8 | 1).ilog2() + 1);
        let is_regular = !spread.regular_warps() >> first << first & ((1 << end) - 1) == 0;
        macro_rules! each_chunk {
            (|$number:ident| $run_starts:expr, $step:expr, $skips_idle:expr) => {
                for $number in 2 * first as usize..2 * end as usize {
                    let (offsets, active) = (&all_offsets[$number], active[$number].into());
                    if !$skips_idle || active != 0 {
                        for line in (0..size_of::<[T; CHUNK]>()).step_by(CACHE_LINE) {
                            prefetch(
                                anchor
                                    .wrapping_byte_offset(ahead.wrapping_add(offsets[0] as isize))
                                    .wrapping_byte_add(line),
                            );
                        }
                        visit(
                            &Chunk { isa, anchor, offsets, active, run_starts: $run_starts, step: $step, is_private },
                            $number,
                        );
                    }
                }
            };
        }
        // With these constants, the commonest cases compile to loops with no decisions in them.
        match step {
            0 if is_regular && LOADS => each_chunk!(|number| 0, 0, false),
            _ if is_regular && step == size_of::<T>() => each_chunk!(|number| 0, size_of::<T>(), false),
            _ => each_chunk!(|number| u32::from(run_starts[number] & !1), step, true),
        }
    }

    /// Loads a vector for each lane, into the registers whose rows begin at `starts`.
    #[inline(always)]
    pub fn gather<E: Element, const N: usize>(&self, targets: &Targets<'_>, rows: &mut [Row], starts: [usize; N]) {
        vectorised_over(
            (self, targets, rows),
            #[inline(always)]
            move |isa, bytes: &Bytes, targets, rows| {
                bytes.for_each_chunk::<[E; N], true>(
                    isa,
                    targets,
                    #[inline(always)]
                    |chunk, number| {
                        chunk.load(
                            #[inline(always)]
                            |loaded| {
                                for (index, &start) in starts.iter().enumerate() {
                                    let mut lanes = [E::Lane::zeroed(); CHUNK];
                                    for lane in 0..CHUNK {
                                        lanes[lane] = loaded[lane][index].widen();
                                    }
                                    chunks_mut(rows, start)[number] = lanes;
                                }
                            },
                        )
                    },
                );
            },
        );
    }

    /// The inverse of [`Self::gather`].
    #[inline(always)]
    pub fn scatter<E: Element, const N: usize>(&self, targets: &Targets<'_>, rows: &[Row], starts: [usize; N]) {
        vectorised_over(
            (self, targets, rows),
            #[inline(always)]
            move |isa, bytes: &Bytes, targets, rows| {
                bytes.for_each_chunk::<[E; N], false>(
                    isa,
                    targets,
                    #[inline(always)]
                    |chunk, number| {
                        let mut vectors = [[E::zeroed(); N]; CHUNK];
                        for (index, &start) in starts.iter().enumerate() {
                            let lanes = &chunks::<E::Lane>(rows, start)[number];
                            for lane in 0..CHUNK {
                                vectors[lane][index] = E::narrow(lanes[lane]);
                            }
                        }
                        chunk.store(vectors);
                    },
                );
            },
        );
    }

    /// Puts into `equal`, which must be empty, for each element the lanes for which [`Self::scatter`] would store what is already there.
    /// False if there are none.
    #[inline(always)]
    pub fn compare<E: Element, const N: usize>(
        &self,
        targets: &Targets<'_>,
        rows: &[Row],
        starts: [usize; N],
        equal: &mut [Lanes],
    ) -> bool {
        vectorised_over(
            (self, targets, rows),
            #[inline(always)]
            move |isa, bytes: &Bytes, targets, rows| {
                let (equal, mut any) = (&mut equal[..N], 0);
                bytes.for_each_chunk::<[E; N], true>(
                    isa,
                    targets,
                    #[inline(always)]
                    |chunk, number| {
                        chunk.load(
                            #[inline(always)]
                            |old| {
                                for (index, &start) in starts.iter().enumerate() {
                                    let new = &chunks::<E::Lane>(rows, start)[number];
                                    let lanes = isa.lanes_where(
                                        #[inline(always)]
                                        |lane| old[lane][index] == E::narrow(new[lane]),
                                    ) & chunk.active;
                                    cast_mut::<_, [u16; CHUNKS]>(&mut equal[index].0)[number] = lanes as u16;
                                    any |= lanes;
                                }
                            },
                        )
                    },
                );
                any != 0
            },
        )
    }

    /// Stores `size` bytes of ones for each lane.
    pub fn set_ones(&self, targets: &Targets<'_>, size: u32) {
        fn typed<T: Pod>(bytes: &Bytes, targets: &Targets<'_>, ones: T) {
            vectorised_with(
                #[inline(always)]
                move |isa| {
                    bytes.for_each_chunk::<T, false>(
                        isa,
                        targets,
                        #[inline(always)]
                        |chunk, _| chunk.store([ones; CHUNK]),
                    )
                },
            );
        }
        match size {
            1 => typed(self, targets, u8::MAX),
            2 => typed(self, targets, u16::MAX),
            4 => typed(self, targets, u32::MAX),
            8 => typed(self, targets, u64::MAX),
            16 => typed(self, targets, u128::MAX),
            _ => unreachable!("a wider access is moved in parts"),
        }
    }

    /// Those of the lanes that would not load `size` bytes of ones, if there are any.
    pub fn lanes_without_ones(&self, targets: &Targets<'_>, size: u32) -> Option<Lanes> {
        fn typed<T: Pod + Eq>(bytes: &Bytes, targets: &Targets<'_>, ones: T) -> Option<Lanes> {
            vectorised_with(
                #[inline(always)]
                move |isa| {
                    let mut others: Option<Lanes> = None;
                    bytes.for_each_chunk::<T, true>(
                        isa,
                        targets,
                        #[inline(always)]
                        |chunk, number| {
                            chunk.load(
                                #[inline(always)]
                                |loaded| {
                                    let lanes = isa.lanes_where(
                                        #[inline(always)]
                                        |lane| loaded[lane] != ones,
                                    ) & chunk.active;
                                    if lanes != 0 {
                                        others.get_or_insert_default().0[number / 2] |= lanes << (number % 2 * CHUNK);
                                    }
                                },
                            )
                        },
                    );
                    others
                },
            )
        }
        match size {
            1 => typed(self, targets, u8::MAX),
            2 => typed(self, targets, u16::MAX),
            4 => typed(self, targets, u32::MAX),
            8 => typed(self, targets, u64::MAX),
            16 => typed(self, targets, u128::MAX),
            _ => unreachable!("a wider access is moved in parts"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::exec::scramble;

    const LEN: usize = 32 << 10;

    /// Lanes' offsets of each kind that a chunk tells apart, for elements of `size` bytes.
    fn offset(kind: u64, lane: usize, size: usize, random: u64) -> usize {
        match kind % 6 {
            0 => lane * size,
            1 => lane / CHUNK * 3 * size,
            2 => lane * size.max(LOCAL_PIECE),
            3 => (lane + lane / 13 * 5) * size,
            4 => (lane + lane / 3) * size,
            _ => scramble(random ^ lane as u64) as usize % 300 * size,
        }
    }

    fn check<T: Pod>(isa: Isa, seed: u64) {
        let (size, random) = (size_of::<T>(), |index: u64| scramble(seed << 8 | index));
        let count = [256, 91, 32][random(0) as usize % 3];
        let offsets: Vec<i32> = (0..count).map(|lane| offset(random(1), lane, size, random(2)) as i32).collect();
        let mask = |warp: u64| [!0, 0, random(3 + warp), random(3 + warp) & random(11 + warp) & random(19 + warp)];
        let lanes =
            Lanes(std::array::from_fn(|warp| mask(warp as u64)[(random(30) >> (2 * warp)) as usize % 4] as u32));
        let lanes = Lanes::first_n(count) & if random(31) % 3 == 0 { Lanes::ALL } else { lanes };
        let (spread, base, is_private) = (&Spread::new(&offsets), random(32) as usize % 9 * size, random(33) % 2 == 0);
        let targets = Targets { base, spread, lanes: &lanes, warps: lanes.warps(), ahead: 0, is_private };
        let place = |lane: usize| base + offsets[lane] as usize..base + offsets[lane] as usize + size;

        let (bytes, mut expected) = (Bytes::zeroed(LEN).unwrap(), Vec::from_iter((0..LEN).map(|at| (at % 251) as u8)));
        bytes.write(0, &expected);
        let mut loaded = [[T::zeroed(); CHUNK]; CHUNKS];
        bytes.for_each_chunk::<T, true>(isa, &targets, |chunk, number| chunk.load(|values| loaded[number] = values));
        for lane in lanes.iter() {
            assert_eq!(bytemuck::bytes_of(&loaded.as_flattened()[lane]), &expected[place(lane)], "seed {seed}");
        }

        let mut new = [[T::zeroed(); CHUNK]; CHUNKS];
        for (index, byte) in bytemuck::cast_slice_mut(&mut new).iter_mut().enumerate() {
            *byte = scramble(index as u64) as u8;
        }
        bytes.for_each_chunk::<T, false>(isa, &targets, |chunk, number| chunk.store(new[number]));
        for lane in lanes.iter() {
            expected[place(lane)].copy_from_slice(bytemuck::bytes_of(&new.as_flattened()[lane]));
        }
        let mut stored = vec![0; LEN];
        bytes.read(0, &mut stored);
        assert!(stored == expected, "seed {seed}");
    }

    #[test]
    fn chunks_move_what_single_lanes_would() {
        for isa in [Isa::PORTABLE, vectorised_with(|widest| widest)] {
            for seed in 0..300 {
                [check::<u8>, check::<u16>, check::<u32>, check::<u64>, check::<[u32; 4]>][seed as usize % 5](
                    isa, seed,
                );
            }
        }
    }
}
