//! Their XML records, which `--xml --save` writes and `--suppressions` reads.

use super::log::headline;
use crate::output::markup::escape;
use crate::suppress::Condition;
use anyhow::{Result, ensure};
use findings::{Check, Finding, Kind, Report, Severity};
use regex_lite::Regex;
use roxmltree::{Document, Node};

/// compute-sanitizer's name for the group of records that a kind belongs to.
fn record_kind(kind: Kind) -> &'static str {
    match (kind, kind.check()) {
        (Kind::ApiError | Kind::LaunchConfig | Kind::InvalidFree, _) => "Api",
        (_, Check::Race) => "Analysis",
        (_, Check::Init) => "Initcheck",
        (_, Check::Sync) => "Sync",
        (_, Check::Leak) => "Leak",
        _ => "Precise",
    }
}

pub fn records(report: &Report) -> String {
    let records: String = report.findings.iter().map(record).collect();
    format!(
        "<?xml version=\"1.0\" encoding=\"utf-8\"?>\n<ComputeSanitizerOutput>\n{records}</ComputeSanitizerOutput>\n"
    )
}

fn record(finding: &Finding) -> String {
    fn element(name: &str, text: Option<impl ToString>) -> String {
        text.map(|text| format!("<{name}>{}</{name}>", escape(&text.to_string()))).unwrap_or_default()
    }
    let blamed = finding.explanation.locations.first().map(|location| location.frame.clone()).unwrap_or_default();
    let level = if finding.severity == Severity::Error { "Error" } else { "Warning" };
    let what = [
        element("text", Some(headline(finding))),
        element("api", finding.facts.call.as_ref()),
        element("result", finding.facts.error),
    ];
    let place = [element("func", blamed.function), element("path", blamed.file), element("line", blamed.line)];
    let (kind, what, place) = (record_kind(finding.kind), what.concat(), place.concat());
    format!(
        "  <record>\n    <kind>{kind}</kind>\n    <level>{level}</level>\n    <what>{what}</what>\n    <where>{place}</where>\n  </record>\n"
    )
}

pub fn suppression_rules(xml: &str) -> Result<Vec<Vec<Condition>>> {
    let document = Document::parse(xml)?;
    let root = document.root_element();
    ensure!(root.has_tag_name("ComputeSanitizerOutput"), "the root element is not ComputeSanitizerOutput");
    root.children().filter(|node| node.has_tag_name("record")).map(rule).collect()
}

fn text<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    node.children().find(|child| child.has_tag_name(name))?.text().map(str::trim)
}

fn rule(record: Node) -> Result<Vec<Condition>> {
    let theirs = match text(record, "kind").unwrap_or_default() {
        "Hazard" | "Race" => "Analysis",
        "InitcheckApiError" => "Initcheck",
        other => other,
    };
    let mut rule =
        vec![Condition::Kind(Kind::ALL.iter().copied().filter(|&kind| record_kind(kind) == theirs).collect())];
    let mut has_line = false;
    for node in record.descendants() {
        match node.tag_name().name() {
            "what" => {
                rule.extend(text(node, "api").map(name_pattern).transpose()?.map(Condition::Frame));
                rule.extend(text(node, "result").and_then(|number| number.parse().ok()).map(Condition::Error));
            }
            // The frames of CUDA's own libraries are not in our stacks.
            "frame"
                if text(node, "module")
                    .is_some_and(|module| module.contains("libcuda") || module.contains("libc.so")) => {}
            "frame" | "where" | "location" => {
                let function = text(node, "func").filter(|name| !crate::source::is_library_function(name));
                let module = text(node, "module").filter(|_| text(node, "func").is_none());
                rule.extend(function.or(module).map(name_pattern).transpose()?.map(Condition::Frame));
                let line = text(node, "line")
                    .and_then(|line| line.parse().ok())
                    .filter(|_| node.has_tag_name("where") && !has_line);
                has_line |= line.is_some();
                rule.extend(line.map(Condition::Line));
            }
            _ => {}
        }
    }
    Ok(rule)
}

/// They write names with their return type and parameters, and allow regular expressions. Ours have neither part.
fn name_pattern(name: &str) -> Result<Regex> {
    let name = name.strip_prefix("void ").unwrap_or(name);
    let bare = name
        .split_once('(')
        .map(|(bare, _)| bare.trim_end_matches('\\'))
        .filter(|bare| !bare.is_empty())
        .unwrap_or(name);
    let literal = regex_lite::escape(name);
    Ok(Regex::new(&format!("^(?:{bare}|{literal})$"))
        .or_else(|_| Regex::new(&format!("^{}$", regex_lite::escape(bare))))?)
}
