//! Notices that a kernel has logged something or has faulted, reports it, and fails the context.

use super::context::{Channel, Context, Failure};
use super::launch::Record;
use super::verdict::Evidence;
use super::{Backend, DEVICE_CHECKS};
use crate::{Api, Code};
use findings::{
    Check, DeviceDefect, DeviceFrame, DevicePlace, DeviceProblem, Launch, StallEvidence, UncheckedReason,
    UncheckedSubject,
};
use instrument::abi::{self, Entry, Tally};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Whether the code means that a kernel has ended its context.
pub fn is_fault(code: Code) -> bool {
    matches!(code.0, 700 | 702 | 710 | 714..=719)
}

/// What can be done with the device while its log is read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Device {
    OutOfReach,
    /// Its memory can be read, and the program has waited for all work that is followed.
    WaitedFor,
    Idle,
}

impl Backend {
    /// `fault` is what the calling thread's context has just answered.
    pub(super) fn collect(&self, fault: Option<Code>) {
        let has_entries =
            |context: &&Arc<Context>| matches!(context.channel.get(), Some(Ok(channel)) if channel.has_entries());
        let pending: Vec<_> = self.contexts.read().iter().filter(has_entries).cloned().collect();
        for context in pending.iter().filter(|context| context.failure.get().is_none() && !self.is_capturing()) {
            // A kernel that has only left notes goes on, and may be waiting for the host.
            if matches!(context.channel.get(), Some(Ok(channel)) if channel.has_offences()) {
                self.within(context, || {
                    let status = self.driver.synchronize();
                    self.report_log(context, if status.is_ok() { Device::Idle } else { Device::OutOfReach });
                });
            } else if fault.is_some() {
                self.report_log(context, Device::OutOfReach);
            } else if self.timeline.lock().is_idle() {
                // The log can start afresh only while no twin runs or is being launched.
                let no_launch = self.launching.try_write().filter(|_| self.in_flight.is_empty());
                let device = if no_launch.is_some() { Device::Idle } else { Device::WaitedFor };
                self.within(context, || self.report_log(context, device));
            }
        }
        if let Some((code, context)) = fault.and_then(|code| Some((code, self.context()?)))
            && context.failure.get().is_none()
        {
            self.report_fault(&context, code);
        }
    }

    /// Waits for the twins that are still running, since the program is about to end them.
    pub fn finish(&'static self) {
        self.timeline.lock().assume_all_done();
        let twins: Vec<_> = self.launches.lock().unconfirmed.iter().filter(|it| it.twin.is_some()).cloned().collect();
        if self.is_capturing() || twins.is_empty() {
            return self.collect(None);
        }
        let _in_call = self.in_flight.enter_call();
        let contexts = self.contexts.read().clone();
        for context in
            contexts.iter().filter(|context| context.channel.get().is_some() && context.failure.get().is_none())
        {
            let Some(status) = self.settle_patiently(context) else {
                self.report_log_unaided(context);
                for record in twins.iter().filter(|_| context.failure.get().is_none()) {
                    let kernel = UncheckedSubject::Kernel(record.kernel.name.clone());
                    self.unchecked(kernel, UncheckedReason::LeftRunning, &DEVICE_CHECKS);
                }
                continue;
            };
            self.within(context, || self.collect(status.err().filter(|&code| is_fault(code))));
        }
        self.synchronized(None, u64::MAX);
    }

    /// Reports what has been logged, without a call of the driver.
    pub(super) fn report_log_unaided(&self, context: &Context) {
        self.report_log(context, Device::OutOfReach);
    }

    fn report_log(&self, context: &Context, device: Device) {
        let Some(Ok(channel)) = context.channel.get() else { return };
        let _reading = channel.reading.lock();
        let mut entries = channel.take_entries();
        while context.failure.get().is_none()
            && let Some(launch) = entries.first().map(|entry| entry.launch)
        {
            let of_launch: Vec<_> = entries.extract_if(.., |entry| entry.launch == launch).collect();
            let Some(record) = self.launches.lock().by_id(launch).cloned() else { continue };
            let tallies = if device == Device::OutOfReach { Vec::new() } else { self.take_tallies(channel, &record) };
            self.report_launch(context, &record, &of_launch, &tallies, None);
        }
        if channel.take_overflow() {
            self.unchecked(
                UncheckedSubject::LaterLaunches,
                UncheckedReason::LogFull,
                &[Check::Init, Check::Race, Check::Sync],
            );
        }
        if device == Device::Idle {
            let _ = [abi::STATE_LOG_LENGTH, abi::STATE_LOG_IS_FULL].map(|word| channel.set(self.driver, word, 0));
        }
    }

    /// Reads how often each site of the launch's twin has offended, and starts the tallies afresh.
    fn take_tallies(&self, channel: &Channel, record: &Record) -> Vec<Tally> {
        let Some((loaded, _)) = &record.twin else { return Vec::new() };
        let mut sites = vec![0; loaded.twin.sites.len() * abi::SITE_BYTES as usize];
        let mut exchange = || {
            self.driver.read(channel.stream, loaded.sites, &mut sites)?;
            let tallies = abi::take_tallies(&mut sites);
            self.driver.write(channel.stream, loaded.sites, &sites).map(|()| tallies)
        };
        exchange().unwrap_or_default()
    }

    /// Does nothing if the original ran. `stall` is why the threads in loops were stopped.
    pub(super) fn with_evidence(
        &self,
        context: &Context,
        record: &Record,
        stall: StallEvidence,
        report: impl FnOnce(&Evidence<'_>, &Launch),
    ) {
        let Some((loaded, pointers)) = &record.twin else { return };
        let launch = record.launch(self.launches.lock().graph_launch.clone());
        let evidence = Evidence {
            twin: &loaded.twin,
            module: &|| record.kernel.source.as_ref()?.1.module(loaded.architectures).ok()?,
            arguments: &record.arguments,
            pointers,
            object_around: &|address| self.object_around(address),
            is_host_memory: &|address| self.driver.is_host_memory(address),
            stall,
            stack_limit: context.stack_limit.lock().map_or(0, |limit| limit.asked),
            shape: &launch.shape,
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
        let Some((loaded, _)) = &record.twin else { return };
        let (stall, spares_display) = match self.budget(context).filter(|_| !context.is_deadlocked.load(Relaxed)) {
            Some((budget, spares)) => (StallEvidence::Timeout { milliseconds: budget.as_millis() as u64 }, spares),
            None => (StallEvidence::Proof, false),
        };
        self.with_evidence(context, record, stall, |evidence, launch| {
            let notes = evidence.notes(entries, tallies, &mut loaded.races.lock());
            notes.defects.into_iter().for_each(|defect| self.reporter.device_defect(launch, defect));
            let kernel = || UncheckedSubject::Kernel(launch.shape.kernel.clone());
            if notes.has_unfollowed_order {
                self.unchecked(kernel(), UncheckedReason::UnfollowedOrder, &[Check::Race]);
            }
            if notes.has_unfollowed_value {
                self.unchecked(kernel(), UncheckedReason::UnfollowedValue, &[Check::Init, Check::Sync]);
            }
            let keep_going = self.reporter.settings.keep_going && fault.is_none();
            for defect in evidence.defects(entries, tallies, keep_going) {
                let code = code_of(&defect.problem, keep_going).map(|code| fault.unwrap_or(code));
                match defect.problem {
                    DeviceProblem::Stall(_) if spares_display => {
                        self.unchecked(
                            UncheckedSubject::Kernel(launch.shape.kernel.clone()),
                            UncheckedReason::SparedDisplay,
                            &Check::ALL,
                        );
                    }
                    _ => self.reporter.device_defect(launch, defect),
                }
                code.into_iter().for_each(|code| self.fail(context, code, Some(record.number)));
            }
        });
    }

    fn fail(&self, context: &Context, code: Code, launch: Option<u64>) {
        let _ = context.failure.set(Failure { code, launch, is_seen: false.into() });
        self.has_failed.store(true, Relaxed);
    }

    /// The hardware has ended the context, and no twin has logged why.
    fn report_fault(&self, context: &Context, code: Code) {
        let unconfirmed = std::mem::take(&mut self.launches.lock().unconfirmed);
        if code == Code::ILLEGAL_ADDRESS
            && let Some((record, entries)) = self.likeliest_suspects(context, &unconfirmed)
        {
            return self.report_launch(context, &record, &entries, &[], Some(code));
        }
        // A fully checked kernel would have told, unless it was only too slow.
        let could_have = |record: &&Arc<Record>| {
            code == Code::LAUNCH_TIMEOUT
                || record.twin.as_ref().is_none_or(|(loaded, _)| !loaded.twin.unchecked.is_empty())
        };
        let mut suspects: Vec<_> = unconfirmed.iter().filter(could_have).collect();
        if suspects.is_empty() {
            suspects.extend(&unconfirmed);
        }
        let Some(record) = suspects.pop() else { return };
        let problem = match code {
            Code::LAUNCH_TIMEOUT => DeviceProblem::Watchdog { instrumented: record.twin.is_some() },
            _ => {
                let other_kernels = suspects.iter().map(|record| record.kernel.name.clone()).collect();
                DeviceProblem::HardwareFault { code: code.described(Api::Runtime), other_kernels }
            }
        };
        let frames = vec![DeviceFrame { function: record.kernel.name.clone(), ..DeviceFrame::default() }];
        let defect = DeviceDefect {
            problem,
            place: DevicePlace { frames, ..DevicePlace::default() },
            threads: Default::default(),
            count: 1,
        };
        let launch = record.launch(self.launches.lock().graph_launch.clone());
        self.reporter.device_defect(&launch, defect);
        self.fail(context, code, Some(record.number));
    }

    /// The accesses of one unconfirmed launch to memory that was not known to be valid, and is not the device's heap.
    fn likeliest_suspects(
        &self,
        context: &Context,
        unconfirmed: &std::collections::VecDeque<Arc<Record>>,
    ) -> Option<(Arc<Record>, Vec<Entry>)> {
        let Some(Ok(channel)) = context.channel.get() else { return None };
        let mut entries = channel.take_suspects();
        let launches = self.launches.lock();
        let is_unconfirmed =
            |record: &&Arc<Record>| unconfirmed.iter().any(|it| Arc::ptr_eq(&it.kernel, &record.kernel));
        entries.retain(|entry| {
            let twin = launches.by_id(entry.launch).filter(is_unconfirmed).and_then(|record| record.twin.as_ref());
            twin.is_some() && self.driver.range(entry.address).is_none()
        });
        let launch = entries.last().filter(|_| !launches.uses_heap)?.launch;
        entries.retain(|entry| entry.launch == launch);
        Some((launches.by_id(launch)?.clone(), entries))
    }
}

/// The sticky error that hardware gives for the problem.
fn code_of(problem: &DeviceProblem, keep_going: bool) -> Option<Code> {
    Some(match problem {
        DeviceProblem::Stall(_) => Code::LAUNCH_TIMEOUT,
        DeviceProblem::Assert { .. } => Code::ASSERT,
        DeviceProblem::Trap => Code::LAUNCH_FAILURE,
        DeviceProblem::StackOverflow { .. } => Code::ILLEGAL_ADDRESS,
        DeviceProblem::InvalidPointer { pointer: findings::BadPointer::NotAFunction, .. } => Code::INVALID_PC,
        _ if keep_going => return None,
        DeviceProblem::Misaligned { .. } => Code::MISALIGNED_ADDRESS,
        _ => Code::ILLEGAL_ADDRESS,
    })
}
