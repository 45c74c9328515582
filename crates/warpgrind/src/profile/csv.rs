//! One row for each line of each kernel, so that any column can be summed.

use findings::{Counters, Report};

/// Scripts know the places of so many counters, and of the source after them. Later ones follow, if they are used.
const FIXED_COUNTERS: usize = 23;

pub fn render(report: &Report) -> String {
    let is_used = |&index: &usize| report.kernels.iter().any(|kernel| kernel.counters.values()[index] > 0);
    let optional: Vec<usize> = (FIXED_COUNTERS..Counters::NAMES.len()).filter(is_used).collect();
    let more_names: String = optional.iter().map(|&index| format!(",{}", Counters::NAMES[index])).collect();
    let mut text =
        format!("kernel,file,line,ptx_line,cost,{},source{more_names}\n", Counters::NAMES[..FIXED_COUNTERS].join(","));
    for (kernel, line) in report.kernels.iter().flat_map(|kernel| kernel.lines.iter().map(move |line| (kernel, line))) {
        let [name, file, source] = [Some(&kernel.name), line.file.as_ref(), line.source.as_ref()]
            .map(|it| it.map_or(String::new(), |it| field(it)));
        let [number, ptx_line] = [line.line, line.ptx_line].map(|it| it.map_or(String::new(), |it| it.to_string()));
        let counters = line.counters.values().map(|count| count.to_string());
        let more: String = optional.iter().map(|&index| format!(",{}", counters[index])).collect();
        let counters = counters[..FIXED_COUNTERS].join(",");
        text += &format!("{name},{file},{number},{ptx_line},{},{counters},{source}{more}\n", line.cost);
    }
    text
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
