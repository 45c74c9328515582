//! The instructions that move a matrix between memory and the registers of a warp.

use super::builder::Builder;
use super::parts::Parts;
use super::{Decoded, Unsupported, unsupported};
use crate::code::{Kind, Reg, ShuffleMode, Transfer, WarpOp, Width};
use crate::product::{Fragment, Role};
use ptx::{Modifier, Opcode, Operand, Special, Type};

/// `m`, `n` and `k`.
pub(super) fn shape(it: &Parts) -> Decoded<[usize; 3]> {
    let shape = it.choice(|modifier| {
        let sizes: Option<Vec<usize>> =
            modifier.as_str().strip_prefix('m')?.split(['n', 'k']).map(|size| size.parse().ok()).collect();
        sizes?.try_into().ok()
    });
    shape.ok_or_else(Unsupported::default)
}

impl Builder<'_> {
    fn meet_warp(&mut self) {
        let everyone = self.word(!0);
        self.emit(Kind::Warp(WarpOp::Sync), &[], &[everyone]);
    }

    fn shuffled(&mut self, word: Reg, lane: Reg) -> Reg {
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
        let role = match it.one_of(&[Modifier::A, Modifier::B, Modifier::C, Modifier::D]) {
            Some(Modifier::A) => Role::A,
            Some(Modifier::B) => Role::B,
            _ => Role::Accumulator,
        };
        let ([m, n, k], bits) = (shape(it)?, ty.bits() as usize);
        let tall_role = match role {
            Role::A if n > m => Role::B,
            Role::B if n > m => Role::A,
            _ => role,
        };
        let fragment = Fragment::new([m.max(n), m.min(n), k], tall_role, bits).ok_or_else(Unsupported::default)?;
        let is_transposed = role == Role::B || role == Role::Accumulator && n > m;
        let registers = it.operand(stores.into())?.elements();
        let unit = if bits == 64 { Type::B64 } else { Type::B32 };
        let (base, transfer) = self.transfer(it.operand((!stores).into())?, it.space(), unit)?;
        let by_rows = (it.one_of(&[Modifier::Row, Modifier::Col]) == Some(Modifier::Row)) != is_transposed;
        let dense = self.word(if by_rows { fragment.columns } else { fragment.rows } as u32);
        let stride = it.optional_operand(2).map_or(Ok(dense), |stride| self.source(stride, Type::U32))?;
        let offset = move |[row, column]: [usize; 2], stride: u64| {
            let (major, minor) = if by_rows { (row, column) } else { (column, row) };
            (major as u64 * stride + minor as u64) * bits as u64 / 8
        };
        let lane = self.source(&Operand::Special(Special::Laneid), Type::U32)?;
        let start = self.derived(base.width, [lane, stride], move |[lane, stride]| {
            offset(fragment.place(lane as usize, 0), stride)
        });
        let start = self.advanced(base, start)?;
        let per_register = unit.bits() as usize / bits;
        let parts = if by_rows { 1 } else { per_register };
        if parts > 4 {
            return unsupported();
        }
        self.meet_warp();
        for (index, register) in registers.iter().enumerate() {
            // Fragments of `f16` repeat themselves to fill eight registers.
            let first = index * per_register % fragment.elements();
            let addresses = (first..first + parts).map(|element| {
                let offset =
                    self.derived(base.width, [stride], move |[stride]| offset(fragment.place(0, element), stride));
                self.advanced(start, offset)
            });
            let addresses = addresses.collect::<Decoded<Vec<Reg>>>()?;
            self.move_register(register, stores, transfer, &addresses)?;
        }
        self.meet_warp();
        Ok(())
    }

    /// `ldmatrix` and `stmatrix`. Each lane names a row of 16 bytes, which four other lanes share.
    pub(super) fn move_rows(&mut self, it: &Parts) -> Decoded {
        it.require_type(Type::B16)?;
        it.require(Modifier::M8n8)?;
        let counts = [Modifier::X1, Modifier::X2, Modifier::X4];
        let Some(doublings) = it.choice(|modifier| counts.iter().position(|&count| count == modifier)) else {
            return unsupported();
        };
        let (stores, transposes) = (it.opcode == Opcode::Stmatrix, it.take(Modifier::Trans));
        let (base, transfer) = self.transfer(it.operand((!stores).into())?, it.space(), Type::B32)?;
        let lane = self.source(&Operand::Special(Special::Laneid), Type::U32)?;
        let column =
            self.derived(Width::Word, [lane], move |[lane]| if transposes { lane / 4 * 2 } else { lane % 4 * 4 });
        let wide = (base.width == Width::Double).then(|| self.halves(base));
        let registers = it.elements(stores.into(), 1 << doublings)?;
        // A result may overwrite the register that holds the address, so all addresses come first.
        let mut addresses = Vec::new();
        for (matrix, half) in
            (0..registers.len() as u64).flat_map(|matrix| (0..=transposes.into()).map(move |half| (matrix, half)))
        {
            let owner = self.derived(Width::Word, [lane], move |[lane]| {
                8 * matrix + if transposes { lane % 4 * 2 + half } else { lane / 4 }
            });
            let row = match wide.map(|halves| halves.map(|half| self.shuffled(half, owner))) {
                Some(halves) => self.joined(halves),
                None => self.shuffled(base, owner),
            };
            addresses.push(self.advanced(row, column)?);
        }
        self.meet_warp();
        for (register, addresses) in registers.iter().zip(addresses.chunks(1 + usize::from(transposes))) {
            self.move_register(register, stores, transfer, addresses)?;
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
