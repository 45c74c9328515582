//! One launch of a kernel, from its request to what came of it.

mod control;
mod geometry;
mod state;
mod stepped;
mod usage;

pub use control::LaunchControl;
pub use geometry::Geometry;
pub use state::{LaunchState, Statements};
pub use usage::{Usage, UsedObject};

use crate::code::Site;
use crate::gpu::Gpu;
use crate::module::Kernel;
use crate::observer::{Observer, Threads, Tracking};
use crate::schedule::{Stepper, Worker, WorkerStatus};
use crate::simd::IeeeMode;
use findings::Fault;
use findings::{Activity, DevicePlace, Dim3, StallEvidence};
use parking_lot::Mutex;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;

/// How long [`Launch::run`] keeps trying threads that wait in an unproven loop before it lets the host go on.
pub(crate) const MAX_IDLE_COST: u64 = 100_000_000;

/// The runtime has already checked it against the device's limits.
#[derive(Clone)]
pub struct LaunchRequest {
    pub kernel: Kernel,
    pub grid: Dim3,
    pub block: Dim3,
    pub cluster: Dim3,
    pub dynamic_shared: u32,
    pub arguments: Vec<u8>,
    pub cooperative: bool,
    /// How many blocks the device can hold at once.
    pub resident_blocks: u32,
    pub stack_limit: u64,
    /// Keeps what the launch overwrites.
    pub journal: Option<Arc<crate::Journal>>,
    /// It will be driven by [`Launch::advance`], not by [`Launch::run`].
    pub is_stepped: bool,
    pub reach: Reach,
    /// Without it, the kernel can make no CUDA call.
    pub device: Option<Arc<dyn crate::Device>>,
}

/// Which allocations a launch cannot touch, because they are another device's.
#[derive(Clone, Default)]
pub struct Reach {
    /// The device that runs the launch.
    pub device: u32,
    /// By the address at which the allocation starts.
    pub barred: std::collections::BTreeMap<u64, findings::MemoryOwner>,
    /// Those of them that are elsewhere because a host thread never chose its device.
    pub defaulted: std::collections::BTreeMap<u64, findings::Defaulted>,
}

impl Reach {
    pub fn includes(&self, object: &crate::Object) -> bool {
        !self.barred.contains_key(&object.address())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Finished,
    /// Every thread waits for memory that only the host or another launch can change. Run again later, or give up
    /// once nothing can change it.
    Waiting {
        /// Otherwise the threads may count or time their tries, and so go on by themselves.
        proven: bool,
        /// They did something first that another launch may have been waiting for.
        has_moved: bool,
        /// They may do more of that while they wait.
        writes: bool,
        /// Otherwise they read only with plain loads from device memory, which nobody may write meanwhile.
        listens: bool,
        host_visible: bool,
    },
}

/// What ended the context.
#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    Fault(Fault),
    Unsupported { what: String, place: DevicePlace },
    Internal(String),
}

/// Where some threads were when the launch was stopped.
pub struct Stuck {
    pub site: Site,
    pub threads: Threads,
    pub activity: Activity,
}

/// A launch that did not end by itself.
pub struct StalledLaunch {
    pub evidence: StallEvidence,
    /// The threads of the cluster that was found stuck, if one was singled out.
    pub causes: Vec<Stuck>,
    pub others: Vec<Stuck>,
    pub resident_blocks: u64,
    pub unstarted_blocks: u64,
}

impl StalledLaunch {
    /// Where some threads are proven to wait for a write.
    fn polling_site(&self) -> Option<Site> {
        let polling = self
            .causes
            .iter()
            .chain(&self.others)
            .find(|it| matches!(it.activity, Activity::Polling { .. } | Activity::AtMbarrier(_)));
        polling.filter(|_| self.evidence == StallEvidence::Proof).map(|stuck| stuck.site)
    }
}

pub struct Ended<O> {
    pub state: Arc<LaunchState>,
    pub observers: Vec<O>,
    pub failure: Option<Failure>,
    pub stalled: Option<StalledLaunch>,
    /// A fault ended the launch before all of its blocks had run.
    pub is_cut_short: bool,
    pub printed: Vec<u8>,
    pub assert_messages: Vec<u8>,
    pub requests: crate::Requests,
    pub usage: Usage,
}

/// Makes a worker's observer.
type Observe<O> = Box<dyn Fn(&Arc<LaunchState>) -> O + Send + Sync>;

pub struct Launch<O> {
    worker_set: Arc<WorkerSet<O>>,
    pass: u64,
    has_helpers: bool,
    stepper: Stepper,
}

struct WorkerSet<O> {
    state: Arc<LaunchState>,
    observe: Observe<O>,
    slots: Vec<Mutex<WorkerSlot<O>>>,
}

/// A worker belongs to no thread: whoever comes first in a pass runs it.
struct WorkerSlot<O> {
    worker: Option<Box<Worker<O>>>,
    pass: u64,
    status: WorkerStatus,
}

impl<O: Observer> WorkerSet<O> {
    fn work(&self, index: usize, pass: u64, wake_helpers: Option<&dyn Fn()>) -> WorkerStatus {
        let (state, mut slot) = (&self.state, self.slots[index].lock());
        if slot.pass < pass {
            slot.pass = pass;
            let _mode = IeeeMode::enter();
            let work = AssertUnwindSafe(|| {
                if slot.worker.is_none() && state.dispatch.unstarted() == 0 {
                    return WorkerStatus { is_done: true, ..WorkerStatus::default() };
                }
                let new_worker = || {
                    Box::new(Worker::new(
                        state,
                        index,
                        state.kernel.take_worker_cache(state.program.decode_mode),
                        (self.observe)(state),
                    ))
                };
                slot.worker.get_or_insert_with(new_worker).work(state, wake_helpers)
            });
            slot.status = catch_unwind(work).unwrap_or_else(|panic| {
                let message =
                    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
                state.fail(0, Failure::Internal(message.unwrap_or("a worker panicked").to_owned()));
                slot.worker = None;
                WorkerStatus { is_done: true, ..WorkerStatus::default() }
            });
        }
        slot.status
    }
}

impl<O: Observer + 'static> Launch<O> {
    pub fn new(gpu: &Arc<Gpu>, request: LaunchRequest, tracking: Tracking, observe: Observe<O>) -> Launch<O> {
        let state = Arc::new(LaunchState::new(gpu, request, tracking));
        let slot_count = (gpu.options.workers as u64).min(state.dispatch.unstarted()).max(1);
        let slots = (0..slot_count)
            .map(|_| Mutex::new(WorkerSlot { worker: None, pass: 0, status: WorkerStatus::default() }))
            .collect();
        Launch {
            worker_set: Arc::new(WorkerSet { state, observe, slots }),
            pass: 0,
            has_helpers: false,
            stepper: Stepper::default(),
        }
    }

    pub fn state(&self) -> &Arc<LaunchState> {
        &self.worker_set.state
    }

    /// Runs on the calling thread, and on the pool's too if the launch is large enough.
    pub fn run(&mut self) -> Progress {
        let (mut idle_cost, mut has_moved) = (0, false);
        loop {
            let statuses = self.pass();
            if statuses.iter().all(|status| status.is_done) || self.worker_set.state.is_stopped() {
                return Progress::Finished;
            }
            idle_cost += statuses.iter().map(|status| status.idle_cost).max().unwrap_or(0);
            let host_visible = statuses.iter().any(|status| status.polls_host_memory);
            let proven = statuses.iter().all(|status| !status.is_unproven);
            if statuses.iter().any(|status| status.made_progress) {
                (idle_cost, has_moved) = (0, true);
            } else if proven || idle_cost > if host_visible { MAX_IDLE_COST / 20 } else { MAX_IDLE_COST } {
                let listens =
                    statuses.iter().any(|status| status.listens) || self.worker_set.state.program.bypasses_caches();
                let writes = self.worker_set.state.writes_while_waiting.load(Ordering::Relaxed);
                return Progress::Waiting { proven, has_moved, writes, listens, host_visible };
            }
        }
    }

    /// Runs every worker until it is done or all of them wait.
    fn pass(&mut self) -> Vec<WorkerStatus> {
        self.pass += 1;
        let (worker_set, pass, has_helpers) = (&self.worker_set, self.pass, Cell::new(self.has_helpers));
        let wake_helpers = || {
            has_helpers.set(true);
            worker_set.state.gpu.pool.offer((1..worker_set.slots.len()).map(|index| {
                let worker_set = worker_set.clone();
                Box::new(move || _ = worker_set.work(index, pass, None)) as _
            }));
        };
        if self.has_helpers {
            wake_helpers();
        }
        let mut statuses =
            vec![worker_set.work(0, pass, (!self.has_helpers && worker_set.slots.len() > 1).then_some(&wake_helpers))];
        self.has_helpers = has_helpers.get();
        statuses.extend(
            (1..worker_set.slots.len()).filter(|_| self.has_helpers).map(|index| worker_set.work(index, pass, None)),
        );
        statuses
    }

    /// Declares that what the threads wait for will never come.
    pub fn give_up(&mut self) {
        self.worker_set.state.stall(StallEvidence::Proof);
    }

    pub fn finish(self) -> Ended<O> {
        let state = self.worker_set.state.clone();
        let workers: Vec<_> = self.worker_set.slots.iter().filter_map(|slot| slot.lock().worker.take()).collect();
        let mut failure = state.failure.lock().take().map(|(_, failure)| failure);
        let is_unfinished = state.dispatch.unstarted() > 0
            || workers.iter().any(|worker| worker.resident_clusters() > 0 || worker.unstarted_clusters() > 0);
        let is_cut_short = failure.is_some() && is_unfinished;
        let evidence =
            state.stall.get().copied().or(state.control.is_interrupted().then_some(StallEvidence::Interrupted));
        let mut stalled = evidence.filter(|_| failure.is_none() && is_unfinished).map(|evidence| {
            failure = Some(if evidence == StallEvidence::Interrupted {
                Failure::Fault(Fault::Interrupted)
            } else {
                Failure::Fault(Fault::Timeout)
            });
            stalled(&state, evidence, &workers.iter().map(Box::as_ref).collect::<Vec<_>>())
        });
        if let Some(site) = stalled.as_ref().and_then(StalledLaunch::polling_site)
            && state.has_children()
        {
            // Hardware might have run the child meanwhile.
            let what = "a kernel that polls memory while the grids that it launched are pending".into();
            (failure, stalled) = (Some(Failure::Unsupported { what, place: state.place(site) }), None);
        }
        let mut usage = Usage::of(&state, workers.iter().map(|worker| worker.state()));
        let observers = workers.into_iter().map(|worker| {
            let (observer, cache, cycles) = worker.finish(&state);
            state.kernel.return_worker_cache(state.program.decode_mode, cache);
            state.gpu.advance_clock(state.start_cycles + cycles);
            usage.cycles = usage.cycles.max(cycles);
            observer
        });
        let observers = observers.collect();
        if let Some(workspace) = state.grid_workspace.clone() {
            state.gpu.return_grid_workspace(workspace);
        }
        let (printed, assert_messages) = (state.printed.lock().take(), state.assertions.lock().take());
        let requests = if state.device.is_some() { state.take_requests() } else { Default::default() };
        Ended { state, observers, failure, stalled, is_cut_short, printed, assert_messages, requests, usage }
    }
}

fn stalled<O: Observer>(state: &LaunchState, evidence: StallEvidence, workers: &[&Worker<O>]) -> StalledLaunch {
    let (mut causes, mut others) = (Vec::new(), Vec::new());
    for worker in workers.iter() {
        worker.describe(state, &mut causes, &mut others);
    }
    let blocks = |clusters: u64| clusters * state.geometry.cluster_blocks() as u64;
    let resident_blocks = blocks(workers.iter().map(|worker| worker.resident_clusters() as u64).sum());
    // Blocks that merely had not had their turn are no part of the story.
    let unstarted_blocks = if state.dispatch.is_full() { blocks(state.dispatch.unstarted()) } else { 0 };
    StalledLaunch { evidence, causes, others, resident_blocks, unstarted_blocks }
}
