//! The text report, in the style of a compiler's diagnostics. It has colour codes; the writer drops them if need be.

use super::summary;
use crate::diagnose::where_is;
use crate::paths::short_path;
use crate::source::{is_library_file, names};
use crate::text::{is_steering, visible};
use annotate_snippets::{AnnotationKind, Element, Group, Level, Origin, Renderer, Snippet, Title};
use clap::builder::styling::Style;
use findings::{Advice, Explanation, Finding, Location, Report, Role, Severity, Status};
use std::io::Write;

const MAX_CALLERS: usize = 4;
/// Longer source lines are cut down to the part around the underline.
const WIDTH: usize = 180;

pub fn plain(text: &str) -> String {
    visible(&anstream::adapter::strip_str(text).to_string())
}

fn render(groups: &[Group]) -> String {
    // The renderer has replaced the escape characters in sources and titles, so those that are left are its own.
    let text = Renderer::styled().term_width(WIDTH).render(groups);
    text.replace(|letter| is_steering(letter) && letter != '\x1b', "\u{fffd}") + "\n"
}

pub fn print_error(message: &str) {
    let _ = anstream::stderr().write_all(render(&[Group::with_title(Level::ERROR.primary_title(message))]).as_bytes());
}

pub fn finding(finding: &Finding) -> String {
    let level = if finding.severity == Severity::Error { Level::ERROR } else { Level::WARNING };
    let title = level.primary_title(&finding.explanation.message).id(finding.kind.name());
    explanation(title, &finding.explanation, summary::context(finding), finding.hint.clone())
}

pub fn advice(advice: &Advice) -> String {
    let worded = crate::profile::figures::worded(advice);
    let title = Level::INFO.with_name("advice").primary_title(&worded.message).id(advice.kind.name());
    explanation(title, &worded, Vec::new(), None)
}

pub fn note(note: &Explanation) -> String {
    explanation(Level::NOTE.primary_title(&note.message), note, Vec::new(), None)
}

/// All that follows the findings.
pub fn ending(report: &Report) -> String {
    let positions = report.positions.iter().map(note);
    let failures = report
        .failures
        .iter()
        .map(summary::failure)
        .map(|failure| explanation(Level::ERROR.primary_title(&failure.message), &failure, Vec::new(), None));
    let mut text: String = positions.chain(failures).collect();
    let never_ran =
        report.status == Status::Failed && report.program.exit_code.is_none() && report.program.signal.is_none();
    if never_ran && report.findings.is_empty() {
        return format!("{}\n", text.trim_end());
    }
    let (verdict, remarks) = summary::lines(report);
    let bold = Style::new().bold();
    text += &format!("{bold}warpgrind:{bold:#} {}\n", visible(&verdict));
    text.extend(remarks.iter().map(|remark| format!("  = {}\n", visible(remark))));
    text
}

fn explanation<'a>(
    title: Title<'a>,
    explanation: &'a Explanation,
    context: Vec<String>,
    hint: Option<String>,
) -> String {
    let (titled, untitled): (Vec<&Location>, Vec<&Location>) =
        explanation.locations.iter().partition(|location| location.title.is_some());
    let mut groups = vec![Group::with_title(title).elements(places(&untitled))];
    // Remarks on threads read best under the launch.
    let remarked = titled.iter().rposition(|location| location.role == Role::Launch).map_or(0, |index| index + 1);
    groups.extend(titled.into_iter().map(|location| {
        let title = Level::NOTE.primary_title(location.title.as_deref().unwrap_or_default());
        Group::with_title(title).elements(places(&[location]))
    }));
    groups[remarked] = groups[remarked].clone().elements(explanation.notes.iter().cloned().chain(context).map(remark));
    groups.extend(explanation.help.iter().map(|help| Group::with_title(Level::HELP.primary_title(help))));
    // With nothing quoted, the gutter under the title is an empty line.
    let text = render(&groups);
    let is_needed = |line: &&str| !explanation.locations.is_empty() || plain(line).trim() != "|";
    let gutter = plain(&text).lines().find_map(|line| line.find("--> ")).unwrap_or(1) + 1;
    let hint = hint.map(|hint| format!("{:gutter$}= {}\n", "", visible(&hint))).unwrap_or_default();
    text.split_inclusive('\n').filter(is_needed).chain([&hint, "\n"]).collect()
}

fn remark<'a>(text: String) -> Element<'a> {
    Level::NOTE.no_name().message(visible(&text)).into()
}

/// The places of one group, then the frames around them. The first place is the main one.
fn places<'a>(locations: &[&'a Location]) -> Vec<Element<'a>> {
    let mut elements = Vec::new();
    let mut remarks = Vec::new();
    let same_line = |a: &&Location, b: &&Location| {
        a.source.is_some() && (&a.frame.file, a.frame.line) == (&b.frame.file, b.frame.line)
    };
    for (index, line) in locations.chunk_by(same_line).enumerate() {
        let first = line[0];
        let source = first.source.as_ref().filter(|_| first.title.is_none() || first.label.is_some());
        if let Some(source) = source {
            let annotations = line.iter().enumerate().filter_map(|(position, location)| {
                let kind = if index + position == 0 { AnnotationKind::Primary } else { AnnotationKind::Context };
                // A stored report may have been edited.
                let span = location
                    .source
                    .as_ref()
                    .map(|own| own.span.clone())
                    .filter(|span| source.text.get(span.clone()).is_some());
                Some(kind.span(span?).label(location.label.as_deref().map(visible)))
            });
            let snippet = Snippet::source(&source.text).line_start(first.frame.line.unwrap_or(1) as usize);
            elements.push(snippet.path(first.frame.file.as_deref().map(short_path)).annotations(annotations).into());
        } else if let Some(ptx) = &first.ptx {
            let instruction = ptx.instruction.trim();
            let annotation =
                AnnotationKind::Primary.span(0..instruction.len()).label(first.label.as_deref().map(visible));
            let path = format!("PTX of {}", visible(&where_is(&first.frame)));
            elements.push(
                Snippet::source(instruction).line_start(ptx.line as usize).path(path).annotation(annotation).into(),
            );
        } else {
            for location in line {
                elements.push(origin(location).into());
                elements.extend(location.label.clone().map(remark));
            }
        }
        for frame in line.iter().flat_map(|location| frames(location)) {
            crate::lists::push_new(&mut remarks, frame);
        }
    }
    elements.extend(remarks.into_iter().map(remark));
    elements
}

fn origin<'a>(location: &Location) -> Origin<'a> {
    let frame = &location.frame;
    let (Some(file), Some(line)) = (&frame.file, frame.line) else { return Origin::path(visible(&where_is(frame))) };
    let origin = Origin::path(short_path(file)).line(line as usize);
    match frame.column {
        Some(column) => origin.char_column(column as usize),
        None => origin,
    }
}

pub(super) fn frames(location: &Location) -> Vec<String> {
    let name = |function: &Option<String>| function.as_deref().map(|name| format!("`{}`", names::readable(name)));
    // The line tables in a cubin may give inlined code the name of the function that it is in.
    let callee = location.callees.last().filter(|callee| {
        callee.function != location.frame.function || !callee.file.as_deref().is_some_and(is_library_file)
    });
    // Where the line itself shows the library call, its inside is no news.
    let library = callee.filter(|_| location.title.is_none() && location.frame.binary.is_none());
    let inside = library
        .and_then(|callee| name(&callee.function))
        .filter(|name| !name.starts_with("`__"))
        .filter(|name| location.source.as_ref().is_none_or(|line| !line.text.contains(name.trim_matches('`'))))
        .map(|name| format!("inside {name}"));
    let is_script = |frame: &&findings::SourceFrame| frame.binary.is_none() && frame.column.is_none();
    let installed =
        callee.filter(is_script).filter(|frame| frame.file.as_ref().is_some_and(|file| file.ends_with(".py")));
    let inside =
        installed.and_then(|it| Some(format!("inside {} at {}", name(&it.function)?, where_is(it)))).or(inside);
    let callers = location.callers.iter().take(MAX_CALLERS).map(|caller| {
        match name(&caller.function).filter(|_| caller.file.is_some()) {
            Some(function) => format!("called from {function} at {}", where_is(caller)),
            None => format!("called from {}", where_is(caller)),
        }
    });
    inside.into_iter().chain(callers).collect()
}
