//! Drives a launch whose request had `is_stepped` set.

use super::{Launch, LaunchState, Standstill, standstill};
use crate::debug::{Halt, Note, Scene, Traps};
use crate::observer::Observer;
use crate::schedule::{Stepper, Worker, Workshop};
use crate::simd::IeeeMode;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

impl<O: Observer> Launch<O> {
    fn parts(&mut self) -> (&mut Stepper, &mut Worker<O>, &LaunchState) {
        let crew = Arc::get_mut(&mut self.crew).expect("a stepped launch has no helpers");
        // What a workshop has learnt changes costs, and so the schedule.
        let hire = || {
            drop(crew.state.kernel.take_workshop(crew.state.program.flavour));
            Box::new(Worker::new(&crew.state, 0, Workshop::default(), (crew.observe)(&crew.state)))
        };
        (&mut self.stepper, crew.seats[0].get_mut().worker.get_or_insert_with(hire), &crew.state)
    }

    /// Runs until the time `until`, a trap, a problem or a rest.
    pub fn advance(&mut self, until: u64, traps: Traps) -> Halt {
        let _mode = IeeeMode::enter();
        let (stepper, worker, state) = self.parts();
        state.clock.until.store(until, Relaxed);
        stepper.advance(worker, state, traps)
    }

    pub fn scene(&mut self) -> Scene<'_> {
        let (stepper, worker, state) = self.parts();
        stepper.scene(worker, state)
    }

    pub fn time(&self) -> u64 {
        self.crew.state.clock.time.load(Relaxed)
    }

    /// Grows whenever threads that were waiting get anywhere.
    pub fn liveliness(&self) -> u64 {
        self.stepper.lively_rounds
    }

    /// The problems seen since the last call.
    pub fn take_notes(&mut self) -> Vec<Note> {
        std::mem::take(&mut self.crew.state.clock.notes.lock())
    }

    /// Where the threads are, once the launch has stalled.
    pub fn standstill(&mut self) -> Option<Standstill> {
        let (_, worker, state) = self.parts();
        Some(standstill(state, *state.stall.get()?, &[worker]))
    }
}
