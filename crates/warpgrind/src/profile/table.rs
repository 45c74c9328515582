//! A profile for the terminal: kernels, lines, then advice.

use super::figures::{self, Column, bound_name, percent, share};
use super::merge::add_line;
use super::scale::{Clock, Scale};
use super::timeline;
use crate::diagnose::phrases::extent;
use crate::lists::fold_by_key;
use crate::occupancy;
use crate::output::terminal;
use crate::text::{counted, visible};
use clap::builder::styling::Style;
use findings::{Counters, KernelProfile, LineProfile, ProfileSet, Report, Timing};
use hardware::DeviceModel;

const BASIC_KERNELS: usize = 15;
const BASIC_LINES: usize = 8;
const BASIC_ADVICE: usize = 5;
/// After the slowest, a line's account is shown if it takes this share of the time.
const ACCOUNTED_SHARE: f64 = 0.15;
const WIDTH: usize = 120;
const MAX_TEXT: usize = 60;
/// Names and source lines are not cut to less for the sake of the width.
const LEAST_TEXT: usize = 36;
/// Columns that a basic table gives up for the sake of its width, in this order.
const DISPENSABLE: [&str; 6] = ["divergent", "bulk", "PTX instr.", "lanes", "local", "occupancy"];
const BOLD: Style = Style::new().bold();

pub fn render(report: &Report) -> String {
    let Some(set) = report.set else { return String::new() };
    let scale = Scale::of(&[report]);
    let (model, kernels) = (figures::model(report), scale.slowest_first(report));
    let view = View { scale, model, whole: scale.total(report), is_full: set == ProfileSet::Full };
    let mut text = view.kernel_table(&kernels) + &view.site_table(report);
    match set {
        ProfileSet::Basic => text += &view.slowest_lines(&kernels),
        ProfileSet::Full => text.extend(kernels.iter().map(|kernel| view.all_lines(kernel))),
    }
    text.extend(report.advice.iter().take(view.most(BASIC_ADVICE)).map(terminal::advice));
    text
}

/// The remarks under the verdict.
pub fn summary(report: &Report) -> Vec<String> {
    let Some(set) = report.set else { return Vec::new() };
    let advice = match report.advice.len() {
        0 => "no advice".to_owned(),
        count => format!("{} of advice", counted(count, "piece")),
    };
    let more = if set == ProfileSet::Basic { "; --set full or --html shows everything" } else { "" };
    let mut remarks = vec![match report.kernels.len() {
        0 => "no launch was profiled".into(),
        kernels => format!("profiled {}, with {advice}{more}", counted(kernels, "kernel")),
    }];
    // The virtual GPU's waits are those of this host, which may not be like the one beside a GPU.
    if let [only] = &report.timelines[..]
        && only.is_measured
    {
        remarks.push(timeline::summary(only));
    }
    remarks.extend(report.timelines.iter().filter(|it| it.left_out > 0).flat_map(timeline::caveats));
    remarks
}

fn widths(rows: &[Vec<String>]) -> Vec<usize> {
    (0..rows[0].len()).map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)).collect()
}

/// The first row is the heading. The columns in `left` are text, and the others numbers.
pub fn aligned(rows: &[Vec<String>], left: &[usize]) -> String {
    let widths = widths(rows);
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
    cut(&visible(text.trim()).replace(char::is_control, " "), MAX_TEXT + 1)
}

fn cut(text: &str, width: usize) -> String {
    if text.chars().count() > width { text.chars().take(width - 1).chain(['…']).collect() } else { text.to_owned() }
}

fn remarks(remarks: impl IntoIterator<Item = String>) -> String {
    remarks
        .into_iter()
        .map(|remark| format!("  = {}\n", visible(&remark).replace('\n', " ")))
        .chain(["\n".into()])
        .collect()
}

fn file_and_line(place: &str) -> String {
    clipped(place.rsplit('/').next().unwrap_or_default())
}

fn name(kernel: &KernelProfile) -> String {
    clipped(&figures::short_name(&kernel.name))
}

/// A table that is built by columns. Those with nothing in them are left out.
struct Table<'a, T> {
    items: &'a [T],
    rows: Vec<Vec<String>>,
}

impl<'a, T> Table<'a, T> {
    fn of(items: &'a [T]) -> Self {
        Table { items, rows: vec![Vec::new(); items.len() + 1] }
    }

    fn column(mut self, title: &str, cell: impl Fn(&T) -> String) -> Self {
        let cells: Vec<String> = self.items.iter().map(cell).collect();
        if cells.iter().any(|cell| !cell.is_empty()) {
            self.rows
                .iter_mut()
                .zip([title.to_owned()].into_iter().chain(cells))
                .for_each(|(row, cell)| row.push(cell));
        }
        self
    }

    fn times(self, time: impl Fn(&T) -> &Timing + Copy) -> Self {
        let clocks = Clock::used(self.items.iter().map(time));
        clocks.into_iter().fold(self, |table, clock| table.column(clock.title, |it| clock.cell(time(it))))
    }

    fn counters(self, all: bool, counters: impl Fn(&T) -> &Counters + Copy) -> Self {
        let columns: Vec<&Column> = figures::columns(self.items.iter().map(counters), all);
        columns.into_iter().fold(self, |table, column| table.column(column.title, |it| (column.cell)(counters(it))))
    }

    fn position(&self, title: &str) -> Option<usize> {
        self.rows[0].iter().position(|it| it == title)
    }

    /// Fits the width, as far as can be, by cutting the column `text` and by giving up the `dispensable` ones.
    fn render(mut self, text: &str, dispensable: &[&str]) -> String {
        let mut dispensable = dispensable.iter();
        let room = loop {
            let widths = widths(&self.rows);
            let own = self.position(text).map_or(0, |column| widths[column]);
            let room = (WIDTH + 2 + own).saturating_sub(widths.iter().map(|width| width + 2).sum());
            match dispensable.find_map(|title| self.position(title)).filter(|_| room < own.min(LEAST_TEXT)) {
                Some(column) => self.rows.iter_mut().for_each(|row| drop(row.remove(column))),
                None => break room.max(LEAST_TEXT),
            }
        };
        if let Some(column) = self.position(text) {
            self.rows.iter_mut().for_each(|row| row[column] = cut(&row[column], room));
        }
        let left: Vec<usize> =
            ["kernel", "line", "launched at", "bound", "source"].iter().filter_map(|it| self.position(it)).collect();
        aligned(&self.rows, &left)
    }
}

/// A line with its time or its cost.
type Ranked = (f64, LineProfile);

fn slowest_first(mut lines: Vec<Ranked>) -> Vec<Ranked> {
    lines.sort_by(|a, b| b.0.total_cmp(&a.0));
    lines
}

struct View {
    scale: Scale,
    model: Option<DeviceModel>,
    whole: f64,
    is_full: bool,
}

impl View {
    fn most(&self, basic: usize) -> usize {
        if self.is_full { usize::MAX } else { basic }
    }

    fn kernel_table(&self, kernels: &[&KernelProfile]) -> String {
        if kernels.is_empty() {
            return String::new();
        }
        let shown = &kernels[..kernels.len().min(self.most(BASIC_KERNELS))];
        let occupancy = |it: &&KernelProfile| {
            self.model.as_ref().map(|model| figures::occupancy_cell(model, it)).unwrap_or_default()
        };
        let table = Table::of(shown)
            .column("kernel", |it| name(it))
            .column("launches", |it| it.launches.to_string())
            .times(|it| &it.time)
            .column(self.scale.title(), |it| percent(self.scale.kernel(it), self.whole))
            .column("bound", |it| bound_name(it.bound).into());
        let counted_kernels: Vec<_> = shown.iter().copied().filter(|it| !it.lines.is_empty()).collect();
        let mut text = if self.is_full {
            let counters =
                Table::of(&counted_kernels).column("kernel", |it| name(it)).counters(true, |it| &it.counters);
            let counters = if counted_kernels.is_empty() {
                String::new()
            } else {
                format!("\n{}", counters.render("kernel", &[]))
            };
            table.column("occupancy", occupancy).render("kernel", &[]) + &counters
        } else {
            table.counters(false, |it| &it.counters).column("occupancy", occupancy).render("kernel", &DISPENSABLE)
        };
        if let hidden @ 1.. = kernels.len() - shown.len() {
            let rest = kernels[shown.len()..].iter().map(|it| self.scale.kernel(it)).sum();
            text += &format!("and {}, with {}\n", counted(hidden, "other kernel"), percent(rest, self.whole));
        }
        let legend = (!counted_kernels.is_empty()).then(|| self.scale.legend().to_owned());
        text + &remarks(legend.into_iter().chain(figures::uncounted(kernels)))
    }

    fn site_table(&self, report: &Report) -> String {
        let mut sites = figures::launch_sites(report);
        sites.truncate(self.most(BASIC_LINES));
        if sites.is_empty() {
            return String::new();
        }
        let table = Table::of(&sites)
            .column("launched at", |(it, _)| file_and_line(&format!("{}:{}", it.file, it.line)))
            .column("launches", |(it, _)| it.launches.to_string())
            .times(|(it, _)| &it.time)
            .column("share", |(it, _)| self.scale.read(&it.time).map(|it| percent(it, self.whole)).unwrap_or_default())
            .column("kernel", |(_, kernel)| cut(&name(kernel), LEAST_TEXT - 6))
            .column("source", |(it, _)| clipped(it.source.as_deref().unwrap_or_default()));
        table.render("source", &[]) + "\n"
    }

    fn line_table(&self, lines: &[Ranked], whole: f64) -> String {
        let table = Table::of(lines)
            .column("line", |(_, line)| file_and_line(&figures::place(line)))
            .times(|(_, line)| &line.time)
            .column(self.scale.title(), |(amount, _)| percent(*amount, whole))
            .column("bound", |(_, line)| bound_name(line.bound).into())
            .counters(self.is_full, |(_, line)| &line.counters)
            .column("source", |(_, line)| clipped(line.source.as_deref().unwrap_or_default()));
        table.render("source", if self.is_full { &[] } else { &DISPENSABLE })
    }

    /// Why the slowest of `lines`, which are sorted, take their time, and why the slowest of `kernels` do.
    fn accounts(&self, kernels: &[&KernelProfile], lines: &[Ranked], whole: f64) -> String {
        let is_slow = |rank: usize, amount: f64| rank == 0 || share(amount, whole) >= ACCOUNTED_SHARE;
        let kernels = kernels.iter().enumerate().filter(|(rank, it)| is_slow(*rank, self.scale.kernel(it)));
        let kernels = kernels.filter_map(|(_, it)| Some(format!("`{}` {}", name(it), it.account.as_ref()?)));
        let lines = lines.iter().enumerate().filter(|(rank, (amount, _))| is_slow(*rank, *amount));
        let lines = lines.filter_map(|(_, (_, it))| {
            Some(format!("{} {}", file_and_line(&figures::place(it)), it.account.as_ref()?))
        });
        remarks(kernels.chain(lines))
    }

    fn ranked(&self, kernel: &KernelProfile) -> impl Iterator<Item = Ranked> {
        kernel.lines.iter().map(move |line| (self.scale.line(kernel, line), line.clone()))
    }

    /// A line that is in several kernels is summed, with the bound and the account that it has where it is slowest.
    fn slowest_lines(&self, kernels: &[&KernelProfile]) -> String {
        let lines = slowest_first(kernels.iter().flat_map(|kernel| self.ranked(kernel)).collect());
        let key = |(index, (_, it)): &(usize, Ranked)| it.file.clone().zip(it.line).ok_or(*index);
        let lines = fold_by_key(lines.into_iter().enumerate().collect(), key, |(_, sum), (_, (amount, line))| {
            sum.0 += amount;
            add_line(&mut sum.1, line);
        });
        let mut lines = slowest_first(lines.into_iter().map(|(_, line)| line).collect());
        lines.truncate(BASIC_LINES);
        if lines.is_empty() {
            return String::new();
        }
        self.line_table(&lines, self.whole) + &self.accounts(kernels, &lines, self.whole)
    }

    fn all_lines(&self, kernel: &KernelProfile) -> String {
        if kernel.lines.is_empty() {
            return String::new();
        }
        let launch = format!("{}<<<{}, {}>>>", name(kernel), extent(kernel.grid), extent(kernel.block));
        let verdict = self
            .model
            .as_ref()
            .map(|model| format!("  {}\n", occupancy::verdict(model, &figures::occupancy(model, kernel))));
        let (lines, whole): (Vec<_>, _) = (self.ranked(kernel).collect(), self.scale.kernel(kernel));
        format!(
            "{BOLD}{launch}{BOLD:#}: {}\n{}{}{}",
            occupancy::needs(&kernel.resources),
            verdict.unwrap_or_default(),
            self.line_table(&lines, whole),
            self.accounts(&[kernel], &slowest_first(lines.clone()), whole)
        )
    }
}
