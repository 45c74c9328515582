//! The kinds of work that streams and graphs hold, and what each does when its turn comes.

use super::contexts::Fault;
use super::graph::{Conditional, Step};
use super::handles::EventHandle;
use super::launch::Launch;
use super::operations::Computation;
use super::queue::{Job, Locked};
use super::timeline::Deed;
use super::transfer::{QueuedCopy, bytes_of};
use super::{Runtime, State};
use findings::{HostDefect, HostStack};
use host::Call;
use host::lifelines::Need;
use host::order::{Access, Actor, CaptureRole};
use parking_lot::MutexGuard;
use rules::transfers::Fill;
use rules::{Code, Error};
use std::cell::Cell;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

const TRANSFERS: &str = "copies and fills";

thread_local!(static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) });

pub(super) fn is_in_callback() -> bool {
    IS_IN_CALLBACK.get()
}

/// A function of the program's, to be run in stream order.
#[derive(Clone)]
pub struct Callback {
    /// Gets the context's sticky error, or 0.
    pub run: Arc<dyn Fn(u32) + Send + Sync>,
    /// The function and its argument, for a graph node's getter.
    pub parameters: [u64; 2],
}

#[derive(Clone)]
pub enum Work {
    Nothing,
    Launch(Arc<Launch>),
    Copy(QueuedCopy),
    Fill(Fill),
    /// A fill of one word, after a fence, so that whoever sees the word knows that all work before it is done.
    Signal(Fill),
    Host(Callback),
    /// It stands for a kernel of a library or a framework.
    Operation(Computation),
    Timestamp(Arc<OnceLock<Instant>>),
    Allocate {
        address: u64,
        size: u64,
    },
    Free {
        address: u64,
    },
    /// This and the following are found only in graphs.
    Record(EventHandle),
    Wait(EventHandle),
    Child(Arc<[Step]>),
    Conditional(Conditional),
}

/// Work, and the call that asked for it.
#[derive(Clone)]
pub(super) struct Task {
    pub work: Work,
    pub call: &'static str,
    pub actor: Actor,
    pub stack: HostStack,
    /// What must outlive it besides CUDA's memory.
    pub needs: Vec<Need>,
    pub capture: CaptureRole,
}

impl Work {
    /// For a launch, sets whether it may start before the kernel that precedes it has ended.
    pub(super) fn starting_early(mut self, starts_early: bool) -> Work {
        if let Work::Launch(launch) = &mut self
            && launch.starts_early != starts_early
        {
            Arc::make_mut(launch).starts_early = starts_early;
        }
        self
    }

    /// As `cudaGraphNodeType` numbers them.
    pub fn node_type(&self) -> u32 {
        match self {
            Work::Launch(_) | Work::Operation(_) => 0,
            Work::Copy(_) => 1,
            Work::Fill(_) => 2,
            Work::Host(_) => 3,
            Work::Child(_) => 4,
            Work::Nothing | Work::Timestamp(_) => 5,
            Work::Wait(_) => 6,
            Work::Record(_) => 7,
            Work::Allocate { .. } => 10,
            Work::Free { .. } => 11,
            Work::Signal(_) => 12,
            Work::Conditional(_) => 13,
        }
    }
}

impl Task {
    pub fn new(work: Work, call: &Call) -> Task {
        let can_be_blamed = !matches!(work, Work::Nothing | Work::Timestamp(_));
        let actor = match &work {
            Work::Launch(launch) => Actor::Kernel(launch.name.clone()),
            Work::Allocate { .. } => Actor::Allocation(call.name),
            Work::Free { .. } => Actor::Free(call.name),
            _ => Actor::Call(call.name),
        };
        let stack = if can_be_blamed { call.stack() } else { HostStack::default() };
        Task { work, call: call.name, actor, stack, needs: Vec::new(), capture: CaptureRole::None }
    }
}

impl Runtime {
    /// Carries out a job whose turn has come.
    pub(super) fn run(&'static self, state: &mut Locked, job: Job) {
        // The thread of callbacks gets here outside any call.
        let _paused = if matches!(job.task.work, Work::Host(_)) { None } else { self.reporter.pause_host_clock() };
        let fault = state.contexts[job.context].fault.as_ref().map(|fault| fault.code);
        if state.has_host_visible && !matches!(job.task.work, Work::Host(_)) {
            self.races.lock().set_device_may_write(true);
        }
        if self.is_counting() {
            self.warm_cache(state.contexts[job.context].device, &job.task.work);
        }
        let accesses = match &job.task.work {
            Work::Host(callback) => {
                // The callback may tell any thread that the stream has got here.
                let mut races = self.races.lock();
                races.host_may_know(&job.operation.clock.before(job.operation.stamp));
                races.protect_pending();
                drop(races);
                IS_IN_CALLBACK.set(true);
                // A node's argument was checked when its graph was launched.
                let (task, argument) = (&job.task, job.task.needs.first().filter(|_| job.graph_launch.is_none()));
                let run = || (callback.run)(fault.map_or(0, |code| code.0));
                MutexGuard::unlocked(state, || {
                    self.functions.run(job.operation.stamp, &task.actor, &task.stack, argument, run)
                });
                IS_IN_CALLBACK.set(false);
                self.races.lock().needed_until_awaited(&job.operation, &task.needs);
                self.spend(state, &job, Deed::Callback);
                Ok(Vec::new())
            }
            Work::Timestamp(time) => {
                time.get_or_init(|| match &mut state.timeline {
                    Some(timeline) => timeline.reach(&job),
                    None => Instant::now() + state.repeats.time_saved,
                });
                Ok(Vec::new())
            }
            _ if fault.is_some() => Ok(Vec::new()),
            Work::Launch(_) if state.follows_dropped_launch(&job) => return self.drop_launch(state, &job),
            Work::Launch(launch) => return self.start_launch(state, launch.clone(), job),
            Work::Operation(compute) => MutexGuard::unlocked(state, || compute(&job.task.stack)).map(|effects| {
                self.spend(state, &job, Deed::Call(effects.effort));
                effects.accesses
            }),
            Work::Copy(copy) => {
                self.spend(state, &job, copy.deed());
                MutexGuard::unlocked(state, || self.reporter.timed(None, TRANSFERS, || copy.perform(self, &job.task)))
            }
            Work::Fill(fill) => {
                self.spend(state, &job, Deed::Fill(bytes_of(fill.extent)));
                self.reporter.timed(None, TRANSFERS, || self.fill_unless_repeated(state, fill))
            }
            Work::Signal(word) => self.signal(word, &job.operation.clock),
            &Work::Allocate { address, size } if job.graph_launch.is_some() => {
                self.create_pool_object(address, size, &job.task.stack)
            }
            // The object was made by the call, and a plain free may have ended it since.
            &Work::Allocate { address, size } => {
                let object = self.memory.find(address).filter(|object| !object.is_freed());
                Ok(object.iter().map(|object| Access::plain(object.description(), true, Some(0..size))).collect())
            }
            &Work::Free { address } => Ok(self.free_pool_object(address, &job.task.stack)),
            Work::Conditional(node) => {
                self.branch(state, &job, node);
                Ok(Vec::new())
            }
            // Only in a body: elsewhere its steps are queued one by one.
            Work::Child(steps) => {
                state.open_steps(&job, steps, false);
                Ok(Vec::new())
            }
            Work::Nothing | Work::Record(_) | Work::Wait(_) => Ok(Vec::new()),
        };
        let accesses = accesses.unwrap_or_else(|error| {
            self.fail_late(state, &job, error);
            Vec::new()
        });
        self.note_writes(&job.task, &accesses);
        self.finish(state, &job, accesses);
    }

    /// Work that was valid when it was asked for, and is not when it runs: a graph's copy to memory freed since.
    fn fail_late(&self, state: &mut State, job: &Job, error: Error) {
        let code = fault_of(&error);
        if let Error::Refused(_, problem) = error {
            let (stack, call) = (job.task.stack.clone(), Some(job.task.call.into()));
            self.reporter.host_defect(HostDefect { problem: *problem, stack, call, code: None, is_error: true });
        }
        if !self.reporter.settings.keep_going {
            let fault = Fault { code, launch: None, is_seen: false };
            state.contexts[job.context].fault.get_or_insert(fault);
        }
    }
}

/// The sticky error that follows when work fails as it runs.
pub fn fault_of(error: &Error) -> Code {
    if matches!(error, Error::Refused(Code::ASSERT, _)) { Code::ASSERT } else { Code::ILLEGAL_ADDRESS }
}
