//! Tells lost memory from memory that is held until exit.
//!
//! An allocation is lost when no word in the process points into it. That cannot be judged at exit alone, when
//! `main`'s variables are gone too. So whenever one place has made more and more live allocations, the earlier ones
//! are looked for, and only a place that was seen to lose one while the program ran can be in error.

use super::{Runtime, State};
use findings::{Check, HostStack, MemoryObject, ObjectKind, SCRIPT_FRAMES};
use host::Call;
use rustc_hash::FxHashMap;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

/// Searches may take this long, and beyond it this share of the program's time.
const FREE_SEARCH_TIME: Duration = Duration::from_millis(300);
const SEARCH_SHARE: u32 = 50;
/// Larger objects are mappings of their own, which the search of the process covers.
const MAX_SEARCHED_OBJECT: u64 = 256 << 10;

#[derive(Default)]
pub(super) struct Leaks {
    places: FxHashMap<HostStack, Place>,
    /// The launch that made each of the kernels' own allocations, by address.
    heap_origins: FxHashMap<u64, HostStack>,
    first_search: Option<Instant>,
    search_time: Duration,
}

#[derive(Default)]
struct Place {
    live: usize,
    /// The most that have been live.
    peak: usize,
    /// The address of an allocation that was seen to be lost.
    lost: Option<u64>,
}

impl Leaks {
    pub fn freed(&mut self, object: &MemoryObject) {
        if let Some(place) = object.allocated.as_ref().and_then(|stack| self.places.get_mut(stack)) {
            place.live = place.live.saturating_sub(1);
        }
    }

    fn has_time(&mut self) -> bool {
        self.search_time
            < FREE_SEARCH_TIME + self.first_search.get_or_insert_with(Instant::now).elapsed() / SEARCH_SHARE
    }
}

impl Runtime {
    /// Call this before the new allocation is entered.
    pub(super) fn look_for_losses(&self, state: &mut State, call: &Call) {
        let stack = call.stack();
        if !self.reporter.settings.has(Check::Leak) || stack.0.iter().any(|&address| address >= SCRIPT_FRAMES) {
            return;
        }
        let place = state.leaks.places.entry(stack.clone()).or_default();
        let earlier = place.live;
        place.live += 1;
        let is_due =
            place.live > place.peak && place.lost.is_none() && ((1..8).contains(&earlier) || earlier.is_power_of_two());
        place.peak = place.peak.max(place.live);
        if is_due && state.leaks.has_time() {
            let start = Instant::now();
            let all = state.allocations.values().map(|allocation| &allocation.description);
            let ranges: Vec<_> = all.filter(|it| it.allocated.as_ref() == Some(&stack)).map(range_of).collect();
            // Deeper frames are ours, and full of stale addresses.
            let lost = self.find_unreachable(state, &ranges, std::ptr::from_ref(call) as u64);
            state.leaks.places.entry(stack).or_default().lost = lost;
            state.leaks.search_time += start.elapsed();
        }
    }

    pub(super) fn note_heap_origins(&self, state: &mut State, device: usize, launch: &HostStack) {
        let live = state.devices[device].gpu.iter().flat_map(|gpu| gpu.heap_objects());
        let earlier = std::mem::take(&mut state.leaks.heap_origins);
        let origin = |address: u64| (address, earlier.get(&address).unwrap_or(launch).clone());
        state.leaks.heap_origins = live.map(|object| origin(object.address())).collect();
    }

    /// Those of one context, or all of them.
    pub(super) fn report_leaks(&self, state: &State, context: Option<u64>) {
        // After a failure, a program seldom gets to its cleanup.
        if !self.reporter.settings.has(Check::Leak) || self.reporter.found_error() {
            return;
        }
        let owned = state.allocations.values().filter(|it| context.is_none_or(|context| it.goes_with(context)));
        let allocated = owned.map(|it| it.description.clone()).filter(|it| it.kind != ObjectKind::Registered);
        let heap = state.leaks.heap_origins.iter().filter(|_| context.is_none()).filter_map(|(&address, launch)| {
            Some(MemoryObject { allocated: Some(launch.clone()), ..self.memory.find(address)?.description().clone() })
        });
        // Where one is known to be lost, those after it are taken to have gone the same way, all but the latest.
        let find_lost = |sorted: &[MemoryObject]| {
            let latest: FxHashMap<_, _> = sorted.iter().map(|object| (&object.allocated, object.address)).collect();
            let is_lost = |object: &MemoryObject| {
                let place = object.allocated.as_ref().and_then(|stack| state.leaks.places.get(stack));
                let first = place.and_then(|place| place.lost).filter(|lost| state.allocations.contains_key(lost));
                first.is_some_and(|first| (first..latest[&object.allocated]).contains(&object.address))
            };
            sorted.iter().map(is_lost).collect()
        };
        let leaks = rules::find_leaks(allocated.chain(heap).collect(), find_lost);
        leaks.into_iter().for_each(|leak| self.reporter.host_defect(leak));
    }

    /// The first of the ranges, which are in order, that no word points into. Stale words can hide a loss.
    fn find_unreachable(&self, state: &State, sorted: &[Range<u64>], stack_top: u64) -> Option<u64> {
        let hull = sorted.first()?.start..=sorted.last()?.end;
        let (mut is_unreachable, mut missing) = (vec![true; sorted.len()], sorted.len());
        let mut visit = |word: u64| {
            if hull.contains(&word) {
                let index = sorted.partition_point(|range| range.start <= word) - 1;
                missing -= usize::from(word <= sorted[index].end && std::mem::take(&mut is_unreachable[index]));
            }
            if missing == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        platform::for_each_program_word(stack_top, &mut visit).ok()?.continue_value()?;
        self.for_each_device_word(state, visit).continue_value()?;
        sorted.iter().zip(is_unreachable).find(|&(_, is_unreachable)| is_unreachable).map(|(range, _)| range.start)
    }

    fn for_each_device_word(&self, state: &State, mut visit: impl FnMut(u64) -> ControlFlow<()>) -> ControlFlow<()> {
        let objects = state.allocations.keys().filter_map(|&address| self.memory.find(address));
        for object in objects.filter(|it| !it.is_freed() && !it.is_host_visible() && it.size() <= MAX_SEARCHED_OBJECT) {
            let mut bytes = vec![0; object.size() as usize];
            object.read(0, &mut bytes);
            bytes.as_chunks().0.iter().try_for_each(|word| visit(u64::from_ne_bytes(*word)))?;
        }
        ControlFlow::Continue(())
    }
}

fn range_of(object: &MemoryObject) -> Range<u64> {
    object.address..object.address + object.size
}
