//! Notices that a kernel has logged something or has faulted, reports it, and fails the context.

mod assertions;
mod evidence;
mod faults;
mod monitor;
mod nonfatal;
mod numeric;
mod parked;
mod stalls;
mod unfinished;

pub(crate) use nonfatal::KnownRace;

use crate::contexts::{Channel, Context};
use crate::history::{History, Record};
use crate::kernels::Loaded;
use crate::{Awaited, Contexts, Destination, Driver, ObjectTable, Streams};
use evidence::Evidence;
use findings::{Check, DeviceProblem, Launch, Limit, StallEvidence, UncheckedReason, UncheckedSubject};
use host::Reporter;
use instrument::abi::{self, Entry, Tally};
use instrument::parking::Block;
use parking_lot::Mutex;
use rules::Code;
use rules::problems::{fault_in_run, sticky_code};
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Once};

pub(crate) const DEVICE_CHECKS: [Check; 6] =
    [Check::Memory, Check::Init, Check::Race, Check::Sync, Check::Hang, Check::Numeric];

pub struct LogReader {
    pub(crate) driver: &'static dyn Driver,
    pub(crate) reporter: &'static Reporter,
    pub(crate) objects: &'static ObjectTable,
    pub(crate) contexts: &'static Contexts,
    pub(crate) streams: &'static Streams,
    pub(crate) timings: &'static crate::timing::Timings,
    pub(crate) history: &'static Mutex<History>,
    pub(crate) monitor: Once,
    pub(crate) assertions: Mutex<assertions::Assertions>,
    /// Whether a launch has been blamed for a NaN or an infinity, which explains those that later ones store.
    pub(crate) has_bad_float: AtomicBool,
}

/// What can be done with the device while its log is read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Device {
    OutOfReach,
    /// Its memory can be read, and the program has waited for all work that is followed.
    WaitedFor,
    Idle,
}

/// What one launch has logged.
struct Logged {
    record: Arc<Record>,
    entries: Vec<Entry>,
    /// Empty if the device could not be asked.
    tallies: Vec<Tally>,
}

impl LogReader {
    pub(crate) fn start_monitor(&'static self) {
        self.monitor.call_once(|| platform::spawn("warpgrind-gpu", || self.watch()));
    }

    /// Goes before each launch of an instrumented kernel, with no lock held.
    pub(crate) fn prepare_for_launch(&'static self) {
        self.start_monitor();
        if self.history.lock().is_turning_over() {
            for context in self.contexts_with_entries() {
                self.report_log(&context, Device::OutOfReach);
            }
        }
    }

    fn contexts_with_entries(&self) -> Vec<Arc<Context>> {
        self.contexts
            .filtered(|context| context.failure.get().is_none() && context.channel().is_some_and(Channel::has_entries))
    }

    /// The number that the next launch will have at least.
    pub fn launches_so_far(&self) -> u64 {
        self.history.lock().unconfirmed.back().map_or(0, |record| record.number + 1)
    }

    /// The program has waited, and none of the launches `before` has failed.
    pub fn confirm(&self, awaited: Awaited, before: u64) {
        let (stream, device) = match awaited {
            Awaited::Event(_) => return,
            Awaited::Stream(handle) => (Some(Destination::Stream(handle)), Some(self.contexts.stream(handle).device)),
            Awaited::Context(context) => (None, self.streams.device_of(context)),
        };
        let is_covered = |record: &Record| {
            stream.is_none_or(|it| it == record.request.destination) && device.is_none_or(|it| it == record.device)
        };
        self.history
            .lock()
            .unconfirmed
            .retain(|record| record.is_captured || record.number >= before || !is_covered(record));
    }

    /// `fault` is what the calling thread's context has just answered.
    pub fn collect(&self, fault: Option<Code>) {
        let pending = if self.contexts.is_capturing() { Vec::new() } else { self.contexts_with_entries() };
        for context in &pending {
            // A kernel that has left only non-fatal entries goes on, and may be waiting for the host.
            if context.channel().is_some_and(Channel::has_faults) {
                self.contexts.within(context, || {
                    let status = self.driver.synchronize();
                    self.report_log(context, if status.is_ok() { Device::Idle } else { Device::OutOfReach });
                });
            } else if fault.is_some() {
                self.report_log(context, Device::OutOfReach);
            } else if self.streams.timeline.lock().is_idle() {
                // The log can start afresh only while no instrumented kernel runs or is being launched.
                let no_launch = self.contexts.launching.try_write();
                let is_idle = no_launch.is_some() && self.contexts.in_flight.is_empty();
                let device = if is_idle { Device::Idle } else { Device::WaitedFor };
                self.contexts.within(context, || self.report_log(context, device));
            }
        }
        if let Some((code, context)) = fault.and_then(|code| Some((code, self.contexts.current()?))) {
            self.report_fault(&context, code);
        }
    }

    /// Waits for the instrumented kernels that are still running, since the program is about to end them.
    pub fn finish(&self) {
        self.streams.timeline.lock().assume_all_done();
        self.timings.finish();
        self.finish_marked();
        let running: Vec<_> =
            self.history.lock().unconfirmed.iter().filter(|it| it.instrumented.is_some()).cloned().collect();
        if self.contexts.is_capturing() || running.is_empty() {
            return self.collect(None);
        }
        let _in_call = self.contexts.in_flight.enter_call();
        let contexts = self.contexts.all();
        for context in contexts.iter().filter(|context| context.channel().is_some() && context.failure.get().is_none())
        {
            let Some(status) = self.contexts.settle_patiently(context) else {
                self.report_log_unaided(context);
                if context.failure.get().is_some() {
                    continue;
                }
                for record in &running {
                    let kernel = UncheckedSubject::Kernel(record.kernel.name.clone());
                    self.reporter.unchecked(kernel, UncheckedReason::LeftRunning, &DEVICE_CHECKS);
                }
                continue;
            };
            self.contexts.within(context, || self.collect(status.err().filter(|code| code.is_sticky())));
        }
        self.history.lock().unconfirmed.retain(|record| record.is_captured);
    }

    /// A program may end before it has met the error of a launch without checks.
    fn finish_marked(&self) {
        let is_busy = |context: &Context| context.failure.get().is_none() && context.has_marked_work();
        for context in self.contexts.filtered(is_busy) {
            if !self.contexts.is_capturing()
                && let Some(Err(code)) = self.contexts.settle_briefly(&context)
                && code.is_sticky()
            {
                self.contexts.within(&context, || self.collect(Some(code)));
            }
        }
    }

    /// Forgets what a kernel has logged, which has run alone.
    pub(crate) fn discard(&self, channel: &Channel, loaded: &Loaded) {
        if channel.has_entries() {
            channel.take_entries();
            self.take_tallies(channel, loaded);
            // It fails only in a context that has failed.
            let _ = channel.set(self.driver, abi::STATE_LOG_LENGTH, 0);
        }
    }

    /// Reports what has been logged, without a call of the driver.
    fn report_log_unaided(&self, context: &Context) {
        self.report_log(context, Device::OutOfReach);
    }

    fn report_log(&self, context: &Context, device: Device) {
        let Some(channel) = context.channel() else { return };
        let _reading = channel.reading.lock();
        let (entries, is_full) = channel.take_entries();
        let mut launches = self.by_launch(entries);
        if device != Device::OutOfReach {
            self.add_tallies(channel, &mut launches);
        }
        for Logged { record, entries, tallies } in launches {
            if context.failure.get().is_none() {
                self.report_launch(context, &record, &entries, &tallies, None);
            }
        }
        if is_full && context.failure.get().is_none() {
            self.reporter.unchecked(
                UncheckedSubject::LaterLaunches,
                UncheckedReason::LogFull,
                &[Check::Init, Check::Race, Check::Sync, Check::Numeric],
            );
        }
        if device == Device::Idle {
            // It fails only in a context that has failed.
            let _ = channel.set(self.driver, abi::STATE_LOG_LENGTH, 0);
        }
    }

    /// In the order of each launch's first entry.
    fn by_launch(&self, entries: Vec<Entry>) -> Vec<Logged> {
        let (mut launches, mut indices) = (Vec::new(), FxHashMap::default());
        for entry in entries {
            let index = *indices.entry(entry.launch).or_insert_with(|| {
                let record = self.history.lock().by_id(entry.launch).cloned()?;
                launches.push(Logged { record, entries: Vec::new(), tallies: Vec::new() });
                Some(launches.len() - 1)
            });
            match index {
                Some(index) => launches[index].entries.push(entry),
                None => self.reporter.limit_hit(UncheckedSubject::Program, Limit::ForgottenLaunches, &DEVICE_CHECKS),
            }
        }
        launches
    }

    /// A variant's tallies cover all of its launches. The first of them gets what the others' entries leave.
    fn add_tallies(&self, channel: &Channel, launches: &mut [Logged]) {
        let mut firsts = FxHashMap::default();
        for index in 0..launches.len() {
            let Some((loaded, _)) = &launches[index].record.instrumented else { continue };
            let first = *firsts.entry(Arc::as_ptr(loaded)).or_insert(index);
            if first == index {
                launches[index].tallies = self.take_tallies(channel, loaded);
                continue;
            }
            let (earlier, later) = launches.split_at_mut(index);
            for entry in &later[0].entries {
                if let Some(tally) = earlier[first].tallies.get_mut(entry.site as usize) {
                    tally.count = tally.count.saturating_sub(1);
                }
            }
        }
    }

    /// Reads how often each site has offended, and starts the tallies afresh.
    fn take_tallies(&self, channel: &Channel, loaded: &Loaded) -> Vec<Tally> {
        let mut sites = vec![0; loaded.instrumented.sites.len() * abi::SITE_BYTES as usize];
        let mut exchange = || {
            self.driver.read(channel.stream, loaded.sites, &mut sites)?;
            let tallies = abi::take_tallies(&mut sites);
            self.driver.write(channel.stream, loaded.sites, &sites).map(|()| tallies)
        };
        exchange().unwrap_or_default()
    }

    /// Does nothing if the original ran. `stall` is why the threads in loops were stopped.
    fn with_evidence(
        &self,
        context: &Context,
        record: &Record,
        stall: StallEvidence,
        report: impl FnOnce(&Evidence<'_>, &Launch),
    ) {
        let Some((loaded, pointers)) = &record.instrumented else { return };
        let launch = record.launch(self.history.lock().graph_launch.clone());
        let is_tally_its_own = self.history.lock().is_latest_of_kernel(record);
        let stack_limit = context.stack_limit.lock().map_or(0, |limit| limit.asked);
        let required_cluster = record.kernel.directives.get().and_then(|it| it.as_ref()?.reqnctapercluster);
        let is_its_own =
            |block: &&Block| self.history.lock().by_id(block.launch).is_some_and(|it| it.number == record.number);
        let parked: Vec<_> = context.deadlock.get().into_iter().flatten().filter(is_its_own).collect();
        let evidence = Evidence {
            instrumented: &loaded.instrumented,
            module: &|| record.module(),
            arguments: &record.arguments,
            pointers,
            maps: &record.maps,
            parked: &parked,
            object_around: &|address| self.objects.around(address),
            is_host_memory: &|address| self.driver.is_host_memory(address),
            stall,
            stack_limit,
            shape: &launch.shape,
            cluster: record.request.mode.cluster.or(required_cluster),
            is_tally_its_own,
            follows_bad_float: self.has_bad_float.load(Relaxed),
            variable: &|name| loaded.address_of(name),
        };
        report(&evidence, &launch);
    }

    /// `fault` is the hardware's own code, if it has ended the context.
    fn report_launch(
        &self,
        context: &Context,
        record: &Record,
        entries: &[Entry],
        tallies: &[Tally],
        fault: Option<Code>,
    ) {
        let Some((loaded, _)) = &record.instrumented else { return };
        let (stall, spares_display) = match self.contexts.budget(context) {
            Some((budget, spares)) if context.deadlock.get().is_none() => {
                (StallEvidence::Timeout { milliseconds: budget.as_millis() as u64 }, spares)
            }
            _ => (StallEvidence::Proof, false),
        };
        self.with_evidence(context, record, stall, |evidence, launch| {
            let keep_going = self.reporter.settings.keep_going && fault.is_none();
            let found = evidence.findings(entries, tallies, keep_going, &mut loaded.races.lock());
            let kernel = || UncheckedSubject::Kernel(launch.shape.kernel.clone());
            for (reason, checks) in found.gaps {
                self.reporter.unchecked(kernel(), reason, checks);
            }
            for defect in found.defects {
                self.has_bad_float.fetch_or(matches!(defect.problem, DeviceProblem::BadFloat(_)), Relaxed);
                let code = fault_in_run(&defect.problem, keep_going).map(sticky_code);
                if spares_display && matches!(defect.problem, DeviceProblem::Stall(_)) {
                    self.reporter.unchecked(kernel(), UncheckedReason::SparedDisplay, &Check::ALL);
                } else if matches!(defect.problem, DeviceProblem::Race(_))
                    && record.library(self.reporter).is_some_and(rules::libraries::is_closed)
                {
                    // NVIDIA's own kernels rely on more order than the PTX model gives, as cuSOLVER's LU does.
                    self.reporter.unchecked(kernel(), UncheckedReason::UnfollowedOrder, &[Check::Race]);
                } else {
                    self.reporter.device_defect(launch, defect);
                }
                if let Some(code) = code {
                    self.contexts.fail(context, fault.unwrap_or(code), Some(record.number));
                }
            }
        });
    }
}
