//! Launches whose threads all poll for something that the host or another stream may yet write.
//!
//! A background thread gives them turns, and declares a deadlock once nobody is left to write it.

use super::launch::Running;
use super::queue::Locked;
use super::{Runtime, State};
use crate::order::Clock;
use parking_lot::MutexGuard;
use std::collections::VecDeque;
use std::time::{Duration, Instant};
use vgpu::Progress;

/// How long a launch that the program waits for may poll while other threads could still help it: by submitting
/// work, or, if it polls pinned or managed memory, by a plain store.
const PATIENCE_FOR_WORK: Duration = Duration::from_secs(5);
const PATIENCE_FOR_STORE: Duration = Duration::from_secs(30);
const SHORTEST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Parked {
    launches: VecDeque<Running>,
    /// Includes the one that is having its turn.
    pub count: usize,
    /// What each blocked host thread waits for.
    pub blocked: Vec<Clock>,
    pub last_query: Option<Instant>,
    has_thread: bool,
}

/// Since when the program has waited while nothing else happened.
struct Standstill {
    done: Clock,
    since: Instant,
}

impl Runtime {
    pub(super) fn park(&'static self, state: &mut State, running: Running) {
        let parked = &mut state.queue.parked;
        parked.launches.push_back(running);
        parked.count += 1;
        if !std::mem::replace(&mut parked.has_thread, true) {
            crate::raw::spawn("warpgrind-parked", || self.give_turns());
        }
        self.launch_parked.notify_one();
    }

    fn give_turns(&'static self) {
        let mut state = self.state.lock();
        let mut standstill = Standstill { done: Clock::default(), since: Instant::now() };
        let mut last_change = Instant::now();
        loop {
            let Some(mut running) = state.queue.parked.launches.pop_front() else {
                self.launch_parked.wait(&mut state);
                (last_change, standstill.since) = (Instant::now(), Instant::now());
                continue;
            };
            // Judged before the turn, so that the launch has seen all that was written until then.
            let is_abandoned = is_abandoned(&state);
            let waited = standstill.update(&state);
            let progress = MutexGuard::unlocked(&mut state, || running.checked.run());
            if let Progress::Waiting { proven, host_visible } = progress {
                let patience = if host_visible { PATIENCE_FOR_STORE } else { PATIENCE_FOR_WORK };
                if !proven || !(is_abandoned || waited > patience) {
                    state.queue.parked.launches.push_back(running);
                    if proven {
                        let pause = (last_change.elapsed() / 16).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                        self.launch_parked.wait_for(&mut state, pause);
                    }
                    continue;
                }
                running.checked.give_up();
            }
            state.queue.parked.count -= 1;
            self.finish_launch(&mut state, running);
            self.run_ready(&mut state);
            self.races.lock().protect_pending();
            last_change = Instant::now();
        }
    }

    /// At exit, lets work end that can. A launch that only the host could release is left, as on hardware.
    pub(super) fn settle(&self, state: &mut Locked) {
        let deadline = Instant::now() + Duration::from_millis(500);
        while !state.queue.is_idle() && !self.work_done.wait_until(state, deadline).timed_out() {}
    }
}

impl Standstill {
    fn update(&mut self, state: &State) -> Duration {
        let queue = &state.queue;
        let is_queried = queue.parked.last_query.is_some_and(|time| time.elapsed() < Duration::from_secs(2));
        if queue.done != self.done || queue.is_moving() || (queue.parked.blocked.is_empty() && !is_queried) {
            *self = Standstill { done: queue.done.clone(), since: Instant::now() };
        }
        self.since.elapsed()
    }
}

/// Whether every thread of the program waits for the only launch that is left.
fn is_abandoned(state: &State) -> bool {
    let queue = &state.queue;
    let blocked = queue.parked.blocked.iter().filter(|work| !queue.done.includes(work)).count();
    blocked > 0 && queue.parked.count == 1 && !queue.is_moving() && crate::raw::program_threads() == Some(blocked)
}
