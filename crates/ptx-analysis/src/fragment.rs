//! How a matrix is spread over the registers of a warp.

use ptx::{Instruction, Modifier};

const WARP: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    A,
    B,
    Accumulator,
}

/// A matrix is cut into pieces of eight rows, with four lanes to a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fragment {
    /// Of an element.
    pub bits: usize,
    pub rows: usize,
    pub columns: usize,
    /// How many neighbouring elements a lane holds in each piece.
    pub run: usize,
    /// How many pieces follow each other downwards before the next one to the right.
    pub stack: usize,
}

impl Fragment {
    /// Hardware computes a wide product as the transpose of a tall one, so A and B must then swap their roles.
    pub fn new([m, n, k]: [usize; 3], role: Role, bits: usize) -> Option<Fragment> {
        let packed = (32 / bits.max(1)).max(1);
        let (rows, columns, run) = match role {
            Role::A => (m, k, packed),
            Role::B => (n, k, packed),
            Role::Accumulator => (m, n, 2),
        };
        let stack = if role != Role::B && m > 8 { 2 } else { 1 };
        let fits = (1..=256).contains(&rows) && rows.is_multiple_of(8 * stack) && (1..=256).contains(&columns);
        let fragment = Fragment { bits, rows, columns, run, stack };
        Some(fragment).filter(|_| fits && columns.is_multiple_of(4 * run) && matches!(run * bits, 32 | 64 | 128))
    }

    /// An accumulator of another type.
    pub fn with_bits(self, bits: usize) -> Fragment {
        Fragment { bits, ..self }
    }

    /// In each lane.
    pub fn elements(&self) -> usize {
        self.rows * self.columns / WARP
    }

    /// In each lane.
    pub fn words(&self) -> usize {
        self.elements() * self.bits / 32
    }

    pub fn words_per_row(&self) -> usize {
        self.columns * self.bits / 32
    }

    /// The row and the column of a lane's element. They are the sums of those of `(lane, 0)` and `(0, element)`.
    pub fn place(&self, lane: usize, element: usize) -> [usize; 2] {
        let (piece, strip) = (element / self.run, self.stack * self.columns / (4 * self.run));
        let row = 8 * (piece / strip * self.stack + piece % self.stack) + lane / 4;
        [row, (4 * (piece % strip / self.stack) + lane % 4) * self.run + element % self.run]
    }
}

/// The `m`, `n` and `k` of a modifier such as `m16n8k16`.
pub fn shape(modifier: Modifier) -> Option<[usize; 3]> {
    let sizes: Option<Vec<usize>> =
        modifier.as_str().strip_prefix('m')?.split(['n', 'k']).map(|size| size.parse().ok()).collect();
    sizes?.try_into().ok()
}

/// The accesses that stand for a `wmma.load` or a `wmma.store`. Hardware chooses its own.
#[derive(Clone, Copy, Debug)]
pub struct FragmentMove {
    pub fragment: Fragment,
    /// The elements of one of the fragment's rows are neighbours in memory.
    pub by_rows: bool,
}

impl FragmentMove {
    pub fn new([m, n, k]: [usize; 3], role: Role, bits: usize, is_row_major: bool) -> Option<FragmentMove> {
        let tall_role = match role {
            Role::A if n > m => Role::B,
            Role::B if n > m => Role::A,
            _ => role,
        };
        let fragment = Fragment::new([m.max(n), m.min(n), k], tall_role, bits)?;
        let is_transposed = role == Role::B || role == Role::Accumulator && n > m;
        Some(FragmentMove { fragment, by_rows: is_row_major != is_transposed })
    }

    pub fn of(it: &Instruction) -> Option<FragmentMove> {
        let role = FragmentMove::role([Modifier::A, Modifier::B].into_iter().find(|&matrix| it.has(matrix)));
        FragmentMove::new(it.modifiers().find_map(shape)?, role, it.ty()?.bits() as usize, it.has(Modifier::Row))
    }

    pub fn role(matrix: Option<Modifier>) -> Role {
        match matrix {
            Some(Modifier::A) => Role::A,
            Some(Modifier::B) => Role::B,
            _ => Role::Accumulator,
        }
    }

    /// In elements, for an instruction that gives none.
    pub fn dense_stride(&self) -> usize {
        if self.by_rows { self.fragment.columns } else { self.fragment.rows }
    }

    /// In each access of a lane.
    pub fn elements(&self) -> usize {
        if self.by_rows { (32 / self.fragment.bits).max(1) } else { 1 }
    }

    /// Likewise.
    pub fn bytes(&self) -> u32 {
        (self.elements() * self.fragment.bits).div_ceil(8) as u32
    }
}
