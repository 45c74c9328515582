//! Matrix products, D = A B + C: `mma`, `wmma.mma` and `wgmma.mma_async`.
//!
//! Each warp computes its own rows of D. Operands are first brought, from registers or from shared memory, into
//! *bands* of sixteen rows, column by column of 32-bit words. B counts as `n` rows of `k` columns.

mod element;
mod fragment;
mod multiply;
mod tile;

pub(crate) use element::Element;
pub(crate) use fragment::{Banded, Fragment, Role};
pub(crate) use multiply::{Operand, Workspace};
pub(crate) use tile::{CHUNK, Placement, Tile};

use crate::lanes::WARP;
use crate::numeric::{Column, DotProduct, column};
use crate::simd::Row;

/// Numbers of operands count the op's sources after the mask.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Product {
    pub a: Matrix,
    pub b: Matrix,
    pub c: Matrix,
    pub d: Element,
    pub dot_product: DotProduct,
    pub is_negated: bool,
    /// The operand that tells whether C takes part, unless it always does.
    pub accumulates: Option<usize>,
    pub sparsity: Option<Sparsity>,
    pub scales: Option<BlockScales>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Matrix {
    pub element: Element,
    /// One warp's part, as registers would hold it.
    pub fragment: Fragment,
    pub first_operand: usize,
    /// If it is in shared memory, its operands are the two halves of a descriptor.
    pub tile: Option<Tile>,
}

impl Product {
    /// Whether this is the product of a warp group, which reads shared memory.
    pub fn is_asynchronous(&self) -> bool {
        self.b.tile.is_some()
    }

    pub fn result_fragment(&self) -> Fragment {
        self.c.fragment.with_bits(self.d.bits)
    }

    pub fn multiplications_per_warp(&self) -> usize {
        self.a.fragment.rows * self.a.fragment.columns * self.b.fragment.rows
    }
}

/// A holds half of its elements, and metadata tell where each belongs (PTX ISA, "Sparse matrix storage").
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sparsity {
    pub operand: usize,
    pub selector: usize,
}

impl Sparsity {
    /// Two bits place one unit among four. A unit is an element, but half of a `tf32` and two of four bits.
    fn unit_bits(a: &Fragment) -> usize {
        a.bits.clamp(8, 16)
    }

    /// How many of each four lanes hold metadata.
    pub fn lanes(a: &Fragment) -> usize {
        a.columns * a.bits / Sparsity::unit_bits(a) / 8
    }

    /// The lane that places a stored element, and the first of its two bits.
    pub fn field(&self, a: &Fragment, row: usize, stored: usize) -> (usize, usize) {
        let unit = stored * a.bits / Sparsity::unit_bits(a);
        let (lane, field) = match Sparsity::unit_bits(a) {
            16 => (unit / 8, row / 8 * 8 + unit % 8),
            _ => (unit / 16 * 2 + row / 8, unit % 16),
        };
        (row % 8 * 4 + self.selector * Sparsity::lanes(a) + lane, 2 * field)
    }

    /// For each row, the column of the full matrix that a stored element is in.
    pub fn places(&self, a: &Fragment, metadata: &Row, stored: usize) -> Column<u8> {
        let (first_bit, unit_bits) = (stored * a.bits, Sparsity::unit_bits(a));
        column(|row| {
            let (lane, shift) = self.field(a, row, stored);
            let unit = first_bit / unit_bits / 2 * 4 + (metadata.0[lane] >> shift & 3) as usize;
            ((unit * unit_bits + first_bit % unit_bits) / a.bits) as u8
        })
    }
}

/// Each row of A and of B is cut into `count` blocks that have a factor each (PTX ISA, "Block scaling").
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BlockScales {
    /// A's factors, its choice of a byte and its choice of a lane. Those of B follow.
    pub first_operand: usize,
    pub count: usize,
    pub is_power_of_two: bool,
}

impl BlockScales {
    /// The operand and the lane that hold a block's factor, and the factor's first bit.
    pub fn field(&self, operands: &[Row], role: Role, row: usize, block: usize) -> (usize, usize, usize) {
        let operand = self.first_operand + if role == Role::A { 0 } else { 3 };
        let [byte, choice] = [1, 2].map(|offset| operands[operand + offset].0[0] as usize % 4);
        let lane = if role == Role::A { row % 8 * 4 + choice % 2 * 2 + row / 8 } else { row * 4 + choice };
        (operand, lane % WARP, (byte + block) % 4 * 8)
    }
}
