//! CUDA's objects on the virtual GPU. Nothing here knows the C ABI.
//!
//! One lock guards all of CUDA's objects, and a [`Session`] holds it for a call. Work runs outside the lock, on the
//! calling thread as soon as all that is ordered before it is done (see `queue`). So does the parsing of PTX.
//!
//! Locks are taken in this order: `Runtime::state`, `Code::managed`, `Runtime::races`, and last the address space's or
//! the registry's own.

mod allocations;
mod arguments;
mod arrays;
mod bindings;
mod children;
mod code;
mod contexts;
mod counting;
mod debugged;
mod dependent;
mod downloads;
mod events;
mod fills;
mod function_attributes;
mod functions;
mod graph;
mod handles;
mod host_accesses;
mod host_memory;
mod host_pages;
mod launch;
mod leaks;
mod managed;
mod needs;
mod nested;
mod occupancy;
mod operations;
mod parked;
mod peers;
mod pointers;
mod pools;
mod queue;
mod refusals;
mod registry;
mod repeats;
mod replay;
mod storages;
mod streams;
mod survey;
mod temporaries;
mod tensor_maps;
mod textures;
mod timeline;
mod transfer;
mod virtual_memory;
mod work;

pub use arrays::{ArrayLayout, ElementFormat};
pub use code::{Code as DeviceCode, Linker};
pub use contexts::Subject;
pub use graph::{CaptureInfo, CaptureMode, ConditionalKind, Dependencies, UpdateFailure, exchange_capture_mode};
pub use handles::{
    ArrayHandle, CaptureId, ConditionHandle, ContextHandle, EventHandle, ExecHandle, FunctionHandle, GraphHandle,
    Handle, LinkerHandle, ModuleHandle, NodeHandle, PhysicalHandle, PoolHandle, StreamHandle, TextureHandle,
    UserObjectHandle,
};
pub use host_memory::LentBytes;
pub use launch::KernelCall;
pub use managed::{Advice, Location, PageAdvice};
pub use operations::Effects;
pub use pointers::{PointerAttribute, PointerAttributes};
pub use pools::{PoolLocation, PoolOptions};
pub use registry::Registry;
use rules::{AttributeValue, LaunchAttributes};
pub use streams::StreamOptions;
pub use survey::unsupported_in;
pub use textures::Resource;
pub use vgpu::{AddressMode, ChannelKind, Sampler};
pub use virtual_memory::GRANULARITY;
pub use work::{Callback, Work, fault_of};

use findings::{ApiMisuse, FatalError};
use handles::Handles;
use hardware::{Card, DeviceModel};
use host::LaunchFilter;
use host::order::{HostMemory, ReadBytes, StreamRaces};
use host::{Call, HostFunctions, Reporter, Watch};
use parking_lot::{Condvar, Mutex, MutexGuard};
use platform::HostHeap;
use rules::limits::host::MAX_FALSE_SUSPICIONS;
use rules::{Api, Code, Error, Result};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use vgpu::AddressSpace;

pub struct Runtime {
    pub reporter: &'static Reporter,
    pub model: DeviceModel,
    cards: OnceLock<Vec<Card>>,
    pub watch: Watch,
    functions: HostFunctions,
    registry: &'static Registry,
    debugger: Option<debugged::Attached>,
    memory: Arc<AddressSpace>,
    host_heap: HostHeap,
    filter: LaunchFilter,
    place_numbers: checks::PlaceNumbers,
    forecaster: counting::Forecaster,
    unfilled: downloads::Unfilled,
    temporaries: temporaries::Temporaries,
    state: Mutex<State>,
    /// The fault handler takes this lock, so it is never held while the program's memory is touched.
    races: Mutex<StreamRaces>,
    work_done: Condvar,
    callback_ready: Condvar,
    launch_parked: Condvar,
    is_initialized: AtomicBool,
    is_forked: AtomicBool,
    guards_host_memory: AtomicBool,
}

#[derive(Default)]
struct State {
    devices: Vec<contexts::Device>,
    contexts: Handles<contexts::Context>,
    streams: Handles<streams::Stream>,
    events: Handles<events::Event>,
    allocations: BTreeMap<u64, allocations::Allocation>,
    advice: managed::AdvisedPages,
    module_bindings: bindings::Bindings<ModuleHandle>,
    function_bindings: bindings::Bindings<FunctionHandle>,
    unloading: Vec<Arc<vgpu::Module>>,
    host_pages: host_pages::HostPages,
    leaks: leaks::Leaks,
    pools: Handles<pools::Pool>,
    /// The default pools of the host, which are made when they are first asked for.
    host_pools: BTreeMap<PoolLocation, PoolHandle>,
    storages: storages::Storages,
    arrays: Handles<arrays::Array>,
    /// Textures and surfaces.
    textures: BTreeMap<TextureHandle, textures::TextureObject>,
    virtual_memory: virtual_memory::VirtualMemory,
    graphs: graph::Graphs,
    queue: queue::Queue,
    repeats: repeats::Repeats,
    /// Only under `profile`.
    timeline: Option<timeline::Timeline>,
    /// Those that the program has not been told of.
    dropped_launches: Vec<host::order::Stamp>,
    created_streams: u32,
    /// Whether any work has gone elsewhere than to one default stream.
    may_run_concurrently: bool,
    has_host_visible: bool,
}

/// One call's hold on the runtime.
pub struct Session<'a> {
    runtime: &'static Runtime,
    call: &'a Call,
    state: MutexGuard<'static, State>,
    /// The context that the call works in, or the null handle in a session from [`Runtime::lock`].
    context: ContextHandle,
    /// Declared after `state`, so that it outlasts the lock.
    _in_call: InCall,
}

thread_local!(static CALL_DEPTH: Cell<u32> = const { Cell::new(0) });

/// Marks the calling thread as one that may hold the lock.
struct InCall;

impl InCall {
    fn enter() -> InCall {
        CALL_DEPTH.set(CALL_DEPTH.get() + 1);
        InCall
    }

    fn is_this_thread() -> bool {
        CALL_DEPTH.get() > 0
    }
}

impl Drop for InCall {
    fn drop(&mut self) {
        CALL_DEPTH.set(CALL_DEPTH.get() - 1);
    }
}

impl Runtime {
    pub fn new(reporter: &'static Reporter, registry: &'static Registry) -> std::result::Result<Runtime, FatalError> {
        let settings = &reporter.settings;
        let internal = |detail: String| FatalError::Internal { detail };
        let model =
            DeviceModel::named(&settings.model).ok_or_else(|| internal(format!("no model {}", settings.model)))?;
        reporter.started(&model.name);
        let memory = AddressSpace::new().map_err(|_| FatalError::NoAddressSpace)?;
        memory.on_forgotten_free(Box::new(|| reporter.frees_are_forgotten()));
        let debugger = debugged::attach(reporter, &memory)
            .map_err(|error| internal(format!("the debugger cannot be reached: {error}")))?;
        let timeline = reporter.host_clock.as_ref().map(|clock| timeline::Timeline::new(clock, &model));
        let mut state = State { timeline, ..State::default() };
        for device in 0..settings.gpu_count {
            state.add_device(device);
        }
        log::debug!("the virtual GPU starts with {} of model {}", settings.gpu_count, settings.model);
        Ok(Runtime {
            reporter,
            forecaster: counting::Forecaster::new(&model),
            model,
            cards: OnceLock::new(),
            watch: Watch::new(reporter),
            functions: HostFunctions::new(reporter),
            registry,
            debugger,
            races: Mutex::new(StreamRaces::new(reporter, HostMemory::Virtual(reader_of(memory.clone())))),
            memory,
            host_heap: HostHeap::new(MAX_FALSE_SUSPICIONS),
            filter: LaunchFilter::new(settings).map_err(|error| internal(error.to_string()))?,
            place_numbers: Default::default(),
            unfilled: Default::default(),
            temporaries: Default::default(),
            state: Mutex::new(state),
            work_done: Condvar::new(),
            callback_ready: Condvar::new(),
            launch_parked: Condvar::new(),
            is_initialized: false.into(),
            is_forked: false.into(),
            guards_host_memory: false.into(),
        })
    }

    /// `cuInit`, which the Runtime API does by itself.
    pub fn initialize(&self) -> Result {
        if self.is_forked() {
            return Err(Code::NOT_INITIALIZED.misuse(ApiMisuse::AfterFork));
        }
        self.require_device()?;
        self.is_initialized.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// The card of each device that this process sees. The program may choose them until it initialises CUDA.
    pub fn cards(&self) -> &[Card] {
        let list = || std::env::var(hardware::VISIBLE_DEVICES).ok();
        self.cards.get_or_init(|| hardware::visible_cards(self.reporter.settings.gpu_count, list().as_deref()))
    }

    /// Hiding all devices is how a program is told to do without them, so it is no finding.
    fn require_device(&self) -> Result {
        if self.cards().is_empty() { Err(Error::Consequence(Code::NO_DEVICE)) } else { Ok(()) }
    }

    /// Call this in the child of a fork. Once CUDA has been initialised, such a child cannot use it.
    pub fn forked(&self) {
        self.is_forked.fetch_or(self.is_initialized.load(Ordering::Relaxed), Ordering::Relaxed);
    }

    pub fn is_forked(&self) -> bool {
        self.is_forked.load(Ordering::Relaxed)
    }

    /// Whether the program has had pinned or managed memory, so that its own accesses may be findings.
    pub fn guards_host_memory(&self) -> bool {
        self.guards_host_memory.load(Ordering::Relaxed)
    }

    /// The number of devices, for a call that needs no context.
    pub fn device_count(&self, call: &Call) -> Result<u32> {
        if call.api != Api::Driver {
            self.require_device()?;
            self.is_initialized.store(true, Ordering::Relaxed);
        } else if !self.is_initialized.load(Ordering::Relaxed) {
            return Err(Error::Consequence(Code::NOT_INITIALIZED));
        }
        Ok(self.cards().len() as u32)
    }

    pub fn device(&self, call: &Call, device: i32) -> Result<u32> {
        let count = self.device_count(call)?;
        let absent = || Code::INVALID_DEVICE.misuse(ApiMisuse::NoSuchDevice { device, count });
        u32::try_from(device).ok().filter(|&device| device < count).ok_or_else(absent)
    }

    /// For a call that needs no context.
    pub fn lock<'a>(&'static self, call: &'a Call) -> Result<Session<'a>> {
        self.device_count(call)?;
        self.initialize()?;
        Ok(Session {
            _in_call: InCall::enter(),
            runtime: self,
            call,
            state: self.state.lock(),
            context: ContextHandle::NULL,
        })
    }

    /// For a call that works in the thread's context, and fails once that has a sticky error.
    pub fn enter<'a>(&'static self, call: &'a Call) -> Result<Session<'a>> {
        self.enter_for(call, Subject::Nothing)
    }

    /// Like [`Runtime::enter`], but the call works in the context that its subject belongs to, so the thread needs
    /// none. The Runtime API does that only for events and devices.
    pub fn enter_for<'a>(&'static self, call: &'a Call, subject: Subject) -> Result<Session<'a>> {
        if work::is_in_callback() {
            return Err(Code::NOT_PERMITTED
                .as_it("is called from a host function or a stream callback, where no CUDA call is allowed"));
        }
        let mut session = self.lock(call)?;
        session.context = match session.context_of(subject) {
            Some(context) => context,
            None => session.usable_context()?,
        };
        match &session.state.contexts[session.context].fault {
            Some(fault) if fault.is_seen => Err(Error::Consequence(fault.code)),
            _ => Ok(session),
        }
    }
}

fn reader_of(memory: Arc<AddressSpace>) -> ReadBytes {
    Box::new(move |address, into| {
        if let Some(object) = memory.find(address).filter(|object| !object.is_freed()) {
            object.read(address - object.address(), into);
        }
    })
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        if self.state.has_host_visible {
            self.runtime.guards_host_memory.store(true, Ordering::Relaxed);
            self.runtime.races.lock().protect_pending();
        }
    }
}
