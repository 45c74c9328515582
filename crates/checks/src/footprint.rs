//! Records which bytes a launch touches, so that the runtime can find races between streams and with the host.

use crate::overlap::{Overlap, Stage};
use byte_set::ByteSet;
use findings::{AccessKind, DevicePlace};
use std::ops::Range;
use std::sync::Arc;
use vgpu::observer::{Access, AsyncAccess, Memory};
use vgpu::{LaunchState, Object, Order, Scope, Site};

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
    pub object: Arc<Object>,
    pub writes: bool,
    /// Atomic or volatile.
    pub strong: bool,
    /// Strong, and meant for the host to see: volatile, of system scope, or in a launch with a system fence.
    pub system: bool,
    pub stage: Stage,
    pub bytes: ByteSet,
    pub sites: Sites,
}

/// The instructions that made a footprint, each with the hull of its accesses.
#[derive(Clone)]
pub struct Sites {
    sites: Vec<(Site, Range<u64>)>,
    launch: Arc<LaunchState>,
}

impl Sites {
    /// The instruction that most likely made the access: the one with the narrowest reach around `offset`.
    pub fn place_of(&self, offset: u64) -> DevicePlace {
        let narrowest =
            self.sites.iter().min_by_key(|(site, reach)| (!reach.contains(&offset), reach.end - reach.start, *site));
        self.launch.place(narrowest.map_or(Site(0), |(site, _)| *site))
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

impl Part {
    #[inline]
    fn note_site(&mut self, site: Site, reach: Range<u64>) {
        match self.sites.binary_search_by_key(&site, |(site, _)| *site) {
            Ok(known) => {
                let hull = &mut self.sites[known].1;
                *hull = hull.start.min(reach.start)..hull.end.max(reach.end)
            }
            Err(place) => self.sites.insert(place, (site, reach)),
        }
    }
}

pub(crate) struct Recorder {
    which: Footprints,
    /// By the object's index.
    parts: Vec<Vec<Part>>,
    has_system_fence: bool,
    pub overlap: Option<Overlap>,
    pub cost: u64,
}

impl Recorder {
    pub fn new(which: Footprints, overlap: Option<Overlap>) -> Recorder {
        Recorder { which, parts: Vec::new(), has_system_fence: false, overlap, cost: 0 }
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
            match self.overlap {
                None => self.record_global(access, object, index, Stage::default()),
                Some(_) => self.record_by_stage(access, object, index),
            }
        }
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
                part.note_site(access.site, range.clone());
            }
            self.cost += RUN_COST * access.ranges.len() as u64;
        }
    }

    #[inline]
    fn part(&mut self, object: &Arc<Object>, index: usize, attributes: Attributes) -> &mut Part {
        self.parts.resize_with(self.parts.len().max(index + 1), Vec::new);
        let parts = &mut self.parts[index];
        let position = parts.iter().position(|part| part.attributes == attributes).unwrap_or_else(|| {
            parts.push(Part { object: object.clone(), attributes, bytes: ByteSet::default(), sites: Vec::new() });
            parts.len() - 1
        });
        &mut parts[position]
    }

    #[inline(never)]
    fn record_global(&mut self, access: &Access<'_>, object: &Arc<Object>, index: usize, stage: Stage) {
        let strong = access.order.is_strong();
        let attributes = Attributes {
            writes: access.kind != AccessKind::Read,
            strong,
            system: strong && access.scope == Scope::System,
            stage,
        };
        let (part, size, mut last) = (self.part(object, index, attributes), u64::from(access.size), 0..0);
        let (reach, mut cost) = (access.reach(), RUN_COST);
        if reach.end - reach.start == size {
            part.bytes.insert(reach.clone());
        } else if !access.spread.has_runs(access.size) && object.address().is_multiple_of(size) {
            cost += LANE_COST * u64::from(access.threads.lanes.count());
            part.bytes.insert_elements(
                access.threads.lanes.iter().map(|lane| access.offset(lane)),
                access.size,
                &reach,
            );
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
        part.note_site(access.site, reach);
        self.cost += cost;
    }
}

pub(crate) fn merge(launch: &Arc<LaunchState>, recorders: Vec<Recorder>) -> Vec<Footprint> {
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
            object,
            writes,
            strong,
            system: system || strong && has_system_fence,
            stage,
            bytes,
            sites: Sites { sites, launch: launch.clone() },
        };
    parts.into_iter().map(footprint).collect()
}
