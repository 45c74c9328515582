//! The roofline and the occupancy curves.

use super::{escape, figure, label};
use crate::occupancy;
use crate::profile::figures::{self, brief, flop_rate, percent, three_digits};
use findings::KernelProfile;
use hardware::access::SECTOR_BYTES;
use hardware::occupancy::{KernelLimits, Occupancy, Units};
use hardware::{Attribute, DeviceModel, Rates, WARP};

const SIZE: [f64; 2] = [256.0, 170.0];
/// Left, top, right and bottom.
const FRAME: [f64; 4] = [38.0, 10.0, 244.0, 136.0];

/// A value's place on an axis, from 0 to 1, and its text.
type Tick = (f64, String);

fn point([x, y]: [f64; 2]) -> [f64; 2] {
    let [left, top, right, bottom] = FRAME;
    [left + x.clamp(0.0, 1.0) * (right - left), bottom - y.clamp(0.0, 1.0) * (bottom - top)]
}

fn line(class: &str, points: impl IntoIterator<Item = [f64; 2]>) -> String {
    let points: Vec<_> = points.into_iter().map(point).map(|[x, y]| format!("{x:.1},{y:.1}")).collect();
    format!("<polyline class=\"{class}\" points=\"{}\"/>", points.join(" "))
}

fn dot(class: &str, at: [f64; 2]) -> String {
    let [x, y] = point(at);
    format!("<circle class=\"{class}\" cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"4\"/>")
}

fn axes(title: &str, across: &[Tick], up: &[Tick]) -> String {
    let across = across.iter().map(|(x, text)| label("middle", [point([*x, 0.0])[0], FRAME[3] + 14.0], text));
    let up = up.iter().map(|(y, text)| {
        line("rule", [[0.0, *y], [1.0, *y]]) + &label("end", [FRAME[0] - 5.0, point([0.0, *y])[1] + 3.0], text)
    });
    across.chain(up).chain([label("middle", [point([0.5, 0.0])[0], SIZE[1] - 4.0], title)]).collect()
}

/// A kernel with no time stands on the roof: the best that its intensity allows.
pub fn roofline(model: &DeviceModel, kernel: &KernelProfile) -> String {
    let (rates, counters) = (Rates::of(model), &kernel.counters);
    let (flops, requested) = (figures::flops(counters), counters.global_sectors as f64 * SECTOR_BYTES as f64);
    // The tensor cores' roof differs for every type and model.
    if flops == 0.0 || requested == 0.0 || counters.tensor_flops > 0 || !kernel.uncounted.is_empty() {
        return String::new();
    }
    let is_double = counters.fp64_flops > counters.fp32_flops;
    let peak = rates.flops(if is_double { rates.double_lanes } else { rates.single_lanes });
    let roof = |intensity: f64| peak.min(intensity * rates.bytes_per_second);
    let (ridge, top) = (peak / rates.bytes_per_second, (peak * 1.2).log10().ceil());
    let bytes = if kernel.traffic.dram_bytes > 0 { kernel.traffic.dram_bytes } else { kernel.bytes_touched };
    let [uncached, cached] = [requested, (bytes as f64).max(1.0)].map(|bytes| flops / bytes);
    // Counts are the virtual GPU's wherever it has forecast the kernel.
    let time = kernel
        .time
        .forecast_seconds
        .map(|it| (it, "forecast"))
        .or(kernel.time.measured_seconds.map(|it| (it, "measured")));
    let rate = time.filter(|(seconds, _)| *seconds > 0.0).map(|(seconds, source)| (flops / seconds, source));
    // A slow kernel needs more decades below the roof.
    let decades = rate.map_or(4.0, |(rate, _)| ((top - rate.log10()) / 4.0).ceil().clamp(1.0, 2.0) * 4.0);
    let at = |intensity: f64, rate: f64| [(intensity.log10() + 2.0) / 5.0, (rate.log10() - top + decades) / decades];
    let on_roof = |intensity: f64| at(intensity, roof(intensity.clamp(0.01, 1e3)));
    let kernel_at = |intensity: f64| rate.map_or_else(|| on_roof(intensity), |(rate, _)| at(intensity, rate));

    let across: Vec<Tick> = (0..=5).map(|it| (f64::from(it) / 5.0, three_digits(10f64.powi(it - 2)))).collect();
    let up: Vec<Tick> =
        (0..=4).map(|it| f64::from(it) / 4.0).map(|it| (it, brief(10f64.powf(top - decades * (1.0 - it))))).collect();
    let lowest = (10f64.powf(top - decades) / rates.bytes_per_second).max(0.01);
    let content = axes("FLOP for each byte of global memory", &across, &up)
        + &line("curve", [lowest, ridge, 1e3].map(on_roof))
        + &dot("ring", kernel_at(uncached))
        + &dot("spot", kernel_at(cached));
    let verdict = match rate {
        Some((rate, source)) => {
            format!("{} {source}, {} of the roof", flop_rate(rate), escape(&percent(rate, roof(cached))))
        }
        None => format!("at best {}", flop_rate(roof(cached))),
    };
    let caption = format!(
        "<b>Roofline, {}: {verdict}.</b> The dot has {}; the ring has no cache.",
        if is_double { "fp64" } else { "fp32" },
        if kernel.traffic.dram_bytes > 0 { "the traffic of DRAM" } else { "each byte fetched once" }
    );
    figure(SIZE, &content, &caption)
}

pub fn occupancy_curves(model: &DeviceModel, kernel: &KernelProfile) -> String {
    let (limits, threads) = (occupancy::limits(&kernel.resources), figures::block_threads(kernel));
    let filled = |limits: &KernelLimits, threads| {
        f64::from(Occupancy::of(model, limits, threads, 0).warps()) / f64::from(model.most_warps())
    };
    let curve = |title: &str, most: u32, step: u32, unit: u32, now: f64, of: &dyn Fn(u32) -> f64| {
        let across: Vec<Tick> = (0..=4).map(|it| (f64::from(it) / 4.0, (most * it / 4 / unit).to_string())).collect();
        let up: Vec<Tick> = (0..=4).map(|it| (f64::from(it) / 4.0, format!("{}%", 25 * it))).collect();
        let mut points: Vec<[f64; 2]> = Vec::new();
        for value in (step..=most).step_by(step as usize) {
            let (y, [from, to]) = (of(value), [value - step, value].map(|it| f64::from(it) / f64::from(most)));
            match points.last_mut().filter(|last| last[1] == y) {
                Some(last) => last[0] = to,
                None => points.extend([[from, y], [to, y]]),
            }
        }
        let here = dot("spot", [now / f64::from(most), filled(&limits, threads)]);
        figure(SIZE, &(axes(title, &across, &up) + &line("curve", points) + &here), &format!("Occupancy by {title}"))
    };
    let (units, most_threads) = (Units::of(model), model.limit(Attribute::THREADS_PER_BLOCK));
    let by_threads = curve("threads in a block", most_threads, WARP, 1, threads.into(), &|it| filled(&limits, it));
    let by_registers = limits.registers.map(|now| {
        let with = |count| filled(&KernelLimits { registers: Some(count), ..limits.clone() }, threads);
        curve("registers of a thread", units.most_registers.next_power_of_two(), 1, 1, now.into(), &with)
    });
    let with = |bytes: u32| filled(&KernelLimits { static_shared: bytes.into(), ..limits.clone() }, threads);
    let most_shared = model.limit(Attribute::SHARED_PER_MULTIPROCESSOR);
    let by_shared = curve("shared KiB of a block", most_shared, 512, 1024, limits.static_shared as f64, &with);
    by_threads + &by_registers.unwrap_or_default() + &by_shared
}
