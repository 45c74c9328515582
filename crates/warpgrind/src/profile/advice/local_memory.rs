//! Values that live in local memory: registers that ptxas spilled, and arrays that no register can hold.

use super::{Draft, Evidence, Waste, also_at};
use crate::profile::figures::brief;
use crate::profile::figures::share;
use crate::profile::kernel::Work;
use crate::text::counted;
use findings::{AdviceKind, Bound};
use std::cmp::Reverse;

/// Tuned kernels often accept a few, for the sake of occupancy.
const LEAST_SPILL_INSTRUCTIONS: u32 = 16;
const SECTORS_PER_SPILL: f64 = 4.0;
/// A traversal's stack is local by its nature, so an array must be much of the time.
const LEAST_ARRAY_SHARE: f64 = 0.3;

pub fn spills(evidence: &Evidence) -> Option<Draft> {
    let launch = &evidence.kernel.slowest;
    let (resources, spills) = (&launch.resources, launch.resources.spill_instructions);
    let registers = resources.registers.filter(|_| spills >= LEAST_SPILL_INSTRUCTIONS)?;
    // PTX has no spills, so `cost` takes each to run once.
    let cost = f64::from(spills) * SECTORS_PER_SPILL * evidence.kernel.warps as f64;
    let waste = Waste { cost, demands: evidence.kernel.spills };
    let message = format!("`{}` spills registers to local memory", evidence.name());
    let label =
        format!("{registers} registers and {} of local memory a thread", counted(resources.frame_bytes, "byte"));
    let mut advice = Draft::new(AdviceKind::Spill, waste, message, &launch.location, label);
    let note =
        format!("{spills} of its machine instructions spill or reload; the counters, which follow PTX, omit them");
    advice.explanation.help.push(match registers {
        255.. => "a thread can have no more registers; unroll less, or give each thread less to hold".into(),
        _ if resources.max_threads.is_some() => {
            "loosen its `__launch_bounds__`, or give each thread less to hold".into()
        }
        _ => "raise any `-maxrregcount`, or give each thread less to hold".into(),
    });
    Some(advice.with_notes([Some(note)]))
}

pub fn array(evidence: &Evidence) -> Option<Draft> {
    let mut places: Vec<_> = evidence.users_places().filter(|(_, work)| work.counters.local_sectors > 0).collect();
    places.sort_by_key(|(_, work)| Reverse(work.counters.local_sectors));
    let waste_of = |Work { counters: it, demands, .. }: &Work| {
        let local = it.local_sectors as f64;
        let fraction = share(local, local + (it.global_sectors + it.shared_wavefronts) as f64);
        Waste::of(local, demands, &[Bound::L1, Bound::L2, Bound::Dram, Bound::Latency], fraction)
    };
    let waste: Waste = places.iter().map(|(_, work)| waste_of(work)).sum();
    // Stores alone are the arguments of `printf`, and the maths library has arrays of its own.
    let is_read = places.iter().any(|(at, work)| {
        work.counters.local_loads > 0 && at.source.as_ref().is_none_or(|it| it.text.contains(['[', '*']))
    });
    let (location, Work { counters, .. }) = places.first().filter(|_| is_read)?;
    let message = format!("`{}` keeps an array in local memory, not in registers", evidence.name());
    let label = format!("{} sectors of local memory", brief(counters.local_sectors as f64));
    let mut advice = Draft::new(AdviceKind::LocalArray, waste, message, location, label);
    advice.least_share = LEAST_ARRAY_SHARE;
    let help = "registers need indexes that are known when compiling: unroll the loops over it, or use shared memory";
    advice.explanation.help.push(help.into());
    Some(advice.with_notes([also_at(places.iter().map(|(location, _)| *location))]))
}
