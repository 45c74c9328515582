//! One virtual device: what its launches share.

use crate::code::describe;
use crate::memory::{AddressSpace, Heap, Object};
use crate::schedule::Pool;
use findings::ObjectKind;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// What the clock advances by between launches.
const LAUNCH_CYCLES: u64 = 4096;
const GRID_WORKSPACE_BYTES: u64 = 64;

#[derive(Clone, Copy, Debug)]
pub struct GpuOptions {
    pub workers: usize,
    /// 0 runs blocks, warps and lanes in their natural order.
    pub seed: u64,
    /// The hang budget in instructions of one thread. Without it, the budget is a few seconds' worth of work.
    pub max_steps: Option<u64>,
    /// Skip an invalid access, instead of ending the context.
    pub keep_going: bool,
    /// A cluster whose threads are all blocked stays so, as on hardware. Otherwise that ends its launch.
    pub stays_blocked: bool,
    /// Without them, every access goes through the plain, exact detectors.
    pub fast_paths: bool,
    /// Launches count the fast paths that they leave.
    pub stats: bool,
    pub multiprocessors: u32,
    pub clock_khz: u32,
}

pub struct Gpu {
    pub(crate) memory: Arc<AddressSpace>,
    pub(crate) options: GpuOptions,
    pub(crate) heap: Heap,
    pub(crate) pool: Pool,
    /// Stands in for the argument buffer of a kernel that never takes its address.
    pub(crate) no_arguments: Arc<Object>,
    grid_workspaces: Mutex<Vec<Arc<Object>>>,
    /// The texts that calls in kernels have returned, with their addresses.
    strings: Mutex<FxHashMap<&'static str, u64>>,
    pub(crate) has_kept_special: AtomicBool,
    launches: AtomicU64,
    cycles: AtomicU64,
}

/// What earlier work has changed about the way in which launches look for wrong numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct NumericState {
    has_kept_special: bool,
    has_had_huge_object: bool,
}

impl Gpu {
    pub fn new(memory: Arc<AddressSpace>, options: GpuOptions) -> Arc<Gpu> {
        let no_arguments = Object::device(describe(ObjectKind::KernelParameters, None, memory.windows.parameters, 0));
        Arc::new(Gpu {
            memory,
            options: GpuOptions {
                workers: options.workers.max(1),
                multiprocessors: options.multiprocessors.max(1),
                ..options
            },
            heap: Heap::new(),
            pool: Pool::default(),
            no_arguments: Arc::new(no_arguments.expect("an empty object fits in memory")),
            grid_workspaces: Mutex::default(),
            strings: Mutex::default(),
            has_kept_special: false.into(),
            launches: 0.into(),
            cycles: 0.into(),
        })
    }

    pub fn set_heap_limit(&self, bytes: u64) {
        self.heap.set_limit(bytes);
    }

    /// What kernels have allocated with `malloc` and not freed.
    pub fn heap_objects(&self) -> Vec<Arc<Object>> {
        self.heap.live_objects()
    }

    /// Adds a block that `malloc` gave in a captured program.
    pub fn adopt_heap_object(&self, block: Arc<Object>) {
        self.heap.adopt(&self.memory, block);
    }

    /// The launch's number and the cycle at which it starts.
    pub(crate) fn begin_launch(&self) -> (u64, u64) {
        (self.launches.fetch_add(1, Relaxed), self.cycles.fetch_add(LAUNCH_CYCLES, Relaxed) + LAUNCH_CYCLES)
    }

    /// Counts a launch that is not run, and lets its time pass.
    pub fn skip_launch(&self, cycles: u64) {
        self.advance_clock(self.begin_launch().1 + cycles);
    }

    pub fn numeric_state(&self) -> NumericState {
        let has_kept_special = self.has_kept_special.load(Relaxed);
        NumericState { has_kept_special, has_had_huge_object: self.memory.has_had_huge_object() }
    }

    pub(crate) fn advance_clock(&self, cycles: u64) {
        self.cycles.fetch_max(cycles, Relaxed);
    }

    pub(crate) fn nanoseconds(&self, cycles: u64) -> u64 {
        (u128::from(cycles) * 1_000_000 / u128::from(self.options.clock_khz.max(1))) as u64
    }

    /// The address of the text, with a NUL at its end.
    pub(crate) fn string(&self, text: &'static str) -> Option<u64> {
        let mut strings = self.strings.lock();
        if !strings.contains_key(text) {
            let (name, size) = (Some("error text".into()), text.len() as u64 + 1);
            let object = self.memory.allocate_named(ObjectKind::GlobalVariable, name, size, None)?;
            object.write(0, &[text.as_bytes(), &[0]].concat());
            strings.insert(text, object.address());
        }
        Some(strings[text])
    }

    /// The zeroed memory in which a cooperative launch keeps its grid barrier.
    pub(crate) fn take_grid_workspace(&self) -> Option<Arc<Object>> {
        let allocate = || {
            self.memory.allocate_named(
                ObjectKind::GlobalVariable,
                Some("grid barrier".into()),
                GRID_WORKSPACE_BYTES,
                None,
            )
        };
        self.grid_workspaces
            .lock()
            .pop()
            .or_else(allocate)
            .inspect(|workspace| workspace.fill(0, GRID_WORKSPACE_BYTES, 0))
    }

    pub(crate) fn return_grid_workspace(&self, workspace: Arc<Object>) {
        self.grid_workspaces.lock().push(workspace);
    }
}
