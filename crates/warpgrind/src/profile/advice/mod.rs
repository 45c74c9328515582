//! Advice. Each kind has a file. All keep silent unless the waste is a good part of the kernel's cost, lies in the
//! user's own code, and has a remedy.

mod bank_conflict;
mod divergence;
mod doubles;
mod launch_shape;
mod local_memory;
mod uncoalesced;

pub(super) use launch_shape::idle_multiprocessors;

use super::figures::percent;
use super::{Access, Kernel};
use crate::diagnose::where_is;
use crate::lists::unique;
use crate::source::{is_library_file, is_library_function, names};
use crate::text::listed;
use findings::{Advice, AdviceKind, Counters, Explanation, KernelProfile, Location, Route};
use hardware::{DeviceModel, Rates};

/// Advice is given only if its waste is this share of the kernel's cost.
const LEAST_SHARE: f64 = 0.1;
const MAX_OTHER_PLACES: usize = 4;

/// What is known of one kernel.
pub(super) struct Evidence<'a> {
    pub kernel: &'a Kernel,
    pub summary: &'a KernelProfile,
    pub places: &'a [Location],
    pub model: &'a DeviceModel,
    pub rates: Rates,
    /// The duration of all kernels together.
    pub duration: f64,
}

impl Evidence<'_> {
    pub fn advice(&self) -> Vec<Advice> {
        let mut advice = [uncoalesced::find(self), bank_conflict::find(self), doubles::find(self)].concat();
        if !self.kernel.is_unoptimised {
            advice.extend([divergence::find(self), local_memory::array(self)].into_iter().flatten());
        }
        if !self.kernel.is_unoptimised && !is_library_name(&self.summary.name) {
            let finders = [local_memory::spills, launch_shape::small_grid, launch_shape::partial_warps];
            advice.extend(finders.iter().filter_map(|find| find(self)));
        }
        advice
    }

    fn name(&self) -> String {
        names::readable(&self.summary.name)
    }

    fn matters(&self, waste: f64) -> bool {
        waste > 0.0 && waste >= LEAST_SHARE * self.summary.cost
    }

    fn is_users(&self, location: &Location) -> bool {
        let calls_library = location.callees.iter().any(|it| it.function.as_deref().is_some_and(is_library_name));
        let is_library = location.frame.file.as_deref().map_or(is_library_name(&self.summary.name), is_library_file);
        !calls_library && !is_library
    }

    fn users_places(&self) -> impl Iterator<Item = (&Location, &Counters)> {
        let places = self.kernel.counters.iter().map(|(place, counters)| (&self.places[*place], counters));
        places.filter(|(location, _)| self.is_users(location))
    }

    /// The accesses to each object in global or in shared memory.
    fn accesses_by_object(&self, global: bool) -> Vec<Vec<&Access>> {
        let accesses = self.kernel.accesses.values().flatten();
        let mut accesses: Vec<_> = accesses.filter(|it| (it.profile.sample.route == Route::Global) == global).collect();
        let object = |it: &Access| (it.profile.object.name.clone(), it.profile.object.argument);
        accesses.sort_by_key(|access| object(access));
        accesses.chunk_by(|a, b| object(a) == object(b)).map(<[_]>::to_vec).collect()
    }

    fn draft(&self, kind: AdviceKind, waste: f64, message: String, at: &Location, label: String) -> Advice {
        let locations = vec![Location { label: Some(label), title: None, ..at.clone() }];
        let explanation = Explanation { message, locations, ..Explanation::default() };
        Advice { kind, kernel: self.summary.name.clone(), waste, explanation, access: None }
    }

    fn share_note(&self, waste: f64) -> String {
        format!("this is about {} of the cost of `{}`", percent(waste, self.summary.cost), self.name())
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

    fn stride(&self) -> u32 {
        self.profile.stride.unwrap_or(0).unsigned_abs()
    }
}
