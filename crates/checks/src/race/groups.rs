//! The groups to which a block's threads commit their bulk copies and their products, and how far they have waited.

use super::operations::{Agent, Operation};
use super::order::BlockOrder;
use super::view::{Aspect, Mark, Times, View};
use findings::Lack;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use vgpu::observer::{GroupStep, Queue, Threads};
use vgpu::{Lanes, LaunchState, Site, WARP};

const WARP_GROUP_WARPS: u32 = vgpu::WARP_GROUP_WARPS as u32;

#[derive(Clone, Copy)]
struct Wait {
    site: Site,
    time: u32,
    groups_left: u32,
    /// How many groups were committed by then.
    committed: u32,
}

impl Wait {
    fn covered(&self) -> u32 {
        self.committed.saturating_sub(self.groups_left)
    }
}

/// A thread's groups are counted only once it has an operation. The count starts here, to leave room for earlier ones.
const FIRST_GROUP: u32 = 1 << 20;

#[derive(Default)]
struct Progress {
    committed: u32,
    latest_wait: Option<Wait>,
    /// The wait that has covered most, of reads and of all.
    furthest: [Option<Wait>; 2],
    /// For products: each pending group, and when its last one was issued.
    issued_at: VecDeque<(u32, u32)>,
}

/// Bulk copies are counted for each thread, and the rest for each warp.
fn key(queue: Queue, thread: u32) -> (Queue, u32) {
    match queue {
        Queue::Bulk | Queue::BulkReads => (Queue::Bulk, thread),
        Queue::Copies | Queue::Products => (queue, thread / WARP as u32),
    }
}

/// A wait for products covers those of the whole warp group.
fn mark(queue: Queue, unit: u32) -> Mark {
    Mark::Waited(queue, if queue == Queue::Products { unit / WARP_GROUP_WARPS } else { unit })
}

#[derive(Default)]
pub(super) struct Groups(FxHashMap<(Queue, u32), Progress>);

impl Groups {
    /// The agent of what `threads` issue now. A bulk copy's reads have the queue [`Queue::BulkReads`].
    pub fn issue(&mut self, order: &BlockOrder, threads: &Threads, queue: Queue) -> Agent {
        let mut agent = None;
        for warp in threads.lanes.warps() {
            let key = key(queue, threads.first + (warp * WARP) as u32 + threads.lanes.0[warp].trailing_zeros());
            let progress =
                self.0.entry(key).or_insert_with(|| Progress { committed: FIRST_GROUP, ..Progress::default() });
            let number = progress.committed + 1;
            if queue == Queue::Products {
                if progress.issued_at.back().is_some_and(|&(group, _)| group == number) {
                    progress.issued_at.pop_back();
                }
                progress.issued_at.push_back((number, order.time));
            }
            agent.get_or_insert(Agent { block: order.number, mark: mark(queue, key.1), number });
        }
        agent.expect("some thread issues it")
    }

    pub fn step(&mut self, order: &mut BlockOrder, site: Site, threads: &Threads, queue: Queue, step: GroupStep) {
        if self.0.is_empty() {
            return;
        }
        let thread = |lane: usize| threads.first + lane as u32;
        let mut left = threads.lanes;
        while let Some(lane) = left.first() {
            let key @ (kept, unit) = key(queue, thread(lane));
            let lanes =
                if kept == Queue::Bulk { Lanes::only(lane) } else { Lanes::in_warp(lane / WARP, left.0[lane / WARP]) };
            left &= !lanes;
            let Some(progress) = self.0.get_mut(&key) else { continue };
            progress.committed += u32::from(matches!(step, GroupStep::Commit | GroupStep::WaitAll));
            let groups_left = match step {
                GroupStep::Commit | GroupStep::Issue => continue,
                GroupStep::Wait { groups_left } => groups_left,
                GroupStep::WaitAll => 0,
            };
            let wait = Wait { site, time: order.tick(), groups_left, committed: progress.committed };
            progress.latest_wait = Some(wait);
            for furthest in &mut progress.furthest[..if queue == Queue::BulkReads { 1 } else { 2 }] {
                if furthest.is_none_or(|furthest| furthest.covered() < wait.covered()) {
                    *furthest = Some(wait);
                }
            }
            let queues = [queue].into_iter().chain((queue == Queue::Bulk).then_some(Queue::BulkReads));
            let mut view = View::of_marks(queues.map(|queue| (mark(queue, unit), wait.covered())));
            // No product ends before all of its warps have issued it, by when their earlier loads were done.
            let finished = progress.issued_at.iter().take_while(|(group, _)| *group <= wait.covered()).count();
            if let Some((_, time)) = progress.issued_at.drain(..finished).next_back() {
                let warps = (0..WARP_GROUP_WARPS)
                    .map(|warp| ((unit / WARP_GROUP_WARPS * WARP_GROUP_WARPS + warp) as usize, time));
                view = view.joined(&View::of_aspect(Aspect::ReadsDone, Times::new(0, [], warps)));
            }
            order.learn(&threads.with(lanes), order.clock(view));
        }
    }

    pub fn lack(&self, launch: &LaunchState, operation: &Operation, queue: Queue) -> Lack {
        let (progress, number) = (&self.0[&key(queue, operation.stamp.thread())], operation.agent.number);
        let [of_reads, of_all] = progress.furthest.map(|wait| wait.filter(|wait| wait.covered() >= number));
        let passed_by = progress.latest_wait.filter(|wait| wait.time > operation.stamp.time());
        match (if queue == Queue::BulkReads { of_reads } else { of_all }, of_reads, passed_by) {
            (Some(wait), ..) => Lack::Handover { wait: launch.place(wait.site) },
            (None, Some(wait), _) => Lack::FullWait { wait: launch.place(wait.site) },
            (.., Some(wait)) if wait.committed < number => Lack::Commit { wait: Some(launch.place(wait.site)) },
            (.., Some(wait)) => Lack::GroupWait {
                newer_groups: wait.committed - number,
                wait: Some((launch.place(wait.site), wait.groups_left)),
            },
            _ if progress.committed < number => Lack::Commit { wait: None },
            _ => Lack::GroupWait { newer_groups: progress.committed - number, wait: None },
        }
    }
}
