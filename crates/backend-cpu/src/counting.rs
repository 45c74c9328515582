//! What becomes of a launch's counts: a profile with its forecast, which also tells whether a display's watchdog would end it.

use super::Runtime;
use super::transfer::QueuedCopy;
use super::work::Work;
use checks::{Assemblies, Counted, CountingPlan, Counts, SiteCache};
use findings::{
    Bound, Check, DeviceDefect, DeviceProblem, Event, Launch, LaunchProfile, LaunchShape, Resources, Times,
};
use forecast::memory::L2;
use forecast::{Device, Residency};
use hardware::{Attribute, DeviceModel, overlap};
use parking_lot::Mutex;
use ptx::KernelResources;
use std::collections::BTreeMap;
use std::sync::Arc;
use vgpu::Kernel;

/// Windows' limit, which is the shortest.
const DISPLAY_LIMIT_MS: u64 = 2000;

/// What all launches of one kernel share.
pub(super) struct Profiled {
    /// Its `shared_bytes` are only the static part.
    resources: Resources,
    is_unoptimised: bool,
    site_cache: Mutex<SiteCache>,
    assemblies: Arc<Assemblies>,
}

/// What a launch is forecast to take.
#[derive(Clone, Copy)]
pub(super) struct Told {
    pub demands: Times,
    pub idle: Times,
    pub passes_watchdog: bool,
}

pub(super) struct Forecaster {
    device: Device,
    /// By device. No other lock is taken while it is held.
    caches: Mutex<BTreeMap<u32, L2>>,
}

impl Forecaster {
    pub fn new(model: &DeviceModel) -> Forecaster {
        Forecaster { device: Device::of(model), caches: Mutex::default() }
    }

    fn with_cache<T>(&self, device: u32, work: impl FnOnce(&mut L2) -> T) -> T {
        work(self.caches.lock().entry(device).or_insert_with(|| L2::of(&self.device)))
    }
}

impl Profiled {
    pub fn new(kernel: &Kernel, assembled: Option<&KernelResources>) -> Arc<Profiled> {
        let resources = Resources {
            registers: assembled.map(|it| it.registers),
            barriers: assembled.map_or(0, |it| it.barriers),
            shared_bytes: kernel.static_shared_bytes(),
            frame_bytes: assembled.map_or_else(|| kernel.local_bytes(), |it| it.frame_bytes),
            spill_instructions: assembled.map_or(0, |it| it.spill_instructions),
            max_threads: kernel.function().directives.maxntid.map(|size| size.iter().product()),
        };
        let (is_unoptimised, assemblies) = (kernel.code().target.debug, Assemblies::new(resources.registers));
        Arc::new(Profiled { resources, is_unoptimised, site_cache: Mutex::default(), assemblies })
    }

    fn resources_for(&self, shape: &LaunchShape) -> Resources {
        Resources { shared_bytes: self.resources.shared_bytes + shape.dynamic_shared, ..self.resources.clone() }
    }
}

impl Runtime {
    fn watchdog_ms(&self) -> Option<u64> {
        let settings = &self.reporter.settings;
        let of_model = if self.model.limit(Attribute::HAS_WATCHDOG) != 0 { Some(DISPLAY_LIMIT_MS) } else { None };
        settings.watchdog_ms.or(of_model).filter(|&limit| limit > 0 && settings.has(Check::Hang))
    }

    pub(super) fn is_counting(&self) -> bool {
        self.reporter.settings.profile || self.watchdog_ms().is_some()
    }

    pub(super) fn counting_plan(&self, kernel: &Profiled, shape: &LaunchShape) -> CountingPlan {
        let residency = Residency::of(&self.forecaster.device, shape, &kernel.resources_for(shape));
        CountingPlan { assemblies: kernel.assemblies.clone(), residency }
    }

    pub(super) fn join_counts(&self, kernel: &Profiled, shape: &LaunchShape, counts: Counts) -> Option<Arc<Counted>> {
        counts.join(kernel.resources_for(shape), &mut kernel.site_cache.lock(), &self.place_numbers).map(Arc::new)
    }

    /// For a launch that has run, or that repeats one. `has_ended_well` tells that it did all its work.
    pub(super) fn report_counts(
        &self,
        kernel: &Profiled,
        launch: Launch,
        device: u32,
        counted: &Counted,
        has_ended_well: bool,
    ) -> Told {
        let profile = self.forecaster.with_cache(device, |cache| counted.profile(&self.forecaster.device, cache));
        let (demands, idle) = profile.forecast.as_ref().map(|it| (it.demands, it.idle)).unwrap_or_default();
        let (mut told, seconds) = (Told { demands, idle, passes_watchdog: false }, overlap::seconds(&demands));
        if let Some(limit_ms) = self.watchdog_ms().filter(|&limit| has_ended_well && seconds * 1e3 > limit as f64) {
            let bound = overlap::chief_bound(&demands, &demands).unwrap_or(Bound::Launch);
            let (microseconds, device) = ((seconds * 1e6) as u64, self.model.name.clone());
            let problem = DeviceProblem::WatchdogForecast { microseconds, limit_ms, bound, device };
            let defect = DeviceDefect { problem, place: Default::default(), threads: Default::default(), count: 1 };
            self.reporter.device_defect(&launch, defect);
            told.passes_watchdog = true;
        }
        if self.reporter.settings.profile {
            // Held until the event is out, since a later one may rely on the places that it names.
            let mut site_cache = kernel.site_cache.lock();
            let new_places = std::mem::take(&mut site_cache.places.unsent);
            let profile = LaunchProfile { launch, is_unoptimised: kernel.is_unoptimised, new_places, ..profile };
            self.reporter.send_with_stacks(Event::Profiled(Box::new(profile)));
        }
        told
    }

    /// What a copy or a fill has touched last stays in the L2 cache.
    pub(super) fn warm_cache(&self, device: u32, work: &Work) {
        let (sides, extent) = match work {
            Work::Copy(QueuedCopy { transfer, .. }) => (vec![transfer.from, transfer.to], transfer.extent),
            Work::Fill(fill) => (vec![fill.to], fill.extent),
            _ => return,
        };
        for side in sides {
            if let Some(object) = self.memory.find(side.address).filter(|object| !object.is_host_visible()) {
                let start = side.address - object.address();
                let offsets = start..start.saturating_add(side.span(extent));
                self.forecaster.with_cache(device, |cache| cache.stream(object.address(), offsets));
            }
        }
    }
}
