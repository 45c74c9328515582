//! A cluster: the blocks that start together on one worker. Without the cluster attribute it is a single block.

use super::Context;
use super::barrier::Barriers;
use super::group::{Group, Path, Status};
use super::recurrence::{Finding, Proof, Search, Subject, calls};
use crate::code::Site;
use crate::endless::Loop;
use crate::exec::{Block, WorkerState};
use crate::lanes::GROUP_LANES;
use crate::launch::{LaunchState, Stuck};
use crate::observer::{BlockId, Observer};
use findings::{Activity, StallEvidence};
use rustc_hash::{FxHashMap, FxHasher};
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// How long a cluster runs before the worker looks around, in units of cost.
const SLICE: u64 = 2_000_000;
const ADDRESS_SAMPLES: usize = 8;
/// The cost after which a busy cluster, and one that seems to wait, is first searched for an endless loop. Searches
/// come again whenever the cost has doubled, and each takes this share of it.
const FIRST_SEARCH: u64 = 64_000_000;
const FIRST_SEARCH_WHEN_WAITING: u64 = 1_000_000;
const SEARCH_SHARE: u64 = 16;
/// A search must also be worth the analysis of the whole kernel.
const ANALYSED_OP_COST: u64 = 2000;

/// How a turn ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Turn {
    Finished,
    /// The slice ended.
    Busy,
    /// Some lanes are in a loop that waits, and the rest wait for them. `moved`: not as in the turn before.
    Waiting {
        moved: bool,
        proven: bool,
    },
    /// Every lane is at a barrier that cannot complete, or some are in a loop that nothing can end.
    Endless(StallEvidence),
    /// At a probe. The next call goes on with the same turn.
    Halted,
}

#[derive(Default)]
pub(super) struct Cluster {
    pub blocks: Vec<Block>,
    barriers: Vec<Barriers>,
    pub groups: Vec<Group>,
    pub slot: usize,
    pub next_group: usize,
    /// Where the turn in progress began.
    turn_start: Spending,
    /// A digest of where the lanes waited after the last turn, and of what they saw.
    last_wait: Option<u64>,
    /// The lowest and the highest address sampled at each site.
    reach: FxHashMap<Site, (u64, u64)>,
    /// The instructions that have counted against `--max-steps`, and those of the last turn.
    pub counted_steps: u64,
    pub last_steps: u64,
    /// The cost of all turns, and what it was at the last search that found nothing.
    cost: u64,
    cost_at_search: u64,
    seems_to_wait: bool,
    search: Option<Search>,
    /// The loops in which the state has repeated. Every turn is a search until it no longer does.
    suspected: Option<Arc<[Loop]>>,
    /// The last turn was a proof of waiting too, so this one began in the cycle.
    was_proven: bool,
}

#[derive(Clone, Copy, Default)]
struct Spending {
    cost: u64,
    steps: u64,
}

macro_rules! context {
    ($cluster:expr, $launch:expr, $worker_state:expr, $observer:expr) => {
        &mut Context {
            launch: $launch,
            worker_state: $worker_state,
            observer: $observer,
            blocks: &mut $cluster.blocks,
            barriers: &mut $cluster.barriers,
        }
    };
}

impl Cluster {
    pub fn start(
        &mut self,
        launch: &LaunchState,
        worker_state: &mut WorkerState,
        observer: &mut dyn Observer,
        number: u64,
    ) {
        let (size, threads) = (launch.geometry.cluster_blocks(), launch.geometry.block_threads());
        let block_groups = (threads as usize).div_ceil(GROUP_LANES);
        self.blocks.resize_with(size, Block::new);
        self.barriers.resize_with(size, Barriers::default);
        self.groups.resize_with(size * block_groups, Group::new);
        (self.last_wait, self.counted_steps, self.cost, self.cost_at_search) = (None, 0, 0, 0);
        (self.seems_to_wait, self.search, self.suspected, self.was_proven) = (false, None, None, false);
        self.next_group =
            if launch.gpu.options.seed == 0 { 0 } else { worker_state.next_random() as usize % self.groups.len() };
        self.reach.clear();
        for rank in 0..size {
            let id = BlockId { number: number * size as u64 + rank as u64, slot: self.slot * size + rank };
            self.blocks[rank].start(launch, id);
            self.barriers[rank].start(id, threads, launch.program.registers_at_entry);
            observer.block_started(id);
        }
        for (rank, groups) in self.groups.chunks_mut(block_groups).enumerate() {
            for (index, group) in groups.iter_mut().enumerate() {
                let id = self.blocks[rank].id;
                group.start(context!(self, launch, worker_state, observer), id, rank, (index * GROUP_LANES) as u32);
            }
        }
    }

    pub fn finish(&mut self, observer: &mut dyn Observer) -> u64 {
        for block in &self.blocks {
            observer.block_finished(block.id);
        }
        self.blocks.iter().map(|block| block.cycles).max().unwrap_or(0)
    }

    pub fn is_halted(&self) -> bool {
        self.groups[self.next_group].halted.is_some()
    }

    fn begin_turn(&mut self, launch: &LaunchState, worker_state: &mut WorkerState) {
        let is_first_turn = self.last_wait.is_none();
        self.turn_start = Spending { cost: worker_state.cost, steps: self.most_steps() };
        worker_state.slice_end =
            worker_state.cost + launch.gpu.options.max_steps.map_or(SLICE, |steps| steps.clamp(1, SLICE));
        worker_state.address_samples.clear();
        worker_state.samples_wanted = if is_first_turn { 0 } else { ADDRESS_SAMPLES };
        if is_first_turn {
            return;
        }
        for group in &mut self.groups {
            (group.state.spin.latest_poll, group.state.spin.had_effect) = (None, false);
        }
        self.wake();
        let is_early = self.seems_to_wait || launch.has_suspects.load(Relaxed);
        let first_search = if is_early { FIRST_SEARCH_WHEN_WAITING } else { FIRST_SEARCH };
        let is_due = self.cost
            >= first_search.max(2 * self.cost_at_search).max(ANALYSED_OP_COST * launch.program.ops.len() as u64);
        if launch.tracking.endless_loops && (is_due || self.suspected.is_some()) {
            self.forget_loops();
            let budget = self.cost / SEARCH_SHARE;
            worker_state.slice_end = worker_state.cost + budget;
            self.search = Some(Search::begin(&mut self.groups, self.suspected.clone(), budget));
        }
    }

    /// Lets lanes that have given way run again.
    fn wake(&mut self) {
        for group in &mut self.groups {
            for path in group.paths.iter_mut().filter(|path| matches!(path.status, Status::Yielded { .. })) {
                path.status = Status::Ready;
            }
            if let Some(rounds) = &mut group.state.spin.rounds {
                rounds.is_paused = false;
            }
        }
    }

    pub fn run(&mut self, launch: &LaunchState, worker_state: &mut WorkerState, observer: &mut dyn Observer) -> Turn {
        if !self.is_halted() {
            self.begin_turn(launch, worker_state);
        }
        let finding = loop {
            self.run_groups(launch, worker_state, observer);
            if self.is_halted() {
                return Turn::Halted;
            }
            let Some(search) = self.search.as_mut().filter(|_| worker_state.cost < worker_state.slice_end) else {
                break Finding::Nothing;
            };
            match search.after_round(&mut Subject {
                launch,
                worker_state,
                groups: &mut self.groups,
                blocks: &self.blocks,
            }) {
                Finding::Nothing if worker_state.cost < worker_state.slice_end => self.wake(),
                finding => break finding,
            }
        };
        let is_sliced = worker_state.cost >= worker_state.slice_end || self.search.is_some();
        let proof = self.end_search(launch, worker_state, finding);
        worker_state.cost += observer.take_cost();
        if self.groups.iter().all(|group| group.state.live.is_empty()) {
            return Turn::Finished;
        }
        self.cost += worker_state.cost - self.turn_start.cost;
        self.last_steps = self.most_steps() - self.turn_start.steps;
        let has_advanced = self.reaches_further(&worker_state.address_samples);
        let was_proven = std::mem::replace(&mut self.was_proven, proof.is_some());
        let turn = match proof {
            Some(Proof::Endless(evidence)) => Turn::Endless(evidence),
            Some(Proof::Waiting { is_quiet }) => Turn::Waiting { moved: !was_proven, proven: was_proven && is_quiet },
            None => self.unfinished_turn(launch, is_sliced, has_advanced),
        };
        self.seems_to_wait = turn == Turn::Waiting { moved: false, proven: false };
        turn
    }

    /// Runs until the slice ends, no group can go on, or one halts.
    fn run_groups(&mut self, launch: &LaunchState, worker_state: &mut WorkerState, observer: &mut dyn Observer) {
        let mut is_resumed = self.is_halted();
        let context = context!(self, launch, worker_state, observer);
        let mut idle_groups = 0;
        while std::mem::take(&mut is_resumed) || context.worker_state.cost < context.worker_state.slice_end {
            if idle_groups == self.groups.len() {
                let has_given_way = |group: &Group| {
                    group.state.spin.is_paused()
                        || group.paths.iter().any(|path| matches!(path.status, Status::Yielded { .. }))
                };
                if self.groups.iter().any(has_given_way)
                    || !self.groups.iter_mut().any(|group| group.force_meeting(context))
                {
                    return;
                }
                idle_groups = 0;
            }
            idle_groups = if self.groups[self.next_group].run(context) { 1 } else { idle_groups + 1 };
            if self.groups[self.next_group].halted.is_some() {
                return;
            }
            self.next_group = if self.next_group + 1 == self.groups.len() { 0 } else { self.next_group + 1 };
        }
    }

    #[inline]
    fn end_search(&mut self, launch: &LaunchState, worker_state: &mut WorkerState, finding: Finding) -> Option<Proof> {
        let search = self.search.take()?;
        for group in &mut self.groups {
            group.state.spin.rounds = None;
        }
        self.suspected = Some(search.loops.clone());
        match finding {
            Finding::Proof(proof) => Some(proof),
            Finding::Suspicion => {
                launch.has_suspects.store(true, Relaxed);
                None
            }
            Finding::Nothing | Finding::GiveUp => {
                (self.suspected, self.cost_at_search) = (None, self.cost);
                search.try_counters(&mut Subject {
                    launch,
                    worker_state,
                    groups: &mut self.groups,
                    blocks: &self.blocks,
                })
            }
        }
    }

    fn unfinished_turn(&mut self, launch: &LaunchState, is_sliced: bool, has_advanced: bool) -> Turn {
        let (mut digest, mut is_waiting) = (FxHasher::default(), false);
        let mut is_proven = !is_sliced && self.groups.iter().all(|group| !group.state.spin.had_effect);
        for path in self.groups.iter().flat_map(|group| &group.paths) {
            if let Status::Yielded { proven, poll } = path.status {
                (is_waiting, is_proven) = (true, is_proven && proven);
                // Where a slice happens to end says nothing about progress.
                (!is_sliced)
                    .then(|| (path.pc, path.lanes, poll.map(|(poll, value)| (poll.position, value))))
                    .hash(&mut digest);
            }
        }
        let moved = self.last_wait.replace(digest.finish()) != Some(digest.finish()) || has_advanced;
        match (is_waiting, is_sliced) {
            (true, _) => Turn::Waiting { moved, proven: is_proven && !moved },
            (false, true) => Turn::Busy,
            (false, false) if launch.gpu.options.stays_blocked && !launch.has_failed() => {
                Turn::Waiting { moved, proven: false }
            }
            (false, false) => Turn::Endless(StallEvidence::Proof),
        }
    }

    pub fn most_steps(&self) -> u64 {
        self.groups.iter().map(|group| group.state.steps).max().unwrap_or(0)
    }

    fn reaches_further(&mut self, samples: &[(Site, u64)]) -> bool {
        samples.iter().fold(false, |has_advanced, &(site, address)| {
            let reach = self.reach.entry(site).or_insert((address, address));
            let wider = (reach.0.min(address), reach.1.max(address));
            (std::mem::replace(reach, wider) != wider) | has_advanced
        })
    }

    /// Loops that went round long ago may have ended since.
    pub fn forget_loops(&mut self) {
        for group in &mut self.groups {
            group.state.spin.outer_loop = None;
        }
    }

    pub fn polls(&self) -> bool {
        self.groups.iter().any(|group| group.state.spin.latest_poll.is_some())
    }

    pub fn polls_host_memory(&self, worker_state: &WorkerState) -> bool {
        let mut polls = self.groups.iter().filter_map(|group| group.state.spin.latest_poll?.0.object);
        polls.any(|object| worker_state.objects[object].object.is_host_visible())
    }

    /// Where every thread is.
    pub fn describe(&self, launch: &LaunchState, worker_state: &WorkerState, stuck: &mut Vec<Stuck>) {
        for group in &self.groups {
            let released = self.barriers[group.state.rank].released(group.index_in_block());
            let is_ready = |path: &&Path| {
                matches!(path.status, Status::Ready | Status::HeldBack) || !(path.lanes & released).is_empty()
            };
            let running =
                group.paths.iter().filter(is_ready).min_by_key(|path| (!group.frames[path.frame].depth, path.pc));
            for path in &group.paths {
                let is_in = |&(depth, start, end): &(u32, u32, Site)| {
                    let mut calls = calls(&group.frames, path.frame, path.pc);
                    let ops = start..=launch.program.position(end);
                    calls.any(|(frame, pc)| group.frames[frame].depth == depth && ops.contains(&pc))
                };
                let in_loop = group.state.spin.outer_loop.filter(is_in).map_or(group.site(path), |(_, _, site)| site);
                let (site, activity) = match path.status {
                    Status::Yielded { poll: Some((poll, _)), .. } if launch.is_mbarrier_step(poll.site) => {
                        let (offset, block) = (poll.position as u32, &self.blocks[group.state.rank]);
                        let barrier = block.mbarriers.get(&offset).cloned().unwrap_or_default();
                        (poll.site, Activity::AtMbarrier(Box::new(barrier.describe(launch, offset))))
                    }
                    Status::Yielded { poll: Some((poll, _)), .. } => {
                        let object = match poll.object {
                            Some(index) => Some((launch.describe(&worker_state.objects[index].object), 0)),
                            None => launch
                                .shared_variable(poll.position)
                                .map(|variable| (variable.clone(), variable.address)),
                        };
                        let offset = object.as_ref().map_or(0, |(_, start)| poll.position - start);
                        (poll.site, Activity::Polling { object: object.map(|(object, _)| object), offset })
                    }
                    Status::Yielded { .. } => (in_loop, Activity::Running),
                    _ if running.is_some_and(|running| running.lanes == path.lanes) => (in_loop, Activity::Running),
                    Status::Ready | Status::HeldBack => (group.site(path), Activity::Reconverging),
                    Status::AtBarrier { number, site } => {
                        let barriers = &self.barriers[group.state.rank];
                        let (arrived, expected) = barriers.tally(number);
                        let at_barrier = Activity::AtBarrier { barrier: number.unwrap_or(0), arrived, expected };
                        let shortage = barriers.register_shortage(&group.state.threads(path.lanes));
                        (site, shortage.map_or(at_barrier, Activity::AwaitingRegisters))
                    }
                    Status::AtWarpOp => {
                        let mask = launch.program.ops[path.pc as usize].sources[0];
                        let mask = group.registers[path.frame].lane(
                            mask,
                            path.lanes.first().unwrap_or(0),
                            &worker_state.patterns,
                        );
                        (group.site(path), Activity::AtWarpOperation { mask: mask as u32 })
                    }
                };
                stuck.push(Stuck { site, threads: group.state.threads(path.lanes), activity });
            }
        }
    }
}
