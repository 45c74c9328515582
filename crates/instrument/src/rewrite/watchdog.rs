//! Lets the host see and end loops.
//!
//! A loop only counts. When the count wraps, the thread looks at the clock and at whether others have stopped. So a
//! budget is the time that one thread loops.
//!
//! Threads in a loop that only waits add up the time in which they have run ([`abi::STATE_QUIET`]). Every sign of work
//! sets that to zero: the count of another loop wraps, a thread leaves such a loop after a tick or more, or a block
//! starts. A pipeline waits briefly all the time, so a shorter wait touches no memory of ours.

use super::code::{Part, at, unless, when};
use super::emitter::Emitter;
use crate::analysis::conflicts::memory_of;
use crate::{Memory, SiteKind, abi};
use ptx::{Address, Base, Guard, Instruction, LabelId, Operand, RegisterId, Space, Special, Type};
use ptx_analysis::loops::{Loop, SLEEPING_WEIGHT};
use ptx_analysis::origins::Root;

/// A loop of weight 1 wraps its count every 4096 rounds.
const STEP: i64 = 1 << 20;
/// A loop that sleeps, and has waited for this many ticks, looks in every round. Its rounds may be a tick long.
const LONG_WAIT: i64 = 64;

/// Its registers are made for the first loop that is watched.
#[derive(Default)]
pub struct Watchdog(Option<Registers>);

#[derive(Clone, Copy)]
struct Registers {
    count: RegisterId,
    /// The tick of the thread's first look at the clock, or zero.
    start: RegisterId,
    /// The count of the loops that only wait. With their own, they never take another loop's turn to tell of work.
    waits: RegisterId,
    /// The tick at which the thread first looked in its present wait, or zero.
    waiting_since: RegisterId,
    stalled: LabelId,
    site: RegisterId,
    /// The generic addresses of the mbarrier that the stalled loop waits on, and of its variable.
    mbarrier: [RegisterId; 2],
}

impl Watchdog {
    /// Goes before the loop's backward branch.
    pub fn watch(&mut self, out: &mut Emitter<'_, '_>, branch: &Instruction, found: &Loop) {
        out.shared.instrumented.waits |= found.reads_flags && out.shared.plan.has_acquires && !found.is_counted;
        let tells_progress = out.shared.instrumented.tells_progress;
        if !tells_progress && (found.is_counted || !(out.shared.options.hang || found.reads_flags)) {
            return;
        }
        let only_waits = tells_progress && found.waits.is_some();
        let Registers { count, start, waits, waiting_since, stalled, site, mbarrier } = self.registers(out);
        // The round that ends a wait is no part of it.
        let (count, repeats) = if only_waits { (waits, branch.guard) } else { (count, None) };
        let (step, cold, resume) = (STEP * i64::from(found.weight), out.code.label(), out.code.label());
        emit!(out.code, if repeats; "add.u32", count, count, step);
        match &*branch.operands {
            // The usual round then has only one branch.
            &[Operand::Label(head)] if !only_waits => {
                let goes_on = value!(out.code, Pred, "setp.ge.u32", count, step);
                let goes_on = out.and_guard(goes_on, branch.guard);
                emit!(out.code, if when(goes_on); "bra", head);
                emit!(out.code, if branch.guard; "bra", cold);
            }
            _ => {
                let has_wrapped = value!(out.code, Pred, "setp.lt.u32", count, step);
                let has_wrapped = out.and_guard(has_wrapped, repeats);
                emit!(out.code, if when(has_wrapped); "bra", cold);
            }
        }
        out.code.place(resume);

        let number = out.add_site(branch, SiteKind::Loop { polls: found.polls }, &[]);
        let test = found.mbarrier_test.filter(|_| out.shared.plan.probes_mbarriers).and_then(|position| {
            let test = out.original.body.as_ref()?[position].instruction()?;
            Some((test.addresses().next()?, test.space()))
        });
        out.in_part(Part::Cold, |out| {
            out.code.place(cold);
            let now = ticks(out);
            let is_first_look = value!(out.code, Pred, "setp.eq.u32", start, 0_i64);
            emit!(out.code, "selp.b32", start, now, start, is_first_look);
            let elapsed = value!(out.code, B32, "sub.s32", now, start);
            if tells_progress && !only_waits {
                self.tell_progress(out, None);
            }
            if !only_waits {
                let reason = out.code.call_for(Type::B32, out.shared.support.must_look, operands![elapsed]);
                let must_look = value!(out.code, Pred, "setp.ne.u32", reason, 0_i64);
                emit!(out.code, if unless(must_look); "bra", resume);
            }
            if only_waits {
                let is_first_look = value!(out.code, Pred, "setp.eq.u32", waiting_since, 0_i64);
                emit!(out.code, "selp.b32", waiting_since, now, waiting_since, is_first_look);
                let waited = value!(out.code, B32, "sub.s32", now, waiting_since);
                let is_brief = value!(out.code, Pred, "setp.eq.u32", waited, 0_i64);
                emit!(out.code, if when(is_brief); "bra", resume);
                if found.weight == SLEEPING_WEIGHT {
                    let is_long = value!(out.code, Pred, "setp.gt.s32", waited, LONG_WAIT);
                    emit!(out.code, if when(is_long); "mov.b32", count, -step);
                }
            }
            let arguments = operands![out.context(), number, elapsed, i64::from(only_waits)];
            let verdict = out.code.call_for(Type::B32, out.shared.support.look, arguments);
            let must_stop = value!(out.code, Pred, "setp.ne.u32", verdict, 0_i64);
            emit!(out.code, if unless(must_stop); "bra", resume);
            emit!(out.code, "mov.b32", site, number);
            let addresses = match test {
                Some((address, space)) => locate_mbarrier(out, branch, address, space).map(Operand::Register),
                None => [Operand::Int(0), Operand::Int(0)],
            };
            if out.shared.plan.probes_mbarriers {
                for (register, address) in mbarrier.into_iter().zip(addresses) {
                    emit!(out.code, "mov.b64", register, address);
                }
            }
            emit!(out.code, "bra", stalled);
        });
    }

    fn registers(&mut self, out: &mut Emitter<'_, '_>) -> Registers {
        *self.0.get_or_insert_with(|| {
            let [count, start, waits, waiting_since, site] = [Type::B32; 5].map(|ty| out.code.register(ty));
            let mbarrier = [Type::B64; 2].map(|ty| out.code.register(ty));
            Registers { count, start, waits, waiting_since, stalled: out.code.label(), site, mbarrier }
        })
    }

    fn tell_progress(&mut self, out: &mut Emitter<'_, '_>, guard: Option<Guard>) {
        let state = out.state();
        emit!(out.code, if guard; "st.volatile.global.u32", at(state, abi::STATE_QUIET), 0_i64);
    }

    /// The first thread of every sixteenth block tells that blocks are still starting.
    pub fn tell_start(&mut self, out: &mut Emitter<'_, '_>) {
        if out.original.is_kernel && out.shared.instrumented.tells_progress {
            out.in_part(Part::Prologue, |out| {
                let block = value!(out.code, B32, "mov.u32", Special::CtaidX);
                let mut bits = value!(out.code, B32, "and.b32", block, 15_i64);
                for axis in [Special::TidX, Special::TidY, Special::TidZ] {
                    let index = value!(out.code, B32, "mov.u32", axis);
                    bits = value!(out.code, B32, "or.b32", bits, index);
                }
                let is_first = value!(out.code, Pred, "setp.eq.u32", bits, 0_i64);
                self.tell_progress(out, when(is_first));
            });
        }
    }

    /// Goes before a way out of a loop that only waits. A thread that has not waited long says nothing.
    pub fn tell_release(&mut self, out: &mut Emitter<'_, '_>, leaves: Option<Guard>) {
        if out.shared.instrumented.tells_progress {
            let waiting_since = self.registers(out).waiting_since;
            let has_looked = value!(out.code, Pred, "setp.ne.u32", waiting_since, 0_i64);
            let has_looked = out.and_guard(has_looked, leaves);
            out.out_of_line(when(has_looked), |out| {
                let has_waited = value!(out.code, Pred, "setp.ne.u32", ticks(out), waiting_since);
                self.tell_progress(out, when(has_waited));
                emit!(out.code, "mov.b32", waiting_since, 0_i64);
            });
        }
    }

    pub fn finish(&mut self, out: &mut Emitter<'_, '_>) {
        let Some(Registers { count, start, waits, waiting_since, stalled, site, mbarrier: [barrier, origin] }) = self.0
        else {
            return;
        };
        out.in_part(Part::Prologue, |out| {
            [count, start, waits, waiting_since].map(|register| emit!(out.code, "mov.b32", register, 0_i64))
        });
        out.in_part(Part::Cold, |out| {
            out.code.place(stalled);
            let context = out.context();
            match out.shared.support.stall_and_probe {
                Some(stall) => out.code.call(stall, None, operands![context, site, barrier, origin]),
                None => out.code.call(out.shared.support.stall, None, operands![context, site]),
            }
            emit!(out.code, "exit");
        });
    }
}

/// The time, in ticks of 2^20 ns.
fn ticks(out: &mut Emitter<'_, '_>) -> RegisterId {
    let time = value!(out.code, B64, "mov.u64", Special::Globaltimer);
    let ticks = value!(out.code, B64, "shr.u64", time, 20_i64);
    value!(out.code, B32, "cvt.u32.u64", ticks)
}

/// Adds the site of the loop's probe, and gives the values for [`Registers::mbarrier`].
fn locate_mbarrier(
    out: &mut Emitter<'_, '_>,
    branch: &Instruction,
    address: Address,
    space: Option<Space>,
) -> [RegisterId; 2] {
    let root = out.origins.provenance(address.base).root;
    let memory = memory_of(out.shared.module, out.original, root, Some(Space::Shared)).unwrap_or(Memory::AnyShared);
    let start = match root {
        Some(Root::Variable(symbol)) if memory != Memory::AnyShared => Base::Symbol(symbol),
        // In a cluster, the bits from 24 up tell the block.
        _ => {
            let dynamic = out.base(Base::Symbol(out.shared.support.dynamic_shared), true);
            Base::Register(value!(out.code, B32, "and.b32", dynamic, 0xff00_0000_i64))
        }
    };
    out.add_site(branch, SiteKind::Probe(memory), &[]);
    let origin = out.generic_address(Address { base: start, offset: 0 }, Some(Space::Shared), 0);
    [out.generic_address(address, space, 0), origin]
}
