//! Bulk copies and products. Each is an agent of its own, at work from its issue until the wait that covers it.
//!
//! At its issue an operation is checked against earlier accesses as if its threads made it. From then on it stands in
//! [`Operations`], and a later access must know of its completion: a [`Mark`] that a wait has raised, and that vector
//! clocks pass on. Global memory's history also gets the operation as an access of its thread, at the issue and again at
//! the wait, which is how other blocks meet it.

use super::conflicts::{Conflict, LaterAccess, missing_between};
use super::copies::Landing;
use super::exits::{Visit, Visits};
use super::groups::Groups;
use super::mbarriers::Mbarrier;
use super::operations::{Early, Operation, Operations};
use super::order::BlockOrder;
use super::proxy::OrdinaryStores;
use super::stamp::{Class, Stamp};
use super::view::{Aspect, Mark};
use super::{CLOCK_COST, Detector, stamp};
use crate::tally::Tally;
use byte_set::ByteSet;
use findings::{AccessKind, ExitHazard, Lack, Limit, MissingOrder};
use rules::race::urgency;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;
use vgpu::observer::{Access, AsyncAccess, BlockId, Completion, Effect, GroupStep, Memory, Queue, Threads};
use vgpu::{Lanes, LaunchState, Object, Site, WARP};

/// A block's operations on one object in global memory.
struct GlobalOperations {
    object: Arc<Object>,
    operations: Operations,
    /// All that they read, and all that they write. Most accesses touch neither.
    touched: [ByteSet; 2],
}

impl GlobalOperations {
    fn conflicting(&self, kind: AccessKind) -> &[ByteSet] {
        &self.touched[usize::from(kind == AccessKind::Read)..]
    }
}

/// What one block has of asynchronous work.
#[derive(Default)]
pub(super) struct BlockAgents {
    /// On its shared memory, by any block of the cluster.
    pub shared: Operations,
    /// By the engine's index of the object.
    global: FxHashMap<usize, GlobalOperations>,
    pub stores: OrdinaryStores,
    pub groups: Groups,
    /// By offset.
    pub mbarriers: FxHashMap<u32, Mbarrier>,
    pub visits: Visits,
    contested: Vec<Contested>,
}

impl BlockAgents {
    /// Each with its object, unless that is in shared memory.
    pub fn operations(&self) -> impl Iterator<Item = (&Operation, Option<&Object>)> {
        let global =
            self.global.values().flat_map(|it| it.operations.iter().map(|operation| (operation, Some(&*it.object))));
        self.shared.iter().map(|operation| (operation, None)).chain(global)
    }
}

/// An access that came too early, with the list that held the operation let go.
struct Hit {
    conflict: Conflict,
    operation: Operation,
}

impl Hit {
    fn new(&Early { operation, lanes, offset }: &Early<'_>, later: Stamp) -> Hit {
        let later = later.shifted(lanes.first().unwrap_or(0));
        let conflict = Conflict::with_agent(operation.stamp, operation.kind, later, offset, lanes);
        Hit {
            conflict,
            operation: Operation::new(operation.threads, operation.stamp, operation.kind, operation.agent, Vec::new()),
        }
    }
}

/// Two copies race to fill these bytes of shared memory. That matters only once they are read: CUTLASS prefetches into a
/// scratch buffer.
struct Contested {
    hit: Hit,
    /// The later copy's.
    threads: Threads,
    bytes: ByteSet,
}

/// The threads that an earlier access must precede: one of each warp that issues an operation.
pub(super) struct Issuers<'a> {
    order: &'a BlockOrder,
    threads: Vec<u32>,
    /// Whole warps issue it, having met: it is a product.
    is_collective: bool,
}

impl<'a> Issuers<'a> {
    fn of(order: &'a BlockOrder, threads: &Threads) -> Issuers<'a> {
        let first_of = |warp: usize| threads.first + (warp * WARP) as u32 + threads.lanes.0[warp].trailing_zeros();
        Issuers {
            order,
            threads: threads.lanes.warps().map(first_of).collect(),
            is_collective: threads.lanes.count() > 1,
        }
    }

    pub fn order(&self) -> &'a BlockOrder {
        self.order
    }

    pub fn threads(&self) -> &[u32] {
        &self.threads
    }

    #[inline]
    pub fn follows(&self, earlier: Stamp, thread: u32) -> bool {
        self.order.precedes(earlier, thread)
            || self.is_collective && earlier.block == self.order.number && earlier.warp() == thread as usize / WARP
    }

    /// One that follows the store but knows of no proxy fence since. The others race with it.
    fn without_fence(&self, store: Stamp, aspect: Aspect) -> Option<u32> {
        let is_fenced = |thread: u32| self.order.knows(thread, |clock| clock.knows_as(aspect, store));
        self.threads.iter().copied().find(|&thread| !is_fenced(thread) && self.follows(store, thread))
    }
}

impl Detector {
    /// For an ordinary access, in a kernel that has agents or mbarriers. Call before it is performed.
    #[inline(never)]
    pub(super) fn meet_agents(&mut self, access: &Access<'_>, effect: &dyn Effect, tally: &mut Tally) {
        let (own, order) = (access.threads.block, &self.orders[access.threads.block.slot]);
        let silent = if access.kind == AccessKind::Write { effect.unchanged().lanes } else { Lanes::NONE };
        let stamp = stamp(order, access);
        let operations = match access.memory {
            Memory::Global { index, .. } => {
                let Some(global) = self.agents[own.slot].global.get_mut(&index) else { return };
                if global.conflicting(access.kind).iter().all(|bytes| bytes.first_in(access.reach()).is_none()) {
                    return;
                }
                &mut global.operations
            }
            Memory::Shared { owner } => {
                let block = &mut self.agents[owner.slot];
                if owner != own {
                    let (threads, kind, offset) = (access.threads, access.kind, access.reach().start);
                    block.visits.add(Visit { threads, stamp, kind, offset, hazard: ExitHazard::RemoteAccess });
                }
                if access.kind != AccessKind::Read && self.common.has_agents {
                    // What `cp.async` writes needs no proxy fence.
                    match self.copies[own.slot].is_issuing() {
                        true => block.stores.record(access, access.threads.lanes, None),
                        false => block.stores.record(access, access.threads.lanes & !silent, Some(stamp)),
                    }
                }
                if access.kind != AccessKind::Write && !block.contested.is_empty() {
                    let of_lane = |lane: usize| access.offset(lane)..access.offset(lane) + u64::from(access.size);
                    self.read_contested(owner, &access.threads.lanes.iter().map(of_lane).collect::<Vec<_>>(), tally);
                }
                &mut self.agents[owner.slot].shared
            }
        };
        let order = &self.orders[own.slot];
        let early = operations.unfinished_for_access(order, access, silent);
        let hits: Vec<Hit> = early.iter().map(|early| Hit::new(early, stamp)).collect();
        self.report_hits(hits, &access.threads, LaterAccess::of(access), tally);
    }

    pub fn async_access(&mut self, access: &AsyncAccess<'_>, tally: &mut Tally) {
        if let Memory::Global { may_be_written: false, .. } = access.memory {
            return;
        }
        let (threads, own) = (&access.threads, access.threads.block);
        let order = &mut self.orders[own.slot];
        if threads.lanes.count() > 1 {
            order.exchange_in_warps(threads);
        }
        let agent = match access.completion {
            Completion::Group(Queue::Bulk) if access.kind == AccessKind::Read => {
                self.agents[own.slot].groups.issue(order, threads, Queue::BulkReads)
            }
            Completion::Group(queue) => self.agents[own.slot].groups.issue(order, threads, queue),
            Completion::Mbarrier(id) => self.mbarrier_mut(id).next_copy(),
        };
        let first = Stamp::new(own.number as u32, self.orders[own.slot].time, access.site, threads.first);
        let stamp = first.shifted(threads.lanes.first().unwrap_or(0));
        let operation = Operation::new(*threads, stamp, access.kind, agent, access.ranges.to_vec());
        self.cost += CLOCK_COST;
        match access.memory {
            Memory::Shared { owner } => self.shared_operation(operation, first, owner, tally),
            Memory::Global { object, index, .. } => {
                self.global_operation(access, operation, first, object, index, tally)
            }
        }
    }

    /// `first` is the stamp of its group's lane 0.
    fn shared_operation(&mut self, operation: Operation, first: Stamp, owner: BlockId, tally: &mut Tally) {
        let (threads, later) = (operation.threads, LaterAccess::of_agent(None, operation.kind));
        let (order, block) = (&self.orders[threads.block.slot], &mut self.agents[owner.slot]);
        let issuers = Issuers::of(order, &threads);
        let mut conflicts: Vec<Conflict> = Vec::new();
        let mut note = |earlier: Stamp, class: Class, thread: u32, offset: u64, missing: MissingOrder| {
            let later = first.shifted((thread - threads.first) as usize);
            let conflict = Conflict { earlier, later, class, offset, missing, excuse: None, lanes: threads.lanes };
            match conflicts.iter_mut().find(|known| known.key() == conflict.key()) {
                Some(known) if urgency(missing) > urgency(known.missing) => *known = conflict,
                Some(_) => {}
                None => conflicts.push(conflict),
            }
        };
        let history = &mut self.shared[owner.slot];
        let is_whole =
            history.for_each_unordered(&operation, &issuers, &self.shapes, |class, earlier, thread, offset| {
                let later = first.shifted((thread - threads.first) as usize);
                if let Some(missing) = missing_between(&self.common, order, earlier, class, later, true) {
                    note(earlier, class, thread, offset, missing);
                }
            });
        if !is_whole {
            self.conflicts.note_limit(Limit::DroppedReads);
        }
        let (is_read, is_alone, mut last) = (operation.kind == AccessKind::Read, self.common.cluster_blocks == 1, None);
        for range in &operation.ranges {
            block.stores.settle(range.clone(), |store, offset| match last {
                _ if !is_read => true,
                Some((known, is_settled)) if known == store => is_settled,
                _ => {
                    let is_known_to_all = order.known_to_all().knows_as(Aspect::SharedProxy, store);
                    let unaware =
                        if is_known_to_all { None } else { issuers.without_fence(store, Aspect::SharedProxy) };
                    if let Some(thread) = unaware {
                        note(store, Class::WEAK_WRITE, thread, offset, MissingOrder::ProxyFence);
                    }
                    last.insert((store, is_known_to_all && is_alone)).1
                }
            });
        }
        for conflict in conflicts {
            conflict.note(&threads, later, tally);
        }
        self.copies[owner.slot].check_operation(&operation, later, tally);
        let early = block.shared.unfinished_for_operation(order, &operation);
        let mut hits: Vec<Hit> = early.iter().map(|early| Hit::new(early, first)).collect();
        let read = if is_read && !block.contested.is_empty() { operation.ranges.clone() } else { Vec::new() };
        if !is_read {
            block.contested.retain(|earlier| !operation.bytes().includes(&earlier.bytes));
            let overtaken = hits.extract_if(.., |hit| hit.operation.kind != AccessKind::Read);
            block.contested.extend(overtaken.last().map(|hit| Contested {
                hit,
                threads,
                bytes: operation.bytes().clone(),
            }));
        }
        block.shared.replace_with(operation);
        self.report_hits(hits, &threads, later, tally);
        self.read_contested(owner, &read, tally);
    }

    fn read_contested(&mut self, owner: BlockId, ranges: &[Range<u64>], tally: &mut Tally) {
        let is_read = |it: &mut Contested| ranges.iter().any(|range| it.bytes.first_in(range.clone()).is_some());
        for Contested { hit, threads, .. } in
            self.agents[owner.slot].contested.extract_if(.., is_read).collect::<Vec<_>>()
        {
            self.report_hits(vec![hit], &threads, LaterAccess::of_agent(None, AccessKind::Write), tally);
        }
    }

    fn global_operation(
        &mut self,
        access: &AsyncAccess<'_>,
        operation: Operation,
        first: Stamp,
        object: &Arc<Object>,
        index: usize,
        tally: &mut Tally,
    ) {
        let (threads, later) = (access.threads, LaterAccess::of_agent(Some(object), access.kind));
        access.for_each_piece(|piece| self.check(piece, &mut Landing, tally));
        let order = &self.orders[threads.block.slot];
        if access.kind == AccessKind::Read && self.routes[index].is_paged() {
            let (issuers, launch) = (Issuers::of(order, &threads), tally.launch.clone());
            let mut judged_sites: Vec<Site> = Vec::new();
            self.common.for_each_write(object.address(), access.ranges, |store, offset| {
                if judged_sites.contains(&store.site()) || issuers.without_fence(store, Aspect::GlobalProxy).is_none() {
                    return;
                }
                judged_sites.push(store.site());
                if launch.async_work(store.site()).is_none() {
                    let conflict =
                        Conflict::with_agent(store, AccessKind::Write, operation.stamp, offset, threads.lanes);
                    Conflict { missing: MissingOrder::ProxyFence, ..conflict }.note(&threads, later, tally);
                }
            });
        }
        let global = self.agents[threads.block.slot].global.entry(index).or_insert_with(|| GlobalOperations {
            object: object.clone(),
            operations: Operations::default(),
            touched: Default::default(),
        });
        let touches = |bytes: &ByteSet| access.ranges.iter().any(|range| bytes.first_in(range.clone()).is_some());
        let mut hits = Vec::new();
        if global.conflicting(access.kind).iter().any(touches) {
            let early = global.operations.unfinished_for_operation(order, &operation);
            hits.extend(early.iter().map(|early| Hit::new(early, first)));
        }
        let touched = &mut global.touched[usize::from(access.kind != AccessKind::Read)];
        let is_repeated = touches(touched);
        access.ranges.iter().for_each(|range| touched.insert(range.clone()));
        if is_repeated {
            global.operations.replace_with(operation)
        } else {
            global.operations.push(operation)
        }
        self.report_hits(hits, &threads, later, tally);
    }

    pub fn group_step(&mut self, site: Site, threads: &Threads, queue: Queue, step: GroupStep, tally: &mut Tally) {
        let slot = threads.block.slot;
        if queue == Queue::Copies {
            for copy in self.copies[slot].step(site, threads, step) {
                self.copies[slot].is_landing = true;
                self.check(&copy.as_access(), &mut Landing, tally);
                self.copies[slot].is_landing = false;
            }
        }
        if step != GroupStep::Issue && self.common.has_asynchrony {
            self.agents[slot].groups.step(&mut self.orders[slot], site, threads, queue, step);
        }
        if queue == Queue::Bulk && step != GroupStep::Commit {
            self.land_global_writes(threads.block, Some(threads), tally);
        }
    }

    /// Enters the writes that `waiters` have now waited for into global memory's history once more, so that other blocks
    /// must be ordered after the wait. Without waiters, the block has ended, and so do all of its writes.
    pub(super) fn land_global_writes(&mut self, block: BlockId, waiters: Option<&Threads>, tally: &mut Tally) {
        // Otherwise any access of another block has raced with the issue already.
        if !self.common.polls && self.common.cluster_blocks == 1 {
            return;
        }
        let (order, mut landed) = (&self.orders[block.slot], Vec::new());
        let is_over = |operation: &Operation| {
            let thread = operation.stamp.thread();
            let has_waited = |waiters: &Threads| {
                waiters.first == operation.threads.first
                    && !(waiters.lanes & operation.threads.lanes).is_empty()
                    && order.knows(thread, |clock| operation.is_known_to(clock))
            };
            operation.kind != AccessKind::Read && waiters.is_none_or(has_waited)
        };
        for (&index, global) in &mut self.agents[block.slot].global {
            landed.extend(global.operations.remove(is_over).into_iter().map(|it| (global.object.clone(), index, it)));
        }
        for (object, index, Operation { threads, stamp, kind, ranges, .. }) in landed {
            let (memory, completion) =
                (Memory::Global { object: &object, index, may_be_written: true }, Completion::Group(Queue::Bulk));
            let access = AsyncAccess { site: stamp.site(), threads, kind, memory, ranges: &ranges, completion };
            access.for_each_piece(|piece| self.check(piece, &mut Landing, tally));
        }
    }

    fn report_hits(&self, hits: Vec<Hit>, threads: &Threads, later: LaterAccess<'_>, tally: &mut Tally) {
        for Hit { conflict, operation } in hits {
            let lack = |launch: &LaunchState| self.lack(launch, &operation, threads.block, conflict.later.thread());
            conflict.note_unfinished(&threads.with(conflict.lanes), later, lack, tally);
        }
    }

    /// Why `thread` of `block` does not know that the operation is complete.
    fn lack(&self, launch: &LaunchState, operation: &Operation, block: BlockId, thread: u32) -> Lack {
        let agent = operation.agent;
        let owner = &self.agents[(block.slot as u64 + u64::from(agent.block) - block.number) as usize];
        match agent.mark {
            Mark::Waited(queue, _) => owner.groups.lack(launch, operation, queue),
            Mark::Initialized(offset)
            | Mark::InitializedInBlock(offset)
            | Mark::Reached(offset)
            | Mark::Seen(offset)
            | Mark::Landed(offset) => {
                let thread = (u64::from(agent.block) == block.number).then_some(thread);
                owner.mbarriers[&offset].lack(launch, operation, thread)
            }
        }
    }
}
