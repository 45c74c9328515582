//! The text report under compute-sanitizer's headlines and summary lines, which scripts and CTest parse.

use super::Tool;
use crate::diagnose::where_is;
use crate::explain::codes;
use crate::output::summary;
use crate::text::{counted, visible};
use findings::{AccessKind, Check, Explanation, Finding, Kind, MemorySpace, Report, Role, Severity};

#[derive(Clone, Debug)]
pub struct Log {
    pub tool: Tool,
    pub prefix: String,
}

impl Log {
    fn line(&self, text: &str) -> String {
        format!("{} {}\n", self.prefix, visible(text))
    }

    /// CTest takes any capitalised word after `== ` for a defect, so a detail is indented and has no such place.
    fn detail(&self, text: &str) -> String {
        text.lines().map(|line| self.line(&format!("    {}", line.replace("== ", "==  ")))).collect()
    }

    pub fn banner(&self) -> String {
        self.line("COMPUTE-SANITIZER")
    }

    pub fn finding(&self, finding: &Finding) -> String {
        let mut text = self.line(&headline(finding));
        let mut details =
            details(&finding.explanation, &format!("{}[{}]", finding.severity.name(), finding.kind.name()));
        if let Some(id) = finding.facts.thread {
            let triple = |[x, y, z]: [u32; 3]| format!("({x},{y},{z})");
            details
                .insert(1.min(details.len()), format!("by thread {} in block {}", triple(id.thread), triple(id.block)));
        }
        details.extend(summary::context(finding));
        text.extend(details.iter().map(|detail| self.detail(detail)));
        text + &self.line("")
    }

    pub fn explanation(&self, headline: &str, explanation: &Explanation) -> String {
        let details = details(explanation, "warpgrind");
        self.line(headline) + &details.iter().map(|detail| self.detail(detail)).collect::<String>() + &self.line("")
    }

    pub fn summary(&self, report: &Report) -> String {
        let (first, rest) = summary::lines(report);
        let mut text: String =
            [format!("warpgrind: {first}")].iter().chain(&rest).map(|line| self.detail(line)).collect();
        let count = |severity| report.findings.iter().filter(|finding| finding.severity == severity).count();
        // Scripts take "0 errors" for a pass, so a run that could not be checked must not say that.
        let (errors, warnings) = (count(Severity::Error) + report.failures.len(), count(Severity::Warning));
        if self.tool == Tool::Racecheck {
            let totals = [counted(errors + warnings, "hazard"), counted(errors, "error"), counted(warnings, "warning")];
            return text
                + &self.line(&format!("RACECHECK SUMMARY: {} displayed ({}, {})", totals[0], totals[1], totals[2]));
        }
        if report.checks.iter().any(|check| check == "leak") {
            let leaks = || report.findings.iter().filter(|finding| finding.kind == Kind::Leak);
            let bytes: u64 = leaks().filter_map(|leak| leak.facts.bytes).sum();
            let allocations: u64 = leaks().map(|leak| leak.count).sum();
            text += &self.line(&format!("LEAK SUMMARY: {bytes} bytes leaked in {allocations} allocations"));
        }
        text + &self.line(&format!("ERROR SUMMARY: {}", counted(errors, "error")))
    }
}

fn details(explanation: &Explanation, tag: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for (index, location) in explanation.locations.iter().enumerate() {
        let frame = &location.frame;
        let function = frame.function.as_ref().filter(|_| frame.file.is_some()).map(|name| format!("{name} in "));
        let place = format!("{}{}", function.unwrap_or_default(), where_is(frame));
        let remark = location.title.as_ref().or(location.label.as_ref());
        match (index, location.role, remark) {
            (0, ..) => lines.extend(
                [format!("at {place}"), format!("{tag}: {}", explanation.message)].into_iter().chain(remark.cloned()),
            ),
            (_, Role::OtherAccess, Some(remark)) => lines.push(format!("and at {place}: {remark}")),
            (_, _, remark) => lines.push(format!("{place}: {}", remark.map_or("", String::as_str))),
        }
    }
    if explanation.locations.is_empty() {
        lines.push(format!("{tag}: {}", explanation.message));
    }
    lines.extend(explanation.notes.iter().cloned());
    lines.extend(explanation.help.iter().map(|help| format!("help: {help}")));
    lines
}

pub fn headline(finding: &Finding) -> String {
    let facts = &finding.facts;
    let space = match facts.space {
        Some(MemorySpace::Shared) => "__shared__",
        Some(MemorySpace::Local) => "__local__",
        Some(MemorySpace::Constant | MemorySpace::Parameter) => "__constant__",
        _ => "__global__",
    };
    let access = match facts.access {
        Some(AccessKind::Read) => "read",
        Some(AccessKind::Atomic) => "atomic",
        _ => "write",
    };
    let level = if finding.severity == Severity::Error { "Error" } else { "Warning" };
    let place =
        |index: usize| finding.explanation.locations.get(index).map(|at| where_is(&at.frame)).unwrap_or_default();
    if let Some((call, number)) = facts.call.as_ref().zip(facts.error) {
        let name = codes::runtime_name(number).unwrap_or_else(|| "cudaErrorUnknown".into());
        return format!(
            "Program hit {name} (error {number}) due to \"{}\" on CUDA API call to {call}.",
            finding.kind.name()
        );
    }
    match finding.kind {
        Kind::OutOfBounds | Kind::Misaligned | Kind::UseAfterFree | Kind::InvalidPointer | Kind::HostAccess => {
            facts.bytes.map_or(format!("Invalid host {access} of device memory"), |size| {
                format!("Invalid {space} {access} of size {size} bytes")
            })
        }
        Kind::InvalidFree => "Malloc/Free error encountered: Invalid pointer to free".into(),
        Kind::StackOverflow => "Stack overflow".into(),
        Kind::UninitializedRead => format!("Uninitialized {space} memory read"),
        kind if kind.check() == Check::Race => {
            format!("{level}: Race reported between accesses at {} and {}", place(0), place(1))
        }
        Kind::BarrierDivergence => "Barrier error detected. Divergent thread(s) in block.".into(),
        Kind::WarpMask => "Barrier error detected. Divergent thread(s) in warp.".into(),
        kind if kind.check() == Check::Hang => "Kernel does not end".into(),
        Kind::LaunchConfig | Kind::ApiError => "Failed CUDA API call".into(),
        Kind::Assert => "Trace/breakpoint trap".into(),
        Kind::Leak => format!("Leaked {} bytes at {}", facts.bytes.unwrap_or(0), place(0)),
        // compute-sanitizer has no headline for any other kind.
        _ => format!("{level}: {}", finding.explanation.message),
    }
}
