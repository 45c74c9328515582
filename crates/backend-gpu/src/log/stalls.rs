//! Turns the entries of threads that were stopped in loops into a hang or a deadlock.

use super::evidence::{Evidence, SiteLog};
use findings::{
    Activity, DeviceDefect, DeviceProblem, MbarrierLife, MbarrierName, MbarrierState, MemoryObject, ObjectKind, Stall,
    StallEvidence, StuckThreads,
};
use instrument::{Memory, SiteKind};

impl Evidence<'_> {
    /// A loop that polls may only be waiting for one that computes, so those come first.
    pub(super) fn stall(&self, logs: Vec<SiteLog<'_>>) -> Option<DeviceDefect> {
        let (probes, mut loops): (Vec<_>, Vec<_>) =
            logs.into_iter().partition(|log| matches!(log.site.kind, SiteKind::Probe(_)));
        let polls = |log: &SiteLog<'_>| log.site.kind == SiteKind::Loop { polls: true };
        // A proof covers only the pollers. Other loops are reached afterwards, by threads that their end has let go.
        if self.stall == StallEvidence::Proof && loops.iter().any(polls) {
            loops.retain(polls);
        }
        let describe = |log: &SiteLog<'_>| {
            let activity = match self.mbarrier(log, &probes) {
                Some(state) => Activity::AtMbarrier(Box::new(state)),
                None if polls(log) => Activity::Polling { object: None, offset: 0 },
                None => Activity::Running,
            };
            (
                StuckThreads { place: self.instrumented.place(log.entries[0]), threads: self.threads(log), activity },
                log.count,
            )
        };
        let mut stuck: Vec<_> = loops.iter().map(describe).collect();
        if !stuck.is_empty() {
            stuck.extend(
                self.parked(self.parked.iter().copied()).into_iter().map(|it| (it.clone(), it.threads.thread_count)),
            );
        }
        stuck.sort_by_key(|(it, _)| match &it.activity {
            Activity::Running | Activity::AwaitingRegisters(_) => 0,
            Activity::AtMbarrier(state) if state.is_inconsistent() => 2,
            Activity::AtMbarrier(_) | Activity::Polling { .. } => 3,
            Activity::AtBarrier { .. } | Activity::AtWarpOperation { .. } | Activity::Reconverging => 4,
        });
        let (StuckThreads { place, threads, .. }, count) = stuck.first()?.clone();
        let stall = Stall {
            deadlock: loops.iter().all(polls),
            evidence: self.stall,
            stuck: stuck.into_iter().map(|(it, _)| it).collect(),
            resident_blocks: threads.block_count,
            unstarted_blocks: 0,
        };
        Some(DeviceDefect { problem: DeviceProblem::Stall(Box::new(stall)), place, threads, count })
    }

    /// What the loop's probe has found. A probe changes its barrier, so only the first of each barrier counts.
    fn mbarrier(&self, log: &SiteLog<'_>, probes: &[SiteLog<'_>]) -> Option<MbarrierState> {
        let own = probes.iter().find(|probe| probe.entries[0].site == log.entries[0].site + 1)?;
        let barrier = |probe: &SiteLog<'_>| (probe.entries[0].block, probe.entries[0].mbarrier().offset);
        let first = probes.iter().find(|probe| probe.site.kind == own.site.kind && barrier(probe) == barrier(own))?;
        let object = match &first.site.kind {
            SiteKind::Probe(Memory::SharedVariable { name, size }) => Some(MemoryObject {
                name: Some(name.clone()),
                ..MemoryObject::new(ObjectKind::SharedVariable, 0, *size)
            }),
            SiteKind::Probe(Memory::DynamicShared) => {
                Some(MemoryObject::new(ObjectKind::DynamicShared, 0, self.shape.dynamic_shared))
            }
            _ => None,
        };
        let found = first.entries[0].mbarrier();
        Some(MbarrierState {
            name: MbarrierName { object, offset: found.offset },
            life: MbarrierLife::Valid,
            phase: found.parity,
            count: found.count,
            missing_arrivals: found.missing_arrivals.into(),
            missing_bytes: found.missing_bytes.into(),
            history: None,
        })
    }
}
