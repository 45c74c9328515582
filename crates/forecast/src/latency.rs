//! How long a warp takes to get through each region: in order, waiting for operands and for its pipes.
//!
//! Warps of a block that start together or meet at barriers are taken to go in step, and so to share their pipes.

use crate::Device;
use crate::assembly::{Kind, Region};
use crate::memory::Miss;
use crate::units::{Amounts, Unit};
use crate::workload::{Call, Step};
use hardware::overlap;

/// From a comparison to the branch that it decides, beyond its usual latency.
const PREDICATE_CYCLES: f64 = 9.0;

/// A slot's result.
#[derive(Clone, Copy, Default)]
struct Pending {
    ready: f64,
    statement: usize,
    /// How often warps make it.
    warps: f64,
}

pub(crate) struct Waits {
    /// The sum over all warps.
    pub cycles: f64,
    /// By statement, in proportion to its part of a block's time.
    pub blame: Vec<f64>,
}

struct Walk<'a> {
    device: &'a Device,
    call: &'a Call,
    steps: &'a [Step],
    results: Vec<Pending>,
    /// The time at which a typical warp gets here.
    clock: f64,
    waits: Waits,
}

pub(crate) fn waits(device: &Device, call: &Call, steps: &[Step], block_warps: f64, group_warps: f64) -> Waits {
    let assembly = &*call.assembly;
    let waits = Waits { cycles: 0.0, blame: vec![0.0; steps.len()] };
    let mut walk =
        Walk { device, call, steps, results: vec![Pending::default(); assembly.slots.len()], clock: 0.0, waits };
    for region in &assembly.regions {
        let (warps, passes) = call.count(region);
        if warps == 0.0 {
            continue;
        }
        let active = warps / passes.max(1.0);
        let together = if active >= 0.9 * group_warps { block_warps } else { active };
        let start = walk.clock;
        walk.region(region, warps, passes, if region.drifts { 1.0 } else { together });
        if region.drifts && assembly.has_barriers {
            walk.await_others(region, (warps, passes), together, start);
        }
        // Only those who come through a rare region spend time in it, so earlier results are still awaited after it.
        let around = call.warps_from(region.loop_head.unwrap_or(0));
        let unspent = (walk.clock - start) * (1.0 - warps / around.max(warps));
        walk.clock -= unspent;
        for slot in &assembly.slots[region.slots.clone()] {
            walk.results[slot.number].ready -= unspent;
        }
    }
    walk.waits
}

impl Walk<'_> {
    /// The cycles that a unit is held for an amount of 1 of each of so many warps.
    fn turns(&self, warps: f64) -> Amounts {
        let schedulers = self.device.schedulers();
        let sharers =
            |unit: Unit| if unit.is_per_scheduler() { schedulers * (warps / schedulers).ceil() } else { warps };
        Amounts::from_fn(|unit| self.device.local_cycles[unit] * sharers(unit))
    }

    /// Warps that drift apart fill each other's waits, but the next barrier comes only once the pipes have served all.
    fn await_others(&mut self, region: &Region, (warps, passes): (f64, f64), together: f64, start: f64) {
        let (turns, alone) = (self.turns(together), self.clock - start);
        let held =
            |statement: usize, unit| self.steps[statement].amounts[unit] * turns[unit] * f64::from(region.copies);
        let busy =
            Unit::ALL.map(|unit| (unit, region.statements.clone().map(|statement| held(statement, unit)).sum::<f64>()));
        let Some((unit, most @ 1.0..)) = busy.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)) else { return };
        // A lone warp's own turns are in its time already.
        let others = most * (1.0 - self.turns(1.0)[unit] / turns[unit]);
        let extra = overlap::norm([alone, others]).max(most) - alone;
        let cycles = extra * warps / f64::from(region.copies);
        for statement in region.statements.clone() {
            self.waits.blame[statement] += cycles * passes / warps * held(statement, unit) / most;
        }
        self.waits.cycles += cycles;
        self.clock += extra;
    }

    fn region(&mut self, region: &Region, warps: f64, passes: f64, in_step: f64) {
        let (assembly, turn) = (&*self.call.assembly, self.turns(in_step));
        let rounds = warps / f64::from(region.copies);
        let advance = |walk: &mut Walk, until: f64, statement: usize, times: f64| {
            if until > walk.clock {
                let cycles = (until - walk.clock) * times.min(rounds);
                walk.waits.cycles += cycles;
                walk.waits.blame[statement] += cycles * passes / warps;
                walk.clock = until;
            }
        };
        // Loads come back in order, so one that misses holds up those behind it. This is for all that are in flight,
        // until the first is back.
        let mut in_flight = (Miss::default(), 0.0);
        // When each pipe is free, and who holds it until then.
        let mut pipes = [(0.0, 0); Unit::ALL.len()];
        let mut latest = Pending::default();
        for slot in &assembly.slots[region.slots.clone()] {
            let (statement, kind) = (slot.statement, assembly.ops[slot.statement].kind);
            let step = &self.steps[statement];
            let extra = if kind == Kind::Branch { PREDICATE_CYCLES } else { 0.0 };
            for &awaited in &slot.awaits {
                let Pending { ready, statement, warps } = self.results[awaited];
                if warps > 0.0 {
                    advance(self, ready + extra, statement, warps);
                }
            }
            let used =
                Unit::ALL.into_iter().filter(|&unit| unit != Unit::Issue && step.amounts[unit] * turn[unit] > 0.0);
            for unit in used.clone() {
                advance(self, pipes[unit as usize].0, pipes[unit as usize].1, rounds);
            }
            for unit in used {
                pipes[unit as usize] = (self.clock + step.amounts[unit] * turn[unit], statement);
            }
            let mut result = Pending { ready: self.clock + step.latency, statement, warps };
            if step.latency > 0.0 && matches!(kind, Kind::Load { is_global: true, .. } | Kind::Atomic | Kind::AsyncCopy)
            {
                let (earlier, until) = if self.clock < in_flight.1 { in_flight } else { (Miss::default(), f64::MAX) };
                let miss = earlier.and(step.miss);
                result.ready += miss.cycles();
                in_flight = (miss, until.min(result.ready));
            } else {
                result.ready += step.miss.cycles();
            }
            self.results[slot.number] = result;
            if kind != Kind::AsyncCopy && result.ready > latest.ready {
                latest = result;
            }
            let issued = self.clock + step.amounts[Unit::Issue] * turn[Unit::Issue];
            advance(self, if step.stalls { issued.max(result.ready) } else { issued }, statement, rounds);
        }
        for (free, statement) in pipes {
            advance(self, free, statement, rounds);
        }
        // What a round leaves unfinished, the next one needs.
        if region.ends_loop {
            advance(self, latest.ready, latest.statement, rounds);
        }
    }
}
