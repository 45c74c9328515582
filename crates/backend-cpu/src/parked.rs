//! Launches whose threads all poll for something that the host or another stream may yet write.
//!
//! A background thread gives them turns, and declares a deadlock once nobody is left to write it.

use super::launch::Running;
use super::queue::Locked;
use super::work::Work;
use super::{Runtime, State};
use findings::{Check, ObjectKind, UncheckedReason, UncheckedSubject};
use host::Sleep;
use host::order::Clock;
use parking_lot::MutexGuard;
use std::collections::VecDeque;
use std::time::{Duration, Instant};
use vgpu::Progress;

/// A launch that repeats plain loads of device memory is endless unless the program races. It gets this long for that.
const PLAIN_POLL_TIMEOUT: Duration = Duration::from_secs(2);
const MIN_PAUSE: Duration = Duration::from_micros(50);
const MAX_PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Parked {
    launches: VecDeque<Running>,
    /// The parked launches, with the one that is having its turn.
    pub count: usize,
    /// The host threads that wait for work, and that work.
    pub blocked: Vec<(u32, Clock)>,
    has_thread: bool,
}

/// A time in which every parked launch has only waited, and no other work has been done.
struct Standstill {
    done: Clock,
    since: Instant,
    /// Set while no host thread can act either.
    sleep: Option<Sleep>,
    /// How many turns there have been since `sleep` last changed.
    turns: usize,
}

impl Standstill {
    fn new(state: &State) -> Standstill {
        Standstill { done: state.queue.done.clone(), since: Instant::now(), sleep: None, turns: 0 }
    }
}

impl Runtime {
    pub(super) fn park(&'static self, state: &mut State, running: Running) {
        let parked = &mut state.queue.parked;
        log::debug!("launch {} polls, and moves to the background", running.number);
        parked.launches.push_back(running);
        parked.count += 1;
        if !std::mem::replace(&mut parked.has_thread, true) {
            platform::spawn("warpgrind-parked", || self.give_turns());
        }
        self.launch_parked.notify_one();
    }

    fn give_turns(&'static self) {
        let mut state = self.state.lock();
        let mut standstill = Standstill::new(&state);
        loop {
            let Some(mut running) = state.queue.parked.launches.pop_front() else {
                self.launch_parked.wait(&mut state);
                standstill = Standstill::new(&state);
                continue;
            };
            let paused = self.reporter.pause_host_clock();
            let progress = MutexGuard::unlocked(&mut state, || running.checked.run());
            if let Progress::Waiting { proven, has_moved, writes, listens, host_visible } = progress {
                let may_release_others = has_moved || (writes && state.queue.parked.count > 1);
                if !proven || may_release_others || state.queue.is_moving() || state.queue.done != standstill.done {
                    standstill = Standstill::new(&state);
                } else if standstill.since.elapsed() > MAX_PAUSE {
                    let sleep = self.sleep_of_host(&state, host_visible);
                    standstill.turns =
                        if sleep.is_some() && sleep == standstill.sleep { standstill.turns + 1 } else { 0 };
                    standstill.sleep = sleep;
                }
                // By then each launch has had a whole turn to see all that was ever written.
                let is_abandoned = standstill.turns >= state.queue.parked.count;
                if !is_abandoned && (listens || standstill.since.elapsed() < PLAIN_POLL_TIMEOUT) {
                    state.queue.parked.launches.push_back(running);
                    drop(paused);
                    if proven {
                        let pause = (standstill.since.elapsed() / 16).clamp(MIN_PAUSE, MAX_PAUSE);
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
            standstill = Standstill::new(&state);
        }
    }

    fn sleep_of_host(&self, state: &State, polls_host_memory: bool) -> Option<Sleep> {
        let queue = &state.queue;
        let blocked = queue.parked.blocked.iter().filter(|(_, work)| !queue.done.includes(work));
        let waiting: Vec<u32> = blocked.map(|&(thread, _)| thread).collect();
        let objects = state.allocations.values().map(|allocation| &allocation.description);
        let registered = objects.filter(|object| object.kind == ObjectKind::Registered).map(|object| object.address);
        let registered: Option<Vec<u64>> = if polls_host_memory { Some(registered.collect()) } else { None };
        host::sleep_of_host(self.reporter.platform, &waiting, registered.as_deref())
    }

    /// At exit, gives pending work a moment to end. Hardware abandons the rest, so here it is listed as unchecked.
    pub(super) fn drain_at_exit(&self, state: &mut Locked) {
        let deadline = Instant::now() + Duration::from_millis(500);
        while !state.queue.is_idle() && !self.work_done.wait_until(state, deadline).timed_out() {}
        for task in state.queue.unfinished_tasks() {
            let subject = match &task.work {
                Work::Launch(launch) if launch.matches_filter => UncheckedSubject::Kernel(launch.name.to_string()),
                Work::Conditional(_) => UncheckedSubject::ConditionalNode,
                _ => continue,
            };
            let checks = [Check::Memory, Check::Init, Check::Race, Check::Sync];
            self.reporter.unchecked(subject, UncheckedReason::LeftRunning, &checks);
        }
    }
}
