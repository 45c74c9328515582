//! Launches an instrumented variant in place of a kernel, and the kernel itself where that cannot be done.

mod capturing;
mod plan;
mod profiling;
mod sharing;
mod traces;
mod watching;

pub(crate) use profiling::Profiled;

use crate::contexts::{Context, Unseen};
use crate::history::{History, Record};
use crate::kernels::{Kernel, Loaded, Made};
use crate::log::DEVICE_CHECKS;
use crate::tensor_maps::BoundMap;
use crate::{
    Contexts, Destination, Driver, Handle, Kernels, LogReader, Node, NodeOf, ObjectTable, Request, Status, Streams,
};
use findings::{Check, Counter, HostStack, Limit, UncheckedReason, UncheckedSubject};
use host::lifelines::{Need, Sort};
use host::order::Actor;
use host::{Call, Reporter};
use instrument::abi;
use parking_lot::Mutex;
use plan::{Choice, Plan};
use rules::{Code, Error, Result};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub struct Launcher {
    pub(crate) driver: &'static dyn Driver,
    pub(crate) reporter: &'static Reporter,
    pub(crate) objects: &'static ObjectTable,
    pub(crate) contexts: &'static Contexts,
    pub(crate) timings: &'static crate::timing::Timings,
    pub(crate) streams: &'static Streams,
    pub(crate) kernels: &'static Kernels,
    pub(crate) tensor_maps: &'static crate::TensorMaps,
    pub(crate) history: &'static Mutex<History>,
    pub(crate) log: &'static LogReader,
    pub(crate) place_numbers: ptx_analysis::PlaceNumbers,
}

/// How much of a script a launch's stack must tell. The last two may mean waiting for the interpreter's lock, which is
/// not worth it for a library's own kernels.
#[derive(Clone, Copy)]
pub enum StackDetail {
    /// Its lines, if they are at hand.
    Native,
    Lines,
    /// Its lines, and the arrays that it has given to the launch.
    Arrays,
}

/// The program's own call, which can be made with another function.
pub trait LaunchCall {
    /// Copies the arguments to their places in one buffer. `None` if the program has passed none.
    fn arguments(&self, layout: &[Range<usize>]) -> Option<Vec<u8>>;
    fn launch_original(&self) -> Status;
    /// Whether the process has PyTorch, whose operations can be observed.
    fn has_built_in_operations(&self) -> bool;
    /// One of them is on another stream than the default one, and is not observed.
    fn ask_for_observation(&self);
    fn launch(&self, function: Handle, arguments: &[&[u8]]) -> Status;
}

impl Launcher {
    pub fn launch(
        &self,
        request: Request,
        launcher: &dyn LaunchCall,
        stack: impl Fn(StackDetail) -> HostStack,
    ) -> Result {
        let stream = if let Destination::Stream(stream) = request.destination { Some(stream) } else { None };
        let Some((context, kernel)) = self.contexts.current().zip(self.kernels.kernel(request.function)) else {
            return Ok(self.streams.enqueue_opaque(stream, || launcher.launch_original())?);
        };
        if self.reporter.settings.profile {
            return self.launch_profiled((&context, &kernel), request, launcher, &stack);
        }
        let is_captured = stream.is_none_or(|stream| self.contexts.is_captured(stream));
        let is_chosen = kernel.is_selected && self.kernels.filter.takes_next();
        let as_launched = || self.kernels.as_launched(&context, &kernel, request);
        // A launch that is not checked need not wait for its PTX to be read.
        let request = if is_chosen { as_launched() } else { request };
        let choose = |races| self.choose(&context, &kernel, &request, launcher, is_captured, races);
        let choice = if is_chosen { Some(choose(self.reporter.settings.has(Check::Race))) } else { None };
        let number = self.reporter.count(Counter::LaunchesSeen);
        self.capture_if_chosen((&context, &kernel), &request, launcher, number, || stack(StackDetail::Arrays));
        // It may wait for an interpreter's lock, so it comes before ours.
        let stack = stack(if let Some(Ok(_)) = choice { StackDetail::Arrays } else { StackDetail::Native });
        let record = |instrumented: Option<(Arc<Loaded>, _)>, arguments: Vec<u8>| {
            let offsets = instrumented.iter().flat_map(|(loaded, _)| &loaded.instrumented.tensor_maps);
            let maps = offsets.map(|&offset| self.tensor_maps.bind(&arguments[offset..])).collect();
            Arc::new(Record {
                kernel: kernel.clone(),
                request,
                number,
                device: context.device,
                stack: stack.clone(),
                is_captured,
                instrumented,
                arguments,
                maps,
            })
        };
        self.history.lock().seen += 1;
        let mut reason = None;
        if let Some(choice) = choice {
            self.log.prepare_for_launch();
            let launch_instrumented = || match self.plan(&context, &kernel, choice, || choose(false)) {
                Ok(mut plan) => {
                    let variant = (plan.loaded.clone(), std::mem::take(&mut plan.pointers));
                    self.launch_instrumented(&context, &record(Some(variant), plan.arguments.clone()), plan, launcher)
                }
                Err(why) => {
                    reason = Some(why);
                    Err(Code::NOT_SUPPORTED)
                }
            };
            match self.streams.enqueue(launch_instrumented, |_| {}) {
                Err(code) if !code.is_sticky() => _ = reason.get_or_insert(UncheckedReason::Resources),
                status => {
                    self.reporter.count(Counter::LaunchesChecked);
                    return Ok(status?);
                }
            }
        }
        ::log::debug!("launch {number}: {} runs unchecked: {reason:?}", kernel.name);
        let record = record(None, Vec::new());
        self.history.lock().note_unchecked();
        let library = if reason == Some(UncheckedReason::NoPtx) { self.list_library_of(&record) } else { None };
        let launch_original = || self.launch_unchecked(&context, &record, (is_chosen, library), launcher, None);
        self.distrust_heap(&context);
        // The driver loads the original at its first launch, and waits for the device to do so.
        let is_busy = reason == Some(UncheckedReason::DeviceBusy);
        let status = if is_busy { self.contexts.waiting(launch_original) } else { launch_original() };
        let status = status.map_err(|code| self.kernels.explain_refusal(&context, Some(&kernel), &as_launched(), code));
        match reason {
            None => _ = self.reporter.count(Counter::LaunchesFiltered),
            // Refusing it is all the checking that it needs.
            Some(_) if matches!(&status, Err(Error::Refused(code, _)) if !code.is_sticky()) => {
                self.reporter.count(Counter::LaunchesChecked);
            }
            // The context had failed before, and the kernel has not run.
            Some(UncheckedReason::Resources) if matches!(&status, Err(Error::Refused(..))) => {}
            Some(_) if library.is_some() => _ = self.reporter.count(Counter::LaunchesWatched),
            Some(reason) => {
                self.reporter.unchecked(UncheckedSubject::Kernel(kernel.name.clone()), reason, &DEVICE_CHECKS)
            }
        }
        status
    }

    /// Without room for the cells of races, the kernel still gets its other checks.
    fn plan<'a>(
        &self,
        context: &'a Context,
        kernel: &Kernel,
        choice: Made<Choice>,
        without_races: impl FnOnce() -> Made<Choice>,
    ) -> Made<Plan<'a>> {
        match choice.and_then(|choice| self.equip(context, choice)) {
            Err(reason @ UncheckedReason::NoShadow) => {
                self.reporter.unchecked(UncheckedSubject::Kernel(kernel.name.clone()), reason, &[Check::Race]);
                self.equip(context, without_races()?)
            }
            plan => plan,
        }
    }

    /// A kernel without checks is about to run, which may free blocks and allocate others in their place.
    fn distrust_heap(&self, context: &Context) {
        let uses_heap = self.history.lock().uses_heap;
        if uses_heap && let Some(channel) = context.channel() {
            // It fails only in a context that has failed.
            let _ = self.contexts.within(context, || channel.set(self.driver, abi::STATE_HEAP_OUTDATED, 1));
        }
    }

    /// `table` and `tag` are those of [`abi::launch_argument`].
    fn start_instrumented(
        &self,
        context: &Context,
        record: &Arc<Record>,
        (table, tag): (u32, u32),
        launcher: &dyn LaunchCall,
    ) -> Status {
        let (loaded, pointers) = record.instrumented.as_ref().expect("the record of an instrumented launch");
        let mut history = self.history.lock();
        let id = history.remember(record).ok_or(Code::OUT_OF_MEMORY)?;
        history.add_unconfirmed(record);
        drop(history);
        if record.is_captured {
            for object in pointers.iter().filter_map(|pointer| pointer.object.as_ref()) {
                object.captured_by.lock().push((context.id, id));
            }
        }
        let bounds: Vec<_> = pointers.iter().map(|pointer| (pointer.bounds.clone(), pointer.policy)).collect();
        let ours = abi::launch_argument(id, table, tag, &bounds);
        let maps: Vec<u8> = record.maps.iter().flat_map(BoundMap::describe).collect();
        if !record.maps.iter().all(BoundMap::is_checked) {
            self.reporter.limit_hit(
                UncheckedSubject::Kernel(record.kernel.name.clone()),
                Limit::UnknownMap,
                &[Check::Memory],
            );
        }
        let ours = [&*ours, &*maps].into_iter().filter(|argument| !argument.is_empty());
        let theirs = loaded.instrumented.parameters.iter().map(|bytes| &record.arguments[bytes.clone()]);
        ::log::debug!("launch {}: {:?} is instrumented", record.number, record.request.shape(&record.kernel.name));
        context.has_parking_kernel.fetch_or(loaded.instrumented.parks, Relaxed);
        launcher.launch(loaded.function, &theirs.chain(ours).collect::<Vec<_>>())
    }

    fn launch_instrumented(
        &self,
        context: &Arc<Context>,
        record: &Arc<Record>,
        Plan { table, sharing, cells, .. }: Plan<'_>,
        launcher: &dyn LaunchCall,
    ) -> Status {
        let (loaded, _) = record.instrumented.as_ref().expect("the record of an instrumented launch");
        let tag = cells.as_ref().map(|(tag, _)| *tag);
        let launching = self.contexts.launching.read_recursive();
        self.contexts
            .waiting(|| self.start_instrumented(context, record, (table, tag.map_or(0, |tag| tag.number)), launcher))?;
        drop(cells);

        let Destination::Stream(stream) = record.request.destination else { return Ok(()) };
        let actor = Actor::Kernel(record.kernel.name.as_str().into());
        let estimated = || {
            let mut node = Node::new(actor.clone(), record.stack.clone());
            node.accesses = sharing.estimated_accesses();
            node
        };
        if record.is_captured {
            drop(launching);
            let mut node = estimated();
            node.needs.extend(
                record.kernel.source.as_ref().map(|(owner, _)| Need::of_handle(Sort::Module, owner.handle().0)),
            );
            self.streams.add_node(NodeOf::CapturedStream(stream), node);
            return Ok(());
        }
        let stream = self.contexts.stream(stream);
        let may_signal = sharing.may_signal(&loaded.instrumented);
        let writes = sharing.may_write_host_memory(&loaded.instrumented);
        self.contexts
            .in_flight
            .add(Some(stream), Unseen { writes, progress: !loaded.instrumented.tells_progress, end: may_signal });
        context.may_wait_for_host.fetch_or(may_signal, Relaxed);
        drop(launching);
        let accesses = match tag {
            Some(tag) if sharing.is_traced => self.accesses_of(context, (record, tag), &loaded.instrumented, &sharing),
            _ => Vec::new(),
        };
        let mut timeline = self.streams.timeline.lock();
        if may_signal {
            self.streams.lose_track(&mut timeline);
            timeline.gate(stream);
        }
        let name = timeline.name(stream);
        self.streams.estimate_work(&mut timeline, name, estimated);
        let stamp = self.streams.add_work(&mut timeline, stream, actor, || record.stack.clone(), accesses);
        // Until there are streams to race with, recording would only slow the program down.
        if !sharing.is_traced && !timeline.has_concurrency && !loaded.instrumented.global_uses.is_empty() {
            timeline.races.not_recorded(stamp);
        }
        Ok(())
    }

    /// Runs the launch of a graph, whose instrumented kernels search the latest table.
    pub fn launch_graph(&self, call: &Call, graph: Handle, stream: Handle, run: impl Fn() -> Status) -> Status {
        // It may wait for an interpreter's lock, so it comes before ours.
        let stack = call.stack();
        if let Err(code) = self.streams.check_graph(graph, &stack) {
            // As when a node faults, the error comes from a later call.
            if let Some(context) = self.contexts.current().filter(|_| !self.reporter.settings.keep_going) {
                self.contexts.fail(&context, code, None);
            }
            return Ok(());
        }
        if self.history.lock().has_captured() {
            self.history.lock().graph_launch = Some(stack.clone());
            if let Some(context) = self.contexts.current()
                && let Some(channel) = context.channel()
            {
                // With an old table, new objects are merely unknown.
                let _ = self.contexts.table(&context, channel, &context.shadows.lock());
            }
        }
        self.streams.timeline.lock().forget_events();
        self.streams.gate(stream);
        let run = || self.launch_graph_timed(graph, stream, &stack, &run);
        self.streams.enqueue_opaque(Some(stream), || self.launch_graph_marked(stack.clone(), stream, &run))
    }
}
