//! A profile for the terminal: kernels, lines, then advice.

use super::figures::{self, Column, percent};
use crate::diagnose::phrases::extent;
use crate::occupancy;
use crate::output::terminal;
use crate::text::{counted, visible};
use clap::builder::styling::Style;
use findings::{Counters, KernelProfile, LineProfile, ProfileSet, Report};
use hardware::DeviceModel;

const BASIC_KERNELS: usize = 15;
const BASIC_LINES: usize = 8;
const BASIC_ADVICE: usize = 5;
const MAX_TEXT: usize = 60;
const BOLD: Style = Style::new().bold();

pub fn render(report: &Report) -> String {
    let Some(set) = report.set.filter(|_| !report.kernels.is_empty()) else { return String::new() };
    let (model, kernels) = (DeviceModel::named(&report.device), figures::costliest_first(report));
    let mut text = kernel_table(report, model.as_ref(), &kernels, set);
    match set {
        ProfileSet::Basic => text += &costliest_lines(report),
        ProfileSet::Full => text.extend(kernels.iter().map(|kernel| all_lines(model.as_ref(), kernel))),
    }
    let shown = if set == ProfileSet::Basic { BASIC_ADVICE } else { usize::MAX };
    text.extend(report.advice.iter().take(shown).map(terminal::advice));
    text
}

/// The remark under the verdict.
pub fn summary(report: &Report) -> Option<String> {
    let advice = match report.advice.len() {
        0 => "no advice".to_owned(),
        count => format!("{} of advice", counted(count, "piece")),
    };
    let more = if report.set? == ProfileSet::Basic { "; --set full or --html shows everything" } else { "" };
    Some(match report.kernels.len() {
        0 => "no launch was profiled".into(),
        kernels => format!("profiled {}, with {advice}{more}", counted(kernels, "kernel")),
    })
}

/// The first row is the heading. The columns in `left` are text, and the others numbers.
pub fn aligned(rows: &[Vec<String>], left: &[usize]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
    let line = |(index, row): (usize, &Vec<String>)| {
        let cell = |(column, (text, &width))| {
            if left.contains(&column) { format!("{text:width$}") } else { format!("{text:>width$}") }
        };
        let cells: Vec<String> = row.iter().zip(&widths).enumerate().map(cell).collect();
        let style = if index == 0 { BOLD } else { Style::new() };
        format!("{style}{}{style:#}\n", cells.join("  ").trim_end())
    };
    rows.iter().enumerate().map(line).collect()
}

/// Users' text, made to fit a cell.
pub fn clipped(text: &str) -> String {
    let text = visible(text.trim());
    let mut letters = text.chars().map(|letter| if letter.is_control() { ' ' } else { letter });
    let kept: String = letters.by_ref().take(MAX_TEXT).collect();
    if letters.next().is_some() { kept + "…" } else { kept }
}

fn row(before: &[&str], middle: impl Iterator<Item = String>, last: &str) -> Vec<String> {
    before.iter().map(|&cell| cell.to_owned()).chain(middle).chain([last.to_owned()]).collect()
}

fn titles(columns: &[&Column]) -> impl Iterator<Item = String> {
    columns.iter().map(|column| column.title.to_owned())
}

fn cells(columns: &[&Column], counters: &Counters) -> impl Iterator<Item = String> {
    columns.iter().map(|column| (column.cell)(counters))
}

fn kernel_table(report: &Report, model: Option<&DeviceModel>, kernels: &[&KernelProfile], set: ProfileSet) -> String {
    let shown = if set == ProfileSet::Basic { &kernels[..kernels.len().min(BASIC_KERNELS)] } else { kernels };
    let columns = figures::columns(shown.iter().map(|kernel| &kernel.counters), set == ProfileSet::Full);
    let mut rows = vec![row(&["kernel", "launches", "cost"], titles(&columns), "occupancy")];
    let whole = figures::total_cost(report);
    for kernel in shown {
        let occupancy = model.map(|model| figures::occupancy_cell(model, kernel));
        let (name, cost) = (clipped(&figures::short_name(&kernel.name)), percent(kernel.cost, whole));
        let before = [&*name, &kernel.launches.to_string(), &cost];
        rows.push(row(&before, cells(&columns, &kernel.counters), &occupancy.unwrap_or_default()));
    }
    let hidden = kernels.len() - shown.len();
    let hidden = if hidden > 0 { format!("and {}\n", counted(hidden, "cheaper kernel")) } else { String::new() };
    format!("{}{hidden}  = {}; (2×) is against the ideal\n\n", aligned(&rows, &[0]), figures::LEGEND)
}

fn line_table(lines: &[&LineProfile], whole: f64, all: bool) -> String {
    let columns = figures::columns(lines.iter().map(|line| &line.counters), all);
    let mut rows = vec![row(&["line", "cost"], titles(&columns), "source")];
    for line in lines {
        let place = figures::place(line);
        let place = clipped(place.rsplit('/').next().unwrap_or_default());
        let source = clipped(line.source.as_deref().unwrap_or_default());
        rows.push(row(&[&place, &percent(line.cost, whole)], cells(&columns, &line.counters), &source));
    }
    aligned(&rows, &[0, rows[0].len() - 1]) + "\n"
}

fn costliest_lines(report: &Report) -> String {
    let mut lines: Vec<_> = report.kernels.iter().flat_map(|kernel| &kernel.lines).collect();
    lines.sort_by(|a, b| b.cost.total_cmp(&a.cost));
    line_table(&lines[..lines.len().min(BASIC_LINES)], figures::total_cost(report), false)
}

fn all_lines(model: Option<&DeviceModel>, kernel: &KernelProfile) -> String {
    let name = clipped(&figures::short_name(&kernel.name));
    let launch = format!("{name}<<<{}, {}>>>", extent(kernel.grid), extent(kernel.block));
    let verdict = model.map(|model| format!("  {}\n", occupancy::verdict(model, &figures::occupancy(model, kernel))));
    let lines = line_table(&kernel.lines.iter().collect::<Vec<_>>(), kernel.cost, true);
    format!("{BOLD}{launch}{BOLD:#}: {}\n{}{lines}", occupancy::needs(&kernel.resources), verdict.unwrap_or_default())
}
