//! Kernel launches.

use super::contexts::{Fault, HEAP_LIMIT, HostThread, PENDING_LAUNCH_LIMIT, STACK_LIMIT};
use super::counting::Profiled;
use super::debugged::Driven;
use super::dependent::Ended;
use super::handles::{ContextHandle, EventHandle, FunctionHandle, StreamHandle};
use super::nested::Nest;
use super::queue::{Job, Locked};
use super::repeats::{Attempt, Circumstances, Effects, Plan};
use super::replay::Candidate;
use super::timeline::Deed;
use super::work::Work;
use super::{DeviceCode, LaunchAttributes, Runtime, Session, State};
use checks::{CheckedLaunch, Footprint, Footprints, Outcome, Selection};
use findings::{
    Check, Counter, DeviceDefect, DeviceLaunch, Dim3, FatalError, HostProblem, LaunchLimit, LaunchShape, StallEvidence,
    Stats,
};
use hardware::{Attribute, DeviceModel};
use host::order::{Access, Bytes};
use host::{Output, Watched};
use parking_lot::MutexGuard;
use rules::{Code, Error, KernelLimits, LaunchMode, Result};
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Instant;
use vgpu::{Failure, Kernel, LaunchRequest, LaunchState, Progress};

const REPEATS: &str = "looking for repeats";
const HAS_FINDINGS: &str = "has findings, or was not checked in full";

/// A launch as the program asks for it.
#[derive(Clone, Copy, Debug)]
pub struct KernelCall {
    pub function: FunctionHandle,
    pub grid: Dim3,
    pub block: Dim3,
    pub dynamic_shared: u64,
    pub mode: LaunchMode,
    /// CUDA 12's runtime has another code for a bad grid or block, and launches only on the thread's own device.
    pub is_from_cuda_12: bool,
}

/// A launch that is within the device's limits.
#[derive(Clone)]
pub struct Launch {
    pub asked: KernelCall,
    /// The same, but with the grid and the block that really run, which `__block_size__` changes.
    pub(super) call: KernelCall,
    /// Where the kernel was loaded. A graph may be launched on a stream of another device.
    pub(super) context: ContextHandle,
    pub(super) name: Arc<str>,
    pub(super) kernel: Kernel,
    /// The kernel's code, for a capture. A replay has none.
    pub(super) code: Option<Arc<DeviceCode>>,
    pub(super) arguments: Vec<u8>,
    pub(super) argument_addresses: OnceLock<Vec<u64>>,
    pub(super) cluster: Dim3,
    pub(super) resident_blocks: u32,
    pub(super) matches_filter: bool,
    pub(super) may_use_heap: bool,
    /// It may start before the kernel that precedes it has ended.
    pub(super) starts_early: bool,
    pub(super) profiled: Arc<Profiled>,
    pub(super) thread: HostThread,
    /// Empty unless it is a child grid.
    pub(super) launched_by: Arc<[DeviceLaunch]>,
}

pub(super) struct Running {
    pub checked: Driven,
    launch: Arc<Launch>,
    pub number: u64,
    job: Job,
    /// Set if the launch is to be captured should it fail.
    candidate: Option<Candidate>,
    /// Set if later launches may be compared with it. It has the time at which the run began.
    attempt: Option<(Attempt, Instant)>,
    /// It counts as checked only once it has ended, since the run stops at that count.
    counts_at_end: bool,
}

struct Observed {
    runtime: &'static Runtime,
    launch: Arc<Launch>,
    number: u64,
    job: Job,
    state: Arc<LaunchState>,
    is_checked_for_hangs: bool,
}

impl Watched for Observed {
    fn kernel(&self) -> &str {
        &self.launch.name
    }

    fn blocks(&self) -> (u64, u64) {
        (self.state.control.blocks_done(), volume(self.launch.call.grid))
    }

    fn interrupt(&self) {
        self.state.control.interrupt();
    }

    fn time_out(&self, milliseconds: u64) {
        if self.is_checked_for_hangs {
            self.state.stall(StallEvidence::Timeout { milliseconds });
        }
    }

    fn position(&self) -> Option<(findings::Launch, DeviceDefect)> {
        let defect = checks::position(&self.state)?;
        Some((self.launch.described(self.runtime, self.number, &self.job), defect))
    }
}

fn volume(size: Dim3) -> u64 {
    size.into_iter().map(u64::from).product()
}

fn shape_of(call: &KernelCall, kernel: String) -> LaunchShape {
    LaunchShape { kernel, grid: call.grid, block: call.block, dynamic_shared: call.dynamic_shared }
}

impl KernelCall {
    /// How many of its blocks the device holds at once.
    pub(super) fn resident_blocks(&self, model: &DeviceModel, limits: &KernelLimits) -> u32 {
        let resident = rules::blocks_per_multiprocessor(model, limits, volume(self.block) as u32, self.dynamic_shared);
        resident.max(1) * model.limit(Attribute::MULTIPROCESSORS)
    }
}

impl Launch {
    fn described(&self, runtime: &Runtime, number: u64, job: &Job) -> findings::Launch {
        let (pointers, pointer_offsets) = runtime.pointers_of(self).unzip();
        findings::Launch {
            number,
            shape: self.shape(),
            stack: job.task.stack.clone(),
            graph_launch: job.graph_launch.as_ref().map(|graph| graph.stack.clone()),
            pointers,
            pointer_offsets,
            argument_sizes: self.kernel.parameters().iter().map(|bytes| bytes.len() as u32).collect(),
            launched_by: self.launched_by.to_vec(),
        }
    }

    pub(super) fn shape(&self) -> LaunchShape {
        shape_of(&self.call, self.name.to_string())
    }
}

impl Session<'_> {
    /// `read_arguments` gets the place of each argument, and the buffer to fill.
    pub fn prepare_launch(
        &mut self,
        asked: KernelCall,
        read_arguments: impl FnOnce(&[Range<usize>], &mut [u8]) -> Result,
    ) -> Result<Work> {
        let model = &self.runtime.model;
        let limits = &asked.mode.applied_to(model, &self.kernel_limits(asked.function)?);
        let (device, elsewhere) = self.limits_elsewhere(asked.function)?;
        let function = self.function(asked.function)?;
        let (grid, block) = rules::launched_shape(&function.kernel.function().directives, asked.grid, asked.block);
        let call = KernelCall { grid, block, ..asked };
        let refuse = |code: Code, limit| {
            let code =
                if code == Code::INVALID_CONFIGURATION && !call.is_from_cuda_12 { Code::INVALID_VALUE } else { code };
            code.because(HostProblem::LaunchConfig { launch: shape_of(&call, function.name.to_string()), limit })
        };
        if !function.runs_on(model) {
            let limit = LaunchLimit::Architecture { device: model.architecture(), built_for: vec![function.target] };
            return Err(refuse(Code::NO_KERNEL_IMAGE, limit));
        }
        if call.mode.cooperative && model.limit(Attribute::COOPERATIVE_LAUNCH) == 0 {
            return Err(Code::NOT_SUPPORTED
                .as_it(format_args!("asks for a cooperative launch, which the {} lacks", model.name)));
        }
        let shape = shape_of(&call, String::new());
        if let Err((code, limit)) = rules::check_launch(model, limits, &shape, call.mode) {
            let fits = |limits: &KernelLimits| {
                rules::check_launch(model, &call.mode.applied_to(model, limits), &shape, call.mode).is_ok()
            };
            let set_on = elsewhere.iter().find(|(_, limits)| fits(limits)).map(|&(device, _)| device);
            return Err(refuse(code, rules::blame_attribute(limit, device, set_on)));
        }
        let mut arguments = vec![0; function.kernel.parameter_bytes()];
        read_arguments(function.kernel.parameters(), &mut arguments)?;
        Ok(Work::Launch(Arc::new(Launch {
            asked,
            call,
            context: function.context,
            name: function.name.clone(),
            kernel: function.kernel.clone(),
            code: Some(function.code.clone()),
            arguments,
            argument_addresses: OnceLock::new(),
            cluster: call.mode.cluster.or(limits.required_cluster).unwrap_or([1; 3]),
            resident_blocks: call.resident_blocks(model, limits),
            matches_filter: function.matches_filter,
            may_use_heap: function.may_use_heap,
            profiled: function.profiled.clone(),
            starts_early: false,
            thread: HostThread::current(),
            launched_by: Arc::default(),
        })))
    }

    /// Refuses only what is wrong with the block's dimensions.
    pub fn check_block_shape(&mut self, call: KernelCall) -> Result {
        match self.prepare_launch(call, |_, _| Ok(())) {
            Err(Error::Refused(Code::LAUNCH_OUT_OF_RESOURCES | Code::INVALID_CLUSTER_SIZE, _)) => Ok(()),
            result => result.map(drop),
        }
    }

    /// A kernel runs in the context of its stream, and a function only on a stream of its own context.
    pub fn launch(
        &mut self,
        stream: StreamHandle,
        call: KernelCall,
        attributes: &LaunchAttributes,
        read_arguments: impl FnOnce(&[Range<usize>], &mut [u8]) -> Result,
    ) -> Result {
        let stream = self.stream_for_work(stream)?;
        if !call.is_from_cuda_12 {
            self.context = self.state.streams[stream].context;
        }
        self.flush_printed(self.context);
        let context = self.function(call.function)?.context;
        // Loading the function may have let another thread destroy the stream.
        self.state.streams.get(stream)?;
        self.require_context(stream, "a kernel", context)?;
        for (event, flags) in attributes.events() {
            self.check_launch_event(EventHandle(event), flags)?;
        }
        let work = self.prepare_launch(call, read_arguments);
        if work.is_err() {
            self.invalidate_capture_of(stream);
        }
        match self.submit_to(stream, work?.starting_early(attributes.may_start_early()))? {
            Some(work) => self.tell_of_dropped_launches(&work)?,
            None => self.annotate_captured_launch(stream, attributes),
        }
        // Such an event may fire before the kernel has ended, but need not.
        for (event, flags) in attributes.events() {
            self.record_event(EventHandle(event), stream, flags != 0)?;
        }
        Ok(())
    }

    /// The function and the context of a node's launch, as the Driver API gives them.
    pub fn function_and_context_of(&mut self, launch: &Launch) -> (FunctionHandle, ContextHandle) {
        (self.state.function_bindings.bind(launch.context, launch.asked.function), launch.context)
    }
}

impl Runtime {
    pub(super) fn start_launch(&'static self, state: &mut Locked, launch: Arc<Launch>, job: Job) {
        let number = self.reporter.count(Counter::LaunchesSeen);
        let is_chosen = launch.matches_filter && self.filter.takes_next();
        let counts_at_end = is_chosen && self.reporter.settings.stop_after.is_some();
        if !counts_at_end {
            self.reporter.count(if is_chosen { Counter::LaunchesChecked } else { Counter::LaunchesFiltered });
        }
        let selection = self.selection(state, &launch, &job, is_chosen);
        let is_counted = is_chosen && self.is_counting();
        if selection.race && selection.footprints != Footprints::All {
            self.races.lock().not_recorded(job.operation.stamp);
        }
        log::debug!("launch {number}: {:?} with {selection:?}", launch.shape());
        let context = &state.contexts[job.context];
        let (device, KernelCall { grid, block, dynamic_shared, mode, .. }) = (context.device as usize, launch.call);
        let limits = [STACK_LIMIT, HEAP_LIMIT].map(|limit| context.limits[limit]);
        let candidate = if self.reporter.wants_capture() {
            self.capture_if_chosen(
                &launch,
                Candidate { journal: Arc::default(), number, stack: job.task.stack.clone(), limits },
            )
        } else {
            None
        };
        let (reach, stack_limit) = (state.reach_of(launch.context, launch.thread), limits[0]);
        let gpu = self.gpu(&mut state.devices[device]);
        let solitude = state.queue.solitude().filter(|_| self.skips_repeats() && candidate.is_none());
        let plan = solitude.map(|solitude| {
            let circumstances =
                Circumstances { selection, is_counted, stack_limit, numeric_state: gpu.numeric_state() };
            let plan = || state.repeats.plan(&launch, circumstances, (&self.memory, &reach), solitude);
            self.reporter.timed(Some(&launch.name), REPEATS, plan)
        });
        let attempt = match plan {
            Some(Plan::Skip(effects)) => {
                gpu.skip_launch(effects.cycles);
                if counts_at_end {
                    self.reporter.count(Counter::LaunchesChecked);
                }
                return self.finish_repeat(state, (&launch, number), &job, &effects);
            }
            Some(Plan::Run(attempt)) => Some((attempt, Instant::now())),
            None => None,
        };
        let request = LaunchRequest {
            kernel: launch.kernel.clone(),
            grid,
            block,
            cluster: launch.cluster,
            dynamic_shared: dynamic_shared as u32,
            arguments: launch.arguments.clone(),
            cooperative: mode.cooperative,
            resident_blocks: launch.resident_blocks,
            stack_limit,
            reach,
            journal: candidate.as_ref().map(|candidate| candidate.journal.clone()),
            is_stepped: false,
            device: (launch.kernel.calls_device_runtime()).then(|| {
                Arc::new(super::children::Device {
                    runtime: self,
                    code: launch.code.clone(),
                    graph: job.graph_launch.clone(),
                }) as _
            }),
        };
        let (progress, checked) = MutexGuard::unlocked(state, || {
            let debugged = self.debugged(&gpu, &request, selection, || launch.described(self, number, &job));
            let mut checked = debugged.unwrap_or_else(|| {
                let plan = is_counted.then(|| self.counting_plan(&launch.profiled, &launch.shape()));
                let new = || CheckedLaunch::counted(&gpu, request, selection, plan);
                let checked = self.reporter.timed(Some(&launch.name), "starting launches", new);
                let (launch, job, state) = (launch.clone(), job.clone(), checked.state().clone());
                let observed =
                    Observed { runtime: self, launch, number, job, state, is_checked_for_hangs: selection.hang };
                self.watch.begin(number, Arc::new(observed));
                Driven::Freely(checked)
            });
            (self.reporter.timed(Some(&launch.name), "running kernels", || checked.run()), checked)
        });
        let attempt = attempt.filter(|_| progress == Progress::Finished);
        let running = Running { checked, launch, number, job, candidate, attempt, counts_at_end };
        match progress {
            Progress::Finished => self.finish_launch(state, running),
            Progress::Waiting { host_visible, .. } => {
                if host_visible {
                    // A kernel that listens to the host may have told it that the work before it is done.
                    let operation = &running.job.operation;
                    self.races.lock().host_may_know(&operation.clock.before(operation.stamp));
                }
                self.park(state, running)
            }
        }
    }

    pub(super) fn skips_repeats(&self) -> bool {
        let settings = &self.reporter.settings;
        !settings.run_repeats && !settings.is_debugged
    }

    /// Does all that the launch would have done besides changing memory.
    fn finish_repeat(&self, state: &mut Locked, (launch, number): (&Launch, u64), job: &Job, effects: &Effects) {
        log::debug!("launch {number} repeats an earlier one");
        self.reporter.count(Counter::LaunchesRepeated);
        self.reporter.add_stats(Some(&launch.name), Stats { repeated: 1, ..Stats::of_launch() });
        let described = || launch.described(self, number, job);
        self.unfilled.note(&effects.unfilled, launch, described);
        let device = state.contexts[job.context].device;
        let told =
            effects.counted.as_ref().map(|it| self.report_counts(&launch.profiled, described(), device, it, true));
        self.spend(state, job, Deed::Launch(told.as_ref()));
        self.finish_well(state, job, launch, effects.footprints.clone(), effects.has_waited_first);
    }

    /// Compares what a launch has touched with all other work, and lets later work begin.
    fn finish_well(
        &self,
        state: &mut Locked,
        job: &Job,
        launch: &Launch,
        footprints: Vec<Footprint>,
        has_waited_first: bool,
    ) {
        self.compare_with_ancestors(state, job, launch, &footprints);
        let (starts_early, triggers) = (launch.starts_early, launch.kernel.triggers());
        self.compare_with_prerequisites(
            state,
            job,
            &Ended { starts_early, triggers, has_waited_first, footprints: &footprints },
        );
        self.finish(state, job, footprints.into_iter().map(access_of).collect());
    }

    fn selection(&self, state: &State, launch: &Launch, job: &Job, is_chosen: bool) -> Selection {
        let has = |check| is_chosen && self.reporter.settings.has(check);
        let footprints = match has(Check::Race) {
            true if state.may_run_concurrently || state.devices.len() > 1 => Footprints::All,
            true if launch.kernel.launches() || state.queue.nests.contains_key(&job.operation.stamp.chain) => {
                Footprints::All
            }
            true if platform::threads::may_have_rivals() => Footprints::All,
            true if launch.starts_early || launch.kernel.triggers() => Footprints::All,
            true if self.reporter.platform.may_make_unordered_stream() => Footprints::All,
            true if state.has_host_visible => Footprints::HostVisible,
            _ => Footprints::None,
        };
        let [memory, init, race, sync, hang, numeric] =
            [Check::Memory, Check::Init, Check::Race, Check::Sync, Check::Hang, Check::Numeric].map(has);
        Selection { memory, init, race, sync, hang, numeric, footprints, starts_early: launch.starts_early }
    }

    pub(super) fn finish_launch(
        &self,
        state: &mut Locked,
        Running { checked, launch, number, job, candidate, attempt, counts_at_end }: Running,
    ) {
        let described = || launch.described(self, number, &job);
        let device = state.contexts[job.context].device;
        let (mut outcome, unfilled, mut obstacle, counted, told) = MutexGuard::unlocked(state, || {
            let ended = checked.state();
            let mut outcome =
                self.reporter.timed(Some(&launch.name), "finishing launches' checks", || checked.finish());
            let outputs = ended.iter().flat_map(|ended| ended.unfilled_outputs());
            let unfilled: Vec<_> = outputs.map(|(offset, object)| (offset, Arc::downgrade(object))).collect();
            self.unfilled.note(&unfilled, &launch, described);
            let obstacle = obstacle_to_skipping(&outcome);
            let has_failed =
                outcome.defects.iter().any(|defect| defect.problem.severity() == findings::Severity::Error);
            if has_failed && let Some(candidate) = &candidate {
                self.capture(&launch, candidate);
            }
            for mut defect in outcome.defects.drain(..) {
                self.notice_stand_in(&launch, &mut defect.problem);
                self.temporaries.report(self.reporter, described(), defect);
            }
            for gap in &outcome.gaps {
                let subject = findings::UncheckedSubject::Kernel(launch.kernel.name().into());
                self.reporter.limit_hit(subject, gap.limit, gap.checks);
            }
            let counted =
                outcome.counts.take().and_then(|counts| self.join_counts(&launch.profiled, &launch.shape(), counts));
            let has_ended_well = outcome.failure.is_none();
            let told = counted
                .as_ref()
                .map(|it| self.report_counts(&launch.profiled, described(), device, it, has_ended_well));
            self.watch.end(number);
            log::debug!("launch {number} has ended");
            (outcome, unfilled, obstacle, counted, told)
        });
        if counts_at_end {
            self.reporter.count(Counter::LaunchesChecked);
        }
        self.spend(state, &job, Deed::Launch(told.as_ref()));
        if let Some((attempt, start)) = attempt {
            if told.is_some_and(|told| told.passes_watchdog) {
                obstacle = Some(HAS_FINDINGS);
            } else if state.queue.solitude() != Some(attempt.solitude) {
                obstacle = obstacle.or(Some("overlapped other work"));
            }
            if attempt.is_repeat && self.reporter.settings.stats {
                let why = obstacle.unwrap_or("found memory changed, or not known to be the same");
                outcome.stats.add_slow_path(format!("a repeated launch was run, since it {why}"), 1);
            }
            let effects = obstacle.is_none().then(|| Effects {
                footprints: outcome.footprints.clone(),
                has_waited_first: outcome.has_waited_first,
                counted,
                unfilled,
                cycles: outcome.usage.cycles,
                time: start.elapsed(),
            });
            let remember = || state.repeats.remember(launch.clone(), attempt, &outcome.usage, effects);
            self.reporter.timed(Some(&launch.name), REPEATS, remember);
        }
        self.reporter.add_stats(Some(&launch.name), Stats { launches: 1, ..std::mem::take(&mut outcome.stats) });
        if !outcome.assert_messages.is_empty() {
            self.reporter.platform.print(Output::Error, &outcome.assert_messages);
        }
        if launch.may_use_heap {
            self.note_heap_origins(state, device as usize, &job.task.stack);
        }
        if let Some(graph) = &job.graph_launch {
            for (&handle, &value) in &outcome.conditions {
                graph.set_condition(handle, value);
            }
        }
        if let Some(children) = outcome.children.take().filter(|_| outcome.failure.is_none()) {
            // Each ancestor of a grid is a pending launch.
            let depth = state.queue.nests.get(&job.operation.stamp.chain).map_or(0, Nest::depth);
            if depth as u64 >= state.contexts[job.context].limits[PENDING_LAUNCH_LIMIT] {
                let what = "a nesting of grids that is deeper than `cudaLimitDevRuntimePendingLaunchCount`".into();
                outcome.failure =
                    Some(Failure::Unsupported { what, place: children.parent.place(children.grids[0].site) });
            } else {
                self.open_children(state, &job, &launch, children);
            }
        }
        let context = &mut state.contexts[job.context];
        context.printed.extend(outcome.printed);
        let Some(failure) = outcome.failure else {
            return self.finish_well(state, &job, &launch, outcome.footprints, outcome.has_waited_first);
        };
        match sticky_code(failure, described) {
            Ok(code) => {
                context.fault.get_or_insert(Fault { code, launch: Some(number), is_seen: false });
                self.finish(state, &job, Vec::new());
            }
            Err(fatal) => {
                self.reporter.platform.print(Output::Standard, &std::mem::take(&mut context.printed));
                self.reporter.cannot_serve(fatal, job.task.stack.clone());
                self.drop_launch(state, &job);
            }
        }
    }
}

/// Why a launch like this one must run again whatever memory holds, in words that can follow "it".
fn obstacle_to_skipping(outcome: &Outcome) -> Option<&'static str> {
    if outcome.has_violations || !outcome.defects.is_empty() || !outcome.gaps.is_empty() || outcome.failure.is_some() {
        Some(HAS_FINDINGS)
    } else if !outcome.printed.is_empty() {
        Some("prints")
    } else {
        outcome.usage.other_input
    }
}

fn access_of(Footprint { object, writes, strong, system, bytes, sites, .. }: Footprint) -> Access {
    let bytes = Bytes::Kernel(bytes, Arc::new(move |offset| sites.place_of(offset)));
    Access { object, writes, strong, signals: system, bytes }
}

fn sticky_code(failure: Failure, launch: impl FnOnce() -> findings::Launch) -> std::result::Result<Code, FatalError> {
    Ok(match failure {
        Failure::Fault(fault) => rules::problems::sticky_code(fault),
        Failure::Unsupported { what, place } => {
            return Err(FatalError::UnsupportedInstruction { what, place, launch: launch().into() });
        }
        Failure::Internal(detail) => return Err(FatalError::Internal { detail }),
    })
}
