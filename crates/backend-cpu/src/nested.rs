//! Work that is known only once a job runs: the grids that a kernel launches, and the body of a conditional node.
//!
//! To the streams it is all part of that job, which ends with the last piece. The pieces run one at a time, depth first.
//! They have clocks and a race detector of their own, for the order among themselves.

use super::graph::Step;
use super::launch::Launch;
use super::queue::Job;
use super::work::{Task, Work};
use super::{Runtime, State};
use checks::{Children, Footprint, ParentLog, ParentRace};
use findings::{AccessKind, StreamAccess, StreamActor, StreamName, StreamRace};
use host::order::{Access, Actor, Chains, Clock, Operation, StreamRaces, report_race};
use std::collections::VecDeque;
use std::sync::Arc;

/// After so many pieces in a row, the thread that runs them is let go.
const PIECES_IN_A_ROW: u64 = 1024;

/// All that is nested in one job.
#[derive(Default)]
pub(super) struct Nest {
    frames: Vec<Frame>,
    chains: Chains,
    races: StreamRaces,
    /// The piece that is running, on the nest's own clocks. `None` while the job itself runs.
    current: Option<Arc<Operation>>,
    /// Whether it has opened the last frame, so that it ends only with that.
    has_opened: bool,
    pieces_begun: u64,
}

/// The children of one grid, or one run of a graph.
struct Frame {
    /// What all pieces come after.
    start: Clock,
    waiting: VecDeque<Piece>,
    /// For each piece that has ended, it and all that is nested in it.
    ends: Vec<Clock>,
    /// `start` and all of `ends`.
    all: Clock,
    /// The accesses of the grid, if they are checked.
    parent: Option<(Arc<Launch>, ParentLog)>,
    /// The id of the child that is running, unless it is a tail launch.
    child: Option<usize>,
}

struct Piece {
    task: Arc<Task>,
    start: Start,
}

enum Start {
    /// After these pieces of its frame. A child grid has its id.
    After(Vec<usize>, Option<usize>),
    /// After all pieces before it.
    Tail,
}

impl Nest {
    pub fn depth(&self) -> usize {
        self.frames.len()
    }

    pub fn has_run_long(&self) -> bool {
        self.pieces_begun.is_multiple_of(PIECES_IN_A_ROW)
    }

    fn open(&mut self, waiting: VecDeque<Piece>, parent: Option<(Arc<Launch>, ParentLog)>) {
        let start = self.clock();
        self.frames.push(Frame { all: start.clone(), start, waiting, ends: Vec::new(), parent, child: None });
        self.has_opened = true;
    }

    fn clock(&self) -> Clock {
        self.current.as_ref().map(|operation| operation.clock.clone()).unwrap_or_default()
    }

    /// The next piece, and what it comes after. `ended` is the clock of the piece before, unless that has just
    /// opened a frame.
    fn next(&mut self, mut ended: Option<Clock>) -> Option<(Arc<Task>, Clock)> {
        loop {
            let frame = self.frames.last_mut()?;
            if let Some(clock) = ended {
                frame.all.join(&clock);
                frame.ends.push(clock);
            }
            let Some(Piece { task, start }) = frame.waiting.pop_front() else {
                ended = self.frames.pop().map(|frame| frame.all);
                continue;
            };
            let Start::After(dependencies, child) = start else {
                let clock = frame.all.clone();
                frame.child = None;
                // The frame ends when its last tail launch does, so a chain of those takes no room.
                self.frames.pop_if(|frame| frame.waiting.is_empty());
                return Some((task, clock));
            };
            let mut clock = frame.start.clone();
            for dependency in dependencies {
                clock.join(&frame.ends[dependency]);
            }
            frame.child = child;
            return Some((task, clock));
        }
    }
}

impl Runtime {
    /// Reports the races of a grid that has ended with those that it descends from.
    pub(super) fn compare_with_ancestors(&self, state: &State, job: &Job, launch: &Launch, footprints: &[Footprint]) {
        let Some(nest) = state.queue.nests.get(&job.operation.stamp.chain) else { return };
        let access = |launch: &Launch, stream, writes, place| StreamAccess {
            kind: if writes { AccessKind::Write } else { AccessKind::Read },
            actor: StreamActor::Kernel {
                name: launch.name.to_string(),
                place,
                launched_by: launch.launched_by.to_vec(),
            },
            stream: Some(stream),
            stack: job.task.stack.clone(),
        };
        for frame in &nest.frames {
            let (Some((parent, log)), Some(child)) = (&frame.parent, frame.child) else { continue };
            for ParentRace { footprint, offset, writes, place } in log.races(child, footprints) {
                let accesses = [
                    access(parent, StreamName::Parent, writes, place),
                    access(launch, StreamName::Child, footprint.writes, footprint.sites.place_of(offset)),
                ];
                report_race(self.reporter, StreamRace { object: footprint.object.clone(), offset, accesses });
            }
        }
    }

    /// Has the children of a grid that has ended run next.
    pub(super) fn open_children(&self, state: &mut State, job: &Job, parent: &Arc<Launch>, children: Children) {
        let pieces = children.grids.into_iter().map(|mut grid| {
            let start =
                if grid.is_tail { Start::Tail } else { Start::After(std::mem::take(&mut grid.after), Some(grid.id)) };
            let place = children.parent.place(grid.site);
            Piece { task: Arc::new(self.child_task(parent, grid, place, job.task.stack.clone())), start }
        });
        let nest = state.queue.nests.entry(job.operation.stamp.chain).or_default();
        nest.open(pieces.collect(), children.log.map(|log| (parent.clone(), log)));
    }

    /// Compares a piece that has ended with the other pieces of its job.
    pub(super) fn compare_with_pieces(&self, state: &mut State, job: &Job, accesses: &[Access]) {
        if let Some(Nest { races, current: Some(operation), .. }) =
            state.queue.nests.get_mut(&job.operation.stamp.chain)
        {
            races.finished(self.reporter, operation.clone(), accesses.iter().filter_map(Access::try_clone).collect());
        }
    }
}

impl State {
    /// Has these steps run next, and then the job's own task again if it `repeats`.
    pub(super) fn open_steps(&mut self, job: &Job, steps: &[Step], repeats: bool) {
        let piece = |Step { task, dependencies, is_enabled, .. }: &Step| Piece {
            task: if *is_enabled { task.clone() } else { Arc::new(Task { work: Work::Nothing, ..Task::clone(task) }) },
            start: Start::After(dependencies.clone(), None),
        };
        let mut pieces: VecDeque<Piece> = steps.iter().map(piece).collect();
        if repeats {
            pieces.push_back(Piece { task: job.task.clone(), start: Start::Tail });
        }
        self.queue.nests.entry(job.operation.stamp.chain).or_default().open(pieces, None);
    }

    /// What follows a job or one of its pieces. `None` if the job has ended.
    pub(super) fn next_piece(&mut self, job: &Job) -> Option<Job> {
        let Operation { stamp, clock: outer_clock, stream, submitted, .. } = &*job.operation;
        let is_abandoned = self.contexts[job.context].fault.is_some() || self.follows_dropped_launch(job);
        let nest = self.queue.nests.get_mut(&stamp.chain)?;
        let ended = if std::mem::take(&mut nest.has_opened) { None } else { Some(nest.clock()) };
        let Some((task, mut clock)) = nest.next(ended).filter(|_| !is_abandoned) else {
            self.queue.nests.remove(&stamp.chain);
            return None;
        };
        let operation = |stamp, clock, stream, submitted| {
            let (actor, stack, capture) = (task.actor.clone(), task.stack.clone(), job.operation.capture.clone());
            Arc::new(Operation { stamp, clock, stream, actor, stack, submitted, capture })
        };
        let inner_stream = if matches!(task.actor, Actor::Child(..)) { StreamName::Child } else { StreamName::Graph };
        nest.current = Some(operation(nest.chains.issue(&mut clock), clock, inner_stream, None));
        nest.pieces_begun += 1;
        let operation = operation(*stamp, outer_clock.clone(), stream.clone(), submitted.clone());
        Some(Job { task, operation, ..job.clone() })
    }
}
