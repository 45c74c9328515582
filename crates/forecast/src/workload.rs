//! All that a launch did, and the demands that follow from it.

use crate::assembly::{Assembly, Kind, Region};
use crate::device::{self, Device, cycles};
use crate::memory::{self, DramTraffic, Miss, Requests};
use crate::units::{Amounts, Unit};
use crate::waves::{BlockLoad, Residency, Spread};
use crate::{latency, phases};
use findings::{Bound, LaunchForecast, LaunchProfile, MemorySpace, Resources, Times, Traffic};
use hardware::access::SECTOR_BYTES;
use hardware::{LAUNCH_SECONDS, overlap};
use std::collections::BTreeMap;
use std::sync::Arc;

/// What one statement did.
#[derive(Clone, Debug, Default)]
pub struct Executed {
    pub warps: u64,
    pub threads: u64,
    /// The times that any warps of a group ran it together.
    pub passes: u64,
    pub place: u32,
    /// One for each memory that it touched.
    pub requests: Vec<Requests>,
}

/// A function, as called from one place.
pub struct Call {
    pub assembly: Arc<Assembly>,
    /// The kernel's statement that led here. Absent for the kernel itself.
    root: Option<usize>,
    /// By statement.
    pub statements: Vec<Executed>,
}

pub struct Workload {
    calls: Vec<Call>,
    resources: Resources,
    residency: Residency,
    spread: Spread,
    /// The most warps that a pass can have.
    group_warps: u32,
}

pub struct Forecast {
    launch: LaunchForecast,
    /// The demands of the requests that have each [`Requests::profile`].
    accesses: BTreeMap<usize, Times>,
}

impl Forecast {
    pub fn fill(self, profile: &mut LaunchProfile) {
        for (index, demands) in self.accesses {
            profile.accesses[index].demands = demands;
        }
        profile.forecast = Some(self.launch);
    }
}

/// What one pass of a warp through a statement's region costs on average.
#[derive(Clone, Copy, Default)]
pub(crate) struct Step {
    pub amounts: Amounts,
    pub latency: f64,
    pub miss: Miss,
    /// The warp does nothing else meanwhile.
    pub stalls: bool,
}

impl Call {
    pub fn new(assembly: Arc<Assembly>, root: Option<usize>) -> Call {
        Call { root, statements: vec![Executed::default(); assembly.statements()], assembly }
    }

    /// A wait at an mbarrier is not such a one, since a block's threads always take turns in the same order.
    fn polls(&self) -> bool {
        let waiting = self.assembly.waits.iter().flat_map(|wait| &self.statements[wait.clone()]);
        waiting.flat_map(|it| &it.requests).any(|it| it.space == MemorySpace::Global)
    }

    /// Takes each loop that waits to go round once whenever warps come to it. Threads that wait for a lock take turns.
    fn discount_waits(&mut self) {
        for wait in &self.assembly.waits {
            let before = self.statements[..wait.start].iter().rev().find(|it| it.warps > 0);
            let (warps, passes, threads) = before.map_or((1, 1, 1), |it| (it.warps, it.passes, it.threads));
            for it in self.statements[wait.clone()].iter_mut().filter(|it| it.warps > warps) {
                let part = warps as f64 / it.warps as f64;
                (it.warps, it.passes) = (warps, passes);
                it.requests.iter_mut().for_each(|requests| requests.scale(part));
            }
            for statement in wait.clone().filter(|&statement| self.assembly.ops[statement].method.can_lock) {
                let it = &mut self.statements[statement];
                for requests in &mut it.requests {
                    requests.contended_cycles =
                        memory::lock_cycles(threads.min(it.threads) as f64 * requests.hottest_share);
                }
            }
        }
    }

    /// How often warps go through the region, and in how many passes.
    pub(crate) fn count(&self, region: &Region) -> (f64, f64) {
        let counts = self.statements[region.statements.clone()].iter().map(|it| (it.warps, it.passes));
        counts.max().map_or((0.0, 0.0), |(warps, passes)| (warps as f64, passes as f64))
    }

    /// The warps of the first instruction at or after a label.
    pub(crate) fn warps_from(&self, statement: usize) -> f64 {
        self.statements[statement..].iter().take(4).map(|it| it.warps).find(|&warps| warps > 0).unwrap_or(0) as f64
    }
}

/// One statement's part of the launch.
struct Part<'a> {
    executed: &'a Executed,
    phase: usize,
    amounts: Amounts,
}

impl Workload {
    /// `loads` are by block, or empty if they are not known.
    pub fn new(
        mut calls: Vec<Call>,
        resources: Resources,
        residency: Residency,
        loads: &[BlockLoad],
        group_warps: u32,
    ) -> Workload {
        calls.iter_mut().for_each(Call::discount_waits);
        let group_warps = group_warps.min(residency.block_warps);
        Workload { calls, resources, residency, spread: Spread::of(&residency, loads), group_warps }
    }

    /// Roughly.
    pub fn bytes(&self) -> usize {
        self.calls.iter().map(|call| size_of_val(&*call.statements)).sum()
    }

    pub fn forecast(&self, device: &Device, dram: &DramTraffic) -> Forecast {
        let requests = || self.calls.iter().flat_map(|call| &call.statements).flat_map(|it| &it.requests);
        let paths = memory::Paths::new(requests(), dram, &self.residency, self.resources.frame_bytes);
        let (mut parts, mut warp_cycles) = (Vec::new(), 0.0);
        let kernel = self.calls.iter().find(|call| call.root.is_none());
        for call in &self.calls {
            let (steps, rounds) = steps(device, call, &paths);
            let waits =
                latency::waits(device, call, &steps, self.residency.block_warps.into(), self.group_warps.into());
            warp_cycles += waits.cycles;
            for (statement, executed) in call.statements.iter().enumerate().filter(|(_, it)| it.warps > 0) {
                let mut amounts = steps[statement].amounts.scaled(rounds[statement]);
                amounts[Unit::Latency] = waits.blame[statement];
                let phase = kernel.map_or(0, |kernel| kernel.assembly.phase(call.root.unwrap_or(statement)));
                parts.push(Part { executed, phase, amounts });
            }
        }
        let mut total = Amounts::default();
        for part in &parts {
            total.add_scaled(&part.amounts, 1.0);
        }
        let (spills, spill_cycles) = self.spills(&total, &paths);
        let spill_blame = total[Unit::Latency] * spill_cycles / warp_cycles.max(1.0);
        let spills = Amounts::from_fn(|unit| if unit == Unit::Latency { spill_blame } else { spills[unit] });
        total.add_scaled(&spills, 1.0);
        let warp_cycles = warp_cycles + spill_cycles;

        let efficiency = device::dram_efficiency(dram.written_share());
        let cycles = self.unit_cycles(device, &total, warp_cycles, self.spread, efficiency);
        let times_of = pricing(device, &total, &cycles);
        let mut demands = times_of(&total);
        demands[Bound::Launch] = LAUNCH_SECONDS;
        demands[Bound::Blocks] = self.residency.blocks as f64 * cycles::BLOCK_START / device.rates.hertz;

        let even = Spread {
            work: 1.0 / device.rates.multiprocessors,
            path: 1.0 / device.rates.multiprocessors / f64::from(device.model.most_warps()),
            waves: 1.0,
        };
        let at_best = pricing(device, &total, &self.unit_cycles(device, &total, warp_cycles, even, efficiency))(&total);
        let busy = times_of(&total);
        let mut idle = Times::from_fn(|bound| (busy[bound] - at_best[bound]).max(0.0));

        let (mut places, mut accesses) = (BTreeMap::<u32, Times>::new(), BTreeMap::<usize, Times>::new());
        let priced: Vec<_> = parts.iter().map(|part| (part.phase, times_of(&part.amounts))).collect();
        let exposed = phases::exposed(&priced, &self.residency);
        for ((Part { executed, .. }, (_, mut times)), exposed) in parts.iter().zip(priced).zip(exposed) {
            times[Bound::Phases] = exposed;
            demands[Bound::Phases] += exposed;
            places.entry(executed.place).or_default().add(&times);
            if let Some(profile) = executed.requests.iter().find_map(|it| it.profile) {
                accesses.entry(profile).or_default().add(&times);
            }
        }
        idle[Bound::Phases] = demands[Bound::Phases];
        let written = requests()
            .chain(&Requests::of_spills(spills[Unit::Issue] as u64))
            .map(Requests::written_sectors)
            .sum::<u64>();
        let traffic =
            Traffic { l2_bytes: (total[Unit::Responses] as u64 + written) * SECTOR_BYTES, dram_bytes: dram.bytes() };
        let (places, resident_warps) = (places.into_iter().collect(), self.residency.resident_warps() as u32);
        Forecast {
            launch: LaunchForecast {
                demands,
                places,
                spills: times_of(&spills),
                idle,
                traffic,
                resident_warps,
                polls: self.calls.iter().any(Call::polls),
            },
            accesses,
        }
    }

    /// The cycles that each unit would take alone.
    fn unit_cycles(
        &self,
        device: &Device,
        total: &Amounts,
        warp_cycles: f64,
        spread: Spread,
        dram_efficiency: f64,
    ) -> Amounts {
        let on_busiest = Amounts::from_fn(|unit| total[unit] * device.local_cycles[unit] * spread.work);
        let mut cycles = Amounts::from_fn(|unit| on_busiest[unit].max(total[unit] * device.shared_cycles[unit]));
        cycles[Unit::Dram] /= dram_efficiency;
        let chain = warp_cycles * spread.path + (spread.waves - 1.0) * cycles::TURNAROUND;
        // A block's time includes its own turns at the pipes, which are demands already.
        let own = overlap::norm(Unit::ALL.map(|unit| on_busiest[unit])) / self.residency.resident_blocks as f64;
        cycles[Unit::Latency] = overlap::rest(chain, own);
        cycles
    }

    /// What spills add, and the cycles that warps wait for them. The cubin tells only how many instructions spill, so
    /// they are taken to run as often as the average instruction that runs.
    fn spills(&self, total: &Amounts, paths: &memory::Paths) -> (Amounts, f64) {
        let issued = |call: &Call| -> f64 {
            let ops = call.assembly.ops.iter().zip(&call.statements).filter(|(_, executed)| executed.warps > 0);
            ops.map(|(op, _)| op.amounts[Unit::Issue]).sum()
        };
        let count = f64::from(self.resources.spill_instructions) * total[Unit::Issue]
            / self.calls.iter().map(issued).sum::<f64>().max(1.0);
        let (mut amounts, mut waited) = (Amounts::of(&[(Unit::Issue, count)]), 0.0);
        for requests in Requests::of_spills(count as u64) {
            let cost = paths.cost(&requests, &Default::default());
            amounts.add_scaled(&cost.amounts, 1.0);
            // ptxas reloads several registers at a time.
            waited += (cost.latency + cost.miss.cycles()) * requests.count as f64 / 8.0;
        }
        (amounts, waited)
    }
}

/// Each statement's step, and how often warps take it.
fn steps(device: &Device, call: &Call, paths: &memory::Paths) -> (Vec<Step>, Vec<f64>) {
    let (mut steps, mut rounds) = (Vec::new(), Vec::new());
    for region in &call.assembly.regions {
        let (warps, _) = call.count(region);
        for statement in region.statements.clone() {
            let (op, executed) = (&call.assembly.ops[statement], &call.statements[statement]);
            let stalls = matches!(op.kind, Kind::Stall | Kind::Branch | Kind::Barrier);
            let mut step = Step { amounts: op.amounts, latency: op.latency, stalls, ..Step::default() };
            if op.method.is_warp_product {
                step.amounts[Unit::Tensor] /= device.mma_efficiency;
            }
            for requests in executed.requests.iter().filter(|_| warps > 0.0) {
                let cost = paths.cost(requests, &op.method);
                step.amounts.add_scaled(&cost.amounts, 1.0 / warps);
                let chance = (requests.count as f64 / warps).min(1.0);
                step.latency = step.latency.max(cost.latency * chance);
                step.miss = step.miss.and(cost.miss.with_chance(chance));
                step.stalls |= cost.stalls;
            }
            steps.push(step);
            rounds.push(warps);
        }
    }
    (steps, rounds)
}

/// Turns a part of the `total` into its part of the demands. Units with the same bound overlap as bounds do.
fn pricing(device: &Device, total: &Amounts, cycles: &Amounts) -> impl Fn(&Amounts) -> Times + use<> {
    let of_bound =
        |bound| overlap::norm(Unit::ALL.into_iter().filter(|unit| unit.bound() == bound).map(|unit| cycles[unit]));
    let prices = Amounts::from_fn(|unit| match cycles[unit] {
        0.0 => 0.0,
        alone => {
            overlap::part_of(of_bound(unit.bound()), alone) / total[unit].max(f64::MIN_POSITIVE) / device.rates.hertz
        }
    });
    move |amounts| {
        let mut times = Times::default();
        for unit in Unit::ALL {
            times[unit.bound()] += amounts[unit] * prices[unit];
        }
        times
    }
}
