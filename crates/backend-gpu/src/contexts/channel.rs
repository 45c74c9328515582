//! The memory through which the host and a context's instrumented kernels talk.

use super::{Context, Contexts, Shadows};
use crate::{Driver, Handle, Status};
use instrument::abi;
use parking_lot::Mutex;
use rules::Code;
use rules::limits::gpu::SPARE_BYTES;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// Room for the tables of allocations that queued launches refer to.
const TABLES_BYTES: u64 = (16 << 20) - abi::STATE_TABLES;

/// The state and the log of [`instrument::abi`].
pub struct Channel {
    pub stream: Handle,
    pub state: u64,
    pub log: &'static [AtomicU64],
    pub log_address: u64,
    /// The cells of shared memory, made for the first kernel that records accesses there.
    arena: OnceLock<Status<u64>>,
    /// Held while the log is read and reported.
    pub reading: Mutex<()>,
    tables: Mutex<Tables>,
}

struct Tables {
    /// The versions of the objects and the shadows that the latest table shows, and its offset in the state.
    latest: Option<([u64; 2], u32)>,
    next: u64,
}

impl Contexts {
    /// The offset of a table that shows the objects as they are now. Tables never change, so that a queued launch
    /// sees the objects of its own time.
    pub(crate) fn table(&'static self, context: &Context, channel: &Channel, shadows: &Shadows) -> Status<u32> {
        let mut tables = channel.tables.lock();
        let (version, table) = match (self.objects.all.read(), tables.latest) {
            (objects, Some((version, offset))) if version == [objects.version, shadows.version] => return Ok(offset),
            (objects, _) => ([objects.version, shadows.version], abi::table(objects.rows(), shadows.rows())),
        };
        self.within(context, || {
            if tables.next + table.len() as u64 > abi::STATE_TABLES + TABLES_BYTES {
                if self.is_capturing() || table.len() as u64 > TABLES_BYTES {
                    return Err(Code::OUT_OF_MEMORY);
                }
                self.settle_patiently(context).ok_or(Code::NOT_READY)??;
                tables.next = abi::STATE_TABLES;
            }
            let offset = tables.next as u32;
            self.driver.write(channel.stream, channel.state + tables.next, &table)?;
            channel.set(self.driver, abi::STATE_CURRENT_TABLE, offset)?;

            *tables = Tables {
                latest: Some((version, offset)),
                next: (tables.next + table.len() as u64).next_multiple_of(abi::TABLE_ALIGNMENT),
            };
            Ok(offset)
        })
    }
}

impl Channel {
    pub(super) fn open(driver: &dyn Driver, stream: Handle, budget: Duration) -> Status<Channel> {
        let state = driver.allocate(abi::STATE_TABLES + TABLES_BYTES)?;
        driver.fill(stream, state, 0, abi::STATE_TABLES / 4)?;
        let (log, log_address) = driver.allocate_mapped(abi::LOG_BYTES)?;
        let tables = Mutex::new(Tables { latest: None, next: abi::STATE_TABLES });
        let channel =
            Channel { stream, state, log, log_address, arena: OnceLock::new(), reading: Mutex::new(()), tables };
        channel.set(driver, abi::STATE_BUDGET, abi::ticks(budget))?;
        Ok(channel)
    }

    /// Writes one word of the state.
    pub fn set(&self, driver: &dyn Driver, offset: u64, value: u32) -> Status {
        driver.write(self.stream, self.state + offset, &value.to_le_bytes())
    }

    pub fn arena(&self, driver: &dyn Driver) -> Status<u64> {
        *self.arena.get_or_init(|| self.zeroed(driver, abi::ARENA_BYTES))
    }

    pub fn existing_arena(&self) -> Option<u64> {
        self.arena.get()?.ok()
    }

    /// New device memory, unless that would leave the driver too little.
    pub fn zeroed(&self, driver: &dyn Driver, bytes: u64) -> Status<u64> {
        if driver.free_memory()? < bytes + SPARE_BYTES {
            return Err(Code::OUT_OF_MEMORY);
        }
        let address = driver.allocate(bytes)?;
        driver.fill(self.stream, address, 0, bytes / 4)?;
        driver.wait(self.stream).map(|()| address)
    }

    fn flag(&self, sort: u64) -> &AtomicU64 {
        &self.log[(abi::LOG_FLAGS / 8 + sort) as usize]
    }

    pub fn has_faults(&self) -> bool {
        self.flag(abi::ENTRY_FAULT).load(Ordering::Relaxed) != 0
    }

    pub fn has_entries(&self) -> bool {
        self.has_faults() || self.flag(abi::ENTRY_NONFATAL).load(Ordering::Relaxed) != 0
    }

    /// Takes the finished entries out of the log, and tells whether non-fatal ones have used up their room.
    pub fn take_entries(&self) -> (Vec<abi::Entry>, bool) {
        for sort in [abi::ENTRY_FAULT, abi::ENTRY_NONFATAL] {
            self.flag(sort).store(0, Ordering::SeqCst);
        }
        let mut entries = self.take(0..abi::NONFATAL_ENTRIES - 1);
        let last = self.take(abi::NONFATAL_ENTRIES - 1..abi::LOG_ENTRIES);
        let is_full = !last.is_empty();
        entries.extend(last);
        (entries, is_full)
    }

    /// Accesses to memory that no table knew. One of them may be what the hardware has refused.
    pub fn take_unverified(&self) -> Vec<abi::Entry> {
        self.take(abi::LOG_ENTRIES..abi::LOG_ENTRIES + abi::UNVERIFIED_ENTRIES)
    }

    /// Where a thread is that has looped for long.
    pub fn take_position(&self) -> Option<abi::Entry> {
        self.take(abi::POSITION_INDEX..abi::POSITION_INDEX + 1).pop()
    }

    /// For how many ticks threads have only waited, and the id of a launch that has such threads.
    pub fn quiet(&self) -> (u32, u32) {
        let word = self.log[abi::LOG_QUIET as usize / 8].load(Ordering::Relaxed);
        (word as u32, (word >> 32) as u32)
    }

    /// For a device that is idle: no thread has been told to stop, and none has waited.
    pub fn clear_stop(&self, driver: &dyn Driver) -> Status {
        self.log[abi::LOG_QUIET as usize / 8].store(0, Ordering::SeqCst);
        [abi::STATE_STOP, abi::STATE_QUIET].into_iter().try_for_each(|offset| self.set(driver, offset, 0))
    }

    pub fn end_pollers(&self) {
        self.log[abi::LOG_DEADLOCK as usize / 8].store(1, Ordering::SeqCst);
    }

    fn take(&self, indices: std::ops::Range<u64>) -> Vec<abi::Entry> {
        let slots =
            &self.log.as_chunks::<{ abi::ENTRY_BYTES as usize / 8 }>().0[indices.start as usize..indices.end as usize];
        let take = |slot: &[AtomicU64; 8]| {
            let entry = abi::Entry::read(slot.each_ref().map(|word| word.load(Ordering::Acquire)))?;
            slot[0].store(0, Ordering::Relaxed);
            Some(entry)
        };
        slots.iter().filter_map(take).collect()
    }
}
