//! Tells lost memory from memory that is held until exit.
//!
//! An allocation is lost when no word in the process points into it. That cannot be judged at exit alone, when
//! `main`'s variables are gone too. So whenever one call stack has made more and more live allocations, the earlier
//! ones are looked for, and only a stack that was seen to lose one while the program ran can be in error.

use super::handles::ContextHandle;
use super::{Runtime, State};
use findings::{Check, HostProblem, HostStack, Limit, MemoryObject, ObjectKind, SCRIPT_FRAMES, UncheckedSubject};
use host::Call;
use rules::limits::host::{LEAK_SEARCH_BYTES, LEAK_SEARCH_BYTES_PER_ALLOCATION};
use rustc_hash::FxHashMap;
use std::io;
use std::ops::{ControlFlow, Range};

/// Larger objects are mappings of their own, which the search of the process covers.
const MAX_SEARCHED_OBJECT: u64 = 256 << 10;
/// What it costs a search to look at one live allocation, as a number of bytes read.
const BYTES_PER_LIVE_ALLOCATION: u64 = 64;

#[derive(Default)]
pub(super) struct Leaks {
    sites: FxHashMap<HostStack, AllocationSite>,
    /// The launch that made each of the kernels' own allocations, by address.
    heap_origins: FxHashMap<u64, HostStack>,
    allocations: u64,
    /// The work of all searches so far. Unlike their time, it does not depend on the machine's load.
    searched_bytes: u64,
}

/// A call stack that allocates.
#[derive(Default)]
struct AllocationSite {
    live: usize,
    /// The most allocations that have been live at once.
    peak: usize,
    /// The address of an allocation that was seen to be lost.
    lost: Option<u64>,
    /// Whether the latest search that was due could not be made.
    is_unsearched: bool,
}

impl Leaks {
    pub fn freed(&mut self, object: &MemoryObject) {
        if let Some(site) = object.allocated.as_ref().and_then(|stack| self.sites.get_mut(stack)) {
            site.live = site.live.saturating_sub(1);
        }
    }

    fn has_budget(&self) -> bool {
        self.searched_bytes < LEAK_SEARCH_BYTES + self.allocations * LEAK_SEARCH_BYTES_PER_ALLOCATION
    }
}

impl Runtime {
    fn looks_for_leaks(&self, state: &State) -> bool {
        self.reporter.settings.has(Check::Leak) && !state.storages.have_been_made
    }

    /// Call this before the new allocation is entered.
    pub(super) fn search_for_lost_memory(&self, state: &mut State, call: &Call) {
        let stack = call.stack();
        if !self.looks_for_leaks(state) || stack.0.iter().any(|&address| address >= SCRIPT_FRAMES) {
            return;
        }
        state.leaks.allocations += 1;
        let site = state.leaks.sites.entry(stack.clone()).or_default();
        let earlier = site.live;
        site.live += 1;
        let is_due =
            site.live > site.peak && site.lost.is_none() && ((1..8).contains(&earlier) || earlier.is_power_of_two());
        site.peak = site.peak.max(site.live);
        if !is_due {
            return;
        }
        let mut outcome = None;
        if state.leaks.has_budget() {
            let all = state.allocations.values().map(|allocation| &allocation.description);
            let ranges: Vec<_> = all.filter(|it| it.allocated.as_ref() == Some(&stack)).map(range_of).collect();
            let mut bytes = state.allocations.len() as u64 * BYTES_PER_LIVE_ALLOCATION;
            // Deeper frames are ours, and full of stale addresses.
            outcome = self.find_unreachable(state, &ranges, std::ptr::from_ref(call) as u64, &mut bytes).ok();
            log::debug!("a search for lost memory read {bytes} bytes, and found {outcome:x?}");
            state.leaks.searched_bytes += bytes;
        }
        let site = state.leaks.sites.entry(stack).or_default();
        site.is_unsearched = outcome.is_none();
        site.lost = outcome.flatten();
    }

    pub(super) fn note_heap_origins(&self, state: &mut State, device: usize, launch: &HostStack) {
        let live = state.devices[device].gpu.iter().flat_map(|gpu| gpu.heap_objects());
        let earlier = std::mem::take(&mut state.leaks.heap_origins);
        let origin = |address: u64| (address, earlier.get(&address).unwrap_or(launch).clone());
        state.leaks.heap_origins = live.map(|object| origin(object.address())).collect();
    }

    /// Reports the allocations that remain in one context, or in all.
    pub(super) fn report_leaks(&self, state: &State, context: Option<ContextHandle>) {
        // After a failure, a program seldom gets to its cleanup.
        if !self.looks_for_leaks(state) || self.reporter.found_error() {
            return;
        }
        let owned = state.allocations.values().filter(|it| context.is_none_or(|context| it.goes_with(context)));
        let allocated = owned.map(|it| it.description.clone()).filter(|it| it.kind != ObjectKind::Registered);
        let heap = state.leaks.heap_origins.iter().filter(|_| context.is_none()).filter_map(|(&address, launch)| {
            Some(MemoryObject { allocated: Some(launch.clone()), ..self.memory.find(address)?.description().clone() })
        });
        // Once an allocation is known to be lost, its site's later ones count as lost too, all but the latest.
        let find_lost = |sorted: &[MemoryObject]| {
            let latest: FxHashMap<_, _> = sorted.iter().map(|object| (&object.allocated, object.address)).collect();
            let is_lost = |object: &MemoryObject| {
                let site = object.allocated.as_ref().and_then(|stack| state.leaks.sites.get(stack));
                let first = site.and_then(|site| site.lost).filter(|lost| state.allocations.contains_key(lost));
                first.is_some_and(|first| (first..latest[&object.allocated]).contains(&object.address))
            };
            sorted.iter().map(is_lost).collect()
        };
        for leak in rules::find_leaks(allocated.chain(heap).collect(), find_lost) {
            // A site's latest allocation never counts as lost.
            let could_be_error = matches!(leak.problem, HostProblem::Leak { allocations, .. }
                if allocations as usize > rules::AGAIN_AND_AGAIN);
            if could_be_error && state.leaks.sites.get(&leak.stack).is_some_and(|site| site.is_unsearched) {
                self.reporter.limit_hit(UncheckedSubject::Program, Limit::LeakSearch, &[Check::Leak]);
            }
            self.reporter.host_defect(leak);
        }
    }

    /// The start of the first range that no word points into. Stale words can hide a loss.
    fn find_unreachable(
        &self,
        state: &State,
        sorted: &[Range<u64>],
        stack_top: u64,
        bytes_read: &mut u64,
    ) -> io::Result<Option<u64>> {
        debug_assert!(sorted.is_sorted_by_key(|range| range.start));
        let (Some(first), Some(last)) = (sorted.first(), sorted.last()) else { return Ok(None) };
        let hull = first.start..=last.end;
        let (mut is_unreachable, mut missing) = (vec![true; sorted.len()], sorted.len());
        let mut visit = |word: u64| {
            if hull.contains(&word) {
                let index = sorted.partition_point(|range| range.start <= word) - 1;
                missing -= usize::from(word <= sorted[index].end && std::mem::take(&mut is_unreachable[index]));
            }
            if missing == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        if platform::for_each_program_word(stack_top, bytes_read, &mut visit)?.is_continue() {
            _ = self.for_each_device_word(state, bytes_read, visit);
        }
        Ok(is_unreachable.iter().position(|&is_lost| is_lost).map(|index| sorted[index].start))
    }

    fn for_each_device_word(
        &self,
        state: &State,
        bytes_read: &mut u64,
        mut visit: impl FnMut(u64) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let objects = state.allocations.keys().filter_map(|&address| self.memory.find(address));
        for object in objects.filter(|it| !it.is_freed() && !it.is_host_visible() && it.size() <= MAX_SEARCHED_OBJECT) {
            let mut bytes = vec![0; object.size() as usize];
            object.read(0, &mut bytes);
            *bytes_read += object.size();
            bytes.as_chunks().0.iter().try_for_each(|word| visit(u64::from_ne_bytes(*word)))?;
        }
        ControlFlow::Continue(())
    }
}

fn range_of(object: &MemoryObject) -> Range<u64> {
    object.address..object.address + object.size
}
