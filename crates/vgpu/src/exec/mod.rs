//! Executes ops for one set of converged lanes.

mod access;
mod atomic;
mod bulk;
mod compute;
mod direct;
mod divergence;
mod fetch;
mod implicit_flow;
mod in_flight;
mod load_store;
mod locate;
mod mbarrier;
mod numeric;
mod patterns;
mod printf;
mod product;
mod provenance;
mod registers;
mod service;
mod shuffle;
mod silent;
mod slow_paths;
mod special;
mod state;
mod tensor;
mod undefined;
mod vector;
pub(crate) mod warp;
mod wide_atomic;

pub(crate) use compute::rows_cost;
pub(crate) use divergence::Waiting;
pub(crate) use locate::SHARED_RANK_SHIFT;
pub(crate) use mbarrier::{Mbarrier, pending_count};
pub(crate) use numeric::Taints;
pub(crate) use patterns::Patterns;
pub(crate) use registers::{Registers, SCRATCH_UNITS, Saved, Write};
pub(crate) use slow_paths::{SlowPath, SlowPaths};
pub(crate) use state::*;
pub(crate) use tensor::ChangedMaps;

use crate::code::{Kind, Op, Reg, Site, Update, Value, Watch};
use crate::lanes::{Bits, Lanes};
use crate::launch::{Failure, LaunchState};
use crate::memory::LOCAL_PIECE;
use crate::observer::{Arrival, Observer, Threads, Violation};
use findings::Fault;
use findings::UseKind;

/// Costs are a repeatable stand-in for time, in roughly nanoseconds on a slow core.
const OP_COST: u64 = 20;
/// Of taking up a set of lanes.
pub(crate) const PATH_COST: u64 = 120;

/// Why [`Exec::run`] gave control back. `pc` is left at the op concerned, and `active` with its lanes. The others
/// that it was given are in [`GroupState::waiting`].
pub(crate) enum Stop {
    /// Other lanes wait here, or before here.
    Merge,
    /// `lanes` go to `to` and the rest to `rest_to`. If only one of the two is backward, it is `to`.
    Split { lanes: Lanes, to: u32, rest_to: u32 },
    /// An op that the scheduler carries out.
    Control,
    /// The op is done, but has ended some of the lanes.
    Killed,
    /// At a probe, for the debugger.
    Halted,
}

pub(crate) struct Exec<'a> {
    pub launch: &'a LaunchState,
    pub worker_state: &'a mut WorkerState,
    pub observer: &'a mut dyn Observer,
    /// The whole cluster's.
    pub blocks: &'a mut [Block],
    pub group: &'a mut GroupState,
    pub frames: &'a mut [Frame],
    pub frame: usize,
    pub registers: &'a mut Registers,
    pub pc: u32,
    pub active: Lanes,
    pub warps: Bits,
    pub first_lane: usize,
    /// What an op costs that works on each of `warps`.
    pub rows_cost: u64,
    pub killed: Option<Lanes>,
}

impl Exec<'_> {
    /// Runs until the lanes reach `merge_at` or need the scheduler.
    pub fn run(&mut self, merge_at: u32) -> Stop {
        let merge_at = if self.group.undecided.is_empty() { merge_at } else { merge_at.min(self.reach_joins()) };
        let stop = if self.has_taints() { None } else { self.run_ops::<false>(merge_at) };
        stop.or_else(|| self.run_with_taints(merge_at)).expect("only a first taint interrupts the ops")
    }

    #[inline(never)]
    fn run_with_taints(&mut self, merge_at: u32) -> Option<Stop> {
        self.run_ops::<true>(merge_at)
    }

    /// Unless it `FOLLOWS` taints, it gives `None` once there is one.
    #[inline(always)]
    fn run_ops<const FOLLOWS: bool>(&mut self, merge_at: u32) -> Option<Stop> {
        let (ops, tests) = (self.launch.program.ops.as_slice(), self.launch.tests);
        let (mut steps, mut limit) = (0, merge_at.min(self.next_waiting()));
        let stop = loop {
            if self.pc >= limit {
                if limit == merge_at {
                    break Stop::Merge;
                }
                self.rejoin();
                limit = merge_at.min(self.next_waiting());
                continue;
            }
            let op = &ops[self.pc as usize];
            steps += 1;
            if FOLLOWS && self.has_taints() {
                self.worker_state.slow_paths.note(SlowPath::Taints);
                self.follow(op);
            }
            // Most ops are computations, and a plain branch is predicted better than the table below.
            if let Kind::Compute(op_class, function) = &op.kind {
                if op.tests.meet(tests) {
                    self.compute_watched(op, *op_class, function.as_ref());
                    if !FOLLOWS && !self.registers.taints.is_empty() {
                        return self.leave_for_taints(steps);
                    }
                } else {
                    self.compute(op, *op_class, function.as_ref());
                }
                self.pc += 1;
                continue;
            }
            match &std::hint::black_box(op).kind {
                Kind::Copy => self.copy(op.operands[0], op.operands[1]),
                Kind::Probe(probe) => {
                    // Counted at every probe, so that a halt changes no clock.
                    self.count_steps(std::mem::take(&mut steps) - 1);
                    if self.probe(*probe) {
                        break Stop::Halted;
                    }
                }
                Kind::Logic(table) => self.logic(op, *table),
                Kind::Jump(_) | Kind::Branch { .. } => {
                    let (to, parting) = match self.branch(op) {
                        Ok(to) => (to, None),
                        Err(Stop::Split { lanes, to, rest_to }) if self.may_bypass_scheduler() => {
                            (to, Some((lanes, rest_to)))
                        }
                        Err(split) => break split,
                    };
                    if to <= self.pc {
                        self.count_steps(std::mem::take(&mut steps));
                        self.group.spin.note_loop(self.frames[self.frame].depth, to, self.site());
                        if self.group.spin.wants_attention() || self.worker_state.cost >= self.worker_state.slice_end {
                            let (lanes, rest_to) = parting.unwrap_or((self.active, to));
                            break Stop::Split { lanes, to, rest_to };
                        }
                    }
                    if let Some((lanes, rest_to)) = parting.filter(|&(lanes, _)| lanes != self.active) {
                        self.part(lanes, rest_to);
                        limit = limit.min(rest_to);
                    }
                    self.pc = to;
                    continue;
                }
                Kind::Argument { offset, size, signed } => self.argument(op.results[0], *offset, *size, *signed),
                Kind::Special(special) => self.special(op.results[0], *special),
                Kind::Load(transfer) => {
                    self.load(op, transfer);
                    if self.killed.is_some() {
                        break Stop::Killed;
                    }
                }
                Kind::Store(transfer) => {
                    self.store(op, transfer);
                    if self.killed.is_some() {
                        break Stop::Killed;
                    }
                }
                _ => {
                    if let Some(stop) = self.uncommon(op, &mut steps) {
                        break stop;
                    }
                    if !FOLLOWS && (op.tests.meet(tests) || matches!(op.kind, Kind::Warp(_))) && self.has_taints() {
                        return self.leave_for_taints(steps);
                    }
                }
            }
            self.pc += 1;
        };
        self.count_steps(steps);
        Some(stop)
    }

    #[cold]
    fn leave_for_taints(&mut self, steps: u64) -> Option<Stop> {
        self.count_steps(steps);
        self.pc += 1;
        None
    }

    fn uncommon(&mut self, op: &Op, steps: &mut u64) -> Option<Stop> {
        match &op.kind {
            Kind::Peek(transfer) => self.load_unchecked(op, transfer),
            Kind::Warp(kind) if self.may_bypass_scheduler() && self.meets_alone(op, kind) => self.meet(op, kind),
            Kind::Atomic(transfer, Update::Mbarrier(action)) => self.mbarrier(op, transfer, *action),
            Kind::Bulk(copy) => self.bulk_copy(op, copy),
            Kind::Atomic(transfer, update) if transfer.count == 2 => self.wide_atomic(op, transfer, update),
            Kind::Atomic(transfer, update) => {
                self.atomic(&op.sources, op.results.first().copied(), transfer, update);
                if let (Watch::Float(float), true) = (op.watch, self.launch.tracking.numbers) {
                    self.test_atomic_sums(op, transfer, update, float);
                }
            }
            Kind::Maths(maths) if op.tests.meet(self.launch.tests) => self.test_maths(op, maths),
            Kind::Maths(_) => {}
            Kind::Fetch(fetch) => self.fetch(op, fetch),
            Kind::General(function) => self.general(op, function),
            Kind::LocalAddress(place) => self.local_address(op.results[0], *place),
            Kind::ActiveMask => {
                let active = self.active;
                self.set_each(op.results[0], |_, lane| active.0[lane / 32].into());
            }
            Kind::BarrierVotes => {
                let votes = self.group.votes;
                self.set_each(op.results[0], |_, lane| votes[lane / 32].voters.into());
                self.set_each(op.results[1], |_, lane| votes[lane / 32].in_favour.into());
            }
            Kind::Fence { scope, releases } => {
                std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
                if *releases {
                    self.observer.fence(&self.threads(self.active), *scope);
                }
            }
            Kind::BasicBlock { is_negated, .. } => {
                let set = op.sources.first().map_or(Lanes::ALL, |&guard| self.registers.predicate(guard));
                let enabled = self.active & if *is_negated { !set } else { set };
                self.observer.executed(self.site(), &self.threads(self.active), &enabled);
            }
            Kind::Fragments(step) => self.check_fragments(step),
            Kind::GroupStep(queue, step) => {
                if *queue == crate::observer::Queue::Products {
                    self.note_product_group(*step);
                }
                self.observer.group_step(self.site(), &self.threads(self.active), *queue, *step)
            }
            Kind::GridStep(step) => self.observer.grid_step(&self.threads(self.active), *step),
            Kind::SpecialFence(fence) => self.observer.special_fence(&self.threads(self.active), *fence),
            Kind::Service(service) => {
                self.count_steps(std::mem::take(steps));
                self.service(op, *service);
            }
            Kind::Barrier { waits: true, aligned, votes: false } if self.is_whole_block(op) => {
                let arrival = Arrival {
                    site: self.site(),
                    instruction: self.pc,
                    aligned: *aligned,
                    threads: self.threads(self.active),
                };
                self.group.spin.note_write();
                self.blocks[self.group.rank].shared.extend_own_prefix();
                self.observer.block_synced(self.group.block, &[arrival]);
            }
            Kind::BranchTable(targets) => return Some(self.branch_table(op.sources[0], targets)),
            Kind::Unsupported(what) => {
                let place = self.launch.program.place(self.site());
                self.kill(self.active, Failure::Unsupported { what: what.clone(), place });
            }
            _ => return Some(Stop::Control),
        }
        self.killed.map(|_| Stop::Killed)
    }

    /// Whether these lanes alone complete the barrier, so that nobody has to wait.
    #[inline]
    fn is_whole_block(&self, barrier: &Op) -> bool {
        self.group.is_whole_block
            && (self.active ^ self.group.live).is_empty()
            && barrier.sources[..2].iter().all(|&number| self.registers.value(number) == Value::uniform(0))
    }

    #[inline]
    fn count_steps(&mut self, steps: u64) {
        self.group.steps += steps;
        self.worker_state.cost += steps * OP_COST;
    }

    /// Where all lanes go, or how they part.
    #[inline(always)]
    fn branch(&mut self, op: &Op) -> Result<u32, Stop> {
        let (if_set, if_clear) = match op.kind {
            Kind::Branch { if_set, if_clear } => (if_set, if_clear),
            Kind::Jump(to) => return Ok(to),
            _ => unreachable!("only jumps and branches come here"),
        };
        let condition = self.registers.value(op.operands[1]);
        if self.is_undefined(op.operands[1]) {
            return Err(self.branch_on_undefined(op.sources[0], if_set, if_clear));
        }
        if condition.is_uniform() {
            return Ok(if condition.base & 1 != 0 { if_set } else { if_clear });
        }
        let set = self.registers.predicate(op.operands[1]) & self.active;
        let clear = set ^ self.active;
        match (set.is_empty(), clear.is_empty()) {
            (true, _) => Ok(if_clear),
            (_, true) => Ok(if_set),
            _ if if_set < if_clear => Err(Stop::Split { lanes: set, to: if_set, rest_to: if_clear }),
            _ => Err(Stop::Split { lanes: clear, to: if_clear, rest_to: if_set }),
        }
    }

    /// Sends off the lanes that agree with the first one. The rest try again.
    fn branch_table(&mut self, index: Reg, targets: &[u32]) -> Stop {
        self.use_value(index, UseKind::Branch);
        let (chosen, lanes) = self.first_value(index);
        match targets.get(chosen as usize) {
            Some(&to) => Stop::Split { lanes, to, rest_to: self.pc },
            None => {
                self.fail(self.active, &Violation::BadCall { address: chosen }, Failure::Fault(Fault::InvalidPc));
                Stop::Killed
            }
        }
    }

    /// The first active lane's value, and the active lanes that share it.
    pub fn first_value(&self, reg: Reg) -> (u64, Lanes) {
        let first = self.lane(reg, self.first_lane);
        let is_uniform = self.registers.value(reg).is_uniform();
        (first, if is_uniform { self.active } else { self.active.filter(|lane| self.lane(reg, lane) == first) })
    }

    #[inline(always)]
    pub fn lane(&self, reg: Reg, lane: usize) -> u64 {
        self.registers.lane(reg, lane, &self.worker_state.patterns)
    }

    #[inline(always)]
    fn set(&mut self, reg: Reg, value: Value) {
        self.registers.set(reg, value, &Write::new(&self.active, &self.worker_state.patterns));
    }

    /// Gives each active lane a value of its own.
    fn set_each(&mut self, reg: Reg, mut value: impl FnMut(&mut Self, usize) -> u64) {
        let mut values = [0; crate::lanes::GROUP_LANES];
        for lane in self.active.iter() {
            values[lane] = value(self, lane);
        }
        self.worker_state.cost += 4 * u64::from(self.active.count());
        self.registers.set_lanes(reg, &values, &Write::new(&self.active, &self.worker_state.patterns));
    }

    #[inline(always)]
    pub fn site(&self) -> Site {
        Site(self.pc + self.frames[self.frame].site_shift)
    }

    #[inline]
    pub fn threads(&self, lanes: Lanes) -> Threads {
        self.group.threads(lanes)
    }

    /// Tells the observer of something that the lanes survive.
    pub fn report(&mut self, lanes: Lanes, violation: &Violation<'_>) {
        self.observer.violation(self.site(), &self.threads(lanes), violation, false);
    }

    /// Tells the observer of something that ends the lanes.
    pub fn fail(&mut self, lanes: Lanes, violation: &Violation<'_>, failure: Failure) {
        let ends_context = !self.launch.gpu.options.keep_going;
        self.observer.violation(self.site(), &self.threads(lanes), violation, ends_context);
        if ends_context {
            self.kill(lanes, failure);
        }
        *self.killed.get_or_insert_default() |= lanes;
    }

    fn kill(&mut self, lanes: Lanes, failure: Failure) {
        self.launch.fail(self.group.block.number, failure);
        *self.killed.get_or_insert_default() |= lanes;
    }
}
