//! The profiler's counters. Workers count by site while the launch runs; at its end the sites become places.

mod accesses;
mod instructions;

use accesses::AccessCounter;
use findings::{AccessProfile, Counters, LaunchProfile};
use hardware::work::Work;
use instructions::InstructionCounter;
use ptx_analysis::{PlaceNumbers, Places};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;
use vgpu::{LaunchState, Site};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Counting {
    #[default]
    Nothing,
    Instructions,
    Everything,
}

/// The counters of one worker.
pub(crate) struct Counter {
    pub instructions: InstructionCounter,
    pub accesses: Option<AccessCounter>,
}

impl Counter {
    pub fn new(launch: &Arc<LaunchState>, counting: Counting) -> Option<Counter> {
        (counting != Counting::Nothing).then(|| Counter {
            instructions: InstructionCounter::new(launch.geometry.block),
            accesses: (counting == Counting::Everything).then(|| AccessCounter::new(launch.clone())),
        })
    }
}

/// What is known of one kernel's sites. It outlives a launch, so that each is described only once.
#[derive(Default)]
pub struct SiteCache {
    basic_blocks: FxHashMap<Site, Vec<(u32, Work)>>,
    accesses: FxHashMap<Site, u32>,
    places: Places,
}

impl SiteCache {
    fn basic_block(&mut self, launch: &LaunchState, site: Site, next: &PlaceNumbers) -> &[(u32, Work)] {
        let describe = |(instruction, place)| (self.places.number(place, next), Work::of(instruction));
        self.basic_blocks.entry(site).or_insert_with(|| launch.basic_block(site).map(describe).collect())
    }

    fn access(&mut self, launch: &LaunchState, site: Site, next: &PlaceNumbers) -> u32 {
        *self.accesses.entry(site).or_insert_with(|| self.places.number(launch.place(site), next))
    }
}

/// All that the workers of one launch counted.
pub struct Counts {
    pub(crate) launch: Arc<LaunchState>,
    pub(crate) workers: Vec<Counter>,
}

impl Counts {
    /// The warp instructions that compute something, and those among them that do so in double precision.
    pub fn arithmetic(&self, site_cache: &mut SiteCache, next: &PlaceNumbers) -> (u64, u64) {
        let (mut all, mut of_doubles) = (0, 0);
        for (site, tally) in self.workers.iter().flat_map(|worker| worker.instructions.tallies()) {
            for (_, work) in
                site_cache.basic_block(&self.launch, *site, next).iter().filter(|(_, work)| work.is_arithmetic)
            {
                all += tally.warps;
                of_doubles += tally.warps * u64::from(work.is_double);
            }
        }
        (all, of_doubles)
    }

    /// The caller fills in what only the runtime knows: the launch and its resources.
    pub fn profile(self, site_cache: &mut SiteCache, next: &PlaceNumbers) -> LaunchProfile {
        let mut counters: BTreeMap<u32, Counters> = BTreeMap::new();
        let mut accesses: Vec<AccessProfile> = Vec::new();
        let mut spans = FxHashMap::default();
        for Counter { instructions, accesses: counted } in self.workers {
            for (site, tally) in instructions.tallies() {
                for (place, work) in site_cache.basic_block(&self.launch, *site, next) {
                    work.count(tally, counters.entry(*place).or_default());
                }
            }
            for (site, counted, access) in counted.into_iter().flat_map(|counted| counted.finish(&mut spans)) {
                let place = site_cache.access(&self.launch, site, next);
                counters.entry(place).or_default().add(&counted);
                accesses.extend(access.map(|access| AccessProfile { place, ..access }));
            }
        }
        hardware::tally::merge(&mut accesses);
        LaunchProfile {
            new_places: std::mem::take(&mut site_cache.places.unsent),
            counters: counters.into_iter().map(|(place, counters)| (place, counters.values())).collect(),
            accesses,
            bytes_touched: spans.into_values().map(|span| span.bytes()).sum(),
            ..LaunchProfile::default()
        }
    }
}
