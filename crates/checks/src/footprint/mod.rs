//! Records which bytes a launch touches, so that the runtime can find races between streams and with the host.

mod sweep;

use crate::by_site::BySite;
use crate::overlap::{Overlap, Stage};
use byte_set::ByteSet;
use findings::{AccessKind, DevicePlace, MemoryObject};
use std::ops::Range;
use std::sync::Arc;
use sweep::Sweep;
use vgpu::observer::{Access, AsyncAccess, Memory};
use vgpu::{Bits, Lanes, LaunchState, Object, Order, Scope, Site, WARP};

const LANE_COST: u64 = 5;
const RUN_COST: u64 = 15;

/// Which objects' accesses to record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Footprints {
    #[default]
    None,
    HostVisible,
    All,
}

/// The bytes of one object that a launch accessed with one set of attributes.
#[derive(Clone)]
pub struct Footprint {
    pub object: MemoryObject,
    pub writes: bool,
    /// Atomic or volatile.
    pub strong: bool,
    /// Strong, and meant for the host to see: volatile, of system scope, or in a launch with a system fence.
    pub system: bool,
    pub stage: Stage,
    pub bytes: Arc<ByteSet>,
    pub sites: Sites,
}

/// The instructions that made a footprint, each with the hull of its accesses.
#[derive(Clone)]
pub struct Sites {
    sites: Arc<[(Site, Range<u64>)]>,
    places: Arc<dyn Fn(Site) -> DevicePlace + Send + Sync>,
}

impl Sites {
    /// The instruction that most likely made the access: the one with the narrowest reach around `offset`.
    pub fn place_of(&self, offset: u64) -> DevicePlace {
        let narrowest =
            self.sites.iter().min_by_key(|(site, reach)| (!reach.contains(&offset), reach.end - reach.start, *site));
        (self.places)(narrowest.map_or(Site(0), |(site, _)| *site))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Attributes {
    writes: bool,
    strong: bool,
    system: bool,
    stage: Stage,
}

struct Part {
    object: Arc<Object>,
    attributes: Attributes,
    bytes: ByteSet,
    sites: Vec<(Site, Range<u64>)>,
}

#[inline]
fn note_site(sites: &mut Vec<(Site, Range<u64>)>, site: Site, reach: Range<u64>) {
    match sites.binary_search_by_key(&site, |(site, _)| *site) {
        Ok(known) => {
            let hull = &mut sites[known].1;
            *hull = hull.start.min(reach.start)..hull.end.max(reach.end)
        }
        Err(place) => sites.insert(place, (site, reach)),
    }
}

impl Attributes {
    fn of(access: &Access<'_>, stage: Stage) -> Attributes {
        let strong = access.order.is_strong();
        let system = strong && access.scope == Scope::System;
        Attributes { writes: access.kind != AccessKind::Read, strong, system, stage }
    }
}

/// All that tells which bytes an access touches and how, except its base.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Shape {
    object: usize,
    pattern: u16,
    size: u32,
    kind: AccessKind,
    lanes: Lanes,
}

/// The latest accesses of one instruction.
#[derive(Default)]
struct Series {
    shape: Option<Shape>,
    /// From the second access of that shape on: where in `Recorder::parts` the sweep belongs.
    part: Option<(usize, usize)>,
    sweep: Sweep,
}

impl Series {
    fn end(&mut self, site: Site, parts: &mut [Vec<Part>]) {
        if let Some((object, position)) = self.part.take() {
            let Part { bytes, sites, .. } = &mut parts[object][position];
            self.sweep.flush(bytes, &mut |reach| note_site(sites, site, reach));
        }
    }
}

pub(crate) struct Recorder {
    which: Footprints,
    /// By the object's index.
    parts: Vec<Vec<Part>>,
    /// Absent if each access is inserted by itself.
    series: Option<BySite<Series>>,
    scattered_accesses: u64,
    has_system_fence: bool,
    pub overlap: Option<Overlap>,
    pub cost: u64,
}

#[inline]
fn position_of(parts: &mut Vec<Vec<Part>>, object: &Arc<Object>, index: usize, attributes: Attributes) -> usize {
    parts.resize_with(parts.len().max(index + 1), Vec::new);
    let parts = &mut parts[index];
    parts.iter().position(|part| part.attributes == attributes).unwrap_or_else(|| {
        parts.push(Part { object: object.clone(), attributes, bytes: ByteSet::default(), sites: Vec::new() });
        parts.len() - 1
    })
}

impl Recorder {
    pub fn new(which: Footprints, overlap: Option<Overlap>, sweeps: bool) -> Recorder {
        let (parts, series) = (Vec::new(), sweeps.then(BySite::default));
        Recorder { which, parts, series, scattered_accesses: 0, has_system_fence: false, overlap, cost: 0 }
    }

    pub fn note_fence(&mut self, scope: Scope) {
        self.has_system_fence |= scope == Scope::System;
    }

    #[inline]
    pub fn record(&mut self, access: &Access<'_>) {
        if let Memory::Global { object, index, .. } = access.memory
            && self.wants(object)
            && !(access.partial && access.kind == AccessKind::Read)
        {
            if self.overlap.is_some() {
                self.record_by_stage(access, object, index);
            } else if !self.sweep(access, object, index) {
                self.record_global(access, object, index, Stage::default());
            }
        }
    }

    /// False if the access must be inserted by itself.
    #[inline(never)]
    fn sweep(&mut self, access: &Access<'_>, object: &Arc<Object>, index: usize) -> bool {
        let (Some(all), Some(pattern)) = (&mut self.series, access.pattern) else {
            self.scattered_accesses += 1;
            return false;
        };
        let (Access { site, size, kind, base, .. }, lanes) = (*access, access.threads.lanes);
        let (series, shape) =
            (all.entry(site, Series::default), Some(Shape { object: index, pattern, size, kind, lanes }));
        if series.shape != shape {
            series.end(site, &mut self.parts);
            series.shape = shape;
            return false;
        }
        let &mut (_, position) = series.part.get_or_insert_with(|| {
            let runs = &mut series.sweep.runs;
            runs.clear();
            access.spread.for_each_run(&lanes, size, |lane, count| {
                let start = i64::from(access.spread.offsets()[lane]);
                runs.push(start..start + count as i64 * i64::from(size));
            });
            // Lanes often share an element.
            runs.sort_unstable_by_key(|run| run.start);
            runs.dedup_by(|later, earlier| {
                let touches = later.start <= earlier.end;
                earlier.end = if touches { earlier.end.max(later.end) } else { earlier.end };
                touches
            });
            (index, position_of(&mut self.parts, object, index, Attributes::of(access, Stage::default())))
        });
        while !series.sweep.add(base) {
            let Part { bytes, sites, .. } = &mut self.parts[index][position];
            series.sweep.end_row(bytes, &mut |reach| note_site(sites, site, reach));
        }
        self.cost += RUN_COST;
        true
    }

    #[cold]
    fn record_by_stage(&mut self, access: &Access<'_>, object: &Arc<Object>, index: usize) {
        let Some(mut overlap) = self.overlap.take() else { return };
        for (threads, stage) in overlap.stages(&access.threads) {
            self.record_global(&Access { threads, ..*access }, object, index, stage);
        }
        // A plain atomic is more often a counter of tiles than a flag.
        if access.order.is_strong()
            && access.result_used
            && (access.kind == AccessKind::Read || access.order != Order::Relaxed)
        {
            overlap.read_flag(&access.threads);
        }
        self.overlap = Some(overlap);
    }

    #[inline]
    fn wants(&self, object: &Object) -> bool {
        self.which != Footprints::None && (self.which != Footprints::HostVisible || object.is_host_visible())
    }

    pub fn record_ranges(&mut self, access: &AsyncAccess<'_>) {
        if let Memory::Global { object, index, .. } = access.memory
            && self.wants(object)
        {
            let (writes, strong) = (access.kind != AccessKind::Read, access.kind == AccessKind::Atomic);
            let stage = self.overlap.as_ref().and_then(|overlap| overlap.stages(&access.threads).next());
            let stage = stage.map_or(Stage::default(), |(_, stage)| stage);
            let part = self.part(object, index, Attributes { writes, strong, system: false, stage });
            for range in access.ranges {
                part.bytes.insert(range.clone());
                note_site(&mut part.sites, access.site, range.clone());
            }
            self.cost += RUN_COST * access.ranges.len() as u64;
        }
    }

    #[inline]
    fn part(&mut self, object: &Arc<Object>, index: usize, attributes: Attributes) -> &mut Part {
        let position = position_of(&mut self.parts, object, index, attributes);
        &mut self.parts[index][position]
    }

    #[inline(never)]
    fn record_global(&mut self, access: &Access<'_>, object: &Arc<Object>, index: usize, stage: Stage) {
        let attributes = Attributes::of(access, stage);
        let (part, size, mut last) = (self.part(object, index, attributes), u64::from(access.size), 0..0);
        let (reach, mut cost) = (access.reach(), RUN_COST);
        if reach.end - reach.start == size {
            part.bytes.insert(reach.clone());
        } else if !access.spread.has_runs(access.size) && object.address().is_multiple_of(size) {
            cost += LANE_COST * u64::from(access.threads.lanes.count());
            let place = |offset: i32| (access.base + i64::from(offset)) as u64;
            for (offsets, &lanes) in access.spread.offsets().as_chunks::<WARP>().0.iter().zip(&access.threads.lanes.0) {
                match lanes {
                    0 => {}
                    u32::MAX => part.bytes.insert_elements(offsets.iter().copied().map(place), access.size, &reach),
                    _ => part.bytes.insert_elements(Bits(lanes).map(|it| place(offsets[it])), access.size, &reach),
                }
            }
        } else {
            access.spread.for_each_run(&access.threads.lanes, access.size, |lane, count| {
                let run = access.offset(lane)..access.offset(lane) + count as u64 * size;
                if run != last {
                    part.bytes.insert(run.clone());
                    last = run;
                }
                cost += RUN_COST;
            });
        }
        note_site(&mut part.sites, access.site, reach);
        self.cost += cost;
    }
}

pub(crate) fn merge(launch: &Arc<LaunchState>, mut recorders: Vec<Recorder>) -> Vec<Footprint> {
    for Recorder { series, parts, scattered_accesses, .. } in &mut recorders {
        launch.note_slow_path(
            "an irregular access was recorded lane by lane, for races between streams",
            *scattered_accesses,
        );
        for (site, series) in series.iter_mut().flat_map(|all| &mut all.entries) {
            series.end(*site, parts);
        }
    }
    let has_system_fence = recorders.iter().any(|recorder| recorder.has_system_fence);
    let mut parts: Vec<Part> = recorders.into_iter().flat_map(|recorder| recorder.parts).flatten().collect();
    let key = |part: &Part| (part.object.address(), part.attributes);
    parts.sort_by_key(key);
    parts.dedup_by(|later, earlier| {
        let is_same = key(later) == key(earlier);
        if is_same {
            earlier.bytes.absorb(&later.bytes);
            earlier.sites.append(&mut later.sites);
        }
        is_same
    });
    let footprint =
        |Part { object, attributes: Attributes { writes, strong, system, stage }, bytes, sites }| Footprint {
            object: object.description().clone(),
            writes,
            strong,
            system: system || strong && has_system_fence,
            stage,
            bytes: Arc::new(bytes),
            sites: Sites { sites: sites.into(), places: launch.places() },
        };
    parts.into_iter().map(footprint).collect()
}
