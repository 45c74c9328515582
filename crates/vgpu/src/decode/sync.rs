//! Barriers and fences.

use super::builder::Builder;
use super::memory::scope;
use super::operands::{operand, width};
use super::{Decoded, unsupported};
use crate::code::{Kind, Service, WarpOp, Width};
use ptx::{Instruction, Modifier, Opcode, Type};

impl Builder<'_> {
    pub(super) fn barrier(&mut self, it: &Instruction) -> Decoded {
        if it.has(Modifier::Warp) {
            let mask = self.source_at(it, 0, Type::B32)?;
            self.emit(Kind::Warp(WarpOp::Sync), &[], &[mask]);
            return Ok(());
        }
        if it.has(Modifier::Cluster) {
            self.emit(if it.has(Modifier::Arrive) { Kind::ClusterArrive } else { Kind::ClusterWait }, &[], &[]);
            return Ok(());
        }
        let reduces = it.has(Modifier::Red);
        let (operands, vote) = match &*it.operands {
            [_, operands @ .., vote] if reduces => (operands, self.source(vote, Type::Pred)?),
            operands => (operands, self.constant(0, Width::Predicate)),
        };
        let sources = match operands {
            [number] => [self.source(number, Type::U32)?, self.word(0), vote],
            [number, count] => [self.source(number, Type::U32)?, self.source(count, Type::U32)?, vote],
            _ => return unsupported(),
        };
        self.emit(
            Kind::Barrier {
                waits: !it.has(Modifier::Arrive),
                aligned: it.opcode == Opcode::Bar || it.has(Modifier::Aligned),
                votes: reduces,
            },
            &[],
            &sources,
        );
        if reduces {
            let votes = [self.temporary(Width::Word), self.temporary(Width::Word)];
            self.emit(Kind::BarrierVotes, &votes, &[]);
            let result = self.result(operand(it, 0)?, width(it.ty().unwrap_or(Type::Pred)))?;
            let (needs_all, needs_any) = (it.has(Modifier::And), it.has(Modifier::Or));
            self.general(result, votes, move |[voters, in_favour]| match (needs_all, needs_any) {
                (true, _) => (in_favour == voters).into(),
                (_, true) => (in_favour > 0).into(),
                _ => in_favour,
            });
        }
        Ok(())
    }

    pub(super) fn fence(&mut self, it: &Instruction) -> Decoded {
        // Proxy fences order the paths by which one thread reaches memory, and here there is only one.
        if !it.has(Modifier::Proxy) {
            self.emit(Kind::Fence(scope(it)), &[], &[]);
        }
        Ok(())
    }

    pub(super) fn sleep(&mut self, it: &Instruction) -> Decoded {
        let nanoseconds = self.source_at(it, 0, Type::U32)?;
        self.emit(Kind::Service(Service::Sleep), &[], &[nanoseconds]);
        Ok(())
    }
}
