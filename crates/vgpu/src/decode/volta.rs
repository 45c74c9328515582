//! Volta's `mma.m8n8k4` on halves, which is four small products in one warp. Later GPUs emulate it with shuffles and
//! plain arithmetic, and so does this.

use super::builder::Builder;
use super::parts::Parts;
use super::{Decoded, Unsupported};
use crate::code::{OpClass, Reg, Width};
use crate::numeric::{Format, Rounding, canonical};
use crate::simd::{binary, ternary, unary};
use ptx::{Modifier, Operand, Special, Type};

/// The row and the column of a lane's element of the result.
fn place(ty: Type, lane: u64, element: u64) -> [u64; 2] {
    match ty {
        Type::F16 => [lane % 4 + lane / 16 * 4, element],
        _ => [(lane & 1) + (element & 2) + lane / 16 * 4, (element & 5) + (lane & 2)],
    }
}

/// The lane of the same product that has the `index`th of eight rows or columns.
fn owner(lane: u64, index: u64) -> u64 {
    (lane & 12) + index % 4 + index / 4 * 16
}

impl Builder<'_> {
    /// One half, as a single. `find` gives each lane the lane that has it, and its number among that lane's.
    fn fetched_half(
        &mut self,
        words: &[Reg],
        lane: Reg,
        find: impl Fn(u64) -> [u64; 2] + Copy + Send + Sync + 'static,
    ) -> Reg {
        let from = self.mapped(lane, move |lane| find(lane)[0]);
        let number = self.mapped(lane, move |lane| find(lane)[1]);
        let mut half = self.word(0);
        for (index, &word) in (0..).zip(words) {
            let pick = ternary(
                move |kept: u32, word: u32, number: u32| {
                    if number / 2 == index { word >> (number % 2 * 16) & 0xffff } else { kept }
                },
            );
            let word = self.shuffled(word, from);
            half = self.value(OpClass::MovesBits { data: 3 }, pick, Width::Word, &[half, word, number]);
        }
        self.widened(half, Type::F16)
    }

    pub(super) fn quad_pair_products(&mut self, it: &Parts, d: Type, c: Type) -> Decoded {
        let layouts = it.layouts().ok_or_else(Unsupported::default)?;
        let count = |ty: Type| ty.bits() as usize / 4;
        let mut words = |index: usize, count: usize| -> Decoded<Vec<Reg>> {
            it.elements(index, count)?.iter().map(|register| self.source(register, Type::B32)).collect()
        };
        let (factors, addends) = ([words(1, 2)?, words(2, 2)?], words(3, count(c))?);
        let (lane, mut sums) = (self.source(&Operand::Special(Special::Laneid), Type::U32)?, Vec::new());
        for (element, &addend) in (0..8).zip(addends.iter().cycle()) {
            let mut sum = self.word(0);
            for k in 0..4 {
                let [a, b] = [0, 1].map(|side| {
                    let holds_all_k = layouts[side] == [Modifier::Row, Modifier::Col][side];
                    self.fetched_half(&factors[side], lane, move |lane| {
                        let index = place(d, lane, element)[side];
                        if holds_all_k { [owner(lane, index), k] } else { [owner(lane, (index & 4) + k), index % 4] }
                    })
                });
                sum = self.value(OpClass::Float, ternary(f32::mul_add), Width::Word, &[a, b, sum]);
            }
            let find_addend = move |lane| {
                let [row, column] = place(d, lane, element);
                [owner(lane, row), column]
            };
            let addend = if c == Type::F16 { self.fetched_half(&addends, lane, find_addend) } else { addend };
            sums.push(self.value(
                OpClass::Float,
                binary(|a: f32, b: f32| canonical(a + b)),
                Width::Word,
                &[sum, addend],
            ));
        }
        for (register, sums) in it.elements(0, count(d))?.iter().zip(sums.chunks(8 / count(d))) {
            let result = self.result(register, Width::Word)?;
            if let &[low, high] = sums {
                let narrowed = || unary(|sum: f32| Format::F16.encode(sum.into(), Rounding::Nearest));
                let halves = [low, high].map(|sum| self.value(OpClass::Float, narrowed(), Width::Half, &[sum]));
                self.pair(result, halves, 16);
            } else {
                self.copy(result, sums[0]);
            }
        }
        Ok(())
    }
}
