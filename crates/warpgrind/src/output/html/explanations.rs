//! A card for each finding and each piece of advice.

use super::{accesses, escape, list, prose, threads};
use crate::diagnose::{Numbering, where_is};
use crate::output::{summary, terminal};
use findings::{Advice, Explanation, Finding, Location};

pub fn finding(finding: &Finding, numbering: Numbering) -> String {
    let mut explanation = finding.explanation.clone();
    explanation.notes.extend(summary::context(finding).into_iter().chain(finding.hint.clone()));
    let map = finding.facts.threads.as_ref().map(|threads| threads::map(threads, numbering)).unwrap_or_default();
    card(finding.severity.name(), finding.kind.name(), &finding.fingerprint, &explanation, &map)
}

pub fn advice(advice: &Advice) -> String {
    let picture = advice.access.as_ref().map(|access| accesses::picture(access, "One warp")).unwrap_or_default();
    card("advice", advice.kind.name(), "", &crate::profile::figures::worded(advice), &picture)
}

/// `figures` is markup.
pub fn card(class: &str, kind: &str, id: &str, explanation: &Explanation, figures: &str) -> String {
    let id = if id.is_empty() { String::new() } else { format!(" id=\"{}\"", escape(id)) };
    let places: String = explanation.locations.iter().map(place).collect();
    format!(
        "<article class=\"{class}\"{id}><div><h3><span class=\"chip {class}\">{kind}</span> {}</h3>{places}{}{}</div>\
         <div class=\"figures\">{figures}</div></article>\n",
        prose(&explanation.message),
        list("notes", explanation.notes.iter().cloned()),
        list("help", explanation.help.iter().cloned()),
    )
}

fn place(location: &Location) -> String {
    let quoted = match (&location.source, &location.ptx) {
        (Some(source), _) => {
            // A stored report may have been edited.
            let (text, span) = (&source.text, &source.span);
            let marked = text.get(span.clone()).map(|inside| {
                let [before, inside, after] = [text[..span.start].trim_start(), inside, &text[span.end..]].map(escape);
                format!("{before}<mark>{inside}</mark>{after}")
            });
            Some((location.frame.line.unwrap_or_default(), marked.unwrap_or_else(|| escape(text))))
        }
        (None, Some(ptx)) => Some((ptx.line, format!("<mark>{}</mark>", escape(ptx.instruction.trim())))),
        (None, None) => None,
    };
    let quoted = quoted.map(|(number, code)| format!("<pre><span class=\"number\">{number}</span>{code}</pre>"));
    let [title, label] = [("span", &location.title), ("p", &location.label)]
        .map(|(tag, text)| text.as_ref().map(|text| format!("<{tag}>{}</{tag}>", prose(text))).unwrap_or_default());
    format!(
        "<div class=\"place{}\"><div><span class=\"path\">{}</span>{title}</div>{}{label}{}</div>",
        if location.title.is_some() { " aside" } else { "" },
        prose(&where_is(&location.frame)),
        quoted.unwrap_or_default(),
        list("notes", terminal::frames(location)),
    )
}
