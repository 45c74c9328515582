//! What the back end keeps for each of the program's contexts, on the host and on the device.

mod channel;
mod in_flight;
mod marks;
mod settling;
mod shadows;
mod stack;

pub(crate) use channel::Channel;
pub(crate) use in_flight::{ActiveCall, Stream, Unseen};
pub(crate) use marks::Marked;
pub(crate) use shadows::{Shadows, Tag};

use crate::{ContextId, Driver, Handle, ObjectTable, Status};
use findings::{Check, Event, HostStack};
use hardware::{Attribute, DeviceModel};
use host::{Call, Reporter};
use in_flight::InFlight;
use marks::Marks;
use parking_lot::{Mutex, RwLock};
use rules::Code;
use rustc_hash::FxHashMap;
use settling::Errand;
use stack::StackLimit;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

const HAS_DISPLAY_TIMEOUT: Attribute = Attribute(17);
/// Windows gives a kernel two seconds, and X11 a few more.
const DISPLAY_BUDGET: Duration = Duration::from_millis(1500);

pub struct Contexts {
    driver: &'static dyn Driver,
    reporter: &'static Reporter,
    objects: &'static ObjectTable,
    /// Those that the program has used.
    all: RwLock<Vec<Arc<Context>>>,
    /// Of the streams that the program has created.
    devices: Mutex<FxHashMap<Handle, u32>>,
    pub(crate) in_flight: InFlight,
    /// Held while an instrumented kernel is loaded.
    loading: Mutex<()>,
    /// Shared while the driver gets work that may wait for something, and exclusive while a kernel is loaded
    /// or counted. In a profile, all work, allocations and frees share it.
    pub(crate) launching: RwLock<()>,
    /// Another process or device may write to the program's device memory.
    shares_memory: AtomicBool,
    /// Another process may use device memory that the program has allocated.
    exports_memory: AtomicBool,
    /// While a stream is captured, waiting for the device would spoil the capture.
    captures: AtomicUsize,
    /// Set by the first sticky error, so that calls before it need not ask for their context.
    has_failed: AtomicBool,
    started: Once,
}

pub(crate) struct Context {
    pub handle: Handle,
    pub id: ContextId,
    pub device: u32,
    pub model: DeviceModel,
    /// Made for the first instrumented kernel.
    channel: OnceLock<Status<Channel>>,
    marks: Option<Marks>,
    pub failure: OnceLock<Failure>,
    pub reporting_fault: Mutex<()>,
    /// The program's own limit, once ours has replaced it.
    pub stack_limit: Mutex<Option<StackLimit>>,
    pub shadows: Mutex<Shadows>,
    /// Some of its work has been of a sort that may not end until the host does something.
    pub may_wait_for_host: AtomicBool,
    /// It has run a kernel whose warps the monitor may have to look at.
    pub has_parking_kernel: AtomicBool,
    errand: Arc<Errand>,
    /// The monitor has ended its polling threads, since nothing could release them. These blocks had warps at
    /// barriers then.
    pub deadlock: OnceLock<Vec<instrument::parking::Block>>,
    /// Our own stream, which waits for no other.
    stream: OnceLock<Status<Handle>>,
}

pub(crate) struct Failure {
    pub code: Code,
    pub launch: Option<u64>,
    pub is_seen: AtomicBool,
}

impl Context {
    /// `None` until an instrumented kernel has needed it.
    pub fn channel(&self) -> Option<&Channel> {
        self.channel.get()?.as_ref().ok()
    }

    /// The work without checks that each stream has begun and not ended.
    pub fn running(&self) -> Vec<Marked> {
        self.marks.as_ref().map_or_else(Vec::new, Marks::running)
    }

    pub fn has_marked_work(&self) -> bool {
        self.marks.as_ref().is_some_and(Marks::has_pending)
    }
}

impl Contexts {
    pub(crate) fn new(
        driver: &'static dyn Driver,
        reporter: &'static Reporter,
        objects: &'static ObjectTable,
    ) -> Contexts {
        Contexts {
            driver,
            reporter,
            objects,
            all: RwLock::default(),
            devices: Mutex::default(),
            in_flight: InFlight::default(),
            loading: Mutex::new(()),
            launching: RwLock::new(()),
            shares_memory: false.into(),
            exports_memory: false.into(),
            captures: 0.into(),
            has_failed: false.into(),
            started: Once::new(),
        }
    }

    pub(crate) fn all(&self) -> Vec<Arc<Context>> {
        self.all.read().clone()
    }

    pub(crate) fn filtered(&self, is_wanted: impl Fn(&Context) -> bool) -> Vec<Arc<Context>> {
        self.all.read().iter().filter(|context| is_wanted(context)).cloned().collect()
    }

    pub(crate) fn find(&self, is_wanted: impl Fn(&Context) -> bool) -> Option<Arc<Context>> {
        self.all.read().iter().find(|context| is_wanted(context)).cloned()
    }

    /// The calling thread's context.
    pub(crate) fn current(&self) -> Option<Arc<Context>> {
        let (handle, id) = self.driver.current_context()?;
        if let Some(known) = self.find(|context| context.id == id) {
            return Some(known);
        }
        let (device, model) = self.driver.device().ok()?;
        self.started.call_once(|| {
            self.reporter.started(&model.name);
            if self.reporter.settings.profile {
                self.reporter.send(Event::DeviceFigures(model.figures()));
            }
        });
        self.forget(|context| context.handle == handle && context.id != id);
        // Later the device may be busy with work that waits for the program, and mapping memory might wait for that.
        let mut marks = None;
        self.driver.within(handle, &mut || marks = Marks::open(self.driver).ok());
        let mut contexts = self.all.write();
        if !contexts.iter().any(|context| context.id == id) {
            let context = Context {
                handle,
                id,
                device,
                model,
                channel: OnceLock::new(),
                marks,
                failure: OnceLock::new(),
                reporting_fault: Mutex::new(()),
                stack_limit: Mutex::default(),
                shadows: Mutex::default(),
                may_wait_for_host: false.into(),
                has_parking_kernel: false.into(),
                errand: Arc::default(),
                deadlock: OnceLock::new(),
                stream: OnceLock::new(),
            };
            contexts.push(Arc::new(context));
        }
        contexts.iter().find(|context| context.id == id).cloned()
    }

    /// The driver has destroyed the contexts for which `is_gone` holds, given their handles and devices.
    pub fn ended(&self, is_gone: impl Fn(Handle, u32) -> bool) {
        self.forget(|context| is_gone(context.handle, context.device));
    }

    fn forget(&self, is_gone: impl Fn(&Context) -> bool) {
        let gone: Vec<_> = self.all.write().extract_if(.., |context| is_gone(context)).collect();
        for context in gone {
            self.objects.all.write().abandon(context.id);
        }
    }

    pub fn has_started(&self) -> bool {
        self.started.is_completed()
    }

    /// `None` without a current context.
    pub fn with_model<T>(&self, ask: impl FnOnce(&hardware::DeviceModel) -> T) -> Option<T> {
        self.current().map(|context| ask(&context.model))
    }

    fn current_device(&self) -> u32 {
        self.current().map_or(0, |context| context.device)
    }

    pub(crate) fn stream_created(&self, handle: Handle) -> Stream {
        let device = self.current_device();
        self.devices.lock().insert(handle, device);
        Stream::new(handle, device)
    }

    pub(crate) fn stream_destroyed(&self, handle: Handle) {
        let stream = self.stream(handle);
        self.in_flight.stream_destroyed(stream);
        for marks in self.all.read().iter().filter_map(|context| context.marks.as_ref()) {
            marks.stream_destroyed(stream);
        }
    }

    /// Runs `launch` between marks, or returns `None` and does not run it.
    pub(crate) fn mark(
        &self,
        context: &Context,
        handle: Handle,
        work: Marked,
        launch: impl FnOnce() -> Status,
    ) -> Option<Status> {
        let stream = Stream::new(handle, context.device);
        context.marks.as_ref()?.around(self.driver, (stream, self.in_flight.calls_begun()), work, launch)
    }

    /// A default stream, or one that was made out of sight, is the current device's.
    pub(crate) fn stream(&self, handle: Handle) -> Stream {
        let known = self.devices.lock().get(&handle).copied();
        Stream::new(handle, known.unwrap_or_else(|| self.current_device()))
    }

    pub(crate) fn fail(&self, context: &Context, code: Code, launch: Option<u64>) {
        log::info!("context {} fails with error {}", context.id.0, code.0);
        let _ = context.failure.set(Failure { code, launch, is_seen: false.into() });
        self.has_failed.store(true, Relaxed);
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    /// Whether a code that the program got only repeats a failure that has been reported.
    pub fn is_consequence(&self, code: Code) -> bool {
        code.is_sticky() && self.has_failed()
    }

    pub(crate) fn sticky_error(&self, call: &Call, stack: &dyn Fn() -> HostStack) -> Status {
        let context = if self.has_failed() { self.current() } else { None };
        let Some(failure) = context.as_ref().and_then(|context| context.failure.get()) else { return Ok(()) };
        if let Some(launch) = failure.launch
            && !failure.is_seen.swap(true, Relaxed)
        {
            let (code, stack) = (failure.code.described(call.api), stack());
            self.reporter.send_with_stacks(Event::StickyErrorSeen { launch, code, call: call.name.into(), stack });
        }
        Err(failure.code)
    }

    /// How long a thread may loop, and whether that is only to spare a display.
    pub(crate) fn budget(&self, context: &Context) -> Option<(Duration, bool)> {
        match self.reporter.settings.kernel_timeout_ms {
            Some(milliseconds) => Some((Duration::from_millis(milliseconds), false)),
            None => self.display_budget(context).map(|budget| (budget, true)),
        }
    }

    pub(crate) fn display_budget(&self, context: &Context) -> Option<Duration> {
        (context.model.limit(HAS_DISPLAY_TIMEOUT) != 0).then_some(DISPLAY_BUDGET)
    }

    pub(crate) fn channel<'a>(&self, context: &'a Context) -> Status<&'a Channel> {
        let open = || {
            let budget = match self.budget(context) {
                // A counted kernel is slow, so its time says nothing of the program's.
                Some((time, _)) if self.reporter.settings.has(Check::Hang) && !self.reporter.settings.profile => time,
                _ => Duration::MAX,
            };
            Channel::open(self.driver, self.own_stream(context)?, budget)
        };
        context.channel.get_or_init(open).as_ref().map_err(|code| *code)
    }

    pub(crate) fn own_stream(&self, context: &Context) -> Status<Handle> {
        *context.stream.get_or_init(|| self.driver.create_stream())
    }

    /// Runs `work` in the context, even in the middle of a stream capture.
    pub(crate) fn within<T>(&self, context: &Context, work: impl FnOnce() -> T) -> T {
        let (mut work, mut result) = (Some(work), None);
        self.driver.within(context.handle, &mut || result = work.take().map(|work| work()));
        result.expect("the driver runs the work")
    }

    /// Runs a call of the driver that blocks, if at all, only until the device has done some work.
    pub fn waiting<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.in_flight.set_waiting(true);
        let result = wait();
        self.in_flight.set_waiting(false);
        result
    }

    pub fn memory_shared(&self) {
        self.shares_memory.store(true, Relaxed);
    }

    pub fn memory_exported(&self) {
        self.memory_shared();
        self.exports_memory.store(true, Relaxed);
    }

    pub(crate) fn exports_memory(&self) -> bool {
        self.exports_memory.load(Relaxed)
    }

    pub(crate) fn shares_memory(&self) -> bool {
        self.shares_memory.load(Relaxed)
    }

    /// The driver has mapped memory that is not followed here: imported, or a graph's own.
    pub fn foreign_memory(&self, bytes: Range<u64>) {
        self.memory_shared();
        self.objects.all.write().forget(bytes);
    }

    pub fn capture_began(&self) {
        self.captures.fetch_add(1, Relaxed);
    }

    pub fn capture_ended(&self) {
        let _ = self.captures.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
    }

    pub(crate) fn is_capturing(&self) -> bool {
        self.captures.load(Relaxed) > 0
    }

    pub fn is_captured(&self, stream: Handle) -> bool {
        self.is_capturing() && self.driver.is_capturing(stream)
    }
}
