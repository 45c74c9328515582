//! Keeps what a launch overwrites, so that memory can be read, or put back, as it was before the launch.

use super::{Bytes, Object};
use crate::gpu::Gpu;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

const PAGE: usize = 16 << 10;

/// Launches that share a journal are runs of one launch: they start at the same time, and get the same heap blocks.
#[derive(Default)]
pub struct Journal {
    pub(crate) start: OnceLock<(u64, u64)>,
    /// By the address of the `Object` itself, since a device address can be reused.
    objects: Mutex<FxHashMap<usize, Before>>,
    heap: Mutex<HeapLog>,
}

struct Before {
    object: Arc<Object>,
    defined_prefix: usize,
    pages: FxHashMap<usize, Page>,
}

/// `None` stands for zeros, which is what a fresh buffer holds.
struct Page {
    data: Option<Box<[u8]>>,
    shadow: Option<Box<[u8]>>,
}

#[derive(Default)]
struct HeapLog {
    /// The addresses and sizes that `malloc` gave in the longest run, and how many of them this run has had.
    blocks: Vec<(u64, u64)>,
    allocated: usize,
    freed: Vec<Arc<Object>>,
}

fn key(object: &Arc<Object>) -> usize {
    Arc::as_ptr(object).addr()
}

fn page_bytes(page: usize, bytes: &Bytes) -> Range<usize> {
    (page * PAGE).min(bytes.len())..((page + 1) * PAGE).min(bytes.len())
}

fn copy_of(bytes: &Bytes, page: usize) -> Option<Box<[u8]>> {
    let (range, mut copy) = (page_bytes(page, bytes), [0; PAGE]);
    bytes.read(range.start, &mut copy[..range.len()]);
    (copy != [0; PAGE]).then(|| copy[..range.len()].into())
}

fn put_back(bytes: &Bytes, page: usize, copy: Option<&[u8]>) {
    let range = page_bytes(page, bytes);
    match copy {
        Some(copy) => bytes.write(range.start, copy),
        None => bytes.fill(range.start, range.len(), 0),
    }
}

impl Journal {
    /// The most bytes that [`Self::read_before`] takes. Its offset is a multiple of this.
    pub const PIECE: usize = PAGE;

    /// Call before the bytes, or whether they are defined, change.
    pub(crate) fn keep(&self, object: &Arc<Object>, ranges: impl Iterator<Item = Range<usize>>) {
        let (storage, mut objects) = (&object.storage, self.objects.lock());
        let before = objects.entry(key(object)).or_insert_with(|| Before {
            object: object.clone(),
            defined_prefix: storage.defined_prefix(),
            pages: FxHashMap::default(),
        });
        for page in ranges.flat_map(|range| range.start / PAGE..range.end.div_ceil(PAGE)) {
            let has_shadow = page_bytes(page, &storage.data).end > before.defined_prefix;
            before.pages.entry(page).or_insert_with(|| Page {
                data: copy_of(&storage.data, page),
                shadow: if has_shadow { copy_of(&storage.shadow, page) } else { None },
            });
        }
    }

    /// A write that is undone with the launch's own.
    pub fn write(&self, object: &Arc<Object>, offset: u64, bytes: &[u8]) {
        self.keep(object, std::iter::once(offset as usize..offset as usize + bytes.len()));
        object.write(offset, bytes);
    }

    /// Fills `defined` with a set bit for each bit of `data` that held a value.
    pub fn read_before(&self, object: &Arc<Object>, offset: u64, data: &mut [u8], defined: &mut [u8]) {
        let (offset, storage, objects) = (offset as usize, &object.storage, self.objects.lock());
        let before = objects.get(&key(object));
        let prefix = before.map_or(storage.defined_prefix(), |before| before.defined_prefix);
        let known = prefix.saturating_sub(offset).min(data.len());
        match before.and_then(|before| before.pages.get(&(offset / PAGE))) {
            Some(page) => {
                for (into, copy) in [(data, &page.data), (&mut *defined, &page.shadow)] {
                    match copy {
                        Some(copy) => into.copy_from_slice(&copy[..into.len()]),
                        None => into.fill(0),
                    }
                }
            }
            None if known == data.len() => storage.data.read(offset, data),
            None => {
                storage.data.read(offset, data);
                storage.shadow.read(offset, defined);
            }
        }
        defined[..known].fill(0xff);
    }

    /// The block of the device's heap that held `address` until the launch freed it.
    pub fn freed_block(&self, address: u64) -> Option<Arc<Object>> {
        self.heap.lock().freed.iter().find(|block| block.contains(address)).cloned()
    }

    pub(crate) fn allocate(&self, gpu: &Gpu, size: u64) -> Option<u64> {
        let log = &mut *self.heap.lock();
        let earlier = log.blocks.get(log.allocated).filter(|block| block.1 == size).map(|block| block.0);
        let address = gpu.heap.allocate(&gpu.memory, size, earlier)?;
        if earlier.is_none() {
            log.blocks.truncate(log.allocated);
            log.blocks.push((address, size));
        }
        log.allocated += 1;
        Some(address)
    }

    pub(crate) fn note_free(&self, block: Arc<Object>) {
        self.heap.lock().freed.push(block);
    }

    /// Puts memory and the heap back. The launch must have ended.
    pub fn undo(&self, gpu: &Gpu) {
        let log = &mut *self.heap.lock();
        for block in log.freed.drain(..) {
            gpu.heap.adopt(&gpu.memory, block);
        }
        for &(address, _) in &log.blocks[..std::mem::take(&mut log.allocated)] {
            gpu.heap.free(&gpu.memory, address);
            gpu.memory.forget(address);
        }
        let mut objects = self.objects.lock();
        objects.retain(|_, before| !before.object.is_freed());
        for Before { object, defined_prefix, pages } in objects.values() {
            let storage = object.storage_to_change();
            for (&number, page) in pages {
                put_back(&storage.data, number, page.data.as_deref());
                if page_bytes(number, &storage.data).end > *defined_prefix {
                    put_back(&storage.shadow, number, page.shadow.as_deref());
                }
            }
            storage.reset_prefix(*defined_prefix);
        }
    }
}
