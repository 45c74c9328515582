//! Describes a launch's requests for the forecast, and feeds its models of the caches and of contention.

use super::CountingPlan;
use super::accesses::{Key, MAX_REMEMBERED, attributes};
use crate::by_site::BySite;
use findings::{AccessKind, MemorySpace, ObjectKind, Route};
use forecast::memory::{Contention, L1Sample, L2Trace, LINE_BYTES, Layout, Line, Method, Moment, Requests, rivals};
use hardware::access::{Request, SECTOR_BYTES, WAVEFRONT_BYTES};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use vgpu::observer::{Access, AsyncAccess, BlockId, Memory, Threads};
use vgpu::{GROUP_LANES, Lanes, LaunchState, Site, WARP};

/// All that decides the requests of an access, besides its addresses.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Form {
    space: MemorySpace,
    route: Route,
    size: u32,
    loops: bool,
}

/// The requests of one access of a group.
#[derive(Default)]
struct Shape {
    count: u64,
    layout: Layout,
    /// From the line of the access's base.
    lines: Vec<Line>,
    rivals: f64,
    bytes: u32,
}

struct SiteTraffic {
    /// Absent if the machine makes no access for it.
    form: Option<Form>,
    method: Method,
    latest: Option<(Key, Arc<Shape>)>,
    requests: Requests,
    /// Lines that came too late for the L2 cache's trace.
    unfollowed: u64,
}

#[derive(Clone, Copy, Default)]
struct RunningBlock {
    /// By group.
    moments: [Moment; 4],
    is_sampled: bool,
}

/// The models that see addresses.
pub(super) struct Caches {
    pub l1: L1Sample,
    pub l2: L2Trace,
    /// By allocation.
    pub contention: FxHashMap<u64, Contention>,
}

pub(crate) struct TrafficRecorder {
    launch: Arc<LaunchState>,
    plan: CountingPlan,
    /// Global or constant, shared, and local: a generic access can be any.
    sites: [BySite<SiteTraffic>; 3],
    remembered: FxHashMap<(Form, Key), Arc<Shape>>,
    scratch: Shape,
    /// By slot.
    blocks: Vec<RunningBlock>,
    caches: Caches,
}

impl Caches {
    pub fn merge(&mut self, other: Caches) {
        self.l1.merge(other.l1);
        self.l2.merge(other.l2);
        for (object, contention) in other.contention {
            self.contention.entry(object).or_default().merge(&contention);
        }
    }
}

impl TrafficRecorder {
    pub fn new(launch: Arc<LaunchState>, plan: CountingPlan) -> TrafficRecorder {
        let groups = launch.geometry.block_threads().div_ceil(GROUP_LANES as u32);
        let (l1, l2) = (L1Sample::new(plan.residency, groups), L2Trace::new(&plan.residency, groups));
        let (sites, remembered, scratch, blocks, contention) = Default::default();
        TrafficRecorder { launch, plan, sites, remembered, scratch, blocks, caches: Caches { l1, l2, contention } }
    }

    pub fn block_started(&mut self, block: BlockId) {
        self.blocks.resize(self.blocks.len().max(block.slot + 1), RunningBlock::default());
        let (start, is_sampled) = (self.caches.l2.start_of(block.number), self.caches.l1.wants(block.number));
        self.blocks[block.slot] = RunningBlock { moments: [start; 4], is_sampled };
    }

    /// `counted` has the requests and the wavefronts that the counters found for an access to shared memory.
    pub fn record(&mut self, access: &Access<'_>, counted: Option<(u32, u32)>) {
        let (space, object) = place_of(access.memory);
        let site = self.sites[usize::from(space == MemorySpace::Shared)]
            .entry(access.site, || SiteTraffic::of_access(&self.launch, &self.plan, access, space));
        let Some(form) = site.form else { return };
        if let (MemorySpace::Shared, None, false, Some((count, wavefronts))) =
            (space, site.method.merged_bytes, form.loops, counted)
        {
            site.requests.count += u64::from(count);
            site.requests.layout.wavefronts += u64::from(wavefronts);
            return;
        }
        let (base, lanes) = (object.wrapping_add_signed(access.base), access.threads.lanes);
        let place = (base % if space == MemorySpace::Global { LINE_BYTES } else { form.size.max(4).into() }) as u32;
        let shape = match access.pattern.map(|pattern| Key { pattern, place, lanes }) {
            Some(key) => {
                if site.latest.as_ref().is_none_or(|(latest, _)| *latest != key) {
                    if self.remembered.len() >= MAX_REMEMBERED {
                        self.remembered.clear();
                    }
                    let known = self.remembered.entry((form, key)).or_insert_with(|| {
                        let mut shape = Shape::default();
                        shape.fill(form, place, access);
                        Arc::new(shape)
                    });
                    site.latest = Some((key, known.clone()));
                }
                &*site.latest.as_ref().expect("it was just set").1
            }
            None => {
                self.scratch.fill(form, place, access);
                &self.scratch
            }
        };
        site.requests.count += shape.count;
        site.requests.layout.add(&shape.layout);
        site.requests.rivals += shape.rivals;
        if space != MemorySpace::Global {
            return;
        }
        site.requests.object = site.requests.object.max(object);
        let (Threads { block, first, .. }, lines) = (access.threads, (line_within(object, base), &shape.lines[..]));
        let (running, group) = (&mut self.blocks[block.slot], first / GROUP_LANES as u32);
        let written =
            (access.kind != AccessKind::Read).then(|| shape.bytes.div_ceil(shape.layout.sectors.max(1) as u32));
        if !site.requests.is_on_host
            && !self.caches.l2.record(
                &mut running.moments[group as usize],
                object,
                lines,
                access.kind != AccessKind::Write,
                written,
            )
        {
            site.unfollowed += shape.layout.lines;
        }
        if access.kind == AccessKind::Atomic {
            contend(self.caches.contention.entry(object).or_default(), access, &site.method);
        } else if running.is_sampled && !site.method.skips_l1 {
            let load = (access.kind == AccessKind::Read).then_some((access.site.0, shape.bytes));
            self.caches.l1.record((block.number, group), load, object, lines);
        }
    }

    pub fn record_agent(&mut self, access: &AsyncAccess<'_>) {
        let (space, object) = place_of(access.memory);
        let site = self.sites[usize::from(space == MemorySpace::Shared)].entry(access.site, || {
            SiteTraffic::new(Method { skips_l1: true, ..Method::default() }, space, access.kind)
        });
        site.requests.count += 1;
        if space != MemorySpace::Global {
            let bytes: u64 = access.ranges.iter().map(|range| range.end - range.start).sum();
            site.requests.layout.wavefronts += bytes.div_ceil(WAVEFRONT_BYTES);
            return;
        }
        site.requests.object = site.requests.object.max(object);
        let moment = &mut self.blocks[access.threads.block.slot].moments[access.threads.first as usize / GROUP_LANES];
        let written = (access.kind != AccessKind::Read).then_some(SECTOR_BYTES as u32);
        for range in access.ranges {
            let (start, lines) = (object + range.start, &mut self.scratch.lines);
            lines.clear();
            let layout = Layout::of_range(start, object + range.end, lines);
            site.requests.layout.add(&layout);
            if !self.caches.l2.record(
                moment,
                object,
                (line_within(object, start), lines),
                access.kind != AccessKind::Write,
                written,
            ) {
                site.unfollowed += layout.lines;
            }
        }
    }

    pub fn record_local(&mut self, site: Site, lanes: &Lanes, kind: AccessKind, size: u32, sectors: u64) {
        let site = self.sites[2].entry(site, || SiteTraffic::new(Method::default(), MemorySpace::Local, kind));
        let count = u64::from(lanes.warps().0.count_ones());
        site.requests.add(&Requests::of_local(kind, count, count * u64::from(size.div_ceil(4)), sectors));
    }

    /// The flag tells loads that go past the L1 cache.
    pub(super) fn finish(mut self) -> (Vec<(Site, Requests, bool)>, Caches) {
        let mut all = Vec::new();
        for (site, traffic) in
            self.sites.into_iter().flat_map(|sites| sites.entries).filter(|(_, it)| it.requests.count > 0)
        {
            if traffic.requests.space == MemorySpace::Global {
                self.caches.l2.cover(traffic.requests.object, traffic.unfollowed, traffic.requests.layout.lines);
            }
            all.push((site, traffic.requests, traffic.method.skips_l1));
        }
        (all, self.caches)
    }
}

/// The space, and the address that offsets are counted from.
fn place_of(memory: Memory<'_>) -> (MemorySpace, u64) {
    match memory {
        Memory::Global { object, .. } if object.is_read_only() => (MemorySpace::Constant, object.address()),
        Memory::Global { object, .. } => (MemorySpace::Global, object.address()),
        Memory::Shared { .. } => (MemorySpace::Shared, 0),
    }
}

/// It wraps round for a base that lies before its object.
fn line_within(object: u64, address: u64) -> u64 {
    (address / LINE_BYTES).wrapping_sub(object / LINE_BYTES)
}

fn contend(contention: &mut Contention, access: &Access<'_>, method: &Method) {
    let (lanes, mut addresses) = (access.threads.lanes, [0; WARP]);
    for (index, warp) in lanes.warps().enumerate() {
        for (address, lane) in addresses.iter_mut().zip(vgpu::Bits(lanes.0[warp])) {
            *address = access.offset(warp * WARP + lane);
        }
        contention.record(&mut addresses[..lanes.0[warp].count_ones() as usize], method, index == 0);
    }
}

impl Shape {
    /// `place` is the access's base, within a line or an element.
    fn fill(&mut self, form: Form, place: u32, access: &Access<'_>) {
        let lanes = access.threads.lanes;
        let offsets = access.spread.offsets().map(|lane| place.wrapping_add_signed(lane) & !(form.size - 1));
        self.lines.clear();
        (self.count, self.layout, self.bytes) =
            (lanes.warps().0.count_ones().into(), Layout::default(), lanes.count() * form.size);
        self.rivals = if form.loops { rivals(lanes.iter().map(|lane| (lane / WARP, offsets[lane]))) } else { 0.0 };
        for warp in lanes.warps() {
            let request = Request {
                route: form.route,
                size: form.size,
                mask: lanes.0[warp],
                offsets: &offsets.as_chunks().0[warp],
            };
            match form.space {
                MemorySpace::Global => self.layout.add(&Layout::of_global(&request, &mut self.lines)),
                MemorySpace::Shared => self.layout.wavefronts += u64::from(request.cost().actual),
                _ => self.layout.wavefronts += u64::from(request.mask.count_ones() - request.collisions()),
            }
        }
    }
}

impl SiteTraffic {
    fn new(method: Method, space: MemorySpace, kind: AccessKind) -> SiteTraffic {
        SiteTraffic { form: None, method, latest: None, requests: Requests::new(space, kind), unfollowed: 0 }
    }

    #[cold]
    fn of_access(launch: &LaunchState, plan: &CountingPlan, access: &Access<'_>, space: MemorySpace) -> SiteTraffic {
        let at = launch.statements(access.site);
        let method = plan.assemblies.of(launch, at.function).access(at.range.start);
        let form = method.and_then(|method| {
            let (route, size) = match launch.instruction(access.site).and_then(|it| attributes(launch, access, it)) {
                Some(attributes) => (attributes.route, method.merged_bytes.unwrap_or(attributes.size)),
                None if method.is_texture => (Route::Global, access.size.next_power_of_two()),
                None => return None,
            };
            Some(Form { space, route, size, loops: method.loops_in_shared && space == MemorySpace::Shared })
        });
        let mut traffic = SiteTraffic { form, ..SiteTraffic::new(method.unwrap_or_default(), space, access.kind) };
        traffic.requests.is_on_host = matches!(access.memory, Memory::Global { object, .. }
            if matches!(object.description().kind, ObjectKind::Pinned | ObjectKind::Registered));
        traffic
    }
}
