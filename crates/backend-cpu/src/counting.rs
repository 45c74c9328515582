//! What becomes of a launch's counts: a profile, and a forecast of whether a display's watchdog would end it.

use super::Runtime;
use checks::{Counting, Counts, SiteCache};
use findings::{Check, DeviceDefect, DeviceProblem, Event, Launch, LaunchProfile, Resources};
use hardware::Attribute;
use hardware::{Rates, WARP};
use parking_lot::Mutex;
use ptx::KernelResources;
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
}

/// What the parent has been told of a launch's counts.
#[derive(Default)]
pub(super) struct Told {
    pub has_forecast: bool,
    /// As a repeat of the launch would give it.
    pub profile: Option<Box<LaunchProfile>>,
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
        Arc::new(Profiled { resources, is_unoptimised: kernel.code().target.debug, site_cache: Mutex::default() })
    }
}

impl Runtime {
    fn watchdog_ms(&self) -> Option<u64> {
        let settings = &self.reporter.settings;
        let of_model = if self.model.limit(Attribute::HAS_WATCHDOG) != 0 { Some(DISPLAY_LIMIT_MS) } else { None };
        settings.watchdog_ms.or(of_model).filter(|&limit| limit > 0 && settings.has(Check::Hang))
    }

    pub(super) fn counting(&self) -> Counting {
        match self.watchdog_ms() {
            _ if self.reporter.settings.profile => Counting::Everything,
            Some(_) => Counting::Instructions,
            None => Counting::Nothing,
        }
    }

    pub(super) fn report_counts(
        &self,
        kernel: &Profiled,
        launch: Launch,
        counts: Counts,
        ran_to_its_end: bool,
    ) -> Told {
        let mut told = Told::default();
        // Held until the event is out, since a later one may rely on the places that it names.
        let site_cache = &mut *kernel.site_cache.lock();
        if let Some(limit_ms) = self.watchdog_ms().filter(|_| ran_to_its_end) {
            let (arithmetic, of_doubles) = counts.arithmetic(site_cache, &self.place_numbers);
            let blocks = launch.shape.grid.into_iter().map(u64::from).product();
            let warps = launch.shape.block.iter().product::<u32>().div_ceil(WARP);
            let microseconds =
                (Rates::of(&self.model).least_seconds(arithmetic, of_doubles, blocks, warps) * 1e6) as u64;
            if microseconds > limit_ms.saturating_mul(1000) {
                let device = self.model.name.clone();
                let problem = DeviceProblem::WatchdogForecast { microseconds, limit_ms, arithmetic, device };
                let defect = DeviceDefect { problem, place: Default::default(), threads: Default::default(), count: 1 };
                self.reporter.device_defect(&launch, defect);
                told.has_forecast = true;
            }
        }
        if self.reporter.settings.profile {
            let shared_bytes = kernel.resources.shared_bytes + launch.shape.dynamic_shared;
            let resources = Resources { shared_bytes, ..kernel.resources.clone() };
            let profile = LaunchProfile {
                launch,
                resources,
                is_unoptimised: kernel.is_unoptimised,
                ..counts.profile(site_cache, &self.place_numbers)
            };
            told.profile = Some(Box::new(LaunchProfile { new_places: Vec::new(), ..profile.clone() }));
            self.reporter.send_with_stacks(Event::Profiled(Box::new(profile)));
        }
        told
    }
}
