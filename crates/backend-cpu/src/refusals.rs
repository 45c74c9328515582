//! What follows when the program goes on after something that the virtual GPU does not support.
//!
//! An instruction is refused only when a thread reaches it. The first call that is ordered after that launch then fails,
//! once: nearly always the launch's own call. Until then, the launches that depend on it are dropped.

use super::queue::Job;
use super::{Runtime, Session, State};
use findings::{Check, UncheckedReason, UncheckedSubject};
use host::order::Clock;
use rules::{Code, Error, Result};

impl Runtime {
    /// Refused work may have been meant to write anything, and what it left unwritten is not the program's fault.
    pub fn excuse_unwritten_memory(&self) {
        if !self.is_forked() && self.memory.define_all() {
            self.reporter.unchecked(UncheckedSubject::Program, UncheckedReason::AfterRefusal, &[Check::Init]);
        }
    }

    pub(super) fn drop_launch(&self, state: &mut State, job: &Job) {
        self.excuse_unwritten_memory();
        state.dropped_launches.push(job.operation.stamp);
        self.finish(state, job, Vec::new());
    }
}

impl State {
    pub(super) fn follows_dropped_launch(&self, job: &Job) -> bool {
        self.dropped_launches.iter().any(|&stamp| job.operation.clock.holds(stamp))
    }
}

impl Session<'_> {
    /// Fails if `work` holds a dropped launch that no call has told of.
    pub(super) fn tell_of_dropped_launches(&mut self, work: &Clock) -> Result {
        let told = self.state.dropped_launches.extract_if(.., |&mut stamp| work.holds(stamp)).count();
        if told == 0 { Ok(()) } else { Err(Error::Consequence(Code::NOT_SUPPORTED)) }
    }
}
