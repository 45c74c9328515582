//! Launches in a profile. Each runs as it is, and is timed. Before the first of a shape, its counted kernel runs on
//! memory that is then restored.

mod counts;
mod demands;
mod reach;
mod trial;

use super::{LaunchCall, Launcher, StackDetail};
use crate::contexts::Context;
use crate::history::Record;
use crate::kernels::{Kernel, Made};
use crate::log::DEVICE_CHECKS;
use crate::timing::Work;
use crate::{Destination, Handle, Request, Status};
use findings::{Counter, Dim3, HostStack, Launch, Measurement, Resources, SpanWork};
use findings::{UncheckedReason, UncheckedSubject, Uncounted};
use instrument::Survey;
use ptx_analysis::Places;
use rules::{FunctionAttribute, Result};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use trial::Failure;

/// A shape is counted again for other arguments, since those may decide the work. This is the most in all.
const MAX_TRIALS_OF_SHAPE: usize = 4;
/// Each one waits for the device, and takes a millisecond or more.
const MAX_TRIALS_OF_KERNEL: usize = 1024;

/// Stands for a kernel's name, which it cannot be.
const GRAPH: &str = "(graph)";

/// What all launches of one kernel share.
#[derive(Default)]
pub(crate) struct Profiled {
    /// Its `shared_bytes` are only the static part.
    resources: Option<Resources>,
    shapes: FxHashMap<(Dim3, Dim3, u32), Shape>,
    trials: usize,
    /// Why no further launch of it is tried.
    given_up: Option<Uncounted>,
    places: Places,
}

#[derive(Default)]
struct Shape {
    /// The arguments of its trials.
    tried: Vec<Vec<u8>>,
    is_counted: bool,
    failure: Option<Uncounted>,
}

fn failed(words: &str) -> Uncounted {
    Uncounted::Failed(words.into())
}

fn uncounted(reason: UncheckedReason) -> Uncounted {
    match reason {
        UncheckedReason::NoPtx => Uncounted::NoPtx,
        UncheckedReason::NotInstrumented(why) => Uncounted::Failed(why.trim_start_matches("it ").into()),
        UncheckedReason::DeviceBusy => failed("runs beside work that does not end"),
        _ => failed("does not fit the device with its counters"),
    }
}

impl Profiled {
    fn shape(&mut self, request: &Request) -> &mut Shape {
        self.shapes.entry((request.grid, request.block, request.dynamic_shared)).or_default()
    }

    /// Whether this launch is to be counted.
    fn begins_trial(&mut self, request: &Request, arguments: &[u8]) -> bool {
        if self.trials == MAX_TRIALS_OF_KERNEL {
            self.given_up.get_or_insert_with(|| failed(&format!("has had {MAX_TRIALS_OF_KERNEL} launches counted")));
        }
        let is_given_up = self.given_up.is_some();
        let tried = &mut self.shape(request).tried;
        if is_given_up || tried.len() == MAX_TRIALS_OF_SHAPE || tried.iter().any(|it| it == arguments) {
            return false;
        }
        tried.push(arguments.into());
        self.trials += 1;
        true
    }

    fn why_uncounted(&mut self, request: &Request) -> Option<Uncounted> {
        let given_up = self.given_up.clone();
        let shape = self.shape(request);
        if shape.is_counted { None } else { shape.failure.clone().or(given_up) }
    }
}

impl Launcher {
    pub(super) fn launch_profiled(
        &self,
        (context, kernel): (&Arc<Context>, &Arc<Kernel>),
        request: Request,
        call: &dyn LaunchCall,
        stack: &dyn Fn(StackDetail) -> HostStack,
    ) -> Result {
        self.timings.prepare(context);
        let is_chosen = kernel.is_selected && self.kernels.filter.takes_next();
        let stream = match request.destination {
            Destination::Stream(stream) if !self.contexts.is_captured(stream) => Some(stream),
            _ => None,
        };
        let number = self.reporter.count(Counter::LaunchesSeen);
        self.capture_if_chosen((context, kernel), &request, call, number, || stack(StackDetail::Arrays));
        self.history.lock().seen += 1;
        let record = |request, stack| Record {
            kernel: kernel.clone(),
            request,
            number,
            device: context.device,
            stack,
            is_captured: stream.is_none(),
            instrumented: None,
            arguments: Vec::new(),
            maps: Vec::new(),
        };
        let explain = |code| {
            self.kernels.explain_refusal(
                context,
                Some(kernel),
                &self.kernels.as_launched(context, kernel, request),
                code,
            )
        };
        let Some(stream) = stream.filter(|_| is_chosen) else {
            let record = Arc::new(record(request, stack(StackDetail::Native)));
            self.launch_unchecked(context, &record, (false, None), call, None).map_err(explain)?;
            if is_chosen {
                self.reporter.unchecked(
                    UncheckedSubject::Kernel(kernel.name.clone()),
                    UncheckedReason::OnlyTimed,
                    &DEVICE_CHECKS,
                );
            }
            self.reporter.count(if is_chosen { Counter::LaunchesWatched } else { Counter::LaunchesFiltered });
            return Ok(());
        };

        // This also loads the kernel, which its first launch would otherwise do while it is timed.
        let resources = self.resources(context, kernel, &request);
        let mut request = request;
        let mut surveyed = || {
            request = self.kernels.as_launched(context, kernel, request);
            self.surveyed(context, kernel, &request)
        };
        let is_new = kernel.source.is_some() && !kernel.prepared.lock().contains_key(&context.id);
        let survey = if is_new { self.timings.off_the_clock(surveyed) } else { surveyed() };
        let arguments = survey.as_ref().ok().and_then(|survey| call.arguments(&survey.parameters));
        let arguments = arguments.filter(|arguments| kernel.profiled.lock().begins_trial(&request, arguments));
        let detail = match (&survey, &arguments) {
            (Err(UncheckedReason::NoPtx), _) => StackDetail::Native,
            (_, None) => StackDetail::Lines,
            (_, Some(_)) => StackDetail::Arrays,
        };
        let stack = stack(detail);
        let mut is_checked = false;
        if let (Ok(survey), Some(arguments)) = (&survey, arguments) {
            let record = Record { arguments, ..record(request, stack.clone()) };
            is_checked = self.timings.off_the_clock(|| self.count(context, record, survey, &resources, call));
            // The launch has failed as the program's own would have, and a later call gets the error.
            if context.failure.get().is_some() {
                self.reporter.count(Counter::LaunchesChecked);
                return Ok(());
            }
        }
        let uncounted = match &survey {
            Ok(_) => kernel.profiled.lock().why_uncounted(&request),
            Err(reason) => Some(uncounted(reason.clone())),
        };
        if uncounted.is_some() && survey.as_ref().is_ok_and(|survey| survey.footprint.waits) {
            self.streams.gate(stream);
        }
        let record = Arc::new(record(request, stack));
        let library = if uncounted == Some(Uncounted::NoPtx) { self.list_library_of(&record) } else { None };
        let (subject, reason) = match uncounted {
            None => (UncheckedSubject::LaterLaunches, UncheckedReason::OnlyTimed),
            Some(Uncounted::NoPtx) => (UncheckedSubject::Kernel(kernel.name.clone()), UncheckedReason::NoPtx),
            Some(_) => (UncheckedSubject::Kernel(kernel.name.clone()), UncheckedReason::OnlyTimed),
        };
        let measurement = Some(Measurement { launch: record.launch(None), resources, seconds: 0.0, uncounted });
        let work = Work { what: SpanWork::Launch(kernel.name.clone()), measurement, is_asynchronous: true };
        self.history.lock().note_unchecked();
        self.launch_unchecked(context, &record, (true, library), call, Some(work)).map_err(explain)?;
        self.reporter.count(if is_checked { Counter::LaunchesChecked } else { Counter::LaunchesWatched });
        if !is_checked && library.is_none() {
            self.reporter.unchecked(subject, reason, &DEVICE_CHECKS);
        }
        Ok(())
    }

    fn surveyed(&self, context: &Context, kernel: &Kernel, request: &Request) -> Made<Arc<Survey>> {
        self.with_prepared(context, kernel, request, |prepared| self.kernels.survey(kernel, prepared))
    }

    /// Sends the launch's profile, and returns whether it has one.
    fn count(
        &self,
        context: &Arc<Context>,
        record: Record,
        survey: &Survey,
        resources: &Resources,
        call: &dyn LaunchCall,
    ) -> bool {
        let (kernel, request) = (record.kernel.clone(), record.request);
        let outcome = self.try_counted_kernel(context, record, survey, call);
        // Held until the event is out, since a later one may rely on the places that it names.
        let mut profiled = kernel.profiled.lock();
        match outcome {
            Ok(counts) => {
                let profile = counts.profile(&mut profiled.places, &self.place_numbers, resources, &context.model);
                self.reporter.send_with_stacks(findings::Event::Profiled(Box::new(profile)));
                profiled.shape(&request).is_counted = true;
                return true;
            }
            Err(Failure::OfLaunch(why)) => profiled.shape(&request).failure = Some(why),
            Err(Failure::OfKernel(why)) => profiled.given_up = Some(why),
        }
        false
    }

    fn resources(&self, context: &Context, kernel: &Kernel, request: &Request) -> Resources {
        let find = || {
            // Where it is not known how the program got the handle, it may be of either sort.
            let may_be_portable = kernel.is_portable || kernel.source.is_none();
            let function = may_be_portable.then(|| self.driver.function_of_kernel(kernel.handle).ok()).flatten();
            let attribute =
                |it| self.driver.attribute(function.unwrap_or(kernel.handle), it).map_or(0, |value| value as u32);
            Resources {
                registers: Some(attribute(FunctionAttribute::Registers)).filter(|&count| count > 0),
                shared_bytes: attribute(FunctionAttribute::StaticShared).into(),
                frame_bytes: attribute(FunctionAttribute::LocalBytes).into(),
                ..self.kernels.assembled_resources(context, kernel)
            }
        };
        let known = kernel.profiled.lock().resources.clone();
        let resources = known.unwrap_or_else(|| {
            let found = self.contexts.within(context, find);
            kernel.profiled.lock().resources.insert(found).clone()
        });
        Resources { shared_bytes: resources.shared_bytes + u64::from(request.dynamic_shared), ..resources }
    }

    /// Times a graph as a whole, unless the user has chosen launches.
    pub(super) fn launch_graph_timed(
        &self,
        graph: Handle,
        stream: Handle,
        stack: &HostStack,
        run: &dyn Fn() -> Status,
    ) -> Status {
        let settings = &self.reporter.settings;
        let is_timed = settings.profile && self.kernels.filter.takes_all() && !self.contexts.is_captured(stream);
        let Some(context) = self.contexts.current().filter(|_| is_timed) else { return run() };
        let (mut launch, uncounted) = (Launch::of_graph(stack.clone()), Some(failed("is timed as a whole")));
        launch.shape.kernel = GRAPH.into();
        let measurement = Some(Measurement { launch, uncounted, ..Measurement::default() });
        let is_asynchronous = !self.history.lock().waiting_graphs.contains(&graph);
        let work = Work { what: SpanWork::Launch(GRAPH.into()), measurement, is_asynchronous };
        let (status, has_waited) = self.timings.time(&context, stream, work, run);
        self.history.lock().waiting_graphs.extend(has_waited.then_some(graph));
        status
    }
}
