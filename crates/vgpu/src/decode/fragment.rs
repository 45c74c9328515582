//! How a matrix is spread over the registers of a warp, and the instructions that move it to and from memory.

use super::builder::Builder;
use super::parts::Parts;
use super::{Decoded, unsupported};
use crate::code::{Kind, Reg, ShuffleMode, Transfer, WarpOp, Width};
use crate::lanes::WARP;
use ptx::{Modifier, Opcode, Operand, Special, Type};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    A,
    B,
    Accumulator,
}

/// A matrix is cut into tiles of eight rows, with four lanes to a row. B counts as `n` rows of `k` columns.
#[derive(Clone, Copy)]
pub(super) struct Fragment {
    pub ty: Type,
    pub rows: usize,
    pub columns: usize,
    /// How many neighbouring elements a lane holds in each tile.
    run: usize,
    /// How many tiles follow each other downwards before the next one to the right.
    band: usize,
    is_transposed: bool,
}

/// `m`, `n` and `k`.
fn shape(it: &Parts) -> Option<[usize; 3]> {
    it.choice(|modifier| {
        let sizes: Option<Vec<usize>> =
            modifier.as_str().strip_prefix('m')?.split(['n', 'k']).map(|size| size.parse().ok()).collect();
        sizes?.try_into().ok()
    })
}

impl Fragment {
    pub fn of(it: &Parts, role: Role, ty: Type) -> Decoded<Fragment> {
        let Some([m, n, k]) = shape(it) else { return unsupported() };
        // Hardware computes a wide product as the transpose of a tall one.
        let is_wide = n > m;
        let packed = (32 / ty.bits().max(1) as usize).max(1);
        let (rows, columns, run, is_banded) = match role {
            Role::A => (m, k, packed, !is_wide),
            Role::B => (n, k, packed, is_wide),
            Role::Accumulator => (m, n, 2, true),
        };
        let is_transposed = is_wide && role == Role::Accumulator;
        let band = if is_banded && m.max(n) > 8 { 2 } else { 1 };
        if !columns.is_multiple_of(4 * run) || ty.bits() > 64 {
            return unsupported();
        }
        Ok(Fragment { ty, rows, columns, run, band, is_transposed })
    }

    /// In each lane.
    pub fn elements(&self) -> usize {
        self.rows * self.columns / WARP
    }

    pub fn words(&self) -> usize {
        self.elements() * self.ty.bits() as usize / 32
    }

    /// The row and the column of a lane's element. They are the sums of those of `(lane, 0)` and `(0, element)`.
    pub fn place(&self, lane: usize, element: usize) -> [usize; 2] {
        let tiles_across = if self.is_transposed { self.rows } else { self.columns } / (4 * self.run);
        let (tile, band_tiles) = (element / self.run, self.band * tiles_across);
        let row = 8 * (tile / band_tiles * self.band + tile % self.band) + lane / 4;
        let column = (4 * (tile % band_tiles / self.band) + lane % 4) * self.run + element % self.run;
        if self.is_transposed { [column, row] } else { [row, column] }
    }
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
        let (fragment, bits) = (Fragment::of(it, role, ty)?, ty.bits() as usize);
        let registers = it.operand(stores.into())?.elements();
        let unit = if bits == 64 { Type::B64 } else { Type::B32 };
        let (base, transfer) = self.transfer(it.operand((!stores).into())?, it.space(), unit)?;
        let by_rows = (it.one_of(&[Modifier::Row, Modifier::Col]) == Some(Modifier::Row)) != (role == Role::B);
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
        let parts = if by_rows != fragment.is_transposed { 1 } else { per_register };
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
