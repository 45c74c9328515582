//! Level 1, but for rotations. A count below 1 is no error here.

use super::arguments::Arguments;
use crate::matrix::{Matrix, Number, ZERO, times};
use crate::numbers::Real;
use crate::work::Job;
use crate::{Result, View};

pub fn pair(given: &Arguments) -> Result<[View; 2]> {
    let count = given.count("n").unwrap_or(0);
    Ok([given.any_vector("x", count)?, given.any_vector("y", count)?])
}

/// The routines of one vector take one whose increment is not positive for empty.
fn single(given: &Arguments) -> Result<View> {
    given.any_vector("x", if given.number("incx") > 0 { given.count("n").unwrap_or(0) } else { 0 })
}

pub fn axpy(given: &Arguments) -> Result<Option<Job>> {
    let ([x, y], alpha) = (pair(given)?, given.scalar("alpha")?);
    Ok((alpha != ZERO).then(|| Job::new([x, y.clone()], [y], move |it| vec![it[1].plus(alpha, &it[0])])))
}

pub fn scale(given: &Arguments) -> Result<Option<Job>> {
    let (x, alpha) = (single(given)?, given.scalar("alpha")?);
    Ok(Some(Job::new([x.clone()], [x], move |mut it| vec![it.remove(0).scaled(alpha)])))
}

pub fn copy_or_swap(given: &Arguments) -> Result<Option<Job>> {
    let vectors = pair(given)?;
    let [x, y] = if vectors[0].ty == vectors[1].ty { vectors.map(View::moved) } else { vectors };
    Ok(Some(if given.is("wap") {
        Job::new([x.clone(), y.clone()], [y, x], |it| it)
    } else {
        Job::new([x], [y], |it| it)
    }))
}

pub fn dot(given: &Arguments) -> Result<Option<Job>> {
    let (result, conjugates) = (given.scalars("result", given.type_of("result")?, 1)?, given.is("otc"));
    Ok(Some(Job::new(pair(given)?, [result], move |it| {
        let products =
            it[0].numbers().zip(it[1].numbers()).map(|(x, y)| times(if conjugates { x.conj() } else { x }, y));
        vec![Matrix::scalar(products.sum::<Number>())]
    })))
}

pub fn norm(given: &Arguments) -> Result<Option<Job>> {
    let (result, is_sum) = (given.scalars("result", given.type_of("result")?.part.real(), 1)?, given.is("sum"));
    Ok(Some(Job::new([single(given)?], [result], move |it| {
        let add = |all: f64, x: Number| if is_sum { all + x.l1_norm() } else { all.hypot(x.norm()) };
        vec![Matrix::scalar(it[0].numbers().fold(0.0, add))]
    })))
}

/// The place of the first of the largest or the smallest, counted from 1.
pub fn extreme(given: &Arguments) -> Result<Option<Job>> {
    let index = if given.routine.is_wide { Real::I64 } else { Real::I32 };
    let (result, sign) = (given.scalars("result", index.real(), 1)?, if given.is("max") { -1.0 } else { 1.0 });
    Ok(Some(Job::new([single(given)?], [result], move |it| {
        let keys = it[0].numbers().map(|x| sign * x.l1_norm()).zip(1u64..);
        let best = keys.reduce(|best, next| if next.0 < best.0 { next } else { best });
        vec![Matrix::scalar(best.map_or(0.0, |(_, place)| place as f64))]
    })))
}
