//! One warp's product, on SIMD.

use super::{Banded, BlockScales, Matrix, Product, Role};
use crate::numeric::{BAND, Column, Factors, Format, Terms, column};
use crate::simd::{Row, vectorised};

/// Room for the operands, which is kept from product to product.
#[derive(Default)]
pub(crate) struct Workspace {
    pub a: Operand,
    pub b: Operand,
    pub c: Operand,
    results: Vec<Column<u32>>,
    /// For each stored column of a sparse A, the columns that it stands for.
    pub places: Vec<Column<u8>>,
}

#[derive(Default)]
pub(crate) struct Operand {
    words: Vec<Column<u32>>,
    terms: Vec<Terms>,
}

/// The first `len` items. What an earlier product left in them is of no account.
#[inline(always)]
fn room<T: Clone + Default>(items: &mut Vec<T>, len: usize) -> &mut [T] {
    if items.len() < len {
        items.resize(len, T::default());
    }
    &mut items[..len]
}

impl Operand {
    /// `fill` must be inlined, and puts the matrix's words into the bands.
    #[inline(always)]
    pub fn load(&mut self, matrix: &Matrix, fill: impl FnOnce(&mut [Column<u32>])) {
        let (element, fragment) = (matrix.element, matrix.fragment);
        let words = room(&mut self.words, fragment.bands() * fragment.words_per_row());
        let terms = room(&mut self.terms, fragment.bands() * fragment.columns);
        vectorised(
            #[inline(always)]
            || {
                fill(words);
                for (band, terms) in words.chunks(fragment.words_per_row()).zip(terms.chunks_mut(fragment.columns)) {
                    element.decode(band, terms);
                }
            },
        );
    }

    pub fn load_registers(&mut self, matrix: &Matrix, operands: &[Row]) {
        self.load(
            matrix,
            #[inline(always)]
            |bands| matrix.fragment.gather(|index| &operands[matrix.first_operand + index].0, bands),
        );
    }

    pub fn value(&self, matrix: &Matrix, row: usize, column: usize) -> f64 {
        self.terms[row / BAND * matrix.fragment.columns + column].values[row % BAND]
    }

    fn scale(&mut self, matrix: &Matrix, role: Role, scales: &BlockScales, operands: &[Row]) {
        let columns = matrix.fragment.columns;
        for (block, terms) in self.terms[..columns].chunks_mut(columns / scales.count).enumerate() {
            let factors = column(|row| {
                let (operand, lane, shift) = scales.field(operands, role, row, block);
                let bits = operands[operand].0[lane] >> shift;
                if scales.is_power_of_two {
                    crate::numeric::decode_scale(bits)
                } else {
                    Format::E4M3.decode(bits).abs()
                }
            });
            let factors = Terms::aligned(&factors.map(|factor| factor as f32), Format::F32);
            for terms in terms {
                *terms = terms.times(&factors);
            }
        }
    }
}

/// One row of B.
struct Dense<'a> {
    band: &'a [Terms],
    row: usize,
}

impl Factors for Dense<'_> {
    #[inline(always)]
    fn at(&self, index: usize) -> Terms {
        self.band[index].broadcast(self.row)
    }
}

/// The elements of one row of B that meet the stored ones of A.
struct Sparse<'a>(Dense<'a>, &'a [Column<u8>]);

impl Factors for Sparse<'_> {
    #[inline(always)]
    fn at(&self, index: usize) -> Terms {
        let Sparse(Dense { band, row: own }, places) = *self;
        let terms = |row: usize| &band[usize::from(places[index][row])];
        Terms { values: column(|row| terms(row).values[own]), exponents: column(|row| terms(row).exponents[own]) }
    }
}

impl Workspace {
    /// A and B must be loaded. A is used up, and so is B if it has scales.
    pub fn multiply(&mut self, product: &Product, operands: &[Row], accumulates: bool, results: &mut [Row]) {
        let (a, c) = (product.a.fragment, product.c.fragment);
        if let Some(scales) = &product.scales {
            self.a.scale(&product.a, Role::A, scales, operands);
            self.b.scale(&product.b, Role::B, scales, operands);
        }
        if product.is_negated {
            for terms in &mut self.a.terms[..a.bands() * a.columns] {
                terms.values = terms.values.map(|value| -value);
            }
        }
        self.places.clear();
        if let Some(sparsity) = &product.sparsity {
            self.places.extend((0..a.columns).map(|stored| sparsity.places(&a, &operands[sparsity.operand], stored)));
        }
        let (d, b_columns) = (product.result_fragment(), product.b.fragment.columns);
        if accumulates {
            self.c.load_registers(&product.c, operands);
        } else {
            self.c.load(&product.c, |bands| bands.fill([0; BAND]));
        }
        let addends = &self.c.terms[..];
        let sums = room(&mut self.results, d.bands() * d.words_per_row());
        let (a_terms, b_terms, places) = (&self.a.terms[..], &self.b.terms[..], &self.places[..]);
        vectorised(
            #[inline(always)]
            || {
                let bands = addends.chunks(c.columns).zip(sums.chunks_mut(d.words_per_row()));
                for ((addends, sums), a) in bands.zip(a_terms.chunks(a.columns)) {
                    for (index, addend) in addends.iter().enumerate() {
                        let b = Dense { band: &b_terms[index / BAND * b_columns..][..b_columns], row: index % BAND };
                        let [low, high] = match places {
                            [] => product.dot_product.of(a, &Dense { band: &b.band[..a.len()], ..b }, addend),
                            _ => product.dot_product.of(a, &Sparse(b, places), addend),
                        };
                        match (d.bits, index % 2) {
                            (16, 0) => sums[index / 2] = low,
                            (16, _) => sums[index / 2] = column(|row| sums[index / 2][row] | low[row] << 16),
                            (32, _) => sums[index] = low,
                            _ => (sums[2 * index], sums[2 * index + 1]) = (low, high),
                        }
                    }
                }
                d.scatter(sums, |index, lanes| results[index].0 = *lanes);
            },
        );
    }
}
