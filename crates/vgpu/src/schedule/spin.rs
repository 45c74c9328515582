//! Notices when a loop is only waiting, so that others get a turn, and proves it where it can.

use crate::code::Site;
use crate::exec::scramble;

/// A loop that polls but also counts gives way after this many rounds in which the polled values are the same.
const MAX_IDLE_ROUNDS: u32 = 32;
/// One round to learn a loop, one to record its state and one to compare.
const PROBED_ROUNDS: u8 = 3;

/// An atomic or volatile read that changed nothing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Poll {
    pub site: Site,
    /// An index into the worker's objects, or `None` for shared memory.
    pub object: Option<usize>,
    pub position: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Working,
    /// `proven`: the loop's state repeats, so only another thread can end it.
    Waiting {
        proven: bool,
    },
}

#[derive(Default)]
pub(crate) struct SpinDetector {
    /// Digests of what this round of the loop, and the one before, have polled.
    polled: u64,
    last_polled: u64,
    has_polled: bool,
    has_written: bool,
    idle_rounds: u32,
    last_state: Option<u64>,
    probes: u8,
    /// The latest poll of this turn, and the value that it saw.
    pub(super) latest_poll: Option<(Poll, u64)>,
    /// Whether this turn did anything that another thread could notice.
    pub(super) had_effect: bool,
    /// The outermost loop that has gone round: its depth of calls, its start and its closing branch.
    pub(super) outer_loop: Option<(u32, u32, Site)>,
    /// Set during a search for an endless loop.
    pub(super) rounds: Option<Box<super::recurrence::Rounds>>,
}

impl SpinDetector {
    pub fn note_poll(&mut self, poll: Poll, value: u64) {
        self.polled = scramble(self.polled ^ value) ^ poll.position ^ u64::from(poll.site.0) << 40;
        self.has_polled = true;
        self.latest_poll = Some((poll, value));
    }

    /// Also for anything else that makes one round differ from the next outside the registers.
    #[inline]
    pub fn note_write(&mut self) {
        (self.has_written, self.had_effect) = (true, true);
    }

    #[inline]
    pub fn note_loop(&mut self, depth: u32, start: u32, site: Site) {
        if self.outer_loop.is_none_or(|outer| (depth, start) < (outer.0, outer.1)) {
            self.outer_loop = Some((depth, start, site));
        }
    }

    #[inline]
    pub fn wants_attention(&self) -> bool {
        self.may_be_waiting() || self.rounds.is_some()
    }

    #[inline]
    pub(super) fn may_be_waiting(&self) -> bool {
        self.has_polled || self.probes > 0
    }

    #[inline]
    pub(super) fn is_paused(&self) -> bool {
        self.rounds.as_ref().is_some_and(|rounds| rounds.is_paused)
    }

    /// Has the next few rounds judged even if they do not poll.
    pub(super) fn probe(&mut self) {
        self.probes = PROBED_ROUNDS;
    }

    /// Call at the end of a round. `identity` tells loops and their lanes apart; `state` digests their registers.
    pub(super) fn judge(&mut self, identity: u64, state: impl FnOnce() -> u64) -> Verdict {
        let polled = std::mem::take(&mut self.polled) ^ identity;
        let (has_polled, has_written) = (std::mem::take(&mut self.has_polled), std::mem::take(&mut self.has_written));
        let is_probing = self.probes > 0;
        self.probes = self.probes.saturating_sub(1);
        if std::mem::replace(&mut self.last_polled, polled) != polled {
            (self.idle_rounds, self.last_state) = (0, None);
            return Verdict::Working;
        }
        // Digesting registers is costly, so a loop whose state moves is only looked at now and again.
        let state = ((self.idle_rounds < 2 || is_probing) && (has_polled || !has_written)).then(state);
        let repeats = state.is_some() && std::mem::replace(&mut self.last_state, state) == state;
        self.idle_rounds = if repeats { 0 } else { (self.idle_rounds + 1) % MAX_IDLE_ROUNDS };
        if state.is_none() {
            self.last_state = None;
        }
        match repeats && !has_written {
            true => {
                // A loop that does not poll must be looked at again when it is next run.
                self.probes = self.probes.max(u8::from(!has_polled) * PROBED_ROUNDS);
                Verdict::Waiting { proven: true }
            }
            false if has_polled && self.idle_rounds == 0 => Verdict::Waiting { proven: false },
            false => Verdict::Working,
        }
    }
}
