//! Turns the entries that end no thread into defects: races, undefined values, barriers and warp masks.

use super::verdict::{Evidence, Offences};
use findings::{
    AccessKind, DeviceDefect, DevicePlace, DeviceProblem, MemoryObject, MemorySpace, MissingOrder, ObjectKind, Race,
    RaceExcuse, RacingAccess, ThreadId, ValueUse,
};
use instrument::abi::{Entry, IN_LOCAL_MEMORY, Tally};
use instrument::race::{Cell, Judgement, Pair, judge, unflatten};
use instrument::{Manner, Memory, SiteKind, Strength};
use ptx_analysis::SecondLook;

#[derive(Default)]
pub struct Notes {
    pub defects: Vec<DeviceDefect>,
    /// Two accesses were neither ordered nor sure to race.
    pub has_unfollowed_order: bool,
    pub has_unfollowed_value: bool,
}

/// A race that a twin has logged. It soon stops doing so, but what follows from it comes again in later launches.
pub struct KnownRace {
    race: Race,
    /// Two plain writes of one value.
    agrees: bool,
}

fn is_same_line(one: &DevicePlace, other: &DevicePlace) -> bool {
    let line = |place: &DevicePlace| place.frames.iter().map(|frame| frame.line).collect::<Vec<_>>();
    if one.frames[0].file.is_none() { one.ptx_line == other.ptx_line } else { line(one) == line(other) }
}

/// A launch has one defect for each of these.
fn identity(defect: &DeviceDefect) -> (&DevicePlace, Option<(&DevicePlace, Option<RaceExcuse>)>) {
    let DeviceProblem::Race(race) = &defect.problem else { return (&defect.place, None) };
    (&defect.place, Some((&race.accesses[1].place, race.excuse)))
}

impl KnownRace {
    fn involves(&self, place: &DevicePlace) -> bool {
        self.race.accesses.iter().any(|access| is_same_line(&access.place, place))
    }

    fn is_between_writes(&self) -> bool {
        self.race.accesses.iter().all(|access| access.kind != AccessKind::Read)
    }
}

impl Evidence<'_> {
    /// `known` are the races of this twin so far.
    pub fn notes(&self, entries: &[Entry], tallies: &[Tally], known: &mut Vec<KnownRace>) -> Notes {
        let all = self.by_site(entries, tallies, true);
        // Threads that are out of step race, and read what is not there yet.
        let disorder = self.disorder(&all);
        if !disorder.is_empty() {
            return Notes { defects: disorder, ..Notes::default() };
        }
        let has_unfollowed_value = all.iter().any(|offences| offences.site.kind == SiteKind::Unfollowed);
        let mut notes = Notes { has_unfollowed_value, ..Notes::default() };
        let (first_new, mut sources) = (known.len(), Vec::new());
        for offences in all.iter().filter(|offences| offences.site.manner().is_some()) {
            for (index, entry) in offences.entries.iter().enumerate() {
                let race = self.race(entry, &mut notes.has_unfollowed_order);
                sources.extend(race.as_ref().map(|_| (*entry, if index == 0 { offences.count } else { 1 })));
                known.extend(race);
            }
        }
        let mut found = Vec::new();
        for (new, (entry, count)) in known[first_new..].iter().zip(sources) {
            let is_unprepared = || self.proves(ptx_analysis::is_read_unprepared, &new.race);
            let Some(race) = excused(new, known, is_unprepared) else { continue };
            let threads = self.threads(&Offences { entries: vec![entry], count: 1, ..all[0] });
            let (place, problem) = (race.accesses[0].place.clone(), DeviceProblem::Race(Box::new(race)));
            found.push((entry, DeviceDefect { problem, place, threads, count }));
        }
        // A barrier would mend the race between lanes too, so the widest case gives the advice.
        found.sort_by_key(|(entry, _)| std::cmp::Reverse(Pair::of(entry, self.shape.grid).distance));
        let first_race = found.iter().map(|(entry, _)| std::ptr::from_ref(*entry)).min();
        let is_explained = |defect: &DeviceDefect| {
            let DeviceProblem::UninitializedRead { space, .. } = defect.problem else { return false };
            let mut races = known.iter().filter(|it| it.race.space == space && !it.agrees);
            races.any(|race| space == MemorySpace::Shared || race.involves(&defect.place))
        };
        let undefined = all.iter().flat_map(|offences| self.undefined(offences)).filter(|(_, it)| !is_explained(it));
        let (before, after): (Vec<_>, Vec<_>) =
            undefined.partition(|(entry, _)| Some(std::ptr::from_ref(*entry)) < first_race);
        for (_, defect) in before.into_iter().chain(found).chain(after) {
            match notes.defects.iter_mut().find(|known| identity(known) == identity(&defect)) {
                Some(known) => known.count += defect.count,
                None => notes.defects.push(defect),
            }
        }
        notes
    }

    fn disorder(&self, all: &[Offences<'_>]) -> Vec<DeviceDefect> {
        let defect = |offences: &Offences<'_>, problem| DeviceDefect {
            problem,
            place: self.twin.place(offences.entries[0]),
            threads: self.threads(offences),
            count: offences.count,
        };
        let of_kind = |kind| all.iter().filter(move |offences| offences.site.kind == kind);
        let masks = of_kind(SiteKind::WarpOperation).map(|offences| {
            let first =
                offences.entries.iter().min_by_key(|entry| entry.thread).expect("a site is listed for an entry");
            let problem = match (first.address as u32, first.bounds.start as u32) {
                (mask, 0) => DeviceProblem::CallerNotInMask { mask, lane: first.thread % 32 },
                (mask, missing) => DeviceProblem::LanesNeverArrive { mask, missing, missing_at: None },
            };
            defect(offences, problem)
        });
        // The earliest is the one inside the branch; the others have skipped it.
        let mut barriers: Vec<_> = of_kind(SiteKind::Barrier).collect();
        barriers.sort_by_key(|offences| offences.entries[0].site);
        let divergence = barriers.split_first().map(|(blamed, others)| {
            let others = others.iter().map(|other| (self.twin.place(other.entries[0]), self.threads(other))).collect();
            defect(blamed, DeviceProblem::BarrierDivergence { others })
        });
        masks.chain(divergence).collect()
    }

    fn race(&self, entry: &Entry, has_unfollowed_order: &mut bool) -> Option<KnownRace> {
        let pair = Pair::of(entry, self.shape.grid);
        let manner = |cell: Cell| self.twin.sites.get(cell.site()?)?.manner();
        let (earlier, later) = (manner(pair.earlier)?, manner(pair.later)?);
        let missing = match judge(&pair, earlier, later) {
            Judgement::Race(missing) => missing,
            other => {
                *has_unfollowed_order |= other == Judgement::Unfollowed;
                return None;
            }
        };
        let describe = |cell: Cell, manner: &Manner, call| RacingAccess {
            kind: manner.kind,
            volatile: manner.strength == Strength::Volatile,
            place: self.twin.place(&Entry { site: cell.site().unwrap_or(0) as u32, call, ..entry.clone() }),
            thread: ThreadId { block: cell.block(self.shape.grid), thread: unflatten(cell.thread(), self.shape.block) },
        };
        let mut accesses = [describe(pair.earlier, earlier, 0), describe(pair.later, later, entry.call)];
        // The writer is blamed; of two writers, the first.
        if earlier.kind == AccessKind::Read {
            accesses.reverse();
        }
        let is_lockstep =
            self.twin.assumes_lockstep && missing == MissingOrder::SyncWarp && accesses.iter().all(|it| it.volatile);
        let (space, object, offset) = self.memory_at(Some(&later.memory), entry.address);
        let only_peeks = |(read, other): (&Manner, &Manner)| {
            (read.kind, other.kind) == (AccessKind::Read, AccessKind::Atomic) && read.is_checked_again
        };
        let is_checked_again = [(earlier, later), (later, earlier)].into_iter().any(only_peeks);
        let excuse =
            is_lockstep.then_some(RaceExcuse::LockstepTarget).or(is_checked_again.then_some(RaceExcuse::CheckedAgain));
        let agrees = pair.agrees && [earlier, later].iter().all(|it| it.kind == AccessKind::Write && !it.updates);
        let mut race = Race { space, object, offset, accesses, missing, excuse };
        let (writer, reader) = if earlier.kind == AccessKind::Read { (later, earlier) } else { (earlier, later) };
        if reader.kind == AccessKind::Read && excuse.is_none() {
            let races_with_atomic = reader.strength == Strength::Weak && writer.strength != Strength::Weak;
            let module = if races_with_atomic { (self.module)() } else { None };
            race.excuse =
                match module.and_then(|it| ptx_analysis::second_look_at_line(&it, race.accesses[1].place.ptx_line)) {
                    Some(SecondLook::CompareAndSwap) => return None,
                    Some(SecondLook::Conditional) => Some(RaceExcuse::CheckedAgain),
                    None if self.proves(ptx_analysis::is_read_discarded, &race) => Some(RaceExcuse::Discarded),
                    None => None,
                };
        }
        Some(KnownRace { race, agrees })
    }

    fn proves(&self, claim: fn(&ptx_analysis::Launch<'_>, &Race) -> bool, race: &Race) -> bool {
        let Some(module) = &(self.module)() else { return false };
        let Some(kernel) = module.function_named(&self.shape.kernel) else { return false };
        let (arguments, grid, block) = (self.arguments, self.shape.grid, self.shape.block);
        claim(&ptx_analysis::Launch { module, kernel: &module[kernel], arguments, grid, block }, race)
    }

    /// The uses at one site, with one defect for each source, and its first entry.
    fn undefined<'a>(&self, uses: &Offences<'a>) -> Vec<(&'a Entry, DeviceDefect)> {
        let SiteKind::Use(kind) = uses.site.kind else { return Vec::new() };
        let sources: std::collections::BTreeSet<_> = uses.entries.iter().map(|entry| entry.bounds.start).collect();
        let defect = |source: u64| {
            let entries: Vec<_> = uses.entries.iter().copied().filter(|entry| entry.bounds.start == source).collect();
            let (first, detail) = (entries[0], entries.iter().map(|entry| entry.address).min()?);
            let used = ValueUse { kind, place: self.twin.place(first) };
            let problem = match &self.twin.sites.get(source as usize)?.kind {
                SiteKind::Load(memory) => {
                    let (space, object, offset) = self.memory_at(memory.as_ref(), detail);
                    DeviceProblem::UninitializedRead { space, object, offset, used }
                }
                _ => DeviceProblem::AbsentLaneValue { source_lane: detail as u32, used },
            };
            let count = (uses.count * entries.len() as u64).div_ceil(uses.entries.len() as u64);
            let threads = self.threads(&Offences { entries, count, ..*uses });
            let place = self.twin.place(&Entry { site: source as u32, ..first.clone() });
            Some((first, DeviceDefect { problem, place, threads, count }))
        };
        sources.into_iter().filter_map(defect).collect()
    }

    /// What an entry's address lies in, and at which offset.
    fn memory_at(&self, memory: Option<&Memory>, address: u64) -> (MemorySpace, Option<MemoryObject>, u64) {
        let object = |kind, name: Option<&String>, address, size| {
            Some(MemoryObject {
                kind,
                name: name.cloned(),
                address,
                size,
                argument: None,
                allocated: None,
                freed: None,
            })
        };
        let (space, object) = match (address.cmp(&IN_LOCAL_MEMORY), memory) {
            (std::cmp::Ordering::Equal, _) => {
                (MemorySpace::Local, object(ObjectKind::LocalFrame, Some(&self.shape.kernel), address, 0))
            }
            (std::cmp::Ordering::Less, Some(Memory::SharedVariable { name, size })) => {
                (MemorySpace::Shared, object(ObjectKind::SharedVariable, Some(name), 0, *size))
            }
            (std::cmp::Ordering::Less, Some(Memory::DynamicShared)) => {
                (MemorySpace::Shared, object(ObjectKind::DynamicShared, None, 0, self.shape.dynamic_shared))
            }
            (std::cmp::Ordering::Less, _) => (MemorySpace::Shared, None),
            (_, Some(Memory::GlobalVariable { name, size })) => {
                let start = (self.variable)(name).unwrap_or(address);
                (MemorySpace::Global, object(ObjectKind::GlobalVariable, Some(name), start, *size))
            }
            _ => {
                let passed = self
                    .pointers
                    .iter()
                    .filter_map(|pointer| pointer.object.clone())
                    .find(|it| it.bytes().contains(&address));
                let holder = passed.or_else(|| (self.object_around)(address));
                (MemorySpace::Global, holder.map(|it| MemoryObject { freed: None, ..self.as_argument(&it) }))
            }
        };
        let offset = address.saturating_sub(object.as_ref().map_or(0, |object| object.address));
        (space, object, offset)
    }
}

/// The race as it is to be reported, if at all. Writers that all store one value get a warning, and so do their
/// readers, unless one `is_unprepared` and may see the old value. In shared memory, compilers and cooperative groups have one line do that on purpose.
fn excused(found: &KnownRace, all: &[KnownRace], is_unprepared: impl FnOnce() -> bool) -> Option<Race> {
    let [write, other] = &found.race.accesses;
    let mut among_writers =
        all.iter().filter(|race| race.is_between_writes() && race.involves(&write.place)).peekable();
    let is_one_line = is_same_line(&write.place, &other.place);
    let all_agree = among_writers.peek().is_some() && among_writers.all(|race| race.agrees);
    // Threads that all add one to the same old value do store the same value, but that is no excuse.
    let is_updated = all.iter().any(|race| {
        !race.is_between_writes() && race.race.accesses.iter().all(|access| is_same_line(&access.place, &write.place))
    });
    match (all_agree && !is_updated, found.agrees) {
        (false, true) => None,
        (false, false) => Some(found.race.clone()),
        (true, false) if found.race.excuse.is_none() && is_unprepared() => Some(found.race.clone()),
        (true, _) if found.race.space == MemorySpace::Shared && (is_one_line || !found.agrees) => None,
        (true, _) => Some(Race { excuse: Some(RaceExcuse::SameValue), ..found.race.clone() }),
    }
}
