//! Devices, contexts, their limits and their sticky errors.

use super::function_attributes::Settings;
use super::functions::LoadedModule;
use super::handles::{
    CodeId, ContextHandle, EventHandle, FunctionHandle, Handle, Handled, Handles, ModuleHandle, NameId, PoolHandle,
    StreamHandle, fresh_number,
};
use super::pools::{Pool, PoolLocation, PoolOptions};
use super::{Runtime, Session, State};
use findings::{Event, HandleKind};
use hardware::Attribute;
use host::Output;
use host::order::{Clock, ContextWork};
use rules::options::{CORE_DUMPS, MAP_HOST, SYNCHRONOUS_MEMORY_OPERATIONS};
use rules::{Api, Code, Error, Result};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use vgpu::{Gpu, GpuOptions};

/// By `cudaLimit`, as an H100 has them at the start.
const DEFAULT_LIMITS: [u64; 7] = [1024, 8_650_752, 8 << 20, 0, 2048, 64, 9_830_400];
pub(super) const STACK_LIMIT: usize = 0;
pub(super) const HEAP_LIMIT: usize = 2;
const SYNC_DEPTH_LIMIT: usize = 3;
pub(super) const PENDING_LAUNCH_LIMIT: usize = 4;
const FETCH_GRANULARITY_LIMIT: usize = 5;
/// These three concern contexts that are shared with graphics.
const SHARED_MEMORY_LIMIT: usize = 7;
const IS_IN_GRAPHICS_LIMIT: usize = 8;
const GRAPHICS_FALLBACK_LIMIT: usize = 9;
const MAX_FETCH: u64 = 128;
const MAX_STACK: u64 = 512 << 10;
const SCHEDULE_FLAGS: u32 = 7;

thread_local! {
    // Never dropped, since programs call CUDA from destructors that run after those of thread-locals.
    static CONTEXT_STACK: ManuallyDrop<RefCell<Vec<ContextHandle>>> =
        const { ManuallyDrop::new(RefCell::new(Vec::new())) };
    static HAS_CHOSEN_DEVICE: Cell<bool> = const { Cell::new(false) };
}

/// The thread that made a call.
#[derive(Clone, Copy, Default)]
pub(super) struct HostThread {
    number: u64,
    has_chosen_device: bool,
}

impl HostThread {
    pub fn current() -> HostThread {
        HostThread { number: super::streams::thread_number(), has_chosen_device: HAS_CHOSEN_DEVICE.get() }
    }

    /// Whether it is on device 0 only because the `other` thread's choice does not reach it.
    pub fn has_missed_choice_of(self, other: HostThread) -> bool {
        self.number != other.number && !self.has_chosen_device && other.has_chosen_device
    }
}

fn with_stack<T>(action: impl FnOnce(&mut Vec<ContextHandle>) -> T) -> T {
    CONTEXT_STACK.with(|stack| action(&mut stack.borrow_mut()))
}

/// What a call acts on, which may bring a context with it.
#[derive(Clone, Copy)]
pub enum Subject {
    Nothing,
    Stream(StreamHandle),
    Event(EventHandle),
    Function(FunctionHandle),
    Module(ModuleHandle),
    /// The null handle means the thread's context.
    Context(ContextHandle),
    /// Any of the device's contexts will do.
    Device(u32),
    /// Something that can be used with or without a context, such as memory to be freed or a graph.
    Independent,
}

pub(super) struct Device {
    pub primary: ContextHandle,
    retained: u32,
    /// Whether the Runtime API holds one of the references that `retained` counts.
    is_held_by_runtime: bool,
    pub kernel_settings: FxHashMap<NameId, Settings>,
    pub used_memory: u64,
    pub default_pool: PoolHandle,
    pub current_pool: PoolHandle,
    pub graph_pool: PoolHandle,
    pub gpu: Option<Arc<Gpu>>,
}

#[derive(Default)]
pub(super) struct Context {
    pub device: u32,
    pub is_active: bool,
    /// A primary context gets a new id after each reset.
    id: u64,
    flags: u32,
    pub limits: [u64; 7],
    cache_config: u32,
    /// The devices whose memory it has been given access to.
    pub peers: FxHashSet<u32>,
    pub fault: Option<Fault>,
    /// The output of `printf`, until the next synchronisation.
    pub printed: Vec<u8>,
    pub legacy_stream: StreamHandle,
    /// By the number that [`super::streams::thread_number`] gives.
    pub per_thread_streams: FxHashMap<u64, StreamHandle>,
    pub work: ContextWork,
    pub modules: FxHashMap<CodeId, LoadedModule>,
}

/// What ended a context. As on hardware, the program learns of it only when it waits for work.
pub(super) struct Fault {
    pub code: Code,
    pub launch: Option<u64>,
    pub is_seen: bool,
}

impl Handled for Context {
    type Handle = ContextHandle;
    const KIND: HandleKind = HandleKind::Context;
    const REFUSAL: Code = Code::INVALID_CONTEXT;
}

impl State {
    pub(super) fn add_device(&mut self, device: u32) {
        let primary = self.contexts.add(Context { device, ..Context::default() });
        let [default_pool, graph_pool] =
            [(); 2].map(|()| self.pools.add(Pool::new(PoolOptions::on(PoolLocation::Device(device)))));
        let current_pool = default_pool;
        self.devices.push(Device {
            primary,
            retained: 0,
            is_held_by_runtime: false,
            kernel_settings: FxHashMap::default(),
            used_memory: 0,
            default_pool,
            current_pool,
            graph_pool,
            gpu: None,
        });
    }

    fn activate(&mut self, context: ContextHandle) {
        if !self.contexts[context].is_active {
            let legacy_stream = self.add_legacy_stream(context);
            let is_primary = self.devices.iter().any(|device| device.primary == context);
            let context = &mut self.contexts[context];
            context.id = fresh_number();
            context.flags |= if is_primary { MAP_HOST } else { 0 };
            (context.is_active, context.legacy_stream, context.limits) = (true, legacy_stream, DEFAULT_LIMITS);
        }
    }
}

impl Runtime {
    pub(super) fn gpu(&self, device: &mut Device) -> Arc<Gpu> {
        let settings = &self.reporter.settings;
        let new = || {
            let options = GpuOptions {
                workers: settings.jobs.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from)),
                seed: settings.seed,
                max_steps: settings.max_steps,
                keep_going: settings.keep_going,
                stays_blocked: settings.simulated_runtime.is_some(),
                fast_paths: settings.fast_paths,
                stats: settings.stats,
                multiprocessors: self.model.limit(Attribute::MULTIPROCESSORS),
                // Instrumented kernels measure seconds, which a slow clock lets pass quickly.
                clock_khz: self.model.limit(Attribute::CLOCK_KHZ)
                    / if settings.simulated_runtime.is_some() { 1000 } else { 1 },
            };
            Gpu::new(self.memory.clone(), options)
        };
        device.gpu.get_or_insert_with(new).clone()
    }
}

impl Session<'_> {
    /// The Runtime API takes device 0 when the thread has no context, and revives a primary context by itself.
    pub(super) fn usable_context(&mut self) -> Result<ContextHandle> {
        let is_implicit = self.call.api != Api::Driver;
        let context = match self.current_context() {
            ContextHandle::NULL if is_implicit => self.make_primary_current(0),
            ContextHandle::NULL => {
                return Err(Code::INVALID_CONTEXT.as_it("needs a current context, and this host thread has none"));
            }
            context => context,
        };
        let Context { device, is_active, .. } = self.state.contexts[context];
        if is_implicit && self.primary_context(device) == context {
            self.hold_primary(device);
        } else if !is_active {
            return Err(Code::CONTEXT_IS_DESTROYED
                .as_it(format_args!("is called while the thread's context on device {device} is destroyed or reset")));
        }
        Ok(context)
    }

    /// `None` if the call is to use the thread's context.
    pub(super) fn context_of(&self, subject: Subject) -> Option<ContextHandle> {
        let (state, current) = (&*self.state, self.current_context());
        let is_active = |context: ContextHandle| state.contexts.find(context).is_some_and(|context| context.is_active);
        match subject {
            Subject::Device(device) => Some(self.primary_context(device)),
            Subject::Event(event) => state.events.find(event).map(|event| event.context),
            Subject::Nothing => None,
            _ if self.call.api != Api::Driver => None,
            Subject::Stream(stream) => state.streams.find(stream).map(|stream| stream.context),
            Subject::Function(handle) => state.function_bindings.context_of(handle).filter(|&it| is_active(it)),
            Subject::Module(handle) => state.module_bindings.context_of(handle).filter(|&it| is_active(it)),
            Subject::Context(context) if is_active(context) => Some(context),
            Subject::Context(_) => None,
            Subject::Independent => Some(if is_active(current) { current } else { self.primary_context(0) }),
        }
    }

    /// The top of the thread's stack of contexts, or the null handle.
    pub fn current_context(&self) -> ContextHandle {
        with_stack(|stack| stack.last().copied().unwrap_or_default())
    }

    fn or_current(&self, context: ContextHandle) -> ContextHandle {
        if context.is_null() { self.current_context() } else { context }
    }

    /// The device of a context, or of the current one for the null handle.
    pub fn device_of(&self, context: ContextHandle) -> Result<u32> {
        match self.or_current(context) {
            ContextHandle::NULL if self.call.api != Api::Driver => Ok(0),
            context => Ok(self.state.contexts.get(context)?.device),
        }
    }

    pub(super) fn device(&self) -> u32 {
        self.state.contexts[self.context].device
    }

    pub fn primary_context(&self, device: u32) -> ContextHandle {
        self.state.devices[device as usize].primary
    }

    /// Starts the device's primary context for the Runtime API, which holds one reference to it.
    pub fn hold_primary(&mut self, device: u32) -> ContextHandle {
        let held = &mut self.state.devices[device as usize];
        if !held.is_held_by_runtime {
            (held.is_held_by_runtime, held.retained) = (true, held.retained + 1);
        }
        let context = held.primary;
        self.state.activate(context);
        context
    }

    /// Makes the device's primary context current.
    pub fn select_device(&mut self, device: u32) -> ContextHandle {
        HAS_CHOSEN_DEVICE.set(true);
        self.make_primary_current(device)
    }

    fn make_primary_current(&mut self, device: u32) -> ContextHandle {
        let context = self.hold_primary(device);
        with_stack(|stack| {
            stack.pop();
            stack.push(context);
        });
        context
    }

    /// Replaces the top of the thread's stack of contexts, or with the null handle removes it.
    pub fn set_context(&mut self, context: ContextHandle) -> Result {
        if !context.is_null() {
            self.state.contexts.get(context)?;
            HAS_CHOSEN_DEVICE.set(true);
        }
        with_stack(|stack| {
            stack.pop();
            if !context.is_null() {
                stack.push(context);
            }
        });
        Ok(())
    }

    pub fn push_context(&mut self, context: ContextHandle) -> Result {
        self.state.contexts.get(context)?;
        HAS_CHOSEN_DEVICE.set(true);
        with_stack(|stack| stack.push(context));
        Ok(())
    }

    pub fn pop_context(&mut self) -> Result<ContextHandle> {
        with_stack(Vec::pop)
            .ok_or_else(|| Code::INVALID_CONTEXT.as_it("is called on a host thread that has no current context"))
    }

    pub fn create_context(&mut self, device: u32, flags: u32) -> Result<ContextHandle> {
        check_flags(flags)?;
        let context = self.state.contexts.add(Context { device, flags, ..Context::default() });
        self.state.activate(context);
        self.push_context(context).map(|()| context)
    }

    pub fn destroy_context(&mut self, context: ContextHandle) -> Result {
        let Context { device, is_active, .. } = *self.state.contexts.get(context)?;
        if !is_active || self.primary_context(device) == context {
            let why = if is_active { "is a primary one, and must be released instead" } else { "has ended already" };
            return Err(Code::INVALID_CONTEXT.as_it(format_args!("is given a context of device {device} that {why}")));
        }
        self.reset_context(context);
        with_stack(|stack| stack.pop_if(|top| *top == context));
        Ok(())
    }

    pub fn retain_primary(&mut self, device: u32) -> ContextHandle {
        self.state.devices[device as usize].retained += 1;
        let context = self.primary_context(device);
        self.state.activate(context);
        context
    }

    pub fn release_primary(&mut self, device: u32) -> Result {
        let device = &mut self.state.devices[device as usize];
        device.retained = device
            .retained
            .checked_sub(1)
            .ok_or_else(|| Code::INVALID_CONTEXT.as_it("releases a primary context more often than it was retained"))?;
        if let Device { retained: 0, primary, .. } = *device {
            device.is_held_by_runtime = false;
            self.reset_context(primary);
        }
        Ok(())
    }

    /// `cudaDeviceReset`. It leaves a context alone that the program has made with the Driver API.
    pub fn reset_device(&mut self) -> Result {
        let (device, current) = (self.device_of(ContextHandle::NULL)?, self.current_context());
        let device = &mut self.state.devices[device as usize];
        let primary = device.primary;
        if current.is_null() || current == primary {
            device.retained -= u32::from(std::mem::take(&mut device.is_held_by_runtime));
            self.reset_context(primary);
        }
        Ok(())
    }

    /// Releases all that a context owns, once its work is done.
    pub fn reset_context(&mut self, handle: ContextHandle) {
        let work = self.state.contexts[handle].work.all().clone();
        self.wait_ignoring_fault(&work);
        self.flush_printed(handle);
        self.free_all_of(handle);
        let streams = self.state.streams.iter().filter(|(_, stream)| stream.context == handle);
        for stream in streams.map(|(id, _)| id).collect::<Vec<_>>() {
            self.abandon_capture_from(stream);
        }
        let state = &mut *self.state;
        state.streams.remove_if(self.call, self.runtime.reporter, |stream| stream.context == handle);
        state.events.remove_if(self.call, self.runtime.reporter, |event| event.context == handle);
        state.arrays.remove_if(self.call, self.runtime.reporter, |array| array.context == handle);
        let fresh = Context { device: state.contexts[handle].device, ..Context::default() };
        let old = std::mem::replace(&mut state.contexts[handle], fresh);
        for loaded in old.modules.values() {
            loaded.module.unload();
        }
        state.repeats.forget_launches();
    }

    /// The flags of a context, and whether it is in use.
    pub fn context_state(&self, context: ContextHandle) -> Result<(u32, bool)> {
        self.state.contexts.get(context).map(|context| (context.flags, context.is_active))
    }

    /// The flags that the Runtime API would work with, without starting a context.
    pub fn device_flags(&self) -> u32 {
        match self.current_context() {
            ContextHandle::NULL => self.state.contexts[self.primary_context(0)].flags | MAP_HOST,
            context => self.state.contexts[context].flags,
        }
    }

    /// Whether host memory is mapped cannot be changed, and the Runtime API cannot ask for core dumps.
    pub fn set_context_flags(&mut self, context: ContextHandle, flags: u32) -> Result {
        check_flags(flags)?;
        let fixed = if self.call.api == Api::Driver { MAP_HOST } else { MAP_HOST | CORE_DUMPS };
        let context = self.state.contexts.get_mut(context)?;
        context.flags = context.flags & fixed | flags & !fixed;
        Ok(())
    }

    /// Whether the host waits for every copy and fill that is not asked to be asynchronous.
    pub(super) fn has_synchronous_memory_operations(&self) -> bool {
        self.state.contexts[self.context].flags & SYNCHRONOUS_MEMORY_OPERATIONS != 0
    }

    /// What `cuCtxGetId` gives. The null handle means the thread's context.
    pub fn context_id(&self, context: ContextHandle) -> Result<u64> {
        Ok(self.state.contexts.get(self.or_current(context))?.id)
    }

    pub fn synchronize_context(&mut self, context: ContextHandle) -> Result {
        let context = if context.is_null() { self.context } else { context };
        self.forbid_while_capturing_in(context)?;
        let work = self.state.contexts.get(context)?.work.all().clone();
        self.wait(context, &work)
    }

    /// What a call returns once it has waited for work.
    pub(super) fn sticky_error(&mut self, context: ContextHandle) -> Result {
        self.flush_printed(context);
        let Some(fault) = &mut self.state.contexts[context].fault else { return Ok(()) };
        if let (false, Some(launch)) = (std::mem::replace(&mut fault.is_seen, true), fault.launch) {
            let (code, call, stack) = (fault.code.described(self.call.api), self.call.name.into(), self.call.stack());
            self.runtime.reporter.send_with_stacks(Event::StickyErrorSeen { launch, code, call, stack });
        }
        Err(Error::Consequence(fault.code))
    }

    pub(super) fn flush_printed(&mut self, context: ContextHandle) {
        let printed = std::mem::take(&mut self.state.contexts[context].printed);
        if !printed.is_empty() {
            self.runtime.reporter.platform.print(Output::Standard, &printed);
        }
    }

    /// `limit` is one of [`rules::options::LIMIT`].
    pub fn limit(&self, limit: usize) -> Result<u64> {
        let model = &self.runtime.model;
        match limit {
            SYNC_DEPTH_LIMIT if model.architecture() >= 90 => Err(Code::UNSUPPORTED_LIMIT
                .as_it("names the depth of synchronisation, which devices from sm_90 on do not limit")),
            GRAPHICS_FALLBACK_LIMIT => {
                Err(Code::UNSUPPORTED_LIMIT.as_it("names a limit that only a context shared with graphics has"))
            }
            SHARED_MEMORY_LIMIT => Ok(model.limit(Attribute::SHARED_PER_BLOCK_OPT_IN).into()),
            IS_IN_GRAPHICS_LIMIT => Ok(0),
            _ => Ok(self.state.contexts[self.context].limits[limit]),
        }
    }

    pub fn set_limit(&mut self, limit: usize, value: u64) -> Result {
        self.forbid_during_capture()?;
        self.limit(limit)?;
        match limit {
            STACK_LIMIT => Error::require(
                value <= MAX_STACK,
                "value",
                format_args!("it is {value}, but a thread's stack has at most {MAX_STACK} bytes"),
            )?,
            FETCH_GRANULARITY_LIMIT => Error::require(
                value <= MAX_FETCH,
                "value",
                format_args!("it is {value}, but a fetch has at most {MAX_FETCH} bytes"),
            )?,
            SHARED_MEMORY_LIMIT | IS_IN_GRAPHICS_LIMIT => {
                return Err(Code::NOT_PERMITTED.as_it(format_args!("sets limit {limit}, which can only be read")));
            }
            _ => {}
        }
        self.state.contexts[self.context].limits[limit] =
            if limit == STACK_LIMIT { value.next_multiple_of(16) } else { value };
        if limit == HEAP_LIMIT {
            let device = self.device() as usize;
            self.runtime.gpu(&mut self.state.devices[device]).set_heap_limit(value);
        }
        Ok(())
    }

    /// A preference that only affects speed.
    pub fn cache_config(&mut self) -> &mut u32 {
        &mut self.state.contexts[self.context].cache_config
    }
}

impl Handles<Context> {
    pub(super) fn all_work(&self) -> Clock {
        let mut work = Clock::default();
        for (_, context) in self.iter() {
            work.join(context.work.all());
        }
        work
    }
}

fn check_flags(flags: u32) -> Result {
    Error::require(
        (flags & SCHEDULE_FLAGS).count_ones() <= 1,
        "flags",
        format_args!("it is {flags:#x}, which asks for more than one way of waiting"),
    )
}
