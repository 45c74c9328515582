//! Chooses the instrumented kernel for a launch, and gets ready what it needs on the device.

use super::sharing::Sharing;
use super::{LaunchCall, Launcher};
use crate::contexts::{Context, Shadows, Tag};
use crate::kernels::{Kernel, Loaded, Made, Prepared, Races, Variant, registers_for};
use crate::memory::Pointer;
use crate::{ContextId, Destination, Request};
use findings::{Check, Limit, Stats, UncheckedReason, UncheckedSubject};
use instrument::abi::{self, Policy};
use instrument::{INDEX_REACH, InstrumentedKernel, Memory, PointerArgument};
use parking_lot::MutexGuard;
use rules::limits::gpu::MAX_TRACED_LAUNCHES;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub struct Choice {
    loaded: Arc<Loaded>,
    arguments: Vec<u8>,
    pointers: Vec<Pointer>,
    sharing: Sharing,
    is_captured: bool,
}

/// An instrumented kernel that is ready to go.
pub struct Plan<'a> {
    pub loaded: Arc<Loaded>,
    pub arguments: Vec<u8>,
    pub pointers: Vec<Pointer>,
    pub sharing: Sharing,
    pub table: u32,
    /// Nobody may empty or free the cells until the instrumented kernel is launched.
    pub cells: Option<(Tag, MutexGuard<'a, Shadows>)>,
}

impl Launcher {
    pub(super) fn choose(
        &self,
        context: &Context,
        kernel: &Arc<Kernel>,
        request: &Request,
        launcher: &dyn LaunchCall,
        is_captured: bool,
        checks_races: bool,
    ) -> Made<Choice> {
        let has_concurrency = self.streams.timeline.lock().has_concurrency;
        let mut all_prepared = kernel.prepared.lock();
        let prepared = self.prepared_for(context, kernel, request, &mut all_prepared)?;
        let survey = self.kernels.survey(kernel, prepared)?;
        if checks_races && request.grid.into_iter().map(u64::from).product::<u64>() > abi::MAX_RACE_BLOCKS {
            return Err(UncheckedReason::NoShadow);
        }
        let arguments = launcher.arguments(&survey.parameters).ok_or(UncheckedReason::Resources)?;
        let pointers = self.objects.pointers(&context.model, &survey, &arguments, kernel.name.starts_with("_Z"));
        let add_if_untrusted = |all: u64, (pointer, argument): (&Pointer, &PointerArgument)| {
            let is_trusted =
                pointer.policy == Policy::Origin && pointer.value.is_multiple_of(argument.alignment.into());
            all << 1 | u64::from(!is_trusted || is_captured)
        };
        let proved = self.kernels.prove_globals((kernel, &survey), prepared, request, (&arguments, &pointers));
        let mut variant = Variant {
            untrusted_arguments: pointers.iter().zip(&survey.arguments).rev().fold(0, add_if_untrusted),
            register_limit: None,
            races: if checks_races { Races::Within } else { Races::None },
            checks_indices: self.can_wrap_index(&pointers, &arguments),
            proof: self.kernels.prove(kernel, prepared, request, Some(&*arguments).filter(|_| !is_captured))?,
            private: proved.private,
            // A graph may be launched when the objects have been freed.
            is_inside: proved.is_inside && !is_captured,
        };
        let mut sharing = self.sharing(&survey, &arguments);
        let records_globally = checks_races && !is_captured;
        let may_meet_others = records_globally && (has_concurrency || sharing.is_visible_to_host());
        prepared.traced_launches = prepared.traced_launches.saturating_add(may_meet_others.into());
        sharing.is_traced = may_meet_others && prepared.traced_launches <= MAX_TRACED_LAUNCHES;
        if sharing.is_traced || (records_globally && sharing.has_aliases()) {
            (variant.races, variant.private) = (Races::WithOthers, 0);
        }
        variant = prepared.affordable(variant);
        if may_meet_others && prepared.traced_launches == MAX_TRACED_LAUNCHES + 1 {
            let kernel = UncheckedSubject::Kernel(kernel.name.clone());
            self.reporter.unchecked(kernel, UncheckedReason::LaterStreamRaces, &[Check::Race]);
        }
        let mut loaded = self.kernels.loaded_variant(context, kernel, prepared, variant)?;
        if loaded.max_threads < request.threads() {
            variant.register_limit = Some(registers_for(request.threads()));
            loaded = self.kernels.loaded_variant(context, kernel, prepared, variant)?;
        }
        if !loaded.is_listed.swap(true, Relaxed) {
            self.list_gaps(kernel, &loaded.instrumented);
        }
        drop(all_prepared);
        let objects = |arguments: &[PointerArgument]| arguments.iter().map(PointerArgument::memory).collect::<Vec<_>>();
        debug_assert_eq!(objects(&loaded.instrumented.arguments), objects(&survey.arguments));
        self.count_launch(kernel, &loaded, variant.races);
        if is_captured && (sharing.has_aliases() || loaded.recorded_memory.iter().any(Memory::may_be_global)) {
            self.reporter.unchecked(
                UncheckedSubject::Kernel(kernel.name.clone()),
                UncheckedReason::InGraph,
                &[Check::Race],
            );
        }
        if let (Destination::Stream(stream), false) = (request.destination, is_captured) {
            self.preserve_traces(self.contexts.stream(stream), &sharing);
        }
        Ok(Choice { loaded, arguments, pointers, sharing, is_captured })
    }

    fn prepared_for<'a>(
        &self,
        context: &Context,
        kernel: &Kernel,
        request: &Request,
        all_prepared: &'a mut FxHashMap<ContextId, Prepared>,
    ) -> Made<&'a mut Prepared> {
        if kernel.source.is_none() {
            return Err(UncheckedReason::NoPtx);
        }
        let prepared: &mut Prepared = match all_prepared.entry(context.id) {
            std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
            std::collections::hash_map::Entry::Vacant(new) => {
                new.insert(self.kernels.prepare(context, kernel).map_err(|_| UncheckedReason::Resources)?)
            }
        };
        // A launch that the driver refuses must stay refused, even if the instrumented kernel would fit.
        let is_of_this_context =
            [kernel.handle, prepared.function].contains(&request.function) || prepared.has_variant(request.function);
        if !is_of_this_context || !(1..=prepared.max_threads).contains(&request.threads()) {
            return Err(UncheckedReason::Resources);
        }
        Ok(prepared)
    }

    pub(super) fn with_prepared<T>(
        &self,
        context: &Context,
        kernel: &Kernel,
        request: &Request,
        work: impl FnOnce(&mut Prepared) -> Made<T>,
    ) -> Made<T> {
        work(self.prepared_for(context, kernel, request, &mut kernel.prepared.lock())?)
    }

    fn count_launch(&self, kernel: &Kernel, loaded: &Loaded, races: Races) {
        if self.reporter.settings.stats {
            let mut stats = Stats::of_launch();
            let why = match races {
                Races::WithOthers => "a global object is recorded, since arguments overlap or other work may run",
                _ => "a global object is recorded, since no proof gives each word one thread",
            };
            stats.add_slow_path(why, loaded.recorded_memory.iter().filter(|it| it.may_be_global()).count() as u64);
            self.reporter.add_stats(Some(&kernel.name), stats);
        }
    }

    fn can_wrap_index(&self, pointers: &[Pointer], arguments: &[u8]) -> bool {
        let (settings, is_large) =
            (&self.reporter.settings, |it: &Range<u64>| it.end.saturating_sub(it.start) > INDEX_REACH);
        if !settings.has(Check::Numeric) {
            return false;
        }
        // Only the check of bounds finds out which arguments are pointers.
        if settings.has(Check::Memory) {
            return pointers.iter().any(|pointer| is_large(&pointer.bounds));
        }
        let mut objects =
            arguments.as_chunks().0.iter().filter_map(|word| self.objects.around(u64::from_le_bytes(*word)));
        objects.any(|object| is_large(&object.bytes()))
    }

    pub(super) fn list_gaps(&self, kernel: &Kernel, instrumented: &InstrumentedKernel) {
        let subject = || UncheckedSubject::Kernel(kernel.name.clone());
        if !instrumented.unchecked.is_empty() {
            let reason = UncheckedReason::Instructions(instrumented.unchecked.clone());
            self.reporter.unchecked(subject(), reason, &[Check::Memory, Check::Init, Check::Race]);
        }
        self.reporter.unchecked(subject(), UncheckedReason::KernelShape, &instrumented.omitted);
        if instrumented.has_asynchronous_work {
            self.reporter.unchecked(subject(), UncheckedReason::AsynchronousWork, &[Check::Init, Check::Race]);
        }
        if instrumented.has_unseen_floats {
            self.reporter.unchecked(subject(), UncheckedReason::UnseenFloats, &[Check::Numeric]);
        }
        if instrumented.triggers {
            self.reporter.unchecked(subject(), UncheckedReason::DependentLaunch, &[Check::Race]);
        }
        if instrumented.reaches_other_blocks {
            self.reporter.unchecked(subject(), UncheckedReason::OtherBlocks, &[Check::Memory, Check::Race]);
        }
        self.history.lock().uses_heap |= instrumented.uses_heap;
        for (is_hit, limit, check) in [
            (instrumented.has_unbounded_pointers, Limit::PointerArguments, Check::Memory),
            (instrumented.has_unpoisoned_frame, Limit::LargeFrame, Check::Init),
            (instrumented.has_called_barriers, Limit::CalledBarriers, Check::Sync),
            (instrumented.recursive_frame.is_some(), Limit::StackAllowance, Check::Memory),
        ] {
            if is_hit {
                self.reporter.limit_hit(subject(), limit, &[check]);
            }
        }
    }

    pub(super) fn equip<'a>(&self, context: &'a Context, choice: Choice) -> Made<Plan<'a>> {
        let Choice { loaded, arguments, pointers, sharing, is_captured } = choice;
        let lacking = |_| UncheckedReason::Resources;
        let channel = self.contexts.channel(context).map_err(lacking)?;
        if let Some(frame) = loaded.instrumented.recursive_frame {
            self.contexts.grow_stack(context, channel, frame).map_err(lacking)?;
        }
        let mut shadows = context.shadows.lock();
        let mut tag = None;
        if !loaded.recorded_memory.is_empty() {
            let ranges = self.recorded_ranges(context, &loaded, &sharing);
            let equipped = shadows.equip(self.contexts, context, channel, &ranges, is_captured);
            tag = Some(equipped.map_err(|_| UncheckedReason::NoShadow)?);
        }
        let table = if loaded.instrumented.searches_table {
            self.contexts.table(context, channel, &shadows).map_err(lacking)?
        } else {
            0
        };
        Ok(Plan { loaded, arguments, pointers, sharing, table, cells: tag.map(|tag| (tag, shadows)) })
    }
}
