//! Runs work once all that is ordered before it is done.
//!
//! That is nearly always at once, on the calling thread. Work waits in the queue only behind another thread's work,
//! a callback, or a launch that polls for something to come (see `parked`). Whoever finishes one piece of work goes
//! on with whatever has become ready.

use super::graph::GraphLaunch;
use super::handles::{ContextHandle, StreamHandle};
use super::nested::Nest;
use super::parked::Parked;
use super::streams::Stream;
use super::work::{Task, Work};
use super::{Runtime, Session, State};
use findings::{Check, StreamName};
use host::order::{Access, Chains, Clock, Operation, Stamp};
use parking_lot::MutexGuard;
use rules::{Code, Error, Result};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

pub(super) type Locked = MutexGuard<'static, State>;

#[derive(Clone)]
pub(super) struct Job {
    pub task: Arc<Task>,
    pub context: ContextHandle,
    pub operation: Arc<Operation>,
    pub graph_launch: Option<Arc<GraphLaunch>>,
    /// For a node, the one that its graph was launched on. It may have been destroyed since.
    pub stream: StreamHandle,
    /// By the host's clock, under `profile`.
    pub submitted: f64,
}

#[derive(Default)]
pub(super) struct Queue {
    chains: Chains,
    pub done: Clock,
    /// The jobs that have not begun, by chain. A chain without any has no entry.
    waiting: BTreeMap<usize, VecDeque<Job>>,
    /// The jobs that are running or parked.
    begun: Vec<(Stamp, Arc<Task>)>,
    /// For those of them that have work nested in them, by chain.
    pub nests: BTreeMap<usize, Nest>,
    /// Nested work whose turn has come.
    pieces: VecDeque<Job>,
    /// Pieces for the thread of callbacks, since a long loop may be waiting for the thread that began it.
    handed_over: VecDeque<Job>,
    pub parked: Parked,
    /// By chain: its latest kernel that lets the next start early, after those that the next may overlap too.
    pub triggered: BTreeMap<usize, Vec<Arc<super::dependent::Prerequisite>>>,
    has_callback_thread: bool,
    jobs_taken: u64,
}

/// Stays the same for as long as one job is the only one that runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Solitude(u64);

impl Queue {
    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.begun.is_empty()
    }

    pub fn unfinished_tasks(&self) -> impl Iterator<Item = &Arc<Task>> {
        self.begun.iter().map(|(_, task)| task).chain(self.waiting.values().flatten().map(|job| &job.task))
    }

    /// For a job that is running. `None` if another is too.
    pub fn solitude(&self) -> Option<Solitude> {
        if self.begun.len() == 1 { Some(Solitude(self.jobs_taken)) } else { None }
    }

    fn ready_chain(&self, is_callback: bool) -> Option<usize> {
        let is_ready = |Job { task, operation, .. }: &Job| {
            matches!(task.work, Work::Host(_)) == is_callback
                && self.done.includes(&operation.clock.before(operation.stamp))
        };
        self.waiting.iter().find(|(_, jobs)| jobs.front().is_some_and(is_ready)).map(|(&chain, _)| chain)
    }

    fn take_ready(&mut self, is_callback: bool) -> Option<Job> {
        if !is_callback && let Some(piece) = self.pieces.pop_front() {
            return Some(piece);
        }
        let Some(chain) = self.ready_chain(is_callback) else {
            return if is_callback { self.handed_over.pop_front() } else { None };
        };
        let job = self.waiting.get_mut(&chain)?.pop_front()?;
        if self.waiting[&chain].is_empty() {
            self.waiting.remove(&chain);
        }
        self.jobs_taken += 1;
        self.begun.push((job.operation.stamp, job.task.clone()));
        Some(job)
    }

    /// Whether anything is being done, or could be, besides the parked launches.
    pub fn is_moving(&self) -> bool {
        self.begun.len() > self.parked.count || self.ready_chain(true).is_some()
    }
}

impl Session<'_> {
    /// Queues a task after `clock`, and adds it to the clock.
    pub(super) fn enqueue(
        &mut self,
        stream: StreamHandle,
        clock: &mut Clock,
        task: Arc<Task>,
        graph_launch: Option<Arc<GraphLaunch>>,
    ) {
        let Stream { context, ref name, .. } = self.state.streams[stream];
        let name = if graph_launch.is_some() { StreamName::Graph } else { name.clone() };
        let stamp = self.state.queue.chains.issue(clock);
        let (actor, stack, capture) = (task.actor.clone(), task.stack.clone(), task.capture.clone());
        let submitted = platform::threads::tick();
        let operation =
            Arc::new(Operation { stamp, clock: clock.clone(), stream: name, actor, stack, submitted, capture });
        match &task.work {
            Work::Launch(launch) => self.state.note_textures(&launch.arguments, &operation),
            Work::Copy(_) if !task.needs.is_empty() => {
                self.runtime.races.lock().needed_until_awaited(&operation, &task.needs)
            }
            _ => {}
        }
        let job = Job { task, context, operation, graph_launch, stream, submitted: self.host_seconds() };
        self.state.queue.waiting.entry(stamp.chain).or_default().push_back(job);
    }

    pub(super) fn wait(&mut self, context: ContextHandle, work: &Clock) -> Result {
        self.wait_ignoring_fault(work);
        for pool in self.state.pools.values_mut() {
            pool.release_excess();
        }
        self.sticky_error(context)?;
        self.tell_of_dropped_launches(work)
    }

    /// Waits without telling of a sticky error.
    pub(super) fn wait_ignoring_fault(&mut self, work: &Clock) {
        self.wait_without_ordering(work);
        if let Some(timeline) = &mut self.state.timeline {
            timeline.host_waits_for(work);
        }
        let mut races = self.runtime.races.lock();
        races.waited_as(&self.role_of_plain_work(), work);
        races.host_waited(work);
    }

    /// Waits where hardware would not, so that the program may not rely on it.
    pub(super) fn wait_without_ordering(&mut self, work: &Clock) {
        if !self.state.queue.done.includes(work) {
            // Other threads must not find pages open for as long as this one waits.
            self.runtime.races.lock().protect_pending();
            let thread = platform::thread_id();
            self.state.queue.parked.blocked.push((thread, work.clone()));
            self.runtime.launch_parked.notify_one();
            let Session { runtime, call, state, .. } = self;
            let wait = || runtime.work_done.wait_while(state, |state| !state.queue.done.includes(work));
            runtime.functions.waiting(call, work, wait);
            self.state.queue.parked.blocked.retain(|&(other, _)| other != thread);
        }
    }

    pub(super) fn query(&mut self, context: ContextHandle, work: &Clock) -> Result {
        if self.state.queue.done.includes(work) {
            return self.wait(context, work);
        }
        Err(Error::Consequence(Code::NOT_READY))
    }
}

impl Runtime {
    pub(super) fn run_ready(&'static self, state: &mut Locked) {
        while let Some(job) = state.queue.take_ready(false) {
            self.run(state, job);
        }
        if !state.queue.is_idle() && (state.queue.ready_chain(true).is_some() || !state.queue.handed_over.is_empty()) {
            if !std::mem::replace(&mut state.queue.has_callback_thread, true) {
                platform::spawn("warpgrind-calls", || self.serve_callbacks());
            }
            self.callback_ready.notify_one();
        }
    }

    /// Callbacks have a thread of their own, since they may block on what their caller does next.
    fn serve_callbacks(&'static self) {
        let mut state = self.state.lock();
        loop {
            match state.queue.take_ready(true) {
                Some(job) => self.run(&mut state, job),
                None => self.callback_ready.wait(&mut state),
            }
            self.run_ready(&mut state);
            self.races.lock().protect_pending();
            // A loop in a graph may do nothing that lets go of the lock.
            MutexGuard::bump(&mut state);
        }
    }

    pub(super) fn finish(&self, state: &mut State, job: &Job, accesses: Vec<Access>) {
        if !accesses.is_empty() && self.reporter.settings.has(Check::Race) {
            self.compare_with_pieces(state, job, &accesses);
            let compare = || self.races.lock().finished(self.reporter, job.operation.clone(), accesses);
            self.reporter.timed(None, "comparing work on streams", compare);
        }
        if self.reporter.has_checked_enough() {
            for context in state.contexts.values_mut() {
                self.reporter.platform.print(host::Output::Standard, &context.printed);
            }
            self.reporter.cut_short();
        }
        if !state.queue.nests.is_empty()
            && let Some(piece) = state.next_piece(job)
        {
            let queue = &mut state.queue;
            let has_run_long = queue.nests[&job.operation.stamp.chain].has_run_long();
            return if has_run_long { &mut queue.handed_over } else { &mut queue.pieces }.push_back(piece);
        }
        if let Work::Free { address } = job.task.work
            && !state.graphs.allocates(address)
        {
            // Only a graph allocates one address again, so any later access here is a use after the free.
            self.races.lock().forget(address);
            if let Some(freed) = self.memory.find(address).filter(|object| object.is_freed()) {
                state.release_pool_pages(freed.description());
            }
        }
        debug_assert!(!state.queue.done.holds(job.operation.stamp), "a job ends once");
        if let Some(timeline) = &mut state.timeline {
            timeline.reach(job);
        }
        state.queue.done.add(job.operation.stamp);
        state.queue.begun.retain(|&(stamp, _)| stamp != job.operation.stamp);
        state.finish_unloading();
        self.end_unqueued_storages(state);
        if state.has_host_visible && state.queue.begun.is_empty() {
            self.races.lock().set_device_may_write(false);
        }
        self.work_done.notify_all();
    }
}
