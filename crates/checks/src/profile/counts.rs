//! Joins what the workers counted by site into a profile by place, and a workload for the forecast.

use super::traffic::Caches;
use super::{Counter, CountingPlan};
use findings::{AccessKind, AccessProfile, Counters, LaunchProfile, MemorySpace, Resources, Route};
use forecast::memory::{L2, L2Trace, Misses, Requests};
use forecast::{Call, Device, Workload};
use hardware::overlap;
use hardware::work::Work;
use ptx::FunctionId;
use ptx_analysis::{PlaceNumbers, Places};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;
use vgpu::{GROUP_LANES, LaunchState, Site, WARP};

/// What is known of one kernel's sites. It outlives a launch, so that each is described only once.
#[derive(Default)]
pub struct SiteCache {
    /// Each instruction's statement, place and work.
    basic_blocks: FxHashMap<Site, Vec<(usize, u32, Work)>>,
    accesses: FxHashMap<Site, u32>,
    pub places: Places,
}

impl SiteCache {
    fn basic_block(&mut self, launch: &LaunchState, site: Site, next: &PlaceNumbers) -> &[(usize, u32, Work)] {
        let describe =
            |(statement, instruction, place)| (statement, self.places.number(place, next), Work::of(instruction));
        self.basic_blocks.entry(site).or_insert_with(|| launch.basic_block(site).map(describe).collect())
    }

    fn access(&mut self, launch: &LaunchState, site: Site, next: &PlaceNumbers) -> u32 {
        *self.accesses.entry(site).or_insert_with(|| self.places.number(launch.place(site), next))
    }
}

/// All that the workers of one launch counted.
pub struct Counts {
    pub(crate) launch: Arc<LaunchState>,
    pub(crate) plan: CountingPlan,
    pub(crate) workers: Vec<Counter>,
}

/// All of a launch's profile that does not depend on what came before it, so that a repeat can use it again.
pub struct Counted {
    profile: LaunchProfile,
    workload: Workload,
    trace: L2Trace,
}

impl Counted {
    /// The caller fills in the launch, and the places that are new.
    pub fn profile(&self, device: &Device, cache: &mut L2) -> LaunchProfile {
        let mut profile = self.profile.clone();
        self.workload.forecast(device, &cache.replay(&self.trace)).fill(&mut profile);
        profile
    }

    /// Roughly.
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.profile.counters)
            + size_of_val(&*self.profile.accesses)
            + self.workload.bytes()
            + self.trace.bytes()
    }
}

/// By calling context.
struct Calls<'a>(&'a LaunchState, &'a CountingPlan, BTreeMap<(FunctionId, u32), Call>);

impl Calls<'_> {
    /// With the site's first statement.
    fn of(&mut self, site: Site) -> (&mut Call, usize) {
        let at = self.0.statements(site);
        let new = || Call::new(self.1.assemblies.of(self.0, at.function), at.root);
        (self.2.entry((at.function, at.context)).or_insert_with(new), at.range.start)
    }
}

impl Counts {
    pub fn join(self, resources: Resources, site_cache: &mut SiteCache, next: &PlaceNumbers) -> Option<Counted> {
        let (launch, plan) = (&*self.launch, &self.plan);
        let mut calls = Calls(launch, plan, BTreeMap::new());
        let mut counters: BTreeMap<u32, Counters> = BTreeMap::new();
        let mut accesses: Vec<(Site, AccessProfile)> = Vec::new();
        let mut requests: BTreeMap<(Site, u8), Requests> = BTreeMap::new();
        let (mut spans, mut loads, mut all_caches) = (FxHashMap::default(), Vec::new(), None::<Caches>);
        for worker in self.workers {
            for (site, tally) in worker.instructions.tallies() {
                let (call, _) = calls.of(*site);
                for &(statement, place, work) in site_cache.basic_block(launch, *site, next) {
                    work.count(&tally.counts, counters.entry(place).or_default());
                    let executed = &mut call.statements[statement];
                    executed.threads += tally.counts.threads;
                    (executed.warps, executed.passes, executed.place) =
                        (executed.warps + tally.counts.warps, executed.passes + tally.passes, place);
                }
            }
            for (site, counted, access) in worker.accesses.finish(&mut spans) {
                let place = site_cache.access(launch, site, next);
                counters.entry(place).or_default().add(&counted);
                accesses.extend(access.map(|access| (site, AccessProfile { place, ..access })));
            }
            let (traffic, caches) = worker.traffic.finish();
            for (site, more, skips_l1) in traffic {
                let misses = skips_l1.then(|| Misses::evenly(1.0));
                requests
                    .entry((site, more.space as u8))
                    .and_modify(|sum| sum.add(&more))
                    .or_insert(Requests { misses, ..more });
            }
            match &mut all_caches {
                Some(all) => all.merge(caches),
                None => all_caches = Some(caches),
            }
            loads.extend(worker.loads.finished);
        }
        let mut caches = all_caches?;
        let mut profiles: Vec<_> = accesses.iter().map(|(_, access)| access.clone()).collect();
        hardware::tally::merge(&mut profiles);
        for (site, access) in &accesses {
            let space = if access.sample.route == Route::Global { MemorySpace::Global } else { MemorySpace::Shared };
            if let Some(requests) = requests.get_mut(&(*site, space as u8)) {
                requests.profile = hardware::tally::position(&profiles, access);
            }
        }
        apply(&caches, &mut requests, &mut profiles);
        for ((site, _), requests) in requests {
            let (call, statement) = calls.of(site);
            call.statements[statement].requests.push(requests);
        }
        loads.sort_unstable_by_key(|&(block, _)| block);
        let loads: Vec<_> = loads.into_iter().map(|(_, load)| load).collect();
        caches.l2.finish();
        let group_warps = (GROUP_LANES / WARP) as u32;
        let workload =
            Workload::new(calls.2.into_values().collect(), resources.clone(), plan.residency, &loads, group_warps);
        let profile = LaunchProfile {
            resources,
            counters: counters.into_iter().map(|(place, counters)| (place, counters.values())).collect(),
            accesses: profiles,
            bytes_touched: spans.into_values().map(|span| span.bytes()).sum(),
            ..LaunchProfile::default()
        };
        Some(Counted { profile, workload, trace: caches.l2 })
    }
}

/// Enters the L1 cache's misses and the contention of atomics.
fn apply(caches: &Caches, requests: &mut BTreeMap<(Site, u8), Requests>, profiles: &mut [AccessProfile]) {
    let misses = caches.l1.misses();
    let hot: BTreeMap<_, _> = caches.contention.iter().map(|(&object, it)| (object, it.hottest())).collect();
    let hottest = overlap::norm(hot.values().map(|it| it.cycles));
    let mut atomic_sectors: FxHashMap<u64, u64> = FxHashMap::default();
    for it in requests.values().filter(|it| it.kind == AccessKind::Atomic) {
        *atomic_sectors.entry(it.object).or_default() += it.layout.sectors;
    }
    for ((site, _), it) in requests.iter_mut().filter(|(_, it)| it.space == MemorySpace::Global) {
        it.misses = it.misses.or(misses.get(&site.0).copied());
        let hot = hot.get(&it.object).copied().filter(|_| it.kind == AccessKind::Atomic).unwrap_or_default();
        it.hottest_share = hot.share;
        if hot.cycles > 0.0 {
            it.contended_cycles =
                overlap::part_of(hottest, hot.cycles) * it.layout.sectors as f64 / atomic_sectors[&it.object] as f64;
        }
        if let Some(profile) = it.profile.map(|index| &mut profiles[index]) {
            profile.loads_per_element = profile.loads_per_element.max(it.misses.map_or(0.0, |it| it.loads_per_element));
            profile.atomics_on_one_address = profile.atomics_on_one_address.max(hot.atomics_on_one_address);
        }
    }
}
