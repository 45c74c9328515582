//! Floats that make a round trip through double precision within one line. A line that says `double`, or that adds
//! to a double which lives on, means it.

use super::{Draft, Evidence, Waste, also_at, maths, underlined};
use crate::profile::figures::three_digits;
use crate::profile::lines::Line;
use crate::source::expression::{code_only, words};
use findings::{AdviceKind, Bound, LineProfile};
use regex_lite::Regex;
use std::ops::Range;
use std::sync::LazyLock;

/// The cure is one letter, so less waste than usual is worth it.
const LEAST_SHARE: f64 = 0.03;

/// A literal such as `0.5` or `1e-6`, or one of `math.h`'s constants.
pub fn double_literal(line: &str) -> Option<Range<usize>> {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\bM_[A-Z0-9_]+\b|[A-Za-z_]\w*|(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\w*").expect("it is valid")
    });
    let is_double = |token: &str| {
        let is_number = token.contains(['.', 'e', 'E']) && token.parse::<f64>().is_ok();
        is_number || token.starts_with("M_") && ["PI", "SQRT", "_E", "_LN", "_LOG"].iter().any(|it| token.contains(it))
    };
    NUMBER.find_iter(&code_only(line)).find(|token| is_double(token.as_str())).map(|token| token.range())
}

fn says_double(text: &str) -> bool {
    words(&code_only(text)).any(|word| word.contains("double") || word.contains("float64"))
}

fn is_accidental(line: &LineProfile, kernel_has_doubles: bool) -> bool {
    let (it, Some(text)) = (&line.counters, line.source.as_deref().filter(|_| line.file.is_some())) else {
        return false;
    };
    let widens = it.float_to_double > 0;
    let ends_here = it.double_to_float > 0 || widens && it.fp64_flops == 0;
    let signs = [widens, double_literal(text).is_some(), !kernel_has_doubles];
    it.fp64_instructions > 0 && ends_here && !says_double(text) && signs.iter().filter(|&&sign| sign).count() >= 2
}

pub fn find(evidence: &Evidence) -> Vec<Draft> {
    let texts = evidence.lines.iter().flat_map(|line| line.profile.above.iter().chain(&line.profile.source));
    let has_doubles = texts.into_iter().any(|text| says_double(text));
    let waste_of = |line: &Line| {
        let cycles = evidence.rates.double_cycles(&line.profile.counters);
        Waste::of(cycles, &line.demands, &[Bound::Fp64, Bound::Special], 1.0)
    };
    let lines = evidence
        .users_lines()
        .filter(|(line, code)| is_accidental(&line.profile, has_doubles) && !maths::has_advice(evidence, line, code));
    let mut lines: Vec<(Waste, &Line)> = lines.map(|(line, _)| (waste_of(line), line)).collect();
    lines.sort_by(|a, b| b.0.cost.total_cmp(&a.0.cost));
    let waste: Waste = lines.iter().map(|(waste, _)| *waste).sum();
    let Some(&(_, worst)) = lines.first() else { return Vec::new() };

    let text = worst.profile.source.as_deref().unwrap_or_default();
    let span = double_literal(text);
    let literal = span.clone().map(|span| &text[span]);
    let location = span.map_or_else(|| worst.location.clone(), |span| underlined(worst, span));
    let (label, help) = match &literal {
        Some(name) if name.starts_with("M_") => ("this is a double", format!("write `(float){name}`")),
        Some(number) => ("this is a double", format!("write `{number}f`, and likewise for other literals")),
        None => ("floats become doubles here", "make this line's constants and arguments `float`".into()),
    };
    let message = format!("`{}` computes a float's value in double precision", evidence.name());
    let mut advice = Draft::new(AdviceKind::AccidentalDouble, waste, message, &location, label.into());
    let slowdown = three_digits(evidence.rates.single_lanes / evidence.rates.double_lanes);
    let rate = format!("doubles are {slowdown} times slower on the {}, and converting costs more", evidence.model.name);
    advice.least_share = LEAST_SHARE;
    advice.explanation.help.push(help);
    vec![advice.with_notes([Some(rate), also_at(lines.iter().map(|(_, line)| line.location))])]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unsuffixed_fractions_and_math_constants_are_doubles() {
        let literal = |line: &'static str| double_literal(line).map(|span| &line[span]);
        assert_eq!(literal("y = 2.f * p2.x + 0.25f + 1e-3f + a[0x1e] + M_ROWS; // 0.5"), None);
        let lines = ["y = x * 0.5;", "y = .5 * x;", "if (x < 1e-6)", "y = 2 * M_PI;", "y = 1.0f / 3.;"];
        assert_eq!(lines.map(|line| literal(line).unwrap()), ["0.5", ".5", "1e-6", "M_PI", "3."]);
    }
}
