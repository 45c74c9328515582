//! `ldmatrix` and `stmatrix`. Each lane moves the row of 16 bytes that it names, and the warp deals out their parts.

use super::builder::Builder;
use super::parts::Parts;
use super::{Decoded, Unsupported, unsupported};
use crate::code::{Deal, Kind, OpClass, Reg, Transfer, WarpOp, Width};
use crate::lanes::WARP;
use crate::simd::{Flag, unary};
use ptx::{Modifier, Opcode, Operand, Special, Type};

const ROW_WORDS: usize = 4;

#[derive(Clone, Copy)]
struct Rows {
    registers: usize,
    per_matrix: usize,
    transposes: bool,
    /// How many parts of a register come from different places, and the bits of each in memory.
    parts: usize,
    bits: usize,
}

impl Rows {
    fn of(it: &Parts) -> Decoded<Rows> {
        use Modifier::{B4x16P64, B6x16P32, B8x16, M8n8, M8n16, M16n8, M16n16, X1, X2, X4};
        let (shape, transposes) = (it.one_of(&[M8n8, M8n16, M16n8, M16n16]), it.take(Modifier::Trans));
        let bits = match it.take(B8x16).then(|| it.one_of(&[B4x16P64, B6x16P32])) {
            Some(Some(B4x16P64)) => 4,
            Some(Some(_)) => 6,
            _ => it.ty(|ty| matches!(ty, Type::B8 | Type::B16))?.bits() as usize,
        };
        let (per_matrix, parts, bits) = match (it.opcode, shape, transposes, bits) {
            (_, Some(M8n8), false, 16) => (8, 1, 32),
            (_, Some(M8n8), true, 16) => (8, 2, 16),
            (Opcode::Ldmatrix, Some(M8n16), false, 4 | 6) | (Opcode::Stmatrix, Some(M16n8), true, 8) => (8, 4, bits),
            (Opcode::Ldmatrix, Some(M16n16), true, ..=8) => (16, 4, bits),
            _ => return unsupported(),
        };
        let doublings = it.choice(|modifier| [X1, X2, X4].iter().position(|&count| count == modifier));
        let registers = (per_matrix / 8) << doublings.ok_or_else(Unsupported::default)?;
        if registers > 4 { unsupported() } else { Ok(Rows { registers, per_matrix, transposes, parts, bits }) }
    }

    /// For each part of each lane of each register, the lane that names its row and its first bit in that row.
    fn places(self) -> impl Iterator<Item = [u8; 2]> {
        (0..self.registers * WARP * self.parts).map(move |index| {
            let (register, lane, part) = (index / self.parts / WARP, index / self.parts % WARP, index % self.parts);
            let (quad, in_quad) = (lane / 4, lane % 4);
            let (row, column) = match (self.transposes, self.per_matrix) {
                (false, _) => (8 * register + quad, in_quad * self.parts + part),
                (true, 8) => (8 * register + 2 * in_quad + part % 2, quad + part / 2 * 8),
                (true, _) => (register / 2 * 16 + 4 * in_quad + part, quad + register % 2 * 8),
            };
            [row as u8, (column * self.bits) as u8]
        })
    }

    fn to_registers(self) -> Deal {
        Deal { parts: self.parts, bits: self.bits, sources: self.places().collect() }
    }

    fn to_memory(self) -> Deal {
        let mut sources = vec![[0; 2]; ROW_WORDS * WARP * self.parts];
        for (index, [row, bit]) in self.places().map(|place| place.map(usize::from)).enumerate() {
            let (register, lane, part) = (index / self.parts / WARP, index / self.parts % WARP, index % self.parts);
            sources[(bit / 32 * WARP + row) * self.parts + bit % 32 / self.bits] =
                [lane as u8, (32 * register + part * self.bits) as u8];
        }
        Deal { parts: self.parts, bits: self.bits, sources }
    }
}

impl Builder<'_> {
    pub(super) fn move_rows(&mut self, it: &Parts) -> Decoded {
        let (stores, rows) = (it.opcode == Opcode::Stmatrix, Rows::of(it)?);
        let (base, transfer) = self.transfer(it.operand((!stores).into())?, it.space(), Type::B32)?;
        let transfer = Transfer { count: ROW_WORDS as u32, ..transfer };
        let (registers, everyone) = (it.elements(stores.into(), rows.registers)?, self.word(!0));
        let row = [(); ROW_WORDS].map(|()| self.temporary(Width::Word));
        if stores {
            let mut sources = vec![everyone];
            for register in registers {
                sources.push(self.source(register, Type::B32)?);
            }
            self.emit(Kind::Warp(WarpOp::Deal(Box::new(rows.to_memory()))), &row, &sources);
            self.in_naming_lanes(rows, Kind::Store(transfer), &[], &[&[base], &row[..]].concat())?;
            self.meet_warp();
        } else {
            let results = registers.iter().map(|it| self.result(it, Width::Word)).collect::<Decoded<Vec<_>>>()?;
            self.meet_warp();
            self.in_naming_lanes(rows, Kind::Load(transfer), &row, &[base])?;
            let sources = [&[everyone], &row[..]].concat();
            self.emit(Kind::Warp(WarpOp::Deal(Box::new(rows.to_registers()))), &results, &sources);
        }
        Ok(())
    }

    /// The addresses of the other lanes mean nothing.
    fn in_naming_lanes(&mut self, rows: Rows, access: Kind, results: &[Reg], sources: &[Reg]) -> Decoded {
        let count = 8 * rows.registers;
        if count == WARP {
            self.emit(access, results, sources);
            return Ok(());
        }
        let (lane, zero) = (self.source(&Operand::Special(Special::Laneid), Type::U32)?, self.word(0));
        let is_low = unary(move |lane: u32| Flag::new(lane < count as u32));
        let names_row = self.value(OpClass::Integer, is_low, Width::Predicate, &[lane]);
        for &result in results {
            self.copy(result, zero);
        }
        self.when(names_row, |builder| {
            builder.emit(access, results, sources);
            Ok(())
        })
    }
}
