//! `--stats` for the terminal: the run's time by activity, and then by kernel.

use crate::profile::figures::short_name;
use crate::profile::table::{aligned, clipped};
use crate::source::names;
use crate::text::{counted, visible};
use findings::{RunStats, Stats};

const MAX_KERNELS: usize = 10;

pub fn render(stats: &RunStats) -> String {
    activity_table(stats) + &kernel_table(stats)
}

fn time(seconds: f64) -> String {
    if seconds < 1.0 { format!("{:.1} ms", 1e3 * seconds) } else { format!("{seconds:.2} s") }
}

fn longest_first(stats: &Stats) -> Vec<(&str, f64)> {
    let mut times: Vec<_> = stats.seconds.iter().map(|(name, &seconds)| (&**name, seconds)).collect();
    times.sort_by(|a, b| b.1.total_cmp(&a.1));
    times
}

fn activity_table(stats: &RunStats) -> String {
    let mut all = stats.other.clone();
    for kernel in stats.kernels.values() {
        all.absorb(kernel.clone());
    }
    let (spent, elapsed) = (all.total_seconds(), stats.elapsed_seconds);
    if spent < elapsed {
        all.seconds.insert("the program itself".into(), elapsed - spent);
    }
    let share = |seconds: f64| format!("{:.0}%", 100.0 * seconds / spent.max(elapsed));
    let mut rows = vec![vec![format!("where {} went", time(elapsed)), "time".into(), "share".into()]];
    rows.extend(longest_first(&all).into_iter().map(|(name, it)| vec![clipped(name), time(it), share(it)]));
    let overlap = if spent > elapsed { "  = threads or processes worked at the same time\n" } else { "" };
    format!("{}{overlap}{}\n", aligned(&rows, &[0]), slow_paths(&stats.other))
}

fn slow_paths(stats: &Stats) -> String {
    let line = |(name, &count)| format!("  = slow path, {}: {}\n", counted(count, "time"), visible(name));
    let proofs =
        stats.proofs.iter().map(|(name, count)| format!("  = proved, for {count} in the code: {}\n", visible(name)));
    proofs.chain(stats.slow_paths.iter().map(|(name, count)| line((&**name, count)))).collect()
}

fn kernel_table(stats: &RunStats) -> String {
    if stats.kernels.is_empty() {
        return String::new();
    }
    let mut kernels: Vec<_> = stats.kernels.iter().collect();
    kernels.sort_by(|a, b| b.1.total_seconds().total_cmp(&a.1.total_seconds()));
    let hidden = kernels.split_off(kernels.len().min(MAX_KERNELS));
    let mut rows = vec![["kernel", "launches", "skipped", "time", "most of it"].map(String::from).to_vec()];
    for (name, stats) in &kernels {
        let longest = longest_first(stats).first().map(|(name, _)| clipped(name)).unwrap_or_default();
        let name = clipped(&short_name(&names::demangle(name)));
        rows.push(vec![
            name,
            stats.launches.to_string(),
            stats.repeated.to_string(),
            time(stats.total_seconds()),
            longest,
        ]);
    }
    let remarks = [String::new()].into_iter().chain(kernels.iter().map(|(_, stats)| slow_paths(stats)));
    let table = aligned(&rows, &[0, 4]);
    let mut text: String = table.lines().zip(remarks).map(|(row, remarks)| format!("{row}\n{remarks}")).collect();
    if !hidden.is_empty() {
        text += &format!("and {}, which --json lists\n", counted(hidden.len(), "quicker kernel"));
    }
    text + "\n"
}
