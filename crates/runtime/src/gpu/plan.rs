//! Chooses the twin for a launch, and gets ready what it needs on the device.

use super::arguments::Pointer;
use super::context::Context;
use super::kernels::Kernel;
use super::shadows::{Shadows, Tag};
use super::sharing::Sharing;
use super::twins::{Loaded, Made, Prepared, Races, Variant, registers_for};
use super::{Backend, Destination, Launcher, Request};
use findings::{Check, UncheckedReason, UncheckedSubject};
use instrument::abi::{self, Policy};
use instrument::{Memory, Twin};
use parking_lot::MutexGuard;
use std::sync::Arc;

/// Recording all reads is slow, so only a kernel's first launches are compared with other streams and the host.
const WARY_LAUNCHES: u32 = 64;

pub struct Choice {
    loaded: Arc<Loaded>,
    arguments: Vec<u8>,
    pointers: Vec<Pointer>,
    sharing: Sharing,
    private: u32,
    is_captured: bool,
}

/// A twin that is ready to go.
pub struct Plan<'a> {
    pub loaded: Arc<Loaded>,
    pub arguments: Vec<u8>,
    pub pointers: Vec<Pointer>,
    pub sharing: Sharing,
    pub private: u32,
    pub table: u32,
    /// Nobody may empty or free the cells until the twin is launched.
    pub cells: Option<(Tag, MutexGuard<'a, Shadows>)>,
}

/// The memory whose accesses a launch records, given what is private in it.
fn recorded(loaded: &Loaded, private: u32) -> Vec<&Memory> {
    let position = |memory: &Memory| loaded.twin.formulas.iter().position(|formulas| formulas.memory == *memory);
    let is_private = |memory: &Memory| position(memory).is_some_and(|index| private >> index & 1 == 1);
    loaded.recorded_memory.iter().filter(|memory| !is_private(memory)).collect()
}

impl Backend {
    pub(super) fn choose(
        &'static self,
        context: &Context,
        kernel: &Arc<Kernel>,
        request: &Request,
        launcher: &dyn Launcher,
        is_captured: bool,
        checks_races: bool,
    ) -> Made<Choice> {
        kernel.source.as_ref().ok_or(UncheckedReason::NoPtx)?;
        let has_concurrency = self.timeline.lock().has_concurrency;
        let mut all_prepared = kernel.prepared.lock();
        let prepared: &mut Prepared = match all_prepared.entry(context.id) {
            std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
            std::collections::hash_map::Entry::Vacant(new) => {
                new.insert(self.prepare(context, kernel).map_err(|_| UncheckedReason::Resources)?)
            }
        };
        // A launch that the driver refuses must stay refused, even if the twin would fit.
        let is_of_this_context =
            [kernel.handle, prepared.function].contains(&request.function) || prepared.has_twin(request.function);
        if !is_of_this_context || !(1..=prepared.max_threads).contains(&request.threads()) {
            return Err(UncheckedReason::Resources);
        }
        let races = if checks_races { Races::Within } else { Races::None };
        let mut variant = Variant { trust_arguments: true, register_limit: None, races };
        let twin = self.rewritten(context, kernel, prepared, variant)?;
        if checks_races && request.grid.into_iter().map(u64::from).product::<u64>() > abi::MAX_RACE_BLOCKS {
            return Err(UncheckedReason::NoShadow);
        }
        let arguments = launcher.arguments(&twin.parameters).ok_or(UncheckedReason::Resources)?;
        let pointers = self.pointers(context, &twin, &arguments, kernel.name.starts_with("_Z"));
        let is_trusted = |(pointer, argument): (&Pointer, &instrument::PointerArgument)| {
            pointer.policy == Policy::Origin && pointer.value.is_multiple_of(argument.alignment.into()) && !is_captured
        };
        variant.trust_arguments = pointers.iter().zip(&twin.arguments).all(is_trusted);
        let mut sharing = self.sharing(&twin, &arguments);
        let records_globally = checks_races && !is_captured;
        let may_meet_others = records_globally && (has_concurrency || sharing.is_visible_to_host());
        prepared.wary_launches = prepared.wary_launches.saturating_add(may_meet_others.into());
        sharing.is_traced = may_meet_others && prepared.wary_launches <= WARY_LAUNCHES;
        if sharing.is_traced || (records_globally && sharing.has_aliases()) {
            variant.races = Races::WithOthers;
        }
        if may_meet_others && prepared.wary_launches == WARY_LAUNCHES + 1 {
            let kernel = UncheckedSubject::Kernel(kernel.name.clone());
            self.unchecked(kernel, UncheckedReason::LaterStreamRaces, &[Check::Race]);
        }
        let mut loaded = self.loaded_twin(context, kernel, prepared, variant)?;
        if loaded.max_threads < request.threads() {
            variant.register_limit = Some(registers_for(request.threads()));
            loaded = self.loaded_twin(context, kernel, prepared, variant)?;
        }
        if !std::mem::replace(&mut prepared.is_listed, true) {
            self.list_gaps(kernel, &loaded.twin);
        }
        drop(all_prepared);
        let private = loaded.twin.private_objects(request.grid, request.block, &arguments);
        if is_captured && (sharing.has_aliases() || recorded(&loaded, private).into_iter().any(Memory::may_be_global)) {
            self.unchecked(UncheckedSubject::Kernel(kernel.name.clone()), UncheckedReason::InGraph, &[Check::Race]);
        }
        if let (Destination::Stream(stream), false) = (request.destination, is_captured) {
            self.preserve_traces(stream, &sharing);
        }
        Ok(Choice { loaded, arguments, pointers, sharing, private, is_captured })
    }

    fn list_gaps(&self, kernel: &Kernel, twin: &Twin) {
        let subject = || UncheckedSubject::Kernel(kernel.name.clone());
        if !twin.unchecked.is_empty() {
            self.launches.lock().uses_heap |= twin.unchecked.iter().any(|it| it == "malloc");
            let reason = UncheckedReason::Instructions(twin.unchecked.clone());
            self.unchecked(subject(), reason, &[Check::Memory, Check::Init, Check::Race]);
        }
        self.unchecked(subject(), UncheckedReason::KernelShape, &twin.omitted);
    }

    pub(super) fn equip<'a>(&'static self, context: &'a Context, choice: Choice) -> Made<Plan<'a>> {
        let Choice { loaded, arguments, pointers, sharing, private, is_captured } = choice;
        let lacking = |_| UncheckedReason::Resources;
        let channel = self.channel(context).map_err(lacking)?;
        loaded
            .twin
            .recursive_frame
            .map_or(Ok(()), |frame| self.grow_stack(context, channel, frame))
            .map_err(lacking)?;
        let mut shadows = context.shadows.lock();
        let recorded = recorded(&loaded, private);
        let tag = (!recorded.is_empty()).then(|| {
            let ranges = self.recorded_ranges(context, &loaded, &sharing, &recorded);
            self.equip_with_cells(context, channel, &mut shadows, &ranges, is_captured)
        });
        let tag = tag.transpose().map_err(|_| UncheckedReason::NoShadow)?;
        let table =
            if loaded.twin.searches_table { self.table(context, channel, &shadows).map_err(lacking)? } else { 0 };
        Ok(Plan { loaded, arguments, pointers, sharing, private, table, cells: tag.map(|tag| (tag, shadows)) })
    }
}
