//! Breakpoints on code. A condition is evaluated for all lanes that come to it together.

use crate::session::Session;
use crate::stack::Level;
use inspect::lines::Site;
use inspect::protocol::{Cause, Notice, Spot, Trigger};
use inspect::{Evaluator, Expr, Result};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use std::sync::Arc;
use vgpu::Lanes;
use vgpu::debug::{Point, Position};

/// The sites of each breakpoint in each module. They are cached, since a program may launch a million times.
pub(crate) type Sites = FxHashMap<(u32, usize), Arc<[Site]>>;

#[derive(Default)]
pub(crate) struct Placements {
    /// The version of the stop settings that these placements were made from.
    version: u64,
    by_point: FxHashMap<Point, Vec<Placement>>,
    /// A step has led into this launch.
    pub stops_at_entry: bool,
    /// When each breakpoint on launches was hit in this one. One that is set midway is for the next.
    launch_hits: FxHashMap<u32, Option<u64>>,
}

struct Placement {
    id: u32,
    line: u32,
    is_once_a_launch: bool,
    ignored_hits: u64,
    condition: Option<String>,
    /// Parsed at the first hit, when there is a thread to ask for addresses.
    parsed: Option<Result<Expr>>,
}

fn point(site: &Site) -> Point {
    Point { function: site.function, statement: site.statement }
}

/// Sorted numbers, as ranges.
pub(crate) fn folded(numbers: impl Iterator<Item = u32>) -> Vec<Range<u32>> {
    let mut ranges: Vec<Range<u32>> = Vec::new();
    for number in numbers {
        match ranges.last_mut() {
            Some(last) if last.end == number => last.end += 1,
            _ => ranges.push(number..number + 1),
        }
    }
    ranges
}

impl Session<'_> {
    pub fn entry_point(&self) -> Point {
        let kernel = self.timeline.kernel();
        Point { function: kernel.id(), statement: inspect::lines::after_prologue(kernel.function()) }
    }

    pub fn place_breakpoints(&mut self) {
        let (entry, agent, symbols) = (self.entry_point(), &mut *self.agent, self.symbols);
        let placements = &mut self.state.placements;
        if std::mem::replace(&mut placements.version, agent.settings_version) == agent.settings_version
            && !placements.stops_at_entry
        {
            return;
        }
        placements.by_point.clear();
        for breakpoint in agent.stop_settings.breakpoints.iter().filter(|breakpoint| breakpoint.is_enabled) {
            let (id, Trigger::At(spot)) = (breakpoint.id, &breakpoint.trigger) else { continue };
            let find = || {
                let sites: Arc<[Site]> = symbols.sites(spot).into();
                if let Some(first) = sites.first() {
                    let level = level_on_line(symbols, point(first), first.line);
                    agent.link.send(&Notice::Placed { id, place: level.describe(symbols) });
                }
                sites
            };
            let sites = agent.sites.entry((id, Arc::as_ptr(&symbols.module).addr())).or_insert_with(find);
            let is_once_a_launch = *spot == Spot::Launch;
            let mut places: Vec<_> = sites.iter().map(|site| (point(site), site.line)).collect();
            if is_once_a_launch {
                placements.launch_hits.entry(id).or_insert(if self.timeline.now() > 0 { Some(0) } else { None });
                places.push((entry, 0));
            }
            for (point, line) in places {
                let (condition, ignored_hits) = (breakpoint.condition.clone(), breakpoint.ignored_hits);
                let placed = placements.by_point.entry(point).or_default();
                if placed.last().is_none_or(|other| other.id != id) {
                    placed.push(Placement { id, line, is_once_a_launch, ignored_hits, condition, parsed: None });
                }
            }
        }
        let mut points: FxHashSet<Point> = placements.by_point.keys().copied().collect();
        if placements.stops_at_entry {
            points.insert(entry);
        }
        self.timeline.arm(points);
    }

    /// Puts the focus on a thread that has hit one. During a step, only the stepping thread can.
    pub fn breakpoint_hits(&mut self, are_counted: bool) -> Vec<Cause> {
        let Some(running) = self.timeline.scene().running() else { return Vec::new() };
        let (now, mut causes) = (self.timeline.now(), Vec::new());
        if self.state.placements.stops_at_entry && running.point == self.entry_point() {
            (self.state.placements.stops_at_entry, self.state.focus) = (false, None);
            causes.push(Cause::Stepped);
        }
        let (placements, stepping) = (&mut self.state.placements, self.state.plan.as_ref().map(|plan| plan.thread));
        let Some(placed) = placements.by_point.get_mut(&running.point) else { return causes };
        let count = running.threads.lanes.count() as usize;
        let all: Vec<usize> = match stepping {
            Some(thread) if running.threads.contains(thread) => vec![thread.lane()],
            Some(_) => return causes,
            None if running.threads.lanes == Lanes::first_n(count) => (0..count).collect(),
            None => running.threads.lanes.iter().collect(),
        };
        for placement in placed {
            let id = placement.id;
            if placements.launch_hits.get(&id).is_some_and(|&time| time.is_some_and(|time| time != now)) {
                continue;
            }
            let evaluate = |view: &mut crate::view::View<'_>| {
                placement.holds_in(
                    &all,
                    &running,
                    self.symbols,
                    &mut Evaluator { target: view, history: &mut self.agent.history },
                )
            };
            let (first, cause) = match self.timeline.view(Some((running.threads.thread(all[0]), 0)), evaluate) {
                Ok(lanes) if lanes.is_empty() => continue,
                Ok(lanes) => {
                    let hits = self.agent.hits.entry(id).or_default();
                    *hits += u64::from(are_counted);
                    if placement.is_once_a_launch {
                        placements.launch_hits.insert(id, Some(now));
                    }
                    if are_counted && *hits <= placement.ignored_hits {
                        continue;
                    }
                    // A thread that the user follows round a loop keeps the focus.
                    let kept = lanes.iter().find(|&&lane| Some(running.threads.thread(lane)) == self.state.focus);
                    let threads = folded(lanes.iter().map(|&lane| running.threads.thread(lane).thread));
                    (*kept.unwrap_or(&lanes[0]), Cause::Breakpoint { id, threads })
                }
                Err((lane, error)) => (lane, Cause::BadCondition { id, message: error.to_string() }),
            };
            if causes.is_empty() {
                self.state.focus = Some(running.threads.thread(first));
            }
            causes.push(cause);
        }
        causes
    }
}

/// The frame that a breakpoint on `line` is meant for, where others are inlined into it.
fn level_on_line(symbols: &inspect::Symbols, point: Point, line: u32) -> Level {
    let mut levels: Vec<Level> = Level::all_at(symbols, point, 0).collect();
    levels.swap_remove(levels.iter().position(|level| level.frame.line == line).unwrap_or(levels.len() - 1))
}

impl Placement {
    /// The lanes in which the condition holds, or the first in which it cannot be evaluated.
    fn holds_in(
        &mut self,
        lanes: &[usize],
        at: &Position,
        symbols: &inspect::Symbols,
        evaluator: &mut Evaluator<'_>,
    ) -> std::result::Result<Vec<usize>, (usize, inspect::Error)> {
        let Some(text) = &self.condition else { return Ok(lanes.to_vec()) };
        // A convenience variable is read when the text is parsed.
        self.parsed.take_if(|_| text.contains('$'));
        let parse =
            || evaluator.parse(text, Some(&level_on_line(symbols, at.point, self.line).scope(symbols)))?.truth();
        let condition = self.parsed.get_or_insert_with(parse).as_ref().map_err(|error| (lanes[0], error.clone()))?;
        match evaluator.column(condition, lanes) {
            Ok(column) if column.iter().fold(0, |any, holds| any | holds) == 0 => Ok(Vec::new()),
            Ok(column) => Ok(lanes.iter().zip(column.iter().cycle()).filter(|it| *it.1 != 0).map(|it| *it.0).collect()),
            Err(error) => {
                let culprit = lanes.iter().find_map(|&lane| Some((lane, evaluator.number(condition, lane).err()?)));
                Err(culprit.unwrap_or((lanes[0], error)))
            }
        }
    }
}
