//! One page for findings and profiles. It has no scripts and fetches nothing; its pictures are inline SVG.
//!
//! Whatever comes from a report goes through [`escape`] or [`prose`].

mod accesses;
mod charts;
mod explanations;
mod kernels;
mod threads;
mod timeline;

use super::markup::escape;
use super::summary;
use crate::diagnose::Numbering;
use crate::text::{counted, shell_line};
use findings::{Report, Severity, Status};

/// Text in which backticks mark code.
fn prose(text: &str) -> String {
    let pieces: Vec<String> = text.split('`').map(escape).collect();
    if pieces.len().is_multiple_of(2) {
        return escape(text);
    }
    let marked = |(index, piece): (usize, String)| if index % 2 == 1 { format!("<code>{piece}</code>") } else { piece };
    pieces.into_iter().enumerate().map(marked).collect()
}

fn list(class: &str, items: impl IntoIterator<Item = String>) -> String {
    let items: String = items.into_iter().map(|item| format!("<li>{}</li>", prose(&item))).collect();
    if items.is_empty() { items } else { format!("<ul class=\"{class}\">{items}</ul>") }
}

/// `content` and `caption` are markup.
fn figure([width, height]: [f64; 2], content: &str, caption: &str) -> String {
    format!(
        "<figure style=\"width:{:.0}px\"><svg role=\"img\" viewBox=\"0 0 {width:.0} {height:.0}\" width=\"{width:.0}\">\
         {content}</svg><figcaption>{caption}</figcaption></figure>",
        width.max(240.0)
    )
}

fn rectangle(class: &str, [x, y, width, height]: [f64; 4], tip: &str) -> String {
    let tip = if tip.is_empty() { String::new() } else { format!("<title>{}</title>", escape(tip)) };
    format!(
        "<rect class=\"{class}\" x=\"{x:.1}\" y=\"{y:.1}\" width=\"{width:.1}\" height=\"{height:.1}\">{tip}</rect>"
    )
}

fn label(class: &str, [x, y]: [f64; 2], text: &str) -> String {
    format!("<text class=\"{class}\" x=\"{x:.1}\" y=\"{y:.1}\">{}</text>", escape(text))
}

fn section(id: &str, title: &str, body: String) -> String {
    if body.is_empty() { body } else { format!("<section id=\"{id}\"><h2>{title}</h2>\n{body}</section>\n") }
}

fn header(report: &Report, command: &str) -> String {
    let count = |severity| report.findings.iter().filter(|finding| finding.severity == severity).count();
    let chips = [
        ("error", "findings", count(Severity::Error), counted(count(Severity::Error), "error")),
        ("warning", "findings", count(Severity::Warning), counted(count(Severity::Warning), "warning")),
        ("advice", "advice", report.advice.len(), counted(report.advice.len(), "piece") + " of advice"),
        ("plain", "kernels", report.kernels.len(), counted(report.kernels.len(), "kernel")),
    ];
    let chips = chips.into_iter().filter(|(_, _, count, _)| *count > 0);
    let mut chips: String =
        chips.map(|(class, id, _, text)| format!("<a class=\"chip {class}\" href=\"#{id}\">{text}</a>")).collect();
    if report.status != Status::Completed || !report.unchecked.is_empty() {
        chips.insert_str(0, "<span class=\"chip warning\">not all was checked</span>");
    } else if report.findings.is_empty() {
        chips.insert_str(0, "<span class=\"chip clean\">no findings</span>");
    }
    let (verdict, remarks) = summary::lines(report);
    format!(
        "<header><p class=\"brand\">warpgrind {}</p><h1>{command}</h1><nav>{chips}</nav><p>{}</p>{}</header>\n",
        escape(&report.tool_version),
        prose(&verdict),
        list("notes", remarks)
    )
}

pub fn render(report: &Report) -> String {
    let command = escape(&shell_line(&report.program.command));
    let failures =
        report.failures.iter().map(|it| explanations::card("error", "not checked", "", &summary::failure(it), ""));
    let positions = report.positions.iter().map(|it| explanations::card("plain", "interrupted", "", it, ""));
    let numbering = Numbering { first_index: report.first_index };
    let [kernels, details] = kernels::render(report);
    let sections = [
        section("run", "The check is incomplete", failures.chain(positions).collect()),
        section(
            "findings",
            "Findings",
            report.findings.iter().map(|it| explanations::finding(it, numbering)).collect(),
        ),
        section("kernels", "Kernels", kernels),
        section("timeline", "Timeline", timeline::render(report)),
        section("advice", "Advice, by what it saves", report.advice.iter().map(explanations::advice).collect()),
        section("details", "Each kernel", details),
    ];
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>warpgrind {command}</title>\n<style>\n{}</style>\n{}<main>\n{}</main>\n</html>\n",
        include_str!("style.css"),
        header(report, &command),
        sections.concat()
    )
}
