//! Runs a whole launch on one worker, in a way that can halt at any probe and go on as if it had not.

use super::Scene;
use super::cluster::Turn;
use super::worker::{MAX_SPIN_COST, Worker};
use crate::code::{Kind, Probe};
use crate::debug::{Halt, Traps};
use crate::launch::{LaunchState, MAX_IDLE_COST, Progress};
use crate::observer::Observer;

/// Where the worker is in its round of the resident clusters.
#[derive(Default)]
pub(crate) struct Stepper {
    index: usize,
    has_moved: bool,
    all_wait: bool,
    is_unproven: bool,
    round_start: u64,
    /// Until this cost, the oldest cluster that may only be slow runs alone.
    pressed_until: u64,
    idle_cost: u64,
    has_told_stall: bool,
    /// How many rounds have got anywhere.
    pub active_rounds: u64,
    rounds_at_rest: u64,
}

impl Stepper {
    pub fn advance<O: Observer>(&mut self, worker: &mut Worker<O>, launch: &LaunchState, traps: Traps) -> Halt {
        worker.cache.worker_state.traps = traps;
        let halt = loop {
            let is_midway = worker.resident.get(self.index).is_some_and(|cluster| cluster.is_halted());
            if !is_midway && let Some(halt) = self.between_turns(worker, launch) {
                break halt;
            }
            let is_pressed = self.pressed_until > 0;
            match worker.turn(launch, self.index, is_pressed) {
                Some(Turn::Halted) => {
                    let cluster = &worker.resident[self.index];
                    let pc = cluster.groups[cluster.next_group].halted.map_or(0, |(path, _)| path.pc);
                    return match launch.program.ops[pc as usize].kind {
                        Kind::Probe(Probe::Access(kind)) => Halt::Access(kind),
                        _ => Halt::Instruction,
                    };
                }
                Some(Turn::Endless(_)) if self.has_told_stall => break Halt::Stalled,
                Some(Turn::Waiting { moved, proven }) => {
                    (self.has_moved, self.is_unproven) = (self.has_moved || moved, self.is_unproven || !proven);
                    if is_pressed && !moved && !proven && worker.cache.worker_state.cost < self.pressed_until {
                        continue;
                    }
                    self.index += 1;
                }
                turn => {
                    (self.has_moved, self.all_wait) = (true, false);
                    self.index += usize::from(turn.is_some());
                }
            }
            if self.has_moved || worker.cache.worker_state.cost >= self.pressed_until {
                self.pressed_until = 0;
            }
        };
        launch.clock.tick();
        halt
    }

    /// Leaves `index` at a resident cluster, unless it returns a halt.
    fn between_turns<O: Observer>(&mut self, worker: &mut Worker<O>, launch: &LaunchState) -> Option<Halt> {
        if launch.has_stalled() {
            if !std::mem::replace(&mut self.has_told_stall, true) {
                return Some(Halt::Stalled);
            }
        } else if worker.must_stop(launch) {
            return Some(Halt::Rest(Progress::Finished));
        }
        if self.index < worker.resident.len() {
            return None;
        }
        let resident = worker.resident.len();
        let wanted = if self.all_wait { resident / 2 + 1 } else { usize::from(resident == 0) };
        let has_moved = (0..wanted).take_while(|_| worker.start_cluster(launch)).count() > 0 || self.has_moved;
        if worker.resident.is_empty() {
            return Some(Halt::Rest(Progress::Finished));
        }
        let (cost, proven) = (worker.cache.worker_state.cost, !self.is_unproven);
        let round_cost = cost - std::mem::replace(&mut self.round_start, cost);
        (self.index, self.has_moved, self.all_wait, self.is_unproven) = (0, false, true, false);
        self.active_rounds += u64::from(has_moved);
        self.idle_cost = if has_moved { 0 } else { self.idle_cost + round_cost };
        self.pressed_until = if has_moved || proven { 0 } else { cost + (round_cost / 2).max(MAX_SPIN_COST) };
        if has_moved || !proven && self.idle_cost <= MAX_IDLE_COST {
            return None;
        }
        self.idle_cost = 0;
        let has_moved = std::mem::replace(&mut self.rounds_at_rest, self.active_rounds) != self.active_rounds;
        let writes = launch.writes_while_waiting.load(std::sync::atomic::Ordering::Relaxed);
        let waiting = Progress::Waiting { proven, has_moved, writes, listens: true, host_visible: worker.listens().1 };
        Some(if self.has_told_stall { Halt::Stalled } else { Halt::Rest(waiting) })
    }

    pub fn scene<'a, O: Observer>(&self, worker: &'a mut Worker<O>, launch: &'a LaunchState) -> Scene<'a> {
        let started = launch.dispatch.claimed() - worker.unstarted_clusters();
        Scene {
            launch,
            worker_state: &mut worker.cache.worker_state,
            clusters: &mut worker.resident,
            current: self.index,
            started,
        }
    }
}
