//! Launches a twin in place of a kernel, and the kernel itself where that cannot be done.

use super::arguments::Pointer;
use super::context::Context;
use super::in_flight::Unseen;
use super::kernels::Kernel;
use super::plan::Plan;
use super::twins::Loaded;
use super::{Backend, DEVICE_CHECKS, Handle, Status};
use crate::order::Actor;
use crate::rules::LaunchMode;
use crate::{Call, Result};
use findings::{Check, Counter, Dim3, HostStack, Launch, LaunchShape, UncheckedReason, UncheckedSubject};
use instrument::abi;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Far more than the driver lets a program queue.
const REMEMBERED_LAUNCHES: usize = 1 << 13;
/// How many different kernels are named when the hardware reports a fault.
const SUSPECTED_KERNELS: usize = 8;

#[derive(Clone, Copy)]
pub struct Request {
    pub function: Handle,
    pub grid: Dim3,
    pub block: Dim3,
    pub dynamic_shared: u32,
    pub mode: LaunchMode,
    pub destination: Destination,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    Stream(Handle),
    GraphNode,
}

/// The program's own call, which can be made with another function.
pub trait Launcher {
    /// Copies the arguments to their places in one buffer. `None` if the program has passed none.
    fn arguments(&self, layout: &[Range<usize>]) -> Option<Vec<u8>>;
    fn launch_original(&self) -> Status;
    fn launch(&self, function: Handle, arguments: &[&[u8]]) -> Status;
}

/// What a report needs to know of a launch.
pub struct Record {
    pub kernel: Arc<Kernel>,
    pub request: Request,
    pub number: u64,
    pub stack: HostStack,
    pub is_captured: bool,
    /// Absent if the original ran.
    pub twin: Option<(Arc<Loaded>, Vec<Pointer>)>,
    /// Those of a twin, without ours.
    pub arguments: Vec<u8>,
}

#[derive(Default)]
pub struct Launches {
    pub seen: u64,
    /// The latest twins, the last of which has the id `next_id - 1`.
    recent: VecDeque<Arc<Record>>,
    next_id: u32,
    /// A graph may replay these at any time.
    captured: Vec<Arc<Record>>,
    /// The latest launch of each kernel that is not known to have ended well.
    pub unconfirmed: VecDeque<Arc<Record>>,
    pub graph_launch: Option<HostStack>,
    /// Whether a kernel has called `malloc`. Nobody tells where that memory is.
    pub uses_heap: bool,
}

impl Launches {
    pub fn by_id(&self, id: u32) -> Option<&Arc<Record>> {
        match u64::from(id).checked_sub(abi::LAUNCH_CAPTURED) {
            Some(index) => self.captured.get(index as usize),
            None => {
                let age = u64::from(self.next_id.wrapping_sub(id)) % abi::LAUNCH_CAPTURED;
                self.recent.get(self.recent.len().checked_sub(age as usize)?)
            }
        }
    }

    /// Returns the id by which the device will name the launch.
    fn remember(&mut self, record: &Arc<Record>) -> Option<u32> {
        if record.is_captured {
            let index = Some(self.captured.len() as u64).filter(|&index| index < abi::MAX_CAPTURED_LAUNCHES)?;
            self.captured.push(record.clone());
            return Some((abi::LAUNCH_CAPTURED + index) as u32);
        }
        if self.recent.len() == REMEMBERED_LAUNCHES {
            self.recent.pop_front();
        }
        self.recent.push_back(record.clone());
        let next_id = (u64::from(self.next_id) + 1) % abi::LAUNCH_CAPTURED;
        Some(std::mem::replace(&mut self.next_id, next_id as u32))
    }

    fn suspect(&mut self, record: &Arc<Record>) {
        self.unconfirmed.retain(|other| !Arc::ptr_eq(&other.kernel, &record.kernel));
        if self.unconfirmed.len() == SUSPECTED_KERNELS {
            self.unconfirmed.pop_front();
        }
        self.unconfirmed.push_back(record.clone());
    }
}

impl Request {
    pub(super) fn threads(&self) -> u32 {
        self.block.into_iter().fold(1, u32::saturating_mul)
    }

    pub(super) fn shape(&self, kernel: &str) -> LaunchShape {
        LaunchShape {
            kernel: kernel.into(),
            grid: self.grid,
            block: self.block,
            dynamic_shared: self.dynamic_shared.into(),
        }
    }
}

impl Record {
    pub fn launch(&self, graph_launch: Option<HostStack>) -> Launch {
        let (shape, graph_launch) = (self.request.shape(&self.kernel.name), graph_launch.filter(|_| self.is_captured));
        Launch { number: self.number, shape, stack: self.stack.clone(), graph_launch, pointers: Vec::new() }
    }
}

impl Backend {
    /// `stack` is asked for the launch's stack, and told whether the kernel is checked.
    pub fn launch(
        &'static self,
        request: Request,
        launcher: &dyn Launcher,
        stack: impl Fn(bool) -> HostStack,
    ) -> Result {
        let stream = if let Destination::Stream(stream) = request.destination { Some(stream) } else { None };
        let launch_original = || self.enqueue_opaque(stream, || launcher.launch_original());
        let Some((context, kernel)) = self.context().zip(self.kernel(request.function)) else {
            return Ok(launch_original()?);
        };
        let is_captured = stream.is_none_or(|stream| self.is_captured(stream));
        let is_chosen = kernel.is_selected && self.filter.takes_next();
        let as_launched = || self.as_launched(&context, &kernel, request);
        // A launch that is not checked need not wait for its PTX to be read.
        let request = if is_chosen { as_launched() } else { request };
        let choose = |races| self.choose(&context, &kernel, &request, launcher, is_captured, races);
        let choice = is_chosen.then(|| choose(self.reporter.settings.has(Check::Race)));

        let number = self.reporter.count(Counter::LaunchesSeen);
        self.capture_if_chosen((&context, &kernel), &request, launcher, number, || stack(true));
        // It may wait for an interpreter's lock, so it comes before ours.
        let stack = stack(matches!(choice, Some(Ok(_))));
        let record = |twin, arguments| {
            Arc::new(Record {
                kernel: kernel.clone(),
                request,
                number,
                stack: stack.clone(),
                is_captured,
                twin,
                arguments,
            })
        };
        self.launches.lock().seen += 1;
        let mut reason = None;
        if let Some(choice) = choice {
            let launch_twin = || {
                let plan = choice.and_then(|choice| self.equip(&context, choice)).or_else(|reason| {
                    (reason == UncheckedReason::NoShadow).then_some(()).ok_or(reason.clone())?;
                    self.unchecked(UncheckedSubject::Kernel(kernel.name.clone()), reason, &[Check::Race]);
                    self.equip(&context, choose(false)?)
                });
                let mut plan = plan.map_err(|why| reason = Some(why)).or(Err(crate::Code::NOT_SUPPORTED))?;
                let record =
                    record(Some((plan.loaded.clone(), std::mem::take(&mut plan.pointers))), plan.arguments.clone());
                self.launch_twin(&context, &record, plan, launcher)
            };
            match self.enqueue(launch_twin, |_| {}) {
                Err(code) if !super::collect::is_fault(code) => _ = reason.get_or_insert(UncheckedReason::Resources),
                status => {
                    self.reporter.count(Counter::LaunchesChecked);
                    return Ok(status?);
                }
            }
        }

        self.launches.lock().suspect(&record(None, Vec::new()));
        self.distrust_heap(&context);
        // The driver loads a kernel at its first launch, which then waits for the device just as its twin would have.
        let is_busy = reason == Some(UncheckedReason::DeviceBusy);
        let status = if is_busy { self.waiting(launch_original) } else { launch_original() };
        let status = status.map_err(|code| self.explain_refusal(&context, Some(&kernel), &as_launched(), code));
        match reason {
            None => _ = self.reporter.count(Counter::LaunchesFiltered),
            // Refusing it is all the checking that it needs.
            Some(_) if matches!(&status, Err(crate::Error::Refused(code, _)) if !super::collect::is_fault(*code)) => {
                self.reporter.count(Counter::LaunchesChecked);
            }
            Some(reason) => self.unchecked(UncheckedSubject::Kernel(kernel.name.clone()), reason, &DEVICE_CHECKS),
        }
        status
    }

    /// A kernel without checks is about to run, which may free blocks and allocate others in their place.
    fn distrust_heap(&self, context: &Context) {
        if let (true, Some(Ok(channel))) = (self.launches.lock().uses_heap, context.channel.get()) {
            // It fails only in a context that has failed.
            let _ = self.within(context, || channel.set(self.driver, abi::STATE_HEAP_OUTDATED, 1));
        }
    }

    fn launch_twin(
        &'static self,
        context: &Arc<Context>,
        record: &Arc<Record>,
        Plan { arguments, table, sharing, private, cells, .. }: Plan<'_>,
        launcher: &dyn Launcher,
    ) -> Status {
        let (loaded, pointers) = record.twin.as_ref().expect("the record of a twin");
        let mut launches = self.launches.lock();
        let id = launches.remember(record).ok_or(crate::Code::OUT_OF_MEMORY)?;
        launches.suspect(record);
        drop(launches);
        for object in pointers.iter().filter(|_| record.is_captured).filter_map(|pointer| pointer.object.as_ref()) {
            object.captured_by.lock().push((context.id, id));
        }
        let bounds: Vec<_> = pointers.iter().map(|pointer| (pointer.bounds.clone(), pointer.policy)).collect();
        let tag = cells.as_ref().map(|(tag, _)| *tag);
        let ours =
            abi::launch_argument(id, table, abi::Marking { tag: tag.map_or(0, |tag| tag.number), private }, &bounds);
        let theirs = loaded.twin.parameters.iter().map(|bytes| &arguments[bytes.clone()]);
        let launching = self.launching.read_recursive();
        self.waiting(|| launcher.launch(loaded.function, &theirs.chain([&*ours]).collect::<Vec<_>>()))?;
        drop(cells);

        let Destination::Stream(stream) = record.request.destination else { return Ok(()) };
        if record.is_captured {
            return Ok(());
        }
        let may_signal = sharing.may_signal(&loaded.twin);
        let writes = sharing.may_write_host_memory(&loaded.twin);
        self.in_flight.add(Some(stream), Unseen { writes, progress: !loaded.twin.tells_progress, end: may_signal });
        context.may_wait_for_host.fetch_or(may_signal, Relaxed);
        drop(launching);
        let accesses = tag
            .filter(|_| sharing.is_traced && !may_signal)
            .map(|tag| self.accesses_of(context, (record, tag), &loaded.twin, &sharing));
        let mut timeline = self.timeline.lock();
        if may_signal {
            timeline.assume_all_done();
            timeline.gate(stream);
        }
        let actor = Actor::Kernel(record.kernel.name.as_str().into());
        self.add_work(&mut timeline, stream, actor, || record.stack.clone(), accesses.unwrap_or_default());
        Ok(())
    }

    /// Runs the launch of a graph, whose twins search the latest table.
    pub fn launch_graph(&'static self, call: &Call, stream: Handle, run: impl FnOnce() -> Status) -> Status {
        if !self.launches.lock().captured.is_empty() {
            let stack = call.stack();
            self.launches.lock().graph_launch = Some(stack);
            if let Some(context) = self.context()
                && let Some(Ok(channel)) = context.channel.get()
            {
                // With an old table, new objects are merely unknown.
                let _ = self.table(&context, channel, &context.shadows.lock());
            }
        }
        self.timeline.lock().forget_events();
        self.gate(stream);
        self.enqueue_opaque(Some(stream), run)
    }

    /// The number that the next launch will have at least.
    pub fn launches_so_far(&self) -> u64 {
        self.launches.lock().unconfirmed.back().map_or(0, |record| record.number + 1)
    }

    /// The program has waited for a stream, or for all, and none of the launches `before` has failed.
    pub fn synchronized(&self, stream: Option<Handle>, before: u64) {
        let is_covered =
            |record: &Record| stream.is_none_or(|it| record.request.destination == Destination::Stream(it));
        self.launches
            .lock()
            .unconfirmed
            .retain(|record| record.is_captured || record.number >= before || !is_covered(record));
    }
}
