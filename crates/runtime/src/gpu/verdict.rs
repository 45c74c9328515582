//! Turns the entries that one launch has logged into defects.

use super::arguments::Pointer;
use super::objects::Object;
use findings::{
    Activity, BadAccess, BadPointer, BlockThreads, DeviceDefect, DeviceProblem, LaunchShape, MemoryObject, MemorySpace,
    Stall, StallEvidence, StuckThreads, ThreadSet,
};
use instrument::abi::{BOUNDS_ON_HEAP, Entry, NULL_PAGE_BYTES, Policy, Tally};
use instrument::{Origin, Site, SiteKind, Twin};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const SAMPLED_BLOCKS: usize = 4;
/// An address this close to a pointer argument is put down to it.
const NEAR: u64 = 1 << 32;

pub struct Evidence<'a> {
    pub twin: &'a Twin,
    /// What the twin was made from.
    pub module: &'a dyn Fn() -> Option<Arc<ptx::Module>>,
    pub arguments: &'a [u8],
    pub pointers: &'a [Pointer],
    pub object_around: &'a dyn Fn(u64) -> Option<Arc<Object>>,
    pub is_host_memory: &'a dyn Fn(u64) -> bool,
    /// Why the threads in loops have told where they are.
    pub stall: StallEvidence,
    pub stack_limit: u64,
    pub shape: &'a LaunchShape,
    /// The address of a variable of the program's module.
    pub variable: &'a dyn Fn(&str) -> Option<u64>,
}

/// The entries of one site, and how many there would be if the log had no limit.
pub struct Offences<'a> {
    pub site: &'a Site,
    pub entries: Vec<&'a Entry>,
    pub count: u64,
    /// The lowest and the highest, if the device could be asked.
    pub addresses: Option<[u64; 2]>,
}

impl Evidence<'_> {
    /// Either the notes or the other entries, in the order of each site's first. `tallies` may be empty.
    pub fn by_site<'a>(&'a self, entries: &'a [Entry], tallies: &[Tally], notes: bool) -> Vec<Offences<'a>> {
        let mut all: Vec<Offences<'_>> = Vec::new();
        for entry in entries {
            let Some(site) = self.twin.sites.get(entry.site as usize).filter(|it| it.only_notes() == notes) else {
                continue;
            };
            if !all.iter().any(|offences| std::ptr::eq(offences.site, site)) {
                let tally = tallies.get(entry.site as usize).filter(|tally| tally.count > 0);
                all.push(Offences {
                    site,
                    entries: Vec::new(),
                    count: tally.map_or(0, |it| it.count),
                    addresses: tally.map(|it| [it.lowest_address, it.highest_address]),
                });
            }
            all.iter_mut().filter(|offences| std::ptr::eq(offences.site, site)).for_each(|it| it.entries.push(entry));
        }
        all.iter_mut().for_each(|offences| offences.count = offences.count.max(offences.entries.len() as u64));
        all
    }

    /// Unless the kernel kept going, the first offence ended threads, and what the others did without them is left out.
    pub fn defects(&self, entries: &[Entry], tallies: &[Tally], keep_going: bool) -> Vec<DeviceDefect> {
        let all = self.by_site(entries, tallies, false);
        let Some(first) = all.first().map(|offences| offences.site) else { return Vec::new() };
        let is_loop = |site: &Site| matches!(site.kind, SiteKind::Loop { .. });
        let (loops, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|offences| is_loop(offences.site));
        let is_cause =
            |it: &&Offences<'_>| keep_going || (!is_loop(first) && it.site.place.frames == first.place.frames);
        let defects = others.iter().filter(is_cause).map(|offences| self.defect(offences));
        defects.chain(self.stall(loops)).collect()
    }

    fn defect(&self, offences: &Offences<'_>) -> DeviceDefect {
        let order = |entry: &&&Entry| (entry.block[2], entry.block[1], entry.block[0], entry.thread);
        let first = *offences.entries.iter().min_by_key(order).expect("a site is listed for an entry");
        let problem = match &offences.site.kind {
            &SiteKind::Access { kind, space, size, ref origin } => {
                let access =
                    BadAccess { kind, space: space.unwrap_or(MemorySpace::Global), address: first.address, size };
                self.bad_access(access, origin, first, offences)
            }
            SiteKind::IndirectCall => {
                let access = BadAccess {
                    kind: findings::AccessKind::Read,
                    space: MemorySpace::Global,
                    address: first.address,
                    size: 0,
                };
                DeviceProblem::InvalidPointer { access, pointer: BadPointer::NotAFunction, argument: None }
            }
            SiteKind::RecursiveCall => DeviceProblem::StackOverflow {
                limit: self.stack_limit,
                needed: first.address,
                depth: first.bounds.start as u32,
            },
            SiteKind::Assert { expression, file, line, function } => DeviceProblem::Assert {
                expression: expression.clone(),
                file: file.clone(),
                line: *line,
                function: function.clone(),
            },
            _ => DeviceProblem::Trap,
        };
        DeviceDefect { problem, place: self.twin.place(first), threads: self.threads(offences), count: offences.count }
    }

    fn bad_access(&self, mut access: BadAccess, origin: &Origin, first: &Entry, all: &Offences<'_>) -> DeviceProblem {
        let pointer = if let Origin::Argument(index) = origin { self.pointers.get(*index as usize) } else { None };
        let Some((object, by_origin)) = self.object(origin, pointer, first) else {
            let kind = match access.address {
                address if address < NULL_PAGE_BYTES || pointer.is_some_and(|it| it.value == 0) => BadPointer::Null,
                address if (self.is_host_memory)(address) => BadPointer::PageableHost,
                _ => BadPointer::Wild,
            };
            let argument = if let Origin::Argument(index) = origin {
                Some(self.twin.arguments[*index as usize].parameter)
            } else {
                None
            };
            return DeviceProblem::InvalidPointer { access, pointer: kind, argument };
        };
        if object.kind == findings::ObjectKind::DynamicShared {
            access.space = MemorySpace::Shared;
        }
        let offset_of = |address: u64| address.wrapping_sub(object.address) as i64;
        let is_outside = |offset: &i64| *offset < 0 || offset.saturating_add(access.size.into()) as u64 > object.size;
        if object.freed.is_some() {
            DeviceProblem::UseAfterFree { access, object }
        } else if !is_outside(&offset_of(first.address)) {
            DeviceProblem::Misaligned { access, object: Some(object) }
        } else {
            let of_this_object = || all.entries.iter().filter(|it| it.bounds == first.bounds).map(|it| it.address);
            let extremes = all.addresses.filter(|_| by_origin && of_this_object().count() == all.entries.len());
            let offsets = || of_this_object().chain(extremes.into_iter().flatten()).map(offset_of).filter(is_outside);
            let bytes = offsets().min().unwrap_or(0)..offsets().max().unwrap_or(0).saturating_add(access.size.into());
            DeviceProblem::OutOfBounds { access, object, bytes, by_origin }
        }
    }

    /// What the access was meant for, and whether its pointer is known to come from there.
    fn object(&self, origin: &Origin, pointer: Option<&Pointer>, entry: &Entry) -> Option<(MemoryObject, bool)> {
        let is_on_heap = *origin == Origin::Unknown && entry.bounds.start & BOUNDS_ON_HEAP != 0;
        let from_bounds = |kind, name| {
            let address = if is_on_heap { entry.bounds.start ^ BOUNDS_ON_HEAP } else { entry.bounds.start };
            let size = entry.bounds.end.saturating_sub(address);
            MemoryObject { kind, name, address, size, argument: None, allocated: None, freed: None }
        };
        let is_judged_by_bounds = entry.bounds != (0..0);
        let (object, by_origin) = match (origin, pointer) {
            (Origin::Named { kind, name }, _) => return Some((from_bounds(*kind, name.clone()), true)),
            _ if is_on_heap => return Some((from_bounds(findings::ObjectKind::DeviceHeap, None), true)),
            (_, Some(Pointer { object: Some(object), policy: Policy::Origin, .. })) => (object.clone(), true),
            _ if is_judged_by_bounds => match (self.object_around)(entry.bounds.start) {
                Some(object) => (object, true),
                // The block's shared memory as a whole.
                None => return Some((from_bounds(findings::ObjectKind::DynamicShared, None), false)),
            },
            _ => {
                let near =
                    pointer.filter(|it| it.value.abs_diff(entry.address) < NEAR).and_then(|it| it.object.clone());
                ((self.object_around)(entry.address).or(near)?, false)
            }
        };
        Some((self.as_argument(&object), by_origin))
    }

    /// The object, with the first argument that points into it.
    pub fn as_argument(&self, object: &Arc<Object>) -> MemoryObject {
        let points_into_it =
            |(pointer, _): &(&Pointer, _)| pointer.object.as_ref().is_some_and(|it| Arc::ptr_eq(it, object));
        let argument =
            self.pointers.iter().zip(&self.twin.arguments).filter(points_into_it).map(|(_, it)| it.parameter).min();
        MemoryObject { argument, ..object.describe() }
    }

    /// A loop that polls may only be waiting for one that computes, so those come first.
    fn stall(&self, mut loops: Vec<Offences<'_>>) -> Option<DeviceDefect> {
        let polls = |offences: &Offences<'_>| offences.site.kind == SiteKind::Loop { polls: true };
        // A proof covers only the pollers. Other loops are reached afterwards, by threads that their end has let go.
        if self.stall == StallEvidence::Proof && loops.iter().any(polls) {
            loops.retain(polls);
        }
        loops.sort_by_key(polls);
        let describe = |offences: &Offences<'_>| StuckThreads {
            place: self.twin.place(offences.entries[0]),
            threads: self.threads(offences),
            activity: if polls(offences) { Activity::Polling { object: None, offset: 0 } } else { Activity::Running },
        };
        let (cause, count) = loops.first().map(|offences| (describe(offences), offences.count))?;
        let stall = Stall {
            deadlock: loops.iter().all(polls),
            evidence: self.stall,
            stuck: loops.iter().map(describe).collect(),
            resident_blocks: cause.threads.block_count,
            unstarted_blocks: 0,
        };
        Some(DeviceDefect {
            problem: DeviceProblem::Stall(Box::new(stall)),
            place: cause.place,
            threads: cause.threads,
            count,
        })
    }

    /// Beyond the log's limit, the totals are scaled up from the entries.
    pub fn threads(&self, offences: &Offences<'_>) -> ThreadSet {
        let mut blocks = BTreeMap::<_, BTreeSet<u32>>::new();
        for Entry { block: [x, y, z], thread, .. } in offences.entries.iter().copied() {
            blocks.entry([*z, *y, *x]).or_default().insert(*thread);
        }
        let scaled = |seen: usize| (seen as u128 * u128::from(offences.count) / offences.entries.len() as u128) as u64;
        let sample = blocks.iter().take(SAMPLED_BLOCKS).map(|(&[z, y, x], members)| {
            let members: Vec<_> = members.iter().copied().collect();
            let runs = members.chunk_by(|one, next| one + 1 == *next).map(|run| run[0]..run[0] + run.len() as u32);
            BlockThreads { block: [x, y, z], threads: runs.collect() }
        });
        let thread_count = scaled(blocks.values().map(BTreeSet::len).sum());
        let [grid, block] =
            [self.shape.grid, self.shape.block].map(|it| it.into_iter().map(u64::from).product::<u64>());
        let (thread_count, block_count) =
            (thread_count.min(grid.saturating_mul(block)), scaled(blocks.len()).min(grid));
        ThreadSet { thread_count, block_count, sample: sample.collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use findings::{AccessKind, DeviceFrame, DevicePlace, ObjectKind};

    const START: u64 = 1 << 40;

    fn site(line: u32, kind: SiteKind) -> Site {
        let frames = vec![DeviceFrame { line, ..DeviceFrame::default() }];
        Site { place: DevicePlace { frames, ..DevicePlace::default() }, kind }
    }

    fn store(line: u32) -> Site {
        site(line, SiteKind::Access { kind: AccessKind::Write, space: None, size: 4, origin: Origin::Unknown })
    }

    fn entry(site: u32, thread: u32, address: u64) -> Entry {
        Entry { site, launch: 0, block: [0; 3], thread, address, bounds: 0..0, call: 0 }
    }

    /// There is one object, of 400 bytes.
    fn defects(sites: Vec<Site>, entries: &[Entry], keep_going: bool) -> Vec<DeviceDefect> {
        defects_with(StallEvidence::Timeout { milliseconds: 1 }, sites, entries, keep_going)
    }

    fn defects_with(stall: StallEvidence, sites: Vec<Site>, entries: &[Entry], keep_going: bool) -> Vec<DeviceDefect> {
        let (kind, address, size) = (ObjectKind::Device, START, 400);
        let description =
            MemoryObject { kind, name: None, address, size, argument: None, allocated: None, freed: None };
        let object = Arc::new(Object::new(description));
        let evidence = Evidence {
            twin: &Twin { sites, ..Twin::default() },
            module: &|| None,
            arguments: &[],
            pointers: &[],
            object_around: &|address| (START..START + 912).contains(&address).then(|| object.clone()),
            is_host_memory: &|_| false,
            stall,
            stack_limit: 0,
            shape: &LaunchShape { grid: [1; 3], block: [128, 1, 1], ..LaunchShape::default() },
            variable: &|_| None,
        };
        evidence.defects(entries, &[], keep_going)
    }

    #[test]
    fn threads_and_bytes_are_summed_up_in_any_order() {
        let entries = [103, 100, 101].map(|thread| entry(0, thread, START + 4 * u64::from(thread)));
        let found = defects(vec![store(1)], &entries, false);
        assert_eq!((found[0].count, &found[0].threads.sample[0].threads), (3, &vec![100..102, 103..104]));
        assert!(
            matches!(&found[0].problem, DeviceProblem::OutOfBounds { bytes, by_origin: false, .. } if *bytes == (400..416))
        );
    }

    #[test]
    fn later_lines_count_only_if_no_thread_was_ended() {
        let entries = [entry(1, 0, START + 2), entry(0, 1, 8)];
        let problems = |keep_going| {
            defects(vec![store(1), store(2)], &entries, keep_going).into_iter().map(|it| it.problem).collect::<Vec<_>>()
        };
        assert!(matches!(*problems(false), [DeviceProblem::Misaligned { .. }]));
        assert!(matches!(*problems(true), [_, DeviceProblem::InvalidPointer { pointer: BadPointer::Null, .. }]));
    }

    #[test]
    fn a_loop_that_computes_is_blamed_before_those_that_wait_for_it() {
        let sites = vec![site(1, SiteKind::Loop { polls: true }), site(2, SiteKind::Loop { polls: false })];
        let found = defects(sites, &[entry(0, 0, 0), entry(1, 1, 0)], false);
        assert_eq!(found[0].place.frames[0].line, 2);
        assert!(matches!(&found[0].problem, DeviceProblem::Stall(stall) if !stall.deadlock && stall.stuck.len() == 2));
    }

    #[test]
    fn a_proven_deadlock_blames_only_the_pollers() {
        let sites = vec![site(1, SiteKind::Loop { polls: true }), site(2, SiteKind::Loop { polls: false })];
        let found = defects_with(StallEvidence::Proof, sites, &[entry(0, 0, 0), entry(1, 1, 0)], false);
        assert_eq!(found[0].place.frames[0].line, 1);
        assert!(matches!(&found[0].problem, DeviceProblem::Stall(stall) if stall.deadlock && stall.stuck.len() == 1));
    }
}
