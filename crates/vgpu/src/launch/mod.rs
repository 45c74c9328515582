//! One launch of a kernel, from its request to what came of it.

mod control;
mod geometry;
mod state;
mod stepped;

pub use control::LaunchControl;
pub use geometry::Geometry;
pub use state::LaunchState;

use crate::code::Site;
use crate::gpu::Gpu;
use crate::module::Kernel;
use crate::observer::{Observer, Threads, Tracking};
use crate::schedule::{Rest, Stepper, Worker};
use crate::simd::IeeeMode;
use findings::Fault;
use findings::{Activity, DevicePlace, Dim3, StallEvidence};
use parking_lot::Mutex;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;

/// How long [`Launch::run`] keeps trying threads that wait in an unproven loop before it lets the host go on.
pub(crate) const PATIENCE: u64 = 100_000_000;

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
}

/// Which allocations a launch cannot touch, because they are another device's.
#[derive(Clone, Default)]
pub struct Reach {
    /// The device that runs the launch.
    pub device: u32,
    /// By the address at which the allocation starts.
    pub barred: std::collections::BTreeMap<u64, findings::MemoryOwner>,
}

impl Reach {
    pub(crate) fn includes(&self, object: &crate::Object) -> bool {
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
pub struct Standstill {
    pub evidence: StallEvidence,
    /// The threads of the cluster that was found stuck, if one was singled out.
    pub causes: Vec<Stuck>,
    pub others: Vec<Stuck>,
    pub resident_blocks: u64,
    pub unstarted_blocks: u64,
}

pub struct Ended<O> {
    pub state: Arc<LaunchState>,
    pub observers: Vec<O>,
    pub failure: Option<Failure>,
    pub standstill: Option<Standstill>,
    pub printed: Vec<u8>,
    pub assert_messages: Vec<u8>,
}

/// Makes a worker's observer.
type Observe<O> = Box<dyn Fn(&Arc<LaunchState>) -> O + Send + Sync>;

pub struct Launch<O> {
    crew: Arc<Crew<O>>,
    pass: u64,
    has_helpers: bool,
    stepper: Stepper,
}

struct Crew<O> {
    state: Arc<LaunchState>,
    observe: Observe<O>,
    seats: Vec<Mutex<Seat<O>>>,
}

/// A worker belongs to no thread: whoever comes first in a pass runs it.
struct Seat<O> {
    worker: Option<Box<Worker<O>>>,
    pass: u64,
    rest: Rest,
}

impl<O: Observer> Crew<O> {
    fn work(&self, index: usize, pass: u64, recruit: Option<&dyn Fn()>) -> Rest {
        let (state, mut seat) = (&self.state, self.seats[index].lock());
        if seat.pass < pass {
            seat.pass = pass;
            let _mode = IeeeMode::enter();
            let work = AssertUnwindSafe(|| {
                if seat.worker.is_none() && state.dispatch.unstarted() == 0 {
                    return Rest { is_done: true, ..Rest::default() };
                }
                let hire = || {
                    Box::new(Worker::new(
                        state,
                        index,
                        state.kernel.take_workshop(state.program.flavour),
                        (self.observe)(state),
                    ))
                };
                seat.worker.get_or_insert_with(hire).work(state, recruit)
            });
            seat.rest = catch_unwind(work).unwrap_or_else(|panic| {
                let message =
                    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
                state.fail(0, Failure::Internal(message.unwrap_or("a worker panicked").to_owned()));
                seat.worker = None;
                Rest { is_done: true, ..Rest::default() }
            });
        }
        seat.rest
    }
}

impl<O: Observer + 'static> Launch<O> {
    pub fn new(gpu: &Arc<Gpu>, request: LaunchRequest, tracking: Tracking, observe: Observe<O>) -> Launch<O> {
        let state = Arc::new(LaunchState::new(gpu, request, tracking));
        let seat_count = (gpu.options.workers as u64).min(state.dispatch.unstarted()).max(1);
        let seats =
            (0..seat_count).map(|_| Mutex::new(Seat { worker: None, pass: 0, rest: Rest::default() })).collect();
        Launch {
            crew: Arc::new(Crew { state, observe, seats }),
            pass: 0,
            has_helpers: false,
            stepper: Stepper::default(),
        }
    }

    pub fn state(&self) -> &Arc<LaunchState> {
        &self.crew.state
    }

    /// Runs on the calling thread, and on the pool's too if the launch is large enough.
    pub fn run(&mut self) -> Progress {
        let (mut idle_cost, mut has_moved) = (0, false);
        loop {
            let rests = self.pass();
            if rests.iter().all(|rest| rest.is_done) || self.crew.state.is_stopped() {
                return Progress::Finished;
            }
            idle_cost += rests.iter().map(|rest| rest.idle_cost).max().unwrap_or(0);
            let host_visible = rests.iter().any(|rest| rest.polls_host_memory);
            let proven = rests.iter().all(|rest| !rest.is_unproven);
            if rests.iter().any(|rest| rest.was_lively) {
                (idle_cost, has_moved) = (0, true);
            } else if proven || idle_cost > if host_visible { PATIENCE / 20 } else { PATIENCE } {
                let listens = rests.iter().any(|rest| rest.listens) || self.crew.state.program.bypasses_caches();
                let writes = self.crew.state.writes_while_waiting.load(Ordering::Relaxed);
                return Progress::Waiting { proven, has_moved, writes, listens, host_visible };
            }
        }
    }

    /// Runs every worker until it is done or all of them wait.
    fn pass(&mut self) -> Vec<Rest> {
        self.pass += 1;
        let (crew, pass, has_helpers) = (&self.crew, self.pass, Cell::new(self.has_helpers));
        let recruit = || {
            has_helpers.set(true);
            crew.state.gpu.pool.offer((1..crew.seats.len()).map(|index| {
                let crew = crew.clone();
                Box::new(move || _ = crew.work(index, pass, None)) as _
            }));
        };
        if self.has_helpers {
            recruit();
        }
        let mut rests = vec![crew.work(0, pass, (!self.has_helpers && crew.seats.len() > 1).then_some(&recruit))];
        self.has_helpers = has_helpers.get();
        rests.extend((1..crew.seats.len()).filter(|_| self.has_helpers).map(|index| crew.work(index, pass, None)));
        rests
    }

    /// Declares that what the threads wait for will never come.
    pub fn give_up(&mut self) {
        self.crew.state.stall(StallEvidence::Proof);
    }

    pub fn finish(self) -> Ended<O> {
        let state = self.crew.state.clone();
        let workers: Vec<_> = self.crew.seats.iter().filter_map(|seat| seat.lock().worker.take()).collect();
        let mut failure = state.failure.lock().take().map(|(_, failure)| failure);
        let is_unfinished = state.dispatch.unstarted() > 0
            || workers.iter().any(|worker| worker.resident_clusters() > 0 || worker.unstarted_clusters() > 0);
        let evidence =
            state.stall.get().copied().or(state.control.is_interrupted().then_some(StallEvidence::Interrupted));
        let standstill = evidence.filter(|_| failure.is_none() && is_unfinished).map(|evidence| {
            failure = Some(if evidence == StallEvidence::Interrupted {
                Failure::Fault(Fault::Interrupted)
            } else {
                Failure::Fault(Fault::Timeout)
            });
            standstill(&state, evidence, &workers.iter().map(Box::as_ref).collect::<Vec<_>>())
        });
        let observers = workers.into_iter().map(|worker| {
            let (observer, workshop, cycles) = worker.finish(&state);
            state.kernel.return_workshop(state.program.flavour, workshop);
            state.gpu.advance_clock(state.start_cycles + cycles);
            observer
        });
        let observers = observers.collect();
        if let Some(workspace) = state.grid_workspace.clone() {
            state.gpu.return_grid_workspace(workspace);
        }
        let (printed, assert_messages) = (state.printed.lock().take(), state.assertions.lock().take());
        Ended { state, observers, failure, standstill, printed, assert_messages }
    }
}

fn standstill<O: Observer>(state: &LaunchState, evidence: StallEvidence, workers: &[&Worker<O>]) -> Standstill {
    let (mut causes, mut others) = (Vec::new(), Vec::new());
    workers.iter().for_each(|worker| worker.describe(state, &mut causes, &mut others));
    let blocks = |clusters: u64| clusters * state.geometry.cluster_blocks() as u64;
    let resident_blocks = blocks(workers.iter().map(|worker| worker.resident_clusters() as u64).sum());
    // Blocks that merely had not had their turn are no part of the story.
    let unstarted_blocks = if state.dispatch.is_full() { blocks(state.dispatch.unstarted()) } else { 0 };
    Standstill { evidence, causes, others, resident_blocks, unstarted_blocks }
}
