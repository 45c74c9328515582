//! Branches, loops and address arithmetic for instructions that take many steps.

use super::Decoded;
use super::builder::Builder;
use super::integer::add;
use crate::code::{Kind, OpClass, Reg, Width};

impl Builder<'_> {
    /// Like [`Self::general`], into a new register.
    pub(super) fn derived<const N: usize>(
        &mut self,
        width: Width,
        sources: [Reg; N],
        function: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> Reg {
        let result = self.temporary(width);
        self.general(result, sources, function);
        result
    }

    /// A number made of one word, such as the lane's. Unlike [`Self::derived`], it keeps to patterns and SIMD.
    pub(super) fn mapped(&mut self, word: Reg, function: impl Fn(u64) -> u64 + Copy + Send + Sync + 'static) -> Reg {
        self.value(
            OpClass::Integer,
            crate::simd::unary(move |word: u32| function(word.into()) as u32),
            Width::Word,
            &[word],
        )
    }

    /// Of unsigned words.
    pub(super) fn is_below(&mut self, a: Reg, b: Reg) -> Reg {
        let function = crate::simd::binary(|a: u32, b: u32| crate::simd::Flag::new(a < b));
        self.value(OpClass::Order { signed: false }, function, Width::Predicate, &[a, b])
    }

    /// `address` plus an unsigned offset. The pointer keeps its origin.
    pub(super) fn advanced(&mut self, address: Reg, offset: Reg) -> Decoded<Reg> {
        let offset = self.resized(offset, address.width)?;
        Ok(self.value(OpClass::Add, add(address.width), address.width, &[address, offset]))
    }

    /// Runs `body` once with `true` and once with `false`, for the lanes whose `condition` is that.
    pub(super) fn either(&mut self, condition: Reg, mut body: impl FnMut(&mut Self, bool) -> Decoded) -> Decoded {
        let [if_set, if_clear, after] = [(); 3].map(|()| self.new_block());
        self.emit(Kind::Branch { if_set, if_clear }, &[], &[condition]);
        let outcomes = [(if_set, true), (if_clear, false)].map(|(block, is_set)| {
            self.start_block(block);
            let outcome = body(self, is_set);
            self.emit(Kind::Jump(after), &[], &[]);
            outcome
        });
        self.start_block(after);
        outcomes.into_iter().collect()
    }

    pub(super) fn when(&mut self, condition: Reg, body: impl FnOnce(&mut Self) -> Decoded) -> Decoded {
        let [if_set, if_clear] = [(); 2].map(|()| self.new_block());
        self.emit(Kind::Branch { if_set, if_clear }, &[], &[condition]);
        self.start_block(if_set);
        let outcome = body(self);
        self.start_block(if_clear);
        outcome
    }

    /// Runs `body` for each multiple of `step` below `limit`.
    pub(super) fn repeat(&mut self, limit: Reg, step: u32, body: impl FnOnce(&mut Self, Reg) -> Decoded) -> Decoded {
        let [test, if_set, if_clear] = [(); 3].map(|()| self.new_block());
        let (counter, zero, step) = (self.temporary(Width::Word), self.word(0), self.word(step));
        self.copy(counter, zero);
        self.start_block(test);
        let goes_on = self.is_below(counter, limit);
        self.emit(Kind::Branch { if_set, if_clear }, &[], &[goes_on]);
        self.start_block(if_set);
        let outcome = body(self, counter);
        self.compute(OpClass::Add, add(Width::Word), counter, &[counter, step]);
        self.emit(Kind::Jump(test), &[], &[]);
        self.start_block(if_clear);
        outcome
    }
}
