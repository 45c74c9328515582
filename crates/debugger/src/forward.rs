//! Runs a launch until something stops it: a step's end, a breakpoint, a watchpoint, a finding or the user.

use crate::session::Session;
use crate::stack::{Depth, Level};
use inspect::protocol::{Cause, Motion};
use inspect::{Evaluator, Expr, Result, Symbols, lines};
use vgpu::Progress;
use vgpu::debug::{Halt, Point, Position, Thread, Traps};

/// How many instructions run between two looks for Ctrl-C.
pub(crate) const POLL_INTERVAL: u64 = 1 << 14;
/// How long a hung launch goes on after `continue`, for its breakpoints, or for the user's change to end it.
const GRACE: u64 = 1 << 16;
const GRACE_AFTER_CHANGE: u64 = 1 << 22;

/// A step that is under way.
pub(crate) struct Plan {
    pub thread: Thread,
    pub motion: Motion,
    pub start: Level,
    /// Whether the thread has any frame of the user's, so that libraries are to be stepped over.
    skips_libraries: bool,
    goals: Vec<Point>,
}

/// A line, in a frame. Code without lines is stepped by instruction.
pub(crate) type Line = (Depth, Option<ptx::FileId>, u32);

pub(crate) fn line_of(level: &Level) -> Line {
    (level.depth, level.frame.file, if level.frame.file.is_some() { level.frame.line } else { level.point.statement })
}

impl Plan {
    /// The line that counts for this step when the thread is at `at`. A call that is stepped over has none.
    pub fn line_at(&self, symbols: &Symbols, at: &Position) -> Option<Line> {
        let enters = self.motion == Motion::Step;
        let code = &symbols.module[at.point.function];
        if !enters && at.depth > self.start.depth.0 || !lines::is_statement(code, at.point.statement) {
            return None;
        }
        let mut levels = Level::all_at(symbols, at.point, at.depth).filter(|it| enters || it.depth <= self.start.depth);
        levels.find(|level| !self.skips_libraries || level.is_users(symbols)).map(|level| line_of(&level))
    }

    pub fn has_left(&self, symbols: &Symbols, at: &Position) -> bool {
        let depth = || Level::all_at(symbols, at.point, at.depth).next().map_or((0, 0), |level| level.depth);
        at.depth <= self.start.depth.0 && depth() < self.start.depth
    }

    fn ends_at(&self, symbols: &Symbols, at: &Position) -> bool {
        let new_line = || self.line_at(symbols, at).filter(|&line| line != line_of(&self.start));
        match self.motion {
            Motion::Continue | Motion::StepInstruction => true,
            Motion::NextInstruction => at.depth <= self.start.depth.0,
            Motion::Step | Motion::Next => new_line().is_some(),
            Motion::Onward => {
                new_line().is_some_and(|(depth, _, line)| depth < self.start.depth || line > self.start.frame.line)
            }
            Motion::Finish(_) => self.has_left(symbols, at),
            Motion::Until(_) => self.goals.contains(&at.point) || self.has_left(symbols, at),
        }
    }
}

impl Session<'_> {
    pub fn plan(&mut self, motion: Motion) -> Result<Plan> {
        let thread = self.focus()?;
        let (levels, own) = (self.levels(thread), self.own_level(thread).ok_or("The thread has exited.")?);
        let skips_libraries = own.is_users(self.symbols);
        let start = match motion {
            Motion::Finish(frame) if frame + 1 >= levels.len() => {
                return Err("\"finish\" not meaningful in the outermost frame.".into());
            }
            Motion::Finish(frame) => levels[frame].clone(),
            Motion::NextInstruction => levels[0].clone(),
            _ => own,
        };
        let sites = if let Motion::Until(spot) = &motion { Some(self.symbols.sites(spot)) } else { None };
        if sites.as_ref().is_some_and(Vec::is_empty) {
            return Err("This kernel's module has no code there.".into());
        }
        let goals =
            sites.iter().flatten().map(|site| Point { function: site.function, statement: site.statement }).collect();
        Ok(Plan { thread, motion, start, skips_libraries, goals })
    }

    /// Why the launch has stopped, or else how it has come to rest.
    pub fn forward(&mut self) -> std::result::Result<Vec<Cause>, Progress> {
        if self.timeline.has_ended() {
            return Err(Progress::Finished);
        }
        let (began, mut next_poll) = (self.timeline.now(), 0);
        let grace = if self.timeline.edits() > 0 { GRACE_AFTER_CHANGE } else { GRACE };
        self.state.placements.stops_at_entry |= std::mem::take(&mut self.agent.steps_into_launch);
        self.agent.watches.forget_values();
        let mut traps = Traps::default();
        loop {
            let now = self.timeline.now();
            if now >= next_poll {
                self.agent.poll();
                (traps, next_poll) = (self.prepare_traps(), now + POLL_INTERVAL);
            }
            let is_urgent = self.state.plan.is_some()
                || self.agent.is_interrupted
                || self.agent.watches.is_pending()
                || !self.timeline.notes.is_empty();
            let until = if is_urgent { now + 1 } else { self.state.problems.next_time(now).min(next_poll) };
            let was_stalled = self.timeline.stalled_at.is_some();
            let halt = self.timeline.advance(until, traps);
            if let Halt::Access(kind) = halt {
                self.note_access(kind);
                continue;
            }
            if let Some(causes) = self.findings(began) {
                return Ok(causes);
            }
            // Of the two, a watchpoint's thread gets the focus.
            let mut causes = self.breakpoint_hits(true);
            causes.splice(..0, self.watch_hits(true).into_iter().map(|(_, hit)| Cause::Watchpoint(hit)));
            causes.extend(self.step_end(halt).filter(|_| causes.is_empty()));
            match halt {
                Halt::Stalled if !was_stalled || self.state.plan.is_some() => causes.extend(self.stall()),
                Halt::Instruction if self.agent.is_interrupted && causes.is_empty() => {
                    self.state.focus = self.state.plan.as_ref().map(|plan| plan.thread);
                    causes.push(Cause::Interrupted);
                }
                _ => {}
            }
            let is_overdue = self.timeline.stalled_at.is_some_and(|time| now > time.max(began) + grace);
            match halt {
                _ if !causes.is_empty() => return Ok(causes),
                Halt::Rest(progress) => return Err(progress),
                _ if halt == Halt::Stalled || is_overdue => return Err(Progress::Finished),
                _ => {}
            }
        }
    }

    fn step_end(&mut self, halt: Halt) -> Option<Cause> {
        let plan = self.state.plan.as_ref()?;
        let (thread, scene) = (plan.thread, self.timeline.scene());
        if halt == Halt::Rest(Progress::Finished) {
            return Some(Cause::LaunchEnded);
        }
        let running = scene.running()?;
        if !running.threads.contains(thread) {
            let is_shown =
                || lines::is_statement(&self.symbols.module[running.point.function], running.point.statement);
            if scene.position(thread).is_none() && is_shown() {
                return Some(Cause::ThreadExited(self.thread_id(thread)));
            }
            return None;
        }
        if !plan.ends_at(self.symbols, &running) {
            return None;
        }
        let Motion::Finish(_) = plan.motion else { return Some(Cause::Stepped) };
        let ty = self.symbols.return_type(plan.start.point.function).filter(|_| plan.start.depth.1 == 0);
        Some(Cause::Finished(self.timeline.view(Some((thread, 0)), |view| {
            let value = Expr::from_bytes(ty?, &view.frame.as_ref()?.0.returned(thread.lane())?);
            self.agent.history.set("_retval", value.clone());
            Evaluator { target: view, history: &mut self.agent.history }.printed(&value, thread.lane(), None).ok()
        })))
    }

    /// Brings breakpoints and watchpoints up to date with the stop settings.
    pub fn prepare_traps(&mut self) -> Traps {
        self.place_breakpoints();
        Traps { points: true, ..self.prepare_watches() }
    }
}
