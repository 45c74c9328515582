//! Tells of launches without checks that do not end. Only their marks show that.

use super::LogReader;
use super::faults::of_whole_launch;
use super::monitor::TICK;
use crate::contexts::{Context, Marked};
use findings::{Check, DeviceProblem, Event, LONG_LAUNCH, StallEvidence};
use rules::Code;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// After this long, the parent knows of the launch, so that an interrupt can name it even if the process is killed.
const NOTICEABLE: Duration = Duration::from_millis(300);

pub struct Unfinished {
    work: Marked,
    /// Counted in ticks, so that the time for which the process is stopped is left out.
    time: Duration,
}

impl LogReader {
    /// Runs at each of the monitor's ticks.
    pub(super) fn follow_unfinished(&self, context: &Context, known: &mut Vec<Unfinished>) {
        let mut running = context.running();
        known.retain_mut(|Unfinished { work, time }| {
            let is_running = running.extract_if(.., |other| other.is(work)).count() > 0;
            if is_running {
                *time += TICK;
                self.tell_of(context, work, *time);
            } else if *time >= NOTICEABLE {
                self.reporter.send(Event::ProgressEnded { launch: work.launch().number });
            }
            is_running
        });
        known.extend(running.into_iter().map(|work| Unfinished { work, time: Duration::ZERO }));
    }

    fn tell_of(&self, context: &Context, work: &Marked, time: Duration) {
        let (settings, launch) = (&self.reporter.settings, work.launch());
        let has_reached = |limit: Duration| time >= limit && time - TICK < limit;
        let defect = |evidence| of_whole_launch(&launch, DeviceProblem::Unfinished(evidence));
        if has_reached(NOTICEABLE) {
            let defect = defect(StallEvidence::Interrupted);
            self.reporter.send_with_stacks(Event::Unfinished { launch: launch.clone(), defect });
        }
        if has_reached(LONG_LAUNCH) {
            let defect = defect(StallEvidence::Running);
            self.reporter.send_with_stacks(Event::StillRunning { launch: launch.clone(), defect });
        }
        // The budget is for one kernel, and not for those that the user has left out.
        if let Some(milliseconds) = settings.kernel_timeout_ms.filter(|_| settings.has(Check::Hang))
            && time >= Duration::from_millis(milliseconds)
            && matches!(work, Marked::Kernel(record) if settings.profile || record.kernel.has_no_ptx.load(Relaxed))
        {
            self.reporter.device_defect(&launch, defect(StallEvidence::Timeout { milliseconds }));
            self.contexts.fail(context, Code::LAUNCH_TIMEOUT, Some(launch.number));
        }
    }
}
