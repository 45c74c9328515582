//! Profiles: launches summed by kernel and by line, the advice that they support, and their text forms.

mod account;
mod advice;
pub mod csv;
pub mod diff;
pub mod figures;
mod kernel;
mod lines;
pub mod merge;
mod places;
mod regressions;
pub mod scale;
pub mod table;
#[cfg(test)]
mod tests;
pub mod timeline;

use crate::diagnose::Scene;
use crate::source::Sources;
use crate::text::counted;
use advice::Evidence;
use findings::{Backend, Dim3, LaunchProfile, LaunchShape, Measurement, Report, Settings, Span};
use hardware::{DeviceModel, Rates};
use kernel::{Kernel, Run};
use places::Places;
use std::collections::{BTreeMap, HashMap};
use timeline::Spans;

/// The models of the chip whose rates were measured.
const MEASURED_MODELS: [&str; 2] = ["h100", "h200"];

/// Sums the launches of all processes.
pub struct Profiler {
    model: DeviceModel,
    /// A real GPU's.
    device_figures: BTreeMap<String, u32>,
    is_measured: bool,
    places: Places,
    kernels: Vec<Kernel>,
    kernel_indexes: HashMap<String, usize>,
    /// On a real GPU, the counted launches by process and shape.
    counted: HashMap<(usize, ShapeKey), CountedLaunches>,
    spans: Spans,
}

type ShapeKey = (String, Dim3, Dim3, u64);

fn shape_key(shape: &LaunchShape) -> ShapeKey {
    (shape.kernel.clone(), shape.grid, shape.block, shape.dynamic_shared)
}

#[derive(Default)]
struct CountedLaunches {
    profiles: Vec<LaunchProfile>,
    /// How many launches of the shape have been given counts.
    used: usize,
}

impl Profiler {
    pub fn new(settings: &Settings) -> Option<Profiler> {
        Some(Profiler {
            model: DeviceModel::named(&settings.model)?,
            device_figures: BTreeMap::new(),
            is_measured: settings.backend == Backend::Gpu,
            places: Places::default(),
            kernels: Vec::new(),
            kernel_indexes: HashMap::new(),
            counted: HashMap::new(),
            spans: Spans::default(),
        })
    }

    pub fn set_device(&mut self, name: &str, figures: &BTreeMap<String, u32>) {
        if let Some(model) = DeviceModel::from_figures(name, figures) {
            (self.model, self.device_figures) = (model, figures.clone());
        }
    }

    fn kernel_index(&mut self, shape: &LaunchShape) -> usize {
        *self.kernel_indexes.entry(shape.kernel.clone()).or_insert_with(|| {
            self.kernels.push(Kernel::default());
            self.kernels.len() - 1
        })
    }

    pub fn add(&mut self, scene: Scene, process: usize, mut profile: LaunchProfile) {
        self.places.learn(scene, process, std::mem::take(&mut profile.new_places));
        if self.is_measured {
            return self.counted.entry((process, shape_key(&profile.launch.shape))).or_default().profiles.push(profile);
        }
        let (index, site) =
            (self.kernel_index(&profile.launch.shape), self.places.site(scene, process, &profile.launch));
        let run = Run { scene, process, site, places: &self.places, rates: Rates::of(&self.model) };
        self.kernels[index].add_forecast(&run, &profile);
    }

    pub fn add_measurement(&mut self, scene: Scene, process: usize, measurement: &Measurement) {
        let launch = &measurement.launch;
        let (index, site) = (self.kernel_index(&launch.shape), self.places.site(scene, process, launch));
        let counted = self.counted.get_mut(&(process, shape_key(&launch.shape)));
        // The counted launches take turns to stand for the others, which so get their mean.
        let profile = counted.filter(|_| measurement.uncounted.is_none()).map(|counted| {
            counted.used += 1;
            let own = counted.profiles.iter().rfind(|profile| profile.launch.number == launch.number);
            own.unwrap_or(&counted.profiles[(counted.used - 1) % counted.profiles.len()])
        });
        let run = Run { scene, process, site, places: &self.places, rates: Rates::of(&self.model) };
        self.kernels[index].add_measurement(&run, measurement, profile);
    }

    pub fn add_spans(&mut self, process: usize, spans: Vec<Span>) {
        self.spans.add(process, spans);
    }

    pub fn fill(&self, sources: &Sources, report: &mut Report) {
        let (model, places, rates) = (&self.model, &self.places, Rates::of(&self.model));
        let all_seconds = self.kernels.iter().map(|kernel| kernel.seconds).sum();
        for kernel in &self.kernels {
            let lines = lines::of(kernel, places, sources, &rates);
            let mut summary = kernel.summary(places, &rates);
            let evidence =
                Evidence { kernel, summary: &summary, lines: &lines, places, sources, model, rates, all_seconds };
            report.advice.extend(evidence.advice());
            (summary.account, summary.lines) = (account::of_kernel(&evidence), account::with_lines(&evidence));
            report.kernels.push(summary);
        }
        merge::rank_advice(&mut report.advice);
        report.device_figures.clone_from(&self.device_figures);
        report.timelines = self.spans.timelines(self.is_measured);
        report.notes.extend(timeline::keep_first(&mut report.timelines));
        if !self.kernels.is_empty() {
            report.notes.extend(self.notes(report));
        }
    }

    fn notes(&self, report: &Report) -> Vec<String> {
        let (device, mut notes) = (&self.model.name, Vec::new());
        if report.kernels.iter().any(|kernel| kernel.time.forecast_seconds.is_some()) {
            notes.push(if MEASURED_MODELS.iter().any(|model| figures::is_same_device(device, model)) {
                format!("times are forecasts for the {device}; `profile --backend gpu` measures them")
            } else {
                format!("times are forecasts for the {device}, scaled from its published figures; it was not measured")
            });
        }
        let mut lines = report.kernels.iter().flat_map(|kernel| &kernel.lines).peekable();
        if self.is_measured && lines.peek().is_some() {
            notes.push(format!(
                "times of kernels are measured on the {device}; those of lines, and savings, are estimated"
            ));
        }
        if let scaled @ 1.. = report.kernels.iter().map(|kernel| kernel.scaled_launches).sum::<u64>() {
            notes.push(format!(
                "the counts of {} are those of earlier ones of the same shape",
                counted(scaled, "launch")
            ));
        }
        if lines.peek().is_some() && lines.all(|line| line.file.is_none()) {
            notes.push("to count by source line, build with `nvcc -lineinfo`".into());
        }
        if self.kernels.iter().any(|kernel| kernel.is_unoptimised) {
            notes.push(
                "code built with -G is not optimised, so its counts are far too high; use -lineinfo instead".into(),
            );
        }
        if self.model.architecture() < 50 {
            notes.push("sectors and wavefronts follow the rules of today's GPUs, not this one's".into());
        }
        notes
    }
}
