//! Givens rotations, plain and modified, as the reference BLAS defines them.

use super::arguments::Arguments;
use super::vectors::pair;
use crate::Result;
use crate::matrix::{Matrix, Number, ONE, ZERO, times};
use crate::work::Job;

/// A modified rotation keeps its weights between this and its inverse, by steps of its root.
const LARGEST_WEIGHT: f64 = 16_777_216.0;
/// What the first number of a modified rotation says: which of its elements are stored.
const IDENTITY: f64 = -2.0;
const FULL: f64 = -1.0;
const UNIT_DIAGONAL: f64 = 0.0;
const UNIT_CORNERS: f64 = 1.0;

/// By rows.
fn rotate(given: &Arguments, [[a, b], [c, d]]: [[Number; 2]; 2]) -> Result<Option<Job>> {
    let vectors = pair(given)?;
    Ok(Some(Job::new(vectors.clone(), vectors, move |it| {
        [(a, b), (c, d)].map(|(x, y)| it[0].map(|value, row, _| times(x, value) + times(y, it[1].get(row, 0)))).into()
    })))
}

pub fn apply(given: &Arguments) -> Result<Option<Job>> {
    let (cosine, sine) = (given.real_scalar("c")?, given.scalar("s")?);
    rotate(given, [[cosine, sine], [-sine.conj(), cosine]])
}

pub fn apply_modified(given: &Arguments) -> Result<Option<Job>> {
    // Some of its numbers are never written, so only those that count are read.
    let first = given.scalars("param", given.routine.ty, 1)?;
    let number = |place: usize| {
        let name = ["param", "param[1]", "param[2]", "param[3]", "param[4]"][place];
        let view = crate::View { name, address: first.address + (place * first.ty.size()) as u64, ..first.clone() };
        Result::Ok((given.peek)(view)?.map_or(ZERO, |it| it.get(0, 0)))
    };
    match number(0)?.re {
        IDENTITY => Ok(None),
        UNIT_DIAGONAL => rotate(given, [[ONE, number(3)?], [number(2)?, ONE]]),
        UNIT_CORNERS => rotate(given, [[number(1)?, ONE], [-ONE, number(4)?]]),
        _ => rotate(given, [[number(1)?, number(3)?], [number(2)?, number(4)?]]),
    }
}

pub fn make(given: &Arguments) -> Result<Option<Job>> {
    let ty = given.routine.ty;
    let [a, b, sine] = [given.scalars("a", ty, 1)?, given.scalars("b", ty, 1)?, given.scalars("s", ty, 1)?];
    let outputs = [a.clone(), b.clone(), given.scalars("c", ty.part.real(), 1)?, sine];
    Ok(Some(Job::new([a, b], outputs, move |it| {
        let (a, b) = (it[0].get(0, 0), it[1].get(0, 0));
        let results = if ty.is_complex { complex_rotation(a, b) } else { real_rotation(a.re, b.re).map(Number::from) };
        results.map(Matrix::scalar).into()
    })))
}

/// The length, the number from which the rotation can be rebuilt, its cosine and its sine.
fn real_rotation(a: f64, b: f64) -> [f64; 4] {
    let is_a_larger = a.abs() > b.abs();
    let length = a.hypot(b).copysign(if is_a_larger { a } else { b });
    if length == 0.0 {
        return [0.0, 0.0, 1.0, 0.0];
    }
    let (cosine, sine) = (a / length, b / length);
    let inverse = if cosine == 0.0 { 1.0 } else { 1.0 / cosine };
    [length, if is_a_larger { sine } else { inverse }, cosine, sine]
}

fn complex_rotation(a: Number, b: Number) -> [Number; 4] {
    if a == ZERO {
        return [b, b, ZERO, ONE];
    }
    let (length, phase) = (a.norm().hypot(b.norm()), a / a.norm());
    [phase * length, b, (a.norm() / length).into(), phase * b.conj() / length]
}

pub fn make_modified(given: &Arguments) -> Result<Option<Job>> {
    let view = |name, count| given.scalars(name, given.routine.ty, count);
    let inputs = [view("d1", 1)?, view("d2", 1)?, view("x1", 1)?, view("y1", 1)?];
    let outputs = [view("d1", 1)?, view("d2", 1)?, view("x1", 1)?, view("param", 5)?];
    Ok(Some(Job::new(inputs, outputs, |it| {
        let ([d1, d2, x], stored) = modified_rotation([0, 1, 2, 3].map(|place| it[place].get(0, 0).re));
        vec![Matrix::scalar(d1), Matrix::scalar(d2), Matrix::scalar(x), Matrix::column(&stored.map(Number::from))]
    })))
}

/// The new weights and first component; and the flag with the rotation by columns, where zeros stand for what it implies.
fn modified_rotation([d1, d2, x, y]: [f64; 4]) -> ([f64; 3], [f64; 5]) {
    let (first, second) = (d1 * x * x, d2 * y * y);
    let (mut weights, mut x, mut flag, mut rows) = if d1 >= 0.0 && d2 * y == 0.0 {
        return ([d1, d2, x], [IDENTITY, 0.0, 0.0, 0.0, 0.0]);
    } else if d1 >= 0.0 && first.abs() > second.abs() {
        let growth = 1.0 + second / first;
        ([d1 / growth, d2 / growth], x * growth, UNIT_DIAGONAL, [[1.0, d2 * y / (d1 * x)], [-y / x, 1.0]])
    } else if d1 >= 0.0 && second >= 0.0 {
        let growth = 1.0 + first / second;
        ([d2 / growth, d1 / growth], y * growth, UNIT_CORNERS, [[d1 * x / (d2 * y), 1.0], [-1.0, x / y]])
    } else {
        return ([0.0; 3], [FULL, 0.0, 0.0, 0.0, 0.0]);
    };
    for (row, weight) in weights.iter_mut().enumerate() {
        while weight.is_normal() && !(1.0 / LARGEST_WEIGHT < weight.abs() && weight.abs() < LARGEST_WEIGHT) {
            let step = if weight.abs() > 1.0 { LARGEST_WEIGHT.sqrt() } else { 1.0 / LARGEST_WEIGHT.sqrt() };
            (*weight, flag, rows[row]) = (*weight / (step * step), FULL, rows[row].map(|it| it * step));
            x *= if row == 0 { step } else { 1.0 };
        }
    }
    let [[a, b], [c, d]] = rows;
    let stored = match flag {
        UNIT_DIAGONAL => [flag, 0.0, c, b, 0.0],
        UNIT_CORNERS => [flag, a, 0.0, 0.0, d],
        _ => [flag, a, c, b, d],
    };
    ([weights[0], weights[1], x], stored)
}
