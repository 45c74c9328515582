//! One row for each line of each kernel, so that any column can be summed.

use super::figures::{bound_name, stored};
use super::scale::Clock;
use findings::{Counters, KernelProfile, LineProfile, Report, Timing};

/// Scripts know the places of so many counters, and of the source after them. Later columns follow, if they are used.
const FIXED_COUNTERS: usize = 23;

pub fn render(report: &Report) -> String {
    let is_used = |&index: &usize| report.kernels.iter().any(|kernel| kernel.counters.values()[index] > 0);
    let optional: Vec<usize> = (FIXED_COUNTERS..Counters::NAMES.len()).filter(is_used).collect();
    let clocks = Clock::used(report.kernels.iter().map(|kernel| &kernel.time));
    let has_bounds = report.kernels.iter().any(|kernel| kernel.bound.is_some());
    let mut text = format!("kernel,file,line,ptx_line,cost,{},source", Counters::NAMES[..FIXED_COUNTERS].join(","));
    text.extend(optional.iter().map(|&index| format!(",{}", Counters::NAMES[index])));
    text.extend(clocks.iter().map(|clock| format!(",{}_seconds", clock.title)));
    text += if has_bounds { ",bound\n" } else { "\n" };
    for kernel in &report.kernels {
        for line in kernel.lines.iter().chain(&rest(kernel)) {
            let [name, file, source] = [Some(&kernel.name), line.file.as_ref(), line.source.as_ref()]
                .map(|it| it.map_or(String::new(), |it| field(it)));
            let [number, ptx_line] = [line.line, line.ptx_line].map(|it| it.map_or(String::new(), |it| it.to_string()));
            let counters = line.counters.values().map(|count| count.to_string());
            let fixed = counters[..FIXED_COUNTERS].join(",");
            text += &format!("{name},{file},{number},{ptx_line},{},{fixed},{source}", line.cost);
            text.extend(optional.iter().map(|&index| format!(",{}", counters[index])));
            text.extend(clocks.iter().map(|clock| format!(",{}", clock.seconds(&line.time).unwrap_or(0.0))));
            text.extend(has_bounds.then(|| format!(",{}", bound_name(line.bound).to_lowercase())));
            text.push('\n');
        }
    }
    text
}

/// A row for the time that belongs to no line.
fn rest(kernel: &KernelProfile) -> Option<LineProfile> {
    let rest = |of: fn(&Timing) -> Option<f64>| {
        let lines: f64 = kernel.lines.iter().filter_map(|line| of(&line.time)).sum();
        Some(stored(of(&kernel.time)? - lines)).filter(|&rest| rest >= 1e-9)
    };
    let time =
        Timing { forecast_seconds: rest(|it| it.forecast_seconds), measured_seconds: rest(|it| it.measured_seconds) };
    time.seconds().map(|_| LineProfile { time, ..LineProfile::default() })
}

/// A spreadsheet would take `-x[i]` or `@%p1 bra` for a formula, unless an apostrophe comes first.
fn field(text: &str) -> String {
    let text = crate::text::visible(text.trim());
    let guard = if text.starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("\"{guard}{}\"", text.replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        assert_eq!(["  f(\"a\", b);", "\t++i;"].map(field), [r#""f(""a"", b);""#, r#""'++i;""#]);
    }
}
