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
mod saving;
mod uncoalesced;

pub(super) use launch_shape::idle_multiprocessors;
pub(super) use maths::costly_calls;

use super::figures::{share, short_name};
use super::kernel::{Access, Kernel, Work};
use super::lines::Line;
use super::places::Places;
use crate::diagnose::where_is;
use crate::lists::unique;
use crate::source::{Sources, is_library_file, is_library_function};
use crate::text::listed;
use findings::{Advice, Bound, KernelProfile, Location, Route, Times};
use hardware::{DeviceModel, Rates};
use saving::{Draft, LEAST_SHARE, Waste};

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

impl Evidence<'_> {
    pub fn advice(&self) -> Vec<Advice> {
        let finders = [uncoalesced::find, bank_conflict::find, atomics::find, maths::find, doubles::find];
        let mut drafts: Vec<Draft> = finders.iter().flat_map(|find| find(self)).collect();
        let (is_optimised, is_users) = (!self.kernel.is_unoptimised, !is_library_name(&self.summary.name));
        if is_optimised {
            let finders = [divergence::find, local_memory::array, division::find, reload::global, reload::shared];
            drafts.extend(finders.iter().filter_map(|find| find(self)));
        }
        let judges_launch = is_optimised && is_users && self.kernel.counted_launches > 0;
        if judges_launch {
            drafts.extend([local_memory::spills, launch_shape::partial_warps].iter().filter_map(|find| find(self)));
        }
        let mut advice = self.worthwhile(drafts);
        if judges_launch {
            advice.extend(launch_shape::small_grid(self));
        }
        advice
    }

    fn name(&self) -> String {
        short_name(&self.summary.name)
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
        let accesses = self.kernel.accesses.values().flatten().filter(|it| !it.is_to_library_table());
        let mut accesses: Vec<_> = accesses.filter(|it| (it.profile.sample.route == Route::Global) == global).collect();
        let object = |it: &Access| (it.profile.object.name.clone(), it.profile.object.argument);
        accesses.sort_by_key(|access| object(access));
        accesses.chunk_by(|a, b| object(a) == object(b)).map(<[_]>::to_vec).collect()
    }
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
    /// A `fraction` of its work apart from the accesses that the user wrote.
    fn arithmetic(&self, rates: &Rates, fraction: f64) -> Waste {
        let (counters, mut demands) = (&self.profile.counters, self.demands);
        for access in self.accesses.iter().filter(|access| !access.is_to_library_table()) {
            demands.add(&access.profile.demands.scaled(-1.0));
        }
        let cost = rates.issue_cycles(counters.warp_instructions as f64) + rates.double_cycles(counters);
        Waste::of(cost * fraction, &Times::from_fn(|bound| demands[bound].max(0.0)), &Bound::ALL, fraction)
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
    /// The maths library keeps its coefficients in global memory.
    pub fn is_to_library_table(&self) -> bool {
        self.profile.object.name.as_deref().is_some_and(|name| name.contains("__cudart_"))
    }

    /// A `fraction` of its turns on the path to the L1 cache. Its warp no longer waits for those either.
    fn turns(&self, cost: f64, fraction: f64) -> Waste {
        let demands = &self.profile.demands;
        let mut waste = Waste::of(cost, demands, &[Bound::L1], fraction);
        waste.demands[Bound::Latency] = fraction * demands[Bound::L1].min(demands[Bound::Latency]);
        waste
    }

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
