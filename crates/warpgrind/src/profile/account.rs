//! Says why a line or a kernel takes its time. Unlike advice, an account needs no remedy.

use super::advice::{Evidence, costly_calls};
use super::figures::{brief, duration, percent, share, size, three_digits};
use super::kernel::Access;
use super::lines::Line;
use crate::diagnose::phrases::volume;
use crate::lists::unique;
use crate::text::{counted, listed};
use findings::{AccessKind, Bound, LineProfile, Route};
use hardware::overlap;

/// A kernel's slowest line has an account, and so has each that takes this share of the kernel's time.
const LEAST_SHARE: f64 = 0.15;
/// A kernel has one of its own if this share of its time belongs to no line.
const LEAST_UNPLACED: f64 = 0.4;

/// The kernel's lines, with accounts for the slow ones.
pub fn with_lines(evidence: &Evidence) -> Vec<LineProfile> {
    let slowest = evidence.lines.iter().map(|line| line.seconds).fold(0.0, f64::max);
    let least = slowest.min(LEAST_SHARE * evidence.kernel.counted_seconds);
    let accounted = |line: &Line| LineProfile {
        account: (line.seconds >= least && line.seconds > 0.0).then(|| of_line(evidence, line)),
        ..line.profile.clone()
    };
    evidence.lines.iter().map(accounted).collect()
}

pub fn of_kernel(evidence: &Evidence) -> Option<String> {
    let (kernel, summary) = (evidence.kernel, evidence.summary);
    let (shares, whole) = (overlap::share(&summary.demands, &summary.demands), overlap::seconds(&summary.demands));
    let each = |seconds: f64| duration(seconds / kernel.counted_launches as f64);
    let spilling = share(overlap::share(&kernel.demands, &kernel.spills).sum(), overlap::seconds(&kernel.demands));
    match summary.bound? {
        _ if spilling >= LEAST_UNPLACED => {
            Some(format!("spends {} of its time on spilled registers", percent(spilling, 1.0)))
        }
        Bound::Launch if shares[Bound::Launch] >= LEAST_UNPLACED * whole => Some(format!(
            "is so short that the launch itself takes {} of its {}",
            each(shares[Bound::Launch]),
            each(whole)
        )),
        Bound::Blocks => {
            let blocks = counted(volume(summary.grid), "block");
            Some(format!(
                "has {blocks} that do so little that starting them takes {} of its time",
                percent(shares[Bound::Blocks], whole)
            ))
        }
        _ => None,
    }
}

fn of_line(evidence: &Evidence, line: &Line) -> String {
    let (kernel, rates, it) = (evidence.kernel, &evidence.rates, &line.profile.counters);
    let bound = line.profile.bound.unwrap_or_else(|| bound_by_cost(evidence, line));
    let each = |count: u64| brief(count as f64 / kernel.counted_launches as f64);
    let busy = |what: &str| match share(evidence.summary.demands[bound], kernel.counted_seconds) {
        0.0 => String::new(),
        busy => format!("; the kernel keeps {what} {} busy", percent(busy.min(1.0), 1.0)),
    };
    let instructions =
        || format!("runs {} PTX instructions of warps{}", each(it.warp_instructions), calls(evidence, line));
    let reason = match bound {
        Bound::Dram | Bound::L2 => traffic(evidence, line, bound),
        Bound::L1 if line.accesses.iter().any(|it| it.is_to_library_table()) => {
            format!("loads coefficients{}{}", calls(evidence, line), busy("the path to the L1 cache"))
        }
        Bound::Bus => {
            let bytes = line.demands[bound] * rates.bus_bytes_per_second / kernel.counted_launches as f64;
            format!("moves {} of the host's pinned memory over the bus{}", size(bytes), busy("it"))
        }
        Bound::L1 => first_level(line, &each) + &busy("that path"),
        Bound::Atomics => match line.accesses.iter().map(|it| it.profile.atomics_on_one_address).max() {
            Some(most @ 2..) => format!(
                "makes {} atomics; up to {} in a launch take turns at one address",
                each(it.atomics),
                brief(most as f64)
            ),
            _ => format!("makes {} atomics, which the L2 cache carries out", each(it.atomics)),
        },
        Bound::Latency => {
            let what = awaited(line)
                .map_or_else(|| format!("a chain of dependent instructions{}", calls(evidence, line)), str::to_owned);
            format!(
                "waits for {what}, with {} on a multiprocessor to fill the wait",
                counted(kernel.slowest.resident_warps, "warp")
            )
        }
        Bound::Fp64 => {
            let slowdown = three_digits(rates.single_lanes / rates.double_lanes);
            format!(
                "computes in double precision{}, at 1/{slowdown} of the rate of single on this model",
                calls(evidence, line)
            )
        }
        Bound::Special => format!(
            "divides, converts or takes roots, exponentials or sines{}{}",
            calls(evidence, line),
            busy("the unit for those")
        ),
        Bound::Tensor => {
            format!("does {} operations of matrix products{}", each(it.tensor_flops), busy("the tensor cores"))
        }
        Bound::Fp32 => instructions() + &busy("the units for floats and products"),
        Bound::Integer => instructions() + &busy("the units for integers"),
        Bound::Issue | Bound::Phases | Bound::Blocks | Bound::Launch => instructions() + &busy("the schedulers"),
    };
    let (blocks, multiprocessors) = (volume(kernel.slowest.shape.grid), rates.multiprocessors);
    let is_idle = 2.0 * blocks as f64 <= multiprocessors
        && !matches!(bound, Bound::Dram | Bound::L2 | Bound::Bus | Bound::Atomics);
    if is_idle { format!("{reason}, on only {blocks} of {multiprocessors} multiprocessors") } else { reason }
}

/// The kind of access that the line waits for most, unless it waits more for other instructions.
fn awaited(line: &Line) -> Option<&'static str> {
    let waits = |access: &Access| access.profile.demands[Bound::Latency];
    let is_for_accesses = 2.0 * line.accesses.iter().map(|it| waits(it)).sum::<f64>() >= line.demands[Bound::Latency];
    let longest = line.accesses.iter().max_by(|a, b| waits(a).total_cmp(&waits(b))).filter(|_| is_for_accesses);
    match longest.map(|it| (it.profile.kind, it.profile.sample.route)) {
        Some((AccessKind::Atomic, _)) => Some("its atomics"),
        Some((_, Route::Global)) => Some("global memory"),
        Some(_) => Some("shared memory"),
        None if line.profile.counters.local_loads > 0 => Some("local memory"),
        None => None,
    }
}

/// For counts that came without demands.
fn bound_by_cost(evidence: &Evidence, line: &Line) -> Bound {
    let (it, rates) = (&line.profile.counters, &evidence.rates);
    let memory = (it.global_sectors + it.shared_wavefronts + it.local_sectors) as f64;
    let parts = [
        (Bound::L1, memory),
        (Bound::Fp64, rates.double_cycles(it)),
        (Bound::Issue, rates.issue_cycles(it.warp_instructions as f64)),
    ];
    parts.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map_or(Bound::Issue, |(bound, _)| bound)
}

fn calls(evidence: &Evidence, line: &Line) -> String {
    let code = evidence.sources.code(&line.location.frame).unwrap_or_default();
    let names = unique(costly_calls(&code).iter().map(|call| format!("`{}`", call.name)));
    if names.is_empty() { String::new() } else { format!(" for {}", listed(names)) }
}

fn traffic(evidence: &Evidence, line: &Line, bound: Bound) -> String {
    let kernel = evidence.kernel;
    let global = line.accesses.iter().filter(|it| it.profile.sample.route == Route::Global);
    let (verb, preposition) = match unique(global.map(|it| it.profile.kind))[..] {
        [AccessKind::Read] => ("reads", "from"),
        [AccessKind::Write] => ("writes", "to"),
        _ => ("moves", "to and from"),
    };
    let (level, all_bytes) = match bound {
        Bound::Dram => ("DRAM", kernel.traffic.dram_bytes as f64),
        _ => ("the L2 cache", kernel.traffic.l2_bytes as f64),
    };
    let bytes = size(all_bytes * share(line.demands[bound], kernel.demands[bound]) / kernel.counted_launches as f64);
    let rate = share(all_bytes, kernel.counted_seconds);
    match bound {
        // The caches of a real GPU are not seen, and so neither is what passes them.
        _ if kernel.time.is_only_measured() => {
            let bytes = (line.profile.counters.global_sectors * hardware::access::SECTOR_BYTES) as f64;
            let touched = size(share(evidence.summary.bytes_touched as f64, kernel.counted_seconds));
            let bytes = size(bytes / kernel.counted_launches as f64);
            format!("{verb} {bytes} of global memory; the kernel goes through its data at {touched}/s")
        }
        Bound::Dram => {
            let peak = percent(rate, evidence.rates.bytes_per_second);
            format!("{verb} {bytes} {preposition} {level}; the kernel moves {}/s, {peak} of the peak", size(rate))
        }
        _ => format!("{verb} {bytes} {preposition} {level}; the kernel moves {}/s", size(rate)),
    }
}

fn first_level(line: &Line, each: &dyn Fn(u64) -> String) -> String {
    let it = &line.profile.counters;
    let excess = |actual: u64, ideal: u64| match share(actual as f64, ideal as f64) {
        ratio @ 1.5.. => format!(", {} times the ideal", three_digits(ratio)),
        _ => String::new(),
    };
    // A wavefront moves four sectors.
    match (it.global_sectors.max(it.local_sectors).div_ceil(4), it.shared_wavefronts) {
        (0, 0) => "exchanges values between lanes, or reads constants or textures, on the path to the L1 cache".into(),
        (sectors, wavefronts) if wavefronts >= sectors => {
            format!(
                "takes {} wavefronts of shared memory{}",
                each(wavefronts),
                excess(wavefronts, it.shared_wavefronts_ideal)
            )
        }
        _ if it.local_sectors > it.global_sectors => {
            format!("asks the L1 cache for {} sectors of local memory", each(it.local_sectors))
        }
        _ => format!(
            "asks the L1 cache for {} sectors{}",
            each(it.global_sectors),
            excess(it.global_sectors, it.global_sectors_ideal)
        ),
    }
}
