//! Finds the launch behind a fault of which no instrumented kernel has told.

use super::LogReader;
use super::assertions::is_in_kernel;
use crate::contexts::{Context, Marked};
use crate::history::Record;
use findings::{DeviceDefect, DeviceFrame, DevicePlace, DeviceProblem, Launch, PrintedAssertion};
use instrument::abi::Entry;
use rules::{Api, Code};
use std::collections::VecDeque;
use std::sync::Arc;

/// A defect of which only the launch is known.
pub(super) fn of_whole_launch(launch: &Launch, problem: DeviceProblem) -> DeviceDefect {
    let frames = vec![DeviceFrame { function: launch.shape.kernel.clone(), ..DeviceFrame::default() }];
    DeviceDefect {
        problem,
        place: DevicePlace { frames, ..DevicePlace::default() },
        threads: Default::default(),
        count: 1,
    }
}

impl LogReader {
    /// The driver writes this to standard error.
    pub fn driver_printed(&self, text: &[u8]) {
        self.assertions.lock().read(text);
    }

    /// The hardware has ended the context.
    pub(super) fn report_fault(&self, context: &Context, code: Code) {
        // Other threads meet the same error, and must not take it for a failure of their own calls.
        let _one_at_a_time = context.reporting_fault.lock();
        if context.failure.get().is_some() {
            return;
        }
        let unconfirmed = std::mem::take(&mut self.history.lock().unconfirmed);
        let running = context.running();
        if code == Code::ILLEGAL_ADDRESS
            && !running.iter().any(|work| matches!(work, Marked::Kernel(_)))
            && let Some((record, entries)) = self.likeliest_unverified(context, &unconfirmed)
        {
            return self.report_launch(context, &record, &entries, &[], Some(code));
        }
        let assertion = if code == Code::ASSERT { self.failed_assertion() } else { None };
        let mut suspects = self.suspects(code, &running, &unconfirmed);
        if let Some(assertion) = &assertion
            && suspects.iter().any(|(launch, _)| is_in_kernel(assertion, &launch.shape.kernel))
        {
            suspects.retain(|(launch, _)| is_in_kernel(assertion, &launch.shape.kernel));
        }
        let Some((launch, instrumented)) = suspects.pop() else { return };
        let problem = match code {
            Code::LAUNCH_TIMEOUT => DeviceProblem::Watchdog { instrumented },
            _ => {
                let others = suspects.into_iter().rev().map(|(launch, _)| launch).collect();
                DeviceProblem::HardwareFault { code: code.described(Api::Runtime), assertion, others }
            }
        };
        self.reporter.device_defect(&launch, of_whole_launch(&launch, problem));
        self.contexts.fail(context, code, Some(launch.number));
    }

    fn failed_assertion(&self) -> Option<PrintedAssertion> {
        // The driver prints when the program waits, and another call may have met the error first.
        let _ = self.driver.synchronize();
        self.assertions.lock().take()
    }

    /// The launches that could be the cause, the likeliest last, and whether each was instrumented.
    fn suspects(&self, code: Code, running: &[Marked], unconfirmed: &VecDeque<Arc<Record>>) -> Vec<(Launch, bool)> {
        // A fully checked kernel would have told, unless it was only too slow.
        let could_have = |record: &&Arc<Record>| {
            code == Code::LAUNCH_TIMEOUT
                || record.instrumented.as_ref().is_none_or(|(loaded, _)| !loaded.instrumented.is_fully_followed())
        };
        // The other work of a stream that is between two marks has ended or has not begun.
        let is_excluded = |record: &Record| {
            running.iter().any(|work| match work {
                Marked::Kernel(marked) => marked.request.destination == record.request.destination,
                Marked::Graph(_) => false,
            })
        };
        let has_graph = running.iter().any(|work| matches!(work, Marked::Graph(_)));
        let is_possible =
            |it: &&Arc<Record>| if it.is_captured { running.is_empty() || has_graph } else { !is_excluded(it) };
        let mut unmarked: Vec<_> = unconfirmed.iter().filter(is_possible).filter(could_have).collect();
        if unmarked.is_empty() && running.is_empty() {
            unmarked.extend(unconfirmed);
        }
        let graph_launch = self.history.lock().graph_launch.clone();
        let unmarked = unmarked.into_iter().map(|it| (it.launch(graph_launch.clone()), it.instrumented.is_some()));
        let mut marked: Vec<_> = running.iter().map(|work| (work.launch(), false)).collect();
        marked.sort_by_key(|(launch, _)| launch.number);
        unmarked.chain(marked).collect()
    }

    /// The accesses of one unconfirmed launch to memory that was not known to be valid, and is not the device's heap.
    fn likeliest_unverified(
        &self,
        context: &Context,
        unconfirmed: &VecDeque<Arc<Record>>,
    ) -> Option<(Arc<Record>, Vec<Entry>)> {
        let mut entries = context.channel()?.take_unverified();
        let launches = self.history.lock();
        if launches.uses_heap {
            return None;
        }
        let is_unconfirmed =
            |record: &&Arc<Record>| unconfirmed.iter().any(|it| Arc::ptr_eq(&it.kernel, &record.kernel));
        entries.retain(|entry| {
            let instrumented =
                launches.by_id(entry.launch).filter(is_unconfirmed).and_then(|record| record.instrumented.as_ref());
            instrumented.is_some() && self.driver.range(entry.address()).is_none()
        });
        let launch = entries.last()?.launch;
        entries.retain(|entry| entry.launch == launch);
        Some((launches.by_id(launch)?.clone(), entries))
    }
}
