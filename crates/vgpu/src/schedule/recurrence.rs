//! Looks for a proof that a long-running cluster never ends. [`crate::endless`] has the analyses.
//!
//! Now and then a turn is a *search*: each group stops whenever it has gone round its outermost loop, and the state
//! that decides the exit is compared with a checkpoint that moves at each power of two (Brent's algorithm).

use super::group::{Group, Path, Status};
use crate::code::Program;
use crate::endless::{Counters, Loop, Region, Root, Slice};
use crate::exec::{Block, Frame, WorkerState, scramble};
use crate::lanes::{GROUP_LANES, Lanes};
use crate::launch::LaunchState;
use crate::memory::Bytes;
use findings::{MemorySpace, StallEvidence};
use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

const DIGESTED_WORD_COST: u64 = 3;
const INTERPRETED_OP_COST: u64 = 100;

/// A group's part in a search.
#[derive(Default)]
pub(crate) struct Rounds {
    loops: Arc<[Loop]>,
    /// Lanes that have gone round give way to the group's other lanes, even if they do not poll.
    gives_way: bool,
    /// The lanes that have gone round since the checkpoint.
    lanes: Lanes,
    pub(super) is_paused: bool,
    /// A loop that lanes have gone round, and that is not within `loops`.
    outer: Option<Loop>,
}

pub(super) enum Proof {
    /// Nothing outside the cluster can end the loop.
    Endless(StallEvidence),
    /// The cluster goes round for as long as global memory stays as it is. `is_quiet`: it changes none that the
    /// launch's other clusters could be waiting for.
    Waiting { is_quiet: bool },
}

/// What a round of a search has shown.
pub(super) enum Finding {
    Nothing,
    /// No proof can be had in this turn.
    GiveUp,
    /// The state has repeated, but only a search in which all lanes get their turn is a proof.
    Suspicion,
    Proof(Proof),
}

/// The digest of each lane of each group.
type LaneStates = Vec<[u64; GROUP_LANES]>;

struct Checkpoint {
    lanes: LaneStates,
    memory: Option<u64>,
    /// The lanes that have been in their state again.
    repeated: Vec<Lanes>,
    /// Whether some lane took more than one round for that.
    has_varied: bool,
    rounds: u64,
    length: u64,
}

pub(super) struct Search {
    pub loops: Arc<[Loop]>,
    is_suspect: bool,
    checkpoint: Option<Checkpoint>,
    budget: u64,
}

/// The cluster that is searched.
pub(super) struct Subject<'a> {
    pub launch: &'a LaunchState,
    pub worker_state: &'a mut WorkerState,
    pub groups: &'a mut [Group],
    pub blocks: &'a [Block],
}

/// The frame and the position of each call, innermost first.
pub(super) fn calls(frames: &[Frame], frame: usize, pc: u32) -> impl Iterator<Item = (usize, u32)> {
    std::iter::successors(Some((frame, pc)), |&(frame, _)| frames[frame].caller)
}

impl Rounds {
    /// `path` has jumped back from `from`. True if it is to give way to the group's other lanes.
    pub(super) fn went_back(&mut self, frames: &[Frame], path: &Path, from: u32, has_polled: bool) -> bool {
        let depth = frames[path.frame].depth;
        let is_within = |pc: u32| self.loops.iter().any(|it| it.ops.contains(&pc));
        if calls(frames, path.frame, from).skip(1).any(|(_, call)| is_within(call)) {
            return false;
        }
        match self.loops.iter().find(|it| it.ops.contains(&path.pc) && it.ops.contains(&from)) {
            Some(known) if *known.ops.start() != path.pc => return false,
            Some(_) => self.lanes |= path.lanes,
            None => self.outer = Some(Loop { ops: path.pc..=from, depth }),
        }
        self.is_paused = !(has_polled || self.gives_way);
        !self.is_paused
    }
}

impl Search {
    /// `suspected` are the loops in which an earlier search has seen the state repeat.
    pub fn begin(groups: &mut [Group], suspected: Option<Arc<[Loop]>>, budget: u64) -> Search {
        let is_suspect = suspected.is_some();
        let mut search = Search { loops: suspected.unwrap_or_default(), is_suspect, checkpoint: None, budget };
        search.restart(groups);
        search
    }

    fn restart(&mut self, groups: &mut [Group]) {
        self.checkpoint = None;
        for group in groups {
            let rounds = Rounds { loops: self.loops.clone(), gives_way: self.is_suspect, ..Rounds::default() };
            group.state.spin.rounds = Some(Box::new(rounds));
        }
    }

    /// Call this once no group can run on.
    pub fn after_round(&mut self, subject: &mut Subject<'_>) -> Finding {
        let outer: Vec<_> = rounds(subject.groups).filter_map(|rounds| rounds.outer.take()).collect();
        if !outer.is_empty() {
            self.loops = outer.into_iter().fold(self.loops.to_vec(), with_loop).into();
            self.restart(subject.groups);
            return Finding::Nothing;
        }
        let Some(slice) = subject.worker_state.slices.of(subject.launch, &self.loops) else { return Finding::GiveUp };
        let went_round: Vec<Lanes> = rounds(subject.groups).map(|rounds| rounds.lanes).collect();
        if went_round.iter().all(Lanes::is_empty) {
            return Finding::GiveUp;
        }
        if slice.is_unrepeatable {
            // A loop around this one may yet show.
            for rounds in rounds(subject.groups) {
                rounds.lanes = Lanes::NONE;
            }
            return Finding::Nothing;
        }
        let lanes = subject.lane_states(&slice);
        let mut length = 1;
        if let Some(checkpoint) = &mut self.checkpoint {
            if let Some(proof) = checkpoint.compare(subject, &slice, &lanes, &went_round, self.budget) {
                return if self.is_suspect { Finding::Proof(subject.label(&slice, proof)) } else { Finding::Suspicion };
            }
            if checkpoint.rounds < checkpoint.length {
                return Finding::Nothing;
            }
            length = 2 * checkpoint.length;
        }
        for rounds in rounds(subject.groups) {
            rounds.lanes = Lanes::NONE;
        }
        let (memory, repeated) = (subject.memory_state(&slice, self.budget), vec![Lanes::NONE; lanes.len()]);
        self.checkpoint = Some(Checkpoint { lanes, memory, repeated, has_varied: false, rounds: 0, length });
        Finding::Nothing
    }

    /// The other proof, for when the state has not repeated.
    pub fn try_counters(&self, subject: &mut Subject<'_>) -> Option<Proof> {
        let (launch, slice) = (subject.launch, subject.worker_state.slices.of(subject.launch, &self.loops)?);
        let mut work_left = self.budget / INTERPRETED_OP_COST;
        for group in subject.groups.iter() {
            for path in &group.paths {
                let frame = &group.frames[path.frame];
                let is_in = |it: &&Loop| it.depth == frame.depth && it.ops.contains(&path.pc);
                let Some(body) = self.loops.iter().find(is_in) else { continue };
                let mut counters = Counters::new(launch, &slice, body, frame.routine);
                for lane in path.lanes.iter() {
                    let register = |reg| group.registers[path.frame].lane(reg, lane, &subject.worker_state.patterns);
                    let local = |bytes: Range<u64>| {
                        let fits = bytes.end <= u64::from(frame.local_end - frame.local_start);
                        let byte = |offset| local_byte(group, lane, u64::from(frame.local_start) + offset);
                        fits.then(|| bytes.rev().fold(0, |value, offset| value << 8 | byte(offset)))
                    };
                    if counters.never_leaves(path.pc, register, local) {
                        return Some(subject.label(&slice, Proof::Endless(StallEvidence::Counter)));
                    }
                    work_left = work_left.checked_sub(std::mem::take(&mut counters.work))?;
                }
            }
        }
        None
    }
}

fn rounds(groups: &mut [Group]) -> impl Iterator<Item = &mut Rounds> {
    groups.iter_mut().filter_map(|group| group.state.spin.rounds.as_deref_mut())
}

/// Loops in deeper calls may be within the new one. Any that is not will be met again.
fn with_loop(mut loops: Vec<Loop>, mut new: Loop) -> Vec<Loop> {
    loops.retain(|old| {
        let overlaps = old.ops.start() <= new.ops.end() && new.ops.start() <= old.ops.end();
        if overlaps {
            new.ops = *old.ops.start().min(new.ops.start())..=*old.ops.end().max(new.ops.end());
        }
        !overlaps && old.depth <= new.depth
    });
    loops.push(new);
    loops.sort_by_key(|it| *it.ops.start());
    loops
}

fn local_byte(group: &Group, lane: usize, offset: u64) -> u64 {
    group.state.local.data.load(group.state.local_position(offset as usize, lane), 1)
}

impl Checkpoint {
    fn compare(
        &mut self,
        subject: &mut Subject<'_>,
        slice: &Slice,
        lanes: &LaneStates,
        went_round: &[Lanes],
        budget: u64,
    ) -> Option<Proof> {
        self.rounds += 1;
        for (index, repeated) in self.repeated.iter_mut().enumerate() {
            let again = went_round[index].filter(|lane| lanes[index][lane] == self.lanes[index][lane]);
            self.has_varied |= self.rounds > 1 && !(again & !*repeated).is_empty();
            *repeated |= again;
        }
        let has_written = subject.groups.iter().any(|group| group.state.spin.had_effect);
        let shares_state = slice.state.iter().any(|region| region.space != Some(MemorySpace::Local));
        let are_lanes_coupled = slice.is_collective || slice.has_barrier || (shares_state && has_written);
        // A lane that only looks at one place may be waiting, even with a plain load. One that walks memory is not.
        let only_looks = !self.has_varied && (!slice.writes_global || subject.launch.program.bypasses_caches());
        let may_wait = slice.listens || only_looks;
        // A server that never returns is correct until the program waits for it.
        let waits_for_others = slice.may_serve || (may_wait && slice.reads(MemorySpace::Global));
        let waits_for_own = shares_state || (may_wait && slice.reads(MemorySpace::Shared));

        let is_blocked = |path: &Path| matches!(path.status, Status::AtBarrier { .. } | Status::AtWarpOp);
        let all_are = |lanes: &[Lanes]| {
            let mut groups = subject.groups.iter().zip(lanes);
            groups.all(|(group, &lanes)| group.paths.iter().all(|it| is_blocked(it) || (it.lanes & !lanes).is_empty()))
        };
        let has_repeated = if are_lanes_coupled {
            *lanes == self.lanes && all_are(went_round) && self.memory.is_some() && {
                subject.memory_state(slice, budget) == self.memory
            }
        } else if waits_for_others || waits_for_own {
            self.repeated == went_round && all_are(went_round)
        } else {
            self.repeated.iter().any(|lanes| !lanes.is_empty())
        };
        has_repeated.then_some(if waits_for_others {
            let changes_state = has_written && slice.state.iter().any(|it| it.may_be_in(MemorySpace::Global));
            let is_alone = subject.launch.dispatch.count == 1;
            subject.launch.writes_while_waiting.fetch_or(slice.writes_global, Relaxed);
            Proof::Waiting { is_quiet: is_alone || !(changes_state || slice.may_release_others) }
        } else {
            Proof::Endless(StallEvidence::Proof)
        })
    }
}

impl Subject<'_> {
    /// Lanes count as polling only if what they poll decides the exit.
    fn label(&mut self, slice: &Slice, proof: Proof) -> Proof {
        let polls = slice.polls && !matches!(proof, Proof::Endless(StallEvidence::Counter));
        for path in self.groups.iter_mut().flat_map(|group| &mut group.paths) {
            if let Status::Yielded { poll, .. } = &mut path.status {
                *poll = poll.filter(|_| polls);
            }
        }
        proof
    }

    /// For each lane: where it is, and its relevant registers and local memory.
    fn lane_states(&mut self, slice: &Slice) -> LaneStates {
        let program: &Program = &self.launch.program;
        let mut states = vec![[0; GROUP_LANES]; self.groups.len()];
        for (group, states) in self.groups.iter().zip(&mut states) {
            for path in &group.paths {
                let mut add = |value: &dyn Fn(usize) -> u64| {
                    for lane in path.lanes.iter() {
                        states[lane] = scramble(states[lane] ^ value(lane)).wrapping_add(1);
                    }
                    self.worker_state.cost += DIGESTED_WORD_COST * u64::from(path.lanes.count());
                };
                for (depth, (index, pc)) in calls(&group.frames, path.frame, path.pc).enumerate() {
                    let (frame, next) = (&group.frames[index], if depth == 0 { pc } else { pc + 1 });
                    add(&|_| pc.into());
                    for reg in slice.registers(next, &program.routines[frame.routine as usize].registers) {
                        add(&|lane| group.registers[index].lane(reg, lane, &self.worker_state.patterns));
                    }
                    let size = u64::from(frame.local_end - frame.local_start);
                    let parts = slice
                        .state
                        .iter()
                        .filter_map(|it| part(it, MemorySpace::Local, Root::Frame(frame.routine), size));
                    for offset in parts.flatten() {
                        add(&|lane| local_byte(group, lane, u64::from(frame.local_start) + offset));
                    }
                }
            }
        }
        states
    }

    /// A digest of the relevant shared and global memory that the loops may write. `None` if there is too much.
    fn memory_state(&mut self, slice: &Slice, budget: u64) -> Option<u64> {
        let launch = self.launch;
        let mut parts: Vec<(&Bytes, Range<u64>)> = Vec::new();
        for region in &slice.state {
            for (index, known) in (0..).zip(&self.worker_state.objects).filter(|(_, known)| known.was_written) {
                let bytes = part(region, MemorySpace::Global, Root::Object(index), known.object.size());
                parts.extend(bytes.map(|bytes| (&known.object.storage.data, bytes)));
            }
            for block in self.blocks {
                let variable =
                    |index: u32| launch.program.shared.variables[index as usize].range(launch.dynamic_shared);
                let (root, whole) = match region.root {
                    Some(root @ Root::Shared(index)) => (root, variable(index)),
                    _ => (Root::Shared(0), 0..block.shared.data.len() as u32),
                };
                let bytes = part(region, MemorySpace::Shared, root, whole.len() as u64);
                let start = u64::from(whole.start);
                parts.extend(bytes.map(|bytes| (&block.shared.data, start + bytes.start..start + bytes.end)));
            }
        }
        let cost = parts.iter().map(|(_, bytes)| (bytes.end - bytes.start) / 8 * DIGESTED_WORD_COST).sum::<u64>();
        if cost > budget / 8 {
            return None;
        }
        let (mut hasher, mut chunk) = (DefaultHasher::new(), [0; 4096]);
        for (data, bytes) in parts {
            for start in bytes.clone().step_by(chunk.len()) {
                let chunk = &mut chunk[..(bytes.end - start).min(4096) as usize];
                data.read(start as usize, chunk);
                hasher.write(chunk);
            }
        }
        self.worker_state.cost += cost;
        Some(hasher.finish())
    }
}

/// The offsets that `region` may hold of a root of this size.
fn part(region: &Region, space: MemorySpace, root: Root, size: u64) -> Option<Range<u64>> {
    region.common(&Region { space: Some(space), root: Some(root), bytes: Some(0..size) })?.bytes
}
