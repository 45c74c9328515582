//! Lets lanes part and meet again without the scheduler, for as long as none of them needs it. The order is the
//! scheduler's own: the earliest lanes run first.

use super::{Exec, PATH_COST, rows_cost};
use crate::code::DecodeMode;
use crate::lanes::Lanes;

/// Lanes that wait for the running ones, in the same call.
#[derive(Clone, Copy)]
pub(crate) struct Waiting {
    pub lanes: Lanes,
    pub pc: u32,
}

impl Exec<'_> {
    /// Where the running lanes must next look around.
    #[inline]
    pub(super) fn next_waiting(&self) -> u32 {
        self.group.waiting.last().map_or(u32::MAX, |waiting| waiting.pc)
    }

    #[inline]
    pub(super) fn may_bypass_scheduler(&self) -> bool {
        self.launch.has_fast_paths()
            && self.group.undecided.is_empty()
            && self.launch.program.decode_mode != DecodeMode::Stepped
    }

    /// Goes on with `lanes`, while the rest wait at `rest_to`.
    #[inline(never)]
    pub(super) fn part(&mut self, lanes: Lanes, rest_to: u32) {
        if self.group.waiting.is_empty() {
            self.registers.keep_protection();
        }
        self.wait(self.active ^ lanes, rest_to);
        self.protect_for(rest_to);
        self.activate(lanes);
    }

    /// Call when the running lanes have reached or passed [`Self::next_waiting`].
    #[inline(never)]
    pub(super) fn rejoin(&mut self) {
        let Waiting { mut lanes, pc } = self.group.waiting.pop().expect("some lanes wait");
        if pc == self.pc {
            lanes |= self.active;
        } else {
            self.wait(self.active, self.pc);
        }
        self.registers.restore_protection();
        for index in 0..self.group.waiting.len() {
            self.protect_for(self.group.waiting[index].pc);
        }
        self.pc = pc;
        self.activate(lanes);
    }

    #[inline(always)]
    fn wait(&mut self, lanes: Lanes, pc: u32) {
        let waiting = &mut self.group.waiting;
        // The earliest come last.
        match waiting.iter().rposition(|other| other.pc >= pc) {
            Some(index) if waiting[index].pc == pc => waiting[index].lanes |= lanes,
            index => match index.map_or(0, |index| index + 1) {
                place if place == waiting.len() => waiting.push(Waiting { lanes, pc }),
                place => waiting.insert(place, Waiting { lanes, pc }),
            },
        }
    }

    #[inline(always)]
    fn protect_for(&mut self, pc: u32) {
        self.registers.protect(self.launch.program.live_from(pc));
    }

    #[inline(always)]
    fn activate(&mut self, lanes: Lanes) {
        (self.active, self.warps, self.first_lane) = (lanes, lanes.warps(), lanes.first().unwrap_or(0));
        self.rows_cost = rows_cost(self.warps);
        self.worker_state.cost += PATH_COST;
    }
}
