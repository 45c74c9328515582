//! What the back end keeps for each of the program's contexts, on the host and on the device.

use super::settling::Errand;
use super::shadows::Shadows;
use super::{Backend, Driver, Handle, Status};
use crate::{Attribute, Call, Code, DeviceModel};
use findings::Event;
use instrument::abi;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub const HAS_DISPLAY_TIMEOUT: Attribute = Attribute(17);
pub const READS_PAGEABLE_MEMORY: Attribute = Attribute(88);

/// Windows gives a kernel two seconds, and X11 a few more.
const DISPLAY_BUDGET: Duration = Duration::from_millis(1500);
/// Room for the tables of allocations that queued launches refer to.
const TABLES_BYTES: u64 = (16 << 20) - abi::STATE_TABLES;

pub struct Context {
    pub handle: Handle,
    pub id: u64,
    pub device: i32,
    pub model: DeviceModel,
    /// Made for the first twin.
    pub channel: OnceLock<Status<Channel>>,
    pub failure: OnceLock<Failure>,
    /// The program's own limit, once ours has replaced it.
    pub stack_limit: Mutex<Option<StackLimit>>,
    pub shadows: Mutex<Shadows>,
    /// Some of its work has been of a sort that may not end until the host does something.
    pub may_wait_for_host: AtomicBool,
    pub errand: Arc<Errand>,
    /// The monitor has ended its polling threads, since nothing could release them.
    pub is_deadlocked: AtomicBool,
    /// Our own stream, which waits for no other.
    stream: OnceLock<Status<Handle>>,
}

#[derive(Clone, Copy)]
pub struct StackLimit {
    pub asked: u64,
    pub granted: u64,
}

pub struct Failure {
    pub code: Code,
    pub launch: Option<u64>,
    pub is_seen: AtomicBool,
}

/// The state and the log of [`instrument::abi`].
pub struct Channel {
    pub stream: Handle,
    pub state: u64,
    pub log: &'static [AtomicU64],
    pub log_address: u64,
    /// Made for the first twin that records accesses to shared memory.
    pub arena: OnceLock<Status<u64>>,
    /// Held while the log is read and reported.
    pub reading: Mutex<()>,
    tables: Mutex<Tables>,
}

struct Tables {
    /// The versions of the objects and the shadows that the latest table shows, and its offset in the state.
    latest: Option<([u64; 2], u32)>,
    next: u64,
}

impl Backend {
    /// The calling thread's context.
    pub(super) fn context(&self) -> Option<Arc<Context>> {
        let (handle, id) = self.driver.current_context()?;
        if let Some(known) = self.contexts.read().iter().find(|context| context.id == id) {
            return Some(known.clone());
        }
        let (device, model) = self.driver.device().ok()?;
        self.started.call_once(|| self.reporter.started(&model.name));
        self.forget_contexts(|context| context.handle == handle && context.id != id);
        let mut contexts = self.contexts.write();
        if !contexts.iter().any(|context| context.id == id) {
            let context = Context {
                handle,
                id,
                device,
                model,
                channel: OnceLock::new(),
                failure: OnceLock::new(),
                stack_limit: Mutex::default(),
                shadows: Mutex::default(),
                may_wait_for_host: false.into(),
                errand: Arc::default(),
                is_deadlocked: false.into(),
                stream: OnceLock::new(),
            };
            contexts.push(Arc::new(context));
        }
        contexts.iter().find(|context| context.id == id).cloned()
    }

    /// The driver has destroyed the contexts for which `is_gone` holds, given their handles and devices.
    pub fn contexts_ended(&self, is_gone: impl Fn(Handle, i32) -> bool) {
        self.forget_contexts(|context| is_gone(context.handle, context.device));
    }

    fn forget_contexts(&self, is_gone: impl Fn(&Context) -> bool) {
        let gone: Vec<_> = self.contexts.write().extract_if(.., |context| is_gone(context)).collect();
        gone.iter().for_each(|context| self.objects.write().abandon(context.id));
    }

    pub(super) fn sticky_error(&self, call: &Call, stack: &dyn Fn() -> findings::HostStack) -> Status {
        let context = self.has_failed.load(Ordering::Relaxed).then(|| self.context()).flatten();
        let Some(failure) = context.as_ref().and_then(|context| context.failure.get()) else { return Ok(()) };
        if let Some(launch) = failure.launch.filter(|_| !failure.is_seen.swap(true, Ordering::Relaxed)) {
            let (code, stack) = (failure.code.described(call.api), stack());
            self.reporter.send_with_stacks(Event::StickyErrorSeen { launch, code, call: call.name.into(), stack });
        }
        Err(failure.code)
    }

    /// How long a thread may loop, and whether that is only to spare a display.
    pub(super) fn budget(&self, context: &Context) -> Option<(Duration, bool)> {
        match self.reporter.settings.kernel_timeout_ms {
            Some(milliseconds) => Some((Duration::from_millis(milliseconds), false)),
            None if context.model.limit(HAS_DISPLAY_TIMEOUT) != 0 => Some((DISPLAY_BUDGET, true)),
            None => None,
        }
    }

    pub(super) fn channel<'a>(&'static self, context: &'a Context) -> Status<&'a Channel> {
        let open = || {
            let budget = self.budget(context).filter(|_| self.reporter.settings.has(findings::Check::Hang));
            self.start_monitor();
            Channel::open(self.driver, self.own_stream(context)?, budget.map_or(Duration::MAX, |(time, _)| time))
        };
        context.channel.get_or_init(open).as_ref().map_err(|code| *code)
    }

    pub(super) fn own_stream(&self, context: &Context) -> Status<Handle> {
        *context.stream.get_or_init(|| self.driver.create_stream())
    }

    /// Runs `work` in the context, even in the middle of a stream capture.
    pub(super) fn within<T>(&self, context: &Context, work: impl FnOnce() -> T) -> T {
        let (mut work, mut result) = (Some(work), None);
        self.driver.within(context.handle, &mut || result = work.take().map(|work| work()));
        result.expect("the driver runs the work")
    }

    /// The offset of a table that shows the objects as they are now. Tables never change, so that a queued launch
    /// sees the objects of its own time.
    pub(super) fn table(&'static self, context: &Context, channel: &Channel, shadows: &Shadows) -> Status<u32> {
        let mut tables = channel.tables.lock();
        let (version, table) = match (self.objects.read(), tables.latest) {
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
    fn open(driver: &dyn Driver, stream: Handle, budget: Duration) -> Status<Channel> {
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

    fn bell(&self, sort: u64) -> &AtomicU64 {
        &self.log[(abi::LOG_BELLS / 8 + sort) as usize]
    }

    pub fn has_offences(&self) -> bool {
        self.bell(abi::ENTRY_OFFENCE).load(Ordering::Relaxed) != 0
    }

    pub fn has_entries(&self) -> bool {
        self.has_offences() || self.bell(abi::ENTRY_NOTE).load(Ordering::Relaxed) != 0
    }

    /// Takes the finished entries out of the log.
    pub fn take_entries(&self) -> Vec<abi::Entry> {
        [abi::ENTRY_OFFENCE, abi::ENTRY_NOTE].into_iter().for_each(|sort| self.bell(sort).store(0, Ordering::SeqCst));
        self.take(0..abi::LOG_ENTRIES)
    }

    /// Accesses to memory that no table knew. One of them may be what the hardware has refused.
    pub fn take_suspects(&self) -> Vec<abi::Entry> {
        self.take(abi::LOG_ENTRIES..abi::LOG_ENTRIES + abi::SUSPECT_ENTRIES)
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

    pub fn take_overflow(&self) -> bool {
        self.log[abi::LOG_OVERFLOW as usize / 8].swap(0, Ordering::SeqCst) != 0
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
