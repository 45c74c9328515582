//! `mma` and `wmma.mma`.

use super::builder::Builder;
use super::float::rounding;
use super::fragment::{Fragment, Role};
use super::hints::take_layouts;
use super::integer::number;
use super::parts::Parts;
use super::{Decoded, unsupported};
use crate::code::{Reg, Width};
use crate::lanes::WARP;
use crate::numeric::{Format, Passes, Rounding, Term, double_multiply_add, tensor_sum};
use crate::simd::Row;
use ptx::{Modifier, Opcode, Type};

impl Fragment {
    /// The matrix, row by row.
    fn gather<T: Copy + Default>(&self, words: &[Row], decode: impl Fn(u64) -> T) -> Vec<T> {
        let (mut matrix, bits) = (vec![T::default(); self.rows * self.columns], self.ty.bits() as usize);
        self.for_each_element(|lane, first_bit, index| {
            let word = |offset: usize| u64::from(words[first_bit / 32 + offset].0[lane]);
            matrix[index] =
                decode(if bits == 64 { word(0) | word(1) << 32 } else { word(0) >> (first_bit % 32) & !(!0 << bits) });
        });
        matrix
    }

    /// Visits each lane's elements, with their first bit in the lane and their index in the matrix.
    fn for_each_element(&self, mut visit: impl FnMut(usize, usize, usize)) {
        let index = |[row, column]: [usize; 2]| row * self.columns + column;
        let starts: [usize; WARP] = std::array::from_fn(|lane| index(self.place(lane, 0)));
        for element in 0..self.elements() {
            let (first_bit, offset) = (element * self.ty.bits() as usize, index(self.place(0, element)));
            for (lane, start) in starts.iter().enumerate() {
                visit(lane, first_bit, start + offset);
            }
        }
    }
}

/// D = A B + C
#[derive(Clone, Copy)]
struct Product {
    a: Fragment,
    b: Fragment,
    c: Fragment,
    d: Fragment,
}

impl Product {
    /// `dot` makes an element of D from a row of A, a column of B and an element of C.
    fn compute<T: Copy + Default>(
        &self,
        operands: &[Row],
        results: &mut [Row],
        decode: impl Fn(u64, Type) -> T,
        dot: impl Fn(&[T], &[T], T) -> u64,
    ) {
        let mut rest = operands;
        let [a, b, c] = [self.a, self.b, self.c].map(|fragment| {
            let words;
            (words, rest) = rest.split_at(fragment.words());
            fragment.gather(words, |bits| decode(bits, fragment.ty))
        });
        let (k, n) = (self.a.columns, self.d.columns);
        results.fill(Row::default());
        self.d.for_each_element(|lane, first_bit, index| {
            let bits = dot(&a[index / n * k..][..k], &b[index % n * k..][..k], c[index]);
            results[first_bit / 32].0[lane] |= (bits as u32) << (first_bit % 32);
            if self.d.ty == Type::F64 {
                results[first_bit / 32 + 1].0[lane] = (bits >> 32) as u32;
            }
        });
    }
}

fn product(it: &Parts) -> Decoded<Product> {
    let ty = |index: usize| it.type_at(index, |ty| ty.bits() != 0);
    let [d, a, b, c] = match it.type_count() {
        2 => [ty(0)?, Type::F16, Type::F16, ty(1)?],
        _ => [ty(0)?, ty(1)?, ty(2)?, ty(3)?],
    };
    if it.opcode == Opcode::Wmma {
        take_layouts(it);
    } else if it.one_of(&[Modifier::Row, Modifier::Col]) != Some(Modifier::Row) || !it.take(Modifier::Col) {
        return unsupported();
    }
    let is_known = [a, b, c, d].iter().all(|&ty| match d {
        Type::S32 => !ty.is_float(),
        Type::F64 => ty == d,
        _ => Format::of(ty).is_some(),
    });
    if !is_known {
        return unsupported();
    }
    Ok(Product {
        a: Fragment::of(it, Role::A, a)?,
        b: Fragment::of(it, Role::B, b)?,
        c: Fragment::of(it, Role::Accumulator, c)?,
        d: Fragment::of(it, Role::Accumulator, d)?,
    })
}

impl Builder<'_> {
    pub(super) fn matrix(&mut self, it: &Parts) -> Decoded {
        let product = product(it)?;
        let mut sources = vec![self.word(!0)];
        for (index, fragment) in [(1, product.a), (2, product.b), (3, product.c)] {
            let mut words = Vec::new();
            for register in it.operand(index)?.elements() {
                let reg = self.source(register, if fragment.ty == Type::F64 { Type::F64 } else { Type::B32 })?;
                if reg.width == Width::Double { words.extend(self.halves(reg)) } else { words.push(reg) }
            }
            sources.extend(words.get(..fragment.words()).map_or_else(unsupported, Ok)?);
        }
        let words: Vec<Reg> = (0..product.d.words()).map(|_| self.temporary(Width::Word)).collect();
        let rounding = if product.d.ty == Type::F64 { rounding(it) } else { Rounding::Nearest };
        let saturates = product.d.ty == Type::S32 && it.take(Modifier::Satfinite);
        let mut differs = false;
        if product.a.ty == Type::B1 {
            it.require(Modifier::Popc)?;
            differs = it.one_of(&[Modifier::And, Modifier::Xor]) != Some(Modifier::And);
        }
        let passes = match (it.opcode, product.a.ty) {
            (_, Type::E4m3 | Type::E5m2) => Passes::AlternatePairs,
            (Opcode::Wmma, Type::Tf32) => Passes::Halves,
            _ => Passes::One,
        };
        self.across_warp(it, &words, &sources, move |_, operands, results| match Format::of(product.d.ty) {
            Some(format) => {
                product.compute(operands, results, Term::new, |a, b, c| tensor_sum(a, b, c, format, passes).into());
            }
            None if product.d.ty == Type::F64 => {
                let step = |sum, (&a, &b): (&f64, &f64)| match rounding {
                    Rounding::Nearest => a.mul_add(b, sum),
                    _ => double_multiply_add(a, b, sum, rounding),
                };
                product.compute(
                    operands,
                    results,
                    |bits, _| f64::from_bits(bits),
                    |a, b, c| a.iter().zip(b).fold(c, step).to_bits(),
                );
            }
            None => {
                product.compute(
                    operands,
                    results,
                    |bits, ty| number(bits, ty) as i32,
                    |a, b, c| {
                        let sum: i32 = a.iter().zip(b).map(|(a, b)| if differs { a ^ b } else { a * b }).sum();
                        (if saturates { c.saturating_add(sum) } else { c.wrapping_add(sum) }) as u64
                    },
                );
            }
        });
        let per_register = if product.d.ty == Type::F64 { 2 } else { 1 };
        for (register, words) in it.elements(0, words.len() / per_register)?.iter().zip(words.chunks(per_register)) {
            let value = if let &[low, high] = words { self.joined([low, high]) } else { words[0] };
            let result = self.result(register, value.width)?;
            self.copy(result, value);
        }
        Ok(())
    }
}
