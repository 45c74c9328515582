//! JUnit XML, which wraps the text report.

use super::{summary, terminal};
use crate::text::{shell_line, visible};
use findings::{Finding, Report, Severity, Status};

/// Safe in XML and HTML, both as text and in an attribute. XML has no way to write most control characters.
pub fn escape(text: &str) -> String {
    let text = visible(text).replace(['\u{fffe}', '\u{ffff}'], "");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn text_of(finding: &Finding) -> String {
    escape(terminal::plain(&terminal::finding(finding)).trim_end())
}

/// A test case for the run as a whole, one for each finding, and a skipped one for each unchecked part.
pub fn junit(report: &Report) -> String {
    let suite = escape(&shell_line(&report.program.command));
    let case = |class: &str, name: &str, body: String| {
        format!("    <testcase classname=\"{}\" name=\"{}\">{body}</testcase>\n", escape(class), escape(name))
    };
    let ending = escape(&terminal::plain(&terminal::ending(report)));
    let interruption = (report.status == Status::Interrupted).then_some("the run was interrupted");
    let error = report.failures.first().map(|failure| failure.explanation.message.as_str()).or(interruption);
    let mut cases = vec![match error {
        Some(message) => case("warpgrind", "run", format!("<error message=\"{}\">{ending}</error>", escape(message))),
        None => case("warpgrind", "run", format!("<system-out>{ending}</system-out>")),
    }];
    cases.extend(report.findings.iter().map(|finding| {
        let (kind, message, text) = (finding.kind.name(), escape(&finding.explanation.message), text_of(finding));
        let body = match finding.severity {
            Severity::Error => format!("<failure type=\"{kind}\" message=\"{message}\">{text}</failure>"),
            Severity::Warning => format!("<system-out>{text}</system-out>"),
        };
        case(finding.tests.first().map_or("warpgrind", String::as_str), &summary::short(finding), body)
    }));
    cases.extend(
        report
            .unchecked
            .iter()
            .map(|part| case("warpgrind", &part.what, format!("<skipped message=\"{}\"/>", escape(&part.detail)))),
    );

    let failures = report.findings.iter().filter(|finding| finding.severity == Severity::Error).count();
    let (tests, errors, skipped) = (cases.len(), usize::from(error.is_some()), report.unchecked.len());
    let totals = format!("tests=\"{tests}\" failures=\"{failures}\" errors=\"{errors}\"");
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"warpgrind\" {totals}>\n  \
         <testsuite name=\"{suite}\" {totals} skipped=\"{skipped}\">\n{}  </testsuite>\n</testsuites>\n",
        cases.concat()
    )
}
