//! Tells a long loop from an endless one: a loop whose counter steadily nears its bound will end.

use super::group::Group;
use crate::code::{Kind, Nature, Op, Program, Reg, Site};
use crate::exec::Patterns;

/// How far before a branch its comparison is looked for.
const COMPARISON_REACH: usize = 16;
/// A loop that would need more than this many times as long as it has been watched is as good as endless.
const LONGEST_WAIT: u64 = 400;

/// How far the counter of the outermost running loop has been from its bound.
#[derive(Clone, Copy, Debug)]
pub(super) struct Trend {
    closing_branch: Site,
    first: u64,
    last: u64,
    is_steady: bool,
}

impl Trend {
    pub fn will_end(&self) -> bool {
        self.is_steady && self.last < self.first && self.last / (self.first - self.last) <= LONGEST_WAIT
    }
}

/// The operands of the integer comparison that decides whether the loop in `ops` goes on.
fn counter_and_bound(ops: &[Op]) -> Option<[Reg; 2]> {
    let is_branch = |op: &Op| matches!(op.kind, Kind::Branch { .. });
    // An optimised loop tests at its end, and any other at its start.
    let branch = if is_branch(ops.last()?) { ops.len() - 1 } else { ops.iter().position(is_branch)? };
    let mut condition = ops[branch].sources[0].slot;
    for op in ops[..branch].iter().rev().take(COMPARISON_REACH) {
        match op.kind {
            _ if op.results.iter().all(|result| result.slot != condition) => {}
            Kind::Compute(Nature::Equality | Nature::Order { .. }, _) => return Some([op.sources[0], op.sources[1]]),
            Kind::Logic(_) | Kind::Copy => condition = op.sources[0].slot,
            _ => return None,
        }
    }
    None
}

impl Group {
    /// Call at the end of a turn.
    pub(super) fn follow_trend(&mut self, program: &Program, patterns: &Patterns) {
        let Some((depth, start, closing_branch)) = self.state.pace.outer_loop else { return };
        let end = program.position(closing_branch);
        let gap = || {
            let [counter, bound] = counter_and_bound(program.ops.get(start as usize..=end as usize)?)?;
            self.paths.iter().find_map(|path| {
                let mut calls =
                    std::iter::successors(Some((path.frame, path.pc)), |&(frame, _)| self.frames[frame].caller);
                let (frame, _) =
                    calls.find(|&(frame, pc)| self.frames[frame].depth == depth && (start..=end).contains(&pc))?;
                let lane = path.lanes.first()?;
                let [counter_value, bound_value] =
                    [counter, bound].map(|reg| self.registers[frame].lane(reg, lane, patterns));
                let gaps = [counter_value.wrapping_sub(bound_value), bound_value.wrapping_sub(counter_value)];
                gaps.into_iter().map(|gap| gap & counter.width.mask()).min()
            })
        };
        let Some(gap) = gap() else { return };
        let fresh = Trend { closing_branch, first: gap, last: gap, is_steady: true };
        let trend = self.state.pace.trend.filter(|trend| trend.closing_branch == closing_branch).unwrap_or(fresh);
        self.state.pace.trend = Some(Trend { last: gap, is_steady: trend.is_steady && gap <= trend.last, ..trend });
    }
}
