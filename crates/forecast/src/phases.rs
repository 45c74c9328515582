//! The phases of a kernel: each outermost loop, and the code between two. Blocks that start together go through them
//! together, so one phase's work cannot all hide behind another's. `bench/microbenchmarks/phases.cu` has the figures.

use crate::waves::Residency;
use findings::Times;
use hardware::overlap;
use std::collections::BTreeMap;

/// With more warps than this on a multiprocessor, the schedulers let some run ahead.
const WARPS_IN_STEP: f64 = 26.0;
/// Each further wave starts less evenly.
const DECAY: f64 = 0.75;

/// For each of the `parts`, with its phase: the seconds that it takes besides its share of the overlapped time.
pub(crate) fn exposed(parts: &[(usize, Times)], residency: &Residency) -> Vec<f64> {
    let waves = residency.blocks.div_ceil(residency.wave()) as f64;
    let in_step = (WARPS_IN_STEP / residency.resident_warps() as f64).min(1.0) / waves.powf(DECAY);
    let (mut all, mut phases) = (Times::default(), BTreeMap::<usize, Times>::new());
    for (phase, times) in parts {
        all.add(times);
        phases.entry(*phase).or_default().add(times);
    }
    // What is exposed of each phase, as a part of its time alone.
    let hidden =
        |times: &Times| 1.0 - overlap::share(&all, times).sum() / overlap::seconds(times).max(f64::MIN_POSITIVE);
    let phases: BTreeMap<_, _> =
        phases.into_iter().map(|(phase, times)| (phase, (times, hidden(&times).max(0.0)))).collect();
    let exposed =
        |(phase, times): &(usize, Times)| in_step * phases[phase].1 * overlap::share(&phases[phase].0, times).sum();
    parts.iter().map(exposed).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Device;
    use findings::{Bound, LaunchShape, Resources};
    use hardware::DeviceModel;

    /// Two phases that each take 1 alone, and what both took on hardware.
    #[test]
    fn phases_overlap_as_on_hardware() {
        let device = Device::of(&DeviceModel::named("h200").unwrap());
        let parts =
            [Bound::Fp32, Bound::L2].map(|only| (only as usize, Times::from_fn(|bound| f64::from(bound == only))));
        for (blocks, measured) in [(2, 1.99), (8, 1.55), (16, 1.42), (64, 1.25), (256, 1.18)] {
            let shape = LaunchShape { grid: [132 * blocks, 1, 1], block: [256, 1, 1], ..LaunchShape::default() };
            let exposed: f64 = exposed(&parts, &Residency::of(&device, &shape, &Resources::default())).iter().sum();
            let ours = overlap::norm([1.0, 1.0]) + exposed;
            assert!((ours / measured - 1.0).abs() < 0.05, "{blocks} blocks each: {ours}");
        }
    }
}
