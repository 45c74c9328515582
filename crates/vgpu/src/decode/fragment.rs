//! The instructions that move a matrix between memory and the registers of a warp.

use super::builder::Builder;
use super::parts::Parts;
use super::{Decoded, Unsupported, unsupported};
use crate::code::{Kind, OpClass, Reg, ShuffleMode, Transfer, WarpOp, Width};
use crate::product::{Fragment, Role};
use crate::simd::ternary;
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

/// How `ldmatrix` or `stmatrix` deals out the rows that the lanes name.
#[derive(Clone, Copy)]
struct Rows {
    per_matrix: u64,
    transposes: bool,
    /// How many parts of a register are moved one by one, and the bits of each in memory.
    parts: u64,
    bits: u64,
}

impl Rows {
    fn of(it: &Parts) -> Decoded<Rows> {
        use Modifier::{B4x16P64, B6x16P32, B8x16, M8n8, M8n16, M16n8, M16n16};
        let (shape, transposes) = (it.one_of(&[M8n8, M8n16, M16n8, M16n16]), it.take(Modifier::Trans));
        let bits = match it.take(B8x16).then(|| it.one_of(&[B4x16P64, B6x16P32])) {
            Some(Some(B4x16P64)) => 4,
            Some(Some(_)) => 6,
            _ => it.ty(|ty| matches!(ty, Type::B8 | Type::B16))?.bits().into(),
        };
        let (per_matrix, parts, bits) = match (it.opcode, shape, transposes, bits) {
            (_, Some(M8n8), false, 16) => (8, 1, 32),
            (_, Some(M8n8), true, 16) => (8, 2, 16),
            (Opcode::Ldmatrix, Some(M8n16), false, 4 | 6) | (Opcode::Stmatrix, Some(M16n8), true, 8) => (8, 4, bits),
            (Opcode::Ldmatrix, Some(M16n16), true, ..=8) => (16, 4, bits),
            _ => return unsupported(),
        };
        Ok(Rows { per_matrix, transposes, parts, bits })
    }

    /// The lane that names the row of a part, and the part's first bit in that row.
    fn place(self, lane: u64, register: u64, part: u64) -> (u64, u64) {
        let (quad, in_quad) = (lane / 4, lane % 4);
        let (row, column) = match (self.transposes, self.per_matrix) {
            (false, _) => (8 * register + quad, in_quad * self.parts + part),
            (true, 8) => (8 * register + 2 * in_quad + part % 2, quad + part / 2 * 8),
            (true, _) => (register / 2 * 16 + 4 * in_quad + part, quad + register % 2 * 8),
        };
        (row, column * self.bits)
    }
}

impl Builder<'_> {
    fn meet_warp(&mut self) {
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
        let parts = if by_rows { 1 } else { per_register };
        if parts > 4 {
            return unsupported();
        }
        self.meet_warp();
        for (index, register) in registers.iter().enumerate() {
            // Fragments of `f16` repeat themselves to fill eight registers.
            let first = index * per_register % fragment.elements();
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

    /// `ldmatrix` and `stmatrix`. Each lane names a row of 16 bytes, which other lanes share.
    pub(super) fn move_rows(&mut self, it: &Parts) -> Decoded {
        let (stores, rows) = (it.opcode == Opcode::Stmatrix, Rows::of(it)?);
        let counts = [Modifier::X1, Modifier::X2, Modifier::X4];
        let doublings = it.choice(|modifier| counts.iter().position(|&count| count == modifier));
        let count = (rows.per_matrix as usize / 8) << doublings.ok_or_else(Unsupported::default)?;
        if count > 4 {
            return unsupported();
        }
        let (base, transfer) = self.transfer(it.operand((!stores).into())?, it.space(), Type::B32)?;
        let lane = self.source(&Operand::Special(Special::Laneid), Type::U32)?;
        let wide = (base.width == Width::Double).then(|| self.halves(base));
        let registers = it.elements(stores.into(), count)?;
        // A result may overwrite the register that holds the address, so all addresses come first.
        let mut places = Vec::new();
        for (register, part) in (0..count as u64).flat_map(|it| (0..rows.parts).map(move |part| (it, part))) {
            let place = move |lane: u64| rows.place(lane, register, part);
            let owner = self.mapped(lane, move |lane| place(lane).0);
            let row = match wide.map(|halves| halves.map(|half| self.shuffled(half, owner))) {
                Some(halves) => self.joined(halves),
                None => self.shuffled(base, owner),
            };
            places.push((row, self.mapped(lane, move |lane| place(lane).1)));
        }
        self.meet_warp();
        for (register, places) in registers.iter().zip(places.chunks(rows.parts as usize)) {
            if rows.bits < 8 {
                self.load_packed(register, transfer, places, rows.bits)?;
                continue;
            }
            let addresses = places.iter().map(|&(row, bit)| self.byte_of_row(row, bit, 0));
            let addresses = addresses.collect::<Decoded<Vec<Reg>>>()?;
            self.move_register(register, stores, transfer, &addresses)?;
        }
        self.meet_warp();
        Ok(())
    }

    fn byte_of_row(&mut self, row: Reg, bit: Reg, further_bits: u64) -> Decoded<Reg> {
        let offset = self.mapped(bit, move |bit| bit.wrapping_add(further_bits) / 8);
        self.advanced(row, offset)
    }

    /// Gives each element of four or six `bits` a byte of its own.
    fn load_packed(&mut self, register: &Operand, transfer: Transfer, places: &[(Reg, Reg)], bits: u64) -> Decoded {
        let mut whole = self.word(0);
        for (shift, &(row, bit)) in (0..).step_by(8).zip(places) {
            let bytes = [(); 2].map(|()| self.temporary(Width::Word));
            for (byte, further_bits) in bytes.into_iter().zip([0, bits - 1]) {
                let address = self.byte_of_row(row, bit, further_bits)?;
                self.emit_load(Transfer { element: 1, ..transfer }, &[byte], address);
            }
            let cut = ternary(move |low: u32, high: u32, bit: u32| (low | high << 8) >> (bit % 8) & !(!0 << bits));
            let element = self.value(OpClass::MovesBits { data: 3 }, cut, Width::Word, &[bytes[0], bytes[1], bit]);
            let longer = self.temporary(Width::Word);
            self.pair(longer, [whole, element], shift);
            whole = longer;
        }
        let result = self.result(register, Width::Word)?;
        self.copy(result, whole);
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
