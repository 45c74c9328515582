//! `wgmma` and `setmaxnreg`. A product is computed when its warp group has met at it, so its fence, commit and wait only
//! tell the checks.

use super::builder::Builder;
use super::fragment::shape;
use super::matrix::{Operands, dot_product, element, is_sparse};
use super::parts::Parts;
use super::{Decoded, Unsupported, unsupported};
use crate::code::{FragmentStep, Kind};
use crate::lanes::WARP_GROUP_WARPS;
use crate::numeric::{BAND, DotProduct, FloatSum};
use crate::observer::{GroupStep, Queue};
use crate::product::{Fragment, Matrix, Product, Role, Tile};
use ptx::{Modifier, Operand, Type};

/// Each row of A holds this many bits.
const ROW_BITS: usize = 256;

/// An operand that must be one of two numbers. True for the second.
fn switch(it: &Parts, index: usize, choices: [i64; 2]) -> Decoded<bool> {
    match *it.operand(index)? {
        Operand::Int(number) if choices.contains(&number) => Ok(number == choices[1]),
        _ => unsupported(),
    }
}

impl Builder<'_> {
    pub(super) fn warp_group(&mut self, it: &Parts) -> Decoded {
        use Modifier::{CommitGroup, Fence, MmaAsync, WaitGroup};
        match it.one_of(&[MmaAsync, Fence, CommitGroup, WaitGroup]) {
            Some(MmaAsync) => return self.asynchronous_product(it),
            Some(Fence) => self.emit(Kind::Fragments(FragmentStep::Fence), &[], &[]),
            Some(CommitGroup) => self.emit(Kind::GroupStep(Queue::Products, GroupStep::Commit), &[], &[]),
            Some(_) => {
                let &Operand::Int(left @ 0..) = it.operand(0)? else { return unsupported() };
                self.emit(Kind::GroupStep(Queue::Products, GroupStep::Wait { groups_left: left as u32 }), &[], &[]);
            }
            None => return unsupported(),
        }
        Ok(())
    }

    pub(super) fn set_registers(&mut self, it: &Parts) -> Decoded {
        it.require_type(Type::U32)?;
        // The count tells which way it goes.
        let (Some(_), &Operand::Int(count @ 24..=256)) = (it.one_of(&[Modifier::Inc, Modifier::Dec]), it.operand(0)?)
        else {
            return unsupported();
        };
        self.linker.largest_register_request = self.linker.largest_register_request.max(Some(count as u32));
        self.emit(Kind::SetRegisters(count as u32), &[], &[]);
        Ok(())
    }

    fn asynchronous_product(&mut self, it: &Parts) -> Decoded {
        (self.linker.traits.has_agents, self.linker.traits.has_products) = (true, true);
        let ([m, n, k], is_sparse) = (shape(it)?, is_sparse(it));
        let [d, a, b] = [it.type_at(0, |_| true)?, it.type_at(1, |_| true)?, it.type_at(2, |_| true)?];
        let (mut dot_product, bits) = (dot_product(it, [d, a, b, d])?, a.bits() as usize);
        let stored_k = if is_sparse { k / 2 } else { k };
        if m != WARP_GROUP_WARPS * BAND || stored_k.saturating_mul(bits) != ROW_BITS || matches!(bits, 4 | 64) {
            return unsupported();
        }
        // The operands after those of the matrices depend on the type.
        let mut indexes = if is_sparse { 5.. } else { 3.. };
        let mut next = || indexes.next().unwrap_or_default();
        let accumulates = self.source_at(it, next(), Type::Pred)?;
        let mut is_negated = false;
        if let DotProduct::Float(sum) = &mut dot_product {
            is_negated = switch(it, next(), [1, -1])? != switch(it, next(), [1, -1])?;
            if bits == 8 {
                sum.fraction_bits = FloatSum::FEW_FRACTION_BITS;
            }
        }
        let mut operands = Operands::default();
        let mut factor = |index: usize, ty: Type, role: Role, k: usize| {
            let (shape, element) = ([BAND, n, k], element(ty)?);
            if role == Role::A && matches!(it.operand(index)?, Operand::Vector(_)) {
                return self.matrix_in_registers(it, index, shape, role, element, &mut operands);
            }
            let fragment = Fragment::new(shape, role, element.bits).ok_or_else(Unsupported::default)?;
            let tile = Some(Tile::new(&fragment, bits == 16 && switch(it, next(), [0, 1])?));
            let descriptor = self.source_at(it, index, Type::B64)?;
            Ok(Matrix { element, fragment, first_operand: operands.add(self.halves(descriptor)), tile })
        };
        let (a, b) = (factor(1, a, Role::A, stored_k)?, factor(2, b, Role::B, k)?);
        let c = self.matrix_in_registers(it, 0, [BAND, n, k], Role::Accumulator, element(d)?, &mut operands)?;
        let sparsity = is_sparse.then(|| self.sparsity(it, 3, &a, &mut operands)).transpose()?;
        let accumulates = Some(operands.add([self.predicate_to_word(accumulates)]));
        let product = Product { a, b, c, d: c.element, dot_product, is_negated, accumulates, sparsity, scales: None };
        self.emit_product(it, product, operands)
    }
}
