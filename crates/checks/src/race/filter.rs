//! Most objects are never touched twice in ways that could race: each word has one writer, or only readers, or only
//! atomics. While that holds, bitmaps that need no lock prove it, and each worker merely logs its accesses. At the
//! first doubt the logs are entered into the pages of [`super::global`], which serve for the rest of the launch.

use super::stamp::{AccessMode, Class, Stamp};
use parking_lot::{Mutex, MutexGuard};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use vgpu::observer::{Access, Unchanged};
use vgpu::{GROUP_LANES, Lanes};

/// A bit stands for this many bytes.
const WORD_BYTES: u64 = 4;
const CHUNK_CELLS: usize = 1024;
const CHUNK_BYTES: u64 = CHUNK_CELLS as u64 * 64 * WORD_BYTES;
const MIN_OBJECT_BYTES: u64 = 16 << 10;
const MIN_THREADS: u64 = 128;
/// A worker's log may take as many bytes as this, or twice as many as the object has.
const MIN_LOG_BYTES: u64 = 8 << 20;

type Bitmap = OnceLock<Box<[AtomicU64; CHUNK_CELLS]>>;

struct Logged {
    lanes: Lanes,
    base: i64,
    stamp: Stamp,
    /// Where its lanes' offsets start in the log's.
    first_offset: u32,
    /// The log has a pattern's offsets for all lanes, and other offsets only for the active lanes.
    is_pattern: bool,
    size: u8,
    class: Class,
    /// Whether the access has an entry in [`Log::unchanged`].
    has_unchanged: bool,
}

/// One worker's accesses to one object.
#[derive(Default)]
pub(super) struct Log {
    accesses: Vec<Logged>,
    offsets: Vec<i32>,
    unchanged: Vec<Unchanged>,
    /// By pattern: where its offsets start.
    patterns: Vec<Option<u32>>,
}

impl Log {
    /// `lanes` are some of the access's.
    #[inline]
    pub fn push(&mut self, access: &Access<'_>, lanes: Lanes, class: Class, unchanged: &Unchanged, stamp: Stamp) {
        let (offsets, mut first_offset) = (access.spread.offsets(), self.offsets.len() as u32);
        match access.pattern.map(usize::from) {
            None => self.offsets.extend(lanes.iter().map(|lane| offsets[lane])),
            Some(pattern) => {
                self.patterns.resize(self.patterns.len().max(pattern + 1), None);
                first_offset = *self.patterns[pattern].get_or_insert_with(|| {
                    self.offsets.extend(offsets);
                    first_offset
                });
            }
        }
        let (base, size, is_pattern) = (access.base, access.size as u8, access.pattern.is_some());
        debug_assert!(access.size <= u8::MAX.into() && self.offsets.len() <= u32::MAX as usize);
        let has_unchanged = class.writes && !unchanged.is_empty();
        if has_unchanged {
            self.unchanged.push(*unchanged);
        }
        self.accesses.push(Logged { lanes, base, stamp, first_offset, is_pattern, size, class, has_unchanged });
    }

    fn bytes(&self) -> u64 {
        (size_of_val(&self.accesses[..]) + size_of_val(&self.offsets[..])) as u64
    }

    fn replay(self, enter: &mut impl FnMut(&Replayed<'_>)) {
        let mut list = self.unchanged.into_iter();
        for Logged { lanes, base, stamp, first_offset, is_pattern, size, class, has_unchanged } in self.accesses {
            let unchanged =
                if has_unchanged { list.next().expect("it was pushed with the access") } else { Unchanged::default() };
            let (kept, mut offsets) = (&self.offsets[first_offset as usize..], [0; GROUP_LANES]);
            lanes
                .iter()
                .enumerate()
                .for_each(|(index, lane)| offsets[lane] = kept[if is_pattern { lane } else { index }]);
            enter(&Replayed {
                lanes,
                base,
                spread: &vgpu::Spread::new(&offsets),
                size: size.into(),
                class,
                unchanged,
                stamp,
            });
        }
    }
}

pub(super) struct Replayed<'a> {
    pub lanes: Lanes,
    pub base: i64,
    pub spread: &'a vgpu::Spread,
    pub size: u32,
    pub class: Class,
    pub unchanged: Unchanged,
    pub stamp: Stamp,
}

/// What all workers share about one object.
pub(super) struct ExclusiveFilter {
    /// For each chunk of the object and each mode of access, the words that have had one.
    bitmaps: Vec<[Bitmap; AccessMode::COUNT]>,
    room: u64,
    has_given_up: AtomicBool,
    logs: Mutex<Vec<Arc<Mutex<Log>>>>,
}

impl ExclusiveFilter {
    /// Whether a filter saves more than setting it up costs.
    pub fn pays_off(object_bytes: u64, threads: u64) -> bool {
        object_bytes >= MIN_OBJECT_BYTES && threads >= MIN_THREADS.max(object_bytes / CHUNK_BYTES)
    }

    pub fn new(object_bytes: u64) -> ExclusiveFilter {
        ExclusiveFilter {
            bitmaps: (0..object_bytes.div_ceil(CHUNK_BYTES)).map(|_| Default::default()).collect(),
            room: (2 * object_bytes).clamp(MIN_LOG_BYTES, 1 << 30),
            has_given_up: false.into(),
            logs: Mutex::default(),
        }
    }

    pub fn new_log(&self) -> Arc<Mutex<Log>> {
        let log = Arc::<Mutex<Log>>::default();
        self.logs.lock().push(log.clone());
        log
    }

    #[inline]
    pub fn has_given_up(&self) -> bool {
        self.has_given_up.load(Ordering::Acquire)
    }

    /// If the access cannot race with any before it, the caller must perform it and log it before letting go.
    #[inline]
    pub fn admit<'a>(&self, access: &Access<'_>, log: &'a Mutex<Log>) -> Option<MutexGuard<'a, Log>> {
        let (log, class) = (log.lock(), Class::of(access));
        let mut is_alone = !self.has_given_up() && log.bytes() < self.room;
        access.spread.for_each_run(&access.threads.lanes, access.size, |lane, count| {
            let start = access.offset(lane);
            is_alone = is_alone && self.mark(start..start + count as u64 * u64::from(access.size), class);
        });
        is_alone.then_some(log)
    }

    /// False if a conflicting access has marked one of the words. Of two that mark at once, at least one sees the other.
    #[inline(always)]
    fn mark(&self, bytes: Range<u64>, class: Class) -> bool {
        let (first, last) = (bytes.start / WORD_BYTES, (bytes.end - 1) / WORD_BYTES);
        let (own, mut bits, mut met) = (AccessMode::of(class), u64::MAX << (first % 64), [0; AccessMode::COUNT]);
        for cell in first as usize / 64..last as usize / 64 + 1 {
            bits &= if cell == last as usize / 64 { u64::MAX >> (63 - last % 64) } else { u64::MAX };
            let (bitmaps, cell) = (&self.bitmaps[cell / CHUNK_CELLS], cell % CHUNK_CELLS);
            let marks = &bitmaps[own as usize].get_or_init(new_bitmap)[cell];
            // Writing a cell that other workers use is slow, and marks never go away.
            let is_marked = own != AccessMode::Write && marks.load(Ordering::SeqCst) & bits == bits;
            met[own as usize] |= if is_marked { bits } else { marks.fetch_or(bits, Ordering::SeqCst) & bits };
            for other in [(own as usize + 1) % AccessMode::COUNT, (own as usize + 2) % AccessMode::COUNT] {
                met[other] |= bitmaps[other].get().map_or(0, |marks| marks[cell].load(Ordering::SeqCst) & bits);
            }
            bits = u64::MAX;
        }
        !AccessMode::has_conflict(class, met)
    }

    /// Returns once every logged access has been entered, by this worker or another.
    #[cold]
    pub fn give_up(&self, mut enter: impl FnMut(&Replayed<'_>)) {
        let logs = self.logs.lock();
        let mut held: Vec<_> = logs.iter().map(|log| log.lock()).collect();
        held.iter_mut().for_each(|log| std::mem::take(&mut **log).replay(&mut enter));
        self.has_given_up.store(true, Ordering::Release);
    }
}

#[cold]
fn new_bitmap() -> Box<[AtomicU64; CHUNK_CELLS]> {
    Box::new([const { AtomicU64::new(0) }; CHUNK_CELLS])
}
