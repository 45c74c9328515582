//! Barriers and fences.

use super::builder::Builder;
use super::hints::{take_cluster_barrier_order, take_proxy_fence};
use super::operands::{is_word, width};
use super::parts::Parts;
use super::{Decoded, unsupported};
use crate::code::{Kind, Service, WarpOp, Width};
use crate::observer::{GridStep, SpecialFence};
use ptx::{Modifier, Opcode, Space, Synchronization, Type};

impl Builder<'_> {
    pub(super) fn barrier(&mut self, it: &Parts) -> Decoded {
        use Modifier::{Aligned, And, Arrive, Cluster, Cta, Or, Popc, Red, Relaxed, Release, Sync, Wait, Warp};
        match it.one_of(&[Warp, Cta, Cluster]) {
            Some(Warp) => {
                it.require(Sync)?;
                let mask = self.source_at(it, 0, Type::B32)?;
                self.linker.traits.has_partial_barriers |= self.known(mask).is_none_or(|mask| mask as u32 != u32::MAX);
                self.emit(Kind::Warp(WarpOp::Sync), &[], &[mask]);
                return Ok(());
            }
            Some(Cluster) => {
                take_cluster_barrier_order(it);
                let releases = it.one_of(&[Release, Relaxed]) != Some(Relaxed);
                self.linker.traits.has_partial_barriers = true;
                let Some(step) = it.one_of(&[Arrive, Wait]) else { return unsupported() };
                self.emit(if step == Arrive { Kind::ClusterArrive { releases } } else { Kind::ClusterWait }, &[], &[]);
                return Ok(());
            }
            _ => {}
        }
        let Some(action) = it.one_of(&[Sync, Arrive, Red]) else { return unsupported() };
        // A reduction has its result before the number and the count, and its vote after them.
        let reduces = action == Red;
        let first = usize::from(reduces);
        let has_count = it.operand_count() > 1 + 2 * first;
        self.linker.traits.has_partial_barriers |= has_count;
        let number = self.source_at(it, first, Type::U32)?;
        let count = if has_count { self.source_at(it, first + 1, Type::U32)? } else { self.word(0) };
        let vote = match reduces {
            true => self.source_at(it, 2 + usize::from(has_count), Type::Pred)?,
            false => self.constant(0, Width::Predicate),
        };
        let aligned = it.take(Aligned) || it.opcode == Opcode::Bar;
        self.emit(Kind::Barrier { waits: action != Arrive, aligned, votes: reduces }, &[], &[number, count, vote]);
        if reduces {
            let votes = [self.temporary(Width::Word), self.temporary(Width::Word)];
            self.emit(Kind::BarrierVotes, &votes, &[]);
            let Some(operation) = it.one_of(&[And, Or, Popc]) else { return unsupported() };
            let ty = it.ty(|ty| ty == if operation == Popc { Type::U32 } else { Type::Pred })?;
            let result = self.result(it.operand(0)?, width(ty))?;
            self.general(result, votes, move |[voters, in_favour]| match operation {
                And => (in_favour == voters).into(),
                Or => (in_favour > 0).into(),
                _ => in_favour,
            });
        }
        Ok(())
    }

    pub(super) fn fence(&mut self, it: &Parts) -> Decoded {
        use Modifier::{
            AcqRel, Acquire, Async, AsyncGeneric, MbarrierInit, Proxy, Release, Sc, SyncRestrictSharedCluster,
            SyncRestrictSharedCta,
        };
        if it.take(Proxy) {
            if it.take(Modifier::TensormapGeneric) {
                return self.map_fence(it);
            }
            if it.one_of(&[Async, AsyncGeneric]).is_some() {
                let space = it.space().map(Space::unqualified);
                let (shared, global) = (space != Some(Space::Global), space != Some(Space::Shared));
                self.emit(Kind::SpecialFence(SpecialFence::Proxy { shared, global }), &[], &[]);
            }
            take_proxy_fence(it);
            return Ok(());
        }
        if it.take(MbarrierInit) {
            _ = (it.take(Release), it.scope());
            self.emit(Kind::SpecialFence(SpecialFence::MbarrierInit), &[], &[]);
            return Ok(());
        }
        let Synchronization::Fence { releases, .. } = it.effects().synchronization else { return unsupported() };
        _ = it.one_of(&[Sc, AcqRel, Acquire, Release]);
        // A fence for shared memory alone runs as one for all memory.
        let is_restricted = it.one_of(&[SyncRestrictSharedCta, SyncRestrictSharedCluster]).is_some();
        self.linker.traits.has_stronger_order |= is_restricted && releases;
        self.emit(Kind::Fence { scope: it.scope(), releases }, &[], &[]);
        Ok(())
    }

    pub(super) fn grid_dependency(&mut self, it: &Parts) -> Decoded {
        let step = match it.one_of(&[Modifier::Wait, Modifier::LaunchDependents]) {
            Some(Modifier::Wait) => GridStep::Wait,
            Some(_) => GridStep::Trigger,
            None => return unsupported(),
        };
        self.linker.traits.triggers |= step == GridStep::Trigger;
        self.emit(Kind::GridStep(step), &[], &[]);
        Ok(())
    }

    pub(super) fn sleep(&mut self, it: &Parts) -> Decoded {
        let nanoseconds = self.source_at(it, 0, it.ty(is_word)?)?;
        self.emit(Kind::Service(Service::Sleep), &[], &[nanoseconds]);
        Ok(())
    }
}
