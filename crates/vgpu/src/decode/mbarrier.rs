//! `mbarrier`. The barrier is a word of shared memory that arrivals update with release atomics and that waiters
//! poll with acquire loads, so waiting and ordering need nothing of their own.

use super::builder::Builder;
use super::hints::{take_mbarrier_order, take_time_limit};
use super::parts::Parts;
use super::{Decoded, unsupported};
use crate::code::{Kind, Order, Reg, Scope, Transfer, Update, Width};
use ptx::{Modifier, Operand, Space, Type};

const FIELD_BITS: u32 = 21;
const PHASE_SHIFT: u32 = 3 * FIELD_BITS;

#[derive(Clone, Copy)]
struct Barrier {
    pending: u64,
    expected: u64,
    /// Wraps below zero when bytes come before they are expected.
    pending_bytes: u64,
    phase: u64,
}

impl Barrier {
    fn from_word(word: u64) -> Barrier {
        let [pending, expected, pending_bytes] = [0, 1, 2].map(|index| field(word >> (index * FIELD_BITS)));
        Barrier { pending, expected, pending_bytes, phase: word >> PHASE_SHIFT }
    }

    fn to_word(self) -> u64 {
        let fields = [self.pending_bytes, self.expected, self.pending];
        fields.into_iter().fold(self.phase, |word, value| word << FIELD_BITS | field(value))
    }

    fn after(mut self, step: Step, arrivals: u64, bytes: u64) -> Barrier {
        self.pending = field(self.pending.wrapping_sub(arrivals));
        self.expected = self.expected.wrapping_sub(if step == Step::Leave { arrivals } else { 0 });
        let change = if step == Step::Deliver { bytes.wrapping_neg() } else { bytes };
        self.pending_bytes = field(self.pending_bytes.wrapping_add(change));
        if self.pending == 0 && self.pending_bytes == 0 {
            (self.pending, self.phase) = (self.expected, self.phase ^ 1);
        }
        self
    }
}

fn field(value: u64) -> u64 {
    value & ((1 << FIELD_BITS) - 1)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// Expects the bytes, and arrives.
    Arrive,
    /// Arrives like `Arrive`, and takes no part in later phases.
    Leave,
    /// The bytes have come.
    Deliver,
}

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
                let ((base, transfer), count) =
                    (self.transfer(first, it.space(), Type::B64)?, self.source_at(it, 1, Type::U32)?);
                let word = self.derived(Width::Double, [count], |[count]| {
                    Barrier { pending: count, expected: count, pending_bytes: 0, phase: 0 }.to_word()
                });
                self.emit(Kind::Store(transfer), &[], &[base, word]);
            }
            // Atomic, because `cuda::pipeline` invalidates its barriers with no fence after the last arrivals.
            Some(Inval) => {
                let ((base, transfer), word) =
                    (self.transfer(first, it.space(), Type::B64)?, self.constant(0, Width::Double));
                let transfer = Transfer { order: Order::Relaxed, scope: Scope::Cluster, ..transfer };
                self.emit(Kind::Atomic(transfer, Update::Exchange), &[], &[base, word, word]);
            }
            Some(action @ (ExpectTx | CompleteTx)) => {
                let step = if action == ExpectTx { Step::Arrive } else { Step::Deliver };
                let bytes = self.source_at(it, 1, Type::U32)?;
                take_mbarrier_order(it);
                self.step_barrier(first, it.space(), step, Order::Relaxed, [zero, bytes])?;
            }
            Some(action @ (Arrive | ArriveDrop)) => {
                let (state, one) = (self.result(first, Width::Double)?, self.word(1));
                let amount = it.optional_operand(2).map_or(Ok(one), |amount| self.source(amount, Type::U32))?;
                let amounts = if it.take(ExpectTx) { [one, amount] } else { [amount, zero] };
                let step = if action == Arrive { Step::Arrive } else { Step::Leave };
                let order =
                    if it.one_of(&[Release, Relaxed]) == Some(Relaxed) { Order::Relaxed } else { Order::Release };
                let old = self.step_barrier(it.operand(1)?, it.space(), step, order, amounts)?;
                self.copy(state, old);
            }
            Some(action @ (TestWait | TryWait)) => {
                take_mbarrier_order(it);
                if action == TryWait {
                    take_time_limit(it);
                }
                let (ty, shift) = if it.take(Parity) { (Type::U32, 0) } else { (Type::B64, PHASE_SHIFT) };
                let (is_over, awaited) = (self.result(first, Width::Predicate)?, self.source_at(it, 2, ty)?);
                let ((base, transfer), word) =
                    (self.transfer(it.operand(1)?, it.space(), Type::B64)?, self.temporary(Width::Double));
                self.emit_load(Transfer { order: Order::Acquire, scope: Scope::Cluster, ..transfer }, &[word], base);
                self.general(is_over, [word, awaited], move |[word, awaited]| {
                    (word >> PHASE_SHIFT ^ awaited >> shift) & 1
                });
            }
            Some(PendingCount) => {
                let (count, state) = self.typed_operands(it, Type::U32, [Type::B64])?;
                self.general(count, state, |[state]| Barrier::from_word(state).pending);
            }
            _ => return unsupported(),
        }
        Ok(())
    }

    /// `amounts` are arrivals and bytes. Gives the word as it was before.
    pub(super) fn step_barrier(
        &mut self,
        address: &Operand,
        space: Option<Space>,
        step: Step,
        order: Order,
        amounts: [Reg; 2],
    ) -> Decoded<Reg> {
        let (base, transfer) = self.transfer(address, space, Type::B64)?;
        let [arrivals, bytes] = amounts.map(|amount| self.extended(amount, Type::U32, Width::Double));
        let update = move |word, arrivals, bytes| Barrier::from_word(word).after(step, arrivals, bytes).to_word();
        let (old, transfer) = (self.temporary(Width::Double), Transfer { order, scope: Scope::Cluster, ..transfer });
        self.emit(Kind::Atomic(transfer, Update::Other(Box::new(update))), &[old], &[base, arrivals, bytes]);
        Ok(old)
    }

    /// Tells the barrier at operand `index`, if the instruction has one, that the bytes have come.
    pub(super) fn deliver(&mut self, it: &Parts, index: usize, bytes: Reg) -> Decoded {
        if !it.take(Modifier::MbarrierCompleteTxBytes) {
            return Ok(());
        }
        let none = self.word(0);
        self.step_barrier(it.operand(index)?, it.space(), Step::Deliver, Order::Release, [none, bytes]).map(drop)
    }
}
