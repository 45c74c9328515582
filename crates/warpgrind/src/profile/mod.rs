//! Profiles: launches summed by kernel and by line, the advice that they support, and their text forms.

mod advice;
pub mod csv;
pub mod diff;
pub mod figures;
pub mod table;

use crate::diagnose::phrases::volume;
use crate::diagnose::{MemoryName, Scene};
use crate::lists::fold_by_key;
use crate::source::expression::Focus;
use crate::source::{Sources, names};
use findings::{
    AccessProfile, Advice, Counters, DevicePlace, KernelProfile, LaunchProfile, LaunchShape, LineProfile, Location,
    Report, Resources, Role, SourceFrame,
};
use hardware::{DeviceModel, Rates};
use std::collections::{BTreeMap, HashMap};

/// A gap between counted lines is quoted whole if it is no longer than this, and else only this much of its end.
const MAX_GAP: u32 = 8;
const LINES_ABOVE: u32 = 2;

/// Sums the launches of all processes.
pub struct Profiler {
    model: DeviceModel,
    places: Vec<Location>,
    place_indexes: HashMap<DevicePlace, usize>,
    /// By process, and that process's number for the place.
    numbered: HashMap<(usize, u32), (usize, DevicePlace)>,
    kernels: Vec<Kernel>,
    kernel_indexes: HashMap<String, usize>,
}

/// One launch that stands for several.
#[derive(Clone, Default)]
struct Example {
    weight: f64,
    shape: LaunchShape,
    resources: Resources,
    location: Location,
}

struct Access {
    /// Its place is an index into [`Profiler::places`].
    profile: AccessProfile,
    name: MemoryName,
    location: Location,
}

#[derive(Default)]
struct Kernel {
    launches: u64,
    warps: u64,
    bytes_touched: u64,
    is_unoptimised: bool,
    costliest: Example,
    /// Thread instructions, had every thread of a warp taken part in each of the warp's.
    converged_instructions: f64,
    /// The sum over launches of the cost for each multiprocessor that had a block.
    duration: f64,
    /// What launches of too few blocks wasted, and the worst of them.
    small_grids: (f64, Example),
    counters: BTreeMap<usize, Counters>,
    accesses: BTreeMap<usize, Vec<Access>>,
}

impl Example {
    fn offer(&mut self, weight: f64, scene: Scene, profile: &LaunchProfile) {
        if weight > self.weight || self.shape.kernel.is_empty() {
            let (shape, resources) = (profile.launch.shape.clone(), profile.resources.clone());
            *self = Example { weight, shape, resources, location: scene.launched_here(&profile.launch) };
        }
    }
}

impl Profiler {
    pub fn new(model: DeviceModel) -> Profiler {
        Profiler {
            model,
            places: Vec::new(),
            place_indexes: HashMap::new(),
            numbered: HashMap::new(),
            kernels: Vec::new(),
            kernel_indexes: HashMap::new(),
        }
    }

    pub fn add(&mut self, scene: Scene, process: usize, mut profile: LaunchProfile) {
        for (number, place) in profile.new_places.drain(..) {
            let index = *self.place_indexes.entry(place.clone()).or_insert_with(|| {
                self.places.push(scene.device(Role::Access, &place, Focus::Statement));
                self.places.len() - 1
            });
            self.numbered.insert((process, number), (index, place));
        }
        let index = *self.kernel_indexes.entry(profile.launch.shape.kernel.clone()).or_insert_with(|| {
            self.kernels.push(Kernel::default());
            self.kernels.len() - 1
        });
        let (kernel, mut total) = (&mut self.kernels[index], Counters::default());
        for (number, values) in &profile.counters {
            let Some((place, _)) = self.numbered.get(&(process, *number)) else { continue };
            let counters = Counters::from_values(*values);
            kernel.counters.entry(*place).or_default().add(&counters);
            total.add(&counters);
        }
        for mut access in std::mem::take(&mut profile.accesses) {
            let Some((index, place)) = self.numbered.get(&(process, access.place)) else { continue };
            access.place = *index as u32;
            let known = kernel.accesses.entry(*index).or_default();
            match known.iter_mut().find(|known| known.profile.is_like(&access)) {
                Some(known) => known.profile.add(access),
                None => {
                    let name = scene.kernel_memory(&profile.launch, place, &access.object, access.kind);
                    let location = scene.device(Role::Access, place, name.focus(access.kind));
                    known.push(Access { profile: access, name, location });
                }
            }
        }
        kernel.add_launch(scene, &Rates::of(&self.model), &profile, &total);
    }

    pub fn fill(&self, sources: &Sources, report: &mut Report) {
        let rates = Rates::of(&self.model);
        report.kernels = self.kernels.iter().map(|kernel| self.summary(kernel, sources, &rates)).collect();
        let duration = self.kernels.iter().map(|kernel| kernel.duration).sum();
        for (kernel, summary) in self.kernels.iter().zip(&report.kernels) {
            let evidence =
                advice::Evidence { kernel, summary, places: &self.places, model: &self.model, rates, duration };
            report.advice.extend(evidence.advice());
        }
        report.advice.sort_by(|a, b| b.waste.total_cmp(&a.waste));
        let lacks_lines = report.kernels.iter().flat_map(|kernel| &kernel.lines).all(|line| line.file.is_none());
        let notes = [
            (lacks_lines, "to count by source line, build with `nvcc -lineinfo`"),
            (
                self.kernels.iter().any(|kernel| kernel.is_unoptimised),
                "code built with -G is not optimised, so its counts are far too high; use -lineinfo instead",
            ),
            (self.model.architecture() < 50, "sectors and wavefronts follow the rules of today's GPUs, not this one's"),
        ];
        let notes = notes.into_iter().filter(|(applies, _)| *applies && !self.kernels.is_empty());
        report.notes.extend(notes.map(|(_, note)| note.to_owned()));
    }

    fn summary(&self, kernel: &Kernel, sources: &Sources, rates: &Rates) -> KernelProfile {
        let mut lines: BTreeMap<LineKey, (LineProfile, (u64, u64))> = BTreeMap::new();
        let mut total = Counters::default();
        for (place, counters) in &kernel.counters {
            let line = blank_line(&self.places[*place]);
            let (line, shown) = lines.entry(line_key(&line)).or_insert((line, (0, 0)));
            line.counters.add(counters);
            total.add(counters);
            for Access { profile, .. } in kernel.accesses.get(place).into_iter().flatten() {
                debug_assert!(profile.ideal <= profile.cost);
                let rank = (profile.cost - profile.ideal, profile.cost);
                if rank > *shown {
                    (line.access, *shown) = (Some(profile.sample.clone()), rank);
                }
            }
        }
        let mut lines: Vec<LineProfile> = lines.into_values().map(|(line, _)| line).collect();
        let mut previous = (None, None);
        for line in &mut lines {
            line.cost = rates.cost(&line.counters);
            line.above = lines_above(sources, line, previous.1.filter(|_| previous.0 == line.file));
            previous = (line.file.clone(), line.line);
        }
        let Example { shape, resources, .. } = kernel.costliest.clone();
        KernelProfile {
            name: names::demangle(&shape.kernel),
            symbol: shape.kernel,
            launches: kernel.launches,
            grid: shape.grid,
            block: shape.block,
            resources,
            cost: rates.cost(&total),
            bytes_touched: kernel.bytes_touched,
            counters: total,
            lines,
        }
    }
}

impl Kernel {
    fn add_launch(&mut self, scene: Scene, rates: &Rates, profile: &LaunchProfile, total: &Counters) {
        let (blocks, threads) = (volume(profile.launch.shape.grid), volume(profile.launch.shape.block));
        let (cost, warps) = (rates.cost(total), threads.div_ceil(hardware::WARP.into()).max(1));
        self.launches += 1;
        self.warps = self.warps.saturating_add(blocks.saturating_mul(warps));
        self.bytes_touched += profile.bytes_touched;
        self.is_unoptimised |= profile.is_unoptimised;
        self.converged_instructions += total.warp_instructions as f64 * threads as f64 / warps as f64;
        self.duration += cost / rates.multiprocessors.min(blocks as f64);
        self.costliest.offer(cost, scene, profile);
        if let Some(waste) = advice::idle_multiprocessors(rates, blocks, cost) {
            self.small_grids.0 += waste;
            self.small_grids.1.offer(waste, scene, profile);
        }
    }
}

type LineKey = (Option<String>, Option<u32>, Option<u32>);

fn line_key(line: &LineProfile) -> LineKey {
    (line.file.clone(), line.line, line.ptx_line)
}

fn blank_line(place: &Location) -> LineProfile {
    let (text, ptx) = (place.source.as_ref().map(|source| source.text.clone()), place.ptx.as_ref());
    LineProfile {
        file: place.frame.file.clone(),
        line: place.frame.line,
        ptx_line: ptx.map(|ptx| ptx.line),
        source: text.or(ptx.map(|ptx| ptx.instruction.trim().to_owned())),
        ..LineProfile::default()
    }
}

fn lines_above(sources: &Sources, line: &LineProfile, previous: Option<u32>) -> Vec<String> {
    let Some(number) = line.line.filter(|_| line.source.is_some()) else { return Vec::new() };
    let text = |line_number| {
        let frame = SourceFrame { file: line.file.clone(), line: Some(line_number), ..SourceFrame::default() };
        sources.line(&frame).unwrap_or_default()
    };
    match previous.filter(|previous| number - previous <= MAX_GAP + 1) {
        Some(previous) => (previous + 1..number).map(text).collect(),
        None => {
            // What stands before a blank line or a closing brace belongs to something else.
            let near = (number.saturating_sub(LINES_ABOVE).max(1)..number).rev().map(text);
            let mut above: Vec<_> = near.take_while(|text| !text.trim().is_empty() && !text.ends_with('}')).collect();
            above.reverse();
            above
        }
    }
}

/// Sums the entries of each kernel, line and piece of advice, in a report that lists those of several runs or ranks.
pub fn fold_equal(report: &mut Report) {
    let kernels = std::mem::take(&mut report.kernels);
    report.kernels = fold_by_key(kernels, |kernel| kernel.symbol.clone(), add_kernel);
    for kernel in &mut report.kernels {
        kernel.lines = fold_by_key(std::mem::take(&mut kernel.lines), line_key, add_line);
        kernel.lines.sort_by_cached_key(line_key);
    }
    let place = |it: &Advice| (it.kind, it.kernel.clone(), it.explanation.locations.first().cloned());
    report.advice = fold_by_key(std::mem::take(&mut report.advice), place, |sum, advice| sum.waste += advice.waste);
    report.advice.sort_by(|a, b| b.waste.total_cmp(&a.waste));
}

fn add_kernel(sum: &mut KernelProfile, kernel: KernelProfile) {
    sum.launches = sum.launches.saturating_add(kernel.launches);
    sum.bytes_touched = sum.bytes_touched.saturating_add(kernel.bytes_touched);
    sum.cost += kernel.cost;
    sum.counters.add(&kernel.counters);
    sum.lines.extend(kernel.lines);
}

fn add_line(sum: &mut LineProfile, line: LineProfile) {
    sum.cost += line.cost;
    sum.counters.add(&line.counters);
}

#[cfg(test)]
mod tests {
    use super::*;
    use findings::{AdviceKind, Explanation};

    /// Searching a list for each of these would take billions of steps.
    #[test]
    fn very_many_kernels_are_merged_and_compared() {
        const COUNT: usize = 30_000;
        let mut one = Report::default();
        for name in (0..COUNT).map(|number| format!("k{number}")) {
            let lines = vec![LineProfile { line: Some(2), cost: 1.0, ..Default::default() }];
            let (kind, explanation) = (AdviceKind::Spill, Explanation::default());
            one.advice.push(Advice { kind, kernel: name.clone(), waste: 1.0, explanation, access: None });
            one.kernels.push(KernelProfile { symbol: name.clone(), name, cost: 1.0, lines, ..Default::default() });
        }
        let mut both = one.clone();
        both.kernels.extend(one.kernels.clone());
        both.advice.extend(one.advice.clone());
        both.kernels[COUNT].lines[0].line = Some(1);
        fold_equal(&mut both);

        let lines = |kernel: &KernelProfile| kernel.lines.iter().map(|it| (it.line, it.cost)).collect::<Vec<_>>();
        assert_eq!(lines(&both.kernels[0]), [(Some(1), 1.0), (Some(2), 1.0)]);
        assert_eq!(lines(&both.kernels[1]), [(Some(2), 2.0)]);
        assert_eq!(both.advice.iter().map(|advice| advice.waste).collect::<Vec<_>>(), vec![2.0; COUNT]);
        assert_eq!(diff::Diff { before: &one, after: &both }.regressions(50.0).len(), COUNT + 1);
    }
}
