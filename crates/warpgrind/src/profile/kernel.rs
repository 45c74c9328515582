//! The sums over the launches of one kernel.

use super::advice::idle_multiprocessors;
use super::figures::{share, stored};
use super::places::Places;
use crate::diagnose::phrases::volume;
use crate::diagnose::{MemoryName, Scene};
use crate::source::names;
use findings::{
    AccessProfile, Bound, Counters, KernelProfile, Launch, LaunchForecast, LaunchProfile, LaunchSite, Location,
    Measurement, Resources, Role, Times, Timing, Traffic, Uncounted, UncountedLaunches,
};
use hardware::{Rates, overlap};
use std::collections::BTreeMap;

/// Where a launch comes from.
pub struct Run<'a> {
    pub scene: Scene<'a>,
    pub process: usize,
    /// An index into [`Places::sites`].
    pub site: Option<usize>,
    pub places: &'a Places,
    pub rates: Rates,
}

/// One launch that stands for several.
#[derive(Clone, Default)]
pub struct Example {
    seconds: f64,
    pub shape: findings::LaunchShape,
    pub resources: Resources,
    pub location: Location,
    pub bytes_touched: u64,
    pub resident_warps: u32,
}

pub struct Access {
    /// Its place is an index into [`Places::all`].
    pub profile: AccessProfile,
    pub name: MemoryName,
    pub location: Location,
}

/// What was done at a place.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub counters: Counters,
    pub demands: Times,
    pub seconds: f64,
}

/// The launches that left most multiprocessors without a block.
#[derive(Default)]
pub struct SmallGrids {
    pub waste: f64,
    /// The seconds that full grids would save, in all and in the worst launch.
    pub saving: f64,
    pub worst_saving: f64,
    pub worst: Example,
}

/// All demands are as they were forecast. On a real GPU, only their proportions count.
#[derive(Default)]
pub struct Kernel {
    launches: u64,
    pub time: Timing,
    /// Of all launches, and of those that have counts.
    pub seconds: f64,
    pub counted_seconds: f64,
    pub counted_launches: u64,
    scaled_launches: u64,
    uncounted: BTreeMap<String, u64>,
    pub warps: u64,
    bytes_touched: u64,
    pub is_unoptimised: bool,
    pub slowest: Example,
    /// Thread instructions, had every thread of a warp taken part in each of the warp's.
    pub converged_instructions: f64,
    pub demands: Times,
    pub spills: Times,
    pub idle: Times,
    pub traffic: Traffic,
    polls: bool,
    pub small_grids: SmallGrids,
    pub places: BTreeMap<usize, Work>,
    pub accesses: BTreeMap<usize, Vec<Access>>,
    /// The launches and the seconds of each of [`Places::sites`].
    pub sites: BTreeMap<usize, (u64, f64)>,
}

impl Example {
    fn offer(&mut self, seconds: f64, run: &Run, launch: &Launch, resources: &Resources, of: Option<&LaunchProfile>) {
        if seconds > self.seconds || self.shape.kernel.is_empty() {
            *self = Example {
                seconds,
                shape: launch.shape.clone(),
                resources: resources.clone(),
                // Only advice quotes it, and that needs counts.
                location: of.map(|_| run.scene.launched_here(launch)).unwrap_or_default(),
                bytes_touched: of.map_or(0, |profile| profile.bytes_touched),
                resident_warps: of.and_then(|it| it.forecast.as_ref()).map_or(0, |it| it.resident_warps),
            };
        }
    }
}

/// Scales `demands` so that they take `seconds`. A launch's own time does not grow with the kernel's.
fn stretched(demands: &Times, seconds: f64) -> Times {
    let (whole, launch) = (overlap::seconds(demands), demands[Bound::Launch]);
    let new_launch = launch * share(seconds, whole).min(1.0);
    let mut stretched = demands.scaled(share(seconds - new_launch, whole - launch));
    stretched[Bound::Launch] = new_launch;
    stretched
}

fn reason(uncounted: Option<&Uncounted>) -> String {
    match uncounted {
        Some(Uncounted::NoPtx) => "has no PTX".into(),
        Some(Uncounted::Visible(what)) => format!("{what}, so a second run would be seen"),
        Some(Uncounted::Failed(what)) => what.clone(),
        None => "was not counted".into(),
    }
}

impl Kernel {
    pub fn add_forecast(&mut self, run: &Run, profile: &LaunchProfile) {
        let forecast_seconds = profile.forecast.as_ref().map(|forecast| overlap::seconds(&forecast.demands));
        self.add_time(run, Timing { forecast_seconds, measured_seconds: None });
        self.add_counts(run, profile, forecast_seconds.unwrap_or(0.0));
    }

    /// `counts` are those of this launch, or of another of its shape.
    pub fn add_measurement(&mut self, run: &Run, it: &Measurement, counts: Option<&LaunchProfile>) {
        self.add_time(run, Timing { forecast_seconds: None, measured_seconds: Some(it.seconds) });
        let Some(profile) = counts else {
            *self.uncounted.entry(reason(it.uncounted.as_ref())).or_default() += 1;
            if self.counted_launches == 0 {
                self.slowest.offer(it.seconds, run, &it.launch, &it.resources, None);
            }
            return;
        };
        if self.counted_launches == 0 {
            self.slowest = Example::default();
        }
        self.scaled_launches += u64::from(profile.launch.number != it.launch.number);
        self.add_counts(run, profile, it.seconds);
    }

    fn add_time(&mut self, run: &Run, time: Timing) {
        let seconds = time.seconds().unwrap_or(0.0);
        self.launches += 1;
        self.time.add(&time);
        self.seconds += seconds;
        if let Some(site) = run.site {
            let (launches, sum) = self.sites.entry(site).or_default();
            (*launches, *sum) = (*launches + 1, *sum + seconds);
        }
    }

    fn add_counts(&mut self, run: &Run, profile: &LaunchProfile, seconds: f64) {
        let mut total = Counters::default();
        profile.counters.iter().for_each(|(_, values)| total.add(&Counters::from_values(*values)));
        let cost = run.rates.cost(&total);
        for (number, values) in &profile.counters {
            let Some(index) = run.places.index(run.process, *number) else { continue };
            let (work, counters) = (self.places.entry(index).or_default(), Counters::from_values(*values));
            work.counters.add(&counters);
            if profile.forecast.is_none() {
                work.seconds += seconds * share(run.rates.cost(&counters), cost);
            }
        }
        profile.accesses.iter().for_each(|access| self.add_access(run, &profile.launch, access));
        if let Some(forecast) = &profile.forecast {
            self.add_demands(run, forecast, seconds);
        }

        let Launch { shape, .. } = &profile.launch;
        let (blocks, threads) = (volume(shape.grid), volume(shape.block));
        let warps = threads.div_ceil(hardware::WARP.into()).max(1);
        self.counted_launches += 1;
        self.counted_seconds += seconds;
        self.warps = self.warps.saturating_add(blocks.saturating_mul(warps));
        self.bytes_touched += profile.bytes_touched;
        self.is_unoptimised |= profile.is_unoptimised;
        self.converged_instructions += total.warp_instructions as f64 * threads as f64 / warps as f64;
        self.slowest.offer(seconds, run, &profile.launch, &profile.resources, Some(profile));
        if let Some((waste, idle_share)) = idle_multiprocessors(&run.rates, profile, cost) {
            let (small, saving) = (&mut self.small_grids, idle_share * seconds);
            small.waste += waste;
            small.saving += saving;
            small.worst_saving = small.worst_saving.max(saving);
            small.worst.offer(saving, run, &profile.launch, &profile.resources, Some(profile));
        }
    }

    fn add_access(&mut self, run: &Run, launch: &Launch, access: &AccessProfile) {
        let Some(index) = run.places.index(run.process, access.place) else { return };
        let (access, place) = (AccessProfile { place: index as u32, ..access.clone() }, &run.places.all[index].raw);
        let known = self.accesses.entry(index).or_default();
        match known.iter_mut().find(|known| known.profile.is_like(&access)) {
            Some(known) => known.profile.add(access),
            None => {
                let name = run.scene.kernel_memory(launch, place, &access.object, access.kind);
                let location = run.scene.device(Role::Access, place, name.focus(access.kind));
                known.push(Access { profile: access, name, location });
            }
        }
    }

    fn add_demands(&mut self, run: &Run, forecast: &LaunchForecast, seconds: f64) {
        let demands = &forecast.demands;
        let launch = stretched(demands, seconds)[Bound::Launch];
        let stretch = share(seconds - launch, overlap::seconds(demands) - demands[Bound::Launch]);
        for (number, part) in &forecast.places {
            let Some(index) = run.places.index(run.process, *number) else { continue };
            let work = self.places.entry(index).or_default();
            work.demands.add(part);
            work.seconds += stretch * overlap::share(demands, part).sum();
        }
        self.demands.add(demands);
        self.polls |= forecast.polls;
        self.spills.add(&forecast.spills);
        self.idle.add(&forecast.idle);
        self.traffic.add(&forecast.traffic);
    }

    pub fn has_demands(&self) -> bool {
        self.demands.sum() > 0.0
    }

    /// `seconds` as a forecast or as a measurement, whichever the kernel's own time is.
    pub fn timing(&self, seconds: f64) -> Timing {
        let Timing { forecast_seconds, measured_seconds } = self.time;
        let [forecast_seconds, measured_seconds] =
            [forecast_seconds, measured_seconds].map(|it| it.and(Some(stored(seconds))));
        Timing { forecast_seconds, measured_seconds }
    }

    /// Without its lines and its account.
    pub fn summary(&self, places: &Places, rates: &Rates) -> KernelProfile {
        let mut counters = Counters::default();
        self.places.values().for_each(|work| counters.add(&work.counters));
        let is_measured = self.time.is_only_measured();
        let demands = if is_measured { stretched(&self.demands, self.counted_seconds) } else { self.demands };
        let site = |(index, &(launches, seconds)): (&usize, &(u64, f64))| {
            let Location { frame, source, .. } = places.sites[*index].clone();
            let source = source.map(|source| source.text);
            Some(LaunchSite { file: frame.file?, line: frame.line?, source, launches, time: self.timing(seconds) })
        };
        let uncounted = |(reason, &launches): (&String, &u64)| UncountedLaunches { launches, reason: reason.clone() };
        let Example { shape, resources, .. } = self.slowest.clone();
        KernelProfile {
            name: names::demangle(&shape.kernel),
            symbol: shape.kernel,
            launches: self.launches,
            grid: shape.grid,
            block: shape.block,
            resources,
            time: self.timing(self.seconds),
            bound: overlap::chief_bound(&demands, &demands),
            demands: Times::from_fn(|bound| stored(demands[bound])),
            traffic: if is_measured { Traffic::default() } else { self.traffic },
            polls: self.polls,
            scaled_launches: self.scaled_launches,
            uncounted: self.uncounted.iter().map(uncounted).collect(),
            launched_at: self.sites.iter().filter_map(site).collect(),
            cost: rates.cost(&counters),
            bytes_touched: self.bytes_touched,
            counters,
            ..KernelProfile::default()
        }
    }
}
