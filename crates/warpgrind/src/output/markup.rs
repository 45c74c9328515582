//! JUnit XML and HTML. Both wrap the text report.

use super::{summary, terminal};
use crate::text::shell_line;
use findings::{Finding, Report, Severity};

/// Safe in XML and HTML, both as text and in an attribute. XML has no way to write most control characters.
pub fn escape(text: &str) -> String {
    let allowed = |letter: &char| !letter.is_control() || ['\n', '\t'].contains(letter);
    let text: String =
        text.chars().filter(allowed).filter(|letter| !matches!(letter, '\u{fffe}' | '\u{ffff}')).collect();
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
    let mut cases = vec![match report.failures.first() {
        Some(failure) => {
            case("warpgrind", "run", format!("<error message=\"{}\">{ending}</error>", escape(&failure.message)))
        }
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
    let (tests, errors, skipped) = (cases.len(), report.failures.len().min(1), report.unchecked.len());
    let totals = format!("tests=\"{tests}\" failures=\"{failures}\" errors=\"{errors}\"");
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"warpgrind\" {totals}>\n  \
         <testsuite name=\"{suite}\" {totals} skipped=\"{skipped}\">\n{}  </testsuite>\n</testsuites>\n",
        cases.concat()
    )
}

const STYLE: &str = "\
:root { color-scheme: light dark; font-family: system-ui, sans-serif }
body { max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.3rem; overflow-wrap: anywhere }
details { border-left: 4px solid #d4a017; background: #8881; margin: 1rem 0; padding: .5rem 1rem }
details.error { border-color: #d33 }
summary { cursor: pointer; font-weight: 600 }
pre { overflow-x: auto }";

/// One page with no scripts and nothing to fetch.
pub fn html(report: &Report) -> String {
    let title = format!("warpgrind {}", escape(&shell_line(&report.program.command)));
    let ending = escape(&terminal::plain(&terminal::ending(report)));
    let section = |finding: &Finding| {
        let (class, id, heading) =
            (finding.severity.name(), escape(&finding.fingerprint), escape(&summary::short(finding)));
        format!(
            "<details open class=\"{class}\" id=\"{id}\"><summary>{heading}</summary><pre>{}</pre></details>\n",
            text_of(finding)
        )
    };
    let sections: String = report.findings.iter().map(section).collect();
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{title}</title>\n<style>\n{STYLE}\n</style>\n<h1>{title}</h1>\n<pre>{ending}</pre>\n{sections}</html>\n"
    )
}
