//! SARIF 2.1.0, for code scanning in CI and for editors.

use crate::diagnose::where_is;
use crate::explain::kinds;
use crate::paths::relative_path;
use crate::text::{shell_line, visible_json};
use findings::{Failure, Finding, Kind, Location, Report, Status};
use serde_json::{Value, json};

pub fn render(report: &Report) -> String {
    let rules = Kind::ALL.iter().map(|&kind| {
        let page = kinds::page(kind);
        json!({"id": kind.name(), "shortDescription": {"text": kinds::gist(kind)}, "help": {"text": page, "markdown": page}})
    });
    let failures =
        report.failures.iter().map(|Failure { explanation, tests }| {
json!({"level": "error", "message": {"text": explanation.message}, "properties": {"tests": tests}})
});
    let unchecked = report.unchecked.iter().map(
        |part| json!({"level": "warning", "message": {"text": format!("not checked: {}: {}", part.what, part.detail)}}),
    );
    let program = report.program.command.first().map_or("", String::as_str);
    let log = json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "warpgrind", "version": report.tool_version, "rules": rules.collect::<Vec<_>>()}},
            "invocations": [{
                "commandLine": shell_line(&report.program.command),
                "executionSuccessful": report.status == Status::Completed,
                "toolExecutionNotifications": failures.chain(unchecked).collect::<Vec<_>>(),
            }],
            "columnKind": "unicodeCodePoints",
            "results": report.findings.iter().map(|finding| result(finding, program)).collect::<Vec<_>>(),
        }],
    });
    visible_json(&format!("{log:#}\n"))
}

fn result(finding: &Finding, program: &str) -> Value {
    let explanation = &finding.explanation;
    let label = explanation.locations.first().and_then(|blamed| blamed.label.as_ref());
    let lines = [&explanation.message].into_iter().chain(label).chain(&explanation.notes).chain(&explanation.help);
    let mut locations = explanation.locations.iter().enumerate().map(|(id, place)| location(id, place, program));
    json!({
        "ruleId": finding.kind.name(),
        "level": finding.severity.name(),
        "message": {"text": lines.map(String::as_str).collect::<Vec<_>>().join("\n")},
        "locations": locations.next().into_iter().collect::<Vec<_>>(),
        "relatedLocations": locations.collect::<Vec<_>>(),
        "occurrenceCount": finding.count.max(1),
        "partialFingerprints": {"warpgrind/v1": finding.fingerprint},
        "properties": {"kernel": finding.kernel, "tests": finding.tests, "ranks": finding.ranks},
    })
}

fn location(id: usize, location: &Location, program: &str) -> Value {
    let frame = &location.frame;
    let text = location.title.clone().or(location.label.clone()).unwrap_or_else(|| where_is(frame));
    let mut value = json!({"id": id, "message": {"text": text}});
    if let Some(function) = &frame.function {
        value["logicalLocations"] = json!([{"fullyQualifiedName": function, "kind": "function"}]);
    }
    if let Some((file, line)) = frame.file.as_ref().zip(frame.line) {
        let mut region = json!({"startLine": line});
        if let Some((source, column)) = location.source.as_ref().zip(frame.column) {
            let length = source.text.get(source.span.clone()).unwrap_or_default().chars().count();
            (region["startColumn"], region["endColumn"]) = (json!(column), json!(column as usize + length));
        }
        value["physicalLocation"] = json!({"artifactLocation": {"uri": uri(file)}, "region": region});
    } else {
        // GitHub refuses the whole file if one location has none of these.
        let file = frame.file.as_deref().or(frame.binary.as_deref()).unwrap_or(program);
        value["physicalLocation"] = json!({"artifactLocation": {"uri": uri(file)}});
    }
    value
}

/// Relative where it can be, which is how code hosts match files.
fn uri(file: &str) -> String {
    let path = relative_path(file);
    let encode = |byte: u8| match byte {
        _ if byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    let scheme = if path.is_absolute() { "file://" } else { "" };
    scheme.to_owned() + &path.as_os_str().as_encoded_bytes().iter().copied().map(encode).collect::<String>()
}
