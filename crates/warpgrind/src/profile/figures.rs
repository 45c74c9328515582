//! The figures that every form of a profile derives from its counters, and how they are written.

use crate::diagnose::phrases::volume;
use crate::paths::short_path;
use crate::source::names;
use findings::{Counters, KernelProfile, LineProfile, Report};
use hardware::DeviceModel;
use hardware::occupancy::Occupancy;

pub const LEGEND: &str = "instructions are PTX, counted for each warp; cost ranks, and is no time";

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
        three_digits(share(it.thread_instructions as f64, it.warp_instructions as f64))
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

/// A library's kernels differ only at the end of their long names.
pub fn short_name(whole: &str) -> String {
    const LONGEST: usize = 48;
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

pub fn total_cost(report: &Report) -> f64 {
    report.kernels.iter().map(|kernel| kernel.cost).sum()
}

pub fn costliest_first(report: &Report) -> Vec<&KernelProfile> {
    let mut kernels: Vec<_> = report.kernels.iter().collect();
    kernels.sort_by(|a, b| b.cost.total_cmp(&a.cost));
    kernels
}

pub fn block_threads(kernel: &KernelProfile) -> u32 {
    volume(kernel.block).try_into().unwrap_or(u32::MAX)
}

pub fn occupancy(model: &DeviceModel, kernel: &KernelProfile) -> Occupancy {
    Occupancy::of(model, &crate::occupancy::limits(&kernel.resources), block_threads(kernel), 0)
}

/// Unknown registers can only lower it.
pub fn occupancy_cell(model: &DeviceModel, kernel: &KernelProfile) -> String {
    let bound = if kernel.resources.registers.is_none() { "≤" } else { "" };
    format!("{bound}{}", crate::occupancy::percentage(model, &occupancy(model, kernel)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_counts_keep_three_digits() {
        let counts = [0.0, 9999.0, 10_000.0, 18_432.0, 999_600.0, 1_048_576.0, 2.5e12];
        assert_eq!(counts.map(brief), ["0", "9999", "10k", "18.4k", "1M", "1.05M", "2.5T"]);
    }
}
