//! Levels 2 and 3, which differ only in the shapes of their views.

use super::NOT_SUPPORTED;
use super::arguments::{Arguments, valid};
use crate::matrix::{Matrix, Number, ONE, ZERO, times};
use crate::numbers::{Real, Type, has_product, precision_of};
use crate::work::Job;
use crate::{Result, View, require};

/// `target` becomes `term` plus `beta` times itself. Whatever has a factor of 0 is not read.
fn update(
    [alpha, beta]: [Number; 2],
    sources: impl Into<Vec<View>>,
    target: View,
    term: impl FnOnce(&[Matrix]) -> Matrix + 'static,
) -> Result<Option<Job>> {
    let (rows, columns, is_complex) = (target.rows, target.columns, target.ty.is_complex);
    let mut inputs = if alpha == ZERO { Vec::new() } else { sources.into() };
    if beta != ZERO {
        inputs.push(target.clone());
    }
    let job = Job::new(inputs, [target], move |mut it| {
        let old = if beta == ZERO { None } else { it.pop() };
        let new = if it.is_empty() { Matrix::zeros(rows, columns, is_complex) } else { term(&it) };
        vec![old.map_or_else(|| new.clone(), |old| new.plus(beta, &old))]
    });
    Ok(if rows == 0 || columns == 0 { None } else { Some(job) })
}

fn product(factors: [Number; 2], sources: [View; 2], target: View) -> Result<Option<Job>> {
    Ok(update(factors, sources, target, move |it| it[0].times(&it[1]).scaled(factors[0]))?.map(Job::of_product))
}

fn factors(given: &Arguments) -> Result<[Number; 2]> {
    Ok([given.scalar("alpha")?, given.scalar("beta")?])
}

pub fn general_times_vector(given: &Arguments) -> Result<Option<Job>> {
    let (transposition, shape) = (given.transposition("trans")?, [given.count("m")?, given.count("n")?]);
    let stored = if given.has("kl") {
        given.band("A", shape, [given.count("kl")?, given.count("ku")?])?
    } else {
        given.matrix("A", shape, None)?
    };
    let [rows, columns] = if transposition.is_some() { [shape[1], shape[0]] } else { shape };
    let sources = [View { transposition, ..stored }, given.any_vector("x", columns)?];
    product(factors(given)?, sources, given.vector("y", if columns == 0 { 0 } else { rows })?)
}

pub fn symmetric_times_vector(given: &Arguments) -> Result<Option<Job>> {
    let order = given.count("n")?;
    product(factors(given)?, [given.symmetric("A", order)?, given.vector("x", order)?], given.vector("y", order)?)
}

pub fn triangle_and_vector(given: &Arguments) -> Result<Option<Job>> {
    let order = given.count("n")?;
    let ((triangle, is_lower), x, solves) = (given.triangular(order)?, given.vector("x", order)?, given.is("sv"));
    update([ONE, ZERO], [triangle, x.clone()], x, move |it| {
        if solves { it[0].solve(is_lower, it[1].clone()) } else { it[0].times(&it[1]) }
    })
}

pub fn outer(given: &Arguments) -> Result<Option<Job>> {
    let shape = [given.count("m")?, given.count("n")?];
    let row = View { transposition: Some(given.is("gerc")), ..given.vector("y", shape[1])? };
    product([given.scalar("alpha")?, ONE], [given.vector("x", shape[0])?, row], given.matrix("A", shape, None)?)
}

/// `alpha` X Y', with its own transpose added if `is_doubled`. The last source is Y.
fn symmetric_update(factors: [Number; 2], sources: Vec<View>, target: View, is_doubled: bool) -> Result<Option<Job>> {
    let conjugates = target.completion == crate::view::Completion::Hermitian;
    update(factors, sources, target, move |it| {
        let once = it[0].times(&it[it.len() - 1].clone().transposed(conjugates)).scaled(factors[0]);
        if is_doubled { once.plus(ONE, &once.clone().transposed(conjugates)) } else { once }
    })
}

pub fn symmetric_outer(given: &Arguments) -> Result<Option<Job>> {
    let (order, is_doubled) = (given.count("n")?, given.has("y"));
    let alpha =
        if given.is_hermitian() && !is_doubled { given.real_scalar("alpha")? } else { given.scalar("alpha")? };
    let sources = ["x", "y"][..1 + usize::from(is_doubled)].iter().map(|name| given.vector(name, order));
    symmetric_update([alpha, ONE], sources.collect::<Result<_>>()?, given.symmetric("A", order)?, is_doubled)
}

pub fn rank_update(given: &Arguments) -> Result<Option<Job>> {
    // The routine decides whether a transposition conjugates.
    let transposition = given.transposition("trans")?.map(|_| given.is_hermitian());
    let (shape, has_b) = ([given.count("n")?, given.count("k")?], given.has("B"));
    let scalar = |name, is_real: bool| {
        if is_real && given.is_hermitian() { given.real_scalar(name) } else { given.scalar(name) }
    };
    let sources = ["A", "B"][..1 + usize::from(has_b)].iter().map(|name| given.matrix(name, shape, transposition));
    let factors = [scalar("alpha", !has_b)?, scalar("beta", true)?];
    symmetric_update(factors, sources.collect::<Result<_>>()?, given.symmetric("C", shape[0])?, given.is("2k"))
}

/// The type of `alpha` and `beta`.
fn scale_type(given: &Arguments) -> Result<Type> {
    if !given.has("AType") {
        return Ok(given.routine.ty);
    }
    let (from, to) = (given.type_of("A")?, given.type_of("C")?);
    require(from == given.type_of("B")?, NOT_SUPPORTED, "Btype", "it must equal `Atype`")?;
    valid(!from.part.is_fp8(), "Atype", "only cuBLASLt takes fp8")?;
    valid(!to.part.is_fp8(), "Ctype", "only cuBLASLt takes fp8")?;
    let precision =
        if given.has("computeType") { precision_of(given.word("computeType") as u32) } else { Some(Real::F32) };
    let part = precision.filter(|&it| has_product(it, from, to)).ok_or_else(|| {
        crate::refusal(
            NOT_SUPPORTED,
            "computeType",
            format_args!("cuBLAS has no product of {:?} into {:?} with this type", from.part, to.part),
        )
    })?;
    Ok(Type { part, is_complex: to.is_complex })
}

pub fn general(given: &Arguments) -> Result<Option<Job>> {
    let (of_a, of_b) = (given.transposition("transa")?, given.transposition("transb")?);
    let (m, n, k, scale) = (given.count("m")?, given.count("n")?, given.count("k")?, scale_type(given)?);
    let sources = [given.matrix("A", [m, k], of_a)?, given.matrix("B", [k, n], of_b)?];
    let target = given.matrix("C", [m, n], None)?;
    product([given.scalar_of("alpha", scale)?, given.scalar_of("beta", scale)?], sources, target)
}

/// Whether the square matrix stands on the left, its order, and the shape of the other.
fn sides(given: &Arguments) -> Result<(bool, usize, [usize; 2])> {
    let (is_left, shape) = (given.is_first("side")?, [given.count("m")?, given.count("n")?]);
    Ok((is_left, shape[usize::from(!is_left)], shape))
}

pub fn symmetric(given: &Arguments) -> Result<Option<Job>> {
    let (is_left, order, shape) = sides(given)?;
    let (a, b) = (given.symmetric("A", order)?, given.matrix("B", shape, None)?);
    product(factors(given)?, if is_left { [a, b] } else { [b, a] }, given.matrix("C", shape, None)?)
}

pub fn triangle_and_matrix(given: &Arguments) -> Result<Option<Job>> {
    let (is_left, order, shape) = sides(given)?;
    let ((a, is_lower), b, alpha) = (given.triangular(order)?, given.matrix("B", shape, None)?, given.scalar("alpha")?);
    if given.has("C") {
        return product([alpha, ZERO], if is_left { [a, b] } else { [b, a] }, given.matrix("C", shape, None)?);
    }
    // Unlike the reference, cuBLAS reads the triangle even if `alpha` is 0.
    update([ONE, ZERO], [a, b.clone()], b, move |it| {
        let right = it[1].map(|value, _, _| if alpha == ZERO { ZERO } else { times(alpha, value) });
        if is_left {
            it[0].solve(is_lower, right)
        } else {
            it[0].clone().transposed(false).solve(!is_lower, right.transposed(false)).transposed(false)
        }
    })
}

pub fn sum(given: &Arguments) -> Result<Option<Job>> {
    let (shape, factors) = ([given.count("m")?, given.count("n")?], factors(given)?);
    let a = given.matrix("A", shape, given.transposition("transa")?)?;
    let b = given.matrix("B", shape, given.transposition("transb")?)?;
    let target = given.matrix("C", shape, None)?;
    let (factors, sources): (Vec<_>, Vec<_>) = factors.into_iter().zip([a, b]).filter(|(it, _)| *it != ZERO).unzip();
    for source in sources.iter().filter(|source| source.address == target.address) {
        valid(
            source.transposition.is_none() && source.stride.map(|it| it.1) == target.stride.map(|it| it.1),
            "C",
            "it may be an input too only if that is not transposed and has the same leading dimension",
        )?;
    }
    update([ONE, ZERO], sources, target, move |it| {
        it[0].map(|_, row, column| it.iter().zip(&factors).map(|(it, &by)| times(by, it.get(row, column))).sum())
    })
}

pub fn diagonal(given: &Arguments) -> Result<Option<Job>> {
    let (is_left, order, shape) = sides(given)?;
    let sources = [given.matrix("A", shape, None)?, given.any_vector("x", order)?];
    update([ONE, ZERO], sources, given.matrix("C", shape, None)?, move |it| {
        it[0].map(|value, row, column| times(value, it[1].get(if is_left { row } else { column }, 0)))
    })
}
