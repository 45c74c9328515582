//! Takes the steps of mbarriers, and the fences that belong with them, to the clocks of threads.

use super::conflicts::{Conflict, LaterAccess};
use super::exits::Visit;
use super::mbarriers::Mbarrier;
use super::operations::Operation;
use super::stamp::Stamp;
use super::view::{Aspect, View};
use super::{CLOCK_COST, Detector};
use crate::tally::Tally;
use findings::{AccessKind, ExitHazard, Limit, MissingOrder};
use vgpu::observer::{MbarrierId, MbarrierStep, Queue, SpecialFence, Threads};
use vgpu::{Lanes, Scope, Site};

impl Detector {
    pub(super) fn mbarrier_mut(&mut self, id: MbarrierId) -> &mut Mbarrier {
        self.agents[id.owner.slot].mbarriers.entry(id.offset).or_insert_with(|| Mbarrier::new(id))
    }

    pub fn mbarrier(&mut self, site: Site, threads: &Threads, id: MbarrierId, step: MbarrierStep, tally: &mut Tally) {
        if step == MbarrierStep::CoverCopies {
            return self.cover_copies(threads, id);
        }
        self.cost += CLOCK_COST;
        let (order, block) = (&mut self.orders[threads.block.slot], &mut self.agents[id.owner.slot]);
        let barrier = block.mbarriers.entry(id.offset).or_insert_with(|| Mbarrier::new(id));
        let first = Stamp::new(order.number, order.time, site, threads.first);
        let stamp_of = |lanes: Lanes| first.shifted(lanes.first().unwrap_or(0));
        let mut note_race = |init: Stamp, used: Stamp, threads: &Threads| {
            let conflict = Conflict::with_agent(init, AccessKind::Write, used, id.offset.into(), threads.lanes);
            let later = LaterAccess::of_agent(None, AccessKind::Atomic);
            Conflict { missing: MissingOrder::MbarrierInit, ..conflict }.note(threads, later, tally);
        };
        let is_use = !matches!(step, MbarrierStep::Init | MbarrierStep::Lose | MbarrierStep::Complete { .. });
        if let Some(init) = barrier.initialized.filter(|_| is_use) {
            let lanes = barrier.premature_lanes(order, threads);
            if !lanes.is_empty() {
                note_race(init, stamp_of(lanes), &threads.with(lanes));
            }
        }
        match step {
            MbarrierStep::Init => {
                let stamp = stamp_of(threads.lanes);
                if let Some((lost, losers)) = barrier.lost.take().filter(|it| !order.precedes(it.0, stamp.thread())) {
                    note_race(stamp, lost, &losers);
                }
                barrier.initialize(order, threads, stamp);
            }
            MbarrierStep::Lose => barrier.lost = Some((stamp_of(threads.lanes), *threads)),
            MbarrierStep::Arrive { releases } => {
                let is_remote = id.owner != threads.block;
                if is_remote {
                    let (kind, hazard) = (AccessKind::Atomic, ExitHazard::RemoteArrival);
                    block.visits.add(Visit { threads: *threads, stamp: first, kind, offset: id.offset.into(), hazard });
                }
                let scope = if is_remote { Scope::Cluster } else { Scope::Block };
                let mut released =
                    if releases { order.release_at_barrier(threads) } else { order.relaxed_release(threads, scope) };
                released.seen.join(&order.finished_reads(threads));
                barrier.arrive(&released);
                barrier.tell_of_phase(order, threads);
            }
            MbarrierStep::Issue { bytes } => {
                let mut released = order.release_at_barrier(threads);
                released.seen.join(&order.finished_reads(threads));
                barrier.issue(released, bytes)
            }
            MbarrierStep::Land => barrier.land(),
            MbarrierStep::Complete { bytes, expected } => {
                barrier.complete(order, bytes, expected);
                barrier.tell_of_phase(order, threads);
            }
            MbarrierStep::Pass { by_parity } => {
                if !barrier.pass(order, site, threads, by_parity) {
                    self.conflicts.note_limit(Limit::MbarrierPhases);
                }
            }
            MbarrierStep::Count | MbarrierStep::CoverCopies => {}
        }
    }

    /// The threads' pending `cp.async` copies become agents that the barrier's current phase waits for.
    fn cover_copies(&mut self, threads: &Threads, id: MbarrierId) {
        let (agent, slot) = (self.mbarrier_mut(id).current_phase(), threads.block.slot);
        self.agents[slot].shared.add_alternative(threads, agent);
        for copy in self.copies[slot].take_all(threads) {
            for (threads, stamp, ranges) in copy.by_warp() {
                let block = &mut self.agents[slot];
                let mut operation = Operation::new(threads, stamp, AccessKind::Write, agent, ranges);
                let mut group = block.groups.issue(&self.orders[slot], &threads, Queue::Copies);
                group.number = group.number.saturating_sub(copy.commits).max(1);
                operation.alternatives.push(group);
                block.shared.replace_with(operation);
            }
        }
    }

    pub fn special_fence(&mut self, threads: &Threads, fence: SpecialFence) {
        let order = &mut self.orders[threads.block.slot];
        self.cost += CLOCK_COST;
        match fence {
            SpecialFence::MbarrierInit => order.fence_initializations(threads),
            SpecialFence::Proxy { .. } if !self.common.has_agents => {}
            SpecialFence::Proxy { shared, global } => {
                let known = order.release_at_barrier(threads).seen;
                for (_, aspect) in
                    [(shared, Aspect::SharedProxy), (global, Aspect::GlobalProxy)].into_iter().filter(|it| it.0)
                {
                    order.learn(threads, known.mapped(&|view| View::of_aspect(aspect, view.ordered.clone())));
                }
            }
        }
    }
}
