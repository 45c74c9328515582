//! `wmma.load`, `wmma.store` and `movmatrix`.

use super::builder::Builder;
use super::parts::Parts;
use super::{Decoded, Unsupported, unsupported};
use crate::code::{Kind, OpClass, Reg, ShuffleMode, Transfer, WarpOp, Width};
use crate::simd::ternary;
use ptx::{Modifier, Operand, Special, Type};
use ptx_analysis::fragment::FragmentMove;

/// `m`, `n` and `k`.
pub(super) fn shape(it: &Parts) -> Decoded<[usize; 3]> {
    it.choice(ptx_analysis::fragment::shape).ok_or_else(Unsupported::default)
}

impl Builder<'_> {
    pub(super) fn meet_warp(&mut self) {
        let everyone = self.word(!0);
        self.emit(Kind::Warp(WarpOp::Sync), &[], &[everyone]);
    }

    pub(super) fn shuffled(&mut self, word: Reg, lane: Reg) -> Reg {
        let (result, everyone, last_lane) = (self.temporary(Width::Word), self.word(!0), self.word(31));
        self.emit(Kind::Warp(WarpOp::Shuffle(ShuffleMode::Index)), &[result], &[everyone, word, lane, last_lane]);
        result
    }

    /// Loads or stores one register, whose equal parts lie at `addresses`.
    fn move_register(&mut self, register: &Operand, stores: bool, transfer: Transfer, addresses: &[Reg]) -> Decoded {
        let ty = if transfer.element == 8 { Type::B64 } else { Type::B32 };
        let (width, bits) = (super::operands::width(ty), ty.bits() / addresses.len() as u32);
        let transfer = Transfer { element: bits / 8, signed: false, ..transfer };
        let whole = if stores { self.source(register, ty)? } else { self.result(register, width)? };
        for (shift, &address) in (0..).step_by(bits as usize).zip(addresses) {
            if stores {
                let part = self.extracted(whole, shift, width);
                self.emit(Kind::Store(transfer), &[], &[address, part]);
            } else if shift == 0 {
                self.emit_load(transfer, &[whole], address);
            } else {
                let part = self.temporary(width);
                self.emit_load(transfer, &[part], address);
                self.pair(whole, [whole, part], shift);
            }
        }
        Ok(())
    }

    /// `wmma.load` and `wmma.store`.
    pub(super) fn move_fragment(&mut self, it: &Parts, ty: Type) -> Decoded {
        let stores = it.one_of(&[Modifier::Load, Modifier::Store]) == Some(Modifier::Store);
        let role = FragmentMove::role(it.one_of(&[Modifier::A, Modifier::B, Modifier::C, Modifier::D]));
        let is_row_major = it.one_of(&[Modifier::Row, Modifier::Col]) == Some(Modifier::Row);
        let moved =
            FragmentMove::new(shape(it)?, role, ty.bits() as usize, is_row_major).ok_or_else(Unsupported::default)?;
        let (FragmentMove { fragment, by_rows }, bits) = (moved, ty.bits() as usize);
        let registers = it.operand(stores.into())?.elements();
        let unit = if bits == 64 { Type::B64 } else { Type::B32 };
        let (base, transfer) = self.transfer(it.operand((!stores).into())?, it.space(), unit)?;
        let dense = self.word(moved.dense_stride() as u32);
        let stride = it.optional_operand(2).map_or(Ok(dense), |stride| self.source(stride, Type::U32))?;
        let lane = self.source(&Operand::Special(Special::Laneid), Type::U32)?;
        let distance = |builder: &mut Self, place: [Reg; 2]| {
            let [major, minor] = if by_rows { place } else { [place[1], place[0]] };
            let bytes = move |major: u32, stride: u32, minor: u32| {
                (u64::from(major) * u64::from(stride) + u64::from(minor)).wrapping_mul(bits as u64) / 8
            };
            builder.value(OpClass::Integer, ternary(bytes), Width::Double, &[major, stride, minor])
        };
        let place = [0, 1].map(|axis| self.mapped(lane, move |lane| fragment.place(lane as usize, 0)[axis] as u64));
        let start = distance(self, place);
        let start = self.advanced(base, start)?;
        let per_register = unit.bits() as usize / bits;
        let parts = per_register / moved.elements();
        if parts > 4 {
            return unsupported();
        }
        self.meet_warp();
        for (index, register) in registers.iter().enumerate() {
            let first = index * per_register % fragment.elements();
            // Fragments of `f16` repeat themselves to fill eight registers.
            if !stores && first / per_register < index {
                let (result, same) = (self.result(register, Width::Word)?, &registers[first / per_register]);
                let same = self.source(same, Type::B32)?;
                self.copy(result, same);
                continue;
            }
            let addresses = (first..first + parts).map(|element| {
                let place = fragment.place(0, element).map(|index| self.word(index as u32));
                let offset = distance(self, place);
                self.advanced(start, offset)
            });
            let addresses = addresses.collect::<Decoded<Vec<Reg>>>()?;
            self.move_register(register, stores, transfer, &addresses)?;
        }
        self.meet_warp();
        Ok(())
    }

    /// `movmatrix`.
    pub(super) fn transpose(&mut self, it: &Parts) -> Decoded {
        it.require_type(Type::B16)?;
        it.require(Modifier::M8n8)?;
        it.require(Modifier::Trans)?;
        let ((result, [source]), everyone) = (self.operands(it, Type::B32)?, self.word(!0));
        self.across_warp(it, &[result], &[everyone, source], |_, operands, results| {
            let element = |row: usize, column: usize| operands[0].0[4 * row + column / 2] >> (column % 2 * 16) & 0xffff;
            results[0].0 =
                std::array::from_fn(|lane| element(lane % 4 * 2, lane / 4) | element(lane % 4 * 2 + 1, lane / 4) << 16);
        });
        Ok(())
    }
}
