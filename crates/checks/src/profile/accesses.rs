//! Counts sectors, wavefronts and collisions. A lane pattern recurs in every block, so its cost is worked out once.

use crate::by_site::BySite;
use findings::{AccessKind, AccessProfile, Counters, MemoryObject, Route, WarpAccess};
use hardware::access::{Request, SECTOR_BYTES, WAVEFRONT_BYTES};
use ptx::{Instruction, Modifier, Opcode, Operand};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use vgpu::observer::{Access, AsyncAccess, Memory};
use vgpu::{GROUP_LANES, Lanes, LaunchState, Site, WARP};

/// Data decides the masks of some accesses, which then never recur.
const MAX_REMEMBERED: usize = 1 << 14;
/// With fewer lanes than this, a stride is a halo's column or the like, which nothing can mend.
const MIN_STRIDED_LANES: u32 = 16;

type Offsets = [u32; GROUP_LANES];

/// How hardware carries out an instruction's access.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Attributes {
    route: Route,
    size: u32,
    is_atomic: bool,
}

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
struct Key {
    pattern: u16,
    place_in_sector: u32,
    lanes: Lanes,
}

struct Sample {
    interest: u32,
    access: WarpAccess,
    object: Option<MemoryObject>,
    stride: Option<i32>,
}

struct SiteTally {
    /// Absent if the access is not counted.
    attributes: Option<Attributes>,
    kind: AccessKind,
    /// Hardware lays out its accesses in its own way, so ours are no ground for advice.
    is_emulated: bool,
    latest: Option<(Key, GroupCost)>,
    /// Requests, cost, ideal, strided excess, atomics and collisions.
    sums: [u64; 6],
    touched_in_stride: u32,
    sample: Option<Sample>,
}

/// The part of one allocation that was accessed.
#[derive(Clone, Copy)]
pub(super) struct Span {
    address: u64,
    start: u64,
    end: u64,
    sectors: u64,
}

impl Span {
    const EMPTY: Span = Span { address: 0, start: u64::MAX, end: 0, sectors: 0 };

    fn join(&self, other: Span) -> Span {
        let (start, end) = (self.start.min(other.start), self.end.max(other.end));
        Span { address: other.address, start, end, sectors: self.sectors + other.sectors }
    }

    pub fn bytes(&self) -> u64 {
        self.end.saturating_sub(self.start).min(self.sectors * SECTOR_BYTES)
    }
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

    pub fn record(&mut self, access: &Access<'_>) {
        let address = match access.memory {
            Memory::Global { object, .. } if object.is_read_only() => return,
            Memory::Global { object, .. } => Some(object.address()),
            Memory::Shared { .. } => None,
        };
        let tallies = &mut self.tallies[usize::from(address.is_none())];
        let tally = tallies.entry(access.site, || SiteTally::new(&self.launch, access));
        let Some(attributes) = tally.attributes else { return };
        let (base, lanes) = (address.unwrap_or(0).wrapping_add_signed(access.base) as u32, access.threads.lanes);
        let offsets = || access.spread.offsets().map(|lane| base.wrapping_add_signed(lane) & !(attributes.size - 1));
        // Banks are all alike, so only the place in a word or an element matters there.
        let period = if address.is_some() { SECTOR_BYTES as u32 } else { attributes.size.max(4) };
        let key = access.pattern.map(|pattern| Key { pattern, place_in_sector: base & (period - 1), lanes });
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
        if tally.sample.as_ref().is_none_or(|sample| cost.interest > sample.interest) {
            tally.sample = Some(Sample::new(&self.launch, access, attributes, &cost));
        }
        if let Some(stride) = cost.stride.map(i32::unsigned_abs).filter(|&it| it > attributes.size && it <= u32::BITS) {
            let warp = cost.sample_warp as usize;
            let first = access.offset(warp * WARP + lanes.0[warp].trailing_zeros() as usize);
            tally.touched_in_stride |= ((1 << attributes.size) - 1) << (first % u64::from(stride));
        }
        if let Memory::Global { object, index, .. } = access.memory {
            self.spans.resize(self.spans.len().max(index + 1), Span::EMPTY);
            let (reach, sectors) = (access.reach(), cost.actual.into());
            let span = Span { address: object.address(), start: reach.start, end: reach.end, sectors };
            self.spans[index] = self.spans[index].join(span);
        }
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

    /// `offset_of` gives each lane's offset in its own frame, unless all have the same.
    pub fn record_local(
        &mut self,
        site: Site,
        lanes: &Lanes,
        kind: AccessKind,
        size: u32,
        offset_of: Option<&dyn Fn(usize) -> u32>,
    ) {
        let counters = self.plain.entry(site, Counters::default);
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
        let has_gaps = |stride: &i32| stride.unsigned_abs() > attributes.size;
        // The banks of a shared access can be mended however few lanes meet there.
        let is_judged = excess > 0 && (active >= MIN_STRIDED_LANES || attributes.route != Route::Global);
        let stride = if is_judged { request.stride().filter(has_gaps) } else { None };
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

impl Sample {
    #[cold]
    fn new(launch: &LaunchState, access: &Access<'_>, attributes: Attributes, cost: &GroupCost) -> Sample {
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
        Sample { interest: cost.interest, access, object, stride: cost.stride }
    }
}

impl SiteTally {
    #[cold]
    fn new(launch: &LaunchState, access: &Access<'_>) -> SiteTally {
        let instruction = launch.instruction(access.site);
        let is = |opcodes: &[Opcode]| instruction.is_some_and(|it| opcodes.contains(&it.opcode));
        SiteTally {
            attributes: instruction.and_then(|instruction| Attributes::of(launch, access, instruction)),
            kind: access.kind,
            is_emulated: is(&[Opcode::Wmma, Opcode::Ldmatrix, Opcode::Stmatrix]),
            latest: None,
            sums: [0; 6],
            touched_in_stride: 0,
            sample: None,
        }
    }

    #[inline]
    fn add(&mut self, cost: &GroupCost) {
        let more = [cost.requests, cost.actual, cost.ideal, cost.strided_excess, cost.atomics, cost.collisions];
        self.sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += u64::from(more));
    }

    fn counters(&self) -> Counters {
        let [requests, actual, ideal, _, atomics, atomic_collisions] = self.sums;
        let common = Counters { atomics, atomic_collisions, ..Counters::default() };
        if self.attributes.is_some_and(|attributes| attributes.route == Route::Global) {
            Counters { global_requests: requests, global_sectors: actual, global_sectors_ideal: ideal, ..common }
        } else {
            Counters { shared_requests: requests, shared_wavefronts: actual, shared_wavefronts_ideal: ideal, ..common }
        }
    }

    fn profile(self) -> Option<AccessProfile> {
        let [requests, cost, ideal, strided_excess, ..] = self.sums;
        let Sample { access: sample, object, stride, .. } = self.sample.filter(|_| !self.is_emulated)?;
        let (kind, object, touched_in_stride) = (self.kind, object?, self.touched_in_stride);
        Some(AccessProfile {
            place: 0,
            kind,
            object,
            requests,
            cost,
            ideal,
            strided_excess,
            touched_in_stride,
            sample,
            stride,
            demands: Default::default(),
            loads_per_element: 0.0,
            atomics_on_one_address: 0,
        })
    }
}

impl Attributes {
    fn of(launch: &LaunchState, access: &Access<'_>, it: &Instruction) -> Option<Attributes> {
        use ptx::MemoryEffect as Effect;
        let size = match it.effects().memory {
            Effect::Load if it.used_bytes_mask.is_some() && launch.continues_access(access.site) => return None,
            Effect::Load => it.vector_width() * it.ty()?.bytes(),
            // Single bytes only fill up a short copy.
            Effect::Copy if access.size == 1 => return None,
            Effect::Store | Effect::Atomic | Effect::Copy | Effect::RowLoad | Effect::RowStore => access.size,
            Effect::Unknown if it.opcode == Opcode::Wmma => access.size,
            // Bulk copies, mbarriers and textures have units of their own.
            Effect::Unknown | Effect::Mbarrier | Effect::Image | Effect::None => return None,
        };
        // For this, the assembler has an instruction that counts the lanes at each address.
        let counts_lanes =
            it.has(Modifier::Add) && it.operands.last() == Some(&Operand::Int(1)) && size == 4 && !access.result_used;
        let route = match (access.memory, access.kind) {
            (Memory::Global { .. }, _) => Route::Global,
            // Each matrix takes a turn of its own, as each quarter of a store does.
            _ if it.opcode == Opcode::Ldmatrix => Route::SharedStore,
            (_, AccessKind::Read) => Route::SharedLoad,
            (_, AccessKind::Write) if it.opcode != Opcode::Cp => Route::SharedStore,
            _ if counts_lanes => Route::SharedStore,
            _ => Route::SharedSerial,
        };
        Some(Attributes { route, size, is_atomic: access.kind == AccessKind::Atomic })
    }
}
