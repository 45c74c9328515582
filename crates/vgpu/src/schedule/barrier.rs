//! The sixteen barriers of a block, its part in its cluster's barrier, and its warps' waits for registers.

use super::Context;
use crate::exec::Votes;
use crate::lanes::{Bits, GROUP_LANES, GROUP_WARPS, Lanes, MAX_GROUPS, WARP};
use crate::observer::{Arrival, BarrierId, BlockId, Observer, Threads};
use rules::register_pool::RegisterPool;

/// Some of a block's threads, group by group.
type Members = [Lanes; MAX_GROUPS];

pub(super) struct Request {
    pub number: u32,
    /// 0 for every thread of the block that has not exited.
    pub count: u32,
    pub waits: bool,
    pub in_favour: Lanes,
    pub arrival: Arrival,
}

#[derive(Default)]
struct Barrier {
    arrived: Members,
    waiting: Members,
    count: u32,
    in_favour: u32,
    arrivals: Vec<Arrival>,
}

#[derive(Default)]
pub(super) struct Barriers {
    block: BlockId,
    groups: usize,
    threads: u32,
    live: Members,
    barriers: [Barrier; 16],
    /// One bit for each barrier that has arrivals.
    in_use: u32,
    released: Members,
    /// One bit for each group that has released lanes.
    has_released: u32,
    votes: [[Votes; GROUP_WARPS]; MAX_GROUPS],
    cluster_arrived: Members,
    cluster_waiting: Members,
    uses_cluster: bool,
    registers: Option<RegisterPool>,
    awaiting_registers: Members,
}

fn group_of(threads: &Threads) -> usize {
    threads.first as usize / GROUP_LANES
}

impl Barriers {
    pub fn start(&mut self, block: BlockId, threads: u32, registers_at_entry: Option<u32>) {
        // A block that ran to its end leaves nothing behind.
        if self.in_use != 0 || self.has_released != 0 || self.uses_cluster || self.registers.is_some() {
            *self = Barriers::default();
        }
        (self.block, self.threads, self.groups) = (block, threads, (threads as usize).div_ceil(GROUP_LANES));
        self.registers = registers_at_entry.map(|registers| RegisterPool::new(registers, threads));
        for group in 0..self.groups {
            self.live[group] = Lanes::first_n(threads as usize - group * GROUP_LANES);
        }
    }

    #[inline]
    pub fn take_released(&mut self, group: usize, votes: &mut [Votes; GROUP_WARPS]) -> Option<Lanes> {
        if self.has_released >> group & 1 == 0 {
            return None;
        }
        self.has_released &= !(1 << group);
        *votes = self.votes[group];
        Some(std::mem::take(&mut self.released[group]))
    }

    /// The lanes of a group whose barrier is complete, but that have not gone on yet.
    pub fn released(&self, group: usize) -> Lanes {
        self.released[group]
    }

    pub fn arrive(&mut self, request: &Request, observer: &mut dyn Observer) {
        let threads = &request.arrival.threads;
        let admit = |barriers: &mut Barriers, lanes: Lanes, observer: &mut dyn Observer| {
            let barrier = &mut barriers.barriers[request.number as usize];
            barrier.count = request.count;
            barrier.arrived[group_of(threads)] |= lanes;
            if request.waits {
                barrier.waiting[group_of(threads)] |= lanes;
            }
            if !request.in_favour.is_empty() {
                barrier.in_favour += (request.in_favour & lanes).count();
            }
            match request.count {
                0 => barrier.arrivals.push(request.arrival),
                _ => observer.arrived(&threads.with(lanes), BarrierId::Counted(request.number), true),
            }
            barriers.in_use |= 1 << request.number;
            barriers.complete_if_due(request.number, observer);
        };
        if request.count == 0 {
            return admit(self, threads.lanes, observer);
        }
        // More warps may come at once than one phase of a counted barrier takes.
        threads.lanes.warps().for_each(|warp| admit(self, Lanes::in_warp(warp, threads.lanes.0[warp]), observer));
    }

    /// How many threads have come to a barrier, and how many it waits for.
    pub fn tally(&self, number: Option<u32>) -> (u32, u32) {
        let count = |members: &Members| members[..self.groups].iter().map(Lanes::count).sum();
        match number.map(|number| &self.barriers[number as usize]) {
            Some(barrier) if barrier.count != 0 => (count(&barrier.arrived), barrier.count),
            Some(barrier) => (count(&barrier.arrived), count(&self.live)),
            None => (count(&self.cluster_arrived), count(&self.live)),
        }
    }

    fn have_all_come(&self, arrived: &Members) -> bool {
        (0..self.groups).all(|group| (self.live[group] & !arrived[group]).is_empty())
    }

    fn complete_if_due(&mut self, number: u32, observer: &mut dyn Observer) {
        let barrier = &self.barriers[number as usize];
        let mut members = barrier.arrived;
        if barrier.count == 0 || barrier.count == self.threads.next_multiple_of(WARP as u32) {
            if !self.have_all_come(&barrier.arrived) {
                return;
            }
        } else {
            // Hardware counts whole warps.
            for (arrived, live) in members.iter_mut().zip(&self.live) {
                (*live & !*arrived).warps().for_each(|warp| arrived.0[warp] = 0);
            }
            if members.iter().map(|lanes| lanes.warps().0.count_ones() * WARP as u32).sum::<u32>() < barrier.count {
                return;
            }
        }
        let barrier = &mut self.barriers[number as usize];
        match barrier.count {
            0 => observer.block_synced(self.block, &barrier.arrivals),
            _ => observer.completed(self.block, BarrierId::Counted(number)),
        }
        barrier.arrivals.clear();
        let votes = Votes {
            voters: members[..self.groups].iter().map(Lanes::count).sum(),
            in_favour: std::mem::take(&mut barrier.in_favour),
        };
        for (group, &members) in members.iter().enumerate().take(self.groups) {
            let lanes = barrier.waiting[group] & members;
            barrier.arrived[group] &= !members;
            barrier.waiting[group] &= !members;
            if lanes.is_empty() {
                continue;
            }
            if barrier.count != 0 {
                observer.passed(
                    &Threads { block: self.block, first: (group * GROUP_LANES) as u32, lanes },
                    BarrierId::Counted(number),
                );
            }
            lanes.warps().for_each(|warp| self.votes[group][warp] = votes);
            self.released[group] |= lanes;
            self.has_released |= 1 << group;
        }
        if barrier.arrived[..self.groups].iter().all(Lanes::is_empty) {
            self.in_use &= !(1 << number);
        }
    }

    /// The lanes that must wait.
    pub fn request_registers(&mut self, threads: &Threads, count: u32) -> Lanes {
        let (Some(pool), group) = (&mut self.registers, group_of(threads)) else { return Lanes::NONE };
        let mut waiting = Lanes::NONE;
        for warp in threads.lanes.warps().filter(|warp| !pool.request(group * GROUP_WARPS + warp, count)) {
            waiting.0[warp] = threads.lanes.0[warp];
        }
        self.pass_on_registers();
        self.awaiting_registers[group] |= waiting;
        waiting
    }

    fn pass_on_registers(&mut self) {
        let Some(pool) = &mut self.registers else { return };
        let warps =
            || (0..(self.threads as usize).div_ceil(WARP)).map(|warp| (warp, warp / GROUP_WARPS, warp % GROUP_WARPS));
        for (warp, ..) in warps().filter(|&(_, group, index)| self.live[group].0[index] == 0) {
            pool.request(warp, 0);
        }
        for (warp, group, index) in warps() {
            if self.awaiting_registers[group].0[index] != 0 && pool.retry(warp) {
                self.released[group].0[index] |= std::mem::take(&mut self.awaiting_registers[group].0[index]);
                self.has_released |= 1 << group;
            }
        }
    }

    pub fn register_shortage(&self, threads: &Threads) -> Option<findings::RegisterShortage> {
        let lane = (self.awaiting_registers[group_of(threads)] & threads.lanes).first()?;
        Some(self.registers.as_ref()?.shortage((threads.first as usize + lane) / WARP))
    }

    /// The lanes that must wait, because the phase in which they arrived is not complete.
    pub fn wait_for_cluster(&mut self, threads: &Threads, observer: &mut dyn Observer) -> Lanes {
        let waiting = threads.lanes & self.cluster_arrived[group_of(threads)];
        self.cluster_waiting[group_of(threads)] |= waiting;
        if waiting != threads.lanes {
            observer.passed(&threads.with(threads.lanes & !waiting), BarrierId::Cluster);
        }
        waiting
    }
}

pub(super) fn arrive_in_cluster(context: &mut Context<'_>, rank: usize, threads: &Threads, releases: bool) {
    context.barriers.iter_mut().for_each(|barriers| barriers.uses_cluster = true);
    context.barriers[rank].cluster_arrived[group_of(threads)] |= threads.lanes;
    context.observer.arrived(threads, BarrierId::Cluster, releases);
    complete_cluster_if_due(context);
}

fn complete_cluster_if_due(context: &mut Context<'_>) {
    if !context.barriers.iter().all(|barriers| barriers.have_all_come(&barriers.cluster_arrived)) {
        return;
    }
    context.observer.completed(context.barriers[0].block, BarrierId::Cluster);
    for barriers in context.barriers.iter_mut() {
        barriers.cluster_arrived = Members::default();
        for (group, waiting) in std::mem::take(&mut barriers.cluster_waiting).into_iter().enumerate() {
            barriers.released[group] |= waiting;
            barriers.has_released |= u32::from(!waiting.is_empty()) << group;
        }
    }
}

/// `live` are the lanes that one group has left.
#[inline]
pub(super) fn note_exits(context: &mut Context<'_>, rank: usize, group: usize, live: Lanes) {
    let barriers = &mut context.barriers[rank];
    barriers.live[group] = live;
    if barriers.registers.is_some() {
        barriers.pass_on_registers();
    }
    Bits(barriers.in_use).for_each(|number| barriers.complete_if_due(number as u32, context.observer));
    if barriers.uses_cluster && context.barriers.iter().any(|barriers| barriers.cluster_arrived != Members::default()) {
        complete_cluster_if_due(context);
    }
}
