//! A block's shared memory ends with the block. So whatever uses it must be ordered before the exit of one of the block's
//! own threads (PTX ISA, "Distributed shared memory").

use super::Detector;
use super::stamp::Stamp;
use super::view::Aspect;
use crate::tally::{DefectKind, Tally};
use findings::{AccessKind, DeviceProblem, ExitHazard};
use rustc_hash::FxHashMap;
use vgpu::observer::{BlockId, Threads};
use vgpu::{Lanes, Site};

#[derive(Clone, Copy)]
pub(super) struct Visit {
    pub threads: Threads,
    /// That of the group's lane 0.
    pub stamp: Stamp,
    pub kind: AccessKind,
    pub offset: u64,
    pub hazard: ExitHazard,
}

/// The accesses of other blocks to one block. Of those that the same threads make at one instruction, the latest is kept.
#[derive(Default)]
pub(super) struct Visits(FxHashMap<(u64, u32, Site, Lanes), Visit>);

impl Visits {
    pub fn add(&mut self, visit: Visit) {
        let Threads { block, first, lanes } = visit.threads;
        self.0.insert((block.number, first, visit.stamp.site(), lanes), visit);
    }
}

impl Detector {
    /// Call when all blocks of the cluster have ended.
    pub(super) fn check_exit(&mut self, owner: BlockId, tally: &mut Tally) {
        let (block, known) = (&self.agents[owner.slot], self.orders[owner.slot].known_to_any());
        let mut late = Vec::new();
        for visit in block.visits.0.values() {
            let is_known = |access: Stamp| {
                known.knows(access) || [Aspect::Relaxed, Aspect::ReadsDone].iter().any(|&it| known.knows_as(it, access))
            };
            let lanes = visit.threads.lanes.filter(|lane| !is_known(visit.stamp.shifted(lane)));
            late.push((Visit { threads: visit.threads.with(lanes), ..*visit }, false));
        }
        for operation in block.shared.iter().filter(|operation| !operation.is_known_to(&known)) {
            let (threads, stamp, kind) = (operation.threads, operation.stamp, operation.kind);
            if tally.launch.async_work(stamp.site()) == Some(findings::AsyncWork::BulkCopy) {
                let hazard = if kind == AccessKind::Read { ExitHazard::CopyOutOf } else { ExitHazard::CopyInto };
                let is_own_copy = threads.block == owner && operation.agent.block == stamp.block;
                // CUTLASS exits with prefetches in flight, whose bytes nobody wants.
                if !is_own_copy || kind == AccessKind::Read {
                    late.push((Visit { threads, stamp, kind, offset: operation.hull().start, hazard }, is_own_copy));
                }
            }
        }
        late.retain(|(visit, _)| !visit.threads.lanes.is_empty());
        late.sort_by_key(|(visit, _)| (visit.stamp.block, visit.stamp.time(), visit.stamp.site(), visit.threads.first));
        for (Visit { threads, stamp, kind, offset, hazard }, is_own_copy) in late {
            tally.note(DefectKind::ExitedBlock { is_own_copy }.at(stamp.site()), &threads, false, |launch| {
                DeviceProblem::ExitedBlock {
                    hazard,
                    is_own_copy,
                    kind,
                    object: launch.shared_variable(offset),
                    owner: launch.geometry.block_coordinates(owner.number),
                }
            });
        }
    }
}
