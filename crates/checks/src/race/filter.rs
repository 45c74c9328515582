//! Most objects are never touched twice in ways that could race: each word has one writer, which may also be its only
//! reader, or it has only readers, or only atomics. While that holds, [`super::marks`] prove it, and each worker
//! merely logs its accesses. At the first doubt the logs are entered into the pages of [`super::global`], which serve for
//! the rest of the launch.

use super::marks::{CHUNK_BYTES, Marks, READ_AGAIN, Words};
use super::stamp::{AccessMode, Class, Stamp};
use findings::AccessKind;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use spin::mutex::{SpinMutex, SpinMutexGuard};
use spin::relax::Yield;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use vgpu::observer::{Access, Unchanged};
use vgpu::{GROUP_LANES, Lanes};

const RECENT_BITS: u32 = 8;
const MIN_OBJECT_BYTES: u64 = 16 << 10;
const MIN_THREADS: u64 = 128;
/// So many threads make a filter pay even for a counter.
const MANY_THREADS: u64 = 2048;
/// A worker's log may take as many bytes as this, or twice as many as the object has.
const MIN_LOG_BYTES: u64 = 8 << 20;

/// Fresh memory is slow to touch, so the next launch gets a few logs' lists of these sizes.
const SPARE_BYTES: RangeInclusive<usize> = 32 << 10..=6 << 20;
const MAX_SPARES: usize = 8;

static SPARE_LISTS: Mutex<Vec<(Vec<Logged>, Vec<i32>)>> = Mutex::new(Vec::new());

/// Other workers seldom take it. Unlike a lock that can sleep, it is released without waiting for the access's stores.
type LogLock = SpinMutex<Log, Yield>;
type LogGuard<'a> = SpinMutexGuard<'a, Log, Yield>;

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
pub(super) struct Log {
    accesses: Vec<Logged>,
    offsets: Vec<i32>,
    unchanged: Vec<Unchanged>,
    /// By pattern: where its offsets start.
    patterns: Vec<Option<u32>>,
    /// For plain reads and for writes, by a hash of their place: an access that has marked its words.
    recent: [[u32; 1 << RECENT_BITS]; 2],
}

impl Default for Log {
    fn default() -> Log {
        let (accesses, offsets) = SPARE_LISTS.lock().pop().unwrap_or_default();
        let (unchanged, patterns) = Default::default();
        Log { accesses, offsets, unchanged, patterns, recent: [[u32::MAX; _]; 2] }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let bytes = self.accesses.capacity() * size_of::<Logged>() + self.offsets.capacity() * size_of::<i32>();
        let mut spares = SPARE_LISTS.lock();
        if SPARE_BYTES.contains(&bytes) && spares.len() < MAX_SPARES {
            self.accesses.clear();
            self.offsets.clear();
            spares.push((std::mem::take(&mut self.accesses), std::mem::take(&mut self.offsets)));
        }
    }
}

#[inline(always)]
fn recent_slot(access: &Access<'_>) -> usize {
    ((access.base as u32 ^ access.threads.first << 16).wrapping_mul(0x9e37_79b9) >> (u32::BITS - RECENT_BITS)) as usize
}

impl Log {
    /// Whether each thread of the access has lately touched the very same bytes in `mode`.
    #[inline(always)]
    fn repeats(&self, access: &Access<'_>, stamp: Stamp, mode: AccessMode) -> bool {
        let Some(old) = self.accesses.get(self.recent[mode as usize][recent_slot(access)] as usize) else {
            return false;
        };
        let (lanes, offsets) = (&access.threads.lanes, access.spread.offsets());
        (old.base, old.stamp.block, old.stamp.thread(), old.size.into())
            == (access.base, stamp.block, stamp.thread(), access.size)
            && (*lanes & !old.lanes).is_empty()
            && match access.pattern {
                Some(pattern) => self.patterns.get(usize::from(pattern)) == Some(&Some(old.first_offset)),
                None if old.is_pattern => false,
                None => {
                    let mut pairs = old.lanes.iter().zip(&self.offsets[old.first_offset as usize..]);
                    pairs.all(|(lane, &offset)| offsets[lane] == offset || !lanes.contains(lane))
                }
            }
    }

    /// `lanes` are some of the access's.
    #[inline(always)]
    pub fn push(&mut self, access: &Access<'_>, lanes: Lanes, class: Class, unchanged: &Unchanged, stamp: Stamp) {
        let (offsets, mut first_offset) = (access.spread.offsets(), self.offsets.len() as u32);
        match access.pattern.map(usize::from) {
            None => self.offsets.extend(lanes.iter().map(|lane| offsets[lane])),
            Some(pattern) => {
                if self.patterns.len() <= pattern {
                    self.patterns.resize(pattern + 1, None);
                }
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

    fn replay(&self, enter: &mut impl FnMut(&Replayed<'_>)) {
        let (mut list, mut patterns) = (self.unchanged.iter().copied(), FxHashMap::default());
        for &Logged { lanes, base, stamp, first_offset, is_pattern, size, class, has_unchanged } in &self.accesses {
            let unchanged =
                if has_unchanged { list.next().expect("it was pushed with the access") } else { Unchanged::default() };
            let (kept, scattered) = (&self.offsets[first_offset as usize..], &mut None);
            let spread = if is_pattern {
                patterns.entry(first_offset).or_insert_with(|| vgpu::Spread::new(&kept[..GROUP_LANES]))
            } else {
                let mut offsets = [0; GROUP_LANES];
                lanes.iter().zip(kept).for_each(|(lane, &offset)| offsets[lane] = offset);
                scattered.insert(vgpu::Spread::new(&offsets))
            };
            enter(&Replayed { lanes, base, spread, size: size.into(), class, unchanged, stamp });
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

/// One worker's way into a filter.
pub(super) struct Entrance {
    worker: u32,
    log: Arc<LogLock>,
}

/// Room for the words of one access.
#[derive(Default)]
pub(super) struct WordLists {
    touched: Vec<Words>,
    read_again: Vec<Words>,
}

/// What all workers share about one object.
pub(super) struct ExclusiveFilter {
    marks: Marks,
    /// Whether a thread may both read and write a word of its own.
    allows_updates: bool,
    room: u64,
    has_given_up: AtomicBool,
    logs: Mutex<Vec<Arc<LogLock>>>,
}

impl ExclusiveFilter {
    /// Whether a filter saves more than setting it up costs.
    pub fn pays_off(object_bytes: u64, threads: u64) -> bool {
        (object_bytes >= MIN_OBJECT_BYTES || threads >= MANY_THREADS)
            && threads >= MIN_THREADS.max(object_bytes / CHUNK_BYTES)
    }

    pub fn new(object_bytes: u64, first_size: u32, allows_updates: bool) -> ExclusiveFilter {
        ExclusiveFilter {
            marks: Marks::new(object_bytes, first_size),
            allows_updates,
            room: (2 * object_bytes).clamp(MIN_LOG_BYTES, 1 << 30),
            has_given_up: false.into(),
            logs: Mutex::default(),
        }
    }

    pub fn new_entrance(&self) -> Entrance {
        let (log, mut logs) = (Arc::<LogLock>::default(), self.logs.lock());
        logs.push(log.clone());
        Entrance { worker: logs.len() as u32, log }
    }

    #[inline]
    pub fn has_given_up(&self) -> bool {
        self.has_given_up.load(Ordering::Acquire)
    }

    /// If the access cannot race with any before it, the caller must perform it and log it before letting go.
    #[inline]
    pub fn admit<'a>(
        &self,
        access: &Access<'_>,
        stamp: Stamp,
        Entrance { worker, log: lock }: &'a Entrance,
        lists: &mut WordLists,
    ) -> Option<LogGuard<'a>> {
        use AccessMode::*;
        let (mut log, class, marks) = (lock.lock(), Class::of(access), &self.marks);
        let (mode, has) = (AccessMode::of(class), |mode| self.allows_updates && log.repeats(access, stamp, mode));
        let (has_written, has_read) = (has(Write), has(Read));
        let WordLists { touched, read_again } = lists;
        touched.clear();
        // Whoever else has come to such words since has seen their marks.
        let is_marked = has_written || has_read && mode == Read;
        if !is_marked {
            marks.list(access, touched);
        }
        if !marks.are_open_to(touched, *worker) {
            drop(log);
            self.open_to(touched, *worker);
            log = lock.lock();
        }
        if self.has_given_up() || log.bytes() >= self.room {
            return None;
        }
        if is_marked {
            return Some(log);
        }
        let has_any = |bitmap: usize| marks.has_any(bitmap, touched);
        let has_rival = match mode {
            Read => {
                read_again.clear();
                marks.add(Read as usize, touched, *worker, |words| {
                    if words.1 != 0 {
                        read_again.push(words);
                    }
                });
                if self.allows_updates && !read_again.is_empty() {
                    marks.add(READ_AGAIN, read_again, *worker, drop);
                }
                has_any(Write as usize) || has_any(Atomic as usize)
            }
            Write => {
                let mut written = 0;
                marks.add(Write as usize, touched, *worker, |(_, bits)| written |= bits);
                written != 0 || has_any(if has_read { READ_AGAIN } else { Read as usize }) || has_any(Atomic as usize)
            }
            Atomic => {
                marks.add(Atomic as usize, touched, *worker, drop);
                has_any(Write as usize) || class.writes && has_any(Read as usize)
            }
        };
        if mode != Atomic && access.kind != AccessKind::Atomic {
            log.recent[mode as usize][recent_slot(access)] = log.accesses.len() as u32;
        }
        (!has_rival).then_some(log)
    }

    /// The caller's own log must not be locked.
    #[cold]
    fn open_to(&self, words: &[Words], worker: u32) {
        self.marks.open_to(words, worker, |owner, open| {
            let log = self.logs.lock()[owner as usize - 1].clone();
            let _between_its_accesses = log.lock();
            open();
        });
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
