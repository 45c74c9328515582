//! Runs the lanes of one group with independent thread scheduling.
//!
//! Lanes that are at the same place form a path. The path that is deepest in calls and earliest in the code
//! runs first, which brings lanes together again as soon as possible, given how the decoder orders blocks.
//! A path that waits, in any way, lets the others run.

use super::Context;
use super::barrier::Request;
use super::spin::{Poll, Verdict};
use crate::code::{DecodeMode, Kind, Op, Program, Site};
use crate::exec::{Exec, Frame, GroupState, PATH_COST, Registers, Stop, Waiting, rows_cost};
use crate::lanes::{Bits, GROUP_LANES, Lanes};
use crate::observer::{Arrival, BlockId};
use findings::UseKind;
use rustc_hash::FxHasher;
use std::hash::{Hash, Hasher};

const DIGESTED_LANE_COST: u64 = 40;

#[derive(Clone, Copy, Debug)]
pub(super) enum Status {
    Ready,
    /// Runs once the group's other paths cannot.
    HeldBack,
    /// In a loop that waits. Runs again in the cluster's next turn.
    Yielded {
        proven: bool,
        poll: Option<(Poll, u64)>,
    },
    /// `pc` is where the lanes go on.
    AtBarrier {
        number: Option<u32>,
        site: Site,
    },
    /// `pc` is the operation.
    AtWarpOp,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Path {
    pub lanes: Lanes,
    pub frame: usize,
    pub pc: u32,
    pub status: Status,
}

impl Path {
    pub fn ready_at(&self, pc: u32, lanes: Lanes) -> Path {
        Path { lanes, frame: self.frame, pc, status: Status::Ready }
    }

    fn is_ready(&self) -> bool {
        matches!(self.status, Status::Ready)
    }
}

pub(super) struct Group {
    pub state: GroupState,
    pub paths: Vec<Path>,
    pub frames: Vec<Frame>,
    /// One for each frame.
    pub registers: Vec<Registers>,
    pub free_frames: Vec<usize>,
    /// Whether lanes that wait at a warp operation may now have all that they wait for.
    pub may_meet: bool,
    /// The values that the preamble left, and in which of the worker's launches. Their lanes stay in the registers.
    prepared: crate::exec::Saved,
    prepared_for: u64,
    /// The lanes that are at a probe, and where they will merge. They are not in `paths`.
    pub halted: Option<(Path, u32)>,
}

impl Group {
    pub fn new() -> Group {
        Group {
            state: GroupState::new(),
            paths: Vec::new(),
            frames: Vec::new(),
            registers: Vec::new(),
            free_frames: Vec::new(),
            may_meet: false,
            prepared: Default::default(),
            prepared_for: 0,
            halted: None,
        }
    }

    pub fn start(&mut self, context: &mut Context<'_>, block: BlockId, rank: usize, first_thread: u32) {
        let state = &mut self.state;
        state.lane_count = ((context.launch.geometry.block_threads() - first_thread) as usize).min(GROUP_LANES);
        (state.block, state.rank, state.first_thread, state.live) =
            (block, rank, first_thread, Lanes::first_n(state.lane_count));
        state.is_whole_block =
            context.launch.geometry.block_threads() as usize <= GROUP_LANES && context.launch.gpu.options.seed == 0;
        (state.steps, state.clocked_steps, state.spin) = (0, 0, Default::default());
        state.undecided.clear();
        state.in_flight = None;
        self.paths.clear();
        self.frames.clear();
        self.free_frames.clear();
        let lanes = Lanes::first_n(self.state.lane_count);
        let frame = self.open_frame(&context.launch.program, Frame { lanes, ..Frame::default() });
        let path = Path { lanes, frame, pc: 0, status: Status::Ready };
        let (start, launch) = (context.launch.program.start, context.worker_state.launches);
        if std::mem::replace(&mut self.prepared_for, launch) == launch {
            self.registers[frame].restore(&self.prepared);
        } else {
            self.registers[frame].initialise(&context.launch.program.routines[0]);
            self.exec(context, &path).run(start);
            self.registers[frame].save(&mut self.prepared);
            self.state.steps = 0;
        }
        if !context.launch.program.routines[0].unset.is_empty() {
            self.exec(context, &path).leave_unset();
        }
        self.release(context, Path { pc: start, ..path });
    }

    pub fn index_in_block(&self) -> usize {
        self.state.first_thread as usize / GROUP_LANES
    }

    /// Runs until every lane waits or the slice ends. False if there was nothing to run.
    pub fn run(&mut self, context: &mut Context<'_>) -> bool {
        let mut has_run = false;
        while (context.worker_state.cost < context.worker_state.slice_end && !self.state.spin.is_paused())
            || self.halted.is_some()
        {
            let (path, merge_at) = if let Some((path, merge_at)) = self.halted.take() {
                (Path { pc: path.pc + 1, ..path }, merge_at)
            } else {
                self.take_released(context);
                if std::mem::take(&mut self.may_meet) && self.hold_meetings(context) {
                    has_run = true;
                    continue;
                }
                let Some(next) = self.next_path() else { break };
                context.worker_state.cost += PATH_COST;
                next
            };
            has_run = true;
            let mut exec = self.exec(context, &path);
            let stop = exec.run(merge_at);
            let (path, killed) = (path.ready_at(exec.pc, exec.active), exec.killed);
            while let Some(Waiting { lanes, pc }) = self.state.waiting.pop() {
                self.park(context, path.ready_at(pc, lanes));
            }
            match stop {
                Stop::Merge => self.park(context, path),
                Stop::Split { lanes, to, rest_to } => {
                    self.park(context, path.ready_at(rest_to, path.lanes & !lanes));
                    let moved = path.ready_at(to, lanes);
                    if to <= path.pc { self.go_round(context, moved, path.pc) } else { self.park(context, moved) }
                }
                Stop::Killed => {
                    let killed = killed.unwrap_or_default();
                    self.retire(context, path.frame, killed);
                    if killed != path.lanes {
                        self.park(context, path.ready_at(path.pc + 1, path.lanes & !killed));
                    }
                }
                Stop::Control if matches!(context.launch.program.ops[path.pc as usize].kind, Kind::Exit) => {
                    self.retire(context, path.frame, path.lanes)
                }
                Stop::Control => self.control(context, path),
                Stop::Halted => {
                    self.halted = Some((path, merge_at));
                    break;
                }
            }
        }
        has_run
    }

    /// Takes out the path to run, and tells where the next one of its call waits.
    #[inline]
    fn next_path(&mut self) -> Option<(Path, u32)> {
        if let [Path { lanes, frame, pc, status: Status::Ready }] = self.paths[..] {
            self.paths.clear();
            return Some((Path { lanes, frame, pc, status: Status::Ready }, u32::MAX));
        }
        if !self.paths.iter().any(Path::is_ready) {
            self.paths.iter_mut().find(|path| matches!(path.status, Status::HeldBack))?.status = Status::Ready;
        }
        let ready = self.paths.iter().filter(|path| path.is_ready());
        let mut next = *ready.min_by_key(|path| (!self.frames[path.frame].depth, path.pc))?;
        let mut merge_at = u32::MAX;
        self.paths.retain(|path| {
            let is_sibling = path.is_ready() && path.frame == next.frame;
            if is_sibling && path.pc == next.pc {
                next.lanes |= path.lanes;
                return false;
            }
            if is_sibling {
                merge_at = merge_at.min(path.pc);
            }
            true
        });
        Some((next, merge_at))
    }

    /// An executor for lanes that are not in `paths`.
    #[inline(always)]
    pub fn exec<'a>(&'a mut self, context: &'a mut Context<'_>, path: &Path) -> Exec<'a> {
        self.protect(&context.launch.program, path);
        Exec {
            launch: context.launch,
            worker_state: context.worker_state,
            observer: context.observer,
            blocks: context.blocks,
            group: &mut self.state,
            frames: &mut self.frames,
            frame: path.frame,
            registers: &mut self.registers[path.frame],
            pc: path.pc,
            active: path.lanes,
            warps: path.lanes.warps(),
            first_lane: path.lanes.first().unwrap_or(0),
            rows_cost: rows_cost(path.lanes.warps()),
            killed: None,
        }
    }

    /// Guards the registers of `path`'s call that its other lanes still need.
    #[inline(always)]
    pub fn protect(&mut self, program: &Program, path: &Path) {
        self.registers[path.frame].unprotect_all();
        let others = self.frames[path.frame].lanes & !path.lanes;
        if !others.is_empty() {
            self.protect_for(program, path.frame, others);
        }
    }

    #[inline(never)]
    fn protect_for(&mut self, program: &Program, index: usize, mut others: Lanes) {
        let (frame, registers) = (&self.frames[index], &mut self.registers[index]);
        let routine = &program.routines[frame.routine as usize];
        for other in self.paths.iter().filter(|other| other.frame == index) {
            registers.protect(program.live_slots(routine, other.pc));
            others &= !other.lanes;
        }
        if !others.is_empty() {
            let calls = self.frames.iter().filter(|callee| !callee.lanes.is_empty()).filter_map(|callee| callee.caller);
            calls
                .filter(|&(caller, _)| caller == index)
                .for_each(|(_, pc)| registers.protect(program.live_slots(routine, pc + 1)));
        }
        if program.decode_mode == DecodeMode::Stepped {
            registers.protect_all();
        }
    }

    /// Leaves lanes to be run later, unless all that is left for them is to exit.
    #[inline(always)]
    pub fn park(&mut self, context: &mut Context<'_>, path: Path) {
        if path.lanes.is_empty() {
            return;
        }
        if let Kind::Exit = context.launch.program.ops[path.pc as usize].kind {
            return self.retire(context, path.frame, path.lanes);
        }
        let twin = |other: &&mut Path| other.is_ready() && (other.frame, other.pc) == (path.frame, path.pc);
        match self.paths.iter_mut().find(twin).filter(|_| path.is_ready()) {
            Some(twin) => twin.lanes |= path.lanes,
            None => self.paths.push(path),
        }
    }

    /// Lets lanes start or leave a barrier. A seed holds some of the warps back, which varies their order.
    #[inline(always)]
    fn release(&mut self, context: &mut Context<'_>, path: Path) {
        let mut late = Lanes::NONE;
        if context.launch.gpu.options.seed != 0 {
            Bits(context.worker_state.next_random() as u32 & path.lanes.warps().0)
                .for_each(|warp| late.0[warp] = path.lanes.0[warp]);
            self.park(context, Path { lanes: late, status: Status::HeldBack, ..path });
        }
        self.park(context, path.ready_at(path.pc, path.lanes & !late));
    }

    #[inline]
    fn take_released(&mut self, context: &mut Context<'_>) {
        let (rank, index) = (self.state.rank, self.index_in_block());
        // Releasing can retire lanes, and that can complete a further barrier.
        while let Some(mut released) = context.barriers[rank].take_released(index, &mut self.state.votes) {
            context.blocks[rank].shared.extend_own_prefix();
            while let Some(at) = self.paths.iter().position(|path| !(path.lanes & released).is_empty()) {
                let path = self.split_off(at, released);
                released &= !path.lanes;
                self.release(context, path);
            }
        }
    }

    /// Takes those of `lanes` that are in the path at `index` out of it.
    pub fn split_off(&mut self, index: usize, lanes: Lanes) -> Path {
        let path = self.paths[index];
        self.paths[index].lanes &= !lanes;
        if self.paths[index].lanes.is_empty() {
            self.paths.remove(index);
        }
        Path { lanes: path.lanes & lanes, ..path }
    }

    /// Starts the next round of a loop, or gives way if the loop is only waiting.
    #[inline(never)]
    fn go_round(&mut self, context: &mut Context<'_>, mut path: Path, from: u32) {
        let (frames, registers, program) = (&self.frames, &self.registers, &*context.launch.program);
        let spin = &mut self.state.spin;
        spin.note_loop(frames[path.frame].depth, path.pc, Site(from + frames[path.frame].site_shift));
        if spin.may_be_waiting() {
            let mut identity = FxHasher::default();
            (path.pc, path.frame, path.lanes).hash(&mut identity);
            let state = || {
                context.worker_state.cost += DIGESTED_LANE_COST * u64::from(path.lanes.count() + 4);
                let mut hasher = std::hash::DefaultHasher::new();
                let callers = |&(frame, _): &(usize, u32)| frames[frame].caller.map(|(caller, pc)| (caller, pc + 1));
                for (frame, pc) in std::iter::successors(Some((path.frame, path.pc)), callers) {
                    let routine = &program.routines[frames[frame].routine as usize];
                    let live = program.live_slots(routine, pc);
                    let regs =
                        routine.registers.iter().filter(|reg| live[reg.slot as usize / 64] >> (reg.slot % 64) & 1 != 0);
                    pc.hash(&mut hasher);
                    registers[frame].hash_state(
                        regs.copied(),
                        &path.lanes,
                        &context.worker_state.patterns,
                        &mut hasher,
                    );
                }
                hasher.finish()
            };
            if let Verdict::Waiting { proven } = spin.judge(identity.finish(), state) {
                path.status = Status::Yielded { proven, poll: spin.latest_poll };
            }
        }
        if let Some(rounds) = &mut spin.rounds {
            if rounds.went_back(frames, &path, from, spin.latest_poll.is_some()) && path.is_ready() {
                path.status = Status::Yielded { proven: false, poll: spin.latest_poll };
            }
            // A search can be long.
            if context.launch.is_stopped() {
                context.worker_state.slice_end = 0;
            }
        }
        // A loop that polled during a whole slice may be waiting in a way that has no simple period.
        if context.worker_state.cost >= context.worker_state.slice_end && path.is_ready() {
            match spin.latest_poll {
                Some(poll) => path.status = Status::Yielded { proven: false, poll: Some(poll) },
                None => spin.probe(),
            }
        }
        self.park(context, path);
    }

    #[inline(never)]
    fn control(&mut self, context: &mut Context<'_>, path: Path) {
        let op = &context.launch.program.ops[path.pc as usize];
        let (rank, threads) = (self.state.rank, self.state.threads(path.lanes));
        match op.kind {
            Kind::Call(routine) => self.call(context, path, op, routine),
            Kind::Return => self.leave(context, path, op),
            Kind::Barrier { waits, aligned, .. } => self.barrier(context, path, op, waits, aligned),
            Kind::Warp(ref kind) => self.arrive_at_warp_op(context, path, op, kind),
            Kind::ClusterArrive { releases } => {
                self.state.spin.note_write();
                super::barrier::arrive_in_cluster(context, rank, &threads, releases);
                self.park(context, path.ready_at(path.pc + 1, path.lanes));
            }
            Kind::ClusterWait => {
                let waiting = context.barriers[rank].wait_for_cluster(&threads, context.observer);
                let status = Status::AtBarrier { number: None, site: self.site(&path) };
                self.park(context, Path { lanes: waiting, status, ..path });
                self.park(context, path.ready_at(path.pc + 1, path.lanes & !waiting));
            }
            Kind::SetRegisters(count) => {
                self.state.spin.note_write();
                let waiting = context.barriers[rank].request_registers(&threads, count);
                let status = Status::AtBarrier { number: None, site: self.site(&path) };
                self.park(context, Path { lanes: waiting, pc: path.pc + 1, status, ..path });
                self.park(context, path.ready_at(path.pc + 1, path.lanes & !waiting));
            }
            _ => unreachable!("the executor runs every other op"),
        }
    }

    fn barrier(&mut self, context: &mut Context<'_>, path: Path, op: &Op, waits: bool, aligned: bool) {
        self.state.spin.note_write();
        let mut exec = self.exec(context, &path);
        exec.use_value(op.sources[2], UseKind::Branch);
        let ((number, same_number), (count, same_count)) =
            (exec.first_value(op.sources[0]), exec.first_value(op.sources[1]));
        let (lanes, site, number) = (same_number & same_count, exec.site(), number as u32 % 16);
        let in_favour = exec.registers.predicate(op.sources[2]) & lanes;
        let arrival =
            Arrival { site, instruction: path.pc, aligned: aligned && number == 0, threads: exec.threads(lanes) };
        self.park(context, path.ready_at(path.pc, path.lanes & !lanes));
        if waits {
            self.paths.push(Path {
                lanes,
                frame: path.frame,
                pc: path.pc + 1,
                status: Status::AtBarrier { number: Some(number), site },
            });
        }
        context.barriers[self.state.rank]
            .arrive(&Request { number, count: count as u32, waits, in_favour, arrival }, context.observer);
        if !waits {
            self.park(context, path.ready_at(path.pc + 1, lanes));
        }
    }

    pub fn site(&self, path: &Path) -> Site {
        Site(path.pc + self.frames[path.frame].site_shift)
    }

    pub fn retire(&mut self, context: &mut Context<'_>, frame: usize, lanes: Lanes) {
        self.state.live &= !lanes;
        self.state.spin.note_write();
        let mut next = Some(frame);
        while let Some(frame) = next {
            next = self.frames[frame].caller.map(|(caller, _)| caller);
            self.vacate(frame, lanes);
        }
        // Nobody waits for threads that have exited.
        super::barrier::note_exits(context, self.state.rank, self.index_in_block(), self.state.live);
        self.may_meet = self.paths.iter().any(|path| matches!(path.status, Status::AtWarpOp));
    }
}
