//! The order in which a region's instructions issue: each as soon as its operands and its pipe allow, with loads held
//! back only by stores that might alias them and by the registers that they fill.

use super::facts::for_each_input;
use super::regions::{self, Region};
use super::selection::{Kind, Op};
use crate::device::cycles;
use crate::units::Unit;
use ptx::{Base, Function, Instruction, RegisterId, Statement};
use rustc_hash::FxHashSet;
use std::collections::VecDeque;

/// Registers that no value of the program has.
const BUSY_REGISTERS: u32 = 4;
const LEAST_IN_FLIGHT: u32 = 8;
const USUAL_REGISTERS: u32 = 32;

/// One machine instruction, or the few that stand for a statement.
#[derive(Clone, Debug)]
pub struct Slot {
    pub statement: usize,
    /// Its place in the order of the text, among all slots of the function.
    pub number: usize,
    /// The numbers of the slots whose results it waits for.
    pub awaits: Vec<usize>,
}

/// The loads in flight and the latest stores, of global memory or of the multiprocessor's own.
#[derive(Default)]
struct Queue {
    /// Slots, with the registers that each fills.
    loads: VecDeque<(usize, u32)>,
    registers: u32,
    /// The slots that made their addresses.
    addresses: FxHashSet<usize>,
    /// The base and the time of the latest store, and the time of the latest from another base.
    store: Option<(Option<Base>, f64)>,
    other_store: f64,
}

impl Queue {
    /// Accesses from one base at different offsets cannot alias.
    fn after_stores(&self, base: Option<Base>) -> f64 {
        match self.store {
            Some((stored, time)) if stored != base || base.is_none() => time,
            _ => self.other_store,
        }
    }

    fn add_store(&mut self, base: Option<Base>, time: f64) {
        self.other_store = self.after_stores(base);
        self.store = Some((base, time));
    }

    /// The load that must have come back before this one has registers to fill.
    fn add_load(&mut self, slot: usize, registers: u32, most: u32) -> Option<usize> {
        let mut awaited = None;
        self.registers += registers;
        while self.registers > most
            && let Some((earlier, freed)) = self.loads.pop_front()
        {
            (awaited, self.registers) = (Some(earlier), self.registers - freed);
        }
        self.loads.push_back((slot, registers));
        awaited
    }
}

struct Scheduler<'a> {
    function: &'a Function,
    ops: &'a [Op],
    most_in_flight: u32,
    /// Each instruction that moves up keeps a register busy, so none passes more than this many.
    window: usize,
    slots: Vec<Slot>,
    /// By slot: when it issues and when its result is there, from the start of its region, at usual latencies.
    times: Vec<(f64, f64)>,
    /// The slot that last wrote each register, and the latest slot of each statement.
    by_register: Vec<Option<usize>>,
    by_statement: Vec<Option<usize>>,
    last_copy: Option<usize>,
    /// The rest is about the current region.
    first: usize,
    queues: [Queue; 2],
    pipes: crate::units::Amounts,
    /// The branches that have become predicates: where each ends, and the slot that decides it.
    predicates: Vec<(usize, Option<usize>)>,
}

pub fn order(function: &Function, ops: &[Op], regions: &mut [Region], registers: Option<u32>) -> Vec<Slot> {
    let body = function.body.as_deref().unwrap_or_default();
    let targets = regions::targets(body);
    let registers = registers.unwrap_or(USUAL_REGISTERS).max(USUAL_REGISTERS);
    let mut scheduler = Scheduler {
        function,
        ops,
        most_in_flight: 0,
        window: registers as usize * 3 / 2,
        slots: Vec::new(),
        times: Vec::new(),
        by_register: vec![None; function.registers.len()],
        by_statement: vec![None; body.len()],
        last_copy: None,
        first: 0,
        queues: Default::default(),
        pipes: Default::default(),
        predicates: Vec::new(),
    };
    for region in regions {
        (scheduler.first, scheduler.queues, scheduler.pipes) =
            (scheduler.slots.len(), Default::default(), Default::default());
        let busy = BUSY_REGISTERS + scheduler.registers_read_from_before(&body[region.statements.clone()]);
        scheduler.most_in_flight = registers.saturating_sub(busy).max(LEAST_IN_FLIGHT);
        for copy in 1..=region.copies {
            scheduler.predicates.clear();
            let skipped = usize::from(copy < region.copies);
            for (statement, item) in
                (region.statements.start..).zip(&body[region.statements.start..region.statements.end - skipped])
            {
                if let Some(it) = item.instruction() {
                    scheduler.add(statement, it, targets.get(&statement).copied());
                }
            }
        }
        region.slots = scheduler.first..scheduler.slots.len();
        let times = &scheduler.times;
        scheduler.slots[region.slots.clone()].sort_by(|a, b| times[a.number].0.total_cmp(&times[b.number].0));
    }
    scheduler.slots
}

impl Scheduler<'_> {
    fn ready(&self, slot: usize) -> f64 {
        if slot < self.first { 0.0 } else { self.times[slot].1 }
    }

    /// They are live when the region begins. An argument needs none, but a sum that starts from a constant does.
    fn registers_read_from_before(&self, statements: &[Statement]) -> u32 {
        let (mut live, mut written) = (FxHashSet::default(), FxHashSet::default());
        for it in statements.iter().filter_map(Statement::instruction) {
            for_each_input(it, &mut |register| live.extend((!written.contains(&register)).then_some(register)));
            it.for_each_result(&mut |register| _ = written.insert(register));
        }
        let is_held =
            |register: &RegisterId| self.by_register[register.index()].is_some() || written.contains(register);
        live.into_iter().filter(is_held).map(|register| self.function[register].ty.bits() / 32).sum()
    }

    fn add(&mut self, statement: usize, it: &Instruction, target: Option<usize>) {
        let (op, number) = (&self.ops[statement], self.slots.len());
        let mut awaits = Vec::new();
        for_each_input(it, &mut |register| awaits.extend(self.by_register[register.index()]));
        if matches!(op.kind, Kind::Free | Kind::Predicate) {
            awaits.extend(op.method.merged_into.and_then(|leader| self.by_statement[leader as usize]));
            let latest = awaits.into_iter().max_by(|&a, &b| self.ready(a).total_cmp(&self.ready(b)).then(a.cmp(&b)));
            it.for_each_result(&mut |register| self.by_register[register.index()] = latest);
            self.predicates.extend(target.map(|end| (end, latest)));
            return;
        }
        self.predicates.retain(|&(end, _)| end > statement);
        awaits.extend(self.predicates.iter().filter_map(|&(_, slot)| slot));
        let base = it.addresses().next().map(|address| address.base);
        let (mut earliest, mut latency) = (0.0, op.latency);
        match op.kind {
            Kind::Load { is_global, is_read_only } => {
                let mut registers = op.method.merged_bytes.unwrap_or(0) / 4;
                if registers == 0 {
                    it.for_each_result(&mut |result| registers += self.function[result].ty.bits().div_ceil(32));
                }
                let queue = &mut self.queues[usize::from(is_global)];
                // An address of its own takes two registers, one of which the result can take over.
                let address = awaits.first().copied().filter(|&slot| is_global && slot >= self.first);
                registers += u32::from(address.is_some_and(|slot| queue.addresses.insert(slot)));
                awaits.extend(queue.add_load(number, registers, self.most_in_flight));
                earliest = if is_read_only { 0.0 } else { queue.after_stores(base) };
                latency = if is_global { cycles::L2 } else { cycles::SHARED };
            }
            Kind::Store { is_global } => earliest = self.queues[usize::from(is_global)].after_stores(None),
            Kind::Atomic => {
                earliest = self.queues[usize::from(it.space() != Some(ptx::Space::Shared))].after_stores(None);
                latency = cycles::L2;
            }
            Kind::AsyncCopy => self.last_copy = Some(number),
            Kind::AwaitCopies => {
                awaits.extend(self.last_copy);
                earliest = self.times[self.first..].iter().map(|times| times.0).fold(0.0, f64::max);
            }
            Kind::Branch | Kind::Barrier | Kind::Stall => earliest = f64::INFINITY,
            Kind::Free | Kind::Predicate | Kind::Compute => {}
        }
        let passed = number.checked_sub(self.window).filter(|&slot| slot >= self.first);
        let earliest = self.take_pipe(op).max(earliest).max(passed.map_or(0.0, |slot| self.times[slot].0));
        let time = awaits.iter().map(|&slot| self.ready(slot)).fold(earliest, f64::max);
        match op.kind {
            Kind::Store { is_global } => self.queues[usize::from(is_global)].add_store(base, time),
            Kind::Atomic => self.queues[usize::from(it.space() != Some(ptx::Space::Shared))].add_store(None, time),
            Kind::AwaitCopies => self.queues[0].add_store(None, time),
            _ => {}
        }
        it.for_each_result(&mut |register| self.by_register[register.index()] = Some(number));
        self.by_statement[statement] = Some(number);
        self.times.push((time, time + latency));
        awaits.dedup();
        self.slots.push(Slot { statement, number, awaits });
    }

    /// When the instructions before it in the text have had their turns at its pipe. This interleaves the pipes.
    fn take_pipe(&mut self, op: &Op) -> f64 {
        let (unit, turn) = match op.kind {
            Kind::Load { .. } | Kind::Store { .. } | Kind::Atomic | Kind::AsyncCopy => (Unit::LoadStore, 4.0),
            _ if op.amounts[Unit::Tensor] > 0.0 => (Unit::Tensor, 8.0),
            _ if op.amounts[Unit::Special] > 0.0 => (Unit::Special, 8.0),
            _ if op.amounts[Unit::Fma] + op.amounts[Unit::Fp64] > 0.0 => (Unit::Fma, 1.0),
            _ => (Unit::Alu, 1.0),
        };
        self.pipes[unit] += turn;
        self.pipes[unit] - turn
    }
}
