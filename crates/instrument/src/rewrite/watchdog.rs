//! Lets the host see and end loops.
//!
//! A loop only counts. When the count wraps, the thread looks at the clock and at whether others have stopped. So a
//! budget is the time that one thread loops.
//!
//! Threads in a loop that only waits add up the time in which they have run ([`abi::STATE_QUIET`]). Every sign of work
//! sets that to zero: the count of another loop wraps, a thread leaves such a loop, or a block starts.

use super::code::{Part, at, unless, when};
use super::function::Rewriter;
use crate::analysis::loops::Loop;
use crate::{SiteKind, abi};
use ptx::{Guard, Instruction, LabelId, RegisterId, Special, Type};

/// A loop of weight 1 wraps its count every 4096 rounds.
const STEP: i64 = 1 << 20;

#[derive(Clone, Copy)]
pub struct Watchdog {
    count: RegisterId,
    /// The tick of the thread's first look at the clock, or zero.
    start: RegisterId,
    stalled: LabelId,
    site: RegisterId,
}

impl Rewriter<'_, '_> {
    /// Goes before the loop's backward branch.
    pub fn watch(&mut self, branch: &Instruction, found: &Loop) {
        self.shared.twin.waits |= found.listens && self.shared.plan.has_listeners && !found.is_counted;
        let tells_progress = self.shared.twin.tells_progress;
        if !tells_progress && (found.is_counted || !(self.shared.options.hang || found.listens)) {
            return;
        }
        let only_waits = tells_progress && found.waits.is_some();
        let Watchdog { count, start, stalled, site } = self.watchdog();
        let (step, cold, resume) = (STEP * i64::from(found.weight), self.code.label(), self.code.label());
        emit!(self.code, "add.u32", count, count, step);
        let has_wrapped = value!(self.code, Pred, "setp.lt.u32", count, step);
        emit!(self.code, if when(has_wrapped); "bra", cold);
        self.code.place(resume);

        let number = self.add_site(branch, SiteKind::Loop { polls: found.polls }, &[]);
        self.in_part(Part::Cold, |it| {
            it.code.place(cold);
            let time = value!(it.code, B64, "mov.u64", Special::Globaltimer);
            let ticks = value!(it.code, B64, "shr.u64", time, 20_i64);
            let now = value!(it.code, B32, "cvt.u32.u64", ticks);
            let is_first_look = value!(it.code, Pred, "setp.eq.u32", start, 0_i64);
            emit!(it.code, "selp.b32", start, now, start, is_first_look);
            let state = it.state();
            let elapsed = value!(it.code, B32, "sub.s32", now, start);
            if tells_progress && !only_waits {
                it.tell_progress(None);
            }
            if !only_waits {
                let budget = value!(it.code, B32, "ld.global.u32", at(state, abi::STATE_BUDGET));
                let limit = value!(it.code, B32, "min.s32", budget, abi::LONG_TICKS);
                let stop = value!(it.code, B32, "ld.volatile.global.u32", at(state, abi::STATE_STOP));
                let is_late = value!(it.code, Pred, "setp.gt.s32", elapsed, limit);
                let must_look = value!(it.code, Pred, "setp.ne.or.u32", stop, 0_i64, is_late);
                emit!(it.code, if unless(must_look); "bra", resume);
            }
            let arguments = operands![it.context(), number, elapsed, i64::from(only_waits)];
            let verdict = it.code.call_for(Type::B32, it.shared.support.look, arguments);
            let must_stop = value!(it.code, Pred, "setp.ne.u32", verdict, 0_i64);
            emit!(it.code, if unless(must_stop); "bra", resume);
            emit!(it.code, "mov.b32", site, number);
            emit!(it.code, "bra", stalled);
        });
    }

    fn watchdog(&mut self) -> Watchdog {
        *self.watchdog.get_or_insert_with(|| {
            let [count, start, site] = [Type::B32; 3].map(|ty| self.code.register(ty));
            Watchdog { count, start, stalled: self.code.label(), site }
        })
    }

    fn tell_progress(&mut self, guard: Option<Guard>) {
        let state = self.state();
        emit!(self.code, if guard; "st.volatile.global.u32", at(state, abi::STATE_QUIET), 0_i64);
    }

    /// The first thread of every sixteenth block tells that blocks are still starting.
    pub fn tell_start(&mut self) {
        if self.original.is_kernel && self.shared.twin.tells_progress {
            self.in_part(Part::Prologue, |it| {
                let block = value!(it.code, B32, "mov.u32", Special::CtaidX);
                let mut bits = value!(it.code, B32, "and.b32", block, 15_i64);
                for axis in [Special::TidX, Special::TidY, Special::TidZ] {
                    let index = value!(it.code, B32, "mov.u32", axis);
                    bits = value!(it.code, B32, "or.b32", bits, index);
                }
                let is_first = value!(it.code, Pred, "setp.eq.u32", bits, 0_i64);
                it.tell_progress(when(is_first));
            });
        }
    }

    /// Goes before a way out of a loop that only waits. A thread that has not waited long says nothing.
    pub fn tell_release(&mut self, leaves: Option<Guard>) {
        if self.shared.twin.tells_progress {
            let start = self.watchdog().start;
            self.only_if(leaves, |it| {
                let has_waited = value!(it.code, Pred, "setp.ne.u32", start, 0_i64);
                it.tell_progress(when(has_waited));
            });
        }
    }

    pub fn finish_watchdog(&mut self) {
        let Some(Watchdog { count, start, stalled, site }) = self.watchdog else { return };
        self.in_part(Part::Prologue, |it| [count, start].map(|register| emit!(it.code, "mov.b32", register, 0_i64)));
        self.in_part(Part::Cold, |it| {
            it.code.place(stalled);
            let context = it.context();
            it.code.call(it.shared.support.stall, None, operands![context, site]);
            emit!(it.code, "exit");
        });
    }
}
