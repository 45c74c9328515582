//! The figures that every form of a profile derives from its counters, and how they are written.

use super::merge::add_site;
use crate::diagnose::phrases::volume;
use crate::lists::fold_by_key;
use crate::paths::short_path;
use crate::source::expression::words;
use crate::source::{names, python};
use crate::text::{counted, listed};
use findings::{Advice, Bound, Counters, Explanation, KernelProfile, LaunchSite, LineProfile, Report};
use hardware::DeviceModel;
use hardware::occupancy::Occupancy;

/// Three digits at most, past the thousands: "9216", "18.4k", "1.05G".
pub fn brief(count: f64) -> String {
    let scales = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    match scales.into_iter().find(|&(scale, _)| count >= scale * 0.9995 && count >= 1e4) {
        Some((scale, letter)) => format!("{}{letter}", three_digits(count / scale)),
        None => format!("{count:.0}"),
    }
}

pub fn three_digits(number: f64) -> String {
    let decimals = [9.995, 99.95].iter().filter(|&&edge| number < edge).count();
    let text = format!("{number:.decimals$}");
    if decimals > 0 { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text }
}

fn with_prefix(number: f64, prefixes: &[(f64, &str)]) -> String {
    let (scale, unit) =
        prefixes.iter().find(|(scale, _)| number >= scale * 0.9995).unwrap_or(&prefixes[prefixes.len() - 1]);
    format!("{} {unit}", three_digits(number / scale))
}

/// "4.2 µs", "1.25 s".
pub fn duration(seconds: f64) -> String {
    if seconds < 1e-9 && seconds > 0.0 {
        return "<1 ns".into();
    }
    with_prefix(seconds, &[(1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")])
}

/// "268 MB".
pub fn size(bytes: f64) -> String {
    with_prefix(bytes, &[(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1.0, "B")])
}

pub fn flop_rate(flops: f64) -> String {
    with_prefix(flops, &[(1e12, "TFLOP/s"), (1e9, "GFLOP/s"), (1e6, "MFLOP/s")])
}

/// Rounds to twelve decimals, which JSON gives back exactly.
pub fn stored(number: f64) -> f64 {
    (number * 1e12).round() / 1e12
}

pub fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

pub fn percent(part: f64, whole: f64) -> String {
    match 100.0 * share(part, whole) {
        small if small > 0.0 && small < 0.5 => "<1%".into(),
        percent => format!("{percent:.0}%"),
    }
}

/// Blank for zero, so that what matters stands out in a table.
fn count(count: u64) -> String {
    if count == 0 { String::new() } else { brief(count as f64) }
}

fn against_ideal(actual: u64, ideal: u64) -> String {
    match share(actual as f64, ideal as f64) {
        ratio if ratio >= 1.05 => format!("{} ({}×)", count(actual), three_digits((ratio * 10.0).round() / 10.0)),
        _ => count(actual),
    }
}

pub fn flops(counters: &Counters) -> f64 {
    [counters.fp16_flops, counters.fp32_flops, counters.fp64_flops, counters.tensor_flops]
        .map(|it| it as f64)
        .iter()
        .sum()
}

/// A column of the tables of kernels and of lines.
pub struct Column {
    pub title: &'static str,
    pub meaning: &'static str,
    pub is_basic: bool,
    pub cell: fn(&Counters) -> String,
}

const fn column(title: &'static str, meaning: &'static str, is_basic: bool, cell: fn(&Counters) -> String) -> Column {
    Column { title, meaning, is_basic, cell }
}

static COLUMNS: [Column; 13] = [
    column("PTX instr.", "PTX instructions, counted once for each warp", true, |it| count(it.warp_instructions)),
    column("lanes", "Active lanes in the average instruction, of 32", true, |it| {
        let lanes = share(it.thread_instructions as f64, it.warp_instructions as f64);
        if lanes > 0.0 { three_digits(lanes) } else { String::new() }
    }),
    column("divergent", "Branches at which a warp's lanes parted", true, |it| count(it.divergent_branches)),
    column("sectors", "32-byte sectors of global memory, and how many times the ideal that is", true, |it| {
        against_ideal(it.global_sectors, it.global_sectors_ideal)
    }),
    column("wavefronts", "Turns of the shared memory banks, and how many times the ideal that is", true, |it| {
        against_ideal(it.shared_wavefronts, it.shared_wavefronts_ideal)
    }),
    column("local", "32-byte sectors of local memory, without spills", true, |it| count(it.local_sectors)),
    column("bulk", "Bytes that bulk and tensor copies write", true, |it| count(it.bulk_bytes)),
    column("atomics", "Atomic operations of threads", false, |it| count(it.atomics)),
    column("collide", "Atomics that wait for another lane of their warp at the same address", false, |it| {
        count(it.atomic_collisions)
    }),
    column("fp16", "Half-precision operations", false, |it| count(it.fp16_flops)),
    column("fp32", "Single-precision operations; a multiply-add is two", false, |it| count(it.fp32_flops)),
    column("fp64", "Double-precision operations", false, |it| count(it.fp64_flops)),
    column("tensor", "Operations of matrix instructions", false, |it| count(it.tensor_flops)),
];

/// The columns in which at least one of these has something to show.
pub fn columns<'a>(totals: impl Iterator<Item = &'a Counters> + Clone, all: bool) -> Vec<&'static Column> {
    let is_used = |column: &&Column| totals.clone().any(|counters| !(column.cell)(counters).is_empty());
    COLUMNS.iter().filter(|column| all || column.is_basic).filter(is_used).collect()
}

/// A few of PyTorch's kernels serve most of its operations, which only their template arguments tell.
fn pytorch_operation(kernel: &str) -> Option<&str> {
    const WRAPPERS: [&str; 5] = ["gpu_", "BinaryFunctor", "AUnaryFunctor", "BUnaryFunctor", "launch_"];
    let is_operation = |word: &&str| {
        ["unctor", "ernel", "Ops", "Epilogue"].iter().any(|part| word.contains(part))
            && !WRAPPERS.iter().any(|wrapper| word.starts_with(wrapper))
    };
    words(kernel.split_once('<')?.1).find(is_operation)
}

/// A library's kernels differ only at the end of their long names.
pub fn short_name(whole: &str) -> String {
    const LONGEST: usize = 48;
    if whole.starts_with("at::native::") {
        let kernel = names::last_name(whole);
        return pytorch_operation(whole).map_or(kernel.to_owned(), |operation| format!("{operation} in {kernel}"));
    }
    let name = names::readable(whole);
    if name.len() > LONGEST && name.contains("::") { names::last_name(whole).to_owned() } else { name }
}

/// "app.cu:14", or "PTX 52".
pub fn place(line: &LineProfile) -> String {
    match (&line.file, line.line) {
        (Some(file), Some(number)) => format!("{}:{number}", short_path(file)),
        _ => format!("PTX {}", line.ptx_line.unwrap_or_default()),
    }
}

/// "`a`, `b`, `c` and 5 other kernels".
pub fn some_kernels(names: &[&str]) -> String {
    const MAX_NAMES: usize = 3;
    let more = names.len().checked_sub(MAX_NAMES).filter(|&more| more > 0).map(|more| counted(more, "other kernel"));
    listed(names.iter().take(MAX_NAMES).map(|name| format!("`{}`", short_name(name))).chain(more))
}

/// Its name in a table, and what that means.
pub fn bound_words(bound: Bound) -> (&'static str, &'static str) {
    match bound {
        Bound::Issue => ("issue", "the schedulers, which issue every instruction"),
        Bound::Fp32 => ("fp32", "the units for single precision and multiplications"),
        Bound::Integer => ("integer", "the units for integers, logic and comparisons"),
        Bound::Fp64 => ("fp64", "the units for double precision"),
        Bound::Special => ("special", "the unit for reciprocals, roots, exponentials, sines and conversions"),
        Bound::Tensor => ("tensor", "the tensor cores"),
        Bound::L1 => ("L1", "the path to the L1 cache and to shared memory"),
        Bound::L2 => ("L2", "the L2 cache"),
        Bound::Dram => ("DRAM", "the device's memory"),
        Bound::Bus => ("bus", "the bus to the host's pinned memory"),
        Bound::Atomics => ("atomics", "atomics that take turns at one place"),
        Bound::Latency => ("latency", "waiting for results, with too few warps to fill the wait"),
        Bound::Phases => ("phases", "work that cannot overlap the rest, since all blocks do it at once"),
        Bound::Blocks => ("blocks", "the rate at which blocks start"),
        Bound::Launch => ("launch", "the fixed time of a launch"),
    }
}

pub fn bound_name(bound: Option<Bound>) -> &'static str {
    bound.map_or("", |bound| bound_words(bound).0)
}

/// With its saving, which merging changes, as the last note.
pub fn worded(advice: &Advice) -> Explanation {
    let (mut explanation, kernel) = (advice.explanation.clone(), short_name(&advice.kernel));
    explanation.notes.extend(advice.saving.saving_share.map(|share| {
        let alone = if share < 0.005 { "here and by itself, " } else { "" };
        let seconds = advice.saving.saving_seconds.map(|seconds| format!("{}, ", duration(seconds)));
        format!(
            "{alone}the cure would save about {}{} of the time of `{kernel}`",
            seconds.unwrap_or_default(),
            percent(share, 1.0)
        )
    }));
    explanation
}

/// For each reason, which kernels have launches without counts.
pub fn uncounted(kernels: &[&KernelProfile]) -> Vec<String> {
    let reasons = kernels.iter().flat_map(|kernel| kernel.uncounted.iter().map(move |it| (it, kernel)));
    let reasons = reasons.map(|(it, kernel)| (&it.reason, it.launches, vec![kernel.name.as_str()]));
    let reasons = fold_by_key(
        reasons.collect(),
        |it| it.0,
        |sum, more| {
            sum.1 = sum.1.saturating_add(more.1);
            sum.2.extend(more.2);
        },
    );
    let worded = |(reason, launches, names): (_, u64, Vec<&str>)| {
        let (who, subject) =
            if names.len() > 1 { (counted(names.len(), "kernel"), "each") } else { (some_kernels(&names), "it") };
        format!("no counts for {} of {who}: {subject} {reason}", counted(launches, "launch"))
    };
    reasons.into_iter().map(worded).collect()
}

/// The host's lines with the time of all that they launch, and their slowest kernels, if kernels' lines do not tell it.
pub fn launch_sites(report: &Report) -> Vec<(LaunchSite, &KernelProfile)> {
    let is_script = |site: &LaunchSite| python::is_script(&site.file);
    if !report.kernels.iter().any(|kernel| kernel.lines.is_empty() || kernel.launched_at.iter().any(is_script)) {
        return Vec::new();
    }
    let slower_first = |(a, _): &(LaunchSite, _), (b, _): &(LaunchSite, _)| {
        b.time.seconds().unwrap_or(0.0).total_cmp(&a.time.seconds().unwrap_or(0.0))
    };
    let sites =
        report.kernels.iter().flat_map(|kernel| kernel.launched_at.iter().map(move |site| (site.clone(), kernel)));
    let mut sites: Vec<_> = sites.collect();
    sites.sort_by(slower_first);
    let mut sites = fold_by_key(sites, |(it, _)| (it.file.clone(), it.line), |sum, more| add_site(&mut sum.0, more.0));
    sites.sort_by(slower_first);
    sites
}

pub fn model(report: &Report) -> Option<DeviceModel> {
    DeviceModel::named(&report.device).or_else(|| DeviceModel::from_figures(&report.device, &report.device_figures))
}

/// Each is a name for `--model`, or the name that a real GPU gives itself.
pub fn is_same_device(a: &str, b: &str) -> bool {
    let whole = |name: &str| DeviceModel::named(name).map_or(name.to_owned(), |model| model.name);
    a == b || whole(a) == whole(b)
}

pub fn block_threads(kernel: &KernelProfile) -> u32 {
    volume(kernel.block).try_into().unwrap_or(u32::MAX)
}

/// A real GPU times a graph as a whole, which has no shape.
pub fn is_graph(kernel: &KernelProfile) -> bool {
    block_threads(kernel) == 0
}

pub fn occupancy(model: &DeviceModel, kernel: &KernelProfile) -> Occupancy {
    Occupancy::of(model, &crate::occupancy::limits(&kernel.resources), block_threads(kernel), 0)
}

/// Unknown registers can only lower it.
pub fn occupancy_cell(model: &DeviceModel, kernel: &KernelProfile) -> String {
    if is_graph(kernel) {
        return String::new();
    }
    let bound = if kernel.resources.registers.is_none() { "≤" } else { "" };
    format!("{bound}{}", crate::occupancy::percentage(model, &occupancy(model, kernel)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pytorchs_kernels_are_named_by_their_operations() {
        let names = [
            "elementwise_kernel<128, 2, at::gpu_kernel_impl_nocast<at::BinaryFunctor<float, at::MulFunctor<float> > > >",
            "reduce_kernel<512, 1, at::native::ReduceOp<float, at::native::MeanOps<float, float>, unsigned int> >",
            "vectorized_layer_norm_kernel<float, float>",
        ];
        let short = ["MulFunctor in elementwise_kernel", "MeanOps in reduce_kernel", "vectorized_layer_norm_kernel"];
        assert_eq!(names.map(|name| short_name(&format!("at::native::{name}"))), short);
    }

    #[test]
    fn large_counts_keep_three_digits() {
        let counts = [0.0, 9999.0, 10_000.0, 18_432.0, 999_600.0, 1_048_576.0, 2.5e12];
        assert_eq!(counts.map(brief), ["0", "9999", "10k", "18.4k", "1M", "1.05M", "2.5T"]);
        let times = [0.0, 2e-10, 4.25e-6, 0.99996e-3, 0.0123, 1234.0];
        assert_eq!(times.map(duration), ["0 ns", "<1 ns", "4.25 µs", "1 ms", "12.3 ms", "1234 s"]);
    }
}
