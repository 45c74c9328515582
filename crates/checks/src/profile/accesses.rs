//! Counts sectors, wavefronts and collisions. A lane pattern recurs in every block, so its cost is worked out once.

use crate::by_site::BySite;
use findings::{AccessKind, AccessProfile, Counters, Route, WarpAccess};
use hardware::access::{Request, SECTOR_BYTES, WAVEFRONT_BYTES};
use hardware::tally::{AccessSums, Attributes, Sample, Span};
use ptx::Instruction;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use vgpu::observer::{Access, AsyncAccess, Memory};
use vgpu::{GROUP_LANES, Lanes, LaunchState, Site, WARP};

/// Data decides the masks of some accesses, which then never recur.
pub(super) const MAX_REMEMBERED: usize = 1 << 14;

type Offsets = [u32; GROUP_LANES];

/// What one access of a group costs.
#[derive(Clone, Copy, Default)]
struct GroupCost {
    requests: u32,
    actual: u32,
    ideal: u32,
    strided_excess: u32,
    atomics: u32,
    collisions: u32,
    /// The warp to show, how much it has to show, and its stride.
    sample_warp: u32,
    interest: u32,
    stride: Option<i32>,
}

/// All that a group's cost depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub pattern: u16,
    /// Of the access's base, within the stretch after which costs repeat.
    pub place: u32,
    pub lanes: Lanes,
}

struct SiteTally {
    /// Absent if the access is not counted.
    attributes: Option<Attributes>,
    kind: AccessKind,
    latest: Option<(Key, GroupCost)>,
    sums: AccessSums,
    /// With how much it has to show.
    sample: Option<(u32, Sample)>,
}

pub(crate) struct AccessCounter {
    launch: Arc<LaunchState>,
    /// Global and shared: a generic access can be both.
    tallies: [BySite<SiteTally>; 2],
    /// For local memory and asynchronous operations, which have no lane patterns to show.
    plain: BySite<Counters>,
    remembered: FxHashMap<(Attributes, Key), GroupCost>,
    /// By the object's index.
    spans: Vec<Span>,
}

impl AccessCounter {
    pub fn new(launch: Arc<LaunchState>) -> AccessCounter {
        let (tallies, plain, remembered) = Default::default();
        AccessCounter { launch, tallies, plain, remembered, spans: Vec::new() }
    }

    /// Returns the requests, and their sectors or wavefronts.
    pub fn record(&mut self, access: &Access<'_>) -> Option<(u32, u32)> {
        let address = match access.memory {
            Memory::Global { object, .. } if object.is_read_only() => return None,
            Memory::Global { object, .. } => Some(object.address()),
            Memory::Shared { .. } => None,
        };
        let tallies = &mut self.tallies[usize::from(address.is_none())];
        let tally = tallies.entry(access.site, || SiteTally::new(&self.launch, access));
        let attributes = tally.attributes?;
        let (base, lanes) = (address.unwrap_or(0).wrapping_add_signed(access.base) as u32, access.threads.lanes);
        let offsets = || access.spread.offsets().map(|lane| base.wrapping_add_signed(lane) & !(attributes.size - 1));
        // Banks are all alike, so only the place in a word or an element matters there.
        let period = if address.is_some() { SECTOR_BYTES as u32 } else { attributes.size.max(4) };
        let key = access.pattern.map(|pattern| Key { pattern, place: base & (period - 1), lanes });
        let cost = match (key, &tally.latest) {
            (Some(key), Some((latest, cost))) if key == *latest => *cost,
            (Some(key), _) => {
                if self.remembered.len() >= MAX_REMEMBERED {
                    self.remembered.clear();
                }
                let cost = *self
                    .remembered
                    .entry((attributes, key))
                    .or_insert_with(|| group_cost(attributes, &lanes, &offsets()));
                tally.latest = Some((key, cost));
                cost
            }
            (None, _) => group_cost(attributes, &lanes, &offsets()),
        };
        tally.add(&cost);
        if tally.sample.as_ref().is_none_or(|(interest, _)| cost.interest > *interest) {
            tally.sample = Some((cost.interest, sample(&self.launch, access, attributes, &cost)));
        }
        if let Some(stride) = cost.stride.map(i32::unsigned_abs).filter(|&it| it > attributes.size && it <= u32::BITS) {
            let warp = cost.sample_warp as usize;
            let first = access.offset(warp * WARP + lanes.0[warp].trailing_zeros() as usize);
            tally.sums.touched_in_stride |= ((1 << attributes.size) - 1) << (first % u64::from(stride));
        }
        if let Memory::Global { object, index, .. } = access.memory {
            self.spans.resize(self.spans.len().max(index + 1), Span::EMPTY);
            let (reach, sectors) = (access.reach(), cost.actual.into());
            let span = Span { address: object.address(), start: reach.start, end: reach.end, sectors };
            self.spans[index] = self.spans[index].join(span);
        }
        Some((cost.requests, cost.actual))
    }

    /// An agent moves whole sectors of global memory, and a row of the banks at a time in shared memory.
    pub fn record_agent(&mut self, access: &AsyncAccess<'_>) {
        let counters = self.plain.entry(access.site, Counters::default);
        let bytes: u64 = access.ranges.iter().map(|range| range.end - range.start).sum();
        if access.kind != AccessKind::Read {
            (counters.bulk_copies, counters.bulk_bytes) = (counters.bulk_copies + 1, counters.bulk_bytes + bytes);
        }
        let Memory::Global { object, index, .. } = access.memory else {
            counters.shared_wavefronts += bytes.div_ceil(WAVEFRONT_BYTES);
            counters.shared_wavefronts_ideal += bytes.div_ceil(WAVEFRONT_BYTES);
            return;
        };
        self.spans.resize(self.spans.len().max(index + 1), Span::EMPTY);
        let address = object.address();
        for &std::ops::Range { start, end } in access.ranges {
            let sectors = (address + end).div_ceil(SECTOR_BYTES) - (address + start) / SECTOR_BYTES;
            counters.global_sectors += sectors;
            self.spans[index] = self.spans[index].join(Span { address, start, end, sectors });
        }
        counters.global_sectors_ideal += bytes.div_ceil(SECTOR_BYTES);
    }

    /// Returns the sectors.
    pub fn record_local(
        &mut self,
        site: Site,
        lanes: &Lanes,
        kind: AccessKind,
        size: u32,
        offset_of: Option<&dyn Fn(usize) -> u32>,
    ) -> u64 {
        let counters = self.plain.entry(site, Counters::default);
        let before = counters.local_sectors;
        for warp in lanes.warps() {
            let mask = lanes.0[warp];
            *if kind == AccessKind::Read { &mut counters.local_loads } else { &mut counters.local_stores } += 1;
            counters.local_sectors += u64::from(match offset_of {
                None => mask.to_le_bytes().iter().filter(|&&eight| eight != 0).count() as u32 * size.div_ceil(4),
                Some(offset_of) => {
                    let offsets = &std::array::from_fn(|lane| offset_of(warp * WARP + lane));
                    Request { route: Route::Global, size, mask, offsets }.local_sectors()
                }
            });
        }
        counters.local_sectors - before
    }

    /// Adds this worker's part to `spans`, which are by address. The places of the profiles are left to the caller.
    pub(super) fn finish(self, spans: &mut FxHashMap<u64, Span>) -> Vec<(Site, Counters, Option<AccessProfile>)> {
        for span in self.spans.into_iter().filter(|span| span.sectors > 0) {
            spans.entry(span.address).and_modify(|known| *known = known.join(span)).or_insert(span);
        }
        let plain = self.plain.entries.into_iter().map(|(site, counters)| (site, counters, None));
        let tallies = self.tallies.into_iter().flat_map(|tallies| tallies.entries);
        tallies.map(|(site, tally)| (site, tally.counters(), tally.profile())).chain(plain).collect()
    }
}

fn group_cost(attributes: Attributes, lanes: &Lanes, offsets: &Offsets) -> GroupCost {
    let mut group = GroupCost::default();
    for warp in lanes.warps() {
        let (mask, offsets) = (lanes.0[warp], &offsets.as_chunks().0[warp]);
        let request = Request { route: attributes.route, size: attributes.size, mask, offsets };
        let (cost, active) = (request.cost(), mask.count_ones());
        let excess = cost.actual - cost.ideal;
        let stride = request.stride_over_gaps(cost);
        group.requests += 1;
        group.actual += cost.actual;
        group.ideal += cost.ideal;
        group.strided_excess += stride.map_or(0, |_| excess);
        if attributes.is_atomic {
            group.atomics += active;
            group.collisions += request.collisions();
        }
        let interest = u32::from(stride.is_some()) << 16 | excess << 8 | active;
        if interest > group.interest {
            (group.interest, group.sample_warp, group.stride) = (interest, warp as u32, stride);
        }
    }
    group
}

#[cold]
fn sample(launch: &LaunchState, access: &Access<'_>, attributes: Attributes, cost: &GroupCost) -> Sample {
    let (first, lanes) = (cost.sample_warp as usize * WARP, &access.threads.lanes);
    let offsets: [_; WARP] = std::array::from_fn(|lane| {
        lanes.contains(first + lane).then(|| access.offset(first + lane) & !u64::from(attributes.size - 1))
    });
    let (object, start) = match access.memory {
        Memory::Global { object, .. } => (Some(launch.describe(object)), 0),
        Memory::Shared { .. } => {
            let variable = offsets.iter().flatten().min().and_then(|&lowest| launch.shared_variable(lowest));
            let start = variable.as_ref().map_or(0, |variable| variable.address);
            (variable, start)
        }
    };
    let offsets = offsets.map(|offset| Some(offset? - start));
    let access = WarpAccess { route: attributes.route, size: attributes.size, offsets };
    Sample { access, object, stride: cost.stride }
}

impl SiteTally {
    #[cold]
    fn new(launch: &LaunchState, access: &Access<'_>) -> SiteTally {
        let instruction = launch.instruction(access.site);
        SiteTally {
            attributes: instruction.and_then(|instruction| attributes(launch, access, instruction)),
            kind: access.kind,
            latest: None,
            sums: AccessSums::default(),
            sample: None,
        }
    }

    #[inline]
    fn add(&mut self, cost: &GroupCost) {
        let sums = &mut self.sums;
        sums.requests += u64::from(cost.requests);
        sums.cost += u64::from(cost.actual);
        sums.ideal += u64::from(cost.ideal);
        sums.strided_excess += u64::from(cost.strided_excess);
        sums.atomics += u64::from(cost.atomics);
        sums.collisions += u64::from(cost.collisions);
    }

    fn counters(&self) -> Counters {
        self.sums.counters(self.attributes.map_or(Route::Global, |attributes| attributes.route))
    }

    fn profile(self) -> Option<AccessProfile> {
        self.sums.profile(self.attributes?, self.kind, self.sample?.1)
    }
}

pub(super) fn attributes(launch: &LaunchState, access: &Access<'_>, it: &Instruction) -> Option<Attributes> {
    if it.used_bytes_mask.is_some() && launch.continues_access(access.site) {
        return None;
    }
    Attributes::of(it, matches!(access.memory, Memory::Global { .. }), access.kind, access.size, access.result_used)
}
