//! Brings together the lanes that a warp operation names, wherever they are.

use super::Context;
use super::group::{Group, Path, Status};
use crate::code::{Kind, Op, Program, WarpOp};
use crate::exec::SlowPath;
use crate::exec::warp::Exchange;
use crate::lanes::{Bits, GROUP_LANES, Lanes, WARP};
use crate::observer::Violation;

fn warp_op<'a>(program: &'a Program, path: &Path) -> Option<(&'a Op, &'a WarpOp)> {
    let op = &program.ops[path.pc as usize];
    if let (Kind::Warp(kind), Status::AtWarpOp) = (&op.kind, path.status) { Some((op, kind)) } else { None }
}

fn can_meet(a: &WarpOp, b: &WarpOp) -> bool {
    match (a, b) {
        (WarpOp::Sync, WarpOp::Sync) => true,
        (WarpOp::Shuffle(a), WarpOp::Shuffle(b)) => a == b,
        (WarpOp::Combine { name: a, .. }, WarpOp::Combine { name: b, .. }) => a == b,
        (WarpOp::Deal(a), WarpOp::Deal(b)) => a == b,
        (WarpOp::Product(a), WarpOp::Product(b)) => a == b,
        _ => false,
    }
}

impl Group {
    pub(super) fn arrive_at_warp_op(&mut self, context: &mut Context<'_>, path: Path, op: &Op, kind: &WarpOp) {
        let mask = op.sources[0];
        let mut exec = self.exec(context, &path);
        let uniform_mask = exec.registers.uniform_mask(mask);
        let strangers = match uniform_mask {
            Some(mask) => path.lanes & !Lanes([mask; _]),
            None => path.lanes.filter(|lane| exec.lane(mask, lane) >> (lane % WARP) & 1 == 0),
        };
        if let Some(first) = strangers.first() {
            exec.report(strangers, &Violation::CallerNotInMask { mask: exec.lane(mask, first) as u32 });
        }
        self.paths.push(Path { status: Status::AtWarpOp, ..path });
        if self.state.awaits_no_other(kind, path.lanes, uniform_mask.unwrap_or(!0)) {
            self.meet(context, path.lanes);
        } else {
            context.worker_state.slow_paths.note(SlowPath::Meeting);
            self.may_meet = true;
        }
    }

    /// The lanes that wait at an operation like `kind`, and each one's mask.
    fn waiting_for(&self, context: &Context<'_>, kind: &WarpOp) -> (Lanes, [u32; GROUP_LANES]) {
        let (mut waiting, mut masks) = (Lanes::NONE, [0; GROUP_LANES]);
        for path in &self.paths {
            if let Some((op, other)) = warp_op(&context.launch.program, path)
                && can_meet(kind, other)
            {
                waiting |= path.lanes;
                for lane in path.lanes.iter() {
                    masks[lane] =
                        self.registers[path.frame].lane(op.sources[0], lane, &context.worker_state.patterns) as u32;
                }
            }
        }
        (waiting, masks)
    }

    /// Carries out one operation whose lanes are all there. False if there is none.
    pub(super) fn hold_meetings(&mut self, context: &mut Context<'_>) -> bool {
        let program = &*context.launch.program;
        for index in 0..self.paths.len() {
            let Some((_, kind)) = warp_op(program, &self.paths[index]) else { continue };
            let (waiting, masks) = self.waiting_for(context, kind);
            let mut complete = Lanes::NONE;
            for warp in waiting.warps() {
                let (masks, mut rest) = (&masks[warp * WARP..][..WARP], waiting.0[warp]);
                while let Some(first) = Bits(rest).next() {
                    let team =
                        Bits(rest).filter(|&lane| masks[lane] == masks[first]).fold(0, |team, lane| team | 1 << lane);
                    // Lanes that came to the very same instruction with another mask will not come again.
                    let together = self
                        .paths
                        .iter()
                        .find(|path| path.lanes.contains(warp * WARP + first))
                        .map_or(0, |path| path.lanes.0[warp]);
                    let missing = masks[first] & self.state.live.0[warp] & !team;
                    let is_waiting_for_us = |lane: usize| together >> lane & 1 != 0 && masks[lane] & team != 0;
                    if Bits(missing).all(is_waiting_for_us) {
                        complete.0[warp] |= team;
                    }
                    rest &= !team;
                }
            }
            if kind.spans_warp_group() {
                complete &= !(self.state.live & !complete).whole_warp_groups();
            }
            if !complete.is_empty() {
                if self.paths.iter().all(|path| path.lanes != complete) {
                    self.state.spin.note_write();
                }
                self.meet(context, complete);
                self.may_meet = true;
                return true;
            }
        }
        false
    }

    /// When nothing else can run: reports a warp operation that waits in vain, and lets it go ahead.
    pub(super) fn force_meeting(&mut self, context: &mut Context<'_>) -> bool {
        let program = &*context.launch.program;
        let waiting = self.paths.iter().filter_map(|path| Some((*path, warp_op(program, path)?)));
        let Some((mut path, (op, kind))) = waiting.min_by_key(|(path, _)| path.pc) else { return false };
        let first = path.lanes.first().unwrap_or(0);
        let mask = self.registers[path.frame].lane(op.sources[0], first, &context.worker_state.patterns) as u32;
        let mut named = Lanes::in_warp(first / WARP, mask);
        if kind.spans_warp_group() {
            named = named.whole_warp_groups();
            path.lanes = self.waiting_for(context, kind).0 & named;
        }
        let missing = named & self.state.live & !path.lanes;
        let missing_at =
            self.paths.iter().find(|other| !(other.lanes & missing).is_empty()).map(|other| match other.status {
                Status::AtBarrier { site, .. } => site,
                _ => self.site(other),
            });
        let missing = missing.0[missing.first().unwrap_or(first) / WARP];
        let violation = Violation::LanesNeverArrive { mask, missing, missing_at };
        context.observer.violation(self.site(&path), &self.state.threads(path.lanes), &violation, false);
        self.state.spin.note_write();
        self.meet(context, path.lanes);
        self.may_meet = true;
        true
    }

    /// Carries out the operation at which all of `lanes` wait.
    fn meet(&mut self, context: &mut Context<'_>, lanes: Lanes) {
        let program = &*context.launch.program;
        let part =
            |path: &Path| Some(Path { lanes: path.lanes & lanes, ..*path }).filter(|part| !part.lanes.is_empty());
        let Some((first, (op, kind))) =
            self.paths.iter().find_map(part).and_then(|path| Some((path, warp_op(program, &path)?)))
        else {
            return;
        };
        let mut exchange = Exchange::new(context.worker_state, op, lanes);
        for index in 0..self.paths.len() {
            if let Some(part) = part(&self.paths[index]) {
                self.exec(context, &part).offer(&program.ops[part.pc as usize], &mut exchange);
            }
        }
        let mut exec = self.exec(context, &first);
        exec.combine(kind, &mut exchange);
        let killed = exec.killed.unwrap_or_default();
        if kind.orders_accesses() {
            exchange.for_each_team(|team| context.observer.warp_synced(&self.state.threads(team)));
        } else {
            context.observer.warp_exchanged(&self.state.threads(lanes));
        }
        while let Some(index) =
            self.paths.iter().position(|path| matches!(path.status, Status::AtWarpOp) && part(path).is_some())
        {
            let part = self.split_off(index, lanes);
            self.exec(context, &part).accept(&program.ops[part.pc as usize], &exchange);
            self.park(context, part.ready_at(part.pc + 1, part.lanes & !killed));
            if !(part.lanes & killed).is_empty() {
                self.retire(context, part.frame, part.lanes & killed);
            }
        }
        exchange.recycle(context.worker_state);
    }
}
