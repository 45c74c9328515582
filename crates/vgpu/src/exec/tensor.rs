//! Copies through tensor maps. `rules::tensor_map` says which rows they move, and `bulk` moves those.

use super::Exec;
use super::bulk::{Bulk, Pointer, Run, RunSource, Treatment};
use super::locate::{Bounds, Home};
use crate::code::{BulkCopy, MapStep, Op, Origin, Site, TensorAccess};
use crate::lanes::Lanes;
use crate::launch::Failure;
use crate::observer::Violation;
use findings::{AccessKind, DeviceProblem, Fault, MemorySpace, TensorCopyFault, TensorOverrun, UseKind};
use rules::tensor_map::{
    CHUNK_BYTES, Direction, Element, MAX_RANK, Row, TILE_ALIGNMENT, TensorCopy, TensorMap, layout,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::array::from_fn;
use std::ops::Range;

/// A NaN in every floating-point type.
const NAN_FILL: u64 = 0x7ff7_7ff7_7ff7_7ff7;
/// No block has this much shared memory.
const MAX_TILE_BYTES: u64 = 1 << 20;

/// The maps in global memory that a launch has changed (PTX ISA, "membar/fence": the tensor-map proxy).
///
/// A copy must follow a release of the change, and then an acquire in the copy's own block. Any thread's release counts
/// here, and the fences' scopes are not compared.
#[derive(Default)]
pub(crate) struct ChangedMaps {
    by_address: FxHashMap<u64, Change>,
    releases: u64,
}

struct Change {
    site: Site,
    earlier_releases: u64,
    acquired_by: FxHashSet<u64>,
}

/// To nearest, with ties to even.
fn rounded_to_tf32(bits: u32) -> u32 {
    const DROPPED: u32 = (1 << 13) - 1;
    if f32::from_bits(bits).is_nan() { 0x7fff_e000 } else { (bits + DROPPED / 2 + (bits >> 13 & 1)) & !DROPPED }
}

impl Exec<'_> {
    /// After the five sources of every bulk copy come the map's address, its words, the coordinates and the offsets.
    pub(super) fn tensor_copy(&mut self, op: &Op, bulk: &BulkCopy, access: &TensorAccess) {
        let &[to, from, _, mbarrier, blocks, place, ref rest @ ..] = &*op.sources else { unreachable!("it has more") };
        let (words, rest) = rest.split_at(layout::BYTES / 8);
        let (coordinates, offsets) = rest.split_at(access.rank);
        op.sources.iter().for_each(|&source| self.use_value(source, UseKind::Address));
        for lane in self.issuing_lanes(op, bulk).iter() {
            let (lanes, mut bytes) = (Lanes::only(lane), [0; layout::BYTES]);
            for (place, &word) in bytes.as_chunks_mut().0.iter_mut().zip(words) {
                *place = self.lane(word, lane).to_le_bytes();
            }
            if let space @ (MemorySpace::Local | MemorySpace::Shared) = self.space_of(None, self.lane(place, lane)) {
                self.refuse_copy(lanes, TensorCopyFault::MapSpace(space));
                continue;
            }
            self.check_fences(lanes, self.lane(place, lane));
            let Some(map) = TensorMap::from_bytes(&bytes) else {
                self.refuse_copy(lanes, TensorCopyFault::NotAMap);
                continue;
            };
            if map.element.is_padded() && access.direction == Direction::Store {
                let (what, place) = ("a tensor store of padded elements".into(), self.launch.place(self.site()));
                self.kill(lanes, Failure::Unsupported { what, place });
                continue;
            }
            let value = |source: Option<&_>| source.map_or(0, |&source| self.lane(source, lane));
            let coordinates: [i32; MAX_RANK] = from_fn(|index| value(coordinates.get(index)) as i32);
            let offsets = access.is_im2col.then(|| from_fn(|index| value(offsets.get(index)) as u16));
            let copy = TensorCopy {
                map: &map,
                direction: access.direction,
                coordinates: &coordinates[..access.rank],
                offsets,
            };
            let treatment = match copy.check().and_then(|()| treatment(access, map.element)) {
                Ok(treatment) => treatment,
                Err(fault) => {
                    self.refuse_copy(lanes, fault);
                    continue;
                }
            };
            let mbarrier = bulk.mbarrier.map(|it| (self.pointer(mbarrier, it, lane), map.copied_bytes() as u32));
            let multicast = bulk.is_multicast.then(|| self.lane(blocks, lane) as u16);
            let (to, from) = (self.pointer(to, bulk.to, lane), self.pointer(from, bulk.from, lane));
            self.issue_rows(&copy, Bulk { lanes, to, from, runs: &[], treatment, mbarrier, multicast });
        }
    }

    #[cold]
    fn refuse_copy(&mut self, lanes: Lanes, fault: TensorCopyFault) {
        let problem = DeviceProblem::TensorCopy(fault);
        match problem.fault().expect("hardware refuses the copy") {
            Fault::Misaligned => self.report_refusal(lanes, &Violation::Problem(problem), Fault::Misaligned),
            fault => self.fail(lanes, &Violation::Problem(problem), Failure::Fault(fault)),
        }
    }

    /// `bulk` lacks only its runs, and the origin of the tensor's pointer.
    fn issue_rows(&mut self, copy: &TensorCopy<'_>, mut bulk: Bulk<'_>) {
        let (lanes, map) = (bulk.lanes, copy.map);
        let ((tile, tile_kind), (tensor, kind)) = match copy.direction {
            Direction::Load => ((bulk.to, AccessKind::Write), (&mut bulk.from, AccessKind::Read)),
            Direction::Store => ((bulk.from, AccessKind::Read), (&mut bulk.to, AccessKind::Write)),
        };
        if !self.is_aligned(lanes, tile, tile_kind, TILE_ALIGNMENT) {
            return;
        }
        if map.tile_bytes() > MAX_TILE_BYTES {
            let rule = findings::TensorMapRule::BoxBytes { bytes: map.tile_bytes(), limit: MAX_TILE_BYTES };
            return self.refuse_copy(lanes, TensorCopyFault::Map(rule));
        }
        let mut room = u64::MAX;
        if let Some((index, bounds)) = self.object_of(*tensor) {
            let start = bounds.position(map.address);
            (tensor.origin, room) = (Origin::Object(index as u32), (bounds.end - start) as u64);
            if map.bytes() > room && !self.may_overrun(lanes, copy, kind, bounds) {
                // With `--keep-going` the barrier is signalled all the same.
                return self.issue(&bulk);
            }
        }
        let runs = runs(copy, tile.address as u32, room);
        self.issue(&Bulk { runs: &runs, ..bulk });
    }

    /// The object that a map's address lies in, if the map must keep to that.
    fn object_of(&mut self, tensor: Pointer) -> Option<(usize, Bounds)> {
        let bounds = self.locate(tensor.space, Origin::None, tensor.address)?;
        let Home::Object(index) = bounds.home else { return None };
        let object = &self.worker_state.objects[index].object;
        if self.launch.tracking.origins && !object.is_freed() && !object.has_siblings() {
            Some((index, bounds))
        } else {
            None
        }
    }

    /// Reports a map whose tensor does not fit into its object, and returns whether this copy stays inside.
    #[cold]
    fn may_overrun(&mut self, lanes: Lanes, copy: &TensorCopy<'_>, kind: AccessKind, bounds: Bounds) -> bool {
        let start = bounds.position(copy.map.address);
        let overrun =
            || Box::new(TensorOverrun { kind, object: self.describe(&bounds), tensor: copy.map.shape(), made: None });
        if let Some(end) = copy.leaves(-start..bounds.end - start) {
            let problem = DeviceProblem::TensorOverrun { overrun: overrun(), end: end.saturating_add(start) };
            self.report_refusal(lanes, &Violation::Problem(problem), Fault::IllegalAddress);
            return false;
        }
        if copy.map.overstates((bounds.end - start) as u64) {
            self.report(lanes, &Violation::Problem(DeviceProblem::OversizedTensor(overrun())));
        }
        true
    }

    pub(super) fn map_step(&mut self, op: &Op, step: MapStep) {
        let (block, mut maps) = (self.group.block.number, self.launch.changed_maps.lock());
        let releases = maps.releases;
        maps.releases += u64::from(step == MapStep::Release);
        let Some(&place) = op.sources.first() else { return };
        for address in self.active.iter().map(|lane| self.lane(place, lane)) {
            if step == MapStep::Change {
                let change =
                    Change { site: self.site(), earlier_releases: releases, acquired_by: FxHashSet::default() };
                maps.by_address.insert(address, change);
            } else if let Some(change) = maps.by_address.get_mut(&address)
                && change.earlier_releases < releases
            {
                change.acquired_by.insert(block);
            }
        }
    }

    fn check_fences(&mut self, lanes: Lanes, address: u64) {
        if !self.launch.program.traits.changes_maps {
            return;
        }
        let maps = self.launch.changed_maps.lock();
        if let Some(change) = maps.by_address.get(&address)
            && !change.acquired_by.contains(&self.group.block.number)
        {
            let (changed, is_released) = (self.launch.place(change.site), change.earlier_releases < maps.releases);
            drop(maps);
            self.report(lanes, &Violation::Problem(DeviceProblem::StaleTensorMap { changed, is_released }));
        }
    }
}

fn treatment(access: &TensorAccess, element: Element) -> Result<Treatment<'_>, TensorCopyFault> {
    let Some((operation, updates)) = &access.reduction else {
        let rounds = access.direction == Direction::Load && matches!(element, Element::Tf32 | Element::Tf32Ftz);
        return Ok(if rounds { Treatment::Convert(rounded_to_tf32) } else { Treatment::Move });
    };
    match &updates[element as usize] {
        Some(update) => Ok(Treatment::Reduce { update, element: element.bytes() }),
        None => Err(TensorCopyFault::Reduction {
            operation: operation.to_string(),
            element: format!("{element:?}").to_lowercase(),
        }),
    }
}

/// `tile` is the shared address. The padding that a store writes after a row is dropped beyond `room`.
fn runs(copy: &TensorCopy<'_>, tile: u32, room: u64) -> Vec<Run> {
    let (map, is_load) = (copy.map, copy.direction == Direction::Load);
    let fill = if map.fills_nan { NAN_FILL } else { 0 };
    let mut runs = Vec::with_capacity(map.copied_bytes() as usize / CHUNK_BYTES as usize);
    let mut add = |bytes: Range<u32>, offset: Option<i64>| {
        let mut start = bytes.start;
        while start < bytes.end {
            let end = if map.swizzle == 0 && !map.element.is_padded() {
                bytes.end
            } else {
                bytes.end.min((start + 1).next_multiple_of(CHUNK_BYTES))
            };
            let shared = i64::from(map.swizzled(tile.wrapping_add(start)).wrapping_sub(tile) as i32);
            let global = offset.map(|it| it.wrapping_add(map.element.unpadded((start - bytes.start).into())));
            let len = map.element.unpadded((end - start).into()) as u32;
            runs.push(match global {
                None => Run { from: RunSource::Fill(fill), to: shared, len },
                Some(global) if is_load => Run { from: RunSource::Offset(global), to: shared, len },
                Some(global) => Run { from: RunSource::Offset(shared), to: global, len },
            });
            start = end;
        }
    };
    copy.for_each_row(|Row { tile, inside, offset }| {
        if is_load {
            add(tile.start..inside.start, None);
            add(inside.clone(), Some(offset));
            add(inside.end..tile.end, None);
        } else {
            let fitting = (i128::from(room) - i128::from(offset)).clamp(0, inside.len() as i128) as u32;
            add(inside.start..inside.start + fitting, Some(offset));
        }
    });
    runs
}
