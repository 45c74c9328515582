//! The table of kernels, and for each its source shaded by cost.

use super::{accesses, charts, escape};
use crate::diagnose::phrases::extent;
use crate::occupancy;
use crate::paths::short_path;
use crate::profile::figures::{self, Column, percent, share};
use crate::text::counted;
use findings::{Counters, KernelProfile, LineProfile, Report};
use hardware::DeviceModel;

const OPEN_KERNELS: usize = 3;
const MAX_PICTURES: usize = 4;

pub fn render(report: &Report) -> String {
    if report.kernels.is_empty() {
        return String::new();
    }
    let (model, kernels) = (DeviceModel::named(&report.device), figures::costliest_first(report));
    let columns = figures::columns(kernels.iter().map(|kernel| &kernel.counters), true);
    let whole = figures::total_cost(report);
    let row = |(index, kernel): (usize, &&KernelProfile)| {
        let occupancy = model.as_ref().map(|model| figures::occupancy_cell(model, kernel));
        format!(
            "<tr><td class=\"name\"><a href=\"#kernel-{index}\">{}</a></td><td>{}</td>{}{}<td>{}</td></tr>\n",
            escape(&figures::short_name(&kernel.name)),
            kernel.launches,
            cost_cell(kernel.cost, whole),
            cells(&columns, &kernel.counters),
            occupancy.unwrap_or_default()
        )
    };
    let rows: String = kernels.iter().enumerate().map(row).collect();
    let details = kernels.iter().enumerate().map(|(index, kernel)| details(index, kernel, model.as_ref(), whole));
    format!(
        "<div class=\"sheet\"><table><tr><th class=\"name\">kernel</th><th>launches</th><th class=\"cost\">cost</th>{}\
         <th>occupancy</th></tr>\n{rows}</table></div><p class=\"legend\">{}; (2×) is against the ideal</p>\n{}",
        titles(&columns),
        figures::LEGEND,
        details.collect::<String>()
    )
}

fn titles(columns: &[&Column]) -> String {
    columns.iter().map(|column| format!("<th title=\"{}\">{}</th>", column.meaning, column.title)).collect()
}

fn cells(columns: &[&Column], counters: &Counters) -> String {
    let cell = |text: String| match text.split_once(' ') {
        Some((count, ratio)) => format!("<td>{count} <span class=\"over\">{ratio}</span></td>"),
        None => format!("<td>{text}</td>"),
    };
    columns.iter().map(|column| cell((column.cell)(counters))).collect()
}

fn cost_cell(cost: f64, whole: f64) -> String {
    let (width, text) = (100.0 * share(cost, whole), escape(&percent(cost, whole)));
    format!("<td class=\"cost\"><span class=\"bar\"><i style=\"width:{width:.0}%\"></i></span>{text}</td>")
}

fn details(index: usize, kernel: &KernelProfile, model: Option<&DeviceModel>, whole: f64) -> String {
    let launch =
        format!("{}<<<{}, {}>>>", figures::short_name(&kernel.name), extent(kernel.grid), extent(kernel.block));
    let verdict = model.map(|model| format!("; {}", occupancy::verdict(model, &figures::occupancy(model, kernel))));
    let charts = model.map(|model| charts::roofline(model, kernel) + &charts::occupancy_curves(model, kernel));
    format!(
        "<details{} id=\"kernel-{index}\"><summary><code>{}</code><span>{}, {} of the cost</span></summary>\
         <p class=\"legend\">{}{}</p>{}<div class=\"figures\">{}</div><div class=\"figures\">{}</div></details>\n",
        if index < OPEN_KERNELS { " open" } else { "" },
        escape(&launch),
        counted(kernel.launches, "launch"),
        escape(&percent(kernel.cost, whole)),
        occupancy::needs(&kernel.resources),
        verdict.unwrap_or_default(),
        listing(kernel),
        pictures(kernel),
        charts.unwrap_or_default(),
    )
}

fn listing(kernel: &KernelProfile) -> String {
    let columns = figures::columns([&kernel.counters].into_iter(), true);
    let hottest = kernel.lines.iter().map(|line| line.cost).fold(0.0, f64::max);
    let (mut rows, rest) = (String::new(), columns.len() + 1);
    for lines in kernel.lines.chunk_by(|a, b| a.file == b.file) {
        let file = escape(&lines[0].file.as_deref().map_or("PTX".into(), short_path));
        rows += &format!(
            "<tr><th class=\"name\" colspan=\"2\">{file}</th><th class=\"cost\">cost</th>{}</tr>\n",
            titles(&columns)
        );
        let mut next = None;
        for line in lines {
            let number = line.line.or(line.ptx_line).unwrap_or_default();
            let first = number.saturating_sub(line.above.len() as u32);
            if line.file.is_some() && next.replace(number.saturating_add(1)).is_some_and(|next| next < first) {
                rows += &format!("<tr><td class=\"number\">⋮</td><td colspan=\"{}\"></td></tr>\n", rest + 1);
            }
            rows.extend((first..number).zip(&line.above).map(|(number, text)| {
                format!("<tr class=\"unrun\">{}<td colspan=\"{rest}\"></td></tr>\n", source_cells(number, text))
            }));
            rows += &format!(
                "<tr style=\"--heat:{:.2}\">{}{}{}</tr>\n",
                share(line.cost, hottest),
                source_cells(number, line.source.as_deref().unwrap_or_default()),
                cost_cell(line.cost, kernel.cost),
                cells(&columns, &line.counters)
            );
        }
    }
    format!("<div class=\"sheet\"><table class=\"listing\">{rows}</table></div>")
}

fn source_cells(number: u32, text: &str) -> String {
    format!("<td class=\"number\">{number}</td><td class=\"source\">{}</td>", escape(text))
}

fn pictures(kernel: &KernelProfile) -> String {
    let mut lines: Vec<&LineProfile> = kernel.lines.iter().filter(|line| line.access.is_some()).collect();
    lines.sort_by(|a, b| b.cost.total_cmp(&a.cost));
    let picture = |line: &LineProfile| {
        Some(accesses::picture(line.access.as_ref()?, &format!("One warp at line {}", line.line.or(line.ptx_line)?)))
    };
    lines.into_iter().take(MAX_PICTURES).filter_map(picture).collect()
}
