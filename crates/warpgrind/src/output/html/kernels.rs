//! The table of kernels, and for each what bounds it and its source, shaded by time.

use super::{accesses, charts, escape, list, prose};
use crate::diagnose::phrases::extent;
use crate::occupancy;
use crate::paths::short_path;
use crate::profile::figures::{self, Column, bound_name, bound_words, percent, share};
use crate::profile::scale::{Clock, Scale};
use crate::text::counted;
use findings::{Bound, Counters, KernelProfile, LaunchSite, LineProfile, Report, Timing};
use hardware::{DeviceModel, overlap};

const OPEN_KERNELS: usize = 3;
const MAX_PICTURES: usize = 4;
/// Bounds with less of the time are left out of a kernel's bar.
const LEAST_BOUND: f64 = 0.01;
/// The figures of a line with less of the slowest line's time are greyed.
const SLIGHT: f64 = 0.01;

struct View {
    scale: Scale,
    clocks: Vec<&'static Clock>,
    model: Option<DeviceModel>,
    whole: f64,
    has_bounds: bool,
}

/// The tables of all kernels, and the details of each.
pub fn render(report: &Report) -> [String; 2] {
    if report.kernels.is_empty() {
        return Default::default();
    }
    let scale = Scale::of(&[report]);
    let view = View {
        scale,
        clocks: Clock::used(report.kernels.iter().map(|kernel| &kernel.time)),
        model: figures::model(report),
        whole: scale.total(report),
        has_bounds: report.kernels.iter().any(|kernel| kernel.bound.is_some()),
    };
    let kernels = scale.slowest_first(report);
    let details: String = kernels.iter().enumerate().map(|(index, kernel)| view.details(index, kernel)).collect();
    let sites = figures::launch_sites(report);
    let sites = view.sites(sites.iter().map(|(site, kernel)| (site, Some(*kernel))), view.whole);
    [view.table(&kernels) + &sites, details]
}

impl View {
    fn time_titles(&self) -> String {
        let clocks: String = self.clocks.iter().map(|clock| format!("<th>{}</th>", clock.title)).collect();
        format!("{clocks}<th class=\"cost\">{}</th>", self.scale.title())
    }

    fn time_cells(&self, time: &Timing, amount: f64, whole: f64) -> String {
        let clocks: String =
            self.clocks.iter().map(|clock| format!("<td>{}</td>", escape(&clock.cell(time)))).collect();
        let (width, text) = (100.0 * share(amount, whole), escape(&percent(amount, whole)));
        format!("{clocks}<td class=\"cost\"><span class=\"bar\"><i style=\"width:{width:.0}%\"></i></span>{text}</td>")
    }

    /// An element of the column of bounds, if there is one.
    fn bound_cell(&self, tag: &str, content: &str) -> String {
        if self.has_bounds { format!("<{tag} class=\"cost\">{content}</{tag}>") } else { String::new() }
    }

    fn table(&self, kernels: &[&KernelProfile]) -> String {
        let columns = figures::columns(kernels.iter().map(|kernel| &kernel.counters), false);
        let row = |(index, kernel): (usize, &&KernelProfile)| {
            let occupancy =
                self.model.as_ref().map(|model| format!("<td>{}</td>", figures::occupancy_cell(model, kernel)));
            format!(
                "<tr><td class=\"name\"><a href=\"#kernel-{index}\" title=\"{}\">{}</a></td><td>{}</td>{}{}{}{}</tr>\n",
                escape(&kernel.name),
                escape(&figures::short_name(&kernel.name)),
                kernel.launches,
                self.time_cells(&kernel.time, self.scale.kernel(kernel), self.whole),
                self.bound_cell("td", &(bound_bar(kernel, "bar") + bound_name(kernel.bound))),
                cells(&columns, &kernel.counters),
                occupancy.unwrap_or_default()
            )
        };
        format!(
            "<div class=\"sheet\"><table><tr><th class=\"name\">kernel</th><th>launches</th>{}{}{}{}</tr>\n\
             {}</table></div>{}\n",
            self.time_titles(),
            self.bound_cell("th", "bound"),
            titles(&columns),
            if self.model.is_some() { "<th>occupancy</th>" } else { "" },
            kernels.iter().enumerate().map(row).collect::<String>(),
            list("notes", [self.scale.legend().to_owned()].into_iter().chain(figures::uncounted(kernels))),
        )
    }

    /// Each site may have its slowest kernel.
    fn sites<'a>(
        &self,
        sites: impl Iterator<Item = (&'a LaunchSite, Option<&'a KernelProfile>)>,
        whole: f64,
    ) -> String {
        let row = |(site, kernel): (&LaunchSite, Option<&KernelProfile>)| {
            let kernel = kernel.map(|kernel| escape(&figures::short_name(&kernel.name)));
            format!(
                "<tr><td class=\"name\" title=\"{}\">{}:{}</td><td>{}</td>{}<td class=\"name\">{}</td>\
                 <td class=\"source\">{}</td></tr>\n",
                escape(&site.file),
                escape(site.file.rsplit('/').next().unwrap_or_default()),
                site.line,
                site.launches,
                self.time_cells(&site.time, self.scale.read(&site.time).unwrap_or(0.0), whole),
                kernel.unwrap_or_default(),
                escape(site.source.as_deref().unwrap_or_default().trim()),
            )
        };
        let rows: String = sites.map(row).collect();
        if rows.is_empty() {
            return rows;
        }
        format!(
            "<div class=\"sheet\"><table><tr><th class=\"name\">launched at</th><th>launches</th>{}\
             <th colspan=\"2\"></th></tr>\n{rows}</table></div>",
            self.time_titles()
        )
    }

    fn details(&self, index: usize, kernel: &KernelProfile) -> String {
        let (model, amount) = (self.model.as_ref(), self.scale.kernel(kernel));
        let (mut launch, mut needs) = (figures::short_name(&kernel.name), String::new());
        if !figures::is_graph(kernel) {
            launch += &format!("<<<{}, {}>>>", extent(kernel.grid), extent(kernel.block));
            needs = occupancy::needs(&kernel.resources);
            needs.extend(model.map(|it| format!("; {}", occupancy::verdict(it, &figures::occupancy(it, kernel)))));
        }
        let charts = model
            .filter(|_| !kernel.lines.is_empty())
            .map(|model| charts::roofline(model, kernel) + &charts::occupancy_curves(model, kernel));
        let times = Clock::used([&kernel.time].into_iter())
            .into_iter()
            .map(|clock| format!("{} {}, ", clock.cell(&kernel.time), clock.title));
        let account = kernel.account.as_ref().map(|it| format!("<p class=\"why\">The kernel {}.</p>", prose(it)));
        // A line of its own would only repeat the heading.
        let sites = kernel.launched_at.iter().filter(|_| kernel.launched_at.len() > 1 || kernel.lines.is_empty());
        format!(
            "<details{} id=\"kernel-{index}\"><summary><code>{}</code><span>{}, {}{} of all</span></summary>\
             <p class=\"legend\">{needs}</p>{}{}{}{}{}\
             <div class=\"figures\">{}</div><div class=\"figures\">{}</div></details>\n",
            if index < OPEN_KERNELS { " open" } else { "" },
            escape(&launch),
            counted(kernel.launches, "launch"),
            escape(&times.collect::<String>()),
            escape(&percent(amount, self.whole)),
            bounds(kernel),
            account.unwrap_or_default(),
            list("notes", figures::uncounted(&[kernel])),
            self.listing(kernel),
            self.sites(sites.map(|site| (site, None)), amount),
            self.pictures(kernel),
            charts.unwrap_or_default(),
        )
    }

    /// The source comes after the times and before the counters, so a narrow window scrolls only the counters away.
    fn listing(&self, kernel: &KernelProfile) -> String {
        let columns = figures::columns([&kernel.counters].into_iter(), true);
        let amount = |line| self.scale.line(kernel, line);
        let hottest = kernel.lines.iter().map(amount).fold(0.0, f64::max);
        let (before, after) = (self.clocks.len() + 1, columns.len() + usize::from(self.has_bounds));
        let blank = |cells: usize| if cells > 0 { format!("<td colspan=\"{cells}\"></td>") } else { String::new() };
        let mut rows = String::new();
        for lines in kernel.lines.chunk_by(|a, b| a.file == b.file) {
            let file = escape(&lines[0].file.as_deref().map_or("PTX".into(), short_path));
            let (times, bound, counters) = (self.time_titles(), self.bound_cell("th", "bound"), titles(&columns));
            rows += &format!("<tr>{times}<th class=\"name\" colspan=\"2\">{file}</th>{bound}{counters}</tr>\n");
            let mut next = None;
            for line in lines {
                let number = line.line.or(line.ptx_line).unwrap_or_default();
                let first = number.saturating_sub(line.above.len() as u32);
                if line.file.is_some() && next.replace(number.saturating_add(1)).is_some_and(|next| next < first) {
                    rows += &format!("<tr>{}<td class=\"number\">⋮</td>{}</tr>\n", blank(before), blank(after + 1));
                }
                rows.extend((first..number).zip(&line.above).map(|(number, text)| {
                    format!(
                        "<tr class=\"unrun\">{}{}{}</tr>\n",
                        blank(before),
                        source_cells(number, text),
                        blank(after)
                    )
                }));
                rows += &format!(
                    "<tr{} style=\"--heat:{:.2}\">{}{}{}{}</tr>\n",
                    if share(amount(line), hottest) < SLIGHT { " class=\"slight\"" } else { "" },
                    share(amount(line), hottest),
                    self.time_cells(&line.time, amount(line), self.scale.kernel(kernel)),
                    source_cells(number, line.source.as_deref().unwrap_or_default()),
                    self.bound_cell("td", bound_name(line.bound)),
                    cells(&columns, &line.counters)
                );
            }
        }
        let account = |line: &LineProfile| {
            Some(format!(
                "<p class=\"why\">Line {} {}.</p>",
                line.line.or(line.ptx_line)?,
                prose(line.account.as_ref()?)
            ))
        };
        let accounts: String = self.slowest_lines(kernel).into_iter().filter_map(account).collect();
        if rows.is_empty() {
            rows
        } else {
            format!("{accounts}<div class=\"sheet\"><table class=\"listing\">{rows}</table></div>")
        }
    }

    fn slowest_lines<'a>(&self, kernel: &'a KernelProfile) -> Vec<&'a LineProfile> {
        let mut lines: Vec<_> = kernel.lines.iter().collect();
        lines.sort_by(|a, b| self.scale.line(kernel, b).total_cmp(&self.scale.line(kernel, a)));
        lines
    }

    fn pictures(&self, kernel: &KernelProfile) -> String {
        let picture = |line: &LineProfile| {
            Some(accesses::picture(
                line.access.as_ref()?,
                &format!("One warp at line {}", line.line.or(line.ptx_line)?),
            ))
        };
        self.slowest_lines(kernel).into_iter().filter_map(picture).take(MAX_PICTURES).collect()
    }
}

/// Each bound with the share of the time that it is to blame for, the largest first.
fn bound_shares(kernel: &KernelProfile) -> Vec<(Bound, f64)> {
    let (shares, whole) = (overlap::share(&kernel.demands, &kernel.demands), overlap::seconds(&kernel.demands));
    let mut shares: Vec<_> =
        shares.iter().map(|(bound, it)| (bound, share(it, whole))).filter(|it| it.1 >= LEAST_BOUND).collect();
    shares.sort_by(|a, b| b.1.total_cmp(&a.1));
    shares
}

fn bound_class(bound: Bound) -> String {
    format!("by-{}", bound_words(bound).0.to_lowercase())
}

fn bound_bar(kernel: &KernelProfile, class: &str) -> String {
    let piece = |(bound, share): (Bound, f64)| {
        let (class, (name, meaning), share) = (bound_class(bound), bound_words(bound), 100.0 * share);
        format!("<i class=\"{class}\" style=\"width:{share:.1}%\" title=\"{name}, {share:.0}%: {meaning}\"></i>")
    };
    let pieces: String = bound_shares(kernel).into_iter().map(piece).collect();
    if pieces.is_empty() { pieces } else { format!("<span class=\"{class} stack\">{pieces}</span>") }
}

fn bounds(kernel: &KernelProfile) -> String {
    let entry = |(bound, share): (Bound, f64)| {
        let (class, (name, meaning)) = (bound_class(bound), bound_words(bound));
        format!("<li class=\"{class}\" title=\"{meaning}\">{name} {}</li>", percent(share, 1.0))
    };
    let key: String = bound_shares(kernel).into_iter().map(entry).collect();
    if key.is_empty() {
        key
    } else {
        format!("{}<ul class=\"key\"><li>Bound by</li>{key}</ul>", bound_bar(kernel, "bounds"))
    }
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

fn source_cells(number: u32, text: &str) -> String {
    format!("<td class=\"number\">{number}</td><td class=\"source\">{}</td>", escape(text))
}
