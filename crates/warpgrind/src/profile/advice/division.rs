//! Divisions by a value that stays the same. One PTX instruction becomes a reciprocal and many steps that refine it.

use super::{Draft, Evidence, Waste, also_at, underlined};
use crate::profile::figures::share;
use crate::profile::lines::Line;
use crate::source::declarations::{declares, words_in_place};
use crate::source::expression::words;
use crate::source::nesting::Nesting;
use crate::source::python;
use findings::{AdviceKind, Bound};
use regex_lite::Regex;
use std::ops::Range;
use std::sync::LazyLock;

/// How far above its use a divisor's declaration is looked for.
const MAX_LINES: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Divisor {
    FloatLiteral,
    /// A float that is set before the loop, or a parameter that several divisions share.
    InvariantFloat,
    /// An integer parameter.
    Integer,
}

/// Each `/` or `%` with a plain name or a fraction after it: the span of both, and the divisor.
fn divisions(code: &str) -> Vec<(Range<usize>, &str)> {
    static DIVISION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[/%]=?\s*([A-Za-z_]\w*|\d*\.\d*(?:[eE][+-]?\d+)?[fF]?)").expect("it is valid"));
    let plain = DIVISION.captures_iter(code).filter_map(|it| Some((it.get(0)?.range(), it.get(1)?.as_str())));
    plain
        .filter(|(span, _)| {
            !code[span.end..].trim_start().starts_with(['(', '[', '.', ':']) && !code[span.end..].starts_with("->")
        })
        .collect()
}

/// An argument of a call, other than one of the maths library, may be a reference.
fn may_change(code: &str, name: &str) -> bool {
    words_in_place(code).any(|(before, word, after)| {
        let is_set = after.trim_start_matches(['+', '-', '*', '/', '%', '<', '>']).starts_with('=')
            && !["==", "<=", ">="].iter().any(|it| after.starts_with(it));
        let (before, after) = (before.trim_end(), after.trim_start());
        let is_argument = before.ends_with(['(', ',']) && after.starts_with([',', ')']);
        let escapes =
            before.ends_with('&') && !before.ends_with("&&") || is_argument && super::costly_calls(code).is_empty();
        word == name
            && (is_set || escapes || ["++", "--"].iter().any(|it| after.starts_with(it) || before.ends_with(it)))
    })
}

/// `line` is counted from 0.
fn judge(nesting: &Nesting, line: usize, divisor: &str) -> Option<Divisor> {
    if let Ok(number) = divisor.trim_end_matches(['f', 'F']).parse::<f64>() {
        // The compiler multiplies by the reciprocal of a power of two.
        return (number.log2().fract() != 0.0 && number.is_normal()).then_some(Divisor::FloatLiteral);
    }
    let code = nesting.code.get(..=line)?;
    let declaration = (line.saturating_sub(MAX_LINES)..=line).rev().find(|&it| declares(&code[it], divisor))?;
    let before = words(&code[declaration]).take_while(|&word| word != divisor);
    let is_float = before.filter_map(|word| match word {
        "float" | "double" => Some(true),
        "int" | "unsigned" | "long" | "size_t" | "int64_t" | "uint32_t" | "uint64_t" | "int32_t" => Some(false),
        _ => None,
    });
    let is_float = is_float.last()?;
    let is_changed = |lines: Range<usize>| nesting.code[lines].iter().any(|code| may_change(code, divisor));
    // A loop's header may have its body on the same line or the next, with no braces.
    let near = [line, line.saturating_sub(1)].into_iter().filter(|&it| !code[it].contains('{') || it == line);
    let innermost_loop = near.chain(nesting.ancestors(line)).find(|&it| it > declaration && nesting.is_loop(it));
    match innermost_loop {
        Some(opener) if is_float => {
            (!is_changed(opener..nesting.end(opener).max(line + 1))).then_some(Divisor::InvariantFloat)
        }
        _ if is_changed(declaration..line + 1) || !is_kernel_parameter(code, declaration) => None,
        _ => Some(if is_float { Divisor::InvariantFloat } else { Divisor::Integer }),
    }
}

fn is_kernel_parameter(code: &[String], declaration: usize) -> bool {
    let header = code[..declaration].iter().rev().take_while(|line| !line.contains(['{', '}', ';']));
    header.chain([&code[declaration]]).any(|line| line.contains("__global__"))
}

fn first_division<'a>(
    evidence: &Evidence,
    line: &Line,
    code: &'a str,
) -> Option<(Range<usize>, &'a str, Divisor, f64)> {
    let file = line.profile.file.as_deref().filter(|file| !python::is_script(file))?;
    let (nesting, number) = (evidence.sources.nesting(file), line.profile.line?.checked_sub(1)? as usize);
    let judged =
        divisions(code).into_iter().filter_map(|(span, name)| Some((span, name, judge(&nesting, number, name)?)));
    let judged: Vec<_> = judged.collect();
    // Other divisions and calls of the maths library have their part in the line's time.
    let others = code.matches(['/', '%']).count() + 2 * super::costly_calls(code).len();
    let fraction = share(judged.len() as f64, others as f64);
    judged.into_iter().next().map(|(span, name, divisor)| (span, name, divisor, fraction))
}

/// The share of a line's machine instructions that are more than those of its PTX.
fn expansion(evidence: &Evidence, line: &Line) -> f64 {
    let (kernel, rates) = (evidence.kernel, &evidence.rates);
    let issue = line.demands[Bound::Issue] * (1.0 - share(kernel.idle[Bound::Issue], kernel.demands[Bound::Issue]));
    let plain =
        rates.issue_cycles(line.profile.counters.warp_instructions as f64) / rates.multiprocessors / rates.hertz;
    share((issue - plain).max(0.0), issue)
}

pub fn find(evidence: &Evidence) -> Option<Draft> {
    let candidates: Vec<_> = evidence.users_lines().filter(|(line, _)| line.demands[Bound::Special] > 0.0).collect();
    let mut lines = Vec::new();
    for (line, code) in &candidates {
        let Some((span, name, divisor, fraction)) = first_division(evidence, line, code) else { continue };
        let mut waste = line.arithmetic(&evidence.rates, fraction * expansion(evidence, line));
        waste.demands[Bound::Special] = fraction * line.demands[Bound::Special];
        lines.push((waste, *line, span, name, divisor));
    }
    lines.sort_by(|a, b| evidence.saving(&b.0).total_cmp(&evidence.saving(&a.0)));
    let waste: Waste = lines.iter().map(|(waste, ..)| *waste).sum();
    let (_, line, span, name, divisor) = lines.first()?;

    let message = format!("`{}` divides by `{name}` again and again", evidence.name());
    let label = "a division takes a reciprocal and many steps more".into();
    let mut advice = Draft::new(AdviceKind::CostlyMaths, waste, message, &underlined(line, span.clone()), label);
    advice.explanation.help.push(match divisor {
        Divisor::FloatLiteral => {
            format!("if the last bit may change, multiply by `(1 / {name})`, which the compiler works out")
        }
        Divisor::InvariantFloat => {
            format!("if the last bit may change, work out `1 / {name}` once beforehand, and multiply by that")
        }
        Divisor::Integer => {
            format!("make `{name}` a constant or a template argument, which turns the division into a multiplication")
        }
    });
    Some(advice.with_notes([also_at(lines.iter().map(|(_, line, ..)| line.location))]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_divisor_must_stay_the_same() {
        let source = "__global__ void k(float *x, float scale,
                                        int width) {
              int row = i / width, step = 1;
              float sum = total(x), mean = 1 / sum;
              for (int k = 0; k < 9; k++) {
                float own = x[k];
                x[k] = own / sum + 1 / own + own / x[0] + own / 3.0f + own / 4.0f + own / mean + k % step;
                mean += own / scale;
              }
            }";
        let nesting = Nesting::of("k.cu", &source.lines().map(str::to_owned).collect::<Vec<_>>());
        let found = nesting.code.iter().enumerate().flat_map(|(line, code)| {
            let nesting = &nesting;
            divisions(code).into_iter().filter_map(move |(_, name)| Some((name, judge(nesting, line, name)?)))
        });
        use Divisor::*;
        let expected = [("width", Integer), ("sum", InvariantFloat), ("3.0f", FloatLiteral), ("scale", InvariantFloat)];
        assert_eq!(found.collect::<Vec<_>>(), expected);
    }
}
