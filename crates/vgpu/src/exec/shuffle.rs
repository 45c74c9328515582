//! Shuffles of whole warps with nothing undefined, which need no exchange.

use super::patterns::{Key, Recall};
use super::warp::shuffle_source;
use super::{Exec, Write};
use crate::code::{Op, PatternId, ShuffleMode, Tag, Value};
use crate::lanes::WARP;
use crate::simd::vectorised_with;

const COST: u64 = 100;
const WARP_COST: u64 = 20;

impl Exec<'_> {
    /// False if nothing was done.
    pub(super) fn shuffle_directly(&mut self, op: &Op, mode: ShuffleMode) -> bool {
        let (&[mask, source, lane, clamp], &[result]) = (&*op.sources, &*op.results) else { return false };
        let [value, named, clamp] = [source, lane, clamp].map(|reg| self.registers.value(reg));
        if self.registers.uniform_mask(mask) != Some(!0)
            || value.union(named).union(clamp).is_undefined()
            || !clamp.is_uniform()
            || !self.registers.taints.is_empty()
            || self.active.0.iter().fold(false, |any, &warp| any | (warp != 0) & (warp != !0))
        {
            return false;
        }
        self.worker_state.cost += COST + WARP_COST * u64::from(self.warps.0.count_ones());
        // Programs take their warp's number from lane 0, and make most of their addresses of it.
        if !value.is_in_lanes() && named.is_uniform() {
            let source_of = |lane: usize| {
                lane / WARP * WARP
                    + shuffle_source(mode, (lane % WARP) as u32, named.base as u32, clamp.base as u32).0 as usize % WARP
            };
            let (key, patterns) = (
                Key { numbers: [named.base, clamp.base, 0], patterns: value.pattern().0.into() },
                &mut self.worker_state.patterns,
            );
            let first = patterns.spread(value.pattern()).offsets()[source_of(0)];
            let pattern = match patterns.recall(self.pc, &key) {
                Recall::Known(pattern) => pattern,
                Recall::Unknown => {
                    let old = patterns.spread(value.pattern()).offsets();
                    let lanes = 0..self.group.lane_count;
                    let offsets: Vec<i32> = lanes.map(|lane| old[source_of(lane)].wrapping_sub(first)).collect();
                    patterns.learn(self.pc, &key, Some(&offsets))
                }
            };
            if pattern != PatternId::LANES {
                self.set(result, Value::new((value.base as u32).wrapping_add_signed(first).into(), Tag::NONE, pattern));
                return true;
            }
        }
        let (patterns, warps) = (&self.worker_state.patterns, self.warps);
        let write = Write::new(&self.active, patterns);
        let from = self.registers.expanded(source, 0, warps, patterns);
        let (named, to) =
            (self.registers.operand_rows(lane, 1, warps, patterns), self.registers.result_rows(result, &write));
        let rows = &mut self.registers.rows[..];
        vectorised_with(
            #[inline(always)]
            move |isa| {
                let mut sources = [0; WARP];
                for (index, warp) in warps.enumerate() {
                    if index == 0 || named.stride != 0 {
                        let named = &rows[named.start + warp * named.stride].0;
                        mode.specialise(
                            #[inline(always)]
                            |mode| {
                                for lane in 0..WARP {
                                    sources[lane] = shuffle_source(mode, lane as u32, named[lane], clamp.base as u32).0
                                }
                            },
                        );
                    }
                    rows[to + warp] = isa.permuted(&rows[from + warp], &sources);
                }
            },
        );
        self.registers.commit(result, Tag::NONE, &write);
        true
    }
}

impl ShuffleMode {
    /// Calls `work` with the mode as a constant, so that its loop can be vectorised.
    #[inline(always)]
    pub(super) fn specialise(self, mut work: impl FnMut(ShuffleMode)) {
        match self {
            ShuffleMode::Up => work(ShuffleMode::Up),
            ShuffleMode::Down => work(ShuffleMode::Down),
            ShuffleMode::Butterfly => work(ShuffleMode::Butterfly),
            ShuffleMode::Index => work(ShuffleMode::Index),
        }
    }
}
