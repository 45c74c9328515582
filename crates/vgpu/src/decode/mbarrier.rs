//! `mbarrier`. Each step is an atomic of its own kind, so that analyses see a word of shared memory that is polled.

use super::builder::Builder;
use super::hints::{take_mbarrier_order, take_time_limit};
use super::parts::Parts;
use super::{Decoded, unsupported};
use crate::code::{Kind, MbarrierOp, Order, Reg, Scope, Transfer, Update, Width};
use findings::MemorySpace;
use ptx::{Modifier, Operand, Type};

impl Builder<'_> {
    pub(super) fn mbarrier(&mut self, it: &Parts) -> Decoded {
        use Modifier::{
            Arrive, ArriveDrop, CompleteTx, ExpectTx, Init, Inval, Parity, PendingCount, Relaxed, Release, TestWait,
            TryWait,
        };
        it.require_type(Type::B64)?;
        let (first, zero) = (it.operand(0)?, self.word(0));
        match it.one_of(&[Init, Inval, ExpectTx, CompleteTx, Arrive, ArriveDrop, TestWait, TryWait, PendingCount]) {
            Some(Init) => {
                let count = self.source_at(it, 1, Type::U32)?;
                self.step_barrier(it, first, MbarrierOp::Init, &[], [count, zero])
            }
            Some(Inval) => self.step_barrier(it, first, MbarrierOp::Invalidate, &[], [zero, zero]),
            Some(action @ (ExpectTx | CompleteTx)) => {
                let step = if action == ExpectTx { MbarrierOp::Expect } else { MbarrierOp::Complete };
                let bytes = self.source_at(it, 1, Type::U32)?;
                take_mbarrier_order(it);
                self.step_barrier(it, first, step, &[], [zero, bytes])
            }
            Some(action @ (Arrive | ArriveDrop)) => {
                let (state, one) = (self.result(first, Width::Double)?, self.word(1));
                let amount = it.optional_operand(2).map_or(Ok(one), |amount| self.source(amount, Type::U32))?;
                let amounts = if it.take(ExpectTx) { [one, amount] } else { [amount, zero] };
                let releases = it.one_of(&[Release, Relaxed]) != Some(Relaxed);
                let step = MbarrierOp::Arrive { releases, leaves: action == ArriveDrop, covers_copies: false };
                self.step_barrier(it, it.operand(1)?, step, &[state], amounts)
            }
            Some(action @ (TestWait | TryWait)) => {
                take_mbarrier_order(it);
                if action == TryWait {
                    take_time_limit(it);
                }
                let by_parity = it.take(Parity);
                let awaited = self.source_at(it, 2, if by_parity { Type::U32 } else { Type::B64 })?;
                let (is_over, answer) = (self.result(first, Width::Predicate)?, self.temporary(Width::Word));
                self.step_barrier(it, it.operand(1)?, MbarrierOp::Test { by_parity }, &[answer], [awaited, zero])?;
                self.general(is_over, [answer], |[answer]| answer);
                Ok(())
            }
            Some(PendingCount) => {
                let (count, state) = self.typed_operands(it, Type::U32, [Type::B64])?;
                self.general(count, state, |[state]| crate::exec::pending_count(state));
                Ok(())
            }
            _ => unsupported(),
        }
    }

    pub(super) fn step_barrier(
        &mut self,
        it: &Parts,
        address: &Operand,
        step: MbarrierOp,
        results: &[Reg],
        [first, second]: [Reg; 2],
    ) -> Decoded {
        let (base, transfer) = self.transfer(address, it.space(), Type::B64)?;
        // libcu++ gives `cp.async.mbarrier.arrive` a shared address of 32 bits, and names no space.
        let space = transfer.space.or((base.width == Width::Word).then_some(MemorySpace::Shared));
        let transfer = Transfer { order: Order::Relaxed, scope: Scope::Cluster, space, ..transfer };
        self.emit(Kind::Atomic(transfer, Update::Mbarrier(step)), results, &[base, first, second]);
        Ok(())
    }
}
