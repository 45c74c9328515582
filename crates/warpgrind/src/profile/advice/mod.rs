//! Advice. Each kind has a file. All keep silent unless the cure would save a good part of the kernel's time, and lies
//! in the user's own code.

mod atomics;
mod bank_conflict;
mod divergence;
mod division;
mod doubles;
mod launch_shape;
mod local_memory;
mod maths;
mod reload;
mod uncoalesced;

pub(super) use launch_shape::idle_multiprocessors;
pub(super) use maths::costly_calls;

use super::figures::{percent, share, stored};
use super::kernel::{Access, Kernel, Work};
use super::lines::Line;
use super::places::Places;
use crate::diagnose::where_is;
use crate::lists::unique;
use crate::source::{Sources, is_library_file, is_library_function, names};
use crate::text::listed;
use findings::{Advice, AdviceKind, Bound, Explanation, KernelProfile, Location, Route, Saving, Times};
use hardware::{DeviceModel, Rates, overlap};

/// Advice is given only if it saves this share of the kernel's time.
const LEAST_SHARE: f64 = 0.1;
const MAX_OTHER_PLACES: usize = 4;
/// The bounds that instructions which touch no memory add to.
const ARITHMETIC: [Bound; 6] = [Bound::Issue, Bound::Fp32, Bound::Integer, Bound::Fp64, Bound::Special, Bound::Latency];

/// What is known of one kernel.
pub(super) struct Evidence<'a> {
    pub kernel: &'a Kernel,
    pub summary: &'a KernelProfile,
    pub lines: &'a [Line<'a>],
    pub places: &'a Places,
    pub sources: &'a Sources,
    pub model: &'a DeviceModel,
    pub rates: Rates,
    /// Of all kernels together.
    pub all_seconds: f64,
}

/// What a cure would remove.
#[derive(Clone, Copy, Default)]
struct Waste {
    /// In the unit of `cost`. It stands in where a real GPU gives no demands.
    cost: f64,
    demands: Times,
}

impl Waste {
    fn of(cost: f64, demands: &Times, bounds: &[Bound], fraction: f64) -> Waste {
        Waste {
            cost,
            demands: Times::from_fn(|bound| if bounds.contains(&bound) { demands[bound] * fraction } else { 0.0 }),
        }
    }
}

impl std::iter::Sum for Waste {
    fn sum<I: Iterator<Item = Waste>>(all: I) -> Waste {
        all.fold(Waste::default(), |mut sum, more| {
            sum.demands.add(&more.demands);
            Waste { cost: sum.cost + more.cost, ..sum }
        })
    }
}

impl Evidence<'_> {
    pub fn advice(&self) -> Vec<Advice> {
        let finders = [uncoalesced::find, bank_conflict::find, atomics::find, maths::find, doubles::find];
        let mut advice: Vec<Advice> = finders.iter().flat_map(|find| find(self)).collect();
        if !self.kernel.is_unoptimised {
            let finders = [divergence::find, local_memory::array, division::find, reload::global, reload::shared];
            advice.extend(finders.iter().filter_map(|find| find(self)));
        }
        if !self.kernel.is_unoptimised && !is_library_name(&self.summary.name) && self.kernel.counted_launches > 0 {
            let finders = [local_memory::spills, launch_shape::small_grid, launch_shape::partial_warps];
            advice.extend(finders.iter().filter_map(|find| find(self)));
        }
        advice
    }

    fn name(&self) -> String {
        names::readable(&self.summary.name)
    }

    /// The share of the kernel's time that would go with `waste`.
    fn saving(&self, waste: &Waste) -> f64 {
        let demands = &self.kernel.demands;
        match self.kernel.has_demands() {
            true => overlap::saving(demands, &waste.demands) / overlap::seconds(demands),
            false => share(waste.cost, self.summary.cost).min(1.0),
        }
    }

    /// The same, were the input so large that the GPU is full and the launch's own time is nothing. Programs are
    /// often profiled on far less.
    fn saving_at_scale(&self, waste: &Waste) -> f64 {
        let Kernel { demands, idle, .. } = self.kernel;
        let full = Times::from_fn(|it| if it == Bound::Launch { 0.0 } else { (demands[it] - idle[it]).max(0.0) });
        let part = Times::from_fn(|it| waste.demands[it] * share(full[it], demands[it]));
        share(overlap::saving(&full, &part), overlap::seconds(&full))
    }

    fn saves(&self, waste: &Waste, least_share: f64) -> bool {
        self.saving(waste).max(self.saving_at_scale(waste)) >= least_share
    }

    fn matters(&self, waste: &Waste) -> bool {
        self.saves(waste, LEAST_SHARE)
    }

    fn is_users(&self, location: &Location) -> bool {
        let calls_library = location.callees.iter().any(|it| it.function.as_deref().is_some_and(is_library_name));
        let is_library = location.frame.file.as_deref().map_or(is_library_name(&self.summary.name), is_library_file);
        !calls_library && !is_library
    }

    fn users_places(&self) -> impl Iterator<Item = (&Location, &Work)> {
        let places = self.kernel.places.iter().map(|(place, work)| (&self.places.all[*place].location, work));
        places.filter(|(location, _)| self.is_users(location))
    }

    /// The kernel's lines in the user's files, with their code.
    fn users_lines(&self) -> impl Iterator<Item = (&Line<'_>, String)> {
        let own = self
            .lines
            .iter()
            .filter(|line| !line.is_launch_site && !line.profile.file.as_deref().is_none_or(is_library_file));
        own.filter_map(|line| Some((line, self.sources.code(&line.location.frame)?)))
    }

    /// The accesses to each object in global or in shared memory.
    fn accesses_by_object(&self, global: bool) -> Vec<Vec<&Access>> {
        let accesses = self.kernel.accesses.values().flatten();
        let mut accesses: Vec<_> = accesses.filter(|it| (it.profile.sample.route == Route::Global) == global).collect();
        let object = |it: &Access| (it.profile.object.name.clone(), it.profile.object.argument);
        accesses.sort_by_key(|access| object(access));
        accesses.chunk_by(|a, b| object(a) == object(b)).map(<[_]>::to_vec).collect()
    }

    fn draft(&self, kind: AdviceKind, waste: &Waste, message: String, at: &Location, label: String) -> Advice {
        let locations = vec![Location { label: Some(label), title: None, ..at.clone() }];
        let (now, at_scale) = (self.saving(waste), self.saving_at_scale(waste));
        let mut explanation = Explanation { message, locations, ..Explanation::default() };
        if now < LEAST_SHARE && at_scale > 2.0 * now {
            let share = percent(at_scale, 1.0);
            explanation
                .notes
                .push(format!("the launch is small; in one that fills the GPU, this is about {share} of the time"));
        }
        let saving = self.in_seconds(now * self.kernel.counted_seconds);
        Advice { kind, kernel: self.summary.name.clone(), waste: waste.cost, saving, explanation, access: None }
    }

    fn in_seconds(&self, seconds: f64) -> Saving {
        let time = self.kernel.timing(seconds);
        Saving {
            saving_seconds: time.seconds(),
            saving_share: time.seconds().map(|_| stored(share(seconds, self.kernel.seconds))),
            of_measured_time: time.is_only_measured(),
            depends_on_input: false,
        }
    }
}

/// Puts `notes` before the one that [`Evidence::draft`] may have given.
fn with_notes<const N: usize>(mut advice: Advice, notes: [Option<String>; N]) -> Advice {
    advice.explanation.notes.splice(..0, notes.into_iter().flatten());
    advice
}

/// A line's location, with `span` underlined.
fn underlined(line: &Line, span: std::ops::Range<usize>) -> Location {
    let mut location = Location { callees: Vec::new(), ..line.location.clone() };
    if let Some(source) = location.source.as_mut().filter(|source| source.text.get(span.clone()).is_some()) {
        location.frame.column = Some(source.text[..span.start].chars().count() as u32 + 1);
        source.span = span;
    }
    location
}

impl Line<'_> {
    /// A `fraction` of its work apart from accesses.
    fn arithmetic(&self, rates: &Rates, fraction: f64) -> Waste {
        let (counters, mut demands) = (&self.profile.counters, self.demands);
        self.accesses.iter().for_each(|access| demands.add(&access.profile.demands.scaled(-1.0)));
        let cost = rates.issue_cycles(counters.warp_instructions as f64) + rates.double_cycles(counters);
        Waste::of(cost * fraction, &Times::from_fn(|bound| demands[bound].max(0.0)), &ARITHMETIC, fraction)
    }
}

/// Intrinsics such as `__ldg` and `atomicAdd` do just what the user wrote; CUB's and Thrust's functions do not.
fn is_library_name(name: &str) -> bool {
    name.contains("::") && is_library_function(name) || name.starts_with("curand") || name.starts_with("_curand")
}

/// Names the lines other than the first's.
fn also_at<'a>(locations: impl Iterator<Item = &'a Location>) -> Option<String> {
    let places = unique(locations.map(|location| where_is(&location.frame)));
    (places.len() > 1).then(|| format!("also at {}", listed(places.iter().skip(1).take(MAX_OTHER_PLACES))))
}

impl Access {
    /// Whether it costs at least twice its ideal, mostly because its lanes step evenly over gaps.
    fn is_strided(&self) -> bool {
        let it = &self.profile;
        it.stride.is_some() && it.cost >= 2 * it.ideal && 2 * it.strided_excess >= it.cost - it.ideal
    }

    /// Whether the accesses of the same kind and stride, among `all` of the object, touch every byte between its lanes.
    fn has_gaps_filled(&self, all: &[&Access]) -> bool {
        let alike = all.iter().filter(|it| it.stride() == self.stride() && it.profile.kind == self.profile.kind);
        alike.fold(0, |touched, it| touched | it.profile.touched_in_stride).count_ones() >= self.stride()
    }

    /// The part of its cost that comes from lanes that step over gaps.
    fn strided_share(&self) -> f64 {
        share(self.profile.strided_excess as f64, self.profile.cost as f64)
    }

    fn stride(&self) -> u32 {
        self.profile.stride.unwrap_or(0).unsigned_abs()
    }
}
