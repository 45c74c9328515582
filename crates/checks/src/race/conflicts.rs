//! Turns unordered accesses into findings. A race that cannot change a value is only a warning.

use super::LaunchHistory;
use super::order::BlockOrder;
use super::serial::PairLog;
use super::stamp::{Class, Stamp};
use super::view::Aspect;
use crate::tally::{DefectKind, Key, Tally};
use findings::{
    AccessKind, AsyncWork, DeviceProblem, Lack, Limit, MemorySpace, MissingOrder, Race, RaceExcuse, RacingAccess,
    ThreadId, Unfinished,
};
use rules::race::{Distance, Leniency, ReadAndWrite, Strength, Unexcused, urgency};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use vgpu::observer::{Access, Memory, Threads};
use vgpu::{Lanes, LaunchState, Object, Site, WARP};

/// The lanes of the access in progress that race with accesses of one instruction.
#[derive(Clone, Copy)]
pub(super) struct Conflict {
    /// The example whose threads are furthest apart.
    pub earlier: Stamp,
    pub later: Stamp,
    /// The class of the earlier access.
    pub class: Class,
    pub offset: u64,
    pub missing: MissingOrder,
    pub excuse: Option<RaceExcuse>,
    pub lanes: Lanes,
}

impl Conflict {
    /// `earlier` issued an operation of this kind, which may not be complete.
    pub fn with_agent(earlier: Stamp, kind: AccessKind, later: Stamp, offset: u64, lanes: Lanes) -> Conflict {
        let (class, missing) = (Class::of_agent(kind), MissingOrder::AsyncWait);
        Conflict { earlier, later, class, offset, missing, excuse: None, lanes }
    }

    /// The writer, which is blamed, and then the other. Of two writers, the first is blamed.
    fn sites(&self) -> [Site; 2] {
        let [earlier, later] = [self.earlier.site(), self.later.site()];
        if self.class.writes { [earlier, later] } else { [later, earlier] }
    }

    pub fn key(&self) -> Key {
        let [blamed, other] = self.sites();
        if self.missing == MissingOrder::ProxyFence {
            return DefectKind::ProxyFence { other }.at(blamed);
        }
        DefectKind::Race { other, is_excused: self.excuse.is_some() }.at(blamed)
    }

    /// `threads` are those that made the later access.
    pub fn note(&self, threads: &Threads, later: LaterAccess<'_>, tally: &mut Tally) {
        self.note_as(threads, |launch| race(launch, self, later), tally);
    }

    /// For one that [`Self::with_agent`] made.
    pub fn note_unfinished(
        &self,
        threads: &Threads,
        later: LaterAccess<'_>,
        lack: impl Fn(&LaunchState) -> Lack,
        tally: &mut Tally,
    ) {
        let unfinished =
            |launch: &LaunchState| Unfinished { side: usize::from(!self.class.writes), lack: lack(launch) };
        self.note_as(
            threads,
            |launch| Race { unfinished: Some(unfinished(launch)), ..race(launch, self, later) },
            tally,
        );
    }

    fn note_as(&self, threads: &Threads, race: impl Fn(&LaunchState) -> Race, tally: &mut Tally) {
        let launch = tally.launch.clone();
        let describe = |launch: &LaunchState| DeviceProblem::Race(Box::new(race(launch)));
        let problem = tally.note(self.key(), threads, false, describe);
        // A barrier would mend the race between lanes too, so the widest case gives the advice.
        if matches!(problem, DeviceProblem::Race(race) if urgency(self.missing) > urgency(race.missing)) {
            *problem = describe(&launch);
        }
    }
}

/// What would have ordered two accesses that nothing does, short of flags. `None` if the earlier one is a read that is
/// known to be over.
pub(super) fn missing_between(
    common: &LaunchHistory,
    order: &BlockOrder,
    earlier: Stamp,
    class: Class,
    later: Stamp,
    is_shared: bool,
) -> Option<MissingOrder> {
    let knows_as = |aspect| order.knows(later.thread(), |clock| clock.knows_as(aspect, earlier));
    let (is_relaxed, distance) = (knows_as(Aspect::Relaxed), earlier.distance(later));
    let has_met = distance == Distance::Lanes && earlier.time() < order.exchanged_at[earlier.warp()];
    if !class.writes && (is_relaxed || has_met || knows_as(Aspect::ReadsDone)) {
        return None;
    }
    let is_in_reach = earlier.block / common.cluster_blocks == later.block / common.cluster_blocks;
    let uses_mbarriers = common.has_mbarriers && is_in_reach && distance != Distance::Lanes;
    let knows_lane = |lane| order.knows(later.thread(), |clock| clock.knows(earlier.of_first_lane().shifted(lane)));
    Some(if is_relaxed {
        MissingOrder::Release
    } else if uses_mbarriers && (0..WARP).any(knows_lane) {
        MissingOrder::WarpArrival
    } else if uses_mbarriers && is_shared {
        MissingOrder::Handover
    } else {
        distance.missing_barrier()
    })
}

/// What a finding needs to know of the later access of a [`Conflict`].
#[derive(Clone, Copy)]
pub(super) struct LaterAccess<'a> {
    /// `None` for shared memory.
    pub object: Option<&'a Object>,
    pub is_volatile: bool,
    /// Where its instruction does not tell.
    pub kind: Option<AccessKind>,
}

impl<'a> LaterAccess<'a> {
    pub fn of_agent(object: Option<&'a Object>, kind: AccessKind) -> LaterAccess<'a> {
        LaterAccess { object, is_volatile: false, kind: Some(kind) }
    }

    pub fn of(access: &Access<'a>) -> LaterAccess<'a> {
        let object = match access.memory {
            Memory::Global { object, .. } => Some(&**object),
            Memory::Shared { .. } => None,
        };
        LaterAccess { object, is_volatile: Class::of(access).strength == Strength::Volatile, kind: None }
    }
}

/// The threads of one warp that have stored a value again: the first of them, and all of their lanes.
type Repeaters = (Stamp, u32);

/// The conflicts that one worker has found, and what it has learnt about their excuses.
#[derive(Default)]
pub(super) struct Conflicts {
    /// The conflicts of the access in progress: a summary for each other instruction and excuse, and the pairs that it
    /// stands for.
    pending: Vec<(Conflict, Vec<Conflict>)>,
    /// For each running block, by a write and the address of a word that it changed.
    repeats: FxHashMap<u32, FxHashMap<(Stamp, u64), Vec<Repeaters>>>,
    /// What [`ReadAndWrite::excuse`] has said of each write and read.
    excuses: FxHashMap<[Site; 2], Option<Leniency>>,
    /// The writes and reads between which some thread has used a racing value.
    used: FxHashSet<[Site; 2]>,
    /// The caps that have kept an access from being judged.
    pub limits: Vec<Limit>,
    pub log: PairLog,
}

impl Conflicts {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// Whether the lane is known to race in the access in progress.
    pub fn has_lane(&self, lane: usize) -> bool {
        self.pending.iter().any(|(conflict, _)| conflict.lanes.contains(lane))
    }

    pub fn note_limit(&mut self, limit: Limit) {
        if !self.limits.contains(&limit) {
            self.limits.push(limit);
        }
    }

    pub fn add(&mut self, new: Conflict) {
        let is_alike = |known: &Conflict| (known.earlier.site(), known.excuse) == (new.earlier.site(), new.excuse);
        let Some((known, pairs)) = self.pending.iter_mut().find(|(known, _)| is_alike(known)) else {
            return self.pending.push((new, vec![new]));
        };
        let lanes = known.lanes | new.lanes;
        if new.earlier.distance(new.later) > known.earlier.distance(known.later) {
            *known = new;
        }
        known.lanes = lanes;
        pairs.push(new);
    }

    #[inline]
    pub fn forget_block(&mut self, block: u32) {
        if !self.repeats.is_empty() {
            self.repeats.remove(&block);
        }
    }

    /// Notes that `repeat` stored to `bytes` what `write` did.
    pub fn note_repeated_store(&mut self, write: Stamp, repeat: Stamp, bytes: Range<u64>) {
        let (repeats, lane) = (self.repeats.entry(repeat.block).or_default(), 1 << (repeat.thread() as usize % WARP));
        for word in (bytes.start & !3..bytes.end).step_by(4) {
            let warps = repeats.entry((write, word)).or_default();
            match warps.iter_mut().find(|(first, _)| first.warp() == repeat.warp()) {
                Some((_, lanes)) => *lanes |= lane,
                None => warps.push((repeat, lane)),
            }
        }
    }

    /// Whether `read` is sure to see the value of `write`, because it follows a store of that same value.
    pub fn has_repeated_store(&self, write: Stamp, read: Stamp, address: u64, order: &BlockOrder) -> bool {
        let warps = self.repeats.get(&read.block).and_then(|repeats| repeats.get(&(write, address & !3)));
        warps.into_iter().flatten().any(|&(first, lanes)| {
            let is_own = first.warp() == read.warp() && lanes >> (read.thread() as usize % WARP) & 1 != 0;
            is_own || order.precedes(first, read.thread())
        })
    }

    #[cold]
    pub fn report(&mut self, access: &Access<'_>, tally: &mut Tally) {
        let launch = tally.launch.clone();
        for (conflict, pairs) in std::mem::take(&mut self.pending) {
            let Some(conflict) = self.excused(conflict, &pairs, access, &launch) else { continue };
            conflict.note(&access.threads.with(conflict.lanes), LaterAccess::of(access), tally);
            if conflict.excuse.is_none() {
                self.log.add(&launch, access, &pairs);
            }
        }
    }

    /// The conflict as it is to be reported, if at all, given what the reader does with the value.
    fn excused(
        &mut self,
        conflict: Conflict,
        pairs: &[Conflict],
        access: &Access<'_>,
        launch: &LaunchState,
    ) -> Option<Conflict> {
        let sites @ [write, read] = conflict.sites();
        let is_between_writes = conflict.class.writes && Class::of(access).writes;
        if is_between_writes && write == read && conflict.excuse.is_none() {
            let is_replicated = |store| rules::race::is_replicated_store(launch.function(write), store);
            let leniency = || launch.instruction(write).is_some_and(is_replicated).then_some(Leniency::Silent);
            if self.excuses.entry(sites).or_insert_with(leniency).is_some() {
                return None;
            }
        }
        let (Some(read_instruction), Some(write_instruction), false) = (
            launch.instruction(read),
            launch.instruction(write),
            is_between_writes || launch.async_work(read) == Some(AsyncWork::BulkCopy),
        ) else {
            return Some(conflict);
        };
        let module = launch.module();
        let code =
            ReadAndWrite { module, function: launch.function(read), read: read_instruction, write: write_instruction };
        let mut leniency = *self.excuses.entry(sites).or_insert_with(|| code.excuse());
        if leniency.is_none() && conflict.excuse.is_none() && !self.used.contains(&sites) {
            let (geometry, arguments, kernel) = (&launch.geometry, &launch.argument_bytes(), launch.function(Site(0)));
            let shape =
                ptx_analysis::idioms::Launch { module, kernel, arguments, grid: geometry.grid, block: geometry.block };
            let mut latest_warp = Default::default();
            for pair in [&conflict].into_iter().chain(pairs) {
                match code.excuse_of_thread(&shape, &race(launch, pair, LaterAccess::of(access)), &mut latest_warp) {
                    Ok(excuse) => leniency = Some(excuse),
                    Err(why) => {
                        if why == Unexcused::SearchTooLong {
                            self.note_limit(Limit::ExcuseSearch);
                        }
                        self.used.insert(sites);
                        return Some(Conflict { lanes: conflict.lanes, ..*pair });
                    }
                }
            }
        }
        match leniency {
            Some(Leniency::Silent) => None,
            Some(Leniency::Warning(excuse)) => Some(Conflict { excuse: Some(excuse), ..conflict }),
            None => Some(conflict),
        }
    }
}

fn race(launch: &LaunchState, conflict: &Conflict, later: LaterAccess<'_>) -> Race {
    let describe = |stamp: Stamp, volatile: bool, kind: Option<AccessKind>| RacingAccess {
        kind: kind.unwrap_or_else(|| launch.access_kind(stamp.site())),
        volatile,
        work: launch.async_work(stamp.site()),
        place: launch.place(stamp.site()),
        thread: ThreadId {
            block: launch.geometry.block_coordinates(stamp.block.into()),
            thread: launch.geometry.thread_coordinates(stamp.thread()),
        },
    };
    // An operation's instruction may both read and write.
    let is_of_agent = matches!(conflict.missing, MissingOrder::AsyncWait | MissingOrder::MbarrierInit);
    let kinds = [AccessKind::Read, AccessKind::Write, AccessKind::Atomic].into_iter();
    let kind = kinds.filter(|_| is_of_agent).find(|&kind| Class::of_agent(kind) == conflict.class);
    let mut accesses = [
        describe(conflict.earlier, conflict.class.strength == Strength::Volatile, kind),
        describe(conflict.later, later.is_volatile, later.kind),
    ];
    if !conflict.class.writes {
        accesses.reverse();
    }
    let (space, (object, offset)) = match later.object {
        Some(object) => (MemorySpace::Global, (Some(launch.describe(object)), conflict.offset)),
        None => (MemorySpace::Shared, launch.within_shared_variable(conflict.offset)),
    };
    Race { space, object, offset, accesses, missing: conflict.missing, excuse: conflict.excuse, unfinished: None }
}
