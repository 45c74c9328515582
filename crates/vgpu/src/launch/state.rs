//! What all workers of one launch share.

use super::{Failure, Geometry, LaunchControl, LaunchRequest, Reach};
use crate::code::{DecodeMode, Kind, Origin, Program, RESERVED_SHARED_BYTES, Site, Tests, Value, describe};
use crate::exec::KnownObject;
use crate::gpu::Gpu;
use crate::memory::Object;
use crate::module::Kernel;
use crate::observer::Tracking;
use crate::schedule::Dispatch;
use findings::{AccessKind, AsyncWork, DevicePlace, MemoryObject, ObjectKind, StallEvidence, Stats};
use parking_lot::Mutex;
use ptx::{Modifier, Opcode, Space};
use rules::limits::kernels::MAX_OUTPUT_BYTES;
use std::mem::discriminant;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

/// How near an address must be to an argument's value for that argument to be its likely source.
const ARGUMENT_REACH: u64 = 1 << 32;

/// Statements of a function's body, as called from one place.
pub struct Statements {
    pub function: ptx::FunctionId,
    pub context: u32,
    /// The kernel's statement that led there. Absent in the kernel itself.
    pub root: Option<usize>,
    pub range: std::ops::Range<usize>,
}

/// Observers use this to put names to what they saw.
pub struct LaunchState {
    pub geometry: Geometry,
    pub reach: Reach,
    pub(crate) gpu: Arc<Gpu>,
    pub(crate) kernel: Kernel,
    pub(crate) program: Arc<Program>,
    pub(crate) tracking: Tracking,
    pub(crate) tests: Tests,
    /// An earlier launch has stored a NaN or an infinity that it made.
    pub(crate) follows_special: bool,
    pub(crate) number: u64,
    pub(crate) start_cycles: u64,
    pub(crate) dynamic_shared: u32,
    pub(crate) stack_limit: u64,
    /// The argument buffer, 8 bytes at a time.
    pub(crate) arguments: Vec<Value>,
    /// The argument buffer as an object, the program's variables, and what the arguments point into.
    pub(crate) objects: Vec<KnownObject>,
    pub(crate) grid_workspace: Option<Arc<Object>>,
    pub(crate) device: Option<Arc<dyn crate::Device>>,
    pub(crate) device_runtime: Mutex<crate::device_runtime::State>,
    pub(crate) changed_maps: Mutex<crate::exec::ChangedMaps>,
    pub(crate) dispatch: Dispatch,
    pub control: LaunchControl,
    pub(crate) vector_lock: Mutex<()>,
    pub(crate) journal: Option<Arc<crate::Journal>>,
    pub(crate) clock: crate::debug::Clock,
    /// The one in the lowest block.
    pub(super) failure: Mutex<Option<(u64, Failure)>>,
    /// Worked out for the first search for an endless loop.
    pub(crate) regions: OnceLock<crate::endless::Regions>,
    /// Some cluster's state has repeated, so the others' probably will.
    pub(crate) has_suspects: AtomicBool,
    /// Some cluster that is proven to wait may go on writing global memory.
    pub(crate) writes_while_waiting: AtomicBool,
    /// The earliest turn of a block that has failed, or `u64::MAX`.
    first_failed_turn: AtomicU64,
    pub(crate) has_lost_taints: AtomicBool,
    has_exhausted_heap: AtomicBool,
    is_stopped: AtomicBool,
    pub(super) stall: OnceLock<StallEvidence>,
    pub(super) printed: Mutex<Output>,
    pub(super) assertions: Mutex<Output>,
    stats: Mutex<Stats>,
}

#[derive(Default)]
pub(super) struct Output {
    pieces: Vec<(u64, Vec<u8>)>,
    bytes: usize,
    /// Some text was dropped, as a GPU drops what overflows its buffer.
    is_cut: bool,
}

impl Output {
    fn add(&mut self, block: u64, text: Vec<u8>) {
        self.bytes += text.len();
        match self.pieces.last_mut() {
            _ if self.bytes > MAX_OUTPUT_BYTES => self.is_cut = true,
            Some((last, piece)) if *last == block => piece.extend(text),
            _ => self.pieces.push((block, text)),
        }
    }

    /// Block by block, so that the order does not depend on the number of workers.
    pub fn take(&mut self) -> Vec<u8> {
        self.pieces.sort_by_key(|&(block, _)| block);
        self.pieces.drain(..).flat_map(|(_, text)| text).collect()
    }
}

impl LaunchState {
    pub(super) fn new(gpu: &Arc<Gpu>, request: LaunchRequest, tracking: Tracking) -> LaunchState {
        let geometry =
            Geometry { grid: request.grid, block: request.block, cluster: request.cluster.map(|size| size.max(1)) };
        let decode_mode = match (request.is_stepped, tracking.instructions) {
            (true, _) => DecodeMode::Stepped,
            (_, true) => DecodeMode::Counted,
            _ => DecodeMode::Plain,
        };
        let program = request.kernel.decoded(decode_mode).clone();
        let (arguments, objects) = bind_arguments(gpu, &request, &program);
        let clusters = geometry.clusters().iter().map(|&size| u64::from(size)).product();
        let resident = u64::from(request.resident_blocks) / geometry.cluster_blocks() as u64;
        let (number, start_cycles) = match &request.journal {
            Some(journal) => *journal.start.get_or_init(|| gpu.begin_launch()),
            None => gpu.begin_launch(),
        };
        // A child grid may write what its parent only reads.
        let read_only_objects = tracking.read_only_objects || program.traits.launches || !gpu.options.fast_paths;
        LaunchState {
            geometry,
            gpu: gpu.clone(),
            tracking: Tracking { read_only_objects, ..tracking },
            tests: match (tracking.numbers, gpu.memory.has_had_huge_object()) {
                (false, _) => Tests::NONE,
                (true, false) => Tests::USUAL,
                (true, true) => Tests::ALL,
            },
            follows_special: gpu.has_kept_special.load(Ordering::Relaxed),
            number,
            start_cycles,
            dynamic_shared: request.dynamic_shared,
            stack_limit: request.stack_limit,
            arguments,
            objects,
            grid_workspace: if request.cooperative { gpu.take_grid_workspace() } else { None },
            dispatch: Dispatch::new(clusters, resident, program.traits.polls, gpu.options.workers, gpu.options.seed),
            program,
            kernel: request.kernel,
            reach: request.reach,
            device: request.device,
            device_runtime: Mutex::default(),
            changed_maps: Mutex::default(),
            control: LaunchControl::default(),
            vector_lock: Mutex::new(()),
            journal: request.journal,
            clock: Default::default(),
            failure: Mutex::new(None),
            regions: OnceLock::new(),
            has_suspects: false.into(),
            writes_while_waiting: false.into(),
            first_failed_turn: u64::MAX.into(),
            has_lost_taints: false.into(),
            has_exhausted_heap: false.into(),
            is_stopped: false.into(),
            stall: OnceLock::new(),
            printed: Mutex::default(),
            assertions: Mutex::default(),
            stats: Mutex::default(),
        }
    }

    pub fn place(&self, site: Site) -> DevicePlace {
        self.program.place(site)
    }

    /// Answers as [`Self::place`] does, and keeps none of the launch's objects in memory.
    pub fn places(&self) -> Arc<dyn Fn(Site) -> DevicePlace + Send + Sync> {
        let program = self.program.clone();
        Arc::new(move |site| program.place(site))
    }

    pub fn instruction(&self, site: Site) -> Option<&ptx::Instruction> {
        let pc = self.program.position(site);
        self.program.instruction(pc, self.program.sources[pc as usize])
    }

    pub fn module(&self) -> &ptx::Module {
        &self.program.module
    }

    /// The function that `site` is in. Site 0 is in the kernel.
    pub fn function(&self, site: Site) -> &ptx::Function {
        &self.program.module[self.program.routine_at(self.program.position(site)).function]
    }

    pub fn argument_bytes(&self) -> Vec<u8> {
        self.arguments.iter().flat_map(|word| word.base.to_le_bytes()).collect()
    }

    /// The instructions that [`crate::observer::Observer::executed`] means by `site`.
    pub fn basic_block(&self, site: Site) -> impl Iterator<Item = (usize, &ptx::Instruction, DevicePlace)> {
        let (program, pc) = (&*self.program, self.program.position(site));
        let sources = match &program.ops[pc as usize].kind {
            Kind::BasicBlock { instructions, .. } => &instructions[..],
            _ => &[],
        };
        sources.iter().filter_map(move |&it| {
            Some((it.statement as usize, program.instruction(pc, it)?, program.place_beside(site, it)))
        })
    }

    /// Those of a basic block, or else the site's one.
    pub fn statements(&self, site: Site) -> Statements {
        let (program, pc) = (&*self.program, self.program.position(site));
        let sources = match &program.ops[pc as usize].kind {
            Kind::BasicBlock { instructions, .. } => &instructions[..],
            _ => std::slice::from_ref(&program.sources[pc as usize]),
        };
        let range = sources[0].statement as usize..sources[sources.len() - 1].statement as usize + 1;
        let root = program.outermost_call(site).map(|call| program.sources[call as usize].statement as usize);
        Statements { root, function: program.routine_at(pc).function, context: site.0 - pc, range }
    }

    /// Whether an earlier access belongs to the same instruction, as when the used bytes of a widened load are read
    /// one by one.
    pub fn continues_access(&self, site: Site) -> bool {
        let (program, pc) = (&*self.program, self.program.position(site) as usize);
        let earlier = (program.routine_at(pc as u32).ops.start as usize..pc).rev();
        earlier
            .take_while(|&other| program.sources[other].statement == program.sources[pc].statement)
            .any(|other| discriminant(&program.ops[other].kind) == discriminant(&program.ops[pc].kind))
    }

    /// What the instruction at `site`, which is an access, does.
    pub fn access_kind(&self, site: Site) -> AccessKind {
        match self.program.ops[self.program.position(site) as usize].kind {
            Kind::Store(_) => AccessKind::Write,
            Kind::Atomic(..) => AccessKind::Atomic,
            // For a bulk copy, this is what it does to global memory.
            _ => match self.instruction(site) {
                Some(it) if it.opcode != Opcode::Cp || !it.has(Modifier::Bulk) || it.space() != Some(Space::Global) => {
                    AccessKind::Read
                }
                Some(it) if it.has(Modifier::Reduce) => AccessKind::Atomic,
                Some(_) => AccessKind::Write,
                None => AccessKind::Read,
            },
        }
    }

    /// What the instruction at `site` issues, if it is asynchronous.
    pub fn async_work(&self, site: Site) -> Option<AsyncWork> {
        let it = self.instruction(site)?;
        match it.opcode {
            Opcode::Wgmma => Some(AsyncWork::Product),
            _ if !it.has(Modifier::Async) || it.has(Modifier::Mbarrier) => None,
            Opcode::Cp if !it.has(Modifier::Bulk) => Some(AsyncWork::Copy),
            _ => Some(AsyncWork::BulkCopy),
        }
    }

    /// The `.target` that the kernel was built for: 90 for `sm_90`.
    pub fn target(&self) -> u32 {
        self.program.module.target.sm
    }

    /// Whether the kernel ever looks at the result of an atomic or volatile read, as it must to follow a flag.
    pub fn polls(&self) -> bool {
        self.program.traits.polls
    }

    /// Whether the kernel can let a dependent one start early.
    pub fn triggers(&self) -> bool {
        self.program.traits.triggers
    }

    pub fn has_mbarriers(&self) -> bool {
        self.program.traits.has_mbarriers
    }

    /// Whether the kernel has bulk copies or asynchronous products.
    pub fn has_agents(&self) -> bool {
        self.program.traits.has_agents
    }

    /// With `-G`, accumulators live in local memory, where they are not followed to their products' waits.
    pub fn has_unfollowed_accumulators(&self) -> bool {
        self.program.traits.has_products && self.program.module.target.debug
    }

    pub(crate) fn is_mbarrier_step(&self, site: Site) -> bool {
        matches!(
            self.program.ops[self.program.position(site) as usize].kind,
            Kind::Atomic(_, crate::code::Update::Mbarrier(_))
        )
    }

    pub fn mbarrier_name(&self, offset: u32) -> findings::MbarrierName {
        let (object, offset) = self.within_shared_variable(offset.into());
        findings::MbarrierName { object, offset }
    }

    /// Whether the kernel can launch other grids.
    pub fn launches(&self) -> bool {
        self.program.traits.launches
    }

    /// Whether the kernel has a fence or a release.
    pub fn releases(&self) -> bool {
        self.program.traits.releases
    }

    /// Whether the kernel can order some threads in other ways than by barriers of whole blocks and whole warps.
    pub fn has_fine_order(&self) -> bool {
        self.program.traits.has_partial_barriers || self.polls() && self.releases()
    }

    /// Whether the kernel has instructions that order more here than the PTX ISA promises.
    pub fn has_stronger_order(&self) -> bool {
        self.program.traits.has_stronger_order
    }

    /// Whether [`Self::place`] may lack the callers of some site, because there were too many chains of calls.
    pub fn has_lost_callers(&self) -> bool {
        self.program.has_lost_callers()
    }

    /// Whether [`Self::turn_of`] goes by the blocks' numbers.
    pub fn starts_blocks_in_order(&self) -> bool {
        self.gpu.options.seed == 0
    }

    /// False if the user has asked for the plain, exact detectors.
    #[inline]
    pub fn has_fast_paths(&self) -> bool {
        self.gpu.options.fast_paths
    }

    /// Counts for `--stats` that a fast path was left. `name` tells the user what was done instead.
    #[inline]
    pub fn note_slow_path(&self, name: &'static str, count: u64) {
        if self.gpu.options.stats {
            self.stats.lock().add_slow_path(name, count);
        }
    }

    pub fn take_stats(&self) -> Stats {
        std::mem::take(&mut self.stats.lock())
    }

    pub fn workers(&self) -> usize {
        self.gpu.options.workers
    }

    /// The object, with the first argument that points into it or just around it.
    pub fn describe(&self, object: &Object) -> MemoryObject {
        let points_within = |slack: u64| {
            let range = object.address().saturating_sub(slack)..object.address() + object.size() + slack;
            // A capture from a real GPU has objects side by side.
            let is_free = |value: u64| slack == 0 || self.gpu.memory.find(value).is_none();
            self.pointer_arguments()
                .find(|&(_, value)| range.contains(&value) && is_free(value))
                .map(|(argument, _)| argument)
        };
        let slack = if object.description().kind == ObjectKind::Registered { 0 } else { 1 << 15 };
        MemoryObject { argument: points_within(0).or_else(|| points_within(slack)), ..object.description().clone() }
    }

    /// The shared variable that holds `offset`.
    pub fn shared_variable(&self, offset: u64) -> Option<MemoryObject> {
        if offset < RESERVED_SHARED_BYTES.into() {
            return Some(describe(ObjectKind::ReservedShared, None, 0, RESERVED_SHARED_BYTES.into()));
        }
        let mut variables = self.program.shared.variables.iter();
        let variable = variables.find(|variable| variable.range(self.dynamic_shared).contains(&(offset as u32)))?;
        Some(variable.describe(self.dynamic_shared))
    }

    /// The shared variable that holds `offset`, and the offset from its start. With none, `offset` stays as it is.
    pub fn within_shared_variable(&self, offset: u64) -> (Option<MemoryObject>, u64) {
        let variable = self.shared_variable(offset);
        let start = variable.as_ref().map_or(0, |variable| variable.address);
        (variable, offset - start)
    }

    /// The one argument that a stray address most likely came from.
    pub fn argument_near(&self, address: u64) -> Option<u32> {
        let near = || self.pointer_arguments().filter(|&(_, value)| address.wrapping_sub(value) < ARGUMENT_REACH);
        let (argument, value) = near().max_by_key(|&(argument, value)| (value, std::cmp::Reverse(argument)))?;
        // Small numbers are sizes, and one of several zeros may be one too.
        (value >= ARGUMENT_REACH >> 10 || value == 0 && near().filter(|&(_, value)| value == 0).count() == 1)
            .then_some(argument)
    }

    /// The arguments' pointers into objects that the kernel may write and that are not all defined, each with its
    /// offset in the argument buffer.
    pub fn unfilled_outputs(&self) -> impl Iterator<Item = (usize, &Arc<Object>)> {
        self.arguments.iter().enumerate().filter_map(|(word, value)| {
            let Origin::Object(index) = value.tag().origin() else { return None };
            let KnownObject { object, may_be_written, .. } = &self.objects[index as usize];
            (*may_be_written && (object.storage.defined_prefix() as u64) < object.size()).then_some((8 * word, object))
        })
    }

    /// Whether two barriers are one in the source, and are reached by the same calls.
    pub fn is_same_barrier(&self, one: Site, other: Site) -> bool {
        let [(first, shift), (second, other_shift)] =
            [one, other].map(|site| (self.instruction(site), site.0 - self.program.position(site)));
        let function = self.function(one);
        shift == other_shift
            && std::ptr::eq(function, self.function(other))
            && first.zip(second).is_some_and(|(a, b)| ptx_analysis::barriers::is_same_barrier(function, a, b))
    }

    /// Every aligned 8 bytes of every argument.
    fn pointer_arguments(&self) -> impl Iterator<Item = (u32, u64)> {
        (0..).zip(self.kernel.parameters()).flat_map(move |(argument, bytes)| {
            (bytes.start.div_ceil(8)..bytes.end / 8).map(move |word| (argument, self.arguments[word].base))
        })
    }

    pub fn memory(&self) -> &crate::AddressSpace {
        &self.gpu.memory
    }

    /// Whether some thread has ended the context.
    #[inline]
    pub fn has_failed(&self) -> bool {
        self.first_failed_turn() != u64::MAX
    }

    #[inline]
    pub(crate) fn first_failed_turn(&self) -> u64 {
        self.first_failed_turn.load(Ordering::Relaxed)
    }

    /// When a single worker would start the cluster of `block`: 0 for the first cluster, 1 for the next, and so on.
    /// Verdicts that depend on an order use this one, so that they do not depend on the workers' timing.
    pub fn turn_of(&self, block: u64) -> u64 {
        self.dispatch.turn_of(block / self.geometry.cluster_blocks() as u64)
    }

    /// Whether a block has failed whose turn is before `turn`. It is false where blocks may wait for each other, since
    /// those do not run one after another.
    pub fn follows_failure(&self, turn: u64) -> bool {
        !self.polls() && self.first_failed_turn() < turn
    }

    /// Whether what `block` does now may be a mere consequence of a failure.
    pub fn is_after_failure(&self, block: u64) -> bool {
        self.has_failed() && (self.polls() || self.first_failed_turn() <= self.turn_of(block))
    }

    #[inline]
    pub(crate) fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Relaxed) || self.control.is_interrupted()
    }

    pub(crate) fn fail(&self, block: u64, failure: Failure) {
        if matches!(failure, Failure::Unsupported { .. } | Failure::Internal(_)) {
            self.is_stopped.store(true, Ordering::Relaxed);
        }
        self.first_failed_turn.fetch_min(self.turn_of(block), Ordering::Relaxed);
        let mut first = self.failure.lock();
        if first.as_ref().is_none_or(|&(first, _)| block < first) {
            *first = Some((block, failure));
        }
    }

    /// Ends the launch. False if another worker was first.
    pub fn stall(&self, evidence: StallEvidence) -> bool {
        self.is_stopped.store(true, Ordering::Relaxed);
        self.stall.set(evidence).is_ok()
    }

    pub(crate) fn has_stalled(&self) -> bool {
        self.stall.get().is_some()
    }

    pub(crate) fn allocate(&self, size: u64) -> Option<u64> {
        let address = match &self.journal {
            Some(journal) => journal.allocate(&self.gpu, size),
            None => self.gpu.heap.allocate(&self.gpu.memory, size, None),
        };
        if address.is_none() && size > 0 {
            self.has_exhausted_heap.store(true, Ordering::Relaxed);
        }
        address
    }

    /// Whether wrong numbers were too many to follow them all.
    pub fn has_lost_taints(&self) -> bool {
        self.has_lost_taints.load(Ordering::Relaxed)
    }

    /// Whether `malloc` has failed in this launch.
    pub fn has_exhausted_heap(&self) -> bool {
        self.has_exhausted_heap.load(Ordering::Relaxed)
    }

    /// False if `address` is not the start of a live block of the heap.
    pub(crate) fn free(&self, address: u64) -> bool {
        let Some(block) = self.gpu.heap.free(&self.gpu.memory, address) else { return false };
        if let Some(journal) = &self.journal {
            journal.note_free(block);
        }
        true
    }

    pub fn point(&self, site: Site) -> crate::debug::Point {
        self.program.point(self.program.position(site))
    }

    pub fn dynamic_shared(&self) -> u32 {
        self.dynamic_shared
    }

    pub(crate) fn print(&self, block: u64, text: Vec<u8>, is_cut: bool) {
        let mut printed = self.printed.lock();
        printed.is_cut |= is_cut;
        // Blocks that wait for each other have an order that the program may rely on.
        printed.add(if self.polls() { 0 } else { block }, text);
    }

    pub fn has_lost_output(&self) -> bool {
        self.printed.lock().is_cut || self.assertions.lock().is_cut
    }

    pub(crate) fn print_assertion(&self, block: u64, text: Vec<u8>) {
        self.assertions.lock().add(block, text);
    }
}

/// Finds the objects that the launch can name, and gives each pointer among the arguments its origin.
fn bind_arguments(gpu: &Gpu, request: &LaunchRequest, program: &Program) -> (Vec<Value>, Vec<KnownObject>) {
    let (bytes, read, written) = (&request.arguments, &program.read, &program.written);
    let known = |object: Arc<Object>, is_read: bool, is_root: bool| KnownObject {
        may_be_read: is_read || read.anywhere,
        may_be_written: (is_root || written.anywhere) && !object.is_read_only(),
        was_written: false,
        was_found_by_address: false,
        object,
    };
    let size = request.kernel.parameter_bytes();
    let buffer = program.traits.takes_parameter_address.then(|| {
        let buffer =
            Object::device(describe(ObjectKind::KernelParameters, None, gpu.memory.windows.parameters, size as u64))?;
        buffer.write(0, &bytes[..size.min(bytes.len())]);
        Some(Arc::new(buffer))
    });
    let mut objects = Vec::with_capacity(1 + program.variables.len() + size / 8);
    objects.push(known(buffer.flatten().unwrap_or_else(|| gpu.no_arguments.clone()), true, false));
    objects.extend((0..).zip(&program.variables).map(|(index, variable)| {
        known(variable.clone(), read.variables.contains(&index), written.variables.contains(&index))
    }));
    let mut bind = |offset: usize| {
        let value = u64::from_le_bytes(std::array::from_fn(|byte| bytes.get(offset + byte).copied().unwrap_or(0)));
        let is_root = written.arguments.contains(&(offset as u32));
        // A pointer just outside its object has no origin, but stores through it still land there.
        let object = gpu.memory.find(value).or_else(|| if is_root { gpu.memory.nearest(value) } else { None });
        let Some(object) = object.filter(|object| request.reach.includes(object)) else {
            return Value::uniform(value);
        };
        object.has_been_an_argument.store(true, Ordering::Relaxed);
        let has_origin = object.contains(value) && !object.has_siblings();
        let index = objects.iter().position(|known| Arc::ptr_eq(&known.object, &object)).unwrap_or_else(|| {
            objects.push(known(object, false, is_root));
            objects.len() - 1
        });
        objects[index].may_be_written |= is_root;
        objects[index].may_be_read |= !has_origin || read.arguments.contains(&(offset as u32));
        Value::pointer(value, if has_origin { Origin::Object(index as u32) } else { Origin::None })
    };
    ((0..size).step_by(8).map(&mut bind).collect(), objects)
}
