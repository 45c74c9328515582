//! Programmatic dependent launch. Kernels still run one after the other here, but what a dependent kernel does before
//! `griddepcontrol.wait` is compared with what the kernels that it may overlap have done.

use super::queue::Job;
use super::{Runtime, State};
use checks::{Footprint, Stage};
use findings::{AccessKind, StreamAccess, StreamActor, StreamName, StreamRace};
use host::order::{Operation, report_race};
use std::sync::Arc;

/// So many kernels are followed that each trigger before they wait. No device runs more grids at once.
const MAX_OVERLAPPING: usize = 128;

/// A kernel that lets the next one start early.
pub(super) struct Prerequisite {
    operation: Arc<Operation>,
    /// Its writes, which only the wait makes visible, and its reads after the trigger.
    footprints: Vec<Footprint>,
}

fn described(operation: &Operation, footprint: &Footprint, offset: u64, stream: StreamName) -> StreamAccess {
    let (name, place) = (operation.actor.name().into(), footprint.sites.place_of(offset));
    StreamAccess {
        kind: if footprint.writes { AccessKind::Write } else { AccessKind::Read },
        actor: StreamActor::Kernel { name, place, launched_by: Vec::new() },
        stream: Some(stream),
        stack: operation.stack.clone(),
    }
}

/// What [`Runtime::compare_with_prerequisites`] needs to know of a kernel that has ended.
pub(super) struct Ended<'a> {
    pub starts_early: bool,
    pub triggers: bool,
    pub has_waited_first: bool,
    pub footprints: &'a [Footprint],
}

impl Runtime {
    pub(super) fn compare_with_prerequisites(&self, state: &mut State, job: &Job, ended: &Ended<'_>) {
        let (operation, triggered) = (&job.operation, &mut state.queue.triggered);
        if triggered.is_empty() && !ended.triggers {
            return;
        }
        let host = self.races.lock().host_clock().clone();
        triggered.retain(|_, kernels| kernels.last().is_some_and(|last| !host.holds(last.operation.stamp)));
        // Any other work between the two waits for the whole of the first.
        let before = operation.clock.before(operation.stamp);
        let is_just_before =
            |last: &Arc<Prerequisite>| before.holds(last.operation.stamp) && last.operation.clock.includes(&before);
        let overlapped =
            triggered.values().find(|kernels| ended.starts_early && kernels.last().is_some_and(is_just_before));
        let mut overlapped = overlapped.cloned().unwrap_or_default();
        overlapped.retain(|kernel| !host.holds(kernel.operation.stamp));
        for early in ended.footprints.iter().filter(|it| it.stage.is_before_wait) {
            let race = overlapped.iter().rev().find_map(|kernel| {
                let conflicts = |old: &&Footprint| {
                    old.object.address == early.object.address
                        && (old.writes || early.writes)
                        && !(old.strong && early.strong)
                };
                let (old, offset) = kernel
                    .footprints
                    .iter()
                    .filter(conflicts)
                    .find_map(|old| Some((old, old.bytes.first_common(&early.bytes)?)))?;
                let accesses = [
                    described(operation, early, offset, StreamName::Dependent),
                    described(&kernel.operation, old, offset, StreamName::Prerequisite),
                ];
                Some(StreamRace { object: early.object.clone(), offset, accesses })
            });
            if let Some(race) = race {
                report_race(self.reporter, race);
            }
        }
        if ended.triggers {
            let kept = if ended.has_waited_first { 0 } else { MAX_OVERLAPPING - 1 };
            overlapped.drain(..overlapped.len().saturating_sub(kept));
            let is_exposed = |&&Footprint { writes, stage: Stage { is_after_trigger, .. }, .. }: &&Footprint| {
                writes || is_after_trigger
            };
            let footprints = ended.footprints.iter().filter(is_exposed).cloned().collect();
            overlapped.push(Arc::new(Prerequisite { operation: operation.clone(), footprints }));
            triggered.insert(operation.stamp.chain, overlapped);
        }
    }
}
