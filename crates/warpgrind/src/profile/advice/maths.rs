//! Functions of the maths library where something cheaper would do: small whole powers, and double precision on
//! float data. They are inlined without a trace, so the source tells the function, and the line's demands the cost.

use super::doubles::double_literal;
use super::{Draft, Evidence, Waste, also_at, underlined};
use crate::profile::figures::share;
use crate::profile::lines::Line;
use crate::source::declarations::words_in_place;
use crate::source::expression::{after_closing, split_list, words};
use findings::AdviceKind;
use std::ops::Range;

/// With the rough number of their instructions in single precision, by which those on one line share its time.
const FUNCTIONS: [(&str, f64); 24] = [
    ("pow", 70.0),
    ("sin", 25.0),
    ("cos", 25.0),
    ("tan", 30.0),
    ("sincos", 35.0),
    ("asin", 25.0),
    ("acos", 25.0),
    ("atan", 25.0),
    ("atan2", 45.0),
    ("sinh", 25.0),
    ("cosh", 15.0),
    ("tanh", 15.0),
    ("exp", 10.0),
    ("exp2", 5.0),
    ("expm1", 25.0),
    ("log", 25.0),
    ("log2", 25.0),
    ("log10", 25.0),
    ("log1p", 30.0),
    ("erf", 25.0),
    ("erfc", 45.0),
    ("cbrt", 20.0),
    ("sqrt", 10.0),
    ("rsqrt", 5.0),
];
const MAX_POWER: f64 = 8.0;
/// The share of a line that its calls take, and the share of a function in double precision that single saves.
const CALLS_SHARE: f64 = 0.95;
const SINGLE_SAVES: f64 = 0.6;

pub struct Call<'a> {
    /// As it is spelt.
    pub name: &'a str,
    function: &'static str,
    weight: f64,
    span: Range<usize>,
    arguments: &'a str,
}

pub fn costly_calls(code: &str) -> Vec<Call<'_>> {
    let call = |(_, name, after): (&str, _, &str)| {
        let name: &str = name;
        let &(function, weight) = FUNCTIONS.iter().find(|(it, _)| name == *it || name.strip_suffix('f') == Some(it))?;
        let (start, open) = (name.as_ptr().addr() - code.as_ptr().addr(), code.len() - after.len());
        let end = after_closing(code, open).filter(|_| after.starts_with('('))?;
        Some(Call {
            name: &code[start..start + name.len()],
            function,
            weight,
            span: start..end,
            arguments: &code[open + 1..end - 1],
        })
    };
    words_in_place(code).filter_map(call).collect()
}

/// What can stand for a call of `pow`.
fn cheaper_power(call: &Call) -> Option<String> {
    let [base, exponent] = split_list(call.arguments).try_into().ok().filter(|_| call.function == "pow")?;
    let exponent: f64 = exponent.trim_end_matches(['f', 'F']).parse().ok()?;
    let is_name = words(base).next() == Some(base);
    let (name, preface) = if is_name { (base, "") } else { ("x", "with the base in a variable `x`, ") };
    let product = || vec![name; exponent.abs() as usize].join(" * ");
    let cure = match exponent {
        0.5 => format!("sqrt({name})"),
        -0.5 => format!("rsqrt({name})"),
        _ if exponent.fract() != 0.0 || exponent == 0.0 || exponent.abs() > MAX_POWER => return None,
        ..0.0 => format!("1.0f / ({})", product()),
        _ => product(),
    };
    Some(format!("{preface}write `{cure}`, in floating point"))
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Power,
    Precision,
}

/// Whether doubles are only a stage between floats: no access to memory is as wide as one.
fn has_float_data(evidence: &Evidence) -> bool {
    let global = evidence.accesses_by_object(true).concat();
    evidence.summary.counters.double_to_float > 0 && global.iter().all(|it| it.profile.sample.size <= 4)
}

fn faulty_calls<'a>(evidence: &Evidence, line: &Line, code: &'a str, fault: Fault) -> Vec<Call<'a>> {
    let (mut calls, it) = (costly_calls(code), &line.profile.counters);
    calls.retain(|call| match (fault, cheaper_power(call)) {
        // The library's function branches on special cases. A product that the compiler has put there does not.
        (Fault::Power, cure) => cure.is_some() && it.branches > 0,
        // With a float as its argument, the same name is a function in single precision.
        (Fault::Precision, None) => {
            call.name == call.function && it.fp64_flops > it.fp32_flops && has_float_data(evidence)
        }
        (Fault::Precision, Some(_)) => false,
    });
    calls
}

/// Whether this kind of advice is the one for the line, if any is.
pub fn has_advice(evidence: &Evidence, line: &Line, code: &str) -> bool {
    [Fault::Power, Fault::Precision].into_iter().any(|fault| !faulty_calls(evidence, line, code, fault).is_empty())
}

pub fn find(evidence: &Evidence) -> Vec<Draft> {
    [Fault::Power, Fault::Precision].into_iter().filter_map(|fault| of_fault(evidence, fault)).collect()
}

fn of_fault(evidence: &Evidence, fault: Fault) -> Option<Draft> {
    let waste_of = |line: &Line, code: &str| {
        let weight = |calls: Vec<Call>| calls.iter().map(|call| call.weight).sum::<f64>();
        let fraction =
            CALLS_SHARE * share(weight(faulty_calls(evidence, line, code, fault)), weight(costly_calls(code)));
        let mut waste = line.arithmetic(&evidence.rates, fraction);
        if fault == Fault::Precision {
            let doubles = waste.demands[findings::Bound::Fp64];
            waste.demands = waste.demands.scaled(SINGLE_SAVES);
            waste.demands[findings::Bound::Fp64] = doubles;
        }
        waste
    };
    let mut lines: Vec<_> = evidence.users_lines().map(|(line, code)| (waste_of(line, &code), line, code)).collect();
    lines.retain(|(waste, ..)| waste.cost > 0.0);
    lines.sort_by(|a, b| b.0.cost.total_cmp(&a.0.cost));
    let waste: Waste = lines.iter().map(|(waste, ..)| *waste).sum();
    let (_, line, code) = lines.first()?;
    let call = faulty_calls(evidence, line, code, fault).into_iter().max_by(|a, b| a.weight.total_cmp(&b.weight))?;

    let (kernel, name, counters) = (evidence.name(), call.name, &line.profile.counters);
    let precision = if counters.fp64_flops > counters.fp32_flops { ", in double precision" } else { "" };
    let (message, label, help) = match cheaper_power(&call) {
        Some(help) => (
            format!("`{kernel}` calls `{name}` for a simple power"),
            format!("this takes a logarithm and an exponential{precision}"),
            help,
        ),
        None => {
            let literal = double_literal(code).map(|span| &code[span]).filter(|it| !it.starts_with("M_"));
            let literal = literal.map(|number| format!(", and write `{number}f` for `{number}`")).unwrap_or_default();
            (
                format!("`{kernel}` computes `{name}` in double precision, though its data are floats"),
                "this is the function for doubles".into(),
                format!("if single precision is enough, call `{name}f`{literal}"),
            )
        }
    };
    let mut advice = Draft::new(AdviceKind::CostlyMaths, waste, message, &underlined(line, call.span), label);
    advice.explanation.help.push(help);
    Some(advice.with_notes([also_at(lines.iter().map(|(_, line, _)| line.location))]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_simple_powers_have_a_cheaper_form() {
        let cure = |code| costly_calls(code).iter().find_map(cheaper_power);
        assert_eq!(cure("d += powf(dx, 2.f);").unwrap(), "write `dx * dx`, in floating point");
        assert_eq!(
            cure("y = exp(-std::pow(f(a, b), 3));").unwrap(),
            "with the base in a variable `x`, write `x * x * x`, in floating point"
        );
        assert_eq!(cure("pow (r, -2.0)").unwrap(), "write `1.0f / (r * r)`, in floating point");
        assert_eq!(cure("pow(r, 0.5)").unwrap(), "write `sqrt(r)`, in floating point");
        for code in [
            "pow(x, 2.2)",
            "pow(x, n)",
            "pow(2, x)",
            "pow(x, 100)",
            "my_pow(x, 2)",
            "pow = f(x, 2)",
            "pow(x, 2",
            "pow(x, nan)",
        ] {
            assert_eq!(cure(code), None, "{code}");
        }
    }
}
