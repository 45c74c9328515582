//! `mma` and `wmma.mma`, and what `wgmma` shares with them.

use super::builder::Builder;
use super::float::rounding;
use super::fragment::shape;
use super::hints::take_layouts;
use super::parts::Parts;
use super::{Decoded, Unsupported, unsupported};
use crate::code::{Kind, Reg, WarpOp, Width};
use crate::numeric::{DotProduct, FloatSum, Format, Passes};
use crate::product::{BlockScales, Element, Fragment, Matrix, Product, Role, Sparsity};
use ptx::{Modifier, Opcode, Operand, Type};

/// Takes the modifiers that the type of the result allows. That of a float product is hardware's plainest.
pub(super) fn dot_product(it: &Parts, [d, a, b, c]: [Type; 4]) -> Decoded<DotProduct> {
    let factors = [a, b];
    Ok(match (d, Format::of(d)) {
        (Type::S32, _) if c == d && factors == [Type::B1; 2] => {
            it.require(Modifier::Popc)?;
            match it.one_of(&[Modifier::And, Modifier::Xor]) {
                Some(Modifier::And) => DotProduct::Integer { saturates: false },
                _ => DotProduct::Distance,
            }
        }
        (Type::S32, _) if c == d && factors.iter().all(|ty| !ty.is_float() && ty.bits() <= 8) => {
            DotProduct::Integer { saturates: it.take(Modifier::Satfinite) }
        }
        (Type::F64, _) if [a, b, c] == [d; 3] => DotProduct::Double(rounding(it)),
        (Type::F16 | Type::F32, Some(format))
            if matches!(c, Type::F16 | Type::F32) && factors.iter().all(|&ty| Format::of(ty).is_some()) =>
        {
            DotProduct::Float(FloatSum { format, fraction_bits: FloatSum::FRACTION_BITS, passes: Passes::One })
        }
        _ => return unsupported(),
    })
}

pub(super) fn element(ty: Type) -> Decoded<Element> {
    Element::of(ty).ok_or_else(Unsupported::default)
}

pub(super) fn is_sparse(it: &Parts) -> bool {
    it.one_of(&[Modifier::Sp, Modifier::SpOrderedMetadata]).is_some()
}

/// The sources of a product's op after the mask, as they are collected.
#[derive(Default)]
pub(super) struct Operands(pub Vec<Reg>);

impl Operands {
    pub fn add(&mut self, words: impl IntoIterator<Item = Reg>) -> usize {
        let first = self.0.len();
        self.0.extend(words);
        first
    }
}

impl Builder<'_> {
    pub(super) fn matrix(&mut self, it: &Parts) -> Decoded {
        use Modifier::{KindF8f6f4, KindMxf4, KindMxf4nvf4, KindMxf8f6f4};
        use Type::{F16, F32};
        let ty = |index: usize| it.type_at(index, |_| true);
        let types @ [d, a, b, c] = match it.type_count() {
            2 => [ty(0)?, F16, F16, ty(1)?],
            _ => [ty(0)?, ty(1)?, ty(2)?, ty(3)?],
        };
        let [m, n, k] = shape(it)?;
        let is_mma = it.opcode == Opcode::Mma;
        if is_mma && [m, n, k] == [8, 8, 4] && matches!(types, [F32, F16, F16, F32] | [F16 | F32, F16, F16, F16]) {
            return self.quad_pair_products(it, d, c);
        }
        if !is_mma {
            take_layouts(it);
        } else if it.layouts() != Some([Modifier::Row, Modifier::Col]) {
            return unsupported();
        }
        let is_wide_mma = is_mma && (m, n) == (16, 8);
        let is_sparse = is_wide_mma && d != Type::F64 && is_sparse(it);
        let kind = if is_wide_mma { it.one_of(&[KindF8f6f4, KindMxf8f6f4, KindMxf4, KindMxf4nvf4]) } else { None };
        let (mut dot_product, mut factors) = (dot_product(it, types)?, [element(a)?, element(b)?]);
        match (&mut dot_product, kind) {
            (DotProduct::Float(_), Some(KindF8f6f4 | KindMxf8f6f4)) => factors = factors.map(Element::in_byte),
            (DotProduct::Float(_), Some(_)) if [a, b] == [Type::E2m1; 2] => {}
            (_, Some(_)) => return unsupported(),
            // sm_90 has no such instruction, and makes two products of halves.
            (DotProduct::Float(sum), None) if a.bits() <= 8 => {
                (sum.passes, factors) = (Passes::AlternatePairs, factors.map(Element::widened));
            }
            (DotProduct::Float(sum), None) if !is_mma && a == Type::Tf32 => sum.passes = Passes::Halves,
            _ => {}
        }
        let (shape, [a_index, b_index]) = if n > m { ([n, m, k], [2, 1]) } else { ([m, n, k], [1, 2]) };
        let stored_shape = [shape[0], shape[1], if is_sparse { k / 2 } else { k }];
        let mut operands = Operands::default();
        let mut matrix = |index: usize, shape: [usize; 3], role: Role, element: Element| {
            self.matrix_in_registers(it, index, shape, role, element, &mut operands)
        };
        let a = matrix(a_index, stored_shape, Role::A, factors[a_index - 1])?;
        let b = matrix(b_index, shape, Role::B, factors[b_index - 1])?;
        let c = matrix(3, shape, Role::Accumulator, element(c)?)?;
        let sparsity = is_sparse.then(|| self.sparsity(it, 4, &a, &mut operands)).transpose()?;
        let scaled_kind = kind.filter(|&kind| kind != KindF8f6f4);
        let first_scale = if is_sparse { 6 } else { 4 };
        let scales = scaled_kind.map(|kind| self.block_scales(it, kind, first_scale, &mut operands)).transpose()?;
        let product =
            Product { a, b, c, d: element(d)?, dot_product, is_negated: false, accumulates: None, sparsity, scales };
        self.emit_product(it, product, operands)
    }

    pub(super) fn matrix_in_registers(
        &mut self,
        it: &Parts,
        index: usize,
        shape: [usize; 3],
        role: Role,
        element: Element,
        operands: &mut Operands,
    ) -> Decoded<Matrix> {
        let fragment = Fragment::new(shape, role, element.bits).ok_or_else(Unsupported::default)?;
        let mut words = Vec::new();
        for register in it.operand(index)?.elements() {
            let reg = self.source(register, if element.bits == 64 { Type::F64 } else { Type::B32 })?;
            if reg.width == Width::Double { words.extend(self.halves(reg)) } else { words.push(reg) }
        }
        // The fragments of `wmma` may repeat themselves.
        if it.opcode == Opcode::Wmma {
            words.truncate(fragment.words());
        }
        if words.len() != fragment.words() {
            return unsupported();
        }
        Ok(Matrix { element, fragment, first_operand: operands.add(words), tile: None })
    }

    /// The metadata are at `index`, and the selector follows.
    pub(super) fn sparsity(
        &mut self,
        it: &Parts,
        index: usize,
        a: &Matrix,
        operands: &mut Operands,
    ) -> Decoded<Sparsity> {
        let (lanes, metadata) = (Sparsity::lanes(&a.fragment), self.source(&it.elements(index, 1)?[0], Type::B32)?);
        let is_known = matches!((a.element.bits, lanes), (16 | 32, 1 | 2) | (4 | 8, 2 | 4));
        match *it.operand(index + 1)? {
            Operand::Int(selector @ 0..4) if is_known && (selector as usize) < 4 / lanes => {
                Ok(Sparsity { operand: operands.add([metadata]), selector: selector as usize })
            }
            _ => unsupported(),
        }
    }

    fn block_scales(
        &mut self,
        it: &Parts,
        kind: Modifier,
        index: usize,
        operands: &mut Operands,
    ) -> Decoded<BlockScales> {
        use Modifier::{KindMxf4, KindMxf4nvf4, KindMxf8f6f4, ScaleVec1X, ScaleVec2X, ScaleVec4X};
        it.require(Modifier::BlockScale)?;
        let ty = it.type_at(4, |ty| matches!(ty, Type::Ue8m0 | Type::Ue4m3))?;
        let count = match (kind, it.one_of(&[ScaleVec1X, ScaleVec2X, ScaleVec4X]), ty) {
            (KindMxf8f6f4, None | Some(ScaleVec1X), Type::Ue8m0) => 1,
            (KindMxf4, None | Some(ScaleVec2X), Type::Ue8m0) | (KindMxf4nvf4, Some(ScaleVec2X), Type::Ue8m0) => 2,
            (KindMxf4nvf4, Some(ScaleVec4X), _) => 4,
            _ => return unsupported(),
        };
        let mut words = Vec::new();
        for index in [index, index + 2] {
            for operand in it.elements(index, 1)?.iter().chain(it.elements(index + 1, 2)?) {
                words.push(self.source(operand, Type::B32)?);
            }
        }
        Ok(BlockScales { first_operand: operands.add(words), count, is_power_of_two: ty == Type::Ue8m0 })
    }

    pub(super) fn emit_product(&mut self, it: &Parts, product: Product, operands: Operands) -> Decoded {
        if product.a.element.bits != product.b.element.bits {
            return unsupported();
        }
        let (count, is_double) = (product.result_fragment().words(), product.d.bits == 64);
        let registers = it.elements(0, if is_double { count / 2 } else { count })?;
        let words = match is_double {
            true => (0..count).map(|_| self.temporary(Width::Word)).collect(),
            false => {
                registers.iter().map(|register| self.result(register, Width::Word)).collect::<Decoded<Vec<_>>>()?
            }
        };
        let sources = [vec![self.word(!0)], operands.0].concat();
        self.emit(Kind::Warp(WarpOp::Product(Box::new(product))), &words, &sources);
        for (register, &halves) in registers.iter().zip(words.as_chunks().0).filter(|_| is_double) {
            let (value, result) = (self.joined(halves), self.result(register, Width::Double)?);
            self.copy(result, value);
        }
        Ok(())
    }
}
