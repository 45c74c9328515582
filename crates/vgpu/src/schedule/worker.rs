//! One core's share of a launch. It runs one cluster at a time, and makes more resident only when those wait.

use super::cluster::{Cluster, Turn};
use crate::exec::{WorkerState, scramble};
use crate::launch::{LaunchState, Stuck};
use crate::observer::Observer;
use findings::StallEvidence;
use rules::limits::kernels::MAX_COST_AFTER_FAULT;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// Work below this is done sooner than another core could be woken.
const MAX_COST_ALONE: u64 = 40_000;
/// How long a worker with nothing to do but wait stays, in case another one is about to make progress.
pub(super) const MAX_SPIN_COST: u64 = 1_000_000;

const MAX_BATCH: u64 = 1024;
/// Cheap clusters are handed out in batches of about this cost, since neighbours share cache lines and race history.
const BATCH_COST: u64 = 1_500_000;
const MAX_SHUFFLE: u64 = 64;

/// Hands out a launch's clusters.
pub(crate) struct Dispatch {
    pub count: u64,
    next: AtomicU64,
    /// The least and the most clusters in a batch.
    batch: (u64, u64),
    workers: u64,
    /// How many more can be resident. Counted only when clusters may wait for each other.
    room: Option<AtomicU64>,
    /// A seed reorders clusters within windows that fit on the device, so waiting for an earlier one stays safe.
    window: u64,
    seed: u64,
    active_workers: AtomicUsize,
}

impl Dispatch {
    pub fn new(count: u64, resident: u64, may_wait: bool, workers: usize, seed: u64) -> Dispatch {
        Dispatch {
            count,
            next: 0.into(),
            batch: if may_wait { (1, 1) } else { ((count / (workers as u64 * 32)).clamp(1, MAX_BATCH), MAX_BATCH) },
            workers: workers as u64,
            room: may_wait.then(|| resident.max(1).into()),
            window: if seed == 0 { 1 } else { resident.clamp(1, MAX_SHUFFLE) },
            seed,
            active_workers: 0.into(),
        }
    }

    pub fn unstarted(&self) -> u64 {
        self.count.saturating_sub(self.next.load(Relaxed))
    }

    pub fn claimed(&self) -> u64 {
        self.count - self.unstarted()
    }

    /// The numbers of the clusters that get the first `turns` turns, in order.
    pub fn first_clusters(&self, turns: u64) -> Vec<Range<u64>> {
        let settled = turns - turns % self.window;
        let singles = (settled..turns).map(|turn| self.cluster_at(turn)).map(|number| number..number + 1);
        let mut ranges: Vec<_> = singles.chain(std::iter::once(0..settled)).filter(|it| !it.is_empty()).collect();
        ranges.sort_by_key(|range| range.start);
        ranges
    }

    /// Whether the device has no room for another cluster.
    pub fn is_full(&self) -> bool {
        self.room.as_ref().is_some_and(|room| room.load(Relaxed) == 0)
    }

    fn claim(&self, wanted: u64) -> Option<Range<u64>> {
        if self.unstarted() == 0 {
            return None;
        }
        if let Some(room) = &self.room {
            room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(1)).ok()?;
        }
        // Towards the end, the others must have as much left to do.
        let batch = wanted.min(self.unstarted() / (2 * self.workers)).clamp(self.batch.0, self.batch.1);
        let first = self.next.fetch_add(batch, Relaxed);
        // Another worker may have taken the last ones meanwhile.
        Some(self.count.min(first)..self.count.min(first + batch))
    }

    /// The inverse of [`Self::cluster_at`].
    pub fn turn_of(&self, cluster: u64) -> u64 {
        let start = cluster - cluster % self.window;
        (start..self.count.min(start + self.window)).find(|&turn| self.cluster_at(turn) == cluster).unwrap_or(cluster)
    }

    fn cluster_at(&self, turn: u64) -> u64 {
        if self.window == 1 {
            return turn;
        }
        let start = turn - turn % self.window;
        let (size, random) = (self.window.min(self.count - start), scramble(scramble(self.seed) ^ start));
        let rotated = (turn - start + (random >> 1) % size) % size;
        start + if random & 1 == 0 { rotated } else { size - 1 - rotated }
    }
}

/// What a worker keeps from one launch of a kernel to the next.
#[derive(Default)]
pub(crate) struct WorkerCache {
    pub(super) worker_state: WorkerState,
    #[expect(clippy::vec_box, reason = "a cluster is large and moves in and out for every block")]
    spare: Vec<Box<Cluster>>,
}

/// Why a worker stopped.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct WorkerStatus {
    pub is_done: bool,
    /// Something happened that may let other workers' clusters go on.
    pub made_progress: bool,
    /// Some cluster waits in a loop whose state is not known to repeat.
    pub is_unproven: bool,
    /// Some cluster polls, or may see a store of the host's.
    pub listens: bool,
    pub polls_host_memory: bool,
    pub idle_cost: u64,
}

pub(crate) struct Worker<O> {
    pub observer: O,
    pub(super) cache: WorkerCache,
    #[expect(clippy::vec_box, reason = "a cluster is large and moves in and out for every block")]
    pub(super) resident: Vec<Box<Cluster>>,
    slots: usize,
    claimed: Range<u64>,
    /// The size of the latest batch, and the cost before it.
    last_batch: (u64, u64),
    /// The slot of the cluster that ended the launch by not ending.
    culprit: Option<usize>,
    failure_seen_at: Option<u64>,
    unreported_blocks: u64,
    most_cycles: u64,
}

impl<O: Observer> Worker<O> {
    pub fn new(launch: &LaunchState, index: usize, mut cache: WorkerCache, observer: O) -> Worker<O> {
        cache.worker_state.start_launch(launch, index);
        for (slot, cluster) in cache.spare.iter_mut().enumerate() {
            cluster.slot = slot;
        }
        let slots = cache.spare.len();
        Worker {
            observer,
            cache,
            resident: Vec::new(),
            slots,
            claimed: 0..0,
            last_batch: (0, 0),
            culprit: None,
            failure_seen_at: None,
            unreported_blocks: 0,
            most_cycles: 0,
        }
    }

    pub fn state(&self) -> &crate::exec::WorkerState {
        &self.cache.worker_state
    }

    /// Also returns the most cycles that a block's clock has shown.
    pub fn finish(mut self, launch: &LaunchState) -> (O, WorkerCache, u64) {
        self.cache.worker_state.slow_paths.hand_in(launch);
        self.cache.worker_state.finish_launch();
        // A cooperative kernel will need all of its blocks resident again.
        if launch.grid_workspace.is_none() {
            self.cache.spare.truncate(2);
        }
        (self.observer, self.cache, self.most_cycles)
    }

    /// Works until nothing is left or every worker waits. Calls `wake_helpers` once if the launch is worth more cores.
    pub fn work(&mut self, launch: &LaunchState, mut wake_helpers: Option<&dyn Fn()>) -> WorkerStatus {
        let dispatch = &launch.dispatch;
        let mut status = WorkerStatus::default();
        let (mut is_active, mut wants_more) = (true, false);
        let mut idle_since = self.cache.worker_state.cost;
        dispatch.active_workers.fetch_add(1, Relaxed);
        while !self.must_stop(launch) {
            let wanted = if wants_more { self.resident.len() / 2 + 1 } else { usize::from(self.resident.is_empty()) };
            let started = (0..wanted).take_while(|_| self.start_cluster(launch)).count();
            if self.resident.is_empty() {
                status.is_done = dispatch.unstarted() == 0;
                break;
            }
            let round = self.round(launch);
            wants_more = round.all_wait;
            if self.cache.worker_state.cost > MAX_COST_ALONE
                && dispatch.unstarted() > 0
                && let Some(wake_helpers) = wake_helpers.take()
            {
                wake_helpers();
            }
            let can_start = !self.claimed.is_empty() || dispatch.unstarted() > 0 && !dispatch.is_full();
            let has_moved = round.has_moved || started > 0 || can_start;
            if has_moved != std::mem::replace(&mut is_active, has_moved) {
                dispatch.active_workers.fetch_add(if has_moved { 1 } else { usize::MAX }, Relaxed);
            }
            status.made_progress |= has_moved;
            status.is_unproven |= !has_moved && !round.is_proven;
            if has_moved || dispatch.active_workers.load(Relaxed) > 0 {
                idle_since = self.cache.worker_state.cost;
                if !has_moved {
                    std::thread::yield_now();
                }
                continue;
            }
            if !round.is_proven {
                status.made_progress |= self.press_oldest(launch, round.cost);
            }
            status.idle_cost = self.cache.worker_state.cost - idle_since;
            if status.idle_cost > MAX_SPIN_COST || launch.gpu.options.workers == 1 {
                break;
            }
        }
        if is_active {
            dispatch.active_workers.fetch_sub(1, Relaxed);
        }
        launch.control.add_blocks_done(std::mem::take(&mut self.unreported_blocks));
        status.is_done |= self.must_stop(launch);
        (status.listens, status.polls_host_memory) = self.listens();
        status
    }

    /// The values of [`WorkerStatus::listens`] and [`WorkerStatus::polls_host_memory`].
    pub(super) fn listens(&self) -> (bool, bool) {
        let (clusters, worker_state) = (&self.resident, &self.cache.worker_state);
        let sees_host = !clusters.is_empty() && worker_state.objects.iter().any(|known| known.object.is_host_visible());
        let polls = clusters.iter().any(|cluster| cluster.polls());
        (polls || sees_host, clusters.iter().any(|cluster| cluster.polls_host_memory(worker_state)))
    }

    pub(super) fn must_stop(&mut self, launch: &LaunchState) -> bool {
        let cost = self.cache.worker_state.cost;
        launch.is_stopped()
            || self.is_past_failure(launch) && cost - *self.failure_seen_at.get_or_insert(cost) > MAX_COST_AFTER_FAULT
    }

    /// A cluster whose turn came before the failed one runs to its end, as it would have with a single worker.
    fn is_past_failure(&self, launch: &LaunchState) -> bool {
        let has_earlier_turn = (1..=launch.first_failed_turn()).contains(&self.claimed.start);
        launch.has_failed() && (launch.polls() || !has_earlier_turn)
    }

    pub(super) fn start_cluster(&mut self, launch: &LaunchState) -> bool {
        if self.claimed.is_empty() {
            launch.control.add_blocks_done(std::mem::take(&mut self.unreported_blocks));
            let ((size, cost_before), cost) = (self.last_batch, self.cache.worker_state.cost);
            let wanted = if launch.gpu.options.workers == 1 { 0 } else { size * BATCH_COST / (cost - cost_before + 1) };
            self.claimed = launch.dispatch.claim(wanted).unwrap_or(0..0);
            self.last_batch = (self.claimed.end.saturating_sub(self.claimed.start), cost);
        }
        let Some(turn) = self.claimed.next() else { return false };
        let mut cluster = self.cache.spare.pop().unwrap_or_else(|| {
            self.slots += 1;
            let mut cluster = Box::<Cluster>::default();
            cluster.slot = self.slots - 1;
            cluster
        });
        self.cache.worker_state.cost += 100;
        cluster.start(launch, &mut self.cache.worker_state, &mut self.observer, launch.dispatch.cluster_at(turn));
        self.resident.push(cluster);
        true
    }

    /// Gives every resident cluster a turn.
    fn round(&mut self, launch: &LaunchState) -> Round {
        let mut round = Round { has_moved: false, all_wait: true, is_proven: true, cost: self.cache.worker_state.cost };
        let mut index = 0;
        while index < self.resident.len() && (index == 0 || !launch.is_stopped()) {
            match self.turn(launch, index, false) {
                Some(Turn::Waiting { moved, proven }) => {
                    (round.has_moved, round.is_proven) = (round.has_moved || moved, round.is_proven && proven)
                }
                Some(_) => (round.has_moved, round.all_wait) = (true, false),
                None => {
                    (round.has_moved, round.all_wait) = (true, false);
                    continue;
                }
            }
            index += 1;
        }
        Round { cost: self.cache.worker_state.cost - round.cost, ..round }
    }

    /// When all clusters wait but some may only be slow, the oldest gets as much time as the rest together. It then
    /// ends, or is proven to wait, however many are resident. True if it got anywhere.
    fn press_oldest(&mut self, launch: &LaunchState, cost: u64) -> bool {
        let end = self.cache.worker_state.cost + cost.max(MAX_SPIN_COST);
        let mut index = 0;
        while self.cache.worker_state.cost < end && index < self.resident.len() && !launch.is_stopped() {
            match self.turn(launch, index, true) {
                Some(Turn::Waiting { moved: false, proven }) => index += usize::from(proven),
                _ => return true,
            }
        }
        false
    }

    /// `None` if the cluster is gone. A turn spent waiting counts against the budget only if `is_pressed`.
    pub(super) fn turn(&mut self, launch: &LaunchState, index: usize, is_pressed: bool) -> Option<Turn> {
        let cluster = &mut self.resident[index];
        let turn = cluster.run(launch, &mut self.cache.worker_state, &mut self.observer);
        if turn == Turn::Halted {
            return Some(turn);
        }
        // After a fault, threads may wait for ones that it ended.
        if turn == Turn::Finished || launch.has_failed() && turn != Turn::Busy {
            self.most_cycles = self.most_cycles.max(cluster.finish(&mut self.observer));
            self.cache.spare.push(self.resident.remove(index));
            self.unreported_blocks += launch.geometry.cluster_blocks() as u64;
            if let Some(room) = &launch.dispatch.room {
                room.fetch_add(1, Relaxed);
            }
            return None;
        }
        let mut evidence = if let Turn::Endless(evidence) = turn { Some(evidence) } else { None };
        if let Some(limit) = launch.gpu.options.max_steps
            && launch.tracking.endless_loops
            && (is_pressed || !matches!(turn, Turn::Waiting { moved: false, .. }))
        {
            let before = cluster.counted_steps;
            cluster.counted_steps += cluster.last_steps;
            if cluster.counted_steps > limit {
                evidence.get_or_insert(StallEvidence::StepBudget { steps: cluster.most_steps() });
            } else if before < limit / 2 && cluster.counted_steps >= limit / 2 {
                cluster.forget_loops();
            }
        }
        if evidence.is_some_and(|evidence| !launch.has_failed() && launch.stall(evidence)) {
            self.culprit = Some(cluster.slot);
        }
        if launch.control.wants_position() {
            let mut stuck = Vec::new();
            for cluster in &self.resident {
                cluster.describe(launch, &self.cache.worker_state, &mut stuck);
            }
            launch.control.set_position(stuck);
        }
        Some(turn)
    }

    pub fn resident_clusters(&self) -> usize {
        self.resident.len()
    }

    pub fn unstarted_clusters(&self) -> u64 {
        self.claimed.end - self.claimed.start
    }

    /// Adds the culprit's threads to `causes`, and those of the other resident clusters to `others`.
    pub fn describe(&self, launch: &LaunchState, causes: &mut Vec<Stuck>, others: &mut Vec<Stuck>) {
        for cluster in &self.resident {
            cluster.describe(
                launch,
                &self.cache.worker_state,
                if self.culprit == Some(cluster.slot) { causes } else { others },
            );
        }
    }
}

struct Round {
    has_moved: bool,
    all_wait: bool,
    is_proven: bool,
    cost: u64,
}
